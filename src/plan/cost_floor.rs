//! A lower bound on the cost of the victims that make room on one node.
//!
//! Some things are surely needed: enough of each resource in all, and enough addresses with room for
//! each piece. Each is a *shortfall*, which some candidates would help to fill. If candidates could
//! be stopped in part, the cheapest way to fill one would be to take them by cost per size (the
//! fractional knapsack), and no real set of victims costs less. Floats only bound here, and the
//! result is rounded down by more than their error.

use std::ops::Range;

use smallvec::SmallVec;

use crate::allocator::{Room, Stock, Wanted, piece_of, sums};
use crate::amount::{STEPS, Total};
use crate::support::natural::gcd;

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

/// So many of these shortfalls must be filled.
struct Need {
    count: usize,
    shortfalls: Range<usize>,
}

#[derive(Default)]
pub(super) struct CostFloor {
    needs: Vec<Need>,
    shortfalls: Vec<Shortfall>,
    helps: Vec<Help>,
    /// Every sum of costs is a multiple of this.
    unit: u128,
}

/// Each candidate's room and cost.
pub(super) type Priced<'a> = [(&'a Room, u64)];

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
    pub(super) fn new(stock: &Stock, wanted: &Wanted<'_>, candidates: &Priced<'_>) -> Option<Self> {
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
        self.needs.push(Need { count: 1, shortfalls: first..first + 1 });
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
        // A victim of several placements may have several shares of one address.
        helps.dedup_by(|(address, help), (first_address, first)| {
            let is_same = address == first_address && help.candidate == first.candidate;
            first.steps += if is_same { help.steps } else { 0 };
            is_same
        });
        let (first, mut helps) = (self.shortfalls.len(), helps.into_iter().peekable());
        while let Some(&(address, _)) = helps.peek() {
            let here = std::iter::from_fn(|| helps.next_if(|it| it.0 == address).map(|it| it.1));
            self.add_shortfall((piece - free[address]).into(), here);
        }
        self.needs.push(Need { count, shortfalls: first..self.shortfalls.len() });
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
    pub(super) fn steps(&self) -> usize {
        1 + self.helps.len() / 8
    }

    /// The least further cost, given whether each of the first candidates is stopped. `None` if the
    /// others cannot make room.
    pub(super) fn least(&self, stopped: &[bool]) -> Option<u128> {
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
