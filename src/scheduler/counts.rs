//! Tasks and their resources, summed by state.

use std::collections::BTreeMap;

use crate::amount::Total;
use crate::request::Request;

/// The resource that stands for Azure Batch's task slots. A node with four has
/// `.quantity(SLOTS, 4)`.
pub const SLOTS: &str = "slots";

/// The request of a task that needs this many [`SLOTS`] on one node, and nothing else.
pub fn slots(required: u64) -> Request {
    Request::new().with(SLOTS, required)
}

/// The tasks of one job, or of all, by state.
///
/// A cancelled task is in no count once it holds no room. Succeeded and failed ones stay counted once forgotten.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Counts {
    pub(super) ready: Tally,
    pub(super) held: Tally,
    pub(super) blocked: Tally,
    pub(super) running: Tally,
    pub(super) succeeded: Tally,
    pub(super) failed: Tally,
}

impl Counts {
    /// Waiting only for room, on a node or in a quota: dependencies are met, and no limit over the
    /// job is reached.
    ///
    /// A limit may be reached before all of these start. To size a pool, use
    /// [`nodes_needed_by`](crate::autoscale::nodes_needed_by), which allows for that.
    pub fn ready(&self) -> Tally {
        self.ready.clone()
    }

    /// Dependencies are met, but the job's own limit, a named one or the global one is reached.
    pub fn held(&self) -> Tally {
        self.held.clone()
    }

    /// Waiting on a dependency, even a failed one, or paused, or not yet due.
    pub fn blocked(&self) -> Tally {
        self.blocked.clone()
    }

    /// Every waiting task: ready, held or blocked.
    pub fn active(&self) -> Tally {
        self.ready().plus(&self.held).plus(&self.blocked)
    }

    /// Started, and not yet finished.
    pub fn running(&self) -> Tally {
        self.running.clone()
    }

    /// Active or running.
    pub fn pending(&self) -> Tally {
        self.active().plus(&self.running)
    }

    /// Finished with success.
    pub fn succeeded(&self) -> Tally {
        self.succeeded.clone()
    }

    /// Finished with failure.
    pub fn failed(&self) -> Tally {
        self.failed.clone()
    }
}

/// A number of tasks, and the sum of what they ask for.
///
/// A gang is one task that asks for all that its members do. A task with alternatives counts as
/// its first while it waits, and then as the one that it got.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Tally {
    pub(super) tasks: u64,
    /// No entry of any map is zero.
    pub(super) totals: BTreeMap<String, Total>,
    pub(super) units: BTreeMap<String, Total>,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "BTreeMap::is_empty"))]
    pub(super) partitions: BTreeMap<String, Total>,
}

impl Tally {
    /// How many tasks there are.
    pub fn tasks(&self) -> u64 {
        self.tasks
    }

    /// Their required slots: the total of the resource [`SLOTS`].
    pub fn slots(&self) -> Total {
        self.total(SLOTS)
    }

    /// What they ask of a resource, except in units or by profile. `2x0.5` counts as 1.
    pub fn total(&self, resource: &str) -> Total {
        self.totals.get(resource).copied().unwrap_or_default()
    }

    /// What they ask of a resource in units, whose share of an address depends on the address.
    pub fn units(&self, resource: &str) -> Total {
        self.units.get(resource).copied().unwrap_or_default()
    }

    /// How many partitions of a resource they ask for by profile, such as `1g.10gb`. A profile's
    /// share of an address depends on the card.
    pub fn partitions(&self, resource: &str) -> Total {
        self.partitions.get(resource).copied().unwrap_or_default()
    }

    /// Every resource that they ask for, by name.
    pub fn resources(&self) -> impl Iterator<Item = &str> {
        let names = self.totals.keys().chain(self.units.keys()).chain(self.partitions.keys());
        names.map(String::as_str).collect::<std::collections::BTreeSet<_>>().into_iter()
    }

    pub(super) fn plus(mut self, other: &Self) -> Self {
        self.tasks += other.tasks;
        let ours = [&mut self.totals, &mut self.units, &mut self.partitions];
        for (sums, more) in ours.into_iter().zip([&other.totals, &other.units, &other.partitions]) {
            for (name, &amount) in more {
                *sums.entry(name.clone()).or_default() += amount;
            }
        }
        self
    }
}
