//! The pieces that a grant is made of.
//!
//! The parts of one family are always in order of their blocks, so a reader never has to sort.

use super::bits::Bits;
use super::partitions::Instance;
use crate::amount::{STEPS, Total};

/// One piece of a grant, on one resource: a [`Piece`] in two words.
///
/// An enum would be written field by field and then copied whole, which stalls the processor.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Part {
    /// From the lowest bit: the resource's position in 8, and then the flags. A pool's part has its
    /// block or address at 16, and its count or basis at 32. A quantity's has the top of its size.
    head: u64,
    value: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Piece {
    /// Keeping their `count` spares a release from counting bits.
    Wholes { bits: Bits, count: u32 },
    /// Some of one address.
    Share { address: usize, steps: u64, basis: Basis },
    /// Of a quantity.
    Amount(Total),
}

const IS_SHARE: u64 = 1 << 8;
const IS_AMOUNT: u64 = 1 << 9;
/// An amount is below 2¹¹⁴ steps, so its upper word fits above the flags.
const AMOUNT_SHIFT: u32 = 10;

pub(super) type Parts = Vec<Part>;

/// What a share stands for: just itself, some units, or a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Basis(u32);

impl Basis {
    pub(super) const SHARE: Self = Self(0);
    /// Above any size of an address.
    const PARTITION: u32 = 1 << 31;

    pub(super) fn of_units(units: u32) -> Self {
        Self(units % Self::PARTITION)
    }

    pub(super) fn of_partition(Instance { profile, start }: Instance) -> Self {
        Self(Self::PARTITION | u32::from_le_bytes([profile, start, 0, 0]))
    }

    #[inline]
    pub(super) fn units(self) -> Option<u32> {
        (1..Self::PARTITION).contains(&self.0).then_some(self.0)
    }

    pub(super) fn partition(self) -> Option<Instance> {
        let [profile, start, ..] = self.0.to_le_bytes();
        (self.0 >= Self::PARTITION).then_some(Instance { profile, start })
    }
}

impl Part {
    fn of_pool(flag: u64, position: usize, place: usize, more: u32, value: u64) -> Self {
        Self { head: position as u64 | flag | (place as u64) << 16 | u64::from(more) << 32, value }
    }

    pub(super) fn wholes(position: usize, bits: Bits, count: u32) -> Self {
        Self::of_pool(0, position, bits.block, count, bits.mask)
    }

    pub(super) fn share(position: usize, address: usize, steps: u64, basis: Basis) -> Self {
        Self::of_pool(IS_SHARE, position, address, basis.0, steps)
    }

    /// The part that holds `steps` of one address, which may be all of it.
    #[inline(always)]
    pub(super) fn at(position: usize, address: usize, steps: u64, basis: Basis) -> Self {
        match (steps, basis) {
            (STEPS, Basis::SHARE) => Self::wholes(position, Bits::of(address), 1),
            _ => Self::share(position, address, steps, basis),
        }
    }

    /// The part that holds some of a quantity, which is no more than an `Amount` can say.
    pub(super) fn amount(position: usize, size: Total) -> Self {
        let top = (size.steps() >> 64) as u64;
        Self { head: position as u64 | IS_AMOUNT | top << AMOUNT_SHIFT, value: size.steps() as u64 }
    }

    #[inline(always)]
    pub(super) fn piece(self) -> Piece {
        let Self { head, value } = self;
        let (place, more) = (usize::from((head >> 16) as u16), (head >> 32) as u32);
        if head & IS_SHARE != 0 {
            Piece::Share { address: place, steps: value, basis: Basis(more) }
        } else if head & IS_AMOUNT == 0 {
            Piece::Wholes { bits: Bits { block: place, mask: value }, count: more }
        } else {
            let top = u128::from(head >> AMOUNT_SHIFT);
            Piece::Amount(Total::from_steps(top << 64 | u128::from(value)))
        }
    }

    /// The position of its resource.
    pub(super) fn position(self) -> usize {
        (self.head as u8).into()
    }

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
        (self.position(), self.piece()).fmt(f)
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
            *kept = Part::wholes(kept.position(), joined, joined.count());
            true
        }
        _ => false,
    });
}
