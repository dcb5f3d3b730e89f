//! A plain table of nodes, and what it says of their devices: models, further capacities, MIG
//! partitions, links and groups.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use slotwise::devices::{Links, Partitions, Profile};
use slotwise::{Allocator, Pool, Total};

use super::UnclaimedColumns;
use super::amounts::ResourceColumn;
use super::headings::{CAPACITY, DEVICE_TRAITS, FileKind, NAME};
use crate::replay::input::nodes::{Devices, NodeList};
use crate::replay::input::table::{Header, InputTable, TableRow, excerpt, key};
use crate::replay::input::values::NamedCopies;
use crate::replay::input::{GPU, MODEL, ReadContext, Units, WorkloadNodes, nodes, values};
use crate::text;

pub(crate) fn read(
    table: &InputTable,
    tasks: &[&InputTable],
    reading: &mut ReadContext,
) -> Result<WorkloadNodes> {
    let header = &table.header;
    let is_shared = |key: &str| tasks.iter().any(|it| it.header.position(&[key]).is_some());
    let mut columns = UnclaimedColumns::of(table, FileKind::Nodes, &is_shared)?;
    columns.refuse_slips(FileKind::Nodes, &[])?;
    let (name, count) = (columns.claim(NAME), columns.claim("count"));
    let mut device_columns = DeviceColumns::claim(&mut columns, header, reading)?;
    let (label_columns, resources) = columns.labels_and_resources(&mut reading.notes)?;
    let mut list = NodeList::default();
    resources.iter().try_for_each(|resource| list.declare(&resource.name))?;
    for capacity in device_columns.capacities() {
        list.declare_capacity(&capacity.name).map_err(|it| header.error(capacity.column, it))?;
    }

    let (mut rows, mut number) = (table.rows(), 0);
    while let Some(row) = rows.next_row()? {
        let batches = batches(&row, name, count, number)?;
        number += 1;
        let at = |column: Option<usize>, cause| row.error(column.unwrap_or(0), cause);
        let nodes = batches.iter().map(|batch| batch.count).sum();
        list.check_room(nodes).map_err(|cause| at(count.or(name), cause))?;
        let capacities = resources.iter().map(|resource| capacity(&row, resource, reading));
        let capacities = capacities.collect::<Result<Vec<_>>>()?;
        let devices = device_columns.read(&row, &capacities, &mut reading.units)?;
        let hardware = list.hardware(&capacities, devices, reading);
        let hardware = hardware.map_err(|cause| at(Some(resources[0].column), cause))?;
        let mut labels = Vec::new();
        for label in &label_columns {
            let value =
                row.value(label.column, |text| values::name(&label.values(text).join("|")))?;
            labels.extend(value.filter(|it| !it.is_empty()).map(|it| (label.key.clone(), it)));
        }
        if let Some(models) = device_columns.models(&row)? {
            labels.retain(|(key, _)| key != MODEL);
            labels.push((MODEL.into(), models));
        }
        for batch in batches {
            let added = list.add(batch, hardware.clone(), labels.clone(), reading);
            added.map_err(|cause| at(name, cause))?;
        }
    }
    rows.note_comments(&mut reading.notes);
    list.finish(&header.file, reading)
}

/// The nodes of a row: `count` of one name, or one of each name in a host list.
fn batches(
    row: &TableRow,
    name: Option<usize>,
    count: Option<usize>,
    number: u64,
) -> Result<Vec<NamedCopies>> {
    let given = row.number(count, values::whole)?;
    let Some(column) = name else {
        return Ok(vec![NamedCopies { name: format!("row{number}"), count: given.unwrap_or(1) }]);
    };
    let batches = row.value(column, |text| {
        if !values::is_host_list(text) {
            return Ok(vec![NamedCopies { name: values::name(text)?, count: given.unwrap_or(1) }]);
        }
        let hosts = values::hosts(text)?;
        values::check_host_count(&hosts, given.filter(|count| *count != 1))?;
        Ok(hosts.into_iter().map(NamedCopies::one).collect())
    })?;
    batches.ok_or_else(|| row.error(column, "the name is empty"))
}

fn capacity(
    row: &TableRow,
    resource: &ResourceColumn,
    reading: &mut ReadContext,
) -> Result<(String, Total)> {
    let amount = resource.read(row, &mut reading.units)?;
    let checked = || -> Result<Total> {
        let total = amount.total().context("a node's capacity is a plain number")?;
        if reading.is_pool(&resource.name) {
            nodes::addresses(total)?;
        }
        Ok(total)
    };
    Ok((resource.name.clone(), checked().map_err(|cause| row.error(resource.column, cause))?))
}

type Preset = fn() -> Partitions;

const PRESETS: [(&str, Preset); 6] = [
    ("a30", Partitions::a30),
    ("a100_40gb", Partitions::a100_40gb),
    ("a100_80gb", Partitions::a100_80gb),
    ("h100", Partitions::h100),
    ("h200", Partitions::h200),
    ("b200", Partitions::b200),
];

struct DeviceColumn {
    column: usize,
    pool: String,
    fact: Fact,
}

enum Fact {
    Capacity(ResourceColumn),
    Models,
    Mig,
    Links,
    Groups,
    KeepGroupsWhole,
}

pub(super) struct DeviceColumns {
    columns: Vec<DeviceColumn>,
    /// That of the node file, from which it names other files.
    folder: PathBuf,
    /// A pool that some row has described, by its name, its size and the row's cells.
    known: HashMap<(String, u32, String), Pool>,
}

impl DeviceColumns {
    pub(super) fn claim(
        columns: &mut UnclaimedColumns,
        header: &Header,
        reading: &ReadContext,
    ) -> Result<Self> {
        let mut found = Vec::new();
        for (column, meaning) in columns.claim_all(|name| name.starts_with(CAPACITY)) {
            let name = meaning.name[CAPACITY.len()..].into();
            let fact = Fact::Capacity(ResourceColumn { column, name, unit: meaning.unit });
            found.push(DeviceColumn { column, pool: GPU.into(), fact });
        }
        for suffix in DEVICE_TRAITS {
            for (column, meaning) in columns.claim_all(|name| name.ends_with(suffix)) {
                let pool = meaning.name[..meaning.name.len() - suffix.len()].to_owned();
                if !reading.is_pool(&pool) || !columns.has(&pool) {
                    let cause = format!(
                        "it describes devices, so the file needs a column `{0}`, and unless that is \
                         gpu the flag --pool {0}",
                        excerpt(&pool)
                    );
                    return Err(header.error(column, cause));
                }
                let fact = match suffix {
                    ":models" => Fact::Models,
                    ":mig" => Fact::Mig,
                    ":links" => Fact::Links,
                    ":groups" => Fact::Groups,
                    _ => Fact::KeepGroupsWhole,
                };
                found.push(DeviceColumn { column, pool, fact });
            }
        }
        let folder = Path::new(&header.file).parent().unwrap_or(Path::new("")).into();
        Ok(DeviceColumns { columns: found, folder, known: HashMap::new() })
    }

    /// The names of the further capacities of a GPU.
    pub(super) fn capacities(&self) -> impl Iterator<Item = &ResourceColumn> {
        self.columns.iter().filter_map(|column| match &column.fact {
            Fact::Capacity(capacity) => Some(capacity),
            _ => None,
        })
    }

    /// The node's own label, if its devices each have a model: all of them, as `a|b`.
    fn models(&self, row: &TableRow) -> Result<Option<String>> {
        let column = self.columns.iter().find(|column| matches!(column.fact, Fact::Models));
        let column = column.map(|it| it.column).filter(|it| !values::is_none(row.text(*it)));
        row.value(column, |text| values::name(&values::list(text).join("|")))
    }

    /// What a row says of its pools, whose sizes are among `totals`.
    pub(super) fn read(
        &mut self,
        row: &TableRow,
        totals: &[(String, Total)],
        units: &mut Units,
    ) -> Result<Devices> {
        let mut devices = Devices::default();
        let is_given = |column: &&DeviceColumn| {
            let text = row.text(column.column);
            !text.is_empty() && !values::is_none(text)
        };
        for (name, total) in totals.iter().filter(|(_, total)| !total.is_zero()) {
            let given = self.columns.iter().filter(|column| column.pool == *name).filter(is_given);
            let cell = |it: &DeviceColumn| format!("{}={:?}", it.column, row.text(it.column));
            let cells: String = given.clone().map(cell).collect();
            if cells.is_empty() {
                continue;
            }
            if given.clone().any(|column| matches!(column.fact, Fact::Mig)) {
                devices.partitioned.push(name.clone());
            }
            devices.description += &cells;
            let count = nodes::addresses(*total)?;
            let described = (name.clone(), count, cells);
            if !self.known.contains_key(&described) {
                let mut pool = Pool::numbered(count);
                for column in given {
                    pool = column.describe(pool, count, row, &self.folder, units)?;
                    // Built after each column, so that an error is laid at the right one.
                    let built = Allocator::builder().pool(name, pool.clone()).build();
                    built.map_err(|cause| row.error(column.column, cause))?;
                }
                self.known.insert(described.clone(), pool);
            }
            devices.pools.push((name.clone(), self.known[&described].clone()));
        }
        Ok(devices)
    }
}

impl DeviceColumn {
    fn describe(
        &self,
        pool: Pool,
        count: u32,
        row: &TableRow,
        folder: &Path,
        units: &mut Units,
    ) -> Result<Pool> {
        let mut with = |text: &str, pool: Pool| {
            Ok(match &self.fact {
                Fact::Capacity(capacity) => {
                    let sizes = items(text).map(|text| capacity.size_of_device(text, units));
                    pool.capacity(&capacity.name, sizes.collect::<Result<Vec<_>>>()?)
                }
                Fact::Models => pool.label(MODEL, items(text)),
                Fact::Mig => pool.partitions(partitions(text)?),
                Fact::Links => pool.links(links(text, folder)?),
                Fact::Groups => pool.groups(groups(text, count)?),
                Fact::KeepGroupsWhole if values::yes_or_no(text)? => pool.keep_groups_whole(),
                Fact::KeepGroupsWhole => pool,
            })
        };
        let described = match self.fact {
            Fact::Capacity(_) => row.number(self.column, |text| with(text, pool.clone()))?,
            _ => row.value(self.column, |text| with(text, pool.clone()))?,
        };
        Ok(described.unwrap_or(pool))
    }
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split('|').map(str::trim)
}

fn small<T: TryFrom<u64>>(text: &str) -> Result<T> {
    let number = T::try_from(values::whole(text.trim())?).ok();
    number.with_context(|| format!("`{}` is too large", excerpt(text)))
}

/// A preset, or profiles as `nvidia-smi mig -lgipp` places them: `half {0,2}:2 | all {0}:4`.
fn partitions(text: &str) -> Result<Partitions> {
    if let Some((_, preset)) = PRESETS.iter().find(|(name, _)| *name == key(text)) {
        return Ok(preset());
    }
    let (mut profiles, mut slices) = (Vec::new(), 0);
    for item in items(text) {
        let parts =
            item.split_once('{').and_then(|(name, rest)| Some((name, rest.split_once("}:")?)));
        let Some((name, (starts, size))) = parts else {
            bail!(
                "`{}` is none of {}, nor a profile such as `1g.6gb {{0,1,2,3}}:1`",
                excerpt(item),
                PRESETS.map(|(name, _)| name).join(", ")
            );
        };
        let (starts, size) = (starts.split(',').map(small), small::<u8>(size)?);
        let starts = starts.map(|start: Result<u8>| start.map(u32::from));
        let starts = starts.collect::<Result<Vec<_>>>()?;
        slices = starts.iter().map(|start| start + u32::from(size)).fold(slices, u32::max);
        profiles.push(Profile::new(name.trim(), starts, size.into()));
    }
    Ok(Partitions::new(slices, profiles))
}

/// Rows of scores, such as `0 10|10 0`, or the name of a file with `nvidia-smi topo -m`'s output.
fn links(cell: &str, folder: &Path) -> Result<Links> {
    if cell.chars().all(|mark| mark.is_ascii_digit() || " |".contains(mark)) {
        let rows = items(cell).map(|row| row.split_whitespace().map(small::<u16>).collect());
        return Ok(Links::scores(rows.collect::<Result<Vec<Vec<u16>>>>()?));
    }
    Ok(Links::from_nvidia_smi(&text::read(&folder.join(cell))?))
}

/// The group of each device, such as `0|0|1|1`, or a number of equal groups.
fn groups(text: &str, devices: u32) -> Result<Vec<u32>> {
    if text.contains('|') {
        return items(text).map(small).collect();
    }
    let groups: u32 = small(text)?;
    ensure!(
        groups > 0 && devices.is_multiple_of(groups),
        "{devices} devices do not make {groups} equal groups; list each one's, such as 0|0|1"
    );
    Ok((0..devices).map(|device| device / (devices / groups)).collect())
}
