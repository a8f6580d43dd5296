//! Learns that every other core has handled all that this one has sent so far.
//!
//! Notes between two cores keep their order, so the answer to a ping proves it. One ping at the end
//! of a turn serves everything that the turn asked for.

use std::collections::VecDeque;

/// The default has always passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Barrier(u64);

#[derive(Debug)]
pub(super) struct Barriers {
    other_cores: usize,
    passed: u64,
    /// For each barrier after that one, the answers still to come.
    awaited: VecDeque<usize>,
    is_wanted: bool,
}

impl Barriers {
    pub fn new(cores: usize) -> Self {
        Self { other_cores: cores - 1, passed: 0, awaited: VecDeque::new(), is_wanted: false }
    }

    /// A barrier behind all that this turn sends.
    pub fn next(&mut self) -> Barrier {
        self.is_wanted = self.other_cores > 0;
        Barrier(self.passed + self.awaited.len() as u64 + u64::from(self.is_wanted))
    }

    /// The barrier to ping the other cores with, if the turn asked for one.
    pub fn take_ping(&mut self) -> Option<Barrier> {
        std::mem::take(&mut self.is_wanted).then(|| {
            self.awaited.push_back(self.other_cores);
            Barrier(self.passed + self.awaited.len() as u64)
        })
    }

    pub fn answered(&mut self, barrier: Barrier) {
        self.awaited[(barrier.0 - self.passed - 1) as usize] -= 1;
        while self.awaited.pop_front_if(|answers| *answers == 0).is_some() {
            self.passed += 1;
        }
    }

    pub fn has_passed(&self, barrier: Barrier) -> bool {
        barrier.0 <= self.passed
    }
}
