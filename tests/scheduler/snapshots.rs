//! Snapshots, alone and through `Shared`.

use slotwise::Shared;
use slotwise::scheduler::{Job, Limit, Quota, SchedulerSnapshot, Task};

use crate::support::*;

fn assert_same(ours: &SchedulerSnapshot, theirs: &SchedulerSnapshot) {
    assert_eq!(ours.jobs().collect::<Vec<_>>(), theirs.jobs().collect::<Vec<_>>());
    assert!(ours.limits().eq(theirs.limits()));
    assert_eq!((ours.counts(), ours.max_parallel()), (theirs.counts(), theirs.max_parallel()));
    assert_eq!(ours.cluster().held("slots"), theirs.cluster().held("slots"));
}

#[test]
fn refreshed_snapshots_equal_fresh_ones_and_old_ones_stay_as_they_were() {
    let mut rng = fastrand::Rng::with_seed(7);
    let shared = Shared::new(pool(&[4, 4]).0);
    let (mut history, mut started) = (Vec::new(), Vec::new());
    for _ in 0..600 {
        let fresh = shared.update(|scheduler| {
            let (name, max) = (rng.u8(..20).to_string(), Some(rng.u64(1..6)));
            let limit = ["a", "b"][rng.usize(..2)];
            match (scheduler.find_job(&name), rng.u8(..6)) {
                (None, _) => {
                    scheduler.set_limit(Limit::Named(limit), max).unwrap();
                    job_of(scheduler, &name, Job::new().limited_by(limit), &[1, 2, 1]);
                }
                (Some(job), 0) => {
                    let stopped = scheduler.cancel_job(job).unwrap();
                    started.retain(|task| stopped.iter().all(|attempt| attempt.task() != *task));
                    stopped.iter().for_each(|it| succeed(scheduler, it.task()));
                    scheduler.forget_job(job).unwrap();
                }
                (Some(job), 1) => scheduler.set_limit(Limit::Job(job), max).unwrap(),
                (_, 2) => scheduler.set_limit(Limit::Global, max).unwrap(),
                (_, 3) => started.drain(..).for_each(|task| succeed(scheduler, task)),
                _ => started.extend(dispatch(scheduler)),
            }
            scheduler.snapshot()
        });
        if rng.bool() {
            history.push((shared.snapshot(), fresh));
        }
    }
    history.iter().for_each(|(refreshed, fresh)| assert_same(refreshed, fresh));
}

#[cfg(feature = "serde")]
#[test]
fn a_snapshot_serialises_its_jobs_limits_and_counts() {
    use serde_json::json;

    let (mut scheduler, _) = pool(&[4]);
    scheduler.set_limit(Limit::Named("licence"), Some(1)).unwrap();
    job_of(&mut scheduler, "render", Job::new().priority(3).limited_by("licence"), &[2, 1]);
    assert_eq!(scheduler.dispatch().len(), 1);
    let json = serde_json::to_value(scheduler.snapshot()).unwrap();
    assert_eq!(json["limits"], json!([{"name": "licence", "max": 1, "running": 1}]));
    assert_eq!(
        json["counts"]["running"],
        json!({"tasks": 1, "totals": {"slots": "2"}, "units": {}})
    );
    let job = &json["jobs"][1];
    assert_eq!(json!([job["id"], job["name"], job["priority"]]), json!([2, "render", 3]));
    assert_eq!(job["counts"]["held"]["tasks"], 1);
}

#[test]
fn a_refreshed_snapshot_shows_what_a_gang_still_holds_once_it_has_lost_a_node() {
    let (mut scheduler, _) = pool(&[4, 4]);
    let job = team(&mut scheduler, "team", Quota::new(), &[]);
    add(&mut scheduler, job, Task::gang(across(2, 4)));
    dispatch(&mut scheduler);
    let shared = Shared::new(scheduler);
    let used = || shared.snapshot().quotas().next().unwrap().used().next().unwrap().1;
    assert_eq!(used(), 8.into());
    shared.update(|it| it.remove_node("n1")).unwrap();
    assert_eq!(used(), 4.into());
}
