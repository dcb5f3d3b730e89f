//! Which tasks are stopped for which.

use slotwise::scheduler::{
    Job, JobId, Outcome, Quota, SLOTS, Scheduler, Task, TaskId, Wait, slots,
};

use crate::support::*;

fn urgent(scheduler: &mut Scheduler, task: Task) -> TaskId {
    let job = scheduler.add_job("urgent", Job::new().priority(9)).unwrap();
    add(scheduler, job, task)
}

fn victims(scheduler: &mut Scheduler) -> Vec<TaskId> {
    scheduler.preempt().iter().flat_map(|it| it.victims()).map(|it| it.task()).collect()
}

/// Stops every victim and dispatches, until none is named. Says how many there were.
fn follow_advice(scheduler: &mut Scheduler) -> usize {
    let mut stopped = 0;
    loop {
        dispatch(scheduler);
        let victims = victims(scheduler);
        if victims.is_empty() {
            return stopped;
        }
        stopped += victims.len();
        assert!(stopped < 100, "preemption goes round in circles");
        victims.into_iter().for_each(|task| finish(scheduler, task, Outcome::Preempted));
    }
}

fn run(scheduler: &mut Scheduler, job: JobId, requests: &[&str]) -> Vec<TaskId> {
    for text in requests {
        scheduler.submit(job, &request(text)).unwrap();
    }
    dispatch(scheduler)
}

#[test]
fn one_whole_gpu_is_stopped_rather_than_four_quarters() {
    let (mut scheduler, job) = gpu_pool(&[2]);
    let tasks = run(&mut scheduler, job, &["gpu=1", "gpu=1/4", "gpu=1/4", "gpu=1/4", "gpu=1/4"]);
    urgent(&mut scheduler, Task::new(&request("gpu=1")));
    assert_eq!(victims(&mut scheduler), tasks[..1]);
}

#[test]
fn victims_are_of_the_lowest_priority_and_then_the_cheapest() {
    let (mut scheduler, job) = pool(&[4]);
    job_of(&mut scheduler, "middling", Job::new().priority(1), &[1]);
    let one = || Task::new(&slots(1));
    let [_, cheap, _] = [one().stop_cost(9), one().stop_cost(5), one().protected()]
        .map(|task| add(&mut scheduler, job, task));
    dispatch(&mut scheduler);
    urgent(&mut scheduler, one());
    assert_eq!(victims(&mut scheduler), [cheap]);
}

/// After kubernetes-sigs/kueue#5243.
#[test]
fn nothing_is_stopped_if_that_would_not_make_room() {
    let (mut scheduler, job) = pool(&[8; 4]);
    for _ in 0..4 {
        add(&mut scheduler, job, Task::new(&slots(6)).protected());
        submit(&mut scheduler, job, &[2]);
    }
    assert_eq!(scheduler.dispatch().len(), 8);
    urgent(&mut scheduler, Task::new(&slots(8)));
    assert_eq!(victims(&mut scheduler), []);
}

#[test]
fn the_room_goes_to_the_task_that_it_was_made_for_and_victims_keep_their_place() {
    let (mut scheduler, job) = pool(&[4]);
    let tasks = submit(&mut scheduler, job, &[2, 2, 2]);
    dispatch(&mut scheduler);
    let wide = urgent(&mut scheduler, Task::new(&slots(4)));
    assert_eq!(victims(&mut scheduler), tasks[..2]);

    finish(&mut scheduler, tasks[1], Outcome::Preempted);
    let higher = scheduler.add_job("higher", Job::new().priority(10)).unwrap();
    let rival = submit(&mut scheduler, higher, &[2])[0];
    assert_eq!(dispatch(&mut scheduler), []);
    assert!(matches!(why(&scheduler, rival), Wait::Reserved { task, .. } if task == wide));
    assert!(
        matches!(why(&scheduler, wide), Wait::Victim { attempt, .. } if attempt.task() == tasks[0])
    );
    assert_eq!(victims(&mut scheduler), tasks[..1]);

    finish(&mut scheduler, tasks[0], Outcome::Preempted);
    assert_eq!(dispatch(&mut scheduler), [wide]);
    scheduler.cancel(rival).unwrap();
    succeed(&mut scheduler, wide);
    assert_eq!(dispatch(&mut scheduler), tasks[..2]);
}

#[test]
fn cancelling_the_task_calls_its_preemption_off() {
    let (mut scheduler, job) = pool(&[4]);
    submit(&mut scheduler, job, &[3]);
    dispatch(&mut scheduler);
    let wide = urgent(&mut scheduler, Task::new(&slots(4)));
    assert_eq!(victims(&mut scheduler).len(), 1);
    scheduler.cancel(wide).unwrap();
    assert_eq!(victims(&mut scheduler), []);
    assert_eq!(submit(&mut scheduler, job, &[1]), dispatch(&mut scheduler));
}

#[test]
fn a_preemption_is_called_off_when_its_reason_goes() {
    let changes: [fn(&mut Scheduler, TaskId); 4] = [
        |it, victim| it.update(victim, |task| task.priority(9)).unwrap(),
        |it, _| it.drain("n0").unwrap(),
        |it, _| it.set_labels("n0", [("model", "old")]).unwrap(),
        |it, _| it.set_windows("n0", [seconds(5)..seconds(6)]).unwrap(),
    ];
    for (at, change) in changes.into_iter().enumerate() {
        let (mut scheduler, job) = pool(&[1, 1]);
        // The second node keeps the urgent task from being set aside.
        let running = run(&mut scheduler, job, &["slots=1"]);
        add(&mut scheduler, job, Task::new(&slots(1)).protected());
        dispatch(&mut scheduler);
        urgent(&mut scheduler, Task::new(&slots(1).avoiding_label("model", ["old"])));
        assert_eq!(victims(&mut scheduler), running);
        change(&mut scheduler, running[0]);
        assert_eq!(victims(&mut scheduler), [], "change {at}");
    }
}

#[test]
fn a_gang_is_stopped_whole_and_stops_tasks_on_all_the_nodes_that_it_needs() {
    let (mut scheduler, job) = pool(&[4; 3]);
    let pair = add(&mut scheduler, job, Task::gang(across(2, 4)));
    let single = submit(&mut scheduler, job, &[4])[0];
    dispatch(&mut scheduler);
    let gang = urgent(&mut scheduler, Task::gang(across(3, 1)));
    assert_eq!(victims(&mut scheduler), [pair, single]);
    assert_eq!(follow_advice(&mut scheduler), 2);
    assert_eq!(nodes_of(&scheduler, gang), ["n0", "n1", "n2"]);
}

#[test]
fn a_team_reclaims_its_guarantee_whatever_the_priorities_and_no_more() {
    let (mut scheduler, _) = pool(&[8]);
    let vision = team(&mut scheduler, "vision", guarantee(2), &[1; 20]);
    scheduler.set_priority(vision, 5).unwrap();
    dispatch(&mut scheduler);
    let speech = team(&mut scheduler, "speech", guarantee(3), &[1; 20]);
    assert!(scheduler.preempt().iter().all(|advice| advice.is_reclaim()));
    assert_eq!(follow_advice(&mut scheduler), 3);
    assert_eq!([vision, speech].map(|job| running(&scheduler, job)), [5, 3]);
}

#[test]
fn neither_reclaim_nor_priority_stops_what_a_guarantee_covers() {
    let (mut scheduler, _) = pool(&[8]);
    let vision = team(&mut scheduler, "vision", guarantee(5), &[2; 4]);
    dispatch(&mut scheduler);
    team(&mut scheduler, "speech", guarantee(8), &[1; 8]);
    urgent(&mut scheduler, Task::new(&slots(2)));
    follow_advice(&mut scheduler);
    // A third task of 2 would not fit in 5, so it borrows.
    assert_eq!(running(&scheduler, vision), 2);
}

#[test]
fn a_gang_stops_a_dearer_task_rather_than_push_a_team_under_its_guarantee() {
    let (mut scheduler, job) = pool(&[2; 3]);
    let vision = team(&mut scheduler, "vision", guarantee(2), &[2, 2]);
    let dear = add(&mut scheduler, job, Task::new(&slots(2)).stop_cost(100));
    assert_eq!(scheduler.dispatch().len(), 3);
    urgent(&mut scheduler, Task::gang(across(2, 2)));
    assert!(victims(&mut scheduler).contains(&dear));
    assert_eq!(follow_advice(&mut scheduler), 2);
    assert_eq!(running(&scheduler, vision), 1);
}

#[test]
fn within_a_team_at_its_maximum_a_higher_priority_stops_a_lower_one() {
    let (mut scheduler, _) = pool(&[8]);
    let sweep = team(&mut scheduler, "vision", Quota::new().max(SLOTS, 2), &[1, 1]);
    dispatch(&mut scheduler);
    let paper = job_of(&mut scheduler, "paper", Job::new().charged_to("vision").priority(1), &[1]);
    assert_eq!(follow_advice(&mut scheduler), 1);
    assert_eq!([sweep, paper].map(|job| running(&scheduler, job)), [1, 1]);
}

#[test]
fn a_victim_that_is_let_off_is_covered_if_its_guarantee_has_room_by_then() {
    let (mut scheduler, _) = pool(&[4, 4]);
    team(&mut scheduler, "vision", guarantee(4), &[4, 4]);
    let [covered, borrower] = dispatch(&mut scheduler)[..] else { panic!("both start") };
    team(&mut scheduler, "speech", guarantee(4), &[4]);
    assert_eq!(scheduler.preempt()[0].victims()[0].task(), borrower);
    succeed(&mut scheduler, covered);
    assert_eq!(dispatch(&mut scheduler).len(), 1);

    urgent(&mut scheduler, Task::new(&slots(4)));
    assert_eq!(scheduler.preempt(), []);
}
