//! How much the nodes have of each resource, kept up as they join, change and leave.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::roles::Granularity;
use crate::allocator::Stock;
use crate::amount::Total;
use crate::cluster::running_sum::RunningSum;
use crate::name::Name;

/// What one node adds to the supply, kept so that it can be taken out again.
pub(super) type Contribution = Arc<[(Name, Total, Option<Granularity>)]>;

#[derive(Debug, Clone, Default)]
pub(super) struct NodeSupply {
    resources: HashMap<Name, ResourceSupply>,
    /// Those on the most nodes first, then those met first. Names must decide nothing.
    by_spread: BTreeMap<(Reverse<u32>, u64), Name>,
    resources_met: u64,
    /// Nodes tend to join in runs of like ones, which then share a contribution.
    latest: Contribution,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct ResourceSupply {
    /// Its number among the resources, in the order they were met.
    serial: u64,
    /// With a term for each node that has any.
    pub(super) capacity: RunningSum,
    /// How many nodes have each capacity, and each granularity.
    capacities: BTreeMap<Total, u32>,
    granularities: BTreeMap<Option<Granularity>, u32>,
}

impl ResourceSupply {
    pub(super) fn largest_node(&self) -> Total {
        self.capacities.last_key_value().map_or(Total::ZERO, |(&capacity, _)| capacity)
    }

    pub(super) fn commonest_granularity(&self) -> Option<Granularity> {
        *self.granularities.iter().max_by_key(|&(_, nodes)| nodes)?.0
    }

    fn spread(&self) -> (Reverse<u32>, u64) {
        (Reverse(self.capacity.terms()), self.serial)
    }
}

impl NodeSupply {
    /// The resources, from the one that the most nodes have.
    pub(super) fn most_widespread(&self) -> impl Iterator<Item = (&Name, &ResourceSupply)> {
        self.by_spread.values().map(|name| (name, &self.resources[name]))
    }

    pub(super) fn add(&mut self, stock: &Stock) -> Contribution {
        let present = stock.resources().iter().filter(|it| !it.capacity().is_zero());
        let parts: Vec<_> =
            present.map(|it| (it.name().clone(), it.capacity(), Granularity::of(it))).collect();
        for (name, capacity, granularity) in &parts {
            let resource = self.resources.entry(name.clone()).or_insert_with(|| {
                self.resources_met += 1;
                ResourceSupply { serial: self.resources_met, ..ResourceSupply::default() }
            });
            self.by_spread.remove(&resource.spread());
            resource.capacity.add(*capacity);
            *resource.capacities.entry(*capacity).or_default() += 1;
            *resource.granularities.entry(*granularity).or_default() += 1;
            self.by_spread.insert(resource.spread(), name.clone());
        }
        if *parts != *self.latest {
            self.latest = parts.into();
        }
        Arc::clone(&self.latest)
    }

    pub(super) fn remove(&mut self, contribution: &Contribution) {
        for (name, capacity, granularity) in contribution.iter() {
            let resource = self.resources.get_mut(name).expect("what was added is there");
            self.by_spread.remove(&resource.spread());
            resource.capacity.subtract(*capacity);
            count_one_fewer(&mut resource.capacities, capacity);
            count_one_fewer(&mut resource.granularities, granularity);
            if resource.capacity.terms() == 0 {
                self.resources.remove(name);
            } else {
                self.by_spread.insert(resource.spread(), name.clone());
            }
        }
    }

    /// Panics unless this has the same figures as a supply that was added up afresh.
    pub(super) fn audit(&self, fresh: &Self) {
        assert_eq!([self.resources.len(), self.by_spread.len()], [fresh.resources.len(); 2]);
        for (name, fresh) in &fresh.resources {
            let kept = &self.resources[name];
            assert_eq!(*kept, ResourceSupply { serial: kept.serial, ..fresh.clone() }, "{name:?}");
            assert_eq!(self.by_spread.get(&kept.spread()), Some(name));
        }
    }
}

fn count_one_fewer<K: Ord>(counts: &mut BTreeMap<K, u32>, key: &K) {
    let count = counts.get_mut(key).expect("what was added is there");
    *count -= 1;
    if *count == 0 {
        counts.remove(key);
    }
}
