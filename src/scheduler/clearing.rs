//! The cheapest occupants whose going would give a task room: those in a reservation's way, or victims.
//!
//! Nodes are ranked by what it costs to clear each for one member. Every occupant that may go is taken off
//! the best node, then off the next two, four and so on, until the task has a place. Then the occupants are
//! *reprieved*, the dearest first: each is put back if the task still has a place. So none goes in vain.
//! Among few, every set is tried instead.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use smallvec::SmallVec;

use super::calendar::{Calendars, States};
use super::charge::{Charge, Meter, Terms};
use super::nodes::Occupant;
use super::runs::Rank;
use super::sites::{Ground, Place, Sites};
use super::state::Scheduler;
use super::store::TaskKey;
use super::survey::tick_of;
use super::task::Demand;
use super::time::Time;
use crate::allocator::Room;
use crate::cluster::NodeId;
use crate::support::digest::{KeyMap, KeySet};

/// Among so few occupants, the answer is exact.
pub(super) const FEW: usize = 10;

/// What it costs for some occupants to go. Less is better.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Price {
    /// The highest among victims. One that is ending anyway has none.
    pub(super) rank: Option<Rank>,
    pub(super) cost: u64,
    /// Time run, times dominant share.
    pub(super) work: u64,
    pub(super) count: u32,
    pub(super) tie: u64,
}

impl Price {
    fn plus(self, other: Self) -> Self {
        Self {
            rank: self.rank.max(other.rank),
            cost: self.cost.saturating_add(other.cost),
            work: self.work.saturating_add(other.work),
            count: self.count + other.count,
            tie: self.tie.saturating_add(other.tie),
        }
    }
}

/// Figures, each with the position of an open node, rising.
pub(super) type SortedNodes<K> = Arc<Vec<(K, u32)>>;

/// Open nodes, the lowest figure first, and equal ones in joining order. Each is listed under a lower bound,
/// and its true figure is worked out only when it comes first. If that is higher, it is listed again.
#[derive(Clone)]
pub(super) struct Ranking<K> {
    /// Nodes that were in order already, and how many of them have been taken.
    sorted: Option<(SortedNodes<K>, usize)>,
    others: BinaryHeap<Reverse<(K, u32)>>,
}

impl<K: Ord + Copy> Ranking<K> {
    pub(super) fn sorted(nodes: SortedNodes<K>) -> Self {
        Self { sorted: Some((nodes, 0)), others: BinaryHeap::new() }
    }

    /// Of the nodes that a demand may use, those that are given a bound.
    pub(super) fn of(
        demand: &Demand,
        ground: Ground<'_>,
        bound: impl Fn(NodeId) -> Option<K>,
    ) -> Self {
        if demand.kinds().all(|request| request.is_restricted()) {
            let nodes = demand.kinds().flat_map(|request| ground.cluster.could_hold(request));
            return Self::among(nodes.filter_map(|it| Some((it.id(), bound(it.id())?))), ground);
        }
        let mut entries = Vec::with_capacity(ground.nodes.open.len());
        let nodes = ground.nodes.open.iter().zip(0..);
        entries.extend(nodes.filter_map(|(&node, at)| Some(Reverse((bound(node)?, at)))));
        Self { sorted: None, others: entries.into() }
    }

    /// A node that is given more than once has the least of its bounds.
    pub(super) fn among(bounds: impl Iterator<Item = (NodeId, K)>, ground: Ground<'_>) -> Self {
        let open =
            bounds.filter_map(|(node, bound)| Some(Reverse((bound, ground.nodes[node].position?))));
        let mut entries: Vec<_> = open.collect();
        entries.sort_unstable_by_key(|&Reverse((bound, at))| (at, bound));
        entries.dedup_by_key(|it| it.0.1);
        Self { sorted: None, others: entries.into() }
    }

    #[inline]
    fn first_sorted(&self) -> Option<(K, u32)> {
        let (nodes, taken) = self.sorted.as_ref()?;
        nodes.get(*taken).copied().filter(|&it| self.others.peek().is_none_or(|other| it < other.0))
    }

    #[inline]
    pub(super) fn first(&self) -> Option<(K, u32)> {
        self.first_sorted().or_else(|| Some(self.others.peek()?.0))
    }

    /// Takes out the best node, with its figure and its position among the open ones.
    ///
    /// `floor` gives a quick lower bound for a node. If that leaves it first, `exact` is given the bound and
    /// works out the true figure, or gives `None` to drop the node for good.
    #[inline]
    pub(super) fn pop<T>(
        &mut self,
        ground: Ground<'_>,
        mut floor: impl FnMut(NodeId) -> K,
        mut exact: impl FnMut(NodeId, K) -> Option<(K, T)>,
    ) -> Option<(K, u32, T)> {
        loop {
            let (bound, at) = match self.first_sorted().zip(self.sorted.as_mut()) {
                Some((first, (_, taken))) => {
                    *taken += 1;
                    first
                }
                None => self.others.pop()?.0,
            };
            let node = ground.nodes.open[at as usize];
            let is_first =
                |figure| figure <= bound || self.first().is_none_or(|it| (figure, at) < it);
            let mut figure = floor(node).max(bound);
            if is_first(figure) {
                let Some((exact, found)) = exact(node, figure) else { continue };
                figure = figure.max(exact);
                if is_first(figure) {
                    return Some((figure, at, found));
                }
            }
            self.others.push(Reverse((figure, at)));
        }
    }

    pub(super) fn extend(&mut self, entries: impl IntoIterator<Item = (K, u32)>) {
        entries.into_iter().for_each(|entry| self.others.push(Reverse(entry)));
    }
}

/// A place, and who must go first.
pub(super) struct Cleared {
    pub(super) alternative: usize,
    pub(super) place: Place,
    /// Rising.
    pub(super) in_way: Vec<Occupant>,
    pub(super) price: Price,
}

/// One node, with enough gone for one member.
pub(super) struct ClearedNode {
    pub(super) price: Price,
    in_way: SmallVec<[Occupant; 8]>,
    states: States,
}

/// Occupants are reprieved from the greatest down: by rank, and then by cost for what they would free.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    rank: Option<Rank>,
    cost_for_size: u64,
    price: Price,
    occupant: Occupant,
}

/// How victims free room under a task's ceilings, besides that on nodes.
pub(super) struct Relief<'a> {
    /// The task's terms if some occupants were gone.
    pub(super) terms: &'a dyn Fn(&[Occupant]) -> Terms,
    /// No place costs less than this.
    pub(super) least: &'a Charge,
    /// These are taken off before any node is.
    pub(super) first: Vec<Occupant>,
    /// These are taken off as nodes are, the cheapest first.
    pub(super) more: &'a mut dyn Iterator<Item = Occupant>,
}

pub(super) struct Clearing<'a> {
    s: &'a Scheduler,
    demand: &'a Demand,
    alternative: usize,
    /// The task and the reservations that it must respect, unless this is for a survey.
    beside: Option<(TaskKey, &'a Calendars)>,
    /// Until when the room is needed.
    until: Time,
    /// `None` for an occupant that stays.
    price: &'a dyn Fn(Occupant) -> Option<Price>,
    /// What an occupant's size is measured on.
    meter: Option<Meter>,
}

impl<'a> Clearing<'a> {
    pub(super) fn new(
        s: &'a Scheduler,
        calendars: &'a Calendars,
        (task, alternative): (TaskKey, usize),
        until: Time,
        price: &'a dyn Fn(Occupant) -> Option<Price>,
    ) -> Self {
        let demand = &s.shapes.demands(s.tasks[task].shape)[alternative];
        Self {
            beside: Some((task, calendars)),
            alternative,
            until,
            ..Self::unreserved(s, demand, price)
        }
    }

    pub(super) fn unreserved(
        s: &'a Scheduler,
        demand: &'a Demand,
        price: &'a dyn Fn(Occupant) -> Option<Price>,
    ) -> Self {
        let meter = s.ground().deciding_asks(&demand.members()[0]).next();
        let meter = meter.and_then(|ask| s.nodes.meters.find(&ask.name));
        Self { s, demand, alternative: 0, beside: None, until: Time::NEVER, price, meter }
    }

    fn candidate(&self, occupant: Occupant) -> Option<Candidate> {
        let price = (self.price)(occupant)?;
        let size =
            occupant.run().zip(self.meter).map(|(run, meter)| self.s.runs[run].charge.get(meter));
        // These are not negative, so their bits order as they do.
        let cost_for_size =
            (price.cost as f64 / size.map_or(1.0, |it| 1.0 + it.roughly())).to_bits();
        Some(Candidate { rank: price.rank, cost_for_size, price, occupant })
    }

    /// `None` if the node can take no further reservation.
    fn states(&self, node: NodeId, until: Time) -> Option<States> {
        match self.beside {
            Some((task, calendars)) => calendars.states(node, until, task, self.s.ground()),
            None => Some(States::of(self.s.ground().node(node).stock().clone())),
        }
    }

    fn is_open(&self, node: NodeId) -> bool {
        self.s.nodes[node].position.is_some()
            && self.beside.is_none_or(|(task, _)| !self.s.is_closed_to(task, node))
    }

    /// The occupants that must leave one node for one member, of which none is spare.
    pub(super) fn on_node(&self, node: NodeId, until: Time) -> Option<ClearedNode> {
        let (ground, mut states) = (self.s.ground(), self.states(node, until)?);
        let (host, tenants) = (ground.node(node).host(), &ground.nodes[node].tenants);
        let rooms: SmallVec<[Room; 16]> = tenants.iter().map(|it| host.room_of(it.grant)).collect();
        let going = tenants
            .iter()
            .enumerate()
            .filter_map(|(at, it)| Some((self.candidate(it.occupant)?, at)));
        let mut going: SmallVec<[_; 16]> = going.collect();
        let set_gone = |states: &mut States, is_gone, occupants: &[(Candidate, usize)]| {
            for &(candidate, at) in occupants {
                states.set_gone(is_gone, (candidate.occupant, tenants[at].end), &rooms[at]);
            }
        };
        let serves = |states: &States| states.pass(|stock| ground.serves(node, stock, self.demand));
        set_gone(&mut states, true, &going);
        serves(&states).then_some(())?;
        going.sort_unstable_by_key(|it| Reverse(it.0));
        let (mut price, mut in_way) = (Price::default(), SmallVec::new());
        for members in going.chunk_by(|a, b| a.0.occupant == b.0.occupant) {
            set_gone(&mut states, false, members);
            if !serves(&states) {
                set_gone(&mut states, true, members);
                price = price.plus(members[0].0.price);
                in_way.push(members[0].0.occupant);
            }
        }
        Some(ClearedNode { price, in_way, states })
    }

    /// Lends the open nodes of a ranking to a search, the best first. `key` gives a node's figure.
    fn with_nodes<K: Ord + Copy, T>(
        &self,
        (ranking, until): (&mut Ranking<K>, Time),
        mut floor: impl FnMut(NodeId) -> K,
        key: impl Fn(Price) -> K,
        search: impl FnOnce(&mut dyn Iterator<Item = (NodeId, ClearedNode)>) -> T,
    ) -> T {
        let (ground, mut taken) = (self.s.ground(), SmallVec::<[_; 2]>::new());
        let exact = |node, _| self.on_node(node, until).map(|it| (key(it.price), it));
        let nodes = std::iter::from_fn(|| {
            let (figure, at, cleared) = ranking.pop(ground, &mut floor, exact)?;
            taken.push((figure, at));
            Some((ground.nodes.open[at as usize], cleared))
        });
        let found = search(&mut nodes.filter(|it| self.is_open(it.0)));
        ranking.extend(taken);
        found
    }

    fn lone_place(&self, node: NodeId, cleared: &ClearedNode, terms: &Terms) -> Option<Cleared> {
        self.demand.lone()?;
        let place =
            self.s.ground().sparing_place(node, &cleared.states.free(), self.demand, terms)?;
        let mut in_way = cleared.in_way.to_vec();
        in_way.sort_unstable();
        Some(Cleared { alternative: self.alternative, place, in_way, price: cleared.price })
    }

    /// Occupants for a lone request to wait for on one node.
    pub(super) fn only_on(&self, node: NodeId, terms: &Terms) -> Option<Cleared> {
        let cleared = self.on_node(node, self.until)?;
        self.lone_place(node, &cleared, terms)
            .or_else(|| self.awaiting(&mut [node].into_iter(), terms))
    }

    fn awaiting(&self, nodes: &mut dyn Iterator<Item = NodeId>, terms: &Terms) -> Option<Cleared> {
        let (terms, least) = (&|_: &[Occupant]| terms.clone(), &Charge::default());
        self.among(nodes, Relief { terms, least, first: Vec::new(), more: &mut [].into_iter() })
    }

    /// Occupants to wait for. They free nothing under the task's ceilings.
    pub(super) fn for_reservation(
        &self,
        ranking: &mut Ranking<u64>,
        floor: impl FnMut(NodeId) -> u64,
        terms: &Terms,
    ) -> Option<Cleared> {
        self.with_nodes(
            (ranking, self.until),
            floor,
            |price| price.cost,
            |nodes| {
                let first = nodes.next();
                if let Some(found) =
                    first.as_ref().and_then(|(node, it)| self.lone_place(*node, it, terms))
                {
                    return Some(found);
                }
                self.awaiting(&mut [first?].into_iter().chain(nodes).map(|it| it.0), terms)
            },
        )
    }

    /// The cheapest victims. Tasks of any length share the ranking, so it prices nodes for the shortest.
    pub(super) fn for_advice(
        &self,
        ranking: &mut Ranking<Price>,
        relief: Relief<'_>,
    ) -> Option<Cleared> {
        let ranking = (ranking, self.s.now() + Time::INSTANT);
        self.with_nodes(
            ranking,
            |_| Price::default(),
            |price| price,
            |nodes| self.among(&mut nodes.map(|it| it.0), relief),
        )
    }

    pub(super) fn among(
        &self,
        nodes: &mut dyn Iterator<Item = NodeId>,
        relief: Relief<'_>,
    ) -> Option<Cleared> {
        let (ground, Relief { terms, least, first, more }) = (self.s.ground(), relief);
        let sites = Sites::new(ground, self.demand);
        let mut rehearsal = Rehearsal {
            clearing: self,
            states: KeyMap::default(),
            sites,
            gone: Vec::new(),
            terms,
            least,
        };
        for node in self.demand.kinds().flat_map(|request| ground.cluster.serving(request)) {
            rehearsal.change(node.id(), |_| {});
        }
        let (mut candidates, mut seen) = (Vec::new(), KeySet::default());
        let (mut occupants, mut batch) = (first, self.demand.members().len());
        for round in 0.. {
            let tenants = nodes.take(batch).flat_map(|node| &ground.nodes[node].tenants);
            occupants.extend(tenants.map(|it| it.occupant));
            occupants.extend(more.take(if round == 0 { 0 } else { batch }));
            if occupants.is_empty() && round > 0 {
                return None;
            }
            // Their order decides which nodes a wide gang fills, so it must not be that of keys or tenants.
            occupants.sort_by_key(|&it| tick_of(self.s, it));
            for candidate in occupants
                .drain(..)
                .filter(|&it| seen.insert(it))
                .filter_map(|it| self.candidate(it))
            {
                rehearsal.set_gone(true, candidate.occupant);
                candidates.push(candidate);
            }
            if rehearsal.place().is_some() {
                break;
            }
            batch = batch.saturating_mul(2);
        }
        candidates.sort_unstable_by(|a, b| b.cmp(a));
        // Reprieve by counts of room first, which is quick. If that leaves no real place, do it again with a
        // search for a place after each step.
        [false, true].into_iter().find_map(|searches| {
            let in_way = rehearsal.reprieve(&candidates, searches);
            let Some(place) = rehearsal.place() else {
                let staying = candidates
                    .iter()
                    .filter(|it| in_way.binary_search_by(|other| it.cmp(&other)).is_err());
                staying.for_each(|it| rehearsal.set_gone(true, it.occupant));
                return None;
            };
            let place = rehearsal.sites.spare(place, &terms(&rehearsal.gone));
            let price = in_way.iter().fold(Price::default(), |sum, it| sum.plus(it.price));
            let mut in_way = std::mem::take(&mut rehearsal.gone);
            in_way.sort_unstable();
            Some(Cleared { alternative: self.alternative, place, in_way, price })
        })
    }
}

/// The nodes with some occupants taken off.
struct Rehearsal<'a> {
    clearing: &'a Clearing<'a>,
    /// `None` for a node that the task may not use.
    states: KeyMap<NodeId, Option<States>>,
    sites: Sites<'a>,
    gone: Vec<Occupant>,
    terms: &'a dyn Fn(&[Occupant]) -> Terms,
    least: &'a Charge,
}

impl Rehearsal<'_> {
    fn change(&mut self, node: NodeId, change: impl FnOnce(&mut States)) {
        let clearing = self.clearing;
        let states = match self.states.entry(node) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(clearing.states(node, clearing.until).filter(|_| clearing.is_open(node)))
            }
        };
        if let Some(states) = states {
            change(states);
            self.sites.set(node, Some(Cow::Owned(states.free().into_owned())));
        }
    }

    fn set_gone(&mut self, is_gone: bool, occupant: Occupant) {
        let s = self.clearing.s;
        for (node, tenant) in s.tenancies(occupant) {
            let room = s.ground().node(node).host().room_of(tenant.grant);
            self.change(node, |states| states.set_gone(is_gone, (occupant, tenant.end), &room));
        }
        if is_gone {
            self.gone.push(occupant);
        } else if let Some(at) = self.gone.iter().rposition(|&it| it == occupant) {
            self.gone.swap_remove(at);
        }
    }

    fn place(&self) -> Option<Place> {
        self.sites.may_suffice().then(|| self.sites.choose(&(self.terms)(&self.gone)))?
    }

    fn is_enough(&self, searches: bool) -> bool {
        match searches {
            true => self.place().is_some(),
            false => {
                self.sites.may_suffice()
                    && !matches!((self.terms)(&self.gone).check(self.least), Err(Some(_)))
            }
        }
    }

    /// Given that all the candidates are gone, the dearest first, brings back as many as can stay.
    /// Returns the others.
    fn reprieve(&mut self, candidates: &[Candidate], searches: bool) -> Vec<Candidate> {
        if candidates.len() <= FEW {
            let mut best = None;
            self.try_all(candidates, &mut Vec::new(), &mut best, searches);
            let (_, in_way) = best.unwrap_or_default();
            candidates
                .iter()
                .filter(|it| !in_way.contains(it))
                .for_each(|it| self.set_gone(false, it.occupant));
            return in_way;
        }
        let must_go = |it: &Candidate| {
            self.set_gone(false, it.occupant);
            let must_go = !self.is_enough(searches);
            must_go.then(|| self.set_gone(true, it.occupant)).is_some()
        };
        candidates.iter().copied().filter(must_go).collect()
    }

    /// Tries each of the `rest` both staying and going, beside those that have been `chosen` to go.
    fn try_all(
        &mut self,
        rest: &[Candidate],
        chosen: &mut Vec<Candidate>,
        best: &mut Option<(Price, Vec<Candidate>)>,
        searches: bool,
    ) {
        let price = chosen.iter().fold(Price::default(), |sum, it| sum.plus(it.price));
        if best.as_ref().is_some_and(|it| it.0 <= price) {
            return;
        }
        let Some((&next, rest)) = rest.split_first() else {
            return *best = Some((price, chosen.clone()));
        };
        self.set_gone(false, next.occupant);
        if self.is_enough(searches) {
            self.try_all(rest, chosen, best, searches);
        }
        self.set_gone(true, next.occupant);
        chosen.push(next);
        self.try_all(rest, chosen, best, searches);
        chosen.pop();
    }
}
