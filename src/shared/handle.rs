//! [`Shared`]: the lock, what can be put behind it, and the snapshots that readers get.

use std::fmt::{self, Debug};
use std::future::poll_fn;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::queue::{Ticket, Waiter};
use super::state::{Guarded, Locked, Mutex, block_on};
use crate::Snapshot;
use crate::allocator::Allocator;
use crate::cluster::{Cluster, ClusterSnapshot};
use crate::scheduler::{Scheduler, SchedulerSnapshot, TaskSnapshot};

/// An allocator, a cluster or a scheduler behind a lock. Clones are handles to the same value.
///
/// Readers get owned snapshots, so one that is slow or panics holds nobody up. The lock is never
/// held across a wait, which makes every method that is not documented to block safe to call
/// from async code. [`SharedAllocator`](crate::SharedAllocator) adds leases and waiting.
pub struct Shared<T: Shareable> {
    inner: Arc<Inner<T>>,
}

/// Where both locks are held, `recent` is taken first.
struct Inner<T: Shareable> {
    state: OwnCacheLine<Mutex<Guarded<T>>>,
    recent: OwnCacheLine<Mutex<Option<Recent<T::Snapshot>>>>,
}

/// Keeps readers that poll one lock from slowing the writer on the other. Cache lines are
/// prefetched in pairs, hence 128 bytes.
#[repr(align(128))]
struct OwnCacheLine<T>(T);

struct Recent<S> {
    /// The snapshot misses no write that finished before this.
    exact_at: Instant,
    snapshot: Arc<SharedSnapshot<S>>,
}

impl<T: Shareable> Shared<T> {
    /// Puts a value behind the lock. An allocator's live grants stay valid under their ids.
    pub fn new(value: T) -> Self {
        let state = OwnCacheLine(Mutex::new(Guarded::new(value)));
        Self { inner: Arc::new(Inner { state, recent: OwnCacheLine(Mutex::new(None)) }) }
    }

    /// Copies the state at this moment, missing no write.
    ///
    /// Every call takes the writers' lock. To poll, use [`recent_snapshot`](Self::recent_snapshot).
    pub fn snapshot(&self) -> SharedSnapshot<T::Snapshot> {
        SharedSnapshot::of(&mut self.lock())
    }

    /// Returns a snapshot that all readers share, taking a new one if it is older than `max_age`.
    ///
    /// It may miss any write younger than `max_age`, the caller's own too. However many readers
    /// poll, and however fast, writers pay for one snapshot per `max_age` at most.
    pub fn recent_snapshot(&self, max_age: Duration) -> Arc<SharedSnapshot<T::Snapshot>> {
        let called_at = Instant::now();
        let mut recent = self.inner.recent.0.lock();
        if let Some(Recent { exact_at, snapshot }) = &*recent
            && called_at.checked_duration_since(*exact_at).is_none_or(|age| age < max_age)
        {
            return Arc::clone(snapshot);
        }
        let exact_at = Instant::now();
        let mut state = self.lock();
        let snapshot = match &*recent {
            Some(last) if last.snapshot.version() == state.version => Arc::clone(&last.snapshot),
            _ => Arc::new(SharedSnapshot::of(&mut state)),
        };
        drop(state);
        let outdated = recent.replace(Recent { exact_at, snapshot: Arc::clone(&snapshot) });
        // Freeing a large snapshot takes time, so nobody is kept waiting for it.
        drop(recent);
        drop(outdated);
        snapshot
    }

    /// Blocks until the [version](SharedSnapshot::version) is above `seen`, then returns an exact
    /// snapshot, or `None` if `timeout` passes first.
    ///
    /// Changes are not queued: the snapshot is of the latest. Each return costs writers a
    /// snapshot, so beside a busy writer, pause between calls.
    pub fn wait_for_change(
        &self,
        seen: u64,
        timeout: Duration,
    ) -> Option<Arc<SharedSnapshot<T::Snapshot>>> {
        let mut watch = Watch { shared: self, seen, ticket: None };
        block_on(timeout, |waker| watch.poll(waker))
    }

    /// [`wait_for_change`](Self::wait_for_change) for any async runtime. It is cancel-safe.
    pub async fn wait_for_change_async(&self, seen: u64) -> Arc<SharedSnapshot<T::Snapshot>> {
        let mut watch = Watch { shared: self, seen, ticket: None };
        poll_fn(|context| watch.poll(context.waker())).await
    }

    #[inline]
    pub(super) fn lock(&self) -> Locked<'_, T> {
        Locked::new(self.inner.state.0.lock())
    }
}

impl<T: Shareable> Clone for Shared<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self { inner: Arc::clone(&self.inner) }
    }
}

// A caller's panic can fall only between two calls on the value, and each leaves it consistent.
impl<T: Shareable> UnwindSafe for Shared<T> {}
impl<T: Shareable> RefUnwindSafe for Shared<T> {}

/// Takes no lock, so that a handle can be logged from anywhere.
impl<T: Shareable> Debug for Shared<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Shared").finish_non_exhaustive()
    }
}

/// One reader's wait for a newer version.
struct Watch<'a, T: Shareable> {
    shared: &'a Shared<T>,
    seen: u64,
    ticket: Option<Ticket>,
}

impl<T: Shareable> Watch<'_, T> {
    fn poll(&mut self, waker: &Waker) -> Poll<Arc<SharedSnapshot<T::Snapshot>>> {
        // Cloning and dropping a waker run the caller's code, so both happen outside the lock.
        let waker = waker.clone();
        let mut state = self.shared.lock();
        if state.version > self.seen {
            drop(state);
            // The change that raised the version also cleared the watchers.
            self.ticket = None;
            return Poll::Ready(self.shared.recent_snapshot(Duration::ZERO));
        }
        let ticket = *self.ticket.get_or_insert_with(|| state.draw_ticket());
        let replaced = state.watchers.insert(ticket, waker);
        drop(state);
        drop(replaced);
        Poll::Pending
    }
}

impl<T: Shareable> Drop for Watch<'_, T> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            let waker = self.shared.lock().watchers.remove(&ticket);
            drop(waker);
        }
    }
}

/// What [`Shared`] can hold: an allocator, a cluster or a scheduler. It is sealed.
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

macro_rules! query {
    ($($value:ident),*) => {$(
        impl Shared<$value> {
            /// Asks the live value something with no copy, such as how much is free or whether a
            /// request would fit. It makes no new version, and an allocator's answer ignores its
            /// waiters.
            ///
            /// The closure holds the lock. Keep it short, and do not use this `Shared` or drop one
            /// of its leases inside it, which would deadlock. Anything that displays or exports
            /// state should read a snapshot instead.
            pub fn query<R>(&self, ask: impl FnOnce(&$value) -> R) -> R {
                ask(&self.lock().value)
            }
        }
    )*};
}

query!(Allocator, Cluster, Scheduler);

macro_rules! share {
    ($value:ident, $snapshot:ident) => {
        impl Shareable for $value {
            type Snapshot = $snapshot;
        }

        impl Refresh<$snapshot> for $value {
            fn refresh(&mut self) -> $snapshot {
                self.refresh_snapshot()
            }
        }

        impl Shared<$value> {
            /// Runs `change` under the lock as one step: no snapshot shows a part of it.
            ///
            /// Every call makes a new version. Keep the closure short, and do not use this `Shared`
            /// inside it, which would deadlock. If it panics, the calls that it had finished stand
            /// and the lock stays usable.
            pub fn update<R>(&self, change: impl FnOnce(&mut $value) -> R) -> R {
                let mut state = self.lock();
                state.mark_changed();
                change(&mut state.value)
            }
        }
    };
}

share!(Cluster, ClusterSnapshot);
share!(Scheduler, SchedulerSnapshot);

impl Shared<Scheduler> {
    /// Lists the tasks as [`Scheduler::tasks`] does. The lock is held only to copy the scheduler, and
    /// not while places, waits and expected starts are worked out.
    pub fn tasks(&self) -> Vec<TaskSnapshot> {
        self.query(Scheduler::clone).tasks().collect()
    }
}

/// An owned, consistent copy of a [`Shared`] value at one moment.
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
    pub(super) fn of<T: Shareable<Snapshot = S>>(state: &mut Guarded<T>) -> Self {
        let queue = T::HAS_QUEUE.then(|| QueueSnapshot {
            closed: state.queue.is_closed(),
            waiters: state.queue.waiters().cloned().collect(),
        });
        Self { version: state.version, value: state.value.refresh(), queue }
    }

    /// A number that starts at 0 and rises with every change. Two snapshots of one
    /// [`Shared`] with the same version show the same state.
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
