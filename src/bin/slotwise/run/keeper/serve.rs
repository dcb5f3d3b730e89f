//! The keeper's own process: its main loop, and one attempt at a job from its shell's start to its last
//! process.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};
use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;
use slotwise::internal::ProcessId;

use super::{Briefing, JobLaunch, KeeperOrder, Report};
use crate::run::folder::{ATTEMPT_LINE, LogFolder};
use crate::run::job_log::{EndEntry, JobLog, LogEntry, StartEntry, UnixTime};
use crate::run::mps;
use crate::run::progress::{JobOutcome, JobStatus};

/// Keeps jobs until the runner is gone and the last of them is over.
pub(in crate::run) fn serve(folder: PathBuf) -> Result<ExitCode> {
    #[cfg(target_os = "linux")]
    {
        // Where this is not allowed, process groups still cover all but deliberate daemons.
        let _ = process::set_child_subreaper(Some(process::getpid()));
        let _ = rustix::thread::set_name(c"job-keeper");
    }
    let mut orders = Orders::open()?;
    let Some(KeeperOrder::Brief(briefing)) = orders.next() else {
        bail!("a keeper needs a runner")
    };
    let limit = Rlimit { current: briefing.open_files, ..process::getrlimit(Resource::Nofile) };
    let _ = process::setrlimit(Resource::Nofile, limit);
    let folder = LogFolder::existing(folder);
    let mut keeper = Keeper { log: JobLog::open(&folder)?, folder, briefing, orders };
    while let Some(order) = keeper.orders.next() {
        // An order to end may have crossed the report that its job was over.
        if let KeeperOrder::Start(launch) = order {
            keeper.keep(&launch);
        }
    }
    Ok(ExitCode::SUCCESS)
}

struct Keeper {
    folder: LogFolder,
    log: JobLog,
    briefing: Briefing,
    orders: Orders,
}

impl Keeper {
    fn keep(&mut self, launch: &JobLaunch) {
        let log_end = |outcome, time| {
            let end = EndEntry::now(launch.job, launch.mark.clone(), outcome, time);
            // If this fails so will the next start, which says why.
            let _ = self.log.append(&LogEntry::End(end.clone()));
            end
        };
        let mut attempt = match Attempt::start(launch, &self.briefing, &self.folder, &self.log) {
            Ok(Some(attempt)) => attempt,
            Ok(None) => return,
            Err(error) => {
                return tell(&Report::Ended(log_end(JobOutcome::could_not_start(&error), None)));
            }
        };
        let (mut logged, mut has_lingered) = (None, false);
        loop {
            let state = attempt.advance();
            if state == AttemptState::Lingering && !std::mem::replace(&mut has_lingered, true) {
                tell(&Report::Lingers(launch.job));
            }
            if matches!(state, AttemptState::Over | AttemptState::Stuck) && logged.is_none() {
                let (outcome, time) = attempt.result();
                let end = logged.insert(log_end(outcome, Some(time)));
                if state == AttemptState::Stuck {
                    tell(&Report::Stuck(end.clone()));
                }
            }
            if let (AttemptState::Over, Some(end)) = (state, &logged) {
                // Unlocks the job's log file, which its next attempt will open.
                drop(attempt);
                return tell(&Report::Ended(end.clone()));
            }
            self.orders.wait(attempt.patience());
            for order in self.orders.received.drain(..) {
                match order {
                    KeeperOrder::End(status) => attempt.end(status),
                    KeeperOrder::Kill => attempt.cut_short(),
                    KeeperOrder::Brief(_) | KeeperOrder::Start(_) => {}
                }
            }
        }
    }
}

/// Nobody listens once the runner is gone.
fn tell(report: &Report) {
    if let Ok(line) = serde_json::to_string(report) {
        let _ = io::stdout().write_all((line + "\n").as_bytes());
    }
}

/// The runner's orders, with SIGTERM as one more. One thread waits for both, to keep keepers small.
struct Orders {
    signals: SignalDelivery<UnixStream, SignalOnly>,
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    received: VecDeque<KeeperOrder>,
    have_ended: bool,
}

impl Orders {
    fn open() -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        // SIGINT is caught to be ignored: one that is sent to every slotwise is the runner's to act on.
        let signals =
            SignalDelivery::with_pipe(read, write, SignalOnly, [SIGCHLD, SIGTERM, SIGINT])?;
        Ok(Self { signals, partial: Vec::new(), received: VecDeque::new(), have_ended: false })
    }

    fn next(&mut self) -> Option<KeeperOrder> {
        while self.received.is_empty() && !self.have_ended {
            self.wait(None);
        }
        self.received.pop_front()
    }

    /// Sleeps until a signal or some input comes, or for `patience`.
    fn wait(&mut self, patience: Option<Duration>) {
        let stdin = io::stdin();
        let mut sources = [
            PollFd::new(self.signals.get_read(), PollFlags::IN),
            PollFd::new(&stdin, PollFlags::IN),
        ];
        let count = if self.have_ended { 1 } else { 2 };
        let patience = patience.and_then(|time| Timespec::try_from(time).ok());
        // The one error to expect is a signal, which is read next.
        let _ = poll(&mut sources[..count], patience.as_ref());
        if !sources[1].revents().is_empty() {
            self.read();
        }
        if self.signals.pending().filter(|&signal| signal == SIGTERM).count() > 0 {
            self.received.push_back(KeeperOrder::End(JobStatus::Stopped));
        }
    }

    fn read(&mut self) {
        let mut buffer = [0; 8192];
        // Past the standard library's buffer, whose contents `poll` cannot see.
        match rustix::io::retry_on_intr(|| rustix::io::read(io::stdin(), &mut buffer)) {
            Ok(0) | Err(_) => self.have_ended = true,
            Ok(count) => {
                for piece in buffer[..count].split_inclusive(|&byte| byte == b'\n') {
                    self.partial.extend(piece);
                    if piece.ends_with(b"\n") {
                        self.received.extend(serde_json::from_slice(&self.partial).ok());
                        self.partial.clear();
                    }
                }
            }
        }
    }
}

/// From SIGTERM to SIGKILL: the time to save a checkpoint.
pub(in crate::run) const GRACE: Duration = Duration::from_secs(30);
/// From SIGKILL to calling a process stuck.
pub(in crate::run) const KILL_PATIENCE: Duration = Duration::from_secs(3);
/// A process that outlives its job's shell by more than this is part of the work, and no `tee` or
/// monitor on its way out.
const LINGER: Duration = Duration::from_secs(1);
/// How long such a process goes unmentioned.
const QUIET: Duration = Duration::from_secs(5);
/// How often an attempt is checked on once its shell has exited or been told to.
const TICK: Duration = Duration::from_millis(50);
/// A shutdown or a batch system signals every process, in any order. A job that dies of such a
/// signal waits this long to learn whether the whole run is going, and it is not to blame.
const DOUBT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
enum AttemptState {
    Running,
    /// Its shell is long gone, and other processes go on.
    Lingering,
    /// A process has outlived SIGKILL, as one does that hangs in a driver.
    Stuck,
    Over,
}

struct Attempt<'a> {
    briefing: &'a Briefing,
    /// Locked until this is dropped, whatever the job does with its own output.
    _log: File,
    /// Held open, so that the claim can be found if the account is cleaned away with no runner left.
    _claim: Option<File>,
    /// The shell, which leads the job's process group.
    shell: Pid,
    started: Instant,
    /// How and when the shell exited.
    exit: Option<(ExitStatus, Instant)>,
    /// How the first failure among the processes that outlived the shell ended.
    later_failure: Option<ExitStatus>,
    /// When its processes are due SIGKILL, once they have been sent SIGTERM.
    deadline: Option<Instant>,
    was_sent_sigkill: bool,
    /// Why it was ended before it had a result of its own.
    cause: Option<JobStatus>,
}

impl<'a> Attempt<'a> {
    /// Gives `None` if the runner is gone.
    pub(super) fn start(
        launch: &JobLaunch,
        briefing: &'a Briefing,
        folder: &LogFolder,
        job_log: &JobLog,
    ) -> Result<Option<Self>> {
        let log = open_log(launch, folder)?;
        let claim = launch.claim.as_ref().and_then(|path| File::open(path).ok());
        let claim = claim.filter(|claim| claim.lock_shared().is_ok());
        let (mark, gpus) = (launch.mark.clone(), launch.gpus.clone());
        let start = StartEntry {
            job: launch.job,
            at: UnixTime::now(),
            mark,
            keeper: ProcessId::own(),
            gpus,
        };
        job_log.append(&LogEntry::Start(start))?;
        // A run that resumes this one, or clears its claims, may have looked before these traces
        // were made. It can only have done so if the runner is gone by now.
        if !has_runner(briefing) {
            return Ok(None);
        }
        // Lines are mostly tried out in bash first, and Debian's sh lacks even `source`.
        let program = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
        let mut command = Command::new(program);
        command.args(["-c", "--", &launch.command]).process_group(0);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
        command.envs(launch.variables.iter().map(|(name, value)| (name, value)));
        let started = Instant::now();
        let child = command.spawn().with_context(|| format!("cannot start {program}"))?;
        Ok(Some(Self {
            briefing,
            _log: log,
            _claim: claim,
            shell: Pid::from_child(&child),
            started,
            exit: None,
            later_failure: None,
            deadline: None,
            was_sent_sigkill: false,
            cause: None,
        }))
    }

    /// Collects the processes that have exited, and sends whichever signal is due.
    fn advance(&mut self) -> AttemptState {
        let has_processes = self.reap();
        if self.is_in_doubt() {
            if has_runner(self.briefing) {
                return AttemptState::Running;
            }
            self.cause = Some(JobStatus::Stopped);
        }
        if !has_processes {
            return AttemptState::Over;
        }
        match self.deadline {
            Some(deadline) if Instant::now() >= deadline => {
                if !std::mem::replace(&mut self.was_sent_sigkill, true) {
                    self.detach_from_mps();
                }
                self.signal_all(Signal::KILL);
                if deadline.elapsed() >= KILL_PATIENCE {
                    return AttemptState::Stuck;
                }
            }
            None if self.time_left() == Some(Duration::ZERO) => self.end(JobStatus::TimedOut),
            None if self.time_since_exit() >= QUIET => return AttemptState::Lingering,
            _ => {}
        }
        AttemptState::Running
    }

    /// How long there is nothing to do, unless a child exits or an order comes.
    pub(super) fn patience(&self) -> Option<Duration> {
        match self.deadline {
            Some(deadline) if deadline.elapsed() >= KILL_PATIENCE => Some(KILL_PATIENCE),
            None if self.exit.is_none() => self.time_left(),
            _ => Some(TICK),
        }
    }

    pub(super) fn end(&mut self, cause: JobStatus) {
        // A job that has just finished by itself keeps its result.
        let has_processes = self.reap();
        if has_processes || self.is_in_doubt() {
            self.cause.get_or_insert(cause);
        }
        if has_processes && self.deadline.is_none() {
            self.detach_from_mps();
            self.signal_all(Signal::TERM);
            self.deadline = Some(Instant::now() + GRACE);
        }
    }

    /// Ends the time that [`end`](Self::end) has given.
    pub(super) fn cut_short(&mut self) {
        self.deadline = self.deadline.map(|deadline| deadline.min(Instant::now()));
    }

    pub(super) fn result(&self) -> (JobOutcome, Duration) {
        let shell = self.exit.map(|(status, _)| status);
        let exit = self.later_failure.filter(|_| shell.is_some_and(|it| it.success())).or(shell);
        let own = if exit.is_some_and(|it| it.success()) {
            JobStatus::Succeeded
        } else {
            JobStatus::Failed
        };
        let outcome = JobOutcome::new(self.cause.unwrap_or(own), exit);
        let left_processes = self.time_since_exit() >= LINGER;
        (JobOutcome { left_processes, ..outcome }, self.started.elapsed())
    }

    fn time_since_exit(&self) -> Duration {
        self.exit.map_or(Duration::ZERO, |(_, at)| at.elapsed())
    }

    /// Returns whether any process of the job is left.
    fn reap(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((id, status))) if id == self.shell => {
                    self.exit = Some((ExitStatus::from_raw(status.as_raw()), Instant::now()));
                }
                Ok(Some((_, status))) => {
                    let status = ExitStatus::from_raw(status.as_raw());
                    if !status.success() && self.time_since_exit() >= LINGER {
                        self.later_failure.get_or_insert(status);
                    }
                }
                Ok(None) => return true,
                // There are no children. Without a subreaper, the group may still have members.
                Err(_) => return process::test_kill_process_group(self.shell).is_ok(),
            }
        }
    }

    fn is_in_doubt(&self) -> bool {
        let Some((status, at)) = self.exit else { return false };
        // A shell whose child died of a signal exits with 128 more than its number.
        let signal = status.signal().or(status.code().map(|code| code - 128));
        let was_killed = [Signal::TERM, Signal::KILL, Signal::HUP].map(|it| Some(it.as_raw()));
        self.cause.is_none() && was_killed.contains(&signal) && at.elapsed() < DOUBT
    }

    fn time_left(&self) -> Option<Duration> {
        Some(self.briefing.time_limit?.saturating_sub(self.started.elapsed()))
    }

    fn detach_from_mps(&self) {
        if let Some(pipes) = &self.briefing.mps {
            mps::detach_clients(pipes, &ProcessId::own().descendants());
        }
    }

    fn signal_all(&self, signal: Signal) {
        let descendants = ProcessId::own().descendants();
        // An error means that the group is empty.
        let _ = process::kill_process_group(self.shell, signal);
        let _ = process::kill_process_group(self.shell, Signal::CONT);
        // `timeout`, `torchrun` and `setsid` move their workers out of the job's group.
        let outside = descendants
            .into_iter()
            .filter(|it| it.facts().and_then(|it| it.group) != Some(self.shell.into()));
        outside.for_each(|process| process.signal(signal));
    }
}

fn has_runner(briefing: &Briefing) -> bool {
    process::getppid().map(ProcessId::from) == Some(briefing.runner)
}

fn open_log(launch: &JobLaunch, folder: &LogFolder) -> Result<File> {
    let mut options = File::options();
    // NFS gives a shared lock only to a reader.
    options.read(true).append(true).create(true).create_new(!launch.may_append);
    let log = options.open(folder.log_of(launch.job));
    let mut log = log.with_context(|| format!("cannot create job-{}.log", launch.job))?;
    // On a file system with no locks, the mark in its environment is the job's only trace.
    let _ = log.lock_shared();
    if launch.attempt > 1 {
        writeln!(log, "\n{ATTEMPT_LINE}{} ---", launch.attempt)?;
    }
    Ok(log)
}
