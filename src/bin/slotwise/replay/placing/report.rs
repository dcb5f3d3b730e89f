//! The summary of a replay without a queue, as JSON and as text.

use anyhow::Result;
use serde::Serialize;

use super::stranded::Stranded;
use crate::replay::curve::Curve;
use crate::replay::format::{self, cells, count, counted, number};
use crate::replay::input::GPU;
use crate::replay::misfits::{self, Misfits};
use crate::replay::{PolicyName, Report};
use crate::tables;
use crate::text::printable;

#[derive(Serialize)]
pub(crate) struct Summary {
    pub(super) policy: PolicyName,
    pub(super) nodes: u64,
    pub(super) tasks: u64,
    pub(super) tasks_leave: bool,
    pub(super) placed: u64,
    pub(super) refused: Refused,
    pub(super) misfits: Vec<Misfits>,
    pub(super) peak_parallel: u64,
    /// There is at least one.
    #[serde(serialize_with = "format::as_object")]
    pub(super) resources: Vec<(String, ResourceSummary)>,
    pub(super) gpu_stranded: Stranded,
    pub(super) decisions_per_second: u64,
    /// Of the first resource, in percent of its capacity.
    #[serde(skip)]
    pub(super) allocation: Curve,
    /// Empty unless tasks leave.
    #[serde(skip)]
    pub(super) demand: Curve,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Refused {
    pub(super) busy: u64,
    pub(super) fragmented: u64,
    pub(super) never: u64,
}

impl Refused {
    pub(super) fn total(self) -> u64 {
        self.busy + self.fragmented + self.never
    }
}

#[derive(Serialize)]
pub(super) struct ResourceSummary {
    pub(super) unit: Option<&'static str>,
    pub(super) capacity: f64,
    pub(super) requested: f64,
    pub(super) allocated: f64,
    pub(super) allocated_percent: f64,
    pub(super) allocated_percent_at_full_demand: Option<f64>,
}

impl Summary {
    pub(super) fn gpus(&self) -> Option<&ResourceSummary> {
        let (name, first) = &self.resources[0];
        (name == GPU && first.capacity > 0.0).then_some(first)
    }

    pub(super) fn workload(&self) -> String {
        let (tasks, nodes) = (counted(self.tasks, "task"), counted(self.nodes, "node"));
        let times = if self.tasks_leave { "arriving and leaving" } else { "none leaving" };
        format!("{tasks} on {nodes}, {times}")
    }

    fn figures(&self) -> Vec<(String, String)> {
        let peak = if self.tasks_leave { " at the peak" } else { "" };
        let mut figures = Vec::new();
        let mut add = |name: &str, figure| figures.push((name.into(), figure));
        for (index, (name, resource)) in self.resources.iter().enumerate() {
            add(&format!("{name} allocated{peak}"), share(resource.allocated_percent));
            if let (0, Some(percent)) = (index, resource.allocated_percent_at_full_demand) {
                add("  at 100% demand", share(percent));
            }
        }
        add("tasks placed", count(self.placed));
        add("refused: busy", count(self.refused.busy));
        add("refused: fragmented", count(self.refused.fragmented));
        add("refused: never", count(self.refused.never));
        if self.gpus().is_some() {
            add("gpu stranded", share(self.gpu_stranded.percent));
        }
        add("decisions per second", count(self.decisions_per_second));
        figures
    }

    fn resource_table(&self) -> String {
        let header = match self.tasks_leave {
            true => cells!["resource", "capacity", "peak requested", "peak allocated", "share"],
            false => cells!["resource", "capacity", "requested", "allocated", "share"],
        };
        let rows = self.resources.iter().map(|(name, resource)| {
            let [capacity, requested, allocated] =
                [resource.capacity, resource.requested, resource.allocated].map(number);
            let name = resource.unit.map_or(name.clone(), |unit| format!("{name} ({unit})"));
            cells![name, capacity, requested, allocated, share(resource.allocated_percent)]
        });
        tables::figures([header].into_iter().chain(rows))
    }

    fn stranded_lines(&self) -> String {
        let Stranded { total, percent, short_of } = &self.gpu_stranded;
        let when = if self.tasks_leave { " at the peak" } else { "" };
        let mut text = format!("GPU stranded{when}: {} ({})\n", number(*total), share(*percent));
        for (resource, gpus) in short_of {
            text += &format!("  {} {}\n", number(*gpus), printable(&stranded_where(resource)));
        }
        text
    }
}

impl Report for Summary {
    fn text(&self) -> String {
        let Refused { busy, fragmented, never } = self.refused;
        let mut text =
            format!("{}: {}\n\n{}\n", self.policy, self.workload(), self.resource_table());
        text += &format!("Tasks placed: {}", count(self.placed));
        if self.tasks_leave {
            text += &format!(" (at most {} at once)", count(self.peak_parallel));
        }
        text += &format!("\nTasks refused: {}\n", count(self.refused.total()));
        for (tasks, reason) in [
            (busy, "busy: no node had enough free"),
            (fragmented, "fragmented: a node had enough free, but not on the right devices"),
            (never, "never: no node could hold them, even when idle"),
        ] {
            if tasks > 0 {
                text += &format!("  {} {reason}\n", count(tasks));
            }
        }
        text += &misfits::lines(&self.misfits);
        if self.gpus().is_some() {
            text += &self.stranded_lines();
        }
        text + &format!("Decisions per second: {}\n", count(self.decisions_per_second))
    }

    fn comparison(summaries: &[Summary]) -> String {
        let columns = summaries.iter().map(|run| (run.policy.to_string(), run.figures()));
        let (first, figures) = (&summaries[0], format::side_by_side(columns));
        format!("{}\n\n{figures}{}", first.workload(), misfits::paragraph(&first.misfits))
    }

    fn plot(summaries: &[Summary]) -> Result<String> {
        super::plot::draw(summaries)
    }
}

fn share(percent: f64) -> String {
    format!("{percent:.2}%")
}

pub(super) fn stranded_where(short_of: &str) -> String {
    match short_of {
        GPU => "in pieces too small".into(),
        other => format!("on nodes short of {other}"),
    }
}
