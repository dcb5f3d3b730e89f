//! A task as callers describe it and hear of it.

use std::borrow::Cow;
use std::time::Duration;

use smallvec::SmallVec;

use super::ids::{AttemptId, JobId, TaskId};
use super::time::Time;
use crate::cluster::PlacementId;
use crate::gang::Gang;
use crate::request::Request;

/// The description of a task, for [`submit_task`](super::Scheduler::submit_task).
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
    /// Best first. There is at least one.
    pub(super) alternatives: SmallVec<[Demand; 1]>,
    pub(super) dependencies: Vec<(TaskId, Dependency)>,
    pub(super) settings: TaskSettings,
    pub(super) not_before: Time,
    pub(super) min_run_time: Time,
}

/// What every decision about a task reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct TaskSettings {
    pub(super) time_limit: Time,
    pub(super) priority: Option<i32>,
    pub(super) stop_cost: u32,
    pub(super) is_protected: bool,
    pub(super) is_paused: bool,
}

impl TaskSettings {
    /// How long it is planned to hold its room.
    pub(super) fn length(self) -> Time {
        self.time_limit.max(Time::INSTANT)
    }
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
        let settings = TaskSettings {
            time_limit: Time::NEVER,
            priority: None,
            stop_cost: 1,
            is_protected: false,
            is_paused: false,
        };
        Self {
            alternatives: [demand].into(),
            dependencies: Vec::new(),
            settings,
            not_before: Time::ZERO,
            min_run_time: Time::ZERO,
        }
    }

    /// Adds an alternative. When the task's turn comes, it gets the first that can start, and
    /// [`Started::alternative`] tells which.
    pub fn or(mut self, request: &Request) -> Self {
        self.alternatives.push(Demand::One(request.clone()));
        self
    }

    /// Adds an alternative that is a gang.
    pub fn or_gang(mut self, gang: Gang) -> Self {
        self.alternatives.push(Demand::Gang(gang));
        self
    }

    /// The longest that an attempt will run, which [backfill](super::Backfill) plans
    /// with. Nothing is stopped at its limit: see [`overdue`](super::Scheduler::overdue).
    /// A limit above 584 years is the same as none.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.settings.time_limit = Time::of(limit);
        self
    }

    /// Its [time limit](Self::time_limit), for an [update](super::Scheduler::update) that extends it.
    pub fn limit(&self) -> Option<Duration> {
        self.settings.time_limit.finite()
    }

    /// Gives the task a priority of its own, in place of its [job's](super::Job::priority).
    pub fn priority(mut self, priority: i32) -> Self {
        self.settings.priority = Some(priority);
        self
    }

    /// Keeps the task from starting, and from reserving anything, until this time on the clock of
    /// [`dispatch_at`](super::Scheduler::dispatch_at).
    pub fn not_before(mut self, time: Duration) -> Self {
        self.not_before = Time::of(time);
        self
    }

    /// A paused task does not start and holds nobody up, but keeps its place for when it is
    /// [resumed](super::Scheduler::update). Pausing a running task does not stop it.
    pub fn paused(mut self, paused: bool) -> Self {
        self.settings.is_paused = paused;
        self
    }

    /// Waits for an earlier task of any job. A task can wait for several.
    pub fn after(mut self, task: TaskId, dependency: Dependency) -> Self {
        self.dependencies.push((task, dependency));
        self
    }

    /// What is lost if [preemption](super::Scheduler::preempt) stops the task, in any
    /// unit that all tasks share. It is 1 by default, so that the fewest are stopped.
    pub fn stop_cost(mut self, cost: u32) -> Self {
        self.settings.stop_cost = cost;
        self
    }

    /// Keeps preemption from naming an attempt until it has run this long.
    pub fn min_run_time(mut self, time: Duration) -> Self {
        self.min_run_time = Time::of(time);
        self
    }

    /// Keeps preemption from ever naming the task. Since its room cannot be taken back, it starts only
    /// within its quota's [guarantee](super::Quota::guarantee), if it uses what that names.
    pub fn protected(mut self) -> Self {
        self.settings.is_protected = true;
        self
    }
}

/// One way to run a task.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
pub(crate) enum Demand {
    #[cfg_attr(feature = "serde", serde(rename = "request"))]
    One(Request),
    Gang(Gang),
}

impl Demand {
    #[inline]
    pub(crate) fn members(&self) -> &[Request] {
        match self {
            Self::One(request) => std::slice::from_ref(request),
            Self::Gang(gang) => gang.members(),
        }
    }

    /// The members, without those that repeat the one before.
    #[inline]
    pub(crate) fn kinds(&self) -> impl Iterator<Item = &Request> {
        self.counted_kinds().map(|it| it.0)
    }

    /// The same, each with how many it stands for.
    #[inline]
    pub(super) fn counted_kinds(&self) -> impl Iterator<Item = (&Request, usize)> {
        let (members, mut next) = (self.members(), 0);
        let runs = if let Self::Gang(gang) = self { gang.runs() } else { &[1] };
        runs.iter().map(move |&count| {
            next += count;
            (&members[next - count], count)
        })
    }

    /// What its members ask for, if they all ask alike.
    #[inline]
    pub(super) fn one_kind(&self) -> Option<&Request> {
        self.counted_kinds().next().filter(|it| it.1 == self.members().len()).map(|it| it.0)
    }

    /// A request is a gang of one.
    pub(super) fn to_gang(&self) -> Cow<'_, Gang> {
        match self {
            Self::One(request) => Cow::Owned(request.into()),
            Self::Gang(gang) => Cow::Borrowed(gang),
        }
    }

    /// Its one request, unless it has more or is under a gang's rules.
    #[inline]
    pub(super) fn lone(&self) -> Option<&Request> {
        match (self, self.members()) {
            (Self::Gang(gang), _) if gang.has_rules() => None,
            (_, [request]) => Some(request),
            _ => None,
        }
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
    /// Waiting; [`why_waiting`](super::Scheduler::why_waiting) says for what.
    Active,
    /// Holding a placement.
    Running,
    /// Finished with [`Outcome::Succeeded`].
    Succeeded,
    /// Finished with [`Outcome::Failed`], or failed [along with](Dependency::Cascade) a dependency.
    Failed,
    /// Cancelled. If it was running, it holds its room until that attempt is finished.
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
    pub(super) attempt: AttemptId,
    pub(super) job: JobId,
    pub(super) alternative: u32,
}

impl Started {
    /// What to pass to [`finish`](super::Scheduler::finish).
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
    /// [`Scheduler::placements`](super::Scheduler::placements) gives them all.
    pub fn placement(self) -> PlacementId {
        self.attempt.placement
    }

    /// Which of its [alternatives](Task::or) it got, counted from 0.
    pub fn alternative(self) -> usize {
        self.alternative as usize
    }
}
