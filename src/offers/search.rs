//! The cheapest cover: branch and bound, and the quick covers that start it and stand in for it.

use std::cell::OnceCell;

use super::cover::{Cover, CoverProblem};

/// Improves `best` for at most `budget` steps. Returns whether it is now proven to be the best.
pub(super) fn improve(problem: &CoverProblem, best: &mut Cover, budget: u64) -> bool {
    if problem.need.is_empty() {
        return true;
    }
    let outlooks = outlooks(problem);
    let close_costs_are_equal = OnceCell::new();
    let mut search = CoverSearch { problem, outlooks, best, budget, close_costs_are_equal };
    // Each arm gets its own copy of the search, with the loops over columns unrolled.
    let outcome = match problem.need.len() {
        2 => search.run(2),
        3 => search.run(3),
        4 => search.run(4),
        width => search.run(width),
    };
    outcome.is_some()
}

/// What the candidates from one position on can do for one column.
#[derive(Clone, Copy)]
struct Outlook {
    /// The supply of the candidate at that position.
    own: u64,
    sum: u64,
    largest: u64,
    /// The least cost that comes with a unit of supply.
    best_rate: f64,
}

/// A row of columns for each position, and one for the end.
fn outlooks(problem: &CoverProblem) -> Vec<Outlook> {
    let width = problem.need.len();
    let nothing = Outlook { own: 0, sum: 0, largest: 0, best_rate: f64::MAX };
    let mut outlooks = vec![nothing; (problem.candidates.len() + 1) * width];
    for (position, &offer) in problem.candidates.iter().enumerate().rev() {
        for (column, &own) in problem.supply(offer).iter().enumerate() {
            let after = outlooks[(position + 1) * width + column];
            outlooks[position * width + column] = Outlook {
                own,
                sum: after.sum.saturating_add(own),
                largest: after.largest.max(own),
                best_rate: after.best_rate.min(problem.costs[offer] / own as f64),
            };
        }
    }
    outlooks
}

/// A candidate on the current branch.
#[derive(Clone, Copy)]
struct Branching {
    position: usize,
    cost_before: f64,
}

struct CoverSearch<'a> {
    problem: &'a CoverProblem<'a>,
    outlooks: Vec<Outlook>,
    best: &'a mut Cover,
    budget: u64,
    close_costs_are_equal: OnceCell<bool>,
}

impl CoverSearch<'_> {
    /// Tries each candidate first in, then out. Returns `None` if the budget ends first.
    #[inline(always)]
    fn run(&mut self, width: usize) -> Option<()> {
        let problem = self.problem;
        let candidates = &problem.candidates;
        let after_twins = after_twins(problem);
        let mut branch: Vec<Branching> = Vec::with_capacity(candidates.len());
        // What is missing with none of the branch taken, with one, with two, and so on.
        let mut deficits = vec![0; (candidates.len() + 2) * width];
        deficits[..width].copy_from_slice(&problem.need);

        let (mut position, mut cost) = (0, 0.0);
        loop {
            self.budget = self.budget.checked_sub(1)?;
            let (deficit, next) = deficits[branch.len() * width..][..2 * width].split_at_mut(width);
            let outlook = &self.outlooks[position * width..][..width];
            if self.is_promising(deficit, outlook, cost, branch.len()) {
                let (mut helps, mut missing) = (false, 0);
                for ((next, &deficit), outlook) in next.iter_mut().zip(&*deficit).zip(outlook) {
                    *next = deficit.saturating_sub(outlook.own);
                    helps |= *next != deficit;
                    missing |= *next;
                }
                let cost_after = cost + problem.costs[candidates[position]];
                if helps && cost_after <= self.best.cost + problem.margin {
                    branch.push(Branching { position, cost_before: cost });
                    if missing != 0 {
                        (position, cost) = (position + 1, cost_after);
                        continue;
                    }
                    self.consider(&branch, cost_after);
                    branch.pop();
                }
            } else {
                let Some(taken) = branch.pop() else { return Some(()) };
                (position, cost) = (taken.position, taken.cost_before);
            }
            // Leaving one offer out and taking its twin would only give a larger id.
            position = after_twins[position];
        }
    }

    /// Whether the candidates ahead might complete the branch into something better than the best.
    #[inline(always)]
    fn is_promising(&self, deficit: &[u64], outlook: &[Outlook], cost: f64, taken: usize) -> bool {
        let (mut without_waste, mut scarcest, mut is_short) = (0.0, 0.0, false);
        let unit_costs = &self.problem.unit_costs[..deficit.len()];
        for ((&deficit, outlook), unit) in deficit.iter().zip(outlook).zip(unit_costs) {
            is_short |= deficit > outlook.sum;
            // Signed conversion is quicker. Losing the top bit only weakens the bound.
            let deficit = (deficit.cast_signed() & i64::MAX) as f64;
            without_waste += deficit * unit;
            scarcest = larger(scarcest, deficit * outlook.best_rate);
        }
        let excess = cost + larger(without_waste, scarcest) - self.best.cost;
        if is_short || excess > self.problem.margin {
            return false;
        }
        excess < -self.problem.margin || self.might_win_a_tie(deficit, outlook, taken)
    }

    #[cold]
    fn might_win_a_tie(&self, deficit: &[u64], outlook: &[Outlook], taken: usize) -> bool {
        let room = self.best.offers.len().saturating_sub(taken) as u64;
        deficit.iter().zip(outlook).all(|(&d, outlook)| d <= outlook.largest.saturating_mul(room))
            || !self.close_costs_are_equal.get_or_init(|| self.problem.close_costs_are_equal())
    }

    fn consider(&mut self, branch: &[Branching], cost: f64) {
        let problem = self.problem;
        let offers = branch.iter().map(|taken| problem.candidates[taken.position]);
        // Copies and comparisons are charged too, or long branches would escape the budget.
        let mut work = branch.len();
        if cost < self.best.cost - problem.margin {
            self.best.offers.clear();
            self.best.offers.extend(offers);
            self.best.cost = cost;
        } else if !offers.clone().eq(self.best.offers.iter().copied()) {
            let rival = Cover { offers: offers.collect(), cost };
            work += problem.size_of(&rival) + problem.size_of(self.best);
            if problem.compare(&rival, self.best).is_lt() {
                *self.best = rival;
            }
        }
        self.budget = self.budget.saturating_sub(work as u64);
    }
}

/// For each position, the next one whose offer differs from it.
fn after_twins(problem: &CoverProblem) -> Vec<usize> {
    let mut after: Vec<usize> = (1..=problem.candidates.len()).collect();
    for (position, pair) in problem.candidates.windows(2).enumerate().rev() {
        if problem.are_twins(pair[0], pair[1]) {
            after[position] = after[position + 1];
        }
    }
    after
}

/// `f64::max` without its handling of NaN, which cannot occur here.
fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// More rounds of pricing change little.
const PRICING_ROUNDS: u32 = 16;

/// How far `offers` exceed the need, in each column.
fn spare(problem: &CoverProblem, offers: &[usize]) -> Vec<i128> {
    let mut spare: Vec<i128> = problem.need.iter().map(|&need| -i128::from(need)).collect();
    for &offer in offers {
        for (spare, &supply) in spare.iter_mut().zip(problem.supply(offer)) {
            *spare += i128::from(supply);
        }
    }
    spare
}

/// Goes through `order`, leaving out each offer that the rest can do without, unless it is pinned.
/// The offers in `order` must cover the need.
pub(super) fn one_pass(
    problem: &CoverProblem,
    order: &[usize],
    is_pinned: impl Fn(usize) -> bool,
) -> Cover {
    let mut spare = spare(problem, order);
    let mut accepted = order.to_vec();
    accepted.retain(|&offer| {
        let supply = problem.supply(offer).iter().map(|&supply| i128::from(supply));
        let is_needed = is_pinned(offer) || supply.clone().zip(&spare).any(|(s, &left)| s > left);
        if !is_needed {
            spare.iter_mut().zip(supply).for_each(|(spare, supply)| *spare -= supply);
        }
        is_needed
    });
    problem.cover(accepted)
}

/// Passes that leave out the offers of least worth for their cost first. Between passes, a column
/// that was overshot loses worth and a tight one gains it.
pub(super) fn priced_passes<'a>(problem: &'a CoverProblem) -> impl Iterator<Item = Cover> + 'a {
    let mut prices = vec![1.0; problem.need.len()];
    let mut order = problem.candidates.clone();
    let mut worth = vec![0.0; problem.costs.len()];
    (0..PRICING_ROUNDS).map(move |round| {
        for &offer in &order {
            let columns = problem.supply(offer).iter().zip(&problem.unit_costs).zip(&prices);
            let value: f64 = columns.map(|((&s, unit), price)| s as f64 * unit * price).sum();
            worth[offer] = value / problem.costs[offer];
        }
        order.sort_unstable_by(|&a, &b| worth[a].total_cmp(&worth[b]).then(a.cmp(&b)));
        let cover = one_pass(problem, &order, |_| false);

        let overshoot = |column: usize| {
            let supplied = cover.offers.iter().map(|&offer| problem.supply(offer)[column] as f64);
            (supplied.sum::<f64>() / problem.need[column] as f64 - 1.0).max(0.0)
        };
        let overshoots: Vec<f64> = (0..prices.len()).map(overshoot).collect();
        let largest = overshoots.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let pace = 3.0 / f64::from(round + 4);
        for (price, overshoot) in prices.iter_mut().zip(overshoots) {
            *price *= 1.0 - pace * overshoot / largest;
        }
        cover
    })
}

/// Swaps accepted offers for cheaper kept ones while the need stays covered, in at most `tries`.
pub(super) fn exchange(problem: &CoverProblem, cover: &Cover, tries: u64) -> Cover {
    let mut accepted = cover.offers.clone();
    accepted.sort_unstable();
    let mut kept = problem.candidates.clone();
    kept.retain(|offer| accepted.binary_search(offer).is_err());
    let mut spare = spare(problem, &accepted);

    // A sweep tries one partner for each accepted offer, so a short budget still reaches them all.
    let sweeps = tries / accepted.len().max(1) as u64;
    let mut idle_sweeps = 0;
    let mut partners = (0..kept.len()).cycle();
    for _ in 0..sweeps {
        if idle_sweeps == kept.len() {
            break;
        }
        idle_sweeps += 1;
        for (old, partner) in accepted.iter_mut().zip(partners.clone()) {
            let new = &mut kept[partner];
            if problem.costs[*new] >= problem.costs[*old] {
                continue;
            }
            let gains = (problem.supply(*new).iter().zip(problem.supply(*old)))
                .map(|(&new, &old)| i128::from(new) - i128::from(old));
            if gains.clone().zip(&spare).all(|(gain, spare)| spare + gain >= 0) {
                spare.iter_mut().zip(gains).for_each(|(spare, gain)| *spare += gain);
                std::mem::swap(old, new);
                idle_sweeps = 0;
            }
        }
        partners.next();
    }
    one_pass(problem, &accepted, |_| false)
}
