//! `--json`.

use serde::Serialize;
use serde_json::{Value, json};
use slotwise::machine::Mib;

use super::memory;
use super::summary::Summary;
use crate::run::jobs::JobNumber;
use crate::run::progress::Outcome;
use crate::run::queue::Planned;
use crate::run::words::gpu_names;

#[derive(Serialize)]
struct JobResult<'a> {
    job: JobNumber,
    need: String,
    command: &'a str,
    #[serde(flatten)]
    outcome: &'a Outcome,
    last_line: Option<String>,
    attempts: u32,
    seconds: Option<f64>,
    gpus: Vec<&'a str>,
    peak_gpu_mib: Option<Mib>,
    over_share: bool,
    suggested_need: Option<String>,
}

pub(in crate::run) fn plan(plan: &[Planned<'_>], warnings: &[String]) -> Value {
    let entry = |Planned { round, job, gpus }: &Planned<'_>| {
        let (need, gpus) = (job.need.to_string(), gpu_names(gpus));
        json!({ "job": job.number, "need": need, "command": job.command, "round": round, "gpus": gpus })
    };
    let rounds = plan.last().map_or(0, |last| last.round);
    json!({ "rounds": rounds, "jobs": plan.iter().map(entry).collect::<Vec<_>>(), "warnings": warnings })
}

impl Summary<'_> {
    pub(in crate::run) fn as_json(&self, earlier_warnings: &[String]) -> Value {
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
            suggested_need: memory::suggestion(record, self.gpus).map(|need| need.to_string()),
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
