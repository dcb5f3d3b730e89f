//! The lock and snapshots that let threads share an allocator, a cluster or a scheduler.
//!
//! ```
//! use slotwise::{Allocator, Amount, Pool, Request, SharedAllocator};
//!
//! let host = SharedAllocator::new(Allocator::builder().pool("gpu", Pool::numbered(2)).build()?);
//! let quarter = Request::new().with("gpu", Amount::ratio(1, 4)?);
//!
//! let lease = host.acquire(&quarter)?;
//! assert_eq!(lease.addresses("gpu"), ["0"]);
//!
//! let reader = host.clone();
//! let seen = std::thread::spawn(move || reader.snapshot()).join().unwrap();
//! drop(lease);
//! assert_eq!(seen.grants().count(), 1);
//! assert_eq!(host.snapshot().grants().count(), 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub(crate) mod allocator;
#[cfg(test)]
mod explorations;
pub(crate) mod handle;
mod queue;
mod state;
mod waiting;

pub use handle::{Shareable, SharedSnapshot};
pub use queue::Waiter;
