//! A grant: its id, and the view of what it holds.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::bits::Bits;
use super::holding::{Holding, HoldingEntry, Partition};
use super::ledger::{Chain, Ledger};
use super::part::Part;
use super::partitions::Instance;
use super::stock::Stock;
use crate::amount::{Amount, STEPS, Total};
use crate::request::Request;

/// A view of a live grant, borrowed from its allocator.
#[derive(Clone, Copy)]
pub struct Grant<'a> {
    pub(super) stock: &'a Stock,
    pub(super) ledger: &'a Ledger,
    pub(super) id: GrantId,
}

impl<'a> Grant<'a> {
    /// The id that releases it.
    pub fn id(self) -> GrantId {
        self.id
    }

    /// The tag of the request that it serves.
    pub fn tag(self) -> Option<&'a str> {
        self.ledger.tags.get(self.id).map(|tag| &*tag.text)
    }

    /// The addresses held in a pool, in declared order. That includes every device of which it holds
    /// only a [further capacity](crate::Pool::capacity).
    #[inline]
    pub fn addresses(self, resource: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let pool = self.stock.named(resource).filter(|it| it.is_pool());
        let (names, lanes) =
            pool.map_or((&[][..], 0..0), |it| (&it.layout().names, it.lanes_named()));
        let (mut parts, mut block) = (self.ledger.parts(self.id), Bits::default());
        std::iter::from_fn(move || {
            if block.mask == 0 {
                block = next_block(&mut parts, &lanes);
            }
            Some(&*names[block.pop()?])
        })
    }

    /// The same, each with the share held of it: the largest, where it has several capacities.
    pub fn shares(self, resource: &str) -> impl Iterator<Item = (&'a str, Total)> + use<'a> {
        self.named_places(resource).map(|(name, part)| (name, Total::of_share(part.steps())))
    }

    /// The addresses held in a [partitioned](crate::Pool::partitions) pool, each with its partition.
    pub fn partitions(
        self,
        resource: &str,
    ) -> impl Iterator<Item = (&'a str, Partition)> + use<'a> {
        let places = self.named_places(resource);
        places.filter_map(move |(name, part)| Some((name, self.partition_of(part)?)))
    }

    /// How much of a pool or quantity is held in all, after rounding up to slots.
    pub fn held(self, resource: &str) -> Total {
        match self.stock.find(resource).map(|at| self.stock.lanes_named(at)) {
            Some(lane) if lane.len() == 1 => self.parts_of(lane).map(Part::size).sum(),
            _ => self.shares(resource).map(|(_, share)| share).sum(),
        }
    }

    /// An owned copy, to keep or to [restore](crate::Allocator::restore).
    pub fn to_holding(self) -> Holding {
        let (tag, mut entries) = (self.ledger.tags.get(self.id), Vec::new());
        for (position, resource) in self.stock.resources.iter().enumerate() {
            let (lane, first) = (position..position + 1, self.stock.family(position).start);
            let entry = |amount| HoldingEntry::new(resource.name.clone(), None, amount);
            let Some(layout) = resource.layout_if_pool() else {
                let held: Total = self.parts_of(lane).map(Part::size).sum();
                entries.extend((!held.is_zero()).then(|| entry(held)));
                continue;
            };
            entries.extend(self.places(lane).into_iter().map(|(address, part)| HoldingEntry {
                address: Some(layout.name(address).into()),
                units: part.basis().units(),
                partition: self.partition_of(part),
                pool: (first != position).then(|| self.stock.resources[first].name.clone()),
                ..entry(Total::of_share(part.steps()))
            }));
        }
        let unique_tag = tag.is_some_and(|tag| tag.is_unique);
        Holding { tag: tag.map(|tag| tag.text.clone()), unique_tag, entries }
    }

    /// The labels of its addresses, each with its value there.
    pub(crate) fn labels(self) -> Vec<(&'a str, &'a str)> {
        let mut labels = Vec::new();
        for (position, resource) in self.stock.resources.iter().enumerate() {
            for label in resource.layout_if_pool().into_iter().flat_map(|it| &it.labels) {
                let places = self.places(self.stock.family(position));
                labels.extend(places.iter().map(|it| (label.key.as_str(), label.value_at(it.0))));
            }
        }
        labels
    }

    pub(crate) fn was_restored(self) -> bool {
        self.ledger.tags.was_restored(self.id)
    }

    /// A request for as much as it holds, for a grant whose own request is not known.
    ///
    /// Where the grant could have come from several requests, this is the most demanding: units
    /// rather than a share, a profile by its name, and one group if it lies in one. It has no tag.
    pub(crate) fn to_request(self) -> Request {
        let (mut request, mut groups) = (Request::new(), Vec::new());
        for (position, resource) in self.stock.resources.iter().enumerate() {
            let (lane, name) = (position..position + 1, resource.name.as_str());
            let Some(layout) = resource.layout_if_pool() else {
                request =
                    request.with(name, Amount::at_most(self.parts_of(lane).map(Part::size).sum()));
                continue;
            };
            let places = self.places(lane);
            groups.extend(places.iter().filter_map(|&(address, _)| layout.group_of(address)));
            request = request.with(name, self.amount_of(position, &places));
        }
        groups.dedup();
        if groups.len() == 1 { request.in_one_group() } else { request }
    }

    fn amount_of(self, position: usize, places: &Places) -> Amount {
        let count = places.len() as u64;
        let shares = places.iter().filter(|(_, part)| part.is_share());
        let Some(&(address, part)) = shares.clone().max_by_key(|(_, part)| part.steps()) else {
            return count.into();
        };
        let share = Total::of_share(part.steps());
        match shares.count() as u64 {
            all if all == count => {}
            1 => return Amount::at_most(Total::from(count - 1) + share),
            // No amount is several wholes and several shares.
            _ => return count.into(),
        }
        let layout = self.stock.resources[position].layout();
        let exact = layout
            .units_in(address, part.steps())
            .filter(|&it| layout.charge_for(it, address) == part.steps());
        let units = part.basis().units().or(exact).map(|units| Amount::units(units.into()));
        let profile = self.partition_of(part).and_then(|it| Amount::profile(it.profile()).ok());
        Amount::each(count, profile.or(units).unwrap_or(Amount::at_most(share)))
            .unwrap_or(count.into())
    }

    /// A whole address of a partitioned pool is the profile that has every slice.
    pub(super) fn partition_of(self, part: Part) -> Option<Partition> {
        let table = self.stock.resources[part.position()].layout_if_pool()?.profiles.as_ref()?;
        let whole =
            || Some(Instance { profile: table.smallest(|row| row.steps == STEPS)?, start: 0 });
        let Instance { profile, start } = part.basis().partition().or_else(whole)?;
        Some(Partition::new(table.row(profile).name.as_str(), start.into()))
    }

    #[inline(always)]
    fn parts_of(self, lanes: Range<usize>) -> impl Iterator<Item = Part> + use<'a> {
        self.ledger.parts(self.id).filter(move |part| part.is_of(&lanes))
    }

    pub(super) fn places(self, lanes: Range<usize>) -> Places {
        places(self.parts_of(lanes))
    }

    fn named_places(self, resource: &str) -> impl Iterator<Item = (&'a str, Part)> + use<'a> {
        let lanes = self.stock.find(resource).map_or(0..0, |at| self.stock.lanes_named(at));
        let (all, first) = (&self.stock.resources, lanes.start);
        self.places(lanes).into_iter().map(move |(at, part)| (all[first].layout().name(at), part))
    }
}

/// Reads a grant's addresses in the next block where it has any of these lanes.
#[inline(always)]
fn next_block(parts: &mut Chain<'_>, lanes: &Range<usize>) -> Bits {
    let mut found = Bits::default();
    while let Some(part) = parts.peek() {
        if part.is_of(lanes) {
            if found.mask != 0 && part.bits().block != found.block {
                break;
            }
            found = Bits { mask: found.mask | part.bits().mask, ..part.bits() };
        }
        parts.next();
    }
    found
}

pub(super) type Places = SmallVec<[(usize, Part); 8]>;

/// The addresses of one family's parts in order, each with the part that holds most of it.
pub(super) fn places(parts: impl Iterator<Item = Part>) -> Places {
    let mut places: Places =
        parts.flat_map(|part| part.bits().addresses().map(move |at| (at, part))).collect();
    places.sort_unstable_by_key(|&(address, part)| (address, STEPS - part.steps()));
    places.dedup_by_key(|&mut (address, _)| address);
    places
}

impl fmt::Debug for Grant<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grant").field("id", &self.id).field("holding", &self.to_holding()).finish()
    }
}

/// Names a grant. No two grants in a process ever share an id, so a stale, repeated or foreign
/// release is always caught. Ids of one allocator order by age; they mean nothing after a restart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GrantId {
    /// Never zero, so that an `Option<GrantId>` is returned in two registers.
    pub(super) serial: NonZeroU64,
    pub(super) cell: u32,
}

impl GrantId {
    /// A small number that no other live grant of its host has.
    pub(crate) fn slot(self) -> usize {
        self.cell as usize
    }
}

impl fmt::Display for GrantId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serial.fmt(f)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for GrantId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.serial.get())
    }
}

/// The id is not that of a live grant of this allocator.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("grant {0} is not held here: it was released already, or another allocator made it")]
pub struct UnknownGrant(pub(crate) GrantId);

/// Serials that no other ledger will use, drawn in blocks to keep the atomic off the hot path.
#[derive(Debug, Default)]
pub(super) struct Serials {
    /// A multiple of the block size when the block is spent.
    last: u64,
}

impl Serials {
    const BLOCK: u64 = 1 << 12;

    #[inline]
    pub(super) fn next(&mut self) -> NonZeroU64 {
        static DRAWN: AtomicU64 = AtomicU64::new(0);
        if self.last.is_multiple_of(Self::BLOCK) {
            std::hint::cold_path();
            self.last = DRAWN.fetch_add(Self::BLOCK, Relaxed);
        }
        self.last += 1;
        NonZeroU64::new(self.last).unwrap_or(NonZeroU64::MAX)
    }
}

impl Clone for Serials {
    /// A copy draws its own block, which makes its later grants foreign to the original.
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// Names one state of a host's layout. Hosts of one edition resolve every request alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Edition(u64);

impl Edition {
    pub(super) fn new() -> Self {
        static DRAWN: AtomicU64 = AtomicU64::new(1);
        Self(DRAWN.fetch_add(1, Relaxed))
    }
}
