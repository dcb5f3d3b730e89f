//! The nodes of a cluster, by key and by name.

use std::collections::BTreeMap;
use std::ops::{self, Bound};
use std::sync::Arc;

use super::index::rank::NodeProfile;
use super::node::Labels;
use super::requests::Requests;
use crate::allocator::{Allocator, Stock};
use crate::request::Request;
use crate::support::arena::{Arena, key};

key! {
    /// Finds a current node. A node that joins later may get the key of one that has left. A
    /// loaded cluster has other keys, so no answer may depend on their order.
    pub(crate) struct NodeKey;
}

impl NodeKey {
    pub(super) const FIRST: Self = Self(0);
}

/// Names one stay of a node in a cluster: a node that leaves and returns has a new id. Ids are
/// in joining order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId {
    /// The low bits of the node's number in joining order.
    stay: u32,
    key: NodeKey,
}

impl NodeId {
    #[inline]
    pub(crate) fn key(self) -> NodeKey {
        self.key
    }
}

/// A node in a cluster.
#[derive(Debug, Clone)]
pub(crate) struct Member {
    pub(crate) host: Allocator,
    pub(super) profile: Arc<NodeProfile>,
    pub(crate) name: Arc<str>,
    pub(crate) labels: Labels,
    /// Ordered as the names are.
    pub(super) name_order: u64,
    /// Smaller for a node that joined earlier.
    pub(super) joined: u64,
    pub(super) drained: bool,
    pub(crate) requests: Requests,
}

impl Member {
    #[inline]
    pub(crate) fn id(&self, key: NodeKey) -> NodeId {
        NodeId { stay: self.joined as u32, key }
    }

    #[inline]
    pub(crate) fn stock(&self) -> &Stock {
        self.host.stock()
    }

    /// Whether it takes new placements.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        !self.drained
    }

    /// Whether the request's node name and labels allow this node.
    #[inline]
    pub(crate) fn admits(&self, request: &Request) -> bool {
        !request.is_restricted()
            || self.stock().admits(request, &self.name, |key| self.labels.get(key))
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Members {
    arena: Arena<NodeKey, Member>,
    by_name: BTreeMap<Arc<str>, NodeKey>,
    joins: u64,
}

impl Members {
    pub(crate) fn len(&self) -> usize {
        self.by_name.len()
    }

    #[inline]
    pub(super) fn get(&self, key: NodeKey) -> Option<&Member> {
        self.arena.get(key)
    }

    /// The node, if it has not left.
    #[inline]
    pub(crate) fn current(&self, id: NodeId) -> Option<&Member> {
        self.get(id.key).filter(|member| member.id(id.key) == id)
    }

    pub(super) fn key_of(&self, name: &str) -> Option<NodeKey> {
        self.by_name.get(name).copied()
    }

    /// In key order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (NodeKey, &Member)> {
        self.arena.iter()
    }

    /// Adds a node under a new name. Returns its key, and those of the other nodes whose
    /// `name_order` had to change.
    pub(super) fn add(
        &mut self,
        name: &str,
        host: Allocator,
        labels: Labels,
    ) -> (NodeKey, Vec<NodeKey>) {
        let side = |range: (Bound<&str>, Bound<&str>)| {
            self.by_name.range::<str, _>(range).map(|(_, &key)| (key, self[key].name_order))
        };
        let before = side((Bound::Unbounded, Bound::Excluded(name))).rev();
        let after = side((Bound::Excluded(name), Bound::Unbounded));
        let (name_order, moved) = number_between(before, after);
        for &(other, number) in &moved {
            self[other].name_order = number;
        }

        let name = Arc::<str>::from(name);
        let key = self.arena.insert(Member {
            requests: Requests::of(&host),
            host,
            profile: Arc::default(),
            name: Arc::clone(&name),
            labels,
            name_order,
            joined: self.joins,
            drained: false,
        });
        self.joins += 1;
        self.by_name.insert(name, key);
        (key, moved.into_iter().map(|(other, _)| other).collect())
    }

    pub(super) fn remove(&mut self, key: NodeKey) -> Member {
        let member = self.arena.remove(key);
        self.by_name.remove(&member.name);
        member
    }

    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self) {
        assert_eq!(self.by_name.len(), self.iter().count(), "every node has a name");
        for (name, &key) in &self.by_name {
            assert_eq!(*name, self[key].name, "a name leads to its node");
            assert!(self[key].joined < self.joins, "{name} joined in the past");
            self[key].requests.audit(&self[key].host);
            self[key].host.audit();
        }
        let numbers = self.by_name.values().map(|&key| self[key].name_order);
        assert!(numbers.is_sorted_by(|a, b| a < b), "name numbers rise with the names");
    }
}

impl ops::Index<NodeKey> for Members {
    type Output = Member;

    #[inline]
    fn index(&self, key: NodeKey) -> &Member {
        &self.arena[key]
    }
}

impl ops::IndexMut<NodeKey> for Members {
    #[inline]
    fn index_mut(&mut self, key: NodeKey) -> &mut Member {
        &mut self.arena[key]
    }
}

// Integers that are ordered as the nodes' names are, so that a tie in rank costs no string compare.
//
// This is the order-maintenance problem, solved by list labelling. A new name takes a number
// between those of its neighbours. If they leave no gap, the numbers of the smallest aligned range
// around them that is sparse are spread out evenly. A range of 2^b numbers is sparse while it holds
// under 2^(b/2) names, which renumbers O(log n) names for each insertion, on average.

/// The gap left at either end, where names that arrive in order go.
const STRIDE: u64 = 1 << 40;

/// The number of a new name, and the new numbers of the names that had to move for it.
///
/// `before` and `after` give the other names with their numbers, each from the nearest.
fn number_between<K>(
    before: impl Iterator<Item = (K, u64)>,
    after: impl Iterator<Item = (K, u64)>,
) -> (u64, Vec<(K, u64)>) {
    let (mut before, mut after) = (before.peekable(), after.peekable());
    let (low, high) = (before.peek().map(|it| it.1), after.peek().map(|it| it.1));
    let in_gap = match (low, high) {
        (None, None) => Some(u64::MAX / 2),
        (Some(low), None) => low.checked_add(STRIDE),
        (None, Some(high)) => high.checked_sub(STRIDE),
        (Some(low), Some(high)) => (high - low > 1).then(|| low.midpoint(high)),
    };
    if let Some(number) = in_gap {
        return (number, Vec::new());
    }

    // Widen the range around the neighbours until it is sparse.
    let anchor = u128::from(low.or(high).unwrap_or(0));
    let (mut moved, mut later, mut bits) = (Vec::new(), Vec::new(), 0);
    while moved.len() + later.len() >= (1 << (bits / 2)) - 1 {
        bits += 2;
        let within = |it: &(K, u64)| u128::from(it.1) >> bits == anchor >> bits;
        moved.extend(std::iter::from_fn(|| before.next_if(within)));
        later.extend(std::iter::from_fn(|| after.next_if(within)));
    }
    let own_position = moved.len();
    moved.reverse();
    moved.append(&mut later);

    let (start, step) = (anchor >> bits << bits, (1 << bits) / (moved.len() as u128 + 2));
    let number_at = |position: usize| (start + step * (position as u128 + 1)) as u64;
    for (position, (_, number)) in moved.iter_mut().enumerate() {
        *number = number_at(position + usize::from(position >= own_position));
    }
    (number_at(own_position), moved)
}
