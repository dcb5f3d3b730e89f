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

// How the parts fit. An `Inventory` is what one process may hand out: its GPUs, CPUs and memory, and the
// `account`. To grant, it takes the account's lock, sets the others' claims aside in a `MachineRoom`, lets
// `delay` say whether it would hold up a waiter, and adds its own claim. The `meter` adds what
// nvidia-smi sees beyond the claims, and a `trace` tells whether a claim's processes live.
//
// The hidden modules are public for the command's job runner, which drives the same parts from its
// own loop. They are no part of the API.

#[doc(hidden)]
pub mod account;
#[doc(hidden)]
pub mod delay;
#[doc(hidden)]
pub mod environment;
mod error;
#[doc(hidden)]
pub mod gpus;
#[doc(hidden)]
pub mod inventory;
mod lease;
#[doc(hidden)]
pub mod meter;
#[doc(hidden)]
pub mod need;
#[doc(hidden)]
pub mod processes;
#[doc(hidden)]
pub mod room;
#[doc(hidden)]
pub mod tool;
#[doc(hidden)]
pub mod trace;

pub use error::{Error, Obstacle};
#[doc(inline)]
pub use gpus::{GpuError, Share};
pub use lease::{Lease, Machine, Status, Terms, User, Wait};
pub use need::Mib;
#[doc(inline)]
pub use need::{Need, NeedError};
