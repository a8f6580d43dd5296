//! Reads streams for a connection that is sent messages one at a time, at that connection's pace.
//!
//! A protocol opens readers, passes on the replies that are theirs, and calls [`Readers::run`] in
//! each flush. Readers ask the engine for no more than a Kafka fetch does. They give way to each
//! other only between batches, so those that share a pace have one batch inflated among them.
//!
//! A reader that [joins](Readers::join) a consumer group is used like any other. It reads the
//! partitions that the group grants it, and commits its progress there by itself.

mod copies;
mod lanes;
mod member;
mod partitions;
mod start;
#[cfg(test)]
mod tests;
mod watches;

use std::collections::VecDeque;
use std::sync::Arc;

pub use member::Membership;
pub use start::{Progress, Start};
use thiserror::Error;

use self::member::Member;
use self::partitions::Reader;
use self::watches::Watches;
use super::Context;
use crate::auth::{Action, Denial, Resource};
use crate::batch::Offset;
use crate::engine::access::rights;
use crate::engine::group::{GroupError, GroupReply};
use crate::engine::stream::{PartitionId, Stream, StreamError, StreamId};
use crate::engine::{Reply, Token};
use crate::message::{Delivery, Encodings};
use crate::time::Instant;

/// The work, roughly in bytes, that a connection's readers may do in one turn.
const TURN_BUDGET: usize = 1 << 20;
/// Reads that a connection may have ahead of its client. Each reader may have one regardless.
const AHEAD: usize = 8;

/// A reader's token has this bit, then a reader or a watched stream, and then a partition's index.
const TOKEN_MARK: u64 = 1 << 63;
const INDEX_BITS: u32 = 31;

fn token(subject: u32, index: u32) -> Token {
    Token(TOKEN_MARK | u64::from(subject) << INDEX_BITS | u64::from(index))
}

/// Whether the reply with this token is for [`Readers::reply`].
pub fn owns(token: Token) -> bool {
    token.0 & TOKEN_MARK != 0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReaderId(u32);

/// A record, as one reader came to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub reader: ReaderId,
    pub partition: u32,
    pub offset: Offset,
}

#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum ReadError {
    #[error("the connection has as many stream readers, or reads as many partitions, as it may")]
    TooMany,
    #[error("an offset is a start only in a stream with one partition")]
    AmbiguousOffset,
    #[error("the offset is past the stream's end, which is {0}")]
    PastEnd(Offset),
    #[error("partition {0}: {1}")]
    Partition(u32, StreamError),
    #[error(transparent)]
    Group(GroupError),
    #[error("the access list does not allow it")]
    Denied,
}

impl ReadError {
    pub fn is_denial(&self) -> bool {
        matches!(
            self,
            Self::Denied
                | Self::Partition(_, StreamError::Denied)
                | Self::Group(GroupError::Denied)
        )
    }
}

/// What the protocol must hear of a reader.
#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    /// Its start is fixed in every partition, so it will see all that is published from now on.
    Placed(ReaderId),
    /// It is closed.
    Failed(ReaderId, ReadError),
    /// It was closed, and its group has let it go and has its progress on disk, if the disk works.
    Left(ReaderId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taken {
    /// Sent, and nothing more will be heard of it.
    Settled,
    /// It holds the reader's progress back until [`Readers::finish`], or [`Readers::release`].
    Unacknowledged,
    /// The client can never take it.
    Dropped,
}

/// The protocol's side of its readers. `T` is what it keeps with each.
pub trait Sink<T> {
    fn has_room(&self, consumer: &T, cx: &Context<'_>) -> bool;

    fn wants(&mut self, consumer: &T, delivery: &Delivery<'_>) -> bool;

    /// Sends the message that was last wanted. It has not expired.
    fn take(
        &mut self,
        consumer: &T,
        place: Place,
        delivery: &Delivery<'_>,
        cx: &mut Context<'_>,
    ) -> Taken;
}

/// All the readers of one connection.
#[derive(Debug)]
pub struct Readers<T> {
    /// In the order of their turns.
    readers: VecDeque<Reader<T>>,
    made: u32,
    watches: Watches,
    encodings: Encodings,
    /// What is left for the turn that began at `turn`, in which there may be many flushes.
    budget: usize,
    turn: Option<Instant>,
}

impl<T> Default for Readers<T> {
    fn default() -> Self {
        Self {
            readers: VecDeque::new(),
            made: 0,
            watches: Watches::default(),
            encodings: Encodings::default(),
            budget: TURN_BUDGET,
            turn: None,
        }
    }
}

impl<T> Readers<T> {
    /// A [`Notice`] follows.
    pub fn open(
        &mut self,
        stream: &Arc<Stream>,
        start: Start,
        consumer: T,
        cx: &Context<'_>,
    ) -> Result<ReaderId, ReadError> {
        self.open_part(stream, None, start, consumer, cx)
    }

    /// The same for `only` one partition, which exists, if that is given.
    pub fn open_part(
        &mut self,
        stream: &Arc<Stream>,
        only: Option<u32>,
        start: Start,
        consumer: T,
        cx: &Context<'_>,
    ) -> Result<ReaderId, ReadError> {
        rights::read(&cx.pass.permit, stream).map_err(|_| ReadError::Denied)?;
        let limits = &cx.environment.limits;
        let count = only.map_or(stream.definition.partitions, |_| 1);
        let read: u32 = self.readers.iter().map(Reader::partitions).sum();
        if matches!(start, Start::Offset(_)) && count > 1 {
            return Err(ReadError::AmbiguousOffset);
        } else if self.readers.len() >= limits.readers || read + count > limits.partitions {
            return Err(ReadError::TooMany);
        }
        self.made = self.made.wrapping_add(1);
        let id = ReaderId(self.made);
        self.readers.push_back(Reader::new(id, stream.clone(), only, start, consumer));
        Ok(id)
    }

    /// Goes on from what [`progress`](Self::progress) gave. The reader is placed at once.
    pub fn resume(
        &mut self,
        stream: &Arc<Stream>,
        progress: &Progress,
        consumer: T,
        cx: &Context<'_>,
    ) -> Result<ReaderId, ReadError> {
        let id = self.open(stream, Start::First, consumer, cx)?;
        self.find(id).expect("it was just opened").resume(progress);
        Ok(id)
    }

    /// Opens a reader that is a member of a group. `start` counts only in partitions where the group
    /// has no offset. A [`Notice`] follows, and no record comes before it.
    pub fn join(
        &mut self,
        stream: &Arc<Stream>,
        start: Start,
        who: Membership<'_>,
        consumer: T,
        cx: &Context<'_>,
    ) -> Result<ReaderId, ReadError> {
        let id = self.open(stream, start, consumer, cx)?;
        let member = Member::new(who, id, stream.id(), cx);
        self.find(id).expect("it was just opened").member = Some(Box::new(member));
        Ok(id)
    }

    /// Joins again, with what [`progress`](Self::progress) gave for its start. While the group
    /// refuses it, it waits.
    pub fn rejoin(
        &mut self,
        stream: &Arc<Stream>,
        progress: &Progress,
        who: Membership<'_>,
        consumer: T,
        cx: &Context<'_>,
    ) -> Result<ReaderId, ReadError> {
        let id = self.join(stream, Start::First, who, consumer, cx)?;
        let reader = self.find(id).expect("it was just opened");
        reader.member.iter_mut().for_each(|member| member.is_patient = true);
        reader.resume(progress);
        Ok(id)
    }

    /// `None` until the reader is placed. A group keeps its members' progress, so theirs is their start.
    pub fn progress(&self, id: ReaderId) -> Option<Progress> {
        self.readers.iter().find(|reader| reader.id == id)?.progress()
    }

    /// A member commits and leaves its group, and [`Notice::Left`] follows.
    pub fn close(&mut self, id: ReaderId, cx: &mut Context<'_>) {
        let at = self.readers.iter().position(|reader| reader.id == id);
        if let Some(reader) = at.and_then(|at| self.readers.remove(at)) {
            reader.close(&mut self.watches, cx);
        }
    }

    /// Must be called when the connection ends, or its watches and its members would outlive it.
    pub fn close_all(&mut self, cx: &mut Context<'_>) {
        for reader in self.readers.drain(..) {
            reader.close(&mut self.watches, cx);
        }
    }

    /// The readers that the connection's permit no longer allows.
    pub fn denied(&self, cx: &Context<'_>) -> Vec<(ReaderId, Denial)> {
        let permit = &cx.pass.permit;
        let check = |reader: &Reader<T>| {
            rights::read(permit, cx.catalog.by_id(reader.stream.id()).unwrap_or(&reader.stream))?;
            let mut group = reader.member.iter().map(|member| &member.group);
            group.try_for_each(|name| permit.check(Action::Subscribe, Resource::Group, name))
        };
        self.readers.iter().filter_map(|reader| Some((reader.id, check(reader).err()?))).collect()
    }

    pub fn consumers(&mut self) -> impl Iterator<Item = (ReaderId, &mut T)> {
        self.readers.iter_mut().map(|reader| (reader.id, &mut reader.consumer))
    }

    fn find(&mut self, id: ReaderId) -> Option<&mut Reader<T>> {
        self.readers.iter_mut().find(|reader| reader.id == id)
    }

    /// The client has finished with a record that was [`Taken::Unacknowledged`].
    pub fn finish(&mut self, place: Place) {
        if let Some(reader) = self.find(place.reader) {
            reader.finish(place);
        }
    }

    /// The client gives such a record back. It comes again, before any later one of its partition.
    pub fn release(&mut self, place: Place) {
        if let Some(reader) = self.find(place.reader) {
            reader.release(place);
        }
    }

    /// Has the reader look again for the end of each partition, for [`Self::is_at_end`].
    pub fn seek_end(&mut self, id: ReaderId) {
        if let Some(reader) = self.find(id) {
            reader.seek_end();
        }
    }

    /// Whether it has offered all that its partitions held at the last [`Self::seek_end`].
    pub fn is_at_end(&self, id: ReaderId) -> bool {
        self.readers.iter().any(|reader| reader.id == id && reader.is_at_end())
    }

    pub fn reply(&mut self, token: Token, reply: Reply, cx: &mut Context<'_>) -> Option<Notice> {
        let subject = (token.0 >> INDEX_BITS) as u32;
        let (id, index) = (ReaderId(subject), token.0 as u32 & ((1 << INDEX_BITS) - 1));
        let is_placed = match reply {
            Reply::Located(Ok(found)) => self.find(id)?.located(index, found),
            Reply::Located(Err(error)) => {
                self.find(id).map(|_| Err(ReadError::Partition(index, error)))?
            }
            Reply::Read(result) => {
                self.find(id)?.read(index, result, cx.now.instant).map(|()| false)
            }
            Reply::Group(result) => match (self.find(id), *result) {
                (Some(reader), result) => reader.hear_group(result, cx.now.instant),
                (None, Ok(GroupReply::Granted(_) | GroupReply::Recalled(_))) => return None,
                (None, _) => return Some(Notice::Left(id)),
            },
            Reply::Grown => {
                for id in self.watches.fire(PartitionId { stream: StreamId(subject), index }) {
                    self.find(id).expect("a closed reader waits for nothing").wake(index);
                }
                Ok(false)
            }
            _ => Ok(false),
        };
        match is_placed {
            Ok(is_placed) => is_placed.then_some(Notice::Placed(id)),
            Err(error) => {
                self.close(id, cx);
                Some(Notice::Failed(id, error))
            }
        }
    }

    /// Delivers what there is room for, and asks for more. An error names a reader that is closed;
    /// the others go on at the next call.
    pub fn run(
        &mut self,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Result<(), (ReaderId, ReadError)> {
        if self.turn.replace(cx.now.instant) != Some(cx.now.instant) {
            self.budget = TURN_BUDGET;
        }
        // Asking comes first as well, so that busy readers cannot use up a new one's every turn.
        self.ask(cx);
        while self.budget > 0
            && let Some(at) = (self.readers.iter())
                .position(|reader| reader.has_records() && sink.has_room(&reader.consumer, cx))
        {
            let id = self.readers[at].id;
            match self.readers[at].offer(sink, &mut self.budget, &mut self.encodings, cx) {
                Ok(true) => {
                    let served = self.readers.remove(at);
                    self.readers.extend(served);
                }
                // It keeps the lead, so that no other reader inflates a batch meanwhile.
                Ok(false) => self.readers.make_contiguous()[..=at].rotate_right(1),
                Err(error) => {
                    self.close(id, cx);
                    return Err((id, error));
                }
            }
        }
        self.ask(cx);
        Ok(())
    }

    fn ask(&mut self, cx: &mut Context<'_>) {
        let mut ahead: usize = self.readers.iter().map(Reader::ahead).sum();
        for reader in &mut self.readers {
            reader.tend(cx);
            ahead -= reader.ahead();
            while self.budget > 0
                && (reader.ahead() == 0 || ahead + reader.ahead() < AHEAD)
                && let Some(cost) = reader.ask(&mut self.watches, cx)
            {
                self.budget = self.budget.saturating_sub(cost);
            }
            ahead += reader.ahead();
        }
    }

    /// When `run` must next be called if nothing else happens.
    pub fn deadline(&self) -> Option<Instant> {
        let own = self.readers.iter().filter_map(Reader::deadline);
        own.chain(self.turn.filter(|_| self.budget == 0)).min()
    }
}
