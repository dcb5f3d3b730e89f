//! What a grant holds, as owned data that can be stored.

use std::sync::Arc;

use crate::amount::Total;
use crate::name::Name;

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
    pub(crate) entries: Vec<Entry>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    pub(crate) resource: Name,
    pub(crate) address: Option<Box<str>>,
    pub(crate) amount: Total,
    pub(crate) partition: Option<Partition>,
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
        mut self,
        resource: impl AsRef<str>,
        address: impl AsRef<str>,
        share: impl Into<Total>,
    ) -> Self {
        self.push(Name::new(resource.as_ref()), Some(address.as_ref()), share.into(), None);
        self
    }

    /// Adds a partition of one address. Its share is known only once it is restored.
    pub fn with_partition(
        mut self,
        resource: impl AsRef<str>,
        address: impl AsRef<str>,
        partition: Partition,
    ) -> Self {
        self.push(
            Name::new(resource.as_ref()),
            Some(address.as_ref()),
            Total::ZERO,
            Some(partition),
        );
        self
    }

    /// Adds some of a quantity.
    pub fn with_quantity(mut self, resource: impl AsRef<str>, amount: impl Into<Total>) -> Self {
        self.push(Name::new(resource.as_ref()), None, amount.into(), None);
        self
    }

    pub(super) fn push(
        &mut self,
        resource: Name,
        address: Option<&str>,
        amount: Total,
        partition: Option<Partition>,
    ) {
        if !amount.is_zero() || partition.is_some() {
            self.entries.push(Entry {
                resource,
                address: address.map(Into::into),
                amount,
                partition,
            });
        }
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
        self.entries.iter().map(|entry| entry.resource.as_str()).filter(move |&it| seen.insert(it))
    }

    /// The addresses held in a pool.
    pub fn addresses<'a>(&'a self, resource: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.shares(resource).map(|(address, _)| address)
    }

    /// The addresses held in a pool, each with the share held of it.
    pub fn shares<'a>(
        &'a self,
        resource: &str,
    ) -> impl Iterator<Item = (&'a str, Total)> + use<'a> {
        self.of(resource).filter_map(|entry| Some((entry.address.as_deref()?, entry.amount)))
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
        self.of(resource).map(|entry| entry.amount).sum()
    }

    fn of<'a>(&'a self, resource: &str) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let name = Name::new(resource);
        self.entries.iter().filter(move |entry| entry.resource == name)
    }
}
