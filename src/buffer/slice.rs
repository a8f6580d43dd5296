//! Borrowed bytes that know whether they can be kept without a copy.

use std::ops::Deref;

use bytes::Bytes;

/// Bytes that lie either in a buffer that is about to be reused, or inside a shared [`Bytes`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Slice<'a> {
    bytes: &'a [u8],
    owner: Option<&'a Bytes>,
}

impl<'a> Slice<'a> {
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    pub fn is_shared(self) -> bool {
        self.owner.is_some()
    }

    /// `part` with this slice's owner if it lies inside this slice, and with none otherwise.
    #[inline]
    pub fn narrow(self, part: &'a [u8]) -> Self {
        let (outer, inner) = (self.bytes.as_ptr_range(), part.as_ptr_range());
        let inside = outer.start <= inner.start && inner.end <= outer.end;
        Self { bytes: part, owner: self.owner.filter(|_| inside) }
    }

    /// The bytes to keep: a reference if they are shared already, and a copy otherwise.
    pub fn to_shared(self) -> Bytes {
        match self.owner {
            Some(owner) => owner.slice_ref(self.bytes),
            None => Bytes::copy_from_slice(self.bytes),
        }
    }
}

impl<'a> From<&'a [u8]> for Slice<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self { bytes, owner: None }
    }
}

impl<'a> From<&'a Bytes> for Slice<'a> {
    fn from(owner: &'a Bytes) -> Self {
        Self { bytes: owner, owner: Some(owner) }
    }
}

impl Deref for Slice<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.bytes
    }
}
