//! The shared allocator's calls that never wait, and the leases that they give.

use std::fmt;

use super::handle::{Refresh, Shareable, Shared};
use super::queue::{Answer, queued};
use super::state::Guarded;
use crate::gang::Gang;
use crate::plan::{Committed, Harm, Plan, StalePlan};
use crate::{
    Allocator, Change, Grant, GrantId, Holding, HostError, Refusal, Request, ResizeError,
    RestoreError, Snapshot, Total, UnknownGrant,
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

    /// The slow path, which minds the waiters and gives a reason. It is kept out of line.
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

impl Guarded<Allocator> {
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

impl Shared<Allocator> {
    /// Grants the first of the alternatives that [`try_acquire`](Self::try_acquire) would, and says
    /// which that was.
    ///
    /// # Errors
    ///
    /// The refusal of the first that is not [`Never`](crate::Reason::Never), or else of the very first.
    pub fn try_acquire_first<'a>(
        &self,
        alternatives: impl IntoIterator<Item = &'a Request>,
    ) -> Result<(usize, Lease), Refusal> {
        let alternatives: Vec<_> = alternatives.into_iter().collect();
        let (mut state, mut refusals) = (self.lock(), Vec::new());
        for (at, request) in alternatives.into_iter().enumerate() {
            match state.admit(&[request]) {
                Ok(ids) => return Ok((at, Lease::new(self, ids[0]))),
                Err(refusal) => refusals.push(refusal),
            }
        }
        Err(Refusal::of_alternatives(refusals))
    }

    /// [`Allocator::plan_victims`], on a copy, so that neither `harm` nor the search holds the lock.
    ///
    /// # Errors
    ///
    /// As for that call.
    pub fn plan_victims(
        &self,
        gang: &Gang,
        harm: impl FnMut(Grant<'_>) -> Option<Harm>,
    ) -> Result<Plan<GrantId>, Refusal> {
        self.copy().plan_victims(gang, harm)
    }

    /// [`Allocator::plan_moves`], on a copy, so that neither `cost` nor the search holds the lock.
    ///
    /// # Errors
    ///
    /// As for that call.
    pub fn plan_moves(
        &self,
        gang: &Gang,
        cost: impl FnMut(Grant<'_>) -> Option<u64>,
    ) -> Result<Plan<GrantId>, Refusal> {
        self.copy().plan_moves(gang, cost)
    }

    /// [`Allocator::commit_plan`]. The room goes to the plan ahead of any waiter, and waiters get
    /// what is left over. A victim's lease releases nothing more when it is dropped.
    ///
    /// # Errors
    ///
    /// As for that call, or if the allocator is closed.
    pub fn commit_plan(&self, plan: Plan<GrantId>) -> Result<Committed<Lease>, StalePlan> {
        let mut state = self.lock();
        if state.queue.is_closed() {
            return Err(StalePlan::Closed);
        }
        let ids = state.value.commit_plan(plan)?;
        state.settle();
        drop(state);
        Ok(ids.map(|id| Lease::new(self, id)))
    }

    fn copy(&self) -> Allocator {
        self.lock().value.clone()
    }
}

/// A grant that is released when this is dropped, also by a panic.
///
/// If the grant is released some other way, by its id or its tag, the lease holds nothing from
/// then on and dropping it does nothing.
#[must_use = "dropping a lease releases it at once"]
pub struct Lease {
    /// `None` only while a detached lease is being dropped.
    host: Option<Shared<Allocator>>,
    id: GrantId,
}

impl Lease {
    #[inline]
    pub(super) fn new(host: &Shared<Allocator>, id: GrantId) -> Self {
        Self { host: Some(host.clone()), id }
    }

    /// The id under which snapshots show this grant, and by which it can be resized.
    pub fn id(&self) -> GrantId {
        self.id
    }

    /// The addresses held of one resource.
    pub fn addresses(&self, resource: &str) -> Vec<String> {
        self.read(|grant| grant.addresses(resource).map(str::to_owned).collect())
    }

    /// The addresses held of one resource, each with the share held on it.
    pub fn shares(&self, resource: &str) -> Vec<(String, Total)> {
        self.read(|grant| {
            grant.shares(resource).map(|(at, share)| (at.to_owned(), share)).collect()
        })
    }

    /// Copies all that is held, in the form that [`restore`](crate::Shared::restore) takes.
    pub fn to_holding(&self) -> Holding {
        self.read(|grant| grant.to_holding())
    }

    /// Looks at the grant under the lock. One that was released some other way holds nothing.
    fn read<T: Default>(&self, look: impl FnOnce(Grant<'_>) -> T) -> T {
        let state = self.host.as_ref().map(|host| host.lock());
        state.and_then(|state| state.value.grant(self.id).ok().map(look)).unwrap_or_default()
    }

    /// Keeps the grant past this lease. Give the id to [`release`](crate::Shared::release) later.
    #[must_use = "without its id the grant can be released only by tag"]
    pub fn detach(mut self) -> GrantId {
        self.host = None;
        self.id
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        if let Some(host) = &self.host {
            // An error means that it was already released by id or by tag.
            let _ = host.release(self.id);
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Lease").field(&self.id).finish()
    }
}
