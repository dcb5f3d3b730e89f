//! The lines of a job log, version 1. Several releases may read one log, so fields and events may be
//! added, and those that are not known are passed over.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use slotwise::Total;
use slotwise::internal::{Lists, Mark, ProcessId, Trace};
use slotwise::machine::{Mib, Share};

use crate::run::args::Options;
use crate::run::jobs::JobNumber;
use crate::run::origin::Origin;
use crate::run::progress::{JobOutcome, JobStatus};

pub(super) const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(in crate::run) enum LogEntry {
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
    pub(super) fn read(line: &str) -> Option<Self> {
        let read = |text| serde_json::from_str(text).ok();
        read(line).or_else(|| read(&line[line.rfind(r#"{"event":"#)?..]))
    }
}

#[derive(Serialize, Deserialize)]
pub(in crate::run) struct RunEntry {
    version: u32,
    at: UnixTime,
    pub(super) runner: Mark,
    directory: String,
    #[serde(with = "OptionsV1")]
    pub(in crate::run) options: Options,
    #[serde(default)]
    gpu_lists: BTreeMap<String, String>,
    #[serde(default)]
    variables: BTreeSet<String>,
}

impl RunEntry {
    pub(in crate::run) fn now(runner: &Mark, options: &Options, origin: &Origin) -> Self {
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

    pub(in crate::run) fn origin(&self) -> Origin {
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
pub(in crate::run) struct StartEntry {
    pub(in crate::run) job: JobNumber,
    pub(in crate::run) at: UnixTime,
    pub(in crate::run) mark: Mark,
    pub(in crate::run) keeper: ProcessId,
    pub(in crate::run) gpus: Vec<LoggedShare>,
}

impl StartEntry {
    pub(in crate::run) fn trace(&self) -> Trace {
        Trace { mark: self.mark.clone(), keeper: self.keeper }
    }

    pub(in crate::run) fn shares(&self) -> Vec<Share> {
        self.gpus.iter().map(Share::from).collect()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::run) struct LoggedShare {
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
pub(in crate::run) struct EndEntry {
    pub(in crate::run) job: JobNumber,
    at: UnixTime,
    pub(in crate::run) mark: Mark,
    seconds: Option<f64>,
    #[serde(flatten, with = "OutcomeV1")]
    pub(in crate::run) outcome: JobOutcome,
}

impl EndEntry {
    pub(in crate::run) fn now(
        job: JobNumber,
        mark: Mark,
        outcome: JobOutcome,
        time: Option<Duration>,
    ) -> Self {
        let seconds = time.map(|time| time.as_millis() as f64 / 1000.0);
        Self { job, at: UnixTime::now(), mark, seconds, outcome }
    }

    pub(in crate::run) fn time(&self) -> Option<Duration> {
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
pub(in crate::run) struct UnixTime(u64);

impl UnixTime {
    pub(in crate::run) fn now() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs())
    }

    pub(in crate::run) fn elapsed(self) -> Duration {
        Duration::from_secs(Self::now().0.saturating_sub(self.0))
    }
}
