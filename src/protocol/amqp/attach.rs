//! The frames that answer an attach (section 2.6.3). The broker's terminus states only what is in
//! force.

use super::address::Written;
use super::consumer::INITIAL_DELIVERY_COUNT;
use super::fault::Fault;
use super::outcome;
use super::terminus::{Destination, Feed, Part, Supply, capability};
use super::window::Window;
use crate::codec::amqp::{
    Attach, Condition, DistributionMode, Durability, ExpiryPolicy, Filter, FrameBody, Map, Role,
    Source, Symbol, Symbols, Target, TargetKind,
};
use crate::engine::{QueueSpec, TopicSubscription};

/// The attach that accepts a sender.
pub fn of_sender(
    attach: &Attach<'_>,
    destination: &Destination,
    max_message_size: usize,
    window: &Window,
) -> Result<Vec<u8>, Fault> {
    let asked = match attach.target {
        Some(TargetKind::Node(target)) => target,
        _ => Target::default(),
    };
    let capabilities = among(asked.capabilities, destination.capabilities());
    let target = Target {
        address: destination.made.as_deref().or(asked.address),
        dynamic: asked.dynamic,
        expiry_policy: ExpiryPolicy::LinkDetach,
        capabilities: Symbols::new(&capabilities),
        ..Target::default()
    };
    let max_message_size = Some(max_message_size as u64);
    encode(&Attach { target: Some(target.into()), max_message_size, ..bare(attach) }, window)
}

/// The attach that accepts a receiver.
pub fn of_receiver(
    attach: &Attach<'_>,
    supply: &Supply,
    window: &Window,
) -> Result<Vec<u8>, Fault> {
    let (mut address, mut scratch) = (None, Vec::new());
    let asked = match (attach.source, &supply.feed) {
        (None, Feed::Subscription { spec, .. }) => {
            recalled(spec, attach.desired_capabilities, &mut address, &mut scratch)
        }
        (source, _) => source.unwrap_or_default(),
    };
    let (true_of_it, mode) = match &supply.feed {
        Feed::Topics(_) => (capability::OF_TOPICS, DistributionMode::Copy),
        Feed::Subscription { .. } => (OF_SUBSCRIPTIONS, DistributionMode::Copy),
        Feed::Queue { is_browser: true, .. } => (capability::OF_QUEUES, DistributionMode::Copy),
        Feed::Queue { .. } => (capability::OF_QUEUES, DistributionMode::Move),
        Feed::Stream(_, Part::Group(_), _) => (&[][..], DistributionMode::Move),
        Feed::Stream(..) => (&[][..], DistributionMode::Copy),
    };
    let capabilities = among(asked.capabilities, true_of_it);
    let is_kept = matches!(&supply.feed, Feed::Subscription { spec, .. } if spec.is_durable());
    let source = Source {
        address: supply.made.as_deref().or(asked.address),
        durable: if is_kept { asked.durable } else { Durability::None },
        expiry_policy: if is_kept { ExpiryPolicy::Never } else { ExpiryPolicy::LinkDetach },
        dynamic: asked.dynamic,
        distribution_mode: Some(mode),
        filter: asked.filter,
        default_outcome: Some(outcome::state(supply.default_verdict)),
        outcomes: Symbols::new(outcome::ALL),
        capabilities: Symbols::new(&capabilities),
        ..Source::default()
    };
    encode(&Attach { source: Some(source), ..bare(attach) }, window)
}

const OF_SUBSCRIPTIONS: &[&str] =
    &[capability::TOPIC, capability::TEMPORARY_TOPIC, capability::SHARED, capability::GLOBAL];

/// The source that a durable subscription was made with.
fn recalled<'a>(
    spec: &QueueSpec,
    hints: Symbols<'_>,
    address: &'a mut Option<Written>,
    scratch: &'a mut Vec<u8>,
) -> Source<'a> {
    let TopicSubscription { is_shared, selector, not_from, .. } =
        spec.subscription().cloned().unwrap_or_default();
    *address = spec.filters.first().map(|filter| Written::topic(filter));
    let filter = Map::build(scratch, |map| {
        if let Some(selector) = &selector {
            map.value(Symbol("jms-selector")).described(Filter::SELECTOR).value(selector.as_str());
        }
        if not_from.is_some() {
            map.value(Symbol("no-local")).described(Filter::NO_LOCAL).list(|_| {});
        }
    });
    let capabilities: &[&str] = match (is_shared, hints.contains(capability::GLOBAL)) {
        (false, _) => &[capability::TOPIC],
        (true, false) => &[capability::TOPIC, capability::SHARED],
        (true, true) => &[capability::TOPIC, capability::SHARED, capability::GLOBAL],
    };
    Source {
        address: address.as_ref().map(Written::as_str),
        durable: Durability::UnsettledState,
        filter,
        capabilities: Symbols::new(capabilities),
        ..Source::default()
    }
}

/// The attach that refuses `attach`. A closing detach with the reason must follow it.
pub fn refusal(attach: &Attach<'_>, window: &Window) -> Result<Vec<u8>, Fault> {
    encode(&bare(attach), window)
}

/// An answer with the client's own terminus and settle modes, and no terminus of the broker's.
fn bare<'a>(attach: &Attach<'a>) -> Attach<'a> {
    let client_sends = attach.role == Role::Sender;
    Attach {
        name: attach.name,
        handle: attach.handle,
        role: attach.role.opposite(),
        snd_settle_mode: attach.snd_settle_mode,
        rcv_settle_mode: attach.rcv_settle_mode,
        source: attach.source.filter(|_| client_sends),
        target: attach.target.filter(|_| !client_sends),
        initial_delivery_count: (!client_sends).then_some(INITIAL_DELIVERY_COUNT),
        ..Attach::default()
    }
}

fn among(asked: Symbols<'_>, honoured: &[&'static str]) -> Vec<&'static str> {
    honoured.iter().copied().filter(|name| asked.contains(name)).collect()
}

fn encode(answer: &Attach<'_>, window: &Window) -> Result<Vec<u8>, Fault> {
    let mut frame = Vec::new();
    answer.encode_frame(window.channel, &mut frame);
    if frame.len() > window.max_frame_size as usize {
        let reason = "the answer to an attach does not fit the client's max-frame-size";
        return Err(Fault::new(Condition::FrameSizeTooSmall, reason));
    }
    Ok(frame)
}
