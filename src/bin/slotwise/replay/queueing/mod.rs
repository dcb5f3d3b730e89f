//! The replay in which tasks wait their turn under a scheduler, while nodes may come and go.

mod autoscaler;
mod queue;
mod quotas;
mod report;
mod rules;

use anyhow::Result;
use indicatif::ProgressBar;

use self::autoscaler::Autoscaler;
pub(super) use self::queue::TaskQueue;
pub(super) use self::quotas::QuotaFlag;
use self::report::QueueFindings;
pub(super) use self::rules::{QueueRules, notes_on_limits};
use super::input::Workload;
use super::output::Placements;
use super::report::PolicyReport;
use super::{PolicyName, misfits};

pub(super) fn replay(
    workload: &Workload,
    rules: &QueueRules,
    policy: PolicyName,
    placements: Option<&mut Placements>,
    progress: &ProgressBar,
) -> Result<PolicyReport<QueueFindings>> {
    let (nodes, tasks) = (&workload.nodes, &workload.tasks);
    let cluster = nodes.cluster(policy.policy())?;
    let mut queue = TaskQueue::new(workload, rules, cluster, &tasks.shapes, rules.backfill)?;
    queue.curves = rules.has_plot.then(Default::default);
    queue.stays = placements.is_some().then(|| vec![Default::default(); tasks.count() as usize]);
    progress.set_length(tasks.count());
    let mut shown = 0;
    let mut show = |queue: &TaskQueue| {
        // A bar reads the clock at each step, which would cost as much as a small dispatch.
        if queue.total.ended() >= shown + 64 {
            shown = queue.total.ended();
            progress.set_position(shown);
        }
    };

    let autoscaler =
        rules.autoscale.as_ref().map(|rule| Autoscaler::new(rule, workload, rules.has_plot));
    let mut autoscaler = autoscaler.transpose()?;
    let (leftovers, node_rows) = if let Some(autoscaler) = &mut autoscaler {
        autoscaler.play(&mut queue, show)?;
        (queue.leftovers(Some(&autoscaler.unfit(&queue)))?, vec![&nodes.rows[0]])
    } else {
        while queue.step()? {
            show(&queue);
        }
        (queue.leftovers(None)?, nodes.present().collect())
    };
    placements.map(|placements| queue.write_placements(placements)).transpose()?;
    let mut report = PolicyReport {
        policy,
        metered: queue.meter.read(false),
        misfits: misfits::explain(workload, &node_rows, &leftovers.unfit_by_shape),
        findings: QueueFindings::of(&mut queue, leftovers),
    };
    if let Some(autoscaler) = autoscaler {
        autoscaler.finish(&mut queue, &mut report.findings);
    }
    Ok(report)
}
