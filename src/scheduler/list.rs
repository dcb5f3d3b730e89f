//! What waits directly under one account, in order.
//!
//! Children that are much alike form a *class*, and a walk that does not want the least of a class wants
//! none of it. So once a walk has passed over many children in a row, the list is indexed by class, and the
//! walk goes straight to the first child of a class that it may want.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::families::FamilySet;
use super::sorted::Sorted;
use super::store::{AccountKey, FamilyKey, TaskKey};
use super::time::Time;
use crate::support::digest::Seeded;

/// Passing this many children one by one costs more than keeping an index.
const LONG_SCAN: usize = 256;
/// Looking at one class takes about as long as passing this many children.
const CHILDREN_PER_CLASS: usize = 4;

/// What a walk needs to know of a waiting task in order to pass it over unread.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Outline {
    pub(super) family: FamilyKey,
    pub(super) size: u64,
    pub(super) length: Time,
    pub(super) is_protected: bool,
}

/// Which tasks a walk wants to judge: those that pass three tests, each finer and slower than the last.
pub(super) trait Wants {
    fn families(&self) -> FamilySet;
    fn passes_quick_test(&self, task: &Outline) -> bool;
    fn passes_full_test(&self, task: &Outline) -> bool;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) priority: Reverse<i32>,
    /// An account's use for its weight. Zero for a task.
    pub(super) level: u64,
    /// An account's turn, or a task's arrival.
    pub(super) tick: u64,
    /// Odd for a child, so that a cursor can stand between two.
    pub(super) tie: u32,
}

impl Position {
    pub(super) fn just_before(self) -> Self {
        Self { tie: self.tie - 1, ..self }
    }

    /// After every child of a priority.
    pub(super) fn after(priority: Reverse<i32>) -> Self {
        Self { priority, level: u64::MAX, tick: u64::MAX, tie: u32::MAX }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Child {
    /// Also a job that has one task waiting and no limits, since many queues have only such jobs.
    Task(TaskKey, Outline),
    /// With the oldest named limit over it, if it is a job that has one.
    Account(AccountKey, Option<AccountKey>),
}

impl Child {
    #[inline]
    fn families(&self) -> FamilySet {
        if let Self::Task(_, task) = self { FamilySet::of(task.family) } else { FamilySet::ALL }
    }

    /// Tasks are in one class if only their sizes and lengths differ, and those within a power of two.
    /// Accounts are if they have the same limit.
    fn class(self) -> Self {
        match self {
            Self::Task(_, outline) => {
                let round = |number: u64| number.checked_ilog2().map_or(0, |it| 1 << it);
                let (size, length) = (round(outline.size), Time(round(outline.length.0)));
                Self::Task(TaskKey::default(), Outline { size, length, ..outline })
            }
            Self::Account(_, limit) => Self::Account(AccountKey::default(), limit),
        }
    }
}

/// The children of one class.
#[derive(Debug, Clone)]
struct Alike {
    /// With the least size and length that there have been.
    least: Child,
    /// Each with its account, if it is one.
    positions: Sorted<Position, AccountKey>,
}

#[derive(Debug, Clone, Default)]
struct ByClass(HashMap<Child, Alike, Seeded>);

impl ByClass {
    fn of(children: &Sorted<Position, Child>) -> Box<Self> {
        let mut by_class = Box::<Self>::default();
        children.iter().for_each(|&(position, child)| by_class.insert(position, child));
        by_class
    }

    fn insert(&mut self, position: Position, child: Child) {
        let new = || Alike { least: child, positions: Sorted::default() };
        let alike = self.0.entry(child.class()).or_insert_with(new);
        let mut account = AccountKey::default();
        match (&mut alike.least, child) {
            (Child::Task(_, least), Child::Task(_, it)) => {
                (least.size, least.length) = (least.size.min(it.size), least.length.min(it.length))
            }
            (_, Child::Account(key, _)) => account = key,
            _ => {}
        }
        alike.positions.insert(position, account);
    }

    fn remove(&mut self, position: Position, child: Child) {
        if let Some(alike) = self.0.get_mut(&child.class())
            && alike.positions.remove(position).is_some()
            && alike.positions.is_empty()
        {
            self.0.remove(&child.class());
        }
    }

    /// The first position after another of any class that is wanted.
    fn first(&self, after: Position, is_wanted: &dyn Fn(&Child) -> bool) -> Option<Position> {
        let first_of = |Alike { least, positions }: &Alike| {
            let first = || positions.first_after(Some(after));
            match *least {
                Child::Task(..) => is_wanted(least).then(first)?,
                Child::Account(_, limit) => {
                    first().filter(|it| is_wanted(&Child::Account(it.1, limit)))
                }
            }
            .map(|it| it.0)
        };
        self.0.values().filter_map(first_of).min()
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct List {
    children: Sorted<Position, Child>,
    by_class: Option<Box<ByClass>>,
    /// Those of the children, and of any that have left since the list was last read in vain.
    families: FamilySet,
    has_lost_children: bool,
    /// Where the account is listed itself.
    pub(super) listed: Option<(AccountKey, Position, Child)>,
    /// The walk is done with the children up to here.
    pub(super) cursor: Option<Position>,
}

impl List {
    #[inline]
    pub(super) fn children(&self) -> &Sorted<Position, Child> {
        &self.children
    }

    #[inline]
    pub(super) fn insert(&mut self, position: Position, child: Child) {
        self.children.insert(position, child);
        self.families = self.families.union(child.families());
        if let Some(by_class) = &mut self.by_class {
            by_class.insert(position, child);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, position: Position) {
        let child = self.children.remove(position);
        self.has_lost_children = true;
        if self.children.is_empty() {
            self.by_class = None;
        } else if let Some((by_class, child)) = self.by_class.as_mut().zip(child) {
            by_class.remove(position, child);
        }
    }

    #[inline]
    pub(super) fn next_priority(&self) -> Option<Reverse<i32>> {
        self.children.first_after(self.cursor).map(|it| it.0.priority)
    }

    /// The first child after the cursor that is wanted, or is of a lower priority. `wants_account` is
    /// asked only about jobs that are under a named limit.
    #[inline]
    pub(super) fn find(
        &mut self,
        priority: Reverse<i32>,
        wants: &impl Wants,
        wants_account: &impl Fn(AccountKey) -> bool,
    ) -> Option<(Position, Child)> {
        let is_wanted = |child: &Child| match child {
            Child::Task(_, task) => wants.passes_quick_test(task) && wants.passes_full_test(task),
            &Child::Account(key, limit) => limit.is_none() || wants_account(key),
        };
        let mut after = self.cursor;
        if !self.families.meets(wants.families()) {
            return self.children.first_after(after.max(Some(Position::after(priority)))).copied();
        }
        loop {
            let classes = self.by_class.as_ref().map_or(0, |it| it.0.len());
            let patience = LONG_SCAN + CHILDREN_PER_CLASS * classes;
            let is_next = |it: &(Position, _)| it.0.priority > priority || is_wanted(&it.1);
            match self.children.find_after(after, patience, is_next) {
                Ok(Some(&found)) => return Some(found),
                Ok(None) => break,
                Err(last) => after = Some(self.skip(last, priority, &is_wanted)?.just_before()),
            }
        }
        if self.children.len() < LONG_SCAN && std::mem::take(&mut self.has_lost_children) {
            let families = self.children.iter().map(|it| it.1.families());
            self.families = families.fold(FamilySet::NONE, FamilySet::union);
        }
        None
    }

    /// The first position after another that is of a class that is wanted, or of a lower priority.
    #[cold]
    fn skip(
        &mut self,
        after: Position,
        priority: Reverse<i32>,
        is_wanted: &dyn Fn(&Child) -> bool,
    ) -> Option<Position> {
        let by_class = self.by_class.get_or_insert_with(|| ByClass::of(&self.children));
        let lower = self.children.first_after(Some(Position::after(priority))).map(|it| it.0);
        by_class.first(after, is_wanted).into_iter().chain(lower).min()
    }

    /// Panics unless it lists what `fresh` does, and its index is true.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, fresh: &Self) {
        assert_eq!(
            (&self.children, self.listed, self.cursor),
            (&fresh.children, fresh.listed, fresh.cursor)
        );
        assert!(
            self.children.iter().all(|it| self.families.union(it.1.families()) == self.families)
        );
        let Some(by_class) = &self.by_class else { return };
        let fresh = ByClass::of(&self.children);
        assert_eq!(by_class.0.len(), fresh.0.len());
        for (class, Alike { least, positions }) in &fresh.0 {
            assert_eq!(by_class.0[class].positions, *positions);
            if let (Child::Task(_, ours), Child::Task(_, least)) = (by_class.0[class].least, least)
            {
                assert!(ours.size <= least.size && ours.length <= least.length);
            }
        }
    }
}
