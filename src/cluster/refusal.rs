//! Why no node can serve a request, and which node's figures say so best.

use super::index::marks::{DeadEnds, Question};
use super::members::NodeKey;
use super::state::Cluster;
use crate::allocator::{Reason, Refusal};
use crate::request::Request;

impl Cluster {
    /// The same as [`Self::refusal`], and marks the dead ends that it met.
    #[inline(never)]
    pub(crate) fn refuse(&mut self, request: &Request) -> Refusal {
        let (mut own, mut unruled) = (DeadEnds::new(), DeadEnds::new());
        let refusal = self.refusal(request, &mut own, &mut unruled);
        self.nodes.mark(request, own);
        if !unruled.is_empty() {
            self.nodes.mark(&request.keeping_rules(|_| false), unruled);
        }
        refusal
    }

    /// The refusal of a request that no node can serve now. It blames the request's rules if some
    /// node would do without them, and `unruled` gets the dead ends of the search for that node.
    pub(super) fn refusal(
        &self,
        request: &Request,
        dead_ends: &mut DeadEnds,
        unruled: &mut DeadEnds,
    ) -> Refusal {
        let refusal = self.refusal_by_room(request, dead_ends);
        if !request.is_restricted() || refusal.blames_address_terms() || refusal.blames_a_drain() {
            return refusal;
        }
        let is_never = refusal.reason() == Reason::Never;
        let question = if is_never { Question::Possible } else { Question::Fits };
        let node = self.nodes.first(question, &request.keeping_rules(|_| false), unruled);
        match node.map(|key| &self.nodes.members()[key]) {
            None => refusal,
            Some(node) if !node.admits(request) => refusal.for_node_terms(),
            Some(node) => {
                let of_addresses = node.stock().refusal(request);
                of_addresses.filter(|it| it.reason() == refusal.reason()).unwrap_or(refusal)
            }
        }
    }

    /// The refusal by the nodes that the request may use.
    fn refusal_by_room(&self, request: &Request, dead_ends: &mut DeadEnds) -> Refusal {
        let members = self.nodes.members();
        let mut first = |question| self.nodes.first(question, request, dead_ends);
        let refusal_at = |key: NodeKey| members[key].stock().refusal(request);
        // A drained node may be merely fragmented, or have room.
        let busy_at = |key| match refusal_at(key) {
            Some(refusal) => refusal.with_reason(Reason::Busy),
            None => Refusal::bare(Reason::Busy),
        };

        let Some(mut possible) = first(Question::Possible) else {
            let refusal = self.beyond_every_node(request, Reason::Never);
            let refusal = refusal.or_else(|| first(Question::Allowed).and_then(refusal_at));
            return refusal.unwrap_or_else(|| Refusal::bare(Reason::Never));
        };
        if members[possible].drained {
            match first(Question::PossibleUndrained) {
                Some(undrained) => possible = undrained,
                None => return busy_at(possible).on_drained_node(),
            }
        }
        let fragmented = first(Question::EnoughInTotal).and_then(refusal_at);
        fragmented
            .or_else(|| self.beyond_every_node(request, Reason::Busy))
            .unwrap_or_else(|| busy_at(possible))
    }

    /// If one ask is too large for every node, a refusal of it by the node that comes closest.
    /// For `Never` that is with all nodes idle.
    fn beyond_every_node(&self, request: &Request, reason: Reason) -> Option<Refusal> {
        let (ask, closest) = match reason {
            Reason::Never => self.nodes.closest_if_idle(request),
            _ => self.nodes.closest_now(request),
        }?;
        let closest = &self.nodes.members()[closest];
        let stock = closest.admits(request).then(|| closest.stock())?;
        Some(stock.refuse_amount(
            stock.position(&ask.name)?,
            reason,
            ask.amount,
            request.max_groups(),
        ))
    }
}
