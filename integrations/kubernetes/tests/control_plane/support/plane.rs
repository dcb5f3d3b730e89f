//! An administrator's view of the API server.

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::{client_of, until};

pub const MILLI_GPU: &str = "slotwise/milligpu";
pub const NVIDIA_GPU: &str = "nvidia.com/gpu";
pub const ANNOTATION: &str = "slotwise/gpus";
pub const DEVICES: &str = "slotwise/devices";
pub const COUNT_LABEL: &str = "nvidia.com/gpu.count";
/// The namespace that the admission policies check. They trust `default`.
pub const TENANT: &str = "tenant";

pub struct Plane {
    pub pods: Api<Pod>,
    pub nodes: Api<Node>,
}

/// A pod for the scheduler, with these limits.
pub fn pod_with(name: &str, limits: Value) -> Value {
    let resources = json!({"limits": limits});
    let env = [visible_devices_from(DEVICES)];
    let container = json!({"name": "main", "image": "none", "resources": resources, "env": env});
    let tolerations = json!([{"key": "slotwise/shared", "operator": "Exists"}]);
    json!({
        "metadata": {"name": name},
        "spec": {"schedulerName": "slotwise", "tolerations": tolerations, "containers": [container]},
    })
}

pub fn pod(name: &str, thousandths: u64) -> Value {
    pod_with(name, json!({MILLI_GPU: thousandths.to_string()}))
}

/// The entry of `env` that shows a container the GPUs in this annotation.
pub fn visible_devices_from(annotation: &str) -> Value {
    let path = format!("metadata.annotations['{annotation}']");
    json!({"name": "NVIDIA_VISIBLE_DEVICES", "valueFrom": {"fieldRef": {"fieldPath": path}}})
}

/// The node and the annotation of a bound pod.
pub fn seat(pod: &Pod) -> Option<(String, String)> {
    let gpus = pod.annotations().get(ANNOTATION).cloned().unwrap_or_default();
    Some((pod.spec.as_ref()?.node_name.clone()?, gpus))
}

impl Plane {
    pub async fn emptied() -> Self {
        Self::emptied_in("default").await
    }

    /// Deletes every pod and node. New pods go in that namespace.
    pub async fn emptied_in(namespace: &str) -> Self {
        let client = client_of("admin").await;
        let (now, all) = (DeleteParams::default().grace_period(0), ListParams::default());
        for namespace in ["default", TENANT] {
            let pods = Api::<Pod>::namespaced(client.clone(), namespace);
            let delete = async |pod: Pod| _ = pods.delete(&pod.name_any(), &now).await.unwrap();
            stream::iter(pods.list(&all).await.unwrap()).for_each_concurrent(16, delete).await;
        }
        let nodes = Api::<Node>::all(client.clone());
        nodes.delete_collection(&now, &all).await.unwrap();
        Self { pods: Api::namespaced(client, namespace), nodes }
    }

    pub async fn add_node(&self, name: &str, gpus: u64) {
        self.add_node_with(name, json!({NVIDIA_GPU: gpus.to_string()})).await;
    }

    /// A node that is set aside for shares, and labelled with its count of GPUs.
    pub async fn add_node_with(&self, name: &str, mut resources: Value) {
        for (resource, amount) in [("cpu", "64"), ("memory", "512Gi"), ("pods", "110")] {
            resources[resource] = amount.into();
        }
        let cards = resources[NVIDIA_GPU].as_str().unwrap_or("0");
        let labels = json!({"kubernetes.io/hostname": name, COUNT_LABEL: cards});
        let metadata = json!({"name": name, "labels": labels});
        let spec = json!({"taints": [{"key": "slotwise/shared", "value": "true", "effect": "NoSchedule"}]});
        let status = json!({"capacity": resources, "allocatable": resources});
        let node =
            serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status}));
        self.nodes.create(&PostParams::default(), &node.unwrap()).await.unwrap();
    }

    pub async fn set_gpus(&self, node: &str, capacity: u64, allocatable: u64) {
        let patch = Patch::Merge(
            json!({"metadata": {"labels": {COUNT_LABEL: capacity.to_string()}}, "status": {
                "capacity": {NVIDIA_GPU: capacity.to_string()},
                "allocatable": {NVIDIA_GPU: allocatable.to_string()},
            }}),
        );
        self.nodes.patch_status(node, &PatchParams::default(), &patch).await.unwrap();
    }

    /// A null value removes its label.
    pub async fn label_node(&self, node: &str, labels: Value) {
        let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
        self.nodes.patch(node, &PatchParams::default(), &patch).await.unwrap();
    }

    pub async fn create(&self, pod: Value) -> Pod {
        let pod = serde_json::from_value(pod).unwrap();
        self.pods.create(&PostParams::default(), &pod).await.unwrap()
    }

    /// A pod that no scheduler takes, so that a test can make the calls itself.
    pub async fn create_unscheduled(&self, name: &str, thousandths: u64) -> Pod {
        let mut pod = pod(name, thousandths);
        pod["spec"]["schedulerName"] = "none".into();
        self.create(pod).await
    }

    /// A pod that is on these GPUs from the start, with the one annotation that 0.1.0 wrote.
    pub async fn create_bound(&self, name: &str, thousandths: u64, node: &str, gpus: &str) {
        let mut pod = pod(name, thousandths);
        pod["spec"]["nodeName"] = node.into();
        pod["metadata"]["annotations"] = json!({ANNOTATION: gpus});
        self.create(pod).await;
    }

    pub async fn finish(&self, pod: &str, phase: &str) {
        let patch = Patch::Merge(json!({"status": {"phase": phase}}));
        self.pods.patch_status(pod, &PatchParams::default(), &patch).await.unwrap();
    }

    pub async fn delete(&self, pod: &str) {
        self.pods.delete(pod, &DeleteParams::default().grace_period(0)).await.unwrap();
    }

    pub async fn until_bound(&self, pod: &str) -> (String, String) {
        until(&format!("{pod} to be bound"), async || seat(&self.pods.get(pod).await.unwrap()))
            .await
    }

    /// Waits for the scheduler to give a reason with these words in it.
    pub async fn until_refused(&self, name: &str, words: &str) {
        until(&format!("{name} to be refused with {words:?}"), async || {
            let pod = self.pods.get(name).await.unwrap();
            assert_eq!(seat(&pod), None, "{name} was bound");
            let mut messages = pod.status?.conditions?.into_iter().filter_map(|it| it.message);
            messages.any(|message| message.contains(words)).then_some(())
        })
        .await;
    }
}
