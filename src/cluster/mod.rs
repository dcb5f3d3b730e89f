//! Many hosts: which node gets a request.
//!
//! A [`Cluster`] holds named nodes, each with its own [`Allocator`](crate::Allocator), and a
//! [`Policy`] that chooses among those that can serve a request.

// Start at `state`, which defines `Cluster` as three parts: the nodes with their indexes (`index`),
// what the policy has learnt (`policy`), and the cached snapshot (`snapshot`). Every placement goes
// through `placing`. Gangs, victims and moves are in `crate::plan`.

#[cfg(any(test, feature = "audit"))]
mod audit;
mod bit_table;
mod headroom;
pub(crate) mod index;
mod lifecycle;
pub(crate) mod members;
mod node;
mod placing;
pub(crate) mod policy;
mod profile;
mod refusal;
pub(crate) mod requests;
mod running_sum;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;

pub(crate) use crate::plan::{Spot, Usable};
pub use lifecycle::{NodeError, PolicyError};
pub(crate) use members::NodeId;
pub use node::{Node, NodeView, Placement, PlacementId};
pub use policy::Policy;
#[cfg(feature = "serde")]
pub(crate) use policy::PolicyKind;
pub(crate) use policy::chooser::Choice;
pub use policy::score::Score;
pub use refusal::Explanation;
pub use snapshot::{ClusterSnapshot, NodeSnapshot};
pub use state::Cluster;
