//! What readers get: a snapshot with its version and, for an allocator, its waiters.

use std::ops::Deref;

use super::shareable::Shareable;
use super::state::State;
use super::waiter::Waiter;
use crate::Snapshot;

/// An owned, consistent copy of a [`Shared`](crate::Shared) value at one moment.
///
/// It dereferences to the snapshot of the allocator, cluster or scheduler inside, so it reads the
/// same way. With the `serde` feature it serialises as that snapshot's fields plus `version` and,
/// for an allocator, `closed` and `waiters`.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct SharedSnapshot<S = Snapshot> {
    version: u64,
    #[cfg_attr(feature = "serde", serde(flatten))]
    value: S,
    #[cfg_attr(feature = "serde", serde(flatten))]
    queue: Option<QueueSnapshot>,
}

#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
struct QueueSnapshot {
    closed: bool,
    waiters: Vec<Waiter>,
}

impl<S> SharedSnapshot<S> {
    pub(super) fn of<T: Shareable<Snapshot = S>>(state: &mut State<T>) -> Self {
        let queue = T::HAS_QUEUE.then(|| QueueSnapshot {
            closed: state.queue.is_closed(),
            waiters: state.queue.waiters().cloned().collect(),
        });
        Self { version: state.version, value: state.value.refresh(), queue }
    }

    /// A number that starts at 0 and rises with every change. Two snapshots of one
    /// [`Shared`](crate::Shared) with the same version show the same state.
    pub fn version(&self) -> u64 {
        self.version
    }
}

impl SharedSnapshot<Snapshot> {
    /// Those who are waiting, in arrival order.
    pub fn waiters(&self) -> &[Waiter] {
        self.queue.as_ref().map_or(&[], |queue| &queue.waiters)
    }

    /// Whether [`close`](crate::SharedAllocator::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.closed)
    }
}

impl<S> Deref for SharedSnapshot<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.value
    }
}
