//! The job log: a line of JSON for each start and end, from which `--resume` carries on.
//!
//! Keepers append the starts and ends, so a job that outlives its runner is still logged. A start is
//! written before the job's shell exists, and an end after its last process is gone. Each line is
//! one write to a file opened for appending, so lines of several writers do not mix.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use slotwise::Total;
use slotwise::internal::{Lists, Mark, ProcessId, Stated, Trace};
use slotwise::machine::{Mib, Share};

use super::args::Options;
use super::folder::LogFolder;
use super::jobs::{self, JobFile, JobNumber, Origin, ShellJob};
use super::progress::{JobOutcome, JobProgress, JobStatus, Peak};
use crate::text::{self, counted};

const LOG_FILE: &str = "joblog.jsonl";
const JOBS_FILE: &str = "jobs.txt";
/// How long the children of a killed runner get to let go of its lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

/// What the job log in a folder says of its latest run, if there is one.
pub(super) fn origin_in(folder: &Path) -> Option<Origin> {
    latest_run_in(&folder.join(LOG_FILE)).map(|run| run.origin())
}

fn latest_run_in(log: &Path) -> Option<RunEntry> {
    last_in(log, "run", |entry| if let LogEntry::Run(run) = entry { Some(run) } else { None })
}

/// What `pick` makes of the last entry that it takes. Only lines with the string `clue` are parsed.
fn last_in<T>(log: &Path, clue: &str, pick: impl Fn(LogEntry) -> Option<T>) -> Option<T> {
    let (text, quoted) = (text_of(log).ok()?, format!("\"{clue}\""));
    text.lines()
        .rev()
        .filter(|line| line.contains(&quoted))
        .filter_map(LogEntry::read)
        .find_map(pick)
}

fn text_of(log: &Path) -> Result<String> {
    let bytes = fs::read(log).with_context(|| format!("cannot read {}", log.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub(super) struct JobLog {
    file: File,
    path: PathBuf,
}

impl JobLog {
    /// Stores the jobs and opens the log of a new run.
    pub(super) fn create(folder: &LogFolder, job_file: &str, run: RunEntry) -> Result<Self> {
        folder.write_whole(JOBS_FILE, job_file)?;
        let first = serde_json::to_string(&LogEntry::Run(run))?;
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
        let began = Instant::now();
        // A file system with no locks is no reason not to run.
        while let Err(TryLockError::WouldBlock) = log.file.try_lock() {
            // A child shares its parent's locks from its fork to its exec, even if the parent dies.
            let runner = log.latest_run().and_then(|run| run.runner.process());
            if runner.is_some_and(|it| it.is_running()) || began.elapsed() > LOCK_PATIENCE {
                let folder = folder.path().display();
                bail!("the run in {folder} is still going; stop it or let it finish");
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(log)
    }

    pub(super) fn latest_run(&self) -> Option<RunEntry> {
        latest_run_in(&self.path)
    }

    pub(super) fn append(&self, entry: &LogEntry) -> Result<()> {
        let line = serde_json::to_string(entry)? + "\n";
        (&self.file).write_all(line.as_bytes()).context("cannot write to the job log")
    }

    /// Logs that the run is carried on, after ending any line that a crash cut short.
    pub(super) fn append_resumption(&self, run: RunEntry) -> Result<()> {
        if !text_of(&self.path)?.ends_with('\n') {
            (&self.file).write_all(b"\n").context("cannot write to the job log")?;
        }
        self.append(&LogEntry::Run(run))
    }

    /// How an attempt ended, if its keeper lived to say.
    pub(super) fn end_of(&self, mark: &Mark) -> Option<EndEntry> {
        let end = |entry| if let LogEntry::End(end) = entry { Some(end) } else { None };
        last_in(&self.path, &mark.to_string(), end)
    }

    /// Reads the log and the jobs that were stored beside it.
    pub(super) fn read(&self, warnings: &mut Vec<String>) -> Result<(JobFile, PastEntries)> {
        #[derive(Deserialize)]
        struct FirstLine {
            version: u32,
        }
        let (text, name) = (text_of(&self.path)?, self.path.display());
        let first = serde_json::from_str(text.lines().next().unwrap_or_default());
        let FirstLine { version } = first.with_context(|| format!("{name} is not a job log"))?;
        ensure!(
            version <= VERSION,
            "{name} is of version {version}, and this slotwise reads up to {VERSION}; upgrade it"
        );
        let (mut entries, mut damaged) = (Vec::new(), Vec::new());
        for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
            match LogEntry::read(line) {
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
        let read = || jobs::parse(&std::io::read_to_string(text::open(&path)?)?, Stated::default());
        Ok((read().with_context(|| path.display().to_string())?, PastEntries(entries)))
    }
}

/// What a job log held when it was read.
#[derive(Default)]
pub(super) struct PastEntries(Vec<LogEntry>);

impl PastEntries {
    /// Each job's record, with the start of its latest attempt if no end follows that.
    pub(super) fn replay<'a>(
        &self,
        jobs: &'a [ShellJob],
    ) -> Vec<(JobProgress<'a>, Option<StartEntry>)> {
        let mut states: Vec<_> = jobs.iter().map(|job| (JobProgress::new(job), None)).collect();
        let mut by_number: HashMap<_, _> =
            states.iter_mut().map(|state| (state.0.job.number, state)).collect();
        let mut runner = String::new();
        for entry in &self.0 {
            let job = match entry {
                LogEntry::Run(run) => {
                    runner = run.runner.to_string();
                    continue;
                }
                LogEntry::Start(StartEntry { job, .. })
                | LogEntry::End(EndEntry { job, .. })
                | LogEntry::Peak { job, .. }
                | LogEntry::Excuse { job } => job,
                LogEntry::Unknown => continue,
            };
            let Some((record, unended)) = by_number.get_mut(job) else { continue };
            match entry {
                // A keeper that logs a start after its runner has gone starts nothing.
                LogEntry::Start(start) if start.mark.runner() == runner => {
                    record.begin_attempt(start.shares());
                    *unended = Some(start.clone());
                }
                LogEntry::End(end) => {
                    record.end_attempt(end.outcome.clone(), end.time());
                    *unended = None;
                }
                &LogEntry::Peak { mib, is_over, .. } => record.peak = Some(Peak { mib, is_over }),
                LogEntry::Excuse { .. } => record.excuse(),
                LogEntry::Run(_) | LogEntry::Start(_) | LogEntry::Unknown => {}
            }
        }
        states
    }
}

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum LogEntry {
    /// The first line, and one more for each `--resume`.
    Run(RunEntry),
    Start(StartEntry),
    End(EndEntry),
    Peak {
        job: JobNumber,
        mib: Mib,
        is_over: bool,
    },
    /// The job's last failure was not its own, and uses up no attempt.
    Excuse {
        job: JobNumber,
    },
    /// An event of a later release.
    #[serde(other)]
    Unknown,
}

impl LogEntry {
    /// A power cut or a full disk can leave half an entry, with the next one right after it. The half
    /// is passed over, so its job runs again.
    fn read(line: &str) -> Option<Self> {
        let read = |text| serde_json::from_str(text).ok();
        read(line).or_else(|| read(&line[line.rfind(r#"{"event":"#)?..]))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct RunEntry {
    version: u32,
    at: UnixTime,
    runner: Mark,
    directory: String,
    #[serde(with = "OptionsV1")]
    pub(super) options: Options,
    #[serde(default)]
    gpu_lists: BTreeMap<String, String>,
    #[serde(default)]
    variables: BTreeSet<String>,
}

impl RunEntry {
    pub(super) fn now(runner: &Mark, options: &Options, origin: &Origin) -> Self {
        Self {
            version: VERSION,
            at: UnixTime::now(),
            runner: runner.clone(),
            // JSON holds only Unicode. Another name will not be found again, which `--resume` says.
            directory: origin.directory.to_string_lossy().into_owned(),
            options: options.clone(),
            gpu_lists: origin.lists.0.clone(),
            variables: origin.variables.clone(),
        }
    }

    pub(super) fn origin(&self) -> Origin {
        Origin {
            directory: self.directory.clone().into(),
            gpus: self.options.gpus.clone(),
            lists: Lists(self.gpu_lists.clone()),
            variables: self.variables.clone(),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Options")]
struct OptionsV1 {
    gpus: Option<String>,
    cpus: Option<NonZeroU32>,
    #[serde(rename = "memory_mib")]
    memory: Option<Mib>,
    #[serde(default)]
    enforce: bool,
    #[serde(default)]
    no_enforce: bool,
    #[serde(default)]
    mps: bool,
    #[serde(default)]
    ignore_others: bool,
    retries: Option<u16>,
    time_limit: Option<Duration>,
    max_failures: Option<NonZeroU32>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StartEntry {
    pub(super) job: JobNumber,
    pub(super) at: UnixTime,
    pub(super) mark: Mark,
    pub(super) keeper: ProcessId,
    pub(super) gpus: Vec<LoggedShare>,
}

impl StartEntry {
    pub(super) fn trace(&self) -> Trace {
        Trace { mark: self.mark.clone(), keeper: self.keeper }
    }

    pub(super) fn shares(&self) -> Vec<Share> {
        self.gpus.iter().map(Share::from).collect()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LoggedShare {
    name: String,
    id: String,
    share: Total,
}

impl From<&Share> for LoggedShare {
    fn from(Share { name, id, share }: &Share) -> Self {
        Self { name: name.clone(), id: id.clone(), share: *share }
    }
}

impl From<&LoggedShare> for Share {
    fn from(LoggedShare { name, id, share }: &LoggedShare) -> Self {
        Self { name: name.clone(), id: id.clone(), share: *share }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct EndEntry {
    pub(super) job: JobNumber,
    at: UnixTime,
    pub(super) mark: Mark,
    seconds: Option<f64>,
    #[serde(flatten, with = "OutcomeV1")]
    pub(super) outcome: JobOutcome,
}

impl EndEntry {
    pub(super) fn now(
        job: JobNumber,
        mark: Mark,
        outcome: JobOutcome,
        time: Option<Duration>,
    ) -> Self {
        let seconds = time.map(|time| time.as_millis() as f64 / 1000.0);
        Self { job, at: UnixTime::now(), mark, seconds, outcome }
    }

    pub(super) fn time(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.seconds?).ok()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "JobOutcome")]
struct OutcomeV1 {
    #[serde(with = "StatusV1")]
    status: JobStatus,
    exit_code: Option<i32>,
    signal: Option<i32>,
    error: Option<String>,
    left_processes: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "JobStatus", rename_all = "snake_case")]
enum StatusV1 {
    NotStarted,
    CouldNotStart,
    Succeeded,
    Failed,
    TimedOut,
    OverMemory,
    Stopped,
    Lost,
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
