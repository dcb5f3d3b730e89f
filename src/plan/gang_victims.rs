//! The victims that do least harm for a gang of several members.
//!
//! The priority comes first: bisection finds the lowest at which the gang fits with every candidate
//! stopped. Those places, with the cheapest victims on each node, are a first answer. Each node then
//! makes a *bid* for each load that it could take, which is the cost of its cheapest victims, and
//! [`cheapest_cover`] picks bids that add up to the gang.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};

use super::node_victims::{
    NodeSearch, PossibleVictim, Stoppable, Stopped, candidates, up_to, without,
};
use super::packing::{Limits, Used};
use super::planner::{Planner, Site, Spot, Stocks};
use super::victims::Victims;
use crate::allocator::{Kinds, Load, Stock, Trial};
use crate::cluster::members::{NodeId, NodeKey};
use crate::gang::Spread;
use crate::support::budget::Budget;

struct GangSearch<'a> {
    planner: &'a Planner<'a>,
    /// Only for open nodes.
    candidates: BTreeMap<NodeKey, Vec<PossibleVictim>>,
}

/// The bid taken on each node that the gang uses.
type Deal = Vec<(NodeId, Bid)>;

impl Planner<'_> {
    pub(super) fn least_harm_for_gang(
        &self,
        nodes: &mut dyn Iterator<Item = (NodeKey, Vec<Stoppable>)>,
    ) -> Option<Victims> {
        let members = &self.cluster.nodes.members;
        let is_of_use = |&(key, ref stoppable): &(NodeKey, Vec<Stoppable>)| {
            !stoppable.is_empty() && self.may_use(key) && members[key].is_open()
        };
        let with_rooms = |(key, stoppable)| (key, candidates(&members[key].host, stoppable));
        GangSearch { planner: self, candidates: nodes.filter(is_of_use).map(with_rooms).collect() }
            .run()
    }
}

impl GangSearch<'_> {
    fn run(&self) -> Option<Victims> {
        let Planner { gang, effort, kinds, .. } = self.planner;
        let (priority, spots) = self.lowest_priority()?;
        let mut best = self.deal_for(priority, &spots);
        let freed = self.freed(priority);
        let sites = self.planner.all_sites(&self.planner.area(&freed)).unwrap_or_default();
        let mut racks = BTreeMap::<_, Vec<_>>::new();
        for site in &sites {
            let values: Vec<_> =
                gang.required_labels().map(|it| site.member.labels.get(it)).collect();
            if values.iter().all(Option::is_some) {
                racks.entry(values).or_default().push(site);
            }
        }
        for mut sites in racks.into_values() {
            self.planner.sort_by_labels(&mut sites);
            let limit = best.as_ref().map_or(u128::MAX, cost_of);
            let bidders = self.bidders(&sites, priority, limit);
            let limits = Limits::new(
                self.planner,
                bidders.iter().map(|it| it.node.key()),
                &self.planner.limits(),
            );
            let cover = cheapest_cover(&bidders, kinds, &limits, limit, &effort.search);
            best = cover.or(best);
        }
        Some(match best {
            Some(deal) => self.victims_of(&deal),
            None => self.around_spots(priority, spots),
        })
    }

    fn stock(&self, key: NodeKey) -> &Stock {
        self.planner.cluster.nodes.members[key].stock()
    }

    fn candidates_on(&self, key: NodeKey) -> &[PossibleVictim] {
        self.candidates.get(&key).map_or(&[], Vec::as_slice)
    }

    /// The stocks that differ with every candidate stopped, up to this priority.
    fn freed(&self, priority: i32) -> Stocks {
        let tiers = self.candidates.iter().map(|(&key, all)| (key, up_to(all, priority)));
        let tiers = tiers.filter(|(_, tier)| !tier.is_empty());
        tiers.map(|(key, tier)| (key, without(self.stock(key), tier))).collect()
    }

    /// The lowest at which the gang fits with every candidate up to it stopped, and where it then goes.
    fn lowest_priority(&self) -> Option<(i32, Vec<Spot>)> {
        let priorities = self.candidates.values().flatten().map(|it| it.harm.priority);
        let priorities = Vec::from_iter(priorities.collect::<BTreeSet<_>>());
        let (mut low, mut high, mut found) = (0, priorities.len(), None);
        // The highest goes first: if it fails all do, and if not there is an answer to fall back on.
        let mut next = high.checked_sub(1)?;
        while low < high {
            let spots = self.planner.arrange(&self.planner.area(&self.freed(priorities[next])));
            match spots {
                Some(spots) => (high, found) = (next, Some((priorities[next], spots))),
                None => low = next + 1,
            }
            next = low.midpoint(high);
        }
        found
    }

    /// The cheapest victims that let each member have the node of its spot.
    fn deal_for(&self, priority: i32, spots: &[Spot]) -> Option<Deal> {
        let Planner { kinds, effort, .. } = self.planner;
        let mut loads = BTreeMap::new();
        for (kind, member) in kinds.members() {
            loads.entry(spots[member].node).or_insert_with(|| kinds.none())[kind] += 1;
        }
        let bid = |(node, load): (NodeId, Load)| {
            let key = node.key();
            let (wanted, tier) = (kinds.wanted(&load), up_to(self.candidates_on(key), priority));
            let search = NodeSearch::new(self.stock(key), &wanted, tier)?;
            let stopped = search.cheapest(u128::MAX, &effort.search)?;
            Some((node, Bid { load, stopped }))
        };
        loads.into_iter().map(bid).collect()
    }

    /// The bids below `limit` that a cheapest cover might need.
    fn bidders<'s>(&self, sites: &[&Site<'s>], priority: i32, limit: u128) -> Vec<Bidder> {
        let mut cheapest = HashMap::new();
        let bidder = |site: &&Site<'s>| Bidder {
            node: site.member.id(site.key),
            bids: self.bids(site, priority, limit, &mut cheapest),
        };
        let mut bidders: Vec<_> = sites.iter().map(bidder).collect();
        for Bidder { bids, .. } in &mut bidders {
            let dearest = |it: &Bid| cheapest[&it.load].peek().copied();
            bids.retain(|bid| dearest(bid) >= Some(bid.stopped.cost));
        }
        bidders.retain(|bidder| !bidder.bids.is_empty());
        bidders
    }

    /// `cheapest` has the lowest costs bid so far for each load.
    ///
    /// Few bids for a load are worth keeping. If it has 3 of a gang's 5 members, the others use at most
    /// 2 nodes, so one of its 3 cheapest bids is always on a node that they leave alone.
    fn bids(
        &self,
        site: &Site<'_>,
        priority: i32,
        limit: u128,
        cheapest: &mut HashMap<Load, BinaryHeap<u128>>,
    ) -> Vec<Bid> {
        let Planner { gang, kinds, effort, .. } = self.planner;
        let (stock, tier) = (self.stock(site.key), up_to(self.candidates_on(site.key), priority));
        let most: Load = kinds.iter().map(|(it, all)| site.most_copies(it).min(all)).collect();
        let least_limit = gang.spread.iter().map(Spread::limit).min().unwrap_or(usize::MAX);
        let seats = gang.most_per_node().min(least_limit);
        // Each load is reached once, by adding members kind by kind.
        let (mut bids, mut to_extend) = (Vec::new(), vec![(kinds.none(), 0, 1)]);
        while let Some((smaller, first, size)) = to_extend.pop() {
            for kind in (first..kinds.len()).filter(|&kind| smaller[kind] < most[kind]) {
                if effort.passes.spend(kinds.len() + tier.len() * stock.steps_per_try()).is_none() {
                    return bids;
                }
                let mut load = smaller.clone();
                load[kind] += 1;
                let wanted = kinds.wanted(&load);
                let Some(search) = NodeSearch::new(stock, &wanted, tier) else { continue };
                // Under a limit for each value, nodes cannot stand in for one another.
                let has_limit = least_limit < usize::MAX;
                let enough = if has_limit { usize::MAX } else { gang.members().len() - size + 1 };
                let costs = cheapest.entry(load.clone()).or_default();
                let limit = costs.peek().filter(|_| costs.len() == enough).map_or(limit, |it| *it);
                if let Some(stopped) = search.cheapest(limit, &effort.search) {
                    effort.passes.deduct(size * tier.len() * stock.steps_per_try());
                    costs.push(stopped.cost);
                    if costs.len() > enough {
                        costs.pop();
                    }
                    bids.push(Bid { load: load.clone(), stopped });
                }
                if size < seats {
                    to_extend.push((load, kind, size + 1));
                }
            }
        }
        bids
    }

    fn victims_of(&self, deal: &Deal) -> Victims {
        let stopped_by = |(node, bid): &(NodeId, Bid)| {
            bid.stopped.among(self.candidates_on(node.key())).collect::<Vec<_>>()
        };
        let mut freed: Stocks = deal
            .iter()
            .map(|it| (it.0.key(), without(self.stock(it.0.key()), stopped_by(it))))
            .collect();
        // Bids know nothing of preferences, so the gang is arranged again in the room that they make.
        let preferred =
            self.planner.gang.has_rules().then(|| self.planner.arrange(&self.planner.area(&freed)));
        let spots = preferred.flatten().unwrap_or_else(|| {
            let loads = deal.iter().filter_map(|(node, bid)| {
                Some((node.key(), freed.remove(&node.key())?, &bid.load))
            });
            self.planner.spots_for(loads)
        });
        let victims = deal.iter().flat_map(stopped_by).map(|it| (it.victim, it.harm)).collect();
        Victims { victims, spots, is_exact: true }
    }

    /// The answer when no budget is left to fit the loads again: reprieve whatever leaves the very
    /// rooms of the spots free.
    fn around_spots(&self, priority: i32, spots: Vec<Spot>) -> Victims {
        let (mut victims, mut rooms) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        spots.iter().for_each(|spot| rooms.entry(spot.node.key()).or_default().push(&spot.room));
        for (key, rooms) in rooms {
            let tier = up_to(self.candidates_on(key), priority);
            let mut trial = Trial::of(without(self.stock(key), tier));
            rooms.into_iter().for_each(|room| trial.take(room));
            let displaced = tier.iter().rev().filter(|it| !it.stays_in(&mut trial));
            victims.extend(displaced.map(|it| (it.victim, it.harm)));
        }
        Victims { victims, spots, is_exact: false }
    }
}

fn cost_of(deal: &Deal) -> u128 {
    deal.iter().map(|(_, bid)| bid.stopped.cost).sum()
}

// The cheapest bids, at most one from each node, whose loads add up to a gang.
//
// This is the multiple-choice knapsack. A greedy pass by cost per member gives an answer at any
// size, and dynamic programming over the members placed so far then finds the best, budget allowing.

/// A node could take this load, once these victims have ended.
#[derive(Debug, Clone)]
struct Bid {
    load: Load,
    stopped: Stopped,
}

impl Bid {
    fn members(&self) -> usize {
        self.load.iter().sum()
    }
}

struct Bidder {
    node: NodeId,
    bids: Vec<Bid>,
}

/// A cover that costs less than `limit`, and keeps to the limits, whose sites are the bidders.
fn cheapest_cover(
    bidders: &[Bidder],
    kinds: &Kinds,
    limits: &Limits,
    limit: u128,
    budget: &Budget,
) -> Option<Deal> {
    let greedy = greedy(bidders, kinds.all(), limits).filter(|deal| cost_of(deal) < limit);
    exact(bidders, kinds, limits, greedy.as_ref().map_or(limit, cost_of), budget).or(greedy)
}

/// Takes bids by cost per member. A node's larger bid may replace one that was taken from it.
fn greedy<'a>(bidders: &'a [Bidder], mut left: Load, limits: &Limits) -> Option<Deal> {
    let of =
        |(at, bidder): (usize, &'a Bidder)| bidder.bids.iter().map(move |it| (at, bidder.node, it));
    let mut bids: Vec<_> = bidders.iter().enumerate().flat_map(of).collect();
    // These are not negative, so their bits order as they do.
    bids.sort_by_cached_key(|(_, _, it)| (it.stopped.cost as f64 / it.members() as f64).to_bits());
    let mut taken = BTreeMap::<_, &Bid>::new();
    let mut seats: Vec<_> = limits.all.iter().map(|limit| limit.seats).collect();
    for (at, node, bid) in bids {
        let old = taken.get(&node);
        let more = bid.members().saturating_sub(old.map_or(0, |old| old.members()));
        let left_of = |kind: usize| {
            (left[kind] + old.map_or(0, |old| old.load[kind])).checked_sub(bid.load[kind])
        };
        if more > 0
            && limits.of_site[at].iter().all(|&limit| more <= seats[limit])
            && let Some(fewer) = (0..left.len()).map(left_of).collect()
        {
            left = fewer;
            limits.of_site[at].iter().for_each(|&limit| seats[limit] -= more);
            taken.insert(node, bid);
        }
    }
    left.iter()
        .all(|&members| members == 0)
        .then(|| taken.into_iter().map(|(node, bid)| (node, bid.clone())).collect())
}

/// The members placed, and what they have used of the limits.
type Coverage = (Load, Used);

/// The cheapest way found to a state: its cost, and the last of its links.
#[derive(Clone, Copy)]
struct Way {
    cost: u128,
    last: Option<usize>,
}

/// Goes bidder by bidder. A *link* is a bid taken, with the link before it.
fn exact(
    bidders: &[Bidder],
    kinds: &Kinds,
    limits: &Limits,
    limit: u128,
    budget: &Budget,
) -> Option<Deal> {
    let all = kinds.all();
    let mut ways = BTreeMap::from([((kinds.none(), Used::new()), Way { cost: 0, last: None })]);
    let mut links = Vec::new();
    for (at, bidder) in bidders.iter().enumerate() {
        // Improvements are applied afterwards, so that no way uses two bids of one node.
        let mut improved = Vec::new();
        for ((placed, used), way) in &ways {
            budget.spend(bidder.bids.len() * (1 + all.len() / 8))?;
            let seats = limits.seats(at, used);
            for bid in bidder.bids.iter().filter(|it| way.cost + it.stopped.cost < limit) {
                let placed: Load = placed.iter().zip(&bid.load).map(|(a, b)| a + b).collect();
                if bid.members() > seats || placed.iter().zip(&all).any(|(a, b)| a > b) {
                    continue;
                }
                let state = (placed, limits.after(at, used, bid.members()));
                let cost = way.cost + bid.stopped.cost;
                if ways.get(&state).is_none_or(|known| cost < known.cost) {
                    budget.spend(all.len().max(16) / 2)?;
                    improved.push((state, Way { cost, last: Some(links.len()) }));
                    links.push((way.last, bidder.node, bid));
                }
            }
        }
        if limits.ends_any(at) {
            let passed = std::mem::take(&mut ways).into_iter();
            keep_cheapest(
                &mut ways,
                passed.map(|(it, way)| ((it.0, limits.after(at, &it.1, 0)), way)),
            );
        }
        keep_cheapest(&mut ways, improved);
    }
    let trail = std::iter::successors(ways.get(&(all, Used::new()))?.last, |&link| links[link].0);
    Some(trail.map(|link| (links[link].1, links[link].2.clone())).collect())
}

fn keep_cheapest(
    ways: &mut BTreeMap<Coverage, Way>,
    found: impl IntoIterator<Item = (Coverage, Way)>,
) {
    for (state, way) in found {
        let known = ways.entry(state).or_insert(way);
        *known = std::cmp::min_by_key(*known, way, |way| way.cost);
    }
}
