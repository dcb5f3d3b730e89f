//! A formula as flat postfix code. With no tree, nothing that handles a formula recurses.

use std::fmt;

use super::diagnostic::ByteRange;
use super::functions::{DatePart, Function, Method};
use super::names::{Metric, Service, Tier, did_you_mean, nearest, predefined};
use super::value::{Binary, Datum};

#[derive(Clone, Debug, Default)]
pub(super) struct Program {
    pub(super) steps: Vec<Step>,
    /// The names of the user's variables, by `Variable`.
    pub(super) variables: Vec<String>,
}

impl Program {
    /// The name that was likely meant where a variable that has no value is read.
    pub(super) fn meant_by(&self, name: &str, has_value: impl Fn(usize) -> bool) -> Option<&str> {
        let own = self.variables.iter().enumerate().filter(|(index, _)| has_value(*index));
        let own = own.map(|(_, name)| name.as_str());
        nearest(name, own).or_else(|| nearest(name, predefined()))
    }
}

/// An index into `Program::variables`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Variable(pub(super) usize);

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub(super) op: Op,
    pub(super) span: ByteRange,
}

/// Operands are taken from the top of a stack and the result is left there. Jumps go forward.
///
/// `c ? a : b` is `c Then a Else b Join`, and `a && b` is `a Shortcut b Settle`.
#[derive(Clone, Debug)]
pub(super) enum Op {
    Push(Datum),
    Load(Variable),
    Read(Service),
    Negate,
    Not,
    Binary(Binary),
    Call {
        function: Function,
        arguments: usize,
    },
    Method {
        metric: Metric,
        receiver: ByteRange,
        method: Method,
        arguments: usize,
    },
    DatePart(DatePart),
    /// A call or member that can only fail, which it does if the run reaches it.
    Invalid {
        flaw: Flaw,
        operands: usize,
    },
    /// Pops a condition and jumps if it is false.
    Then {
        otherwise: usize,
    },
    Else {
        end: usize,
    },
    Join,
    /// Pops an operand. If its truth is `decisive`, that is the result and the run jumps.
    Shortcut {
        decisive: bool,
        end: usize,
    },
    /// Turns the right operand of `&&` or `||` into 1 or 0.
    Settle {
        decisive: bool,
    },
    Store(Assignee),
    Discard,
}

impl Op {
    pub(super) fn service_read(&self) -> Option<Service> {
        match *self {
            Self::Read(service) => Some(service),
            Self::Method { metric, .. } => Some(Service::Sampled(metric)),
            _ => None,
        }
    }

    pub(super) fn service_written(&self) -> Option<Service> {
        match *self {
            Self::Store(Assignee::Target { tier, .. }) => Some(Service::Target(tier)),
            Self::Store(Assignee::Deallocation) => Some(Service::Deallocation),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Flaw {
    Unknown {
        what: &'static str,
        name: String,
        suggestion: Option<&'static str>,
    },
    /// A sample method on something that has no samples.
    NotSampled {
        method: String,
    },
    /// A timestamp's member on a sampled variable.
    NotATimestamp {
        metric: Metric,
    },
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown { what, name, suggestion } => {
                write!(f, "there is no {what} `{name}`{}", did_you_mean(*suggestion))
            }
            Self::NotSampled { method } => {
                write!(f, "`{method}` needs a sampled variable such as `$PendingTasks` before it")
            }
            Self::NotATimestamp { metric } => write!(f, "{} is not a timestamp", metric.name()),
        }
    }
}

/// The left side of an assignment.
#[derive(Clone, Debug)]
pub(super) enum Assignee {
    Variable(Variable),
    Target { tier: Tier, by_alias: bool },
    Deallocation,
    ReadOnly { name: String },
}
