//! The description of a pool, as a caller writes it.

use std::collections::BTreeMap;

use super::error::{MAX_ADDRESSES, MAX_LABELS, MAX_PARTS, MAX_RESOURCES};
use super::links::Links;
use super::partitions::Partitions;

/// One resource's addresses on one host, such as its GPUs or its cores.
///
/// Nothing is checked until [`AllocatorBuilder::build`](crate::AllocatorBuilder::build).
///
/// ```
/// use slotwise::{Allocator, Pool, Strategy};
///
/// let host = Allocator::builder()
///     .pool("gpu", Pool::sized([("0", 81_559), ("1", 24_564)]).groups([0, 1]))
///     .pool("cpu", Pool::numbered(4).groups([0, 1, 0, 1]).strategy(Strategy::Spread))
///     .pool("fpga", Pool::numbered(2).slots_per_address(4))
///     .build()?;
/// # Ok::<(), slotwise::HostError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Pool {
    pub(crate) addresses: Vec<String>,
    pub(crate) sizes: Option<Vec<u32>>,
    pub(crate) groups: Option<Vec<u32>>,
    pub(crate) cores: Option<Vec<u32>>,
    /// Each key with a value for each address, or one for all.
    pub(crate) labels: BTreeMap<String, Vec<String>>,
    pub(crate) slots: Option<u32>,
    pub(crate) strategy: Option<Strategy>,
    /// Each with its name and sizes.
    pub(crate) capacities: Vec<(String, Vec<u32>)>,
    pub(crate) partitions: Option<Partitions>,
    pub(crate) links: Option<Links>,
    pub(crate) keeps_groups_whole: bool,
}

/// Which address serves a share when several could. Ties go to the order of declaration.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Strategy {
    /// The one with the smallest share left afterwards, so that whole addresses stay whole.
    #[default]
    Pack,
    /// The one with the largest share left afterwards.
    Spread,
    /// The first that has room.
    FirstFit,
}

/// One past the limit is enough to refuse a pool, however long its list.
fn bounded<T>(items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    items.into_iter().take(MAX_ADDRESSES + 1)
}

impl Pool {
    /// The most addresses that a pool can have.
    pub const MAX_ADDRESSES: u32 = MAX_ADDRESSES as u32;
    /// The largest size of an address, and the most slots that it can be cut into.
    pub const MAX_SIZE: u32 = MAX_PARTS;

    /// A pool of the named addresses.
    pub fn new(addresses: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let addresses = bounded(addresses).map(|name| name.as_ref().to_owned()).collect();
        Self {
            addresses,
            sizes: None,
            groups: None,
            cores: None,
            labels: BTreeMap::new(),
            slots: None,
            strategy: None,
            capacities: Vec::new(),
            partitions: None,
            links: None,
            keeps_groups_whole: false,
        }
    }

    /// A pool of `count` addresses, named `"0"` upward.
    pub fn numbered(count: u32) -> Self {
        Self::new((0..count).map(|number| number.to_string()))
    }

    /// A pool whose addresses each have a size in units, such as MiB of GPU memory. It serves
    /// [`Amount::units`](crate::Amount::units) as well as shares.
    pub fn sized(addresses: impl IntoIterator<Item = (impl AsRef<str>, u32)>) -> Self {
        let (names, sizes): (Vec<_>, _) = bounded(addresses).unzip();
        Self { sizes: Some(sizes), ..Self::new(names) }
    }

    /// A pool whose addresses lie in groups, such as NUMA nodes or NVLink islands, numbered from 0.
    ///
    /// A grant uses one group, the same in every grouped pool, if one will do. The [`Strategy`] chooses
    /// among those that would, and under `Pack` ties go to the fullest. A grant that must span groups
    /// uses the fewest for its GPUs, and gets its cores in proportion to its GPUs in each.
    pub fn grouped(
        groups: impl IntoIterator<Item = impl IntoIterator<Item = impl AsRef<str>>>,
    ) -> Self {
        let members = bounded(groups)
            .zip(0_u32..)
            .flat_map(|(group, number)| group.into_iter().map(move |name| (name, number)));
        let (names, numbers): (Vec<_>, Vec<_>) = bounded(members).unzip();
        Self::new(names).groups(numbers)
    }

    /// Gives the group number of each address, in order. This is [`Pool::grouped`] for a sized
    /// pool, or for cores that alternate between sockets.
    pub fn groups(mut self, numbers: impl IntoIterator<Item = u32>) -> Self {
        self.groups = Some(bounded(numbers).collect());
        self
    }

    /// Gives the physical core of each address, for a pool of hardware threads.
    ///
    /// A request then takes whole cores first. What is left over goes to a core that is in use
    /// already, if there is one. Number the cores across the whole machine, as `lscpu -p` does.
    ///
    /// ```
    /// use slotwise::{Allocator, Pool, Request};
    ///
    /// let threads = Pool::numbered(8).cores([0, 1, 2, 3, 0, 1, 2, 3]);
    /// let mut host = Allocator::builder().pool("cpu", threads).build()?;
    /// let id = host.acquire(&Request::new().with("cpu", 2))?;
    /// assert!(host.grant(id)?.addresses("cpu").eq(["0", "4"]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn cores(mut self, numbers: impl IntoIterator<Item = u32>) -> Self {
        self.cores = Some(bounded(numbers).collect());
        self
    }

    /// Gives each address a value for the label `key`, or one value for all, in place of any earlier
    /// ones. [`Request::on_label`](crate::Request::on_label) and
    /// [`avoiding_label`](crate::Request::avoiding_label) then choose among the addresses.
    pub fn label(
        mut self,
        key: impl AsRef<str>,
        values: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        if self.labels.len() <= MAX_LABELS {
            let values = bounded(values).map(|value| value.as_ref().to_owned()).collect();
            self.labels.insert(key.as_ref().to_owned(), values);
        }
        self
    }

    /// Cuts each address into `slots`, as Spark 3 does: a share is charged the next whole slot up.
    /// Without this, shares are charged as asked.
    pub fn slots_per_address(mut self, slots: u32) -> Self {
        self.slots = Some(slots);
        self
    }

    /// Sets how addresses are chosen. The default is [`Strategy::Pack`].
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.strategy = Some(strategy);
        self
    }

    /// Gives each device a further capacity, such as memory or compute, with a size in units for
    /// each address, or one size for all.
    ///
    /// It is a resource like any other, but is always granted on the same addresses as the pool and
    /// its other capacities. A request that leaves it out is charged its share of the pool.
    ///
    /// ```
    /// use slotwise::{Allocator, Amount, Pool, Request};
    ///
    /// let gpus = Pool::numbered(2).capacity("gpu_memory", [81_559]).capacity("gpu_compute", [100]);
    /// let host = Allocator::builder().pool("gpu", gpus).build()?;
    /// let model = Request::new()
    ///     .with("gpu_memory", Amount::units(30_000))
    ///     .with("gpu_compute", Amount::units(20));
    /// assert_eq!(host.capacity_for(&model), 4);
    /// # Ok::<(), slotwise::HostError>(())
    /// ```
    pub fn capacity(mut self, name: impl AsRef<str>, sizes: impl IntoIterator<Item = u32>) -> Self {
        if self.capacities.len() < MAX_RESOURCES {
            self.capacities.push((name.as_ref().to_owned(), bounded(sizes).collect()));
        }
        self
    }

    /// Serves parts of an address only as the table's profiles, as with NVIDIA's MIG. The table
    /// takes the place of sizes, slots and further capacities.
    pub fn partitions(mut self, table: Partitions) -> Self {
        self.partitions = Some(table);
        self
    }

    /// Says how well each pair of addresses is connected, so that a grant gets the best set.
    pub fn links(mut self, links: Links) -> Self {
        self.links = Some(links);
        self
    }

    /// Uses the fullest group that serves a request even where the strategy prefers an address in
    /// another, so that the others stay whole for large requests.
    pub fn keep_groups_whole(mut self) -> Self {
        self.keeps_groups_whole = true;
        self
    }
}
