//! A task as callers describe it and hear of it.

use std::time::Duration;

use super::need::{Demand, Need};
use crate::cluster::PlacementId;
use crate::gang::Gang;
use crate::request::Request;
use crate::scheduler::ids::{AttemptId, JobId, TaskId};

/// The description of a task, for [`submit_task`](crate::scheduler::Scheduler::submit_task).
///
/// ```
/// use std::time::Duration;
///
/// use slotwise::scheduler::Task;
/// use slotwise::{Gang, Request};
///
/// let gpus = |count: u64, model| Request::new().with("gpu", count).on_label("model", [model]);
/// let tune = Task::new(&gpus(1, "h100")).or(&gpus(2, "a100"));
/// let train = Task::gang(Gang::new(vec![gpus(8, "h100"); 4]).on_different_nodes())
///     .time_limit(Duration::from_secs(12 * 3600));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Task {
    pub(in crate::scheduler) need: Need,
    pub(in crate::scheduler) time_limit: Option<Duration>,
    pub(in crate::scheduler) dependencies: Vec<(TaskId, Dependency)>,
    /// `None` if it is protected.
    pub(in crate::scheduler) stop_cost: Option<u32>,
}

impl Task {
    /// A task that runs on one node, with no time limit and no dependencies.
    pub fn new(request: &Request) -> Self {
        Self::needing(Demand::One(request.clone()))
    }

    /// A task whose members all start together or not at all. It counts as one task against
    /// limits, and if any of its nodes is lost, all of it is queued again.
    pub fn gang(gang: Gang) -> Self {
        Self::needing(Demand::Gang(gang))
    }

    fn needing(demand: Demand) -> Self {
        let need = Need::of(demand);
        Self { need, time_limit: None, dependencies: Vec::new(), stop_cost: Some(1) }
    }

    /// Adds an alternative. When the task's turn comes, it gets the first that can start, and
    /// [`Started::alternative`] tells which.
    pub fn or(mut self, request: &Request) -> Self {
        self.need.0.push(Demand::One(request.clone()));
        self
    }

    /// Adds an alternative that is a gang.
    pub fn or_gang(mut self, gang: Gang) -> Self {
        self.need.0.push(Demand::Gang(gang));
        self
    }

    /// The longest that an attempt will run, which [backfill](crate::scheduler::Backfill) plans
    /// with. Nothing is stopped at its limit: see [`overdue`](crate::scheduler::Scheduler::overdue).
    /// A limit above 584 years is the same as none.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// Waits for an earlier task of any job. A task can wait for several.
    pub fn after(mut self, task: TaskId, dependency: Dependency) -> Self {
        self.dependencies.push((task, dependency));
        self
    }

    /// What is lost if [preemption](crate::scheduler::Scheduler::preempt) stops the task, in any
    /// unit that all tasks share. It is 1 by default, so that the fewest are stopped.
    pub fn stop_cost(mut self, cost: u32) -> Self {
        self.stop_cost = self.stop_cost.map(|_| cost);
        self
    }

    /// Keeps preemption from ever naming the task as a victim.
    pub fn protected(mut self) -> Self {
        self.stop_cost = None;
        self
    }
}

/// What a task needs of one that it [waits for](Task::after).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Dependency {
    /// Success. If that task fails or is cancelled, this one stays blocked until you cancel it.
    Success,
    /// Only an end, whether by success, failure or cancelling. This suits cleaning up.
    End,
    /// Success. If that task fails or is cancelled, this one fails or is cancelled with it.
    Cascade,
}

/// Where a task is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum TaskState {
    /// Waiting; [`why_waiting`](crate::scheduler::Scheduler::why_waiting) says for what.
    Active,
    /// Holding a placement.
    Running,
    /// Finished with [`Outcome::Succeeded`].
    Succeeded,
    /// Finished with [`Outcome::Failed`], or failed [along with](Dependency::Cascade) a dependency.
    Failed,
    /// Cancelled. It is in no count.
    Cancelled,
}

/// How an attempt ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The task is done, and satisfies its dependants.
    Succeeded,
    /// The task is done, and the dependants that need its success never run.
    Failed,
    /// The task is to run again, and joins the back of its job's queue.
    Requeue,
    /// The task was stopped to make room for another. It is to run again, and keeps the place in
    /// the queue that it had.
    Preempted,
}

/// A task that has been given a placement, for the caller to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Started {
    pub(in crate::scheduler) attempt: AttemptId,
    pub(in crate::scheduler) job: JobId,
    pub(in crate::scheduler) alternative: u32,
}

impl Started {
    /// What to pass to [`finish`](crate::scheduler::Scheduler::finish).
    pub fn attempt(self) -> AttemptId {
        self.attempt
    }

    /// The task.
    pub fn task(self) -> TaskId {
        self.attempt.task
    }

    /// Its job.
    pub fn job(self) -> JobId {
        self.job
    }

    /// Its node and addresses, for [`Cluster::placement`](crate::cluster::Cluster::placement).
    /// For a gang it is the first member's, and
    /// [`Scheduler::placements`](crate::scheduler::Scheduler::placements) gives them all.
    pub fn placement(self) -> PlacementId {
        self.attempt.placement
    }

    /// Which of its [alternatives](Task::or) it got, counted from 0.
    pub fn alternative(self) -> usize {
        self.alternative as usize
    }
}
