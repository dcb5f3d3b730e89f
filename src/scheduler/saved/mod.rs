//! A scheduler as a versioned record: `record` is its form, and `saving` and `loading` convert.
//!
//! It holds what decides later starts and nothing that can be worked out again. Loading goes through
//! the same steps as the public calls, which rebuilds the queue, the counts and the indexes.

mod loading;
mod record;
mod saving;
mod settings;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::state::Scheduler;
use crate::stored::{check_seal, invalid, known_version, seal};
use record::Record;

const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
#[serde(rename = "Scheduler", deny_unknown_fields)]
struct Sealed {
    #[serde(deserialize_with = "version")]
    version: u32,
    checksum: String,
    scheduler: Record,
}

fn version<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    known_version("saved scheduler", u32::deserialize(from)?, VERSION)
}

/// Saves everything: nodes, limits, quotas, jobs, tasks, and what is kept for whom.
impl Serialize for Scheduler {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let scheduler = self.to_record();
        let checksum = seal::<S::Error>(&(VERSION, &scheduler))?;
        Sealed { version: VERSION, checksum, scheduler }.serialize(serializer)
    }
}

/// Loads a scheduler that goes on to start what the saved one would have, except that `least_waste`
/// learns afresh. Ids from before are foreign to it: use [`find_job`](Scheduler::find_job),
/// [`find_task`](Scheduler::find_task) and [`running`](Scheduler::running).
///
/// A record that is cut off, has been edited or is of a newer version is an error.
impl<'de> Deserialize<'de> for Scheduler {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Sealed { version, checksum, scheduler } = Sealed::deserialize(deserializer)?;
        match version {
            1 => check_seal::<D::Error>("scheduler", &scheduler, &checksum)?,
            _ => check_seal::<D::Error>("scheduler", &(version, &scheduler), &checksum)?,
        }
        Self::from_record(scheduler).map_err(|fault| invalid("scheduler", &fault))
    }
}
