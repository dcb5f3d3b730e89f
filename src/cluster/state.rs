//! The cluster's parts, and the calls that only read them.

use std::fmt;

use super::index::IndexedNodes;
use super::index::marks::{NodeChange, Question};
use super::least_waste::LeastWaste;
use super::members::{NodeId, NodeKey};
use super::node::{NodeView, Placement, PlacementId};
use super::policy::Policy;
use super::requests::RecentRequests;
use super::snapshot::{ClusterSnapshot, SnapshotCache};
use crate::allocator::UnknownGrant;
use crate::plan::RoomCounts;
use crate::request::Request;

/// The accounts of many hosts. It has no lock, clock or I/O, and a failed call changes none of them.
///
/// A node is chosen only if its addresses can serve the request. An index skips the nodes that
/// cannot, so neither placing nor refusing walks through the full ones.
///
/// ```
/// use slotwise::cluster::{Cluster, Policy};
/// use slotwise::{Allocator, Pool, Reason, Request};
///
/// let host = Allocator::builder().pool("gpu", Pool::numbered(2)).build()?;
/// let mut cluster = Cluster::new(Policy::fair());
/// cluster.add_node("a", host.clone())?;
/// cluster.add_node("b", host)?;
///
/// let gpus = |count: u64| Request::new().with("gpu", count);
/// let (first, second) = (cluster.place(&gpus(1))?, cluster.place(&gpus(1))?);
/// assert_eq!(cluster.placement(second)?.node(), "b");
/// assert_eq!(cluster.place(&gpus(2)).unwrap_err().reason(), Reason::Busy);
/// assert_eq!(cluster.place(&gpus(3)).unwrap_err().reason(), Reason::Never);
/// cluster.release(first)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A clone knows the live placements by their ids. Later ones are foreign to the other copy.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) nodes: IndexedNodes,
    /// What the policy has learnt. One that only ranks nodes has nothing to learn.
    pub(super) learner: Option<Box<LeastWaste>>,
    pub(super) recent_requests: RecentRequests,
    pub(crate) room_counts: RoomCounts,
    /// Only once a snapshot has been refreshed.
    pub(super) snapshots: Option<Box<SnapshotCache>>,
}

impl Cluster {
    /// A cluster with no nodes.
    pub fn new(policy: Policy) -> Self {
        let nodes = IndexedNodes::new(policy);
        Self {
            learner: LeastWaste::for_policy_of(&nodes),
            recent_requests: RecentRequests::default(),
            nodes,
            room_counts: RoomCounts::default(),
            snapshots: None,
        }
    }

    /// The policy in force.
    pub fn policy(&self) -> &Policy {
        &self.nodes.policy
    }

    /// Ranks every node anew, and moves no placement. On a change to `least_waste`, it starts
    /// with nothing learnt.
    pub fn set_policy(&mut self, policy: Policy) {
        if policy != *self.policy() {
            self.nodes.set_policy(policy);
            self.learner = LeastWaste::for_policy_of(&self.nodes);
        }
    }

    /// How many nodes there are, drained ones included.
    pub fn node_count(&self) -> usize {
        self.nodes.members.len()
    }

    /// The node of that name.
    pub fn node(&self, name: &str) -> Option<NodeView<'_>> {
        self.nodes.members.key_of(name).map(|key| self.view_at(key))
    }

    /// Every node, in the order they joined.
    pub fn nodes(&self) -> impl Iterator<Item = NodeView<'_>> {
        self.nodes.in_joining_order().map(|key| self.view_at(key))
    }

    /// Every node, in the order that the policy tries them. Full and drained nodes keep their rank.
    ///
    /// The order of `least_waste` depends on the request, so this gives joining order; see
    /// [`candidates`](Self::candidates).
    pub fn ranked(&self) -> impl Iterator<Item = NodeView<'_>> {
        self.nodes.in_rank_order().map(|key| self.view_at(key))
    }

    /// Looks at a live placement.
    ///
    /// # Errors
    /// If it was released, was lost with its node, or belongs to another cluster.
    pub fn placement(&self, id: PlacementId) -> Result<Placement<'_>, UnknownGrant> {
        let node = self.view(id.node).ok_or(UnknownGrant(id.grant))?;
        Ok(Placement { node, grant: node.host().grant(id.grant)? })
    }

    /// Every live placement, node by node.
    pub fn placements(&self) -> impl Iterator<Item = Placement<'_>> {
        self.nodes().flat_map(NodeView::placements)
    }

    /// The live placements with this tag. It asks every node.
    pub fn tagged(&self, tag: &str) -> impl Iterator<Item = Placement<'_>> {
        self.nodes().flat_map(move |node| {
            node.host().tagged(tag).map(move |grant| Placement { node, grant })
        })
    }

    /// Copies the state of every node.
    ///
    /// In a shared cluster, snapshots have in common the nodes that did not change between them.
    pub fn snapshot(&self) -> ClusterSnapshot {
        match &self.snapshots {
            Some(cache) => cache.peek(&self.nodes.members),
            None => ClusterSnapshot::of(&self.nodes.members),
        }
    }

    /// Recomputes every index and cache from the hosts. It is for tests and fuzzers.
    ///
    /// # Panics
    /// If anything differs, which is a bug in this crate.
    #[cfg(any(test, feature = "audit"))]
    pub fn audit(&self) {
        let members = &self.nodes.members;
        members.audit();
        self.nodes.audit();
        self.room_counts.audit(&self.nodes);
        if let Some(learner) = &self.learner {
            learner.audit(members);
        }
        if let Some(snapshots) = &self.snapshots {
            snapshots.audit(members);
        }
    }

    /// A snapshot whose cost follows the nodes that changed since the last call.
    pub(crate) fn refresh_snapshot(&mut self) -> ClusterSnapshot {
        let members = &self.nodes.members;
        self.snapshots.get_or_insert_with(|| Box::new(SnapshotCache::of(members))).refresh(members)
    }

    /// Every node that would serve the request if it were open and idle.
    pub(crate) fn could_hold(&self, request: &Request) -> impl Iterator<Item = NodeView<'_>> {
        self.nodes.all(Question::Possible, request).map(|key| self.view_at(key))
    }

    /// Whether the request's rules leave so few nodes that all of them can be read.
    pub(crate) fn leaves_few_nodes(&self, request: &Request) -> bool {
        request.is_restricted() && (request.node().is_some() || self.nodes.has_short_list(request))
    }

    /// The nodes that can serve the request now, in the order of [`Self::ranked`].
    pub(crate) fn serving(&self, request: &Request) -> impl Iterator<Item = NodeView<'_>> {
        self.nodes.all(Question::Fits, request).map(|key| self.view_at(key))
    }

    /// The node, if it has not left.
    pub(crate) fn view(&self, id: NodeId) -> Option<NodeView<'_>> {
        let member = self.nodes.members.current(id)?;
        Some(NodeView { key: id.key(), member, policy: self.policy() })
    }

    pub(crate) fn view_at(&self, key: NodeKey) -> NodeView<'_> {
        NodeView { key, member: &self.nodes.members[key], policy: self.policy() }
    }

    /// Must follow a change to what a node holds, or to whether it is open.
    #[inline]
    pub(super) fn node_changed(&mut self, key: NodeKey, change: NodeChange) {
        self.nodes.rerank(key, change);
        if let Some(learner) = &mut self.learner {
            learner.node_changed(key, &self.nodes.members);
        }
        self.room_counts.node_changed(key, &self.nodes);
        self.expire_snapshot(key);
    }

    /// Must follow a node's joining, or a change to its capacity or labels.
    pub(super) fn node_reshaped(&mut self, key: NodeKey) {
        if let Some(learner) = &mut self.learner {
            learner.node_reshaped(key, &self.nodes.members);
        }
        self.room_counts.clear();
        self.expire_snapshot(key);
    }

    #[inline]
    fn expire_snapshot(&mut self, key: NodeKey) {
        if let Some(snapshots) = &mut self.snapshots {
            snapshots.node_changed(key);
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut cluster = f.debug_struct("Cluster");
        cluster.field("policy", self.policy()).field("nodes", &self.node_count());
        cluster.finish_non_exhaustive()
    }
}
