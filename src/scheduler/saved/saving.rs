//! From a scheduler to its record.

use std::collections::HashMap;

use super::record::*;
use super::settings::{StoredBackfill, StoredDependency, StoredQuota};
use crate::cluster::{NodeId, NodeView, PlacementId, Spot};
use crate::scheduler::accounts::{Usage, root};
use crate::scheduler::counts::{Counts, Tally};
use crate::scheduler::preempt::Advice;
use crate::scheduler::runs::{Run, Stop};
use crate::scheduler::state::Scheduler;
use crate::scheduler::store::{RunKey, TaskKey};
use crate::scheduler::task::Demand;
use crate::scheduler::tasks::{JobRecord, Phase, TaskRecord};
use crate::scheduler::time::Time;
use crate::stored::{
    Positions, StoredGang, StoredHolding, StoredHost, StoredNode, StoredPolicy, StoredRequest,
    Totals,
};

/// The position of each node, and of each placement on its node.
struct Addresses {
    nodes: HashMap<NodeId, usize>,
    placements: HashMap<PlacementId, usize>,
}

fn ended(counts: Counts) -> Ended {
    let tally = |tally: Tally| SavedTally {
        tasks: tally.tasks,
        totals: Totals::of(&tally.totals),
        units: Totals::of(&tally.units),
        partitions: Totals::of(&tally.partitions),
    };
    Ended { succeeded: tally(counts.succeeded), failed: tally(counts.failed) }
}

fn demand(demand: &Demand) -> SavedDemand {
    match demand {
        Demand::One(request) => SavedDemand::Request(StoredRequest::of(request).into()),
        Demand::Gang(gang) => SavedDemand::Gang(StoredGang::of(gang)),
    }
}

fn usage(Usage { share, average, since }: Usage) -> SavedUsage {
    SavedUsage { share: share.to_bits(), average: average.to_bits(), since: since.duration() }
}

impl Scheduler {
    pub(super) fn to_record(&self) -> (Record, Addendum) {
        let placements =
            self.cluster.nodes().flat_map(|node| node.placements().map(|it| it.id()).zip(0..));
        let at = Addresses {
            nodes: self.cluster.nodes().map(NodeView::id).zip(0..).collect(),
            placements: placements.collect(),
        };
        let (mut hosts, mut needs, accounts) = (Positions::new(), Positions::new(), &self.accounts);
        let nodes =
            self.cluster.nodes().map(|it| self.save_node(it, hosts.of(StoredHost::of(it.host()))));
        let (nodes, mut jobs, tasks) =
            (nodes.collect(), Vec::from_iter(self.jobs.iter()), self.tasks.oldest_first());
        jobs.sort_unstable_by_key(|job| job.id);
        let saved_tasks =
            tasks.iter().map(|it| self.save_task(it, needs.of(it.shape), &at)).collect();
        let limit = |key| (accounts[key].name.to_string(), accounts[key].limit);
        let quota = |key| SavedQuota {
            name: accounts[key].name.to_string(),
            terms: StoredQuota::of(&accounts.quota(key).given),
            last_start: accounts[key].turn,
        };
        let (next_job, next_task) = (self.jobs.ids.next(), self.tasks.ids.next());
        let record = Record {
            policy: StoredPolicy::of(self.cluster.policy()),
            backfill: self.backfill.as_ref().map(StoredBackfill::of),
            now: self.now().duration(),
            counters: Counters { next_job, next_task, turn: self.tick, tickets: 0, starts: 0 },
            is_settled: self.is_settled,
            hosts: hosts.into_list().collect(),
            nodes,
            max_parallel: accounts[root()].limit,
            limits: accounts.by_age(&accounts.limits).into_iter().map(limit).collect(),
            quotas: accounts.by_age(&accounts.quotas).into_iter().map(quota).collect(),
            jobs: jobs.iter().map(|job| self.save_job(job)).collect(),
            needs: needs
                .into_list()
                .map(|it| self.shapes.demands(it).iter().map(demand).collect())
                .collect(),
            tasks: saved_tasks,
            ended: ended(self.counts()),
            waits: Vec::new(),
            claims: Vec::new(),
            earmarks: Vec::new(),
        };
        (record, self.addendum(&jobs, &tasks, &at))
    }

    fn addendum(&self, jobs: &[&JobRecord], tasks: &[&TaskRecord], at: &Addresses) -> Addendum {
        let accounts = &self.accounts;
        let quota = |key| {
            let terms = &accounts.quota(key).given;
            QuotaAddendum {
                within: terms.within.clone(),
                weight: terms.weight,
                usage: usage(accounts[key].usage),
            }
        };
        let used = jobs.iter().map(|job| (job.id.0.serial, accounts[job.account].usage));
        let tasks = tasks.iter().map(|it| (it.id.0.serial, self.task_addendum(it, at)));
        let windows = self.cluster.nodes().map(|node| &self.nodes[node.id()].windows).enumerate();
        let times = |it: &std::ops::Range<Time>| (it.start.duration(), it.end.duration());
        Addendum {
            has_clock: self.clock.is_some(),
            is_advised: self.is_advised,
            half_life: accounts.half_life.map(Time::duration),
            quotas: accounts.by_age(&accounts.quotas).into_iter().map(quota).collect(),
            job_usage: used
                .filter(|it| it.1.share + it.1.average > 0.0)
                .map(|it| (it.0, usage(it.1)))
                .collect(),
            tasks: tasks.filter(|it| it.1 != TaskAddendum::default()).collect(),
            windows: windows
                .filter(|it| !it.1.is_empty())
                .map(|it| (it.0, it.1.iter().map(times).collect()))
                .collect(),
            advice: self
                .advice
                .in_order()
                .into_iter()
                .filter_map(|it| self.save_advice(it, at))
                .collect(),
        }
    }

    /// The numbers of the tasks of some runs, rising.
    fn numbers(&self, runs: impl Iterator<Item = RunKey>) -> Vec<Number> {
        let mut numbers: Vec<_> = runs.map(|run| self.runs[run].attempt.task.0.serial).collect();
        numbers.sort_unstable();
        numbers
    }

    fn save_node(&self, node: NodeView<'_>, host: usize) -> StoredNode {
        let grants = node.host().grants().enumerate();
        let permanent = grants.filter(|it| self.nodes[node.id()].permanent.contains(&it.1.id()));
        StoredNode::of(node, host, permanent.map(|it| it.0).collect())
    }

    fn save_job(&self, job: &JobRecord) -> SavedJob {
        let (account, name_of) =
            (&self.accounts[job.account], |key| self.accounts[key].name.to_string());
        SavedJob {
            number: job.id.0.serial,
            name: name_of(job.account),
            priority: job.priority,
            max_parallel: account.limit,
            limits: account.limits.iter().copied().map(name_of).collect(),
            quota: self.accounts.path(job.account).nth(1).map(name_of),
            last_start: account.turn,
            last_ticket: None,
            ended: ended(job.sheet.counts(false)),
        }
    }

    fn save_task(&self, task: &TaskRecord, need: usize, at: &Addresses) -> SavedTask {
        let state = match task.phase {
            Phase::Blocked => SavedState::Blocked {
                after: self
                    .tasks
                    .awaited_by(task)
                    .map(|(it, kind)| (it.0.serial, StoredDependency::of(&kind)))
                    .collect(),
                failed: task.failed().map(|it| it.0.serial),
            },
            Phase::Deferred | Phase::Aside | Phase::Queued => SavedState::Queued,
            Phase::Running(run) => {
                let Run { alternative, tick, since, .. } = self.runs[run];
                let address = |it: PlacementId| (at.nodes[&it.node_id()], at.placements[&it]);
                let since = since.unwrap_or_default().duration();
                let placements = self.runs[run].placements().map(address).collect();
                SavedState::Running { alternative, turn: tick, since, placements }
            }
            Phase::Succeeded => SavedState::Succeeded,
            Phase::Failed => SavedState::Failed,
            Phase::Cancelled => SavedState::Cancelled,
        };
        SavedTask {
            number: task.id.0.serial,
            job: self.jobs[task.job].id.0.serial,
            need,
            tag: task.extras().tag.as_ref().map(|tag| tag.to_string()),
            time_limit: task.settings.time_limit.finite(),
            stop_cost: (!task.settings.is_protected).then_some(task.settings.stop_cost),
            attempts: task.attempts,
            ticket: task.arrival.cast_signed(),
            state,
        }
    }

    fn task_addendum(&self, task: &TaskRecord, at: &Addresses) -> TaskAddendum {
        let extras = task.extras();
        TaskAddendum {
            priority: task.settings.priority,
            is_paused: task.settings.is_paused,
            not_before: extras.not_before.duration(),
            min_run_time: extras.min_run_time.duration(),
            gave_up_at: (task.waits_since != task.arrival).then_some(task.waits_since),
            setbacks: extras.setbacks,
            passed: task.passed,
            in_way: self.numbers(self.runs.live(&extras.in_way)),
            last_nodes: extras
                .last_nodes
                .iter()
                .filter_map(|node| at.nodes.get(node).copied())
                .collect(),
            run: task.run().map(|run| &self.runs[run]).map(|run| RunAddendum {
                is_covered: run.rank.is_covered,
                has_since: run.since.is_some(),
                turn_before: run.turn_before,
                is_cancelled: run.stop == Some(Stop::Cancelled),
                lost_node: run.stop == Some(Stop::LostNode),
            }),
        }
    }

    /// `None` if its room is gone, so that the next walk would withdraw it.
    fn save_advice(
        &self,
        (task, advice): (TaskKey, &Advice),
        at: &Addresses,
    ) -> Option<SavedAdvice> {
        let spot = |Spot { node, room }: &Spot| {
            Some((
                *at.nodes.get(node)?,
                StoredHolding::of(&self.cluster.view(*node)?.host().holding_of(room)?),
            ))
        };
        Some(SavedAdvice {
            task: self.tasks[task].id.0.serial,
            alternative: advice.alternative,
            is_covered: advice.place.is_covered,
            spots: advice.place.spots.iter().map(spot).collect::<Option<_>>()?,
            victims: self.numbers(advice.runs()),
        })
    }
}
