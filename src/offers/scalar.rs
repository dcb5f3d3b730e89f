//! Scalars in the fixed point that Mesos computes with.

use std::fmt;

/// A scalar amount such as cpus or megabytes, exact to a thousandth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scalar(pub(super) u64);

impl Scalar {
    /// Up to here a double tells every thousandth apart.
    const LIMIT: f64 = 1e12;

    /// Rounds as Mesos does: to the nearest thousandth, halves away from zero.
    pub(super) fn round(value: f64) -> Option<Self> {
        (0.0..=Self::LIMIT).contains(&value).then(|| Self((value * 1000.0).round() as u64))
    }

    pub(super) fn is_whole(self) -> bool {
        self.0.is_multiple_of(1000)
    }

    /// The double to write into a Mesos call.
    pub fn to_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}.{:03}", self.0 / 1000, self.0 % 1000);
        f.pad_integral(true, "", text.trim_end_matches('0').trim_end_matches('.'))
    }
}
