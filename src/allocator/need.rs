//! What one amount wants of one resource. No other code gives an amount's form a meaning.

use super::layout::{Cut, Layout};
use super::part::Basis;
use super::partitions::Profiles;
use super::refusal::Cause;
use super::supply::Supply;
use crate::amount::{Amount, Form, STEPS, Total};

/// Counts are cut to this, far above the most addresses that a pool can have.
pub(super) const TOO_MANY: u64 = 1 << 30;

/// How an address serves an amount: `1.5` needs one address in each role.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Whole,
    Share,
}

/// What an address is charged for a share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cost {
    Steps(u64, Basis),
    /// The steps of a profile, and its place in the pool's table.
    Profile(u64, u8),
    /// More or fewer steps, by the address's size.
    Units(u32),
    /// For a capacity that the request leaves out: whatever its pool is charged.
    AsPool,
}

impl Cost {
    fn of_profile(table: &Profiles, profile: u8) -> Self {
        Self::Profile(table.row(profile).steps, profile)
    }

    /// Units stay units, even in a whole address, so that a restore on too small a one is noticed.
    pub(super) fn basis(self) -> Basis {
        match self {
            Self::Steps(_, basis) => basis,
            Self::Units(units) => Basis::of_units(units),
            Self::Profile(..) | Self::AsPool => Basis::SHARE,
        }
    }

    #[inline(always)]
    pub(super) fn units(self) -> Option<u32> {
        if let Self::Units(units) = self { Some(units) } else { self.basis().units() }
    }
}

/// A pool or one of its further capacities, and what a request wants of it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lane<'a> {
    pub(super) supply: &'a Supply,
    pub(super) wholes: u32,
    pub(super) shares: u32,
    pub(super) cost: Cost,
}

impl<'a> Lane<'a> {
    /// A lane that is charged nothing.
    pub(super) fn unused(supply: &'a Supply) -> Self {
        Self { supply, wholes: 0, shares: 0, cost: Cost::Steps(0, Basis::SHARE) }
    }

    /// An amount that is written in shares, with no rounding to slots or profiles.
    #[inline(always)]
    pub(super) fn as_asked(supply: &'a Supply, amount: Amount) -> Option<Self> {
        let (wholes, shares, steps) = match amount.form() {
            Form::Plain { whole, share } => (whole.min(TOO_MANY), u64::from(share != 0), share),
            Form::Each { count, share } => (0, count.min(TOO_MANY), share),
            Form::Units { .. } | Form::Profile { .. } => return None,
        };
        let cost = Cost::Steps(steps, Basis::SHARE);
        Some(Self { supply, wholes: wholes as u32, shares: shares as u32, cost })
    }

    /// The error says why the pool can serve no amount of that form.
    #[inline(always)]
    pub(super) fn of(supply: &'a Supply, amount: Amount) -> Result<Self, Cause> {
        let (count, cost) = match (Self::as_asked(supply, amount), amount.form()) {
            (Some(lane), _) if !supply.traits.rounds || lane.shares == 0 => return Ok(lane),
            (_, Form::Plain { share, .. }) => (1, cost_of_share(supply.layout(), share)),
            (_, Form::Each { count, share }) => (count, cost_of_share(supply.layout(), share)),
            (_, Form::Units { count, units }) => (count, cost_of_units(supply.layout(), units)?),
            (_, Form::Profile { count, name }) => {
                let table = supply.layout().profiles.as_deref().ok_or(Cause::NoProfile)?;
                (count, Cost::of_profile(table, table.named(name).ok_or(Cause::NoProfile)?))
            }
        };
        let [wholes, shares] = [amount.whole_count(), count].map(|it| it.min(TOO_MANY) as u32);
        Ok(match cost {
            WHOLE => Self { wholes: wholes + shares, ..Self::unused(supply) },
            cost => Self { supply, wholes, shares, cost },
        })
    }

    /// The number of distinct addresses.
    pub(super) fn count(&self) -> u32 {
        self.wholes + self.shares
    }

    /// The steps that an address is charged; more than a whole if it could never serve. `of_pool` is
    /// the charge in the pool's own lane, or zero if this is that lane.
    #[inline(always)]
    pub(super) fn charge(&self, role: Role, address: usize, of_pool: u64) -> u64 {
        let steps = match self.cost {
            _ if (role == Role::Whole || self.shares == 0) && self.wholes > 0 => STEPS,
            Cost::Steps(steps, _) | Cost::Profile(steps, _) => steps,
            Cost::AsPool => of_pool,
            Cost::Units(units) => self.supply.layout().charge_for(units, address),
        };
        // A whole address takes all of every capacity, which keeps other grants off it.
        if of_pool == STEPS { steps.max(STEPS) } else { steps }
    }

    /// The least that it could cost in all; more than a pool has, if it cannot be served.
    #[inline(always)]
    pub(super) fn least_cost(&self) -> Total {
        let share = match self.cost {
            Cost::Units(units) => match self.supply.layout().largest_size() {
                Some(size) if units <= size => {
                    self.supply.layout().round_up(Cut::new(size).steps_in(units))
                }
                _ => return TOO_MANY.into(),
            },
            _ => self.charge(Role::Share, 0, 0),
        };
        let shares = Total::of_share(share).saturating_mul(self.shares.into());
        Total::from(u64::from(self.wholes)) + shares
    }
}

/// The cost of a share that is rounded up to a whole address.
const WHOLE: Cost = Cost::Steps(STEPS, Basis::SHARE);

#[inline(always)]
fn cost_of_share(layout: &Layout, share: u64) -> Cost {
    let Some(table) = &layout.profiles else {
        return Cost::Steps(layout.round_up(share), Basis::SHARE);
    };
    table.smallest(|row| row.covers >= share).map_or(WHOLE, |it| Cost::of_profile(table, it))
}

#[inline(always)]
fn cost_of_units(layout: &Layout, units: u64) -> Result<Cost, Cause> {
    let units = units.min(TOO_MANY) as u32;
    if let Some(size) = layout.common_size().filter(|size| units <= size.parts) {
        return Ok(Cost::Steps(layout.round_up(size.steps_in(units)), Basis::of_units(units)));
    }
    // Units that no address or profile is large enough for are still units, and fit nowhere.
    let Some(table) = &layout.profiles else {
        return layout.largest_size().map(|_| Cost::Units(units)).ok_or(Cause::NoSizes);
    };
    match table.smallest(|row| units <= row.units) {
        Some(profile) => Ok(Cost::of_profile(table, profile)),
        None => table.most_units().map(|_| Cost::Units(units)).ok_or(Cause::NoSizes),
    }
}

/// What an amount takes of a quantity, if it has a form that a quantity can serve.
#[inline(always)]
pub(super) fn size_of(amount: Amount) -> Option<Total> {
    let Form::Plain { whole, share } = amount.form() else { return None };
    Some(Total::from_steps(Total::from(whole).steps() + u128::from(share)))
}

impl Supply {
    /// The steps that the amount's share costs at an address; a whole if it has no share, and more
    /// than a whole if the address could never serve it.
    pub(crate) fn charge_at(&self, address: usize, amount: Amount) -> u64 {
        let lane = self.is_pool().then(|| Lane::of(self, amount).ok()).flatten();
        let lane = lane.filter(|lane| lane.wholes as usize <= self.len());
        lane.map_or(u64::MAX, |lane| lane.charge(Role::Share, address, 0))
    }

    /// The least that the amount could cost in all; more than the pool has, if it cannot be served.
    #[inline]
    pub(crate) fn least_charge(&self, amount: Amount) -> Total {
        match self.is_pool() {
            true => Lane::of(self, amount).map_or(TOO_MANY.into(), |lane| lane.least_cost()),
            false => amount.total().unwrap_or(u64::MAX.into()),
        }
    }
}
