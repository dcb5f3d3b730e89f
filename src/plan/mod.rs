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

mod host;

pub use crate::cluster::plan::{Committed, Destination, Harm, Plan, StalePlan};
