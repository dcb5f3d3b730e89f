//! The label conditions in use, each with a bit, so that a node's labels reduce to one word.
//!
//! A condition gets its bit when a request first brings it. The bit is *applied* once a sweep has
//! tested every node against it, and only then does it rule nodes out.

use std::hash::{Hash, Hasher};

use crate::cluster::bit_table::BitTable;
use crate::cluster::index::marks::avoids_few_nodes;
use crate::cluster::members::Member;
use crate::request::{Request, Rule, Subject};
use crate::support::digest::Digest;

pub(super) type ConditionSet = u64;

/// The condition that every node meets. It also stands in for those that have no bit.
pub(super) const ANY_NODE: ConditionSet = 1;

#[derive(Debug, Clone, PartialEq)]
struct Condition {
    /// Compared first, which spares comparing the labels' text.
    digest: u64,
    /// A request for nothing, with the labels.
    terms: Request,
}

impl Condition {
    fn new(terms: Request) -> Self {
        let mut digest = Digest::default();
        terms.hash(&mut digest);
        Self { digest: digest.finish(), terms }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Conditions {
    table: BitTable<Condition>,
    applied: ConditionSet,
    /// Those that the running sweep is applying.
    applying: ConditionSet,
    /// The terms of the last arrival, which is usually the next request to be placed.
    last: Option<(Request, Option<ConditionSet>)>,
}

impl Default for Conditions {
    fn default() -> Self {
        let mut table = BitTable::default();
        let any_node = table.insert(Condition::new(Request::new()));
        assert_eq!(any_node, Some(ANY_NODE));
        Self { table, applied: ANY_NODE, applying: 0, last: None }
    }
}

/// The rules that decide which nodes a request may use, unless it names its node or has none.
#[inline]
fn terms_of(request: &Request) -> Option<Request> {
    let counts = |it: &Rule| !matches!(it.subject, Subject::Addresses(_)) && !avoids_few_nodes(it);
    let rules = request.rules();
    if request.node().is_some() || !rules.iter().any(counts) {
        return None;
    }
    let terms = request.with_asks(Vec::new());
    Some(if rules.iter().all(counts) { terms } else { terms.keeping_rules(counts) })
}

impl Conditions {
    /// The bit for the request's condition, which gets one if any is left.
    pub(super) fn enrol(&mut self, request: &Request) -> ConditionSet {
        let Some(terms) = terms_of(request) else { return ANY_NODE };
        let condition = Condition::new(terms.clone());
        let bit = self.table.find(|known| *known == condition);
        let bit = bit.or_else(|| self.table.insert(condition));
        self.last = Some((terms, bit));
        bit.unwrap_or(ANY_NODE)
    }

    /// A bit that is set for every node that the request may use; `None` if its condition has none.
    pub(super) fn required_by(&self, request: &Request) -> Option<ConditionSet> {
        let Some(terms) = terms_of(request) else { return Some(ANY_NODE) };
        let bit = match &self.last {
            Some((last, bit)) if *last == terms => (*bit)?,
            _ => {
                let condition = Condition::new(terms);
                self.table.find(|known| *known == condition)?
            }
        };
        Some(if self.applied & bit == 0 { ANY_NODE } else { bit })
    }

    pub(super) fn retain(&mut self, in_use: ConditionSet) {
        self.table.retain(in_use | ANY_NODE);
        self.applied &= self.table.taken();
        self.applying &= self.table.taken();
        self.last = None;
    }

    pub(super) fn applied(&self) -> ConditionSet {
        self.applied
    }

    pub(super) fn applying(&self) -> ConditionSet {
        self.applying
    }

    /// Whether a condition is waiting for a sweep to start.
    pub(super) fn needs_sweep(&self) -> bool {
        self.table.taken() & !(self.applied | self.applying) != 0
    }

    pub(super) fn start_applying(&mut self) {
        self.applying = self.table.taken() & !self.applied;
    }

    pub(super) fn finish_applying(&mut self) {
        self.applied |= std::mem::take(&mut self.applying);
    }

    /// Those of the conditions in `among` that the node meets.
    pub(super) fn met_by(&self, node: &Member, among: ConditionSet) -> ConditionSet {
        self.table.select(among, |condition| node.admits(&condition.terms))
    }
}
