//! The tasks of a queueing replay, from arrival to end, and the scheduler that runs them.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use slotwise::cluster::{Cluster, PlacementId};
use slotwise::scheduler::{
    AttemptId, Dependency, JobId, Outcome, Scheduler, Started, Task, TaskId, Wait,
};

use super::rules::QueueRules;
use crate::replay::args::BackfillName;
use crate::replay::chart::Curve;
use crate::replay::format;
use crate::replay::input::{NodeRow, TaskRow, TaskShape, Workload, WorkloadTasks};
use crate::replay::meter::ReplayMeter;
use crate::replay::output::{Placements, Stay};
use crate::replay::timeline::{TaskArrival, Timeline, TimelineEvent};

/// What has become of the tasks of a job or a quota, or of all.
#[derive(Clone, Default, Serialize)]
pub(super) struct TaskTally {
    pub(super) tasks: u64,
    pub(super) succeeded: u64,
    pub(super) failed: u64,
    pub(super) running: u64,
    pub(super) restarts: u64,
    pub(super) peak_parallel: u64,
    #[serde(serialize_with = "format::as_tidy")]
    pub(super) mean_wait_seconds: f64,
    #[serde(serialize_with = "format::as_tidy")]
    pub(super) max_wait_seconds: f64,
    #[serde(serialize_with = "format::as_tidy")]
    pub(super) makespan_seconds: f64,
    #[serde(skip)]
    started: u64,
}

impl TaskTally {
    pub(super) fn ended(&self) -> u64 {
        self.succeeded + self.failed
    }

    pub(super) fn unfinished(&self) -> u64 {
        self.tasks - self.ended()
    }

    fn waiting(&self) -> u64 {
        self.unfinished() - self.running
    }
}

pub(crate) struct Submitted {
    id: TaskId,
    pub(crate) row: usize,
    /// From its arrival to its first start, once it has had one.
    pub(crate) wait: Option<Duration>,
}

#[derive(Clone, Copy)]
struct RunningTask {
    attempt: AttemptId,
    /// In [`TaskQueue::submitted`].
    position: usize,
    due: Option<Duration>,
}

/// Over seconds since the first arrival.
#[derive(Default)]
pub(super) struct QueueCurves {
    pub(super) nodes: Curve,
    pub(super) running: Curve,
    pub(super) waiting: Curve,
}

/// The tasks that still wait when the run ends, by reason.
#[derive(Default, Serialize)]
pub(crate) struct Leftovers {
    pub(super) unschedulable: Leftover,
    pub(crate) no_room: Leftover,
    pub(super) limit: Leftover,
    pub(super) quota: Leftover,
    pub(super) dependency: Leftover,
    pub(super) failed_dependency: Leftover,
    /// The unschedulable ones.
    #[serde(skip)]
    pub(crate) unfit_by_shape: Vec<u64>,
}

#[derive(Default, Serialize)]
#[serde(transparent)]
pub(crate) struct Leftover {
    pub(crate) count: u64,
    #[serde(skip)]
    pub(super) example: Option<String>,
}

/// Times count from the first arrival.
pub(crate) struct TaskQueue<'a> {
    pub(super) workload: &'a Workload,
    pub(super) rules: &'a QueueRules<'a>,
    pub(super) scheduler: Scheduler,
    pub(crate) now: Duration,
    /// The first arrival, in the task file's terms.
    pub(crate) origin: Duration,
    pub(crate) meter: ReplayMeter<'a>,
    pub(super) total: TaskTally,
    pub(super) by_job: Vec<TaskTally>,
    pub(super) by_quota: Vec<TaskTally>,
    /// In the order of arrival, which is that of the ids.
    pub(crate) submitted: Vec<Submitted>,
    /// No more nodes than this were ever busy at once.
    pub(crate) peak_placements: u64,
    /// Kept only if they are wanted.
    pub(super) curves: Option<QueueCurves>,
    /// For each of `submitted`, likewise.
    pub(super) stays: Option<Vec<Stay>>,
    shapes: &'a [TaskShape],
    /// The last task of each shape, which serves the next too: a wide gang is dear to copy.
    spare_tasks: Vec<Option<Task>>,
    /// Whether the scheduler is told how long tasks will run.
    plans_ahead: bool,
    job_of_row: Vec<JobId>,
    timeline: Timeline<'a, RunningTask>,
    /// For each row that has arrived, the position of its first task in `submitted`.
    first_of_row: Vec<usize>,
    placements: u64,
    /// Kept only if nodes may go. A gang is here once for each of its nodes.
    on_nodes: Option<HashMap<PlacementId, RunningTask>>,
}

impl<'a> TaskQueue<'a> {
    /// `shapes` stand in for the workload's own.
    pub(crate) fn new(
        workload: &'a Workload,
        rules: &'a QueueRules,
        idle: Cluster,
        shapes: &'a [TaskShape],
        backfill: Option<BackfillName>,
    ) -> Result<TaskQueue<'a>> {
        let (tasks, origin) = (&workload.tasks, workload.tasks.first_arrival());
        let meter = ReplayMeter::new(workload, &idle);
        let mut scheduler = Scheduler::new(idle);
        scheduler.set_backfill(backfill.map(BackfillName::rule));
        Ok(TaskQueue {
            workload,
            rules,
            job_of_row: rules.apply(&tasks.jobs, &mut scheduler)?,
            scheduler,
            now: Duration::ZERO,
            origin,
            meter,
            total: TaskTally::default(),
            by_job: vec![TaskTally::default(); tasks.jobs.settings.len()],
            by_quota: vec![TaskTally::default(); rules.quotas.all.len()],
            submitted: Vec::with_capacity(tasks.count() as usize),
            peak_placements: 0,
            curves: None,
            stays: None,
            shapes,
            spare_tasks: vec![None; shapes.len()],
            plans_ahead: backfill.is_some(),
            timeline: Timeline::new(&tasks.rows, submissions(tasks, origin)),
            first_of_row: vec![0; tasks.rows.len()],
            placements: 0,
            on_nodes: rules.autoscale.is_some().then(HashMap::new),
        })
    }

    /// Replays the next moment at which a task arrives or ends, and gives whether there was one.
    pub(crate) fn step(&mut self) -> Result<bool> {
        let Some(next) = self.next_event() else { return Ok(false) };
        self.advance(next)?;
        self.dispatch()?;
        Ok(true)
    }

    pub(super) fn next_event(&self) -> Option<Duration> {
        self.timeline.next_time()
    }

    /// Moves the clock, ends the tasks that are due, and submits those that arrive.
    pub(super) fn advance(&mut self, now: Duration) -> Result<()> {
        if now > self.now {
            self.trace(self.now.as_secs_f64());
            self.meter.pass(now - self.now);
            self.now = now;
        }
        while let Some((_, event)) = self.timeline.pop(now) {
            match event {
                TimelineEvent::Arrival(arrival) => self.submit(arrival)?,
                TimelineEvent::Departure(task) => {
                    let fails = self.row_at(task.position).fails;
                    self.end(task, if fails { Outcome::Failed } else { Outcome::Succeeded })?;
                }
            }
        }
        Ok(())
    }

    /// Extends the curves with the present state.
    pub(super) fn trace(&mut self, seconds: f64) {
        if let Some(curves) = &mut self.curves {
            curves.nodes.step(seconds, self.scheduler.cluster().node_count() as f64);
            curves.running.step(seconds, self.total.running as f64);
            curves.waiting.step(seconds, self.total.waiting() as f64);
        }
    }

    /// It looks from the end, since most tasks that start have come lately.
    fn position_of(&self, task: TaskId) -> usize {
        let mut froms = (0..usize::BITS).map(|it| self.submitted.len().saturating_sub(1 << it));
        let from = froms.find(|from| self.submitted[*from].id <= task).unwrap_or(0);
        from + self.submitted[from..].partition_point(|it| it.id < task)
    }

    fn row_at(&self, position: usize) -> &'a TaskRow {
        &self.workload.tasks.rows[self.submitted[position].row]
    }

    fn submit(&mut self, TaskArrival { number, row, copy }: TaskArrival) -> Result<()> {
        let WorkloadTasks { rows, jobs, .. } = &self.workload.tasks;
        if copy == 0 {
            self.first_of_row[row] = number;
        }
        let (shape, dependencies) = (rows[row].shape, &jobs.dependencies[row]);
        let limit = self.rules.estimate(&rows[row]).filter(|_| self.plans_ahead);
        let is_reusable = dependencies.is_empty() && limit.is_some() == self.plans_ahead;
        let mut task = match self.spare_tasks[shape].take_if(|_| is_reusable) {
            Some(spare) => spare,
            None => self.shapes[shape].task(),
        };
        task = task.priority(self.rules.priorities[row]);
        if let Some(limit) = limit {
            task = task.time_limit(limit);
        }
        for &other in dependencies {
            let of_row = &self.submitted[self.first_of_row[other]..];
            let of_row = of_row.iter().take(rows[other].batch.count as usize);
            task = of_row.fold(task, |task, earlier| task.after(earlier.id, Dependency::Success));
        }
        let id = self.scheduler.submit_task(self.job_of_row[row], &task)?;
        if is_reusable {
            self.spare_tasks[shape] = Some(task);
        }
        self.submitted.push(Submitted { id, row, wait: None });
        self.meter.arrive(&self.shapes[shape]);
        self.tally(row, |tally| tally.tasks += 1);
        Ok(())
    }

    /// Starts every task that can start.
    pub(super) fn dispatch(&mut self) -> Result<()> {
        self.scheduler.dispatch_at(self.now).into_iter().try_for_each(|task| self.start(task))?;
        self.meter.note_peaks();
        Ok(())
    }

    /// A running task's placements, or none if nothing here has a use for them.
    fn placed(&self, task: TaskId, shape: &TaskShape) -> Result<Vec<PlacementId>> {
        let is_needed = !shape.holds_its_demand || self.stays.is_some() || self.on_nodes.is_some();
        Ok(if is_needed { self.scheduler.placements(task)? } else { Vec::new() })
    }

    fn start(&mut self, started: Started) -> Result<()> {
        let position = self.position_of(started.task());
        let (row, attempt, now) = (self.row_at(position), started.attempt(), self.now);
        let task = RunningTask { attempt, position, due: row.times.duration.map(|run| now + run) };
        if let Some(due) = task.due {
            self.timeline.depart_at(due, position, task);
        }
        let shape = &self.shapes[row.shape];
        let (placed, cluster) = (self.placed(started.task(), shape)?, self.scheduler.cluster());
        self.meter.start(shape, &placed, cluster)?;
        self.placements += shape.nodes();
        self.peak_placements = self.peak_placements.max(self.placements);
        if let Some(on_nodes) = &mut self.on_nodes {
            on_nodes.extend(placed.iter().map(|placement| (*placement, task)));
        }
        if let Some(stays) = &mut self.stays {
            stays[position] = Stay::begin(self.origin + now, &placed, cluster)?;
        }
        let submitted = &mut self.submitted[position];
        let wait = submitted.wait.is_none().then(|| self.origin + now - row.times.arrival);
        submitted.wait = submitted.wait.or(wait);
        self.tally(self.submitted[position].row, |tally| {
            tally.running += 1;
            tally.peak_parallel = tally.peak_parallel.max(tally.running);
            if let Some(wait) = wait.map(|wait| wait.as_secs_f64()) {
                tally.started += 1;
                tally.mean_wait_seconds += (wait - tally.mean_wait_seconds) / tally.started as f64;
                tally.max_wait_seconds = tally.max_wait_seconds.max(wait);
            }
        });
        Ok(())
    }

    /// Ends the task that has a placement, unless it has ended with another of its nodes.
    pub(super) fn cut_short(&mut self, at: PlacementId, outcome: Outcome) -> Result<()> {
        let Some(&task) = self.on_nodes.as_ref().and_then(|it| it.get(&at)) else { return Ok(()) };
        task.due.into_iter().for_each(|due| self.timeline.call_off(due, task.position));
        self.end(task, outcome)
    }

    /// Also removes the drained nodes that this empties.
    fn end(&mut self, task: RunningTask, outcome: Outcome) -> Result<()> {
        let (shape, now) = (&self.shapes[self.row_at(task.position).shape], self.now);
        let placed = self.placed(task.attempt.task(), shape)?;
        let (cluster, mut emptied) = (self.scheduler.cluster(), Vec::new());
        self.meter.end(shape, &placed, cluster)?;
        self.placements -= shape.nodes();
        if let Some(on_nodes) = &mut self.on_nodes {
            for placement in placed {
                on_nodes.remove(&placement);
                let node = cluster.node(cluster.placement(placement)?.node());
                let node = node.filter(|node| node.is_drained() && node.placements().len() == 1);
                emptied.extend(node.map(|node| node.name().to_owned()));
            }
        }
        self.scheduler.finish(task.attempt, outcome)?;
        emptied.iter().try_for_each(|node| self.remove_node(node))?;
        if outcome != Outcome::Requeue {
            self.meter.leave(shape);
        }
        if let Some(stays) = &mut self.stays {
            stays[task.position].end = Some(self.origin + now);
        }
        self.tally(self.submitted[task.position].row, |tally| {
            tally.running -= 1;
            match outcome {
                Outcome::Succeeded => tally.succeeded += 1,
                Outcome::Requeue => return tally.restarts += 1,
                _ => tally.failed += 1,
            }
            tally.makespan_seconds = now.as_secs_f64();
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

    fn tally(&mut self, row: usize, change: impl Fn(&mut TaskTally)) {
        change(&mut self.total);
        change(&mut self.by_job[self.workload.tasks.jobs.of_row[row]]);
        self.rules.quotas.over_row(row).for_each(|quota| change(&mut self.by_quota[quota]));
    }

    /// The row and the wait of each task that has started.
    pub(crate) fn waits(&self) -> impl Iterator<Item = (&'a TaskRow, Duration)> {
        let rows = &self.workload.tasks.rows;
        self.submitted.iter().filter_map(|task| Some((&rows[task.row], task.wait?)))
    }

    /// `unfit` has the tasks that no node could hold, if the nodes that are up do not show that.
    pub(crate) fn leftovers(&self, unfit: Option<&HashSet<TaskId>>) -> Result<Leftovers> {
        let mut left =
            Leftovers { unfit_by_shape: vec![0; self.shapes.len()], ..Leftovers::default() };
        if self.total.waiting() == 0 {
            return Ok(left);
        }
        for (position, task) in self.submitted.iter().enumerate() {
            let Some(wait) = self.scheduler.why_waiting(task.id)? else { continue };
            let is_unfit = match unfit {
                Some(unfit) => unfit.contains(&task.id),
                None => matches!(wait, Wait::Unschedulable { .. }),
            };
            left.unfit_by_shape[self.row_at(position).shape] += u64::from(is_unfit);
            let tasks = match wait {
                _ if is_unfit => &mut left.unschedulable,
                Wait::FailedDependency { .. } => &mut left.failed_dependency,
                Wait::Dependency { .. } => &mut left.dependency,
                Wait::JobLimit { .. } | Wait::NamedLimit { .. } | Wait::GlobalLimit { .. } => {
                    &mut left.limit
                }
                Wait::Quota { .. } => &mut left.quota,
                _ => &mut left.no_room,
            };
            tasks.count += 1;
            tasks.example.get_or_insert_with(|| self.name(position));
        }
        Ok(left)
    }

    /// The name of the task that was submitted at that position.
    fn name(&self, position: usize) -> String {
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
fn submissions(tasks: &WorkloadTasks, origin: Duration) -> impl Iterator<Item = (Duration, usize)> {
    let mut times: Vec<_> = tasks.rows.iter().map(|row| row.times.arrival - origin).collect();
    for &row in &tasks.jobs.dependency_order {
        let dependencies = tasks.jobs.dependencies[row].iter();
        times[row] = dependencies.map(|other| times[*other]).fold(times[row], Duration::max);
    }
    tasks.jobs.dependency_order.iter().map(move |row| (times[*row], *row))
}
