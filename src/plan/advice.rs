//! A plan as its caller sees it.

use std::sync::Arc;

use crate::allocator::{GrantId, Holding};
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
/// A plan is advice: nothing has changed, and no room is kept for it. `Id` is a
/// [`GrantId`] on one host and a [`PlacementId`](crate::cluster::PlacementId) in a
/// cluster.
#[derive(Debug, Clone)]
#[must_use]
pub struct Plan<Id> {
    pub(super) victims: Vec<Id>,
    /// What each victim held when the plan was made.
    pub(super) held: Vec<Holding>,
    places: Vec<Destination>,
    /// One for each victim, or none at all.
    pub(super) moves: Vec<Destination>,
    /// Those of the gang that comes in.
    pub(super) rules: Gang,
    cost: u128,
    is_proven_best: bool,
}

impl<Id: Copy> Plan<Id> {
    pub(super) fn new(
        victims: Vec<Id>,
        held: Vec<Holding>,
        places: Vec<Destination>,
        rules: Gang,
    ) -> Self {
        Self { victims, held, places, moves: Vec::new(), rules, cost: 0, is_proven_best: false }
    }

    pub(super) fn doing(self, cost: u128, is_proven: bool) -> Self {
        let is_proven_best = is_proven || self.victims.is_empty();
        Self { cost, is_proven_best, ..self }
    }

    /// Those of the members, and then those of the moves.
    pub(super) fn destinations(&self) -> impl Iterator<Item = &Destination> {
        self.places.iter().chain(&self.moves)
    }

    /// `members` has an id for each of the destinations.
    pub(super) fn committed(&self, mut members: Vec<Id>) -> Committed<Id> {
        Committed { moved: members.split_off(self.places.len()), members }
    }

    /// The same plan with other ids, and with no nodes.
    pub(crate) fn on_one_host<To>(self, id: impl Fn(Id) -> To) -> Plan<To> {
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
    pub(super) node: Option<Arc<str>>,
    pub(super) holding: Holding,
    pub(super) request: Request,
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
