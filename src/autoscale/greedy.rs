//! Packing any number of tasks: fill one node, then repeat that filling while the counts last.

use super::problem::{NodesUsed, Problem, TaskBatch};
use super::sieve::Sieve;
use crate::allocator::Stock;
use crate::cluster::NodeView;
use crate::request::Request;

/// The fillings that are tried in search of a fuller node: for one node, and for all.
const TRIALS_PER_NODE: usize = 256;
const TRIALS: usize = 1 << 17;

/// How many tasks of which items go on one node.
type Filling = Vec<(usize, u64)>;

#[derive(Clone)]
struct Packer<'a> {
    problem: &'a Problem<'a>,
    left: Vec<u64>,
    sieve: Sieve<'a>,
    plan: NodesUsed,
}

/// Packs all that it can, stopping at a plan that meets `bound`. Also gives, for each item, how many
/// tasks found no place.
pub(super) fn pack(problem: &Problem<'_>, bound: u64) -> (NodesUsed, Vec<u64>) {
    let mut packer = Packer::new(problem, true);
    let unplaced = packer.use_present_nodes();
    let with_odd_nodes = (!problem.odd.is_empty()).then(|| packer.clone().use_odd_nodes());
    let starts = Vec::from_iter([packer].into_iter().chain(with_odd_nodes));
    let best_with = |trials| {
        let plans = starts.iter().map(|start| start.clone().use_new_nodes(trials));
        plans.min_by_key(NodesUsed::cost).expect("there is a start")
    };
    let (mut plan, trials) = (best_with(0), TRIALS / problem.items.len().max(1));
    if plan.nodes() > bound && trials >= 16 {
        plan = std::cmp::min_by_key(plan, best_with(trials.min(TRIALS_PER_NODE)), NodesUsed::cost);
    }
    (plan, unplaced)
}

impl<'a> Packer<'a> {
    /// For the tasks that a new node can hold, or for the others.
    fn new(problem: &'a Problem<'a>, fits_template: bool) -> Self {
        let count =
            |it: &TaskBatch<'_>| if it.fits_template == fits_template { it.count } else { 0 };
        let left: Vec<_> = problem.items.iter().map(count).collect();
        Self { problem, sieve: Sieve::new(problem, &left), left, plan: NodesUsed::default() }
    }

    /// Fills the busy nodes, and any odd ones that are needed for tasks that no new node can hold.
    /// Those tasks have first pick; what is left of them is given up and returned.
    fn use_present_nodes(&mut self) -> Vec<u64> {
        let (problem, mut misfits) = (self.problem, Self::new(self.problem, false));
        for &node in &problem.busy {
            if misfits.has_task_for(node) || self.has_task_for(node) {
                let mut stock = node.stock().clone();
                misfits.fill_present(node, &mut stock);
                self.fill_present(node, &mut stock);
            }
        }
        for (at, &node) in problem.odd.iter().enumerate() {
            let mut stock = node.stock().clone();
            if misfits.fill_present(node, &mut stock) {
                self.fill_present(node, &mut stock);
                self.plan.odd.push(at);
            }
        }
        misfits.left
    }

    fn use_odd_nodes(mut self) -> Self {
        let used = self.plan.odd.clone();
        for (at, &node) in self.problem.odd.iter().enumerate() {
            if used.binary_search(&at).is_err()
                && self.fill_present(node, &mut node.stock().clone())
            {
                self.plan.odd.push(at);
            }
        }
        self
    }

    fn use_new_nodes(mut self, trials: usize) -> NodesUsed {
        let empty = &self.problem.template.stock;
        loop {
            let mut filling = self.largest_first(&mut empty.clone(), |_| true);
            if trials > 0 && !filling.is_empty() {
                let weight = self.weight(&filling);
                let mut search = FillingSearch { trials, path: Vec::new(), best: filling, weight };
                search.vary(&self, empty, search.best[0].0);
                filling = search.best;
            }
            let repeats = filling.iter().map(|&(item, count)| self.left[item] / count).min();
            let Some(repeats) = repeats else { return self.plan };
            filling.into_iter().for_each(|(item, count)| self.take(item, count * repeats));
            self.plan.from_template = self.plan.from_template.saturating_add(repeats);
        }
    }

    fn has_task_for(&self, node: NodeView<'_>) -> bool {
        self.sieve.next(0, node.stock()).is_some()
    }

    /// Says whether the node took anything.
    fn fill_present(&mut self, node: NodeView<'_>, stock: &mut Stock) -> bool {
        let filling = self.largest_first(stock, |request| node.admits(request));
        filling.iter().for_each(|&(item, count)| self.take(item, count));
        !filling.is_empty()
    }

    fn largest_first(&self, stock: &mut Stock, admits: impl Fn(&Request) -> bool) -> Filling {
        let (mut filling, mut from) = (Vec::new(), 0);
        while let Some(item) = self.sieve.next(from, stock) {
            let request = self.problem.items[item].request;
            let count = if admits(request) { stock.fill(request, self.left[item]) } else { 0 };
            filling.extend((count > 0).then_some((item, count)));
            from = item + 1;
        }
        filling
    }

    fn take(&mut self, item: usize, count: u64) {
        self.left[item] -= count;
        if self.left[item] == 0 {
            self.sieve.remove(item);
        }
    }

    fn weight(&self, filling: &[(usize, u64)]) -> f64 {
        let weight = |item: usize| self.problem.weight(&self.problem.items[item]);
        filling.iter().map(|&(item, count)| weight(item) * count as f64).sum()
    }
}

/// A bounded search for the fullest node that holds the largest task left.
struct FillingSearch {
    trials: usize,
    path: Filling,
    best: Filling,
    weight: f64,
}

impl FillingSearch {
    /// Tries the item in its greatest few numbers, each followed by smaller items.
    fn vary(&mut self, packer: &Packer<'_>, stock: &Stock, item: usize) {
        const NUMBERS_TRIED: usize = 4;
        // Rounding must not make an equal filling look fuller.
        const MARGIN: f64 = 1e-9;
        let (request, mut most) = (packer.problem.items[item].request, packer.left[item]);
        for _ in 0..NUMBERS_TRIED {
            if most == 0 || self.trials == 0 {
                return;
            }
            self.trials -= 1;
            let mut stock = stock.clone();
            let count = stock.fill(request, most);
            if count == 0 {
                return;
            }
            self.path.push((item, count));
            let weight = packer.weight(&self.path);
            if weight > self.weight + MARGIN {
                (self.best, self.weight) = (self.path.clone(), weight);
            }
            let mut from = item + 1;
            while let Some(next) = packer.sieve.next(from, &stock).filter(|_| self.trials > 0) {
                self.vary(packer, &stock, next);
                from = next + 1;
            }
            self.path.pop();
            most = count - 1;
        }
    }
}
