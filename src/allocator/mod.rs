//! One host: pools of addresses, quantities, and the ledger of grants.
//!
//! An [`Allocator`] is a [`Stock`], which knows what is free, and a `ledger`, which knows who holds
//! it. Start at `acquire`, which takes a request from its names to its grant.
//!
//! | Word | Meaning |
//! |---|---|
//! | step | The least share of an address. All accounting is in whole steps. |
//! | block | 64 consecutive addresses of a pool, which are one bit each |
//! | bits, scope | Some addresses of one block; a list of those, such as a group |
//! | idle, partial | An address of which nothing is held; of which some is held and some is free |
//! | supply | The account of one resource: a pool, a further capacity of a pool, or a quantity |
//! | position | A supply's place in the host's list, which never changes |
//! | family | A pool and then its further capacities, which stand side by side in that list |
//! | ask | One amount of a request, with its resource's name |
//! | lane | A member of a family, with what a request wants of it |
//! | claim | What a request wants of one family: so many whole addresses, and so many shares |
//! | terms | What ties a request's asks together or to some addresses: further capacities, and rules |
//! | simple | A pool with no groups, slots, partitions, links, cores or further capacities |
//! | lone | A request for one share of a simple pool, or for a few whole addresses of it |
//! | part | A piece of a grant. Choosing yields parts; the ledger takes them from the stock. |
//! | room | The parts of one request, in a `trial` |

mod acquire;
#[cfg(any(test, feature = "audit"))]
mod audit;
mod bits;
mod change;
mod claim;
mod cores;
mod count;
#[cfg(feature = "serde")]
mod describe;
mod error;
mod explain;
mod grant;
mod group_limit;
mod groups;
mod holding;
mod host;
mod index;
mod layout;
mod ledger;
mod link_search;
mod links;
mod need;
mod part;
mod partitions;
mod pool;
mod reading;
mod refusal;
mod resize;
mod restore;
mod snapshot;
mod spanning;
mod stock;
mod supply;
mod together;
mod trial;
mod ways;

pub use acquire::Prepared;
pub(crate) use acquire::{Picker, Steer};
pub use change::{AllocatorBuilder, Change};
pub use error::{HostError, ResizeError, RestoreError};
pub(crate) use error::{MAX_ADDRESSES, MAX_PARTS, MAX_RESOURCES};
pub use grant::{Grant, GrantId, UnknownGrant};
pub use holding::{Holding, Partition};
pub use host::Allocator;
pub use links::Links;
pub use partitions::{Partitions, Profile};
pub use pool::{Pool, Strategy};
pub use refusal::{Reason, Refusal};
pub use snapshot::{AddressSnapshot, Holder, ResourceSnapshot, Snapshot};
pub(crate) use stock::Stock;
pub(crate) use supply::Supply;
pub(crate) use together::{Kinds, Load, Wanted, has_enough, piece_of, sums};
pub(crate) use trial::{Room, Trial};
pub(crate) use ways::Likeness;
#[cfg(feature = "serde")]
pub(crate) use {describe::Declared, holding::HoldingEntry};
