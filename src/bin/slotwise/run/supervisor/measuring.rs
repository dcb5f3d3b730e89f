//! What a run does with a reading of nvidia-smi.

use std::cmp::Reverse;

use slotwise::machine::gpus::smi::SmiError;
use slotwise::machine::meter::{Holder, Reading};

use super::Supervisor;
use crate::run::progress::{Notice, Peak, Status};
use crate::run::setup::{HIDDEN_PROCESSES, not_held};

impl Supervisor<'_> {
    pub(super) fn measure(&mut self, mut reading: Reading) {
        let inventory = self.setting.inventory;
        reading.misses_a_departure = self.last_departure.is_some_and(|at| at >= reading.began);
        let own = self.running.values().map(|running| running.holder());
        let holders: Vec<_> = own.chain(self.rivals.iter().map(Holder::from)).collect();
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
            let others = staying.map(|it| it.holder()).chain(self.rivals.iter().map(Holder::from));
            if usage.is_too_much(inventory.enforcement, others)
                && let Some(running) = self.running.get_mut(&mark)
            {
                running.end(Status::OverMemory, &mut self.crew);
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

    fn warn_of_cards(&mut self, reading: &Reading) {
        let (inventory, conditions) = (self.setting.inventory, &self.room.conditions);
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
