//! Choose, then commit: the one road to a placement.
//!
//! Choosing changes only caches and returns a [`Choice`], which holds until the cluster next changes.
//! It may be dropped, and later placements are then as if it had never been made. Committing takes
//! the room and tells the policy.

use super::index::marks::{DeadEnds, Question};
use super::members::{NodeId, NodeKey};
use super::node::PlacementId;
use super::policy::chooser::Choice;
use super::state::Cluster;
use crate::allocator::{GrantId, Room};
use crate::request::Request;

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
    ) -> Option<Choice> {
        let preferred = self.policy().preferred_form(request);
        let choice = preferred.and_then(|request| self.search_and_cache(&request, &may_use));
        choice.or_else(|| self.search_and_cache(request, &may_use))
    }

    #[inline]
    fn search_and_cache(
        &mut self,
        request: &Request,
        may_use: impl Fn(NodeId) -> bool,
    ) -> Option<Choice> {
        let may_use = |key: NodeKey| may_use(self.nodes.members()[key].id(key));
        let mut dead_ends = DeadEnds::new();
        let first = self.nodes.first_among(Question::Fits, request, may_use, &mut dead_ends);
        let mut choice = first.map(|it| self.chooser.choose(request, it, &self.nodes, &may_use));
        self.nodes.mark(request, dead_ends);
        self.chooser.cache(choice.as_mut()?);
        choice
    }

    pub(crate) fn node_of(&self, choice: &Choice) -> NodeId {
        self.nodes.members()[choice.node].id(choice.node)
    }

    /// Places the request that `choice` was made for.
    #[inline]
    pub(crate) fn commit(&mut self, choice: Choice, request: &Request) -> PlacementId {
        self.chooser.committed(&choice, self.nodes.members());
        let id = self.take_room(&choice, request);
        self.node_changed(choice.node);
        id
    }

    /// The room that committing the choice would take.
    pub(crate) fn room_for(&self, choice: &Choice, request: &Request) -> Room {
        let room = self.nodes.members()[choice.node].stock().choose_steered(request, choice.steer);
        room.expect("a chosen node serves the request")
    }

    /// Places a request in exactly this room, which must be free.
    pub(crate) fn commit_room(
        &mut self,
        node: NodeId,
        request: &Request,
        room: &Room,
    ) -> PlacementId {
        self.chooser.committed_as_planned(self.nodes.members());
        let grant = self.nodes.grant(node.key(), request, |host| host.admit_room(request, room));
        self.node_changed(node.key());
        PlacementId { node, grant }
    }

    /// Chooses and commits, and does not work out why it failed.
    pub(crate) fn admit(&mut self, request: &Request) -> Option<PlacementId> {
        if self.policy().takes_the_first_node()
            && self.nodes.are_all_plain()
            && !request.is_restricted()
            && let Some((node, grant)) = self.nodes.grant_on_first(request)
        {
            self.node_changed(node);
            return Some(self.placement_id(node, grant));
        }
        self.choose_and_cache(request, |_| true).map(|choice| self.commit(choice, request))
    }

    /// Counts the arrival of a task.
    #[inline]
    pub(crate) fn observe(&mut self, request: &Request) {
        self.chooser.arrived(request, self.nodes.members());
    }

    #[inline]
    fn take_room(&mut self, choice: &Choice, request: &Request) -> PlacementId {
        let grant = self.nodes.grant(choice.node, request, |host| match choice.steer {
            Some(steer) => host.admit_steered(request, steer),
            None => host.admit(request),
        });
        self.placement_id(choice.node, grant)
    }

    #[inline]
    pub(super) fn placement_id(&self, key: NodeKey, grant: GrantId) -> PlacementId {
        PlacementId { node: self.nodes.members()[key].id(key), grant }
    }
}
