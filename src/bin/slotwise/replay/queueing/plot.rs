//! The picture of a queueing replay: nodes against need, and tasks, over time.

use anyhow::Result;

use super::recorded::Recorded;
use super::report::{Curves, Summary};
use crate::replay::chart::{self, Bar, BarChart, GREY, Line, LineChart, Unit};
use crate::replay::curve::Curve;
use crate::replay::format::{counted, number, time};

const TOP_HEIGHT: u32 = 320;
const BOTTOM_HEIGHT: u32 = 230;
/// A policy does best only if every other costs more than this many times its node-hours.
const TIE_RATIO: f64 = 1.01;

pub(super) fn draw(summaries: &[Summary]) -> Result<String> {
    let first = &summaries[0];
    let subtitle = match summaries {
        [only] => format!("{}: {}", only.policy, only.workload()),
        _ => first.workload(),
    };
    let upper = match first.autoscale {
        Some(_) => over_time("Nodes against need", nodes(summaries)),
        None => {
            let mut lines = tasks(summaries, "waiting", |curves| &curves.waiting);
            let in_log = Line::reference("waiting in the log", &first.curves.recorded, GREY);
            lines.extend(first.recorded.is_some().then_some(in_log));
            over_time("Tasks waiting", lines)
        }
    };
    let lower = over_time("Tasks running", tasks(summaries, "running", |curves| &curves.running));
    let recorded = first.recorded.as_ref().filter(|_| summaries.len() == 1);
    let bars = recorded.map(|recorded| mean_waits(recorded, first));
    let height = TOP_HEIGHT + BOTTOM_HEIGHT + bars.as_ref().map_or(0, BarChart::height);
    chart::page(&headline(summaries), &subtitle, height, |area| {
        let (top, below) = area.split_vertically(TOP_HEIGHT);
        let (middle, bottom) = below.split_vertically(BOTTOM_HEIGHT);
        upper.draw(&top)?;
        lower.draw(&middle)?;
        bars.iter().try_for_each(|bars| bars.draw(&bottom))
    })
}

fn mean_waits(recorded: &Recorded, run: &Summary) -> BarChart {
    let bar = |name, seconds: [f64; 2]| Bar {
        name,
        values: seconds.map(|seconds| seconds / 60.0).into(),
        note: time(seconds.iter().sum()),
    };
    let bars = recorded.shown().flat_map(|(name, waits)| {
        let replayed = bar(String::new(), [0.0, waits.replayed_mean_wait_seconds]);
        [bar(chart::short(&name), [waits.mean_wait_seconds, 0.0]), replayed]
    });
    let verdict = if recorded.agrees { "" } else { ": the replay is far from the log" };
    BarChart {
        heading: format!("Mean wait, in minutes{verdict}"),
        parts: vec![("in the log".into(), GREY), ("replayed".into(), chart::color_of(run.policy))],
        bars: bars.collect(),
    }
}

fn headline(summaries: &[Summary]) -> String {
    let cost = |run: &&Summary| (run.tasks.unfinished(), (run.node_hours * 1e6) as u64);
    let best = summaries.iter().min_by_key(cost).unwrap_or(&summaries[0]);
    let outcome = match best.tasks.unfinished() {
        0 => {
            let makespan = time(best.tasks.makespan_seconds);
            format!("done in {}", makespan.split(' ').take(2).collect::<Vec<_>>().join(" "))
        }
        tasks => format!("{} unfinished", counted(tasks, "task")),
    };
    let outcome = format!("{} node-hours, {outcome}", number(best.node_hours));
    let is_tied = |run: &&Summary| {
        run.tasks.unfinished() == best.tasks.unfinished()
            && run.node_hours <= best.node_hours * TIE_RATIO
    };
    let tied = summaries.iter().filter(is_tied).count();
    match &best.autoscale {
        _ if tied == 1 && summaries.len() > 1 => format!("{} does best: {outcome}", best.policy),
        _ if tied < summaries.len() => format!("{tied} policies do about as well: {outcome}"),
        Some(autoscale) => {
            let nodes = counted(best.peak_nodes, "node");
            format!("Up to {nodes} for a need of {}: {outcome}", autoscale.peak_needed)
        }
        None => format!("{}: {outcome}", counted(best.peak_nodes, "node")),
    }
}

fn nodes(summaries: &[Summary]) -> Vec<Line<'_>> {
    if let [only] = summaries {
        let need = Line::reference("nodes needed", &only.curves.need, GREY);
        return vec![need, Line::new("nodes up", &only.curves.nodes, chart::color_of(only.policy))];
    }
    let of_run = summaries.iter().flat_map(|run| {
        let color = chart::color_of(run.policy);
        let need = Line::reference(format!("{} need", run.policy), &run.curves.need, color);
        [need, Line::new(run.policy, &run.curves.nodes, color)]
    });
    of_run.collect()
}

fn tasks<'a>(summaries: &'a [Summary], label: &str, curve: fn(&Curves) -> &Curve) -> Vec<Line<'a>> {
    let line = |run: &'a Summary| {
        let label = if summaries.len() == 1 { label.into() } else { run.policy.to_string() };
        Line::new(label, curve(&run.curves), chart::color_of(run.policy))
    };
    summaries.iter().map(line).collect()
}

fn over_time<'a>(heading: &str, lines: Vec<Line<'a>>) -> LineChart<'a> {
    let end = lines.iter().map(|line| line.curve.last().0).fold(1.0, f64::max);
    let top = lines.iter().map(|line| line.curve.peak()).fold(1.0, f64::max);
    LineChart {
        heading: heading.into(),
        x_title: "since the first arrival".into(),
        x: (0.0..end, Unit::Seconds),
        y: (0.0..top * 1.1, Unit::Count),
        lines,
    }
}
