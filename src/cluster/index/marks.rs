//! The questions that a search asks, and the table of those whose dead ends a tree has marked.
//!
//! A mark on a cell says that no node below it answers yes for one remembered request. An answer
//! depends on nothing but the node and the request, so a change to a node clears the marks above it.
//!
//! A mark also serves every larger request, except where a larger one may fit though a smaller does
//! not. With further capacities, naming one can lower its charge; with partitions, a larger share
//! has other starts; and under a limit of several groups, a larger amount may reach more of them.
//! It serves a request with further rules too, unless there is such a limit.

use std::hash::{Hash, Hasher};

use super::tree::CellRef;
use crate::allocator::Reason;
use crate::amount::{Amount, Total};
use crate::cluster::bit_table::BitTable;
use crate::cluster::members::Member;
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
    #[inline]
    pub(super) fn is_answered_by(self, node: &Member, request: &Request) -> bool {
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

/// The cells that searches for one request entered in vain. They hold until a node next changes.
pub(crate) type DeadEnds = Vec<(Question, Vec<CellRef>)>;

#[derive(Debug, Clone)]
struct Remembered {
    #[cfg_attr(
        not(any(test, feature = "audit")),
        expect(dead_code, reason = "only audits read it")
    )]
    question: Question,
    /// Without its tag. For [`Question::Allowed`], without its amounts too.
    request: Request,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Marks {
    table: BitTable<Remembered>,
    /// Four indexes of the table. Comparing a request with each entry instead would be 40% of a
    /// placement on a full cluster.
    by_question: [u64; Question::Allowed as usize + 1],
    by_terms: Vec<(Request, u64)>,
    by_amount: ByAmount,
    by_digest: KeyMap<u64, u64>,
    /// Dead ends met by requests for which there was no bit left.
    pub(super) unmarked: usize,
}

impl Marks {
    /// The marks that are dead ends for this question too.
    #[inline(never)]
    pub(super) fn applying_to(
        &self,
        question: Question,
        request: &Request,
        is_monotone: bool,
    ) -> u64 {
        let mut asked = match is_monotone {
            true => !self.by_amount.exceeding(request.asks()),
            false => self.asking_exactly(request.asks()),
        };
        asked &= self.by_question[question as usize];
        asked |= self.by_question[Question::Allowed as usize];
        let apply =
            |(terms, marks): &&(Request, u64)| marks & asked != 0 && has_terms(request, terms);
        self.by_terms.iter().filter(apply).fold(0, |all, (_, marks)| all | marks & asked)
    }

    /// The question's own mark, if it has one or there is one to spare.
    pub(super) fn own(&mut self, question: Question, request: &Request) -> Option<u64> {
        let asks = if question == Question::Allowed { &[] } else { request.asks() };
        let alike = self.by_question[question as usize] & self.asking_exactly(asks);
        let is_own =
            |it: &Remembered| has_terms(request, &it.request) && has_terms(&it.request, request);
        match self.table.select(alike, is_own) {
            0 if self.table.is_full() => None,
            0 => self.remember(question, request.with_asks(asks.to_vec())),
            own => Some(own),
        }
    }

    fn asking_exactly(&self, asks: &[Ask]) -> u64 {
        let likely = self.by_digest.get(&digest_of_amounts(asks)).copied().unwrap_or(0);
        self.table.select(likely, |known| known.request.asks() == asks)
    }

    fn remember(&mut self, question: Question, request: Request) -> Option<u64> {
        let mark = self.table.insert(Remembered { question, request: request.clone() })?;
        self.by_question[question as usize] |= mark;
        self.by_amount.add(mark, request.asks());
        *self.by_digest.entry(digest_of_amounts(request.asks())).or_default() |= mark;
        let terms = request.with_asks(Vec::new());
        match self.by_terms.iter_mut().find(|(known, _)| *known == terms) {
            Some((_, marks)) => *marks |= mark,
            None => self.by_terms.push((terms, mark)),
        }
        Some(mark)
    }

    /// Whether the waste has outgrown what it could cost to mark everything again.
    pub(super) fn is_outdated(&self, nodes: usize) -> bool {
        self.unmarked >= nodes * BitTable::<Remembered>::CAPACITY
    }

    /// Panics unless each of these marks is true of the node.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, marks: u64, node: &Member) {
        assert_eq!(marks & !self.table.taken(), 0, "a mark above {} has no meaning", node.name);
        for (_, known) in self.table.iter().filter(|(mark, _)| mark & marks != 0) {
            let answers = known.question.is_answered_by(node, &known.request);
            assert!(!answers, "{} is marked as a dead end for {known:?}", node.name);
        }
    }
}

fn digest_of_amounts(asks: &[Ask]) -> u64 {
    let mut digest = Digest::default();
    asks.iter().for_each(|ask| ask.amount.hash(&mut digest));
    digest.finish()
}

/// Whether a request has all the terms of another, and so may use no room that the other may not.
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
pub(super) struct ByAmount(Vec<AsksOfResource>);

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
    pub(super) fn add(&mut self, request: u64, asks: &[Ask]) {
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
    pub(super) fn exceeding(&self, asks: &[Ask]) -> u64 {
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
