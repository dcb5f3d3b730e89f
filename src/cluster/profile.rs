//! What is worked out once from a node's capacities, so that ranking it takes a few multiplications.

use super::headroom::{Columns, Headroom, ResourceColumns};
use super::policy::Policy;
use super::policy::score::Term;
use crate::allocator::{Stock, Supply};
use crate::support::natural::gcd;

/// Depends on a node's capacities and the policy's weights, not on what is held.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct NodeProfile {
    /// One for each resource, in the host's order.
    entries: Box<[Weighting]>,
    /// The node's usage is a whole number over this. `None` if it outgrows 128 bits.
    denominator: Option<u128>,
    /// Whether the amounts of a request can be read back from its grant.
    pub(super) grants_show_amounts: bool,
}

#[derive(Debug, PartialEq, Eq)]
struct Weighting {
    /// Zero if the resource plays no part in the usage.
    weight: u128,
    /// What each held step adds to the usage's numerator.
    factor: u128,
    columns: ResourceColumns,
}

impl NodeProfile {
    pub(super) fn new(pristine: &Stock, policy: &Policy, columns: &mut Columns) -> Self {
        let terms = || policy.terms(pristine);
        let multiple = terms().try_fold(1, |multiple: u128, term| {
            (multiple / gcd(multiple, term.capacity)).checked_mul(term.capacity)
        });
        let weights = terms().map(|term| term.weight).sum::<u128>().max(1);
        let denominator = multiple.and_then(|multiple| multiple.checked_mul(weights));
        let entries = pristine.resources().iter().enumerate().map(|(position, resource)| {
            let term = policy.term(pristine, position);
            let factor = |(term, all): (Term, u128)| all / weights / term.capacity * term.weight;
            Weighting {
                weight: term.map_or(0, |term| term.weight),
                factor: term.zip(denominator).map_or(0, factor),
                columns: columns.assign(resource),
            }
        });
        let is_bare =
            |it: &Supply| !it.is_grouped() && it.slots().is_none() && it.largest_units() == 0;
        let grants_show_amounts = pristine.is_plain() && pristine.resources().iter().all(is_bare);
        Self { entries: entries.collect(), denominator, grants_show_amounts }
    }

    #[inline]
    pub(super) fn headroom(&self, stock: &Stock) -> Headroom {
        let mut headroom = Headroom::EMPTY;
        for (entry, resource) in self.entries.iter().zip(stock.resources()) {
            headroom = headroom.with_resource(resource, entry.columns);
        }
        headroom
    }

    /// The usage as a numerator and a denominator, if both fit in 128 bits.
    #[inline]
    pub(super) fn usage(&self, stock: &Stock) -> Option<(u128, u128)> {
        let mut numerator = 0u128;
        for (position, (entry, resource)) in self.entries.iter().zip(stock.resources()).enumerate()
        {
            if entry.factor != 0 {
                let held = stock.held(position);
                // Up to the capacity, the product is at most the denominator.
                let term = match held <= resource.capacity() {
                    true => entry.factor.wrapping_mul(held.steps()),
                    false => entry.factor.checked_mul(held.steps())?,
                };
                numerator = numerator.checked_add(term)?;
            }
        }
        Some((numerator, self.denominator?))
    }

    /// The usage as a float.
    #[cold]
    pub(super) fn estimate(&self, stock: &Stock) -> f64 {
        let (mut sum, mut weights) = (0.0, 0.0);
        for Term { weight, held, capacity } in self.terms(stock) {
            sum += weight as f64 * (held as f64 / capacity as f64);
            weights += weight as f64;
        }
        if sum == 0.0 { 0.0 } else { sum / weights }
    }

    pub(super) fn terms(&self, stock: &Stock) -> impl Iterator<Item = Term> {
        let weighted = self.entries.iter().enumerate().filter(|it| it.1.weight != 0);
        weighted.map(|(position, entry)| Term {
            weight: entry.weight,
            held: stock.held(position).steps(),
            capacity: stock.resources()[position].capacity().steps(),
        })
    }
}
