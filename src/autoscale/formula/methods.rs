//! What can follow a dot: the methods of a sampled variable and the members of a timestamp.

use jiff::civil::DateTime;

use super::diagnostic::{ErrorKind, UnlocatedError};
use super::functions::percentage;
use super::history::{History, PERIOD, Sample};
use super::metrics::Metrics;
use super::names::Metric;
use super::time::{Interval, Timestamp};
use super::value::{Datum, SixDigits};

/// The coverage that `GetSample` asks of a window unless told otherwise.
pub(super) const DEFAULT_PERCENT: f64 = 70.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    GetSample,
    GetSamplePercent,
    GetSamplePeriod,
    Count,
    HistoryBeginTime,
}

pub(super) const METHODS: [(&str, Method); 5] = [
    ("GetSample", Method::GetSample),
    ("GetSamplePercent", Method::GetSamplePercent),
    ("GetSamplePeriod", Method::GetSamplePeriod),
    ("Count", Method::Count),
    ("HistoryBeginTime", Method::HistoryBeginTime),
];

#[derive(Clone, Copy, Debug)]
pub(super) struct DatePart(fn(DateTime) -> i16);

pub(super) const MEMBERS: [(&str, DatePart); 7] = [
    ("year", DatePart(|time| time.year())),
    ("month", DatePart(|time| time.month().into())),
    ("day", DatePart(|time| time.day().into())),
    ("weekday", DatePart(|time| time.weekday().to_sunday_zero_offset().into())),
    ("hour", DatePart(|time| time.hour().into())),
    ("minute", DatePart(|time| time.minute().into())),
    ("second", DatePart(|time| time.second().into())),
];

impl DatePart {
    pub(super) fn of(self, value: &Datum) -> Result<Datum, UnlocatedError> {
        match value {
            Datum::Timestamp(timestamp) => Ok(Datum::Number(self.0(timestamp.utc()).into())),
            other => Err(UnlocatedError::wrong_type(format!(
                "only a timestamp has this member, not a {}",
                other.type_name()
            ))),
        }
    }
}

/// One variable's history as a run sees it.
pub(super) struct Samples<'a> {
    name: &'static str,
    history: &'a History,
    now: Timestamp,
}

impl<'a> Samples<'a> {
    pub(super) fn new(metrics: &'a Metrics, metric: Metric, now: Timestamp) -> Self {
        Self { name: metric.name(), history: metrics.history(metric), now }
    }

    pub(super) fn newest(&self) -> Result<Datum, UnlocatedError> {
        Ok(Datum::Number(self.required(self.history.until(self.now).next_back())?.value))
    }

    pub(super) fn call(
        &self,
        method: Method,
        arguments: &[Datum],
    ) -> Result<Datum, UnlocatedError> {
        let takes = |wanted: &str| {
            let given = Datum::signature(arguments);
            UnlocatedError::wrong_type(format!("this method takes {wanted}, not {given}"))
        };
        match (method, arguments) {
            (Method::GetSample, [Datum::Number(count)]) => self.latest(*count),
            (Method::GetSample, _) => {
                let (bounds, percent) = match arguments {
                    [bounds @ .., Datum::Number(percent)] => (bounds, *percent),
                    bounds => (bounds, DEFAULT_PERCENT),
                };
                let ages = self.ages(bounds).ok_or_else(|| {
                    takes("a count, or one or two intervals or timestamps and perhaps a percentage")
                })?;
                self.covered_window(ages, percentage(percent)?)
            }
            (Method::GetSamplePercent, _) => {
                let ages = self.ages(arguments);
                let ages = ages.ok_or_else(|| takes("one or two intervals or timestamps"))?;
                Ok(Datum::Number(self.history.window(ages, self.now).coverage_percent()))
            }
            (Method::GetSamplePeriod, []) => Ok(Datum::Interval(PERIOD)),
            (Method::Count, []) => Ok(Datum::Number(self.history.until(self.now).len() as f64)),
            (Method::HistoryBeginTime, []) => {
                Ok(Datum::Timestamp(self.required(self.history.until(self.now).next())?.at))
            }
            _ => Err(takes("no arguments")),
        }
    }

    fn latest(&self, count: f64) -> Result<Datum, UnlocatedError> {
        if !count.is_finite() || count < 0.0 {
            let count = SixDigits(count);
            return Err(UnlocatedError::bad_value(format!("a count of samples cannot be {count}")));
        }
        let newest_first = self.history.until(self.now).rev().take(count as usize);
        let mut values: Vec<f64> = newest_first.map(|sample| sample.value).collect();
        values.reverse();
        Ok(Datum::Vector(values))
    }

    fn ages(&self, bounds: &[Datum]) -> Option<[Interval; 2]> {
        let age = |bound: &Datum| match bound {
            Datum::Interval(age) => Some(*age),
            Datum::Timestamp(time) => Some(self.now.since(*time)),
            _ => None,
        };
        match bounds {
            [only] => Some([Interval(0), age(only)?]),
            [first, second] => Some([age(first)?, age(second)?]),
            _ => None,
        }
    }

    fn covered_window(&self, ages: [Interval; 2], wanted: f64) -> Result<Datum, UnlocatedError> {
        let window = self.history.window(ages, self.now);
        if window.coverage_percent() >= wanted {
            return Ok(Datum::Vector(window.values()));
        }
        let message = format!(
            "too few samples of {}: wanted {}%, received {}% ({} of {})",
            self.name,
            SixDigits(wanted),
            SixDigits(window.coverage_percent()),
            window.present(),
            window.possible,
        );
        Err(UnlocatedError::new(ErrorKind::InsufficientSamples, message))
    }

    fn required(&self, sample: Option<&Sample>) -> Result<Sample, UnlocatedError> {
        sample.copied().ok_or_else(|| {
            let message = format!("{0} has no samples; test `{0}.Count()` first", self.name);
            UnlocatedError::new(ErrorKind::InsufficientSamples, message)
        })
    }
}
