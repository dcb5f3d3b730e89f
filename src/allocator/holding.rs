//! What a grant holds, as owned data that can be stored.

use std::collections::HashMap;
use std::sync::Arc;

use crate::amount::Total;
use crate::name::Name;
use crate::request::Request;

/// Exactly what one grant holds. Read it, store it, and [restore](crate::Allocator::restore) it.
///
/// ```
/// use slotwise::{Allocator, Holding, Pool, Total};
///
/// let mut host = Allocator::builder().pool("gpu", Pool::numbered(2)).build()?;
/// let saved = Holding::new().with_share("gpu", "1", Total::ratio(3, 4)?).tagged("job-7");
/// let id = host.restore(&saved)?;
/// assert_eq!(host.grant(id)?.to_holding(), saved);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Holding {
    pub(crate) tag: Option<Arc<str>>,
    pub(crate) unique_tag: bool,
    pub(crate) entries: Vec<HoldingEntry>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct HoldingEntry {
    pub(crate) resource: Name,
    pub(crate) address: Option<Box<str>>,
    pub(crate) amount: Total,
    /// If it was asked for in units. They, and not `amount`, are what a restore takes.
    pub(crate) units: Option<u32>,
    pub(crate) partition: Option<Partition>,
    /// The pool of which `resource` is a further capacity.
    pub(crate) pool: Option<Name>,
}

impl HoldingEntry {
    pub(crate) fn new(resource: Name, address: Option<&str>, amount: Total) -> Self {
        let address = address.map(Into::into);
        Self { resource, address, amount, units: None, partition: None, pool: None }
    }

    /// Nothing yet, of an address.
    fn at(resource: impl AsRef<str>, address: impl AsRef<str>) -> Self {
        Self::new(Name::new(resource.as_ref()), Some(address.as_ref()), Total::ZERO)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.amount.is_zero() && self.units.unwrap_or(0) == 0 && self.partition.is_none()
    }
}

/// Where a grant lies on a [partitioned](crate::Pool::partitions) device: what to create there.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Partition {
    profile: Name,
    start: u32,
}

impl Partition {
    /// A partition of the named profile, from the slice `start`.
    pub fn new(profile: impl AsRef<str>, start: u32) -> Self {
        Self { profile: Name::new(profile.as_ref()), start }
    }

    /// The profile's name, such as `3g.40gb`.
    pub fn profile(&self) -> &str {
        self.profile.as_str()
    }

    /// Its first slice.
    pub fn start(&self) -> u32 {
        self.start
    }
}

impl Holding {
    /// Holds nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a share of one address of a pool; 1 is the whole address.
    pub fn with_share(
        self,
        resource: impl AsRef<str>,
        address: impl AsRef<str>,
        share: impl Into<Total>,
    ) -> Self {
        self.with(HoldingEntry { amount: share.into(), ..HoldingEntry::at(resource, address) })
    }

    /// Adds units, such as MiB, of one address. Its share is known only once it is restored.
    pub fn with_units(
        self,
        resource: impl AsRef<str>,
        address: impl AsRef<str>,
        units: u32,
    ) -> Self {
        self.with(HoldingEntry { units: Some(units), ..HoldingEntry::at(resource, address) })
    }

    /// Adds a partition of one address. Its share is known only once it is restored.
    pub fn with_partition(
        self,
        resource: impl AsRef<str>,
        address: impl AsRef<str>,
        partition: Partition,
    ) -> Self {
        self.with(HoldingEntry {
            partition: Some(partition),
            ..HoldingEntry::at(resource, address)
        })
    }

    /// Adds some of a quantity.
    pub fn with_quantity(self, resource: impl AsRef<str>, amount: impl Into<Total>) -> Self {
        self.with(HoldingEntry::new(Name::new(resource.as_ref()), None, amount.into()))
    }

    fn with(mut self, entry: HoldingEntry) -> Self {
        self.entries.extend(Some(entry).filter(|entry| !entry.is_empty()));
        self
    }

    /// The same holding, with the units that its request asked for where it records only a share.
    pub(crate) fn with_units_of(&self, request: &Request) -> Self {
        let mut holding = self.clone();
        for entry in
            holding.entries.iter_mut().filter(|it| it.address.is_some() && it.partition.is_none())
        {
            let asked = request.amount(entry.resource.as_str()).part_units();
            entry.units = entry.units.or(asked.map(|units| units.try_into().unwrap_or(u32::MAX)));
        }
        holding
    }

    /// Names the owner, as [`Request::tagged`](crate::Request::tagged) does.
    pub fn tagged(self, tag: impl AsRef<str>) -> Self {
        Self { tag: Some(tag.as_ref().into()), unique_tag: false, ..self }
    }

    /// Names an owner that has only this grant, so that restoring it a second time is an error
    /// and not a second charge.
    pub fn tagged_uniquely(self, tag: impl AsRef<str>) -> Self {
        Self { unique_tag: true, ..self.tagged(tag) }
    }

    /// The tag, if there is one.
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// The names of the pools and quantities that it holds some of, each once.
    pub fn resources(&self) -> impl Iterator<Item = &str> {
        let mut seen = std::collections::HashSet::new();
        let names =
            self.entries.iter().flat_map(|entry| entry.pool.iter().chain([&entry.resource]));
        names.map(Name::as_str).filter(move |&name| seen.insert(name))
    }

    /// The addresses held in a pool, including those of which it holds only a further capacity.
    pub fn addresses<'a>(&'a self, resource: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.shares(resource).map(|(address, _)| address)
    }

    /// The same, each with the share held of it: the largest, where it has several capacities.
    pub fn shares<'a>(
        &'a self,
        resource: &str,
    ) -> impl Iterator<Item = (&'a str, Total)> + use<'a> {
        let share = |entry: &'a HoldingEntry| Some((entry.address.as_deref()?, entry.amount));
        let mut shares: Vec<_> = self.of(resource).filter_map(share).collect();
        let of_capacities =
            self.entries.iter().filter(|it| it.pool.as_ref().is_some_and(Name::spelt(resource)));
        let mut places = None;
        for (address, amount) in of_capacities.filter_map(share) {
            let places = places.get_or_insert_with(|| {
                shares.iter().map(|it| it.0).zip(0..).collect::<HashMap<_, _>>()
            });
            let place = *places.entry(address).or_insert(shares.len());
            match shares.get_mut(place) {
                Some((_, most)) => *most = amount.max(*most),
                None => shares.push((address, amount)),
            }
        }
        shares.into_iter()
    }

    /// The addresses of a sized pool or further capacity that it holds in units, each with how many.
    pub fn units<'a>(&'a self, resource: &str) -> impl Iterator<Item = (&'a str, u32)> + use<'a> {
        self.of(resource).filter_map(|entry| entry.address.as_deref().zip(entry.units))
    }

    /// The addresses held in a partitioned pool, each with its partition.
    pub fn partitions<'a>(
        &'a self,
        resource: &str,
    ) -> impl Iterator<Item = (&'a str, Partition)> + use<'a> {
        self.of(resource).filter_map(|entry| entry.address.as_deref().zip(entry.partition.clone()))
    }

    /// How much of a pool or quantity is held in all.
    pub fn held(&self, resource: &str) -> Total {
        let quantities = self.of(resource).filter(|entry| entry.address.is_none());
        quantities.map(|entry| entry.amount).chain(self.shares(resource).map(|it| it.1)).sum()
    }

    fn of<'a>(&'a self, resource: &str) -> impl Iterator<Item = &'a HoldingEntry> + use<'a> {
        let name = Name::new(resource);
        self.entries.iter().filter(move |entry| entry.resource == name)
    }
}
