//! Which resource is the primary, and which are its secondaries.
//!
//! The *pressure* on a resource is its recent demand over its supply. The primary is a scarce
//! resource under pressure, and the secondaries are the others under most pressure.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::space::{Secondaries, approximate};
use super::tuning::*;
use crate::allocator::{Stock, Supply};
use crate::amount::{STEPS, Total};
use crate::name::Name;
use crate::request::Request;
use crate::support::sum::Sum;

#[derive(Debug, Clone, Default)]
pub(super) struct Census {
    watched: Vec<CountedResource>,
}

#[derive(Debug, Clone)]
struct CountedResource {
    name: Name,
    granularity: Option<Granularity>,
    nodes: u32,
    capacity: f64,
    /// The most that one request counts for, so that an absurd one does not drown the others.
    ceiling: f64,
    /// How many recent requests asked for it, and for how much.
    asks: f64,
    asked: f64,
}

impl CountedResource {
    fn pressure(&self) -> f64 {
        self.asked / self.capacity
    }

    /// What turns an amount into a share of an average node that has the resource.
    fn per_node(&self) -> f32 {
        (f64::from(self.nodes) / self.capacity) as f32
    }
}

impl Census {
    /// Watches the most widespread resources from now on, and keeps the demand counted for them.
    pub(super) fn read_supply(&mut self, supply: &NodeSupply) {
        let watched = supply.most_widespread().take(WATCHED_RESOURCES).map(|(name, supply)| {
            let old = self.watched.iter().find(|old| old.name == *name);
            CountedResource {
                name: name.clone(),
                granularity: supply.commonest_granularity(),
                nodes: supply.nodes,
                capacity: supply.capacity.total().to_f64(),
                ceiling: approximate(supply.largest_node()).into(),
                asks: old.map_or(0.0, |old| old.asks),
                asked: old.map_or(0.0, |old| old.asked),
            }
        });
        self.watched = watched.collect();
    }

    pub(super) fn count_demand(&mut self, request: &Request) {
        for ask in request.asks() {
            if let Some(at) = self.watched.iter().position(|it| it.name == ask.name) {
                let resource = &mut self.watched[at];
                let asked = ask.amount.total().map_or(SHARE_OF_UNITS, |it| approximate(it).into());
                resource.asked += asked.min(resource.ceiling);
                resource.asks += 1.0;
            }
        }
    }

    pub(super) fn fade(&mut self, kept: f32) {
        for resource in &mut self.watched {
            let kept = if resource.asks < FORGOTTEN_ASKS { 0.0 } else { f64::from(kept) };
            resource.asks *= kept;
            resource.asked *= kept;
        }
    }

    /// The roles that supply and demand call for now.
    pub(super) fn roles(&self, current: &Roles) -> Roles {
        let Some(primary) = self.primary(current) else { return Roles::default() };
        let secondaries = self.secondaries(primary, current);
        let tightest = secondaries.iter().map(|it| it.pressure()).fold(0.0, f64::max);
        let scale =
            if primary.granularity.is_some() { 1.0 } else { TYPICAL_NODE * primary.per_node() };
        Roles {
            primary: Some(primary.name.clone()),
            secondaries: secondaries.iter().map(|it| it.name.clone()).collect(),
            granularity: primary.granularity,
            scale,
            per_node: std::array::from_fn(|at| secondaries.get(at).map_or(0.0, |it| it.per_node())),
            capacity: primary.capacity as f32 * scale,
            node_size: scale / primary.per_node(),
            secondary_pressure: (tightest / primary.pressure()) as f32,
        }
    }

    fn in_demand(&self) -> impl Iterator<Item = &CountedResource> + Clone {
        self.watched.iter().filter(|it| it.asks > 0.0)
    }

    /// The rarest of the resources that are often asked for and could run out, pools first.
    fn primary(&self, current: &Roles) -> Option<&CountedResource> {
        let weight = |it: &CountedResource| incumbency(current.primary.as_ref() == Some(&it.name));
        let most_asks = self.in_demand().map(|it| it.asks).fold(0.0, f64::max);
        let common =
            self.in_demand().filter(|it| PRIMARY_RAREST_ASKS * weight(it) * it.asks >= most_asks);
        let most_pressure = common.clone().map(CountedResource::pressure).fold(0.0, f64::max);
        let pressed = common
            .filter(|it| PRIMARY_LEAST_PRESSURE * weight(it) * it.pressure() >= most_pressure);
        pressed.min_by(|a, b| {
            let pools_first = a.granularity.is_none().cmp(&b.granularity.is_none());
            pools_first.then(a.capacity.total_cmp(&b.capacity))
        })
    }

    /// The other resources under most pressure.
    fn secondaries(&self, primary: &CountedResource, current: &Roles) -> Vec<&CountedResource> {
        let claim = |it: &CountedResource| {
            incumbency(current.secondaries.contains(&it.name)) * it.pressure()
        };
        let mut others: Vec<_> = self.in_demand().filter(|it| it.name != primary.name).collect();
        others.sort_by(|a, b| claim(b).total_cmp(&claim(a)));
        others.truncate(SECONDARIES);
        // If they are the current ones, they keep their order, and so the roles agree.
        others.sort_by_key(|it| current.secondaries.iter().position(|name| *name == it.name));
        others
    }
}

fn incumbency(has_role: bool) -> f64 {
    if has_role { INCUMBENT_WEIGHT } else { 1.0 }
}

/// The resources in whose terms nodes and requests are valued.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Roles {
    /// The resource whose waste counts, such as GPUs.
    pub(super) primary: Option<Name>,
    /// Resources without which the primary is of no use, such as CPU and memory.
    pub(super) secondaries: Vec<Name>,
    /// How most nodes charge for shares of the primary.
    pub(super) granularity: Option<Granularity>,
    /// What turns an amount of the primary into addresses: 1 for a pool.
    pub(super) scale: f32,
    /// What turns an amount of each secondary into a share of an average node.
    pub(super) per_node: Secondaries,
    /// The cluster's capacity of the primary, in addresses.
    pub(super) capacity: f32,
    /// The same for an average node that has the primary.
    pub(super) node_size: f32,
    /// The pressure on the tightest secondary over that on the primary: at 1, they run out together.
    pub(super) secondary_pressure: f32,
}

impl Roles {
    /// Whether figures taken under these roles mean about the same under the others.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        let similar =
            self.scale < SCALE_DRIFT * other.scale && other.scale < SCALE_DRIFT * self.scale;
        self.primary == other.primary
            && self.secondaries == other.secondaries
            && (similar || self.primary.is_none())
    }

    /// How one node charges for shares of the primary.
    pub(super) fn granularity_on(&self, stock: &Stock) -> Option<Granularity> {
        Granularity::of(&stock.resources()[stock.position(self.primary.as_ref()?)?])
    }
}

/// How a pool charges for shares.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Granularity {
    /// Steps in a slot.
    pub(super) slot: u64,
    /// Units in an address; 0 if the pool has no sizes.
    pub(super) units: u64,
}

impl Granularity {
    /// Goes by the first address. `None` for a quantity or an empty pool.
    pub(super) fn of(pool: &Supply) -> Option<Self> {
        if !pool.is_pool() || pool.capacity().is_zero() {
            return None;
        }
        let slot = pool.slots().map_or(1, |slots| STEPS / u64::from(slots));
        let units = pool.size_at(0).map_or(0, u64::from);
        Some(Self { slot, units })
    }
}

/// What one node adds to the supply, kept so that it can be taken out again.
pub(super) type Contribution = Arc<[(Name, Total, Option<Granularity>)]>;

/// What all the nodes have of each resource.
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
struct ResourceSupply {
    /// Its number among the resources, in the order they were met.
    serial: u64,
    /// The nodes that have any, and how much they have.
    nodes: u32,
    capacity: Sum,
    /// How many nodes have each capacity, and each granularity.
    capacities: BTreeMap<Total, u32>,
    granularities: BTreeMap<Option<Granularity>, u32>,
}

impl ResourceSupply {
    fn largest_node(&self) -> Total {
        self.capacities.last_key_value().map_or(Total::ZERO, |(&capacity, _)| capacity)
    }

    fn commonest_granularity(&self) -> Option<Granularity> {
        *self.granularities.iter().max_by_key(|&(_, nodes)| nodes)?.0
    }

    fn spread(&self) -> (Reverse<u32>, u64) {
        (Reverse(self.nodes), self.serial)
    }
}

impl NodeSupply {
    /// The resources, from the one that the most nodes have.
    fn most_widespread(&self) -> impl Iterator<Item = (&Name, &ResourceSupply)> {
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
            resource.nodes += 1;
            resource.capacity.add((*capacity).into());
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
            resource.nodes -= 1;
            resource.capacity.subtract((*capacity).into());
            count_one_fewer(&mut resource.capacities, capacity);
            count_one_fewer(&mut resource.granularities, granularity);
            if resource.nodes == 0 {
                self.resources.remove(name);
            } else {
                self.by_spread.insert(resource.spread(), name.clone());
            }
        }
    }

    /// Panics unless this has the same figures as a supply that was added up afresh.
    #[cfg(any(test, feature = "audit"))]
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
