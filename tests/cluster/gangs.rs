//! Several requests across nodes, all or nothing.

use slotwise::cluster::{Cluster, Node, Policy};
use slotwise::{Allocator, Pool, Reason, Request};

use crate::{ask, cluster, occupy, policies};

fn nodes_for(cluster: &mut Cluster, gang: &[Request]) -> Vec<String> {
    let ids = cluster.place_all(gang).unwrap();
    ids.iter().map(|&id| cluster.placement(id).unwrap().node().to_owned()).collect()
}

#[test]
fn the_largest_goes_first_and_ids_keep_the_order_given() {
    let mut cluster = cluster(Policy::first_fit(), &[("big", "gpu=4"), ("small", "gpu=2")]);
    assert_eq!(nodes_for(&mut cluster, &["gpu=2", "gpu=4"].map(ask)), ["small", "big"]);
    assert!(nodes_for(&mut cluster, &[]).is_empty());
}

#[test]
fn a_member_with_no_choice_keeps_its_node() {
    let mut cluster = cluster(Policy::first_fit(), &[("a", "gpu=2"), ("b", "gpu=2")]);
    assert_eq!(nodes_for(&mut cluster, &[ask("gpu=2"), ask("gpu=1").on_node("a")]), ["b", "a"]);
}

#[test]
fn a_refused_gang_changes_nothing() {
    for policy in policies() {
        let mut cluster = cluster(policy, &[("a", "gpu=4"), ("b", "gpu=4")]);
        occupy(&mut cluster, "b", "gpu=0.5");
        let before = cluster.snapshot();
        let mut refusal = |gang: &[&str]| {
            let gang: Vec<_> = gang.iter().copied().map(ask).collect();
            cluster.place_all(&gang).unwrap_err()
        };
        assert_eq!(refusal(&["gpu=4", "gpu=4"]).reason(), Reason::Busy);
        assert_eq!(refusal(&["gpu=4", "gpu=4", "fpga=1"]).reason(), Reason::Never);
        let too_many = refusal(&["gpu=3", "gpu=3", "gpu=3"]);
        assert_eq!((too_many.reason(), too_many.asked()), (Reason::Never, 9.into()));
        assert_eq!(cluster.snapshot(), before);
    }
}

#[test]
fn the_sum_is_held_against_the_nodes_there_now() {
    let mut cluster = cluster(Policy::fair(), &[("a", "gpu=1"), ("b", "gpu=1")]);
    let pair = ["gpu=1", "gpu=1"].map(ask);
    cluster.drain("b").unwrap();
    assert_eq!(cluster.place_all(&pair).unwrap_err().reason(), Reason::Busy);
    cluster.remove_node("b").unwrap();
    assert_eq!(cluster.place_all(&pair).unwrap_err().reason(), Reason::Never);
}

#[test]
fn a_refusal_names_what_the_member_that_found_no_room_lacked() {
    let nodes = [("a", "gpu=8,cpu=4"), ("b", "gpu=8,cpu=4")];
    let mut cluster = cluster(Policy::first_fit(), &nodes);
    occupy(&mut cluster, "b", "cpu=2");
    let refusal = cluster.place_all([&ask("gpu=1,cpu=3"); 2]).unwrap_err();
    assert_eq!((refusal.reason(), refusal.resource()), (Reason::Busy, Some("cpu")));
}

#[test]
fn nodes_with_a_rare_label_on_their_addresses_are_each_found_once() {
    let cards = |models: [&str; 2]| {
        Allocator::builder().pool("gpu", Pool::numbered(2).label("model", models)).build().unwrap()
    };
    let mut cluster = Cluster::new(Policy::first_fit());
    (0..200).for_each(|at| cluster.add_node(at.to_string(), cards(["T4", "T4"])).unwrap());
    let plain = Allocator::builder().pool("gpu", Pool::numbered(1)).build().unwrap();
    cluster.add_node("mixed", cards(["A100", "H100"])).unwrap();
    cluster.add_node("plain", Node::new(plain).label("model", "H100")).unwrap();
    cluster.add_node("mislabelled", Node::new(cards(["T4", "T4"])).label("model", "H100")).unwrap();

    let fast = ask("gpu=1").on_label("model", ["A100", "H100"]);
    let found: Vec<_> = cluster.candidates(&fast).iter().map(|it| it.name()).collect();
    assert_eq!(found, ["mixed", "plain"]);
    assert_eq!(nodes_for(&mut cluster, &vec![fast.clone(); 3]), ["mixed", "mixed", "plain"]);
    cluster.remove_node("mixed").unwrap();
    cluster.remove_node("plain").unwrap();
    assert_eq!(cluster.place(&fast).unwrap_err().reason(), Reason::Never);
    cluster.audit();
}
