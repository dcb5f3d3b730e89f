//! What the public API cannot show: how many nodes a search looks at, and refreshed snapshots.

use std::cell::Cell;

use super::{Cluster, Node, Policy};
use crate::{Allocator, Amount, Pool, Reason, Request};

fn cluster(policy: Policy, nodes: usize) -> Cluster {
    let host = Allocator::builder().pool("gpu", Pool::numbered(2)).quantity("cpu", 2);
    let (mut cluster, host) = (Cluster::new(policy), host.build().unwrap());
    for node in 0..nodes {
        let labelled = Node::new(host.clone()).label("rack", (node / 10).to_string());
        cluster.add_node(format!("{node:04}"), labelled).unwrap();
    }
    cluster
}

fn one(resource: &str, count: u64) -> Request {
    Request::new().with(resource, count)
}

/// How many nodes a search for the request puts to the exact test.
fn probes(cluster: &Cluster, request: &Request) -> usize {
    let count = Cell::new(0);
    cluster.clone().choose_and_cache(request, |_| {
        count.update(|count| count + 1);
        true
    });
    count.get()
}

#[test]
fn full_nodes_are_never_looked_at() {
    let mut cluster = cluster(Policy::bin_packing(), 1000);
    let most = Request::new().with("gpu", Amount::ratio(3, 5).unwrap());
    cluster.place_all([&most; 1999]).unwrap();
    assert_eq!(probes(&cluster, &most), 1);
    cluster.place(&most).unwrap();
    assert_eq!(probes(&cluster, &most), 0);
    assert_eq!(probes(&cluster, &one("fpga", 1)), 0);
}

/// Nodes in zones of a hundred: too many to be read from the label index at once.
fn zoned(nodes: usize) -> Cluster {
    let mut cluster = cluster(Policy::first_fit(), nodes);
    for node in 0..nodes {
        cluster.set_labels(&format!("{node:04}"), [("zone", (node / 100).to_string())]).unwrap();
    }
    cluster
}

fn in_zone(zone: usize) -> Request {
    one("cpu", 1).on_label("zone", [zone.to_string()])
}

#[test]
fn a_wasteful_search_is_not_repeated() {
    let mut cluster = zoned(1000);
    assert!((90..=101).contains(&probes(&cluster, &in_zone(9))));
    cluster.place(&in_zone(9).tagged("first")).unwrap();
    assert!(probes(&cluster, &in_zone(9).tagged("second")) < 16);
    assert!(probes(&cluster, &in_zone(9).with("cpu", 0).with("gpu", 1)) < 16);
    cluster.audit();
}

#[test]
fn rules_hold_while_their_mark_is_taken_through_a_large_cluster() {
    let mut cluster = zoned(5000);
    let last_zones = one("cpu", 1).on_label("zone", ["48", "49"]);
    for placed in 0..6 {
        let id = cluster.place(&last_zones).unwrap();
        assert_eq!(cluster.placement(id).unwrap().node(), (4800 + placed / 2).to_string());
    }
    assert_eq!(probes(&cluster, &last_zones), 1);
    cluster.audit();
}

#[test]
fn marks_that_no_longer_help_make_way_for_a_new_favourite() {
    let mut cluster = zoned(1000);
    let or_nowhere = |n: usize| in_zone(0).on_label("zone", ["9".to_owned(), format!("no {n}")]);
    for request in (0..64).map(or_nowhere).chain(std::iter::repeat_n(in_zone(8), 700)) {
        let id = cluster.place(&request).unwrap();
        cluster.release(id).unwrap();
    }
    assert!(probes(&cluster, &in_zone(8)) < 16);
    cluster.audit();
}

#[test]
fn what_is_avoided_is_passed_only_once() {
    let names = |nodes: std::ops::Range<usize>| nodes.map(|node| format!("{node:04}"));
    let in_last_zone = one("cpu", 1).avoiding_label("zone", (0..9).map(|zone| zone.to_string()));
    for request in [in_last_zone, one("cpu", 1).avoiding_nodes(names(0..900))] {
        let mut cluster = zoned(1000);
        cluster.place(&request).unwrap();
        assert!(probes(&cluster, &request) < 8);
    }
}

#[test]
fn requests_that_avoid_different_nodes_share_their_dead_ends() {
    let mut cluster = zoned(1000);
    for node in 0..999 {
        let half = one(["gpu", "cpu"][node % 2], 2);
        cluster.place(&half.on_node(format!("{node:04}"))).unwrap();
    }
    let both =
        |avoided: usize| one("gpu", 1).with("cpu", 1).avoiding_nodes([format!("{avoided:04}")]);
    let id = cluster.place(&both(0)).unwrap();
    cluster.release(id).unwrap();
    assert!((1..200).all(|avoided| probes(&cluster, &both(avoided)) < 8));
    assert!(probes(&cluster, &both(1).avoiding_label("zone", ["3"])) < 8);
    cluster.audit();
}

#[test]
fn any_number_of_racks_is_found_without_passing_the_others() {
    let mut cluster = cluster(Policy::fair(), 2000);
    for rack in 0..200 {
        let request = one("cpu", 1).on_label("rack", [rack.to_string()]);
        assert!(probes(&cluster, &request) <= 10);
        let id = cluster.place(&request).unwrap();
        assert_eq!(cluster.placement(id).unwrap().node(), format!("{:04}", rack * 10));
    }
}

#[test]
fn a_drained_dead_end_reopens_when_its_node_is_resumed() {
    let mut cluster = cluster(Policy::fair(), 100);
    cluster.place_all([&one("gpu", 2); 100]).unwrap();
    (0..100).for_each(|node| cluster.drain(&format!("{node:04}")).unwrap());
    let all_drained = cluster.place(&one("gpu", 1)).unwrap_err();
    cluster.resume("0077").unwrap();
    cluster.audit();
    assert_eq!(cluster.place(&one("gpu", 1)).unwrap_err().reason(), all_drained.reason());
}

#[test]
fn the_audit_notices_a_change_that_the_policy_or_snapshot_missed() {
    for policy in [Policy::least_waste(), Policy::fair()] {
        let mut cluster = cluster(policy.clone(), 3);
        if policy == Policy::fair() {
            cluster.refresh_snapshot();
        }
        let key = cluster.nodes.members.key_of("0001").unwrap();
        cluster.audit();
        cluster.nodes.members[key].host.acquire(&one("gpu", 1)).unwrap();
        cluster.nodes.rerank(key, super::index::marks::NodeChange::Filled);
        assert!(std::panic::catch_unwind(|| cluster.audit()).is_err());
    }
}

#[test]
fn a_remembered_dead_end_reopens_when_its_node_changes() {
    for policy in [Policy::first_fit(), Policy::fair(), Policy::bin_packing()] {
        let mut cluster = cluster(policy, 600);
        let halves = [one("gpu", 2), one("cpu", 2)];
        let half = |node: usize| halves[node % 2].clone().on_node(format!("{node:04}"));
        let ids: Vec<_> = (0..600).map(|node| cluster.place(&half(node)).unwrap()).collect();
        let both = one("gpu", 1).with("cpu", 1);
        for node in (0..600).step_by(7) {
            assert_eq!(cluster.place(&both).unwrap_err().reason(), Reason::Busy);
            assert!(probes(&cluster, &both.clone().with("gpu", 2)) < 16);
            cluster.release(ids[node]).unwrap();
            let id = cluster.place(&both).unwrap();
            assert_eq!(id.node_id(), ids[node].node_id());
            cluster.resize(id, &halves[node % 2]).unwrap();
        }
    }
}

#[test]
fn withheld_nodes_are_passed_over_and_not_marked_as_dead_ends() {
    for policy in [Policy::first_fit(), Policy::fair(), Policy::least_waste()] {
        let (mut cluster, task) = (cluster(policy, 300), one("gpu", 1));
        let last = cluster.node("0299").unwrap().id();
        assert!(cluster.choose_and_cache(&task, |_| false).is_none());
        let choice = cluster.choose_and_cache(&task, |node| node == last).unwrap();
        assert_eq!(cluster.commit(choice, &task).node_id(), last);
        cluster.audit();
        assert_eq!(std::iter::from_fn(|| cluster.admit(&task)).count(), 599);
    }
}

#[test]
fn a_refreshed_snapshot_equals_a_new_one() {
    let (mut cluster, mut rng) = (cluster(Policy::fair(), 40), fastrand::Rng::with_seed(1));
    let mut live = Vec::new();
    for _ in 0..1500 {
        let name = format!("{:04}", rng.u8(..60));
        let other = Allocator::builder().quantity(format!("only-on-{name}"), 1).build().unwrap();
        match rng.u8(..8) {
            0 => drop(cluster.remove_node(&name)),
            1 => drop(cluster.add_node(&name, other)),
            2 => drop(cluster.drain(&name)),
            3 => drop(live.pop().map(|id| cluster.release(id))),
            4 => {
                let expected = Cluster { snapshots: None, ..cluster.clone() }.snapshot();
                assert_eq!(cluster.snapshot(), expected);
                assert_eq!(cluster.refresh_snapshot(), expected);
            }
            _ => live.extend(cluster.place(&one("gpu", rng.u64(..2)))),
        }
        cluster.audit();
    }
}

#[test]
fn a_refresh_copies_only_the_nodes_that_changed() {
    let mut cluster = cluster(Policy::fair(), 300);
    let before = cluster.refresh_snapshot();
    cluster.place(&one("gpu", 1).on_node("0123")).unwrap();
    let after = cluster.refresh_snapshot();
    let copied = before.nodes().zip(after.nodes()).filter(|&(old, new)| !std::ptr::eq(old, new));
    assert!(copied.map(|(_, new)| new.name()).eq(["0123"]));
    assert!(before.held("gpu").is_zero() && !after.held("gpu").is_zero());
}
