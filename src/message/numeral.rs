//! Ids and times as text, on the stack and without `fmt`: every collected record needs one.

use super::MessageId;
use crate::time::Timestamp;

/// Room for the longest [`MessageId`].
const CAPACITY: usize = 48;

/// ASCII text, written from its end.
#[derive(Clone, Copy, Debug)]
pub struct Numeral {
    bytes: [u8; CAPACITY],
    start: usize,
}

impl Numeral {
    const EMPTY: Self = Self { bytes: [0; CAPACITY], start: CAPACITY };

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(self.as_bytes()).unwrap_or_default()
    }

    #[inline]
    fn prepend(&mut self, byte: u8) {
        self.start -= 1;
        self.bytes[self.start] = byte;
    }

    #[inline]
    fn prepend_number<const RADIX: u64>(&mut self, mut number: u64) {
        loop {
            self.prepend(b"0123456789abcdef"[(number % RADIX) as usize]);
            number /= RADIX;
            if number == 0 {
                return;
            }
        }
    }
}

impl From<MessageId> for Numeral {
    #[inline]
    fn from(id: MessageId) -> Self {
        let mut text = Self::EMPTY;
        text.prepend_number::<10>(id.sequence);
        text.prepend(b'-');
        text.prepend_number::<10>(id.part.into());
        text.prepend(b'-');
        text.prepend_number::<16>(id.source);
        text
    }
}

impl From<Timestamp> for Numeral {
    fn from(Timestamp(millis): Timestamp) -> Self {
        millis.into()
    }
}

impl From<i64> for Numeral {
    fn from(number: i64) -> Self {
        let mut text = Self::EMPTY;
        text.prepend_number::<10>(number.unsigned_abs());
        if number < 0 {
            text.prepend(b'-');
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_and_shortest_values_fit() {
        let longest = MessageId { source: u64::MAX, part: u32::MAX, sequence: u64::MAX };
        assert_eq!(longest.to_string(), "ffffffffffffffff-4294967295-18446744073709551615");
        assert_eq!(MessageId::default().to_string(), "0-0-0");
        for millis in [i64::MIN, -1, 0, i64::MAX] {
            assert_eq!(Numeral::from(Timestamp(millis)).as_str(), millis.to_string());
        }
    }
}
