//! A plain table of tasks.

use anyhow::{Result, ensure};
use slotwise::Amount;

use super::amounts::ResourceColumn;
use super::clock::Clock;
use super::headings::{FileKind, GPU_MILLI, NAME};
use super::{Columns, LabelColumn};
use crate::replay::input::jobs::{JobColumns, JobTable};
use crate::replay::input::shape::{Amounts, Labels};
use crate::replay::input::table::{Row, Table};
use crate::replay::input::tasks::{LabelsId, Owner, Record, TaskList};
use crate::replay::input::values::Batch;
use crate::replay::input::{GPU, Nodes, Reading, Tasks, Units, values};

pub(crate) fn read(table: &Table, nodes: &Nodes, reading: &mut Reading) -> Result<Tasks> {
    let mut list = TaskList::new(nodes, table.line_count(), reading)?;
    let mut columns = Columns::of(table, FileKind::Tasks, &|key| nodes.has_resource(key))?;
    let job_columns = JobColumns {
        job: columns.claim("job"),
        priority: columns.claim("priority"),
        max_parallel: columns.claim("max_parallel"),
        limits: columns.claim("limits"),
        depends_on: columns.claim("depends_on"),
    };
    let mut clock = Clock::claim(&mut columns, table);
    let [name, count, node_count, user, account, fails] =
        [NAME, "count", "nodes", "user", "account", "fails"].map(|meaning| columns.claim(meaning));
    let max_groups = columns.claim("max_groups");
    let asks = AskColumns::claim(columns, &mut list, reading)?;

    let mut jobs = JobTable::new(job_columns);
    let mut rows = table.rows();
    while let Some(row) = rows.next_row()? {
        if name.is_some() && row.text(name).is_empty() {
            reading.notes.tally("row", "had no name, and went by number");
        }
        let name_given = row.value(name.or(job_columns.job), values::name)?;
        let batch = Batch {
            name: name_given.unwrap_or_else(|| format!("row{}", list.rows().len())),
            count: row.number(count, values::whole)?.unwrap_or(1),
        };
        let amounts = asks.amounts(&row, nodes, &mut reading.units)?;
        let Some(times) = clock.read(&row)? else {
            reading.notes.tally("row", "had no start time: left out as never started");
            continue;
        };
        let record = Record {
            batch,
            nodes: row.number(node_count, values::whole)?.unwrap_or(1),
            amounts,
            max_groups: row.number(max_groups, group_count)?.unwrap_or(0),
            labels: asks.labels(&row, &mut list),
            times,
            owner: Owner::read(&row, user, account)?,
            fails: row.value(fails, values::yes_or_no)?.unwrap_or(false),
        };
        let blamed = count.or(node_count).or(name).unwrap_or(0);
        list.add(record, reading).map_err(|cause| row.error(blamed, cause))?;
        jobs.add(&row)?;
    }
    rows.note_comments(&mut reading.notes);
    let implies_queue = job_columns.any() || clock.has_only_durations();
    clock.finish(&mut reading.notes)?;
    let jobs = jobs.finish(&table.header, list.rows())?;
    Ok(list.finish(jobs, implies_queue, reading))
}

struct AskColumns {
    resources: Vec<ResourceColumn>,
    labels: Vec<LabelColumn>,
    /// Alibaba's `gpu_milli`: how much of each of the `num_gpu` devices.
    gpu_share: Option<usize>,
}

impl AskColumns {
    fn claim(mut columns: Columns, list: &mut TaskList, reading: &mut Reading) -> Result<Self> {
        let gpu_share = columns.has(GPU).then(|| columns.claim(GPU_MILLI)).flatten();
        let labels = columns.labels();
        let mut resources = columns.resources(&mut reading.notes)?;
        for position in 0..resources.len() {
            let on_nodes = list.on_nodes(&resources[position].name);
            if let Some(name) = on_nodes.filter(|name| resources.iter().all(|it| it.name != *name))
            {
                resources[position].name = name.into();
            }
        }
        Ok(AskColumns { resources, labels, gpu_share })
    }

    fn amounts(&self, row: &Row, nodes: &Nodes, units: &mut Units) -> Result<Amounts> {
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

    fn labels(&self, row: &Row, list: &mut TaskList) -> LabelsId {
        let mut labels = Labels::new();
        for label in &self.labels {
            let accepted = label.values(row.text(label.column));
            if label.is_borrowed {
                list.bind_if_labelled(&mut labels, &label.key, accepted);
            } else if !accepted.is_empty() {
                labels.push((label.key.clone(), accepted));
            }
        }
        list.labels(labels)
    }
}

/// No pool has more groups than a `u32` counts, so a larger limit is none.
fn group_count(text: &str) -> Result<u32> {
    Ok(values::whole(text)?.try_into().unwrap_or(0))
}

fn gpu_amount(row: &Row, devices: usize, share: usize) -> Result<Amount> {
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
