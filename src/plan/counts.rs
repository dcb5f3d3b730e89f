//! How many copies of a request the nodes with each value of a label have room for.
//!
//! Placing a gang within a label starts a count, which later gangs of that kind use. Other placements
//! do not update it: they only note their node in a log, which the next gang reads. A log that has
//! grown longer than a new count would take is dropped, with the counts, and nothing is noted again
//! until the next such gang. Answers are the same with a count as without.

use super::planner::{Area, most_copies};
use crate::allocator::Stock;
use crate::cluster::index::Nodes;
use crate::cluster::members::NodeKey;
use crate::request::Request;
use crate::support::arena::Key;

/// The one that was used longest ago makes way for a new one.
pub(super) const MOST_COUNTS: usize = 32;

/// What is counted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Counted<'a> {
    pub(super) label: &'a str,
    pub(super) request: &'a Request,
    pub(super) most_per_node: usize,
}

impl Counted<'_> {
    /// With the node's own stock unless one is `assumed`.
    fn copies_on(self, nodes: &Nodes, key: NodeKey, assumed: Option<&Stock>) -> u32 {
        let member = &nodes.members()[key];
        let stock = assumed.or(member.is_open().then(|| member.stock()));
        let copies = stock.map_or(0, |stock| most_copies(member, stock, self.request));
        copies.min(self.most_per_node).try_into().unwrap_or(u32::MAX)
    }
}

#[derive(Debug, Clone)]
struct Count {
    subject: (String, Request, usize),
    by_node: Vec<u32>,
    by_value: Vec<u64>,
    /// How much of the log it has read.
    read: usize,
}

impl Count {
    fn subject(&self) -> Counted<'_> {
        let (label, request, most_per_node) = &self.subject;
        Counted { label, request, most_per_node: *most_per_node }
    }

    fn new(subject: Counted<'_>, nodes: &Nodes, read: usize) -> Self {
        let by_value = vec![0; nodes.label(subject.label).bound()];
        let subject = (subject.label.to_owned(), subject.request.clone(), subject.most_per_node);
        let mut count = Self { subject, by_node: Vec::new(), by_value, read };
        count.update(nodes, nodes.members().iter().map(|(key, _)| key));
        count
    }

    fn update(&mut self, nodes: &Nodes, keys: impl Iterator<Item = NodeKey>) {
        let label = nodes.label(&self.subject.0);
        for (key, value) in keys.filter_map(|key| Some((key, label.of(key)?))) {
            let copies = self.subject().copies_on(nodes, key, None);
            self.by_node.resize(self.by_node.len().max(key.index() + 1), 0);
            let before = std::mem::replace(&mut self.by_node[key.index()], copies);
            self.by_value[value.index()] += u64::from(copies);
            self.by_value[value.index()] -= u64::from(before);
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct RoomCounts {
    /// The latest to be used is last.
    counts: Vec<Count>,
    /// The nodes whose room has changed.
    log: Vec<NodeKey>,
}

impl RoomCounts {
    /// Must follow a change to what a node holds, or to whether it is open.
    #[inline]
    pub(crate) fn node_changed(&mut self, key: NodeKey, nodes: &Nodes) {
        if !self.counts.is_empty() {
            self.log.push(key);
            if self.log.len() > 2 * nodes.members().len() {
                self.clear();
            }
        }
    }

    /// Must follow any other change to the nodes.
    pub(crate) fn clear(&mut self) {
        self.counts.clear();
        self.log.clear();
    }

    /// Starts a count, or brings it up to date.
    pub(super) fn keep(&mut self, subject: Counted<'_>, nodes: &Nodes) {
        let mut count = match self.counts.iter().position(|it| it.subject() == subject) {
            Some(at) => self.counts.remove(at),
            None => Count::new(subject, nodes, self.log.len()),
        };
        count.update(nodes, distinct(self.log[count.read..].iter().copied()));
        count.read = self.log.len();
        if self.counts.len() == MOST_COUNTS {
            self.counts.remove(0);
        }
        self.counts.push(count);
    }

    /// By the index of each value. Room that a caller withholds counts as free.
    pub(super) fn by_value(&self, subject: Counted<'_>, nodes: &Nodes, on: &Area<'_>) -> Vec<u64> {
        let label = nodes.label(subject.label);
        let kept = self.counts.iter().find(|it| it.subject() == subject);
        let unread = kept.map_or(&[][..], |it| &self.log[it.read..]);
        let counted = |key: NodeKey| kept.map_or(0, |it| u64::from(it.by_node[key.index()]));
        let mut sums = vec![0u64; label.bound()];
        // A few nodes take less to count again than a long log takes to read.
        let kept = kept
            .filter(|_| on.among().is_none_or(|it| it.len() > unread.len() + on.assumed().len()));
        match (kept, on.among()) {
            (Some(kept), None) => sums.copy_from_slice(&kept.by_value),
            (Some(_), Some(among)) => {
                let valued = among.iter().filter_map(|&key| Some((key, label.of(key)?)));
                valued.for_each(|(key, value)| sums[value.index()] += counted(key));
            }
            (None, _) => {}
        }
        let count_again = |key: NodeKey| {
            let Some(value) = label.of(key).filter(|_| on.has(key)) else { return };
            let copies = subject.copies_on(nodes, key, on.assumed().get(&key).copied());
            sums[value.index()] += u64::from(copies);
            sums[value.index()] -= kept.map_or(0, |_| counted(key));
        };
        match (kept, on.among()) {
            (Some(_), _) => {
                distinct(unread.iter().chain(on.assumed().keys()).copied()).for_each(count_again)
            }
            (None, Some(among)) => among.iter().copied().for_each(count_again),
            (None, None) => nodes.members().iter().map(|(key, _)| key).for_each(count_again),
        }
        sums
    }

    pub(crate) fn audit(&self, nodes: &Nodes) {
        for count in &self.counts {
            let (mut kept, fresh) = (count.clone(), Count::new(count.subject(), nodes, 0));
            kept.update(nodes, self.log[count.read..].iter().copied());
            assert_eq!((kept.by_node, kept.by_value), (fresh.by_node, fresh.by_value), "a count");
        }
    }
}

fn distinct(keys: impl Iterator<Item = NodeKey>) -> impl Iterator<Item = NodeKey> {
    let mut keys: Vec<_> = keys.collect();
    keys.sort_unstable();
    keys.dedup();
    keys.into_iter()
}
