//! What the queue would start if nodes were no object.

use std::collections::{BTreeMap, BTreeSet};

use super::lineup::{Lineup, Terms};
use crate::allocator::{GrantId, Stock};
use crate::cluster::NodeView;
use crate::scheduler::ids::TaskId;
use crate::scheduler::nodes::Tenure;
use crate::scheduler::state::{Scheduler, Scope};
use crate::scheduler::store::LaneKey;
use crate::scheduler::tasks::Demand;

impl Scheduler {
    /// Whether a node holds anything but the system's share.
    pub(crate) fn is_busy(&self, node: NodeView<'_>) -> bool {
        node.host().grants_in_any_order().count() > self.system_share(node).count()
    }

    /// Whether some node has this grant, other than as the system's share.
    pub(crate) fn is_work(&self, grant: GrantId) -> bool {
        let node = self.cluster.nodes().find(|node| node.host().grant(grant).is_ok());
        node.is_some_and(|node| self.system_share(node).all(|kept| kept != grant))
    }

    fn system_share(&self, node: NodeView<'_>) -> impl Iterator<Item = GrantId> {
        let unowned = self.nodes[node.id()].unowned.iter();
        unowned.filter(|it| it.1 == Tenure::Permanent).map(|it| it.0.grant_id())
    }

    /// The queued tasks whose alternatives are `wanted`, by those. Each list is oldest first.
    pub(crate) fn queued(
        &self,
        mut wanted: impl FnMut(&[Demand]) -> bool,
    ) -> Vec<(&[Demand], Vec<TaskId>)> {
        let mut by_shape = BTreeMap::new();
        for (_, lane) in self.queue.lanes() {
            let alternatives = lane.need.alternatives();
            let new = || wanted(alternatives).then(|| (alternatives, Vec::new()));
            if let Some((_, tasks)) = by_shape.entry(lane.shape).or_insert_with(new) {
                tasks.extend(lane.tasks.iter(&self.tasks).map(|task| self.tasks[task].id));
            }
        }
        let mut queued: Vec<_> = by_shape.into_values().flatten().collect();
        queued.iter_mut().for_each(|(_, tasks)| tasks.sort_unstable());
        queued
    }

    /// What a dispatch would start, with counts, if there were room for all that is `placeable` and
    /// for nothing else. Quotas are charged as on a node with the stock `host`.
    pub(crate) fn startable(
        &self,
        host: &Stock,
        mut placeable: impl FnMut(&Demand) -> bool,
    ) -> Vec<(&[Demand], usize, u64)> {
        let mut possible = BTreeMap::<_, Vec<bool>>::new();
        let mut lanes = Vec::new();
        for (key, lane) in self.queue.lanes() {
            let ask = || lane.need.alternatives().iter().map(&mut placeable).collect();
            if possible.entry(lane.shape).or_insert_with(ask).contains(&true) {
                lanes.push(key);
            }
        }
        let is_possible = |lane: LaneKey, at: usize| possible[&self.queue[lane].shape][at];
        let mut counts = BTreeMap::new();
        let mut count = |lane: LaneKey, alternative, tasks| {
            let lane = &self.queue[lane];
            let new = (lane.need.alternatives(), alternative, 0);
            counts.entry((lane.shape, alternative)).or_insert(new).2 += tasks;
        };

        // Order matters only under a limit or maximum that may be reached.
        let tight = self.tight_limits(&lanes);
        let shares_a_tight_limit = tight.iter().any(|scope| !matches!(scope, Scope::Job(_)));
        let (contended, free): (Vec<_>, Vec<_>) = lanes.into_iter().partition(|&lane| {
            let head = self.queue[lane].head();
            let job = self.job_of(head);
            Scope::all_over(job).any(|scope| tight.contains(&scope))
                || self.capped_quota(head).is_some()
                || job.quota.is_some() && shares_a_tight_limit
        });
        for lane in free {
            let first = (0..).find(|&at| is_possible(lane, at)).unwrap_or(0);
            count(lane, first, self.queue[lane].tasks.len() as u64);
        }
        let terms = Terms { is_possible: &is_possible, host: Some(host), keeps_quota_order: false };
        for (task, alternative) in Lineup::new(self, contended.into_iter(), Some(terms)) {
            count(self.tasks[task].lane, alternative, 1);
        }
        counts.into_values().collect()
    }

    /// The limits that have less room than these lanes have tasks under them.
    fn tight_limits(&self, lanes: &[LaneKey]) -> BTreeSet<Scope> {
        let mut asked = BTreeMap::<_, u64>::new();
        for lane in lanes.iter().map(|&lane| &self.queue[lane]) {
            let scopes = Scope::all_over(self.job_of(lane.head()));
            for scope in scopes.filter(|&scope| self.gauge(scope).max.is_some()) {
                *asked.entry(scope).or_default() += lane.tasks.len() as u64;
            }
        }
        asked
            .into_iter()
            .filter(|&(scope, tasks)| tasks > self.gauge(scope).room())
            .map(|it| it.0)
            .collect()
    }
}
