//! The caller's clock.

use std::ops::Add;
use std::time::Duration;

/// A moment or a length of time, in nanoseconds. Anything above 584 years is [`Time::NEVER`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Time(pub(super) u64);

impl Time {
    pub(super) const ZERO: Self = Self(0);
    /// The least time that anything takes, and how soon an overdue task is expected to end.
    pub(super) const INSTANT: Self = Self(1);
    /// A missing time limit is only a very long one.
    pub(super) const NEVER: Self = Self(u64::MAX);

    pub(super) fn of(time: Duration) -> Self {
        Self(time.as_nanos().try_into().unwrap_or(u64::MAX))
    }

    pub(super) fn duration(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    /// `None` if it is never.
    pub(super) fn finite(self) -> Option<Duration> {
        (self != Self::NEVER).then(|| self.duration())
    }

    pub(super) fn since(self, earlier: Self) -> Self {
        Self(self.0.saturating_sub(earlier.0))
    }
}

impl Add for Time {
    type Output = Self;

    #[inline]
    fn add(self, length: Self) -> Self {
        Self(self.0.saturating_add(length.0))
    }
}
