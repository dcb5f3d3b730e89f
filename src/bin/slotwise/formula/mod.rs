//! `slotwise formula`: one run of an autoscale formula on values from flags or a file.

mod inputs;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Result, anyhow, bail, ensure};
use serde::Serialize;
use slotwise::autoscale::formula::{
    ErrorKind, Evaluation, Formula, FormulaError, Location, Warning,
};

use crate::text;
use inputs::{FormulaInputs, PoolState};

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
