//! What is free, and which GPUs a need should get. The allocator does the counting; this narrows its
//! choice to the GPUs that suit.

use std::time::SystemTime;

use super::account::{AccountClaim, AccountWaiter, MachineAccount};
use super::delay::Waiting;
use super::environment::{GpuAllowance, PROCESS_OVERHEAD};
use super::gpus::Gpu;
use super::inventory::Inventory;
use super::meter::GpuCondition;
use super::need::{CPU, GPU, MEMORY};
use super::trace::Trace;
use super::{Error, Mib, Need, Obstacle, Share};
use crate::{Allocator, GrantId, Holding, Refusal, Total};

/// An MPS server may refuse more clients on one GPU.
const MAX_MPS_CLIENTS: usize = 48;

/// Where a share goes among equally empty cards.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// To the GPU with the most left, where it runs fastest.
    Spread,
    /// To the GPU with the least left, which keeps others whole.
    Pack,
}

/// GPUs are known here by their positions in the inventory's list.
#[derive(Debug)]
pub struct MachineRoom<'a> {
    inventory: &'a Inventory,
    gpus: &'a [Gpu],
    pub(super) allocator: Allocator,
    /// The share of each GPU that is granted.
    held: Vec<Total>,
    /// The grants that stand for other processes' claims.
    set_aside: Vec<GrantId>,
    pub conditions: Vec<GpuCondition>,
}

impl<'a> MachineRoom<'a> {
    pub fn new(inventory: &'a Inventory) -> Result<Self, Error> {
        let Inventory { gpus, host, .. } = inventory;
        let builder = Allocator::builder().pool(GPU, gpus.pool()).quantity(CPU, host.cpus.size);
        Ok(Self {
            inventory,
            gpus: &gpus.list,
            allocator: builder.quantity(MEMORY, host.memory.size).build()?,
            held: vec![Total::ZERO; gpus.list.len()],
            set_aside: Vec::new(),
            conditions: vec![GpuCondition::default(); gpus.list.len()],
        })
    }

    /// Whether enough is free for a need, whatever else may keep it waiting.
    pub fn has_free(&self, need: Need) -> bool {
        self.allocator.check(&need.request()).is_ok()
    }

    /// How many times over what is free would serve a need.
    pub fn capacity_for(&self, need: Need) -> u64 {
        self.allocator.capacity_for(&need.request())
    }

    pub(super) fn fits(&mut self, need: Need, avoided: &[usize]) -> bool {
        self.take(need, Style::Pack, avoided).map(|grant| self.release(grant)).is_some()
    }

    /// Grants a need on the best of the GPUs that suit it and are not `avoided`.
    pub(super) fn take(&mut self, need: Need, style: Style, avoided: &[usize]) -> Option<GrantId> {
        let request = need.request();
        if !need.wants_gpus() {
            return self.allocator.acquire(&request).ok();
        }
        self.allocator.check(&request).ok()?;
        let is_open = |&at: &usize| {
            !self.conditions[at].is_overdrawn
                && !avoided.contains(&at)
                && self.suits(need, at, self.held[at])
                && (!self.inventory.is_under_mps || self.shares_on(at).count() < MAX_MPS_CLIENTS)
        };
        let open = (0..self.gpus.len()).filter(is_open);
        let mut ranked: Vec<_> = open.map(|at| (self.rank(at, style), at)).collect();
        ranked.sort();
        // GPUs of one rank are offered together, so that the allocator chooses by their links.
        let mut offered = Vec::new();
        let grant = ranked.chunk_by(|one, other| one.0 == other.0).find_map(|equals| {
            offered.extend(equals.iter().map(|&(_, at)| self.gpus[at].name.as_str()));
            self.allocator.acquire(&request.clone().on_addresses(GPU, &offered)).ok()
        });
        grant.inspect(|&grant| self.count(grant, |held, share| held + share))
    }

    /// Sets aside what a job that is already running holds, or as much of it as is free.
    pub fn hold(&mut self, shares: &[Share], need: Need) -> Option<GrantId> {
        self.hold_amounts(shares, &need.quantities())
    }

    /// Sets aside what other processes hold, in place of what they held before.
    pub fn set_aside(&mut self, claims: &[AccountClaim]) {
        std::mem::take(&mut self.set_aside).into_iter().for_each(|grant| self.release(grant));
        let host = &self.inventory.host;
        let cpus = host.cpus.taken_by(claims.iter().flat_map(|claim| &claim.cpus));
        let memory = host.memory.taken_by(claims.iter().flat_map(|claim| &claim.memory));
        let with_gpus = claims.iter().filter(|claim| !claim.gpus.is_empty());
        self.set_aside = with_gpus.filter_map(|it| self.hold_amounts(&it.gpus, &[])).collect();
        if !(cpus + memory).is_zero() {
            let grant = self.hold_amounts(&[], &[(CPU, cpus), (MEMORY, memory)]);
            self.set_aside.extend(grant);
        }
    }

    fn hold_amounts(&mut self, shares: &[Share], quantities: &[(&str, Total)]) -> Option<GrantId> {
        let mut holding = Holding::new();
        for (at, gpu) in self.gpus.iter().enumerate() {
            let asked: Total =
                shares.iter().filter(|it| gpu.is_gpu_of(it)).map(|it| it.share).sum();
            let share = asked.min(Total::ONE.saturating_sub(self.held[at]));
            if !share.is_zero() {
                holding = holding.with_share(GPU, &gpu.name, share);
            }
        }
        for &(resource, amount) in quantities {
            holding = holding.with_quantity(resource, amount.min(self.allocator.free(resource)));
        }
        let grant = self.allocator.restore(&holding).ok();
        grant.inspect(|&grant| self.count(grant, |held, share| held + share))
    }

    pub fn release(&mut self, grant: GrantId) {
        self.count(grant, Total::saturating_sub);
        self.allocator.release(grant).expect("a grant is released once");
    }

    pub fn shares(&self, grant: GrantId) -> Vec<Share> {
        self.positions(grant).into_iter().map(|(at, share)| self.gpus[at].share(share)).collect()
    }

    /// Whether enough GPUs besides the `avoided` are of a kind to serve a need.
    pub fn could_serve(&self, need: Need, avoided: &[usize]) -> bool {
        self.serving(need, avoided).count() as u64 >= need.gpu_count()
    }

    fn serving(&self, need: Need, avoided: &[usize]) -> impl Iterator<Item = usize> {
        (0..self.gpus.len())
            .filter(move |at| !avoided.contains(at) && self.pieces(need, *at).count() > 0)
    }

    /// The GPUs that a need could take once their holders had gone. There are none if those are too
    /// few, so that a need which waits for something else holds nobody back.
    pub fn usable_gpus(&self, need: Need, avoided: &[usize]) -> Vec<usize> {
        let is_usable = |&at: &usize| !avoided.contains(&at) && self.suits(need, at, Total::ZERO);
        let usable: Vec<_> = (0..self.gpus.len()).filter(is_usable).collect();
        if usable.len() as u64 >= need.gpu_count() { usable } else { Vec::new() }
    }

    /// The entry with which a need waits in the account's line.
    pub fn waiter(
        &self,
        trace: Trace,
        need: Need,
        avoided: &[usize],
        since: SystemTime,
    ) -> AccountWaiter {
        let gpus =
            self.usable_gpus(need, avoided).into_iter().map(|at| self.gpus[at].share(Total::ZERO));
        let claim = self.inventory.claim(trace, need, gpus.collect());
        let inside =
            self.inventory.account.as_ref().and_then(MachineAccount::waiting_scope).cloned();
        AccountWaiter { claim: AccountClaim { inside, since: Some(since), ..claim }, need }
    }

    /// What other processes' waiters want of this room.
    pub fn wanted_by(&self, waiters: &[AccountWaiter]) -> Vec<Waiting> {
        waiters.iter().filter_map(|waiter| self.wanted_by_one(waiter)).collect()
    }

    fn wanted_by_one(&self, AccountWaiter { claim, need }: &AccountWaiter) -> Option<Waiting> {
        if need.wants_gpus() && claim.gpus.is_empty() {
            return None;
        }
        let is_avoided = |&at: &usize| !claim.gpus.iter().any(|it| self.gpus[at].is_gpu_of(it));
        let host = &self.inventory.host;
        let memory = Mib(host.memory.taken_by(claim.memory.iter()).floor() as u64);
        let need = Need { gpu: need.gpu, cpu: host.cpus.taken_by(claim.cpus.iter()), memory };
        Some(Waiting { need, count: 1, avoided: (0..self.gpus.len()).filter(is_avoided).collect() })
    }

    /// Why a need that has not been granted waits.
    pub fn obstacle(&self, need: Need, avoided: &[usize]) -> Obstacle {
        if !need.wants_gpus() || !self.usable_gpus(need, avoided).is_empty() {
            return Obstacle::Turn;
        }
        let in_the_way = self.serving(need, avoided);
        let in_the_way = in_the_way.filter(|&at| !self.suits(need, at, Total::ZERO));
        let states = in_the_way.map(|at| (self.conditions[at], self.gpus[at].name.clone()));
        match states.min_by_key(|(it, _)| (it.is_out_of_order, it.used_by_others)) {
            Some((it, gpu)) if it.is_out_of_order => Obstacle::OutOfOrder(gpu),
            Some((it, gpu)) => Obstacle::OtherPrograms { gpu, used: it.used_by_others },
            None => Obstacle::Turn,
        }
    }

    /// The figures of an amount that falls short now.
    pub(super) fn refusal(&self, need: Need) -> Option<Box<Refusal>> {
        self.allocator.check(&need.request()).err().map(Box::new)
    }

    /// What a need is over, if it does not fit this room while the room is idle.
    pub fn limit_on(&mut self, need: Need, avoided: &[usize]) -> Option<String> {
        if self.fits(need, avoided) {
            return None;
        }
        let Inventory { gpus, host, .. } = self.inventory;
        let whose = |is_of_a_job| if is_of_a_job { " in the job around this one" } else { "" };
        let largest = self.gpus.iter().filter_map(Gpu::size).max();
        let count = self.gpus.len() - avoided.len();
        Some(if need.cpu > host.cpus.size.into() {
            format!("the number of CPUs is {}{}", host.cpus.size, whose(host.cpus.is_of_a_job()))
        } else if need.memory.0 > host.memory.size {
            let size = Some(Mib(host.memory.size)).filter(|&size| size > Mib::ZERO);
            let size = size.map_or("not known".to_owned(), |size| size.to_string());
            format!("the host's memory is {size}{}", whose(host.memory.is_of_a_job()))
        } else if need.gpu_count() > count as u64 {
            format!("the number of GPUs is {count}")
        } else if let (Some(_), None, Some(cause)) =
            (need.gpu_memory(), largest, gpus.why_unsized())
        {
            format!("GPU memory is not known: {cause} (a share, such as gpu=0.25, needs no figure)")
        } else if let Some(largest) = largest.filter(|&size| need.gpu_memory() > Some(size)) {
            format!("the largest GPU has {largest}")
        } else {
            let unfit = self.gpus.iter().find_map(|gpu| self.why_unfit(need, gpu));
            unfit.map_or("too few GPUs are that large".to_owned(), |unfit| unfit.to_string())
        })
    }

    /// Each grant's share of one GPU.
    pub(super) fn shares_on(&self, at: usize) -> impl Iterator<Item = Total> {
        let all = self.allocator.grants().flat_map(|grant| grant.shares(GPU));
        all.filter(move |(name, _)| *name == self.gpus[at].name).map(|(_, share)| share)
    }

    /// The shares of one GPU that a need could take: all of it, a part, or for `1.5` either.
    pub(super) fn pieces(&self, need: Need, at: usize) -> impl Iterator<Item = Total> + use<> {
        let gpu = &self.gpus[at];
        let whole = (need.gpu.whole_count() > 0).then_some(Total::ONE);
        let is_fit = self.why_unfit(need, gpu).is_none();
        let pieces = whole.into_iter().chain(need.part_of(gpu.size()));
        pieces.filter(move |&piece| is_fit && piece <= Total::ONE)
    }

    fn why_unfit(&self, need: Need, gpu: &Gpu) -> Option<Unsuited> {
        let leaves_nothing = || {
            let memory = gpu.memory.as_ref().ok().zip(need.part_of(gpu.size()));
            memory.is_some_and(|(&it, share)| GpuAllowance::new(it, share, Mib::ZERO).is_empty())
        };
        if gpu.is_mig_instance() && need.gpu_count() > 1 {
            Some(Unsuited::Instance)
        } else if gpu.is_exclusive && need.shares_a_gpu() && !self.inventory.is_under_mps {
            Some(Unsuited::Exclusive)
        } else {
            (self.inventory.enforcement.ends_jobs() && leaves_nothing())
                .then_some(Unsuited::TooLittle)
        }
    }

    /// The most that a need takes of any one GPU.
    pub fn largest_piece(&self, need: Need) -> Total {
        (0..self.gpus.len()).flat_map(|at| self.pieces(need, at)).max().unwrap_or_default()
    }

    pub fn gpu_count(&self) -> usize {
        self.gpus.len()
    }

    /// The share of a GPU that other programs keep from a need. What is tolerated of them comes off
    /// every share alike, but MiB have to be there in full.
    pub(super) fn lost_to_other_programs(&self, need: Need, at: usize) -> Total {
        let Ok(memory) = self.gpus[at].memory else { return Total::ZERO };
        let condition = self.conditions[at];
        let tolerated = condition.tolerated_by(need);
        let left = memory.size.saturating_sub(memory.reserved + tolerated).max(Mib(1));
        condition.used_by_others.saturating_sub(tolerated).share_of(left)
    }

    /// Whether a GPU has room for a need beside `held` and other programs.
    fn suits(&self, need: Need, at: usize, held: Total) -> bool {
        let taken = held + self.lost_to_other_programs(need, at);
        // The allocator knows nothing of other programs, and may put here any piece that fits beside
        // `held`. So the largest of those has to fit beside them too.
        let pieces = self.pieces(need, at).filter(|&piece| held + piece <= Total::ONE);
        !self.conditions[at].is_out_of_order
            && pieces.max().is_some_and(|piece| taken + piece <= Total::ONE)
    }

    /// Lower is better.
    fn rank(&self, at: usize, style: Style) -> Total {
        let used = self.gpus[at].size().map(|it| self.conditions[at].used_by_others.share_of(it));
        let held = if style == Style::Spread { self.held[at] } else { Total::ZERO };
        used.unwrap_or_default() + held
    }

    fn count(&mut self, grant: GrantId, change: impl Fn(Total, Total) -> Total) {
        for (at, share) in self.positions(grant) {
            self.held[at] = change(self.held[at], share);
        }
    }

    fn positions(&self, grant: GrantId) -> Vec<(usize, Total)> {
        let shares = self.allocator.grant(grant).into_iter().flat_map(|grant| grant.shares(GPU));
        let position = |name: &str| self.gpus.iter().position(|gpu| gpu.name == name);
        shares.filter_map(|(name, share)| Some((position(name)?, share))).collect()
    }
}

/// Why a GPU cannot serve a need, however empty it is.
#[derive(Debug, thiserror::Error)]
enum Unsuited {
    #[error("a job can have only one MIG instance, and too few other GPUs are left")]
    Instance,
    #[error(
        "a GPU in exclusive compute mode serves one process at a time; ask for gpu=1, or share it \
         in a run with --mps"
    )]
    Exclusive,
    #[error(
        "that leaves nothing beyond the {PROCESS_OVERHEAD} that a CUDA process takes by itself; ask \
         for more, or pass --no-enforce"
    )]
    TooLittle,
}
