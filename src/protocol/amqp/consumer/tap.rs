//! A link's hold on its source: how the engine is asked to begin it, and to end it.

use std::sync::Arc;

use super::queue::Account;
use crate::engine::{Channel, Consumption, Grant, Pace, QueueRequest, Request};
use crate::message::{Origin, Selector};
use crate::protocol::Context;
use crate::protocol::amqp::channels::Place;
use crate::protocol::amqp::fault::Fault;
use crate::protocol::amqp::shared::{AWAITED, Shared, UNAWAITED, ask_queue};
use crate::protocol::amqp::terminus::{Feed, Part};
use crate::protocol::reader::{Membership, ReaderId};

#[derive(Debug)]
pub enum Tap {
    /// A subscription to this filter.
    Topics(String),
    Queue(Box<Account>),
    Stream(Reading),
}

#[derive(Debug)]
pub struct Reading {
    pub reader: ReaderId,
    pub is_for_group: bool,
}

/// Who asks for a tap.
pub struct Applicant<'a> {
    pub client: &'a str,
    pub place: Place,
    pub channel: Channel,
    pub grant: Grant,
    pub selector: Option<&'a Arc<Selector>>,
}

impl Tap {
    /// Unless this fails, an answer follows: under [`AWAITED`], or from the connection's readers.
    pub fn open(
        feed: Feed,
        Applicant { client, place, channel, grant, selector }: Applicant<'_>,
        shared: &mut Shared,
        cx: &mut Context<'_>,
    ) -> Result<Self, Fault> {
        let (name, ensure, is_browser, selector) = match feed {
            Feed::Topics(filter) => {
                let request = Request::Subscribe(channel, vec![(filter.clone(), grant)]);
                cx.requests.push((AWAITED, request));
                return Ok(Self::Topics(filter));
            }
            Feed::Stream(stream, part, start) => {
                let readers = &mut shared.readers;
                let reader = match &part {
                    Part::All => readers.open(&stream, start, place, cx),
                    Part::One(index) => readers.open_part(&stream, Some(*index), start, place, cx),
                    Part::Group(group) => {
                        let who = Membership { group, protocol: Origin::Amqp, client };
                        readers.join(&stream, start, who, place, cx)
                    }
                }?;
                shared.reading.insert(reader, place);
                let is_for_group = matches!(part, Part::Group(_));
                return Ok(Self::Stream(Reading { reader, is_for_group }));
            }
            Feed::Queue { name, ensure, is_browser } => {
                (name, ensure, is_browser, selector.cloned())
            }
            Feed::Subscription { name, spec, is_found } => {
                (name, (!is_found).then_some(spec), false, None)
            }
        };
        let pace = Pace::Credit;
        let consumption = Consumption { channel, ensure, grant, pace, is_browser, selector };
        ask_queue(AWAITED, name.clone(), QueueRequest::Consume(consumption), cx);
        shared.borrowers += 1;
        Ok(Self::Queue(Box::new(Account::new(name, is_browser))))
    }

    pub fn close(self, channel: Channel, shared: &mut Shared, cx: &mut Context<'_>) {
        match self {
            Self::Topics(filter) => {
                cx.requests.push((UNAWAITED, Request::Unsubscribe(channel, vec![filter])));
            }
            Self::Queue(account) => {
                shared.borrowers -= 1;
                cx.requests
                    .extend(account.queue.map(|id| (UNAWAITED, Request::Cancel(channel, id))));
            }
            Self::Stream(reading) => {
                shared.reading.remove(&reading.reader);
                shared.readers.close(reading.reader, cx);
            }
        }
    }

    /// Whether a message stays at its source until the client has settled it.
    pub fn holds_messages(&self) -> bool {
        match self {
            Self::Topics(_) => false,
            Self::Queue(account) => !account.is_browser,
            Self::Stream(reading) => reading.is_for_group,
        }
    }
}
