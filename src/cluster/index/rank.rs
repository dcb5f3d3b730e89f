//! A node's place in the policy's order, and its exact comparison.
//!
//! The order is that of exact fractions, found by the cheapest means that is sure: numerators, if
//! the denominators are equal; else 256-bit cross products; else, where a fraction outgrows 128
//! bits, float estimates that are far enough apart; and only then fractions of any size.

use std::cmp::Ordering;

use crate::cluster::members::{Member, Members, NodeKey};
use crate::cluster::policy::score::Score;
use crate::cluster::policy::{Policy, PolicyKind};

/// Estimates err by under 2⁻⁴² of their size, even over 256 resources. This is four times that.
const ESTIMATE_MARGIN: f64 = 1.0 / (1u64 << 40) as f64;

/// A node's usage as an exact fraction, and what breaks ties.
///
/// Like nodes share a denominator, so most comparisons are of two integers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Rank {
    /// The numerator, or the bits of an `f64` estimate if `denominator` is zero. It is negated
    /// where the fullest go first, so that less always comes first. One more than it still fits.
    key: i128,
    /// Zero if the fraction outgrows 128 bits; close calls then go back to the nodes.
    denominator: u128,
    tie: u64,
    node: NodeKey,
    fullest_first: bool,
}

impl Rank {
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
