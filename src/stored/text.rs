//! The leaves of the stored forms: amounts as their text, and maps by name.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Fault, stored_as};
use crate::amount::{Amount, AmountError, Total};

stored_as!(Amount, AmountText);
stored_as!(Total, AmountText);

/// An amount or a total as it was written. A hand-written file may give a bare number.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(transparent)]
pub(crate) struct AmountText(String);

impl AmountText {
    pub(crate) fn of(amount: impl Display) -> Self {
        Self(amount.to_string())
    }

    fn build<T: FromStr<Err = AmountError>>(&self) -> Result<T, AmountError> {
        self.0.parse()
    }

    /// The amount, or an error that says whose it is.
    pub(crate) fn build_for<T: FromStr<Err = AmountError>>(&self, name: &str) -> Result<T, Fault> {
        self.build().map_err(|error| format!("for {name:?}, {error}").into())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for AmountText {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        // Binary formats cannot say what comes next.
        match from.is_human_readable() {
            true => from.deserialize_any(AmountVisitor),
            false => from.deserialize_str(AmountVisitor),
        }
    }
}

struct AmountVisitor;

impl Visitor<'_> for AmountVisitor {
    type Value = AmountText;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an amount such as 2, \"0.25\" or \"1/3\"")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<AmountText, E> {
        Ok(AmountText(text.to_owned()))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<AmountText, E> {
        Ok(AmountText::of(number))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<AmountText, E> {
        Ok(AmountText::of(number))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<AmountText, E> {
        Ok(AmountText(format!("{number:?}")))
    }
}

/// A map that refuses a repeated key, where a plain one would keep only the last.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(transparent)]
pub(crate) struct Map<V>(pub(crate) BTreeMap<String, V>);

impl<V> Map<V> {
    pub(super) fn insert(&mut self, key: String, value: V) {
        self.0.insert(key, value);
    }
}

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Into<String>, V> FromIterator<(K, V)> for Map<V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Map<V> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(MapVisitor(PhantomData))
    }
}

struct MapVisitor<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for MapVisitor<V> {
    type Value = Map<V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Map<V>, A::Error> {
        let mut map = BTreeMap::new();
        while let Some((key, value)) = pairs.next_entry::<String, V>()? {
            if map.contains_key(&key) {
                return Err(A::Error::custom(format_args!("{key:?} is named twice; name it once")));
            }
            map.insert(key, value);
        }
        Ok(Map(map))
    }
}

/// A total for each resource.
pub(crate) type Totals = Map<AmountText>;

impl Totals {
    pub(crate) fn of(totals: &BTreeMap<String, Total>) -> Self {
        totals.iter().map(|(name, total)| (name, AmountText::of(total))).collect()
    }

    pub(crate) fn build(&self) -> Result<BTreeMap<String, Total>, Fault> {
        self.0.iter().map(|(name, text)| Ok((name.clone(), text.build_for(name)?))).collect()
    }
}
