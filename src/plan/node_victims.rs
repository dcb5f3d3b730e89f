//! The cheapest victims on one node: branch and bound.
//!
//! With every candidate stopped, they are *reprieved* one by one, dearest first: each is put back if
//! the newcomers still fit. That gives a first answer with no victim to spare. The search then goes
//! back and stops one that it had reprieved, unless the [`CostFloor`] shows that this cannot pay.
//! Whether the newcomers fit is always asked of real addresses.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use super::commit::Harm;
use crate::allocator::{Allocator, Room, Stock, Trial, Wanted, piece_of, sums};
use crate::amount::{STEPS, Total};
use crate::cluster::PlacementId;
use crate::support::budget::Budget;
use crate::support::natural::gcd;

/// Reprieving is done whatever the budget, if it takes no more steps than this for each candidate.
const FREE_STEPS_PER_REPRIEVE: usize = 64;

/// A placement that the caller would let stop.
pub(super) type Stoppable = (PlacementId, Harm);

/// A possible victim, with what it holds.
pub(super) struct PossibleVictim {
    pub(super) victim: PlacementId,
    pub(super) harm: Harm,
    pub(super) room: Room,
}

impl PossibleVictim {
    /// Takes its room again, if that is still free.
    pub(super) fn stays_in(&self, trial: &mut Trial) -> bool {
        let is_free = trial.stock().has(&self.room);
        if is_free {
            trial.take(&self.room);
        }
        is_free
    }
}

/// From the lowest priority, and then from the youngest.
pub(super) fn candidates(host: &Allocator, mut stoppable: Vec<Stoppable>) -> Vec<PossibleVictim> {
    stoppable.sort_unstable_by_key(|&(victim, harm)| (harm.priority, Reverse(victim)));
    let candidate = |(victim, harm): Stoppable| PossibleVictim {
        victim,
        harm,
        room: host.room_of(victim.grant),
    };
    stoppable.into_iter().map(candidate).collect()
}

/// Those of the sorted candidates with at most this priority.
pub(super) fn up_to(candidates: &[PossibleVictim], priority: i32) -> &[PossibleVictim] {
    &candidates[..candidates.partition_point(|it| it.harm.priority <= priority)]
}

/// A copy of the stock in which these candidates have ended.
pub(super) fn without<'a>(
    stock: &Stock,
    ended: impl IntoIterator<Item = &'a PossibleVictim>,
) -> Stock {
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
    pub(super) fn among<'a>(
        &self,
        all: &'a [PossibleVictim],
    ) -> impl Iterator<Item = &'a PossibleVictim> {
        self.positions.iter().map(|&at| &all[at])
    }
}

pub(super) struct NodeSearch<'a> {
    stock: &'a Stock,
    wanted: &'a Wanted<'a>,
    candidates: &'a [PossibleVictim],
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
        candidates: &'a [PossibleVictim],
    ) -> Option<Self> {
        let mut order: Vec<_> = (0..candidates.len()).collect();
        order.sort_unstable_by_key(|&at| Reverse((candidates[at].harm.cost, at)));
        let priced: Vec<_> =
            order.iter().map(|&at| (&candidates[at].room, candidates[at].harm.cost)).collect();
        let floor = CostFloor::new(stock, wanted, &priced)?;
        let least = floor.least(&[])?;
        Some(Self { stock, wanted, candidates, order, floor, least })
    }

    /// The cheapest victims, if they cost less than `limit`.
    pub(super) fn cheapest(&self, mut limit: u128, budget: &Budget) -> Option<Stopped> {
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
            {
                limit = stopped.cost;
                best = Some(stopped);
            }
        }
        self.search(&mut trial, limit, budget).or(best)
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
    fn search(&self, trial: &mut Trial, mut limit: u128, budget: &Budget) -> Option<Stopped> {
        let cost_at = |depth: usize| u128::from(self.candidates[self.order[depth]].harm.cost);
        let (mut stopped, mut reprieves) = (Vec::<bool>::new(), Vec::new());
        let (mut cost, mut best) = (0, None);
        while limit > self.least && budget.spend(self.floor.steps()).is_some() {
            let depth = stopped.len();
            let victims = || self.order.iter().zip(&stopped).filter(|it| *it.1).map(|it| *it.0);
            let can_pay = self.floor.least(&stopped).is_some_and(|more| cost + more < limit);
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

// A lower bound on the cost of the victims that make room on one node.
//
// Some things are surely needed: enough of each resource in all, and enough addresses with room for
// each piece. Each is a *shortfall*, which some candidates would help to fill. If candidates could
// be stopped in part, the cheapest way to fill one would be to take them by cost per size (the
// fractional knapsack), and no real set of victims costs less. Floats only bound here, and the
// result is rounded down by more than their error.

const BELOW_FLOAT_ERROR: f64 = 1.0 - 1e-9;

/// What stopping one candidate would do for one shortfall.
struct Help {
    candidate: usize,
    steps: u128,
    cost: f64,
}

struct Shortfall {
    steps: u128,
    /// Cheapest per step first.
    helps: Range<usize>,
}

/// `count` of these shortfalls must be filled.
struct ToFill {
    count: usize,
    shortfalls: Range<usize>,
}

#[derive(Default)]
struct CostFloor {
    needs: Vec<ToFill>,
    shortfalls: Vec<Shortfall>,
    helps: Vec<Help>,
    /// Every sum of costs is a multiple of this.
    unit: u128,
}

/// Each candidate's room and cost.
type Priced<'a> = [(&'a Room, u64)];

/// Whether some of the candidates might make room for less than `limit`, going by sums alone.
///
/// It is weaker than a [`CostFloor`], but dismisses most nodes without touching the heap.
pub(super) fn may_cost_less<'a>(
    stock: &Stock,
    wanted: &Wanted<'_>,
    candidates: impl Iterator<Item = (&'a Room, u64)> + Clone,
    limit: u128,
) -> bool {
    let can_fill = |&(position, sum): &(usize, Total)| {
        let missing = sum.saturating_sub(stock.resources()[position].free()).steps();
        let (mut freed, mut per_step) = (0, f64::INFINITY);
        for (room, cost) in candidates.clone().take_while(|_| missing > 0) {
            let steps = room.size_of(position).steps().min(missing);
            if steps > 0 {
                (freed, per_step) = (freed + steps, per_step.min(cost as f64 / steps as f64));
            }
        }
        missing == 0 || freed >= missing && rounded(per_step * missing as f64) < limit
    };
    sums(stock, wanted).is_some_and(|sums| sums.iter().all(can_fill))
}

fn rounded(cost: f64) -> u128 {
    (cost * BELOW_FLOAT_ERROR).ceil() as u128
}

impl CostFloor {
    /// `None` if stopping every candidate would not be enough.
    fn new(stock: &Stock, wanted: &Wanted<'_>, candidates: &Priced<'_>) -> Option<Self> {
        let unit = candidates.iter().fold(0, |unit, &(_, cost)| gcd(unit, cost.into())).max(1);
        let mut floor = Self { unit, ..Self::default() };
        let sums = sums(stock, wanted)?;
        for &(position, sum) in &sums {
            let missing = sum.saturating_sub(stock.resources()[position].free());
            floor.need_in_all(position, missing.steps(), candidates)?;
        }
        for &(position, _) in sums.iter().filter(|it| stock.resources()[it.0].is_pool()) {
            let (pool, mut wholes) = (&stock.resources()[position], 0u64);
            for &(request, copies) in wanted {
                let amount = request.amount(pool.name().as_str());
                wholes = wholes.saturating_add(amount.whole_count().saturating_mul(copies as u64));
                if let Some(piece) = piece_of(pool, amount) {
                    floor.need_addresses(stock, position, (amount.part_count(), piece), candidates);
                }
            }
            floor.need_addresses(stock, position, (wholes, STEPS), candidates);
        }
        Some(floor)
    }

    fn need_in_all(&mut self, position: usize, steps: u128, candidates: &Priced<'_>) -> Option<()> {
        if steps == 0 {
            return Some(());
        }
        let help = |(candidate, &(room, cost)): (usize, &(&Room, u64))| Help {
            candidate,
            steps: room.size_of(position).steps(),
            cost: cost as f64,
        };
        let first = self.shortfalls.len();
        self.add_shortfall(steps, candidates.iter().enumerate().map(help));
        self.needs.push(ToFill { count: 1, shortfalls: first..first + 1 });
        let helps = &self.helps[self.shortfalls[first].helps.clone()];
        (helps.iter().map(|help| help.steps).sum::<u128>() >= steps).then_some(())
    }

    /// `count` addresses of a pool must each have `piece` free.
    fn need_addresses(
        &mut self,
        stock: &Stock,
        position: usize,
        (count, piece): (u64, u64),
        candidates: &Priced<'_>,
    ) {
        let free: SmallVec<[_; 16]> = stock.resources()[position].free_shares().collect();
        let ready = free.iter().filter(|&&free| free >= piece).count();
        let count = usize::try_from(count).unwrap_or(usize::MAX).saturating_sub(ready);
        if count == 0 {
            return;
        }
        let mut helps = Vec::new();
        for (candidate, &(room, cost)) in candidates.iter().enumerate() {
            let shares = || room.shares(position).filter(|&(address, _)| free[address] < piece);
            // One victim may serve several of the addresses, and is paid for once.
            let cost = cost as f64 / shares().count().clamp(1, count) as f64;
            let help = |steps: u64| Help { candidate, steps: steps.into(), cost };
            helps.extend(shares().map(|(address, steps)| (address, help(steps))));
        }
        helps.sort_by_key(|&(address, _)| address);
        let (first, mut helps) = (self.shortfalls.len(), helps.into_iter().peekable());
        while let Some(&(address, _)) = helps.peek() {
            let here = std::iter::from_fn(|| helps.next_if(|it| it.0 == address).map(|it| it.1));
            self.add_shortfall((piece - free[address]).into(), here);
        }
        self.needs.push(ToFill { count, shortfalls: first..self.shortfalls.len() });
    }

    fn add_shortfall(&mut self, steps: u128, helps: impl Iterator<Item = Help>) {
        let first = self.helps.len();
        // Freeing more than is missing is worth no more, and saying so raises the bound.
        let useful = |help: Help| Help { steps: help.steps.min(steps), ..help };
        self.helps.extend(helps.filter(|help| help.steps > 0).map(useful));
        self.helps[first..].sort_by_cached_key(|it| (it.cost / it.steps as f64).to_bits());
        self.shortfalls.push(Shortfall { steps, helps: first..self.helps.len() });
    }

    /// What one call of [`Self::least`] costs.
    fn steps(&self) -> usize {
        1 + self.helps.len() / 8
    }

    /// The least further cost, given whether each of the first candidates is stopped. `None` if the
    /// others cannot make room.
    fn least(&self, stopped: &[bool]) -> Option<u128> {
        let mut least = 0.0f64;
        for need in &self.needs {
            let shortfalls = self.shortfalls[need.shortfalls.clone()].iter();
            let mut costs: SmallVec<[_; 16]> =
                shortfalls.filter_map(|it| self.cost_to_fill(it, stopped)).collect();
            costs.sort_unstable_by(f64::total_cmp);
            least = least.max(costs.get(..need.count)?.iter().sum());
        }
        Some(rounded(least).next_multiple_of(self.unit))
    }

    fn cost_to_fill(&self, shortfall: &Shortfall, stopped: &[bool]) -> Option<f64> {
        let helps = &self.helps[shortfall.helps.clone()];
        let freed = helps.iter().filter(|help| stopped.get(help.candidate) == Some(&true));
        let mut missing = shortfall.steps.saturating_sub(freed.map(|help| help.steps).sum());
        let mut undecided = helps.iter().filter(|help| help.candidate >= stopped.len());
        let mut cost = 0.0;
        while missing > 0 {
            let help = undecided.next()?;
            let used = help.steps.min(missing);
            cost += help.cost * (used as f64 / help.steps as f64);
            missing -= used;
        }
        Some(cost)
    }
}
