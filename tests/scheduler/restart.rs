//! Saving and loading. `simulation` also restarts a scheduler at random steps of a random run.

use serde_json::Value;
use slotwise::scheduler::{
    Backfill, JobId, Outcome, Scheduler, Task, TaskId, TaskState, Wait, slots,
};
use slotwise::{Allocator, Change, Gang, Pool};

use crate::support::*;

/// Written by the first release that could save. It must always load.
const VERSION_1: &str = include_str!("../stored/fixtures/scheduler-v1.json");

fn error_of(text: &str) -> String {
    serde_json::from_str::<Scheduler>(text).unwrap_err().to_string()
}

fn task(scheduler: &Scheduler, number: u64) -> TaskId {
    scheduler.find_task(number).unwrap()
}

#[test]
fn a_record_of_version_1_loads_with_its_tasks_where_they_were() {
    use TaskState::{Active, Cancelled, Failed, Running, Succeeded};
    let mut scheduler: Scheduler = serde_json::from_str(VERSION_1).unwrap();
    scheduler.audit();
    let states = [Succeeded, Failed, Cancelled, Running, Running, Running];
    assert!(scheduler.tasks().map(|it| it.state()).eq(states.into_iter().chain([Active; 5])));
    assert_eq!(nodes_of(&scheduler, task(&scheduler, 4)), ["plain", "linked"]);
    assert_eq!(scheduler.overdue(seconds(160))[0].task().number(), 4);

    let partition = scheduler.task(task(&scheduler, 5)).unwrap();
    assert_eq!(partition.requests(), [request("gpu=3g.40gb").on_node("mig").tagged("ada")]);
    let job = scheduler.job(scheduler.find_job("sweep").unwrap()).unwrap();
    assert_eq!((job.quota(), job.max_parallel()), (Some("vision"), Some(20)));

    // The record names task 6 as a victim, but its guarantee covers it.
    assert_eq!(scheduler.preempt(), []);
    let why = |number| why(&scheduler, task(&scheduler, number));
    assert!(matches!(why(7), Wait::Dependency { task, .. } if task.number() == 4));
    assert!(matches!(why(8), Wait::FailedDependency { task, .. } if task.number() == 2));
    assert!(matches!(why(10), Wait::Reserved { task, .. } if task.number() == 9));
    assert!(matches!(why(11), Wait::NoRoom { .. }));
}

#[test]
fn a_loaded_scheduler_carries_on_with_the_same_numbers() {
    let mut scheduler: Scheduler = serde_json::from_str(VERSION_1).unwrap();
    let [gang, victim] = [4, 6].map(|number| task(&scheduler, number));
    succeed(&mut scheduler, gang);
    succeed(&mut scheduler, victim);
    assert_eq!(Vec::from_iter(dispatch(&mut scheduler).iter().map(|it| it.number())), [11, 9, 7]);
    let job = scheduler.find_job("urgent").unwrap();
    assert_eq!(submit(&mut scheduler, job, &[1])[0].number(), 12);
}

#[test]
fn ids_from_before_a_restart_are_refused() {
    let (mut scheduler, job) = pool(&[1]);
    let old = submit(&mut scheduler, job, &[1])[0];
    let loaded: Scheduler =
        serde_json::from_str(&serde_json::to_string(&scheduler).unwrap()).unwrap();
    assert!(loaded.state(old).is_err() && loaded.job(job).is_err());
    assert_eq!(loaded.state(task(&loaded, old.number())), Ok(TaskState::Active));
}

/// As after a stay in a database's JSON column, which sorts the keys.
fn rearranged(text: &str) -> String {
    let value: Value = serde_json::from_str(text).unwrap();
    serde_json::to_string_pretty(&value).unwrap().replace('\n', "\r\n")
}

#[test]
fn layout_and_the_order_of_keys_do_not_matter() {
    let scheduler: Scheduler = serde_json::from_str(&rearranged(VERSION_1)).unwrap();
    assert_eq!(scheduler.tasks().len(), 11);
}

#[test]
fn a_cut_off_record_is_an_error() {
    for length in (0..VERSION_1.trim_end().len()).step_by(97) {
        assert!(error_of(&VERSION_1[..length]).starts_with("EOF while parsing"), "{length}");
    }
}

#[test]
fn an_edited_record_is_an_error() {
    for (before, after) in [
        (r#""priority":3"#, r#""priority":4"#),
        (r#""state":"failed""#, r#""state":"succeeded""#),
        (r#""max":{"gpu":"8"}"#, r#""max":{}"#),
        (r#""is_drained":true"#, r#""is_drained":false"#),
        (r#""tag":"ada""#, r#""tag":"bob""#),
    ] {
        let error = error_of(&VERSION_1.replacen(before, after, 1));
        assert!(error.starts_with("this saved scheduler was edited or damaged"), "{error}");
    }
}

#[test]
fn a_newer_record_is_refused_for_its_version_whatever_else_is_new() {
    let newer = VERSION_1.replacen(r#""version":1"#, r#""version":99"#, 1);
    let error = error_of(&newer.replacen(r#""backfill""#, r#""fair_share""#, 1));
    assert!(error.starts_with("this saved scheduler has version 99"), "{error}");
}

#[test]
fn a_pool_that_has_lost_its_last_address_stays_grouped() {
    let (mut scheduler, _) = pool(&[]);
    let gpu = || Pool::numbered(1).groups([1]);
    scheduler.add_node("a", Allocator::builder().pool("gpu", gpu()).build().unwrap()).unwrap();
    scheduler.apply("a", &Change::remove_address("gpu", "0")).unwrap();
    let saved = serde_json::to_string(&scheduler).unwrap();
    let mut loaded: Scheduler = serde_json::from_str(&saved).unwrap();
    assert_eq!(loaded.apply("a", &Change::add_addresses("gpu", gpu())), Ok(()));
}

/// The nodes on which 40 tasks of one slot start after `change`, which must be the same after a restart.
fn nodes_taken(scheduler: Scheduler, change: impl Fn(&mut Scheduler, JobId)) -> Vec<String> {
    let loaded = serde_json::from_str(&serde_json::to_string(&scheduler).unwrap()).unwrap();
    let [ours, theirs] = [scheduler, loaded].map(|mut scheduler| {
        let job = scheduler.find_job("job").unwrap();
        change(&mut scheduler, job);
        submit(&mut scheduler, job, &[1; 40]);
        Vec::from_iter(dispatch(&mut scheduler).iter().map(|&it| node_of(&scheduler, it).into()))
    });
    assert_eq!(ours, theirs);
    ours
}

fn one_slot_on(nodes: impl IntoIterator<Item = u32>) -> Task {
    Task::gang(Gang::new(nodes.into_iter().map(|at| slots(1).on_node(format!("n{at}")))))
}

#[test]
fn a_gang_reserves_the_same_nodes_though_loading_reorders_those_in_its_way() {
    let (mut scheduler, job) = pool(&[&[3][..], &[2; 20], &[0; 20]].concat());
    add(&mut scheduler, job, one_slot_on(0..=10));
    add(&mut scheduler, job, one_slot_on([0].into_iter().chain(11..=20)).priority(1));
    assert_eq!(dispatch(&mut scheduler).len(), 2);
    let taken = nodes_taken(scheduler, |it, job| _ = add(it, job, Task::gang(across(15, 2))));
    assert!((6..=7).contains(&taken.len()), "15 of 21 nodes are reserved: {taken:?}");
}

#[test]
fn a_task_goes_on_waiting_for_the_same_gang_and_lone_task() {
    let (mut scheduler, job) = pool(&[4, 1, 4, 0, 0, 0, 0, 0]);
    add(&mut scheduler, job, one_slot_on([0, 1]));
    add(&mut scheduler, job, one_slot_on([0]).priority(1));
    let others = [(); 3].map(|()| add(&mut scheduler, job, one_slot_on([2])));
    submit(&mut scheduler, job, &[4]);
    add(&mut scheduler, job, one_slot_on([0]));
    assert_eq!(dispatch(&mut scheduler).len(), 5);
    others[1..].iter().for_each(|&it| succeed(&mut scheduler, it));
    assert_eq!(nodes_taken(scheduler, |_, _| {}), ["n2"; 3]);
}

#[test]
fn a_wide_gang_that_has_no_room_plans_nothing_after_a_restart() {
    let (mut scheduler, job) = pool(&[&[4; 16][..], &[1; 64]].concat());
    let tasks = Vec::from_iter((0..48).map(|at| add(&mut scheduler, job, one_slot_on([at / 3]))));
    add(&mut scheduler, job, Task::gang(Gang::new(vec![slots(2); 32])).priority(-1));
    assert_eq!(dispatch(&mut scheduler).len(), 48);
    nodes_taken(scheduler, |it, job| {
        submit(it, job, &[4]);
        assert_eq!(dispatch(it), []);
        succeed(it, task(it, tasks[5].number()));
    });
}

/// The model's clusters are too small for surveys, picked nodes and wide gangs.
#[test]
fn a_large_cluster_does_the_same_however_often_it_is_restarted() {
    for (random, backfill) in generators(4).zip([None, Some(Backfill::Depth(4))].iter().cycle()) {
        let [ours, theirs] = [false, true].map(|restarts| {
            let (mut random, (mut scheduler, _)) = (random.clone(), pool(&[4; 24]));
            scheduler.set_backfill(*backfill);
            scheduler.set_windows("n3", [seconds(30)..seconds(40)]).unwrap();
            team(&mut scheduler, "a", guarantee(20).max("slots", 50), &[]);
            team(&mut scheduler, "b", guarantee(10), &[]);
            Vec::from_iter((0..80).map(|now| {
                if restarts {
                    let saved = postcard::to_allocvec(&scheduler).unwrap();
                    scheduler = postcard::from_bytes(&saved).unwrap();
                }
                one_second(&mut scheduler, now, &mut random)
            }))
        });
        ours.iter().zip(theirs).for_each(|(ours, theirs)| assert_eq!(*ours, theirs));
    }
}

/// Ends and submits some tasks, and tells what then starts and is named.
fn one_second(scheduler: &mut Scheduler, now: u64, random: &mut fastrand::Rng) -> Vec<String> {
    let running = (1..now * 4).filter_map(|it| scheduler.running(scheduler.find_task(it)?).ok()?);
    for started in Vec::from_iter(running.filter(|_| random.u8(..12) == 0)) {
        succeed(scheduler, started.task());
    }
    for _ in 0..4 {
        let task = match random.u8(..8) {
            0 => Task::gang(across(random.usize(2..12), random.u64(1..=2))),
            _ => Task::new(&slots(random.u64(1..=4))),
        };
        let limit = if random.u8(..4) == 0 { u64::MAX } else { random.u64(5..40) };
        let job = scheduler.find_job(["job", "a", "b"][random.usize(..3)]).unwrap();
        add(scheduler, job, task.priority(random.i32(0..3)).time_limit(seconds(limit)));
    }
    let started = dispatch_at(scheduler, now).into_iter();
    let mut news = Vec::from_iter(started.map(|it| format!("{it} {:?}", nodes_of(scheduler, it))));
    let advice = if now.is_multiple_of(3) { scheduler.preempt() } else { Vec::new() };
    for &victim in advice.iter().flat_map(|it| it.victims()) {
        news.push(format!("{victim} is named at {now}"));
        random.bool().then(|| scheduler.finish(victim, Outcome::Preempted).unwrap());
    }
    news
}
