//! What grants never change about a pool: a [`Pool`] that has been checked and indexed.

use std::collections::{BTreeMap, HashSet};
use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::bits::{self, OwnedScope, Scope};
use super::error::{HostError, MAX_ADDRESSES, MAX_LABELS, MAX_PARTS};
use super::links::Matrix;
use super::partitions::Profiles;
use super::pool::{Pool, Strategy};
use crate::amount::STEPS;
use crate::name;

/// Up to this many names are searched in turn, which saves a cluster a map for each pool.
const SEARCHED: usize = 128;

/// Layouts are equal if they differ only in the names of their addresses.
#[derive(Debug, Clone)]
pub(super) struct Layout {
    /// By address.
    pub(super) names: Vec<Box<str>>,
    /// The addresses past the first [`SEARCHED`], by name.
    later_names: BTreeMap<Box<str>, u16>,
    everything: OwnedScope,
    /// By address.
    sizes: Option<Vec<Cut>>,
    /// The smallest and largest size; `(u32::MAX, 0)` if there are none.
    size_range: (u32, u32),
    groups: Option<Sets>,
    /// By number, each group's addresses, if the pool is one block.
    pub(super) group_masks: Vec<u64>,
    pub(super) cores: Option<Box<Sets>>,
    /// In order of their keys.
    pub(super) labels: Vec<AddressLabel>,
    /// Or the slices, if it has profiles.
    pub(super) slots: Option<Cut>,
    pub(super) strategy: Strategy,
    pub(super) profiles: Option<Box<Profiles>>,
    pub(super) links: Option<Box<Matrix>>,
    pub(super) keeps_groups_whole: bool,
    /// One over the number of addresses, with 20 bits of fraction.
    pub(super) weight_of_address: u64,
}

/// An address cut into equal parts: slots, slices or units.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Cut {
    pub(super) parts: u32,
    /// The steps in a part, rounded down, and the rest in 64 bits of fraction, rounded up.
    steps: (u64, u64),
}

impl Cut {
    pub(super) fn new(parts: u32) -> Self {
        let divisor = u64::from(parts.max(1));
        let fraction = (u128::from(STEPS % divisor) << 64).div_ceil(divisor.into());
        Self { parts, steps: (STEPS / divisor, fraction as u64) }
    }

    /// The steps in `count` parts, rounded down so that all the parts fit. The fraction's error is
    /// below 2⁻³², too little to reach the next step, so this is exact without a division.
    pub(super) fn steps_in(self, count: u32) -> u64 {
        let (whole, fraction) = self.steps;
        u64::from(count) * whole + ((u128::from(count) * u128::from(fraction)) >> 64) as u64
    }

    /// The most parts that fit in `steps`, which is at most a whole.
    #[inline]
    pub(super) fn parts_in(self, steps: u64) -> u32 {
        // A part is more steps than there are parts, so this is at most one too many.
        let estimate = (steps / self.steps.0) as u32;
        estimate - u32::from(self.steps_in(estimate) > steps)
    }
}

/// A pool's addresses, divided into numbered sets: groups, cores, or the values of a label.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Sets {
    /// By address.
    numbers: Vec<u32>,
    /// By number.
    scopes: Vec<OwnedScope>,
    /// The numbers that have addresses, lowest first. They may be far apart.
    in_use: SmallVec<[usize; 4]>,
}

impl Sets {
    fn push(&mut self, number: u32) {
        let (address, at) = (self.numbers.len(), number as usize);
        self.numbers.push(number);
        self.scopes.resize(self.scopes.len().max(at + 1), OwnedScope::new());
        bits::append(&mut self.scopes[at], address);
        if let Err(place) = self.in_use.binary_search(&at) {
            self.in_use.insert(place, at);
        }
    }

    /// The set that an address is in.
    #[inline]
    pub(super) fn with(&self, address: usize) -> &Scope {
        &self.scopes[self.numbers[address] as usize]
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct AddressLabel {
    pub(super) key: String,
    /// Each value, with the number of its set.
    numbers: BTreeMap<String, u32>,
    /// Each value, by that number.
    texts: Vec<String>,
    sets: Sets,
}

impl AddressLabel {
    pub(super) fn values(&self) -> impl Iterator<Item = &str> {
        self.texts.iter().map(String::as_str)
    }

    pub(super) fn addresses_with(&self, value: &str) -> &Scope {
        self.numbers.get(value).map_or(&[], |&at| &self.sets.scopes[at as usize])
    }

    pub(super) fn value_at(&self, address: usize) -> &str {
        &self.texts[self.sets.numbers[address] as usize]
    }

    fn push(&mut self, value: &str) {
        let number = self.numbers.entry(value.to_owned()).or_insert_with(|| {
            self.texts.push(value.to_owned());
            self.texts.len() as u32 - 1
        });
        self.sets.push(*number);
    }
}

/// Building.
impl Layout {
    /// Its further capacities are not read: each has a layout of its own.
    pub(super) fn new(resource: &str, pool: &Pool) -> Result<Self, HostError> {
        let profiles = pool.partitions.as_ref().map(Profiles::new).transpose();
        let profiles = profiles.map_err(|fault| bad_devices(resource, "partitions", fault))?;
        let has_sizes = pool.sizes.is_some() || !pool.capacities.is_empty();
        if profiles.is_some() && (has_sizes || pool.slots.is_some()) {
            let fault = "profiles have sizes of their own; give no sizes, slots or capacities";
            return Err(bad_devices(resource, "partitions", fault.to_owned()));
        }
        if pool.cores.is_some() && (has_sizes || profiles.is_some()) {
            let fault =
                "the threads of cores are all alike; give no sizes, capacities or partitions";
            return Err(bad_devices(resource, "cores", fault.to_owned()));
        }
        let label = |key: &String| AddressLabel { key: key.clone(), ..AddressLabel::default() };
        let mut layout = Self {
            names: Vec::with_capacity(pool.addresses.len()),
            later_names: BTreeMap::new(),
            everything: OwnedScope::new(),
            sizes: pool.sizes.as_ref().map(|_| Vec::new()),
            size_range: (u32::MAX, 0),
            groups: pool.groups.as_ref().map(|_| Sets::default()),
            group_masks: Vec::new(),
            cores: pool.cores.as_ref().map(|_| Box::default()),
            labels: pool.labels.keys().map(label).collect(),
            slots: pool.slots.or(profiles.as_ref().map(|profiles| profiles.slices)).map(Cut::new),
            strategy: pool.strategy.unwrap_or_default(),
            profiles: profiles.map(Box::new),
            links: None,
            keeps_groups_whole: pool.keeps_groups_whole,
            weight_of_address: 0,
        };
        layout.extend(pool, layout.admit(resource, pool)?);
        Ok(layout)
    }

    /// Checks that [`Self::extend`] can add these addresses, and returns the links of them all.
    pub(super) fn admit(&self, resource: &str, more: &Pool) -> Result<Option<Matrix>, HostError> {
        check_figures(resource, more)?;
        let len = self.len() + more.addresses.len();
        if let Some(what) = self.difference(more) {
            return Err(HostError::Mismatch { resource: resource.to_owned(), what });
        }
        if len > MAX_ADDRESSES {
            return Err(HostError::TooManyAddresses { resource: resource.to_owned() });
        }
        let mut seen = HashSet::with_capacity(more.addresses.len());
        let repeated =
            more.addresses.iter().filter(|it| !seen.insert(*it) || self.find(it).is_some());
        if let Some(address) = repeated.min() {
            let (resource, address) = (resource.to_owned(), address.clone());
            return Err(HostError::DuplicateAddress { resource, address });
        }
        check_labels(more).map_err(|fault| bad_devices(resource, "labels", fault))?;
        self.check_cores(more).map_err(|fault| bad_devices(resource, "cores", fault))?;
        if self.links.is_some() && more.links.is_none() {
            let fault = "new addresses need links too; give them for the whole pool".to_owned();
            return Err(bad_devices(resource, "links", fault));
        }
        let links = more.links.as_ref().map(|links| Matrix::new(links, len));
        links.transpose().map_err(|fault| bad_devices(resource, "links", fault))
    }

    /// The first setting in which more addresses differ from these.
    fn difference(&self, more: &Pool) -> Option<&'static str> {
        let other_table = |table| Profiles::new(table).ok().as_ref() != self.profiles.as_deref();
        let differences = [
            ("slots per address", more.slots.is_some() && more.slots.map(Cut::new) != self.slots),
            ("strategy settings", more.strategy.is_some_and(|it| it != self.strategy)),
            ("size settings", more.sizes.is_some() != self.sizes.is_some()),
            ("group settings", more.groups.is_some() != self.groups.is_some()),
            ("group settings", more.keeps_groups_whole && !self.keeps_groups_whole),
            ("core settings", more.cores.is_some() != self.cores.is_some()),
            ("label keys", !more.labels.keys().eq(self.labels.iter().map(|label| &label.key))),
            ("partitions", self.len() > 0 && more.partitions.as_ref().is_some_and(other_table)),
            ("partitions", more.partitions.is_some() && self.profiles.is_none()),
        ];
        differences.into_iter().find(|&(_, differs)| differs).map(|(what, _)| what)
    }

    fn check_cores(&self, more: &Pool) -> Result<(), String> {
        let Some((cores, known)) = more.cores.as_ref().zip(self.cores.as_ref()) else {
            return Ok(());
        };
        let (given, count) = (cores.len(), more.addresses.len());
        if more.links.is_some() {
            return Err(
                "links would choose the addresses in their place; give one or the other".into()
            );
        } else if given != count {
            return Err(format!("there are {given} numbers for {count} addresses; give one each"));
        } else if let Some(core) = cores.iter().find(|&&core| core as usize >= MAX_ADDRESSES) {
            return Err(format!("there is a core {core}; number them below {MAX_ADDRESSES}"));
        }
        let mut homes = BTreeMap::new();
        for (&core, &group) in cores.iter().zip(more.groups.iter().flatten()) {
            let sibling =
                known.scopes.get(core as usize).and_then(|it| it.first()?.addresses().next());
            let home = *homes
                .entry(core)
                .or_insert(sibling.and_then(|at| self.group_of(at)).unwrap_or(group));
            if home != group {
                return Err(format!(
                    "core {core} is in groups {home} and {group}; number the cores across the whole \
                     machine, as `lscpu -p` does"
                ));
            }
        }
        Ok(())
    }

    /// Appends addresses that were [admitted](Self::admit), in time that follows their number.
    pub(super) fn extend(&mut self, more: &Pool, links: Option<Matrix>) {
        for name in &more.addresses {
            let address = self.len();
            bits::append(&mut self.everything, address);
            self.names.push(name.as_str().into());
            if address >= SEARCHED {
                self.later_names.insert(name.as_str().into(), address as u16);
            }
        }
        for &size in more.sizes.iter().flatten() {
            self.sizes.get_or_insert_default().push(Cut::new(size));
            self.size_range = (self.size_range.0.min(size), self.size_range.1.max(size));
        }
        more.groups.iter().flatten().for_each(|&it| self.groups.get_or_insert_default().push(it));
        more.cores.iter().flatten().for_each(|&it| self.cores.get_or_insert_default().push(it));
        for (label, values) in self.labels.iter_mut().zip(more.labels.values()) {
            values.iter().cycle().take(more.addresses.len()).for_each(|value| label.push(value));
        }
        let scopes = self.groups.iter().filter(|_| self.len() <= 64).flat_map(|it| &it.scopes);
        self.group_masks = scopes.map(|scope| scope.first().map_or(0, |bits| bits.mask)).collect();
        self.links = links.map(Box::new);
        self.weight_of_address = (1 << 20) / self.len().max(1) as u64;
    }

    /// A pool that gives this layout, with only the addresses that `keep` likes.
    pub(super) fn describe(&self, keep: impl Fn(usize) -> bool) -> Pool {
        let kept = || (0..self.len()).filter(|&address| keep(address));
        let numbers = |sets: &Sets| kept().map(|address| sets.numbers[address]).collect();
        let label = |label: &AddressLabel| {
            (label.key.clone(), kept().map(|address| label.value_at(address).to_owned()).collect())
        };
        Pool {
            sizes: self.sizes.as_ref().map(|sizes| kept().map(|at| sizes[at].parts).collect()),
            groups: self.groups.as_ref().map(numbers),
            cores: self.cores.as_deref().map(numbers),
            labels: self.labels.iter().map(label).collect(),
            slots: self.slots.filter(|_| self.profiles.is_none()).map(|slots| slots.parts),
            strategy: Some(self.strategy),
            partitions: self.profiles.as_ref().map(|profiles| profiles.describe()),
            links: self.links.as_ref().map(|it| it.describe().among(kept().map(|at| at as u32))),
            keeps_groups_whole: self.keeps_groups_whole,
            ..Pool::new(kept().map(|address| self.name(address)))
        }
    }
}

/// Reading.
impl Layout {
    pub(super) fn len(&self) -> usize {
        self.names.len()
    }

    pub(super) fn name(&self, address: usize) -> &str {
        &self.names[address]
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        let later = self.later_names.get(name).map(|&address| address.into());
        later.or_else(|| self.names.iter().take(SEARCHED).position(|it| **it == *name))
    }

    #[inline(always)]
    pub(super) fn everything(&self) -> &Scope {
        &self.everything
    }

    #[inline]
    pub(super) fn size(&self, address: usize) -> Option<u32> {
        Some(self.sizes.as_ref()?[address].parts)
    }

    /// The size that every address has, if they have one.
    #[inline(always)]
    pub(super) fn common_size(&self) -> Option<Cut> {
        let first = self.sizes.as_ref()?.first().copied();
        first.filter(|_| self.size_range.0 == self.size_range.1)
    }

    /// The largest size, in a sized pool.
    pub(super) fn largest_size(&self) -> Option<u32> {
        self.sizes.as_ref().map(|_| self.size_range.1)
    }

    /// The units in a whole address: its size, or that of its largest profile.
    pub(super) fn whole_units(&self, address: usize) -> Option<u32> {
        self.size(address).or_else(|| self.profiles.as_ref()?.most_units())
    }

    /// The table of a pool that is known to have one.
    #[inline(always)]
    pub(super) fn partitions(&self) -> &Profiles {
        self.profiles.as_deref().expect("the pool is partitioned")
    }

    pub(super) fn label(&self, key: &str) -> Option<&AddressLabel> {
        self.labels.iter().find(|label| label.key == key)
    }

    pub(super) fn group_of(&self, address: usize) -> Option<u32> {
        Some(self.groups.as_ref()?.numbers[address])
    }

    pub(super) fn core_of(&self, address: usize) -> Option<u32> {
        Some(self.cores.as_ref()?.numbers[address])
    }

    /// The numbers of the groups that have addresses, lowest first.
    #[inline(always)]
    pub(super) fn groups(&self) -> &[usize] {
        self.groups.as_ref().map_or(&[], |groups| &groups.in_use)
    }

    /// A group's addresses; none if this pool has no group of that number.
    #[inline(always)]
    pub(super) fn group(&self, number: usize) -> &Scope {
        self.groups.as_ref().and_then(|groups| groups.scopes.get(number)).map_or(&[], |scope| scope)
    }

    /// What a share of at most a whole is charged: the next slot up.
    #[inline(always)]
    pub(super) fn round_up(&self, share: u64) -> u64 {
        let Some(slots) = self.slots.filter(|_| share > 0) else { return share };
        slots.steps_in(slots.parts_in(share - 1) + 1)
    }

    /// The largest share that `free` steps can serve: the next slot down.
    #[inline]
    pub(super) fn round_down(&self, free: u64) -> u64 {
        self.slots.map_or(free, |slots| slots.steps_in(slots.parts_in(free)))
    }

    /// What `units` are charged at an address; more than a whole if it is too small.
    #[inline(always)]
    pub(super) fn charge_for(&self, units: u32, address: usize) -> u64 {
        let size = self.sizes.as_ref().map(|sizes| sizes[address]).filter(|it| units <= it.parts);
        size.map_or(STEPS + 1, |size| self.round_up(size.steps_in(units)))
    }

    /// The units that `free` steps of an address make, in a pool that serves units.
    pub(super) fn units_in(&self, address: usize, free: u64) -> Option<u32> {
        let size = match &self.sizes {
            Some(sizes) => sizes[address],
            None => Cut::new(self.profiles.as_ref()?.most_units()?),
        };
        Some(size.parts_in(self.round_down(free)))
    }

    fn behaviour(&self) -> impl Eq + Hash {
        let sets = (&self.groups, self.keeps_groups_whole, &self.cores, &self.labels);
        (self.len(), &self.sizes, self.slots, self.strategy, sets, &self.profiles, &self.links)
    }
}

pub(super) fn bad_devices(resource: &str, what: &'static str, fault: String) -> HostError {
    HostError::BadDevices { resource: resource.to_owned(), what, fault }
}

fn check_figures(resource: &str, pool: &Pool) -> Result<(), HostError> {
    let resource = || resource.to_owned();
    let in_range = |parts: &u32| (1..=MAX_PARTS).contains(parts);
    if pool.addresses.len() > MAX_ADDRESSES {
        return Err(HostError::TooManyAddresses { resource: resource() });
    }
    pool.addresses.iter().try_for_each(|address| name::check("address", address))?;
    if let Some(slots) = pool.slots.filter(|slots| !in_range(slots)) {
        return Err(HostError::BadSlots { resource: resource(), slots });
    }
    let mut sized = pool.addresses.iter().zip(pool.sizes.iter().flatten());
    if let Some((address, &size)) = sized.find(|(_, size)| !in_range(size)) {
        return Err(HostError::BadSize { resource: resource(), address: address.clone(), size });
    }
    if let Some(groups) = &pool.groups
        && (groups.len() != pool.addresses.len()
            || groups.iter().any(|&group| group as usize >= MAX_ADDRESSES))
    {
        return Err(HostError::BadGroups { resource: resource() });
    }
    Ok(())
}

fn check_labels(pool: &Pool) -> Result<(), String> {
    if pool.labels.len() > MAX_LABELS {
        return Err(format!(
            "the limit is {MAX_LABELS} labels on a pool; put the others on the node"
        ));
    }
    pool.labels.iter().try_for_each(|(key, values)| {
        name::check("label", key).map_err(|error| error.to_string())?;
        let (given, count) = (values.len(), pool.addresses.len());
        if given != count && given != 1 {
            return Err(format!(
                "{key:?} has {given} values; give one, or one for each of {count}"
            ));
        }
        let checked = values.iter().try_for_each(|value| name::check("value", value));
        checked.map_err(|error| format!("in {key:?}, {error}"))
    })
}

impl PartialEq for Layout {
    fn eq(&self, other: &Self) -> bool {
        self.behaviour() == other.behaviour()
    }
}

impl Eq for Layout {}

impl Hash for Layout {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.behaviour().hash(state);
    }
}
