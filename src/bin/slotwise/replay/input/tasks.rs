//! The tasks of a workload, whatever file they come from.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, Hash, RandomState};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use slotwise::{Amount, Total};

use super::jobs::Jobs;
use super::nodes::MAX_RESOURCES;
use super::shape::{Amounts, Labels, Shape, Shaper, Wish};
use super::sharing::GpuUse;
use super::table::Row;
use super::values::Batch;
use super::{Budget, GPU, MEMORY, Nodes, Reading, plain, quoted, values};
use crate::replay::format::counted;

pub(super) const MAX_TASKS: u64 = 100_000_000;

/// When a row's tasks come and go.
#[derive(Clone, Copy, Default)]
pub(crate) struct Times {
    pub(crate) arrival: Duration,
    /// `None` for tasks that never leave.
    pub(crate) duration: Option<Duration>,
    /// The longest that the user said it would run.
    pub(crate) limit: Option<Duration>,
    /// From its arrival to its start, when it really ran.
    pub(crate) recorded_wait: Option<Duration>,
}

impl Times {
    /// The arrival and wait of a job in a log. It arrives when it became eligible, since until then
    /// it waited for a dependency, a hold or a date, and no cluster would have started it.
    pub(super) fn of_job(
        submit: Option<Duration>,
        eligible: Option<Duration>,
        start: Option<Duration>,
    ) -> Times {
        let eligible = eligible.map(|time| time.min(start.unwrap_or(time)));
        let arrival = submit.max(eligible);
        Times {
            arrival: arrival.or(start).unwrap_or_default(),
            recorded_wait: start.zip(arrival).map(|(start, arrival)| start.saturating_sub(arrival)),
            ..Times::default()
        }
    }
}

/// Whom a row's tasks are charged to.
#[derive(Default)]
pub(crate) struct Owner {
    pub(crate) user: Option<String>,
    pub(crate) account: Option<String>,
}

impl Owner {
    pub(super) fn read(row: &Row, user: Option<usize>, account: Option<usize>) -> Result<Owner> {
        Ok(Owner {
            user: row.value(user, values::name)?,
            account: row.value(account, values::name)?,
        })
    }
}

/// A row of the task file: identical tasks, each on one node or several.
pub(crate) struct TaskRow {
    pub(crate) batch: Batch,
    /// A position in [`Tasks::shapes`].
    pub(crate) shape: usize,
    pub(crate) times: Times,
    pub(crate) owner: Owner,
    pub(crate) fails: bool,
}

pub(crate) struct Tasks {
    pub(crate) rows: Vec<TaskRow>,
    pub(crate) shapes: Vec<Shape>,
    pub(crate) jobs: Jobs,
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

impl Tasks {
    pub(crate) fn count(&self) -> u64 {
        self.rows.iter().map(|row| row.batch.count).sum()
    }

    /// How many tasks of each shape some of the rows have.
    pub(crate) fn by_shape<'a>(&self, rows: impl IntoIterator<Item = &'a TaskRow>) -> Vec<u64> {
        let mut tasks = vec![0; self.shapes.len()];
        rows.into_iter().for_each(|row| tasks[row.shape] += row.batch.count);
        tasks
    }
}

/// Labels that a [`TaskList`] has taken in. The default restricts nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct LabelsId(usize);

/// A row as a reader finds it.
pub(super) struct Record {
    pub(super) batch: Batch,
    /// That one task runs on.
    pub(super) nodes: u64,
    /// For all those nodes together.
    pub(super) amounts: Amounts,
    /// The most groups of devices that it may use on a node; 0 for any number.
    pub(super) max_groups: u32,
    pub(super) labels: LabelsId,
    pub(super) times: Times,
    pub(super) owner: Owner,
    pub(super) fails: bool,
    pub(super) gpu_use: GpuUse,
    pub(super) repeats: Repeats,
}

impl Record {
    /// One task on one node, which asks for nothing.
    pub(super) fn named(name: String) -> Record {
        let (amounts, max_groups, labels, times, owner, fails, gpu_use, repeats) =
            Default::default();
        let batch = Batch::one(name);
        Record {
            batch,
            nodes: 1,
            amounts,
            max_groups,
            labels,
            times,
            owner,
            fails,
            gpu_use,
            repeats,
        }
    }
}

/// When a row is a job that has been listed before, as one that runs over the end of a month is in
/// the dumps of both months. In every case the two have one name, arrival and start.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Repeats {
    #[default]
    Never,
    /// Its name is an id.
    Anywhere,
    /// One dump may list several tasks under a name. So the earlier row asks for the same, and is
    /// in another dump or has the same `cells`, which is a hash of them.
    Elsewhere { dump: Dump, cells: Option<u64> },
}

/// A file, and how many times its header has been repeated.
pub(super) type Dump = (usize, usize);

/// The first row with some name, arrival and start.
struct Listed {
    row: usize,
    repeats: Repeats,
    /// Whether its dump has no other, so that a repeat can only be of this one.
    is_alone: bool,
}

/// Gathers tasks from a reader.
pub(super) struct TaskList<'a> {
    nodes: &'a Nodes,
    kind: TaskKind,
    spans_nodes: bool,
    rows: Vec<TaskRow>,
    /// By a hash of what a repeat has in common with it.
    listed: HashMap<u64, Listed>,
    hasher: RandomState,
    has_gpu_use: bool,
    count: u64,
    shapes: Vec<Shape>,
    shape_positions: HashMap<(Wish, LabelsId), usize>,
    shaper: Shaper<'a>,
    labels: Vec<Rc<Labels>>,
    label_ids: HashMap<Labels, LabelsId>,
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
        nodes: &'a Nodes,
        rows: u64,
        kind: TaskKind,
        reading: &mut Reading,
    ) -> Result<TaskList<'a>> {
        reading.budget.charge(rows * Budget::ROW, || counted(rows, "row") + " of tasks")?;
        let labels = nodes.label_values.iter();
        let labels = labels.flat_map(|(key, values)| values.iter().map(move |value| (key, value)));
        let options = reading.options;
        // A batch system gives a wide job several nodes, and a sizing must not leave it out.
        let is_implied =
            kind.is_log() && !options.has_order || options.is_sizing && kind != TaskKind::Pods;
        let has_several = nodes.count() > 1 || options.adds_nodes;
        Ok(TaskList {
            nodes,
            kind,
            spans_nodes: options.spans_nodes || is_implied && has_several,
            listed: HashMap::new(),
            hasher: RandomState::new(),
            has_gpu_use: false,
            rows: Vec::new(),
            count: 0,
            shapes: Vec::new(),
            shape_positions: HashMap::new(),
            shaper: Shaper::new(nodes),
            labels: vec![Rc::default()],
            label_ids: HashMap::from([(Labels::new(), LabelsId::default())]),
            lists_on_nodes: labels.filter(|(_, value)| value.contains('|')).collect(),
            node_names: HashMap::new(),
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
    ) -> Result<Amounts> {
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

    /// For a log that gives sizes of memory, which the node file may give with no unit.
    pub(super) fn note_logged_memory(&mut self, reading: &mut Reading) {
        let Some(name) = self.on_nodes(MEMORY) else { return };
        if self.shapes.iter().flat_map(Shape::amounts).any(|(asked, _)| asked == name) {
            reading.units.note_mebibytes(name);
            if reading.units.is_bare(name) {
                reading.notes.add(format!("the nodes' `{name}` has no unit, and is taken as MiB"));
            }
        }
    }

    /// Adds a condition to `labels`, but only if some node has that label.
    pub(super) fn bind_if_labelled(&mut self, labels: &mut Labels, key: &str, values: Vec<String>) {
        if values.is_empty() {
            return;
        }
        if self.nodes.label_values.contains_key(key) {
            labels.push((key.into(), values));
        } else if !self.unbound.contains(key) {
            self.unbound.insert(key.into());
        }
    }

    pub(super) fn labels(&mut self, labels: Labels) -> LabelsId {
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
            self.labels.push(Rc::new(widened.collect()));
            LabelsId(self.labels.len() - 1)
        })
    }

    /// Gives whether the record is a new row, and no repeat.
    pub(super) fn add(&mut self, record: Record, reading: &mut Reading) -> Result<bool> {
        let Record { batch, mut nodes, mut amounts, max_groups, labels, times, owner, .. } = record;
        ensure!(batch.count <= MAX_TASKS - self.count, "over the limit of 100,000,000 tasks");
        ensure!(amounts.len() <= MAX_RESOURCES, "over the limit of {MAX_RESOURCES} resources");
        let is_pooled = nodes > 1 && self.nodes.count() == 1 && !reading.options.adds_nodes;
        nodes = if is_pooled { 1 } else { nodes.max(1) };
        amounts.retain(|(_, amount)| !amount.is_zero());
        // A refusal names the first resource that is short, whatever the order in the file.
        amounts.sort_by(|(a, _), (b, _)| (a != GPU, a).cmp(&(b != GPU, b)));
        let whole_gpu = amounts.first_mut().filter(|it| it.0 == GPU && it.1 == Amount::from(1));
        let percent = record.gpu_use.percent(reading.options.share_by);
        self.has_gpu_use |= percent.is_some();
        let shared = whole_gpu.zip(percent.filter(|percent| *percent < 100));
        let is_shared = shared.is_some();
        if let Some(((_, amount), percent)) = shared {
            *amount = Amount::ratio(percent, 100)?;
        }

        let wish = Wish { amounts, nodes, max_groups, spans_nodes: self.spans_nodes };
        let shape = self.shape(wish, labels, reading)?;
        let row = TaskRow { batch, shape, times, owner, fails: record.fails };
        let Some(row) = self.unless_repeated(row, record.repeats) else {
            reading.notes.tally("row", "repeated a job, which counts once");
            return Ok(false);
        };
        if is_pooled {
            reading.notes.tally("row", "of several nodes ran on the only node, as on one pool");
        }
        if self.shapes[shape].nodes() > nodes && !reading.options.spans_nodes {
            reading.notes.tally("row", "asked for more than a node has, and spanned several");
        }
        if is_shared {
            reading.notes.tally("row", "of one GPU took only the share used, for the same time");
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
            let Times { arrival, recorded_wait, .. } = row.times;
            (&row.batch.name, row.batch.count, &row.owner.user, arrival, recorded_wait)
        }
        let first = Listed { row: self.rows.len(), repeats, is_alone: true };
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

    fn shape(&mut self, wish: Wish, id: LabelsId, reading: &mut Reading) -> Result<usize> {
        let key = (wish, id);
        if let Some(position) = self.shape_positions.get(&key) {
            return Ok(*position);
        }
        let labels = Rc::clone(&self.labels[id.0]);
        self.shapes.push(self.shaper.shape(key.0.clone(), labels, &mut reading.budget)?);
        self.shape_positions.insert(key, self.shapes.len() - 1);
        Ok(self.shapes.len() - 1)
    }

    pub(super) fn finish(self, jobs: Jobs, reading: &mut Reading) -> Result<Tasks> {
        let notes = &mut reading.notes;
        if self.rows.is_empty() && self.kind.is_log() && notes.tallied().next().is_some() {
            bail!("no job is left to replay: {}", Vec::from_iter(notes.tallied()).join("; "));
        }
        ensure!(
            self.has_gpu_use || reading.options.share_by.is_empty(),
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
        Ok(Tasks { rows: self.rows, shapes: self.shapes, jobs, kind: self.kind })
    }
}
