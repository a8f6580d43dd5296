//! Byte buffers: borrowed or shared on the way in, pooled on the way out, aligned for the disk.
//!
//! Small things are copied and large things are shared; [`SHARE_FROM`] is the line between them.

mod aligned;
mod meter;
mod outbox;
mod pool;
mod slice;

pub use aligned::{AlignedBuffer, BLOCK, round_to_block};
pub use meter::Meter;
pub use outbox::{Outbox, Writer};
pub use pool::Pool;
pub use slice::Slice;

/// From this size up a payload is shared by reference. Below it a copy is cheaper than the
/// allocation, the reference counts and the extra I/O vectors.
pub const SHARE_FROM: usize = 8 << 10;
