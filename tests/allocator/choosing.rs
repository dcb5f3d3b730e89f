//! Naming, avoiding and labelling addresses; whole cores; and units that stay units.

use slotwise::{
    Allocator, Amount, Change, Cluster, Holding, Policy, Pool, Reason, Request, RestoreError,
    SharedAllocator,
};

use crate::{gpu, gpus, held, host_of, reason, total};

fn mixed() -> Pool {
    Pool::numbered(4).label("model", ["V100", "V100", "A100", "A100"])
}

fn place(host: &mut Allocator, request: &str) -> String {
    let request: Request = request.parse().unwrap();
    let id = host.acquire(&request).unwrap();
    held(host, id, request.amounts().next().unwrap().0)
}

#[test]
fn all_of_a_requests_rules_hold_together() {
    let mut host = host_of(mixed());
    assert_eq!(place(&mut host, "gpu=0.5,on_label(model,A100),avoiding_addresses(gpu,2)"), "3");
    assert_eq!(place(&mut host, "gpu=0.25,avoiding_label(model,A100),on_addresses(gpu,1,3)"), "1");
    assert_eq!(place(&mut host, "gpu=2x0.25,avoiding_addresses(gpu,3),on_label(rack,r1)"), "0,1");
    let avoiding_both = gpu("1").avoiding_addresses("gpu", ["0"]).avoiding_addresses("gpu", ["1"]);
    assert_eq!(gpus(3).capacity_for(&avoiding_both), 1);
    let renamed = gpu("1").on_addresses("gpu", ["0", "1"]).on_addresses("gpu", ["2"]);
    assert_eq!(place(&mut gpus(3), &renamed.to_string()), "2");
}

#[test]
fn a_refusal_says_when_the_rules_are_the_cause() {
    let mut host = host_of(mixed());
    place(&mut host, "gpu=2x0.75,on_label(model,A100)");
    for (request, reason, free, largest) in [
        ("gpu=3,on_label(model,A100)", Reason::Never, "0.5", "0"),
        ("gpu=0.5,on_addresses(gpu,9)", Reason::Never, "0", "0"),
        ("gpu=0.75,on_label(model,A100)", Reason::Busy, "0.5", "0.25"),
        ("gpu=0.5,avoiding_label(model,V100)", Reason::Fragmented, "0.5", "0.25"),
    ] {
        let refusal = host.check(&request.parse().unwrap()).unwrap_err();
        let figures = (refusal.free().to_string(), refusal.largest_fit().to_string());
        assert_eq!(
            (refusal.reason(), figures),
            (reason, (free.into(), largest.into())),
            "{request}"
        );
        assert!(refusal.blames_address_terms(), "{refusal}");
        assert!(refusal.to_string().contains("the addresses that the request allows"), "{refusal}");
    }
    assert!(!host.check(&gpu("5").on_label("model", ["A100"])).unwrap_err().blames_address_terms());
}

#[test]
fn rules_are_blamed_when_they_leave_no_group_large_enough() {
    let host = host_of(mixed().groups([0, 1, 0, 1]));
    let a100 = |amount| gpu(amount).on_label("model", ["A100"]).in_one_group();
    let refusal = host.check(&a100("2")).unwrap_err();
    assert!(refusal.blames_address_terms() && refusal.reason() == Reason::Never, "{refusal}");
    assert!(refusal.to_string().contains("in so few groups on the addresses"), "{refusal}");
    assert_eq!(refusal.free(), total("2"));
    let too_wide = gpu("3").avoiding_addresses("gpu", ["0"]).in_one_group();
    assert!(!host.check(&too_wide).unwrap_err().blames_address_terms());
}

#[test]
fn naming_addresses_of_a_misspelt_pool_or_a_quantity_is_refused() {
    let mut host = Allocator::builder().pool("gpu", mixed()).quantity("cpu", 8).build().unwrap();
    for request in ["gpu=1,on_addresses(gpus,2)", "gpu=1,cpu=1,on_addresses(cpu,0)"] {
        let request = request.parse().unwrap();
        let refusal = host.acquire(&request).unwrap_err();
        assert!(refusal.reason() == Reason::Never && refusal.blames_address_terms(), "{refusal}");
        assert_eq!(host.capacity_for(&request), 0);
    }
    assert_eq!(place(&mut host, "gpu=1,avoiding_addresses(fpga,0)"), "0");
}

#[test]
fn a_rule_about_a_pool_holds_for_its_capacities_and_in_wide_pools() {
    let mut host = host_of(mixed().capacity("gpu_memory", [80]));
    assert_eq!(place(&mut host, "gpu_memory=10 units,on_label(model,A100)"), "2");
    assert_eq!(place(&mut host, "gpu=0.5,avoiding_addresses(gpu_memory,0,2)"), "1");
    let mut wide = gpus(200);
    assert_eq!(place(&mut wide, "gpu=2.5,on_addresses(gpu,199,70,130,3)"), "3,70,130");
    assert_eq!(place(&mut wide, "gpu=0.5,avoiding_addresses(gpu,130,0)"), "1");
}

#[test]
fn a_gang_leaves_each_member_the_addresses_that_it_needs() {
    let on = |names: [&str; 2]| gpu("1").on_addresses("gpu", names);
    let members = [gpu("1"), on(["0", "1"]), on(["1", "2"]), on(["0", "9"])];
    let mut host = gpus(4);
    let ids = host.acquire_all(&members).unwrap();
    assert!(ids.into_iter().map(|id| held(&host, id, "gpu")).eq(["3", "1", "2", "0"]));
    let crowded = [on(["0", "1"]), on(["0", "1"]), on(["0", "1"])];
    assert_eq!(gpus(4).acquire_all(&crowded).unwrap_err().reason(), Reason::Never);
}

#[test]
fn a_grant_grows_only_onto_addresses_that_are_allowed() {
    let mut host = host_of(mixed());
    let a100 = |amount| gpu(amount).on_label("model", ["A100"]);
    let id = host.acquire(&a100("0.5")).unwrap();
    host.resize(id, &a100("2")).unwrap();
    assert!(host.resize(id, &a100("3")).is_err());
    let error = host.resize(id, &gpu("2").avoiding_addresses("gpu", ["2"])).unwrap_err();
    assert!(error.to_string().contains("the addresses that the request allows"), "{error}");
    assert_eq!(held(&host, id, "gpu"), "2,3");
}

#[test]
fn leases_and_clusters_take_the_same_terms() {
    let a100 = gpu("2").on_label("model", ["A100"]);
    let shared = SharedAllocator::new(host_of(mixed()));
    assert_eq!(shared.try_acquire(&a100).unwrap().addresses("gpu"), ["2", "3"]);

    let mut cluster = Cluster::new(Policy::first_fit());
    cluster.add_node("plain", gpus(4)).unwrap();
    cluster.add_node("mixed", host_of(mixed())).unwrap();
    let id = cluster.place(&a100).unwrap();
    assert!(cluster.placement(id).unwrap().grant().addresses("gpu").eq(["2", "3"]));
    assert_eq!(cluster.place(&a100).unwrap_err().reason(), Reason::Busy);
}

#[test]
fn labels_and_cores_follow_changes_to_a_pool() {
    let mut host = host_of(mixed());
    let more = |pool| Change::add_addresses("gpu", pool);
    assert!(host.apply(&more(Pool::new(["4"]))).unwrap_err().to_string().contains("label keys"));
    host.apply(&more(Pool::new(["4", "5"]).label("model", ["H100"]))).unwrap();
    host.apply(&Change::remove_address("gpu", "2")).unwrap();
    assert_eq!(place(&mut host, "gpu=3,avoiding_label(model,V100)"), "3,4,5");
    assert_eq!(host.snapshot().resources()[0].addresses()[2].label("model"), Some("A100"));

    let mut host = host_of(Pool::numbered(2).cores([0, 1]));
    host.apply(&more(Pool::new(["2", "3"]).cores([0, 1]))).unwrap();
    host.apply(&Change::remove_address("gpu", "0")).unwrap();
    assert_eq!(host.snapshot().resources()[0].addresses()[1].core(), Some(0));
    assert_eq!(place(&mut host, "gpu=2"), "1,3");
}

#[test]
fn bad_labels_and_cores_are_errors() {
    let four = || Pool::numbered(4);
    let many_labels = (0..65).fold(four(), |pool, key| pool.label(key.to_string(), ["a"]));
    for (pool, cause) in [
        (four().label("model", ["a", "b"]), "\"model\" has 2 values"),
        (four().label("", ["a"]), "the label name is empty"),
        (four().label("model", [""]), "in \"model\", the value name is empty"),
        (many_labels, "the limit is 64 labels"),
        (four().cores([0, 1, 0]), "3 numbers for 4 addresses"),
        (four().cores([0, 1, 2, 65_536]), "core 65536"),
        (four().cores([0, 1, 0, 1]).groups([0, 0, 1, 1]), "core 0 is in groups 0 and 1"),
        (four().cores([0, 1, 0, 1]).capacity("cache", [8]), "give no sizes, capacities"),
    ] {
        let error = Allocator::builder().pool("cpu", pool).build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn whole_cores_go_first_and_the_rest_joins_a_core_in_use() {
    let mut host = host_of(Pool::numbered(8).cores([0, 1, 2, 3, 0, 1, 2, 3]));
    let taken = ["gpu=3", "gpu=2", "gpu=0.5", "gpu=1.5"].map(|it| place(&mut host, it));
    assert_eq!(taken, ["0,1,4", "2,6", "5", "3,5"]);

    let sockets = (0..256).map(|thread| thread % 128 / 64);
    let mut wide = host_of(Pool::numbered(256).cores((0..256).map(|it| it % 128)).groups(sockets));
    assert_eq!(["gpu=1", "gpu=5"].map(|it| place(&mut wide, it)), ["0", "1,2,128,129,130"]);
}

#[test]
fn units_stay_units_on_a_card_of_another_size() {
    let card = |size| host_of(Pool::sized([("0", size)]));
    let stored = |amount| {
        let mut before = card(24_000);
        let id = before.acquire(&gpu(amount)).unwrap();
        before.grant(id).unwrap().to_holding()
    };
    let mut smaller = card(20_000);
    smaller.restore(&stored("15000 units")).unwrap();
    assert_eq!(
        (smaller.held("gpu"), reason(&smaller, &gpu("5001 units"))),
        (total("0.75"), Reason::Busy)
    );
    let error = card(20_000).restore(&stored("24000 units")).unwrap_err();
    assert!(matches!(error, RestoreError::TooSmall { units: 24_000, size: 20_000, .. }), "{error}");

    let mut larger = card(30_000);
    larger.restore(&stored("0.25")).unwrap();
    larger.restore(&Holding::new().with_units("gpu", "0", 15_000)).unwrap();
    assert_eq!(larger.held("gpu"), total("0.75"));
    assert!(gpus(1).restore(&Holding::new().with_units("gpu", "0", 1)).is_err());
}

#[test]
fn a_whole_card_keeps_the_units_that_fill_its_memory() {
    let card = |size| host_of(Pool::numbered(1).capacity("gpu_memory", [size]));
    let holding = Holding::new().with_share("gpu", "0", 1).with_units("gpu_memory", "0", 24_000);
    assert!(matches!(card(20_000).restore(&holding), Err(RestoreError::TooSmall { .. })));
    let mut larger = card(30_000);
    larger.restore(&holding).unwrap();
    assert_eq!(larger.held("gpu_memory"), total("1"));
}

#[test]
fn a_whole_card_remembers_the_memory_that_it_was_asked_for() {
    let card = |size| host_of(Pool::numbered(1).capacity("gpu_memory", [size]));
    let mut host = card(80_000);
    let id = host.acquire(&gpu("1").with("gpu_memory", Amount::units(60_000))).unwrap();
    let mut holding = host.grant(id).unwrap().to_holding();
    for size in [80_000, 60_001, 90_000] {
        assert!(matches!(card(40_000).restore(&holding), Err(RestoreError::TooSmall { .. })));
        let mut next = card(size);
        let id = next.restore(&holding).unwrap();
        next.audit();
        assert_eq!(next.held("gpu_memory"), total("1"));
        holding = next.grant(id).unwrap().to_holding();
    }
}

#[test]
fn a_holding_without_units_gets_them_from_its_request() {
    let mut cluster = Cluster::new(Policy::first_fit());
    cluster.add_node("a", host_of(Pool::sized([("0", 20_000)]))).unwrap();
    let half = Holding::new().with_share("gpu", "0", total("0.5"));
    cluster.restore_as("a", &half, &gpu("12000 units")).unwrap();
    assert_eq!(cluster.node("a").unwrap().host().held("gpu"), total("0.6"));
}
