//! What a message says beside its topic and payload, in no protocol's form.

use std::borrow::Cow;

use crate::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields<'a> {
    /// The publisher's key, which picks the partition of a stream.
    pub key: Option<Cow<'a, [u8]>>,
    /// The publisher's timestamp.
    pub timestamp: Option<Timestamp>,
}
