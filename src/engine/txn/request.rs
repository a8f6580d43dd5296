//! What a protocol asks about transactions, and what it is told.

use serde::{Deserialize, Serialize};
use thiserror::Error;

use crate::auth::Resource;
use crate::engine::stream::PartitionId;
use crate::time::Timestamp;

/// One incarnation of a transactional producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incarnation {
    pub producer: i64,
    pub epoch: i16,
}

/// What a transaction writes to. The order is on disk.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Participant {
    Partition(PartitionId),
    /// Its offsets.
    Group(String),
}

/// The order is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TxnState {
    Empty,
    Ongoing,
    /// It is decided, and its markers are being written.
    Ending {
        is_commit: bool,
    },
    Ended {
        is_commit: bool,
    },
}

/// A transactional id's producer, and its latest transaction. It is on disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transaction {
    pub current: Incarnation,
    /// The incarnation that asked for the current one, and may ask again if the answer was lost.
    pub(super) previous: Option<Incarnation>,
    pub timeout_ms: u32,
    pub state: TxnState,
    pub participants: std::collections::BTreeSet<Participant>,
    pub started: Option<Timestamp>,
    pub(super) updated: Timestamp,
}

#[derive(Debug)]
pub enum TxnRequest {
    /// Fences every earlier incarnation, and aborts its transaction. A producer that names the one
    /// which it has is refused unless that is the latest. Replies with `Incarnation`.
    Begin { timeout_ms: i32, held: Option<Incarnation> },
    /// Replies with `Done` once the participants take the transaction's writes.
    Add(Incarnation, Vec<Participant>),
    /// Replies with `Done` once every marker is synced.
    End { by: Incarnation, is_commit: bool },
    /// Replies with `Described`.
    Describe,
}

#[derive(Debug)]
pub enum TxnReply {
    Incarnation(Result<Incarnation, TxnError>),
    Done(Result<(), TxnError>),
    Described(Option<Box<Transaction>>),
    /// Those of one core, each with its id.
    Listed(Vec<(String, Incarnation, TxnState)>),
}

#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum TxnError {
    #[error("a transaction's timeout is from 1 ms to 15 minutes")]
    BadTimeout,
    #[error("the transactional id has no such producer")]
    UnknownProducer,
    #[error("a newer producer has the transactional id, or the transaction has timed out")]
    Fenced,
    #[error("the producer has no such transaction open")]
    NotOpen,
    #[error("the producer's last transaction is still ending, or the disk is far behind")]
    Busy,
    #[error("the broker's disk is failing, or its transactions take as much memory as they may")]
    Unavailable,
    #[error("the access list does not allow it")]
    Denied(Resource),
}
