//! Time limits and backfill. `tests/conformance` has the recorded workloads.

use slotwise::scheduler::{Backfill, Job, JobId, SLOTS, Scheduler, Task, TaskId, Wait, slots};
use slotwise::{Allocator, Change, Gang, Holding, Pool};

use crate::support::*;

fn with(backfill: Backfill, (mut scheduler, job): (Scheduler, JobId)) -> (Scheduler, JobId) {
    scheduler.set_backfill(Some(backfill));
    (scheduler, job)
}

/// Each is a request and its time limit.
fn timed<const N: usize>(
    scheduler: &mut Scheduler,
    job: JobId,
    tasks: [(&str, u64); N],
) -> [TaskId; N] {
    tasks.map(|(text, limit)| {
        add(scheduler, job, Task::new(&request(text)).time_limit(seconds(limit)))
    })
}

fn expected(scheduler: &Scheduler, task: TaskId) -> Option<u64> {
    scheduler.expected_start(task).unwrap().map(|time| time.as_secs())
}

#[test]
fn the_depth_says_how_many_waiting_tasks_are_protected() {
    // The last fits beside the first waiting task, and would delay the second.
    let tasks = [("slots=3", 10), ("slots=3", 10), ("slots=4", 10), ("slots=1", 100)];
    for (backfill, passes) in [
        (Backfill::Strict, false),
        (Backfill::Easy, true),
        (Backfill::Depth(2), false),
        (Backfill::Conservative, false),
    ] {
        let (mut scheduler, job) = with(backfill, pool(&[4]));
        let [.., last] = timed(&mut scheduler, job, tasks);
        assert_eq!(dispatch_at(&mut scheduler, 0).contains(&last), passes, "{backfill:?}");
        assert!(passes || matches!(why(&scheduler, last), Wait::Reserved { .. }));
    }
}

#[test]
fn a_share_passes_a_reservation_only_on_an_address_that_it_does_not_need() {
    let (mut scheduler, job) = with(Backfill::Easy, gpu_pool(&[2]));
    let running = timed(&mut scheduler, job, [("gpu=3/4", 100), ("gpu=1/2", 10)]);
    let [whole, long, short] =
        timed(&mut scheduler, job, [("gpu=1", 10), ("gpu=1/4", 50), ("gpu=1/4", 10)]);
    let [too_long] = timed(&mut scheduler, job, [("gpu=1/4", 11)]);
    assert_eq!(dispatch_at(&mut scheduler, 0), [running[0], running[1], long, short]);
    let row = scheduler.task(long).unwrap();
    assert!(row.holdings().next().unwrap().1.addresses("gpu").eq(["0"]));
    assert!(matches!(why(&scheduler, too_long), Wait::Reserved { task, .. } if task == whole));
    assert_eq!(expected(&scheduler, whole), Some(10));

    [running[1], short].into_iter().for_each(|task| succeed(&mut scheduler, task));
    assert_eq!(dispatch_at(&mut scheduler, 10), [whole]);
}

#[test]
fn shares_that_sum_to_enough_are_not_taken_for_a_whole_address() {
    let (mut scheduler, job) = with(Backfill::Easy, gpu_pool(&[2]));
    let running = [("gpu=1/2", 10), ("gpu=1/2", 70), ("gpu=1/2", 10), ("gpu=1/2", 90)];
    timed(&mut scheduler, job, running);
    let [whole] = timed(&mut scheduler, job, [("gpu=1", 10)]);
    assert_eq!(dispatch_at(&mut scheduler, 0).len(), 4);
    assert_eq!(expected(&scheduler, whole), Some(70));
}

#[test]
fn a_gang_has_room_reserved_on_all_its_nodes() {
    let (mut scheduler, job) = with(Backfill::Easy, pool(&[4, 4]));
    let [first] = timed(&mut scheduler, job, [("slots=4", 60)]);
    let gang = add(&mut scheduler, job, Task::gang(across(2, 4)).time_limit(seconds(30)));
    let [long, short] = timed(&mut scheduler, job, [("slots=1", 61), ("slots=1", 60)]);
    assert_eq!(dispatch_at(&mut scheduler, 1000), [first, short]);
    assert_eq!([gang, long].map(|task| expected(&scheduler, task)), [Some(1060), Some(1090)]);
}

#[test]
fn a_gang_reserves_the_nodes_that_free_last_and_leaves_idle_ones_to_others() {
    for width in [3, 40] {
        // One more node than it needs frees at 10 s, or is idle already.
        let (mut scheduler, job) = with(Backfill::Easy, pool(&vec![1; width + 1]));
        let gang = |nodes, limit| Task::gang(across(nodes, 1)).time_limit(seconds(limit));
        let [first] = timed(&mut scheduler, job, [("slots=1", 1)]);
        add(&mut scheduler, job, gang(width - 1, 10));
        dispatch_at(&mut scheduler, 0);
        succeed(&mut scheduler, first);

        let wide = add(&mut scheduler, job, gang(width, 10));
        let [long, _] = timed(&mut scheduler, job, [("slots=1", 100); 2]);
        assert_eq!(dispatch_at(&mut scheduler, 1), [long]);
        assert_eq!(expected(&scheduler, wide), Some(10));
    }
}

#[test]
fn a_wide_gang_passes_only_if_it_ends_by_the_time_that_its_nodes_are_needed() {
    let (mut scheduler, job) = with(Backfill::Easy, pool(&[1; 80]));
    let [first, _, _, short] = [(40, 10), (80, 10), (40, 11), (40, 10)].map(|(nodes, limit)| {
        add(&mut scheduler, job, Task::gang(across(nodes, 1)).time_limit(seconds(limit)))
    });
    assert_eq!(dispatch_at(&mut scheduler, 0), [first, short]);
}

#[test]
fn a_gang_passes_a_reservation_in_what_it_leaves_of_the_node() {
    let (mut scheduler, job) = with(Backfill::Easy, pool(&[8, 8]));
    let tasks = [("slots=4", 10), ("slots=7", 1000), ("slots=6", 10)];
    let [first, second, wide] = timed(&mut scheduler, job, tasks);
    let three = Task::gang(Gang::new(vec![slots(1); 3])).time_limit(seconds(100));
    let gang = add(&mut scheduler, job, three);
    assert_eq!(dispatch_at(&mut scheduler, 0), [first, second, gang]);
    assert_eq!(nodes_of(&scheduler, gang), ["n0", "n0", "n1"]);
    assert_eq!(expected(&scheduler, wide), Some(10));
}

#[test]
fn a_reservation_does_not_count_on_a_disabled_address() {
    let (mut scheduler, job) = with(Backfill::Easy, gpu_pool(&[3]));
    let [.., pair] = timed(&mut scheduler, job, [("gpu=1", 10), ("gpu=1", 70), ("gpu=2", 10)]);
    dispatch_at(&mut scheduler, 0);
    assert_eq!(expected(&scheduler, pair), Some(10));
    scheduler.apply("n0", &Change::disable("gpu", "0")).unwrap();
    dispatch_at(&mut scheduler, 1);
    assert_eq!(expected(&scheduler, pair), Some(70));
}

#[test]
fn a_reservation_waits_for_a_restored_placement_to_end() {
    let (mut scheduler, job) = with(Backfill::Easy, pool(&[]));
    let mut host = node(4);
    host.restore(&Holding::new().with_quantity(SLOTS, 1)).unwrap();
    scheduler.add_node("a", host).unwrap();
    let [wide, endless] = [4, 1].map(|width| scheduler.submit(job, &slots(width)).unwrap());
    assert_eq!(dispatch_at(&mut scheduler, 0), []);
    assert!(matches!(why(&scheduler, endless), Wait::Reserved { task, .. } if task == wide));
}

#[test]
fn a_reservation_goes_by_what_an_adopted_task_holds_and_not_what_it_asked_for() {
    let (mut scheduler, job) = with(Backfill::Easy, pool(&[4]));
    let task = Task::new(&slots(1)).time_limit(seconds(60));
    let held = Holding::new().with_quantity(SLOTS, 3);
    scheduler.adopt(job, &task, seconds(0), [("n0", &held)]).unwrap();
    let [pair] = timed(&mut scheduler, job, [("slots=2", 10)]);
    assert_eq!(dispatch_at(&mut scheduler, 0), []);
    assert_eq!(expected(&scheduler, pair), Some(60));
}

#[test]
fn a_short_task_is_found_behind_any_number_of_long_ones() {
    let (mut scheduler, job) = with(Backfill::Easy, gpu_pool(&[2]));
    let [first] = timed(&mut scheduler, job, [("gpu=1", 10)]);
    let wide = scheduler.add_job("wide", Job::new()).unwrap();
    timed(&mut scheduler, wide, [("gpu=2", 10)]);
    for at in 0..300 {
        let job = scheduler.add_job(at.to_string(), Job::new()).unwrap();
        timed(&mut scheduler, job, [(&format!("gpu={}/400", at + 1), 11)]);
    }
    let last = scheduler.add_job("last", Job::new()).unwrap();
    let [short] = timed(&mut scheduler, last, [("gpu=1", 10)]);
    assert_eq!(dispatch_at(&mut scheduler, 0), [first, short]);
}

#[test]
fn a_task_past_its_limit_is_reported_and_may_end_at_any_moment() {
    let (mut scheduler, job) = with(Backfill::Easy, pool(&[2]));
    let [late, wide] = timed(&mut scheduler, job, [("slots=1", 10), ("slots=2", 10)]);
    let attempt = scheduler.dispatch_at(seconds(5))[0].attempt();
    assert_eq!(scheduler.overdue(seconds(14)), []);
    assert_eq!(scheduler.overdue(seconds(15)), [attempt]);

    timed(&mut scheduler, job, [("slots=1", 1)]);
    assert_eq!(dispatch_at(&mut scheduler, 20), []);
    assert_eq!(expected(&scheduler, wide), Some(20));
    succeed(&mut scheduler, late);
    assert_eq!(dispatch_at(&mut scheduler, 21), [wide]);
}

#[test]
fn room_that_waits_for_a_task_with_no_limit_is_reserved_from_now() {
    let (mut scheduler, job) = with(Backfill::Easy, pool(&[2]));
    let [endless, wide, _] = [1, 2, 1].map(|width| scheduler.submit(job, &slots(width)).unwrap());
    timed(&mut scheduler, job, [("slots=1", 1)]);
    assert_eq!(dispatch_at(&mut scheduler, 0), [endless]);
    assert_eq!(expected(&scheduler, wide), None);
}

#[test]
fn jobs_take_turns_with_backfill_too() {
    let (mut scheduler, job) = with(Backfill::Easy, pool(&[8]));
    submit(&mut scheduler, job, &[1, 1]);
    let later = job_of(&mut scheduler, "later", Job::new(), &[1]);
    let urgent = job_of(&mut scheduler, "urgent", Job::new().priority(1), &[1]);
    assert!(scheduler.dispatch().iter().map(|it| it.job()).eq([urgent, job, later, job]));
}

#[test]
fn a_reservation_of_one_model_leaves_the_nodes_other_cards_to_others() {
    for backfill in [Backfill::Easy, Backfill::Conservative] {
        let (mut scheduler, job) = with(backfill, pool(&[]));
        let cards = Pool::numbered(3).label("model", ["A100", "A100", "T4"]);
        scheduler.add_node("a", Allocator::builder().pool("gpu", cards).build().unwrap()).unwrap();
        let tasks = [
            ("gpu=1,on_label(model,A100)", 10),
            ("gpu=2,on_label(model,A100)", 10),
            ("gpu=1", 99),
            ("gpu=1", 99),
        ];
        let [first, pair, other, _] = timed(&mut scheduler, job, tasks);
        assert_eq!(dispatch_at(&mut scheduler, 0), [first, other]);
        let row = scheduler.task(other).unwrap();
        assert!(row.holdings().next().unwrap().1.addresses("gpu").eq(["2"]));
        assert_eq!(expected(&scheduler, pair), Some(10));
    }
}
