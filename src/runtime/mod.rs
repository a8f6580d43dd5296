//! The only code that touches the kernel for a shard: its thread, its ring, its files, its clock.
//!
//! Sockets, and the writes that an acknowledgement waits for, go on one io_uring of the shard's
//! own. Cold reads and background writes go through a glommio executor on the same thread, in a
//! task queue with a low share.

#![allow(unsafe_code)]

mod background;
mod clock;
mod directory;
mod doorbell;
mod driver;
mod error;
mod files;
mod gate;
mod kernel;
mod provided;
mod ring;
mod sockets;
mod threads;
mod waiting;

pub use clock::thread_cpu_time;
pub use directory::DataDirectory;
pub use error::StartError;
pub use gate::{Gate, LiveTransport};
pub use kernel::{allowed_cpus, usable_memory};
pub use sockets::{Service, listen};
pub use threads::{Checker, Control, Shards};
pub use waiting::Waiting;
