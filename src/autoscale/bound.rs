//! A number of nodes that no packing can beat.

use std::cmp::Reverse;

use super::problem::{Problem, TaskBatch, free_steps};
use crate::allocator::Stock;
use crate::amount::STEPS;
use crate::name::Name;
use crate::request::Request;

/// The most items, and sizes of one resource, that a bound is worked out for.
const THRESHOLDS: usize = 32;

/// Something of which the tasks need a number, and each node has a number to give.
enum Measure<'a> {
    /// Steps of a resource.
    Volume(&'a Name),
    /// Places for tasks that take at least so many steps of a resource.
    Places(&'a Name, u128),
    Copies(&'a Request),
}

impl Measure<'_> {
    fn given_by(&self, stock: &Stock) -> u128 {
        match *self {
            Self::Volume(name) => free_steps(stock, name),
            Self::Places(name, size) => places(stock, name, size),
            Self::Copies(request) => stock.upper_bound(request).into(),
        }
    }
}

/// The fewest nodes, besides the busy ones, that could hold the items that `counts`.
pub(super) fn lower_bound(problem: &Problem<'_>, counts: impl Fn(&TaskBatch<'_>) -> bool) -> u64 {
    let items: Vec<_> =
        problem.items.iter().filter(|item| item.count > 0 && counts(item)).collect();
    let mut needs = needs_of(&items, &problem.resources);
    // Node by node, so that each is fetched from memory once.
    for node in &problem.busy {
        for (measure, left) in &mut needs {
            *left = left.saturating_sub(measure.given_by(node.stock()));
        }
    }
    let idle = problem.odd.iter().map(|node| node.stock()).chain([&problem.template.stock]);
    let nodes_for = |(measure, left): (Measure<'_>, u128)| {
        let most = idle.clone().map(|stock| measure.given_by(stock)).fold(1, u128::max);
        left.div_ceil(most).try_into().unwrap_or(u64::MAX)
    };
    let needs_a_node = !items.is_empty() && problem.busy.is_empty();
    needs.into_iter().map(nodes_for).fold(needs_a_node.into(), u64::max)
}

/// Each measure, with how much of it the items need.
fn needs_of<'a>(items: &[&TaskBatch<'a>], resources: &[&'a Name]) -> Vec<(Measure<'a>, u128)> {
    let copies = |item: &&TaskBatch<'a>| (Measure::Copies(item.request), item.count.into());
    let mut needs: Vec<_> = items.iter().take(THRESHOLDS).map(copies).collect();
    for (at, &name) in resources.iter().enumerate() {
        let volume = items.iter().map(|item| item.sizes[at].saturating_mul(item.count.into()));
        needs.push((Measure::Volume(name), volume.fold(0, u128::saturating_add)));

        // `2x0.3` is as large as 0.6, but needs no address with that much.
        let tasks =
            |item: &TaskBatch<'_>| if item.amounts[at].part_count() > 1 { 0 } else { item.count };
        let mut sizes: Vec<_> = items.iter().map(|item| (item.sizes[at], tasks(item))).collect();
        sizes.retain(|&(size, _)| size > 0);
        sizes.sort_unstable_by_key(|&(size, _)| Reverse(size));
        let (by_size, mut large) = (sizes.chunk_by(|a, b| a.0 == b.0), 0);
        let step = by_size.clone().count() / THRESHOLDS + 1;
        for (position, alike) in by_size.enumerate() {
            large += alike.iter().map(|&(_, tasks)| u128::from(tasks)).sum::<u128>();
            if position % step == 0 {
                needs.push((Measure::Places(name, alike[0].0), large));
            }
        }
    }
    needs
}

/// The most tasks of at least `size` steps that a stock could take.
fn places(stock: &Stock, name: &Name, size: u128) -> u128 {
    stock.get(name).map_or(0, |resource| match resource.is_pool() && size <= STEPS.into() {
        true => resource.free_shares().map(|free| u128::from(free) / size).sum(),
        false => resource.free().steps() / size,
    })
}
