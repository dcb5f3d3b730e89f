//! Sets of addresses, as a bitmap for each block of 64.

use smallvec::SmallVec;

/// Some addresses of one block.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Bits {
    pub(super) block: usize,
    pub(super) mask: u64,
}

/// A set of addresses: the bits of some blocks, in rising order.
pub(super) type Scope = [Bits];
/// Most scopes are in one block, and a cluster has many of them.
pub(super) type OwnedScope = SmallVec<[Bits; 1]>;

/// An address's bit in its block.
pub(super) fn bit(address: usize) -> u64 {
    1 << (address % 64)
}

/// The positions of a mask's ones, lowest first.
#[inline(always)]
pub(super) fn ones(mask: u64) -> impl Iterator<Item = usize> + Clone {
    Bits { block: 0, mask }.addresses()
}

impl Bits {
    /// All that a pool of one block has.
    pub(super) const FIRST_BLOCK: Self = Self { block: 0, mask: !0 };

    pub(super) fn of(address: usize) -> Self {
        Self { block: address / 64, mask: bit(address) }
    }

    /// Those of its addresses that are in `mask`.
    pub(super) fn only(self, mask: u64) -> Self {
        Self { mask: self.mask & mask, ..self }
    }

    pub(super) fn without(self, address: usize) -> Self {
        if self.block == address / 64 { self.only(!bit(address)) } else { self }
    }

    pub(super) fn count(self) -> u32 {
        self.mask.count_ones()
    }

    /// Up to `wanted` of its lowest addresses, and how many that is.
    pub(super) fn lowest(self, wanted: u32) -> (Self, u32) {
        let (mut rest, mut count) = (self.mask, 0);
        while count < wanted && rest != 0 {
            rest &= rest - 1;
            count += 1;
        }
        (Self { mask: self.mask ^ rest, ..self }, count)
    }

    /// Its `wanted` lowest addresses, if it has so many. `wanted` is not zero.
    pub(super) fn exactly_lowest(self, wanted: u32) -> Option<Self> {
        let (mut from_last, mut left) = (self.mask, wanted);
        while from_last != 0 {
            left -= 1;
            if left == 0 {
                return Some(self.only(from_last ^ (from_last - 1)));
            }
            from_last &= from_last - 1;
        }
        None
    }

    /// Takes out its lowest address.
    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<usize> {
        let bit = (self.mask != 0).then(|| self.mask.trailing_zeros() as usize)?;
        self.mask &= self.mask - 1;
        Some(self.block * 64 + bit)
    }

    /// The addresses, lowest first.
    #[inline(always)]
    pub(super) fn addresses(mut self) -> impl Iterator<Item = usize> + Clone {
        std::iter::from_fn(move || self.pop())
    }
}

/// Adds an address that is above all those in the scope.
pub(super) fn append(scope: &mut OwnedScope, address: usize) {
    match scope.last_mut() {
        Some(last) if last.block == address / 64 => last.mask |= bit(address),
        _ => scope.push(Bits::of(address)),
    }
}

/// Makes a scope of bits that are in any order.
pub(super) fn merge(blocks: &mut Vec<Bits>) {
    blocks.sort_unstable();
    blocks.dedup_by(|bits, kept| {
        let same_block = bits.block == kept.block;
        kept.mask |= if same_block { bits.mask } else { 0 };
        same_block
    });
}
