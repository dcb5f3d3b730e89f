//! What a run prints before and after its jobs.

mod json;
mod memory;
mod summary;

use slotwise::machine::inventory::Inventory;

use super::queue::Planned;
use super::words::gpu_list;
use crate::tables;
use crate::text::{counted, printable};
pub(super) use json::plan as plan_as_json;
pub(super) use summary::Summary;

pub(super) fn heading(jobs: usize, Inventory { gpus, host, .. }: &Inventory) -> String {
    let (jobs, cpus) = (counted(jobs, "job"), counted(host.cpus.size, "CPU"));
    match gpus.list.as_slice() {
        [] => format!("{jobs} on {cpus}"),
        // Spelled out, in case `--gpus 4` was meant as a count.
        [only] => format!("{jobs} on 1 GPU (device {}) and {cpus}", printable(&only.name)),
        all => format!("{jobs} on {} GPUs and {cpus}", all.len()),
    }
}

pub(super) fn plan(plan: &[Planned<'_>]) -> String {
    let row = |Planned { round, job, gpus }: &Planned<'_>| {
        let (number, need) = (job.number.to_string(), job.need.to_string());
        [round.to_string(), number, gpu_list(gpus), need, job.command.clone()]
    };
    let rounds = counted(plan.last().map_or(0, |last| last.round), "round");
    let table = tables::listing(["round", "job", "gpus", "need", "command"], plan.iter().map(row));
    format!("{table}\n{rounds} if all jobs take equally long. Nothing was started.\n")
}
