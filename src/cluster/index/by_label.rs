//! For each label and value, the nodes that carry it: an inverted index.
//!
//! The values of nodes' labels are interned, so that a gang's rules compare and count numbers.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::IndexedNodes;
use crate::cluster::members::{Member, NodeKey};
use crate::request::Request;
use crate::support::arena::{Arena, Key, key};
use crate::support::digest::KeyMap;

key! {
    /// One value of one label. Its number depends on history, so no answer may depend on its order.
    pub(crate) struct LabelValue;
}

type NodeSet = BTreeSet<NodeKey>;

/// All who carry one label.
#[derive(Debug, Clone, Default)]
pub(crate) struct LabelIndex {
    by_text: BTreeMap<Box<str>, LabelValue>,
    nodes: Arena<LabelValue, NodeSet>,
    of_node: KeyMap<NodeKey, LabelValue>,
    /// More than the index of any value.
    bound: usize,
    /// By value, the nodes that have it on some address. A gang's rules do not go by these.
    on_addresses: BTreeMap<Box<str>, NodeSet>,
}

impl LabelIndex {
    #[inline]
    pub(crate) fn of(&self, node: NodeKey) -> Option<LabelValue> {
        self.of_node.get(&node).copied()
    }

    /// In the order of their texts.
    pub(crate) fn values(&self) -> impl ExactSizeIterator<Item = LabelValue> {
        self.by_text.values().copied()
    }

    /// The length of a list that has a place for each value's index.
    pub(crate) fn bound(&self) -> usize {
        self.bound
    }

    pub(crate) fn nodes_with(&self, value: LabelValue) -> &NodeSet {
        &self.nodes[value]
    }

    fn add(&mut self, node: NodeKey, text: &str) {
        let new = || self.nodes.insert(NodeSet::new());
        let value = *self.by_text.entry(text.into()).or_insert_with(new);
        self.nodes[value].insert(node);
        self.of_node.insert(node, value);
        self.bound = self.bound.max(value.index() + 1);
    }

    /// Takes the node out wherever it is listed under this value.
    fn remove(&mut self, node: NodeKey, text: &str) {
        if let Some(&value) = self.by_text.get(text)
            && self.nodes[value].remove(&node)
        {
            self.of_node.remove(&node);
            if self.nodes[value].is_empty() {
                self.nodes.remove(value);
                self.by_text.remove(text);
            }
        }
        if self.on_addresses.get_mut(text).is_some_and(|it| it.remove(&node) && it.is_empty()) {
            self.on_addresses.remove(text);
        }
    }
}

/// Labels are equal if they list the same nodes, however their values are numbered.
impl PartialEq for LabelIndex {
    fn eq(&self, other: &Self) -> bool {
        let lists = |it: &Self| {
            let list = |value| {
                it.nodes[value].iter().map(|&node| (node, it.of(node) == Some(value))).collect()
            };
            let lists = it.by_text.iter().map(|(text, &value)| (text.clone(), list(value)));
            (lists.collect::<Vec<(_, Vec<_>)>>(), it.nodes.len(), it.of_node.len())
        };
        lists(self) == lists(other) && self.on_addresses == other.on_addresses
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct ByLabel {
    /// Each is on some node or address.
    labels: BTreeMap<Box<str>, LabelIndex>,
    /// Stands for any other.
    unused: LabelIndex,
}

/// The nodes that meet one of a request's label conditions, and so all that it may use.
#[derive(Debug, Clone)]
pub(super) struct Shortlist<'a> {
    label: &'a LabelIndex,
    values: SmallVec<[LabelValue; 4]>,
    sets: SmallVec<[&'a NodeSet; 4]>,
    /// A node has one value of a label, but its addresses may have several.
    may_overlap: bool,
    /// A node counts once for each set that it is in.
    pub(super) len: usize,
}

impl Shortlist<'_> {
    /// False only for a node that is not listed. It does not read the node.
    #[inline]
    pub(super) fn may_have(&self, node: NodeKey) -> bool {
        self.label.of(node).is_some_and(|value| self.values.contains(&value))
            || !self.label.on_addresses.is_empty()
    }

    /// Each once.
    pub(super) fn nodes(self) -> impl Iterator<Item = NodeKey> {
        let mut seen = self.may_overlap.then(NodeSet::new);
        let is_new = move |node: &NodeKey| seen.as_mut().is_none_or(|seen| seen.insert(*node));
        self.sets.into_iter().flatten().copied().filter(is_new)
    }
}

impl ByLabel {
    pub(super) fn add(&mut self, node: NodeKey, member: &Member) {
        for (key, value) in member.stock().labels() {
            let label = self.labels.entry(key.into()).or_default();
            label.on_addresses.entry(value.into()).or_default().insert(node);
        }
        for (key, value) in member.labels.iter() {
            self.labels.entry(key.into()).or_default().add(node, value);
        }
    }

    pub(super) fn remove(&mut self, node: NodeKey, member: &Member) {
        for (key, value) in member.labels.iter().chain(member.stock().labels()) {
            let Some(label) = self.labels.get_mut(key) else { continue };
            label.remove(node, value);
            if label.by_text.is_empty() && label.on_addresses.is_empty() {
                self.labels.remove(key);
            }
        }
    }

    fn get(&self, key: &str) -> &LabelIndex {
        self.labels.get(key).unwrap_or(&self.unused)
    }

    /// The list for the condition that the fewest nodes meet; `None` if the request has none.
    pub(super) fn shortlist(&self, request: &Request) -> Option<Shortlist<'_>> {
        let meeting = |(key, allowed): (&str, &[String])| {
            let (label, mut sets) = (self.get(key), SmallVec::<[_; 4]>::new());
            let mut values = SmallVec::new();
            for text in allowed.iter().map(String::as_str) {
                if let Some(&value) = label.by_text.get(text) {
                    values.push(value);
                    sets.push(&label.nodes[value]);
                }
                sets.extend(label.on_addresses.get(text));
            }
            let may_overlap = sets.len() > 1 && !label.on_addresses.is_empty();
            let len = sets.iter().map(|set| set.len()).sum();
            Shortlist { label, values, sets, may_overlap, len }
        };
        request.labels().map(meeting).min_by_key(|list| list.len)
    }
}

impl IndexedNodes {
    /// A label that nobody has is one with no values.
    pub(crate) fn label(&self, key: &str) -> &LabelIndex {
        self.by_label.get(key)
    }

    /// Those of nodes and of addresses.
    pub(crate) fn label_keys(&self) -> impl Iterator<Item = &str> {
        self.by_label.labels.keys().map(|key| &**key)
    }

    /// Those on nodes, and then those on addresses.
    pub(crate) fn label_values(&self, key: &str) -> impl Iterator<Item = &str> {
        let label = self.label(key);
        label.by_text.keys().chain(label.on_addresses.keys()).map(|text| &**text)
    }
}
