//! What the scheduler knows of each node beyond what the cluster does: who is on it and until when,
//! what it will hold once they have ended, and when it is closed.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::charge::{Charge, Meter, Meters, Scale, Sums};
use super::ledger::Sign;
use super::settings::CountedIn;
use super::store::{RunKey, Table, index_records};
use super::time::Time;
use crate::allocator::{GrantId, Room, Stock};
use crate::amount::Total;
use crate::cluster::members::NodeKey;
use crate::cluster::{Cluster, NodeId, NodeView, Spot};
use crate::name::Name;

/// Who holds room that will be free some day.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Occupant {
    Run(RunKey),
    /// All that was restored on a node before it joined. It is work from before a restart, which no
    /// task owns.
    Restored(NodeId),
}

impl Occupant {
    #[inline]
    pub(super) fn run(&self) -> Option<RunKey> {
        if let Self::Run(run) = *self { Some(run) } else { None }
    }
}

/// One placement that will end.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tenant {
    pub(super) occupant: Occupant,
    /// Its position among its run's members.
    pub(super) member: u32,
    pub(super) grant: GrantId,
    pub(super) end: Time,
}

impl Tenant {
    pub(super) fn restored(node: NodeId, grant: GrantId) -> Self {
        Self { occupant: Occupant::Restored(node), member: 0, grant, end: Time::NEVER }
    }
}

#[derive(Clone, Default)]
pub(super) struct NodeRecord {
    /// In no particular order.
    pub(super) tenants: Vec<Tenant>,
    /// What was acquired on it before it joined, such as a share that the system keeps.
    pub(super) permanent: Vec<GrantId>,
    /// Its stock once all its tenants have gone.
    pub(super) vacated: Arc<Stock>,
    /// When it is closed. They rise, and do not touch.
    pub(super) windows: Vec<Range<Time>>,
    /// Its position in [`Nodes::open`].
    pub(super) position: Option<u32>,
    /// The meter of the resource at each position.
    meters: SmallVec<[Meter; 4]>,
    /// The positions of the resources whose addresses have sizes.
    sized: Vec<usize>,
    capacity: Charge,
    /// One on each meter that is [uncountable] here.
    uncountable: Charge,
    may_be_overcharged: bool,
    has_partitions: bool,
    has_restored: bool,
}

impl NodeRecord {
    /// The first window that reaches into a span.
    #[inline]
    pub(super) fn window_in(&self, span: &Range<Time>) -> Option<&Range<Time>> {
        let next = self.windows.get(self.windows.partition_point(|it| it.end <= span.start))?;
        (next.start < span.end).then_some(next)
    }

    /// Whether waiting could help a task onto it.
    pub(super) fn will_open(&self, node: NodeView<'_>, now: Time) -> bool {
        let is_retired =
            self.windows.last().is_some_and(|it| it.start <= now && it.end == Time::NEVER);
        !node.is_drained() && !is_retired
    }

    /// Adds what this room costs to a charge.
    #[inline]
    pub(super) fn charge(&self, room: &Room, charge: &mut Charge) {
        room.for_each_footprint(&self.vacated, |position, size| {
            charge.add(self.meters[position], size)
        });
        for &position in &self.sized {
            charge.add(
                self.meters[position].counted_in(CountedIn::Units),
                room.units(&self.vacated, position),
            );
        }
    }
}

/// How a quota must not give the resource at a position: a further capacity as a bare number, which would
/// count devices, or a resource without sizes in units.
pub(super) fn uncountable(stock: &Stock, position: usize) -> Option<CountedIn> {
    match stock.family(position).start == position {
        true => stock.resources()[position].size_at(0).is_none().then_some(CountedIn::Units),
        false => Some(CountedIn::Total),
    }
}

#[derive(Clone, Default)]
pub(super) struct Nodes {
    records: Table<NodeKey, NodeRecord>,
    pub(super) meters: Meters,
    /// Over all nodes.
    pub(super) capacity: Sums,
    /// That of `capacity`, as of the last [`list`](Self::list).
    pub(super) scale: Scale,
    /// On how many nodes each meter is [uncountable].
    uncountable: Sums,
    /// Those that will open, in the order they joined, as of the last [`list`](Self::list).
    pub(super) open: Vec<NodeId>,
    /// How many have windows.
    pub(super) windowed: u64,
    /// On how many the charges of tasks may come to more than the capacity: where tasks use different
    /// capacities of one device, or a quantity was cut below its use.
    pub(super) overcharged: u64,
    /// How many have partitions.
    pub(super) partitioned: u64,
    /// How many have [restored](Occupant::Restored) tenants.
    pub(super) restored: u64,
    /// Changes whenever what an idle cluster could hold, or until when, might. So it does before
    /// `open` changes.
    pub(super) version: u64,
    /// How often a node or its tenants have changed.
    pub(super) changes: u64,
    /// The nodes of the latest of those changes.
    changed: Vec<NodeId>,
}

impl Nodes {
    /// Must follow a node's joining, and be followed by a [`take_stock`](Self::take_stock).
    pub(super) fn join(&mut self, node: NodeView<'_>) {
        let record = &mut self.records[node.id().key()];
        for grant in node.host().grants() {
            match grant.was_restored() {
                true => record.tenants.push(Tenant::restored(node.id(), grant.id())),
                false => record.permanent.push(grant.id()),
            }
        }
    }

    pub(super) fn leave(&mut self, node: NodeId) {
        self.count(Sign::Minus, node);
        self[node] = NodeRecord::default();
    }

    /// Works out what a node could hold once vacated. Must follow every change to that.
    pub(super) fn take_stock(&mut self, node: NodeView<'_>) {
        self.count(Sign::Minus, node.id());
        let record = &mut self.records[node.id().key()];
        let mut stock = node.stock().clone();
        record.tenants.iter().for_each(|it| stock.give_back_room(&node.host().room_of(it.grant)));
        (record.meters, record.sized, record.capacity, record.uncountable) = Default::default();
        for (position, resource) in stock.resources().iter().enumerate() {
            let meter = self.meters.find_or_add(resource.name());
            let sizes = (0..resource.len()).map_while(|address| resource.size_at(address));
            record.meters.push(meter);
            record.sized.extend(resource.size_at(0).map(|_| position));
            record.capacity.add(meter, resource.capacity());
            record
                .capacity
                .add(meter.counted_in(CountedIn::Units), sizes.map(u64::from).sum::<u64>().into());
            let wrong = uncountable(&stock, position);
            wrong
                .into_iter()
                .for_each(|it| record.uncountable.add(meter.counted_in(it), Total::ONE));
        }
        let is_cut = node.stock().resources().iter().any(|it| it.held() > it.capacity());
        record.may_be_overcharged =
            is_cut || record.uncountable.iter().any(|it| !it.0.is_in_units());
        record.has_partitions = stock.has_partitions();
        record.has_restored = record.tenants.iter().any(|it| it.occupant.run().is_none());
        record.vacated = Arc::new(stock);
        self.count(Sign::Plus, node.id());
    }

    pub(super) fn set_windows(&mut self, node: NodeId, windows: Vec<Range<Time>>) {
        self.count(Sign::Minus, node);
        self[node].windows = windows;
        self.count(Sign::Plus, node);
    }

    fn count(&mut self, sign: Sign, node: NodeId) {
        let record = &self.records[node.key()];
        self.capacity.change(sign, &record.capacity);
        self.uncountable.change(sign, &record.uncountable);
        sign.count(&mut self.windowed, (!record.windows.is_empty()).into());
        sign.count(&mut self.overcharged, record.may_be_overcharged.into());
        sign.count(&mut self.partitioned, record.has_partitions.into());
        sign.count(&mut self.restored, record.has_restored.into());
        self.version += 1;
        self.touch(node);
    }

    #[inline]
    pub(super) fn touch(&mut self, node: NodeId) {
        if self.changed.len() > 4 * self.open.len() {
            self.changed.drain(..self.changed.len() / 2);
        }
        self.changes += 1;
        self.changed.push(node);
    }

    /// The nodes that have changed since `changes` had this value, unless that is too long ago.
    pub(super) fn changed_since(&self, changes: u64) -> Option<&[NodeId]> {
        Some(&self.changed[self.changed.len().checked_sub((self.changes - changes) as usize)?..])
    }

    /// Whether some node has a resource that is [uncountable] in this way.
    pub(super) fn miscount(&self, resource: &str, measure: CountedIn) -> bool {
        let meter = self.meters.find(&Name::new(resource)).map(|it| it.counted_in(measure));
        meter.is_some_and(|it| !self.uncountable.get(it).is_zero())
    }

    /// Makes the list of open nodes anew.
    pub(super) fn list(&mut self, cluster: &Cluster, now: Time) {
        self.scale = Scale::of(&self.capacity);
        self.open.clear();
        for node in cluster.nodes() {
            let record = &mut self.records[node.id().key()];
            record.position = record.will_open(node, now).then_some(self.open.len() as u32);
            self.open.extend(record.position.map(|_| node.id()));
        }
    }

    /// What a task costs in these spots.
    #[inline]
    pub(super) fn charge(&self, spots: &[Spot]) -> Charge {
        let mut charge = Charge::of_one_task();
        spots.iter().for_each(|spot| self[spot.node].charge(&spot.room, &mut charge));
        charge
    }
}

index_records!(Nodes[NodeId.key()] -> NodeRecord);
