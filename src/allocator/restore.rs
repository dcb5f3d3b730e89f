//! Taking a stored holding again, after a restart.

use std::collections::BTreeMap;

use super::error::RestoreError;
use super::grant::GrantId;
use super::holding::{Holding, HoldingEntry, Partition};
use super::host::Allocator;
use super::ledger::Tag;
use super::part::{self, Basis, Part, Parts};
use super::partitions::Instance;
use super::stock::Stock;
use super::supply::Supply;
use crate::amount::{Amount, ProfileName, STEPS, Total};

/// The position of a resource, and of an address if it is a pool.
type HeldAt = (usize, Option<usize>);

/// What a holding's entries for one place add up to.
#[derive(Default)]
struct Claimed<'a> {
    amount: Total,
    /// Besides `amount`.
    units: u64,
    partitions: Vec<&'a Partition>,
    /// Some entry names no partition.
    has_share: bool,
    /// It is a further capacity of an address that is held whole.
    goes_with_whole: bool,
}

impl Allocator {
    /// Grants exactly the addresses and amounts of `holding`, all or nothing, under a new id.
    ///
    /// Use it after a restart, for tasks that are still running. It takes disabled addresses too,
    /// since their tasks may be among them. A further capacity that the holding leaves out is
    /// charged its share of the pool, as in a request. Units stay units, so on an address that has
    /// become smaller they take more of it.
    ///
    /// # Errors
    /// If something that it names is missing or is held by other grants, or if it is
    /// [tagged uniquely](Holding::tagged_uniquely) and was restored already.
    pub fn restore(&mut self, holding: &Holding) -> Result<GrantId, RestoreError> {
        self.take_again(holding, true)
    }

    /// The same, for a grant that may have been acquired. A scheduler takes those to be permanent.
    pub(crate) fn take_again(
        &mut self,
        holding: &Holding,
        is_restored: bool,
    ) -> Result<GrantId, RestoreError> {
        if let Some(tag) = holding.tag().filter(|_| holding.unique_tag)
            && let Some(grant) = self.ledger.tags.oldest(tag)
        {
            return Err(RestoreError::AlreadyRestored { tag: tag.to_owned(), grant });
        }
        let parts = self.stock.parts_for(holding)?;
        let id = self.ledger.open(&parts, &mut self.stock);
        if is_restored {
            self.ledger.tags.mark_restored(id);
        }
        if let Some(text) = holding.tag.clone() {
            self.ledger.tags.insert(id, Tag { text, is_unique: holding.unique_tag });
        }
        Ok(id)
    }
}

impl Stock {
    pub(super) fn parts_for(&self, holding: &Holding) -> Result<Parts, RestoreError> {
        let mut claims = BTreeMap::<HeldAt, Claimed<'_>>::new();
        for entry in holding.entries.iter().filter(|entry| !entry.is_empty()) {
            let place = self.place_of(entry)?;
            let claimed = claims.entry(place).or_default();
            let has_sizes =
                place.1.is_some_and(|at| self.resources[place.0].layout().size(at).is_some());
            match entry.units {
                Some(units) if has_sizes => claimed.units += u64::from(units),
                Some(_) if entry.amount.is_zero() => return Err(no_sizes(entry)),
                _ => claimed.amount += entry.amount,
            }
            claimed.partitions.extend(&entry.partition);
            claimed.has_share |= entry.partition.is_none();
        }
        let mut parts = Parts::new();
        // A pool comes before its capacities, so it can add to their claims.
        while let Some(((resource, address), claimed)) = claims.pop_first() {
            let Some(address) = address else {
                let is_free = claimed.amount <= self.resources[resource].free();
                if !is_free || Amount::try_from(claimed.amount).is_err() {
                    return Err(self.conflict((resource, None), claimed.amount));
                }
                parts.push(Part::amount(resource, claimed.amount));
                continue;
            };
            let part = self.part_at(resource, address, &claimed)?;
            for capacity in self.lanes_named(resource).skip(1) {
                let claimed = claims.entry((capacity, Some(address))).or_default();
                claimed.goes_with_whole = part.steps() == STEPS;
                if claimed.amount.is_zero() && claimed.units == 0 {
                    claimed.amount = part.size();
                }
            }
            parts.push(part);
        }
        part::normalize(&mut parts);
        Ok(parts)
    }

    fn place_of(&self, entry: &HoldingEntry) -> Result<HeldAt, RestoreError> {
        let place = match &entry.address {
            Some(address) => {
                self.locate(entry.resource.as_str(), address).map(|(pool, at)| (pool, Some(at)))
            }
            None => {
                let position = self.position(&entry.resource).filter(|_| entry.partition.is_none());
                position.filter(|&at| !self.resources[at].is_pool()).map(|at| (at, None))
            }
        };
        place.ok_or_else(|| RestoreError::Missing {
            resource: entry.resource.as_str().to_owned(),
            address: entry.address.as_deref().map(str::to_owned),
        })
    }

    fn part_at(
        &self,
        position: usize,
        address: usize,
        claimed: &Claimed<'_>,
    ) -> Result<Part, RestoreError> {
        let place = (position, Some(address));
        let (pool, layout) = (&self.resources[position], self.resources[position].layout());
        let (mut amount, mut basis) = (claimed.amount, Basis::SHARE);
        if let (units @ 1.., Some(size)) = (claimed.units, layout.size(address)) {
            if units > size.into() {
                let (resource, address) = (pool.name.as_str().into(), layout.name(address).into());
                return Err(RestoreError::TooSmall { resource, address, units, size });
            }
            basis = if amount.is_zero() { Basis::of_units(units as u32) } else { basis };
            amount += Total::of_share(layout.charge_for(units as u32, address));
        }
        if claimed.goes_with_whole {
            amount = amount.max(Total::ONE);
        }
        let part = match (&*claimed.partitions, &layout.profiles) {
            ([], Some(_)) if amount < Total::ONE => {
                Err("a share does not say which partition it is; use `with_partition`".to_owned())
            }
            ([], _) if amount > self.free_at(place) => return Err(self.conflict(place, amount)),
            ([], _) => {
                Ok(Part::at(position, address, layout.round_up(amount.steps() as u64), basis))
            }
            (_, None) => {
                Err("the pool has no partitions; give it the table that it had".to_owned())
            }
            ([partition], _) if !claimed.has_share => partition_at(pool, address, partition),
            _ => Err("a grant has one partition of an address; restore each apart".to_owned()),
        };
        let part = part.map_err(|fault| RestoreError::BadPartition {
            resource: pool.name.as_str().to_owned(),
            address: layout.name(address).to_owned(),
            fault,
        })?;
        let is_free = part.steps() <= pool.unheld(address);
        if is_free { Ok(part) } else { Err(self.conflict(place, part.size())) }
    }

    /// Disabled addresses count.
    fn free_at(&self, (resource, address): HeldAt) -> Total {
        let resource = &self.resources[resource];
        address.map_or(resource.free(), |at| {
            Total::of_share(resource.layout().round_down(resource.unheld(at)))
        })
    }

    fn conflict(&self, place: HeldAt, claimed: Total) -> RestoreError {
        let resource = &self.resources[place.0];
        RestoreError::Conflict {
            resource: resource.name.as_str().to_owned(),
            address: place.1.map(|at| resource.layout().name(at).to_owned()),
            claimed,
            free: self.free_at(place),
        }
    }
}

/// The error says what is wrong, and how to mend it.
fn partition_at(pool: &Supply, address: usize, partition: &Partition) -> Result<Part, String> {
    let (name, start) = (partition.profile(), partition.start());
    let table = pool.layout().partitions();
    let Some(profile) = ProfileName::new(name).and_then(|name| table.named(name)) else {
        return Err(format!("the pool has no profile {name:?}; give it the table that it had"));
    };
    let is_open = |held| table.row(profile).open_starts(held).any(|it| u32::from(it) == start);
    if !is_open(0) {
        return Err(format!("{name} cannot start at slice {start}; give one of its starts"));
    }
    if !is_open(pool.slices_held(address)) {
        return Err(format!(
            "{name} at slice {start} clashes with another partition; release that first"
        ));
    }
    let basis = Basis::of_partition(Instance { profile, start: start as u8 });
    Ok(Part::at(pool.position(), address, table.row(profile).steps, basis))
}

fn no_sizes(entry: &HoldingEntry) -> RestoreError {
    RestoreError::BadPartition {
        resource: entry.resource.as_str().to_owned(),
        address: entry.address.as_deref().unwrap_or_default().to_owned(),
        fault: "the pool has no sizes to count units by; give it the sizes that it had".to_owned(),
    }
}
