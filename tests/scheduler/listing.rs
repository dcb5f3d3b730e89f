//! The rows of a queue page.

use slotwise::scheduler::{Backfill, Dependency, Job, Scheduler, Task, TaskState, Wait, slots};

use crate::support::*;

/// A running task, one that waits for room, and one that waits for that.
fn three_tasks() -> Scheduler {
    let (mut scheduler, job) = pool(&[4]);
    scheduler.set_backfill(Some(Backfill::Easy));
    add(&mut scheduler, job, Task::new(&slots(3).tagged("ada")).time_limit(seconds(60)));
    let wide = add(&mut scheduler, job, Task::new(&slots(4)));
    add(&mut scheduler, job, Task::new(&slots(1)).after(wide, Dependency::End));
    dispatch_at(&mut scheduler, 100);
    scheduler
}

#[test]
fn a_row_has_the_request_state_place_and_wait() {
    let rows: Vec<_> = three_tasks().tasks().collect();
    let states = [TaskState::Running, TaskState::Active, TaskState::Active];
    assert!(rows.iter().map(|row| row.state()).eq(states));
    assert!(rows.iter().map(|row| row.place()).eq([None, Some(1), None]));
    assert_eq!(rows[0].requests(), [slots(3).tagged("ada")]);
    assert_eq!(
        (rows[0].since(), rows[1].expected_start()),
        (Some(seconds(100)), Some(seconds(160)))
    );
    assert!(matches!(rows[2].wait(), Some(Wait::Dependency { task, .. }) if *task == rows[1].id()));
}

#[cfg(feature = "serde")]
#[test]
fn a_row_serialises() {
    let rows = serde_json::to_value(three_tasks().tasks().collect::<Vec<_>>()).unwrap();
    assert_eq!(rows[0]["placements"][0]["node"], "n0");
    assert_eq!(rows[1]["alternatives"][0]["request"], serde_json::to_value(slots(4)).unwrap());
    assert_eq!((&rows[1]["state"], &rows[1]["place"]), (&"active".into(), &1.into()));
    assert_eq!(rows[1]["expected_start"]["secs"], 160);
    let message = "it depends on task 2, which has not finished";
    let wait = serde_json::json!({"cause": "dependency", "message": message, "task": 2});
    assert_eq!(rows[2]["wait"], wait);
}

#[test]
fn places_are_the_order_in_which_tasks_would_start_with_room_for_all() {
    let (mut scheduler, job) = pool(&[3]);
    submit(&mut scheduler, job, &[1, 2, 1]);
    job_of(&mut scheduler, "urgent", Job::new().priority(1), &[3]);
    job_of(&mut scheduler, "other", Job::new(), &[1, 1]);
    team(&mut scheduler, "vision", guarantee(2), &[1; 4]);
    let mut rows: Vec<_> = scheduler.tasks().collect();
    rows.sort_by_key(|row| row.place());
    scheduler.add_node("large", node(100)).unwrap();
    assert!(rows.iter().map(|row| row.id()).eq(dispatch(&mut scheduler)));
}

#[test]
fn only_a_task_that_the_next_dispatch_starts_is_told_that_there_is_room() {
    let (mut scheduler, job) = pool(&[1]);
    let tasks = submit(&mut scheduler, job, &[1, 1]);
    assert_eq!([why(&scheduler, tasks[0]), why(&scheduler, tasks[1])], [Wait::Turn, Wait::Behind]);
}

#[test]
fn a_task_behind_any_number_of_wider_ones_has_its_turn() {
    let (mut scheduler, job) = pool(&[1000]);
    submit(&mut scheduler, job, &[500]);
    submit(&mut scheduler, job, &(501..700).collect::<Vec<_>>());
    let small = submit(&mut scheduler, job, &[1])[0];
    assert_eq!(why(&scheduler, small), Wait::Turn);
    assert_eq!(scheduler.dispatch().len(), 2);
}
