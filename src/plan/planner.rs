//! What every search for one gang has to hand.

use std::borrow::Borrow;
use std::iter::repeat_n;

use smallvec::SmallVec;

use super::ground::{Ground, Site, Spot};
use crate::allocator::Kinds;
use crate::amount::Total;
use crate::cluster::Cluster;
use crate::cluster::index::by_label::{Label, Value};
use crate::cluster::index::marks::{DeadEnds, Question};
use crate::cluster::members::NodeKey;
use crate::gang::{Gang, Spread};
use crate::request::{Ask, Request};
use crate::support::budget::Budget;
use crate::support::digest::{KeyMap, KeySet};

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
        Self::of(cluster, gang.members().len(), gang.budget)
    }

    pub(super) fn of(cluster: &Cluster, members: usize, budget: u64) -> Self {
        let linear = FREE_PASSES * (cluster.node_count() + members) as u64;
        let passes = budget.max(Gang::DEFAULT_BUDGET).saturating_add(linear);
        Self { passes: Budget::new(passes), search: Budget::new(budget) }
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
    /// The label of each of the gang's spreads.
    pub(super) spread: Vec<&'a Label>,
    /// When part of a placed gang moves: the node of each member that stays, rising.
    pub(super) staying: Vec<NodeKey>,
}

/// How many members have each value of a label.
pub(super) type Tally = KeyMap<Value, usize>;

pub(super) fn tally(label: &Label, nodes: impl IntoIterator<Item = NodeKey>) -> Tally {
    let mut tally = Tally::default();
    nodes
        .into_iter()
        .filter_map(|it| label.of(it))
        .for_each(|it| *tally.entry(it).or_default() += 1);
    tally
}

/// The most members on a value that one of `placed` has, with those that stay counted in.
pub(super) fn fullest(
    label: &Label,
    placed: impl Iterator<Item = NodeKey>,
    staying: &[NodeKey],
) -> usize {
    let staying = tally(label, staying.iter().copied());
    let in_all = |(value, members)| members + staying.get(&value).unwrap_or(&0);
    tally(label, placed).into_iter().map(in_all).max().unwrap_or(0)
}

impl<'a> Planner<'a> {
    pub(super) fn new(cluster: &'a Cluster, gang: &'a Gang, effort: &'a Effort) -> Self {
        let kinds = Kinds::of(gang.members(), |request| cluster.difficulty(request));
        let spread = gang.spread.iter().map(|it| cluster.nodes.label(&it.label)).collect();
        Self { cluster, gang, kinds, effort, spread, staying: Vec::new() }
    }

    pub(super) fn beside(mut self, staying: &[NodeKey]) -> Self {
        self.staying.extend(staying);
        self.staying.sort_unstable();
        self
    }

    /// Whether one member may go to the node, unless a label to lie within is in the way.
    fn is_open_to_a_member(&self, node: NodeKey) -> bool {
        self.spread.iter().all(|label| label.of(node).is_some())
            && !(self.gang.different_nodes && self.staying.binary_search(&node).is_ok())
    }

    /// Whether the gang's rules allow a first member on the node.
    pub(super) fn may_use(&self, node: NodeKey) -> bool {
        self.cluster.keeps_rules(self.gang, &[node], &[])
    }

    /// The gang's limit for each label that it is spread over, or `usize::MAX`.
    pub(super) fn limits(&self) -> Vec<usize> {
        self.gang.spread.iter().map(Spread::limit).collect()
    }

    /// Puts sites that share values side by side, so that a search is soon done with each limit.
    pub(super) fn sort_by_labels<'s, S: Borrow<Site<'s>>>(&self, sites: &mut [S]) {
        let mut labels: Vec<_> = self.gang.spread.iter().zip(&self.spread).collect();
        labels.sort_by_key(|(_, label)| label.values().len());
        sites.sort_by_cached_key(|site| {
            let member = site.borrow().member;
            labels
                .iter()
                .map(|(rule, _)| member.labels.get(&rule.label))
                .collect::<SmallVec<[_; 2]>>()
        });
    }

    /// On the open nodes.
    pub(super) fn free_in_all(&self, resource: &str) -> Total {
        let open = self.cluster.nodes.members().iter().filter(|(_, member)| member.is_open());
        open.map(|(_, member)| member.host.free(resource)).sum()
    }

    /// The sites that the gang may use and that serve this request, found as they are read.
    pub(super) fn sites<'g>(
        &self,
        ground: &Ground<'g>,
        request: &Request,
    ) -> impl Iterator<Item = Site<'g>> {
        ground.sites(request, &self.effort.passes).filter(|site| self.is_open_to_a_member(site.key))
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
    /// Whether members on the `placed` nodes would keep a gang's rules, beside those that stay.
    pub(super) fn keeps_rules(&self, gang: &Gang, placed: &[NodeKey], staying: &[NodeKey]) -> bool {
        let Some(&first) = placed.first() else { return true };
        let is_in_one = |key| {
            let label = self.nodes.label(key);
            let mut values = placed.iter().chain(staying).map(|&it| label.of(it));
            values.all(|value| value.is_some() && value == label.of(first))
        };
        let is_spread = |rule: &Spread| {
            let label = self.nodes.label(&rule.label);
            placed.iter().all(|&it| label.of(it).is_some())
                && fullest(label, placed.iter().copied(), staying) <= rule.limit()
        };
        let are_apart = || {
            let mut taken: KeySet<_> = staying.iter().collect();
            placed.iter().all(|node| taken.insert(node))
        };
        gang.required_labels().all(is_in_one)
            && gang.spread.iter().all(is_spread)
            && (!gang.different_nodes || are_apart())
    }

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
