//! Guarantees and maximums of resources.

use slotwise::autoscale::nodes_needed_by;
use slotwise::scheduler::{
    Backfill, Job, Quota, SLOTS, Scheduler, SchedulerError, Task, Wait, slots,
};
use slotwise::{Allocator, Pool, Total};

use crate::support::*;

fn used(scheduler: &Scheduler) -> Vec<Total> {
    scheduler.snapshot().quotas().flat_map(|quota| quota.used().map(|it| it.1)).collect()
}

#[test]
fn a_maximum_counts_resources_and_not_tasks() {
    let (mut scheduler, _) = gpu_pool(&[8; 4]);
    let job = team(&mut scheduler, "vision", Quota::new().max("gpu", 4), &[]);
    let tasks = ["gpu=8", "gpu=3", "gpu=2", "gpu=1/2", "gpu=1/2", "gpu=1/2", "cpu=1"]
        .map(|text| scheduler.submit(job, &request(text)).unwrap());
    assert_eq!(dispatch(&mut scheduler), [tasks[1], tasks[6]]);
    assert!(matches!(why(&scheduler, tasks[3]), Wait::Reserved { task, .. } if task == tasks[2]));
    assert_eq!(why(&scheduler, tasks[0]), why(&scheduler, tasks[2]));
    assert_eq!(
        why(&scheduler, tasks[2]).to_string(),
        r#"it would take the quota "vision" above its maximum of 4 "gpu""#
    );
    scheduler.set_quota("vision", Quota::new().max("gpu", 12)).unwrap();
    assert_eq!(dispatch(&mut scheduler), tasks[..1]);
}

#[test]
fn units_are_charged_as_the_share_that_they_come_to() {
    let (mut scheduler, _) = pool(&[]);
    let host = Allocator::builder().pool("gpu", Pool::sized([("0", 80), ("1", 80)]));
    scheduler.add_node("a", host.build().unwrap()).unwrap();
    let job = team(&mut scheduler, "vision", Quota::new().max("gpu", 1), &[]);
    let tasks = [(); 3].map(|()| scheduler.submit(job, &request("gpu=40 units")).unwrap());
    assert_eq!(dispatch(&mut scheduler), tasks[..2]);
    assert!(matches!(why(&scheduler, tasks[2]), Wait::Quota { .. }));
}

#[test]
fn an_idle_guarantee_is_lent_and_comes_back_as_tasks_end() {
    let (mut scheduler, _) = pool(&[8]);
    let speech = team(&mut scheduler, "speech", guarantee(6), &[]);
    let vision = team(&mut scheduler, "vision", guarantee(2), &[1; 20]);
    scheduler.set_priority(vision, 5).unwrap();
    let borrowed = dispatch(&mut scheduler);
    assert_eq!(used(&scheduler), [0, 8].map(Total::from));

    submit(&mut scheduler, speech, &[1; 20]);
    for task in borrowed {
        succeed(&mut scheduler, task);
        dispatch(&mut scheduler);
    }
    assert_eq!(used(&scheduler), [6, 2].map(Total::from));
}

#[test]
fn spare_room_is_shared_in_proportion_to_the_guarantees() {
    let (mut scheduler, _) = pool(&[16]);
    team(&mut scheduler, "speech", guarantee(1), &[1; 20]);
    team(&mut scheduler, "vision", guarantee(3), &[1; 20]);
    dispatch(&mut scheduler);
    assert_eq!(used(&scheduler), [4, 12].map(Total::from));
}

#[test]
fn a_team_gains_nothing_by_splitting_its_work_into_many_jobs() {
    let backfills = [None, Some(Backfill::Easy)];
    for (terms, backfill) in [guarantee(2), guarantee(20), Quota::new()]
        .into_iter()
        .flat_map(|terms| backfills.map(|backfill| (terms.clone(), backfill)))
    {
        // The team of each start, as the oldest running task ends again and again.
        let starts = |jobs: usize| {
            let (mut scheduler, _) = pool(&[10]);
            scheduler.set_backfill(backfill);
            let modest = team(&mut scheduler, "modest", terms.clone(), &[]);
            scheduler.set_quota("eager", terms.clone()).unwrap();
            let add = |at: usize| scheduler.add_job(at.to_string(), Job::new().charged_to("eager"));
            let eager: Vec<_> = (0..jobs).map(add).map(Result::unwrap).collect();
            for at in 0..60 {
                submit(&mut scheduler, eager[at % jobs], &[1]);
                submit(&mut scheduler, modest, &[1]);
            }
            let mut started = scheduler.dispatch();
            for oldest in 0..80 {
                succeed(&mut scheduler, started[oldest].task());
                started.extend(scheduler.dispatch());
            }
            started.iter().map(|it| it.job() == modest).collect::<Vec<_>>()
        };
        let whole = starts(1);
        assert_eq!(whole.iter().filter(|&&is_modest| is_modest).count(), 45);
        assert_eq!(starts(60), whole, "{terms:?} {backfill:?}");
    }
}

#[test]
fn narrow_tasks_cannot_starve_a_wide_one_by_filling_its_quota() {
    for backfill in [None, Some(Backfill::Easy)] {
        let (mut scheduler, _) = pool(&[16]);
        scheduler.set_backfill(backfill);
        let job = team(&mut scheduler, "vision", Quota::new().max(SLOTS, 4), &[1; 4]);
        let mut started = dispatch(&mut scheduler);
        let wide = submit(&mut scheduler, job, &[4])[0];
        submit(&mut scheduler, job, &[1; 1000]);
        for oldest in 0..200 {
            succeed(&mut scheduler, started[oldest]);
            started.extend(dispatch(&mut scheduler));
        }
        assert!(started.contains(&wide), "{backfill:?}");
    }
}

#[test]
fn nodes_needed_stops_at_a_maximum_and_takes_a_gang_whole() {
    let (mut scheduler, _) = pool(&[]);
    team(&mut scheduler, "vision", Quota::new().max(SLOTS, 16), &[4; 100]);
    let speech = team(&mut scheduler, "speech", Quota::new().max(SLOTS, 40), &[]);
    for _ in 0..5 {
        add(&mut scheduler, speech, Task::gang(across(3, 8)));
    }
    assert_eq!(nodes_needed_by(&scheduler, node(8)).nodes(), 2 + 3);
}

#[test]
fn nodes_needed_charges_units_by_the_sizes_of_the_new_node() {
    let (mut scheduler, _) = pool(&[]);
    let job = team(&mut scheduler, "vision", Quota::new().max("gpu", 6), &[]);
    (0..100).for_each(|_| _ = scheduler.submit(job, &request("gpu=40 units")).unwrap());
    let host = Allocator::builder().pool("gpu", Pool::sized([("0", 80), ("1", 80)]));
    assert_eq!(nodes_needed_by(&scheduler, host.build().unwrap()).nodes(), 3);
}

#[test]
fn a_wrong_quota_is_refused_and_one_in_use_is_not_forgotten() {
    let (mut scheduler, _) = pool(&[1]);
    let error = scheduler.set_quota("vision", guarantee(2).max(SLOTS, 1));
    assert!(matches!(error, Err(SchedulerError::GuaranteeAboveMax { .. })));
    let error = scheduler.add_job("sweep", Job::new().charged_to("vision"));
    assert!(matches!(error, Err(SchedulerError::UnknownQuota { .. })));

    let job = team(&mut scheduler, "vision", guarantee(1), &[]);
    assert!(matches!(scheduler.forget_quota("vision"), Err(SchedulerError::InUse { .. })));
    scheduler.forget_job(job).unwrap();
    scheduler.forget_quota("vision").unwrap();
    assert_eq!(scheduler.snapshot().quotas().count(), 0);
}

/// One node of 8 GPUs with memory as a further capacity.
fn serving_pool() -> Scheduler {
    let (mut scheduler, _) = pool(&[]);
    let host = Allocator::builder().pool("gpu", Pool::numbered(8).capacity("vram", [80]));
    scheduler.add_node("a", host.build().unwrap()).unwrap();
    scheduler
}

#[test]
fn a_gpu_is_charged_the_largest_share_that_is_held_of_its_capacities() {
    for text in ["vram=60 units", "gpu=1/8,vram=60 units", "gpu=3/4,vram=1 units"] {
        let mut scheduler = serving_pool();
        let job = team(&mut scheduler, "vision", Quota::new().max("gpu", 3), &[]);
        let tasks = [(); 8].map(|()| scheduler.submit(job, &request(text)).unwrap());
        assert_eq!(dispatch(&mut scheduler), tasks[..4], "{text}");
        assert_eq!(used(&scheduler), [Total::from(3)]);
        assert!(matches!(why(&scheduler, tasks[4]), Wait::Quota { .. }));
        succeed(&mut scheduler, tasks[0]);
        assert_eq!(dispatch(&mut scheduler), [tasks[4]]);
    }
}

#[test]
fn a_guarantee_of_gpus_covers_tasks_that_ask_only_for_their_memory() {
    let mut scheduler = serving_pool();
    let [vision, speech] = ["vision", "speech"]
        .map(|name| team(&mut scheduler, name, Quota::new().guarantee("gpu", 4), &[]));
    for job in [vision, speech] {
        (0..8).for_each(|_| _ = scheduler.submit(job, &request("vram=80 units")).unwrap());
        dispatch(&mut scheduler);
    }
    let advice = scheduler.preempt();
    assert_eq!(advice.iter().map(|it| it.victims().len()).sum::<usize>(), 4);
    assert!(advice.iter().all(|it| it.is_reclaim()));
    assert_eq!(scheduler.expected_start(advice[0].task()).unwrap(), None);
}

#[test]
fn expected_starts_allow_for_a_maximum() {
    let (mut scheduler, _) = pool(&[8, 8]);
    scheduler.set_backfill(Some(Backfill::Easy));
    let job = team(&mut scheduler, "vision", Quota::new().max(SLOTS, 8), &[]);
    let tasks = [(4, 3), (8, 1), (4, 9)].map(|(width, limit)| {
        add(&mut scheduler, job, Task::new(&slots(width)).time_limit(seconds(limit)))
    });
    assert_eq!(dispatch_at(&mut scheduler, 0), tasks[..1]);
    assert_eq!(
        tasks.map(|task| scheduler.expected_start(task).unwrap()),
        [None, Some(seconds(3)), Some(seconds(4))]
    );
    succeed(&mut scheduler, tasks[0]);
    assert_eq!(scheduler.expected_start(tasks[1]).unwrap(), Some(seconds(0)));
}
