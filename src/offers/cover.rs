//! The choice as a covering knapsack, and the exact order of its answers.
//!
//! An offer's cost is the sum of its shares of each dimension's total. A set's surplus is its cost
//! less a constant, so the cheapest cover wastes the least. Costs are doubles, but they only decide
//! when they differ by more than rounding can explain; closer calls are made in integers.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::inventory::{Dimension, OfferSum};
use crate::support::natural::{Natural, gcd};

/// Offers that cover the need.
#[derive(Clone, Debug)]
pub(super) struct Cover {
    /// Positions among the host's offers, which are sorted by id.
    pub(super) offers: Vec<usize>,
    pub(super) cost: f64,
}

/// What is left to decide once the offers that hold named ports and items are accepted.
pub(super) struct CoverProblem<'a> {
    inventory: &'a OfferSum,
    /// What is still needed. Each dimension that is short has a column here.
    pub(super) need: Vec<u64>,
    /// The cost of one unit of each column.
    pub(super) unit_costs: Vec<f64>,
    /// A row of columns for each offer, capped at the need. Required offers have zeros.
    supplies: Vec<u64>,
    pub(super) costs: Vec<f64>,
    /// The offers that supply something, costliest first.
    pub(super) candidates: Vec<usize>,
    /// More than the rounding error of any comparison of costs.
    pub(super) margin: f64,
}

impl<'a> CoverProblem<'a> {
    pub(super) fn new(inventory: &'a OfferSum, needed: &[u64], required: &[bool]) -> Self {
        let mut short = needed.to_vec();
        for part in inventory.parts.iter().filter(|part| required[part.offer]) {
            short[part.dimension] = short[part.dimension].saturating_sub(narrow(part.amount));
        }
        let (mut need, mut unit_costs) = (Vec::new(), Vec::new());
        let price = |(dimension, short): (&Dimension, u64)| {
            let unit_cost = 1.0 / approximate(dimension.total.max(1));
            let column = (short > 0).then_some(need.len());
            if column.is_some() {
                need.push(short);
                unit_costs.push(unit_cost);
            }
            (unit_cost, column)
        };
        let prices: Vec<_> = inventory.dimensions.iter().zip(short).map(price).collect();

        let (count, width) = (inventory.offer_count(), need.len());
        let (mut supplies, mut costs) = (vec![0u64; count * width], vec![0.0; count]);
        for part in inventory.parts.iter().filter(|part| !required[part.offer]) {
            let (unit_cost, column) = prices[part.dimension];
            costs[part.offer] += approximate(part.amount) * unit_cost;
            if let Some(column) = column {
                let supply = &mut supplies[part.offer * width + column];
                *supply = supply.saturating_add(narrow(part.amount)).min(need[column]);
            }
        }

        let mut candidates: Vec<usize> = (0..count).collect();
        candidates.retain(|offer| supplies[offer * width..][..width].iter().any(|&s| s > 0));
        candidates.sort_unstable_by(|&a, &b| costs[b].total_cmp(&costs[a]).then(a.cmp(&b)));
        // No cost exceeds the number of dimensions, and each operation rounds once.
        let operations = inventory.parts.len() + count + 8;
        let margin = 4.0 * f64::EPSILON * operations as f64 * prices.len() as f64;
        Self { inventory, need, unit_costs, supplies, costs, candidates, margin }
    }

    pub(super) fn supply(&self, offer: usize) -> &[u64] {
        &self.supplies[offer * self.need.len()..][..self.need.len()]
    }

    pub(super) fn cover(&self, offers: Vec<usize>) -> Cover {
        Cover { cost: offers.iter().map(|&offer| self.costs[offer]).sum(), offers }
    }

    /// `Less` if `a` is the better answer: less surplus, then fewer offers, then smaller ids.
    pub(super) fn compare(&self, a: &Cover, b: &Cover) -> Ordering {
        if (a.cost - b.cost).abs() > self.margin {
            return a.cost.total_cmp(&b.cost);
        }
        let mut differences: BTreeMap<usize, i128> = BTreeMap::new();
        for (cover, sign) in [(a, 1), (b, -1)] {
            for part in cover.offers.iter().flat_map(|&offer| self.inventory.parts_of(offer)) {
                *differences.entry(part.dimension).or_default() += sign * part.amount.cast_signed();
            }
        }
        let terms = differences.into_iter().filter(|&(_, difference)| difference != 0);
        let sorted = |cover: &Cover| {
            let mut offers = cover.offers.clone();
            offers.sort_unstable();
            offers
        };
        sign_of_sum(terms.map(|(d, difference)| (difference, self.inventory.dimensions[d].total)))
            .then(a.offers.len().cmp(&b.offers.len()))
            .then_with(|| sorted(a).cmp(&sorted(b)))
    }

    /// The number of entries that an exact comparison reads for this cover.
    pub(super) fn size_of(&self, cover: &Cover) -> usize {
        cover.offers.iter().map(|&offer| self.inventory.parts_of(offer).len()).sum()
    }

    /// Whether two offers hold the same amounts of everything.
    pub(super) fn are_twins(&self, a: usize, b: usize) -> bool {
        let amounts =
            |offer| self.inventory.parts_of(offer).iter().map(|part| (part.dimension, part.amount));
        self.costs[a] == self.costs[b] && amounts(a).eq(amounts(b))
    }

    /// Whether all costs lie on a grid so coarse that costs within the margin are equal.
    pub(super) fn close_costs_are_equal(&self) -> bool {
        let mut steps: Vec<u128> = self.inventory.dimensions.iter().map(|d| d.total).collect();
        for part in &self.inventory.parts {
            steps[part.dimension] = gcd(steps[part.dimension], part.amount);
        }
        let mut denominators = (self.inventory.dimensions.iter().zip(steps))
            .filter_map(|(dimension, step)| dimension.total.checked_div(step));
        denominators
            .try_fold(1u128, |common, next| (common / gcd(common, next)).checked_mul(next))
            .is_some_and(|common| approximate(common) * self.margin < 0.25)
    }
}

fn narrow(amount: u128) -> u64 {
    u64::try_from(amount).unwrap_or(u64::MAX)
}

/// The nearest double. Converting from 64 bits is one instruction; from 128 it is a call.
pub(super) fn approximate(amount: u128) -> f64 {
    #[inline(never)]
    fn wide(amount: u128) -> f64 {
        amount as f64
    }
    i64::try_from(amount).map_or_else(|_| wide(amount), |amount| amount as f64)
}

/// Compares the sum of `(numerator, denominator)` terms with zero. Denominators are positive.
pub(super) fn sign_of_sum(terms: impl IntoIterator<Item = (i128, u128)>) -> Ordering {
    // The sum so far is (gains - losses) / common.
    let (mut gains, mut losses) = (Natural::default(), Natural::default());
    let mut common = Natural::from(1);
    for (numerator, denominator) in terms {
        let divisor = gcd(numerator.unsigned_abs(), denominator);
        let size = Natural::from(numerator.unsigned_abs() / divisor);
        let denominator = Natural::from(denominator / divisor);
        gains = gains.times(&denominator);
        losses = losses.times(&denominator);
        let side = if numerator < 0 { &mut losses } else { &mut gains };
        *side = side.plus(&common.times(&size));
        common = common.times(&denominator);
    }
    gains.cmp(&losses)
}

#[cfg(test)]
mod tests {
    use num_bigint::BigInt;

    use super::*;

    #[test]
    fn the_sign_matches_big_integers_even_when_terms_all_but_cancel() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut terms = Vec::new();
            for _ in 0..rng.usize(0..5) {
                let numerator = rng.i128(..) >> rng.u32(2..120);
                let denominator = (rng.u128(..) >> rng.u32(2..120)) + 1;
                terms.push((numerator, denominator));
                terms.push((rng.i128(-1..=1) - numerator, denominator + rng.u128(0..2)));
            }
            rng.shuffle(&mut terms);
            let common: BigInt = terms.iter().map(|term| BigInt::from(term.1)).product();
            let sum: BigInt = terms.iter().map(|&(n, d)| &common / d * n).sum();
            assert_eq!(sign_of_sum(terms.clone()), sum.cmp(&BigInt::ZERO), "{terms:?}");
        }
    }
}
