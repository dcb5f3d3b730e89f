//! What a node has free, in the few rough figures that valuing needs. Accounting never uses them.

use std::hash::Hasher;

use smallvec::SmallVec;

use super::census::{Granularity, Roles};
use super::tuning::SECONDARIES;
use crate::allocator::Stock;
use crate::amount::{STEPS, Total};
use crate::support::digest::Digest;

/// The partly used addresses of a node that have the same hundredths free.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Remainder {
    pub(super) size: u8,
    pub(super) count: u16,
    /// The most that any of them has free.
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
                    *most = level(units.into());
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

/// For each secondary that is a capacity of the primary's devices, a [`level`] of units on one device.
pub(super) type Beside = [u16; SECONDARIES];

/// Keeps the order of numbers, and the first nine bits of each.
#[inline]
pub(super) fn level(units: u64) -> u16 {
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
