//! Recomputes the indexes from the nodes, and panics at the first difference.

use super::IndexedNodes;
use super::headroom::Headroom;
use super::rank::{NodeProfile, NodeRank};
use super::tree::{CELLS, CellRef, PageKey, Tree};
use crate::cluster::members::{Members, NodeKey};
use crate::support::arena::Key;

impl IndexedNodes {
    pub(in crate::cluster) fn audit(&self) {
        let members = &self.members;
        self.by_rank.audit(members);
        self.by_age.audit(members);

        let (mut fresh, mut columns) = (Self::new(self.policy.clone()), self.columns.clone());
        fresh.members = members.clone();
        for (key, member) in members.iter() {
            let (name, pristine) = (&member.name, member.stock().pristine());
            let profile = NodeProfile::new(&pristine, &self.policy, &mut columns);
            assert_eq!(*member.profile, profile, "the profile of {name}");
            let now = (*self.by_rank.rank_of(key), self.by_rank.headroom_of(key));
            assert_eq!(now, self.measure(key), "the rank entry of {name}");
            let idle = (*self.by_age.rank_of(key), self.by_age.headroom_of(key));
            assert_eq!(
                idle,
                (NodeRank::by_age(key, member.joined), profile.headroom(&pristine)),
                "the idle {name}"
            );
            fresh.list(key);
        }
        assert_eq!(self.columns, columns, "every resource has been offered a column");
        assert_eq!(self.not_plain, fresh.not_plain, "the nodes that are not plain");
        assert_eq!(self.by_label, fresh.by_label, "the label index");
        assert_eq!(self.capacities, fresh.capacities, "the capacity sums");
    }
}

impl Tree {
    /// Checks the order, links, summaries and marks.
    fn audit(&self, members: &Members) {
        let mut pages = 0;
        self.audit_page(self.root, 0, members, &mut pages);
        assert_eq!(pages, self.pages.len(), "no page is lost");
        let ranks: Vec<_> = self.covering(Headroom::CLOSED).map(|key| self.rank_of(key)).collect();
        assert_eq!(ranks.len(), members.len(), "every node is in the tree");
        assert!(ranks.is_sorted_by(|a, b| a.precedes(b, members)), "nodes are in order");
    }

    /// `marks` are those of the cells above. Returns the page's height.
    fn audit_page(&self, at: PageKey, marks: u64, members: &Members, pages: &mut usize) -> usize {
        let page = &self.pages[at];
        *pages += 1;
        assert!(page.len() < CELLS && (page.len() > 0 || at == self.root), "the size of {at:?}");
        let every_cell = (0..CELLS).fold(0u16, |seen, position| seen | 1 << page.cell_at(position));
        assert_eq!(every_cell, u16::MAX, "the order of {at:?} is a permutation");
        for cell in (page.len()..CELLS).map(|position| page.cell_at(position)) {
            let entry = (page.ranks[cell], page.headrooms[cell], page.marks[cell]);
            assert_eq!(entry, (NodeRank::LAST, Headroom::CLOSED, !0), "an unused cell of {at:?}");
        }

        let mut height = None;
        for cell in page.cells_from(0) {
            let (here, marks) = (CellRef::new(at, cell), marks | page.marks[cell]);
            if page.is_leaf {
                self.audit_node(page.node(cell), here, marks, members);
                continue;
            }
            let child = &self.pages[page.child(cell)];
            assert_eq!(child.parent, here, "a page knows its parent");
            let summary = (page.ranks[cell], page.headrooms[cell]);
            assert_eq!(summary, (*child.first_rank(), child.most_headroom()), "a summary");
            let through_here = 1 + self.audit_page(page.child(cell), marks, members, pages);
            assert_eq!(*height.get_or_insert(through_here), through_here, "leaves are level");
        }
        height.unwrap_or(0)
    }

    fn audit_node(&self, node: NodeKey, here: CellRef, marks: u64, members: &Members) {
        let member = members.get(node).expect("a leaf holds a current node");
        assert_eq!(self.leaf_cells[node.index()], here, "{} knows its cell", member.name);
        self.marks.audit(marks, member);
        let unmarked = self.marks.barring(member)
            & self.marks.complete
            & !self.pages[here.page()].marks[here.cell()];
        assert_eq!(unmarked, 0, "{} has every complete mark that bars it", member.name);
    }
}
