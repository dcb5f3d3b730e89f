//! The stored form of a gang. Each member has a version of its own.

use serde::{Deserialize, Deserializer, Serialize};

use super::{Fault, StoredRequest, known_version, stored_as};
use crate::gang::{Gang, Spread, Within};

stored_as!(Gang, StoredGang);

const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Gang")]
pub(crate) struct StoredGang {
    #[serde(deserialize_with = "version")]
    version: u32,
    members: Vec<StoredRequest>,
    #[serde(default)]
    on_different_nodes: bool,
    within: Option<StoredWithin>,
    spread: Option<StoredSpread>,
    /// Absent for the default, so that a stored gang follows it.
    budget: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Within")]
struct StoredWithin {
    label: String,
    required: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Spread")]
struct StoredSpread {
    label: String,
    at_most: Option<usize>,
}

fn version<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    known_version("gang", u32::deserialize(from)?, VERSION)
}

impl StoredGang {
    pub(crate) fn of(gang: &Gang) -> Self {
        let within = |Within { label, required }| StoredWithin { label, required };
        let spread = |Spread { label, at_most }| StoredSpread { label, at_most };
        Self {
            version: VERSION,
            members: gang.members().iter().map(StoredRequest::of).collect(),
            on_different_nodes: gang.different_nodes,
            within: gang.within.clone().map(within),
            spread: gang.spread.clone().map(spread),
            budget: (gang.budget != Gang::DEFAULT_BUDGET).then_some(gang.budget),
        }
    }

    pub(crate) fn build(&self) -> Result<Gang, Fault> {
        let within = |StoredWithin { label, required }| Within { label, required };
        let spread = |StoredSpread { label, at_most }| Spread { label, at_most };
        let members: Result<Vec<_>, _> = self.members.iter().map(StoredRequest::build).collect();
        let mut gang = Gang::new(members?).budget(self.budget.unwrap_or(Gang::DEFAULT_BUDGET));
        gang.different_nodes = self.on_different_nodes;
        gang.within = self.within.clone().map(within);
        gang.spread = self.spread.clone().map(spread);
        Ok(gang)
    }
}
