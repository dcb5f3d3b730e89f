//! The stored form of a holding.
//!
//! A binary format may have no names to tell which fields are there, so an entry in one has exactly
//! three. Its partition follows as a quantity of zero, which no holding has, named `PROFILE@START`.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text::AmountText;
use super::{Fault, stored_as};
use crate::allocator::{Holding, HoldingEntry, Partition};
use crate::name::Name;

stored_as!(Holding, StoredHolding);
stored_as!(Partition, StoredPartition);

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Holding")]
pub(crate) struct StoredHolding {
    tag: Option<String>,
    #[serde(default)]
    unique_tag: bool,
    /// A resource may come again, even on one address, and restoring adds the entries up.
    #[serde(serialize_with = "write_entries", deserialize_with = "read_entries")]
    amounts: Vec<Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    resource: String,
    address: Option<String>,
    amount: AmountText,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<StoredPartition>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Entry")]
struct BinaryEntry {
    resource: String,
    address: Option<String>,
    amount: AmountText,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Partition")]
struct StoredPartition {
    profile: String,
    start: u32,
}

impl StoredHolding {
    pub(crate) fn of(holding: &Holding) -> Self {
        Self {
            tag: holding.tag().map(str::to_owned),
            unique_tag: holding.unique_tag,
            amounts: holding.entries.iter().map(Entry::of).collect(),
        }
    }

    pub(crate) fn build(&self) -> Result<Holding, Fault> {
        Ok(Holding {
            tag: self.tag.as_deref().map(Into::into),
            unique_tag: self.unique_tag,
            entries: self.amounts.iter().map(Entry::build).collect::<Result<_, _>>()?,
        })
    }
}

impl Entry {
    fn of(entry: &HoldingEntry) -> Self {
        Self {
            resource: entry.resource.as_str().to_owned(),
            address: entry.address.as_deref().map(str::to_owned),
            amount: AmountText::of(entry.amount),
            partition: entry.partition.as_ref().map(StoredPartition::of),
        }
    }

    fn build(&self) -> Result<HoldingEntry, Fault> {
        Ok(HoldingEntry {
            resource: Name::new(&self.resource),
            address: self.address.as_deref().map(Into::into),
            amount: self.amount.build_for(&self.resource)?,
            units: None,
            pool: None,
            partition: self.partition.as_ref().map(StoredPartition::build).transpose()?,
        })
    }
}

impl StoredPartition {
    fn of(partition: &Partition) -> Self {
        Self { profile: partition.profile().to_owned(), start: partition.start() }
    }

    fn build(&self) -> Result<Partition, Fault> {
        Ok(Partition::new(&self.profile, self.start))
    }
}

fn write_entries<S: Serializer>(entries: &[Entry], to: S) -> Result<S::Ok, S::Error> {
    if to.is_human_readable() {
        return entries.serialize(to);
    }
    let mut binary = Vec::new();
    for Entry { resource, address, amount, partition } in entries.iter().cloned() {
        binary.push(BinaryEntry { resource, address, amount });
        if let Some(StoredPartition { profile, start }) = partition {
            let resource = format!("{profile}@{start}");
            binary.push(BinaryEntry { resource, address: None, amount: AmountText::of(0) });
        }
    }
    binary.serialize(to)
}

fn read_entries<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Entry>, D::Error> {
    if from.is_human_readable() {
        return Vec::deserialize(from);
    }
    let mut entries = Vec::<Entry>::new();
    for BinaryEntry { resource, address, amount } in Vec::deserialize(from)? {
        let is_blank = address.is_none() && amount.as_str() == "0";
        match (resource.rsplit_once('@').filter(|_| is_blank), entries.last_mut()) {
            (Some((profile, start)), Some(last)) => {
                let start = start.parse().map_err(D::Error::custom)?;
                last.partition = Some(StoredPartition { profile: profile.to_owned(), start });
            }
            _ => entries.push(Entry { resource, address, amount, partition: None }),
        }
    }
    Ok(entries)
}
