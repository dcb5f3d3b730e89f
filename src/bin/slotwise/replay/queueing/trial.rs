//! A replay that asks only whether the waits meet a target, and stops once they cannot.

use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;

use super::Run;
use super::settings::Settings;
use super::work::Setup;
use crate::replay::input::Workload;
use crate::replay::waits::Target;

#[derive(Clone, Copy, Default)]
pub(crate) struct Trial {
    pub(crate) is_met: bool,
    pub(crate) started: u64,
    /// No more nodes than this were ever busy at once.
    pub(crate) peak_placements: u64,
    /// The target's statistic, over the tasks that started.
    pub(crate) wait_seconds: f64,
    pub(crate) longest_wait: Duration,
    /// Of the first resource.
    pub(crate) utilisation: f64,
}

/// `can_run` says for each shape whether enough nodes could hold it. Other tasks do not count.
pub(crate) fn trial(
    workload: &Workload,
    settings: &Settings,
    setup: Setup,
    (target, can_run): (Target, &[bool]),
    progress: &ProgressBar,
) -> Result<Trial> {
    let mut run = Run::new(workload, settings, setup, false)?;
    let (tasks, mut seen, mut late, mut is_lost) = (workload.tasks.count(), 0, 0, false);
    run.play(progress, |waits| {
        late += waits.all[seen..].iter().filter(|wait| **wait > target.wait).count() as u64;
        seen = waits.all.len();
        is_lost = target.is_lost(waits, late, tasks);
        is_lost
    })?;
    // A task that never started has no wait, which must not flatter a cluster that is too small.
    let lacks_nodes = !is_lost && {
        let (waiting, unfit_by_shape) = run.waiting()?;
        let mut shapes = unfit_by_shape.iter().zip(can_run);
        waiting.no_room.count > 0 || shapes.any(|(unfit, can_run)| *unfit > 0 && *can_run)
    };
    let waits = &run.work.waits;
    Ok(Trial {
        is_met: !is_lost && !lacks_nodes && target.is_met(waits),
        started: run.work.total.started,
        peak_placements: run.work.peak_placements,
        wait_seconds: waits.seconds(target.statistic),
        longest_wait: run.work.total.longest_wait,
        utilisation: run.work.meter.readings[0].utilisation(),
    })
}
