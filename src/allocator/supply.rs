//! The account of one pool, further capacity or quantity. A quantity is one with no addresses.
//!
//! An address is held either whole by one grant, which only clears its `idle` bit, or in shares,
//! which come off its entry in `unshared`. Disabling changes neither: it is a mask that choosing
//! applies. `Supply::audit` spells out what every field must be.

use std::hash::{Hash, Hasher};
use std::hint::select_unpredictable;
use std::ops::{self, Range};
use std::sync::Arc;

use super::bits::{Bits, Scope, bit, ones};
use super::index::{Frontier, Index};
use super::layout::Layout;
use super::part::{Basis, Part, Piece};
use super::partitions::Slices;
use super::pool::Strategy;
use crate::amount::{STEPS, Total};
use crate::name::Name;

/// Every count of steps on one address is below this, and so is the rank of a share that fits.
pub(super) const NO_FIT: u64 = STEPS.next_power_of_two();

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Block {
    /// Nothing is held.
    idle: u64,
    /// Some is held, and some is free.
    partial: u64,
    disabled: u64,
}

/// Most pools are one block, which then needs no pointer and no check of bounds.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct Blocks {
    first: Block,
    rest: Box<[Block]>,
}

impl Blocks {
    fn iter(&self) -> impl Iterator<Item = &Block> {
        std::iter::once(&self.first).chain(&self.rest)
    }

    fn grow_to(&mut self, addresses: usize) {
        let mut rest = std::mem::take(&mut self.rest).into_vec();
        rest.resize(addresses.saturating_sub(1) / 64, Block::default());
        self.rest = rest.into();
    }
}

impl ops::Index<usize> for Blocks {
    type Output = Block;

    #[inline(always)]
    fn index(&self, at: usize) -> &Block {
        if at == 0 { &self.first } else { &self.rest[at - 1] }
    }
}

impl ops::IndexMut<usize> for Blocks {
    #[inline(always)]
    fn index_mut(&mut self, at: usize) -> &mut Block {
        if at == 0 { &mut self.first } else { &mut self.rest[at - 1] }
    }
}

/// The figures go by this resource alone. Groups, further capacities and the starts of partitions
/// can make less of it usable than they say, but never more.
#[derive(Debug, Clone)]
pub(crate) struct Supply {
    pub(super) name: Name,
    /// Disabled addresses count.
    pub(super) capacity: Total,
    /// It exceeds `capacity` after a quantity is cut below its use.
    held: Total,
    blocks: Blocks,
    /// By address, the steps that no share holds.
    unshared: Vec<u64>,
    /// By address, in a partitioned pool.
    slices: Vec<Slices>,
    /// The number of `idle` bits.
    idle: u32,
    /// The number of `disabled` bits.
    disabled: u32,
    /// In a pool of several blocks.
    index: Option<Box<Index>>,
    position: u8,
    /// The positions of its pool and that pool's further capacities. A quantity has only its own.
    pub(super) family: Range<u16>,
    pub(super) traits: Traits,
    layout: Option<Arc<Layout>>,
}

/// What an acquire asks of a layout every time, kept where it need not follow a pointer.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Traits {
    /// The strategy: what a share would leave, with these bits flipped and those kept, is its rank.
    flip: u64,
    keep: u64,
    pub(super) strategy: Strategy,
    pub(super) is_grouped: bool,
    pub(super) keeps_groups_whole: bool,
    /// Slots or profiles make a share cost more than it says.
    pub(super) rounds: bool,
    /// Links or cores decide among the addresses.
    pub(super) has_topology: bool,
    /// There is an index or there are slices to keep up. Without that it is at most one block.
    has_upkeep: bool,
    /// It is a pool with no groups, rounding, topology or further capacities.
    pub(super) is_simple: bool,
    /// It is a simple pool of one block.
    pub(super) is_small_and_simple: bool,
}

/// An address for a share, and how the strategy likes it: the lower the better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ranked {
    pub(super) rank: u64,
    pub(super) address: usize,
}

impl Supply {
    pub(super) fn quantity(name: Name, position: usize, capacity: Total) -> Self {
        Self { capacity, ..Self::idle(name, position, position as u16..position as u16 + 1, None) }
    }

    /// Nothing held, and every address enabled.
    pub(super) fn idle(
        name: Name,
        position: usize,
        family: Range<u16>,
        layout: Option<Arc<Layout>>,
    ) -> Self {
        let len = layout.as_ref().map_or(0, |layout| layout.len());
        let mut resource = Self {
            name,
            capacity: Total::ZERO,
            held: Total::ZERO,
            blocks: Blocks::default(),
            unshared: Vec::with_capacity(len),
            slices: Vec::new(),
            idle: 0,
            disabled: 0,
            index: None,
            position: position as u8,
            family,
            traits: Traits::default(),
            layout,
        };
        resource.follow_layout();
        resource
    }

    /// Becomes a copy of another at the same position, and keeps the allocations that it can.
    #[inline]
    pub(super) fn copy_from(&mut self, other: &Self) {
        let Self {
            name,
            capacity,
            held,
            blocks,
            unshared,
            slices,
            idle,
            disabled,
            index,
            position: _,
            family,
            traits,
            layout,
        } = other;
        (self.capacity, self.held, self.idle, self.disabled) = (*capacity, *held, *idle, *disabled);
        (self.family, self.traits, self.blocks.first) = (family.clone(), *traits, blocks.first);
        if self.name != *name {
            self.name = name.clone();
        }
        if layout.is_some() || self.layout.is_some() {
            if self.layout.as_ref().map(Arc::as_ptr) != layout.as_ref().map(Arc::as_ptr) {
                self.layout = layout.clone();
            }
            self.blocks.rest.clone_from(&blocks.rest);
            self.unshared.clone_from(unshared);
            self.slices.clone_from(slices);
            self.index.clone_from(index);
        }
    }

    pub(super) fn pristine(&self) -> Self {
        Self { capacity: self.capacity, ..self.idle_with(self.layout.clone()) }
    }

    /// The same resource, with nothing held and this layout.
    pub(super) fn idle_with(&self, layout: Option<Arc<Layout>>) -> Self {
        Self::idle(self.name.clone(), self.position(), self.family.clone(), layout)
    }

    /// Lets `append` add addresses to the layout, which start idle.
    pub(super) fn extend(&mut self, append: impl FnOnce(&mut Layout)) {
        append(Arc::make_mut(self.layout.as_mut().expect("the resource is a pool")));
        self.follow_layout();
    }

    fn follow_layout(&mut self) {
        let Some(layout) = self.layout.clone() else { return };
        let (old, new) = (self.len(), layout.len());
        self.capacity = (new as u64).into();
        self.blocks.grow_to(new);
        (old..new).for_each(|address| self.blocks[address / 64].idle |= bit(address));
        self.unshared.resize(new, STEPS);
        self.slices.resize(if layout.profiles.is_some() { new } else { 0 }, 0);
        self.idle += (new - old) as u32;
        // An index is made anew only when the pool has doubled.
        if self.index.is_some() && new <= old.next_power_of_two() {
            (old / 64..new.div_ceil(64)).for_each(|block| self.index_idle(block));
        } else {
            self.index_afresh();
        }
        let (flip, keep) = match layout.strategy {
            Strategy::Pack => (0, !0),
            Strategy::Spread => (NO_FIT - 1, !0),
            Strategy::FirstFit => (0, !(NO_FIT - 1)),
        };
        let (is_grouped, rounds) = (!layout.groups().is_empty(), layout.slots.is_some());
        let has_topology = layout.links.is_some() || layout.cores.is_some();
        let is_simple = !(is_grouped || rounds || has_topology || self.family.len() > 1);
        self.traits = Traits {
            flip,
            keep,
            strategy: layout.strategy,
            is_grouped,
            keeps_groups_whole: layout.keeps_groups_whole,
            rounds,
            has_topology,
            has_upkeep: self.index.is_some() || layout.profiles.is_some(),
            is_simple,
            is_small_and_simple: is_simple && new <= 64,
        };
    }

    fn index_afresh(&mut self) {
        self.index = (self.len() > 64).then(|| {
            let mut index = Index::new(self.layout().strategy, self.len());
            (0..self.len()).for_each(|address| index.update(address, 0, self.available(address)));
            Box::new(index)
        });
        (0..self.len().div_ceil(64)).for_each(|block| self.index_idle(block));
    }
}

/// The sum of what the lanes of one pool have unheld, each address by its fullest lane.
#[inline(never)]
pub(super) fn unheld_in_all(lanes: &[Supply]) -> Total {
    let in_block = |block: usize| {
        let both = |(idle, open), lane: &Supply| {
            let it = lane.blocks[block];
            (idle & it.idle, open & (it.idle | it.partial))
        };
        let (idle, open): (u64, u64) = lanes.iter().fold((!0, !0), both);
        let least = |at: usize| lanes.iter().fold(STEPS, |least, it| least.min(it.unshared[at]));
        let partial: u64 = Bits { block, mask: open ^ idle }.addresses().map(least).sum();
        u128::from(partial + u64::from(idle.count_ones()) * STEPS)
    };
    Total::from_steps((0..lanes[0].len().div_ceil(64)).map(in_block).sum())
}

/// Reading.
impl Supply {
    pub(crate) fn name(&self) -> &Name {
        &self.name
    }

    pub(super) fn position(&self) -> usize {
        self.position.into()
    }

    pub(crate) fn is_pool(&self) -> bool {
        self.layout.is_some()
    }

    /// The layout, of a resource that is known to be a pool.
    #[inline(always)]
    pub(super) fn layout(&self) -> &Layout {
        self.layout.as_deref().expect("the resource is a pool")
    }

    pub(super) fn layout_if_pool(&self) -> Option<&Layout> {
        self.layout.as_deref()
    }

    /// The lanes that its name stands for: all of a pool's, and a further capacity's own.
    pub(super) fn lanes_named(&self) -> Range<usize> {
        let (position, is_pool) = (self.position(), self.family.start == u16::from(self.position));
        position..if is_pool { self.family.end.into() } else { position + 1 }
    }

    /// The number of addresses.
    pub(crate) fn len(&self) -> usize {
        self.unshared.len()
    }

    pub(crate) fn is_grouped(&self) -> bool {
        self.traits.is_grouped
    }

    /// Whether links or cores decide among its addresses.
    pub(crate) fn has_topology(&self) -> bool {
        self.traits.has_topology
    }

    pub(crate) fn capacity(&self) -> Total {
        self.capacity
    }

    pub(crate) fn held(&self) -> Total {
        self.held
    }

    /// Disabled addresses do not count.
    #[inline(always)]
    pub(crate) fn free(&self) -> Total {
        let unheld = self.capacity.saturating_sub(self.held);
        if self.disabled == 0 { unheld } else { unheld.saturating_sub(self.lost_to_disabling().0) }
    }

    /// Whether a quantity has so much free.
    pub(super) fn has(&self, size: Total) -> bool {
        self.held.steps().checked_add(size.steps()).is_some_and(|sum| sum <= self.capacity.steps())
    }

    /// The number of addresses that could be granted whole.
    #[inline(always)]
    pub(crate) fn whole(&self) -> u64 {
        (if self.disabled == 0 { self.idle } else { self.idle - self.lost_to_disabling().1 }).into()
    }

    /// What disabled addresses have unheld, and how many of them are idle.
    #[cold]
    fn lost_to_disabling(&self) -> (Total, u32) {
        let disabled = |(it, block): (&Block, _)| Bits { block, mask: it.disabled }.addresses();
        let unheld = self.blocks.iter().zip(0..).flat_map(disabled).map(|at| self.unheld(at));
        unheld.fold((Total::ZERO, 0), |(sum, idle), steps| {
            (sum + Total::of_share(steps), idle + u32::from(steps == STEPS))
        })
    }

    pub(super) fn is_enabled(&self, address: usize) -> bool {
        self.blocks[address / 64].disabled & bit(address) == 0
    }

    /// The steps that no grant holds, whether or not the address is enabled.
    #[inline(always)]
    pub(super) fn unheld(&self, address: usize) -> u64 {
        let Block { idle, partial, .. } = self.blocks[address / 64];
        // A mask, because the compiler would make a condition into a branch that cannot be foreseen.
        self.unshared[address] & ((idle | partial) >> (address % 64) & 1).wrapping_neg()
    }

    /// The steps that a new grant could have.
    #[inline(always)]
    pub(super) fn available(&self, address: usize) -> u64 {
        if self.is_enabled(address) { self.unheld(address) } else { 0 }
    }

    /// The steps available at each address.
    pub(crate) fn free_shares(&self) -> impl Iterator<Item = u64> {
        (0..self.len()).map(|address| self.available(address))
    }

    #[inline(always)]
    pub(super) fn enabled_of(&self, bits: Bits) -> Bits {
        bits.only(!self.blocks[bits.block].disabled)
    }

    /// Those of the addresses that are idle and enabled.
    #[inline(always)]
    pub(super) fn idle_of(&self, bits: Bits) -> Bits {
        self.enabled_of(bits).only(self.blocks[bits.block].idle)
    }

    /// Those of the addresses that are partly used and enabled.
    #[inline(always)]
    pub(super) fn partial_of(&self, bits: Bits) -> Bits {
        self.enabled_of(bits).only(self.blocks[bits.block].partial)
    }

    /// Those of the addresses that have something unheld.
    #[inline(always)]
    pub(super) fn open_of(&self, bits: Bits) -> Bits {
        bits.only(self.blocks[bits.block].idle | self.blocks[bits.block].partial)
    }

    /// Those of the addresses that have `steps` unheld, which is more than none.
    #[inline(always)]
    pub(super) fn with_room_for(&self, steps: u64, bits: Bits) -> Bits {
        // A pass over the whole block has a length that the processor can foresee.
        let free = self.unshared[bits.block * 64..].iter().take(64).rev();
        let roomy = free.fold(0, |mask, &free| mask << 1 | u64::from(free >= steps));
        self.open_of(bits).only(roomy)
    }

    /// The sum of the steps that are available at the addresses.
    #[inline(always)]
    pub(super) fn free_in(&self, bits: Bits) -> u64 {
        let mut sum = u64::from(self.idle_of(bits).count()) * STEPS;
        for address in self.partial_of(bits).addresses() {
            sum += self.unshared[address];
        }
        sum
    }

    /// The slices that partitions hold; none in another kind of pool.
    #[inline(always)]
    pub(super) fn slices_held(&self, address: usize) -> Slices {
        self.slices.get(address).copied().unwrap_or(0)
    }

    /// Where a partition would start on an address, if it fits there.
    pub(super) fn best_start(&self, profile: u8, address: usize) -> Option<u8> {
        self.layout().partitions().best_start(profile, self.slices[address])
    }

    /// What is unshared on the usual host of eight GPUs, if all are enabled. A fixed pass over those is
    /// quicker than a loop whose length the processor cannot foresee.
    #[inline(always)]
    fn as_eight(&self) -> Option<&[u64; 8]> {
        self.unshared.as_array().filter(|_| self.disabled == 0)
    }

    /// The most that a partly used, enabled address has free.
    #[inline(always)]
    pub(super) fn largest_partial(&self) -> u64 {
        if let Some(index) = &self.index {
            return index.largest(&self.unshared);
        }
        if let Some(free) = self.as_eight() {
            // An address with no share on it has a whole here, which wraps to the least.
            let largest = free.iter().fold(0, |most, free| free.wrapping_sub(STEPS).max(most));
            return if largest == 0 { 0 } else { largest.wrapping_add(STEPS) };
        }
        let (mut largest, free) = (0, &*self.unshared);
        for address in self.partial_of(Bits::FIRST_BLOCK).addresses() {
            largest = largest.max(free[address]);
        }
        largest
    }

    /// The largest share, in steps, that one address could serve.
    #[inline]
    pub(crate) fn largest_share(&self) -> u64 {
        match self.whole() {
            0 if self.traits.rounds => self.layout().round_down(self.largest_partial()),
            0 => self.largest_partial(),
            _ => STEPS,
        }
    }

    /// The most units that one address could serve.
    pub(crate) fn largest_units(&self) -> u64 {
        let Some(layout) = self.layout_if_pool() else { return 0 };
        let units = match layout.common_size() {
            Some(size) => Some(size.parts_in(self.largest_share())),
            None => (0..self.len()).map_while(|at| self.units_served(at, self.available(at))).max(),
        };
        units.unwrap_or(0).into()
    }

    /// The units that an address could serve, in a pool that serves units.
    #[inline]
    pub(crate) fn units_free_at(&self, address: usize) -> Option<u32> {
        self.units_served(address, self.available(address))
    }

    /// The largest share that an address could serve from `free` of its steps.
    pub(super) fn share_served(&self, address: usize, free: u64) -> u64 {
        match &self.layout().profiles {
            Some(_) if free == 0 => 0,
            Some(table) => table.open(self.slices[address]).map(|it| it.covers).max().unwrap_or(0),
            None => self.layout().round_down(free),
        }
    }

    /// The same in units, in a pool that serves units.
    pub(super) fn units_served(&self, address: usize, free: u64) -> Option<u32> {
        match &self.layout().profiles {
            Some(_) if free == 0 => Some(0),
            Some(table) => table.open(self.slices[address]).map(|it| it.units).max().or(Some(0)),
            None => self.layout().units_in(address, free),
        }
    }

    /// How many slots or slices each address is cut into, if the pool says.
    pub(crate) fn slots(&self) -> Option<u32> {
        Some(self.layout_if_pool()?.slots?.parts)
    }

    /// The units in a whole address, in a pool that serves units.
    pub(crate) fn size_at(&self, address: usize) -> Option<u32> {
        self.layout_if_pool()?.whole_units(address)
    }
}

/// The strategy. Idle addresses are all alike to it, so only the first of them can win.
impl Supply {
    /// The rank of a charge on an address that has `free`: [`NO_FIT`] or more if it is too large.
    pub(super) fn rank(&self, free: u64, charge: u64) -> u64 {
        (free.wrapping_sub(charge) ^ self.traits.flip) & self.traits.keep
    }

    /// Whether its index can choose. It cannot among groups, of which it knows nothing.
    pub(super) fn is_indexed(&self) -> bool {
        self.index.is_some() && !self.is_grouped()
    }

    /// The scope without leading blocks that are known to have no idle address. In a pool that is
    /// indexed, the scope must have an entry for every block.
    #[inline(always)]
    pub(super) fn skip_to_idle<'a>(&self, scope: &'a Scope) -> &'a Scope {
        let Some(index) = self.index.as_ref().filter(|_| self.is_indexed()) else { return scope };
        index.first_with_idle().and_then(|block| scope.get(block..)).unwrap_or_default()
    }

    /// The idle, enabled addresses of the first block that has any.
    #[inline(always)]
    pub(super) fn first_idle_block(&self) -> Bits {
        let block = self.index.as_ref().and_then(|index| index.first_with_idle());
        self.idle_of(Bits { block: block.unwrap_or(0), mask: !0 })
    }

    /// The best of these addresses for a share. This has no branch on what an address has free,
    /// which the processor could not foresee.
    #[inline(always)]
    pub(super) fn best_in_block(&self, steps: u64, bits: Bits) -> Option<Ranked> {
        let (idle, partial) = (self.idle_of(bits).mask, self.partial_of(bits).mask);
        let free = &self.unshared[bits.block * 64..];
        let key = |bit: usize| self.rank(free[bit], steps) << 6 | bit as u64;
        let mut least = u64::MAX;
        for bit in ones(partial | idle & idle.wrapping_neg()) {
            least = least.min(key(bit));
        }
        let address = bits.block * 64 + least as usize % 64;
        (least < NO_FIT << 6).then_some(Ranked { rank: least >> 6, address })
    }

    /// The same in a whole pool of one block.
    #[inline(always)]
    pub(super) fn best_in_small(&self, steps: u64) -> Option<usize> {
        match self.as_eight() {
            Some(free) if self.traits.strategy == Strategy::Pack => {
                tightest_of_eight(free, steps).or_else(|| self.idle_of(Bits::FIRST_BLOCK).pop())
            }
            _ => Some(self.best_in_block(steps, Bits::FIRST_BLOCK)?.address),
        }
    }

    /// The same in a whole pool that is indexed.
    #[inline(always)]
    pub(super) fn best_by_index(&self, steps: u64) -> Option<usize> {
        let ranked = |address| Ranked { rank: self.rank(self.unshared[address], steps), address };
        let Some(partial) = self.index.as_ref()?.best(steps, &self.unshared).map(ranked) else {
            return self.first_idle_block().pop();
        };
        if partial.rank < self.rank(STEPS, steps) {
            return Some(partial.address);
        }
        let idle = self.first_idle_block().pop().map(ranked);
        Some(idle.map_or(partial, |idle| partial.min(idle)).address)
    }

    /// Lists addresses of an indexed pool that have room for a share, among them the `wanted` best.
    pub(super) fn options_by_index(
        &self,
        steps: u64,
        wanted: usize,
        frontier: &mut Frontier,
        options: &mut Vec<Ranked>,
    ) {
        let (index, free) = (self.index.as_ref().expect("the pool is indexed"), &self.unshared);
        let mut add =
            |at: usize| options.push(Ranked { rank: self.rank(free[at], steps), address: at });
        index.visit_best(steps, wanted, free, frontier, &mut add);
        let blocks = self.skip_to_idle(self.layout().everything()).iter();
        blocks.flat_map(|&bits| self.idle_of(bits).addresses()).take(wanted).for_each(add);
    }
}

/// Pack's choice among those of eight addresses that are partly used.
#[inline(always)]
fn tightest_of_eight(free: &[u64; 8], steps: u64) -> Option<usize> {
    let key = |at: usize| (free[at] << 3).wrapping_add((at as u64).wrapping_sub(steps << 3));
    let pair = |at| key(at).min(key(at + 1));
    let least = pair(0).min(pair(2)).min(pair(4).min(pair(6)));
    // An address with no share on it is idle or is held whole, and this cannot tell which.
    (least < (STEPS - steps) << 3).then_some(least as usize % 8)
}

/// Taking and giving back. Only a restore or a resize takes from a disabled address.
impl Supply {
    /// Takes a part that is unheld. A quantity may pass its capacity, since a grant on one that was cut
    /// may shrink.
    #[inline(always)]
    pub(super) fn take(&mut self, part: Part) {
        match self.traits.has_upkeep {
            false => self.post::<true>(0, part.piece()),
            true => self.post_with_upkeep::<true>(part),
        }
    }

    #[inline(always)]
    pub(super) fn give_back(&mut self, part: Part) {
        match self.traits.has_upkeep {
            false => self.post::<false>(0, part.piece()),
            true => self.post_with_upkeep::<false>(part),
        }
    }

    /// Enters in the account a piece that is taken, or else one that is given back. `block` has its
    /// addresses.
    #[inline(always)]
    fn post<const IS_TAKEN: bool>(&mut self, block: usize, piece: Piece) {
        let (block, was_idle) = (&mut self.blocks[block], self.idle);
        let steps: u128 = match piece {
            Piece::Wholes { bits, count } => {
                assert!(!IS_TAKEN || bits.mask & !block.idle == 0, "an address is granted twice");
                block.idle ^= bits.mask;
                self.idle = if IS_TAKEN { was_idle - count } else { was_idle + count };
                (u64::from(count) * STEPS).into()
            }
            Piece::Share { address, steps, .. } if IS_TAKEN => {
                let (free, bit) = (&mut self.unshared[address], bit(address));
                debug_assert!((block.idle | block.partial) & bit != 0, "the address is full");
                self.idle -= u32::from(*free == STEPS);
                *free = free.strict_sub(steps);
                block.idle &= !bit;
                block.partial = (block.partial | bit) ^ select_unpredictable(*free == 0, bit, 0);
                steps.into()
            }
            Piece::Share { address, steps, .. } => {
                let (free, bit) = (&mut self.unshared[address], bit(address));
                *free += steps;
                assert!(*free <= STEPS, "more is given back than was held");
                let bit_if_idle = select_unpredictable(*free == STEPS, bit, 0);
                self.idle += u32::from(*free == STEPS);
                block.idle |= bit_if_idle;
                block.partial = (block.partial | bit) ^ bit_if_idle;
                steps.into()
            }
            Piece::Amount(size) => size.steps(),
        };
        let held = self.held.steps();
        self.held = Total::from_steps(if IS_TAKEN { held + steps } else { held - steps });
    }

    /// The same, and tells the index and the slices.
    #[inline(never)]
    fn post_with_upkeep<const IS_TAKEN: bool>(&mut self, part: Part) {
        let piece = part.piece();
        let Piece::Share { address, steps, basis } = piece else {
            self.post::<IS_TAKEN>(part.bits().block, piece);
            return self.index_idle(part.bits().block);
        };
        let before = self.unshared[address];
        let now = if IS_TAKEN { before - steps } else { before + steps };
        let is_enabled = self.is_enabled(address);
        self.post::<IS_TAKEN>(address / 64, piece);
        if self.idle_of(Bits { block: address / 64, mask: !bit(address) }).mask == 0 {
            self.index_idle(address / 64);
        }
        if let Some(index) = self.index.as_mut().filter(|_| is_enabled) {
            index.update(address, before, now);
        }
        if let Some(partition) = basis.partition() {
            self.slices[address] ^= self.layout().partitions().slices_of(partition);
        }
    }

    /// Tells the index, if there is one, whether a block has an idle address that is enabled.
    #[inline(always)]
    fn index_idle(&mut self, block: usize) {
        let has_idle = self.idle_of(Bits { block, mask: !0 }).mask != 0;
        self.index.iter_mut().for_each(|index| index.set_has_idle(block, has_idle));
    }

    /// Takes more of a quantity than one part could hold.
    pub(super) fn take_amount(&mut self, size: Total) {
        self.held += size;
    }

    /// Takes all but some steps of an address, for nobody.
    pub(super) fn leave_at_most(&mut self, address: usize, steps: u64) {
        let excess = self.unheld(address).saturating_sub(steps);
        if excess > 0 {
            self.take(Part::share(self.position(), address, excess, Basis::SHARE));
        }
    }

    /// Takes, for nobody, whatever is not free in another account of the same resource.
    pub(super) fn keep_common(&mut self, other: &Self) {
        if !self.is_pool() {
            self.held = self.held.max(other.held);
        }
        for block in 0..self.len().div_ceil(64) {
            let (ours, theirs) = (self.blocks[block], other.blocks[block]);
            let wholes = Bits { block, mask: ours.idle & !(theirs.idle | theirs.partial) };
            self.take(Part::wholes(self.position(), wholes, wholes.count()));
            let shared =
                Bits { block, mask: ours.idle & theirs.partial | ours.partial & !theirs.idle };
            shared.addresses().for_each(|at| self.leave_at_most(at, other.unheld(at)));
        }
        self.slices.iter_mut().zip(&other.slices).for_each(|(ours, theirs)| *ours |= theirs);
    }

    pub(super) fn set_enabled(&mut self, address: usize, enabled: bool) {
        let (before, was_enabled) = (self.available(address), self.is_enabled(address));
        self.blocks[address / 64].disabled ^= if enabled == was_enabled { 0 } else { bit(address) };
        self.disabled = self.disabled + u32::from(was_enabled) - u32::from(enabled);
        let after = self.available(address);
        self.index.iter_mut().for_each(|index| index.update(address, before, after));
        self.index_idle(address / 64);
    }

    /// Panics unless the account is what these parts, all that grants hold of it, make it.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, parts: &[Part]) {
        assert_eq!(self.held, parts.iter().map(|part| part.size()).sum());
        let mut unheld = vec![STEPS; self.len()];
        let (mut unshared, mut slices) = (unheld.clone(), vec![0; self.slices.len()]);
        for (part, (at, steps)) in parts.iter().flat_map(|it| it.shares().map(move |on| (it, on))) {
            unheld[at] = unheld[at].checked_sub(steps).expect("oversubscribed");
            let Piece::Share { basis, .. } = part.piece() else { continue };
            unshared[at] -= steps;
            let layout = self.layout();
            assert_eq!(basis.partition().is_some(), layout.profiles.is_some());
            let due = basis.units().map_or(steps, |units| layout.charge_for(units, at));
            assert!(due == steps || due < steps && steps == STEPS, "units are charged as such");
            if let Some(partition) = basis.partition() {
                let row = layout.partitions().row(partition.profile);
                assert!(row.open_starts(slices[at]).any(|start| start == partition.start));
                assert_eq!(row.steps, steps);
                slices[at] |= layout.partitions().slices_of(partition);
            }
        }
        let mut blocks = Blocks::default();
        blocks.grow_to(self.len());
        for (at, &steps) in unheld.iter().enumerate() {
            let (block, bit_if) = (&mut blocks[at / 64], |is_set| u64::from(is_set) << (at % 64));
            block.idle |= bit_if(steps == STEPS);
            block.partial |= bit_if((1..STEPS).contains(&steps));
            block.disabled |= bit_if(!self.is_enabled(at));
        }
        assert_eq!((&self.unshared, &self.blocks, &self.slices), (&unshared, &blocks, &slices));
        let count = |of: fn(&Block) -> u64| blocks.iter().map(|it| of(it).count_ones()).sum();
        assert_eq!((self.idle, self.disabled), (count(|it| it.idle), count(|it| it.disabled)));
        let mut fresh = self.clone();
        fresh.index_afresh();
        assert_eq!(self.index.is_some(), fresh.index.is_some());
        self.index.iter().zip(fresh.index).for_each(|(index, fresh)| index.audit(*fresh));
    }

    fn state(&self) -> impl Eq + Hash {
        let addresses = (&self.blocks, &self.unshared, &self.slices, &self.layout);
        (&self.name, self.capacity, self.held, self.family.len(), addresses)
    }
}

impl PartialEq for Supply {
    fn eq(&self, other: &Self) -> bool {
        self.state() == other.state()
    }
}

impl Eq for Supply {}

impl Hash for Supply {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.state().hash(state);
    }
}
