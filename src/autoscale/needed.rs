//! The calls, and their answer. `greedy` packs, `bound` judges that packing, and `exact` improves on it
//! if the tasks are few.

use std::collections::{HashMap, HashSet};

use super::bound::lower_bound;
use super::fleet::Fleet;
use super::problem::{NodesUsed, Problem, Template};
use super::{exact, greedy};
use crate::allocator::{Grant, Likeness};
use crate::cluster::{Node, NodeView};
use crate::request::{Ask, Request, Rule};
use crate::scheduler::{Demand, Scheduler, TaskId};
use crate::support::digest::Seeded;

/// How many nodes a workload needs, and which it does not.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct NodesNeeded {
    nodes: u64,
    lower_bound: u64,
    to_add: u64,
    removable: Vec<String>,
    unfit: Vec<Unfit>,
}

impl NodesNeeded {
    /// The size that the pool should have: its busy nodes, the idle ones to keep, and new ones.
    /// The tasks have really been packed on this many.
    pub fn nodes(&self) -> u64 {
        self.nodes
    }

    /// No packing takes fewer nodes than this. Where it equals [`nodes`](Self::nodes), that is the
    /// best possible.
    pub fn lower_bound(&self) -> u64 {
        self.lower_bound
    }

    /// How many of [`nodes`](Self::nodes) are new.
    pub fn to_add(&self) -> u64 {
        self.to_add
    }

    /// The nodes that run no task and that the packing does not use, in the order they joined. All
    /// of them can be removed together.
    pub fn removable(&self) -> &[String] {
        &self.removable
    }

    /// The tasks that a node of the given shape cannot hold, less any that were packed on present
    /// nodes. They add nothing to the count.
    pub fn unfit(&self) -> &[Unfit] {
        &self.unfit
    }
}

/// Tasks with one request that more nodes of the given shape would not help.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Unfit {
    request: Request,
    count: u64,
    tasks: Vec<TaskId>,
}

impl Unfit {
    /// What they ask for, without any tag. For a gang it is that of one member.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// How many there are.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Their ids, oldest first. Empty for a plain list of requests.
    pub fn tasks(&self) -> &[TaskId] {
        &self.tasks
    }
}

/// How many nodes like `shape` it takes to run all these requests at once, each as many times as
/// its count says. Any grants that `shape` has are ignored.
///
/// Up to 12 tasks, the answer is the fewest possible. Above that it is a good packing, with a
/// lower bound to judge it by. The cost follows the number of distinct requests, not the counts.
///
/// ```
/// use slotwise::Allocator;
/// use slotwise::autoscale::nodes_needed;
/// use slotwise::scheduler::{SLOTS, slots};
///
/// let node = Allocator::builder().quantity(SLOTS, 10).build()?;
/// let needed = nodes_needed(node, [(&slots(5), 2), (&slots(4), 2), (&slots(3), 4), (&slots(11), 1)]);
/// assert_eq!((needed.nodes(), needed.lower_bound()), (3, 3));
/// assert_eq!(needed.unfit()[0].request(), &slots(11));
/// # Ok::<(), slotwise::HostError>(())
/// ```
pub fn nodes_needed<'a>(
    shape: impl Into<Node>,
    tasks: impl IntoIterator<Item = (&'a Request, u64)>,
) -> NodesNeeded {
    let Node { host, labels } = shape.into();
    let template = Template::new(Node { host: host.idle_copy(), labels });
    let (tasks, unfit): (Vec<_>, _) =
        merged(tasks, 0).into_iter().partition(|it| template.holds(it.0));
    let unfit = unfit.into_iter().map(|(it, count)| Unfit {
        request: it.untagged(),
        count,
        tasks: Vec::new(),
    });
    NodesNeeded { unfit: unfit.collect(), ..solve(&template, &tasks, &[], &[]).0 }
}

/// How many nodes it takes to run everything that the scheduler may run now, if new ones are like
/// `shape`.
///
/// Running tasks stay where they are. Waiting ones count if their dependencies are met and the
/// limits leave room for them, and they use the spare room of open nodes before new ones.
///
/// A node that holds only the system's share is idle. That share is the grants that were acquired
/// on its host before it joined, and each new node keeps those of `shape` in the same way.
///
/// A task with alternatives counts as the first that could be placed. A gang counts whole or not at
/// all, under its rules, with each new node taken to have the labels of `shape`.
///
/// The packing is as for [`nodes_needed`]. It reads each waiting task once, and otherwise the cost
/// follows the number of nodes, distinct requests and gangs with rules.
pub fn nodes_needed_by(scheduler: &Scheduler, shape: impl Into<Node>) -> NodesNeeded {
    let shape = as_it_would_join(shape.into(), scheduler);
    let (template, cluster) = (Template::new(shape.clone()), scheduler.cluster());
    let mut fleet = Fleet::new(cluster, |node| scheduler.is_busy(node), shape.clone());
    let startable = scheduler.startable(&shape, |demand| match demand {
        _ if template.holds_loosely(demand) => true,
        Demand::One(request) => cluster.serving(request).next().is_some(),
        Demand::Gang(gang) => fleet.could_place(gang),
    });

    // Gangs with rules, or with members that only present nodes hold, go first. The rest is then packed.
    let (mut loose, mut gangs, mut fewest) = (Vec::new(), Vec::new(), 0);
    let mut placed = HashMap::<&[Demand], u64>::new();
    for &(alternatives, chosen, mut count) in &startable {
        let demand = &alternatives[chosen];
        match demand {
            Demand::Gang(gang) if !template.holds_loosely(demand) => {
                count = (0..count).take_while(|_| fleet.place(gang)).count() as u64;
                *placed.entry(alternatives).or_default() += count;
                gangs.push((demand, count));
                if count > 0 && gang.different_nodes {
                    fewest = fewest.max(gang.members().len() as u64);
                }
            }
            _ => loose.push((demand, count)),
        }
    }
    let (busy, idle) = fleet.busy_and_idle();
    let tasks = merged(loose.iter().copied().flat_map(members), startable.len());
    let (mut needed, mut misfits) = solve(&template, &tasks, &busy, &idle);
    needed.to_add = needed.to_add.saturating_add(fleet.added());
    if gangs.iter().any(|&(_, count)| count > 0) {
        // Without their rules, the gangs could only take fewer nodes.
        let (busy, idle): (Vec<_>, Vec<_>) =
            cluster.nodes().partition(|&node| scheduler.is_busy(node));
        let all = merged(gangs.into_iter().chain(loose).flat_map(members), startable.len());
        let (relaxed, _) = solve(&template, &all, &busy, &idle);
        needed.lower_bound = relaxed.lower_bound.max(fewest).min(needed.nodes);
    }
    for &(alternatives, chosen, count) in &startable {
        if let Demand::One(request) = &alternatives[chosen]
            && let Some(left) = misfits.get_mut(&untagged(request))
        {
            *placed.entry(alternatives).or_default() += count.min(*left);
            *left = left.saturating_sub(count);
        }
    }
    let fits_new_nodes = |demand: &Demand| match demand {
        Demand::Gang(gang) if gang.has_rules() => fleet.new_nodes_hold(gang),
        _ => template.holds_loosely(demand),
    };
    for (alternatives, mut tasks) in scheduler.queued(|all| !all.iter().any(fits_new_nodes)) {
        tasks.drain(..placed.get(alternatives).map_or(0, |&count| count as usize));
        if !tasks.is_empty() {
            let members = alternatives[0].members();
            let request = members.iter().find(|it| !template.holds(it)).unwrap_or(&members[0]);
            needed.unfit.push(Unfit {
                request: request.untagged(),
                count: tasks.len() as u64,
                tasks,
            });
        }
    }
    needed
}

/// The shape with only the system's share. It may be a copy of a present node, tasks and all.
fn as_it_would_join(mut shape: Node, scheduler: &Scheduler) -> Node {
    let ends = |grant: &Grant<'_>| grant.was_restored() || scheduler.is_work(grant.id());
    let work: Vec<_> = shape.host.grants().filter(ends).map(Grant::id).collect();
    for grant in work {
        shape.host.release(grant).expect("it was just listed");
    }
    shape
}

/// All that a request has but its tag.
type Untagged<'a> = (&'a [Ask], &'a [Rule], Option<u32>);

fn untagged(request: &Request) -> Untagged<'_> {
    (request.asks(), request.rules(), request.max_groups())
}

/// Adds up the counts of requests that differ only in their tags, in the order that they first come.
fn merged<'a>(
    tasks: impl IntoIterator<Item = (&'a Request, u64)>,
    expected: usize,
) -> Vec<(&'a Request, u64)> {
    // Growing the table would read every request again.
    let mut positions = HashMap::with_capacity_and_hasher(expected, Seeded::default());
    let mut counts = Vec::new();
    for (request, count) in tasks.into_iter().filter(|&(_, count)| count > 0) {
        let at = *positions.entry(untagged(request)).or_insert(counts.len());
        match counts.get_mut(at) {
            None => counts.push((request, count)),
            Some((_, sum)) => *sum = count.saturating_add(*sum),
        }
    }
    counts
}

fn members((demand, count): (&Demand, u64)) -> impl Iterator<Item = (&Request, u64)> {
    demand.members().iter().map(move |request| (request, count))
}

/// Also gives how many tasks found a place, of each request that a new node cannot hold.
fn solve<'a>(
    template: &'a Template,
    tasks: &[(&'a Request, u64)],
    busy: &[NodeView<'a>],
    idle: &[NodeView<'a>],
) -> (NodesNeeded, HashMap<Untagged<'a>, u64>) {
    let open = |nodes: &[NodeView<'a>]| {
        nodes.iter().copied().filter(|node| !node.is_drained()).collect::<Vec<_>>()
    };
    let restricted: Vec<_> = tasks.iter().filter(|(request, _)| request.is_restricted()).collect();
    let (like, odd): (Vec<_>, Vec<_>) = open(idle).into_iter().partition(|node| {
        let likeness = |stock| Likeness::among(stock, restricted.iter().map(|it| it.0));
        *node.stock() == template.stock
            && likeness(node.stock()) == likeness(&template.stock)
            && restricted
                .iter()
                .all(|(request, _)| node.admits(request) == template.admits(request))
    });
    let mut problem = Problem::new(template, tasks, open(busy), odd);
    let (plan, bound) = best_plan(&mut problem);

    let reused = like.len().min(plan.from_template.try_into().unwrap_or(usize::MAX));
    let kept = like[..reused].iter().chain(plan.odd.iter().map(|&at| &problem.odd[at]));
    let kept: HashSet<_> = kept.map(|node| node.id()).collect();
    let removable = idle.iter().filter(|node| !kept.contains(&node.id()));
    let needed = NodesNeeded {
        nodes: plan.nodes().saturating_add(busy.len() as u64),
        lower_bound: bound.saturating_add(busy.len() as u64),
        to_add: plan.from_template - reused as u64,
        removable: removable.map(|node| node.name().to_owned()).collect(),
        unfit: Vec::new(),
    };
    let misfits = problem.items.iter().filter(|item| !item.fits_template);
    (needed, misfits.map(|item| (untagged(item.request), item.count)).collect())
}

/// A plan and a lower bound. Tasks that find no place are dropped from the problem.
fn best_plan(problem: &mut Problem<'_>) -> (NodesUsed, u64) {
    let mut bound = lower_bound(problem, |item| item.fits_template);
    let (plan, unplaced) = greedy::pack(problem, bound);
    let is_small = |problem: &Problem<'_>| {
        problem.items.iter().map(|item| item.count).fold(0, u64::saturating_add) <= exact::MAX_TASKS
    };
    if unplaced.iter().any(|&count| count > 0)
        && is_small(problem)
        && let (Some(plan), is_proven) = exact::pack(problem)
    {
        let bound = if is_proven { plan.nodes() } else { bound };
        return (plan, bound);
    }
    problem.items.iter_mut().zip(unplaced).for_each(|(item, unplaced)| item.count -= unplaced);
    if problem.items.iter().any(|item| !item.fits_template) {
        bound = bound.max(lower_bound(problem, |_| true));
    }
    if plan.nodes() <= bound || !is_small(problem) {
        return (plan, bound);
    }
    let (exact, is_proven) = exact::pack(problem);
    let plan = exact.filter(|exact| exact.cost() < plan.cost()).unwrap_or(plan);
    let bound = if is_proven { plan.nodes() } else { bound };
    (plan, bound)
}
