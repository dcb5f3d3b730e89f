//! When tasks will start: a copy of the scheduler is played forward, as far as is asked.

use std::time::Duration;

use crate::scheduler::error::SchedulerError;
use crate::scheduler::ids::TaskId;
use crate::scheduler::state::Scheduler;
use crate::scheduler::store::TaskKey;
use crate::scheduler::task::Outcome;
use crate::scheduler::tasks::TaskRecord;
use crate::scheduler::time::Time;
use crate::support::digest::KeyMap;

/// How far a forecast looks. A step is about as much work as a walk does for one account.
const MOST_STEPS: u64 = 300_000;
const STEPS_PER_RESERVATION: u64 = 2;

pub(super) struct Forecast {
    /// `None` once there is no more to learn.
    copy: Option<Scheduler>,
    starts: KeyMap<TaskKey, Time>,
    steps: u64,
}

impl Forecast {
    /// Plays the next moment at which something happens.
    fn step(&mut self) -> Option<()> {
        let mut copy = self.copy.take()?;
        let now = if self.steps == 0 { copy.now() } else { copy.next_event(Time::ZERO)? };
        for attempt in copy.overdue(now.duration()).into_iter().filter(|_| self.steps > 0) {
            copy.finish(attempt, Outcome::Succeeded).ok()?;
        }
        self.starts
            .extend(copy.dispatch_at(now.duration()).iter().map(|it| (it.task().key(), now)));
        let accounts =
            copy.accounts.quotas.len() + copy.jobs.records.len().min(copy.runs.records.len()) / 4;
        self.steps += 4 + (accounts + copy.nodes.open.len() / 64 + copy.order.len() / 128) as u64;
        let planned = copy.walk.0.as_ref().map_or(0, |walk| walk.reservations.planned);
        self.copy = (self.steps + STEPS_PER_RESERVATION * planned < MOST_STEPS).then_some(copy);
        Some(())
    }
}

impl Scheduler {
    /// With backfill, when a task will start if every task runs to its time limit and succeeds, and
    /// nothing arrives or is preempted. Tasks often end sooner, so it is an estimate. A named victim may
    /// yet be let off, so it counts as running to its limit until it is finished.
    ///
    /// It is `None` without backfill, for a task that is not waiting, and for one that would never
    /// start, as behind a task that has no limit. It looks only so far down a long queue. The answers
    /// are kept until something changes.
    ///
    /// # Errors
    /// If the task is unknown.
    pub fn expected_start(&self, task: TaskId) -> Result<Option<Duration>, SchedulerError> {
        Ok(self.forecast_of(self.tasks.get(task)?))
    }

    pub(super) fn forecast_of(&self, task: &TaskRecord) -> Option<Duration> {
        if self.backfill.is_none()
            || task.has_ended()
            || task.run().is_some()
            || task.settings.is_paused
        {
            return None;
        }
        let new = || Forecast { copy: Some(self.clone()), starts: KeyMap::default(), steps: 0 };
        let mut forecast = self.reports().forecast.lock();
        let forecast = forecast.get_or_insert_with(new);
        loop {
            match forecast.starts.get(&task.id.key()) {
                Some(start) => return Some(start.duration()),
                None => forecast.step()?,
            }
        }
    }

    /// When the clock alone next changes something: a task's time limit or minimum run time is up, its
    /// time to start comes, or a window begins or ends. A loop with no news may sleep until then.
    pub fn next_wake_up(&self) -> Option<Duration> {
        let events =
            [self.next_event(self.now() + Time::INSTANT), self.runs.next_stoppable(self.now())];
        events.into_iter().flatten().min()?.finite()
    }

    /// When a deferred task is next due, a window begins or ends, or a run's time is up. Runs whose time was
    /// up before `ends_from` do not count.
    fn next_event(&self, ends_from: Time) -> Option<Time> {
        let end = self.runs.ending_from(ends_from).next().map(|it| it.0.max(self.now()));
        let edge = self.window_edges.range(self.now() + Time::INSTANT..).next().map(|it| *it.0);
        let next = [end, edge, self.deferred.first().map(|it| it.0)].into_iter().flatten().min();
        next.filter(|&it| it != Time::NEVER)
    }
}
