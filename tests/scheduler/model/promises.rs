//! The promises, as they can be seen from outside. Cover and reservations cannot be, so each check first
//! makes a clear case, as by pausing every other task.

use std::collections::{BTreeMap, BTreeSet};

use slotwise::cluster::PlacementId;
use slotwise::scheduler::{Backfill, Outcome, TaskState, Wait};
use slotwise::{Cluster, Request, Total};

use super::lab::{Facts, JOBS, Lab, QUOTAS, Run, id, seconds};

/// GPUs and their memory. A card counts at the larger of its share and the share of its memory.
fn cost(cluster: &Cluster, room: &[PlacementId]) -> (Total, f64) {
    let (mut gpus, mut memory) = (Total::ZERO, 0.0);
    for placement in room.iter().map(|&it| cluster.placement(it).unwrap()) {
        let (grant, host) =
            (placement.grant(), cluster.node(placement.node()).unwrap().host().snapshot());
        gpus += grant.held("gpu").max(grant.held("mem"));
        for (card, share) in grant.shares("mem") {
            let mut cards = host.resource("mem").unwrap().addresses().iter();
            memory += (share.to_f64()
                * f64::from(cards.find(|it| it.name() == card).unwrap().size().unwrap()))
            .round();
        }
    }
    (gpus, memory)
}

fn quotas_over(job: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(JOBS[job].0, |&it| QUOTAS[it].1)
}

/// What the lab's own account allows.
impl Lab {
    fn team(&self, task: u64) -> Option<usize> {
        quotas_over(self.tasks[&task].job).find(|&it| self.quotas[it].guarantee > 0)
    }

    fn held(&self, quota: usize) -> (Total, f64) {
        let under =
            self.runs.iter().filter(|it| quotas_over(self.tasks[it.0].job).any(|it| it == quota));
        cost(&self.mirror, &Vec::from_iter(under.flat_map(|it| it.1.room.clone())))
    }

    fn is_ready(&self, task: u64) -> bool {
        let Facts { is_paused, not_before, after, .. } = self.tasks[&task];
        let has_ended = |it| self.state(it) != TaskState::Active && !self.runs.contains_key(&it);
        !is_paused && not_before <= self.now && after.is_none_or(has_ended)
    }

    fn is_within_limits(&self, task: u64, (gpus, memory): (Total, f64)) -> bool {
        let job = self.tasks[&task].job;
        let has_place = |limit: Option<u64>, covers: &dyn Fn(usize) -> bool| {
            limit.is_none_or(|it| {
                (self.runs.keys().filter(|it| covers(self.tasks[it].job)).count() as u64) < it
            })
        };
        let is_within = |quota: usize| {
            let (terms, held) = (self.quotas[quota], self.held(quota));
            (gpus.is_zero() || terms.gpus.is_none_or(|most| held.0 + gpus <= most.into()))
                && (memory == 0.0 || terms.memory.is_none_or(|most| held.1 + memory <= most as f64))
        };
        has_place(self.job_limits[job], &|it| it == job)
            && has_place(self.licence.filter(|_| JOBS[job].1), &|it| JOBS[it].1)
            && has_place(self.global, &|_| true)
            && quotas_over(job).all(is_within)
    }

    fn is_closed(&self, node: &str, task: u64) -> bool {
        let end = self.tasks[&task].limit.map_or(u64::MAX, |it| self.now + it);
        self.windows.get(node).is_some_and(|it| it.start < end && self.now < it.end)
    }

    /// The GPUs that a task would hold, if it could start now where the policy puts it.
    fn could_start(&self, task: u64) -> Option<Total> {
        let facts = &self.tasks[&task];
        (self.is_ready(task) && !(facts.is_protected && self.team(task).is_some())).then_some(())?;
        facts.ways.iter().find_map(|way| {
            let mut cluster = self.mirror.clone();
            self.windows
                .keys()
                .filter(|it| self.is_closed(it, task))
                .for_each(|it| cluster.drain(it).unwrap());
            let room = cluster.place_gang(way).ok()?;
            Some(cost(&cluster, &room)).filter(|&it| self.is_within_limits(task, it)).map(|it| it.0)
        })
    }

    fn may_be_stopped(&self, task: u64) -> bool {
        let Facts { is_protected, min_run_time, .. } = self.tasks[&task];
        !is_protected && self.runs[&task].since + min_run_time <= self.now
    }

    /// A copy in which no other task waits.
    fn alone(&self, task: u64) -> Self {
        let mut trial = self.trial();
        self.waiting().into_iter().filter(|&it| it != task).for_each(|it| trial.pause(it, true));
        trial
    }

    fn stop(&mut self, is_chosen: impl Fn(u64, &Run) -> bool) {
        let chosen =
            Vec::from_iter(self.runs.iter().filter(|it| is_chosen(*it.0, it.1)).map(|it| *it.0));
        chosen.into_iter().for_each(|task| self.finish(task, Outcome::Preempted));
    }
}

impl Lab {
    /// Promise 1: every start is in free room, within its limits and maxima, and at a time that it may.
    pub(super) fn dispatch(&mut self) -> Vec<u64> {
        let now = seconds(self.now);
        let started = self.both(|queue| {
            let started = queue.dispatch_at(now);
            let rows = started.iter().map(|it| queue.task(it.task()).unwrap());
            Vec::from_iter(rows.map(|it| {
                (
                    it.id().number(),
                    Vec::from_iter(it.holdings().map(|it| (it.0.to_owned(), it.1.clone()))),
                )
            }))
        });
        for (task, holdings) in &started {
            let mut room = Vec::new();
            for (name, holding) in holdings {
                let node = self.mirror.node(name).unwrap();
                let host = node.host().snapshot();
                let mut broken =
                    host.resource("gpu").unwrap().addresses().iter().filter(|it| !it.is_enabled());
                assert!(
                    broken.all(|card| holding.addresses("mem").all(|it| it != card.name())),
                    "{task} has a broken card"
                );
                assert!(
                    !node.is_drained() && !self.is_closed(name, *task),
                    "{task} is on a closed node"
                );
                room.push(self.mirror.restore(name, holding).expect("the room is free"));
            }
            let cost = cost(&self.mirror, &room);
            assert!(
                self.is_ready(*task) && self.is_within_limits(*task, cost),
                "{task} may not start"
            );
            self.runs.insert(*task, Run { since: self.now, room, is_stopping: false });
            self.advised.remove(task);
            self.seen.starts += 1;
        }
        started.into_iter().map(|it| it.0).collect()
    }

    /// Promise 2: a task that could start waits only for other waiting tasks. And promise 7, for `Turn`.
    pub(super) fn dispatch_and_check(&mut self) {
        let waits = self.both(|it| {
            Vec::from_iter(
                it.tasks().map(|it| (it.id().number(), it.place(), it.wait() == Some(&Wait::Turn))),
            )
        });
        let started = BTreeSet::from_iter(self.dispatch());
        assert_eq!(
            started,
            waits.iter().filter(|it| it.2).map(|it| it.0).collect(),
            "whose turn it was"
        );
        let mut places = Vec::from_iter(waits.iter().filter_map(|it| it.1));
        places.sort_unstable();
        assert!(places.iter().copied().eq(1..=places.len() as u64), "places count from 1");
        for task in self.waiting().into_iter().filter(|it| !self.advised.contains(it)) {
            if self.could_start(task).is_some() {
                assert_eq!(self.alone(task).dispatch(), [task], "{task} waits for nobody");
            } else {
                self.alone(task).check_victims_of(task);
            }
        }
    }

    /// Promises 5 and 6, for a task that waits alone and does not fit.
    fn check_victims_of(mut self, task: u64) {
        self.stop(|_, run| run.is_stopping);
        self.waiting().into_iter().filter(|&it| it != task).for_each(|it| self.pause(it, true));
        if !self.dispatch().is_empty() {
            return;
        }
        let mut cleared = self.trial();
        cleared.stop(|other, _| {
            self.team(other).is_none()
                && self.may_be_stopped(other)
                && JOBS[self.tasks[&other].job].0.is_none()
        });
        let is_covered = |gpus: Total| {
            self.team(task).is_some_and(|it| {
                !gpus.is_zero() && self.held(it).0 + gpus <= self.quotas[it].guarantee.into()
            })
        };
        let is_owed = self.is_within_limits(task, Default::default())
            && cleared.could_start(task).is_some_and(is_covered);
        let victims = self.preempt_and_check();
        assert!(
            !is_owed || !victims.is_empty(),
            "{task} fits its guarantee, and borrowers have its room"
        );
        self.seen.reclaims += u64::from(is_owed);
        for &spare in victims.iter().filter(|_| self.team(task).is_none()) {
            let mut trial = self.trial();
            trial.stop(|other, _| other != spare && victims.contains(&other));
            assert_eq!(
                trial.could_start(task),
                None,
                "{task} does not need {spare} of {victims:?}"
            );
        }
    }

    /// Promise 6: once all who were named have gone, every task that they were named for starts.
    pub(super) fn preempt_and_check(&mut self) -> BTreeSet<u64> {
        let advice = self.both(|it| {
            let all = it.preempt().into_iter();
            Vec::from_iter(all.map(|it| {
                (
                    it.task().number(),
                    Vec::from_iter(it.victims().iter().map(|it| it.task().number())),
                    it.is_reclaim(),
                )
            }))
        });
        let mut victims = BTreeSet::new();
        for &victim in advice.iter().flat_map(|it| &it.1) {
            assert!(victims.insert(victim) && self.may_be_stopped(victim), "{victim} is named");
        }
        // A task whose victims are all named for others, or are stopping, is not listed.
        if !victims.is_empty() || self.runs.values().any(|run| run.is_stopping) {
            self.advised.extend(self.waiting());
        }
        let mut trial = self.trial();
        trial.stop(|task, run| run.is_stopping || victims.contains(&task));
        let started = trial.dispatch();
        assert!(
            advice.iter().all(|it| started.contains(&it.0)),
            "of {advice:?}, only {started:?} start"
        );
        self.seen.victims += victims.len() as u64;
        self.seen.reclaims += advice.iter().filter(|it| it.2).count() as u64;
        victims
    }

    /// Promise 6: following advice comes to an end.
    pub(super) fn check_preemption_settles(&mut self) {
        let is_settled = (0..100).any(|_| {
            self.stop(|_, run| run.is_stopping);
            self.dispatch();
            let victims = self.preempt_and_check();
            self.stop(|task, _| victims.contains(&task));
            victims.is_empty()
        });
        assert!(is_settled, "preemption cycles");
        self.advised.clear();
    }

    /// Promise 7: if every task runs to its limit and nothing arrives, each starts when it was expected to.
    pub(super) fn check_forecasts(&mut self) {
        self.tick();
        let expected = self.both(|it| {
            BTreeMap::from_iter(
                it.tasks().filter_map(|it| Some((it.id().number(), it.expected_start()?))),
            )
        });
        let (mut trial, mut starts) = (self.trial(), BTreeMap::new());
        let last = expected.values().max().map_or(self.now, |it| it.as_secs()) + 12;
        while trial.now < last && self.backfill.is_some() {
            let started = trial.tick();
            starts.extend(started.into_iter().map(|task| (task, seconds(trial.now))));
        }
        assert_eq!(expected, starts, "when tasks start");
        self.seen.forecasts += starts.len() as u64;
    }

    /// Promises 3 and 4: beside a flood of small tasks that never lets up, every task starts that could on
    /// an idle cluster, and the flood does not stop.
    pub(super) fn check_nobody_starves(&mut self) {
        let mut lab = self.trial();
        for task in Vec::from_iter(lab.waiting().into_iter().chain(lab.runs.keys().copied())) {
            if lab.state(task) != TaskState::Cancelled {
                lab.tasks.get_mut(&task).unwrap().limit = Some(3);
                lab.update(task, |it| it.priority(0).time_limit(seconds(3)));
            }
        }
        let mut idle = lab.trial();
        idle.stop(|_, _| true);
        idle.windows.clear();
        let mut owed = BTreeSet::from_iter(
            lab.waiting().into_iter().filter(|&it| idle.could_start(it).is_some()),
        );
        let (count, mut flood) = (owed.len() as u64, Vec::new());
        for round in 0.. {
            if owed.is_empty() {
                break;
            }
            assert!(round < 2000, "tasks {owed:?} starve");
            for length in (flood.len()..4).map(|it| 2 + (it as u64 + round) % 4) {
                let ways = vec![Request::new().with("gpu", 1).into()];
                let (limit, after) = (Some(length), None);
                let facts = Facts {
                    job: 0,
                    ways,
                    limit,
                    not_before: 0,
                    min_run_time: 0,
                    is_paused: false,
                    is_protected: false,
                    after,
                };
                flood.push(lab.submit(facts, Some(0), 1));
            }
            let started = lab.tick();
            owed.retain(|it| !started.contains(it));
            flood.retain(|it| !started.contains(it));
            let has_windows = lab.windows.values().any(|it| lab.now < it.end);
            if lab.runs.is_empty() && !has_windows && lab.backfill != Some(Backfill::Strict) {
                let why = Vec::from_iter(
                    owed.iter().map(|&it| lab.queue.why_waiting(id(&lab.queue, it))),
                );
                assert!(owed.is_empty(), "nothing runs, and tasks {owed:?} wait: {why:?}");
            }
        }
        self.seen.outlasted_a_flood += count;
    }
}
