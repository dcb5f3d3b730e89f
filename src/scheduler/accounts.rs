//! The accounts: what each job, quota and limit holds, may hold, and has used.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::charge::{Bounds, Charge, Meter, Meters, Scale, Sums, Terms};
use super::ledger::Sign;
use super::settings::Quota;
use super::store::{AccountKey, index_records};
use super::time::Time;
use crate::amount::Total;
use crate::support::arena::{Arena, Key};

/// Uses that differ by less than one part in this many are equal, so that rounding decides no turn.
const RESOLUTION: f64 = (1u64 << 40) as f64;
/// The order takes use as it will be after a half-life divided by this.
const LOOK_AHEAD: u64 = 64;

#[derive(Clone, Default)]
pub(super) struct Account {
    pub(super) name: Arc<str>,
    /// Smaller for one that was made earlier.
    pub(super) serial: u64,
    /// `None` for the root and for a named limit.
    pub(super) parent: Option<AccountKey>,
    /// The named limits over a job, oldest first.
    pub(super) limits: SmallVec<[AccountKey; 2]>,
    /// How many jobs and quotas name it.
    pub(super) members: usize,
    pub(super) limit: Option<u64>,
    pub(super) running: u64,
    /// Its limit, or a quota's maxima.
    pub(super) max: Bounds,
    /// A named limit counts only `running`.
    pub(super) held: Sums,
    pub(super) quota: Option<Box<QuotaState>>,
    /// The tick of its last start, or else of its first arrival. Zero before that.
    pub(super) turn: u64,
    pub(super) usage: Usage,
    is_stale: bool,
}

#[derive(Clone, Default)]
pub(super) struct QuotaState {
    pub(super) given: Quota,
    has_guarantee: bool,
    pub(super) owed: Bounds,
    /// The charges of the tasks that its guarantee covers.
    pub(super) covered: Sums,
    /// The quotas that are directly within it.
    pub(super) children: Vec<AccountKey>,
    weight: f64,
    /// Whether it or a quota within it has a guarantee.
    pub(super) leads_to_guarantee: bool,
}

/// An account's dominant share of the cluster, and the fading average of that when it last changed.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Usage {
    pub(super) share: f64,
    pub(super) average: f64,
    pub(super) since: Time,
}

impl Usage {
    pub(super) fn average_at(self, now: Time, half_life: Time) -> f64 {
        if self.average == self.share {
            return self.share;
        }
        let left = (-(now.since(self.since).0 as f64) / half_life.0.max(1) as f64).exp2();
        self.average * left + self.share * (1.0 - left)
    }
}

/// Something that charges count against.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Ceiling {
    /// A limit, or a quota's maxima.
    Max(AccountKey),
    /// A quota's guarantee, which only covered tasks count against.
    Guarantee(AccountKey),
}

impl Account {
    #[inline]
    pub(super) fn is_at_limit(&self) -> bool {
        self.limit.is_some_and(|limit| self.running >= limit)
    }

    /// Whether a job is under a limit that others of its quota need not be under.
    #[inline]
    pub(super) fn has_own_limits(&self) -> bool {
        self.parent.is_some() && (self.limit.is_some() || !self.limits.is_empty())
    }

    pub(super) fn set_limit(&mut self, limit: Option<u64>) {
        self.limit = limit;
        self.max = limit.into_iter().map(|it| (Meter::TASKS, it.into())).collect();
    }

    #[inline]
    pub(super) fn has_guarantee(&self) -> bool {
        self.quota.as_ref().is_some_and(|it| it.has_guarantee)
    }
}

#[derive(Clone)]
pub(super) struct Accounts {
    records: Arena<AccountKey, Account>,
    pub(super) quotas: HashMap<Arc<str>, AccountKey>,
    pub(super) limits: HashMap<Arc<str>, AccountKey>,
    made: u64,
    pub(super) half_life: Option<Time>,
    /// The time for which averages are worked out: that of the last walk.
    pub(super) now: Time,
    /// Whether any quota has a guarantee, as of the last [`weigh`](Self::weigh).
    pub(super) has_guarantees: bool,
    /// Those whose usage may be behind what they hold, or whose listing in the order may be out of date.
    stale: Vec<AccountKey>,
}

impl Default for Accounts {
    fn default() -> Self {
        let mut records = Arena::default();
        records.insert(Account::default());
        Self {
            records,
            quotas: HashMap::new(),
            limits: HashMap::new(),
            made: 0,
            half_life: None,
            now: Time::ZERO,
            has_guarantees: false,
            stale: Vec::new(),
        }
    }
}

/// The account of all tasks, whose limit is the global one.
#[inline]
pub(super) fn root() -> AccountKey {
    AccountKey::at(0)
}

impl Accounts {
    pub(super) fn open(&mut self, name: Arc<str>) -> AccountKey {
        self.made += 1;
        self.records.insert(Account { name, serial: self.made, ..Account::default() })
    }

    pub(super) fn get(&self, key: AccountKey) -> Option<&Account> {
        self.records.get(key)
    }

    pub(super) fn close(&mut self, key: AccountKey) -> Account {
        self.set_parent(key, None);
        let account = self.records.remove(key);
        account.limits.iter().for_each(|&limit| self[limit].members -= 1);
        account
    }

    pub(super) fn set_parent(&mut self, key: AccountKey, parent: Option<AccountKey>) {
        let is_quota = self[key].quota.is_some();
        if let Some(old) = std::mem::replace(&mut self[key].parent, parent) {
            self[old].members -= 1;
            if let Some(quota) = self[old].quota.as_mut().filter(|_| is_quota) {
                quota.children.retain(|&child| child != key);
            }
        }
        if let Some(new) = parent {
            self[new].members += 1;
            if let Some(quota) = self[new].quota.as_mut().filter(|_| is_quota) {
                quota.children.push(key);
            }
        }
    }

    /// The values of `quotas` or `limits`, oldest first.
    pub(super) fn by_age(&self, named: &HashMap<Arc<str>, AccountKey>) -> Vec<AccountKey> {
        let mut keys: Vec<_> = named.values().copied().collect();
        keys.sort_unstable_by_key(|&key| self[key].serial);
        keys
    }

    /// An account and the quotas above it.
    #[inline]
    pub(super) fn path(&self, key: AccountKey) -> impl Iterator<Item = AccountKey> + Clone {
        std::iter::successors(Some(key), |&it| self[it].parent).take_while(|&it| it != root())
    }

    /// All that a job is charged to, from itself outward.
    #[inline]
    pub(super) fn over(&self, job: AccountKey) -> impl Iterator<Item = AccountKey> {
        self.path(job).chain(self[job].limits.iter().copied()).chain([root()])
    }

    /// Those of them that have a limit or a maximum.
    #[inline]
    pub(super) fn bounding(&self, job: AccountKey) -> impl Iterator<Item = AccountKey> {
        self.over(job).filter(|&it| !self[it].max.is_empty())
    }

    /// The one quota on an account's path that has a guarantee.
    #[inline]
    pub(super) fn guarantee(&self, key: AccountKey) -> Option<AccountKey> {
        self.path(key).find(|&it| self[it].has_guarantee())
    }

    /// What a job's task counts against.
    pub(super) fn ceilings(&self, job: AccountKey, covered: bool) -> impl Iterator<Item = Ceiling> {
        let guarantee = self.guarantee(job).filter(|_| covered).map(Ceiling::Guarantee);
        self.bounding(job).map(Ceiling::Max).chain(guarantee)
    }

    /// A ceiling's bounds, and what is held under it on each of their meters.
    #[inline]
    pub(super) fn under(&self, ceiling: Ceiling) -> (&Bounds, impl Fn(Meter) -> Total) {
        let (account, bounds, held) = match ceiling {
            Ceiling::Max(key) => (&self[key], &self[key].max, &self[key].held),
            Ceiling::Guarantee(key) => {
                (&self[key], &self.quota(key).owed, &self.quota(key).covered)
            }
        };
        (
            bounds,
            |meter| if meter == Meter::TASKS { account.running.into() } else { held.get(meter) },
        )
    }

    /// The terms of a job's task, given what each ceiling has left.
    #[inline]
    pub(super) fn terms(&self, job: AccountKey, left: impl Fn(Ceiling) -> Bounds) -> Terms {
        let mut terms = Terms::default();
        // These are its `ceilings`. That goes up the tree twice, and every task that is judged comes here.
        let (mut next, limits) = (Some(job), &self[job].limits);
        while let Some(key) = next {
            let account = &self[key];
            if !account.max.is_empty() {
                terms.most.tighten(&left(Ceiling::Max(key)));
            }
            if account.has_guarantee() {
                terms.cover = left(Ceiling::Guarantee(key));
            }
            next = account.parent;
        }
        for &limit in limits.iter().filter(|&&it| !self[it].max.is_empty()) {
            terms.most.tighten(&left(Ceiling::Max(limit)));
        }
        terms
    }

    pub(super) fn quota(&self, key: AccountKey) -> &QuotaState {
        self[key].quota.as_ref().expect("the account is a quota's")
    }

    pub(super) fn quota_mut(&mut self, key: AccountKey) -> &mut QuotaState {
        self[key].quota.as_mut().expect("the account is a quota's")
    }

    /// Turns the amounts that a quota was given into bounds on meters.
    pub(super) fn read_bounds(&mut self, key: AccountKey, meters: &Meters) {
        let quota = self.quota_mut(key);
        (quota.owed, quota.has_guarantee) =
            (meters.bounds(quota.given.owed()), quota.given.has_guarantee());
        self[key].max = meters.bounds(self.quota(key).given.max.iter());
    }

    /// Charges or refunds a running task of a job.
    pub(super) fn charge(&mut self, sign: Sign, job: AccountKey, charge: &Charge, covered: bool) {
        for at in 0..self[job].limits.len() {
            let limit = self[job].limits[at];
            sign.count(&mut self[limit].running, 1);
        }
        let mut next = Some(job);
        while let Some(key) = next {
            let account = &mut self.records[key];
            sign.count(&mut account.running, 1);
            account.held.change(sign, charge);
            if let Some(quota) = account.quota.as_mut().filter(|it| covered && it.has_guarantee) {
                quota.covered.change(sign, charge);
            }
            next = account.parent;
            self.mark_stale(key);
        }
    }

    /// Notes a start by a job, and so by the quotas above it.
    #[inline]
    pub(super) fn take_turn(&mut self, job: AccountKey, tick: u64) {
        let mut next = Some(job);
        while let Some(account) = next.map(|it| &mut self[it]) {
            (account.turn, next) = (tick, account.parent);
        }
    }

    /// Must follow moving a quota. Those above it that have had no turn yet take its turn as theirs.
    pub(super) fn inherit_turn(&mut self, key: AccountKey) {
        for above in self.path(key).collect::<Vec<_>>() {
            if self[above].turn == 0 {
                self[above].turn = self[key].turn;
            }
        }
    }

    #[inline]
    pub(super) fn mark_stale(&mut self, key: AccountKey) {
        let account = &mut self[key];
        if account.parent.is_some() && !std::mem::replace(&mut account.is_stale, true) {
            self.stale.push(key);
        }
    }

    /// Brings one stale account's usage up to date, and returns it.
    ///
    /// An end has no time of its own, so it counts from the walk that follows it.
    pub(super) fn refresh_one(&mut self, scale: &Scale) -> Option<AccountKey> {
        let is_open = |key: &AccountKey| self.records.get(*key).is_some();
        let key = std::iter::from_fn(|| self.stale.pop()).find(is_open)?;
        let (now, half_life) = (self.now, self.half_life);
        let account = &mut self[key];
        let share = scale.dominant_share(account.held.resources());
        if account.parent.is_some() && share != account.usage.share {
            let average = half_life.map_or(0.0, |it| account.usage.average_at(now, it));
            account.usage = Usage { share, average, since: now };
        }
        account.is_stale = false;
        Some(key)
    }

    /// The past counts as it has faded so far. Without a half-life there is none.
    pub(super) fn set_half_life(&mut self, half_life: Option<Time>, now: Time) {
        let old = std::mem::replace(&mut self.half_life, half_life);
        for key in self.keys() {
            let usage = &mut self[key].usage;
            (usage.average, usage.since) = (old.map_or(0.0, |it| usage.average_at(now, it)), now);
        }
    }

    pub(super) fn keys(&self) -> Vec<AccountKey> {
        self.records.iter().map(|(key, _)| key).collect()
    }

    /// Orders siblings by their use for their weight.
    #[inline]
    pub(super) fn level(&self, key: AccountKey) -> u64 {
        // What is held counts as if it had been for a little longer. Otherwise no start would move a
        // level before the clock did, and one dispatch would give everything to the least used.
        let (Account { usage, quota, .. }, ahead) =
            (&self[key], |it: Time| self.now + Time(it.0 / LOOK_AHEAD));
        let used = self.half_life.map_or(usage.share, |it| usage.average_at(ahead(it), it));
        (used / quota.as_ref().map_or(1.0, |it| it.weight) * RESOLUTION + 0.5) as u64
    }

    /// Must follow a change to the quotas or to the cluster's capacity.
    pub(super) fn weigh(&mut self, scale: &Scale) {
        let quotas: Vec<_> = self.quotas.values().copied().collect();
        let size = |quota: &QuotaState| scale.dominant_share(quota.owed.iter());
        // For each parent: whether a child is given a weight, and else the least guarantee.
        let mut by_parent = HashMap::<_, (bool, f64)>::new();
        for &key in &quotas {
            let (quota, size) = (self.quota(key), size(self.quota(key)));
            let (is_weighted, least) =
                by_parent.entry(self[key].parent).or_insert((false, f64::MAX));
            *is_weighted |= quota.given.weight.is_some();
            *least = if size > 0.0 { least.min(size) } else { *least };
            self.quota_mut(key).leads_to_guarantee = false;
        }
        self.has_guarantees = false;
        for &key in &quotas {
            let (is_weighted, least) = by_parent[&self[key].parent];
            let quota = self.quota_mut(key);
            let by_guarantee = if is_weighted { 1.0 } else { (size(quota) / least).max(1.0) };
            quota.weight = quota.given.weight.map_or(by_guarantee, f64::from);
            if self[key].has_guarantee() {
                self.has_guarantees = true;
                for above in self.path(key).collect::<SmallVec<[_; 8]>>() {
                    self.quota_mut(above).leads_to_guarantee = true;
                }
            }
            self.mark_stale(key);
        }
    }
}

index_records!(Accounts[AccountKey] -> Account);
