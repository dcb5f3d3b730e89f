//! The memory that a replay may use, and estimates of what its parts take.
//!
//! A few bytes of input can stand for millions of nodes or tasks, so each part is charged before
//! it is built. The sizes are the growth of peak memory in a release build, rounded up.

use std::time::Duration;

use anyhow::{Result, ensure};
use slotwise::Total;

use super::format::{counted, number};
use super::input::{ShapePart, TaskRow, TaskShape, Workload};

/// A file's text is kept while its rows are built, so it may take only this part of the limit.
const FILE_SHARE: u64 = 4;

#[derive(Clone, Copy)]
pub(super) struct MemoryBudget {
    limit: u64,
    used: u64,
}

impl MemoryBudget {
    /// A node, apart from its resources and labels.
    pub(super) const NODE: u64 = 1000;
    /// A resource of a node or of a kind of task.
    pub(super) const RESOURCE: u64 = 150;
    pub(super) const ADDRESS: u64 = 56;
    /// The tables of a pool's partitions and links, which a row's nodes share.
    pub(super) const DEVICE_TABLES: u64 = 16_000;
    /// A label of a node or a value that a kind of task accepts, apart from its text.
    pub(super) const LABEL: u64 = 150;
    /// A row of the task file.
    pub(super) const ROW: u64 = 550;
    /// A kind of task, apart from its resources and labels.
    pub(super) const SHAPE: u64 = 800;
    /// A line of the order file.
    pub(super) const ORDER_LINE: u64 = 72;
    /// A task that holds room on a node.
    pub(super) const PLACED_TASK: u64 = 450;
    /// The entry that says when a task leaves.
    pub(super) const DEPARTURE: u64 = 100;
    /// A task that a scheduler knows of, with its wait.
    pub(super) const QUEUED_TASK: u64 = 300;
    /// A line of the placements, which a queue keeps until the end.
    pub(super) const PLACEMENT_LINE: u64 = 150;
    pub(super) const JOB: u64 = 1500;
    /// A user's or an account's quota, with the job that is charged to it.
    pub(super) const QUOTA: u64 = 3000;

    pub(super) fn new(limit_bytes: u64) -> MemoryBudget {
        MemoryBudget { limit: limit_bytes, used: 0 }
    }

    pub(super) fn charge(&mut self, bytes: u64, what: impl FnOnce() -> String) -> Result<()> {
        let needed = self.used.saturating_add(bytes);
        ensure!(
            needed <= self.limit,
            "with {}, the replay would need about {} of memory, over the limit of {}; replay \
             less, or raise --max-memory",
            what(),
            size(needed),
            size(self.limit)
        );
        self.used = needed;
        Ok(())
    }

    pub(super) fn left(self) -> u64 {
        self.limit - self.used
    }

    pub(super) fn check_file(self, name: &str, bytes: u64) -> Result<()> {
        let most = self.limit / FILE_SHARE;
        ensure!(
            bytes <= most,
            "{name} is over the limit of {} for a file, which is a quarter of --max-memory",
            size(most)
        );
        Ok(())
    }
}

fn size(bytes: u64) -> String {
    let (unit, name) = if bytes < 1 << 30 { (1 << 20, "MiB") } else { (1 << 30, "GiB") };
    format!("{} {name}", number(bytes as f64 / f64::from(unit)))
}

pub(super) fn check_placing(
    workload: &Workload,
    arriving: &[&TaskRow],
    tasks_leave: bool,
) -> Result<()> {
    let mut budget = workload.budget;
    // If tasks leave, a second cluster is brought back to the fullest moment.
    let clusters = if tasks_leave { 2 } else { 1 };
    let nodes = workload.nodes.count();
    budget.charge(clusters * workload.nodes.cluster_bytes(), || counted(nodes, "node"))?;

    let present = match tasks_leave {
        true => most_present(arriving),
        false => arriving.iter().map(|row| row.batch.count).sum(),
    };
    let widest = workload.tasks.shapes.iter().map(TaskShape::nodes).max().unwrap_or(1);
    let placed = (present * widest).min(most_placed(workload, arriving));
    let departures = if tasks_leave { present * MemoryBudget::DEPARTURE } else { 0 };
    let bytes = clusters * (placed * MemoryBudget::PLACED_TASK + departures);
    budget.charge(bytes, || counted(present, "task") + " at once")
}

/// Gives what is left for the nodes, of which there may be more than in the file if `adds_nodes`.
pub(super) fn check_queueing(
    workload: &Workload,
    adds_nodes: bool,
    keeps_placements: bool,
) -> Result<MemoryBudget> {
    let (mut budget, tasks) = (workload.budget, workload.tasks.count());
    let jobs = workload.tasks.jobs.settings.len() as u64;
    budget.charge(jobs * MemoryBudget::JOB, || counted(jobs, "job"))?;
    let rows = Vec::from_iter(&workload.tasks.rows);
    let of_row = |row: &&TaskRow| row.batch.count * workload.tasks.shapes[row.shape].nodes();
    let members: u64 = rows.iter().map(of_row).sum();
    let running = if adds_nodes { members } else { most_placed(workload, &rows) };
    let lines = if keeps_placements { members * MemoryBudget::PLACEMENT_LINE } else { 0 };
    let bytes = tasks * MemoryBudget::QUEUED_TASK + running * MemoryBudget::PLACED_TASK + lines;
    budget.charge(bytes, || counted(tasks, "task") + " in a queue")?;
    let (for_nodes, nodes) = (budget, &workload.nodes);
    budget.charge(nodes.cluster_bytes(), || counted(nodes.count(), "node"))?;
    Ok(for_nodes)
}

/// The most tasks that have arrived and not left.
fn most_present(arriving: &[&TaskRow]) -> u64 {
    let end = |row: &TaskRow| Some(row.times.arrival + row.times.duration?);
    let mut ends: Vec<(Duration, u64)> =
        arriving.iter().filter_map(|row| Some((end(row)?, row.batch.count))).collect();
    ends.sort_unstable();
    let mut ends = ends.into_iter().peekable();
    let (mut present, mut most) = (0, 0);
    for row in arriving {
        while let Some((_, tasks)) = ends.next_if(|(end, _)| *end < row.times.arrival) {
            present -= tasks;
        }
        present += row.batch.count;
        most = present.max(most);
    }
    most
}

/// No more placements than this fit the cluster, were each kind to have all of it.
fn most_placed(workload: &Workload, arriving: &[&TaskRow]) -> u64 {
    let tasks = workload.tasks.by_shape(arriving.iter().copied());
    let names = &workload.nodes.resources;
    let capacities: Vec<Total> = names.iter().map(|name| workload.nodes.capacity(name)).collect();
    let fitting = |(part, tasks): (&ShapePart, u64)| {
        let by_resource = names.iter().zip(&capacities).filter_map(|(name, capacity)| {
            let asked = part.request.amount(name).total().filter(|asked| !asked.is_zero())?;
            Some((capacity.to_f64() / asked.to_f64()).ceil() as u64)
        });
        by_resource.fold(tasks * part.nodes, u64::min)
    };
    let shapes = workload.tasks.shapes.iter().zip(tasks);
    shapes
        .flat_map(|(shape, tasks)| shape.parts.iter().map(move |it| (it, tasks)))
        .map(fitting)
        .sum()
}
