//! The nodes that `sinfo` lists. A node has a row for each of its partitions.

use std::collections::{BTreeSet, HashMap};
use std::iter;
use std::sync::Arc;

use anyhow::{Context, Result};
use slotwise::{Pool, Total};

use super::{Resources, SHARES};
use crate::replay::input::nodes::{self, Devices, Hardware, NodeList};
use crate::replay::input::table::{Header, InputTable, TableRow, excerpt};
use crate::replay::input::values::NamedCopies;
use crate::replay::input::{
    CPU, GPU, MEMORY, MODEL, PARTITION, ReadContext, WorkloadNodes, values,
};

const NAMES: &[&str] = &["nodelist", "hostnames", "hostname", "nodename"];
const CPUS: &str = "cpus";
/// The CPUs of all the row's nodes: allocated, idle, other and in total.
const CPUS_BY_STATE: &str = "cpus(a/i/o/t)";
/// A node's sockets, the cores of each, and the threads of each core.
const CPU_LAYOUT: &str = "s:c:t";
const GRES: &str = "gres";
const AMOUNTS: &[&str] = &[CPUS, CPUS_BY_STATE, CPU_LAYOUT, MEMORY, GRES];
/// How the states of a node that takes no jobs begin.
const OUT_OF_SERVICE: [&str; 7] = ["down", "drain", "drng", "fail", "maint", "inval", "futr"];

pub(super) fn knows(key: &str) -> bool {
    NAMES.contains(&key) || AMOUNTS.contains(&key)
}

pub(crate) fn recognises(header: &Header) -> bool {
    let Some(names) = header.position(NAMES) else { return false };
    let is_as_printed = ["NODELIST", "HOSTNAMES"].contains(&header.headings[names].text.as_str());
    let has_slurm_amounts = header.position(&[GRES, CPU_LAYOUT, CPUS_BY_STATE]).is_some();
    (is_as_printed || has_slurm_amounts) && !super::has_plain_heading(header)
}

struct ListedNode {
    name: String,
    hardware: Arc<Hardware>,
    models: String,
    partitions: BTreeSet<String>,
    /// Its row gave only the least that any of several nodes has.
    is_rough: bool,
}

pub(crate) fn read(table: &InputTable, reading: &mut ReadContext) -> Result<WorkloadNodes> {
    let header = &table.header;
    let one = |key| header.position(&[key]);
    if header.position(AMOUNTS).is_none() {
        let command = r#"`sinfo -aN -o "%N|%P|%c|%m|%G"` prints them"#;
        return Err(header.lacks(format!("CPUS, MEMORY or GRES; {command}")));
    }
    let names = header.position(NAMES).unwrap_or(0);
    let mut list = NodeList::default();
    let (mut listed, mut positions) = (Vec::<ListedNode>::new(), HashMap::new());
    let mut rows = table.slurm_rows();
    while let Some(row) = rows.next_row()? {
        let count = row.value(one("nodes"), values::whole)?;
        // A partition may have no nodes.
        if count == Some(0) || row.text(names).is_empty() || values::is_none(row.text(names)) {
            continue;
        }
        let at_names = |cause| row.error(names, cause);
        let hosts = values::hosts(row.text(names)).map_err(at_names)?;
        values::check_host_count(&hosts, count).map_err(at_names)?;
        let had = resources(&row, header, hosts.len(), reading)?;
        let hardware = hardware(&had, &mut list, reading).map_err(at_names)?;
        let is_rough = AMOUNTS.iter().any(|key| row.text(one(key)).contains('+'));
        let state = row.text(one("state")).to_lowercase();
        let partition =
            row.value(one(PARTITION), |text| values::name(text.trim_end_matches('*')))?;
        for name in hosts {
            let position = *positions.entry(name.clone()).or_insert(listed.len());
            if position == listed.len() {
                list.check_room(position as u64 + 1).map_err(at_names)?;
                if OUT_OF_SERVICE.iter().any(|start| state.starts_with(start)) {
                    reading.notes.tally("node", "out of service counted as up");
                }
                let (hardware, models, partitions) =
                    (hardware.clone(), had.models.join("|"), [].into());
                listed.push(ListedNode { name, hardware, models, partitions, is_rough });
            }
            let node = &mut listed[position];
            node.partitions.extend(partition.clone());
            if node.is_rough && !is_rough {
                (node.hardware, node.is_rough) = (hardware.clone(), false);
                node.models = had.models.join("|");
            }
        }
    }
    listed.into_iter().try_for_each(|node| node.add_to(&mut list, reading))?;
    list.finish(&header.file, reading)
}

impl ListedNode {
    fn add_to(self, list: &mut NodeList, reading: &mut ReadContext) -> Result<()> {
        if self.is_rough {
            let fact = "got the least of a row with a `+` in it; `sinfo -N` gives each its own";
            reading.notes.tally("node", fact);
        }
        let partitions = Vec::from_iter(self.partitions).join("|");
        let labels = [(PARTITION, partitions), (MODEL, self.models)].into_iter();
        let labels = labels.filter(|(_, value)| !value.is_empty());
        let labels = labels.map(|(key, value)| Ok((key.into(), values::name(&value)?)));
        let labels = labels.collect::<Result<_>>().with_context(|| {
            format!("the partitions or GPU types of `{}`, together", excerpt(&self.name))
        })?;
        list.add(NamedCopies::one(self.name), self.hardware, labels, reading)
    }
}

/// GPUs of several types each get their own label. Shards and MPS are a capacity of the GPUs, so
/// that a card goes out whole or in shares.
fn hardware(
    had: &Resources,
    list: &mut NodeList,
    reading: &mut ReadContext,
) -> Result<Arc<Hardware>> {
    let mut totals = had.totals.clone();
    totals.retain(|(name, _)| !SHARES.contains(&name.as_str()));
    let count = nodes::addresses(had.get(GPU).unwrap_or_default())?;
    let gpus = had.devices.iter().filter(|(resource, ..)| resource == GPU);
    let models: Vec<&str> = gpus
        .flat_map(|(_, model, count)| iter::repeat_n(&**model, count.floor() as usize))
        .collect();
    let (mut pool, mut devices) = (Pool::numbered(count), Devices::default());
    if models.iter().any(|model| *model != models[0]) {
        devices.description += &format!("{models:?}");
        pool = pool.label(MODEL, &models);
    }
    for share in SHARES.into_iter().filter(|_| count > 0) {
        if let Some(sizes) = shares_of_each(share, had, &models) {
            list.declare_capacity(share)?;
            devices.description += &format!("{share}{sizes:?}");
            pool = pool.capacity(share, sizes);
        }
    }
    devices.pools.extend((!devices.description.is_empty()).then(|| (GPU.into(), pool)));
    list.hardware(&totals, devices, reading)
}

/// Slurm spreads a count evenly over the cards of its type, or over all if it has none.
fn shares_of_each(share: &str, had: &Resources, models: &[&str]) -> Option<Vec<u32>> {
    let mut sizes = vec![0; models.len()];
    for (_, model, count) in had.devices.iter().filter(|(resource, ..)| resource == share) {
        let is_typed = models.contains(&model.as_str());
        let cards = || (0..models.len()).filter(|card| !is_typed || models[*card] == model);
        let (count, among) = (count.floor(), cards().count() as u128);
        for (card, rank) in cards().zip(0..) {
            sizes[card] += count / among + u128::from(rank < count % among);
        }
    }
    // A card cannot have none of a capacity, and one share of it is all of it.
    let size = |size: &u128| u32::try_from(*size).unwrap_or(u32::MAX).max(1);
    sizes.iter().any(|size| *size > 0).then(|| sizes.iter().map(size).collect())
}

/// What each of the row's nodes has.
fn resources(
    row: &TableRow,
    header: &Header,
    nodes: usize,
    reading: &mut ReadContext,
) -> Result<Resources> {
    let one = |key| header.position(&[key]);
    let count = |text: &str| super::count(text.trim_end_matches('+'));
    let by_layout = |text: &str| {
        text.split(':').try_fold(1, |product: u64, part| Ok(product.saturating_mul(count(part)?)))
    };
    let by_state =
        |text: &str| Ok(count(text.rsplit('/').next().unwrap_or(text))? / nodes.max(1) as u64);
    let cpus = row.value(one(CPUS), count)?;
    let cpus = cpus.or(row.value(one(CPU_LAYOUT), by_layout)?);
    let cpus = cpus.or(row.value(one(CPUS_BY_STATE), by_state)?);
    let memory = row.value(one(MEMORY), |text| {
        let size = super::size(text.trim_end_matches('+'))?;
        reading.units.note_size(MEMORY, &format!("{size}MiB"))?;
        Ok(size)
    })?;
    let mut found = Resources::default();
    found.add(CPU, "", cpus.map(Total::from).unwrap_or_default());
    found.add(MEMORY, "", memory.unwrap_or_default());
    found.fill_from(row.value(one(GRES), Resources::of_gres)?.unwrap_or_default());
    Ok(found)
}
