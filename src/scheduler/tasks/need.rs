//! What a task needs in order to start.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::cluster::{Cluster, NodeId, PlacementId, Spot};
use crate::gang::Gang;
use crate::name::Name;
use crate::request::{Ask, Request};
use crate::scheduler::error::SchedulerError;

/// One way to run a task.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
pub(crate) enum Demand {
    #[cfg_attr(feature = "serde", serde(rename = "request"))]
    One(Request),
    Gang(Gang),
}

impl Demand {
    #[inline]
    pub(crate) fn members(&self) -> &[Request] {
        match self {
            Self::One(request) => std::slice::from_ref(request),
            Self::Gang(gang) => gang.members(),
        }
    }

    /// The members, without those that repeat the one before.
    pub(crate) fn kinds(&self) -> impl Iterator<Item = &Request> {
        self.members().chunk_by(|a, b| a == b).map(|run| &run[0])
    }

    /// A request is a gang of one.
    pub(crate) fn to_gang(&self) -> Cow<'_, Gang> {
        match self {
            Self::One(request) => Cow::Owned(request.into()),
            Self::Gang(gang) => Cow::Borrowed(gang),
        }
    }

    /// Tells restored placements, one for each member, what they were asked with.
    pub(in crate::scheduler) fn remind(&self, cluster: &mut Cluster, placements: &[PlacementId]) {
        placements.iter().zip(self.members()).for_each(|(&id, it)| cluster.set_request(id, it));
        if let Self::Gang(gang) = self {
            cluster.set_gang(placements, gang);
        }
    }

    /// Where each member would go now if these were the only nodes.
    pub(in crate::scheduler) fn arrange_among(
        &self,
        cluster: &Cluster,
        nodes: &[NodeId],
    ) -> Option<Vec<Spot>> {
        let stocks = nodes.iter().filter_map(|&node| Some((node, cluster.view(node)?.stock())));
        cluster.arrange_on(&self.to_gang(), &stocks.collect::<Vec<_>>())
    }

    /// Whether it has more members than another, or asks for more of something that both ask for.
    pub(in crate::scheduler) fn is_wider_than(&self, other: &Self) -> bool {
        let exceeds = |ours: &Ask| {
            let mut theirs = other.kinds().flat_map(Request::asks);
            theirs.any(|it| it.name == ours.name && !it.amount.includes(ours.amount))
        };
        self.members().len() > other.members().len()
            || self.kinds().flat_map(Request::asks).any(exceeds)
    }

    pub(in crate::scheduler) fn asks_for(&self, resource: &Name) -> bool {
        self.members().iter().flat_map(Request::asks).any(|ask| ask.name == *resource)
    }
}

/// A task's alternatives, best first. There is at least one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(in crate::scheduler) struct Need(pub(in crate::scheduler) SmallVec<[Demand; 1]>);

impl Need {
    pub(in crate::scheduler) fn of(demand: Demand) -> Self {
        Self([demand].into())
    }

    #[inline]
    pub(in crate::scheduler) fn alternatives(&self) -> &[Demand] {
        &self.0
    }

    #[inline]
    pub(in crate::scheduler) fn check(&self) -> Result<(), SchedulerError> {
        let is_empty = self.0.iter().any(|demand| demand.members().is_empty());
        if is_empty { Err(SchedulerError::EmptyGang) } else { Ok(()) }
    }

    /// The request, if there is no gang and no alternative.
    #[inline]
    pub(in crate::scheduler) fn plain(&self) -> Option<&Request> {
        if let [Demand::One(request)] = &self.0[..] { Some(request) } else { None }
    }

    /// Whether every request in it names a node or a label.
    pub(in crate::scheduler) fn is_restricted(&self) -> bool {
        self.0.iter().flat_map(Demand::members).all(Request::is_restricted)
    }
}

/// A borrowed need, so that submitting a request copies nothing.
#[derive(Clone, Copy)]
pub(in crate::scheduler) enum Wanted<'a> {
    Plain(&'a Request),
    Other(&'a Need),
}

impl<'a> Wanted<'a> {
    #[inline]
    pub(in crate::scheduler) fn of(need: &'a Need) -> Self {
        need.plain().map_or(Self::Other(need), Self::Plain)
    }

    #[inline(always)]
    pub(in crate::scheduler) fn is(self, need: &Need) -> bool {
        match self {
            Self::Plain(request) => need.plain() == Some(request),
            Self::Other(other) => other == need,
        }
    }

    pub(in crate::scheduler) fn to_need(self) -> Need {
        match self {
            Self::Plain(request) => Need::of(Demand::One(request.clone())),
            Self::Other(need) => need.clone(),
        }
    }
}
