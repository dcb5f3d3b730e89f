//! From spots to a plan, and from a plan to placements.
//!
//! A plan names its room as holdings, by node and address, so it means the same after any change. It
//! is committed if it can still be carried out to the letter, which is first tried on copies.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::advice::{Committed, Destination, Plan, StalePlan};
use super::ground::Spot;
use crate::allocator::{Allocator, Grant, GrantId, Holding, Room, Stock};
use crate::cluster::Cluster;
use crate::cluster::PlacementId;
use crate::cluster::members::{NodeId, NodeKey};
use crate::gang::Gang;
use crate::request::Request;

impl Cluster {
    /// Releases a plan's victims, and places its gang and whatever it moves, all or nothing. Stop the
    /// victims' work first, and leave releasing them to this call. `least_waste` counts no arrival.
    ///
    /// # Errors
    /// If a victim has ended or changed, planned room can no longer be granted, or a gang
    /// would break its rules. Other changes since the plan was made do no harm, though a new plan might be better.
    pub fn commit_plan(
        &mut self,
        plan: Plan<PlacementId>,
    ) -> Result<Committed<PlacementId>, StalePlan> {
        let mut rehearsals = BTreeMap::<NodeId, Rehearsal<'_>>::new();
        for (&PlacementId { node, grant }, held) in plan.victims.iter().zip(&plan.held) {
            let host = self.view(node).ok_or(StalePlan::Victim { grant })?.host();
            rehearsals.entry(node).or_insert_with(|| Rehearsal::on(host)).release(grant, held)?;
        }
        let mut spots = Vec::new();
        for destination in plan.destinations() {
            let name = destination.node().unwrap_or_default();
            let node =
                self.node(name).filter(|it| !it.is_drained() && it.admits(&destination.request));
            let node = node.ok_or_else(|| StalePlan::Node { name: name.to_owned() })?;
            let rehearsal =
                rehearsals.entry(node.id()).or_insert_with(|| Rehearsal::on(node.host()));
            spots.push(Spot { node: node.id(), room: rehearsal.grant(destination)? });
        }
        self.check_rules(&plan, &spots)?;
        let gang_of = |(id, _)| self.placement(id).expect("it was rehearsed").gang().cloned();
        let gangs: Vec<_> = plan.moves().map(gang_of).collect();

        plan.victims.iter().for_each(|&victim| self.release(victim).expect("it was rehearsed"));
        let place =
            |(to, spot): (&Destination, Spot)| self.commit_room(spot.node, &to.request, &spot.room);
        let committed = plan.committed(plan.destinations().zip(spots).map(place).collect());
        self.set_gang(committed.members(), &plan.rules);
        for (&id, rules) in committed.moved().iter().zip(gangs) {
            rules.inspect(|rules| self.join_gang(id, rules));
        }
        Ok(committed)
    }

    /// `spots` are those of the plan's destinations, and its victims are live.
    fn check_rules(&self, plan: &Plan<PlacementId>, spots: &[Spot]) -> Result<(), StalePlan> {
        let check = |rules: &Gang, placed: &[NodeKey], staying: &[NodeKey]| {
            let name = || self.view_at(placed[0]).name().to_owned();
            self.keeps_rules(rules, placed, staying)
                .then_some(())
                .ok_or_else(|| StalePlan::Gang { name: name() })
        };
        let nodes: Vec<_> = spots.iter().map(|spot| spot.node.key()).collect();
        let (members, moved) = nodes.split_at(plan.places().len());
        check(&plan.rules, members, &[])?;
        if plan.moves().all(|(id, _)| self.placement(id).is_ok_and(|it| it.gang().is_none())) {
            return Ok(());
        }
        let moved: HashMap<_, _> = plan.victims.iter().zip(moved).collect();
        self.placed_gangs().iter().try_for_each(|gang| {
            let placed: Vec<_> =
                gang.members.iter().filter_map(|id| Some(**moved.get(id)?)).collect();
            let staying = gang.members.iter().filter(|id| !moved.contains_key(id));
            check(&gang.rules, &placed, &staying.map(|id| id.node.key()).collect::<Vec<_>>())
        })
    }

    pub(super) fn draft(
        &self,
        gang: &Gang,
        spots: &[Spot],
        victims: impl IntoIterator<Item = PlacementId>,
    ) -> Plan<PlacementId> {
        let victims: Vec<_> = victims.into_iter().collect();
        let held_by = |&id| self.placement(id).expect("a victim is live").grant().to_holding();
        let held = victims.iter().map(held_by).collect();
        Plan::new(victims, held, self.destinations(gang.members().iter().zip(spots)), gang.rules())
    }

    pub(super) fn destinations<'a>(
        &self,
        spots: impl Iterator<Item = (&'a Request, &'a Spot)>,
    ) -> Vec<Destination> {
        // A holding is read from a grant, so each room is granted for a moment on an idle copy.
        let mut copies = BTreeMap::new();
        let destination = |(request, spot): (&Request, &Spot)| {
            let member = &self.nodes.members()[spot.node.key()];
            let idle = copies.entry(spot.node).or_insert_with(|| member.host.pristine_copy());
            let id = idle.admit_room(request, &spot.room).expect("an idle host has all its room");
            let holding = idle.grant(id).expect("just granted").to_holding();
            idle.release(id).expect("just granted");
            Destination { node: Some(Arc::clone(&member.name)), holding, request: request.clone() }
        };
        spots.map(destination).collect()
    }
}

impl Allocator {
    /// Releases a plan's victims, and grants its gang and whatever it moves, all or nothing. Stop the
    /// victims' work first, and leave releasing them to this call.
    ///
    /// # Errors
    /// If a victim has ended or changed, or planned room can no longer be granted.
    pub fn commit_plan(&mut self, plan: Plan<GrantId>) -> Result<Committed<GrantId>, StalePlan> {
        let mut rehearsal = Rehearsal::on(self);
        plan.victims
            .iter()
            .zip(&plan.held)
            .try_for_each(|(&id, held)| rehearsal.release(id, held))?;
        let rooms: Vec<_> =
            plan.destinations().map(|to| rehearsal.grant(to)).collect::<Result<_, _>>()?;

        plan.victims.iter().for_each(|&victim| self.release(victim).expect("it was rehearsed"));
        let grant = |(to, room): (&Destination, Room)| {
            self.admit_room(&to.request, &room).expect("it was rehearsed")
        };
        Ok(plan.committed(plan.destinations().zip(rooms).map(grant).collect()))
    }
}

/// A plan's steps on one host, tried on a copy of its stock.
struct Rehearsal<'a> {
    host: &'a Allocator,
    stock: Stock,
}

impl<'a> Rehearsal<'a> {
    fn on(host: &'a Allocator) -> Self {
        Self { host, stock: host.stock().clone() }
    }

    fn release(&mut self, grant: GrantId, held: &Holding) -> Result<(), StalePlan> {
        if self.host.grant(grant).map(Grant::to_holding).as_ref() != Ok(held) {
            return Err(StalePlan::Victim { grant });
        }
        self.stock.give_back_room(&self.host.room_of(grant));
        Ok(())
    }

    fn grant(&mut self, to: &Destination) -> Result<Room, StalePlan> {
        let room = self.stock.free_room_for(&to.holding).filter(|_| self.stock.fits(&to.request));
        let room = room.ok_or_else(|| StalePlan::Room { request: to.request.to_string() })?;
        self.stock.take_room(&room);
        Ok(room)
    }
}
