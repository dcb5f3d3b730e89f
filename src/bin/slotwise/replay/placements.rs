//! What each task held, where and when, and the `--placements` file that lists it.

use std::borrow::Cow;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use slotwise::Total;
use slotwise::cluster::{Cluster, Placement, PlacementId};

use super::input::GPU;
use super::output::Output;
use crate::text::printable;

/// How much of a resource a task holds on all its nodes.
pub(super) fn held(cluster: &Cluster, placed: &[PlacementId], resource: &str) -> Result<Total> {
    placed.iter().map(|id| Ok(cluster.placement(*id)?.grant().held(resource))).sum()
}

/// Where and when a task last ran. The default is that of one that never did.
#[derive(Clone, Default)]
pub(super) struct Stay {
    /// One for each of its nodes.
    seats: Vec<Seat>,
    start: Option<Duration>,
    pub(super) end: Option<Duration>,
}

#[derive(Clone, Default)]
struct Seat {
    node: String,
    gpus: String,
}

impl Stay {
    /// Of a task that starts now, on the task file's clock.
    pub(super) fn begin(now: Duration, placed: &[PlacementId], cluster: &Cluster) -> Result<Stay> {
        let seats = placed.iter().map(|id| Ok(Seat::of(cluster.placement(*id)?)));
        Ok(Stay { seats: seats.collect::<Result<_>>()?, start: Some(now), end: None })
    }
}

impl Seat {
    fn of(placement: Placement) -> Seat {
        let grant = placement.grant();
        let partitions = grant.partitions(GPU);
        let mut gpus: Vec<String> = partitions
            .map(|(gpu, partition)| format!("{gpu}:{}@{}", partition.profile(), partition.start()))
            .collect();
        if gpus.is_empty() {
            gpus.extend(grant.addresses(GPU).map(String::from));
        }
        Seat { node: placement.node().into(), gpus: gpus.join("|") }
    }
}

pub(super) struct Placements {
    writer: csv::Writer<Output>,
    has_times: bool,
    arrivals: u64,
}

impl Placements {
    pub(super) fn create(path: &Path, has_times: bool) -> Result<Placements> {
        let writer = csv::Writer::from_writer(Output::create(path)?);
        let mut placements = Placements { writer, has_times, arrivals: 0 };
        placements.write(["arrival", "task", "node", "gpus"], &["submit", "start", "end"])?;
        Ok(placements)
    }

    /// Writes a row for each of the task's nodes, or one with no node.
    pub(super) fn add(&mut self, task: &str, submit: Duration, stay: &Stay) -> Result<()> {
        let arrival = self.arrivals.to_string();
        self.arrivals += 1;
        let times = [Some(submit), stay.start, stay.end];
        let times = times.map(|time| time.filter(|_| self.has_times).map(seconds));
        let times = times.each_ref().map(|time| time.as_deref().unwrap_or_default());
        let nowhere = stay.seats.is_empty().then(Seat::default);
        stay.seats.iter().chain(&nowhere).try_for_each(|seat| {
            self.write(
                [&arrival, &as_text(task), &as_text(&seat.node), &as_text(&seat.gpus)],
                &times,
            )
        })
    }

    fn write(&mut self, cells: [&str; 4], times: &[&str; 3]) -> Result<()> {
        let cells = cells.iter().chain(times.iter().filter(|_| self.has_times));
        // The CSV error would hide a closed pipe from `main`.
        self.writer.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            other => anyhow::anyhow!("cannot write the placements: {other:?}"),
        })
    }

    pub(super) fn commit(self) -> Result<()> {
        self.writer.into_inner().map_err(csv::IntoInnerError::into_error)?.commit()
    }
}

/// To the microsecond, with no more decimals than it needs.
fn seconds(time: Duration) -> String {
    let text = format!("{}.{:06}", time.as_secs(), time.subsec_micros());
    text.trim_end_matches('0').trim_end_matches('.').into()
}

/// A name that neither a spreadsheet nor a terminal will run. Where a spreadsheet parts cells at
/// semicolons, one starts after each, whatever quotes the name is in.
fn as_text(name: &str) -> Cow<'_, str> {
    let is_formula = |cell: &str| {
        let cell = cell.trim_start_matches(|mark: char| mark == '"' || mark.is_whitespace());
        cell.starts_with(['=', '+', '-', '@'])
    };
    if name.bytes().all(|byte| byte.is_ascii_graphic()) && !name.split(';').any(is_formula) {
        return name.into();
    }
    let guarded = |cell| format!("{}{}", if is_formula(cell) { "'" } else { "" }, printable(cell));
    name.split(';').map(guarded).collect::<Vec<_>>().join(";").into()
}
