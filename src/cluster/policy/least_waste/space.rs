//! What a node has free, reduced to the few figures that valuing needs.

use std::hash::Hasher;

use smallvec::SmallVec;

use super::roles::{Granularity, Roles};
use super::tuning::SECONDARIES;
use super::units::{Beside, Secondaries, WHOLE, approximate, hundredths, level};
use crate::allocator::Stock;
use crate::amount::STEPS;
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
