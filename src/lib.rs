//! Exact slot accounting for schedulers: who holds which share of which GPU or core.
//!
//! ```
//! use slotwise::{Allocator, Amount, Pool, Request};
//!
//! let mut host = Allocator::builder()
//!     .pool("gpu", Pool::new(["0", "1"]))
//!     .quantity("memory", 64 << 30)
//!     .build()?;
//! let task = Request::new().with("gpu", Amount::ratio(1, 4)?).with("memory", 4 << 30);
//!
//! let id = host.acquire(&task)?;
//! assert!(host.grant(id)?.addresses("gpu").eq(["0"]));
//! assert_eq!(host.capacity_for(&task), 7);
//! host.release(id)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! This is accounting only: nothing stops a process from using more than its grant. Outside `machine`
//! the library does no I/O. It never panics on input, and a failed call changes no accounting.
//!
//! # Where to start
//!
//! Most programs need only these 16 types:
//!
//! | To | Use |
//! |---|---|
//! | describe a host | [`AllocatorBuilder`], [`Pool`], [`Strategy`] |
//! | ask for room | [`Allocator`], [`Request`], [`Amount`] |
//! | read the answer | [`GrantId`], [`Grant`], [`Refusal`], [`Reason`] |
//! | see what is held and free | [`Snapshot`], [`Total`] |
//! | follow a failed device or a restart | [`Change`], [`Holding`] |
//! | share it among threads, and wait for room | [`SharedAllocator`], [`Lease`] |
//!
//! The rest is in modules:
//!
//! | To | Use |
//! |---|---|
//! | describe MIG partitions and NVLink | [`devices`] |
//! | feed a UI | [`Shared`], and [`shared`] |
//! | choose among many hosts | [`Cluster`] and [`Policy`], in [`cluster`] |
//! | place a [`Gang`], or make room by stopping or moving work | [`plan`] |
//! | queue jobs, with limits, quotas, backfill and preemption | [`scheduler`] |
//! | work out how many nodes are needed | [`autoscale`] |
//! | share this machine's GPUs with other processes | `machine` |
//! | follow Spark's rules | [`spark`] |
//! | combine and choose Mesos offers | [`offers`] |
//!
//! # Words
//!
//! An **address** is one device or core, and it can be cut into **slots**. A **pool** is one
//! resource's addresses on one host; a **quantity** is a resource without addresses, such as
//! memory. An **amount** says how much, and a **request** names an amount for each resource. A
//! **grant** is a request being served, and a **lease** is a grant that releases itself on drop. A
//! **node** is a named host in a cluster, and a **placement** is a grant on a node.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `serde` | JSON and the like for requests, holdings, snapshots, clusters and schedulers; reading Mesos offers |
//! | `spark` | Readers for `spark-defaults.conf` and Spark's discovery files |
//! | `formula` | Azure Batch's autoscale formula language |
//! | `machine` | This machine's GPUs and their account, on Unix |
//! | `cli` | The `slotwise` command, and all of the above |

mod allocator;
mod amount;
pub mod autoscale;
pub mod cluster;
/// GPUs as they really are: MIG partitions, and the links between devices.
///
/// Further capacities, such as memory and compute, need only [`Pool::capacity`].
pub mod devices {
    pub use crate::allocator::{Links, Partition, Partitions, Profile};
}
mod gang;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod internal;
#[cfg(all(feature = "machine", unix))]
pub mod machine;
#[cfg(all(doctest, feature = "cli"))]
mod manual;
mod name;
pub mod offers;
pub mod plan;
mod request;
pub mod scheduler;
pub mod shared;
#[cfg(feature = "machine")]
mod sizes;
pub mod spark;
#[cfg(feature = "serde")]
mod stored;
mod support;

pub use allocator::{
    AddressSnapshot, Allocator, AllocatorBuilder, Change, Grant, GrantId, Holder, Holding,
    HostError, Pool, Prepared, Reason, Refusal, ResizeError, ResourceSnapshot, RestoreError,
    Snapshot, Strategy, UnknownGrant,
};
pub use amount::{Amount, AmountError, Total};
pub use cluster::{Cluster, Policy};
pub use gang::Gang;
pub use name::NameError;
pub use request::{Request, RequestError};
pub use shared::allocator::{Lease, SharedAllocator};
pub use shared::handle::Shared;
