//! What Spark passes over in silence.

use std::fmt;

use super::error::{Excerpt, Quoted};

/// Input that is accepted but probably does not do what its author meant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// An amount is zero, negative or NaN, and counts as not set.
    #[non_exhaustive]
    IgnoredAmount {
        /// The setting.
        key: String,
        /// Its value.
        value: String,
    },
    /// A key looks misspelt, or is not one of Spark's.
    #[non_exhaustive]
    IgnoredKey {
        /// The key as it was written.
        key: String,
    },
    /// Spark itself loses a slot or overflows on this task amount.
    #[non_exhaustive]
    SparkMiscounts {
        /// The setting.
        key: String,
        /// Its value.
        value: String,
        /// How many tasks Spark finds that the resource allows. An overflow can make it negative.
        spark_tasks: i32,
    },
    /// Tasks ask for a resource, but local mode does not schedule resources.
    LocalMode,
    /// The text starts with a byte order mark, which Spark does not skip.
    ByteOrderMark,
    /// Text follows the first JSON value.
    TrailingText,
    /// A resources file, or one of its entries, is `null`.
    NullEntry,
    /// A discovered resource's name is `null` or empty.
    NoName,
    /// A discovered resource has no addresses, as when `addresses` is misspelt.
    #[non_exhaustive]
    NoAddresses {
        /// The resource's name.
        resource: String,
    },
    /// A discovered resource lists a `null` address, which is left out.
    #[non_exhaustive]
    NullAddress {
        /// The resource's name.
        resource: String,
    },
    /// A discovered resource lists an address more than once.
    #[non_exhaustive]
    RepeatedAddress {
        /// The resource's name.
        resource: String,
        /// The first address that is repeated.
        address: String,
    },
    /// `spark.executor.cores` is set, but in local mode the master's threads count instead.
    LocalCores,
    /// A resource has no discovery script, and nothing else would find its addresses.
    #[non_exhaustive]
    NoDiscoveryScript {
        /// The setting that is missing.
        key: String,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IgnoredAmount { key, value } => write!(
                f,
                "{} is {}, which Spark ignores; only an amount above 0 counts",
                Excerpt(key),
                Quoted(value)
            ),
            Self::IgnoredKey { key } => {
                write!(f, "Spark ignores the key {}; check how it is written", Quoted(key))
            }
            Self::SparkMiscounts { key, value, spark_tasks } => write!(
                f,
                "{} is {}, which Spark miscounts as room for {spark_tasks} tasks (it rounds down \
                 too far, or overflows 32 bits); use a slightly different share, with fewer digits",
                Excerpt(key),
                Quoted(value)
            ),
            Self::LocalMode => f.write_str(
                "spark.master is local, where Spark schedules only cores: a task that asks for \
                 another resource may wait forever",
            ),
            Self::ByteOrderMark => f.write_str(
                "the file starts with a byte order mark, which makes Spark misread its first \
                 line; save it as UTF-8 without one",
            ),
            Self::TrailingText => f.write_str("the text after the first JSON value is ignored"),
            Self::NullEntry => f.write_str("a null in place of resources is ignored"),
            Self::NoName => f.write_str("a resource has no name, so no task can ask for it"),
            Self::NoAddresses { resource } => write!(
                f,
                "{} has no addresses; they belong in a list under the key \"addresses\"",
                Quoted(resource)
            ),
            Self::NullAddress { resource } => {
                write!(f, "a null among the addresses of {} is ignored", Quoted(resource))
            }
            Self::RepeatedAddress { resource, address } => write!(
                f,
                "{} lists the address {} more than once; it counts once",
                Quoted(resource),
                Quoted(address)
            ),
            Self::LocalCores => f.write_str(
                "spark.executor.cores adds no cores in local mode, where the N of local[N] counts",
            ),
            Self::NoDiscoveryScript { key } => write!(
                f,
                "{} is not set; unless the cluster sets it, Spark finds no addresses and fails",
                Excerpt(key)
            ),
        }
    }
}
