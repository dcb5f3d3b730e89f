//! What 0.1.0 and 0.2.0 stored opens whole.

use std::time::Duration;

use serde_json::Value;
use slotwise::devices::Partitions;
use slotwise::scheduler::{Backfill, Dependency, Outcome, Quota, Scheduler, TaskState};
use slotwise::{Allocator, Gang, Holding, Policy, Pool};

use crate::{amount, assert_stored_as, fixture, gpu, read, total};

#[test]
fn requests() {
    let first = gpu("2x1/3").with("vram", amount("6000 units")).with("cpu", 2).tagged("job-7");
    let first = first.in_one_group().on_node("a").on_label("model", ["A100", "H100"]);
    assert_stored_as(&first, "request-v1");
    let second = gpu("2x3g.40gb").with("gpu_memory", amount("2x30000 units")).within_groups(2);
    assert_stored_as(&second, "request-v1-devices");
}

#[test]
fn holdings() {
    let plain = Pool::numbered(2);
    for (name, gpus, held) in [
        ("holding-v1", plain.clone(), "4/3"),
        ("holding-v1-devices", plain.partitions(Partitions::h100()), "0.5"),
    ] {
        let host = Allocator::builder().pool("gpu", gpus).quantity("memory", 8);
        let (mut host, [holding, _]) = (host.build().unwrap(), read::<Holding>(name));
        let id = host.restore(&holding).unwrap();
        assert_eq!((host.held("gpu"), host.held("memory")), (total(held), total("2")));
        assert_stored_as(&host.grant(id).unwrap().to_holding(), name);
    }
}

#[test]
fn a_gang() {
    let gang = Gang::new([gpu("1"), gpu("2").within_groups(2)]).on_different_nodes();
    assert_stored_as(&gang.preferably_within("zone").at_most_per("rack", 2).budget(500), "gang-v1");
}

#[test]
fn quotas_backfill_and_dependencies() {
    let settings = (
        Quota::new().guarantee("gpu", total("4/3")).max("gpu", 8).max("cpu", 64),
        [Backfill::Strict, Backfill::Easy, Backfill::Conservative, Backfill::Depth(3)],
        [Dependency::Success, Dependency::End, Dependency::Cascade],
    );
    assert_stored_as(&settings, "settings-v1");
}

/// Takes away what holdings gain by being restored.
fn remove_pools_of_capacities(value: &mut Value) {
    match value {
        Value::Array(list) => list.iter_mut().for_each(remove_pools_of_capacities),
        Value::Object(map) => {
            map.retain(|key, _| key != "pool" && key != "version");
            map.values_mut().for_each(remove_pools_of_capacities);
        }
        _ => {}
    }
}

/// Room is held afresh by the next dispatch, and tickets keep only their order.
fn remove_what_is_counted_anew(record: &mut Value) {
    for field in ["waits", "claims", "earmarks", "is_settled"] {
        record[field].take();
    }
    ["turn", "tickets", "starts"].iter().for_each(|it| drop(record["counters"][it].take()));
    record["jobs"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|job| drop(job["last_ticket"].take()));
    let tasks = record["tasks"].as_array_mut().unwrap();
    tasks.sort_by_key(|task| (task["state"].get("blocked").is_some(), task["ticket"].as_i64()));
    tasks.iter_mut().for_each(|task| drop(task["ticket"].take()));
}

#[test]
fn schedulers_lose_nothing() {
    for name in ["scheduler-v1", "scheduler-v1-least-waste"] {
        for scheduler in read::<Scheduler>(name) {
            scheduler.audit();
            let mut saved = serde_json::to_value(&scheduler).unwrap();
            remove_pools_of_capacities(&mut saved["scheduler"]["nodes"]);
            let mut stored: Value = serde_json::from_slice(&fixture(name, "json")).unwrap();
            for record in [&mut saved["scheduler"], &mut stored["scheduler"]] {
                remove_what_is_counted_anew(record);
            }
            assert_eq!(saved["scheduler"], stored["scheduler"]);
        }
    }
}

#[test]
fn a_scheduler_with_least_waste_carries_on() {
    use TaskState::{Failed, Running, Succeeded};
    for mut scheduler in read::<Scheduler>("scheduler-v1-least-waste") {
        assert_eq!(scheduler.cluster().policy(), &Policy::least_waste().preferring_one_group());
        let succeeded = scheduler.counts().succeeded();
        assert_eq!(succeeded.units("gpu_memory"), total("30000"));
        assert_eq!(succeeded.partitions("mig"), total("1"));

        assert!(scheduler.overdue(Duration::from_secs(61)).is_empty());
        for attempt in scheduler.overdue(Duration::from_secs(62)) {
            scheduler.finish(attempt, Outcome::Failed).unwrap();
        }
        assert_eq!(scheduler.dispatch_at(Duration::from_secs(62)).len(), 1);
        let states: Vec<_> = scheduler.tasks().map(|task| task.state()).collect();
        assert_eq!(states, [Succeeded, Succeeded, Failed, Failed, Running, Failed]);
    }
}
