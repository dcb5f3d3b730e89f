//! Whole mebibytes, the unit of GPU and host memory.

use std::fmt;
use std::ops::{Add, AddAssign};
use std::str::FromStr;

use crate::Total;
use serde::{Deserialize, Serialize};

use super::NeedError;
use crate::sizes::{self, SizeError};

/// A number of mebibytes. It reads and prints as `6000MiB`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Mib(pub u64);

impl Mib {
    /// No memory.
    pub const ZERO: Self = Self(0);

    /// Reads `6000MiB` or `1.5GiB`, rounded up so that a job never gets less than it asked for.
    /// `None` for text with no unit of size.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, SizeError> {
        let Some(size) = sizes::in_amount(text)? else { return Ok(None) };
        Ok(Some(Self(sizes::rounded_up(size).ok_or(SizeError::TooLarge)?)))
    }

    /// The whole MiB in a share of this size, rounded down so that shares never sum to more.
    pub fn part(self, share: Total) -> Self {
        // A share that was asked for in MiB is a hair below that many MiB.
        let hair = Total::ratio(1, 1_000_000).unwrap_or_default();
        Self(u64::try_from((share.saturating_mul(self.0) + hair).floor()).unwrap_or(u64::MAX))
    }

    /// The share of `whole` that this is, rounded down as the allocator rounds it.
    pub fn share_of(self, whole: Self) -> Total {
        Total::ratio(self.0, whole.0).unwrap_or_default()
    }

    /// The difference, or zero.
    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Add for Mib {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Mib {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl FromStr for Mib {
    type Err = NeedError;

    fn from_str(text: &str) -> Result<Self, NeedError> {
        Self::parse(text)?.ok_or(NeedError::NoUnit)
    }
}

impl fmt::Display for Mib {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{}MiB", self.0))
    }
}
