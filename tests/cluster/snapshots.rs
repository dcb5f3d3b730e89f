//! Owned pictures of a cluster.

use slotwise::Total;
use slotwise::cluster::{Cluster, ClusterSnapshot, Node, Policy};

use crate::{ask, cluster, host, occupy};

#[test]
fn a_snapshot_outlives_what_it_shows() {
    fn is_shareable<T: Clone + Send + Sync + 'static>(_: &T) {}
    let mut cluster = cluster(Policy::fair(), &[("z", "gpu=2,cpu=4")]);
    cluster.add_node("a", Node::new(host("gpu=1")).label("model", "T4")).unwrap();
    let task = cluster.place(&ask("gpu=0.25").tagged("train")).unwrap();
    cluster.drain("a").unwrap();
    let snapshot = cluster.snapshot();
    cluster.remove_node("a").unwrap();
    is_shareable::<Cluster>(&cluster);
    is_shareable::<ClusterSnapshot>(&snapshot);

    assert!(snapshot.nodes().map(|node| node.name()).eq(["z", "a"]));
    assert!(snapshot.resources().eq(["cpu", "gpu"]));
    let totals = [snapshot.capacity("gpu"), snapshot.held("gpu"), snapshot.free("gpu")];
    assert_eq!(totals.map(|total| total.to_string()), ["3", "0.25", "2.75"]);
    let node = snapshot.node("a").unwrap();
    assert!(node.is_drained() && node.labels().eq([("model", "T4")]));
    assert!(node.placements().map(|(id, held)| (id, held.tag())).eq([(task, Some("train"))]));
}

#[test]
fn totals_outgrow_64_bits() {
    let size = format!("memory={}", u64::MAX);
    let mut cluster = cluster(Policy::fair(), &[("a", &size), ("b", &size)]);
    occupy(&mut cluster, "b", &size);
    assert_eq!(cluster.snapshot().capacity("memory"), Total::from(u64::MAX).saturating_mul(2));
}

#[cfg(feature = "serde")]
#[test]
fn json_has_totals_and_nodes() {
    use serde_json::{json, to_value};

    let mut cluster = Cluster::new(Policy::fair());
    cluster.add_node("a", Node::new(host("gpu=1")).label("model", "T4")).unwrap();
    occupy(&mut cluster, "a", "gpu=1/3");
    let host = to_value(cluster.node("a").unwrap().host().snapshot()).unwrap();
    let expected = json!({
        "node_count": 1,
        "resources": {"gpu": {"capacity": "1", "held": "1/3", "free": "2/3"}},
        "nodes": [{"name": "a", "labels": {"model": "T4"}, "drained": false, "host": host}],
    });
    assert_eq!(to_value(cluster.snapshot()).unwrap(), expected);

    let refused = json!([{"by_address_terms": 0, "reason": "busy", "resource": "gpu", "nodes": 1}]);
    let expected =
        json!({"nodes": 1, "fitting": 0, "drained": 0, "excluded": 0, "refused": refused});
    assert_eq!(to_value(cluster.explain(&ask("gpu=1"))).unwrap(), expected);
}
