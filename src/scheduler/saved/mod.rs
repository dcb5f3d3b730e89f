//! A scheduler as a versioned record: `record` is its form, and `saving` and `loading` convert.
//!
//! It holds what decides later starts and nothing that can be worked out again. Loading goes through
//! the same steps as the public calls, which rebuilds the queue, the counts and the indexes.

mod loading;
mod record;
mod saving;
mod settings;

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::state::Scheduler;
use crate::stored::{check_seal, invalid, known_version, seal};
use record::{Addendum, Record};

const VERSION: u32 = 3;

#[derive(Serialize, Deserialize)]
#[serde(rename = "Scheduler", deny_unknown_fields)]
struct Sealed {
    #[serde(deserialize_with = "version")]
    version: u32,
    checksum: String,
    scheduler: Record,
    #[serde(default)]
    addendum: Option<Addendum>,
}

/// A binary format cannot tell that the last field is missing, so there the version says whether to read it.
struct SealedVisitor;

impl<'de> Visitor<'de> for SealedVisitor {
    type Value = Sealed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a saved scheduler")
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Sealed, A::Error> {
        Sealed::deserialize(MapAccessDeserializer::new(fields))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<Sealed, A::Error> {
        let short = |at| A::Error::invalid_length(at, &self);
        let version = fields.next_element()?.ok_or_else(|| short(0))?;
        let version = known_version("saved scheduler", version, VERSION)?;
        let checksum = fields.next_element()?.ok_or_else(|| short(1))?;
        let scheduler = fields.next_element()?.ok_or_else(|| short(2))?;
        let addendum = if version < 3 { None } else { fields.next_element()?.flatten() };
        Ok(Sealed { version, checksum, scheduler, addendum })
    }
}

fn version<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    known_version("saved scheduler", u32::deserialize(from)?, VERSION)
}

/// Saves everything: nodes, limits, quotas, jobs, tasks, past use, and the advice of `preempt`.
impl Serialize for Scheduler {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (scheduler, addendum) = self.to_record();
        let addendum = Some(addendum);
        let checksum = seal::<S::Error>(&(VERSION, &scheduler, &addendum))?;
        Sealed { version: VERSION, checksum, scheduler, addendum }.serialize(serializer)
    }
}

/// Loads a scheduler that goes on to start what the saved one would have, except that `least_waste`
/// learns afresh. Ids from before are foreign to it: use [`find_job`](Scheduler::find_job),
/// [`find_task`](Scheduler::find_task) and [`running`](Scheduler::running).
///
/// A record that is cut off, has been edited or is of a newer version is an error.
impl<'de> Deserialize<'de> for Scheduler {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = &["version", "checksum", "scheduler", "addendum"];
        let sealed = deserializer.deserialize_struct("Scheduler", fields, SealedVisitor)?;
        let Sealed { version, checksum, scheduler, addendum } = sealed;
        match (version, &addendum) {
            (1, None) => check_seal::<D::Error>("scheduler", &scheduler, &checksum)?,
            (2, None) => check_seal::<D::Error>("scheduler", &(version, &scheduler), &checksum)?,
            _ => check_seal::<D::Error>("scheduler", &(version, &scheduler, &addendum), &checksum)?,
        }
        Self::from_record(scheduler, addendum).map_err(|fault| invalid("scheduler", &fault))
    }
}
