//! Finding nodes for a request, by whichever index is quicker.
//!
//! A request that names a node needs no index. One without labels descends a tree. One with labels
//! also has a *shortlist*, of the nodes that carry them. Either may be the long way: a tree with no
//! mark for the labels has to pass the nodes that lack them, and a shortlist has to be read whole. So
//! a short one is read at once, and otherwise the tree is given up when it has met as many dead ends
//! as the shortlist has nodes.

use std::cmp::Ordering;

use super::IndexedNodes;
use super::by_label::Shortlist;
use super::descent::NodeAnswer;
use super::headroom::Headroom;
use super::marks::{DeadEnds, Query, Question, avoids_few_nodes, signature_of_rules};
use super::tree::Tree;
use crate::allocator::GrantId;
use crate::cluster::members::NodeKey;
use crate::request::{Ask, Request};

/// A label is rare if at most one node in this many has it.
const RARE_ONE_IN: usize = 32;
/// A rare label's shortlist of up to this many nodes is read without trying the tree. That keeps
/// hundreds of racks from competing for the tree's 64 dead-end marks.
const SHORT: usize = 64;
/// The dead ends that [`IndexedNodes::grant_on_first`] puts up with.
const PATIENCE_OF_A_GRANT: usize = 32;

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

    /// Whether some node answers yes.
    pub(crate) fn any(&self, question: Question, request: &Request) -> bool {
        self.first(question, request, &mut DeadEnds::new()).is_some()
    }

    /// The first among the nodes that the caller `may_use`, which is asked of each node looked at.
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
        let answer = |key: NodeKey| match may_use(key) {
            true if list.as_ref().is_some_and(|list| !list.may_have(key)) => NodeAnswer::No,
            true if question.is_answered_by(&self.members[key], request) => NodeAnswer::Yes,
            true if avoided.is_none_or(|rule| rule.allows(Some(&self.members[key].name))) => {
                NodeAnswer::No
            }
            _ => NodeAnswer::Withheld,
        };
        if let Some(name) = request.node() {
            return self.members.key_of(name).filter(|&key| answer(key) == NodeAnswer::Yes);
        }
        let (tree, mut query) = (self.tree_for(question), self.query(question, request));
        let patience = list.as_ref().map_or(usize::MAX, |list| list.len);
        if !list.as_ref().is_some_and(|list| self.is_short(list))
            && let Ok(first) = tree.descend(&mut query, patience, answer, dead_ends)
        {
            return first;
        }
        // The exact test costs most, so it is put only to a node that would be the new first.
        let roomy = list.clone()?.nodes().filter(|&key| tree.headroom_of(key).covers(query.needed));
        roomy.fold(None, |first, key| {
            let leads =
                first.is_none_or(|it| tree.rank_of(key).precedes(tree.rank_of(it), &self.members));
            if leads && answer(key) == NodeAnswer::Yes { Some(key) } else { first }
        })
    }

    /// Grants a request on the first node in rank order that serves it. The first that is tried nearly
    /// always does, so a test beforehand would double the work. The caller must report the change.
    ///
    /// `None` leaves the answer to a full search.
    #[inline]
    pub(in crate::cluster) fn grant_on_first(
        &mut self,
        request: &Request,
    ) -> Option<(NodeKey, GrantId)> {
        let (marks, mut query) = (&self.by_rank.marks, self.query(Question::Fits, request));
        // With a complete mark for its rules, the descent meets only nodes that they allow.
        if request.is_restricted() {
            query.applying =
                marks.own(Question::Allowed, &query).filter(|it| it & marks.complete != 0)?;
        }
        // Other marks seldom know more than a request's own, and take longer to compare.
        let own = marks.own(Question::Fits, &query);
        query.applying |= own.unwrap_or(0);
        query.compared = own.map_or(marks.of_rules, |_| !0);

        let (mut grant, mut dead_ends) = (None, DeadEnds::new());
        let try_to_grant = |key: NodeKey| {
            grant = self.members[key].host.admit(request);
            if grant.is_some() { NodeAnswer::Yes } else { NodeAnswer::No }
        };
        let node =
            self.by_rank.descend(&mut query, PATIENCE_OF_A_GRANT, try_to_grant, &mut dead_ends);
        if !dead_ends.is_empty() {
            self.by_rank.mark(&query, own, &dead_ends, &self.members);
        }
        node.ok()?.zip(grant)
    }

    #[inline(always)]
    fn query<'a>(&self, question: Question, request: &'a Request) -> Query<'a> {
        let needed = match question {
            Question::EnoughInTotal => self.columns.needed_in_total(request),
            Question::Allowed => Headroom::EMPTY,
            _ => self.columns.needed(request),
        };
        let is_monotone = self.not_plain == 0 && request.max_groups() <= Some(1);
        let signature = signature_of_rules(request);
        Query { question, request, needed, signature, is_monotone, applying: 0, compared: 0 }
    }

    #[inline]
    fn tree_for(&self, question: Question) -> &Tree {
        if question.is_about_now() { &self.by_rank } else { &self.by_age }
    }

    /// Lets the trees remember the dead ends of searches for one request.
    #[inline]
    pub(crate) fn mark(&mut self, request: &Request, dead_ends: &DeadEnds) {
        let avoids_few = !dead_ends.is_empty() && request.rules().iter().any(avoids_few_nodes);
        let general = avoids_few.then(|| request.keeping_rules(|it| !avoids_few_nodes(it)));
        let request = general.as_ref().unwrap_or(request);
        for search in dead_ends.chunk_by(|a, b| a.0 == b.0) {
            let query = self.query(search[0].0, request);
            let tree =
                if query.question.is_about_now() { &mut self.by_rank } else { &mut self.by_age };
            tree.mark(&query, tree.marks.own(query.question, &query), search, &self.members);
        }
    }

    /// Every node that answers yes, in the same order as for [`Self::first`].
    pub(crate) fn all(
        &self,
        question: Question,
        request: &Request,
    ) -> impl Iterator<Item = NodeKey> {
        let answers = move |&key: &NodeKey| question.is_answered_by(&self.members[key], request);
        self.not_ruled_out(question, request).filter(answers)
    }

    /// The nodes that the indexes cannot rule out, in the same order.
    pub(crate) fn not_ruled_out(
        &self,
        question: Question,
        request: &Request,
    ) -> impl Iterator<Item = NodeKey> {
        let (tree, mut few) = (self.tree_for(question), self.named_or_rare(request));
        if let Some(few) = &mut few {
            few.sort_by(|&a, &b| match tree.rank_of(a).precedes(tree.rank_of(b), &self.members) {
                true => Ordering::Less,
                false if a == b => Ordering::Equal,
                false => Ordering::Greater,
            });
        }
        let many = few.is_none().then(|| tree.covering(self.columns.needed(request)));
        few.into_iter().flatten().chain(many.into_iter().flatten())
    }

    /// Whether the request's labels leave so few nodes that all of them can be read.
    pub(in crate::cluster) fn has_short_list(&self, request: &Request) -> bool {
        self.by_label.shortlist(request).is_some_and(|list| self.is_short(&list))
    }

    /// An ask that is too large for every node, now or if idle as the question has it, and the first
    /// node that comes closest.
    pub(in crate::cluster) fn closest<'a>(
        &self,
        question: Question,
        request: &'a Request,
    ) -> Option<(&'a Ask, NodeKey)> {
        let tree = self.tree_for(question);
        let most = tree.most_headroom();
        let (ask, column) = self.columns.beyond(request, most)?;
        Some((ask, tree.covering(most.only(column)).next()?))
    }

    /// The node that the request names, or the nodes with a rare label that it asks for.
    fn named_or_rare(&self, request: &Request) -> Option<Vec<NodeKey>> {
        match request.node() {
            Some(name) => Some(Vec::from_iter(self.members.key_of(name))),
            None => Some(
                self.by_label.shortlist(request).filter(|it| self.is_rare(it))?.nodes().collect(),
            ),
        }
    }

    fn is_rare(&self, list: &Shortlist<'_>) -> bool {
        list.len * RARE_ONE_IN <= self.members.len()
    }

    fn is_short(&self, list: &Shortlist<'_>) -> bool {
        list.len <= SHORT && self.is_rare(list)
    }
}
