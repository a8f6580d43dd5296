//! How a shard waits between turns: whether it spins first, and when it lets work gather.
//!
//! Waking, and a send for each socket, cost the same for one small message as for a hundred. So a
//! shard that is woken very often waits for a crowd of receives, as a network card does before it
//! interrupts. That must not slow a few clients that each wait for an answer, and so would never make a
//! crowd: whenever one does not come in time, the shard stops waiting for them, for longer each time.

use std::time::Duration;

use crate::time::Instant;

/// The receives that a gathering waits for.
pub(super) const CROWD: usize = 48;
const LONGEST_ABSTENTION: Duration = Duration::from_secs(1);

/// The settings of these names. Zero is never.
#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    pub spin_time: Duration,
    pub gather_time: Duration,
}

#[derive(Clone, Copy, Debug)]
enum State {
    /// These many receives have come since then.
    Counting(usize, Instant),
    Ready,
    Gathering(Instant),
    Abstaining(Instant),
}

#[derive(Debug)]
pub(super) struct Gathering {
    longest: Duration,
    state: State,
    abstention: Duration,
}

impl Gathering {
    pub fn new(longest: Duration) -> Self {
        Self { longest, state: State::Counting(0, Instant(0)), abstention: longest }
    }

    #[inline]
    pub fn begin_turn(&mut self, receives: usize, now: Instant) {
        let is_recent = |since: Instant| now - since < self.longest;
        self.state = match self.state {
            State::Counting(count, since) if is_recent(since) && count + receives >= CROWD => {
                State::Ready
            }
            State::Counting(count, since) if is_recent(since) => {
                State::Counting(count + receives, since)
            }
            State::Gathering(since) if is_recent(since) => {
                self.abstention = (self.abstention / 2).max(self.longest);
                State::Ready
            }
            State::Gathering(_) => {
                self.abstention = (self.abstention * 2).min(LONGEST_ABSTENTION);
                State::Abstaining(now + self.abstention)
            }
            State::Abstaining(until) if now < until => State::Abstaining(until),
            // It had other work, and did not gather.
            State::Ready | State::Counting(..) | State::Abstaining(_) => State::Counting(0, now),
        };
    }

    /// How long to wait for a crowd, if the shard should, and has at least that long to spare.
    #[inline]
    pub fn begin(
        &mut self,
        spare: Option<Duration>,
        now: impl FnOnce() -> Instant,
    ) -> Option<Duration> {
        let is_due =
            matches!(self.state, State::Ready) && spare.is_none_or(|it| it >= self.longest);
        is_due.then(|| {
            self.state = State::Gathering(now());
            self.longest
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONGEST: Duration = Duration::from_micros(500);

    /// For a second, a receive comes every `gap` microseconds while fewer than `clients` wait for the
    /// shard. Returns how many came, and how many of them waited in a gathering.
    fn serve(longest: Duration, gap: u64, clients: usize) -> (usize, usize) {
        let (mut gathering, mut now) = (Gathering::new(longest), Instant(0));
        let (mut all, mut gathered) = (0, 0);
        while now < Instant(1_000_000) {
            let (receives, took) = match gathering.begin(None, || now) {
                None => (1, gap),
                Some(time) => {
                    let time = time.as_micros() as u64;
                    let receives = clients.min(CROWD).min((time / gap) as usize);
                    gathered += receives;
                    (receives, if receives == CROWD { gap * CROWD as u64 } else { time })
                }
            };
            (all, now) = (all + receives, Instant(now.0 + took));
            gathering.begin_turn(receives, now);
        }
        (all, gathered)
    }

    #[test]
    fn a_steady_crowd_is_gathered_unless_that_is_turned_off() {
        let (all, gathered) = serve(LONGEST, 5, 1000);
        assert!(all >= 200_000 && gathered > all - 100, "{gathered} of {all}");
        assert_eq!(serve(Duration::ZERO, 5, 1000), (200_000, 0));
    }

    #[test]
    fn sparse_traffic_never_waits() {
        assert_eq!(serve(LONGEST, 20, 1000), (50_000, 0));
    }

    #[test]
    fn a_few_clients_that_wait_for_their_answers_are_hardly_ever_held() {
        let (all, gathered) = serve(LONGEST, 5, 16);
        assert!(all > 198_000 && (1..200).contains(&gathered), "{gathered} of {all}");
    }
}
