//! What is remembered of each task and job.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::dependencies::Ties;
use super::error::SchedulerError;
use super::ids::{Issuer, JobId, TaskId};
use super::ledger::{Sheet, Stage};
use super::runs::RunStamp;
use super::store::{AccountKey, GroupKey, JobKey, RunKey, ShapeKey, TaskKey, index_records};
use super::task::TaskSettings;
use super::time::Time;
use crate::cluster::NodeId;
use crate::support::arena::{Arena, Paged};
use crate::support::digest::KeyMap;

#[derive(Clone)]
pub(super) struct TaskRecord {
    pub(super) id: TaskId,
    pub(super) job: JobKey,
    /// Its position in its job's list.
    pub(super) in_job: u32,
    pub(super) shape: ShapeKey,
    pub(super) phase: Phase,
    pub(super) attempts: u32,
    pub(super) settings: TaskSettings,
    /// The tick at which it was submitted or requeued.
    pub(super) arrival: u64,
    /// The tick at which it arrived, or last gave up the front.
    pub(super) waits_since: u64,
    /// How many starts have passed it since, while it was the oldest of its priority.
    pub(super) passed: u32,
    pub(super) ties: Option<Box<Ties>>,
    pub(super) extras: Option<Box<Extras>>,
}

/// What most tasks do without.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Extras {
    /// That of a task with one request, which is left out of its shape so that it can share one.
    pub(super) tag: Option<Arc<str>>,
    pub(super) not_before: Time,
    pub(super) min_run_time: Time,
    /// How often it has given up the front.
    pub(super) setbacks: u32,
    /// The runs that its last reservation with no known start waited for, rising.
    pub(super) in_way: Vec<RunStamp>,
    /// The nodes of the attempt that was requeued.
    pub(super) last_nodes: Vec<NodeId>,
}

static NO_EXTRAS: Extras = Extras {
    tag: None,
    not_before: Time::ZERO,
    min_run_time: Time::ZERO,
    setbacks: 0,
    in_way: Vec::new(),
    last_nodes: Vec::new(),
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// It waits for a dependency.
    Blocked,
    /// It is paused, or not yet due.
    Deferred,
    /// It could not start on an idle cluster.
    Aside,
    /// It is in the order.
    Queued,
    Running(RunKey),
    Succeeded,
    Failed,
    Cancelled,
}

impl Phase {
    pub(super) fn stage(self) -> Option<Stage> {
        match self {
            Self::Blocked | Self::Deferred => Some(Stage::Blocked),
            Self::Aside | Self::Queued => Some(Stage::Queued),
            Self::Running(_) => Some(Stage::Running),
            Self::Succeeded => Some(Stage::Succeeded),
            Self::Failed => Some(Stage::Failed),
            Self::Cancelled => None,
        }
    }
}

impl TaskRecord {
    pub(super) fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed | Phase::Cancelled)
    }

    pub(super) fn run(&self) -> Option<RunKey> {
        if let Phase::Running(run) = self.phase { Some(run) } else { None }
    }

    #[inline]
    pub(super) fn extras(&self) -> &Extras {
        self.extras.as_deref().unwrap_or(&NO_EXTRAS)
    }

    pub(super) fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub(super) fn set_times(&mut self, not_before: Time, min_run_time: Time) {
        if (not_before, min_run_time) != (self.extras().not_before, self.extras().min_run_time) {
            let extras = self.extras_mut();
            (extras.not_before, extras.min_run_time) = (not_before, min_run_time);
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Tasks {
    pub(super) records: Arena<TaskKey, TaskRecord, Paged<TaskRecord>>,
    pub(super) by_number: KeyMap<u64, TaskKey>,
    pub(super) ids: Issuer,
}

impl Tasks {
    #[inline]
    pub(super) fn get(&self, task: TaskId) -> Result<&TaskRecord, SchedulerError> {
        let record = self.records.get(task.key()).filter(|record| record.id == task);
        record.ok_or(SchedulerError::UnknownTask { task })
    }

    /// In no particular order.
    pub(super) fn iter(&self) -> impl Iterator<Item = &TaskRecord> {
        self.records.iter().map(|(_, task)| task)
    }

    pub(super) fn oldest_first(&self) -> Vec<&TaskRecord> {
        let mut tasks: Vec<_> = self.iter().collect();
        tasks.sort_unstable_by_key(|task| task.id);
        tasks
    }
}

index_records!(Tasks[TaskKey] -> TaskRecord);

#[derive(Clone)]
pub(super) struct JobRecord {
    pub(super) id: JobId,
    pub(super) priority: i32,
    /// Has its name, limits and quota.
    pub(super) account: AccountKey,
    /// If it is under named limits.
    pub(super) group: Option<GroupKey>,
    pub(super) sheet: Sheet,
    /// In no particular order.
    pub(super) tasks: SmallVec<[TaskKey; 2]>,
}

#[derive(Clone, Default)]
pub(super) struct Jobs {
    pub(super) records: Arena<JobKey, JobRecord>,
    pub(super) by_name: HashMap<Arc<str>, JobId>,
    pub(super) ids: Issuer,
}

impl Jobs {
    #[inline]
    pub(super) fn get(&self, job: JobId) -> Result<&JobRecord, SchedulerError> {
        let record = self.records.get(job.key()).filter(|record| record.id == job);
        record.ok_or(SchedulerError::UnknownJob { job })
    }

    /// In no particular order.
    pub(super) fn iter(&self) -> impl Iterator<Item = &JobRecord> {
        self.records.iter().map(|(_, job)| job)
    }
}

index_records!(Jobs[JobKey] -> JobRecord);
