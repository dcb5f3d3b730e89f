//! What every search for one gang has to hand.

use std::iter::repeat_n;

use super::ground::{Ground, Site, Spot};
use crate::allocator::Kinds;
use crate::amount::Total;
use crate::cluster::Cluster;
use crate::cluster::index::marks::{DeadEnds, Question};
use crate::cluster::members::Member;
use crate::gang::Gang;
use crate::request::{Ask, Request};
use crate::support::budget::Budget;
use crate::support::digest::KeySet;

/// The greedy answer may read each node and member this many times, whatever the gang's budget.
const FREE_PASSES: u64 = 16;

/// The two budgets of one call.
#[derive(Debug)]
pub(super) struct Effort {
    /// For reading nodes and for greedy answers. Only a gang of thousands of kinds exhausts it.
    pub(super) passes: Budget,
    /// For backtracking: the budget that the gang states.
    pub(super) search: Budget,
}

impl Effort {
    pub(super) fn new(cluster: &Cluster, gang: &Gang) -> Self {
        let linear = FREE_PASSES * (cluster.node_count() + gang.members().len()) as u64;
        let passes = gang.budget.max(Gang::DEFAULT_BUDGET).saturating_add(linear);
        Self { passes: Budget::new(passes), search: Budget::new(gang.budget) }
    }

    pub(super) fn ran_out(&self) -> bool {
        self.passes.ran_out() || self.search.ran_out()
    }
}

pub(super) struct Planner<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) gang: &'a Gang,
    pub(super) kinds: Kinds,
    pub(super) effort: &'a Effort,
}

impl<'a> Planner<'a> {
    pub(super) fn new(cluster: &'a Cluster, gang: &'a Gang, effort: &'a Effort) -> Self {
        let kinds = Kinds::of(gang.members(), |request| cluster.difficulty(request));
        Self { cluster, gang, kinds, effort }
    }

    /// Whether the node has the labels that the gang's rules go by.
    pub(super) fn may_use(&self, node: &Member) -> bool {
        let within = self.gang.within.as_ref().filter(|within| within.required);
        let spread = self.gang.spread.as_ref().map(|spread| &spread.label);
        let mut labels = within.map(|within| &within.label).into_iter().chain(spread);
        self.gang.most_per_value() > 0 && labels.all(|label| node.labels.get(label).is_some())
    }

    /// The node's value of the label that the gang is spread over. Without one, all nodes agree.
    pub(super) fn spread_value<'m>(&self, node: &'m Member) -> &'m str {
        self.gang.spread.as_ref().and_then(|it| node.labels.get(&it.label)).unwrap_or_default()
    }

    /// The sites that the gang may use and that serve this request, found as they are read.
    pub(super) fn sites<'g>(
        &self,
        ground: &Ground<'g>,
        request: &Request,
    ) -> impl Iterator<Item = Site<'g>> {
        ground.sites(request, &self.effort.passes).filter(|site| self.may_use(site.member))
    }

    /// Every site that serves some member. `None` if the budget does not cover finding them.
    pub(super) fn all_sites<'g>(&self, ground: &Ground<'g>) -> Option<Vec<Site<'g>>> {
        let mut seen = KeySet::default();
        let sites = self.kinds.iter().flat_map(|(request, _)| self.sites(ground, request));
        let sites = sites.filter(|site| seen.insert(site.key)).collect();
        (!self.effort.passes.ran_out()).then_some(sites)
    }

    /// Each member's spot in the gang's order, given loads and the spots of each, kind by kind.
    pub(super) fn assemble<'l>(
        &self,
        nodes: impl IntoIterator<Item = (&'l [usize], Vec<Spot>)>,
    ) -> Vec<Spot> {
        let mut by_kind = vec![Vec::new(); self.kinds.len()];
        for (load, spots) in nodes {
            let kinds = load.iter().enumerate().flat_map(|(kind, &copies)| repeat_n(kind, copies));
            kinds.zip(spots).for_each(|(kind, spot)| by_kind[kind].push(spot));
        }
        self.kinds.in_given_order(by_kind.into_iter().flatten())
    }
}

impl Cluster {
    /// Greater for a request that should be placed earlier: one that names a node, then one that
    /// names a label, and then the one with the largest fraction of some resource's capacity.
    pub(super) fn difficulty(&self, request: &Request) -> impl Ord + use<> {
        let share = |ask: &Ask| {
            let capacity = self.nodes.capacity(ask.name.as_str()).steps().max(1);
            self.size(ask, request).steps() as f64 / capacity as f64
        };
        let dominant = request.asks().iter().map(share).fold(0.0, f64::max);
        // Shares are not negative, so their bits order as they do.
        (request.node().is_some(), request.is_restricted(), dominant.to_bits())
    }

    /// Units have a share only on a given pool, so they are measured on one that could serve them.
    fn size(&self, ask: &Ask, request: &Request) -> Total {
        let on_some_node = || {
            let node = self.nodes.first(Question::Possible, request, &mut DeadEnds::new())?;
            let stock = self.nodes.members()[node].stock();
            Some(stock.resources()[stock.position(&ask.name)?].least_charge(ask.amount))
        };
        ask.amount.total().or_else(on_some_node).unwrap_or_default()
    }
}
