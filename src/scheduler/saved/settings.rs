//! The stored forms of the settings that users may also store by themselves.

use serde::{Deserialize, Serialize};

use crate::scheduler::backfill::Backfill;
use crate::scheduler::limits::Quota;
use crate::scheduler::tasks::Dependency;
use crate::stored::{Fault, Totals, stored_as};

stored_as!(Quota, StoredQuota);
stored_as!(Backfill, StoredBackfill);
stored_as!(Dependency, StoredDependency);

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename = "Quota")]
pub(super) struct StoredQuota {
    guarantee: Totals,
    max: Totals,
}

impl StoredQuota {
    pub(super) fn of(quota: &Quota) -> Self {
        Self { guarantee: Totals::of(&quota.guarantee), max: Totals::of(&quota.max) }
    }

    pub(super) fn build(&self) -> Result<Quota, Fault> {
        Ok(Quota { guarantee: self.guarantee.build()?, max: self.max.build()? })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Backfill", rename_all = "snake_case")]
pub(super) enum StoredBackfill {
    Strict,
    Easy,
    Conservative,
    Depth(u32),
}

impl StoredBackfill {
    pub(super) fn of(backfill: &Backfill) -> Self {
        match *backfill {
            Backfill::Strict => Self::Strict,
            Backfill::Easy => Self::Easy,
            Backfill::Conservative => Self::Conservative,
            Backfill::Depth(depth) => Self::Depth(depth),
        }
    }

    pub(super) fn build(&self) -> Result<Backfill, Fault> {
        Ok(match *self {
            Self::Strict => Backfill::Strict,
            Self::Easy => Backfill::Easy,
            Self::Conservative => Backfill::Conservative,
            Self::Depth(depth) => Backfill::Depth(depth),
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Dependency", rename_all = "snake_case")]
pub(super) enum StoredDependency {
    Success,
    End,
    Cascade,
}

impl StoredDependency {
    pub(super) fn of(dependency: &Dependency) -> Self {
        match dependency {
            Dependency::Success => Self::Success,
            Dependency::End => Self::End,
            Dependency::Cascade => Self::Cascade,
        }
    }

    pub(super) fn build(&self) -> Result<Dependency, Fault> {
        Ok(match self {
            Self::Success => Dependency::Success,
            Self::End => Dependency::End,
            Self::Cascade => Dependency::Cascade,
        })
    }
}
