//! What a pod asks for, and what it uses once it is bound.

use serde::Deserialize;
use slotwise::Request;

use crate::annotation::{Annotations, DEVICES, GPUS, Record};
use crate::node::{NVIDIA_GPU, NVIDIA_MIG};
use crate::quantity::Thousandths;
use crate::wire::{self, Container, PodMetadata, PodSpec, Variable};

/// The extended resource that pods ask for, and that no node advertises.
const MILLI_GPU: &str = "slotwise/milligpu";
/// How the resources start that get a GPU from somebody else: from the device plugin, whole,
/// time-sliced or partitioned, or from a DRA driver. NVIDIA's other resources include network cards.
const FOREIGN_GPUS: [&str; 3] = [NVIDIA_GPU, NVIDIA_MIG, "deviceclass.resource.kubernetes.io/"];

/// The API server stores `1000m` as `1`, so an ask up to this was probably meant in whole GPUs.
const LARGEST_MISTAKEN_ASK: u64 = 16;
/// NVIDIA's runtime shows a container the GPUs that this names, and CUDA images set it to `all`.
const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";

/// What a pod uses of its node's GPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Usage {
    Shares(Record),
    /// Nobody can tell which GPUs, for this reason.
    Unknown(String),
}

/// The little that is kept of a pod.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "wire::Pod")]
pub struct PodFacts {
    pub uid: String,
    pub version: String,
    /// `namespace/name`
    pub name: String,
    pub node: Option<String>,
    ask: Thousandths,
    /// What the pod asks for that may give it a GPU without our knowing which.
    foreign_ask: Option<String>,
    /// Why it may not be bound. One that already is keeps its grant.
    fault: Option<String>,
    annotations: Annotations,
}

impl From<wire::Pod> for PodFacts {
    fn from(wire::Pod { metadata, spec }: wire::Pod) -> Self {
        let fault = mistaken_ask(&spec).or_else(|| way_past_grant(&metadata, &spec));
        Self {
            uid: metadata.uid,
            version: metadata.resource_version,
            name: format!("{}/{}", metadata.namespace, metadata.name),
            ask: peak_ask(&spec),
            foreign_ask: foreign_ask(&spec),
            fault,
            annotations: Annotations::among(metadata.annotations),
            node: spec.node_name,
        }
    }
}

impl PodFacts {
    /// `None` if the pod needs no GPU from us.
    pub fn request(&self) -> anyhow::Result<Option<Request>> {
        if let Some(fault) = &self.fault {
            anyhow::bail!("{fault}");
        }
        if self.ask.0 == 0 {
            return Ok(None);
        }
        if let Some(foreign) = &self.foreign_ask {
            anyhow::bail!("the pod asks for both {MILLI_GPU} and {foreign}; ask for one of them");
        }
        Ok(Some(self.ask.request()?.tagged(&self.name)))
    }

    /// What the pod uses according to its own record, if it is bound.
    pub fn usage(&self) -> Option<Usage> {
        if let Some(foreign) = &self.foreign_ask {
            return Some(Usage::Unknown(format!(
                "pod {} is on the node with {foreign}, and it is not known which GPUs that uses",
                self.name
            )));
        }
        (self.ask.0 > 0).then(|| self.usage_by(&self.annotations))
    }

    /// What the pod would use with these annotations.
    pub fn usage_by(&self, annotations: &Annotations) -> Usage {
        match annotations.read(self.ask) {
            Ok(record) => {
                Usage::Shares(Record { holding: record.holding.tagged(&self.name), ..record })
            }
            Err(key) => Usage::Unknown(format!(
                "pod {} is on the node with no valid {key} annotation; delete that pod",
                self.name
            )),
        }
    }
}

fn ask(container: &Container) -> u64 {
    let limit = container.resources.limits.get(MILLI_GPU);
    limit.map_or(0, |limit| limit.whole().unwrap_or(u64::MAX))
}

fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.init_containers.iter().chain(&spec.containers).chain(&spec.ephemeral_containers)
}

fn mistaken_ask(spec: &PodSpec) -> Option<String> {
    let tiny = containers(spec).map(ask).find(|ask| (1..=LARGEST_MISTAKEN_ASK).contains(ask))?;
    Some(format!(
        "{MILLI_GPU} is {tiny}, in thousandths of a GPU; for one whole GPU write 1000, not 1 or 1000m"
    ))
}

/// How the pod could see a GPU that it was not granted. The admission policies refuse the same
/// pods sooner, but they may be missing, and they pass over trusted namespaces.
fn way_past_grant(metadata: &PodMetadata, spec: &PodSpec) -> Option<String> {
    if let Some(key) = metadata.annotations.keys().find(|key| key.contains("cdi.k8s.io")) {
        return Some(format!("the annotation {key} could name any GPU; remove it"));
    }
    containers(spec).find_map(|container| {
        let mut entries = container.env.iter().filter(|it| it.name == VISIBLE_DEVICES).peekable();
        let mut mounts = container.volume_mounts.iter();
        let way = if entries.peek().is_none() || !entries.all(shows_only_grant) {
            &format!(
                "must set {VISIBLE_DEVICES} in env: from the fieldRef \
                 metadata.annotations['{DEVICES}'], or to void for no GPU"
            )
        } else if container.security_context.privileged {
            "may not be privileged, since it would see every GPU"
        } else if mounts.any(|mount| mount.mount_path.contains("nvidia-container-devices")) {
            "may not name devices by mounts in nvidia-container-devices"
        } else {
            return None;
        };
        Some(format!("container {} {way}", container.name))
    })
}

fn shows_only_grant(variable: &Variable) -> bool {
    let path = variable.value_from.field_ref.field_path.strip_prefix("metadata.annotations['");
    variable.value == "void"
        || matches!(path.and_then(|it| it.strip_suffix("']")), Some(DEVICES | GPUS))
}

/// The most that the pod's containers need at once. Init containers run one by one, and those that
/// always restart (sidecars) stay.
fn peak_ask(spec: &PodSpec) -> Thousandths {
    let (mut running, mut peak) = (0_u64, 0);
    for init in &spec.init_containers {
        let with_it = running.saturating_add(ask(init));
        peak = peak.max(with_it);
        if init.restart_policy.as_deref() == Some("Always") {
            running = with_it;
        }
    }
    Thousandths(peak.max(spec.containers.iter().map(ask).fold(running, u64::saturating_add)))
}

/// A pod does not say what kind of device a DRA claim is for, so any claim counts.
fn foreign_ask(spec: &PodSpec) -> Option<String> {
    let is_gpu = |name: &str| FOREIGN_GPUS.iter().any(|prefix| name.starts_with(prefix));
    let mut limits = containers(spec).flat_map(|container| &container.resources.limits);
    match limits.find(|(name, limit)| is_gpu(name) && !limit.is_zero()) {
        Some((name, _)) => Some(name.clone()),
        None => (!spec.resource_claims.is_empty()).then(|| "a resource claim".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn containers_add_up_as_kubernetes_adds_them() {
        let asking = |amount: &str, restart: Option<&str>| {
            let resources = json!({"limits": {MILLI_GPU: amount}});
            json!({"restartPolicy": restart, "resources": resources})
        };
        let peak_with = |init: &[Value]| {
            let containers = [asking("100", None), json!({}), asking("200", None)];
            let spec = json!({"initContainers": init, "containers": containers});
            peak_ask(&serde_json::from_value(spec).unwrap()).0
        };
        let sidecar = asking("50", Some("Always"));
        assert_eq!(peak_with(&[]), 300);
        assert_eq!(peak_with(&[asking("250", None), asking("250", None)]), 300);
        assert_eq!(peak_with(std::slice::from_ref(&sidecar)), 350);
        assert_eq!(peak_with(&[asking("1k", None), sidecar.clone()]), 1000);
        assert_eq!(peak_with(&[sidecar, asking("1k", None)]), 1050);
    }

    #[test]
    fn only_what_may_be_a_gpu_is_a_foreign_ask() {
        let foreign = |resource: &str, amount: &str| {
            let spec = json!({"initContainers": [{"resources": {"limits": {resource: amount}}}]});
            foreign_ask(&serde_json::from_value(spec).unwrap())
        };
        let by_class = "deviceclass.resource.kubernetes.io/gpu.nvidia.com";
        for resource in [NVIDIA_GPU, "nvidia.com/gpu.shared", "nvidia.com/mig-1g.5gb", by_class] {
            assert_eq!(foreign(resource, "1").as_deref(), Some(resource));
            assert_eq!(foreign(resource, "0"), None);
        }
        assert_eq!(foreign("nvidia.com/hostdev", "1"), None);
    }
}
