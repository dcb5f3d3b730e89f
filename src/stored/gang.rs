//! The stored form of a gang. Each member has a version of its own.
//!
//! Version 1 holds one rule of each sort. Version 2 adds a last field with the others, and is
//! written only for a gang that has some.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::version::check_new_field;
use super::{Fault, StoredRequest, known_version, stored_as};
use crate::gang::{Gang, Spread, Within};

stored_as!(Gang, StoredGang);

const NEWEST: u32 = 2;
const FIELDS: &[&str] =
    &["version", "members", "on_different_nodes", "within", "spread", "budget", "further_rules"];

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Gang", remote = "Self")]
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    further_rules: Option<FurtherRules>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct FurtherRules {
    within: Vec<StoredWithin>,
    spread: Vec<StoredSpread>,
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
    known_version("gang", u32::deserialize(from)?, NEWEST)
}

impl Serialize for StoredGang {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, to)
    }
}

impl<'de> Deserialize<'de> for StoredGang {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_struct("Gang", FIELDS, GangVisitor)
    }
}

/// In a format without names, only the version tells whether the last field is there.
struct GangVisitor;

impl<'de> Visitor<'de> for GangVisitor {
    type Value = StoredGang;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a gang")
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<StoredGang, A::Error> {
        StoredGang::deserialize(MapAccessDeserializer::new(fields))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<StoredGang, A::Error> {
        let lacks = |at: usize| A::Error::missing_field(FIELDS[at]);
        let version =
            known_version("gang", fields.next_element()?.ok_or_else(|| lacks(0))?, NEWEST)?;
        Ok(StoredGang {
            version,
            members: fields.next_element()?.ok_or_else(|| lacks(1))?,
            on_different_nodes: fields.next_element()?.ok_or_else(|| lacks(2))?,
            within: fields.next_element()?.ok_or_else(|| lacks(3))?,
            spread: fields.next_element()?.ok_or_else(|| lacks(4))?,
            budget: fields.next_element()?.ok_or_else(|| lacks(5))?,
            further_rules: if version == 1 {
                None
            } else {
                fields.next_element()?.ok_or_else(|| lacks(6))?
            },
        })
    }
}

impl StoredGang {
    pub(crate) fn of(gang: &Gang) -> Self {
        let within = |Within { label, required }| StoredWithin { label, required };
        let spread = |Spread { label, at_most }| StoredSpread { label, at_most };
        let further_rules =
            (gang.within.len() > 1 || gang.spread.len() > 1).then(|| FurtherRules {
                within: gang.within.iter().skip(1).cloned().map(within).collect(),
                spread: gang.spread.iter().skip(1).cloned().map(spread).collect(),
            });
        Self {
            version: if further_rules.is_some() { 2 } else { 1 },
            members: gang.members().iter().map(StoredRequest::of).collect(),
            on_different_nodes: gang.different_nodes,
            within: gang.within.first().cloned().map(within),
            spread: gang.spread.first().cloned().map(spread),
            budget: (gang.budget != Gang::DEFAULT_BUDGET).then_some(gang.budget),
            further_rules,
        }
    }

    pub(crate) fn build(&self) -> Result<Gang, Fault> {
        check_new_field(self.further_rules.as_ref().map(|_| "further_rules"), Some(self.version))?;
        let members: Result<Vec<_>, _> = self.members.iter().map(StoredRequest::build).collect();
        let mut gang = Gang::new(members?).budget(self.budget.unwrap_or(Gang::DEFAULT_BUDGET));
        gang.different_nodes = self.on_different_nodes;
        let further = self.further_rules.clone().unwrap_or_default();
        for StoredWithin { label, required } in
            self.within.clone().into_iter().chain(further.within)
        {
            gang = gang.with_within(Within { label, required });
        }
        for StoredSpread { label, at_most } in self.spread.clone().into_iter().chain(further.spread)
        {
            gang = gang.with_spread(Spread { label, at_most });
        }
        Ok(gang)
    }
}
