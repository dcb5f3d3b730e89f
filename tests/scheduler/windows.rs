//! Times at which a node is closed.

use std::time::Duration;

use slotwise::cluster::NodeError;
use slotwise::scheduler::{
    Backfill, JobId, Quota, SLOTS, Scheduler, Task, TaskId, TaskState, Wait, slots,
};

use crate::support::*;

fn lasting(scheduler: &mut Scheduler, job: JobId, limit: u64) -> TaskId {
    add(scheduler, job, Task::new(&slots(1)).time_limit(seconds(limit)))
}

#[test]
fn without_backfill_only_tasks_that_end_before_a_window_start() {
    let (mut scheduler, job) = pool(&[4]);
    scheduler.set_windows("n0", [seconds(100)..seconds(200)]).unwrap();
    let endless = submit(&mut scheduler, job, &[1])[0];
    let [long, short] = [101, 100].map(|limit| lasting(&mut scheduler, job, limit));
    assert_eq!(dispatch_at(&mut scheduler, 0), [short]);
    for now in [0, 100, 199] {
        assert_eq!(dispatch_at(&mut scheduler, now), []);
        for task in [endless, long] {
            assert!(matches!(why(&scheduler, task), Wait::Window { node, .. } if node == "n0"));
        }
    }
    assert_eq!(scheduler.state(short), Ok(TaskState::Running));
    assert_eq!(dispatch_at(&mut scheduler, 200), [endless, long]);
}

#[test]
fn a_window_with_no_end_retires_a_node_until_it_is_taken_away() {
    let (mut scheduler, job) = pool(&[4, 1]);
    scheduler.set_windows("n0", [seconds(100)..Duration::MAX]).unwrap();
    let tasks = [101, 100].map(|limit| lasting(&mut scheduler, job, limit));
    assert_eq!(dispatch_at(&mut scheduler, 0), tasks);
    assert_eq!(tasks.map(|task| node_of(&scheduler, task)), ["n1", "n0"]);

    let late = lasting(&mut scheduler, job, 1);
    assert_eq!(dispatch_at(&mut scheduler, 1_000_000_000), []);
    scheduler.set_windows("n0", []).unwrap();
    assert_eq!(dispatch(&mut scheduler), [late]);
}

#[test]
fn a_task_is_expected_in_the_first_gap_that_is_long_enough() {
    let (mut scheduler, job) = pool(&[2]);
    scheduler.set_backfill(Some(Backfill::Easy));
    let windows = [(70, 100), (10, 30), (20, 40)].map(|(start, end)| seconds(start)..seconds(end));
    scheduler.set_windows("n0", windows).unwrap();
    let tasks = [31, 30].map(|limit| lasting(&mut scheduler, job, limit));
    assert_eq!(dispatch_at(&mut scheduler, 0), []);
    let starts = tasks.map(|task| scheduler.expected_start(task).unwrap());
    assert_eq!(starts, [Some(seconds(100)), Some(seconds(40))]);
}

#[test]
fn wrong_windows_are_refused_and_the_old_ones_stay() {
    let (mut scheduler, job) = pool(&[1]);
    scheduler.set_windows("n0", [seconds(0)..seconds(10)]).unwrap();
    let error = scheduler.set_windows("n0", [seconds(10)..seconds(20), seconds(40)..seconds(30)]);
    assert!(matches!(error, Err(NodeError::BackwardWindow { start, end, .. })
        if (start, end) == (seconds(40), seconds(30))));
    assert_eq!(
        scheduler.set_windows("typo", []).unwrap_err(),
        scheduler.drain("typo").unwrap_err()
    );

    let task = lasting(&mut scheduler, job, 1);
    assert_eq!(dispatch_at(&mut scheduler, 9), []);
    assert_eq!(dispatch_at(&mut scheduler, 10), [task]);
}

#[test]
fn without_backfill_a_task_keeps_its_quota_only_while_some_node_is_open_to_it() {
    let (mut scheduler, _) = pool(&[8]);
    scheduler.set_windows("n0", [seconds(100)..seconds(200)]).unwrap();
    let job = team(&mut scheduler, "team", Quota::new().max(SLOTS, 2), &[]);
    let endless = submit(&mut scheduler, job, &[2])[0];
    let short = [(); 3].map(|()| lasting(&mut scheduler, job, 50));
    assert_eq!(dispatch_at(&mut scheduler, 0), short[..2]);
    assert!(matches!(why(&scheduler, endless), Wait::Quota { .. }));

    succeed(&mut scheduler, short[0]);
    assert_eq!(dispatch_at(&mut scheduler, 200), []);
    succeed(&mut scheduler, short[1]);
    assert_eq!(dispatch(&mut scheduler), [endless]);
}

#[test]
fn tasks_that_a_window_closes_out_leave_the_reservations_to_others() {
    let (mut scheduler, job) = pool(&[2]);
    scheduler.set_windows("n0", [seconds(100)..seconds(200)]).unwrap();
    submit(&mut scheduler, job, &[1; 50]);
    let first = lasting(&mut scheduler, job, 10);
    let wide = add(&mut scheduler, job, Task::new(&slots(2)).time_limit(seconds(10)));
    lasting(&mut scheduler, job, 10);
    assert_eq!(dispatch_at(&mut scheduler, 0), [first]);
    succeed(&mut scheduler, first);
    assert_eq!(dispatch_at(&mut scheduler, 10), [wide]);
}
