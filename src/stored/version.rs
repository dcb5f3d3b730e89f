//! How a form says which version it has.
//!
//! In text, that is the field `version`. Requests and holdings were released without one, and a
//! binary format may have no names to tell that a field was added. So there, a later version keeps
//! the outer fields of version 1, and its list of amounts has two items: an entry whose amount is
//! `(version N)`, and then that version's own value. No release reads that as an amount, so an older
//! one fails rather than misread what follows.
//!
//! Inside a flattened field or a tagged enum, serde tells a reader that any format is text. So the
//! readers of text take the binary forms too, and have the fields of version 1 first.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Error, SeqAccess, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text::AmountText;

/// Refuses a version that is not from 1 to `newest`.
pub(crate) fn known_version<E: Error>(form: &str, version: u32, newest: u32) -> Result<u32, E> {
    if (1..=newest).contains(&version) {
        return Ok(version);
    }
    Err(E::custom(format_args!(
        "this {form} has version {version}, and this release reads up to version {newest}; load \
         it with the release that wrote it"
    )))
}

/// Refuses a field that came with version 2, in a form that does not say that it has that version.
pub(super) fn check_new_field(field: Option<&str>, version: Option<u32>) -> Result<(), String> {
    match field.filter(|_| version != Some(2)) {
        Some(field) => Err(format!("version 1 has no field `{field}`; add \"version\": 2")),
        None => Ok(()),
    }
}

/// An entry in a list of amounts.
pub(super) trait ListEntry {
    /// What it is an entry of, for errors.
    const FORM: &str;

    /// One that has nothing but this amount.
    fn marker(amount: AmountText) -> Self;

    fn amount(&self) -> Option<&AmountText>;
}

/// The list of amounts: entries, or a value of version 2 in their place.
#[derive(Clone)]
pub(super) struct Amounts<Entry, V2> {
    pub(super) entries: Vec<Entry>,
    pub(super) packed: Option<V2>,
}

impl<Entry, V2> Amounts<Entry, V2> {
    pub(super) fn plain(entries: Vec<Entry>) -> Self {
        Self { entries, packed: None }
    }

    pub(super) fn packed(value: V2) -> Self {
        Self { entries: Vec::new(), packed: Some(value) }
    }
}

impl<Entry, V2> Default for Amounts<Entry, V2> {
    fn default() -> Self {
        Self::plain(Vec::new())
    }
}

impl<Entry: ListEntry + Serialize, V2: Serialize> Serialize for Amounts<Entry, V2> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.packed {
            None => self.entries.serialize(to),
            Some(value) => {
                let mut list = to.serialize_seq(Some(2))?;
                list.serialize_element(&Entry::marker(AmountText::of("(version 2)")))?;
                list.serialize_element(value)?;
                list.end()
            }
        }
    }
}

impl<'de, Entry, V2> Deserialize<'de> for Amounts<Entry, V2>
where
    Entry: ListEntry + Deserialize<'de>,
    V2: Deserialize<'de>,
{
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(ListVisitor(PhantomData))
    }
}

struct ListVisitor<Entry, V2>(PhantomData<(Entry, V2)>);

impl<'de, Entry, V2> Visitor<'de> for ListVisitor<Entry, V2>
where
    Entry: ListEntry + Deserialize<'de>,
    V2: Deserialize<'de>,
{
    type Value = Amounts<Entry, V2>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of amounts, or a version and one value")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let first: Option<Entry> = list.next_element()?;
        let version = first.as_ref().and_then(|entry| {
            entry.amount()?.as_str().strip_prefix("(version ")?.strip_suffix(')')?.parse().ok()
        });
        if let Some(version @ 2..) = version {
            known_version(Entry::FORM, version, 2)?;
            return match (list.next_element()?, list.next_element::<Entry>()?) {
                (Some(value), None) => Ok(Amounts::packed(value)),
                (value, _) => Err(Error::invalid_length(value.map_or(1, |_| 3), &self)),
            };
        }
        let mut entries = Vec::from_iter(first);
        while let Some(entry) = list.next_element()? {
            entries.push(entry);
        }
        Ok(Amounts::plain(entries))
    }
}
