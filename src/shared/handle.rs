//! [`Shared`]: the lock, and the snapshots that are read behind it.

use std::fmt::{self, Debug};
use std::future::poll_fn;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::shareable::Shareable;
use super::snapshot::SharedSnapshot;
use super::state::{Locked, State};
use super::sync::{Mutex, block_on};
use super::waiter::Ticket;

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
    state: OwnCacheLine<Mutex<State<T>>>,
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
        let state = OwnCacheLine(Mutex::new(State::new(value)));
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
