//! The time, values and sample histories of a run, from flags and a JSON file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use slotwise::autoscale::formula::{MetricError, Metrics};

use crate::{text, times};

/// Samples 30 seconds apart, the last taken now. `None` is one that is lost or late.
type GivenSamples = Vec<Option<f64>>;

/// The most samples that a history holds.
const FULL_HISTORY: usize =
    (Metrics::HISTORY.as_secs() / Metrics::SAMPLE_PERIOD.as_secs()) as usize;

#[derive(clap::Args)]
pub(super) struct FormulaInputs {
    /// A service variable's value; the $ is optional. A sampled variable has always had this value
    #[arg(long = "value", value_name = "NAME=NUMBER", value_parser = parse_value)]
    values: Vec<(String, f64)>,
    /// A variable's samples, 30 seconds apart and ending now. Leave a lost or late one empty
    #[arg(long, value_name = "NAME=OLDEST,...,NEWEST", value_parser = parse_samples)]
    samples: Vec<(String, GivenSamples)>,
    /// The same as JSON, which flags override:
    /// {"now": TIME, "variables": {NAME: NUMBER}, "samples": {NAME: [NUMBER or null]}}
    #[arg(long, value_name = "FILE")]
    inputs: Option<PathBuf>,
    /// The time of the run, such as "2025-06-11 14:20:45"; UTC unless it has an offset [default: the present]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    now: Option<SystemTime>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object with now, variables or samples")]
struct InputFile {
    now: Option<String>,
    variables: BTreeMap<String, f64>,
    samples: BTreeMap<String, GivenSamples>,
}

enum Given {
    Value(f64),
    Samples(GivenSamples),
}

/// What one source gives, by a key that is the same for all spellings of a name.
type Givens = BTreeMap<String, (String, Given)>;

/// What one run is given.
pub(super) struct PoolState {
    pub(super) metrics: Metrics,
    pub(super) now: SystemTime,
    /// The variables that have a value or samples, as the user spelt them.
    pub(super) given: Vec<String>,
}

impl FormulaInputs {
    pub(super) fn path(&self) -> Option<&Path> {
        self.inputs.as_deref()
    }

    pub(super) fn gather(self) -> Result<PoolState> {
        let (time_in_file, mut givens) = match self.path() {
            Some(path) => read(path)?,
            None => Default::default(),
        };
        givens.extend(by_name(self.values, self.samples)?);
        let now = self.now.or(time_in_file).unwrap_or_else(SystemTime::now);
        let mut metrics = Metrics::new();
        for (name, given) in givens.values() {
            match given {
                Given::Samples(samples) => record(&mut metrics, name, samples, now)?,
                Given::Value(value) => match metrics.set(name, *value) {
                    Err(MetricError::Sampled { .. }) => {
                        record(&mut metrics, name, &vec![Some(*value); FULL_HISTORY], now)?;
                    }
                    outcome => outcome?,
                },
            }
        }
        Ok(PoolState { metrics, now, given: givens.into_values().map(|(name, _)| name).collect() })
    }
}

fn read(path: &Path) -> Result<(Option<SystemTime>, Givens)> {
    let json = text::read(path)?;
    let parse = || -> Result<_> {
        let file: InputFile = serde_json::from_str(&json)?;
        let now = file.now.as_deref().map(parse_time).transpose()?;
        Ok((now, by_name(file.variables, file.samples)?))
    };
    parse().with_context(|| format!("cannot read {} as JSON inputs", path.display()))
}

fn by_name(
    values: impl IntoIterator<Item = (String, f64)>,
    samples: impl IntoIterator<Item = (String, GivenSamples)>,
) -> Result<Givens> {
    let values = values.into_iter().map(|(name, value)| (name, Given::Value(value)));
    let samples = samples.into_iter().map(|(name, samples)| (name, Given::Samples(samples)));
    let mut givens = Givens::new();
    for (name, given) in values.chain(samples) {
        // The aliases are the full names without their last word.
        let key = name.trim_start_matches('$').to_ascii_lowercase();
        let key = key.trim_end_matches("nodes").to_owned();
        ensure!(!givens.contains_key(&key), "{name} is given twice");
        givens.insert(key, (name, given));
    }
    Ok(givens)
}

fn record(
    metrics: &mut Metrics,
    name: &str,
    samples: &[Option<f64>],
    now: SystemTime,
) -> Result<()> {
    ensure!(
        samples.len() <= FULL_HISTORY,
        "{name} has {} samples, and a history holds at most {FULL_HISTORY}",
        samples.len()
    );
    // A history with no samples must have its name checked too.
    Metrics::new().record(name, now, 0.0)?;
    for (age, sample) in (0..samples.len() as u32).rev().zip(samples) {
        if let Some(value) = sample {
            let at = now.checked_sub(Metrics::SAMPLE_PERIOD * age);
            metrics.record(name, at.ok_or(MetricError::TimeOutOfRange)?, *value)?;
        }
    }
    Ok(())
}

fn parse_value(argument: &str) -> Result<(String, f64)> {
    let (name, value) = split_name(argument)?;
    ensure!(!value.contains(','), "give one number with a decimal point, or a list to --samples");
    Ok((name, parse_number(value)?))
}

fn parse_samples(argument: &str) -> Result<(String, GivenSamples)> {
    let (name, list) = split_name(argument)?;
    let sample = |text: &str| (!text.trim().is_empty()).then(|| parse_number(text)).transpose();
    Ok((name, list.split(',').map(sample).collect::<Result<_>>()?))
}

fn split_name(argument: &str) -> Result<(String, &str)> {
    let (name, rest) = argument.split_once('=').context("expected a name, `=` and a value")?;
    ensure!(!name.trim().is_empty(), "the name is missing; leave out its $, which shells expand");
    Ok((name.trim().to_owned(), rest))
}

fn parse_number(text: &str) -> Result<f64> {
    text.trim().parse().map_err(|_| anyhow!("{text:?} is not a number"))
}

/// As in `replay`, a time that is no date counts from 1970.
fn parse_time(text: &str) -> Result<SystemTime> {
    let since_epoch = || SystemTime::UNIX_EPOCH.checked_add(times::duration(text).ok()?);
    times::instant(text).or_else(|error| since_epoch().ok_or(error))
}
