//! The packet ids of deliveries that a client has not finished with, within its Receive Maximum.
//!
//! A stored session chooses the ids of its own deliveries, up to [`Tag::LAST`], and follows their
//! acknowledgements itself. Here they only take up room.

use std::collections::{BTreeSet, VecDeque};

use crate::codec::mqtt::PacketId;
use crate::engine::Tag;
use crate::message::Qos;

/// What a packet id in the window waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Awaiting {
    Nothing,
    PubAck,
    PubRec,
    PubComp,
}

#[derive(Debug)]
pub(super) struct Window {
    /// Ids are used in turn, so these are the ids before the next, oldest first.
    #[expect(clippy::box_collection, reason = "an idle connection must be small")]
    states: Option<Box<VecDeque<Awaiting>>>,
    /// The ids after `reserved` are its own, and the next is this many past the first of them.
    reserved: u16,
    next: u16,
    /// How many more packets the client's Receive Maximum allows.
    quota: u16,
    /// The session's deliveries that were sent on this connection.
    #[expect(clippy::box_collection, reason = "an idle connection must be small")]
    tagged: Option<Box<BTreeSet<Tag>>>,
}

impl Window {
    pub fn new(quota: u16) -> Self {
        Self { states: None, reserved: 0, next: 0, quota, tagged: None }
    }

    /// Must come before the first delivery.
    pub fn reserve_tags(&mut self) {
        self.reserved = Tag::LAST.0;
    }

    pub fn tag_of(&self, id: PacketId) -> Option<Tag> {
        (id.get() <= self.reserved).then_some(Tag(id.get()))
    }

    #[inline]
    fn ids(&self) -> u16 {
        u16::MAX - self.reserved
    }

    /// How many more deliveries it has room for.
    #[inline]
    pub fn room(&self) -> usize {
        usize::from(self.quota)
            .min(usize::from(self.ids()) - self.states.as_ref().map_or(0, |it| it.len()))
    }

    #[inline]
    pub fn take_id(&mut self, qos: Qos) -> PacketId {
        let state = if qos == Qos::ExactlyOnce { Awaiting::PubRec } else { Awaiting::PubAck };
        self.states.get_or_insert_default().push_back(state);
        self.quota -= 1;
        self.next_id()
    }

    /// For deliveries at QoS 1. All must be taken.
    #[inline]
    pub fn take_ids(&mut self, count: usize) -> impl Iterator<Item = PacketId> {
        self.states.get_or_insert_default().extend(std::iter::repeat_n(Awaiting::PubAck, count));
        self.quota -= count as u16;
        (0..count).map(|_| self.next_id())
    }

    #[inline]
    fn next_id(&mut self) -> PacketId {
        let id = self.reserved + self.next + 1;
        self.next = if id == u16::MAX { 0 } else { self.next + 1 };
        PacketId::new(id).expect("it is past the reserved ones")
    }

    pub fn take_tag(&mut self, tag: Tag) -> PacketId {
        self.quota -= u16::from(self.tagged.get_or_insert_default().insert(tag));
        id_of(tag)
    }

    pub fn has_sent(&self, tag: Tag) -> bool {
        self.tagged.as_ref().is_some_and(|tagged| tagged.contains(&tag))
    }

    pub fn free_tag(&mut self, tag: Tag) {
        self.quota += u16::from(self.tagged.as_mut().is_some_and(|tagged| tagged.remove(&tag)));
    }

    /// Moves one of its own ids on if that awaits `expected`, and returns whether it did.
    #[inline]
    pub fn advance(&mut self, id: PacketId, expected: Awaiting, next: Awaiting) -> bool {
        let (ids, position) = (usize::from(self.ids()), usize::from(id.get() - self.reserved));
        let next_position = usize::from(self.next);
        let newer = next_position + if position > next_position { ids } else { 0 } - position;
        let Some(states) = &mut self.states else { return false };
        let index = states.len().checked_sub(newer + 1);
        let Some(state) = index.map(|index| &mut states[index]).filter(|state| **state == expected)
        else {
            return false;
        };
        *state = next;
        self.quota += u16::from(next == Awaiting::Nothing);
        while states.pop_front_if(|state| *state == Awaiting::Nothing).is_some() {}
        true
    }
}

pub(super) fn id_of(tag: Tag) -> PacketId {
    PacketId::new(tag.0).expect("a tag is never zero")
}
