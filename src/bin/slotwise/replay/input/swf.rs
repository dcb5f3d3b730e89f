//! The Standard Workload Format of the Parallel Workloads Archive.
//!
//! A line that starts with `;` is a comment, and may state a fact such as `MaxProcs: 100`. Every
//! other line is a job of 18 numbers, in which -1 means unknown.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use slotwise::Total;

use super::jobs::Jobs;
use super::nodes::NodeList;
use super::shape::Labels;
use super::table::excerpt;
use super::tasks::{Owner, Record, TaskList, Times};
use super::values::Batch;
use super::{CPU, MEMORY, Nodes, PARTITION, Reading, Source, Tasks, at_line, values};
use crate::{sizes, times};

const FIELDS: usize = 18;

/// The fields that a replay reads, by their number in the standard.
#[derive(Clone, Copy)]
enum Field {
    Job = 1,
    Submit = 2,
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

/// The statuses of a line that is one stretch of a job which has a line of its own.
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

/// The whole machine as one node, since the format does not say which processors a job had.
pub(super) fn read_machine(source: &Source, reading: &mut Reading) -> Result<Nodes> {
    let file = &source.name;
    let count = |name| values::whole(&fact(source, name)?).ok().filter(|count| *count > 0);
    let processors = count("MaxProcs").or_else(|| count("MaxNodes")).with_context(|| {
        format!("{file} has no line such as `; MaxProcs: 100`; add it, or give --nodes")
    })?;
    let mut list = NodeList::default();
    let hardware = list.hardware(&[(CPU.into(), processors.into())], reading)?;
    list.add(Batch::one("machine".into()), hardware, Vec::new(), reading)?;
    list.finish(file, reading)
}

pub(super) fn read_jobs(source: &Source, nodes: &Nodes, reading: &mut Reading) -> Result<Tasks> {
    let mut list = TaskList::new(nodes, job_lines(source).count() as u64, reading)?;
    for (number, line) in job_lines(source) {
        let line = String::from_utf8_lossy(line);
        let added = JobLine::split(&line).and_then(|job| job.add_to(&mut list, reading));
        at_line(added, source, number)?;
    }
    list.note_logged_size(MEMORY, reading);
    let jobs = Jobs::independent(list.rows().len());
    Ok(list.finish(jobs, true, reading))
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

    fn add_to(&self, list: &mut TaskList, reading: &mut Reading) -> Result<()> {
        if self.text(Field::Status).is_some_and(|status| PARTIAL_RUNS.contains(&status)) {
            reading.notes.tally("line", "held only a stretch of a job's run: left out");
            return Ok(());
        }
        let count = |field| self.value(field, values::whole).map(|it| it.filter(|n| *n > 0));
        let processors = count(Field::RequestedProcessors)?.or(count(Field::AllocatedProcessors)?);
        let arrival = self.value(Field::Submit, times::duration)?;
        let duration = self.value(Field::RunTime, times::duration)?;
        let (Some(processors), Some(arrival), Some(_)) = (processors, arrival, duration) else {
            reading.notes.tally("job", "had no submit time, run time or processors: left out");
            return Ok(());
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
        let record = Record {
            amounts: list.logged_amounts(totals, |resource| resource == CPU)?,
            labels: list.labels(labels),
            times: Times { arrival, duration, limit: limit.filter(|it| *it > Duration::ZERO) },
            owner: Owner {
                user: self.value(Field::User, values::name)?,
                account: self.value(Field::Group, values::name)?,
            },
            ..Record::named(values::name(self.0[Field::Job as usize - 1])?)
        };
        list.add(record, reading)
    }
}
