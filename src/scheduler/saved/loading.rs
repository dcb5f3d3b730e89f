//! From a record to a scheduler. Nothing in the record is trusted, even if its checksum is right.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::record::*;
use super::settings::{StoredBackfill, StoredDependency};
use crate::cluster::{Cluster, NodeId, PlacementId};
use crate::scheduler::counts::Tally;
use crate::scheduler::ids::{JobId, TaskId};
use crate::scheduler::jobs::Job;
use crate::scheduler::ledger::Stage;
use crate::scheduler::limits::{Bar, Limit};
use crate::scheduler::nodes::Tenure;
use crate::scheduler::order::Urgency;
use crate::scheduler::reservations::{self, Claim, Claims, Earmark, Level, Wish};
use crate::scheduler::state::Scheduler;
use crate::scheduler::store::{JobKey, TaskKey};
use crate::scheduler::tasks::{Demand, Need, Phase, Settings, Verdict, Wanted};
use crate::scheduler::time::{Moment, Span, Ticket, Turn};
use crate::stored::{Fault, StoredHost, StoredNode};

/// No counter gets this far, and one below it cannot overflow.
const MOST: u64 = 1 << 62;

fn ensure(is_true: bool, fault: &str) -> Result<(), Fault> {
    if is_true { Ok(()) } else { Err(fault.into()) }
}

fn need(alternatives: &[SavedDemand]) -> Result<Need, Fault> {
    let demand = |saved: &SavedDemand| match saved {
        SavedDemand::Request(request) => request.build().map(Demand::One),
        SavedDemand::Gang(gang) => gang.build().map(Demand::Gang),
    };
    Ok(Need(alternatives.iter().map(demand).collect::<Result<_, _>>()?))
}

struct Loader {
    scheduler: Scheduler,
    /// With their placements, each of which is taken when a task owns it or it is permanent.
    nodes: Vec<(NodeId, Vec<Option<PlacementId>>)>,
    jobs: BTreeMap<Number, JobId>,
    tasks: BTreeMap<Number, TaskKey>,
}

impl Scheduler {
    pub(super) fn from_record(record: Record) -> Result<Self, Fault> {
        let Counters { next_job, next_task, turn, tickets, starts } = record.counters;
        let counters = [next_job.get(), next_task.get(), turn, tickets.cast_unsigned(), starts];
        ensure(counters.iter().all(|&counter| counter < MOST), "a counter is out of range")?;
        let scheduler = Self::new(Cluster::new(record.policy.build()?));
        let mut loader =
            Loader { scheduler, nodes: Vec::new(), jobs: BTreeMap::new(), tasks: BTreeMap::new() };
        loader
            .scheduler
            .set_backfill(record.backfill.as_ref().map(StoredBackfill::build).transpose()?);
        loader.scheduler.set_limit(Limit::Global, record.max_parallel)?;
        for node in &record.nodes {
            let name = &node.name;
            loader.add_node(node, &record.hosts).map_err(|it| format!("on node {name:?}, {it}"))?;
        }
        for (name, max) in &record.limits {
            loader.scheduler.set_limit(Limit::Named(name), *max)?;
        }
        record.quotas.into_iter().try_for_each(|quota| loader.add_quota(quota))?;
        record.jobs.into_iter().try_for_each(|job| loader.add_job(job))?;
        loader.add_ended(None, record.ended)?;
        let needs = record.needs.iter().map(|alternatives| need(alternatives));
        loader.add_tasks(record.tasks, &needs.collect::<Result<Vec<_>, _>>()?, record.counters)?;
        record.waits.into_iter().try_for_each(|level| loader.add_level(level))?;
        record.claims.into_iter().try_for_each(|claim| loader.add_claim(claim))?;
        record.earmarks.into_iter().try_for_each(|earmark| loader.add_earmark(earmark))?;

        let mut scheduler = loader.scheduler;
        let are_ids_new =
            scheduler.jobs.ids.next() <= next_job && scheduler.tasks.ids.next() <= next_task;
        ensure(are_ids_new, "a job or task has a number that is yet to be given out")?;
        scheduler.jobs.ids.skip_to(next_job);
        scheduler.tasks.ids.skip_to(next_task);
        scheduler.tasks.index_loaded();
        (scheduler.turn, scheduler.tickets.issued, scheduler.starts) =
            (Turn(turn), tickets, starts);
        (scheduler.now, scheduler.is_settled) = (Moment::of(record.now), record.is_settled);
        Ok(scheduler)
    }
}

impl Loader {
    fn add_node(&mut self, saved: &StoredNode, hosts: &[StoredHost]) -> Result<(), Fault> {
        let Scheduler { cluster, nodes, .. } = &mut self.scheduler;
        let node = saved.join(cluster, hosts)?;
        let mut placements: Vec<_> = node.placements().map(|it| Some(it.id())).collect();
        nodes.join(node);
        for &at in &saved.permanent {
            placements.get_mut(at).ok_or("a permanent placement is missing")?.take();
            nodes.unowned_mut(node.id())[at].1 = Tenure::Permanent;
        }
        nodes.survey(node);
        self.nodes.push((node.id(), placements));
        Ok(())
    }

    fn add_quota(
        &mut self,
        SavedQuota { name, terms, last_start }: SavedQuota,
    ) -> Result<(), Fault> {
        self.scheduler.set_quota(&name, terms.build()?)?;
        let quota = self.scheduler.quotas.find(&name).ok_or("a quota is missing")?;
        self.scheduler.quotas[quota].last_start = Turn(last_start);
        self.scheduler.refresh_gates(Bar::Quota(quota));
        Ok(())
    }

    fn add_job(&mut self, saved: SavedJob) -> Result<(), Fault> {
        let SavedJob {
            number,
            name,
            priority,
            max_parallel,
            limits,
            quota,
            last_start,
            last_ticket,
            ended,
        } = saved;
        let scheduler = &mut self.scheduler;
        ensure(number >= scheduler.jobs.ids.next(), "the jobs are not in order")?;
        scheduler.jobs.ids.skip_to(number);
        let id = scheduler.add_job(name, Job { priority, max_parallel, limits, quota })?;
        let job = &mut scheduler.jobs[id.key()];
        (job.last_start, job.last_ticket) = (Turn(last_start), last_ticket.map(Ticket));
        let job = &scheduler.jobs[id.key()];
        scheduler.queue.set_rule(job.party, scheduler.rule_of(job));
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
            let sheet = job.map(|job| &mut self.scheduler.jobs[job].sheet);
            self.scheduler.ledger.restore(sheet, stage, &tally);
        }
        Ok(())
    }

    /// Records are made by number, which dependencies go by. Tasks then join their lanes by ticket,
    /// and their nodes by turn.
    fn add_tasks(
        &mut self,
        tasks: Vec<SavedTask>,
        needs: &[Need],
        counters: Counters,
    ) -> Result<(), Fault> {
        let (mut queued, mut running, mut tickets) = (Vec::new(), BTreeMap::new(), BTreeSet::new());
        for saved in &tasks {
            let fault = |fault| format!("in task {}, {fault}", saved.number);
            let key = self.add_record(saved, needs).map_err(fault)?;
            let is_new = match saved.state {
                SavedState::Queued => {
                    queued.push((Ticket(saved.ticket), key));
                    true
                }
                SavedState::Running { turn, .. } => {
                    turn <= counters.turn && running.insert(turn, (key, saved)).is_none()
                }
                _ => continue,
            };
            let is_issued = saved.ticket.unsigned_abs() <= counters.tickets.unsigned_abs();
            ensure(is_new && is_issued && tickets.insert(saved.ticket), "its turn is not its own")
                .map_err(fault)?;
        }
        queued.sort_unstable();
        for (ticket, task) in queued {
            self.scheduler.enqueue(self.scheduler.tasks[task].keys(), None, ticket);
        }
        for (key, saved) in running.into_values() {
            self.add_run(key, &saved.state)
                .map_err(|fault| format!("in task {}, {fault}", saved.number))?;
        }
        for (node, placements) in &self.nodes {
            // Both lists are oldest first.
            let mut is_left = placements.iter().map(Option::is_some);
            let unowned = self.scheduler.nodes.unowned_mut(*node);
            unowned.retain(|it| is_left.next() == Some(true) || it.1 == Tenure::Permanent);
        }
        Ok(())
    }

    fn add_record(&mut self, saved: &SavedTask, needs: &[Need]) -> Result<TaskKey, Fault> {
        let scheduler = &mut self.scheduler;
        let job = self.jobs.get(&saved.job).ok_or("the job is missing")?.key();
        let need = needs
            .get(saved.need)
            .filter(|it| !it.alternatives().is_empty())
            .ok_or("the request is missing")?;
        need.check()?;
        ensure(saved.number >= scheduler.tasks.ids.next(), "the number is out of order")?;
        scheduler.tasks.ids.skip_to(saved.number);
        let tagged = need
            .plain()
            .zip(saved.tag.as_ref())
            .map(|(request, tag)| request.untagged().tagged(tag));
        let wanted = tagged.as_ref().map_or(Wanted::of(need), Wanted::Plain);
        let (id, _) = scheduler.create(
            job,
            wanted,
            Settings::new(Span::of(saved.time_limit), saved.stop_cost),
        );
        let task = &mut scheduler.tasks[id.key()];
        (task.attempts, task.ticket) = (saved.attempts, Ticket(saved.ticket));
        let last = match &saved.state {
            SavedState::Blocked { after, failed } => return self.block(id, after, *failed),
            SavedState::Queued | SavedState::Running { .. } => {
                need.alternatives()[0]
                    .members()
                    .iter()
                    .for_each(|it| scheduler.cluster.observe(it));
                None
            }
            SavedState::Succeeded => Some(Phase::Succeeded),
            SavedState::Failed => Some(Phase::Failed),
            SavedState::Cancelled => Some(Phase::Cancelled),
        };
        if let Some(last) = last {
            (task.phase, task.past_need) =
                (last, Some(Arc::clone(&scheduler.queue[task.lane].need)));
            scheduler.queue.leave(task.lane, &mut scheduler.ledger);
        }
        self.tasks.insert(saved.number, id.key());
        Ok(id.key())
    }

    fn block(
        &mut self,
        id: TaskId,
        after: &[(Number, StoredDependency)],
        failed: Option<Number>,
    ) -> Result<TaskKey, Fault> {
        let tasks = &mut self.scheduler.tasks;
        let known = |number| self.tasks.get(&number).map(|&key| &tasks[key]);
        let awaited = after.iter().map(|(number, kind)| {
            let task = known(*number).filter(|it| !it.has_ended());
            Ok((task.ok_or("a dependency is missing or has ended")?.id, kind.build()?))
        });
        let awaited: Vec<_> = awaited.collect::<Result<_, Fault>>()?;
        let failed = failed
            .map(|number| known(number).map_or(TaskId(tasks.ids.of_forgotten(number)), |it| it.id));
        ensure(tasks.link(id, awaited) == Verdict::Wait || failed.is_some(), "nothing blocks it")?;
        if let Some(cause) = failed {
            tasks.set_failed(id.key(), cause);
        }
        self.scheduler.recount(
            self.scheduler.tasks[id.key()].keys(),
            0,
            None,
            Some(Stage::Blocked),
        );
        self.tasks.insert(id.0.serial, id.key());
        Ok(id.key())
    }

    fn add_run(&mut self, task: TaskKey, state: &SavedState) -> Result<(), Fault> {
        let SavedState::Running { alternative, turn, since, placements } = state else {
            return Ok(());
        };
        let demand = self.demand(task, *alternative as usize)?.clone();
        let members = demand.members().len();
        ensure(placements.len() == members, "there is not one placement for each member")?;
        let take = |&(node, at): &(usize, usize)| self.nodes.get_mut(node)?.1.get_mut(at)?.take();
        let ids: Vec<_> = placements
            .iter()
            .map(take)
            .collect::<Option<_>>()
            .ok_or("a placement is missing or is another's")?;
        demand.remind(&mut self.scheduler.cluster, &ids);
        let keys = self.scheduler.tasks[task].keys();
        self.scheduler.recount(keys, *alternative, None, Some(Stage::Running));
        self.scheduler.occupy(
            keys,
            *alternative,
            (ids[0], &ids[1..]),
            (Turn(*turn), Moment::of(*since)),
        );
        Ok(())
    }

    fn demand(&self, task: TaskKey, alternative: usize) -> Result<&Demand, Fault> {
        Ok(self
            .scheduler
            .need_of(task)
            .alternatives()
            .get(alternative)
            .ok_or("an alternative is missing")?)
    }

    fn queued(&self, number: Number) -> Result<TaskKey, Fault> {
        let task =
            self.tasks.get(&number).filter(|&&it| self.scheduler.tasks[it].phase == Phase::Queued);
        Ok(*task.ok_or_else(|| format!("room is kept for task {number}, which is not queued"))?)
    }

    /// The nodes at these positions, which must all differ.
    fn node_ids(
        &self,
        positions: impl ExactSizeIterator<Item = usize>,
    ) -> Result<Vec<NodeId>, Fault> {
        let count = positions.len();
        let nodes: Vec<_> = positions.filter_map(|at| Some(self.nodes.get(at)?.0)).collect();
        ensure(
            count > 0 && BTreeSet::from_iter(&nodes).len() == count,
            "a kept node is missing or repeated",
        )?;
        Ok(nodes)
    }

    fn add_level(
        &mut self,
        SavedLevel { starts, next_inspection, lanes }: SavedLevel,
    ) -> Result<(), Fault> {
        ensure(self.scheduler.backfill.is_none() && starts < MOST, "a wait is out of place")?;
        for SavedLane { first_task, since, setbacks } in lanes {
            let lane = self.scheduler.tasks[self.queued(first_task)?].lane;
            let (level, record) =
                (Level { starts, next_inspection }, reservations::Record { since, setbacks });
            self.scheduler.seniority.restore(lane, level, record);
        }
        Ok(())
    }

    fn add_claim(&mut self, saved: SavedClaim) -> Result<(), Fault> {
        let SavedClaim { task, urgency, alternative, wishes, kept, since, deadline, is_firm } =
            saved;
        let (task, nodes) = (self.queued(task)?, self.node_ids(wishes.iter().map(|it| it.0))?);
        let members = self.demand(task, alternative)?.members().len();
        let Scheduler { claims, tasks, backfill, nodes: all, .. } = &mut self.scheduler;
        let is_valid = backfill.is_none()
            && claims.all().len() < Claims::MOST
            && claims.position(task).is_none()
            && (1..=nodes.len()).contains(&kept)
            && (claims.is_empty() || claims.kept() + kept <= all.most_kept())
            && !nodes[..kept].iter().any(|&node| claims.keep(node))
            && wishes.iter().all(|it| !it.1.is_empty() && it.1.iter().all(|&at| at < members));
        ensure(is_valid, "a claim on nodes clashes with another or with its task")?;
        let wishes = nodes
            .into_iter()
            .zip(wishes)
            .map(|(node, it)| Wish { node, members: it.1.into() })
            .collect();
        let urgency = match urgency {
            SavedUrgency::Priority(priority) => Urgency::Priority(priority),
            SavedUrgency::Owed => Urgency::Owed,
        };
        let (lane, since) = (tasks[task].lane, Turn(since));
        claims.insert(Claim {
            task,
            lane,
            urgency,
            alternative,
            wishes,
            kept,
            since,
            deadline,
            is_firm,
        });
        Ok(())
    }

    fn add_earmark(&mut self, saved: SavedEarmark) -> Result<(), Fault> {
        let SavedEarmark { task, alternative, nodes, victims, is_reclaim } = saved;
        let (task, nodes) = (self.queued(task)?, self.node_ids(nodes.into_iter())?);
        self.demand(task, alternative as usize)?;
        let scheduler = &mut self.scheduler;
        let attempt =
            |number| Some(scheduler.started(&scheduler.tasks[*self.tasks.get(number)?])?.attempt);
        let victims: Vec<_> =
            victims.iter().map(attempt).collect::<Option<_>>().ok_or("a victim is not running")?;
        let mut seen = BTreeSet::new();
        let mut all = scheduler.earmarks.all().iter().flat_map(|it| &it.victims).chain(&victims);
        let is_new =
            all.all(|victim| seen.insert(victim)) && scheduler.earmarks.position(task).is_none();
        ensure(is_new, "a preemption is listed twice")?;
        scheduler.earmarks.push(Earmark { task, alternative, nodes, victims, is_reclaim });
        Ok(())
    }
}
