//! Exact values: how much is asked for, and how much there is.

mod asked;
mod error;
mod number;
mod profile_name;
mod total;

pub use asked::Amount;
pub(crate) use asked::Form;
pub use error::AmountError;
pub(crate) use number::STEPS;
pub(crate) use profile_name::ProfileName;
pub use total::Total;
