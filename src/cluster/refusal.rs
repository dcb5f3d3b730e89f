//! Why no node can serve a request: the figures of the node that says so best, and a count of all.

use std::collections::BTreeMap;
use std::fmt;

use super::index::marks::{DeadEnds, Question};
use super::members::NodeKey;
use super::state::Cluster;
use crate::allocator::{Reason, Refusal};
use crate::request::{Ask, Request};

impl Cluster {
    /// The same as [`Self::refusal`], and marks the dead ends that it met.
    #[inline(never)]
    pub(crate) fn refuse(&mut self, request: &Request) -> Refusal {
        let (mut own, mut unruled) = (DeadEnds::new(), DeadEnds::new());
        let refusal = self.refusal(request, &mut own, &mut unruled);
        self.nodes.mark(request, &own);
        if !unruled.is_empty() {
            self.nodes.mark(&request.keeping_rules(|_| false), &unruled);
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
        match node.map(|key| &self.nodes.members[key]) {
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
        let members = &self.nodes.members;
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
        let question = if reason == Reason::Never { Question::Possible } else { Question::Fits };
        let (ask, closest) = self.nodes.closest(question, request)?;
        let closest = &self.nodes.members[closest];
        let stock = closest.admits(request).then(|| closest.stock())?;
        Some(stock.refuse_amount(
            stock.position(&ask.name)?,
            reason,
            ask.amount,
            request.max_groups(),
        ))
    }
}

/// Counts of a cluster's nodes by why they can or cannot serve a request. Each is counted once.
///
/// It displays as one line: `0 of 50 nodes fit: 47 busy (gpu), 2 never (memory), 1 drained`.
/// Nodes that the request's rules bar are `excluded`. Where they bar only the addresses that would
/// do, it says `47 busy (gpu, 5 by address terms)`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Explanation {
    nodes: usize,
    fitting: usize,
    drained: usize,
    excluded: usize,
    refused: Vec<Refused>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
struct Refused {
    reason: Reason,
    resource: String,
    nodes: usize,
    /// Those of the nodes whose refusals [blame them](crate::Refusal::blames_address_terms).
    by_address_terms: usize,
}

impl Cluster {
    /// Asks every node about the request, so it takes time that follows their number.
    pub fn explain(&self, request: &Request) -> Explanation {
        let mut explanation = Explanation { nodes: self.node_count(), ..Explanation::default() };
        let mut refused = BTreeMap::new();
        for (_, member) in self.nodes.members.iter() {
            if !member.admits(request) {
                explanation.excluded += 1;
                continue;
            }
            let refusal = member.stock().refusal(request);
            match refusal.filter(|it| !member.drained || it.reason() == Reason::Never) {
                None if member.drained => explanation.drained += 1,
                None => explanation.fitting += 1,
                Some(refusal) => {
                    let named = |ask: &Ask| refusal.resource_name() == Some(&ask.name);
                    let (reason, ask) = (refusal.reason(), request.asks().iter().position(named));
                    let count = refused.entry((reason, ask)).or_insert_with(|| {
                        let resource = refusal.resource().unwrap_or_default().to_owned();
                        Refused { reason, resource, nodes: 0, by_address_terms: 0 }
                    });
                    count.nodes += 1;
                    count.by_address_terms += usize::from(refusal.blames_address_terms());
                }
            }
        }
        explanation.refused = refused.into_values().collect();
        explanation.refused.sort_by_key(|refused| std::cmp::Reverse(refused.nodes));
        explanation
    }
}

impl Explanation {
    /// How many nodes refuse it for each reason and resource, from the most.
    pub fn refused(&self) -> impl ExactSizeIterator<Item = (Reason, &str, usize)> {
        self.refused.iter().map(|refused| (refused.reason, &*refused.resource, refused.nodes))
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} nodes fit", self.fitting, self.nodes)?;
        let refused = self.refused.iter().map(|it| {
            let terms = match it.by_address_terms {
                0 => String::new(),
                nodes => format!(", {nodes} by address terms"),
            };
            (it.nodes, format!("{} ({}{terms})", it.reason, it.resource.escape_debug()))
        });
        let others = [(self.drained, "drained".into()), (self.excluded, "excluded".into())];
        for (at, (nodes, cause)) in refused.chain(others).filter(|it| it.0 > 0).enumerate() {
            write!(f, "{} {nodes} {cause}", if at == 0 { ":" } else { "," })?;
        }
        Ok(())
    }
}
