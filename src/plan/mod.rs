//! Plans: which grants to stop or move so that a request or a [`Gang`](crate::Gang) fits.
//!
//! A plan changes nothing. Make one, stop the work that it names, and commit it.
//!
//! | To | In a cluster | On one host |
//! |---|---|---|
//! | stop the least | [`Cluster::plan_victims`](crate::Cluster::plan_victims) | [`Allocator::plan_victims`](crate::Allocator::plan_victims) |
//! | move the least | [`Cluster::plan_moves`](crate::Cluster::plan_moves) | [`Allocator::plan_moves`](crate::Allocator::plan_moves) |
//! | empty a node | [`Cluster::plan_emptying`](crate::Cluster::plan_emptying) | |
//! | carry it out | [`Cluster::commit_plan`](crate::Cluster::commit_plan) | [`Allocator::commit_plan`](crate::Allocator::commit_plan) |

// Planning only reads the cluster. It works on a `ground`, which is the nodes as they are, or as
// they would be if some placements ended.
//
// - `arrange` finds a gang's places: `greedy` follows the policy, and `packing` is the exact search
//   behind it. `gang` has the calls that place one, and says why one is refused.
// - `victims` finds the least harm over all nodes, from `node_victims` and its `cost_floor` on each.
//   `survey` asks the caller what may stop. For a gang, `cover` combines what the nodes offer.
// - `moves` finds victims that can all be placed again.
// - `advice` is what the caller gets, and `commit` carries it out.

mod advice;
mod arrange;
mod commit;
mod cost_floor;
mod counts;
mod cover;
mod gang;
mod gang_victims;
mod greedy;
mod ground;
mod host;
mod limits;
mod moves;
mod node_victims;
mod packing;
mod planner;
mod relocate;
mod survey;
#[cfg(test)]
mod tests;
mod victim_sets;
mod victims;

pub use advice::{Committed, Destination, Harm, Plan, StalePlan};
pub(crate) use counts::RoomCounts;
pub(crate) use ground::{Spot, Usable};
pub(crate) use victim_sets::Preemptible;
