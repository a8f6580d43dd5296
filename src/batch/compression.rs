//! Kafka's four compression codecs.
//!
//! Inflating takes memory as output is produced, up to the caller's limit, and never on a size that
//! the input merely claims. It is strict about framing: a batch is stored as it came, so input that
//! a consumer's library would reject has to be refused here.

use std::fmt;
use std::io::{self, Read, Write};

use zstd::zstd_safe;

use super::BatchError;

/// The least by which the output grows.
const MIN_GROWTH: usize = 16 * 1024;

/// How snappy-java, and so Kafka's Java client, opens a stream of length-prefixed snappy blocks.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The format's version, and the oldest version that can read it.
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_LEN: usize = 32 * 1024;
/// Snappy's densest element makes 64 bytes out of 3.
const SNAPPY_MAX_RATIO: usize = 22;

const LZ4_MAGIC: &[u8] = &0x184d_2204_u32.to_le_bytes();
const LZ4_HAS_BLOCK_CHECKSUMS: u8 = 1 << 4;
const LZ4_HAS_CONTENT_SIZE: u8 = 1 << 3;
const LZ4_HAS_CONTENT_CHECKSUM: u8 = 1 << 2;
const LZ4_BLOCK_IS_PLAIN: u32 = 1 << 31;
const LZ4_END_MARK: u32 = 0;

/// `ZSTD_error_dstSize_tooSmall`, negated as zstd's functions return it.
const ZSTD_OUTPUT_FULL: usize = 70usize.wrapping_neg();
/// The factor by which the room for zstd's output grows from one attempt to the next.
const ZSTD_GROWTH: usize = 4;

/// The codec of a batch's records. The values are those in the batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

enum Fault {
    Corrupt,
    PastLimit,
}

impl Compression {
    /// Every codec, in the order of their ids.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_id(id: u8) -> Result<Self, BatchError> {
        Self::ALL.get(usize::from(id)).copied().ok_or(BatchError::UnknownCodec(id))
    }

    /// The codec's name in Kafka's `compression.type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    /// Replaces the contents of `out` with what `input` inflates to.
    pub(super) fn inflate(
        self,
        input: &[u8],
        out: &mut Vec<u8>,
        limit: usize,
    ) -> Result<(), BatchError> {
        out.clear();
        let result = match self {
            Self::None => read_capped(input, out, limit),
            Self::Gzip => inflate_gzip(input, out, limit),
            Self::Snappy => inflate_snappy(input, out, limit),
            Self::Lz4 => inflate_lz4(input, out, limit),
            Self::Zstd => inflate_zstd(input, out, limit),
        };
        result.map_err(|fault| match fault {
            Fault::Corrupt => BatchError::BadCompression(self),
            Fault::PastLimit => BatchError::InflatesPastLimit { limit },
        })
    }

    /// Compresses `out[from..]` where it lies.
    pub(super) fn deflate_tail(self, out: &mut Vec<u8>, from: usize) {
        let deflate = match self {
            Self::None => return,
            Self::Gzip => deflate_gzip,
            Self::Snappy => deflate_snappy,
            Self::Lz4 => deflate_lz4,
            Self::Zstd => deflate_zstd,
        };
        let plain = out.split_off(from);
        deflate(&plain, out).expect("compressing into memory does not fail");
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Reads to the end, doubling `out` but never past the one byte that proves `limit` exceeded.
fn read_capped(mut reader: impl Read, out: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
    loop {
        let room = limit.checked_sub(out.len()).ok_or(Fault::PastLimit)?;
        let step = out.len().max(MIN_GROWTH).min(room.saturating_add(1));
        out.reserve_exact(step);
        let read = (&mut reader).take(step as u64).read_to_end(out).map_err(|_| Fault::Corrupt)?;
        if read < step {
            return Ok(());
        }
    }
}

fn inflate_gzip(mut input: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
    read_capped(flate2::bufread::GzDecoder::new(&mut input), out, limit)?;
    if input.is_empty() { Ok(()) } else { Err(Fault::Corrupt) }
}

/// Reads xerial's framing, or the single raw block that librdkafka sends.
fn inflate_snappy(input: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
    let Some(framed) = input.strip_prefix(XERIAL_MAGIC) else {
        return inflate_snappy_block(input, out, limit);
    };
    let mut blocks = framed.get(XERIAL_VERSIONS.len()..).ok_or(Fault::Corrupt)?;
    while !blocks.is_empty() {
        let (len, rest) = blocks.split_first_chunk().ok_or(Fault::Corrupt)?;
        let len = u32::from_be_bytes(*len) as usize;
        let (block, rest) = rest.split_at_checked(len).ok_or(Fault::Corrupt)?;
        inflate_snappy_block(block, out, limit)?;
        blocks = rest;
    }
    Ok(())
}

fn inflate_snappy_block(block: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
    let len = snap::raw::decompress_len(block).map_err(|_| Fault::Corrupt)?;
    if len > block.len().saturating_mul(SNAPPY_MAX_RATIO) {
        return Err(Fault::Corrupt);
    }
    let start = out.len();
    let room = limit - start;
    if len > room {
        return Err(Fault::PastLimit);
    }
    if len > out.capacity() - start {
        out.reserve_exact(start.clamp(len, room));
    }
    out.resize(start + len, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..]).map_err(|_| Fault::Corrupt)?;
    Ok(())
}

/// The decoder's own buffers hold at most three blocks, and the format caps a block at 4 MiB.
fn inflate_lz4(mut input: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
    // lz4_flex takes the end of its input for the end of the frame; other decoders do not.
    if !matches!(after_lz4_frame(input), Some([])) {
        return Err(Fault::Corrupt);
    }
    read_capped(lz4_flex::frame::FrameDecoder::new(&mut input), out, limit)?;
    if input.is_empty() { Ok(()) } else { Err(Fault::Corrupt) }
}

/// The bytes after the frame that opens `input`, if that frame is whole.
fn after_lz4_frame(input: &[u8]) -> Option<&[u8]> {
    let [flags, _block_size, rest @ ..] = input.strip_prefix(LZ4_MAGIC)? else { return None };
    let len_if = |flag: u8, len: usize| if flags & flag == 0 { 0 } else { len };
    let (_header_checksum, mut rest) =
        rest.get(len_if(LZ4_HAS_CONTENT_SIZE, 8)..)?.split_first()?;
    loop {
        let (block, after) = rest.split_first_chunk()?;
        let len = match u32::from_le_bytes(*block) {
            LZ4_END_MARK => return after.get(len_if(LZ4_HAS_CONTENT_CHECKSUM, 4)..),
            block => (block & !LZ4_BLOCK_IS_PLAIN) as usize,
        };
        rest = after.get(len + len_if(LZ4_HAS_BLOCK_CHECKSUMS, 4)..)?;
    }
}

/// Decodes in one call, so that the output is the decoder's window and the window size that a frame
/// asks for costs nothing. When the output does not fit, starts again with more room.
fn inflate_zstd(input: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
    let mut room = input.len().max(MIN_GROWTH);
    loop {
        room = room.saturating_mul(ZSTD_GROWTH).max(out.capacity()).min(limit);
        out.reserve_exact(room);
        match zstd_safe::decompress(out, input) {
            Ok(len) if len <= limit => return Ok(()),
            Err(ZSTD_OUTPUT_FULL) if room < limit => out.clear(),
            Ok(_) | Err(ZSTD_OUTPUT_FULL) => return Err(Fault::PastLimit),
            Err(_) => return Err(Fault::Corrupt),
        }
    }
}

fn deflate_gzip(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
    encoder.write_all(plain)?;
    encoder.finish().map(drop)
}

fn deflate_snappy(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.extend_from_slice(XERIAL_MAGIC);
    out.extend_from_slice(&XERIAL_VERSIONS);
    let mut encoder = snap::raw::Encoder::new();
    let mut block = vec![0; snap::raw::max_compress_len(plain.len().min(XERIAL_BLOCK_LEN))];
    for chunk in plain.chunks(XERIAL_BLOCK_LEN) {
        let len = encoder.compress(chunk, &mut block)?;
        out.extend_from_slice(&(len as u32).to_be_bytes());
        out.extend_from_slice(&block[..len]);
    }
    Ok(())
}

fn deflate_lz4(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

    // Kafka's Java client reads independent blocks only.
    let frame = FrameInfo::new().block_mode(BlockMode::Independent).block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(frame, out);
    encoder.write_all(plain)?;
    encoder.finish()?;
    Ok(())
}

fn deflate_zstd(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.extend_from_slice(&zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL)?);
    Ok(())
}
