//! What Slurm's `sacct` and `sinfo` print. Slurm's units are binary, and a bare size is in MiB.

mod json;
mod sacct;
mod sinfo;

use anyhow::{Context, Result, ensure};
use slotwise::Total;

use super::nodes::MAX_RESOURCES;
use super::table::{Header, excerpt, key};
use super::values::{self, GpuUse};
use super::{GPU, MEMORY, plain};
use crate::sizes;
pub(super) use json::table_of_json;
pub(super) use sacct::{read as read_sacct, recognises as is_sacct};
pub(super) use sinfo::{read as read_sinfo, recognises as is_sinfo};

/// Whether a heading is one of Slurm's that a reader here looks for.
pub(super) fn knows(key: &str) -> bool {
    sacct::knows(key) || sinfo::knows(key)
}

/// Gives Slurm's own spelling back to headings that have since been written like `alloc_tres`.
pub(super) fn respell(header: &mut Header) {
    if header.position(&["alloc_tres", "req_tres"]).is_some() {
        header.headings.iter_mut().for_each(|heading| heading.key.retain(|mark| mark != '_'));
    }
}

/// Whether a header has what Slurm never prints, such as a column of GPUs. It is then that of a
/// plain table, which may borrow some of Slurm's words.
fn has_plain_heading(header: &Header) -> bool {
    let is_plain = |key: &str| plain::names_resource(key, GPU) || key.starts_with("label:");
    header.position(&["cpu", "mem", "slots", "count", "model"]).is_some()
        || header.headings.iter().any(|heading| is_plain(&heading.key))
}

/// What Slurm charges for or measures, but does not hand out.
const NOT_RESOURCES: [&str; 7] =
    ["billing", "energy", "vmem", "pages", "fs/disk", "gres/gpumem", "gres/gpuutil"];

/// The two ways in which Slurm shares a GPU. Each card has a number of either.
const SHARES: [&str; 2] = ["shard", MPS];
const MPS: &str = "mps";

#[derive(Clone, Default)]
struct Resources {
    totals: Vec<(String, Total)>,
    /// The types of its GPUs, in order.
    models: Vec<String>,
    /// Each count of GPUs or of their shares, in the order listed: its resource and its type.
    devices: Vec<(String, String, Total)>,
    nodes: Option<u64>,
}

impl Resources {
    fn of_tres(text: &str) -> Result<Resources> {
        check_length(text)?;
        // A typed count repeats a part of the untyped one, where that is listed too.
        let (mut untyped, mut typed) = (Resources::default(), Resources::default());
        for item in tres_items(text) {
            let (name, value) = item?;
            let (name, model) = name.split_once(':').unwrap_or((name, ""));
            match key(name).as_str() {
                name if NOT_RESOURCES.contains(&name) => {}
                "node" => untyped.nodes = Some(count(value)?),
                "mem" => untyped.add(MEMORY, "", size(value)?),
                name => {
                    let list = if model.is_empty() { &mut untyped } else { &mut typed };
                    list.add(name.trim_start_matches("gres/"), model, count(value)?.into());
                }
            }
        }
        untyped.fill_from(typed);
        Ok(untyped)
    }

    fn of_gres(text: &str) -> Result<Resources> {
        check_length(text)?;
        let mut resources = Resources::default();
        for item in values::split_outside(text, '(', ')').filter(|item| !values::is_none(item)) {
            // The brackets say which sockets or devices.
            let item = item.split('(').next().unwrap_or(item);
            let item = item.trim_start_matches("gres:").trim_start_matches("gres/");
            let fields: Vec<&str> = item.split([':', '=']).collect();
            let (model, amount) = match fields[1..] {
                _ if fields.contains(&"no_consume") => continue,
                [] => ("", 1),
                [amount] => ("", count(amount)?),
                [model, .., amount] => (model, count(amount)?),
            };
            resources.add(&key(fields[0]), model, amount.into());
        }
        Ok(resources)
    }

    fn get(&self, resource: &str) -> Option<Total> {
        self.totals.iter().find(|(name, _)| name == resource).map(|(_, total)| *total)
    }

    fn add(&mut self, resource: &str, model: &str, amount: Total) {
        match self.totals.iter_mut().find(|(name, _)| name == resource) {
            Some((_, total)) => *total += amount,
            None => self.totals.push((resource.into(), amount)),
        }
        if amount.is_zero() || !(resource == GPU || SHARES.contains(&resource)) {
            return;
        }
        self.devices.push((resource.into(), model.into(), amount));
        if !model.is_empty()
            && let Err(position) = self.models.binary_search(&model.into())
        {
            self.models.insert(position, model.into());
        }
    }

    /// Takes from `other` only what this does not say.
    fn fill_from(&mut self, mut other: Resources) {
        other.totals.retain(|(name, _)| self.get(name).is_none());
        self.totals.extend(other.totals);
        self.devices.extend(other.devices);
        if self.models.is_empty() {
            self.models = other.models;
        }
        self.nodes = self.nodes.or(other.nodes);
    }
}

/// The names and values in a list such as `cpu=4,mem=16G`.
fn tres_items(text: &str) -> impl Iterator<Item = Result<(&str, &str)>> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(|item| {
        item.split_once('=').filter(|_| !item.ends_with('+')).with_context(|| {
            format!("`{}` is not like cpu=4; if it is cut short, use sacct -P", excerpt(item))
        })
    })
}

/// What a step was measured to use of its GPUs. Here a bare size is in bytes.
fn gpu_use(text: &str) -> Result<GpuUse> {
    let mut found = GpuUse::default();
    for item in tres_items(text) {
        match item? {
            ("gres/gpuutil", value) => found.busy_percent = Some(count(value)?.into()),
            ("gres/gpumem", value) => {
                found.mebibytes = Some(sizes::of_bytes(count(value)?.into())?)
            }
            _ => {}
        }
    }
    Ok(found)
}

fn check_length(list: &str) -> Result<()> {
    let items = list.split(',').count();
    ensure!(items <= MAX_RESOURCES, "over the limit of {MAX_RESOURCES} resources");
    Ok(())
}

/// In MiB.
fn size(text: &str) -> Result<Total> {
    // Slurm prints no fraction of a MiB, so `262.144` has had its thousands grouped.
    let bare = || values::whole(text).ok().map(Total::from);
    let size = sizes::binary(text)?.or_else(bare);
    size.with_context(|| format!("`{}` is not a size such as 16G", excerpt(text)))
}

/// A whole number, which Slurm shortens as it does sizes: `2K` is 2,048.
fn count(text: &str) -> Result<u64> {
    let Ok(Some(size)) = sizes::binary(text) else {
        return values::whole(text);
    };
    sizes::as_count(size).with_context(|| format!("`{}` is too large", excerpt(text)))
}
