//! The pieces that a grant is made of.
//!
//! The parts of one family are always in order of their blocks, so a reader never has to sort.

use super::bits::Bits;
use super::partitions::Instance;
use crate::amount::{STEPS, Total};

/// A resource's position on its host, which never changes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ResourceId(u8);

impl ResourceId {
    #[inline(always)]
    pub(super) const fn at(position: usize) -> Self {
        Self(position as u8)
    }

    #[inline(always)]
    pub(super) fn position(self) -> usize {
        self.0.into()
    }
}

/// One piece of a grant, on one resource: a [`Piece`] in two words.
///
/// An enum would be written field by field and then copied whole, which stalls the processor.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Part {
    /// From the lowest byte: the kind, the resource, two for a block or address, and four for more.
    head: u64,
    value: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Piece {
    /// Keeping their `count` spares a release from counting bits.
    Wholes { bits: Bits, count: u32 },
    /// Some of one address.
    Share { address: usize, steps: u64, basis: Basis },
    /// Of a quantity. It is whole numbers, or less than one.
    Amount(Total),
}

const WHOLES: u64 = 0;
const SHARE: u64 = 1;
const COUNT: u64 = 2;
const FRACTION: u64 = 3;

pub(super) type Parts = Vec<Part>;

/// What a share stands for: just itself, some units, or a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Basis(u32);

impl Basis {
    pub(super) const SHARE: Self = Self(0);
    /// Above any size of an address.
    const PARTITION: u32 = 1 << 31;

    #[inline(always)]
    pub(super) fn of_units(units: u32) -> Self {
        Self(units % Self::PARTITION)
    }

    #[inline(always)]
    pub(super) fn of_partition(Instance { profile, start }: Instance) -> Self {
        Self(Self::PARTITION | u32::from_le_bytes([profile, start, 0, 0]))
    }

    #[inline(always)]
    pub(super) fn units(self) -> Option<u32> {
        (1..Self::PARTITION).contains(&self.0).then_some(self.0)
    }

    #[inline(always)]
    pub(super) fn partition(self) -> Option<Instance> {
        let [profile, start, ..] = self.0.to_le_bytes();
        (self.0 >= Self::PARTITION).then_some(Instance { profile, start })
    }
}

impl Part {
    #[inline(always)]
    fn new(kind: u64, resource: ResourceId, place: usize, more: u32, value: u64) -> Self {
        let head = kind | u64::from(resource.0) << 8 | (place as u64) << 16 | u64::from(more) << 32;
        Self { head, value }
    }

    #[inline(always)]
    pub(super) fn wholes(resource: ResourceId, bits: Bits, count: u32) -> Self {
        Self::new(WHOLES, resource, bits.block, count, bits.mask)
    }

    #[inline(always)]
    pub(super) fn share(resource: ResourceId, address: usize, steps: u64, basis: Basis) -> Self {
        Self::new(SHARE, resource, address, basis.0, steps)
    }

    /// The part that holds `steps` of one address, which may be all of it.
    #[inline(always)]
    pub(super) fn at(resource: ResourceId, address: usize, steps: u64, basis: Basis) -> Self {
        match (steps, basis) {
            (STEPS, Basis::SHARE) => Self::wholes(resource, Bits::of(address), 1),
            _ => Self::share(resource, address, steps, basis),
        }
    }

    /// Adds the parts that hold this much of a quantity.
    #[inline(always)]
    pub(super) fn push_quantity(parts: &mut Parts, resource: ResourceId, wholes: u64, steps: u64) {
        if wholes != 0 {
            parts.push(Self::new(COUNT, resource, 0, 0, wholes));
        }
        if steps != 0 {
            parts.push(Self::new(FRACTION, resource, 0, 0, steps));
        }
    }

    #[inline(always)]
    pub(super) fn piece(self) -> Piece {
        let Self { head, value } = self;
        let (place, more) = (usize::from((head >> 16) as u16), (head >> 32) as u32);
        match (head & COUNT != 0, head & SHARE != 0) {
            (false, false) => {
                Piece::Wholes { bits: Bits { block: place, mask: value }, count: more }
            }
            (false, true) => Piece::Share { address: place, steps: value, basis: Basis(more) },
            (true, false) => Piece::Amount(value.into()),
            (true, true) => Piece::Amount(Total::of_share(value)),
        }
    }

    #[inline(always)]
    pub(super) fn resource(self) -> ResourceId {
        ResourceId((self.head >> 8) as u8)
    }

    /// The position of its resource.
    #[inline(always)]
    pub(super) fn position(self) -> usize {
        self.resource().position()
    }

    #[inline(always)]
    pub(super) fn is_of(self, positions: &std::ops::Range<usize>) -> bool {
        self.position().wrapping_sub(positions.start) < positions.end - positions.start
    }

    pub(super) fn size(self) -> Total {
        match self.piece() {
            Piece::Wholes { count, .. } => u64::from(count).into(),
            Piece::Share { steps, .. } => Total::of_share(steps),
            Piece::Amount(size) => size,
        }
    }

    /// Its addresses.
    #[inline(always)]
    pub(super) fn bits(self) -> Bits {
        match self.piece() {
            Piece::Wholes { bits, .. } => bits,
            Piece::Share { address, .. } => Bits::of(address),
            Piece::Amount(_) => Bits::default(),
        }
    }

    pub(super) fn is_share(self) -> bool {
        matches!(self.piece(), Piece::Share { .. })
    }

    /// What it holds of each of its addresses.
    pub(super) fn steps(self) -> u64 {
        if let Piece::Share { steps, .. } = self.piece() { steps } else { STEPS }
    }

    pub(super) fn basis(self) -> Basis {
        if let Piece::Share { basis, .. } = self.piece() { basis } else { Basis::SHARE }
    }

    /// Each of its addresses, with the steps held there.
    pub(super) fn shares(self) -> impl Iterator<Item = (usize, u64)> {
        self.bits().addresses().map(move |address| (address, self.steps()))
    }
}

impl std::fmt::Debug for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (self.resource(), self.piece()).fmt(f)
    }
}

/// Puts parts in order of their blocks.
#[inline(never)]
pub(super) fn sort_by_block(parts: &mut [Part]) {
    parts.sort_unstable_by_key(|part| part.bits().block);
}

/// The same, in the one form that all lists of parts share if they hold the same.
pub(super) fn normalize(parts: &mut Parts) {
    parts.sort_unstable_by_key(|part| (part.bits().block, part.position(), part.is_share(), *part));
    parts.dedup_by(|part, kept| match (part.piece(), kept.piece()) {
        (Piece::Wholes { bits, .. }, Piece::Wholes { bits: Bits { block, mask }, .. })
            if (part.position(), bits.block) == (kept.position(), block) =>
        {
            let joined = Bits { block, mask: mask | bits.mask };
            *kept = Part::wholes(kept.resource(), joined, joined.count());
            true
        }
        _ => false,
    });
}
