//! Limits on one job, on several and on all.

use slotwise::scheduler::{Job, Limit, SchedulerError, Wait, slots};

use crate::support::*;

#[test]
fn a_job_limit_counts_tasks_not_slots() {
    let (mut scheduler, job) = pool(&[16]);
    scheduler.set_limit(Limit::Job(job), Some(2)).unwrap();
    let tasks = submit(&mut scheduler, job, &[4, 3, 1]);
    assert_eq!(dispatch(&mut scheduler), tasks[..2]);
    assert!(matches!(why(&scheduler, tasks[2]), Wait::JobLimit { max: 2, .. }));
    let counts = scheduler.counts();
    assert_eq!((counts.running().slots(), counts.held().slots()), (7.into(), 1.into()));
}

#[test]
fn the_global_limit_spans_jobs() {
    let (mut scheduler, first) = pool(&[16]);
    let tasks = submit(&mut scheduler, first, &[1; 5]);
    let second = job_of(&mut scheduler, "second", Job::new(), &[1; 5]);
    scheduler.set_limit(Limit::Global, Some(4)).unwrap();
    assert_eq!(scheduler.dispatch().len(), 4);
    assert_eq!((running(&scheduler, first), running(&scheduler, second)), (2, 2));
    assert!(matches!(why(&scheduler, tasks[4]), Wait::GlobalLimit { max: 4, .. }));
    assert_eq!(scheduler.job(second).unwrap().counts().held().tasks(), 3);
}

#[test]
fn a_named_limit_holds_only_the_jobs_that_share_it() {
    let (mut scheduler, free) = pool(&[32]);
    scheduler.set_limit(Limit::Named("database"), Some(1)).unwrap();
    scheduler.set_limit(Limit::Named("licence"), Some(3)).unwrap();
    let licensed = Job::new().limited_by("licence").limited_by("licence");
    let both = job_of(&mut scheduler, "both", licensed.clone().limited_by("database"), &[1; 5]);
    let one = scheduler.add_job("one", licensed).unwrap();
    let tasks = submit(&mut scheduler, one, &[1; 5]);
    submit(&mut scheduler, free, &[1; 5]);
    assert_eq!(scheduler.dispatch().len(), 8);
    assert_eq!([both, one, free].map(|job| running(&scheduler, job)), [1, 2, 5]);
    assert_eq!(why(&scheduler, tasks[2]).to_string(), "the limit \"licence\" of 3 is reached");
    assert_eq!(scheduler.counts().held().tasks(), 7);
}

#[test]
fn lowering_a_limit_kills_nothing_and_lifting_it_frees_the_queue() {
    for kind in 0..3 {
        let (mut scheduler, _) = pool(&[16]);
        scheduler.set_limit(Limit::Named("shared"), None).unwrap();
        let job = scheduler.add_job("limited", Job::new().limited_by("shared")).unwrap();
        let limit = [Limit::Global, Limit::Job(job), Limit::Named("shared")][kind];
        let tasks = submit(&mut scheduler, job, &[1; 8]);
        scheduler.set_limit(limit, Some(0)).unwrap();
        assert_eq!(dispatch(&mut scheduler), []);
        scheduler.set_limit(limit, Some(3)).unwrap();
        assert_eq!(dispatch(&mut scheduler), tasks[..3]);
        scheduler.set_limit(limit, Some(1)).unwrap();
        assert_eq!(running(&scheduler, job), 3);
        for &task in &tasks[..3] {
            assert_eq!(dispatch(&mut scheduler), []);
            succeed(&mut scheduler, task);
        }
        assert_eq!(dispatch(&mut scheduler), tasks[3..4]);
        scheduler.set_limit(limit, None).unwrap();
        assert_eq!(dispatch(&mut scheduler), tasks[4..]);
    }
}

#[test]
fn a_task_that_fits_no_node_takes_no_place_under_a_limit() {
    let (mut scheduler, job) = pool(&[4]);
    scheduler.set_limit(Limit::Job(job), Some(1)).unwrap();
    let tasks = submit(&mut scheduler, job, &[8, 1]);
    assert_eq!(dispatch(&mut scheduler), tasks[1..]);
}

#[test]
fn a_misspelt_limit_is_an_error_and_adds_no_job() {
    let (mut scheduler, _) = pool(&[4]);
    scheduler.set_limit(Limit::Named("licence"), Some(1)).unwrap();
    let added = scheduler.add_job("new", Job::new().limited_by("licence").limited_by("license"));
    assert!(matches!(added, Err(SchedulerError::UnknownLimit { name: it, .. }) if it == "license"));
    assert_eq!(scheduler.find_job("new"), None);
}

#[test]
fn names_are_unique_and_within_the_limit() {
    let (mut scheduler, job) = pool(&[4]);
    assert!(
        matches!(scheduler.add_job("job", Job::new()), Err(SchedulerError::DuplicateJob { name: it, .. }) if it == "job")
    );
    for (bytes, is_valid) in [(0, false), (512, true), (513, false)] {
        let name = "x".repeat(bytes);
        assert_eq!(scheduler.add_job(&name, Job::new()).is_ok(), is_valid);
        assert_eq!(scheduler.set_limit(Limit::Named(&name), None).is_ok(), is_valid);
    }
    scheduler.forget_job(job).unwrap();
    let again = scheduler.add_job("job", Job::new()).unwrap();
    assert_eq!(scheduler.find_job("job"), Some(again));
    assert!(
        matches!(scheduler.submit(job, &slots(1)), Err(SchedulerError::UnknownJob { job: it, .. }) if it == job)
    );
}
