//! Gangs, their rules and their budgets; and alternatives.

use slotwise::cluster::{Cluster, Node, Policy};
use slotwise::{Allocator, Gang, Pool, Reason, Request, SharedAllocator};

use crate::{ask, cluster, gang, host, nodes_of, occupy, policies};

fn place(cluster: &mut Cluster, gang: &Gang) -> Vec<String> {
    let ids = cluster.place_gang(gang).unwrap();
    cluster.audit();
    nodes_of(cluster, &ids)
}

/// After kubernetes-sigs/kueue#7446.
#[test]
fn a_leader_leaves_the_workers_their_node() {
    for policy in policies() {
        let mut cluster = cluster(policy, &[("a", 4), ("b", 3)]);
        assert_eq!(place(&mut cluster, &gang(&["gpu=3", "gpu=2", "gpu=2"])), ["b", "a", "a"]);
    }
}

/// After volcano-sh/volcano#665.
#[test]
fn a_gang_that_no_release_could_help_is_never() {
    let mut cluster = cluster(Policy::fair(), &[("a", 6), ("b", 6), ("c", 6)]);
    occupy(&mut cluster, "a", "gpu=3");
    assert_eq!(cluster.place_all([&ask("gpu=4"); 3]).unwrap_err().reason(), Reason::Busy);
    let never = cluster.place_all([&ask("gpu=4"); 4]).unwrap_err();
    assert_eq!(never.reason(), Reason::Never);
    assert!(never.to_string().starts_with("the gang can never fit as a whole;"), "{never}");
}

#[test]
fn members_on_one_host_leave_each_other_their_groups() {
    let halves = |count: u32| Pool::numbered(count).groups((0..count).map(|at| at / (count / 2)));
    let mut host =
        Allocator::builder().pool("gpu", halves(8)).pool("cpu", halves(32)).build().unwrap();
    let members = [
        ask("gpu=0.5,cpu=8").in_one_group(),
        ask("gpu=4,cpu=2").in_one_group(),
        ask("gpu=1,cpu=12"),
    ];
    assert_eq!(host.acquire_all(&members).unwrap().len(), 3);
    host.audit();
}

#[test]
fn rules_keep_to_the_order_of_the_policy() {
    let nodes = [("a1", 8), ("a2", 8), ("a3", 8)];
    for policy in [Policy::first_fit(), Policy::fair(), Policy::bin_packing()] {
        let mut free = cluster(policy, &nodes);
        occupy(&mut free, "a2", "gpu=1");
        let (mut ruled, members) =
            (free.clone(), gang(&["gpu=3", "gpu=3", "gpu=2", "gpu=2", "gpu=1"]));
        assert_eq!(place(&mut free, &members), place(&mut ruled, &members.within("rack")));
    }
}

#[test]
fn members_go_to_different_nodes_if_asked() {
    let mut cluster = cluster(Policy::bin_packing(), &[("a", 8), ("b", 8)]);
    let apart = |members| gang(&vec!["gpu=1"; members]).on_different_nodes();
    assert_eq!(place(&mut cluster, &apart(2)), ["a", "b"]);
    assert_eq!(cluster.place_gang(&apart(3)).unwrap_err().reason(), Reason::Never);
    cluster.drain("b").unwrap();
    let busy = cluster.place_gang(&apart(2)).unwrap_err();
    assert_eq!((busy.reason(), busy.resource()), (Reason::Busy, None));
    assert!(busy.to_string().starts_with("the gang does not fit as a whole now;"), "{busy}");
}

#[test]
fn a_gang_takes_the_tightest_rack_that_fits() {
    let nodes = [("a1", 8), ("a2", 8), ("b1", 2), ("b2", 4), ("c1", 2), ("c2", 2)];
    let mut cluster = cluster(Policy::first_fit(), &nodes);
    cluster.add_node("no rack", host(Pool::numbered(64))).unwrap();
    let trio = gang(&["gpu=2"; 3]).within("rack");
    assert_eq!(place(&mut cluster, &trio), ["b1", "b2", "b2"]);
    assert_eq!(place(&mut cluster, &trio), ["a1"; 3]);
    assert_eq!(place(&mut cluster, &trio), ["a1", "a2", "a2"]);
    assert_eq!(cluster.place_gang(&trio).unwrap_err().reason(), Reason::Busy);
    let nine = gang(&["gpu=2"; 9]).within("rack");
    assert_eq!(cluster.place_gang(&nine).unwrap_err().reason(), Reason::Never);
}

#[test]
fn a_preferred_rack_gives_way_to_the_fewest_racks_and_then_to_any_node() {
    let mut cluster = cluster(Policy::first_fit(), &[("a", 1), ("b", 3), ("c", 2), ("d", 3)]);
    cluster.add_node("none", host(Pool::numbered(1))).unwrap();
    let preferring = |members| gang(&vec!["gpu=1"; members]).preferably_within("rack");
    assert_eq!(place(&mut cluster.clone(), &preferring(2)), ["c"; 2]);
    assert_eq!(place(&mut cluster.clone(), &preferring(5)), ["b", "b", "b", "d", "d"]);
    assert_eq!(place(&mut cluster, &preferring(10))[9], "none");
}

#[test]
fn a_spread_is_as_even_as_room_allows() {
    let mut cluster = cluster(Policy::bin_packing(), &[("a1", 8), ("a2", 8), ("b1", 1), ("c1", 8)]);
    let seven = gang(&["gpu=1"; 7]);
    let strict = cluster.place_gang(&seven.clone().at_most_per("rack", 2)).unwrap_err();
    assert_eq!(strict.reason(), Reason::Never);
    let mut nodes = place(&mut cluster, &seven.spread_over("rack"));
    nodes.sort();
    assert_eq!(nodes, ["a1", "a1", "a1", "b1", "c1", "c1", "c1"]);
}

#[test]
fn a_gang_can_lie_within_one_zone_and_be_spread_over_its_racks() {
    let mut cluster = Cluster::new(Policy::first_fit());
    for (name, zone, rack) in [("a", "1", "1"), ("b", "2", "2"), ("c", "2", "2"), ("d", "2", "3")] {
        let node = Node::new(host(Pool::numbered(2))).label("zone", zone).label("rack", rack);
        cluster.add_node(name, node).unwrap();
    }
    let pair = gang(&["gpu=1"; 2]).within("zone").at_most_per("rack", 1);
    assert_eq!(place(&mut cluster, &pair), ["b", "d"]);
}

#[test]
fn odd_gangs_get_plain_answers() {
    let mut cluster = cluster(Policy::least_waste(), &[("a", 1)]);
    assert!(place(&mut cluster, &gang(&[]).within("rack").spread_over("zone")).is_empty());
    assert_eq!(place(&mut cluster, &gang(&["", ""]).within("rack")), ["a", "a"]);
    for never in [gang(&["gpu=1"]).within("zone"), gang(&["gpu=1"]).at_most_per("rack", 0)] {
        assert_eq!(cluster.place_gang(&never).unwrap_err().reason(), Reason::Never);
    }
}

#[test]
fn identical_members_are_counted_and_not_searched() {
    let mut cluster = Cluster::new(Policy::fair());
    (0..600).for_each(|node| cluster.add_node(node.to_string(), host(Pool::numbered(2))).unwrap());
    let copies = |count| Gang::new((0..count).map(|it: u32| ask("gpu=0.6").tagged(it.to_string())));
    assert_eq!(cluster.place_gang(&copies(1201).budget(0)).unwrap_err().reason(), Reason::Never);
    let ids = cluster.place_gang(&copies(1200).budget(0)).unwrap();
    assert_eq!(cluster.placement(ids[700]).unwrap().grant().tag(), Some("700"));
}

#[test]
fn a_leader_and_a_thousand_workers_are_searched_node_by_node() {
    let mut cluster = Cluster::new(Policy::first_fit());
    (0..500).for_each(|node| cluster.add_node(node.to_string(), host(Pool::numbered(4))).unwrap());
    cluster.add_node("small", host(Pool::numbered(3))).unwrap();
    let members = [vec![ask("gpu=3")], vec![ask("gpu=2"); 1000]].concat();
    assert_eq!(place(&mut cluster, &Gang::new(members))[0], "small");
}

#[test]
fn copies_that_the_strategy_would_strand_are_placed() {
    let mut host = host(Pool::numbered(3));
    assert_eq!(host.capacity_for(&ask("gpu=2x0.5")), 2);
    assert_eq!(host.acquire_all([&ask("gpu=2x0.5"); 3]).unwrap().len(), 3);
}

#[test]
fn a_search_that_runs_out_says_so_and_keeps_to_its_memory() {
    // Even sizes cannot fill odd nodes, which no bound notices.
    let mut cluster = Cluster::new(Policy::first_fit());
    for node in 0..20 {
        let host = Allocator::builder().quantity("cpu", 2081).build().unwrap();
        cluster.add_node(node.to_string(), host).unwrap();
    }
    let sizes = (0..80).map(|member| 442 + 2 * member + 10 * u64::from(member == 0));
    let hopeless =
        Gang::new(sizes.map(|size| Request::new().with("cpu", size - 2 * u64::from(size < 522))));
    let heap = allocation_counter::measure(|| {
        let refusal = cluster.check_gang(&hopeless.clone().budget(100_000)).unwrap_err();
        assert!(refusal.search_ran_out() && refusal.reason() == Reason::Busy, "{refusal}");
        assert!(refusal.to_string().contains("search ran out"), "{refusal}");
    });
    assert!(heap.bytes_max < 40 * 100_000, "{heap:?}");
}

#[test]
fn the_first_alternative_that_fits_anywhere_wins() {
    let mut cluster = Cluster::new(Policy::first_fit());
    for (model, gpus) in [("A100", 2), ("H100", 1)] {
        cluster
            .add_node(model, Node::new(host(Pool::numbered(gpus))).label("model", model))
            .unwrap();
    }
    let on = |model, gpus| ask(gpus).on_label("model", [model]);
    let alternatives = [on("B200", "gpu=1"), on("H100", "gpu=1"), on("A100", "gpu=2")];
    for (expected, node) in [(1, "H100"), (2, "A100")] {
        let (chosen, id) = cluster.place_first(&alternatives).unwrap();
        assert_eq!((chosen, cluster.placement(id).unwrap().node()), (expected, node));
    }
    let busy = cluster.place_first(&alternatives).unwrap_err();
    assert_eq!((busy.reason(), busy.asked()), (Reason::Busy, 1.into()));
    assert_eq!(cluster.place_first(&alternatives[..1]).unwrap_err().reason(), Reason::Never);
    assert!(cluster.place_first([]).unwrap_err().to_string().contains("no alternatives"));
}

#[test]
fn a_host_takes_alternatives_shared_or_not() {
    let alternatives = [ask("gpu=3"), ask("gpu=2"), ask("cpu=40")];
    let mut alone = host(Pool::numbered(2));
    let shared = SharedAllocator::new(alone.clone());
    let leases = [1, 2].map(|expected| {
        let (chosen, lease) = shared.try_acquire_first(&alternatives).unwrap();
        assert_eq!((chosen, alone.acquire_first(&alternatives).unwrap().0), (expected, expected));
        lease
    });
    let refusal = alone.acquire_first(&alternatives).unwrap_err();
    assert_eq!((refusal.reason(), refusal.asked()), (Reason::Busy, 2.into()));
    assert_eq!(shared.try_acquire_first(&alternatives).unwrap_err(), refusal);
    drop(leases);
    assert_eq!(shared.try_acquire_first(&alternatives).unwrap().0, 1);
}

#[cfg(feature = "serde")]
#[test]
fn a_gang_is_stored_with_its_version() {
    let gang =
        gang(&["gpu=1"]).on_different_nodes().within("zone").at_most_per("rack", 2).budget(7);
    let text = concat!(
        r#"{"version":1,"members":[{"amounts":[{"resource":"gpu","amount":"1"}],"#,
        r#""tag":null,"in_one_group":false,"node":null,"labels":{}}],"on_different_nodes":true,"#,
        r#""within":{"label":"zone","required":true},"#,
        r#""spread":{"label":"rack","at_most":2},"budget":7}"#
    );
    assert_eq!(serde_json::to_string(&gang).unwrap(), text);
    assert_eq!(serde_json::from_str::<Gang>(text).unwrap(), gang);
    let newer = serde_json::from_str::<Gang>(&text.replace("\"version\":1", "\"version\":3"));
    assert!(newer.unwrap_err().to_string().contains("version 3"));
}

#[test]
fn a_rule_about_a_label_that_no_node_has_names_it() {
    let (cluster, pair) = (cluster(Policy::fair(), &[("a", 8)]), || gang(&["gpu=1", "gpu=1"]));
    for gang in [pair().within("rak"), pair().within("rack").spread_over("rak")] {
        let refusal = cluster.check_gang(&gang).unwrap_err();
        assert_eq!((refusal.reason(), refusal.resource()), (Reason::Never, None));
        assert!(refusal.to_string().starts_with(r#"the gang's label "rak" is on no node"#));
    }
    assert!(cluster.check_gang(&pair().preferably_within("rak")).is_ok());
}
