//! Finding nodes for a request, by whichever index is quicker.
//!
//! A request that names a node needs no index. One without labels descends a tree. For one with
//! labels there is also a shortlist, and either may be the long way: a tree has to pass the nodes
//! without the label, and a shortlist has to be read whole. So a short one is read at once, and
//! otherwise the tree is given up when it has met as many dead ends as the shortlist has nodes.
//! A search therefore never costs much more than reading the nodes that have the label.

use std::cmp::Ordering;

use super::IndexedNodes;
use super::by_label::Shortlist;
use super::descent::{DescentEnd, Query};
use super::headroom::Headroom;
use super::marks::{DeadEnds, Question, avoids_few_nodes};
use super::rank::NodeRank;
use super::tree::Tree;
use crate::allocator::GrantId;
use crate::cluster::members::NodeKey;
use crate::request::{Ask, Request};

/// A label is rare if at most one node in this many has it.
const RARE_ONE_IN: usize = 32;
/// A rare label's shortlist of up to this many nodes is read without trying the tree. That keeps
/// hundreds of racks from competing for the tree's 64 dead-end marks.
const SHORT: usize = 64;

impl IndexedNodes {
    /// The first node that answers yes: in rank order for a question about now, else in joining
    /// order. Pass `dead_ends` on to [`Self::mark`] to spare later searches the same ones.
    #[inline]
    pub(crate) fn first(
        &self,
        question: Question,
        request: &Request,
        dead_ends: &mut DeadEnds,
    ) -> Option<NodeKey> {
        self.first_among(question, request, |_| true, dead_ends)
    }

    /// The same among the nodes that the caller `may_use`, which is asked of each node looked at.
    #[inline]
    pub(in crate::cluster) fn first_among(
        &self,
        question: Question,
        request: &Request,
        may_use: impl Fn(NodeKey) -> bool,
        dead_ends: &mut DeadEnds,
    ) -> Option<NodeKey> {
        let avoided = request.rules().iter().find(|rule| avoids_few_nodes(rule));
        let has_list = request.is_restricted() && request.node().is_none();
        let list = if has_list { self.by_label.shortlist(request) } else { None };
        let list = list.as_ref();
        let judge = |key: NodeKey| match may_use(key) {
            true if list.is_some_and(|list| !list.may_have(key)) => DescentEnd::Nothing,
            true if question.is_answered_by(&self.members[key], request) => DescentEnd::Found(key),
            true if avoided.is_none_or(|rule| rule.allows(Some(&self.members[key].name))) => {
                DescentEnd::Nothing
            }
            _ => DescentEnd::Withheld,
        };
        if let Some(name) = request.node() {
            return self.members.key_of(name).filter(|&key| judge(key) == DescentEnd::Found(key));
        }
        let needed = match question {
            Question::EnoughInTotal => self.columns.needed_in_total(request),
            Question::Allowed => Headroom::EMPTY,
            _ => self.columns.needed(request),
        };
        let is_monotone = self.are_all_plain() && request.max_groups() <= Some(1);
        let query = Query { question, request, needed, listed: list.map(|it| it.len), is_monotone };
        if question.is_about_now() {
            let precedes = |a: &_, b: &_| NodeRank::precedes(a, b, &self.members);
            self.first_in(&self.by_rank, precedes, &query, list, judge, dead_ends)
        } else {
            self.first_in(&self.by_age, u64::lt, &query, list, judge, dead_ends)
        }
    }

    #[inline]
    fn first_in<O: Copy + Default + PartialEq>(
        &self,
        tree: &Tree<O>,
        precedes: impl Fn(&O, &O) -> bool,
        query: &Query<'_>,
        list: Option<&Shortlist<'_>>,
        judge: impl Fn(NodeKey) -> DescentEnd,
        dead_ends: &mut DeadEnds,
    ) -> Option<NodeKey> {
        if !list.is_some_and(|list| self.is_short(list)) {
            match tree.descend(query, &judge, dead_ends) {
                DescentEnd::Found(key) => return Some(key),
                DescentEnd::Nothing | DescentEnd::Withheld => return None,
                DescentEnd::GaveUp => {}
            }
        }
        // The exact test costs most, so it is put only to a node that would be the new first.
        let roomy = list?.clone().nodes().filter(|&key| tree.headroom_of(key).covers(query.needed));
        roomy.fold(None, |first, key| {
            let leads = first.is_none_or(|it| precedes(tree.order_of(key), tree.order_of(it)));
            if leads && judge(key) == DescentEnd::Found(key) { Some(key) } else { first }
        })
    }

    /// Grants a request that has no rules on the first node that headroom does not rule out, if
    /// that node serves it. It nearly always does, so a test beforehand would double the work.
    ///
    /// `None`, with nothing changed, leaves the answer to a full search.
    #[inline]
    pub(crate) fn grant_on_first(&mut self, request: &Request) -> Option<(NodeKey, GrantId)> {
        let key = self.by_rank.first_covering(self.columns.needed(request))?;
        Some((key, self.try_grant(key, request, |host| host.admit(request))?))
    }

    /// Lets the trees remember the dead ends of searches for one request.
    #[inline]
    pub(crate) fn mark(&mut self, request: &Request, dead_ends: DeadEnds) {
        if !dead_ends.is_empty() {
            match request.rules().iter().any(avoids_few_nodes) {
                true => self.mark_as(&request.keeping_rules(|it| !avoids_few_nodes(it)), dead_ends),
                false => self.mark_as(request, dead_ends),
            }
        }
    }

    fn mark_as(&mut self, request: &Request, dead_ends: DeadEnds) {
        for (question, cells) in dead_ends {
            let is_allowed = |key: NodeKey| self.members[key].admits(request);
            match question.is_about_now() {
                true => self.by_rank.mark(question, request, cells, is_allowed),
                false => self.by_age.mark(question, request, cells, is_allowed),
            }
        }
    }

    /// Every node that can serve the request now, in rank order.
    pub(in crate::cluster) fn all_serving(&self, request: &Request) -> Vec<NodeKey> {
        let serves = |&key: &NodeKey| self.members[key].serves(request);
        self.not_ruled_out(Question::Fits, request).filter(serves).collect()
    }

    /// Every node that would serve the request if it were open and idle.
    pub(in crate::cluster) fn all_possible(
        &self,
        request: &Request,
    ) -> impl Iterator<Item = NodeKey> {
        let could_serve = |&key: &NodeKey| self.members[key].could_serve(request);
        self.not_ruled_out(Question::Possible, request).filter(could_serve)
    }

    /// The nodes that the indexes cannot rule out: in rank order for a question about now.
    pub(crate) fn not_ruled_out(
        &self,
        question: Question,
        request: &Request,
    ) -> impl Iterator<Item = NodeKey> {
        let mut few = self.named_or_rare(request).map(Vec::from_iter);
        if let Some(few) = few.as_mut().filter(|_| question.is_about_now()) {
            few.sort_by(|&a, &b| {
                let (first, second) = (self.by_rank.order_of(a), self.by_rank.order_of(b));
                match first.precedes(second, &self.members) {
                    true => Ordering::Less,
                    false if a == b => Ordering::Equal,
                    false => Ordering::Greater,
                }
            });
        }
        let needed = self.columns.needed(request);
        let now = (few.is_none() && question.is_about_now()).then(|| self.by_rank.covering(needed));
        let idle = (few.is_none() && now.is_none()).then(|| self.by_age.covering(needed));
        few.into_iter().flatten().chain(now.into_iter().flatten()).chain(idle.into_iter().flatten())
    }

    /// Whether the request's labels leave so few nodes that all of them can be read.
    pub(in crate::cluster) fn has_short_list(&self, request: &Request) -> bool {
        self.by_label.shortlist(request).is_some_and(|list| self.is_short(&list))
    }

    /// An ask that is too large for every node now, and the first node that comes closest.
    pub(in crate::cluster) fn closest_now<'a>(
        &self,
        request: &'a Request,
    ) -> Option<(&'a Ask, NodeKey)> {
        self.closest_in(&self.by_rank, request)
    }

    /// The same with every node idle.
    pub(in crate::cluster) fn closest_if_idle<'a>(
        &self,
        request: &'a Request,
    ) -> Option<(&'a Ask, NodeKey)> {
        self.closest_in(&self.by_age, request)
    }

    fn closest_in<'a, O: Copy + Default + PartialEq>(
        &self,
        tree: &Tree<O>,
        request: &'a Request,
    ) -> Option<(&'a Ask, NodeKey)> {
        let most = tree.most_headroom();
        let (ask, column) = self.columns.beyond(request, most)?;
        Some((ask, tree.covering(most.only(column)).next()?))
    }

    /// The node that the request names, or the nodes with a rare label that it asks for.
    fn named_or_rare(&self, request: &Request) -> Option<impl Iterator<Item = NodeKey>> {
        let (named, list) = match request.node() {
            Some(name) => (self.members.key_of(name), None),
            None => (None, Some(self.by_label.shortlist(request).filter(|it| self.is_rare(it))?)),
        };
        Some(named.into_iter().chain(list.into_iter().flat_map(Shortlist::nodes)))
    }

    fn is_rare(&self, list: &Shortlist<'_>) -> bool {
        list.len * RARE_ONE_IN <= self.members.len()
    }

    fn is_short(&self, list: &Shortlist<'_>) -> bool {
        list.len <= SHORT && self.is_rare(list)
    }
}
