//! The frames that answer an attach (section 2.6.3).

use super::consumer::INITIAL_DELIVERY_COUNT;
use super::fault::{Ends, Fault};
use super::window::Window;
use crate::codec::amqp::{
    Attach, Condition, DistributionMode, FrameBody, Role, Source, Symbols, Target, TargetKind,
};

const TOPIC_CAPABILITY: &[&str] = &["topic"];

/// The attach that accepts `attach`. The broker's terminus states only what is in force.
pub fn acceptance(
    attach: &Attach<'_>,
    max_message_size: usize,
    window: &Window,
) -> Result<Vec<u8>, Ends> {
    let mut answer = bare_answer(attach);
    match (attach.role, attach.source, attach.target) {
        (Role::Sender, _, Some(TargetKind::Node(Target { address, capabilities, .. }))) => {
            let capabilities = honoured(capabilities);
            answer.target = Some(Target { address, capabilities, ..Target::default() }.into());
            answer.max_message_size = Some(max_message_size as u64);
        }
        (Role::Receiver, Some(Source { address, filter, capabilities, .. }), _) => {
            answer.source = Some(Source {
                address,
                filter,
                capabilities: honoured(capabilities),
                distribution_mode: Some(DistributionMode::Copy),
                ..Source::default()
            });
        }
        _ => {}
    }
    encode(&answer, window)
}

/// The attach that refuses `attach`. A closing detach with the reason must follow it.
pub fn refusal(attach: &Attach<'_>, window: &Window) -> Result<Vec<u8>, Ends> {
    encode(&bare_answer(attach), window)
}

/// An answer with the client's own terminus and settle modes, and no terminus of the broker's.
fn bare_answer<'a>(attach: &Attach<'a>) -> Attach<'a> {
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

fn honoured(asked: Symbols<'_>) -> Symbols<'static> {
    let is_topic = TOPIC_CAPABILITY.iter().all(|name| asked.contains(name));
    if is_topic { Symbols::new(TOPIC_CAPABILITY) } else { Symbols::EMPTY }
}

fn encode(answer: &Attach<'_>, window: &Window) -> Result<Vec<u8>, Ends> {
    let mut frame = Vec::new();
    answer.encode_frame(window.channel, &mut frame);
    if frame.len() > window.max_frame_size as usize {
        let reason = "the answer to an attach does not fit the client's max-frame-size";
        return Err(Ends::Session(Fault::new(Condition::FrameSizeTooSmall, reason)));
    }
    Ok(frame)
}
