//! Watching the GPUs while jobs run.
//!
//! Some failures are not the job's own: a card on which everything fails, or an MPS server that turns
//! clients away. Either would fail job after job, as each freed the share for the next. Readings of
//! nvidia-smi show the rest: jobs that are over their share, and cards that have dropped out.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use slotwise::internal::{GpuHolder, SmiError, SmiReading};
use slotwise::machine::Share;

use super::Supervisor;
use crate::run::job_log::LogEntry;
use crate::run::jobs::JobNumber;
use crate::run::mps;
use crate::run::progress::{JobStatus, Notice, Peak, RunPhase};
use crate::run::setup::{HIDDEN_PROCESSES, not_held};

/// How many different jobs have to fail on a card, one after another, before it is rested.
const STREAK: usize = 3;
/// The first rest. It doubles each time that the card fails again.
const REST: Duration = Duration::from_secs(60);
/// How long the clients that an MPS fault has reached get to exit by themselves.
const FAULT_PATIENCE: Duration = Duration::from_secs(30);
/// How often one job is run again for a fault of the server's, in case it is the cause.
const MAX_EXCUSES: u32 = 3;

/// How jobs have fared on one GPU since the last success there.
#[derive(Clone, Default)]
pub(super) struct CardRecord {
    /// The jobs that have failed here, and nowhere else since.
    failed: Vec<JobNumber>,
    rests: u32,
    rests_until: Option<Instant>,
}

/// A time in which the MPS server lets no client in.
pub(super) struct Outage {
    since: Instant,
    /// The GPUs of the first job that failed in it, which is taken to be its cause.
    first_failed_on: Option<Vec<Share>>,
}

impl Supervisor<'_> {
    pub(super) fn resting(&self) -> Vec<usize> {
        let rests = |&at: &usize| self.cards[at].rests_until.is_some_and(|it| it > Instant::now());
        (0..self.cards.len()).filter(rests).collect()
    }

    /// Notes how an attempt on these GPUs ended. Returns whether it is excused, and so uses no retry.
    pub(super) fn judge(&mut self, job: JobNumber, shares: &[Share], status: JobStatus) -> bool {
        let gpus = &self.context.inventory.gpus;
        let positions: Vec<_> = shares.iter().filter_map(|share| gpus.position(share)).collect();
        match status {
            _ if positions.is_empty() => {}
            JobStatus::Succeeded => {
                positions.iter().for_each(|&at| self.cards[at] = CardRecord::default())
            }
            JobStatus::Failed if self.is_servers_fault(job, shares) => return self.excuse(job),
            JobStatus::Failed => self.blame(job, &positions),
            _ => {}
        }
        false
    }

    /// The GPUs for a job's next attempt to keep off: all that it has failed on or, once that leaves
    /// too few, the last.
    pub(super) fn note_failure(&mut self, job: JobNumber) -> Vec<usize> {
        let (record, gpus) = (&self.records[&job], &self.context.inventory.gpus);
        let last = record.gpus.iter().filter_map(|share| gpus.position(share));
        let failed_on = self.failed_on.entry(job).or_default();
        failed_on.extend(last.clone());
        if !self.room.could_serve(record.job.need, failed_on) {
            *failed_on = last.collect();
        }
        failed_on.sort_unstable();
        failed_on.dedup();
        failed_on.clone()
    }

    fn blame(&mut self, job: JobNumber, positions: &[usize]) {
        // If it has failed on another card too, the fault is the job's, and counts against no card.
        let is_known = |card: &CardRecord| card.failed.contains(&job);
        if (0..self.cards.len()).any(|at| !positions.contains(&at) && is_known(&self.cards[at])) {
            return self.cards.iter_mut().for_each(|card| card.failed.retain(|&it| it != job));
        }
        for &at in positions {
            let (resting, card) = (self.resting(), &mut self.cards[at]);
            if !is_known(card) && card.failed.len() < STREAK {
                card.failed.push(job);
            }
            if card.failed.len() < STREAK || resting.contains(&at) {
                continue;
            }
            card.rests_until = Some(Instant::now() + REST * (1 << card.rests.min(10)));
            card.rests += 1;
            if resting.len() + positions.len() < self.cards.len() && !self.queue.is_empty() {
                let name = &self.context.inventory.gpus.list[at].name;
                self.board.warn(format!("job after job fails on GPU {name}, so it is rested"));
            }
        }
    }

    fn is_servers_fault(&mut self, job: JobNumber, shares: &[Share]) -> bool {
        if self.context.mps_pipes.is_none() {
            return false;
        }
        self.ask_server();
        if mps::has_turned_away(&self.context.folder.last_words_of(job)) {
            return true;
        }
        self.outage.as_mut().is_some_and(|outage| {
            let has_a_cause = outage.first_failed_on.is_some();
            outage.first_failed_on.get_or_insert_with(|| shares.to_vec());
            has_a_cause
        })
    }

    pub(super) fn excuse(&mut self, job: JobNumber) -> bool {
        let record = self.record(job);
        let is_excused = record.excuses < MAX_EXCUSES;
        if is_excused {
            record.excuse();
            // Without this line, a resumed run counts the failure.
            let _ = self.context.log.append(&LogEntry::Excuse { job });
        }
        is_excused
    }

    /// Whether a job with GPUs may start, as far as MPS is concerned.
    pub(super) fn is_server_ready(&mut self) -> bool {
        if self.context.mps_pipes.is_none() {
            return true;
        }
        // Asking takes two processes, so it is left to the ticks during an outage.
        let has_room = self.queue.needs_with_room(&self.room).any(|need| need.wants_gpus());
        has_room && self.outage.is_none() && self.ask_server()
    }

    fn ask_server(&mut self) -> bool {
        if self.context.mps_pipes.as_deref().is_none_or(mps::is_ready) {
            self.outage = None;
        } else if self.outage.is_none() {
            self.outage = Some(Outage { since: Instant::now(), first_failed_on: None });
            self.board.warn("the MPS server lets no client in, so jobs wait for it".to_owned());
        }
        self.outage.is_none()
    }

    /// Ends the clients that keep an outage going, or the run if it has none left.
    pub(super) fn tend_outage(&mut self) {
        if self.outage.is_none() || self.ask_server() {
            return;
        }
        let Some(outage) = self.outage.as_ref().filter(|it| it.since.elapsed() >= FAULT_PATIENCE)
        else {
            return;
        };
        let is_affected =
            |share: &Share| outage.first_failed_on.iter().flatten().any(|it| it.id == share.id);
        for running in self.running.values_mut().filter(|it| it.shares.iter().any(is_affected)) {
            running.end(JobStatus::Stopped, &mut self.crew);
        }
        let has_clients = self.running.values().any(|it| !it.shares.is_empty() && !it.is_settled);
        if !has_clients && self.phase == RunPhase::Running && !self.queue.is_empty() {
            self.board.warn("the MPS server does not recover, so no more jobs start".to_owned());
            self.enter(RunPhase::Draining);
        }
    }

    pub(super) fn measure(&mut self, mut reading: SmiReading) {
        let inventory = self.context.inventory;
        reading.misses_a_departure = self.last_departure.is_some_and(|at| at >= reading.began);
        let own = self.running.values().map(|running| running.holder());
        let holders: Vec<_> = own.chain(self.rivals.iter().map(GpuHolder::from)).collect();
        let usages = reading.assess(inventory, &holders, &mut self.room.conditions);
        let mut usages: Vec<_> = self.running.keys().cloned().zip(usages).collect();
        self.warn_of_cards(&reading);

        // The greediest goes first, which may leave the next alone on its card.
        usages.sort_by_key(|(_, usage)| Reverse(usage.peak()));
        for (mark, usage) in usages {
            let running = &self.running[&mark];
            // What a reading shows under a keeper that has moved on since is its earlier job's.
            let is_current = running.started <= reading.began && !running.is_settled;
            let (Some(mib), job) = (usage.peak().filter(|_| is_current), running.job) else {
                continue;
            };
            let record = self.record(job.number);
            let before = record.peak.unwrap_or_default();
            let peak =
                Peak { mib: before.mib.max(mib), is_over: before.is_over || usage.is_over() };
            if record.peak.replace(peak) != Some(peak) {
                self.board.post(Notice::Grew(job, peak));
            }
            let staying =
                self.running.values().filter(|it| it.job.line != job.line && it.ending.is_none());
            let others =
                staying.map(|it| it.holder()).chain(self.rivals.iter().map(GpuHolder::from));
            if usage.is_too_much(inventory.enforcement, others)
                && let Some(running) = self.running.get_mut(&mark)
            {
                running.end(JobStatus::OverMemory, &mut self.crew);
            }
        }
    }

    pub(super) fn go_on_unmeasured(&mut self, cause: &SmiError) {
        // Nothing else would open the card again once the job that was over has gone.
        self.room.conditions.iter_mut().for_each(|condition| condition.is_overdrawn = false);
        self.board.warn(format!(
            "GPU memory is neither measured nor enforced until nvidia-smi answers again: {cause}"
        ));
    }

    fn warn_of_cards(&mut self, reading: &SmiReading) {
        let (inventory, conditions) = (self.context.inventory, &self.room.conditions);
        for (gpu, _) in inventory.gpus.list.iter().zip(conditions).filter(|it| it.1.is_out_of_order)
        {
            let name = &gpu.name;
            self.board
                .warn(format!("GPU {name} has dropped out, and gets no jobs until it is back"));
        }
        let is_blind = inventory.enforcement.ends_jobs()
            && self.running.values().any(|running| running.job.need.shares_a_gpu())
            && reading.is_blind(&inventory.gpus, conditions);
        // Once can be a process that exited between nvidia-smi's two answers.
        if std::mem::replace(&mut self.was_blind, is_blind) && is_blind {
            self.board.warn(not_held(HIDDEN_PROCESSES));
        }
    }
}
