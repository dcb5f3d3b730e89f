//! Which node each policy chooses.

use slotwise::cluster::{Cluster, Node, Policy, PolicyError};
use slotwise::{Allocator, Gang, Holding, Pool};

use crate::{ask, cluster, host, node_for, occupy, policies, ranking, score};

#[test]
fn first_fit_follows_joining_order_even_when_a_slot_is_reused() {
    let mut cluster = cluster(Policy::first_fit(), &[("z", "cpu=1"), ("m", "cpu=1")]);
    cluster.remove_node("z").unwrap();
    cluster.add_node("a", host("cpu=1")).unwrap();
    assert_eq!([(); 2].map(|()| node_for(&mut cluster, &ask("cpu=1"))), ["m", "a"]);
}

#[test]
fn usage_is_the_mean_over_the_resources() {
    let mut cluster = cluster(Policy::fair(), &[("a", "cpu=4,memory=10,gpu=2")]);
    occupy(&mut cluster, "a", "cpu=1,memory=1,gpu=1/3");
    assert_eq!(score(&cluster, "a"), "31/180");
    cluster.set_policy(Policy::bin_packing());
    assert_eq!(score(&cluster, "a"), "149/180");
    assert!((cluster.node("a").unwrap().score().to_f64() - 149.0 / 180.0).abs() < 1e-15);
}

#[test]
fn a_resource_of_any_name_weighs_unless_weights_are_given() {
    for name in ["slots", "nvidia.com/gpu"] {
        let (size, task) = (format!("cpu=4,{name}=4"), ask(&format!("{name}=1")));
        let second_node = |policy| {
            let mut cluster = cluster(policy, &[("a", &size), ("b", &size)]);
            node_for(&mut cluster, &task);
            node_for(&mut cluster, &task)
        };
        assert_eq!(second_node(Policy::fair()), "b");
        assert_eq!(second_node(Policy::fair().with_weights([("cpu", 1.0)]).unwrap()), "a");
    }
}

#[test]
fn a_card_and_its_further_capacities_count_once() {
    let cards = Pool::numbered(2).capacity("gpu_memory", [80]).capacity("gpu_compute", [100]);
    let host = Allocator::builder().pool("gpu", cards).quantity("cpu", 4).build().unwrap();
    let mut cluster = Cluster::new(Policy::fair());
    cluster.add_node("a", host).unwrap();
    occupy(&mut cluster, "a", "gpu_memory=40 units,gpu_compute=10 units");
    assert_eq!(score(&cluster, "a"), "1/8");
}

#[test]
fn a_pool_and_a_quantity_weigh_alike() {
    let mut cluster = cluster(Policy::fair(), &[("b", "cpu=4")]);
    let pooled = Allocator::builder().pool("cpu", Pool::numbered(8)).build().unwrap();
    cluster.add_node("a", pooled).unwrap();
    occupy(&mut cluster, "a", "cpu=3");
    occupy(&mut cluster, "b", "cpu=1.5");
    assert_eq!(cluster.node("a").unwrap().score(), cluster.node("b").unwrap().score());
    assert_eq!(ranking(&cluster), ["a", "b"]);
}

#[test]
fn decimal_weights_tie_exactly() {
    let weights = [("x", 0.1), ("y", 0.2), ("z", 0.3)];
    for policy in [Policy::fair(), Policy::bin_packing()] {
        for (first, second) in [("x=1,y=1", "z=1"), ("z=1", "x=1,y=1")] {
            let nodes = [("b", "x=7,y=7,z=7"), ("a", "x=7,y=7,z=7")];
            let mut cluster = cluster(policy.clone().with_weights(weights).unwrap(), &nodes);
            occupy(&mut cluster, "a", first);
            occupy(&mut cluster, "b", second);
            assert_eq!(ranking(&cluster), ["a", "b"]);
        }
    }
}

#[test]
fn scores_past_128_bits_tell_one_byte_apart() {
    let primes = "cpu=2305843009213693951,memory=4611686018427387847,disk=9223372036854775783";
    let weights = [("cpu", 1.0), ("memory", 1.0), ("disk", 1.0)];
    let policy = Policy::fair().with_weights(weights).unwrap();
    let mut cluster = cluster(policy, &[("a", primes), ("b", primes), ("c", primes)]);
    for node in ["a", "b", "c"] {
        occupy(&mut cluster, node, "cpu=1000000000000000000,memory=1,disk=1");
    }
    assert!(score(&cluster, "a").split('/').all(|digits| digits.len() > 40));
    let byte = occupy(&mut cluster, "a", "memory=1");
    occupy(&mut cluster, "b", "disk=1");
    assert_eq!(ranking(&cluster), ["c", "b", "a"]);
    cluster.release(byte).unwrap();
    assert_eq!(ranking(&cluster), ["a", "c", "b"]);
}

#[test]
fn bad_weights_are_errors() {
    for weight in [-1.0, f64::NAN, f64::INFINITY, 1e-20, 1e20] {
        let error = Policy::fair().with_weights([("gpu", weight)]).unwrap_err();
        assert!(matches!(error, PolicyError::BadWeight { .. }), "{weight}");
        assert!(error.to_string().contains(&format!("\"gpu\" has weight {weight:?}")), "{error}");
    }
    Policy::fair().with_weights([("a", 1e-14), ("b", 1e19), ("c", -0.0)]).map(drop).unwrap();
    let twice = Policy::fair().with_weights([("gpu", 1.0), ("gpu", 2.0)]);
    assert!(matches!(twice, Err(PolicyError::DuplicateWeight { .. })));
    assert!(matches!(Policy::fair().with_weights([("", 1.0)]), Err(PolicyError::Name(_))));
    assert_eq!(Policy::first_fit().with_weights([("gpu", 1.0)]), Err(PolicyError::Unweighted));
    assert_eq!(Policy::fair().with_weights([("", 0.0); 0]), Ok(Policy::fair()));
}

#[test]
fn names_order_as_bytes_however_they_arrive() {
    // Each run keeps landing in one gap, and so forces nodes to be renumbered.
    let rising = (0..700).map(|n| format!("m{n:04}"));
    let falling = (0..700).rev().map(|n| format!("f{n:04}"));
    let unpadded = (0..700).map(|n| format!("n{n}"));
    let ends = ["a", "z"].map(String::from).into_iter();
    let mut names: Vec<_> = ends.chain(rising).chain(falling).chain(unpadded).collect();
    let mut cluster = Cluster::new(Policy::bin_packing());
    names.iter().for_each(|name| cluster.add_node(name, host("cpu=1")).unwrap());
    names.sort();
    assert_eq!(ranking(&cluster), names);
    for name in &names {
        assert_eq!(node_for(&mut cluster, &ask("cpu=1")), *name);
    }
    assert_eq!(ranking(&cluster), names);
}

#[test]
fn a_node_needs_the_right_addresses_not_just_the_sum() {
    for policy in policies() {
        let mut cluster = cluster(policy, &[("a", "gpu=4"), ("b", "gpu=1")]);
        occupy(&mut cluster, "a", "gpu=4x0.6");
        assert_eq!(node_for(&mut cluster, &ask("gpu=0.5")), "b");
    }
}

#[test]
fn labels_and_a_name_restrict_every_policy() {
    for policy in policies() {
        let mut cluster = cluster(policy, &[("bare", "gpu=8")]);
        for (name, model, zone) in [("a", "T4", "east"), ("b", "A10", "east"), ("c", "A10", "west")]
        {
            let node = Node::new(host("gpu=8")).label("model", model).label("zone", zone);
            cluster.add_node(name, node).unwrap();
        }
        let a10 = ask("gpu=1").on_label("model", ["A10", "H100"]);
        assert_eq!(node_for(&mut cluster, &a10.clone().on_label("zone", ["west"])), "c");
        assert_eq!(node_for(&mut cluster, &a10.clone().on_node("b")), "b");
        assert!(cluster.place(&a10.on_node("a")).is_err());
    }
}

#[test]
fn a_callers_score_chooses_among_the_nodes_that_fit() {
    let nodes = [("a", "cpu=8"), ("b", "cpu=4"), ("c", "cpu=1"), ("d", "cpu=4")];
    let mut cluster = cluster(Policy::fair(), &nodes);
    let mut asked = Vec::new();
    let tightest = cluster.place_by(&ask("cpu=2"), |node| {
        asked.push(node.name().to_owned());
        node.host().free("cpu")
    });
    assert_eq!(cluster.placement(tightest.unwrap()).unwrap().node(), "b");
    assert_eq!(asked, ["a", "b", "d"]);

    let nan_first =
        cluster.place_by(&ask("cpu=2"), |it| if it.name() == "a" { f64::NAN } else { 1.0 });
    assert_eq!(cluster.placement(nan_first.unwrap()).unwrap().node(), "d");
    assert_eq!(cluster.place_by(&ask("cpu=9"), |_| 0).err(), cluster.check(&ask("cpu=9")).err());
}

#[test]
fn resizing_changes_the_rank_or_nothing() {
    let mut cluster = cluster(Policy::fair(), &[("a", "cpu=10"), ("b", "cpu=10")]);
    let task = occupy(&mut cluster, "a", "cpu=2");
    occupy(&mut cluster, "b", "cpu=4");
    cluster.resize(task, &ask("cpu=6")).unwrap();
    assert_eq!(ranking(&cluster), ["b", "a"]);
    assert!(cluster.resize(task, &ask("cpu=11")).is_err());
    assert_eq!(score(&cluster, "a"), "3/5");
}

#[test]
fn a_policy_can_prefer_a_node_where_one_group_serves() {
    let islands = || Allocator::builder().pool("gpu", Pool::numbered(4).groups([0, 0, 1, 1]));
    let holding = |gpus: &[&str]| {
        let held = gpus.iter().fold(Holding::new(), |all, gpu| all.with_share("gpu", gpu, 1));
        let mut host = islands().build().unwrap();
        host.restore(&held).unwrap();
        host
    };
    for policy in policies() {
        let mut cluster = Cluster::new(policy.preferring_one_group());
        cluster.add_node("across", holding(&["0", "2"])).unwrap();
        cluster.add_node("within", holding(&["0", "1"])).unwrap();
        let pair = ask("gpu=2");
        let mut as_gang = cluster.clone();
        let ids = as_gang.place_gang(&Gang::from(&pair).on_different_nodes()).unwrap();
        assert_eq!(as_gang.placement(ids[0]).unwrap().node(), "within");
        assert_eq!(node_for(&mut cluster, &pair), "within");
        assert_eq!(node_for(&mut cluster, &pair), "across");
    }
}
