//! The cheapest victims on one node: branch and bound.
//!
//! With every candidate stopped, they are *reprieved* one by one, dearest first: each is put back if
//! the newcomers still fit. That gives a first answer with no victim to spare. The search then goes
//! back and stops one that it had reprieved, unless the `cost_floor` shows that this cannot pay.
//! Whether the newcomers fit is always asked of real addresses.

use std::cmp::Reverse;

use super::advice::Harm;
use super::cost_floor::CostFloor;
use crate::allocator::{Allocator, GrantId, Room, Stock, Trial, Wanted};
use crate::cluster::PlacementId;
use crate::support::budget::Budget;

/// Reprieving is done whatever the budget, if it takes no more steps than this for each candidate.
const FREE_STEPS_PER_REPRIEVE: usize = 64;

/// A placement that the caller would let stop.
#[derive(Clone, Copy)]
pub(super) struct Stoppable {
    pub(super) grant: GrantId,
    /// Names the victim: this placement, or the first of several that only stop together.
    pub(super) victim: PlacementId,
    pub(super) harm: Harm,
    /// Among equals, the least stops first.
    pub(super) tie_break: u64,
}

/// A victim with all that it holds on one node.
pub(super) struct Candidate {
    pub(super) victim: PlacementId,
    pub(super) harm: Harm,
    pub(super) room: Room,
}

impl Candidate {
    /// Takes its room again, if that is still free.
    pub(super) fn stays_in(&self, trial: &mut Trial) -> bool {
        let is_free = trial.stock().has(&self.room);
        if is_free {
            trial.take(&self.room);
        }
        is_free
    }
}

/// Whether the caller would stop all of these. If so, it would stop any of them.
pub(super) type Allowed<'a> = Option<&'a dyn Fn(&[PlacementId]) -> bool>;

/// From the lowest priority, then by tie-break, and then from the youngest.
pub(super) fn candidates(host: &Allocator, mut stoppable: Vec<Stoppable>) -> Vec<Candidate> {
    stoppable.sort_unstable_by_key(|it| (it.harm.priority, it.tie_break, Reverse(it.victim)));
    let candidate = |parts: &[Stoppable]| {
        let mut room = host.room_of(parts[0].grant);
        parts[1..].iter().for_each(|part| room.join(host.room_of(part.grant)));
        Candidate { victim: parts[0].victim, harm: parts[0].harm, room }
    };
    stoppable.chunk_by(|a, b| a.victim == b.victim).map(candidate).collect()
}

/// Those of the sorted candidates with at most this priority.
pub(super) fn up_to(candidates: &[Candidate], priority: i32) -> &[Candidate] {
    &candidates[..candidates.partition_point(|it| it.harm.priority <= priority)]
}

/// A copy of the stock in which these candidates have ended.
pub(super) fn without<'a>(stock: &Stock, ended: impl IntoIterator<Item = &'a Candidate>) -> Stock {
    let mut stock = stock.clone();
    ended.into_iter().for_each(|candidate| stock.give_back_room(&candidate.room));
    stock
}

/// Victims on one node, as positions among its candidates.
#[derive(Debug, Clone, Default)]
pub(super) struct Stopped {
    positions: Vec<usize>,
    pub(super) cost: u128,
}

impl Stopped {
    pub(super) fn among<'a>(&self, all: &'a [Candidate]) -> impl Iterator<Item = &'a Candidate> {
        self.positions.iter().map(|&at| &all[at])
    }
}

pub(super) struct NodeSearch<'a> {
    stock: &'a Stock,
    wanted: &'a Wanted<'a>,
    candidates: &'a [Candidate],
    /// Positions among the candidates, dearest first.
    order: Vec<usize>,
    floor: CostFloor,
    /// No victims cost less.
    least: u128,
}

impl<'a> NodeSearch<'a> {
    /// `None` if it is plain, without copying the stock, that no victims would do.
    pub(super) fn new(
        stock: &'a Stock,
        wanted: &'a Wanted<'a>,
        candidates: &'a [Candidate],
    ) -> Option<Self> {
        let mut order: Vec<_> = (0..candidates.len()).collect();
        order.sort_unstable_by_key(|&at| Reverse((candidates[at].harm.cost, at)));
        let priced: Vec<_> =
            order.iter().map(|&at| (&candidates[at].room, candidates[at].harm.cost)).collect();
        let floor = CostFloor::new(stock, wanted, &priced)?;
        let least = floor.least(&[])?;
        Some(Self { stock, wanted, candidates, order, floor, least })
    }

    /// The cheapest victims that are allowed, if they cost less than `limit`.
    pub(super) fn cheapest(
        &self,
        mut limit: u128,
        allowed: Allowed<'_>,
        budget: &Budget,
    ) -> Option<Stopped> {
        if self.least >= limit {
            return None;
        }
        budget.deduct(self.stock.steps_per_copy());
        let mut trial = Trial::of(without(self.stock, self.candidates));
        if !trial.can_fit(self.wanted, budget) {
            return None;
        }
        // The second is kube-scheduler's order, so even a search that runs out does no worse.
        let by_priority: Vec<_> = (0..self.order.len()).rev().collect();
        let mut best = None;
        for order in [&self.order, &by_priority] {
            if limit > self.least
                && let stopped = self.reprieve(&mut trial, order, budget)
                && stopped.cost < limit
                && self.is_allowed(stopped.positions.iter().copied(), allowed)
            {
                limit = stopped.cost;
                best = Some(stopped);
            }
        }
        self.search(&mut trial, limit, allowed, budget).or(best)
    }

    fn is_allowed(&self, positions: impl Iterator<Item = usize>, allowed: Allowed<'_>) -> bool {
        let victims = positions.map(|at| self.candidates[at].victim);
        allowed.is_none_or(|allowed| allowed(&victims.collect::<Vec<_>>()))
    }

    fn reprieve(&self, trial: &mut Trial, order: &[usize], budget: &Budget) -> Stopped {
        let members: usize = self.wanted.iter().map(|&(_, copies)| copies).sum();
        let (start, each) = (trial.mark(), members.saturating_mul(self.stock.steps_per_try()));
        let is_too_dear =
            each > FREE_STEPS_PER_REPRIEVE && !budget.covers(each.saturating_mul(order.len()));
        let order = order.iter().copied();
        // Fitting the newcomers anew for each candidate is quadratic, so then they are fitted once.
        let stopped = match is_too_dear.then(|| trial.fit(self.wanted, budget)) {
            None => self.stopping(order.filter(|&at| !self.put_back(trial, at, budget))),
            Some(None) => self.stopping(order),
            Some(Some(rooms)) => {
                rooms.iter().for_each(|room| trial.take(room));
                self.stopping(order.filter(|&at| !self.candidates[at].stays_in(trial)))
            }
        };
        trial.undo(start);
        stopped
    }

    /// Lets a candidate keep its room, unless the newcomers would then not fit.
    fn put_back(&self, trial: &mut Trial, at: usize, budget: &Budget) -> bool {
        let before = trial.mark();
        trial.take(&self.candidates[at].room);
        let fits = trial.can_fit(self.wanted, budget);
        if !fits {
            trial.undo(before);
        }
        fits
    }

    /// The best that it finds below `limit`. Throughout, the newcomers fit in the trial, which holds
    /// just the candidates that are decided and not stopped.
    fn search(
        &self,
        trial: &mut Trial,
        mut limit: u128,
        allowed: Allowed<'_>,
        budget: &Budget,
    ) -> Option<Stopped> {
        let cost_at = |depth: usize| u128::from(self.candidates[self.order[depth]].harm.cost);
        let (mut stopped, mut reprieves) = (Vec::<bool>::new(), Vec::new());
        let (mut cost, mut best) = (0, None);
        while limit > self.least && budget.spend(self.floor.steps()).is_some() {
            let depth = stopped.len();
            let victims = || self.order.iter().zip(&stopped).filter(|it| *it.1).map(|it| *it.0);
            let can_pay = self.floor.least(&stopped).is_some_and(|more| cost + more < limit)
                && self.is_allowed(victims(), allowed);
            if can_pay && depth < self.order.len() {
                let before = trial.mark();
                let is_reprieved = self.put_back(trial, self.order[depth], budget);
                stopped.push(!is_reprieved);
                match is_reprieved {
                    true => reprieves.push((depth, cost, before)),
                    false => cost += cost_at(depth),
                }
                continue;
            }
            if can_pay {
                (best, limit) = (Some(self.stopping(victims())), cost);
            }
            let Some((depth, cost_before, before)) = reprieves.pop() else { break };
            trial.undo(before);
            stopped.truncate(depth);
            stopped.push(true);
            cost = cost_before + cost_at(depth);
        }
        best
    }

    fn stopping(&self, positions: impl Iterator<Item = usize>) -> Stopped {
        let positions: Vec<_> = positions.collect();
        let cost = positions.iter().map(|&at| u128::from(self.candidates[at].harm.cost)).sum();
        Stopped { positions, cost }
    }
}
