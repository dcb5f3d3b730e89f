//! The scheduler and nodes needed, through the public API.

mod adoption;
mod backfill;
mod changes;
mod fairness;
mod gangs;
mod lifecycle;
mod limits;
mod listing;
mod memory;
mod model;
mod needed;
mod preemption;
mod promises;
mod quotas;
#[cfg(feature = "serde")]
mod restart;
mod scenarios;
mod short_cuts;
mod simulation;
mod snapshots;
mod support;
mod together;
mod trees;
mod victims;
mod windows;
