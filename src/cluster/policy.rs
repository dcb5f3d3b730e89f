//! Which node gets a request, among those that can serve it.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

use crate::allocator::Stock;
use crate::amount::{Amount, Total};
use crate::name;
use crate::name::NameError;
use crate::request::Request;
use crate::support::natural::{Natural, gcd};

/// How a [`Cluster`](super::Cluster) chooses among the nodes that can serve a request.
///
/// [`fair`](Self::fair) and [`bin_packing`](Self::bin_packing) order nodes as Apache YuniKorn
/// does. A node's *usage* is the weighted mean of held over capacity, taken over the weighted
/// resources that it has. Unless weights are given, every resource weighs 1. A device and its
/// further capacities count once, by the fullest of them. Equal usages tie exactly, and ties go to
/// the least name, as bytes.
///
/// ```
/// use slotwise::cluster::Policy;
///
/// let policy = Policy::bin_packing().with_weights([("gpu", 4.0), ("cpu", 1.0)])?;
/// assert!(Policy::fair().with_weights([("gpu", -1.0)]).is_err());
/// # Ok::<(), slotwise::cluster::PolicyError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Policy {
    pub(crate) kind: PolicyKind,
    /// Divided by their greatest common divisor. Empty if none were given.
    pub(crate) weights: BTreeMap<String, u128>,
    pub(crate) prefers_one_group: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PolicyKind {
    FirstFit,
    Fair,
    BinPacking,
    LeastWaste,
}

impl Policy {
    /// The earliest node to have joined.
    pub fn first_fit() -> Self {
        Self { kind: PolicyKind::FirstFit, weights: BTreeMap::new(), prefers_one_group: false }
    }

    /// The node with the least usage, which spreads load.
    pub fn fair() -> Self {
        Self { kind: PolicyKind::Fair, ..Self::first_fit() }
    }

    /// The node with the most usage, which leaves others idle.
    pub fn bin_packing() -> Self {
        Self { kind: PolicyKind::BinPacking, ..Self::first_fit() }
    }

    /// The node and addresses that leave the most room for requests like those seen so far.
    ///
    /// It learns the mix from [`place`](super::Cluster::place), and never refuses what fits.
    pub fn least_waste() -> Self {
        Self { kind: PolicyKind::LeastWaste, ..Self::first_fit() }
    }

    /// Weighs only these resources under `fair` or `bin_packing`. An empty list weighs all alike.
    ///
    /// A weight is read as it prints and is exact to nine decimal places, so `0.1` is a tenth. A
    /// resource with no weight still limits what fits. If all are zero, nodes go by name.
    ///
    /// # Errors
    /// If a weight is negative, not finite or out of range, a name is invalid or repeated, or the
    /// policy has no weights.
    pub fn with_weights(
        self,
        weights: impl IntoIterator<Item = (impl AsRef<str>, f64)>,
    ) -> Result<Self, PolicyError> {
        if !self.is_scored() {
            return Err(PolicyError::Unweighted);
        }
        let mut exact = BTreeMap::new();
        for (resource, weight) in weights {
            let resource = resource.as_ref().to_owned();
            name::check("resource", &resource)?;
            let amount = if weight == 0.0 { Ok(Amount::ZERO) } else { Amount::try_from(weight) };
            let Some(steps) = amount.ok().and_then(Amount::total).map(Total::steps) else {
                return Err(PolicyError::BadWeight { resource, weight: format!("{weight:?}") });
            };
            if exact.insert(resource.clone(), steps).is_some() {
                return Err(PolicyError::DuplicateWeight { resource });
            }
        }
        let common = exact.values().fold(0, |common, &weight| gcd(common, weight)).max(1);
        exact.values_mut().for_each(|weight| *weight /= common);
        Ok(Self { weights: exact, ..self })
    }

    /// Chooses among the nodes where one group, such as a NUMA node, can serve the whole request, and
    /// among the others only if there is none. A node without groups counts as one group.
    ///
    /// Unlike [`Request::in_one_group`], it never causes a refusal.
    pub fn preferring_one_group(self) -> Self {
        Self { prefers_one_group: true, ..self }
    }

    /// A stricter request, whose nodes are preferred to the others.
    #[inline]
    pub(super) fn preferred_form(&self, request: &Request) -> Option<Request> {
        let is_stricter = self.prefers_one_group && !request.needs_one_group();
        is_stricter.then(|| request.untagged().in_one_group())
    }

    /// Whether a request simply goes to the first node in rank order that serves it.
    #[inline]
    pub(super) fn takes_the_first_node(&self) -> bool {
        self.kind != PolicyKind::LeastWaste && !self.prefers_one_group
    }

    /// Whether nodes go by score and name, rather than in the order they joined.
    #[inline]
    pub(super) fn is_scored(&self) -> bool {
        matches!(self.kind, PolicyKind::Fair | PolicyKind::BinPacking)
    }

    /// The part that the resource at a position has in a node's usage, if it has one.
    pub(super) fn term(&self, stock: &Stock, position: usize) -> Option<Term> {
        let resource = &stock.resources()[position];
        let weight = match self.weights.is_empty() {
            // What is held of a further capacity counts under its pool already.
            true => u128::from(self.is_scored() && stock.family(position).start == position),
            false => *self.weights.get(resource.name().as_str())?,
        };
        let (held, capacity) = (stock.held(position).steps(), resource.capacity().steps());
        (weight != 0 && capacity != 0).then_some(Term { weight, held, capacity })
    }

    pub(super) fn terms(&self, stock: &Stock) -> impl Iterator<Item = Term> {
        (0..stock.resources().len()).filter_map(|position| self.term(stock, position))
    }

    pub(super) fn score(&self, stock: &Stock) -> Score {
        let usage = Score::usage(self.terms(stock));
        if self.kind == PolicyKind::BinPacking { usage.complement() } else { usage }
    }
}

/// Why [`Policy::with_weights`] refused the weights.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum PolicyError {
    /// A weight is negative, not finite or out of range.
    #[error("resource {resource:?} has weight {weight}; give 0, or a number from 1e-14 to 1e19")]
    #[non_exhaustive]
    BadWeight { resource: String, weight: String },
    /// A resource has two weights.
    #[error("resource {resource:?} has two weights; give it one")]
    #[non_exhaustive]
    DuplicateWeight { resource: String },
    /// A resource name is empty or too long.
    #[error(transparent)]
    Name(#[from] NameError),
    /// The policy is not one that has weights.
    #[error("this policy has no weights; use fair or bin packing")]
    Unweighted,
}

/// A node's score under a [`Policy`], as an exact fraction. The lowest goes first.
///
/// It is from 0 to 1 unless a quantity was cut below its use. It displays in lowest terms: `3/5`.
#[derive(Clone)]
pub struct Score {
    /// Never set for zero.
    negative: bool,
    numerator: Natural,
    denominator: Natural,
}

/// One weighted resource of a node. Neither its weight nor its capacity is zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Term {
    pub(super) weight: u128,
    pub(super) held: u128,
    pub(super) capacity: u128,
}

impl Score {
    /// The weighted mean of held over capacity; zero with no terms.
    pub(super) fn usage(terms: impl Iterator<Item = Term>) -> Self {
        let (mut numerator, mut denominator) = (Natural::default(), Natural::from(1));
        let mut weights = 0;
        for Term { weight, held, capacity } in terms {
            let common = gcd(held, capacity);
            let (held, capacity) = (Natural::from(held / common), Natural::from(capacity / common));
            let added = held.times(&weight.into()).times(&denominator);
            numerator = numerator.times(&capacity).plus(&added);
            denominator = denominator.times(&capacity);
            weights += weight;
        }
        Self { negative: false, numerator, denominator: denominator.times(&weights.max(1).into()) }
    }

    /// One minus a usage.
    pub(super) fn complement(self) -> Self {
        let negative = self.numerator > self.denominator;
        Self { negative, numerator: self.numerator.abs_diff(&self.denominator), ..self }
    }

    /// A close float. Scores that differ may give the same one.
    pub fn to_f64(&self) -> f64 {
        let size = self.numerator.ratio(&self.denominator);
        if self.negative { -size } else { size }
    }
}

impl Ord for Score {
    fn cmp(&self, other: &Self) -> Ordering {
        let left = self.numerator.times(&other.denominator);
        let by_size = left.cmp(&other.numerator.times(&self.denominator));
        let by_sign = other.negative.cmp(&self.negative);
        by_sign.then(if self.negative { by_size.reverse() } else { by_size })
    }
}

impl PartialOrd for Score {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Score {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Score {}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let common = self.numerator.gcd(&self.denominator);
        let (top, bottom) =
            (self.numerator.div_rem(&common).0, self.denominator.div_rem(&common).0);
        let text = if bottom == 1.into() { top.to_string() } else { format!("{top}/{bottom}") };
        f.pad_integral(!self.negative, "", &text)
    }
}

impl fmt::Debug for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Score({self})")
    }
}
