//! A saved cluster.

use fastrand::Rng;
use slotwise::autoscale::nodes_needed_by;
use slotwise::cluster::Node;
use slotwise::plan::Harm;
use slotwise::scheduler::Scheduler;
use slotwise::{Allocator, Amount, Change, Cluster, Gang, Holding, Policy, Pool, Request};

use crate::{fixture, gpu, read, total};

fn host() -> Allocator {
    let cards = Pool::numbered(2).capacity("gpu_memory", [80_000]).label("model", ["V100", "A100"]);
    Allocator::builder().pool("gpu", cards).quantity("cpu", 8).build().unwrap()
}

/// `a1` and `a2` each have a member of a gang that must stay in one rack, `b1` has a task that avoids
/// that rack, and `b2` has restored work. `b3` is drained, and has only the system's share.
fn cluster() -> Cluster {
    let policy = Policy::fair().with_weights([("gpu", 3.0), ("cpu", 1.0)]).unwrap();
    let mut cluster = Cluster::new(policy.preferring_one_group());
    for name in ["b2", "a1", "a2", "b1", "a3", "b3", "b4"] {
        let mut host = host();
        if name == "b3" {
            host.acquire(&Request::new().with("cpu", 1)).unwrap();
        }
        cluster.add_node(name, Node::new(host).label("rack", &name[..1])).unwrap();
    }
    cluster.drain("b3").unwrap();
    cluster.apply("b4", &Change::disable("gpu", "0")).unwrap();
    let old = Holding::new().with_share("gpu", "0", total("0.5")).tagged_uniquely("old");
    cluster.restore("b2", &old).unwrap();
    let pair = Gang::new(["first", "second"].map(|tag| gpu("2").tagged(tag)));
    let ids = cluster.place_gang(&pair.within("rack").on_different_nodes()).unwrap();
    assert!(ids.iter().map(|&id| cluster.placement(id).unwrap().node()).eq(["a1", "a2"]));
    let model = Request::new().with("gpu_memory", Amount::units(20_000)).tagged("model");
    let model = model.avoiding_label("rack", ["a"]).avoiding_nodes(["b2"]);
    cluster.place(&model.on_label("model", ["A100"])).unwrap();
    cluster
}

/// Where the node's placements would go if it were emptied.
fn emptying(cluster: &Cluster, node: &str) -> Option<Vec<String>> {
    let plan = cluster.plan_emptying(node).ok()?;
    Some(plan.moves().map(|(_, to)| to.node().unwrap().to_owned()).collect())
}

#[test]
fn version_1_is_written_as_it_was() {
    let text = String::from_utf8(fixture("cluster-v1", "json")).unwrap();
    assert_eq!(serde_json::to_string(&cluster()).unwrap(), text.trim_end());
    assert_eq!(postcard::to_allocvec(&cluster()).unwrap(), fixture("cluster-v1", "postcard"));
}

#[test]
fn a_loaded_cluster_is_the_saved_one() {
    let saved = cluster();
    let packed = [rmp_serde::to_vec(&saved).unwrap(), rmp_serde::to_vec_named(&saved).unwrap()];
    let packed = packed.map(|bytes| rmp_serde::from_slice::<Cluster>(&bytes).unwrap());
    for mut loaded in read::<Cluster>("cluster-v1").into_iter().chain(packed) {
        loaded.audit();
        assert_eq!(loaded.policy(), saved.policy());
        assert_eq!(serde_json::to_value(&loaded).unwrap(), serde_json::to_value(&saved).unwrap());
        for (node, before) in loaded.nodes().zip(saved.nodes()) {
            assert_eq!((node.name(), node.is_drained()), (before.name(), before.is_drained()));
            assert!(node.labels().eq(before.labels()));
            assert_eq!(node.host().free("gpu"), before.host().free("gpu"));
            let holdings = [node, before].map(|it| it.host().grants().map(|it| it.to_holding()));
            let [now, then] = holdings;
            assert!(now.eq(then));
            assert_eq!(emptying(&loaded, node.name()), emptying(&saved, node.name()));
        }
        assert_eq!(emptying(&loaded, "b1").unwrap(), ["b4"]);
        let again = Holding::new().with_quantity("cpu", 1).tagged_uniquely("old");
        assert!(loaded.restore("b2", &again).is_err());

        // Restored work keeps its node, and the system's share does not.
        let needed = nodes_needed_by(&Scheduler::new(loaded), host());
        assert!(needed.removable().iter().any(|it| it == "b3"));
        assert!(needed.removable().iter().all(|it| it != "b2"));
    }
}

#[test]
fn an_edited_newer_or_cut_off_cluster_is_refused() {
    let text = String::from_utf8(fixture("cluster-v1", "json")).unwrap();
    for (before, after, cause) in [
        (r#""version":1"#, r#""version":2"#, "saved cluster has version 2"),
        (r#""is_drained":true"#, r#""is_drained":false"#, "edited or damaged"),
        (r#""gang":0"#, r#""gang":null"#, "edited or damaged"),
        (r#""was_restored":true"#, r#""was_restored":false"#, "edited or damaged"),
    ] {
        let error = serde_json::from_str::<Cluster>(&text.replacen(before, after, 1)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let binary = fixture("cluster-v1", "postcard");
    assert!((0..binary.len()).all(|end| postcard::from_bytes::<Cluster>(&binary[..end]).is_err()));
}

#[test]
fn a_loaded_gang_keeps_its_rules() {
    for mut loaded in read::<Cluster>("cluster-v1") {
        loaded.add_node("elsewhere", Node::new(host()).label("rack", "c")).unwrap();
        assert_eq!(emptying(&loaded, "a1").unwrap(), ["a3"]);
        loaded.drain("a3").unwrap();
        assert_eq!(emptying(&loaded, "a1"), None);
    }
}

#[test]
fn gangs_with_the_same_rules_stay_apart() {
    let mut cluster = Cluster::new(Policy::first_fit());
    for name in ["a1", "a2", "b1", "b2"] {
        cluster.add_node(name, Node::new(host()).label("rack", &name[..1])).unwrap();
    }
    let pair = Gang::new([gpu("2"), gpu("2")]).within("rack");
    (0..2).for_each(|_| drop(cluster.place_gang(&pair).unwrap()));
    cluster.add_node("b3", Node::new(host()).label("rack", "b")).unwrap();
    let loaded: Cluster = serde_json::from_value(serde_json::to_value(&cluster).unwrap()).unwrap();
    assert_eq!(emptying(&loaded, "b1").unwrap(), ["b3"]);
    assert_eq!(emptying(&loaded, "a1"), None);
}

#[test]
fn a_loaded_cluster_breaks_ties_alike_after_nodes_have_left_and_joined() {
    let host = Allocator::builder().pool("gpu", Pool::numbered(2)).build().unwrap();
    for seed in 0..60 {
        let (mut saved, mut rng) = (Cluster::new(Policy::first_fit()), Rng::with_seed(seed));
        let nodes = if seed % 10 == 3 { 100 } else { 6 };
        for node in std::iter::repeat_with(|| rng.usize(..nodes)).take(4 * nodes) {
            _ = saved.remove_node(&node.to_string());
            let racked = Node::new(host.clone()).label("rack", (node / 2).to_string());
            saved.add_node(node.to_string(), racked).unwrap();
        }
        let mut task = || Request::new().with("gpu", Amount::ratio(rng.u64(3..=10), 10).unwrap());
        (0..seed as usize % 4 * nodes).for_each(|_| _ = saved.place(&task()));
        let loaded = serde_json::from_str(&serde_json::to_string(&saved).unwrap()).unwrap();

        let three = Gang::new([task(), task(), task()]);
        let in_a_rack = Gang::from(task().on_label("rack", ["1"]));
        for gang in
            [in_a_rack, three.clone().within("rack"), three.clone().spread_over("rack"), three]
        {
            let places = |cluster: &Cluster| {
                let victims = cluster.plan_victims(&gang, |_| Some(Harm::new(0, 1)));
                let plans = [victims, cluster.plan_moves(&gang, |_| Some(1))];
                plans.map(|plan| plan.ok().map(|plan| plan.places().to_vec()))
            };
            assert_eq!(places(&loaded), places(&saved), "seed {seed}, {gang:?}");
        }
    }
}
