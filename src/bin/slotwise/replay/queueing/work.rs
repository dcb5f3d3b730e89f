//! The tasks of a queueing replay, from arrival to end, and the scheduler that runs them.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use slotwise::cluster::{Cluster, PlacementId};
use slotwise::scheduler::{AttemptId, Dependency, JobId, Outcome, Scheduler, Started, TaskId};

use super::meter::Meter;
use super::settings::Settings;
use crate::replay::args::BackfillName;
use crate::replay::clock::{Arrival, Clock, Event};
use crate::replay::input::{NodeRow, Shape, Tasks, Workload};
use crate::replay::placements::{Placements, Stay};
use crate::replay::waits::Waits;

/// What differs between replays of one workload.
pub(crate) struct Setup<'a> {
    /// Idle, and with its policy.
    pub(crate) cluster: Cluster,
    /// In place of the workload's own.
    pub(crate) shapes: &'a [Shape],
    pub(crate) backfill: Option<BackfillName>,
}

/// What has become of the tasks of a job or a quota, or of all.
#[derive(Clone, Default)]
pub(super) struct Progress {
    pub(super) tasks: u64,
    pub(super) started: u64,
    pub(super) running: u64,
    pub(super) peak_running: u64,
    pub(super) succeeded: u64,
    pub(super) failed: u64,
    pub(super) restarts: u64,
    pub(super) total_wait_seconds: f64,
    pub(super) longest_wait: Duration,
    pub(super) last_end: Duration,
}

impl Progress {
    pub(super) fn waiting(&self) -> u64 {
        self.tasks - self.running - self.succeeded - self.failed
    }
}

pub(super) struct Submitted {
    pub(super) id: TaskId,
    pub(super) row: usize,
}

#[derive(Clone, Copy)]
struct Running {
    attempt: AttemptId,
    /// In `Work::submitted`.
    position: usize,
    due: Option<Duration>,
}

/// Times count from the first arrival.
pub(super) struct Work<'a> {
    pub(super) scheduler: Scheduler,
    pub(super) total: Progress,
    pub(super) by_job: Vec<Progress>,
    pub(super) by_quota: Vec<Progress>,
    pub(super) waits: Waits,
    /// The row of each of the waits.
    pub(super) started_rows: Vec<usize>,
    pub(super) peak_placements: u64,
    pub(super) meter: Meter<'a>,
    /// The first arrival, in the task file's terms.
    pub(super) origin: Duration,
    workload: &'a Workload,
    settings: &'a Settings<'a>,
    shapes: &'a [Shape],
    /// Whether the scheduler is told how long tasks will run.
    plans_ahead: bool,
    job_of_row: Vec<JobId>,
    clock: Clock<'a, Running>,
    /// In the order of arrival, which is that of the ids.
    pub(super) submitted: Vec<Submitted>,
    /// For each row that has arrived, the position of its first task in `submitted`.
    first_of_row: Vec<usize>,
    /// For each of `submitted`, if the placements are wanted.
    stays: Option<Vec<Stay>>,
    /// A gang is here once for each of its nodes.
    running: HashMap<PlacementId, Running>,
}

impl<'a> Work<'a> {
    pub(super) fn new(
        workload: &'a Workload,
        settings: &'a Settings,
        Setup { cluster, shapes, backfill }: Setup<'a>,
        keeps_stays: bool,
    ) -> Result<Work<'a>> {
        let tasks = &workload.tasks;
        let origin = tasks.rows.iter().map(|row| row.times.arrival).min().unwrap_or_default();
        let meter = Meter::new(&workload.nodes.resources, &cluster);
        let mut scheduler = Scheduler::new(cluster);
        scheduler.set_backfill(backfill.map(BackfillName::rule));
        Ok(Work {
            job_of_row: settings.apply(&tasks.jobs, &mut scheduler)?,
            scheduler,
            total: Progress::default(),
            by_job: vec![Progress::default(); tasks.jobs.settings.len()],
            by_quota: vec![Progress::default(); settings.quotas.all.len()],
            waits: Waits::default(),
            started_rows: Vec::new(),
            peak_placements: 0,
            meter,
            origin,
            workload,
            settings,
            shapes,
            plans_ahead: backfill.is_some(),
            clock: Clock::new(&tasks.rows, submissions(tasks, origin)),
            submitted: Vec::new(),
            first_of_row: vec![0; tasks.rows.len()],
            stays: keeps_stays.then(|| vec![Stay::default(); tasks.count() as usize]),
            running: HashMap::new(),
        })
    }

    pub(super) fn next_event(&self) -> Option<Duration> {
        self.clock.next_time()
    }

    /// Ends the tasks that are due, and submits those that arrive.
    pub(super) fn advance(&mut self, now: Duration) -> Result<()> {
        while let Some((_, event)) = self.clock.pop(now) {
            match event {
                Event::Arrival(arrival) => self.submit(arrival)?,
                Event::Departure(task) => {
                    let fails = self.workload.tasks.rows[self.submitted[task.position].row].fails;
                    self.end(task, if fails { Outcome::Failed } else { Outcome::Succeeded }, now)?;
                }
            }
        }
        Ok(())
    }

    fn submit(&mut self, Arrival { number, row, copy }: Arrival) -> Result<()> {
        let Tasks { rows, jobs, .. } = &self.workload.tasks;
        if copy == 0 {
            self.first_of_row[row] = number;
        }
        let mut task = self.shapes[rows[row].shape].task();
        if let Some(limit) = self.settings.estimate(&rows[row]).filter(|_| self.plans_ahead) {
            task = task.time_limit(limit);
        }
        for &other in &jobs.dependencies[row] {
            let of_row = &self.submitted[self.first_of_row[other]..];
            let of_row = of_row.iter().take(rows[other].batch.count as usize);
            task = of_row.fold(task, |task, earlier| task.after(earlier.id, Dependency::Success));
        }
        let id = self.scheduler.submit_task(self.job_of_row[row], &task)?;
        self.submitted.push(Submitted { id, row });
        self.tally(row, |progress| progress.tasks += 1);
        Ok(())
    }

    /// Starts every task that can start.
    pub(super) fn dispatch(&mut self, now: Duration) -> Result<()> {
        self.scheduler.dispatch_at(now).into_iter().try_for_each(|task| self.start(task, now))
    }

    fn start(&mut self, started: Started, now: Duration) -> Result<()> {
        let position = self.submitted.partition_point(|task| task.id < started.task());
        let (attempt, row) = (started.attempt(), self.submitted[position].row);
        let times = self.workload.tasks.rows[row].times;
        let task = Running { attempt, position, due: times.duration.map(|run| now + run) };
        if let Some(due) = task.due {
            self.clock.depart_at(due, position, task);
        }
        let (placed, cluster) =
            (self.scheduler.placements(started.task())?, self.scheduler.cluster());
        self.running.extend(placed.iter().map(|placement| (*placement, task)));
        self.peak_placements = self.peak_placements.max(self.running.len() as u64);
        self.meter.start(&placed, cluster)?;
        if let Some(stays) = &mut self.stays {
            stays[position] = Stay::begin(self.origin + now, &placed, cluster)?;
        }
        let wait = (attempt.number() == 1).then(|| now - (times.arrival - self.origin));
        wait.into_iter().for_each(|wait| self.waits.add(wait, times.duration));
        self.started_rows.extend(wait.map(|_| row));
        self.tally(row, |progress| {
            progress.running += 1;
            progress.peak_running = progress.peak_running.max(progress.running);
            if let Some(wait) = wait {
                progress.started += 1;
                progress.total_wait_seconds += wait.as_secs_f64();
                progress.longest_wait = progress.longest_wait.max(wait);
            }
        });
        Ok(())
    }

    /// Ends the task that has a placement, unless it has ended with another of its nodes.
    pub(super) fn cut_short(&mut self, at: PlacementId, how: Outcome, now: Duration) -> Result<()> {
        let Some(&task) = self.running.get(&at) else { return Ok(()) };
        task.due.into_iter().for_each(|due| self.clock.call_off(due, task.position));
        self.end(task, how, now)
    }

    /// Also removes the drained nodes that this empties.
    fn end(&mut self, task: Running, outcome: Outcome, now: Duration) -> Result<()> {
        let placed = self.scheduler.placements(task.attempt.task())?;
        let (cluster, mut emptied) = (self.scheduler.cluster(), Vec::new());
        self.meter.end(&placed, cluster)?;
        for placement in placed {
            self.running.remove(&placement);
            let node = cluster.node(cluster.placement(placement)?.node());
            let node = node.filter(|node| node.is_drained() && node.placements().len() == 1);
            emptied.extend(node.map(|node| node.name().to_owned()));
        }
        self.scheduler.finish(task.attempt, outcome)?;
        emptied.iter().try_for_each(|node| self.remove_node(node))?;
        if let Some(stays) = &mut self.stays {
            stays[task.position].end = Some(self.origin + now);
        }
        self.tally(self.submitted[task.position].row, |progress| {
            progress.running -= 1;
            match outcome {
                Outcome::Succeeded => progress.succeeded += 1,
                Outcome::Requeue => return progress.restarts += 1,
                _ => progress.failed += 1,
            }
            progress.last_end = now;
        });
        Ok(())
    }

    pub(super) fn add_node(&mut self, name: &str, like: &NodeRow) -> Result<()> {
        self.scheduler.add_node(name, like.node())?;
        self.meter.add_node(like.host());
        Ok(())
    }

    /// Removes an idle node.
    pub(super) fn remove_node(&mut self, name: &str) -> Result<()> {
        let node = self.scheduler.cluster().node(name).context("there is no such node")?;
        self.meter.remove_node(node.host());
        self.scheduler.remove_node(name)?;
        Ok(())
    }

    fn tally(&mut self, row: usize, change: impl Fn(&mut Progress)) {
        change(&mut self.total);
        change(&mut self.by_job[self.workload.tasks.jobs.of_row[row]]);
        if let Some(quota) = self.settings.quotas.of_row[row] {
            change(&mut self.by_quota[quota]);
        }
    }

    /// The name of the task that was submitted at that position.
    pub(super) fn name(&self, position: usize) -> String {
        let row = self.submitted[position].row;
        self.workload.tasks.rows[row].batch.member((position - self.first_of_row[row]) as u64)
    }

    pub(super) fn write_placements(&self, placements: &mut Placements) -> Result<()> {
        let mut tasks = self.submitted.iter().zip(self.stays.iter().flatten()).enumerate();
        tasks.try_for_each(|(position, (task, stay))| {
            let submit = self.workload.tasks.rows[task.row].times.arrival;
            placements.add(&self.name(position), submit, stay)
        })
    }
}

/// When each row is submitted. That is after those it depends on, and it could not run earlier.
fn submissions(tasks: &Tasks, origin: Duration) -> impl Iterator<Item = (Duration, usize)> {
    let mut times: Vec<_> = tasks.rows.iter().map(|row| row.times.arrival - origin).collect();
    for &row in &tasks.jobs.dependency_order {
        let dependencies = tasks.jobs.dependencies[row].iter();
        times[row] = dependencies.map(|other| times[*other]).fold(times[row], Duration::max);
    }
    tasks.jobs.dependency_order.iter().map(move |row| (times[*row], *row))
}
