//! What every search for one gang works with: its kinds of member, its budgets and its nodes.

use std::borrow::{Borrow, Cow};
use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::rc::Rc;

use smallvec::SmallVec;

use crate::allocator::{Kinds, Load, Room, Stock, Trial};
use crate::amount::Total;
use crate::cluster::Cluster;
use crate::cluster::index::IndexedNodes;
use crate::cluster::index::by_label::{LabelIndex, LabelValue};
use crate::cluster::index::marks::{DeadEnds, Question};
use crate::cluster::members::{Member, NodeId, NodeKey};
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
    pub(super) spread: Vec<&'a LabelIndex>,
    /// When part of a placed gang moves: the node of each member that stays, rising.
    pub(super) staying: Vec<NodeKey>,
}

/// How many members have each value of a label.
pub(super) type PerValue = KeyMap<LabelValue, usize>;

pub(super) fn tally(label: &LabelIndex, nodes: impl IntoIterator<Item = NodeKey>) -> PerValue {
    let mut tally = PerValue::default();
    for value in nodes.into_iter().filter_map(|node| label.of(node)) {
        *tally.entry(value).or_default() += 1;
    }
    tally
}

/// The most members on a value that one of `placed` has, with those that stay counted in.
pub(super) fn fullest(
    label: &LabelIndex,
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

    /// Whether the node has every label that the gang is spread over, and no member that stays there
    /// keeps others off it.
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
            let values = labels.iter().map(|(rule, _)| member.labels.get(&rule.label));
            values.collect::<SmallVec<[_; 2]>>()
        });
    }

    /// On the open nodes.
    pub(super) fn free_in_all(&self, resource: &str) -> Total {
        let open = self.cluster.nodes.members.iter().filter(|(_, member)| member.is_open());
        open.map(|(_, member)| member.host.free(resource)).sum()
    }

    /// The sites that the gang may use and that serve this request, found as they are read.
    pub(super) fn sites<'g>(
        &self,
        area: &Area<'g>,
        request: &Request,
    ) -> impl Iterator<Item = Site<'g>> {
        area.sites(request, &self.effort.passes).filter(|site| self.is_open_to_a_member(site.key))
    }

    /// Every site that serves some member. `None` if the budget does not cover finding them.
    pub(super) fn all_sites<'g>(&self, area: &Area<'g>) -> Option<Vec<Site<'g>>> {
        let mut seen = KeySet::default();
        let sites = self.kinds.iter().flat_map(|(request, _)| self.sites(area, request));
        let sites = sites.filter(|site| seen.insert(site.key)).collect();
        (!self.effort.passes.ran_out()).then_some(sites)
    }

    /// Each member's spot in the gang's order, given loads that are known to fit these nodes' stocks.
    pub(super) fn spots_for<'l>(
        &self,
        loads: impl IntoIterator<Item = (NodeKey, Stock, &'l Load)>,
    ) -> Vec<Spot> {
        let mut by_kind = vec![Vec::new(); self.kinds.len()];
        for (key, stock, load) in loads {
            let node = self.cluster.nodes.members[key].id(key);
            let rooms = Trial::of(stock).fit(&self.kinds.wanted(load), &Budget::unlimited());
            let kinds = load.iter().enumerate().flat_map(|(kind, &copies)| repeat_n(kind, copies));
            for (kind, room) in kinds.zip(rooms.expect("the load was found to fit")) {
                by_kind[kind].push(Spot { node, room });
            }
        }
        self.kinds.in_given_order(by_kind.into_iter().flatten())
    }

    /// Every node as it is now, but for those that are assumed to have other stocks.
    pub(super) fn area<'s>(&'s self, assumed: &'s Stocks) -> Area<'s> {
        Area::now(&self.cluster.nodes, &all_free).with(assumed.iter().map(|(&key, it)| (key, it)))
    }

    /// A spot for each member on the nodes as they are.
    pub(super) fn arrange_now(&self) -> Option<Vec<Spot>> {
        self.arrange(&Area::now(&self.cluster.nodes, &all_free))
    }
}

impl Cluster {
    /// Whether members on the `placed` nodes would keep a gang's rules, beside those that stay.
    pub(crate) fn keeps_rules(&self, gang: &Gang, placed: &[NodeKey], staying: &[NodeKey]) -> bool {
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
            let stock = self.nodes.members[node].stock();
            Some(stock.resources()[stock.position(&ask.name)?].least_charge(ask.amount))
        };
        ask.amount.total().or_else(on_some_node).unwrap_or_default()
    }
}

// The nodes that a plan may use, each with the stock that the plan should assume.

/// An area of up to this many nodes, or of one node in this many, is read without the index.
const FEW: usize = 32;

/// Copies of some nodes' stocks, with changes that a plan would make.
pub(super) type Stocks = BTreeMap<NodeKey, Stock>;

/// Where one member of a gang would go.
#[derive(Debug, Clone)]
pub(crate) struct Spot {
    pub(crate) node: NodeId,
    pub(crate) room: Room,
}

/// What a caller lets a plan use of one node.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Usable<'a> {
    /// All that is free.
    Free,
    Nothing,
    /// The node's stock, less what the caller withholds.
    Only(&'a Stock),
}

pub(super) fn all_free(_: NodeId) -> Usable<'static> {
    Usable::Free
}

/// A node, with the stock that the plan assumes.
pub(super) struct Site<'a> {
    pub(super) key: NodeKey,
    pub(super) member: &'a Member,
    pub(super) stock: Cow<'a, Stock>,
}

impl Site<'_> {
    pub(super) fn serves(&self, request: &Request) -> bool {
        self.member.admits(request) && self.stock.fits(request)
    }

    pub(super) fn most_copies(&self, request: &Request) -> usize {
        most_copies(self.member, &self.stock, request)
    }
}

/// No choice of addresses fits more copies than this on a node that has this stock.
pub(super) fn most_copies(member: &Member, stock: &Stock, request: &Request) -> usize {
    let serves = member.admits(request) && stock.fits(request);
    if serves { stock.upper_bound(request).try_into().unwrap_or(usize::MAX) } else { 0 }
}

/// The nodes that a search may use.
pub(super) struct Area<'a> {
    nodes: &'a IndexedNodes,
    /// `None` if every node is taken to be open and idle, with every address enabled.
    usable: Option<Rc<dyn Fn(NodeId) -> Usable<'a> + 'a>>,
    /// These may have more room than the index knows of, so each is looked at.
    assumed: Rc<BTreeMap<NodeKey, &'a Stock>>,
    /// The only nodes that may be used, rising. `None` for all.
    among: Option<Vec<NodeKey>>,
}

impl<'a> Area<'a> {
    pub(super) fn now<'u: 'a>(
        nodes: &'a IndexedNodes,
        usable: &'a dyn Fn(NodeId) -> Usable<'u>,
    ) -> Self {
        let usable = Rc::new(move |node| -> Usable<'a> { usable(node) });
        Self { usable: Some(usable), ..Self::idle(nodes) }
    }

    pub(super) fn idle(nodes: &'a IndexedNodes) -> Self {
        Self { nodes, usable: None, assumed: Rc::default(), among: None }
    }

    /// Assumes these stocks for these nodes.
    pub(super) fn with(self, stocks: impl IntoIterator<Item = (NodeKey, &'a Stock)>) -> Self {
        Self { assumed: Rc::new(stocks.into_iter().collect()), ..self }
    }

    /// Those of its nodes that are among these, which must rise.
    pub(super) fn narrowed(&self, keys: impl IntoIterator<Item = NodeKey>) -> Self {
        let among = Some(keys.into_iter().filter(|&key| self.has(key)).collect());
        Self { among, usable: self.usable.clone(), assumed: Rc::clone(&self.assumed), ..*self }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.usable.is_none()
    }

    pub(super) fn among(&self) -> Option<&[NodeKey]> {
        self.among.as_deref()
    }

    pub(super) fn assumed(&self) -> &BTreeMap<NodeKey, &'a Stock> {
        &self.assumed
    }

    pub(super) fn has(&self, key: NodeKey) -> bool {
        self.among().is_none_or(|among| among.binary_search(&key).is_ok())
    }

    /// All of its nodes, if the index would be no help in finding them.
    fn few(&self) -> Option<&[NodeKey]> {
        let most = FEW.max(self.nodes.members.len() / FEW).max(self.assumed.len());
        self.among().filter(|among| among.len() <= most)
    }

    /// At most this many of the first sites are in joining order, and not in the policy's.
    pub(super) fn unranked(&self) -> usize {
        self.few().map_or(self.assumed.len(), <[_]>::len)
    }

    /// The sites that serve the request: the unranked ones, and then the others in the policy's
    /// order. It ends early if the budget runs out.
    pub(super) fn sites(
        &self,
        request: &Request,
        budget: &Budget,
    ) -> impl Iterator<Item = Site<'a>> {
        let (members, few) = (&self.nodes.members, self.few());
        let question = if self.is_idle() { Question::Possible } else { Question::Fits };
        let assumed = || self.assumed.keys().copied().filter(|&key| self.has(key)).collect();
        let mut unranked = few.map_or_else(assumed, <[_]>::to_vec);
        unranked.sort_unstable_by_key(|&key| members[key].id(key));
        let ranked = few.is_none().then(|| self.nodes.not_ruled_out(question, request));
        let is_left = |key: &NodeKey| !self.assumed.contains_key(key) && self.has(*key);
        let keys = unranked.into_iter().chain(ranked.into_iter().flatten().filter(is_left));
        let site = move |key| {
            let member = &members[key];
            let stock = member.admits(request).then(|| self.stock_of(key, member))??;
            stock.fits(request).then_some(Site { key, member, stock })
        };
        let is_paid = |&key: &NodeKey| budget.spend(members[key].stock().steps_per_try()).is_some();
        keys.take_while(is_paid).filter_map(site)
    }

    fn stock_of(&self, key: NodeKey, member: &'a Member) -> Option<Cow<'a, Stock>> {
        match (self.assumed.get(&key), &self.usable) {
            (Some(&stock), _) => Some(Cow::Borrowed(stock)),
            (None, Some(_)) if !member.is_open() => None,
            (None, Some(usable)) => match usable(member.id(key)) {
                Usable::Free => Some(Cow::Borrowed(member.stock())),
                Usable::Only(stock) => Some(Cow::Borrowed(stock)),
                Usable::Nothing => None,
            },
            (None, None) => Some(Cow::Owned(member.stock().pristine())),
        }
    }
}
