//! Making, resizing and ending placements.

use super::index::marks::{DeadEnds, NodeChange, Question};
use super::index::rank::NodeRank;
use super::least_waste::Loss;
use super::least_waste::search::Findings;
use super::least_waste::tuning::SAMPLE_FOR_A_PLAN;
use super::members::{NodeId, NodeKey};
use super::node::{NodeView, Placement, PlacementId};
use super::state::Cluster;
use crate::allocator::{
    Allocator, GrantId, Picker, Refusal, ResizeError, Room, Steer, Stock, UnknownGrant,
};
use crate::request::Request;

impl Cluster {
    /// Grants the request on the node that the policy prefers, among those that can serve it.
    ///
    /// `least_waste` counts each call as the arrival of a task. Try again with
    /// [`retry`](Self::retry).
    ///
    /// # Errors
    /// [`Never`](crate::Reason::Never) if that is so on every node that the request may use, or
    /// there is none; else [`Fragmented`](crate::Reason::Fragmented) if an open one has enough in
    /// total; else [`Busy`](crate::Reason::Busy). The refusal's figures are those of one node.
    pub fn place(&mut self, request: &Request) -> Result<PlacementId, Refusal> {
        self.observe(request);
        self.retry(request)
    }

    /// The same as [`place`](Self::place), for a task that has been tried before: `least_waste`
    /// does not count it again.
    ///
    /// # Errors
    /// As for `place`.
    #[inline]
    pub fn retry(&mut self, request: &Request) -> Result<PlacementId, Refusal> {
        self.admit(request).ok_or_else(|| self.refuse(request))
    }

    /// Grants the request on the node with the lowest `score`, among those that can serve it.
    ///
    /// `score` is called once for each of them. Ties go to the earlier in [`ranked`](Self::ranked),
    /// and a NaN comes last.
    ///
    /// # Errors
    /// As for [`place`](Self::place).
    pub fn place_by<K: PartialOrd>(
        &mut self,
        request: &Request,
        mut score: impl FnMut(NodeView<'_>) -> K,
    ) -> Result<PlacementId, Refusal> {
        self.observe(request);
        let is_nan = |score: &K| score.partial_cmp(score).is_none();
        let scored = self.serving(request).map(|node| (score(node), node.key));
        let best = scored.reduce(|best, next| {
            if next.0 < best.0 || is_nan(&best.0) && !is_nan(&next.0) { next } else { best }
        });
        let Some((_, node)) = best else { return Err(self.refuse(request)) };
        let steer = self.weigh(request, node, self.nodes.members[node].stock()).1;
        Ok(self.commit(NodeChoice { node, steer, findings: None }, request))
    }

    /// Places the first of the alternatives that fits on any node, and says which that was.
    /// `least_waste` counts one arrival: that of the one placed, or else of the first.
    ///
    /// # Errors
    /// The refusal of the first that is not [`Never`](crate::Reason::Never), or else of the very first.
    pub fn place_first<'a>(
        &mut self,
        alternatives: impl IntoIterator<Item = &'a Request>,
    ) -> Result<(usize, PlacementId), Refusal> {
        let alternatives: Vec<_> = alternatives.into_iter().collect();
        if let Some(at) = alternatives.iter().position(|request| self.has_room_for(request)) {
            return Ok((at, self.place(alternatives[at])?));
        }
        alternatives.iter().take(1).for_each(|request| self.observe(request));
        Err(Refusal::of_alternatives(alternatives.into_iter().map(|request| self.refuse(request))))
    }

    /// Whether some node can serve the request now. It marks the dead ends that it meets.
    pub(crate) fn has_room_for(&mut self, request: &Request) -> bool {
        let mut dead_ends = DeadEnds::new();
        let first = self.nodes.first(Question::Fits, request, &mut dead_ends);
        self.nodes.mark(request, &dead_ends);
        first.is_some()
    }

    /// Whether [`place`](Self::place) would succeed now.
    ///
    /// # Errors
    /// The refusal that it would give.
    pub fn check(&self, request: &Request) -> Result<(), Refusal> {
        match self.nodes.any(Question::Fits, request) {
            true => Ok(()),
            false => Err(self.refusal(request, &mut DeadEnds::new(), &mut DeadEnds::new())),
        }
    }

    /// Every node that can serve the request now, from the one that the policy likes best.
    ///
    /// The first is the one that [`place`](Self::place) would take, except that `least_waste`
    /// weighs every node here and only a sample there.
    pub fn candidates(&self, request: &Request) -> Vec<NodeView<'_>> {
        let mut serving: Vec<_> = self.serving(request).collect();
        // They are in rank order, which breaks ties.
        serving.sort_by_cached_key(|node| {
            (
                self.spans_groups(request, node.stock()),
                self.weigh(request, node.key, node.stock()).0,
            )
        });
        serving
    }

    /// Ends a placement and frees what it held.
    ///
    /// # Errors
    /// If it was released already, was lost with its node, or belongs to another cluster.
    pub fn release(&mut self, id: PlacementId) -> Result<(), UnknownGrant> {
        let node = self.node_holding(id)?;
        let member = &mut self.nodes.members[node];
        member.host.release(id.grant)?;
        member.requests.remove(id.grant);
        if let Some(learner) = &mut self.learner {
            learner.released();
        }
        self.node_changed(node, NodeChange::Freed);
        Ok(())
    }

    /// Releases every placement with this tag, and returns their ids. It asks every node.
    pub fn release_tagged(&mut self, tag: &str) -> Vec<PlacementId> {
        let mut ids: Vec<_> = self.tagged(tag).map(Placement::id).collect();
        ids.retain(|&id| self.release(id).is_ok());
        ids
    }

    /// Changes what a placement holds, all or nothing. It keeps its id and its node, so what the
    /// request says of nodes plays no part. The placement keeps its rules, and the request's rules
    /// about addresses are added to them. It keeps its limit on groups unless the request has one.
    ///
    /// # Errors
    /// If the placement is not live, or its host refuses the new amounts.
    pub fn resize(&mut self, id: PlacementId, request: &Request) -> Result<(), ResizeError> {
        let node = self.node_holding(id)?;
        self.nodes.members[node].resize(id.grant, request)?;
        self.node_changed(node, NodeChange::Freed);
        Ok(())
    }

    #[inline]
    fn node_holding(&self, id: PlacementId) -> Result<NodeKey, UnknownGrant> {
        self.nodes.members.current(id.node).map(|_| id.node.key()).ok_or(UnknownGrant(id.grant))
    }
}

// Choose, then commit. Only `admit` has a short cut, for a policy that takes the first node.
//
// Choosing changes only caches and returns a `NodeChoice`, which holds until the cluster next changes.
// It may be dropped, and later placements are then as if it had never been made. Committing takes
// the room and tells the policy.

/// Where a request would go.
#[derive(Debug)]
pub(crate) struct NodeChoice {
    pub(super) node: NodeKey,
    /// The address for the request's share, if the policy does not leave that to the pool.
    pub(super) steer: Option<Steer>,
    /// What the policy learns if this is committed.
    pub(super) findings: Option<Box<Findings>>,
}

/// How well the policy likes a node for a request. Less is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Standing {
    /// Only under a policy that prefers one group.
    pub(crate) spans_groups: bool,
    loss: Option<Loss>,
    rank: NodeRank,
}

impl Cluster {
    /// Where the policy would put the request, among the open nodes that the caller `may_use`.
    ///
    /// This is how a scheduler passes its reservations in. The index knows nothing of them, so each
    /// withheld node that has room and ranks before the answer costs one call of `may_use`.
    ///
    /// It keeps what the search worked out, which makes later searches quicker and changes none of
    /// their answers.
    #[inline]
    pub(crate) fn choose_and_cache(
        &mut self,
        request: &Request,
        may_use: impl Fn(NodeId) -> bool,
    ) -> Option<NodeChoice> {
        let preferred = self.policy().preferred_form(request);
        let choice = preferred.and_then(|request| self.search_and_cache(&request, &may_use));
        choice.or_else(|| self.search_and_cache(request, &may_use))
    }

    #[inline]
    fn search_and_cache(
        &mut self,
        request: &Request,
        may_use: impl Fn(NodeId) -> bool,
    ) -> Option<NodeChoice> {
        let may_use = |key: NodeKey| may_use(self.nodes.members[key].id(key));
        let mut dead_ends = DeadEnds::new();
        let first = self.nodes.first_among(Question::Fits, request, may_use, &mut dead_ends);
        let mut choice = first.map(|node| match &self.learner {
            Some(learner) => learner.choose(request, node, &self.nodes, &may_use),
            None => NodeChoice { node, steer: None, findings: None },
        });
        self.nodes.mark(request, &dead_ends);
        if let Some((findings, learner)) =
            choice.as_mut()?.findings.as_mut().zip(self.learner.as_mut())
        {
            learner.cache(findings);
        }
        choice
    }

    /// The standing that a node would have with this stock, and the address that the policy would use.
    pub(crate) fn standing(
        &self,
        request: &Request,
        node: NodeKey,
        stock: &Stock,
    ) -> (Standing, Option<Steer>) {
        let (loss, steer) = self.weigh(request, node, stock);
        let rank = NodeRank::of(node, &self.nodes.members[node], stock, self.policy());
        (Standing { spans_groups: self.spans_groups(request, stock), loss, rank }, steer)
    }

    /// How many of the first nodes in rank order to compare by their standing. Those on which the
    /// request would span groups do not count.
    pub(crate) fn sample_size(&self) -> usize {
        if self.learner.is_some() { SAMPLE_FOR_A_PLAN } else { 1 }
    }

    fn weigh(
        &self,
        request: &Request,
        node: NodeKey,
        stock: &Stock,
    ) -> (Option<Loss>, Option<Steer>) {
        let (loss, steer) = self.learner.as_ref().map(|it| it.weigh(request, node, stock)).unzip();
        (loss, steer.flatten())
    }

    fn spans_groups(&self, request: &Request, stock: &Stock) -> bool {
        self.policy().preferred_form(request).is_some_and(|it| !stock.fits(&it))
    }

    pub(crate) fn node_of(&self, choice: &NodeChoice) -> NodeId {
        self.nodes.members[choice.node].id(choice.node)
    }

    /// Places the request that `choice` was made for.
    #[inline]
    pub(super) fn commit(&mut self, choice: NodeChoice, request: &Request) -> PlacementId {
        self.commit_by(&choice, request, |host| match choice.steer {
            Some(steer) => host.admit_steered(request, steer),
            None => host.admit(request),
        })
    }

    /// The room that committing the choice would take.
    pub(crate) fn room_for(&self, choice: &NodeChoice, request: &Request) -> Room {
        let stock = self.nodes.members[choice.node].stock();
        let room = stock.choose_by(&mut Picker::default(), request, choice.steer);
        room.expect("a chosen node serves the request")
    }

    /// Places a request in exactly this room, which must be free.
    pub(crate) fn commit_room(
        &mut self,
        node: NodeId,
        request: &Request,
        room: &Room,
    ) -> PlacementId {
        let choice = NodeChoice { node: node.key(), steer: None, findings: None };
        self.commit_room_for(choice, request, room)
    }

    /// The same for the room of a choice, which the policy learns from.
    #[inline]
    pub(crate) fn commit_room_for(
        &mut self,
        choice: NodeChoice,
        request: &Request,
        room: &Room,
    ) -> PlacementId {
        self.commit_by(&choice, request, |host| host.admit_room(request, room))
    }

    #[inline]
    fn commit_by(
        &mut self,
        choice: &NodeChoice,
        request: &Request,
        admit: impl FnOnce(&mut Allocator) -> Option<GrantId>,
    ) -> PlacementId {
        if let Some(learner) = &mut self.learner {
            learner.committed(choice.findings.as_deref(), &self.nodes.members);
        }
        let grant = admit(&mut self.nodes.members[choice.node].host);
        self.record(choice.node, grant.expect("a chosen node serves the request"), request)
    }

    /// Makes a new grant a placement.
    #[inline]
    fn record(&mut self, key: NodeKey, grant: GrantId, request: &Request) -> PlacementId {
        let member = &mut self.nodes.members[key];
        if member.needs_record_of(request) {
            member.requests.share(grant, self.recent_requests.record_of(request));
        }
        let node = member.id(key);
        self.node_changed(key, NodeChange::Filled);
        PlacementId { node, grant }
    }

    /// Chooses and commits, and does not work out why it failed.
    pub(super) fn admit(&mut self, request: &Request) -> Option<PlacementId> {
        if self.policy().takes_the_first_node()
            && let Some((node, grant)) = self.nodes.grant_on_first(request)
        {
            return Some(self.record(node, grant, request));
        }
        self.choose_and_cache(request, |_| true).map(|choice| self.commit(choice, request))
    }

    /// Counts the arrival of a task.
    #[inline]
    pub(crate) fn observe(&mut self, request: &Request) {
        if let Some(learner) = &mut self.learner {
            learner.arrived(request, &self.nodes.members);
        }
    }
}
