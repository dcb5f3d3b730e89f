//! Descending a tree to the first node that answers a question, and marking where none does.
//!
//! Headroom rules out most nodes, but it is blind to labels, to groups, and to a branch where one
//! node has the CPUs and another the GPUs. A search that wastes effort on those reports its dead
//! ends. Once they are marked, a search for the same request, or a larger one, skips every such
//! branch that has gained no room since. The marks are a cache: they never change an answer.

use super::headroom::Headroom;
use super::marks::{DeadEnds, Marks, Question, RequestMarks};
use super::tree::{CellRef, Page, PageKey, Tree};
use crate::cluster::members::{Members, NodeKey};
use crate::request::Request;

/// A request gets a mark once one search has met this many dead ends.
const WORTH_A_MARK: usize = 8;

#[derive(Debug, Clone, Copy)]
pub(super) struct Query<'a> {
    pub(super) question: Question,
    pub(super) request: &'a Request,
    /// The least headroom of any node that answers yes.
    pub(super) needed: Headroom,
    /// The most dead ends that are put up with.
    pub(super) patience: usize,
    /// Whether a node that says no to a request says no to every larger one.
    pub(super) is_monotone: bool,
    /// Most searches meet no marked cell, so these are looked up only when needed.
    pub(super) marks: Option<RequestMarks>,
}

impl Query<'_> {
    #[inline(always)]
    pub(super) fn marks_in(&mut self, tree: &Tree) -> RequestMarks {
        *self
            .marks
            .get_or_insert_with(|| tree.marks.of(self.question, self.request, self.is_monotone))
    }
}

/// What a search makes of one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NodeAnswer {
    Yes,
    No,
    /// This caller has withheld it or avoids it, so it is no dead end for the next caller.
    Withheld,
}

/// A descent has met more dead ends than its patience allows.
pub(super) struct GaveUp;

impl Tree {
    /// The first node whose `answer` is yes.
    #[inline(always)]
    pub(super) fn descend(
        &self,
        query: &mut Query<'_>,
        mut answer: impl FnMut(NodeKey) -> NodeAnswer,
        dead_ends: &mut DeadEnds,
    ) -> Result<Option<NodeKey>, GaveUp> {
        let Query { question, needed, patience, .. } = *query;
        let mut may_enter = |page: &Page, cell: usize| {
            page.headrooms[cell].covers(needed)
                && (page.marks[cell] == 0 || page.marks[cell] & query.marks_in(self).applying == 0)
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

    /// Marks the dead ends of one search, whose request has these `marks`.
    pub(super) fn mark(
        &mut self,
        request: &Request,
        marks: RequestMarks,
        dead_ends: &[(Question, CellRef)],
        members: &Members,
    ) {
        // Rules get a mark first, since that one serves whatever amounts are asked.
        let lacks_rules = request.is_restricted() && marks.of_rules == 0;
        let question = if lacks_rules { Question::Allowed } else { dead_ends[0].0 };
        let mark = match marks.own {
            0 if dead_ends.len() < WORTH_A_MARK => return,
            0 => self.marks.remember(question, request),
            own => Some(own),
        };
        match mark {
            Some(mark) if question == Question::Allowed => {
                self.remark(self.root, !0, &|key| {
                    if members[key].admits(request) { 0 } else { mark }
                });
            }
            Some(mark) => {
                dead_ends.iter().for_each(|(_, at)| self.pages[at.page()].marks[at.cell()] |= mark)
            }
            None if self.marks.are_outdated_by(dead_ends.len(), members.len()) => {
                self.marks = Marks::default();
                self.remark(self.root, 0, &|_| 0);
            }
            None => {}
        }
    }

    /// Keeps only some of the marks under a page, and gives each node there its `added` ones.
    fn remark(&mut self, at: PageKey, kept: u64, added: &dyn Fn(NodeKey) -> u64) {
        for cell in self.pages[at].cells() {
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
