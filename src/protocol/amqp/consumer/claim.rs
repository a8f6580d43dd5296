//! What an unsettled delivery holds at its source, and how each verdict lets go of it.

use crate::engine::{Loan, Request, Verdict};
use crate::protocol::amqp::shared::{Shared, UNAWAITED};
use crate::protocol::{Context, reader};

#[derive(Clone, Copy, Debug)]
pub enum Claim {
    Loan(Loan),
    /// It holds a group's offset back.
    Record(reader::Place),
}

impl Claim {
    pub fn settle(self, verdict: Verdict, shared: &mut Shared, cx: &mut Context<'_>) {
        match (self, verdict) {
            (Self::Loan(loan), _) => cx.requests.push((UNAWAITED, Request::Settle(loan, verdict))),
            (Self::Record(place), Verdict::Returned { .. }) => shared.readers.release(place),
            (Self::Record(place), Verdict::Accepted | Verdict::Rejected) => {
                shared.readers.finish(place);
            }
        }
    }
}
