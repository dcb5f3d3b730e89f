//! The cluster and the quotas as they will be once every earmarked task has started, and the search
//! for one more task's victims there.

use std::borrow::Cow;
use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;

use crate::cluster::{Cluster, NodeId, PlacementId, Spot, Usable};
use crate::plan::{Harm, Preemptible};
use crate::scheduler::ledger::Sign;
use crate::scheduler::limits::Account;
use crate::scheduler::order::Urgency;
use crate::scheduler::reservations::Earmark;
use crate::scheduler::state::{Scheduler, Scope};
use crate::scheduler::store::{QuotaKey, RunKey, TaskKey};
use crate::scheduler::tasks::{Demand, Phase};

/// A running task that is not protected.
struct Stoppable {
    task: TaskKey,
    run: RunKey,
    priority: i32,
    cost: u32,
    quota: Option<QuotaKey>,
    placements: Vec<PlacementId>,
}

pub(super) struct Rehearsal<'a> {
    scheduler: &'a Scheduler,
    cluster: Cow<'a, Cluster>,
    /// Those that have changed.
    accounts: BTreeMap<QuotaKey, Account>,
    /// Those that are no victims yet: the lowest priority first, then the cheapest and the youngest.
    running: Vec<Stoppable>,
    /// The scheduler's, and then the new ones.
    earmarks: Vec<Earmark>,
    /// How many of them have been played through. That copies the cluster, so it is put off.
    played: usize,
}

impl<'a> Rehearsal<'a> {
    pub(super) fn of(scheduler: &'a Scheduler) -> Self {
        let stoppable = |(run, task): (RunKey, TaskKey)| {
            let (job, cost) = (scheduler.job_of(task), scheduler.tasks[task].settings.stop_cost()?);
            let placements = scheduler.runs.members(run).map(|it| it.placement).collect();
            Some(Stoppable {
                task,
                run,
                priority: job.priority,
                cost,
                quota: job.quota,
                placements,
            })
        };
        let firsts = scheduler.runs.firsts().map(|(key, run)| (key, run.task));
        let mut running: Vec<_> = firsts.filter_map(stoppable).collect();
        running.sort_unstable_by_key(|it| {
            (it.priority, it.cost, Reverse(scheduler.runs[it.run].turn))
        });
        let (cluster, earmarks) =
            (Cow::Borrowed(&scheduler.cluster), scheduler.earmarks.all().to_vec());
        Self { scheduler, cluster, accounts: BTreeMap::new(), running, earmarks, played: 0 }
    }

    pub(super) fn into_new_earmarks(mut self) -> Vec<Earmark> {
        self.earmarks.split_off(self.scheduler.earmarks.all().len())
    }

    pub(super) fn may_have_victims(&self, task: TaskKey) -> bool {
        let job = self.scheduler.job_of(task);
        let is_owed = self.scheduler.urgency_of(task) == Urgency::Owed;
        !self.scheduler.is_held(job)
            && self.running.first().is_some_and(|it| is_owed || it.priority < job.priority)
    }

    /// Adds an earmark for a task, unless it needs none or no victims would do.
    pub(super) fn make_room_for(&mut self, task: TaskKey) -> bool {
        let scheduler = self.scheduler;
        let is_full = |scope: Scope| {
            let earmarked =
                self.earmarks.iter().filter(|it| scope.covers(scheduler.job_of(it.task)));
            earmarked.count() as u64 >= scheduler.gauge(scope).room()
        };
        if Scope::all_over(scheduler.job_of(task)).any(is_full) {
            return false;
        }
        self.play_earmarks();
        let alternatives = || scheduler.need_of(task).alternatives().iter().zip(0..);
        let earmark =
            [Grounds::None, Grounds::Reclaim, Grounds::Priority].into_iter().find_map(|grounds| {
                alternatives().find_map(|(demand, alternative)| {
                    let (victims, spots) =
                        Search { rehearsal: self, task, demand, grounds }.run()?;
                    let mut victims: Vec<_> =
                        victims.iter().map(|it| scheduler.attempt_of(it.task)).collect();
                    let mut nodes: Vec<_> = spots.iter().map(|spot| spot.node).collect();
                    victims.sort_unstable();
                    nodes.sort_unstable();
                    nodes.dedup();
                    Some(Earmark {
                        task,
                        alternative,
                        nodes,
                        victims,
                        is_reclaim: grounds == Grounds::Reclaim,
                    })
                })
            });
        // With no victims of its own, it needs an earmark only to share the room of others' victims.
        let is_shared = |node: &NodeId| self.earmarks.iter().any(|it| it.nodes.contains(node));
        let earmark = earmark.filter(|it| !it.victims.is_empty() || it.nodes.iter().any(is_shared));
        earmark.map(|earmark| self.earmarks.push(earmark)).is_some()
    }

    fn account(&self, quota: QuotaKey) -> &Account {
        self.accounts.get(&quota).unwrap_or(&self.scheduler.quotas[quota].account)
    }

    /// A quota's account once those of its tasks that are among the victims have stopped.
    fn account_without(&self, quota: QuotaKey, victims: &[&Stoppable]) -> Account {
        let mut account = self.account(quota).clone();
        for victim in victims.iter().filter(|victim| victim.quota == Some(quota)) {
            account.charge_task(
                Sign::Minus,
                &self.scheduler.cluster,
                &self.scheduler.runs,
                victim.run,
            );
        }
        account
    }

    fn play_earmarks(&mut self) {
        let scheduler = self.scheduler;
        for earmark in &self.earmarks[self.played..] {
            let cluster = self.cluster.to_mut();
            let mut change = |task: TaskKey, change: &mut dyn FnMut(&mut Account)| {
                if let Some(quota) = scheduler.job_of(task).quota {
                    change(
                        self.accounts
                            .entry(quota)
                            .or_insert_with(|| scheduler.quotas[quota].account.clone()),
                    );
                }
            };
            for victim in earmark.victims.iter().map(|attempt| attempt.task.key()) {
                let Phase::Running(first) = scheduler.tasks[victim].phase else { continue };
                change(victim, &mut |it| {
                    it.charge_task(Sign::Minus, &scheduler.cluster, &scheduler.runs, first)
                });
                for run in scheduler.runs.members(first) {
                    cluster.release(run.placement).expect("no task is a victim twice");
                }
                self.running.retain(|it| it.task != victim);
            }
            let demand =
                &scheduler.need_of(earmark.task).alternatives()[earmark.alternative as usize];
            let spots = demand.arrange_among(cluster, &earmark.nodes).unwrap_or_default();
            for (spot, request) in spots.iter().zip(demand.members()) {
                change(earmark.task, &mut |it| {
                    it.charge_room(scheduler.node(spot.node).stock(), &spot.room)
                });
                cluster.commit_room(spot.node, request, &spot.room);
            }
        }
        self.played = self.earmarks.len();
    }
}

/// Why a task may stop others.
#[derive(Clone, Copy, PartialEq)]
enum Grounds {
    /// It may not, which finds out whether it has to.
    None,
    Reclaim,
    Priority,
}

struct Search<'a> {
    rehearsal: &'a Rehearsal<'a>,
    task: TaskKey,
    demand: &'a Demand,
    grounds: Grounds,
}

impl<'a> Search<'a> {
    fn run(&self) -> Option<(Vec<&'a Stoppable>, Vec<Spot>)> {
        let Rehearsal { scheduler, cluster, running, .. } = self.rehearsal;
        let job = scheduler.job_of(self.task);
        let is_guaranteed = |quota| {
            let mut account = self.rehearsal.account(quota).clone();
            account.charge_least(self.demand.members());
            // Which further capacities go with which pool is known only on a node.
            (account.guarantees_any_of(self.demand.members()) || !cluster.has_only_plain_nodes())
                && account.against_guarantee().is_some_and(Ordering::is_le)
        };
        if self.grounds == Grounds::Reclaim && !job.quota.is_some_and(is_guaranteed) {
            return None;
        }
        let is_fair = |it: &&Stoppable| match self.grounds {
            Grounds::None => false,
            Grounds::Reclaim => it.quota != job.quota,
            Grounds::Priority => it.priority < job.priority,
        };
        let candidates: Vec<_> =
            running.iter().filter(is_fair).filter(|&it| self.can_spare(&[it])).collect();

        // Those that must stop for the sake of the quota's maximum make room at no further cost.
        let for_quota = self.victims_in_own_quota(&candidates, &[])?;
        let harm =
            |candidate: &Stoppable| match for_quota.iter().any(|it| it.task == candidate.task) {
                true => Harm::new(i32::MIN, 0),
                false => Harm::new(candidate.priority, candidate.cost.into()),
            };
        // The candidates are in the order in which they should stop.
        let preemptible = |(it, tie_break): (&&'a Stoppable, u64)| Preemptible {
            placements: &it.placements,
            harm: harm(it),
            tie_break,
        };
        let harms: Vec<_> = candidates.iter().zip(0..).map(preemptible).collect();
        let among =
            |positions: &[usize]| positions.iter().map(|&at| candidates[at]).collect::<Vec<_>>();
        let ahead = scheduler.claims_ahead_of(self.task).len();
        let usable = |node| match scheduler.is_claimed_from(node, self.demand, ahead) {
            true => Usable::Nothing,
            false => Usable::Free,
        };
        let found = cluster.victims_among(
            &self.demand.to_gang(),
            &harms,
            &|it| self.can_spare(&among(it)),
            &usable,
        )?;
        let mut victims = among(&found.victims);
        victims.extend(self.victims_in_own_quota(&for_quota, &victims)?);
        self.suits_own_quota(&victims, &found.spots).then_some((victims, found.spots))
    }

    /// Whether every other quota can do without its tasks among these.
    fn can_spare(&self, victims: &[&Stoppable]) -> bool {
        let own = self.rehearsal.scheduler.job_of(self.task).quota;
        let mut quotas: Vec<_> =
            victims.iter().filter(|it| it.quota != own).filter_map(|it| it.quota).collect();
        quotas.sort_unstable();
        quotas.dedup();
        let can_spare = |it| {
            self.rehearsal
                .account(it)
                .can_spare_all_but(&self.rehearsal.account_without(it, victims))
        };
        quotas.into_iter().all(can_spare)
    }

    /// The first candidates that must stop, besides `others`, to keep the task's quota within its
    /// maximums. None of them is spare.
    fn victims_in_own_quota(
        &self,
        candidates: &[&'a Stoppable],
        others: &[&'a Stoppable],
    ) -> Option<Vec<&'a Stoppable>> {
        let Rehearsal { scheduler, .. } = self.rehearsal;
        let Some(quota) = scheduler.capped_quota(self.task) else { return Some(Vec::new()) };
        let mut account = self.rehearsal.account_without(quota, others);
        let is_enough =
            |account: &Account| account.allowance().exceeded_by(self.demand.members()).is_none();
        let charge = |account: &mut Account, sign, it: &Stoppable| {
            account.charge_task(sign, &scheduler.cluster, &scheduler.runs, it.run)
        };
        let is_new = |it: &&Stoppable| {
            it.quota == Some(quota) && others.iter().all(|other| other.task != it.task)
        };
        let (mut own, mut victims) = (candidates.iter().copied().filter(is_new), Vec::new());
        while !is_enough(&account) {
            let victim = own.next()?;
            charge(&mut account, Sign::Minus, victim);
            victims.push(victim);
        }
        for at in (0..victims.len()).rev() {
            charge(&mut account, Sign::Plus, victims[at]);
            match is_enough(&account) {
                true => drop(victims.remove(at)),
                false => charge(&mut account, Sign::Minus, victims[at]),
            }
        }
        Some(victims)
    }

    /// The check of the task's own quota, by what it will really hold.
    fn suits_own_quota(&self, victims: &[&Stoppable], spots: &[Spot]) -> bool {
        let scheduler = self.rehearsal.scheduler;
        scheduler.job_of(self.task).quota.is_none_or(|quota| {
            let before = self.rehearsal.account_without(quota, victims);
            let mut after = before.clone();
            spots
                .iter()
                .for_each(|spot| after.charge_room(scheduler.node(spot.node).stock(), &spot.room));
            let is_guaranteed = after.uses_guarantee_since(&before)
                && after.against_guarantee().is_some_and(Ordering::is_le);
            !after.has_overrun(&before) && (self.grounds != Grounds::Reclaim || is_guaranteed)
        })
    }
}
