//! Nodes join, drain, return, change and leave; and the cluster's errors other than a refusal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::index::marks::NodeChange;
use super::members::NodeKey;
use super::node::{Node, PlacementId};
use super::requests::BARE_HOLDING;
use super::state::Cluster;
use crate::allocator::{Change, Grant, Holding, HostError, RestoreError, UnknownGrant};
use crate::name;
use crate::name::NameError;
use crate::request::Request;

impl Cluster {
    /// Adds a node: an [`Allocator`](crate::Allocator), or a [`Node`] with labels. Grants that the
    /// host has already count as usage, and are listed among the node's placements.
    ///
    /// # Errors
    /// If the name is taken, empty or over 512 bytes, or the cluster has a million nodes.
    pub fn add_node(
        &mut self,
        name: impl AsRef<str>,
        node: impl Into<Node>,
    ) -> Result<(), NodeError> {
        let (name, Node { host, labels }) = (name.as_ref(), node.into());
        name::check("node", name)?;
        if self.nodes.members.key_of(name).is_some() {
            return Err(NodeError::Duplicate { name: name.to_owned() });
        }
        if self.node_count() == MAX_NODES {
            return Err(NodeError::TooMany);
        }
        let key = self.nodes.add(name, host, labels.into());
        self.node_reshaped(key);
        Ok(())
    }

    /// Removes a node, and returns the placements that were lost with it, oldest first. Their ids
    /// are stale from now on.
    ///
    /// # Errors
    /// If there is no such node.
    pub fn remove_node(&mut self, name: &str) -> Result<Vec<(PlacementId, Holding)>, NodeError> {
        let key = self.key_of(name)?;
        let member = self.nodes.remove(key);
        if let Some(learner) = &mut self.learner {
            learner.node_left(key);
        }
        self.room_counts.clear();
        if let Some(snapshots) = &mut self.snapshots {
            snapshots.node_left(&member);
        }
        let node = member.id(key);
        let lost = |grant: Grant| (PlacementId { node, grant: grant.id() }, grant.to_holding());
        Ok(member.host.grants().map(lost).collect())
    }

    /// Closes a node to new placements. It keeps its rank and its placements, which can still be
    /// resized and released. What only a drained node could serve is `Busy`, not `Never`.
    ///
    /// # Errors
    /// If there is no such node.
    pub fn drain(&mut self, name: &str) -> Result<(), NodeError> {
        self.set_drained(name, true)
    }

    /// Opens a drained node again.
    ///
    /// # Errors
    /// If there is no such node.
    pub fn resume(&mut self, name: &str) -> Result<(), NodeError> {
        self.set_drained(name, false)
    }

    /// Changes a node's devices or capacity. Nothing is evicted.
    ///
    /// # Errors
    /// If there is no such node, or its host refuses the change.
    pub fn apply(&mut self, name: &str, change: &Change) -> Result<(), NodeError> {
        let key = self.key_of(name)?;
        self.nodes.reshape(key, |member| member.host.apply(change))?;
        self.node_reshaped(key);
        Ok(())
    }

    /// Replaces all of a node's labels. Placements stay, even those that no longer match.
    ///
    /// # Errors
    /// If there is no such node.
    pub fn set_labels(
        &mut self,
        name: &str,
        labels: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<(), NodeError> {
        let key = self.key_of(name)?;
        let labels = labels.into_iter().map(|(key, value)| (key.into(), value.into()));
        let labels = labels.collect::<BTreeMap<_, _>>().into();
        self.nodes.reshape(key, |member| member.labels = labels);
        self.node_reshaped(key);
        Ok(())
    }

    /// Claims exact addresses on a node again, as after a restart. The node may be drained.
    ///
    /// A holding does not say which labels were asked for, so a [move](Self::plan_moves) takes it only
    /// to the same labels.
    ///
    /// # Errors
    /// If there is no such node, or its host lacks what is claimed or has granted it to another.
    pub fn restore(&mut self, name: &str, holding: &Holding) -> Result<PlacementId, NodeError> {
        let key = self.key_of(name)?;
        let member = &mut self.nodes.members[key];
        let id = PlacementId { node: member.id(key), grant: member.host.restore(holding)? };
        member.requests.share(id.grant, Arc::clone(&BARE_HOLDING));
        self.node_changed(key, NodeChange::Filled);
        Ok(id)
    }

    /// The same as [`restore`](Self::restore), and the placement remembers its request. A
    /// [move](Self::plan_moves) then keeps to that request's node and labels, and asks for its
    /// amounts and not for what they came to on this node.
    ///
    /// # Errors
    /// As for `restore`.
    pub fn restore_as(
        &mut self,
        name: &str,
        holding: &Holding,
        request: &Request,
    ) -> Result<PlacementId, NodeError> {
        let id = self.restore(name, &holding.with_units_of(request))?;
        self.set_request(id, request);
        Ok(id)
    }

    fn set_drained(&mut self, name: &str, drained: bool) -> Result<(), NodeError> {
        let key = self.key_of(name)?;
        self.nodes.set_drained(key, drained);
        self.node_changed(key, NodeChange::Freed);
        Ok(())
    }

    pub(crate) fn key_of(&self, name: &str) -> Result<NodeKey, NodeError> {
        name::check("node", name)?;
        self.nodes.members.key_of(name).ok_or_else(|| NodeError::Unknown { name: name.to_owned() })
    }
}

pub(super) const MAX_NODES: usize = 1_000_000;

/// Why a call about one node changed nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum NodeError {
    /// The cluster has no node of that name.
    #[error("this cluster has no node {name:?}; add it first")]
    #[non_exhaustive]
    Unknown { name: String },
    /// The cluster has a node of that name already.
    #[error("this cluster already has a node {name:?}; remove it first, or use another name")]
    #[non_exhaustive]
    Duplicate { name: String },
    /// The cluster has a million nodes.
    #[error("this cluster is at the limit of {MAX_NODES} nodes; remove one, or split the cluster")]
    TooMany,
    /// There is no room elsewhere for the placements that are to leave the node.
    #[error(
        "what is to leave {name:?} does not all fit elsewhere; release some work or add a node"
    )]
    #[non_exhaustive]
    NoRoomElsewhere { name: String },
    /// They may have room, but the search for it ran out.
    #[error("the search for room for what is on {name:?} ran out; release some or add a node")]
    #[non_exhaustive]
    EmptyingRanOut { name: String },
    /// The placement is not live.
    #[error(transparent)]
    Placement(#[from] UnknownGrant),
    /// In a scheduler, a quota gives a bare number for what is a further capacity on this node.
    #[error(
        "the quota {quota:?} gives {resource:?} as a bare number, which would count whole devices on \
         this node; set it again with Amount::units"
    )]
    #[non_exhaustive]
    QuotaNeedsUnits { quota: String, resource: String },
    /// In a scheduler, a quota gives units of what has no sizes on this node.
    #[error(
        "the quota {quota:?} gives {resource:?} in units, and it has no sizes on this node; set it \
         again with a bare number"
    )]
    #[non_exhaustive]
    QuotaNeedsNumber { quota: String, resource: String },
    /// In a scheduler, a window ends before it begins.
    #[error(
        "a window begins at {start:?} and ends earlier, at {end:?}; give its start and its end"
    )]
    #[non_exhaustive]
    BackwardWindow { start: Duration, end: Duration },
    /// The name is empty or too long.
    #[error(transparent)]
    Name(#[from] NameError),
    /// The node's host refused the change.
    #[error(transparent)]
    Host(#[from] HostError),
    /// The node's host cannot take the holding.
    #[error(transparent)]
    Restore(#[from] RestoreError),
}
