//! `slotwise formula`: one run of an autoscale formula on values from flags or a file.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use slotwise::autoscale::formula::{
    ErrorKind, Evaluation, Formula, FormulaError, Location, MetricError, Metrics, Warning,
};

use crate::{text, times};

/// Evaluate an Azure Batch autoscale formula offline.
///
/// Prints Azure's results string. Errors and warnings go to standard error, with their line and
/// column. A variable that is not given draws a warning, and is as on a new pool: no nodes, no
/// samples, one slot per node. The language follows Azure's documentation and has not been run
/// against Azure.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  slotwise formula pool.formula --value TaskSlotsPerNode=4 --samples PendingTaskSlots=8,12,,10")]
pub(crate) struct FormulaArgs {
    /// The formula, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    inputs: FormulaInputs,
    /// Print the results or the error, and the warnings, as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: FormulaArgs) -> Result<ExitCode> {
    let stdin = Path::new("-");
    ensure!(
        args.file != stdin || args.inputs.path() != Some(stdin),
        "the formula and --inputs cannot both come from standard input"
    );
    let PoolState { metrics, now, given } = args.inputs.gather()?;
    let warnings_of = |formula: &Formula| [formula.warnings(), formula.not_given(&given)].concat();
    if args.json {
        let formula = text::read(&args.file)?.parse::<Formula>();
        let warnings = formula.as_ref().map(warnings_of).unwrap_or_default();
        let outcome = formula.and_then(|formula| formula.evaluate(&metrics, now));
        text::print_json(&FormulaAnswer::new(&outcome, &warnings))?;
        return Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }

    let file = FormulaFile::load(&args.file)?;
    file.warn_of(&warnings_of(file.formula()))?;
    let outcome = file.formula().evaluate(&metrics, now);
    let evaluation = outcome.map_err(|error| anyhow!(file.explain(&error)))?;
    writeln!(io::stdout(), "{}", text::printable(&evaluation.to_string()))?;
    note_truncation(&evaluation)?;
    Ok(ExitCode::SUCCESS)
}

/// The results string shows a target's fraction, which the pool never gets.
fn note_truncation(evaluation: &Evaluation) -> Result<()> {
    for (name, nodes) in [
        ("$TargetDedicatedNodes", evaluation.dedicated_nodes()),
        ("$TargetLowPriorityNodes", evaluation.low_priority_nodes()),
    ] {
        let target = evaluation.variable(name).and_then(|value| value.as_number());
        if let Some(target) = target.filter(|target| *target < 0.0 || target.fract() != 0.0) {
            writeln!(io::stderr(), "note: {name} is {target}, which the pool takes as {nodes}")?;
        }
    }
    Ok(())
}

/// The output of `--json`. Every field is always there, and is null where it does not apply.
#[derive(Serialize)]
struct FormulaAnswer<'a> {
    results: Option<String>,
    dedicated_nodes: Option<u64>,
    low_priority_nodes: Option<u64>,
    deallocation: Option<String>,
    error: Option<Finding<'a>>,
    warnings: Vec<Finding<'a>>,
}

impl<'a> FormulaAnswer<'a> {
    fn new(outcome: &'a Result<Evaluation, FormulaError>, warnings: &'a [Warning]) -> Self {
        let (evaluation, error) = (outcome.as_ref().ok(), outcome.as_ref().err());
        let warnings = warnings.iter().map(|w| Finding::new(w.kind(), w.message(), w.location()));
        Self {
            results: evaluation.map(Evaluation::to_string),
            dedicated_nodes: evaluation.map(Evaluation::dedicated_nodes),
            low_priority_nodes: evaluation.map(Evaluation::low_priority_nodes),
            deallocation: evaluation.map(|evaluation| evaluation.deallocation().to_string()),
            error: error.map(|e| Finding::new(e.kind(), e.message(), e.location())),
            warnings: warnings.collect(),
        }
    }
}

#[derive(Serialize)]
struct Finding<'a> {
    kind: String,
    message: &'a str,
    line: usize,
    column: usize,
}

impl<'a> Finding<'a> {
    fn new(kind: impl ToString, message: &'a str, location: &Location) -> Self {
        Self { kind: kind.to_string(), message, line: location.line(), column: location.column() }
    }
}

pub(crate) struct FormulaFile {
    path: PathBuf,
    formula: Formula,
}

impl FormulaFile {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let source = text::read(path)?;
        match source.parse() {
            Ok(formula) => Ok(Self { path: path.to_owned(), formula }),
            Err(error) if FormulaError::kind(&error) == ErrorKind::TooLong => {
                bail!("{}: {}", path.display(), error.message())
            }
            Err(error) => bail!(draw(
                path,
                &source,
                Level::ERROR.no_name(),
                error.message(),
                error.location()
            )),
        }
    }

    pub(crate) fn formula(&self) -> &Formula {
        &self.formula
    }

    /// Writes the formula's warnings to standard error.
    pub(crate) fn warn(&self) -> Result<()> {
        self.warn_of(&self.formula.warnings())
    }

    fn warn_of(&self, warnings: &[Warning]) -> Result<()> {
        let source = self.formula.to_string();
        for warning in warnings {
            let drawn =
                draw(&self.path, &source, Level::WARNING, warning.message(), warning.location());
            writeln!(io::stderr(), "{drawn}\n")?;
        }
        Ok(())
    }

    /// The error above its source line, without a leading `error: `.
    pub(crate) fn explain(&self, error: &FormulaError) -> String {
        let source = self.formula.to_string();
        draw(&self.path, &source, Level::ERROR.no_name(), error.message(), error.location())
    }
}

/// A message above the line that it is about.
fn draw(path: &Path, source: &str, level: Level<'_>, message: &str, at: &Location) -> String {
    // What a terminal would obey is replaced by a character of as many bytes, so that `at` holds.
    let shown = source.chars().map(|character| match character {
        '\n' | '\t' => character,
        _ if text::is_obeyed(character) => ['?', '¿', '\u{fffd}'][character.len_utf8() - 1],
        _ => character,
    });
    let (shown, path) = (String::from_iter(shown), text::printable(&path.to_string_lossy()));
    let snippet =
        Snippet::source(&shown).path(&path).annotation(AnnotationKind::Primary.span(at.bytes()));
    Renderer::plain().render(&[level.primary_title(text::printable(message)).element(snippet)])
}

/// Samples 30 seconds apart, the last taken now. `None` is one that is lost or late.
type GivenSamples = Vec<Option<f64>>;

/// The most samples that a history holds.
const FULL_HISTORY: usize =
    (Metrics::HISTORY.as_secs() / Metrics::SAMPLE_PERIOD.as_secs()) as usize;

#[derive(clap::Args)]
struct FormulaInputs {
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
struct PoolState {
    metrics: Metrics,
    now: SystemTime,
    /// The variables that have a value or samples, as the user spelt them.
    given: Vec<String>,
}

impl FormulaInputs {
    fn path(&self) -> Option<&Path> {
        self.inputs.as_deref()
    }

    fn gather(self) -> Result<PoolState> {
        let (time_in_file, mut givens) = match self.path() {
            Some(path) => read(path)?,
            None => Default::default(),
        };
        givens.extend(by_name(self.values, self.samples)?);
        add_pending(&mut givens);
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

/// Pending tasks are the active and the running ones, so they follow from either of those.
fn add_pending(givens: &mut Givens) {
    let at_age = |given: &Given, age| match given {
        Given::Value(value) => Some(*value),
        Given::Samples(samples) => *samples.iter().nth_back(age)?,
    };
    for unit in ["tasks", "taskslots"] {
        let parts = ["active", "running"].map(|part| givens.get(&format!("{part}{unit}")));
        if parts.iter().any(Option::is_some) {
            let sum = |age| parts.iter().flatten().map(|(_, given)| at_age(given, age)).sum();
            let sums = Given::Samples((0..FULL_HISTORY).rev().map(sum).collect());
            givens.entry(format!("pending{unit}")).or_insert_with_key(|name| (name.clone(), sums));
        }
    }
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
