//! A lab that drives a scheduler, with its own account of what it has asked for and what is in use.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::Range;
use std::time::Duration;

use slotwise::cluster::{Node, PlacementId};
use slotwise::devices::Partitions;
use slotwise::scheduler::{
    Backfill, Dependency, Job, Limit, Outcome, Quota, Scheduler, Task, TaskId, TaskState,
};
use slotwise::{Allocator, Amount, Change, Cluster, Gang, Policy, Pool, Request};

use super::Dice;

const ASKS: [&str; 16] = [
    "gpu=1",
    "gpu=1,cpu=4",
    "gpu=2",
    "gpu=4",
    "gpu=1/2",
    "gpu=3/4,cpu=1",
    "cpu=4",
    "cpu=1,ram=2000",
    "cpu=1,ram=5000",
    "cpu=1,ram=7000",
    "mem=50000units",
    "mem=20000units",
    "mem=40000units,cpu=2",
    "mem=2x30000units",
    "mig=1g.10gb",
    "mig=3g.40gb",
];

/// Each quota, and the one that it is within. Only the two teams may have a guarantee.
pub(super) const QUOTAS: [(&str, Option<usize>); 5] =
    [("lab", None), ("vision", Some(0)), ("speech", Some(0)), ("pat", Some(1)), ("sam", Some(1))];
/// The quota of each job, and whether it is under the named limit.
pub(super) const JOBS: [(Option<usize>, bool); 6] = [
    (None, false),
    (Some(3), false),
    (Some(3), true),
    (Some(4), false),
    (Some(2), false),
    (None, true),
];

/// How often a history has done the things that the promises are about.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Seen {
    pub(crate) starts: u64,
    pub(crate) victims: u64,
    pub(crate) reclaims: u64,
    pub(crate) forecasts: u64,
    pub(crate) outlasted_a_flood: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Terms {
    pub(super) guarantee: u64,
    pub(super) gpus: Option<u64>,
    pub(super) memory: Option<u64>,
}

#[derive(Clone)]
pub(super) struct Facts {
    pub(super) job: usize,
    pub(super) ways: Vec<Gang>,
    pub(super) limit: Option<u64>,
    pub(super) not_before: u64,
    pub(super) min_run_time: u64,
    pub(super) is_paused: bool,
    pub(super) is_protected: bool,
    pub(super) after: Option<u64>,
}

#[derive(Clone)]
pub(super) struct Run {
    pub(super) since: u64,
    pub(super) room: Vec<PlacementId>,
    pub(super) is_stopping: bool,
}

/// Tasks are known by their numbers, and times are in seconds.
#[derive(Clone)]
pub(super) struct Lab {
    pub(super) queue: Scheduler,
    /// It is restarted now and then. A trial has none.
    twin: Option<Scheduler>,
    restart: fn(&Scheduler) -> Scheduler,
    /// What is really in use.
    pub(super) mirror: Cluster,
    pub(super) backfill: Option<Backfill>,
    pub(super) quotas: [Terms; QUOTAS.len()],
    pub(super) job_limits: [Option<u64>; JOBS.len()],
    pub(super) licence: Option<u64>,
    pub(super) global: Option<u64>,
    pub(super) windows: BTreeMap<String, Range<u64>>,
    pub(super) tasks: BTreeMap<u64, Facts>,
    pub(super) runs: BTreeMap<u64, Run>,
    /// The waiting tasks that `preempt` may be making room for.
    pub(super) advised: BTreeSet<u64>,
    pub(super) now: u64,
    pub(super) seen: Seen,
}

pub(super) fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(super) fn id(queue: &Scheduler, task: u64) -> TaskId {
    queue.find_task(task).unwrap()
}

impl Lab {
    pub(super) fn new(dice: &mut Dice<'_>, restart: fn(&Scheduler) -> Scheduler) -> Self {
        let policy = dice.pick(&[Policy::first_fit(), Policy::fair(), Policy::bin_packing()]);
        let queue = Scheduler::new(Cluster::new(policy.clone()));
        let (quotas, job_limits, windows, tasks, runs, advised, seen) = Default::default();
        let (twin, mirror, backfill, licence, global) =
            (Some(queue.clone()), Cluster::new(policy), None, None, None);
        #[rustfmt::skip]
        let mut lab = Self {
            queue, twin, restart, mirror, backfill, quotas, job_limits, licence, global, windows, tasks,
            runs, advised, now: 0, seen,
        };
        lab.set_backfill(dice);
        (0..=dice.below(4)).for_each(|at| lab.add_node(at, dice));
        lab.both(|it| it.set_limit(Limit::Named("licence"), None)).unwrap();
        for quota in 0..QUOTAS.len() {
            let guarantee = if matches!(quota, 1 | 2) { dice.pick(&[0, 1, 2, 4]) } else { 0 };
            lab.set_quota(quota, Terms { guarantee, ..Terms::default() }, None);
        }
        for (at, (quota, is_limited)) in JOBS.into_iter().enumerate() {
            let job = quota.into_iter().fold(Job::new(), |job, it| job.charged_to(QUOTAS[it].0));
            let job = if is_limited { job.limited_by("licence") } else { job };
            lab.both(|it| it.add_job(at.to_string(), job.clone()).is_ok());
        }
        lab.dispatch();
        lab
    }

    /// A copy to try things on.
    pub(super) fn trial(&self) -> Self {
        Self { twin: None, ..self.clone() }
    }

    /// Promise 8: the twin answers every call as the scheduler that was never restarted does.
    pub(super) fn both<T: PartialEq + Debug>(&mut self, call: impl Fn(&mut Scheduler) -> T) -> T {
        let answer = call(&mut self.queue);
        self.twin
            .iter_mut()
            .for_each(|twin| assert_eq!(call(twin), answer, "a restart is invisible"));
        answer
    }

    pub(super) fn play(&mut self, dice: &mut Dice<'_>) {
        let (kind, restarts) = (dice.below(64), dice.below(4) == 0);
        let (running, live) = (Vec::from_iter(self.runs.keys().copied()), self.live());
        match kind {
            0..20 => self.submit_any(dice),
            20..33 => {
                self.dispatch_and_check();
                self.tick();
            }
            33..39 => {
                let outcomes =
                    [Outcome::Succeeded, Outcome::Failed, Outcome::Requeue, Outcome::Preempted];
                let outcome = dice.pick(&outcomes);
                dice.pick_any(&running).into_iter().for_each(|it| self.finish(it, outcome));
            }
            39..44 => drop(self.preempt_and_check()),
            44..46 => self.check_preemption_settles(),
            46..49 => dice.pick_any(&live).into_iter().for_each(|it| self.cancel(it)),
            49..53 => dice.pick_any(&live).into_iter().for_each(|it| self.update_any(it, dice)),
            53..58 => self.change_node(dice),
            _ => self.change_settings(dice),
        }
        if restarts {
            self.twin = self.twin.as_ref().map(self.restart);
            self.twin.iter().for_each(Scheduler::audit);
            self.both(|it| it.counts());
        }
        self.queue.audit();
    }

    pub(super) fn state(&self, task: u64) -> TaskState {
        self.queue.state(id(&self.queue, task)).unwrap()
    }

    pub(super) fn waiting(&self) -> Vec<u64> {
        self.tasks.keys().copied().filter(|&it| self.state(it) == TaskState::Active).collect()
    }

    fn live(&self) -> Vec<u64> {
        let is_live = |&it: &u64| matches!(self.state(it), TaskState::Active | TaskState::Running);
        self.tasks.keys().copied().filter(is_live).collect()
    }

    fn submit_any(&mut self, dice: &mut Dice<'_>) {
        let way = |dice: &mut Dice<'_>| {
            let request: Request = dice.pick(&ASKS).parse().unwrap();
            match dice.below(12) {
                0 => Gang::new(vec![request; 2]),
                1 => Gang::new(vec![request; 3]).on_different_nodes(),
                2 => Gang::new([request, "cpu=2".parse().unwrap()]).within("rack"),
                3 => request.on_label("rack", ["0"]).into(),
                4 => request.on_node("n1").into(),
                _ => request.into(),
            }
        };
        let (job, mut ways, odd) = (dice.below(JOBS.len()), vec![way(dice)], dice.below(24));
        let (limit, priority) =
            (dice.pick(&[None, Some(1), Some(2), Some(3), Some(5), Some(8)]), dice.below(5));
        ways.extend((odd < 4).then(|| way(dice)));
        let facts = Facts {
            job,
            ways,
            limit,
            not_before: if odd == 4 { self.now + 3 } else { 0 },
            min_run_time: if odd == 5 { 2 } else { 0 },
            is_paused: odd == 6,
            is_protected: matches!(odd, 7 | 8),
            after: dice
                .pick_any(&Vec::from_iter(self.tasks.keys().copied()))
                .filter(|_| matches!(odd, 9 | 10)),
        };
        self.submit(facts, (priority < 2).then_some(2 * priority as i32), odd as u32 % 3 + 1);
    }

    pub(super) fn submit(&mut self, facts: Facts, priority: Option<i32>, cost: u32) -> u64 {
        let task = match facts.ways[0].members() {
            [request] => Task::new(&request.clone().tagged("mine")),
            _ => Task::gang(facts.ways[0].clone()),
        };
        let task = facts.ways[1..].iter().cloned().fold(task, Task::or_gang).stop_cost(cost);
        let task = facts.limit.map(seconds).into_iter().fold(task, Task::time_limit);
        let task = priority.into_iter().fold(task, Task::priority).paused(facts.is_paused);
        let task =
            task.not_before(seconds(facts.not_before)).min_run_time(seconds(facts.min_run_time));
        let task = if facts.is_protected { task.protected() } else { task };
        let number = self.both(|it| {
            let wait_for = |task: Task, other| task.after(id(it, other), Dependency::End);
            let task = facts.after.into_iter().fold(task.clone(), wait_for);
            it.submit_task(it.find_job(&facts.job.to_string()).unwrap(), &task).unwrap().number()
        });
        self.tasks.insert(number, facts);
        number
    }

    fn update_any(&mut self, task: u64, dice: &mut Dice<'_>) {
        let (kind, value) = (dice.below(3), dice.below(4));
        match kind {
            0 => self.pause(task, value == 0),
            1 => self.update(task, |it| it.priority(value as i32)),
            _ => {
                self.tasks.get_mut(&task).unwrap().limit = Some(1 + 2 * value as u64);
                self.update(task, |it| it.time_limit(seconds(1 + 2 * value as u64)));
            }
        }
    }

    pub(super) fn update(&mut self, task: u64, change: impl Fn(Task) -> Task) {
        self.both(|it| it.update(id(it, task), &change).unwrap());
    }

    pub(super) fn pause(&mut self, task: u64, is_paused: bool) {
        self.tasks.get_mut(&task).unwrap().is_paused = is_paused;
        self.update(task, |it| it.paused(is_paused));
    }

    pub(super) fn cancel(&mut self, task: u64) {
        self.both(|it| it.cancel(id(it, task)).unwrap());
        self.runs.get_mut(&task).into_iter().for_each(|run| run.is_stopping = true);
    }

    pub(super) fn finish(&mut self, task: u64, outcome: Outcome) {
        self.both(|it| {
            it.finish(it.running(id(it, task)).unwrap().unwrap().attempt(), outcome).unwrap()
        });
        self.runs
            .remove(&task)
            .unwrap()
            .room
            .iter()
            .for_each(|&it| self.mirror.release(it).unwrap());
    }

    /// One second of the manual's loop. Returns what started.
    pub(super) fn tick(&mut self) -> Vec<u64> {
        self.now += 1;
        let now = self.now;
        let overdue = self.both(|it| {
            BTreeSet::from_iter(it.overdue(seconds(now)).iter().map(|it| it.task().number()))
        });
        let is_due = |(task, run): &(&u64, &Run)| {
            run.is_stopping || self.tasks[task].limit.is_some_and(|it| run.since + it <= now)
        };
        assert_eq!(
            overdue,
            self.runs.iter().filter(is_due).map(|it| *it.0).collect(),
            "who is overdue"
        );
        overdue.into_iter().for_each(|task| self.finish(task, Outcome::Succeeded));
        self.dispatch()
    }

    fn add_node(&mut self, at: usize, dice: &mut Dice<'_>) {
        let cards = dice.pick::<&[u32]>(&[&[80; 4], &[80; 4], &[40, 80, 40, 80], &[80, 40]]);
        let gpus =
            Pool::numbered(cards.len() as u32).capacity("mem", cards.iter().map(|it| it * 1000));
        let host = Allocator::builder().pool("gpu", gpus).quantity("cpu", 8).quantity("ram", 8000);
        let host = if at.is_multiple_of(2) && cards.len() > 2 {
            host.pool("mig", Pool::numbered(1).partitions(Partitions::h100()))
        } else {
            host
        };
        let node = Node::new(host.build().unwrap()).label("rack", (at / 2).to_string());
        self.both(|it| it.add_node(format!("n{at}"), node.clone())).unwrap();
        self.mirror.add_node(format!("n{at}"), node).unwrap();
    }

    fn change_node(&mut self, dice: &mut Dice<'_>) {
        let (at, kind, value) = (dice.below(4), dice.below(7), dice.below(4) as u64);
        let (name, card) = (format!("n{at}"), (value % 2).to_string());
        match kind {
            _ if self.mirror.node(&name).is_none() => self.add_node(at, dice),
            0 => {
                self.both(|it| {
                    Vec::from_iter(it.remove_node(&name).unwrap().iter().map(ToString::to_string))
                });
                self.mirror.remove_node(&name).unwrap();
                self.windows.remove(&name);
                for run in self.runs.values_mut() {
                    run.is_stopping |=
                        run.room.extract_if(.., |it| self.mirror.placement(*it).is_err()).count()
                            > 0;
                }
                self.runs.retain(|_, run| !run.room.is_empty());
            }
            1 | 2 => {
                let change = if kind == 1 {
                    Change::disable("gpu", &card)
                } else {
                    Change::enable("gpu", &card)
                };
                self.both(|it| it.apply(&name, &change)).unwrap();
                self.mirror.apply(&name, &change).unwrap();
            }
            3 => self.both(|it| it.drain(&name)).and(self.mirror.drain(&name)).unwrap(),
            4 => self.both(|it| it.resume(&name)).and(self.mirror.resume(&name)).unwrap(),
            _ => {
                let window = self.now + 2 * value..self.now + 2 * value + 3;
                self.both(|it| it.set_windows(&name, [seconds(window.start)..seconds(window.end)]))
                    .unwrap();
                self.windows.insert(name, window);
            }
        }
    }

    fn set_backfill(&mut self, dice: &mut Dice<'_>) {
        let rules = [Backfill::Strict, Backfill::Easy, Backfill::Depth(2), Backfill::Conservative];
        let backfill = rules.get(dice.below(6)).copied();
        self.both(|it| it.set_backfill(backfill));
        self.backfill = backfill;
    }

    fn set_quota(&mut self, at: usize, terms: Terms, weight: Option<u32>) {
        let (name, parent) = QUOTAS[at];
        let quota = parent.into_iter().fold(Quota::new(), |quota, it| quota.within(QUOTAS[it].0));
        let quota = weight.into_iter().fold(quota, Quota::weight).guarantee("gpu", terms.guarantee);
        let quota = terms.gpus.into_iter().fold(quota, |quota, it| quota.max("gpu", it));
        let quota =
            terms.memory.into_iter().fold(quota, |quota, it| quota.max("mem", Amount::units(it)));
        self.both(|it| it.set_quota(name, quota.clone())).unwrap();
        self.quotas[at] = terms;
    }

    fn change_settings(&mut self, dice: &mut Dice<'_>) {
        let (kind, job) = (dice.below(10), dice.below(JOBS.len()));
        let (limit, name) =
            (dice.pick(&[None, None, Some(0), Some(1), Some(2), Some(4)]), job.to_string());
        match kind {
            0 => self.set_backfill(dice),
            1 => self.both(|it| it.set_half_life(limit.map(|it| seconds(5 * it)))),
            2 => self.both(|it| {
                it.set_priority(it.find_job(&name).unwrap(), limit.unwrap_or(0) as i32).unwrap()
            }),
            3 => {
                self.job_limits[job] = limit;
                self.both(|it| {
                    it.set_limit(Limit::Job(it.find_job(&name).unwrap()), limit).unwrap()
                });
            }
            4 => {
                self.licence = limit;
                self.both(|it| it.set_limit(Limit::Named("licence"), limit).unwrap());
            }
            5 => {
                let global = limit.map(|it| it + 3);
                self.both(|it| it.set_limit(Limit::Global, global).unwrap());
                self.global = global;
            }
            _ => {
                let at = dice.below(QUOTAS.len());
                let guarantee = if matches!(at, 1 | 2) { dice.pick(&[0, 1, 2, 4]) } else { 0 };
                let (gpus, memory) = (
                    limit.map(|it| it.max(guarantee)),
                    dice.pick(&[None, None, Some(60_000), Some(200_000)]),
                );
                self.set_quota(
                    at,
                    Terms { guarantee, gpus, memory },
                    dice.pick(&[None, Some(1), Some(3)]),
                );
            }
        }
    }
}
