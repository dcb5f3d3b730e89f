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
        let mut dead_ends = DeadEnds::new();
        let refusal = self.refusal(request, &mut dead_ends);
        self.nodes.mark(request, dead_ends);
        refusal
    }

    /// The refusal of a request that no node can serve now.
    pub(super) fn refusal(&self, request: &Request, dead_ends: &mut DeadEnds) -> Refusal {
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
