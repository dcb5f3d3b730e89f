//! Moves: victims that can all be placed again.
//!
//! No moves cost less than the cheapest victims, so if those can be placed again they are the answer.
//! Otherwise victims are sought a few more times, among the placements that have somewhere to go.
//! That misses chains, where one placement moves only to make room for another. So if few placements
//! may move at all, every cheaper set of them is then tried, from the cheapest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use super::advice::{Harm, Plan};
use super::ground::{Ground, Usable, all_free};
use super::node_victims::Stoppable;
use super::planner::{Effort, Planner};
use super::relocate::{Mover, Movers, Relocation};
use crate::allocator::Refusal;
use crate::cluster::Cluster;
use crate::cluster::NodeError;
use crate::cluster::index::marks::{DeadEnds, Question};
use crate::cluster::members::Member;
use crate::cluster::{Placement, PlacementId};
use crate::gang::Gang;
use crate::request::Request;

/// How many further sets of victims are tried. Each reads every placement that may move.
const RETRIES: usize = 8;
/// With more placements than this, a budget would not get far beyond the sets of one or two.
const FEW_ENOUGH: usize = 128;
/// What trying one set costs, beyond the tests that it makes.
const STEPS_PER_SET: usize = 32;

impl Cluster {
    /// Plans the cheapest moves that let the gang fit. A move stops a placement and starts it again
    /// elsewhere, which may be on other addresses of its node. A gang that fits already needs none.
    ///
    /// `cost` gives the cost of moving a placement, or `None` to keep it where it is. It is called at
    /// most once for each. A placement keeps to all that it was asked with, the rules of its gang
    /// included.
    ///
    /// # Errors
    /// As for [`check_gang`](Self::check_gang), if no moves were found.
    pub fn plan_moves(
        &self,
        gang: &Gang,
        mut cost: impl FnMut(Placement<'_>) -> Option<u64>,
    ) -> Result<Plan<PlacementId>, Refusal> {
        let effort = Effort::new(self, gang);
        let planner = Planner::new(self, gang, &effort);
        if let Some(spots) = planner.arrange(&Ground::now(&self.nodes, &all_free)) {
            return Ok(self.draft(gang, &spots, []).doing(0, true));
        }
        let open = self.nodes().filter(|node| !node.is_drained());
        let placements = open.flat_map(|node| node.placements());
        let mut movers = Movers::new(self, placements.filter_map(|it| Some((it, cost(it)?))));
        movers.all.sort_by_key(|mover| mover.cost);
        match (MoveSearch { planner: &planner, movers: &movers }).run() {
            (Some(found), is_proven) => Ok(self.draft_moves(gang, found, is_proven)),
            (None, true) => Err(planner.refusal()),
            (None, false) => Err(planner.refusal().after_running_out()),
        }
    }

    /// Plans where each placement on a node would go, so that the node could be removed. The node may
    /// be drained. Each move costs 1, and placements on other nodes stay.
    ///
    /// # Errors
    /// If there is no such node, or its placements do not all fit on the others.
    pub fn plan_emptying(&self, name: &str) -> Result<Plan<PlacementId>, NodeError> {
        let node = self.view_at(self.key_of(name)?);
        let movers = Movers::new(self, node.placements().map(|placement| (placement, 1)));
        let (nobody, moving) = (Gang::new([]), Vec::from_iter(&movers.all));
        let effort = Effort::of(self, moving.len(), Gang::DEFAULT_BUDGET);
        let elsewhere = |id| if id == node.id() { Usable::Nothing } else { Usable::Free };
        let found = Planner::new(self, &nobody, &effort).relocate(&movers, &moving, &elsewhere);
        let found = found.ok_or_else(|| match effort.ran_out() {
            true => NodeError::EmptyingRanOut { name: name.to_owned() },
            false => NodeError::NoRoomElsewhere { name: name.to_owned() },
        })?;
        Ok(self.draft_moves(&nobody, found, true))
    }

    fn draft_moves(
        &self,
        gang: &Gang,
        found: Relocation<'_>,
        is_proven: bool,
    ) -> Plan<PlacementId> {
        let (cost, Relocation { spots, mut moves }) = (found.cost(), found);
        moves.sort_by_key(|(mover, _)| mover.id);
        let mut plan = self.draft(gang, &spots, moves.iter().map(|(mover, _)| mover.id));
        plan.moves = self.destinations(moves.iter().map(|(mover, spot)| (&mover.request, spot)));
        plan.doing(cost, is_proven)
    }
}

struct MoveSearch<'a> {
    planner: &'a Planner<'a>,
    /// Cheapest first.
    movers: &'a Movers,
}

impl<'a> MoveSearch<'a> {
    /// The best moves found, and whether it is proven that there are no better.
    fn run(&self) -> (Option<Relocation<'a>>, bool) {
        let Planner { cluster, effort, .. } = self.planner;
        if !self.has_enough_in_all() {
            return (None, true);
        }
        let everyone: Vec<_> = self.movers.all.iter().collect();
        let Some(victims) = self.cheapest_victims(&everyone) else {
            return (None, !effort.ran_out());
        };
        let least: u128 = victims.iter().map(|mover| u128::from(mover.cost)).sum();
        let least = if effort.ran_out() { 0 } else { least };
        let best = self.relocate(&victims).or_else(|| self.among_those_with_a_place());
        if best.as_ref().is_some_and(|best| best.cost() <= least) {
            return (best, true);
        }
        if everyone.len() > FEW_ENOUGH {
            return (best, false);
        }
        let best = best.or_else(|| self.relocate(&everyone));
        let could_return = |mover: &&Mover| self.could_return(mover);
        if best.is_none()
            && !effort.ran_out()
            && everyone.iter().all(could_return)
            && self.movers.are_in_order(cluster)
        {
            return (None, true);
        }
        let limit = best.as_ref().map_or(u128::MAX, |best| best.cost());
        (self.cheapest_set(least..limit).or(best), !effort.ran_out())
    }

    fn member(&self, mover: &Mover) -> &'a Member {
        &self.planner.cluster.nodes.members()[mover.id.node.key()]
    }

    /// Moving frees nothing in sum, beyond what a mover holds over its request.
    fn has_enough_in_all(&self) -> bool {
        self.planner.least_sums().into_iter().all(|(resource, asked)| {
            let free = self.planner.free_in_all(resource);
            let surplus = |mover: &Mover| {
                let grant = self.member(mover).host.grant(mover.id.grant).ok()?;
                let needed = mover.request.amount(resource).total().unwrap_or_default();
                Some(grant.held(resource).saturating_sub(needed))
            };
            asked <= free + self.movers.all.iter().filter_map(surplus).sum()
        })
    }

    fn cheapest_victims(&self, among: &[&'a Mover]) -> Option<Vec<&'a Mover>> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for mover in among {
            let (grant, harm) = (mover.id.grant, Harm::new(0, mover.cost));
            by_node.entry(mover.id.node.key()).or_default().push(Stoppable {
                grant,
                victim: mover.id,
                harm,
                tie_break: 0,
            });
        }
        let found = self.planner.least_harm(&mut |_| by_node.pop_first(), None, &all_free)?;
        Some(among.iter().copied().filter(|it| found.victims.contains_key(&it.id)).collect())
    }

    fn among_those_with_a_place(&self) -> Option<Relocation<'a>> {
        let (cluster, mut known) = (self.planner.cluster, HashMap::new());
        // It has a budget of its own, so that the dearest movers are left out if it runs out.
        let budget = Effort::new(cluster, self.planner.gang).passes;
        let fits = |request: &Request| {
            let mut dead_ends = DeadEnds::new();
            let mut first = || cluster.nodes.first(Question::Fits, request, &mut dead_ends);
            let is_found = budget.spend(1).and_then(|()| first()).is_some();
            dead_ends.iter().for_each(|(_, cells)| budget.deduct(cells.len()));
            is_found
        };
        let has_place =
            |mover: &&Mover| *known.entry(mover.request.untagged()).or_insert_with_key(fits);
        let mut movable: Vec<_> = self.movers.all.iter().filter(has_place).collect();
        for _ in 0..RETRIES {
            let victims = self.cheapest_victims(&movable)?;
            if let Some(found) = self.relocate(&victims) {
                return Some(found);
            }
            let hardest = victims.iter().max_by_key(|mover| cluster.difficulty(&mover.request))?;
            movable.retain(|mover| mover.id != hardest.id);
        }
        None
    }

    /// Whether it could be placed again just where it is. If all could, and the gang does not fit
    /// when all of them move, it does not when fewer do.
    fn could_return(&self, mover: &Mover) -> bool {
        let member = self.member(mover);
        let mut stock = member.stock().clone();
        stock.give_back_room(&mover.room);
        member.admits(&mover.request) && stock.has(&mover.room)
    }

    /// The first set that works, among those with a cost in this range.
    fn cheapest_set(&self, costs: std::ops::Range<u128>) -> Option<Relocation<'a>> {
        let each: Vec<_> = self.movers.all.iter().map(|mover| mover.cost).collect();
        for (cost, set) in subsets_by_cost(&each).take_while(|(cost, _)| *cost < costs.end) {
            let Effort { passes, search } = self.planner.effort;
            search.spend(STEPS_PER_SET * set.len())?;
            passes.spend(1)?;
            let set: Vec<_> = set.into_iter().map(|at| &self.movers.all[at]).collect();
            if let Some(found) = (cost >= costs.start).then(|| self.relocate(&set)).flatten() {
                return Some(found);
            }
        }
        None
    }

    fn relocate(&self, moving: &[&'a Mover]) -> Option<Relocation<'a>> {
        self.planner.relocate(self.movers, moving, &all_free)
    }
}

/// Every subset but the empty one, as falling positions, by cost and then by size. `costs` must rise.
///
/// Each subset has two successors, neither of them cheaper: one adds the item after its last, and
/// the other has that item in place of its last. So the heap grows by one for each subset read.
fn subsets_by_cost(costs: &[u64]) -> impl Iterator<Item = (u128, Vec<usize>)> {
    // Each subset that has been read: the subset without its last item, and that item.
    let mut read = Vec::<(Option<usize>, usize)>::new();
    let mut next = BinaryHeap::new();
    next.extend(costs.first().map(|&cost| Reverse((u128::from(cost), 1, None, 0))));
    std::iter::from_fn(move || {
        let Reverse((cost, size, rest, last)) = next.pop()?;
        let this = read.len();
        read.push((rest, last));
        if let Some(&following) = costs.get(last + 1) {
            let with_both = cost + u128::from(following);
            next.push(Reverse((with_both, size + 1, Some(this), last + 1)));
            next.push(Reverse((with_both - u128::from(costs[last]), size, rest, last + 1)));
        }
        let items = std::iter::successors(Some(this), |&subset| read[subset].0);
        Some((cost, items.map(|subset| read[subset].1).collect()))
    })
}
