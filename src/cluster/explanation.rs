//! What each node makes of a request, counted.

use std::collections::BTreeMap;
use std::fmt;

use super::state::Cluster;
use crate::allocator::Reason;
use crate::request::{Ask, Request};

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
        for (_, member) in self.nodes.members().iter() {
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
    /// How many nodes were asked.
    pub fn nodes(&self) -> usize {
        self.nodes
    }

    /// The drained nodes that could otherwise serve it, now or later.
    pub fn drained(&self) -> usize {
        self.drained
    }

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
