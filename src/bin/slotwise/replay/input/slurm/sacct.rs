//! The jobs that `sacct` lists.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use slotwise::{Amount, Total};

use super::{MPS, Resources, SHARES};
use crate::replay::input::shape::{AcceptedLabels, LabelsId, RowAmounts, RowAsk, TaskShape};
use crate::replay::input::table::{Dates, Header, InputTable, TableRow};
use crate::replay::input::tasks::{
    Owner, Repeats, RowTimes, ShapeCache, TaskKind, TaskList, TaskRow,
};
use crate::replay::input::values::{self, GpuUse, NamedCopies};
use crate::replay::input::{
    CPU, GPU, MEMORY, MODEL, PARTITION, ReadContext, WorkloadNodes, WorkloadTasks,
};
use crate::times;

// The headings that say the same thing, the best first.
const IDS: &[&str] = &["jobid", "jobidraw"];
const TRES: &[&str] = &["alloctres", "reqtres"];
const CPUS: &[&str] = &["alloccpus", "ncpus", "reqcpus"];
const NODES: &[&str] = &["allocnodes", "nnodes", "reqnodes"];
const USAGE: &[&str] = &["tresusageintot", "tresusageinmax", "tresusageinave"];
const ELAPSED: &[&str] = &["elapsedraw", "elapsed"];
const OTHER_AMOUNTS: &[&str] = &["reqmem", "allocgres", "reqgres"];

const COMMAND: &str = "sacct -aDP -o JobID,Submit,Eligible,Start,Elapsed,Timelimit,AllocTRES";
/// A GPU has this much of `mps` unless the nodes say otherwise.
const MPS_OF_A_GPU: u64 = 100;

pub(super) fn knows(key: &str) -> bool {
    [IDS, TRES, CPUS, NODES, ELAPSED, OTHER_AMOUNTS].iter().any(|keys| keys.contains(&key))
}

pub(crate) fn recognises(header: &Header) -> bool {
    let has = |keys| header.position(keys).is_some();
    // Plain tables borrow `JobID` and `NCPUS` too, and are read with all their columns.
    let is_plain = super::has_plain_heading(header)
        || has(&["cpus", "memory", "duration", "run_time", "runtime"]);
    has(TRES) || (has(IDS) && (has(CPUS) || has(OTHER_AMOUNTS) || has(ELAPSED)) && !is_plain)
}

pub(crate) fn read(
    tables: &[&InputTable],
    nodes: &WorkloadNodes,
    reading: &mut ReadContext,
) -> Result<WorkloadTasks> {
    let lines = tables.iter().map(|table| table.line_count()).sum();
    let list = TaskList::new(nodes, lines, TaskKind::SlurmLog, reading)?;
    let mut log = Log { nodes, list, unstarted: HashSet::new(), unfinished: HashMap::new() };
    tables.iter().try_for_each(|table| log.read(table, reading))?;
    let Log { list, mut unstarted, unfinished, .. } = log;
    for row in list.rows() {
        unstarted.remove(&row.batch.name);
        if unfinished.get(&row.batch.name) == Some(&row.times.duration) {
            reading.notes.tally("job", "had not ended: replayed for the time run so far");
        }
    }
    unstarted.iter().for_each(|_| reading.notes.tally("job", "never started: left out"));
    let tasks = list.finish_log(reading)?;
    let is_of_gpus = |(name, _): (&str, _)| name == GPU || SHARES.contains(&name);
    if !nodes.capacity(GPU).is_zero()
        && !tasks.shapes.iter().flat_map(TaskShape::amounts).any(is_of_gpus)
    {
        let note = "the nodes have GPUs, but no job does; Slurm records them only if \
                    AccountingStorageTRES lists gres/gpu";
        reading.notes.add(note.into());
    }
    Ok(tasks)
}

struct Log<'a> {
    nodes: &'a WorkloadNodes,
    list: TaskList<'a>,
    /// The jobs that some dump shows as waiting, and as running. Another may show the rest.
    unstarted: HashSet<String>,
    unfinished: HashMap<String, Option<Duration>>,
}

/// A job that is held back until its steps have said what it used.
struct ListedJob {
    line: u64,
    row: TaskRow,
    repeats: Repeats,
    used: GpuUse,
}

impl Log<'_> {
    fn read(&mut self, table: &InputTable, reading: &mut ReadContext) -> Result<()> {
        let header = &table.header;
        let columns = SacctColumns::of(header)?;
        let moments = [columns.submit, columns.eligible, columns.start, columns.end];
        let dates = Dates::new(table, moments.into_iter().flatten().collect());
        let (mut rows, mut ids) = (table.slurm_rows(), Ids::default());
        let usage = columns.usage.filter(|_| !reading.args.share_by.is_empty());
        let (mut latest, mut shapes) = (None, ShapeCache::default());
        while let Some(row) = rows.next_row()? {
            if let Some(id) = ids.job_of(&row, &columns) {
                self.add(latest.take(), header, columns.id, reading)?;
                if let Some(times) = self.times(id, columns.run(&row, &dates)?, reading) {
                    let asked = columns.asked().map(|column| row.text(column));
                    let shape = shapes.get_or(asked, || self.shape(&row, &columns, reading))?;
                    latest = Some(self.job(id, &row, &columns, shape, times)?);
                }
            }
            if let Some(job) = &mut latest {
                let used: GpuUse = row.value(usage, super::gpu_use)?.unwrap_or_default();
                job.used = job.used.max(used);
            }
        }
        self.add(latest, header, columns.id, reading)?;
        let file = &header.file;
        ensure!(ids.has_jobs || !ids.has_steps, "{file} lists only steps; `{COMMAND}` lists jobs");
        dates.refuse_serial_dates("format them as dates, and save again")?;
        if columns.submit.or(columns.eligible).is_none() {
            let when = if columns.start.is_some() { "when they started" } else { "all at once" };
            reading.notes.add(format!("{file} has no Submit column, so jobs arrive {when}"));
        }
        if header.position(&["priority"]).is_some() {
            reading.notes.add("ignored `Priority`, which changed as each job waited".into());
        }
        Ok(())
    }

    fn add(
        &mut self,
        job: Option<ListedJob>,
        header: &Header,
        column: usize,
        reading: &mut ReadContext,
    ) -> Result<()> {
        let Some(ListedJob { line, mut row, repeats, used }) = job else { return Ok(()) };
        let at_id = |cause| header.error_at(line, column, cause);
        let is_component = row.batch.name.contains('+');
        row.shape = self.list.measured(row.shape, used, reading).map_err(at_id)?;
        if self.list.add(row, repeats, reading).map_err(at_id)? && is_component {
            reading.notes.tally("component", "of heterogeneous jobs ran as separate jobs");
        }
        Ok(())
    }

    /// `None` for a job that is left out.
    fn times(&mut self, id: &str, run: JobRun, reading: &mut ReadContext) -> Option<RowTimes> {
        match run {
            JobRun::Ended(times) => return Some(times),
            JobRun::Unfinished(times) => {
                let so_far = self.unfinished.entry(id.into()).or_default();
                *so_far = times.duration.max(*so_far);
                return Some(times);
            }
            JobRun::Unstarted => drop(self.unstarted.insert(id.into())),
            JobRun::Untimed => {
                reading.notes.tally("job", "had no Elapsed, nor an End after its Start: left out");
            }
        }
        None
    }

    fn shape(
        &mut self,
        row: &TableRow,
        columns: &SacctColumns,
        reading: &mut ReadContext,
    ) -> Result<usize> {
        let at_id = |cause| row.error(columns.id, cause);
        let Resources { totals, models, nodes, .. } = columns.resources(row)?;
        let nodes = nodes.unwrap_or(1).max(1);
        let amounts = self.amounts(totals, nodes).map_err(at_id)?;
        let labels = labels(row.text(columns.partition), models, self.nodes, &mut self.list);
        let ask = RowAsk { amounts, nodes, labels, ..RowAsk::default() };
        self.list.shape(ask, reading).map_err(at_id)
    }

    fn job(
        &mut self,
        id: &str,
        row: &TableRow,
        columns: &SacctColumns,
        shape: usize,
        times: RowTimes,
    ) -> Result<ListedJob> {
        let batch =
            NamedCopies::one(values::name(id).map_err(|cause| row.error(columns.id, cause))?);
        let owner = Owner {
            user: row.value(columns.user, |name| self.list.users.add(name))?,
            account: row.value(columns.account, |name| self.list.accounts.add(name))?,
        };
        // With no times, a job that was requeued cannot be told from one that is listed twice.
        let repeats = match columns.submit.or(columns.eligible).or(columns.start) {
            Some(_) => Repeats::Anywhere,
            None => Repeats::Elsewhere { dump: (0, 0), cells: Some(row.hash()) },
        };
        let (line, row) = (row.line, TaskRow { batch, shape, times, owner, fails: false });
        Ok(ListedJob { line, row, repeats, used: GpuUse::default() })
    }

    /// Shards and MPS are a part of one GPU on each of the job's nodes.
    fn amounts(&mut self, mut totals: Vec<(String, Total)>, nodes: u64) -> Result<RowAmounts> {
        let is_share = |it: &mut (String, Total)| SHARES.contains(&&*it.0) && !it.1.is_zero();
        let share = totals.extract_if(.., is_share).last();
        totals.retain(|(name, _)| name != GPU || share.is_none());
        let mut amounts = self.list.logged_amounts(totals, |resource| resource == GPU)?;
        if let Some((name, total)) = share {
            let count = total.floor() as u64;
            if self.nodes.capacities.contains(&name) {
                amounts.push((name, Amount::units(count.div_ceil(nodes))));
            } else if name == MPS {
                amounts.push((GPU.into(), Amount::ratio(count, MPS_OF_A_GPU)?));
            } else {
                bail!(
                    "the job has shards, and no node says how many make a GPU; give sinfo's GRES \
                     with them, or a column `capacity:shard`"
                );
            }
        }
        Ok(amounts)
    }
}

/// Tells jobs from their steps, such as `7.batch`, which run inside the job's allocation.
#[derive(Default)]
struct Ids {
    has_jobs: bool,
    has_steps: bool,
    /// Whether some id has had no point. Until one has, `7.0` may be job 7 as a data frame saved it,
    /// and not its step 0.
    are_as_printed: bool,
    latest_job: String,
}

impl Ids {
    /// The id of the job, or `None` for a step.
    fn job_of<'a>(&mut self, row: &TableRow<'a>, columns: &SacctColumns) -> Option<&'a str> {
        let id = row.text(columns.id);
        // A job comes before its steps, which have no partition or user.
        let is_job = |id: &&str| {
            let is_owned = !row.text(columns.partition.or(columns.user)).is_empty();
            !self.are_as_printed && (is_owned || *id != self.latest_job)
        };
        let job = if id.contains('.') { id.strip_suffix(".0").filter(is_job) } else { Some(id) };
        self.are_as_printed |= !id.contains('.');
        self.has_jobs |= job.is_some();
        self.has_steps |= job.is_none();
        job.inspect(|id| (*id).clone_into(&mut self.latest_job))
    }
}

/// How far a job had come when it was listed.
enum JobRun {
    Unstarted,
    Unfinished(RowTimes),
    Ended(RowTimes),
    /// It has no run time. With local times, it may seem to end before it starts as clocks go back.
    Untimed,
}

fn labels(
    partitions: &str,
    models: Vec<String>,
    nodes: &WorkloadNodes,
    list: &mut TaskList,
) -> LabelsId {
    let mut labels = AcceptedLabels::new();
    list.bind_if_labelled(&mut labels, PARTITION, values::list(&partitions.replace(',', "|")));
    // The accounts may spell a type in another letter case than the nodes do.
    let as_on_nodes = |model: String| {
        let on_nodes = nodes.label_values.get(MODEL).into_iter().flatten();
        let mut known = on_nodes.flat_map(|value| value.split('|'));
        known.find(|known| known.eq_ignore_ascii_case(&model)).map_or(model, String::from)
    };
    list.bind_if_labelled(&mut labels, MODEL, models.into_iter().map(as_on_nodes).collect());
    list.labels(labels)
}

struct SacctColumns {
    id: usize,
    user: Option<usize>,
    account: Option<usize>,
    partition: Option<usize>,
    state: Option<usize>,
    node_list: Option<usize>,
    submit: Option<usize>,
    eligible: Option<usize>,
    start: Option<usize>,
    end: Option<usize>,
    elapsed: Option<usize>,
    limit: Option<usize>,
    limit_in_minutes: Option<usize>,
    allocated: Option<usize>,
    requested: Option<usize>,
    cpus: Option<usize>,
    nodes: Option<usize>,
    memory: Option<usize>,
    gres_in_all: Option<usize>,
    gres_per_node: Option<usize>,
    usage: Option<usize>,
}

impl SacctColumns {
    fn of(header: &Header) -> Result<SacctColumns> {
        let one = |key| header.position(&[key]);
        let lacks = |what| header.lacks(format!("{what}; `{COMMAND}` prints all that is needed"));
        let columns = SacctColumns {
            id: header.position(IDS).ok_or_else(|| lacks("JobID, which tells jobs from steps"))?,
            user: header.position(&["user", "uid"]),
            account: one("account"),
            partition: one("partition"),
            state: one("state"),
            node_list: one("nodelist"),
            submit: one("submit"),
            eligible: one("eligible"),
            start: one("start"),
            end: one("end"),
            elapsed: header.position(ELAPSED),
            limit: one("timelimit"),
            limit_in_minutes: one("timelimitraw"),
            allocated: one("alloctres"),
            requested: one("reqtres"),
            cpus: header.position(CPUS),
            nodes: header.position(NODES),
            memory: one("reqmem"),
            gres_in_all: one("allocgres"),
            gres_per_node: one("reqgres"),
            usage: header.position(USAGE),
        };
        if [TRES, CPUS, OTHER_AMOUNTS].iter().all(|keys| header.position(keys).is_none()) {
            return Err(lacks("AllocTRES"));
        }
        if columns.elapsed.is_none() && columns.start.and(columns.end).is_none() {
            return Err(lacks("Elapsed, nor Start and End"));
        }
        Ok(columns)
    }

    /// Those that decide a job's shape.
    fn asked(&self) -> impl Iterator<Item = usize> {
        let counts = [self.cpus, self.nodes, self.memory, self.gres_in_all, self.gres_per_node];
        [self.partition, self.allocated, self.requested].into_iter().chain(counts).flatten()
    }

    fn run(&self, row: &TableRow, dates: &Dates) -> Result<JobRun> {
        let (start, end) = (dates.moment(row, self.start)?, dates.moment(row, self.end)?);
        let elapsed = row.value(self.elapsed, length)?.flatten();
        let elapsed = elapsed.or_else(|| end?.checked_sub(start?));
        let state = row.text(self.state);
        // Slurm may give a start time to a job that was cancelled while it waited.
        let had_nothing = self.allocated.is_some() && row.text(self.allocated).is_empty();
        if (self.start.is_some() && start.is_none())
            || state.eq_ignore_ascii_case("PENDING")
            || row.text(self.node_list).eq_ignore_ascii_case("None assigned")
            || (had_nothing && elapsed.is_none_or(|elapsed| elapsed.is_zero()))
        {
            return Ok(JobRun::Unstarted);
        }
        if elapsed.is_none() {
            return Ok(JobRun::Untimed);
        }
        let (submit, eligible) =
            (dates.moment(row, self.submit)?, dates.moment(row, self.eligible)?);
        let mut times = match (submit.or(eligible).or(start), self.submit.or(self.eligible)) {
            (None, Some(column)) => return Err(row.error(column, "the job has no such time")),
            _ => RowTimes::of_job(submit, eligible, start),
        };
        let minutes = row.value(self.limit_in_minutes, length)?.flatten().map(|it| it * 60);
        times.limit = row.value(self.limit, length)?.flatten().or(minutes);
        times.duration = elapsed;
        let is_running =
            state.eq_ignore_ascii_case("RUNNING") || (self.end.is_some() && end.is_none());
        Ok(if is_running { JobRun::Unfinished(times) } else { JobRun::Ended(times) })
    }

    /// What the job had on all its nodes together.
    fn resources(&self, row: &TableRow) -> Result<Resources> {
        let mut found = row.value(self.allocated, Resources::of_tres)?.unwrap_or_default();
        let mut requested = row.value(self.requested, Resources::of_tres)?.unwrap_or_default();
        // Where Slurm hands out no memory, a job is still recorded as asking for a whole node's.
        let is_allocated = !row.text(self.allocated).is_empty();
        requested.totals.retain(|(name, _)| name != MEMORY || !is_allocated);
        // A job that asked for any GPU is not tied to the type that it happened to get.
        if !requested.devices.is_empty() {
            found.models.clear();
        }
        found.fill_from(requested);
        if found.nodes.is_none() {
            found.nodes = row.value(self.nodes, super::count)?;
        }
        let nodes = found.nodes.unwrap_or(1).max(1);
        if found.get(CPU).is_none() {
            found.add(CPU, "", row.value(self.cpus, super::count)?.unwrap_or(0).into());
        }
        if found.get(MEMORY).is_none() && !is_allocated {
            let cpus = found.get(CPU).unwrap_or_default().floor() as u64;
            let memory = row.value(self.memory, |text| requested_memory(text, cpus, nodes))?;
            found.add(MEMORY, "", memory.unwrap_or_default());
        }
        if found.get(GPU).is_none() {
            let mut per_node =
                row.value(self.gres_per_node, Resources::of_gres)?.unwrap_or_default();
            per_node.totals.iter_mut().for_each(|(_, total)| *total = total.saturating_mul(nodes));
            found.fill_from(row.value(self.gres_in_all, Resources::of_gres)?.unwrap_or_default());
            found.fill_from(per_node);
        }
        Ok(found)
    }
}

/// Slurm before 21.08 ends `ReqMem` with `c` for each CPU or `n` for each node.
fn requested_memory(text: &str, cpus: u64, nodes: u64) -> Result<Total> {
    let times = match text.chars().next_back() {
        Some('c') => cpus,
        Some('n') => nodes,
        Some('?') => return Ok(Total::ZERO),
        _ => return super::size(text),
    };
    ensure!(times > 0, "this is for each CPU, and no column gives the CPUs; add AllocTRES");
    Ok(super::size(&text[..text.len() - 1])?.saturating_mul(times))
}

/// A length of time, in which Slurm means `05:30` as minutes and seconds.
fn length(text: &str) -> Result<Option<Duration>> {
    if values::is_no_time(text) {
        return Ok(None);
    }
    let lacks_hours = text.matches(':').count() == 1 && !text.contains('-');
    times::duration(&if lacks_hours { format!("0:{text}") } else { text.into() }).map(Some)
}
