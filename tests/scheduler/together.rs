//! Where windows, ceilings, backfill and fair share meet.

use std::time::Duration;

use slotwise::cluster::NodeError;
use slotwise::scheduler::*;
use slotwise::{Allocator, Amount, Pool};

use crate::support::*;

#[test]
fn a_task_whose_only_node_is_retired_is_not_behind_anybody() {
    let (mut scheduler, job) = pool(&[4]);
    scheduler.set_windows("n0", [seconds(10)..Duration::MAX]).unwrap();
    let task = submit(&mut scheduler, job, &[1])[0];
    dispatch_at(&mut scheduler, 20);
    assert!(matches!(why(&scheduler, task), Wait::Window { .. }));
}

#[test]
fn units_of_a_plain_resource_are_refused_whichever_comes_first() {
    let (mut scheduler, _) = pool(&[]);
    let in_units = Quota::new().max("gpu", Amount::units(2));
    scheduler.set_quota("t", in_units.clone()).unwrap();
    let refused = scheduler.add_node("a", gpu_node(8, 8));
    assert!(matches!(refused, Err(NodeError::QuotaNeedsNumber { .. })));
    scheduler.forget_quota("t").unwrap();
    scheduler.add_node("a", gpu_node(8, 8)).unwrap();
    assert!(matches!(
        scheduler.set_quota("t", in_units),
        Err(SchedulerError::QuotaNeedsNumber { .. })
    ));
}

fn weighted(half_life: Option<Duration>) -> [u64; 2] {
    let (mut scheduler, _) = pool(&[8]);
    scheduler.set_half_life(half_life);
    let a = team(&mut scheduler, "a", Quota::new().weight(3), &[1; 8]);
    let b = team(&mut scheduler, "b", Quota::new(), &[1; 8]);
    dispatch_at(&mut scheduler, 0);
    [a, b].map(|it| running(&scheduler, it))
}

#[test]
fn weights_count_within_one_dispatch_under_a_half_life() {
    assert_eq!(weighted(Some(seconds(604_800))), weighted(None));
}

#[test]
fn one_second_of_past_use_does_not_give_the_whole_cluster_to_another() {
    let (mut scheduler, _) = pool(&[100]);
    scheduler.set_half_life(Some(seconds(604_800)));
    let a = team(&mut scheduler, "a", Quota::new(), &[1]);
    let first = dispatch_at(&mut scheduler, 0)[0];
    succeed(&mut scheduler, first);
    dispatch_at(&mut scheduler, 1);
    submit(&mut scheduler, a, &[1; 100]);
    let b = team(&mut scheduler, "b", Quota::new(), &[1; 100]);
    dispatch_at(&mut scheduler, 2);
    assert_eq!([a, b].map(|it| running(&scheduler, it)), [50, 50]);
}

#[test]
fn a_task_that_is_too_long_for_a_window_does_not_hear_of_a_reservation() {
    let (mut scheduler, job) = pool(&[4]);
    scheduler.set_backfill(Some(Backfill::Easy));
    scheduler.set_windows("n0", [seconds(100)..seconds(200)]).unwrap();
    let mut timed = |w, l| add(&mut scheduler, job, Task::new(&slots(w)).time_limit(seconds(l)));
    let [_, _, _, long] = [timed(2, 50), timed(4, 10), timed(1, 60), timed(1, 500)];
    dispatch_at(&mut scheduler, 0);
    assert!(matches!(why(&scheduler, long), Wait::Window { .. }), "{}", why(&scheduler, long));
}

#[test]
fn a_task_that_a_retiring_node_can_never_take_does_not_block_strict() {
    let (mut scheduler, job) = pool(&[8, 2]);
    scheduler.set_backfill(Some(Backfill::Strict));
    scheduler.set_windows("n0", [seconds(1_000_000)..Duration::MAX]).unwrap();
    let tasks = submit(&mut scheduler, job, &[8, 1]);
    assert_eq!(dispatch_at(&mut scheduler, 0), [tasks[1]]);
}

#[test]
fn a_task_that_a_window_closes_out_keeps_no_quota_from_one_that_ends_before_it() {
    for backfill in [Some(Backfill::Easy), Some(Backfill::Conservative)] {
        let (mut scheduler, _) = pool(&[8]);
        scheduler.set_backfill(backfill);
        scheduler.set_windows("n0", [seconds(1000)..seconds(2000)]).unwrap();
        let job = team(&mut scheduler, "t", Quota::new().max(SLOTS, 4), &[]);
        add(&mut scheduler, job, Task::new(&slots(4)).time_limit(seconds(5000)));
        let short = add(&mut scheduler, job, Task::new(&slots(1)).time_limit(seconds(10)));
        assert_eq!(
            dispatch_at(&mut scheduler, 0),
            [short],
            "{backfill:?}: {}",
            why(&scheduler, short)
        );
    }
}

#[test]
fn a_short_task_backfills_under_a_maximum_while_the_keeper_waits_for_a_node() {
    let (mut scheduler, other) = pool(&[4]);
    scheduler.set_backfill(Some(Backfill::Easy));
    add(&mut scheduler, other, Task::new(&slots(2)).time_limit(seconds(1000)));
    dispatch_at(&mut scheduler, 0);
    let job = team(&mut scheduler, "t", Quota::new().max(SLOTS, 4), &[]);
    add(&mut scheduler, job, Task::new(&slots(4)).time_limit(seconds(100)));
    let short = add(&mut scheduler, job, Task::new(&slots(1)).time_limit(seconds(10)));
    assert_eq!(dispatch_at(&mut scheduler, 0), [short]);
}

#[test]
#[cfg(feature = "serde")]
fn every_quota_that_can_be_written_can_be_read() {
    let profile = Quota::new().max("gpu", "1g.10gb".parse::<Amount>().unwrap());
    assert_eq!(
        serde_json::from_str::<Quota>(&serde_json::to_string(&profile).unwrap()).unwrap(),
        profile
    );
}

#[test]
fn a_maximum_in_units_says_so() {
    let (mut scheduler, _) = pool(&[]);
    let gpus = Pool::numbered(1).capacity("gpu_memory", [80]);
    scheduler.add_node("a", Allocator::builder().pool("gpu", gpus).build().unwrap()).unwrap();
    let job = team(&mut scheduler, "t", Quota::new().max("gpu_memory", Amount::units(40)), &[]);
    let task = scheduler.submit(job, &request("gpu=1")).unwrap();
    assert!(why(&scheduler, task).to_string().contains("units"), "{}", why(&scheduler, task));
}

#[test]
fn a_short_task_backfills_under_a_limit_while_the_keeper_waits_for_a_node() {
    let (mut scheduler, job) = pool(&[4]);
    scheduler.set_backfill(Some(Backfill::Easy));
    scheduler.set_limit(Limit::Job(job), Some(2)).unwrap();
    let mut timed = |w, l| add(&mut scheduler, job, Task::new(&slots(w)).time_limit(seconds(l)));
    let [first, _, short] = [timed(2, 1000), timed(4, 100), timed(1, 10)];
    assert_eq!(dispatch_at(&mut scheduler, 0), [first, short]);
}

#[test]
fn a_loop_can_sleep_until_the_clock_matters() {
    let (mut scheduler, job) = pool(&[4]);
    assert_eq!(scheduler.next_wake_up(), None);
    scheduler.set_windows("n0", [seconds(70)..seconds(80), seconds(60)..seconds(75)]).unwrap();
    assert_eq!(scheduler.windows("n0").unwrap(), [seconds(60)..seconds(80)]);
    let task = Task::new(&slots(1)).time_limit(seconds(20)).min_run_time(seconds(5));
    let first = add(&mut scheduler, job, task);
    add(&mut scheduler, job, Task::new(&slots(1)).not_before(seconds(40)));
    dispatch_at(&mut scheduler, 0);
    scheduler.update(first, |it| it.clone().time_limit(it.limit().unwrap() + seconds(10))).unwrap();
    let wake_up = || {
        let now = scheduler.next_wake_up()?.as_secs();
        dispatch_at(&mut scheduler, now);
        Some(now)
    };
    assert_eq!(Vec::from_iter(std::iter::from_fn(wake_up)), [5, 30, 40, 60, 80]);
}

#[test]
fn a_page_can_show_what_each_quota_holds_and_has_used() {
    let (mut scheduler, _) = pool(&[8]);
    team(&mut scheduler, "pat", Quota::new().weight(2), &[4]);
    dispatch_at(&mut scheduler, 0);
    let snapshot = scheduler.snapshot();
    let pat = snapshot.quotas().next().unwrap();
    assert!(pat.used().eq([(SLOTS, 4.into())]) && pat.terms().given_weight() == Some(2));
    assert_eq!(scheduler.use_of("pat"), Ok(0.5));
    scheduler.set_half_life(Some(seconds(100)));
    dispatch_at(&mut scheduler, 100);
    assert_eq!(scheduler.use_of("pat"), Ok(0.25));
}

#[test]
fn tasks_that_fit_are_found_in_order_behind_hundreds_that_do_not() {
    let (mut scheduler, job) = pool(&[4, 1]);
    submit(&mut scheduler, job, &[4; 300]);
    let first = submit(&mut scheduler, job, &[1])[0];
    submit(&mut scheduler, job, &[3; 300]);
    let low = add(&mut scheduler, job, Task::new(&slots(1)).priority(-1));
    let second = submit(&mut scheduler, job, &[1])[0];
    assert_eq!(dispatch_at(&mut scheduler, 0)[1..], [first]);
    for (ends, starts) in [(first, second), (second, low)] {
        succeed(&mut scheduler, ends);
        assert_eq!(dispatch_at(&mut scheduler, 0), [starts]);
    }
}

#[test]
fn a_job_outside_a_reached_limit_is_found_behind_hundreds_under_it() {
    let (mut scheduler, _) = pool(&[4]);
    scheduler.set_limit(Limit::Named("licence"), Some(1)).unwrap();
    let mut one = |at: usize, settings| {
        let job = scheduler.add_job(at.to_string(), settings).unwrap();
        submit(&mut scheduler, job, &[1])[0]
    };
    let limited: Vec<_> = (0..300).map(|at| one(at, Job::new().limited_by("licence"))).collect();
    let free = one(300, Job::new());
    assert_eq!(dispatch_at(&mut scheduler, 0), [limited[0], free]);
    succeed(&mut scheduler, limited[0]);
    assert_eq!(dispatch_at(&mut scheduler, 0), [limited[1]]);
}

#[test]
fn a_task_that_starts_as_a_borrower_gives_up_the_room_that_it_reserved_as_covered() {
    let (mut scheduler, job) = pool(&[2, 3]);
    scheduler.submit(job, &slots(1).on_node("n0")).unwrap();
    dispatch(&mut scheduler);
    let owed = team(&mut scheduler, "t", guarantee(2), &[]);
    let either = add(&mut scheduler, owed, Task::new(&slots(2).on_node("n0")).or(&slots(3)));
    let small = add(&mut scheduler, job, Task::new(&slots(1)).priority(-1));
    assert_eq!(dispatch(&mut scheduler), [either, small]);
}

#[test]
fn a_short_task_gets_victims_that_would_not_help_a_longer_one_before_it() {
    let (mut scheduler, job) = pool(&[4]);
    scheduler.set_backfill(Some(Backfill::Easy));
    let timed = |limit| Task::new(&slots(4)).time_limit(seconds(limit));
    add(&mut scheduler, job, timed(90));
    dispatch_at(&mut scheduler, 0);
    scheduler.set_windows("n0", [seconds(100)..seconds(200)]).unwrap();
    let [_, short] = [500, 10].map(|limit| add(&mut scheduler, job, timed(limit).priority(1)));
    assert!(scheduler.preempt().iter().map(|it| it.task()).eq([short]));
}
