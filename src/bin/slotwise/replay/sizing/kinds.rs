//! Which nodes serve which tasks, and clusters with any number of each.
//!
//! A *kind* of node has one hardware and the same labels. Tasks that can run on the same kinds are
//! a *cohort*, whose waits are judged together, so that many easy tasks cannot hide a few hard
//! ones. Kinds that can run the same cohorts are a *tier*. No task can tell them apart, so a tier
//! is sized as one, and keeps the node file's proportions.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use slotwise::cluster::{Cluster, Policy};
use slotwise::{Allocator, Total};

use crate::replay::input::{GPU, NodeRow, TaskShape, Workload};

/// A number of nodes for each tier.
pub(super) type TierCounts = Vec<u64>;

pub(super) struct NodeKinds<'a> {
    workload: &'a Workload,
    /// Those that can run the fewest tasks come first, and are filled first.
    pub(super) tiers: Vec<NodeTier<'a>>,
    pub(super) cohorts: Vec<Cohort>,
    /// `None` for a shape that no kind could hold.
    pub(super) cohort_of_shape: Vec<Option<usize>>,
}

pub(super) struct NodeTier<'a> {
    /// The first row of each kind, and how many such nodes the file has. There is at least one.
    pub(super) kinds: Vec<(&'a NodeRow, u64)>,
    /// Whether the question is about these nodes: they have GPUs, or no task asks for any.
    pub(super) is_lead: bool,
    has_gpus: bool,
}

pub(super) struct Cohort {
    /// Those that can run its tasks.
    pub(super) tiers: Vec<usize>,
    /// Whether the question is about these tasks: they ask for GPUs, or none does.
    pub(super) is_lead: bool,
    /// Its first row of the most nodes.
    pub(super) widest_row: usize,
}

/// The most of a resource that some tasks would hold if none waited, and when.
#[derive(Clone, Copy, Default)]
pub(super) struct DemandPeak {
    pub(super) amount: f64,
    pub(super) at: Duration,
}

impl<'a> NodeKinds<'a> {
    pub(super) fn of(workload: &'a Workload) -> NodeKinds<'a> {
        let (nodes, tasks, kinds) = (&workload.nodes, &workload.tasks, kinds_of(workload));
        // For each cohort: whether it asks for GPUs and which kinds can run it, its tasks, its
        // widest row.
        let (mut found, mut positions) = (Vec::new(), HashMap::new());
        let mut cohort_of_shape = vec![None; tasks.shapes.len()];
        let mut is_seen = vec![false; tasks.shapes.len()];
        for (position, row) in tasks.rows.iter().enumerate().filter(|it| it.1.batch.count > 0) {
            let shape = &tasks.shapes[row.shape];
            if !std::mem::replace(&mut is_seen[row.shape], true) {
                let can_run = |kind: &(&NodeRow, u64)| can_run(kind.0, shape, nodes.is_one_pool);
                let key =
                    (shape.gpus(&nodes.capacities) > 0, Vec::from_iter(kinds.iter().map(can_run)));
                cohort_of_shape[row.shape] = key.1.contains(&true).then(|| {
                    *positions.entry(key).or_insert_with_key(|key| {
                        found.push((key.clone(), 0, position));
                        found.len() - 1
                    })
                });
            }
            let Some(cohort) = cohort_of_shape[row.shape] else { continue };
            let (_, count, widest) = &mut found[cohort];
            *count += row.batch.count;
            if width(workload, position) > width(workload, *widest) {
                *widest = position;
            }
        }

        let is_about_gpus = found.iter().any(|((asks_for_gpus, _), ..)| *asks_for_gpus);
        let mut by_service = HashMap::<_, Vec<usize>>::new();
        for (kind, (row, _)) in kinds.iter().enumerate() {
            let serves = Vec::from_iter(found.iter().map(|((_, can_run), ..)| can_run[kind]));
            let has_gpus = !row.host().capacity(GPU).is_zero();
            by_service.entry((has_gpus, serves)).or_default().push(kind);
        }
        let mut by_service = Vec::from_iter(by_service);
        by_service.sort_by_cached_key(|((has_gpus, serves), members)| {
            let served = found.iter().zip(serves).filter(|(_, serves)| **serves);
            (*has_gpus, served.map(|((_, tasks, _), _)| tasks).sum::<u64>(), members[0])
        });
        let cohorts =
            found.iter().enumerate().map(|(cohort, ((asks_for_gpus, _), _, widest))| Cohort {
                tiers: (0..by_service.len()).filter(|tier| by_service[*tier].0.1[cohort]).collect(),
                is_lead: *asks_for_gpus || !is_about_gpus,
                widest_row: *widest,
            });
        let tiers = by_service.iter().map(|((has_gpus, _), members)| NodeTier {
            kinds: members.iter().map(|kind| kinds[*kind]).collect(),
            is_lead: *has_gpus || !is_about_gpus,
            has_gpus: *has_gpus,
        });
        NodeKinds { workload, tiers: tiers.collect(), cohorts: cohorts.collect(), cohort_of_shape }
    }

    /// The tiers that are bought for a cohort's sake. Tasks without GPUs are no reason to buy one.
    pub(super) fn sized_for(&self, cohort: &Cohort) -> Vec<usize> {
        let has_own = cohort.tiers.iter().any(|tier| !self.tiers[*tier].has_gpus);
        let is_for_it =
            |tier: &usize| if has_own { !self.tiers[*tier].has_gpus } else { cohort.is_lead };
        cohort.tiers.iter().copied().filter(is_for_it).collect()
    }

    /// The nodes that a cohort's widest task runs on.
    pub(super) fn width(&self, cohort: &Cohort) -> u64 {
        width(self.workload, cohort.widest_row)
    }

    /// The fewest nodes of a tier that, with the other tiers' nodes, leave each task a place, and
    /// the cohort that needs them.
    pub(super) fn floor(&self, tier: usize, counts: &[u64]) -> (u64, Option<&Cohort>) {
        let lacking = self.cohorts.iter().filter(|it| it.tiers.contains(&tier)).map(|cohort| {
            let others = cohort.tiers.iter().filter(|other| **other != tier);
            let others: u64 = others.map(|other| counts[*other]).sum();
            // The last node of a wide task may ask for so little that another tier can hold it.
            let shape =
                &self.workload.tasks.shapes[self.workload.tasks.rows[cohort.widest_row].shape];
            let has_remainder = shape.parts.len() > 1 && cohort.tiers.len() < self.tiers.len();
            let width = if has_remainder { shape.parts[0].nodes } else { self.width(cohort) };
            (width.saturating_sub(others), Some(cohort))
        });
        lacking.max_by_key(|(nodes, _)| *nodes).unwrap_or_default()
    }

    /// Whether such nodes are enough for each task when they are idle, as far as counting shows.
    pub(super) fn has_places(&self, counts: &[u64]) -> bool {
        (0..counts.len()).all(|tier| self.floor(tier, counts).0 <= counts[tier])
    }

    /// Each kind in the order of filling, with its nodes today and in such a cluster.
    pub(super) fn by_kind(&self, counts: &[u64]) -> Vec<(&'a NodeRow, u64, u64)> {
        let tiers = self.tiers.iter().zip(counts);
        let kinds = tiers.flat_map(|(tier, nodes)| tier.kinds.iter().zip(tier.apportion(*nodes)));
        kinds.map(|((row, today), nodes)| (*row, *today, nodes)).collect()
    }

    /// Of the resource that reports put first.
    pub(super) fn capacity(&self, counts: &[u64]) -> Total {
        let (kinds, lead) = (self.by_kind(counts).into_iter(), &self.workload.nodes.resources[0]);
        kinds.map(|(row, _, nodes)| row.host().capacity(lead).saturating_mul(nodes)).sum()
    }

    pub(super) fn bytes(&self, counts: &[u64]) -> u64 {
        let most = if self.workload.nodes.is_one_pool { 1 } else { u64::MAX };
        self.by_kind(counts).iter().map(|(row, _, nodes)| row.bytes_each() * most.min(*nodes)).sum()
    }

    /// The names sort in the order of filling too, as some policies break ties by name.
    pub(super) fn cluster(&self, counts: &[u64], policy: Policy) -> Result<Cluster> {
        let mut cluster = Cluster::new(policy);
        if self.workload.nodes.is_one_pool {
            let lead = &self.workload.nodes.resources[0];
            cluster.add_node(
                "machine",
                Allocator::builder().quantity(lead, self.capacity(counts)).build()?,
            )?;
            return Ok(cluster);
        }
        let kinds = self.by_kind(counts).into_iter();
        for (number, row) in
            kinds.flat_map(|(row, _, nodes)| (0..nodes).map(move |_| row)).enumerate()
        {
            cluster.add_node(format!("{number:07}"), row.node())?;
        }
        Ok(cluster)
    }
}

impl NodeTier<'_> {
    pub(super) fn today(&self) -> u64 {
        self.kinds.iter().map(|(_, count)| count).sum()
    }

    /// What a node has of a resource, on average.
    pub(super) fn mean_capacity(&self, resource: &str) -> f64 {
        let weighed = |(row, count): &(&NodeRow, u64)| {
            row.host().capacity(resource).to_f64() * *count.max(&1) as f64
        };
        self.kinds.iter().map(weighed).sum::<f64>() / self.today().max(1) as f64
    }

    /// How many of its nodes an amount fills. None of what they lack: a whole GPU brings its memory
    /// along on a node that lists that, and needs none on a node that does not.
    pub(super) fn nodes_for(&self, amount: f64, resource: &str) -> f64 {
        let each = self.mean_capacity(resource);
        if each > 0.0 { amount / each } else { 0.0 }
    }

    /// By Sainte-Laguë's method, under which a larger tier has all that a smaller one has, and the
    /// file's own size gives the file's own counts.
    fn apportion(&self, nodes: u64) -> Vec<u64> {
        if self.kinds.len() == 1 {
            return vec![nodes];
        }
        // Counts are below 2²¹, so 64 binary places keep any two unequal ratios apart.
        let ratio = |count: u64, kind: usize| {
            (u128::from(2 * count + 1) << 64) / u128::from(self.kinds[kind].1)
        };
        let mut counts = vec![0; self.kinds.len()];
        let mut next: BinaryHeap<_> =
            (0..counts.len()).map(|it| Reverse((ratio(0, it), it))).collect();
        for _ in 0..nodes {
            let Some(Reverse((_, kind))) = next.pop() else { break };
            counts[kind] += 1;
            next.push(Reverse((ratio(counts[kind], kind), kind)));
        }
        counts
    }
}

/// A file of no nodes stands for its first row, as it does in autoscaling.
fn kinds_of(Workload { nodes, tasks, .. }: &Workload) -> Vec<(&NodeRow, u64)> {
    // Kubernetes gives each node labels of its own, so only those that tasks ask for count.
    let asked = tasks.shapes.iter().flat_map(|shape| shape.labels.iter());
    let asked: HashSet<_> =
        asked.flat_map(|(key, values)| values.iter().map(move |value| (key, value))).collect();
    let (mut kinds, mut positions) = (Vec::new(), HashMap::new());
    for row in nodes.present() {
        let labels = row.labels.iter().filter(|(key, value)| asked.contains(&(key, value)));
        let kind = (row.hardware_kind(), Vec::from_iter(labels));
        let position = *positions.entry(kind).or_insert(kinds.len());
        match kinds.get_mut(position) {
            Some((_, count)) => *count += row.batch.count,
            None => kinds.push((row, row.batch.count)),
        }
    }
    kinds.extend(kinds.is_empty().then_some((&nodes.rows[0], 0)));
    kinds
}

/// Whether enough such nodes could run a task.
fn can_run(node: &NodeRow, shape: &TaskShape, is_one_pool: bool) -> bool {
    let fits = match is_one_pool {
        true => shape.amounts().all(|(resource, _)| !node.host().capacity(resource).is_zero()),
        false => shape.parts.iter().all(|part| node.host().check(&part.request).is_ok()),
    };
    fits && shape.accepts(&node.labels)
}

/// The nodes that a row's tasks each run on.
fn width(Workload { nodes, tasks, .. }: &Workload, row: usize) -> u64 {
    let shape = &tasks.shapes[tasks.rows[row].shape];
    if !nodes.is_one_pool {
        return shape.nodes();
    }
    let each = nodes.rows[0].host().capacity(&nodes.resources[0]).floor();
    shape.demand.first().map_or(1, |(_, asked)| asked.floor().div_ceil(each) as u64)
}

/// The arrivals of the rows and their ends if none waited, in order.
pub(super) struct DemandChanges(Vec<(Duration, f64, usize)>);

impl DemandChanges {
    pub(super) fn of(workload: &Workload) -> DemandChanges {
        let changes = workload.tasks.rows.iter().flat_map(|row| {
            let (arrival, tasks) = (row.times.arrival, row.batch.count as f64);
            let end = row.times.duration.map(|run| (arrival + run, -tasks, row.shape));
            [(arrival, tasks, row.shape)].into_iter().chain(end)
        });
        let mut changes = Vec::from_iter(changes);
        changes.sort_by_key(|(time, tasks, _)| (*time, *tasks > 0.0));
        DemandChanges(changes)
    }

    /// For each resource, with each cohort's tasks counted by its weight.
    pub(super) fn peaks(
        &self,
        kinds: &NodeKinds,
        shapes: &[TaskShape],
        weights: &[f64],
    ) -> Vec<DemandPeak> {
        let weighed = shapes.iter().zip(&kinds.cohort_of_shape).map(|(shape, cohort)| {
            let weight = cohort.map_or(0.0, |cohort| weights[cohort]);
            let demand = shape.demand.iter().filter(|_| weight > 0.0);
            Vec::from_iter(demand.map(|(at, asked)| (*at, asked.to_f64() * weight)))
        });
        let weighed = Vec::from_iter(weighed);
        let resources = kinds.workload.nodes.resources.len();
        let (mut now, mut peaks) = (vec![0.0; resources], vec![DemandPeak::default(); resources]);
        for &(at, tasks, shape) in &self.0 {
            for &(resource, asked) in &weighed[shape] {
                now[resource] += tasks * asked;
                // A later peak must pass the noise of the sums.
                if now[resource] > peaks[resource].amount * (1.0 + 1e-9) {
                    peaks[resource] = DemandPeak { amount: now[resource], at };
                }
            }
        }
        peaks
    }
}
