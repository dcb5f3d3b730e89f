//! What the main lock guards, the guard that wakes sleepers once it has let go, and sleeping.

use std::collections::BTreeMap;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

// Unit tests get the primitives of shuttle, so that it chooses the interleaving.
#[cfg(not(test))]
pub(super) use parking_lot::{Mutex, MutexGuard};
#[cfg(test)]
use shuttle::thread;
#[cfg(test)]
pub(super) use shuttle_parking_lot::{Mutex, MutexGuard};
#[cfg(not(test))]
use std::thread;

use super::queue::{Queue, Ticket};

pub(super) struct Guarded<T> {
    pub(super) value: T,
    pub(super) version: u64,
    /// Always empty and open unless `T` is `Allocator`.
    pub(super) queue: Queue,
    /// Readers that wait for the next version.
    pub(super) watchers: BTreeMap<Ticket, Waker>,
    /// To be woken by the current holder of the lock, after it unlocks.
    pub(super) due: Vec<Waker>,
    last_ticket: Ticket,
}

impl<T> Guarded<T> {
    pub(super) fn new(value: T) -> Self {
        Self {
            value,
            version: 0,
            queue: Queue::default(),
            watchers: BTreeMap::new(),
            due: Vec::new(),
            last_ticket: Ticket::default(),
        }
    }

    pub(super) fn draw_ticket(&mut self) -> Ticket {
        self.last_ticket = self.last_ticket.next();
        self.last_ticket
    }

    /// Records that a snapshot would now read differently.
    #[inline]
    pub(super) fn mark_changed(&mut self) {
        self.version += 1;
        if !self.watchers.is_empty() {
            self.call_watchers();
        }
    }

    #[cold]
    fn call_watchers(&mut self) {
        self.due.extend(mem::take(&mut self.watchers).into_values());
    }
}

/// The held lock. Dropping it, in a panic too, unlocks and only then runs the wakers that are due.
pub(super) struct Locked<'a, T>(Option<MutexGuard<'a, Guarded<T>>>);

impl<'a, T> Locked<'a, T> {
    #[inline]
    pub(super) fn new(guard: MutexGuard<'a, Guarded<T>>) -> Self {
        Self(Some(guard))
    }
}

impl<T> Deref for Locked<'_, T> {
    type Target = Guarded<T>;

    #[inline]
    fn deref(&self) -> &Guarded<T> {
        self.0.as_ref().expect("the guard is kept until drop")
    }
}

impl<T> DerefMut for Locked<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Guarded<T> {
        self.0.as_mut().expect("the guard is kept until drop")
    }
}

impl<T> Drop for Locked<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(guard) = self.0.take()
            && !guard.due.is_empty()
        {
            unlock_and_wake(guard);
        }
    }
}

#[cold]
fn unlock_and_wake<T>(mut guard: MutexGuard<'_, Guarded<T>>) {
    let due = mem::take(&mut guard.due);
    drop(guard);
    for waker in due {
        // One task's broken waker must neither strand the rest nor unwind through this caller.
        // The panic hook has already reported it.
        let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
    }
}

struct Unpark(thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Polls on this thread, sleeping between wake-ups. Gives `None` once `timeout` has passed.
pub(super) fn block_on<R>(timeout: Duration, mut poll: impl FnMut(&Waker) -> Poll<R>) -> Option<R> {
    // A deadline past the end of the clock is no deadline.
    let deadline = Instant::now().checked_add(timeout);
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        if let Poll::Ready(value) = poll(&waker) {
            return Some(value);
        }
        match deadline {
            Some(deadline) => park_before(deadline)?,
            None => thread::park(),
        }
    }
}

#[cfg(not(test))]
fn park_before(deadline: Instant) -> Option<()> {
    deadline.checked_duration_since(Instant::now()).map(thread::park_timeout)
}

/// Shuttle has no clock, so the deadline passes whenever it next picks this thread.
#[cfg(test)]
fn park_before(_: Instant) -> Option<()> {
    thread::yield_now();
    None
}
