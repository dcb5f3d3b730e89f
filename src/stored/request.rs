//! The stored forms of a request. Version 2 adds the addresses that it may use, and what it avoids.
//!
//! A binary format may have no names to tell which fields are there, so a request in one has exactly
//! five. In version 1, a limit of several groups is then a last amount of zero, which no request has,
//! named `max_groups=COUNT`.

use std::collections::HashSet;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text::{AmountText, Map};
use super::version::{Amounts, ListEntry, check_new_field, known_version};
use super::{Fault, stored_as};
use crate::amount::Amount;
use crate::name::Name;
use crate::request::{Ask, Request, Rule, Subject};

stored_as!(Request, StoredRequest);

const MAX_GROUPS: &str = "max_groups=";

#[derive(Clone)]
pub(crate) struct StoredRequest(RequestText);

/// Either version as text. One type reads both, since `version` may come after the fields that it
/// governs.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Request")]
struct RequestText {
    /// A list, because the order picks the resource that a refusal names.
    amounts: Amounts<StoredAsk, BinaryV2>,
    tag: Option<String>,
    #[serde(default)]
    in_one_group: bool,
    node: Option<String>,
    #[serde(default)]
    labels: Map<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_groups: Option<u32>,
    /// From version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    addresses: Option<Map<Vec<String>>>,
    /// From version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    avoiding: Option<Avoiding>,
    #[serde(default, deserialize_with = "version", skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Entry")]
struct StoredAsk {
    resource: String,
    amount: AmountText,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Avoiding {
    nodes: Vec<String>,
    labels: Map<Vec<String>>,
    addresses: Map<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Request")]
struct RequestBinary {
    amounts: Amounts<StoredAsk, BinaryV2>,
    tag: Option<String>,
    #[serde(default)]
    in_one_group: bool,
    node: Option<String>,
    #[serde(default)]
    labels: Map<Vec<String>>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct BinaryV2 {
    amounts: Vec<StoredAsk>,
    max_groups: Option<u32>,
    addresses: Option<Map<Vec<String>>>,
    avoiding: Option<Avoiding>,
}

fn version<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u32>, D::Error> {
    Option::deserialize(from)?.map(|version| known_version(StoredAsk::FORM, version, 2)).transpose()
}

impl StoredRequest {
    pub(crate) fn of(request: &Request) -> Self {
        let entry = |(name, amount): (&str, Amount)| StoredAsk {
            resource: name.to_owned(),
            amount: AmountText::of(amount),
        };
        let mut text = RequestText {
            amounts: Amounts::plain(request.amounts().map(entry).collect()),
            tag: request.tag().map(str::to_owned),
            in_one_group: request.max_groups() == Some(1),
            max_groups: request.max_groups().filter(|&count| count > 1),
            ..RequestText::default()
        };
        request.rules().iter().for_each(|rule| text.add(rule.clone()));
        text.version = text.new_field().map(|_| 2);
        Self(text)
    }

    pub(crate) fn build(&self) -> Result<Request, Fault> {
        let text = &self.0;
        check_new_field(text.new_field(), text.version)?;
        let groups = if text.in_one_group { 1 } else { text.max_groups.unwrap_or(0) };
        let mut request = Request::new().with_asks(text.asks()?).within_groups(groups);
        request = text.tag.iter().fold(request, Request::tagged);
        request = text.node.iter().fold(request, Request::on_node);
        for (key, values) in &text.labels.0 {
            request = request.on_label(key, values);
        }
        for (pool, names) in text.addresses.iter().flat_map(|pools| &pools.0) {
            request = request.on_addresses(pool, names);
        }
        if let Some(Avoiding { nodes, labels, addresses }) = &text.avoiding {
            request = request.avoiding_nodes(nodes);
            for (key, values) in &labels.0 {
                request = request.avoiding_label(key, values);
            }
            for (pool, names) in &addresses.0 {
                request = request.avoiding_addresses(pool, names);
            }
        }
        Ok(request)
    }
}

impl RequestText {
    fn add(&mut self, Rule { subject, avoids, values }: Rule) {
        if avoids {
            let avoiding = self.avoiding.get_or_insert_default();
            match subject {
                Subject::Node => avoiding.nodes = values,
                Subject::Label(key) => avoiding.labels.insert(key, values),
                Subject::Addresses(pool) => avoiding.addresses.insert(pool, values),
            }
        } else {
            match subject {
                Subject::Node => self.node = values.into_iter().next(),
                Subject::Label(key) => self.labels.insert(key, values),
                Subject::Addresses(pool) => {
                    self.addresses.get_or_insert_default().insert(pool, values);
                }
            }
        }
    }

    /// A field that version 1 lacks, if it has one.
    fn new_field(&self) -> Option<&'static str> {
        self.addresses.as_ref().map(|_| "addresses").or(self.avoiding.as_ref().map(|_| "avoiding"))
    }

    fn asks(&self) -> Result<Vec<Ask>, Fault> {
        let (mut asks, mut seen) = (Vec::new(), HashSet::new());
        for StoredAsk { resource, amount } in &self.amounts.entries {
            if !seen.insert(resource) {
                return Err(format!("{resource:?} is asked for twice; give it one amount").into());
            }
            asks.push(Ask { name: Name::new(resource), amount: amount.build_for(resource)? });
        }
        asks.retain(|ask| !ask.amount.is_zero());
        Ok(asks)
    }
}

impl ListEntry for StoredAsk {
    const FORM: &str = "request";

    fn marker(amount: AmountText) -> Self {
        Self { resource: String::new(), amount }
    }

    fn amount(&self) -> Option<&AmountText> {
        Some(&self.amount)
    }
}

impl From<RequestText> for RequestBinary {
    fn from(text: RequestText) -> Self {
        let RequestText { mut amounts, max_groups, addresses, avoiding, .. } = text;
        if text.version == Some(2) {
            amounts = Amounts::packed(BinaryV2 {
                amounts: amounts.entries,
                max_groups,
                addresses,
                avoiding,
            });
        } else if let Some(count) = max_groups {
            let resource = format!("{MAX_GROUPS}{count}");
            amounts.entries.push(StoredAsk { resource, amount: AmountText::of(0) });
        }
        let RequestText { tag, in_one_group, node, labels, .. } = text;
        Self { amounts, tag, in_one_group, node, labels }
    }
}

impl RequestText {
    /// Gives their own fields to what a binary form keeps among the amounts.
    fn unpacked(mut self) -> Self {
        if let Some(BinaryV2 { amounts, max_groups, addresses, avoiding }) = self.amounts.packed {
            let amounts = Amounts::plain(amounts);
            return Self { amounts, max_groups, addresses, avoiding, version: Some(2), ..self };
        }
        let zero = self.amounts.entries.last().filter(|entry| entry.amount.as_str() == "0");
        if let Some(count) = zero.and_then(|it| it.resource.strip_prefix(MAX_GROUPS)?.parse().ok())
        {
            self.amounts.entries.pop();
            self.max_groups = Some(count);
        }
        self
    }
}

impl Serialize for StoredRequest {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match to.is_human_readable() {
            true => self.0.serialize(to),
            false => RequestBinary::from(self.0.clone()).serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for StoredRequest {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = if from.is_human_readable() {
            RequestText::deserialize(from)?
        } else {
            let RequestBinary { amounts, tag, in_one_group, node, labels } =
                RequestBinary::deserialize(from)?;
            RequestText { amounts, tag, in_one_group, node, labels, ..RequestText::default() }
        };
        Ok(Self(text.unpacked()))
    }
}
