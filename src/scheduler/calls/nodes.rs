//! Nodes joining, changing and leaving under a scheduler.

use std::ops::Range;
use std::time::Duration;

use crate::allocator::{Change, Stock};
use crate::cluster::{Cluster, Node, NodeError, NodeId, PlacementId, Policy, Spot};
use crate::scheduler::error::SchedulerError;
use crate::scheduler::ids::AttemptId;
use crate::scheduler::ledger::Sign;
use crate::scheduler::nodes::{Occupant, uncountable};
use crate::scheduler::runs::{RunMember, Stop};
use crate::scheduler::settings::CountedIn;
use crate::scheduler::state::Scheduler;
use crate::scheduler::store::RunKey;
use crate::scheduler::tasks::Phase;
use crate::scheduler::time::Time;

impl Scheduler {
    /// Adds a node, as [`Cluster::add_node`] does. Grants that its host already has stay until
    /// you [`release`](Self::release) them.
    ///
    /// Those that came from [`restore`](crate::Allocator::restore) are taken for work that will
    /// end, so room is reserved for a task that waits for them. Others are taken to be permanent.
    ///
    /// # Errors
    /// As for that call, or if a quota could not count one of its resources: a further capacity that
    /// is given as a bare number, or a resource without sizes that is given in units.
    pub fn add_node(
        &mut self,
        name: impl AsRef<str>,
        node: impl Into<Node>,
    ) -> Result<(), NodeError> {
        let node = node.into();
        self.check_resources(node.host.stock())?;
        self.join(name.as_ref(), node).map(drop)
    }

    /// Whether every quota could count a stock's resources. Those that a present node has too were checked.
    fn check_resources(&self, stock: &Stock) -> Result<(), NodeError> {
        for (position, resource) in stock.resources().iter().enumerate() {
            let name = resource.name().as_str();
            let wrong = uncountable(stock, position).filter(|&it| !self.nodes.miscount(name, it));
            let Some(wrong) = wrong else { continue };
            for quota in self.accounts.by_age(&self.accounts.quotas) {
                let mut given =
                    self.accounts.quota(quota).given.allowances().filter(|it| it.0 == name);
                if given.any(|(_, it)| it.measure == wrong && !it.amount.is_zero()) {
                    let (quota, resource) =
                        (self.accounts[quota].name.to_string(), name.to_owned());
                    return Err(match wrong {
                        CountedIn::Total => NodeError::QuotaNeedsUnits { quota, resource },
                        _ => NodeError::QuotaNeedsNumber { quota, resource },
                    });
                }
            }
        }
        Ok(())
    }

    pub(in crate::scheduler) fn join(
        &mut self,
        name: &str,
        node: Node,
    ) -> Result<NodeId, NodeError> {
        self.cluster.add_node(name, node)?;
        let node = self.node_named(name)?;
        self.nodes.join(self.cluster.view_at(node.key()));
        self.node_changed(node, false);
        Ok(node)
    }

    /// Removes a node, and returns the attempts that were running on it, oldest first.
    ///
    /// One that was wholly there is over, and its task waits again in the place that it had. A gang
    /// with members elsewhere holds their room until you stop them and [`finish`](Self::finish) it, and
    /// [`overdue`](Self::overdue) names it until then. Its task then waits again, whatever the outcome.
    ///
    /// # Errors
    /// If there is no such node.
    pub fn remove_node(&mut self, name: &str) -> Result<Vec<AttemptId>, NodeError> {
        let node = self.node_named(name)?;
        let mut runs: Vec<_> =
            self.nodes[node].tenants.iter().filter_map(|it| it.occupant.run()).collect();
        runs.sort_unstable_by_key(|&run| self.runs[run].tick);
        runs.dedup();
        let lost = runs.iter().map(|&run| self.runs[run].attempt).collect();
        self.ended.clear();
        // The latest first, so that a job's turn is taken back as far as it can be.
        for run in runs.into_iter().rev() {
            let is_wholly_there = self.runs[run].nodes().all(|it| it == node);
            match (is_wholly_there, self.runs[run].stop) {
                (true, Some(Stop::Cancelled)) => self.end(self.runs[run].task(), Phase::Cancelled),
                (true, _) => self.requeue(run, true),
                (false, _) => self.lose_members(run, node),
            }
        }
        self.set_closed(node, Vec::new());
        self.cluster.remove_node(name)?;
        self.nodes.leave(node);
        (self.stale.nodes, self.stale.queued) = (true, true);
        self.changed();
        Ok(lost)
    }

    /// Ends a gang's members on one node, and marks the rest as stopping.
    fn lose_members(&mut self, run: RunKey, node: NodeId) {
        for at in 0..self.runs[run].members.len() {
            let member = self.runs[run].members[at];
            if member.placement.node_id() == node {
                self.evict(member);
            }
        }
        self.runs[run].members.retain(|it| it.placement.node_id() != node);
        for (it, member) in self.runs[run].members.iter().zip(0..) {
            self.nodes[it.placement.node_id()].tenants[it.tenant as usize].member = member;
        }
        let charge = self.charge_of(self.runs[run].placements());
        self.retime(run, |run| {
            (run.charge, run.stop) = (charge, run.stop.or(Some(Stop::LostNode)))
        });
        self.job_changed(self.tasks[self.runs[run].task()].job);
    }

    /// Starts no more tasks on a node. Those that are running there carry on.
    ///
    /// # Errors
    /// If there is no such node.
    pub fn drain(&mut self, name: &str) -> Result<(), NodeError> {
        self.change_node(name, Cluster::drain)
    }

    /// Undoes [`drain`](Self::drain).
    ///
    /// # Errors
    /// If there is no such node.
    pub fn resume(&mut self, name: &str) -> Result<(), NodeError> {
        self.change_node(name, Cluster::resume)
    }

    /// Replaces the times at which a node is closed, as for maintenance, on the clock of
    /// [`dispatch_at`](Self::dispatch_at).
    ///
    /// No task starts there whose time limit reaches into a window, and a task with no limit reaches
    /// into every one to come. Running tasks are not stopped.
    ///
    /// # Errors
    /// If there is no such node, or a window ends before it begins.
    pub fn set_windows(
        &mut self,
        name: &str,
        windows: impl IntoIterator<Item = Range<Duration>>,
    ) -> Result<(), NodeError> {
        let (node, mut given) = (self.node_named(name)?, Vec::from_iter(windows));
        if let Some(&Range { start, end }) = given.iter().find(|it| it.end < it.start) {
            return Err(NodeError::BackwardWindow { start, end });
        }
        given.sort_unstable_by_key(|it| it.start);
        let mut merged = Vec::<Range<Time>>::new();
        for window in
            given.iter().map(|it| Time::of(it.start)..Time::of(it.end)).filter(|it| !it.is_empty())
        {
            match merged.last_mut().filter(|last| window.start <= last.end) {
                Some(last) => last.end = last.end.max(window.end),
                None => merged.push(window),
            }
        }
        self.set_closed(node, merged);
        self.node_changed(node, true);
        Ok(())
    }

    /// The times at which a node is closed, rising. Windows that touch are given as one.
    ///
    /// # Errors
    /// If there is no such node.
    pub fn windows(&self, name: &str) -> Result<Vec<Range<Duration>>, NodeError> {
        let times =
            |it: &Range<Time>| it.start.duration()..it.end.finite().unwrap_or(Duration::MAX);
        Ok(self.nodes[self.node_named(name)?].windows.iter().map(times).collect())
    }

    fn set_closed(&mut self, node: NodeId, windows: Vec<Range<Time>>) {
        for (sign, windows) in [(Sign::Minus, &self.nodes[node].windows), (Sign::Plus, &windows)] {
            for edge in windows.iter().flat_map(|it| [it.start, it.end]) {
                let count = self.window_edges.entry(edge).or_default();
                sign.count(count, 1);
                if *count == 0 {
                    self.window_edges.remove(&edge);
                }
            }
        }
        self.nodes.set_windows(node, windows);
    }

    /// Changes a node's resources, as [`Cluster::apply`] does. No task is evicted.
    ///
    /// # Errors
    /// As for that call, or if a quota could not count a new resource, as for [`add_node`](Self::add_node).
    pub fn apply(&mut self, name: &str, change: &Change) -> Result<(), NodeError> {
        let node = self.node_named(name)?;
        let host = self.ground().node(node).host();
        let mut changed = host.clone();
        if changed.apply(change).is_ok() {
            self.check_resources(changed.stock())?;
        }
        // Removing an address moves the others, so the room of advice is carried over by their names.
        let mut carried = Vec::new();
        for (task, advice) in self.advice.in_order() {
            let there = advice.place.spots.iter().enumerate().filter(|it| it.1.node == node);
            carried.extend(there.map(|(at, it)| (task, at, host.holding_of(&it.room))));
        }
        self.change_node(name, |cluster, name| cluster.apply(name, change))?;
        for (task, at, holding) in carried {
            let room = holding.and_then(|it| self.nodes[node].vacated.free_room_for(&it));
            if let (Some(mut advice), Some(room)) = (self.advice.remove(task), room) {
                advice.place.spots[at] = Spot { node, room };
                self.advice.insert(task, advice);
            }
        }
        Ok(())
    }

    /// Replaces a node's labels, as [`Cluster::set_labels`] does. No task is evicted.
    ///
    /// # Errors
    /// If there is no such node.
    pub fn set_labels(
        &mut self,
        name: &str,
        labels: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<(), NodeError> {
        self.change_node(name, |cluster, name| cluster.set_labels(name, labels))
    }

    /// Changes how nodes are chosen, as [`Cluster::set_policy`] does. No task is moved.
    pub fn set_policy(&mut self, policy: Policy) {
        self.cluster.set_policy(policy);
        self.nodes.version += 1;
        self.changed();
    }

    /// Ends a placement that no task owns: one that the cluster had before the scheduler did, or
    /// that came with a node.
    ///
    /// # Errors
    /// If the placement is not live, or is a task's.
    pub fn release(&mut self, placement: PlacementId) -> Result<(), SchedulerError> {
        let unknown = |_| SchedulerError::UnknownPlacement { placement };
        self.cluster.placement(placement).map_err(unknown)?;
        let (node, grant) = (placement.node_id(), placement.grant_id());
        let tenant = self.nodes[node].tenants.iter().zip(0..).find(|it| it.0.grant == grant);
        match tenant.map(|(tenant, at)| (tenant.occupant, at)) {
            Some((Occupant::Run(run), _)) => {
                return Err(SchedulerError::PlacementOwned { task: self.runs[run].attempt.task });
            }
            Some((Occupant::Restored(_), tenant)) => self.evict(RunMember { placement, tenant }),
            None => {
                self.cluster.release(placement).map_err(unknown)?;
                self.nodes[node].permanent.retain(|&it| it != grant);
            }
        }
        self.node_changed(node, false);
        Ok(())
    }

    fn node_named(&self, name: &str) -> Result<NodeId, NodeError> {
        Ok(self.cluster.view_at(self.cluster.key_of(name)?).id())
    }

    fn change_node(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Cluster, &str) -> Result<(), NodeError>,
    ) -> Result<(), NodeError> {
        change(&mut self.cluster, name)?;
        self.node_changed(self.node_named(name)?, true);
        Ok(())
    }

    /// Must follow every change to what a node could hold, which `may_shrink`.
    pub(in crate::scheduler) fn node_changed(&mut self, node: NodeId, may_shrink: bool) {
        let meters = self.nodes.meters.len();
        self.nodes.take_stock(self.cluster.view_at(node.key()));
        if self.nodes.meters.len() != meters {
            for quota in self.accounts.by_age(&self.accounts.quotas) {
                self.accounts.read_bounds(quota, &self.nodes.meters);
            }
        }
        self.families.room_freed(node);
        (self.stale.nodes, self.stale.aside) = (true, true);
        self.stale.queued |= may_shrink;
        self.changed();
    }
}
