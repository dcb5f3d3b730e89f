//! The nodes that a plan may use, each with the stock that the plan should assume.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::allocator::{Room, Stock};
use crate::cluster::index::Nodes;
use crate::cluster::index::marks::Question;
use crate::cluster::members::{Member, NodeId, NodeKey};
use crate::request::Request;
use crate::support::budget::Budget;

/// So many nodes, or one in so many, take less to read than to pick out of the index.
const FEW: usize = 32;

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

pub(super) fn all_free(_: NodeId) -> Usable<'static> {
    Usable::Free
}

/// A node, with the stock that the plan assumes.
pub(super) struct Site<'a> {
    pub(super) key: NodeKey,
    pub(super) member: &'a Member,
    pub(super) stock: Cow<'a, Stock>,
}

impl Site<'_> {
    pub(super) fn serves(&self, request: &Request) -> bool {
        self.member.admits(request) && self.stock.fits(request)
    }

    pub(super) fn most_copies(&self, request: &Request) -> usize {
        most_copies(self.member, &self.stock, request)
    }

    pub(super) fn spot(&self, room: Room) -> Spot {
        Spot { node: self.member.id(self.key), room }
    }
}

/// No choice of addresses fits more copies than this on a node that has this stock.
pub(super) fn most_copies(member: &Member, stock: &Stock, request: &Request) -> usize {
    let serves = member.admits(request) && stock.fits(request);
    if serves { stock.upper_bound(request).try_into().unwrap_or(usize::MAX) } else { 0 }
}

#[derive(Clone)]
pub(super) struct Ground<'a> {
    nodes: &'a Nodes,
    /// `None` if every node is taken to be open and idle, with every address enabled.
    usable: Option<Rc<dyn Fn(NodeId) -> Usable<'a> + 'a>>,
    /// These may have more room than the index knows of, so each is looked at.
    assumed: Rc<BTreeMap<NodeKey, &'a Stock>>,
    /// The only nodes that may be used, rising. `None` for all.
    among: Option<Vec<NodeKey>>,
}

impl<'a> Ground<'a> {
    pub(super) fn now<'u: 'a>(nodes: &'a Nodes, usable: &'a dyn Fn(NodeId) -> Usable<'u>) -> Self {
        let usable = Rc::new(move |node| -> Usable<'a> { usable(node) });
        Self { usable: Some(usable), ..Self::idle(nodes) }
    }

    pub(super) fn idle(nodes: &'a Nodes) -> Self {
        Self { nodes, usable: None, assumed: Rc::default(), among: None }
    }

    /// Assumes these stocks for these nodes.
    pub(super) fn with(self, stocks: impl IntoIterator<Item = (NodeKey, &'a Stock)>) -> Self {
        Self { assumed: Rc::new(stocks.into_iter().collect()), ..self }
    }

    /// Those of its nodes that are among these, which must rise.
    pub(super) fn narrowed(&self, keys: impl IntoIterator<Item = NodeKey>) -> Self {
        let among = Some(keys.into_iter().filter(|&key| self.has(key)).collect());
        Self { among, usable: self.usable.clone(), assumed: Rc::clone(&self.assumed), ..*self }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.usable.is_none()
    }

    pub(super) fn among(&self) -> Option<&[NodeKey]> {
        self.among.as_deref()
    }

    pub(super) fn assumed(&self) -> &BTreeMap<NodeKey, &'a Stock> {
        &self.assumed
    }

    pub(super) fn has(&self, key: NodeKey) -> bool {
        self.among().is_none_or(|among| among.binary_search(&key).is_ok())
    }

    /// All of its nodes, if the index would be no help in finding them.
    fn few(&self) -> Option<&[NodeKey]> {
        let most = FEW.max(self.nodes.members().len() / FEW).max(self.assumed.len());
        self.among().filter(|among| among.len() <= most)
    }

    /// At most this many of the first sites are in no particular order.
    pub(super) fn unordered(&self) -> usize {
        self.few().map_or(self.assumed.len(), <[_]>::len)
    }

    /// The sites that serve the request: the unordered ones, and then the others in the policy's
    /// order. It ends early if the budget runs out.
    pub(super) fn sites(
        &self,
        request: &Request,
        budget: &Budget,
    ) -> impl Iterator<Item = Site<'a>> {
        let (members, few) = (self.nodes.members(), self.few());
        let question = if self.is_idle() { Question::Possible } else { Question::Fits };
        let mut many = few.is_none().then(|| {
            let others = self.nodes.not_ruled_out(question, request);
            let others = others.filter(|key| !self.assumed.contains_key(key));
            self.assumed.keys().copied().chain(others).filter(|&key| self.has(key))
        });
        let mut few = few.unwrap_or_default().iter().copied();
        let keys = std::iter::from_fn(move || few.next().or_else(|| many.as_mut()?.next()));
        let site = move |key| {
            let member = &members[key];
            let stock = member.admits(request).then(|| self.stock_of(key, member))??;
            stock.fits(request).then_some(Site { key, member, stock })
        };
        let is_paid = |&key: &NodeKey| budget.spend(members[key].stock().steps_per_try()).is_some();
        keys.take_while(is_paid).filter_map(site)
    }

    fn stock_of(&self, key: NodeKey, member: &'a Member) -> Option<Cow<'a, Stock>> {
        match (self.assumed.get(&key), &self.usable) {
            (Some(&stock), _) => Some(Cow::Borrowed(stock)),
            (None, Some(usable)) => usable(member.id(key)).of(member).map(Cow::Borrowed),
            (None, None) => Some(Cow::Owned(member.stock().pristine())),
        }
    }
}
