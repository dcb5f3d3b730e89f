//! `--target-wait`: the fewest nodes that keep waits within a target, and what saves nodes.
//!
//! The workload is sized once for each step: with whole GPUs in strict order, then with GPUs
//! shared, then with backfill too, and then under each other policy.

mod mix;
mod plot;
mod report;
mod search;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use indicatif::ProgressBar;

use self::mix::Mix;
pub(super) use self::report::Sizing;
use self::report::{Kind, Method, Step};
use self::search::Search;
use super::args::{BackfillName, PolicyName};
use super::format::{counted, tidy};
use super::input::{GPU, Shape, Workload};
use super::misfits;
use super::queueing::{self, Settings, Setup};
use super::waits::Target;

struct Sizer<'a> {
    workload: &'a Workload,
    settings: &'a Settings<'a>,
    target: Target,
    mix: Mix<'a>,
    /// The workload's shapes, with each part of a GPU rounded up to all of it.
    whole_shapes: Vec<Shape>,
    progress: &'a ProgressBar,
}

pub(super) fn size(
    workload: &Workload,
    settings: &Settings,
    policy: PolicyName,
    target: Target,
    progress: &ProgressBar,
) -> Result<Sizing> {
    let (nodes, tasks) = (&workload.nodes, &workload.tasks);
    let whole = |shape: &Shape| shape.with_whole_gpus(&nodes.capacities);
    let whole_shapes: Vec<_> = tasks.shapes.iter().map(whole).collect();
    let has_shares = whole_shapes.iter().zip(&tasks.shapes).any(|(a, b)| a.parts != b.parts);
    let sizer = Sizer {
        workload,
        settings,
        target,
        mix: Mix::of(nodes, &tasks.shapes),
        whole_shapes,
        progress,
    };

    let mut unfit = tasks.by_shape(&tasks.rows);
    for (count, shape) in unfit.iter_mut().zip(&tasks.shapes) {
        *count *= u64::from(!sizer.mix.can_run(shape));
    }
    let kinds = Vec::from_iter(sizer.mix.rows());
    let misfits = misfits::explain(workload, &kinds, &unfit);
    let causes = misfits::paragraph(&misfits);
    ensure!(unfit.iter().sum::<u64>() < tasks.count(), "no task can run on such nodes{causes}");

    let resource = &nodes.resources[0];
    let mut method = Method { shares_gpus: resource != GPU, backfill: BackfillName::None, policy };
    let mut steps = vec![sizer.step(method, None)?];
    if !method.shares_gpus {
        method.shares_gpus = true;
        let same = Step { method, saved: Some(0.0), ..steps[0].clone() };
        steps.push(if has_shares { sizer.step(method, steps.last())? } else { same });
    }
    if let Some(backfill) = settings.backfill.filter(|rule| *rule != BackfillName::None) {
        method.backfill = backfill;
        steps.push(sizer.step(method, steps.last())?);
    }
    let shared = steps.len() - 1;
    for &policy in PolicyName::value_variants().iter().filter(|other| **other != policy) {
        steps.push(sizer.step(Method { policy, ..method }, steps.get(shared))?);
    }
    Ok(Sizing {
        statistic: target.statistic.to_string(),
        target_wait_seconds: tidy(target.wait.as_secs_f64()),
        tasks: tasks.count(),
        resource: resource.clone(),
        unit: workload.unit_of(resource),
        steps,
        misfits,
        target,
        has_shares,
        is_mixed: kinds.len() > 1,
    })
}

impl Sizer<'_> {
    /// Sizes the cluster for a method, which differs in one thing from that of the step `before`.
    fn step(&self, method: Method, before: Option<&Step>) -> Result<Step> {
        let Sizer { workload, settings, target, ref mix, progress, .. } = *self;
        let shapes = if method.shares_gpus { &workload.tasks.shapes } else { &self.whole_shapes };
        let can_run: Vec<_> = shapes.iter().map(|shape| mix.can_run(shape)).collect();
        let runnable = shapes.iter().zip(&can_run).filter(|(_, can_run)| **can_run);
        let widest = runnable.map(|(shape, _)| shape.nodes()).max().unwrap_or(1);
        let search = Search::new(|nodes| {
            let (counts, mut budget) = (mix.counts(nodes), settings.budget);
            budget.charge(counts.bytes(), || counted(nodes, "node"))?;
            progress.set_message(format!("{}, {}", method.policy, counted(nodes, "node")));
            let cluster = counts.cluster(method.policy.policy())?;
            let setup = Setup { cluster, shapes, backfill: Some(method.backfill) };
            let trial = queueing::trial(workload, settings, setup, (target, &can_run), progress)?;
            // With that many idle nodes of every kind throughout, no task waited for room.
            let idle = counts.rarest().saturating_sub(trial.peak_placements);
            ensure!(
                trial.is_met || idle < widest,
                "more nodes do not shorten the waits, which come of limits, quotas or \
                 dependencies; lift those, or give a longer --target-wait"
            );
            Ok(trial)
        });
        let guess = before.map_or(mix.size(), |step| step.nodes);
        let (nodes, trial) =
            search.fewest(guess).with_context(|| format!("no cluster gives {target}"))?;
        let counts = mix.counts(nodes);
        let capacity = tidy(counts.capacity(&workload.nodes.resources[0]).to_f64());
        let kinds = counts.0.iter();
        Ok(Step {
            method,
            nodes,
            capacity,
            saved: before.map(|step| tidy(step.capacity - capacity)),
            wait_seconds: tidy(trial.wait_seconds),
            max_wait_seconds: tidy(trial.longest_wait.as_secs_f64()),
            utilisation: tidy(trial.utilisation),
            started: trial.started,
            kinds: kinds
                .map(|(row, nodes)| Kind { like: row.batch.name.clone(), nodes: *nodes })
                .collect(),
        })
    }
}
