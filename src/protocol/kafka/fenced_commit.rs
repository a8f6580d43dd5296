//! Finds out why a group refused offsets for being outside their transaction.
//!
//! A group forgets a producer at the marker, so it cannot tell a fenced one from one that never
//! added the group. Clients recover from the first and not from the second, so the transaction's
//! coordinator is asked which it was.

use super::call::{Call, Exchange};
use super::output::Response;
use crate::engine::group::GroupError;
use crate::engine::{Incarnation, Reply, Request, TxnError, TxnReply, TxnRequest};
use crate::protocol::Hangup;

/// A TxnOffsetCommit.
pub struct Explained {
    pub commit: Box<dyn Call>,
    pub transactional_id: String,
    pub by: Incarnation,
}

impl Call for Explained {
    fn reply(&mut self, part: usize, reply: Reply, exchange: &mut Exchange<'_, '_>) {
        match reply {
            Reply::Group(result)
                if matches!(*result, Err(GroupError::Transaction(TxnError::NotOpen))) =>
            {
                let id = std::mem::take(&mut self.transactional_id);
                exchange.ask(part, Request::Transaction(Box::new((id, TxnRequest::Describe))));
            }
            Reply::Transaction(TxnReply::Described(found)) => {
                let error = match found.map(|transaction| transaction.current) {
                    Some(current) if current == self.by => TxnError::NotOpen,
                    Some(current) if current.producer == self.by.producer => TxnError::Fenced,
                    _ => TxnError::UnknownProducer,
                };
                self.commit.reply(part, Reply::Group(Box::new(Err(error.into()))), exchange);
            }
            other => self.commit.reply(part, other, exchange),
        }
    }

    fn is_ready(&self) -> bool {
        self.commit.is_ready()
    }

    fn respond(self: Box<Self>, response: Response<'_, '_>) -> Result<(), Hangup> {
        self.commit.respond(response)
    }
}
