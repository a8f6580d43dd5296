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

    /// Takes the frames at the start of `rest` that repeat `frame`, but for the next stamp at `at`.
    /// The last payload that was taken must be in `frame`. Returns their length.
    #[inline]
    pub fn extend_by_repeats(&mut self, frame: &[u8], at: usize, rest: &[u8]) -> usize {
        let mut stamp = self.first_stamp + (u128::from(self.count) << NUMBER_SHIFT);
        let (head, noise) = (&frame[..at], &frame[at + STAMP_LEN..]);
        let allowed = rest.chunks_exact(frame.len()).take((self.most - self.count) as usize);
        let repeats = allowed.take_while(|next| {
            stamp += 1 << NUMBER_SHIFT;
            next[at..].first_chunk() == Some(&stamp.to_be_bytes())
                && are_same(&next[..at], head)
                && are_same(&next[at + STAMP_LEN..], noise)
        });
        let count = repeats.count();
        self.count += count as u64;
        count * frame.len()
    }

    pub fn is_open(&self) -> bool {
        self.count < self.most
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
        None if one.len() >= 8 => {
            one.first_chunk::<8>() == other.first_chunk()
                && one.last_chunk::<8>() == other.last_chunk()
        }
        _ => one == other,
    }
}
