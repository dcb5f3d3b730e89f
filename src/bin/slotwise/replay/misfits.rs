//! Why no node could hold a task, even when idle.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use slotwise::{Request, Total};

use super::format::{counted, number};
use super::input::{GPU, NodeRow, TaskShape, Workload, is_placement_label, quoted};
use crate::text::printable;

/// Kinds of task are tried on every row of nodes, the commonest first, up to this many tries.
const MAX_TRIES: usize = 5_000_000;
const MAX_CAUSES: usize = 8;
/// A size in powers of 1,000 is smaller than its binary namesake by a factor of up to this (TB).
const DECIMAL_SHORTFALL: f64 = 1.1;

/// Tasks that no node could hold, for one cause.
#[derive(Serialize)]
pub(super) struct Misfits {
    tasks: u64,
    cause: String,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum MisfitCause<'a> {
    /// No node has the label with any of these values.
    Label(&'a str, &'a [String]),
    KubernetesRules,
    /// The most that a node which the task accepts has of the resource, and that is too little.
    Amount(&'a str, Total),
    /// No device has the units or the profile in this amount of the resource.
    Device(&'a str, String),
    /// Each part of a task of this many nodes fits some node.
    TooFewNodes(u64),
    Combination,
}

/// `tasks_by_shape` counts the tasks that fit none of `nodes`. The commonest cause is first.
pub(super) fn explain(
    workload: &Workload,
    nodes: &[&NodeRow],
    tasks_by_shape: &[u64],
) -> Vec<Misfits> {
    if nodes.is_empty() {
        return Vec::new();
    }
    let shapes = workload.tasks.shapes.iter().zip(tasks_by_shape.iter().copied());
    let mut shapes: Vec<_> = shapes.filter(|(_, tasks)| *tasks > 0).collect();
    shapes.sort_by_key(|(_, tasks)| Reverse(*tasks));
    // For each cause, its tasks and the least that one of them asks.
    let mut causes: BTreeMap<MisfitCause, (u64, Total)> = BTreeMap::new();
    for (shape, tasks) in shapes.into_iter().take(MAX_TRIES.div_ceil(nodes.len())) {
        let (cause, asked) = cause_of(shape, nodes);
        let (all_tasks, least) = causes.entry(cause).or_insert((0, asked));
        (*all_tasks, *least) = (*all_tasks + tasks, asked.min(*least));
    }
    let mut causes = Vec::from_iter(causes);
    causes.sort_by_key(|(_, (tasks, _))| Reverse(*tasks));
    let misfits = causes.iter().take(MAX_CAUSES).map(|(cause, (tasks, least))| Misfits {
        tasks: *tasks,
        cause: describe(cause, *least, workload),
    });
    misfits.collect()
}

/// A line for each cause, to go below the count of such tasks.
pub(super) fn lines(misfits: &[Misfits]) -> String {
    let line =
        |it: &Misfits| format!("    {}: {}\n", counted(it.tasks, "task"), printable(&it.cause));
    misfits.iter().map(line).collect()
}

/// The causes under a heading, for a table of figures that has no place for them.
pub(super) fn paragraph(misfits: &[Misfits]) -> String {
    if misfits.is_empty() {
        return String::new();
    }
    format!("\nTasks that no node could hold:\n{}", lines(misfits))
}

/// The cause, and what the task asks of the resource that it names, if any.
fn cause_of<'a>(shape: &'a TaskShape, nodes: &[&NodeRow]) -> (MisfitCause<'a>, Total) {
    for (key, values) in shape.labels.iter() {
        let is_accepted = |(name, value): &(String, String)| name == key && values.contains(value);
        if !nodes.iter().any(|node| node.labels.iter().any(is_accepted)) {
            let cause = match is_placement_label(key) {
                true => MisfitCause::KubernetesRules,
                false => MisfitCause::Label(key, values),
            };
            return (cause, Total::ZERO);
        }
    }
    let accepted: Vec<_> = nodes.iter().filter(|node| shape.accepts(&node.labels)).collect();
    let fits = |request: &Request| accepted.iter().any(|node| node.host().check(request).is_ok());
    for (resource, amount) in shape.amounts() {
        let most = accepted.iter().map(|node| node.host().capacity(resource)).max();
        if let Some((asked, most)) = amount.total().zip(most).filter(|(asked, most)| asked > most) {
            return (MisfitCause::Amount(resource, most), asked);
        }
        if amount.total().is_none() && !fits(&Request::new().with(resource, amount)) {
            return (MisfitCause::Device(resource, amount.to_string()), Total::ZERO);
        }
    }
    let is_crowded = shape.gang.is_some() && shape.parts.iter().all(|part| fits(&part.request));
    let cause =
        if is_crowded { MisfitCause::TooFewNodes(shape.nodes()) } else { MisfitCause::Combination };
    (cause, Total::ZERO)
}

fn describe(cause: &MisfitCause, least_asked: Total, workload: &Workload) -> String {
    match *cause {
        MisfitCause::Label(key, values) => {
            let wanted = format!("no node has the {key} {}", quoted(values));
            let Some(known) = workload.nodes.label_values.get(key) else {
                return format!("{wanted}, or any {key}");
            };
            let mut known = Vec::from_iter(known);
            known
                .sort_by_key(|known| !values.iter().any(|value| value.eq_ignore_ascii_case(known)));
            format!("{wanted}; there is {}", quoted(known))
        }
        MisfitCause::KubernetesRules => {
            "no node meets the selector, affinity and tolerations".into()
        }
        MisfitCause::Amount(resource, most) if most.is_zero() => {
            format!("no node that the task accepts has any {resource}")
        }
        MisfitCause::Amount(resource, most) => {
            let unit = workload.unit_of(resource).map_or(String::new(), |unit| format!(" {unit}"));
            let (asked, most) = (least_asked.to_f64(), most.to_f64());
            let is_near = asked <= most * DECIMAL_SHORTFALL;
            let hint = match is_near && workload.units.has_decimal_sizes(resource) {
                true => "; M and G are decimal in a plain table, so write MiB and GiB for Slurm's",
                false if resource == GPU && !workload.tasks.kind.is_log() => {
                    "; --span-nodes splits such tasks"
                }
                false => "",
            };
            let (asked, most) = (number(asked), number(most));
            format!(
                "{asked}{unit} or more of {resource} asked, and no node has over {most}{unit}{hint}"
            )
        }
        MisfitCause::Device(resource, ref amount) => {
            format!("no node that the task accepts has devices for `{amount}` of {resource}")
        }
        MisfitCause::TooFewNodes(nodes) => {
            format!("{} needed at once, and fewer could hold a part", counted(nodes, "node"))
        }
        MisfitCause::Combination => "no one node has all that the task asks for".into(),
    }
}
