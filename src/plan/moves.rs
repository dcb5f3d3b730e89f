//! Moves: victims that can all be placed again.
//!
//! No moves cost less than the cheapest victims, so if those can be placed again they are the answer.
//! Otherwise victims are sought a few more times, among the placements that have somewhere to go.
//! That misses chains, where one placement moves only to make room for another. So if few placements
//! may move at all, every cheaper set of them is then tried, from the cheapest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::sync::Arc;

use super::commit::{Harm, Plan};
use super::planner::{Area, Effort, Planner, Spot, Stocks, Usable, all_free};
use crate::allocator::{Refusal, Room, Stock};
use crate::cluster::index::marks::{DeadEnds, Question};
use crate::cluster::members::{Member, NodeId, NodeKey};
use crate::cluster::requests::PlacedGang;
use crate::cluster::{Cluster, NodeError, Placement, PlacementId};
use crate::gang::Gang;
use crate::request::Request;
use crate::support::digest::KeySet;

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
        if let Some(spots) = planner.arrange_now() {
            return Ok(self.draft(gang, &spots, [], true));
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
        let elsewhere = |id| if id == node.id() { Usable::Nothing } else { Usable::Free };
        self.plan_leaving(name, node.placements(), &elsewhere)
    }

    /// Plans a new place for one placement, as when its device has been disabled. It keeps to all that
    /// it was asked with and to the rules of its gang, so replicas stay apart. If its own place
    /// is still the best, the plan moves nothing.
    ///
    /// # Errors
    /// If it is not live, or no place would do.
    pub fn plan_replacement(&self, id: PlacementId) -> Result<Plan<PlacementId>, NodeError> {
        let placement = self.placement(id)?;
        let is_drained = placement.node.is_drained();
        let open =
            |node| if is_drained && node == id.node { Usable::Nothing } else { Usable::Free };
        self.plan_leaving(placement.node(), std::iter::once(placement), &open)
    }

    fn plan_leaving<'a>(
        &self,
        name: &str,
        leaving: impl Iterator<Item = Placement<'a>>,
        usable: &dyn Fn(NodeId) -> Usable<'static>,
    ) -> Result<Plan<PlacementId>, NodeError> {
        let movers = Movers::new(self, leaving.map(|placement| (placement, 1)));
        let (nobody, moving) = (Gang::new([]), Vec::from_iter(&movers.all));
        let effort = Effort::of(self, moving.len(), Gang::DEFAULT_BUDGET);
        let found = Planner::new(self, &nobody, &effort).relocate(&movers, &moving, usable);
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
        let Relocation { spots, mut moves } = found;
        moves.sort_by_key(|(mover, _)| mover.id);
        let victims = moves.iter().map(|(mover, _)| (mover.id, mover.cost));
        let mut plan = self.draft(gang, &spots, victims, is_proven);
        plan.moves = self.destinations(moves.iter().map(|(mover, spot)| (&mover.request, spot)));
        plan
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
        &self.planner.cluster.nodes.members[mover.id.node.key()]
    }

    /// Whether the free totals cover the gang. A move adds to them only what a mover holds beyond its
    /// request, as when a slot has rounded its share up.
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
            let stoppable = (mover.id, Harm::new(0, mover.cost));
            by_node.entry(mover.id.node).or_default().push(stoppable);
        }
        let mut next_node = |_| by_node.pop_first().map(|(node, it)| (node.key(), it));
        let found = self.planner.least_harm(&mut next_node)?;
        Some(among.iter().copied().filter(|it| found.victims.contains_key(&it.id)).collect())
    }

    /// Tries the cheapest victims among the movers that fit somewhere as things are.
    fn among_those_with_a_place(&self) -> Option<Relocation<'a>> {
        let (cluster, mut known) = (self.planner.cluster, HashMap::new());
        // It has a budget of its own, so that the dearest movers are left out if it runs out.
        let budget = Effort::new(cluster, self.planner.gang).passes;
        let fits = |request: &Request| {
            let mut dead_ends = DeadEnds::new();
            let mut first = || cluster.nodes.first(Question::Fits, request, &mut dead_ends);
            let is_found = budget.spend(1).and_then(|()| first()).is_some();
            budget.deduct(dead_ends.len());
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

// New places for placements that move, beside a gang that comes in.
//
// The movers of one placed gang keep its rules, with its members that stay counted in. Such gangs
// are placed one after another, and one that finds no room goes first in the next try.

/// The most orders that are tried.
const ORDERS: usize = 8;

/// A placement that may move.
struct Mover {
    id: PlacementId,
    cost: u64,
    room: Room,
    request: Request,
    /// A position among the placed gangs.
    gang: Option<usize>,
}

/// Placements that may move, and the gangs that they may belong to.
struct Movers {
    all: Vec<Mover>,
    gangs: Vec<PlacedGang>,
}

impl Movers {
    fn new<'a>(cluster: &Cluster, placements: impl Iterator<Item = (Placement<'a>, u64)>) -> Self {
        let (mut gangs, mut positions) = (Vec::new(), HashMap::new());
        let mut position_of = |rules| {
            // Finding the gangs reads every node, so it waits for a mover that has one.
            if gangs.is_empty() {
                gangs = cluster.placed_gangs();
                positions.extend(gangs.iter().map(|it| Arc::as_ptr(&it.rules)).zip(0..));
            }
            positions[&Arc::as_ptr(rules)]
        };
        let mover = |(placement, cost): (Placement<'a>, u64)| Mover {
            id: placement.id(),
            cost,
            room: placement.node.host().room_of(placement.grant.id()),
            request: cluster.request_of(placement),
            gang: placement.gang().map(&mut position_of),
        };
        let all = placements.map(mover).collect();
        Self { all, gangs }
    }

    /// These movers by gang. Their positions count from `first`.
    fn batches(&self, moving: &[&Mover], first: usize) -> Vec<MoveBatch> {
        let mut by_gang = BTreeMap::<_, Vec<_>>::new();
        moving.iter().enumerate().for_each(|(at, it)| by_gang.entry(it.gang).or_default().push(at));
        let leaving: KeySet<_> = moving.iter().map(|it| it.id).collect();
        let batch = |(gang, movers): (Option<usize>, Vec<usize>)| {
            let placed = gang.map(|at| &self.gangs[at]);
            let requests = movers.iter().map(|&at| moving[at].request.clone());
            let members = placed.into_iter().flat_map(|it| &it.members);
            let mut staying: Vec<_> =
                members.filter(|it| !leaving.contains(it)).map(|it| it.node.key()).collect();
            staying.sort_unstable();
            MoveBatch {
                gang: placed.map_or(&Gang::new([]), |it| &it.rules).with_members(requests),
                staying,
                positions: movers.iter().map(|at| first + at).collect(),
            }
        };
        // Those of no gang have most choice, so they go last.
        by_gang.into_iter().rev().map(batch).collect()
    }

    /// Whether the gangs of these movers keep their rules as they lie, which new labels can undo.
    fn are_in_order(&self, cluster: &Cluster) -> bool {
        let gangs: KeySet<_> = self.all.iter().filter_map(|it| it.gang).collect();
        gangs.into_iter().map(|at| &self.gangs[at]).all(|PlacedGang { rules, members }| {
            let nodes: Vec<_> = members.iter().map(|it| it.node.key()).collect();
            cluster.keeps_rules(rules, &nodes, &[])
        })
    }
}

/// Requests that are placed at once.
struct MoveBatch {
    gang: Gang,
    /// The node of each member of its gang that does not move, rising.
    staying: Vec<NodeKey>,
    /// Of each member, among the newcomers and then the movers.
    positions: Vec<usize>,
}

struct Relocation<'a> {
    /// For the gang that comes in.
    spots: Vec<Spot>,
    moves: Vec<(&'a Mover, Spot)>,
}

impl Relocation<'_> {
    fn cost(&self) -> u128 {
        self.moves.iter().map(|(mover, _)| u128::from(mover.cost)).sum()
    }
}

impl Planner<'_> {
    /// Places the gang and these movers, once they have all left. A failure that is not proven counts
    /// as running out.
    fn relocate<'m>(
        &self,
        movers: &Movers,
        moving: &[&'m Mover],
        usable: &dyn Fn(NodeId) -> Usable<'static>,
    ) -> Option<Relocation<'m>> {
        let (members, mut freed) = (self.gang.members().len(), Stocks::new());
        for mover in moving.iter().filter(|it| matches!(usable(it.id.node), Usable::Free)) {
            self.stock_in(&mut freed, mover.id.node.key()).give_back_room(&mover.room);
        }
        let newcomers = MoveBatch {
            gang: self.gang.clone(),
            staying: Vec::new(),
            positions: (0..members).collect(),
        };
        let mut batches = Vec::from_iter((members > 0).then_some(newcomers));
        batches.extend(movers.batches(moving, members));
        let mut spots = match self.in_turn(&batches, freed.clone(), usable) {
            Ok(spots) => spots,
            Err(0) => return None,
            Err(stuck) => self.in_other_orders(batches, stuck, &freed, usable)?,
        };
        let stays =
            |(mover, to): &(&Mover, Spot)| to.node == mover.id.node && to.room == mover.room;
        let moves = moving.iter().copied().zip(spots.split_off(members)).filter(|it| !stays(it));
        Some(Relocation { moves: moves.collect(), spots })
    }

    /// For when the batch at `stuck` found no room after the earlier ones.
    fn in_other_orders(
        &self,
        mut batches: Vec<MoveBatch>,
        mut stuck: usize,
        freed: &Stocks,
        usable: &dyn Fn(NodeId) -> Usable<'static>,
    ) -> Option<Vec<Spot>> {
        // If they do not fit together without their rules, they fit in no order.
        let all = MoveBatch {
            gang: Gang::new(batches.iter().flat_map(|it| it.gang.members()).cloned()),
            staying: Vec::new(),
            positions: batches.iter().flat_map(|it| &it.positions).copied().collect(),
        };
        let together = self.in_turn(&[all], freed.clone(), usable).ok()?;
        if batches.iter().all(|it| !it.gang.has_rules()) {
            return Some(together);
        }
        for _ in 0..ORDERS.min(2 * batches.len()) {
            batches[..=stuck].rotate_right(1);
            match self.in_turn(&batches, freed.clone(), usable) {
                Ok(spots) => return Some(spots),
                Err(0) => return None,
                Err(next) => stuck = next,
            }
        }
        let keeps_rules = |MoveBatch { gang, staying, positions }: &MoveBatch| {
            let nodes: Vec<_> = positions.iter().map(|&at| together[at].node.key()).collect();
            self.cluster.keeps_rules(gang, &nodes, staying)
        };
        if batches.iter().all(keeps_rules) {
            return Some(together);
        }
        self.effort.search.give_up_proof();
        None
    }

    /// A spot for each position. The error is the first batch that found no room.
    fn in_turn(
        &self,
        batches: &[MoveBatch],
        mut stocks: Stocks,
        usable: &dyn Fn(NodeId) -> Usable<'static>,
    ) -> Result<Vec<Spot>, usize> {
        let (Self { cluster, effort, .. }, mut found) = (self, Vec::new());
        for (at, MoveBatch { gang, staying, positions }) in batches.iter().enumerate() {
            let assumed = stocks.iter().map(|(&key, stock)| (key, stock));
            let planner =
                Planner { staying: staying.clone(), ..Planner::new(cluster, gang, effort) };
            let spots =
                planner.arrange(&Area::now(&cluster.nodes, usable).with(assumed)).ok_or(at)?;
            for spot in spots.iter().filter(|_| at + 1 < batches.len()) {
                self.stock_in(&mut stocks, spot.node.key()).take_room(&spot.room);
            }
            found.extend(positions.iter().copied().zip(spots));
        }
        found.sort_unstable_by_key(|it| it.0);
        Ok(found.into_iter().map(|it| it.1).collect())
    }

    fn stock_in<'s>(&self, stocks: &'s mut Stocks, key: NodeKey) -> &'s mut Stock {
        stocks.entry(key).or_insert_with(|| {
            let stock = self.cluster.nodes.members[key].stock();
            self.effort.passes.deduct(stock.steps_per_copy());
            stock.clone()
        })
    }
}
