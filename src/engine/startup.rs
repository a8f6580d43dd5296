//! Holds clients and forwarders back until every core knows every stream and every stored interest.

use super::barrier::Barrier;
use super::{Engine, Note};
use crate::mesh::Slot;

#[derive(Debug, Default)]
pub(super) struct Startup {
    /// Behind all that this core had to announce, until it has passed.
    announced: Option<Barrier>,
    /// On the first core: how many cores are known to all.
    ready: usize,
    is_over: bool,
}

impl Startup {
    pub fn is_over(&self) -> bool {
        self.is_over
    }
}

impl Engine {
    pub(super) fn begin_startup(&mut self) {
        self.startup.announced = Some(self.barriers.next());
    }

    pub(super) fn count_ready_core(&mut self) {
        self.startup.ready += 1;
    }

    fn is_known_to_all(&self) -> bool {
        self.startup.announced.is_some_and(|barrier| self.barriers.has_passed(barrier))
    }

    fn are_all_ready(&self) -> bool {
        self.startup.ready == self.placement.cores() && !self.streams.has_creations()
    }

    pub(super) fn can_advance_startup(&self) -> bool {
        !self.startup.is_over && (self.is_known_to_all() || self.are_all_ready())
    }

    pub(super) fn advance_startup(&mut self) {
        if self.is_known_to_all() {
            self.startup.announced = None;
            match self.placement.owner(Slot::FIRST) {
                first if first == self.placement.here() => self.count_ready_core(),
                first => self.post.send(first, Note::Ready),
            }
        }
        if !self.startup.is_over && self.are_all_ready() {
            self.tell_others(|| Note::Serve);
            self.serve();
        }
    }

    pub(super) fn serve(&mut self) {
        self.startup.is_over = true;
        self.is_serving = !self.store.is_stopping();
        self.review_restored_shared();
    }
}
