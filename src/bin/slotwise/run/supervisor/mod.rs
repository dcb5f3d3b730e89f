//! The loop that starts jobs, records how they end, and acts on Ctrl-C.
//!
//! A job is always in one place: the queue, `running`, or neither once its record is final. Its grant
//! and its claim last exactly as long as it is in `running`.

mod faults;
mod starting;

use std::collections::{HashMap, HashSet};
use std::io::{self, IsTerminal};
use std::mem::Discriminant;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::Signal;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use slotwise::internal::{
    AccountClaim, AccountEntry, Inventory, MachineRoom, Mark, ProcessId, SmiError, SmiReading,
};
use slotwise::machine::Obstacle;

use super::args::Options;
use super::folder::LogFolder;
use super::job_log::{EndEntry, JobLog, LogEntry, StartEntry};
use super::jobs::JobNumber;
use super::keeper::{Crew, KILL_PATIENCE, Report};
use super::mps;
use super::progress::{Board, JobOutcome, JobProgress, JobStatus, Notice, Peak, RunPhase};
use super::queue::JobQueue;
use crate::text::counted;
use faults::{CardRecord, Outage};
use starting::{JobWatch, Running};

/// How often the things that send no event are checked on: the account, and jobs with no keeper.
const TICK: Duration = Duration::from_millis(200);
/// How often the account is read while jobs wait and others are in it.
const GLANCE: Duration = Duration::from_millis(25);
/// When the run is ending, a job that is still there this long after SIGKILL is given up on.
const LAST_PATIENCE: Duration = KILL_PATIENCE.saturating_mul(4);

/// What stays the same throughout a run.
pub(super) struct RunContext<'a> {
    pub(super) runner: &'a Mark,
    pub(super) options: &'a Options,
    pub(super) folder: &'a LogFolder,
    /// The same as an absolute path, for the account.
    pub(super) absolute_folder: LogFolder,
    pub(super) log: &'a JobLog,
    pub(super) inventory: &'a Inventory,
    pub(super) mps: Option<&'a mps::Daemon>,
    /// The pipe folder of that daemon, or else of an inherited one.
    pub(super) mps_pipes: Option<PathBuf>,
    pub(super) is_resumed: bool,
}

pub(super) struct Supervisor<'a> {
    context: &'a RunContext<'a>,
    room: MachineRoom<'a>,
    queue: JobQueue<'a>,
    crew: Crew,
    board: Board<'a>,
    running: HashMap<Mark, Running<'a>>,
    records: HashMap<JobNumber, JobProgress<'a>>,
    phase: RunPhase,
    /// Jobs that have failed for good under this runner.
    failed_jobs: u32,
    next_tick: Instant,

    /// Whether anybody else was in the account at the last look.
    has_rivals: bool,
    /// Their claims on this run's GPUs.
    rivals: Vec<AccountClaim>,
    /// The first job's entry in the account's line, and since when it has been first.
    place: Option<AccountEntry>,
    first_since: SystemTime,
    /// The kinds of wait that the user has been told of.
    explained: HashSet<Discriminant<Obstacle>>,

    /// When a holder last gave up GPUs. A reading that was under way may still show its memory.
    last_departure: Option<Instant>,
    /// Whether the last reading hid the jobs' processes.
    was_blind: bool,

    /// One for each GPU.
    cards: Vec<CardRecord>,
    /// The GPUs that each job which is run again keeps off.
    failed_on: HashMap<JobNumber, Vec<usize>>,
    outage: Option<Outage>,
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(
        context: &'a RunContext<'a>,
        room: MachineRoom<'a>,
        queue: JobQueue<'a>,
        crew: Crew,
        board: Board<'a>,
    ) -> Self {
        Self {
            context,
            cards: vec![CardRecord::default(); room.gpu_count()],
            room,
            queue,
            crew,
            board,
            running: HashMap::new(),
            records: HashMap::new(),
            phase: RunPhase::Running,
            failed_jobs: 0,
            next_tick: Instant::now(),
            has_rivals: false,
            rivals: Vec::new(),
            place: None,
            first_since: SystemTime::now(),
            explained: HashSet::new(),
            last_departure: None,
            was_blind: false,
            failed_on: HashMap::new(),
            outage: None,
        }
    }

    /// Takes each job as the job log left it. Returns their records in file order, and any warnings.
    pub(super) fn run(
        mut self,
        jobs: Vec<(JobProgress<'a>, Option<StartEntry>)>,
        inbox: &Inbox,
    ) -> (Vec<JobProgress<'a>>, Vec<String>) {
        for (record, unended) in jobs {
            match unended {
                Some(start) => self.adopt(record.job, &start),
                None if record.is_finished(self.context.options) => {}
                None => self.queue.push(record.job, Vec::new()),
            }
            self.records.insert(record.job.number, record);
        }
        self.tend_account();
        self.measure(SmiReading::first(&self.context.inventory.gpus));
        let mut patience = Duration::ZERO;
        loop {
            inbox.take(patience).for_each(|event| self.handle(event));
            if Instant::now() >= self.next_tick {
                self.tick();
            }
            // One start per turn, so that Ctrl-C is heard between any two.
            let (looked, may_start) =
                (Instant::now(), self.phase == RunPhase::Running && !self.queue.is_empty());
            let has_started = may_start && self.start_next();
            patience = match (has_started, may_start && self.has_rivals) {
                (true, _) => Duration::ZERO,
                (_, true) => (4 * looked.elapsed()).clamp(GLANCE, TICK),
                _ => TICK,
            };
            if !has_started && self.running.values().all(|running| running.is_settled) {
                if self.phase != RunPhase::Running || self.queue.is_empty() {
                    break;
                }
                self.explain_wait();
            }
        }
        for claim in self.running.values_mut().filter_map(|stuck| stuck.claim.as_mut()) {
            claim.disown();
        }
        let mut records: Vec<_> = self.records.into_values().collect();
        records.sort_by_key(|record| record.job.line);
        (records, self.board.into_warnings())
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Interrupt if self.phase == RunPhase::Running => self.enter(RunPhase::Draining),
            Event::Interrupt if self.phase >= RunPhase::Ending => self.enter(RunPhase::Killing),
            Event::Interrupt | Event::Terminate => self.enter(RunPhase::Ending),
            Event::Measured(Ok(reading)) => self.measure(reading),
            Event::Measured(Err(cause)) => self.go_on_unmeasured(&cause),
            Event::Reported(Report::Ended(end)) => self.retire(end),
            Event::Reported(Report::Stuck(end)) => self.settle_stuck(&end.mark, end.time(), end.outcome),
            Event::Reported(Report::Lingers(job)) => self.board.warn(format!(
                "the shell of job {job} has exited, and the job goes on until what it left running does"
            )),
            Event::ChildExited => {
                let dead = self.crew.remove_dead();
                let kept = self.running.values_mut().filter(|running| running.watch == JobWatch::Kept);
                for running in kept.filter(|running| dead.contains(&running.trace.keeper)) {
                    running.watch = JobWatch::Orphaned;
                }
            }
        }
    }

    fn enter(&mut self, phase: RunPhase) {
        if phase > self.phase {
            self.phase = phase;
            self.board.post(Notice::Entered(phase));
        }
        for running in self.running.values_mut().filter(|_| phase >= RunPhase::Ending) {
            running.end(JobStatus::Stopped, &mut self.crew);
            if phase == RunPhase::Killing {
                running.cut_short(&mut self.crew);
            }
        }
    }

    fn tick(&mut self) {
        self.tend_account();
        self.tend_outage();
        let (mut over, mut given_up) = (Vec::new(), Vec::new());
        for (mark, running) in &mut self.running {
            let is_overdue = running.ending.is_some_and(|(_, due)| due.elapsed() >= LAST_PATIENCE);
            if running.watch != JobWatch::Kept {
                if !running.trace.is_alive(&self.context.folder.log_of(running.job.number)) {
                    let cause = running.ending.map(|(cause, _)| cause);
                    over.push((mark.clone(), running.job.number, cause));
                    continue;
                }
                let limit = self.context.options.time_limit;
                if limit.is_some_and(|limit| running.started.elapsed() > limit)
                    && !running.trace.has_keeper()
                {
                    running.end(JobStatus::TimedOut, &mut self.crew);
                }
                running.kill_if_due();
            }
            given_up.extend((is_overdue && self.phase >= RunPhase::Ending).then(|| mark.clone()));
        }
        for (mark, job, cause) in over {
            self.retire(self.end_of_unkept(job, mark, cause));
        }
        for mark in given_up {
            self.settle_stuck(&mark, None, JobOutcome::new(JobStatus::Stopped, None));
        }
        self.next_tick = Instant::now() + TICK;
    }

    /// How a job ended whose keeper cannot report to this runner. `cause` is why this runner ended it.
    fn end_of_unkept(&self, job: JobNumber, mark: Mark, cause: Option<JobStatus>) -> EndEntry {
        let mut end = self.context.log.end_of(&mark).unwrap_or_else(|| {
            let outcome = JobOutcome::new(cause.unwrap_or(JobStatus::Lost), None);
            let end = EndEntry::now(job, mark, outcome, None);
            // Without this line, a resumed run takes the job for lost and runs it again.
            let _ = self.context.log.append(&LogEntry::End(end.clone()));
            end
        });
        // An earlier runner's keeper is told to end its job, but not why.
        if let (JobStatus::Stopped, Some(cause)) = (end.outcome.status, cause) {
            end.outcome.status = cause;
        }
        end
    }

    /// Frees the share of a job whose processes are all gone, and queues it again or finishes it.
    fn retire(&mut self, end: EndEntry) {
        let Some(running) = self.running.remove(&end.mark) else { return };
        running.grant.into_iter().for_each(|grant| self.room.release(grant));
        if !running.shares.is_empty() {
            self.last_departure = Some(Instant::now());
        }
        if running.watch == JobWatch::Kept {
            self.crew.give_back(running.trace.keeper);
        }
        if running.is_settled {
            return;
        }
        let (job, status) = (running.job.number, end.outcome.status);
        self.record_end(job, end.time(), end.outcome);
        let was_cut_off = match status {
            JobStatus::Lost | JobStatus::Stopped if running.watch == JobWatch::Adopted => true,
            // While the run goes on, it stops a job only to end an outage of MPS.
            JobStatus::Stopped if running.ending.is_some() && self.phase == RunPhase::Running => {
                self.excuse(job)
            }
            _ => self.judge(job, &running.shares, status),
        };
        let record = self.record(job).clone();
        let may_retry = status.is_own_failure() && !record.is_finished(self.context.options);
        if (was_cut_off || may_retry) && self.phase == RunPhase::Running {
            let failed_on = if was_cut_off { Vec::new() } else { self.note_failure(job) };
            self.queue.push(record.job, failed_on);
            self.board.post(Notice::Requeued(record));
        } else {
            self.finish(record);
        }
    }

    /// Records the result of a job that keeps its share, since a process of it cannot be ended.
    fn settle_stuck(&mut self, mark: &Mark, time: Option<Duration>, outcome: JobOutcome) {
        let Some(running) = self.running.get_mut(mark).filter(|it| !it.is_settled) else { return };
        running.is_settled = true;
        let job = running.job.number;
        self.board
            .warn(format!("a process of job {job} cannot be ended, and its share stays held"));
        let record = self.record_end(job, time, outcome);
        self.finish(record);
    }

    fn record_end(
        &mut self,
        job: JobNumber,
        time: Option<Duration>,
        outcome: JobOutcome,
    ) -> JobProgress<'a> {
        self.record(job).end_attempt(outcome, time);
        let record = self.record(job).clone();
        if let Some(Peak { mib, is_over }) = record.peak {
            // Without this line, a resumed run lacks only a figure in its summary.
            let _ = self.context.log.append(&LogEntry::Peak { job, mib, is_over });
        }
        record
    }

    fn record(&mut self, job: JobNumber) -> &mut JobProgress<'a> {
        self.records.get_mut(&job).expect("every job has a record")
    }

    fn finish(&mut self, record: JobProgress<'a>) {
        self.failed_jobs += u32::from(record.outcome.status.is_failure());
        self.board.post(Notice::Finished(record));
        let is_enough =
            self.context.options.max_failures.is_some_and(|most| self.failed_jobs >= most.get());
        if is_enough && self.phase == RunPhase::Running && !self.queue.is_empty() {
            let failed = counted(self.failed_jobs as usize, "job");
            self.board
                .warn(format!("{failed} failed, so no more are started (see --max-failures)"));
            self.enter(RunPhase::Draining);
        }
    }
}

pub(super) enum Event {
    ChildExited,
    /// Ctrl-C.
    Interrupt,
    /// The runner itself is told to go, or has lost its terminal.
    Terminate,
    Reported(Report),
    /// Or why nvidia-smi gave no reading.
    Measured(Result<SmiReading, SmiError>),
}

pub(super) struct Inbox {
    sender: Sender<Event>,
    events: Receiver<Event>,
}

impl Inbox {
    /// Starts listening for signals.
    pub(super) fn open() -> io::Result<Self> {
        let hangup = (!is_under_nohup()).then_some(SIGHUP);
        let mut signals =
            Signals::new([SIGCHLD, SIGINT, SIGTERM, SIGQUIT].into_iter().chain(hangup))?;
        let (sender, events) = mpsc::channel();
        let inbox = Self { sender: sender.clone(), events };
        thread::Builder::new().spawn(move || {
            let event = |signal| match signal {
                SIGCHLD => Event::ChildExited,
                SIGINT => Event::Interrupt,
                _ => Event::Terminate,
            };
            signals.forever().all(|signal| sender.send(event(signal)).is_ok())
        })?;
        Ok(inbox)
    }

    /// A function with which another thread posts one kind of event. It returns false once the inbox
    /// is gone.
    pub(super) fn poster<T>(&self, event: fn(T) -> Event) -> impl Fn(T) -> bool + use<T> {
        let sender = self.sender.clone();
        move |content| sender.send(event(content)).is_ok()
    }

    /// Waits up to `patience` for an event, then yields all that there are.
    pub(super) fn take(&self, patience: Duration) -> impl Iterator<Item = Event> {
        self.events.recv_timeout(patience).into_iter().chain(self.events.try_iter())
    }
}

/// Whether hangups are meant to be ignored. A handler would undo that.
fn is_under_nohup() -> bool {
    // Without /proc, go by nohup's other effect: it takes output off the terminal.
    ProcessId::own().ignores(Signal::HUP).unwrap_or_else(|| !io::stdout().is_terminal())
}
