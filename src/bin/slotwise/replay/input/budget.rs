//! The memory that a replay may use, and estimates of what its parts take.
//!
//! A few bytes of input can stand for millions of nodes or tasks, so each part is charged before
//! it is built. The sizes are the growth of peak memory in a release build, rounded up.

use anyhow::{Result, ensure};

use crate::replay::format::number;

/// A file's text is kept while its rows are built, so it may take only this part of the limit.
const FILE_SHARE: u64 = 4;

#[derive(Clone, Copy)]
pub(crate) struct Budget {
    limit: u64,
    used: u64,
}

impl Budget {
    /// A node, apart from its resources and labels.
    pub(super) const NODE: u64 = 1000;
    /// A resource of a node or of a kind of task.
    pub(super) const RESOURCE: u64 = 150;
    pub(super) const ADDRESS: u64 = 56;
    /// The tables of a pool's partitions and links, which a row's nodes share.
    pub(super) const DEVICE_TABLES: u64 = 16_000;
    /// A label of a node or a value that a kind of task accepts, apart from its text.
    pub(super) const LABEL: u64 = 150;
    /// A row of the task file.
    pub(super) const ROW: u64 = 550;
    /// A kind of task, apart from its resources and labels.
    pub(super) const SHAPE: u64 = 800;
    /// A line of the order file.
    pub(super) const ORDER_LINE: u64 = 72;
    /// A task that holds room on a node.
    pub(crate) const PLACED_TASK: u64 = 450;
    /// The entry that says when a task leaves.
    pub(crate) const DEPARTURE: u64 = 100;
    /// A task that a scheduler knows of, with its wait.
    pub(crate) const QUEUED_TASK: u64 = 300;
    /// A line of the placements, which a queue keeps until the end.
    pub(crate) const PLACEMENT_LINE: u64 = 150;
    pub(crate) const JOB: u64 = 1500;
    /// A user's or an account's quota, with the job that is charged to it.
    pub(crate) const QUOTA: u64 = 3000;

    pub(crate) fn new(limit_bytes: u64) -> Budget {
        Budget { limit: limit_bytes, used: 0 }
    }

    pub(crate) fn charge(&mut self, bytes: u64, what: impl FnOnce() -> String) -> Result<()> {
        let needed = self.used.saturating_add(bytes);
        ensure!(
            needed <= self.limit,
            "with {}, the replay would need about {} of memory, over the limit of {}; replay \
             less, or raise --max-memory",
            what(),
            size(needed),
            size(self.limit)
        );
        self.used = needed;
        Ok(())
    }

    pub(super) fn check_file(self, name: &str, bytes: u64) -> Result<()> {
        let most = self.limit / FILE_SHARE;
        ensure!(
            bytes <= most,
            "{name} is over the limit of {} for a file, which is a quarter of --max-memory",
            size(most)
        );
        Ok(())
    }
}

fn size(bytes: u64) -> String {
    let (unit, name) = if bytes < 1 << 30 { (1 << 20, "MiB") } else { (1 << 30, "GiB") };
    format!("{} {name}", number(bytes as f64 / f64::from(unit)))
}
