//! One host: pools of addresses, quantities, and the ledger of grants.
//!
//! An [`Allocator`] is a [`Stock`], which knows what is free, and a ledger, which knows who holds
//! it. A request passes through three steps:
//!
//! 1. `resolve` reads its amounts against the host's layout, and makes a `claim` on each pool.
//! 2. `choose` finds the addresses, with `topology` deciding among groups and links. It changes
//!    nothing, and its answer is a list of `part`s.
//! 3. The stock takes the parts from each `supply`, and the `ledger` records them.
//!
//! `direct` runs the same steps in one go for the commonest requests. `explain` says why a request
//! does not fit, `trial` takes and gives back with an undo log, and `audit` checks it all.

mod audit;
mod builder;
mod capacity;
mod change;
mod choose;
mod claim;
mod describe;
mod direct;
mod error;
mod explain;
mod fill;
mod gang;
mod grant;
mod holding;
mod host;
mod id;
mod largest;
mod layout;
mod ledger;
mod limits;
mod outline;
mod part;
mod prepared;
mod recall;
mod refusal;
mod resize;
mod resolve;
mod restore;
mod snapshot;
mod span;
mod stock;
#[cfg(feature = "serde")]
mod stored;
mod supply;
mod tags;
mod together;
mod topology;
mod trial;
mod ways;

pub use builder::AllocatorBuilder;
pub use change::Change;
pub(crate) use choose::Steer;
pub use describe::{Links, Partitions, Pool, Profile, Strategy};
pub use error::{HostError, ResizeError, RestoreError};
pub use grant::Grant;
#[cfg(feature = "serde")]
pub(crate) use holding::Entry as HoldingEntry;
pub use holding::{Holding, Partition};
pub use host::Allocator;
pub use id::{GrantId, UnknownGrant};
pub(crate) use limits::{MAX_ADDRESSES, MAX_PARTS, MAX_RESOURCES};
pub use prepared::Prepared;
pub use refusal::{Reason, Refusal};
pub use snapshot::{AddressSnapshot, Holder, ResourceSnapshot, Snapshot};
pub(crate) use stock::Stock;
#[cfg(feature = "serde")]
pub(crate) use stored::Declared;
pub(crate) use supply::Resource;
pub(crate) use together::{Kinds, Load, Wanted, piece_of, sums};
pub(crate) use trial::{Room, Trial};
