//! What one process may hand out, and the entries in which it tells the account.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::SystemTime;
use std::{env, thread};

use super::account::{AccountClaim, AccountTurn, MachineAccount, Portion};
use super::environment::GPU_SHARE;
use super::gpus::Gpus;
use super::gpus::lists::MPS_PIPES;
use super::trace::{Mark, Trace};
use super::{Error, Mib, Need, Share};
use crate::Total;
use crate::sizes::rounded_up;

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
    pub host: HostBudgets,
    pub(super) account: Option<MachineAccount>,
    pub enforcement: Enforcement,
    /// Whether other programs' memory counts. Inside a job, that job's own would look like theirs.
    pub minds_other_programs: bool,
    /// Whether jobs are clients of an MPS daemon, through which they can share any card.
    pub is_under_mps: bool,
}

impl Inventory {
    /// Narrows `gpus` and `host` to what the holders around this process were given.
    pub fn new(mut gpus: Gpus, mut host: HostBudgets, uses_account: bool) -> Result<Self, Error> {
        let account = uses_account.then(MachineAccount::open).transpose()?;
        let enclosing = account.as_ref().map_or(&[][..], MachineAccount::enclosing);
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
        Ok(Self {
            gpus,
            host,
            account,
            enforcement: Enforcement::default(),
            minds_other_programs: !is_in_a_gpu_job,
            is_under_mps: env::var_os(MPS_PIPES).is_some(),
        })
    }

    /// A claim on `need` from now on, with no log and no tag.
    pub fn claim(&self, trace: Trace, need: Need, gpus: Vec<Share>) -> AccountClaim {
        AccountClaim {
            trace,
            log: PathBuf::new(),
            inside: self.account.as_ref().and_then(MachineAccount::gpu_scope).cloned(),
            gpus,
            cpus: self.host.cpus.portion(need.cpu),
            memory: self.host.memory.portion(need.memory.0.into()),
            since: Some(SystemTime::now()),
            tag: None,
        }
    }

    /// Locks the account, and reads all entries but those of `runner`. Gives `None` if another process
    /// keeps the lock for long, as it would if it were suspended.
    pub fn take_turn(&self, runner: Option<&Mark>) -> Result<Option<AccountTurn<'_>>, Error> {
        self.account.as_ref().map_or(Ok(Some(AccountTurn::default())), |it| it.take_turn(runner))
    }

    /// The claims on the GPUs that this process divides, to tell whose memory is whose.
    pub fn gpu_rivals(&self) -> Result<Vec<AccountClaim>, Error> {
        let account = self.account.as_ref().filter(|_| !self.gpus.cards.is_empty());
        let Some(account) = account else { return Ok(Vec::new()) };
        let mut claims = account.rivals_in(account.read_now()?).claims;
        claims.retain(|claim| !claim.gpus.is_empty());
        Ok(claims)
    }
}

/// The least share of the job around this process, by its variables, for a job that is not in the
/// account (`--ignore-others`). A lease is always there until it is released, so its variables are
/// ignored.
fn unclaimed_share() -> Option<Total> {
    let shares = env::var(GPU_SHARE).ok()?;
    let least = shares.split(',').filter_map(|share| share.parse::<Total>().ok()).min()?;
    (!Mark::inherited().is_some_and(|mark| mark.is_of_lease())).then_some(least.min(Total::ONE))
}

// How many CPUs and how much host memory there are to hand out.
//
// Two processes of one user can have different parts of a machine, as two batch jobs do. So a claim
// says which budget it came from, and counts against another only once the rest of the machine is
// used up.

/// Begins the name of a budget that is what an enclosing job was given.
const OF_JOB: &str = "job ";

#[derive(Clone, Debug)]
pub struct HostBudgets {
    pub cpus: HostBudget,
    /// In MiB. Its size is zero where there is no /proc.
    pub memory: HostBudget,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostBudget {
    pub size: u64,
    /// Tells budgets apart in the account: the CPU set, control group or job that sets the limit, or
    /// empty for the whole machine. `None` for a budget that the user gave, which nobody shares.
    name: Option<String>,
    /// How much more the machine has.
    spare: u64,
}

impl HostBudgets {
    /// `cpus` and `memory` are budgets that the user has given.
    pub fn new(cpus: Option<u64>, memory: Option<Mib>) -> Self {
        let own = |size| HostBudget { size, ..HostBudget::default() };
        Self {
            cpus: cpus.map_or_else(usable_cpus, own),
            memory: memory.map_or_else(usable_memory, |size| own(size.0)),
        }
    }

    /// Whether a need takes anything that the account counts.
    pub fn needs_account(&self, need: Need) -> bool {
        need.wants_gpus()
            || self.cpus.portion(need.cpu).is_some()
            || self.memory.portion(need.memory.0.into()).is_some()
    }

    /// Narrows each budget to what an enclosing job was given of it, if anything.
    pub(super) fn confine_to(&mut self, job: &AccountClaim) {
        for (budget, portion) in [(&mut self.cpus, &job.cpus), (&mut self.memory, &job.memory)] {
            if let Some(portion) = portion.as_ref().filter(|_| budget.name.is_some()) {
                let size = rounded_up(portion.amount).unwrap_or(u64::MAX);
                let name = Some(format!("{OF_JOB}{}", job.trace.mark));
                *budget = HostBudget { size, name, spare: 0 };
            }
        }
    }
}

impl HostBudget {
    fn within(machine: u64, size: u64, limit: impl FnOnce() -> String) -> Self {
        let name = if size < machine { limit() } else { String::new() };
        Self { size, name: Some(name), spare: machine.saturating_sub(size) }
    }

    /// What the account has to know of taking this much.
    fn portion(&self, amount: Total) -> Option<Portion> {
        Some(Portion { amount, budget: self.name.clone().filter(|_| !amount.is_zero())? })
    }

    pub(super) fn is_of_a_job(&self) -> bool {
        self.name.as_ref().is_some_and(|name| name.starts_with(OF_JOB))
    }

    /// How much of this budget other processes take with these portions.
    pub(super) fn taken_by<'a>(&self, portions: impl Iterator<Item = &'a Portion>) -> Total {
        let Some(name) = &self.name else { return Total::ZERO };
        let (mut inside, mut outside) = (Total::ZERO, Total::ZERO);
        for portion in portions {
            if portion.budget == *name {
                inside += portion.amount;
            } else if !self.is_of_a_job() && !portion.budget.starts_with(OF_JOB) {
                outside += portion.amount;
            }
        }
        inside + outside.saturating_sub(self.spare.into())
    }
}

fn usable_cpus() -> HostBudget {
    let count = thread::available_parallelism().map_or(1, NonZeroUsize::get) as u64;
    #[cfg(target_os = "linux")]
    if let Some(budget) = linux::cpus(count) {
        return budget;
    }
    HostBudget::within(count, count, String::new)
}

fn usable_memory() -> HostBudget {
    #[cfg(target_os = "linux")]
    if let Some(budget) = linux::memory() {
        return budget;
    }
    HostBudget::within(0, 0, String::new)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs;
    use std::path::{Path, PathBuf};

    use procfs::process::Process;
    use procfs::{Current, CurrentSI, KernelStats, Meminfo, ProcessCGroup};

    use super::HostBudget;

    /// What holds this process to `count` CPUs is its affinity, or else its control group's quota.
    pub(super) fn cpus(count: u64) -> Option<HostBudget> {
        let allowed = Process::myself().ok()?.status().ok()?.cpus_allowed_list?;
        let in_all: u32 = allowed.iter().map(|(first, last)| last - first + 1).sum();
        let limit = || {
            let with_quota = groups().into_iter().filter(|_| count < in_all.into());
            format!("{allowed:?}{}", with_quota.map(|it| it.pathname).collect::<String>())
        };
        Some(HostBudget::within(KernelStats::current().ok()?.cpu_time.len() as u64, count, limit))
    }

    pub(super) fn memory() -> Option<HostBudget> {
        let machine = Meminfo::current().ok()?.mem_total >> 20;
        let lowest = lowest_limit(Path::new("/sys/fs/cgroup"), &groups());
        let (size, group) = lowest.unwrap_or((machine, PathBuf::new()));
        Some(HostBudget::within(machine, size.min(machine), || group.display().to_string()))
    }

    fn groups() -> Vec<ProcessCGroup> {
        Process::myself().and_then(|own| own.cgroups()).map(|it| it.0).unwrap_or_default()
    }

    /// The lowest limit in MiB on these control groups or those above them, and the group with it.
    fn lowest_limit(mount: &Path, groups: &[ProcessCGroup]) -> Option<(u64, PathBuf)> {
        let mut limits = Vec::new();
        for group in groups {
            let (mount, file) = match &group.controllers[..] {
                [] => (mount.to_owned(), "memory.max"),
                [only] if only == "memory" => (mount.join(only), "memory.limit_in_bytes"),
                _ => continue,
            };
            let above = Path::new(group.pathname.trim_start_matches('/')).ancestors();
            limits.extend(above.map(|group| mount.join(group)).filter_map(|group| {
                let bytes: u64 = fs::read_to_string(group.join(file)).ok()?.trim().parse().ok()?;
                Some((bytes >> 20, group))
            }));
        }
        limits.into_iter().min()
    }

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        use procfs::{FromRead, ProcessCGroups};

        let mount = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = mount.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let groups = ProcessCGroups::from_read(&b"4:memory:/old\n0::/job/step\n"[..]).unwrap();
        let lowest = || lowest_limit(mount.path(), &groups.0);
        assert_eq!(lowest(), None);
        write("job/step/memory.max", "max\n");
        write("job/memory.max", "8589934592\n");
        assert_eq!(lowest(), Some((8192, mount.path().join("job"))));
        write("memory/old/memory.limit_in_bytes", "1073741824\n");
        assert_eq!(lowest(), Some((1024, mount.path().join("memory/old"))));
    }
}

#[test]
fn another_batch_job_counts_only_once_the_rest_of_the_machine_is_used_up() {
    let budget = |size, name: &str| HostBudget::within(16, size, || name.to_owned());
    let (first, second, whole) = (budget(4, "0-3"), budget(4, "4-7"), budget(16, "unused"));
    let taken = |by: &HostBudget, count: u64, of: &HostBudget| {
        of.taken_by(by.portion(count.into()).iter()).floor()
    };
    assert_eq!([taken(&first, 3, &first), taken(&second, 4, &first)], [3, 0]);
    assert_eq!([taken(&first, 3, &whole), taken(&whole, 14, &first)], [3, 2]);
    let own = HostBudgets::new(Some(4), None).cpus;
    assert_eq!([taken(&own, 4, &whole), taken(&whole, 16, &own)], [0, 0]);
}
