//! What a node has free and what a request takes, in the few rough figures that valuing needs.
//! Accounting never uses them.

use std::hash::Hasher;

use smallvec::SmallVec;

use super::census::{Granularity, Roles};
use super::tuning::*;
use crate::allocator::{Steer, Stock, Supply};
use crate::amount::{Amount, STEPS, Total};
use crate::request::Request;
use crate::support::digest::Digest;

/// The partly used addresses of a node that have the same hundredths free.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Remainder {
    pub(super) size: u8,
    pub(super) count: u16,
    /// The most that any of them has free of each further capacity.
    pub(super) beside: Beside,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct FreeSpace {
    /// Whole addresses of the primary, or what is free of it as a quantity.
    pub(super) whole: f32,
    /// Smallest first.
    pub(super) remainders: SmallVec<[Remainder; 8]>,
    pub(super) secondaries: Secondaries,
    /// `None` unless the primary is a pool here.
    pub(super) granularity: Option<Granularity>,
    /// The pools, other than the primary, that have something free.
    pub(super) other_pools: u16,
    pub(super) has_primary: bool,
    pub(super) is_idle: bool,
    /// False where the pool's groups or links decide the address.
    pub(super) can_steer: bool,
    /// Of all the above, and of the exact amounts. Nodes with the same resources and the same digest
    /// serve requests alike, with rare exceptions.
    pub(super) digest: u64,
}

impl FreeSpace {
    /// `granularity` is that of the primary in this stock.
    pub(super) fn of(stock: &Stock, roles: &Roles, granularity: Option<Granularity>) -> Self {
        let mut space = Self { granularity, is_idle: true, ..Self::default() };
        let mut digest = Digest::default();
        for (position, resource) in stock.resources().iter().enumerate() {
            let free = resource.free();
            digest.write_u128(free.steps());
            space.is_idle &= resource.held().is_zero();
            if roles.primary.as_ref() == Some(resource.name()) {
                space.read_primary(stock, position, roles, &mut digest);
                continue;
            }
            if resource.is_pool() {
                space.other_pools += u16::from(!free.is_zero());
                digest.write_u64(resource.largest_share() + resource.whole());
            }
            if let Some(at) = roles.secondaries.iter().position(|it| it == resource.name()) {
                space.secondaries[at] = approximate(free);
            }
        }
        let flags = [space.is_idle, space.can_steer, space.has_primary];
        digest.write_u64(flags.into_iter().fold(0, |bits, flag| bits << 1 | u64::from(flag)));
        space.digest = digest.finish();
        space
    }

    fn read_primary(&mut self, stock: &Stock, position: usize, roles: &Roles, digest: &mut Digest) {
        let (primary, family) = (&stock.resources()[position], stock.family(position));
        self.has_primary = !primary.capacity().is_zero();
        let Some(granularity) = self.granularity else {
            self.whole = approximate(primary.free()) * roles.scale;
            return;
        };
        self.whole = primary.whole() as f32;
        self.can_steer = !primary.is_grouped() && !primary.has_topology();
        digest.write_u64(granularity.slot ^ granularity.units);
        if primary.free() == primary.whole().into() {
            return;
        }
        let mut lanes = [None; SECONDARIES];
        if family.len() > 1 {
            for (lane, name) in lanes.iter_mut().zip(&roles.secondaries) {
                *lane = stock.resources()[family.clone()].iter().find(|it| it.name() == name);
            }
        }
        let mut in_any_order = 0u64;
        let shares = primary.free_shares().enumerate();
        for (address, steps) in shares.filter(|(_, steps)| (1..STEPS).contains(steps)) {
            let (mut one, mut beside) = (Digest::default(), [u16::MAX; SECONDARIES]);
            one.write_u64(steps);
            for (most, lane) in beside.iter_mut().zip(lanes) {
                if let Some(units) = lane.and_then(|lane| lane.units_free_at(address)) {
                    *most = units_level(units.into());
                    one.write_u64(units.into());
                }
            }
            in_any_order = in_any_order.wrapping_add(one.finish());
            let size = hundredths(steps) as u8;
            let at = self.remainders.iter().take_while(|other| other.size < size).count();
            match self.remainders.get_mut(at).filter(|other| other.size == size) {
                Some(same) => {
                    same.count = same.count.saturating_add(1);
                    same.beside = std::array::from_fn(|at| same.beside[at].max(beside[at]));
                }
                None => self.remainders.insert(at, Remainder { size, count: 1, beside }),
            }
        }
        digest.write_u64(in_any_order);
    }

    /// The hundredths free, smallest first, at the addresses that could give `share` to a request
    /// that also takes `whole` addresses.
    pub(super) fn places_for(&self, share: usize, whole: f32) -> impl Iterator<Item = usize> {
        let partial = self.remainders.iter().map(|remainder| usize::from(remainder.size));
        let spare = (self.whole >= whole + 1.0).then_some(WHOLE);
        partial.chain(spare).filter(move |&size| size >= share)
    }
}

/// Shares are valued in hundredths of an address.
pub(super) const WHOLE: usize = 100;

/// An amount of each secondary resource.
pub(super) type Secondaries = [f32; SECONDARIES];

/// For each secondary that is a further capacity of the primary, as GPU memory is of GPUs: the
/// [`units_level`] on one device.
pub(super) type Beside = [u16; SECONDARIES];

/// Keeps the order of numbers, and the first nine bits of each.
#[inline]
pub(super) fn units_level(units: u64) -> u16 {
    ((units as f32).to_bits() >> 15) as u16
}

/// Rounds down, so that three thirds still fit one address.
#[inline]
pub(super) fn hundredths(steps: u64) -> usize {
    (steps / (STEPS / WHOLE as u64)) as usize
}

#[inline]
pub(super) fn addresses(hundredths: usize) -> f32 {
    f32::from(hundredths as u8) * (1.0 / WHOLE as f32)
}

/// The base-two logarithm in `2^fine` steps to the octave, rounded, from the bits of the float.
#[inline]
pub(super) fn octave(value: f32, fine: u32) -> u64 {
    ((value.to_bits() + (1 << (22 - fine))) >> (23 - fine)).into()
}

/// Close enough for scoring, and quicker than `Total::to_f64`, which divides.
#[inline]
pub(super) fn approximate(total: Total) -> f32 {
    // Signed integers convert in one instruction.
    let steps = total.steps();
    let (high, low) = ((steps >> 64) as i64 as f64, (steps as u64 >> 1) as i64 as f64);
    ((high * (1u128 << 64) as f64 + 2.0 * low) * (1.0 / STEPS as f64)) as f32
}

/// What a request takes of the resources that have roles.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct RoleDemand {
    pub(super) primary: Amount,
    pub(super) secondaries: Secondaries,
    pub(super) beside: Beside,
    scale: f32,
}

/// What a request takes of the primary on pools of one granularity.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct PrimaryCharge {
    /// Whole addresses, or the amount of a quantity.
    pub(super) whole: f32,
    /// The number of addresses that it takes a share of.
    pub(super) shares: f32,
    /// The size of each share, in hundredths.
    pub(super) share: usize,
}

impl PrimaryCharge {
    pub(super) fn total(self) -> f32 {
        self.whole + self.shares * addresses(self.share)
    }
}

impl RoleDemand {
    pub(super) fn of(request: &Request, roles: &Roles) -> Self {
        let mut demand = Self { scale: roles.scale, ..Self::default() };
        for ask in request.asks() {
            if roles.primary.as_ref() == Some(&ask.name) {
                demand.primary = ask.amount;
            } else if let Some(at) = roles.secondaries.iter().position(|it| *it == ask.name) {
                demand.secondaries[at] = ask.amount.total().map_or(0.0, approximate);
                demand.beside[at] = ask.amount.part_units().map_or(0, units_level);
            }
        }
        demand
    }

    pub(super) fn has_share(&self) -> bool {
        self.primary.part_count() > 0
    }

    pub(super) fn is_in_units(&self) -> bool {
        self.primary.part_units().is_some()
    }

    /// `None` stands for a primary that is a quantity.
    pub(super) fn charge(&self, granularity: Option<Granularity>) -> PrimaryCharge {
        let Some(Granularity { slot, units }) = granularity else {
            let whole = self.primary.total().map_or(0.0, approximate) * self.scale;
            return PrimaryCharge { whole, ..PrimaryCharge::default() };
        };
        let (whole, shares) = (self.primary.whole_count(), self.primary.part_count());
        if shares == 0 {
            return PrimaryCharge { whole: whole as f32, shares: 0.0, share: 1 };
        }
        let steps = match (self.primary.part_share(), self.primary.part_units()) {
            (Some(share), _) => share.steps() as u64,
            (_, Some(asked)) if asked < units => STEPS / units * asked,
            _ => return PrimaryCharge { whole: shares as f32, shares: 0.0, share: 1 },
        };
        let steps = if slot == 1 { steps } else { steps.div_ceil(slot) * slot };
        match hundredths(steps) {
            WHOLE.. => {
                PrimaryCharge { whole: whole as f32 + shares as f32, ..PrimaryCharge::default() }
            }
            // The smallest share still spoils a whole address.
            share => {
                PrimaryCharge { whole: whole as f32, shares: shares as f32, share: share.max(1) }
            }
        }
    }
}

/// The addresses of the primary on one node, as one request may use them.
pub(super) struct Cards<'a> {
    position: usize,
    pool: &'a Supply,
    /// By block, those that its rules and its other amounts leave, if they bear on the pool.
    able: Option<SmallVec<[u64; 4]>>,
}

impl<'a> Cards<'a> {
    #[inline]
    pub(super) fn of(stock: &'a Stock, request: &Request, roles: &Roles) -> Option<Self> {
        let position = stock.position(roles.primary.as_ref()?)?;
        let able = stock.able_by_terms(request, position);
        Some(Self { position, pool: &stock.resources()[position], able })
    }

    /// False if the request's terms keep its share off every address with `free` hundredths.
    #[inline]
    pub(super) fn allow(&self, demand: &RoleDemand, free: usize) -> bool {
        self.able.is_none() || !demand.has_share() || self.find(demand, free).is_some()
    }

    /// The first address with `free` hundredths that can give the request's share.
    pub(super) fn steer(&self, demand: &RoleDemand, free: usize) -> Option<Steer> {
        // The share must leave the whole addresses that the request takes as well.
        if !demand.has_share()
            || self.pool.has_topology()
            || free == WHOLE && self.pool.whole() <= demand.primary.whole_count()
        {
            return None;
        }
        Some(Steer { resource: self.position, address: self.find(demand, free)? })
    }

    fn find(&self, demand: &RoleDemand, free: usize) -> Option<usize> {
        let serves = |at: usize, steps| match &self.able {
            Some(able) => able[at / 64] >> (at % 64) & 1 == 1,
            None => self.pool.charge_at(at, demand.primary) <= steps,
        };
        let mut shares = self.pool.free_shares().enumerate();
        shares.position(|(at, steps)| hundredths(steps) == free && serves(at, steps))
    }
}
