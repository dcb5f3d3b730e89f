//! The command's one reader of dates and lengths of time, and its one way to show a length.
//!
//! A date is UTC unless it gives an offset. jiff reads the standard forms. Any other date is cut
//! into a day, a clock and a zone, in whatever order they stand, and jiff reads each part.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::friendly::{FractionalUnit, SpanPrinter};
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::Offset;
use jiff::{Span, SpanRelativeTo, Timestamp};

use crate::text::printable;

/// About 300 years, which keeps every sum of times far from overflow.
const MAX_SECONDS: f64 = 1e10;
/// No time is written longer. The limit also keeps what an error quotes short.
const MAX_TEXT_BYTES: usize = 200;
const MILLIS_IN_A_DAY: u128 = 86_400_000;
const UTC_NAMES: [&str; 4] = ["UTC", "GMT", "UT", "Z"];
const CLOCK_FORMATS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p"];

/// Seconds, or a length of time such as `90s`, `1h 30m`, `01:30:00` or Slurm's `1-02:00:00`.
/// It is at most 10¹⁰ seconds, in whole microseconds.
pub(crate) fn duration(text: &str) -> Result<Duration> {
    let text = trimmed(text)?;
    if let Some(seconds) = seconds(text) {
        return bounded(seconds, text);
    }
    let shown = printable(text);
    ensure!(
        seconds(&format!("0:{text}")).is_none(),
        "`{shown}` may be hours and minutes, or minutes and seconds; write it like 01:30:00"
    );
    bail!("`{shown}` is not a length of time such as 90, 90s, 1h30m, 01:30:00 or 1-02:00:00")
}

/// Such as `2.25s` or `1d 2h 30m`: to the hundredth, and from a minute upward to the second.
pub(crate) fn shown(time: Duration) -> String {
    let step = if time.as_secs() < 60 { 10 } else { 1000 };
    let millis = (time.as_millis() + step / 2) / step * step;
    let (days, rest) = (millis / MILLIS_IN_A_DAY, millis % MILLIS_IN_A_DAY);
    let printer = SpanPrinter::new().fractional(Some(FractionalUnit::Second));
    let clock = printer.unsigned_duration_to_string(&Duration::from_millis(rest as u64));
    // jiff counts days only on a calendar, which a long replay can outrun.
    match (days, rest) {
        (0, _) => clock,
        (_, 0) => format!("{days}d"),
        _ => format!("{days}d {clock}"),
    }
}

/// A date, or a number of seconds since 1970.
pub(crate) fn instant(text: &str) -> Result<SystemTime> {
    let text = trimmed(text)?;
    let (distance, is_before) = match text.parse() {
        Ok(seconds) => (bounded(seconds, text)?, false),
        Err(_) => {
            let since_epoch = date(text, None)?.as_duration();
            (since_epoch.unsigned_abs(), since_epoch.is_negative())
        }
    };
    let move_by = if is_before { SystemTime::checked_sub } else { SystemTime::checked_add };
    move_by(&SystemTime::UNIX_EPOCH, distance)
        .with_context(|| format!("this system's clock cannot hold `{}`", printable(text)))
}

/// A length of time since some start, or a date, which counts from 1970.
/// `order` decides a date such as `01/02/2025`, which is refused without it.
pub(crate) fn moment(text: &str, order: Option<DateOrder>) -> Result<Duration> {
    let text = trimmed(text)?;
    if !looks_like_date(text) {
        return duration(text);
    }
    bounded(date(text, order)?.as_duration().as_secs_f64(), text)
}

/// Whether text is meant as a date, be it a good one or not. `20240102` is a number.
pub(crate) fn looks_like_date(text: &str) -> bool {
    let mut words = text.split(|character: char| !character.is_ascii_alphabetic());
    let has_month_name = words.any(|word| word.len() >= 3 && has_format(word, &["%B", "%b"]));
    let day = text.split([' ', ':']).next().unwrap_or_default();
    let is_thrice_parted = ['-', '.'].iter().any(|mark| day.matches(*mark).count() == 2);
    has_month_name || is_thrice_parted || text.contains('/')
}

/// Which of a date's first two numbers is the day.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl DateOrder {
    /// The order of a date that only one order reads, such as `30/06/2025`.
    pub(crate) fn shown_by(text: &str) -> Option<DateOrder> {
        let parts = DateParts::of(trimmed(text).ok()?);
        match (parts.day(DateOrder::DayFirst), parts.day(DateOrder::MonthFirst)) {
            (Some(_), None) => Some(DateOrder::DayFirst),
            (None, Some(_)) => Some(DateOrder::MonthFirst),
            _ => None,
        }
    }
}

fn trimmed(text: &str) -> Result<&str> {
    let text = text.trim();
    ensure!(text.len() <= MAX_TEXT_BYTES, "a time is at most {MAX_TEXT_BYTES} bytes long");
    Ok(text)
}

fn seconds(text: &str) -> Option<f64> {
    if let Ok(seconds) = text.parse() {
        return Some(seconds);
    }
    let spelled = match text.split_once('-') {
        // After its days, Slurm lets the seconds be left out.
        Some((days, clock)) if clock.matches(':').count() == 1 => format!("{days}d {clock}:00"),
        Some((days, clock)) if clock.contains(':') => format!("{days}d {clock}"),
        _ => text.to_lowercase(),
    };
    let span: Span = spelled.parse().ok()?;
    Some(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_secs_f64())
}

fn bounded(seconds: f64, text: &str) -> Result<Duration> {
    ensure!(
        (0.0..=MAX_SECONDS).contains(&seconds),
        "`{}` is outside the limits of a time, 0 to 10^10 seconds",
        printable(text)
    );
    // Whole microseconds, so that 0.1 + 0.2 seconds is the same moment as 0.3.
    Ok(Duration::from_micros((seconds * 1e6).round() as u64))
}

fn date(text: &str, order: Option<DateOrder>) -> Result<Timestamp> {
    if let Some(standard) = standard_date(text) {
        return Ok(standard);
    }
    let not_a_date = || format!("`{}` is not a date such as 2025-06-30 14:05:00", printable(text));
    let parts = DateParts::of(text);
    let offset = parts.offset().with_context(not_a_date)?;
    let day = match (parts.day(DateOrder::DayFirst), parts.day(DateOrder::MonthFirst), order) {
        (day, _, Some(DateOrder::DayFirst)) | (_, day, Some(DateOrder::MonthFirst)) => day,
        (Some(one), Some(other), None) if one != other => {
            bail!("`{}` may be {one} or {other}; write the year first", printable(text))
        }
        (one, other, None) => one.or(other),
    };
    let civil = day.zip(parts.clock()).map(|(day, clock)| day.to_datetime(clock));
    civil.and_then(|civil| offset.to_timestamp(civil).ok()).with_context(not_a_date)
}

/// ISO 8601, or a mail header's date that is not in UTC.
fn standard_date(text: &str) -> Option<Timestamp> {
    let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    // RFC 2822 takes any zone that it does not know for UTC, which `CEST` is not.
    let mailed = || {
        let zoned = rfc2822::parse(text).ok().filter(|zoned| zoned.offset() != Offset::UTC)?;
        Some(zoned.timestamp())
    };
    text.parse().ok().or_else(in_utc).or_else(mailed)
}

fn has_format(text: &str, formats: &[&str]) -> bool {
    formats.iter().any(|format| strtime::parse(format, text).is_ok())
}

/// The words of a date, sorted by what they tell.
#[derive(Default)]
struct DateParts {
    /// The year, month and day as they stand.
    fields: Vec<String>,
    /// `30.06.2025` has the day first wherever it is written.
    is_dotted: bool,
    weekday: Option<jiff::civil::Weekday>,
    /// With any `AM` or `PM` joined on.
    clock: String,
    zones: Vec<String>,
}

impl DateParts {
    fn of(text: &str) -> DateParts {
        let mut parts = DateParts::default();
        let text = text.to_uppercase();
        let words = text.split(|mark: char| mark.is_whitespace() || ",()".contains(mark));
        for word in words.filter(|word| !word.is_empty()) {
            match word.split_once('T') {
                Some((day, clock)) if day.ends_with(char::is_numeric) && clock.contains(':') => {
                    parts.add(day);
                    parts.add(clock);
                }
                _ => parts.add(word),
            }
        }
        parts
    }

    fn add(&mut self, word: &str) {
        let weekday = ["%A", "%a"].iter().find_map(|format| strtime::parse(format, word).ok());
        let is_month = has_format(word, &["%B", "%b", "%b."]);
        if let Some(weekday) = weekday {
            self.weekday = weekday.weekday();
        } else if word == "AM" || word == "PM" {
            self.clock += word;
        } else if word.contains(':') && word.starts_with(char::is_numeric) {
            let end = word.find(|mark: char| !mark.is_numeric() && !":.".contains(mark));
            let (clock, rest) = word.split_at(end.unwrap_or(word.len()));
            self.clock += clock;
            if !rest.is_empty() {
                self.add(rest);
            }
        } else if !self.clock.is_empty() && !is_month && !word.starts_with(char::is_numeric)
            || UTC_NAMES.contains(&word)
        {
            self.zones.push(word.into());
        } else {
            self.is_dotted |= word.contains('.');
            let fields = word.split(['-', '/', '.']).filter(|field| !field.is_empty());
            self.fields.extend(fields.map(String::from));
        }
    }

    /// The day, if `order` gives one. A year in front or a month's name leaves no choice of order.
    fn day(&self, order: DateOrder) -> Option<Date> {
        let [first, second, third] = &self.fields[..] else { return None };
        let is_name = |field: &str| field.starts_with(char::is_alphabetic);
        let month = |field: &str| match field.len() {
            _ if !is_name(field) => "%m",
            3 => "%b",
            _ => "%B",
        };
        let year = if third.len() == 4 { "%Y" } else { "%y" };
        let is_day_first = order == DateOrder::DayFirst || self.is_dotted || is_name(second);
        let format = if first.len() == 4 && !is_name(first) {
            format!("%Y {} %d", month(second))
        } else if is_day_first && !is_name(first) {
            format!("%d {} {year}", month(second))
        } else {
            format!("{} %d {year}", month(first))
        };
        let day = Date::strptime(format, self.fields.join(" ")).ok()?;
        self.weekday.is_none_or(|weekday| weekday == day.weekday()).then_some(day)
    }

    fn clock(&self) -> Option<Time> {
        if self.clock.is_empty() {
            return Some(Time::midnight());
        }
        CLOCK_FORMATS.iter().find_map(|format| Time::strptime(format, &self.clock).ok())
    }

    /// The first zone counts. Go writes a name after the offset, as in `+0200 CEST`.
    fn offset(&self) -> Result<Offset> {
        let Some(zone) = self.zones.first() else { return Ok(Offset::UTC) };
        let digits = UTC_NAMES.iter().find_map(|name| zone.strip_prefix(name)).unwrap_or(zone);
        if digits.is_empty() {
            return Ok(Offset::UTC);
        }
        let read = |format: &&str| strtime::parse(format, digits).ok()?.offset();
        ["%z", "%:::z"].iter().find_map(read).with_context(|| {
            format!(
                "the zone `{}` is unknown; write UTC or an offset such as +02:00",
                printable(zone)
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2025-06-30 14:05:00 UTC.
    const AFTERNOON: Duration = Duration::from_secs(1_751_292_300);

    #[test]
    fn every_spelling_of_a_date_is_the_same_moment() {
        let spellings = [
            "1751292300",
            "2025-06-30 14:05",
            "2025-06-30T16:05:00+02:00",
            "2025-06-30T14:05:00 UTC",
            "2025-06-30 14:05:00.000 utc",
            "2025-06-30 16:05:00 +0200 CEST",
            "2025-6-30 14:05:00Z",
            "2025/06/30 14:05:00",
            "2025/06/30 09:05-05",
            "30.06.2025 14:05",
            "30/06/2025 14:05",
            "6/30/25 2:05 PM",
            "30-Jun-25 14:05",
            "30 June 2025, 16:05 GMT+02:00",
            "June 30, 2025 2:05:00pm",
            "Mon, 30 Jun 2025 14:05:00 GMT",
            "Mon, 30 Jun 2025 10:05:00 EDT",
            "Mon Jun 30 14:05:00 UTC 2025",
        ];
        for text in spellings {
            assert_eq!(moment(text, None).ok(), Some(AFTERNOON), "{text}");
            assert_eq!(instant(text).ok(), Some(SystemTime::UNIX_EPOCH + AFTERNOON), "{text}");
        }
        let before = SystemTime::UNIX_EPOCH - Duration::from_secs(86_400);
        assert_eq!(instant("31 Dec 1969").unwrap(), before);
    }

    #[test]
    fn a_date_that_can_be_read_two_ways_needs_an_order() {
        let error = moment("01/02/2025", None).unwrap_err().to_string();
        assert!(error.contains("may be 2025-02-01 or 2025-01-02"), "{error}");
        let same = [
            ("01/02/2025", Some(DateOrder::DayFirst), "2025-02-01"),
            ("01/02/2025", Some(DateOrder::MonthFirst), "2025-01-02"),
            ("01.02.2025", None, "2025-02-01"),
            ("02/02/2025", None, "2025-02-02"),
        ];
        for (text, order, day) in same {
            assert_eq!(moment(text, order).unwrap(), moment(day, None).unwrap(), "{text}");
        }
    }

    #[test]
    fn a_wrong_date_is_refused() {
        let wrong = [
            "2025-02-30",
            "2025-06",
            "31/31/2025",
            "2025/06/30 25:00",
            "Tue, 30 Jun 2025 14:05:00 GMT",
            "Mon, 30 Jun 2025 14:05:00 CEST",
            "2025-06-30 14:05 15:05",
            "1969-12-31",
        ];
        for text in wrong {
            assert!(moment(text, None).is_err(), "{text}");
        }
    }

    #[test]
    fn a_length_is_shown_as_it_can_be_typed() {
        let cases = [
            ("0", "0s"),
            ("0.004", "0s"),
            ("0.25", "0.25s"),
            ("2.499", "2.5s"),
            ("59.999", "1m"),
            ("3605.4", "1h 5s"),
            ("86399.5", "1d"),
            ("95400", "1d 2h 30m"),
        ];
        for (seconds, text) in cases {
            assert_eq!(shown(duration(seconds).unwrap()), text);
            assert_eq!(shown(duration(text).unwrap()), text);
        }
    }

    #[test]
    fn every_spelling_of_a_length_is_the_same_length() {
        let spellings =
            ["93600", "26H", "1d 2h", "26:00:00", "1-02:00:00", "1-02:00", "1 day, 2:00:00"];
        for text in spellings {
            assert_eq!(duration(text).ok(), Some(Duration::from_secs(93_600)), "{text}");
            assert_eq!(moment(text, None).ok(), Some(Duration::from_secs(93_600)), "{text}");
        }
        for (text, cause) in [("01:30", "minutes and seconds"), ("-1", "limits"), ("x", "such as")]
        {
            assert!(duration(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
