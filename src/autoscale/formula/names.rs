//! The service's variables and constants, and the search for a name that was nearly typed.

use super::evaluation::Deallocation;
use super::time::{DAY, HOUR, Interval, MINUTE, SECOND};
use super::value::Datum;

pub(super) const DEDICATED: &str = "$TargetDedicatedNodes";
pub(super) const LOW_PRIORITY: &str = "$TargetLowPriorityNodes";
pub(super) const DEALLOCATION: &str = "$NodeDeallocationOption";

/// Whether Azure has a sampled variable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Support {
    Azure,
    Retired,
    Extension,
}

const SAMPLED: [(&str, Support); 24] = [
    ("$ActiveTasks", Support::Azure),
    ("$RunningTasks", Support::Azure),
    ("$PendingTasks", Support::Azure),
    ("$SucceededTasks", Support::Azure),
    ("$FailedTasks", Support::Azure),
    ("$PreemptedNodeCount", Support::Azure),
    ("$UsableNodeCount", Support::Azure),
    ("$CPUPercent", Support::Azure),
    ("$SampleNodeCount", Support::Retired),
    ("$WallClockSeconds", Support::Retired),
    ("$MemoryBytes", Support::Retired),
    ("$DiskBytes", Support::Retired),
    ("$DiskReadBytes", Support::Retired),
    ("$DiskWriteBytes", Support::Retired),
    ("$DiskReadOps", Support::Retired),
    ("$DiskWriteOps", Support::Retired),
    ("$NetworkInBytes", Support::Retired),
    ("$NetworkOutBytes", Support::Retired),
    ("$ActiveTaskSlots", Support::Extension),
    ("$RunningTaskSlots", Support::Extension),
    ("$PendingTaskSlots", Support::Extension),
    ("$SucceededTaskSlots", Support::Extension),
    ("$FailedTaskSlots", Support::Extension),
    ("$NodesNeeded", Support::Extension),
];

/// A variable with a history of samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Metric(usize);

impl Metric {
    pub(super) const COUNT: usize = SAMPLED.len();

    pub(super) fn index(self) -> usize {
        self.0
    }

    pub(super) fn name(self) -> &'static str {
        SAMPLED[self.0].0
    }

    pub(super) fn support(self) -> Support {
        SAMPLED[self.0].1
    }
}

/// The two kinds of node, each with a target and a current count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tier {
    Dedicated,
    LowPriority,
}

/// A variable that the service defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Service {
    Target(Tier),
    Current(Tier),
    SlotsPerNode,
    Deallocation,
    Sampled(Metric),
}

const UNSAMPLED: [(&str, Service); 9] = [
    (DEDICATED, Service::Target(Tier::Dedicated)),
    (LOW_PRIORITY, Service::Target(Tier::LowPriority)),
    (DEALLOCATION, Service::Deallocation),
    ("$CurrentDedicatedNodes", Service::Current(Tier::Dedicated)),
    ("$CurrentLowPriorityNodes", Service::Current(Tier::LowPriority)),
    ("$TaskSlotsPerNode", Service::SlotsPerNode),
    ("$TargetDedicated", Service::Target(Tier::Dedicated)),
    ("$TargetLowPriority", Service::Target(Tier::LowPriority)),
    ("$CurrentDedicated", Service::Current(Tier::Dedicated)),
];

impl Service {
    /// Every spelling, with full names before their aliases.
    fn all() -> impl Iterator<Item = (&'static str, Self)> {
        let sampled = (0..Metric::COUNT).map(Metric).map(|m| (m.name(), Self::Sampled(m)));
        sampled.chain(UNSAMPLED)
    }

    pub(super) fn spellings() -> impl Iterator<Item = &'static str> {
        Self::all().map(|(name, _)| name)
    }

    pub(super) fn name(self) -> &'static str {
        Self::all().find(|(_, service)| *service == self).expect("every variable is listed").0
    }

    /// Looks a name up as a formula must spell it.
    pub(super) fn from_formula(name: &str) -> Option<Self> {
        Self::all().find(|(known, _)| *known == name).map(|(_, service)| service)
    }

    /// Looks up a name given outside a formula, where no user variable can be meant.
    pub(super) fn from_input(name: &str) -> Option<Self> {
        let name = undecorated(name);
        let found = Self::all().find(|(known, _)| known[1..].eq_ignore_ascii_case(name));
        found.map(|(_, service)| service)
    }
}

const INTERVALS: [(&str, i64); 10] = [
    ("TimeInterval_Zero", 0),
    ("TimeInterval_100ns", 1),
    ("TimeInterval_Microsecond", SECOND / 1_000_000),
    ("TimeInterval_Millisecond", SECOND / 1_000),
    ("TimeInterval_Second", SECOND),
    ("TimeInterval_Minute", MINUTE),
    ("TimeInterval_Hour", HOUR),
    ("TimeInterval_Day", DAY),
    ("TimeInterval_Week", 7 * DAY),
    ("TimeInterval_Year", 365 * DAY),
];

pub(super) fn constant(name: &str) -> Option<Datum> {
    match lookup(&INTERVALS, name) {
        Some(ticks) => Some(Datum::Interval(Interval(ticks))),
        None => Deallocation::from_word(name).map(|option| Datum::Text(option.word().to_owned())),
    }
}

/// The names of the service's variables and constants.
pub(super) fn predefined() -> impl Iterator<Item = &'static str> {
    let words = Deallocation::ALL.map(Deallocation::word);
    Service::spellings().chain(keys(&INTERVALS)).chain(words)
}

pub(super) fn lookup<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(known, _)| *known == name).map(|(_, entry)| *entry)
}

pub(super) fn keys<'a, T>(table: &'a [(&'a str, T)]) -> impl Iterator<Item = &'a str> {
    table.iter().map(|(name, _)| *name)
}

/// The other name that `typed` most likely stands for. Letter case and the `$` count for nothing,
/// and longer names may have more slips.
pub(super) fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let bare = undecorated(typed).to_ascii_lowercase();
    let allowed = match bare.len() {
        0..=3 => 0,
        4..=9 => 1,
        _ => 2,
    };
    known
        .filter(|name| *name != typed && undecorated(name).len().abs_diff(bare.len()) <= allowed)
        .map(|name| (strsim::osa_distance(&bare, &undecorated(name).to_ascii_lowercase()), name))
        .filter(|(slips, _)| *slips <= allowed)
        .min_by_key(|(slips, _)| *slips)
        .map(|(_, name)| name)
}

/// The end of a message about an unknown name.
pub(super) fn did_you_mean(suggestion: Option<&str>) -> String {
    suggestion.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
}

fn undecorated(name: &str) -> &str {
    name.strip_prefix('$').unwrap_or(name)
}
