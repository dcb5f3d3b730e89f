//! What one job or lease needs, as users write it: `gpu=0.25,cpu=2,mem=8GiB`.

use std::fmt;
use std::ops::{Add, AddAssign};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::sizes::{self, SizeError};
use crate::{Amount, AmountError, Request, Total};

/// A pool whose units are MiB.
pub(super) const GPU: &str = "gpu";
pub(super) const CPU: &str = "cpu";
/// Host memory, as a quantity of MiB.
pub(super) const MEMORY: &str = "mem";

/// How much of the machine to take. It reads and prints as `gpu=0.25,cpu=2,mem=8GiB`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Need {
    /// Whole GPUs and parts of them. Its units are MiB.
    pub gpu: Amount,
    /// A number of CPUs.
    pub cpu: Total,
    /// Host memory.
    pub memory: Mib,
}

/// Why some text is no need.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NeedError {
    /// An entry has no `=`.
    #[error("{0:?} is not NAME=AMOUNT; write a need like gpu=0.25,cpu=2")]
    NoAmount(String),
    /// An entry has several.
    #[error("{0:?} lacks a comma; write it like gpu=0.25,cpu=2")]
    NoComma(String),
    /// A name is none of the three.
    #[error("{0:?} is not a resource; a need names gpu, cpu and mem")]
    UnknownResource(String),
    /// A resource has two amounts.
    #[error("{0} is named twice; give it one amount")]
    NamedTwice(&'static str),
    /// An entry's amount cannot be read.
    #[error("{entry}: {cause}")]
    InEntry {
        /// Such as `gpu=-1`.
        entry: String,
        /// What is wrong with its amount.
        cause: Box<NeedError>,
    },
    /// A size is a bare number.
    #[error("a size needs a unit, as in 512MiB or 8GiB")]
    NoUnit,
    /// In `2x6000MiB`, the first number is not whole.
    #[error("the number of GPUs is not a whole number")]
    BadCount,
    /// A share is in no form that is known.
    #[error(transparent)]
    Amount(#[from] AmountError),
    /// A size is in no form that is known.
    #[error(transparent)]
    Size(#[from] SizeError),
}

impl Need {
    /// Reads names and amounts that come apart, as from a map.
    ///
    /// ```
    /// # use slotwise::machine::Need;
    /// assert_eq!(Need::from_amounts([("gpu", "0.25"), ("mem", "8GiB")])?, "gpu=0.25,mem=8GiB".parse()?);
    /// assert!(Need::from_amounts([("gpu", "1,cpu=2")]).is_err());
    /// # Ok::<(), slotwise::machine::NeedError>(())
    /// ```
    pub fn from_amounts(
        amounts: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self, NeedError> {
        let mut stated = Stated::default();
        for (name, amount) in amounts {
            stated.add(name.as_ref(), amount.as_ref().trim())?;
        }
        Ok(stated.exactly())
    }

    pub(super) fn request(self) -> Request {
        // More CPUs than an amount can hold never fit, and nor does the most that it can.
        let cpu = Amount::try_from(self.cpu).unwrap_or(u64::MAX.into());
        Request::new().with(GPU, self.gpu).with(CPU, cpu).with(MEMORY, self.memory.0)
    }

    /// What it takes of each resource that has no addresses.
    pub(super) fn quantities(self) -> [(&'static str, Total); 2] {
        [(CPU, self.cpu), (MEMORY, self.memory.0.into())]
    }

    pub(super) fn gpus_only(self) -> Self {
        Self { gpu: self.gpu, ..Self::default() }
    }

    /// Whether it takes anything of a GPU.
    pub fn wants_gpus(self) -> bool {
        !self.gpu.is_zero()
    }

    /// How many GPUs it takes all or part of.
    pub fn gpu_count(self) -> u64 {
        self.gpu.whole_count().saturating_add(self.gpu.part_count())
    }

    /// Whether it takes only a part of some GPU.
    pub fn shares_a_gpu(self) -> bool {
        self.gpu.part_count() > 0
    }

    /// The memory that it asks of a GPU, if it asks in MiB.
    pub fn gpu_memory(self) -> Option<Mib> {
        self.gpu.part_units().map(Mib)
    }

    /// The share of a GPU of this size that its part would be, if it has one that can be told.
    pub(super) fn part_of(self, size: Option<Mib>) -> Option<Total> {
        let in_mib = self.gpu_memory().zip(size).map(|(asked, size)| asked.share_of(size));
        in_mib.or(self.gpu.part_share())
    }
}

impl FromStr for Need {
    type Err = NeedError;

    fn from_str(text: &str) -> Result<Self, NeedError> {
        text.parse().map(Stated::exactly)
    }
}

/// Round-trips through `FromStr`.
impl fmt::Display for Need {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gpu = match (self.gpu_memory(), self.gpu.part_count()) {
            (None, _) => self.gpu.to_string(),
            (Some(size), 1) => size.to_string(),
            (Some(size), count) => format!("{count}x{size}"),
        };
        let entries = [
            self.wants_gpus().then(|| format!("{GPU}={gpu}")),
            (!self.cpu.is_zero()).then(|| format!("{CPU}={}", self.cpu)),
            (self.memory > Mib::ZERO).then(|| format!("{MEMORY}={}", self.memory)),
        ];
        formatter.pad(&entries.into_iter().flatten().collect::<Vec<_>>().join(","))
    }
}

/// A need as it was written, in which leaving a resource out differs from asking for none of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stated {
    gpu: Option<Amount>,
    cpu: Option<Total>,
    memory: Option<Mib>,
}

impl Stated {
    pub fn entries(text: &str) -> impl Iterator<Item = &str> {
        text.split([',', ';']).map(str::trim).filter(|entry| !entry.is_empty())
    }

    pub fn is_resource(name: &str) -> bool {
        resource(name).is_some()
    }

    /// Reads entries of the form `NAME=AMOUNT`.
    pub fn from_entries<'a>(entries: impl Iterator<Item = &'a str>) -> Result<Self, NeedError> {
        let mut stated = Self::default();
        for entry in entries {
            match entry.split_once('=') {
                None => return Err(NeedError::NoAmount(entry.to_owned())),
                Some((_, more)) if more.contains('=') => {
                    return Err(NeedError::NoComma(entry.to_owned()));
                }
                Some((name, amount)) => stated.add(name.trim(), amount.trim())?,
            }
        }
        Ok(stated)
    }

    fn add(&mut self, name: &str, amount: &str) -> Result<(), NeedError> {
        let name = resource(name).ok_or_else(|| NeedError::UnknownResource(name.to_owned()))?;
        let was_named = match name {
            GPU => gpu_amount(amount).map(|amount| self.gpu.replace(amount).is_some()),
            CPU => cpu_count(amount).map(|count| self.cpu.replace(count).is_some()),
            _ => host_memory(amount).map(|size| self.memory.replace(size).is_some()),
        };
        match was_named {
            Ok(false) => Ok(()),
            Ok(true) => Err(NeedError::NamedTwice(name)),
            Err(cause) => {
                Err(NeedError::InEntry { entry: format!("{name}={amount}"), cause: cause.into() })
            }
        }
    }

    /// This, with `other` for the resources that it leaves out.
    pub fn or(self, other: Self) -> Self {
        let (gpu, cpu) = (self.gpu.or(other.gpu), self.cpu.or(other.cpu));
        Self { gpu, cpu, memory: self.memory.or(other.memory) }
    }

    /// With none of what it leaves out.
    fn exactly(self) -> Need {
        let (gpu, cpu) = (self.gpu.unwrap_or_default(), self.cpu.unwrap_or_default());
        Need { gpu, cpu, memory: self.memory.unwrap_or_default() }
    }

    /// A job computes on something: unless it says what, a GPU if there are any, and else a CPU.
    pub fn of_job(self, has_gpus: bool) -> Need {
        let mut need = self.exactly();
        if has_gpus && self.gpu.is_none() && self.cpu.is_none() {
            need.gpu = 1.into();
        } else if !need.wants_gpus() && need.cpu.is_zero() {
            need.cpu = Total::ONE;
        }
        need
    }
}

impl FromStr for Stated {
    type Err = NeedError;

    fn from_str(text: &str) -> Result<Self, NeedError> {
        Self::from_entries(Self::entries(text))
    }
}

/// The resource that a name stands for, in any letter case.
fn resource(name: &str) -> Option<&'static str> {
    match name.trim().to_ascii_lowercase().as_str() {
        "gpu" | "gpus" => Some(GPU),
        "cpu" | "cpus" => Some(CPU),
        "mem" | "memory" | "ram" => Some(MEMORY),
        _ => None,
    }
}

fn gpu_amount(text: &str) -> Result<Amount, NeedError> {
    let (count, each) = text.split_once(['x', 'X']).unwrap_or(("1", text));
    let Some(size) = Mib::parse(each)? else { return Ok(text.parse()?) };
    match count.trim().parse().map_err(|_| NeedError::BadCount)? {
        1 => Ok(Amount::units(size.0)),
        count => Ok(Amount::each(count, Amount::units(size.0))?),
    }
}

fn cpu_count(text: &str) -> Result<Total, NeedError> {
    let count: Total = text.parse()?;
    Amount::try_from(count)?;
    Ok(count)
}

fn host_memory(text: &str) -> Result<Mib, NeedError> {
    if text == "0" { Ok(Mib::ZERO) } else { text.parse() }
}

/// A number of mebibytes. It reads and prints as `6000MiB`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Mib(pub u64);

impl Mib {
    /// No memory.
    pub const ZERO: Self = Self(0);

    /// Reads `6000MiB` or `1.5GiB`, rounded up so that a job never gets less than it asked for.
    /// `None` for text with no unit of size.
    fn parse(text: &str) -> Result<Option<Self>, SizeError> {
        let Some(size) = sizes::in_amount(text)? else { return Ok(None) };
        Ok(Some(Self(sizes::rounded_up(size).ok_or(SizeError::TooLarge)?)))
    }

    /// The whole MiB in a share of this size, rounded down so that shares never sum to more.
    pub fn part(self, share: Total) -> Self {
        // A share that was asked for in MiB is a hair below that many MiB.
        let hair = Total::ratio(1, 1_000_000).unwrap_or_default();
        Self(u64::try_from((share.saturating_mul(self.0) + hair).floor()).unwrap_or(u64::MAX))
    }

    /// The share of `whole` that this is, rounded down as the allocator rounds it.
    pub fn share_of(self, whole: Self) -> Total {
        Total::ratio(self.0, whole.0).unwrap_or_default()
    }

    /// The difference, or zero.
    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Add for Mib {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Mib {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl FromStr for Mib {
    type Err = NeedError;

    fn from_str(text: &str) -> Result<Self, NeedError> {
        Self::parse(text)?.ok_or(NeedError::NoUnit)
    }
}

impl fmt::Display for Mib {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{}MiB", self.0))
    }
}
