//! A number of nodes that no packing can beat.

use super::problem::{Problem, TaskBatch, free_steps};
use crate::allocator::Stock;
use crate::amount::STEPS;
use crate::name::Name;

/// The most items, and sizes of one resource, that a bound is worked out for.
const THRESHOLDS: usize = 32;

/// The fewest nodes, besides the busy ones, that could hold the items that `counts`.
pub(super) fn lower_bound(problem: &Problem<'_>, counts: impl Fn(&TaskBatch<'_>) -> bool) -> u64 {
    let items: Vec<_> =
        problem.items.iter().filter(|item| item.count > 0 && counts(item)).collect();
    let mut bound = u64::from(!items.is_empty() && problem.busy.is_empty());
    for (at, &name) in problem.resources.iter().enumerate() {
        let volume = items.iter().map(|item| item.sizes[at].saturating_mul(item.count.into()));
        let volume = volume.fold(0, u128::saturating_add);
        bound = bound.max(nodes_for(problem, volume, |stock| free_steps(stock, name)));

        let mut sizes: Vec<_> =
            items.iter().map(|item| item.sizes[at]).filter(|&it| it > 0).collect();
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        sizes.dedup();
        for &size in sizes.iter().step_by(sizes.len() / THRESHOLDS + 1) {
            // `2x0.3` is as large as 0.6, but needs no address with that much.
            let large = items.iter().filter(|item| item.sizes[at] >= size && !item.is_split(name));
            let tasks = large.map(|item| u128::from(item.count)).sum();
            bound = bound.max(nodes_for(problem, tasks, |stock| places(stock, name, size)));
        }
    }
    for item in items.iter().take(THRESHOLDS) {
        let copies = |stock: &Stock| stock.upper_bound(item.request).into();
        bound = bound.max(nodes_for(problem, item.count.into(), copies));
    }
    bound
}

/// The nodes that it takes to supply `demand` once the busy ones have supplied what they can.
fn nodes_for(problem: &Problem<'_>, demand: u128, supply: impl Fn(&Stock) -> u128) -> u64 {
    let spare = problem.busy.iter().map(|node| supply(node.stock())).fold(0, u128::saturating_add);
    let idle = problem.odd.iter().map(|node| node.stock()).chain([&problem.template.stock]);
    let most = idle.map(&supply).max().unwrap_or(0).max(1);
    demand.saturating_sub(spare).div_ceil(most).try_into().unwrap_or(u64::MAX)
}

/// The most tasks of at least `size` steps that a stock could take.
fn places(stock: &Stock, name: &Name, size: u128) -> u128 {
    stock.get(name).map_or(0, |resource| match resource.is_pool() && size <= STEPS.into() {
        true => resource.free_shares().map(|free| u128::from(free) / size).sum(),
        false => resource.free().steps() / size,
    })
}
