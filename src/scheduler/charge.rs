//! What a task costs, and what it may cost.
//!
//! A task is charged what its room really holds. So units, profiles, shares that are rounded up to a
//! slot and the capacities that come with a share all count by their size on the device that serves
//! them. A task that takes most of a GPU's memory keeps most of that GPU from others, so a pool is
//! charged the largest share that is held of it or its capacities.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::ledger::Sign;
use super::settings::{Allowance, CountedIn};
use crate::amount::Total;
use crate::name::Name;
use crate::support::digest::Seeded;
use crate::support::sum::Sum;

/// Something that is counted: tasks, a resource, or a resource in units.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Meter(u32);

impl Meter {
    /// A limit is a maximum on this meter.
    pub(super) const TASKS: Self = Self(0);

    /// This meter or, for units, that of the same resource in units.
    pub(super) fn counted_in(self, measure: CountedIn) -> Self {
        Self(self.0 | u32::from(measure == CountedIn::Units))
    }

    pub(super) fn is_in_units(self) -> bool {
        self.0 & 1 == 1
    }

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// The meters of every resource that some node has had. Each resource has two, side by side.
#[derive(Clone, Default)]
pub(super) struct Meters {
    names: Vec<Name>,
    by_name: HashMap<Name, Meter, Seeded>,
}

impl Meters {
    pub(super) fn find_or_add(&mut self, name: &Name) -> Meter {
        *self.by_name.entry(name.clone()).or_insert_with(|| {
            self.names.push(name.clone());
            Meter(2 * self.names.len() as u32)
        })
    }

    pub(super) fn find(&self, name: &Name) -> Option<Meter> {
        self.by_name.get(name).copied()
    }

    pub(super) fn len(&self) -> usize {
        self.names.len()
    }

    /// `None` for tasks.
    pub(super) fn name(&self, meter: Meter) -> Option<&Name> {
        self.names.get((meter.index() / 2).checked_sub(1)?)
    }

    /// `None` for a resource that no node has had, of which nothing can be charged.
    pub(super) fn of(&self, resource: &str, allowance: &Allowance) -> Option<Meter> {
        Some(self.find(&Name::new(resource))?.counted_in(allowance.measure))
    }

    pub(super) fn bounds<'a>(
        &self,
        allowances: impl Iterator<Item = (&'a String, &'a Allowance)>,
    ) -> Bounds {
        allowances.filter_map(|(name, it)| Some((self.of(name, it)?, it.amount))).collect()
    }
}

/// Packed, since charges and terms are copied often, and padding would be a third of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(Rust, packed(4))]
struct OnMeter(Meter, Total);

/// An amount on each of some meters.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Charge(SmallVec<[OnMeter; 4]>);

impl Charge {
    pub(super) fn of_one_task() -> Self {
        let mut charge = Self::default();
        charge.add(Meter::TASKS, Total::ONE);
        charge
    }

    #[inline]
    pub(super) fn get(&self, meter: Meter) -> Total {
        self.0.iter().find(|it| it.0 == meter).map_or(Total::ZERO, |it| it.1)
    }

    #[inline]
    pub(super) fn add(&mut self, meter: Meter, amount: Total) {
        match self.0.iter_mut().find(|it| it.0 == meter) {
            Some(sum) => *sum = OnMeter(meter, sum.1 + amount),
            None if amount.is_zero() => {}
            None => self.0.push(OnMeter(meter, amount)),
        }
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        other.iter().for_each(|(meter, amount)| self.add(meter, amount));
    }

    pub(super) fn lower_to(&mut self, meter: Meter, most: Total) {
        self.0.iter_mut().filter(|it| it.0 == meter).for_each(|it| it.1 = most.min(it.1));
    }

    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = (Meter, Total)> {
        self.0.iter().map(|it| (it.0, it.1))
    }
}

/// The most that may be charged on each of some meters. The others are not bounded.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Bounds(SmallVec<[OnMeter; 2]>);

impl Bounds {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Meter, Total)> {
        self.0.iter().map(|it| (it.0, it.1))
    }

    pub(super) fn get(&self, meter: Meter) -> Option<Total> {
        self.iter().find(|it| it.0 == meter).map(|it| it.1)
    }

    pub(super) fn tighten(&mut self, other: &Self) {
        for (meter, most) in other.iter() {
            match self.0.iter_mut().find(|it| it.0 == meter) {
                Some(ours) => ours.1 = most.min(ours.1),
                None => self.0.push(OnMeter(meter, most)),
            }
        }
    }

    /// What is left once so much is used on each meter.
    pub(super) fn less(&self, used: impl Fn(Meter) -> Total) -> Self {
        self.iter().map(|(meter, most)| (meter, most.saturating_sub(used(meter)))).collect()
    }

    pub(super) fn exceeded_by(&self, charge: &Charge) -> Option<Meter> {
        self.iter().find(|&(meter, most)| charge.get(meter) > most).map(|it| it.0)
    }

    /// Whether the charge uses something that is bounded.
    pub(super) fn bear_on(&self, charge: &Charge) -> bool {
        self.iter().any(|(meter, _)| !charge.get(meter).is_zero())
    }

    /// Whether a guarantee that has this much left would cover the charge.
    pub(super) fn cover(&self, charge: &Charge) -> bool {
        self.bear_on(charge) && self.exceeded_by(charge).is_none()
    }

    pub(super) fn are_used_up(&self) -> bool {
        self.iter().all(|(_, most)| most.is_zero())
    }
}

impl FromIterator<(Meter, Total)> for Bounds {
    fn from_iter<I: IntoIterator<Item = (Meter, Total)>>(bounds: I) -> Self {
        Self(bounds.into_iter().map(|(meter, most)| OnMeter(meter, most)).collect())
    }
}

/// A running sum of charges.
#[derive(Debug, Clone, Default)]
pub(super) struct Sums(Vec<Sum>);

impl Sums {
    #[inline]
    pub(super) fn change(&mut self, sign: Sign, charge: &Charge) {
        for (meter, amount) in charge.iter() {
            if meter.index() >= self.0.len() {
                self.0.resize(meter.index() + 1, Sum::ZERO);
            }
            sign.sum(&mut self.0[meter.index()], amount.into());
        }
    }

    #[inline]
    pub(super) fn get(&self, meter: Meter) -> Total {
        self.0.get(meter.index()).map_or(Total::ZERO, |sum| sum.total())
    }

    /// What is held of each resource, other than in units.
    #[inline]
    pub(super) fn resources(&self) -> impl Iterator<Item = (Meter, Total)> {
        (2..self.0.len() as u32).step_by(2).map(|at| (Meter(at), self.get(Meter(at))))
    }
}

/// Turns amounts into fractions of the cluster. These only rank tasks and accounts, and count nothing, so
/// floats will do.
#[derive(Clone, Default)]
pub(super) struct Scale(Vec<f64>);

impl Scale {
    pub(super) fn of(capacity: &Sums) -> Self {
        let inverse = |all: Total| if all.is_zero() { 0.0 } else { 1.0 / all.roughly() };
        Self(capacity.0.iter().map(|sum| inverse(sum.total())).collect())
    }

    /// The largest fraction that one of the amounts is.
    #[inline]
    pub(super) fn dominant_share(&self, amounts: impl Iterator<Item = (Meter, Total)>) -> f64 {
        let amounts = amounts.filter(|it| !it.1.is_zero());
        amounts
            .filter_map(|(meter, it)| Some(it.roughly() * self.0.get(meter.index())?))
            .fold(0.0, f64::max)
    }
}

impl PartialEq for Sums {
    fn eq(&self, other: &Self) -> bool {
        (0..self.0.len().max(other.0.len()) as u32)
            .all(|at| self.get(Meter(at)) == other.get(Meter(at)))
    }
}

/// What a task's place must respect.
#[derive(Debug, Clone, Default)]
pub(super) struct Terms {
    /// What is left under every limit and maximum.
    pub(super) most: Bounds,
    /// What is left of the guarantee.
    pub(super) cover: Bounds,
    /// It is being tried in the rank of covered tasks.
    pub(super) as_covered: bool,
    pub(super) is_protected: bool,
}

impl Terms {
    #[inline]
    pub(super) fn are_free(&self) -> bool {
        self.most.is_empty() && self.cover.is_empty() && !self.as_covered
    }

    /// Whether the charge would be covered. If it is not allowed, the error has the meter on which
    /// it is too much, unless it must be covered and uses nothing that is guaranteed.
    #[inline]
    pub(super) fn check(&self, charge: &Charge) -> Result<bool, Option<Meter>> {
        if let Some(meter) = self.most.exceeded_by(charge) {
            return Err(Some(meter));
        }
        let is_covered = self.cover.cover(charge);
        let needs_cover = self.as_covered || self.is_protected && self.cover.bear_on(charge);
        if needs_cover && !is_covered {
            Err(self.cover.exceeded_by(charge))
        } else {
            Ok(is_covered)
        }
    }

    pub(super) fn meters(&self) -> impl Iterator<Item = Meter> {
        self.most.iter().chain(self.cover.iter()).map(|it| it.0)
    }
}
