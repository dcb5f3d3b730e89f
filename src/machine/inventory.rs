//! What one process may hand out, and the entries in which it tells the account.

use std::env;
use std::path::PathBuf;
use std::time::SystemTime;

use super::account::{Account, Claim, Ledger, Waiter};
use super::environment::GPU_SHARE;
use super::gpus::Gpus;
use super::gpus::lists::MPS_PIPES;
use super::host::Host;
use super::trace::{Mark, Trace};
use super::{Error, Need, Share};
use crate::Total;

/// How holders are kept to their shares of a GPU's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Enforcement {
    /// Shares are only counted.
    Off,
    /// Frameworks are capped, and nothing is ended. A share too small for a cap gets none.
    Caps,
    /// Frameworks are capped, and a job that is over its share beside another holder is ended.
    #[default]
    BesideOthers,
    /// The same, even if it is alone.
    Strict,
}

impl Enforcement {
    pub fn ends_jobs(self) -> bool {
        matches!(self, Self::BesideOthers | Self::Strict)
    }
}

#[derive(Debug)]
pub struct Inventory {
    pub gpus: Gpus,
    pub host: Host,
    pub account: Option<Account>,
    pub enforcement: Enforcement,
    /// Whether other programs' memory counts. Inside a job, that job's own would look like theirs.
    pub minds_other_programs: bool,
    /// Whether jobs are clients of an MPS daemon, through which they can share any card.
    pub is_under_mps: bool,
}

impl Inventory {
    /// Narrows `gpus` and `host` to what the holders around this process were given.
    pub fn new(mut gpus: Gpus, mut host: Host, account: Option<Account>) -> Self {
        let enclosing = account.as_ref().map_or(&[][..], Account::enclosing);
        enclosing.iter().for_each(|job| host.confine_to(job));
        let mut is_in_a_gpu_job = false;
        for job in enclosing.iter().filter(|job| !job.gpus.is_empty()) {
            is_in_a_gpu_job = true;
            gpus.list.retain_mut(|gpu| {
                let held = job.gpus.iter().find(|share| gpu.is_gpu_of(share));
                held.map(|held| gpu.confine_to(held.share)).is_some()
            });
        }
        if let Some(share) = unclaimed_share().filter(|_| !is_in_a_gpu_job) {
            is_in_a_gpu_job = true;
            gpus.list.iter_mut().for_each(|gpu| gpu.confine_to(share));
        }
        Self {
            gpus,
            host,
            account,
            enforcement: Enforcement::default(),
            minds_other_programs: !is_in_a_gpu_job,
            is_under_mps: env::var_os(MPS_PIPES).is_some(),
        }
    }

    /// Whether a need takes anything that the account counts.
    pub fn is_counted(host: &Host, need: Need) -> bool {
        need.wants_gpus()
            || host.cpus.portion(need.cpu).is_some()
            || host.memory.portion(need.memory.0.into()).is_some()
    }

    /// A claim on `need` from now on, with no log and no tag.
    pub fn claim(&self, trace: Trace, need: Need, gpus: Vec<Share>) -> Claim {
        Claim {
            trace,
            log: PathBuf::new(),
            inside: self.account.as_ref().and_then(Account::gpu_scope).cloned(),
            gpus,
            cpus: self.host.cpus.portion(need.cpu),
            memory: self.host.memory.portion(need.memory.0.into()),
            since: Some(SystemTime::now()),
            tag: None,
        }
    }

    /// `gpus` are the positions of those that it could take.
    pub fn waiter(&self, trace: Trace, need: Need, gpus: &[usize], since: SystemTime) -> Waiter {
        let gpus = gpus.iter().map(|&at| self.gpus.list[at].share(Total::ZERO)).collect();
        let inside = self.account.as_ref().and_then(Account::waiting_scope).cloned();
        Waiter {
            claim: Claim { inside, since: Some(since), ..self.claim(trace, need, gpus) },
            need,
        }
    }

    /// The claims on the GPUs that this process divides, to tell whose memory is whose.
    pub fn gpu_rivals(&self) -> Result<Vec<Claim>, Error> {
        let account = self.account.as_ref().filter(|_| !self.gpus.cards.is_empty());
        let Some(account) = account else { return Ok(Vec::new()) };
        let mut ledger = account.read_now()?;
        self.keep_rivals(&mut ledger);
        ledger.claims.retain(|claim| !claim.gpus.is_empty());
        Ok(ledger.claims)
    }

    /// Leaves in a ledger only what competes with this process.
    pub fn keep_rivals(&self, ledger: &mut Ledger) {
        let Some(account) = &self.account else { return };
        let (mut claims, mut waiters) = (ledger.claims.split_off(0), ledger.waiters.split_off(0));
        for claim in &mut claims {
            if !ledger.are_peers(claim.inside.as_ref(), account.gpu_scope()) {
                claim.gpus.clear();
            }
        }
        waiters.retain(|it| ledger.are_peers(it.claim.inside.as_ref(), account.waiting_scope()));
        (ledger.claims, ledger.waiters) = (claims, waiters);
    }
}

/// The least share of the job around this process, for when that job is not in the account. A lease
/// that is not there has been released, and only its variables are left.
fn unclaimed_share() -> Option<Total> {
    let shares = env::var(GPU_SHARE).ok()?;
    let least = shares.split(',').filter_map(|share| share.parse::<Total>().ok()).min()?;
    (!Mark::inherited().is_some_and(|mark| mark.is_of_lease())).then_some(least.min(Total::ONE))
}
