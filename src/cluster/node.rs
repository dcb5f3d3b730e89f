//! A node before it joins, and views of the nodes and placements in a cluster.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::members::{Member, NodeId, NodeKey};
use super::policy::{Policy, Score};
use crate::allocator::{Allocator, Grant, GrantId, Stock};
use crate::request::Request;

/// A host with labels, for [`Cluster::add_node`](super::Cluster::add_node). A bare
/// [`Allocator`] converts into one with none.
#[derive(Debug, Clone)]
#[must_use]
pub struct Node {
    pub(crate) host: Allocator,
    pub(crate) labels: BTreeMap<String, String>,
}

impl Node {
    /// A node with no labels. Any grants that the host has become placements.
    pub fn new(host: Allocator) -> Self {
        Self { host, labels: BTreeMap::new() }
    }

    /// Sets a label for [`Request::on_label`] to match, in place of any earlier value.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }
}

impl From<Allocator> for Node {
    fn from(host: Allocator) -> Self {
        Self::new(host)
    }
}

/// Names a placement. A stale, repeated or foreign one is always caught, even after its node has
/// left and returned. It displays and serialises as its grant's id does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PlacementId {
    pub(crate) node: NodeId,
    pub(crate) grant: GrantId,
}

impl PlacementId {
    #[inline]
    pub(crate) fn node_id(self) -> NodeId {
        self.node
    }

    pub(crate) fn grant_id(self) -> GrantId {
        self.grant
    }
}

impl fmt::Display for PlacementId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.grant.fmt(f)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for PlacementId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.grant.serialize(serializer)
    }
}

/// A look at a live placement.
#[derive(Debug, Clone, Copy)]
pub struct Placement<'a> {
    pub(crate) node: NodeView<'a>,
    pub(crate) grant: Grant<'a>,
}

impl<'a> Placement<'a> {
    /// The id that releases it.
    pub fn id(self) -> PlacementId {
        PlacementId { node: self.node.id(), grant: self.grant.id() }
    }

    /// The name of its node.
    pub fn node(self) -> &'a str {
        self.node.name()
    }

    /// What it holds there.
    pub fn grant(self) -> Grant<'a> {
        self.grant
    }
}

/// A look at a node in a cluster.
#[derive(Clone, Copy)]
pub struct NodeView<'a> {
    pub(super) key: NodeKey,
    pub(crate) member: &'a Member,
    pub(super) policy: &'a Policy,
}

impl<'a> NodeView<'a> {
    /// The name that it joined under.
    pub fn name(self) -> &'a str {
        &self.member.name
    }

    /// Its accounts.
    pub fn host(self) -> &'a Allocator {
        &self.member.host
    }

    /// The value of one label.
    pub fn label(self, key: &str) -> Option<&'a str> {
        self.member.labels.get(key)
    }

    /// Every label with its value, by key.
    pub fn labels(self) -> impl ExactSizeIterator<Item = (&'a str, &'a str)> {
        self.member.labels.iter()
    }

    /// Whether it is closed to new placements.
    pub fn is_drained(self) -> bool {
        self.member.drained
    }

    /// Its usage under `fair`, and one minus that under `bin_packing`. Zero under other policies.
    pub fn score(self) -> Score {
        self.policy.score(self.stock())
    }

    /// Its live placements, oldest first.
    pub fn placements(self) -> impl ExactSizeIterator<Item = Placement<'a>> {
        self.host().grants().map(move |grant| Placement { node: self, grant })
    }

    pub(crate) fn id(self) -> NodeId {
        self.member.id(self.key)
    }

    pub(crate) fn stock(self) -> &'a Stock {
        self.member.stock()
    }

    /// Whether the request's node name and labels allow this node.
    pub(crate) fn admits(self, request: &Request) -> bool {
        self.member.admits(request)
    }
}

impl fmt::Debug for NodeView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut view = f.debug_struct("NodeView");
        view.field("name", &self.name())
            .field("drained", &self.is_drained())
            .finish_non_exhaustive()
    }
}

type Label = (Box<str>, Box<str>);

/// Sorted by key, and shared with snapshots.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Labels(Arc<[Label]>);

impl Labels {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        let at = self.0.binary_search_by(|label| (*label.0).cmp(key)).ok()?;
        Some(&self.0[at].1)
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }
}

impl From<BTreeMap<String, String>> for Labels {
    fn from(labels: BTreeMap<String, String>) -> Self {
        if labels.is_empty() {
            return Self::default();
        }
        Self(labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Labels {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}
