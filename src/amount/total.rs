//! The ordered, summable counterpart of an amount.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign};
use std::str::FromStr;

use super::number::{self, AmountError, STEPS};

/// How much of a resource is free, held or there in all. On a pool, 1 is one whole address.
///
/// It has the precision of an [`Amount`](crate::Amount) and reaches past 4 × 10²³, where sums
/// saturate.
///
/// ```
/// use slotwise::Total;
///
/// let parts = [Total::ratio(1, 2)?, Total::ratio(1, 3)?, Total::ratio(1, 6)?];
/// assert_eq!(parts.into_iter().sum::<Total>(), Total::ONE);
/// # Ok::<(), slotwise::AmountError>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Total(u128);

impl Total {
    /// Nothing.
    pub const ZERO: Self = Self(0);
    /// One whole address, or 1 of a quantity.
    pub const ONE: Self = Self::of_share(STEPS);

    /// `amount / num_parts`, rounded down to a step.
    ///
    /// # Errors
    /// If `num_parts` is zero, or the result is positive but below one step.
    pub fn ratio(amount: u64, num_parts: u64) -> Result<Self, AmountError> {
        number::ratio(amount.into(), num_parts)
            .map(Self)
            .map_err(|fault| fault.of(&format!("{amount}/{num_parts}")))
    }

    /// Whether this is nothing.
    pub const fn is_zero(self) -> bool {
        self.0 == 0
    }

    /// The difference, or zero if `other` is the larger.
    #[must_use]
    pub const fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// This much, `times` times over.
    #[must_use]
    pub const fn saturating_mul(self, times: u64) -> Self {
        Self(self.0.saturating_mul(times as u128))
    }

    /// The whole part: 2 for 2.75.
    pub const fn floor(self) -> u128 {
        self.split().0
    }

    /// A close float, for display and scoring.
    pub fn to_f64(self) -> f64 {
        let (whole, share) = self.split();
        whole as f64 + share as f64 / STEPS as f64
    }

    pub(crate) const fn from_steps(steps: u128) -> Self {
        Self(steps)
    }

    pub(crate) const fn of_share(steps: u64) -> Self {
        Self(steps as u128)
    }

    /// Its steps as a float, for ranking. This is several times quicker than a cast.
    #[inline]
    pub(crate) fn roughly(self) -> f64 {
        let steps = self.steps();
        (steps >> 64) as u64 as f64 * 2f64.powi(64) + steps as u64 as f64
    }

    pub(crate) const fn steps(self) -> u128 {
        self.0
    }

    /// The whole part, and the steps left over.
    pub(crate) const fn split(self) -> (u128, u64) {
        (self.0 / STEPS as u128, (self.0 % STEPS as u128) as u64)
    }
}

impl From<u64> for Total {
    #[inline]
    fn from(whole: u64) -> Self {
        Self(u128::from(whole) * u128::from(STEPS))
    }
}

impl Add for Total {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Total {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Total {
    fn sum<I: Iterator<Item = Self>>(totals: I) -> Self {
        totals.fold(Self::ZERO, Add::add)
    }
}

impl FromStr for Total {
    type Err = AmountError;

    /// Reads `2`, `0.25`, `1/4` or `25%`.
    fn from_str(text: &str) -> Result<Self, AmountError> {
        number::parse(text).map(Self).map_err(|fault| fault.of(text))
    }
}

impl fmt::Display for Total {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (whole, share) = self.split();
        f.pad_integral(true, "", &number::print(whole, share))
    }
}

impl fmt::Debug for Total {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Total({self})")
    }
}
