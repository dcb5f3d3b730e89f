//! Descending a tree to the first node that answers a question, and marking where none does.
//!
//! Headroom rules out most nodes, but it is blind to labels, to groups, and to a branch where one
//! node has the CPUs and another the GPUs. A search that wastes effort on those reports its dead
//! ends. Once they are marked, a search for the same request, or a larger one, skips every such
//! branch that has gained no room since. The marks are a cache: they never change an answer.

use super::marks::{DeadEnds, Marks, Query, Question};
use super::tree::{CellRef, Page, PageKey, Tree};
use crate::cluster::members::{Members, NodeKey};

/// A request gets a mark once one search has met this many dead ends.
const WORTH_A_MARK: usize = 8;

/// What a search makes of one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NodeAnswer {
    Yes,
    No,
    /// This caller has withheld it or avoids it, so it is no dead end for the next caller.
    Withheld,
}

pub(super) struct GaveUp;

impl Tree {
    /// The first node whose `answer` is yes, unless more dead ends than its `patience` come before it.
    #[inline(always)]
    pub(super) fn descend(
        &self,
        query: &mut Query<'_>,
        patience: usize,
        mut answer: impl FnMut(NodeKey) -> NodeAnswer,
        dead_ends: &mut DeadEnds,
    ) -> Result<Option<NodeKey>, GaveUp> {
        let Query { question, needed, .. } = *query;
        let mut may_enter = |page: &Page, cell: usize| {
            let marks = page.marks[cell];
            (page.headrooms[cell].covers(needed) & (marks & query.applying == 0))
                && (marks & !query.compared == 0 || !self.marks.compare(marks, query))
        };
        // The pages on the cursor's path, down to this depth, have a withheld node below them.
        let mut withheld_depth = 0;
        let (mut cursor, before) = (self.start(), dead_ends.len());
        while let Some((cell, node)) = self.advance(&mut cursor, &mut may_enter) {
            match node.map(&mut answer) {
                Some(NodeAnswer::Yes) => return Ok(node),
                Some(NodeAnswer::Withheld) => withheld_depth = cursor.depth,
                None if cursor.depth < withheld_depth => withheld_depth = cursor.depth,
                _ if dead_ends.len() - before == patience => return Err(GaveUp),
                _ => dead_ends.push((question, cell)),
            }
        }
        Ok(None)
    }

    /// Marks the dead ends of one search. `mark` is its own, if it has one yet.
    pub(super) fn mark(
        &mut self,
        query: &Query<'_>,
        mut mark: Option<u64>,
        dead_ends: &[(Question, CellRef)],
        members: &Members,
    ) {
        let Query { mut question, request, .. } = *query;
        if mark.is_none() {
            if dead_ends.len() < WORTH_A_MARK {
                return;
            }
            // Rules get a mark first, since that one serves whatever amounts are asked.
            if request.is_restricted() && self.marks.own(Question::Allowed, query).is_none() {
                question = Question::Allowed;
            }
            mark = self.marks.remember(question, query);
            if let Some(mark) = mark.filter(|_| question == Question::Allowed) {
                let barred = |key: NodeKey| if members[key].admits(request) { 0 } else { mark };
                return self.remark(self.root, !0, &barred);
            }
        }
        if let Some(mark) = mark {
            dead_ends.iter().for_each(|(_, at)| self.pages[at.page()].marks[at.cell()] |= mark);
        } else if self.marks.are_outdated_by(dead_ends.len(), members.len()) {
            self.marks = Marks::default();
            self.remark(self.root, 0, &|_| 0);
        }
    }

    /// Keeps only some of the marks under a page, and gives each node there its `added` ones.
    fn remark(&mut self, at: PageKey, kept: u64, added: &dyn Fn(NodeKey) -> u64) {
        for cell in self.pages[at].cells_from(0) {
            let added = if self.pages[at].is_leaf {
                added(self.pages[at].node(cell))
            } else {
                let child = self.pages[at].child(cell);
                self.remark(child, kept, added);
                self.pages[child].common_marks()
            };
            self.pages[at].marks[cell] = self.pages[at].marks[cell] & kept | added;
        }
    }
}
