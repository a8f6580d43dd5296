//! What this core sends to the others, in order, and the credit that its messages spend.

use std::collections::VecDeque;

use super::Note;
use super::parcel::{Content, Parcel};
use super::pressure::Publisher;
use crate::mesh::{Core, CoreSet};

/// The most memory that spare parcels hold.
const MOST_KEPT: usize = 16 << 20;
/// A sender is woken for its parcels once this many wait for it, so that it need not make more.
const RETURNED_QUIETLY: usize = 16;

#[derive(Debug, Default)]
struct Peer {
    open: Option<Box<Parcel>>,
    /// Bytes sent to it and not yet returned.
    spent: usize,
    /// Parcels and their bytes, returned to it without waking it.
    unannounced: (usize, usize),
}

#[derive(Debug)]
pub(super) struct Post {
    credit: usize,
    peers: Vec<Peer>,
    with_open_parcel: CoreSet,
    #[expect(clippy::vec_box, reason = "they travel boxed, and boxing again would allocate")]
    spare: Vec<Box<Parcel>>,
    kept: usize,
    outgoing: VecDeque<(Core, Note)>,
}

impl Post {
    pub fn new(cores: usize, credit: usize) -> Self {
        Self {
            credit,
            peers: (0..cores).map(|_| Peer::default()).collect(),
            with_open_parcel: CoreSet::default(),
            spare: Vec::new(),
            kept: 0,
            outgoing: VecDeque::new(),
        }
    }

    pub fn send(&mut self, to: Core, note: Note) {
        self.seal(to);
        self.outgoing.push_back((to, note));
    }

    /// Always takes the message. Returns whether the credit for that core is overspent.
    #[inline]
    pub fn pack(&mut self, to: Core, from: Publisher, content: &Content<'_>) -> bool {
        let peer = &mut self.peers[to.index()];
        let parcel = peer.open.get_or_insert_with(|| {
            self.with_open_parcel.set(to, true);
            self.spare.pop().inspect(|parcel| self.kept -= parcel.capacity()).unwrap_or_default()
        });
        peer.spent += parcel.push(from, content);
        peer.spent > self.credit
    }

    fn seal(&mut self, to: Core) {
        self.outgoing
            .extend(self.peers[to.index()].open.take().map(|parcel| (to, Note::Parcel(parcel))));
    }

    pub fn seal_all(&mut self) {
        while let Some(core) = self.with_open_parcel.pop() {
            self.seal(core);
        }
    }

    /// Sends a parcel home. Waking the sender for each would double the cost of sparse traffic, so
    /// that waits until a quarter of its credit is here.
    pub fn give_back(&mut self, to: Core, mut parcel: Box<Parcel>) {
        parcel.clear();
        let (count, bytes) = &mut self.peers[to.index()].unannounced;
        (*count, *bytes) = (*count + 1, *bytes + parcel.credit);
        let is_urgent = *count >= RETURNED_QUIETLY || *bytes >= self.credit / 4;
        if is_urgent {
            (*count, *bytes) = (0, 0);
        }
        self.outgoing.push_back((to, Note::Returned { parcel, is_urgent }));
    }

    /// Returns whether publishers to that core may go on.
    pub fn take_back(&mut self, from: Core, mut parcel: Box<Parcel>) -> bool {
        let peer = &mut self.peers[from.index()];
        peer.spent -= std::mem::take(&mut parcel.credit);
        if self.kept + parcel.capacity() <= MOST_KEPT {
            self.kept += parcel.capacity();
            self.spare.push(parcel);
        }
        peer.spent <= self.credit / 2
    }

    pub fn poll(&mut self) -> Option<(Core, Note)> {
        self.outgoing.pop_front()
    }
}
