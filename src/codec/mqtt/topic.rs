//! The syntax of topic names and filters (sections 4.7 and 4.8.2). Matching them is routing's job.

use super::{DecodeError, MAX_STRING_LEN};

pub(super) const NOT_IN_TOPIC: [u8; 3] = [0, b'+', b'#'];
const SHARE_PREFIX: &str = "$share/";

/// Whether `text` can travel as an MQTT string.
pub fn is_valid_string(text: &str) -> bool {
    text.len() <= MAX_STRING_LEN && !contains_any(text.as_bytes(), [0])
}

/// Whether a message can be published on `topic`.
#[inline]
pub fn is_valid_topic(topic: &str) -> bool {
    (1..=MAX_STRING_LEN).contains(&topic.len()) && !contains_any(topic.as_bytes(), NOT_IN_TOPIC)
}

/// The same for the bytes of a string.
#[inline]
pub fn topic_name(bytes: &[u8]) -> Option<&str> {
    simdutf8::basic::from_utf8(bytes).ok().filter(|topic| is_valid_topic(topic))
}

/// Whether `filter` is not empty, each wildcard fills a level, and `#` comes last (MQTT-4.7.1-1,
/// MQTT-4.7.1-2, MQTT-4.7.3-1).
pub fn is_valid_filter(filter: &str) -> bool {
    let is_level = |level: &str| level == "+" || !level.contains(['+', '#']);
    let levels = if filter == "#" { "" } else { filter.strip_suffix("/#").unwrap_or(filter) };
    !filter.is_empty() && is_valid_string(filter) && levels.split('/').all(is_level)
}

/// The two parts of `$share/GROUP/FILTER`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SharedFilter<'a> {
    pub group: &'a str,
    pub filter: &'a str,
}

impl<'a> SharedFilter<'a> {
    /// Splits a shared subscription's filter; gives `None` for any other filter.
    pub fn parse(filter: &'a str) -> Result<Option<Self>, DecodeError> {
        let Some(rest) = filter.strip_prefix(SHARE_PREFIX) else { return Ok(None) };
        match rest.split_once('/') {
            // MQTT-4.8.2-1, MQTT-4.8.2-2
            Some((group, filter)) if is_valid_topic(group) && is_valid_filter(filter) => {
                Ok(Some(Self { group, filter }))
            }
            _ => Err(DecodeError::InvalidSharedFilter),
        }
    }
}

/// Whether any of `needles` is in `bytes`.
///
/// Topics are mostly too short to repay `memchr`'s dispatch. Blocks of a fixed size with no early
/// exit compile to a few inline vector compares, and the last block overlaps the one before it, so
/// that no tail is left to take a byte at a time.
#[inline]
pub(super) fn contains_any<const N: usize>(bytes: &[u8], needles: [u8; N]) -> bool {
    if let Some(last) = bytes.last_chunk::<16>() {
        let (blocks, _) = bytes.as_chunks::<16>();
        blocks.iter().any(|block| in_block(block, needles)) || in_block(last, needles)
    } else if let (Some(first), Some(last)) = (bytes.first_chunk::<8>(), bytes.last_chunk::<8>()) {
        in_block(first, needles) | in_block(last, needles)
    } else {
        bytes.iter().any(|byte| needles.iter().any(|needle| needle == byte))
    }
}

#[inline]
fn in_block<const LEN: usize, const N: usize>(block: &[u8; LEN], needles: [u8; N]) -> bool {
    let mut found = false;
    for needle in needles {
        for &byte in block {
            found |= byte == needle;
        }
    }
    found
}
