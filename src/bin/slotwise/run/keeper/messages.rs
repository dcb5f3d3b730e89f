//! What a runner and its keepers tell each other.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slotwise::machine::processes::ProcessId;
use slotwise::machine::trace::Mark;

use crate::run::job_log::{End, LoggedShare};
use crate::run::jobs::JobNumber;
use crate::run::progress::Status;

/// What every keeper of a run is told first.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Briefing {
    pub(super) runner: ProcessId,
    pub(super) time_limit: Option<Duration>,
    /// The pipe folder of the run's MPS daemon.
    pub(super) mps: Option<PathBuf>,
    /// The limit from before the runner raised its own.
    pub(super) open_files: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Brief(Briefing),
    Start(Launch),
    /// End the job, and give it this status.
    End(Status),
    /// Give a job that has been told to end no more time.
    Kill,
}

#[derive(Serialize, Deserialize)]
pub(in crate::run) struct Launch {
    pub(in crate::run) job: JobNumber,
    pub(in crate::run) mark: Mark,
    pub(in crate::run) attempt: u32,
    /// Whether the job's log file may be there from an earlier attempt or runner.
    pub(in crate::run) may_append: bool,
    pub(in crate::run) command: String,
    pub(in crate::run) gpus: Vec<LoggedShare>,
    /// The path of its claim in the account.
    pub(in crate::run) claim: Option<String>,
    pub(in crate::run) variables: Vec<(String, String)>,
}

/// Short enough for a pipe to keep it in one piece, since all keepers share one.
#[derive(Serialize, Deserialize)]
pub(in crate::run) enum Report {
    /// The job is over, and the keeper is free.
    Ended(End),
    /// The job's result is final, but a process has outlived SIGKILL. `Ended` follows if it goes.
    Stuck(End),
    /// The job's shell exited some time ago, and other processes of it go on.
    Lingers(JobNumber),
}
