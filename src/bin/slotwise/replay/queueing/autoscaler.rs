//! `--autoscale`: the loop that samples the queue, decides on a number of nodes and resizes the
//! cluster.
//!
//! It runs on once the work is done, while a pool may still hold nodes and cost money. Nothing tells
//! when a formula has had its last word, so the pool counts as settled once it is empty or has kept
//! its size for long enough.

use std::collections::{HashSet, VecDeque};
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail, ensure};
use slotwise::autoscale::formula::{Deallocation, ErrorKind, Metrics};
use slotwise::autoscale::{NodesNeeded, nodes_needed_by};
use slotwise::scheduler::{Outcome, SLOTS, TaskId};

use super::queue::TaskQueue;
use super::report::{AutoscaleFigures, QueueFindings, SettledPool};
use crate::formula::FormulaFile;
use crate::replay::args::QueueArgs;
use crate::replay::chart::Curve;
use crate::replay::format::{counted, tidy, time};
use crate::replay::input::{CALENDAR_TIMES, MAX_NODES, NodeRow, Workload};
use crate::replay::memory::MemoryBudget;

/// A formula is sampled and evaluated however little happens, so this bounds a run's time.
const MAX_FORMULA_STEPS: u32 = 2_000_000;
const AZURE_INTERVALS: RangeInclusive<Duration> =
    Duration::from_mins(5)..=Duration::from_hours(168);
/// Long enough for a formula that waits for some hour of some weekday.
const PATIENCE: Duration = Duration::from_hours(7 * 24);
/// Need is costly, so between evaluations it is worked out about once per pixel of the plot.
const NEED_RESOLUTION: u32 = 500;
/// Longer than a window of a day, or a formula that follows the hour, keeps a pool unchanged.
const QUIET: Duration = Duration::from_hours(25);
/// With a long interval, the quiet must also last this many evaluations.
const QUIET_EVALUATIONS: u32 = 3;
/// A pool that still changes after this many spells of quiet has no size to settle at.
const MAX_SPELLS: u32 = 7;
/// Bounds the time that a very short interval takes.
const MAX_TICKS: u32 = 200_000;

pub(super) struct AutoscaleRule {
    /// `None` follows the nodes needed.
    formula: Option<FormulaFile>,
    interval: Duration,
    start_delay: Duration,
    sample_delay: Duration,
    /// The first arrival, on a formula's clock.
    start: SystemTime,
    /// With all but the nodes charged.
    budget: MemoryBudget,
}

impl AutoscaleRule {
    pub(super) fn new(
        rule: &Path,
        args: &QueueArgs,
        workload: &Workload,
        budget: MemoryBudget,
    ) -> Result<AutoscaleRule> {
        let is_file = !rule.as_os_str().eq_ignore_ascii_case("needed");
        let formula = is_file.then(|| FormulaFile::load(rule)).transpose()?;
        let times = || workload.tasks.rows.iter().map(|row| row.times);
        let first = workload.tasks.first_arrival();
        let last = times().map(|times| times.arrival + times.duration.unwrap_or_default()).max();
        if let Some(formula) = &formula {
            formula.warn()?;
            for warning in formula.formula().warnings() {
                workload.keep_warning(&format!("{}: {warning}", rule.display()));
            }
            if args.start.is_none() && first < CALENDAR_TIMES && formula.formula().reads_clock() {
                workload.warn(
                    "the formula calls time() and the task file has no dates, so its clock starts \
                     in 1970; set it with --start, such as --start 2025-03-03T09:00:00Z",
                );
            }
            if !AZURE_INTERVALS.contains(&args.interval) {
                let interval = time(args.interval.as_secs_f64());
                workload.warn(&format!(
                    "Azure's interval is from 5m to 168h, so it would refuse {interval}"
                ));
            }
        }
        let autoscale = AutoscaleRule {
            formula,
            interval: args.interval,
            start_delay: args.start_delay,
            sample_delay: args.sample_delay,
            start: args.start.unwrap_or(UNIX_EPOCH + first),
            budget,
        };
        autoscale.check_length(last.unwrap_or_default() - first)?;
        Ok(autoscale)
    }

    fn check_length(&self, elapsed: Duration) -> Result<()> {
        let longest = self.interval.min(Metrics::SAMPLE_PERIOD) * MAX_FORMULA_STEPS;
        ensure!(
            self.formula.is_none() || elapsed <= longest,
            "the run is over the limit of 2,000,000 samples or evaluations of a formula, which \
             is {} here; shorten it, or use --autoscale needed",
            time(longest.as_secs_f64())
        );
        Ok(())
    }
}

/// The value of each of a formula's sampled variables at one moment.
type MetricValues = Vec<(&'static str, f64)>;

pub(super) struct Autoscaler<'a> {
    rule: &'a AutoscaleRule,
    /// What new nodes are like.
    node: &'a NodeRow,
    /// When each node that is starting will be ready, the earliest first.
    starting: VecDeque<Duration>,
    next_number: u64,
    /// What a formula's slots are.
    slot_resource: &'a str,
    metrics: Metrics,
    /// The samples that no formula can see yet, the oldest first.
    late_samples: VecDeque<(SystemTime, MetricValues)>,
    last_target: u64,
    low_priority_target: u64,
    next_sample: Option<Duration>,
    /// `None` while following the need and nothing has changed, as it would decide the same.
    next_evaluation: Option<Duration>,
    earliest_evaluation: Duration,
    /// `None` once tasks have changed or nodes have joined. Removing idle nodes alters no count.
    need: Option<NodesNeeded>,
    /// The curve of need, if it is wanted, and when it was last extended.
    need_curve: Option<(Curve, Duration)>,
    figures: AutoscaleFigures,
    first_failure: Option<String>,
    is_stalled: bool,
    node_seconds: f64,
    peak_nodes: u64,
}

impl<'a> Autoscaler<'a> {
    pub(super) fn new(
        rule: &'a AutoscaleRule,
        workload: &'a Workload,
        has_plot: bool,
    ) -> Result<Self> {
        let (nodes, node) = (&workload.nodes, &workload.nodes.rows[0]);
        let slots = nodes.resources.iter().find(|name| *name == SLOTS);
        let slot_resource = slots.unwrap_or(&nodes.resources[0]);
        let mut metrics = Metrics::new();
        metrics.set("$TaskSlotsPerNode", node.host().capacity(slot_resource).to_f64())?;
        metrics.set("$TargetDedicatedNodes", nodes.count() as f64)?;
        Ok(Autoscaler {
            rule,
            node,
            starting: VecDeque::new(),
            next_number: node.batch.count,
            slot_resource,
            metrics,
            late_samples: VecDeque::new(),
            last_target: nodes.count(),
            low_priority_target: 0,
            next_sample: rule.formula.is_some().then_some(Duration::ZERO),
            next_evaluation: Some(Duration::ZERO),
            earliest_evaluation: Duration::ZERO,
            need: None,
            need_curve: has_plot.then(Default::default),
            figures: AutoscaleFigures::default(),
            first_failure: None,
            is_stalled: false,
            node_seconds: 0.0,
            peak_nodes: nodes.count(),
        })
    }

    /// Goes on until no task will arrive or end and more nodes would start none, or the run stalls.
    pub(super) fn play(
        &mut self,
        queue: &mut TaskQueue,
        mut show: impl FnMut(&TaskQueue),
    ) -> Result<()> {
        let times = || queue.workload.tasks.rows.iter().map(|row| row.times);
        let last_arrival = times().map(|it| it.arrival - queue.origin).max().unwrap_or_default();
        let longest_task = times().filter_map(|times| times.duration).max().unwrap_or_default();
        let lag = self.rule.interval + self.rule.start_delay + self.rule.sample_delay;
        while (queue.next_event().is_some() || self.need(queue).to_add() > 0)
            && let Some(next) = self.next_moment(queue)
        {
            let last_progress =
                Duration::from_secs_f64(queue.total.makespan_seconds).max(last_arrival);
            self.is_stalled = next > last_progress + longest_task + lag + PATIENCE;
            if self.is_stalled {
                break;
            }
            if let Some((_, traced)) = self.need_curve.as_ref().filter(|_| next > queue.now)
                && (self.need.is_some() || next - *traced >= queue.now / NEED_RESOLUTION)
            {
                self.trace_need(queue, queue.now);
            }
            self.advance(queue, next)?;
            show(queue);
        }
        Ok(())
    }

    fn trace_need(&mut self, queue: &TaskQueue, at: Duration) {
        if let Some((mut curve, _)) = self.need_curve.take() {
            curve.step(at.as_secs_f64(), self.need(queue).nodes() as f64);
            self.need_curve = Some((curve, at));
        }
    }

    /// The tasks that no new node could hold. The cluster may have no node at all to judge by.
    pub(super) fn unfit(&mut self, queue: &TaskQueue) -> HashSet<TaskId> {
        self.need(queue).unfit().iter().flat_map(|unfit| unfit.tasks()).copied().collect()
    }

    /// Adds its figures to those of the work, and lets the pool settle.
    pub(super) fn finish(mut self, queue: &mut TaskQueue, findings: &mut QueueFindings) {
        if queue.now.is_zero() {
            self.trace_need(queue, Duration::ZERO);
        }
        findings.need_curve = self.need_curve.take().unwrap_or_default().0;
        findings.need_curve.end_at(queue.now.as_secs_f64().max(1.0));
        findings.node_hours = tidy(self.node_seconds / 3600.0);
        (findings.peak_nodes, findings.stalled) = (self.peak_nodes, self.is_stalled);
        self.first_failure.iter().for_each(|failure| queue.workload.warn(failure));
        let figures = findings.autoscale.insert(self.figures.clone());
        // The work has its result, which a failure from here on does not take away.
        match (!self.is_stalled).then(|| self.settle(queue)).transpose() {
            Ok(settled) => figures.settled = settled.flatten(),
            Err(error) => queue.workload.warn(&format!("after the work was done, {error:#}")),
        }
    }

    /// `None` if the pool keeps changing.
    fn settle(&mut self, queue: &mut TaskQueue) -> Result<Option<SettledPool>> {
        let quiet = QUIET.max(self.rule.interval * QUIET_EVALUATIONS);
        let deadline = queue.now + quiet * MAX_SPELLS;
        let (mut changed, mut latest) = (queue.now, self.as_settled(queue));
        for _ in 0..MAX_TICKS {
            let next = self.next_moment(queue);
            let Some(next) = next.filter(|next| latest.nodes > 0 && *next <= changed + quiet)
            else {
                return Ok(Some(latest));
            };
            if next > deadline {
                break;
            }
            self.advance(queue, next)?;
            if self.nodes(queue) != latest.nodes {
                (changed, latest) = (queue.now, self.as_settled(queue));
            }
        }
        Ok(None)
    }

    fn as_settled(&self, queue: &TaskQueue) -> SettledPool {
        SettledPool {
            node_hours: tidy(self.node_seconds / 3600.0),
            after_seconds: tidy(queue.now.as_secs_f64()),
            nodes: self.nodes(queue),
        }
    }

    /// Those that are starting or draining too, as all of them are paid for.
    fn nodes(&self, queue: &TaskQueue) -> u64 {
        (queue.scheduler.cluster().node_count() + self.starting.len()) as u64
    }

    fn need(&mut self, queue: &TaskQueue) -> &NodesNeeded {
        self.need.get_or_insert_with(|| nodes_needed_by(&queue.scheduler, self.node.node()))
    }

    /// The next arrival or end of a task, or the next node to be ready.
    fn next_change(&self, queue: &TaskQueue) -> Option<Duration> {
        queue.next_event().into_iter().chain(self.starting.front().copied()).min()
    }

    fn next_moment(&self, queue: &TaskQueue) -> Option<Duration> {
        [self.next_change(queue), self.next_sample, self.next_evaluation]
            .into_iter()
            .flatten()
            .min()
    }

    fn advance(&mut self, queue: &mut TaskQueue, now: Duration) -> Result<()> {
        self.node_seconds += self.nodes(queue) as f64 * (now - queue.now).as_secs_f64();
        let has_change = self.next_change(queue) == Some(now);
        queue.advance(now)?;
        // It looks only after all else that happens at the same moment.
        if has_change {
            self.join_ready(queue)?;
            queue.dispatch()?;
            self.need = None;
            let interval = self.rule.interval.as_micros();
            let due = now.max(self.earliest_evaluation).as_micros().next_multiple_of(interval);
            self.next_evaluation.get_or_insert(Duration::from_nanos_u128(due * 1000));
        } else {
            self.tick(queue)?;
        }
        self.peak_nodes = self.peak_nodes.max(self.nodes(queue));
        Ok(())
    }

    /// Takes the sample and makes the evaluation that are due.
    fn tick(&mut self, queue: &mut TaskQueue) -> Result<()> {
        let (rule, now) = (self.rule, queue.now);
        rule.check_length(now)?;
        let (formula, clock) = (rule.formula.as_ref(), rule.start + now);
        if let Some(formula) = formula.filter(|_| self.next_sample == Some(now)) {
            let values = self.sample(queue, formula.formula().reads("$NodesNeeded"));
            self.late_samples.push_back((clock, values));
            self.next_sample = Some(now + Metrics::SAMPLE_PERIOD);
        }
        let has_arrived = |(at, _): &mut (SystemTime, _)| *at + rule.sample_delay <= clock;
        while let Some((at, values)) = self.late_samples.pop_front_if(has_arrived) {
            values
                .into_iter()
                .try_for_each(|(name, value)| self.metrics.record(name, at, value))?;
        }
        if self.next_evaluation != Some(now) {
            return Ok(());
        }
        self.figures.peak_needed = self.need(queue).nodes().max(self.figures.peak_needed);
        self.earliest_evaluation = now + rule.interval;
        self.next_evaluation = formula.map(|_| self.earliest_evaluation);
        if let Some(formula) = formula {
            return self.follow_formula(formula, queue);
        }
        let need = self.need(queue);
        let to_add = need.to_add();
        need.removable().iter().try_for_each(|name| queue.remove_node(name))?;
        self.start(to_add, queue)
    }

    /// The variables of `Metrics::record_scheduler`, which cannot delay them.
    fn sample(&mut self, queue: &TaskQueue, with_need: bool) -> MetricValues {
        let counts = queue.scheduler.counts();
        let (ready, held, running) = (counts.ready(), counts.held(), counts.running());
        let figures = [ready, held, running, counts.succeeded(), counts.failed()]
            .map(|tally| (tally.tasks(), tally.total(self.slot_resource)));
        let [ready, held, running, succeeded, failed] = figures;
        let active = (ready.0 + held.0, ready.1 + held.1);
        let pending = (active.0 + running.0, active.1 + running.1);
        let nodes = queue.scheduler.cluster().node_count() as f64;
        let mut sample = vec![("$UsableNodeCount", nodes), ("$PreemptedNodeCount", 0.0)];
        sample.extend(with_need.then(|| ("$NodesNeeded", self.need(queue).nodes() as f64)));
        for (tasks_name, slots_name, (tasks, slots)) in [
            ("$ActiveTasks", "$ActiveTaskSlots", active),
            ("$RunningTasks", "$RunningTaskSlots", running),
            ("$PendingTasks", "$PendingTaskSlots", pending),
            ("$SucceededTasks", "$SucceededTaskSlots", succeeded),
            ("$FailedTasks", "$FailedTaskSlots", failed),
        ] {
            sample.extend([(tasks_name, tasks as f64), (slots_name, slots.to_f64())]);
        }
        sample
    }

    fn follow_formula(&mut self, file: &FormulaFile, queue: &mut TaskQueue) -> Result<()> {
        let (nodes, now) = (self.nodes(queue), queue.now);
        let low_priority = self.low_priority_target.min(nodes);
        self.metrics.set("$CurrentLowPriorityNodes", low_priority as f64)?;
        self.metrics.set("$CurrentDedicatedNodes", (nodes - low_priority) as f64)?;
        let evaluation = match file.formula().evaluate(&self.metrics, self.rule.start + now) {
            Ok(evaluation) => evaluation,
            Err(error) => {
                let when = time(now.as_secs_f64());
                let describe = || format!("the formula failed at {when}: {}", file.explain(&error));
                // Later samples can mend these two; any other is a mistake in the formula.
                if !matches!(error.kind(), ErrorKind::InsufficientSamples | ErrorKind::BadValue) {
                    bail!(describe());
                }
                self.figures.failed_evaluations += 1;
                self.first_failure.get_or_insert_with(describe);
                return Ok(());
            }
        };
        let dedicated = evaluation.dedicated_nodes();
        self.low_priority_target = evaluation.low_priority_nodes();
        self.metrics.set("$TargetDedicatedNodes", dedicated as f64)?;
        self.metrics.set("$TargetLowPriorityNodes", self.low_priority_target as f64)?;
        let target = dedicated.saturating_add(self.low_priority_target);
        if std::mem::replace(&mut self.last_target, target) != target {
            self.resize(target, evaluation.deallocation(), queue)?;
            queue.dispatch()?;
            self.need = None;
        }
        Ok(())
    }

    fn join_ready(&mut self, queue: &mut TaskQueue) -> Result<()> {
        while self.starting.front().is_some_and(|ready| *ready <= queue.now) {
            let name = format!("{}-{}", self.node.batch.name, self.next_number);
            self.next_number += 1;
            if queue.scheduler.cluster().node(&name).is_none() {
                queue.add_node(&name, self.node)?;
                self.starting.pop_front();
            }
        }
        Ok(())
    }

    /// Asks for more nodes, or calls off the latest, until `count` are starting.
    fn start(&mut self, count: u64, queue: &TaskQueue) -> Result<()> {
        let nodes = count.saturating_add(queue.scheduler.cluster().node_count() as u64);
        ensure!(
            nodes <= MAX_NODES,
            "autoscaling asks for {nodes} nodes, over the limit of 1,000,000"
        );
        let mut budget = self.rule.budget;
        budget.charge(nodes * self.node.bytes_each(), || {
            format!("the {} that autoscaling asks for", counted(nodes, "node"))
        })?;
        self.starting.resize(count as usize, queue.now + self.rule.start_delay);
        Ok(())
    }

    /// Moves to `target` nodes. The least busy go first, and drained ones are the first to return.
    fn resize(
        &mut self,
        target: u64,
        deallocation: Deallocation,
        queue: &mut TaskQueue,
    ) -> Result<()> {
        let nodes = queue.scheduler.cluster().nodes();
        let (drained, mut open): (Vec<_>, Vec<_>) = nodes.partition(|node| node.is_drained());
        let up = open.len() as u64;
        if target >= up {
            let returning = drained.iter().take((target - up).min(MAX_NODES) as usize);
            let returning: Vec<String> = returning.map(|node| node.name().into()).collect();
            returning.iter().try_for_each(|name| queue.scheduler.resume(name))?;
            return self.start(target - up - returning.len() as u64, queue);
        }
        self.starting.clear();
        open.reverse();
        open.sort_by_cached_key(|node| node.placements().count());
        let leaving = open.iter().take((up - target) as usize).map(|node| {
            (node.name().to_owned(), node.placements().map(|placement| placement.id()).collect())
        });
        for (name, placements) in leaving.collect::<Vec<(String, Vec<_>)>>() {
            let cut_short = match deallocation {
                Deallocation::Requeue => Some(Outcome::Requeue),
                Deallocation::Terminate => Some(Outcome::Failed),
                _ => None,
            };
            if let Some(outcome) = cut_short {
                placements.into_iter().try_for_each(|placed| queue.cut_short(placed, outcome))?;
            } else if !placements.is_empty() {
                queue.scheduler.drain(&name)?;
                continue;
            }
            queue.remove_node(&name)?;
        }
        Ok(())
    }
}
