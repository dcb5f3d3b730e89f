//! The cheapest offers, at most one from each node, whose loads add up to a gang.
//!
//! This is the multiple-choice knapsack. A greedy pass by cost per member gives an answer at any
//! size, and dynamic programming over the members placed so far then finds the best, budget allowing.

use std::collections::BTreeMap;

use super::limits::{Limits, Used};
use super::node_victims::Stopped;
use crate::allocator::{Kinds, Load};
use crate::cluster::members::NodeKey;
use crate::support::budget::Budget;

/// A node could take this load, once these victims have ended.
#[derive(Debug, Clone)]
pub(super) struct Offer {
    pub(super) load: Load,
    pub(super) stopped: Stopped,
}

impl Offer {
    fn members(&self) -> usize {
        self.load.iter().sum()
    }
}

pub(super) struct Bidder {
    pub(super) node: NodeKey,
    pub(super) offers: Vec<Offer>,
}

type Cover<'a> = Vec<(NodeKey, &'a Offer)>;

/// A cover that costs less than `limit`, and keeps to the limits, whose sites are the bidders.
pub(super) fn cheapest_cover(
    bidders: &[Bidder],
    kinds: &Kinds,
    limits: &Limits,
    limit: u128,
    budget: &Budget,
) -> Option<Vec<(NodeKey, Offer)>> {
    let cost = |cover: &Cover<'_>| cover.iter().map(|(_, offer)| offer.stopped.cost).sum::<u128>();
    let greedy = greedy(bidders, kinds.all(), limits).filter(|cover| cost(cover) < limit);
    let best =
        exact(bidders, kinds, limits, greedy.as_ref().map_or(limit, cost), budget).or(greedy);
    Some(best?.into_iter().map(|(node, offer)| (node, offer.clone())).collect())
}

/// A node's larger offer may replace one that was taken from it.
fn greedy<'a>(bidders: &'a [Bidder], mut left: Load, limits: &Limits) -> Option<Cover<'a>> {
    let of = |(at, bidder): (usize, &'a Bidder)| {
        bidder.offers.iter().map(move |it| (at, bidder.node, it))
    };
    let mut offers: Vec<_> = bidders.iter().enumerate().flat_map(of).collect();
    // These are not negative, so their bits order as they do.
    offers
        .sort_by_cached_key(|(_, _, it)| (it.stopped.cost as f64 / it.members() as f64).to_bits());
    let mut taken = BTreeMap::<_, &Offer>::new();
    let mut seats: Vec<_> = limits.all.iter().map(|limit| limit.seats).collect();
    for (at, node, offer) in offers {
        let old = taken.get(&node);
        let more = offer.members().saturating_sub(old.map_or(0, |old| old.members()));
        let left_of = |kind: usize| {
            (left[kind] + old.map_or(0, |old| old.load[kind])).checked_sub(offer.load[kind])
        };
        if more > 0
            && limits.of_site[at].iter().all(|&limit| more <= seats[limit])
            && let Some(fewer) = (0..left.len()).map(left_of).collect()
        {
            left = fewer;
            limits.of_site[at].iter().for_each(|&limit| seats[limit] -= more);
            taken.insert(node, offer);
        }
    }
    left.iter().all(|&members| members == 0).then(|| taken.into_iter().collect())
}

/// The members placed, and what they have used of the limits.
type State = (Load, Used);

/// The cheapest way found to a state: its cost, and the last of its links.
#[derive(Clone, Copy)]
struct Way {
    cost: u128,
    last: Option<usize>,
}

fn exact<'a>(
    bidders: &'a [Bidder],
    kinds: &Kinds,
    limits: &Limits,
    limit: u128,
    budget: &Budget,
) -> Option<Cover<'a>> {
    let all = kinds.all();
    let mut ways = BTreeMap::from([((kinds.none(), Used::new()), Way { cost: 0, last: None })]);
    let mut links = Vec::new();
    for (at, bidder) in bidders.iter().enumerate() {
        // Improvements are applied afterwards, so that no way uses two offers of one node.
        let mut improved = Vec::new();
        for ((placed, used), way) in &ways {
            budget.spend(bidder.offers.len() * (1 + all.len() / 8))?;
            let seats = limits.seats(at, used);
            for offer in bidder.offers.iter().filter(|it| way.cost + it.stopped.cost < limit) {
                let placed: Load = placed.iter().zip(&offer.load).map(|(a, b)| a + b).collect();
                if offer.members() > seats || placed.iter().zip(&all).any(|(a, b)| a > b) {
                    continue;
                }
                let state = (placed, limits.after(at, used, offer.members()));
                let cost = way.cost + offer.stopped.cost;
                if ways.get(&state).is_none_or(|known| cost < known.cost) {
                    budget.spend(all.len().max(16) / 2)?;
                    improved.push((state, Way { cost, last: Some(links.len()) }));
                    links.push((way.last, bidder.node, offer));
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
    Some(trail.map(|link| (links[link].1, links[link].2)).collect())
}

fn keep_cheapest(ways: &mut BTreeMap<State, Way>, found: impl IntoIterator<Item = (State, Way)>) {
    for (state, way) in found {
        let known = ways.entry(state).or_insert(way);
        *known = std::cmp::min_by_key(*known, way, |way| way.cost);
    }
}
