//! The zigzag varints inside a record, and the byte strings that they prefix.
//!
//! Each `take_*` advances its input, and gives `None` for bytes that are missing or malformed.

const MORE: u8 = 0x80;
const NULL_LEN: i32 = -1;

/// Reads a varint of at most `BITS` bits. A padded encoding is accepted while it fits in as many
/// bytes as the longest value takes, which is what every consumer accepts too.
#[inline(always)]
fn take<const BITS: u32>(input: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0u64;
    let mut shift = 0;
    while shift < BITS {
        let byte = *input.split_off_first()?;
        let bits = u64::from(byte & !MORE);
        if shift + 7 > BITS && bits >> (BITS - shift) != 0 {
            return None;
        }
        zigzag |= bits << shift;
        if byte & MORE == 0 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
        shift += 7;
    }
    None
}

#[inline(always)]
pub fn take_i32(input: &mut &[u8]) -> Option<i32> {
    take::<32>(input).map(|value| value as i32)
}

#[inline(always)]
pub fn take_i64(input: &mut &[u8]) -> Option<i64> {
    take::<64>(input)
}

#[inline(always)]
pub fn take_nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_i32(input)? {
        NULL_LEN => Some(None),
        len => input.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}

#[inline(always)]
pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    take_nullable(input).flatten()
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub fn len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub fn nullable_len(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(len(NULL_LEN.into()), |bytes| len(bytes.len() as i64) + bytes.len())
}

#[inline]
pub fn put(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= u64::from(MORE) {
        out.push(rest as u8 | MORE);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
pub fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    match bytes {
        None => put(out, NULL_LEN.into()),
        Some(bytes) => {
            put(out, bytes.len() as i64);
            out.extend_from_slice(bytes);
        }
    }
}
