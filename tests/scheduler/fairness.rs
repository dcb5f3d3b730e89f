//! Who goes first, and that nobody waits for ever.

use std::collections::VecDeque;

use slotwise::cluster::Policy;
use slotwise::scheduler::{
    Backfill, Job, JobId, Limit, SLOTS, Scheduler, TaskId, TaskState, Wait, slots,
};
use slotwise::{Allocator, Change, Cluster};

use crate::support::*;

/// Finishes the oldest small task and submits another, until `wide` runs. Says how long that took.
fn steps_until(scheduler: &mut Scheduler, job: JobId, running: Vec<TaskId>, wide: TaskId) -> usize {
    let mut running = VecDeque::from(running);
    let step = |_: &usize| {
        submit(scheduler, job, &[1, 1]);
        succeed(scheduler, running.pop_front().expect("something runs"));
        running.extend(dispatch(scheduler));
        scheduler.state(wide) == Ok(TaskState::Running)
    };
    (1..1000).find(step).expect("the wide task starved")
}

#[test]
fn higher_priorities_go_first_and_can_change() {
    let (mut scheduler, low) = pool(&[2]);
    let lows = submit(&mut scheduler, low, &[1; 2]);
    let high = scheduler.add_job("high", Job::new().priority(i32::MAX)).unwrap();
    let highs = submit(&mut scheduler, high, &[1; 3]);
    assert_eq!(dispatch(&mut scheduler), highs[..2]);
    scheduler.set_priority(high, i32::MIN).unwrap();
    succeed(&mut scheduler, highs[0]);
    assert_eq!(dispatch(&mut scheduler), lows[..1]);
}

#[test]
fn equal_priorities_share_evenly_whatever_their_durations() {
    let (mut scheduler, slow) = pool(&[4, 4]);
    let tasks = submit(&mut scheduler, slow, &[1; 100]);
    assert_eq!(scheduler.dispatch().len(), 8);
    let quick = job_of(&mut scheduler, "quick", Job::new(), &[1; 100]);
    tasks[..4].iter().for_each(|&task| succeed(&mut scheduler, task));
    // Later, the slow job's oldest task would have been passed so often that it went to the front.
    for _ in 0..5 {
        let started = dispatch(&mut scheduler);
        assert_eq!((running(&scheduler, slow), running(&scheduler, quick)), (4, 4));
        started.into_iter().for_each(|task| succeed(&mut scheduler, task));
    }
}

#[test]
fn more_jobs_than_slots_take_turns() {
    let (mut scheduler, _) = pool(&[1]);
    let jobs = ["a", "b", "c"].map(|name| job_of(&mut scheduler, name, Job::new(), &[1; 3]));
    for job in jobs.repeat(3) {
        let started = scheduler.dispatch()[0];
        assert_eq!(started.job(), job);
        succeed(&mut scheduler, started.task());
    }
}

#[test]
fn a_job_starts_its_tasks_in_order_across_requests() {
    let (mut scheduler, job) = pool(&[]);
    scheduler.add_node("a", gpu_node(64, 64)).unwrap();
    let texts = ["cpu=1", "gpu=1", "cpu=2", "gpu=1,cpu=1", "cpu=1", "gpu=0.5", "cpu=3"].repeat(3);
    let tasks: Vec<_> =
        texts.iter().map(|it| scheduler.submit(job, &request(it)).unwrap()).collect();
    assert_eq!(dispatch(&mut scheduler), tasks);
}

#[test]
fn small_tasks_cannot_starve_a_wide_one() {
    let policies = [Policy::first_fit, Policy::fair, Policy::bin_packing, Policy::least_waste];
    for (policy, in_own_job) in policies.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (mut scheduler, job) = pool_under(policy(), &[4; 3]);
        submit(&mut scheduler, job, &[1; 12]);
        let running = dispatch(&mut scheduler);
        let owner = if in_own_job { scheduler.add_job("wide", Job::new()).unwrap() } else { job };
        let wide = scheduler.submit(owner, &slots(4)).unwrap();
        assert!(steps_until(&mut scheduler, job, running, wide) <= 12);
    }
}

#[test]
fn a_wide_task_is_not_stuck_behind_one_endless_task() {
    for backfill in [None, Some(Backfill::Easy)] {
        let (mut scheduler, job) = pool(&[4, 4]);
        scheduler.set_backfill(backfill);
        submit(&mut scheduler, job, &[1; 8]);
        let running = dispatch(&mut scheduler).split_off(1);
        let wide = scheduler.submit(job, &slots(4)).unwrap();
        assert!(steps_until(&mut scheduler, job, running, wide) < 100);
        assert_eq!(node_of(&scheduler, wide), "n1");
    }
}

#[test]
fn small_tasks_cannot_starve_a_wide_one_by_filling_its_limit() {
    let (mut scheduler, job) = pool_under(Policy::first_fit(), &[4, 3]);
    scheduler.set_limit(Limit::Job(job), Some(3)).unwrap();
    submit(&mut scheduler, job, &[1; 3]);
    let running = dispatch(&mut scheduler);
    let wide = scheduler.submit(job, &slots(4)).unwrap();
    assert!(steps_until(&mut scheduler, job, running, wide) <= 3);
}

#[test]
fn only_one_node_is_kept_at_first_and_cancelling_frees_it() {
    let (mut scheduler, job) = pool(&[4, 4]);
    let tasks = submit(&mut scheduler, job, &[3, 3, 4, 1, 1]);
    assert_eq!(dispatch(&mut scheduler), [tasks[0], tasks[1], tasks[3]]);
    assert!(matches!(why(&scheduler, tasks[2]), Wait::NoRoom { .. }));
    assert!(matches!(why(&scheduler, tasks[4]), Wait::Reserved { task, .. } if task == tasks[2]));
    let mut copy = scheduler.clone();
    assert_eq!(why(&copy, tasks[4]), why(&scheduler, tasks[4]));
    submit(&mut copy, job, &[2]);
    assert_eq!(dispatch(&mut copy), []);
    scheduler.cancel(tasks[2]).unwrap();
    assert_eq!(dispatch(&mut scheduler), tasks[4..]);
}

#[test]
fn a_kept_node_yields_to_a_higher_priority_and_to_a_pause() {
    let (mut scheduler, job) = pool(&[4]);
    submit(&mut scheduler, job, &[2, 4]);
    assert_eq!(scheduler.dispatch().len(), 1);
    let low = job_of(&mut scheduler, "low", Job::new().priority(-1), &[1]);
    assert_eq!(dispatch(&mut scheduler), []);
    let high = job_of(&mut scheduler, "high", Job::new().priority(1), &[1]);
    assert_eq!(scheduler.dispatch()[0].job(), high);
    scheduler.set_limit(Limit::Job(job), Some(0)).unwrap();
    assert_eq!(scheduler.dispatch()[0].job(), low);
}

#[test]
fn cpu_work_does_not_queue_behind_gpu_work() {
    let (mut scheduler, job) = pool(&[]);
    scheduler.add_node("a", gpu_node(1, 8)).unwrap();
    let texts = ["gpu=0.5,cpu=1", "gpu=1,cpu=1", "gpu=0.25,cpu=1", "cpu=2"];
    let tasks = texts.map(|text| scheduler.submit(job, &request(text)).unwrap());
    assert_eq!(dispatch(&mut scheduler), [tasks[0], tasks[3]]);
    succeed(&mut scheduler, tasks[0]);
    assert_eq!(dispatch(&mut scheduler), [tasks[1]]);
}

#[test]
fn a_long_queue_for_one_resource_hides_no_work_for_another() {
    let (mut scheduler, job) = pool(&[]);
    scheduler.add_node("a", gpu_node(1, 1000)).unwrap();
    for cpus in 1..500 {
        scheduler.submit(job, &request("gpu=1").with("cpu", cpus)).unwrap();
    }
    let last = scheduler.submit(job, &request("cpu=1")).unwrap();
    assert_eq!(dispatch(&mut scheduler)[1..], [last]);
}

#[test]
fn any_number_of_unschedulable_tasks_holds_nobody_up() {
    let (mut scheduler, job) = pool(&[4]);
    submit(&mut scheduler, job, &(5..1000).collect::<Vec<_>>());
    let small = submit(&mut scheduler, job, &[1; 4]);
    assert_eq!(dispatch(&mut scheduler), small);
}

#[test]
fn no_node_is_kept_for_a_task_that_waiting_would_not_help() {
    for is_disabled in [false, true] {
        let (mut scheduler, job) = pool(&[]);
        let mut host = gpu_node(4, 8);
        match is_disabled {
            true => host.apply(&Change::disable("gpu", "0")).unwrap(),
            false => drop(host.acquire(&request("gpu=1")).unwrap()),
        }
        scheduler.add_node("a", host).unwrap();
        let tasks =
            [4, 1, 1, 1].map(|gpus| scheduler.submit(job, &request(&format!("gpu={gpus}"))));
        assert_eq!(dispatch(&mut scheduler), tasks.map(Result::unwrap)[1..]);
    }
}

#[test]
fn the_cluster_itself_keeps_no_node_for_the_schedulers_tasks() {
    let mut scheduler = Scheduler::new(Cluster::new(Policy::first_fit()));
    scheduler.add_node("a", Allocator::builder().quantity(SLOTS, 4).build().unwrap()).unwrap();
    let job = scheduler.add_job("job", Job::new()).unwrap();
    for width in [1, 4, 1] {
        scheduler.submit(job, &slots(width)).unwrap();
    }
    assert_eq!(scheduler.dispatch().len(), 1);
    assert!(scheduler.cluster().check(&slots(1)).is_ok());
    assert!(scheduler.cluster().clone().place(&slots(1)).is_ok());
}
