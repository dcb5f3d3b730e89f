//! Reads a host back into the description that would build it, so that it can be stored.

use super::host::Allocator;
use super::pool::Pool;
use super::supply::Supply;
use crate::amount::Total;

/// One resource, as its builder was given it and as changes have left it.
#[expect(clippy::large_enum_variant, reason = "a host has few, and they are not kept")]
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
fn describe_pool(family: &[Supply]) -> Declared {
    let describe = |lane: &Supply| lane.layout().describe(|_| true);
    let capacity =
        |lane: &Supply| (lane.name.as_str().to_owned(), describe(lane).sizes.unwrap_or_default());
    let pool =
        Pool { capacities: family[1..].iter().map(capacity).collect(), ..describe(&family[0]) };
    let disabled = (0..family[0].len()).filter(|&at| !family[0].is_enabled(at));
    let disabled = disabled.map(|at| pool.addresses[at].clone()).collect();
    Declared::Pool { pool, disabled }
}
