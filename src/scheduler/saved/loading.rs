//! From a record to a scheduler. Nothing in the record is trusted, even if its checksum is right.

use std::collections::{BTreeMap, HashSet};

use smallvec::SmallVec;

use super::record::*;
use super::settings::{StoredBackfill, StoredDependency};
use crate::cluster::{Cluster, NodeId, PlacementId, Spot};
use crate::scheduler::accounts::{Ceiling, Usage};
use crate::scheduler::counts::Tally;
use crate::scheduler::dependencies::Fate;
use crate::scheduler::ids::{JobId, TaskId};
use crate::scheduler::kept::Kept;
use crate::scheduler::ledger::Stage;
use crate::scheduler::nodes::{Occupant, Tenant};
use crate::scheduler::runs::Stop;
use crate::scheduler::settings::{Job, Limit, Quota};
use crate::scheduler::sites::Place;
use crate::scheduler::state::Scheduler;
use crate::scheduler::store::{AccountKey, JobKey, RunKey, TaskKey};
use crate::scheduler::task::{Demand, Task};
use crate::scheduler::tasks::Phase;
use crate::scheduler::time::Time;
use crate::stored::{Fault, StoredHolding, StoredHost, StoredNode};

/// No counter gets this far, and sums of a few below it cannot overflow.
const MOST: u64 = 1 << 60;

fn ensure(is_true: bool, fault: &str) -> Result<(), Fault> {
    if is_true { Ok(()) } else { Err(fault.into()) }
}

/// A task that has these alternatives, and no other settings.
fn need(alternatives: &[SavedDemand]) -> Result<Task, Fault> {
    let demand = |saved: &SavedDemand| match saved {
        SavedDemand::Request(request) => request.build().map(Demand::One),
        SavedDemand::Gang(gang) => gang.build().map(Demand::Gang),
    };
    let alternatives = alternatives.iter().map(demand).collect::<Result<_, _>>()?;
    Ok(Task { alternatives, ..Task::new(&Default::default()) })
}

/// Brings a record of version 1 or 2 to version 3.
///
/// It counted arrivals apart from starts, and gave tickets below zero to tasks that went to the front.
/// Arrivals are put after all starts, and in their order. A task that waits for a dependency had no
/// ticket, and comes last. A time of zero was one that had not been given.
fn upgrade(record: &mut Record) -> Addendum {
    let (Counters { turn, tickets, .. }, has_clock) = (record.counters, !record.now.is_zero());
    let (zero, mut tasks) = (turn.cast_signed() + tickets + 1, Vec::new());
    record.counters.turn = (zero + tickets).cast_unsigned();
    for task in &mut record.tasks {
        task.ticket = task.ticket.saturating_add(zero);
        match task.state {
            SavedState::Blocked { .. } => {
                record.counters.turn += 1;
                task.ticket = record.counters.turn.cast_signed();
            }
            SavedState::Running { turn, since, .. } => {
                let has_since = has_clock || !since.is_zero();
                let run = Some(RunAddendum { has_since, turn_before: turn, ..Default::default() });
                tasks.push((task.number, TaskAddendum { run, ..Default::default() }));
            }
            _ => {}
        }
    }
    record.is_settled = false;
    let usage = || SavedUsage { share: 0, average: 0, since: record.now };
    let quotas =
        record.quotas.iter().map(|_| QuotaAddendum { within: None, weight: None, usage: usage() });
    Addendum { has_clock, quotas: quotas.collect(), tasks, ..Addendum::default() }
}

struct Loader {
    s: Scheduler,
    /// With their placements, each of which is taken when a task owns it or it is permanent.
    nodes: Vec<(NodeId, Vec<Option<PlacementId>>)>,
    jobs: BTreeMap<Number, JobId>,
    /// The saved turn of each account, which is set once loading has stopped moving it.
    turns: Vec<(AccountKey, u64)>,
    last_tick: u64,
}

impl Scheduler {
    pub(super) fn from_record(
        mut record: Record,
        addendum: Option<Addendum>,
    ) -> Result<Self, Fault> {
        let Counters { next_job, next_task, turn, tickets, .. } = record.counters;
        let counters = [next_job.get(), next_task.get(), turn, tickets.cast_unsigned()];
        ensure(counters.iter().all(|&counter| counter < MOST), "a counter is out of range")?;
        let addendum = addendum.unwrap_or_else(|| upgrade(&mut record));

        let mut s = Self::new(Cluster::new(record.policy.build()?));
        s.clock = addendum.has_clock.then(|| Time::of(record.now));
        s.set_backfill(record.backfill.as_ref().map(StoredBackfill::build).transpose()?);
        s.set_half_life(addendum.half_life);
        s.set_limit(Limit::Global, record.max_parallel)?;
        record.limits.iter().try_for_each(|(name, max)| s.set_limit(Limit::Named(name), *max))?;
        let (nodes, jobs, turns) = Default::default();
        let mut loader = Loader { s, nodes, jobs, turns, last_tick: record.counters.turn };
        for node in &record.nodes {
            let name = &node.name;
            loader.add_node(node, &record.hosts).map_err(|it| format!("on node {name:?}, {it}"))?;
        }
        for (node, windows) in &addendum.windows {
            let name = &record.nodes.get(*node).ok_or("a node with windows is missing")?.name;
            loader.s.set_windows(name, windows.iter().map(|&(start, end)| start..end))?;
        }
        loader.add_quotas(&record.quotas, addendum.quotas)?;
        record.jobs.into_iter().try_for_each(|job| loader.add_job(job))?;
        for (job, usage) in &addendum.job_usage {
            let job = loader.jobs.get(job).ok_or("a job that has past use is missing")?;
            loader.set_usage(loader.s.jobs[job.key()].account, usage)?;
        }
        loader.add_ended(None, record.ended)?;
        let needs = record.needs.iter().map(|alternatives| need(alternatives));
        loader.add_tasks(&record.tasks, &needs.collect::<Result<Vec<_>, _>>()?, addendum.tasks)?;
        addendum.advice.into_iter().try_for_each(|advice| loader.add_advice(advice))?;

        let Loader { mut s, turns, last_tick, .. } = loader;
        let are_ids_new = s.jobs.ids.next() <= next_job && s.tasks.ids.next() <= next_task;
        ensure(are_ids_new, "a job or task has a number that is yet to be given out")?;
        s.jobs.ids.skip_to(next_job);
        s.tasks.ids.skip_to(next_task);
        for (account, turn) in turns {
            s.accounts[account].turn = turn;
            s.accounts.mark_stale(account);
        }
        (s.tick, s.is_settled, s.is_advised) = (last_tick, record.is_settled, addendum.is_advised);
        Ok(s)
    }
}

impl Loader {
    fn add_node(&mut self, saved: &StoredNode, hosts: &[StoredHost]) -> Result<(), Fault> {
        let node = saved.join(&mut self.s.cluster, hosts)?;
        let (node, mut placements) =
            (node.id(), Vec::from_iter(node.placements().map(|it| Some(it.id()))));
        self.s.nodes[node] = Default::default();
        for &at in &saved.permanent {
            let placement = placements.get_mut(at).and_then(Option::take);
            self.s.nodes[node]
                .permanent
                .push(placement.ok_or("a permanent placement is missing")?.grant_id());
        }
        self.s.nodes.take_stock(self.s.cluster.view_at(node.key()));
        self.nodes.push((node, placements));
        Ok(())
    }

    fn add_quotas(
        &mut self,
        quotas: &[SavedQuota],
        addenda: Vec<QuotaAddendum>,
    ) -> Result<(), Fault> {
        // A quota may be within one that is younger.
        quotas.iter().try_for_each(|it| self.s.set_quota(&it.name, Quota::new()))?;
        let is_whole =
            quotas.len() == addenda.len() && quotas.len() == self.s.accounts.quotas.len();
        ensure(is_whole, "a quota is missing or repeated")?;
        for (SavedQuota { name, terms, last_start }, more) in quotas.iter().zip(addenda) {
            self.s.set_quota_as_given(name, terms.build(more.within, more.weight)?)?;
            let account = self.s.accounts.quotas[name.as_str()];
            self.turns.push((account, *last_start));
            self.set_usage(account, &more.usage)?;
        }
        Ok(())
    }

    fn set_usage(&mut self, account: AccountKey, saved: &SavedUsage) -> Result<(), Fault> {
        let [share, average] = [saved.share, saved.average].map(f64::from_bits);
        ensure(
            [share, average].iter().all(|it| (0.0..f64::MAX).contains(it)),
            "past use is out of range",
        )?;
        self.s.accounts[account].usage = Usage { share, average, since: Time::of(saved.since) };
        Ok(())
    }

    fn add_job(&mut self, saved: SavedJob) -> Result<(), Fault> {
        let SavedJob {
            number, name, priority, max_parallel, limits, quota, last_start, ended, ..
        } = saved;
        ensure(number >= self.s.jobs.ids.next(), "the jobs are not in order")?;
        self.s.jobs.ids.skip_to(number);
        let id = self.s.add_job(name, Job { priority, max_parallel, limits, quota })?;
        self.turns.push((self.s.jobs[id.key()].account, last_start));
        self.jobs.insert(number, id);
        self.add_ended(Some(id.key()), ended)
    }

    fn add_ended(&mut self, job: Option<JobKey>, ended: Ended) -> Result<(), Fault> {
        for (stage, tally) in [(Stage::Succeeded, ended.succeeded), (Stage::Failed, ended.failed)] {
            ensure(tally.tasks < MOST, "a count is out of range")?;
            let tally = Tally {
                tasks: tally.tasks,
                totals: tally.totals.build()?,
                units: tally.units.build()?,
                partitions: tally.partitions.build()?,
            };
            self.s.ledger.restore(job.map(|job| &mut self.s.jobs[job].sheet), stage, &tally);
        }
        Ok(())
    }

    /// Tasks that wait join the queue last, since that asks what the nodes will hold once vacated.
    fn add_tasks(
        &mut self,
        tasks: &[SavedTask],
        needs: &[Task],
        addenda: Vec<(Number, TaskAddendum)>,
    ) -> Result<(), Fault> {
        let (addenda, none) = (BTreeMap::from_iter(addenda), TaskAddendum::default());
        let (mut queued, mut ticks) = (Vec::new(), HashSet::new());
        for saved in tasks {
            let more = addenda.get(&saved.number).unwrap_or(&none);
            let task = self
                .add_task(saved, more, needs, &mut ticks)
                .map_err(|it| format!("in task {}, {it}", saved.number))?;
            queued.extend(matches!(saved.state, SavedState::Queued).then_some((task, more)));
        }
        for (node, placements) in &self.nodes {
            let tenant = |it: &PlacementId| Tenant::restored(*node, it.grant_id());
            self.s.nodes[*node].tenants.extend(placements.iter().flatten().map(tenant));
            self.s.node_changed(*node, true);
        }
        for (task, more) in queued {
            if !more.in_way.is_empty() {
                let runs = self.runs(&more.in_way)?.into_iter().map(|run| self.s.runs.stamp(run));
                self.s.tasks[task].extras_mut().in_way = runs.collect();
            }
            self.s.enqueue(task);
        }
        Ok(())
    }

    fn task(&self, number: Number) -> Option<TaskKey> {
        self.s.tasks.by_number.get(&number.get()).copied()
    }

    /// The runs of some tasks, rising.
    fn runs(&self, numbers: &[Number]) -> Result<Vec<RunKey>, Fault> {
        let runs = numbers.iter().map(|&it| self.s.tasks[self.task(it)?].run());
        let mut runs: Vec<_> =
            runs.collect::<Option<_>>().ok_or("a task that is waited for is not running")?;
        runs.sort_unstable();
        runs.dedup();
        Ok(runs)
    }

    /// `ticks` has those that other tasks have.
    fn add_task(
        &mut self,
        saved: &SavedTask,
        more: &TaskAddendum,
        needs: &[Task],
        ticks: &mut HashSet<u64>,
    ) -> Result<TaskKey, Fault> {
        let need = needs
            .get(saved.need)
            .filter(|it| !it.alternatives.is_empty())
            .ok_or("the request is missing")?;
        let job =
            self.s.check_new(*self.jobs.get(&saved.job).ok_or("the job is missing")?, need)?;
        ensure(saved.number >= self.s.tasks.ids.next(), "the number is out of order")?;
        self.s.tasks.ids.skip_to(saved.number);
        let task = match (&need.alternatives[..], &saved.tag) {
            ([Demand::One(request)], Some(tag)) => {
                self.s.create(job, &Task::new(&request.clone().tagged(tag)))
            }
            _ => self.s.create(job, need),
        };
        let (record, arrival) = (&mut self.s.tasks[task], saved.ticket.cast_unsigned());
        let settings = &mut record.settings;
        (settings.priority, settings.is_paused) = (more.priority, more.is_paused);
        (settings.stop_cost, settings.is_protected) =
            (saved.stop_cost.unwrap_or(1), saved.stop_cost.is_none());
        settings.time_limit = saved.time_limit.map_or(Time::NEVER, Time::of);
        (record.attempts, record.passed) = (saved.attempts, more.passed);
        (record.arrival, record.waits_since) = (arrival, more.gave_up_at.unwrap_or(arrival));
        record.set_times(Time::of(more.not_before), Time::of(more.min_run_time));
        if more.setbacks > 0 || !more.last_nodes.is_empty() {
            let (extras, nodes) = (
                record.extras_mut(),
                more.last_nodes.iter().map(|&at| Some(self.nodes.get(at)?.0)),
            );
            (extras.setbacks, extras.last_nodes) =
                (more.setbacks, nodes.collect::<Option<_>>().ok_or("a node is missing")?);
            extras.last_nodes.sort_unstable();
        }
        // Ended tasks are counted already.
        record.phase = match saved.state {
            SavedState::Succeeded => Phase::Succeeded,
            SavedState::Failed => Phase::Failed,
            _ => Phase::Cancelled,
        };
        let start = match saved.state {
            SavedState::Succeeded | SavedState::Failed | SavedState::Cancelled => return Ok(task),
            SavedState::Running { turn, .. } => Some(turn),
            _ => None,
        };
        let is_own = |tick| (1..=self.last_tick).contains(&tick) && ticks.insert(tick);
        ensure(start.into_iter().chain([arrival]).all(is_own), "its turn is not its own")?;
        need.alternatives[0].members().iter().for_each(|it| self.s.cluster.observe(it));
        self.s.set_phase(task, Phase::Blocked, 0);
        match &saved.state {
            SavedState::Blocked { after, failed } => self.block(task, after, *failed)?,
            state => self.add_run(task, state, more)?,
        }
        Ok(task)
    }

    fn block(
        &mut self,
        task: TaskKey,
        after: &[(Number, StoredDependency)],
        failed: Option<Number>,
    ) -> Result<(), Fault> {
        let known =
            |number| self.task(number).filter(|&it| it != task).map(|key| &self.s.tasks[key]);
        let awaited = after.iter().map(|(number, kind)| {
            let task = known(*number).filter(|it| !it.has_ended());
            Ok((task.ok_or("a dependency is missing or has ended")?.id, kind.build()?))
        });
        let awaited: Vec<_> = awaited.collect::<Result<_, Fault>>()?;
        let failed = failed
            .map(|it| known(it).map_or(TaskId(self.s.tasks.ids.of_forgotten(it)), |it| it.id));
        let tasks = &mut self.s.tasks;
        ensure(
            tasks.link(tasks[task].id, awaited) == Fate::Wait || failed.is_some(),
            "nothing blocks it",
        )?;
        failed.into_iter().for_each(|cause| tasks.set_failed(task, cause));
        Ok(())
    }

    fn add_run(
        &mut self,
        task: TaskKey,
        state: &SavedState,
        more: &TaskAddendum,
    ) -> Result<(), Fault> {
        let SavedState::Running { alternative, turn, since, placements } = state else {
            return Ok(());
        };
        let (more, alternative) =
            (more.run.as_ref().ok_or("its run is missing")?, *alternative as usize);
        let stop = more
            .is_cancelled
            .then_some(Stop::Cancelled)
            .or(more.lost_node.then_some(Stop::LostNode));
        let members = self.demand(task, alternative)?.members().len();
        let least = if stop.is_some() { 1 } else { members };
        ensure(
            (least..=members).contains(&placements.len()),
            "there is not one placement for each member",
        )?;
        let take = |&(node, at): &(usize, usize)| self.nodes.get_mut(node)?.1.get_mut(at)?.take();
        let ids: Vec<_> = placements
            .iter()
            .map(take)
            .collect::<Option<_>>()
            .ok_or("a placement is missing or is another's")?;

        // It starts again as the same attempt, at the same tick.
        let s = &mut self.s;
        (s.tick, s.tasks[task].attempts) = (turn - 1, s.tasks[task].attempts.saturating_sub(1));
        let run = s.own(task, alternative, &ids, more.has_since.then(|| Time::of(*since)));
        let guarantee = s.accounts.guarantee(s.runs[run].account).map(Ceiling::Guarantee);
        let left = guarantee.map(|it| Kept::default().left(s, it, None, &[])).unwrap_or_default();
        ensure(
            !more.is_covered
                || left.exceeded_by(&s.runs[run].charge).is_none() && guarantee.is_some(),
            "its guarantee does not cover it",
        )?;
        s.retime(run, |run| {
            (run.rank.is_covered, run.turn_before, run.stop) =
                (more.is_covered, more.turn_before, stop)
        });
        Ok(())
    }

    fn demand(&self, task: TaskKey, alternative: usize) -> Result<&Demand, Fault> {
        Ok(self
            .s
            .shapes
            .demands(self.s.tasks[task].shape)
            .get(alternative)
            .ok_or("an alternative is missing")?)
    }

    fn add_advice(
        &mut self,
        SavedAdvice { task, alternative, is_covered, spots, victims }: SavedAdvice,
    ) -> Result<(), Fault> {
        let is_waiting = |&it: &TaskKey| {
            matches!(self.s.tasks[it].phase, Phase::Deferred | Phase::Aside | Phase::Queued)
        };
        let task = self.task(task).filter(is_waiting).filter(|&it| self.s.advice.get(it).is_none());
        let task = task.ok_or("room is being made for a task that does not wait for it")?;
        ensure(
            self.demand(task, alternative)?.members().len() == spots.len(),
            "room is not being made for each member",
        )?;
        let spot = |(node, holding): &(usize, StoredHolding)| {
            let node =
                self.nodes.get(*node).ok_or("room is being made on a node that is missing")?.0;
            let room =
                self.s.ground().node(node).stock().pristine().free_room_for(&holding.build()?);
            Ok(Spot { node, room: room.ok_or("room is being made that its node does not have")? })
        };
        let spots: SmallVec<_> = spots.iter().map(spot).collect::<Result<_, Fault>>()?;
        let victims = self.runs(&victims)?.into_iter().map(Occupant::Run).collect();
        let place = Place { charge: self.s.nodes.charge(&spots), spots, is_covered };
        self.s.advice.give(task, alternative, place, victims);
        Ok(())
    }
}
