//! Quotas: a guarantee and a maximum of each resource, for the jobs that are charged to one.
//!
//! A quota is charged what its tasks' placements really hold. So units, profiles, shares that are
//! rounded up to a slot and the capacities that come with a share all count by their size on the
//! host that served them. A task that takes most of a GPU's memory keeps most of that GPU from
//! others, so the pool is charged the largest share that is held of it or its capacities.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::allocator::{Room, Stock};
use crate::amount::Total;
use crate::cluster::Cluster;
use crate::name::{self, Name};
use crate::request::Request;
use crate::scheduler::error::SchedulerError;
use crate::scheduler::ledger::Sign;
use crate::scheduler::order::{Share, Standing};
use crate::scheduler::store::{QuotaKey, Registry, RunKey};
use crate::scheduler::tasks::{Need, Runs};
use crate::scheduler::time::{Moment, Turn};
use crate::support::sum::Sum;

/// What a team is owed and what it may take, for
/// [`set_quota`](crate::scheduler::Scheduler::set_quota).
///
/// On a pool or a further capacity, 1 is one whole address. A resource that is not named has no
/// guarantee and no maximum.
///
/// ```
/// use slotwise::scheduler::Quota;
///
/// let vision = Quota::new().guarantee("gpu", 8).max("gpu", 24).max("cpu", 256);
/// assert_eq!(vision.max_of("gpu"), Some(24.into()));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Quota {
    pub(in crate::scheduler) guarantee: BTreeMap<String, Total>,
    pub(in crate::scheduler) max: BTreeMap<String, Total>,
}

impl Quota {
    /// No guarantee and no maximum. Its jobs still take their turns as one.
    pub fn new() -> Self {
        Self::default()
    }

    /// Until they hold this much, the quota's tasks go before others and may
    /// [reclaim](crate::scheduler::Scheduler::preempt) room. What it leaves idle is lent.
    pub fn guarantee(mut self, resource: impl Into<String>, amount: impl Into<Total>) -> Self {
        self.guarantee.insert(resource.into(), amount.into());
        self
    }

    /// No task starts that would take the quota's tasks above this much.
    pub fn max(mut self, resource: impl Into<String>, amount: impl Into<Total>) -> Self {
        self.max.insert(resource.into(), amount.into());
        self
    }

    /// The guarantee of a resource; zero if it has none.
    pub fn guarantee_of(&self, resource: &str) -> Total {
        self.guarantee.get(resource).copied().unwrap_or_default()
    }

    /// The maximum of a resource, if it has one.
    pub fn max_of(&self, resource: &str) -> Option<Total> {
        self.max.get(resource).copied()
    }

    fn resources(&self) -> BTreeSet<&str> {
        self.guarantee.keys().chain(self.max.keys()).map(String::as_str).collect()
    }

    pub(in crate::scheduler) fn check(&self) -> Result<(), SchedulerError> {
        self.resources().into_iter().try_for_each(|resource| {
            name::check("resource", resource)?;
            let guarantee = self.guarantee_of(resource);
            match self.max_of(resource).filter(|&max| max < guarantee) {
                None => Ok(()),
                Some(max) => {
                    let resource = resource.to_owned();
                    Err(SchedulerError::GuaranteeAboveMax { resource, guarantee, max })
                }
            }
        })
    }
}

/// What is held of each resource that a quota names.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::scheduler) struct Account(SmallVec<[Entry; 2]>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Entry {
    resource: Name,
    guarantee: Total,
    max: Option<Total>,
    used: Sum,
}

impl Account {
    /// With nothing held.
    pub(in crate::scheduler) fn new(quota: &Quota) -> Self {
        let entry = |resource| Entry {
            resource: Name::new(resource),
            guarantee: quota.guarantee_of(resource),
            max: quota.max_of(resource),
            used: Sum::ZERO,
        };
        Self(quota.resources().into_iter().map(entry).collect())
    }

    /// Charges or refunds all that a running task holds, given the run of its first member.
    pub(in crate::scheduler) fn charge_task(
        &mut self,
        sign: Sign,
        cluster: &Cluster,
        runs: &Runs,
        first: RunKey,
    ) {
        for run in runs.members(first) {
            let host = cluster.view(run.node()).expect("a run's node is present").host();
            let room = host.room_of(run.placement.grant_id());
            for entry in &mut self.0 {
                sign.sum(&mut entry.used, size_of(&entry.resource, host.stock(), &room).into());
            }
        }
    }

    pub(in crate::scheduler) fn charge_room(&mut self, stock: &Stock, room: &Room) {
        for entry in &mut self.0 {
            entry.used.add(size_of(&entry.resource, stock, room).into());
        }
    }

    /// Charges the least that these requests can come to on any host.
    pub(in crate::scheduler) fn charge_least(&mut self, requests: &[Request]) {
        for entry in &mut self.0 {
            entry.used.add(least(&entry.resource, requests).into());
        }
    }

    /// Charges what these requests come to on a host, or the least if it cannot hold them.
    pub(in crate::scheduler) fn charge_on(&mut self, host: Option<&Stock>, requests: &[Request]) {
        for request in requests {
            match host.filter(|_| !self.0.is_empty()).and_then(|it| Some((it, it.choose(request)?)))
            {
                Some((host, room)) => self.charge_room(host, &room),
                None => self.charge_least(std::slice::from_ref(request)),
            }
        }
    }

    /// Whether it holds more of something than its maximum, and than it did `before`.
    pub(in crate::scheduler) fn has_overrun(&self, before: &Self) -> bool {
        let mut entries = self.0.iter().zip(&before.0);
        entries.any(|(now, before)| {
            now.used != before.used && now.max.is_some_and(|max| now.used.total() > max)
        })
    }

    pub(in crate::scheduler) fn has_max(&self) -> bool {
        self.0.iter().any(|entry| entry.max.is_some())
    }

    pub(in crate::scheduler) fn used(&self) -> impl Iterator<Item = (&str, Total)> {
        self.0.iter().map(|entry| (entry.resource.as_str(), entry.used.total()))
    }

    fn guaranteed(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(|entry| !entry.guarantee.is_zero())
    }

    /// How its dominant share compares with its guarantee; `None` if it has no guarantee.
    pub(in crate::scheduler) fn against_guarantee(&self) -> Option<Ordering> {
        self.guaranteed().map(|entry| entry.used.total().cmp(&entry.guarantee)).max()
    }

    /// Whether others may take from it until it holds only `rest`: it loses nothing that is
    /// guaranteed, or it is over its guarantee and does not fall under.
    pub(in crate::scheduler) fn can_spare_all_but(&self, rest: &Self) -> bool {
        self.guaranteed().eq(rest.guaranteed())
            || self.against_guarantee() == Some(Ordering::Greater)
                && rest.against_guarantee() >= Some(Ordering::Equal)
    }

    /// Whether the requests ask for something that is guaranteed.
    pub(in crate::scheduler) fn guarantees_any_of(&self, requests: &[Request]) -> bool {
        self.guaranteed().any(|entry| !least(&entry.resource, requests).is_zero())
    }

    /// Whether it holds more of something that is guaranteed than it did `before`.
    pub(in crate::scheduler) fn uses_guarantee_since(&self, before: &Self) -> bool {
        self.guaranteed().ne(before.guaranteed())
    }

    pub(in crate::scheduler) fn share(&self) -> Share {
        let share = |entry: &Entry| Share::of(entry.used.total().steps(), entry.guarantee.steps());
        self.guaranteed().map(share).max().unwrap_or(Share::NO_GUARANTEE)
    }

    /// What is left under each maximum.
    pub(in crate::scheduler) fn allowance(&self) -> Allowance {
        self.allowance_after(|entry| entry.used.total())
    }

    /// What would be left if nothing were held.
    pub(in crate::scheduler) fn full_allowance(&self) -> Allowance {
        self.allowance_after(|_| Total::ZERO)
    }

    fn allowance_after(&self, used: impl Fn(&Entry) -> Total) -> Allowance {
        let left = |it: &Entry| Some((it.resource.clone(), it.max?.saturating_sub(used(it))));
        Allowance(self.0.iter().filter_map(left).collect())
    }
}

/// A profile or some units may come to any share of an address, down to one step.
fn least(resource: &Name, requests: &[Request]) -> Total {
    let asks = requests.iter().flat_map(Request::asks).filter(|ask| ask.name == *resource);
    asks.map(|ask| ask.amount.total().unwrap_or(Total::from_steps(1))).sum()
}

fn size_of(resource: &Name, stock: &Stock, room: &Room) -> Total {
    stock.position(resource).map_or(Total::ZERO, |at| room.footprint(stock, at))
}

/// The most that a task may be charged of each resource that has a maximum.
#[derive(Debug, Clone, Default)]
pub(in crate::scheduler) struct Allowance(SmallVec<[(Name, Total); 2]>);

impl Allowance {
    #[inline]
    pub(in crate::scheduler) fn is_unbounded(&self) -> bool {
        self.0.is_empty()
    }

    /// A resource of which the requests are sure to take too much, on any host.
    #[inline]
    pub(in crate::scheduler) fn exceeded_by(&self, requests: &[Request]) -> Option<&Name> {
        self.0.iter().find(|(name, left)| least(name, requests) > *left).map(|(name, _)| name)
    }

    /// Whether some alternative may be within it.
    #[inline]
    pub(in crate::scheduler) fn affords(&self, need: &Need) -> bool {
        need.alternatives().iter().any(|demand| self.exceeded_by(demand.members()).is_none())
    }

    /// A resource of which these rooms together hold too much.
    pub(in crate::scheduler) fn exceeded_in<'a>(
        &self,
        rooms: impl Iterator<Item = (&'a Stock, &'a Room)> + Clone,
    ) -> Option<&Name> {
        let size = |name| rooms.clone().map(|(stock, room)| size_of(name, stock, room)).sum();
        self.0.iter().find(|(name, left)| *left < size(name)).map(|(name, _)| name)
    }

    /// The resources of which nothing is left.
    pub(in crate::scheduler) fn exhausted(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().filter(|(_, left)| left.is_zero()).map(|(name, _)| name)
    }

    /// The smaller of the two for each resource. Both are of one quota.
    pub(in crate::scheduler) fn min(mut self, other: &Self) -> Self {
        self.0.iter_mut().zip(&other.0).for_each(|(ours, theirs)| ours.1 = ours.1.min(theirs.1));
        self
    }
}

#[derive(Clone, Default)]
pub(in crate::scheduler) struct Quotas {
    /// A quota's users are its jobs, and the caller until that forgets it.
    all: Registry<QuotaKey, Arc<str>, QuotaRecord>,
    created: u64,
}

#[derive(Clone, Default)]
pub(in crate::scheduler) struct QuotaRecord {
    /// Smaller for one that was set earlier.
    pub(in crate::scheduler) serial: u64,
    pub(in crate::scheduler) terms: Quota,
    pub(in crate::scheduler) account: Account,
    /// When it last started a task, or was set.
    pub(in crate::scheduler) last_start: Turn,
    /// The first member of each running task, by when its time is up.
    pub(in crate::scheduler) running: BTreeSet<(Moment, RunKey)>,
}

impl QuotaRecord {
    pub(in crate::scheduler) fn standing(&self, by_arrival: bool) -> Standing {
        let activity = (!by_arrival).then_some((self.running.len() as u64, self.last_start));
        Standing { share: self.account.share(), activity }
    }
}

impl Quotas {
    pub(in crate::scheduler) fn find(&self, name: &str) -> Option<QuotaKey> {
        self.all.find(name)
    }

    pub(in crate::scheduler) fn create(&mut self, name: &str, turn: Turn) -> QuotaKey {
        self.created += 1;
        let record = QuotaRecord { serial: self.created, last_start: turn, ..Default::default() };
        self.all.create(name.into(), record)
    }

    pub(in crate::scheduler) fn name(&self, quota: QuotaKey) -> &Arc<str> {
        self.all.name(quota)
    }

    /// How many jobs are charged to it.
    pub(in crate::scheduler) fn jobs(&self, quota: QuotaKey) -> usize {
        self.all.users(quota) - 1
    }

    pub(in crate::scheduler) fn join(&mut self, quota: QuotaKey) {
        self.all.retain(quota);
    }

    /// Takes a job away, or forgets a quota that has none.
    pub(in crate::scheduler) fn leave(&mut self, quota: QuotaKey) {
        self.all.leave(quota);
    }

    #[inline]
    pub(in crate::scheduler) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Oldest first.
    pub(in crate::scheduler) fn all(&self) -> Vec<QuotaKey> {
        let mut quotas: Vec<_> = self.all.iter().map(|(key, _)| key).collect();
        quotas.sort_unstable_by_key(|&quota| self[quota].serial);
        quotas
    }
}

impl Index<QuotaKey> for Quotas {
    type Output = QuotaRecord;

    #[inline]
    fn index(&self, quota: QuotaKey) -> &QuotaRecord {
        &self.all[quota]
    }
}

impl IndexMut<QuotaKey> for Quotas {
    #[inline]
    fn index_mut(&mut self, quota: QuotaKey) -> &mut QuotaRecord {
        &mut self.all[quota]
    }
}
