use std::time::Duration;

use slotwise::cluster::{Cluster, Policy};
use slotwise::scheduler::{
    Job, JobId, Outcome, Quota, SLOTS, Scheduler, Started, Task, TaskId, Wait, slots,
};
use slotwise::{Allocator, Gang, Pool, Request};

pub(crate) fn node(slots: u64) -> Allocator {
    Allocator::builder().quantity(SLOTS, slots).build().unwrap()
}

pub(crate) fn gpu_node(gpus: u32, cpus: u64) -> Allocator {
    Allocator::builder().pool("gpu", Pool::numbered(gpus)).quantity("cpu", cpus).build().unwrap()
}

/// Reads `gpu=0.5,cpu=2`.
pub(crate) fn request(text: &str) -> Request {
    text.parse().unwrap()
}

/// Nodes `n0`, `n1` and so on with these slots, and one job with no limit.
pub(crate) fn pool_under(policy: Policy, nodes: &[u64]) -> (Scheduler, JobId) {
    let mut scheduler = Scheduler::new(Cluster::new(policy));
    for (at, &slots) in nodes.iter().enumerate() {
        scheduler.add_node(format!("n{at}"), node(slots)).unwrap();
    }
    let job = scheduler.add_job("job", Job::new()).unwrap();
    (scheduler, job)
}

pub(crate) fn pool(nodes: &[u64]) -> (Scheduler, JobId) {
    pool_under(Policy::first_fit(), nodes)
}

pub(crate) fn submit(scheduler: &mut Scheduler, job: JobId, widths: &[u64]) -> Vec<TaskId> {
    widths.iter().map(|&width| scheduler.submit(job, &slots(width)).unwrap()).collect()
}

pub(crate) fn job_of(scheduler: &mut Scheduler, name: &str, job: Job, widths: &[u64]) -> JobId {
    let job = scheduler.add_job(name, job).unwrap();
    submit(scheduler, job, widths);
    job
}

pub(crate) fn dispatch(scheduler: &mut Scheduler) -> Vec<TaskId> {
    scheduler.dispatch().into_iter().map(Started::task).collect()
}

pub(crate) fn finish(scheduler: &mut Scheduler, task: TaskId, outcome: Outcome) {
    let attempt = scheduler.running(task).unwrap().expect("it is running").attempt();
    scheduler.finish(attempt, outcome).unwrap();
}

pub(crate) fn succeed(scheduler: &mut Scheduler, task: TaskId) {
    finish(scheduler, task, Outcome::Succeeded);
}

pub(crate) fn why(scheduler: &Scheduler, task: TaskId) -> Wait {
    scheduler.why_waiting(task).unwrap().expect("it is waiting")
}

pub(crate) fn running(scheduler: &Scheduler, job: JobId) -> u64 {
    scheduler.job(job).unwrap().counts().running().tasks()
}

pub(crate) fn node_of(scheduler: &Scheduler, task: TaskId) -> &str {
    let started = scheduler.running(task).unwrap().expect("it is running");
    scheduler.cluster().placement(started.placement()).unwrap().node()
}

/// The node of each member.
pub(crate) fn nodes_of(scheduler: &Scheduler, task: TaskId) -> Vec<&str> {
    let placements = scheduler.placements(task).unwrap().into_iter();
    placements.map(|id| scheduler.cluster().placement(id).unwrap().node()).collect()
}

/// Nodes `n0`, `n1` and so on with these GPUs and 64 cores, and one job with no limit.
pub(crate) fn gpu_pool(nodes: &[u32]) -> (Scheduler, JobId) {
    let (mut scheduler, job) = pool(&[]);
    for (at, &gpus) in nodes.iter().enumerate() {
        scheduler.add_node(format!("n{at}"), gpu_node(gpus, 64)).unwrap();
    }
    (scheduler, job)
}

/// So many members of this width, each on a node of its own.
pub(crate) fn across(nodes: usize, width: u64) -> Gang {
    Gang::new(vec![slots(width); nodes]).on_different_nodes()
}

pub(crate) fn add(scheduler: &mut Scheduler, job: JobId, task: Task) -> TaskId {
    scheduler.submit_task(job, &task).unwrap()
}

/// A quota, and a job of the same name that is charged to it.
pub(crate) fn team(scheduler: &mut Scheduler, name: &str, quota: Quota, widths: &[u64]) -> JobId {
    scheduler.set_quota(name, quota).unwrap();
    job_of(scheduler, name, Job::new().charged_to(name), widths)
}

pub(crate) fn guarantee(slots: u64) -> Quota {
    Quota::new().guarantee(SLOTS, slots)
}

pub(crate) fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn dispatch_at(scheduler: &mut Scheduler, now: u64) -> Vec<TaskId> {
    scheduler.dispatch_at(seconds(now)).into_iter().map(Started::task).collect()
}

/// One for each seed. `SLOTWISE_SEEDS` sets how many there are, for a longer search.
pub(crate) fn generators(seeds: u64) -> impl Iterator<Item = fastrand::Rng> {
    let seeds = std::env::var("SLOTWISE_SEEDS").map_or(seeds, |text| text.parse().unwrap());
    (0..seeds).inspect(|seed| println!("seed {seed}")).map(fastrand::Rng::with_seed)
}
