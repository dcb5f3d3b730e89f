//! The stored forms of a holding. Version 2 adds an entry's units, and the pool of a further capacity.
//!
//! A binary format may have no names to tell which fields are there, so an entry of version 1 in one
//! has exactly three. Its partition follows as a quantity of zero, which no holding has, named
//! `PROFILE@START`.

use std::num::ParseIntError;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text::AmountText;
use super::version::{Amounts, ListEntry, check_new_field, known_version};
use super::{Fault, stored_as};
use crate::allocator::{Holding, HoldingEntry, Partition};
use crate::amount::Total;
use crate::name::Name;

stored_as!(Holding, StoredHolding);
stored_as!(Partition, StoredPartition);

pub(crate) struct StoredHolding(HoldingText);

/// Either version as text. One type reads both, since `version` may come after the fields that it
/// governs.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Holding")]
struct HoldingText {
    tag: Option<String>,
    #[serde(default)]
    unique_tag: bool,
    /// A resource may come again, even on one address, and restoring adds the entries up.
    amounts: Amounts<StoredEntry, Vec<BinaryEntryV2>>,
    #[serde(default, deserialize_with = "version", skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Entry")]
struct StoredEntry {
    resource: String,
    address: Option<String>,
    /// Absent for units whose share is not known yet.
    #[serde(default, with = "bare", skip_serializing_if = "Option::is_none")]
    amount: Option<AmountText>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    partition: Option<StoredPartition>,
    /// From version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    units: Option<u32>,
    /// From version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pool: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Partition")]
struct StoredPartition {
    profile: String,
    start: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Holding")]
struct HoldingBinary {
    tag: Option<String>,
    #[serde(default)]
    unique_tag: bool,
    amounts: Amounts<BinaryEntryV1, Vec<BinaryEntryV2>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "Entry")]
struct BinaryEntryV1 {
    resource: String,
    address: Option<String>,
    amount: AmountText,
}

/// A [`StoredEntry`] with no field left out.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
struct BinaryEntryV2(#[serde(with = "EveryField")] StoredEntry);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, remote = "StoredEntry")]
struct EveryField {
    resource: String,
    address: Option<String>,
    amount: Option<AmountText>,
    partition: Option<StoredPartition>,
    units: Option<u32>,
    pool: Option<String>,
}

fn version<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u32>, D::Error> {
    Option::deserialize(from)?
        .map(|version| known_version(StoredEntry::FORM, version, 2))
        .transpose()
}

/// Version 1 always has an amount, so it is not stored as an option. Checksums, and some formats,
/// tell the two apart.
mod bare {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::AmountText;

    pub(super) fn serialize<S: Serializer>(
        it: &Option<AmountText>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        match it {
            Some(amount) => amount.serialize(to),
            None => to.serialize_none(),
        }
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<AmountText>, D::Error> {
        AmountText::deserialize(from).map(Some)
    }
}

impl StoredHolding {
    pub(crate) fn of(holding: &Holding) -> Self {
        let amounts: Vec<_> = holding.entries.iter().map(StoredEntry::of).collect();
        Self(HoldingText {
            version: amounts.iter().find_map(StoredEntry::new_field).map(|_| 2),
            tag: holding.tag().map(str::to_owned),
            unique_tag: holding.unique_tag,
            amounts: Amounts::plain(amounts),
        })
    }

    pub(crate) fn build(&self) -> Result<Holding, Fault> {
        let HoldingText { version, tag, unique_tag, amounts } = &self.0;
        check_new_field(amounts.entries.iter().find_map(StoredEntry::new_field), *version)?;
        Ok(Holding {
            tag: tag.as_deref().map(Into::into),
            unique_tag: *unique_tag,
            entries: amounts.entries.iter().map(StoredEntry::build).collect::<Result<_, _>>()?,
        })
    }
}

impl StoredEntry {
    fn of(
        HoldingEntry { resource, address, amount, units, partition, pool }: &HoldingEntry,
    ) -> Self {
        Self {
            resource: resource.as_str().to_owned(),
            address: address.as_deref().map(str::to_owned),
            amount: (units.is_none() || !amount.is_zero()).then(|| AmountText::of(amount)),
            partition: partition.as_ref().map(StoredPartition::of),
            units: *units,
            pool: pool.as_ref().map(|pool| pool.as_str().to_owned()),
        }
    }

    fn build(&self) -> Result<HoldingEntry, Fault> {
        if let Some(fault) = self.fault() {
            return Err(format!("the entry for {:?} has {fault}", self.resource).into());
        }
        let amount = self.amount.as_ref().map(|text| text.build_for(&self.resource));
        Ok(HoldingEntry {
            resource: Name::new(&self.resource),
            address: self.address.as_deref().map(Into::into),
            amount: amount.unwrap_or(Ok(Total::ZERO))?,
            units: self.units,
            partition: self.partition.as_ref().map(StoredPartition::build).transpose()?,
            pool: self.pool.as_deref().map(Name::new),
        })
    }

    /// What would make a restore take less than the entry says.
    fn fault(&self) -> Option<&'static str> {
        match self {
            Self { amount: None, units: None, .. } => Some("no `amount`; give it one"),
            Self { units: Some(0), .. } => Some("0 `units`; give at least 1, or only an `amount`"),
            Self { units: Some(_), partition: Some(_), .. } => {
                Some("both `units` and a `partition`; keep one")
            }
            Self { address: None, .. } if self.new_field().is_some() => {
                Some("`units` or a `pool`, and no `address`; give it one")
            }
            _ => None,
        }
    }

    /// A field that version 1 lacks, if it has one.
    fn new_field(&self) -> Option<&'static str> {
        self.units.map(|_| "units").or(self.pool.as_ref().map(|_| "pool"))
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

impl ListEntry for StoredEntry {
    const FORM: &str = "holding";

    fn marker(amount: AmountText) -> Self {
        BinaryEntryV1::marker(amount).into()
    }

    fn amount(&self) -> Option<&AmountText> {
        self.amount.as_ref()
    }
}

impl ListEntry for BinaryEntryV1 {
    const FORM: &str = StoredEntry::FORM;

    fn marker(amount: AmountText) -> Self {
        Self { resource: String::new(), address: None, amount }
    }

    fn amount(&self) -> Option<&AmountText> {
        Some(&self.amount)
    }
}

impl From<BinaryEntryV1> for StoredEntry {
    fn from(BinaryEntryV1 { resource, address, amount }: BinaryEntryV1) -> Self {
        Self { resource, address, amount: Some(amount), partition: None, units: None, pool: None }
    }
}

impl From<HoldingText> for HoldingBinary {
    fn from(HoldingText { tag, unique_tag, amounts, version }: HoldingText) -> Self {
        let entries = amounts.entries.into_iter();
        if version == Some(2) {
            let amounts = Amounts::packed(entries.map(BinaryEntryV2).collect());
            return Self { tag, unique_tag, amounts };
        }
        let (mut binary, zero) = (Vec::new(), || AmountText::of(0));
        for StoredEntry { resource, address, amount, partition, .. } in entries {
            binary.push(BinaryEntryV1 { resource, address, amount: amount.unwrap_or_else(zero) });
            if let Some(StoredPartition { profile, start }) = partition {
                let resource = format!("{profile}@{start}");
                binary.push(BinaryEntryV1 { resource, address: None, amount: zero() });
            }
        }
        Self { tag, unique_tag, amounts: Amounts::plain(binary) }
    }
}

impl HoldingText {
    /// Gives their own fields to what a binary form keeps among the amounts.
    fn unpacked(self) -> Result<Self, ParseIntError> {
        if let Some(packed) = self.amounts.packed {
            let amounts = Amounts::plain(packed.into_iter().map(|entry| entry.0).collect());
            return Ok(Self { amounts, version: Some(2), ..self });
        }
        let mut entries = Vec::<StoredEntry>::new();
        for entry in self.amounts.entries {
            let is_blank =
                entry.address.is_none() && entry.amount().is_some_and(|it| it.as_str() == "0");
            match (entry.resource.rsplit_once('@').filter(|_| is_blank), entries.last_mut()) {
                (Some((profile, start)), Some(last)) => {
                    let (profile, start) = (profile.to_owned(), start.parse()?);
                    last.partition = Some(StoredPartition { profile, start });
                }
                _ => entries.push(entry),
            }
        }
        Ok(Self { amounts: Amounts::plain(entries), ..self })
    }
}

impl Serialize for StoredHolding {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match to.is_human_readable() {
            true => self.0.serialize(to),
            false => HoldingBinary::from(self.0.clone()).serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for StoredHolding {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = if from.is_human_readable() {
            HoldingText::deserialize(from)?
        } else {
            let HoldingBinary { tag, unique_tag, amounts } = HoldingBinary::deserialize(from)?;
            let entries = amounts.entries.into_iter().map(StoredEntry::from).collect();
            let amounts = Amounts { entries, packed: amounts.packed };
            HoldingText { tag, unique_tag, amounts, version: None }
        };
        text.unpacked().map(Self).map_err(D::Error::custom)
    }
}
