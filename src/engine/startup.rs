//! Holds clients and routers back until the cores are ready for them, in two rounds.
//!
//! First every core comes to know every stream and every stored interest. Then the relays forward
//! what they had at the start, so that no new message overtakes it from another core.

use super::barrier::Barrier;
use super::{Engine, Note};
use crate::config::Limits;
use crate::mesh::Slot;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Round {
    #[default]
    Announcing,
    Replaying,
    Over,
}

#[derive(Debug, Default)]
pub(super) struct Startup {
    round: Round,
    /// Behind all that this core had to announce.
    announced: Barrier,
    has_reported: bool,
    /// On the first core: how many cores have finished the round.
    ready: usize,
}

impl Startup {
    pub fn is_replaying(&self) -> bool {
        self.round == Round::Replaying
    }

    pub fn is_over(&self) -> bool {
        self.round == Round::Over
    }
}

impl Engine {
    /// Replaces those that it started with. Only limits that nothing is sized from may differ.
    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
        self.announce_shelf();
    }

    pub(super) fn begin_startup(&mut self) {
        self.startup.announced = self.barriers.next();
    }

    pub(super) fn count_ready_core(&mut self) {
        self.startup.ready += 1;
    }

    fn has_finished_round(&self) -> bool {
        match self.startup.round {
            _ if self.startup.has_reported => false,
            Round::Announcing => self.barriers.has_passed(self.startup.announced),
            Round::Replaying => !self.relay.is_replaying() && !self.has_unconfirmed_forwards(),
            Round::Over => false,
        }
    }

    fn have_all_finished(&self) -> bool {
        self.startup.ready == self.placement.cores() && !self.streams.has_changes()
    }

    pub(super) fn can_advance_startup(&self) -> bool {
        self.has_finished_round() || self.have_all_finished()
    }

    pub(super) fn advance_startup(&mut self) {
        if self.has_finished_round() {
            self.startup.has_reported = true;
            match self.placement.owner(Slot::FIRST) {
                first if first == self.placement.here() => self.count_ready_core(),
                first => self.post.send(first, Note::Ready),
            }
        }
        if self.have_all_finished() {
            self.startup.ready = 0;
            self.tell_others(|| Note::NextRound);
            self.begin_next_round();
        }
    }

    pub(super) fn begin_next_round(&mut self) {
        if self.startup.round == Round::Announcing {
            (self.startup.round, self.startup.has_reported) = (Round::Replaying, false);
            return;
        }
        self.startup.round = Round::Over;
        self.is_serving = !self.store.is_stopping();
        self.review_restored_shared();
        self.remove_orphans();
        self.resume_groups();
        self.resume_transactions();
    }
}
