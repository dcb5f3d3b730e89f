//! A keeper's main loop.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Resource, Rlimit};
use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use super::attempt::{Attempt, AttemptState};
use super::{Briefing, JobLaunch, KeeperOrder, Report};
use crate::run::folder::LogFolder;
use crate::run::job_log::{EndEntry, JobLog, LogEntry};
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
