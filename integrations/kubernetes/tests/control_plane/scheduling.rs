//! Pods that go through kube-scheduler.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn eight_quarters_fill_two_gpus_and_the_ninth_waits_for_one_to_end() {
    let plane = Plane::emptied().await;
    plane.add_node("a", 2).await;
    let extender = Extender::start(&[]).await;
    let names: Vec<_> = (0..8).map(|number| format!("quarter-{number}")).collect();
    for name in &names {
        plane.create(pod(name, 250)).await;
    }
    let mut gpus = Vec::new();
    for name in &names {
        gpus.push(plane.until_bound(name).await.1);
    }
    let freed = gpus[5].clone();
    gpus.sort();
    assert_eq!(gpus, ["0", "0", "0", "0", "1", "1", "1", "1"]);

    plane.create(pod("ninth", 250)).await;
    let reason = r#"slotwise: 0.25 of "gpu" does not fit now (0 free"#;
    plane.until_refused("ninth", reason).await;
    let described = async || kubectl(&["describe", "pod", "ninth"]).contains(reason).then_some(());
    until("kubectl describe to give the reason", described).await;
    let (_, metrics) = extender.get("/metrics").await;
    assert!(metrics.contains("slotwise_gpu_held{node=\"a\",gpu=\"1\"} 1.0\n"), "{metrics}");
    assert_eq!(extender.binds("bound").await, 8);

    plane.finish(&names[5], "Succeeded").await;
    assert_eq!(plane.until_bound("ninth").await, ("a".into(), freed));
}

#[tokio::test]
async fn whole_and_mixed_asks_come_back_after_a_restart() {
    let plane = Plane::emptied().await;
    plane.add_node("a", 4).await;
    let extender = Extender::start(&[]).await;
    for (name, ask, gpus) in [("small", 300, "0"), ("mixed", 1500, "1,0"), ("two", 2000, "2,3")] {
        let mut pod = pod(name, ask);
        // As in a manifest copied from a running pod.
        pod["metadata"]["annotations"] =
            json!({ANNOTATION: "3", DEVICES: "runtime.nvidia.com/gpu=3"});
        plane.create(pod).await;
        assert_eq!(plane.until_bound(name).await.1, gpus);
    }
    plane.create(pod("nothing", 0)).await;
    assert_eq!(plane.until_bound("nothing").await.1, "");
    plane.create(pod("large", 5000)).await;
    plane.until_refused("large", r#"slotwise: 5 of "gpu" can never fit"#).await;

    drop(extender);
    plane.finish("small", "Failed").await;
    assert_eq!(Extender::start(&[]).await.held().await, "a: 0.5 1 1 1");
}

#[tokio::test]
async fn pods_that_the_first_release_bound_keep_their_gpus() {
    let plane = Plane::emptied().await;
    plane.add_node("a", 4).await;
    kubectl(&["create", "--filename", "tests/stored/pods-0.1.0.yaml"]);
    let extender = Extender::start(&[]).await;
    assert_eq!(extender.held().await, "a: 0.75 1 1 1");

    plane.create(pod("new", 250)).await;
    assert_eq!(plane.until_bound("new").await.1, "0");
    plane.create(pod("whole", 1000)).await;
    plane.until_refused("whole", "does not fit now").await;
    plane.finish("mixed", "Succeeded").await;
    assert_eq!(plane.until_bound("whole").await.1, "3");
    assert_eq!(extender.held().await, "a: 0.5 1 1 1");
}

#[tokio::test]
async fn the_policy_flag_picks_the_node() {
    let choices = [("first-fit", "a"), ("fair", "b"), ("bin-packing", "c"), ("least-waste", "c")];
    for (policy, node) in choices {
        let plane = Plane::emptied().await;
        for node in ["a", "b", "c"] {
            plane.add_node(node, 1).await;
        }
        plane.create_bound("on-a", 100, "a", "0").await;
        plane.create_bound("on-b", 50, "b", "0").await;
        let _extender = Extender::start(&["--policy", policy]).await;
        // This shows least-waste a half, and its bind shows that the scheduler has seen the nodes.
        let mut on_c = pod("on-c", 500);
        on_c["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": "c"});
        plane.create(on_c).await;
        plane.until_bound("on-c").await;

        plane.create(pod("new", 500)).await;
        assert_eq!(plane.until_bound("new").await.0, node, "{policy}");
    }
}

#[tokio::test]
async fn a_node_is_refused_while_it_runs_a_device_plugin_pod() {
    let plane = Plane::emptied().await;
    plane.add_node("a", 8).await;
    let extender = Extender::start(&[]).await;
    plane.create(pod_with("plugin", json!({NVIDIA_GPU: "1"}))).await;
    plane.until_bound("plugin").await;
    let closed = "slotwise_node_closed{node=\"a\"} 1\n";
    until(closed, async || extender.get("/metrics").await.1.contains(closed).then_some(())).await;

    plane.create(pod("share", 100)).await;
    plane.until_refused("share", "pod default/plugin is on the node with nvidia.com/gpu").await;
    plane.delete("plugin").await;
    assert_eq!(plane.until_bound("share").await.1, "0");

    plane.create(pod_with("both", json!({NVIDIA_GPU: "1", MILLI_GPU: "100"}))).await;
    plane.until_refused("both", "slotwise: the pod asks for both").await;
}

/// `default` is trusted, so the policies have let these pods in.
#[tokio::test]
async fn a_pod_that_could_see_more_than_its_grant_is_not_bound() {
    let plane = Plane::emptied().await;
    plane.add_node("a", 2).await;
    let extender = Extender::start(&[]).await;
    let all = json!({"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"});
    let mount = json!([{"name": "v", "mountPath": "/var/run/nvidia-container-devices/0"}]);
    let (main, unset) = ("/spec/containers/0", "main must set NVIDIA_VISIBLE_DEVICES");
    for (number, (ask, parent, field, value, words)) in (0..).zip([
        (250, main, "env", json!([]), unset),
        (0, main, "env", json!([]), unset),
        (250, main, "env", json!([visible_devices_from(DEVICES), all]), unset),
        (250, main, "env", json!([visible_devices_from("my/own")]), unset),
        (
            250,
            "/spec",
            "initContainers",
            json!([{"name": "first", "image": "a"}]),
            "first must set",
        ),
        (250, main, "securityContext", json!({"privileged": true}), "may not be privileged"),
        (250, main, "volumeMounts", mount, "by mounts"),
        (250, "/metadata", "annotations", json!({"cdi.k8s.io/a": "b"}), "cdi.k8s.io/a could name"),
    ]) {
        let name = format!("pod-{number}");
        let mut pod = pod(&name, ask);
        pod["spec"]["volumes"] = json!([{"name": "v", "emptyDir": {}}]);
        pod.pointer_mut(parent).unwrap()[field] = value;
        let pod = plane.create(pod).await;
        plane.until_refused(&name, words).await;
        assert!(extender.bind(&pod, "a").await.unwrap_err().contains(words), "{words}");
    }
    extender.until_filter_says("a", 16, Some("milligpu is 16, in thousandths")).await;
    extender.until_filter_says("a", 17, None).await;

    let mut confined = pod("confined", 250);
    let void = json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]);
    confined["spec"]["initContainers"] = json!([{"name": "first", "image": "a", "env": void}]);
    confined["spec"]["containers"][0]["env"] = json!([visible_devices_from(ANNOTATION)]);
    plane.create(confined).await;
    plane.until_bound("confined").await;
    assert_eq!(extender.held().await, "a: 0.25 0");
}

#[tokio::test]
async fn a_tenants_example_pod_is_scheduled_on_a_node_of_the_gpu_operator() {
    let plane = Plane::emptied_in(TENANT).await;
    plane.add_node("a", 1).await;
    let extender = Extender::start(&[]).await;
    kubectl(&[
        "taint",
        "--overwrite",
        "node",
        "a",
        "slotwise/shared=true:NoSchedule",
        "nvidia.com/gpu:NoSchedule",
    ]);
    kubectl(&["label", "node", "a", "slotwise/shared=true", "nvidia.com/mig.strategy=single"]);
    kubectl_as("tenant", &["apply", "-n", TENANT, "-f", "manifests/example-pod.yaml"]).unwrap();
    assert_eq!(plane.until_bound("quarter").await.1, "0");
    let snapshot = extender.snapshot().await;
    let holder = &snapshot["nodes"][0]["host"]["resources"][0]["addresses"][0]["holders"][0];
    assert_eq!((&holder["tag"], &holder["share"]), (&json!("tenant/quarter"), &json!("0.25")));

    let pod = json!(plane.pods.get("quarter").await.unwrap());
    let variable = &pod["spec"]["containers"][0]["env"][0];
    let path = &variable["valueFrom"]["fieldRef"]["fieldPath"];
    assert_eq!(path, "metadata.annotations['slotwise/devices']");
    assert_eq!(pod["metadata"]["annotations"][DEVICES], "runtime.nvidia.com/gpu=0");
}

/// Queues `big`, for which evicting `victim` would free enough CPU, but not enough of the GPU.
async fn queue_behind_a_victim(scheduler: &str) -> (Plane, Extender) {
    let plane = Plane::emptied().await;
    plane.add_node("a", 1).await;
    let extender = Extender::start(&[]).await;
    for (name, ask, cpus) in [("keeper", "750", "16"), ("victim", "250", "48"), ("big", "1k", "32")]
    {
        let mut pod = pod_with(name, json!({MILLI_GPU: ask, "cpu": cpus}));
        pod["spec"]["schedulerName"] = scheduler.into();
        if name != "victim" {
            pod["spec"]["priorityClassName"] = "high".into();
        }
        plane.create(pod).await;
        if name != "big" {
            plane.until_bound(name).await;
        }
    }
    (plane, extender)
}

async fn is_evicted(plane: &Plane, pod: &str) -> bool {
    plane.pods.get(pod).await.unwrap().metadata.deletion_timestamp.is_some()
}

#[tokio::test]
async fn stock_preemption_evicts_a_pod_for_one_that_still_does_not_fit() {
    let (plane, _extender) = queue_behind_a_victim("stock").await;
    until("the eviction", async || is_evicted(&plane, "victim").await.then_some(())).await;
    plane.delete("victim").await;
    plane.until_refused("big", r#"slotwise: 1 of "gpu" does not fit now"#).await;
}

#[tokio::test]
async fn the_shipped_profile_evicts_no_pod() {
    let (plane, _extender) = queue_behind_a_victim("slotwise").await;
    plane.until_refused("big", "Insufficient cpu").await;
    // A preemption names its node in the same write as the refusal, and evicts afterwards.
    assert_eq!(plane.pods.get("big").await.unwrap().status.unwrap().nominated_node_name, None);
    plane.finish("keeper", "Succeeded").await;
    plane.create(pod("later", 100)).await;
    plane.until_bound("later").await;
    assert!(!is_evicted(&plane, "victim").await);
}
