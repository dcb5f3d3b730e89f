//! Gangs, alternatives, and the kinds of dependency.

use slotwise::autoscale::nodes_needed_by;
use slotwise::cluster::Node;
use slotwise::scheduler::{
    Dependency, Job, Limit, Outcome, SchedulerError, Task, TaskState, Wait, slots,
};
use slotwise::{Gang, Total};

use crate::support::*;

#[test]
fn two_gangs_never_get_half_of_the_nodes_each() {
    let (mut scheduler, first) = pool(&[8; 4]);
    let second = scheduler.add_job("second", Job::new()).unwrap();
    let [a, b] = [first, second].map(|job| add(&mut scheduler, job, Task::gang(across(4, 8))));
    assert_eq!(dispatch(&mut scheduler), [a]);
    assert_eq!(nodes_of(&scheduler, a), ["n0", "n1", "n2", "n3"]);
    assert!(matches!(why(&scheduler, b), Wait::NoRoom { .. }));
    succeed(&mut scheduler, a);
    assert_eq!(dispatch(&mut scheduler), [b]);
}

#[test]
fn a_gang_that_loses_a_node_restarts_whole() {
    let (mut scheduler, job) = pool(&[8; 2]);
    let gang = add(&mut scheduler, job, Task::gang(across(2, 8)));
    let attempt = scheduler.dispatch()[0].attempt();
    assert_eq!(scheduler.remove_node("n1").unwrap(), [attempt]);
    assert_eq!(
        (nodes_of(&scheduler, gang), scheduler.overdue(seconds(0))),
        (vec!["n0"], vec![attempt])
    );
    scheduler.finish(attempt, Outcome::Failed).unwrap();
    assert_eq!(scheduler.cluster().node("n0").unwrap().placements().len(), 0);
    assert_eq!(scheduler.unschedulable(), [gang]);

    scheduler.add_node("n2", node(8)).unwrap();
    assert_eq!(scheduler.dispatch()[0].attempt().number(), 2);
    assert_eq!(nodes_of(&scheduler, gang), ["n0", "n2"]);
    let late = scheduler.finish(attempt, Outcome::Succeeded);
    assert!(matches!(late, Err(SchedulerError::StaleAttempt { .. })));
}

#[test]
fn a_gang_is_one_task_that_asks_for_all_that_its_members_do() {
    let (mut scheduler, job) = pool(&[8; 3]);
    scheduler.set_limit(Limit::Job(job), Some(1)).unwrap();
    let gang = add(&mut scheduler, job, Task::gang(across(3, 2)));
    assert_eq!(dispatch(&mut scheduler), [gang]);
    let running = scheduler.counts().running();
    assert_eq!((running.tasks(), running.slots()), (1, Total::from(6)));
    let empty = scheduler.submit_task(job, &Task::gang(Gang::new([])));
    assert_eq!(empty, Err(SchedulerError::EmptyGang));
}

#[test]
fn a_gang_waits_for_one_rack() {
    let (mut scheduler, job) = pool(&[]);
    for (name, rack) in [("a", "x"), ("b", "y"), ("c", "y")] {
        scheduler.add_node(name, Node::new(node(8)).label("rack", rack)).unwrap();
    }
    let blocker = scheduler.submit(job, &slots(1).on_node("c")).unwrap();
    let gang = add(&mut scheduler, job, Task::gang(across(2, 8).within("rack")));
    assert_eq!(dispatch(&mut scheduler), [blocker]);
    succeed(&mut scheduler, blocker);
    assert_eq!(dispatch(&mut scheduler), [gang]);
    assert_eq!(nodes_of(&scheduler, gang), ["b", "c"]);
}

#[test]
fn a_task_gets_the_first_alternative_that_can_start() {
    let (mut scheduler, job) = pool(&[8, 4, 4, 1]);
    let task = Task::new(&slots(8)).or_gang(across(2, 4)).or(&slots(1));
    let tasks = [(); 4].map(|()| add(&mut scheduler, job, task.clone()));
    let started = scheduler.dispatch();
    assert!(started.iter().map(|it| it.alternative()).eq([0, 1, 2]));
    assert_eq!(nodes_of(&scheduler, tasks[1]), ["n1", "n2"]);
    assert_eq!(scheduler.counts().running().slots(), Total::from(17));
    assert!(matches!(why(&scheduler, tasks[3]), Wait::NoRoom { .. }));
}

#[test]
fn dependants_fare_as_their_dependency_says() {
    use TaskState::{Active, Cancelled, Failed, Running};
    let kinds = [Dependency::Success, Dependency::End, Dependency::Cascade];
    for (outcome, expected) in [
        (Some(Outcome::Succeeded), [Running, Running, Running]),
        (Some(Outcome::Failed), [Active, Running, Failed]),
        (None, [Active, Running, Cancelled]),
    ] {
        let (mut scheduler, job) = pool(&[8]);
        let first = submit(&mut scheduler, job, &[1])[0];
        let after = |kind| Task::new(&slots(1)).after(first, kind);
        let early = kinds.map(|kind| add(&mut scheduler, job, after(kind)));
        assert_eq!(dispatch(&mut scheduler), [first]);
        if outcome.is_none() {
            scheduler.cancel(first).unwrap();
            assert!(dispatch(&mut scheduler).is_empty() && scheduler.dependants_ended().is_empty());
        }
        finish(&mut scheduler, first, outcome.unwrap_or(Outcome::Succeeded));
        assert_eq!(
            scheduler.dependants_ended(),
            if expected[2] == Running { &[] } else { &early[2..] }
        );
        let late = kinds.map(|kind| add(&mut scheduler, job, after(kind)));
        dispatch(&mut scheduler);
        for tasks in [early, late] {
            assert_eq!(tasks.map(|task| scheduler.state(task).unwrap()), expected);
        }
    }
}

#[test]
fn a_failure_passes_down_a_long_chain_to_the_task_that_cleans_up() {
    let (mut scheduler, job) = pool(&[1]);
    let first = submit(&mut scheduler, job, &[1])[0];
    let mut after = |task, kind| add(&mut scheduler, job, Task::new(&slots(1)).after(task, kind));
    let last = (0..20_000).fold(first, |task, _| after(task, Dependency::Cascade));
    let clean_up = after(last, Dependency::End);
    dispatch(&mut scheduler);
    finish(&mut scheduler, first, Outcome::Failed);
    assert_eq!(scheduler.counts().failed().tasks(), 20_001);
    assert_eq!(dispatch(&mut scheduler), [clean_up]);
}

#[test]
fn nodes_needed_gives_a_gang_the_nodes_that_its_rules_ask_for() {
    let (mut scheduler, job) = pool(&[]);
    add(&mut scheduler, job, Task::gang(across(3, 1)));
    submit(&mut scheduler, job, &[7; 3]);
    let needed = nodes_needed_by(&scheduler, node(8));
    assert_eq!((needed.nodes(), needed.lower_bound(), needed.to_add()), (3, 3, 3));
}

#[test]
fn nodes_needed_adds_none_for_a_gang_that_new_nodes_cannot_complete() {
    let (mut scheduler, job) = pool(&[]);
    let gang = add(&mut scheduler, job, Task::gang(Gang::new([slots(1), slots(9)])));
    let needed = nodes_needed_by(&scheduler, node(8));
    assert_eq!(needed.nodes(), 0);
    assert_eq!((needed.unfit()[0].request(), needed.unfit()[0].tasks()), (&slots(9), &[gang][..]));
}
