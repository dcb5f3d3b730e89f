//! A lab's queue on a simulated clock: users within teams, fair share, a gang, time limits, a
//! maintenance window, a crash and a restart.
//!
//! Run it with `cargo run --example lab_queue --features serde`.

use std::error::Error;
use std::time::Duration;

use slotwise::scheduler::{Backfill, Job, Outcome, Quota, Scheduler, Task, TaskState};
use slotwise::{Allocator, Cluster, Gang, Policy, Pool, Request};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const HOUR: Duration = Duration::from_secs(3600);

fn main() -> Result<()> {
    let mut queue = Scheduler::new(Cluster::new(Policy::bin_packing()));
    queue.set_backfill(Some(Backfill::Easy));
    queue.set_half_life(Some(7 * 24 * HOUR));
    for node in ["gpu1", "gpu2", "gpu3", "gpu4"] {
        queue.add_node(node, Allocator::builder().pool("gpu", Pool::numbered(8)).build()?)?;
    }
    queue.set_windows("gpu1", [5 * HOUR..7 * HOUR])?;
    for team in ["vision", "speech"] {
        queue.set_quota(team, Quota::new().guarantee("gpu", 16))?;
    }
    for (user, team) in [("ana", "vision"), ("ben", "vision"), ("eve", "speech")] {
        queue.set_quota(user, Quota::new().within(team))?;
        queue.add_job(user, Job::new().charged_to(user))?;
    }

    // Speech has no work yet, so a sweep of vision's borrows its half of the cluster.
    let node = Request::new().with("gpu", 8);
    for _ in 0..6 {
        submit(&mut queue, "ana", Task::new(&node).time_limit(4 * HOUR))?;
    }
    step(&mut queue, 0)?;

    // Speech takes its half back, for a run on two nodes at once. Ben has used nothing so far, so
    // his task goes before the rest of his teammate's sweep.
    let gang = Gang::new(vec![node.clone(); 2]).on_different_nodes();
    submit(&mut queue, "eve", Task::gang(gang).time_limit(2 * HOUR))?;
    submit(&mut queue, "ben", Task::new(&node).time_limit(3 * HOUR))?;
    let saved = step(&mut queue, 1)?;

    println!("The queue crashes. Its tasks run on, and it restarts from what it last saved.");
    drop(queue);
    let mut queue: Scheduler = serde_json::from_str(&saved)?;
    for task in queue.tasks() {
        if let (Some(wait), Some(start)) = (task.wait(), task.expected_start()) {
            println!("  task {} should start at {} h; {wait}", task.id(), start.as_secs() / 3600);
        }
    }

    // gpu1 frees at 4 h, but stays idle: no waiting task would end before its window.
    for hour in 2..12 {
        step(&mut queue, hour)?;
    }
    assert!(queue.tasks().all(|task| task.state() == TaskState::Succeeded));
    Ok(())
}

fn submit(queue: &mut Scheduler, user: &str, task: Task) -> Result<()> {
    let job = queue.find_job(user).ok_or("no such user")?;
    queue.submit_task(job, &task)?;
    Ok(())
}

/// What a real queue does after every event. It returns the record to write to disk.
fn step(queue: &mut Scheduler, hour: u32) -> Result<String> {
    // Here every task works until its time is up. A real queue also hears of processes that exit.
    for attempt in queue.overdue(hour * HOUR) {
        println!("{hour} h  task {} ends", attempt.task());
        queue.finish(attempt, Outcome::Succeeded)?;
    }
    launch(queue, hour)?;
    // Here victims stop at once, so their room can be used in the same step.
    for advice in queue.preempt() {
        for &victim in advice.victims() {
            println!("{hour} h  task {} is stopped for task {}", victim.task(), advice.task());
            queue.finish(victim, Outcome::Preempted)?;
        }
    }
    launch(queue, hour)?;
    Ok(serde_json::to_string(queue)?)
}

fn launch(queue: &mut Scheduler, hour: u32) -> Result<()> {
    for start in queue.dispatch_at(hour * HOUR) {
        let job = queue.job(start.job())?;
        for (node, holding) in queue.task(start.task())?.holdings() {
            let gpus = holding.addresses("gpu").collect::<Vec<_>>().join(",");
            println!("{hour} h  task {} of {} starts on {node}: {gpus}", start.task(), job.name());
        }
    }
    Ok(())
}
