//! A node's place in the policy's order, and its exact comparison.
//!
//! The order is that of exact fractions, found by the cheapest means that is sure: numerators, if
//! the denominators are equal; else 256-bit cross products; else, where a fraction outgrows 128
//! bits, float estimates that are far enough apart; and only then fractions of any size.

use std::cmp::Ordering;

use super::headroom::{Columns, Headroom, ResourceColumns};
use crate::allocator::{Stock, Supply};
use crate::cluster::members::{Member, Members, NodeKey};
use crate::cluster::policy::{Policy, PolicyKind, Score, Term};
use crate::support::natural::gcd;

/// Estimates err by under 2⁻⁴² of their size, even over 256 resources. This is four times that.
const ESTIMATE_MARGIN: f64 = 1.0 / (1u64 << 40) as f64;

/// A node's usage as an exact fraction, and what breaks ties.
///
/// Like nodes share a denominator, so most comparisons are of two integers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct NodeRank {
    /// The numerator, or the bits of an `f64` estimate if `denominator` is zero. It is negated
    /// where the fullest go first, so that less always comes first. One more than it still fits.
    key: i128,
    /// Zero if the fraction outgrows 128 bits; close calls then go back to the nodes.
    denominator: u128,
    tie: u64,
    node: NodeKey,
    fullest_first: bool,
}

impl NodeRank {
    #[inline(always)]
    pub(super) fn of(node: NodeKey, member: &Member, policy: &Policy) -> Self {
        if !policy.is_scored() {
            return Self { denominator: 1, tie: member.joined, node, ..Self::default() };
        }
        let usage = member.profile.usage(member.stock()).filter(|it| it.0 < i128::MAX as u128);
        let (numerator, denominator) = usage.unwrap_or_else(|| estimate(member));
        let fullest_first = policy.kind == PolicyKind::BinPacking;
        let key = if fullest_first { -(numerator as i128) } else { numerator as i128 };
        Self { key, denominator, tie: member.name_order, node, fullest_first }
    }

    fn numerator(&self) -> u128 {
        self.key.unsigned_abs()
    }

    /// Equal estimates may hide unequal usages.
    #[inline]
    pub(super) fn is_surely(&self, other: &Self) -> bool {
        self == other && self.denominator != 0
    }

    #[inline]
    pub(super) fn precedes(&self, other: &Self, members: &Members) -> bool {
        match self.is_like(other) {
            true => self.precedes_like(other),
            false => self.precedes_unlike(other, members),
        }
    }

    /// Whether both are exact, and over one denominator.
    #[inline]
    pub(super) fn is_like(&self, other: &Self) -> bool {
        other.denominator != 0 && self.denominator == other.denominator
    }

    /// Written so that it has no branch to mispredict.
    #[inline]
    pub(super) fn precedes_like(&self, other: &Self) -> bool {
        self.key < other.key.wrapping_add((self.tie < other.tie).into())
    }

    #[inline(never)]
    fn precedes_unlike(&self, other: &Self, members: &Members) -> bool {
        let order = self.compare_unlike(other, members);
        let order = if self.fullest_first { order.reverse() } else { order };
        order.then(self.tie.cmp(&other.tie)).is_lt()
    }

    fn compare_unlike(&self, other: &Self, members: &Members) -> Ordering {
        if self.denominator != 0 && other.denominator != 0 {
            let (my_low, my_high) = self.numerator().carrying_mul(other.denominator, 0);
            let (their_low, their_high) = other.numerator().carrying_mul(self.denominator, 0);
            return (my_high, my_low).cmp(&(their_high, their_low));
        }
        let (mine, theirs) = (self.to_f64(), other.to_f64());
        if (mine - theirs).abs() > mine.max(theirs) * ESTIMATE_MARGIN {
            return mine.total_cmp(&theirs);
        }
        let terms = |rank: &Self| {
            let member = &members[rank.node];
            member.profile.terms(member.stock())
        };
        if terms(self).eq(terms(other)) {
            return Ordering::Equal;
        }
        Score::usage(terms(self)).cmp(&Score::usage(terms(other)))
    }

    fn to_f64(self) -> f64 {
        match self.denominator {
            0 => f64::from_bits(self.numerator() as u64),
            denominator => self.numerator() as f64 / denominator as f64,
        }
    }
}

#[cold]
fn estimate(member: &Member) -> (u128, u128) {
    let usage = member.profile.estimate(member.stock());
    // Only an idle node has a usage of zero, and that is exact.
    if usage == 0.0 { (0, 1) } else { (usage.to_bits().into(), 0) }
}

// What is worked out once from a node's capacities, so that ranking it takes a few multiplications.

/// Depends on a node's capacities and the policy's weights, not on what is held.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeProfile {
    /// One for each resource, in the host's order.
    entries: Box<[Weighting]>,
    /// The node's usage is a whole number over this. `None` if it outgrows 128 bits.
    denominator: Option<u128>,
    /// Whether the amounts of a request can be read back from its grant.
    pub(crate) grants_show_amounts: bool,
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
    pub(crate) fn headroom(&self, stock: &Stock) -> Headroom {
        let mut headroom = Headroom::EMPTY;
        for (entry, resource) in self.entries.iter().zip(stock.resources()) {
            headroom = headroom.with_resource(resource, entry.columns);
        }
        headroom
    }

    /// The usage as a numerator and a denominator, if both fit in 128 bits.
    #[inline]
    pub(crate) fn usage(&self, stock: &Stock) -> Option<(u128, u128)> {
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
    pub(crate) fn estimate(&self, stock: &Stock) -> f64 {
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
