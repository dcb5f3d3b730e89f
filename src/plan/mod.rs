//! Plans: which grants to stop or move so that a request or a [`Gang`](crate::Gang) fits.
//!
//! A plan changes nothing. Make one, stop the work that it names, and commit it.
//!
//! | To | In a cluster | On one host |
//! |---|---|---|
//! | stop the least | [`Cluster::plan_victims`](crate::Cluster::plan_victims) | [`Allocator::plan_victims`](crate::Allocator::plan_victims) |
//! | move the least | [`Cluster::plan_moves`](crate::Cluster::plan_moves) | [`Allocator::plan_moves`](crate::Allocator::plan_moves) |
//! | empty a node | [`Cluster::plan_emptying`](crate::Cluster::plan_emptying) | |
//! | leave a failed device | [`Cluster::plan_replacement`](crate::Cluster::plan_replacement) | |
//! | carry it out | [`Cluster::commit_plan`](crate::Cluster::commit_plan) | [`Allocator::commit_plan`](crate::Allocator::commit_plan) |

// Planning only reads the cluster. A `planner` works on an area: some nodes as they are, or as they
// would be if some placements ended. A site is one of those nodes, and a spot is one member's room.
//
// - `gang` has the calls that place a gang, and says why one is refused. `arrange` finds its spots:
//   `counts` picks the rack, `greedy` follows the policy, and `packing` is the exact search.
// - `victims` finds the least harm over all nodes, from `node_victims` on each. `gang_victims`
//   combines nodes for a gang.
// - `moves` finds victims that can all be placed again.
// - `commit` has the plan that the caller gets, and carries it out.

mod arrange;
mod commit;
mod counts;
mod gang;
mod gang_victims;
mod greedy;
mod moves;
mod node_victims;
mod packing;
mod planner;
#[cfg(test)]
mod tests;
mod victims;

pub use commit::{Committed, Destination, Harm, Plan, StalePlan};
pub(crate) use counts::RoomCounts;
pub(crate) use planner::{Spot, Usable};
