//! Why a call on a scheduler failed.

use super::ids::{AttemptId, JobId, TaskId};
use crate::amount::Total;
use crate::cluster::{NodeError, PlacementId};
use crate::name::NameError;

/// The most tasks that a scheduler remembers at once, and the most jobs.
pub(super) const MAX_RECORDS: usize = 100_000_000;

/// The most quotas that can lie one within another.
pub(super) const MAX_DEPTH: usize = 16;

/// A call on a [`Scheduler`](super::Scheduler) that changed nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SchedulerError {
    /// The job was forgotten, or belongs to another scheduler.
    #[error("job {job} is unknown: it was forgotten, or belongs to another scheduler")]
    #[non_exhaustive]
    UnknownJob {
        /// The id that was given.
        job: JobId,
    },
    /// The task was forgotten, or belongs to another scheduler.
    #[error("task {task} is unknown: it was forgotten, or belongs to another scheduler")]
    #[non_exhaustive]
    UnknownTask {
        /// The id that was given.
        task: TaskId,
    },
    /// A job names a limit that has not been set.
    #[error("no limit is named {name:?}; create it with set_limit before a job names it")]
    #[non_exhaustive]
    UnknownLimit {
        /// The name that was given.
        name: String,
    },
    /// A job or quota names a quota that has not been set.
    #[error("no quota is named {name:?}; create it with set_quota before anything names it")]
    #[non_exhaustive]
    UnknownQuota {
        /// The name that was given.
        name: String,
    },
    /// A quota guarantees more of a resource than its maximum allows.
    #[error(
        "the guarantee of {guarantee} {resource:?} is above the maximum of {max}; lower it or raise the maximum"
    )]
    #[non_exhaustive]
    GuaranteeAboveMax {
        /// The resource.
        resource: String,
        /// Its guarantee.
        guarantee: Total,
        /// Its maximum.
        max: Total,
    },
    /// A quota gives a bare number for a further capacity, such as GPU memory.
    #[error(
        "{resource:?} is a further capacity of a pool, so a bare {amount} would count whole devices; \
         give units, as in Amount::units({amount})"
    )]
    #[non_exhaustive]
    QuotaNeedsUnits {
        /// The resource.
        resource: String,
        /// What was given.
        amount: Total,
    },
    /// A quota gives a profile, or units of a resource that has no sizes.
    #[error("a quota cannot count {resource:?} in units or profiles; give a plain number")]
    #[non_exhaustive]
    QuotaNeedsNumber {
        /// The resource.
        resource: String,
    },
    /// A quota's weight is zero.
    #[error("a quota's weight cannot be 0; give at least 1, or set a maximum to stop its tasks")]
    ZeroWeight,
    /// Quotas would lie more than 16 deep.
    #[error(
        "{name:?} cannot be within {within:?}, since quotas lie at most {MAX_DEPTH} deep; choose a higher one"
    )]
    #[non_exhaustive]
    QuotaTooDeep {
        /// The quota that was set.
        name: String,
        /// The one that it was to be within.
        within: String,
    },
    /// A quota would lie within itself.
    #[error(
        "{name:?} cannot be within {within:?}, since quotas form a tree; choose one that is not below it"
    )]
    #[non_exhaustive]
    QuotaCycle {
        /// The quota that was set.
        name: String,
        /// The one that it was to be within.
        within: String,
    },
    /// Two quotas with guarantees would lie one within the other.
    #[error(
        "{inner:?} would lie within {outer:?}, and both have a guarantee; give one of them a weight \
         in its place"
    )]
    #[non_exhaustive]
    NestedGuarantees {
        /// The quota that is higher in the tree.
        outer: String,
        /// The one below it.
        inner: String,
    },
    /// An update would change what a task asks for or waits for.
    #[error("the requests and dependencies of task {task} are fixed; cancel it and submit another")]
    #[non_exhaustive]
    FixedNeeds {
        /// The task.
        task: TaskId,
    },
    /// An update would protect a task that is running.
    #[error("task {task} is running, so it cannot be protected; give it a min_run_time instead")]
    #[non_exhaustive]
    ProtectedLate {
        /// The task.
        task: TaskId,
    },
    /// A job or quota is under the limit or quota, so it cannot be forgotten.
    #[error("jobs or quotas are still under {name:?}; forget them first")]
    #[non_exhaustive]
    InUse {
        /// The limit or quota.
        name: String,
    },
    /// A task's gang has no members.
    #[error("a gang has no members, so there is nothing to start; give it at least one")]
    EmptyGang,
    /// What is to be adopted has a different number of placements than the task can have.
    #[error(
        "no alternative of the task has {placements} members; give one node and holding for each member"
    )]
    #[non_exhaustive]
    PlacementCount {
        /// How many were given.
        placements: usize,
    },
    /// What is to be adopted is on an unknown node, or is missing or taken there.
    #[error(transparent)]
    Node(#[from] NodeError),
    /// A job of that name exists.
    #[error("a job is already named {name:?}; choose another name, or forget that job")]
    #[non_exhaustive]
    DuplicateJob {
        /// The name that was given.
        name: String,
    },
    /// The attempt is over, so its result no longer counts.
    #[error(
        "attempt {} of task {} is over: it finished or lost all its nodes; discard its result",
        .attempt.number(),
        .attempt.task()
    )]
    #[non_exhaustive]
    StaleAttempt {
        /// The id that was given.
        attempt: AttemptId,
    },
    /// The task has ended, so it cannot be cancelled or changed.
    #[error("task {task} has already ended, so there is nothing to cancel or change")]
    #[non_exhaustive]
    TaskEnded {
        /// The task.
        task: TaskId,
    },
    /// The task is waiting or running, so it cannot be forgotten.
    #[error("task {task} has not ended; cancel it if it waits, or finish its attempt")]
    #[non_exhaustive]
    TaskPending {
        /// The task.
        task: TaskId,
    },
    /// The job has tasks that are waiting or running, so it cannot be forgotten.
    #[error("job {job} has tasks that have not ended; cancel the job and finish its attempts")]
    #[non_exhaustive]
    JobPending {
        /// The job.
        job: JobId,
    },
    /// The placement was released, was lost with its node, or belongs to another cluster.
    #[error("placement {placement} is unknown: it was released or lost, or is another cluster's")]
    #[non_exhaustive]
    UnknownPlacement {
        /// The id that was given.
        placement: PlacementId,
    },
    /// The placement is a running task's, so it ends with that task.
    #[error("the placement belongs to task {task}; finish or cancel that task instead")]
    #[non_exhaustive]
    PlacementOwned {
        /// The task.
        task: TaskId,
    },
    /// The scheduler holds 10⁸ tasks, or 10⁸ jobs.
    #[error("a scheduler holds at most {MAX_RECORDS} tasks and as many jobs; forget ended ones")]
    TooMany,
    /// The name of a job, limit, quota or resource is empty or too long.
    #[error(transparent)]
    Name(#[from] NameError),
}
