//! What a node's capacity and labels say of its GPUs.
//!
//! We hand out the indexes 0 to n - 1, which is right only if `nvidia.com/gpu` counts all of the
//! node's GPUs, each once. The labels of NVIDIA's GPU Feature Discovery show when it does not.
//! Nor may anybody else hand out the same cards, and only the node's taint keeps them off.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::annotation::MAX_GPUS;
use crate::wire::{self, Amounts, Taint};

/// The device plugin's resource.
pub const NVIDIA_GPU: &str = "nvidia.com/gpu";
/// How its names for MIG devices start, under the `mixed` strategy.
pub const NVIDIA_MIG: &str = "nvidia.com/mig-";

/// The labels that count a node's cards. The first is the administrator's, and overrides the
/// second, which counts one model only.
const COUNT_LABELS: [&str; 2] = ["slotwise/gpu-count", "nvidia.com/gpu.count"];

const SHARED_TAINT: &str = "slotwise/shared";

type Labels = BTreeMap<String, String>;

/// The little that is kept of a node.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "wire::Node")]
pub struct NodeFacts {
    pub name: String,
    pub version: String,
    pub gpus: Gpus,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gpus {
    /// The node's `nvidia.com/gpu` capacity.
    pub count: u32,
    /// Why indexes below that count cannot be handed out.
    pub fault: Option<String>,
}

impl From<wire::Node> for NodeFacts {
    fn from(wire::Node { metadata, spec, status }: wire::Node) -> Self {
        let (count, healthy) = (gpus_in(&status.capacity), gpus_in(&status.allocatable));
        let fault = replicated(&metadata.labels, &status.capacity)
            .or_else(|| partitioned(&metadata.labels, &status.capacity))
            .or_else(|| untainted(&spec.taints).filter(|_| count > 0))
            .or_else(|| miscounted(&metadata.labels, count))
            .or_else(|| unusable(count, healthy));
        let gpus = Gpus { count, fault };
        Self { name: metadata.name, version: metadata.resource_version, gpus }
    }
}

fn gpus_in(amounts: &Amounts) -> u32 {
    let count = amounts.get(NVIDIA_GPU).and_then(|amount| amount.whole());
    count.unwrap_or(0).try_into().unwrap_or(u32::MAX)
}

/// Time-slicing and MPS advertise each GPU several times.
fn replicated(labels: &Labels, capacity: &Amounts) -> Option<String> {
    let sign = label_that(labels, "nvidia.com/gpu.sharing-strategy", |strategy| {
        !matches!(strategy, "" | "none")
    })
    .or_else(|| label_that(labels, "nvidia.com/gpu.replicas", |it| !matches!(it, "0" | "1")))
    .or_else(|| advertised(capacity, "nvidia.com/gpu.shared"))?;
    Some(format!(
        "the node's GPUs are shared by time-slicing or MPS ({sign}); turn that off in the device \
         plugin's config"
    ))
}

/// The `single` strategy counts MIG devices as GPUs, and `mixed` leaves their cards out of the
/// count. The strategy's own label says nothing: the Operator sets `single` on every node.
fn partitioned(labels: &Labels, capacity: &Amounts) -> Option<String> {
    let sign = label_that(labels, "nvidia.com/gpu.product", |product| product.contains("-MIG-"))
        .or_else(|| advertised(capacity, NVIDIA_MIG))
        // Cards in MIG mode are labelled with no replicas, unless a whole one stands beside them.
        .or_else(|| label_that(labels, "nvidia.com/gpu.replicas", |replicas| replicas == "0"))
        .or_else(|| label_that(labels, "nvidia.com/mig.config", |name| name != "all-disabled"))?;
    Some(format!("the node's GPUs are partitioned by MIG ({sign}); turn MIG off on all of them"))
}

/// The admission policies go by who tolerates `NoSchedule`, so no other effect will do.
fn untainted(taints: &[Taint]) -> Option<String> {
    let is_ours = |taint: &Taint| taint.key == SHARED_TAINT && taint.effect == "NoSchedule";
    (!taints.iter().any(is_ours)).then(|| {
        format!("the node is not set aside for shares; drain it, and taint it {SHARED_TAINT}=true:NoSchedule")
    })
}

/// Catches a lost GPU, and replicas or partitions that the other labels do not show.
fn miscounted(labels: &Labels, count: u32) -> Option<String> {
    let label = COUNT_LABELS.into_iter().find_map(|key| labels.get_key_value(key));
    let sign = match label {
        _ if count == 0 => return None,
        Some((_, cards)) if cards.parse() == Ok(count) => return None,
        Some((key, cards)) => format!("{key}={cards}"),
        None => "no label that counts its cards".to_owned(),
    };
    Some(format!(
        "the node advertises {count} {NVIDIA_GPU} but has {sign}; if it has exactly {count} cards, \
         none of them divided, label it {}={count}",
        COUNT_LABELS[0]
    ))
}

fn unusable(count: u32, healthy: u32) -> Option<String> {
    if count > MAX_GPUS {
        return Some(format!("the node is over the limit of {MAX_GPUS} GPUs"));
    }
    (healthy < count).then(|| {
        format!("only {healthy} of {count} GPUs are allocatable, and it is not known which")
    })
}

/// `key=value`, if the node has that label and its value passes the test.
fn label_that(labels: &Labels, key: &str, test: impl Fn(&str) -> bool) -> Option<String> {
    labels.get(key).filter(|value| test(value)).map(|value| format!("{key}={value}"))
}

/// A resource whose name starts so. The kubelet keeps one that has been withdrawn, at zero.
fn advertised(capacity: &Amounts, prefix: &str) -> Option<String> {
    let mut present = capacity.iter().filter(|(_, amount)| !amount.is_zero());
    present.find_map(|(name, _)| name.starts_with(prefix).then(|| name.clone()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The fault of a node with two A100s under the Operator's defaults, after these changes.
    fn fault_with(changes: &[(&str, &str)], capacity: Value) -> Option<String> {
        let mut labels = json!({
            "nvidia.com/gpu.count": "2",
            "nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB",
            "nvidia.com/gpu.replicas": "1",
            "nvidia.com/gpu.sharing-strategy": "none",
            "nvidia.com/mig.capable": "true",
            "nvidia.com/mig.config": "all-disabled",
            "nvidia.com/mig.strategy": "single",
        });
        for &(key, value) in changes {
            labels[key] = value.into();
        }
        let status = json!({"capacity": capacity, "allocatable": capacity});
        let spec = json!({"taints": [{"key": SHARED_TAINT, "effect": "NoSchedule"}]});
        let node = json!({"metadata": {"labels": labels}, "spec": spec, "status": status});
        serde_json::from_value::<NodeFacts>(node).unwrap().gpus.fault
    }

    #[test]
    fn whole_gpus_have_no_fault() {
        assert_eq!(fault_with(&[], json!({NVIDIA_GPU: "2"})), None);
        assert_eq!(fault_with(&[], json!({NVIDIA_GPU: "0"})), None);
        let once_divided = json!({
            NVIDIA_GPU: "2",
            "nvidia.com/mig-1g.5gb": "0",
            "nvidia.com/gpu.shared": "0",
            "nvidia.com/hostdev": "4",
        });
        assert_eq!(fault_with(&[("nvidia.com/mig.strategy", "mixed")], once_divided), None);
        assert_eq!(fault_with(&[("slotwise/gpu-count", "3")], json!({NVIDIA_GPU: "3"})), None);
    }

    #[test]
    fn each_label_that_tells_of_divided_gpus_is_named() {
        for (key, value, cause) in [
            ("nvidia.com/gpu.sharing-strategy", "time-slicing", "time-slicing or MPS"),
            ("nvidia.com/gpu.sharing-strategy", "mps", "time-slicing or MPS"),
            ("nvidia.com/gpu.replicas", "4", "time-slicing or MPS"),
            ("nvidia.com/gpu.product", "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", "by MIG"),
            ("nvidia.com/gpu.product", "NVIDIA-A100-SXM4-40GB-MIG-INVALID", "by MIG"),
            ("nvidia.com/gpu.replicas", "0", "by MIG"),
            ("nvidia.com/mig.config", "all-balanced", "by MIG"),
            ("nvidia.com/gpu.count", "1", "advertises 2"),
            ("nvidia.com/gpu.count", "3", "advertises 2"),
            ("slotwise/gpu-count", "two", "advertises 2"),
        ] {
            let fault = fault_with(&[(key, value)], json!({NVIDIA_GPU: "2"})).expect(key);
            assert!(fault.contains(cause) && fault.contains(&format!("{key}={value}")), "{fault}");
        }
    }

    #[test]
    fn each_resource_that_tells_of_divided_gpus_is_named() {
        for resource in ["nvidia.com/mig-3g.20gb", "nvidia.com/gpu.shared"] {
            let fault = fault_with(&[], json!({NVIDIA_GPU: "2", resource: "2"})).expect(resource);
            assert!(fault.contains(resource), "{fault}");
        }
    }
}
