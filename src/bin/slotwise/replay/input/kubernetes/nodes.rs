//! A list of Kubernetes nodes.

use anyhow::{Context, Result};
use serde::Deserialize;

use super::placement::{NodeTraits, Taint};
use super::{Metadata, Quantities, objects};
use crate::replay::input::nodes::NodeList;
use crate::replay::input::table::{excerpt, key};
use crate::replay::input::values::Batch;
use crate::replay::input::{MODEL, Nodes, Reading, Source, values};

/// Where NVIDIA's, Google's and Amazon's tools put a node's kind of GPU.
const MODEL_LABELS: [&str; 3] =
    ["nvidia.com/gpu.product", "cloud.google.com/gke-accelerator", "k8s.amazonaws.com/accelerator"];

#[derive(Deserialize)]
struct Node {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
struct Status {
    allocatable: Option<Quantities>,
    capacity: Option<Quantities>,
}

pub(crate) fn read(source: &Source, reading: &mut Reading) -> Result<Nodes> {
    let (mut list, mut traits) = (NodeList::default(), Vec::new());
    for node in objects::<Node>(source, "Node")? {
        let place = || format!("{}, node `{}`", source.name, excerpt(&node.metadata.name));
        node.add_to(&mut list, reading).with_context(place)?;
        let Node { metadata, spec, .. } = node;
        if spec.unschedulable || spec.taints.iter().any(Taint::is_temporary) {
            reading.notes.tally("node", "cordoned or out of service counted as up");
        }
        traits.push(NodeTraits::new(metadata.name, metadata.labels, spec.taints));
    }
    Ok(Nodes { kubernetes: Some(traits), ..list.finish(&source.name, reading)? })
}

impl Node {
    fn add_to(&self, list: &mut NodeList, reading: &mut Reading) -> Result<()> {
        let Status { allocatable, capacity } = &self.status;
        let quantities = allocatable.as_ref().or(capacity.as_ref());
        let totals = super::totals(quantities.context("it has no `status.allocatable`")?)?;
        for (name, size) in totals.iter().filter(|(name, _)| super::is_size(name)) {
            reading.units.note_size(name, &format!("{}MiB", size.floor()))?;
        }
        let hardware = list.hardware(&Vec::from_iter(totals), reading)?;

        // Under the keys that a plain table's `label:KEY` headings get.
        let given = &self.metadata.labels;
        let mut labels: Vec<_> =
            given.iter().map(|(name, value)| (key(name), value.clone())).collect();
        let model = MODEL_LABELS.iter().find_map(|label| given.get(*label));
        labels.extend(
            model.filter(|_| !given.contains_key(MODEL)).map(|it| (MODEL.into(), it.clone())),
        );
        list.add(Batch::one(values::name(&self.metadata.name)?), hardware, labels, reading)
    }
}
