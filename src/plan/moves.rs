//! Moves: victims that can all be placed again.
//!
//! No moves cost less than the cheapest victims, so if those can be placed again they are the answer.
//! Otherwise victims are sought a few more times, among the placements that have somewhere to go.
//! That misses chains, where one placement moves only to make room for another. So if few placements
//! may move at all, every cheaper set of them is then tried, from the cheapest.

use std::collections::{BTreeMap, HashMap};

use super::advice::{Harm, Plan};
use super::ground::{Ground, Spot, Usable};
use super::node_victims::Stoppable;
use super::planner::{Effort, Planner};
use super::subsets;
use crate::allocator::{Refusal, Room, Stock};
use crate::amount::Total;
use crate::cluster::Cluster;
use crate::cluster::NodeError;
use crate::cluster::index::marks::{DeadEnds, Question};
use crate::cluster::members::{Member, NodeId, NodeKey};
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
    /// most once for each. A placement keeps to its request's node, labels and one group, but not to
    /// the rules of a gang that it came with.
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
            return Ok(self.draft(gang.members(), &spots, []).doing(0, true));
        }
        let open = self.nodes().filter(|node| !node.is_drained());
        let placements = open.flat_map(|node| node.placements());
        let mut movers: Vec<_> =
            placements.filter_map(|it| Some(Mover::new(self, it, cost(it)?))).collect();
        movers.sort_by_key(|mover| mover.cost);
        match (MoveSearch { planner: &planner, movers: &movers }).run() {
            (Some(found), is_proven) => Ok(self.draft_moves(gang.members(), found, is_proven)),
            (None, true) => Err(planner.refusal(None)),
            (None, false) => Err(planner.refusal(None).after_running_out()),
        }
    }

    /// Plans where each placement on a node would go, so that the node could be removed. The node may
    /// be drained. Each move costs 1, and placements on other nodes stay.
    ///
    /// # Errors
    /// If there is no such node, or its placements do not all fit on the others.
    pub fn plan_emptying(&self, name: &str) -> Result<Plan<PlacementId>, NodeError> {
        let node = self.view_at(self.key_of(name)?);
        let movers: Vec<_> =
            node.placements().map(|placement| Mover::new(self, placement, 1)).collect();
        let gang = Gang::new(movers.iter().map(|mover| mover.request.clone()));
        let effort = Effort::new(self, &gang);
        let elsewhere = |id| if id == node.id() { Usable::Nothing } else { Usable::Free };
        let spots =
            Planner::new(self, &gang, &effort).arrange(&Ground::now(&self.nodes, &elsewhere));
        let spots = spots.ok_or_else(|| match effort.ran_out() {
            true => NodeError::EmptyingRanOut { name: name.to_owned() },
            false => NodeError::NoRoomElsewhere { name: name.to_owned() },
        })?;
        let moves = movers.iter().zip(spots).collect();
        Ok(self.draft_moves(&[], Relocation { spots: Vec::new(), moves }, true))
    }

    fn draft_moves(
        &self,
        members: &[Request],
        Relocation { spots, mut moves }: Relocation<'_>,
        is_proven: bool,
    ) -> Plan<PlacementId> {
        moves.sort_by_key(|(mover, _)| mover.id);
        let mut plan = self.draft(members, &spots, moves.iter().map(|(mover, _)| mover.id));
        plan.moves = self.destinations(moves.iter().map(|(mover, spot)| (&mover.request, spot)));
        plan.doing(cost_of(&moves), is_proven)
    }
}

fn all_free(_: NodeId) -> Usable<'static> {
    Usable::Free
}

/// A placement that may move.
struct Mover {
    id: PlacementId,
    cost: u64,
    room: Room,
    request: Request,
}

impl Mover {
    fn new(cluster: &Cluster, placement: Placement<'_>, cost: u64) -> Self {
        let (id, room) = (placement.id(), placement.node.host().room_of(placement.grant.id()));
        Self { id, cost, room, request: cluster.request_of(placement) }
    }

    fn node(&self) -> NodeKey {
        self.id.node.key()
    }
}

struct Relocation<'a> {
    /// For the gang.
    spots: Vec<Spot>,
    moves: Vec<(&'a Mover, Spot)>,
}

fn cost_of(moves: &[(&Mover, Spot)]) -> u128 {
    moves.iter().map(|(mover, _)| u128::from(mover.cost)).sum()
}

struct MoveSearch<'a> {
    planner: &'a Planner<'a>,
    /// Cheapest first.
    movers: &'a [Mover],
}

impl<'a> MoveSearch<'a> {
    /// The best moves found, and whether it is proven that there are no better.
    fn run(&self) -> (Option<Relocation<'a>>, bool) {
        let Planner { gang, effort, .. } = self.planner;
        if !self.has_enough_in_all() {
            return (None, true);
        }
        let everyone: Vec<_> = self.movers.iter().collect();
        let Some(victims) = self.cheapest_victims(&everyone) else {
            return (None, !effort.ran_out());
        };
        let least: u128 = victims.iter().map(|mover| u128::from(mover.cost)).sum();
        let least = if effort.ran_out() { 0 } else { least };
        let best = self.relocate(&victims).or_else(|| self.among_those_with_a_place());
        if best.as_ref().is_some_and(|best| cost_of(&best.moves) <= least) {
            return (best, true);
        }
        if everyone.len() > FEW_ENOUGH {
            return (best, false);
        }
        // A gang with rules is placed before the movers and not with them, which can miss an answer.
        let is_exhaustive = || !gang.has_rules() && !effort.ran_out();
        let best = best.or_else(|| self.relocate(&everyone));
        if best.is_none() && everyone.iter().all(|mover| self.could_return(mover)) {
            return (None, is_exhaustive());
        }
        let limit = best.as_ref().map_or(u128::MAX, |best| cost_of(&best.moves));
        (self.cheapest_set(least..limit).or(best), is_exhaustive())
    }

    fn member(&self, key: NodeKey) -> &'a Member {
        &self.planner.cluster.nodes.members()[key]
    }

    /// Moving frees nothing in sum, beyond what a mover holds over its request.
    fn has_enough_in_all(&self) -> bool {
        self.planner.least_sums().into_iter().all(|(resource, asked)| {
            let nodes = self.planner.cluster.nodes().filter(|node| !node.is_drained());
            let free: Total = nodes.map(|node| node.host().free(resource)).sum();
            let surplus = |mover: &Mover| {
                let grant = self.member(mover.node()).host.grant(mover.id.grant).ok()?;
                let needed = mover.request.amount(resource).total().unwrap_or_default();
                Some(grant.held(resource).saturating_sub(needed))
            };
            asked <= free + self.movers.iter().filter_map(surplus).sum()
        })
    }

    fn cheapest_victims(&self, among: &[&'a Mover]) -> Option<Vec<&'a Mover>> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for mover in among {
            let (grant, harm) = (mover.id.grant, Harm::new(0, mover.cost));
            by_node.entry(mover.node()).or_default().push(Stoppable {
                grant,
                victim: mover.id,
                harm,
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
        let mut movable: Vec<_> = self.movers.iter().filter(has_place).collect();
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
        let member = self.member(mover.node());
        let mut stock = member.stock().clone();
        stock.give_back_room(&mover.room);
        member.admits(&mover.request) && stock.has(&mover.room)
    }

    /// The first set that works, among those with a cost in this range.
    fn cheapest_set(&self, costs: std::ops::Range<u128>) -> Option<Relocation<'a>> {
        let each: Vec<_> = self.movers.iter().map(|mover| mover.cost).collect();
        for (cost, set) in subsets::by_cost(&each).take_while(|(cost, _)| *cost < costs.end) {
            let Effort { passes, search } = self.planner.effort;
            search.spend(STEPS_PER_SET * set.len())?;
            passes.spend(1)?;
            let set: Vec<_> = set.into_iter().map(|at| &self.movers[at]).collect();
            if let Some(found) = (cost >= costs.start).then(|| self.relocate(&set)).flatten() {
                return Some(found);
            }
        }
        None
    }

    /// Places the gang and these movers, once they have all left.
    fn relocate(&self, movers: &[&'a Mover]) -> Option<Relocation<'a>> {
        let Planner { cluster, gang, effort, .. } = *self.planner;
        let mut stocks = BTreeMap::new();
        for mover in movers {
            self.stock_in(&mut stocks, mover.node()).give_back_room(&mover.room);
        }
        let ground = Ground::now(&cluster.nodes, &all_free).with(listing(&stocks));
        let mut spots = self.planner.arrange(&ground)?;

        let mut rest = stocks.clone();
        spots.iter().for_each(|it| self.stock_in(&mut rest, it.node.key()).take_room(&it.room));
        let rest = Ground::now(&cluster.nodes, &all_free).with(listing(&rest));
        let requests = || movers.iter().map(|mover| mover.request.clone());
        let place =
            |gang: Gang, ground: &Ground<'_>| Planner::new(cluster, &gang, effort).arrange(ground);
        let moved_to = match place(Gang::new(requests()), &rest) {
            Some(moved_to) => moved_to,
            None if gang.has_rules() => return None,
            None => {
                spots =
                    place(Gang::new(gang.members().iter().cloned().chain(requests())), &ground)?;
                spots.split_off(gang.members().len())
            }
        };
        let stays =
            |(mover, to): &(&Mover, Spot)| to.node == mover.id.node && to.room == mover.room;
        let moves = movers.iter().copied().zip(moved_to).filter(|it| !stays(it)).collect();
        Some(Relocation { spots, moves })
    }

    fn stock_in<'s>(
        &self,
        stocks: &'s mut BTreeMap<NodeKey, Stock>,
        key: NodeKey,
    ) -> &'s mut Stock {
        stocks.entry(key).or_insert_with(|| {
            let stock = self.member(key).stock();
            self.planner.effort.passes.deduct(stock.steps_per_copy());
            stock.clone()
        })
    }
}

fn listing(stocks: &BTreeMap<NodeKey, Stock>) -> impl Iterator<Item = (NodeKey, &Stock)> {
    stocks.iter().map(|(&key, stock)| (key, stock))
}
