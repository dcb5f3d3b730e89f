//! What a formula can read about its pool: node counts, and a history of samples for each other variable.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::names::{DEALLOCATION, Metric, Service, did_you_mean, nearest};
use super::time::{DAY, Interval, SECOND, Timestamp};
use crate::Total;
use crate::autoscale::nodes_needed_by;
use crate::cluster::Node;
use crate::scheduler::{Scheduler, Tally};

/// A pool's node counts and the sample histories of its other service variables.
///
/// Variables are named as in a formula, except that the `$` and letter case do not matter.
/// A new value has no samples, no nodes, and one slot per node.
#[derive(Clone, Debug, PartialEq)]
pub struct Metrics {
    /// By `Tier`.
    pub(super) targets: [f64; 2],
    /// By `Tier`.
    pub(super) current: [f64; 2],
    pub(super) slots_per_node: f64,
    histories: Vec<History>,
}

/// Why [`Metrics`] refused a value.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum MetricError {
    /// No service variable that holds numbers has this name.
    #[error("{name:?} is not a numeric service variable{}", did_you_mean(*suggestion))]
    #[non_exhaustive]
    Unknown {
        /// The name given.
        name: String,
        /// A variable with nearly that name.
        suggestion: Option<&'static str>,
    },
    /// The variable has a history; use [`Metrics::record`].
    #[error("{name} is sampled: record samples of it instead of setting it")]
    #[non_exhaustive]
    Sampled {
        /// The name given.
        name: String,
    },
    /// The variable has no history; use [`Metrics::set`].
    #[error("{name} is not sampled: set it to a single value")]
    #[non_exhaustive]
    NotSampled {
        /// The name given.
        name: String,
    },
    /// The value is infinite or not a number, or is a negative count of nodes or slots.
    #[error(
        "{name} cannot be {value}: values must be finite, and counts of nodes or slots 0 or more"
    )]
    #[non_exhaustive]
    BadValue {
        /// The name given.
        name: String,
        /// The value given.
        value: f64,
    },
    /// The time of a sample is outside the years 1 to 9999.
    #[error("a sample's time must be within the years 1 to 9999")]
    TimeOutOfRange,
}

impl Metrics {
    /// How often Azure takes a sample. A window's coverage is measured against this rate.
    pub const SAMPLE_PERIOD: Duration = Duration::from_secs((PERIOD.0 / SECOND) as u64);

    /// How far each history reaches back from its newest sample. Older samples are dropped.
    pub const HISTORY: Duration = Duration::from_secs((RETENTION.0 / SECOND) as u64);

    /// The metrics of a pool that has just been created.
    pub fn new() -> Self {
        let histories = vec![History::default(); Metric::COUNT];
        Self { targets: [0.0; 2], current: [0.0; 2], slots_per_node: 1.0, histories }
    }

    /// Sets `$TaskSlotsPerNode`, `$CurrentDedicatedNodes`, `$CurrentLowPriorityNodes`, or the
    /// value with which `$TargetDedicatedNodes` or `$TargetLowPriorityNodes` starts a run.
    /// A target loses its fraction, as it does between Azure's runs.
    ///
    /// # Errors
    ///
    /// The name is none of those, or the value is negative or not finite.
    pub fn set(&mut self, name: &str, value: f64) -> Result<(), MetricError> {
        match resolve(name, value)? {
            Service::Target(tier) => self.targets[tier as usize] = value.trunc(),
            Service::Current(tier) => self.current[tier as usize] = value,
            Service::SlotsPerNode => self.slots_per_node = value,
            Service::Sampled(_) => return Err(MetricError::Sampled { name: name.to_owned() }),
            Service::Deallocation => return Err(unknown(name)),
        }
        Ok(())
    }

    /// Adds a sample that was taken `at` that time. Samples may come late, out of order or never.
    ///
    /// Each half minute of the clock keeps only its latest sample, so sampling faster than
    /// [`SAMPLE_PERIOD`](Self::SAMPLE_PERIOD) inflates neither coverage nor memory. A sample
    /// newer than all the others is added in constant time.
    ///
    /// # Errors
    ///
    /// The name is not that of a sampled variable, the value is not finite, or the time is
    /// outside the years 1 to 9999.
    pub fn record(&mut self, name: &str, at: SystemTime, value: f64) -> Result<(), MetricError> {
        let metric = match resolve(name, value)? {
            Service::Sampled(metric) => metric,
            Service::Deallocation => return Err(unknown(name)),
            _ => return Err(MetricError::NotSampled { name: name.to_owned() }),
        };
        let at = Timestamp::from_system(at).ok_or(MetricError::TimeOutOfRange)?;
        self.histories[metric.index()].record(Sample { at, value });
        Ok(())
    }

    pub(super) fn history(&self, metric: Metric) -> &History {
        &self.histories[metric.index()]
    }
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new()
    }
}

fn resolve(name: &str, value: f64) -> Result<Service, MetricError> {
    let service = Service::from_input(name).ok_or_else(|| unknown(name))?;
    if !value.is_finite() || (value < 0.0 && !matches!(service, Service::Sampled(_))) {
        return Err(MetricError::BadValue { name: name.to_owned(), value });
    }
    Ok(service)
}

fn unknown(name: &str) -> MetricError {
    let numeric = Service::spellings().filter(|known| *known != DEALLOCATION);
    MetricError::Unknown { name: name.to_owned(), suggestion: nearest(name, numeric) }
}

pub(super) const PERIOD: Interval = Interval(30 * SECOND);
const RETENTION: Interval = Interval(14 * DAY);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Sample {
    pub(super) at: Timestamp,
    pub(super) value: f64,
}

impl Sample {
    fn period(&self) -> i64 {
        self.at.ticks().div_euclid(PERIOD.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct History {
    samples: VecDeque<Sample>,
}

impl History {
    fn record(&mut self, sample: Sample) {
        let period = sample.period();
        if self.samples.back().is_none_or(|newest| newest.period() < period) {
            self.samples.push_back(sample);
        } else {
            match self.samples.binary_search_by_key(&period, Sample::period) {
                Ok(index) if self.samples[index].at <= sample.at => self.samples[index] = sample,
                Ok(_) => {}
                Err(index) => self.samples.insert(index, sample),
            }
        }
        let expired = self.samples.back().map_or(period, Sample::period) - RETENTION.0 / PERIOD.0;
        while self.samples.front().is_some_and(|oldest| oldest.period() <= expired) {
            self.samples.pop_front();
        }
    }

    /// The samples taken up to `now`, oldest first.
    pub(super) fn until(
        &self,
        now: Timestamp,
    ) -> impl DoubleEndedIterator<Item = &Sample> + ExactSizeIterator {
        self.samples.range(..self.count_aged(Interval(0), now))
    }

    /// The samples whose ages lie between two bounds: the younger included, the older not.
    pub(super) fn window(&self, bounds: [Interval; 2], now: Timestamp) -> Window<'_> {
        // The future holds no samples, so it is no part of what is possible either.
        let [a, b] = bounds.map(|age| age.max(Interval(0)));
        let (younger, older) = (a.min(b), a.max(b));
        let periods_below = |age: Interval| age.0.unsigned_abs().div_ceil(PERIOD.0.unsigned_abs());
        Window {
            samples: &self.samples,
            range: self.count_aged(older, now)..self.count_aged(younger, now),
            possible: periods_below(older) - periods_below(younger),
        }
    }

    /// How many samples are at least this old.
    fn count_aged(&self, age: Interval, now: Timestamp) -> usize {
        self.samples.partition_point(|sample| now.since(sample.at) >= age)
    }
}

pub(super) struct Window<'a> {
    samples: &'a VecDeque<Sample>,
    range: Range<usize>,
    pub(super) possible: u64,
}

impl Window<'_> {
    pub(super) fn present(&self) -> usize {
        self.range.len()
    }

    pub(super) fn coverage_percent(&self) -> f64 {
        if self.possible == 0 {
            return 0.0;
        }
        // Samples that are out of step with `now` can exceed the possible count by one.
        (100.0 * self.present() as f64 / self.possible as f64).min(100.0)
    }

    pub(super) fn values(&self) -> Vec<f64> {
        self.samples.range(self.range.clone()).map(|sample| sample.value).collect()
    }
}

impl Metrics {
    /// Records one sample of the five task counts and the five slot counts, and of `$NodesNeeded`
    /// if the `shape` of a new node is given.
    ///
    /// Slots are amounts of `slot_resource`, which is usually [`SLOTS`](crate::scheduler::SLOTS).
    /// As in Azure's formulas, a task that waits for a dependency is neither active nor pending,
    /// while one that is held by a limit or fits no node is both. The node counts and
    /// `$TaskSlotsPerNode` are not samples: [`set`](Self::set) them yourself.
    ///
    /// The counts cost the same for any number of tasks. `$NodesNeeded` packs the waiting tasks,
    /// so give a shape only if the formula [`reads`](super::Formula::reads) it.
    ///
    /// # Errors
    ///
    /// The time is outside the years 1 to 9999. Nothing is recorded then.
    pub fn record_scheduler(
        &mut self,
        scheduler: &Scheduler,
        slot_resource: &str,
        shape: Option<&Node>,
        at: SystemTime,
    ) -> Result<(), MetricError> {
        let counts = scheduler.counts();
        let (ready, held, running) = (counts.ready(), counts.held(), counts.running());
        let (succeeded, failed) = (counts.succeeded(), counts.failed());
        let variables: [(&str, &str, &[&Tally]); 5] = [
            ("$ActiveTasks", "$ActiveTaskSlots", &[&ready, &held]),
            ("$RunningTasks", "$RunningTaskSlots", &[&running]),
            ("$PendingTasks", "$PendingTaskSlots", &[&ready, &held, &running]),
            ("$SucceededTasks", "$SucceededTaskSlots", &[&succeeded]),
            ("$FailedTasks", "$FailedTaskSlots", &[&failed]),
        ];
        for (tasks_name, slots_name, tallies) in variables {
            let tasks: u64 = tallies.iter().map(|tally| tally.tasks()).sum();
            let slots: Total = tallies.iter().map(|tally| tally.total(slot_resource)).sum();
            self.record(tasks_name, at, tasks as f64)?;
            self.record(slots_name, at, slots.to_f64())?;
        }
        if let Some(shape) = shape {
            let needed = nodes_needed_by(scheduler, shape.clone());
            self.record("$NodesNeeded", at, needed.nodes() as f64)?;
        }
        Ok(())
    }
}
