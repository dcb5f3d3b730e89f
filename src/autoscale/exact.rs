//! The best packing of a few tasks, found by working through their subsets.

use std::collections::{HashMap, HashSet};

use super::problem::{Item, Plan, Problem};
use crate::allocator::{Likeness, Room, Stock, Trial};
use crate::amount::STEPS;
use crate::request::Request;

pub(super) const MAX_TASKS: u64 = 12;

/// The most stocks that are visited in search of an order in which tasks fit a node's addresses.
/// Each may leave a dead end to remember, and this many of those take 18 MB.
const MAX_VISITS: usize = 900_000;

/// A set of tasks, one bit each.
type Set = usize;

/// The best plan, if there is one, and whether every possibility was tried.
pub(super) fn pack(problem: &Problem<'_>) -> (Option<Plan>, bool) {
    let copies =
        problem.items.iter().flat_map(|item| std::iter::repeat_n(item, item.count as usize));
    let mut solver =
        Solver { problem, tasks: copies.collect(), visits: 0, dead_ends: HashSet::new() };
    let all = (1 << solver.tasks.len()) - 1;
    // The cheapest known way to place each set.
    let mut plans = vec![None; all + 1];
    plans[0] = Some(Plan::default());

    let mut known = HashMap::new();
    let busy = problem.busy.iter().map(|node| (node, None));
    for (node, odd) in busy.chain(problem.odd.iter().zip((0..).map(Some))) {
        let admitted = solver.set_of(|request| node.admits(request) && node.stock().fits(request));
        if admitted == 0 || plans[all].as_ref().is_some_and(|plan| plan.nodes() == 0) {
            continue;
        }
        let (loads, uses) = known
            .entry((
                node.stock(),
                Likeness::among(node.stock(), solver.tasks.iter().map(|it| it.request)),
                admitted,
                odd.is_some(),
            ))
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
    (plans.swap_remove(all), solver.visits < MAX_VISITS)
}

/// Adds a node to the plans. Going through the sets downwards uses it at most once in a plan, and
/// going upwards any number of times.
fn extend(
    plans: &mut [Option<Plan>],
    sets: impl Iterator<Item = Set>,
    loads: &[Set],
    add_node: impl Fn(&mut Plan),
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
    problem: &'a Problem<'a>,
    /// Tasks of one item are next to each other.
    tasks: Vec<&'a Item<'a>>,
    visits: usize,
    /// On the node at hand: the outlines of stocks, each plus a set that fits there in no order.
    dead_ends: HashSet<u128>,
}

impl Solver<'_> {
    fn set_of(&self, belongs: impl Fn(&Request) -> bool) -> Set {
        let members = self.tasks.iter().enumerate().filter(|(_, task)| belongs(task.request));
        members.map(|(at, _)| 1 << at).sum()
    }

    /// The sets that fit the stock together, and to which no task can be added.
    fn fullest_loads(&mut self, stock: &Stock, admitted: Set) -> Vec<Set> {
        self.dead_ends.clear();
        let mut trial = Trial::of(stock.clone());
        // For each set that fits, the room that its tasks take.
        let mut after: Vec<Option<Vec<Room>>> = vec![None; admitted + 1];
        after[0] = Some(Vec::new());
        for set in (1..=admitted).filter(|set| set & !admitted == 0) {
            if members(set).all(|task| after[set ^ 1 << task].is_some())
                && self.has_volume(stock, set)
            {
                let add =
                    |task: usize| self.beside(&mut trial, after[set ^ 1 << task].as_ref()?, task);
                after[set] =
                    members(set).find_map(add).or_else(|| self.in_any_order(&mut trial, set));
            }
        }
        let is_fullest = |&set: &Set| {
            after[set].is_some()
                && members(admitted & !set).all(|task| after[set | 1 << task].is_none())
        };
        (1..=admitted).filter(is_fullest).collect()
    }

    /// Which addresses a task gets depends on those before it, so one order failing proves nothing.
    fn in_any_order(&mut self, trial: &mut Trial, set: Set) -> Option<Vec<Room>> {
        if set == 0 {
            return Some(Vec::new());
        }
        let stock = trial.stock();
        if self.visits >= MAX_VISITS
            || !members(set).all(|task| stock.fits(self.tasks[task].request))
            || !self.has_volume(stock, set)
        {
            return None;
        }
        let groups_bind = self.tasks.iter().any(|task| task.request.max_groups().is_some());
        let state = Likeness::among(stock, self.tasks.iter().map(|it| it.request))
            .outline(stock, groups_bind)
            .wrapping_add(set as u128);
        if self.dead_ends.contains(&state) {
            return None;
        }
        self.visits += 1;
        let (mut previous, start) = (None, trial.mark());
        for task in members(set) {
            let item = std::ptr::from_ref(self.tasks[task]);
            if previous.replace(item) != Some(item)
                && let Some(room) = trial.stock().choose(self.tasks[task].request)
            {
                trial.take(&room);
                let rest = self.in_any_order(trial, set ^ 1 << task);
                trial.undo(start);
                if let Some(mut rooms) = rest {
                    rooms.push(room);
                    return Some(rooms);
                }
            }
        }
        self.dead_ends.insert(state);
        None
    }

    /// The rooms with one more, for a task that fits beside them.
    fn beside(&self, trial: &mut Trial, rooms: &[Room], task: usize) -> Option<Vec<Room>> {
        let start = trial.mark();
        rooms.iter().for_each(|room| trial.take(room));
        let room = trial.stock().choose(self.tasks[task].request);
        trial.undo(start);
        Some([rooms, &[room?]].concat())
    }

    /// Whether enough is free, leaving out slivers of addresses that none of the tasks could use.
    fn has_volume(&self, stock: &Stock, set: Set) -> bool {
        self.problem.resources.iter().enumerate().all(|(at, name)| {
            let sizes = || members(set).map(|task| self.tasks[task].sizes[at]).filter(|&it| it > 0);
            let (Some(least), Some(resource)) = (sizes().min(), stock.get(name)) else {
                return true;
            };
            let volume = sizes().fold(0, u128::saturating_add);
            let is_single = |task: usize| {
                self.tasks[task].sizes[at] <= STEPS.into() && !self.tasks[task].is_split(name)
            };
            if !resource.is_pool() || !members(set).all(is_single) {
                return volume <= resource.free().steps();
            }
            let usable = || resource.free_shares().map(u128::from).filter(|&free| free >= least);
            volume <= usable().sum()
                && sizes().count() as u128 <= usable().map(|free| free / least).sum()
        })
    }
}

fn members(set: Set) -> impl Iterator<Item = usize> {
    (0..MAX_TASKS as usize).filter(move |task| set >> task & 1 == 1)
}
