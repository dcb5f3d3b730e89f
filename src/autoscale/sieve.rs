//! Finds the next shape that might fit a node, without trying those that plainly cannot.

use smallvec::SmallVec;

use super::problem::{Problem, TaskBatch};
use crate::allocator::Stock;
use crate::amount::{Amount, STEPS, Total};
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
    measures: Vec<(&'a Name, Extent)>,
    leaves: usize,
    /// A row of measures for each branch, with the root's at 1.
    least: Vec<u128>,
    is_present: Vec<bool>,
}

impl<'a> Sieve<'a> {
    pub(super) fn new(problem: &Problem<'a>) -> Self {
        let mut columns = Vec::new();
        for (at, &name) in problem.resources.iter().enumerate() {
            for measure in [Extent::Total, Extent::Share, Extent::Units] {
                let needs = problem.items.iter().map(|item| measure.needed(item, at, name));
                if needs.clone().any(|need| need > 0) {
                    columns.push(((name, measure), needs.collect::<Vec<_>>()));
                }
            }
        }
        let (leaves, width) = (problem.items.len().next_power_of_two(), columns.len());
        let mut sieve = Self {
            measures: columns.iter().map(|(measure, _)| *measure).collect(),
            leaves,
            least: vec![u128::MAX; 2 * leaves * width],
            is_present: vec![false; 2 * leaves],
        };
        for item in 0..problem.items.len() {
            sieve.is_present[leaves + item] = true;
            for (column, (_, needs)) in columns.iter().enumerate() {
                sieve.least[(leaves + item) * width + column] = needs[item];
            }
        }
        (1..leaves).rev().for_each(|branch| sieve.merge(branch));
        sieve
    }

    pub(super) fn remove(&mut self, item: usize) {
        let (mut branch, width) = (self.leaves + item, self.measures.len());
        self.is_present[branch] = false;
        self.least[branch * width..][..width].fill(u128::MAX);
        while branch > 1 {
            branch /= 2;
            self.merge(branch);
        }
    }

    /// The first item at or after `from` that the stock might have room for.
    pub(super) fn next(&self, from: usize, stock: &Stock) -> Option<usize> {
        let room = self.measures.iter().map(|(name, measure)| measure.offered(stock, name));
        self.search(1, self.leaves, self.leaves + from, &room.collect::<SmallVec<[_; 8]>>())
    }

    fn search(&self, branch: usize, span: usize, from: usize, room: &[u128]) -> Option<usize> {
        let least = &self.least[branch * room.len()..][..room.len()];
        let is_hopeless = (branch + 1) * span <= from
            || !self.is_present[branch]
            || least.iter().zip(room).any(|(need, room)| need > room);
        match span {
            _ if is_hopeless => None,
            1 => Some(branch - self.leaves),
            _ => (0..2).find_map(|side| self.search(2 * branch + side, span / 2, from, room)),
        }
    }

    fn merge(&mut self, branch: usize) {
        let (left, right, width) = (2 * branch, 2 * branch + 1, self.measures.len());
        self.is_present[branch] = self.is_present[left] || self.is_present[right];
        for column in 0..width {
            self.least[branch * width + column] =
                self.least[left * width + column].min(self.least[right * width + column]);
        }
    }
}

impl Extent {
    fn needed(self, item: &TaskBatch<'_>, resource: usize, name: &Name) -> u128 {
        let ask = item.request.asks().iter().find(|ask| ask.name == *name);
        let amount = ask.map_or(Amount::ZERO, |ask| ask.amount);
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
