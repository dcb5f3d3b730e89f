//! Descending a tree to the first node that answers a question, and marking where none does.
//!
//! Headroom rules out most nodes, but it is blind to labels, to groups, and to a branch where one
//! node has the CPUs and another the GPUs. A search that wastes effort on those reports its dead
//! ends. Once they are marked, a search for the same request, or a larger one, skips every such
//! branch that has gained no room since. The marks are a cache: they never change an answer.

use super::marks::{DeadEnds, Marks, Query, Question};
use super::tree::{CellRef, Page, PageKey, Tree};
use crate::cluster::members::{Members, NodeKey};
use crate::request::Request;
use crate::support::arena::Key;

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

/// A descent has met too many dead ends.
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
            // Not `&&`: one branch that the processor cannot foresee is cheaper than two.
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
                // It has come back from a page.
                None if cursor.depth < withheld_depth => withheld_depth = cursor.depth,
                _ if dead_ends.len() - before == patience => return Err(GaveUp),
                _ => dead_ends.push((question, cell)),
            }
        }
        Ok(None)
    }

    /// Marks the dead ends of one search. `own` is its mark, if it has one yet.
    pub(super) fn mark(
        &mut self,
        query: &Query<'_>,
        own: Option<u64>,
        dead_ends: &[(Question, CellRef)],
        members: &Members,
    ) {
        // Rules come first, since their mark serves whatever amounts are asked.
        let of_rules = (query.request.is_restricted() && own.is_none())
            .then(|| self.marks.own(Question::Allowed, query));
        let (question, mark) = match of_rules {
            Some(mark) if mark.unwrap_or(0) & self.marks.complete == 0 => (Question::Allowed, mark),
            _ => (query.question, own),
        };
        if mark.is_none() && dead_ends.len() < WORTH_A_MARK {
            return;
        }
        match mark.or_else(|| self.marks.remember(question, query)) {
            Some(mark) if question == Question::Allowed => {
                self.mark_barred(mark, query.request, members)
            }
            Some(mark) => {
                dead_ends.iter().for_each(|(_, at)| self.pages[at.page()].marks[at.cell()] |= mark)
            }
            None if self.marks.are_outdated_by(dead_ends.len(), members.len()) => {
                self.marks = Marks::default();
                self.clear_marks_below(self.root);
            }
            None => {}
        }
    }

    /// Gives the mark of a request's rules to those of the next batch of nodes that the rules bar.
    fn mark_barred(&mut self, mark: u64, request: &Request, members: &Members) {
        for key in self.marks.next_batch(mark, self.leaf_cells.len()).map(NodeKey::at) {
            if members.get(key).is_some_and(|member| !member.admits(request)) {
                let mut at = self.leaf_cells[key.index()];
                loop {
                    let page = &mut self.pages[at.page()];
                    page.marks[at.cell()] |= mark;
                    if at.page() == self.root || page.common_marks() & mark == 0 {
                        break;
                    }
                    at = page.parent;
                }
            }
        }
    }

    fn clear_marks_below(&mut self, at: PageKey) {
        for cell in self.pages[at].cells_from(0) {
            self.pages[at].marks[cell] = 0;
            if !self.pages[at].is_leaf {
                self.clear_marks_below(self.pages[at].child(cell));
            }
        }
    }
}
