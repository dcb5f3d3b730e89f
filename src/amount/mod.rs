//! Exact values: how much is asked for, and how much there is.

mod asked;
mod number;
mod total;

pub use asked::Amount;
pub(crate) use asked::{Form, ProfileName};
pub use number::AmountError;
pub(crate) use number::STEPS;
pub use total::Total;
