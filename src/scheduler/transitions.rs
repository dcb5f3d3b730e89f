//! The steps of a task's life. Only these change its phase, and each tells every part that must know.

use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;

use smallvec::SmallVec;

use super::charge::Charge;
use super::dependencies::{Fate, Fates};
use super::dispatch::Found;
use super::ids::{AttemptId, TaskId};
use super::ledger::{Sign, Stage};
use super::nodes::{Occupant, Tenant};
use super::runs::{Rank, Run, RunMember};
use super::state::Scheduler;
use super::store::{JobKey, RunKey, TaskKey};
use super::task::{Demand, Started, Task};
use super::tasks::{Phase, TaskRecord};
use super::time::Time;
use crate::cluster::PlacementId;

/// Waiting.
impl Scheduler {
    /// Makes the record of a task, which is in no count or list until it is given a phase.
    pub(super) fn create(&mut self, job: JobKey, task: &Task) -> TaskKey {
        let (shape, tag) = match &task.alternatives[..] {
            [Demand::One(request)] if request.shared_tag().is_some() => {
                let untagged = [Demand::One(request.untagged())];
                (self.shapes.join(&untagged, &mut self.ledger), request.shared_tag())
            }
            alternatives => (self.shapes.join(alternatives, &mut self.ledger), None),
        };
        let (id, arrival) =
            (TaskId(self.tasks.ids.issue(self.tasks.records.next_key())), self.next_tick());
        let mut record = TaskRecord {
            id,
            job,
            in_job: self.jobs[job].tasks.len() as u32,
            shape,
            phase: Phase::Cancelled,
            attempts: 0,
            settings: task.settings,
            arrival,
            waits_since: arrival,
            passed: 0,
            ties: None,
            extras: None,
        };
        record.set_times(task.not_before, task.min_run_time);
        if let Some(tag) = tag {
            record.extras_mut().tag = Some(Arc::clone(tag));
        }
        self.jobs[job].tasks.push(id.key());
        self.tasks.by_number.insert(id.number(), id.key());
        let mut account = Some(self.jobs[job].account);
        while let Some(first) = account.map(|it| &mut self.accounts[it]).filter(|it| it.turn == 0) {
            (first.turn, account) = (arrival, first.parent);
        }
        self.changed();
        self.tasks.records.insert(record)
    }

    /// Frees the record of a task that has ended, and leaves its job's list to the caller.
    pub(super) fn destroy(&mut self, task: TaskKey) {
        let record = self.tasks.records.remove(task);
        self.tasks.by_number.remove(&record.id.number());
        if self.shapes.leave(record.shape, &mut self.ledger) {
            self.families.forget(record.shape);
        }
    }

    /// Counts a task in a new phase, as one of its alternatives.
    pub(super) fn set_phase(&mut self, task: TaskKey, phase: Phase, alternative: usize) {
        let record = &mut self.tasks[task];
        let before = record.run().map_or(0, |run| self.runs[run].alternative as usize);
        let (from, to) = (std::mem::replace(&mut record.phase, phase).stage(), phase.stage());
        let (job, shape) = (&mut self.jobs[record.job], record.shape);
        if before != alternative {
            self.ledger.shift(&mut job.sheet, self.shapes.load(shape, alternative), None, to);
            self.ledger.shift(&mut job.sheet, self.shapes.load(shape, before), from, None);
        } else if from != to {
            self.ledger.shift(&mut job.sheet, self.shapes.load(shape, before), from, to);
        }
        if (from == Some(Stage::Queued)) != (to == Some(Stage::Queued)) {
            let sign = if to == Some(Stage::Queued) { Sign::Plus } else { Sign::Minus };
            match job.group {
                _ if self.accounts[job.account].is_at_limit() => {
                    self.ledger.at_own_limit.change(sign, self.shapes.load(shape, 0));
                }
                Some(group) => self.ledger.groups[group].change(sign, self.shapes.load(shape, 0)),
                None => {}
            }
        }
        self.job_changed(self.tasks[task].job);
    }

    /// Makes a task wait whose dependencies are met, and which is in no list.
    pub(super) fn enqueue(&mut self, task: TaskKey) {
        let record = &self.tasks[task];
        let (is_paused, not_before) = (record.settings.is_paused, record.extras().not_before);
        if is_paused || not_before > self.now() {
            self.deferred.extend((!is_paused).then_some((not_before, task)));
            self.set_phase(task, Phase::Deferred, 0);
        } else if self.is_possible(task) {
            self.set_phase(task, Phase::Queued, 0);
            let (record, job) = (&self.tasks[task], self.account_of(task));
            self.families.add(record.shape, record.settings.length(), &self.shapes);
            self.order.insert(record, self.outline(record), self.priority(record), job);
            self.accounts.mark_stale(job);
        } else {
            self.aside.insert(task);
            self.set_phase(task, Phase::Aside, 0);
        }
    }

    /// Takes a task out of the list in which it waits, if any. It must then be given a phase.
    pub(super) fn dequeue(&mut self, task: TaskKey) {
        let (record, job) = (&self.tasks[task], self.account_of(task));
        match record.phase {
            Phase::Deferred => drop(self.deferred.remove(&(record.extras().not_before, task))),
            Phase::Aside => drop(self.aside.remove(&task)),
            Phase::Queued => {
                self.order.remove(record, self.priority(record), job);
                self.families.remove(record.shape, &self.shapes);
                self.accounts.mark_stale(job);
            }
            _ => {}
        }
    }

    /// Changes a task that waits and whose dependencies are met. It keeps its place.
    pub(super) fn change_waiting(&mut self, task: TaskKey, change: impl FnOnce(&mut TaskRecord)) {
        self.dequeue(task);
        change(&mut self.tasks[task]);
        self.enqueue(task);
    }

    pub(super) fn advance_to(&mut self, now: Time) {
        let before = self.clock;
        if before >= Some(now) {
            return;
        }
        self.clock = Some(now);
        let Some(before) = before else {
            self.changed();
            for run in self.runs.keys() {
                self.retime(run, |run| run.since = run.since.or(Some(now)));
            }
            self.accounts.set_half_life(self.accounts.half_life, Time::ZERO);
            self.accounts.keys().into_iter().for_each(|it| self.accounts[it].usage.since = now);
            return self.wake_deferred(Time::ZERO);
        };
        self.reports.0.get_mut().into_iter().for_each(|it| it.keep_only_the_forecast());
        if self.runs.ending_from(Time::ZERO).next().is_some_and(|it| it.0 <= now) {
            self.reports.0.take();
            if self.runs.ending_from(before + Time::INSTANT).next().is_some_and(|it| it.0 <= now) {
                self.changed();
            }
        }
        self.is_advised &= self.runs.next_stoppable(before).is_none_or(|it| it > now);
        self.wake_deferred(before);
    }

    /// Acts on the times that have come since `before`.
    fn wake_deferred(&mut self, before: Time) {
        let now = self.now();
        if self.window_edges.range((Excluded(before), Included(now))).next().is_some() {
            // A node whose last window has no end can hold nothing once that has begun.
            self.nodes.version += 1;
            (self.stale.nodes, self.stale.queued) = (true, true);
            self.changed();
        }
        while let Some(&(_, task)) = self.deferred.first().filter(|it| it.0 <= now) {
            self.change_waiting(task, |_| {});
            self.changed();
        }
    }
}

/// Running.
impl Scheduler {
    /// Counts a start against the tasks that it passes, and tells whether one of them gave up.
    pub(super) fn count_start(
        &mut self,
        task: TaskKey,
        has_start: impl Fn(TaskKey) -> bool,
    ) -> bool {
        let (started, running) =
            ((task, self.priority(&self.tasks[task])), self.runs.records.len() as u64);
        self.order.count_start(started, &mut self.tasks, (self.tick, running), has_start)
    }

    pub(super) fn start(
        &mut self,
        task: TaskKey,
        Found { alternative, place, choice }: Found,
    ) -> Started {
        let record = &self.tasks[task];
        let demand = &self.shapes.demands(record.shape)[alternative];
        let tagged =
            record.extras().tag.as_ref().map(|tag| demand.members()[0].clone().tagged(tag));
        let requests = tagged.as_ref().map_or(demand.members(), std::slice::from_ref);
        let placements: SmallVec<[_; 1]> = match choice {
            Some(choice) => {
                [self.cluster.commit_room_for(choice, &requests[0], &place.spots[0].room)].into()
            }
            None => {
                let members = requests.iter().zip(&place.spots);
                members
                    .map(|(request, spot)| self.cluster.commit_room(spot.node, request, &spot.room))
                    .collect()
            }
        };
        if let Demand::Gang(gang) = demand {
            self.cluster.set_gang(&placements, gang);
        }
        self.dequeue(task);
        self.advice.remove(task);
        let run = self.begin_attempt(
            task,
            alternative,
            &placements,
            (place.charge, place.is_covered),
            self.clock,
        );
        self.refresh_usage();
        self.started(run)
    }

    /// Makes a task that is in no list the owner of its placements, as its next attempt.
    pub(super) fn begin_attempt(
        &mut self,
        task: TaskKey,
        alternative: usize,
        placements: &[PlacementId],
        (charge, is_covered): (Charge, bool),
        since: Option<Time>,
    ) -> RunKey {
        let (tick, account) = (self.next_tick(), self.account_of(task));
        let rank = Rank { is_covered, priority: self.priority(&self.tasks[task]) };
        let record = &mut self.tasks[task];
        (record.attempts, record.passed) = (record.attempts.saturating_add(1), 0);
        if let Some(extras) = &mut record.extras {
            (extras.in_way, extras.last_nodes) = Default::default();
        }
        let mut run = Run {
            attempt: AttemptId {
                task: record.id,
                number: record.attempts,
                placement: placements[0],
            },
            account,
            alternative: alternative as u32,
            rank,
            tick,
            turn_before: self.accounts[account].turn,
            since,
            end: Time::NEVER,
            safe_until: Time::NEVER,
            stop: None,
            charge,
            members: SmallVec::new(),
        };
        run.time_by(record);
        let key = self.runs.records.next_key();
        for (&placement, member) in placements.iter().zip(0..) {
            let (node, grant) = (placement.node_id(), placement.grant_id());
            run.members
                .push(RunMember { placement, tenant: self.nodes[node].tenants.len() as u32 });
            self.nodes[node].tenants.push(Tenant {
                occupant: Occupant::Run(key),
                member,
                grant,
                end: run.end,
            });
            self.nodes.touch(node);
        }
        self.runs.records.insert(run);
        self.accounts.take_turn(account, tick);
        self.set_phase(task, Phase::Running(key), alternative);
        self.count_run(Sign::Plus, key);
        key
    }

    pub(super) fn started(&self, run: RunKey) -> Started {
        let Run { attempt, alternative, .. } = self.runs[run];
        Started { attempt, job: self.jobs[self.tasks[attempt.task.key()].job].id, alternative }
    }

    /// Charges a run to its accounts and lists it, or undoes that.
    pub(super) fn count_run(&mut self, sign: Sign, key: RunKey) {
        let run = &self.runs[key];
        let (job, was_at_limit) =
            (self.tasks[run.task()].job, self.accounts[run.account].is_at_limit());
        self.accounts.charge(sign, run.account, &run.charge, run.rank.is_covered);
        if run.rank.is_covered == (sign == Sign::Minus) {
            self.stale.cover.extend(self.accounts.guarantee(run.account));
        }
        self.runs.list(sign, key, &self.accounts);
        self.follow_limit(job, was_at_limit);
    }

    /// Must follow anything that could take a job to its own limit, or off it.
    #[inline]
    pub(super) fn follow_limit(&mut self, job: JobKey, was_at_limit: bool) {
        let job = &self.jobs[job];
        if self.accounts[job.account].is_at_limit() != was_at_limit {
            let [to, from] =
                if was_at_limit { [Sign::Minus, Sign::Plus] } else { [Sign::Plus, Sign::Minus] };
            let queued = job.sheet.queued();
            self.ledger.at_own_limit.change(to, &queued);
            job.group.into_iter().for_each(|group| self.ledger.groups[group].change(from, &queued));
        }
    }

    pub(super) fn change_run(&mut self, key: RunKey, change: impl FnOnce(&mut Run)) {
        self.count_run(Sign::Minus, key);
        change(&mut self.runs[key]);
        self.count_run(Sign::Plus, key);
    }

    /// Must follow a change to a running task, or make one to its run that bears on its times.
    pub(super) fn retime(&mut self, key: RunKey, change: impl FnOnce(&mut Run)) {
        let record = self.tasks[self.runs[key].task()].clone();
        let priority = self.priority(&record);
        self.change_run(key, |run| {
            change(run);
            run.rank.priority = priority;
            run.time_by(&record);
        });
        let run = &self.runs[key];
        for &RunMember { placement, tenant } in &run.members {
            self.nodes[placement.node_id()].tenants[tenant as usize].end = run.end;
            self.nodes.touch(placement.node_id());
        }
    }

    /// Ends the placement of a node's tenant.
    pub(super) fn evict(&mut self, RunMember { placement, tenant }: RunMember) {
        let (node, at) = (placement.node_id(), tenant as usize);
        self.cluster.release(placement).expect("a tenant's placement is live");
        let tenants = &mut self.nodes[node].tenants;
        tenants.swap_remove(at);
        if let Some(&Tenant { occupant: Occupant::Run(run), member, .. }) = tenants.get(at) {
            self.runs[run].members[member as usize].tenant = tenant;
        }
        self.nodes.touch(node);
        self.families.room_freed(node);
    }

    /// Frees all that a run holds. `then` gives its task a new phase, while the run can still be read.
    fn end_attempt(&mut self, key: RunKey, then: impl FnOnce(&mut Self)) {
        self.count_run(Sign::Minus, key);
        for member in 0..self.runs[key].members.len() {
            self.evict(self.runs[key].members[member]);
        }
        self.advice.ended(key);
        then(self);
        self.runs.records.remove(key);
    }

    /// Ends an attempt, and makes its task wait again: at the back, or in the place that it had.
    pub(super) fn requeue(&mut self, key: RunKey, keeps_place: bool) {
        let Run { account, tick, turn_before, .. } = self.runs[key];
        let task = self.runs[key].task();
        if !keeps_place {
            let (arrival, record) = (self.next_tick(), &mut self.tasks[task]);
            (record.arrival, record.waits_since) = (arrival, arrival);
            let nodes = &mut record.extras_mut().last_nodes;
            nodes.extend(self.runs[key].nodes());
            nodes.sort_unstable();
            nodes.dedup();
        } else if self.accounts[account].turn == tick {
            self.accounts[account].turn = turn_before;
        }
        self.end_attempt(key, |s| s.enqueue(task));
        self.changed();
    }

    /// Ends a task, and those of its dependants that end with it.
    pub(super) fn end(&mut self, task: TaskKey, last: Phase) {
        let (mut fates, mut next) = (Fates::new(), 0);
        self.end_alone(task, last, &mut fates);
        while let Some(&(dependant, fate)) = fates.get(next) {
            match fate {
                _ if self.tasks[dependant].phase != Phase::Blocked => {}
                Fate::Wait => {}
                Fate::Queue => self.enqueue(dependant),
                Fate::End(last) => {
                    self.ended.push(self.tasks[dependant].id);
                    self.end_alone(dependant, last, &mut fates);
                }
            }
            next += 1;
        }
        self.changed();
    }

    fn end_alone(&mut self, task: TaskKey, last: Phase, fates: &mut Fates) {
        if let Some(run) = self.tasks[task].run() {
            self.end_attempt(run, |s| s.set_phase(task, last, s.runs[run].alternative as usize));
        } else {
            self.dequeue(task);
            self.advice.remove(task);
            self.set_phase(task, last, 0);
        }
        self.tasks.unlink(task, fates);
    }
}
