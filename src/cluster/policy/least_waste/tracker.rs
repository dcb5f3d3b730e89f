//! Keeps the supply and the states in step with the nodes.
//!
//! A node is described under the current roles and label conditions whenever it changes. When those
//! change, a *sweep* describes every node again, a batch in each call, so that no call reads the
//! whole cluster. Until it is reached a node keeps its old description. That may make it look better
//! or worse than it is, but never makes it take a request that does not fit.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::census::{Granularity, Roles};
use super::conditions::{ConditionSet, Conditions};
use super::space::FreeSpace;
use super::states::{Description, JoinedNode, NodeStates, StateKey};
use super::tuning::SWEEP_BATCH;
use crate::allocator::Stock;
use crate::amount::Total;
use crate::cluster::members::{Member, Members, NodeKey};
use crate::cluster::running_sum::RunningSum;
use crate::name::Name;
use crate::support::arena::Key;
use crate::support::digest::Digest;

#[derive(Debug, Clone, Default)]
pub(super) struct Tracker {
    pub(super) roles: Roles,
    pub(super) conditions: Conditions,
    pub(super) states: NodeStates,
    pub(super) supply: NodeSupply,
    /// By node.
    records: Vec<Option<Tracked>>,
    /// Part of every state's digest, so that no node joins a state described under earlier roles.
    roles_edition: u64,
    /// While a sweep runs, the first record that it has yet to read.
    unswept: Option<usize>,
}

#[derive(Debug, Clone)]
struct Tracked {
    node: JoinedNode,
    contribution: Contribution,
    /// A digest of its resources' names.
    names: u64,
    conditions: ConditionSet,
    granularity: Option<Granularity>,
    /// `None` while the node is closed.
    state: Option<StateKey>,
}

impl Tracker {
    /// The label conditions that a node meets.
    pub(super) fn conditions_of(&self, key: NodeKey) -> ConditionSet {
        self.record(key).conditions
    }

    pub(super) fn knows(&self, key: NodeKey) -> bool {
        self.records.get(key.index()).is_some_and(Option::is_some)
    }

    /// After a node joined, or its capacity or labels changed.
    pub(super) fn reshape(&mut self, key: NodeKey, member: &Member) {
        if self.records.len() <= key.index() {
            self.records.resize(key.index() + 1, None);
        }
        // Added first, so that a resource which only this node has is not met anew.
        let contribution = self.supply.add(member.stock());
        self.remove(key);
        let known = self.conditions.applied() | self.conditions.applying();
        let mut names = Digest::default();
        member.stock().resources().iter().for_each(|it| it.name().hash(&mut names));
        self.records[key.index()] = Some(Tracked {
            names: names.finish(),
            node: JoinedNode { joined: member.joined, key },
            contribution,
            conditions: self.conditions.met_by(member, known),
            granularity: self.roles.granularity_on(member.stock()),
            state: None,
        });
        self.update(key, member);
    }

    pub(super) fn remove(&mut self, key: NodeKey) {
        if let Some(record) = self.records[key.index()].take() {
            self.supply.remove(&record.contribution);
            if let Some(state) = record.state {
                self.states.remove(record.node, state);
            }
        }
    }

    /// Moves a node to the state that it is in now.
    pub(super) fn update(&mut self, key: NodeKey, member: &Member) {
        let description = self.describe(self.record(key), member);
        let record = self.records[key.index()].as_mut().expect("a node has a record");
        if let Some(state) = record.state {
            self.states.remove(record.node, state);
        }
        record.state = description.map(|it| self.states.insert(record.node, it));
    }

    pub(super) fn set_roles(&mut self, roles: Roles, members: &Members) {
        (self.roles, self.roles_edition) = (roles, self.roles_edition + 1);
        self.start_sweep(members);
    }

    pub(super) fn start_sweep(&mut self, members: &Members) {
        // If one batch reads every node, empty buckets spare taking each out of its old state.
        if self.records.len() <= SWEEP_BATCH {
            self.states = NodeStates::default();
            self.records.iter_mut().flatten().for_each(|record| record.state = None);
        }
        self.conditions.start_applying();
        self.sweep_from(0, members);
    }

    #[inline]
    pub(super) fn continue_sweep(&mut self, members: &Members) {
        if let Some(start) = self.unswept {
            self.sweep_from(start, members);
        }
    }

    fn sweep_from(&mut self, start: usize, members: &Members) {
        let end = self.records.len().min(start + SWEEP_BATCH);
        for key in (start..end).map(NodeKey::at) {
            let Some(record) = &mut self.records[key.index()] else { continue };
            let newly_met = self.conditions.met_by(&members[key], self.conditions.applying());
            record.conditions = record.conditions & self.conditions.applied() | newly_met;
            record.granularity = self.roles.granularity_on(members[key].stock());
            self.update(key, &members[key]);
        }
        self.unswept = (end < self.records.len()).then_some(end);
        if self.unswept.is_none() {
            self.conditions.finish_applying();
        }
    }

    fn record(&self, key: NodeKey) -> &Tracked {
        self.records[key.index()].as_ref().expect("a node has a record")
    }

    /// `None` for a closed node.
    #[inline]
    fn describe(&self, record: &Tracked, member: &Member) -> Option<Description> {
        member.is_open().then(|| {
            let space = FreeSpace::of(member.stock(), &self.roles, record.granularity);
            let mut digest = Digest::default();
            digest.write_u64(space.digest ^ self.roles_edition);
            digest.write_u64(record.conditions);
            digest.write_u64(record.names);
            Description { digest: digest.finish(), space, conditions: record.conditions }
        })
    }

    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, members: &Members) {
        assert_eq!(self.records.iter().flatten().count(), members.len(), "one record a node");
        let mut supply = NodeSupply::default();
        for (key, member) in members.iter() {
            let (record, name) = (self.record(key), &member.name);
            assert_eq!(record.node, JoinedNode { joined: member.joined, key }, "{name}");
            assert_eq!(record.contribution, supply.add(member.stock()), "the supply of {name}");
            assert_eq!(record.state.is_some(), member.is_open(), "{name} has a state while open");
            let state = record.state.map(|state| &self.states[state]);
            assert!(state.is_none_or(|state| state.has(record.node)), "{name} is in its state");

            let is_swept = self.unswept.is_none_or(|unswept| key.index() < unswept);
            let applying = if is_swept { self.conditions.applying() } else { 0 };
            let known = self.conditions.applied() | applying;
            assert_eq!(record.conditions & known, self.conditions.met_by(member, known), "{name}");
            if is_swept {
                assert_eq!(record.granularity, self.roles.granularity_on(member.stock()), "{name}");
                let described = self.describe(record, member);
                assert_eq!(state.map(|it| &it.description), described.as_ref(), "{name}");
            }
        }
        self.supply.audit(&supply);
        let in_states: usize = self.states.audit().map(|state| state.nodes().count()).sum();
        assert_eq!(in_states, members.iter().filter(|(_, it)| it.is_open()).count());
    }
}

/// What one node adds to the supply, kept so that it can be taken out again.
pub(super) type Contribution = Arc<[(Name, Total, Option<Granularity>)]>;

#[derive(Debug, Clone, Default)]
pub(super) struct NodeSupply {
    resources: HashMap<Name, ResourceSupply>,
    /// Those on the most nodes first, then those met first. Names must decide nothing.
    by_spread: BTreeMap<(Reverse<u32>, u64), Name>,
    resources_met: u64,
    /// Nodes tend to join in runs of like ones, which then share a contribution.
    latest: Contribution,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct ResourceSupply {
    /// Its number among the resources, in the order they were met.
    serial: u64,
    /// With a term for each node that has any.
    pub(super) capacity: RunningSum,
    /// How many nodes have each capacity, and each granularity.
    capacities: BTreeMap<Total, u32>,
    granularities: BTreeMap<Option<Granularity>, u32>,
}

impl ResourceSupply {
    pub(super) fn largest_node(&self) -> Total {
        self.capacities.last_key_value().map_or(Total::ZERO, |(&capacity, _)| capacity)
    }

    pub(super) fn commonest_granularity(&self) -> Option<Granularity> {
        *self.granularities.iter().max_by_key(|&(_, nodes)| nodes)?.0
    }

    fn spread(&self) -> (Reverse<u32>, u64) {
        (Reverse(self.capacity.terms()), self.serial)
    }
}

impl NodeSupply {
    /// The resources, from the one that the most nodes have.
    pub(super) fn most_widespread(&self) -> impl Iterator<Item = (&Name, &ResourceSupply)> {
        self.by_spread.values().map(|name| (name, &self.resources[name]))
    }

    pub(super) fn add(&mut self, stock: &Stock) -> Contribution {
        let present = stock.resources().iter().filter(|it| !it.capacity().is_zero());
        let parts: Vec<_> =
            present.map(|it| (it.name().clone(), it.capacity(), Granularity::of(it))).collect();
        for (name, capacity, granularity) in &parts {
            let resource = self.resources.entry(name.clone()).or_insert_with(|| {
                self.resources_met += 1;
                ResourceSupply { serial: self.resources_met, ..ResourceSupply::default() }
            });
            self.by_spread.remove(&resource.spread());
            resource.capacity.add(*capacity);
            *resource.capacities.entry(*capacity).or_default() += 1;
            *resource.granularities.entry(*granularity).or_default() += 1;
            self.by_spread.insert(resource.spread(), name.clone());
        }
        if *parts != *self.latest {
            self.latest = parts.into();
        }
        Arc::clone(&self.latest)
    }

    pub(super) fn remove(&mut self, contribution: &Contribution) {
        for (name, capacity, granularity) in contribution.iter() {
            let resource = self.resources.get_mut(name).expect("what was added is there");
            self.by_spread.remove(&resource.spread());
            resource.capacity.subtract(*capacity);
            count_one_fewer(&mut resource.capacities, capacity);
            count_one_fewer(&mut resource.granularities, granularity);
            if resource.capacity.terms() == 0 {
                self.resources.remove(name);
            } else {
                self.by_spread.insert(resource.spread(), name.clone());
            }
        }
    }

    /// Panics unless this has the same figures as a supply that was added up afresh.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, fresh: &Self) {
        assert_eq!([self.resources.len(), self.by_spread.len()], [fresh.resources.len(); 2]);
        for (name, fresh) in &fresh.resources {
            let kept = &self.resources[name];
            assert_eq!(*kept, ResourceSupply { serial: kept.serial, ..fresh.clone() }, "{name:?}");
            assert_eq!(self.by_spread.get(&kept.spread()), Some(name));
        }
    }
}

fn count_one_fewer<K: Ord>(counts: &mut BTreeMap<K, u32>, key: &K) {
    let count = counts.get_mut(key).expect("what was added is there");
    *count -= 1;
    if *count == 0 {
        counts.remove(key);
    }
}
