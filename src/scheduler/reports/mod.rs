//! Reading a scheduler. What will happen to a task is found by the code that dispatches, run on a copy.

mod forecast;
mod lineup;
mod listing;
mod waiting;

use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;

pub use listing::TaskSnapshot;
pub use waiting::Wait;

use super::accounts::root;
use super::counts::Counts;
use super::error::SchedulerError;
use super::ids::{AttemptId, JobId, TaskId};
use super::runs::Stop;
use super::snapshot::{JobRow, JobSnapshot};
use super::state::Scheduler;
use super::store::TaskKey;
use super::task::{Started, TaskState};
use super::tasks::{Phase, TaskRecord};
use super::time::Time;
use crate::cluster::PlacementId;
use crate::support::digest::KeyMap;

/// What has been worked out since the last change.
#[derive(Default)]
pub(super) struct Reports {
    waits: OnceLock<waiting::Waits>,
    places: OnceLock<KeyMap<TaskKey, u64>>,
    forecast: Mutex<Option<forecast::Forecast>>,
}

impl Reports {
    /// Must follow a move of the clock, which a forecast has foreseen.
    pub(super) fn keep_only_the_forecast(&mut self) {
        (self.waits, self.places) = Default::default();
    }
}

impl Scheduler {
    fn reports(&self) -> &Reports {
        self.reports.0.get_or_init(Box::default)
    }

    /// Where a task is in its life.
    ///
    /// # Errors
    /// If the task is unknown.
    pub fn state(&self, task: TaskId) -> Result<TaskState, SchedulerError> {
        Ok(self.state_of(self.tasks.get(task)?))
    }

    fn state_of(&self, task: &TaskRecord) -> TaskState {
        match task.phase {
            Phase::Blocked | Phase::Deferred | Phase::Aside | Phase::Queued => TaskState::Active,
            Phase::Running(run) if self.runs[run].stop != Some(Stop::Cancelled) => {
                TaskState::Running
            }
            Phase::Succeeded => TaskState::Succeeded,
            Phase::Failed => TaskState::Failed,
            Phase::Running(_) | Phase::Cancelled => TaskState::Cancelled,
        }
    }

    /// The task's attempt, if it has one that holds room and is yet to be finished.
    ///
    /// # Errors
    /// If the task is unknown.
    pub fn running(&self, task: TaskId) -> Result<Option<Started>, SchedulerError> {
        Ok(self.tasks.get(task)?.run().map(|run| self.started(run)))
    }

    /// A placement for each member of a running task, in its gang's order; none if it is not running.
    /// Members that lost their node are left out.
    ///
    /// # Errors
    /// If the task is unknown.
    pub fn placements(&self, task: TaskId) -> Result<Vec<PlacementId>, SchedulerError> {
        let run = self.tasks.get(task)?.run();
        Ok(run.into_iter().flat_map(|run| self.runs[run].placements()).collect())
    }

    /// The task with this [number](TaskId::number), unless it has been forgotten.
    pub fn find_task(&self, number: u64) -> Option<TaskId> {
        self.tasks.by_number.get(&number).map(|&task| self.tasks[task].id)
    }

    /// The attempts that you should stop and [`finish`](Self::finish): those that were cancelled or lost
    /// a node, and then those that have reached their time limit by `now`, the longest overdue first.
    ///
    /// Until then they hold their room, and are expected to end at any moment.
    pub fn overdue(&self, now: Duration) -> Vec<AttemptId> {
        let ended = self.runs.ending_from(Time::ZERO).take_while(|it| it.0 <= Time::of(now));
        let runs = ended.map(|it| &self.runs[it.1]);
        runs.filter(|run| run.since.is_some() || run.stop.is_some())
            .map(|run| run.attempt)
            .collect()
    }

    /// The tasks of all jobs, by state. The cost does not depend on the number of tasks or jobs.
    pub fn counts(&self) -> Counts {
        self.ledger
            .counts(self.accounts[root()].is_at_limit(), |it| self.accounts[it].is_at_limit())
    }

    /// A job's settings and counts. The cost does not depend on the number of tasks or jobs.
    ///
    /// # Errors
    /// If the job is unknown.
    pub fn job(&self, job: JobId) -> Result<JobSnapshot, SchedulerError> {
        let (job, accounts) = (self.jobs.get(job)?, &self.accounts);
        Ok(JobRow::of(job, accounts)
            .read(accounts.over(job.account).any(|it| accounts[it].is_at_limit())))
    }
}
