//! Declaring a host's devices and capacity, and changing them while grants live.

use std::sync::Arc;

use super::error::{HostError, MAX_RESOURCES};
use super::grant::Edition;
use super::host::Allocator;
use super::layout::{Layout, bad_devices};
use super::part::{self, Part, Parts};
use super::pool::Pool;
use super::stock::Stock;
use super::supply::Supply;
use crate::amount::{STEPS, Total};
use crate::name::{self, Name};

/// A change to a host's devices or capacity, for [`Allocator::apply`]. None evicts a grant.
///
/// A change to an address holds for its pool and for all of the pool's further capacities.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Change {
    pub(super) resource: String,
    action: Action,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Action {
    SetEnabled(String, bool),
    AddAddresses(Pool),
    RemoveAddress(String),
    SetQuantity(Total),
}

impl Change {
    fn new(resource: impl AsRef<str>, action: Action) -> Self {
        Self { resource: resource.as_ref().to_owned(), action }
    }

    /// Keeps new grants off an address, as when a device fails. Its holders release as usual.
    pub fn disable(resource: impl AsRef<str>, address: impl AsRef<str>) -> Self {
        Self::new(resource, Action::SetEnabled(address.as_ref().to_owned(), false))
    }

    /// Puts a disabled address back to use.
    pub fn enable(resource: impl AsRef<str>, address: impl AsRef<str>) -> Self {
        Self::new(resource, Action::SetEnabled(address.as_ref().to_owned(), true))
    }

    /// Appends addresses to a pool, or adds the pool if the host lacks it.
    ///
    /// They need sizes, groups, cores, labels and further capacities if the pool has them, and
    /// inherit its slots, partitions and strategy. Links are given anew, for all the addresses.
    pub fn add_addresses(resource: impl AsRef<str>, addresses: Pool) -> Self {
        Self::new(resource, Action::AddAddresses(addresses))
    }

    /// Takes an address that nobody holds out of its pool for good. Unlike a disabled one, it no
    /// longer counts as capacity, so a request that needs it can never fit.
    pub fn remove_address(resource: impl AsRef<str>, address: impl AsRef<str>) -> Self {
        Self::new(resource, Action::RemoveAddress(address.as_ref().to_owned()))
    }

    /// Sets a quantity's capacity, or adds the quantity if the host lacks it.
    ///
    /// Below what is held, nothing is free until enough has been released.
    pub fn set_quantity(resource: impl AsRef<str>, capacity: impl Into<Total>) -> Self {
        Self::new(resource, Action::SetQuantity(capacity.into()))
    }
}

impl Allocator {
    /// Starts the description of a host.
    pub fn builder() -> AllocatorBuilder {
        AllocatorBuilder::default()
    }

    /// Changes the host's devices or capacity while grants live.
    ///
    /// # Errors
    /// If the change names an address that is not there, removes one that is held, does not match
    /// how the resource was declared, or would be refused in building a host. Nothing is changed.
    pub fn apply(&mut self, change: &Change) -> Result<(), HostError> {
        let (name, stock) = (&*change.resource, &mut self.stock);
        let existing = stock.find(name);
        match (&change.action, existing.map(|at| (at, stock.resources[at].is_pool()))) {
            (Action::SetEnabled(address, enabled), _) => {
                let (resource, address) = stock.find_address(name, address)?;
                stock.set_enabled(resource, address, *enabled);
            }
            (Action::RemoveAddress(address), _) => self.remove_address(name, address)?,
            (Action::AddAddresses(more), Some((at, true))) => stock.extend_pool(at, more)?,
            (Action::AddAddresses(pool), None) => stock.add_pool(name, pool)?,
            (&Action::SetQuantity(capacity), Some((at, false))) => {
                stock.resources[at].capacity = capacity;
            }
            (&Action::SetQuantity(capacity), None) => {
                stock.check_new_names(&[name])?;
                let position = stock.resources.len();
                stock.resources.push(Supply::quantity(Name::new(name), position, capacity));
            }
            (_, Some(_)) => return Err(mismatch(name, "terms, as a pool or as a quantity")),
        }
        self.edition = Edition::new();
        Ok(())
    }

    /// Later addresses move down by one, so every grant is given back and then taken again.
    fn remove_address(&mut self, name: &str, address: &str) -> Result<(), HostError> {
        let (resource, gone) = self.stock.find_address(name, address)?;
        let family = self.stock.family(resource);
        if self.stock.resources[family.clone()].iter().any(|member| member.unheld(gone) < STEPS) {
            let (resource, address) = (name.to_owned(), address.to_owned());
            return Err(HostError::AddressHeld { resource, address });
        }
        let shifted = |at: usize| at - usize::from(at > gone);
        let mut grants: Vec<_> = self.ledger.ids().map(|id| (id, Parts::new())).collect();
        for (id, parts) in &mut grants {
            for part in self.ledger.parts(*id) {
                let moved =
                    |(at, steps)| Part::at(part.position(), shifted(at), steps, part.basis());
                match part.is_of(&family) {
                    true => parts.extend(part.shares().map(moved)),
                    false => parts.push(part),
                }
            }
            part::normalize(parts);
            self.ledger.rewrite(*id, &[], &mut self.stock);
        }
        for old in &mut self.stock.resources[family] {
            let layout = Layout::new(name, &old.layout().describe(|at| at != gone));
            let mut new = old.idle_with(Some(layout.expect("it was valid with one more").into()));
            let disabled = (0..old.len()).filter(|&at| at != gone && !old.is_enabled(at));
            disabled.for_each(|at| new.set_enabled(shifted(at), false));
            *old = new;
        }
        grants.iter().for_each(|(id, parts)| self.ledger.rewrite(*id, parts, &mut self.stock));
        Ok(())
    }
}

impl Stock {
    pub(crate) fn set_enabled(&mut self, resource: usize, address: usize, enabled: bool) {
        for member in self.family(resource) {
            self.resources[member].set_enabled(address, enabled);
        }
    }

    fn find_address(&self, name: &str, address: &str) -> Result<(usize, usize), HostError> {
        self.locate(name, address).ok_or_else(|| HostError::UnknownAddress {
            resource: name.to_owned(),
            address: address.to_owned(),
        })
    }

    fn check_new_names(&self, names: &[&str]) -> Result<(), HostError> {
        for (earlier, &name) in names.iter().enumerate() {
            name::check("resource", name)?;
            if self.find(name).is_some() || names[..earlier].contains(&name) {
                return Err(HostError::DuplicateResource { resource: name.to_owned() });
            }
            if self.resources.len() + earlier == MAX_RESOURCES {
                return Err(HostError::TooManyResources { resource: name.to_owned() });
            }
        }
        Ok(())
    }

    fn add_pool(&mut self, name: &str, pool: &Pool) -> Result<(), HostError> {
        let capacities = capacities_of(name, pool)?;
        let members =
            || [(name, pool)].into_iter().chain(capacities.iter().map(|it| (it.0, &it.1)));
        self.check_new_names(&members().map(|(name, _)| name).collect::<Vec<_>>())?;
        let first = self.resources.len() as u16;
        let family = first..first + 1 + capacities.len() as u16;
        let mut added = Vec::new();
        for ((name, pool), position) in members().zip(self.resources.len()..) {
            let layout = Some(Arc::new(Layout::new(name, pool)?));
            added.push(Supply::idle(Name::new(name), position, family.clone(), layout));
        }
        self.has_labels |= !pool.labels.is_empty();
        self.resources.extend(added);
        self.has_capacities |= !capacities.is_empty();
        Ok(())
    }

    fn extend_pool(&mut self, position: usize, more: &Pool) -> Result<(), HostError> {
        let (family, name) = (self.family(position), self.resources[position].name.as_str());
        if family.start != position {
            return Err(mismatch(name, "terms, as a further capacity of a pool"));
        }
        let capacities = capacities_of(name, more)?;
        let given =
            |at: usize| capacities.iter().find(|it| it.0 == self.resources[at].name.as_str());
        let mut pools = vec![more];
        pools.extend(family.clone().skip(1).filter_map(given).map(|(_, pool)| pool));
        if pools.len() != family.len() || capacities.len() + 1 != family.len() {
            return Err(mismatch(name, "further capacities"));
        }
        let admit =
            |(member, pool): (&Supply, &&Pool)| member.layout().admit(member.name.as_str(), pool);
        let members = self.resources[family.clone()].iter();
        let links: Vec<_> = members.zip(&pools).map(admit).collect::<Result<_, _>>()?;
        for ((member, pool), links) in family.zip(pools).zip(links) {
            self.resources[member].extend(|layout| layout.extend(pool, links));
        }
        Ok(())
    }
}

/// Each further capacity, as a sized pool over the same addresses.
fn capacities_of<'a>(name: &str, pool: &'a Pool) -> Result<Vec<(&'a str, Pool)>, HostError> {
    let count = pool.addresses.len();
    let as_pool = |(capacity, sizes): &'a (String, Vec<u32>)| {
        if sizes.len() != count && sizes.len() != 1 {
            let given = sizes.len();
            let fault =
                format!("{capacity:?} has {given} sizes; give one, or one for each of {count}");
            return Err(bad_devices(name, "capacities", fault));
        }
        let sized = Pool::sized(pool.addresses.iter().zip(sizes.iter().copied().cycle()));
        let (strategy, groups) = (pool.strategy, pool.groups.clone());
        Ok((capacity.as_str(), Pool { strategy, groups, ..sized }))
    };
    pool.capacities.iter().map(as_pool).collect()
}

fn mismatch(resource: &str, what: &'static str) -> HostError {
    HostError::Mismatch { resource: resource.to_owned(), what }
}

/// Collects a host's resources. Made by [`Allocator::builder`].
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct AllocatorBuilder {
    resources: Vec<Change>,
}

impl AllocatorBuilder {
    /// Adds a resource that has addresses, such as GPUs.
    pub fn pool(mut self, resource: impl AsRef<str>, pool: Pool) -> Self {
        self.resources.push(Change::add_addresses(resource, pool));
        self
    }

    /// Adds a resource that is only a number, such as bytes of memory.
    pub fn quantity(mut self, resource: impl AsRef<str>, capacity: impl Into<Total>) -> Self {
        self.resources.push(Change::set_quantity(resource, capacity));
        self
    }

    /// Checks everything, and makes an allocator with nothing held.
    ///
    /// # Errors
    /// If a name is empty, too long or repeated, a limit is passed, or a pool's partitions, links,
    /// capacities, labels or cores do not suit it.
    pub fn build(self) -> Result<Allocator, HostError> {
        let mut host = Allocator::of(Stock::default());
        host.stock.resources.reserve_exact(self.resources.len().min(MAX_RESOURCES));
        for change in self.resources {
            if host.stock.find(&change.resource).is_some() {
                return Err(HostError::DuplicateResource { resource: change.resource });
            }
            host.apply(&change)?;
        }
        Ok(host)
    }
}
