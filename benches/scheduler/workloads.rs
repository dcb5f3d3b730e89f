//! The same stream of tasks through a bare `Cluster` and through a `Scheduler`.

use std::collections::VecDeque;

use slotwise::cluster::{Cluster, Policy};
use slotwise::scheduler::{Job, JobId, Limit, Outcome, SLOTS, Scheduler, slots};
use slotwise::{Allocator, Amount, Pool, Request};

pub(crate) fn slots_host() -> Allocator {
    Allocator::builder().quantity(SLOTS, 8).build().unwrap()
}

pub(crate) fn gpu_host() -> Allocator {
    let host = Allocator::builder().pool("gpu", Pool::numbered(8)).quantity("cpu", 96);
    host.quantity("memory", 384 << 30).build().unwrap()
}

pub(crate) fn cluster(policy: Policy, nodes: usize, host: &Allocator) -> Cluster {
    let mut cluster = Cluster::new(policy);
    (0..nodes).for_each(|node| cluster.add_node(format!("node-{node}"), host.clone()).unwrap());
    cluster
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Limits {
    None,
    /// On each job, on all of them by name, and globally. They are counted but never reached.
    EveryKind,
}

pub(crate) fn jobs(scheduler: &mut Scheduler, count: usize, limits: Limits) -> Vec<JobId> {
    let mut job = Job::new();
    if limits == Limits::EveryKind {
        scheduler.set_limit(Limit::Global, Some(100_000)).unwrap();
        scheduler.set_limit(Limit::Named("shared"), Some(100_000)).unwrap();
        job = job.max_parallel(10_000).limited_by("shared");
    }
    (0..count).map(|at| scheduler.add_job(at.to_string(), job.clone()).unwrap()).collect()
}

pub(crate) struct Workload {
    pub(crate) name: &'static str,
    cluster: Cluster,
    requests: Vec<Request>,
    jobs: usize,
    limits: Limits,
    /// How many tasks are kept running.
    population: usize,
    /// How many are kept waiting, for want of room.
    backlog: usize,
}

impl Workload {
    pub(crate) fn all() -> [Self; 5] {
        let slotted = |name, policy, jobs, limits| Self {
            name,
            cluster: cluster(policy, 100, &slots_host()),
            requests: vec![slots(1)],
            jobs,
            limits,
            population: 400,
            backlog: 0,
        };
        let gpu = |quarters| {
            let request = Request::new().with("gpu", Amount::ratio(quarters, 4).unwrap());
            request.with("cpu", 2 * quarters).with("memory", quarters << 32)
        };
        let spread = Policy::fair();
        [
            slotted("100 slot nodes, first fit, 1 job", Policy::first_fit(), 1, Limits::None),
            slotted(
                "100 slot nodes, first fit, 30 limited jobs",
                Policy::first_fit(),
                30,
                Limits::EveryKind,
            ),
            Self {
                population: 800,
                backlog: 10_000,
                ..slotted(
                    "the same, full, with 10000 queued",
                    Policy::first_fit(),
                    30,
                    Limits::EveryKind,
                )
            },
            slotted("100 slot nodes, fair, 30 limited jobs", spread, 30, Limits::EveryKind),
            Self {
                name: "1000 GPU nodes, fair, 30 limited jobs",
                cluster: cluster(Policy::fair(), 1000, &gpu_host()),
                requests: [1, 2, 4, 8, 1, 2, 1].map(gpu).to_vec(),
                jobs: 30,
                limits: Limits::EveryKind,
                population: 4000,
                backlog: 0,
            },
        ]
    }

    /// Each step releases the oldest `batch` tasks and places as many.
    pub(crate) fn bare(&self, batch: usize) -> impl FnMut() {
        let (mut cluster, mut requests) = (self.cluster.clone(), self.requests.iter().cycle());
        let place = |request| cluster.place(request).unwrap();
        let mut running: VecDeque<_> = requests.by_ref().take(self.population).map(place).collect();
        move || {
            running.drain(..batch).for_each(|placement| cluster.release(placement).unwrap());
            for request in requests.by_ref().take(batch) {
                running.push_back(cluster.place(request).unwrap());
            }
        }
    }

    /// Each step finishes and forgets the oldest `batch` tasks, submits as many, and dispatches.
    pub(crate) fn scheduled(&self, batch: usize) -> impl FnMut() {
        let mut scheduler = Scheduler::new(self.cluster.clone());
        let jobs = jobs(&mut scheduler, self.jobs, self.limits);
        let mut tasks = (0..jobs.len()).cycle().zip(self.requests.iter().cycle());
        let mut submit = move |scheduler: &mut Scheduler, count| {
            for (job, request) in tasks.by_ref().take(count) {
                scheduler.submit(jobs[job], request).unwrap();
            }
        };
        submit(&mut scheduler, self.population + self.backlog);
        let mut running = VecDeque::from(scheduler.dispatch());
        move || {
            for started in running.drain(..batch) {
                scheduler.finish(started.attempt(), Outcome::Succeeded).unwrap();
                scheduler.forget(started.task()).unwrap();
            }
            submit(&mut scheduler, batch);
            let started = scheduler.dispatch();
            assert_eq!(started.len(), batch);
            running.extend(started);
        }
    }
}
