//! The shared allocator's calls that never wait.

use super::handle::Shared;
use super::lease::Lease;
use super::queue::{Answer, queued};
use super::shareable::{Refresh, Shareable};
use super::state::State;
use crate::{
    Allocator, Change, GrantId, Holding, HostError, Refusal, Request, ResizeError, RestoreError,
    Snapshot, UnknownGrant,
};

/// An [`Allocator`] for many threads and tasks, with leases, waiting and snapshots.
///
/// # Fairness
///
/// Waiters are served in arrival order. One that has been short of a resource holds back later
/// requests for that resource, [`try_acquire`](Self::try_acquire) too, until it is served or gives
/// up. Requests for other resources pass, and so do those whose rules keep them off every
/// address that it may use. So quarters cannot starve a whole-GPU job, at the price
/// of shares standing idle while the GPU drains. A waiter that needs disabled addresses holds
/// nobody back.
///
/// # Deadlock
///
/// As with any semaphore, waiting while holding a lease can deadlock. Ask for everything in one
/// request, or as a gang with [`acquire_all`](Self::acquire_all).
pub type SharedAllocator = Shared<Allocator>;

impl Shareable for Allocator {
    type Snapshot = Snapshot;
}

impl Refresh<Snapshot> for Allocator {
    const HAS_QUEUE: bool = true;

    fn refresh(&mut self) -> Snapshot {
        self.snapshot()
    }
}

impl Shared<Allocator> {
    /// Grants a request now or not at all.
    ///
    /// # Errors
    ///
    /// The allocator's refusal; [`Queued`](crate::Reason::Queued) if the request fits but an
    /// earlier waiter is owed one of its resources; or [`Closed`](crate::Reason::Closed).
    #[inline]
    pub fn try_acquire(&self, request: &Request) -> Result<Lease, Refusal> {
        match self.admit_directly(request) {
            Some(lease) => Ok(lease),
            None => self.admit_in_turn(request),
        }
    }

    /// Grants a whole gang now or none of it. The leases are in input order.
    ///
    /// # Errors
    ///
    /// As [`try_acquire`](Self::try_acquire).
    pub fn try_acquire_all<'a>(
        &self,
        requests: impl IntoIterator<Item = &'a Request>,
    ) -> Result<Vec<Lease>, Refusal> {
        let requests: Vec<_> = requests.into_iter().collect();
        let answer = self.lock().admit(&requests);
        self.leases(answer)
    }

    /// Releases a [detached](Lease::detach) grant, or one made before the allocator was shared.
    ///
    /// # Errors
    ///
    /// If the id is stale, already released or another allocator's.
    #[inline]
    pub fn release(&self, id: GrantId) -> Result<(), UnknownGrant> {
        let mut state = self.lock();
        state.value.release(id)?;
        state.settle();
        Ok(())
    }

    /// Releases every grant with this tag, leased or not, and returns their ids.
    pub fn release_tagged(&self, tag: &str) -> Vec<GrantId> {
        let mut state = self.lock();
        let released = state.value.release_tagged(tag);
        if !released.is_empty() {
            state.settle();
        }
        released
    }

    /// Changes what a live grant holds, all or nothing, without waiting.
    ///
    /// # Errors
    ///
    /// As [`Allocator::resize`]. Growing in a resource that a waiter is owed is refused as
    /// [`Queued`](crate::Reason::Queued).
    pub fn resize(&self, id: GrantId, request: &Request) -> Result<(), ResizeError> {
        let mut state = self.lock();
        state.check_resize_in_turn(id, request)?;
        state.value.resize(id, request)?;
        state.settle();
        Ok(())
    }

    /// Claims exact addresses again after a restart. The work is already running, so neither
    /// waiters nor [`close`](Self::close) hold it back.
    ///
    /// # Errors
    ///
    /// As [`Allocator::restore`].
    pub fn restore(&self, holding: &Holding) -> Result<Lease, RestoreError> {
        let mut state = self.lock();
        let id = state.value.restore(holding)?;
        state.settle();
        Ok(Lease::new(self, id))
    }

    /// Disables, enables or adds addresses, or resizes a quantity. Waiters that now fit are served,
    /// and those that now never can are refused.
    ///
    /// # Errors
    ///
    /// As [`Allocator::apply`].
    pub fn apply(&self, change: &Change) -> Result<(), HostError> {
        let state = &mut *self.lock();
        state.value.apply(change)?;
        state.queue.review(&state.value, &mut state.due);
        state.settle();
        Ok(())
    }

    /// Refuses every waiter and every later acquisition as [`Closed`](crate::Reason::Closed).
    /// Leases stay valid, and releases and snapshots keep working.
    pub fn close(&self) {
        let state = &mut *self.lock();
        if !state.queue.is_closed() {
            state.queue.close(&mut state.due);
            state.mark_changed();
        }
    }

    /// The fast path: nobody waits and the request fits.
    #[inline]
    pub(super) fn admit_directly(&self, request: &Request) -> Option<Lease> {
        let mut state = self.lock();
        if !state.queue.is_clear() {
            return None;
        }
        let id = state.value.admit(request)?;
        state.mark_changed();
        drop(state);
        Some(Lease::new(self, id))
    }

    fn admit_in_turn(&self, request: &Request) -> Result<Lease, Refusal> {
        let answer = self.lock().admit(&[request]);
        self.lease(answer)
    }

    pub(super) fn lease(&self, answer: Answer) -> Result<Lease, Refusal> {
        Ok(Lease::new(self, answer?[0]))
    }

    pub(super) fn leases(&self, answer: Answer) -> Result<Vec<Lease>, Refusal> {
        Ok(answer?.into_iter().map(|id| Lease::new(self, id)).collect())
    }
}

impl State<Allocator> {
    pub(super) fn admit(&mut self, requests: &[&Request]) -> Answer {
        let ids = self.queue.admit(&mut self.value, requests)?;
        self.mark_changed();
        Ok(ids)
    }

    /// Ends every change that may have made room, or taken a waiter out of the way.
    #[inline]
    pub(super) fn settle(&mut self) {
        if !self.queue.is_clear() {
            self.queue.serve(&mut self.value, &mut self.due);
        }
        self.mark_changed();
    }

    fn check_resize_in_turn(&self, id: GrantId, request: &Request) -> Result<(), ResizeError> {
        let host = &self.value;
        let mut owed = self.queue.owed(host, [request]).peekable();
        if owed.peek().is_none() {
            return Ok(());
        }
        // Slots and units make the charge depend on the address, so only a trial shows growth.
        let mut trial = host.clone();
        trial.resize(id, request)?;
        // A capacity that the request leaves out can grow too.
        let (old, new) = (host.stock(), trial.stock());
        let grows = |at: usize| new.resources()[at].held() > old.resources()[at].held();
        match owed.find(|(name, _)| old.position(name).is_some_and(|at| old.family(at).any(grows)))
        {
            Some((name, asked)) => Err(queued(host, name, asked).into()),
            None => Ok(()),
        }
    }
}
