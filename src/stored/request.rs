//! The stored form of a request.
//!
//! A binary format may have no names to tell which fields are there, so a request in one has exactly
//! five. A limit of several groups is then a last amount of zero, which no request has, named
//! `max_groups=COUNT`.

use std::collections::HashSet;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text::{AmountText, Map};
use super::{Fault, stored_as};
use crate::amount::Amount;
use crate::request::Request;

stored_as!(Request, StoredRequest);

const MAX_GROUPS: &str = "max_groups=";

#[derive(Clone)]
pub(crate) struct StoredRequest(V1);

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Request")]
struct V1 {
    /// A list, because the order picks the resource that a refusal names.
    amounts: Vec<Entry>,
    tag: Option<String>,
    #[serde(default)]
    in_one_group: bool,
    node: Option<String>,
    #[serde(default)]
    labels: Map<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_groups: Option<u32>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    resource: String,
    amount: AmountText,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Request")]
struct Binary {
    amounts: Vec<Entry>,
    tag: Option<String>,
    #[serde(default)]
    in_one_group: bool,
    node: Option<String>,
    #[serde(default)]
    labels: Map<Vec<String>>,
}

impl StoredRequest {
    pub(crate) fn of(request: &Request) -> Self {
        let entry = |(name, amount): (&str, Amount)| Entry {
            resource: name.to_owned(),
            amount: AmountText::of(amount),
        };
        Self(V1 {
            amounts: request.amounts().map(entry).collect(),
            tag: request.tag().map(str::to_owned),
            in_one_group: request.max_groups() == Some(1),
            node: request.node().map(str::to_owned),
            labels: request.labels().map(|(key, values)| (key, values.to_vec())).collect(),
            max_groups: request.max_groups().filter(|&count| count > 1),
        })
    }

    pub(crate) fn build(&self) -> Result<Request, Fault> {
        let V1 { amounts, tag, in_one_group, node, labels, max_groups } = &self.0;
        let groups = if *in_one_group { 1 } else { max_groups.unwrap_or(0) };
        let (mut request, mut seen) = (Request::new().within_groups(groups), HashSet::new());
        for Entry { resource, amount } in amounts {
            if !seen.insert(resource) {
                return Err(format!("{resource:?} is asked for twice; give it one amount").into());
            }
            request = request.with(resource, amount.build_for::<Amount>(resource)?);
        }
        let request = tag.iter().fold(request, Request::tagged);
        let request = node.iter().fold(request, Request::on_node);
        Ok(labels.0.iter().fold(request, |request, (key, values)| request.on_label(key, values)))
    }
}

impl From<V1> for Binary {
    fn from(V1 { mut amounts, tag, in_one_group, node, labels, max_groups }: V1) -> Self {
        amounts.extend(max_groups.map(|count| Entry {
            resource: format!("{MAX_GROUPS}{count}"),
            amount: AmountText::of(0),
        }));
        Self { amounts, tag, in_one_group, node, labels }
    }
}

impl From<Binary> for V1 {
    fn from(Binary { mut amounts, tag, in_one_group, node, labels }: Binary) -> Self {
        let zero = amounts.last().filter(|entry| entry.amount.as_str() == "0");
        let max_groups = zero.and_then(|it| it.resource.strip_prefix(MAX_GROUPS)?.parse().ok());
        amounts.pop_if(|_| max_groups.is_some());
        Self { amounts, tag, in_one_group, node, labels, max_groups }
    }
}

impl Serialize for StoredRequest {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match to.is_human_readable() {
            true => self.0.serialize(to),
            false => Binary::from(self.0.clone()).serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for StoredRequest {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match from.is_human_readable() {
            true => V1::deserialize(from).map(Self),
            false => Binary::deserialize(from).map(|binary| Self(binary.into())),
        }
    }
}
