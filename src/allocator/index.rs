//! Finding an address in a pool that is too wide to scan.
//!
//! Pack wants the tightest partly used address, so it keeps them in [`SizeClasses`]. Spread and
//! first fit want the first with at least so much free, so they keep a [`MaxTree`].

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::bits::{Bits, bit};
use super::error::MAX_ADDRESSES;
use super::pool::Strategy;
use crate::amount::STEPS;

/// Which blocks have idle addresses, and which enabled addresses are partly used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Index {
    /// A bit for each block that has an idle address that is enabled.
    has_idle: [u64; MAX_ADDRESSES / 64 / 64],
    partial: Partial,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Partial {
    Tightest(SizeClasses),
    Roomiest(MaxTree),
    First(MaxTree),
}

impl Index {
    /// An empty index, with room up to the next power of two.
    pub(super) fn new(strategy: Strategy, addresses: usize) -> Self {
        let partial = match strategy {
            Strategy::Pack => Partial::Tightest(SizeClasses::new(addresses)),
            Strategy::Spread => Partial::Roomiest(MaxTree::new(addresses)),
            Strategy::FirstFit => Partial::First(MaxTree::new(addresses)),
        };
        Self { has_idle: [0; _], partial }
    }

    #[inline(always)]
    pub(super) fn set_has_idle(&mut self, block: usize, has_idle: bool) {
        let word = &mut self.has_idle[block / 64];
        *word = *word & !bit(block) | u64::from(has_idle) << (block % 64);
    }

    /// Follows a change in the steps that are available at an address.
    #[inline(always)]
    pub(super) fn update(&mut self, address: usize, old: u64, new: u64) {
        match &mut self.partial {
            Partial::Tightest(classes) => classes.update(address, old, new),
            Partial::Roomiest(tree) | Partial::First(tree) => {
                tree.set(address, if new == STEPS { 0 } else { new });
            }
        }
    }

    /// The first block that has an idle address.
    #[inline(always)]
    pub(super) fn first_with_idle(&self) -> Option<usize> {
        let word = self.has_idle.iter().position(|&blocks| blocks != 0)?;
        Some(word * 64 + self.has_idle[word].trailing_zeros() as usize)
    }

    /// The partly used address that the strategy likes best for a share. `free` is by address.
    #[inline(always)]
    pub(super) fn best(&self, steps: u64, free: &[u64]) -> Option<usize> {
        match &self.partial {
            Partial::Tightest(classes) => classes.tightest(steps, free),
            Partial::Roomiest(tree) => tree.first_with(tree.largest().max(steps)),
            Partial::First(tree) => tree.first_with(steps),
        }
    }

    /// Visits partly used addresses with room for a share, among them the `wanted` best.
    pub(super) fn visit_best(
        &self,
        steps: u64,
        wanted: usize,
        free: &[u64],
        frontier: &mut Frontier,
        visit: impl FnMut(usize),
    ) {
        match &self.partial {
            Partial::Tightest(classes) => classes.visit_tightest(steps, wanted, free, visit),
            Partial::Roomiest(tree) | Partial::First(tree) => {
                let by_room = matches!(self.partial, Partial::Roomiest(_));
                tree.best_first(steps, by_room, frontier).take(wanted).for_each(visit);
            }
        }
    }

    /// The most that a partly used address has free.
    pub(super) fn largest(&self, free: &[u64]) -> u64 {
        match &self.partial {
            Partial::Tightest(classes) => classes.largest(free),
            Partial::Roomiest(tree) | Partial::First(tree) => tree.largest(),
        }
    }

    /// Panics unless it agrees with one that was made afresh.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, mut fresh: Self) {
        if let (Partial::Tightest(ours), Partial::Tightest(fresh)) =
            (&self.partial, &mut fresh.partial)
        {
            // A class that is empty, or has been mixed, says nothing of its members.
            let pairs = ours.classes.iter().zip(&mut fresh.classes);
            let silent = pairs.filter(|(ours, _)| ours.runs == 0 || ours.common == 0);
            silent.for_each(|(ours, fresh)| fresh.common = ours.common);
        }
        assert_eq!(*self, fresh);
    }
}

/// Every count of free steps is below two to this power.
const STEP_BITS: u32 = STEPS.ilog2() + 1;
/// At most 512 classes, of which steps reach 328: enough to part hundredths mixed with thirds.
const CLASS_BITS: u32 = 9;

/// Partly used addresses, sorted into classes by how much they have free.
///
/// Workloads use few sizes, so a class's members nearly always have the same amount free, and its
/// first member is then the answer. A mixed class is scanned.
#[derive(Debug, Clone, PartialEq, Eq)]
struct SizeClasses {
    classes: Box<[SizeClass]>,
    /// A bitmap of addresses for each class, `stride` words long.
    members: Box<[u64]>,
    /// A bit for each class that has members.
    occupied: [u64; 8],
    /// A bit for each word of `occupied` that is not zero.
    occupied_words: u64,
    stride: usize,
    class_shift: u32,
    /// A run is two to this power words; it is one word up to 4,096 addresses.
    run_shift: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct SizeClass {
    /// What every member has free, or zero if they have differed since the class was last empty.
    common: u64,
    /// A bit for each run of its bitmap that has members.
    runs: u64,
}

impl SizeClasses {
    fn new(addresses: usize) -> Self {
        let address_bits = addresses.next_power_of_two().ilog2();
        let class_shift = STEP_BITS - (address_bits - 1).min(CLASS_BITS);
        let (classes, stride) = ((STEPS >> class_shift) as usize + 1, 1 << (address_bits - 6));
        Self {
            classes: vec![SizeClass::default(); classes].into(),
            members: vec![0; classes * stride].into(),
            occupied: [0; 8],
            occupied_words: 0,
            stride,
            class_shift,
            run_shift: address_bits.saturating_sub(12),
        }
    }

    /// Moves an address. It is listed only while it has some free, and less than a whole.
    #[inline(always)]
    fn update(&mut self, address: usize, old: u64, new: u64) {
        if (1..STEPS).contains(&old) {
            self.remove(address, (old >> self.class_shift) as usize);
        }
        if (1..STEPS).contains(&new) {
            self.insert(address, new);
        }
    }

    #[inline(always)]
    fn insert(&mut self, address: usize, free: u64) {
        let (number, word) = ((free >> self.class_shift) as usize, address / 64);
        let class = &mut self.classes[number];
        class.common = if (class.runs == 0) | (class.common == free) { free } else { 0 };
        class.runs |= bit(word >> self.run_shift);
        self.members[number * self.stride + word] |= bit(address);
        self.occupied[number / 64 % 8] |= bit(number);
        self.occupied_words |= bit(number / 64);
    }

    #[inline(always)]
    fn remove(&mut self, address: usize, number: usize) {
        let (word, run) = (address / 64, (address / 64) >> self.run_shift);
        let members = &mut self.members[number * self.stride + word];
        *members ^= bit(address);
        if *members != 0 || self.run_shift > 0 && self.first_in_run(number, run).is_some() {
            return;
        }
        let class = &mut self.classes[number];
        class.runs ^= bit(run);
        if class.runs == 0 {
            let occupied = &mut self.occupied[number / 64 % 8];
            *occupied ^= bit(number);
            self.occupied_words ^= if *occupied == 0 { bit(number / 64) } else { 0 };
        }
    }

    /// The first of the addresses with the least free that is at least `charge`.
    #[inline(always)]
    fn tightest(&self, charge: u64, free: &[u64]) -> Option<usize> {
        let mut number = (charge >> self.class_shift) as usize;
        loop {
            number = self.occupied_from(number)?;
            let SizeClass { common, runs } = self.classes[number];
            if common >= charge {
                return self.first_in_run(number, runs.trailing_zeros() as usize);
            }
            if common == 0
                && let Some(at) = self.tightest_in(number, charge, free)
            {
                return Some(at);
            }
            number += 1;
        }
    }

    #[inline(always)]
    fn occupied_from(&self, number: usize) -> Option<usize> {
        let here = self.occupied[number / 64 % 8] >> (number % 64);
        if here != 0 {
            return Some(number + here.trailing_zeros() as usize);
        }
        let later = self.occupied_words & !1 << (number / 64);
        let word = (later != 0).then(|| later.trailing_zeros() as usize)?;
        Some(word * 64 + self.occupied[word % 8].trailing_zeros() as usize)
    }

    #[inline(always)]
    fn first_in_run(&self, number: usize, run: usize) -> Option<usize> {
        self.run(number, run).find_map(|bits| bits.addresses().next())
    }

    #[inline(always)]
    fn run(&self, number: usize, run: usize) -> impl Iterator<Item = Bits> {
        let words = run << self.run_shift..(run + 1) << self.run_shift;
        words.map(move |word| Bits { block: word, mask: self.members[number * self.stride + word] })
    }

    #[inline(never)]
    fn tightest_in(&self, number: usize, charge: u64, free: &[u64]) -> Option<usize> {
        self.members_of(number).filter(|&at| free[at] >= charge).min_by_key(|&at| free[at])
    }

    /// Visits addresses with at least `charge` free, among them the `wanted` tightest.
    fn visit_tightest(
        &self,
        charge: u64,
        mut wanted: usize,
        free: &[u64],
        mut visit: impl FnMut(usize),
    ) {
        let mut number = (charge >> self.class_shift) as usize;
        while wanted > 0
            && let Some(next) = self.occupied_from(number)
        {
            let enough = match self.classes[next].common {
                0 => usize::MAX,
                common if common < charge => 0,
                _ => wanted,
            };
            for at in self.members_of(next).take(enough).filter(|&at| free[at] >= charge) {
                visit(at);
                wanted = wanted.saturating_sub(1);
            }
            number = next + 1;
        }
    }

    /// The most that any listed address has free.
    fn largest(&self, free: &[u64]) -> u64 {
        let Some(word) = self.occupied_words.checked_ilog2() else { return 0 };
        let number = (word * 64 + self.occupied[word as usize].ilog2()) as usize;
        match self.classes[number].common {
            0 => self.members_of(number).map(|at| free[at]).max().unwrap_or(0),
            common => common,
        }
    }

    fn members_of(&self, number: usize) -> impl Iterator<Item = usize> {
        let runs = Bits { block: 0, mask: self.classes[number].runs }.addresses();
        runs.flat_map(move |run| self.run(number, run)).flat_map(Bits::addresses)
    }
}

/// The branches that a walk has yet to open: each one's priority, first leaf and node.
pub(super) type Frontier = BinaryHeap<(u64, Reverse<usize>, usize)>;

/// A binary heap layout in which each inner node is the larger of its two children.
#[derive(Debug, Clone, PartialEq, Eq)]
struct MaxTree {
    nodes: Box<[u64]>,
}

impl MaxTree {
    fn new(addresses: usize) -> Self {
        Self { nodes: vec![0; 2 * addresses.next_power_of_two()].into() }
    }

    fn leaves(&self) -> usize {
        self.nodes.len() / 2
    }

    fn set(&mut self, address: usize, mut free: u64) {
        let mut node = self.leaves() + address;
        self.nodes[node] = free;
        while node > 1 {
            free = free.max(self.nodes[node ^ 1]);
            node /= 2;
            self.nodes[node] = free;
        }
    }

    fn largest(&self) -> u64 {
        self.nodes[1]
    }

    fn first_with(&self, steps: u64) -> Option<usize> {
        if self.largest() < steps {
            return None;
        }
        let mut node = 1;
        while node < self.leaves() {
            node = 2 * node + usize::from(self.nodes[2 * node] < steps);
        }
        Some(node - self.leaves())
    }

    /// The addresses with at least `steps` free, in order, or `by_room` the roomiest first.
    fn best_first(
        &self,
        steps: u64,
        by_room: bool,
        frontier: &mut Frontier,
    ) -> impl Iterator<Item = usize> {
        let entry = move |node: usize| {
            let first_leaf = node << (self.leaves().ilog2() - node.ilog2());
            let free = self.nodes[node];
            (free >= steps).then_some((if by_room { free } else { 0 }, Reverse(first_leaf), node))
        };
        frontier.clear();
        frontier.extend(entry(1));
        std::iter::from_fn(move || {
            loop {
                let (.., node) = frontier.pop()?;
                if node >= self.leaves() {
                    return Some(node - self.leaves());
                }
                frontier.extend([2 * node, 2 * node + 1].into_iter().filter_map(&entry));
            }
        })
    }
}
