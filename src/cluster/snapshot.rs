//! An owned picture of a cluster, and how it is kept up to date cheaply.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::members::{Member, Members, NodeId, NodeKey};
use super::node::{Labels, PlacementId};
use crate::allocator::{Holding, Snapshot};
use crate::amount::Total;
use crate::support::dirty::DirtySet;
use crate::support::sum::Sum;
use crate::support::trie::Trie;

/// Every node of a cluster at one moment. Cloning is cheap, and with `serde` it serialises.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct ClusterSnapshot {
    node_count: usize,
    resources: Arc<BTreeMap<Arc<str>, ResourceTotals>>,
    /// By number in joining order.
    nodes: Trie<NodeSnapshot>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
struct ResourceTotals {
    /// How many nodes have the resource.
    #[cfg_attr(feature = "serde", serde(skip))]
    nodes: i32,
    capacity: Sum,
    held: Sum,
    free: Sum,
}

#[cfg(feature = "serde")]
impl serde::Serialize for Sum {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.total().serialize(serializer)
    }
}

/// One node in a [`ClusterSnapshot`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct NodeSnapshot {
    #[cfg_attr(feature = "serde", serde(skip))]
    id: NodeId,
    name: Arc<str>,
    labels: Labels,
    drained: bool,
    host: Snapshot,
}

/// The last refreshed snapshot, and the nodes that have changed since.
#[derive(Debug, Clone)]
pub(super) struct SnapshotCache {
    latest: ClusterSnapshot,
    changed: DirtySet<NodeKey>,
}

impl SnapshotCache {
    pub(super) fn of(members: &Members) -> Self {
        Self { latest: ClusterSnapshot::of(members), changed: DirtySet::default() }
    }

    /// A current snapshot, which the cache does not keep.
    pub(super) fn peek(&self, members: &Members) -> ClusterSnapshot {
        let mut snapshot = self.latest.clone();
        self.changed.iter().for_each(|key| snapshot.update(key, members));
        snapshot
    }

    pub(super) fn refresh(&mut self, members: &Members) -> ClusterSnapshot {
        self.changed.clean(|key| self.latest.update(key, members));
        self.latest.clone()
    }

    pub(super) fn node_changed(&mut self, key: NodeKey) {
        self.changed.mark(key);
    }

    pub(super) fn node_left(&mut self, member: &Member) {
        self.latest.replace(member.joined, None);
    }

    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, members: &Members) {
        assert_eq!(self.peek(members), ClusterSnapshot::of(members), "the cached snapshot");
    }
}

impl ClusterSnapshot {
    /// Every node, in the order they joined.
    pub fn nodes(&self) -> impl Iterator<Item = &NodeSnapshot> {
        self.nodes.values()
    }

    /// The node of that name, found by looking at each in turn.
    pub fn node(&self, name: &str) -> Option<&NodeSnapshot> {
        self.nodes().find(|node| node.name() == name)
    }

    /// Every resource that some node has, by name.
    pub fn resources(&self) -> impl ExactSizeIterator<Item = &str> {
        self.resources.keys().map(|name| &**name)
    }

    /// A resource's capacity, over all nodes.
    pub fn capacity(&self, resource: &str) -> Total {
        self.resources.get(resource).map_or(Total::ZERO, |sums| sums.capacity.total())
    }

    /// How much of a resource is held, over all nodes.
    pub fn held(&self, resource: &str) -> Total {
        self.resources.get(resource).map_or(Total::ZERO, |sums| sums.held.total())
    }

    /// How much of a resource is free on enabled addresses, over all nodes, drained ones too.
    pub fn free(&self, resource: &str) -> Total {
        self.resources.get(resource).map_or(Total::ZERO, |sums| sums.free.total())
    }

    pub(super) fn of(members: &Members) -> Self {
        let mut snapshot = Self::default();
        members.iter().for_each(|(key, _)| snapshot.update(key, members));
        snapshot
    }

    fn update(&mut self, key: NodeKey, members: &Members) {
        let Some(member) = members.get(key) else { return };
        let node = NodeSnapshot {
            id: member.id(key),
            name: Arc::clone(&member.name),
            labels: member.labels.clone(),
            drained: member.drained,
            host: member.host.snapshot(),
        };
        self.replace(member.joined, Some(node));
    }

    fn replace(&mut self, joined: u64, node: Option<NodeSnapshot>) {
        if let Some(new) = &node {
            self.node_count += 1;
            self.count_resources(new, 1, Sum::add);
        }
        if let Some(old) = self.nodes.replace(joined, node) {
            self.node_count -= 1;
            self.count_resources(&old, -1, Sum::subtract);
        }
    }

    fn count_resources(&mut self, node: &NodeSnapshot, nodes: i32, count: fn(&mut Sum, Sum)) {
        let resources = Arc::make_mut(&mut self.resources);
        for resource in node.host.resources() {
            let sums = match resources.get_mut(resource.name()) {
                Some(sums) => sums,
                None => resources.entry(resource.name().into()).or_default(),
            };
            count(&mut sums.capacity, resource.capacity().into());
            count(&mut sums.held, resource.held().into());
            count(&mut sums.free, resource.free().into());
            sums.nodes += nodes;
            if sums.nodes == 0 {
                resources.remove(resource.name());
            }
        }
    }
}

impl NodeSnapshot {
    /// The name that it joined under.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key)
    }

    /// Every label with its value, by key.
    pub fn labels(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.labels.iter()
    }

    /// Whether it was closed to new placements.
    pub fn is_drained(&self) -> bool {
        self.drained
    }

    /// What was free and held on it, and by whom.
    pub fn host(&self) -> &Snapshot {
        &self.host
    }

    /// Its placements with what they held, oldest first.
    pub fn placements(&self) -> impl ExactSizeIterator<Item = (PlacementId, &Holding)> {
        self.host.grants().map(|(grant, holding)| (PlacementId { node: self.id, grant }, holding))
    }
}
