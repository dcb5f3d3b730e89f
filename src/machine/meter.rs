//! Watching the cards: how much memory each holder has, and how much other programs do.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{env, io, thread};

use super::account::AccountClaim;
use super::environment::PROCESS_OVERHEAD;
use super::gpus::lists::{MPS_PIPES, MPS_PIPES_PREFIX};
use super::gpus::smi::{self, Card, GpuProcess, SmiError};
use super::gpus::{Gpu, Gpus, PATIENCE};
use super::inventory::{Enforcement, Inventory};
use super::processes::ProcessId;
use super::trace::{Lineage, Trace};
use super::{Mib, Need, Share};

/// The least time between two readings.
const PAUSE: Duration = Duration::from_millis(500);
/// An idle card shows a few MiB in use.
const NOISE: Mib = Mib(64);
/// A card shows a little more in use than its processes do, for each holder on it.
const BOOKKEEPING: Mib = Mib(16);
/// What a desktop may use of a card without keeping a share from starting.
const DESKTOP: Mib = Mib(1024);
/// On these the GPU's memory is the kernel's too, which keeps pages there that it gives up on demand.
const COHERENT_MODELS: [&str; 3] = ["GH200", "GB200", "GB300"];

/// What nvidia-smi shows of a GPU, beyond what the account does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GpuCondition {
    pub used_by_others: Mib,
    /// The part of that which a share does not wait for: a desktop, and idle processes' contexts.
    pub tolerated: Mib,
    pub is_out_of_order: bool,
    /// Whether a holder is over its share there. A newcomer would find less than its own, or get
    /// that holder ended.
    pub is_overdrawn: bool,
}

impl GpuCondition {
    pub(super) fn tolerated_by(self, need: Need) -> Mib {
        if need.gpu_memory().is_some() { Mib::ZERO } else { self.tolerated }
    }
}

/// What nvidia-smi showed at one time.
#[derive(Debug)]
pub struct SmiReading {
    pub began: Instant,
    cards: Vec<Card>,
    processes: Vec<(GpuProcess, Lineage)>,
    /// Whether memory that a holder has freed since may still show.
    pub misses_a_departure: bool,
}

/// A running job, single command or lease.
#[derive(Clone, Copy, Debug)]
pub struct GpuHolder<'a> {
    pub trace: &'a Trace,
    pub shares: &'a [Share],
}

impl<'a> From<&'a AccountClaim> for GpuHolder<'a> {
    fn from(claim: &'a AccountClaim) -> Self {
        Self { trace: &claim.trace, shares: &claim.gpus }
    }
}

/// What a reading shows of one holder.
#[derive(Clone, Debug, Default)]
pub struct GpuUsage {
    /// Its memory on each card, by UUID. Empty if none of its processes is listed.
    by_card: HashMap<String, Mib>,
    /// The cards on which that is more than its share.
    over_on: Vec<String>,
}

impl GpuUsage {
    pub fn peak(&self) -> Option<Mib> {
        self.by_card.values().copied().max()
    }

    pub fn is_over(&self) -> bool {
        !self.over_on.is_empty()
    }

    /// Whether its holder has to be ended, with these `others` on the machine.
    pub fn is_too_much<'a>(
        &self,
        enforcement: Enforcement,
        others: impl Iterator<Item = GpuHolder<'a>>,
    ) -> bool {
        let mut shares = others.flat_map(|other| other.shares);
        self.is_over()
            && enforcement.ends_jobs()
            && (enforcement == Enforcement::Strict
                || shares.any(|it| self.over_on.contains(&it.id)))
    }
}

impl SmiReading {
    /// Takes readings until `deliver` returns false, on a new thread, since nvidia-smi can be slow.
    pub fn watch(
        deliver: impl Fn(Result<Self, SmiError>) -> bool + Send + 'static,
    ) -> io::Result<()> {
        let watch = move || {
            let mut pause = PAUSE;
            loop {
                thread::sleep(pause);
                let began = Instant::now();
                if !deliver(Self::take()) {
                    return;
                }
                // Each question takes a lock in the driver, so we ask at most a quarter of the time.
                pause = PAUSE.max(3 * began.elapsed());
            }
        };
        thread::Builder::new().spawn(watch).map(drop)
    }

    pub(super) fn take() -> Result<Self, SmiError> {
        let began = Instant::now();
        let cards = match smi::cards(PATIENCE) {
            Err(error) if error.has_lost_the_cards() => Vec::new(),
            other => other?,
        };
        Ok(Self { began, cards, processes: processes(), misses_a_departure: false })
    }

    /// The cards as they were when they were found.
    pub fn first(gpus: &Gpus) -> Self {
        let is_in_use = gpus.cards.iter().any(|card| card.used >= NOISE);
        let (began, cards) = (Instant::now(), gpus.cards.clone());
        let processes = if is_in_use { processes() } else { Vec::new() };
        Self { began, cards, processes, misses_a_departure: false }
    }

    /// Whether holders are using memory, and yet no listed process is one that this system has. That
    /// is how a container that hides process ids looks.
    pub fn is_blind(&self, gpus: &Gpus, conditions: &[GpuCondition]) -> bool {
        let is_known = |(it, _): &(GpuProcess, _)| it.used.is_some() && it.id.exists();
        let is_filled = |(gpu, condition): (&Gpu, &GpuCondition)| {
            let card = self.cards.iter().find(|card| card.uuid == gpu.id);
            card.is_some_and(|card| card.used >= condition.used_by_others + PROCESS_OVERHEAD)
        };
        !self.misses_a_departure
            && !self.processes.iter().any(is_known)
            && gpus.list.iter().zip(conditions).any(is_filled)
    }

    /// Brings `conditions` up to date, and returns each holder's usage.
    pub fn assess(
        &self,
        inventory: &Inventory,
        holders: &[GpuHolder<'_>],
        conditions: &mut [GpuCondition],
    ) -> Vec<GpuUsage> {
        let gpus = &inventory.gpus;
        let (usages, strangers) = self.attribute(gpus, holders);
        for (gpu, condition) in gpus.list.iter().zip(conditions) {
            if gpus.cards.is_empty() || gpu.is_mig_instance() {
                continue;
            }
            let card = self.cards.iter().find(|card| card.uuid == gpu.id && card.symptom.is_none());
            condition.is_out_of_order = card.is_none();
            condition.is_overdrawn = inventory.enforcement != Enforcement::Off
                && usages.iter().any(|usage| usage.over_on.contains(&gpu.id));
            let (Some(card), Some(size)) = (card, gpu.size()) else { continue };
            if inventory.minds_other_programs {
                let mut tally = CardUse::of(gpu, holders, &usages, &strangers);
                if self.misses_a_departure
                    || COHERENT_MODELS.iter().any(|it| card.model.contains(it))
                {
                    tally.excusable = size;
                }
                let used = tally.used_by_others(card.used, condition.used_by_others);
                condition.used_by_others = if used < NOISE { Mib::ZERO } else { used };
                // On an exclusive card, one stranger's context leaves none.
                let is_taken = card.is_exclusive && tally.of_strangers > Mib::ZERO;
                let most = if is_taken { Mib::ZERO } else { DESKTOP + tally.of_idle_strangers };
                condition.tolerated = condition.used_by_others.min(most).min(Mib(size.0 / 4));
            }
        }
        usages
    }

    /// Each holder's usage, and the processes that are no holder's.
    fn attribute(
        &self,
        gpus: &Gpus,
        holders: &[GpuHolder<'_>],
    ) -> (Vec<GpuUsage>, Vec<&GpuProcess>) {
        // Nothing tells apart the work of one process's leases, so they count as the first of them.
        let are_one = |one: &Trace, other: &Trace| {
            one.mark == other.mark
                || one.keeper == other.keeper && one.mark.is_of_lease() && other.mark.is_of_lease()
        };
        let traces: Vec<_> = holders.iter().map(|holder| holder.trace).collect();
        let (mut usages, mut strangers) = (vec![GpuUsage::default(); holders.len()], Vec::new());
        for (process, lineage) in &self.processes {
            let Some(at) = lineage.nearest(&traces) else {
                strangers.push(process);
                continue;
            };
            let at = traces.iter().position(|it| are_one(it, traces[at])).unwrap_or(at);
            let card = process.card_uuid.as_ref().or(holders[at].shares.first().map(|it| &it.id));
            if let Some((card, used)) = card.zip(process.used) {
                *usages[at].by_card.entry(card.clone()).or_default() += used;
            }
        }
        for (usage, trace) in usages.iter_mut().zip(&traces).filter(|it| it.0.peak().is_some()) {
            let all = holders.iter().filter(|it| are_one(it.trace, trace));
            let allowed =
                |share: &Share| Some((&gpus.list[gpus.position(share)?].id, gpus.mib_in(share)?));
            // Without its GPUs' sizes there is nothing to be over.
            let allowed: Option<Vec<_>> = all.flat_map(|it| it.shares).map(allowed).collect();
            let Some(allowed) = allowed else { continue };
            let is_over = |(card, used): &(&String, &Mib)| {
                used.0 > allowed.iter().filter(|(id, _)| id == card).map(|(_, it)| it.0).sum()
            };
            usage.over_on = usage.by_card.iter().filter(is_over).map(|it| it.0.clone()).collect();
        }
        (usages, strangers)
    }
}

fn processes() -> Vec<(GpuProcess, Lineage)> {
    let traced = |process: GpuProcess| {
        let lineage = Lineage::of(process.id);
        (process, lineage)
    };
    smi::gpu_processes().unwrap_or_default().into_iter().map(traced).collect()
}

/// Another user's server stands for that user's programs.
fn is_our_mps_server(process: ProcessId) -> bool {
    process.facts().is_some_and(|facts| facts.name.starts_with("nvidia-cuda-mps"))
        && process.variable(MPS_PIPES).is_some_and(|pipes| {
            pipes.contains(MPS_PIPES_PREFIX) || env::var(MPS_PIPES) == Ok(pipes)
        })
}

/// Whose the memory in use on one card is.
#[derive(Default)]
struct CardUse {
    /// Of holders, of an MPS server, which is there for them, and of this process, which can reuse it.
    explained: Mib,
    /// The shares of holders that have no listed process: they are starting, or a container hides ids.
    excusable: Mib,
    of_strangers: Mib,
    /// Of those strangers that have no more than a context, as a pool's worker has between leases.
    of_idle_strangers: Mib,
}

impl CardUse {
    fn of(
        gpu: &Gpu,
        holders: &[GpuHolder<'_>],
        usages: &[GpuUsage],
        strangers: &[&GpuProcess],
    ) -> Self {
        let mut tally = Self::default();
        for (holder, usage) in holders.iter().zip(usages) {
            let share = holder.shares.iter().find(|share| gpu.is_gpu_of(share));
            match (usage.by_card.get(&gpu.id), share.zip(gpu.size())) {
                (Some(&used), _) => tally.explained += used + BOOKKEEPING,
                (None, Some((share, size))) => tally.excusable += size.part(share.share),
                (None, None) => {}
            }
        }
        for process in strangers.iter().filter(|it| it.card_uuid.as_ref() == Some(&gpu.id)) {
            let used = process.used.unwrap_or_default();
            if is_our_mps_server(process.id) || process.id == ProcessId::own() {
                tally.explained += used;
            } else if process.id.exists() {
                tally.of_strangers += used;
                tally.of_idle_strangers += if used <= PROCESS_OVERHEAD { used } else { Mib::ZERO };
            }
        }
        tally
    }

    /// How much of the card's use is other programs'. Memory that no process explains is put down to
    /// the holders, up to `excusable`, unless other programs held it `before` or are seen to hold it.
    fn used_by_others(&self, in_all: Mib, before: Mib) -> Mib {
        let unexplained = in_all.saturating_sub(self.explained);
        let certain = before.max(self.of_strangers).min(unexplained);
        certain.max(unexplained.saturating_sub(self.excusable))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::gpus::Memory;
    use crate::machine::inventory::HostBudgets;

    #[test]
    fn what_a_job_held_as_a_reading_began_is_not_another_programs() {
        let size = Mib(40_000);
        let gpu =
            Gpu::new("0", "GPU-a", Ok(Memory { size, reserved: Mib::ZERO, cuda_total: size }));
        let cards = vec![Card { uuid: gpu.id.clone(), used: Mib(39_000), ..Card::default() }];
        let gpus = Gpus { list: vec![gpu], cards: cards.clone(), ..Gpus::default() };
        let mut inventory =
            Inventory::new(Gpus::default(), HostBudgets::new(None, None), false).unwrap();
        (inventory.gpus, inventory.minds_other_programs) = (gpus, true);
        let mut conditions = [GpuCondition::default()];
        for (misses_a_departure, used) in [(true, Mib::ZERO), (false, Mib(39_000))] {
            let (began, cards) = (Instant::now(), cards.clone());
            let reading = SmiReading { began, cards, processes: Vec::new(), misses_a_departure };
            reading.assess(&inventory, &[], &mut conditions);
            assert_eq!(conditions[0].used_by_others, used);
        }
    }
}
