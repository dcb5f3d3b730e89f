//! From a scheduler to its record.

use std::collections::HashMap;

use super::record::*;
use super::settings::{StoredBackfill, StoredDependency, StoredQuota};
use crate::cluster::{NodeId, NodeView, PlacementId};
use crate::scheduler::counts::{Counts, Tally};
use crate::scheduler::jobs::JobRecord;
use crate::scheduler::nodes::Tenure;
use crate::scheduler::order::Urgency;
use crate::scheduler::state::Scheduler;
use crate::scheduler::store::TaskKey;
use crate::scheduler::tasks::{Demand, Phase, TaskRecord};
use crate::stored::{
    Positions, StoredGang, StoredHost, StoredNode, StoredPolicy, StoredRequest, Totals,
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

impl Scheduler {
    pub(super) fn to_record(&self) -> Record {
        let placements =
            self.cluster.nodes().flat_map(|node| node.placements().map(|it| it.id()).zip(0..));
        let at = Addresses {
            nodes: self.cluster.nodes().map(NodeView::id).zip(0..).collect(),
            placements: placements.collect(),
        };
        let (mut hosts, mut needs) = (Positions::new(), Positions::new());
        let nodes = self
            .cluster
            .nodes()
            .map(|it| self.save_node(it, hosts.of(StoredHost::of(it.host())), &at))
            .collect();
        let (mut jobs, mut tasks): (Vec<_>, Vec<_>) =
            (self.jobs.iter().collect(), self.tasks.iter().collect());
        jobs.sort_unstable_by_key(|job| job.id);
        tasks.sort_unstable_by_key(|task| task.id);
        let tasks = tasks
            .into_iter()
            .map(|it| self.save_task(it, needs.of(self.need_of(it.key())), &at))
            .collect();
        let limit = |key| (self.limits.name(key).to_string(), self.limits[key].gauge.max);
        let quota = |key| SavedQuota {
            name: self.quotas.name(key).to_string(),
            terms: StoredQuota::of(&self.quotas[key].terms),
            last_start: self.quotas[key].last_start.0,
        };
        Record {
            policy: StoredPolicy::of(self.cluster.policy()),
            backfill: self.backfill.as_ref().map(StoredBackfill::of),
            now: self.now.time().unwrap_or_default(),
            counters: Counters {
                next_job: self.jobs.ids.next(),
                next_task: self.tasks.ids.next(),
                turn: self.turn.0,
                tickets: self.tickets.issued,
                starts: self.starts,
            },
            is_settled: self.is_settled,
            hosts: hosts.into_list().collect(),
            nodes,
            max_parallel: self.limits.global.max,
            limits: self.limits.all().into_iter().map(limit).collect(),
            quotas: self.quotas.all().into_iter().map(quota).collect(),
            jobs: jobs.into_iter().map(|job| self.save_job(job)).collect(),
            needs: needs
                .into_list()
                .map(|need| need.alternatives().iter().map(demand).collect())
                .collect(),
            tasks,
            ended: ended(self.counts()),
            waits: self.save_waits(),
            claims: self.save_claims(&at),
            earmarks: self.save_earmarks(&at),
        }
    }

    fn number(&self, task: TaskKey) -> Number {
        self.tasks[task].id.0.serial
    }

    fn save_node(&self, node: NodeView<'_>, host: usize, at: &Addresses) -> StoredNode {
        let permanent = self.nodes[node.id()].unowned.iter().filter(|it| it.1 == Tenure::Permanent);
        StoredNode::of(node, host, permanent.map(|it| at.placements[&it.0]).collect())
    }

    fn save_job(&self, job: &JobRecord) -> SavedJob {
        SavedJob {
            number: job.id.0.serial,
            name: job.name.to_string(),
            priority: job.priority,
            max_parallel: job.gauge.max,
            limits: job.limits.iter().map(|&limit| self.limits.name(limit).to_string()).collect(),
            quota: job.quota.map(|quota| self.quotas.name(quota).to_string()),
            last_start: job.last_start.0,
            last_ticket: job.last_ticket.map(|ticket| ticket.0),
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
            Phase::Queued => SavedState::Queued,
            Phase::Running(first) => SavedState::Running {
                alternative: self.runs[first].alternative,
                turn: self.runs[first].turn.0,
                since: self.runs[first].since.time().unwrap_or_default(),
                placements: self
                    .runs
                    .members(first)
                    .map(|it| (at.nodes[&it.node()], at.placements[&it.placement]))
                    .collect(),
            },
            Phase::Succeeded => SavedState::Succeeded,
            Phase::Failed => SavedState::Failed,
            Phase::Cancelled => SavedState::Cancelled,
        };
        SavedTask {
            number: task.id.0.serial,
            job: self.jobs[task.job].id.0.serial,
            need,
            tag: task.tag().map(|tag| tag.to_string()),
            time_limit: task.settings.span().limit(),
            stop_cost: task.settings.stop_cost(),
            attempts: task.attempts,
            ticket: task.ticket.0,
            state,
        }
    }

    fn save_waits(&self) -> Vec<SavedLevel> {
        let lane = |lane| {
            let record = self.seniority.record(lane);
            SavedLane {
                first_task: self.number(self.queue[lane].head()),
                since: record.since,
                setbacks: record.setbacks,
            }
        };
        let levels = self.seniority.levels().map(|(_, level, lanes)| SavedLevel {
            starts: level.starts,
            next_inspection: level.next_inspection,
            lanes: lanes.into_iter().map(lane).collect(),
        });
        levels.collect()
    }

    fn save_claims(&self, at: &Addresses) -> Vec<SavedClaim> {
        let claims = self.claims.all().iter().map(|claim| SavedClaim {
            task: self.number(claim.task),
            urgency: match claim.urgency {
                Urgency::Priority(priority) => SavedUrgency::Priority(priority),
                Urgency::Owed => SavedUrgency::Owed,
            },
            alternative: claim.alternative,
            wishes: claim
                .wishes
                .iter()
                .map(|it| (at.nodes[&it.node], it.members.to_vec()))
                .collect(),
            kept: claim.kept,
            since: claim.since.0,
            deadline: claim.deadline,
            is_firm: claim.is_firm,
        });
        claims.collect()
    }

    fn save_earmarks(&self, at: &Addresses) -> Vec<SavedEarmark> {
        let earmarks = self.earmarks.all().iter().map(|earmark| SavedEarmark {
            task: self.number(earmark.task),
            alternative: earmark.alternative,
            nodes: earmark.nodes.iter().map(|node| at.nodes[node]).collect(),
            victims: earmark.victims.iter().map(|victim| victim.task.0.serial).collect(),
            is_reclaim: earmark.is_reclaim,
        });
        earmarks.collect()
    }
}
