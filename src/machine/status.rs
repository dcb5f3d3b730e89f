//! Who holds what, and who waits.

use std::path::PathBuf;
use std::time::SystemTime;

use super::account::{Account, Claim};
use super::{Error, Machine, Mib, Need, Share};
use crate::Total;

/// The account at one time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The account's folder.
    pub folder: PathBuf,
    /// Oldest first.
    pub holders: Vec<User>,
    /// In the order in which they are served, each with what it asks. A run shows only its next job.
    pub waiters: Vec<(User, Need)>,
    /// Live claims that this release cannot read. Nothing is granted while there is one.
    pub unreadable: Vec<PathBuf>,
}

/// A job, a single command or a lease.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct User {
    /// Its name in `SLOTWISE_WITHIN`.
    pub mark: String,
    /// The mark of the holder whose GPUs it divides.
    pub inside: Option<String>,
    /// The process that asked. For a job, that is its runner.
    pub process: Option<i32>,
    /// A job's number and log.
    pub job: Option<(usize, PathBuf)>,
    /// A lease's tag.
    pub tag: Option<String>,
    /// When it began to hold or to wait. Claims of 0.2.0 do not say.
    pub since: Option<SystemTime>,
    /// What it holds of each GPU.
    pub gpus: Vec<Share>,
    /// The CPUs that it holds, unless they are from a run's own budget.
    pub cpus: Total,
    /// The same for host memory.
    pub memory: Mib,
}

impl From<Claim> for User {
    fn from(Claim { trace, log, inside, gpus, cpus, memory, since, tag }: Claim) -> Self {
        let memory = memory.map_or(0, |it| it.amount.floor().try_into().unwrap_or(u64::MAX));
        Self {
            mark: trace.mark.to_string(),
            inside: inside.map(|mark| mark.to_string()),
            process: trace.mark.process().map(|process| process.get()),
            job: trace.mark.job().map(|job| (job, log)),
            tag,
            since,
            gpus,
            cpus: cpus.map_or(Total::ZERO, |it| it.amount),
            memory: Mib(memory),
        }
    }
}

impl Machine {
    /// Who holds what, and who waits. It does not ask nvidia-smi.
    pub fn status(&self) -> Result<Status, Error> {
        let account = Account::open()?;
        let ledger = account.read_now()?;
        let waiters = ledger.waiters.into_iter().map(|waiter| {
            let empty = Claim { gpus: Vec::new(), cpus: None, memory: None, ..waiter.claim };
            (empty.into(), waiter.need)
        });
        Ok(Status {
            folder: account.folder().to_owned(),
            holders: ledger.claims.into_iter().map(User::from).collect(),
            waiters: waiters.collect(),
            unreadable: ledger.unreadable,
        })
    }
}
