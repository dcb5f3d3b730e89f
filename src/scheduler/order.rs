//! The one order: rank; then the front; then down the tree of accounts; then arrival.
//!
//! Each account lists what waits under it. A job lists its tasks by priority and arrival. A quota or
//! the root lists its children by their highest priority, then by their use for their weight, and then
//! by how long ago their turn was. So the first task is found by taking the first child all the way
//! down.
//!
//! A walk leaves a cursor in each list. A child that has only lower priorities left is listed again
//! under the next of them, and so is one whose use a start has raised. Either only moves it later, so
//! the walk misses nothing. [`Order::rewind`] undoes all that.
//!
//! That order could pass one task for ever. So the oldest task of each priority counts the starts that pass
//! it, and after enough of them goes to the *front*, before all others of its priority.
//!
//! Cover depends on the place, so the tree is swept twice: for the tasks that could be covered, and
//! then for all as borrowers.

use std::cmp::Reverse;

use super::accounts::{Accounts, root};
use super::list::{Child, List, Outline, Position, Wants};
use super::sorted::Sorted;
use super::store::{AccountKey, Table, TaskKey};
use super::tasks::{TaskRecord, Tasks};
use crate::support::arena::Key;
use crate::support::digest::KeySet;

/// How many starts may pass the oldest task of a priority before it goes to the front.
const PASSES: u32 = 32;
/// How many more may pass it at the front before it gives that up, for each task that is running.
const PATIENCE: u64 = 4;

/// Orders the tasks of each priority from the one that has waited longest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Age {
    priority: Reverse<i32>,
    waits_since: u64,
    arrival: u64,
}

fn age(task: &TaskRecord, priority: i32) -> Age {
    Age { priority: Reverse(priority), waits_since: task.waits_since, arrival: task.arrival }
}

#[derive(Clone, Default)]
pub(super) struct Order {
    lists: Table<AccountKey, List>,
    by_age: Sorted<Age, TaskKey>,
    front: Sorted<Age, TaskKey>,
    /// With a half-life, the listed accounts whose level moves with the clock.
    fading: KeySet<AccountKey>,
    /// The accounts that have a cursor.
    walked: Vec<AccountKey>,
    /// Those of them that were listed again under a lower priority, which a rewind must undo.
    moved: Vec<AccountKey>,
    /// The list that gave the last task, and that task's priority. The next comes from there too if it
    /// has one, unless a task has started since.
    current: Option<(AccountKey, Reverse<i32>)>,
    /// The last task at the front that the walk is done with.
    front_cursor: Option<Age>,
}

impl Order {
    pub(super) fn insert(
        &mut self,
        task: &TaskRecord,
        outline: Outline,
        priority: i32,
        job: AccountKey,
    ) {
        self.lists[job].insert(Self::position(task, priority), Child::Task(task.id.key(), outline));
        self.insert_age(task, priority);
    }

    pub(super) fn remove(&mut self, task: &TaskRecord, priority: i32, job: AccountKey) {
        self.lists[job].remove(Self::position(task, priority));
        self.remove_age(task, priority);
    }

    fn position(task: &TaskRecord, priority: i32) -> Position {
        Position { priority: Reverse(priority), level: 0, tick: task.arrival, tie: 1 }
    }

    fn insert_age(&mut self, task: &TaskRecord, priority: i32) {
        self.by_age.insert(age(task, priority), task.id.key());
        if task.passed >= PASSES {
            self.front.insert(age(task, priority), task.id.key());
        }
    }

    fn remove_age(&mut self, task: &TaskRecord, priority: i32) {
        self.by_age.remove(age(task, priority));
        if task.passed >= PASSES {
            self.front.remove(age(task, priority));
        }
    }

    /// Every task in the order, by priority and then by how long it has waited.
    pub(super) fn tasks(&self) -> impl Iterator<Item = TaskKey> {
        self.by_age.iter().map(|it| it.1)
    }

    pub(super) fn len(&self) -> usize {
        self.by_age.len()
    }

    /// Must follow any change to what waits under an account, or to its use, turn or limit.
    pub(super) fn relist(&mut self, mut key: AccountKey, accounts: &Accounts) {
        while let Some(parent) = accounts[key].parent {
            if !self.relist_one(key, parent, accounts) {
                break;
            }
            key = parent;
        }
    }

    /// Tells whether that changed the parent's list.
    fn relist_one(&mut self, key: AccountKey, parent: AccountKey, accounts: &Accounts) -> bool {
        let (list, account) = (&mut self.lists[key], &accounts[key]);
        // A job at its own limit could only keep room from itself.
        let is_listed = !list.children().is_empty() && !account.is_at_limit();
        let listing = is_listed.then(|| {
            let position = Position {
                priority: list.next_priority().unwrap_or(Reverse(i32::MIN)),
                level: accounts.level(key),
                tick: account.turn,
                tie: 2 * key.index() as u32 + 1,
            };
            let is_lone = list.children().len() == 1
                && list.cursor.is_none()
                && account.quota.is_none()
                && !account.has_own_limits();
            let lone = list.children().first().filter(|_| is_lone).map(|it| it.1);
            (parent, position, lone.unwrap_or(Child::Account(key, account.limits.first().copied())))
        });
        let old = std::mem::replace(&mut list.listed, listing);
        if accounts.half_life.is_some() {
            match is_listed && account.usage.share + account.usage.average > 0.0 {
                true => self.fading.insert(key),
                false => self.fading.remove(&key),
            };
        }
        if old == listing {
            return false;
        }
        self.moved.extend(list.cursor.map(|_| key));
        if let Some((parent, position, _)) = old {
            self.lists[parent].remove(position);
        }
        if let Some((parent, position, child)) = listing {
            self.lists[parent].insert(position, child);
        }
        true
    }

    /// Must follow a change of the time for which averages are worked out.
    pub(super) fn fade(&mut self, accounts: &Accounts) {
        for key in self.fading.iter().copied().collect::<Vec<_>>() {
            self.relist(key, accounts);
        }
    }

    /// Must go with the closing of an account.
    pub(super) fn forget(&mut self, key: AccountKey) {
        self.lists[key] = List::default();
        self.fading.remove(&key);
    }

    /// Counts a start against the oldest task of its priority and of each higher one.
    ///
    /// One that has been at the front for too long gives it up, unless `has_start` says that its
    /// reservation is timed. This tells whether one gave up.
    pub(super) fn count_start(
        &mut self,
        (started, priority): (TaskKey, i32),
        tasks: &mut Tasks,
        (tick, running): (u64, u64),
        has_start: impl Fn(TaskKey) -> bool,
    ) -> bool {
        let mut gave_up = false;
        self.current = None;
        let mut next = self.by_age.first().copied();
        while let Some((oldest, key)) = next.filter(|(age, _)| age.priority <= Reverse(priority)) {
            let (task, its_priority) = (&mut tasks[key], oldest.priority.0);
            if key != started {
                task.passed = task.passed.saturating_add(1);
                if task.passed == PASSES {
                    self.front.insert(age(task, its_priority), key);
                    self.front_cursor = None;
                }
                let patience = (PATIENCE * running).max(PASSES.into());
                let patience = patience << task.extras().setbacks.min(24);
                if u64::from(task.passed) >= u64::from(PASSES) + patience && !has_start(key) {
                    self.remove_age(task, its_priority);
                    (task.waits_since, task.passed) = (tick, 0);
                    let extras = task.extras_mut();
                    extras.setbacks = extras.setbacks.saturating_add(1);
                    extras.in_way.clear();
                    self.insert_age(task, its_priority);
                    gave_up = true;
                }
            }
            let youngest = Some(Age { waits_since: u64::MAX, ..oldest });
            next = (its_priority > priority)
                .then(|| self.by_age.first_after(youngest).copied())
                .flatten();
        }
        gave_up
    }

    /// The next task of this sweep.
    ///
    /// `filter` is given an account and the priority that the sweep has reached. It says which of the
    /// account's tasks are wanted, or `None` if nothing under it is, and the others are passed for the rest of
    /// the sweep. Lists skip whole classes on its word. So if it wants a task, it must want any smaller or
    /// shorter one that is otherwise alike, and it must answer alike for sibling jobs under one named limit.
    ///
    /// Tasks at the front are given unfiltered, and may come again at their usual position.
    pub(super) fn next<F: Wants>(
        &mut self,
        accounts: &Accounts,
        filter: &impl Fn(AccountKey, i32) -> Option<F>,
    ) -> Option<TaskKey> {
        if let Some((key, priority)) = self.current.take()
            && let Some(wants) = filter(key, priority.0)
            && let Ok(task) = self.next_under(key, priority, wants, accounts, filter)
        {
            return Some(task);
        }
        loop {
            let priority = self.lists.get(root())?.next_priority();
            if let Some(&(age, task)) = self.front.first_after(self.front_cursor)
                && priority.is_none_or(|it| age.priority <= it)
            {
                self.front_cursor = Some(age);
                return Some(task);
            }
            let wants = filter(root(), priority?.0)?;
            if let Ok(task) = self.next_under(root(), priority?, wants, accounts, filter) {
                return Some(task);
            }
        }
    }

    /// The next task of one priority under an account. If there is none, the error says whether the account
    /// has tasks of lower priorities left.
    fn next_under<F: Wants>(
        &mut self,
        key: AccountKey,
        priority: Reverse<i32>,
        wants: F,
        accounts: &Accounts,
        filter: &impl Fn(AccountKey, i32) -> Option<F>,
    ) -> Result<TaskKey, bool> {
        loop {
            let wants_account = |child| filter(child, priority.0).is_some();
            let found = self.lists[key].find(priority, &wants, &wants_account);
            let Some((position, child)) = found.filter(|it| it.0.priority <= priority) else {
                self.pass(key, Position::after(found.map_or(Reverse(i32::MIN), |_| priority)));
                return Err(found.is_some());
            };
            let child = match child {
                Child::Account(child, _) => child,
                Child::Task(task, _) => {
                    self.pass(key, position);
                    self.current = Some((key, priority));
                    return Ok(task);
                }
            };
            self.pass(key, position.just_before());
            let under = filter(child, priority.0)
                .map(|it| self.next_under(child, priority, it, accounts, filter));
            match under {
                Some(Ok(task)) => return Ok(task),
                Some(Err(true)) => drop(self.relist_one(child, key, accounts)),
                _ => self.pass(key, position),
            }
        }
    }

    #[inline]
    fn pass(&mut self, key: AccountKey, position: Position) {
        if self.lists[key].cursor.replace(position).is_none() {
            self.walked.push(key);
        }
    }

    /// Must follow every sweep.
    pub(super) fn rewind(&mut self, accounts: &Accounts) {
        (self.front_cursor, self.current) = (None, None);
        self.walked.drain(..).for_each(|key| self.lists[key].cursor = None);
        while let Some(key) = self.moved.pop() {
            self.relist(key, accounts);
        }
    }

    /// Panics unless the lists are those of `fresh`.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, fresh: &Self, accounts: &Accounts) {
        assert_eq!((&self.by_age, &self.front), (&fresh.by_age, &fresh.front));
        let none = List::default();
        for key in accounts.keys() {
            let [ours, theirs] = [self, fresh].map(|it| it.lists.get(key).unwrap_or(&none));
            ours.audit(theirs);
        }
    }
}
