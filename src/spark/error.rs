//! Why a setting is refused, and what Spark passes over in silence.

use std::fmt;

/// The kind of a [`SettingError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The value is not a number, or not the integer that the setting needs.
    NotANumber,
    /// The task amount is neither whole nor a share that Spark allows.
    BadFraction,
    /// `spark.task.cpus` is out of range or has more than nine decimal places.
    BadTaskCpus,
    /// The executor has fewer cores than one task needs.
    CoresBelowTask,
    /// The executor has fewer addresses than one task needs.
    ExecutorBelowTask,
    /// A resource is mentioned, but its `amount` is not set.
    MissingAmount,
    /// Tasks ask for a resource that the executor lacks.
    NoExecutorResource,
    /// The task amount does not fit in 64 bits.
    TooLarge,
    /// The resource's name is empty, too long, or one of Spark's own, such as `cpus` or `memory`.
    BadName,
    /// On Kubernetes, a resource has no `vendor` or no `discoveryScript`.
    MissingSetting,
    /// Spark would lose a slot or overflow 32 bits on this value, and so run another number of tasks.
    Miscounted,
    /// Tasks ask for a resource in local mode, which schedules only cores, so none would start.
    LocalMode,
}

/// A refused setting. The message gives the key, the value and what Spark would accept.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is {}: {advice}", Excerpt(.key.as_deref().unwrap_or("the task amount")), Quoted(.value))]
pub struct SettingError {
    kind: ErrorKind,
    key: Option<String>,
    value: String,
    advice: String,
}

impl SettingError {
    pub(super) fn new(kind: ErrorKind, value: &str, advice: impl Into<String>) -> Self {
        Self { kind, key: None, value: value.to_owned(), advice: advice.into() }
    }

    pub(super) fn at(self, key: &str) -> Self {
        Self { key: Some(key.to_owned()), ..self }
    }

    /// What is wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The setting at fault, or `None` for an amount that was given without one.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The value as it was given.
    pub fn value(&self) -> &str {
        &self.value
    }
}

/// Shows a user's text in a message: cut short, with invisible characters spelt out.
pub(super) struct Excerpt<'a>(pub(super) &'a str);

impl fmt::Display for Excerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_CHARACTERS: usize = 120;
        match self.0.char_indices().nth(MAX_CHARACTERS) {
            Some((end, _)) => write!(f, "{}...", self.0[..end].escape_debug()),
            None => write!(f, "{}", self.0.escape_debug()),
        }
    }
}

/// An [`Excerpt`] in quotes, so that blanks and empty text can be seen.
pub(super) struct Quoted<'a>(pub(super) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", Excerpt(self.0))
    }
}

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
    /// Spark loses a slot or overflows on this task amount, though another resource limits the tasks.
    #[non_exhaustive]
    SparkMiscounts {
        /// The setting.
        key: String,
        /// Its value.
        value: String,
        /// How many tasks Spark finds that the resource allows. An overflow can make it negative.
        spark_tasks: i32,
    },
    /// A conf starts with a byte order mark, which Spark does not skip. It costs no setting there.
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
