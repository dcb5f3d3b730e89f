//! What a walk has set apart under limits, maxima and guarantees.
//!
//! Under each ceiling, the first task that does not start is counted as if it ran. Otherwise small
//! tasks would take the room as it frees, and a large one would never find enough. With backfill, a
//! task may use kept room if it ends before the one that keeps it could start: when that one's reservation
//! begins, or when time limits will have freed enough for it.
//!
//! Advice counts too. A task must fit both now, and afterwards, when every victim has gone and every
//! task that they were named for has started.

use std::sync::OnceLock;

use super::accounts::Ceiling;
use super::charge::{Bounds, Charge, Meter, Terms};
use super::nodes::Occupant;
use super::preempt::Advice;
use super::runs::Run;
use super::state::Scheduler;
use super::store::{AccountKey, RunKey, TaskKey};
use super::time::Time;
use crate::support::digest::{KeyMap, KeySet};

#[derive(Default)]
pub(super) struct Kept {
    first: KeyMap<Ceiling, First>,
    changes: KeyMap<Ceiling, Foreseen>,
    /// The guarantees that have nothing left beside what is kept.
    spent: KeySet<AccountKey>,
}

/// The first task under a ceiling that does not start.
struct First {
    task: TaskKey,
    charge: Charge,
    /// From when its room is kept, once that has been asked.
    from: OnceLock<Time>,
}

/// What advice will do under one ceiling.
#[derive(Default)]
struct Foreseen {
    coming: Charge,
    going: Charge,
}

/// The limit or maximum that holds a task back.
#[derive(Debug, Clone, Copy)]
pub(super) struct Excess {
    pub(super) account: AccountKey,
    pub(super) meter: Meter,
    /// The task for which its room is kept, if there would be enough otherwise.
    pub(super) kept_for: Option<TaskKey>,
}

impl Scheduler {
    pub(super) fn counts_against(&self, run: &Run, ceiling: Ceiling) -> bool {
        self.accounts.ceilings(run.account, run.rank.is_covered).any(|it| it == ceiling)
    }

    /// A task's terms, given what each of its ceilings has left.
    #[inline]
    fn terms_by(&self, task: TaskKey, as_covered: bool, left: impl Fn(Ceiling) -> Bounds) -> Terms {
        let is_protected = self.tasks[task].settings.is_protected;
        Terms { as_covered, is_protected, ..self.accounts.terms(self.account_of(task), left) }
    }

    /// A task's terms if nothing ran.
    pub(super) fn whole_terms(&self, task: TaskKey, as_covered: bool) -> Terms {
        self.terms_by(task, as_covered, |ceiling| self.accounts.under(ceiling).0.clone())
    }
}

impl Kept {
    pub(super) fn clear(&mut self) {
        self.first.clear();
        self.changes.clear();
        self.spent.clear();
    }

    /// Counts a task that has advice as coming.
    pub(super) fn expect(&mut self, s: &Scheduler, task: TaskKey, Advice { place, .. }: &Advice) {
        for ceiling in s.accounts.ceilings(s.account_of(task), place.is_covered) {
            self.changes.entry(ceiling).or_default().coming.add_all(&place.charge);
        }
    }

    /// Counts a victim as going. Each must be given once.
    pub(super) fn expect_end(&mut self, s: &Scheduler, victim: RunKey) {
        let run = &s.runs[victim];
        for ceiling in s.accounts.ceilings(run.account, run.rank.is_covered) {
            self.changes.entry(ceiling).or_default().going.add_all(&run.charge);
        }
    }

    /// What a ceiling has left both now and afterwards, if some runs were `gone`. What is kept is not
    /// counted, nor is the advice of the waiting `task` that asks.
    pub(super) fn left(
        &self,
        s: &Scheduler,
        ceiling: Ceiling,
        task: Option<TaskKey>,
        gone: &[Occupant],
    ) -> Bounds {
        let sum = |runs: &[Occupant], is_counted: &dyn Fn(RunKey) -> bool| {
            let mut sum = Charge::default();
            let runs = runs.iter().filter_map(Occupant::run).filter(|&it| is_counted(it));
            let under = runs.map(|it| &s.runs[it]).filter(|run| s.counts_against(run, ceiling));
            under.for_each(|run| sum.add_all(&run.charge));
            sum
        };
        let ((bounds, held), freed) = (s.accounts.under(ceiling), sum(gone, &|_| true));
        let now = bounds.less(|meter| held(meter).saturating_sub(freed.get(meter)));
        if !self.changes.contains_key(&ceiling) {
            return now;
        }
        // A task that starts elsewhere lets its own victims off.
        let own = task.and_then(|it| s.advice.get(it));
        let staying = own.map(|it| sum(&it.victims, &|_| true)).unwrap_or_default();
        let freed = sum(gone, &|run| !s.advice.names(run));
        let mut left = self.afterwards(s, ceiling, own, [&staying, &freed]);
        left.tighten(&now);
        left
    }

    /// What a ceiling will have left once all advice has been followed, but for the start of the `own` task, if
    /// so much more were `staying` and so much more `freed`.
    fn afterwards(
        &self,
        s: &Scheduler,
        ceiling: Ceiling,
        own: Option<&Advice>,
        [staying, freed]: [&Charge; 2],
    ) -> Bounds {
        let ((bounds, held), none) = (s.accounts.under(ceiling), Foreseen::default());
        let Foreseen { coming, going } = self.changes.get(&ceiling).unwrap_or(&none);
        let own = own.filter(|it| it.place.is_covered || matches!(ceiling, Ceiling::Max(_)));
        bounds.less(|meter| {
            let own = own.map(|it| it.place.charge.get(meter)).unwrap_or_default();
            let used = held(meter) + coming.get(meter) + staying.get(meter);
            used.saturating_sub(going.get(meter) + freed.get(meter) + own)
        })
    }

    /// The terms of a task that has advice, once all other advice has been followed.
    pub(super) fn terms_afterwards(&self, s: &Scheduler, task: TaskKey, advice: &Advice) -> Terms {
        let left = |ceiling| self.afterwards(s, ceiling, Some(advice), [&Charge::default(); 2]);
        s.terms_by(task, advice.place.is_covered, left)
    }

    /// The same as [`left`](Self::left), less what is kept for another task.
    pub(super) fn beside_kept(
        &self,
        s: &Scheduler,
        ceiling: Ceiling,
        task: TaskKey,
        gone: &[Occupant],
    ) -> Bounds {
        let left = self.left(s, ceiling, Some(task), gone);
        let Some(first) = self.first.get(&ceiling).filter(|it| it.task != task) else {
            return left;
        };
        let (end, from) =
            (s.now() + s.tasks[task].settings.length(), || self.kept_from(s, ceiling, first));
        let may_pass = s.backfill.is_some() && end != Time::NEVER && !left.are_used_up();
        match may_pass && end <= *first.from.get_or_init(from) {
            true => left,
            false => left.less(|meter| first.charge.get(meter)),
        }
    }

    /// When time limits will have freed enough of a quota's maximum. It is now if they never will.
    fn kept_from(&self, s: &Scheduler, ceiling: Ceiling, first: &First) -> Time {
        let (bounds, held) = s.accounts.under(ceiling);
        let mut freed = Charge::default();
        let is_enough = |freed: &Charge| {
            let left = bounds.less(|meter| held(meter).saturating_sub(freed.get(meter)));
            left.exceeded_by(&first.charge).is_none()
        };
        let (Ceiling::Max(quota), false) = (ceiling, is_enough(&freed)) else { return s.now() };
        let mut runs: Vec<_> = s.runs.all_under(quota).map(|run| &s.runs[run]).collect();
        runs.sort_unstable_by_key(|run| run.end);
        let last = runs.into_iter().find(|run| {
            freed.add_all(&run.charge);
            is_enough(&freed)
        });
        last.map(|run| run.end).filter(|&end| end != Time::NEVER).unwrap_or(s.now())
    }

    /// Whether a shorter task might have other terms than a longer one.
    pub(super) fn depends_on_length(&self, s: &Scheduler) -> bool {
        s.backfill.is_some() && !self.first.is_empty()
    }

    /// A task's terms beside all that is kept so far, if some runs were `gone`.
    #[inline]
    pub(super) fn terms(
        &self,
        s: &Scheduler,
        task: TaskKey,
        as_covered: bool,
        gone: &[Occupant],
    ) -> Terms {
        s.terms_by(task, as_covered, |it| self.beside_kept(s, it, task, gone))
    }

    /// Keeps room for a task, unless an earlier one has it.
    pub(super) fn keep(&mut self, ceiling: Ceiling, task: TaskKey, charge: &Charge) {
        self.first.entry(ceiling).or_insert_with(|| First {
            task,
            charge: charge.clone(),
            from: OnceLock::new(),
        });
    }

    /// Must follow keeping room under a guarantee, and a start under it.
    pub(super) fn note_if_spent(&mut self, s: &Scheduler, quota: AccountKey) {
        let ceiling = Ceiling::Guarantee(quota);
        if let Some(first) = self.first.get(&ceiling)
            && self.left(s, ceiling, None, &[]).less(|it| first.charge.get(it)).are_used_up()
        {
            self.spent.insert(quota);
        }
    }

    #[inline]
    pub(super) fn is_spent(&self, quota: AccountKey) -> bool {
        self.spent.contains(&quota)
    }

    /// Must follow a task's being given a reservation with a known start.
    pub(super) fn keep_from(&mut self, s: &Scheduler, task: TaskKey, start: Time) {
        for ceiling in s.accounts.ceilings(s.account_of(task), true) {
            if let Some(first) = self.first.get_mut(&ceiling).filter(|it| it.task == task) {
                first.from = start.into();
            }
        }
    }

    /// The tasks that keep room under a task's ceilings.
    pub(super) fn keepers(&self, s: &Scheduler, task: TaskKey) -> impl Iterator<Item = TaskKey> {
        s.accounts
            .ceilings(s.account_of(task), true)
            .filter_map(|it| Some(self.first.get(&it)?.task))
    }

    #[inline]
    pub(super) fn is_taken(&self, ceiling: Ceiling) -> bool {
        self.first.contains_key(&ceiling)
    }

    /// Whether room is kept for a task that others could use.
    pub(super) fn is_for(&self, s: &Scheduler, task: TaskKey) -> bool {
        !self.first.is_empty()
            && s.accounts.ceilings(s.account_of(task), true).any(|ceiling| {
                self.first.get(&ceiling).is_some_and(|it| it.task == task)
                    && (matches!(ceiling, Ceiling::Max(_))
                        || !self.left(s, ceiling, Some(task), &[]).are_used_up())
            })
    }

    /// Keeps a task's room from its job outward, as far as the account that holds it back.
    pub(super) fn hold_back(
        &mut self,
        s: &Scheduler,
        task: TaskKey,
        charge: &Charge,
    ) -> Option<Excess> {
        s.accounts.bounding(s.account_of(task)).find_map(|account| {
            let ceiling = Ceiling::Max(account);
            self.keep(ceiling, task, charge);
            let alone = self.left(s, ceiling, Some(task), &[]).exceeded_by(charge);
            let meter =
                alone.or_else(|| self.beside_kept(s, ceiling, task, &[]).exceeded_by(charge))?;
            Some(Excess {
                account,
                meter,
                kept_for: alone.is_none().then(|| self.first[&ceiling].task),
            })
        })
    }
}
