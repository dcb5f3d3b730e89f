//! Pods and nodes that come, change and go, seen or unseen.

use axum::http::Request;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::DeleteParams;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::link::{Fault, Link, Watches};
use crate::support::*;

#[tokio::test]
async fn it_catches_up_after_a_dropped_watch_and_after_a_relist() {
    for outage in [Watches::Dropped, Watches::Expired] {
        let plane = Plane::emptied().await;
        plane.add_node("a", 4).await;
        plane.add_node("leaves", 1).await;
        for (name, gpu) in [("stays", "0"), ("finishes", "1"), ("returns", "2")] {
            plane.create_bound(name, 700, "a", gpu).await;
        }
        let doubtful = plane.create_unscheduled("doubtful", 1000).await;
        let (link, extender) = Link::start(Watches::Up).await;
        link.spoil_next_binding(Fault::Withheld(504));
        extender.bind(&doubtful, "a").await.unwrap_err();

        link.set_watches(outage).await;
        plane.finish("finishes", "Succeeded").await;
        plane.delete("returns").await;
        plane.create_bound("returns", 900, "a", "2").await;
        plane.nodes.delete("leaves", &DeleteParams::default()).await.unwrap();
        plane.add_node("joins", 1).await;
        if outage == Watches::Expired {
            until("both lists", async || (link.lists_refused.lock().len() == 2).then_some(()))
                .await;
        }
        assert_eq!(extender.held().await, "a: 0.7 0.7 0.7 1; leaves: 0");

        link.set_watches(Watches::Up).await;
        extender.until_held("a: 0.7 0 0.9 1; joins: 0").await;
    }
}

#[tokio::test]
async fn it_lists_again_when_its_watches_keep_failing() {
    let plane = Plane::emptied().await;
    plane.add_node("a", 1).await;
    let (link, extender) = Link::start(Watches::Up).await;
    link.set_watches(Watches::Refused).await;
    plane.create_bound("unseen", 700, "a", "0").await;
    extender.until_held("a: 0.7").await;
}

#[tokio::test]
async fn it_is_not_ready_over_a_stale_ledger() {
    for outage in [Watches::Dropped, Watches::Silent] {
        let plane = Plane::emptied().await;
        plane.add_node("a", 1).await;
        let new = plane.create_unscheduled("new", 600).await;
        let (link, extender) = Link::start(Watches::Up).await;
        link.set_watches(outage).await;
        plane.create_bound("unseen", 700, "a", "0").await;
        until("unreadiness", async || (extender.get("/readyz").await.0 == 503).then_some(())).await;

        assert!(extender.bind(&new, "a").await.unwrap_err().contains("has not worked for over"));
        let reply = extender.call("/filter", json!({"Pod": new, "NodeNames": ["a"]})).await;
        assert!(reply["Error"].as_str().unwrap().contains("has not worked for over"), "{reply}");
        let (_, metrics) = extender.get("/metrics").await;
        let ages = metrics.lines().filter(|line| line.starts_with("slotwise_watch_age_seconds{"));
        let mut ages = ages.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap());
        assert!(ages.any(|age| age >= 25.0), "{metrics}");

        link.set_watches(Watches::Up).await;
        extender.ready().await.until_held("a: 0.7").await;
    }
}

#[tokio::test]
async fn it_stays_ready_in_a_quiet_cluster() {
    let _plane = Plane::emptied().await;
    let extender = Extender::start(&[]).await;
    for _ in 0..30 {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        assert_eq!(extender.get("/readyz").await, (200, "ok\n".into()));
    }
}

#[tokio::test]
async fn it_answers_nothing_until_it_has_restored_every_grant() {
    let plane = Plane::emptied().await;
    plane.add_node("a", 1).await;
    plane.create_bound("old", 800, "a", "0").await;
    let (link, extender) = Link::start(Watches::Dropped).await;
    for path in ["/readyz", "/snapshot", "/metrics"] {
        assert_eq!(extender.get(path).await.0, 503, "{path}");
    }
    let reply = extender.call("/filter", json!({"Pod": pod("new", 1), "NodeNames": ["a"]})).await;
    assert_eq!(reply, json!({"Error": "slotwise: still reading pods and nodes"}));

    link.set_watches(Watches::Up).await;
    assert_eq!(extender.ready().await.held().await, "a: 0.8");
}

#[tokio::test]
async fn grants_outlast_every_change_to_their_node() {
    let plane = Plane::emptied().await;
    let extender = Extender::start(&[]).await;
    plane.create_bound("early", 1500, "a", "0,1").await;
    plane.add_node("a", 2).await;
    extender.until_held("a: 1 0.5").await;

    plane.set_gpus("a", 3, 3).await;
    extender.until_held("a: 1 0.5 0").await;
    plane.set_gpus("a", 3, 2).await;
    extender.until_filter_says("a", 100, Some("only 2 of 3 GPUs are allocatable")).await;
    plane.set_gpus("a", 1, 1).await;
    extender.until_held("a: 1 0.5").await;
    extender.until_filter_says("a", 100, Some("has changed to 1 since pod default/early")).await;

    plane.nodes.delete("a", &DeleteParams::default()).await.unwrap();
    extender.until_filter_says("a", 100, Some("the node has no nvidia.com/gpu")).await;
    plane.add_node("a", 1).await;
    extender.until_held("a: 1 0.5").await;
    plane.delete("early").await;
    extender.until_held("a: 0").await;

    plane.set_gpus("a", 1025, 1025).await;
    extender.until_filter_says("a", 100, Some("over the limit of 1024 GPUs")).await;
    plane.set_gpus("a", 1024, 1024).await;
    extender.until_filter_says("a", 1_024_000, None).await;
}

#[tokio::test]
async fn a_pod_that_is_shutting_down_keeps_its_share() {
    let plane = Plane::emptied().await;
    plane.add_node("a", 2).await;
    plane.create_bound("slow", 500, "a", "0").await;
    let extender = Extender::start(&[]).await;
    plane.pods.delete("slow", &DeleteParams::default()).await.unwrap();
    plane.create_bound("next", 100, "a", "1").await;
    extender.until_held("a: 0.5 0.1").await;
    plane.delete("slow").await;
    extender.until_held("a: 0 0.1").await;
}

#[tokio::test]
async fn a_record_that_cannot_be_charged_closes_its_node() {
    let plane = Plane::emptied().await;
    plane.add_node("a", 2).await;
    plane.create_bound("first", 600, "a", "0").await;
    let extender = Extender::start(&[]).await;

    plane.create_bound("garbled", 100, "a", "all").await;
    extender
        .until_filter_says("a", 100, Some("default/garbled is on the node with no valid"))
        .await;
    plane.delete("garbled").await;
    extender.until_filter_says("a", 100, None).await;

    plane.create_bound("second", 700, "a", "0").await;
    extender.until_filter_says("a", 100, Some("pod default/second: cannot restore 0.7")).await;
    let third = plane.create_unscheduled("third", 100).await;
    assert!(extender.bind(&third, "a").await.unwrap_err().contains("cannot restore"));
    plane.delete("first").await;
    extender.until_filter_says("a", 100, None).await;
    assert_eq!(extender.held().await, "a: 0.7 0");
}

/// What a user can put in `managedFields`, and a whole `Pod` or `Node` cannot be decoded from.
fn odd_managed_fields() -> [(&'static str, Vec<u8>); 3] {
    let entry = |time: &str, fields: &[u8]| {
        let start = format!(
            r#"[{{"manager": "odd", "operation": "Update", "apiVersion": "v1", "time": "{time}",
                "fieldsType": "FieldsV1", "fieldsV1": "#
        );
        [start.as_bytes(), fields, b"}]"].concat()
    };
    let deep = format!("{}{{}}{}", r#"{"f:a":"#.repeat(300), "}".repeat(300));
    [
        ("far-date", entry("9999-12-31T23:59:59Z", br#"{"f:a": {}}"#)),
        ("deep", entry("2025-01-01T00:00:00Z", deep.as_bytes())),
        ("latin-1", entry("2025-01-01T00:00:00Z", b"{\"f:caf\xe9\": {}}")),
    ]
}

/// Creates the object, and checks that the API server has kept what makes it odd.
async fn create_odd<K: DeserializeOwned>(path: &str, mut object: Value, managed_fields: &[u8]) {
    object["metadata"]["managedFields"] = "HERE".into();
    let text = object.to_string();
    let (before, after) = text.split_once(r#""HERE""#).unwrap();
    let body = [before.as_bytes(), managed_fields, after.as_bytes()].concat();
    let request = Request::post(path).header("content-type", "application/json").body(body.into());
    let reply = client_of("admin").await.send(request.unwrap()).await.unwrap();
    assert_eq!(reply.status(), 201);
    let stored = reply.into_body().collect_bytes().await.unwrap();
    assert!(serde_json::from_slice::<K>(&stored).is_err());
}

#[tokio::test]
async fn no_pod_or_node_stalls_a_watch_or_a_list() {
    for (kind, managed_fields) in odd_managed_fields() {
        let plane = Plane::emptied().await;
        let extender = Extender::start(&[]).await;
        // The longest name that Kubernetes allows.
        let name = format!("{kind:x<253}");
        let gpus = json!({NVIDIA_GPU: "1"});
        let node =
            json!({"metadata": {"name": name}, "status": {"capacity": gpus, "allocatable": gpus}});
        create_odd::<Node>("/api/v1/nodes", node, &managed_fields).await;
        let mut odd = pod(&name, 250);
        odd["spec"]["nodeName"] = name.as_str().into();
        odd["metadata"]["annotations"] = json!({ANNOTATION: "0", "note": "naïve"});
        create_odd::<Pod>("/api/v1/namespaces/default/pods", odd, &managed_fields).await;
        plane.create_bound("next", 500, &name, "0").await;

        let held = format!("{name}: 0.75");
        extender.until_held(&held).await;
        drop(extender);
        assert_eq!(Extender::start(&[]).await.held().await, held);
        kubectl(&["delete", "--force", &format!("pod/{name}"), &format!("node/{name}")]);
    }
}
