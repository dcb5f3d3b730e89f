//! What callers say of jobs, limits, quotas and backfill.

use std::collections::BTreeMap;

use super::error::SchedulerError;
use super::ids::JobId;
use crate::amount::{Amount, Total};
use crate::name;

/// The settings of a new job, for [`add_job`](super::Scheduler::add_job).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Job {
    pub(super) priority: i32,
    pub(super) max_parallel: Option<u64>,
    pub(super) limits: Vec<String>,
    pub(super) quota: Option<String>,
}

impl Job {
    /// Priority 0, no limits and no quota.
    pub fn new() -> Self {
        Self::default()
    }

    /// Higher priorities are served first. No running task is stopped for one, unless you ask for
    /// [preemption](super::Scheduler::preempt).
    pub fn priority(mut self, priority: i32) -> Self {
        self.priority = priority;
        self
    }

    /// The most tasks of this job that may run at once, however many slots each takes.
    pub fn max_parallel(mut self, tasks: u64) -> Self {
        self.max_parallel = Some(tasks);
        self
    }

    /// Counts the job's running tasks against a [named limit](Limit::Named) too. A job can be under
    /// several.
    pub fn limited_by(mut self, limit: impl Into<String>) -> Self {
        self.limits.push(limit.into());
        self
    }

    /// Charges what the job's running tasks hold to a [`Quota`] and to all that it is within, in
    /// place of any named before.
    pub fn charged_to(mut self, quota: impl Into<String>) -> Self {
        self.quota = Some(quota.into());
        self
    }
}

/// Which tasks a limit covers, for [`set_limit`](super::Scheduler::set_limit).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit<'a> {
    /// Those of all jobs.
    Global,
    /// Those of one job.
    Job(JobId),
    /// Those of every job that is [`limited_by`](Job::limited_by) this name.
    Named(&'a str),
}

/// What a team or user is owed and may take, for [`set_quota`](super::Scheduler::set_quota).
///
/// A resource that is not named has no guarantee and no maximum.
///
/// ```
/// use slotwise::Amount;
/// use slotwise::scheduler::Quota;
///
/// let vision = Quota::new().guarantee("gpu", 8).max("gpu", 24).weight(2);
/// let pat = Quota::new().within("vision").max("gpu_memory", Amount::units(80_000));
/// assert_eq!(vision.max_of("gpu"), Some(24.into()));
/// assert_eq!(pat.parent(), Some("vision"));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Quota {
    pub(super) guarantee: BTreeMap<String, Allowance>,
    pub(super) max: BTreeMap<String, Allowance>,
    pub(super) within: Option<String>,
    pub(super) weight: Option<u32>,
}

impl Quota {
    /// No guarantee and no maximum. Its jobs still take their turns as one.
    pub fn new() -> Self {
        Self::default()
    }

    /// Tasks that fit within this much go before all that do not, and may
    /// [reclaim](super::Scheduler::preempt) room. What the quota leaves idle is lent.
    pub fn guarantee(mut self, resource: impl Into<String>, amount: impl Into<Allowance>) -> Self {
        self.guarantee.insert(resource.into(), amount.into());
        self
    }

    /// No task starts that would take the quota's tasks above this much.
    pub fn max(mut self, resource: impl Into<String>, amount: impl Into<Allowance>) -> Self {
        self.max.insert(resource.into(), amount.into());
        self
    }

    /// Puts it within another quota, which is then charged for its tasks too.
    pub fn within(mut self, quota: impl Into<String>) -> Self {
        self.within = Some(quota.into());
        self
    }

    /// Its share beside the quotas and jobs that have the same parent. One with no weight weighs 1,
    /// or in proportion to its guarantee if none of them has a weight.
    pub fn weight(mut self, weight: u32) -> Self {
        self.weight = Some(weight);
        self
    }

    /// The guarantee of a resource, in units if it was given so; zero if it has none.
    pub fn guarantee_of(&self, resource: &str) -> Total {
        self.guarantee.get(resource).map_or(Total::ZERO, |it| it.amount)
    }

    /// The maximum of a resource, in units if it was given so.
    pub fn max_of(&self, resource: &str) -> Option<Total> {
        Some(self.max.get(resource)?.amount)
    }

    /// Its [weight](Self::weight), if it was given one.
    pub fn given_weight(&self) -> Option<u32> {
        self.weight
    }

    /// The quota that it is within.
    pub fn parent(&self) -> Option<&str> {
        self.within.as_deref()
    }

    /// A guarantee of zero is none.
    pub(super) fn owed(&self) -> impl Iterator<Item = (&String, &Allowance)> {
        self.guarantee.iter().filter(|it| !it.1.amount.is_zero())
    }

    pub(super) fn has_guarantee(&self) -> bool {
        self.owed().next().is_some()
    }

    /// Whether it makes sense, whatever the nodes and the other quotas.
    pub(super) fn check(&self) -> Result<(), SchedulerError> {
        self.allowances().try_for_each(|(resource, _)| name::check("resource", resource))?;
        for (resource, &Allowance { amount: guarantee, measure }) in &self.guarantee {
            if let Some(max) =
                self.max.get(resource).filter(|it| it.measure == measure && it.amount < guarantee)
            {
                let (resource, max) = (resource.clone(), max.amount);
                return Err(SchedulerError::GuaranteeAboveMax { resource, guarantee, max });
            }
        }
        if self.weight == Some(0) { Err(SchedulerError::ZeroWeight) } else { Ok(()) }
    }

    /// Guarantees, and then maxima.
    pub(super) fn allowances(&self) -> impl Iterator<Item = (&String, &Allowance)> {
        self.guarantee.iter().chain(&self.max)
    }
}

/// How much of a resource a [`Quota`] names: a number or [`Total`], in which 1 is one whole address
/// of a pool, or [`Amount::units`] of a resource whose addresses have sizes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Allowance {
    pub(super) amount: Total,
    pub(super) measure: CountedIn,
}

/// Amounts in different measures have no common size until they meet a host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum CountedIn {
    Total,
    Units,
    Partitions,
}

impl From<Total> for Allowance {
    fn from(amount: Total) -> Self {
        Self { amount, measure: CountedIn::Total }
    }
}

impl From<u64> for Allowance {
    fn from(amount: u64) -> Self {
        Total::from(amount).into()
    }
}

impl From<Amount> for Allowance {
    fn from(amount: Amount) -> Self {
        let parts = amount.part_count();
        let (amount, measure) = match (amount.total(), amount.part_units()) {
            (Some(total), _) => (total, CountedIn::Total),
            (None, Some(units)) => (Total::from(units).saturating_mul(parts), CountedIn::Units),
            (None, None) => (parts.into(), CountedIn::Partitions),
        };
        Self { amount, measure }
    }
}

/// How many waiting tasks have room reserved for them by the running tasks'
/// [time limits](super::Task::time_limit), for [`set_backfill`](super::Scheduler::set_backfill).
///
/// A later task may start early if that delays no reservation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backfill {
    /// No task passes one that is waiting for room.
    Strict,
    /// The first waiting task has a reservation.
    Easy,
    /// The first 1,000 have one.
    Conservative,
    /// The first so many have one. Zero is the same as `Strict`.
    Depth(u32),
}

impl Backfill {
    /// How many tasks may reserve room, with this setting or with none.
    pub(super) fn depth(backfill: Option<Self>) -> usize {
        match backfill {
            None => 16,
            Some(Self::Strict) => 0,
            Some(Self::Easy) => 1,
            Some(Self::Conservative) => 1000,
            Some(Self::Depth(depth)) => depth as usize,
        }
    }
}
