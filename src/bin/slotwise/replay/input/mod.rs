//! A workload, read from files or generated.
//!
//! Each format has a reader, chosen by the file's content. Readers hand what they find to a
//! [`nodes::NodeList`] or a [`tasks::TaskList`], which hold the rules that all formats share.
//! Whatever a reader leaves out or replays only roughly goes into the [`ReadNotes`].

mod generated;
mod jobs;
mod kubernetes;
mod nodes;
mod plain;
mod reading;
mod shape;
mod slurm;
mod source;
mod swf;
mod table;
mod tasks;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use parking_lot::Mutex;

use super::ReplayArgs;
use super::memory::MemoryBudget;
use crate::text;
pub(super) use jobs::{DEFAULT_JOB, JobSettings, RowJobs};
pub(super) use kubernetes::is_placement_label;
pub(super) use nodes::{MAX_NODES, NodeRow, WorkloadNodes};
pub(super) use reading::quoted;
use reading::{ReadContext, ReadNotes, Units};
pub(super) use shape::{ShapePart, Shaper, TaskShape};
use source::{Content, WorkloadFile};
pub(super) use table::Rename;
use table::excerpt;
use tasks::MAX_TASKS;
pub(super) use tasks::{Roster, RowTimes, TaskKind, TaskRow, WorkloadTasks};
pub(super) use values::GpuMeasure;

/// The resource that always has addresses, and that reports put first.
pub(super) const GPU: &str = "gpu";
const CPU: &str = "cpu";
const MEMORY: &str = "memory";
/// The label of a node's kind of GPU.
const MODEL: &str = "model";
const GPU_MEMORY: &str = "gpu_memory";
const PARTITION: &str = "partition";
/// A time from here on, which is late in 1985, is taken to count from 1970 and not from a start.
pub(super) const CALENDAR_TIMES: Duration = Duration::from_secs(500_000_000);

pub(super) struct Workload {
    pub(super) nodes: WorkloadNodes,
    pub(super) tasks: WorkloadTasks,
    /// The rows of `tasks` that arrive, if an order file replaces their times.
    pub(super) order: Option<Vec<usize>>,
    pub(super) units: Units,
    /// What was left out, or is replayed only roughly.
    pub(super) notes: Vec<String>,
    /// What has looked like a mistake so far, in the files or in a replay of them.
    warnings: Mutex<Vec<String>>,
    /// With all that reading took already charged.
    pub(super) budget: MemoryBudget,
}

impl Workload {
    /// That of the files which the flags name, or else the built-in one.
    pub(super) fn read(args: &ReplayArgs) -> Result<Workload> {
        let mut budget = MemoryBudget::new(args.max_memory);
        let mut read = |path: &PathBuf| WorkloadFile::read(path, &mut budget);
        let mut nodes = args.nodes.as_ref().map(&mut read).transpose()?;
        let mut tasks = args.tasks.iter().map(read).collect::<Result<Vec<_>>>()?;
        if tasks.is_empty() {
            nodes = Some(WorkloadFile::new("the built-in nodes", generated::NODES.into()));
            tasks.push(WorkloadFile::new("the built-in tasks", generated::tasks().into()));
        }
        let mut workload =
            Workload::of_sources(nodes.as_ref(), &tasks, ReadContext::new(args, budget))?;
        if let Some(path) = &args.order {
            workload.order = Some(read_order(path, &workload.tasks.rows, &mut workload.budget)?);
        }
        Ok(workload)
    }

    fn of_sources(
        node_source: Option<&WorkloadFile>,
        sources: &[WorkloadFile],
        mut reading: ReadContext,
    ) -> Result<Workload> {
        let renames = &reading.args.column;
        let node_content = node_source.map(|source| Content::of(source, renames)).transpose()?;
        let contents = sources.iter().map(|source| Content::of(source, renames));
        let contents = contents.collect::<Result<Vec<_>>>()?;
        let (first, name) = (&contents[0], &sources[0].name);
        if let Some(other) = contents.iter().position(|it| it.format() != first.format()) {
            let (other, format) = (&sources[other].name, contents[other].format());
            bail!("{name} is {}, but {other} is {format}; give one format", first.format());
        }
        let tables: Vec<_> = contents.iter().filter_map(Content::table).collect();
        let all_tables = node_content.iter().chain(&contents).filter_map(Content::table);
        Rename::check_used(renames, &Vec::from_iter(all_tables.map(|table| &table.header)))?;

        let mut nodes = match (&node_content, first) {
            (Some(Content::Table(table)), _) if slurm::is_sinfo(&table.header) => {
                slurm::read_sinfo(table, &mut reading)?
            }
            (Some(Content::Table(table)), _) => plain::read_nodes(table, &tables, &mut reading)?,
            (Some(Content::Kubernetes(source)), _) => kubernetes::read_nodes(source, &mut reading)?,
            (Some(Content::Swf(source)), _) | (None, Content::Swf(source)) => {
                swf::read_machine(source, &mut reading)?
            }
            (None, _) => bail!("{name} lists no nodes; give them with --nodes"),
        };
        let tasks = match first {
            Content::Table(table) if slurm::is_sacct(&table.header) => {
                slurm::read_sacct(&tables, &nodes, &mut reading)?
            }
            Content::Table(_) => plain::read_tasks(&tables, &nodes, &mut reading)?,
            Content::Kubernetes(_) => kubernetes::read_pods(sources, &mut nodes, &mut reading)?,
            Content::Swf(_) => swf::read_jobs(sources, &nodes, &mut reading)?,
        };
        let is_tainted = nodes.kubernetes.iter().flatten().any(kubernetes::NodeTraits::is_tainted);
        if is_tainted && tasks.kind != TaskKind::Pods {
            reading.notes.add("the nodes' taints bind only if the tasks are kubectl's too".into());
        }
        let ReadContext { units, notes, budget, .. } = reading;
        let (notes, warnings) = (notes.into_lines(), Mutex::default());
        Ok(Workload { nodes, tasks, order: None, units, notes, warnings, budget })
    }

    /// Tells of a likely mistake, once, and keeps it for the JSON.
    pub(super) fn warn(&self, warning: &str) {
        if self.keep_warning(warning) {
            text::tell("warning", warning);
        }
    }

    /// For a warning that has been shown some other way. Gives whether it is new.
    pub(super) fn keep_warning(&self, warning: &str) -> bool {
        let mut warnings = self.warnings.lock();
        let is_new = warnings.iter().all(|earlier| earlier != warning);
        warnings.extend(is_new.then(|| warning.into()));
        is_new
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        self.warnings.lock().clone()
    }

    /// What a resource's capacity and use are counted in, if that is not plain.
    pub(super) fn unit_of(&self, resource: &str) -> Option<&'static str> {
        if self.nodes.capacities.iter().any(|name| name == resource) {
            return Some("GPUs");
        }
        self.has_sizes(resource).then_some("MiB")
    }

    /// Whether its amounts are written as sizes, such as `16GiB`.
    pub(super) fn has_sizes(&self, resource: &str) -> bool {
        self.units.is_in_mebibytes(resource)
    }

    /// What the nodes call the resource that a flag's word stands for.
    pub(super) fn resource_named(&self, word: &str) -> Option<&str> {
        let (word, names) = (table::key(word), self.nodes.resources.iter().map(String::as_str));
        let is_meant =
            |name: &&str| plain::names_resource(&word, name) || plain::is_synonym(name, &word);
        names.clone().find(|name| *name == word).or_else(|| names.clone().find(is_meant))
    }
}

/// The rows of the task file as they arrive, one on each line.
fn read_order(path: &Path, rows: &[TaskRow], budget: &mut MemoryBudget) -> Result<Vec<usize>> {
    let source = WorkloadFile::read(path, budget)?;
    let file = &source.name;
    let lines = source.lines().count() as u64;
    budget.charge(lines * MemoryBudget::ORDER_LINE, || format!("the lines of {file}"))?;
    let (mut order, mut arrivals) = (Vec::new(), 0);
    for (number, line) in source.lines() {
        let line = String::from_utf8_lossy(line);
        if line.trim().is_empty() {
            continue;
        }
        let row = row_number(line.trim(), rows.len())
            .map_err(|cause| anyhow!("{file}, line {number}, column 1: {cause}"))?;
        arrivals += rows[row].batch.count.max(1);
        ensure!(
            arrivals <= MAX_TASKS,
            "{file}, line {number}: over the limit of 100,000,000 tasks"
        );
        order.push(row);
    }
    Ok(order)
}

fn row_number(text: &str, rows: usize) -> Result<usize> {
    let row = values::whole(text).map_err(|_| {
        anyhow!("`{}` is not a row number; give one per line, with no header", excerpt(text))
    })?;
    ensure!(row < rows as u64, "there is no row {row}: the task file has {rows}, counted from 0");
    Ok(row as usize)
}
