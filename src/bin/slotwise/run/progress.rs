//! What becomes of jobs, as the supervisor tells the view and the summary. Telling never blocks.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use slotwise::Total;
use slotwise::machine::{Mib, Share};

use super::args::Options;
use super::jobs::ShellJob;

/// How far the run has been asked to stop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RunPhase {
    #[default]
    Running,
    /// No more jobs start.
    Draining,
    /// Running jobs have been told to end.
    Ending,
    /// They get no more time for it.
    Killing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum JobStatus {
    #[default]
    NotStarted,
    CouldNotStart,
    Succeeded,
    Failed,
    TimedOut,
    /// It was ended for going over its share.
    OverMemory,
    /// It ended because the run did, so its work is unfinished whatever its exit code.
    Stopped,
    /// Its keeper was killed, so nobody saw how it ended.
    Lost,
}

impl JobStatus {
    pub(super) fn is_failure(self) -> bool {
        self.is_own_failure() || matches!(self, Self::CouldNotStart | Self::Lost)
    }

    /// Whether the job ran and the fault was its own, which `--resume` would not mend.
    pub(super) fn is_own_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut | Self::OverMemory)
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct JobOutcome {
    pub(super) status: JobStatus,
    pub(super) exit_code: Option<i32>,
    pub(super) signal: Option<i32>,
    /// Why it could not start.
    pub(super) error: Option<String>,
    /// Whether processes outlived its shell.
    pub(super) left_processes: bool,
}

impl JobOutcome {
    pub(super) fn new(status: JobStatus, exit: Option<ExitStatus>) -> Self {
        let (exit_code, signal) = exit.map_or((None, None), |exit| (exit.code(), exit.signal()));
        Self { status, exit_code, signal, ..Self::default() }
    }

    pub(super) fn could_not_start(error: &anyhow::Error) -> Self {
        Self { error: Some(format!("{error:#}")), ..Self::new(JobStatus::CouldNotStart, None) }
    }
}

impl fmt::Display for JobOutcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signal_name = |signal| match signal_hook::low_level::signal_name(signal) {
            Some(name) => name.to_owned(),
            None => format!("signal {signal}"),
        };
        let exit =
            self.exit_code.map(|code| format!("exit {code}")).or(self.signal.map(signal_name));
        formatter.pad(&match (self.status, exit) {
            (JobStatus::Succeeded | JobStatus::Failed, exit) => exit.unwrap_or_default(),
            (JobStatus::Stopped, Some(exit)) => format!("stopped ({exit})"),
            (JobStatus::Stopped, None) => "stopped".to_owned(),
            (JobStatus::NotStarted, _) => "not started".to_owned(),
            (JobStatus::CouldNotStart, _) => "could not start".to_owned(),
            (JobStatus::TimedOut, _) => "timed out".to_owned(),
            (JobStatus::OverMemory, _) => "over its memory".to_owned(),
            (JobStatus::Lost, _) => "lost".to_owned(),
        })
    }
}

/// The most memory that a job was seen to hold on any one GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Peak {
    pub(super) mib: Mib,
    /// Whether it ever held more of a GPU than its share.
    pub(super) is_over: bool,
}

/// What has become of one job. All but the counts are of its latest attempt.
#[derive(Clone, Debug)]
pub(super) struct JobProgress<'a> {
    pub(super) job: &'a ShellJob,
    pub(super) attempts: u32,
    pub(super) failures: u32,
    /// How many of its attempts failed through no fault of its own, and count as no failure.
    pub(super) excuses: u32,
    pub(super) gpus: Vec<Share>,
    pub(super) time: Option<Duration>,
    pub(super) peak: Option<Peak>,
    pub(super) outcome: JobOutcome,
}

impl<'a> JobProgress<'a> {
    pub(super) fn new(job: &'a ShellJob) -> Self {
        let (gpus, outcome) = (Vec::new(), JobOutcome::default());
        Self { job, attempts: 0, failures: 0, excuses: 0, gpus, time: None, peak: None, outcome }
    }

    pub(super) fn begin_attempt(&mut self, gpus: Vec<Share>) {
        let (attempts, failures, excuses) = (self.attempts + 1, self.failures, self.excuses);
        *self = Self { attempts, failures, excuses, gpus, ..Self::new(self.job) };
    }

    pub(super) fn end_attempt(&mut self, outcome: JobOutcome, time: Option<Duration>) {
        self.failures += u32::from(outcome.status.is_own_failure());
        (self.outcome, self.time) = (outcome, time);
    }

    pub(super) fn excuse(&mut self) {
        self.failures = self.failures.saturating_sub(self.outcome.status.is_own_failure().into());
        self.excuses += 1;
    }

    /// Whether it needs no more running: it has succeeded, or used up its attempts.
    pub(super) fn is_finished(&self, options: &Options) -> bool {
        let may_retry = self.failures <= options.retries.unwrap_or(0).into();
        self.is_success() || self.outcome.status.is_own_failure() && !may_retry
    }

    pub(super) fn is_success(&self) -> bool {
        self.outcome.status == JobStatus::Succeeded
    }
}

pub(super) enum Notice<'a> {
    /// With its GPUs, and the time.
    Started(&'a ShellJob, Vec<Share>, Instant),
    /// The same for a job that an earlier runner started, and that is still running.
    Adopted(&'a ShellJob, Vec<Share>, Instant),
    Grew(&'a ShellJob, Peak),
    /// An attempt is over, and the job waits for another.
    Requeued(JobProgress<'a>),
    Finished(JobProgress<'a>),
    /// The share of each GPU that other runs hold.
    HeldByOthers(Vec<Total>),
    Entered(RunPhase),
    Warning(String),
}

/// The supervisor's end of the notices. Dropping it ends the view.
pub(super) struct Board<'a> {
    notices: mpsc::Sender<Notice<'a>>,
    warnings: Vec<String>,
}

impl<'a> Board<'a> {
    pub(super) fn new() -> (Self, mpsc::Receiver<Notice<'a>>) {
        let (sender, notices) = mpsc::channel();
        (Self { notices: sender, warnings: Vec::new() }, notices)
    }

    pub(super) fn post(&self, notice: Notice<'a>) {
        // Jobs go on when the view has gone.
        let _ = self.notices.send(notice);
    }

    /// Shows a warning, unless it has been shown, and keeps it for the summary.
    pub(super) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.post(Notice::Warning(warning.clone()));
            self.warnings.push(warning);
        }
    }

    pub(super) fn into_warnings(self) -> Vec<String> {
        self.warnings
    }
}
