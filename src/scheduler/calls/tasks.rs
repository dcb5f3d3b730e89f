//! Submitting, adopting, changing, finishing, cancelling and forgetting tasks.

use std::time::Duration;

use crate::allocator::Holding;
use crate::amount::Amount;
use crate::cluster::{PlacementId, Spot};
use crate::request::Request;
use crate::scheduler::charge::Charge;
use crate::scheduler::dependencies::Fate;
use crate::scheduler::error::{MAX_RECORDS, SchedulerError};
use crate::scheduler::ids::{AttemptId, JobId, TaskId};
use crate::scheduler::runs::Stop;
use crate::scheduler::state::Scheduler;
use crate::scheduler::store::{JobKey, RunKey, TaskKey};
use crate::scheduler::task::{Demand, Dependency, Outcome, Started, Task};
use crate::scheduler::tasks::{Phase, TaskRecord};
use crate::scheduler::time::Time;

impl Scheduler {
    /// Queues a task that is only a request. It starts in a later [`dispatch`](Self::dispatch).
    ///
    /// A task that fits no node is accepted, since one may join; see
    /// [`unschedulable`](Self::unschedulable).
    ///
    /// # Errors
    /// If the job is unknown, or the scheduler already holds 10⁸ tasks.
    pub fn submit(&mut self, job: JobId, request: &Request) -> Result<TaskId, SchedulerError> {
        self.submit_task(job, &Task::new(request))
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
        let wait_for = |task: Task, other| task.after(other, Dependency::Success);
        self.submit_task(job, &dependencies.into_iter().fold(Task::new(request), wait_for))
    }

    /// Adds a task that may be a gang, and may have alternatives, times, a priority and dependencies.
    ///
    /// # Errors
    /// As for [`submit_after`](Self::submit_after), or if a gang has no members.
    pub fn submit_task(&mut self, job: JobId, task: &Task) -> Result<TaskId, SchedulerError> {
        task.dependencies.iter().try_for_each(|&(task, _)| self.tasks.get(task).map(drop))?;
        let key = self.create(self.check_new(job, task)?, task);
        task.alternatives[0].members().iter().for_each(|request| self.cluster.observe(request));
        let id = self.tasks[key].id;
        match self.tasks.link(id, task.dependencies.iter().copied()) {
            Fate::Queue => self.enqueue(key),
            Fate::Wait => self.set_phase(key, Phase::Blocked, 0),
            Fate::End(last) => self.set_phase(key, last, 0),
        }
        Ok(id)
    }

    #[inline]
    pub(in crate::scheduler) fn check_new(
        &self,
        job: JobId,
        task: &Task,
    ) -> Result<JobKey, SchedulerError> {
        if task.alternatives.iter().any(|demand| demand.members().is_empty()) {
            return Err(SchedulerError::EmptyGang);
        }
        let job = self.jobs.get(job)?.id.key();
        if self.tasks.records.len() < MAX_RECORDS { Ok(job) } else { Err(SchedulerError::TooMany) }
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
        let (job, holdings) = (self.check_new(job, task)?, Vec::from_iter(holdings));
        let alternative = self.alternative_held(&task.alternatives, &holdings)?;
        let placements = self.restore_all(&holdings)?;
        let key = self.create(job, task);
        let run = self.own(key, alternative, &placements, Some(Time::of(since)));
        Ok(self.started(run))
    }

    /// Makes restored placements a task's attempt. It borrows until the next review.
    pub(in crate::scheduler) fn own(
        &mut self,
        task: TaskKey,
        alternative: usize,
        placements: &[PlacementId],
        since: Option<Time>,
    ) -> RunKey {
        let demand = &self.shapes.demands(self.tasks[task].shape)[alternative];
        if placements.len() == demand.members().len() {
            placements
                .iter()
                .zip(demand.members())
                .for_each(|(&id, it)| self.cluster.set_request(id, it));
        }
        if let Demand::Gang(gang) = demand {
            self.cluster.set_gang(placements, gang);
        }
        let charge = self.charge_of(placements.iter().copied());
        self.begin_attempt(task, alternative, placements, (charge, false), since)
    }

    pub(in crate::scheduler) fn charge_of(
        &self,
        placements: impl Iterator<Item = PlacementId>,
    ) -> Charge {
        let spot = |it: PlacementId| Spot {
            node: it.node_id(),
            room: self.ground().node(it.node_id()).host().room_of(it.grant_id()),
        };
        self.nodes.charge(&placements.map(spot).collect::<Vec<_>>())
    }

    fn alternative_held(
        &self,
        alternatives: &[Demand],
        holdings: &[(&str, &Holding)],
    ) -> Result<usize, SchedulerError> {
        let is_served = |(request, &(node, holding)): (&Request, &(&str, &Holding))| {
            let is_held = |(name, amount): (_, Amount)| {
                let held = holding.held(name);
                amount.total().map_or(!held.is_zero(), |total| total <= held)
            };
            self.cluster.node(node).is_some_and(|it| it.admits(request))
                && request.amounts().all(is_held)
        };
        let sized = (0..).zip(alternatives).filter(|it| it.1.members().len() == holdings.len());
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

    /// Changes a task that waits or runs: its time limit, priority, pause, `not_before`,
    /// `min_run_time` or cost. It keeps its id, its place in the queue and its dependants.
    ///
    /// `change` is given the task as it stands, without its dependencies.
    ///
    /// ```
    /// use slotwise::scheduler::{Job, SLOTS, Scheduler, slots};
    /// use slotwise::{Allocator, Cluster, Policy};
    ///
    /// let mut scheduler = Scheduler::new(Cluster::new(Policy::first_fit()));
    /// scheduler.add_node("a", Allocator::builder().quantity(SLOTS, 4).build()?)?;
    /// let job = scheduler.add_job("job", Job::new())?;
    /// let task = scheduler.submit(job, &slots(4))?;
    ///
    /// scheduler.update(task, |task| task.paused(true))?;
    /// assert!(scheduler.dispatch().is_empty());
    /// scheduler.update(task, |task| task.paused(false))?;
    /// assert_eq!(scheduler.dispatch()[0].task(), task);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the task is unknown, has ended or was cancelled. If the change is to its requests or
    /// dependencies, or would protect it while it runs.
    pub fn update(
        &mut self,
        task: TaskId,
        change: impl FnOnce(Task) -> Task,
    ) -> Result<(), SchedulerError> {
        let record = self.live(task)?;
        let (old, phase) = (self.describe(record), record.phase);
        let new = change(old.clone());
        if new.alternatives != old.alternatives || !new.dependencies.is_empty() {
            return Err(SchedulerError::FixedNeeds { task });
        }
        if record.run().is_some() && new.settings.is_protected && !old.settings.is_protected {
            return Err(SchedulerError::ProtectedLate { task });
        }
        let apply = |record: &mut TaskRecord| {
            let standing = |it: &Task| (it.settings.priority, it.settings.is_paused);
            record.passed = if standing(&new) == standing(&old) { record.passed } else { 0 };
            record.settings = new.settings;
            record.set_times(new.not_before, new.min_run_time);
        };
        match phase {
            Phase::Blocked => apply(&mut self.tasks[task.key()]),
            Phase::Running(run) => {
                apply(&mut self.tasks[task.key()]);
                self.retime(run, |_| {});
            }
            _ => self.change_waiting(task.key(), apply),
        }
        self.changed();
        Ok(())
    }

    /// A task as it would be submitted, without its dependencies.
    pub(in crate::scheduler) fn describe(&self, record: &TaskRecord) -> Task {
        let (extras, demands) = (record.extras(), self.shapes.demands(record.shape));
        Task {
            alternatives: match &extras.tag {
                Some(tag) => [Demand::One(demands[0].members()[0].clone().tagged(tag))].into(),
                None => demands.iter().cloned().collect(),
            },
            dependencies: Vec::new(),
            settings: record.settings,
            not_before: extras.not_before,
            min_run_time: extras.min_run_time,
        }
    }

    fn live(&self, task: TaskId) -> Result<&TaskRecord, SchedulerError> {
        let record = self.tasks.get(task)?;
        let is_cancelled =
            record.run().is_some_and(|run| self.runs[run].stop == Some(Stop::Cancelled));
        if record.has_ended() || is_cancelled {
            Err(SchedulerError::TaskEnded { task })
        } else {
            Ok(record)
        }
    }

    /// Ends a running attempt and releases its placements.
    ///
    /// The outcome plays no part if the task was cancelled, or if it is a gang that lost a node and
    /// so waits again. [`dependants_ended`](Self::dependants_ended) says which tasks ended with it.
    ///
    /// # Errors
    /// [`StaleAttempt`](SchedulerError::StaleAttempt) if it has already finished or lost all its
    /// nodes; [`UnknownTask`](SchedulerError::UnknownTask) if its task is forgotten too.
    pub fn finish(&mut self, attempt: AttemptId, outcome: Outcome) -> Result<(), SchedulerError> {
        let run =
            self.tasks.get(attempt.task)?.run().filter(|&run| self.runs[run].attempt == attempt);
        let (run, task) =
            (run.ok_or(SchedulerError::StaleAttempt { attempt })?, attempt.task.key());
        self.ended.clear();
        match (self.runs[run].stop, outcome) {
            (Some(Stop::Cancelled), _) => self.end(task, Phase::Cancelled),
            (Some(Stop::LostNode), _) | (None, Outcome::Preempted) => self.requeue(run, true),
            (None, Outcome::Requeue) => self.requeue(run, false),
            (None, Outcome::Succeeded) => self.end(task, Phase::Succeeded),
            (None, Outcome::Failed) => self.end(task, Phase::Failed),
        }
        Ok(())
    }

    /// Cancels a task. Its dependants fare as their [`Dependency`] says.
    ///
    /// A running task holds its room, and its dependants wait, until you have stopped its work and
    /// [finished](Self::finish) its attempt. [`overdue`](Self::overdue) names that attempt until then.
    ///
    /// # Errors
    /// If the task is unknown, has ended or was cancelled.
    pub fn cancel(&mut self, task: TaskId) -> Result<(), SchedulerError> {
        self.live(task)?;
        self.ended.clear();
        self.cancel_live(task.key());
        Ok(())
    }

    fn cancel_live(&mut self, task: TaskKey) {
        match self.tasks[task].run() {
            Some(run) => self.retime(run, |run| run.stop = Some(Stop::Cancelled)),
            None => self.end(task, Phase::Cancelled),
        }
        self.changed();
    }

    /// [Cancels](Self::cancel) every task of the job that has not ended, and returns the attempts
    /// that are running, for you to stop and finish. The job can still take new tasks.
    ///
    /// # Errors
    /// If the job is unknown.
    pub fn cancel_job(&mut self, job: JobId) -> Result<Vec<AttemptId>, SchedulerError> {
        let mut tasks: Vec<_> =
            self.jobs.get(job)?.tasks.iter().map(|&it| self.tasks[it].id).collect();
        tasks.sort_unstable();
        self.ended.clear();
        for &task in &tasks {
            if self.live(task).is_ok() {
                self.cancel_live(task.key());
            }
        }
        Ok(tasks
            .iter()
            .filter_map(|it| Some(self.runs[self.tasks[it.key()].run()?].attempt))
            .collect())
    }

    /// The tasks that ended by [`Dependency::Cascade`] in the last successful `finish`, `cancel`,
    /// `cancel_job` or `remove_node`, each after the task that it followed. It is not saved.
    pub fn dependants_ended(&self) -> &[TaskId] {
        &self.ended
    }

    /// Frees the memory of a task that has ended. Counts and dependants are not affected, but no
    /// new task can depend on it.
    ///
    /// # Errors
    /// If the task is unknown, waits or holds room.
    pub fn forget(&mut self, task: TaskId) -> Result<(), SchedulerError> {
        let record = self.tasks.get(task)?;
        if !record.has_ended() {
            return Err(SchedulerError::TaskPending { task });
        }
        let (tasks, at) = (&mut self.jobs[record.job].tasks, record.in_job);
        tasks.swap_remove(at as usize);
        if let Some(&moved) = tasks.get(at as usize) {
            self.tasks[moved].in_job = at;
        }
        self.destroy(task.key());
        Ok(())
    }
}
