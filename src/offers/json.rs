//! Reads offers in the JSON of Mesos's v1 API.

use std::error::Error;

use serde::de::{self, IgnoredAny};
use serde::{Deserialize, Deserializer};

use super::offer::UNRESERVED;
use super::{Offer, Reservation, Resource};

impl<'de> Deserialize<'de> for Offer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        OfferMessage::deserialize(deserializer)?.into_offer().map_err(de::Error::custom)
    }
}

#[derive(Deserialize)]
#[serde(expecting = "a Mesos offer")]
struct OfferMessage {
    id: Id,
    #[serde(alias = "slave_id")]
    agent_id: Option<Id>,
    hostname: Option<String>,
    allocation_info: Option<AllocationInfo>,
    resources: Option<Vec<ResourceMessage>>,
}

#[derive(Deserialize)]
#[serde(expecting = r#"an id such as {"value": "O1"}"#)]
struct Id {
    value: String,
}

#[derive(Deserialize)]
struct AllocationInfo {
    role: Option<String>,
}

#[derive(Deserialize)]
struct ReservationMessage {
    r#type: Option<String>,
    role: Option<String>,
    principal: Option<String>,
    labels: Option<LabelsMessage>,
}

#[derive(Deserialize)]
struct LabelsMessage {
    labels: Option<Vec<LabelMessage>>,
}

#[derive(Deserialize)]
struct LabelMessage {
    key: String,
    value: Option<String>,
}

/// Fields are optional here so that a missing one can be reported with the offer's id.
#[derive(Deserialize)]
struct ResourceMessage {
    name: Option<String>,
    r#type: Option<String>,
    scalar: Option<ScalarMessage>,
    ranges: Option<RangesMessage>,
    set: Option<SetMessage>,
    role: Option<String>,
    reservation: Option<ReservationMessage>,
    reservations: Option<Vec<ReservationMessage>>,
    allocation_info: Option<AllocationInfo>,
    revocable: Option<IgnoredAny>,
    shared: Option<IgnoredAny>,
    disk: Option<IgnoredAny>,
    provider_id: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct ScalarMessage {
    value: Option<JsonNumber>,
}

#[derive(Deserialize)]
struct RangesMessage {
    range: Option<Vec<RangeMessage>>,
}

#[derive(Deserialize)]
struct RangeMessage {
    begin: Option<JsonNumber>,
    end: Option<JsonNumber>,
}

#[derive(Deserialize)]
struct SetMessage {
    item: Option<Vec<String>>,
}

/// Protobuf's JSON writes 64-bit integers, NaN and the infinities as strings.
#[derive(Deserialize)]
#[serde(untagged)]
enum JsonNumber {
    Whole(u64),
    Real(f64),
    Text(String),
    Other(IgnoredAny),
}

impl JsonNumber {
    fn real(self) -> Option<f64> {
        match self {
            Self::Whole(whole) => Some(whole as f64),
            Self::Real(real) => Some(real),
            Self::Text(text) => text.parse().ok(),
            Self::Other(_) => None,
        }
    }

    fn whole(self) -> Option<u64> {
        const LARGEST_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
        match self {
            Self::Whole(whole) => Some(whole),
            Self::Real(real @ 0.0..=LARGEST_EXACT) if real.fract() == 0.0 => Some(real as u64),
            Self::Text(text) => text.parse().ok(),
            Self::Real(_) | Self::Other(_) => None,
        }
    }
}

impl OfferMessage {
    fn into_offer(self) -> Result<Offer, Box<dyn Error>> {
        let id = self.id.value;
        let fault = |what: String| format!("offer {id:?}: {what}");
        let agent = self.agent_id.ok_or_else(|| fault("\"agent_id\" is missing".into()))?;
        let mut allocation_role = self.allocation_info.and_then(|info| info.role);

        let mut resources = Vec::new();
        for mut message in self.resources.unwrap_or_default() {
            let name = message.name.take().ok_or_else(|| fault("a resource has no name".into()))?;
            if let Some(role) = message.allocation_info.take().and_then(|info| info.role) {
                let expected = allocation_role.get_or_insert_with(|| role.clone());
                if *expected != role {
                    let what = format!("{name:?} is allocated to {role:?}, not to {expected:?}");
                    return Err(fault(what).into());
                }
            }
            let is_ordinary = message.is_ordinary();
            let resource =
                message.into_resource(&name).map_err(|what| fault(format!("{name:?} {what}")))?;
            if is_ordinary {
                resources.push(resource);
            } else {
                resource.check(&id)?;
            }
        }

        let allocation_role = allocation_role.unwrap_or_else(|| UNRESERVED.into());
        let offer = Offer::new(id, agent.value, allocation_role, resources)?;
        Ok(match self.hostname {
            Some(hostname) => offer.with_hostname(hostname),
            None => offer,
        })
    }
}

impl ResourceMessage {
    /// Whether Mesos would add this entry to a plain one of the same name and reservations.
    fn is_ordinary(&self) -> bool {
        [self.revocable, self.shared, self.disk, self.provider_id].iter().all(Option::is_none)
    }

    fn into_resource(self, name: &str) -> Result<Resource, String> {
        let kind = self.r#type.ok_or("has no \"type\"")?;
        let resource = match (kind.as_str(), self.scalar, self.ranges, self.set) {
            ("SCALAR", Some(scalar), None, None) => {
                let value = scalar.value.and_then(JsonNumber::real);
                Resource::scalar(name, value.ok_or("needs a number as its scalar's \"value\"")?)
            }
            ("RANGES", None, Some(ranges), None) => {
                let bounds =
                    |range: RangeMessage| Some(range.begin?.whole()?..=range.end?.whole()?);
                let ranges: Option<Vec<_>> =
                    ranges.range.into_iter().flatten().map(bounds).collect();
                let fault = "needs whole numbers from 0 up as each range's \"begin\" and \"end\"";
                Resource::ranges(name, ranges.ok_or(fault)?)
            }
            ("SET", None, None, Some(set)) => Resource::set(name, set.item.unwrap_or_default()),
            ("SCALAR" | "RANGES" | "SET", ..) => {
                let field = kind.to_lowercase();
                return Err(format!("has type {kind}, so its one value must be in {field:?}"));
            }
            _ => return Err(format!("has type {kind:?}, not SCALAR, RANGES or SET")),
        };
        let stack = self.reservations.unwrap_or_default();
        if stack.is_empty() {
            // In the older format, a `reservation` beside the role makes it dynamic.
            let role = self.role.unwrap_or_else(|| UNRESERVED.into());
            return Ok(match self.reservation {
                Some(message) => {
                    resource.with_reservation(message.describe(Reservation::dynamic(role)))
                }
                None => resource.reserved_for(role),
            });
        }
        stack.into_iter().try_fold(resource, |resource, message| {
            Ok(resource.with_reservation(message.into_reservation()?))
        })
    }
}

impl ReservationMessage {
    fn into_reservation(mut self) -> Result<Reservation, String> {
        let role = self.role.take().ok_or("has a reservation without a \"role\"")?;
        let is_dynamic = match self.r#type.as_deref() {
            Some("STATIC") => false,
            Some("DYNAMIC") => true,
            None => self.principal.is_some() || self.labels.is_some(),
            Some(other) => {
                return Err(format!("has a reservation of type {other:?}, not STATIC or DYNAMIC"));
            }
        };
        Ok(self.describe(if is_dynamic {
            Reservation::dynamic(role)
        } else {
            Reservation::new_static(role)
        }))
    }

    /// Adds the principal and the labels.
    fn describe(self, mut reservation: Reservation) -> Reservation {
        if let Some(principal) = self.principal {
            reservation = reservation.with_principal(principal);
        }
        if let Some(LabelsMessage { labels }) = self.labels {
            let labels = labels.into_iter().flatten();
            reservation =
                reservation.with_labels(labels.map(|it| (it.key, it.value.unwrap_or_default())));
        }
        reservation
    }
}
