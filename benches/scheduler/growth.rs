//! Workloads whose cost could grow faster than their size. Each sets a scheduler up, and returns the
//! work to be timed.

use fastrand::Rng;
use slotwise::autoscale::nodes_needed_by;
use slotwise::cluster::{Cluster, Node, Policy};
use slotwise::scheduler::{Job, JobId, Limit, Outcome, SLOTS, Scheduler, slots};
use slotwise::{Allocator, Amount, Pool, Request};

use crate::workloads::{cluster, gpu_host, slots_host};

pub(crate) type Work = Box<dyn FnOnce()>;
pub(crate) type Case = (&'static str, fn(usize) -> Work);

pub(crate) const CASES: [Case; 6] = [
    ("4n tasks, pinned to n nodes", pinned),
    ("4n tasks, each for two racks of 4 nodes", labelled),
    ("n jobs, under a shared limit and one per user", limited),
    ("n nodes and 15n distinct requests", distinct),
    ("the same, for the half of the nodes that has a label", distinct_and_labelled),
    ("nodes needed, n nodes whose memory differs", needed),
];

/// Submits the tasks, and ends one at random after each dispatch until all have run.
pub(crate) fn run_all(mut scheduler: Scheduler, tasks: Vec<(JobId, Request)>) -> Work {
    Box::new(move || {
        for (job, request) in &tasks {
            scheduler.submit(*job, request).unwrap();
        }
        let (mut running, mut rng) = (scheduler.dispatch(), Rng::with_seed(1));
        while let Some(at) = rng.choice(0..running.len()) {
            scheduler.finish(running.swap_remove(at).attempt(), Outcome::Succeeded).unwrap();
            running.extend(scheduler.dispatch());
        }
        assert_eq!(scheduler.counts().succeeded().tasks(), tasks.len() as u64);
    })
}

fn in_racks(nodes: usize) -> (Scheduler, JobId) {
    let mut scheduler = Scheduler::new(Cluster::new(Policy::first_fit()));
    let host = Allocator::builder().quantity(SLOTS, 1).build().unwrap();
    for at in 0..nodes {
        let node = Node::new(host.clone()).label("rack", (at / 4).to_string());
        scheduler.add_node(at.to_string(), node).unwrap();
    }
    let job = scheduler.add_job("job", Job::new()).unwrap();
    (scheduler, job)
}

fn pinned(nodes: usize) -> Work {
    let (scheduler, job) = in_racks(nodes);
    let task = |at: usize| (job, slots(1).on_node((at % nodes).to_string()));
    run_all(scheduler, (0..4 * nodes).map(task).collect())
}

fn labelled(nodes: usize) -> Work {
    let ((scheduler, job), mut rng) = (in_racks(nodes), Rng::with_seed(2));
    let task =
        |_| (job, slots(1).on_label("rack", [(); 2].map(|()| rng.usize(..nodes / 4).to_string())));
    run_all(scheduler, (0..4 * nodes).map(task).collect())
}

fn limited(jobs: usize) -> Work {
    let mut scheduler = Scheduler::new(cluster(Policy::first_fit(), 10, &slots_host()));
    scheduler.set_limit(Limit::Named("shared"), Some(20)).unwrap();
    let tasks = (0..jobs).flat_map(|at| {
        let user = format!("user {}", at / 2);
        scheduler.set_limit(Limit::Named(&user), Some(2)).unwrap();
        let job = Job::new().limited_by("shared").limited_by(user);
        vec![(scheduler.add_job(at.to_string(), job).unwrap(), slots(1)); 4]
    });
    let tasks = tasks.collect();
    run_all(scheduler, tasks)
}

pub(crate) fn gpu_request(rng: &mut Rng) -> Request {
    let gpu = [1, 2, 4, 4, 8, 16, 32][rng.usize(..7)];
    let request = Request::new().with("gpu", Amount::ratio(gpu, 4).unwrap());
    request.with("cpu", rng.u64(1..12)).with("memory", rng.u64(1..48 << 10) << 20)
}

fn distinct(nodes: usize) -> Work {
    let mut scheduler = Scheduler::new(cluster(Policy::first_fit(), nodes, &gpu_host()));
    let (job, mut rng) = (scheduler.add_job("job", Job::new()).unwrap(), Rng::with_seed(3));
    run_all(scheduler, (0..15 * nodes).map(|_| (job, gpu_request(&mut rng))).collect())
}

fn distinct_and_labelled(nodes: usize) -> Work {
    let mut scheduler = Scheduler::new(Cluster::new(Policy::first_fit()));
    for at in 0..nodes {
        let node = Node::new(gpu_host()).label("model", ["old", "new"][at % 2]);
        scheduler.add_node(at.to_string(), node).unwrap();
    }
    let (job, mut rng) = (scheduler.add_job("job", Job::new()).unwrap(), Rng::with_seed(3));
    let task = |_| (job, gpu_request(&mut rng).on_label("model", ["new"]));
    run_all(scheduler, (0..15 * nodes).map(task).collect())
}

fn needed(nodes: usize) -> Work {
    let mut scheduler = Scheduler::new(Cluster::new(Policy::fair()));
    for at in 0..nodes as u64 {
        let host = Allocator::builder().pool("gpu", Pool::numbered(8)).quantity("cpu", 96);
        let host = host.quantity("memory", (384 << 30) - (at << 12)).build().unwrap();
        scheduler.add_node(at.to_string(), host).unwrap();
    }
    let (job, mut rng) = (scheduler.add_job("job", Job::new()).unwrap(), Rng::with_seed(4));
    for tasks in [nodes, 4 * nodes] {
        let _ = scheduler.dispatch();
        for _ in 0..tasks {
            scheduler.submit(job, &gpu_request(&mut rng)).unwrap();
        }
    }
    Box::new(move || assert!(nodes_needed_by(&scheduler, gpu_host()).to_add() > 0))
}
