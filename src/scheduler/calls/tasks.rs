//! Submitting, adopting, finishing, cancelling and forgetting tasks.

use std::time::Duration;

use smallvec::SmallVec;

use crate::allocator::Holding;
use crate::amount::Amount;
use crate::cluster::PlacementId;
use crate::request::Request;
use crate::scheduler::error::{MAX_RECORDS, SchedulerError};
use crate::scheduler::ids::{AttemptId, JobId, TaskId};
use crate::scheduler::ledger::Stage;
use crate::scheduler::state::Scheduler;
use crate::scheduler::store::JobKey;
use crate::scheduler::tasks::{
    Demand, Dependency, Need, Outcome, Phase, Settings, Started, Task, Verdict, Wanted,
};
use crate::scheduler::time::Moment;

impl Scheduler {
    /// Queues a task that is only a request. It starts in a later [`dispatch`](Self::dispatch).
    ///
    /// A task that fits no node is accepted, since one may join; see
    /// [`unschedulable`](Self::unschedulable).
    ///
    /// # Errors
    /// If the job is unknown, or the scheduler already holds 10⁸ tasks.
    pub fn submit(&mut self, job: JobId, request: &Request) -> Result<TaskId, SchedulerError> {
        let job = self.job_with_room(job)?;
        self.cluster.observe(request);
        let (task, keys) = self.create(job, Wanted::Plain(request), Settings::PLAIN);
        let ticket = self.tickets.back();
        self.enqueue(keys, None, ticket);
        Ok(task)
    }

    /// Adds a task that is queued once all of `dependencies`, from any job, have succeeded. If one
    /// fails or is cancelled, the task stays blocked until it is cancelled itself.
    ///
    /// # Errors
    /// As for [`submit`](Self::submit), or if a dependency is unknown, as a forgotten one is.
    pub fn submit_after(
        &mut self,
        job: JobId,
        request: &Request,
        dependencies: impl IntoIterator<Item = TaskId>,
    ) -> Result<TaskId, SchedulerError> {
        let dependencies: SmallVec<[_; 4]> =
            dependencies.into_iter().map(|task| (task, Dependency::Success)).collect();
        self.add_task(job, Wanted::Plain(request), Settings::PLAIN, &dependencies)
    }

    /// Adds a task that may be a gang, and may have alternatives, a time limit and dependencies.
    ///
    /// # Errors
    /// As for [`submit_after`](Self::submit_after), or if a gang has no members.
    pub fn submit_task(&mut self, job: JobId, task: &Task) -> Result<TaskId, SchedulerError> {
        task.need.check()?;
        self.add_task(job, Wanted::of(&task.need), Settings::of(task), &task.dependencies)
    }

    fn add_task(
        &mut self,
        job: JobId,
        wanted: Wanted<'_>,
        settings: Settings,
        dependencies: &[(TaskId, Dependency)],
    ) -> Result<TaskId, SchedulerError> {
        dependencies.iter().try_for_each(|&(task, _)| self.tasks.get(task).map(drop))?;
        let job = self.job_with_room(job)?;
        let (task, keys) = self.create(job, wanted, settings);
        let need = &self.queue[keys.lane].need;
        need.alternatives()[0].members().iter().for_each(|request| self.cluster.observe(request));
        let verdict = self.tasks.link(task, dependencies.iter().copied());
        if verdict == Verdict::Queue {
            let ticket = self.tickets.back();
            self.enqueue(keys, None, ticket);
        } else {
            self.recount(keys, 0, None, Some(Stage::Blocked));
        }
        if let Verdict::End(last) = verdict {
            self.end(task.key(), last);
        }
        Ok(task)
    }

    #[inline]
    fn job_with_room(&self, job: JobId) -> Result<JobKey, SchedulerError> {
        let job = self.jobs.get(job)?.id.key();
        if self.tasks.len() < MAX_RECORDS { Ok(job) } else { Err(SchedulerError::TooMany) }
    }

    /// Adds a task that is already running, from your own records of a node and a
    /// [`Holding`] for each member. It started at `since` on the clock of
    /// [`dispatch_at`](Self::dispatch_at).
    ///
    /// It counts against its limits and its quota even if that exceeds them, and its dependencies
    /// play no part. Of its alternatives with that many members, it is taken to run as the first
    /// that allows those nodes and asks for no more than is held.
    ///
    /// # Errors
    /// If the job or a node is unknown, what a holding names is missing or taken, or no alternative
    /// has that many members.
    pub fn adopt<'a>(
        &mut self,
        job: JobId,
        task: &Task,
        since: Duration,
        holdings: impl IntoIterator<Item = (&'a str, &'a Holding)>,
    ) -> Result<Started, SchedulerError> {
        task.need.check()?;
        let (job, holdings): (_, Vec<_>) =
            (self.job_with_room(job)?, holdings.into_iter().collect());
        let alternative = self.alternative_held(&task.need, &holdings)?;
        let placements = self.restore_all(&holdings)?;
        task.need.alternatives()[alternative as usize].remind(&mut self.cluster, &placements);
        let (_, keys) = self.create(job, Wanted::of(&task.need), Settings::of(task));
        let since = (self.turn.advance(), Moment::of(since));
        self.tasks[keys.task].ticket = self.tickets.back();
        self.recount(keys, alternative, None, Some(Stage::Running));
        self.plan.clear();
        self.unsettle();
        Ok(self.begin_attempt(keys, alternative, (placements[0], &placements[1..]), since))
    }

    fn alternative_held(
        &self,
        need: &Need,
        holdings: &[(&str, &Holding)],
    ) -> Result<u32, SchedulerError> {
        let is_served = |(request, &(node, holding)): (&Request, &(&str, &Holding))| {
            let is_held = |(name, amount): (_, Amount)| {
                let held = holding.held(name);
                amount.total().map_or(!held.is_zero(), |total| total <= held)
            };
            self.cluster.node(node).is_some_and(|it| it.admits(request))
                && request.amounts().all(is_held)
        };
        let sized =
            (0..).zip(need.alternatives()).filter(|it| it.1.members().len() == holdings.len());
        let misses =
            |&(_, demand): &(_, &Demand)| !demand.members().iter().zip(holdings).all(is_served);
        let count = SchedulerError::PlacementCount { placements: holdings.len() };
        sized.min_by_key(misses).map(|(alternative, _)| alternative).ok_or(count)
    }

    /// All or nothing.
    fn restore_all(
        &mut self,
        holdings: &[(&str, &Holding)],
    ) -> Result<Vec<PlacementId>, SchedulerError> {
        let mut placements = Vec::new();
        for &(node, holding) in holdings {
            match self.cluster.restore(node, holding) {
                Ok(placement) => placements.push(placement),
                Err(error) => {
                    placements
                        .into_iter()
                        .for_each(|it| self.cluster.release(it).expect("it is live"));
                    return Err(error.into());
                }
            }
        }
        Ok(placements)
    }

    /// Ends a running attempt and releases its placements.
    ///
    /// # Errors
    /// [`StaleAttempt`](SchedulerError::StaleAttempt) if it has already finished, was cancelled or
    /// lost its node; [`UnknownTask`](SchedulerError::UnknownTask) if its task is forgotten too.
    pub fn finish(&mut self, attempt: AttemptId, outcome: Outcome) -> Result<(), SchedulerError> {
        let record = self.tasks.get(attempt.task)?;
        let run = match record.phase {
            Phase::Running(run) if self.runs[run].placement == attempt.placement => run,
            _ => return Err(SchedulerError::StaleAttempt { attempt }),
        };
        let (task, ticket) = (record.key(), record.ticket);
        match outcome {
            Outcome::Succeeded => self.end(task, Phase::Succeeded),
            Outcome::Failed => self.end(task, Phase::Failed),
            Outcome::Preempted => self.requeue(task, run, ticket),
            Outcome::Requeue => {
                let ticket = self.tickets.back();
                self.requeue(task, run, ticket);
            }
        }
        Ok(())
    }

    /// Ends a waiting or running task. Its dependants fare as their [`Dependency`] says.
    ///
    /// A running task's placements and its share of the limits are free at once, so stop its work
    /// before the next dispatch.
    ///
    /// # Errors
    /// If the task is unknown or has ended.
    pub fn cancel(&mut self, task: TaskId) -> Result<(), SchedulerError> {
        if self.tasks.get(task)?.has_ended() {
            return Err(SchedulerError::TaskEnded { task });
        }
        self.end(task.key(), Phase::Cancelled);
        Ok(())
    }

    /// Frees the memory of a task that has ended. Counts and dependants are not affected, but no
    /// new task can depend on it.
    ///
    /// # Errors
    /// If the task is unknown or has not ended.
    pub fn forget(&mut self, task: TaskId) -> Result<(), SchedulerError> {
        let record = self.tasks.get(task)?;
        if !record.has_ended() {
            return Err(SchedulerError::TaskPending { task });
        }
        self.jobs[record.job].tasks.remove(&mut self.tasks, task.key());
        self.tasks.remove(task.key());
        Ok(())
    }
}
