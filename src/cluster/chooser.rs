//! The one interface between a cluster and what its policy has learnt.
//!
//! Asking a chooser changes nothing. Its `learner` is told what has happened. A policy that only
//! ranks nodes has none, and takes the first node that fits.

use std::cmp::{Ordering, Reverse};

use super::index::IndexedNodes;
use super::least_waste::search::Findings;
use super::least_waste::tuning::SAMPLE_FOR_A_PLAN;
use super::least_waste::{LeastWaste, Loss};
use super::members::{Member, Members, NodeKey};
use super::policy::PolicyKind;
use crate::allocator::{Steer, Stock};
use crate::request::Request;

#[derive(Debug, Clone)]
pub(crate) enum Chooser {
    ByRank,
    LeastWaste(Box<LeastWaste>),
}

/// Where a request would go. It holds until the cluster next changes.
#[derive(Debug)]
pub(crate) struct NodeChoice {
    pub(super) node: NodeKey,
    /// The address for the request's share, if the policy does not leave that to the pool.
    pub(super) steer: Option<Steer>,
    /// What the policy learns if this is committed.
    pub(super) findings: Option<Box<Findings>>,
}

impl Chooser {
    /// The chooser for the nodes' policy, with nothing learnt.
    pub(super) fn new(nodes: &IndexedNodes) -> Self {
        if nodes.policy().kind != PolicyKind::LeastWaste {
            return Self::ByRank;
        }
        let mut policy = Box::<LeastWaste>::default();
        nodes.in_joining_order().for_each(|key| policy.node_reshaped(key, nodes.members()));
        Self::LeastWaste(policy)
    }

    /// `first` is the first node in rank order that can serve the request, and that it `may_use`.
    #[inline]
    pub(super) fn choose(
        &self,
        request: &Request,
        first: NodeKey,
        nodes: &IndexedNodes,
        may_use: &dyn Fn(NodeKey) -> bool,
    ) -> NodeChoice {
        let (node, steer, findings) = match self {
            Self::ByRank => (first, None, None),
            Self::LeastWaste(policy) => policy.choose(request, first, nodes, may_use),
        };
        NodeChoice { node, steer, findings }
    }

    /// The choice of addresses on a node that the caller has picked, and that fits the request.
    pub(super) fn choose_on(
        &self,
        request: &Request,
        node: NodeKey,
        members: &Members,
    ) -> NodeChoice {
        let steer = match self {
            Self::ByRank => None,
            Self::LeastWaste(policy) => policy.weigh(request, node, members).1,
        };
        NodeChoice { node, steer, findings: None }
    }

    /// Puts the best first, given nodes that can serve the request, in rank order.
    pub(super) fn sort(&self, request: &Request, serving: &mut [NodeKey], members: &Members) {
        if let Self::LeastWaste(policy) = self {
            serving.sort_by_cached_key(|&node| policy.weigh(request, node, members).0);
        }
    }

    /// How well the policy would like a node if it had this stock, and the address that it would use.
    pub(crate) fn standing(
        &self,
        request: &Request,
        node: NodeKey,
        stock: &Stock,
        nodes: &IndexedNodes,
    ) -> (Standing, Option<Steer>) {
        let (order, steer) = match self {
            Self::ByRank => {
                (Preference::by_rank(nodes.policy().kind, &nodes.members()[node], stock), None)
            }
            Self::LeastWaste(policy) => {
                let (loss, steer) = policy.weigh_stock(request, node, stock, nodes.members());
                (Preference::LeastLoss(loss), steer)
            }
        };
        let preferred = nodes.policy().preferred_form(request);
        (Standing { spans_groups: preferred.is_some_and(|it| !stock.fits(&it)), order }, steer)
    }

    /// How many of the first nodes in rank order to compare by their [standing](Self::standing).
    /// Those on which the request would span groups do not count.
    pub(crate) fn sample(&self) -> usize {
        match self {
            Self::ByRank => 1,
            Self::LeastWaste(_) => SAMPLE_FOR_A_PLAN,
        }
    }

    /// What is to be told of arrivals, commits, releases and changes to nodes, if the policy learns.
    #[inline]
    pub(super) fn learner(&mut self) -> Option<&mut LeastWaste> {
        match self {
            Self::ByRank => None,
            Self::LeastWaste(policy) => Some(policy),
        }
    }

    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, nodes: &IndexedNodes) {
        let learns = nodes.policy().kind == PolicyKind::LeastWaste;
        assert_eq!(matches!(self, Self::LeastWaste(_)), learns, "the chooser is the policy's");
        if let Self::LeastWaste(policy) = self {
            policy.audit(nodes.members());
        }
    }
}

/// Less is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Standing {
    /// Only under a policy that prefers one group.
    pub(crate) spans_groups: bool,
    pub(super) order: Preference,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Preference {
    Earliest(u64),
    Emptiest(Fullness, u64),
    Fullest(Reverse<Fullness>, u64),
    LeastLoss(Loss),
}

impl Preference {
    /// Under a policy that only ranks nodes.
    pub(super) fn by_rank(kind: PolicyKind, member: &Member, stock: &Stock) -> Self {
        match kind {
            PolicyKind::FirstFit | PolicyKind::LeastWaste => Self::Earliest(member.joined),
            PolicyKind::Fair => Self::Emptiest(Fullness::of(member, stock), member.name_order),
            PolicyKind::BinPacking => {
                Self::Fullest(Reverse(Fullness::of(member, stock)), member.name_order)
            }
        }
    }
}

/// Exact, unless the fraction outgrows 128 bits. It is then as close as a float.
#[derive(Debug, Clone, Copy)]
pub(super) struct Fullness {
    numerator: u128,
    denominator: u128,
}

impl Fullness {
    fn of(member: &Member, stock: &Stock) -> Self {
        const ONE: u128 = 1 << 64;
        let estimate = || ((member.profile.estimate(stock) * ONE as f64) as u128, ONE);
        let (numerator, denominator) = member.profile.usage(stock).unwrap_or_else(estimate);
        Self { numerator, denominator }
    }
}

impl Ord for Fullness {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.denominator == other.denominator {
            return self.numerator.cmp(&other.numerator);
        }
        let (my_low, my_high) = self.numerator.carrying_mul(other.denominator, 0);
        let (their_low, their_high) = other.numerator.carrying_mul(self.denominator, 0);
        (my_high, my_low).cmp(&(their_high, their_low))
    }
}

impl PartialOrd for Fullness {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Fullness {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Fullness {}
