//! New places for placements that move, beside a gang that comes in.
//!
//! The movers of one placed gang keep its rules, with its members that stay counted in. Such gangs
//! are placed one after another, and one that finds no room goes first in the next try.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::ground::{Ground, Spot, Usable};
use super::planner::Planner;
use crate::allocator::{Room, Stock};
use crate::cluster::members::{NodeId, NodeKey};
use crate::cluster::requests::PlacedGang;
use crate::cluster::{Cluster, Placement, PlacementId};
use crate::gang::Gang;
use crate::request::Request;
use crate::support::digest::KeySet;

/// The most orders that are tried.
const ORDERS: usize = 8;

/// A placement that may move.
pub(super) struct Mover {
    pub(super) id: PlacementId,
    pub(super) cost: u64,
    pub(super) room: Room,
    pub(super) request: Request,
    /// A position among the placed gangs.
    gang: Option<usize>,
}

/// Placements that may move, and the gangs that they may belong to.
pub(super) struct Movers {
    pub(super) all: Vec<Mover>,
    gangs: Vec<PlacedGang>,
}

impl Movers {
    pub(super) fn new<'a>(
        cluster: &Cluster,
        placements: impl Iterator<Item = (Placement<'a>, u64)>,
    ) -> Self {
        let placements: Vec<_> = placements.collect();
        let has_gangs = placements.iter().any(|it| it.0.gang().is_some());
        let gangs = if has_gangs { cluster.placed_gangs() } else { Vec::new() };
        let positions: HashMap<_, _> =
            gangs.iter().map(|it| Arc::as_ptr(&it.rules)).zip(0..).collect();
        let mover = |(placement, cost): (Placement<'_>, u64)| Mover {
            id: placement.id(),
            cost,
            room: placement.node.host().room_of(placement.grant.id()),
            request: cluster.request_of(placement),
            gang: placement.gang().map(|rules| positions[&Arc::as_ptr(rules)]),
        };
        Self { all: placements.into_iter().map(mover).collect(), gangs }
    }

    /// These movers by gang, where the first of them has position `first`.
    fn batches(&self, moving: &[&Mover], first: usize) -> Vec<Batch> {
        let mut by_gang = BTreeMap::<_, Vec<_>>::new();
        moving.iter().enumerate().for_each(|(at, it)| by_gang.entry(it.gang).or_default().push(at));
        let leaving: KeySet<_> = moving.iter().map(|it| it.id).collect();
        let batch = |(gang, movers): (Option<usize>, Vec<usize>)| {
            let placed = gang.map(|at| &self.gangs[at]);
            let requests = movers.iter().map(|&at| moving[at].request.clone());
            let members = placed.into_iter().flat_map(|it| &it.members);
            Batch {
                gang: placed.map_or(&Gang::new([]), |it| &it.rules).with_members(requests),
                staying: members
                    .filter(|it| !leaving.contains(it))
                    .map(|it| it.node.key())
                    .collect(),
                positions: movers.iter().map(|at| first + at).collect(),
            }
        };
        // Those of no gang have most choice, so they go last.
        by_gang.into_iter().rev().map(batch).collect()
    }

    /// Whether the gangs of these movers keep their rules as they lie, which new labels can undo.
    pub(super) fn are_in_order(&self, cluster: &Cluster) -> bool {
        let gangs: KeySet<_> = self.all.iter().filter_map(|it| it.gang).collect();
        gangs.into_iter().map(|at| &self.gangs[at]).all(|PlacedGang { rules, members }| {
            let nodes: Vec<_> = members.iter().map(|it| it.node.key()).collect();
            cluster.keeps_rules(rules, &nodes, &[])
        })
    }
}

/// Requests that are placed at once.
struct Batch {
    gang: Gang,
    /// The node of each member of its gang that does not move.
    staying: Vec<NodeKey>,
    /// Of each member, among the newcomers and then the movers.
    positions: Vec<usize>,
}

pub(super) struct Relocation<'a> {
    /// For the gang that comes in.
    pub(super) spots: Vec<Spot>,
    pub(super) moves: Vec<(&'a Mover, Spot)>,
}

impl Relocation<'_> {
    pub(super) fn cost(&self) -> u128 {
        self.moves.iter().map(|(mover, _)| u128::from(mover.cost)).sum()
    }
}

type Stocks = BTreeMap<NodeKey, Stock>;

impl Planner<'_> {
    /// Places the gang and these movers, once they have all left. A failure that is not proven counts
    /// as running out.
    pub(super) fn relocate<'m>(
        &self,
        movers: &Movers,
        moving: &[&'m Mover],
        usable: &dyn Fn(NodeId) -> Usable<'static>,
    ) -> Option<Relocation<'m>> {
        let (members, mut freed) = (self.gang.members().len(), Stocks::new());
        for mover in moving.iter().filter(|it| matches!(usable(it.id.node), Usable::Free)) {
            self.stock_in(&mut freed, mover.id.node.key()).give_back_room(&mover.room);
        }
        let newcomers = Batch {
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

    fn in_other_orders(
        &self,
        mut batches: Vec<Batch>,
        mut stuck: usize,
        freed: &Stocks,
        usable: &dyn Fn(NodeId) -> Usable<'static>,
    ) -> Option<Vec<Spot>> {
        // If they do not fit together without their rules, they fit in no order.
        let all = Batch {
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
        let keeps_rules = |Batch { gang, staying, positions }: &Batch| {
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
        batches: &[Batch],
        mut stocks: Stocks,
        usable: &dyn Fn(NodeId) -> Usable<'static>,
    ) -> Result<Vec<Spot>, usize> {
        let (Self { cluster, effort, .. }, mut found) = (self, Vec::new());
        for (at, Batch { gang, staying, positions }) in batches.iter().enumerate() {
            let assumed = stocks.iter().map(|(&key, stock)| (key, stock));
            let planner = Planner::new(cluster, gang, effort).beside(staying);
            let spots =
                planner.arrange(&Ground::now(&cluster.nodes, usable).with(assumed)).ok_or(at)?;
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
            let stock = self.cluster.nodes.members()[key].stock();
            self.effort.passes.deduct(stock.steps_per_copy());
            stock.clone()
        })
    }
}
