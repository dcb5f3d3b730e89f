//! Requests that start together, and how they must lie among the nodes.

use smallvec::SmallVec;

use crate::request::Request;

/// Requests that are granted together or not at all, with rules for the nodes that they share.
///
/// Rules add up: all that are required hold, and none replaces another. They go by the labels of
/// nodes, and [moves](crate::Cluster::plan_moves) keep to them.
///
/// One [`Request`] converts into a gang of one. On a single host the rules play no part, as a
/// request's node and labels do not.
///
/// ```
/// use slotwise::{Gang, Request};
///
/// let worker = Request::new().with("gpu", 8);
/// let training = Gang::new(vec![worker; 4]).on_different_nodes().within("rack");
/// assert_eq!(training.members().len(), 4);
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[must_use]
pub struct Gang {
    members: Vec<Request>,
    /// The length of each run of equal members.
    runs: SmallVec<[usize; 2]>,
    pub(crate) different_nodes: bool,
    /// The required ones first, and otherwise in the order given. Each label is there once.
    pub(crate) within: Vec<Within>,
    /// In the order given. Each label is there once.
    pub(crate) spread: Vec<Spread>,
    pub(crate) budget: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Within {
    pub(crate) label: String,
    pub(crate) required: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Spread {
    pub(crate) label: String,
    pub(crate) at_most: Option<usize>,
}

impl Spread {
    pub(crate) fn limit(&self) -> usize {
        self.at_most.unwrap_or(usize::MAX)
    }
}

impl Gang {
    pub(crate) const DEFAULT_BUDGET: u64 = 4_000_000;

    /// A gang whose members may go to any nodes. Answers keep this order.
    pub fn new(members: impl IntoIterator<Item = Request>) -> Self {
        let members = Vec::from_iter(members);
        Self {
            runs: members.chunk_by(Request::eq).map(<[_]>::len).collect(),
            members,
            different_nodes: false,
            within: Vec::new(),
            spread: Vec::new(),
            budget: Self::DEFAULT_BUDGET,
        }
    }

    /// No two members share a node.
    pub fn on_different_nodes(self) -> Self {
        Self { different_nodes: true, ..self }
    }

    /// All members go to nodes with one value of this label, such as one rack: the one with the
    /// least room that is enough. Nodes without the label are not used.
    pub fn within(self, label: impl Into<String>) -> Self {
        self.with_within(Within { label: label.into(), required: true })
    }

    /// The same if the other rules allow it. If not, the gang goes to the few roomiest values, and
    /// failing that to any nodes. An earlier preference comes before a later one, and before a spread.
    pub fn preferably_within(self, label: impl Into<String>) -> Self {
        self.with_within(Within { label: label.into(), required: false })
    }

    /// Members are divided among the values of this label, so that the value with the most has as
    /// few as room allows. An earlier spread comes before a later one. Nodes without the label are
    /// not used.
    pub fn spread_over(self, label: impl Into<String>) -> Self {
        self.with_spread(Spread { label: label.into(), at_most: None })
    }

    /// The same as [`spread_over`](Self::spread_over), and the gang is refused rather than have more
    /// than `members` on nodes with one value.
    pub fn at_most_per(self, label: impl Into<String>, members: usize) -> Self {
        self.with_spread(Spread { label: label.into(), at_most: Some(members) })
    }

    pub(crate) fn with_within(mut self, rule: Within) -> Self {
        match self.within.iter_mut().find(|it| it.label == rule.label) {
            Some(known) => known.required |= rule.required,
            None => self.within.push(rule),
        }
        self.within.sort_by_key(|it| !it.required);
        self
    }

    pub(crate) fn with_spread(mut self, rule: Spread) -> Self {
        match self.spread.iter_mut().find(|it| it.label == rule.label) {
            Some(known) => known.at_most = known.at_most.into_iter().chain(rule.at_most).min(),
            None => self.spread.push(rule),
        }
        self
    }

    /// Limits the search that follows the greedy answer. A step is about one test of a request on a
    /// host, so the same budget gives the same answer on every machine. The default is 4 million,
    /// and zero leaves the search out.
    pub fn budget(self, steps: u64) -> Self {
        Self { budget: steps, ..self }
    }

    /// The requests, in the order given.
    pub fn members(&self) -> &[Request] {
        &self.members
    }

    pub(crate) fn runs(&self) -> &[usize] {
        &self.runs
    }

    /// The gang without its members.
    pub(crate) fn rules(&self) -> Self {
        self.with_members([])
    }

    /// The same rules and budget for other members.
    pub(crate) fn with_members(&self, members: impl IntoIterator<Item = Request>) -> Self {
        let (within, spread) = (self.within.clone(), self.spread.clone());
        let (different_nodes, budget) = (self.different_nodes, self.budget);
        Self { different_nodes, within, spread, budget, ..Self::new(members) }
    }

    /// Whether a member's node depends on those of the others.
    pub(crate) fn has_rules(&self) -> bool {
        self.different_nodes || !self.within.is_empty() || !self.spread.is_empty()
    }

    pub(crate) fn most_per_node(&self) -> usize {
        if self.different_nodes { 1 } else { usize::MAX }
    }

    /// The most members that may share a value of this label.
    pub(crate) fn most_per(&self, label: &str) -> usize {
        self.spread.iter().find(|it| it.label == label).map_or(usize::MAX, Spread::limit)
    }

    /// The labels of which all members must have one value.
    pub(crate) fn required_labels(&self) -> impl Iterator<Item = &str> {
        self.within.iter().filter(|it| it.required).map(|it| it.label.as_str())
    }

    /// The labels that a member's node must have.
    pub(crate) fn needed_labels(&self) -> impl Iterator<Item = &str> {
        self.required_labels().chain(self.spread.iter().map(|it| it.label.as_str()))
    }
}

impl From<Request> for Gang {
    fn from(request: Request) -> Self {
        Self::new([request])
    }
}

impl From<&Request> for Gang {
    fn from(request: &Request) -> Self {
        request.clone().into()
    }
}
