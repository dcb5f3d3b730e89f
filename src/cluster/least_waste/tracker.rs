//! Keeps the supply and the states in step with the nodes.
//!
//! A node is described under the current roles and label conditions whenever it changes. When those
//! change, a *sweep* describes every node again, a batch in each call, so that no call reads the
//! whole cluster. Until it is reached a node keeps its old description. That may make it look better
//! or worse than it is, but never makes it take a request that does not fit.

use std::hash::{Hash, Hasher};

use super::census::{Contribution, Granularity, NodeSupply, Roles};
use super::space::FreeSpace;
use super::states::{Description, JoinedNode, NodeStates, StateKey};
use super::tuning::*;
use crate::cluster::index::marks::avoids_few_nodes;
use crate::cluster::members::{Member, Members, NodeKey};
use crate::request::{Request, Rule, Subject};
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
        let known = self.conditions.applied | self.conditions.applying;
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
        self.conditions.applying = self.conditions.taken() & !self.conditions.applied;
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
            let newly_met = self.conditions.met_by(&members[key], self.conditions.applying);
            record.conditions = record.conditions & self.conditions.applied | newly_met;
            record.granularity = self.roles.granularity_on(members[key].stock());
            self.update(key, &members[key]);
        }
        self.unswept = (end < self.records.len()).then_some(end);
        if self.unswept.is_none() {
            self.conditions.applied |= std::mem::take(&mut self.conditions.applying);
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
            let applying = if is_swept { self.conditions.applying } else { 0 };
            let known = self.conditions.applied | applying;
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

// The label conditions in use, each with a bit, so that a node's labels reduce to one word.
//
// A condition gets its bit when a request first brings it. The bit is *applied* once a sweep has
// tested every node against it, and only then does it rule nodes out.

pub(super) type ConditionSet = u64;

/// The condition that every node meets. It also stands in for those that have no bit.
pub(super) const ANY_NODE: ConditionSet = 1;

#[derive(Debug, Clone, PartialEq)]
struct Condition {
    /// Compared first, which spares comparing the labels' text.
    digest: u64,
    /// A request for nothing, with the labels.
    terms: Request,
}

impl Condition {
    fn new(terms: Request) -> Self {
        let mut digest = Digest::default();
        terms.hash(&mut digest);
        Self { digest: digest.finish(), terms }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Conditions {
    /// Each with its bit.
    table: Vec<(ConditionSet, Condition)>,
    pub(super) applied: ConditionSet,
    /// Those that the running sweep is applying.
    applying: ConditionSet,
    /// The terms of the last arrival, which is usually the next request to be placed.
    last: Option<(Request, Option<ConditionSet>)>,
}

impl Default for Conditions {
    fn default() -> Self {
        let table = vec![(ANY_NODE, Condition::new(Request::new()))];
        Self { table, applied: ANY_NODE, applying: 0, last: None }
    }
}

/// The rules that decide which nodes a request may use, unless it names its node or has none.
#[inline]
fn terms_of(request: &Request) -> Option<Request> {
    let counts = |it: &Rule| !matches!(it.subject, Subject::Addresses(_)) && !avoids_few_nodes(it);
    let rules = request.rules();
    if request.node().is_some() || !rules.iter().any(counts) {
        return None;
    }
    let terms = request.with_asks(Vec::new());
    Some(if rules.iter().all(counts) { terms } else { terms.keeping_rules(counts) })
}

impl Conditions {
    /// The bit for the request's condition, which gets one if any is left.
    pub(super) fn enrol(&mut self, request: &Request) -> ConditionSet {
        let Some(terms) = terms_of(request) else { return ANY_NODE };
        let condition = Condition::new(terms.clone());
        let bit = self.bit_of(&condition).or_else(|| {
            let lowest_free = 1u64.checked_shl(self.taken().trailing_ones())?;
            Some(self.table.push_mut((lowest_free, condition)).0)
        });
        self.last = Some((terms, bit));
        bit.unwrap_or(ANY_NODE)
    }

    /// A bit that is set for every node that the request may use; `None` if its condition has none.
    pub(super) fn required_by(&self, request: &Request) -> Option<ConditionSet> {
        let Some(terms) = terms_of(request) else { return Some(ANY_NODE) };
        let bit = match &self.last {
            Some((last, bit)) if *last == terms => (*bit)?,
            _ => self.bit_of(&Condition::new(terms))?,
        };
        Some(if self.applied & bit == 0 { ANY_NODE } else { bit })
    }

    pub(super) fn retain(&mut self, in_use: ConditionSet) {
        self.table.retain(|(bit, _)| bit & (in_use | ANY_NODE) != 0);
        self.applied &= self.taken();
        self.applying &= self.taken();
        self.last = None;
    }

    fn bit_of(&self, condition: &Condition) -> Option<ConditionSet> {
        self.table.iter().find(|(_, known)| known == condition).map(|(bit, _)| *bit)
    }

    fn taken(&self) -> ConditionSet {
        self.table.iter().fold(0, |all, (bit, _)| all | bit)
    }

    /// Whether a condition is waiting for a sweep to start.
    pub(super) fn needs_sweep(&self) -> bool {
        self.taken() & !(self.applied | self.applying) != 0
    }

    /// Those of the conditions in `among` that the node meets.
    fn met_by(&self, node: &Member, among: ConditionSet) -> ConditionSet {
        let met = self.table.iter().filter(|(bit, it)| bit & among != 0 && node.admits(&it.terms));
        met.fold(0, |all, (bit, _)| all | bit)
    }
}
