//! What would start, and in which order, if nodes were no object. That gives each task's place in the
//! queue, and the demand that autoscaling packs.

use std::collections::BTreeMap;

use crate::allocator::GrantId;
use crate::cluster::{Node, NodeView, Spot};
use crate::scheduler::charge::{Bounds, Charge};
use crate::scheduler::dispatch::{Purpose, Verdict};
use crate::scheduler::ids::TaskId;
use crate::scheduler::ledger::Sign;
use crate::scheduler::preempt::AllAdvice;
use crate::scheduler::state::Scheduler;
use crate::scheduler::store::{ShapeKey, TaskKey};
use crate::scheduler::task::Demand;
use crate::scheduler::tasks::{Phase, TaskRecord};
use crate::support::digest::KeyMap;

impl Scheduler {
    /// A copy that has no advice, and on which all that is stale has been worked out.
    fn reviewed_copy(&self) -> Self {
        let mut copy = Self { advice: AllAdvice::default(), ..self.clone() };
        copy.review();
        copy
    }

    /// Dispatches on this copy, where a start takes no room and is only charged. Returns the tasks that
    /// started, each with its alternative.
    fn line_up(mut self) -> Vec<(TaskKey, usize)> {
        let (mut walk, mut started) = (self.begin_walk(Purpose::LineUp), Vec::new());
        while let Some(task) = walk.next(&mut self) {
            if let Verdict::Start(found) = walk.judge(&mut self, task) {
                walk.start_by(&mut self, task, found, |s, found| {
                    let (job, tick) = (s.account_of(task), s.next_tick());
                    s.dequeue(task);
                    s.tasks[task].phase = Phase::Cancelled;
                    s.accounts.charge(Sign::Plus, job, &found.place.charge, found.place.is_covered);
                    s.accounts.take_turn(job, tick);
                    s.refresh_usage();
                    started.push((task, found.alternative));
                });
            }
        }
        started
    }

    pub(super) fn place_in_queue(&self, task: &TaskRecord) -> Option<u64> {
        let places = || {
            let mut copy = self.reviewed_copy();
            for task in Vec::from_iter(copy.order.tasks()) {
                copy.tasks[task].settings.is_protected = false;
            }
            for key in copy.accounts.keys() {
                (copy.accounts[key].limit, copy.accounts[key].max) = (None, Bounds::default());
                copy.accounts.mark_stale(key);
            }
            copy.line_up().into_iter().map(|it| it.0).zip(1..).collect()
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
        let mut possible = KeyMap::<_, Vec<usize>>::default();
        let mut first_possible = |task: &TaskRecord| {
            let demands = self.shapes.demands(task.shape);
            let ask = || (0..demands.len()).filter(|&at| placeable(&demands[at])).collect();
            Some((task.id.key(), *possible.entry(task.shape).or_insert_with(ask).first()?))
        };
        let mut tasks: Vec<_> = self.ready().filter_map(&mut first_possible).collect();
        if tasks.iter().any(|it| self.may_be_held_back(it.0)) {
            tasks = self.copy_with(new, &possible).line_up();
        }
        // For an alternative of a shape: its oldest task, and how many there are.
        let mut counts = KeyMap::default();
        for (task, alternative) in tasks {
            let TaskRecord { id, shape, .. } = self.tasks[task];
            let (oldest, count) = counts.entry((shape, alternative)).or_insert((id, 0));
            (*oldest, *count) = (id.min(*oldest), *count + 1);
        }
        let by_age: BTreeMap<_, _> =
            counts.into_iter().map(|(key, (oldest, tasks))| (oldest, (key, tasks))).collect();
        by_age
            .into_values()
            .map(|((shape, at), tasks)| (&**self.shapes.demands(shape), at, tasks))
            .collect()
    }

    /// A resource that no node has had yet bounds nothing so far, so this goes by the quotas' terms.
    fn may_be_held_back(&self, task: TaskKey) -> bool {
        self.accounts.over(self.account_of(task)).map(|it| &self.accounts[it]).any(|account| {
            account.limit.is_some()
                || account.quota.as_ref().is_some_and(|it| !it.given.max.is_empty())
                || self.tasks[task].settings.is_protected && account.has_guarantee()
        })
    }

    /// A copy on which just these alternatives of each shape have a place, charged as on a `new` node.
    fn copy_with(&self, new: &Node, alternatives: &KeyMap<ShapeKey, Vec<usize>>) -> Self {
        let mut copy = self.reviewed_copy();
        let name = (0u32..).map(|it| it.to_string()).find(|it| self.cluster.node(it).is_none());
        let node = name.and_then(|name| copy.join(&name, new.clone()).ok());
        let (shapes, ground) = copy.shapes_and_ground();
        for (&shape, possible) in alternatives {
            for (at, demand) in self.shapes.demands(shape).iter().enumerate() {
                let spot =
                    |request| Some(Spot { node: node?, room: new.host.stock().choose(request)? });
                let charge = possible.contains(&at).then(|| {
                    let on_new = demand.members().iter().map(spot).collect::<Option<Vec<_>>>();
                    let charge = on_new.map(|spots| ground.nodes.charge(&spots));
                    charge
                        .or_else(|| shapes.usual(shape, at, ground).cloned())
                        .unwrap_or_else(Charge::of_one_task)
                });
                shapes.assume(shape, at, charge, ground);
            }
        }
        (copy.stale.aside, copy.stale.queued) = (true, true);
        copy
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
