//! Keepers: small processes that each see one job at a time from its start to its last process.
//!
//! On Linux a keeper is a subreaper, so every process that its job starts stays below it, however
//! that process detaches itself. The job is over exactly when the keeper has no children. A keeper
//! outlives a killed runner until its job is over, and logs the end itself.
//!
//! Orders come on a keeper's standard input and reports leave on its standard output, each a line
//! of JSON. Keepers are reused, so a job costs one new process, as it would without them.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slotwise::internal::{Mark, ProcessId};

use crate::run::job_log::{EndEntry, LoggedShare};
use crate::run::jobs::JobNumber;
use crate::run::progress::JobStatus;

mod attempt;
mod crew;
mod serve;

pub(super) use attempt::{GRACE, KILL_PATIENCE};
pub(super) use crew::Crew;
pub(super) use serve::serve;

/// What every keeper of a run is told first.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Briefing {
    runner: ProcessId,
    time_limit: Option<Duration>,
    /// The pipe folder of the run's MPS daemon.
    mps: Option<PathBuf>,
    /// The limit from before the runner raised its own.
    open_files: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum KeeperOrder {
    Brief(Briefing),
    Start(JobLaunch),
    /// End the job, and give it this status.
    End(JobStatus),
    /// Give a job that has been told to end no more time.
    Kill,
}

#[derive(Serialize, Deserialize)]
pub(super) struct JobLaunch {
    pub(super) job: JobNumber,
    pub(super) mark: Mark,
    pub(super) attempt: u32,
    /// Whether the job's log file may be there from an earlier attempt or runner.
    pub(super) may_append: bool,
    pub(super) command: String,
    pub(super) gpus: Vec<LoggedShare>,
    /// The path of its claim in the account.
    pub(super) claim: Option<String>,
    pub(super) variables: Vec<(String, String)>,
}

/// Short enough for a pipe to keep it in one piece, since all keepers share one.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// The job is over, and the keeper is free.
    Ended(EndEntry),
    /// The job's result is final, but a process has outlived SIGKILL. `Ended` follows if it goes.
    Stuck(EndEntry),
    /// The job's shell exited some time ago, and other processes of it go on.
    Lingers(JobNumber),
}
