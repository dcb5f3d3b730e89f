//! What `kubectl get nodes -o json` and `kubectl get pods -o json` print.

mod nodes;
mod placement;
mod pods;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Deserializer, Value};
use slotwise::Total;

pub(super) use self::nodes::read as read_nodes;
pub(super) use self::placement::NodeTraits;
pub(crate) use self::placement::is_placement_label;
pub(super) use self::pods::read as read_pods;
use super::table::{excerpt, key};
use super::{GPU, MEMORY, WorkloadFile};
use crate::sizes;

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
