//! Recomputes the indexes from the nodes, and panics at the first difference.

use std::collections::BTreeMap;
use std::fmt::Debug;

use super::IndexedNodes;
use super::by_label::ByLabel;
use super::headroom::Headroom;
use super::rank::{NodeProfile, NodeRank};
use super::tree::{CELLS, CellRef, PageKey, Tree};
use crate::cluster::members::{Members, NodeKey};
use crate::cluster::running_sum::RunningSum;
use crate::support::arena::Key;

impl IndexedNodes {
    pub(in crate::cluster) fn audit(&self) {
        let members = &self.members;
        let by_rank = self.by_rank.audit(members);
        let precedes = |a: &NodeRank, b: &NodeRank| a.precedes(b, members);
        assert!(by_rank.is_sorted_by(precedes), "nodes are in rank order");
        assert!(self.by_age.audit(members).is_sorted_by(u64::lt), "nodes are in joining order");

        let (mut by_label, mut columns) = (ByLabel::default(), self.columns.clone());
        let mut capacities = BTreeMap::<String, RunningSum>::new();
        for (key, member) in members.iter() {
            let (name, pristine) = (&member.name, member.stock().pristine());
            let profile = NodeProfile::new(&pristine, &self.policy, &mut columns);
            assert_eq!(*member.profile, profile, "the profile of {name}");
            let now = (*self.by_rank.order_of(key), self.by_rank.headroom_of(key));
            assert_eq!(now, (self.rank(key), member.headroom()), "the rank entry of {name}");
            let idle = (*self.by_age.order_of(key), self.by_age.headroom_of(key));
            assert_eq!(idle, (member.joined, profile.headroom(&pristine)), "the idle {name}");

            by_label.add(key, member);
            for resource in pristine.resources() {
                let sum = capacities.entry(resource.name().as_str().to_owned()).or_default();
                sum.add(resource.capacity());
            }
        }
        assert_eq!(self.columns, columns, "every resource has been offered a column");
        let not_plain = members.iter().filter(|(_, member)| !member.stock().is_plain()).count();
        assert_eq!(self.not_plain.terms() as usize, not_plain, "the nodes that are not plain");
        assert_eq!(self.by_label, by_label, "the label index");
        assert_eq!(self.capacities, capacities, "the capacity sums");
    }
}

/// What a walk through a whole tree has met.
struct TreeWalk<O> {
    orders: Vec<O>,
    pages: usize,
}

impl<O: Copy + Default + PartialEq + Debug> Tree<O> {
    /// Checks the links, summaries and marks, and returns the nodes' orders as they lie.
    fn audit(&self, members: &Members) -> Vec<O> {
        let mut walk = TreeWalk { orders: Vec::new(), pages: 0 };
        self.audit_page(self.root, 0, members, &mut walk);
        assert_eq!(walk.pages, self.pages.len(), "no page is lost");
        assert_eq!(walk.orders.len(), members.len(), "every node is in the tree");
        walk.orders
    }

    /// `marks` are those of the cells above. Returns the page's height.
    fn audit_page(
        &self,
        at: PageKey,
        marks: u64,
        members: &Members,
        walk: &mut TreeWalk<O>,
    ) -> usize {
        let page = &self.pages[at];
        walk.pages += 1;
        assert!(page.len() < CELLS && (page.len() > 0 || at == self.root), "the size of {at:?}");
        let every_cell = (0..CELLS).fold(0u16, |seen, position| seen | 1 << page.cell_at(position));
        assert_eq!(every_cell, u16::MAX, "the order of {at:?} is a permutation");
        for cell in (page.len()..CELLS).map(|position| page.cell_at(position)) {
            assert_eq!(page.headrooms[cell], Headroom::CLOSED, "an unused cell of {at:?}");
        }

        let mut height = None;
        for cell in page.cells() {
            let (here, marks) = (CellRef::new(at, cell), marks | page.marks[cell]);
            if page.is_leaf {
                self.audit_node(page.node(cell), here, marks, members);
                walk.orders.push(page.orders[cell]);
                continue;
            }
            let child = &self.pages[page.child(cell)];
            assert_eq!(child.parent, here, "a page knows its parent");
            let summary = (page.orders[cell], page.headrooms[cell]);
            assert_eq!(summary, (*child.first_order(), child.most_headroom()), "a summary");
            let through_here = 1 + self.audit_page(page.child(cell), marks, members, walk);
            assert_eq!(*height.get_or_insert(through_here), through_here, "leaves are level");
        }
        height.unwrap_or(0)
    }

    fn audit_node(&self, node: NodeKey, here: CellRef, marks: u64, members: &Members) {
        let member = members.get(node).expect("a leaf holds a current node");
        assert_eq!(self.leaf_cells[node.index()], here, "{} knows its cell", member.name);
        self.marks.audit(marks, member);
    }
}
