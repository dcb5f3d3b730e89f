//! One offer: its resources, their reservations, and scalars in the fixed point of Mesos.

use std::cmp::{Ordering, Reverse};
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::OfferError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ValueType {
    Scalar,
    Ranges,
    Set,
}

impl ValueType {
    pub(super) fn mesos_name(self) -> &'static str {
        match self {
            Self::Scalar => "SCALAR",
            Self::Ranges => "RANGES",
            Self::Set => "SET",
        }
    }
}

/// What entries must share to add up.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct ResourceKey {
    pub(super) name: String,
    pub(super) kind: ValueType,
    reservations: Vec<Reservation>,
}

impl ResourceKey {
    pub(super) fn role(&self) -> &str {
        role_of(&self.reservations)
    }

    pub(super) fn resource(&self, value: ResourceValue<f64>) -> Resource {
        Resource { name: self.name.clone(), reservations: self.reservations.clone(), value }
    }

    /// Fails if `other` gives this key's name another type.
    pub(super) fn check_against(&self, other: &ResourceKey, offer: &str) -> Result<(), OfferError> {
        if self.kind == other.kind || self.name != other.name {
            return Ok(());
        }
        Err(OfferError::MismatchedType {
            offer: offer.into(),
            resource: self.name.clone(),
            found: self.kind.mesos_name(),
            expected: other.kind.mesos_name(),
        })
    }
}

/// Within a name, the order that tasks draw in: `eng/web`, then `eng`, then unreserved.
/// Within a role, a static reservation comes before the dynamic ones.
impl Ord for ResourceKey {
    fn cmp(&self, other: &Self) -> Ordering {
        let [ours, theirs] = [self, other].map(|key| {
            let Self { name, kind, reservations } = key;
            (name, kind, reservations.is_empty(), Reverse(key.role()), reservations)
        });
        ours.cmp(&theirs)
    }
}

impl PartialOrd for ResourceKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ResourceValue<S = Scalar> {
    Scalar(S),
    Ranges(Vec<RangeInclusive<u64>>),
    Set(Vec<Arc<str>>),
}

/// One entry of the resource list of an offer or a launch. [`Offer::new`] checks it.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    name: String,
    reservations: Vec<Reservation>,
    value: ResourceValue<f64>,
}

impl Resource {
    /// An unreserved scalar, such as `cpus` or `mem`. It is rounded to the nearest thousandth.
    pub fn scalar(name: impl Into<String>, value: f64) -> Self {
        Self::unreserved(name.into(), ResourceValue::Scalar(value))
    }

    /// Unreserved ranges. Tasks get their ports from the ranges named `ports`.
    pub fn ranges(
        name: impl Into<String>,
        ranges: impl IntoIterator<Item = RangeInclusive<u64>>,
    ) -> Self {
        Self::unreserved(name.into(), ResourceValue::Ranges(ranges.into_iter().collect()))
    }

    /// An unreserved set of items.
    pub fn set(name: impl Into<String>, items: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let items = items.into_iter().map(|item| item.as_ref().into()).collect();
        Self::unreserved(name.into(), ResourceValue::Set(items))
    }

    /// Reserves it statically for this role, in place of any reservation; `*` is unreserved.
    #[must_use]
    pub fn reserved_for(self, role: impl Into<String>) -> Self {
        Self { reservations: Vec::new(), ..self }
            .with_reservation(Reservation::new_static(role.into()))
    }

    /// Adds a reservation, which refines any that it has. One for the role `*` is no reservation.
    #[must_use]
    pub fn with_reservation(mut self, reservation: Reservation) -> Self {
        if reservation.role() != UNRESERVED {
            self.reservations.push(reservation);
        }
        self
    }

    /// The resource's name, such as `cpus`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its reservations, the most refined last. An unreserved resource has none.
    pub fn reservations(&self) -> &[Reservation] {
        &self.reservations
    }

    /// Its amount, if it is a scalar.
    pub fn as_scalar(&self) -> Option<f64> {
        if let ResourceValue::Scalar(value) = self.value { Some(value) } else { None }
    }

    /// Its ranges, if it is of that type.
    pub fn as_ranges(&self) -> Option<&[RangeInclusive<u64>]> {
        if let ResourceValue::Ranges(ranges) = &self.value { Some(ranges) } else { None }
    }

    /// Its items, if it is a set.
    pub fn as_set(&self) -> Option<impl Iterator<Item = &str>> {
        let ResourceValue::Set(items) = &self.value else { return None };
        Some(items.iter().map(|item| &**item))
    }

    fn unreserved(name: String, value: ResourceValue<f64>) -> Self {
        Self { name, reservations: Vec::new(), value }
    }

    pub(super) fn check(self, offer: &str) -> Result<OfferEntry, OfferError> {
        let Self { name, reservations, value } = self;
        let (kind, value) = match value {
            ResourceValue::Scalar(value) => {
                let scalar = Scalar::round(value).ok_or_else(|| OfferError::InvalidScalar {
                    offer: offer.into(),
                    resource: name.clone(),
                    value,
                })?;
                (ValueType::Scalar, ResourceValue::Scalar(scalar))
            }
            ResourceValue::Ranges(ranges) => {
                if let Some(range) = ranges.iter().find(|range| range.start() > range.end()) {
                    let (offer, begin, end) = (offer.into(), *range.start(), *range.end());
                    return Err(OfferError::ReversedRange { offer, resource: name, begin, end });
                }
                (ValueType::Ranges, ResourceValue::Ranges(ranges))
            }
            ResourceValue::Set(items) => (ValueType::Set, ResourceValue::Set(items)),
        };
        Ok(OfferEntry { key: Arc::new(ResourceKey { name, kind, reservations }), value })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct OfferEntry {
    pub(super) key: Arc<ResourceKey>,
    pub(super) value: ResourceValue,
}

/// Resources of one agent, offered to one role. It is accepted or declined whole.
///
/// Clones share their data. With the feature `serde`, an offer deserialises from the JSON of
/// Mesos's v1 API, in either reservation format. Revocable and shared entries, and those with disk
/// info or a resource provider, are checked and then left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer(Arc<Contents>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Contents {
    id: String,
    agent: String,
    allocation_role: String,
    hostname: Option<String>,
    /// Sorted by key. A key may repeat.
    entries: Vec<OfferEntry>,
}

impl Offer {
    /// An offer from `agent` to `allocation_role`. Entries with the same name and reservations add
    /// up.
    ///
    /// # Errors
    ///
    /// If a scalar is negative, not finite or above 10¹², a range is reversed, or one name has two
    /// types.
    pub fn new(
        id: impl Into<String>,
        agent: impl Into<String>,
        allocation_role: impl Into<String>,
        resources: impl IntoIterator<Item = Resource>,
    ) -> Result<Self, OfferError> {
        let id = id.into();
        let checked = resources.into_iter().map(|resource| resource.check(&id));
        let mut entries = checked.collect::<Result<Vec<_>, _>>()?;
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        for pair in entries.windows(2) {
            pair[1].key.check_against(&pair[0].key, &id)?;
        }
        let (agent, allocation_role) = (agent.into(), allocation_role.into());
        Ok(Self(Arc::new(Contents { id, agent, allocation_role, hostname: None, entries })))
    }

    /// Records the agent's hostname.
    #[must_use]
    pub fn with_hostname(mut self, hostname: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).hostname = Some(hostname.into());
        self
    }

    /// The id to name in ACCEPT or DECLINE.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The agent's id.
    pub fn agent(&self) -> &str {
        &self.0.agent
    }

    /// The role that the offer was made to, which is not a reservation.
    pub fn allocation_role(&self) -> &str {
        &self.0.allocation_role
    }

    /// The agent's hostname, if it was given.
    pub fn hostname(&self) -> Option<&str> {
        self.0.hostname.as_deref()
    }

    pub(super) fn entries(&self) -> &[OfferEntry] {
        &self.0.entries
    }
}

pub(super) const UNRESERVED: &str = "*";

/// One step of a resource's reservation: Mesos's `ReservationInfo`.
///
/// Mesos adds two amounts only if their reservations agree in every field, so a launch must name
/// each amount with the very reservations that it was offered under.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reservation {
    role: String,
    is_dynamic: bool,
    principal: Option<String>,
    /// Sorted, since their order means nothing. Mesos tells an empty list from none.
    labels: Option<Vec<(String, String)>>,
}

impl Reservation {
    /// A reservation made by a RESERVE operation. For a static one, see
    /// [`Resource::reserved_for`](super::Resource::reserved_for).
    pub fn dynamic(role: impl Into<String>) -> Self {
        Self { is_dynamic: true, ..Self::new_static(role.into()) }
    }

    pub(super) fn new_static(role: String) -> Self {
        Self { role, is_dynamic: false, principal: None, labels: None }
    }

    /// Records who made the reservation.
    #[must_use]
    pub fn with_principal(self, principal: impl Into<String>) -> Self {
        Self { principal: Some(principal.into()), ..self }
    }

    /// Records its labels, as keys and values. To Mesos, a missing value is an empty one.
    #[must_use]
    pub fn with_labels(
        self,
        labels: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let labels = labels.into_iter().map(|(key, value)| (key.into(), value.into()));
        let mut labels: Vec<_> = labels.collect();
        labels.sort_unstable();
        Self { labels: Some(labels), ..self }
    }

    /// The role that the resource is reserved for.
    pub fn role(&self) -> &str {
        &self.role
    }

    /// Whether its type is `DYNAMIC`, and not `STATIC`.
    pub fn is_dynamic(&self) -> bool {
        self.is_dynamic
    }

    /// Who made it, if that is recorded.
    pub fn principal(&self) -> Option<&str> {
        self.principal.as_deref()
    }

    /// Its labels in order of key, or `None` if it has no `labels` field.
    pub fn labels(&self) -> Option<&[(String, String)]> {
        self.labels.as_deref()
    }
}

/// The role of the last, most refined reservation.
pub(super) fn role_of(reservations: &[Reservation]) -> &str {
    reservations.last().map_or(UNRESERVED, Reservation::role)
}

/// A scalar amount such as cpus or megabytes, exact to a thousandth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scalar(pub(super) u64);

impl Scalar {
    /// Up to here a double tells every thousandth apart.
    const LIMIT: f64 = 1e12;

    /// Rounds as Mesos does: to the nearest thousandth, halves away from zero.
    pub(super) fn round(value: f64) -> Option<Self> {
        (0.0..=Self::LIMIT).contains(&value).then(|| Self((value * 1000.0).round() as u64))
    }

    pub(super) fn is_whole(self) -> bool {
        self.0.is_multiple_of(1000)
    }

    /// The double to write into a Mesos call.
    pub fn to_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}.{:03}", self.0 / 1000, self.0 % 1000);
        f.pad_integral(true, "", text.trim_end_matches('0').trim_end_matches('.'))
    }
}
