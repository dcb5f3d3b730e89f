//! Free GPU that the workload's tasks cannot use.
//!
//! This follows the fragmentation measure of Weng et al. (USENIX ATC 2023): the free GPU of a node
//! that is out of reach for a GPU task drawn at random from the workload. The draw is among the
//! tasks that the node could run when idle, so that only what placement has spoiled counts.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use slotwise::cluster::Cluster;
use slotwise::{Allocator, Amount, Request, Total};

use crate::replay::format::{percent, tidy};
use crate::replay::input::{GPU, NodeRow, TaskRow, TaskShape, Workload};

/// The commonest shapes stand for the workload, which keeps the cost linear in the nodes.
const MAX_SHAPES: usize = 512;

/// In GPUs.
#[derive(Serialize)]
pub(crate) struct Stranded {
    pub(super) total: f64,
    /// Of all GPUs.
    pub(super) percent: f64,
    /// By what the task lacks on the node. Under `gpu`: a piece that is large enough.
    pub(super) short_of: BTreeMap<String, f64>,
}

#[derive(Clone, Copy)]
struct GpuTask<'a> {
    shape: &'a TaskShape,
    /// What it asks of one of its nodes.
    request: &'a Request,
    arrivals: u64,
    smallest_share: Total,
}

pub(super) fn measure(workload: &Workload, cluster: &Cluster, arrived: &[&TaskRow]) -> Stranded {
    let mix = gpu_tasks(workload, arrived);
    let mut short_of = BTreeMap::new();
    let mut nodes = cluster.nodes();
    for row in &workload.nodes.rows {
        let mut eligible = None;
        for node in nodes.by_ref().take(row.batch.count as usize) {
            if node.host().free(GPU).is_zero() {
                continue;
            }
            let (tasks, fit_when_idle) = eligible.get_or_insert_with(|| eligible_tasks(row, &mix));
            if !*fit_when_idle || node.host().grants().next().is_some() {
                add_node(node.host(), tasks, &mut short_of);
            }
        }
    }
    let total = short_of.values().sum();
    short_of.values_mut().for_each(|gpus| *gpus = tidy(*gpus));
    short_of.retain(|_, gpus| *gpus > 0.0);
    let capacity = workload.nodes.capacity(GPU).to_f64();
    Stranded { total: tidy(total), percent: percent(total, capacity), short_of }
}

fn gpu_tasks<'a>(workload: &'a Workload, arrived: &[&TaskRow]) -> Vec<GpuTask<'a>> {
    let by_shape = workload.tasks.by_shape(arrived.iter().copied());
    let mut tasks = Vec::new();
    for (shape, count) in workload.tasks.shapes.iter().zip(by_shape).filter(|it| it.1 > 0) {
        for part in shape.parts.iter().filter(|part| part.gpus(&workload.nodes.capacities) > 0) {
            let (request, arrivals) = (&part.request, count * part.nodes);
            let smallest_share = smallest_share(request.amount(GPU));
            tasks.push(GpuTask { shape, request, arrivals, smallest_share });
        }
    }
    tasks.sort_by_key(|task| Reverse(task.arrivals));
    tasks.truncate(MAX_SHAPES);
    tasks
}

/// The least that an amount takes of any one device: a half for `1.5` and for `2x0.5`. That of
/// units or a profile depends on the device, so no piece is counted as too small for them.
fn smallest_share(amount: Amount) -> Total {
    amount.part_share().unwrap_or(if amount.whole_count() > 0 { Total::ONE } else { Total::ZERO })
}

/// The tasks to draw from for such a node, and whether they fit it when it is idle. A node too
/// small for every task is judged by them all.
fn eligible_tasks<'a>(row: &NodeRow, mix: &[GpuTask<'a>]) -> (Vec<GpuTask<'a>>, bool) {
    let accepting = mix.iter().copied().filter(|task| task.shape.accepts(&row.labels));
    let (fitting, too_large): (Vec<_>, Vec<_>) =
        accepting.partition(|task| row.host().check(task.request).is_ok());
    if fitting.is_empty() { (too_large, false) } else { (fitting, true) }
}

fn add_node(host: &Allocator, tasks: &[GpuTask], short_of: &mut BTreeMap<String, f64>) {
    let snapshot = host.snapshot();
    let addresses = snapshot.resource(GPU).into_iter().flat_map(|gpus| gpus.addresses());
    let free = addresses.map(|address| address.free());
    let pieces: Vec<Total> = free.filter(|free| !free.is_zero() && *free < Total::ONE).collect();
    let arrivals: u64 = tasks.iter().map(|task| task.arrivals).sum();
    let free = host.free(GPU);
    for task in tasks {
        let mut add = |resource: &str, gpus: Total| {
            let share = gpus.to_f64() * task.arrivals as f64 / arrivals as f64;
            match short_of.get_mut(resource) {
                Some(sum) => *sum += share,
                None => drop(short_of.insert(resource.into(), share)),
            }
        };
        let too_small: Total =
            pieces.iter().copied().filter(|piece| *piece < task.smallest_share).sum();
        if !too_small.is_zero() {
            add(GPU, too_small);
        }
        // On a full cluster this is mostly nothing, and the refusal need not be worked out.
        let rest = free.saturating_sub(too_small);
        if !rest.is_zero()
            && let Err(refusal) = host.check(task.request)
        {
            add(refusal.resource().unwrap_or(GPU), rest);
        }
    }
}
