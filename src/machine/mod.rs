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
// whether it would hold up a waiter, and adds its own claim. The `meter` adds what nvidia-smi sees
// beyond the claims, and a `trace` tells whether a claim's processes live.
//
// The job runner uses these parts too, through `crate::internal`. That is why they are `pub`.
#![cfg_attr(feature = "cli", allow(missing_docs, reason = "only the API needs them"))]
#![cfg_attr(not(feature = "cli"), allow(dead_code, unreachable_pub, reason = "see `internal`"))]

pub(crate) mod account;
pub(crate) mod delay;
pub(crate) mod environment;
pub(crate) mod gpus;
pub(crate) mod inventory;
mod lease;
pub(crate) mod meter;
pub(crate) mod need;
pub(crate) mod processes;
pub(crate) mod room;
pub(crate) mod tool;
pub(crate) mod trace;

use std::io;
use std::path::PathBuf;

pub use crate::sizes::SizeError;
use crate::{HostError, Refusal};
use account::FOLDER_VARIABLE;
pub use gpus::{GpuError, Share};
pub use lease::{Lease, LeaseTerms, Machine, PendingLease, Status, User};
pub use need::{Mib, Need, NeedError};

/// Why there is no lease. Nothing is held.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no GPU that this process may use.
    #[error(transparent)]
    Gpus(#[from] GpuError),
    /// The account's folder cannot be read or written.
    #[error(
        "cannot use the account in {}: {cause}; name another folder in {FOLDER_VARIABLE}",
        folder.display()
    )]
    Account {
        /// The folder.
        folder: PathBuf,
        /// What went wrong there.
        cause: io::Error,
    },
    /// What was found makes no host, as with a GPU whose name is too long.
    #[error(transparent)]
    Host(#[from] HostError),
    /// It would not fit even with nothing held.
    #[error("{need} can never fit: {limit}")]
    Never {
        /// What was asked.
        need: Need,
        /// The limit that it is over, in words.
        limit: String,
        /// The figures, if it is an amount that falls short.
        refusal: Option<Box<Refusal>>,
    },
    /// The time was up.
    #[error("{need} was not granted in time: it waits for {obstacle}")]
    TimedOut {
        /// What was asked.
        need: Need,
        /// What it last waited for.
        obstacle: Obstacle,
        /// The figures, if it is an amount that falls short.
        refusal: Option<Box<Refusal>>,
    },
}

/// What a need waits for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// Others in the account hold the room, or have waited for it longer.
    #[error("its turn (see `slotwise status`)")]
    Turn,
    /// Programs that are not in the account leave too little of a GPU.
    #[error("GPU {gpu}, of which other programs use {used}")]
    OtherPrograms {
        /// The emptiest of the GPUs that they fill.
        gpu: String,
        /// How much they use of it.
        used: Mib,
    },
    /// This GPU is lost, needs a reset or is closed to computing.
    #[error("GPU {0}, which has dropped out")]
    OutOfOrder(String),
    /// This claim is live, and may hold anything.
    #[error("the end of {}, a claim that this release cannot read", .0.display())]
    UnreadableClaim(PathBuf),
}
