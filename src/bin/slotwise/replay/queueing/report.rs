//! What a queueing replay found: as JSON, as text, and as a picture of tasks and nodes over time.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::queue::{Leftovers, QueueCurves, TaskQueue, TaskTally};
use super::quotas::OwnerKind;
use crate::replay::args::BackfillName;
use crate::replay::chart::{self, AxisUnit, BarChart, ChartLine, Curve, GREY, LineChart};
use crate::replay::format::{self, cells, count, counted, number, rough_time, tidy, time};
use crate::replay::input::DEFAULT_JOB;
use crate::replay::misfits::{self, Misfits};
use crate::replay::report::{PolicyReport, ReplayFindings};
use crate::replay::waits::{self, RecordedWaits, Statistic};
use crate::tables;
use crate::text::printable;

const MAX_ROWS_SHOWN: usize = 50;
const PERCENTILES: [u16; 4] = [50, 90, 95, 99];
/// A shorter run counts as this long in a bounded slowdown, as is usual in the literature.
const SLOWDOWN_BOUND: Duration = Duration::from_secs(10);
const TOP_HEIGHT: u32 = 320;
const BOTTOM_HEIGHT: u32 = 230;
/// A policy does best only if every other costs more than this many times its node-hours.
const TIE_RATIO: f64 = 1.01;

type QueueReport = PolicyReport<QueueFindings>;

#[derive(Serialize)]
pub(crate) struct QueueFindings {
    backfill: Option<BackfillName>,
    #[serde(flatten)]
    tasks: TaskTally,
    total_wait_seconds: f64,
    #[serde(serialize_with = "format::as_object")]
    wait_percentiles_seconds: Vec<(String, f64)>,
    mean_bounded_slowdown: Option<f64>,
    recorded: Option<RecordedWaits>,
    waiting: Leftovers,
    pub(super) stalled: bool,
    pub(super) node_hours: f64,
    pub(super) peak_nodes: u64,
    pub(super) autoscale: Option<AutoscaleFigures>,
    jobs: Vec<JobFigures>,
    quotas: Vec<QuotaFigures>,
    #[serde(skip)]
    curves: QueueCurves,
    #[serde(skip)]
    pub(super) need_curve: Curve,
    /// The tasks that were waiting in the log.
    #[serde(skip)]
    log_curve: Curve,
}

#[derive(Serialize)]
struct JobFigures {
    name: String,
    max_parallel: Option<u64>,
    #[serde(flatten)]
    tasks: TaskTally,
}

#[derive(Serialize)]
struct QuotaFigures {
    of: OwnerKind,
    name: String,
    /// The account whose quota it lies within.
    within: Option<String>,
    #[serde(flatten)]
    tasks: TaskTally,
}

#[derive(Clone, Default, Serialize)]
pub(super) struct AutoscaleFigures {
    /// The most nodes needed at an evaluation.
    pub(super) peak_needed: u64,
    pub(super) failed_evaluations: u64,
    /// `None` if the run stalled, or the pool keeps changing after it.
    pub(super) settled: Option<SettledPool>,
}

/// The pool when it last changed size, once the work was done. All count from the first arrival.
#[derive(Clone, Serialize)]
pub(super) struct SettledPool {
    pub(super) node_hours: f64,
    pub(super) after_seconds: f64,
    pub(super) nodes: u64,
}

impl QueueFindings {
    /// Of a queue that has run, as if on a fixed cluster.
    pub(super) fn of(queue: &mut TaskQueue, waiting: Leftovers) -> QueueFindings {
        let (tasks, nodes) = (&queue.workload.tasks, queue.workload.nodes.count());
        let (seconds, quotas) = (queue.now.as_secs_f64(), &queue.rules.quotas.all);
        if queue.now.is_zero() {
            // Nothing lasted for any time, so the final state is all there is to draw.
            queue.trace(0.0);
        }
        let log_curve =
            queue.curves.as_ref().map(|_| waits::waiting_in_log(&tasks.rows, queue.origin));
        let mut curves = queue.curves.take().unwrap_or_default();
        for curve in [&mut curves.nodes, &mut curves.running, &mut curves.waiting] {
            curve.end_at(seconds.max(1.0));
        }
        let jobs = tasks.jobs.settings.iter().zip(&queue.by_job).map(|(job, tally)| JobFigures {
            name: job.name.clone(),
            max_parallel: job.max_parallel,
            tasks: tally.clone(),
        });
        let by_quota = quotas.iter().zip(&queue.by_quota).map(|(quota, tally)| QuotaFigures {
            of: quota.of,
            name: quota.name.clone(),
            within: quota.within.map(|account| quotas[account].name.clone()),
            tasks: tally.clone(),
        });
        let mut waits = Vec::from_iter(queue.waits().map(|(_, wait)| wait));
        let percentiles = PERCENTILES.map(|percent| Statistic::PerMille(10 * percent));
        QueueFindings {
            backfill: queue.rules.backfill,
            tasks: queue.total.clone(),
            total_wait_seconds: waits::total_seconds(&waits),
            wait_percentiles_seconds: percentiles
                .map(|it| (it.to_string(), it.of(&mut waits)))
                .into(),
            mean_bounded_slowdown: mean_bounded_slowdown(queue),
            recorded: RecordedWaits::of(queue.waits(), tasks),
            waiting,
            stalled: false,
            node_hours: tidy(nodes as f64 * seconds / 3600.0),
            peak_nodes: nodes,
            autoscale: None,
            jobs: jobs.collect(),
            quotas: by_quota.collect(),
            curves,
            need_curve: Curve::default(),
            log_curve: log_curve.unwrap_or_default(),
        }
    }

    fn unfinished_lines(&self, misfits: &[Misfits]) -> String {
        let mut text = String::new();
        if self.tasks.running > 0 {
            text += &format!("  {} still running\n", count(self.tasks.running));
        }
        let Leftovers {
            unschedulable, no_room, limit, quota, dependency, failed_dependency, ..
        } = &self.waiting;
        let causes = misfits::lines(misfits);
        for (waiters, reason, causes) in [
            (unschedulable, "unschedulable: no node could hold them", causes.as_str()),
            (no_room, "waiting for room on a node", ""),
            (limit, "held by a limit", ""),
            (quota, "held by a quota", ""),
            (dependency, "waiting for a dependency", ""),
            (failed_dependency, "blocked by a failed dependency", ""),
        ] {
            if let Some(example) = &waiters.example {
                text += &format!(
                    "  {} {reason} (first: {})\n{causes}",
                    count(waiters.count),
                    printable(example)
                );
            }
        }
        if self.stalled {
            text += "The run was stopped, as no task had ended for over a week.\n";
        }
        text
    }

    fn job_table(&self) -> String {
        // The figures of all tasks are above.
        if self.jobs.iter().all(|job| job.name == DEFAULT_JOB) {
            return String::new();
        }
        let rows = self.jobs.iter().map(|job| {
            let limit = job.max_parallel.map_or("-".into(), count);
            (cells![job.name, count(job.tasks.tasks), limit], &job.tasks)
        });
        task_table(cells!["job", "tasks", "limit"], rows)
    }

    fn quota_table(&self) -> String {
        if self.quotas.is_empty() {
            return String::new();
        }
        let rows = self.quotas.iter().map(|QuotaFigures { of, name, within, tasks }| {
            let within = within.as_ref().map_or(String::new(), |account| format!(" in {account}"));
            (cells![format!("{} {name}{within}", of.word()), count(tasks.tasks)], tasks)
        });
        task_table(cells!["quota", "tasks"], rows)
    }
}

/// Of the tasks that started and have a run time.
fn mean_bounded_slowdown(queue: &TaskQueue) -> Option<f64> {
    let (mut tasks, mut total) = (0_u32, 0.0);
    for (run, wait) in queue.waits().filter_map(|(row, wait)| Some((row.times.duration?, wait))) {
        tasks += 1;
        total += (wait + run).div_duration_f64(run.max(SLOWDOWN_BOUND)).max(1.0);
    }
    (tasks > 0).then(|| tidy(total / f64::from(tasks)))
}

/// A table whose rows start with the cells given, and go on with how some tasks fared.
fn task_table<'a>(
    mut header: Vec<String>,
    rows: impl ExactSizeIterator<Item = (Vec<String>, &'a TaskTally)>,
) -> String {
    header.extend(cells!["peak parallel", "mean wait", "longest wait", "done after"]);
    let rows = rows.map(|(mut row, tasks)| {
        let done = (tasks.unfinished() == 0).then(|| time(tasks.makespan_seconds));
        row.extend(cells![
            count(tasks.peak_parallel),
            time(tasks.mean_wait_seconds),
            time(tasks.max_wait_seconds),
            done.unwrap_or("-".into()),
        ]);
        row
    });
    format!("\n{}", format::cut_table(header, rows, MAX_ROWS_SHOWN))
}

/// Those that a report of one policy lists too.
fn main_figures(PolicyReport { findings, metered, .. }: &QueueReport) -> Vec<(String, String)> {
    let tasks = &findings.tasks;
    let mut figures = vec![
        ("node-hours", number(findings.node_hours)),
        ("makespan", time(tasks.makespan_seconds)),
        ("mean wait", time(tasks.mean_wait_seconds)),
        ("longest wait", time(tasks.max_wait_seconds)),
        ("peak parallel tasks", count(tasks.peak_parallel)),
        ("peak nodes", count(findings.peak_nodes)),
    ];
    if let Some(autoscale) = &findings.autoscale {
        figures.push(("peak nodes needed", count(autoscale.peak_needed)));
        figures.push(("failed evaluations", count(autoscale.failed_evaluations)));
        figures.push(("tasks restarted", count(tasks.restarts)));
        let settled = |figure: fn(&SettledPool) -> String| {
            autoscale.settled.as_ref().map_or("-".into(), figure)
        };
        figures.push(("settled after", settled(|pool| time(pool.after_seconds))));
        figures.push(("node-hours by then", settled(|pool| number(pool.node_hours))));
        figures.push(("nodes left", settled(|pool| count(pool.nodes))));
    }
    let outcomes = [
        ("tasks succeeded", count(tasks.succeeded)),
        ("tasks failed", count(tasks.failed)),
        ("tasks unfinished", count(tasks.unfinished())),
    ];
    let named = |(name, figure): (&str, String)| (name.into(), figure);
    let percentiles = findings.wait_percentiles_seconds.iter();
    let slowdown = findings.mean_bounded_slowdown.map_or("-".into(), number);
    let mut figures = Vec::from_iter(figures.into_iter().map(named));
    figures.extend(percentiles.map(|(name, seconds)| (format!("{name} wait"), time(*seconds))));
    figures.push(("bounded slowdown".into(), slowdown));
    figures.extend(metered.figures().chain(outcomes.map(named)));
    figures
}

impl ReplayFindings for QueueFindings {
    fn workload(&self) -> String {
        let jobs = counted(self.jobs.len() as u64, "job");
        let cluster = if self.autoscale.is_some() { "an autoscaled" } else { "a fixed" };
        let rule = match self.backfill {
            None => String::new(),
            Some(BackfillName::None) => " in strict order".into(),
            Some(backfill) => format!(" with {backfill} backfill"),
        };
        let tasks = counted(self.tasks.tasks, "task");
        format!("{tasks} in {jobs}, queueing{rule} on {cluster} cluster")
    }

    fn details(report @ PolicyReport { findings, misfits, .. }: &QueueReport) -> String {
        let figures = main_figures(report).into_iter().map(|(name, figure)| vec![name, figure]);
        let recorded = findings.recorded.as_ref().map(RecordedWaits::text).unwrap_or_default();
        let (unfinished, jobs) = (findings.unfinished_lines(misfits), findings.job_table());
        tables::figures(figures) + &unfinished + &recorded + &jobs + &findings.quota_table()
    }

    fn figures(report: &QueueReport) -> Vec<(String, String)> {
        let mut figures = main_figures(report);
        if let Some(RecordedWaits { all, agrees, .. }) = &report.findings.recorded {
            figures.push(("mean wait in log".into(), time(all.mean_wait_seconds)));
            figures.push(("mean error".into(), time(all.mean_error_seconds)));
            figures.push(("close to the log".into(), if *agrees { "yes" } else { "no" }.into()));
        }
        figures
    }

    fn plot(reports: &[QueueReport]) -> Result<String> {
        let first = &reports[0];
        let subtitle = match reports {
            [only] => format!("{}: {}", only.policy, only.findings.workload()),
            _ => first.findings.workload(),
        };
        let upper = match first.findings.autoscale {
            Some(_) => over_time("Nodes against need", nodes(reports)),
            None => {
                let mut lines = tasks(reports, "waiting", |curves| &curves.waiting);
                let in_log =
                    ChartLine::reference("waiting in the log", &first.findings.log_curve, GREY);
                lines.extend(first.findings.recorded.is_some().then_some(in_log));
                over_time("Tasks waiting", lines)
            }
        };
        let lower = over_time("Tasks running", tasks(reports, "running", |curves| &curves.running));
        let recorded = first.findings.recorded.as_ref().filter(|_| reports.len() == 1);
        let bars =
            recorded.map(|recorded| recorded.chart("Mean wait", chart::color_of(first.policy)));
        let height = TOP_HEIGHT + BOTTOM_HEIGHT + bars.as_ref().map_or(0, BarChart::height);
        chart::page(&headline(reports), &subtitle, height, |area| {
            let (top, below) = area.split_vertically(TOP_HEIGHT);
            let (middle, bottom) = below.split_vertically(BOTTOM_HEIGHT);
            upper.draw(&top)?;
            lower.draw(&middle)?;
            bars.iter().try_for_each(|bars| bars.draw(&bottom))
        })
    }
}

fn headline(reports: &[QueueReport]) -> String {
    let cost = |run: &&QueueReport| {
        (run.findings.tasks.unfinished(), (run.findings.node_hours * 1e6) as u64)
    };
    let best = reports.iter().min_by_key(cost).unwrap_or(&reports[0]);
    let outcome = match best.findings.tasks.unfinished() {
        0 => format!("done in {}", rough_time(best.findings.tasks.makespan_seconds)),
        tasks => format!("{} unfinished", counted(tasks, "task")),
    };
    let outcome = format!("{} node-hours, {outcome}", number(best.findings.node_hours));
    let is_tied = |run: &&QueueReport| {
        run.findings.tasks.unfinished() == best.findings.tasks.unfinished()
            && run.findings.node_hours <= best.findings.node_hours * TIE_RATIO
    };
    let tied = reports.iter().filter(is_tied).count();
    match &best.findings.autoscale {
        _ if tied == 1 && reports.len() > 1 => format!("{} does best: {outcome}", best.policy),
        _ if tied < reports.len() => format!("{tied} policies do about as well: {outcome}"),
        Some(autoscale) => {
            let nodes = counted(best.findings.peak_nodes, "node");
            format!("Up to {nodes} for a need of {}: {outcome}", autoscale.peak_needed)
        }
        None => format!("{}: {outcome}", counted(best.findings.peak_nodes, "node")),
    }
}

fn nodes(reports: &[QueueReport]) -> Vec<ChartLine<'_>> {
    if let [only] = reports {
        let need = ChartLine::reference("nodes needed", &only.findings.need_curve, GREY);
        return vec![
            need,
            ChartLine::new("nodes up", &only.findings.curves.nodes, chart::color_of(only.policy)),
        ];
    }
    let of_run = reports.iter().flat_map(|run| {
        let color = chart::color_of(run.policy);
        let need =
            ChartLine::reference(format!("{} need", run.policy), &run.findings.need_curve, color);
        [need, ChartLine::new(run.policy, &run.findings.curves.nodes, color)]
    });
    of_run.collect()
}

fn tasks<'a>(
    reports: &'a [QueueReport],
    label: &str,
    curve: fn(&QueueCurves) -> &Curve,
) -> Vec<ChartLine<'a>> {
    let line = |run: &'a QueueReport| {
        let label = if reports.len() == 1 { label.into() } else { run.policy.to_string() };
        ChartLine::new(label, curve(&run.findings.curves), chart::color_of(run.policy))
    };
    reports.iter().map(line).collect()
}

fn over_time<'a>(heading: &str, lines: Vec<ChartLine<'a>>) -> LineChart<'a> {
    let end = lines.iter().map(|line| line.curve.last().0).fold(1.0, f64::max);
    let top = lines.iter().map(|line| line.curve.peak()).fold(1.0, f64::max);
    LineChart {
        heading: heading.into(),
        x_title: "since the first arrival".into(),
        x: (0.0..end, AxisUnit::Seconds),
        y: (0.0..top * 1.1, AxisUnit::Count),
        lines,
        marks: Vec::new(),
    }
}
