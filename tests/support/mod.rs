//! What the tests of storage share, whether their broker is simulated, embedded or a process.

// Each test binary uses its own part of this.
#![allow(dead_code)]

pub mod binary;
pub mod fixture;
pub mod groups;
pub mod kafka;
pub mod transactor;
