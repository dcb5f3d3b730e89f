//! How much of each resource a kind of task asks for, in the terms of the nodes' capacity.
//!
//! That is mostly what the file says. But units, a profile, and the memory that comes with a share
//! of a GPU have a size only on a device, so there it is what the first node that could run the
//! task would charge.

use std::collections::BTreeMap;

use slotwise::{Allocator, Request, Total};

use crate::replay::input::{Nodes, Shape, Workload};

/// For each shape, the resources that it asks for by their positions, and how much.
pub(super) struct Demands(Vec<Vec<(usize, Total)>>);

impl Demands {
    pub(super) fn of(workload: &Workload) -> Demands {
        let nodes = &workload.nodes;
        let mut hosts = BTreeMap::new();
        let has_units =
            workload.tasks.shapes.iter().flat_map(Shape::amounts).any(|it| it.1.total().is_none());
        if has_units || !nodes.capacities.is_empty() || !nodes.partitioned.is_empty() {
            for row in &nodes.rows {
                hosts.entry(row.hardware_kind()).or_insert_with(|| row.host().clone());
            }
        }
        let of_shape = |shape: &Shape| {
            let mut totals = vec![Total::ZERO; nodes.resources.len()];
            for part in &shape.parts {
                let mut hosts = hosts.values_mut();
                let charged = hosts.find_map(|host| charged(&part.request, host, nodes));
                let sizes = charged.unwrap_or_else(|| as_written(&part.request, nodes));
                for (total, size) in totals.iter_mut().zip(sizes) {
                    *total += size.saturating_mul(part.nodes);
                }
            }
            totals.into_iter().enumerate().filter(|(_, total)| !total.is_zero()).collect()
        };
        Demands(workload.tasks.shapes.iter().map(of_shape).collect())
    }

    pub(super) fn of_shape(&self, shape: usize) -> impl Iterator<Item = (usize, Total)> {
        self.0[shape].iter().copied()
    }
}

fn charged(request: &Request, idle: &mut Allocator, nodes: &Nodes) -> Option<Vec<Total>> {
    let grant = idle.acquire(request).ok()?;
    let sizes = nodes.resources.iter().map(|name| idle.held(name)).collect();
    idle.release(grant).ok()?;
    Some(sizes)
}

fn as_written(request: &Request, nodes: &Nodes) -> Vec<Total> {
    nodes.resources.iter().map(|name| request.amount(name).total().unwrap_or_default()).collect()
}
