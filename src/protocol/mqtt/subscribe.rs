//! SUBSCRIBE and UNSUBSCRIBE. The connection reads nothing more until each is answered.
//!
//! The filters of one packet may name different sources, which answer at different times. SUBACK
//! waits for the last, and deliveries are held meanwhile so that none comes before it.

use std::num::NonZeroU32;

use smallvec::SmallVec;

use super::inbound::{QUEUE_PREFIX, STREAM_PREFIX};
use super::{Session, Violation};
use crate::auth::{Action, Denial, Extent, Resource};
use crate::codec::mqtt::{
    PacketId, Properties, ReasonCode, RetainHandling, SubAck, Subscribe, SubscribeOptions,
    UnsubAck, Unsubscribe,
};
use crate::engine::access::rights::{self, Ruling};
use crate::engine::{Channel, Grant, Group, Request, SendRetained, Token};
use crate::message::{Qos, flat, topic};
use crate::protocol::Context;
use crate::protocol::reader::ReaderId;

/// Of the one request that carries all of a packet's plain filters.
const TOPICS: Token = Token(0);

pub(super) const SHARE_PREFIX: &str = "$share/";

/// Where a filter's messages come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source<'a> {
    Topics,
    Shared { name: &'a str, filter: &'a str },
    Stream { name: &'a str, group: Option<&'a str> },
    Queue { name: &'a str },
}

impl<'a> Source<'a> {
    pub fn parse(filter: &'a str) -> Result<Self, Violation> {
        use ReasonCode::SharedSubscriptionsNotSupported;
        let invalid = |why: &str| Violation::new(ReasonCode::TopicFilterInvalid, why);
        topic::check_filter(filter).map_err(|error| invalid(&format!("a filter: {error}")))?;
        if let Some(rest) = filter.strip_prefix(SHARE_PREFIX) {
            // MQTT-4.8.2-1 and MQTT-4.8.2-2
            let (name, filter) = rest
                .split_once('/')
                .filter(|(name, filter)| !name.is_empty() && !filter.is_empty())
                .filter(|(name, _)| !topic::has_wildcard(name))
                .ok_or_else(|| invalid("a shared subscription is $share/NAME/FILTER"))?;
            match (!filter.starts_with(SHARE_PREFIX)).then(|| Self::parse(filter).ok()).flatten() {
                Some(Self::Topics) => Ok(Self::Shared { name, filter }),
                Some(Self::Stream { name: stream, .. }) => {
                    match &filter[STREAM_PREFIX.len() + stream.len()..] {
                        "" | "/#" => Ok(Self::Stream { name: stream, group: Some(name) }),
                        _ => Err(invalid(
                            "a group reads all of a stream, so its filter can only be #",
                        )),
                    }
                }
                _ => Err(Violation::new(
                    SharedSubscriptionsNotSupported,
                    "only topics and streams can be shared",
                )),
            }
        } else if let Some(rest) = filter.strip_prefix(QUEUE_PREFIX) {
            match rest.split_once('/').unwrap_or((rest, "#")) {
                (name, "#") => Ok(Self::Queue { name }),
                _ => Err(invalid("a queue is read as $queue/NAME or $queue/NAME/#")),
            }
        } else if let Some(rest) = filter.strip_prefix(STREAM_PREFIX) {
            match rest.split_once('/') {
                Some((_, "")) => Err(invalid("the filter after the stream's name is empty")),
                Some((name, _)) => Ok(Self::Stream { name, group: None }),
                None => Ok(Self::Stream { name: rest, group: None }),
            }
        } else {
            Ok(Self::Topics)
        }
    }

    /// A filter that is wider than the client's rights is taken, and brings only what they allow.
    fn check(self, filter: &str, cx: &Context<'_>) -> Ruling {
        let permit = &cx.pass.permit;
        match self {
            Self::Topics if permit.extent(Action::Subscribe, filter) == Extent::None => {
                Err(Denial::new(Action::Subscribe, Resource::Topic, filter))
            }
            Self::Topics => Ok(()),
            Self::Shared { name, filter } => rights::share(permit, &group(name, filter)),
            Self::Stream { name, group } => {
                permit.check(Action::Subscribe, Resource::Stream, name)?;
                group
                    .into_iter()
                    .try_for_each(|it| permit.check(Action::Subscribe, Resource::Group, it))?;
                cx.catalog.by_name(name).map_or(Ok(()), |stream| rights::read(permit, stream))
            }
            Self::Queue { name } => {
                permit.check(Action::Subscribe, Resource::Queue, name)?;
                rights::consume(permit, name, cx.catalog)
            }
        }
    }
}

/// What will say whether a filter is accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    Request(Token),
    Reader(ReaderId),
    Both(ReaderId, Token),
}

impl Wait {
    fn includes(self, part: Self) -> bool {
        self == part || self.without(part).is_some()
    }

    /// What is left of both, once one has answered.
    fn without(self, part: Self) -> Option<Self> {
        let Self::Both(reader, token) = self else { return None };
        let (reader, request) = (Self::Reader(reader), Self::Request(token));
        (part == reader).then_some(request).or((part == request).then_some(reader))
    }
}

/// A packet that is not answered yet.
#[derive(Debug)]
pub(super) struct Awaited {
    id: PacketId,
    is_subscribe: bool,
    /// For each filter, its reason code unless what it waits for disagrees.
    filters: Vec<(ReasonCode, Option<Wait>)>,
    /// How many of them wait.
    unsettled: usize,
    /// Why the first filter to be refused was.
    problem: Option<String>,
}

impl Awaited {
    fn new(id: PacketId, is_subscribe: bool) -> Box<Self> {
        Box::new(Self { id, is_subscribe, filters: Vec::new(), unsettled: 0, problem: None })
    }

    fn push(&mut self, result: Result<(ReasonCode, Option<Wait>), Violation>) {
        self.unsettled += usize::from(matches!(result, Ok((_, Some(_)))));
        self.filters.push(result.unwrap_or_else(|Violation(reason, problem)| {
            self.problem.get_or_insert(problem);
            (reason, None)
        }));
    }

    /// Gives the filters that wait for `wait` their results, in order.
    fn settle(&mut self, wait: Wait, results: impl IntoIterator<Item = Result<(), Violation>>) {
        let own = match wait {
            Wait::Request(Token(number @ 1..)) => {
                self.filters.get_mut(number as usize - 1..number as usize)
            }
            _ => Some(&mut self.filters[..]),
        };
        let waiting = own
            .into_iter()
            .flatten()
            .filter(|(_, other)| other.is_some_and(|other| other.includes(wait)));
        for ((reason, left), result) in waiting.zip(results) {
            *left = left.and_then(|left| left.without(wait));
            self.unsettled -= usize::from(left.is_none());
            if let Err(Violation(refusal, problem)) = result {
                *reason = refusal;
                self.problem.get_or_insert(problem);
            }
        }
    }

    /// For a request about the next filter alone.
    fn next_token(&self) -> Token {
        Token(self.filters.len() as u64 + 1)
    }

    fn waits(&self) -> impl Iterator<Item = Wait> {
        self.filters.iter().filter_map(|(_, wait)| *wait)
    }
}

fn group(name: &str, filter: &str) -> Box<Group> {
    Box::new(Group { name: name.to_owned(), filter: filter.to_owned() })
}

fn when(handling: RetainHandling) -> SendRetained {
    match handling {
        RetainHandling::Always => SendRetained::Always,
        RetainHandling::IfNew => SendRetained::IfNew,
        RetainHandling::Never => SendRetained::Never,
    }
}

impl Session {
    pub(super) fn subscribe(&mut self, subscribe: &Subscribe<'_>, cx: &mut Context<'_>) {
        let properties = subscribe.properties;
        let meta =
            properties.user_properties().any(|property| property == (flat::META, flat::TRUE));
        let from = properties.user_properties().filter(|(name, _)| *name == flat::FROM).last();
        let identifier = properties.subscription_identifiers().next().and_then(NonZeroU32::new);
        let (mut awaited, mut plain) = (Awaited::new(subscribe.packet_id, true), Vec::new());
        for subscription in subscribe.filters.iter() {
            let (filter, token) = (subscription.filter, awaited.next_token());
            let grant = Grant { meta, identifier, ..self.grant(subscription.options) };
            let source = Source::parse(filter).and_then(|source| {
                cx.logged(source.check(filter, cx))?;
                Ok(source)
            });
            awaited.push(source.and_then(|source| match source {
                Source::Topics => {
                    plain.push((filter.to_owned(), grant));
                    Ok((ReasonCode::granted(grant.qos), Some(Wait::Request(TOPICS))))
                }
                Source::Shared { name, filter } => {
                    // A bridge's no-local is implied, and is not for a shared subscription.
                    let (channel, grant) = (Channel(0), Grant { no_local: false, ..grant });
                    let (group, window) = (group(name, filter), self.window);
                    cx.requests.push((token, Request::Join { channel, group, grant, window }));
                    Ok((ReasonCode::granted(grant.qos), Some(Wait::Request(token))))
                }
                Source::Queue { name } => {
                    let grant = Grant { qos: grant.qos.min(Qos::AtLeastOnce), ..grant };
                    let wait = self.subscribe_to_queue((filter, name), grant, Some(token), cx)?;
                    Ok((ReasonCode::granted(grant.qos), wait))
                }
                Source::Stream { name, group } => {
                    let no_local = grant.no_local && group.is_none();
                    let grant = Grant { qos: grant.qos.min(Qos::AtLeastOnce), no_local, ..grant };
                    let from = from.map(|(_, value)| value);
                    let wait =
                        self.subscribe_to_stream((filter, name, group), grant, from, token, cx)?;
                    Ok((ReasonCode::granted(grant.qos), wait))
                }
            }));
        }
        if !plain.is_empty() {
            cx.requests.push((TOPICS, Request::Subscribe(Channel(0), plain)));
        }
        // Plain subscriptions begin in the same step that answers them, unless they are stored.
        if self.is_stored || awaited.waits().any(|wait| wait != Wait::Request(TOPICS)) {
            self.outbound.hold();
        }
        self.awaited = Some(awaited);
        self.answer_if_settled(cx);
    }

    fn grant(&self, options: SubscribeOptions) -> Grant {
        Grant {
            qos: options.qos,
            no_local: options.no_local || self.is_bridge,
            retain_as_published: options.retain_as_published || self.is_bridge,
            retained: when(options.retain_handling),
            ..Grant::default()
        }
    }

    pub(super) fn unsubscribe(&mut self, unsubscribe: &Unsubscribe<'_>, cx: &mut Context<'_>) {
        let (mut awaited, mut plain) = (Awaited::new(unsubscribe.packet_id, false), Vec::new());
        for filter in unsubscribe.filters.iter() {
            let token = awaited.next_token();
            awaited.push(Ok(match Source::parse(filter) {
                Ok(Source::Topics) => {
                    plain.push(filter.to_owned());
                    (ReasonCode::Success, Some(Wait::Request(TOPICS)))
                }
                Ok(Source::Shared { name, filter }) => {
                    cx.requests.push((token, Request::Leave(Channel(0), group(name, filter))));
                    (ReasonCode::Success, Some(Wait::Request(token)))
                }
                Ok(Source::Stream { .. }) => self.unsubscribe_from_stream(filter, token, cx),
                Ok(Source::Queue { .. }) if self.unsubscribe_from_queue(filter, token, cx) => {
                    (ReasonCode::Success, self.is_stored.then_some(Wait::Request(token)))
                }
                _ => (ReasonCode::NoSubscriptionExisted, None),
            }));
        }
        if !plain.is_empty() {
            cx.requests.push((TOPICS, Request::Unsubscribe(Channel(0), plain)));
        }
        self.awaited = Some(awaited);
        self.answer_if_settled(cx);
    }

    /// The engine has said, for each filter of the request, whether it did as asked.
    pub(super) fn request_answered(
        &mut self,
        token: Token,
        results: &[bool],
        cx: &mut Context<'_>,
    ) {
        let Some(awaited) = &mut self.awaited else { return };
        let (reason, problem) = match awaited.is_subscribe {
            true => (ReasonCode::QuotaExceeded, "the client has as many subscriptions as it may"),
            false => (ReasonCode::NoSubscriptionExisted, ""),
        };
        let result =
            |is_done: &bool| if *is_done { Ok(()) } else { Err(Violation::new(reason, problem)) };
        awaited.settle(Wait::Request(token), results.iter().map(result));
        self.answer_if_settled(cx);
    }

    pub(super) fn filter_answered(
        &mut self,
        token: Token,
        result: Result<(), Violation>,
        cx: &mut Context<'_>,
    ) {
        if let Some(awaited) = &mut self.awaited {
            awaited.settle(Wait::Request(token), [result]);
        }
        self.answer_if_settled(cx);
    }

    /// Has the filter that waits for a reader wait for a request instead, and returns its token.
    pub(super) fn await_request_instead(&mut self, reader: ReaderId) -> Option<Token> {
        let filters = &mut self.awaited.as_mut()?.filters;
        let index = filters.iter().position(|(_, wait)| *wait == Some(Wait::Reader(reader)))?;
        let token = Token(index as u64 + 1);
        filters[index].1 = Some(Wait::Request(token));
        Some(token)
    }

    /// A failure that comes after its SUBACK is handed back, and ends the connection.
    pub(super) fn reader_answered(
        &mut self,
        reader: ReaderId,
        result: Result<(), Violation>,
        cx: &mut Context<'_>,
    ) -> Result<(), Violation> {
        let wait = Wait::Reader(reader);
        match &mut self.awaited {
            Some(awaited) if awaited.waits().any(|other| other.includes(wait)) => {
                awaited.settle(wait, [result])
            }
            _ => return result,
        }
        self.answer_if_settled(cx);
        Ok(())
    }

    fn answer_if_settled(&mut self, cx: &mut Context<'_>) {
        let Some(awaited) = self.awaited.take_if(|awaited| awaited.unsettled == 0) else {
            return;
        };
        let Awaited { id: packet_id, is_subscribe, filters, problem, .. } = *awaited;
        let reasons: SmallVec<[_; 16]> = filters.iter().map(|(reason, _)| *reason).collect();
        let encode = |properties: Properties<'_>, out: &mut Vec<u8>| {
            let reasons = reasons[..].into();
            match is_subscribe {
                true => SubAck { packet_id, properties, reasons }.encode(self.version, out),
                false => UnsubAck { packet_id, properties, reasons }.encode(self.version, out),
            }
        };
        match problem.filter(|_| is_subscribe) {
            Some(problem) => self.reasons.in_acks().write(&problem, cx.out.bytes(), encode),
            None => {
                encode(Properties::EMPTY, cx.out.bytes()).expect("it is shorter than the request")
            }
        }
        self.outbound.release(cx.now, &mut cx.out);
    }
}
