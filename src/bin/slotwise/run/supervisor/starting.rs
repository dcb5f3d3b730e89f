//! How a job comes to be running: by being started, or by having outlived an earlier runner.
//!
//! In the account's line a run has one place, that of its first job. Its next job goes to the back, so
//! runs, single commands and leases take turns.

use std::env;
use std::time::{Instant, SystemTime};

use rustix::process::Signal;
use slotwise::GrantId;
use slotwise::internal::{
    AccountClaim, AccountEntry, AccountTurn, GpuHolder, Granted, ProcessId, Trace,
    drop_clashing_caps,
};
use slotwise::machine::{Error, Obstacle, Share};

use super::Supervisor;
use crate::run::job_log::{LoggedShare, StartEntry};
use crate::run::jobs::{self, ShellJob};
use crate::run::keeper::{Crew, GRACE, JobLaunch, KeeperOrder};
use crate::run::progress::{JobOutcome, JobStatus, Notice, RunPhase};
use crate::run::queue::Restraints;

/// Python holds back what it prints to a file, and loses that when it is ended.
const UNBUFFERED: &str = "PYTHONUNBUFFERED";

impl<'a> Supervisor<'a> {
    /// Returns whether a job left the queue.
    pub(super) fn start_next(&mut self) -> bool {
        // Others can only take room, so with none known there is nothing to learn from the account.
        if !self.has_rivals && self.queue.needs_with_room(&self.room).next().is_none() {
            return false;
        }
        let are_gpus_closed = !self.is_server_ready();
        self.with_turn(|this, turn| {
            let restraints = Restraints {
                before_first: this.room.wanted_by(turn.rivals.waiters_before(this.first_since)),
                before_rest: this.room.wanted_by(&turn.rivals.waiters),
                resting: this.resting(),
                are_gpus_closed,
            };
            let Some((first, _)) = this.queue.first(&this.room, &[]) else { return Ok(false) };
            let Some((job, grant)) = this.queue.pop(&mut this.room, &restraints) else {
                return this.has_rivals.then(|| this.keep_place(turn)).transpose().map(|_| false);
            };
            this.start(job, grant, turn)?;
            if job.line == first.line {
                (this.place, this.first_since) = (None, SystemTime::now());
            }
            Ok(true)
        })
    }

    /// Learns what others hold, and keeps this run's own entries there and fresh.
    pub(super) fn tend_account(&mut self) {
        self.with_turn(|this, turn| {
            for claim in this.running.values_mut().filter_map(|running| running.claim.as_mut()) {
                turn.restore(claim)?;
            }
            this.keep_place(turn).map(|()| true)
        });
    }

    /// Says why nothing is running although jobs wait.
    pub(super) fn explain_wait(&mut self) {
        let Some((first, avoided)) = self.queue.first(&self.room, &self.resting()) else { return };
        let obstacle = self.room.obstacle(first.need, &avoided);
        let kind = std::mem::discriminant(&obstacle);
        let is_news = match obstacle {
            Obstacle::Turn => self.has_rivals,
            // That has a warning of its own.
            Obstacle::OutOfOrder(_) => false,
            _ => true,
        };
        if is_news && self.explained.insert(kind) {
            self.board.warn(format!("the next job waits for {obstacle}; see also --ignore-others"));
        }
    }

    /// Sets aside the share of a job whose start is logged and whose end is not.
    pub(super) fn adopt(&mut self, job: &'a ShellJob, start: &StartEntry) {
        let (trace, gpus) = (start.trace(), start.shares());
        let started = Instant::now().checked_sub(start.at.elapsed()).unwrap_or_else(Instant::now);
        if trace.is_alive(&self.context.folder.log_of(job.number)) {
            self.board.post(Notice::Adopted(job, gpus.clone(), started));
        }
        // If it is dead, the first tick finds that, and any end that was logged meanwhile.
        let grant = self.room.hold(&gpus, job.need);
        let running = Running::new(job, trace, gpus, grant, JobWatch::Adopted);
        self.running.insert(running.trace.mark.clone(), Running { started, ..running });
    }

    /// Acts with the account locked, and the room up to date with it. Gives false without acting while
    /// the account cannot be used, or has a claim that cannot be read.
    fn with_turn(
        &mut self,
        act: impl FnOnce(&mut Self, &AccountTurn<'_>) -> Result<bool, Error>,
    ) -> bool {
        let try_to_act = || {
            let turn = self.context.inventory.take_turn(Some(self.context.runner))?;
            let Some(mut turn) = turn else { return Ok(false) };
            self.set_rivals_aside(&mut turn);
            if let Some(path) = turn.rivals.unreadable.pop() {
                self.board.warn(format!("jobs wait for {}", Obstacle::UnreadableClaim(path)));
                return Ok(false);
            }
            act(self, &turn)
        };
        let has_acted = try_to_act();
        has_acted.map_err(|error| self.board.warn(format!("jobs wait: {error}"))).unwrap_or(false)
    }

    fn set_rivals_aside(&mut self, turn: &mut AccountTurn<'_>) {
        let (inventory, ledger) = (self.context.inventory, &mut turn.rivals);
        // Jobs that were adopted from an earlier runner are this one's own.
        ledger.claims.retain(|claim| !self.running.contains_key(&claim.trace.mark));
        self.has_rivals = !ledger.claims.is_empty() || !ledger.waiters.is_empty();
        // Even if they are unchanged: one that was cut to fit a full GPU may now get all its share.
        self.room.set_aside(&ledger.claims);
        ledger.claims.retain(|claim| !claim.gpus.is_empty());
        let marks =
            |claims: &[AccountClaim]| Vec::from_iter(claims.iter().map(|it| it.trace.mark.clone()));
        if marks(&ledger.claims) != marks(&self.rivals) {
            self.last_departure = Some(Instant::now());
            let all = || ledger.claims.iter().flat_map(|claim| &claim.gpus);
            let held = inventory.gpus.list.iter().map(|gpu| {
                let shares = all().filter(|it| gpu.is_gpu_of(it)).map(|it| it.share);
                shares.sum::<slotwise::Total>().min(1.into())
            });
            self.board.post(Notice::HeldByOthers(held.collect()));
            self.rivals = std::mem::take(&mut ledger.claims);
        }
    }

    /// Shows the first job in the account's line.
    fn keep_place(&mut self, turn: &AccountTurn<'_>) -> Result<(), Error> {
        let first = self.queue.first(&self.room, &self.resting()).filter(|(job, _)| {
            self.phase == RunPhase::Running && self.context.inventory.host.needs_account(job.need)
        });
        let Some((job, avoided)) = first else {
            self.place = None;
            return Ok(());
        };
        let mark = self.context.runner.of_attempt(job.number.get(), 0);
        let trace = Trace { mark, keeper: ProcessId::own() };
        let mut waiter = self.room.waiter(trace, job.need, &avoided, self.first_since);
        waiter.claim.log = self.context.absolute_folder.log_of(job.number);
        turn.wait(&waiter, &mut self.place)
    }

    /// If the account fails, the job is back in the queue.
    fn start(
        &mut self,
        job: &'a ShellJob,
        grant: GrantId,
        turn: &AccountTurn<'_>,
    ) -> Result<(), Error> {
        let (context, gpus) = (self.context, self.room.shares(grant));
        let attempt = self.records[&job.number].attempts + 1;
        let keeper = match self.crew.take() {
            Ok(keeper) => keeper,
            Err(error) => {
                self.room.release(grant);
                self.record(job.number).begin_attempt(gpus);
                let record = self.record_end(job.number, None, JobOutcome::could_not_start(&error));
                self.finish(record);
                return Ok(());
            }
        };
        let trace = Trace { mark: context.runner.of_attempt(job.number.get(), attempt), keeper };
        let prepare = || {
            let variables = self.variables(job, &trace, &gpus)?;
            let claim = context.inventory.claim(trace.clone(), job.need, gpus.clone());
            let claim = AccountClaim { log: context.absolute_folder.log_of(job.number), ..claim };
            Ok((variables, turn.claim(&claim)?))
        };
        let (variables, claim) = prepare().inspect_err(|_: &Error| {
            self.room.release(grant);
            self.crew.give_back(keeper);
            self.queue.push(job, self.failed_on.get(&job.number).cloned().unwrap_or_default());
        })?;
        self.record(job.number).begin_attempt(gpus.clone());
        let launch = JobLaunch {
            job: job.number,
            mark: trace.mark.clone(),
            attempt,
            may_append: attempt > 1 || context.is_resumed,
            command: jobs::keeping_the_hook(&job.command, &variables),
            gpus: gpus.iter().map(LoggedShare::from).collect(),
            claim: claim.as_ref().map(|claim| claim.path().to_string_lossy().into_owned()),
            variables,
        };
        let running = Running::new(job, trace, gpus.clone(), Some(grant), JobWatch::Kept);
        self.crew.send(keeper, &KeeperOrder::Start(launch));
        self.board.post(Notice::Started(job, gpus, running.started));
        self.running.insert(running.trace.mark.clone(), Running { claim, ..running });
        Ok(())
    }

    fn variables(
        &self,
        job: &ShellJob,
        trace: &Trace,
        gpus: &[Share],
    ) -> Result<Vec<(String, String)>, Error> {
        let inventory = self.context.inventory;
        let granted = Granted::new(inventory, job.need, gpus, &self.room.conditions);
        // The server has the only context that an exclusive card gives.
        let is_exclusive = || inventory.gpus.list.iter().any(|gpu| gpu.is_exclusive);
        let is_client = granted.shares_a_card() || !gpus.is_empty() && is_exclusive();
        let daemon = self.context.mps.filter(|_| is_client);
        let mut all = granted.variables(&trace.mark, daemon.is_some())?;
        drop_clashing_caps(&mut all, &job.command);
        all.extend(daemon.into_iter().flat_map(|daemon| daemon.client_variables(&granted)));
        all.push(("SLOTWISE_JOB", job.number.to_string()));
        all.extend(env::var_os(UNBUFFERED).is_none().then(|| (UNBUFFERED, "1".to_owned())));
        Ok(all.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }
}

pub(super) struct Running<'a> {
    pub(super) job: &'a ShellJob,
    pub(super) trace: Trace,
    pub(super) shares: Vec<Share>,
    pub(super) grant: Option<GrantId>,
    pub(super) claim: Option<AccountEntry>,
    pub(super) started: Instant,
    pub(super) watch: JobWatch,
    /// Why it was told to end, and when it is due SIGKILL.
    pub(super) ending: Option<(JobStatus, Instant)>,
    /// Whether its result is recorded already. It stays here because a process of it cannot be ended.
    pub(super) is_settled: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum JobWatch {
    /// Its keeper will report.
    Kept,
    /// Its keeper was killed, so only its traces tell.
    Orphaned,
    /// An earlier runner started it, so only its traces and the job log tell.
    Adopted,
}

impl<'a> Running<'a> {
    pub(super) fn new(
        job: &'a ShellJob,
        trace: Trace,
        shares: Vec<Share>,
        grant: Option<GrantId>,
        watch: JobWatch,
    ) -> Self {
        let started = Instant::now();
        Self {
            job,
            trace,
            shares,
            grant,
            claim: None,
            started,
            watch,
            ending: None,
            is_settled: false,
        }
    }

    pub(super) fn holder(&self) -> GpuHolder<'_> {
        GpuHolder { trace: &self.trace, shares: &self.shares }
    }

    pub(super) fn end(&mut self, cause: JobStatus, crew: &mut Crew) {
        if self.ending.is_some() {
            return;
        }
        self.ending = Some((cause, Instant::now() + GRACE));
        if self.watch == JobWatch::Kept {
            crew.send(self.trace.keeper, &KeeperOrder::End(cause));
        } else if self.trace.has_keeper() {
            self.trace.keeper.signal(Signal::TERM);
        } else {
            self.trace.mark.carriers().for_each(|process| process.signal(Signal::TERM));
        }
    }

    /// Ends the time that [`end`](Self::end) has given.
    pub(super) fn cut_short(&mut self, crew: &mut Crew) {
        self.ending = self.ending.map(|(cause, due)| (cause, due.min(Instant::now())));
        if self.watch == JobWatch::Kept {
            crew.send(self.trace.keeper, &KeeperOrder::Kill);
        }
    }

    /// Does what a keeper would, for a job whose keeper takes no orders from this runner.
    pub(super) fn kill_if_due(&self) {
        if self.ending.is_some_and(|(_, due)| Instant::now() >= due) {
            self.trace.mark.carriers().for_each(|process| process.signal(Signal::KILL));
        }
    }
}
