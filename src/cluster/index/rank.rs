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
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct NodeRank {
    /// The numerator, or the bits of an `f64` estimate if `denominator` is zero. It is negated
    /// where the fullest go first, so that less always comes first. One more than it still fits.
    key: i128,
    /// Zero if the fraction outgrows 128 bits; close calls then go back to the nodes.
    denominator: u128,
    tie: u64,
    pub(super) node: NodeKey,
    fullest_first: bool,
}

impl NodeRank {
    /// It precedes no node's rank.
    pub(super) const LAST: Self = Self { key: i128::MAX, ..Self::by_age(NodeKey::FIRST, u64::MAX) };

    pub(super) const fn by_age(node: NodeKey, joined: u64) -> Self {
        Self { key: 0, denominator: 1, tie: joined, node, fullest_first: false }
    }

    /// The rank that a node has under a policy, if it has this stock.
    #[inline(always)]
    pub(crate) fn of(node: NodeKey, member: &Member, stock: &Stock, policy: &Policy) -> Self {
        if !policy.is_scored() {
            return Self::by_age(node, member.joined);
        }
        let usage = member.profile.usage(stock).filter(|it| it.0 < i128::MAX as u128 - 1);
        let (numerator, denominator) = usage.unwrap_or_else(|| member.profile.estimate(stock));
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
        self.key < other.key + i128::from(self.tie < other.tie)
    }

    #[inline(never)]
    fn precedes_unlike(&self, other: &Self, members: &Members) -> bool {
        if self.key == Self::LAST.key {
            return false;
        }
        if !self.is_too_close_to(other) {
            return self < other;
        }
        let terms = |rank: &Self| {
            let member = &members[rank.node];
            member.profile.terms(member.stock())
        };
        let by_usage = match terms(self).eq(terms(other)) {
            true => Ordering::Equal,
            false => Score::usage(terms(self)).cmp(&Score::usage(terms(other))),
        };
        self.order(by_usage, other).is_lt()
    }

    /// Whether an estimate's error could decide between the two.
    fn is_too_close_to(&self, other: &Self) -> bool {
        let are_close = |a: f64, b: f64| (a - b).abs() <= a.max(b) * ESTIMATE_MARGIN;
        (self.denominator == 0 || other.denominator == 0)
            && are_close(self.to_f64(), other.to_f64())
    }

    fn order(&self, by_usage: Ordering, other: &Self) -> Ordering {
        (if self.fullest_first { by_usage.reverse() } else { by_usage })
            .then(self.tie.cmp(&other.tie))
    }

    fn to_f64(self) -> f64 {
        match self.denominator {
            0 => f64::from_bits(self.numerator() as u64),
            denominator => self.numerator() as f64 / denominator as f64,
        }
    }
}

/// Takes estimates at their word, where [`NodeRank::precedes`] goes back to the nodes.
impl Ord for NodeRank {
    fn cmp(&self, other: &Self) -> Ordering {
        let product = |a: &Self, b: &Self| {
            let (low, high) = a.numerator().carrying_mul(b.denominator, 0);
            (high, low)
        };
        let by_usage = match (self.denominator, other.denominator) {
            (0, _) | (_, 0) => self.to_f64().total_cmp(&other.to_f64()),
            (mine, theirs) if mine == theirs => self.numerator().cmp(&other.numerator()),
            _ => product(self, other).cmp(&product(other, self)),
        };
        self.order(by_usage, other)
    }
}

impl PartialOrd for NodeRank {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// What is worked out once for a node, so that ranking it takes a few multiplications.
///
/// It depends on the node's capacities and the policy's weights, not on what is held.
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

    #[inline(always)]
    pub(super) fn headroom(&self, stock: &Stock) -> Headroom {
        let mut headroom = Headroom::EMPTY;
        for (entry, resource) in self.entries.iter().zip(stock.resources()) {
            headroom.record(resource, entry.columns);
        }
        headroom
    }

    /// The usage as a numerator and a denominator, if both fit in 128 bits.
    #[inline(always)]
    fn usage(&self, stock: &Stock) -> Option<(u128, u128)> {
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

    /// The same for a usage that outgrows them: the bits of a float, over zero.
    #[cold]
    fn estimate(&self, stock: &Stock) -> (u128, u128) {
        let (mut sum, mut weights) = (0.0, 0.0);
        for Term { weight, held, capacity } in self.terms(stock) {
            sum += weight as f64 * (held as f64 / capacity as f64);
            weights += weight as f64;
        }
        // Only an idle node has a usage of zero, and that is exact.
        if sum == 0.0 { (0, 1) } else { ((sum / weights).to_bits().into(), 0) }
    }

    fn terms(&self, stock: &Stock) -> impl Iterator<Item = Term> {
        let weighted = self.entries.iter().enumerate().filter(|it| it.1.weight != 0);
        weighted.map(|(position, entry)| Term {
            weight: entry.weight,
            held: stock.held(position).steps(),
            capacity: stock.resources()[position].capacity().steps(),
        })
    }
}
