//! The built-in functions, the methods of a sampled variable, and the members of a timestamp.

use jiff::civil::DateTime;

use super::diagnostic::{ErrorKind, UnlocatedError};
use super::metrics::{History, Metrics, PERIOD, Sample};
use super::names::Metric;
use super::time::{Interval, Timestamp};
use super::value::{Datum, SixDigits};

#[derive(Clone, Copy, Debug)]
pub(super) enum Function {
    /// Reduces a list of at least this many numbers to one.
    Aggregate {
        least: usize,
        reduce: fn(&[f64]) -> f64,
    },
    /// Applies to a number, or to each of a list.
    Each(fn(f64) -> f64),
    Len,
    Vec,
    Val,
    Percentile,
    Rand,
    Stop,
    Time,
}

pub(super) const FUNCTIONS: [(&str, Function); 20] = [
    ("avg", Function::Aggregate { least: 1, reduce: mean }),
    ("min", Function::Aggregate { least: 1, reduce: smallest }),
    ("max", Function::Aggregate { least: 1, reduce: largest }),
    ("range", Function::Aggregate { least: 1, reduce: |list| largest(list) - smallest(list) }),
    ("sum", Function::Aggregate { least: 0, reduce: |list| sum(list, |x| x) }),
    ("norm", Function::Aggregate { least: 0, reduce: |list| sum(list, |x| x * x).sqrt() }),
    ("std", Function::Aggregate { least: 2, reduce: sample_deviation }),
    ("lg", Function::Each(f64::log2)),
    ("ln", Function::Each(f64::ln)),
    ("log", Function::Each(f64::log10)),
    ("ceil", Function::Each(f64::ceil)),
    ("floor", Function::Each(f64::floor)),
    ("round", Function::Each(f64::round)),
    ("len", Function::Len),
    ("vec", Function::Vec),
    ("val", Function::Val),
    ("percentile", Function::Percentile),
    ("rand", Function::Rand),
    ("stop", Function::Stop),
    ("time", Function::Time),
];

/// What functions read besides their arguments.
pub(super) struct Surroundings {
    pub(super) now: Timestamp,
    random_state: u64,
}

impl Surroundings {
    pub(super) fn at(now: Timestamp) -> Self {
        Self { now, random_state: now.ticks().cast_unsigned() }
    }

    /// SplitMix64, which gives unrelated streams for seeds as regular as evaluation times.
    fn random(&mut self) -> f64 {
        self.random_state = self.random_state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut bits = self.random_state;
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((bits ^ (bits >> 31)) >> 11) as f64 / (1_u64 << 53) as f64
    }
}

impl Function {
    /// Gives `None` to end the run.
    pub(super) fn call(
        self,
        arguments: &[Datum],
        surroundings: &mut Surroundings,
    ) -> Result<Option<Datum>, UnlocatedError> {
        use Datum::{Number, Text, Vector};
        let takes = |wanted: &str| {
            let given = Datum::signature(arguments);
            Err(UnlocatedError::wrong_type(format!("this function takes {wanted}, not {given}")))
        };
        Ok(Some(match (self, arguments) {
            (Self::Aggregate { least, reduce }, _) => Number(reduce(&flatten(arguments, least)?)),
            (Self::Each(apply), [Number(number)]) => Number(apply(*number)),
            (Self::Each(apply), _) => {
                Vector(flatten(arguments, 0)?.into_iter().map(apply).collect())
            }
            (Self::Len, _) => Number(flatten(arguments, 0)?.len() as f64),
            (Self::Vec, _) => Vector(flatten(arguments, 0)?),
            (Self::Val, [Vector(list), Number(index)]) => Number(element(list, *index)?),
            (Self::Percentile, [Vector(_), Number(percent)]) => {
                Number(nearest_rank(flatten(&arguments[..1], 1)?, percentage(*percent)?))
            }
            (Self::Val | Self::Percentile, _) => return takes("(doubleVec, double)"),
            (Self::Rand, []) => Number(surroundings.random()),
            (Self::Stop, []) => return Ok(None),
            (Self::Rand | Self::Stop, _) => return takes("no arguments"),
            (Self::Time, []) => Datum::Timestamp(surroundings.now),
            (Self::Time, [Text(text)]) if text.is_empty() => Datum::Timestamp(surroundings.now),
            (Self::Time, [Text(text)]) => Datum::Timestamp(date(text)?),
            (Self::Time, _) => return takes("() or (string)"),
        }))
    }
}

fn percentage(percent: f64) -> Result<f64, UnlocatedError> {
    if (0.0..=100.0).contains(&percent) {
        return Ok(percent);
    }
    Err(UnlocatedError::bad_value(format!(
        "a percentage must be from 0 to 100, not {}",
        SixDigits(percent)
    )))
}

fn flatten(arguments: &[Datum], least: usize) -> Result<Vec<f64>, UnlocatedError> {
    let mut list = Vec::new();
    for argument in arguments {
        match argument {
            Datum::Number(number) => list.push(*number),
            Datum::Vector(numbers) => list.extend(numbers),
            other => {
                let given = other.type_name();
                let message = format!("this function takes doubles and doubleVecs, not a {given}");
                return Err(UnlocatedError::wrong_type(message));
            }
        }
    }
    if list.len() < least {
        return Err(UnlocatedError::bad_value(format!(
            "this function needs {least} or more values and got {}; a new pool has no samples",
            list.len()
        )));
    }
    Ok(list)
}

/// Starts from positive zero, where `Iterator::sum` would make an empty sum print as `-0`.
fn sum(list: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    list.iter().fold(0.0, |total, number| total + term(*number))
}

fn mean(list: &[f64]) -> f64 {
    sum(list, |x| x) / list.len() as f64
}

fn sample_deviation(list: &[f64]) -> f64 {
    let mean = mean(list);
    (sum(list, |x| (x - mean) * (x - mean)) / (list.len() - 1) as f64).sqrt()
}

// NaN wins in both, so that a cap such as `min(0 / 0, 100)` cannot turn a fault into 100 nodes.
fn smallest(list: &[f64]) -> f64 {
    list.iter().fold(f64::INFINITY, |best, &x| if x < best || x.is_nan() { x } else { best })
}

fn largest(list: &[f64]) -> f64 {
    list.iter().fold(f64::NEG_INFINITY, |best, &x| if x > best || x.is_nan() { x } else { best })
}

fn element(list: &[f64], index: f64) -> Result<f64, UnlocatedError> {
    if list.is_empty() {
        return Ok(0.0);
    }
    let found = (index > -1.0).then(|| list.get(index as usize)).flatten();
    found.copied().ok_or_else(|| {
        let (index, last) = (SixDigits(index), list.len() - 1);
        UnlocatedError::bad_value(format!(
            "index {index} is outside this vector's range of 0 to {last}"
        ))
    })
}

fn nearest_rank(mut list: Vec<f64>, percent: f64) -> f64 {
    if list.iter().any(|number| number.is_nan()) {
        return f64::NAN;
    }
    let rank = (percent * list.len() as f64 / 100.0).ceil() as usize;
    let index = rank.clamp(1, list.len()) - 1;
    *list.select_nth_unstable_by(index, f64::total_cmp).1
}

fn date(text: &str) -> Result<Timestamp, UnlocatedError> {
    Timestamp::parse(text).ok_or_else(|| {
        UnlocatedError::bad_value(format!(
            "{text:?} is not a time like \"2025-06-11T16:20:45+02:00\" (with a zone, and at most \
             seven fraction digits) or \"Wed, 11 Jun 2025 14:20:45 GMT\""
        ))
    })
}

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
