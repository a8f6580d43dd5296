//! Kafka's error code for each of the engine's errors.

use crate::auth::Resource;
use crate::batch::BatchError;
use crate::codec::kafka::{ResponseError, StrBytes};
use crate::engine::stream::StreamError;
use crate::engine::{self, TxnError};

/// What a request is refused with before the engine hears of it.
pub type Refusal = (ResponseError, &'static str);

pub const NO_SUCH_TOPIC: Refusal =
    (ResponseError::UnknownTopicOrPartition, "there is no such topic");

pub const TOPIC_DENIED: Refusal =
    (ResponseError::TopicAuthorizationFailed, "the access list does not allow it");

/// The longest name that is stored, since older versions give a string a 16-bit length.
pub const LONGEST_ID: usize = i16::MAX as usize;

/// An error message may quote the request, and older versions give it a 16-bit length.
const MAX_MESSAGE_LEN: usize = 1024;

pub fn code_of(error: &StreamError) -> ResponseError {
    match error {
        StreamError::BadName => ResponseError::InvalidTopicException,
        StreamError::Denied => ResponseError::TopicAuthorizationFailed,
        StreamError::Exists => ResponseError::TopicAlreadyExists,
        StreamError::BadPartitionCount { .. } | StreamError::NotMorePartitions { .. } => {
            ResponseError::InvalidPartitions
        }
        StreamError::BadConfig(_) => ResponseError::InvalidConfig,
        StreamError::NoSuchPartition => ResponseError::UnknownTopicOrPartition,
        StreamError::OutOfRange { .. } => ResponseError::OffsetOutOfRange,
        StreamError::BadBatch(error) => code_of_batch(error),
        StreamError::BadRecord(_) => ResponseError::InvalidRecord,
        StreamError::TooLarge { .. } | StreamError::Refused(engine::Refusal::TooLarge) => {
            ResponseError::MessageTooLarge
        }
        StreamError::BadTimestamp => ResponseError::InvalidTimestamp,
        StreamError::OutsideTransaction => ResponseError::InvalidTxnState,
        StreamError::OnlyCompacted => ResponseError::PolicyViolation,
        StreamError::OutOfOrderSequence => ResponseError::OutOfOrderSequenceNumber,
        StreamError::StaleEpoch => ResponseError::InvalidProducerEpoch,
        StreamError::DiskUnavailable | StreamError::Damaged | StreamError::Refused(_) => {
            ResponseError::KafkaStorageError
        }
        // Clients take this one to mean that the batch may have been stored.
        StreamError::Unknown => ResponseError::RequestTimedOut,
    }
}

/// A client retries a corrupt batch, since the network may be at fault, and not an invalid one.
fn code_of_batch(error: &BatchError) -> ResponseError {
    match error {
        BatchError::UnknownMagic(_) | BatchError::BadLength(_) | BatchError::BadChecksum { .. } => {
            ResponseError::CorruptMessage
        }
        BatchError::UnknownCodec(_) => ResponseError::UnsupportedCompressionType,
        BatchError::InflatesPastLimit { .. } => ResponseError::MessageTooLarge,
        BatchError::LogAppendTimeFromClient => ResponseError::InvalidTimestamp,
        BatchError::Truncated
        | BatchError::OldMagic(_)
        | BatchError::CountMismatch
        | BatchError::BadOffsetDeltas
        | BatchError::BadCompression(_)
        | BatchError::MalformedRecord
        | BatchError::Empty
        | BatchError::ControlFromClient
        | BatchError::BadProducer => ResponseError::InvalidRecord,
    }
}

/// For a version older than KAFKA_STORAGE_ERROR: the code that makes its clients retry instead.
pub fn before_storage_errors(code: ResponseError) -> ResponseError {
    match code {
        ResponseError::KafkaStorageError => ResponseError::NotLeaderOrFollower,
        other => other,
    }
}

pub fn message(reason: impl ToString) -> Option<StrBytes> {
    let mut text = reason.to_string();
    text.truncate(text.floor_char_boundary(MAX_MESSAGE_LEN));
    Some(StrBytes::from_string(text))
}

/// A response's error code and message.
pub fn explain(error: &StreamError) -> (i16, Option<StrBytes>) {
    (code_of(error).code(), message(error))
}

pub fn refuse((code, reason): Refusal) -> (i16, Option<StrBytes>) {
    (code.code(), message(reason))
}

/// Older versions do not know PRODUCER_FENCED.
pub fn of_transaction(error: TxnError, knows_fencing: bool) -> ResponseError {
    match error {
        TxnError::BadTimeout => ResponseError::InvalidTransactionTimeout,
        TxnError::Denied(Resource::Transaction) => {
            ResponseError::TransactionalIdAuthorizationFailed
        }
        TxnError::Denied(Resource::Group) => ResponseError::GroupAuthorizationFailed,
        TxnError::Denied(_) => ResponseError::TopicAuthorizationFailed,
        TxnError::UnknownProducer => ResponseError::InvalidProducerIdMapping,
        TxnError::Fenced if knows_fencing => ResponseError::ProducerFenced,
        TxnError::Fenced => ResponseError::InvalidProducerEpoch,
        TxnError::NotOpen => ResponseError::InvalidTxnState,
        TxnError::Busy => ResponseError::ConcurrentTransactions,
        TxnError::Unavailable => ResponseError::CoordinatorNotAvailable,
    }
}
