//! A scheduler as a versioned record: `record` is its form, `saving` and `loading` convert, and
//! `checksum` tells whether it is as it was written.
//!
//! It holds what decides later starts and nothing that can be worked out again. Loading goes through
//! the same steps as the public calls, which rebuilds the queue, the counts and the indexes.

mod checksum;
mod loading;
mod record;
mod saving;
mod settings;

use serde::de::Error as _;
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::state::Scheduler;
use crate::stored::known_version;
use checksum::checksum;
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

/// From version 2, it covers the version too.
fn checksum_of(version: u32, record: &Record) -> Result<String, std::fmt::Error> {
    if version == 1 { checksum(record) } else { checksum(&(version, record)) }
}

/// Saves everything: nodes, limits, quotas, jobs, tasks, and what is kept for whom.
impl Serialize for Scheduler {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let scheduler = self.to_record();
        let checksum = checksum_of(VERSION, &scheduler).map_err(S::Error::custom)?;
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
        let sealed = Sealed::deserialize(deserializer)?;
        if checksum_of(sealed.version, &sealed.scheduler).map_err(D::Error::custom)?
            != sealed.checksum
        {
            return Err(D::Error::custom(
                "this saved scheduler was edited or damaged, as its checksum shows; load an \
                 earlier copy, and make changes through the scheduler's calls",
            ));
        }
        Self::from_record(sealed.scheduler).map_err(|fault| {
            D::Error::custom(format_args!(
                "this saved scheduler is not valid: {fault}; load an earlier copy"
            ))
        })
    }
}
