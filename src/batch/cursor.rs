//! A batch whose records are visited a few at a time, over many turns, and inflated only once.

use std::ops::ControlFlow;

use bytes::{Buf, Bytes};

use super::{Batch, BatchError, Compression, HEADER_LEN, Record, Records};

#[derive(Debug)]
pub struct Cursor {
    batch: Bytes,
    /// The records not yet visited, inflated, and their number.
    records: Bytes,
    left: u32,
}

impl Cursor {
    /// Stands before the first record of `batch`, which is exactly one batch.
    pub fn new(batch: Bytes, inflate_limit: usize) -> Result<Self, BatchError> {
        let (parsed, mut inflated) = (Batch::parse(&batch)?, Vec::new());
        let (_, left) = parsed.records(&mut inflated, inflate_limit)?.remaining();
        let records = match parsed.compression() {
            Compression::None => batch.slice(HEADER_LEN..),
            _ => inflated.into(),
        };
        Ok(Self { batch, records, left })
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch::parse(&self.batch).expect("it was parsed when the cursor was made")
    }

    /// Visits records up to and including the one at which `visit` breaks. An error ends the batch.
    pub fn visit(
        &mut self,
        mut visit: impl FnMut(&Record<'_>) -> ControlFlow<()>,
    ) -> Result<(), BatchError> {
        let mut records = Records::resume(&self.batch(), &self.records, self.left);
        let last = records
            .find(|record| record.as_ref().ok().is_none_or(|record| visit(record).is_break()));
        let result = last.transpose().map(drop);
        let (rest, left) = records.remaining();
        self.records.advance(self.records.len() - rest.len());
        self.left = left;
        result
    }

    pub fn is_finished(&self) -> bool {
        self.left == 0
    }
}

/// Takes the first batch from a queue of runs of whole batches.
pub fn take_first(runs: &mut std::collections::VecDeque<Bytes>) -> Option<Bytes> {
    let run = runs.front_mut()?;
    let len = Batch::parse(run).expect("a run holds only whole batches").total_len();
    let batch = run.split_to(len);
    runs.pop_front_if(|run| run.is_empty());
    Some(batch)
}
