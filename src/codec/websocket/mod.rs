//! WebSocket (RFC 6455) as a server sees it: the opening handshake, and frames with no extension.

mod frame;
mod handshake;

pub use frame::{FrameError, Header, Mask, Opcode, Status, encode_close, encode_header};
pub use handshake::{LONGEST_REQUEST, Refusal, Upgrade};
