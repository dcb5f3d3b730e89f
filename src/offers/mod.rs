//! Mesos offers: combine them per host, accept the ones that waste the least, cache the rest.
//!
//! [`combine`] sums offers into one [`Host`] per agent and allocation role. [`Host::assign`]
//! matches tasks against that sum, and [`Host::choose`] picks the offers to accept. An
//! [`OfferCache`] holds offers between rounds and says when to decline them.
//!
//! ```
//! use slotwise::offers::{Offer, Resource, Task, combine};
//!
//! let cpus = |id, count| Offer::new(id, "agent-1", "web", [Resource::scalar("cpus", count)]);
//! let mut hosts = combine([cpus("two", 2.0)?, cpus("three", 3.0)?, cpus("four", 4.0)?])?;
//!
//! let task = Task::new().scalar("cpus", 3.0);
//! hosts[0].assign(&task)?;
//! hosts[0].assign(&task)?;
//!
//! let choice = hosts[0].choose();
//! assert!(choice.accept().iter().map(Offer::id).eq(["four", "two"]));
//! assert!(choice.keep().iter().map(Offer::id).eq(["three"]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The module does not talk to Mesos, and no live Mesos master was tried with it.

mod cache;
mod choice;
mod cover;
mod error;
mod host;
mod inventory;
#[cfg(feature = "serde")]
mod json;
mod offer;
mod search;

pub use cache::{OfferCache, Round};
pub use choice::{Choice, Launch};
pub use error::{AcceptError, OfferError, TaskError};
pub use host::{Host, Task, combine};
pub use offer::{Offer, Reservation, Resource, Scalar};
