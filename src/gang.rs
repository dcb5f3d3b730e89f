//! Requests that start together, and how they must lie among the nodes.

use crate::request::Request;

/// Requests that are granted together or not at all, with rules for the nodes that they share.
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
    pub(crate) different_nodes: bool,
    pub(crate) within: Option<Within>,
    pub(crate) spread: Option<Spread>,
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

impl Gang {
    pub(crate) const DEFAULT_BUDGET: u64 = 4_000_000;

    /// A gang whose members may go to any nodes. Answers keep this order.
    pub fn new(members: impl IntoIterator<Item = Request>) -> Self {
        Self {
            members: members.into_iter().collect(),
            different_nodes: false,
            within: None,
            spread: None,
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
        Self { within: Some(Within { label: label.into(), required: true }), ..self }
    }

    /// In place of [`within`](Self::within): if no one value has room, the gang goes to the few
    /// roomiest, and failing that to any nodes.
    pub fn preferably_within(self, label: impl Into<String>) -> Self {
        Self { within: Some(Within { label: label.into(), required: false }), ..self }
    }

    /// Members are divided among the values of this label, so that the value with the most has as
    /// few as room allows. Nodes without the label are not used.
    pub fn spread_over(self, label: impl Into<String>) -> Self {
        Self { spread: Some(Spread { label: label.into(), at_most: None }), ..self }
    }

    /// In place of [`spread_over`](Self::spread_over): the same, and the gang is refused rather
    /// than have more than `members` on nodes with one value.
    pub fn at_most_per(self, label: impl Into<String>, members: usize) -> Self {
        Self { spread: Some(Spread { label: label.into(), at_most: Some(members) }), ..self }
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

    /// The gang without its members.
    pub(crate) fn rules(&self) -> Self {
        self.with_members([])
    }

    /// The same rules and budget for other members.
    pub(crate) fn with_members(&self, members: impl IntoIterator<Item = Request>) -> Self {
        let (within, spread) = (self.within.clone(), self.spread.clone());
        Self { members: members.into_iter().collect(), within, spread, ..*self }
    }

    /// Whether a member's node depends on those of the others.
    pub(crate) fn has_rules(&self) -> bool {
        self.different_nodes || self.within.is_some() || self.spread.is_some()
    }

    pub(crate) fn most_per_node(&self) -> usize {
        if self.different_nodes { 1 } else { usize::MAX }
    }

    /// The most members that may share a value of the label that the gang is spread over.
    pub(crate) fn most_per_value(&self) -> usize {
        self.spread.as_ref().and_then(|spread| spread.at_most).unwrap_or(usize::MAX)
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
