//! What the `slotwise` command needs of the library beyond its API. Only the feature `cli` builds
//! this, and it may change in any release.
//!
//! A lease waits for one need. The job runner has a queue of them, so it takes the same steps from its
//! own loop, with the parts below.

/// The reader of sizes that needs and replays share.
pub mod sizes {
    pub use crate::sizes::*;
}

/// Asking another program something, without hanging if it does.
#[cfg(unix)]
pub mod tool {
    pub use crate::machine::tool::*;
}

#[cfg(unix)]
pub use crate::machine::{
    account::{AccountClaim, AccountEntry, AccountTurn},
    delay::Waiting,
    environment::{Granted, PROCESS_OVERHEAD, Variables, drop_clashing_caps},
    gpus::lists::{DEVICE_VARIABLES, Lists, MPS_PIPES, MPS_PIPES_PREFIX, VISIBLE_DEVICES},
    gpus::smi::{SmiError, gpu_processes},
    gpus::{Gpu, Gpus},
    inventory::{Enforcement, HostBudgets, Inventory},
    meter::{GpuCondition, GpuHolder, SmiReading},
    need::Stated,
    processes::ProcessId,
    room::{MachineRoom, Style},
    trace::{MARKS, Mark, Trace},
};
