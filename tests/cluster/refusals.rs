//! Why a request was not placed.

use slotwise::cluster::{Cluster, Node, Policy};
use slotwise::{Allocator, Change, Pool, Reason};

use crate::{ask, cluster, host, node_for, occupy, policies, reason};

#[test]
fn never_needs_every_usable_node_to_say_so() {
    for policy in policies() {
        let mut cluster = cluster(policy, &[("wide", "gpu=4,cpu=2"), ("tall", "gpu=1,cpu=64")]);
        occupy(&mut cluster, "wide", "gpu=4");
        assert_eq!(reason(&mut cluster, &ask("gpu=2")), Reason::Busy);
        assert_eq!(reason(&mut cluster, &ask("gpu=2").on_node("tall")), Reason::Never);
        assert_eq!(reason(&mut cluster, &ask("gpu=2,cpu=8")), Reason::Never);
        assert_eq!(reason(&mut cluster, &ask("fpga=1")), Reason::Never);
    }
}

#[test]
fn fragmented_needs_enough_on_one_node() {
    let mut cluster = cluster(Policy::fair(), &[("a", "gpu=1"), ("b", "gpu=2")]);
    occupy(&mut cluster, "a", "gpu=0.5");
    occupy(&mut cluster, "b", "gpu=2x0.6");
    assert_eq!(reason(&mut cluster, &ask("gpu=0.8")), Reason::Fragmented);
    assert_eq!(reason(&mut cluster, &ask("gpu=0.9")), Reason::Busy);
}

#[test]
fn with_no_usable_node_no_resource_is_blamed() {
    let mut empty = Cluster::new(Policy::fair());
    assert_eq!(reason(&mut empty, &ask("")), Reason::Never);
    let cluster = cluster(Policy::fair(), &[("a", "gpu=1")]);
    for request in [ask("gpu=2").on_node("b"), ask("gpu=2").on_label("model", ["T4"])] {
        let refusal = cluster.check(&request).unwrap_err();
        assert_eq!((refusal.reason(), refusal.resource()), (Reason::Never, None));
    }
}

#[test]
fn what_may_come_back_is_busy() {
    let mut cluster = cluster(Policy::fair(), &[("a", "gpu=2")]);
    cluster.drain("a").unwrap();
    assert_eq!(reason(&mut cluster, &ask("gpu=2")), Reason::Busy);
    assert_eq!(reason(&mut cluster, &ask("")), Reason::Busy);
    cluster.resume("a").unwrap();
    cluster.apply("a", &Change::disable("gpu", "0")).unwrap();
    assert_eq!(reason(&mut cluster, &ask("gpu=2")), Reason::Busy);
}

#[test]
fn a_refusal_names_what_no_node_has_and_the_nearest_miss() {
    let mut cluster = cluster(Policy::first_fit(), &[("a", "cpu=4,gpu=4"), ("b", "cpu=4,gpu=8")]);
    occupy(&mut cluster, "a", "cpu=4,gpu=4");
    occupy(&mut cluster, "b", "gpu=5");
    for (request, reason) in [("cpu=1,gpu=4", Reason::Busy), ("cpu=1,gpu=9", Reason::Never)] {
        let refusal = cluster.place(&ask(request)).unwrap_err();
        assert_eq!((refusal.reason(), refusal.resource()), (reason, Some("gpu")));
        assert_eq!((refusal.free(), refusal.largest_fit()), (3.into(), 3.into()));
    }
}

#[test]
fn an_explanation_counts_each_node_once() {
    let mut cluster = cluster(Policy::fair(), &[("unlabelled", "gpu=2,cpu=4")]);
    for name in ["full", "also full", "pieces", "no cpu", "drained", "idle"] {
        cluster.add_node(name, Node::new(host("gpu=2,cpu=4")).label("zone", "east")).unwrap();
    }
    cluster.add_node("small", Node::new(host("cpu=4")).label("zone", "east")).unwrap();
    occupy(&mut cluster, "full", "gpu=2");
    occupy(&mut cluster, "also full", "gpu=1.5");
    occupy(&mut cluster, "pieces", "gpu=2x0.5");
    occupy(&mut cluster, "no cpu", "cpu=4");
    cluster.drain("drained").unwrap();

    let why = cluster.explain(&ask("gpu=1,cpu=1").on_label("zone", ["east"]));
    assert_eq!(why.refused().next(), Some((Reason::Busy, "gpu", 2)));
    assert_eq!(
        why.to_string(),
        "1 of 8 nodes fit: 2 busy (gpu), 1 never (gpu), 1 fragmented (gpu), 1 busy (cpu), \
         1 drained, 1 excluded"
    );
}

#[test]
fn a_refusal_blames_a_drain_only_if_no_other_node_could_serve() {
    for policy in policies() {
        let mut cluster = cluster(policy, &[("large", "gpu=4"), ("small", "gpu=1")]);
        occupy(&mut cluster, "small", "gpu=1");
        cluster.drain("large").unwrap();
        let blames_drain = |request| {
            let refusal = cluster.check(&request).unwrap_err();
            refusal.to_string().contains("fits only on a drained node")
        };
        assert!(blames_drain(ask("gpu=2")) && blames_drain(ask("gpu=1").on_node("large")));
        assert!(!blames_drain(ask("gpu=1")) && !blames_drain(ask("gpu=5")));
    }
}

#[test]
fn a_refusal_within_groups_is_not_held_against_a_larger_request() {
    let mut cluster = cluster(Policy::first_fit(), &[]);
    for node in 0..40 {
        let cpus = Pool::numbered(2).groups([0, u32::from(node >= 2)]);
        let host = Allocator::builder().pool("gpu", Pool::numbered(1).groups([0]));
        let host = host.pool("nic", Pool::numbered(1).groups([1])).pool("cpu", cpus);
        cluster.add_node(format!("n{node}"), host.build().unwrap()).unwrap();
    }
    let task = |cpus: u64| ask("gpu=1,nic=1").with("cpu", cpus).within_groups(2);
    assert_eq!(reason(&mut cluster, &task(1)), Reason::Never);
    assert_eq!(node_for(&mut cluster, &task(2)), "n2");
}

#[test]
fn a_refusal_says_when_a_rule_is_the_cause() {
    for policy in policies() {
        let mut cluster = cluster(policy, &[("small", "gpu=1")]);
        let cards = Pool::numbered(2).label("model", ["V100", "A100"]);
        cluster
            .add_node("mixed", Allocator::builder().pool("gpu", cards).build().unwrap())
            .unwrap();
        let words =
            |cluster: &Cluster, request| format!("{:#}", cluster.check(request).unwrap_err());
        let [one, two] = ["gpu=1", "gpu=2"].map(|it| ask(it).avoiding_nodes(["mixed"]));
        assert_eq!(
            words(&cluster, &two),
            "2 of \"gpu\" can never fit on the nodes that the request allows; check the nodes and \
             labels that it names or avoids"
        );
        assert_eq!(node_for(&mut cluster, &one), "small");
        assert!(words(&cluster, &one).contains("does not fit now on the nodes that the request"));

        let a100 = ask("gpu=1").on_label("model", ["A100"]);
        assert_eq!(node_for(&mut cluster, &a100), "mixed");
        assert!(cluster.place(&a100).unwrap_err().blames_address_terms());
        assert_eq!(
            cluster.explain(&a100).to_string(),
            "0 of 2 nodes fit: 1 busy (gpu, 1 by address terms), 1 excluded"
        );

        occupy(&mut cluster, "mixed", "gpu=1");
        assert!(!cluster.place(&one).unwrap_err().blames_node_terms());
    }
}
