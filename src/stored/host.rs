//! The stored form of a host's devices. Its grants are stored apart, as holdings.

use std::mem;

use serde::{Deserialize, Serialize};

use super::text::{AmountText, Map};
use super::{Fault, StoredHolding};
use crate::allocator::{Allocator, Change, Declared, Links, Partitions, Pool, Profile, Strategy};
use crate::amount::Total;

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct StoredHost(Vec<StoredResource>);

/// A new version of a resource is a new variant at the end, which every format can tell apart.
#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum StoredResource {
    Quantity { name: String, capacity: AmountText },
    Pool(Box<StoredPool>),
    PoolV2 { pool: Box<StoredPool>, cores: Option<Vec<u32>>, labels: Map<Vec<String>> },
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredPool {
    name: String,
    addresses: Vec<String>,
    disabled: Vec<String>,
    sizes: Option<Vec<u32>>,
    groups: Option<Vec<u32>>,
    keeps_groups_whole: bool,
    /// Or the slices, if it has profiles.
    slots: Option<u32>,
    strategy: StoredStrategy,
    capacities: Vec<(String, Vec<u32>)>,
    profiles: Option<Vec<StoredProfile>>,
    links: Option<Vec<Vec<u16>>>,
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename = "Strategy", rename_all = "snake_case")]
enum StoredStrategy {
    Pack,
    Spread,
    FirstFit,
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredProfile {
    name: String,
    slices: u32,
    starts: Vec<u32>,
    covers: Option<AmountText>,
    units: Option<u32>,
    is_exclusive: bool,
}

impl StoredHost {
    pub(crate) fn of(host: &Allocator) -> Self {
        let resource = |(name, declared)| match declared {
            Declared::Quantity(capacity) => {
                StoredResource::Quantity { name, capacity: AmountText::of(capacity) }
            }
            Declared::Pool { mut pool, disabled } => {
                let (cores, labels) = (pool.cores.take(), Map(mem::take(&mut pool.labels)));
                let pool = Box::new(StoredPool::of(name, pool, disabled));
                match cores.is_none() && labels.0.is_empty() {
                    true => StoredResource::Pool(pool),
                    false => StoredResource::PoolV2 { pool, cores, labels },
                }
            }
        };
        Self(host.describe().into_iter().map(resource).collect())
    }

    /// The host with these grants, oldest first. Each says whether it counts as restored.
    pub(crate) fn build<'a>(
        &self,
        holdings: impl Iterator<Item = (&'a StoredHolding, bool)>,
    ) -> Result<Allocator, Fault> {
        // A quantity may have been cut to less than is held, so its capacity is set last.
        let (mut builder, mut changes) = (Allocator::builder(), Vec::new());
        for resource in &self.0 {
            let (stored, pool) = match resource {
                StoredResource::Quantity { name, capacity } => {
                    builder = builder.quantity(name, Total::from_steps(u128::MAX));
                    changes.push(Change::set_quantity(name, capacity.build_for::<Total>(name)?));
                    continue;
                }
                StoredResource::Pool(pool) => (pool, pool.build()?),
                StoredResource::PoolV2 { pool, cores, labels } => {
                    (pool, Pool { cores: cores.clone(), labels: labels.0.clone(), ..pool.build()? })
                }
            };
            builder = builder.pool(&stored.name, pool);
            changes.extend(stored.disabled.iter().map(|it| Change::disable(&stored.name, it)));
        }
        let mut host = builder.build()?;
        for (holding, was_restored) in holdings {
            host.take_again(&holding.build()?, was_restored)?;
        }
        changes.iter().try_for_each(|change| host.apply(change))?;
        Ok(host)
    }
}

impl StoredPool {
    fn of(name: String, pool: Pool, disabled: Vec<String>) -> Self {
        Self {
            name,
            addresses: pool.addresses,
            disabled,
            sizes: pool.sizes,
            groups: pool.groups,
            keeps_groups_whole: pool.keeps_groups_whole,
            slots: pool.partitions.as_ref().map(|table| table.slices).or(pool.slots),
            strategy: match pool.strategy.unwrap_or_default() {
                Strategy::Pack => StoredStrategy::Pack,
                Strategy::Spread => StoredStrategy::Spread,
                Strategy::FirstFit => StoredStrategy::FirstFit,
            },
            capacities: pool.capacities,
            profiles: (pool.partitions)
                .map(|table| table.profiles.into_iter().map(StoredProfile::of).collect()),
            links: pool.links.and_then(|links| links.rows.ok()),
        }
    }

    fn build(&self) -> Result<Pool, Fault> {
        let mut pool = Pool::new(&self.addresses).strategy(match self.strategy {
            StoredStrategy::Pack => Strategy::Pack,
            StoredStrategy::Spread => Strategy::Spread,
            StoredStrategy::FirstFit => Strategy::FirstFit,
        });
        if self.sizes.as_ref().is_some_and(|sizes| sizes.len() != self.addresses.len()) {
            return Err(format!("{:?} has not one size for each address", self.name).into());
        }
        pool.sizes = self.sizes.clone();
        pool.groups = self.groups.clone();
        pool.keeps_groups_whole = self.keeps_groups_whole;
        pool.capacities = self.capacities.clone();
        pool.links = self.links.clone().map(Links::scores);
        match &self.profiles {
            Some(profiles) => {
                let profiles: Result<Vec<_>, _> =
                    profiles.iter().map(StoredProfile::build).collect();
                pool.partitions = Some(Partitions::new(self.slots.unwrap_or(0), profiles?));
            }
            None => pool.slots = self.slots,
        }
        Ok(pool)
    }
}

impl StoredProfile {
    fn of(Profile { name, slices, starts, covers, units, is_exclusive }: Profile) -> Self {
        Self { name, slices, starts, covers: covers.map(AmountText::of), units, is_exclusive }
    }

    fn build(&self) -> Result<Profile, Fault> {
        Ok(Profile {
            covers: self.covers.as_ref().map(|it| it.build_for(&self.name)).transpose()?,
            units: self.units,
            is_exclusive: self.is_exclusive,
            ..Profile::new(&self.name, self.starts.iter().copied(), self.slices)
        })
    }
}
