//! What a replay without a queue found: as JSON, as text, and as a picture of how much was
//! allocated and where the rest sits.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::stranded::Stranded;
use crate::replay::chart::{
    self, AxisUnit, BarChart, ChartArea, ChartBar, ChartLine, Curve, GREY, LineChart, PALE,
};
use crate::replay::format::{count, counted, number, share};
use crate::replay::input::GPU;
use crate::replay::misfits;
use crate::replay::report::{PolicyReport, ReplayFindings};
use crate::text::printable;

const CHART_HEIGHT: u32 = 400;
/// As many as the legend has room for.
const MAX_CAUSES: usize = 3;
const FEW_TASKS: u64 = 100;
/// Policies within this many percentage points of the best share the headline with it.
const TIE_POINTS: f64 = 0.5;
/// Demand is drawn up to this percentage, so that the lines below 100% keep their room.
const DEMAND_CEILING: f64 = 200.0;

type PlacingReport = PolicyReport<PlacingFindings>;

#[derive(Serialize)]
pub(crate) struct PlacingFindings {
    pub(super) nodes: u64,
    pub(super) tasks: u64,
    pub(super) tasks_leave: bool,
    pub(super) placed: u64,
    pub(super) refused: RefusedTasks,
    pub(super) peak_parallel: u64,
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
pub(super) struct RefusedTasks {
    pub(super) busy: u64,
    pub(super) fragmented: u64,
    pub(super) never: u64,
}

impl RefusedTasks {
    pub(super) fn total(self) -> u64 {
        self.busy + self.fragmented + self.never
    }
}

impl ReplayFindings for PlacingFindings {
    fn workload(&self) -> String {
        let (tasks, nodes) = (counted(self.tasks, "task"), counted(self.nodes, "node"));
        let times = if self.tasks_leave { "arriving and leaving" } else { "none leaving" };
        format!("{tasks} on {nodes}, {times}")
    }

    fn details(PolicyReport { findings, metered, misfits, .. }: &PlacingReport) -> String {
        let RefusedTasks { busy, fragmented, never } = findings.refused;
        let mut text = format!("Tasks placed: {}", count(findings.placed));
        if findings.tasks_leave {
            text += &format!(" (at most {} at once)", count(findings.peak_parallel));
        }
        text += &format!("\nTasks refused: {}\n", count(findings.refused.total()));
        for (tasks, reason) in [
            (busy, "busy: no node had enough free"),
            (fragmented, "fragmented: a node had enough free, but not on the right devices"),
            (never, "never: no node could hold them, even when idle"),
        ] {
            if tasks > 0 {
                text += &format!("  {} {reason}\n", count(tasks));
            }
        }
        text += &misfits::lines(misfits);
        if metered.gpus().is_some() {
            let Stranded { total, percent, short_of } = &findings.gpu_stranded;
            let when = if findings.tasks_leave { " at the peak" } else { "" };
            text += &format!("GPU stranded{when}: {} ({})\n", number(*total), share(*percent));
            for (resource, gpus) in short_of {
                text += &format!("  {} {}\n", number(*gpus), printable(&stranded_where(resource)));
            }
        }
        text + &format!("Decisions per second: {}\n", count(findings.decisions_per_second))
    }

    fn figures(PolicyReport { findings, metered, .. }: &PlacingReport) -> Vec<(String, String)> {
        let peak = if findings.tasks_leave { " at the peak" } else { "" };
        let mut figures = Vec::new();
        let mut add = |name: &str, figure| figures.push((name.into(), figure));
        for (index, (name, resource)) in metered.resources.iter().enumerate() {
            add(&format!("{name} allocated{peak}"), share(resource.allocated_percent));
            if let (0, Some(percent)) = (index, resource.allocated_percent_at_full_demand) {
                add("  at 100% demand", share(percent));
            }
        }
        add("tasks placed", count(findings.placed));
        add("refused: busy", count(findings.refused.busy));
        add("refused: fragmented", count(findings.refused.fragmented));
        add("refused: never", count(findings.refused.never));
        if metered.gpus().is_some() {
            add("gpu stranded", share(findings.gpu_stranded.percent));
        }
        add("decisions per second", count(findings.decisions_per_second));
        figures
    }

    fn plot(reports: &[PlacingReport]) -> Result<String> {
        let first = &reports[0];
        let resource = match first.metered.resources[0].0.as_str() {
            GPU => "GPU".into(),
            other => chart::short(other),
        };
        let bars = first.metered.gpus().map(|_| stranded(reports));
        let height = CHART_HEIGHT + bars.as_ref().map_or(0, BarChart::height);
        chart::page(&headline(reports, &resource), &subtitle(reports), height, |area| {
            let (top, bottom) = area.split_vertically(CHART_HEIGHT);
            let allocation = if first.findings.tasks_leave { over_time } else { over_demand };
            allocation(reports, &resource, &top)?;
            bars.map_or(Ok(()), |bars| bars.draw(&bottom))
        })
    }
}

fn stranded_where(short_of: &str) -> String {
    match short_of {
        GPU => "in pieces too small".into(),
        other => format!("on nodes short of {other}"),
    }
}

fn allocated(report: &PlacingReport) -> f64 {
    report.metered.resources[0].1.allocated_percent
}

fn headline(reports: &[PlacingReport], resource: &str) -> String {
    let most = reports.iter().map(allocated).fold(0.0, f64::max);
    let best: Vec<_> = reports.iter().filter(|run| allocated(run) >= most - TIE_POINTS).collect();
    let who = match &best[..] {
        [only] if reports.len() == 1 => format!("{} allocates", only.policy),
        [only] => format!("{} allocates the most:", only.policy),
        [one, other] => format!("{} and {} allocate", one.policy, other.policy),
        all if all.len() == reports.len() => "Every policy allocates".into(),
        several => format!("{} policies allocate", several.len()),
    };
    let about = if best.iter().any(|run| allocated(run) != most) { "about " } else { "" };
    let peak = if reports[0].findings.tasks_leave { " at the peak" } else { "" };
    format!("{who} {about}{most:.1}% of {resource} capacity{peak}")
}

/// A high share of capacity is no success if it comes of refusing tasks, so the title says both.
fn subtitle(reports: &[PlacingReport]) -> String {
    let refused = || reports.iter().map(|run| run.findings.refused.total());
    let (fewest, most) = (refused().min().unwrap_or(0), refused().max().unwrap_or(0));
    let range =
        if fewest < most { format!("{} to ", number(fewest as f64)) } else { String::new() };
    let refused = if most == 0 { "none".into() } else { range + &counted(most, "task") };
    format!("{}; {refused} refused", reports[0].findings.workload())
}

fn policy_lines(reports: &[PlacingReport]) -> impl Iterator<Item = ChartLine<'_>> {
    reports.iter().map(|run| {
        let peak = if run.findings.tasks_leave { ", peak" } else { "" };
        let label = format!("{}{peak} {:.1}%", run.policy, allocated(run));
        ChartLine::new(label, &run.findings.allocation, chart::color_of(run.policy))
    })
}

fn over_time(reports: &[PlacingReport], resource: &str, area: &ChartArea) -> Result<()> {
    let demand = &reports[0].findings.demand;
    let peak = number(demand.peak().round());
    let reference = ChartLine::reference(format!("demand, peak {peak}%"), demand, GREY);
    let cut = match demand.peak() > DEMAND_CEILING {
        true => format!(" (demand is cut off at the top, and peaks at {peak}%)"),
        false => String::new(),
    };
    let chart = LineChart {
        heading: format!("{resource} allocated, as a share of capacity{cut}"),
        x_title: "since the first arrival".into(),
        x: (0.0..demand.last().0.max(1.0), AxisUnit::Seconds),
        y: (0.0..demand.peak().clamp(1.0, DEMAND_CEILING) * 1.05, AxisUnit::Percent),
        lines: [reference].into_iter().chain(policy_lines(reports)).collect(),
        marks: Vec::new(),
    };
    chart.draw(area)
}

fn over_demand(reports: &[PlacingReport], resource: &str, area: &ChartArea) -> Result<()> {
    let end = reports[0].findings.allocation.last().0.max(1.0);
    // Policies part only as the cluster fills, so a long run shows just that stretch.
    let worst = reports.iter().map(allocated).fold(100.0, f64::min);
    let zooms = reports[0].findings.placed > FEW_TASKS;
    let start = if zooms { (worst / 10.0 - 1.0).floor().max(0.0) * 10.0 } else { 0.0 };
    let full = end.min(100.0);
    let mut ideal = Curve::default();
    for (demand, held) in [(start, start), (full, full), (end, full)] {
        ideal.push(demand, held);
    }
    let reference = ChartLine::reference("with no waste", &ideal, GREY);
    let chart = LineChart {
        heading: format!("{resource} allocated, as a share of capacity"),
        x_title: format!("{resource} demand that has arrived, as a share of capacity"),
        x: (start..end, AxisUnit::Percent),
        y: (start..full, AxisUnit::Percent),
        lines: [reference].into_iter().chain(policy_lines(reports)).collect(),
        marks: Vec::new(),
    };
    chart.draw(area)
}

fn stranded(reports: &[PlacingReport]) -> BarChart {
    let mut totals: BTreeMap<&str, f64> = BTreeMap::new();
    for (cause, gpus) in reports.iter().flat_map(|run| &run.findings.gpu_stranded.short_of) {
        *totals.entry(cause).or_default() += gpus;
    }
    let mut causes: Vec<&str> = totals.keys().copied().collect();
    causes.sort_by(|a, b| totals[b].total_cmp(&totals[a]));
    let has_others = causes.len() > MAX_CAUSES;
    causes.truncate(if has_others { MAX_CAUSES - 1 } else { MAX_CAUSES });

    let bar = |run: &PlacingReport| {
        let stranded = &run.findings.gpu_stranded;
        let of_cause = |cause: &&str| stranded.short_of.get(*cause).copied().unwrap_or(0.0);
        let mut values: Vec<f64> = causes.iter().map(of_cause).collect();
        if has_others {
            values.push(stranded.total - values.iter().sum::<f64>());
        }
        let free = run.metered.gpus().map_or(0.0, |gpus| gpus.capacity - gpus.allocated);
        values.push((free - stranded.total).max(0.0));
        let note = format!("{} stranded", number((stranded.total * 10.0).round() / 10.0));
        ChartBar { name: run.policy.to_string(), values, note }
    };
    let names = causes.iter().map(|cause| stranded_where(&chart::short(cause)));
    let names = names.chain(has_others.then(|| stranded_where("others")));
    let parts = names.zip(chart::PART_COLORS).chain([("free and usable".into(), PALE)]);
    let when = if reports[0].findings.tasks_leave { "at the peak" } else { "at the end" };
    BarChart {
        heading: format!("Where the stranded GPU sits {when}, in GPUs"),
        parts: parts.collect(),
        bars: reports.iter().map(bar).collect(),
        has_figures: true,
    }
}
