//! The bytes that consumers pass to each other through a classic group.
//!
//! Each begins with a version, and every version begins with the fields that are read here.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut};

/// The protocol type of a group of consumers.
pub const CONSUMER: &str = "consumer";

/// Collects no more items than there are bytes for, whatever the count says.
fn list<'a, T, C: FromIterator<T>>(
    bytes: &mut &'a [u8],
    mut item: impl FnMut(&mut &'a [u8]) -> Option<T>,
) -> Option<C> {
    let count = u32::try_from(bytes.try_get_i32().ok()?).ok()?;
    (0..count).map(|_| item(bytes)).collect()
}

fn text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let len = usize::try_from(bytes.try_get_i16().ok()?).ok()?;
    str::from_utf8(bytes.split_off(..len)?).ok()
}

/// The topics in a member's metadata, unless it is malformed or names more than `most`.
pub fn subscribed_topics(metadata: &[u8], most: usize) -> Option<BTreeSet<&str>> {
    let mut left = most;
    list(&mut metadata.get(2..)?, |bytes| {
        left = left.checked_sub(1)?;
        text(bytes)
    })
}

/// Each topic in a member's assignment, with its partitions.
pub fn assigned_partitions(assignment: &[u8]) -> Option<Vec<(&str, Vec<u32>)>> {
    list(&mut assignment.get(2..)?, |bytes| {
        Some((text(bytes)?, list(bytes, |bytes| bytes.try_get_u32().ok())?))
    })
}

/// Version 0 of either, for one topic, with no user data.
fn of_one_topic(topic: &str, partitions: Option<&[u32]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.put_i16(0);
    bytes.put_i32(1);
    bytes.put_i16(topic.len() as i16);
    bytes.put_slice(topic.as_bytes());
    if let Some(partitions) = partitions {
        bytes.put_i32(partitions.len() as i32);
        partitions.iter().for_each(|index| bytes.put_u32(*index));
    }
    bytes.put_i32(-1);
    bytes
}

pub fn subscription(topic: &str) -> Vec<u8> {
    of_one_topic(topic, None)
}

pub fn assignment(topic: &str, partitions: &[u32]) -> Vec<u8> {
    of_one_topic(topic, Some(partitions))
}
