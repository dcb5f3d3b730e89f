//! Warnings about how samples are read, from one pass over both sides of every branch.
//!
//! A window is guarded if it runs only when a test has found its variable's coverage high. To see
//! that through variables, arithmetic and negation, each value notes the variables whose coverage
//! raises it and those whose coverage lowers it. Thresholds and window lengths are not compared.

use super::diagnostic::{ByteRange, Warn, WarningKind};
use super::functions::Function;
use super::methods::{DEFAULT_PERCENT, Method};
use super::names::Metric;
use super::operators::Binary;
use super::program::{Assignee, Op, Program, Step};
use super::value::Datum;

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

pub(super) fn check(program: &Program, warn: &mut Warn<'_>) {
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
