//! Dependencies, lost nodes, cancelling, forgetting and counts.

use slotwise::cluster::Policy;
use slotwise::scheduler::{Job, Outcome, SLOTS, SchedulerError, TaskState, Wait, slots};
use slotwise::{Allocator, Change, Pool, Request, Total};

use crate::support::*;

#[test]
fn a_task_waits_for_all_its_dependencies_in_any_job() {
    let (mut scheduler, job) = pool(&[8]);
    let other = scheduler.add_job("other", Job::new()).unwrap();
    let first = submit(&mut scheduler, other, &[1, 1]);
    let last = scheduler.submit_after(job, &slots(1), [first[0], first[1], first[0]]).unwrap();
    assert_eq!(dispatch(&mut scheduler), first);
    succeed(&mut scheduler, first[0]);
    scheduler.forget(first[0]).unwrap();
    assert_eq!(dispatch(&mut scheduler), []);
    assert!(matches!(why(&scheduler, last), Wait::Dependency { task, .. } if task == first[1]));
    succeed(&mut scheduler, first[1]);
    let late = scheduler.submit_after(job, &slots(1), [first[1]]).unwrap();
    assert_eq!(dispatch(&mut scheduler), [last, late]);
}

#[test]
fn a_failed_or_cancelled_dependency_blocks_a_whole_chain_visibly() {
    for cancels in [false, true] {
        let (mut scheduler, job) = pool(&[8]);
        let mut chain = submit(&mut scheduler, job, &[1]);
        for at in 0..20_000 {
            chain.push(scheduler.submit_after(job, &slots(1), [chain[at]]).unwrap());
        }
        assert_eq!(dispatch(&mut scheduler), chain[..1]);
        if cancels {
            scheduler.cancel(chain[0]).unwrap();
        }
        finish(
            &mut scheduler,
            chain[0],
            if cancels { Outcome::Succeeded } else { Outcome::Failed },
        );
        let late = [0, 5].map(|at| scheduler.submit_after(job, &slots(1), [chain[at]]).unwrap());
        scheduler.forget(chain[0]).unwrap();
        assert_eq!(dispatch(&mut scheduler), []);
        for blocked in [chain[1], chain[20_000], late[0], late[1]] {
            let wait = why(&scheduler, blocked);
            assert!(matches!(wait, Wait::FailedDependency { task, .. } if task == chain[0]));
        }
        assert_eq!(scheduler.counts().blocked().tasks(), 20_002);
    }
}

#[test]
fn an_unknown_dependency_adds_no_task() {
    let (mut scheduler, job) = pool(&[8]);
    let tasks = submit(&mut scheduler, job, &[1, 1]);
    scheduler.cancel(tasks[1]).unwrap();
    scheduler.forget(tasks[1]).unwrap();
    let submitted = scheduler.submit_after(job, &slots(1), tasks.clone());
    assert!(
        matches!(submitted, Err(SchedulerError::UnknownTask { task: it, .. }) if it == tasks[1])
    );
    assert_eq!(scheduler.counts().pending().tasks(), 1);
}

#[test]
fn a_lost_task_runs_again_first_and_its_old_attempt_is_stale() {
    let (mut scheduler, job) = pool(&[2]);
    let tasks = submit(&mut scheduler, job, &[1; 3]);
    let old: Vec<_> = scheduler.dispatch().iter().map(|started| started.attempt()).collect();
    assert_eq!(scheduler.remove_node("n0").unwrap(), old);
    assert_eq!(scheduler.state(tasks[0]), Ok(TaskState::Active));
    assert!(
        matches!(scheduler.finish(old[0], Outcome::Failed), Err(SchedulerError::StaleAttempt { attempt: it, .. }) if it == old[0])
    );

    scheduler.add_node("n0", node(2)).unwrap();
    assert_eq!(dispatch(&mut scheduler), tasks[..2]);
    assert!(
        matches!(scheduler.finish(old[0], Outcome::Failed), Err(SchedulerError::StaleAttempt { attempt: it, .. }) if it == old[0])
    );
    let new = scheduler.running(tasks[0]).unwrap().unwrap().attempt();
    assert_eq!(new.to_string(), "1.2");
    scheduler.finish(new, Outcome::Succeeded).unwrap();
    assert!(
        matches!(scheduler.finish(new, Outcome::Failed), Err(SchedulerError::StaleAttempt { attempt: it, .. }) if it == new)
    );
    assert_eq!(scheduler.state(tasks[0]), Ok(TaskState::Succeeded));
}

#[test]
fn a_requeued_task_goes_to_the_back() {
    let (mut scheduler, job) = pool(&[1]);
    let tasks = submit(&mut scheduler, job, &[1, 1]);
    for expected in [0, 1, 0] {
        assert_eq!(dispatch(&mut scheduler), [tasks[expected]]);
        finish(&mut scheduler, tasks[expected], Outcome::Requeue);
    }
}

#[test]
fn only_pending_tasks_are_cancelled_and_only_ended_ones_forgotten() {
    let (mut scheduler, job) = pool(&[1]);
    let tasks = submit(&mut scheduler, job, &[1; 4]);
    assert_eq!(dispatch(&mut scheduler), tasks[..1]);
    assert!(
        matches!(scheduler.forget(tasks[0]), Err(SchedulerError::TaskPending { task: it, .. }) if it == tasks[0])
    );
    assert!(
        matches!(scheduler.forget_job(job), Err(SchedulerError::JobPending { job: it, .. }) if it == job)
    );
    scheduler.cancel(tasks[1]).unwrap();
    scheduler.cancel(tasks[0]).unwrap();
    assert!(
        matches!(scheduler.cancel(tasks[0]), Err(SchedulerError::TaskEnded { task: it, .. }) if it == tasks[0])
    );
    assert!(dispatch(&mut scheduler).is_empty() && scheduler.forget(tasks[0]).is_err());
    succeed(&mut scheduler, tasks[0]);
    assert_eq!(dispatch(&mut scheduler), tasks[2..3]);
    succeed(&mut scheduler, tasks[2]);
    assert_eq!(dispatch(&mut scheduler), tasks[3..]);
    assert_eq!(scheduler.cancel_job(job).unwrap()[0].task(), tasks[3]);
    succeed(&mut scheduler, tasks[3]);
    scheduler.forget_job(job).unwrap();
    assert!(
        matches!(scheduler.state(tasks[2]), Err(SchedulerError::UnknownTask { task: it, .. }) if it == tasks[2])
    );
    assert_eq!(scheduler.counts().succeeded().tasks(), 1);
    assert!(scheduler.cluster().check(&slots(1)).is_ok());
}

#[test]
fn ids_of_another_scheduler_are_refused() {
    let ((mut ours, job), (mut theirs, their_job)) = (pool(&[1]), pool(&[1]));
    let (task, foreign) =
        (submit(&mut ours, job, &[1])[0], submit(&mut theirs, their_job, &[1])[0]);
    assert!(
        matches!(ours.cancel(foreign), Err(SchedulerError::UnknownTask { task: it, .. }) if it == foreign)
    );
    assert!(
        matches!(ours.submit(their_job, &slots(1)), Err(SchedulerError::UnknownJob { job: it, .. }) if it == their_job)
    );

    let mut copy = ours.clone();
    let later = submit(&mut copy, job, &[1])[0];
    submit(&mut ours, job, &[1]);
    assert_eq!(copy.state(task), Ok(TaskState::Active));
    assert!(
        matches!(ours.state(later), Err(SchedulerError::UnknownTask { task: it, .. }) if it == later)
    );
}

#[test]
fn an_unschedulable_task_starts_once_a_node_can_hold_it() {
    let (mut scheduler, job) = pool(&[4]);
    let tasks = submit(&mut scheduler, job, &[8, 16, 1]);
    let labelled = scheduler.submit(job, &slots(1).on_label("zone", ["a"])).unwrap();
    assert_eq!(dispatch(&mut scheduler), tasks[2..]);
    assert_eq!(scheduler.unschedulable(), [tasks[0], tasks[1], labelled]);
    scheduler.add_node("wide", node(8)).unwrap();
    assert_eq!(dispatch(&mut scheduler), tasks[..1]);
    scheduler.set_labels("n0", [("zone", "a")]).unwrap();
    assert_eq!(dispatch(&mut scheduler), [labelled]);
    scheduler.apply("n0", &Change::set_quantity(SLOTS, 18)).unwrap();
    assert_eq!(dispatch(&mut scheduler), tasks[1..2]);
}

#[test]
fn a_drained_node_starts_nothing_until_it_resumes() {
    let (mut scheduler, job) = pool(&[4]);
    scheduler.drain("n0").unwrap();
    let tasks = submit(&mut scheduler, job, &[1]);
    assert_eq!(dispatch(&mut scheduler), []);
    assert!(matches!(why(&scheduler, tasks[0]), Wait::NoRoom { .. }));
    scheduler.resume("n0").unwrap();
    assert_eq!(why(&scheduler, tasks[0]), Wait::Turn);
    assert_eq!(dispatch(&mut scheduler), tasks);
}

#[test]
fn each_resource_is_counted_exactly_and_tags_reach_the_grant() {
    let (mut scheduler, job) = pool(&[]);
    let host = Allocator::builder().pool("gpu", Pool::sized([("0", 3000), ("1", 3000)]));
    scheduler.add_node("gpus", host.build().unwrap()).unwrap();
    for text in ["gpu=1/3", "gpu=2x0.5", "gpu=500 units"] {
        scheduler.submit(job, &request(text).tagged(text)).unwrap();
    }
    scheduler.submit(job, &Request::new()).unwrap();
    let started = scheduler.dispatch();
    let grant = scheduler.cluster().placement(started[1].placement()).unwrap().grant();
    assert_eq!(grant.tag(), Some("gpu=2x0.5"));
    let running = scheduler.counts().running();
    assert_eq!((running.tasks(), running.slots()), (4, Total::ZERO));
    assert_eq!(
        (running.total("gpu"), running.units("gpu")),
        (Total::ratio(4, 3).unwrap(), 500.into())
    );
    assert_eq!(running.resources().collect::<Vec<_>>(), ["gpu"]);
    scheduler.finish(started[0].attempt(), Outcome::Failed).unwrap();
    assert_eq!(scheduler.counts().failed().total("gpu"), Total::ratio(1, 3).unwrap());
}

#[test]
fn a_clone_shares_running_attempts_but_not_later_ones() {
    let (mut ours, job) = pool(&[2]);
    submit(&mut ours, job, &[1]);
    let earlier = ours.dispatch()[0].attempt();
    submit(&mut ours, job, &[1]);
    let mut copy = ours.clone();
    let (later, foreign) = (ours.dispatch()[0].attempt(), copy.dispatch()[0].attempt());
    assert!(matches!(
        ours.finish(foreign, Outcome::Failed),
        Err(SchedulerError::StaleAttempt { .. })
    ));
    assert_eq!(ours.finish(later, Outcome::Failed), Ok(()));
    assert_eq!(copy.finish(earlier, Outcome::Failed), Ok(()));
}

#[test]
fn only_placements_that_no_task_owns_can_be_released() {
    let (mut scheduler, job) = pool(&[]);
    let mut host = node(4);
    host.acquire(&slots(2)).unwrap();
    scheduler.add_node("a", host).unwrap();
    let inherited = scheduler.cluster().node("a").unwrap().placements().next().unwrap().id();
    let tasks = submit(&mut scheduler, job, &[3, 1]);
    let owned = scheduler.dispatch()[0].placement();
    let refused = scheduler.release(owned);
    assert!(
        matches!(refused, Err(SchedulerError::PlacementOwned { task, .. }) if task == tasks[1])
    );
    scheduler.release(inherited).unwrap();
    assert!(matches!(scheduler.release(inherited), Err(SchedulerError::UnknownPlacement { .. })));
    assert_eq!(dispatch(&mut scheduler), tasks[..1]);
}

#[test]
fn a_new_policy_places_later_tasks() {
    let (mut scheduler, job) = pool(&[4, 4]);
    let first = submit(&mut scheduler, job, &[1]);
    assert_eq!(dispatch(&mut scheduler), first);
    scheduler.set_policy(Policy::fair().with_weights([(SLOTS, 1.0)]).unwrap());
    let second = submit(&mut scheduler, job, &[1]);
    assert_eq!(dispatch(&mut scheduler), second);
    assert_eq!([node_of(&scheduler, first[0]), node_of(&scheduler, second[0])], ["n0", "n1"]);
}
