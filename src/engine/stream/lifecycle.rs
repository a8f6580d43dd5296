//! Each core's part when a stream is created, altered or deleted.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::{Stream, StreamId};
use crate::engine::routing::Collector;
use crate::engine::{Engine, Note};
use crate::log::{Sequence, Urgency};
use crate::mesh::Slot;
use crate::message::topic::{has_wildcard, overlap};

/// Once the wildcard streams have more filters than this, all streams are taken to overlap, since each
/// of those filters is compared with every other.
const FILTERS_COMPARED: usize = 1024;

#[derive(Debug)]
pub enum StreamNote {
    /// The owners of a stream's partitions open them. Only then does any core use the stream.
    Open(Arc<Stream>),
    Use(Arc<Stream>),
    /// No core uses the stream. Only then do the owners remove its partitions.
    Withdraw(StreamId),
    Close(Arc<Stream>),
    /// Forwarding stops while this stream is altered.
    Pause(StreamId),
    /// For the first core: all that the sender has forwarded is confirmed, and that is synced.
    Paused(StreamId),
    Resume(Arc<Stream>),
}

/// Which streams' records another stream may collect. It errs toward yes.
#[derive(Debug, Default)]
pub(super) struct Overlaps {
    with_wildcard: Vec<Arc<Stream>>,
    overlapped: BTreeSet<StreamId>,
    has_given_up: bool,
    /// No stream that collects has had a lower limit on a message.
    pub strictest: Option<usize>,
}

impl Overlaps {
    pub fn contains(&self, stream: StreamId) -> bool {
        self.has_given_up || self.overlapped.contains(&stream)
    }
}

#[derive(Debug, Default)]
pub(super) struct Pauses {
    /// Alterations that are under way, and those of them that wait for this core.
    count: usize,
    unconfirmed: Vec<StreamId>,
    /// Each is confirmed once its commit, which has the routers' cursors, is synced.
    syncing: VecDeque<(Sequence, StreamId)>,
}

/// Whether `collector` may want a record that is produced to `source`.
fn may_collect(collector: &Stream, source: &Stream) -> bool {
    let wanted = |topic: &str| collector.topics.filters.iter().any(|f| overlap(&f.pattern, topic));
    source.topics.published().any(wanted)
}

impl Engine {
    /// Tells every core, this one too.
    pub(super) fn tell_streams(&mut self, note: impl Fn() -> StreamNote) {
        self.tell_others(|| Note::Stream(note()));
        self.handle_stream_note(note());
    }

    pub(in crate::engine) fn handle_stream_note(&mut self, note: StreamNote) {
        match note {
            StreamNote::Open(stream) => self.open_stream(&stream),
            StreamNote::Use(stream) => {
                self.use_stream(stream);
                self.recast_shadows();
            }
            StreamNote::Withdraw(id) => {
                self.withdraw_stream(id);
                self.recast_shadows();
            }
            StreamNote::Close(stream) => {
                stream.partitions().for_each(|id| self.close_partition(id));
                self.streams.closed.insert(stream.id());
            }
            StreamNote::Pause(id) => {
                self.streams.pauses.count += 1;
                self.streams.pauses.unconfirmed.push(id);
            }
            StreamNote::Paused(id) => self.count_paused_core(id),
            StreamNote::Resume(stream) => {
                self.streams.pauses.count -= 1;
                self.wake_parked_routers();
                // A reader that waits learns so of new partitions.
                stream.partitions().for_each(|id| self.fire_all_watches(id));
            }
        }
    }

    fn use_stream(&mut self, stream: Arc<Stream>) {
        self.withdraw_stream(stream.id());
        for (index, filter) in stream.topics.filters.iter().enumerate() {
            self.routes.collect(&filter.pattern, Collector { stream: stream.id(), filter: index });
        }
        self.find_overlaps(&stream);
        self.catalog.insert(stream);
    }

    fn withdraw_stream(&mut self, id: StreamId) {
        let Some(stream) = self.catalog.remove(id) else { return };
        stream.topics.filters.iter().for_each(|filter| self.routes.uncollect(&filter.pattern, id));
        self.streams.overlaps.with_wildcard.retain(|other| other.id() != id);
        self.streams.overlaps.overlapped.remove(&id);
    }

    fn find_overlaps(&mut self, stream: &Arc<Stream>) {
        let Overlaps { with_wildcard, overlapped, has_given_up, strictest } =
            &mut self.streams.overlaps;
        let limit = Some(stream.settings.max_message).filter(|_| !stream.topics.filters.is_empty());
        *strictest = strictest.iter().copied().chain(limit).min();
        let is_wild = stream.topics.published().any(has_wildcard);
        let compared = with_wildcard.iter().chain(is_wild.then_some(stream));
        *has_given_up |=
            compared.map(|each| each.topics.filters.len() + 1).sum::<usize>() > FILTERS_COMPARED;
        if *has_given_up {
            return;
        }
        overlapped.extend(
            with_wildcard.iter().filter(|old| may_collect(stream, old)).map(|old| old.id()),
        );
        if is_wild {
            if self.catalog.streams().any(|old| may_collect(old, stream)) {
                overlapped.insert(stream.id());
            }
            with_wildcard.push(stream.clone());
        }
    }

    /// Routers then publish only what was there at the start, and relays nothing.
    pub(in crate::engine) fn is_forwarding_paused(&self) -> bool {
        self.streams.pauses.count > 0
    }

    pub(super) fn can_confirm_pauses(&self) -> bool {
        !self.streams.pauses.unconfirmed.is_empty()
            && !self.has_unconfirmed_forwards()
            && !self.are_routers_replaying()
    }

    pub(in crate::engine) fn confirm_pauses(&mut self) {
        let committed = self.store.committed();
        while let Some((_, id)) =
            self.streams.pauses.syncing.pop_front_if(|(after, _)| *after <= committed)
        {
            self.announce_pause(id);
        }
        if !self.can_confirm_pauses() {
            return;
        }
        for id in std::mem::take(&mut self.streams.pauses.unconfirmed) {
            self.skip_unpublished(id);
            self.store_cursors();
            self.streams.pauses.syncing.push_back((self.store.next_commit(Urgency::Now), id));
        }
    }

    fn announce_pause(&mut self, id: StreamId) {
        match self.placement.owner(Slot::FIRST) {
            first if first == self.placement.here() => self.count_paused_core(id),
            first => self.post.send(first, Note::Stream(StreamNote::Paused(id))),
        }
    }
}
