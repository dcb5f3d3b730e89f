//! The replay in which each task is placed as it arrives, or refused for good.

mod demand;
mod plot;
mod report;
mod stranded;

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;
use slotwise::cluster::{Cluster, PlacementId};
use slotwise::{Reason, Total};
use smallvec::{SmallVec, smallvec};

use self::demand::Demands;
pub(super) use self::report::Summary;
use self::report::{Refused, ResourceSummary};
use super::clock::{Arrival, Clock, Event};
use super::curve::Curve;
use super::format::{percent, tidy};
use super::input::{TaskRow, Workload};
use super::placements::{Placements, Stay, held};
use super::{PolicyName, footprint, misfits};

/// One for each node of a task, or none if it was refused.
type Placed = SmallVec<[PlacementId; 1]>;

pub(super) fn replay(
    workload: &Workload,
    policy: PolicyName,
    mut placements: Option<&mut Placements>,
    progress: &ProgressBar,
) -> Result<Summary> {
    let mut rows: Vec<&TaskRow> =
        arriving(workload).map(|(_, row)| &workload.tasks.rows[row]).collect();
    rows.sort_by_key(|row| row.times.arrival);
    footprint::check_placing(workload, &rows, tasks_leave(workload))?;
    let arrivals = rows.iter().map(|row| row.batch.count).sum();
    progress.set_length(arrivals);

    let demands = Demands::of(workload);
    let mut run = Run::new(workload, &demands, policy)?;
    run.play(arrivals, |cluster, arrival, placed| {
        progress.inc(1);
        let Some(placements) = &mut placements else { return Ok(()) };
        let TaskRow { batch, times, .. } = &workload.tasks.rows[arrival.row];
        let mut stay = Stay::default();
        if !placed.is_empty() {
            stay = Stay::begin(times.arrival, placed, cluster)?;
            stay.end = times.duration.map(|duration| times.arrival + duration);
        }
        placements.add(&batch.member(arrival.copy), times.arrival, &stay)
    })?;

    let stranded = if run.fullest_arrival == run.arrivals {
        stranded::measure(workload, &run.cluster, &rows)
    } else {
        // The fullest moment is known only afterwards. The same calls lead back to it.
        let mut again = Run::new(workload, &demands, policy)?;
        progress.inc_length(run.fullest_arrival);
        again.play(run.fullest_arrival, |_, _, _| {
            progress.inc(1);
            Ok(())
        })?;
        stranded::measure(workload, &again.cluster, &rows)
    };
    // Only departures are left.
    run.play(u64::MAX, |_, _, _| Ok(()))?;
    Ok(run.summarise(policy, stranded))
}

fn tasks_leave(workload: &Workload) -> bool {
    workload.order.is_none() && workload.tasks.rows.iter().any(|row| row.times.duration.is_some())
}

/// Each row that arrives, and when. With an order file, all arrive at once in that order.
fn arriving(workload: &Workload) -> Box<dyn Iterator<Item = (Duration, usize)> + '_> {
    match &workload.order {
        Some(order) => Box::new(order.iter().map(|row| (Duration::ZERO, *row))),
        None => Box::new(workload.tasks.rows.iter().map(|row| row.times.arrival).zip(0..)),
    }
}

/// How much of one resource is in use.
#[derive(Default)]
struct Usage {
    capacity: Total,
    /// What the tasks present ask for, refused ones included.
    demand: Total,
    peak_demand: Total,
    held: Total,
    peak_held: Total,
    /// What was held when demand last stayed within capacity.
    held_within_capacity: Total,
}

struct Run<'a> {
    workload: &'a Workload,
    demands: &'a Demands,
    cluster: Cluster,
    /// In the order of the workload's resources, whose first is the one that plots follow.
    usage: Vec<Usage>,
    tasks_leave: bool,
    first_arrival: Option<Duration>,
    /// A task that leaves is known by its shape and its placements.
    clock: Clock<'a, (usize, Placed)>,
    arrivals: u64,
    fullest_arrival: u64,
    running: u64,
    peak_running: u64,
    refused: Refused,
    /// For each shape, its tasks that no node could hold.
    never: Vec<u64>,
    deciding: Duration,
    allocation: Curve,
    demand: Curve,
}

impl<'a> Run<'a> {
    fn new(workload: &'a Workload, demands: &'a Demands, policy: PolicyName) -> Result<Run<'a>> {
        let nodes = &workload.nodes;
        let idle = |name: &String| Usage { capacity: nodes.capacity(name), ..Usage::default() };
        let mut run = Run {
            workload,
            demands,
            cluster: nodes.cluster(policy.policy())?,
            usage: nodes.resources.iter().map(idle).collect(),
            tasks_leave: tasks_leave(workload),
            first_arrival: None,
            clock: Clock::new(&workload.tasks.rows, arriving(workload)),
            arrivals: 0,
            fullest_arrival: 0,
            running: 0,
            peak_running: 0,
            refused: Refused::default(),
            never: vec![0; workload.tasks.shapes.len()],
            deciding: Duration::ZERO,
            allocation: Curve::default(),
            demand: Curve::default(),
        };
        run.trace(Duration::ZERO);
        Ok(run)
    }

    /// Goes on until that many tasks have arrived, and tells of each as it does.
    fn play(
        &mut self,
        arrivals: u64,
        mut tell: impl FnMut(&Cluster, Arrival, &[PlacementId]) -> Result<()>,
    ) -> Result<()> {
        while self.arrivals < arrivals
            && let Some((now, event)) = self.clock.pop(Duration::MAX)
        {
            self.first_arrival.get_or_insert(now);
            match event {
                Event::Arrival(arrival) => {
                    let row = &self.workload.tasks.rows[arrival.row];
                    let placed = self.arrive(row.shape)?;
                    tell(&self.cluster, arrival, &placed)?;
                    if let Some(duration) = row.times.duration.filter(|_| self.tasks_leave) {
                        self.clock.depart_at(now + duration, arrival.number, (row.shape, placed));
                    }
                }
                Event::Departure((shape, placed)) => self.depart(shape, &placed)?,
            }
            self.trace(now);
        }
        Ok(())
    }

    fn arrive(&mut self, shape: usize) -> Result<Placed> {
        let asked = &self.workload.tasks.shapes[shape];
        let started = Instant::now();
        let decision = match &asked.gang {
            Some(gang) => self.cluster.place_gang(gang).map(Placed::from_vec),
            None => self.cluster.place(&asked.parts[0].request).map(|id| smallvec![id]),
        };
        self.deciding += started.elapsed();

        match decision.as_ref().map_err(|refusal| refusal.reason()) {
            Ok(_) => self.running += 1,
            Err(Reason::Never) => {
                self.refused.never += 1;
                self.never[shape] += 1;
            }
            Err(Reason::Fragmented) => self.refused.fragmented += 1,
            Err(_) => self.refused.busy += 1,
        }
        let placed = decision.unwrap_or_default();
        self.demands.of_shape(shape).for_each(|(at, asked)| self.usage[at].demand += asked);
        for (usage, name) in self.usage.iter_mut().zip(&self.workload.nodes.resources) {
            usage.held += held(&self.cluster, &placed, name)?;
            usage.peak_demand = usage.peak_demand.max(usage.demand);
            usage.peak_held = usage.peak_held.max(usage.held);
            if usage.demand <= usage.capacity {
                usage.held_within_capacity = usage.held;
            }
        }
        self.arrivals += 1;
        self.peak_running = self.peak_running.max(self.running);
        if self.usage[0].held == self.usage[0].peak_held {
            self.fullest_arrival = self.arrivals;
        }
        Ok(placed)
    }

    fn depart(&mut self, shape: usize, placed: &[PlacementId]) -> Result<()> {
        for (at, asked) in self.demands.of_shape(shape) {
            self.usage[at].demand = self.usage[at].demand.saturating_sub(asked);
        }
        for (usage, name) in self.usage.iter_mut().zip(&self.workload.nodes.resources) {
            usage.held = usage.held.saturating_sub(held(&self.cluster, placed, name)?);
        }
        self.running -= u64::from(!placed.is_empty());
        placed.iter().try_for_each(|placement| Ok(self.cluster.release(*placement)?))
    }

    /// Extends the curves: over time if tasks leave, else over the demand that has arrived.
    fn trace(&mut self, now: Duration) {
        let lead = &self.usage[0];
        let share = |total: Total| percent(total.to_f64(), lead.capacity.to_f64());
        let (held, demand) = (share(lead.held), share(lead.demand));
        if self.tasks_leave {
            let seconds = (now - self.first_arrival.unwrap_or_default()).as_secs_f64();
            self.allocation.step(seconds, held);
            self.demand.step(seconds, demand);
        } else {
            self.allocation.push(demand, held);
        }
    }

    fn summarise(self, policy: PolicyName, gpu_stranded: stranded::Stranded) -> Summary {
        let resource = |(name, usage): (&String, &Usage)| {
            let capacity = usage.capacity.to_f64();
            let reached_capacity = !self.tasks_leave && usage.demand >= usage.capacity;
            let summary = ResourceSummary {
                unit: self.workload.unit_of(name),
                capacity: tidy(capacity),
                requested: tidy(usage.peak_demand.to_f64()),
                allocated: tidy(usage.peak_held.to_f64()),
                allocated_percent: percent(usage.peak_held.to_f64(), capacity),
                allocated_percent_at_full_demand: reached_capacity
                    .then(|| percent(usage.held_within_capacity.to_f64(), capacity)),
            };
            (name.clone(), summary)
        };
        let names = self.workload.nodes.resources.iter();
        let nodes: Vec<_> =
            self.workload.nodes.rows.iter().filter(|row| row.batch.count > 0).collect();
        let seconds = self.deciding.as_secs_f64().max(1e-9);
        Summary {
            policy,
            nodes: self.workload.nodes.count(),
            tasks: self.arrivals,
            tasks_leave: self.tasks_leave,
            placed: self.arrivals - self.refused.total(),
            refused: self.refused,
            misfits: misfits::explain(self.workload, &nodes, &self.never),
            peak_parallel: self.peak_running,
            resources: names.zip(&self.usage).map(resource).collect(),
            gpu_stranded,
            decisions_per_second: (self.arrivals as f64 / seconds) as u64,
            allocation: self.allocation,
            demand: self.demand,
        }
    }
}
