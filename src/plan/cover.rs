//! The cheapest offers, at most one from each node, whose loads add up to a gang.
//!
//! This is the multiple-choice knapsack. A greedy pass by cost per member gives an answer at any
//! size, and dynamic programming over the members placed so far then finds the best, budget allowing.

use std::collections::{BTreeMap, HashMap};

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

pub(super) struct Bidder<'a> {
    pub(super) node: NodeKey,
    /// Its value of the label that the gang is spread over. Bidders are in this order.
    pub(super) value: &'a str,
    pub(super) offers: Vec<Offer>,
}

type Cover<'a> = Vec<(NodeKey, &'a Offer)>;

/// A cover that costs less than `limit`, with at most `quota` members on each value.
pub(super) fn cheapest_cover(
    bidders: &[Bidder<'_>],
    kinds: &Kinds,
    quota: usize,
    limit: u128,
    budget: &Budget,
) -> Option<Vec<(NodeKey, Offer)>> {
    let cost = |cover: &Cover<'_>| cover.iter().map(|(_, offer)| offer.stopped.cost).sum::<u128>();
    let greedy = greedy(bidders, kinds.all(), quota).filter(|cover| cost(cover) < limit);
    let best = exact(bidders, kinds, quota, greedy.as_ref().map_or(limit, cost), budget).or(greedy);
    Some(best?.into_iter().map(|(node, offer)| (node, offer.clone())).collect())
}

/// A node's larger offer may replace one that was taken from it.
fn greedy<'a>(bidders: &'a [Bidder<'_>], mut left: Load, quota: usize) -> Option<Cover<'a>> {
    let of = |bidder: &'a Bidder<'_>| {
        bidder.offers.iter().map(move |it| (bidder.node, bidder.value, it))
    };
    let mut offers: Vec<_> = bidders.iter().flat_map(of).collect();
    // These are not negative, so their bits order as they do.
    offers
        .sort_by_cached_key(|(_, _, it)| (it.stopped.cost as f64 / it.members() as f64).to_bits());
    let (mut taken, mut per_value) = (BTreeMap::<_, &Offer>::new(), HashMap::new());
    for (node, value, offer) in offers {
        let old = taken.get(&node);
        let more = offer.members().saturating_sub(old.map_or(0, |old| old.members()));
        let left_of = |kind: usize| {
            (left[kind] + old.map_or(0, |old| old.load[kind])).checked_sub(offer.load[kind])
        };
        let on_value = per_value.entry(value).or_insert(0);
        if more > 0
            && *on_value + more <= quota
            && let Some(fewer) = (0..left.len()).map(left_of).collect()
        {
            (left, *on_value) = (fewer, *on_value + more);
            taken.insert(node, offer);
        }
    }
    left.iter().all(|&members| members == 0).then(|| taken.into_iter().collect())
}

/// The members placed, and how many of them are on the present value if that is limited.
type State = (Load, usize);

/// The cheapest way found to a state: its cost, and the last of its links.
#[derive(Clone, Copy)]
struct Way {
    cost: u128,
    last: Option<usize>,
}

fn exact<'a>(
    bidders: &'a [Bidder<'_>],
    kinds: &Kinds,
    quota: usize,
    limit: u128,
    budget: &Budget,
) -> Option<Cover<'a>> {
    let all = kinds.all();
    let mut ways = BTreeMap::from([((kinds.none(), 0), Way { cost: 0, last: None })]);
    let mut links = Vec::new();
    for value in bidders.chunk_by(|a, b| a.value == b.value) {
        for bidder in value {
            // Improvements are applied afterwards, so that no way uses two offers of one node.
            let mut improved = Vec::new();
            for ((placed, on_value), way) in &ways {
                budget.spend(bidder.offers.len() * (1 + all.len() / 8))?;
                for offer in bidder.offers.iter().filter(|it| way.cost + it.stopped.cost < limit) {
                    let placed: Load = placed.iter().zip(&offer.load).map(|(a, b)| a + b).collect();
                    let on_value = if quota < usize::MAX { on_value + offer.members() } else { 0 };
                    let is_legal =
                        on_value <= quota && placed.iter().zip(&all).all(|(a, b)| a <= b);
                    let (state, cost) = ((placed, on_value), way.cost + offer.stopped.cost);
                    if is_legal && ways.get(&state).is_none_or(|known| cost < known.cost) {
                        budget.spend(all.len().max(16) / 2)?;
                        improved.push((state, Way { cost, last: Some(links.len()) }));
                        links.push((way.last, bidder.node, offer));
                    }
                }
            }
            keep_cheapest(&mut ways, improved);
        }
        if quota < usize::MAX {
            let ended = std::mem::take(&mut ways).into_iter();
            keep_cheapest(&mut ways, ended.map(|((placed, _), way)| ((placed, 0), way)));
        }
    }
    let trail = std::iter::successors(ways.get(&(all, 0))?.last, |&link| links[link].0);
    Some(trail.map(|link| (links[link].1, links[link].2)).collect())
}

fn keep_cheapest(ways: &mut BTreeMap<State, Way>, found: impl IntoIterator<Item = (State, Way)>) {
    for (state, way) in found {
        let known = ways.entry(state).or_insert(way);
        *known = std::cmp::min_by_key(*known, way, |way| way.cost);
    }
}
