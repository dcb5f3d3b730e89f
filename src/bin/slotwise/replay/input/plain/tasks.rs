//! A plain table of tasks.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use slotwise::{Amount, Total};

use super::amounts::ResourceColumn;
use super::headings::{self, FileKind, GPU_MEMORY_USED, GPU_MILLI, GPU_UTIL, NAME};
use super::times::TimeColumns;
use super::{HeadingOrigin, LabelColumn, UnclaimedColumns};
use crate::replay::input::jobs::{JobColumns, JobTable};
use crate::replay::input::shape::{AcceptedLabels, LabelsId, RowAmounts, RowAsk};
use crate::replay::input::table::{Header, InputTable, TableRow, excerpt, key};
use crate::replay::input::tasks::{Owner, Repeats, ShapeCache, TaskKind, TaskList, TaskRow};
use crate::replay::input::values::{self, GpuMeasure, GpuUse, NamedCopies};
use crate::replay::input::{
    CALENDAR_TIMES, GPU, GPU_MEMORY, ReadContext, Units, WorkloadNodes, WorkloadTasks, quoted,
};

pub(crate) fn read(
    tables: &[&InputTable],
    nodes: &WorkloadNodes,
    reading: &mut ReadContext,
) -> Result<WorkloadTasks> {
    let files = tables.iter().map(|table| TaskFile::of(table, nodes));
    let files = files.collect::<Result<Vec<_>>>()?;
    let kind = files.iter().map(TaskFile::kind).max().unwrap_or(TaskKind::Plain);
    let lines = tables.iter().map(|table| table.line_count()).sum();
    let (mut list, mut jobs) = (TaskList::new(nodes, lines, kind, reading)?, JobTable::default());
    for (number, file) in files.into_iter().enumerate() {
        let first = list.rows().len();
        file.read(number, nodes, &mut list, &mut jobs, reading)?;
        let is_dated = |row: usize| Some(list.rows().get(row)?.times.arrival >= CALENDAR_TIMES);
        if is_dated(first).is_some() && is_dated(first) != is_dated(0) {
            let name = &tables[number].header.file;
            bail!("only one of {name} and the files before it has dates; give them one clock");
        }
    }
    let jobs = jobs.finish(list.rows())?;
    list.finish(jobs, reading)
}

struct TaskFile<'a> {
    table: &'a InputTable<'a>,
    job_columns: JobColumns,
    clock: TimeColumns<'a>,
    rest: UnclaimedColumns<'a>,
}

impl<'a> TaskFile<'a> {
    fn of(table: &'a InputTable<'a>, nodes: &WorkloadNodes) -> Result<TaskFile<'a>> {
        let mut columns =
            UnclaimedColumns::of(table, FileKind::Tasks, &|key| nodes.has_resource(key))?;
        columns.label_with(|column| {
            let name = &column.meaning.name;
            nodes.label_values.contains_key(name) && !nodes.has_resource(name)
        });
        columns.refuse_slips(FileKind::Tasks, &nodes.resources)?;
        let job_columns = JobColumns {
            job: columns.claim("job"),
            priority: columns.claim("priority"),
            max_parallel: columns.claim("max_parallel"),
            limits: columns.claim("limits"),
            depends_on: columns.claim("depends_on"),
        };
        let clock = TimeColumns::claim(&mut columns, table);
        Ok(TaskFile { table, job_columns, clock, rest: columns })
    }

    fn kind(&self) -> TaskKind {
        if self.clock.is_log() {
            TaskKind::Log
        } else if self.job_columns.any() || self.clock.has_only_durations() {
            TaskKind::Queued
        } else {
            TaskKind::Plain
        }
    }

    /// Adds the rows of the file, which is at `position` among the task files.
    fn read(
        self,
        position: usize,
        nodes: &WorkloadNodes,
        list: &mut TaskList,
        jobs: &mut JobTable<'a>,
        reading: &mut ReadContext,
    ) -> Result<()> {
        let TaskFile { table, job_columns, mut clock, rest: mut columns } = self;
        let [name, count, node_count, user, account, fails, max_groups] =
            [NAME, "count", "nodes", "user", "account", "fails", "max_groups"]
                .map(|meaning| columns.claim(meaning));
        let measures = MeasureColumns::claim(&mut columns, nodes, reading)?;
        let asks = AskColumns::claim(columns, nodes, list, reading)?;
        let has_ids = name.is_some_and(|name| table.header.headings[name].key.ends_with("id"));

        let blamed = count.or(node_count).or(name).unwrap_or(0);
        let asked = Vec::from_iter(asks.columns().chain(node_count).chain(max_groups));

        let (mut rows, mut shapes) = (table.rows(), ShapeCache::default());
        while let Some(row) = rows.next_row()? {
            let blame = |cause| row.error(blamed, cause);
            if name.is_some() && row.text(name).is_empty() {
                reading.notes.tally("row", "had no name, and went by number");
            }
            let name_given = row.value(name.or(job_columns.job), values::name)?;
            let Some(times) = clock.read(&row, &mut reading.notes)? else { continue };
            let shape = shapes.get_or(asked.iter().map(|column| row.text(*column)), || {
                let ask = RowAsk {
                    amounts: asks.amounts(&row, nodes, &mut reading.units)?,
                    nodes: row.number(node_count, values::whole)?.unwrap_or(1),
                    max_groups: row.number(max_groups, group_count)?.unwrap_or(0),
                    labels: asks.labels(&row, list),
                    is_measured: false,
                };
                list.shape(ask, reading).map_err(blame)
            })?;
            let (dump, cells) = ((position, row.headers_above), has_ids.then(|| row.hash()));
            let can_repeat = name_given.is_some() && clock.has_arrivals();
            let repeats =
                if can_repeat { Repeats::Elsewhere { dump, cells } } else { Repeats::Never };
            let task = TaskRow {
                batch: NamedCopies {
                    name: name_given.unwrap_or_else(|| format!("row{}", list.rows().len())),
                    count: row.number(count, values::whole)?.unwrap_or(1),
                },
                shape: list.measured(shape, measures.read(&row)?, reading).map_err(blame)?,
                times,
                owner: Owner {
                    user: row.value(user, |name| list.users.add(name))?,
                    account: row.value(account, |name| list.accounts.add(name))?,
                },
                fails: row.value(fails, values::yes_or_no)?.unwrap_or(false),
            };
            if list.add(task, repeats, reading).map_err(blame)? {
                jobs.add(&row, &table.header, job_columns)?;
            }
        }
        rows.note_comments(&mut reading.notes);
        clock.finish(&mut reading.notes)
    }
}

/// The columns of what a log measured, where `--share-by` asks for them.
#[derive(Default)]
struct MeasureColumns {
    busy: Option<usize>,
    /// Whether that column counts a whole GPU as 1, and not as 100.
    has_fractions: bool,
    memory: Option<ResourceColumn>,
}

impl MeasureColumns {
    fn claim(
        columns: &mut UnclaimedColumns,
        nodes: &WorkloadNodes,
        reading: &mut ReadContext,
    ) -> Result<Self> {
        let (table, mut found) = (columns.table, MeasureColumns::default());
        let share_by = &reading.args.share_by;
        let is_measure = |name: &str| {
            let is_same = |known: &String| known == name || headings::is_synonym(known, name);
            headings::measure(name).is_some() && !nodes.resources.iter().any(is_same)
        };
        let mut measures = columns.claim_all(is_measure);
        // What a task used says more than what it asked for.
        measures
            .sort_by_key(|(_, meaning)| headings::measure(&meaning.name) != Some(GPU_MEMORY_USED));
        for (column, meaning) in measures {
            let is_busy = headings::measure(&meaning.name) == Some(GPU_UTIL);
            let is_wanted = share_by.iter().any(|it| (*it == GpuMeasure::Use) == is_busy);
            if !is_wanted {
                let heading = excerpt(&table.header.headings[column].text);
                let flag = if is_busy { "use" } else { "memory=SIZE" };
                reading.notes.add(format!("`{heading}` plays no part without --share-by {flag}"));
            } else if is_busy {
                found.busy.get_or_insert(column);
            } else {
                let (name, unit) = (meaning.name, meaning.unit);
                found.memory.get_or_insert(ResourceColumn { column, name, unit });
            }
        }
        if let Some(column) = found.busy {
            let heading = key(&table.header.headings[column].text);
            let (mut rows, mut is_percent) = (table.rows(), headings::is_in_percent(&heading));
            while !is_percent && let Some(row) = rows.next_row()? {
                is_percent =
                    row.text(column).ends_with('%') || found.busy(&row)? > Some(Total::ONE);
            }
            found.has_fractions = !is_percent;
        }
        Ok(found)
    }

    fn busy(&self, row: &TableRow) -> Result<Option<Total>> {
        let column = self.busy.filter(|column| !values::is_no_time(row.text(*column)));
        row.number(column, |text| Ok(text.trim_end_matches('%').trim().parse()?))
    }

    fn read(&self, row: &TableRow) -> Result<GpuUse> {
        let scale = if self.has_fractions { 100 } else { 1 };
        Ok(GpuUse {
            busy_percent: self.busy(row)?.map(|busy| busy.saturating_mul(scale)),
            mebibytes: self.memory.as_ref().map_or(Ok(None), |memory| memory.read_size(row))?,
        })
    }
}

struct AskColumns {
    resources: Vec<ResourceColumn>,
    labels: Vec<LabelColumn>,
    /// Alibaba's `gpu_milli`: how much of each of the `num_gpu` devices.
    gpu_share: Option<usize>,
}

impl AskColumns {
    fn claim(
        mut columns: UnclaimedColumns,
        nodes: &WorkloadNodes,
        list: &mut TaskList,
        reading: &mut ReadContext,
    ) -> Result<Self> {
        let table = columns.table;
        let gpu_share = columns.has(GPU).then(|| columns.claim(GPU_MILLI)).flatten();
        let (labels, mut resources) = columns.labels_and_resources(&mut reading.notes)?;
        for position in 0..resources.len() {
            let on_nodes = list.on_nodes(&resources[position].name);
            if let Some(name) = on_nodes.filter(|name| resources.iter().all(|it| it.name != *name))
            {
                resources[position].name = name.into();
            }
        }
        let (resources, uncounted): (Vec<_>, Vec<_>) =
            resources.into_iter().partition(|it| it.name == GPU || nodes.has_resource(&it.name));
        check_resources(&resources, &uncounted, &table.header, nodes)?;
        uncounted.into_iter().for_each(|resource| list.leave_uncounted(resource.name));
        for label in labels.iter().filter(|label| label.origin == HeadingOrigin::Shared) {
            check_shared_label(label, table, nodes)?;
        }
        Ok(AskColumns { resources, labels, gpu_share })
    }

    fn columns(&self) -> impl Iterator<Item = usize> {
        let labels = self.labels.iter().map(|label| label.column);
        self.resources.iter().map(|resource| resource.column).chain(labels).chain(self.gpu_share)
    }

    fn amounts(
        &self,
        row: &TableRow,
        nodes: &WorkloadNodes,
        units: &mut Units,
    ) -> Result<RowAmounts> {
        let read = |resource: &ResourceColumn| {
            let amount = match self.gpu_share {
                Some(share) if resource.name == GPU => gpu_amount(row, resource.column, share)?,
                _ if nodes.capacities.contains(&resource.name) => {
                    resource.read_capacity(row, units)?
                }
                _ if nodes.partitioned.contains(&resource.name) => {
                    resource.read_partition(row, units)?
                }
                _ => resource.read(row, units)?,
            };
            Ok((resource.name.clone(), amount))
        };
        self.resources.iter().map(read).collect()
    }

    fn labels(&self, row: &TableRow, list: &mut TaskList) -> LabelsId {
        let mut labels = AcceptedLabels::new();
        for label in &self.labels {
            let accepted = label.values(row.text(label.column));
            if label.is_borrowed() {
                list.bind_if_labelled(&mut labels, &label.key, accepted);
            } else if !accepted.is_empty() {
                labels.push((label.key.clone(), accepted));
            }
        }
        list.labels(labels)
    }
}

/// Refuses columns that would give a likely answer to the wrong question.
fn check_resources(
    counted: &[ResourceColumn],
    uncounted: &[ResourceColumn],
    header: &Header,
    nodes: &WorkloadNodes,
) -> Result<()> {
    let asks_for_gpus =
        counted.iter().any(|it| it.name == GPU || nodes.capacities.contains(&it.name));
    if let Some(column) = uncounted.iter().find(|it| it.name.contains(GPU))
        && !asks_for_gpus
        && !nodes.capacity(GPU).is_zero()
    {
        return Err(super::slip(header, column.column, GPU));
    }
    if counted.is_empty() {
        let known = quoted(&nodes.resources);
        return Err(header.lacks(format!(
            "column of what the nodes have, which is {known}; name one with --column HEADING=NAME"
        )));
    }
    let is_total = |it: &&ResourceColumn| {
        headings::measure(&it.name) == Some(GPU_MEMORY) && !nodes.capacities.contains(&it.name)
    };
    if let Some(memory) = counted.iter().find(is_total)
        && nodes.rows.iter().any(|row| row.host().capacity(GPU) > Total::ONE)
    {
        let cause = format!(
            "a node's `{0}` may be that of each GPU or of all; head it `capacity:{0}` in the node \
             file, or `total_{0}` in both",
            excerpt(&memory.name)
        );
        return Err(header.error(memory.column, cause));
    }
    Ok(())
}

/// Two files may use one word for different things, as a `type` of node and a `type` of job.
fn check_shared_label(
    label: &LabelColumn,
    table: &InputTable,
    nodes: &WorkloadNodes,
) -> Result<()> {
    let on_nodes = nodes.label_values.get(&label.key).into_iter().flatten();
    let on_nodes: BTreeSet<String> = on_nodes.flat_map(|value| values::list(value)).collect();
    let (mut rows, mut is_blank) = (table.rows(), true);
    while let Some(row) = rows.next_row()? {
        let accepted = label.values(row.text(label.column));
        if accepted.iter().any(|value| on_nodes.contains(value)) {
            return Ok(());
        }
        is_blank &= accepted.is_empty();
    }
    let cause = format!(
        "the nodes have this column too, but only with {}; if it is no label, drop it with \
         --column HEADING=ignore",
        quoted(on_nodes)
    );
    if is_blank { Ok(()) } else { Err(table.header.error(label.column, cause)) }
}

/// No pool has more groups than a `u32` counts, so a larger limit is none.
fn group_count(text: &str) -> Result<u32> {
    Ok(values::whole(text)?.try_into().unwrap_or(0))
}

fn gpu_amount(row: &TableRow, devices: usize, share: usize) -> Result<Amount> {
    let devices = row.number(devices, values::whole)?.unwrap_or(0);
    let amount = row.number(share, |text| {
        let thousandths = values::whole(text)?;
        ensure!(thousandths <= 1000, "{thousandths} is more than a whole GPU, which is 1000");
        ensure!(devices > 0 || thousandths == 0, "a share of a GPU needs a `num_gpu` of 1 or more");
        Ok(match thousandths {
            0 => Amount::ZERO,
            1000 => Amount::from(devices),
            _ => Amount::each(devices, Amount::ratio(thousandths, 1000)?)?,
        })
    })?;
    Ok(amount.unwrap_or(Amount::from(devices)))
}
