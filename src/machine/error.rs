//! Why something was not granted.

use std::io;
use std::path::PathBuf;

use super::account::FOLDER_VARIABLE;
use super::{GpuError, Mib, Need};
use crate::{HostError, Refusal};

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
