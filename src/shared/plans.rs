//! Alternatives and plans on a shared allocator.

use super::handle::Shared;
use super::lease::Lease;
use crate::gang::Gang;
use crate::plan::{Committed, Harm, Plan, StalePlan};
use crate::{Allocator, Grant, GrantId, Refusal, Request};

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
