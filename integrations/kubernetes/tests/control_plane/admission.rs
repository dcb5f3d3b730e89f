//! The shipped admission policies, as a user who has rights in one namespace only.

use axum::http::Request;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::support::*;

const PODS: &str = "/api/v1/namespaces/tenant/pods";
const BINDINGS: &str = "/api/v1/namespaces/tenant/bindings";
const DENIED: &str = "denied request";
const VARIABLE: &str = "NVIDIA_VISIBLE_DEVICES";

/// Makes dry runs, which pass through admission and store nothing.
struct User(Client);

impl User {
    /// Waits until the API server has loaded the latest change to the policies or namespaces.
    async fn named(account: &str) -> Self {
        let user = Self(client_of(account).await);
        let annotations = json!({ANNOTATION: "0"});
        let metadata = json!({"name": "probe", "annotations": annotations});
        // Each draws a word from one policy, and they may be loaded at different times.
        for (path, probe) in [
            (PODS, example_with(&[env(&[])])),
            (PODS, example_with(&[("/metadata/annotations", annotations)])),
            (PODS, pod("probe", 1)),
            (BINDINGS, json!({"metadata": metadata, "target": {"name": "a"}})),
        ] {
            until("the policies", async || {
                let (Ok(words) | Err(words)) = user.create(path, &probe).await;
                words.contains("ValidatingAdmissionPolicy 'slotwise-").then_some(())
            })
            .await;
        }
        user
    }

    /// The warnings, or the message of the refusal.
    async fn send(&self, method: &str, path: &str, body: &Value) -> Result<String, String> {
        let format = if method == "PATCH" { "strategic-merge-patch+json" } else { "json" };
        let request = Request::builder().method(method).uri(format!("{path}?dryRun=All"));
        let request = request.header("content-type", format!("application/{format}"));
        let request = request.body(body.to_string().into_bytes().into()).unwrap();
        let (head, body) = self.0.send(request).await.unwrap().into_parts();
        let body: Value = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap();
        if !head.status.is_success() {
            return Err(body["message"].as_str().unwrap().to_owned());
        }
        Ok(head.headers.get_all("warning").iter().map(|it| it.to_str().unwrap()).collect())
    }

    async fn create(&self, path: &str, object: &Value) -> Result<String, String> {
        self.send("POST", path, object).await
    }

    async fn patch(&self, pod: &str, patch: Value) -> Result<String, String> {
        self.send("PATCH", &format!("{PODS}/{pod}"), &patch).await
    }
}

async fn tenant_in_empty_cluster() -> (User, Plane) {
    let plane = Plane::emptied_in(TENANT).await;
    (User::named("tenant").await, plane)
}

#[track_caller]
fn assert_denied(outcome: Result<String, String>, words: &str) {
    let message = outcome.expect_err(words);
    assert!(message.contains(DENIED) && message.contains(words), "{message}");
}

/// A JSON pointer, and the value to put there.
type Edit = (&'static str, Value);

/// A pod like the manual's, after these edits.
fn example_with(edits: &[Edit]) -> Value {
    let mut example = pod("example", 250);
    example["spec"]["runtimeClassName"] = "nvidia".into();
    for (pointer, value) in edits {
        let (parent, field) = pointer.rsplit_once('/').unwrap();
        example.pointer_mut(parent).unwrap()[field] = value.clone();
    }
    example
}

fn env(entries: &[Value]) -> Edit {
    ("/spec/containers/0/env", json!(entries))
}

fn visible(value: &str) -> Value {
    json!({"name": VARIABLE, "value": value})
}

fn limits(limits: Value) -> Edit {
    ("/spec/containers/0/resources", json!({"limits": limits}))
}

fn no_ask() -> Edit {
    limits(json!({}))
}

fn no_runtime_class() -> Edit {
    ("/spec/runtimeClassName", Value::Null)
}

fn no_toleration() -> Edit {
    ("/spec/tolerations", json!([]))
}

fn tolerates_all() -> Edit {
    ("/spec/tolerations", json!([{"operator": "Exists"}]))
}

fn on_node() -> Edit {
    ("/spec/nodeName", "a".into())
}

fn helper(env: &[Value]) -> Value {
    json!({"name": "helper", "image": "none", "env": env})
}

#[tokio::test]
async fn pods_that_see_only_their_grant_or_cannot_get_a_gpu_are_admitted() {
    let (tenant, _) = tenant_in_empty_cluster().await;
    let evicted_last = json!([{"operator": "Exists", "effect": "NoExecute"}]);
    for edits in [
        vec![],
        vec![env(&[visible_devices_from(ANNOTATION)])],
        vec![("/spec/initContainers", json!([helper(&[visible("void")])]))],
        vec![limits(json!({MILLI_GPU: "250", NVIDIA_GPU: "0", "nvidia.com/hostdev": "1"}))],
        vec![no_ask()],
        // A pod of the device plugin, for other nodes.
        vec![limits(json!({NVIDIA_GPU: "1"})), env(&[]), no_toleration()],
        vec![limits(json!({NVIDIA_GPU: "1"})), env(&[]), ("/spec/tolerations", evicted_last)],
        // An agent.
        vec![no_ask(), env(&[visible("void")]), no_runtime_class(), tolerates_all()],
    ] {
        assert_eq!(tenant.create(PODS, &example_with(&edits)).await, Ok("".into()), "{edits:?}");
    }
}

#[tokio::test]
async fn every_container_must_take_its_gpus_from_the_annotation() {
    let (tenant, _) = tenant_in_empty_cluster().await;
    let main = example_with(&[])["spec"]["containers"][0].clone();
    let from_map =
        json!({"name": VARIABLE, "valueFrom": {"configMapKeyRef": {"name": "a", "key": "b"}}});
    for (container, edits) in [
        ("main", vec![env(&[])]),
        ("main", vec![env(&[visible("all")])]),
        ("main", vec![env(&[visible("0")])]),
        ("main", vec![env(&[from_map])]),
        ("main", vec![env(&[visible_devices_from("my/own")])]),
        ("main", vec![env(&[visible_devices_from(DEVICES), visible("all")])]),
        ("main", vec![env(&[]), no_toleration()]),
        ("main", vec![env(&[]), no_ask()]),
        ("main", vec![env(&[]), no_ask(), no_runtime_class()]),
        ("main", vec![env(&[]), no_ask(), tolerates_all()]),
        ("helper", vec![("/spec/containers", json!([main, helper(&[])]))]),
        ("helper", vec![("/spec/initContainers", json!([helper(&[])]))]),
    ] {
        let words = format!("container {container} must set {VARIABLE}");
        assert_denied(tenant.create(PODS, &example_with(&edits)).await, &words);
    }
}

#[tokio::test]
async fn a_new_pod_has_no_other_way_to_a_gpu() {
    let (tenant, _) = tenant_in_empty_cluster().await;
    let annotated = |key: &str| ("/metadata/annotations", json!({key: "0"}));
    let claim = ("/spec/resourceClaims", json!([{"name": "gpu", "resourceClaimName": "gpu"}]));
    let mount = json!([{"name": "v", "mountPath": "/var/run/nvidia-container-devices/0"}]);
    let volume = ("/spec/volumes", json!([{"name": "v", "hostPath": {"path": "/dev/null"}}]));
    let whole = || limits(json!({NVIDIA_GPU: "1"}));
    for (words, edits) in [
        (ANNOTATION, vec![annotated(ANNOTATION)]),
        (DEVICES, vec![annotated(DEVICES), no_ask()]),
        ("slotwise/node-gpus", vec![annotated("slotwise/node-gpus")]),
        ("cdi.k8s.io", vec![annotated("cdi.k8s.io/gpu")]),
        ("cdi.k8s.io", vec![annotated("nvidia.cdi.k8s.io/pod")]),
        ("nodeName", vec![on_node()]),
        ("nodeName", vec![on_node(), no_toleration(), no_ask()]),
        ("nodeName", vec![on_node(), no_toleration(), no_runtime_class(), whole()]),
        ("nvidia.com GPUs", vec![whole()]),
        ("nvidia.com GPUs", vec![whole(), tolerates_all(), no_runtime_class()]),
        ("nvidia.com GPUs", vec![limits(json!({"nvidia.com/mig-1g.5gb": "1"}))]),
        ("resource claims", vec![claim]),
        ("privileged", vec![("/spec/containers/0/securityContext", json!({"privileged": true}))]),
        ("by mounts", vec![("/spec/containers/0/volumeMounts", mount), volume]),
    ] {
        assert_denied(tenant.create(PODS, &example_with(&edits)).await, words);
    }
}

#[tokio::test]
async fn a_bound_pod_cannot_change_what_it_sees() {
    let (tenant, plane) = tenant_in_empty_cluster().await;
    plane.add_node("a", 2).await;
    let _extender = Extender::start(&[]).await;
    plane.create(example_with(&[])).await;
    plane.until_bound("example").await;

    let annotate = |key: &str, value: Value| json!({"metadata": {"annotations": {key: value}}});
    for path in ["example", "example/status"] {
        for key in [ANNOTATION, DEVICES, "slotwise/node-gpus"] {
            assert_denied(tenant.patch(path, annotate(key, "1".into())).await, key);
            assert_denied(tenant.patch(path, annotate(key, Value::Null)).await, key);
        }
        assert_denied(tenant.patch(path, annotate("cdi.k8s.io/a", "b".into())).await, "cdi.k8s.io");
        tenant.patch(path, annotate("note", "mine".into())).await.unwrap();
    }

    // No policy guards these two, because the API server drops their changes to annotations.
    let pods = Api::<Pod>::namespaced(tenant.0.clone(), TENANT);
    let patch = Patch::Merge(annotate(DEVICES, "all".into()));
    for path in ["resize", "ephemeralcontainers"] {
        let pod = pods.patch_subresource(path, "example", &PatchParams::default(), &patch).await;
        assert_eq!(pod.unwrap().annotations()[DEVICES], "runtime.nvidia.com/gpu=0", "{path}");
    }

    let debug = async |env: &[Value]| {
        let patch = json!({"spec": {"ephemeralContainers": [helper(env)]}});
        tenant.patch("example/ephemeralcontainers", patch).await
    };
    assert_denied(debug(&[]).await, "container helper must set");
    debug(&[visible("void")]).await.unwrap();
    debug(&[visible_devices_from(DEVICES)]).await.unwrap();
}

#[tokio::test]
async fn a_waiting_pod_cannot_be_slipped_onto_a_shared_node() {
    let (tenant, plane) = tenant_in_empty_cluster().await;
    plane.create(example_with(&[no_ask(), no_toleration(), env(&[])])).await;
    let mut tolerations =
        json!(plane.pods.get("example").await.unwrap())["spec"]["tolerations"].take();
    tolerations
        .as_array_mut()
        .unwrap()
        .push(json!({"key": "slotwise/shared", "operator": "Exists"}));
    let patch = json!({"spec": {"tolerations": tolerations}});
    assert_denied(tenant.patch("example", patch).await, "container main must set");

    let admin = User::named("admin").await;
    for path in [&format!("{PODS}/example/binding"), BINDINGS] {
        let mut binding = json!({"metadata": {"name": "example"}, "target": {"name": "a"}});
        assert_denied(tenant.create(path, &binding).await, "only a scheduler");
        admin.create(path, &binding).await.unwrap();
        binding["metadata"]["annotations"] = json!({DEVICES: "all"});
        assert_denied(admin.create(path, &binding).await, "only the slotwise extender");
    }
}

#[tokio::test]
async fn a_pod_from_before_the_policies_can_still_be_updated() {
    let (tenant, plane) = tenant_in_empty_cluster().await;
    let annotation = ("/metadata/annotations", json!({ANNOTATION: "0"}));
    let old = example_with(&[on_node(), env(&[]), annotation]);
    kubectl(&["label", "namespace", TENANT, "slotwise/trusted=true"]);
    until("trust", async || tenant.create(PODS, &old).await.ok()).await;
    plane.create(old).await;
    kubectl(&["label", "namespace", TENANT, "slotwise/trusted-"]);

    let tenant = User::named("tenant").await;
    let containers = json!([{"name": "main", "image": "newer"}]);
    let patch = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": containers}});
    tenant.patch("example", patch).await.unwrap();
}

#[tokio::test]
async fn a_quota_limits_a_tenants_shares() {
    let (tenant, _) = tenant_in_empty_cluster().await;
    let resource = format!("requests.{MILLI_GPU}");
    let on_quota = |verb, args: &[&str]| {
        kubectl(&[&[verb, "quota", "gpus", "--namespace", TENANT], args].concat())
    };
    on_quota("create", &["--hard", &format!("{resource}=2000")]);
    // What the quota controller would write.
    let status = json!({"status": {"hard": {&resource: "2000"}, "used": {&resource: "1800"}}});
    on_quota("patch", &["--subresource=status", "--patch", &status.to_string()]);

    let ask = async |amount: &str| {
        tenant.create(PODS, &example_with(&[limits(json!({MILLI_GPU: amount}))])).await
    };
    until("the quota", async || ask("201").await.err().filter(|it| it.contains("exceeded"))).await;
    let outcome_within_quota = ask("200").await;
    on_quota("delete", &[]);
    until("the quota to go", async || ask("201").await.ok()).await;
    outcome_within_quota.unwrap();
}

#[tokio::test]
async fn the_operators_pods_are_left_alone() {
    Plane::emptied().await;
    let admin = User::named("admin").await;
    let validator = example_with(&[no_ask(), on_node(), env(&[visible("all")])]);
    for namespace in ["gpu-operator", "kube-system"] {
        admin.create(&format!("/api/v1/namespaces/{namespace}/pods"), &validator).await.unwrap();
    }
    assert_denied(admin.create(PODS, &validator).await, "nodeName");
}

#[tokio::test]
async fn agents_are_checked_too_except_under_the_operators_overlay() {
    let (tenant, _) = tenant_in_empty_cluster().await;
    let agent = example_with(&[no_ask(), env(&[]), no_runtime_class(), tolerates_all()]);
    let pinned = example_with(&[no_ask(), no_runtime_class(), no_toleration(), on_node()]);
    assert_denied(tenant.create(PODS, &agent).await, "container main must set");
    assert_denied(tenant.create(PODS, &pinned).await, "nodeName");

    kubectl(&["apply", "--kustomize", "gpu-operator"]);
    until("the change", async || tenant.create(PODS, &agent).await.ok()).await;
    let outcome_if_pinned = tenant.create(PODS, &pinned).await;
    let with_class = example_with(&[no_ask(), env(&[]), tolerates_all()]);
    let outcome_with_class = tenant.create(PODS, &with_class).await;
    kubectl(&["apply", "--kustomize", "manifests"]);
    until("the change back", async || tenant.create(PODS, &agent).await.err()).await;
    outcome_if_pinned.unwrap();
    assert_denied(outcome_with_class, "container main must set");
}

/// A pod and each kind of workload, with these limits, and where each is created.
fn workloads(amounts: Value) -> Vec<(String, Value)> {
    let pod = example_with(&[limits(amounts)]);
    let mut template = json!({"metadata": {"labels": {"a": "b"}}, "spec": pod["spec"]});
    let set = json!({"selector": {"matchLabels": {"a": "b"}}, "template": template});
    template["spec"]["restartPolicy"] = "Never".into();
    let job = json!({"template": template});
    let cron_job = json!({"schedule": "@daily", "jobTemplate": {"spec": job}});
    let kinds = [
        ("api/v1", "pods", &pod["spec"]),
        ("apis/apps/v1", "deployments", &set),
        ("apis/apps/v1", "statefulsets", &set),
        ("apis/apps/v1", "daemonsets", &set),
        ("apis/batch/v1", "jobs", &job),
        ("apis/batch/v1", "cronjobs", &cron_job),
    ];
    let object = |(api, kind, spec)| {
        let path = format!("/{api}/namespaces/{TENANT}/{kind}");
        (path, json!({"metadata": {"name": "example"}, "spec": spec}))
    };
    kinds.map(object).into()
}

#[tokio::test]
async fn an_ask_that_was_probably_meant_in_whole_gpus_is_denied() {
    let (tenant, _) = tenant_in_empty_cluster().await;
    for (ask, words) in [("1000m", "is 1,"), ("16", "is 16,")] {
        for (path, object) in workloads(json!({MILLI_GPU: ask})) {
            assert_denied(tenant.create(&path, &object).await, words);
        }
    }
    let asks = ["17", "1k", "0"].map(|ask| json!({MILLI_GPU: ask}));
    for (path, object) in asks.into_iter().chain([json!({})]).flat_map(workloads) {
        assert_eq!(tenant.create(&path, &object).await, Ok("".into()), "{path}");
    }
}

#[tokio::test]
async fn a_workload_with_a_tiny_ask_from_before_the_policy_can_still_be_scaled() {
    let (tenant, _) = tenant_in_empty_cluster().await;
    let (path, old) = workloads(json!({MILLI_GPU: "1"})).swap_remove(1);
    kubectl(&["delete", "validatingadmissionpolicybinding", "slotwise-tiny-asks"]);
    until("the policy to go", async || tenant.create(&path, &old).await.ok()).await;
    let deployments = Api::<Deployment>::namespaced(tenant.0.clone(), TENANT);
    deployments.create(&Default::default(), &serde_json::from_value(old).unwrap()).await.unwrap();
    kubectl(&["apply", "--kustomize", "manifests"]);

    let (tenant, path) = (User::named("tenant").await, format!("{path}/example"));
    tenant.send("PATCH", &path, &json!({"spec": {"replicas": 0}})).await.unwrap();
    let newer = json!({"spec": {"containers": [{"name": "main", "image": "newer"}]}});
    let outcome = tenant.send("PATCH", &path, &json!({"spec": {"template": newer}})).await;
    deployments.delete("example", &Default::default()).await.unwrap();
    assert_denied(outcome, "is 1,");
}
