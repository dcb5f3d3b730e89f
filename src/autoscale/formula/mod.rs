//! Azure Batch's autoscale formula language, with variables for task slots and nodes needed.
//!
//! Parse a [`Formula`] once, keep the pool's [`Metrics`] up to date, and evaluate at each
//! interval. The caller supplies the time, so the same calls always give the same targets.
//!
//! ```
//! use std::time::SystemTime;
//! use slotwise::autoscale::formula::{Formula, Metrics};
//!
//! let formula: Formula =
//!     "$TargetDedicatedNodes = ceil($PendingTaskSlots / $TaskSlotsPerNode);".parse()?;
//!
//! let now = SystemTime::now();
//! let mut metrics = Metrics::new();
//! metrics.set("$TaskSlotsPerNode", 4.0)?;
//! metrics.record("$PendingTaskSlots", now, 10.0)?;
//!
//! assert_eq!(formula.evaluate(&metrics, now)?.dedicated_nodes(), 3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! This module was written from Azure's documentation and **has not been run against Azure**.
//! `docs/autoscaling.md` describes the language and marks each rule that is inferred.

mod diagnostic;
mod evaluation;
mod functions;
mod interpreter;
mod lint;
mod metrics;
mod names;
mod parser;
mod program;
mod time;
mod value;

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

pub use diagnostic::{ErrorKind, FormulaError, Location, Warning, WarningKind};
pub use evaluation::{Deallocation, Evaluation};
pub use metrics::{MetricError, Metrics};
use names::Service;
use program::Program;
pub use value::Value;

/// A parsed autoscale formula. `Display` gives its text back.
///
/// Parsing refuses bad syntax and a text over 8,192 bytes, 100 statements or 200 nested
/// parentheses. Names and types are checked as the formula runs, so look at its
/// [`warnings`](Self::warnings) for mistakes in branches that seldom run.
#[derive(Clone)]
pub struct Formula {
    source: String,
    program: Program,
}

impl Formula {
    /// Runs the formula on the samples taken up to `now`.
    ///
    /// `rand()` is seeded by `now`. To carry a target over to the next run, [`Metrics::set`] it.
    ///
    /// # Errors
    ///
    /// The first failure ends the run, and the pool should keep its targets. On a new pool,
    /// expect [`ErrorKind::InsufficientSamples`] from any window that has no guard.
    pub fn evaluate(&self, metrics: &Metrics, now: SystemTime) -> Result<Evaluation, FormulaError> {
        interpreter::run(&self.program, metrics, now).map_err(|fault| fault.locate(&self.source))
    }

    /// Likely mistakes, found without running the formula, in the order of the text.
    pub fn warnings(&self) -> Vec<Warning> {
        lint::check(&self.program, &self.source)
    }

    /// A warning for each of the pool's variables that the formula reads and `given` does not name.
    ///
    /// Such a variable is as on a new pool, which gives a likely answer to the wrong question. The
    /// targets and the deallocation option are the formula's own, and need not be given.
    pub fn not_given(&self, given: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Warning> {
        let given = given.into_iter().filter_map(|name| Service::from_input(name.as_ref()));
        lint::not_given(&self.program, &self.source, &given.collect::<Vec<_>>())
    }

    /// Whether any branch reads this service variable, so that unused ones need not be measured.
    pub fn reads(&self, name: &str) -> bool {
        Service::from_input(name).is_some_and(|service| {
            self.program.steps.iter().any(|step| step.op.service_read() == Some(service))
        })
    }

    /// Whether any branch calls `time`, so that the answer may depend on the date.
    pub fn reads_clock(&self) -> bool {
        let mut ops = self.program.steps.iter().map(|step| &step.op);
        ops.any(|op| matches!(op, program::Op::Call { function: functions::Function::Time, .. }))
    }
}

impl FromStr for Formula {
    type Err = FormulaError;

    fn from_str(source: &str) -> Result<Self, FormulaError> {
        let program = parser::parse(source).map_err(|fault| fault.locate(source))?;
        Ok(Self { source: source.to_owned(), program })
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

impl fmt::Debug for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Formula").field(&self.source).finish()
    }
}

impl PartialEq for Formula {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Formula {}
