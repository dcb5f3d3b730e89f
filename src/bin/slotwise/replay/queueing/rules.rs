//! The queueing flags, checked against the workload and put to a scheduler.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail};
use slotwise::scheduler::{Job, JobId, Limit, Scheduler};

use super::autoscaler::AutoscaleRule;
use super::quotas::QuotaTree;
use crate::replay::args::{BackfillName, Estimates, QueueArgs, ReplayArgs};
use crate::replay::format::counted;
use crate::replay::input::{JobSettings, RowJobs, RowTimes, TaskRow, Workload, WorkloadTasks};
use crate::replay::memory::{self, MemoryBudget};

pub(crate) struct QueueRules<'a> {
    args: &'a QueueArgs,
    pub(crate) backfill: Option<BackfillName>,
    pub(super) quotas: QuotaTree,
    /// What the scheduler is told of each row's priority.
    pub(super) priorities: Vec<i32>,
    /// With all of one replay charged but its nodes.
    pub(crate) budget: MemoryBudget,
    pub(super) autoscale: Option<AutoscaleRule>,
    /// Whether to work out what only a plot shows.
    pub(super) has_plot: bool,
}

impl<'a> QueueRules<'a> {
    pub(crate) fn new(all: &'a ReplayArgs, workload: &Workload) -> Result<Self> {
        let args = &all.queueing;
        check_limits(args, &workload.tasks.jobs.settings)?;
        let quotas = QuotaTree::new(args, workload)?;
        let mut budget =
            memory::check_queueing(workload, args.adds_nodes(), all.placements.is_some())?;
        let count = quotas.all.len() as u64;
        budget.charge(count * MemoryBudget::QUOTA, || counted(count, "quota"))?;
        let rule = args.autoscale.as_deref();
        let autoscale =
            rule.map(|rule| AutoscaleRule::new(rule, args, workload, budget)).transpose()?;
        let (jobs, backfill) = (&workload.tasks.jobs, args.backfill_for(workload.tasks.kind));
        // Only fair share, or a queue without backfill, lets jobs and quotas take turns.
        let takes_turns = backfill.is_none() || args.fair_share.is_some();
        let is_one_line = jobs.settings.len() <= 1 && quotas.all.is_empty();
        Ok(QueueRules {
            args,
            backfill,
            priorities: if takes_turns || is_one_line {
                jobs.priorities.clone()
            } else {
                places_in_line(&workload.tasks)
            },
            quotas,
            budget,
            autoscale,
            has_plot: all.plot.is_some(),
        })
    }

    /// How long backfill expects a row's tasks to run; `None` is for ever.
    pub(super) fn estimate(&self, row: &TaskRow) -> Option<Duration> {
        row.times
            .limit
            .filter(|_| self.args.estimates != Some(Estimates::Exact))
            .or(row.times.duration)
    }

    /// Sets the limits and quotas, adds the jobs, and gives the job of each row.
    ///
    /// A scheduler's job has one quota, so a job of the file becomes one for each quota of its rows.
    pub(super) fn apply(&self, jobs: &RowJobs, to: &mut Scheduler) -> Result<Vec<JobId>> {
        to.set_half_life(self.args.fair_share);
        to.set_limit(Limit::Global, self.args.max_parallel)?;
        for (name, max) in &self.args.limit {
            to.set_limit(Limit::Named(name), Some(*max))?;
        }
        for (position, quota) in self.quotas.all.iter().enumerate() {
            to.set_quota(&position.to_string(), quota.terms.clone())?;
        }
        let of_rows = || jobs.of_row.iter().copied().zip(self.quotas.of_row.iter().copied());
        let mut parts = BTreeSet::new();
        parts.extend(of_rows());
        let parts = Vec::from_iter(parts);
        let mut ids = BTreeMap::new();
        for parts in parts.chunk_by(|one, next| one.0 == next.0) {
            let position = parts[0].0;
            let settings = &jobs.settings[position];
            let mut job =
                settings.limits.iter().flatten().fold(Job::new(), |job, name| job.limited_by(name));
            job = match settings.max_parallel {
                Some(max) if parts.len() > 1 => {
                    // No limit of the file's has a `|` in its name.
                    let shared = format!("job|{position}");
                    to.set_limit(Limit::Named(&shared), Some(max))?;
                    job.limited_by(shared)
                }
                max => max.into_iter().fold(job, Job::max_parallel),
            };
            for part in parts {
                let quota = part.1.map(|quota| quota.to_string());
                let job = quota.into_iter().fold(job.clone(), Job::charged_to);
                ids.insert(*part, to.add_job(ids.len().to_string(), job)?);
            }
        }
        Ok(of_rows().map(|part| ids[&part]).collect())
    }
}

/// A priority for each row that puts all of them in one line, by their own priority and then by
/// arrival, whatever their jobs and quotas.
fn places_in_line(WorkloadTasks { rows, jobs, .. }: &WorkloadTasks) -> Vec<i32> {
    let mut line = jobs.dependency_order.clone();
    line.sort_by_key(|row| (Reverse(jobs.priorities[*row]), rows[*row].times.arrival));
    let mut priorities = vec![0; rows.len()];
    line.into_iter().zip(0..).for_each(|(row, place): (_, i32)| priorities[row] = -place);
    priorities
}

fn check_limits(args: &QueueArgs, jobs: &[JobSettings]) -> Result<()> {
    let used = || jobs.iter().flat_map(|job| job.limits.iter().flatten());
    if let Some(name) = used().find(|name| args.limit.iter().all(|(given, _)| given != *name)) {
        bail!("the task file names the limit `{name}`; give its size with --limit {name}=N");
    }
    if let Some((name, _)) = args.limit.iter().find(|(name, _)| used().all(|used| used != name)) {
        bail!("no job has `{name}` in its `limits` column, so --limit would hold nothing back");
    }
    Ok(())
}

/// What a reader of the results should know of the tasks' time limits.
pub(crate) fn notes_on_limits(
    rows: &[TaskRow],
    backfill: Option<BackfillName>,
    estimates: Option<Estimates>,
) -> Vec<String> {
    let note = |is_so: fn(&RowTimes) -> bool, fact: &str| {
        let tasks = rows.iter().filter(|row| is_so(&row.times)).map(|row| row.batch.count).sum();
        (tasks > 0).then(|| format!("{} {fact}", counted(tasks, "task")))
    };
    let notes = match backfill {
        None => vec![note(
            |it| it.limit.is_some(),
            "had a time limit, which plays no part without --backfill",
        )],
        Some(rule) if rule == BackfillName::None || estimates == Some(Estimates::Exact) => vec![],
        Some(_) => vec![
            note(
                |it| it.limit.is_some_and(|limit| it.duration.is_none_or(|run| run > limit)),
                "ran past the time limit, which stops no task here",
            ),
            note(
                |it| it.limit.is_none() && it.duration.is_some(),
                "had no time limit, so backfill has exact estimates, as no real queue does",
            ),
        ],
    };
    notes.into_iter().flatten().collect()
}
