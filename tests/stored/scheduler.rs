//! Version 3 of a scheduler, and version 2 of a quota.

use std::time::Duration;

use serde_json::{Value, from_slice, from_value, json, to_value};
use slotwise::scheduler::{
    Backfill, Job, Outcome, Preemption, Quota, Scheduler, Task, TaskId, TaskState, Wait,
};
use slotwise::{Allocator, Amount, Cluster, Gang, Policy, Pool};

use crate::{assert_round_trip, assert_stored_as, fixture, gpu, read, total};

fn quota() -> Quota {
    let quota = Quota::new().guarantee("gpu", 2).max("gpu_memory", Amount::units(80_000));
    quota.within("vision, 2nd floor").weight(3)
}

#[test]
fn a_quota_with_a_parent_a_weight_and_units() {
    assert_stored_as(&quota(), "quota-v2");
}

#[test]
fn every_mix_of_a_quotas_terms_comes_back_in_the_oldest_version_that_holds_it() {
    type Term = fn(Quota) -> Quota;
    let terms: [(Term, bool); 6] = [
        (|it| it.guarantee("gpu", total("4/3")), false),
        (|it| it.max("cpu", 64), false),
        (|it| it.guarantee("gpu_memory", Amount::units(1)), true),
        (|it| it.max("gpu_memory", Amount::units(80_000)), true),
        (|it| it.within("7,a"), true),
        (|it| it.weight(u32::MAX), true),
    ];
    for mix in 0..1 << terms.len() {
        let chosen = || terms.iter().enumerate().filter(|it| mix >> it.0 & 1 == 1).map(|it| it.1);
        let quota = chosen().fold(Quota::new(), |quota, (term, _)| term(quota));
        let pair = [quota.clone(), quota.clone()];
        assert_round_trip(&pair);
        let version = to_value(&quota).unwrap().get("version").cloned();
        assert_eq!(version, chosen().any(|(_, is_new)| *is_new).then(|| json!(2)), "{quota:?}");
    }
}

#[test]
fn a_newer_quota_is_refused() {
    let error = from_value::<Quota>(json!({"version": 3})).unwrap_err().to_string();
    assert!(error.contains("version 3"), "{error}");
}

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn id(scheduler: &Scheduler, number: u64) -> TaskId {
    scheduler.find_task(number).unwrap()
}

fn finish(scheduler: &mut Scheduler, number: u64, outcome: Outcome) {
    let started = scheduler.running(id(scheduler, number)).unwrap().unwrap();
    scheduler.finish(started.attempt(), outcome).unwrap();
}

fn starts(scheduler: &mut Scheduler, now: u64) -> Vec<u64> {
    scheduler.dispatch_at(at(now)).iter().map(|it| it.task().number()).collect()
}

/// A scheduler at 100 s that has something in every field that version 3 added.
fn scheduler() -> Scheduler {
    let mut scheduler = Scheduler::new(Cluster::new(Policy::first_fit()));
    scheduler.set_backfill(Some(Backfill::Depth(4)));
    scheduler.set_half_life(Some(at(1000)));
    for name in ["a", "b", "c", "d", "e", "f", "g", "lost"] {
        let gpus = Pool::numbered(2).capacity("gpu_memory", [40_000]);
        scheduler.add_node(name, Allocator::builder().pool("gpu", gpus).build().unwrap()).unwrap();
    }
    scheduler.set_quota("vision", Quota::new().guarantee("gpu", 4).weight(2)).unwrap();
    let user = Quota::new().within("vision").max("gpu_memory", Amount::units(160_000));
    scheduler.set_quota("user", user).unwrap();
    let owed = scheduler.add_job("owed", Job::new().charged_to("user")).unwrap();
    let other = scheduler.add_job("other", Job::new()).unwrap();
    let on = |node: &str| Task::new(&gpu("2").on_node(node));
    let submit =
        |scheduler: &mut Scheduler, job, task: Task| scheduler.submit_task(job, &task).unwrap();

    // 1 is covered, 2 will be a victim, 3 cancelled, 4 short of a node, 5 safe for a time, and 6 in
    // the way of 7.
    submit(&mut scheduler, owed, on("a").time_limit(at(500)));
    submit(&mut scheduler, other, on("b"));
    let cancelled = submit(&mut scheduler, other, on("c"));
    let gang = Gang::new([gpu("2").on_node("d"), gpu("2").on_node("lost")]);
    submit(&mut scheduler, other, Task::gang(gang));
    submit(&mut scheduler, other, on("e").min_run_time(at(300)));
    submit(&mut scheduler, other, Task::new(&gpu("1").on_node("f")));
    assert_eq!(starts(&mut scheduler, 10), [1, 2, 3, 4, 5, 6]);
    submit(&mut scheduler, other, on("f"));

    // Tasks pass 7 until it has given up the front once.
    for _ in 0..70 {
        let passing = submit(&mut scheduler, other, on("g"));
        assert_eq!(starts(&mut scheduler, 20), [passing.number()]);
        finish(&mut scheduler, passing.number(), Outcome::Succeeded);
        scheduler.forget(passing).unwrap();
    }

    // 78 has run on g, 79 is paused, 80 is not due, 81 reclaims b, and 82 would stop 5.
    submit(&mut scheduler, other, Task::new(&gpu("2")));
    assert_eq!(starts(&mut scheduler, 30), [78]);
    scheduler.update(id(&scheduler, 78), |task| task.not_before(at(150))).unwrap();
    finish(&mut scheduler, 78, Outcome::Requeue);
    submit(&mut scheduler, other, on("g").paused(true));
    submit(&mut scheduler, other, on("g").not_before(at(200)).time_limit(at(100)));
    submit(&mut scheduler, owed, on("b"));
    submit(&mut scheduler, other, on("e").priority(5));
    scheduler.set_windows("g", [at(250)..at(400)]).unwrap();
    scheduler.cancel(cancelled).unwrap();
    scheduler.remove_node("lost").unwrap();
    assert!(starts(&mut scheduler, 100).is_empty());
    assert_eq!(scheduler.preempt().len(), 1);
    scheduler
}

fn victims(scheduler: &mut Scheduler) -> Vec<(u64, u64, bool)> {
    let advice = scheduler.preempt();
    let row =
        |it: &Preemption| (it.task().number(), it.victims()[0].task().number(), it.is_reclaim());
    advice.iter().map(row).collect()
}

#[test]
fn a_scheduler_of_version_3_carries_on_as_the_saved_one_would_have() {
    for mut scheduler in read::<Scheduler>("scheduler-v3").into_iter().chain([scheduler()]) {
        scheduler.audit();
        let why = |number| scheduler.why_waiting(id(&scheduler, number)).unwrap().unwrap();
        assert_eq!(why(79), Wait::Paused);
        assert!(matches!(why(80), Wait::NotBefore { time, .. } if time == at(200)));
        assert!(matches!(why(81), Wait::Victim { attempt, .. } if attempt.task().number() == 2));
        assert!(scheduler.overdue(at(100)).iter().map(|it| it.task().number()).eq([3, 4]));
        let snapshot = scheduler.snapshot();
        let user = snapshot.quotas().nth(1).unwrap();
        assert_eq!(user.terms().parent(), Some("vision"));
        assert!(user.used().eq([("gpu_memory", 80_000.into())]));

        assert_eq!(victims(&mut scheduler), [(81, 2, true)]);
        for number in [2, 3, 4] {
            finish(&mut scheduler, number, Outcome::Preempted);
        }
        assert_eq!(scheduler.state(id(&scheduler, 3)), Ok(TaskState::Cancelled));
        assert_eq!(starts(&mut scheduler, 100), [81]);
        assert_eq!(starts(&mut scheduler, 150), [78]);
        assert!(starts(&mut scheduler, 309).is_empty() && victims(&mut scheduler).is_empty());
        assert!(starts(&mut scheduler, 310).is_empty());
        assert_eq!(victims(&mut scheduler), [(82, 5, false)]);
        assert_eq!(starts(&mut scheduler, 400), [80]);
    }
}

#[test]
fn a_scheduler_of_version_3_loses_nothing_in_loading() {
    let stored: Value = from_slice(&fixture("scheduler-v3", "json")).unwrap();
    for scheduler in read::<Scheduler>("scheduler-v3") {
        assert_eq!(to_value(scheduler).unwrap(), stored);
    }
}
