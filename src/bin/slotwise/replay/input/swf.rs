//! The Standard Workload Format of the Parallel Workloads Archive.
//!
//! A line that starts with `;` is a comment, and may state a fact such as `MaxProcs: 100`. Every
//! other line is a job of 18 numbers, in which -1 means unknown.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use slotwise::Total;

use super::jobs::Jobs;
use super::nodes::NodeList;
use super::shape::Labels;
use super::table::excerpt;
use super::tasks::{Owner, Record, Repeats, TaskKind, TaskList, Times};
use super::values::Batch;
use super::{CPU, MEMORY, Nodes, PARTITION, Reading, Source, Tasks, values};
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

/// The statuses of a line that is one stretch of a job's run. The whole job may have a line too.
const PARTIAL_RUNS: [&str; 3] = ["2", "3", "4"];

pub(super) fn recognises(source: &Source) -> bool {
    let Some((_, first)) = job_lines(source).next() else {
        return fact(source, "MaxProcs").is_some();
    };
    let first = String::from_utf8_lossy(first);
    let is_numbers = first.split_whitespace().all(|field| field.parse::<f64>().is_ok());
    let has_comment = source.bytes.trim_ascii_start().starts_with(b";");
    is_numbers && (has_comment || first.split_whitespace().count() == FIELDS)
}

fn job_lines(source: &Source) -> impl Iterator<Item = (u64, &[u8])> {
    source.lines().filter(|(_, line)| line.trim_ascii().first().is_some_and(|it| *it != b';'))
}

/// The first word of a fact that a comment states.
fn fact(source: &Source, name: &str) -> Option<String> {
    source.lines().find_map(|(_, line)| {
        let comment = str::from_utf8(line.trim_ascii().strip_prefix(b";")?).ok()?;
        let (_, value) =
            comment.split_once(':').filter(|it| it.0.trim().eq_ignore_ascii_case(name))?;
        value.split_whitespace().next().map(String::from)
    })
}

/// The whole machine as one node, since the format does not say which processors a job had. For
/// sizing, which has to add and remove a part of it, it is its `MaxNodes` if those are alike.
pub(super) fn read_machine(source: &Source, reading: &mut Reading) -> Result<Nodes> {
    let file = &source.name;
    let count = |name| values::whole(&fact(source, name)?).ok().filter(|count| *count > 0);
    let processors = count("MaxProcs").or_else(|| count("MaxNodes")).with_context(|| {
        format!("{file} has no line such as `; MaxProcs: 100`; add it, or give --nodes")
    })?;
    let is_cut = |nodes: &u64| reading.options.is_sizing && processors.is_multiple_of(*nodes);
    let count = count("MaxNodes").filter(is_cut).unwrap_or(1);
    let mut list = NodeList::default();
    let hardware = list.hardware(&[(CPU.into(), (processors / count).into())], reading)?;
    list.add(Batch { name: "machine".into(), count }, hardware, Vec::new(), reading)?;
    list.finish(file, reading)
}

pub(super) fn read_jobs(sources: &[Source], nodes: &Nodes, reading: &mut Reading) -> Result<Tasks> {
    let lines = sources.iter().flat_map(job_lines).count() as u64;
    let mut list = TaskList::new(nodes, lines, TaskKind::Log, reading)?;
    // Each log counts from its own start.
    let starts = sources.iter().map(|it| times::duration(&fact(it, "UnixStartTime")?).ok());
    let starts = starts.collect::<Option<Vec<_>>>().unwrap_or(vec![Duration::ZERO; sources.len()]);
    let first = starts.iter().min().copied().unwrap_or_default();
    for (file, (source, start)) in sources.iter().zip(starts).enumerate() {
        let mut stretched = runs_in_stretches(source)?;
        each_job(source, |job| {
            let mut run = job.value(Field::RunTime, times::duration)?;
            if job.is_stretch() {
                run = stretched.remove(job.name());
                if run.is_none() {
                    reading.notes.tally("line", "held a stretch of a job, which runs as one piece");
                    return Ok(());
                }
            }
            let repeats = Repeats::Elsewhere { dump: (file, 0), cells: None };
            let Some(record) = job.record(start - first, run, &mut list, reading)? else {
                reading.notes.tally("job", "had no submit time, run time or processors: left out");
                return Ok(());
            };
            list.add(Record { repeats, ..record }, reading).map(drop)
        })?;
    }
    list.note_logged_memory(reading);
    let jobs = Jobs::independent(list.rows().len());
    list.finish(jobs, reading)
}

fn each_job(source: &Source, mut visit: impl FnMut(JobLine) -> Result<()>) -> Result<()> {
    job_lines(source).try_for_each(|(number, line)| {
        let visited = JobLine::split(&String::from_utf8_lossy(line)).and_then(&mut visit);
        visited.with_context(|| format!("{}, line {number}", source.name))
    })
}

/// The whole run time of each job that has only the lines of its stretches.
fn runs_in_stretches(source: &Source) -> Result<HashMap<String, Duration>> {
    let mut runs = HashMap::<_, Duration>::new();
    each_job(source, |job| {
        if job.is_stretch() {
            let stretch = job.value(Field::RunTime, times::duration)?.unwrap_or_default();
            let run = runs.entry(job.name().to_owned()).or_default();
            *run = times::duration(&(*run + stretch).as_secs_f64().to_string())?;
        }
        Ok(())
    })?;
    if !runs.is_empty() {
        each_job(source, |job| {
            if !job.is_stretch() {
                runs.remove(job.name());
            }
            Ok(())
        })?;
    }
    Ok(runs)
}

struct JobLine<'a>(Vec<&'a str>);

impl<'a> JobLine<'a> {
    fn split(line: &'a str) -> Result<JobLine<'a>> {
        let fields: Vec<&str> = line.split_whitespace().collect();
        ensure!(fields.len() >= FIELDS, "a job has {FIELDS} fields, not {}", fields.len());
        Ok(JobLine(fields))
    }

    /// `None` if it is unknown.
    fn text(&self, field: Field) -> Option<&'a str> {
        Some(self.0[field as usize - 1]).filter(|text| !text.parse().is_ok_and(|n: f64| n < 0.0))
    }

    fn value<T>(&self, field: Field, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        self.text(field).map(parse).transpose().with_context(|| format!("field {}", field as usize))
    }

    fn name(&self) -> &'a str {
        self.0[Field::Job as usize - 1]
    }

    fn is_stretch(&self) -> bool {
        PARTIAL_RUNS.contains(&self.0[Field::Status as usize - 1])
    }

    /// `None` if too little is known of it. `start` is when its log begins.
    fn record(
        &self,
        start: Duration,
        duration: Option<Duration>,
        list: &mut TaskList,
        reading: &mut Reading,
    ) -> Result<Option<Record>> {
        let count = |field| self.value(field, values::whole).map(|it| it.filter(|n| *n > 0));
        let processors = count(Field::RequestedProcessors)?.or(count(Field::AllocatedProcessors)?);
        let arrival = self.value(Field::Submit, times::duration)?;
        let (Some(processors), Some(arrival), Some(_)) = (processors, arrival, duration) else {
            return Ok(None);
        };
        if self.text(Field::PrecedingJob).is_some_and(|job| job != "0") {
            reading.notes.tally("job", "named a preceding job, which plays no part");
        }
        let memory = self.value(Field::KilobytesPerProcessor, |text| {
            let kilobytes: Total =
                text.parse().with_context(|| format!("`{}` is not a size", excerpt(text)))?;
            Ok(sizes::of_bytes(kilobytes.saturating_mul(1024).saturating_mul(processors))?)
        })?;
        let totals =
            vec![(CPU.into(), processors.into()), (MEMORY.into(), memory.unwrap_or_default())];
        let mut labels = Labels::new();
        let partition = self.text(Field::Partition).map(String::from);
        list.bind_if_labelled(&mut labels, PARTITION, partition.into_iter().collect());
        let limit = self.value(Field::RequestedTime, times::duration)?;
        Ok(Some(Record {
            amounts: list.logged_amounts(totals, |resource| resource == CPU)?,
            labels: list.labels(labels),
            times: Times {
                arrival: start + arrival,
                duration,
                limit: limit.filter(|it| *it > Duration::ZERO),
                recorded_wait: self.value(Field::Wait, times::duration)?,
            },
            owner: Owner {
                user: self.value(Field::User, values::name)?,
                account: self.value(Field::Group, values::name)?,
            },
            ..Record::named(values::name(self.name())?)
        }))
    }
}
