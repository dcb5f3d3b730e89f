//! Rules about addresses and what to avoid, units, further capacities, cores and labelled addresses.

use serde_json::{from_str, from_value, json, to_value};
use slotwise::devices::Partitions;
use slotwise::scheduler::{Job, Outcome, Scheduler};
use slotwise::{Allocator, Amount, Cluster, Gang, Holding, Policy, Pool, Request};

use crate::{amount, assert_round_trip, assert_stored_as, gpu, read, total};

fn request() -> Request {
    let request = gpu("2").with("cpu", 4).tagged("job-7").within_groups(2).on_node("a");
    let request = request.on_label("model", ["A100"]).on_addresses("gpu", ["1", "2", "3"]);
    request.avoiding_nodes(["n7"]).avoiding_label("rack", ["r1"]).avoiding_addresses("gpu", ["3"])
}

fn host(gpu_memory: u32) -> Allocator {
    let gpus = Pool::numbered(2).capacity("gpu_memory", [gpu_memory]);
    Allocator::builder()
        .pool("gpu", gpus.label("model", ["V100", "A100"]))
        .pool("mig", Pool::numbered(1).partitions(Partitions::h100()))
        .pool("cpu", Pool::numbered(4).cores([0, 1, 0, 1]))
        .quantity("memory", 8)
        .build()
        .unwrap()
}

fn model() -> Request {
    Request::new().with("gpu_memory", Amount::units(20_000))
}

#[test]
fn a_request_and_a_gang() {
    assert_stored_as(&request(), "request-v2");
    assert_stored_as(&Gang::new([request(), gpu("1")]).within("zone"), "gang-v1-request-v2");
}

#[test]
fn a_gang_with_several_rules_of_one_sort() {
    let gang = Gang::new([]).preferably_within("rack").within("block");
    let gang = gang.at_most_per("rack", 2).spread_over("feed");
    assert_stored_as(&gang, "gang-v2");
    assert_round_trip(&vec![gang.clone(), Gang::new([request()]).within("rack"), gang.clone()]);

    let mut older = to_value(&gang).unwrap();
    older["version"] = json!(1);
    assert!(from_value::<Gang>(older).unwrap_err().to_string().contains("further_rules"));
    let one_label = Gang::new([]).within("rack").preferably_within("rack");
    assert_eq!(to_value(one_label).unwrap()["version"], 1);
}

#[test]
fn every_mix_of_terms_comes_back_in_the_oldest_version_that_holds_it() {
    type Term = fn(Request) -> Request;
    let terms: [(Term, bool); 9] = [
        (|it| it.with("gpu", 2), false),
        (|it| it.on_node("a"), false),
        (|it| it.on_label("rack", ["a", "b"]), false),
        (|it| it.within_groups(2), false),
        (|it| it.on_addresses("gpu", ["1"]), true),
        (|it| it.on_addresses("cpu", [""; 0]), true),
        (|it| it.avoiding_nodes(["a"]), true),
        (|it| it.avoiding_label("rack", ["b"]), true),
        (|it| it.avoiding_addresses("gpu", ["0"]), true),
    ];
    for mix in 0..1 << terms.len() {
        let chosen = || terms.iter().enumerate().filter(|it| mix >> it.0 & 1 == 1).map(|it| it.1);
        let request = chosen().fold(Request::new(), |request, (term, _)| term(request));
        assert_round_trip(&request);
        let version = to_value(&request).unwrap().get("version").cloned();
        assert_eq!(version, chosen().any(|(_, is_new)| *is_new).then(|| json!(2)), "{request}");
    }
}

#[test]
fn a_holding_keeps_its_units_and_its_pool() {
    let mut before = host(80_000);
    let task = model().with("mig", amount("3g.40gb")).with("memory", 2).tagged("job-7");
    let id = before.acquire(&task).unwrap();
    assert_stored_as(&before.grant(id).unwrap().to_holding(), "holding-v2");

    for holding in read::<Holding>("holding-v2") {
        assert!(holding.addresses("gpu").eq(["0"]));
        let mut smaller = host(40_000);
        smaller.restore(&holding).unwrap();
        assert_eq!(smaller.held("gpu_memory"), total("0.5"));
    }
}

#[test]
fn units_need_no_amount() {
    let holding = Holding::new().with_units("gpu_memory", "1", 20_000);
    let entry = json!({"resource": "gpu_memory", "address": "1", "units": 20_000});
    assert_eq!(from_value::<Holding>(json!({"version": 2, "amounts": [entry]})).unwrap(), holding);
    assert_round_trip(&holding);
}

#[test]
fn the_manuals_records_are_read() {
    let page = include_str!("../../docs/linking.md");
    let section = page.split("## After a restart").nth(1).unwrap().split("\n## ").next().unwrap();
    let blocks = section.split("```json").skip(1).map(|it| it.split("```").next().unwrap());
    let [holding, request] = blocks.collect::<Vec<_>>()[..] else { panic!("two records") };
    let mut host = Allocator::builder()
        .pool("gpu", Pool::numbered(2).capacity("gpu_memory", [80_000]))
        .quantity("memory", 8 << 30)
        .build()
        .unwrap();
    let holding: Holding = from_str(holding).unwrap();
    let id = host.restore(&holding).unwrap();
    assert_eq!(host.grant(id).unwrap().to_holding(), holding);
    let meant = gpu("0.25").on_label("model", ["A100", "H100"]).avoiding_addresses("gpu", ["3"]);
    assert_eq!(from_str::<Request>(request).unwrap(), meant);
}

/// One task runs on the A100 and a core. Another waits for that card, though the V100 is idle.
fn scheduler() -> Scheduler {
    let mut scheduler = Scheduler::new(Cluster::new(Policy::first_fit()));
    scheduler.add_node("a", host(80_000)).unwrap();
    let job = scheduler.add_job("sweep", Job::new()).unwrap();
    scheduler.submit(job, &model().with("cpu", 2).on_label("model", ["A100"])).unwrap();
    assert_eq!(scheduler.dispatch().len(), 1);
    scheduler.submit(job, &gpu("1").with("cpu", 2).avoiding_label("model", ["V100"])).unwrap();
    scheduler
}

#[test]
fn a_scheduler_keeps_rules_units_cores_and_the_labels_of_addresses() {
    let text = serde_json::to_string(&scheduler()).unwrap();
    let binary = postcard::to_allocvec(&scheduler()).unwrap();
    let named = rmp_serde::to_vec_named(&scheduler()).unwrap();
    let fresh = [
        from_str(&text).unwrap(),
        postcard::from_bytes(&binary).unwrap(),
        rmp_serde::from_slice(&named).unwrap(),
    ];
    for mut scheduler in read::<Scheduler>("scheduler-v2").into_iter().chain(fresh) {
        scheduler.audit();
        let holding = |scheduler: &Scheduler, row| {
            scheduler.tasks().nth(row).unwrap().holdings().next().unwrap().1.clone()
        };
        assert!(holding(&scheduler, 0).units("gpu_memory").eq([("1", 20_000)]));
        assert!(scheduler.dispatch().is_empty());

        let first = scheduler.running(scheduler.find_task(1).unwrap()).unwrap().unwrap();
        scheduler.finish(first.attempt(), Outcome::Succeeded).unwrap();
        assert_eq!(scheduler.dispatch().len(), 1);
        let second = holding(&scheduler, 1);
        assert!(second.addresses("gpu").eq(["1"]) && second.addresses("cpu").eq(["0", "2"]));
    }
}

#[test]
fn a_saved_policy_keeps_its_meaning() {
    let three = ["cpu", "memory", "gpu"].map(|resource| (resource, 1.0));
    for policy in [Policy::fair(), Policy::fair().with_weights(three).unwrap()] {
        let text = serde_json::to_string(&Scheduler::new(Cluster::new(policy.clone()))).unwrap();
        assert_eq!(*from_str::<Scheduler>(&text).unwrap().cluster().policy(), policy);
    }
}
