//! This machine's GPUs, CPUs and memory, shared among one user's processes with no daemon.
//!
//! ```no_run
//! use std::process::Command;
//! use std::time::Duration;
//!
//! use slotwise::machine::Machine;
//!
//! let machine = Machine::new();
//! let lease = machine.lease("gpu=0.25,cpu=2".parse()?, Duration::from_secs(60))?;
//! Command::new("./train").envs(lease.environment()?).status()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Leases, `slotwise run` and the Python package all keep their claims in one account, which serves
//! waiters in turn and frees what a killed process held. Nothing is granted while the account cannot
//! be used. This is the only module of the library that does I/O, and it needs Unix.

// How the parts fit. An `Inventory` is what one process may hand out: its GPUs, CPUs and memory. To grant,
// it takes a turn at the `account`, sets the others' claims aside in a `MachineRoom`, lets `delay` say
// whether it would hold up a waiter, and adds its own claim. The `meter` adds what
// nvidia-smi sees beyond the claims, and a `trace` tells whether a claim's processes live.
//
// The job runner uses these parts too, through `crate::internal`. That is why they are `pub`.
#![cfg_attr(feature = "cli", allow(missing_docs, reason = "only the API needs them"))]
#![cfg_attr(not(feature = "cli"), allow(dead_code, unreachable_pub, reason = "see `internal`"))]

pub(crate) mod account;
pub(crate) mod delay;
pub(crate) mod environment;
mod error;
pub(crate) mod gpus;
pub(crate) mod inventory;
mod lease;
pub(crate) mod meter;
pub(crate) mod need;
pub(crate) mod processes;
pub(crate) mod room;
pub(crate) mod tool;
pub(crate) mod trace;

pub use error::{Error, Obstacle};
pub use gpus::{GpuError, Share};
pub use lease::{Lease, LeaseTerms, Machine, PendingLease, Status, User};
pub use need::{Mib, Need, NeedError};

pub use crate::sizes::SizeError;
