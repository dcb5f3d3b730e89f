//! Tasks as rows for a queue page.

use std::sync::Arc;
use std::time::Duration;

use super::waiting::{Refusals, Wait};
use crate::allocator::Holding;
use crate::request::Request;
use crate::scheduler::error::SchedulerError;
use crate::scheduler::ids::{JobId, TaskId};
use crate::scheduler::state::Scheduler;
use crate::scheduler::task::{Demand, TaskState};
use crate::scheduler::tasks::TaskRecord;

/// A task at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct TaskSnapshot {
    id: TaskId,
    job: JobId,
    state: TaskState,
    alternatives: Arc<[Demand]>,
    time_limit: Option<Duration>,
    priority: i32,
    paused: bool,
    attempts: u32,
    place: Option<u64>,
    wait: Option<Wait>,
    expected_start: Option<Duration>,
    since: Option<Duration>,
    alternative: Option<usize>,
    placements: Vec<MemberRow>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
struct MemberRow {
    node: String,
    holding: Holding,
}

impl Scheduler {
    /// Every task that has not been forgotten, oldest first.
    ///
    /// The first listing after a change works out places, waits and expected starts on copies of the
    /// scheduler. [`Shared::tasks`](crate::Shared::tasks) does that without holding the lock.
    pub fn tasks(&self) -> impl ExactSizeIterator<Item = TaskSnapshot> {
        let mut refusals = Refusals::default();
        self.tasks.oldest_first().into_iter().map(move |task| self.row_of(task, &mut refusals))
    }

    /// One task of [`tasks`](Self::tasks). For one that waits, the first call after a change puts the
    /// whole queue in order.
    ///
    /// # Errors
    /// If the task is unknown.
    pub fn task(&self, task: TaskId) -> Result<TaskSnapshot, SchedulerError> {
        Ok(self.row_of(self.tasks.get(task)?, &mut Refusals::default()))
    }

    fn row_of(&self, task: &TaskRecord, refusals: &mut Refusals) -> TaskSnapshot {
        let run = task.run().map(|run| &self.runs[run]);
        let held = |placement| {
            let placement = self.cluster.placement(placement).expect("a run's placement is live");
            MemberRow { node: placement.node().to_owned(), holding: placement.grant().to_holding() }
        };
        TaskSnapshot {
            id: task.id,
            job: self.jobs[task.job].id,
            state: self.state_of(task),
            alternatives: match task.extras().tag {
                Some(_) => self.describe(task).alternatives.into_iter().collect(),
                None => Arc::clone(self.shapes.demands(task.shape)),
            },
            time_limit: task.settings.time_limit.finite(),
            priority: self.priority(task),
            paused: task.settings.is_paused,
            attempts: task.attempts,
            place: self.place_in_queue(task),
            wait: self.wait_of(task, refusals),
            expected_start: self.forecast_of(task),
            since: run.and_then(|run| Some(run.since?.duration())),
            alternative: run.map(|run| run.alternative as usize),
            placements: run.iter().flat_map(|run| run.placements()).map(held).collect(),
        }
    }
}

impl TaskSnapshot {
    /// The task's id.
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// Its job.
    pub fn job(&self) -> JobId {
        self.job
    }

    /// Where it is in its life.
    pub fn state(&self) -> TaskState {
        self.state
    }

    /// Its request, or one for each member of its gang. Of alternatives, it is the one that is
    /// running, or else the first.
    pub fn requests(&self) -> &[Request] {
        self.alternatives[self.alternative.unwrap_or(0)].members()
    }

    /// Its time limit.
    pub fn time_limit(&self) -> Option<Duration> {
        self.time_limit
    }

    /// Its own priority, or else its job's.
    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// Whether it is [paused](crate::scheduler::Task::paused).
    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// How many times it has started.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Its place in the queue, counted from 1: the order in which tasks would start if there were room
    /// for all and none ended. It has none while it waits for a dependency or a time, is paused, or
    /// could not start on an idle cluster.
    pub fn place(&self) -> Option<u64> {
        self.place
    }

    /// What it is waiting for.
    pub fn wait(&self) -> Option<&Wait> {
        self.wait.as_ref()
    }

    /// As [`Scheduler::expected_start`] says, if backfill is on.
    pub fn expected_start(&self) -> Option<Duration> {
        self.expected_start
    }

    /// When it started, if it is running and the scheduler has been given a time.
    pub fn since(&self) -> Option<Duration> {
        self.since
    }

    /// The node and holding of each member, if it is running, as [`Scheduler::adopt`] takes them.
    pub fn holdings(&self) -> impl ExactSizeIterator<Item = (&str, &Holding)> {
        self.placements.iter().map(|held| (held.node.as_str(), &held.holding))
    }
}
