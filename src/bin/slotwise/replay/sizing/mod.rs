//! `--target-wait`: the fewest nodes that keep waits within a target, and what saves nodes.
//!
//! The workload is sized once for each step: with whole GPUs in strict order, then with GPUs
//! shared, then with backfill too. Beside those stand the log's own waits and today's nodes.

mod kinds;
mod report;
mod search;

use std::num::NonZero;
use std::thread;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use self::kinds::{DemandChanges, NodeKinds, TierCounts};
use self::report::{
    ClusterWaits, KindCount, SetBy, SizeCause, SizedCluster, Sizing, SizingMethod, SizingStep,
};
use self::search::{CohortWaits, SizeTrial};
use super::args::{BackfillName, ReplayArgs};
use super::format::{counted, tidy};
use super::input::{GPU, Shaper, TaskRow, TaskShape, Workload};
use super::misfits::{self, Misfits};
use super::queueing::{QueueRules, TaskQueue};
use super::waits::{RecordedWaits, WaitTarget};

/// The curve has sizes so many steps from the answer.
const CURVE_STEPS: [i64; 5] = [-2, -1, 1, 2, 4];
/// A step is this part of the answer, or one node.
const CURVE_STEP: u64 = 20;
/// A log of more rows than this takes too long to replay on nodes that cannot keep up with it.
const MAX_SWAMPED_ROWS: usize = 10_000;

struct Sizer<'a> {
    workload: &'a Workload,
    rules: &'a QueueRules<'a>,
    target: WaitTarget,
    kinds: NodeKinds<'a>,
    demand: DemandChanges,
    /// The workload's shapes, with each part of a GPU rounded up to all of it.
    whole_shapes: Vec<TaskShape>,
    progress: ProgressBar,
}

pub(super) fn size(
    workload: &Workload,
    rules: &QueueRules,
    args: &ReplayArgs,
    target: WaitTarget,
    progress: ProgressBar,
) -> Result<Sizing> {
    let (nodes, tasks) = (&workload.nodes, &workload.tasks);
    let mut shaper = Shaper::new(nodes);
    let sizer = Sizer {
        workload,
        rules,
        target,
        kinds: NodeKinds::of(workload),
        demand: DemandChanges::of(workload),
        whole_shapes: tasks.shapes.iter().map(|shape| shaper.with_whole_gpus(shape)).collect(),
        progress,
    };
    let misfits = sizer.misfits(args.queueing.skip_misfits)?;
    let methods = sizer.methods(args);
    let pool = sizer.prepare(methods.len())?;
    let width = pool.current_num_threads().div_ceil(methods.len());
    let fewest = |it: &(SizingMethod, _)| sizer.fewest(it.0, width);
    let (found, today) =
        pool.join(|| Vec::from_par_iter(methods.par_iter().map(fewest)), || sizer.today(args));
    let found: Result<Vec<_>> = found.into_iter().collect();
    let found = found.with_context(|| format!("no cluster gives {target}"))?;
    let (today, recorded) = today?;

    let steps = sizer.steps(&methods, &found);
    // Of steps that need the same, the later has the shorter waits as a rule.
    let capacity = |step: &usize| sizer.kinds.capacity(&found[*step].0);
    let answer = (0..steps.len())
        .min_by_key(|it| (capacity(it), steps[*it].method.policy != args.policy, usize::MAX - it));
    let answer = answer.unwrap_or_default();
    let (method, (counts, trial)) = (steps[answer].method, &found[answer]);
    let curve = pool.install(|| sizer.curve(method, counts, trial, today.capacity))?;
    let in_log = tasks.rows.iter().flat_map(|row| {
        let waits = row.times.recorded_wait.map(|wait| (row, wait)).into_iter();
        waits.cycle().take(row.batch.count as usize)
    });
    let (in_log, others) = (sizer.judge(in_log), sizer.worst(&trial.cohorts, false));
    let last_arrival = tasks.rows.iter().map(|row| row.times.arrival).max().unwrap_or_default();
    Ok(Sizing {
        statistic: target.statistic.to_string(),
        target_wait_seconds: tidy(target.wait.as_secs_f64()),
        tasks: tasks.count(),
        resource: nodes.resources[0].clone(),
        unit: workload.unit_of(&nodes.resources[0]),
        log: sizer.worst(&in_log, true).map(|(_, waits)| waits),
        today,
        recorded,
        answer,
        set_by: sizer.set_by(method, counts),
        steps,
        curve,
        tasks_without_gpus: others.map_or(0, |(tasks, _)| tasks),
        max_wait_seconds_without_gpus: others.and_then(|(_, waits)| waits.max_wait_seconds),
        misfits,
        target,
        arrival_seconds: (last_arrival - tasks.first_arrival()).as_secs_f64(),
        has_cohorts: sizer.kinds.cohorts.iter().filter(|cohort| cohort.is_lead).count() > 1,
    })
}

impl Sizer<'_> {
    fn shapes(&self, method: SizingMethod) -> &[TaskShape] {
        if method.shares_gpus { &self.workload.tasks.shapes } else { &self.whole_shapes }
    }

    /// Sets the progress bar for so many searches, and starts a thread for each core that the
    /// memory limit has a replay for.
    fn prepare(&self, searches: usize) -> Result<ThreadPool> {
        let guess = self.guess(&self.whole_shapes);
        let trials: u64 = guess.iter().map(|nodes| 2 + u64::from((nodes + 1).ilog2())).sum();
        self.progress.set_length(searches as u64 * trials + CURVE_STEPS.len() as u64);
        let left = self.workload.budget.left();
        let bytes_each = left - self.rules.budget.left() + 2 * self.kinds.bytes(&guess);
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let threads = (left / bytes_each.max(1)).clamp(1, cores as u64);
        Ok(ThreadPoolBuilder::new().num_threads(threads as usize).build()?)
    }

    fn show_trial(&self, nodes: u64) {
        // The length is an estimate, which the bar must not reach before the end.
        if self.progress.length() <= Some(self.progress.position() + 1) {
            self.progress.inc_length(1);
        }
        self.progress.set_message(format!("trying {}", counted(nodes, "node")));
        self.progress.inc(1);
    }

    /// The tasks that no kind of node could hold. Where they bear on the answer, it takes a flag
    /// to leave them out.
    fn misfits(&self, may_skip: bool) -> Result<Vec<Misfits>> {
        let Workload { nodes, tasks, .. } = self.workload;
        let mut unfit = tasks.by_shape(&tasks.rows);
        for (count, cohort) in unfit.iter_mut().zip(&self.kinds.cohort_of_shape) {
            *count *= u64::from(cohort.is_none());
        }
        let kinds = self.kinds.tiers.iter().flat_map(|tier| &tier.kinds).map(|(row, _)| *row);
        let misfits = misfits::explain(self.workload, &Vec::from_iter(kinds), &unfit);
        let causes = misfits::paragraph(&misfits);
        let causes = causes.trim_end();
        ensure!(!self.kinds.cohorts.is_empty(), "no task can run on such nodes{causes}");
        let matters =
            |shape: &TaskShape| nodes.resources[0] != GPU || shape.gpus(&nodes.capacities) > 0;
        ensure!(
            may_skip
                || !tasks
                    .shapes
                    .iter()
                    .zip(unfit)
                    .any(|(shape, tasks)| tasks > 0 && matters(shape)),
            "the answer would leave out some of the work; list a node that can run it, or add \
             --skip-misfits{causes}"
        );
        Ok(misfits)
    }

    /// Each step that could change something, with the step that it builds on.
    fn methods(&self, args: &ReplayArgs) -> Vec<(SizingMethod, Option<usize>)> {
        let (tasks, is_one_pool) = (&self.workload.tasks, self.workload.nodes.is_one_pool);
        let run = || (0..tasks.shapes.len()).filter(|it| self.kinds.cohort_of_shape[*it].is_some());
        let mut method =
            SizingMethod { shares_gpus: false, backfill: BackfillName::None, policy: args.policy };
        let mut methods = vec![(method, None)];
        if run().any(|it| tasks.shapes[it].parts != self.whole_shapes[it].parts) {
            method.shares_gpus = true;
            methods.push((method, Some(0)));
        }
        // Where all tasks ask the same, none has room that the first in the queue lacks.
        if let Some(backfill) =
            self.rules.backfill.filter(|it| *it != BackfillName::None && run().count() > 1)
        {
            method.backfill = backfill;
            methods.push((method, Some(methods.len() - 1)));
        }
        let last = methods.len() - 1;
        let others = args.policies().iter().filter(|it| **it != args.policy && !is_one_pool);
        methods.extend(others.map(|&policy| (SizingMethod { policy, ..method }, Some(last))));
        methods
    }

    fn steps(
        &self,
        methods: &[(SizingMethod, Option<usize>)],
        found: &[(TierCounts, SizeTrial)],
    ) -> Vec<SizingStep> {
        let mut steps: Vec<SizingStep> = Vec::new();
        for (&(method, before), (counts, trial)) in methods.iter().zip(found) {
            let cluster = self.sized(counts, Some(trial));
            let kinds = self.kinds.by_kind(counts).into_iter();
            steps.push(SizingStep {
                method,
                saved: before.map(|step| tidy(steps[step].cluster.capacity - cluster.capacity)),
                cluster,
                started: trial.cohorts.iter().map(|waits| waits.tasks).sum(),
                kinds: kinds
                    .map(|(row, today, nodes)| KindCount {
                        like: row.batch.name.clone(),
                        today,
                        nodes,
                    })
                    .collect(),
            });
        }
        steps
    }

    /// How many tasks the lead cohorts or else the others have, and the worst of their waits.
    fn worst(&self, by_cohort: &[CohortWaits], is_lead: bool) -> Option<(u64, ClusterWaits)> {
        let all = self.kinds.cohorts.iter().zip(by_cohort).filter(|it| it.0.is_lead == is_lead);
        let all = all.map(|(_, waits)| waits);
        let waits = ClusterWaits {
            wait_seconds: all.clone().map(|it| it.statistic).reduce(f64::max),
            max_wait_seconds: all.clone().map(|it| it.longest).reduce(f64::max),
        };
        Some((all.map(|waits| waits.tasks).sum(), waits)).filter(|(tasks, _)| *tasks > 0)
    }

    /// It has no figures unless all of the work was replayed and started.
    fn sized(&self, counts: &[u64], trial: Option<&SizeTrial>) -> SizedCluster {
        let trial = trial.filter(|trial| !trial.lacks_nodes);
        SizedCluster {
            nodes: counts.iter().sum(),
            capacity: tidy(self.kinds.capacity(counts).to_f64()),
            waits: trial.and_then(|it| self.worst(&it.cohorts, true)).unwrap_or_default().1,
            utilisation: trial.map(|trial| tidy(trial.utilisation)),
        }
    }

    /// Whether a long log has more work than such nodes could do in its time. Those that it really
    /// ran on never are.
    fn is_swamped(&self, counts: &[u64], shapes: &[TaskShape]) -> bool {
        let tasks = &self.workload.tasks;
        let run = |row: &TaskRow| row.times.duration.unwrap_or_default();
        let ends = tasks
            .rows
            .iter()
            .map(|it| it.times.arrival + it.times.recorded_wait.unwrap_or_default() + run(it));
        let span = ends.max().unwrap_or_default() - tasks.first_arrival();
        let work = tasks.rows.iter().map(|row| {
            let lead = shapes[row.shape].demand.first().filter(|(resource, _)| *resource == 0);
            lead.map_or(0.0, |(_, asked)| {
                asked.to_f64() * row.batch.count as f64 * run(row).as_secs_f64()
            })
        });
        tasks.rows.len() > MAX_SWAMPED_ROWS
            && work.sum::<f64>() > self.kinds.capacity(counts).to_f64() * span.as_secs_f64()
    }

    /// The replay of the node file as it stands, with the tasks as the log has them.
    fn today(&self, args: &ReplayArgs) -> Result<(SizedCluster, Option<RecordedWaits>)> {
        let Workload { nodes, tasks, .. } = self.workload;
        let counts = Vec::from_iter(self.kinds.tiers.iter().map(|tier| tier.today()));
        let shapes = tasks.shapes.iter().zip(&self.whole_shapes);
        let shapes = Vec::from_iter(
            shapes.map(|(own, whole)| if own.is_measured { whole } else { own }).cloned(),
        );
        if !self.kinds.has_places(&counts) || self.is_swamped(&counts, &shapes) {
            return Ok((self.sized(&counts, None), None));
        }
        let cluster = match nodes.is_one_pool {
            true => self.kinds.cluster(&counts, args.policy.policy())?,
            false => nodes.cluster(args.policy.policy())?,
        };
        let mut queue =
            TaskQueue::new(self.workload, self.rules, cluster, &shapes, self.rules.backfill)?;
        let trial = self.finish_trial(&mut queue)?;
        let recorded = RecordedWaits::of(queue.waits(), tasks).filter(|_| !trial.lacks_nodes);
        Ok((self.sized(&counts, Some(&trial)), recorded))
    }

    /// The answer, and the same with its lead tiers somewhat smaller and larger.
    fn curve(
        &self,
        method: SizingMethod,
        answer: &[u64],
        trial: &SizeTrial,
        today: f64,
    ) -> Result<Vec<SizedCluster>> {
        let tiers = || self.kinds.tiers.iter().zip(answer);
        let lead: u64 = tiers().filter(|(tier, _)| tier.is_lead).map(|(_, nodes)| nodes).sum();
        let step = lead.div_ceil(CURVE_STEP) as i64;
        let mut totals =
            Vec::from(CURVE_STEPS.map(|steps| lead.saturating_add_signed(steps * step)));
        // It reaches as far as today's capacity, if that is near.
        let as_today = lead as f64 * today / self.kinds.capacity(answer).to_f64();
        let is_covered = (totals[0]..=totals[totals.len() - 1]).contains(&(as_today as u64));
        if !is_covered && (lead as f64 / 2.0..=lead as f64 * 2.0).contains(&as_today) {
            totals.push(as_today.round() as u64);
            totals.sort_unstable();
        }
        let scaled = |to: u64| -> TierCounts {
            let scale = |nodes: u64| (nodes * to + lead / 2) / lead.max(1);
            tiers().map(|(tier, nodes)| if tier.is_lead { scale(*nodes) } else { *nodes }).collect()
        };
        let mut sizes = Vec::from_iter(totals.into_iter().map(scaled));
        sizes.dedup();
        sizes.retain(|counts| {
            counts != answer
                && self.kinds.has_places(counts)
                && self.check_limits(counts).is_ok()
                && !self.is_swamped(counts, self.shapes(method))
        });
        let points = sizes.par_iter().map(|counts| {
            Ok(self.sized(counts, Some(&self.finish_trial(&mut self.queue(method, counts)?)?)))
        });
        let mut points = points.collect::<Result<Vec<_>>>()?;
        points.push(self.sized(answer, Some(trial)));
        points.retain(|point| point.waits.wait_seconds.is_some());
        points.sort_by_key(|point| point.nodes);
        Ok(points)
    }

    /// Why each tier that has nodes has so many, the largest first.
    fn set_by(&self, method: SizingMethod, counts: &[u64]) -> Vec<SetBy> {
        let (Workload { nodes, tasks, .. }, kinds) = (self.workload, &self.kinds);
        let explain = |position: usize| {
            let (tier, (floor, neediest)) = (&kinds.tiers[position], kinds.floor(position, counts));
            let is_served = |it: &kinds::Cohort| kinds.sized_for(it).contains(&position);
            let served = kinds.cohorts.iter().filter(|it| is_served(it));
            let widest = served.max_by_key(|it| kinds.width(it)).or(neediest)?;
            let is_at_floor = counts[position] <= floor;
            let widest = neediest.filter(|_| is_at_floor).unwrap_or(widest);
            let weights = Vec::from_iter(kinds.cohorts.iter().map(|it| f64::from(is_served(it))));
            let peaks = self.demand.peaks(kinds, self.shapes(method), &weights);
            let in_nodes = |it: &usize| tier.nodes_for(peaks[*it].amount, &nodes.resources[*it]);
            let fullest =
                (0..peaks.len()).rev().max_by(|a, b| in_nodes(a).total_cmp(&in_nodes(b)))?;
            let (resource, peak) = (&nodes.resources[fullest], peaks[fullest]);
            Some(SetBy {
                like: tier.kinds.iter().rev().max_by_key(|(_, today)| *today)?.0.batch.name.clone(),
                nodes: counts[position],
                today: tier.today(),
                cause: if is_at_floor { SizeCause::WidestTask } else { SizeCause::Demand },
                widest_task: tasks.rows[widest.widest_row].batch.member(0),
                widest_task_nodes: kinds.width(widest),
                resource: resource.clone(),
                unit: self.workload.unit_of(resource),
                peak_demand: tidy(peak.amount),
                peak_at_seconds: tidy(peak.at.as_secs_f64()),
                is_lead: tier.is_lead,
                first_arrival: tasks.first_arrival(),
            })
        };
        let mut causes =
            Vec::from_iter((0..counts.len()).filter(|it| counts[*it] > 0).filter_map(explain));
        causes.sort_by_key(|it| (!it.is_lead, u64::MAX - it.nodes));
        causes
    }
}
