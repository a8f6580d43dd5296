//! Counts the large payloads that are alive. However many sends on however many cores share one, it
//! counts once, which no sum over connections could do.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

use super::{SHARE_FROM, Slice};

/// Its clones share one count.
#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<AtomicUsize>);

struct Metered(Bytes, Meter);

impl AsRef<[u8]> for Metered {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Metered {
    fn drop(&mut self) {
        self.1.0.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}

impl Meter {
    pub fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// The same bytes, which count until the last reference goes. `None` if they would be copied to
    /// each subscriber, and so count there.
    #[inline]
    pub fn track(&self, payload: Slice<'_>) -> Option<Bytes> {
        (payload.len() >= SHARE_FROM).then(|| {
            self.0.fetch_add(payload.len(), Ordering::Relaxed);
            Bytes::from_owner(Metered(payload.to_shared(), self.clone()))
        })
    }
}
