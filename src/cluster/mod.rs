//! Many hosts: which node gets a request.
//!
//! A [`Cluster`] holds named nodes, each with its own [`Allocator`](crate::Allocator), and a
//! [`Policy`] that chooses among those that can serve a request.

// Start at `state`, which defines `Cluster`: the nodes (`members`) with their indexes (`index`), what
// the policy has learnt (`least_waste`), and caches. Every placement goes through `placing`, and every
// change to a node ends in `node_changed` or `node_reshaped`. Gangs, victims and moves are in
// `crate::plan`.

pub(crate) mod index;
mod least_waste;
mod lifecycle;
pub(crate) mod members;
mod node;
pub(crate) mod placing;
mod policy;
mod refusal;
pub(crate) mod requests;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;

pub(crate) use crate::plan::{Spot, Usable};
pub use lifecycle::NodeError;
pub(crate) use members::NodeId;
pub use node::{Node, NodeView, Placement, PlacementId};
pub(crate) use placing::NodeChoice;
#[cfg(feature = "serde")]
pub(crate) use policy::PolicyKind;
pub use policy::{Policy, PolicyError, Score};
pub use refusal::Explanation;
pub use snapshot::{ClusterSnapshot, NodeSnapshot};
pub use state::Cluster;
