//! For each label and value, the nodes that carry it: an inverted index.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use crate::cluster::members::{Member, NodeKey};
use crate::request::Request;

/// No map or set in it is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct ByLabel {
    /// By label, then by value.
    nodes: BTreeMap<Box<str>, BTreeMap<Box<str>, BTreeSet<NodeKey>>>,
    /// The nodes that have each label on their addresses. Such a label gives no shortlist.
    on_addresses: BTreeMap<Box<str>, BTreeSet<NodeKey>>,
}

/// The nodes that meet one of a request's label conditions, and so all that it may use.
pub(super) struct Shortlist<'a> {
    /// One for each allowed value. A node has one value of a label, so they do not overlap.
    sets: SmallVec<[&'a BTreeSet<NodeKey>; 4]>,
    pub(super) len: usize,
}

impl Shortlist<'_> {
    pub(super) fn nodes(self) -> impl Iterator<Item = NodeKey> {
        self.sets.into_iter().flatten().copied()
    }
}

impl ByLabel {
    pub(super) fn add(&mut self, node: NodeKey, member: &Member) {
        for (label, _) in member.stock().labels() {
            self.on_addresses.entry(label.into()).or_default().insert(node);
        }
        for (label, value) in member.labels.iter() {
            self.nodes
                .entry(label.into())
                .or_default()
                .entry(value.into())
                .or_default()
                .insert(node);
        }
    }

    pub(super) fn remove(&mut self, node: NodeKey, member: &Member) {
        self.on_addresses.retain(|_, nodes| !(nodes.remove(&node) && nodes.is_empty()));
        for (label, value) in member.labels.iter() {
            let values = self.nodes.get_mut(label).expect("a node's labels are listed");
            let nodes = values.get_mut(value).expect("a node's values are listed");
            nodes.remove(&node);
            if nodes.is_empty() {
                values.remove(value);
            }
            if values.is_empty() {
                self.nodes.remove(label);
            }
        }
    }

    pub(super) fn values_of(&self, label: &str) -> usize {
        self.nodes.get(label).map_or(0, BTreeMap::len)
    }

    /// The list for the condition that the fewest nodes meet; `None` if the request has none.
    pub(super) fn shortlist(&self, request: &Request) -> Option<Shortlist<'_>> {
        let meeting = |(label, allowed): (&str, &[String])| {
            let values = self.nodes.get(label);
            let sets: SmallVec<[_; 4]> =
                allowed.iter().filter_map(|it| values?.get(&**it)).collect();
            Shortlist { len: sets.iter().map(|set| set.len()).sum(), sets }
        };
        request
            .labels()
            .filter(|it| !self.on_addresses.contains_key(it.0))
            .map(meeting)
            .min_by_key(|list| list.len)
    }
}
