//! A coarse picture of what a node can still serve, small enough to compare in one step.
//!
//! Each of the first resources that the cluster meets gets a column, and an amount in it is kept as
//! a level: its logarithm, roughly. The same type says what a request needs. A node that can
//! serve a request always covers its need, so headroom may rule a node out, but never in.

use crate::allocator::Supply;
use crate::amount::Total;
use crate::name::Name;
use crate::request::{Ask, Request};

/// Resources beyond this many are left to the exact test, and to the dead-end marks.
const COLUMNS: usize = 8;

/// For each column, the level of the largest amount that fits; then, for each, of all that is free.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(align(16))]
pub(super) struct Headroom([i16; 2 * COLUMNS]);

impl Headroom {
    /// As headroom, it covers no request, not even one for nothing. As a need, every node covers it.
    pub(super) const CLOSED: Self = Self([-1; 2 * COLUMNS]);
    /// Open, with nothing free.
    pub(super) const EMPTY: Self = Self([0; 2 * COLUMNS]);

    #[inline]
    pub(super) fn covers(self, needed: Self) -> bool {
        // Not `all`, whose early exit would keep this from becoming a vector compare.
        self.0
            .iter()
            .zip(needed.0)
            .fold(true, |covers, (&headroom, needed)| covers & (headroom >= needed))
    }

    #[inline]
    pub(super) fn most(self, other: Self) -> Self {
        Self(std::array::from_fn(|column| self.0[column].max(other.0[column])))
    }

    #[inline]
    pub(super) fn most_of<const N: usize>(rooms: &[Self; N]) -> Self {
        rooms.iter().fold(Self::CLOSED, |most, &headroom| most.most(headroom))
    }

    #[inline(always)]
    fn set(&mut self, Column(column): Column, largest: i16, in_total: i16) {
        let column = usize::from(column) % COLUMNS;
        (self.0[column], self.0[COLUMNS + column]) = (largest, in_total);
    }

    #[inline(always)]
    pub(super) fn record(&mut self, resource: &Supply, columns: ResourceColumns) {
        if let Some(column) = columns.shares {
            let free = level(resource.free());
            let largest = match resource.is_pool().then(|| resource.whole()) {
                None => free,
                Some(0) => level(Total::of_share(resource.largest_share())),
                Some(whole) => level(whole.into()),
            };
            self.set(column, largest, free);
        }
        if let Some(column) = columns.units {
            self.set(column, level(resource.largest_units().into()), 0);
        }
    }

    fn largest(self, Column(column): Column) -> i16 {
        self.0[usize::from(column)]
    }

    /// The need that only the nodes with the most in this column cover.
    pub(super) fn only(self, column: Column) -> Self {
        let mut needed = Self::EMPTY;
        needed.set(column, self.largest(column).max(0), 0);
        needed
    }
}

/// A logarithm with eight bits of fraction, read off a float. A larger total never has a lower level.
#[inline(always)]
fn level(total: Total) -> i16 {
    /// What is over 63 bits has nine left after this shift.
    const SHIFT: i16 = 54;
    const MOST: u128 = i64::MAX as u128;
    const EXPONENT_OF_ONE: u64 = 1023;
    // Only a signed word converts in one instruction.
    let of_word =
        |word: u128| (((word as i64 as f64).to_bits() >> 44) - (EXPONENT_OF_ONE << 8)) as i16;
    match total.steps() {
        steps @ ..=MOST => of_word(steps | 1),
        steps => of_word((steps >> SHIFT).min(MOST)) + (SHIFT << 8),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Column(u8);

/// Where one resource is recorded. Only a sized pool has a column for units.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct ResourceColumns {
    shares: Option<Column>,
    units: Option<Column>,
}

/// What each column measures: a resource, and whether in units. First come, first served.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Columns(Vec<(Name, bool)>);

impl Columns {
    /// The columns of a resource with nothing held, assigning any that are new.
    pub(super) fn assign(&mut self, pristine: &Supply) -> ResourceColumns {
        let mut assign = |in_units| {
            if self.get(pristine.name(), in_units).is_none() && self.0.len() < COLUMNS {
                self.0.push((pristine.name().clone(), in_units));
            }
            self.get(pristine.name(), in_units)
        };
        let shares = assign(false);
        ResourceColumns {
            shares,
            units: (pristine.largest_units() > 0).then(|| assign(true)).flatten(),
        }
    }

    #[inline(always)]
    fn get(&self, name: &Name, in_units: bool) -> Option<Column> {
        let column = self.0.iter().position(|column| column.0 == *name && column.1 == in_units)?;
        Some(Column(column as u8))
    }

    #[inline(always)]
    fn of(&self, ask: &Ask) -> Option<Column> {
        self.get(&ask.name, ask.amount.part_units().is_some())
    }

    /// The least headroom of a node that can serve the request.
    #[inline(always)]
    pub(super) fn needed(&self, request: &Request) -> Headroom {
        let mut needed = Headroom::EMPTY;
        for ask in request.asks() {
            match self.of(ask) {
                Some(column) => needed.set(column, piece_level(ask), 0),
                // There was a column to spare, so no node has ever had this resource.
                None if self.0.len() < COLUMNS => return Headroom([i16::MAX; 2 * COLUMNS]),
                None => {}
            }
        }
        needed
    }

    /// The least headroom of a node that has enough in total.
    pub(super) fn needed_in_total(&self, request: &Request) -> Headroom {
        let mut needed = Headroom::EMPTY;
        for ask in request.asks() {
            if let Some(column) = self.get(&ask.name, false) {
                // One level lower, since slots that do not divide a whole are rounded down. Units
                // could be any share, but not none.
                let least = ask.amount.total().map_or(1, |total| level(total) - 1);
                needed.set(column, 0, least.max(0));
            }
        }
        needed
    }

    /// The first ask that is larger than `headroom` allows, with its column.
    pub(super) fn beyond<'a>(
        &self,
        request: &'a Request,
        headroom: Headroom,
    ) -> Option<(&'a Ask, Column)> {
        let mut columns = request.asks().iter().filter_map(|ask| Some((ask, self.of(ask)?)));
        columns.find(|&(ask, column)| headroom.largest(column) < piece_level(ask))
    }
}

/// The level of the part of an ask that a node's largest fit must reach.
#[inline(always)]
fn piece_level(ask: &Ask) -> i16 {
    level(ask.amount.largest_piece())
}
