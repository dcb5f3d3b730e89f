//! The warnings about a formula: its names, and how it reads samples.

use super::diagnostic::{ByteRange, Warn, Warning, WarningKind};
use super::functions::{DEFAULT_PERCENT, Function, Method};
use super::names::{Metric, Service, Support, did_you_mean, nearest};
use super::program::{Assignee, Flaw, Op, Program, Step, Variable};
use super::value::{Binary, Datum};

pub(super) fn check(program: &Program, source: &str) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut warn = |kind, message, span: &ByteRange| {
        warnings.push(Warning::new(kind, message, source, span));
    };
    if program.steps.is_empty() {
        warn(WarningKind::Empty, "the formula has no statements".to_owned(), &(0..0));
    }
    unavailable_metrics(program, &mut warn);
    unknown_names(program, &mut warn);
    lookalike_assignments(program, &mut warn);
    unguarded_windows(program, &mut warn);
    warnings.sort_by_key(|warning| warning.location().bytes().start);
    warnings
}

/// The first read of each variable that the pool would supply and that is not among `given`.
pub(super) fn not_given(program: &Program, source: &str, given: &[Service]) -> Vec<Warning> {
    let mut seen = given.to_vec();
    let mut warnings = Vec::new();
    for step in &program.steps {
        let Some(service) = step.op.service_read().filter(|it| !seen.contains(it)) else {
            continue;
        };
        seen.push(service);
        let span = if let Op::Method { receiver, .. } = &step.op { receiver } else { &step.span };
        let default = match service {
            Service::Sampled(_) => "has no samples",
            Service::Current(_) => "is 0",
            Service::SlotsPerNode => "is 1",
            Service::Target(_) | Service::Deallocation => continue,
        };
        let message = format!("{} is not given, so it {default}", service.name());
        warnings.push(Warning::new(WarningKind::NotGiven, message, source, span));
    }
    warnings
}

fn unavailable_metrics(program: &Program, warn: &mut Warn<'_>) {
    let mut reported = Vec::new();
    for step in &program.steps {
        let (metric, span) = match &step.op {
            Op::Read(Service::Sampled(metric)) => (*metric, &step.span),
            Op::Method { metric, receiver, .. } => (*metric, receiver),
            _ => continue,
        };
        let name = metric.name();
        let message = match metric.support() {
            Support::Azure => continue,
            Support::Retired => format!("Azure Batch seems to have retired {name}"),
            Support::Extension => {
                format!("Azure Batch has no {name}, so this formula cannot be deployed there")
            }
        };
        if !reported.contains(&metric) {
            reported.push(metric);
            warn(WarningKind::NotInAzure, message, span);
        }
    }
}

/// Assignments are statements and so are never skipped, which makes this check exact.
fn unknown_names(program: &Program, warn: &mut Warn<'_>) {
    let kind = |suggestion: Option<&str>| match suggestion {
        Some(_) => WarningKind::NearMiss,
        None => WarningKind::UnknownName,
    };
    let mut assigned = vec![false; program.variables.len()];
    let mut reported = assigned.clone();
    for step in &program.steps {
        match &step.op {
            &Op::Store(Assignee::Variable(Variable(index))) => assigned[index] = true,
            &Op::Load(Variable(index)) if !assigned[index] && !reported[index] => {
                reported[index] = true;
                let name = &program.variables[index];
                let meant = program.meant_by(name, |other| assigned[other]);
                let message = format!("`{name}` has no value here{}", did_you_mean(meant));
                warn(kind(meant), message, &step.span);
            }
            Op::Invalid { flaw: flaw @ Flaw::Unknown { suggestion, .. }, .. } => {
                warn(kind(*suggestion), flaw.to_string(), &step.span);
            }
            _ => {}
        }
    }
}

/// A misspelt target is a new user variable: the run succeeds and the pool never changes.
fn lookalike_assignments(program: &Program, warn: &mut Warn<'_>) {
    let ops = || program.steps.iter().map(|step| &step.op);
    let mut seen = vec![false; program.variables.len()];
    for step in &program.steps {
        let Op::Store(Assignee::Variable(variable)) = step.op else { continue };
        if std::mem::replace(&mut seen[variable.0], true) {
            continue;
        }
        let name = &program.variables[variable.0];
        let Some(meant) = nearest(name, Service::spellings()) else { continue };
        let service = Service::from_formula(meant);
        let is_read = ops().any(|op| matches!(op, Op::Load(read) if *read == variable));
        let is_deliberate = match service {
            // Only a working copy that ends up in the real variable changes the pool.
            Some(Service::Target(_) | Service::Deallocation) => {
                is_read && ops().any(|op| op.service_written() == service)
            }
            // The others cannot be assigned, so `taskSlotsPerNode = 4` is the user's own.
            _ => is_read || ops().any(|op| op.service_read() == service),
        };
        if !is_deliberate {
            let message = format!("`{name}` is a new user variable{}", did_you_mean(Some(meant)));
            warn(WarningKind::NearMiss, message, &step.span);
        }
    }
}

// Warnings about how samples are read, from one pass over both sides of every branch.
//
// A window is guarded if it runs only when a test has found its variable's coverage high. To see
// that through variables, arithmetic and negation, each value notes the variables whose coverage
// raises it and those whose coverage lowers it. Thresholds and window lengths are not compared.

/// A set of sampled variables, one bit each.
type MetricSet = u32;
const _: () = assert!(Metric::COUNT <= MetricSet::BITS as usize);

/// What is known about a value without running the formula.
#[derive(Clone, Copy, Default)]
struct Facts {
    rises_with: MetricSet,
    falls_with: MetricSet,
    /// The variables whose samples are its elements.
    samples_of: MetricSet,
    has_several_samples: bool,
    is_time: bool,
    literal: Option<f64>,
}

impl Facts {
    fn reversed(self) -> Self {
        Self { rises_with: self.falls_with, falls_with: self.rises_with, literal: None, ..self }
    }

    fn either_way(self) -> Self {
        self.merge(self.reversed())
    }

    fn merge(self, other: Self) -> Self {
        Self {
            rises_with: self.rises_with | other.rises_with,
            falls_with: self.falls_with | other.falls_with,
            samples_of: self.samples_of | other.samples_of,
            has_several_samples: self.has_several_samples || other.has_several_samples,
            is_time: self.is_time || other.is_time,
            literal: None,
        }
    }

    /// A plain number that follows this value.
    fn scalar(self) -> Self {
        Self { rises_with: self.rises_with, falls_with: self.falls_with, ..Self::default() }
    }

    /// When `a && b` is false, either may be the cause, so only what both would show is known.
    fn and(self, right: Self) -> Self {
        Self { falls_with: self.falls_with & right.falls_with, ..self.merge(right).scalar() }
    }

    fn combine(self, binary: Binary, right: Self) -> Self {
        use Binary::{Add, Divide, Equal, Greater, GreaterOrEqual, Less, LessOrEqual};
        let is_zero = |facts: Self| facts.literal == Some(0.0);
        let combined = match binary {
            Add | Binary::Multiply => self.merge(right),
            Binary::Subtract | Divide | Greater | GreaterOrEqual => self.merge(right.reversed()),
            Less | LessOrEqual => self.reversed().merge(right),
            // Equal to zero means no samples; equal to anything else means that many.
            Equal if is_zero(self) || is_zero(right) => self.merge(right).reversed(),
            Equal => self.merge(right),
            Binary::NotEqual => self.combine(Equal, right).reversed(),
        };
        if binary.is_arithmetic() { combined } else { combined.scalar() }
    }
}

fn unguarded_windows(program: &Program, warn: &mut Warn<'_>) {
    let mut walk = GuardCheck {
        stack: Vec::new(),
        variables: vec![Facts::default(); program.variables.len()],
        conditions: Vec::new(),
        assured_by_stop: 0,
        warn,
    };
    program.steps.iter().for_each(|step| walk.visit(step));
}

struct GuardCheck<'a, 'w> {
    stack: Vec<Facts>,
    variables: Vec<Facts>,
    /// For each enclosing branch, a value that is true whenever the branch runs.
    conditions: Vec<Facts>,
    /// Variables whose low coverage would have ended the run by now.
    assured_by_stop: MetricSet,
    warn: &'a mut Warn<'w>,
}

impl GuardCheck<'_, '_> {
    fn visit(&mut self, Step { op, span }: &Step) {
        let unknown = Facts::default();
        let facts = match op {
            Op::Push(Datum::Number(number)) => Facts { literal: Some(*number), ..unknown },
            Op::Push(value) => Facts { is_time: matches!(value, Datum::Interval(_)), ..unknown },
            Op::Load(variable) => self.variables[variable.0],
            Op::Read(_) => unknown,
            Op::Negate | Op::Not => self.pop().reversed(),
            Op::DatePart(_) => self.pop().scalar(),
            Op::Binary(binary) => {
                let right = self.pop();
                self.pop().combine(*binary, right)
            }
            Op::Call { function, arguments } => {
                let arguments = self.pop_many(*arguments);
                self.call(*function, &arguments, span)
            }
            Op::Method { metric, method, arguments, .. } => {
                let arguments = self.pop_many(*arguments);
                self.method(*metric, *method, &arguments, span)
            }
            Op::Invalid { operands, .. } => {
                self.pop_many(*operands);
                unknown
            }
            // Conditions and both branches stay on the stack until their expression ends.
            Op::Then { .. } | Op::Shortcut { .. } => {
                let condition = self.pop();
                let runs_if_false = matches!(op, Op::Shortcut { decisive: true, .. });
                self.conditions.push(if runs_if_false { condition.reversed() } else { condition });
                condition
            }
            Op::Else { .. } => {
                let condition = self.conditions.pop().unwrap_or_default();
                return self.conditions.push(condition.reversed());
            }
            Op::Join => {
                self.conditions.pop();
                let branches = self.pop().merge(self.pop());
                branches.merge(self.pop().either_way().scalar())
            }
            Op::Settle { decisive } => {
                self.conditions.pop();
                let (right, left) = (self.pop(), self.pop());
                if *decisive {
                    left.reversed().and(right.reversed()).reversed()
                } else {
                    left.and(right)
                }
            }
            Op::Store(Assignee::Variable(variable)) => {
                return self.variables[variable.0] = self.pop();
            }
            Op::Store(_) | Op::Discard => return self.stack.clear(),
        };
        self.stack.push(facts);
    }

    fn call(&mut self, function: Function, arguments: &[Facts], span: &ByteRange) -> Facts {
        let all = arguments.iter().copied().fold(Facts::default(), Facts::merge);
        match function {
            Function::Time => return Facts { is_time: true, ..Facts::default() },
            Function::Len => return Facts { rises_with: all.samples_of, ..Facts::default() },
            Function::Each(_) | Function::Vec => return all,
            Function::Stop => {
                self.assured_by_stop |= self.conditions.iter().fold(0, |set, c| set | c.falls_with);
            }
            Function::Val if all.has_several_samples => {
                let message = "`val` counts from the oldest sample here, but Azure does not \
                               document the order; `GetSample(1)` is the newest either way";
                (self.warn)(WarningKind::SampleOrder, message.to_owned(), span);
            }
            _ => {}
        }
        all.scalar()
    }

    fn method(
        &mut self,
        metric: Metric,
        method: Method,
        arguments: &[Facts],
        span: &ByteRange,
    ) -> Facts {
        let (this, unknown) = (1 << metric.index(), Facts::default());
        match method {
            Method::GetSamplePercent | Method::Count => Facts { rises_with: this, ..unknown },
            Method::HistoryBeginTime => Facts { falls_with: this, is_time: true, ..unknown },
            Method::GetSamplePeriod => Facts { is_time: true, ..unknown },
            Method::GetSample => {
                let is_window = arguments.first().is_some_and(|bound| bound.is_time);
                let last = arguments.last().copied().unwrap_or_default();
                let assured = self.conditions.iter().fold(0, |set, c| set | c.rises_with);
                let is_guarded = (assured | self.assured_by_stop) & this != 0;
                if is_window && !is_guarded && last.literal != Some(0.0) {
                    let wanted = last.literal.or(last.is_time.then_some(DEFAULT_PERCENT));
                    (self.warn)(WarningKind::UnguardedWindow, unguarded(metric, wanted), span);
                }
                let has_several_samples = is_window || last.literal != Some(1.0);
                Facts { samples_of: this, has_several_samples, ..unknown }
            }
        }
    }

    fn pop(&mut self) -> Facts {
        self.stack.pop().expect("the parser emits operands before their operator")
    }

    fn pop_many(&mut self, count: usize) -> Vec<Facts> {
        self.stack.split_off(self.stack.len() - count)
    }
}

fn unguarded(metric: Metric, wanted_percent: Option<f64>) -> String {
    let wanted = wanted_percent.map_or("enough".to_owned(), |percent| format!("{percent}%"));
    format!(
        "this window has no guard on its coverage, so a run can fail for want of {wanted} of its \
         samples; test `{}.GetSamplePercent(...)` first",
        metric.name()
    )
}
