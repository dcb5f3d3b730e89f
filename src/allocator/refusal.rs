//! Why a request was not granted.

use std::fmt;

use crate::amount::{Amount, Total};
use crate::name::Name;

/// The kind of a [`Refusal`], which tells the caller what to do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Reason {
    /// It would not fit even with nothing held and every address enabled. Do not wait.
    Never,
    /// Enough of everything is free in total, but not on the right addresses.
    Fragmented,
    /// Too little is free now.
    Busy,
    /// It fits, but an earlier waiter on a shared allocator is owed the resource.
    Queued,
    /// The wait on a shared allocator ran out.
    TimedOut,
    /// The shared allocator was closed.
    Closed,
}

/// Shows the word that JSON has: `never`, `timed_out`.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Never => "never",
            Self::Fragmented => "fragmented",
            Self::Busy => "busy",
            Self::Queued => "queued",
            Self::TimedOut => "timed_out",
            Self::Closed => "closed",
        })
    }
}

/// What a refusal's words blame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// The amount is more than there is, or than is in one piece.
    Size,
    /// The host has no such resource.
    Missing,
    NoSizes,
    /// A further capacity is asked for as more whole addresses than there are.
    NotInUnits,
    /// A quantity is asked for in a form that needs addresses.
    NoAddresses,
    NoProfile,
    /// A pool and its capacities are asked for on different numbers of addresses.
    UnequalCounts,
    Capacities,
    /// The request's rules bar the addresses that would do.
    Rules,
    /// A rule insists on addresses of what is no pool on this host.
    NoSuchPool,
    Groups,
    /// The limit on groups could be kept, but for the rules.
    RulesInGroups,
    /// The free slices are not where the profile may start.
    Starts,
    Drained,
    /// The request's rules bar the nodes that would do.
    NodeRules,
    /// Each member of a gang would do alone.
    Gang,
    /// No node has the label that a gang's rule names. The refusal's `resource` is that label.
    NoLabel,
    SearchRanOut,
    NoAlternatives,
}

/// A request that was not granted, and why. Making one allocates nothing.
///
/// If several resources fall short, [`Reason::Never`] wins over [`Reason::Busy`], which wins over
/// [`Reason::Fragmented`], and the refusal names the first in the request with that reason.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    reason: Reason,
    cause: Cause,
    /// If units were asked. Five bytes hold a pool's units, and fit in what would be padding.
    free_units: [u8; 5],
    /// Unused, like the figures, when nothing was asked.
    resource: Name,
    asked: Amount,
    free: Total,
    largest_fit: Amount,
}

impl Refusal {
    #[inline]
    pub(crate) fn new(
        reason: Reason,
        resource: Name,
        asked: Amount,
        free: Total,
        largest_fit: Amount,
    ) -> Self {
        Self { reason, cause: Cause::Size, free_units: [0; 5], resource, asked, free, largest_fit }
    }

    /// A refusal of one amount, with zero for what is free and for the largest fit.
    pub(crate) fn without_figures(reason: Reason, resource: &Name, asked: Amount) -> Self {
        Self::new(reason, resource.clone(), asked, Total::ZERO, Amount::ZERO)
    }

    #[inline]
    pub(super) fn with_cause(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    /// Sets what is free, as a share and in units.
    #[inline]
    pub(super) fn with_free(self, free: Total, units: u64) -> Self {
        let [free_units @ .., _, _, _] = units.min((1 << 40) - 1).to_le_bytes();
        Self { free, free_units, ..self }
    }

    /// Says that the node which could serve it takes no new work.
    pub(crate) fn on_drained_node(self) -> Self {
        self.with_cause(Cause::Drained)
    }

    pub(crate) fn blames_a_drain(&self) -> bool {
        self.cause == Cause::Drained
    }

    /// Says that a node which the request may not use would serve it.
    pub(crate) fn for_node_terms(self) -> Self {
        self.with_cause(Cause::NodeRules)
    }

    /// Says that it is the members together that do not fit.
    pub(crate) fn of_gang(self) -> Self {
        self.with_cause(Cause::Gang)
    }

    pub(crate) fn for_want_of_label(label: &str) -> Self {
        Self { resource: Name::new(label), cause: Cause::NoLabel, ..Self::bare(Reason::Never) }
    }

    pub(crate) fn after_running_out(self) -> Self {
        if self.reason == Reason::Never { self } else { self.with_cause(Cause::SearchRanOut) }
    }

    /// The first that waiting might mend, or else the very first.
    pub(crate) fn of_alternatives(refusals: impl IntoIterator<Item = Self>) -> Self {
        let first = refusals.into_iter().min_by_key(|refusal| refusal.reason == Reason::Never);
        first.unwrap_or_else(|| Self::bare(Reason::Never).with_cause(Cause::NoAlternatives))
    }

    /// A refusal for which no one resource is the cause.
    pub(crate) fn bare(reason: Reason) -> Self {
        Self::without_figures(reason, &Name::default(), Amount::ZERO)
    }

    pub(crate) fn with_reason(self, reason: Reason) -> Self {
        Self { reason, ..self }
    }

    pub(crate) fn resource_name(&self) -> Option<&Name> {
        (!self.asked.is_zero()).then_some(&self.resource)
    }

    /// Whether to wait, give up or look elsewhere.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The resource that fell short. `None` if no resource is the cause, as after a close or in a
    /// cluster with no node to use; the figures are then zero.
    pub fn resource(&self) -> Option<&str> {
        self.resource_name().map(Name::as_str)
    }

    /// What was asked of that resource.
    pub fn asked(&self) -> Amount {
        self.asked
    }

    /// How much of it is free in all, on enabled addresses. If the request's own choice of addresses
    /// is the cause, only those that it allows count.
    pub fn free(&self) -> Total {
        self.free
    }

    /// The largest amount of the same form that would fit now: whole addresses for a whole ask,
    /// units for units, and fewer addresses at the same share for `3x0.5`. It allows for the
    /// request's other amounts on the same devices, for its choice of addresses, and for its limit on
    /// groups.
    pub fn largest_fit(&self) -> Amount {
        self.largest_fit
    }

    /// Whether the addresses or address labels that the request names or avoids are the cause.
    pub fn blames_address_terms(&self) -> bool {
        matches!(self.cause, Cause::Rules | Cause::RulesInGroups | Cause::NoSuchPool)
    }

    /// Whether the nodes or labels that the request names or avoids are the cause: without them, a
    /// node of the cluster would serve it now or, for [`Reason::Never`], when idle.
    pub fn blames_node_terms(&self) -> bool {
        self.cause == Cause::NodeRules
    }

    /// Whether a search stopped at its [budget](crate::Gang::budget). There may then be an answer that
    /// it did not find, or there may never be one.
    pub fn search_ran_out(&self) -> bool {
        self.cause == Cause::SearchRanOut
    }

    /// What is wrong, and what to do about it.
    fn words(&self) -> (&'static str, &'static str) {
        const WAIT: &str = "wait for a release or ask for less";
        match (self.reason, self.cause) {
            (Reason::Queued, _) => ("is owed to an earlier waiter", "wait in line for it"),
            (Reason::TimedOut, _) => ("was not granted in time", "wait longer or ask for less"),
            (Reason::Closed, _) => ("came after the allocator closed", "use another allocator"),
            (_, Cause::Drained) => ("fits only on a drained node", "resume that node or add one"),
            (Reason::Never, Cause::Gang) => {
                ("can never fit as a whole", "ask for less, relax its rules or add capacity")
            }
            (_, Cause::Gang) => {
                ("does not fit as a whole now", "wait for a release or relax its rules")
            }
            (_, Cause::NoLabel) => ("is on no node", "check its spelling, or label the nodes"),
            (_, Cause::SearchRanOut) => (
                "found no room before the search ran out",
                "wait for a release or raise the budget",
            ),
            (_, Cause::NoAlternatives) => ("has no alternatives", "give at least one"),
            (Reason::Never, _) if self.resource().is_none() => {
                ("has no node that it may use", "check its node and labels, or add a node")
            }
            (Reason::Never, Cause::NodeRules) => (
                "can never fit on the nodes that the request allows",
                "check the nodes and labels that it names or avoids",
            ),
            (_, Cause::NodeRules) => (
                "does not fit now on the nodes that the request allows",
                "wait for a release or allow more nodes",
            ),
            (_, Cause::Missing) => {
                ("can never fit", "check the resource's name, ask for less or add capacity")
            }
            (_, Cause::NoSizes) => (
                "can never fit, as the pool has no sizes",
                "ask for a share or give the pool sizes",
            ),
            (_, Cause::NotInUnits) => {
                ("can never fit, as a bare number counts whole devices", "ask for it in units")
            }
            (_, Cause::NoAddresses) => {
                ("can never fit, as a quantity has no addresses", "ask for a plain number")
            }
            (_, Cause::NoProfile) => {
                ("can never fit, as the pool has no such profile", "name one from its partitions")
            }
            (_, Cause::UnequalCounts) => (
                "can never fit, as the device's other amounts span another number of addresses",
                "ask for each on as many, as in 2x0.5",
            ),
            (_, Cause::NoSuchPool) => (
                "can never fit, as the request names addresses of a pool that is not there",
                "check the pool's name in `on_addresses`",
            ),
            (Reason::Never, Cause::Rules) => (
                "can never fit on the addresses that the request allows",
                "check the addresses and labels that it names or avoids",
            ),
            (_, Cause::Rules) => (
                "is not free on the addresses that the request allows",
                "wait for a release or allow more addresses",
            ),
            (Reason::Never, Cause::RulesInGroups) => (
                "can never fit in so few groups on the addresses that the request allows",
                "allow more addresses or more groups",
            ),
            (_, Cause::RulesInGroups) => (
                "is not free in so few groups on the addresses that the request allows",
                "wait for a release, or allow more addresses or more groups",
            ),
            (Reason::Never, Cause::Capacities) => {
                ("can never fit on one device with its other capacities", "ask for less")
            }
            (Reason::Never, Cause::Groups) => {
                ("can never fit in so few groups", "allow more groups or ask for less")
            }
            (Reason::Never, _) => ("can never fit", "ask for less or add capacity"),
            (_, Cause::Capacities) => ("is not free where the device's other capacities are", WAIT),
            (_, Cause::Groups) => {
                ("is not free in so few groups", "wait for a release or allow more groups")
            }
            (_, Cause::Starts) => ("is free only where its partition may not start", WAIT),
            (Reason::Fragmented, _) => ("is free only in pieces", WAIT),
            (Reason::Busy, _) => ("does not fit now", WAIT),
        }
    }

    /// What is free, in the terms that were asked, if a figure would help.
    fn free_as_asked(&self) -> Option<String> {
        let has_figures = matches!(
            self.cause,
            Cause::Size
                | Cause::Missing
                | Cause::Capacities
                | Cause::Rules
                | Cause::NodeRules
                | Cause::Groups
                | Cause::RulesInGroups
                | Cause::Starts
        );
        let [a, b, c, d, e] = self.free_units;
        let free = match self.asked.part_units() {
            Some(_) => format!("{} units", u64::from_le_bytes([a, b, c, d, e, 0, 0, 0])),
            None => self.free.to_string(),
        };
        (has_figures && self.resource().is_some() && self.reason != Reason::Closed).then_some(free)
    }
}

/// The alternate form, `{:#}`, leaves out what is free, so that like refusals read alike.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.resource() {
            _ if self.cause == Cause::Gang => f.write_str("the gang ")?,
            _ if self.cause == Cause::NoLabel => {
                write!(f, "the gang's label {:?} ", self.resource.as_str())?;
            }
            Some(resource) => write!(f, "{} of {resource:?} ", self.asked)?,
            None => f.write_str("the request ")?,
        }
        let (cause, way_out) = self.words();
        f.write_str(cause)?;
        if let Some(free) = self.free_as_asked().filter(|_| !f.alternate()) {
            write!(f, " ({free} free, largest fit {})", self.largest_fit)?;
        }
        write!(f, "; {way_out}")
    }
}

impl std::error::Error for Refusal {}
