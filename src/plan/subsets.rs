//! The subsets of a list, from the cheapest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Every subset but the empty one, as falling positions, by cost and then by size. `costs` must rise.
///
/// Each subset has two successors, neither of them cheaper: one adds the item after its last, and
/// the other has that item in place of its last. So the heap grows by one for each subset read.
pub(super) fn by_cost(costs: &[u64]) -> impl Iterator<Item = (u128, Vec<usize>)> {
    // Each subset that has been read: the subset without its last item, and that item.
    let mut read = Vec::<(Option<usize>, usize)>::new();
    let mut next = BinaryHeap::new();
    next.extend(costs.first().map(|&cost| Reverse((u128::from(cost), 1, None, 0))));
    std::iter::from_fn(move || {
        let Reverse((cost, size, rest, last)) = next.pop()?;
        let this = read.len();
        read.push((rest, last));
        if let Some(&following) = costs.get(last + 1) {
            let with_both = cost + u128::from(following);
            next.push(Reverse((with_both, size + 1, Some(this), last + 1)));
            next.push(Reverse((with_both - u128::from(costs[last]), size, rest, last + 1)));
        }
        let items = std::iter::successors(Some(this), |&subset| read[subset].0);
        Some((cost, items.map(|subset| read[subset].1).collect()))
    })
}
