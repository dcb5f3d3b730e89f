//! The calls that a daemon or its queue page repeats, on a full cluster with ten tasks queued for each node.
//!
//! There are 20 teams with guarantees, a user with a maximum for each 20 nodes, two jobs for each user, two
//! priorities, and seven sizes of task. One task in 50 is a gang of four whole nodes within a rack.

use std::hint::black_box;
use std::time::{Duration, Instant};

use fastrand::Rng;
use slotwise::autoscale::nodes_needed_by;
use slotwise::cluster::{Cluster, Node, Policy};
use slotwise::scheduler::{Backfill, Job, JobId, Outcome, Quota, Scheduler, Started, Task, TaskId};
use slotwise::{Allocator, Amount, Gang, Pool, Request};

const TEAMS: u64 = 20;
const ROUNDS: usize = 41;

pub(crate) const CALLS: [&str; 11] = [
    "the first dispatch, which fills the cluster",
    "dispatch after one exit",
    "preempt after one exit",
    "preempt for one urgent task",
    "both, when only the clock has moved",
    "why_waiting, after a change",
    "tasks, after a change",
    "tasks, again",
    "snapshot",
    "nodes_needed_by",
    "clone, which Shared::tasks does under the lock",
];

fn host() -> Allocator {
    let host = Allocator::builder().pool("gpu", Pool::numbered(8)).quantity("cpu", 96);
    host.quantity("memory", 768 << 30).build().unwrap()
}

fn quarters(count: u64) -> Request {
    let request = Request::new().with("gpu", Amount::ratio(count, 4).unwrap());
    request.with("cpu", 2 * count).with("memory", count << 34)
}

fn millis<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let answer = black_box(work());
    (start.elapsed().as_secs_f64() * 1e3, answer)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub(crate) struct Daemon {
    queue: Scheduler,
    jobs: Vec<JobId>,
    running: Vec<Started>,
    rng: Rng,
    now: Duration,
    first_dispatch: f64,
}

impl Daemon {
    pub(crate) fn new(nodes: u64, backfill: Option<Backfill>) -> Self {
        let mut queue = Scheduler::new(Cluster::new(Policy::bin_packing()));
        queue.set_backfill(backfill);
        for at in 0..nodes {
            queue
                .add_node(at.to_string(), Node::new(host()).label("rack", (at / 20).to_string()))
                .unwrap();
        }
        for team in 0..TEAMS {
            queue
                .set_quota(
                    &format!("team {team}"),
                    Quota::new().guarantee("gpu", 6 * nodes / TEAMS),
                )
                .unwrap();
        }
        let mut jobs = Vec::new();
        for user in 0..nodes / 20 {
            let (name, team) = (format!("user {user}"), format!("team {}", user % TEAMS));
            queue
                .set_quota(
                    &name,
                    Quota::new().within(team).max("gpu", [64, 256, 512][user as usize % 3]),
                )
                .unwrap();
            for job in 0..2 {
                let settings =
                    Job::new().charged_to(&name).priority(i32::from((user + job) % 7 == 0));
                jobs.push(queue.add_job(format!("{user}.{job}"), settings).unwrap());
            }
        }
        let (running, rng, now) = (Vec::new(), Rng::with_seed(nodes), Duration::ZERO);
        let mut daemon = Self { queue, jobs, running, rng, now, first_dispatch: 0.0 };
        (0..10 * nodes).for_each(|_| _ = daemon.submit());
        daemon.first_dispatch = daemon.dispatch();
        (0..daemon.running.len()).for_each(|_| _ = daemon.submit());
        (0..4).for_each(|_| _ = (daemon.dispatch(), daemon.preempt()));
        daemon
    }

    fn submit(&mut self) -> TaskId {
        let task = match self.rng.usize(..50) {
            0 => Task::gang(Gang::new(vec![quarters(32); 4]).within("rack")),
            at => Task::new(&quarters([1, 2, 4, 4, 8, 16, 32][at % 7])),
        };
        let task = task.time_limit(Duration::from_secs(self.rng.u64(600..86_400)));
        self.queue.submit_task(self.jobs[self.rng.usize(..self.jobs.len())], &task).unwrap()
    }

    fn dispatch(&mut self) -> f64 {
        self.now += Duration::from_secs(1);
        let (time, started) = millis(|| self.queue.dispatch_at(self.now));
        self.running.extend(started);
        time
    }

    /// Stops the victims at once.
    fn preempt(&mut self) -> f64 {
        let (time, advice) = millis(|| self.queue.preempt());
        for &victim in advice.iter().flat_map(|it| it.victims()) {
            self.queue.finish(victim, Outcome::Preempted).unwrap();
        }
        self.running.retain(|it| self.queue.running(it.task()) == Ok(Some(*it)));
        time
    }

    fn end_one(&mut self) {
        let ended = self.running.swap_remove(self.rng.usize(..self.running.len()));
        self.queue.finish(ended.attempt(), Outcome::Succeeded).unwrap();
        self.queue.forget(ended.task()).unwrap();
        self.submit();
    }

    /// The median time of each of [`CALLS`], in milliseconds.
    pub(crate) fn measure(mut self) -> Vec<f64> {
        let mut times = [const { Vec::new() }; 4];
        for round in 0..ROUNDS {
            self.end_one();
            times[0].push(self.dispatch());
            times[1].push(self.preempt());
            if round % 4 == 0 {
                let urgent = self.submit();
                self.queue.update(urgent, |task| task.priority(2)).unwrap();
                self.dispatch();
                times[2].push(self.preempt());
            }
        }
        for _ in 0..ROUNDS {
            times[3].push(self.dispatch() + self.preempt());
        }
        let (last, queue) = (self.submit(), &self.queue);
        let why = millis(|| queue.why_waiting(last).unwrap()).0;
        self.end_one();
        let queue = &self.queue;
        let once = [
            why,
            millis(|| queue.tasks().count()).0,
            millis(|| queue.tasks().count()).0,
            millis(|| queue.snapshot()).0,
            millis(|| nodes_needed_by(queue, host())).0,
            millis(|| queue.clone()).0,
        ];
        [self.first_dispatch].into_iter().chain(times.map(median)).chain(once).collect()
    }
}
