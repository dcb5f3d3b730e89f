//! Reads a host back into the description that would build it, so that it can be stored.

use super::describe::{Links, Partitions, Pool};
use super::host::Allocator;
use super::layout::Layout;
use super::supply::Resource;
use crate::amount::Total;

/// One resource, as its builder was given it and as changes have left it.
pub(crate) enum Declared {
    Quantity(Total),
    Pool { pool: Pool, disabled: Vec<String> },
}

impl Allocator {
    /// Each resource by name, in the order of declaration. A further capacity is part of its pool.
    pub(crate) fn describe(&self) -> Vec<(String, Declared)> {
        let resources = self.stock.resources();
        let families = (0..resources.len()).map(|at| (at, self.stock.family(at)));
        let declared = families.filter(|(at, family)| family.start == *at).map(|(at, family)| {
            let declared = match resources[at].is_pool() {
                true => describe_pool(&resources[family]),
                false => Declared::Quantity(resources[at].capacity()),
            };
            (resources[at].name.as_str().to_owned(), declared)
        });
        declared.collect()
    }
}

/// `family` is the pool, and then its further capacities.
fn describe_pool(family: &[Resource]) -> Declared {
    let (addresses, layout) = (family[0].addresses(), family[0].addresses().layout());
    let all = || 0..layout.len();
    let name = |at| layout.name(at).to_owned();
    let sizes = |layout: &Layout| {
        layout.size_range().map(|_| all().filter_map(|at| layout.size(at)).collect())
    };
    let capacity = |it: &Resource| {
        (it.name.as_str().to_owned(), sizes(it.addresses().layout()).unwrap_or_default())
    };
    let partitions = layout.profiles.as_ref().map(|table| {
        Partitions::new(layout.slots.unwrap_or(0), table.iter().map(|row| row.1.to_profile()))
    });
    let pool = Pool {
        addresses: all().map(name).collect(),
        sizes: sizes(layout),
        groups: layout.has_groups().then(|| all().filter_map(|at| layout.group_of(at)).collect()),
        slots: layout.slots.filter(|_| partitions.is_none()),
        strategy: Some(layout.strategy),
        capacities: family[1..].iter().map(capacity).collect(),
        partitions,
        links: layout.links.as_ref().map(|links| Links::scores(all().map(|at| links.row(at)))),
        keeps_groups_whole: layout.keeps_groups_whole,
    };
    let disabled = all().filter(|&at| !addresses.is_enabled(at)).map(name).collect();
    Declared::Pool { pool, disabled }
}
