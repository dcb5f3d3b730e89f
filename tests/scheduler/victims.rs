//! Which victims are chosen, among few candidates and among many.

use slotwise::scheduler::{JobId, Scheduler, Task, TaskId, slots};

use crate::support::*;

fn task(width: u64, priority: i32, cost: u32) -> Task {
    Task::new(&slots(width)).priority(priority).stop_cost(cost)
}

fn named(scheduler: &mut Scheduler) -> Vec<TaskId> {
    scheduler.preempt().iter().flat_map(|it| it.victims()).map(|it| it.task()).collect()
}

fn start(scheduler: &mut Scheduler, job: JobId, task: Task, now: u64) -> TaskId {
    let task = add(scheduler, job, task);
    assert_eq!(dispatch_at(scheduler, now), [task]);
    task
}

/// Checks whom a task of 2 slots stops at 100 s. Each candidate is a width, priority, cost and start.
/// They run alone, and then beside 30 that are worse to stop, on the same node and on others.
fn assert_victims(candidates: &[(u64, i32, u32, u64)], victims: &[usize]) {
    let width: u64 = candidates.iter().map(|it| it.0).sum();
    let apart = [vec![2; 15], vec![width]].concat();
    for (others, nodes) in [(0, &[width][..]), (30, &[width + 30]), (30, &apart)] {
        let (mut scheduler, job) = pool(nodes);
        for _ in 0..others {
            start(&mut scheduler, job, task(1, 1, 50), 0);
        }
        let tasks = candidates.iter().map(|&(width, priority, cost, since)| {
            start(&mut scheduler, job, task(width, priority, cost), since)
        });
        let tasks: Vec<_> = tasks.collect();
        add(&mut scheduler, job, task(2, 9, 1));
        assert_eq!(dispatch_at(&mut scheduler, 100), []);
        let expected: Vec<_> = victims.iter().map(|&at| tasks[at]).collect();
        assert_eq!(named(&mut scheduler), expected, "on {nodes:?}");
    }
}

#[test]
fn a_lower_rank_goes_whatever_it_costs() {
    assert_victims(&[(1, 0, 99, 0), (1, 0, 99, 0), (2, 1, 1, 90)], &[0, 1]);
}

#[test]
fn of_one_rank_the_least_cost_goes_whatever_work_is_lost() {
    assert_victims(&[(1, 1, 2, 0), (1, 1, 2, 0), (2, 1, 5, 90)], &[0, 1]);
    assert_victims(&[(2, 1, 3, 0), (1, 1, 2, 90), (1, 1, 2, 90)], &[0]);
}

#[test]
fn of_one_cost_the_least_work_is_lost() {
    assert_victims(&[(2, 1, 1, 0), (2, 1, 1, 50), (2, 1, 1, 90)], &[2]);
}

#[test]
fn work_is_time_run_times_size() {
    // 2 slots for 50 s are less than 6 for 20 s.
    let (mut scheduler, job) = pool(&[2, 6]);
    let narrow = start(&mut scheduler, job, task(2, 0, 1), 50);
    start(&mut scheduler, job, task(6, 0, 1), 80);
    add(&mut scheduler, job, task(2, 1, 1));
    dispatch_at(&mut scheduler, 100);
    assert_eq!(named(&mut scheduler), [narrow]);
}

#[test]
fn a_cheap_victim_is_spared_if_a_needed_one_frees_enough() {
    assert_victims(&[(1, 0, 1, 0), (2, 1, 1, 0)], &[1]);
}

#[test]
fn a_task_is_safe_for_its_minimum_run_time() {
    let (mut scheduler, job) = pool(&[1]);
    let victim = start(&mut scheduler, job, task(1, 0, 1).min_run_time(seconds(60)), 10);
    add(&mut scheduler, job, task(1, 1, 1));
    dispatch_at(&mut scheduler, 69);
    assert_eq!(named(&mut scheduler), []);
    dispatch_at(&mut scheduler, 70);
    assert_eq!(named(&mut scheduler), [victim]);
}

#[test]
fn a_victim_is_spared_if_that_of_a_later_task_frees_enough_for_both() {
    let (mut scheduler, job) = pool(&[1, 4]);
    start(&mut scheduler, job, task(1, 0, 1), 0);
    let large = start(&mut scheduler, job, task(4, 0, 9), 0);
    add(&mut scheduler, job, task(1, 2, 1));
    add(&mut scheduler, job, task(3, 1, 1));
    assert_eq!(named(&mut scheduler), [large]);
}
