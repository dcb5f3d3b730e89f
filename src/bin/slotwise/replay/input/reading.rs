//! What the readers of one workload share: what they have to tell, and how amounts are written.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};

use super::table::{excerpt, key};
use super::{GPU, MemoryBudget, ReplayArgs, plain};
use crate::replay::format::counted;
use crate::text::first_few;

/// What the readers of one workload share.
pub(super) struct ReadContext<'a> {
    pub(super) args: &'a ReplayArgs,
    /// The keys of the resources that `--pool` names.
    pub(super) pools: Vec<String>,
    pub(super) units: Units,
    pub(super) notes: ReadNotes,
    pub(super) budget: MemoryBudget,
}

impl<'a> ReadContext<'a> {
    pub(super) fn new(args: &'a ReplayArgs, budget: MemoryBudget) -> ReadContext<'a> {
        let pools = args.pool.iter().map(|pool| key(pool)).collect();
        ReadContext { args, pools, units: Units::default(), notes: ReadNotes::default(), budget }
    }

    /// Whether a resource is separate devices.
    pub(super) fn is_pool(&self, resource: &str) -> bool {
        resource == GPU || self.pools.iter().any(|pool| plain::names_resource(pool, resource))
    }
}

/// What readers have left out or can replay only roughly, gathered so that each is said once.
#[derive(Default)]
pub(super) struct ReadNotes {
    lines: Vec<String>,
    /// A noun, what holds of such things, and how many there are.
    tallies: Vec<(&'static str, &'static str, u64)>,
}

impl ReadNotes {
    pub(super) fn add(&mut self, note: String) {
        if !self.lines.contains(&note) {
            self.lines.push(note);
        }
    }

    /// Counts one more for a note such as "3 jobs never started". `fact` must suit any number.
    pub(super) fn tally(&mut self, noun: &'static str, fact: &'static str) {
        match self.tallies.iter_mut().find(|tally| (tally.0, tally.1) == (noun, fact)) {
            Some(tally) => tally.2 += 1,
            None => self.tallies.push((noun, fact, 1)),
        }
    }

    pub(super) fn into_lines(self) -> Vec<String> {
        self.lines.iter().cloned().chain(self.tallied()).collect()
    }

    pub(super) fn tallied(&self) -> impl Iterator<Item = String> {
        self.tallies.iter().map(|(noun, fact, count)| counted(*count, noun) + " " + fact)
    }
}

/// Names in backquotes, joined by commas.
pub(crate) fn quoted(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    first_few(names.into_iter(), |name| format!("`{}`", excerpt(name.as_ref())))
}

/// How the amounts of each resource are written, so that unlike ones are never compared.
#[derive(Default)]
pub(crate) struct Units {
    /// The first amount of each resource, and whether it has a unit.
    first: HashMap<String, (String, bool)>,
    in_mebibytes: HashSet<String>,
    decimal: HashSet<String>,
}

impl Units {
    pub(crate) fn is_in_mebibytes(&self, resource: &str) -> bool {
        self.in_mebibytes.contains(resource)
    }

    /// Whether some size of it was read in powers of 1,000, which its writer may not have meant.
    pub(crate) fn has_decimal_sizes(&self, resource: &str) -> bool {
        self.decimal.contains(resource)
    }

    /// Whether it has been given as a number with no unit.
    pub(super) fn is_bare(&self, resource: &str) -> bool {
        self.first.get(resource).is_some_and(|(_, has_unit)| !has_unit)
    }

    pub(super) fn note_mebibytes(&mut self, resource: &str) {
        self.in_mebibytes.insert(resource.into());
    }

    pub(super) fn note_decimal(&mut self, resource: &str) {
        self.decimal.insert(resource.into());
    }

    /// Notes a size that has a unit, by its own text, its heading or its file's format.
    pub(super) fn note_size(&mut self, resource: &str, text: &str) -> Result<()> {
        self.note_mebibytes(resource);
        self.check_spelling(resource, text, true)
    }

    /// Refuses a bare number for a resource that has had a unit, or the reverse: beside `4GiB`, `64`
    /// could mean anything.
    pub(super) fn check_spelling(
        &mut self,
        resource: &str,
        text: &str,
        has_unit: bool,
    ) -> Result<()> {
        match self.first.get(resource) {
            Some((first, first_has_unit)) => ensure!(
                has_unit == *first_has_unit,
                "`{}` cannot be compared with the earlier `{first}`; give every amount of it a \
                 unit, in both files, or none. --column HEADING={}_gib gives a column its unit",
                excerpt(text),
                excerpt(resource)
            ),
            None => drop(self.first.insert(resource.into(), (excerpt(text), has_unit))),
        }
        Ok(())
    }
}
