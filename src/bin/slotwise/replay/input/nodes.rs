//! The nodes of a workload, whatever file they come from.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use slotwise::cluster::{Cluster, Node, Policy};
use slotwise::{Allocator, Pool, Total};

use super::table::excerpt;
use super::values::NamedCopies;
use super::{GPU, MemoryBudget, ReadContext, kubernetes, plain, values};

pub(crate) const MAX_NODES: u64 = 1_000_000;
pub(super) const MAX_RESOURCES: usize = 256;

/// What a node has. Many nodes may share one.
pub(crate) struct Hardware {
    host: Allocator,
    kind: HardwareKind,
    bytes: u64,
}

/// The same for nodes that have the same, and lower for those that the file lists earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct HardwareKind(usize);

/// What a node file says of a node's pools, beyond their sizes.
#[derive(Default)]
pub(super) struct Devices {
    pub(super) pools: Vec<(String, Pool)>,
    /// The names of those that are cut into partitions.
    pub(super) partitioned: Vec<String>,
    /// The same for nodes of which it says the same.
    pub(super) description: String,
}

/// A row of identical nodes.
pub(crate) struct NodeRow {
    pub(crate) batch: NamedCopies,
    hardware: Arc<Hardware>,
    /// A label has one value. That of a node in several partitions, say, is all of them as `a|b`.
    pub(crate) labels: Vec<(String, String)>,
}

impl NodeRow {
    pub(crate) fn host(&self) -> &Allocator {
        &self.hardware.host
    }

    pub(crate) fn hardware_kind(&self) -> HardwareKind {
        self.hardware.kind
    }

    pub(crate) fn node(&self) -> Node {
        let node = Node::new(self.host().clone());
        self.labels.iter().fold(node, |node, (key, value)| node.label(key, value))
    }

    /// The memory that one of them takes in a cluster.
    pub(crate) fn bytes_each(&self) -> u64 {
        self.hardware.bytes + self.label_bytes()
    }

    fn label_bytes(&self) -> u64 {
        let texts = self.labels.iter().map(|(key, value)| (key.len() + value.len()) as u64);
        texts.map(|text| MemoryBudget::LABEL + text).sum::<u64>() + 2 * self.batch.name.len() as u64
    }
}

/// The nodes that a replay starts with. There is at least one row.
pub(crate) struct WorkloadNodes {
    pub(crate) rows: Vec<NodeRow>,
    /// In the file's order, but with `gpu` first, or last if no node has one.
    pub(crate) resources: Vec<String>,
    /// Those of `resources` that each GPU has some of, such as its memory.
    pub(crate) capacities: Vec<String>,
    /// Those of `resources` that some node cuts into partitions.
    pub(crate) partitioned: BTreeSet<String>,
    /// Whether any device has sizes, slices or the like, by which a task may hold more than it asks.
    pub(super) has_described_devices: bool,
    /// Whether a task may take its amounts from any nodes, as in the sizing of an SWF log.
    pub(crate) is_one_pool: bool,
    /// The values that each label has on some node.
    pub(crate) label_values: BTreeMap<String, BTreeSet<String>>,
    /// What Kubernetes says of each row, if the file is from there.
    pub(super) kubernetes: Option<Vec<kubernetes::NodeTraits>>,
}

impl WorkloadNodes {
    pub(crate) fn count(&self) -> u64 {
        self.rows.iter().map(|row| row.batch.count).sum()
    }

    pub(crate) fn capacity(&self, resource: &str) -> Total {
        let of_row = |row: &NodeRow| row.host().capacity(resource).saturating_mul(row.batch.count);
        self.rows.iter().map(of_row).sum()
    }

    pub(crate) fn has_resource(&self, name: &str) -> bool {
        self.resources.iter().any(|known| known == name)
    }

    /// The rows that have any nodes.
    pub(crate) fn present(&self) -> impl Iterator<Item = &NodeRow> {
        self.rows.iter().filter(|row| row.batch.count > 0)
    }

    /// The memory that [`WorkloadNodes::cluster`] takes.
    pub(crate) fn cluster_bytes(&self) -> u64 {
        self.rows.iter().map(|row| row.bytes_each() * row.batch.count).sum()
    }

    /// An idle cluster, which the nodes join in the file's order.
    pub(crate) fn cluster(&self, policy: Policy) -> Result<Cluster> {
        let mut cluster = Cluster::new(policy);
        for row in &self.rows {
            for index in 0..row.batch.count {
                cluster.add_node(row.batch.member(index), row.node())?;
            }
        }
        Ok(cluster)
    }
}

/// Gathers nodes from a reader.
#[derive(Default)]
pub(super) struct NodeList {
    rows: Vec<NodeRow>,
    resources: Vec<String>,
    capacities: Vec<String>,
    partitioned: BTreeSet<String>,
    kinds: HashMap<(Vec<(String, Total)>, String), HardwareKind>,
    names: HashSet<String>,
}

impl NodeList {
    /// Lists a resource, whether or not any node has some.
    pub(super) fn declare(&mut self, resource: &str) -> Result<()> {
        if !self.resources.iter().any(|known| known == resource) {
            let is_full = self.resources.len() == MAX_RESOURCES;
            ensure!(!is_full, "over the limit of {MAX_RESOURCES} resources");
            self.resources.push(values::name(resource)?);
        }
        Ok(())
    }

    /// Lists a further capacity of the GPUs.
    pub(super) fn declare_capacity(&mut self, name: &str) -> Result<()> {
        if self.capacities.iter().any(|known| known == name) {
            return Ok(());
        }
        let is_new = !self.resources.iter().any(|known| known == name);
        ensure!(is_new, "another column is named `{}` too; rename one", excerpt(name));
        self.capacities.push(name.into());
        self.declare(name)
    }

    pub(super) fn hardware(
        &mut self,
        totals: &[(String, Total)],
        mut devices: Devices,
        reading: &mut ReadContext,
    ) -> Result<Arc<Hardware>> {
        let (mut host, mut bytes) = (Allocator::builder(), MemoryBudget::NODE);
        let tables = devices.pools.len() as u64 * MemoryBudget::DEVICE_TABLES;
        let totals: Vec<_> = totals.iter().filter(|(_, total)| !total.is_zero()).cloned().collect();
        for (name, total) in &totals {
            self.declare(name)?;
            bytes += MemoryBudget::RESOURCE;
            host = if reading.is_pool(name) {
                let addresses = addresses(*total)?;
                let layers = 1 + if name == GPU { self.capacities.len() as u64 } else { 0 };
                bytes += MemoryBudget::ADDRESS * u64::from(addresses) * layers;
                let described = devices.pools.extract_if(.., |(pool, _)| pool == name).next();
                host.pool(name, described.map_or_else(|| Pool::numbered(addresses), |it| it.1))
            } else {
                host.quantity(name, *total)
            };
        }
        reading.budget.charge(bytes + tables, || "the nodes so far".into())?;
        self.partitioned.extend(devices.partitioned);
        let next = HardwareKind(self.kinds.len());
        let kind = *self.kinds.entry((totals, devices.description)).or_insert(next);
        Ok(Arc::new(Hardware { host: host.build()?, kind, bytes }))
    }

    pub(super) fn check_room(&self, count: u64) -> Result<()> {
        ensure!(count <= MAX_NODES - self.names.len() as u64, "over the limit of 1,000,000 nodes");
        Ok(())
    }

    pub(super) fn add(
        &mut self,
        batch: NamedCopies,
        hardware: Arc<Hardware>,
        labels: Vec<(String, String)>,
        reading: &mut ReadContext,
    ) -> Result<()> {
        self.check_room(batch.count)?;
        for index in 0..batch.count {
            let name = values::name(&batch.member(index))?;
            if let Some(name) = self.names.replace(name) {
                bail!("an earlier node is named `{}` too; rename one", excerpt(&name));
            }
        }
        let row = NodeRow { batch, hardware, labels };
        reading.budget.charge(row.label_bytes(), || "the nodes so far".into())?;
        self.rows.push(row);
        Ok(())
    }

    pub(super) fn finish(self, file: &str, reading: &ReadContext) -> Result<WorkloadNodes> {
        let NodeList { rows, mut resources, capacities, partitioned, kinds, .. } = self;
        let is_listed = |pool: &&String| resources.iter().any(|it| plain::names_resource(pool, it));
        if let Some(pool) = reading.pools.iter().find(|pool| !is_listed(pool)) {
            bail!("--pool names `{pool}`, but {file} has no such resource");
        }
        ensure!(!rows.is_empty(), "{file} has a header but no nodes");
        ensure!(!resources.is_empty(), "no node in {file} has any resource");
        let has_gpus = rows.iter().any(|row| !row.host().capacity(GPU).is_zero());
        resources.sort_by_key(|name| (name == GPU) != has_gpus);
        let mut label_values: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (key, value) in rows.iter().flat_map(|row| &row.labels) {
            label_values.entry(key.clone()).or_default().insert(value.clone());
        }
        Ok(WorkloadNodes {
            rows,
            resources,
            has_described_devices: !capacities.is_empty()
                || kinds.keys().any(|(_, description)| !description.is_empty()),
            capacities,
            partitioned,
            is_one_pool: false,
            label_values,
            kubernetes: None,
        })
    }
}

/// The number of devices in a pool of that capacity.
pub(super) fn addresses(total: Total) -> Result<u32> {
    let limit = Total::from(u64::from(Pool::MAX_ADDRESSES));
    ensure!(total <= limit, "{total} is over the limit of 65,536 addresses in a pool");
    let count = total.floor() as u32;
    ensure!(Total::from(u64::from(count)) == total, "a node has whole devices, not {total}");
    Ok(count)
}
