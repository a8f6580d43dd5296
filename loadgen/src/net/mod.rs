//! Bytes to and from a broker, with or without TLS.

mod line;
mod socket;
mod tls;

pub use line::Line;
pub use socket::{Input, MAX_FRAME, Socket};
pub use tls::{Tls, TlsFiles};
