//! The one account of a replay: what the nodes had, and what the tasks asked for and held.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use slotwise::cluster::{Cluster, PlacementId};
use slotwise::{Allocator, Total};

use super::format::{self, cells, number, percent, share, tidy};
use super::input::{GPU, TaskShape, Workload};
use crate::tables;

pub(super) struct ReplayMeter<'a> {
    workload: &'a Workload,
    /// In the order of the workload's resources.
    gauges: Vec<Gauge>,
}

/// Of one resource.
#[derive(Clone, Default)]
pub(super) struct Gauge {
    pub(super) capacity: Total,
    /// What the tasks that have come and not gone ask for, whether or not they run.
    pub(super) demand: Total,
    pub(super) held: Total,
    pub(super) peak_held: Total,
    peak_capacity: Total,
    peak_demand: Total,
    /// What was held when demand last stayed within capacity.
    held_within_capacity: Total,
    capacity_seconds: f64,
    held_seconds: f64,
}

impl Gauge {
    /// From 0 to 1.
    pub(super) fn utilisation(&self) -> f64 {
        if self.capacity_seconds > 0.0 { self.held_seconds / self.capacity_seconds } else { 0.0 }
    }
}

impl<'a> ReplayMeter<'a> {
    pub(super) fn new(workload: &'a Workload, idle: &Cluster) -> ReplayMeter<'a> {
        let gauges = vec![Gauge::default(); workload.nodes.resources.len()];
        let mut meter = ReplayMeter { workload, gauges };
        idle.nodes().for_each(|node| meter.add_node(node.host()));
        meter
    }

    /// That of the resource which reports put first.
    pub(super) fn lead(&self) -> &Gauge {
        &self.gauges[0]
    }

    fn named(&mut self) -> impl Iterator<Item = (&'a String, &mut Gauge)> {
        self.workload.nodes.resources.iter().zip(&mut self.gauges)
    }

    pub(super) fn add_node(&mut self, host: &Allocator) {
        for (name, gauge) in self.named() {
            gauge.capacity += host.capacity(name);
            gauge.peak_capacity = gauge.peak_capacity.max(gauge.capacity);
        }
    }

    pub(super) fn remove_node(&mut self, host: &Allocator) {
        for (name, gauge) in self.named() {
            gauge.capacity = gauge.capacity.saturating_sub(host.capacity(name));
        }
    }

    pub(super) fn pass(&mut self, time: Duration) {
        let seconds = time.as_secs_f64();
        for gauge in &mut self.gauges {
            gauge.capacity_seconds += gauge.capacity.to_f64() * seconds;
            gauge.held_seconds += gauge.held.to_f64() * seconds;
        }
    }

    pub(super) fn arrive(&mut self, shape: &TaskShape) {
        shape.demand.iter().for_each(|(at, asked)| self.gauges[*at].demand += *asked);
    }

    pub(super) fn leave(&mut self, shape: &TaskShape) {
        for &(at, asked) in &shape.demand {
            self.gauges[at].demand = self.gauges[at].demand.saturating_sub(asked);
        }
    }

    /// `placed` may be left empty for a shape that holds its demand.
    pub(super) fn start(
        &mut self,
        shape: &TaskShape,
        placed: &[PlacementId],
        on: &Cluster,
    ) -> Result<()> {
        self.change_held(shape, placed, on, |held, more| held + more)
    }

    /// The same, for placements that are about to be released.
    pub(super) fn end(
        &mut self,
        shape: &TaskShape,
        placed: &[PlacementId],
        on: &Cluster,
    ) -> Result<()> {
        self.change_held(shape, placed, on, Total::saturating_sub)
    }

    fn change_held(
        &mut self,
        shape: &TaskShape,
        placed: &[PlacementId],
        cluster: &Cluster,
        change: impl Fn(Total, Total) -> Total,
    ) -> Result<()> {
        if shape.holds_its_demand {
            for &(at, asked) in &shape.demand {
                self.gauges[at].held = change(self.gauges[at].held, asked);
            }
            return Ok(());
        }
        for id in placed {
            let grant = cluster.placement(*id)?.grant();
            self.named().for_each(|(name, it)| it.held = change(it.held, grant.held(name)));
        }
        Ok(())
    }

    /// To be called when all that can start has started.
    pub(super) fn note_peaks(&mut self) {
        for gauge in &mut self.gauges {
            gauge.peak_demand = gauge.peak_demand.max(gauge.demand);
            gauge.peak_held = gauge.peak_held.max(gauge.held);
            if gauge.demand <= gauge.capacity {
                gauge.held_within_capacity = gauge.held;
            }
        }
    }

    /// A cluster `only_fills` if no task waits or leaves.
    pub(super) fn read(&self, only_fills: bool) -> Metered {
        let gauges = || self.workload.nodes.resources.iter().zip(&self.gauges);
        let figures = |(name, gauge): (&String, &Gauge)| {
            let capacity = gauge.peak_capacity.to_f64();
            let figures = ResourceFigures {
                unit: self.workload.unit_of(name),
                capacity: tidy(capacity),
                requested: tidy(gauge.peak_demand.to_f64()),
                allocated: tidy(gauge.peak_held.to_f64()),
                allocated_percent: percent(gauge.peak_held.to_f64(), capacity),
                allocated_percent_at_full_demand: (only_fills && gauge.demand >= gauge.capacity)
                    .then(|| percent(gauge.held_within_capacity.to_f64(), capacity)),
            };
            (name.clone(), figures)
        };
        let utilisation =
            |(name, gauge): (&String, &Gauge)| (name.clone(), tidy(gauge.utilisation()));
        let gpus = gauges().find(|(name, _)| *name == GPU);
        Metered {
            resources: gauges().map(figures).collect(),
            utilisation: tidy(self.lead().utilisation()),
            utilisation_by_resource: gauges().map(utilisation).collect(),
            gpu_hours: gpus.map_or(0.0, |(_, gpus)| tidy(gpus.held_seconds / 3600.0)),
            only_fills,
        }
    }
}

/// What a meter read at the end of a replay. Each list has at least one resource.
#[derive(Serialize)]
pub(super) struct Metered {
    #[serde(serialize_with = "format::as_object")]
    pub(super) resources: Vec<(String, ResourceFigures)>,
    /// Of the first resource.
    utilisation: f64,
    #[serde(serialize_with = "format::as_object")]
    utilisation_by_resource: Vec<(String, f64)>,
    gpu_hours: f64,
    #[serde(skip)]
    only_fills: bool,
}

/// Each is at its own peak.
#[derive(Serialize)]
pub(super) struct ResourceFigures {
    unit: Option<&'static str>,
    pub(super) capacity: f64,
    requested: f64,
    pub(super) allocated: f64,
    pub(super) allocated_percent: f64,
    pub(super) allocated_percent_at_full_demand: Option<f64>,
}

impl Metered {
    pub(super) fn gpus(&self) -> Option<&ResourceFigures> {
        let (name, first) = &self.resources[0];
        (name == GPU && first.capacity > 0.0).then_some(first)
    }

    /// How much was used over time.
    pub(super) fn figures(&self) -> impl Iterator<Item = (String, String)> {
        let name = format!("{} utilisation", self.resources[0].0);
        let gpu_hours = self.gpus().map(|_| ("GPU-hours".into(), number(self.gpu_hours)));
        [(name, share(100.0 * self.utilisation))].into_iter().chain(gpu_hours)
    }

    pub(super) fn table(&self) -> String {
        let header = match self.only_fills {
            true => cells!["resource", "capacity", "requested", "allocated", "share"],
            false => cells!["resource", "capacity", "peak requested", "peak allocated", "share"],
        };
        let rows = self.resources.iter().map(|(name, resource)| {
            let [capacity, requested, allocated] =
                [resource.capacity, resource.requested, resource.allocated].map(number);
            let name = resource.unit.map_or(name.clone(), |unit| format!("{name} ({unit})"));
            cells![name, capacity, requested, allocated, share(resource.allocated_percent)]
        });
        tables::figures([header].into_iter().chain(rows))
    }
}
