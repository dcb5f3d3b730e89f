//! The scheduler's parts, and the review that brings them up to date before a walk.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::OnceLock;

use smallvec::SmallVec;

use super::accounts::{Accounts, Ceiling, root};
use super::charge::{Charge, Meter, Terms};
use super::dispatch::Walk;
use super::families::{Families, Membership};
use super::ids::TaskId;
use super::kept::Kept;
use super::ledger::Headcount;
use super::list::Outline;
use super::nodes::{Nodes, Occupant, Tenant};
use super::order::Order;
use super::preempt::AllAdvice;
use super::reports::Reports;
use super::runs::{Rank, Runs};
use super::settings::Backfill;
use super::shapes::Shapes;
use super::sites::Ground;
use super::snapshot::TableCache;
use super::store::{AccountKey, Scratch, ShapeKey, TaskKey};
use super::tasks::{Jobs, Phase, TaskRecord, Tasks};
use super::time::Time;
use crate::amount::Total;
use crate::cluster::{Cluster, NodeId};
use crate::support::digest::KeySet;

/// Queues the tasks of jobs over a [`Cluster`], and starts them within their limits and quotas.
///
/// It reads no clock and has no thread, and the same calls give the same starts. Its methods are of
/// five kinds:
///
/// | To | Call |
/// |---|---|
/// | set it up, or change it at any time | [`add_node`](Self::add_node), [`set_limit`](Self::set_limit), [`set_quota`](Self::set_quota), [`set_backfill`](Self::set_backfill), [`add_job`](Self::add_job) |
/// | give it work, and report back | [`submit`](Self::submit), [`submit_task`](Self::submit_task), [`finish`](Self::finish), [`cancel`](Self::cancel), [`update`](Self::update) |
/// | learn what to start and stop, after anything changes | [`dispatch`](Self::dispatch) or [`dispatch_at`](Self::dispatch_at), [`preempt`](Self::preempt), [`overdue`](Self::overdue) |
/// | show it | [`tasks`](Self::tasks), [`why_waiting`](Self::why_waiting), [`counts`](Self::counts), [`snapshot`](Self::snapshot) |
/// | survive a restart | serialise and deserialise it with the feature `serde`, or [`adopt`](Self::adopt) |
///
/// A task that has ended is remembered until you [`forget`](Self::forget) it or
/// [its job](Self::forget_job).
///
/// ```
/// use slotwise::Allocator;
/// use slotwise::cluster::{Cluster, Policy};
/// use slotwise::scheduler::{Job, Outcome, SLOTS, Scheduler, slots};
///
/// let mut scheduler = Scheduler::new(Cluster::new(Policy::first_fit()));
/// scheduler.add_node("a", Allocator::builder().quantity(SLOTS, 8).build()?)?;
/// let job = scheduler.add_job("render", Job::new().max_parallel(2))?;
/// for _ in 0..5 {
///     scheduler.submit(job, &slots(2))?;
/// }
///
/// let started = scheduler.dispatch();
/// assert_eq!(started.len(), 2);
/// assert_eq!(scheduler.counts().held().slots(), 6.into());
///
/// scheduler.finish(started[0].attempt(), Outcome::Succeeded)?;
/// assert_eq!(scheduler.dispatch().len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A clone knows the present jobs, tasks and attempts by their ids. Later ones are foreign to the
/// other copy.
#[derive(Clone)]
pub struct Scheduler {
    pub(super) cluster: Cluster,
    pub(super) nodes: Nodes,
    pub(super) jobs: Jobs,
    pub(super) tasks: Tasks,
    pub(super) runs: Runs,
    pub(super) accounts: Accounts,
    pub(super) shapes: Shapes,
    pub(super) families: Families,
    pub(super) order: Order,
    pub(super) ledger: Headcount,
    pub(super) advice: AllAdvice,
    pub(super) aside: KeySet<TaskKey>,
    /// The tasks that wait for a time, by that.
    pub(super) deferred: BTreeSet<(Time, TaskKey)>,
    /// How many windows begin or end at each time.
    pub(super) window_edges: BTreeMap<Time, u64>,
    pub(super) backfill: Option<Backfill>,
    /// `None` until the caller has given a time.
    pub(super) clock: Option<Time>,
    /// Counts arrivals and starts.
    pub(super) tick: u64,
    /// Nothing has happened since the last dispatch. Time alone is no event, until a task's time is up
    /// or has come, or a window begins or ends.
    pub(super) is_settled: bool,
    /// Nothing has happened since the last `preempt`. Here the end of a minimum run time is an event too.
    pub(super) is_advised: bool,
    pub(super) stale: Stale,
    /// The dependants that the last call which ended a task ended with it.
    pub(super) ended: Vec<TaskId>,
    pub(super) walk: Scratch<Option<Box<Walk>>>,
    pub(super) reports: Scratch<OnceLock<Box<Reports>>>,
    /// Only once a snapshot has been refreshed.
    pub(super) snapshots: Option<Box<TableCache>>,
}

/// What the next review must work out again. Calls only note it, so that many cost as much as one.
#[derive(Clone, Default)]
pub(super) struct Stale {
    /// Which nodes are open, and each account's share of them.
    pub(super) nodes: bool,
    pub(super) weights: bool,
    /// Whether the tasks that are set aside could start on an idle cluster.
    pub(super) aside: bool,
    /// Whether those in the order still could.
    pub(super) queued: bool,
    /// The guarantees that may have room for a running borrower.
    pub(super) cover: KeySet<AccountKey>,
}

impl Scheduler {
    /// A scheduler with no jobs and no limits. The cluster's policy chooses each task's node, and
    /// any placements that it already has stay until you [`release`](Self::release) them.
    pub fn new(cluster: Cluster) -> Self {
        let mut nodes = Nodes::default();
        for node in cluster.nodes() {
            nodes.join(node);
            nodes.take_stock(node);
        }
        Self {
            cluster,
            nodes,
            jobs: Jobs::default(),
            tasks: Tasks::default(),
            runs: Runs::default(),
            accounts: Accounts::default(),
            shapes: Shapes::default(),
            families: Families::default(),
            order: Order::default(),
            ledger: Headcount::default(),
            advice: AllAdvice::default(),
            aside: KeySet::default(),
            deferred: BTreeSet::new(),
            window_edges: BTreeMap::new(),
            backfill: None,
            clock: None,
            tick: 0,
            is_settled: true,
            is_advised: true,
            stale: Stale { nodes: true, ..Stale::default() },
            ended: Vec::new(),
            walk: Scratch::default(),
            reports: Scratch::default(),
            snapshots: None,
        }
    }

    /// The nodes and their placements. It knows nothing of the room that is held for waiting tasks.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Must follow anything that could let a task start.
    #[inline]
    pub(super) fn changed(&mut self) {
        (self.is_settled, self.is_advised) = (false, false);
        self.reports.0.take();
    }

    #[inline]
    pub(super) fn now(&self) -> Time {
        self.clock.unwrap_or_default()
    }

    #[inline]
    pub(super) fn next_tick(&mut self) -> u64 {
        self.tick += 1;
        self.tick
    }

    #[inline]
    pub(super) fn ground(&self) -> Ground<'_> {
        Ground { cluster: &self.cluster, nodes: &self.nodes, now: self.now() }
    }

    #[inline]
    pub(super) fn shapes_and_ground(&mut self) -> (&mut Shapes, Ground<'_>) {
        let ground = Ground { cluster: &self.cluster, nodes: &self.nodes, now: self.now() };
        (&mut self.shapes, ground)
    }

    /// The account of a task's job.
    #[inline]
    pub(super) fn account_of(&self, task: TaskKey) -> AccountKey {
        self.jobs[self.tasks[task].job].account
    }

    #[inline]
    pub(super) fn priority(&self, task: &TaskRecord) -> i32 {
        task.settings.priority.unwrap_or(self.jobs[task.job].priority)
    }

    /// Of a task that is in the order.
    #[inline]
    pub(super) fn outline(&self, TaskRecord { shape, settings, .. }: &TaskRecord) -> Outline {
        let Membership { family, size, .. } = self.families.of(*shape);
        Outline { family, size, length: settings.length(), is_protected: settings.is_protected }
    }

    /// Each placement of an occupant, with its node.
    pub(super) fn tenancies(&self, occupant: Occupant) -> impl Iterator<Item = (NodeId, &Tenant)> {
        let (members, restored) = match occupant {
            Occupant::Run(run) => (&self.runs[run].members[..], None),
            Occupant::Restored(node) => (&[][..], Some(node)),
        };
        let members = members.iter().map(|it| {
            let node = it.placement.node_id();
            (node, &self.nodes[node].tenants[it.tenant as usize])
        });
        let restored = restored
            .into_iter()
            .flat_map(|node| self.nodes[node].tenants.iter().map(move |it| (node, it)));
        members.chain(restored.filter(move |it| it.1.occupant == occupant))
    }
}

/// What a task could do on an idle cluster.
impl Scheduler {
    /// The charge of the first alternative that would have a place within some terms.
    pub(super) fn idle_charge(&mut self, task: TaskKey, terms: &Terms) -> Option<Charge> {
        let shape = self.tasks[task].shape;
        let (shapes, ground) = self.shapes_and_ground();
        (0..shapes.demands(shape).len())
            .find_map(|at| shapes.idle_charge((shape, at), terms, ground))
    }

    #[inline]
    pub(super) fn is_within(&mut self, (task, at): (TaskKey, usize), terms: &Terms) -> bool {
        let shape = self.tasks[task].shape;
        let (shapes, ground) = self.shapes_and_ground();
        match terms.are_free() {
            true => shapes.usual(shape, at, ground).is_some(),
            false => shapes.idle_charge((shape, at), terms, ground).is_some(),
        }
    }

    pub(super) fn alternatives_within(
        &mut self,
        task: TaskKey,
        terms: &Terms,
    ) -> SmallVec<[usize; 2]> {
        let count = self.shapes.demands(self.tasks[task].shape).len();
        (0..count).filter(|&at| self.is_within((task, at), terms)).collect()
    }

    /// An alternative's usual charge, with the least that it can come to on each meter of some terms.
    pub(super) fn least_charge(&mut self, (task, at): (TaskKey, usize), terms: &Terms) -> Charge {
        let shape = self.tasks[task].shape;
        let (shapes, ground) = self.shapes_and_ground();
        let mut charge = shapes.usual(shape, at, ground).cloned().unwrap_or_default();
        terms.meters().for_each(|it| charge.lower_to(it, shapes.floor((shape, at), it, ground)));
        charge
    }

    /// Whether some alternative has room now for each of its members, taken alone.
    pub(super) fn has_room_for(&mut self, shape: ShapeKey) -> bool {
        let Self { shapes, cluster, .. } = self;
        shapes
            .demands(shape)
            .iter()
            .any(|it| it.kinds().all(|request| cluster.has_room_for(request)))
    }

    /// Whether backfill can count on all that runs to end, and on every node to open again.
    pub(super) fn will_be_idle(&self) -> bool {
        self.backfill.is_some()
            && self.runs.all_have_an_end()
            && self.nodes.restored == 0
            && self.advice.is_empty()
            && !self.window_edges.contains_key(&Time::NEVER)
    }

    /// Whether a task that started now on a node would run into one of its windows.
    #[inline]
    pub(super) fn is_closed_to(&self, task: TaskKey, node: NodeId) -> bool {
        let span = self.now()..self.now() + self.tasks[task].settings.length();
        self.nodes[node].window_in(&span).is_some()
    }

    /// Whether windows shut a task out of every node that could take it, so that room held for it would stand
    /// idle in vain. Backfill can reserve the time after a window, so there only those with no end count.
    #[inline]
    pub(super) fn is_shut_out(&mut self, task: TaskKey) -> bool {
        let may_wait = self.backfill.is_some();
        self.nodes.windowed > 0 && (!may_wait || self.window_edges.contains_key(&Time::NEVER)) && {
            let (shape, end) =
                (self.tasks[task].shape, self.now() + self.tasks[task].settings.length());
            let (shapes, ground) = self.shapes_and_ground();
            !(0..shapes.demands(shape).len())
                .any(|at| shapes.has_time((shape, at), end, may_wait, ground))
        }
    }

    /// Whether the whole cluster has too little free for an alternative: now, or else at a time when so
    /// much is reserved.
    pub(super) fn is_short_in_all(
        &mut self,
        (shape, at): (ShapeKey, usize),
        later: Option<&(Time, Charge)>,
    ) -> bool {
        let (now, Self { shapes, cluster, nodes, accounts, runs, .. }) = (self.now(), self);
        if nodes.overcharged > 0 {
            return false;
        }
        let (ground, mut freed) = (Ground { cluster, nodes, now }, Charge::default());
        if let Some((time, _)) = later {
            let ended = runs.ending_from(Time::ZERO).take_while(|it| it.0 <= *time);
            ended.for_each(|(_, run)| freed.add_all(&runs[run].charge));
        }
        let usual = shapes.usual(shape, at, ground).cloned().unwrap_or_default();
        let mut resources = usual.iter().filter(|it| it.0 != Meter::TASKS && !it.0.is_in_units());
        resources.any(|(meter, amount)| {
            let reserved = later.map_or(Total::ZERO, |it| it.1.get(meter));
            let used =
                (accounts[root()].held.get(meter) + reserved).saturating_sub(freed.get(meter));
            let free = nodes.capacity.get(meter).saturating_sub(used);
            amount > free && shapes.floor((shape, at), meter, ground) > free
        })
    }

    /// Whether it could start there under its limits and maxima. If not, it is set aside.
    pub(super) fn is_possible(&mut self, task: TaskKey) -> bool {
        let (shape, terms) = (self.tasks[task].shape, self.whole_terms(task, false));
        (0..self.shapes.demands(shape).len()).any(|at| {
            self.is_within((task, at), &terms) && {
                // The least on one meter and the least on another may take different devices.
                let (shapes, ground) = self.shapes_and_ground();
                terms.meters().nth(1).is_none()
                    || shapes.usual(shape, at, ground).is_some_and(|it| terms.check(it).is_ok())
                    || ground.idle_place(&shapes.demands(shape)[at], &terms).is_some()
            }
        })
    }
}

/// The review.
impl Scheduler {
    pub(super) fn review(&mut self) {
        let now = self.now();
        if std::mem::take(&mut self.stale.nodes) {
            self.nodes.list(&self.cluster, now);
            self.runs.records.iter().for_each(|(_, run)| self.accounts.mark_stale(run.account));
            self.stale.weights = true;
        }
        if std::mem::take(&mut self.stale.weights) {
            self.accounts.weigh(&self.nodes.scale);
        }
        if self.families.has_partitions != (self.nodes.partitioned > 0) {
            let tasks = Vec::from_iter(self.order.tasks());
            tasks.iter().for_each(|&task| self.dequeue(task));
            self.families = Families::new(self.nodes.partitioned > 0);
            tasks.iter().for_each(|&task| self.enqueue(task));
        }
        if self.stale.aside || self.stale.queued {
            let (aside, queued) =
                (std::mem::take(&mut self.stale.aside), std::mem::take(&mut self.stale.queued));
            let aside = self.aside.iter().copied().filter(|_| aside);
            for task in aside.chain(self.order.tasks().take_while(|_| queued)).collect::<Vec<_>>() {
                if self.is_possible(task) != (self.tasks[task].phase == Phase::Queued) {
                    self.change_waiting(task, |_| {});
                }
            }
        }
        if std::mem::replace(&mut self.accounts.now, now) != now {
            self.order.fade(&self.accounts);
        }
        self.refresh_usage();
        self.families.wake(&self.shapes, &self.cluster);
    }

    #[inline]
    pub(super) fn refresh_usage(&mut self) {
        while let Some(account) = self.accounts.refresh_one(&self.nodes.scale) {
            self.order.relist(account, &self.accounts);
        }
    }

    /// Covers the running borrowers that their guarantee has room for, by priority and then age.
    pub(super) fn cover_borrowers(&mut self, kept: &Kept) {
        if self.stale.cover.is_empty() {
            return;
        }
        let quotas = std::mem::take(&mut self.stale.cover);
        for &quota in &quotas {
            let mut left = kept.left(self, Ceiling::Guarantee(quota), None, &[]);
            let mut covered = Vec::new();
            for run in self.runs.ranked(quota, Rank::LOWEST..Rank::LOWEST_COVERED).rev() {
                let charge = &self.runs[run].charge;
                if left.are_used_up() {
                    break;
                } else if left.cover(charge) && !self.advice.names(run) {
                    left = left.less(|meter| charge.get(meter));
                    covered.push(run);
                }
            }
            covered
                .into_iter()
                .for_each(|run| self.change_run(run, |run| run.rank.is_covered = true));
        }
        // Advice may hold cover or name a borrower, so these are looked at again until it has all gone.
        if !self.advice.is_empty() {
            self.stale.cover = quotas;
        }
        self.refresh_usage();
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut scheduler = f.debug_struct("Scheduler");
        scheduler.field("cluster", &self.cluster).field("jobs", &self.jobs.records.len());
        scheduler.field("tasks", &self.tasks.records.len()).finish_non_exhaustive()
    }
}
