//! Preemption: the walk of a dispatch, in which a task that does not fit looks for victims.
//!
//! It cannot cycle. List the ranks of the running tasks from the highest down. Every start, with or
//! without victims, adds a rank and removes only lower ones. So the list grows in dictionary order, and
//! a fixed set of tasks has finitely many lists.

use super::accounts::root;
use super::charge::{Charge, Meter, Terms};
use super::clearing::{Cleared, Price};
use super::dispatch::{Found, Purpose, Verdict, Walk};
use super::ids::{AttemptId, TaskId};
use super::kept::Kept;
use super::nodes::Occupant;
use super::runs::Rank;
use super::sites::Place;
use super::state::Scheduler;
use super::store::{AccountKey, RunKey, TaskKey};
use super::task::Demand;
use super::tasks::Phase;
use super::time::Time;
use super::victims::Rankings;
use crate::allocator::Stock;
use crate::cluster::{NodeId, Spot};
use crate::support::digest::{KeyMap, KeySet};

/// How many victims one call tries to do without, at the cost of a walk each.
const MOST_DOUBTS: usize = 32;

/// The attempts to stop so that one waiting task can start. See [`Scheduler::preempt`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Preemption {
    task: TaskId,
    victims: Vec<AttemptId>,
    is_reclaim: bool,
}

impl Preemption {
    /// The task that the room is for.
    pub fn task(&self) -> TaskId {
        self.task
    }

    /// The attempts that have yet to stop, oldest task first.
    pub fn victims(&self) -> &[AttemptId] {
        &self.victims
    }

    /// Whether the task's quota is taking back its guarantee. Otherwise it is for its priority.
    pub fn is_reclaim(&self) -> bool {
        self.is_reclaim
    }
}

/// The room that is being made for a task. No other takes it, whatever its rank.
#[derive(Clone)]
pub(super) struct Advice {
    pub(super) alternative: usize,
    pub(super) place: Place,
    /// Those that are still running, rising.
    pub(super) victims: Vec<Occupant>,
    /// Smaller for advice that was given earlier.
    pub(super) serial: u64,
}

impl Advice {
    pub(super) fn runs(&self) -> impl Iterator<Item = RunKey> {
        self.victims.iter().filter_map(Occupant::run)
    }
}

#[derive(Clone, Default)]
pub(super) struct AllAdvice {
    by_task: KeyMap<TaskKey, Advice>,
    /// For how many tasks each victim is named.
    pub(super) named: KeyMap<RunKey, u32>,
    given: u64,
}

impl AllAdvice {
    #[inline]
    pub(super) fn get(&self, task: TaskKey) -> Option<&Advice> {
        self.by_task.get(&task)
    }

    #[inline]
    pub(super) fn names(&self, run: RunKey) -> bool {
        self.named.contains_key(&run)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_task.is_empty()
    }

    pub(super) fn in_order(&self) -> Vec<(TaskKey, &Advice)> {
        let mut all: Vec<_> = self.by_task.iter().map(|(&task, advice)| (task, advice)).collect();
        all.sort_unstable_by_key(|it| it.1.serial);
        all
    }

    pub(super) fn give(
        &mut self,
        task: TaskKey,
        alternative: usize,
        place: Place,
        victims: Vec<Occupant>,
    ) {
        self.given += 1;
        self.insert(task, Advice { alternative, place, victims, serial: self.given });
    }

    pub(super) fn insert(&mut self, task: TaskKey, advice: Advice) {
        advice.runs().for_each(|it| *self.named.entry(it).or_default() += 1);
        self.by_task.insert(task, advice);
    }

    pub(super) fn remove(&mut self, task: TaskKey) -> Option<Advice> {
        let advice = self.by_task.remove(&task)?;
        for run in advice.runs() {
            let count = self.named.get_mut(&run).expect("a victim is named");
            *count -= 1;
            if *count == 0 {
                self.named.remove(&run);
            }
        }
        Some(advice)
    }

    /// Must go with the end of a run.
    #[inline]
    pub(super) fn ended(&mut self, run: RunKey) {
        if !self.named.is_empty() && self.named.remove(&run).is_some() {
            self.by_task
                .values_mut()
                .for_each(|it| it.victims.retain(|&it| it != Occupant::Run(run)));
        }
    }
}

/// What a walk needs in order to look for victims.
pub(super) struct Preempting {
    /// Runs that started after this tick exist only on a copy, so they cannot be victims.
    pub(super) last_tick: u64,
    /// If only some may be stopped.
    pub(super) only: Option<KeySet<RunKey>>,
    /// Each task is advised once, so that the walk ends.
    advised: KeySet<TaskKey>,
    pub(super) rankings: Rankings,
}

/// What decides whom a waiting task may stop.
#[derive(Clone, Copy)]
pub(super) struct Claimant {
    pub(super) rank: Rank,
    pub(super) guarantee: Option<AccountKey>,
}

impl Scheduler {
    /// Says which attempts to stop, so that waiting tasks of a higher rank can start: those that fit
    /// their quota's guarantee, and then those of a higher priority. Call it after a dispatch. Without
    /// it, no task is ever stopped.
    ///
    /// Stop each victim's work, [`finish`](Self::finish) it as
    /// [`Preempted`](super::Outcome::Preempted), and dispatch. Until then it holds its room and every
    /// call names it again, unless the reason has gone. No other task takes the room that is being made.
    ///
    /// Victims come from the lowest ranks that make room. Among those, it is the set with the least
    /// [cost](super::Task::stop_cost), and then the least work lost. If stopping tasks would not make
    /// room, none is named.
    ///
    /// ```
    /// use slotwise::scheduler::{Job, Outcome, SLOTS, Scheduler, slots};
    /// use slotwise::{Allocator, Cluster, Policy};
    ///
    /// let mut scheduler = Scheduler::new(Cluster::new(Policy::first_fit()));
    /// scheduler.add_node("a", Allocator::builder().quantity(SLOTS, 4).build()?)?;
    /// let sweep = scheduler.add_job("sweep", Job::new())?;
    /// scheduler.submit(sweep, &slots(3))?;
    /// let victim = scheduler.dispatch()[0].attempt();
    ///
    /// let deadline = scheduler.add_job("deadline", Job::new().priority(1))?;
    /// let urgent = scheduler.submit(deadline, &slots(2))?;
    /// assert_eq!(scheduler.preempt()[0].victims(), [victim]);
    /// scheduler.finish(victim, Outcome::Preempted)?;
    /// assert_eq!(scheduler.dispatch()[0].task(), urgent);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use = "room is held until the victims have stopped"]
    pub fn preempt(&mut self) -> Vec<Preemption> {
        if !self.is_advised {
            self.runs.keep_all_ranked();
            let tasks =
                |s: &Self| Vec::from_iter(s.advice.in_order().iter().map(|it| (it.0, it.1.serial)));
            let before = tasks(self);
            // Beginning a walk withdraws the advice that no longer stands.
            let walk = self.begin_walk(Purpose::Report);
            self.end_walk(walk);
            self.advice = self.advice_without_spares();
            if tasks(self) != before {
                self.changed();
            }
            self.is_advised = true;
        }
        let mut named = KeySet::default();
        let listed = self.advice.in_order().into_iter().map(|(task, advice)| {
            let own = self.may_stop_of(task, advice).filter(|&run| self.runs[run].stop.is_none());
            let runs: Vec<_> =
                own.filter(|&run| named.insert(run)).map(|run| &self.runs[run]).collect();
            let mut victims: Vec<_> = runs.iter().map(|run| run.attempt).collect();
            victims.sort_unstable();
            let is_reclaim = advice.place.is_covered && runs.iter().any(|run| !run.rank.is_covered);
            Preemption { task: self.tasks[task].id, victims, is_reclaim }
        });
        listed.filter(|it| !it.victims.is_empty()).collect()
    }

    /// Advice in which no victim is spare. Say a task of 1 GPU names a victim of 1, and then a task of 4
    /// names one of 8. That leaves enough for both, so the walk is tried again without the first victim.
    fn advice_without_spares(&mut self) -> AllAdvice {
        let mut advice = self.advice_from(None);
        let fresh = advice.in_order().into_iter().filter(|it| it.1.serial > self.advice.given);
        let (mut doubtful, mut frees_more) = (Vec::new(), false);
        for (_, given) in fresh.rev() {
            doubtful.extend(given.runs().filter(|&run| frees_more && !self.advice.names(run)));
            let mut freed = Charge::default();
            given.runs().for_each(|run| freed.add_all(&self.runs[run].charge));
            frees_more |= freed
                .iter()
                .any(|(meter, it)| meter != Meter::TASKS && it > given.place.charge.get(meter));
        }
        doubtful.sort_unstable_by_key(|&run| self.runs[run].attempt);
        doubtful.dedup();
        for spare in doubtful.into_iter().take(MOST_DOUBTS) {
            if advice.names(spare) {
                let other = self.advice_from(Some(
                    advice.named.keys().copied().filter(|&it| it != spare).collect(),
                ));
                if advice.by_task.keys().all(|&task| other.get(task).is_some()) {
                    advice = other;
                }
            }
        }
        advice
    }

    /// The advice of a walk in which any runs may be stopped, or `only` some. It changes nothing.
    fn advice_from(&mut self, only: Option<KeySet<RunKey>>) -> AllAdvice {
        let (before, last_tick) = (self.advice.clone(), self.tick);
        let preempting =
            Preempting { last_tick, only, advised: KeySet::default(), rankings: KeyMap::default() };
        let mut walk = self.begin_walk(Purpose::Preempt(Box::new(preempting)));
        // Tasks that would start take their room on a copy, which is made for the first of them.
        let mut copy = None;
        loop {
            let s = copy.as_mut().unwrap_or(&mut *self);
            let Some(task) =
                walk.next(s).filter(|&it| walk.as_covered || s.outranks_a_borrower(it))
            else {
                break;
            };
            if let Verdict::Start(found) = walk.judge(s, task) {
                walk.start(copy.get_or_insert_with(|| self.clone()), task, found);
            }
        }
        let Some(mut copy) = copy else {
            self.end_walk(walk);
            return std::mem::replace(&mut self.advice, before);
        };
        self.order.rewind(&self.accounts);
        // Room that is already made stays held until its task really starts.
        for (task, advice) in before.in_order() {
            if advice.victims.is_empty() && copy.tasks[task].run().is_some() {
                copy.advice.insert(task, advice.clone());
            }
        }
        self.advice = before;
        copy.advice
    }

    fn outranks_a_borrower(&self, task: TaskKey) -> bool {
        let rank = self.claimant(task, false).rank;
        self.advice.get(task).is_some()
            || self.runs.ranked(root(), Rank::LOWEST..rank).next().is_some()
    }

    #[inline]
    pub(super) fn may_stop(&self, Claimant { rank, guarantee }: Claimant, run: RunKey) -> bool {
        let run = &self.runs[run];
        let is_teammate = guarantee.is_some() && guarantee == self.accounts.guarantee(run.account);
        let is_fair =
            if is_teammate { run.rank.priority <= rank.priority } else { !run.rank.is_covered };
        run.rank < rank && is_fair && run.safe_until <= self.now() && run.safe_until != Time::NEVER
    }

    pub(super) fn claimant(&self, task: TaskKey, is_covered: bool) -> Claimant {
        let rank = Rank { is_covered, priority: self.priority(&self.tasks[task]) };
        Claimant { rank, guarantee: self.accounts.guarantee(self.account_of(task)) }
    }

    /// Those of its victims that a task may stop itself. The others are ending anyway.
    fn may_stop_of(&self, task: TaskKey, advice: &Advice) -> impl Iterator<Item = RunKey> {
        let claimant = self.claimant(task, advice.place.is_covered);
        advice.runs().filter(move |&run| self.may_stop(claimant, run))
    }

    /// Whether a task still waits, and may still use the nodes of its advice.
    fn could_use(&self, task: TaskKey, advice: &Advice) -> bool {
        let (record, spots) = (&self.tasks[task], &advice.place.spots);
        let demand = &self.shapes.demands(record.shape)[advice.alternative];
        let is_open = |(Spot { node, .. }, request): (&Spot, _)| {
            self.cluster.view(*node).is_some_and(|it| !it.is_drained() && it.admits(request))
                && !self.is_closed_to(task, *node)
        };
        let keeps_rules = || match demand {
            Demand::One(_) => true,
            Demand::Gang(gang) => self.cluster.keeps_rules(
                gang,
                &Vec::from_iter(spots.iter().map(|it| it.node.key())),
                &[],
            ),
        };
        record.phase == Phase::Queued
            && spots.iter().zip(demand.members()).all(is_open)
            && keeps_rules()
    }
}

/// Whether every spot of a place is free together, in the stocks that are given for their nodes.
fn is_free(place: &Place, mut stock_of: impl FnMut(NodeId) -> Stock) -> bool {
    let mut stocks = KeyMap::default();
    place.spots.iter().all(|Spot { node, room }| {
        let stock = stocks.entry(*node).or_insert_with(|| stock_of(*node));
        stock.has(room).then(|| stock.take_room(room)).is_some()
    })
}

impl Walk {
    /// Begins a walk's reservations with the advice that stands, and withdraws the rest.
    pub(super) fn honour_advice(&mut self, s: &mut Scheduler) {
        loop {
            self.reservations.clear();
            self.kept.clear();
            self.victims_gone.clear();
            if s.advice.is_empty() {
                return;
            }
            let stale = self.reserve_advice(s);
            if stale.is_empty() {
                return self.victims_gone.reverse();
            }
            stale.into_iter().for_each(|task| drop(s.advice.remove(task)));
        }
    }

    /// Returns the tasks whose advice does not stand.
    fn reserve_advice(&mut self, s: &Scheduler) -> Vec<TaskKey> {
        let all = s.advice.in_order();
        let justified: KeySet<_> =
            all.iter().flat_map(|&(task, it)| s.may_stop_of(task, it)).collect();
        let is_ending = |run| justified.contains(&run) || s.runs[run].stop.is_some();
        let mut stale = Vec::new();
        for &(task, advice) in &all {
            let calendars = &self.reservations.calendars;
            if s.could_use(task, advice)
                && advice.runs().all(is_ending)
                && is_free(&advice.place, |node| {
                    calendars.afterwards(node, &advice.victims, s.ground())
                })
            {
                self.reserve_for_advice(s, task, advice);
                self.victims_gone.extend(advice.victims.is_empty().then_some(task));
            } else {
                stale.push(task);
            }
        }
        if stale.is_empty() {
            s.advice.named.keys().for_each(|&victim| self.kept.expect_end(s, victim));
            let is_over = |it: &&(TaskKey, &Advice)| {
                self.kept.terms_afterwards(s, it.0, it.1).check(&it.1.place.charge).is_err()
            };
            stale.extend(all.iter().filter(is_over).map(|it| it.0));
        }
        stale
    }

    fn reserve_for_advice(&mut self, s: &Scheduler, task: TaskKey, advice: &Advice) {
        let until = s.now() + s.tasks[task].settings.length();
        self.reservations.calendars.reserve_untimed(
            task,
            (&advice.place, &advice.victims),
            until,
            s.ground(),
        );
        self.kept.expect(s, task, advice);
        self.tried(s.outline(&s.tasks[task]).family).has_advice = true;
    }

    /// Where a task that has advice can start now.
    pub(super) fn follow_advice(&mut self, s: &mut Scheduler, task: TaskKey) -> Option<Found> {
        let advice @ Advice { alternative, place, victims, .. } = s.advice.get(task)?;
        let beside_runs = Kept::default().terms(s, task, place.is_covered, &[]);
        if victims.is_empty()
            && beside_runs.check(&place.charge).is_ok()
            && is_free(place, |node| s.ground().node(node).stock().clone())
        {
            return Some(Found { alternative: *alternative, place: place.clone(), choice: None });
        }
        // If another task counts on its victims, they must be stopped in any case.
        let is_shared = advice.runs().any(|run| s.advice.named[&run] > 1);
        if is_shared || self.is_before_its_turn {
            return None;
        }
        let terms = self.kept.terms(s, task, self.as_covered || place.is_covered, &[]);
        self.fit_beside_all(s, task, &terms)
    }

    /// Looks for victims for a task that does not fit, and tells whether it now has advice.
    pub(super) fn advise(&mut self, s: &mut Scheduler, task: TaskKey, terms: &Terms) -> bool {
        let (outline, context) = (s.outline(&s.tasks[task]), self.context(s, task));
        if self.tried(outline.family).futile.has(context, &outline) {
            return false;
        }
        let is_at_limit = terms.most.get(Meter::TASKS).is_some_and(|it| it.is_zero());
        let mut found =
            (!is_at_limit).then(|| self.victims_for(s, task, self.as_covered)).flatten();
        if self.as_covered && found.is_some() {
            found =
                found.into_iter().chain(self.victims_for(s, task, false)).min_by_key(|it| it.price);
        }
        let Some(Cleared { alternative, place, in_way, .. }) = found else {
            let alike = self.alike_from(s, task);
            self.tried(outline.family).futile.add(alike, outline.size);
            return false;
        };
        // A task that only has to wait for what is ending anyway gets no advice.
        let claimant = s.claimant(task, place.is_covered);
        let stops_any =
            in_way.iter().filter_map(Occupant::run).any(|run| s.may_stop(claimant, run));
        let Purpose::Preempt(preempting) = &mut self.purpose else { return false };
        if !stops_any || !preempting.advised.insert(task) {
            if !self.may_reserve() {
                self.tried(outline.family).futile.add((context, outline.length), outline.size);
            }
            return false;
        }
        // What its victims leave over costs later tasks nothing.
        let nodes =
            in_way.iter().flat_map(|&it| s.tenancies(it)).filter_map(|it| s.nodes[it.0].position);
        let nodes: Vec<_> = nodes.map(|at| (Price::default(), at)).collect();
        preempting.rankings.values_mut().for_each(|it| it.extend(nodes.iter().copied()));
        let fresh = in_way.iter().filter_map(Occupant::run).filter(|&run| !s.advice.names(run));
        fresh.for_each(|victim| self.kept.expect_end(s, victim));
        self.must_restart |= self.holds_room_for(s, task);
        s.advice.give(task, alternative, place, in_way);
        self.reserve_for_advice(s, task, s.advice.get(task).expect("it was just given"));
        true
    }
}
