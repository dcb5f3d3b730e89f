//! How many copies of a request the nodes with each value of a label have room for.
//!
//! Placing a gang within a label starts a count, which later gangs of that kind use. Other placements
//! do not update it: they only note their node in a log, which the next gang reads. A log that has
//! grown longer than a new count would take is dropped, with the counts, and nothing is noted again
//! until the next such gang. Answers are the same with a count as without.

use super::planner::{Area, Planner, most_copies};
use crate::allocator::Stock;
use crate::cluster::Cluster;
use crate::cluster::index::IndexedNodes;
use crate::cluster::index::by_label::LabelIndex;
use crate::cluster::members::NodeKey;
use crate::gang::Gang;
use crate::request::Request;
use crate::support::arena::Key;

/// The counts that are kept. The one that was used longest ago makes way for a new one.
pub(super) const MOST_COUNTS: usize = 16;

/// At most this many labels have their sums kept in one count.
const MOST_LABELS: usize = 8;

/// With the node's own stock unless one is `assumed`. `most` is the gang's limit for one node.
fn copies_on(
    nodes: &IndexedNodes,
    key: NodeKey,
    assumed: Option<&Stock>,
    request: &Request,
    most: usize,
) -> u32 {
    let member = &nodes.members[key];
    let stock = assumed.or(member.is_open().then(|| member.stock()));
    let copies = stock.map_or(0, |stock| most_copies(member, stock, request));
    copies.min(most).try_into().unwrap_or(u32::MAX)
}

#[derive(Debug, Clone, PartialEq)]
struct Count {
    request: Request,
    most_per_node: usize,
    by_node: Vec<u32>,
    /// Labels, each with the sum for each of its values.
    sums: Vec<(String, Vec<u64>)>,
    /// How much of the log it has read.
    read: usize,
}

impl Count {
    fn new(request: &Request, most_per_node: usize, nodes: &IndexedNodes, read: usize) -> Self {
        let (request, by_node, sums) = (request.clone(), Vec::new(), Vec::new());
        let mut count = Self { request, most_per_node, by_node, sums, read };
        count.update(nodes, nodes.members.iter().map(|(key, _)| key));
        count
    }

    fn is_of(&self, request: &Request, most_per_node: usize) -> bool {
        self.most_per_node == most_per_node && self.request == *request
    }

    fn update(&mut self, nodes: &IndexedNodes, keys: impl Iterator<Item = NodeKey>) {
        for key in keys {
            let copies = copies_on(nodes, key, None, &self.request, self.most_per_node);
            self.by_node.resize(self.by_node.len().max(key.index() + 1), 0);
            let before = std::mem::replace(&mut self.by_node[key.index()], copies);
            for (label, sums) in self.sums.iter_mut().filter(|_| before != copies) {
                let Some(value) = nodes.label(label).of(key) else { continue };
                sums[value.index()] = sums[value.index()] + u64::from(copies) - u64::from(before);
            }
        }
    }

    fn sums_of(&self, label: &str) -> Option<&Vec<u64>> {
        self.sums.iter().find(|it| it.0 == label).map(|it| &it.1)
    }

    fn add_label(&mut self, key: &str, nodes: &IndexedNodes) {
        if self.sums_of(key).is_none() && self.sums.len() < MOST_LABELS {
            let all = nodes.members.iter().map(|(key, _)| key);
            self.sums.push((key.to_owned(), self.sum_over(nodes.label(key), all)));
        }
    }

    fn sum_over(&self, label: &LabelIndex, keys: impl Iterator<Item = NodeKey>) -> Vec<u64> {
        let mut sums = vec![0; label.bound()];
        let valued = keys.filter_map(|key| Some((key, label.of(key)?)));
        valued.for_each(|(key, it)| sums[it.index()] += u64::from(self.by_node[key.index()]));
        sums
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
    pub(crate) fn node_changed(&mut self, key: NodeKey, nodes: &IndexedNodes) {
        if !self.counts.is_empty() {
            self.log.push(key);
            if self.log.len() > 2 * nodes.members.len() {
                self.clear();
            }
        }
    }

    /// Must follow any other change to the nodes.
    pub(crate) fn clear(&mut self) {
        self.counts.clear();
        self.log.clear();
    }

    /// Starts a count for one kind of a gang's members, or brings it up to date.
    pub(super) fn keep(&mut self, request: &Request, gang: &Gang, nodes: &IndexedNodes) {
        let mut count =
            match self.counts.iter().position(|it| it.is_of(request, gang.most_per_node())) {
                Some(at) => self.counts.remove(at),
                None => Count::new(request, gang.most_per_node(), nodes, self.log.len()),
            };
        count.update(nodes, distinct(self.log[count.read..].iter()));
        count.read = self.log.len();
        gang.within.iter().for_each(|it| count.add_label(&it.label, nodes));
        if self.counts.len() == MOST_COUNTS {
            self.counts.remove(0);
        }
        self.counts.push(count);
    }

    #[cfg(any(test, feature = "audit"))]
    pub(crate) fn audit(&self, nodes: &IndexedNodes) {
        for count in &self.counts {
            let mut kept = count.clone();
            kept.update(nodes, self.log[count.read..].iter().copied());
            let mut fresh = Count::new(&count.request, count.most_per_node, nodes, count.read);
            count.sums.iter().for_each(|it| fresh.add_label(&it.0, nodes));
            assert_eq!(kept, fresh, "a count of room");
        }
    }
}

impl Planner<'_> {
    /// By the index of each value of a label. Room that a caller withholds counts as free.
    pub(super) fn copies_by_value(
        &self,
        request: &Request,
        key: &str,
        area: &Area<'_>,
    ) -> Vec<u64> {
        let Cluster { nodes, room_counts: RoomCounts { counts, log }, .. } = self.cluster;
        let (label, most) = (nodes.label(key), self.gang.most_per_node());
        let in_area = || {
            let all = area.among().is_none().then(|| nodes.members.iter().map(|(key, _)| key));
            area.among().into_iter().flatten().copied().chain(all.into_iter().flatten())
        };
        // A few nodes take less to count again than a long log takes to read.
        let pays = |count: &&Count| {
            area.among().is_none_or(|it| it.len() > log.len() - count.read + area.assumed().len())
        };
        let kept = counts.iter().find(|it| it.is_of(request, most)).filter(pays);
        let mut sums = kept.map_or_else(
            || vec![0; label.bound()],
            |count| {
                let whole = count.sums_of(key).filter(|_| area.among().is_none());
                whole.cloned().unwrap_or_else(|| count.sum_over(label, in_area()))
            },
        );
        let count_again = |node: NodeKey| {
            let Some(value) = label.of(node).filter(|_| area.has(node)) else { return };
            let copies = copies_on(nodes, node, area.assumed().get(&node).copied(), request, most);
            sums[value.index()] += u64::from(copies);
            sums[value.index()] -= kept.map_or(0, |it| u64::from(it.by_node[node.index()]));
        };
        match kept {
            Some(count) => distinct(log[count.read..].iter().chain(area.assumed().keys()))
                .for_each(count_again),
            None => in_area().for_each(count_again),
        }
        sums
    }
}

fn distinct<'a>(keys: impl Iterator<Item = &'a NodeKey>) -> impl Iterator<Item = NodeKey> {
    let mut seen = Vec::<u64>::new();
    keys.copied().filter(move |key| {
        let (word, bit) = (key.index() / 64, 1 << (key.index() % 64));
        seen.resize(seen.len().max(word + 1), 0);
        let is_new = seen[word] & bit == 0;
        seen[word] |= bit;
        is_new
    })
}
