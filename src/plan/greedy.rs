//! The greedy answer: each member in turn goes to the node that the policy likes best.
//!
//! Nothing is placed, so the index knows nothing of the members before. The nodes that they took
//! are kept here, each with a copy of its stock, and compete in a heap with the next untouched nodes
//! from the index. A gang that is spread has a heap for each value of its label, and the value with
//! the fewest members goes first.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use super::ground::{Ground, Site, Spot};
use super::planner::Planner;
use crate::allocator::{Room, Steer, Stock};
use crate::cluster::members::NodeKey;
use crate::cluster::policy::standing::Standing;
use crate::request::Request;
use crate::support::digest::KeySet;

/// What the members placed so far have taken.
#[derive(Default)]
struct Taken<'g> {
    spots: Vec<Spot>,
    nodes: KeySet<NodeKey>,
    /// Those of `nodes` that may take more members.
    sites: Vec<Site<'g>>,
    per_value: HashMap<&'g str, usize>,
}

/// The sites that compete for one kind of member.
#[derive(Default)]
struct Contest<'g> {
    sites: Vec<Site<'g>>,
    /// By value. An entry leads to one of `sites`, which has no other.
    heaps: BTreeMap<&'g str, BinaryHeap<Reverse<(Standing, usize)>>>,
    /// For each of `sites`, the address that the policy wants there.
    steers: Vec<Option<Steer>>,
}

impl<'g> Contest<'g> {
    fn keep(&mut self, site: Site<'g>) {
        self.sites.push(site);
        self.steers.push(None);
    }
}

/// The latest room that was chosen on an untouched node. The next is often idle and alike, and
/// comparing two stocks takes far less than choosing again.
#[derive(Default)]
struct LatestRoom<'g>(Option<(&'g Stock, Option<Steer>, Room)>);

impl<'g> LatestRoom<'g> {
    fn choose(&mut self, site: &Site<'g>, request: &Request, steer: Option<Steer>) -> Option<Room> {
        let Cow::Borrowed(stock) = site.stock else {
            return site.stock.choose_steered(request, steer);
        };
        if self.0.as_ref().is_none_or(|latest| (latest.0, latest.1) != (stock, steer)) {
            self.0 = Some((stock, steer, stock.choose_steered(request, steer)?));
        }
        self.0.as_ref().map(|(.., room)| room.clone())
    }
}

impl Planner<'_> {
    pub(super) fn greedy(&self, ground: &Ground<'_>) -> Option<Vec<Spot>> {
        let mut taken = Taken::default();
        for (request, copies) in self.kinds.iter() {
            self.place_kind(ground, request, copies, &mut taken)?;
        }
        Some(self.kinds.in_given_order(taken.spots))
    }

    fn place_kind<'g>(
        &self,
        ground: &Ground<'g>,
        request: &Request,
        copies: usize,
        taken: &mut Taken<'g>,
    ) -> Option<()> {
        self.effort.passes.spend(1 + taken.sites.len())?;
        let mut contest = Contest::default();
        for site in taken.sites.drain(..) {
            // One that does not serve this kind is kept for the next.
            match site.serves(request) {
                true => self.enter(&mut contest, site, request),
                false => contest.keep(site),
            }
        }
        let (is_spread, mut untouched) = (self.gang.spread.is_some(), self.sites(ground, request));
        let sample = self.cluster.chooser.sample(&self.cluster.nodes);
        let at_once = if is_spread { usize::MAX } else { sample.saturating_add(ground.listed()) };
        for site in untouched.by_ref().filter(|it| !taken.nodes.contains(&it.key)).take(at_once) {
            self.enter(&mut contest, site, request);
        }

        let turn_of = |value, contest: &Contest<'g>, taken: &Taken<'g>| {
            let members = taken.per_value.get(value).copied().unwrap_or(0);
            let &Reverse((best, _)) = contest.heaps[value].peek()?;
            (members < self.gang.most_per_value()).then_some(Reverse((members, best, value)))
        };
        let mut turns: BinaryHeap<_> =
            contest.heaps.keys().filter_map(|&value| turn_of(value, &contest, taken)).collect();
        let mut latest = LatestRoom::default();
        for _ in 0..copies {
            let Reverse((_, _, value)) = turns.pop()?;
            let Reverse((_, at)) = contest.heaps.get_mut(value)?.pop()?;
            let site = &mut contest.sites[at];
            self.effort.passes.deduct(site.stock.steps_per_try());
            let room = latest.choose(site, request, contest.steers[at])?;
            let was_untouched = taken.nodes.insert(site.key);
            if !self.gang.different_nodes {
                site.stock.to_mut().take_room(&room);
            }
            taken.spots.push(site.spot(room));
            if is_spread {
                *taken.per_value.entry(value).or_default() += 1;
            }
            if !self.gang.different_nodes && site.stock.fits(request) {
                self.rank(&mut contest, at, request);
            }
            if was_untouched && let Some(next) = untouched.find(|it| !taken.nodes.contains(&it.key))
            {
                self.enter(&mut contest, next, request);
            }
            turns.extend(turn_of(value, &contest, taken));
        }
        if !self.gang.different_nodes {
            taken
                .sites
                .extend(contest.sites.into_iter().filter(|it| taken.nodes.contains(&it.key)));
        }
        Some(())
    }

    fn enter<'g>(&self, contest: &mut Contest<'g>, site: Site<'g>, request: &Request) {
        contest.keep(site);
        self.rank(contest, contest.sites.len() - 1, request);
    }

    /// Puts a site that serves the request in its heap.
    fn rank(&self, contest: &mut Contest<'_>, at: usize, request: &Request) {
        let site = &contest.sites[at];
        let Self { cluster, .. } = self;
        let (standing, steer) =
            cluster.chooser.standing(request, site.key, &site.stock, &cluster.nodes);
        contest.steers[at] = steer;
        let heap = contest.heaps.entry(self.spread_value(site.member)).or_default();
        heap.push(Reverse((standing, at)));
    }
}
