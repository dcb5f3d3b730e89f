//! The walk down the queue, which starts each task that fits beside all that is kept and reserved for
//! the tasks before it. [`Walk::judge`] is what happens to one task.
//!
//! Two things make it quick, and change nothing that starts. A reservation is planned only when a later
//! task is about to start and might take its room. And room only shrinks during a walk, so once a task
//! has failed, tasks of its family that are as large and as long are not tried.

use std::collections::VecDeque;
use std::time::Duration;

use smallvec::SmallVec;

use super::accounts::{Accounts, Ceiling, root};
use super::charge::Terms;
use super::families::{Families, FamilySet};
use super::kept::{Excess, Kept};
use super::list::{Outline, Wants};
use super::preempt::Preempting;
use super::reserve::Reservations;
use super::runs::{Rank, Runs};
use super::settings::Backfill;
use super::sites::Place;
use super::state::Scheduler;
use super::store::{AccountKey, FamilyKey, Table, TaskKey};
use super::task::Started;
use super::time::Time;
use crate::cluster::NodeChoice;
use crate::support::digest::KeySet;

impl Scheduler {
    /// Starts every task that may start now, and returns them in the order they were placed.
    ///
    /// Tasks that fit their quota's guarantee go first, and then higher priorities. Among equals it is
    /// the quota and then the job with the least use, and within a job the task that came first. A
    /// task that cannot start is passed over, but room is held for it so that it does not starve.
    ///
    /// The time is the last that was given to [`dispatch_at`](Self::dispatch_at). If nothing has
    /// changed since the last dispatch, this costs next to nothing.
    #[must_use = "the tasks are running, and must be finished"]
    pub fn dispatch(&mut self) -> Vec<Started> {
        let mut started = Vec::new();
        if !self.is_settled {
            let mut walk = self.begin_walk(Purpose::Dispatch);
            while let Some(task) = walk.next(self) {
                if let Verdict::Start(found) = walk.judge(self, task) {
                    started.push(walk.start(self, task, found));
                }
            }
            self.end_walk(walk);
            // The starts have outdated reports and advice, and left nothing more to start.
            self.changed();
            self.is_settled = true;
        }
        started
    }

    /// Sets the time, and [dispatches](Self::dispatch). Time limits count from the time of the
    /// dispatch that started the task, or from the first time given if there was none yet.
    ///
    /// `now` is on any clock of yours, such as the time since the Unix epoch. If you save the
    /// scheduler, use one that carries on across a restart. An earlier time than before counts as the
    /// same time.
    #[must_use = "the tasks are running, and must be finished"]
    pub fn dispatch_at(&mut self, now: Duration) -> Vec<Started> {
        self.advance_to(Time::of(now));
        self.dispatch()
    }

    pub(super) fn begin_walk(&mut self, purpose: Purpose) -> Box<Walk> {
        let mut walk = self.walk.0.take().unwrap_or_default();
        walk.reservations.remembers = matches!(purpose, Purpose::Dispatch);
        walk.purpose = purpose;
        walk.begin(self);
        walk
    }

    pub(super) fn end_walk(&mut self, walk: Box<Walk>) {
        self.order.rewind(&self.accounts);
        self.walk.0 = Some(walk);
    }
}

#[derive(Default)]
pub(super) enum Purpose {
    #[default]
    Dispatch,
    /// A task that does not fit looks for victims.
    Preempt(Box<Preempting>),
    /// Every task is judged.
    Report,
    /// Nodes are taken to have room for all, so that only ceilings and the order decide.
    LineUp,
}

pub(super) enum Verdict {
    Start(Found),
    /// It has advice, and its victims have yet to go.
    AwaitsVictims,
    OverCeiling(Excess),
    /// It may only start covered, and cannot be now.
    LacksCover,
    /// It would run into a window on every node that could take it.
    ShutOut,
    LacksRoom,
}

/// A place in which a task can start now.
pub(super) struct Found {
    pub(super) alternative: usize,
    pub(super) place: Place,
    /// The policy's own choice, if no reservation narrowed it. The policy learns from that.
    pub(super) choice: Option<NodeChoice>,
}

/// Tasks of one shape and context have the same terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Context {
    /// Their job if that has limits of its own, and else the account above it.
    account: AccountKey,
    as_covered: bool,
    is_protected: bool,
}

/// What this walk has learnt of a family.
#[derive(Clone, Default)]
pub(super) struct Tried {
    /// These find no room, though the smallest of the family may.
    pub(super) roomless: RuledOut<()>,
    /// These find only room that costs too much.
    pub(super) too_dear: RuledOut<Context>,
    /// These are over a ceiling, lack cover or are shut out.
    stuck: RuledOut<Context>,
    /// These find no victims.
    pub(super) futile: RuledOut<Context>,
    /// One of its tasks has advice. That one may use its own reserved room, so another's failure says
    /// nothing about it.
    pub(super) has_advice: bool,
}

/// The lengths and sizes with which tasks of a family have failed. If one of 2 hours and 8 GB has, so will
/// any of at least 2 hours and 8 GB in the same context. Only the latest context is remembered.
#[derive(Clone)]
pub(super) struct RuledOut<C> {
    context: Option<C>,
    least: SmallVec<[(Time, u64); 2]>,
}

impl<C> Default for RuledOut<C> {
    fn default() -> Self {
        Self { context: None, least: SmallVec::new() }
    }
}

impl<C: PartialEq> RuledOut<C> {
    pub(super) fn add(&mut self, (context, length): (C, Time), size: u64) {
        let is_same = self.context.as_ref() == Some(&context);
        self.least.retain(|it| is_same && (it.0 < length || it.1 < size));
        self.least.push((length, size));
        self.context = Some(context);
    }

    #[inline]
    pub(super) fn has(&self, context: C, task: &Outline) -> bool {
        self.context == Some(context)
            && self.least.iter().any(|&(length, size)| task.length >= length && task.size >= size)
    }
}

#[derive(Default)]
pub(super) struct Walk {
    pub(super) purpose: Purpose,
    /// Whether this is the sweep for tasks that would be covered.
    pub(super) as_covered: bool,
    pub(super) kept: Kept,
    pub(super) reservations: Reservations,
    /// The tasks whose victims have all gone. They are judged before any other, from the end of this list.
    pub(super) victims_gone: Vec<TaskKey>,
    /// The task being judged is one of those.
    pub(super) is_before_its_turn: bool,
    /// The first `depth` tasks that lack room on nodes. Only these get a reservation.
    lacking: KeySet<TaskKey>,
    /// Those of them whose reservations are yet to be planned.
    pub(super) unplanned: VecDeque<(TaskKey, Terms)>,
    /// How many tasks have started while some of those were left unplanned.
    pub(super) put_off: usize,
    depth: usize,
    tried: Table<FamilyKey, Option<Tried>>,
    tried_families: Vec<FamilyKey>,
    /// Room that was held for a task has been let go, so tasks that were passed over may fit now.
    pub(super) must_restart: bool,
    is_over: bool,
}

impl Walk {
    fn begin(&mut self, s: &mut Scheduler) {
        s.order.rewind(&s.accounts);
        s.review();
        self.lacking.clear();
        self.unplanned.clear();
        self.put_off = 0;
        self.tried_families.drain(..).for_each(|family| self.tried[family] = None);
        (self.must_restart, self.is_over) = (false, false);
        (self.depth, self.as_covered) = (Backfill::depth(s.backfill), s.accounts.has_guarantees);
        if let Purpose::Preempt(preempting) = &mut self.purpose {
            preempting.rankings.clear();
        }
        self.honour_advice(s);
        s.cover_borrowers(&self.kept);
    }

    /// Decides what becomes of the next task in the order.
    pub(super) fn judge(&mut self, s: &mut Scheduler, task: TaskKey) -> Verdict {
        // 1. A task that has advice takes the room that was made for it, or as good a place elsewhere.
        if s.advice.get(task).is_some() {
            return self.follow_advice(s, task).map_or(Verdict::AwaitsVictims, Verdict::Start);
        }
        // 2. It starts if it fits beside all that is kept and reserved so far.
        let terms = self.terms(s, task);
        if let Some(found) = self.fit_beside_all(s, task, &terms) {
            return Verdict::Start(found);
        }
        // 3. Under `preempt`, it looks for victims.
        if matches!(self.purpose, Purpose::Preempt(_)) && self.advise(s, task, &terms) {
            return Verdict::AwaitsVictims;
        }
        // 4. It keeps room under its ceilings. If one of them holds it back, it reserves no node. If
        //    windows shut it out, it does neither.
        let verdict = if s.is_shut_out(task) {
            Some(Verdict::ShutOut)
        } else {
            self.keep_room(s, task, &terms)
        };
        if let Some(verdict) = verdict {
            let alike = match verdict {
                Verdict::ShutOut | Verdict::OverCeiling(Excess { kept_for: Some(_), .. }) => {
                    self.alike_from(s, task)
                }
                _ => (self.context(s, task), Time::ZERO),
            };
            let Outline { family, size, .. } = s.outline(&s.tasks[task]);
            self.tried(family).stuck.add(alike, size);
            let holds_all = |&limit: &AccountKey| {
                s.accounts[limit].is_at_limit() && s.accounts[limit].members == s.jobs.records.len()
            };
            self.is_over |= matches!(self.purpose, Purpose::Dispatch)
                && s.accounts[s.account_of(task)].limits.iter().any(holds_all);
            return verdict;
        }
        // 5. It lacks room on nodes. The first such tasks reserve it. Under `Strict` none passes it.
        if self.depth == 0 {
            return self.end_strictly(s, task).map_or(Verdict::LacksRoom, Verdict::Start);
        } else if self.may_reserve() && self.lacking.insert(task) {
            self.unplanned.push_back((task, terms));
        }
        Verdict::LacksRoom
    }

    /// A task's terms. With backfill, it may use room that is kept for another task if it ends before that
    /// one starts. So if only kept room stands in its way, the keepers' reservations are planned first.
    fn terms(&mut self, s: &mut Scheduler, task: TaskKey) -> Terms {
        let terms = self.kept.terms(s, task, self.as_covered, &[]);
        let has_unplanned_keeper = |walk: &Self, s: &Scheduler| {
            walk.kept.keepers(s, task).any(|it| it != task && walk.is_unplanned(it))
        };
        if !self.kept.depends_on_length(s)
            || s.tasks[task].settings.time_limit == Time::NEVER
            || !has_unplanned_keeper(self, s)
            || s.families.rules_out(&s.outline(&s.tasks[task]))
            || !s.has_room_for(s.tasks[task].shape)
            || s.idle_charge(task, &terms).is_some()
        {
            return terms;
        }
        while has_unplanned_keeper(self, s) && self.plan_next(s, task).is_some() {}
        self.kept.terms(s, task, self.as_covered, &[])
    }

    /// Whether a task is due a reservation that has yet to be planned.
    fn is_unplanned(&self, task: TaskKey) -> bool {
        self.lacking.contains(&task) && self.unplanned.iter().any(|it| it.0 == task)
    }

    /// Under `Strict`, ends the walk at a task that lacks room. If it was tried as covered, it is first
    /// tried as a borrower too.
    fn end_strictly(&mut self, s: &mut Scheduler, task: TaskKey) -> Option<Found> {
        self.is_over = true;
        std::mem::take(&mut self.as_covered).then_some(())?;
        let found = self.fit(s, task, &self.kept.terms(s, task, false, &[]))?;
        self.must_restart = true;
        Some(found)
    }

    /// Keeps room under a task's ceilings, and gives a verdict if one of them holds it back.
    fn keep_room(&mut self, s: &mut Scheduler, task: TaskKey, terms: &Terms) -> Option<Verdict> {
        if terms.are_free() {
            return None;
        }
        let (job, whole) = (s.account_of(task), s.whole_terms(task, terms.as_covered));
        let Some(at_best) = s.idle_charge(task, &whole) else { return Some(Verdict::LacksCover) };
        let with_all_cover = Terms { cover: whole.cover, ..terms.clone() };
        let Some(charge) = s.idle_charge(task, &with_all_cover) else {
            let hold = self.kept.hold_back(s, task, &at_best);
            return Some(hold.map_or(Verdict::LacksCover, Verdict::OverCeiling));
        };
        if let Some(quota) = s.accounts.guarantee(job).filter(|_| terms.as_covered) {
            self.kept.keep(Ceiling::Guarantee(quota), task, &charge);
            self.kept.note_if_spent(s, quota);
        }
        let Some(charge) = s.idle_charge(task, terms) else { return Some(Verdict::LacksCover) };
        s.accounts.bounding(job).for_each(|it| self.kept.keep(Ceiling::Max(it), task, &charge));
        None
    }

    pub(super) fn start(&mut self, s: &mut Scheduler, task: TaskKey, found: Found) -> Started {
        self.start_by(s, task, found, |s, found| s.start(task, found))
    }

    /// Brings the walk up to date for a task's start, which `start` makes: for real, or only in the accounts.
    #[inline]
    pub(super) fn start_by<T>(
        &mut self,
        s: &mut Scheduler,
        task: TaskKey,
        mut found: Found,
        start: impl FnOnce(&mut Scheduler, Found) -> T,
    ) -> T {
        self.must_restart |= s.advice.get(task).is_some() || self.holds_room_for(s, task);
        let guarantee = s.accounts.guarantee(s.account_of(task));
        if let Some(quota) = guarantee {
            // What is kept for a waiting task does not keep cover from one that runs.
            let left = self.kept.left(s, Ceiling::Guarantee(quota), Some(task), &[]);
            found.place.is_covered |= left.cover(&found.place.charge);
        }
        if !self.must_restart {
            self.reservations
                .started(&found.place.spots, s.now() + s.tasks[task].settings.time_limit);
        }
        // With backfill, a reservation is left unplanned only if it cannot turn out untimed.
        let (has_room, is_timed) = (matches!(self.purpose, Purpose::LineUp), s.backfill.is_some());
        self.must_restart |= s.count_start(task, |it| {
            has_room
                || self.reservations.start_of(it).is_some()
                || is_timed && self.is_unplanned(it)
        });
        let started = start(s, found);
        guarantee.into_iter().for_each(|quota| self.kept.note_if_spent(s, quota));
        started
    }

    /// Whether a task reserved or kept something earlier in this walk, at the front or as covered.
    pub(super) fn holds_room_for(&self, s: &Scheduler, task: TaskKey) -> bool {
        self.lacking.contains(&task) || self.kept.is_for(s, task)
    }

    /// The next task that could start or could hold something. Tasks whose victims have gone are first.
    /// Then the order is swept for tasks that would be covered, and again for all as borrowers. The walk
    /// begins again if something that was held has been given up.
    pub(super) fn next(&mut self, s: &mut Scheduler) -> Option<TaskKey> {
        loop {
            self.is_before_its_turn = !self.victims_gone.is_empty();
            if let Some(task) = self.victims_gone.pop() {
                return Some(task);
            }
            if self.must_restart {
                self.begin(s);
                continue;
            }
            let can_start =
                s.families.hopeful != FamilySet::NONE && !s.accounts[root()].is_at_limit();
            if self.is_over || matches!(self.purpose, Purpose::Dispatch) && !can_start {
                return None;
            }
            let Scheduler { order, accounts, families, runs, .. } = s;
            let filter =
                |account, priority| self.filter((account, priority), accounts, families, runs);
            match order.next(accounts, &filter) {
                Some(task)
                    if self.as_covered && s.accounts.guarantee(s.account_of(task)).is_none() => {}
                None if self.as_covered => {
                    s.order.rewind(&s.accounts);
                    self.as_covered = false;
                }
                next => return next,
            }
        }
    }

    /// The filter for the tasks that an account lists, once the sweep has come down to a priority. `None`
    /// if no task under the account is worth judging.
    fn filter<'a>(
        &'a self,
        (key, priority): (AccountKey, i32),
        accounts: &Accounts,
        families: &'a Families,
        runs: &Runs,
    ) -> Option<TaskFilter<'a>> {
        let (as_covered, account) = (self.as_covered, &accounts[key]);
        let guarantee = as_covered.then(|| accounts.guarantee(key)).flatten();
        let is_in_sweep = !as_covered || guarantee.is_some();
        if !is_in_sweep && key != root() && !account.quota.as_ref()?.leads_to_guarantee {
            return None;
        }
        if let Some(quota) = guarantee.filter(|&it| self.kept.is_spent(it)) {
            // Only by stopping a covered teammate could a task be covered.
            let mut lower =
                runs.ranked(quota, Rank::LOWEST_COVERED..Rank { is_covered: true, priority });
            (matches!(self.purpose, Purpose::Preempt(_)) && lower.next().is_some()).then_some(())?;
        }
        if let Some((&limit, parent)) = account.limits.first().zip(account.parent)
            && accounts[limit].is_at_limit()
            && matches!(self.purpose, Purpose::Dispatch)
        {
            // The job can start nothing, and can only keep room as far out as that limit.
            let mut inner =
                accounts.path(parent).filter(|&it| !accounts[it].max.is_empty()).chain([limit]);
            inner.any(|it| !self.kept.is_taken(Ceiling::Max(it))).then_some(())?;
        }
        let mut ceilings =
            accounts.bounding(key).map(Ceiling::Max).chain(guarantee.map(Ceiling::Guarantee));
        let could_hold =
            self.depth == 0 || self.may_reserve() || ceilings.any(|it| !self.kept.is_taken(it));
        let account = Self::account_of_context(accounts, key);
        let judges_all = could_hold || !matches!(self.purpose, Purpose::Dispatch);
        Some(TaskFilter { walk: self, families, account, is_in_sweep, could_hold, judges_all })
    }

    #[inline]
    fn account_of_context(accounts: &Accounts, key: AccountKey) -> AccountKey {
        let account = &accounts[key];
        let is_plain_job = account.quota.is_none() && !account.has_own_limits();
        account.parent.filter(|_| is_plain_job).unwrap_or(key)
    }

    pub(super) fn context(&self, s: &Scheduler, task: TaskKey) -> Context {
        Context {
            account: Self::account_of_context(&s.accounts, s.account_of(task)),
            as_covered: self.as_covered,
            is_protected: s.tasks[task].settings.is_protected,
        }
    }

    /// The shortest length that reaches into the same reservations and windows as a task's own. If the last
    /// of those that a task of 5 hours meets begins in 2 hours, it is just over 2 hours.
    pub(super) fn shortest_alike(&self, s: &Scheduler, task: TaskKey) -> Time {
        let end = s.now() + s.tasks[task].settings.length();
        let window = s.window_edges.range(..end).next_back().map(|it| *it.0);
        let last = window.max(self.reservations.calendars.last_start_before(end));
        last.unwrap_or_default().since(s.now()) + Time::INSTANT
    }

    /// To whom a task's failure carries over: tasks in this context that have at least this length.
    pub(super) fn alike_from(&self, s: &Scheduler, task: TaskKey) -> (Context, Time) {
        let from = match self.kept.depends_on_length(s) {
            true => s.tasks[task].settings.length(),
            false => self.shortest_alike(s, task),
        };
        (self.context(s, task), from)
    }

    #[inline]
    pub(super) fn tried_of(&self, family: FamilyKey) -> Option<&Tried> {
        self.tried.get(family)?.as_ref()
    }

    pub(super) fn tried(&mut self, family: FamilyKey) -> &mut Tried {
        self.tried[family].get_or_insert_with(|| {
            self.tried_families.push(family);
            Tried::default()
        })
    }

    #[inline]
    pub(super) fn may_reserve(&self) -> bool {
        self.lacking.len() < self.depth
    }
}

/// What decides which of the tasks that one account lists are worth judging.
struct TaskFilter<'a> {
    walk: &'a Walk,
    families: &'a Families,
    /// That of their [`Context`].
    account: AccountKey,
    is_in_sweep: bool,
    /// A task that cannot start could still keep or reserve room, so it must be judged.
    could_hold: bool,
    judges_all: bool,
}

impl TaskFilter<'_> {
    #[inline]
    fn may_have_room(&self, task: &Outline) -> bool {
        !self.families.rules_out(task)
    }
}

impl Wants for TaskFilter<'_> {
    #[inline]
    fn families(&self) -> FamilySet {
        if self.judges_all { FamilySet::ALL } else { self.families.hopeful }
    }

    #[inline]
    fn passes_quick_test(&self, task: &Outline) -> bool {
        self.may_have_room(task) || self.judges_all
    }

    fn passes_full_test(&self, task: &Outline) -> bool {
        let (walk, account) = (self.walk, self.account);
        let Some(tried) = walk.tried_of(task.family) else { return self.is_in_sweep };
        let context =
            Context { account, as_covered: walk.as_covered, is_protected: task.is_protected };
        let is_wanted = (self.could_hold
            || self.may_have_room(task) && !tried.roomless.has((), task))
            && (tried.has_advice || !tried.stuck.has(context, task));
        self.is_in_sweep
            && match walk.purpose {
                Purpose::Dispatch => is_wanted,
                Purpose::Preempt(_) => is_wanted || !tried.futile.has(context, task),
                Purpose::Report => true,
                Purpose::LineUp => !tried.stuck.has(context, task),
            }
    }
}
