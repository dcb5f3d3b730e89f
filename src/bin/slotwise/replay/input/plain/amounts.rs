//! The amounts in the cells of a plain table.

use anyhow::{Context, Result, bail, ensure};
use slotwise::{Amount, Pool, Total};

use super::headings::HeadingUnit;
use crate::replay::input::table::{TableRow, excerpt};
use crate::replay::input::{Units, values};
use crate::sizes;

/// A column of amounts of one resource.
pub(super) struct ResourceColumn {
    pub(super) column: usize,
    pub(super) name: String,
    pub(super) unit: HeadingUnit,
}

impl ResourceColumn {
    /// An empty cell is none of the resource.
    pub(super) fn read(&self, row: &TableRow, units: &mut Units) -> Result<Amount> {
        let amount = row.number(self.column, |text| self.amount(text, units))?;
        Ok(amount.unwrap_or(Amount::ZERO))
    }

    /// What a task asks of a GPU's capacity: `20GiB` or `30` units, `25%` of it, or `2x` one of those.
    pub(super) fn read_capacity(&self, row: &TableRow, units: &mut Units) -> Result<Amount> {
        let amount = row.number(self.column, |text| {
            on_each_device(text, |text| match plain_amount(text) {
                Ok(share) if text.ends_with('%') => Amount::each(1, share).map_err(Into::into),
                Ok(share) if self.unit == HeadingUnit::AsWritten && share.whole_count() == 0 => {
                    Ok(share)
                }
                _ => in_units(self.amount(text, units)?),
            })
        })?;
        Ok(amount.unwrap_or(Amount::ZERO))
    }

    /// What a task asks of a pool with partitions, where a profile or a size is an amount too.
    pub(super) fn read_partition(&self, row: &TableRow, units: &mut Units) -> Result<Amount> {
        let amount = row.number(self.column, |text| match plain_amount(text) {
            Ok(amount) if amount.total().is_none() => Ok(amount),
            _ if !text.ends_with(['b', 'B', 'i', 'G']) => self.amount(text, units),
            _ => on_each_device(text, |text| match sizes::in_amount(text)? {
                Some(size) => in_units(size.try_into()?),
                None => plain_amount(text),
            }),
        })?;
        Ok(amount.unwrap_or(Amount::ZERO))
    }

    /// How much of a capacity one device has. A part of a unit is of no use, so it is dropped.
    pub(super) fn size_of_device(&self, text: &str, units: &mut Units) -> Result<u32> {
        let total = self.amount(text.trim_end_matches('%'), units)?.total();
        let size = total.and_then(|total| u32::try_from(total.floor()).ok());
        size.filter(|size| (1..=Pool::MAX_SIZE).contains(size)).with_context(|| {
            format!("`{}` is not a size from 1 to 2^24, such as 100 or 80GiB", excerpt(text))
        })
    }

    /// A measure of memory, in MiB.
    pub(super) fn read_size(&self, row: &TableRow) -> Result<Option<Total>> {
        let size = row.number(self.column, |text| {
            if values::is_no_time(text) {
                return Ok(None);
            }
            let mut units = Units::default();
            let size = self.amount(text, &mut units)?.total();
            ensure!(
                units.is_in_mebibytes(&self.name) || size.is_some_and(Total::is_zero),
                "`{}` has no unit; give it one with --column HEADING=gpu_memory_used_gib",
                excerpt(text)
            );
            Ok(size)
        });
        Ok(size?.flatten())
    }

    fn amount(&self, text: &str, units: &mut Units) -> Result<Amount> {
        match self.unit {
            _ if values::is_none(text) => Ok(Amount::ZERO),
            HeadingUnit::Hundredths => plain_amount(&format!("{}%", text.trim_end_matches('%'))),
            HeadingUnit::Thousandths => Ok(Amount::ratio(values::whole(text)?, 1000)?),
            // Sizes are counted in MiB, so these may stand beside bare numbers in the other file.
            HeadingUnit::Size("mib") if !has_unit(text) => {
                units.note_mebibytes(&self.name);
                plain_amount(text)
            }
            HeadingUnit::Size(unit) if !has_unit(text) => {
                let unit = if unit == "bytes" { "b" } else { unit };
                self.parse(&format!("{text} {unit}"), units)
            }
            _ => self.parse(text, units),
        }
    }

    fn parse(&self, text: &str, units: &mut Units) -> Result<Amount> {
        let Some(size) = sizes::in_amount(text)? else {
            let amount = plain_amount(text)?;
            if !amount.is_zero() {
                units.check_spelling(&self.name, text, false)?;
            }
            return Ok(amount);
        };
        units.note_mebibytes(&self.name);
        if !size.is_zero() {
            units.note_size(&self.name, text)?;
        }
        if sizes::binary(text)? != Some(size) {
            units.note_decimal(&self.name);
        }
        Ok(size.try_into()?)
    }
}

/// Reads a part of one device, which may follow a number of devices as in `2x20GiB`.
fn on_each_device(text: &str, mut part: impl FnMut(&str) -> Result<Amount>) -> Result<Amount> {
    let counted =
        text.split_once('x').and_then(|(count, rest)| Some((count.trim().parse().ok()?, rest)));
    match counted {
        Some((count, rest)) => Ok(Amount::each(count, part(rest.trim())?)?),
        None => part(text),
    }
}

/// A number as that many units of a device, rounded up so that a task gets all that it asks for.
fn in_units(amount: Amount) -> Result<Amount> {
    let Some(total) = amount.total() else { return Ok(amount) };
    Ok(Amount::units(sizes::rounded_up(total).context("the size is too large")?))
}

/// Whether a cell is meant as an amount, though it may be a wrong one such as `-1`.
pub(super) fn is_amount(text: &str) -> bool {
    let text = text.strip_prefix('-').unwrap_or(text).replace(',', ".");
    has_unit(&text) || plain_amount(&text).is_ok()
}

fn has_unit(text: &str) -> bool {
    matches!(sizes::in_amount(text), Ok(Some(_)))
}

fn plain_amount(text: &str) -> Result<Amount> {
    // Kubernetes writes half a core as `500m`.
    if let Some(Ok(thousandths)) = text.strip_suffix('m').map(str::parse) {
        return Ok(Amount::ratio(thousandths, 1000)?);
    }
    match text.parse() {
        Ok(amount) => Ok(amount),
        Err(_) if text.starts_with(char::is_alphabetic) => bail!(
            "`{}` is not an amount such as 2, 0.25 or 1/3; if the column is not a resource, drop \
             it with --column HEADING=ignore",
            excerpt(text)
        ),
        Err(cause) => bail!("{cause}"),
    }
}
