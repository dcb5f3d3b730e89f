//! The job log: a line of JSON for each start and end, from which `--resume` carries on.
//!
//! Keepers append the starts and ends, so a job that outlives its runner is still logged. A start is
//! written before the job's shell exists, and an end after its last process is gone. Each line is
//! one write to a file opened for appending, so lines of several writers do not mix.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::args::Options;
use super::folder::LogFolder;
use super::gpus::Share;
use super::jobs::{self, Job, JobNumber};
use super::progress::{Outcome, Peak, Record};
use super::trace::{Mark, Trace};
use crate::text::counted;

const LOG_FILE: &str = "joblog.jsonl";
const JOBS_FILE: &str = "jobs.txt";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum Entry {
    /// The first line, and one more for each `--resume`.
    Run(Run),
    Start(Start),
    End(End),
    Peak {
        job: JobNumber,
        #[serde(flatten)]
        peak: Peak,
    },
    /// An event of a later release.
    #[serde(other)]
    Unknown,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Run {
    version: u32,
    at: UnixTime,
    runner: Mark,
    /// Where its jobs run.
    pub(super) directory: PathBuf,
    pub(super) options: Options,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    pub(super) job: JobNumber,
    pub(super) at: UnixTime,
    #[serde(flatten)]
    pub(super) trace: Trace,
    pub(super) gpus: Vec<Share>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct End {
    pub(super) job: JobNumber,
    at: UnixTime,
    pub(super) mark: Mark,
    seconds: Option<f64>,
    #[serde(flatten)]
    pub(super) outcome: Outcome,
}

impl End {
    pub(super) fn now(
        job: JobNumber,
        mark: Mark,
        outcome: Outcome,
        time: Option<Duration>,
    ) -> Self {
        let seconds = time.map(|time| time.as_millis() as f64 / 1000.0);
        Self { job, at: UnixTime::now(), mark, seconds, outcome }
    }

    pub(super) fn time(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.seconds?).ok()
    }
}

/// Seconds since 1970.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct UnixTime(u64);

impl UnixTime {
    pub(super) fn now() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs())
    }

    pub(super) fn elapsed(self) -> Duration {
        Duration::from_secs(Self::now().0.saturating_sub(self.0))
    }
}

impl Entry {
    /// A power cut or a full disk can leave half an entry, with the next one right after it. The half
    /// is passed over, so its job runs again.
    fn read(line: &str) -> Option<Self> {
        let read = |text| serde_json::from_str(text).ok();
        read(line).or_else(|| read(&line[line.rfind(r#"{"event":"#)?..]))
    }

    fn run(runner: &Mark, options: &Options) -> Self {
        // JSON holds only Unicode. Another name will not be found again, which `--resume` says.
        let directory = std::env::current_dir().unwrap_or_default();
        let directory = directory.to_string_lossy().into_owned().into();
        Self::Run(Run {
            version: VERSION,
            at: UnixTime::now(),
            runner: runner.clone(),
            directory,
            options: options.clone(),
        })
    }
}

pub(super) struct JobLog {
    file: File,
    path: PathBuf,
}

impl JobLog {
    /// Stores the jobs and opens the log of a new run.
    pub(super) fn create(
        folder: &LogFolder,
        jobs: &[Job],
        runner: &Mark,
        options: &Options,
    ) -> Result<Self> {
        folder.write_whole(JOBS_FILE, &jobs::to_file(jobs))?;
        let first = serde_json::to_string(&Entry::run(runner, options))?;
        folder.write_whole(LOG_FILE, &(first + "\n"))?;
        Self::open_as_runner(folder)
    }

    /// Opens the log to append to it.
    pub(super) fn open(folder: &LogFolder) -> Result<Self> {
        // Absolute, since a resumed run moves to its jobs' folder.
        let path = std::path::absolute(folder.path().join(LOG_FILE))?;
        let file = File::options().append(true).open(&path).with_context(|| {
            format!("cannot open {}, which a run's folder (such as run-001) holds", path.display())
        })?;
        Ok(Self { file, path })
    }

    /// Opens the log, and keeps other runners out of the folder until this one is gone.
    pub(super) fn open_as_runner(folder: &LogFolder) -> Result<Self> {
        let log = Self::open(folder)?;
        // A file system with no locks is no reason not to run.
        if let Err(TryLockError::WouldBlock) = log.file.try_lock() {
            bail!(
                "the run in {} is still going; stop it or let it finish",
                folder.path().display()
            );
        }
        Ok(log)
    }

    pub(super) fn append(&self, entry: &Entry) -> Result<()> {
        let line = serde_json::to_string(entry)? + "\n";
        (&self.file).write_all(line.as_bytes()).context("cannot write to the job log")
    }

    /// Logs that the run is carried on, after ending any line that a crash cut short.
    pub(super) fn append_resumption(&self, runner: &Mark, options: &Options) -> Result<()> {
        if !self.text()?.ends_with('\n') {
            (&self.file).write_all(b"\n").context("cannot write to the job log")?;
        }
        self.append(&Entry::run(runner, options))
    }

    /// How an attempt ended, if its keeper lived to say.
    pub(super) fn end_of(&self, mark: &Mark) -> Option<End> {
        let (text, quoted) = (self.text().ok()?, format!("\"{mark}\""));
        let mut lines = text.lines().rev().filter(|line| line.contains(&quoted));
        lines.find_map(|line| match Entry::read(line) {
            Some(Entry::End(end)) => Some(end),
            _ => None,
        })
    }

    /// Reads the log and the jobs that were stored beside it.
    pub(super) fn read(&self, warnings: &mut Vec<String>) -> Result<(Vec<Job>, History)> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let (text, name) = (self.text()?, self.path.display());
        let first = serde_json::from_str(text.lines().next().unwrap_or_default());
        let Versioned { version } = first.with_context(|| format!("{name} is not a job log"))?;
        ensure!(
            version <= VERSION,
            "{name} is of version {version}, and this slotwise reads up to {VERSION}; upgrade it"
        );
        let (mut entries, mut damaged) = (Vec::new(), Vec::new());
        for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
            match Entry::read(line) {
                Some(entry) => entries.push(entry),
                None => damaged.push(number),
            }
        }
        warnings.extend(damaged.first().map(|first| {
            format!(
                "{} of {name} cannot be read, first at line {first}; a job whose end was logged \
                 there runs again",
                counted(damaged.len(), "line")
            )
        }));

        // With its numbers and needs spelled out, it may be over the size that `text::read` takes.
        let path = self.path.with_file_name(JOBS_FILE);
        let read = || {
            jobs::parse(
                &std::io::read_to_string(crate::text::open(&path)?)?,
                "".parse().map_err(anyhow::Error::msg)?,
            )
        };
        Ok((read().with_context(|| path.display().to_string())?, History(entries)))
    }

    fn text(&self) -> Result<String> {
        let bytes = fs::read(&self.path);
        let bytes = bytes.with_context(|| format!("cannot read {}", self.path.display()))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// What a job log held when it was read.
#[derive(Default)]
pub(super) struct History(Vec<Entry>);

impl History {
    pub(super) fn latest_run(&self) -> Option<&Run> {
        self.0
            .iter()
            .rev()
            .find_map(|entry| if let Entry::Run(run) = entry { Some(run) } else { None })
    }

    /// Each job's record, with the start of its latest attempt if no end follows that.
    pub(super) fn replay(self, jobs: &[Job]) -> Vec<(Record<'_>, Option<Start>)> {
        let mut states: Vec<_> = jobs.iter().map(|job| (Record::new(job), None)).collect();
        let mut by_number: HashMap<_, _> =
            states.iter_mut().map(|state| (state.0.job.number, state)).collect();
        let mut runner = String::new();
        for entry in self.0 {
            let job = match &entry {
                Entry::Run(run) => {
                    runner = run.runner.to_string();
                    continue;
                }
                Entry::Start(Start { job, .. })
                | Entry::End(End { job, .. })
                | Entry::Peak { job, .. } => job,
                Entry::Unknown => continue,
            };
            let Some((record, unended)) = by_number.get_mut(job) else { continue };
            match entry {
                // A keeper that logs a start after its runner has gone starts nothing.
                Entry::Start(start) if start.trace.mark.runner() == runner => {
                    record.begin_attempt(start.gpus.clone());
                    *unended = Some(start);
                }
                Entry::End(end) => {
                    let time = end.time();
                    record.end_attempt(end.outcome, time);
                    *unended = None;
                }
                Entry::Peak { peak, .. } => record.peak = Some(peak),
                Entry::Run(_) | Entry::Start(_) | Entry::Unknown => {}
            }
        }
        states
    }
}
