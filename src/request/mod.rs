//! What a task asks for.

mod asks;
mod text;

use std::num::NonZeroU32;
use std::sync::Arc;

use crate::amount::Amount;
use crate::name::Name;
pub(crate) use asks::Ask;
use asks::Asks;
pub use text::RequestError;

/// An amount for each resource that a task needs. Build it once and use it on any host.
///
/// Two requests are equal if they name the same amounts in the same order, with the same terms. A
/// request parses the text that it prints.
///
/// ```
/// use slotwise::{Amount, Request};
///
/// let task = Request::new().with("gpu", Amount::ratio(1, 4)?).with("memory", 4 << 30);
/// assert_eq!(task.to_string(), "gpu=0.25,memory=4294967296");
/// assert_eq!("gpu=1/4, memory=4294967296".parse::<Request>()?, task);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Request {
    asks: Asks,
    tag: Option<Arc<str>>,
    /// Sorted, and never empty. A subject has at most one that allows and one that avoids.
    rules: Option<Arc<Vec<Rule>>>,
    max_groups: Option<NonZeroU32>,
}

/// Where a request may go: only to some values of a subject, or to any but those.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Rule {
    pub(crate) subject: Subject,
    pub(crate) avoids: bool,
    /// Sorted, and each once.
    pub(crate) values: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Subject {
    /// The node's name.
    Node,
    /// The value of this label, on a pool's addresses if some pool has it, and else on the node.
    Label(String),
    /// The names of this pool's addresses.
    Addresses(String),
}

impl Rule {
    /// Whether it lets through what has this value, or has none.
    pub(crate) fn allows(&self, value: Option<&str>) -> bool {
        let is_listed = |value| self.values.binary_search_by(|it| it.as_str().cmp(value)).is_ok();
        value.is_some_and(is_listed) != self.avoids
    }
}

impl Request {
    /// A request for nothing, which is always granted.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks for `amount` of `resource`, in place of any earlier amount. Zero asks for nothing.
    #[inline(always)]
    pub fn with(self, resource: impl AsRef<str>, amount: impl Into<Amount>) -> Self {
        let (resource, amount) = (resource.as_ref(), amount.into());
        let Self { asks, tag, rules, max_groups } = self;
        Self { asks: asks.with(resource, amount), tag, rules, max_groups }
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
    pub fn on_node(self, name: impl AsRef<str>) -> Self {
        self.with_rule(Subject::Node, false, [name])
    }

    /// Keeps off these nodes of a cluster, besides any that it avoids already.
    pub fn avoiding_nodes(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with_rule(Subject::Node, true, names)
    }

    /// Allows only what has one of `values` for the label `key`: a pool's addresses if it has
    /// [that label](crate::Pool::label), and otherwise the node. A lone host ignores a label that no
    /// pool has.
    ///
    /// Conditions on different keys must all hold; naming a key again replaces its values.
    pub fn on_label(
        self,
        key: impl AsRef<str>,
        values: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        self.with_rule(Subject::Label(key.as_ref().to_owned()), false, values)
    }

    /// Keeps off what has one of `values` for the label `key`, besides any that it avoids already.
    /// What lacks the label is allowed.
    pub fn avoiding_label(
        self,
        key: impl AsRef<str>,
        values: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        self.with_rule(Subject::Label(key.as_ref().to_owned()), true, values)
    }

    /// Allows only these addresses of a pool, in place of any that were named before. A host that
    /// lacks the pool can never serve the request.
    pub fn on_addresses(
        self,
        pool: impl AsRef<str>,
        addresses: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        self.with_rule(Subject::Addresses(pool.as_ref().to_owned()), false, addresses)
    }

    /// Keeps off these addresses of a pool, besides any that it avoids already.
    pub fn avoiding_addresses(
        self,
        pool: impl AsRef<str>,
        addresses: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        self.with_rule(Subject::Addresses(pool.as_ref().to_owned()), true, addresses)
    }

    pub(crate) fn with_rule(
        mut self,
        subject: Subject,
        avoids: bool,
        values: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let mut values: Vec<_> = values.into_iter().map(|text| text.as_ref().to_owned()).collect();
        if avoids && values.is_empty() {
            return self;
        }
        let rules = Arc::make_mut(self.rules.get_or_insert_default());
        let at = rules.partition_point(|it| (&it.subject, it.avoids) < (&subject, avoids));
        if rules.get(at).is_some_and(|it| it.subject == subject && it.avoids == avoids) {
            values.extend(rules.remove(at).values.into_iter().filter(|_| avoids));
        }
        values.sort_unstable();
        values.dedup();
        rules.insert(at, Rule { subject, avoids, values });
        self
    }

    /// The amount asked of `resource`; zero if it is not named.
    pub fn amount(&self, resource: &str) -> Amount {
        let is_it = Name::spelt(resource);
        self.asks().iter().find(|ask| is_it(&ask.name)).map_or(Amount::ZERO, |ask| ask.amount)
    }

    /// Every resource that is asked for, in the order given.
    pub fn amounts(&self) -> impl ExactSizeIterator<Item = (&str, Amount)> {
        self.asks().iter().map(|ask| (ask.name.as_str(), ask.amount))
    }

    /// The tag, if there is one.
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// The one node that it may use, if it [names one](Self::on_node).
    pub fn node(&self) -> Option<&str> {
        let rule = self.rules().first().filter(|it| it.subject == Subject::Node && !it.avoids)?;
        rule.values.first().map(String::as_str)
    }

    /// Each [label condition](Self::on_label), by key, with the values that it allows, sorted.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.rules().iter().filter_map(|rule| match &rule.subject {
            Subject::Label(key) if !rule.avoids => Some((key.as_str(), rule.values.as_slice())),
            _ => None,
        })
    }

    /// The most groups that it may use, if it [has a limit](Self::within_groups).
    #[inline]
    pub fn max_groups(&self) -> Option<u32> {
        self.max_groups.map(NonZeroU32::get)
    }

    #[inline]
    pub(crate) fn rules(&self) -> &[Rule] {
        self.rules.as_ref().map_or(&[], |rules| rules)
    }

    #[inline]
    pub(crate) fn asks(&self) -> &[Ask] {
        self.asks.as_slice()
    }

    /// Its one ask, if it has no other, and no rule or tag.
    #[inline(always)]
    pub(crate) fn only_ask(&self) -> Option<&Ask> {
        self.asks.only().filter(|_| self.rules.is_none() && self.tag.is_none())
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
        Self { asks: asks.into(), tag: None, rules: self.rules.clone(), ..*self }
    }

    /// What decides where the request fits: everything but the tag.
    pub(crate) fn untagged(&self) -> Self {
        Self { asks: self.asks.clone(), tag: None, rules: self.rules.clone(), ..*self }
    }

    /// The same request, with the rules of another.
    pub(crate) fn with_rules_of(&self, other: &Self) -> Self {
        Self { rules: other.rules.clone(), ..self.clone() }
    }

    /// The same request, with only the rules that `keep` likes.
    pub(crate) fn keeping_rules(&self, keep: impl Fn(&Rule) -> bool) -> Self {
        let kept: Vec<_> = self.rules().iter().filter(|rule| keep(rule)).cloned().collect();
        Self { rules: (!kept.is_empty()).then(|| Arc::new(kept)), ..self.clone() }
    }

    /// Whether it has any rule about nodes, labels or addresses.
    #[inline]
    pub(crate) fn is_restricted(&self) -> bool {
        self.rules.is_some()
    }
}
