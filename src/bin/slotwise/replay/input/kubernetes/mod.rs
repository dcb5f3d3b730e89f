//! What `kubectl get nodes -o json` and `kubectl get pods -o json` print.

mod nodes;
mod placement;
mod pods;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use slotwise::Total;

pub(super) use self::nodes::read as read_nodes;
pub(super) use self::placement::NodeTraits;
pub(crate) use self::placement::is_placement_label;
pub(super) use self::pods::read as read_pods;
use super::table::{excerpt, key};
use super::{GPU, MEMORY, Source};
use crate::sizes;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: Option<String>,
    creation_timestamp: Option<String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    owner_references: Vec<Kind>,
}

#[derive(Deserialize)]
struct Kind {
    kind: Option<String>,
}

/// The objects of a file, which is a list of them, a bare array of them, or just one.
fn objects<T: DeserializeOwned>(source: &Source, wanted: &str) -> Result<Vec<T>> {
    #[derive(Deserialize)]
    struct List<T> {
        kind: Option<String>,
        items: Option<Vec<T>>,
        metadata: Option<IgnoredAny>,
    }

    let (file, json) = (&source.name, source.bytes.trim_ascii_end());
    let command = format!("`kubectl get {}s -o json`", wanted.to_lowercase());
    let read = || -> Result<Vec<T>> {
        let is_array = json.trim_ascii_start().starts_with(b"[");
        let outline: List<Kind> = match is_array {
            true => List { kind: None, items: serde_json::from_slice(json)?, metadata: None },
            false => serde_json::from_slice(json)?,
        };
        let kinds = outline.items.iter().flatten().map(|item| &item.kind).chain([&outline.kind]);
        for kind in kinds.flatten().map(|kind| kind.trim_end_matches("List")) {
            ensure!(kind.is_empty() || kind == wanted, "it holds a {}", excerpt(kind));
        }
        match outline.items {
            _ if is_array => Ok(serde_json::from_slice(json)?),
            Some(_) => Ok(serde_json::from_slice::<List<T>>(json)?.items.unwrap_or_default()),
            None if outline.metadata.is_some() => Ok(vec![serde_json::from_slice(json)?]),
            None => bail!("it has no `items`"),
        }
    };
    read().with_context(|| format!("{file} is not what {command} prints"))
}

pub(super) type Quantities = BTreeMap<String, Value>;
/// By the names that a replay uses, and with sizes in MiB.
pub(super) type Totals = BTreeMap<String, Total>;

pub(super) fn totals(quantities: &Quantities) -> Result<Totals> {
    let mut totals = Totals::new();
    for (name, value) in quantities {
        // Each maker has its own name, such as `nvidia.com/gpu`.
        let resource = if name.ends_with(".com/gpu") { GPU.into() } else { key(name) };
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let total = quantity(&text, is_size(&resource)).with_context(|| {
            format!(
                "`{}` of {} is not a quantity such as 500m or 2Gi",
                excerpt(&text),
                excerpt(name)
            )
        })?;
        *totals.entry(resource).or_default() += total;
    }
    Ok(totals)
}

pub(super) fn is_size(resource: &str) -> bool {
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
