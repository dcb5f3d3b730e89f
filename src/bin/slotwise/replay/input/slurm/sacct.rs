//! The jobs that `sacct` lists.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use slotwise::Total;

use super::Resources;
use crate::replay::input::jobs::Jobs;
use crate::replay::input::shape::Labels;
use crate::replay::input::table::{Dates, Header, Row, Table};
use crate::replay::input::tasks::{LabelsId, Owner, Record, TaskList, Times};
use crate::replay::input::{CPU, GPU, MEMORY, MODEL, Nodes, PARTITION, Reading, Tasks, values};
use crate::times;

// The headings that say the same thing, the best first.
const IDS: &[&str] = &["jobid", "jobidraw"];
const TRES: &[&str] = &["alloctres", "reqtres"];
const CPUS: &[&str] = &["alloccpus", "ncpus", "reqcpus"];
const NODES: &[&str] = &["allocnodes", "nnodes", "reqnodes"];
const ARRIVALS: &[&str] = &["submit", "eligible", "start"];
const ELAPSED: &[&str] = &["elapsedraw", "elapsed"];
const OTHER_AMOUNTS: &[&str] = &["reqmem", "allocgres", "reqgres"];

const COMMAND: &str = "sacct -aP -o JobID,Submit,Start,Elapsed,AllocTRES";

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

pub(crate) fn read(table: &Table, nodes: &Nodes, reading: &mut Reading) -> Result<Tasks> {
    let header = &table.header;
    let columns = Columns::of(header)?;
    let moments = [columns.arrival, columns.start, columns.end];
    let dates = Dates::new(table, moments.into_iter().flatten().collect());
    let mut list = TaskList::new(nodes, table.line_count(), reading)?;
    let mut rows = table.slurm_rows();
    while let Some(row) = rows.next_row()? {
        // A step, such as `7.batch`, runs inside its job's allocation.
        if row.text(columns.id).contains('.') {
            continue;
        }
        let Some(times) = columns.times(&row, &dates, reading)? else {
            reading.notes.tally("job", "never started: left out");
            continue;
        };
        if row.text(columns.id).contains('+') {
            reading.notes.tally("component", "of heterogeneous jobs ran as separate jobs");
        }
        let Resources { totals, models, nodes: node_count } = columns.resources(&row)?;
        let at_id = |cause| row.error(columns.id, format!("{cause:#}"));
        let record = Record {
            nodes: node_count.unwrap_or(1),
            amounts: list.logged_amounts(totals, |resource| resource == GPU).map_err(at_id)?,
            labels: labels(row.text(columns.partition), models, nodes, &mut list),
            times,
            owner: Owner::read(&row, columns.user, columns.account)?,
            ..Record::named(row.value(columns.id, values::name)?.unwrap_or_default())
        };
        list.add(record, reading).map_err(at_id)?;
    }
    list.note_logged_size(MEMORY, reading);
    dates.warn_of_serial_dates(&mut reading.notes);
    let file = &header.file;
    if header.position(&ARRIVALS[..2]).is_none() {
        let when = if columns.start.is_some() { "when they started" } else { "all at once" };
        reading.notes.add(format!("{file} has no Submit column, so jobs arrive {when}"));
    }
    if header.position(&["priority"]).is_some() {
        reading.notes.add(format!("{file}: ignored `Priority`, which changed as each job waited"));
    }
    let jobs = Jobs::independent(list.rows().len());
    Ok(list.finish(jobs, true, reading))
}

fn labels(partitions: &str, models: Vec<String>, nodes: &Nodes, list: &mut TaskList) -> LabelsId {
    let mut labels = Labels::new();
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

struct Columns {
    id: usize,
    user: Option<usize>,
    account: Option<usize>,
    partition: Option<usize>,
    state: Option<usize>,
    node_list: Option<usize>,
    arrival: Option<usize>,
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
}

impl Columns {
    fn of(header: &Header) -> Result<Columns> {
        let one = |key| header.position(&[key]);
        let lacks = |what| header.lacks(format!("{what}; `{COMMAND}` prints all that is needed"));
        let columns = Columns {
            id: header.position(IDS).ok_or_else(|| lacks("JobID, which tells jobs from steps"))?,
            user: header.position(&["user", "uid"]),
            account: one("account"),
            partition: one("partition"),
            state: one("state"),
            node_list: one("nodelist"),
            arrival: header.position(ARRIVALS),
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
        };
        if [TRES, CPUS, OTHER_AMOUNTS].iter().all(|keys| header.position(keys).is_none()) {
            return Err(lacks("AllocTRES"));
        }
        if columns.elapsed.is_none() && columns.start.and(columns.end).is_none() {
            return Err(lacks("Elapsed, nor Start and End"));
        }
        Ok(columns)
    }

    /// `None` for a job that never started.
    fn times(&self, row: &Row, dates: &Dates, reading: &mut Reading) -> Result<Option<Times>> {
        let (start, end) = (dates.moment(row, self.start)?, dates.moment(row, self.end)?);
        let elapsed = match (row.value(self.elapsed, length)?.flatten(), start.zip(end)) {
            (None, Some((start, end))) => row.value(self.end, |_| {
                end.checked_sub(start).context("the job ends before it starts")
            })?,
            (elapsed, _) => elapsed,
        };
        let state = row.text(self.state).to_uppercase();
        // A job that is cancelled in the queue may be given a start all the same.
        let had_nothing = self.allocated.is_some() && row.text(self.allocated).is_empty();
        if (self.start.is_some() && start.is_none())
            || state == "PENDING"
            || row.text(self.node_list).eq_ignore_ascii_case("None assigned")
            || (had_nothing && elapsed.is_none_or(|elapsed| elapsed.is_zero()))
        {
            return Ok(None);
        }
        if elapsed.is_none() {
            reading.notes.tally("job", "had no Elapsed or End: replayed as never ending");
        } else if state == "RUNNING" || (self.end.is_some() && end.is_none()) {
            reading.notes.tally("job", "had not ended: replayed for the time run so far");
        }
        let arrival = match (dates.moment(row, self.arrival)?.or(start), self.arrival) {
            (None, Some(column)) => return Err(row.error(column, "the job has no such time")),
            (arrival, _) => arrival.unwrap_or_default(),
        };
        let minutes = row.value(self.limit_in_minutes, length)?.flatten().map(|it| it * 60);
        let limit = row.value(self.limit, length)?.flatten().or(minutes);
        Ok(Some(Times { arrival, duration: elapsed, limit }))
    }

    /// What the job had on all its nodes together.
    fn resources(&self, row: &Row) -> Result<Resources> {
        let mut found = row.value(self.allocated, Resources::of_tres)?.unwrap_or_default();
        let requested = row.value(self.requested, Resources::of_tres)?.unwrap_or_default();
        // A job that asked for any GPU is not tied to the type that it happened to get.
        if requested.get(GPU).is_some() {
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
        if found.get(MEMORY).is_none() {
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
