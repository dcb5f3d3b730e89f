//! What a run prints before and after its jobs.

mod summary;

use serde::Serialize;
use serde_json::{Value, json};
use slotwise::internal::Inventory;
use slotwise::machine::Mib;

use super::jobs::JobNumber;
use super::progress::JobOutcome;
use super::queue::Planned;
use super::words::{gpu_list, gpu_names};
use crate::tables;
use crate::text::{counted, printable};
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

#[derive(Serialize)]
struct JobResult<'a> {
    job: JobNumber,
    need: String,
    command: &'a str,
    #[serde(flatten)]
    outcome: &'a JobOutcome,
    last_line: Option<String>,
    attempts: u32,
    seconds: Option<f64>,
    gpus: Vec<&'a str>,
    peak_gpu_mib: Option<Mib>,
    over_share: bool,
    suggested_need: Option<String>,
}

pub(super) fn plan_as_json(plan: &[Planned<'_>], warnings: &[String]) -> Value {
    let entry = |Planned { round, job, gpus }: &Planned<'_>| {
        let (need, gpus) = (job.need.to_string(), gpu_names(gpus));
        json!({ "job": job.number, "need": need, "command": job.command, "round": round, "gpus": gpus })
    };
    let rounds = plan.last().map_or(0, |last| last.round);
    json!({ "rounds": rounds, "jobs": plan.iter().map(entry).collect::<Vec<_>>(), "warnings": warnings })
}

impl Summary<'_> {
    pub(super) fn as_json(&self, earlier_warnings: &[String]) -> Value {
        let jobs = self.records.iter().map(|record| JobResult {
            job: record.job.number,
            need: record.job.need.to_string(),
            command: &record.job.command,
            outcome: &record.outcome,
            last_line: self.last_line(record),
            attempts: record.attempts,
            seconds: record.time.map(|time| time.as_secs_f64()),
            gpus: gpu_names(&record.gpus),
            peak_gpu_mib: record.peak.map(|peak| peak.mib),
            over_share: record.peak.is_some_and(|peak| peak.is_over),
            suggested_need: summary::suggestion(record, self.gpus).map(|need| need.to_string()),
        });
        let [succeeded, failed, stopped, not_started] = self.counts().map(|(count, _)| count);
        json!({
            "logs": self.folder.path().to_string_lossy(),
            "succeeded": succeeded,
            "failed": failed,
            "stopped": stopped,
            "not_started": not_started,
            "jobs": jobs.collect::<Vec<_>>(),
            "warnings": ([earlier_warnings, &self.warnings].concat()),
        })
    }
}
