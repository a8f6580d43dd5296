//! What the broker does with a message, in no wire protocol's terms.

mod request;
pub mod stream;

pub use request::*;
