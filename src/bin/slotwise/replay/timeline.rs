//! The arrivals and departures of a replay, in the order that they happen.
//!
//! At one moment departures come first, so a task that ends frees its room for one that arrives.
//! Among themselves, both go in the order that the tasks arrived.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::input::TaskRow;

/// `T` is what a replay needs to know when a task leaves.
pub(super) struct Timeline<'a, T> {
    rows: &'a [TaskRow],
    /// The rows with tasks yet to arrive, the earliest first.
    coming: VecDeque<(Duration, usize)>,
    /// How many tasks of the first of those rows have arrived.
    copies: u64,
    arrivals: usize,
    departures: BTreeMap<(Duration, usize), T>,
}

pub(super) enum TimelineEvent<T> {
    Arrival(TaskArrival),
    Departure(T),
}

#[derive(Clone, Copy)]
pub(super) struct TaskArrival {
    /// Counts all arrivals, from 0.
    pub(super) number: usize,
    pub(super) row: usize,
    /// Counts the row's tasks, from 0.
    pub(super) copy: u64,
}

impl<'a, T> Timeline<'a, T> {
    /// Each of `coming` is a time and one of `rows`. Those at one time arrive in the order given.
    pub(super) fn new(
        rows: &'a [TaskRow],
        coming: impl Iterator<Item = (Duration, usize)>,
    ) -> Self {
        let mut coming: Vec<_> = coming.filter(|(_, row)| rows[*row].batch.count > 0).collect();
        coming.sort_by_key(|(time, _)| *time);
        Timeline {
            rows,
            coming: coming.into(),
            copies: 0,
            arrivals: 0,
            departures: BTreeMap::new(),
        }
    }

    pub(super) fn next_time(&self) -> Option<Duration> {
        let arrival = self.coming.front().map(|(time, _)| *time);
        arrival.into_iter().chain(self.departures.keys().next().map(|(time, _)| *time)).min()
    }

    /// The next event and its time, unless that is after `until`.
    pub(super) fn pop(&mut self, until: Duration) -> Option<(Duration, TimelineEvent<T>)> {
        let now = self.next_time().filter(|time| *time <= until)?;
        if let Some(departure) = self.departures.first_entry().filter(|next| next.key().0 == now) {
            return Some((now, TimelineEvent::Departure(departure.remove())));
        }
        let (_, row) = *self.coming.front()?;
        let arrival = TaskArrival { number: self.arrivals, row, copy: self.copies };
        self.arrivals += 1;
        self.copies += 1;
        if self.copies == self.rows[row].batch.count {
            self.coming.pop_front();
            self.copies = 0;
        }
        Some((now, TimelineEvent::Arrival(arrival)))
    }

    /// Sets when the task with that arrival's number leaves.
    pub(super) fn depart_at(&mut self, time: Duration, arrival: usize, task: T) {
        self.departures.insert((time, arrival), task);
    }

    /// Takes back a departure, if it has not happened yet.
    pub(super) fn call_off(&mut self, time: Duration, arrival: usize) {
        self.departures.remove(&(time, arrival));
    }
}
