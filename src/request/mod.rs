//! What a task asks for.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::amount::Amount;
use crate::name::Name;

/// An amount for each resource that a task needs. Build it once and use it on any host.
///
/// Two requests are equal if they name the same amounts in the same order, with the same terms.
///
/// ```
/// use slotwise::{Amount, Request};
///
/// let task = Request::new().with("gpu", Amount::ratio(1, 4)?).with("memory", 4 << 30);
/// assert_eq!(task.to_string(), "gpu=0.25,memory=4294967296");
/// # Ok::<(), slotwise::AmountError>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Request {
    /// No amount is zero and no name repeats. A GPU, cores and memory need no heap.
    asks: SmallVec<[Ask; 3]>,
    tag: Option<Arc<str>>,
    nodes: Option<Arc<NodeFilter>>,
    max_groups: Option<NonZeroU32>,
}

/// One resource's part of a request.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Ask {
    pub(crate) name: Name,
    pub(crate) amount: Amount,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct NodeFilter {
    name: Option<String>,
    /// Each key with its allowed values, sorted.
    labels: std::collections::BTreeMap<String, Vec<String>>,
}

impl Request {
    /// A request for nothing, which is always granted.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks for `amount` of `resource`, in place of any earlier amount. Zero asks for nothing.
    #[inline(always)]
    pub fn with(mut self, resource: impl AsRef<str>, amount: impl Into<Amount>) -> Self {
        let ask = Ask { name: Name::new(resource.as_ref()), amount: amount.into() };
        // Inlined into a chain of calls, this builds the request in place with no search.
        if ask.amount.is_zero() || self.asks.iter().any(|earlier| earlier.name == ask.name) {
            self.replace(ask);
        } else {
            self.asks.push(ask);
        }
        self
    }

    #[cold]
    fn replace(&mut self, ask: Ask) {
        match self.asks.iter().position(|earlier| earlier.name == ask.name) {
            Some(at) if ask.amount.is_zero() => drop(self.asks.remove(at)),
            Some(at) => self.asks[at] = ask,
            None => {}
        }
    }

    /// Insists that all addresses from grouped pools lie in one group, the same in each pool.
    ///
    /// Without this, one group is preferred and several are used when no single one will do.
    pub fn in_one_group(self) -> Self {
        self.within_groups(1)
    }

    /// Insists that all addresses from grouped pools lie in at most `count` groups, and that each
    /// pool has some in every group that is used, as far as its amount goes.
    ///
    /// So eight GPUs and two NICs within two groups get a NIC beside each island of GPUs. A count
    /// of 0 lifts the limit, and no grant with a limit uses more than 16 groups.
    pub fn within_groups(mut self, count: u32) -> Self {
        self.max_groups = NonZeroU32::new(count);
        self
    }

    /// Names the owner of the grants that this request leads to. Snapshots show the tag, and
    /// [`Allocator::release_tagged`](crate::Allocator::release_tagged) releases by it.
    pub fn tagged(mut self, tag: impl AsRef<str>) -> Self {
        self.tag = Some(tag.as_ref().into());
        self
    }

    /// Allows only the named node of a cluster. A lone host has no name, and ignores this.
    pub fn on_node(mut self, name: impl AsRef<str>) -> Self {
        self.node_filter().name = Some(name.as_ref().to_owned());
        self
    }

    /// Allows only nodes whose label `key` has one of `values`. Conditions on different keys must
    /// all hold; naming a key again replaces its values. A lone host ignores this.
    pub fn on_label(
        mut self,
        key: impl AsRef<str>,
        values: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let mut values: Vec<_> = values.into_iter().map(|text| text.as_ref().to_owned()).collect();
        values.sort_unstable();
        values.dedup();
        self.node_filter().labels.insert(key.as_ref().to_owned(), values);
        self
    }

    /// The amount asked of `resource`; zero if it is not named.
    pub fn amount(&self, resource: &str) -> Amount {
        let name = Name::new(resource);
        self.asks.iter().find(|ask| ask.name == name).map_or(Amount::ZERO, |ask| ask.amount)
    }

    /// Every resource that is asked for, in the order given.
    pub fn amounts(&self) -> impl ExactSizeIterator<Item = (&str, Amount)> {
        self.asks.iter().map(|ask| (ask.name.as_str(), ask.amount))
    }

    /// The tag, if there is one.
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// The one node that it may use, if it [names one](Self::on_node).
    pub fn node(&self) -> Option<&str> {
        self.nodes.as_ref()?.name.as_deref()
    }

    /// Each [label condition](Self::on_label), by key, with the values that it allows, sorted.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &[String])> {
        let labels = self.nodes.iter().flat_map(|filter| &filter.labels);
        labels.map(|(key, values)| (key.as_str(), values.as_slice()))
    }

    /// The most groups that it may use, if it [has a limit](Self::within_groups).
    #[inline]
    pub fn max_groups(&self) -> Option<u32> {
        self.max_groups.map(NonZeroU32::get)
    }

    fn node_filter(&mut self) -> &mut NodeFilter {
        Arc::make_mut(self.nodes.get_or_insert_default())
    }

    #[inline]
    pub(crate) fn asks(&self) -> &[Ask] {
        &self.asks
    }

    #[inline]
    pub(crate) fn shared_tag(&self) -> Option<&Arc<str>> {
        self.tag.as_ref()
    }

    #[inline]
    pub(crate) fn needs_one_group(&self) -> bool {
        self.max_groups() == Some(1)
    }

    /// The same terms with other amounts, none zero and no name twice.
    pub(crate) fn with_asks(&self, asks: Vec<Ask>) -> Self {
        Self { asks: asks.into_iter().collect(), tag: None, nodes: self.nodes.clone(), ..*self }
    }

    /// What decides where the request fits: everything but the tag.
    pub(crate) fn untagged(&self) -> Self {
        Self { asks: self.asks.clone(), tag: None, nodes: self.nodes.clone(), ..*self }
    }

    /// The same request, with the node and labels of another.
    pub(crate) fn with_nodes_of(&self, other: &Self) -> Self {
        Self { nodes: other.nodes.clone(), ..self.clone() }
    }

    /// Whether it names a node or a label.
    #[inline]
    pub(crate) fn is_restricted(&self) -> bool {
        self.nodes.is_some()
    }

    /// Whether it may use the node with this name and these labels.
    pub(crate) fn admits<'a>(&self, node: &str, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.nodes.as_ref().is_none_or(|filter| {
            let allows = |(key, allowed): (&String, &Vec<String>)| {
                label(key).is_some_and(|value| allowed.iter().any(|allowed| allowed == value))
            };
            filter.name.as_ref().is_none_or(|name| name == node) && filter.labels.iter().all(allows)
        })
    }
}

/// Shows the amounts, as in `gpu=0.25,cpu=2`.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let asks: Vec<_> =
            self.amounts().map(|(name, amount)| format!("{name}={amount}")).collect();
        if asks.is_empty() { f.pad("nothing") } else { f.pad(&asks.join(",")) }
    }
}
