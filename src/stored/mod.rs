//! What users store, as frozen types that convert to and from the live ones.
//!
//! A stored type holds only numbers, text and other stored types, so a live type can change
//! without changing what is written, or the checksum of what is saved. A released form is
//! never edited: whatever is new goes into a new version. Requests, holdings and pools are written
//! in the oldest version that holds them, and each says its own, so other forms can embed them.
//!
//! Each has `of`, which describes a live value, and `build`, which checks the description and makes
//! the value. Reading refuses fields that it does not know, since to skip one would be to ask for
//! or hold less than was meant.

mod cluster;
mod gang;
mod holding;
mod host;
mod node;
mod policy;
mod request;
mod sealed;
mod text;
mod version;

pub(crate) use gang::StoredGang;
pub(crate) use holding::StoredHolding;
pub(crate) use host::StoredHost;
pub(crate) use node::StoredNode;
pub(crate) use policy::StoredPolicy;
pub(crate) use request::StoredRequest;
pub(crate) use sealed::{Positions, check_seal, invalid, seal};
pub(crate) use text::{AmountText, Map, Totals};
pub(crate) use version::known_version;

/// What is wrong with a stored value.
pub(crate) type Fault = Box<dyn std::error::Error>;

/// Makes a live type serialise and deserialise as its stored type.
macro_rules! stored_as {
    ($live:ty, $stored:ty) => {
        impl serde::Serialize for $live {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                serde::Serialize::serialize(&<$stored>::of(self), to)
            }
        }

        impl<'de> serde::Deserialize<'de> for $live {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let stored = <$stored as serde::Deserialize>::deserialize(from)?;
                stored.build().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use stored_as;
