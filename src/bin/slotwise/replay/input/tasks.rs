//! The tasks of a workload, whatever file they come from.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use foldhash::quality::RandomState;
use slotwise::{Amount, Total};

use super::jobs::RowJobs;
use super::nodes::MAX_RESOURCES;
use super::shape::{AcceptedLabels, LabelsId, RowAmounts, RowAsk, Shaper, TaskShape};
use super::values::{self, GpuUse, NamedCopies};
use super::{GPU, MEMORY, MemoryBudget, ReadContext, WorkloadNodes, plain, quoted};
use crate::replay::format::counted;

pub(super) const MAX_TASKS: u64 = 100_000_000;

/// When a row's tasks come and go.
#[derive(Clone, Copy, Default)]
pub(crate) struct RowTimes {
    pub(crate) arrival: Duration,
    /// `None` for tasks that never leave.
    pub(crate) duration: Option<Duration>,
    /// The longest that the user said it would run.
    pub(crate) limit: Option<Duration>,
    /// From its arrival to its start, when it really ran.
    pub(crate) recorded_wait: Option<Duration>,
}

impl RowTimes {
    /// The arrival and wait of a job in a log. It arrives when it became eligible, since until then
    /// it waited for a dependency, a hold or a date, and no cluster would have started it.
    pub(super) fn of_job(
        submit: Option<Duration>,
        eligible: Option<Duration>,
        start: Option<Duration>,
    ) -> RowTimes {
        let eligible = eligible.map(|time| time.min(start.unwrap_or(time)));
        let arrival = submit.max(eligible);
        RowTimes {
            arrival: arrival.or(start).unwrap_or_default(),
            recorded_wait: start.zip(arrival).map(|(start, arrival)| start.saturating_sub(arrival)),
            ..RowTimes::default()
        }
    }
}

/// Whom a row's tasks are charged to, as positions in [`WorkloadTasks::users`] and [`WorkloadTasks::accounts`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Owner {
    pub(crate) user: Option<usize>,
    pub(crate) account: Option<usize>,
}

/// The names of users, or of accounts. Letter case tells none apart, as in Slurm's accounting.
#[derive(Default)]
pub(crate) struct Roster {
    /// As each was first written.
    pub(crate) names: Vec<String>,
    /// By the name in lower case, and by each spelling that has been met.
    positions: HashMap<String, usize>,
    /// The spellings that differ from the first.
    respelled: BTreeSet<String>,
}

impl Roster {
    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        self.positions.get(&name.to_lowercase()).copied()
    }

    pub(super) fn add(&mut self, name: &str) -> Result<usize> {
        let position = match self.positions.get(name) {
            Some(&position) => position,
            None => {
                let checked = values::name(name)?;
                let position =
                    *self.positions.entry(name.to_lowercase()).or_insert(self.names.len());
                self.names.extend((position == self.names.len()).then(|| checked.clone()));
                *self.positions.entry(checked).or_insert(position)
            }
        };
        if self.names[position] != name {
            self.respelled.insert(name.into());
        }
        Ok(position)
    }
}

/// A row of the task file: identical tasks, each on one node or several.
pub(crate) struct TaskRow {
    pub(crate) batch: NamedCopies,
    /// A position in [`WorkloadTasks::shapes`].
    pub(crate) shape: usize,
    pub(crate) times: RowTimes,
    pub(crate) owner: Owner,
    pub(crate) fails: bool,
}

pub(crate) struct WorkloadTasks {
    pub(crate) rows: Vec<TaskRow>,
    pub(crate) shapes: Vec<TaskShape>,
    pub(crate) jobs: RowJobs,
    pub(crate) users: Roster,
    pub(crate) accounts: Roster,
    pub(crate) kind: TaskKind,
}

/// What the task files are, which decides how they are replayed if no flag says.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TaskKind {
    Pods,
    /// Tasks that are placed as they come, or refused.
    Plain,
    /// Tasks that make sense only if they wait for their turn.
    Queued,
    /// What a batch system ran.
    Log,
    SlurmLog,
}

impl TaskKind {
    pub(crate) fn queues(self) -> bool {
        self >= TaskKind::Queued
    }

    pub(crate) fn is_log(self) -> bool {
        self >= TaskKind::Log
    }
}

impl WorkloadTasks {
    pub(crate) fn count(&self) -> u64 {
        self.rows.iter().map(|row| row.batch.count).sum()
    }

    pub(crate) fn first_arrival(&self) -> Duration {
        self.rows.iter().map(|row| row.times.arrival).min().unwrap_or_default()
    }

    /// How many tasks of each shape some of the rows have.
    pub(crate) fn by_shape<'a>(&self, rows: impl IntoIterator<Item = &'a TaskRow>) -> Vec<u64> {
        let mut tasks = vec![0; self.shapes.len()];
        rows.into_iter().for_each(|row| tasks[row.shape] += row.batch.count);
        tasks
    }
}

/// The shape that each run of cells has been read as, since most rows ask what an earlier one did.
#[derive(Default)]
pub(super) struct ShapeCache {
    shapes: HashMap<Vec<u8>, usize>,
    key: Vec<u8>,
}

impl ShapeCache {
    pub(super) fn get_or<'a>(
        &mut self,
        cells: impl Iterator<Item = &'a str>,
        read: impl FnOnce() -> Result<usize>,
    ) -> Result<usize> {
        self.key.clear();
        for cell in cells {
            self.key.extend_from_slice(cell.as_bytes());
            // No UTF-8 has this byte.
            self.key.push(0xff);
        }
        match self.shapes.get(&self.key) {
            Some(shape) => Ok(*shape),
            None => Ok(*self.shapes.entry(self.key.clone()).or_insert(read()?)),
        }
    }
}

/// How to tell that a row repeats an earlier one. A job that runs over the end of a month, say, is in
/// the dumps of both months. A repeat always has the same name, arrival and start.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Repeats {
    #[default]
    Never,
    /// Names are unique ids, so that is enough.
    Anywhere,
    /// Different tasks may share a name. So a repeat also asks for the same, and either is in another
    /// dump or has the same hash of all its `cells`.
    Elsewhere { dump: Dump, cells: Option<u64> },
}

/// A file, and how many times its header has been repeated.
pub(super) type Dump = (usize, usize);

/// The first row with some name, arrival and start.
struct FirstListing {
    row: usize,
    repeats: Repeats,
    /// Whether no other task of its dump looks the same. Only then may a repeat replace it.
    is_alone: bool,
}

/// Gathers tasks from a reader.
pub(super) struct TaskList<'a> {
    nodes: &'a WorkloadNodes,
    kind: TaskKind,
    spans_nodes: bool,
    /// Whether the only node stands for a whole machine, so that a task's `nodes` plays no part.
    is_pooled: bool,
    pub(super) users: Roster,
    pub(super) accounts: Roster,
    rows: Vec<TaskRow>,
    /// By a hash of what a repeat has in common with it.
    listed: HashMap<u64, FirstListing>,
    hasher: RandomState,
    has_gpu_use: bool,
    count: u64,
    shapes: Vec<TaskShape>,
    /// What each of `shapes` was made from.
    asks: Vec<RowAsk>,
    shape_positions: HashMap<RowAsk, usize>,
    shaper: Shaper<'a>,
    labels: Vec<Arc<AcceptedLabels>>,
    label_ids: HashMap<AcceptedLabels, LabelsId>,
    /// The keys and values of the nodes' labels that have several items, such as `a|b`.
    lists_on_nodes: Vec<(&'a String, &'a String)>,
    /// For each resource that a reader has named, what the nodes call it.
    node_names: HashMap<String, Option<&'a str>>,
    /// Resources and labels that were asked for and play no part, as the nodes lack them.
    uncounted: BTreeSet<String>,
    unbound: BTreeSet<String>,
}

impl<'a> TaskList<'a> {
    /// Charges for `rows` at once, so that a file of too many is refused before it is read.
    pub(super) fn new(
        nodes: &'a WorkloadNodes,
        rows: u64,
        kind: TaskKind,
        reading: &mut ReadContext,
    ) -> Result<TaskList<'a>> {
        reading.budget.charge(rows * MemoryBudget::ROW, || counted(rows, "row") + " of tasks")?;
        let labels = nodes.label_values.iter();
        let labels = labels.flat_map(|(key, values)| values.iter().map(move |value| (key, value)));
        let args = reading.args;
        // A batch system gives a wide job several nodes, and a sizing must not leave it out.
        let is_implied =
            kind.is_log() && args.order.is_none() || args.is_sizing() && kind != TaskKind::Pods;
        let has_several = !nodes.is_one_pool && (nodes.count() > 1 || args.queueing.adds_nodes());
        Ok(TaskList {
            nodes,
            kind,
            spans_nodes: !nodes.is_one_pool && args.span_nodes || is_implied && has_several,
            is_pooled: nodes.count() == 1 && !args.queueing.adds_nodes(),
            users: Roster::default(),
            accounts: Roster::default(),
            listed: HashMap::default(),
            hasher: RandomState::default(),
            has_gpu_use: false,
            rows: Vec::with_capacity(rows as usize),
            count: 0,
            shapes: Vec::new(),
            asks: Vec::new(),
            shape_positions: HashMap::default(),
            shaper: Shaper::new(nodes),
            labels: vec![Arc::default()],
            label_ids: HashMap::from_iter([(AcceptedLabels::new(), LabelsId::default())]),
            lists_on_nodes: labels.filter(|(_, value)| value.contains('|')).collect(),
            node_names: HashMap::default(),
            uncounted: BTreeSet::new(),
            unbound: BTreeSet::new(),
        })
    }

    pub(super) fn rows(&self) -> &[TaskRow] {
        &self.rows
    }

    /// What the nodes call a resource, such as `cores` for `cpu`, if they have it.
    pub(super) fn on_nodes(&mut self, resource: &str) -> Option<&'a str> {
        if let Some(known) = self.node_names.get(resource) {
            return *known;
        }
        let names = || self.nodes.resources.iter().map(String::as_str);
        let same = names().find(|name| *name == resource);
        let found = same.or_else(|| names().find(|name| plain::is_synonym(name, resource)));
        *self.node_names.entry(resource.into()).or_insert(found)
    }

    /// Makes amounts of a log's totals. A log records all that a job had, where a node file may
    /// list only what is scarce, so what the nodes lack is left out unless it `is_needed`.
    pub(super) fn logged_amounts(
        &mut self,
        totals: Vec<(String, Total)>,
        is_needed: impl Fn(&str) -> bool,
    ) -> Result<RowAmounts> {
        let mut amounts = Vec::new();
        for (name, total) in totals.into_iter().filter(|(_, total)| !total.is_zero()) {
            match self.on_nodes(&name) {
                Some(known) => amounts.push((known.into(), total.try_into()?)),
                None if is_needed(&name) => amounts.push((name, total.try_into()?)),
                None => self.leave_uncounted(name),
            }
        }
        Ok(amounts)
    }

    pub(super) fn leave_uncounted(&mut self, resource: String) {
        self.uncounted.insert(resource);
    }

    /// Adds a condition to `labels`, but only if some node has that label.
    pub(super) fn bind_if_labelled(
        &mut self,
        labels: &mut AcceptedLabels,
        key: &str,
        values: Vec<String>,
    ) {
        if values.is_empty() {
            return;
        }
        if self.nodes.label_values.contains_key(key) {
            labels.push((key.into(), values));
        } else {
            self.unbound.insert(key.into());
        }
    }

    pub(super) fn labels(&mut self, labels: AcceptedLabels) -> LabelsId {
        *self.label_ids.entry(labels).or_insert_with_key(|labels| {
            let widened = labels.iter().map(|(key, values)| {
                // A node whose label is `a|b` serves a task that asks for `a`.
                let on_nodes = self.lists_on_nodes.iter().filter(|it| it.0 == key).map(|it| it.1);
                let serves = |value: &&String| {
                    value.split('|').any(|item| values.iter().any(|wanted| wanted == item.trim()))
                };
                let accepted: BTreeSet<_> = on_nodes.filter(serves).chain(values).collect();
                (key.clone(), accepted.into_iter().cloned().collect())
            });
            self.labels.push(Arc::new(widened.collect()));
            LabelsId(self.labels.len() - 1)
        })
    }

    /// The position of what `ask` comes to among the shapes.
    pub(super) fn shape(&mut self, mut ask: RowAsk, reading: &mut ReadContext) -> Result<usize> {
        ensure!(ask.amounts.len() <= MAX_RESOURCES, "over the limit of {MAX_RESOURCES} resources");
        ask.nodes = ask.nodes.max(1);
        ask.amounts.retain(|(_, amount)| !amount.is_zero());
        // A refusal names the first resource that is short, whatever the order in the file.
        ask.amounts.sort_by(|(a, _), (b, _)| (a != GPU, a).cmp(&(b != GPU, b)));
        if let Some(position) = self.shape_positions.get(&ask) {
            return Ok(*position);
        }
        let labels = Arc::clone(&self.labels[ask.labels.0]);
        let served = RowAsk { nodes: if self.is_pooled { 1 } else { ask.nodes }, ..ask.clone() };
        let shape = self.shaper.shape(served, labels, self.spans_nodes, &mut reading.budget)?;
        self.shape_positions.insert(ask.clone(), self.shapes.len());
        self.shapes.push(shape);
        self.asks.push(ask);
        Ok(self.shapes.len() - 1)
    }

    /// The shape of a task that was seen to use that much of its GPU, under `--share-by`.
    pub(super) fn measured(
        &mut self,
        shape: usize,
        used: GpuUse,
        reading: &mut ReadContext,
    ) -> Result<usize> {
        let Some(percent) = used.percent(&reading.args.share_by) else { return Ok(shape) };
        self.has_gpu_use = true;
        let mut ask = RowAsk { is_measured: true, ..self.asks[shape].clone() };
        match ask.amounts.first_mut() {
            Some((name, amount)) if name == GPU && *amount == Amount::from(1) && percent < 100 => {
                *amount = Amount::ratio(percent, 100)?;
                self.shape(ask, reading)
            }
            _ => Ok(shape),
        }
    }

    /// Gives whether the row is new, and no repeat.
    pub(super) fn add(
        &mut self,
        row: TaskRow,
        repeats: Repeats,
        reading: &mut ReadContext,
    ) -> Result<bool> {
        let notes = &mut reading.notes;
        ensure!(row.batch.count <= MAX_TASKS - self.count, "over the limit of 100,000,000 tasks");
        let Some(row) = self.unless_repeated(row, repeats) else {
            notes.tally("row", "repeated a job, which counts once");
            return Ok(false);
        };
        let (ask, nodes) = (&self.asks[row.shape], self.shapes[row.shape].nodes());
        if nodes < ask.nodes {
            notes.tally("row", "of several nodes ran on the only node, as on one pool");
        } else if nodes > ask.nodes && !reading.args.span_nodes {
            notes.tally("row", "asked for more than a node has, and spanned several");
        }
        if ask.is_measured {
            notes.tally("row", "of one GPU took only the share used, for the same time");
        }
        self.count += row.batch.count;
        self.rows.push(row);
        Ok(true)
    }

    /// Of two listings of a job, the one that has seen more of its run is kept.
    fn unless_repeated(&mut self, row: TaskRow, repeats: Repeats) -> Option<TaskRow> {
        let shape = match repeats {
            Repeats::Never => return Some(row),
            Repeats::Anywhere => None,
            Repeats::Elsewhere { .. } => Some(row.shape),
        };
        fn identity(row: &TaskRow) -> impl Hash + Eq {
            let RowTimes { arrival, recorded_wait, .. } = row.times;
            (&row.batch.name, row.batch.count, row.owner.user, arrival, recorded_wait)
        }
        let first = FirstListing { row: self.rows.len(), repeats, is_alone: true };
        let key = self.hasher.hash_one((identity(&row), shape));
        let listed = self.listed.entry(key).or_insert(first);
        let earlier = self.rows.get_mut(listed.row).filter(|it| identity(it) == identity(&row));
        let Some(earlier) = earlier else { return Some(row) };
        if let (Repeats::Elsewhere { dump, cells }, Repeats::Elsewhere { dump: first, .. }) =
            (repeats, listed.repeats)
            && dump == first
            && (cells.is_none() || repeats != listed.repeats)
        {
            listed.is_alone = false;
            return Some(row);
        }
        if listed.is_alone && row.times.duration > earlier.times.duration {
            *earlier = row;
        }
        None
    }

    /// For a log, whose jobs are independent. It gives memory in MiB, and so that is how a node file
    /// with no unit is read.
    pub(super) fn finish_log(mut self, reading: &mut ReadContext) -> Result<WorkloadTasks> {
        if let Some(name) = self.on_nodes(MEMORY)
            && self.shapes.iter().flat_map(TaskShape::amounts).any(|(asked, _)| asked == name)
        {
            reading.units.note_mebibytes(name);
            if reading.units.is_bare(name) {
                reading.notes.add(format!("the nodes' `{name}` has no unit, and is taken as MiB"));
            }
        }
        let jobs = RowJobs::independent(self.rows.len());
        self.finish(jobs, reading)
    }

    pub(super) fn finish(self, jobs: RowJobs, reading: &mut ReadContext) -> Result<WorkloadTasks> {
        let notes = &mut reading.notes;
        if self.rows.is_empty() && self.kind.is_log() && notes.tallied().next().is_some() {
            bail!("no job is left to replay: {}", Vec::from_iter(notes.tallied()).join("; "));
        }
        ensure!(
            self.has_gpu_use || reading.args.share_by.is_empty(),
            "no task has the measures that --share-by needs: a column `gpu_util` or \
             `gpu_memory_used`, or the steps' TRESUsageInTot from sacct"
        );
        if !self.uncounted.is_empty() {
            let names = quoted(&self.uncounted);
            notes.add(format!("not counted, as the node file does not list them: {names}"));
        }
        for key in &self.unbound {
            notes.add(format!("no node has a `{key}`, so a task's own does not restrict it"));
        }
        let TaskList { rows, shapes, kind, users, accounts, .. } = self;
        if !(users.respelled.is_empty() && accounts.respelled.is_empty()) {
            let names = quoted(users.respelled.iter().chain(&accounts.respelled));
            notes.add(format!("taken for the same name in another letter case: {names}"));
        }
        Ok(WorkloadTasks { rows, shapes, jobs, users, accounts, kind })
    }
}
