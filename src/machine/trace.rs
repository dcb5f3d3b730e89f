//! Recognising a job's processes from outside its keeper, even after the keeper has been killed.
//!
//! A job leaves two traces. Its log file is locked for as long as its keeper or any of its processes
//! has it open, and its processes inherit a mark in their environment. A process has to shed both
//! to go unseen. Neither can be left over from before a reboot, as a process id can.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;
use std::{env, fmt, iter};

use serde::{Deserialize, Serialize};

use super::processes::ProcessId;

/// The marks that a process is within, with spaces between. There are several in nested runs.
pub const MARKS: &str = "SLOTWISE_WITHIN";

/// The middle of a lease's mark, where a job's has its number.
const LEASE: &str = "lease";
/// The same for a single command, whose process is its own keeper.
const COMMAND: &str = "command";

/// Names one runner, whose keepers carry it, or one holder, whose processes do. A holder is an
/// attempt at a job, a single command or a lease, and its mark begins with that of its runner.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mark(String);

impl Mark {
    pub fn of_this_runner() -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self(format!("{}-{:x}", ProcessId::own(), now.as_nanos()))
    }

    pub fn of_attempt(&self, job: usize, attempt: u32) -> Self {
        Self(format!("{self}.{job}.{attempt}"))
    }

    pub fn of_command() -> Self {
        Self(format!("{}.{COMMAND}.1", Self::of_this_runner()))
    }

    pub(super) fn of_lease() -> Self {
        // Two threads can read the clock at once.
        static COUNT: AtomicU64 = AtomicU64::new(1);
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        Self(format!("{}.{LEASE}.{count}", Self::of_this_runner()))
    }

    /// The innermost that this process carries.
    pub(super) fn inherited() -> Option<Self> {
        env::var(MARKS).ok()?.rsplit(' ').next().map(Self::from)
    }

    pub(super) fn is_of_lease(&self) -> bool {
        self.middle() == Some(LEASE)
    }

    pub(super) fn job(&self) -> Option<usize> {
        self.middle()?.parse().ok()
    }

    fn middle(&self) -> Option<&str> {
        self.0.split('.').nth(1)
    }

    /// The id that its runner had.
    pub fn process(&self) -> Option<ProcessId> {
        self.0.split_once('-')?.0.parse().ok()
    }

    /// When its runner began, in nanoseconds. Of nested holders, the innermost began last.
    pub(super) fn birth(&self) -> Option<u128> {
        u128::from_str_radix(self.runner().split_once('-')?.1, 16).ok()
    }

    /// The processes that still carry it.
    pub fn carriers(&self) -> impl Iterator<Item = ProcessId> {
        ProcessId::all().filter(|&process| has_mark(&marks_of(process), &self.0))
    }

    pub fn runner(&self) -> &str {
        self.0.split('.').next().unwrap_or_default()
    }

    /// The value of [`MARKS`] for a process that is to carry this mark.
    pub fn added_to_own(&self) -> String {
        let inherited = env::var(MARKS).unwrap_or_default();
        // A worker that takes on each of its leases' variables in turn is not within the earlier ones.
        let is_own_lease =
            |mark: Self| mark.is_of_lease() && mark.process() == Some(ProcessId::own());
        let outer = inherited.split_whitespace().filter(|&mark| !is_own_lease(mark.into()));
        outer.chain([self.0.as_str()]).collect::<Vec<_>>().join(" ")
    }
}

impl From<&str> for Mark {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// One holder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace {
    pub mark: Mark,
    /// For a single command or a lease, the process that asked.
    pub keeper: ProcessId,
}

impl Trace {
    /// Whether any of its processes is left. Its keeper counts, as it may have yet to log the end.
    pub fn is_alive(&self, log: &Path) -> bool {
        is_locked(log) || self.has_keeper() || self.mark.carriers().next().is_some()
    }

    /// Whether the keeper lives, and no other process has its id by now.
    pub fn has_keeper(&self) -> bool {
        has_mark(&marks_of(self.keeper), self.mark.runner())
    }

    /// Whether this process, and so each of its descendants, belongs to the holder: it carries the
    /// holder's mark, or is its keeper.
    fn is_root(&self, process: ProcessId, marks: &str) -> bool {
        let is_keeper =
            || self.mark.middle() == Some(COMMAND) || has_mark(marks, self.mark.runner());
        has_mark(marks, &self.mark.0) || process == self.keeper && is_keeper()
    }
}

/// A process and its ancestors, each with its marks.
#[derive(Debug)]
pub(super) struct Lineage(Vec<(ProcessId, String)>);

impl Lineage {
    pub(super) fn of(process: ProcessId) -> Self {
        // The bound is for a loop that reused ids could make.
        let ancestors = iter::successors(Some(process), |child| child.parent()).take(256);
        Self(ancestors.map(|process| (process, marks_of(process))).collect())
    }

    pub(super) fn own() -> Self {
        let mut lineage = Self::of(ProcessId::own());
        // This much is known without /proc.
        lineage.0[0].1 = env::var(MARKS).unwrap_or_default();
        lineage
    }

    pub(super) fn is_within(&self, holder: &Trace) -> bool {
        self.0.iter().any(|(process, marks)| holder.is_root(*process, marks))
    }

    /// Which of these holders the process works for. A lease's work may also be done by the process
    /// that took it, or by a child that was given only its addresses.
    pub(super) fn nearest(&self, holders: &[&Trace]) -> Option<usize> {
        self.0.iter().find_map(|(process, marks)| {
            let took_it = |it: &&Trace| it.mark.is_of_lease() && it.keeper == *process;
            let marked = (0..holders.len()).filter(|&at| holders[at].is_root(*process, marks));
            marked
                .max_by_key(|&at| holders[at].mark.birth())
                .or_else(|| holders.iter().position(took_it))
        })
    }
}

/// Whether some process holds a lock on a file.
fn is_locked(path: &Path) -> bool {
    // NFS gives an exclusive lock only to a writer.
    let file = File::options().append(true).open(path);
    file.is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

fn marks_of(process: ProcessId) -> String {
    process.variable(MARKS).unwrap_or_default()
}

fn has_mark(marks: &str, wanted: &str) -> bool {
    marks.split(' ').any(|mark| mark == wanted)
}
