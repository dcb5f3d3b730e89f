//! The victims that do least harm for a gang of several members.
//!
//! The priority comes first: bisection finds the lowest at which the gang fits with every candidate
//! stopped. Those places, with the cheapest victims on each node, are a first answer. Each node then
//! makes an *offer* for each load that it could take, which is the cost of its cheapest victims, and
//! `cover` picks offers that add up to the gang.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};

use super::cover::{Bidder, Offer, cheapest_cover};
use super::ground::{Ground, Site, Spot, Usable};
use super::limits::Limits;
use super::node_victims::{Allowed, Candidate, NodeSearch, Stoppable, candidates, up_to, without};
use super::planner::Planner;
use super::victims::Clearing;
use crate::allocator::{Load, Stock, Trial};
use crate::cluster::members::{NodeId, NodeKey};
use crate::gang::Spread;
use crate::support::budget::Budget;

struct GangSearch<'a> {
    planner: &'a Planner<'a>,
    usable: &'a dyn Fn(NodeId) -> Usable<'a>,
    /// Only for usable nodes.
    candidates: BTreeMap<NodeKey, Vec<Candidate>>,
}

/// The offer taken on each node that the gang uses.
type Deal = Vec<(NodeKey, Offer)>;

impl Planner<'_> {
    pub(super) fn least_harm_for_gang<'u>(
        &self,
        nodes: &mut dyn Iterator<Item = (NodeKey, Vec<Stoppable>)>,
        allowed: Allowed<'_>,
        usable: &dyn Fn(NodeId) -> Usable<'u>,
    ) -> Option<Clearing> {
        let members = self.cluster.nodes.members();
        let is_of_use = |&(key, ref stoppable): &(NodeKey, Vec<Stoppable>)| {
            let member = &members[key];
            !stoppable.is_empty()
                && self.may_use(key)
                && usable(member.id(key)).of(member).is_some()
        };
        let with_rooms = |(key, stoppable)| (key, candidates(&members[key].host, stoppable));
        let candidates = nodes.filter(is_of_use).map(with_rooms).collect();
        let mut search = GangSearch { planner: self, usable: &|node| usable(node), candidates };
        let found = search.run()?;
        let victims: Vec<_> = found.victims.keys().copied().collect();
        let Some(allowed) = allowed.filter(|allowed| !allowed(&victims)) else {
            return Some(found);
        };

        // Keep as many candidates as may all be stopped, those of that answer first, and try again.
        let mut all: Vec<_> = search.candidates.values().flatten().collect();
        all.sort_by_key(|it| {
            (!found.victims.contains_key(&it.victim), it.harm.priority, it.harm.cost, it.victim)
        });
        all.dedup_by_key(|it| it.victim);
        let mut kept = Vec::new();
        for candidate in all {
            if self.effort.passes.spend(1 + kept.len() / 8).is_none() {
                break;
            }
            kept.push(candidate.victim);
            kept.truncate(kept.len() - usize::from(!allowed(&kept)));
        }
        let kept = BTreeSet::from_iter(kept);
        search.candidates.values_mut().for_each(|all| all.retain(|it| kept.contains(&it.victim)));
        search.run().map(|found| Clearing { is_exact: false, ..found })
    }
}

impl GangSearch<'_> {
    fn run(&self) -> Option<Clearing> {
        let Planner { gang, effort, kinds, .. } = self.planner;
        let (priority, spots) = self.lowest_priority()?;
        let mut best = self.deal_for(priority, &spots);
        let freed = self.freed(priority);
        let sites = self.planner.all_sites(&self.ground(&freed)).unwrap_or_default();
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
            let limits =
                Limits::new(self.planner, bidders.iter().map(|it| it.node), &self.planner.limits());
            let cover = cheapest_cover(&bidders, kinds, &limits, limit, &effort.search);
            best = cover.or(best);
        }
        Some(match best {
            Some(deal) => self.clearing(&deal),
            None => self.around_spots(priority, spots),
        })
    }

    fn stock(&self, key: NodeKey) -> &Stock {
        let member = &self.planner.cluster.nodes.members()[key];
        (self.usable)(member.id(key)).of(member).expect("only usable nodes are looked at")
    }

    fn candidates_on(&self, key: NodeKey) -> &[Candidate] {
        self.candidates.get(&key).map_or(&[], Vec::as_slice)
    }

    /// The stocks that differ with every candidate stopped, up to this priority.
    fn freed(&self, priority: i32) -> Vec<(NodeKey, Stock)> {
        let tiers = self.candidates.iter().map(|(&key, all)| (key, up_to(all, priority)));
        let tiers = tiers.filter(|(_, tier)| !tier.is_empty());
        tiers.map(|(key, tier)| (key, without(self.stock(key), tier))).collect()
    }

    fn ground<'g>(&'g self, freed: &'g [(NodeKey, Stock)]) -> Ground<'g> {
        let stocks = freed.iter().map(|(key, stock)| (*key, stock));
        Ground::now(&self.planner.cluster.nodes, self.usable).with(stocks)
    }

    fn lowest_priority(&self) -> Option<(i32, Vec<Spot>)> {
        let priorities = self.candidates.values().flatten().map(|it| it.harm.priority);
        let priorities = Vec::from_iter(priorities.collect::<BTreeSet<_>>());
        let (mut low, mut high, mut found) = (0, priorities.len(), None);
        // The highest goes first: if it fails all do, and if not there is an answer to fall back on.
        let mut next = high.checked_sub(1)?;
        while low < high {
            let spots = self.planner.arrange(&self.ground(&self.freed(priorities[next])));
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
            loads.entry(spots[member].node.key()).or_insert_with(|| kinds.none())[kind] += 1;
        }
        let offer = |(key, load): (NodeKey, Load)| {
            let (wanted, tier) = (kinds.wanted(&load), up_to(self.candidates_on(key), priority));
            let search = NodeSearch::new(self.stock(key), &wanted, tier)?;
            let stopped = search.cheapest(u128::MAX, None, &effort.search)?;
            Some((key, Offer { load, stopped }))
        };
        loads.into_iter().map(offer).collect()
    }

    /// The offers below `limit` that a cheapest cover might need.
    fn bidders<'s>(&self, sites: &[&Site<'s>], priority: i32, limit: u128) -> Vec<Bidder> {
        let mut cheapest = HashMap::new();
        let bidder = |site: &&Site<'s>| Bidder {
            node: site.key,
            offers: self.offers(site, priority, limit, &mut cheapest),
        };
        let mut bidders: Vec<_> = sites.iter().map(bidder).collect();
        for Bidder { offers, .. } in &mut bidders {
            let dearest = |it: &Offer| cheapest[&it.load].peek().copied();
            offers.retain(|offer| dearest(offer) >= Some(offer.stopped.cost));
        }
        bidders.retain(|bidder| !bidder.offers.is_empty());
        bidders
    }

    /// `cheapest` has the lowest costs offered so far for each load.
    ///
    /// The members outside a load occupy at most one node each. So of the cheapest offers for that
    /// load, one more than those members always includes a node that they leave alone.
    fn offers(
        &self,
        site: &Site<'_>,
        priority: i32,
        limit: u128,
        cheapest: &mut HashMap<Load, BinaryHeap<u128>>,
    ) -> Vec<Offer> {
        let Planner { gang, kinds, effort, .. } = self.planner;
        let (stock, tier) = (self.stock(site.key), up_to(self.candidates_on(site.key), priority));
        let most: Load = kinds.iter().map(|(it, all)| site.most_copies(it).min(all)).collect();
        let least_limit = gang.spread.iter().map(Spread::limit).min().unwrap_or(usize::MAX);
        let seats = gang.most_per_node().min(least_limit);
        // Each load is reached once, by adding members kind by kind.
        let (mut offers, mut to_extend) = (Vec::new(), vec![(kinds.none(), 0, 1)]);
        while let Some((smaller, first, size)) = to_extend.pop() {
            for kind in (first..kinds.len()).filter(|&kind| smaller[kind] < most[kind]) {
                if effort.passes.spend(kinds.len() + tier.len() * stock.steps_per_try()).is_none() {
                    return offers;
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
                if let Some(stopped) = search.cheapest(limit, None, &effort.search) {
                    effort.passes.deduct(size * tier.len() * stock.steps_per_try());
                    costs.push(stopped.cost);
                    if costs.len() > enough {
                        costs.pop();
                    }
                    offers.push(Offer { load: load.clone(), stopped });
                }
                if size < seats {
                    to_extend.push((load, kind, size + 1));
                }
            }
        }
        offers
    }

    fn clearing(&self, deal: &Deal) -> Clearing {
        let Planner { cluster, gang, kinds, .. } = self.planner;
        let stopped_by = |(key, offer): &'_ (NodeKey, Offer)| {
            offer.stopped.among(self.candidates_on(*key)).collect::<Vec<_>>()
        };
        let freed: Vec<_> =
            deal.iter().map(|it| (it.0, without(self.stock(it.0), stopped_by(it)))).collect();
        // Offers know nothing of preferences, so the gang is arranged again in the room that they make.
        let preferred = gang.has_rules().then(|| self.planner.arrange(&self.ground(&freed)));
        let spots = preferred.flatten().unwrap_or_else(|| {
            self.planner.assemble(deal.iter().zip(freed).map(|((key, offer), (_, stock))| {
                let rooms = Trial::of(stock).fit(&kinds.wanted(&offer.load), &Budget::unlimited());
                let node = cluster.nodes.members()[*key].id(*key);
                let rooms = rooms.expect("an offer's load was found to fit").into_iter();
                (&offer.load[..], rooms.map(|room| Spot { node, room }).collect())
            }))
        });
        let victims = deal.iter().flat_map(stopped_by).map(|it| (it.victim, it.harm)).collect();
        Clearing { victims, spots, is_exact: true }
    }

    /// The answer when no budget is left to fit the loads again: reprieve whatever leaves the very
    /// rooms of the spots free.
    fn around_spots(&self, priority: i32, spots: Vec<Spot>) -> Clearing {
        let (mut victims, mut rooms) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        spots.iter().for_each(|spot| rooms.entry(spot.node.key()).or_default().push(&spot.room));
        for (key, rooms) in rooms {
            let tier = up_to(self.candidates_on(key), priority);
            let mut trial = Trial::of(without(self.stock(key), tier));
            rooms.into_iter().for_each(|room| trial.take(room));
            let displaced = tier.iter().rev().filter(|it| !it.stays_in(&mut trial));
            victims.extend(displaced.map(|it| (it.victim, it.harm)));
        }
        Clearing { victims, spots, is_exact: false }
    }
}

fn cost_of(deal: &Deal) -> u128 {
    deal.iter().map(|(_, offer)| offer.stopped.cost).sum()
}
