//! The packing problem: tasks by shape, and the nodes that could take them.

use std::collections::{BTreeMap, HashSet};

use smallvec::SmallVec;

use crate::allocator::{Stock, Supply};
use crate::amount::Amount;
use crate::cluster::{Node, NodeView};
use crate::name::Name;
use crate::request::Request;
use crate::scheduler::Demand;
use crate::support::digest::Seeded;

/// A new node.
pub(super) struct Template {
    pub(super) stock: Stock,
    labels: BTreeMap<String, String>,
}

impl Template {
    pub(super) fn new(Node { host, labels }: Node) -> Self {
        Self { stock: host.stock().clone(), labels }
    }

    /// A new node's name is not known, so it takes no request that names one.
    pub(super) fn admits(&self, request: &Request) -> bool {
        request.node().is_none()
            && self.stock.admits(request, "", |key| self.labels.get(key).map(String::as_str))
    }

    pub(super) fn holds(&self, request: &Request) -> bool {
        self.admits(request) && self.stock.fits(request)
    }

    /// Whether each member fits a new node, and no rule ties it to the others.
    pub(super) fn holds_loosely(&self, demand: &Demand) -> bool {
        let has_rules = matches!(demand, Demand::Gang(gang) if gang.has_rules());
        !has_rules && demand.kinds().all(|request| self.holds(request))
    }
}

pub(super) struct Problem<'a> {
    pub(super) template: &'a Template,
    /// Largest first.
    pub(super) items: Vec<TaskBatch<'a>>,
    /// Every resource that an item asks for.
    pub(super) resources: Vec<&'a Name>,
    /// Open nodes that stay in any case, so their spare room costs nothing.
    pub(super) busy: Vec<NodeView<'a>>,
    /// Open, idle nodes that differ from the template. Each costs as much as a new one.
    pub(super) odd: Vec<NodeView<'a>>,
}

/// Tasks of one shape.
pub(super) struct TaskBatch<'a> {
    pub(super) request: &'a Request,
    pub(super) count: u64,
    /// For each of the problem's resources: what a task asks, and the fewest steps that this takes on
    /// any node.
    pub(super) amounts: SmallVec<[Amount; 3]>,
    pub(super) sizes: SmallVec<[u128; 3]>,
    pub(super) fits_template: bool,
}

/// The nodes that a packing uses, besides the busy ones.
#[derive(Debug, Clone, Default)]
pub(super) struct NodesUsed {
    pub(super) from_template: u64,
    /// Positions among the odd nodes.
    pub(super) odd: Vec<usize>,
}

impl NodesUsed {
    pub(super) fn nodes(&self) -> u64 {
        self.from_template.saturating_add(self.odd.len() as u64)
    }

    /// Of two plans with as many nodes, the one that keeps more of the present ones is better.
    pub(super) fn cost(&self) -> (u64, u64) {
        (self.nodes(), self.from_template)
    }
}

impl<'a> Problem<'a> {
    pub(super) fn new(
        template: &'a Template,
        tasks: &[(&'a Request, u64)],
        busy: Vec<NodeView<'a>>,
        odd: Vec<NodeView<'a>>,
    ) -> Self {
        let names = tasks.iter().flat_map(|(request, _)| request.asks()).map(|ask| &ask.name);
        let mut seen = HashSet::with_hasher(Seeded::default());
        let mut resources: Vec<_> = names.filter(|&name| seen.insert(name)).collect();
        resources.sort_unstable_by_key(|name| name.as_str());
        let present = busy.iter().chain(&odd).map(|node| node.stock());
        let kinds = kinds_of(present.chain([&template.stock]), &resources);
        let item = |&(request, count): &(&'a Request, u64)| {
            let amounts: SmallVec<_> =
                resources.iter().map(|it| request.amount(it.as_str())).collect();
            let size = |(&amount, kinds): (&Amount, &HashSet<Supply, _>)| {
                let asked_of = kinds.iter().filter(|_| !amount.is_zero());
                asked_of.map(|kind| kind.least_charge(amount).steps()).min().unwrap_or(0)
            };
            let sizes = amounts.iter().zip(&kinds).map(size).collect();
            TaskBatch { request, count, amounts, sizes, fits_template: template.holds(request) }
        };
        let mut items: Vec<_> = tasks.iter().map(item).collect();
        let mut problem = Self { template, items: Vec::new(), resources, busy, odd };
        // Shares are not negative, so their bits order as they do.
        items.sort_by_cached_key(|item| {
            let (largest, sum) = (problem.shares(item).fold(0.0, f64::max), problem.weight(item));
            std::cmp::Reverse((largest.to_bits(), sum.to_bits()))
        });
        problem.items = items;
        problem
    }

    /// How much of a new node a task takes, summed over its resources. It only guides the search.
    pub(super) fn weight(&self, item: &TaskBatch<'_>) -> f64 {
        self.shares(item).fold(0.0, |sum, share| sum + share)
    }

    fn shares(&self, item: &TaskBatch<'_>) -> impl Iterator<Item = f64> {
        let room = self.resources.iter().map(|name| free_steps(&self.template.stock, name).max(1));
        item.sizes.iter().zip(room).map(|(&size, room)| size as f64 / room as f64)
    }
}

pub(super) fn free_steps(stock: &Stock, name: &Name) -> u128 {
    stock.get(name).map_or(0, |resource| resource.free().steps())
}

/// For each name, one of each kind of resource that goes by it, with nothing held.
fn kinds_of<'a>(
    stocks: impl Iterator<Item = &'a Stock>,
    names: &[&Name],
) -> Vec<HashSet<Supply, Seeded>> {
    let mut kinds = vec![HashSet::default(); names.len()];
    let mut has_quantity = vec![false; names.len()];
    for stock in stocks.map(Stock::pristine) {
        for (at, resource) in
            names.iter().enumerate().filter_map(|(at, it)| Some((at, stock.get(it)?)))
        {
            // Quantities charge alike whatever their size, so the first will do.
            if resource.is_pool() || !std::mem::replace(&mut has_quantity[at], true) {
                kinds[at].insert(resource.clone());
            }
        }
    }
    kinds
}
