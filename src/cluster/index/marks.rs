//! The questions that a search asks, and the table of those whose dead ends a tree has marked.
//!
//! A mark on a cell says that no node below it answers yes for one remembered request. An answer
//! depends on nothing but the node and the request, so a node keeps a mark, wherever it moves in the
//! tree, until it changes in a way that could turn that no into a yes.
//!
//! Most marks are made as searches meet dead ends. Those of a request's rules are complete: every
//! node that the rules bar has the mark, so the tree knows of the labels that are in demand.
//!
//! A mark also serves every larger request, except where a larger one may fit though a smaller does
//! not. With further capacities, naming one can lower its charge; with partitions, a larger share
//! has other starts; and under a limit of several groups, a larger amount may reach more of them.
//! It serves a request with further rules too, unless there is such a limit.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::tree::CellRef;
use crate::allocator::Reason;
use crate::amount::{Amount, Total};
use crate::cluster::members::{Member, Members, NodeKey};
use crate::name::Name;
use crate::request::{Ask, Request, Rule, Subject};
use crate::support::digest::{Digest, KeyMap};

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
    const ALL: [Self; 5] =
        [Self::Fits, Self::EnoughInTotal, Self::Possible, Self::PossibleUndrained, Self::Allowed];

    #[inline]
    pub(crate) fn is_answered_by(self, node: &Member, request: &Request) -> bool {
        match self {
            Self::Fits => node.serves(request),
            Self::EnoughInTotal => {
                node.is_open()
                    && node.admits(request)
                    && matches!(node.reason(request), None | Some(Reason::Fragmented))
            }
            Self::Possible => node.could_serve(request),
            Self::PossibleUndrained => !node.drained && node.could_serve(request),
            Self::Allowed => node.admits(request),
        }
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

/// A mark is a bit, and a set of them is a word.
const MOST_MARKS: usize = u64::BITS as usize;

/// The rules and the limit on groups that some remembered requests have in common.
#[derive(Debug, Clone)]
struct MarkedTerms {
    signature: u64,
    request: Request,
    marks: u64,
}

/// The marks that bear on one question and request.
#[derive(Debug, Clone, Copy)]
pub(super) struct RequestMarks {
    /// All that are dead ends for it.
    pub(super) applying: u64,
    /// Its own mark, or zero.
    pub(super) own: u64,
    /// The same for [`Question::Allowed`].
    pub(super) of_rules: u64,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Marks {
    /// By bit, and without tags. One for [`Question::Allowed`] has no amounts either.
    requests: Vec<Request>,
    /// Four indexes of those. Comparing a request with each instead would be 40% of a placement on a
    /// full cluster.
    by_question: [u64; Question::ALL.len()],
    by_terms: Vec<MarkedTerms>,
    by_amount: ByAmount,
    by_digest: KeyMap<u64, u64>,
    /// The marks of [`Question::Fits`] that stay true of a node with less room.
    lasting: u64,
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
        let of_rules = self.by_question[Question::Allowed as usize];
        match change {
            NodeChange::Filled => marks & (of_rules | self.lasting),
            NodeChange::Freed => marks & of_rules,
            NodeChange::Reshaped => self.barring(&members[node]),
        }
    }

    /// The marks of the rules that bar a node.
    #[inline(never)]
    pub(super) fn barring(&self, node: &Member) -> u64 {
        self.select(self.by_question[Question::Allowed as usize], |request| !node.admits(request))
    }

    /// Smaller requests' marks serve only one that has none of its own, since finding them takes longer.
    #[inline(never)]
    pub(super) fn of(
        &self,
        question: Question,
        request: &Request,
        is_monotone: bool,
    ) -> RequestMarks {
        let (signature, mut within_terms, mut same_terms) = (signature_of_rules(request), 0, 0);
        for known in self.by_terms.iter().filter(|known| known.signature & !signature == 0) {
            if has_terms(request, &known.request) {
                within_terms |= known.marks;
                if known.request.rules().len() == request.rules().len() {
                    same_terms = known.marks;
                }
            }
        }
        let [asked, allowed] =
            [question, Question::Allowed].map(|it| within_terms & self.by_question[it as usize]);
        let own = self.asking_exactly(request.asks(), asked);
        let applying = match own & same_terms {
            0 if is_monotone && asked != 0 => asked & !self.by_amount.exceeding(request.asks()),
            _ => own,
        };
        RequestMarks {
            applying: applying | allowed,
            own: own & same_terms,
            of_rules: allowed & same_terms,
        }
    }

    /// A new mark, if there is a bit to spare.
    pub(super) fn remember(&mut self, question: Question, request: &Request) -> Option<u64> {
        let mark = 1u64.checked_shl(self.requests.len() as u32)?;
        let asks = if question == Question::Allowed { &[] } else { request.asks() };
        self.requests.push(request.with_asks(asks.to_vec()));
        self.by_question[question as usize] |= mark;
        self.by_amount.add(mark, asks);
        *self.by_digest.entry(digest_of_amounts(asks)).or_default() |= mark;
        // The search for several groups is bounded, so it may succeed where there is less room.
        if question == Question::Fits && request.max_groups() <= Some(1) {
            self.lasting |= mark;
        }
        let (signature, request) = (signature_of_rules(request), request.with_asks(Vec::new()));
        match self.by_terms.iter_mut().find(|known| known.request == request) {
            Some(known) => known.marks |= mark,
            None => self.by_terms.push(MarkedTerms { signature, request, marks: mark }),
        }
        Some(mark)
    }

    /// Counts dead ends that got no mark. True once they have cost more than marking all again could.
    pub(super) fn are_outdated_by(&mut self, unmarked: usize, nodes: usize) -> bool {
        self.unmarked += unmarked;
        self.unmarked >= nodes * MOST_MARKS
    }

    #[inline]
    fn asking_exactly(&self, asks: &[Ask], among: u64) -> u64 {
        if among == 0 {
            return 0;
        }
        let likely = self.by_digest.get(&digest_of_amounts(asks)).map_or(0, |marks| marks & among);
        self.select(likely, |known| known.asks() == asks)
    }

    /// Those of some marks whose request `is_wanted`.
    #[inline]
    fn select(&self, among: u64, is_wanted: impl Fn(&Request) -> bool) -> u64 {
        let (mut left, mut selected) = (among, 0);
        while left != 0 {
            let bit = left.trailing_zeros();
            selected |= u64::from(is_wanted(&self.requests[bit as usize])) << bit;
            left &= left - 1;
        }
        selected
    }

    /// Panics unless each of these marks is true of the node.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, marks: u64, node: &Member) {
        assert_eq!(self.select(marks, |_| true), marks, "every mark has a meaning");
        for (question, of_question) in Question::ALL.into_iter().zip(self.by_question) {
            let wrong = self.select(marks & of_question, |it| question.is_answered_by(node, it));
            assert_eq!(wrong, 0, "{} is marked as a dead end for {question:?}", node.name);
        }
    }
}

#[inline]
pub(in crate::cluster) fn digest_of_amounts(asks: &[Ask]) -> u64 {
    let mut digest = Digest::default();
    asks.iter().for_each(|ask| ask.amount.hash(&mut digest));
    digest.finish()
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

// Which of up to 64 requests ask for no more than a given one, without comparing it with each.
//
// For each resource, the plain amounts that have been asked for are kept in order, each with the
// set of requests that ask for that much or more. One bisection then rules out all the larger ones.

#[derive(Debug, Clone, Default)]
struct ByAmount(Vec<AsksOfResource>);

/// The asks for one resource. Sets of requests are words, with a bit for each.
#[derive(Debug, Clone)]
struct AsksOfResource {
    name: Name,
    /// Rising, with the requests that ask for at least that much.
    plain: Vec<(Total, u64)>,
    /// Amounts such as `2x0.5` or units, which have no one order, with the request of each.
    others: Vec<(Amount, u64)>,
}

#[inline]
fn plain_total(amount: Amount) -> Option<Total> {
    amount.total().filter(|_| amount.part_count() <= 1)
}

impl ByAmount {
    fn add(&mut self, request: u64, asks: &[Ask]) {
        for Ask { name, amount } in asks {
            let known = self.0.iter().position(|asked| asked.name == *name);
            let at = known.unwrap_or_else(|| {
                self.0.push(AsksOfResource {
                    name: name.clone(),
                    plain: Vec::new(),
                    others: Vec::new(),
                });
                self.0.len() - 1
            });
            let asked = &mut self.0[at];
            let Some(total) = plain_total(*amount) else {
                asked.others.push((*amount, request));
                continue;
            };
            let at = asked.plain.partition_point(|&(known, _)| known < total);
            asked.plain.insert(at, (total, asked.at_least(at)));
            asked.plain[..=at].iter_mut().for_each(|(_, requests)| *requests |= request);
        }
    }

    /// The requests that ask for something that these asks do not include.
    #[inline]
    fn exceeding(&self, asks: &[Ask]) -> u64 {
        let exceeding = |asked: &AsksOfResource| {
            let ask = asks.iter().find(|ask| ask.name == asked.name);
            asked.exceeding(ask.map_or(Amount::ZERO, |ask| ask.amount))
        };
        self.0.iter().fold(0, |requests, asked| requests | exceeding(asked))
    }
}

impl AsksOfResource {
    #[inline]
    fn at_least(&self, position: usize) -> u64 {
        self.plain.get(position).map_or(0, |&(_, requests)| requests)
    }

    #[inline]
    fn exceeding(&self, amount: Amount) -> u64 {
        let total = plain_total(amount).unwrap_or_default();
        let plain = self.at_least(self.plain.partition_point(|&(known, _)| known <= total));
        let others = self.others.iter().filter(|&&(other, _)| !amount.includes(other));
        others.fold(plain, |requests, (_, request)| requests | request)
    }
}
