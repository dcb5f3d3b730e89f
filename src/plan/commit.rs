//! A plan as its caller sees it, committing one, and plans for a lone host.
//!
//! A plan names its room as holdings, by node and address, so it means the same after any change. It
//! is committed if it can still be carried out to the letter, which is first tried on copies.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::planner::Spot;
use crate::allocator::{Allocator, Grant, GrantId, Holding, Refusal, Room, Stock};
use crate::cluster::members::{NodeId, NodeKey};
use crate::cluster::{Cluster, PlacementId, Policy};
use crate::gang::Gang;
use crate::request::Request;

/// What stopping a grant would cost its owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Harm {
    pub(super) priority: i32,
    pub(super) cost: u64,
}

impl Harm {
    /// Any number of lower priorities are stopped before one of a higher. Among those, `cost` is in
    /// the caller's own unit: 1 gives the fewest victims, and seconds run gives the least work lost.
    pub const fn new(priority: i32, cost: u64) -> Self {
        Self { priority, cost }
    }
}

/// What to stop or move so that a gang fits, and where it would then go.
///
/// A plan is advice: nothing has changed, and no room is kept for it. `Id` is a [`GrantId`] on one
/// host and a [`PlacementId`] in a cluster.
#[derive(Debug, Clone)]
#[must_use]
pub struct Plan<Id> {
    victims: Vec<Id>,
    /// What each victim held when the plan was made.
    held: Vec<Holding>,
    places: Vec<Destination>,
    /// One for each victim, or none at all.
    pub(super) moves: Vec<Destination>,
    /// Those of the gang that comes in.
    rules: Gang,
    cost: u128,
    is_proven_best: bool,
}

impl<Id: Copy> Plan<Id> {
    /// Those of the members, and then those of the moves.
    fn destinations(&self) -> impl Iterator<Item = &Destination> {
        self.places.iter().chain(&self.moves)
    }

    /// `members` has an id for each of the destinations.
    fn committed(&self, mut members: Vec<Id>) -> Committed<Id> {
        Committed { moved: members.split_off(self.places.len()), members }
    }

    /// The same plan with other ids, and with no nodes.
    fn on_one_host<To>(self, id: impl Fn(Id) -> To) -> Plan<To> {
        let Self { victims, held, mut places, mut moves, rules, cost, is_proven_best } = self;
        places.iter_mut().chain(&mut moves).for_each(|destination| destination.node = None);
        let victims = victims.into_iter().map(id).collect();
        Plan { victims, held, places, moves, rules, cost, is_proven_best }
    }

    /// The grants that must stop, those that move included.
    pub fn victims(&self) -> &[Id] {
        &self.victims
    }

    /// Where each member of the gang would go, in the gang's order.
    pub fn places(&self) -> &[Destination] {
        &self.places
    }

    /// Each victim that would start again, and where. All stop before any starts, since one may
    /// take the room of another.
    pub fn moves(&self) -> impl ExactSizeIterator<Item = (Id, &Destination)> {
        self.victims.iter().copied().zip(&self.moves)
    }

    /// The sum of the victims' costs.
    pub fn cost(&self) -> u128 {
        self.cost
    }

    /// Whether the search showed that no plan does less harm. If not, this is the best that it found.
    pub fn is_proven_best(&self) -> bool {
        self.is_proven_best
    }
}

/// Where a plan would put one request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Destination {
    node: Option<Arc<str>>,
    holding: Holding,
    request: Request,
}

impl Destination {
    /// The node's name; `None` in a plan for one host.
    pub fn node(&self) -> Option<&str> {
        self.node.as_deref()
    }

    /// The addresses and amounts that it would hold.
    pub fn holding(&self) -> &Holding {
        &self.holding
    }
}

/// The grants that committing a plan has made. `T` is an id, or a lease from a shared allocator.
#[derive(Debug)]
#[must_use]
pub struct Committed<T> {
    members: Vec<T>,
    moved: Vec<T>,
}

impl<T> Committed<T> {
    pub(crate) fn map<To>(self, to: impl Fn(T) -> To) -> Committed<To> {
        let all = |ids: Vec<T>| ids.into_iter().map(&to).collect();
        Committed { members: all(self.members), moved: all(self.moved) }
    }

    /// One for each member of the gang, in its order.
    pub fn members(&self) -> &[T] {
        &self.members
    }

    /// One for each of [`Plan::moves`], in that order. The ids that they had are stale.
    pub fn moved(&self) -> &[T] {
        &self.moved
    }

    /// The members and the moved, to keep.
    pub fn into_parts(self) -> (Vec<T>, Vec<T>) {
        (self.members, self.moved)
    }
}

/// Why a plan was not committed. Nothing has changed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum StalePlan {
    /// A victim has been released or resized, or belongs elsewhere.
    #[error("the plan's victim {grant} has ended or changed since the plan was made; plan again")]
    #[non_exhaustive]
    Victim { grant: GrantId },
    /// A node has left, is drained, or has other labels.
    #[error(
        "node {name:?} has left, drained or been relabelled since the plan was made; plan again"
    )]
    #[non_exhaustive]
    Node { name: String },
    /// Planned room has been granted to another, disabled or removed.
    #[error("the room planned for {request} is no longer free; plan again")]
    #[non_exhaustive]
    Room { request: String },
    /// Other members have moved, or nodes have other labels, so a gang would not keep its rules.
    #[error("a member on node {name:?} would no longer keep the rules of its gang; plan again")]
    #[non_exhaustive]
    Gang { name: String },
    /// The shared allocator has been closed.
    #[error("the allocator was closed before the plan was committed; use another allocator")]
    Closed,
}

impl Cluster {
    /// Releases a plan's victims, and places its gang and whatever it moves, all or nothing. Stop the
    /// victims' work first, and leave releasing them to this call. `least_waste` counts no arrival.
    ///
    /// # Errors
    /// If a victim has ended or changed, planned room can no longer be granted, or a gang would
    /// break its rules. Other changes do no harm, though a new plan might be better.
    pub fn commit_plan(
        &mut self,
        plan: Plan<PlacementId>,
    ) -> Result<Committed<PlacementId>, StalePlan> {
        let mut dry_runs = BTreeMap::<NodeId, DryRun<'_>>::new();
        for (&PlacementId { node, grant }, held) in plan.victims.iter().zip(&plan.held) {
            let host = self.view(node).ok_or(StalePlan::Victim { grant })?.host();
            dry_runs.entry(node).or_insert_with(|| DryRun::on(host)).release(grant, held)?;
        }
        let mut spots = Vec::new();
        for destination in plan.destinations() {
            let name = destination.node().unwrap_or_default();
            let node =
                self.node(name).filter(|it| !it.is_drained() && it.admits(&destination.request));
            let node = node.ok_or_else(|| StalePlan::Node { name: name.to_owned() })?;
            let dry_run = dry_runs.entry(node.id()).or_insert_with(|| DryRun::on(node.host()));
            spots.push(Spot { node: node.id(), room: dry_run.grant(destination)? });
        }
        self.check_rules(&plan, &spots)?;
        let gang_of = |(id, _)| self.placement(id).expect("it passed the dry run").gang().cloned();
        let gangs: Vec<_> = plan.moves().map(gang_of).collect();

        for &victim in &plan.victims {
            self.release(victim).expect("it passed the dry run");
        }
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

    /// A plan without moves. `is_proven` says that no victims do less harm.
    pub(super) fn draft(
        &self,
        gang: &Gang,
        spots: &[Spot],
        victims: impl IntoIterator<Item = (PlacementId, u64)>,
        is_proven: bool,
    ) -> Plan<PlacementId> {
        let (victims, costs): (Vec<_>, Vec<_>) = victims.into_iter().unzip();
        let held_by = |&id| self.placement(id).expect("a victim is live").grant().to_holding();
        Plan {
            held: victims.iter().map(held_by).collect(),
            places: self.destinations(gang.members().iter().zip(spots)),
            moves: Vec::new(),
            rules: gang.rules(),
            cost: costs.into_iter().map(u128::from).sum(),
            is_proven_best: is_proven || victims.is_empty(),
            victims,
        }
    }

    pub(super) fn destinations<'a>(
        &self,
        spots: impl Iterator<Item = (&'a Request, &'a Spot)>,
    ) -> Vec<Destination> {
        // A holding is read from a grant, so each room is granted for a moment on an idle copy.
        let mut copies = BTreeMap::new();
        let destination = |(request, spot): (&Request, &Spot)| {
            let member = &self.nodes.members[spot.node.key()];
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
        let mut dry_run = DryRun::on(self);
        for (&victim, held) in plan.victims.iter().zip(&plan.held) {
            dry_run.release(victim, held)?;
        }
        let rooms: Vec<_> =
            plan.destinations().map(|to| dry_run.grant(to)).collect::<Result<_, _>>()?;

        for &victim in &plan.victims {
            self.release(victim).expect("it passed the dry run");
        }
        let grant = |(to, room): (&Destination, Room)| {
            self.admit_room(&to.request, &room).expect("it passed the dry run")
        };
        Ok(plan.committed(plan.destinations().zip(rooms).map(grant).collect()))
    }
}

/// A plan's steps on one host, tried on a copy of its stock.
struct DryRun<'a> {
    host: &'a Allocator,
    stock: Stock,
}

impl<'a> DryRun<'a> {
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

impl Allocator {
    /// Plans which grants to stop so that the gang fits: the set with the lowest highest priority,
    /// and then the least cost. A gang that fits already needs none.
    ///
    /// `harm` gives a grant's priority and cost, or `None` to protect it.
    ///
    /// ```
    /// use slotwise::plan::Harm;
    /// use slotwise::{Allocator, Amount, Gang, Pool, Request};
    ///
    /// let mut host = Allocator::builder().pool("gpu", Pool::numbered(1)).build()?;
    /// let quarter = Request::new().with("gpu", Amount::ratio(1, 4)?);
    /// host.acquire_all([&quarter.clone().tagged("serving"); 3])?;
    /// let batch = host.acquire(&quarter.clone().tagged("batch"))?;
    ///
    /// let harm = |grant: slotwise::Grant| (grant.tag() == Some("batch")).then_some(Harm::new(0, 1));
    /// let plan = host.plan_victims(&Gang::from(quarter), harm)?;
    /// assert_eq!(plan.victims(), [batch]);
    /// host.commit_plan(plan)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If no set of victims would make room. It is [`Never`](crate::Reason::Never) only if the gang
    /// would not fit on the idle host.
    pub fn plan_victims(
        &self,
        gang: &Gang,
        mut harm: impl FnMut(Grant<'_>) -> Option<Harm>,
    ) -> Result<Plan<GrantId>, Refusal> {
        let plan = self.as_cluster().plan_victims(&anywhere(self, gang), |it| harm(it.grant()))?;
        Ok(plan.on_one_host(PlacementId::grant_id))
    }

    /// Plans the cheapest moves to other addresses that let the gang fit.
    ///
    /// `cost` gives the cost of moving a grant, or `None` to keep it where it is. A host does not keep
    /// requests, so a grant moves as what it holds: the same profile, units or shares, and to one
    /// group if it lies in one.
    ///
    /// # Errors
    /// As for [`plan_victims`](Self::plan_victims), if no moves were found.
    pub fn plan_moves(
        &self,
        gang: &Gang,
        mut cost: impl FnMut(Grant<'_>) -> Option<u64>,
    ) -> Result<Plan<GrantId>, Refusal> {
        let plan = self.as_cluster().plan_moves(&anywhere(self, gang), |it| cost(it.grant()))?;
        Ok(plan.on_one_host(PlacementId::grant_id))
    }

    /// A clone knows the live grants by their ids.
    fn as_cluster(&self) -> Cluster {
        let mut cluster = Cluster::new(Policy::first_fit());
        cluster.add_node("host", self.clone()).expect("a valid name in an empty cluster");
        cluster
    }
}

/// The gang without anything that it says of nodes.
fn anywhere(host: &Allocator, gang: &Gang) -> Gang {
    let members =
        gang.members().iter().map(|member| member.keeping_rules(|it| host.stock().heeds(it)));
    Gang::new(members).budget(gang.budget)
}
