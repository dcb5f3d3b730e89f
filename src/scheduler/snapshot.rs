//! Owned pictures of a scheduler, and the cache that makes a fresh one cost only what changed.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::accounts::{Accounts, root};
use super::charge::Meters;
use super::counts::Counts;
use super::ids::JobId;
use super::ledger::Sheet;
use super::settings::Quota;
use super::state::Scheduler;
use super::store::{AccountKey, JobKey};
use super::tasks::JobRecord;
use crate::amount::Total;
use crate::cluster::ClusterSnapshot;
use crate::support::dirty::DirtySet;
use crate::support::trie::Trie;

/// A scheduler at one moment: its nodes, counts, limits, quotas and jobs.
/// [`Scheduler::tasks`](super::Scheduler::tasks) lists the tasks.
#[derive(Debug, Clone)]
pub struct SchedulerSnapshot {
    cluster: ClusterSnapshot,
    counts: Counts,
    max_parallel: Option<u64>,
    is_at_limit: bool,
    tables: Tables,
}

/// A job at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct JobSnapshot {
    id: JobId,
    name: Arc<str>,
    priority: i32,
    max_parallel: Option<u64>,
    limits: Vec<Arc<str>>,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    quota: Option<Arc<str>>,
    counts: Counts,
}

/// A named limit at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct LimitSnapshot {
    name: Arc<str>,
    max: Option<u64>,
    running: u64,
}

/// A quota at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct QuotaSnapshot {
    name: Arc<str>,
    #[cfg_attr(feature = "serde", serde(flatten))]
    terms: Quota,
    used: BTreeMap<String, Total>,
    running: u64,
}

/// Each is by its account's serial number, which is oldest first.
#[derive(Debug, Clone, Default)]
struct Tables {
    jobs: Trie<JobRow>,
    limits: Trie<LimitSnapshot>,
    quotas: Trie<QuotaSnapshot>,
}

/// Leaves out whether shared limits hold the job, so that reaching one changes no row.
#[derive(Debug, Clone)]
pub(super) struct JobRow {
    id: JobId,
    name: Arc<str>,
    priority: i32,
    max_parallel: Option<u64>,
    is_at_limit: bool,
    limits: Vec<Arc<str>>,
    quota: Option<Arc<str>>,
    sheet: Sheet,
}

#[derive(Clone)]
pub(super) struct TableCache {
    tables: Tables,
    jobs: DirtySet<JobKey>,
    /// Named limits and quotas.
    accounts: DirtySet<AccountKey>,
}

impl TableCache {
    /// A job's starts and finishes move its named limits and its quotas too.
    fn mark_over(&mut self, job: AccountKey, accounts: &Accounts) {
        accounts.over(job).skip(1).for_each(|it| self.accounts.mark(it));
    }
}

/// What the calls tell the cache, if there is one.
impl Scheduler {
    #[inline]
    pub(super) fn job_changed(&mut self, job: JobKey) {
        self.snapshots.iter_mut().for_each(|cache| cache.jobs.mark(job));
    }

    pub(super) fn account_changed(&mut self, account: AccountKey) {
        self.snapshots.iter_mut().for_each(|cache| cache.accounts.mark(account));
    }

    /// Must go before the account of a job, a named limit or a quota is closed.
    pub(super) fn account_closing(&mut self, key: AccountKey) {
        let Some(cache) = &mut self.snapshots else { return };
        let (Tables { jobs, limits, quotas }, serial) =
            (&mut cache.tables, self.accounts[key].serial);
        jobs.replace(serial, None);
        limits.replace(serial, None);
        quotas.replace(serial, None);
        cache.mark_over(key, &self.accounts);
    }
}

impl Scheduler {
    /// Copies the present state. The cost follows the number of nodes, placements and jobs.
    pub fn snapshot(&self) -> SchedulerSnapshot {
        self.snapshot_of(self.cluster.snapshot(), self.tables())
    }

    /// The same as `snapshot`, at a cost that follows what changed since the last call.
    pub(crate) fn refresh_snapshot(&mut self) -> SchedulerSnapshot {
        let mut cache = self.snapshots.take().unwrap_or_else(|| {
            let (jobs, accounts) = Default::default();
            Box::new(TableCache { tables: self.tables(), jobs, accounts })
        });
        let mut jobs = std::mem::take(&mut cache.jobs);
        jobs.clean(|job| {
            if let Some(job) = self.jobs.records.get(job) {
                cache.tables.write_job(job, &self.accounts);
                cache.mark_over(job.account, &self.accounts);
            }
        });
        cache.jobs = jobs;
        cache
            .accounts
            .clean(|it| cache.tables.write_account(it, &self.accounts, &self.nodes.meters));
        let (cluster, tables) = (self.cluster.refresh_snapshot(), cache.tables.clone());
        self.snapshots = Some(cache);
        self.snapshot_of(cluster, tables)
    }

    fn snapshot_of(&self, cluster: ClusterSnapshot, tables: Tables) -> SchedulerSnapshot {
        let (all, counts) = (&self.accounts[root()], self.counts());
        SchedulerSnapshot {
            cluster,
            counts,
            max_parallel: all.limit,
            is_at_limit: all.is_at_limit(),
            tables,
        }
    }

    fn tables(&self) -> Tables {
        let (mut tables, accounts) = (Tables::default(), &self.accounts);
        self.jobs.iter().for_each(|job| tables.write_job(job, accounts));
        for &key in accounts.limits.values().chain(accounts.quotas.values()) {
            tables.write_account(key, accounts, &self.nodes.meters);
        }
        tables
    }
}

impl Tables {
    fn write_job(&mut self, job: &JobRecord, accounts: &Accounts) {
        self.jobs.replace(accounts[job.account].serial, Some(JobRow::of(job, accounts)));
    }

    /// Does nothing unless the key is still that of a named limit or a quota.
    fn write_account(&mut self, key: AccountKey, accounts: &Accounts, meters: &Meters) {
        let Some(account) = accounts.get(key) else { return };
        let (name, running) = (Arc::clone(&account.name), account.running);
        if let Some(quota) = &account.quota {
            let used = quota.given.allowances().map(|(resource, allowance)| {
                let meter = meters.of(resource, allowance);
                (resource.clone(), meter.map_or(Total::ZERO, |it| account.held.get(it)))
            });
            let mut used: BTreeMap<_, _> = used.collect();
            if used.is_empty() {
                let held = account.held.resources().filter(|it| !it.1.is_zero());
                used.extend(held.filter_map(|it| Some((meters.name(it.0)?.as_str().into(), it.1))));
            }
            let terms = quota.given.clone();
            self.quotas.replace(account.serial, Some(QuotaSnapshot { name, terms, used, running }));
        } else if account.parent.is_none() && key != root() {
            self.limits
                .replace(account.serial, Some(LimitSnapshot { name, max: account.limit, running }));
        }
    }
}

impl JobRow {
    pub(super) fn of(job: &JobRecord, accounts: &Accounts) -> Self {
        let (account, name_of) = (&accounts[job.account], |key| Arc::clone(&accounts[key].name));
        Self {
            id: job.id,
            name: name_of(job.account),
            priority: job.priority,
            max_parallel: account.limit,
            is_at_limit: account.is_at_limit(),
            limits: account.limits.iter().copied().map(name_of).collect(),
            quota: accounts.path(job.account).nth(1).map(name_of),
            sheet: job.sheet.clone(),
        }
    }

    /// `is_held` says that a limit that the job shares with others is reached.
    pub(super) fn read(&self, is_held: bool) -> JobSnapshot {
        JobSnapshot {
            id: self.id,
            name: Arc::clone(&self.name),
            priority: self.priority,
            max_parallel: self.max_parallel,
            limits: self.limits.clone(),
            quota: self.quota.clone(),
            counts: self.sheet.counts(is_held || self.is_at_limit),
        }
    }
}

impl SchedulerSnapshot {
    /// The nodes and their placements.
    pub fn cluster(&self) -> &ClusterSnapshot {
        &self.cluster
    }

    /// The tasks of all jobs, by state.
    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// The limit across all jobs.
    pub fn max_parallel(&self) -> Option<u64> {
        self.max_parallel
    }

    /// The named limits, oldest first.
    pub fn limits(&self) -> impl Iterator<Item = &LimitSnapshot> {
        self.tables.limits.values()
    }

    /// The quotas, oldest first.
    pub fn quotas(&self) -> impl Iterator<Item = &QuotaSnapshot> {
        self.tables.quotas.values()
    }

    /// The jobs, oldest first.
    pub fn jobs(&self) -> impl Iterator<Item = JobSnapshot> {
        let reached =
            self.limits().filter(|limit| limit.max.is_some_and(|max| limit.running >= max));
        let reached: HashSet<_> = reached.map(LimitSnapshot::name).collect();
        self.tables.jobs.values().map(move |row| {
            row.read(self.is_at_limit || row.limits.iter().any(|it| reached.contains(&**it)))
        })
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for SchedulerSnapshot {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;
        let has_quotas = self.quotas().next().is_some();
        let len = 5 + usize::from(has_quotas);
        let mut fields = serializer.serialize_struct("SchedulerSnapshot", len)?;
        fields.serialize_field("cluster", &self.cluster)?;
        fields.serialize_field("counts", &self.counts)?;
        fields.serialize_field("max_parallel", &self.max_parallel)?;
        fields.serialize_field("limits", &self.tables.limits)?;
        fields.serialize_field("jobs", &self.jobs().collect::<Vec<_>>())?;
        if has_quotas {
            fields.serialize_field("quotas", &self.tables.quotas)?;
        }
        fields.end()
    }
}

impl JobSnapshot {
    /// The job's id.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// The name that it was added under.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its priority.
    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// Its own limit.
    pub fn max_parallel(&self) -> Option<u64> {
        self.max_parallel
    }

    /// The named limits that it is under, oldest first.
    pub fn limits(&self) -> impl ExactSizeIterator<Item = &str> {
        self.limits.iter().map(|name| &**name)
    }

    /// The quota that it is charged to.
    pub fn quota(&self) -> Option<&str> {
        self.quota.as_deref()
    }

    /// Its tasks, by state.
    pub fn counts(&self) -> &Counts {
        &self.counts
    }
}

impl LimitSnapshot {
    /// The limit's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The most tasks that may run under it; `None` if it is lifted.
    pub fn max(&self) -> Option<u64> {
        self.max
    }

    /// How many are running under it. After the limit is lowered, this may be more than it allows.
    pub fn running(&self) -> u64 {
        self.running
    }
}

impl QuotaSnapshot {
    /// The quota's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its guarantees, maxima, weight and parent.
    pub fn terms(&self) -> &Quota {
        &self.terms
    }

    /// What its running tasks hold of each resource that its terms name, those of the quotas within it
    /// included. It is in units if the maximum is, or else the guarantee. If they name none, it is all
    /// that is held.
    pub fn used(&self) -> impl Iterator<Item = (&str, Total)> {
        self.used.iter().map(|(resource, &used)| (resource.as_str(), used))
    }

    /// How many tasks are running under it.
    pub fn running(&self) -> u64 {
        self.running
    }
}
