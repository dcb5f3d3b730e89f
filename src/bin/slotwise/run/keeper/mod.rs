//! Keepers: small processes that each see one job at a time from its start to its last process.
//!
//! On Linux a keeper is a subreaper, so every process that its job starts stays below it, however
//! that process detaches itself. The job is over exactly when the keeper has no children. A keeper
//! outlives a killed runner until its job is over, and logs the end itself.
//!
//! Orders come on a keeper's standard input and reports leave on its standard output, each a line
//! of JSON. Keepers are reused, so a job costs one new process, as it would without them.

mod serve;

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use rustix::process::{self, Pid, Resource, Rlimit};
use serde::{Deserialize, Serialize};
use slotwise::internal::{MARKS, Mark, ProcessId};

use super::args::KEEPER_FLAG;
use super::job_log::{EndEntry, LoggedShare};
use super::jobs::JobNumber;
use super::progress::JobStatus;
pub(super) use serve::{GRACE, KILL_PATIENCE, serve};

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

pub(super) struct Crew {
    folder: PathBuf,
    marks: String,
    briefing: Briefing,
    reports: PipeWriter,
    keepers: HashMap<ProcessId, Child>,
    idle: Vec<ProcessId>,
}

impl Crew {
    /// Reports go to `deliver`, on another thread, until it returns false.
    pub(super) fn new(
        folder: &Path,
        runner: &Mark,
        time_limit: Option<Duration>,
        mps: Option<&Path>,
        deliver: impl FnMut(Report) -> bool + Send + 'static,
    ) -> io::Result<Self> {
        let (incoming, reports) = io::pipe()?;
        thread::Builder::new().spawn(move || {
            let lines = BufReader::new(incoming).lines().map_while(Result::ok);
            lines.filter_map(|line| serde_json::from_str(&line).ok()).all(deliver)
        })?;
        // Each running job takes two descriptors here, and the usual soft limit is 1,024.
        let limit = process::getrlimit(Resource::Nofile);
        let _ = process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let (mps, open_files) = (mps.map(Path::to_owned), limit.current);
        Ok(Self {
            folder: folder.to_owned(),
            marks: runner.added_to_own(),
            briefing: Briefing { runner: ProcessId::own(), time_limit, mps, open_files },
            reports,
            keepers: HashMap::new(),
            idle: Vec::new(),
        })
    }

    /// A keeper with no job, which is the caller's until it is [given back](Self::give_back).
    pub(super) fn take(&mut self) -> Result<ProcessId> {
        self.idle.pop().map_or_else(|| self.spawn().context("cannot start a keeper process"), Ok)
    }

    pub(super) fn give_back(&mut self, keeper: ProcessId) {
        self.idle.extend(Some(keeper).filter(|keeper| self.keepers.contains_key(keeper)));
    }

    /// Forgets the keepers that have died, and returns them.
    pub(super) fn remove_dead(&mut self) -> Vec<ProcessId> {
        let dead = self.keepers.extract_if(|_, child| !matches!(child.try_wait(), Ok(None)));
        let dead: Vec<_> = dead.map(|(keeper, _)| keeper).collect();
        self.idle.retain(|keeper| !dead.contains(keeper));
        dead
    }

    fn spawn(&mut self) -> io::Result<ProcessId> {
        // The first is this very program, even if an upgrade has replaced its file overnight.
        let own_file = Path::new("/proc/self/exe");
        let program = if own_file.exists() { own_file.to_owned() } else { env::current_exe()? };
        let mut flag = std::ffi::OsString::from(format!("--{KEEPER_FLAG}="));
        flag.push(&self.folder);
        let mut command = Command::new(program);
        command.arg0("slotwise").arg("run").arg(flag).env(MARKS, &self.marks).process_group(0);
        command.stdin(Stdio::piped()).stdout(self.reports.try_clone()?).stderr(Stdio::null());
        let child = command.spawn()?;
        let keeper = Pid::from_child(&child).into();
        self.keepers.insert(keeper, child);
        self.send(keeper, &KeeperOrder::Brief(self.briefing.clone()));
        Ok(keeper)
    }

    /// A keeper that cannot be written to has died, which SIGCHLD is about to tell.
    pub(super) fn send(&mut self, keeper: ProcessId, order: &KeeperOrder) {
        let orders = self.keepers.get_mut(&keeper).and_then(|child| child.stdin.as_mut());
        if let (Some(orders), Ok(line)) = (orders, serde_json::to_string(order)) {
            let _ = orders.write_all((line + "\n").as_bytes());
        }
    }
}

/// Keepers exit when their orders end. The idle ones do so at once, and are waited for.
impl Drop for Crew {
    fn drop(&mut self) {
        self.keepers.values_mut().for_each(|child| child.stdin = None);
        for keeper in &self.idle {
            let _ = self.keepers.get_mut(keeper).map(Child::wait);
        }
    }
}
