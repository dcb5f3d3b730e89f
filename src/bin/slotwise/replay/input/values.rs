//! The values that cells and flags hold: names, numbers, host lists, and measures of a GPU's use.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use slotwise::Total;

use super::MAX_NODES;
use super::table::{excerpt, key};
use crate::sizes;

const MAX_NAME_BYTES: usize = 512;

pub(super) fn name(text: &str) -> Result<String> {
    ensure!(text.len() <= MAX_NAME_BYTES, "the name is over the limit of {MAX_NAME_BYTES} bytes");
    Ok(text.into())
}

/// The items of a list such as `a|b`.
pub(super) fn list(text: &str) -> Vec<String> {
    let items = text.split('|').map(str::trim).filter(|item| !item.is_empty());
    let mut items: Vec<String> = items.map(String::from).collect();
    items.sort_unstable();
    items.dedup();
    items
}

/// Spreadsheets write 8 as `8.0`.
fn without_zero_fraction(text: &str) -> &str {
    match text.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
        _ => text,
    }
}

pub(super) fn whole(text: &str) -> Result<u64> {
    let with_exponent = || {
        let number: Total = text.contains(['e', 'E']).then(|| text.parse().ok())??;
        sizes::rounded_up(number).filter(|whole| Total::from(*whole) == number)
    };
    let number = without_zero_fraction(text).parse().ok().or_else(with_exponent);
    number.with_context(|| format!("`{}` is not a whole number from 0 to 2^64 - 1", excerpt(text)))
}

pub(super) fn priority(text: &str) -> Result<i32> {
    let number = without_zero_fraction(text).parse().ok();
    number.with_context(|| format!("`{}` is not a priority such as 10 or -5", excerpt(text)))
}

pub(super) fn yes_or_no(text: &str) -> Result<bool> {
    match key(text).as_str() {
        "yes" | "y" | "true" | "1" => Ok(true),
        "no" | "n" | "false" | "0" => Ok(false),
        _ => bail!("`{}` is neither yes nor no", excerpt(text)),
    }
}

/// Whether a cell says in words that there is none of something.
pub(super) fn is_none(text: &str) -> bool {
    is_one_of(text, &["<none>", "none", "(null)", "null", "n/a", "-"])
}

/// Whether a cell says in words that there is no such time, or that it is not known.
pub(super) fn is_no_time(text: &str) -> bool {
    let unknown = ["unknown", "<unknown>", "nan", "nat", "na", "#n/a", "invalid"];
    is_none(text) || is_one_of(text, &unknown) || is_endless(text)
}

pub(super) fn is_endless(text: &str) -> bool {
    is_one_of(text, &["unlimited", "infinite", "partition_limit"])
}

fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// A row's name, and how many nodes or tasks it stands for.
pub(crate) struct NamedCopies {
    pub(crate) name: String,
    pub(crate) count: u64,
}

impl NamedCopies {
    pub(super) fn one(name: String) -> NamedCopies {
        NamedCopies { name, count: 1 }
    }

    /// The name of one of them: the row's own if it is the only one, else `name-0` upward.
    pub(crate) fn member(&self, index: u64) -> String {
        if self.count == 1 { self.name.clone() } else { format!("{}-{index}", self.name) }
    }
}

/// Numbers from one to another, padded with zeros to a width.
struct Range {
    first: u64,
    last: u64,
    width: usize,
}

/// Whether text has numbers in brackets, as a name of one host seldom has.
pub(super) fn is_host_list(text: &str) -> bool {
    let inside = text.split_once('[').and_then(|(_, rest)| rest.split_once(']'));
    inside.is_some_and(|(inside, _)| {
        inside.contains(['-', ','])
            && inside.chars().all(|c| c.is_ascii_digit() || "-, ".contains(c))
    })
}

/// Slurm's way to name many hosts at once, such as `gpu[01-04,07],login1` or `r[1-2]n[1-8]`.
pub(super) fn hosts(text: &str) -> Result<Vec<String>> {
    let mut hosts = Vec::new();
    for pattern in split_outside(text, '[', ']') {
        let room = MAX_NODES - hosts.len() as u64;
        let names = expand_pattern(pattern, room)
            .with_context(|| format!("in the host list `{}`", excerpt(text)))?;
        hosts.extend(names);
    }
    Ok(hosts)
}

/// Checks a row's own count of its hosts, if it has one.
pub(super) fn check_host_count(hosts: &[String], count: Option<u64>) -> Result<()> {
    let named = hosts.len() as u64;
    let count = count.unwrap_or(named);
    ensure!(count == named, "the list names {named} nodes, but the row counts {count}");
    Ok(())
}

/// The items between the commas that no pair of brackets encloses.
pub(super) fn split_outside(text: &str, open: char, close: char) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let items = text.split(move |character| {
        is_inside = character == open || (is_inside && character != close);
        character == ',' && !is_inside
    });
    items.map(str::trim).filter(|item| !item.is_empty())
}

fn expand_pattern(pattern: &str, room: u64) -> Result<Vec<String>> {
    // Each piece is some text and the ranges that follow it.
    let mut pieces = Vec::new();
    let mut rest = pattern;
    while let Some((text, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']').context("a `[` is never closed")?;
        pieces.push((text, ranges.split(',').map(range).collect::<Result<Vec<_>>>()?));
        rest = after;
    }
    let size = |range: &Range| (range.last - range.first).saturating_add(1);
    let sizes =
        pieces.iter().map(|(_, ranges)| ranges.iter().map(size).fold(0, u64::saturating_add));
    ensure!(sizes.fold(1, u64::saturating_mul) <= room, "over the limit of 1,000,000 nodes");

    let mut names = vec![String::new()];
    for (text, ranges) in &pieces {
        let mut longer = Vec::new();
        for stem in &names {
            for &Range { first, last, width } in ranges {
                for number in first..=last {
                    longer.push(name(&format!("{stem}{text}{number:0width$}"))?);
                }
            }
        }
        names = longer;
    }
    names.iter().map(|stem| name(&format!("{stem}{rest}"))).collect()
}

fn range(text: &str) -> Result<Range> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (first.trim(), last.trim());
    let numbers = first.parse().ok().zip(last.parse().ok());
    let width = name(first)?.len();
    let range = numbers.map(|(first, last)| Range { first, last, width });
    let range = range.filter(|range| range.first <= range.last);
    range.with_context(|| format!("`{}` is not a range such as 01-04", excerpt(text)))
}

/// A measure of how much of its GPU a task used.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum GpuMeasure {
    /// The part of the time that the GPU was busy.
    Use,
    /// The memory that it held, of a card of this many MiB.
    Memory { card: u64 },
}

impl FromStr for GpuMeasure {
    type Err = Error;

    fn from_str(text: &str) -> Result<GpuMeasure> {
        let usage = "give `use`, or `memory` and the size of a card, as in memory=80GiB";
        let (name, size) = text.split_once('=').unwrap_or((text, ""));
        match (name.trim().to_lowercase().as_str(), sizes::mebibytes(size)?) {
            ("use", _) if size.is_empty() => Ok(GpuMeasure::Use),
            ("memory", Some(size)) => {
                let card = sizes::rounded_up(size).filter(|card| *card > 0);
                Ok(GpuMeasure::Memory { card: card.context(usage)? })
            }
            _ => bail!(usage),
        }
    }
}

/// What a log measured of a task's GPU.
#[derive(Clone, Copy, Default)]
pub(super) struct GpuUse {
    pub(super) busy_percent: Option<Total>,
    pub(super) mebibytes: Option<Total>,
}

impl GpuUse {
    /// The larger of each measure.
    pub(super) fn max(self, other: GpuUse) -> GpuUse {
        GpuUse {
            busy_percent: self.busy_percent.max(other.busy_percent),
            mebibytes: self.mebibytes.max(other.mebibytes),
        }
    }

    /// By the largest of the measures, rounded up so that the task has all that it used. `None`
    /// if one of them is missing, as the task may have filled its GPU by that one.
    pub(super) fn percent(self, measures: &[GpuMeasure]) -> Option<u64> {
        let mut most = None;
        for measure in measures {
            let percent = match measure {
                GpuMeasure::Use => sizes::rounded_up(self.busy_percent?)?,
                GpuMeasure::Memory { card } => {
                    sizes::rounded_up(self.mebibytes?.saturating_mul(100))?.div_ceil(*card)
                }
            };
            most = most.max(Some(percent.clamp(1, 100)));
        }
        most
    }
}
