//! The cluster's errors, other than a refusal.

use std::time::Duration;

use crate::allocator::{HostError, RestoreError, UnknownGrant};
use crate::name::NameError;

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

/// Why [`Policy::with_weights`](crate::Policy::with_weights) refused the weights.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum PolicyError {
    /// A weight is negative, not finite or out of range.
    #[error("resource {resource:?} has weight {weight}; give 0, or a number from 1e-14 to 1e19")]
    #[non_exhaustive]
    BadWeight { resource: String, weight: String },
    /// A resource has two weights.
    #[error("resource {resource:?} has two weights; give it one")]
    #[non_exhaustive]
    DuplicateWeight { resource: String },
    /// A resource name is empty or too long.
    #[error(transparent)]
    Name(#[from] NameError),
    /// The policy is not one that has weights.
    #[error("this policy has no weights; use fair or bin packing")]
    Unweighted,
}
