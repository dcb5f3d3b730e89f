//! How well a policy likes a node whose stock is not the one in the index, as in a plan.

use std::cmp::{Ordering, Reverse};

use super::PolicyKind;
use super::least_waste::Loss;
use crate::allocator::Stock;
use crate::cluster::members::Member;

/// Less is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Standing {
    /// Only under a policy that prefers one group.
    pub(crate) spans_groups: bool,
    pub(super) order: Order,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Order {
    Earliest(u64),
    Emptiest(Usage, u64),
    Fullest(Reverse<Usage>, u64),
    LeastLoss(Loss),
}

impl Order {
    /// Under a policy that only ranks nodes.
    pub(super) fn by_rank(kind: PolicyKind, member: &Member, stock: &Stock) -> Self {
        match kind {
            PolicyKind::FirstFit | PolicyKind::LeastWaste => Self::Earliest(member.joined),
            PolicyKind::Fair => Self::Emptiest(Usage::of(member, stock), member.name_order),
            PolicyKind::BinPacking => {
                Self::Fullest(Reverse(Usage::of(member, stock)), member.name_order)
            }
        }
    }
}

/// Exact, unless the fraction outgrows 128 bits. It is then as close as a float.
#[derive(Debug, Clone, Copy)]
pub(super) struct Usage {
    numerator: u128,
    denominator: u128,
}

impl Usage {
    fn of(member: &Member, stock: &Stock) -> Self {
        const ONE: u128 = 1 << 64;
        let estimate = || ((member.profile.estimate(stock) * ONE as f64) as u128, ONE);
        let (numerator, denominator) = member.profile.usage(stock).unwrap_or_else(estimate);
        Self { numerator, denominator }
    }
}

impl Ord for Usage {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.denominator == other.denominator {
            return self.numerator.cmp(&other.numerator);
        }
        let (my_low, my_high) = self.numerator.carrying_mul(other.denominator, 0);
        let (their_low, their_high) = other.numerator.carrying_mul(self.denominator, 0);
        (my_high, my_low).cmp(&(their_high, their_low))
    }
}

impl PartialOrd for Usage {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Usage {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Usage {}
