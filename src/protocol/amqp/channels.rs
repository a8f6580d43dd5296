//! The [`Channel`]s by which the engine knows a connection's receiving links: one for each.

use std::collections::BTreeMap;

use super::fault::Fault;
use crate::codec::amqp::{Condition, Handle};
use crate::engine::Channel;

/// The bytes of all of a connection's selectors. Parsed, they take many times that.
const MOST_SELECTOR_TEXT: usize = 1 << 20;

/// Where a link is in its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub session: u16,
    pub handle: Handle,
}

#[derive(Debug, Default)]
pub struct Channels {
    /// Each with the length of its selector.
    places: BTreeMap<Channel, (Place, usize)>,
    /// No number is used twice, so a message on its way to a detached link reaches no other.
    used: u32,
    selector_text: usize,
}

impl Channels {
    #[inline]
    pub fn place(&self, channel: Channel) -> Option<Place> {
        self.places.get(&channel).map(|(place, _)| *place)
    }

    pub fn open(&mut self, place: Place, selector_len: usize) -> Result<Channel, Fault> {
        let exceeded = |reason| Fault::new(Condition::ResourceLimitExceeded, reason);
        if self.selector_text + selector_len > MOST_SELECTOR_TEXT {
            return Err(exceeded("a connection's selectors may be at most 1 MiB together"));
        }
        let channel = Channel(self.used);
        self.used = self.used.checked_add(1).ok_or_else(|| {
            exceeded("the connection has attached as many receivers as one can: connect again")
        })?;
        self.selector_text += selector_len;
        self.places.insert(channel, (place, selector_len));
        Ok(channel)
    }

    pub fn close(&mut self, channel: Channel) {
        self.selector_text -= self.places.remove(&channel).map_or(0, |(_, len)| len);
    }
}
