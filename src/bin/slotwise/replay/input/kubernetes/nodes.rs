//! A list of Kubernetes nodes.

use std::iter;

use anyhow::{Context, Result};
use serde::Deserialize;
use slotwise::{Pool, Total};

use super::placement::{NodeTraits, Taint};
use super::{GPU_RESOURCE, MILLIGPU, Metadata, NVIDIA_GPU, Quantities, SHARED, gpu_names, objects};
use crate::replay::input::nodes::{self, Devices, NodeList};
use crate::replay::input::table::{excerpt, key};
use crate::replay::input::values::NamedCopies;
use crate::replay::input::{GPU, MODEL, ReadContext, WorkloadFile, WorkloadNodes, values};

/// Where NVIDIA's, Google's and Amazon's tools put a node's kind of GPU.
const MODEL_LABELS: [&str; 3] =
    ["nvidia.com/gpu.product", "cloud.google.com/gke-accelerator", "k8s.amazonaws.com/accelerator"];
/// How many times NVIDIA's device plugin lists each card, under time-slicing or MPS.
const REPLICAS: &str = "nvidia.com/gpu.replicas";

#[derive(Deserialize)]
struct NodeObject {
    metadata: Metadata,
    #[serde(default)]
    spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
struct NodeStatus {
    allocatable: Option<Quantities>,
    capacity: Option<Quantities>,
}

pub(crate) fn read(source: &WorkloadFile, reading: &mut ReadContext) -> Result<WorkloadNodes> {
    let (mut list, mut traits) = (NodeList::default(), Vec::new());
    let nodes = objects::<NodeObject>(source, "Node")?;
    let has_slices = nodes.iter().any(|node| node.slices().is_some());
    for node in nodes {
        let place = || format!("{}, node `{}`", source.name, excerpt(&node.metadata.name));
        node.add_to(&mut list, has_slices, reading).with_context(place)?;
        let sliced = node.slices().map(|(resource, _)| resource.to_owned());
        let NodeObject { metadata, spec, .. } = node;
        if spec.unschedulable || spec.taints.iter().any(Taint::is_temporary) {
            reading.notes.tally("node", "cordoned or out of service counted as up");
        }
        traits.push(NodeTraits::new(metadata.name, metadata.labels, spec.taints, sliced));
    }
    Ok(WorkloadNodes { kubernetes: Some(traits), ..list.finish(&source.name, reading)? })
}

impl NodeObject {
    fn quantities(&self) -> Option<&Quantities> {
        self.status.allocatable.as_ref().or(self.status.capacity.as_ref())
    }

    /// The resource under which it lists each card several times, and how many times.
    fn slices(&self) -> Option<(&str, u32)> {
        let replicas = self.metadata.labels.get(REPLICAS)?.parse().ok().filter(|it| *it > 1)?;
        let names = gpu_names(self.quantities()?).filter(|name| name.starts_with(NVIDIA_GPU));
        Some((names.max_by_key(|name| name.ends_with(SHARED))?, replicas))
    }

    /// For each card, the resource that it is listed under, and how many of that it makes.
    fn cards(&self, quantities: &Quantities) -> Result<Vec<(String, u32)>> {
        let mut cards = Vec::new();
        for name in gpu_names(quantities).filter(|name| *name != MILLIGPU) {
            let listed = Quantities::from([(name.into(), quantities[name].clone())]);
            let listed = nodes::addresses(super::totals(&listed)?[GPU])?;
            let each = self.slices().filter(|it| it.0 == name).map_or(1, |it| it.1);
            cards.extend(iter::repeat_n((name.into(), each), listed.div_ceil(each) as usize));
            nodes::addresses(Total::from(cards.len() as u64))?;
        }
        Ok(cards)
    }

    /// If the cluster `has_slices`, every card has a size, and a pod takes one unit of it: a slice
    /// on some nodes and the whole card on others.
    fn add_to(
        &self,
        list: &mut NodeList,
        has_slices: bool,
        reading: &mut ReadContext,
    ) -> Result<()> {
        let quantities = self.quantities().context("it has no `status.allocatable`")?;
        let (mut totals, cards) = (super::totals(quantities)?, self.cards(quantities)?);
        for (name, size) in totals.iter().filter(|(name, _)| super::is_size(name)) {
            reading.units.note_size(name, &format!("{}MiB", size.floor()))?;
        }
        totals.insert(GPU.into(), Total::from(cards.len() as u64));
        let mut names = Vec::from_iter(cards.iter().map(|(name, _)| name.as_str()));
        let sizes = (0_u32..).zip(&cards).map(|(card, (_, size))| (card.to_string(), *size));
        let pool = if has_slices { Pool::sized(sizes) } else { Pool::numbered(cards.len() as u32) };
        let is_mixed = names.iter().any(|name| *name != names[0]);
        let pool = if is_mixed { pool.label(GPU_RESOURCE, &names) } else { pool };
        let mut devices = Devices::default();
        if has_slices || is_mixed {
            devices.pools.push((GPU.into(), pool));
            devices.description = format!("{cards:?}");
        }
        let hardware = list.hardware(&Vec::from_iter(totals), devices, reading)?;

        // Under the keys that a plain table's `label:KEY` headings get.
        let given = &self.metadata.labels;
        let mut labels: Vec<_> =
            given.iter().map(|(name, value)| (key(name), value.clone())).collect();
        let model = MODEL_LABELS.iter().find_map(|label| given.get(*label));
        labels.extend(
            model.filter(|_| !given.contains_key(MODEL)).map(|it| (MODEL.into(), it.clone())),
        );
        names.dedup();
        labels.extend((!names.is_empty()).then(|| (GPU_RESOURCE.into(), names.join("|"))));
        list.add(NamedCopies::one(values::name(&self.metadata.name)?), hardware, labels, reading)
    }
}
