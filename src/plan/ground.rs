//! The nodes that a plan may use, each with the stock that the plan should assume.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::allocator::{Room, Stock};
use crate::cluster::index::Nodes;
use crate::cluster::index::marks::Question;
use crate::cluster::members::{Member, NodeId, NodeKey};
use crate::request::Request;
use crate::support::budget::Budget;

/// Where one member of a gang would go.
#[derive(Debug, Clone)]
pub(crate) struct Spot {
    pub(crate) node: NodeId,
    pub(crate) room: Room,
}

/// What a caller lets a plan use of one node.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Usable<'a> {
    /// All that is free.
    Free,
    Nothing,
    /// The node's stock, less what the caller withholds.
    Only(&'a Stock),
}

impl<'a> Usable<'a> {
    pub(super) fn of(self, member: &'a Member) -> Option<&'a Stock> {
        match self {
            _ if !member.is_open() => None,
            Self::Free => Some(member.stock()),
            Self::Nothing => None,
            Self::Only(stock) => Some(stock),
        }
    }
}

/// A node on a ground.
pub(super) struct Site<'a> {
    pub(super) key: NodeKey,
    pub(super) member: &'a Member,
    pub(super) stock: Cow<'a, Stock>,
}

impl Site<'_> {
    pub(super) fn serves(&self, request: &Request) -> bool {
        self.member.admits(request) && self.stock.fits(request)
    }

    /// No choice of addresses fits more copies than this.
    pub(super) fn most_copies(&self, request: &Request) -> usize {
        let most = if self.serves(request) { self.stock.upper_bound(request) } else { 0 };
        most.try_into().unwrap_or(usize::MAX)
    }

    pub(super) fn spot(&self, room: Room) -> Spot {
        Spot { node: self.member.id(self.key), room }
    }
}

pub(super) struct Ground<'a> {
    nodes: &'a Nodes,
    /// These may have more room than the index knows of, so each is looked at.
    listed: BTreeMap<NodeKey, &'a Stock>,
    others: Others<'a>,
}

enum Others<'a> {
    Unusable,
    AsTheyAre(Box<dyn Fn(NodeId) -> Usable<'a> + 'a>),
    /// Open, with nothing held and every address enabled.
    Idle,
}

impl<'a> Ground<'a> {
    pub(super) fn now<'u: 'a>(nodes: &'a Nodes, usable: &'a dyn Fn(NodeId) -> Usable<'u>) -> Self {
        let others = Others::AsTheyAre(Box::new(move |node| -> Usable<'a> { usable(node) }));
        Self { nodes, listed: BTreeMap::new(), others }
    }

    pub(super) fn idle(nodes: &'a Nodes) -> Self {
        Self { nodes, listed: BTreeMap::new(), others: Others::Idle }
    }

    /// No node but those that [`Self::with`] adds.
    pub(super) fn empty(nodes: &'a Nodes) -> Self {
        Self { nodes, listed: BTreeMap::new(), others: Others::Unusable }
    }

    /// Assumes these stocks for these nodes.
    pub(super) fn with(mut self, stocks: impl IntoIterator<Item = (NodeKey, &'a Stock)>) -> Self {
        self.listed.extend(stocks);
        self
    }

    /// How many of the first sites are in no particular order.
    pub(super) fn listed(&self) -> usize {
        self.listed.len()
    }

    /// The sites that serve the request: the listed ones, and then the others in the policy's order.
    /// It ends early if the budget runs out.
    pub(super) fn sites(
        &self,
        request: &Request,
        budget: &Budget,
    ) -> impl Iterator<Item = Site<'a>> {
        let members = self.nodes.members();
        let question = match self.others {
            Others::Unusable => None,
            Others::AsTheyAre(_) => Some(Question::Fits),
            Others::Idle => Some(Question::Possible),
        };
        let others = question.into_iter().flat_map(|it| self.nodes.not_ruled_out(it, request));
        let keys = self.listed.keys().copied().chain(others.filter(|it| !self.is_listed(*it)));
        let site = move |key| {
            let member = &members[key];
            let stock = member.admits(request).then(|| self.stock_of(key, member))??;
            stock.fits(request).then_some(Site { key, member, stock })
        };
        let is_paid = |&key: &NodeKey| budget.spend(members[key].stock().steps_per_try()).is_some();
        keys.take_while(is_paid).filter_map(site)
    }

    fn is_listed(&self, key: NodeKey) -> bool {
        self.listed.contains_key(&key)
    }

    fn stock_of(&self, key: NodeKey, member: &'a Member) -> Option<Cow<'a, Stock>> {
        match (self.listed.get(&key), &self.others) {
            (Some(&stock), _) => Some(Cow::Borrowed(stock)),
            (None, Others::Unusable) => None,
            (None, Others::AsTheyAre(usable)) => {
                usable(member.id(key)).of(member).map(Cow::Borrowed)
            }
            (None, Others::Idle) => Some(Cow::Owned(member.stock().pristine())),
        }
    }
}
