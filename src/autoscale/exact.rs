//! The best packing of a few tasks, found by working through their subsets.

use std::collections::HashMap;
use std::ptr;

use super::problem::{NodesUsed, Problem};
use crate::allocator::{Likeness, Room, Stock, Trial};
use crate::request::Request;
use crate::support::budget::Budget;

pub(super) const MAX_TASKS: u64 = 12;

/// The steps for finding addresses, over all sets and nodes.
const BUDGET: u64 = 16_000_000;

/// A set of tasks, one bit each.
type Set = usize;

/// The best plan, if there is one, and whether every possibility was tried.
pub(super) fn pack(problem: &Problem<'_>) -> (Option<NodesUsed>, bool) {
    let copies =
        problem.items.iter().flat_map(|it| std::iter::repeat_n(it.request, it.count as usize));
    let solver = Solver { tasks: copies.collect(), budget: Budget::new(BUDGET) };
    let all = (1 << solver.tasks.len()) - 1;
    // The cheapest known way to place each set.
    let mut plans = vec![None; all + 1];
    plans[0] = Some(NodesUsed::default());

    let mut known = HashMap::new();
    let busy = problem.busy.iter().map(|node| (node, None));
    for (node, odd) in busy.chain(problem.odd.iter().zip((0..).map(Some))) {
        let admitted = solver.set_of(|request| node.admits(request) && node.stock().fits(request));
        if admitted == 0 || plans[all].as_ref().is_some_and(|plan| plan.nodes() == 0) {
            continue;
        }
        let likeness = Likeness::among(node.stock(), solver.tasks.iter().copied());
        let (loads, uses) = known
            .entry((node.stock(), likeness, admitted, odd.is_some()))
            .or_insert_with(|| (solver.fullest_loads(node.stock(), admitted), 0));
        // More nodes of a kind than there are tasks for them cannot help.
        *uses += 1;
        if *uses <= admitted.count_ones() {
            extend(&mut plans, (0..all).rev(), loads, |plan| plan.odd.extend(odd));
        }
    }
    let admitted = solver.set_of(|request| problem.template.holds(request));
    let loads = solver.fullest_loads(&problem.template.stock, admitted);
    extend(&mut plans, 0..all, &loads, |plan| plan.from_template += 1);
    (plans.swap_remove(all), !solver.budget.ran_out())
}

/// Adds a node to the plans. Going through the sets downwards uses it at most once in a plan, and
/// going upwards any number of times.
fn extend(
    plans: &mut [Option<NodesUsed>],
    sets: impl Iterator<Item = Set>,
    loads: &[Set],
    add_node: impl Fn(&mut NodesUsed),
) {
    for set in sets {
        let Some(mut plan) = plans[set].clone() else { continue };
        add_node(&mut plan);
        for load in loads {
            let known = &mut plans[set | load];
            if known.as_ref().is_none_or(|known| plan.cost() < known.cost()) {
                *known = Some(plan.clone());
            }
        }
    }
}

struct Solver<'a> {
    /// Copies of one request are next to each other.
    tasks: Vec<&'a Request>,
    budget: Budget,
}

impl Solver<'_> {
    fn set_of(&self, belongs: impl Fn(&Request) -> bool) -> Set {
        let members = self.tasks.iter().enumerate().filter(|(_, task)| belongs(task));
        members.map(|(at, _)| 1 << at).sum()
    }

    /// The sets that fit the stock together, and to which no task can be added.
    fn fullest_loads(&self, stock: &Stock, admitted: Set) -> Vec<Set> {
        let mut trial = Trial::of(stock.clone());
        // For each set that fits, the room that its tasks take.
        let mut after: Vec<Option<Vec<Room>>> = vec![None; admitted + 1];
        after[0] = Some(Vec::new());
        for set in (1..=admitted).filter(|set| set & !admitted == 0) {
            if let Some(earlier) = self.with_earlier_copy(set) {
                after[set] = after[earlier].clone();
            } else if members(set).all(|task| after[set ^ 1 << task].is_some()) {
                let add =
                    |task: usize| self.beside(&mut trial, after[set ^ 1 << task].as_ref()?, task);
                after[set] = members(set).find_map(add).or_else(|| self.afresh(&mut trial, set));
            }
        }
        let is_fullest = |&set: &Set| {
            after[set].is_some()
                && members(admitted & !set).all(|task| after[set | 1 << task].is_none())
        };
        (1..=admitted).filter(is_fullest).collect()
    }

    /// The set with one task swapped for the copy before it, if it has such a task. Both fit alike.
    fn with_earlier_copy(&self, set: Set) -> Option<Set> {
        let is_copy = |&task: &usize| ptr::eq(self.tasks[task - 1], self.tasks[task]);
        members(set & !(set << 1) & !1).find(is_copy).map(|task| set ^ 0b11 << (task - 1))
    }

    /// The rooms with one more, for a task that fits beside them.
    fn beside(&self, trial: &mut Trial, rooms: &[Room], task: usize) -> Option<Vec<Room>> {
        let start = trial.mark();
        rooms.iter().for_each(|room| trial.take(room));
        let room = trial.stock().choose(self.tasks[task]);
        trial.undo(start);
        Some([rooms, &[room?]].concat())
    }

    /// Rooms for the set on any addresses.
    fn afresh(&self, trial: &mut Trial, set: Set) -> Option<Vec<Room>> {
        let wanted: Vec<_> = members(set).map(|task| (self.tasks[task], 1)).collect();
        trial.fit(&wanted, &self.budget)
    }
}

fn members(set: Set) -> impl Iterator<Item = usize> {
    (0..MAX_TASKS as usize).filter(move |task| set >> task & 1 == 1)
}
