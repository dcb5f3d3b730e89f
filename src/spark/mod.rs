//! Apache Spark's resource rules, in exact arithmetic.
//!
//! A [`Profile`] reads an application's settings and says how many tasks an executor runs, what
//! limits them and what is wasted. A [`Requirement`] is one task amount. [`SlotAllocator`] has
//! Spark 3's interface, and a [`pool`] makes Spark 4's choices. With the feature `spark`, `Conf`
//! and `Discovery` read Spark's files.
//!
//! ```
//! use slotwise::spark::{Profile, Version};
//!
//! let profile = Profile::new(Version::Spark4, [
//!     ("spark.executor.cores", "16"),
//!     ("spark.executor.resource.gpu.amount", "1"),
//!     ("spark.task.resource.gpu.amount", "0.25"),
//! ])?;
//! assert_eq!((profile.max_tasks(), profile.limiting()), (4, Some("gpu")));
//! assert_eq!(profile.wasted(), ["cpus"]);
//! assert_eq!(profile.allocator()?.capacity_for(&profile.request()), 4);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "spark")]
mod conf;
#[cfg(feature = "spark")]
mod discovery;
mod error;
mod number;
mod profile;
mod requirement;
mod settings;
mod slots;

#[cfg(feature = "spark")]
pub use conf::{Conf, ReadError};
#[cfg(feature = "spark")]
pub use discovery::{DiscoveredResource, Discovery};
pub use error::{ErrorKind, SettingError, Warning};
pub use profile::{ExecutorResource, Profile};
pub use requirement::{Requirement, Version};
pub use slots::{SlotAllocator, SlotError, pool};
