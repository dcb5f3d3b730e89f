//! What `--target-wait` found: as JSON, as text, and as a page for somebody who has read neither.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use crate::replay::args::{BackfillName, PolicyName};
use crate::replay::chart::{
    self, AxisUnit, BarChart, ChartBar, ChartLine, ChartSpot, Curve, GREY, LineChart, PALE,
};
use crate::replay::format::{cells, count, counted, number, rough_time, time};
use crate::replay::input::{CALENDAR_TIMES, GPU, quoted};
use crate::replay::misfits::{self, Misfits};
use crate::replay::waits::{RecordedWaits, Statistic, WaitTarget};
use crate::tables;
use crate::text::printable;

const CURVE_HEIGHT: u32 = 360;
const TIERS_IN_A_PLOT: usize = 5;
/// Today's cluster is drawn with the curve if it stretches neither axis more than so many times.
const MAX_STRETCH: f64 = 3.0;

#[derive(Serialize)]
pub(crate) struct Sizing {
    pub(super) statistic: String,
    pub(super) target_wait_seconds: f64,
    pub(super) tasks: u64,
    /// That capacities and savings are counted in.
    pub(super) resource: String,
    pub(super) unit: Option<&'static str>,
    /// The waits that the log recorded.
    pub(super) log: Option<ClusterWaits>,
    pub(super) today: SizedCluster,
    /// The log's waits beside those on today's nodes.
    pub(super) recorded: Option<RecordedWaits>,
    /// There is at least one.
    pub(super) steps: Vec<SizingStep>,
    /// The position of the step that needs the least. The fields below are of that one.
    pub(super) answer: usize,
    pub(super) set_by: Vec<SetBy>,
    pub(super) curve: Vec<SizedCluster>,
    pub(super) tasks_without_gpus: u64,
    pub(super) max_wait_seconds_without_gpus: Option<f64>,
    pub(super) misfits: Vec<Misfits>,
    #[serde(skip)]
    pub(super) target: WaitTarget,
    /// From the first arrival to the last.
    #[serde(skip)]
    pub(super) arrival_seconds: f64,
    /// Whether the waits are the worst of several cohorts'.
    #[serde(skip)]
    pub(super) has_cohorts: bool,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct SizingMethod {
    pub(super) shares_gpus: bool,
    pub(super) backfill: BackfillName,
    pub(super) policy: PolicyName,
}

/// Both are `None` on nodes that are too few to run all of the work.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct ClusterWaits {
    /// The target's statistic.
    pub(super) wait_seconds: Option<f64>,
    pub(super) max_wait_seconds: Option<f64>,
}

#[derive(Serialize)]
pub(super) struct SizedCluster {
    pub(super) nodes: u64,
    pub(super) capacity: f64,
    #[serde(flatten)]
    pub(super) waits: ClusterWaits,
    pub(super) utilisation: Option<f64>,
}

/// The fewest nodes under one method.
#[derive(Serialize)]
pub(super) struct SizingStep {
    #[serde(flatten)]
    pub(super) method: SizingMethod,
    #[serde(flatten)]
    pub(super) cluster: SizedCluster,
    /// Of the capacity of the step that it builds on. `None` for the first.
    pub(super) saved: Option<f64>,
    pub(super) started: u64,
    pub(super) kinds: Vec<KindCount>,
}

#[derive(Serialize)]
pub(super) struct KindCount {
    /// The first row of that kind in the node file.
    pub(super) like: String,
    pub(super) today: u64,
    pub(super) nodes: u64,
}

/// Why a tier has its nodes. The task and the demand are of those that it is there for.
#[derive(Serialize)]
pub(super) struct SetBy {
    /// The first row of its commonest kind.
    pub(super) like: String,
    pub(super) nodes: u64,
    pub(super) today: u64,
    pub(super) cause: SizeCause,
    pub(super) widest_task: String,
    pub(super) widest_task_nodes: u64,
    /// The one whose demand fills the most nodes.
    pub(super) resource: String,
    pub(super) unit: Option<&'static str>,
    pub(super) peak_demand: f64,
    /// On the task file's clock.
    pub(super) peak_at_seconds: f64,
    #[serde(skip)]
    pub(super) is_lead: bool,
    #[serde(skip)]
    pub(super) first_arrival: Duration,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SizeCause {
    /// With a node fewer, some task could never run.
    WidestTask,
    Demand,
}

/// What amounts of a resource are called, such as `GPUs` or `memory (MiB)`.
fn measure(resource: &str, unit: Option<&str>) -> String {
    match unit {
        _ if resource == GPU => "GPUs".into(),
        Some(unit) => format!("{} ({unit})", printable(resource)),
        None => printable(resource),
    }
}

fn amount(value: f64, resource: &str, unit: Option<&str>) -> String {
    match resource {
        GPU if value == 1.0 => "1 GPU".into(),
        _ => format!("{} {}", number(value), measure(resource, unit)),
    }
}

impl SetBy {
    fn reason(&self, noun: &str) -> String {
        let (task, nodes) = (quoted([&self.widest_task]), self.widest_task_nodes);
        let at = Duration::from_secs_f64(self.peak_at_seconds);
        let when = match Timestamp::from_second(at.as_secs() as i64) {
            Ok(date) if at >= CALENDAR_TIMES => format!("on {}", date.strftime("%Y-%m-%d")),
            _ if at <= self.first_arrival => "at the start".into(),
            _ => format!("after {}", rough_time((at - self.first_arrival).as_secs_f64())),
        };
        let peak = amount((self.peak_demand * 10.0).round() / 10.0, &self.resource, self.unit);
        match self.cause {
            SizeCause::WidestTask if nodes == 1 => format!("{task}, which needs such a node"),
            SizeCause::WidestTask => {
                format!("the widest {noun}, {task}, which needs {nodes} nodes at once")
            }
            SizeCause::Demand => format!("{noun}s whose demand peaks at {peak} {when}"),
        }
    }
}

impl Sizing {
    fn best(&self) -> &SizingStep {
        &self.steps[self.answer]
    }

    fn capacity(&self, cluster: &SizedCluster) -> String {
        amount(cluster.capacity, &self.resource, self.unit)
    }

    /// What a step changes.
    fn label(&self, step: &SizingStep) -> String {
        let SizingMethod { backfill, policy, .. } = step.method;
        let first = self.steps[0].method;
        match step.saved {
            None if self.resource == GPU => "whole GPUs, in strict order".into(),
            None => "in strict order".into(),
            _ if policy != first.policy => format!("{policy} in place of {}", first.policy),
            _ if backfill == BackfillName::None => "+ sharing GPUs".into(),
            _ => format!("+ {backfill} backfill"),
        }
    }

    /// The tasks that the waits are of, such as `42 GPU tasks`.
    fn judged(&self, noun: &str) -> String {
        match self.tasks_without_gpus {
            0 => counted(self.best().started, noun),
            others => counted(self.best().started - others, &format!("GPU {noun}")),
        }
    }

    /// A line for each tier of the answer, or one if there is no other.
    fn reasons(&self, noun: &str) -> Vec<String> {
        match &self.set_by[..] {
            [only] if self.best().kinds.len() == 1 => {
                vec![format!("The number is set by {}.", only.reason(noun))]
            }
            tiers => Vec::from_iter(tiers.iter().map(|tier| {
                let (nodes, like) = (counted(tier.nodes, "node"), quoted([&tier.like]));
                format!(
                    "{nodes} like {like} ({} today), for {}.",
                    count(tier.today),
                    tier.reason(noun)
                )
            })),
        }
    }

    /// What the figures do not cover.
    fn caveats(&self, noun: &str) -> Vec<String> {
        let others = self.max_wait_seconds_without_gpus.map(|longest| {
            let tasks = counted(self.tasks_without_gpus, noun);
            format!(
                "No GPU is bought for the {tasks} without one, whose longest wait is {}.",
                time(longest)
            )
        });
        let left_out = Some(self.tasks - self.best().started).filter(|tasks| *tasks > 0);
        let left_out = left_out.map(|it| {
            format!("Left out: {} that no number of nodes would start.", counted(it, noun))
        });
        others.into_iter().chain(left_out).collect()
    }

    pub(crate) fn text(&self) -> String {
        let (measure, wait) =
            (measure(&self.resource, self.unit), format!("{} wait", self.statistic));
        let or_dash = |value: Option<f64>, show: fn(f64) -> String| value.map_or("-".into(), show);
        let waits =
            |it: ClusterWaits| [it.wait_seconds, it.max_wait_seconds].map(|it| or_dash(it, time));
        let row = |label: String, cluster: &SizedCluster, saved: Option<f64>| {
            let ([wait, longest], nodes) = (waits(cluster.waits), count(cluster.nodes));
            let used = or_dash(cluster.utilisation, |it| format!("{:.1}%", 100.0 * it));
            cells![
                label,
                nodes,
                number(cluster.capacity),
                or_dash(saved, number),
                wait,
                longest,
                used
            ]
        };
        let mut rows = vec![cells!["", "nodes", measure, "saved", wait, "longest", "utilisation"]];
        let log = self.log.map(waits);
        rows.extend(log.map(|[wait, longest]| cells!["in the log", "", "", "", wait, longest, ""]));
        rows.push(row("today's nodes".into(), &self.today, None));
        rows.extend(self.steps.iter().map(|it| row(self.label(it), &it.cluster, it.saved)));

        let (best, SizingMethod { shares_gpus, backfill, policy }) =
            (&self.best().cluster, self.best().method);
        let sharing = if shares_gpus { "shared GPUs, " } else { "" };
        let backfill =
            if backfill == BackfillName::None { "no".into() } else { backfill.to_string() };
        let (nodes, capacity) = (counted(best.nodes, "node"), self.capacity(best));
        let mut lines = vec![format!(
            "Fewest: {nodes} ({capacity}), with {sharing}{backfill} backfill and {policy}."
        )];
        lines.extend(self.reasons("task"));
        if self.has_cohorts {
            lines.push(
                "Tasks that need different nodes each meet the target. The worst waits are shown."
                    .into(),
            );
        }
        if self.today.waits.wait_seconds.is_none() {
            lines.push(
                "Today's nodes, as the node file gives them, are too few to run all of the work."
                    .into(),
            );
        }
        lines.extend(self.caveats("task"));

        let curve = self.curve.iter().map(|point| {
            let [wait, longest] = waits(point.waits);
            cells![counted(point.nodes, "node"), number(point.capacity), wait, longest]
        });
        format!(
            "The fewest nodes that give {} {}\n\n{}\n{}\n{}\n{}{}",
            self.judged("task"),
            self.target,
            tables::figures(rows),
            lines.join("\n"),
            misfits::paragraph(&self.misfits),
            tables::figures([cells!["with", measure, wait, "longest"]].into_iter().chain(curve)),
            self.recorded.as_ref().map(RecordedWaits::text).unwrap_or_default(),
        )
    }

    /// Such as `95% of jobs start within 1h`.
    fn in_words(&self, seconds: f64) -> String {
        let jobs = if self.tasks_without_gpus > 0 { "GPU jobs" } else { "jobs" };
        let within = if seconds > 0.0 {
            format!("within {}", rough_time(seconds))
        } else {
            "at once".into()
        };
        match self.target.statistic {
            Statistic::Mean => format!("{jobs} start {within} on average"),
            Statistic::PerMille(1000) => format!("all {jobs} start {within}"),
            Statistic::PerMille(rank) => {
                format!("{}% of {jobs} start {within}", f64::from(rank) / 10.0)
            }
        }
    }

    /// An SVG document.
    pub(crate) fn plot(&self) -> Result<String> {
        let (needed, today) = (self.capacity(&self.best().cluster), self.capacity(&self.today));
        let is_shared = self.best().method.shares_gpus;
        let needed = if is_shared { needed.replace("GPU", "shared GPU") } else { needed };
        let headline = format!("With {needed}, {}", self.in_words(self.target_wait_seconds));
        let subtitle = match self.today.waits.wait_seconds {
            Some(wait) => format!("With today's {today}, {}", self.in_words(wait)),
            None => format!("Today's {today} cannot run all of the work"),
        };
        let (bars, notes) = (self.bars(), self.plot_notes());
        let color = chart::color_of(self.best().method.policy);
        let check = self
            .recorded
            .as_ref()
            .map(|it| it.chart("A check, by the mean wait on today's nodes", color));
        let notes_height = chart::paragraph_height(notes.len());
        let height = CURVE_HEIGHT
            + bars.height()
            + notes_height
            + check.as_ref().map_or(0, BarChart::height);
        chart::page(&headline, &subtitle, height, |area| {
            let (top, rest) = area.split_vertically(CURVE_HEIGHT);
            let (middle, rest) = rest.split_vertically(bars.height());
            let (text, bottom) = rest.split_vertically(notes_height);
            self.draw_curve(&top)?;
            bars.draw(&middle)?;
            chart::paragraph(&text, &notes)?;
            check.iter().try_for_each(|check| check.draw(&bottom))
        })
    }

    fn plot_notes(&self) -> Vec<String> {
        let over = match self.arrival_seconds {
            0.0 => String::new(),
            seconds => format!(" that arrived over {}", rough_time(seconds)),
        };
        let mut notes = Vec::from_iter(self.reasons("job").into_iter().take(TIERS_IN_A_PLOT));
        let rest: u64 = self.set_by.iter().skip(TIERS_IN_A_PLOT).map(|tier| tier.nodes).sum();
        notes.extend((rest > 0).then(|| format!("And {} of other kinds.", counted(rest, "node"))));
        notes.push(format!(
            "This is a replay of {}{over}, each running for as long as it did.",
            self.judged("job")
        ));
        if self.best().method.shares_gpus {
            notes.push("Sharing puts several small jobs on one GPU. They are taken to run no slower for it.".into());
        }
        if self.steps.iter().any(|step| step.method.backfill != BackfillName::None) {
            notes.push(
                "Backfill lets a short job start early, in a gap that a larger job cannot use."
                    .into(),
            );
        }
        notes.extend(self.caveats("job"));
        if self.recorded.as_ref().is_some_and(|recorded| !recorded.agrees) {
            notes.push("Treat these figures as rough: the replay does not match the waits that really happened.".into());
        }
        notes.into_iter().map(|note| note.replace('`', "\"")).collect()
    }

    fn draw_curve(&self, area: &chart::ChartArea) -> Result<()> {
        let best = &self.best().cluster;
        // Where no task asks for a GPU, every size may have none.
        let by_nodes = best.capacity == 0.0;
        let size = |it: &SizedCluster| if by_nodes { it.nodes as f64 } else { it.capacity };
        let point = |it: &SizedCluster| Some((size(it), it.waits.wait_seconds?));
        let mut curve = Curve::default();
        self.curve.iter().filter_map(point).for_each(|(capacity, wait)| curve.push(capacity, wait));
        let color = chart::color_of(self.best().method.policy);
        let (mut left, mut right) = (size(self.curve.first().unwrap_or(best)), curve.last().0);
        let mut top = curve.peak().max(2.0 * self.target_wait_seconds).max(1.0);
        let spot = |at, name, cluster, color| ChartSpot {
            at,
            label: format!("{name}: {}", self.capacity(cluster)),
            color,
        };
        let mut marks = Vec::from_iter(point(best).map(|at| spot(at, "needed", best, color)));
        let is_near = |at: &(f64, f64)| at.0 <= right * MAX_STRETCH && at.1 <= top * MAX_STRETCH;
        if let Some(at) = point(&self.today).filter(is_near) {
            (left, right, top) = (left.min(at.0), right.max(at.0), top.max(at.1));
            marks.push(spot(at, "today", &self.today, GREY));
        }
        let margin = ((right - left) / 25.0).max(0.5);
        let (left, right) = ((left - margin).max(0.0), right + margin);
        let mut target = Curve::default();
        [left, right].into_iter().for_each(|it| target.push(it, self.target_wait_seconds));
        let heading = match self.target.statistic {
            Statistic::Mean => "The mean wait".into(),
            Statistic::PerMille(1000) => "The longest wait".into(),
            Statistic::PerMille(rank) => {
                format!("The wait that {}% of jobs stay within", f64::from(rank) / 10.0)
            }
        };
        let target_label = format!("target: {}", rough_time(self.target_wait_seconds));
        let chart = LineChart {
            heading,
            x_title: if by_nodes {
                "nodes".into()
            } else {
                chart::short(&measure(&self.resource, self.unit))
            },
            x: (left..right, AxisUnit::Count),
            y: (0.0..top * 1.15, AxisUnit::Seconds),
            lines: vec![
                ChartLine::reference(target_label, &target, GREY),
                ChartLine::new("", &curve, color),
            ],
            marks,
        };
        chart.draw(area)
    }

    fn bars(&self) -> BarChart {
        let note = |cluster: &SizedCluster| {
            let longest = cluster
                .waits
                .max_wait_seconds
                .map(|it| format!(", longest wait {}", rough_time(it)));
            self.capacity(cluster) + &longest.unwrap_or_default()
        };
        let bar = |step: &SizingStep| ChartBar {
            name: self.label(step),
            values: vec![0.0, step.cluster.capacity, step.saved.unwrap_or_default().max(0.0)],
            note: note(&step.cluster),
        };
        let today = ChartBar {
            name: "today".into(),
            values: vec![self.today.capacity],
            note: note(&self.today),
        };
        let color = chart::color_of(self.best().method.policy);
        BarChart {
            heading: format!(
                "What it takes to meet the target, in {}",
                chart::short(&measure(&self.resource, self.unit))
            ),
            parts: vec![
                ("today".into(), GREY),
                ("needed".into(), color),
                ("saved by this step".into(), PALE),
            ],
            bars: [today].into_iter().chain(self.steps.iter().map(bar)).collect(),
            has_figures: true,
        }
    }
}
