//! What the account's files hold. Several releases may read them at once, so a field that is not
//! known is passed over, and a version that is not known is never guessed at.
//!
//! Version 2 of a claim has every field of version 1 with the same meaning. Release 0.2.0 checks no
//! version, and so still sees the GPUs of every claim.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::Total;
use crate::machine::processes::ProcessId;
use crate::machine::trace::{Mark, Trace};
use crate::machine::{Need, Share};

/// What one job, single command or lease holds.
#[derive(Clone, Debug)]
pub struct AccountClaim {
    pub trace: Trace,
    /// A job's log. It is empty for the others.
    pub log: PathBuf,
    /// The holder whose GPUs this one divides.
    pub inside: Option<Mark>,
    pub gpus: Vec<Share>,
    pub cpus: Option<Portion>,
    pub memory: Option<Portion>,
    pub since: Option<SystemTime>,
    pub tag: Option<String>,
}

/// Some CPUs or MiB, and the name of the budget that they are from.
#[derive(Clone, Debug, PartialEq)]
pub struct Portion {
    pub amount: Total,
    pub budget: String,
}

/// A need that waits its turn.
#[derive(Clone, Debug)]
pub struct AccountWaiter {
    /// What it waits to hold. Its `gpus` are all that it could take once their holders had gone, its
    /// `inside` is the innermost holder around it, and its `since` is its place in the line.
    pub claim: AccountClaim,
    pub need: Need,
}

#[derive(Serialize, Deserialize)]
struct ClaimV1 {
    version: u32,
    mark: String,
    keeper: i32,
    log: String,
    inside: Option<String>,
    gpus: Vec<ShareV1>,
}

#[derive(Serialize, Deserialize)]
struct ShareV1 {
    name: String,
    id: String,
    share: Total,
}

/// It reads version 1 too, since all that it adds may be missing.
#[derive(Serialize, Deserialize)]
struct ClaimV2 {
    #[serde(flatten)]
    first: ClaimV1,
    cpus: Option<PortionV2>,
    memory_mib: Option<PortionV2>,
    since_ns: Option<u64>,
    tag: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct PortionV2 {
    amount: Total,
    budget: String,
}

#[derive(Serialize, Deserialize)]
struct WaiterV1 {
    version: u32,
    need: String,
    claim: ClaimV2,
}

impl AccountClaim {
    pub(super) fn read(bytes: &[u8]) -> Option<Self> {
        let stored = serde_json::from_slice::<ClaimV2>(bytes).ok();
        Self::from_stored(stored.filter(|it| matches!(it.first.version, 1 | 2))?)
    }

    pub(super) fn write(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&self.to_v2())
    }

    fn from_stored(ClaimV2 { first, cpus, memory_mib, since_ns, tag }: ClaimV2) -> Option<Self> {
        let share = |ShareV1 { name, id, share }| Share { name, id, share };
        let portion = |PortionV2 { amount, budget }| Portion { amount, budget };
        Some(Self {
            trace: Trace {
                mark: first.mark.as_str().into(),
                keeper: ProcessId::new(first.keeper)?,
            },
            log: first.log.into(),
            inside: first.inside.as_deref().map(Mark::from),
            gpus: first.gpus.into_iter().map(share).collect(),
            cpus: cpus.map(portion),
            memory: memory_mib.map(portion),
            since: since_ns.map(|it| SystemTime::UNIX_EPOCH + Duration::from_nanos(it)),
            tag,
        })
    }

    fn to_v2(&self) -> ClaimV2 {
        let share = |Share { name, id, share }| ShareV1 { name, id, share };
        let portion = |Portion { amount, budget }| PortionV2 { amount, budget };
        let since = self.since.and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok());
        ClaimV2 {
            first: ClaimV1 {
                version: 2,
                mark: self.trace.mark.to_string(),
                keeper: self.trace.keeper.get(),
                log: self.log.to_string_lossy().into_owned(),
                inside: self.inside.as_ref().map(Mark::to_string),
                gpus: self.gpus.iter().cloned().map(share).collect(),
            },
            cpus: self.cpus.clone().map(portion),
            memory_mib: self.memory.clone().map(portion),
            since_ns: since.and_then(|it| it.as_nanos().try_into().ok()),
            tag: self.tag.clone(),
        }
    }
}

impl AccountWaiter {
    pub(super) fn read(bytes: &[u8]) -> Option<Self> {
        let stored = serde_json::from_slice::<WaiterV1>(bytes).ok().filter(|it| it.version == 1)?;
        Some(Self {
            need: stored.need.parse().ok()?,
            claim: AccountClaim::from_stored(stored.claim)?,
        })
    }

    pub(super) fn write(&self) -> serde_json::Result<Vec<u8>> {
        let (need, claim) = (self.need.to_string(), self.claim.to_v2());
        serde_json::to_vec(&WaiterV1 { version: 1, need, claim })
    }
}
