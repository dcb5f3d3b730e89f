//! The stored forms of the settings that users may also store by themselves.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::scheduler::settings::{Allowance, Backfill, CountedIn, Quota};
use crate::scheduler::task::Dependency;
use crate::stored::{AmountText, Fault, Totals, known_version, stored_as};

stored_as!(Backfill, StoredBackfill);
stored_as!(Dependency, StoredDependency);

/// A quota's amounts. In version 2 they may be in units, as in `80000 units`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename = "Quota")]
pub(super) struct StoredQuota {
    guarantee: Totals,
    max: Totals,
}

impl StoredQuota {
    pub(super) fn of(quota: &Quota) -> Self {
        let text = |Allowance { amount, measure }: &Allowance| match measure {
            CountedIn::Total => AmountText::of(amount),
            CountedIn::Units => AmountText::of(format_args!("{amount} units")),
            CountedIn::Partitions => AmountText::of(format_args!("{amount} partitions")),
        };
        let all = |given: &BTreeMap<String, _>| given.iter().map(|it| (it.0, text(it.1))).collect();
        Self { guarantee: all(&quota.guarantee), max: all(&quota.max) }
    }

    pub(super) fn build(
        &self,
        within: Option<String>,
        weight: Option<u32>,
    ) -> Result<Quota, Fault> {
        let allowance = |(name, text): (&String, &AmountText)| {
            let (number, measure) = match text.as_str().rsplit_once(' ') {
                Some((number, "units")) => (&AmountText::of(number), CountedIn::Units),
                Some((number, "partitions")) => (&AmountText::of(number), CountedIn::Partitions),
                _ => (text, CountedIn::Total),
            };
            Ok((name.clone(), Allowance { amount: number.build_for(name)?, measure }))
        };
        let all = |given: &Totals| given.0.iter().map(allowance).collect::<Result<_, Fault>>();
        Ok(Quota { guarantee: all(&self.guarantee)?, max: all(&self.max)?, within, weight })
    }
}

/// A quota by itself, in a format that names its fields. It is written in the oldest version that holds it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename = "Quota")]
struct QuotaText {
    guarantee: Totals,
    max: Totals,
    #[serde(skip_serializing_if = "Option::is_none")]
    within: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    weight: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
}

/// A binary format cannot tell that a field was added. So there, version 2 has a guarantee with this name,
/// which no resource can have, and the text `VERSION,WEIGHT,WITHIN`.
const MORE: &str = "";

impl Serialize for Quota {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (StoredQuota { mut guarantee, max }, within, weight) =
            (StoredQuota::of(self), self.within.clone(), self.weight);
        let is_plain = self.allowances().all(|it| it.1.measure == CountedIn::Total);
        let version = (!is_plain || within.is_some() || weight.is_some()).then_some(2);
        if to.is_human_readable() {
            return QuotaText { guarantee, max, within, weight, version }.serialize(to);
        }
        let (weight, within) =
            (weight.map(|it| it.to_string()).unwrap_or_default(), within.unwrap_or_default());
        guarantee.0.extend(
            version.map(|it| (MORE.into(), AmountText::of(format_args!("{it},{weight},{within}")))),
        );
        StoredQuota { guarantee, max }.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Quota {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let QuotaText { mut guarantee, max, mut within, mut weight, mut version } =
            match from.is_human_readable() {
                true => QuotaText::deserialize(from)?,
                false => StoredQuota::deserialize(from).map(|StoredQuota { guarantee, max }| {
                    QuotaText { guarantee, max, ..QuotaText::default() }
                })?,
            };
        if let Some(more) = guarantee.0.remove(MORE) {
            let mut fields =
                more.as_str().splitn(3, ',').map(|it| Some(it).filter(|it| !it.is_empty()));
            let mut number =
                || fields.next().flatten().map(str::parse).transpose().map_err(de::Error::custom);
            (version, weight) = (number()?, number()?);
            within = fields.next().flatten().map(str::to_owned);
        }
        known_version::<D::Error>("quota", version.unwrap_or(1), 2)?;
        StoredQuota { guarantee, max }.build(within, weight).map_err(de::Error::custom)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Backfill", rename_all = "snake_case")]
pub(super) enum StoredBackfill {
    Strict,
    Easy,
    Conservative,
    Depth(u32),
}

impl StoredBackfill {
    pub(super) fn of(backfill: &Backfill) -> Self {
        match *backfill {
            Backfill::Strict => Self::Strict,
            Backfill::Easy => Self::Easy,
            Backfill::Conservative => Self::Conservative,
            Backfill::Depth(depth) => Self::Depth(depth),
        }
    }

    pub(super) fn build(&self) -> Result<Backfill, Fault> {
        Ok(match *self {
            Self::Strict => Backfill::Strict,
            Self::Easy => Backfill::Easy,
            Self::Conservative => Backfill::Conservative,
            Self::Depth(depth) => Backfill::Depth(depth),
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Dependency", rename_all = "snake_case")]
pub(super) enum StoredDependency {
    Success,
    End,
    Cascade,
}

impl StoredDependency {
    pub(super) fn of(dependency: &Dependency) -> Self {
        match dependency {
            Dependency::Success => Self::Success,
            Dependency::End => Self::End,
            Dependency::Cascade => Self::Cascade,
        }
    }

    pub(super) fn build(&self) -> Result<Dependency, Fault> {
        Ok(match self {
            Self::Success => Dependency::Success,
            Self::End => Dependency::End,
            Self::Cascade => Dependency::Cascade,
        })
    }
}
