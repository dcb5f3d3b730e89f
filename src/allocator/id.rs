//! What names a grant, and what makes each name unique.

use std::fmt;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Names a grant. No two grants in a process ever share an id, so a stale, repeated or foreign
/// release is always caught. Ids of one allocator order by age; they mean nothing after a restart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GrantId {
    /// Never zero, so that an `Option<GrantId>` is returned in two registers.
    pub(super) serial: NonZeroU64,
    pub(super) cell: u32,
}

impl fmt::Display for GrantId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serial.fmt(f)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for GrantId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.serial.get())
    }
}

/// The id is not that of a live grant of this allocator.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("grant {0} is not held here: it was released already, or another allocator made it")]
pub struct UnknownGrant(pub(crate) GrantId);

/// Serials that no other ledger will use, drawn in blocks to keep the atomic off the hot path.
#[derive(Debug, Default)]
pub(super) struct Serials {
    /// A multiple of the block size when the block is spent.
    last: u64,
}

impl Serials {
    const BLOCK: u64 = 1 << 12;

    #[inline]
    pub(super) fn next(&mut self) -> NonZeroU64 {
        static DRAWN: AtomicU64 = AtomicU64::new(0);
        if self.last.is_multiple_of(Self::BLOCK) {
            std::hint::cold_path();
            self.last = DRAWN.fetch_add(Self::BLOCK, Relaxed);
        }
        self.last += 1;
        NonZeroU64::new(self.last).unwrap_or(NonZeroU64::MAX)
    }
}

impl Clone for Serials {
    /// A copy draws its own block, which makes its later grants foreign to the original.
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// Names one state of a host's layout. Hosts of one edition resolve every request alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Edition(u64);

impl Edition {
    pub(super) fn new() -> Self {
        static DRAWN: AtomicU64 = AtomicU64::new(1);
        Self(DRAWN.fetch_add(1, Relaxed))
    }
}
