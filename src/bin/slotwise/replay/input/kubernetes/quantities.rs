//! Kubernetes' lists of resources, such as `{"cpu": "500m", "memory": "2Gi"}`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;
use slotwise::Total;

use crate::replay::input::table::{excerpt, key};
use crate::replay::input::{GPU, MEMORY};
use crate::sizes;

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
