//! Which resource is packed and which others its tasks need, from recent demand beside supply.

use super::space::{Secondaries, approximate};
use super::tracker::NodeSupply;
use super::tuning::{
    FORGOTTEN_ASKS, INCUMBENT_WEIGHT, PRIMARY_LEAST_PRESSURE, PRIMARY_RAREST_ASKS, SCALE_DRIFT,
    SECONDARIES, SHARE_OF_UNITS, TYPICAL_NODE, WATCHED_RESOURCES,
};
use crate::allocator::{Stock, Supply};
use crate::amount::STEPS;
use crate::name::Name;
use crate::request::Request;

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
                nodes: supply.capacity.terms(),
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
