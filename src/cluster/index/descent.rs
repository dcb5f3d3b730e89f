//! Descending a tree to the first node that answers a question, and marking where none does.
//!
//! Headroom rules out most nodes, but it is blind to labels, to groups, and to a branch where one
//! node has the CPUs and another the GPUs. A search that wastes effort on those reports its dead
//! ends. Once they are marked, a search for the same request, or a larger one, skips every such
//! branch that has not changed since. The marks are a cache: they never change an answer.

use smallvec::SmallVec;

use super::headroom::Headroom;
use super::marks::{DeadEnds, Marks, Question};
use super::tree::{CellRef, PageKey, Tree};
use crate::cluster::members::NodeKey;
use crate::request::Request;

/// Fewer dead ends than this cost less than marking them.
const WORTH_MARKING: usize = 8;
/// And fewer than this cost less than looking up the marks.
const WORTH_LOOKING_UP: usize = 2;
/// Most dead ends of a request with a shortlist are found without reading a node, so so many times
/// more of them are put up with.
const CHEAPER_WITH_LIST: usize = 6;

#[derive(Debug, Clone, Copy)]
pub(super) struct Query<'a> {
    pub(super) question: Question,
    pub(super) request: &'a Request,
    /// The least headroom of any node that answers yes.
    pub(super) needed: Headroom,
    /// The length of its shortlist, which is the other way to an answer.
    pub(super) listed: Option<usize>,
    /// Whether a node that says no to a request says no to every larger one.
    pub(super) is_monotone: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DescentEnd {
    Found(NodeKey),
    Nothing,
    /// Nothing but nodes that this caller has withheld or avoids, so no dead end for the next caller.
    Withheld,
    GaveUp,
}

struct Descent<'a, F> {
    query: &'a Query<'a>,
    judge: F,
    patience: usize,
    worth_looking_up: usize,
    /// The marks that apply. Zero until the search has gone wrong often enough to look them up.
    marks: u64,
    dead_ends: SmallVec<[CellRef; WORTH_MARKING * CHEAPER_WITH_LIST]>,
}

impl<O: Copy + Default + PartialEq> Tree<O> {
    /// The first node that `judge` finds, unless more dead ends come before it than its shortlist has nodes.
    #[inline]
    pub(super) fn descend(
        &self,
        query: &Query<'_>,
        judge: impl Fn(NodeKey) -> DescentEnd,
        dead_ends: &mut DeadEnds,
    ) -> DescentEnd {
        let (patience, times) =
            query.listed.map_or((usize::MAX, 1), |len| (len, CHEAPER_WITH_LIST));
        let (worth_looking_up, met) = (WORTH_LOOKING_UP * times, SmallVec::new());
        let mut descent =
            Descent { query, judge, patience, worth_looking_up, marks: 0, dead_ends: met };
        let outcome = self.descend_from(self.root, &mut descent);
        if descent.dead_ends.len() >= WORTH_MARKING * times {
            dead_ends.push((query.question, descent.dead_ends.into_vec()));
        }
        outcome
    }

    fn descend_from(
        &self,
        at: PageKey,
        descent: &mut Descent<impl Fn(NodeKey) -> DescentEnd>,
    ) -> DescentEnd {
        let (page, needed) = (&self.pages[at], descent.query.needed);
        let mut failure = DescentEnd::Nothing;
        for cell in page.cells() {
            if !page.headrooms[cell].covers(needed) | (page.marks[cell] & descent.marks != 0) {
                continue;
            }
            let outcome = match page.is_leaf {
                true => (descent.judge)(page.node(cell)),
                false => self.descend_from(page.child(cell), descent),
            };
            match outcome {
                DescentEnd::Found(_) | DescentEnd::GaveUp => return outcome,
                DescentEnd::Withheld => {
                    failure = outcome;
                    continue;
                }
                DescentEnd::Nothing => {}
            }
            descent.dead_ends.push(CellRef::new(at, cell));
            if descent.dead_ends.len() > descent.patience {
                return DescentEnd::GaveUp;
            }
            if descent.dead_ends.len() == descent.worth_looking_up {
                let Query { question, request, is_monotone, .. } = *descent.query;
                descent.marks = self.marks.applying_to(question, request, is_monotone);
            }
        }
        failure
    }

    /// Marks the dead ends of a search. `is_allowed` says whether the request may use a node.
    #[cold]
    pub(super) fn mark(
        &mut self,
        question: Question,
        request: &Request,
        mut dead_ends: Vec<CellRef>,
        is_allowed: impl Fn(NodeKey) -> bool,
    ) {
        // What labels rule out has a mark of its own, which serves whatever amounts are asked.
        if request.is_restricted()
            && let Some(mark) = self.marks.own(Question::Allowed, request)
        {
            dead_ends.retain(|&at| !self.mark_if_excluded(at, mark, &is_allowed));
        }
        if dead_ends.len() < WORTH_MARKING {
            return;
        }
        if let Some(mark) = self.marks.own(question, request) {
            dead_ends.iter().for_each(|at| self.pages[at.page()].marks[at.cell()] |= mark);
            return;
        }
        self.marks.unmarked += dead_ends.len();
        if self.marks.is_outdated(self.leaf_cells.len()) {
            self.marks = Marks::default();
            self.clear_marks_below(self.root);
        }
    }

    /// Marks a cell if no node below it is allowed, and says whether that is so.
    fn mark_if_excluded(
        &mut self,
        at: CellRef,
        mark: u64,
        is_allowed: &impl Fn(NodeKey) -> bool,
    ) -> bool {
        let page = &self.pages[at.page()];
        let is_excluded = if page.marks[at.cell()] & mark != 0 {
            true
        } else if page.is_leaf {
            !is_allowed(page.node(at.cell()))
        } else {
            let child = page.child(at.cell());
            let mut cells = self.pages[child].cells();
            cells.all(|cell| self.mark_if_excluded(CellRef::new(child, cell), mark, is_allowed))
        };
        if is_excluded {
            self.pages[at.page()].marks[at.cell()] |= mark;
        }
        is_excluded
    }

    fn clear_marks_below(&mut self, at: PageKey) {
        self.pages[at].marks.fill(0);
        if !self.pages[at].is_leaf {
            for cell in self.pages[at].cells() {
                self.clear_marks_below(self.pages[at].child(cell));
            }
        }
    }
}
