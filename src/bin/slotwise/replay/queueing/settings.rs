//! The queueing flags, checked against the workload.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail, ensure};
use slotwise::autoscale::formula::Metrics;
use slotwise::scheduler::{Job, JobId, Limit, Scheduler};

use crate::formula::FormulaFile;
use crate::replay::args::{Args, BackfillName, Estimates, QueueArgs};
use crate::replay::footprint;
use crate::replay::format::{counted, time};
use crate::replay::input::{Budget, CALENDAR_TIMES, JobSettings, Jobs, TaskRow, Workload};
use crate::replay::quotas::Quotas;

/// A formula is sampled and evaluated however little happens, so this bounds a run's time.
const MAX_FORMULA_STEPS: u32 = 2_000_000;
const AZURE_INTERVALS: RangeInclusive<Duration> =
    Duration::from_mins(5)..=Duration::from_hours(168);

pub(crate) struct Settings<'a> {
    pub(super) args: &'a QueueArgs,
    pub(crate) backfill: Option<BackfillName>,
    pub(super) quotas: Quotas,
    /// With all but the nodes charged.
    pub(crate) budget: Budget,
    pub(super) autoscale: Option<Autoscale>,
    /// Whether to work out what only a plot shows.
    pub(super) has_plot: bool,
}

pub(super) struct Autoscale {
    /// `None` follows the nodes needed.
    pub(super) formula: Option<FormulaFile>,
    pub(super) interval: Duration,
    pub(super) start_delay: Duration,
    pub(super) sample_delay: Duration,
    /// The first arrival, on a formula's clock.
    pub(super) start: SystemTime,
    /// With all but the nodes charged.
    pub(super) budget: Budget,
}

impl<'a> Settings<'a> {
    pub(crate) fn new(all: &'a Args, workload: &Workload) -> Result<Self> {
        let args = &all.queueing;
        check_limits(args, &workload.tasks.jobs.settings)?;
        let quotas = Quotas::new(&args.user_quota, &args.account_quota, workload)?;
        quotas.warning.iter().for_each(|warning| workload.warn(warning));
        let mut budget =
            footprint::check_queueing(workload, args.adds_nodes(), all.placements.is_some())?;
        let count = quotas.all.len() as u64;
        budget.charge(count * Budget::QUOTA, || counted(count, "quota"))?;
        let rule = args.autoscale.as_deref();
        let autoscale =
            rule.map(|rule| Autoscale::new(rule, args, workload, budget)).transpose()?;
        Ok(Settings {
            args,
            backfill: args.backfill_for(workload.tasks.kind),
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
    pub(super) fn apply(&self, jobs: &Jobs, to: &mut Scheduler) -> Result<Vec<JobId>> {
        to.set_limit(Limit::Global, self.args.max_parallel)?;
        for (name, max) in &self.args.limit {
            to.set_limit(Limit::Named(name), Some(*max))?;
        }
        for (position, (.., terms)) in self.quotas.all.iter().enumerate() {
            to.set_quota(&position.to_string(), terms.clone())?;
        }
        let of_rows = || jobs.of_row.iter().copied().zip(self.quotas.of_row.iter().copied());
        let parts = Vec::from_iter(BTreeSet::from_iter(of_rows()));
        let mut ids = BTreeMap::new();
        for parts in parts.chunk_by(|one, next| one.0 == next.0) {
            let position = parts[0].0;
            let settings = &jobs.settings[position];
            let mut job = Job::new().priority(settings.priority.unwrap_or(0));
            job = settings.limits.iter().flatten().fold(job, |job, name| job.limited_by(name));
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

impl Autoscale {
    fn new(
        rule: &Path,
        args: &QueueArgs,
        workload: &Workload,
        budget: Budget,
    ) -> Result<Autoscale> {
        let is_file = !rule.as_os_str().eq_ignore_ascii_case("needed");
        let formula = is_file.then(|| FormulaFile::load(rule)).transpose()?;
        let times = || workload.tasks.rows.iter().map(|row| row.times);
        let first = times().map(|times| times.arrival).min().unwrap_or_default();
        let last = times().map(|times| times.arrival + times.duration.unwrap_or_default()).max();
        if let Some(formula) = &formula {
            formula.warn()?;
            for warning in formula.formula().warnings() {
                workload.keep_warning(&format!("{}: {warning}", rule.display()));
            }
            if args.start.is_none() && first < CALENDAR_TIMES && formula.formula().reads_clock() {
                workload.warn(
                    "the formula calls time() and the task file has no dates, so its clock starts \
                     in 1970; set it with --start, such as --start 2025-03-03T09:00:00Z",
                );
            }
            if !AZURE_INTERVALS.contains(&args.interval) {
                let interval = time(args.interval.as_secs_f64());
                workload.warn(&format!(
                    "Azure's interval is from 5m to 168h, so it would refuse {interval}"
                ));
            }
        }
        let autoscale = Autoscale {
            formula,
            interval: args.interval,
            start_delay: args.start_delay,
            sample_delay: args.sample_delay,
            start: args.start.unwrap_or(UNIX_EPOCH + first),
            budget,
        };
        autoscale.check_length(last.unwrap_or_default() - first)?;
        Ok(autoscale)
    }

    pub(super) fn check_length(&self, elapsed: Duration) -> Result<()> {
        let longest = self.interval.min(Metrics::SAMPLE_PERIOD) * MAX_FORMULA_STEPS;
        ensure!(
            self.formula.is_none() || elapsed <= longest,
            "the run is over the limit of 2,000,000 samples or evaluations of a formula, which \
             is {} here; shorten it, or use --autoscale needed",
            time(longest.as_secs_f64())
        );
        Ok(())
    }
}
