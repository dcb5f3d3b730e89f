//! Changing, deferring and requeueing tasks, and hearing what became of them.

use slotwise::Shared;
use slotwise::scheduler::{
    Backfill, Dependency, Outcome, Scheduler, SchedulerError, Task, TaskId, TaskState, Wait, slots,
};

use crate::support::*;

/// The error of an `update` that must change nothing, though it would also pause the task.
fn refused(
    scheduler: &mut Scheduler,
    task: TaskId,
    change: impl FnOnce(Task) -> Task,
) -> SchedulerError {
    let before: Vec<_> = scheduler.tasks().collect();
    let error = scheduler.update(task, |task| change(task).paused(true)).unwrap_err();
    assert_eq!(scheduler.tasks().collect::<Vec<_>>(), before);
    scheduler.audit();
    error
}

#[test]
fn requests_and_dependencies_cannot_be_updated() {
    let (mut scheduler, job) = pool(&[1]);
    let tasks = submit(&mut scheduler, job, &[1, 1]);
    let errors = [
        refused(&mut scheduler, tasks[1], |_| Task::new(&slots(2))),
        refused(&mut scheduler, tasks[1], |task| task.or(&slots(2))),
        refused(&mut scheduler, tasks[1], |task| task.after(tasks[0], Dependency::End)),
    ];
    for error in errors {
        assert!(matches!(error, SchedulerError::FixedNeeds { task, .. } if task == tasks[1]));
    }
}

#[test]
fn only_a_waiting_task_can_be_protected() {
    let (mut scheduler, job) = pool(&[2]);
    let tasks = submit(&mut scheduler, job, &[1, 1]);
    scheduler.update(tasks[1], Task::protected).unwrap();
    let victim = scheduler.dispatch()[0].attempt();
    let error = refused(&mut scheduler, tasks[0], Task::protected);
    assert!(matches!(error, SchedulerError::ProtectedLate { task, .. } if task == tasks[0]));
    add(&mut scheduler, job, Task::new(&slots(1)).priority(1));
    assert_eq!(scheduler.preempt()[0].victims(), [victim]);
}

#[test]
fn a_task_that_is_stopping_ended_or_forgotten_cannot_be_updated() {
    let (mut scheduler, job) = pool(&[3]);
    let tasks = submit(&mut scheduler, job, &[1, 1, 1]);
    dispatch(&mut scheduler);
    scheduler.cancel(tasks[0]).unwrap();
    tasks[1..].iter().for_each(|&task| succeed(&mut scheduler, task));
    scheduler.forget(tasks[2]).unwrap();
    for &task in &tasks[..2] {
        assert!(matches!(refused(&mut scheduler, task, |it| it), SchedulerError::TaskEnded { .. }));
    }
    assert!(matches!(
        refused(&mut scheduler, tasks[2], |it| it),
        SchedulerError::UnknownTask { .. }
    ));
}

#[test]
fn a_paused_task_holds_nobody_up_and_keeps_its_place_and_dependants() {
    let (mut scheduler, job) = pool(&[2]);
    let tasks = submit(&mut scheduler, job, &[2, 1, 2]);
    let dependant = scheduler.submit_after(job, &slots(1), [tasks[0]]).unwrap();
    scheduler.update(tasks[0], |task| task.paused(true)).unwrap();
    assert_eq!(dispatch(&mut scheduler), [tasks[1]]);
    let row = scheduler.task(tasks[0]).unwrap();
    assert_eq!((row.is_paused(), row.place(), row.wait()), (true, None, Some(&Wait::Paused)));
    assert_eq!(scheduler.counts().blocked().slots(), 3.into());

    scheduler.update(tasks[0], |task| task.paused(false)).unwrap();
    succeed(&mut scheduler, tasks[1]);
    assert_eq!(dispatch(&mut scheduler), [tasks[0]]);
    succeed(&mut scheduler, tasks[0]);
    assert_eq!(scheduler.task(dependant).unwrap().place(), Some(2));
}

#[test]
fn a_running_task_that_is_paused_runs_on_but_does_not_start_again() {
    let (mut scheduler, job) = pool(&[1]);
    let task = submit(&mut scheduler, job, &[1])[0];
    dispatch(&mut scheduler);
    scheduler.update(task, |task| task.paused(true)).unwrap();
    assert_eq!(scheduler.state(task), Ok(TaskState::Running));
    assert_eq!(scheduler.overdue(seconds(1)), []);
    finish(&mut scheduler, task, Outcome::Preempted);
    assert_eq!(dispatch(&mut scheduler), []);
    assert_eq!(why(&scheduler, task), Wait::Paused);
}

#[test]
fn a_task_is_blocked_until_its_time_and_reserves_nothing() {
    let (mut scheduler, job) = pool(&[2]);
    let late = add(&mut scheduler, job, Task::new(&slots(2)).not_before(seconds(60)));
    let narrow = submit(&mut scheduler, job, &[1, 1]);
    assert_eq!(dispatch_at(&mut scheduler, 0), narrow);
    narrow.into_iter().for_each(|task| succeed(&mut scheduler, task));
    assert_eq!(dispatch_at(&mut scheduler, 59), []);
    assert!(matches!(why(&scheduler, late), Wait::NotBefore { time, .. } if time == seconds(60)));
    assert_eq!(scheduler.counts().blocked().tasks(), 1);
    assert_eq!(dispatch_at(&mut scheduler, 60), [late]);
}

#[test]
fn a_longer_limit_counts_from_the_start_and_moves_expected_starts() {
    let (mut scheduler, job) = pool(&[1]);
    scheduler.set_backfill(Some(Backfill::Easy));
    let [first, next] =
        [(); 2].map(|()| add(&mut scheduler, job, Task::new(&slots(1)).time_limit(seconds(60))));
    let attempt = scheduler.dispatch_at(seconds(10))[0].attempt();
    assert_eq!(dispatch_at(&mut scheduler, 50), []);
    assert_eq!(scheduler.expected_start(next), Ok(Some(seconds(70))));
    scheduler.update(first, |task| task.time_limit(seconds(100))).unwrap();
    assert_eq!(scheduler.expected_start(next), Ok(Some(seconds(110))));
    assert_eq!(scheduler.overdue(seconds(109)), []);
    assert_eq!(scheduler.overdue(seconds(110)), [attempt]);
}

#[test]
fn a_tasks_own_priority_outlasts_a_change_to_its_jobs() {
    let (mut scheduler, job) = pool(&[3]);
    let tasks = submit(&mut scheduler, job, &[1, 1, 1]);
    scheduler.update(tasks[0], |task| task.priority(1)).unwrap();
    scheduler.update(tasks[2], |task| task.priority(3)).unwrap();
    scheduler.set_priority(job, 2).unwrap();
    assert!(scheduler.tasks().map(|row| row.priority()).eq([1, 2, 3]));
    assert_eq!(dispatch(&mut scheduler), [tasks[2], tasks[1], tasks[0]]);
}

#[test]
fn a_requeued_task_prefers_another_node_but_does_not_wait_for_one() {
    let (mut scheduler, job) = pool(&[1, 1]);
    let task = submit(&mut scheduler, job, &[1])[0];
    dispatch(&mut scheduler);
    let again = |scheduler: &mut Scheduler, outcome| {
        finish(scheduler, task, outcome);
        assert_eq!(dispatch(scheduler), [task]);
        node_of(scheduler, task).to_owned()
    };
    assert_eq!(again(&mut scheduler, Outcome::Preempted), "n0");
    assert_eq!(again(&mut scheduler, Outcome::Requeue), "n1");
    assert_eq!(again(&mut scheduler, Outcome::Requeue), "n0");
    scheduler.drain("n1").unwrap();
    assert_eq!(again(&mut scheduler, Outcome::Requeue), "n0");
}

#[test]
fn dependants_ended_lists_what_the_last_call_ended_by_cascade() {
    let (mut scheduler, job) = pool(&[2]);
    let roots = submit(&mut scheduler, job, &[1, 1, 1]);
    dispatch(&mut scheduler);
    let mut after = |task, kind| add(&mut scheduler, job, Task::new(&slots(1)).after(task, kind));
    let children = [0, 1, 2].map(|at| after(roots[at], Dependency::Cascade));
    let grandchild = after(children[0], Dependency::Cascade);
    after(roots[0], Dependency::Success);
    after(roots[0], Dependency::End);

    finish(&mut scheduler, roots[0], Outcome::Failed);
    assert_eq!(scheduler.dependants_ended(), [children[0], grandchild]);
    scheduler.cancel(roots[2]).unwrap();
    assert_eq!(scheduler.dependants_ended(), [children[2]]);

    // The dependants of a running task wait until it has stopped.
    scheduler.cancel(roots[1]).unwrap();
    assert_eq!(scheduler.dependants_ended(), []);
    succeed(&mut scheduler, roots[1]);
    assert_eq!(scheduler.dependants_ended(), [children[1]]);
    assert_eq!(scheduler.state(children[1]), Ok(TaskState::Cancelled));
}

#[test]
fn a_shared_scheduler_lists_its_tasks_with_ids_that_it_accepts() {
    let (mut scheduler, job) = pool(&[1]);
    scheduler.set_backfill(Some(Backfill::Easy));
    for _ in 0..3 {
        add(&mut scheduler, job, Task::new(&slots(1)).time_limit(seconds(60)));
    }
    dispatch_at(&mut scheduler, 0);
    let shared = Shared::new(scheduler);
    let rows = shared.tasks();
    assert_eq!(rows, shared.query(|it| it.tasks().collect::<Vec<_>>()));
    assert_eq!((rows[2].place(), rows[2].expected_start()), (Some(2), Some(seconds(120))));

    shared.update(|it| it.cancel(rows[1].id())).unwrap();
    let last = &shared.tasks()[2];
    assert_eq!((last.place(), last.expected_start()), (Some(1), Some(seconds(60))));
}
