//! An owned picture of a host at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::grant::GrantId;
use super::holding::{Holding, Partition};
use super::host::Allocator;
use super::stock::Stock;
use crate::amount::{STEPS, Total};
use crate::name::Name;

/// What is free and held on a host, and by whom, at one moment. With `serde` it serialises.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Snapshot {
    resources: Vec<ResourceSnapshot>,
    grants: Vec<GrantEntry>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
struct GrantEntry {
    id: GrantId,
    holding: Holding,
}

/// One pool or quantity in a [`Snapshot`]. In a pool that has further capacities, each device and
/// each holder counts by the fullest of them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct ResourceSnapshot {
    name: Name,
    capacity: Total,
    held: Total,
    free: Total,
    slots_per_address: Option<u32>,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    capacity_of: Option<Name>,
    addresses: Vec<AddressSnapshot>,
}

/// One address in a [`Snapshot`]. Its free and held shares always add up to 1.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct AddressSnapshot {
    name: Box<str>,
    enabled: bool,
    group: Option<u32>,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    core: Option<u32>,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "BTreeMap::is_empty"))]
    labels: BTreeMap<Box<str>, Box<str>>,
    held: Total,
    free: Total,
    held_slots: Option<u32>,
    free_slots: Option<u32>,
    size: Option<u32>,
    free_units: Option<u32>,
    holders: Vec<Holder>,
}

/// One grant's share of an address.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Holder {
    grant: GrantId,
    tag: Option<Arc<str>>,
    share: Total,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    partition: Option<Partition>,
}

impl Allocator {
    /// Copies the host's state, in time that follows its addresses and grants.
    pub fn snapshot(&self) -> Snapshot {
        let positions = 0..self.stock.resources.len();
        let mut resources: Vec<_> =
            positions.map(|at| ResourceSnapshot::of(&self.stock, at)).collect();
        let mut grants = Vec::new();
        for grant in self.grants() {
            let holding = grant.to_holding();
            for (position, resource) in resources.iter_mut().enumerate() {
                for (at, part) in grant.places(self.stock.lanes_named(position)) {
                    resource.addresses[at].holders.push(Holder {
                        grant: grant.id,
                        tag: holding.tag.clone(),
                        share: Total::of_share(part.steps()),
                        partition: grant.partition_of(part),
                    });
                }
            }
            grants.push(GrantEntry { id: grant.id, holding });
        }
        Snapshot { resources, grants }
    }
}

impl Snapshot {
    /// Every resource, in declared order.
    pub fn resources(&self) -> &[ResourceSnapshot] {
        &self.resources
    }

    /// The resource of that name.
    pub fn resource(&self, name: &str) -> Option<&ResourceSnapshot> {
        self.resources.iter().find(|resource| resource.name() == name)
    }

    /// Every live grant with what it holds, oldest first.
    pub fn grants(&self) -> impl ExactSizeIterator<Item = (GrantId, &Holding)> {
        self.grants.iter().map(|grant| (grant.id, &grant.holding))
    }
}

impl ResourceSnapshot {
    fn of(stock: &Stock, position: usize) -> Self {
        let (resource, pool) = (&stock.resources[position], stock.family(position).start);
        Self {
            name: resource.name.clone(),
            capacity: resource.capacity(),
            held: stock.held(position),
            free: stock.free(position),
            slots_per_address: resource.slots(),
            capacity_of: (pool != position).then(|| stock.resources[pool].name.clone()),
            addresses: (0..resource.len())
                .map(|at| AddressSnapshot::of(stock, position, at))
                .collect(),
        }
    }

    /// The resource's name.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// The number of addresses, disabled ones included, or the size of the quantity.
    pub fn capacity(&self) -> Total {
        self.capacity
    }

    /// What grants hold. It exceeds the capacity if a quantity was cut below its use.
    pub fn held(&self) -> Total {
        self.held
    }

    /// What new grants could have. Disabled addresses do not count.
    pub fn free(&self) -> Total {
        self.free
    }

    /// The pool that it is a [further capacity](crate::Pool::capacity) of, if it is one.
    pub fn capacity_of(&self) -> Option<&str> {
        self.capacity_of.as_ref().map(Name::as_str)
    }

    /// The slots in each address if the pool states them, or the slices if it is partitioned.
    pub fn slots_per_address(&self) -> Option<u32> {
        self.slots_per_address
    }

    /// A pool's addresses in declared order; none for a quantity.
    pub fn addresses(&self) -> &[AddressSnapshot] {
        &self.addresses
    }
}

impl AddressSnapshot {
    fn of(stock: &Stock, position: usize, at: usize) -> Self {
        let pool = &stock.resources[position];
        let (layout, free) = (pool.layout(), stock.unheld_at(position, at));
        let labels = layout
            .labels
            .iter()
            .map(|label| (label.key.as_str().into(), label.value_at(at).into()));
        Self {
            name: layout.name(at).into(),
            enabled: pool.is_enabled(at),
            group: layout.group_of(at),
            core: layout.core_of(at),
            labels: labels.collect(),
            held: Total::of_share(STEPS - free),
            free: Total::of_share(free),
            held_slots: layout.slots.map(|slots| slots.parts - slots.parts_in(free)),
            free_slots: layout.slots.map(|slots| slots.parts_in(free)),
            size: layout.whole_units(at),
            free_units: layout.units_in(at, free),
            holders: Vec::new(),
        }
    }

    /// The address's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether new grants may use it.
    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    /// Its group's number, in a grouped pool.
    pub fn group(&self) -> Option<u32> {
        self.group
    }

    /// Its core's number, in a pool that has [cores](crate::Pool::cores).
    pub fn core(&self) -> Option<u32> {
        self.core
    }

    /// Its value for one of the pool's [labels](crate::Pool::label).
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(|value| &**value)
    }

    /// The share that grants hold.
    pub fn held(&self) -> Total {
        self.held
    }

    /// The share that no grant holds, even if the address is disabled.
    pub fn free(&self) -> Total {
        self.free
    }

    /// The slots that grants hold, if the pool states its slots.
    pub fn held_slots(&self) -> Option<u32> {
        self.held_slots
    }

    /// The slots that no grant holds, if the pool states its slots.
    pub fn free_slots(&self) -> Option<u32> {
        self.free_slots
    }

    /// Its size in units, in a sized pool.
    pub fn size(&self) -> Option<u32> {
        self.size
    }

    /// The units that no grant holds, in a sized pool.
    pub fn free_units(&self) -> Option<u32> {
        self.free_units
    }

    /// The grants that hold some of it, oldest first.
    pub fn holders(&self) -> &[Holder] {
        &self.holders
    }
}

impl Holder {
    /// The grant's id.
    pub fn grant(&self) -> GrantId {
        self.grant
    }

    /// The grant's tag.
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// The share of the address that it holds.
    pub fn share(&self) -> Total {
        self.share
    }

    /// Its partition, in a partitioned pool.
    pub fn partition(&self) -> Option<&Partition> {
        self.partition.as_ref()
    }
}
