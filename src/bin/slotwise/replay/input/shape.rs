//! What a kind of task asks for, on one node or on several at once.
//!
//! A file gives a task's totals, which are divided among its nodes. Whole GPUs and CPUs stay whole,
//! and anything else is divided to a millionth.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use slotwise::scheduler::Task;
use slotwise::{Allocator, Amount, Gang, Request, Total};
use smallvec::SmallVec;

use super::nodes::{MAX_NODES, NodeRow, WorkloadNodes};
use super::{CPU, GPU, MemoryBudget, plain};

/// For each label that restricts a task, the values that it accepts, in order.
pub(super) type AcceptedLabels = Vec<(String, Vec<String>)>;
pub(super) type RowAmounts = Vec<(String, Amount)>;

#[derive(Clone)]
pub(crate) struct TaskShape {
    /// There is at least one.
    pub(crate) parts: SmallVec<[ShapePart; 1]>,
    pub(crate) labels: Arc<AcceptedLabels>,
    /// The parts written out, if the task runs on several nodes.
    pub(crate) gang: Option<Gang>,
    /// What it asks of all its nodes, by the position of each of the nodes' resources. Units and
    /// profiles have a size only on a device, so they count as on the first node that has room.
    pub(crate) demand: Vec<(usize, Total)>,
    /// Whether it holds exactly its `demand`, wherever it runs.
    pub(crate) holds_its_demand: bool,
    /// Whether its share of a GPU is what `--share-by` made of a whole one.
    pub(crate) is_measured: bool,
}

/// Some of a task's nodes, of which it asks the same.
#[derive(Clone, PartialEq)]
pub(crate) struct ShapePart {
    pub(crate) request: Request,
    pub(crate) nodes: u64,
}

impl TaskShape {
    pub(crate) fn nodes(&self) -> u64 {
        self.parts.iter().map(|part| part.nodes).sum()
    }

    /// How many GPUs it takes all or part of, given what else a GPU has.
    pub(crate) fn gpus(&self, capacities: &[String]) -> u64 {
        self.parts.iter().map(|part| part.gpus(capacities).saturating_mul(part.nodes)).sum()
    }

    pub(crate) fn task(&self) -> Task {
        self.gang.clone().map_or_else(|| Task::new(&self.parts[0].request), Task::gang)
    }

    pub(crate) fn amounts(&self) -> impl Iterator<Item = (&str, Amount)> {
        self.parts.iter().flat_map(|part| part.request.amounts())
    }

    pub(crate) fn accepts(&self, of_node: &[(String, String)]) -> bool {
        accepts(&self.labels, of_node)
    }
}

/// Whether a task with the labels `wanted` may run on a node.
pub(super) fn accepts(wanted: &AcceptedLabels, of_node: &[(String, String)]) -> bool {
    wanted.iter().all(|(wanted, values)| {
        of_node.iter().any(|(key, value)| key == wanted && values.binary_search(value).is_ok())
    })
}

/// How many devices an amount takes all or part of: 2 for `1.5` and for `2x0.5`.
pub(super) fn devices(amount: Amount) -> u64 {
    amount.whole_count().saturating_add(amount.part_count())
}

impl ShapePart {
    /// How many GPUs it takes all or part of on one node, given what else a GPU has.
    pub(crate) fn gpus(&self, capacities: &[String]) -> u64 {
        let names = [GPU].into_iter().chain(capacities.iter().map(String::as_str));
        names.map(|name| devices(self.request.amount(name))).max().unwrap_or(0)
    }
}

/// What a row asks for. Rows that ask the same share a [`TaskShape`].
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct RowAsk {
    /// A GPU's capacities are for each GPU, and the others for all nodes together.
    pub(super) amounts: RowAmounts,
    /// That one task runs on; 0 counts as 1.
    pub(super) nodes: u64,
    /// The most groups of devices that it may use on a node; 0 for any number.
    pub(super) max_groups: u32,
    pub(super) labels: LabelsId,
    pub(super) is_measured: bool,
}

/// Labels that a list of tasks has taken in. The default restricts nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct LabelsId(pub(super) usize);

/// Makes shapes for some nodes.
pub(crate) struct Shaper<'a> {
    nodes: &'a WorkloadNodes,
    /// The rows of each kind of hardware.
    by_hardware: Vec<Vec<&'a NodeRow>>,
    /// One of each kind, on which to see what a task is charged.
    idle: Vec<Allocator>,
}

impl<'a> Shaper<'a> {
    pub(crate) fn new(nodes: &'a WorkloadNodes) -> Shaper<'a> {
        let mut by_hardware = BTreeMap::<_, Vec<_>>::new();
        let is_empty = nodes.count() == 0;
        for row in nodes.rows.iter().filter(|row| is_empty || row.batch.count > 0) {
            by_hardware.entry(row.hardware_kind()).or_default().push(row);
        }
        let idle = by_hardware.values().map(|rows| rows[0].host().clone()).collect();
        Shaper { nodes, by_hardware: by_hardware.into_values().collect(), idle }
    }

    /// As a cluster that shares no GPU would have to serve it.
    pub(crate) fn with_whole_gpus(&mut self, shape: &TaskShape) -> TaskShape {
        let whole = |part: &ShapePart| ShapePart {
            request: part.request.clone().with(GPU, part.gpus(&self.nodes.capacities)),
            nodes: part.nodes,
        };
        self.of_parts(shape.parts.iter().map(whole).collect(), Arc::clone(&shape.labels))
    }

    fn of_parts(
        &mut self,
        parts: SmallVec<[ShapePart; 1]>,
        labels: Arc<AcceptedLabels>,
    ) -> TaskShape {
        let members = |part: &ShapePart| iter::repeat_n(part.request.clone(), part.nodes as usize);
        let gang = (parts.len() > 1 || parts[0].nodes > 1)
            .then(|| Gang::new(parts.iter().flat_map(members)).on_different_nodes());
        let holds_its_demand = !self.nodes.has_described_devices;
        let names = &self.nodes.resources;
        let mut totals = vec![Total::ZERO; names.len()];
        for ShapePart { request, nodes } in &parts {
            let charged = |idle: &mut Allocator| {
                let grant = idle.acquire(request).ok()?;
                let sizes = Vec::from_iter(names.iter().map(|name| idle.held(name)));
                idle.release(grant).ok().map(|_| sizes)
            };
            let sizes = (!holds_its_demand).then(|| self.idle.iter_mut().find_map(charged));
            let as_written = |name: &String| request.amount(name).total().unwrap_or_default();
            let sizes = sizes.flatten().unwrap_or_else(|| names.iter().map(as_written).collect());
            iter::zip(&mut totals, sizes).for_each(|(sum, it)| *sum += it.saturating_mul(*nodes));
        }
        let demand = totals.into_iter().enumerate().filter(|(_, it)| !it.is_zero()).collect();
        TaskShape { parts, labels, gang, demand, holds_its_demand, is_measured: false }
    }

    /// `ask` has no amount of zero. If it `may_span`, a task that its nodes cannot hold is split.
    pub(super) fn shape(
        &mut self,
        ask: RowAsk,
        labels: Arc<AcceptedLabels>,
        may_span: bool,
        budget: &mut MemoryBudget,
    ) -> Result<TaskShape> {
        let values = labels.iter().flat_map(|(_, values)| values);
        let label_bytes: u64 = values.map(|value| MemoryBudget::LABEL + value.len() as u64).sum();
        let bytes_each = MemoryBudget::RESOURCE * ask.amounts.len() as u64 + label_bytes;

        let (per_gpu, totals): (RowAmounts, RowAmounts) =
            ask.amounts.into_iter().partition(|(name, _)| self.nodes.capacities.contains(name));
        let asks_for_gpus = totals.iter().any(|(name, _)| name == GPU);
        let width = may_span.then(|| self.width(&totals, &labels, ask.nodes)).flatten();
        let nodes = width.map_or(ask.nodes, Width::nodes);
        ensure!(nodes <= MAX_NODES, "a task of {nodes} nodes is over the limit of 1,000,000");
        budget.charge(MemoryBudget::SHAPE + nodes * bytes_each, || {
            "the kinds of task so far".into()
        })?;
        let shares = match width {
            Some(width) => width.span(totals)?,
            None => among_nodes(totals, nodes)?,
        };

        let part = |(amounts, nodes): (RowAmounts, u64)| {
            let mut request = Request::new().within_groups(ask.max_groups);
            request = amounts.iter().fold(request, |all, (name, ask)| all.with(name, *ask));
            let gpus = devices(request.amount(GPU));
            for (name, amount) in &per_gpu {
                let is_of_each = asks_for_gpus && devices(*amount) == 1;
                let amount = if is_of_each { Amount::each(gpus, *amount)? } else { *amount };
                request = request.with(name, amount);
            }
            request = labels.iter().fold(request, |all, (key, values)| all.on_label(key, values));
            Ok(ShapePart { request, nodes })
        };
        let parts = shares.into_iter().map(part).collect::<Result<_>>()?;
        Ok(TaskShape { is_measured: ask.is_measured, ..self.of_parts(parts, labels) })
    }

    /// How to split a task that its `given` number of nodes cannot hold, or `None` if they can.
    ///
    /// It is split for the largest size of node of which there are enough. Larger nodes count too: 16
    /// GPUs on one node of 8 and three of 4 become four members of 4.
    fn width(&self, totals: &RowAmounts, labels: &AcceptedLabels, given: u64) -> Option<Width> {
        let mut sizes = Vec::new();
        for rows in &self.by_hardware {
            let Some(width) = Width::of(totals, rows[0].host()) else { continue };
            let mut accepted = rows.iter().filter(|row| accepts(labels, &row.labels)).peekable();
            if accepted.peek().is_none() {
                continue;
            } else if width.nodes() <= given {
                return None;
            }
            sizes.push((width, accepted.map(|row| row.batch.count).sum::<u64>()));
        }
        sizes.sort_by(|(one, _), (other, _)| one.compare(other));
        let mut as_large = 0;
        let enough = sizes.iter().find(|(width, nodes)| {
            as_large += nodes;
            as_large >= width.nodes()
        });
        enough.or(sizes.first()).map(|(width, _)| *width)
    }
}

const MILLION: u64 = 1_000_000;

/// Each different share, with the number of nodes that get it.
pub(super) type Shares = Vec<(RowAmounts, u64)>;

/// As evenly as can be.
fn among_nodes(totals: RowAmounts, nodes: u64) -> Result<Shares> {
    if nodes == 1 {
        return Ok(vec![(totals, 1)]);
    }
    let shares = totals.iter().map(|(name, amount)| {
        NodeShare::of(name, *amount, nodes)
            .with_context(|| format!("`{amount}` of {name} cannot be divided among {nodes} nodes"))
    });
    let shares = shares.collect::<Result<Vec<_>>>()?;
    let ends: BTreeSet<u64> = shares.iter().map(|share| share.larger).chain([nodes]).collect();
    let (mut parts, mut start) = (Vec::new(), 0);
    for end in ends.into_iter().filter(|end| *end > 0) {
        let mut amounts = Vec::new();
        for ((name, _), share) in totals.iter().zip(&shares) {
            let extra = Total::from(u64::from(start < share.larger));
            amounts.push((name.clone(), (share.each + extra).try_into()?));
        }
        parts.push((amounts, end - start));
        start = end;
    }
    Ok(parts)
}

/// A node's part of a total. The first `larger` nodes get 1 more than `each`.
struct NodeShare {
    each: Total,
    larger: u64,
}

impl NodeShare {
    fn of(resource: &str, amount: Amount, nodes: u64) -> Option<NodeShare> {
        let total = millionths(amount)?;
        if stays_whole(resource, total) {
            let whole = total / MILLION;
            return Some(NodeShare { each: Total::from(whole / nodes), larger: whole % nodes });
        }
        Some(NodeShare { each: Total::ratio(total, nodes.checked_mul(MILLION)?).ok()?, larger: 0 })
    }
}

/// Rounded down. `None` for an amount that is more than a number, such as `2x0.5`, or is too large.
fn millionths(amount: Amount) -> Option<u64> {
    let total = amount.total().filter(|total| Amount::try_from(*total).ok() == Some(amount))?;
    u64::try_from(total.saturating_mul(MILLION).floor()).ok()
}

fn stays_whole(resource: &str, millionths: u64) -> bool {
    millionths.is_multiple_of(MILLION) && (resource == GPU || plain::is_synonym(resource, CPU))
}

/// How many nodes of one size a task would fill, going by the resource that it fills first.
#[derive(Clone, Copy)]
pub(super) struct Width {
    /// Of that resource, in millionths. `capacity` is above zero.
    asked: u64,
    capacity: u64,
}

impl Width {
    /// `None` if no number of such nodes would do, or the totals cannot be divided.
    pub(super) fn of(totals: &RowAmounts, host: &Allocator) -> Option<Width> {
        let mut widest = Width { asked: 0, capacity: 1 };
        for (name, amount) in totals {
            let capacity = host.capacity(name).saturating_mul(MILLION).floor();
            let capacity = u64::try_from(capacity).unwrap_or(u64::MAX);
            let width = Width { asked: millionths(*amount)?, capacity };
            if capacity == 0 {
                return None;
            } else if width.compare(&widest).is_gt() {
                widest = width;
            }
        }
        Some(widest)
    }

    pub(super) fn compare(&self, other: &Width) -> std::cmp::Ordering {
        let cross = |one: &Width, two: &Width| u128::from(one.asked) * u128::from(two.capacity);
        cross(self, other).cmp(&cross(other, self))
    }

    pub(super) fn nodes(self) -> u64 {
        self.asked.div_ceil(self.capacity)
    }

    /// Full nodes and one remainder, each with its proportion of the task's other resources.
    pub(super) fn span(self, totals: RowAmounts) -> Result<Shares> {
        let (full, rest) = (self.asked / self.capacity, self.asked % self.capacity);
        if rest == 0 {
            return among_nodes(totals, full);
        }
        let (mut on_full, mut remainder) = (RowAmounts::new(), RowAmounts::new());
        for (name, amount) in totals {
            let total = millionths(amount).context("the amount cannot be divided")?;
            // Below `total`, since `rest` is below `asked`.
            let mut last = (u128::from(total) * u128::from(rest) / u128::from(self.asked)) as u64;
            if stays_whole(&name, total) {
                last -= last % MILLION;
            }
            on_full.push((name.clone(), Amount::ratio(total - last, MILLION)?));
            remainder.push((name, Amount::ratio(last, MILLION)?));
        }
        let mut shares = among_nodes(on_full, full)?;
        shares.push((remainder, 1));
        Ok(shares)
    }
}
