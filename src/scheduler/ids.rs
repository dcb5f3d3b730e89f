//! Names for jobs, tasks and attempts that are never reused.

use std::fmt;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU32, Ordering};

use super::store::{JobKey, TaskKey};
use crate::cluster::PlacementId;

/// Where a record is kept, and which of that place's occupants it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(transparent))]
pub(super) struct Handle<K> {
    pub(super) serial: NonZeroU64,
    #[cfg_attr(feature = "serde", serde(skip))]
    scheduler: u32,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) key: K,
}

/// Hands out handles. A clone's later handles are foreign to the original.
#[derive(Debug)]
pub(super) struct Issuer {
    scheduler: u32,
    next: NonZeroU64,
}

impl Issuer {
    #[inline]
    pub(super) fn issue<K>(&mut self, key: K) -> Handle<K> {
        let serial = self.next;
        self.next = serial.saturating_add(1);
        Handle { serial, scheduler: self.scheduler, key }
    }

    /// A handle that finds nothing, since no record has its number.
    #[cfg(feature = "serde")]
    pub(super) fn of_forgotten<K: Default>(&self, serial: NonZeroU64) -> Handle<K> {
        Handle { serial, scheduler: self.scheduler, key: K::default() }
    }

    #[cfg(feature = "serde")]
    pub(super) fn next(&self) -> NonZeroU64 {
        self.next
    }

    #[cfg(feature = "serde")]
    pub(super) fn skip_to(&mut self, next: NonZeroU64) {
        self.next = next;
    }
}

impl Default for Issuer {
    fn default() -> Self {
        static SCHEDULERS: AtomicU32 = AtomicU32::new(0);
        Self { scheduler: SCHEDULERS.fetch_add(1, Ordering::Relaxed), next: NonZeroU64::MIN }
    }
}

impl Clone for Issuer {
    fn clone(&self) -> Self {
        Self { next: self.next, ..Self::default() }
    }
}

/// Names a job. Ids order, display and serialise by the job's number, counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(transparent))]
pub struct JobId(pub(super) Handle<JobKey>);

/// Names a task. Ids order, display and serialise by the task's number, counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(transparent))]
pub struct TaskId(pub(super) Handle<TaskKey>);

/// Names one run of a task. It displays and serialises as `7.2`, the second run of task 7.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub(super) task: TaskId,
    pub(super) number: u32,
    /// Tells apart runs of the same number in a scheduler and its clone.
    pub(super) placement: PlacementId,
}

impl TaskId {
    /// The task's number. It survives saving and loading, and
    /// [`find_task`](super::Scheduler::find_task) turns it back into an id.
    pub fn number(self) -> u64 {
        self.0.serial.get()
    }

    #[inline]
    pub(super) fn key(self) -> TaskKey {
        self.0.key
    }
}

impl JobId {
    #[inline]
    pub(super) fn key(self) -> JobKey {
        self.0.key
    }
}

impl AttemptId {
    /// The task that this is a run of.
    pub fn task(self) -> TaskId {
        self.task
    }

    /// Which of its runs this is, counted from 1.
    pub fn number(self) -> u32 {
        self.number
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.serial.fmt(f)
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.serial.fmt(f)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}.{}", self.task, self.number))
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for AttemptId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
