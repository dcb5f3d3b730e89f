//! The summary of a queueing replay, as JSON and as text.

use anyhow::Result;
use serde::Serialize;

use super::meter::{Meter, Reading};
use super::recorded::Recorded;
use super::work::Progress;
use crate::replay::args::BackfillName;
use crate::replay::curve::Curve;
use crate::replay::format::{self, cells, count, counted, number, tidy, time};
use crate::replay::input::GPU;
use crate::replay::misfits::{self, Misfits};
use crate::replay::quotas::Holder;
use crate::replay::waits::{Statistic, Waits};
use crate::replay::{PolicyName, Report};
use crate::tables;
use crate::text::printable;

const MAX_ROWS_SHOWN: usize = 50;
const PERCENTILES: [u16; 4] = [50, 90, 95, 99];

#[derive(Serialize)]
pub(crate) struct Summary {
    pub(super) policy: PolicyName,
    pub(super) backfill: Option<BackfillName>,
    #[serde(flatten)]
    pub(super) tasks: TaskSummary,
    #[serde(flatten)]
    pub(super) service: Service,
    pub(super) recorded: Option<Recorded>,
    pub(super) waiting: Waiting,
    pub(super) misfits: Vec<Misfits>,
    pub(super) stalled: bool,
    pub(super) node_hours: f64,
    pub(super) peak_nodes: u64,
    pub(super) autoscale: Option<AutoscaleSummary>,
    pub(super) jobs: Vec<JobSummary>,
    pub(super) quotas: Vec<QuotaSummary>,
    #[serde(skip)]
    pub(super) curves: Curves,
}

#[derive(Serialize)]
pub(super) struct JobSummary {
    pub(super) name: String,
    pub(super) max_parallel: Option<u64>,
    #[serde(flatten)]
    pub(super) tasks: TaskSummary,
}

#[derive(Serialize)]
pub(super) struct QuotaSummary {
    pub(super) of: Holder,
    pub(super) name: String,
    #[serde(flatten)]
    pub(super) tasks: TaskSummary,
}

/// How well the tasks were served and the nodes were used.
#[derive(Serialize)]
pub(super) struct Service {
    total_wait_seconds: f64,
    #[serde(serialize_with = "format::as_object")]
    wait_percentiles_seconds: Vec<(String, f64)>,
    mean_bounded_slowdown: Option<f64>,
    /// Of the first resource.
    utilisation: f64,
    /// There is at least one.
    #[serde(serialize_with = "format::as_object")]
    utilisation_by_resource: Vec<(String, f64)>,
    gpu_hours: f64,
}

impl Service {
    pub(super) fn of(waits: &Waits, meter: &Meter) -> Service {
        let percentiles = PERCENTILES.map(|percent| Statistic::PerMille(10 * percent));
        let percentiles = percentiles.map(|it| (it.to_string(), tidy(waits.seconds(it))));
        let utilisation = |it: &Reading| (it.resource.into(), tidy(it.utilisation()));
        let gpus = meter.readings.iter().find(|reading| reading.resource == GPU);
        Service {
            total_wait_seconds: tidy(waits.total_seconds),
            wait_percentiles_seconds: percentiles.into(),
            mean_bounded_slowdown: waits.mean_bounded_slowdown().map(tidy),
            utilisation: tidy(meter.readings[0].utilisation()),
            utilisation_by_resource: meter.readings.iter().map(utilisation).collect(),
            gpu_hours: gpus.map_or(0.0, |gpus| tidy(gpus.held_seconds / 3600.0)),
        }
    }

    fn figures(&self) -> Vec<(String, String)> {
        let percentiles = self.wait_percentiles_seconds.iter();
        let mut figures: Vec<_> =
            percentiles.map(|(name, seconds)| (format!("{name} wait"), time(*seconds))).collect();
        let slowdown = self.mean_bounded_slowdown.map_or("-".into(), number);
        figures.push(("bounded slowdown".into(), slowdown));
        let resource = &self.utilisation_by_resource[0].0;
        let utilisation = format!("{:.2}%", 100.0 * self.utilisation);
        figures.push((format!("{resource} utilisation"), utilisation));
        figures.extend((resource == GPU).then(|| ("GPU-hours".into(), number(self.gpu_hours))));
        figures
    }
}

#[derive(Serialize)]
pub(super) struct TaskSummary {
    pub(super) tasks: u64,
    succeeded: u64,
    failed: u64,
    running: u64,
    restarts: u64,
    peak_parallel: u64,
    mean_wait_seconds: f64,
    max_wait_seconds: f64,
    pub(super) makespan_seconds: f64,
}

impl TaskSummary {
    pub(super) fn of(progress: &Progress) -> TaskSummary {
        TaskSummary {
            tasks: progress.tasks,
            succeeded: progress.succeeded,
            failed: progress.failed,
            running: progress.running,
            restarts: progress.restarts,
            peak_parallel: progress.peak_running,
            mean_wait_seconds: tidy(progress.total_wait_seconds / progress.started.max(1) as f64),
            max_wait_seconds: tidy(progress.longest_wait.as_secs_f64()),
            makespan_seconds: tidy(progress.last_end.as_secs_f64()),
        }
    }

    pub(super) fn unfinished(&self) -> u64 {
        self.tasks - self.succeeded - self.failed
    }
}

/// The tasks that still wait when the run ends, by reason.
#[derive(Default, Serialize)]
pub(super) struct Waiting {
    pub(super) unschedulable: Waiters,
    pub(super) no_room: Waiters,
    pub(super) limit: Waiters,
    pub(super) quota: Waiters,
    pub(super) dependency: Waiters,
    pub(super) failed_dependency: Waiters,
}

#[derive(Default, Serialize)]
#[serde(transparent)]
pub(super) struct Waiters {
    pub(super) count: u64,
    #[serde(skip)]
    pub(super) example: Option<String>,
}

#[derive(Clone, Default, Serialize)]
pub(super) struct AutoscaleSummary {
    /// The most nodes needed at an evaluation.
    pub(super) peak_needed: u64,
    pub(super) failed_evaluations: u64,
    /// `None` if the run stalled, or the pool keeps changing after it.
    pub(super) settled: Option<Settled>,
    #[serde(skip)]
    pub(super) first_failure: Option<String>,
}

/// The pool when it last changed size, once the work was done. All count from the first arrival.
#[derive(Clone, Serialize)]
pub(super) struct Settled {
    pub(super) node_hours: f64,
    pub(super) after_seconds: f64,
    pub(super) nodes: u64,
}

/// Over seconds since the first arrival.
#[derive(Default)]
pub(super) struct Curves {
    pub(super) nodes: Curve,
    pub(super) need: Curve,
    pub(super) running: Curve,
    pub(super) waiting: Curve,
    /// The tasks that were waiting in the log.
    pub(super) recorded: Curve,
}

impl Curves {
    /// Carries each on, unchanged, to the end of the run.
    pub(super) fn end_at(&mut self, seconds: f64) {
        for curve in [&mut self.nodes, &mut self.need, &mut self.running, &mut self.waiting] {
            curve.step(seconds, curve.last().1);
        }
    }
}

impl Summary {
    pub(super) fn workload(&self) -> String {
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

    fn figures(&self) -> Vec<(String, String)> {
        let tasks = &self.tasks;
        let mut figures = vec![
            ("node-hours", number(self.node_hours)),
            ("makespan", time(tasks.makespan_seconds)),
            ("mean wait", time(tasks.mean_wait_seconds)),
            ("longest wait", time(tasks.max_wait_seconds)),
            ("peak parallel tasks", count(tasks.peak_parallel)),
            ("peak nodes", count(self.peak_nodes)),
        ];
        if let Some(autoscale) = &self.autoscale {
            figures.push(("peak nodes needed", count(autoscale.peak_needed)));
            figures.push(("failed evaluations", count(autoscale.failed_evaluations)));
            figures.push(("tasks restarted", count(tasks.restarts)));
            let settled = |figure: fn(&Settled) -> String| {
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
        let figures = figures.into_iter().map(named);
        figures.chain(self.service.figures()).chain(outcomes.map(named)).collect()
    }

    fn unfinished_lines(&self) -> String {
        let mut text = String::new();
        if self.tasks.running > 0 {
            text += &format!("  {} still running\n", count(self.tasks.running));
        }
        let Waiting { unschedulable, no_room, limit, quota, dependency, failed_dependency } =
            &self.waiting;
        let causes = misfits::lines(&self.misfits);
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
        let rows = self.quotas.iter().map(|QuotaSummary { of, name, tasks }| {
            (cells![format!("{} {name}", of.word()), count(tasks.tasks)], tasks)
        });
        format!("\n{}", task_table(cells!["quota", "tasks"], rows))
    }
}

/// A table whose rows start with the cells given, and go on with how some tasks fared.
fn task_table<'a>(
    mut header: Vec<String>,
    rows: impl ExactSizeIterator<Item = (Vec<String>, &'a TaskSummary)>,
) -> String {
    header.extend(cells!["peak parallel", "mean wait", "longest wait", "done after"]);
    let more = rows.len().saturating_sub(MAX_ROWS_SHOWN);
    let rows = rows.take(MAX_ROWS_SHOWN).map(|(mut row, tasks)| {
        let done = (tasks.unfinished() == 0).then(|| time(tasks.makespan_seconds));
        row.extend(cells![
            count(tasks.peak_parallel),
            time(tasks.mean_wait_seconds),
            time(tasks.max_wait_seconds),
            done.unwrap_or("-".into()),
        ]);
        row
    });
    let mut text = tables::figures([header].into_iter().chain(rows));
    if more > 0 {
        text += &format!("and {} more, which --json lists\n", count(more as u64));
    }
    text
}

impl Report for Summary {
    fn text(&self) -> String {
        let figures =
            tables::figures(self.figures().iter().map(|(name, value)| cells![name, value]));
        let (unfinished, jobs) = (self.unfinished_lines(), self.job_table() + &self.quota_table());
        let recorded = self.recorded.as_ref().map(Recorded::text).unwrap_or_default();
        format!("{}: {}\n\n{figures}{unfinished}{recorded}\n{jobs}", self.policy, self.workload())
    }

    fn comparison(summaries: &[Summary]) -> String {
        let columns = summaries.iter().map(|run| {
            let (mut figures, recorded) = (run.figures(), run.recorded.as_ref().map(|it| it.all));
            if summaries.iter().any(|run| run.recorded.is_some()) {
                let shown = |seconds: Option<f64>| seconds.map_or("-".into(), time);
                figures.push((
                    "mean wait in log".into(),
                    shown(recorded.map(|it| it.mean_wait_seconds)),
                ));
                figures
                    .push(("mean error".into(), shown(recorded.map(|it| it.mean_error_seconds))));
            }
            (run.policy.to_string(), figures)
        });
        let (first, figures) = (&summaries[0], format::side_by_side(columns));
        format!("{}\n\n{figures}{}", first.workload(), misfits::paragraph(&first.misfits))
    }

    fn plot(summaries: &[Summary]) -> Result<String> {
        super::plot::draw(summaries)
    }
}
