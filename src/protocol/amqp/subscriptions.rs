//! The engine's subscriptions for a connection's receiving links: one [`Channel`] for each link.

use std::collections::BTreeMap;

use super::fault::Fault;
use super::terminus::Feed;
use crate::codec::amqp::{Condition, Handle};
use crate::engine::{Channel, Request, Token};

/// Where a link is in its connection.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub session: u16,
    pub handle: Handle,
}

/// An attach that the engine has yet to answer, with the frames for either answer.
#[derive(Debug)]
pub struct Waiting {
    pub channel: Channel,
    pub acceptance: Vec<u8>,
    pub refusal: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Subscriptions {
    places: BTreeMap<Channel, Place>,
    /// No number is used twice, so a message on its way to a detached link reaches no other.
    used: u32,
    /// No frame is read while there is one.
    pub waiting: Option<Waiting>,
}

impl Subscriptions {
    #[inline]
    pub fn place(&self, channel: Channel) -> Option<Place> {
        self.places.get(&channel).copied()
    }

    pub fn open(
        &mut self,
        place: Place,
        feed: &Feed,
        requests: &mut Vec<(Token, Request)>,
    ) -> Result<Channel, Fault> {
        let channel = Channel(self.used);
        self.used = self.used.checked_add(1).ok_or_else(|| {
            let reason = "the connection has attached as many receivers as one can: connect again";
            Fault::new(Condition::ResourceLimitExceeded, reason)
        })?;
        self.places.insert(channel, place);
        let Feed::Subscription { filter, grant } = feed;
        let request = Request::Subscribe(channel, vec![(filter.clone(), *grant)]);
        requests.push((Token::default(), request));
        Ok(channel)
    }

    pub fn close(&mut self, channel: Channel, feed: Feed, requests: &mut Vec<(Token, Request)>) {
        self.places.remove(&channel);
        let Feed::Subscription { filter, .. } = feed;
        requests.push((Token::default(), Request::Unsubscribe(channel, vec![filter])));
    }
}
