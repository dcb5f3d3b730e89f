//! What a run prints: its plan before, and its summary after, with the file of jobs to run again.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};
use slotwise::Amount;
use slotwise::internal::{Gpus, Inventory, PROCESS_OVERHEAD};
use slotwise::machine::{Mib, Need, Share};

use super::args::{DEFAULT_LOGS, Options};
use super::folder::LogFolder;
use super::jobs::{self, JobNumber, Origin};
use super::progress::{JobOutcome, JobProgress, JobStatus};
use super::queue::Planned;
use crate::text::{counted, first_few, printable, shell_word, tell};
use crate::{tables, times};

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
            suggested_need: suggestion(record, self.gpus).map(|need| need.to_string()),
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

const SUMMARY_FILE: &str = "summary.txt";
const RERUN_FILE: &str = "rerun.txt";
/// A run of more jobs prints only rows that need a look.
const MAX_ROWS: usize = 40;
/// And only this many of those.
const MAX_PROBLEM_ROWS: usize = 15;
/// How many characters of a job's last line are shown.
const MAX_LAST_LINE: usize = 200;

pub(super) struct Summary<'a> {
    pub(super) records: Vec<JobProgress<'a>>,
    /// Those that came up while jobs ran.
    pub(super) warnings: Vec<String>,
    pub(super) folder: &'a LogFolder,
    pub(super) gpus: &'a Gpus,
    pub(super) options: &'a Options,
    pub(super) origin: &'a Origin,
}

impl Summary<'_> {
    /// Writes the summary and the jobs to run again into the run's folder. Returns the text to print.
    pub(super) fn save(&mut self) -> String {
        let advice = self.save_rerun_file();
        let mut remarks =
            self.totals() + &self.failures() + &memory_advice(&self.records, self.gpus);
        remarks.extend(self.warnings.iter().map(|text| warning(text)));
        remarks += &advice;
        let whole = format!("{}\n{remarks}", results(self.records.iter()));
        let saved = self.folder.write_whole(SUMMARY_FILE, &whole);
        match saved {
            Ok(()) if self.records.len() <= MAX_ROWS => whole,
            Ok(()) => format!("{}\n{remarks}", self.problems()),
            Err(error) => {
                self.warnings.push(format!("{error:#}"));
                whole + &warning(&format!("{error:#}"))
            }
        }
    }

    fn counts(&self) -> [(usize, &'static str); 4] {
        let count = |is: fn(JobStatus) -> bool| {
            self.records.iter().filter(|it| is(it.outcome.status)).count()
        };
        [
            (count(|status| status == JobStatus::Succeeded), "succeeded"),
            (count(JobStatus::is_failure), "failed"),
            (count(|status| status == JobStatus::Stopped), "stopped"),
            (count(|status| status == JobStatus::NotStarted), "not started"),
        ]
    }

    fn totals(&self) -> String {
        let counts = self.counts().into_iter().filter(|(count, _)| *count > 0);
        let counts: Vec<_> = counts.map(|(count, label)| format!("{count} {label}")).collect();
        format!("{}: {}.\n", counted(self.records.len(), "job"), counts.join(", "))
    }

    /// The table of a long run.
    fn problems(&self) -> String {
        let is_problem = |record: &&JobProgress<'_>| {
            !matches!(record.outcome.status, JobStatus::Succeeded | JobStatus::NotStarted)
                || record.peak.is_some_and(|peak| peak.is_over)
        };
        let problems: Vec<_> =
            self.records.iter().filter(is_problem).take(MAX_PROBLEM_ROWS).collect();
        let table = if problems.is_empty() { String::new() } else { results(problems.into_iter()) };
        format!(
            "{table}Every job's row is in {}\n",
            quoted_path(&self.folder.path().join(SUMMARY_FILE))
        )
    }

    /// A line for each job that failed, with the cause or its log.
    fn failures(&self) -> String {
        let remark = |record @ JobProgress { job, outcome, .. }: &JobProgress<'_>| {
            let log = || quoted_path(&self.folder.log_of(job.number));
            let remark = match (&outcome.error, outcome.status) {
                (Some(cause), _) => printable(cause),
                (_, JobStatus::Lost) => {
                    format!("its keeper was killed, so its result is unknown; see {}", log())
                }
                (_, status) if status.is_failure() => {
                    let last = self.last_line(record).map(|it| format!("\n    {}", printable(&it)));
                    format!("{outcome}; see {}{}", log(), last.unwrap_or_default())
                }
                _ => return None,
            };
            Some(format!("  job {}: {remark}\n", job.number))
        };
        abridged(&self.records.iter().filter_map(remark).collect::<Vec<_>>())
    }

    /// What a job that failed printed last. A progress bar ends its lines with a carriage return.
    fn last_line(&self, JobProgress { job, outcome, .. }: &JobProgress<'_>) -> Option<String> {
        let words =
            outcome.status.is_own_failure().then(|| self.folder.last_words_of(job.number))?;
        let line = words.rsplit(['\n', '\r']).map(str::trim).find(|line| !line.is_empty())?;
        Some(line.chars().take(MAX_LAST_LINE).collect())
    }

    /// Returns the advice on how to run the rest.
    fn save_rerun_file(&mut self) -> String {
        let path = self.folder.path().join(RERUN_FILE);
        let rest: Vec<_> = self.records.iter().filter(|record| !record.is_success()).collect();
        if rest.is_empty() {
            // A resumed run may have one from before.
            let _ = fs::remove_file(path);
            return String::new();
        }
        let mut advice = String::new();
        if rest.iter().any(|record| !record.outcome.status.is_own_failure()) {
            advice =
                format!("To carry on: slotwise run --resume {}\n", quoted_path(self.folder.path()));
        }
        let file = jobs::to_file(rest.iter().map(|record| record.job), self.origin);
        if let Err(error) = self.folder.write_whole(RERUN_FILE, &file) {
            self.warnings.push(format!("{error:#}"));
            return advice;
        }
        let mut words = vec![quoted_path(&path)];
        words.extend(self.options.to_words().iter().map(|word| shell_word(word)));
        let logs = self.folder.path().parent().filter(|it| !it.as_os_str().is_empty());
        if let Some(logs) = logs.filter(|it| *it != Path::new(DEFAULT_LOGS)) {
            words.extend(["--logs".to_owned(), quoted_path(logs)]);
        }
        format!("{advice}To run the rest again: slotwise run {}\n", words.join(" "))
    }
}

fn results<'a>(records: impl Iterator<Item = &'a JobProgress<'a>>) -> String {
    let row = |JobProgress { job, gpus, time, outcome, attempts, peak, .. }: &JobProgress<'_>| {
        let over = if peak.is_some_and(|peak| peak.is_over) { " (over)" } else { "" };
        [
            job.number.to_string(),
            outcome.to_string(),
            time.map_or("-".to_owned(), times::shown),
            gpu_list(gpus),
            peak.map(|peak| format!("{}{over}", peak.mib)).unwrap_or_default(),
            if *attempts > 1 { attempts.to_string() } else { String::new() },
            job.command.clone(),
        ]
    };
    tables::listing(
        ["job", "status", "time", "gpus", "peak", "attempts", "command"],
        records.map(row),
    )
}

/// As [`shell_word`], and so that a command does not take it for an option.
fn quoted_path(path: &Path) -> String {
    let path = path.to_string_lossy();
    if path.starts_with('-') { shell_word(&format!("./{path}")) } else { shell_word(&path) }
}

/// What to ask for after a peak: a tenth more, and enough that a cap would have allowed it, in round
/// figures.
fn with_margin(peak: Mib) -> Mib {
    let margin = (peak.0 / 10).max(512);
    let wanted = Mib(peak.0.saturating_add(margin)).max(PROCESS_OVERHEAD + Mib(1));
    Mib(wanted.0.checked_next_multiple_of(256).unwrap_or(u64::MAX))
}

/// The job's need, with the GPU memory that it was seen to take.
fn suggestion(record: &JobProgress<'_>, gpus: &Gpus) -> Option<Need> {
    let (peak, need) = (record.peak?.mib, record.job.need);
    let sizes = record.gpus.iter().map(|share| gpus.list[gpus.position(share)?].size());
    let size = sizes.min()??;
    let Mib(wanted) = with_margin(peak);
    let gpu = match need.gpu_count() {
        count if wanted >= size.0 => Amount::from(count),
        1 => Amount::units(wanted),
        count => {
            Amount::each(count, Amount::ratio((100 * wanted).div_ceil(size.0), 100).ok()?).ok()?
        }
    };
    Some(Need { gpu, ..need })
}

/// Names the jobs that went over their share, then those that would fit in half of it.
fn memory_advice(records: &[JobProgress<'_>], gpus: &Gpus) -> String {
    let share_of =
        |record: &JobProgress<'_>| record.gpus.iter().filter_map(|it| gpus.mib_in(it)).max();
    let over = records.iter().filter_map(|record| {
        let peak = record.peak.filter(|peak| peak.is_over)?.mib;
        let share = share_of(record).unwrap_or_default();
        let what = if peak > share {
            // One that was ended may have been on its way to more.
            let least =
                if record.outcome.status == JobStatus::OverMemory { "at least " } else { "" };
            let advice = suggestion(record, gpus).map(|need| format!("; ask for {least}[{need}]"));
            format!(
                "it held {peak} of GPU memory, over its share of {share}{}",
                advice.unwrap_or_default()
            )
        } else {
            "it went over its share of one GPU, or used one that it was not given".to_owned()
        };
        Some(format!("  job {}: {what}\n", record.job.number))
    });

    let mut by_need = HashMap::<_, Vec<_>>::new();
    for record in records.iter().filter(|record| record.is_success() && record.peak.is_some()) {
        by_need.entry(record.job.need).or_default().push(record);
    }
    let mut alike: Vec<_> = by_need.into_values().collect();
    alike.sort_by_key(|records| records[0].job.line);
    let under = alike.iter().filter_map(|records| {
        let largest = records.iter().max_by_key(|record| record.peak.map(|peak| peak.mib))?;
        let (peak, share) = (largest.peak?.mib, share_of(largest)?);
        let need = suggestion(largest, gpus).filter(|_| with_margin(peak) <= Mib(share.0 / 2))?;
        let noun = if records.len() == 1 { "job" } else { "jobs" };
 let which = first_few(records.iter(), |record| record.job.number.to_string());
        Some(format!(
            "  {noun} {which}: at most {peak} of {share} seen in use; [{need}] would fit more at once\n"
        ))
    });
    abridged(&over.collect::<Vec<_>>()) + &abridged(&under.collect::<Vec<_>>())
}

/// How many of a list's entries a message spells out.
const MAX_LISTED: usize = 10;

/// Joins the first few of some indented lines, and counts the rest.
pub(super) fn abridged(lines: &[String]) -> String {
    match lines.split_at_checked(MAX_LISTED) {
        Some((first, rest @ [_, ..])) => format!("{}  and {} more\n", first.concat(), rest.len()),
        _ => lines.concat(),
    }
}

pub(super) fn warning(text: &str) -> String {
    format!("warning: {}\n", printable(text))
}

pub(super) fn warn_of(warnings: &[String]) {
    warnings.iter().for_each(|warning| tell("warning", warning));
}

pub(super) fn gpu_list(gpus: &[Share]) -> String {
    if gpus.is_empty() { "-".to_owned() } else { printable(&gpu_names(gpus).join(",")) }
}

fn gpu_names(gpus: &[Share]) -> Vec<&str> {
    gpus.iter().map(|share| share.name.as_str()).collect()
}
