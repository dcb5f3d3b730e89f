//! Moves, and emptying a node.

use slotwise::cluster::{Cluster, Node, NodeError, Policy};
use slotwise::plan::Plan;
use slotwise::{Change, Holding, Pool, Reason, Total};

use crate::{ask, cluster, gang, host, occupy, policies};

fn destinations<Id: Copy>(plan: &Plan<Id>) -> Vec<&str> {
    plan.moves().map(|(_, to)| to.node().unwrap()).collect()
}

/// After volcano-sh/volcano#3948.
#[test]
fn two_moves_make_room_where_one_does_not() {
    for (policy, others) in policies().into_iter().zip([0, 0, 200, 200]) {
        let mut cluster = cluster(policy, &[("a", 8), ("b", 8), ("c", 8)]);
        for (node, sizes) in [("a", &[4, 2, 1][..]), ("b", &[4, 2]), ("c", &[4, 2, 1])] {
            sizes.iter().for_each(|size| _ = occupy(&mut cluster, node, &format!("gpu={size}")));
        }
        for node in (0..others).map(|node| format!("full {node}")) {
            cluster.add_node(&node, host(Pool::numbered(8))).unwrap();
            occupy(&mut cluster, &node, "gpu=8");
        }
        let plan = cluster.plan_moves(&gang(&["gpu=4"]), |_| Some(1)).unwrap();
        // Only among few placements can every single move be ruled out.
        assert_eq!((plan.cost(), plan.is_proven_best()), (2, others == 0));
        assert_eq!(cluster.commit_plan(plan).unwrap().moved().len(), 2);
        assert!(cluster.snapshot().free("gpu").is_zero());
    }
}

/// After kai-scheduler/KAI-Scheduler#1565.
#[test]
fn a_move_has_a_cost_and_can_be_forbidden() {
    let mut cluster = cluster(Policy::first_fit(), &[("a", 8), ("b", 8), ("c", 8)]);
    let ids = [("a", "gpu=4"), ("b", "gpu=1"), ("b", "gpu=1"), ("c", "gpu=3")];
    let ids = ids.map(|(node, amounts)| occupy(&mut cluster, node, amounts));
    let whole = gang(&["gpu=8"]);
    let by_gpus =
        cluster.plan_moves(&whole, |it| Some(it.grant().held("gpu").floor() as u64)).unwrap();
    assert_eq!((by_gpus.victims(), by_gpus.cost()), (&ids[1..3], 2));
    let only_last = cluster.plan_moves(&whole, |it| (it.id() == ids[3]).then_some(1)).unwrap();
    assert_eq!((only_last.victims(), destinations(&only_last)), (&ids[3..], vec!["a"]));

    let refusal = cluster.plan_moves(&whole, |_| None).unwrap_err();
    assert_eq!((refusal.reason(), refusal.search_ran_out()), (Reason::Busy, false));
    assert!(!cluster.plan_moves(&gang(&["gpu=8"; 2]), |_| Some(1)).unwrap_err().search_ran_out());
}

#[test]
fn a_gang_with_rules_gets_its_moves() {
    let mut cluster = cluster(Policy::first_fit(), &[("a1", 2), ("a2", 2), ("b1", 2), ("b2", 1)]);
    let stray = occupy(&mut cluster, "a2", "gpu=1");
    let plan = cluster.plan_moves(&gang(&["gpu=2"; 2]).within("rack"), |_| Some(1)).unwrap();
    assert_eq!((plan.victims(), destinations(&plan)), (&[stray][..], vec!["b1"]));
}

#[test]
fn a_placement_moves_as_what_it_asked_for() {
    let mut cluster = Cluster::new(Policy::first_fit());
    for (name, size, zone) in [("old", 80_000, "1"), ("far", 80_000, "2"), ("small", 40_000, "1")] {
        let node = Node::new(host(Pool::sized([("0", size), ("1", size)]))).label("zone", zone);
        cluster.add_node(name, node).unwrap();
    }
    let in_zone = |amounts| ask(amounts).on_label("zone", ["1"]);
    let resized = cluster.place(&in_zone("gpu=0.1").tagged("share")).unwrap();
    cluster.resize(resized, &ask("gpu=0.25")).unwrap();
    cluster.place(&in_zone("gpu=20000 units")).unwrap();
    cluster.drain("old").unwrap();

    let plan = cluster.plan_emptying("old").unwrap();
    assert_eq!(destinations(&plan), ["small"; 2]);
    let held: Vec<_> = plan.moves().map(|(_, to)| to.holding().held("gpu").to_string()).collect();
    assert_eq!(held, ["0.25", "0.5"]);
    let moved = cluster.commit_plan(plan).unwrap().into_parts().1;
    assert_eq!(cluster.placement(moved[0]).unwrap().grant().tag(), Some("share"));
    assert!(cluster.remove_node("old").unwrap().is_empty());
    // It still knows its zone.
    assert!(matches!(cluster.plan_emptying("small"), Err(NodeError::NoRoomElsewhere { .. })));
}

#[test]
fn a_restored_placement_moves_as_what_it_holds() {
    let mut cluster = Cluster::new(Policy::first_fit());
    for (name, size) in [("old", 80_000), ("small", 40_000)] {
        cluster.add_node(name, host(Pool::sized([("0", size)]))).unwrap();
    }
    let quarter = Holding::new().with_share("gpu", "0", Total::ratio(1, 4).unwrap());
    cluster.restore("old", &quarter.with_quantity("cpu", 3)).unwrap();
    let plan = cluster.plan_emptying("old").unwrap();
    let moved = plan.moves().next().unwrap().1.holding();
    assert!(moved.units("gpu").eq([("0", 20_000)]));
    assert_eq!((moved.held("gpu"), moved.held("cpu")), (Total::ratio(1, 2).unwrap(), 3.into()));
}

#[test]
fn a_pinned_placement_keeps_its_node_from_being_emptied() {
    let mut cluster = cluster(Policy::fair(), &[("a", 1), ("b", 1)]);
    assert!(cluster.plan_emptying("a").unwrap().victims().is_empty());
    cluster.place(&ask("gpu=0.1").on_node("a")).unwrap();
    assert!(matches!(cluster.plan_emptying("a"), Err(NodeError::NoRoomElsewhere { .. })));
    assert!(matches!(cluster.plan_emptying("z"), Err(NodeError::Unknown { .. })));
}

#[test]
fn a_grant_in_one_group_moves_to_one_group() {
    let mut host = host(Pool::numbered(6).groups([0, 0, 0, 1, 1, 2]));
    let on =
        |gpus: &[&str]| gpus.iter().fold(Holding::new(), |all, gpu| all.with_share("gpu", gpu, 1));
    let (pair, fixed) =
        (host.restore(&on(&["0", "1"])).unwrap(), host.restore(&on(&["3"])).unwrap());
    let trio = ask("gpu=3").in_one_group().into();
    assert!(host.plan_moves(&trio, |it| (it.id() != fixed).then_some(1)).is_err());
    let plan = host.plan_moves(&trio, |_| Some(1)).unwrap();
    assert_eq!(plan.victims(), [pair, fixed]);
    assert!(plan.moves().next().unwrap().1.holding().addresses("gpu").eq(["3", "4"]));
}

#[test]
fn a_restored_placement_keeps_to_the_same_labels_unless_it_is_given_its_request() {
    let mut cluster = cluster(Policy::first_fit(), &[("a1", 1), ("b1", 1), ("a2", 1)]);
    let holding = Holding::new().with_share("gpu", "0", 1);
    let bare = cluster.restore("a1", &holding).unwrap();
    assert_eq!(destinations(&cluster.plan_emptying("a1").unwrap()), ["a2"]);
    cluster.release(bare).unwrap();
    cluster.restore_as("a1", &holding, &ask("gpu=1").on_label("rack", ["a", "b"])).unwrap();
    assert_eq!(destinations(&cluster.plan_emptying("a1").unwrap()), ["b1"]);
}

fn cards(models: &[&str]) -> slotwise::Allocator {
    host(Pool::numbered(models.len() as u32).label("model", models.iter().copied()))
}

#[test]
fn restored_work_keeps_its_model_of_gpu() {
    let holding = Holding::new().with_share("gpu", "1", 1);
    let mut joined_with_it = cards(&["T4", "H100"]);
    joined_with_it.restore(&holding).unwrap();
    for old in [cards(&["T4", "H100"]), joined_with_it] {
        let mut cluster = Cluster::new(Policy::first_fit());
        cluster.add_node("old", old).unwrap();
        _ = cluster.restore("old", &holding);
        cluster.add_node("bare", host(Pool::numbered(1))).unwrap();
        cluster.add_node("T4", Node::new(host(Pool::numbered(1))).label("model", "T4")).unwrap();
        let spot = Node::new(cards(&["H100"])).label("spot", "yes");
        cluster.add_node("spot", spot).unwrap();
        assert!(matches!(cluster.plan_emptying("old"), Err(NodeError::NoRoomElsewhere { .. })));

        cluster.add_node("new", cards(&["T4", "T4", "H100"])).unwrap();
        let plan = cluster.plan_emptying("old").unwrap();
        let to = plan.moves().next().unwrap().1;
        assert!(to.node() == Some("new") && to.holding().addresses("gpu").eq(["2"]));
        let _ = cluster.commit_plan(plan).unwrap();
        assert_eq!(destinations(&cluster.plan_emptying("new").unwrap()), ["old"]);
        cluster.audit();
    }
}

#[test]
fn a_grant_on_one_host_keeps_its_model_of_gpu() {
    let on_h100 = ask("gpu=1").on_label("model", ["H100"]);
    let mut host = cards(&["H100", "T4"]);
    host.acquire(&on_h100).unwrap();
    assert!(host.plan_moves(&on_h100.into(), |_| Some(1)).is_err());
}

#[test]
fn a_resize_keeps_off_the_cards_that_the_placement_avoided() {
    let one = ask("gpu=1");
    for first in [
        one.clone().avoiding_addresses("gpu", ["1"]),
        one.clone().on_addresses("gpu", ["0", "2", "3"]),
        one.clone().on_label("model", ["H100"]),
        one.avoiding_label("model", ["T4"]),
    ] {
        let mut cluster = Cluster::new(Policy::first_fit());
        cluster.add_node("a", cards(&["H100", "T4", "H100", "H100"])).unwrap();
        let id = cluster.place(&first).unwrap();
        assert!(cluster.resize(id, &ask("gpu=4")).is_err(), "{first}");
        cluster.resize(id, &ask("gpu=2").on_addresses("gpu", ["0", "1", "3"])).unwrap();
        assert!(cluster.placement(id).unwrap().grant().addresses("gpu").eq(["0", "3"]));
        assert!(cluster.resize(id, &ask("gpu=3")).is_err(), "{first}");
    }
}

#[test]
fn a_resize_keeps_the_limit_on_groups_unless_it_has_its_own() {
    let mut cluster = Cluster::new(Policy::first_fit());
    cluster.add_node("a", host(Pool::numbered(4).groups([0, 0, 1, 1]))).unwrap();
    let id = cluster.place(&ask("gpu=1").in_one_group()).unwrap();
    assert!(cluster.resize(id, &ask("gpu=3")).is_err());
    cluster.resize(id, &ask("gpu=3").within_groups(2)).unwrap();
}

#[test]
fn a_replica_leaves_a_failed_gpu_and_stays_apart_from_the_others() {
    for policy in policies() {
        let mut cluster = cluster(policy, &[("a", 1), ("b", 1)]);
        let replicas = slotwise::Gang::new(vec![ask("gpu=0.25").tagged("model"); 2]);
        let ids = cluster.place_gang(&replicas.on_different_nodes()).unwrap();
        let id = *ids.iter().find(|&&id| cluster.placement(id).unwrap().node() == "a").unwrap();
        assert_eq!(cluster.plan_replacement(id).unwrap().moves().len(), 0);

        cluster.apply("a", &Change::disable("gpu", "0")).unwrap();
        assert!(matches!(cluster.plan_replacement(id), Err(NodeError::NoRoomElsewhere { .. })));
        cluster.apply("a", &Change::add_addresses("gpu", Pool::new(["1"]))).unwrap();
        let plan = cluster.plan_replacement(id).unwrap();
        let moved = cluster.commit_plan(plan).unwrap().moved()[0];
        assert!(cluster.placement(moved).unwrap().grant().addresses("gpu").eq(["1"]));
        assert!(matches!(cluster.plan_replacement(id), Err(NodeError::Placement(_))));
        // The new placement is a member of the gang, as the old one was.
        assert!(cluster.plan_emptying("b").is_err());

        let other = cluster.place(&ask("gpu=0.5").tagged("other")).unwrap();
        assert!(cluster.tagged("model").map(|it| it.node()).eq(["a", "b"]));
        assert_eq!(cluster.release_tagged("model").len(), 2);
        assert!(cluster.placements().map(|it| it.id()).eq([other]));
        cluster.audit();
    }
}

#[test]
fn a_replacement_is_never_on_a_drained_node() {
    let mut cluster = cluster(Policy::first_fit(), &[("a", 2), ("b", 1)]);
    let id = cluster.place(&ask("gpu=1")).unwrap();
    cluster.apply("a", &Change::disable("gpu", "0")).unwrap();
    cluster.drain("a").unwrap();
    let plan = cluster.plan_replacement(id).unwrap();
    let moved = cluster.commit_plan(plan).unwrap().moved()[0];
    assert_eq!(cluster.placement(moved).unwrap().node(), "b");
}
