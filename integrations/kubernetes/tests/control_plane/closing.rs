//! Nodes on which an index may not mean one whole, free GPU.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_node_takes_no_pod_until_it_is_tainted_and_counted() {
    let plane = Plane::emptied().await;
    plane.add_node("a", 2).await;
    plane.create_bound("old", 500, "a", "1").await;
    kubectl(&["taint", "node", "a", "slotwise/shared-"]);
    kubectl(&[
        "taint",
        "node",
        "a",
        "slotwise/shared=true:PreferNoSchedule",
        "other:PreferNoSchedule",
    ]);
    plane.label_node("a", json!({COUNT_LABEL: null})).await;
    let extender = Extender::start(&[]).await;
    plane.create(pod("new", 1000)).await;
    let untainted = "taint it slotwise/shared=true:NoSchedule";
    plane.until_refused("new", untainted).await;
    let direct = plane.create_unscheduled("direct", 100).await;
    assert!(extender.bind(&direct, "a").await.unwrap_err().contains(untainted));
    assert!(std::fs::read_to_string(run_file("extender.log")).unwrap().contains(untainted));

    kubectl(&["taint", "node", "a", "slotwise/shared=true:NoSchedule"]);
    plane.until_refused("new", "no label that counts its cards").await;
    plane.label_node("a", json!({"slotwise/gpu-count": "2"})).await;
    assert_eq!(plane.until_bound("new").await.1, "0");

    kubectl(&["taint", "node", "a", "slotwise/shared-"]);
    extender.until_filter_says("a", 100, Some(untainted)).await;
    assert_eq!(extender.held().await, "a: 1 0.5");
}

#[tokio::test]
async fn a_time_sliced_node_takes_no_pod_until_its_gpus_are_whole() {
    let plane = Plane::emptied().await;
    plane.add_node("a", 4).await;
    let labels = |strategy, replicas| {
        json!({
            "nvidia.com/gpu.count": "1",
            "nvidia.com/gpu.replicas": replicas,
            "nvidia.com/gpu.sharing-strategy": strategy,
        })
    };
    plane.label_node("a", labels("time-slicing", "4")).await;
    let extender = Extender::start(&[]).await;
    plane.create(pod("first", 1000)).await;
    plane.until_refused("first", "slotwise: the node's GPUs are shared by time-slicing").await;
    let direct = plane.create_unscheduled("direct", 1000).await;
    assert!(extender.bind(&direct, "a").await.unwrap_err().contains("time-slicing"));

    // The labels and the capacity have different writers, so either may change first.
    plane.label_node("a", labels("none", "1")).await;
    let miscount = "advertises 4 nvidia.com/gpu but has nvidia.com/gpu.count=1";
    extender.until_filter_says("a", 1000, Some(miscount)).await;
    plane.set_gpus("a", 1, 1).await;
    assert_eq!(plane.until_bound("first").await.1, "0");
    assert_eq!(extender.held().await, "a: 1");
}

#[tokio::test]
async fn a_divided_node_gives_its_reason_even_with_no_whole_gpu() {
    let plane = Plane::emptied().await;
    plane.add_node_with("mig", json!({"nvidia.com/mig-1g.5gb": "7"})).await;
    plane.add_node_with("renamed", json!({"nvidia.com/gpu.shared": "4"})).await;
    let extender = Extender::start(&[]).await;
    extender.until_filter_says("mig", 100, Some("by MIG (nvidia.com/mig-1g.5gb)")).await;
    extender.until_filter_says("renamed", 100, Some("or MPS (nvidia.com/gpu.shared)")).await;
    let (_, metrics) = extender.get("/metrics").await;
    assert!(metrics.contains("slotwise_node_closed{node=\"mig\"} 1\n"), "{metrics}");
}

#[tokio::test]
async fn a_pod_with_a_mig_device_or_a_claim_closes_its_node() {
    let plane = Plane::emptied().await;
    plane.add_node("a", 2).await;
    let extender = Extender::start(&[]).await;
    let mig = pod_with("other", json!({"nvidia.com/mig-1g.5gb": "1"}));
    let mut claiming = pod_with("other", json!({}));
    claiming["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": "gpu"}]);
    for (mut other, ask) in [(mig, "nvidia.com/mig-1g.5gb"), (claiming, "a resource claim")] {
        other["spec"]["nodeName"] = "a".into();
        plane.create(other).await;
        let reason = format!("pod default/other is on the node with {ask}");
        extender.until_filter_says("a", 100, Some(&reason)).await;
        plane.finish("other", "Succeeded").await;
        extender.until_filter_says("a", 100, None).await;
        plane.delete("other").await;
    }
}

#[tokio::test]
async fn a_change_in_the_count_closes_a_node_until_its_older_pods_end() {
    let plane = Plane::emptied().await;
    plane.add_node("a", 4).await;
    let extender = Extender::start(&[]).await;
    plane.create(pod("old", 2000)).await;
    assert_eq!(plane.until_bound("old").await.1, "0,1");

    // If GPU 0 is the lost one, the pod's second card is now number 0.
    plane.set_gpus("a", 3, 3).await;
    let reason = Some("has changed to 3 since pod default/old was bound");
    extender.until_filter_says("a", 100, reason).await;
    drop(extender);
    let extender = Extender::start(&[]).await;
    extender.until_filter_says("a", 100, reason).await;

    plane.set_gpus("a", 4, 4).await;
    extender.until_filter_says("a", 100, None).await;
    plane.set_gpus("a", 5, 5).await;
    extender.until_filter_says("a", 100, Some("has changed to 5")).await;
    plane.delete("old").await;
    extender.until_filter_says("a", 5000, None).await;
}
