//! Reads a spool a batch at a time, for readers on any core, in the order that they asked.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::{Place, log_of};
use crate::batch::{Batch, Offset};
use crate::engine::Engine;
use crate::engine::queue::{QueueId, QueueNote};
use crate::log::{self, Read};
use crate::mesh::{Core, Share};
use crate::time::Instant;

/// How many waiting readers have their batch loaded at one time.
const LOADS_AT_ONCE: usize = 4;
const RETRY_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
pub enum Reader {
    Queue(QueueId),
    Cleaner,
}

/// One batch of a spool.
#[derive(Debug)]
pub struct Page {
    spool: Share,
    offsets: Range<Offset>,
    batch: Bytes,
    /// Where each offset's message is. There are none in a batch that a repair put over a hole.
    messages: Vec<Range<usize>>,
}

impl Page {
    fn new(place: Place, batch: Option<Bytes>) -> Self {
        let mut page = Self {
            spool: place.spool,
            offsets: place.offset..place.offset + 1,
            batch: batch.unwrap_or_default(),
            messages: Vec::new(),
        };
        let mut never_inflated = Vec::new();
        if let Ok(batch) = Batch::parse(&page.batch)
            && batch.base_offset() <= place.offset
            && let Ok(records) = batch.records(&mut never_inflated, 0)
        {
            page.offsets = batch.base_offset()..batch.next_offset();
            let values = records.flatten().filter_map(|record| record.value);
            page.messages.extend(values.map(|value| {
                let start = value.as_ptr().addr() - page.batch.as_ptr().addr();
                start..start + value.len()
            }));
        }
        page
    }

    pub fn covers(&self, place: Place) -> bool {
        place.spool == self.spool && self.offsets.contains(&place.offset)
    }

    /// The packed message at a place that it covers, unless that was lost to damage.
    pub fn message(&self, place: Place) -> Option<Bytes> {
        let index = usize::try_from(place.offset.0 - self.offsets.start.0).ok()?;
        Some(self.batch.slice(self.messages.get(index)?.clone()))
    }
}

type Waiter = (Place, Core, Reader);

#[derive(Debug, Default)]
pub(super) struct Reads {
    /// Many queues often want the same batch, one after another.
    latest: Option<Arc<Page>>,
    loading: VecDeque<Waiter>,
    unsynced: Vec<Waiter>,
    retry_at: Option<Instant>,
}

enum Unready {
    Unsynced,
    Loading,
    Damaged,
}

impl Engine {
    /// The page that covers `place`, if it is at hand. If not, `reader` is given it later.
    pub(in crate::engine) fn fetch_page(
        &mut self,
        place: Place,
        reader: Reader,
    ) -> Option<Arc<Page>> {
        let (here, owner) =
            (self.placement.here(), self.placement.owner(log_of(place.spool).slot()));
        if let Some(page) = self.spool.reads.latest.as_ref().filter(|page| page.covers(place)) {
            return Some(page.clone());
        } else if owner != here {
            self.tell_queues(owner, QueueNote::Read(place, reader));
            return None;
        }
        self.read_or_wait((place, here, reader))
    }

    pub(in crate::engine) fn read_spool_ahead(&mut self, place: Place) {
        if place.spool == self.spool.own {
            self.store.read_ahead(place.log(), place.offset);
        }
    }

    pub(in crate::engine) fn read_for(&mut self, waiter @ (_, core, reader): Waiter) {
        if let Some(page) = self.read_or_wait(waiter) {
            self.give_page(core, reader, page);
        }
    }

    fn read_or_wait(&mut self, waiter: Waiter) -> Option<Arc<Page>> {
        match self.read_page(waiter.0) {
            Ok(page) => return Some(page),
            Err(Unready::Unsynced) => self.spool.reads.unsynced.push(waiter),
            Err(Unready::Loading) => self.spool.reads.loading.push_back(waiter),
            Err(Unready::Damaged) => self.turn_away(waiter),
        }
        None
    }

    /// The cleaner need not hear, since it could only wait for a repair.
    fn turn_away(&mut self, (_, core, reader): Waiter) {
        if let Reader::Queue(id) = reader {
            self.tell_queues(core, QueueNote::Damaged(id));
        }
    }

    fn read_page(&mut self, place: Place) -> Result<Arc<Page>, Unready> {
        let (log, spool) = (log_of(place.spool), &mut self.spool);
        if let Some(page) = spool.reads.latest.as_ref().filter(|page| page.covers(place)) {
            return Ok(page.clone());
        }
        let is_own = place.spool == spool.own;
        if is_own && (self.store.bounds(log).durable..spool.next).contains(&place.offset) {
            return Err(Unready::Unsynced);
        }
        let is_known = is_own || spool.retired.contains(&log);
        let batch = match is_known.then(|| self.store.read(log, place.offset, 1)) {
            Some(Read::Loading) => return Err(Unready::Loading),
            Some(Read::Damaged) => return Err(Unready::Damaged),
            Some(Read::Ready { chunks, .. }) => chunks.into_iter().next(),
            Some(Read::OutOfRange) | None => None,
        };
        let page = Arc::new(Page::new(place, batch));
        self.work += page.messages.len() * 16;
        spool.reads.latest = Some(page.clone());
        Ok(page)
    }

    pub(in crate::engine) fn give_page(&mut self, core: Core, reader: Reader, page: Arc<Page>) {
        match reader {
            _ if core != self.placement.here() => {
                self.tell_queues(core, QueueNote::Page(reader, page));
            }
            Reader::Queue(id) => self.queue_has_page(id, page),
            Reader::Cleaner => self.spool.cleaner.take_page(page),
        }
    }

    pub(in crate::engine) fn spool_event(&mut self, event: &log::Event) {
        match event {
            log::Event::Durable(_) => {
                let waiters = std::mem::take(&mut self.spool.reads.unsynced);
                waiters.into_iter().for_each(|waiter| self.read_for(waiter));
            }
            log::Event::Unreadable(_) => {
                self.spool.reads.retry_at.get_or_insert(self.now.instant + RETRY_AFTER);
            }
            _ => {
                self.announce_spool_damage();
                self.resume_loading();
            }
        }
    }

    fn resume_loading(&mut self) {
        let mut still_loading = 0;
        while still_loading < LOADS_AT_ONCE
            && let Some(&waiter @ (place, core, reader)) =
                self.spool.reads.loading.get(still_loading)
        {
            match self.read_page(place) {
                Err(Unready::Loading) => still_loading += 1,
                result => {
                    self.spool.reads.loading.remove(still_loading);
                    match result {
                        Ok(page) => self.give_page(core, reader, page),
                        Err(_) => self.turn_away(waiter),
                    }
                }
            }
        }
    }

    pub(in crate::engine) fn retry_spool_reads(&mut self) {
        if self.spool.reads.retry_at.take_if(|due| *due <= self.now.instant).is_some() {
            self.resume_loading();
        }
    }

    pub(in crate::engine) fn spool_deadline(&self) -> Option<Instant> {
        self.next_to_move().map(|_| Instant(0)).or(self.spool.reads.retry_at)
    }
}
