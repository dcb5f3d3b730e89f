//! Many hosts: which node gets a request.
//!
//! A [`Cluster`] holds named nodes, each with its own [`Allocator`](crate::Allocator), and a
//! [`Policy`] that chooses among those that can serve a request.

// Start at `state`, which defines `Cluster` as three parts: the nodes with their indexes (`index`),
// what the policy has learnt (`least_waste`), and the cached snapshot (`snapshot`). Every placement goes
// through `placing`. Gangs, victims and moves are in `crate::plan`.

pub(crate) mod index;
mod least_waste;
mod lifecycle;
pub(crate) mod members;
mod node;
pub(crate) mod placing;
mod policy;
mod refusal;
pub(crate) mod requests;
mod running_sum;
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
