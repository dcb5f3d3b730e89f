//! What would start, and in which order, if nodes were no object. That gives each task's place in the
//! queue, and the demand that autoscaling packs.

use std::collections::BTreeMap;

use crate::allocator::GrantId;
use crate::cluster::{Node, NodeView, Spot};
use crate::scheduler::accounts::Ceiling;
use crate::scheduler::charge::{Bounds, Charge};
use crate::scheduler::dispatch::Purpose;
use crate::scheduler::ids::TaskId;
use crate::scheduler::kept::Kept;
use crate::scheduler::ledger::Sign;
use crate::scheduler::order::{Entry, Order};
use crate::scheduler::preempt::AllAdvice;
use crate::scheduler::state::Scheduler;
use crate::scheduler::store::{ShapeKey, TaskKey};
use crate::scheduler::task::Demand;
use crate::scheduler::tasks::{Phase, TaskRecord};
use crate::support::digest::KeyMap;

/// For each shape, the alternatives that have room, each with its charge.
type Charges = KeyMap<ShapeKey, Vec<(usize, Charge)>>;

impl Scheduler {
    /// A copy on which all that is stale has been worked out.
    fn reviewed_copy(&self) -> Self {
        let mut copy = Self { advice: AllAdvice::default(), ..self.clone() };
        copy.review_all_cover();
        let walk = copy.begin_walk(Purpose::Report);
        copy.end_walk(walk);
        copy
    }

    /// Charges these tasks to this copy one by one, in the order and within their ceilings. Returns
    /// those that started, each with its alternative.
    fn line_up(mut self, tasks: &[TaskKey], charges: &Charges) -> Vec<(TaskKey, usize)> {
        self.order = Order::default();
        for &task in tasks {
            let (record, job, whole) =
                (&self.tasks[task], self.account_of(task), self.whole_terms(task, false));
            if charges[&record.shape].iter().any(|it| whole.check(&it.1).is_ok()) {
                self.order.insert(record, self.priority(record), job);
                self.order.relist(job, &self.accounts);
            }
        }
        let (mut kept, mut started) = (Kept::default(), Vec::new());
        for as_covered in [true, false].into_iter().skip(usize::from(!self.accounts.has_guarantees))
        {
            while let Some(task) = self.order.next(&self.accounts, &|_| Some(|_: &Entry| true)) {
                let (job, options) = (self.account_of(task), &charges[&self.tasks[task].shape]);
                let terms = kept.terms(&self, task, as_covered, &[]);
                let Some((alternative, charge)) =
                    options.iter().find(|it| terms.check(&it.1).is_ok())
                else {
                    let whole = self.whole_terms(task, as_covered);
                    let at_best = options.iter().find(|it| whole.check(&it.1).is_ok());
                    at_best.and_then(|it| kept.hold_back(&self, task, &it.1));
                    continue;
                };
                let guarantee = self.accounts.guarantee(job).map(Ceiling::Guarantee);
                let is_covered =
                    guarantee.is_some_and(|it| kept.left_for_running(&self, it).cover(charge));
                // With room for all, the task at the front starts before it could give up.
                self.count_start(task, |_| true);
                self.order.remove(&self.tasks[task], self.priority(&self.tasks[task]), job);
                self.accounts.charge(Sign::Plus, job, charge, is_covered);
                let tick = self.next_tick();
                self.accounts.take_turn(job, tick);
                self.refresh_usage();
                started.push((task, *alternative));
            }
            self.order.rewind(&self.accounts);
        }
        started
    }

    pub(super) fn place_in_queue(&self, task: &TaskRecord) -> Option<u64> {
        let places = || {
            let mut copy = self.reviewed_copy();
            let (tasks, mut charges) = (Vec::from_iter(copy.order.tasks()), Charges::default());
            for &task in &tasks {
                let whole = copy.whole_terms(task, false);
                copy.tasks[task].settings.is_protected = false;
                let shape = copy.tasks[task].shape;
                charges.entry(shape).or_insert_with(|| {
                    copy.idle_charge(task, &whole).map(|it| (0, it)).into_iter().collect()
                });
            }
            for key in copy.accounts.keys() {
                (copy.accounts[key].limit, copy.accounts[key].max) = (None, Bounds::default());
            }
            copy.line_up(&tasks, &charges).into_iter().map(|it| it.0).zip(1..).collect()
        };
        matches!(task.phase, Phase::Aside | Phase::Queued).then_some(())?;
        self.reports().places.get_or_init(places).get(&task.id.key()).copied()
    }

    /// The tasks that wait only for room, on nodes or under a ceiling.
    fn ready(&self) -> impl Iterator<Item = &TaskRecord> {
        self.order.tasks().chain(self.aside.iter().copied()).map(|task| &self.tasks[task])
    }

    /// The ready tasks whose alternatives are `wanted`, by those. Each list is oldest first, and so are
    /// the lists.
    pub(crate) fn queued(
        &self,
        mut wanted: impl FnMut(&[Demand]) -> bool,
    ) -> Vec<(&[Demand], Vec<TaskId>)> {
        let mut by_shape = KeyMap::default();
        for task in self.ready() {
            let alternatives = &**self.shapes.demands(task.shape);
            let new = || wanted(alternatives).then(|| (alternatives, Vec::new()));
            by_shape
                .entry(task.shape)
                .or_insert_with(new)
                .iter_mut()
                .for_each(|it| it.1.push(task.id));
        }
        let mut queued: Vec<_> = by_shape.into_values().flatten().collect();
        queued.iter_mut().for_each(|(_, tasks)| tasks.sort_unstable());
        queued.sort_unstable_by_key(|(_, tasks)| tasks[0]);
        queued
    }

    /// What a dispatch would start, with counts, if there were room for all that is `placeable` and
    /// for nothing else. Tasks are charged as on a `new` node, if that can hold them.
    pub(crate) fn startable(
        &self,
        new: &Node,
        mut placeable: impl FnMut(&Demand) -> bool,
    ) -> Vec<(&[Demand], usize, u64)> {
        let (mut possible, mut contended) = (KeyMap::<_, Vec<usize>>::default(), Vec::new());
        // For an alternative of a shape: its oldest task, and how many there are.
        let mut counts = KeyMap::default();
        let mut count = |task: &TaskRecord, alternative| {
            let (oldest, tasks) = counts.entry((task.shape, alternative)).or_insert((task.id, 0));
            (*oldest, *tasks) = (task.id.min(*oldest), *tasks + 1);
        };
        for task in self.ready() {
            let demands = self.shapes.demands(task.shape);
            let ask = || (0..demands.len()).filter(|&at| placeable(&demands[at])).collect();
            let Some(&first) = possible.entry(task.shape).or_insert_with(ask).first() else {
                continue;
            };
            // A resource that no node has had yet bounds nothing so far, so this goes by the terms.
            let job = self.jobs[task.job].account;
            let is_bounded = self.accounts.over(job).map(|it| &self.accounts[it]).any(|account| {
                account.limit.is_some()
                    || account.quota.as_ref().is_some_and(|it| !it.terms.max.is_empty())
                    || task.settings.is_protected && account.has_guarantee()
            });
            if is_bounded { contended.push(task.id.key()) } else { count(task, first) }
        }
        if !contended.is_empty() {
            let (copy, charges) = self.copy_with(new, &possible);
            copy.line_up(&contended, &charges)
                .into_iter()
                .for_each(|(task, at)| count(&self.tasks[task], at));
        }
        let by_age: BTreeMap<_, _> =
            counts.into_iter().map(|(key, (oldest, tasks))| (oldest, (key, tasks))).collect();
        by_age
            .into_values()
            .map(|((shape, at), tasks)| (&**self.shapes.demands(shape), at, tasks))
            .collect()
    }

    /// A copy that has a `new` node too, and what some alternatives of each shape would be charged.
    fn copy_with(
        &self,
        new: &Node,
        alternatives: &KeyMap<ShapeKey, Vec<usize>>,
    ) -> (Self, Charges) {
        let mut copy = self.reviewed_copy();
        let name = (0u32..).map(|it| it.to_string()).find(|it| self.cluster.node(it).is_none());
        let node = name.and_then(|name| copy.join(&name, new.clone()).ok());
        let charges = alternatives.iter().map(|(&shape, all)| {
            let mut charge = |at: usize| {
                let (shapes, ground) = copy.shapes_and_ground();
                let spot =
                    |request| Some(Spot { node: node?, room: new.host.stock().choose(request)? });
                let spots: Option<Vec<_>> =
                    self.shapes.demands(shape)[at].members().iter().map(spot).collect();
                spots
                    .map(|it| ground.nodes.charge(&it))
                    .or_else(|| shapes.usual(shape, at, ground).cloned())
            };
            (
                shape,
                all.iter()
                    .map(|&at| (at, charge(at).unwrap_or_else(Charge::of_one_task)))
                    .collect(),
            )
        });
        let charges = charges.collect();
        (copy, charges)
    }

    /// Whether a node holds anything but the system's share.
    pub(crate) fn is_busy(&self, node: NodeView<'_>) -> bool {
        !self.nodes[node.id()].tenants.is_empty()
    }

    /// Whether some node has this grant, other than as the system's share.
    pub(crate) fn is_work(&self, grant: GrantId) -> bool {
        let node = self.cluster.nodes().find(|node| node.host().grant(grant).is_ok());
        node.is_some_and(|node| !self.nodes[node.id()].permanent.contains(&grant))
    }
}
