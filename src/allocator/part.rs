//! The pieces that a grant is made of.
//!
//! The parts of one family are always in order of their blocks, so a reader never has to sort.

use smallvec::SmallVec;

use super::partitions::Instance;
use super::span::Span;
use crate::amount::{STEPS, Total};

/// A resource's position on its host, which never changes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ResourceId(u8);

impl ResourceId {
    #[inline(always)]
    pub(super) fn at(position: usize) -> Self {
        Self(position as u8)
    }

    #[inline(always)]
    pub(super) fn position(self) -> usize {
        self.0.into()
    }
}

/// One piece of a grant, on one resource. It is two words, so that a ledger's cell is four.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Part {
    /// The whole addresses in `mask`. Keeping their `count` spares a release from counting bits.
    Wholes { resource: ResourceId, block: u16, count: u8, mask: u64 },
    /// Some of one address.
    Share { resource: ResourceId, address: u16, basis: Basis, steps: u64 },
    /// Whole numbers of a quantity.
    Count { resource: ResourceId, wholes: u64 },
    /// Less than one of a quantity.
    Fraction { resource: ResourceId, steps: u64 },
    /// The only part of a grant of nothing.
    Nothing,
}

const _: () = assert!(size_of::<Part>() == 16);

pub(super) type Parts = SmallVec<[Part; 4]>;

/// What a share stands for: just itself, some units, or a partition. It fits in a part's padding.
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
    pub(super) fn wholes(resource: ResourceId, span: Span, count: u32) -> Self {
        Self::Wholes { resource, block: span.block as u16, count: count as u8, mask: span.mask }
    }

    /// The part that holds `steps` of one address.
    #[inline(always)]
    pub(super) fn at(resource: ResourceId, address: usize, steps: u64, basis: Basis) -> Self {
        match (steps, basis) {
            (STEPS, Basis::SHARE) => Self::wholes(resource, Span::of(address), 1),
            _ => Self::Share { resource, address: address as u16, basis, steps },
        }
    }

    /// Adds the parts that hold this much of a quantity.
    #[inline(always)]
    pub(super) fn push_quantity(parts: &mut Parts, resource: ResourceId, wholes: u64, steps: u64) {
        if wholes != 0 {
            parts.push(Self::Count { resource, wholes });
        }
        if steps != 0 {
            parts.push(Self::Fraction { resource, steps });
        }
    }

    /// The position of its resource.
    #[inline(always)]
    pub(super) fn position(self) -> Option<usize> {
        match self {
            Self::Share { resource, .. }
            | Self::Wholes { resource, .. }
            | Self::Count { resource, .. }
            | Self::Fraction { resource, .. } => Some(resource.position()),
            Self::Nothing => None,
        }
    }

    #[inline(always)]
    pub(super) fn is_of(self, positions: &std::ops::Range<usize>) -> bool {
        self.position().is_some_and(|position| positions.contains(&position))
    }

    pub(super) fn size(self) -> Total {
        match self {
            Self::Wholes { count, .. } => u64::from(count).into(),
            Self::Count { wholes, .. } => wholes.into(),
            Self::Share { steps, .. } | Self::Fraction { steps, .. } => Total::of_share(steps),
            Self::Nothing => Total::ZERO,
        }
    }

    /// Its addresses.
    #[inline(always)]
    pub(super) fn span(self) -> Span {
        match self {
            Self::Wholes { block, mask, .. } => Span { block: block.into(), mask },
            Self::Share { address, .. } => Span::of(address.into()),
            Self::Count { .. } | Self::Fraction { .. } | Self::Nothing => Span::default(),
        }
    }

    /// What it holds of each of its addresses.
    pub(super) fn steps(self) -> u64 {
        if let Self::Share { steps, .. } = self { steps } else { STEPS }
    }

    pub(super) fn basis(self) -> Basis {
        if let Self::Share { basis, .. } = self { basis } else { Basis::SHARE }
    }

    /// Each of its addresses, with the steps held there.
    pub(super) fn shares(self) -> impl Iterator<Item = (usize, u64)> {
        self.span().addresses().map(move |address| (address, self.steps()))
    }
}

/// Puts parts in order of their blocks.
#[inline(never)]
pub(super) fn sort_by_block(parts: &mut [Part]) {
    parts.sort_unstable_by_key(|part| part.span().block);
}

/// The same, in the one form that all lists of parts share if they hold the same.
pub(super) fn normalize(parts: &mut Parts) {
    parts.retain(|part| *part != Part::Nothing);
    parts.sort_unstable_by_key(|part| (part.span().block, *part));
    parts.dedup_by(|part, kept| match (*part, *kept) {
        (Part::Wholes { resource, mask, .. }, Part::Wholes { resource: same, .. })
            if resource == same && part.span().block == kept.span().block =>
        {
            let joined = Span { mask: kept.span().mask | mask, ..kept.span() };
            *kept = Part::wholes(resource, joined, joined.count());
            true
        }
        _ => false,
    });
}
