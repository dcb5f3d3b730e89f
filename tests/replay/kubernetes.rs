//! The output of `kubectl get nodes` and `kubectl get pods`.

use serde_json::{Value, json};

use crate::Folder;

fn list(items: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

fn node(name: &str, labels: Value, spec: Value) -> Value {
    let allocatable =
        json!({"cpu": "7500m", "memory": "8388608Ki", "nvidia.com/gpu": "2", "pods": "3"});
    json!({
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": spec,
        "status": {"capacity": {"cpu": "8"}, "allocatable": allocatable},
    })
}

fn nodes() -> String {
    let taint = json!({"key": "team", "value": "ml", "effect": "NoSchedule"});
    list(&[
        node("kept", json!({"zone": "a", "size": "8"}), json!({"taints": [taint]})),
        node("east", json!({"zone": "a", "size": "4"}), json!({})),
        node("west", json!({"zone": "b", "nvidia.com/gpu.product": "T4"}), json!({})),
    ])
}

fn pod(mut spec: Value, status: Value) -> Value {
    spec.as_object_mut().unwrap().entry("containers").or_insert(json!([{}]));
    let metadata =
        json!({"name": "p", "namespace": "ml", "creationTimestamp": "2025-03-03T09:00:00Z"});
    json!({"kind": "Pod", "metadata": metadata, "spec": spec, "status": status})
}

/// A node file and a pod file that use most of what is read.
pub(crate) fn sample() -> (String, String) {
    let spec = json!({
        "nodeSelector": {"zone": "a"},
        "tolerations": [{"key": "team", "value": "ml"}],
        "containers": [{"resources": {"requests": {"cpu": "250m", "memory": "1e9"}}}],
    });
    let containers = json!([{"state": {"terminated": {"finishedAt": "2025-03-03T11:00:00Z"}}}]);
    let status = json!({"phase": "Succeeded", "startTime": "2025-03-03T10:00:00Z", "containerStatuses": containers});
    (nodes(), list(&[pod(spec, status)]))
}

#[test]
fn a_pod_takes_the_most_that_its_containers_need_at_once() {
    let asks = |cpu: &str, memory: &str| json!({"requests": {"cpu": cpu, "memory": memory}});
    let spec = json!({
        "initContainers": [
            {"resources": asks("250m", "1Mi"), "restartPolicy": "Always"},
            {"resources": asks("3", "2Mi")},
        ],
        "containers": [
            {"resources": asks("1", "1Gi")},
            {"resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "6", "nvidia.com/gpu": 1}}},
        ],
        "overhead": {"memory": "1048576"},
    });
    let summary = Folder::with(nodes(), list(&[pod(spec, json!({}))])).json("");
    let of_each =
        |figure| ["gpu", "cpu", "memory", "pods"].map(|name| &summary["resources"][name][figure]);
    assert_eq!(json!(of_each("allocated")), json!([1.0, 3.25, 1026.0, 1.0]));
    assert_eq!(json!(of_each("capacity")), json!([6.0, 22.5, 24576.0, 9.0]));
}

#[test]
fn selectors_affinity_and_taints_decide_where_a_pod_may_run() {
    let requiring = |terms: Value| {
        let rule = json!({"nodeSelectorTerms": terms});
        json!({
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": rule}},
            "tolerations": [{"operator": "Exists"}],
        })
    };
    let term = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    let by_name =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["west"]}]});
    let cases = [
        (json!({}), "east"),
        (json!({"tolerations": [{"key": "team", "value": "ml"}]}), "kept"),
        (json!({"tolerations": [{"key": "team", "value": "web"}]}), "east"),
        (json!({"nodeSelector": {"zone": "b"}}), "west"),
        (json!({"nodeSelector": {"size": "8"}}), ""),
        (requiring(json!([term("zone", "NotIn", &["a"])])), "west"),
        (requiring(json!([term("size", "Lt", &["5"]), term("size", "DoesNotExist", &[])])), "east"),
        (requiring(json!([by_name])), "west"),
    ];
    let pods = cases.clone().map(|(spec, _)| pod(spec, json!({})));
    let folder = Folder::with(nodes(), list(&pods));
    let expected = (0..).zip(cases).map(|(arrival, (_, node))| format!("{arrival},ml/p,{node},"));
    assert_eq!(folder.placements(""), expected.collect::<Vec<_>>());
    assert!(folder.run("").0.contains("1 task: no node meets the selector"));
}

#[test]
fn a_pod_that_has_ended_runs_for_as_long_as_it_did_in_order_of_priority() {
    let ended = |priority: i32, end: &str| {
        let spec =
            json!({"priority": priority, "containers": [{"resources": {"limits": {"cpu": "4"}}}]});
        let containers = json!([{"state": {"terminated": {"finishedAt": end}}}]);
        let start = "2025-03-03T10:00:00Z";
        pod(
            spec,
            json!({"phase": "Succeeded", "startTime": start, "containerStatuses": containers}),
        )
    };
    let evicted = pod(json!({}), json!({"phase": "Failed"}));
    let pods = [ended(0, "2025-03-03T10:01:00Z"), ended(9, "2025-03-03T10:10:00Z"), evicted];
    let folder = Folder::with("name,cpu\nn,4\n", list(&pods));
    let summary = folder.json("--queue");
    assert_eq!(
        json!([summary["max_wait_seconds"], summary["makespan_seconds"]]),
        json!([600.0, 660.0])
    );
    folder.assert_tells("", &["1 pod had ended with no record"]);
}

#[test]
fn plain_tasks_can_ask_for_a_nodes_labels_and_model() {
    let folder = Folder::with(nodes(), "name,gpu,model,label:size\na,0.5,T4,\nb,1,,4\n");
    assert_eq!(folder.placements(""), ["0,a,west,0", "1,b,east,0"]);
    folder.assert_tells("", &["taints"]);
}

#[test]
fn json_of_another_kind_is_explained() {
    let pods = list(&[pod(json!({"overhead": {"cpu": "lots"}}), json!({}))]);
    Folder::with(&pods, &pods)
        .assert_fails("", "`kubectl get nodes -o json` prints: it holds a Pod");
    Folder::with(nodes(), &pods).assert_fails("", "pod `ml/p`: `lots` of cpu is not a quantity");
    Folder::with(nodes(), r#"{"things": []}"#).assert_fails("", "it has no `items`");
    Folder::with(nodes(), "apiVersion: v1\nitems: []\n").assert_fails("", "is YAML");
    Folder::with(nodes(), &pods[..40]).assert_fails("", "line 1 column 40");
}

#[test]
fn text_above_the_json_is_named() {
    let folder = Folder::with("Warning: deprecated\n{\n  \"items\": []\n}\n", "gpu\n1\n");
    folder.assert_fails("", "has text above its JSON");
}

fn gpu_node(name: &str, gpus: Value, labels: Value) -> Value {
    json!({"metadata": {"name": name, "labels": labels}, "status": {"allocatable": gpus}})
}

fn asking(limits: Value, status: Value) -> Value {
    pod(json!({"containers": [{"name": "main", "resources": {"limits": limits}}]}), status)
}

/// Where pods that each ask for one resource go, as `node,gpus`.
fn seats(nodes: &[Value], asks: &[(&str, &str)]) -> Vec<String> {
    let pods = asks.iter().map(|(name, amount)| asking(json!({*name: amount}), json!({})));
    let rows = Folder::with(list(nodes), list(&Vec::from_iter(pods))).placements("");
    rows.iter().map(|row| row.splitn(3, ',').last().unwrap().into()).collect()
}

#[test]
fn a_pod_gets_only_the_gpus_that_it_names_and_the_extenders_are_shares() {
    let nodes = [
        gpu_node("amd", json!({"amd.com/gpu": "2", "nvidia.com/gpu": "0"}), json!({})),
        gpu_node("nvidia", json!({"nvidia.com/gpu": "3"}), json!({})),
    ];
    let (share, whole) = ("slotwise/milligpu", "nvidia.com/gpu");
    let asks = [(whole, "1"), (share, "1500"), (share, "500"), (share, "1"), ("amd.com/gpu", "1")];
    assert_eq!(seats(&nodes, &asks), ["nvidia,0", "nvidia,1|2", "nvidia,2", ",", "amd,0"]);
    let both = [gpu_node("n", json!({"amd.com/gpu": "1", whole: "1"}), json!({}))];
    assert_eq!(seats(&both, &[(whole, "1"), (whole, "1"), asks[4]]), ["n,1", ",", "n,0"]);
}

#[test]
fn a_time_sliced_card_is_one_gpu_and_a_pod_takes_a_slice_of_it() {
    let (whole, shared) = ("nvidia.com/gpu", "nvidia.com/gpu.shared");
    let nodes = |name: &str| {
        let sliced =
            gpu_node("sliced", json!({name: "2"}), json!({"nvidia.com/gpu.replicas": "2"}));
        [sliced, gpu_node("plain", json!({whole: "3"}), json!({}))]
    };
    let asks = [(whole, "1"), (whole, "1"), (whole, "1"), (whole, "2"), (whole, "1")];
    assert_eq!(seats(&nodes(whole), &asks), ["sliced,0", "sliced,0", "plain,0", "plain,1|2", ","]);
    let asks = [(whole, "1"), (shared, "1"), (shared, "1"), (shared, "1")];
    assert_eq!(seats(&nodes(shared), &asks), ["plain,0", "sliced,0", "sliced,0", ","]);
    let pods = list(&[asking(json!({whole: "1"}), json!({}))]);
    let gpus = &Folder::with(list(&nodes(whole)), pods).json("")["resources"]["gpu"];
    assert_eq!(
        json!([gpus["capacity"], gpus["requested"], gpus["allocated"]]),
        json!([4.0, 0.5, 0.5])
    );
}

#[test]
fn what_no_node_lists_is_not_counted_if_a_pod_has_been_given_it() {
    for (phase, placed) in [("Running", 1), ("Pending", 0)] {
        let pods = list(&[asking(json!({"nvidia.com/gpumem": "3k"}), json!({"phase": phase}))]);
        assert_eq!(Folder::with(nodes(), pods).json("")["placed"], placed);
    }
}

#[test]
fn a_pod_that_is_being_resized_holds_the_larger_size_unless_that_is_infeasible() {
    let refused = json!([{"type": "PodResizePending", "reason": "Infeasible"}]);
    for (asked, conditions, held) in
        [("1", json!([]), 2.0), ("3", json!([]), 3.0), ("99", refused, 2.0)]
    {
        let own = json!({"name": "main", "resources": {"requests": {"cpu": "2"}}});
        let status = json!({"conditions": conditions, "containerStatuses": [own]});
        let summary =
            Folder::with(nodes(), list(&[asking(json!({"cpu": asked}), status)])).json("");
        assert_eq!(summary["resources"]["cpu"]["allocated"], held);
    }
}

#[test]
fn a_node_that_an_autoscaler_is_removing_counts_and_a_host_port_is_noted() {
    let taint = json!({"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"});
    let nodes = list(&[node("n", json!({}), json!({"taints": [taint]}))]);
    let spec = json!({"containers": [{"ports": [{"hostPort": 80}]}]});
    let folder = Folder::with(nodes, list(&[pod(spec, json!({}))]));
    assert_eq!(folder.json("")["placed"], 1);
    folder.assert_tells("", &["`hostPort`"]);
}

#[test]
fn a_pod_in_several_dumps_counts_once_and_ends_as_the_latest_says() {
    let (nodes, ended) = sample();
    let ended = ended.replace(r#""name":"p""#, r#""name":"p","uid":"1""#);
    let running = ended.replace("Succeeded", "Running");
    let folder = Folder::with(nodes, format!("{running}\n{ended}")).and("again", running);
    let summary = folder.json("--tasks again --queue");
    assert_eq!(json!([summary["tasks"], summary["succeeded"]]), json!([1, 1]));
}

#[test]
fn a_daemon_keeps_no_node_in_a_sizing() {
    let owned = |kind: &str, node: &str| {
        let mut pod = pod(json!({"nodeName": node}), json!({}));
        pod["metadata"]["ownerReferences"] = json!([{"kind": kind}]);
        pod
    };
    let asks = json!({"containers": [{"resources": {"limits": {"nvidia.com/gpu": "1"}}}]});
    let pods = list(&[
        owned("Node", "kept"),
        owned("Node", "east"),
        owned("DaemonSet", "west"),
        pod(asks, json!({})),
    ]);
    let folder = Folder::with(nodes(), pods);
    assert_eq!(folder.json("--target-wait 0")["steps"][0]["nodes"], 1);
    folder.assert_tells("--target-wait 0", &["3 pods came with a node"]);
}
