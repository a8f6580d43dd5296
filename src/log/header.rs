//! What every header on disk has: a magic number, the format version, and a checksum of itself.
//! Numbers are little-endian.

use bytes::BufMut;

pub const FORMAT_VERSION: u16 = 1;
/// The magic number, the version and the checksum.
pub(super) const OVERHEAD: usize = 4 + 2 + 4;

pub(super) type Magic = [u8; 4];

/// CRC-32C. A fuzzer could never get past one.
pub(super) fn checksum(bytes: &[u8]) -> u32 {
    if cfg!(fuzzing) { 0 } else { crc_fast::crc32_iscsi(bytes) }
}

/// Fills `header`, which has exactly the room for what `fields` writes.
pub(super) fn write(header: &mut [u8], magic: Magic, fields: impl FnOnce(&mut &mut [u8])) {
    let (covered, sum) = header.split_last_chunk_mut().expect("a header holds its checksum");
    let mut rest = &mut covered[..];
    rest.put_slice(&magic);
    rest.put_u16_le(FORMAT_VERSION);
    fields(&mut rest);
    assert!(rest.is_empty(), "a header's fields fill it");
    *sum = checksum(covered).to_le_bytes();
}

/// The format version that `bytes` claim, if they begin with `magic`.
fn version(bytes: &[u8], magic: Magic) -> Option<u16> {
    bytes.strip_prefix(&magic)?.first_chunk().copied().map(u16::from_le_bytes)
}

/// The later format version that `bytes` have. If the checksum holds with our own version in its
/// place, they are a damaged header of ours.
pub(super) fn newer_version(bytes: &[u8], magic: Magic, len: usize) -> Option<u16> {
    let newer = version(bytes, magic).filter(|found| *found > FORMAT_VERSION)?;
    let mut ours = bytes[..len.min(bytes.len())].to_vec();
    (&mut ours[magic.len()..]).put_u16_le(FORMAT_VERSION);
    read(&ours, magic, len).is_none().then_some(newer)
}

/// The fields of the header of `len` bytes at the start of `bytes`, if it is sound.
pub(super) fn read(bytes: &[u8], magic: Magic, len: usize) -> Option<&[u8]> {
    let (covered, sum) = bytes.get(..len)?.split_last_chunk()?;
    let sound =
        version(covered, magic)? == FORMAT_VERSION && checksum(covered).to_le_bytes() == *sum;
    sound.then(|| &covered[magic.len() + size_of_val(&FORMAT_VERSION)..])
}
