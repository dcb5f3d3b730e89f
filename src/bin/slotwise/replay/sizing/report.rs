//! What `--target-wait` found, as JSON and as text.

use serde::Serialize;

use crate::replay::args::{BackfillName, PolicyName};
use crate::replay::format::{cells, count, counted, number, time};
use crate::replay::input::GPU;
use crate::replay::misfits::{self, Misfits};
use crate::replay::waits::Target;
use crate::tables;
use crate::text::printable;

#[derive(Serialize)]
pub(crate) struct Sizing {
    pub(super) statistic: String,
    pub(super) target_wait_seconds: f64,
    pub(super) tasks: u64,
    /// That capacities and savings are counted in.
    pub(super) resource: String,
    pub(super) unit: Option<&'static str>,
    /// There is at least one.
    pub(super) steps: Vec<Step>,
    pub(super) misfits: Vec<Misfits>,
    #[serde(skip)]
    pub(super) target: Target,
    /// Whether any task asks for a part of a GPU.
    #[serde(skip)]
    pub(super) has_shares: bool,
    /// Whether there are several kinds of node.
    #[serde(skip)]
    pub(super) is_mixed: bool,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Method {
    pub(super) shares_gpus: bool,
    pub(super) backfill: BackfillName,
    pub(super) policy: PolicyName,
}

/// The fewest nodes under one method.
#[derive(Clone, Serialize)]
pub(super) struct Step {
    #[serde(flatten)]
    pub(super) method: Method,
    pub(super) nodes: u64,
    pub(super) capacity: f64,
    /// Of the capacity of the step that it builds on. `None` for the first.
    pub(super) saved: Option<f64>,
    pub(super) wait_seconds: f64,
    pub(super) max_wait_seconds: f64,
    pub(super) utilisation: f64,
    pub(super) started: u64,
    pub(super) kinds: Vec<Kind>,
}

#[derive(Clone, Serialize)]
pub(super) struct Kind {
    /// The first row of that kind in the node file.
    pub(super) like: String,
    pub(super) nodes: u64,
}

impl Sizing {
    /// What capacities are counted in, such as `GPUs` or `memory (MiB)`.
    pub(super) fn measure(&self) -> String {
        match self.unit {
            _ if self.resource == GPU => "GPUs".into(),
            Some(unit) => format!("{} ({unit})", printable(&self.resource)),
            None => printable(&self.resource),
        }
    }

    /// What a step changes.
    pub(super) fn label(&self, step: &Step) -> String {
        let Method { backfill, policy, .. } = step.method;
        let first = self.steps[0].method;
        match step.saved {
            None if self.resource == GPU => format!("whole GPUs, no backfill, {policy}"),
            None => format!("no backfill, {policy}"),
            _ if policy != first.policy => format!("{policy} in place of {}", first.policy),
            _ if backfill == BackfillName::None => "+ sharing GPUs".into(),
            _ => format!("+ {backfill} backfill"),
        }
    }

    /// The first of those with the least capacity.
    pub(super) fn best(&self) -> &Step {
        let least = self.steps.iter().min_by(|a, b| a.capacity.total_cmp(&b.capacity));
        least.unwrap_or(&self.steps[0])
    }

    /// Such as `9 nodes (72 GPUs)`.
    pub(super) fn answer(&self) -> String {
        let best = self.best();
        format!("{} ({} {})", counted(best.nodes, "node"), number(best.capacity), self.measure())
    }

    /// Such as `sharing GPUs, easy backfill and least-waste`.
    pub(super) fn recipe(&self) -> String {
        let Method { shares_gpus, backfill, policy } = self.best().method;
        let sharing = if shares_gpus && self.has_shares { "shared GPUs, " } else { "" };
        match backfill {
            BackfillName::None => format!("{sharing}no backfill and {policy}"),
            _ => format!("{sharing}{backfill} backfill and {policy}"),
        }
    }

    pub(crate) fn text(&self) -> String {
        let wait = format!("{} wait", self.statistic);
        let header = cells!["", "nodes", self.measure(), "saved", wait, "longest", "utilisation"];
        let rows = self.steps.iter().map(|step| {
            cells![
                self.label(step),
                count(step.nodes),
                number(step.capacity),
                step.saved.map_or("-".into(), number),
                time(step.wait_seconds),
                time(step.max_wait_seconds),
                format!("{:.1}%", 100.0 * step.utilisation),
            ]
        });
        let mut text = format!(
            "The fewest nodes that give {} {}\n\n{}\nFewest: {}, with {}.\n",
            counted(self.tasks, "task"),
            self.target,
            tables::figures([header].into_iter().chain(rows)),
            self.answer(),
            self.recipe()
        );
        if self.resource == GPU && !self.has_shares {
            text += "No task asks for a part of a GPU, so sharing saves nothing.\n";
        }
        if self.is_mixed {
            text += "The kinds of node keep the node file's proportions; --json counts each.\n";
        }
        let left_out = self.tasks - self.best().started;
        if left_out > 0 {
            let tasks = counted(left_out, "task");
            text += &format!("Left out: {tasks} that no number of nodes would start.\n");
        }
        text + &misfits::paragraph(&self.misfits)
    }
}
