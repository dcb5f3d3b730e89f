//! A walk passes over tasks, and puts off planning, where that can change nothing. The first tests play one
//! workload in two forms, of which only one allows the short cut.

use std::collections::BTreeSet;

use fastrand::Rng;
use slotwise::devices::{Partitions, Profile};
use slotwise::scheduler::{Backfill, Job, Quota, SLOTS, Scheduler, Task, slots};
use slotwise::{Allocator, Amount, Pool, Request};

use crate::support::*;

/// Runs each task to its time limit, and gives the tasks' positions in the order of their starts, each
/// with its time. Half of them are there at first, and then one comes each second.
fn play(mut scheduler: Scheduler, tasks: &[Task]) -> Vec<(u64, usize)> {
    let jobs = [Job::new(), Job::new().charged_to("team")].into_iter().zip(["a", "b"]);
    let jobs = Vec::from_iter(jobs.map(|(job, name)| scheduler.add_job(name, job).unwrap()));
    let (mut ids, mut starts, mut ends) = (Vec::new(), Vec::new(), BTreeSet::new());
    for now in 0..100_000 {
        for (_, task) in ends.extract_if(.., |&(end, _)| end == now) {
            succeed(&mut scheduler, task);
        }
        for at in ids.len()..tasks.len().min(tasks.len() / 2 + now as usize) {
            ids.push(add(&mut scheduler, jobs[usize::from(at % 4 == 0)], tasks[at].clone()));
        }
        for task in dispatch_at(&mut scheduler, now) {
            let at = ids.binary_search(&task).unwrap();
            ends.insert((now + tasks[at].limit().unwrap().as_secs(), task));
            starts.push((now, at));
        }
        if now % 64 == 0 {
            scheduler.audit();
        }
        if starts.len() == tasks.len() {
            return starts;
        }
    }
    panic!("some tasks never started");
}

#[test]
fn the_unit_in_which_memory_is_counted_changes_no_start() {
    for (random, backfill) in generators(3)
        .zip([None, Some(Backfill::Easy), Some(Backfill::Depth(3))].into_iter().cycle())
    {
        let starts = [1, 1024].map(|unit| {
            let (mut random, (mut scheduler, _)) = (random.clone(), pool(&[]));
            scheduler.set_backfill(backfill);
            scheduler.set_quota("team", Quota::new().max("memory", 1200 * unit)).unwrap();
            for at in 0..6 {
                let gpus = Pool::sized([("0", 1000 * unit as u32), ("1", 1000 * unit as u32)]);
                let host = Allocator::builder().pool("gpu", gpus).quantity("memory", 1000 * unit);
                scheduler.add_node(at.to_string(), host.build().unwrap()).unwrap();
            }
            let task = |_| {
                let (size, request) = (random.u64(1..900) * unit, Request::new());
                let request = match random.u8(..4) {
                    0 => request.with("gpu", Amount::units(size)),
                    1 => request.with("gpu", 1).with("memory", size),
                    _ => request.with("memory", size),
                };
                Task::new(&request).time_limit(seconds(random.u64(1..20)))
            };
            play(scheduler, &Vec::from_iter((0..900).map(task)))
        });
        assert_eq!(starts[0], starts[1], "{backfill:?}");
    }
}

#[test]
fn an_endless_task_on_a_node_that_nobody_wants_changes_no_start() {
    for mut random in generators(6) {
        let backfill = [Backfill::Easy, Backfill::Conservative][random.usize(..2)];
        let tasks = Vec::from_iter((0..80).map(|_| timed_task(&mut random)));
        let starts = [false, true].map(|has_endless| {
            let (mut scheduler, job) = pool(&[4; 5]);
            scheduler.set_backfill(Some(backfill));
            scheduler.set_quota("team", Quota::new()).unwrap();
            scheduler.add_node("other", gpu_node(1, 1)).unwrap();
            let other = Task::new(&request("gpu=1"));
            add(
                &mut scheduler,
                job,
                if has_endless { other } else { other.time_limit(seconds(1 << 30)) },
            );
            assert_eq!(dispatch_at(&mut scheduler, 0).len(), 1);
            play(scheduler, &tasks)
        });
        assert_eq!(starts[0], starts[1], "{backfill:?}");
    }
}

fn timed_task(random: &mut Rng) -> Task {
    let task = match random.u8(..5) {
        0 => Task::gang(across(random.usize(2..5), 4)),
        _ => Task::new(&slots(random.u64(1..=4))),
    };
    task.time_limit(seconds(1 << random.u8(..6)))
}

#[test]
fn a_large_partition_starts_though_a_smaller_one_has_no_room() {
    let (mut scheduler, job) = pool(&[]);
    let (gpu, ask) =
        (|| Pool::sized([("0", 8000)]), |size| Request::new().with("gpu", Amount::units(size)));
    let host = |gpus| Allocator::builder().pool("gpu", gpus).build().unwrap();
    scheduler.add_node("plain", host(gpu())).unwrap();
    scheduler.submit(job, &request("gpu=1")).unwrap();
    let [_, large] = [2000, 4000].map(|size| scheduler.submit(job, &ask(size)).unwrap());
    assert_eq!(dispatch(&mut scheduler).len(), 1);

    let profiles =
        [Profile::new("small", [0], 1).units(2000), Profile::new("large", [1], 2).units(4000)];
    let mut divided = host(Pool::numbered(1).partitions(Partitions::new(3, profiles)));
    divided.acquire(&ask(2000)).unwrap();
    scheduler.add_node("divided", divided).unwrap();
    assert_eq!(dispatch(&mut scheduler), [large]);
}

#[test]
fn one_quotas_maximum_holds_back_no_task_of_another() {
    let (mut scheduler, _) = pool(&[100_000]);
    scheduler.set_backfill(Some(Backfill::Easy));
    let [tight, loose] = [("tight", 2000), ("loose", 20_000)]
        .map(|(name, most)| team(&mut scheduler, name, Quota::new().max(SLOTS, most), &[]));
    // Each team runs one task and has one that must wait. The last ends before room is needed for that.
    let tasks = [
        (tight, 1100, 100),
        (loose, 10_000, 100),
        (tight, 1500, 5),
        (loose, 15_000, 5),
        (loose, 3000, 9),
    ];
    let tasks = Vec::from_iter(tasks.into_iter().zip(0..).map(|((job, size, limit), at)| {
        add(&mut scheduler, job, Task::new(&slots(size)).time_limit(seconds(limit)).priority(-at))
    }));
    assert_eq!(dispatch_at(&mut scheduler, 0), [tasks[0], tasks[1], tasks[4]]);
}
