//! The nodes, with the indexes that find one for a request.
//!
//! Two B+ trees (`tree`) hold every node: one in the policy's order with the headroom that it has
//! now, and one in joining order with the headroom that it would have if idle. A third index
//! (`by_label`) lists the nodes that carry each label. `find` puts them to use.
//!
//! Every change to a node is reported to [`IndexedNodes`], so all three are current between any two
//! calls of a cluster.

#[cfg(any(test, feature = "audit"))]
mod audit;
pub(crate) mod by_label;
mod descent;
mod find;
mod headroom;
pub(crate) mod marks;
pub(crate) mod rank;
mod tree;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::members::{Member, Members, NodeKey};
use super::node::Labels;
use super::policy::Policy;
use crate::allocator::Allocator;
use crate::amount::Total;
use crate::support::sum::Sum;
use by_label::ByLabel;
use headroom::{Columns, Headroom};
use marks::NodeChange;
use rank::{NodeProfile, NodeRank};
use tree::Tree;

#[derive(Debug, Clone)]
pub(crate) struct IndexedNodes {
    pub(crate) members: Members,
    pub(super) policy: Policy,
    by_rank: Tree,
    by_age: Tree,
    by_label: ByLabel,
    columns: Columns,
    /// Nodes tend to join in runs of like ones, which then share a profile.
    latest_profile: Arc<NodeProfile>,
    /// Of each resource, over all nodes. None is zero.
    capacities: BTreeMap<String, Sum>,
    /// How many nodes have further capacities or partitions.
    not_plain: usize,
}

impl IndexedNodes {
    pub(super) fn new(policy: Policy) -> Self {
        Self {
            members: Members::default(),
            policy,
            by_rank: Tree::default(),
            by_age: Tree::default(),
            by_label: ByLabel::default(),
            columns: Columns::default(),
            latest_profile: Arc::default(),
            capacities: BTreeMap::new(),
            not_plain: 0,
        }
    }

    /// A resource's capacity, over all nodes.
    pub(crate) fn capacity(&self, resource: &str) -> Total {
        self.capacities.get(resource).map_or(Total::ZERO, |sum| sum.total())
    }

    pub(crate) fn in_joining_order(&self) -> impl Iterator<Item = NodeKey> {
        self.by_age.covering(Headroom::CLOSED)
    }

    pub(super) fn in_rank_order(&self) -> impl Iterator<Item = NodeKey> {
        self.by_rank.covering(Headroom::CLOSED)
    }

    pub(super) fn set_policy(&mut self, policy: Policy) {
        (self.policy, self.by_rank) = (policy, Tree::default());
        for key in self.in_joining_order().collect::<Vec<_>>() {
            self.profile(key);
            self.insert_by_rank(key);
        }
    }

    /// Adds a node under a name that no other has.
    pub(super) fn add(&mut self, name: &str, host: Allocator, labels: Labels) -> NodeKey {
        let (key, renumbered) = self.members.add(name, host, labels);
        for other in renumbered {
            let (rank, headroom) = self.measure(other);
            self.by_rank.overwrite(
                rank,
                headroom,
                self.by_rank.marks.barring(&self.members[other]),
            );
        }
        let (age, idle) = self.profile(key);
        self.by_age.add(age, idle, &self.members);
        self.insert_by_rank(key);
        self.list(key);
        key
    }

    pub(super) fn remove(&mut self, key: NodeKey) -> Member {
        self.unlist(key);
        self.by_rank.remove(key);
        self.by_age.remove(key);
        self.members.remove(key)
    }

    /// Lets `change` give a node other labels, devices or capacities.
    pub(super) fn reshape<T>(&mut self, key: NodeKey, change: impl FnOnce(&mut Member) -> T) -> T {
        self.unlist(key);
        let outcome = change(&mut self.members[key]);
        self.list(key);
        let (age, idle) = self.profile(key);
        self.by_age.update(age, idle, NodeChange::Reshaped, &self.members);
        self.rerank(key, NodeChange::Reshaped);
        outcome
    }

    pub(super) fn set_drained(&mut self, key: NodeKey, drained: bool) {
        self.members[key].drained = drained;
        let (age, idle) = (*self.by_age.rank_of(key), self.by_age.headroom_of(key));
        self.by_age.update(age, idle, NodeChange::Freed, &self.members);
    }

    /// Must follow every change to a node.
    pub(super) fn rerank(&mut self, key: NodeKey, change: NodeChange) {
        let (rank, headroom) = self.measure(key);
        self.by_rank.update(rank, headroom, change, &self.members);
    }

    fn insert_by_rank(&mut self, key: NodeKey) {
        let (rank, headroom) = self.measure(key);
        self.by_rank.add(rank, headroom, &self.members);
    }

    /// A node's entry in the tree by rank.
    #[inline(always)]
    fn measure(&self, key: NodeKey) -> (NodeRank, Headroom) {
        let member = &self.members[key];
        let headroom = member.profile.headroom(member.stock());
        let rank = NodeRank::of(key, member, member.stock(), &self.policy);
        (rank, if member.is_open() { headroom } else { Headroom::CLOSED })
    }

    /// Gives a node its profile, and returns its entry in the tree by age.
    fn profile(&mut self, key: NodeKey) -> (NodeRank, Headroom) {
        let member = &mut self.members[key];
        let pristine = member.stock().pristine();
        let profile = NodeProfile::new(&pristine, &self.policy, &mut self.columns);
        if profile != *self.latest_profile {
            self.latest_profile = Arc::new(profile);
        }
        member.profile = Arc::clone(&self.latest_profile);
        (NodeRank::by_age(key, member.joined), member.profile.headroom(&pristine))
    }

    /// Counts a node's labels and capacities in.
    fn list(&mut self, key: NodeKey) {
        let member = &self.members[key];
        self.by_label.add(key, member);
        self.not_plain += usize::from(!member.stock().is_plain());
        self.count_capacities(key, Sum::add);
    }

    fn unlist(&mut self, key: NodeKey) {
        let member = &self.members[key];
        self.by_label.remove(key, member);
        self.not_plain -= usize::from(!member.stock().is_plain());
        self.count_capacities(key, Sum::subtract);
    }

    fn count_capacities(&mut self, key: NodeKey, count: fn(&mut Sum, Sum)) {
        for resource in self.members[key].stock().resources() {
            let name = resource.name().as_str();
            let sum = self.capacities.entry(name.to_owned()).or_default();
            count(sum, resource.capacity().into());
            if *sum == Sum::ZERO {
                self.capacities.remove(name);
            }
        }
    }
}
