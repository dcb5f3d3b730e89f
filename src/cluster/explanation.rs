//! What each node makes of a request, counted.

use std::collections::BTreeMap;
use std::fmt;

use super::state::Cluster;
use crate::allocator::Reason;
use crate::request::Request;

/// Counts of a cluster's nodes by why they can or cannot serve a request. Each is counted once.
///
/// It displays as one line: `0 of 50 nodes fit: 47 busy (gpu), 2 never (memory), 1 drained`.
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
}

impl Cluster {
    /// Asks every node about the request, so it takes time that follows their number.
    pub fn explain(&self, request: &Request) -> Explanation {
        let mut explanation = Explanation { nodes: self.node_count(), ..Explanation::default() };
        let mut refused = BTreeMap::<(Reason, usize), usize>::new();
        for (_, member) in self.nodes.members().iter() {
            if !member.admits(request) {
                explanation.excluded += 1;
                continue;
            }
            let cause = member.stock().refusal(request).map(|refusal| {
                let named = |ask: &_| refusal.resource_name() == Some(ask);
                let ask = request.asks().iter().position(|ask| named(&ask.name));
                (refusal.reason(), ask.unwrap_or(0))
            });
            match cause {
                Some(cause @ (Reason::Never, _)) => *refused.entry(cause).or_default() += 1,
                _ if member.drained => explanation.drained += 1,
                Some(cause) => *refused.entry(cause).or_default() += 1,
                None => explanation.fitting += 1,
            }
        }
        let name = |ask: usize| request.asks()[ask].name.as_str().to_owned();
        let count = |((reason, ask), nodes)| Refused { reason, resource: name(ask), nodes };
        explanation.refused = refused.into_iter().map(count).collect();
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
        let refused = self.refused().map(|(reason, resource, nodes)| {
            (nodes, format!("{reason} ({})", resource.escape_debug()))
        });
        let others = [(self.drained, "drained".into()), (self.excluded, "excluded".into())];
        for (at, (nodes, cause)) in refused.chain(others).filter(|it| it.0 > 0).enumerate() {
            write!(f, "{} {nodes} {cause}", if at == 0 { ":" } else { "," })?;
        }
        Ok(())
    }
}
