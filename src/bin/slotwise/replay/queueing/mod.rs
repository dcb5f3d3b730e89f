//! The replay in which tasks wait their turn under a scheduler, while nodes may come and go.

mod autoscaler;
mod fleet;
mod meter;
mod plot;
mod recorded;
mod report;
mod samples;
mod settings;
mod settling;
mod trial;
mod work;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use slotwise::scheduler::Wait;

use self::autoscaler::Autoscaler;
use self::recorded::Recorded;
use self::report::{Curves, JobSummary, QuotaSummary, Service, Summary, TaskSummary, Waiting};
pub(super) use self::settings::Settings;
pub(super) use self::trial::{Trial, trial};
pub(super) use self::work::Setup;
use self::work::Work;
use super::format::tidy;
use super::input::{Tasks, Workload};
use super::placements::Placements;
use super::waits::Waits;
use super::{PolicyName, misfits};

/// Long enough for a formula that waits for some hour of some weekday.
const PATIENCE: Duration = Duration::from_hours(7 * 24);
/// Need is costly, so between evaluations it is worked out about once per pixel of the plot.
const NEED_RESOLUTION: u32 = 500;

pub(super) fn replay(
    workload: &Workload,
    settings: &Settings,
    policy: PolicyName,
    placements: Option<&mut Placements>,
    progress: &ProgressBar,
) -> Result<Summary> {
    let nodes = &workload.nodes;
    let cluster = nodes.cluster(policy.policy())?;
    let setup = Setup { cluster, shapes: &workload.tasks.shapes, backfill: settings.backfill };
    let mut run = Run::new(workload, settings, setup, placements.is_some())?;
    run.play(progress, |_| false)?;
    if run.now.is_zero() {
        // Nothing lasted for any time, so the final state is all there is to draw.
        run.trace(Duration::MAX);
    }
    run.curves.end_at(run.now.as_secs_f64().max(1.0));
    if settings.has_plot {
        run.curves.recorded = recorded::waiting(&workload.tasks.rows, run.work.origin);
    }
    placements.map(|placements| run.work.write_placements(placements)).transpose()?;
    let mut summary = run.summarise(policy)?;
    let autoscale = settings.autoscale.as_ref().filter(|_| !run.stalled);
    if let Some((rule, summary)) = autoscale.zip(summary.autoscale.as_mut()) {
        // The work has its result, which a failure from here on does not take away.
        match run.settle(rule.interval) {
            Ok(settled) => summary.settled = settled,
            Err(error) => workload.warn(&format!("after the work was done, {error:#}")),
        }
    }
    Ok(summary)
}

struct Run<'a> {
    workload: &'a Workload,
    settings: &'a Settings<'a>,
    work: Work<'a>,
    autoscaler: Option<Autoscaler<'a>>,
    now: Duration,
    stalled: bool,
    node_seconds: f64,
    peak_nodes: u64,
    /// When the curve of need was last extended, if it is wanted.
    need_traced: Option<Duration>,
    curves: Curves,
}

impl<'a> Run<'a> {
    fn new(
        workload: &'a Workload,
        settings: &'a Settings,
        setup: Setup<'a>,
        keeps_placements: bool,
    ) -> Result<Run<'a>> {
        let autoscale = settings.autoscale.as_ref();
        Ok(Run {
            workload,
            settings,
            peak_nodes: setup.cluster.node_count() as u64,
            work: Work::new(workload, settings, setup, keeps_placements)?,
            autoscaler: autoscale.map(|rule| Autoscaler::new(rule, &workload.nodes)).transpose()?,
            now: Duration::ZERO,
            stalled: false,
            node_seconds: 0.0,
            need_traced: settings.has_plot.then_some(Duration::ZERO),
            curves: Curves::default(),
        })
    }

    /// Goes on until the work is done or stalls, or the waits so far are reason to stop.
    fn play(
        &mut self,
        progress: &ProgressBar,
        mut stops: impl FnMut(&Waits) -> bool,
    ) -> Result<()> {
        let times = || self.workload.tasks.rows.iter().map(|row| row.times);
        let last_arrival = times().map(|times| times.arrival - self.work.origin).max();
        let longest_task = times().filter_map(|times| times.duration).max().unwrap_or_default();
        let autoscale = self.settings.autoscale.as_ref();
        let lag = autoscale
            .map_or(Duration::ZERO, |rule| rule.interval + rule.start_delay + rule.sample_delay);
        progress.set_length(self.workload.tasks.count());
        while let Some(next) = self.next_moment() {
            let last_progress = self.work.total.last_end.max(last_arrival.unwrap_or_default());
            self.stalled = next > last_progress + longest_task + lag + PATIENCE;
            if self.stalled || stops(&self.work.waits) {
                break;
            }
            self.trace(next);
            self.advance(next)?;
            progress.set_position(self.work.total.succeeded + self.work.total.failed);
        }
        Ok(())
    }

    /// The next arrival or end of a task, or the next node to be ready.
    fn next_change(&self) -> Option<Duration> {
        let ready = self.autoscaler.as_ref().and_then(|scaler| scaler.fleet.next_ready());
        self.work.next_event().into_iter().chain(ready).min()
    }

    /// `None` once no task will arrive or end, and more nodes would start none.
    fn next_moment(&mut self) -> Option<Duration> {
        let change = self.next_change();
        let Some(autoscaler) = &mut self.autoscaler else { return change };
        if self.work.next_event().is_none() && autoscaler.need(&self.work.scheduler).to_add() == 0 {
            return None;
        }
        change.into_iter().chain(autoscaler.next_tick()).min()
    }

    fn advance(&mut self, now: Duration) -> Result<()> {
        self.node_seconds += self.nodes() as f64 * (now - self.now).as_secs_f64();
        self.work.meter.pass(now - self.now);
        self.now = now;
        // The autoscaler looks only after all else that happens at the same moment.
        if self.next_change() == Some(now) {
            self.work.advance(now)?;
            if let Some(autoscaler) = &mut self.autoscaler {
                autoscaler.fleet.join_ready(&mut self.work, now)?;
                autoscaler.note_change(now);
            }
            self.work.dispatch(now)?;
        } else if let Some(autoscaler) = &mut self.autoscaler {
            autoscaler.tick(&mut self.work, now)?;
        }
        self.peak_nodes = self.peak_nodes.max(self.nodes());
        Ok(())
    }

    /// Those that are starting or draining too, as all of them are paid for.
    fn nodes(&self) -> u64 {
        let starting = self.autoscaler.as_ref().map_or(0, |scaler| scaler.fleet.starting());
        self.work.scheduler.cluster().node_count() as u64 + starting
    }

    /// Records the state that lasts from now until `next`.
    fn trace(&mut self, next: Duration) {
        if next == self.now {
            return;
        }
        let (seconds, scheduler) = (self.now.as_secs_f64(), &self.work.scheduler);
        self.curves.nodes.step(seconds, scheduler.cluster().node_count() as f64);
        self.curves.running.step(seconds, self.work.total.running as f64);
        self.curves.waiting.step(seconds, self.work.total.waiting() as f64);
        if let (Some(autoscaler), Some(traced)) = (&mut self.autoscaler, &mut self.need_traced)
            && (autoscaler.knows_need() || next - *traced >= self.now / NEED_RESOLUTION)
        {
            self.curves.need.step(seconds, autoscaler.need(scheduler).nodes() as f64);
            *traced = self.now;
        }
    }

    /// Why the tasks that are still waiting wait, and how many of each shape fit no node.
    fn waiting(&mut self) -> Result<(Waiting, Vec<u64>)> {
        let (scheduler, Tasks { rows, shapes, .. }) = (&self.work.scheduler, &self.workload.tasks);
        // An autoscaled cluster may have no node at all, yet be able to start one that fits.
        let unfit: Option<HashSet<_>> = self.autoscaler.as_mut().map(|autoscaler| {
            let unfit = autoscaler.need(scheduler).unfit().iter();
            unfit.flat_map(|unfit| unfit.tasks()).copied().collect()
        });
        let (mut waiting, mut unfit_by_shape) = (Waiting::default(), vec![0; shapes.len()]);
        for (position, task) in self.work.submitted.iter().enumerate() {
            let Some(wait) = scheduler.why_waiting(task.id)? else { continue };
            let is_unfit = match &unfit {
                Some(unfit) => unfit.contains(&task.id),
                None => matches!(wait, Wait::Unschedulable { .. }),
            };
            unfit_by_shape[rows[task.row].shape] += u64::from(is_unfit);
            let tasks = match wait {
                _ if is_unfit => &mut waiting.unschedulable,
                Wait::FailedDependency { .. } => &mut waiting.failed_dependency,
                Wait::Dependency { .. } => &mut waiting.dependency,
                Wait::JobLimit { .. } | Wait::NamedLimit { .. } | Wait::GlobalLimit { .. } => {
                    &mut waiting.limit
                }
                Wait::Quota { .. } => &mut waiting.quota,
                _ => &mut waiting.no_room,
            };
            tasks.count += 1;
            tasks.example.get_or_insert_with(|| self.work.name(position));
        }
        Ok((waiting, unfit_by_shape))
    }

    fn summarise(&mut self, policy: PolicyName) -> Result<Summary> {
        let (workload, (waiting, unfit_by_shape)) = (self.workload, self.waiting()?);
        let nodes: Vec<_> = match &self.autoscaler {
            Some(autoscaler) => vec![autoscaler.fleet.shape],
            None => workload.nodes.rows.iter().filter(|row| row.batch.count > 0).collect(),
        };
        let autoscale = self.autoscaler.as_ref().map(|autoscaler| autoscaler.summary.clone());
        if let Some(failure) = autoscale.as_ref().and_then(|it| it.first_failure.as_ref()) {
            workload.warn(failure);
        }
        let jobs = workload.tasks.jobs.settings.iter().zip(&self.work.by_job);
        let jobs = jobs.map(|(settings, progress)| JobSummary {
            name: settings.name.clone(),
            max_parallel: settings.max_parallel,
            tasks: TaskSummary::of(progress),
        });
        let quotas = self.settings.quotas.all.iter().zip(&self.work.by_quota);
        let quotas = quotas.map(|((holder, name, _), progress)| QuotaSummary {
            of: *holder,
            name: name.clone(),
            tasks: TaskSummary::of(progress),
        });
        let started = self.work.started_rows.iter().map(|row| &workload.tasks.rows[*row]);
        Ok(Summary {
            policy,
            backfill: self.settings.backfill,
            tasks: TaskSummary::of(&self.work.total),
            service: Service::of(&self.work.waits, &self.work.meter),
            recorded: Recorded::of(started.zip(self.work.waits.all.iter().copied())),
            quotas: quotas.collect(),
            waiting,
            misfits: misfits::explain(workload, &nodes, &unfit_by_shape),
            stalled: self.stalled,
            node_hours: tidy(self.node_seconds / 3600.0),
            peak_nodes: self.peak_nodes,
            autoscale,
            jobs: jobs.collect(),
            curves: std::mem::take(&mut self.curves),
        })
    }
}
