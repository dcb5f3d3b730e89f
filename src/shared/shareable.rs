//! What can be put behind the lock.

use std::fmt::Debug;

/// What [`Shared`](crate::Shared) can hold: an allocator, a cluster or a scheduler. It is sealed.
#[expect(private_bounds, reason = "the private supertrait is the seal")]
pub trait Shareable: Refresh<Self::Snapshot> {
    /// The owned copy that readers get.
    type Snapshot: Clone + Debug + Send + Sync + 'static;
}

pub(super) trait Refresh<S> {
    /// Takes a snapshot, reusing what it can of the last one.
    fn refresh(&mut self) -> S;

    /// Whether snapshots have waiters to show.
    const HAS_QUEUE: bool = false;
}
