//! What `kubectl get nodes -o json` and `kubectl get pods -o json` print.

mod placement;
mod pods;

use std::collections::BTreeMap;
use std::iter;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Deserializer, Value};
use slotwise::{Pool, Total};

use super::nodes::{self, Devices, NodeList};
use super::table::{excerpt, key};
use super::values::{self, NamedCopies};
use super::{GPU, MEMORY, MODEL, ReadContext, WorkloadFile, WorkloadNodes};
use crate::sizes;
pub(super) use placement::NodeTraits;
use placement::Taint;
pub(crate) use placement::is_placement_label;
pub(super) use pods::read as read_pods;

/// What slotwise's extender has pods ask for: thousandths of [`NVIDIA_GPU`].
const MILLIGPU: &str = "slotwise/milligpu";
const NVIDIA_GPU: &str = "nvidia.com/gpu";
const SHARED: &str = ".shared";
/// The label of the name under which a node has its GPUs. A pod gets only those that it names.
const GPU_RESOURCE: &str = "GPU resource";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: Option<String>,
    /// Only an object that the cluster has had has one.
    uid: Option<IgnoredAny>,
    creation_timestamp: Option<String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    owner_references: Vec<ObjectKind>,
}

#[derive(Deserialize)]
struct ObjectKind {
    kind: Option<String>,
}

/// The objects of a file, which may hold several dumps, one after another.
fn objects<T: DeserializeOwned>(source: &WorkloadFile, wanted: &str) -> Result<Vec<T>> {
    let command = format!("`kubectl get {}s -o json`", wanted.to_lowercase());
    let read = || -> Result<Vec<T>> {
        let json = source.bytes.trim_ascii_end();
        let mut dumps = Deserializer::from_slice(json).into_iter::<IgnoredAny>();
        let (mut objects, mut start) = (Vec::new(), 0);
        while dumps.next().transpose()?.is_some() {
            objects.extend(objects_of_dump(&json[start..dumps.byte_offset()], wanted)?);
            start = dumps.byte_offset();
        }
        Ok(objects)
    };
    read().with_context(|| format!("{} is not what {command} prints", source.name))
}

/// A dump is a list of objects, a bare array of them, or just one.
fn objects_of_dump<T: DeserializeOwned>(json: &[u8], wanted: &str) -> Result<Vec<T>> {
    #[derive(Deserialize)]
    struct ObjectList<T> {
        kind: Option<String>,
        items: Option<Vec<T>>,
        metadata: Option<IgnoredAny>,
    }

    let is_array = json.trim_ascii_start().starts_with(b"[");
    let outline: ObjectList<ObjectKind> = match is_array {
        true => ObjectList { kind: None, items: serde_json::from_slice(json)?, metadata: None },
        false => serde_json::from_slice(json)?,
    };
    let kinds = outline.items.iter().flatten().map(|item| &item.kind).chain([&outline.kind]);
    for kind in kinds.flatten().map(|kind| kind.trim_end_matches("List")) {
        ensure!(kind.is_empty() || kind == wanted, "it holds a {}", excerpt(kind));
    }
    match outline.items {
        _ if is_array => Ok(serde_json::from_slice(json)?),
        Some(_) => Ok(serde_json::from_slice::<ObjectList<T>>(json)?.items.unwrap_or_default()),
        None if outline.metadata.is_some() => Ok(vec![serde_json::from_slice(json)?]),
        None => bail!("it has no `items`"),
    }
}

type Quantities = BTreeMap<String, Value>;
/// By the names that a replay uses, and with sizes in MiB.
type ObjectTotals = BTreeMap<String, Total>;

fn totals(quantities: &Quantities) -> Result<ObjectTotals> {
    let mut totals = ObjectTotals::new();
    for (name, value) in quantities {
        let resource = if is_gpu(name) { GPU.into() } else { key(name) };
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let total = match name.as_str() {
            MILLIGPU => quantity(&text, false).and_then(thousandths),
            _ => quantity(&text, is_size(&resource)),
        };
        let total = total.with_context(|| {
            let (text, name) = (excerpt(&text), excerpt(name));
            format!("`{text}` of {name} is not a quantity such as 500m or 2Gi")
        })?;
        *totals.entry(resource).or_default() += total;
    }
    Ok(totals)
}

/// Each maker has its own name, such as `nvidia.com/gpu`. NVIDIA's may add `.shared` to it.
fn is_gpu(name: &str) -> bool {
    name == MILLIGPU || name.trim_end_matches(SHARED).ends_with(".com/gpu")
}

/// The names under which a list has some GPUs.
fn gpu_names(quantities: &Quantities) -> impl Iterator<Item = &str> {
    let is_some = |value: &Value| *value != "0" && *value != 0;
    quantities.iter().filter(move |it| is_gpu(it.0) && is_some(it.1)).map(|it| it.0.as_str())
}

fn thousandths(count: Total) -> Option<Total> {
    Total::ratio(sizes::rounded_up(count)?, 1000).ok()
}

fn is_size(resource: &str) -> bool {
    [MEMORY, "ephemeral_storage"].contains(&resource) || resource.starts_with("hugepages_")
}

fn quantity(text: &str, is_size: bool) -> Option<Total> {
    let number = if let Some(thousandths) = text.strip_suffix('m') {
        format!("{thousandths}e-3").parse().ok()?
    } else if let Some(size) = sizes::mebibytes(text).ok()? {
        return if is_size { Some(size) } else { sizes::as_count(size).map(Total::from) };
    } else {
        text.parse().ok()?
    };
    if is_size { sizes::of_bytes(number).ok() } else { Some(number) }
}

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

pub(crate) fn read_nodes(
    source: &WorkloadFile,
    reading: &mut ReadContext,
) -> Result<WorkloadNodes> {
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
            let listed = nodes::addresses(totals(&listed)?[GPU])?;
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
        let (mut totals, cards) = (totals(quantities)?, self.cards(quantities)?);
        for (name, size) in totals.iter().filter(|(name, _)| is_size(name)) {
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
