//! Finds the next shape that might fit a node, without trying those that plainly cannot.

use smallvec::SmallVec;

use super::problem::{Problem, TaskBatch};
use crate::allocator::Stock;
use crate::amount::{STEPS, Total};
use crate::name::Name;

/// A figure that must be no larger for a task than for the node it goes to.
#[derive(Clone, Copy)]
enum Extent {
    Total,
    /// On one address.
    Share,
    Units,
}

/// A binary tree over the items that keeps, for each measure, the least below each branch.
#[derive(Clone)]
pub(super) struct Sieve<'a> {
    measures: Vec<(&'a Name, usize, Extent)>,
    leaves: usize,
    /// A row for each branch, with the root's at 1. It has a [`rough`] figure for each measure and
    /// then a zero, or is all [`ABSENT`] if no item is below.
    least: Vec<u64>,
}

const ABSENT: u64 = u64::MAX;

/// Half as wide as the figure, and never less for a greater one.
fn rough(figure: u128) -> u64 {
    (figure as f64).to_bits()
}

impl<'a> Sieve<'a> {
    /// Holds the items that have tasks `left`.
    pub(super) fn new(problem: &Problem<'a>, left: &[u64]) -> Self {
        let items = || problem.items.iter().enumerate().filter(|&(at, _)| left[at] > 0);
        let extents =
            |(at, &name)| [Extent::Total, Extent::Share, Extent::Units].map(|it| (name, at, it));
        let mut measures: Vec<_> = problem.resources.iter().enumerate().flat_map(extents).collect();
        measures.retain(|&(_, at, extent)| items().any(|(_, item)| extent.needed(item, at) > 0));

        let leaves = items().next_back().map_or(1, |(at, _)| (at + 1).next_power_of_two());
        let width = measures.len() + 1;
        let mut least = vec![ABSENT; 2 * leaves * width];
        for (at, item) in items() {
            let needs = measures.iter().map(|&(_, at, extent)| rough(extent.needed(item, at)));
            let row = least[(leaves + at) * width..].iter_mut();
            row.zip(needs.chain([0])).for_each(|(least, need)| *least = need);
        }
        let mut sieve = Self { measures, leaves, least };
        (1..leaves).rev().for_each(|branch| _ = sieve.merge(branch));
        sieve
    }

    pub(super) fn remove(&mut self, item: usize) {
        let (mut branch, width) = (self.leaves + item, self.measures.len() + 1);
        self.least[branch * width..][..width].fill(ABSENT);
        while branch > 1 && self.merge(branch / 2) {
            branch /= 2;
        }
    }

    /// The first item at or after `from` that the stock might have room for.
    pub(super) fn next(&self, from: usize, stock: &Stock) -> Option<usize> {
        let room = self.measures.iter().map(|(name, _, extent)| rough(extent.offered(stock, name)));
        let room: SmallVec<[_; 8]> = room.chain([0]).collect();
        self.search(1, self.leaves, self.leaves + from, &room)
    }

    fn search(&self, branch: usize, span: usize, from: usize, room: &[u64]) -> Option<usize> {
        let least = &self.least[branch * room.len()..][..room.len()];
        let is_hopeless =
            (branch + 1) * span <= from || least.iter().zip(room).any(|(need, room)| need > room);
        match span {
            _ if is_hopeless => None,
            1 => Some(branch - self.leaves),
            _ => (0..2).find_map(|side| self.search(2 * branch + side, span / 2, from, room)),
        }
    }

    /// Brings a branch up to date with the two below it, and says whether that changed it.
    fn merge(&mut self, branch: usize) -> bool {
        let width = self.measures.len() + 1;
        (0..width).fold(false, |changed, column| {
            let [left, right] = [0, 1].map(|side| self.least[(2 * branch + side) * width + column]);
            let old = std::mem::replace(&mut self.least[branch * width + column], left.min(right));
            changed | (old != left.min(right))
        })
    }
}

impl Extent {
    fn needed(self, item: &TaskBatch<'_>, resource: usize) -> u128 {
        let amount = item.amounts[resource];
        match self {
            Self::Total => item.sizes[resource],
            Self::Share if amount.whole_count() > 0 => STEPS.into(),
            Self::Share => amount.part_share().map_or(0, Total::steps),
            Self::Units => amount.part_units().unwrap_or(0).into(),
        }
    }

    fn offered(self, stock: &Stock, name: &Name) -> u128 {
        stock.get(name).map_or(0, |resource| match self {
            Self::Share if resource.is_pool() => resource.largest_share().into(),
            Self::Share => STEPS.into(),
            Self::Total => resource.free().steps(),
            Self::Units => resource.largest_units().into(),
        })
    }
}
