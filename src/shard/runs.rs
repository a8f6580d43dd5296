//! Takes a connection's frames several at a time, where its protocol can find them at a glance.

use std::sync::Arc;

use super::Server;
use super::connections::Connection;
use crate::auth::{Action, Resource};
use crate::engine::{ConnectionId, Outcome, Refusal};
use crate::message::{Qos, Run};
use crate::protocol::Skimmed;

/// What looking for a run counts for in a turn's budget, beside a quarter of its bytes.
const RUN_COST: usize = 128;

impl Server {
    /// Returns how many bytes are dealt with. It stops at whatever might change what the connection
    /// may do next: an event, or the end of its budget.
    #[inline]
    pub(super) fn skim(&mut self, id: ConnectionId, input: &[u8]) -> usize {
        let limits = &self.connections.environment.limits;
        let is_rated = limits.message_rate.is_some() || limits.byte_rate.is_some();
        // A subscriber that is not yet behind is given a whole run.
        let longest = Run::LONGEST.min(limits.subscriber_queue / 4);
        let read_ahead = limits.read_ahead;
        let Some(connection) = self.connections.get(id).filter(|it| it.is_announced && !is_rated)
        else {
            return 0;
        };
        let is_held = connection.holds > 0;
        let room = if is_held { read_ahead - connection.read_ahead } else { usize::MAX };
        let (input, budget) = (&input[..input.len().min(room)], self.allowance - connection.spent);

        let (mut client, mut used, mut cost) = (None, 0, 0);
        let work = self.engine.work();
        while used < input.len() {
            let spent = cost + (self.engine.work() - work);
            if spent >= budget || (used > 0 && self.engine.has_raised_events()) {
                break;
            }
            let rest = &input[used..input.len().min(used + longest)];
            match self.skim_once(id, rest, &mut client, budget - spent) {
                0 => break,
                len => (used, cost) = (used + len, cost + RUN_COST + len / 4),
            }
        }
        if used > 0 {
            self.spend(id, cost + (self.engine.work() - work), used);
            if let Some(connection) = self.connections.get(id)
                && connection.spent >= self.allowance
            {
                connection.torrent.begin();
            }
            self.dispatch_events();
        }
        used
    }

    #[inline]
    fn skim_once(
        &mut self,
        id: ConnectionId,
        input: &[u8],
        client: &mut Option<Arc<str>>,
        budget: usize,
    ) -> usize {
        let now = self.connections.now.instant;
        let Some((Connection { protocol, pass, .. }, environment)) =
            self.connections.with_environment(id)
        else {
            return 0;
        };
        let mut skimmed = protocol.skim(input, &mut self.scratch, environment);
        let (run, first) = match &mut skimmed {
            Skimmed::Nothing => return 0,
            Skimmed::Acknowledgements(len) => return *len,
            Skimmed::Run(run, first) => (run, *first),
        };
        if client.is_none() {
            *client = protocol.client().cloned();
        }
        run.publisher = client.as_deref().unwrap_or_default();
        let outcome = match pass.permit.check(Action::Publish, Resource::Topic, run.topic) {
            Ok(()) => self.engine.publish_run(run, (id, first), budget, &mut self.connections),
            Err(denial) => {
                pass.note(denial, now);
                environment.tally.refusals(Refusal::Denied, run.count());
                Some(Outcome::Refused(Refusal::Denied))
            }
        };
        if run.qos != Qos::AtMostOnce
            && let Some((connection, environment)) = self.connections.with_environment(id)
        {
            connection.protocol.run_published(run, outcome, &environment.tally);
        }
        run.len_of(run.count())
    }
}
