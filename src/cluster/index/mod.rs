//! The nodes, with the indexes that find one for a request.
//!
//! Two B+ trees (`tree`) hold every node: one in the policy's order with the headroom that it has
//! now, and one in joining order with the headroom that it would have if idle. A third index
//! (`by_label`) lists the nodes that carry each label. `find` puts them to use.
//!
//! A node changes only through [`IndexedNodes`], so all of them are current between any two calls.

#[cfg(any(test, feature = "audit"))]
mod audit;
pub(crate) mod by_label;
mod descent;
mod find;
pub(super) mod headroom;
pub(crate) mod marks;
pub(super) mod rank;
mod tree;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::members::{Member, Members, NodeKey};
use super::node::Labels;
use super::policy::Policy;
use super::requests::Requests;
use super::running_sum::RunningSum;
use crate::allocator::{
    Allocator, Change, GrantId, Holding, HostError, ResizeError, RestoreError, UnknownGrant,
};
use crate::amount::Total;
use crate::request::Request;
use by_label::ByLabel;
use headroom::{Columns, Headroom};
use rank::{NodeProfile, NodeRank};
use tree::Tree;

#[derive(Debug, Clone)]
pub(crate) struct IndexedNodes {
    members: Members,
    policy: Policy,
    by_rank: Tree<NodeRank>,
    /// While every rank has been [like](NodeRank::is_like) the others, none needs checking for it.
    ranks_are_alike: bool,
    by_age: Tree<u64>,
    by_label: ByLabel,
    columns: Columns,
    /// Nodes tend to join in runs of like ones, which then share a profile.
    latest_profile: Arc<NodeProfile>,
    /// Of each resource, over all nodes.
    capacities: BTreeMap<String, RunningSum>,
    /// Has a term for each node with further capacities or partitions.
    not_plain: RunningSum,
}

impl IndexedNodes {
    pub(super) fn new(policy: Policy) -> Self {
        Self {
            members: Members::default(),
            policy,
            by_rank: Tree::default(),
            ranks_are_alike: true,
            by_age: Tree::default(),
            by_label: ByLabel::default(),
            columns: Columns::default(),
            latest_profile: Arc::default(),
            capacities: BTreeMap::new(),
            not_plain: RunningSum::default(),
        }
    }

    #[inline]
    pub(crate) fn members(&self) -> &Members {
        &self.members
    }

    #[inline]
    pub(super) fn policy(&self) -> &Policy {
        &self.policy
    }

    /// A resource's capacity, over all nodes.
    pub(crate) fn capacity(&self, resource: &str) -> Total {
        self.capacities.get(resource).map_or(Total::ZERO, |sum| sum.total())
    }

    /// See [`Stock::is_plain`](crate::allocator::Stock::is_plain).
    #[inline]
    pub(super) fn are_all_plain(&self) -> bool {
        self.not_plain.terms() == 0
    }

    pub(crate) fn in_joining_order(&self) -> impl Iterator<Item = NodeKey> {
        self.by_age.covering(Headroom::CLOSED)
    }

    pub(super) fn in_rank_order(&self) -> impl Iterator<Item = NodeKey> {
        self.by_rank.covering(Headroom::CLOSED)
    }

    pub(super) fn set_policy(&mut self, policy: Policy) {
        (self.policy, self.by_rank, self.ranks_are_alike) = (policy, Tree::default(), true);
        for key in self.in_joining_order().collect::<Vec<_>>() {
            self.profile(key);
            self.insert_rank(key, self.rank(key));
        }
    }

    /// Adds a node under a name that no other has.
    pub(super) fn add(&mut self, name: &str, host: Allocator, labels: Labels) -> NodeKey {
        let (key, renumbered) = self.members.add(name, host, labels);
        for other in renumbered {
            self.by_rank.overwrite(other, self.rank(other), self.members[other].headroom());
        }
        let idle = self.profile(key);
        self.by_age.insert(key, self.members[key].joined, idle, |page| page.len());
        self.insert_rank(key, self.rank(key));
        self.by_label.add(key, &self.members[key]);
        self.count_capacities(key, RunningSum::add);
        key
    }

    pub(super) fn remove(&mut self, key: NodeKey) -> Member {
        self.count_capacities(key, RunningSum::subtract);
        self.by_label.remove(key, &self.members[key]);
        self.by_rank.remove(key);
        self.by_age.remove(key);
        self.members.remove(key)
    }

    /// `admit` makes the grant, which the caller knows to fit.
    #[inline]
    pub(super) fn grant(
        &mut self,
        key: NodeKey,
        request: &Request,
        admit: impl FnOnce(&mut Allocator) -> Option<GrantId>,
    ) -> GrantId {
        self.try_grant(key, request, admit).expect("a chosen node serves the request")
    }

    /// `None`, with nothing changed, if `admit` makes no grant.
    #[inline]
    fn try_grant(
        &mut self,
        key: NodeKey,
        request: &Request,
        admit: impl FnOnce(&mut Allocator) -> Option<GrantId>,
    ) -> Option<GrantId> {
        let Member { host, requests, profile, .. } = &mut self.members[key];
        let grant = admit(host)?;
        requests.placed(grant, request, profile.grants_show_amounts);
        self.rerank(key);
        Some(grant)
    }

    #[inline]
    pub(super) fn release(&mut self, key: NodeKey, grant: GrantId) -> Result<(), UnknownGrant> {
        let member = &mut self.members[key];
        member.host.release(grant)?;
        member.requests.released(grant);
        self.rerank(key);
        Ok(())
    }

    pub(super) fn resize(
        &mut self,
        key: NodeKey,
        grant: GrantId,
        request: &Request,
    ) -> Result<(), ResizeError> {
        let Member { host, requests, profile, .. } = &mut self.members[key];
        let request = &requests.for_resize(grant, request, host);
        host.resize(grant, request)?;
        requests.resized(grant, request, profile.grants_show_amounts);
        self.rerank(key);
        Ok(())
    }

    pub(super) fn requests_mut(&mut self, key: NodeKey) -> &mut Requests {
        &mut self.members[key].requests
    }

    pub(super) fn restore(
        &mut self,
        key: NodeKey,
        holding: &Holding,
    ) -> Result<GrantId, RestoreError> {
        let grant = self.members[key].host.restore(holding)?;
        self.members[key].requests.restored(grant);
        self.rerank(key);
        Ok(grant)
    }

    pub(super) fn apply(&mut self, key: NodeKey, change: &Change) -> Result<(), HostError> {
        self.count_capacities(key, RunningSum::subtract);
        self.by_label.remove(key, &self.members[key]);
        let outcome = self.members[key].host.apply(change);
        self.by_label.add(key, &self.members[key]);
        self.count_capacities(key, RunningSum::add);
        outcome.map(|()| self.reindex(key))
    }

    pub(super) fn set_labels(&mut self, key: NodeKey, labels: Labels) {
        self.by_label.remove(key, &self.members[key]);
        self.members[key].labels = labels;
        self.by_label.add(key, &self.members[key]);
        self.reindex(key);
    }

    pub(super) fn set_drained(&mut self, key: NodeKey, drained: bool) {
        self.members[key].drained = drained;
        self.by_age.clear_marks(key);
        self.rerank(key);
    }

    #[inline]
    fn rank(&self, key: NodeKey) -> NodeRank {
        NodeRank::of(key, &self.members[key], &self.policy)
    }

    #[inline]
    fn insert_rank(&mut self, key: NodeKey, rank: NodeRank) {
        let headroom = self.members[key].headroom();
        self.ranks_are_alike &= rank.is_like(self.by_rank.first_order().unwrap_or(&rank));
        match self.ranks_are_alike {
            true => self.by_rank.insert(key, rank, headroom, |page| {
                page.count_before_at_once(|it| it.precedes_like(&rank))
            }),
            false => self.by_rank.insert(key, rank, headroom, |page| {
                page.count_before(|it| it.precedes(&rank, &self.members))
            }),
        }
    }

    /// Must follow every change to a node.
    fn rerank(&mut self, key: NodeKey) {
        let rank = self.rank(key);
        // Under the policies that go by joining order, a node never moves.
        if rank.is_surely(self.by_rank.order_of(key)) {
            self.by_rank.overwrite(key, rank, self.members[key].headroom());
        } else {
            self.by_rank.remove(key);
            self.insert_rank(key, rank);
        }
    }

    /// Must follow a change to what a node could serve if idle.
    fn reindex(&mut self, key: NodeKey) {
        let idle = self.profile(key);
        self.by_age.overwrite(key, self.members[key].joined, idle);
        self.rerank(key);
    }

    /// Gives a node its profile, and returns the headroom that it would have if idle.
    fn profile(&mut self, key: NodeKey) -> Headroom {
        let pristine = self.members[key].stock().pristine();
        let profile = NodeProfile::new(&pristine, &self.policy, &mut self.columns);
        if profile != *self.latest_profile {
            self.latest_profile = Arc::new(profile);
        }
        self.members[key].profile = Arc::clone(&self.latest_profile);
        self.latest_profile.headroom(&pristine)
    }

    fn count_capacities(&mut self, key: NodeKey, count: fn(&mut RunningSum, Total)) {
        if !self.members[key].stock().is_plain() {
            count(&mut self.not_plain, Total::ZERO);
        }
        for resource in self.members[key].stock().resources() {
            let name = resource.name().as_str();
            let sum = self.capacities.entry(name.to_owned()).or_default();
            count(sum, resource.capacity());
            if sum.terms() == 0 {
                self.capacities.remove(name);
            }
        }
    }
}
