//! Copies surviving messages to the end of the core's spool: out of its oldest segment while it is
//! mostly dead, and out of every retired spool.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Page, Place, RECORD_COST, Reader, log_of};
use crate::batch::Offset;
use crate::engine::Engine;
use crate::engine::deferred::Deferred;
use crate::engine::queue::{Body, ChunkId, QueueNote};

const TURN_BUDGET: usize = 256 << 10;
const CHUNK_COST: usize = 2 << 10;

#[derive(Debug, Default)]
pub(super) struct Cleaner {
    page: Option<Arc<Page>>,
    is_page_awaited: bool,
    /// The page's messages that are copied already, with their lengths. It is a user of each copy,
    /// so that one stays for the next queue that points to the original.
    copies: BTreeMap<Place, (Place, usize)>,
    /// Bytes that it has copied beyond those written or released, which keeps its cost in step with
    /// the traffic. A start owes nothing.
    debt: i64,
    has_left_retired_spools: bool,
    /// Cores that have said so, this one included.
    cores_that_left: usize,
}

impl Cleaner {
    /// More than one pass over all that is `live` is never saved up.
    pub fn earn(&mut self, bytes: u64, live: u64) {
        self.debt = (self.debt - bytes as i64).max(-(live as i64));
    }

    pub fn take_page(&mut self, page: Arc<Page>) {
        (self.page, self.is_page_awaited) = (Some(page), false);
    }

    pub fn first_copy(&self) -> Option<Offset> {
        self.copies.values().map(|(copy, _)| copy.offset).min()
    }
}

impl Engine {
    /// Lets the cleaner pass once over what a start found.
    pub(in crate::engine) fn spool_restored(&mut self) {
        self.spool.cleaner.debt = -(self.spool.live as i64);
    }

    fn first_retired_anchor(&self) -> Option<(Place, ChunkId)> {
        let spool = &self.spool;
        let first = spool.anchors.first().filter(|(place, _)| place.spool != spool.own);
        first.copied().or_else(|| {
            let last = spool.anchors.last().filter(|(place, _)| place.spool != spool.own)?.0;
            let start = Place { offset: Offset(0), ..last };
            spool.anchors.range((start, (super::QueueId::FIRST, 0))..).next().copied()
        })
    }

    pub(super) fn next_to_move(&self) -> Option<(Place, ChunkId)> {
        let spool = &self.spool;
        let may_write =
            || !self.store.is_stalled() && !self.is_disk_behind() && !self.is_spool_damaged();
        if spool.anchors.is_empty()
            || spool.cleaner.is_page_awaited
            || !self.is_serving
            || !may_write()
        {
            return None;
        }
        self.first_retired_anchor().or_else(|| {
            let (log, slack) = (log_of(spool.own), 2 * self.store.sizes().spool_segment);
            let oldest_end = self.store.first_closed_end(log)?;
            let anchor = spool.first_own_anchor().filter(|(place, _)| place.offset < oldest_end)?;
            (spool.cleaner.debt <= 0 && self.store.bytes(log) > 2 * spool.live + slack)
                .then_some(anchor)
        })
    }

    pub(in crate::engine) fn clean_spool(&mut self) {
        let budget = self.work + TURN_BUDGET;
        while let Some((place, chunk)) = self.next_to_move() {
            if self.work >= budget {
                return;
            }
            let held = self.spool.cleaner.page.clone().filter(|page| page.covers(place));
            let Some(page) = held.or_else(|| {
                self.let_go_of_copies();
                self.fetch_page(place, Reader::Cleaner)
            }) else {
                self.spool.cleaner.is_page_awaited = true;
                return;
            };
            self.move_survivors(chunk, &page);
            self.spool.cleaner.page = Some(page);
        }
        self.let_go_of_copies();
        if self.is_serving
            && !self.spool.cleaner.has_left_retired_spools
            && self.first_retired_anchor().is_none()
        {
            self.spool.cleaner.has_left_retired_spools = true;
            self.after_commit(Deferred::LeftRetiredSpools);
        }
    }

    fn let_go_of_copies(&mut self) {
        self.spool.cleaner.page = None;
        for (copy, len) in std::mem::take(&mut self.spool.cleaner.copies).into_values() {
            self.spool.forget_user(copy, len);
        }
    }

    /// Points a chunk's entries that lie in `page` at copies.
    fn move_survivors(&mut self, (id, number): ChunkId, page: &Page) {
        self.work += CHUNK_COST;
        let (spool, store) = (&mut self.spool, &mut self.store);
        let backlog = self.queues.backlog(id);
        let mut entries = backlog.take_chunk(number, store.table());
        for entry in entries.iter_mut().flatten() {
            let Body::Spooled(place) = &mut entry.body else { continue };
            if !page.covers(*place) {
                continue;
            }
            let len = entry.len as usize;
            let (copy, _) = spool.cleaner.copies.get(place).copied().unwrap_or_else(|| {
                // What was lost stays lost, and its reader counts it.
                let mut packed = page.message(*place).map(Vec::from).unwrap_or_default();
                packed.resize(len, u8::MAX);
                self.work += len;
                if place.spool == spool.own {
                    spool.cleaner.debt += (len as u64 + RECORD_COST) as i64;
                }
                (spool.write(store, &packed), len)
            });
            spool.cleaner.copies.insert(*place, (copy, len));
            spool.count_user(copy, len, false);
            spool.forget_user(std::mem::replace(place, copy), len);
        }
        backlog.put_chunk(number, entries, spool);
    }

    pub(in crate::engine) fn announce_leaving_retired_spools(&mut self) {
        self.placement.all().for_each(|core| self.tell_queues(core, QueueNote::LeftRetiredSpools));
    }

    pub(in crate::engine) fn core_left_retired_spools(&mut self) {
        self.spool.cleaner.cores_that_left += 1;
        if self.spool.cleaner.cores_that_left == self.placement.cores() {
            self.spool.retired.iter().for_each(|log| self.store.trim(*log, Offset(i64::MAX)));
        }
    }
}
