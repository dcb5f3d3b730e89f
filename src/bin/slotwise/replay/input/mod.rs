//! A workload, read from files or generated.
//!
//! Each format has a reader, chosen by the file's content. Readers hand what they find to a
//! [`nodes::NodeList`] or a [`tasks::TaskList`], which hold the rules that all formats share.
//! Whatever a reader leaves out or replays only roughly goes into the [`Notes`].

mod budget;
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

use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};

pub(super) use self::budget::Budget;
pub(super) use self::jobs::{JobSettings, Jobs};
pub(super) use self::kubernetes::is_placement_label;
pub(super) use self::nodes::{MAX_NODES, NodeRow, Nodes};
pub(super) use self::reading::quoted;
use self::reading::{Notes, Reading, Units};
pub(super) use self::shape::{Part, Shape};
use self::source::Source;
pub(super) use self::table::Rename;
use self::table::{Table, excerpt};
use self::tasks::MAX_TASKS;
pub(super) use self::tasks::{Owner, TaskRow, Tasks};

/// The resource that always has addresses, and that reports put first.
pub(super) const GPU: &str = "gpu";
const CPU: &str = "cpu";
const MEMORY: &str = "memory";
/// The label of a node's kind of GPU.
const MODEL: &str = "model";
const PARTITION: &str = "partition";
/// A time from here on, which is late in 1985, is taken to count from 1970 and not from a start.
pub(super) const CALENDAR_TIMES: Duration = Duration::from_secs(500_000_000);

pub(super) struct Workload {
    pub(super) nodes: Nodes,
    pub(super) tasks: Tasks,
    /// The rows of `tasks` that arrive, if an order file replaces their times.
    pub(super) order: Option<Vec<usize>>,
    pub(super) units: Units,
    /// What was left out, or is replayed only roughly.
    pub(super) notes: Vec<String>,
    /// What was read as it stands, but looks like a mistake.
    pub(super) warnings: Vec<String>,
    /// With all that reading took already charged.
    pub(super) budget: Budget,
}

/// The files of a workload, and the flags that say how to read them.
pub(super) struct Files<'a> {
    pub(super) nodes: Option<&'a Path>,
    pub(super) tasks: &'a Path,
    pub(super) order: Option<&'a Path>,
    /// The resources that have addresses, besides `gpu`.
    pub(super) pools: &'a [String],
    pub(super) renames: &'a [Rename],
    /// Whether a task that is wider than any node is split.
    pub(super) spans_nodes: bool,
    /// Whether the replay may have more nodes than the file.
    pub(super) adds_nodes: bool,
}

enum Content<'a> {
    Table(Table<'a>),
    Kubernetes(&'a Source),
    Swf(&'a Source),
}

impl<'a> Content<'a> {
    fn of(source: &'a Source, renames: &[Rename]) -> Result<Content<'a>> {
        if source.is_json() {
            Ok(Content::Kubernetes(source))
        } else if source.lines().take(100).any(|(_, line)| line == b"{") {
            bail!("{} has text above its JSON; delete all before the first `{{`", source.name)
        } else if source.bytes.starts_with(b"apiVersion:") {
            bail!("{} is YAML; ask kubectl for `-o json`", source.name)
        } else if swf::recognises(source) {
            Ok(Content::Swf(source))
        } else {
            let is_known = |key: &str| plain::knows(key) || slurm::knows(key);
            Table::new(source, renames, &is_known).map(Content::Table)
        }
    }

    fn header(&self) -> Option<&table::Header> {
        match self {
            Content::Table(table) => Some(&table.header),
            Content::Kubernetes(_) | Content::Swf(_) => None,
        }
    }
}

impl Workload {
    pub(super) fn generated(budget: Budget) -> Result<Workload> {
        let nodes = Source::new("the built-in nodes", generated::NODES.into());
        let tasks = Source::new("the built-in tasks", generated::tasks().into());
        Workload::of_sources(Some(&nodes), &tasks, &[], Reading::new(&[], budget))
    }

    pub(super) fn read(files: &Files, mut budget: Budget) -> Result<Workload> {
        let nodes = files.nodes.map(|path| Source::read(path, &mut budget)).transpose()?;
        let tasks = Source::read(files.tasks, &mut budget)?;
        let Files { spans_nodes, adds_nodes, .. } = *files;
        let reading = Reading { spans_nodes, adds_nodes, ..Reading::new(files.pools, budget) };
        let mut workload = Workload::of_sources(nodes.as_ref(), &tasks, files.renames, reading)?;
        if let Some(path) = files.order {
            workload.order = Some(read_order(path, &workload.tasks.rows, &mut workload.budget)?);
        }
        Ok(workload)
    }

    fn of_sources(
        node_source: Option<&Source>,
        task_source: &Source,
        renames: &[Rename],
        mut reading: Reading,
    ) -> Result<Workload> {
        let node_content = node_source.map(|source| Content::of(source, renames)).transpose()?;
        let task_content = Content::of(task_source, renames)?;
        let headers = node_content.iter().chain([&task_content]).filter_map(Content::header);
        Rename::check_used(renames, &headers.collect::<Vec<_>>())?;

        let mut nodes = match (&node_content, &task_content) {
            (Some(Content::Table(table)), _) if slurm::is_sinfo(&table.header) => {
                slurm::read_sinfo(table, &mut reading)?
            }
            (Some(Content::Table(table)), tasks) => {
                plain::read_nodes(table, tasks.header(), &mut reading)?
            }
            (Some(Content::Kubernetes(source)), _) => kubernetes::read_nodes(source, &mut reading)?,
            (Some(Content::Swf(source)), _) | (None, Content::Swf(source)) => {
                swf::read_machine(source, &mut reading)?
            }
            (None, _) => bail!("{} lists no nodes; give them with --nodes", task_source.name),
        };
        let tasks = match &task_content {
            Content::Table(table) if slurm::is_sacct(&table.header) => {
                slurm::read_sacct(table, &nodes, &mut reading)?
            }
            Content::Table(table) => plain::read_tasks(table, &nodes, &mut reading)?,
            Content::Kubernetes(source) => kubernetes::read_pods(source, &mut nodes, &mut reading)?,
            Content::Swf(source) => swf::read_jobs(source, &nodes, &mut reading)?,
        };
        let is_tainted = nodes.kubernetes.iter().flatten().any(kubernetes::NodeTraits::is_tainted);
        if is_tainted && !matches!(task_content, Content::Kubernetes(_)) {
            reading.notes.add("the nodes' taints bind only if the tasks are kubectl's too".into());
        }
        let Reading { units, notes, budget, .. } = reading;
        let (notes, warnings) = notes.into_notes_and_warnings();
        Ok(Workload { nodes, tasks, order: None, units, notes, warnings, budget })
    }

    /// What a resource's capacity and use are counted in, if that is not plain.
    pub(super) fn unit_of(&self, resource: &str) -> Option<&'static str> {
        if self.nodes.capacities.iter().any(|name| name == resource) {
            return Some("GPUs");
        }
        self.units.is_in_mebibytes(resource).then_some("MiB")
    }

    /// What the nodes call the resource that a flag's word stands for.
    pub(super) fn resource_named(&self, word: &str) -> Option<&str> {
        let (word, names) = (table::key(word), self.nodes.resources.iter().map(String::as_str));
        let is_meant =
            |name: &&str| plain::names_resource(&word, name) || plain::is_synonym(name, &word);
        names.clone().find(|name| *name == word).or_else(|| names.clone().find(is_meant))
    }

    /// The resources that tasks ask for and the node file does not mention.
    pub(super) fn unknown_resources(&self) -> Vec<&str> {
        let mut unknown = Vec::new();
        for (name, _) in self.tasks.shapes.iter().flat_map(Shape::amounts) {
            if !self.nodes.has_resource(name) && !unknown.contains(&name) {
                unknown.push(name);
            }
        }
        unknown
    }
}

/// Puts a file's name and a line's number before an error.
fn at_line<T>(outcome: Result<T>, source: &Source, line: u64) -> Result<T> {
    outcome.with_context(|| format!("{}, line {line}", source.name))
}

/// The rows of the task file as they arrive, one on each line.
fn read_order(path: &Path, rows: &[TaskRow], budget: &mut Budget) -> Result<Vec<usize>> {
    let source = Source::read(path, budget)?;
    let file = &source.name;
    let lines = source.lines().count() as u64;
    budget.charge(lines * Budget::ORDER_LINE, || format!("the lines of {file}"))?;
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
