//! Deliveries that follow on from one that was checked in full. One read brings many of one write,
//! whose stamps differ only in their numbers, so they are compared and then counted all at once.

use super::{LANE_SHIFT, NUMBER_SHIFT, STAMP_LEN};

/// Up to this length, comparing in line is quicker than a call.
const SHORT: usize = 128;

#[derive(Default)]
pub struct Streak {
    pub reader: usize,
    pub lane: usize,
    pub due: u64,
    pub now: u64,
    pub count: u64,
    /// How many had been sent after the first.
    most: u64,
    first_stamp: u128,
}

impl Streak {
    pub fn after(reader: usize, first: &[u8], most: u64, now: u64) -> Self {
        let first_stamp = u128::from_be_bytes(*first.first_chunk().expect("it was checked"));
        let (lane, due) = ((first_stamp >> LANE_SHIFT) as usize, first_stamp as u64);
        Self { reader, lane, due, now, count: 0, most, first_stamp }
    }

    /// Returns whether `payload` is the next, and but for its stamp the same as `model`.
    #[inline]
    pub fn extend(&mut self, reader: usize, payload: &[u8], model: &[u8]) -> bool {
        let stamp = self.first_stamp + (u128::from(self.count + 1) << NUMBER_SHIFT);
        let is_next = self.count < self.most
            && reader == self.reader
            && payload.len() == model.len()
            && payload.first_chunk() == Some(&stamp.to_be_bytes())
            && are_same(&payload[STAMP_LEN..], &model[STAMP_LEN..]);
        self.count += u64::from(is_next);
        is_next
    }
}

/// They have the same length.
#[inline]
fn are_same(one: &[u8], other: &[u8]) -> bool {
    match one.last_chunk::<16>() {
        Some(last) if one.len() <= SHORT => {
            let mut chunks = one.as_chunks::<16>().0.iter().zip(other.as_chunks::<16>().0);
            Some(last) == other.last_chunk() && chunks.all(|(one, other)| one == other)
        }
        _ => one == other,
    }
}
