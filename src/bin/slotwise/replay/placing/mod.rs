//! The replay in which each task is placed as it arrives, or refused for good.

mod report;
mod stranded;

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;
use slotwise::cluster::{Cluster, PlacementId};
use slotwise::{Reason, Total};
use smallvec::{SmallVec, smallvec};

use self::report::{PlacingFindings, RefusedTasks};
use super::chart::Curve;
use super::format::percent;
use super::input::{TaskRow, Workload};
use super::meter::ReplayMeter;
use super::output::{Placements, Stay};
use super::report::PolicyReport;
use super::timeline::{TaskArrival, Timeline, TimelineEvent};
use super::{PolicyName, memory, misfits};

/// One for each node of a task, or none if it was refused.
type Placed = SmallVec<[PlacementId; 1]>;

pub(super) fn replay(
    workload: &Workload,
    policy: PolicyName,
    mut placements: Option<&mut Placements>,
    progress: &ProgressBar,
) -> Result<PolicyReport<PlacingFindings>> {
    let mut rows: Vec<&TaskRow> =
        arriving(workload).map(|(_, row)| &workload.tasks.rows[row]).collect();
    rows.sort_by_key(|row| row.times.arrival);
    memory::check_placing(workload, &rows, tasks_leave(workload))?;
    let arrivals = rows.iter().map(|row| row.batch.count).sum();
    progress.set_length(arrivals);

    let mut run = Placer::new(workload, policy)?;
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
        let mut again = Placer::new(workload, policy)?;
        progress.inc_length(run.fullest_arrival);
        again.play(run.fullest_arrival, |_, _, _| {
            progress.inc(1);
            Ok(())
        })?;
        stranded::measure(workload, &again.cluster, &rows)
    };
    // Only departures are left.
    run.play(u64::MAX, |_, _, _| Ok(()))?;
    Ok(run.report(policy, stranded))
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

struct Placer<'a> {
    workload: &'a Workload,
    cluster: Cluster,
    meter: ReplayMeter<'a>,
    tasks_leave: bool,
    first_arrival: Duration,
    now: Duration,
    /// A task that leaves is known by its shape and its placements.
    timeline: Timeline<'a, (usize, Placed)>,
    arrivals: u64,
    fullest_arrival: u64,
    running: u64,
    peak_running: u64,
    refused: RefusedTasks,
    /// For each shape, its tasks that no node could hold.
    never: Vec<u64>,
    deciding: Duration,
    allocation: Curve,
    demand: Curve,
}

impl<'a> Placer<'a> {
    fn new(workload: &'a Workload, policy: PolicyName) -> Result<Placer<'a>> {
        let cluster = workload.nodes.cluster(policy.policy())?;
        let first_arrival = arriving(workload).map(|(time, _)| time).min().unwrap_or_default();
        let mut run = Placer {
            workload,
            meter: ReplayMeter::new(workload, &cluster),
            cluster,
            tasks_leave: tasks_leave(workload),
            first_arrival,
            now: first_arrival,
            timeline: Timeline::new(&workload.tasks.rows, arriving(workload)),
            arrivals: 0,
            fullest_arrival: 0,
            running: 0,
            peak_running: 0,
            refused: RefusedTasks::default(),
            never: vec![0; workload.tasks.shapes.len()],
            deciding: Duration::ZERO,
            allocation: Curve::default(),
            demand: Curve::default(),
        };
        run.trace();
        Ok(run)
    }

    /// Goes on until that many tasks have arrived, and tells of each as it does.
    fn play(
        &mut self,
        arrivals: u64,
        mut tell: impl FnMut(&Cluster, TaskArrival, &[PlacementId]) -> Result<()>,
    ) -> Result<()> {
        while self.arrivals < arrivals
            && let Some((now, event)) = self.timeline.pop(Duration::MAX)
        {
            self.meter.pass(now - self.now);
            self.now = now;
            match event {
                TimelineEvent::Arrival(arrival) => {
                    let row = &self.workload.tasks.rows[arrival.row];
                    let placed = self.arrive(row.shape)?;
                    tell(&self.cluster, arrival, &placed)?;
                    if let Some(duration) = row.times.duration.filter(|_| self.tasks_leave) {
                        self.timeline.depart_at(
                            now + duration,
                            arrival.number,
                            (row.shape, placed),
                        );
                    }
                }
                TimelineEvent::Departure((shape, placed)) => self.depart(shape, &placed)?,
            }
            self.trace();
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
            Ok(placed) => {
                self.running += 1;
                self.meter.start(asked, placed, &self.cluster)?;
            }
            Err(Reason::Never) => {
                self.refused.never += 1;
                self.never[shape] += 1;
            }
            Err(Reason::Fragmented) => self.refused.fragmented += 1,
            Err(_) => self.refused.busy += 1,
        }
        self.meter.arrive(asked);
        self.meter.note_peaks();
        self.arrivals += 1;
        self.peak_running = self.peak_running.max(self.running);
        if self.meter.lead().held == self.meter.lead().peak_held {
            self.fullest_arrival = self.arrivals;
        }
        Ok(decision.unwrap_or_default())
    }

    fn depart(&mut self, shape: usize, placed: &[PlacementId]) -> Result<()> {
        let shape = &self.workload.tasks.shapes[shape];
        self.meter.leave(shape);
        if !placed.is_empty() {
            self.meter.end(shape, placed, &self.cluster)?;
            self.running -= 1;
        }
        placed.iter().try_for_each(|placement| Ok(self.cluster.release(*placement)?))
    }

    /// Extends the curves: over time if tasks leave, else over the demand that has arrived.
    fn trace(&mut self) {
        let lead = self.meter.lead();
        let share = |total: Total| percent(total.to_f64(), lead.capacity.to_f64());
        let (held, demand) = (share(lead.held), share(lead.demand));
        if self.tasks_leave {
            let seconds = (self.now - self.first_arrival).as_secs_f64();
            self.allocation.step(seconds, held);
            self.demand.step(seconds, demand);
        } else {
            self.allocation.push(demand, held);
        }
    }

    fn report(
        self,
        policy: PolicyName,
        gpu_stranded: stranded::Stranded,
    ) -> PolicyReport<PlacingFindings> {
        let nodes = &self.workload.nodes;
        let seconds = self.deciding.as_secs_f64().max(1e-9);
        PolicyReport {
            policy,
            metered: self.meter.read(!self.tasks_leave),
            misfits: misfits::explain(self.workload, &Vec::from_iter(nodes.present()), &self.never),
            findings: PlacingFindings {
                nodes: nodes.count(),
                tasks: self.arrivals,
                tasks_leave: self.tasks_leave,
                placed: self.arrivals - self.refused.total(),
                refused: self.refused,
                peak_parallel: self.peak_running,
                gpu_stranded,
                decisions_per_second: (self.arrivals as f64 / seconds) as u64,
                allocation: self.allocation,
                demand: self.demand,
            },
        }
    }
}
