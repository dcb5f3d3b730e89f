//! What waits directly under one account, in order.
//!
//! A walk wants all children of one *kind* or none of them. So where it has passed over many in a row,
//! the list is indexed by kind, and the walk goes straight to the first of a kind that it wants.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{self, Excluded, Unbounded};

use super::store::{AccountKey, ShapeKey, TaskKey};
use super::time::Time;
use crate::support::digest::Seeded;

/// Passing this many children one by one costs more than keeping an index.
const LONG_SCAN: usize = 64;

/// A waiting task, with what a walk needs to pass it over unread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) task: TaskKey,
    pub(super) shape: ShapeKey,
    pub(super) length: Time,
    pub(super) is_protected: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) priority: Reverse<i32>,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Child {
    /// Also a job that has one task waiting and no limits, since many queues have only such jobs.
    Task(Entry),
    /// With the oldest named limit over it, if it is a job that has one.
    Account(AccountKey, Option<AccountKey>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Task { shape: ShapeKey, length: Time, is_protected: bool },
    Account { limit: Option<AccountKey> },
}

impl Child {
    fn kind(&self) -> Kind {
        match *self {
            Self::Task(Entry { shape, length, is_protected, .. }) => {
                Kind::Task { shape, length, is_protected }
            }
            Self::Account(_, limit) => Kind::Account { limit },
        }
    }
}

type ByKind = HashMap<Kind, BTreeSet<Position>, Seeded>;

#[derive(Debug, Clone, Default)]
pub(super) struct List {
    children: BTreeMap<Position, Child>,
    by_kind: Option<Box<ByKind>>,
    /// Where the account is listed itself.
    pub(super) listed: Option<(AccountKey, Position, Child)>,
    /// The walk is done with the children up to here.
    pub(super) cursor: Option<Position>,
}

impl List {
    #[inline]
    pub(super) fn children(&self) -> &BTreeMap<Position, Child> {
        &self.children
    }

    #[inline]
    pub(super) fn insert(&mut self, position: Position, child: Child) {
        self.children.insert(position, child);
        if let Some(by_kind) = &mut self.by_kind {
            by_kind.entry(child.kind()).or_default().insert(position);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, position: Position) {
        let child = self.children.remove(&position);
        if self.children.is_empty() {
            self.by_kind = None;
        } else if let Some((by_kind, child)) = self.by_kind.as_mut().zip(child)
            && let Some(alike) = by_kind.get_mut(&child.kind())
            && alike.remove(&position)
            && alike.is_empty()
        {
            by_kind.remove(&child.kind());
        }
    }

    #[inline]
    fn rest(&self) -> (Bound<Position>, Bound<Position>) {
        (self.cursor.map_or(Unbounded, Excluded), Unbounded)
    }

    #[inline]
    pub(super) fn next_priority(&self) -> Option<Reverse<i32>> {
        let next = match self.cursor {
            None => self.children.first_key_value(),
            Some(_) => self.children.range(self.rest()).next(),
        };
        next.map(|it| it.0.priority)
    }

    /// The first child after the cursor that is wanted, or is of a lower priority.
    #[inline]
    pub(super) fn find(
        &mut self,
        priority: Reverse<i32>,
        is_wanted: impl Fn(&Child) -> bool,
    ) -> Option<(Position, Child)> {
        let patience = LONG_SCAN + 2 * self.by_kind.as_ref().map_or(0, |it| it.len());
        let mut rest = self.children.range(self.rest());
        for _ in 0..patience {
            let (&position, child) = rest.next()?;
            if position.priority > priority || is_wanted(child) {
                return Some((position, *child));
            }
        }
        self.find_by_kind(priority, &is_wanted)
    }

    #[cold]
    fn find_by_kind(
        &mut self,
        priority: Reverse<i32>,
        is_wanted: &dyn Fn(&Child) -> bool,
    ) -> Option<(Position, Child)> {
        let (rest, children) = (self.rest(), &self.children);
        let by_kind = self.by_kind.get_or_insert_with(|| index(children));
        let firsts = by_kind.values().filter_map(|alike| alike.range(rest).next());
        let lower = children.range((Excluded(Position::after(priority)), Unbounded)).next();
        let first =
            firsts.filter(|it| is_wanted(&children[it])).chain(lower.map(|it| it.0)).min()?;
        Some((*first, children[first]))
    }

    /// Panics unless it lists what `fresh` does, and its index is true.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, fresh: &Self) {
        assert_eq!(
            (&self.children, self.listed, self.cursor),
            (&fresh.children, fresh.listed, fresh.cursor)
        );
        assert!(self.by_kind.as_ref().is_none_or(|it| *it == index(&self.children)));
    }
}

fn index(children: &BTreeMap<Position, Child>) -> Box<ByKind> {
    let mut by_kind = Box::<ByKind>::default();
    for (&position, child) in children {
        by_kind.entry(child.kind()).or_default().insert(position);
    }
    by_kind
}
