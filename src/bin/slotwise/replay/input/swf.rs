//! The Standard Workload Format of the Parallel Workloads Archive.
//!
//! A line that starts with `;` is a comment, and may state a fact such as `MaxProcs: 100`. Every
//! other line is a job of 18 numbers, in which -1 means unknown.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use slotwise::Total;

use super::nodes::{Devices, NodeList};
use super::shape::{AcceptedLabels, RowAsk};
use super::table::excerpt;
use super::tasks::{Owner, Repeats, RowTimes, ShapeCache, TaskKind, TaskList, TaskRow};
use super::values::NamedCopies;
use super::{
    CPU, MEMORY, PARTITION, ReadContext, WorkloadFile, WorkloadNodes, WorkloadTasks, values,
};
use crate::{sizes, times};

const FIELDS: usize = 18;

/// The fields that a replay reads, by their number in the standard.
#[derive(Clone, Copy)]
enum Field {
    Job = 1,
    Submit = 2,
    Wait = 3,
    RunTime = 4,
    AllocatedProcessors = 5,
    RequestedProcessors = 8,
    RequestedTime = 9,
    KilobytesPerProcessor = 10,
    Status = 11,
    User = 12,
    Group = 13,
    Partition = 16,
    PrecedingJob = 17,
}

/// Those that decide a job's shape.
const SHAPE_FIELDS: [Field; 4] = [
    Field::AllocatedProcessors,
    Field::RequestedProcessors,
    Field::KilobytesPerProcessor,
    Field::Partition,
];

/// The statuses of a line that is one stretch of a job's run. The whole job may have a line too.
const PARTIAL_RUNS: [&str; 3] = ["2", "3", "4"];

pub(super) fn recognises(source: &WorkloadFile) -> bool {
    let Some((_, first)) = job_lines(source).next() else {
        return fact(source, "MaxProcs").is_some();
    };
    let first = String::from_utf8_lossy(first);
    let is_numbers = first.split_whitespace().all(|field| field.parse::<f64>().is_ok());
    let has_comment = source.bytes.trim_ascii_start().starts_with(b";");
    is_numbers && (has_comment || first.split_whitespace().count() == FIELDS)
}

fn job_lines(source: &WorkloadFile) -> impl Iterator<Item = (u64, &[u8])> {
    source.lines().filter(|(_, line)| line.trim_ascii().first().is_some_and(|it| *it != b';'))
}

/// The first word of a fact that a comment states.
fn fact(source: &WorkloadFile, name: &str) -> Option<String> {
    source.lines().find_map(|(_, line)| {
        let comment = str::from_utf8(line.trim_ascii().strip_prefix(b";")?).ok()?;
        let (_, value) =
            comment.split_once(':').filter(|it| it.0.trim().eq_ignore_ascii_case(name))?;
        value.split_whitespace().next().map(String::from)
    })
}

/// The machine is one pool, since the format does not say which processors a job had. Sizing adds
/// and removes one of its `MaxNodes` at a time if those are alike, and else one processor.
pub(super) fn read_machine(
    source: &WorkloadFile,
    reading: &mut ReadContext,
) -> Result<WorkloadNodes> {
    let file = &source.name;
    let count = |name| values::whole(&fact(source, name)?).ok().filter(|count| *count > 0);
    let processors = count("MaxProcs").or_else(|| count("MaxNodes")).with_context(|| {
        format!("{file} has no line such as `; MaxProcs: 100`; add it, or give --nodes")
    })?;
    let is_sizing = reading.args.is_sizing();
    let nodes = count("MaxNodes").filter(|nodes| processors.is_multiple_of(*nodes));
    let count = if is_sizing { nodes.unwrap_or(processors) } else { 1 };
    let mut list = NodeList::default();
    let hardware =
        list.hardware(&[(CPU.into(), (processors / count).into())], Devices::default(), reading)?;
    list.add(NamedCopies { name: "machine".into(), count }, hardware, Vec::new(), reading)?;
    Ok(WorkloadNodes { is_one_pool: is_sizing, ..list.finish(file, reading)? })
}

pub(super) fn read_jobs(
    sources: &[WorkloadFile],
    nodes: &WorkloadNodes,
    reading: &mut ReadContext,
) -> Result<WorkloadTasks> {
    let lines = sources.iter().flat_map(job_lines).count() as u64;
    let mut list = TaskList::new(nodes, lines, TaskKind::Log, reading)?;
    // Each log counts from its own start.
    let starts = sources.iter().map(|it| times::duration(&fact(it, "UnixStartTime")?).ok());
    let starts = starts.collect::<Option<Vec<_>>>().unwrap_or(vec![Duration::ZERO; sources.len()]);
    let first = starts.iter().min().copied().unwrap_or_default();
    for (file, (source, start)) in sources.iter().zip(starts).enumerate() {
        let repeats = match sources.len() {
            1 => Repeats::Never,
            _ => Repeats::Elsewhere { dump: (file, 0), cells: None },
        };
        let (start, shapes) = (start - first, ShapeCache::default());
        SwfLog { start, repeats, shapes, list: &mut list, reading }.read(source)?;
    }
    list.finish_log(reading)
}

/// One file, as it is read.
struct SwfLog<'a, 'n, 'o> {
    /// When it begins, after the earliest file.
    start: Duration,
    repeats: Repeats,
    shapes: ShapeCache,
    list: &'a mut TaskList<'n>,
    reading: &'a mut ReadContext<'o>,
}

impl SwfLog<'_, '_, '_> {
    fn read(&mut self, source: &WorkloadFile) -> Result<()> {
        let at = |number| move || format!("{}, line {number}", source.name);
        let first_row = self.list.rows().len();
        // The first line of each job that ran in stretches, and their run times together.
        let (mut stretched, mut totals) = (Vec::new(), HashMap::new());
        for (number, line) in job_lines(source) {
            let mut read = || {
                let job = JobLine::split(line)?;
                let run = job.value(Field::RunTime, times::duration)?;
                if !job.is_stretch() {
                    return self.add(&job, run);
                }
                let notes = &mut self.reading.notes;
                notes.tally("line", "held a stretch of a job, which runs as one piece");
                let total: &mut Duration = totals.entry(job.name()).or_insert_with(|| {
                    stretched.push((number, job));
                    Duration::ZERO
                });
                *total =
                    times::duration(&(*total + run.unwrap_or_default()).as_secs_f64().to_string())?;
                Ok(())
            };
            read().with_context(at(number))?;
        }
        if !stretched.is_empty() {
            let rows = self.list.rows()[first_row..].iter();
            let whole: HashSet<_> = rows.map(|row| row.batch.name.as_str()).collect();
            stretched.retain(|(_, job)| !whole.contains(job.name()));
        }
        stretched.into_iter().try_for_each(|(number, job)| {
            self.add(&job, Some(totals[job.name()])).with_context(at(number))
        })
    }

    fn add(&mut self, job: &JobLine, duration: Option<Duration>) -> Result<()> {
        let SwfLog { list, reading, .. } = self;
        let count = |field| job.value(field, values::whole).map(|it| it.filter(|n| *n > 0));
        let processors = count(Field::RequestedProcessors)?.or(count(Field::AllocatedProcessors)?);
        let arrival = job.value(Field::Submit, times::duration)?;
        let (Some(processors), Some(arrival), Some(_)) = (processors, arrival, duration) else {
            reading.notes.tally("job", "had no submit time, run time or processors: left out");
            return Ok(());
        };
        if job.text(Field::PrecedingJob).is_some_and(|job| job != "0") {
            reading.notes.tally("job", "named a preceding job, which plays no part");
        }
        let asked = SHAPE_FIELDS.into_iter().map(|field| job.cell(field));
        let shape = self.shapes.get_or(asked, || job.shape(processors, list, reading))?;
        let limit = job.value(Field::RequestedTime, times::duration)?.filter(|it| !it.is_zero());
        let recorded_wait = job.value(Field::Wait, times::duration)?;
        let row = TaskRow {
            batch: NamedCopies::one(values::name(job.name())?),
            shape,
            times: RowTimes { arrival: self.start + arrival, duration, limit, recorded_wait },
            owner: Owner {
                user: job.value(Field::User, |name| list.users.add(name))?,
                account: job.value(Field::Group, |name| list.accounts.add(name))?,
            },
            fails: false,
        };
        list.add(row, self.repeats, reading).map(drop)
    }
}

#[derive(Clone, Copy)]
struct JobLine<'a>([&'a str; FIELDS]);

impl<'a> JobLine<'a> {
    fn split(line: &'a [u8]) -> Result<JobLine<'a>> {
        let words =
            str::from_utf8(line).context("this is not UTF-8 text")?.split_ascii_whitespace();
        let mut fields = [""; FIELDS];
        let found = fields.iter_mut().zip(words).map(|(field, word)| *field = word).count();
        ensure!(found == FIELDS, "a job has {FIELDS} fields, not {found}");
        Ok(JobLine(fields))
    }

    fn cell(&self, field: Field) -> &'a str {
        self.0[field as usize - 1]
    }

    /// `None` if it is unknown.
    fn text(&self, field: Field) -> Option<&'a str> {
        let is_negative = |text: &str| text.starts_with('-') && text.parse::<f64>().is_ok();
        Some(self.cell(field)).filter(|text| !is_negative(text))
    }

    fn value<T>(&self, field: Field, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.text(field).map(parse).transpose().with_context(|| format!("field {}", field as usize))
    }

    fn name(&self) -> &'a str {
        self.cell(Field::Job)
    }

    fn is_stretch(&self) -> bool {
        PARTIAL_RUNS.contains(&self.cell(Field::Status))
    }

    fn shape(
        &self,
        processors: u64,
        list: &mut TaskList,
        reading: &mut ReadContext,
    ) -> Result<usize> {
        let memory = self.value(Field::KilobytesPerProcessor, |text| {
            let kilobytes: Total =
                text.parse().with_context(|| format!("`{}` is not a size", excerpt(text)))?;
            Ok(sizes::of_bytes(kilobytes.saturating_mul(1024).saturating_mul(processors))?)
        })?;
        let totals =
            vec![(CPU.into(), processors.into()), (MEMORY.into(), memory.unwrap_or_default())];
        let mut labels = AcceptedLabels::new();
        let partition = self.text(Field::Partition).map(String::from);
        list.bind_if_labelled(&mut labels, PARTITION, partition.into_iter().collect());
        let amounts = list.logged_amounts(totals, |resource| resource == CPU)?;
        let labels = list.labels(labels);
        list.shape(RowAsk { amounts, labels, ..RowAsk::default() }, reading)
    }
}
