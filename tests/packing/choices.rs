//! Small cases in which one choice is plainly right.

use slotwise::cluster::{Cluster, Node, Policy};
use slotwise::{Allocator, Holding, Pool, Request, Total};

use crate::{cluster_of, host, request};

/// Shows the policy a mix by arrivals that are refused, so that nothing is placed or released.
fn teach(cluster: &mut Cluster, mix: &[(usize, &Request)]) {
    let names: Vec<_> = cluster.nodes().map(|node| node.name().to_owned()).collect();
    names.iter().for_each(|name| cluster.drain(name).unwrap());
    let arrivals = mix.iter().flat_map(|&(times, request)| std::iter::repeat_n(request, times));
    arrivals.cycle().take(1500).for_each(|request| assert!(cluster.place(request).is_err()));
    names.iter().for_each(|name| cluster.resume(name).unwrap());
    // One more review, now that the nodes are open.
    let nowhere = Request::new().on_node("nowhere");
    (0..32).for_each(|_| assert!(cluster.place(&nowhere).is_err()));
}

fn node_for(cluster: &mut Cluster, request: &Request) -> String {
    let id = cluster.place(request).unwrap();
    cluster.placement(id).unwrap().node().to_owned()
}

fn address_for(mut cluster: Cluster, request: &Request) -> String {
    let id = cluster.retry(request).unwrap();
    cluster.placement(id).unwrap().grant().addresses("gpu").collect()
}

/// One node whose GPU 0 has 0.5 free and whose GPU 1 has 0.8.
fn partly_used(pool: Pool) -> Cluster {
    let mut cluster = cluster_of([("a", Allocator::builder().pool("gpu", pool).build().unwrap())]);
    let held = |text: &str| text.parse::<Total>().unwrap();
    let holding = Holding::new().with_share("gpu", "0", held("0.5"));
    cluster.restore("a", &holding.with_share("gpu", "1", held("0.2"))).unwrap();
    cluster
}

#[test]
fn the_address_depends_on_the_mix() {
    let [small, half, large] = ["0.3", "0.5", "0.8"].map(|share| request(&[("gpu", share)]));
    let mut cluster = partly_used(Pool::numbered(2));
    teach(&mut cluster, &[(1, &small), (9, &half)]);
    assert_eq!(address_for(cluster.clone(), &small), "1", "both can still take a half");
    assert_eq!(address_for(cluster.clone(), &small.clone().on_node("a")), "1");
    for _ in 0..3 {
        teach(&mut cluster, &[(1, &small), (9, &large)]);
    }
    assert_eq!(address_for(cluster, &small), "0", "the mix has drifted to 0.8");
}

#[test]
fn units_are_priced_as_shares() {
    let [small, half] = ["300 units", "500 units"].map(|units| request(&[("gpu", units)]));
    let mut cluster = partly_used(Pool::sized([("0", 1000), ("1", 1000)]));
    teach(&mut cluster, &[(1, &small), (9, &half)]);
    assert_eq!(address_for(cluster, &small), "1");
}

#[test]
fn retries_teach_nothing() {
    let [small, half, large] = ["0.3", "0.5", "0.8"].map(|share| request(&[("gpu", share)]));
    let mut cluster = partly_used(Pool::numbered(2));
    teach(&mut cluster, &[(1, &small), (9, &half)]);
    cluster.drain("a").unwrap();
    (0..5000).for_each(|_| assert!(cluster.retry(&large).is_err()));
    cluster.resume("a").unwrap();
    (0..32).for_each(|_| assert!(cluster.place(&Request::new().on_node("nowhere")).is_err()));
    assert_eq!(address_for(cluster, &small), "1");
}

#[test]
fn equal_nodes_are_taken_in_joining_order_and_filled() {
    let mut cluster = cluster_of(["c", "a", "b"].map(|name| (name, host(2, 16))));
    let task = request(&[("gpu", "1"), ("cpu", "2")]);
    let nodes: Vec<_> = (0..6).map(|_| node_for(&mut cluster, &task)).collect();
    assert_eq!(nodes, ["c", "c", "a", "a", "b", "b"]);
}

#[test]
fn a_hungry_task_goes_where_it_strands_no_gpu() {
    let mut cluster = cluster_of([("poor", host(2, 16)), ("rich", host(2, 64))]);
    let usual = request(&[("gpu", "1"), ("cpu", "8")]);
    teach(&mut cluster, &[(1, &usual)]);
    let hungry = request(&[("gpu", "1"), ("cpu", "16")]);
    assert_eq!(cluster.candidates(&hungry)[0].name(), "rich");
    assert_eq!(node_for(&mut cluster, &hungry), "rich");
    assert_eq!(node_for(&mut cluster, &request(&[("cpu", "12")])), "rich");
}

#[test]
fn work_without_gpus_keeps_off_gpu_nodes() {
    let cores = request(&[("cpu", "4")]);
    let mut cluster = cluster_of([("gpus", host(4, 32)), ("plain", host(0, 32))]);
    assert_eq!(node_for(&mut cluster, &cores), "plain", "before any GPU task is seen");
    teach(&mut cluster, &[(1, &request(&[("gpu", "1"), ("cpu", "1")]))]);
    assert_eq!(node_for(&mut cluster, &cores), "plain");
}

#[test]
fn a_rare_model_is_kept_for_tasks_that_need_it() {
    let mut cluster = Cluster::new(Policy::least_waste());
    for (name, model) in [("a", "rare"), ("b", "common"), ("c", "common")] {
        cluster.add_node(name, Node::new(host(4, 32)).label("model", model)).unwrap();
    }
    let any = request(&[("gpu", "1")]);
    teach(&mut cluster, &[(3, &any), (1, &any.clone().on_label("model", ["rare"]))]);
    assert_eq!(node_for(&mut cluster.clone(), &any), "b");

    cluster.set_labels("a", [("model", "common")]).unwrap();
    cluster.set_labels("b", [("model", "rare")]).unwrap();
    assert_eq!(node_for(&mut cluster, &any), "a");
}

#[test]
fn the_only_large_node_is_kept_for_large_tasks() {
    let mut cluster = cluster_of([("large", host(8, 64)), ("small", host(4, 64))]);
    let [one, eight] = ["1", "8"].map(|count| request(&[("gpu", count)]));
    teach(&mut cluster, &[(9, &one), (1, &eight)]);
    (0..4).for_each(|_| assert_eq!(node_for(&mut cluster, &one), "small"));
    assert_eq!(node_for(&mut cluster, &eight), "large");
}

#[test]
fn each_of_more_racks_than_there_are_bits_for_is_packed() {
    let mut cluster = Cluster::new(Policy::least_waste());
    for rack in 0..100 {
        for (name, cores) in [("poor", 16), ("rich", 64)] {
            let node = Node::new(host(2, cores)).label("rack", rack.to_string());
            cluster.add_node(format!("{name} {rack}"), node).unwrap();
        }
    }
    let usual = request(&[("gpu", "1"), ("cpu", "8")]);
    let on_rack =
        |request: &Request, rack: u32| request.clone().on_label("rack", [rack.to_string()]);
    let mix: Vec<_> = (0..63).map(|rack| on_rack(&usual, rack)).collect();
    teach(&mut cluster, &mix.iter().chain([&usual]).map(|it| (1, it)).collect::<Vec<_>>());
    let hungry = request(&[("gpu", "1"), ("cpu", "16")]);
    assert_eq!(node_for(&mut cluster, &on_rack(&hungry, 99)), "rich 99");
}

/// Two nodes of two cards, on which the policy has seen shares and whole cards.
fn with_shares(cards: Pool, held: &[(&str, &str, &str)]) -> Cluster {
    let host = Allocator::builder().pool("gpu", cards).build().unwrap();
    let mut cluster = Cluster::new(Policy::least_waste());
    ["a", "b"].iter().for_each(|name| cluster.add_node(name, host.clone()).unwrap());
    let mix = ["gpu=0.4,gpu_memory=10 units", "gpu=0.6,gpu_memory=10 units", "gpu=1"];
    let mix = mix.map(|text| text.parse::<Request>().unwrap());
    teach(&mut cluster, &[(10, &mix[0]), (10, &mix[1]), (30, &mix[2])]);
    for (node, card, amounts) in held {
        let request: Request = amounts.parse().unwrap();
        cluster.place(&request.on_node(node).on_addresses("gpu", [card])).unwrap();
    }
    cluster
}

#[test]
fn a_share_fills_a_card_that_it_can_really_use() {
    let cards = Pool::numbered(2).capacity("gpu_memory", [80]).label("model", ["V100", "A100"]);
    let (light, heavy) = ("gpu=0.6,gpu_memory=10 units", "gpu=0.6,gpu_memory=70 units");
    let task: Request = "gpu=0.4,gpu_memory=40 units".parse().unwrap();
    for (on_a, task) in [
        (light, task.clone().on_label("model", ["A100"])),
        (light, task.clone().avoiding_addresses("gpu", ["0"])),
        (light, task.clone().avoiding_nodes(["a"])),
        (heavy, task),
    ] {
        let mut cluster = with_shares(cards.clone(), &[("a", "0", on_a), ("b", "1", light)]);
        assert_eq!(cluster.candidates(&task)[0].name(), "b", "{task}");
        let id = cluster.place(&task).unwrap();
        let placed = cluster.placement(id).unwrap();
        assert!(placed.node() == "b" && placed.grant().addresses("gpu").eq(["1"]), "{task}");
        cluster.audit();
    }
}
