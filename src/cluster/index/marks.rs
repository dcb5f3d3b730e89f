//! The questions that a search asks, and the table of those whose dead ends a tree has marked.
//!
//! A mark on a cell says that no node below it answers yes for one remembered request. An answer
//! depends on nothing but the node and the request, so a node keeps a mark, wherever it moves in the
//! tree, until it changes in a way that could turn that no into a yes.
//!
//! Most marks are made as searches meet dead ends. That of a request's rules is also taken to every
//! node, a batch at a time. It is then *complete*: a node without it is one that the rules allow.
//!
//! A mark also serves every larger request, except where a larger one may fit though a smaller does
//! not. With further capacities, naming one can lower its charge; with partitions, a larger share
//! has other starts; and under a limit of several groups, a larger amount may reach more of them.
//! It serves a request with further rules too, unless there is such a limit.

use std::hash::{BuildHasher, BuildHasherDefault, Hasher};
use std::num::NonZeroU64;
use std::ops::Range;

use smallvec::SmallVec;

use super::headroom::Headroom;
use super::tree::CellRef;
use crate::allocator::Reason;
use crate::cluster::members::{Member, Members, NodeKey};
use crate::request::{Ask, Request, Rule, Subject};
use crate::support::digest::Digest;

/// A list of avoided nodes up to this long is passed over node by node.
const FEW_AVOIDED: usize = 32;

/// Whether a rule avoids only a few nodes. Such lists differ from task to task, as after a failure,
/// so what is remembered for later requests leaves them out.
#[inline]
pub(in crate::cluster) fn avoids_few_nodes(rule: &Rule) -> bool {
    rule.subject == Subject::Node && rule.avoids && rule.values.len() <= FEW_AVOIDED
}

/// What a search asks of each node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Question {
    /// Can it serve the request now?
    Fits,
    /// Is it open, with enough in total, wherever that lies?
    EnoughInTotal,
    /// Could it serve the request if open and idle?
    Possible,
    /// Could it serve the request if idle, without being resumed?
    PossibleUndrained,
    /// May the request use it? A no to this is a no to the others.
    Allowed,
}

impl Question {
    #[inline]
    pub(crate) fn is_answered_by(self, node: &Member, request: &Request) -> bool {
        let reason = || node.stock().refusal(request).map(|refusal| refusal.reason());
        let must_be_open = !matches!(self, Self::Possible | Self::Allowed);
        (node.is_open() || !must_be_open)
            && node.admits(request)
            && match self {
                Self::Fits => node.stock().fits(request),
                Self::EnoughInTotal => matches!(reason(), None | Some(Reason::Fragmented)),
                Self::Possible | Self::PossibleUndrained => reason() != Some(Reason::Never),
                Self::Allowed => true,
            }
    }

    /// Those that the answer depends on.
    fn amounts_of(self, request: &Request) -> &[Ask] {
        if self == Self::Allowed { &[] } else { request.asks() }
    }

    /// Whether the answer depends on what the node holds.
    #[inline]
    pub(super) fn is_about_now(self) -> bool {
        matches!(self, Self::Fits | Self::EnoughInTotal)
    }
}

/// What has happened to a node, which decides the marks that it keeps.
#[derive(Debug, Clone, Copy)]
pub(in crate::cluster) enum NodeChange {
    /// It has less room.
    Filled,
    /// It may have more room, or has been drained or resumed.
    Freed,
    /// It has other labels, devices or capacities.
    Reshaped,
}

/// The cells that searches for one request entered in vain. They hold until a node next changes.
pub(crate) type DeadEnds = SmallVec<[(Question, CellRef); 16]>;

/// The nodes that one call tests against new rules, so that no call reads a whole large cluster.
const BATCH: usize = 2048;

/// A mark is a bit, and a set of them is a word.
const MOST_MARKS: usize = u64::BITS as usize;

/// One search's question, and what it has found out about the marks.
#[derive(Debug)]
pub(super) struct Query<'a> {
    pub(super) question: Question,
    pub(super) request: &'a Request,
    /// The least headroom of any node that answers yes.
    pub(super) needed: Headroom,
    pub(super) signature: u64,
    /// Whether a node that says no to a request says no to every larger one.
    pub(super) is_monotone: bool,
    /// The marks that are known to be dead ends for it, and those that have been compared with it.
    /// A search meets few of the marks, so each is compared only when it is met.
    pub(super) applying: u64,
    pub(super) compared: u64,
}

#[derive(Debug, Clone)]
struct Remembered {
    question: Question,
    /// Without its tag. For [`Question::Allowed`], without its amounts too.
    request: Box<Request>,
    /// These two tell most requests from it, and are quicker to compare.
    needed: Headroom,
    signature: u64,
    /// For [`Question::Allowed`]: the nodes with keys below this have the mark if its rules bar them.
    tested: usize,
}

impl Remembered {
    /// Whether a no to this is a no to the query.
    #[inline]
    fn covers(&self, query: &Query<'_>) -> bool {
        let Query { question, request, needed, signature, is_monotone, .. } = *query;
        let is_asked = |known: &Ask| {
            request
                .asks()
                .iter()
                .any(|ask| ask.name == known.name && ask.amount.includes(known.amount))
        };
        let has_amounts = || match is_monotone {
            true => needed.covers(self.needed) && self.request.asks().iter().all(is_asked),
            false => needed == self.needed && self.request.asks() == request.asks(),
        };
        self.signature & !signature == 0
            && (self.question == Question::Allowed || self.question == question && has_amounts())
            && has_terms(request, &self.request)
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Marks {
    /// By bit.
    remembered: Vec<Remembered>,
    /// Of each one's amounts and signature, side by side for a quick scan.
    digests: Vec<u64>,
    /// Those of [`Question::Allowed`], and those of them that are complete.
    pub(super) of_rules: u64,
    pub(super) complete: u64,
    /// Those of [`Question::Fits`] that stay true of a node with less room.
    lasting: u64,
    /// Those of amounts that serve no larger request, so that each such request meets every dead end.
    unshared: u64,
    /// Dead ends met by requests for which there was no bit left.
    unmarked: usize,
}

impl Marks {
    /// The marks of a node that had these before it changed.
    #[inline]
    pub(super) fn after(
        &self,
        change: NodeChange,
        marks: u64,
        node: NodeKey,
        members: &Members,
    ) -> u64 {
        match change {
            NodeChange::Filled => marks & (self.of_rules | self.lasting),
            NodeChange::Freed => marks & self.of_rules,
            NodeChange::Reshaped => self.barring(&members[node]),
        }
    }

    /// The marks that are true of any node with this headroom, among those worth working out. None
    /// once the table is full: most requests then have no mark, and would only have more to compare.
    #[inline]
    pub(super) fn beyond(&self, headroom: Headroom) -> u64 {
        let among = if self.remembered.len() < MOST_MARKS { self.unshared } else { 0 };
        let implied =
            |(mark, known): (u64, &Remembered)| mark * u64::from(!headroom.covers(known.needed));
        self.among(among).map(implied).sum()
    }

    /// The marks of the rules that bar a node.
    #[inline(never)]
    pub(super) fn barring(&self, node: &Member) -> u64 {
        let barring = self.among(self.of_rules).filter(|(_, known)| !node.admits(&known.request));
        barring.fold(0, |marks, (mark, _)| marks | mark)
    }

    /// Compares the new ones among some marks with the query, and says whether one applies.
    #[inline(never)]
    pub(super) fn compare(&self, marks: u64, query: &mut Query<'_>) -> bool {
        self.among(marks & !query.compared).any(|(mark, known)| {
            let applies = known.covers(query);
            query.compared |= mark;
            query.applying |= if applies { mark } else { 0 };
            applies
        })
    }

    /// The mark of a question about the query's very request, if it has one.
    #[inline]
    pub(super) fn own(&self, question: Question, query: &Query<'_>) -> Option<u64> {
        let asks = question.amounts_of(query.request);
        let digest = digest_of_amounts(asks) ^ query.signature;
        let is_own = |it: &Remembered| {
            it.question == question
                && it.request.asks() == asks
                && has_same_terms(&it.request, query.request)
        };
        let mut known = self.digests.iter().zip(&self.remembered);
        known.position(|(&other, it)| other == digest && is_own(it)).map(|bit| 1 << bit)
    }

    /// A new mark for the same, if there is a bit to spare.
    pub(super) fn remember(&mut self, question: Question, query: &Query<'_>) -> Option<u64> {
        let mark = 1u64.checked_shl(self.remembered.len() as u32)?;
        let Query { request, needed, signature, .. } = *query;
        match question {
            Question::Allowed => self.of_rules |= mark,
            // The search for several groups is bounded, so it may succeed where there is less room.
            Question::Fits if request.max_groups() <= Some(1) => self.lasting |= mark,
            _ => {}
        }
        if question != Question::Allowed && !query.is_monotone {
            self.unshared |= mark;
        }
        let request = Box::new(request.with_asks(question.amounts_of(request).to_vec()));
        self.digests.push(digest_of_amounts(request.asks()) ^ signature);
        self.remembered.push(Remembered { question, request, needed, signature, tested: 0 });
        Some(mark)
    }

    /// The keys that a mark of rules is to be taken to next, of those below `end`.
    pub(super) fn next_batch(&mut self, mark: u64, end: usize) -> Range<usize> {
        let tested = &mut self.remembered[mark.trailing_zeros() as usize].tested;
        let start = *tested;
        *tested = end.min(start + BATCH);
        self.complete |= if *tested == end { mark } else { 0 };
        start..*tested
    }

    /// Counts dead ends that got no mark. True once they have cost more than marking all again could.
    pub(super) fn are_outdated_by(&mut self, unmarked: usize, nodes: usize) -> bool {
        self.unmarked += unmarked;
        self.unmarked >= nodes * MOST_MARKS
    }

    #[inline]
    fn among(&self, mut marks: u64) -> impl Iterator<Item = (u64, &Remembered)> {
        std::iter::from_fn(move || {
            let bit = NonZeroU64::new(marks)?.trailing_zeros();
            marks &= marks - 1;
            Some((1 << bit, &self.remembered[bit as usize]))
        })
    }

    /// Panics unless each of these marks is true of the node.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, marks: u64, node: &Member) {
        for (_, known) in self.among(marks) {
            let answers = known.question.is_answered_by(node, &known.request);
            assert!(!answers, "{} is marked as a dead end for {known:?}", node.name);
        }
    }
}

#[inline]
pub(in crate::cluster) fn digest_of_amounts(asks: &[Ask]) -> u64 {
    // Each is hashed alone, so that the multiplications need not wait for each other.
    let digest = |ask: &Ask| BuildHasherDefault::<Digest>::new().hash_one(ask.amount);
    asks.iter().fold(0, |all, ask| all.rotate_left(7) ^ digest(ask))
}

/// A bit for each rule, which spares comparing the text of most rules that differ.
#[inline]
pub(in crate::cluster) fn signature_of_rules(request: &Request) -> u64 {
    request.rules().iter().fold(0, |signature, rule| {
        let mut digest = Digest::default();
        digest.write(rule.values.last().map_or(&[], String::as_bytes));
        signature | 1 << (digest.finish() % 64)
    })
}

/// Whether a request has all the terms of another, and so may use no room that the other may not.
#[inline]
fn has_terms(request: &Request, other: &Request) -> bool {
    let (own, others) = (request.rules(), other.rules());
    let may_have_more = own.len() == others.len() || request.max_groups() <= Some(1);
    request.max_groups() == other.max_groups()
        && (std::ptr::eq(own, others) || may_have_more && others.iter().all(|it| own.contains(it)))
}

/// Whether two requests differ only in their amounts and tags.
#[inline]
pub(in crate::cluster) fn has_same_terms(request: &Request, other: &Request) -> bool {
    request.rules().len() == other.rules().len() && has_terms(request, other)
}
