//! Numbers, times and tables as reports show them.

use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::{tables, times};

/// A figure without the noise of binary floating point.
pub(super) fn tidy(value: f64) -> f64 {
    // Adding zero turns the -0 of an empty sum into 0.
    (value * 1e6).round() / 1e6 + 0.0
}

pub(super) fn as_tidy<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(tidy(*value))
}

/// `part` as a percentage of `whole`; 0 of nothing.
pub(super) fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { tidy(100.0 * part / whole) } else { 0.0 }
}

pub(super) fn share(percent: f64) -> String {
    format!("{percent:.2}%")
}

/// With thousands grouped, and at most two decimals.
pub(super) fn number(value: f64) -> String {
    if value < 0.0 {
        return format!("-{}", number(-value));
    }
    let text = format!("{value:.2}");
    let (whole, fraction) = text.split_at(text.len() - 3);
    let mut grouped = String::new();
    for (index, digit) in whole.chars().enumerate() {
        if index > 0 && (whole.len() - index) % 3 == 0 {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped + fraction.trim_end_matches('0').trim_end_matches('.')
}

pub(super) fn count(value: u64) -> String {
    number(value as f64)
}

/// `1 node`, `2 nodes`.
pub(super) fn counted(value: u64, noun: &str) -> String {
    crate::text::counted(count(value), noun)
}

/// A figure in seconds as a length of time.
pub(super) fn time(seconds: f64) -> String {
    times::shown(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// The same, to its two largest units.
pub(super) fn rough_time(seconds: f64) -> String {
    let step = match seconds {
        86_400.0.. => 3600.0,
        3600.0.. => 60.0,
        _ => 0.01,
    };
    time((seconds / step).round() * step)
}

/// A row of a table, from cells of any type that displays.
macro_rules! cells {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(super) use cells;

/// Serialises named values as a JSON object, in their order.
pub(super) fn as_object<S: Serializer>(
    entries: &[(String, impl Serialize)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|(name, value)| (name, value)))
}

/// A table of at most `shown` of the rows, which says how many more there are.
pub(super) fn cut_table(
    header: Vec<String>,
    rows: impl ExactSizeIterator<Item = Vec<String>>,
    shown: usize,
) -> String {
    let more = rows.len().saturating_sub(shown);
    let table = tables::figures([header].into_iter().chain(rows.take(shown)));
    match more {
        0 => table,
        _ => format!("{table}and {} more, which --json lists\n", count(more as u64)),
    }
}
