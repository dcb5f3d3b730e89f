//! Quotas within quotas, weights, amounts in units, and use over time.

use slotwise::cluster::NodeError;
use slotwise::scheduler::{
    Backfill, Quota, QuotaSnapshot, SLOTS, Scheduler, SchedulerError, Task, Wait, slots,
};
use slotwise::{Allocator, Amount, Change, Pool, Total};

use crate::support::*;

fn quotas(scheduler: &Scheduler) -> Vec<QuotaSnapshot> {
    scheduler.snapshot().quotas().cloned().collect()
}

fn running_under(scheduler: &Scheduler) -> Vec<u64> {
    quotas(scheduler).iter().map(QuotaSnapshot::running).collect()
}

/// The error of a `set_quota` that must change nothing.
fn refused(scheduler: &mut Scheduler, name: &str, quota: Quota) -> SchedulerError {
    let before = quotas(scheduler);
    let error = scheduler.set_quota(name, quota).unwrap_err();
    assert_eq!(quotas(scheduler), before);
    scheduler.audit();
    error
}

fn within(parent: &str) -> Quota {
    Quota::new().within(parent)
}

fn cards(memory: &[u32]) -> Allocator {
    let gpus = Pool::numbered(memory.len() as u32).capacity("gpu_memory", memory.iter().copied());
    Allocator::builder().pool("gpu", gpus).quantity("cpu", 8).build().unwrap()
}

fn memory(units: u64) -> Quota {
    Quota::new().max("gpu_memory", Amount::units(units))
}

#[test]
fn a_weight_of_zero_and_an_unknown_parent_are_refused() {
    let (mut scheduler, _) = pool(&[4]);
    team(&mut scheduler, "old", guarantee(2), &[1]);
    for name in ["old", "new"] {
        assert_eq!(
            refused(&mut scheduler, name, Quota::new().weight(0)),
            SchedulerError::ZeroWeight
        );
        let error = refused(&mut scheduler, name, within("typo"));
        assert!(matches!(error, SchedulerError::UnknownQuota { name, .. } if name == "typo"));
    }
}

#[test]
fn a_quota_cannot_lie_within_itself() {
    let (mut scheduler, _) = pool(&[4]);
    scheduler.set_quota("lab", Quota::new()).unwrap();
    scheduler.set_quota("team", within("lab")).unwrap();
    scheduler.set_quota("user", within("team")).unwrap();
    for parent in ["lab", "team", "user"] {
        let error = refused(&mut scheduler, "lab", within(parent));
        assert!(matches!(error, SchedulerError::QuotaCycle { name, within, .. }
            if name == "lab" && within == parent));
    }
    assert!(matches!(scheduler.forget_quota("team"), Err(SchedulerError::InUse { .. })));
}

#[test]
fn a_guarantee_cannot_come_to_lie_within_another() {
    let (mut scheduler, _) = pool(&[4]);
    scheduler.set_quota("lab", Quota::new()).unwrap();
    scheduler.set_quota("team", guarantee(2).within("lab")).unwrap();
    scheduler.set_quota("other", guarantee(2)).unwrap();
    for (name, quota, pair) in [
        ("user", guarantee(1).within("team"), ["team", "user"]),
        ("lab", guarantee(4), ["lab", "team"]),
        ("lab", within("other"), ["other", "team"]),
    ] {
        let error = refused(&mut scheduler, name, quota);
        assert!(matches!(error, SchedulerError::NestedGuarantees { outer, inner, .. }
            if [&outer, &inner] == pair));
    }
    scheduler.set_quota("user", guarantee(0).within("team")).unwrap();
}

#[test]
fn quotas_nest_sixteen_deep_and_no_deeper() {
    let (mut scheduler, _) = pool(&[4]);
    scheduler.set_quota("1", Quota::new().max(SLOTS, 3)).unwrap();
    for level in 2..16 {
        scheduler.set_quota(&level.to_string(), within(&(level - 1).to_string())).unwrap();
    }
    team(&mut scheduler, "16", within("15"), &[1; 4]);
    assert_eq!(dispatch(&mut scheduler).len(), 3);
    assert_eq!(running_under(&scheduler), [3; 16]);

    scheduler.set_quota("top", Quota::new()).unwrap();
    for (name, parent) in [("17", "16"), ("1", "top")] {
        assert!(refused(&mut scheduler, name, within(parent)).to_string().contains("16"));
    }
}

#[test]
fn each_resource_must_be_given_in_a_measure_that_counts_it() {
    let (mut scheduler, _) = pool(&[]);
    scheduler.add_node("a", cards(&[80])).unwrap();
    scheduler.set_quota("team", memory(40)).unwrap();
    for quota in [Quota::new().max("gpu_memory", 40), Quota::new().guarantee("gpu_memory", 40)] {
        let error = refused(&mut scheduler, "team", quota);
        assert!(matches!(error, SchedulerError::QuotaNeedsUnits { resource, amount, .. }
            if resource == "gpu_memory" && amount == Total::from(40)));
    }
    for (name, amount) in [("cpu", Amount::units(4)), ("gpu", "1g.10gb".parse().unwrap())] {
        let error = refused(&mut scheduler, "team", Quota::new().max(name, amount));
        assert!(
            matches!(error, SchedulerError::QuotaNeedsNumber { resource, .. } if resource == name)
        );
    }
}

#[test]
fn a_node_is_refused_while_a_quota_gives_its_capacity_as_a_bare_number() {
    let (mut scheduler, _) = pool(&[]);
    let job = team(&mut scheduler, "team", Quota::new().max("gpu_memory", 80), &[]);
    let tasks = [(); 2].map(|()| scheduler.submit(job, &request("gpu=1")).unwrap());
    let error = scheduler.add_node("a", cards(&[80, 80])).unwrap_err();
    assert!(matches!(error, NodeError::QuotaNeedsUnits { quota, resource, .. }
        if quota == "team" && resource == "gpu_memory"));
    assert_eq!(scheduler.cluster().nodes().count(), 0);
    assert_eq!(scheduler.unschedulable(), tasks);

    scheduler.set_quota("team", memory(80)).unwrap();
    scheduler.add_node("a", cards(&[80, 80])).unwrap();
    assert_eq!(dispatch(&mut scheduler), tasks[..1]);
}

#[test]
fn a_change_is_refused_if_it_brings_a_resource_that_a_quota_cannot_count() {
    let (mut scheduler, _) = pool(&[4]);
    let quota = Quota::new().max("gpu_memory", 40).max("disk", Amount::units(40));
    scheduler.set_quota("team", quota).unwrap();
    let gpus = Change::add_addresses("gpu", Pool::numbered(1).capacity("gpu_memory", [80]));
    assert!(matches!(scheduler.apply("n0", &gpus), Err(NodeError::QuotaNeedsUnits { .. })));
    let disk = Change::set_quantity("disk", 100);
    assert!(matches!(scheduler.apply("n0", &disk), Err(NodeError::QuotaNeedsNumber { .. })));

    scheduler.set_quota("team", Quota::new()).unwrap();
    assert_eq!([gpus, disk].map(|it| scheduler.apply("n0", &it)), [Ok(()), Ok(())]);
}

#[test]
fn a_maximum_in_units_takes_the_cards_that_it_can_afford() {
    let (mut scheduler, _) = pool(&[]);
    scheduler.add_node("large", cards(&[80, 80])).unwrap();
    scheduler.add_node("mixed", cards(&[80, 24, 24])).unwrap();
    let job = team(&mut scheduler, "team", memory(50), &[]);
    let tasks = [(); 3].map(|()| scheduler.submit(job, &request("gpu=1")).unwrap());
    assert_eq!(dispatch(&mut scheduler), tasks[..2]);
    assert!(quotas(&scheduler)[0].used().eq([("gpu_memory", 48.into())]));
    assert!(matches!(why(&scheduler, tasks[2]), Wait::Quota { resource, max, .. }
        if resource == "gpu_memory" && max == Total::from(50)));

    scheduler.set_quota("team", memory(127)).unwrap();
    assert_eq!(dispatch(&mut scheduler), []);
    scheduler.set_quota("team", memory(128)).unwrap();
    assert_eq!(dispatch(&mut scheduler), tasks[2..]);
}

#[test]
fn a_quota_takes_its_running_work_to_a_new_parent() {
    let (mut scheduler, _) = pool(&[16]);
    let most = Quota::new().max(SLOTS, 4);
    let old = team(&mut scheduler, "old", most.clone(), &[]);
    let new = team(&mut scheduler, "new", most, &[]);
    team(&mut scheduler, "user", within("old"), &[3]);
    let moved = dispatch(&mut scheduler)[0];

    scheduler.set_quota("user", within("new")).unwrap();
    assert_eq!(running_under(&scheduler), [0, 1, 1]);
    let (freed, held) = (submit(&mut scheduler, old, &[4]), submit(&mut scheduler, new, &[2]));
    assert_eq!(dispatch(&mut scheduler), freed);
    assert!(matches!(why(&scheduler, held[0]), Wait::Quota { name, .. } if name == "new"));
    succeed(&mut scheduler, moved);
    assert_eq!(dispatch(&mut scheduler), held);
    scheduler.audit();
}

#[test]
fn work_that_moves_out_of_a_guarantee_can_be_reclaimed() {
    let (mut scheduler, _) = pool(&[4]);
    let owner = team(&mut scheduler, "team", guarantee(4), &[]);
    team(&mut scheduler, "user", within("team"), &[4]);
    let attempt = scheduler.dispatch()[0].attempt();
    submit(&mut scheduler, owner, &[4]);
    assert_eq!(scheduler.preempt(), []);
    scheduler.set_quota("user", Quota::new()).unwrap();
    assert_eq!(scheduler.preempt()[0].victims(), [attempt]);
}

#[test]
fn quotas_weigh_as_their_guarantees_until_one_is_given_a_weight() {
    let shares = |third: Quota| {
        let (mut scheduler, _) = pool(&[20]);
        for (name, quota) in [("a", guarantee(3)), ("b", guarantee(1)), ("c", third)] {
            team(&mut scheduler, name, quota, &[1; 20]);
        }
        dispatch(&mut scheduler);
        running_under(&scheduler)
    };
    assert_eq!(shares(Quota::new()), [12, 4, 4]);
    assert_eq!(shares(Quota::new().weight(2)), [5, 5, 10]);
}

#[test]
fn a_team_with_more_users_gets_no_more() {
    let (mut scheduler, _) = pool(&[12]);
    scheduler.set_quota("team", Quota::new()).unwrap();
    team(&mut scheduler, "heavy", within("team").weight(2), &[1; 12]);
    team(&mut scheduler, "light", within("team"), &[1; 12]);
    team(&mut scheduler, "alone", Quota::new(), &[1; 12]);
    dispatch(&mut scheduler);
    assert_eq!(running_under(&scheduler), [6, 4, 2, 6]);
}

#[test]
fn past_use_counts_until_it_has_faded() {
    // One user has the node for 1,000 s, and then the other for 100 s.
    let next_user = |half_life: Option<u64>| {
        let (mut scheduler, _) = pool(&[1]);
        scheduler.set_half_life(half_life.map(seconds));
        let early = team(&mut scheduler, "early", Quota::new(), &[1, 1]);
        let first = dispatch_at(&mut scheduler, 0)[0];
        let late = team(&mut scheduler, "late", Quota::new(), &[1, 1]);
        scheduler.set_priority(late, 1).unwrap();
        succeed(&mut scheduler, first);
        let second = dispatch_at(&mut scheduler, 1000)[0];
        assert_eq!([early, late].map(|job| running(&scheduler, job)), [0, 1]);
        scheduler.set_priority(late, 0).unwrap();
        succeed(&mut scheduler, second);
        let job = scheduler.dispatch_at(seconds(1100))[0].job();
        scheduler.job(job).unwrap().name().to_owned()
    };
    assert_eq!(next_user(None), "early");
    // The two averages cross at a half-life just above 100 s.
    assert_eq!(next_user(Some(90)), "early");
    assert_eq!(next_user(Some(110)), "late");
}

#[test]
fn with_backfill_a_short_task_passes_one_that_a_maximum_holds_back() {
    for backfill in [None, Some(Backfill::Easy)] {
        let (mut scheduler, _) = pool(&[16]);
        scheduler.set_backfill(backfill);
        let job = team(&mut scheduler, "team", Quota::new().max(SLOTS, 4), &[]);
        let [first, wide, long, short] =
            [(2, 100), (4, 50), (1, 101), (1, 100)].map(|(width, limit)| {
                add(&mut scheduler, job, Task::new(&slots(width)).time_limit(seconds(limit)))
            });
        let started = dispatch_at(&mut scheduler, 0);
        assert_eq!(started, if backfill.is_some() { vec![first, short] } else { vec![first] });
        assert!(matches!(why(&scheduler, long), Wait::Reserved { task, .. } if task == wide));
        started.into_iter().for_each(|task| succeed(&mut scheduler, task));
        assert_eq!(dispatch_at(&mut scheduler, 100), [wide]);
    }
}

#[test]
fn a_protected_task_waits_for_cover_beside_idle_room() {
    let (mut scheduler, other) = pool(&[16]);
    let job = team(&mut scheduler, "team", guarantee(4), &[3]);
    let first = dispatch(&mut scheduler)[0];
    let [fits, never] =
        [2, 5].map(|it| add(&mut scheduler, job, Task::new(&slots(it)).protected()));
    let no_guarantee = add(&mut scheduler, other, Task::new(&slots(5)).protected());
    assert_eq!(dispatch(&mut scheduler), [no_guarantee]);
    for task in [fits, never] {
        assert!(matches!(why(&scheduler, task), Wait::Cover { name, .. } if name == "team"));
    }
    succeed(&mut scheduler, first);
    assert_eq!(dispatch(&mut scheduler), [fits]);
}
