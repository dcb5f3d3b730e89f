//! Errors and warnings, and where in the text they point.

use std::fmt;
use std::ops::Range;

/// A range of bytes in a formula's text.
pub(super) type ByteRange = Range<usize>;

/// A stretch of a formula's text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    line: usize,
    column: usize,
    bytes: ByteRange,
}

impl Location {
    fn new(source: &str, bytes: ByteRange) -> Self {
        let before = &source[..bytes.start];
        let breaks = before.matches(['\n', '\r']).count() - before.matches("\r\n").count();
        let column = before.chars().rev().take_while(|c| !matches!(c, '\n' | '\r')).count();
        Self { line: breaks + 1, column: column + 1, bytes }
    }

    /// The line on which it starts, from 1.
    pub fn line(&self) -> usize {
        self.line
    }

    /// The character of that line at which it starts, from 1.
    pub fn column(&self) -> usize {
        self.column
    }

    /// Its range in the text, which is empty where something is missing.
    pub fn bytes(&self) -> Range<usize> {
        self.bytes.clone()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)
    }
}

/// Why a formula was refused or its run failed. `Display` gives the name in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The text does not parse.
    Syntax,
    /// The text is over 8,192 bytes.
    TooLong,
    /// There are over 100 statements.
    TooManyStatements,
    /// Parentheses nest over 200 deep.
    TooDeep,
    /// A window has too few of its samples, or there is no sample to read. This may pass with time.
    InsufficientSamples,
    /// A variable is read before any assignment.
    UndefinedVariable,
    /// There is no such function, method or member.
    UnknownName,
    /// An operand or argument has the wrong type, or a call has the wrong number of arguments.
    Type,
    /// A metric or constant is assigned to.
    ReadOnly,
    /// A value has the right type but cannot be used: a bad date or index, an infinite target.
    BadValue,
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Syntax => "syntax",
            Self::TooLong => "too_long",
            Self::TooManyStatements => "too_many_statements",
            Self::TooDeep => "too_deep",
            Self::InsufficientSamples => "insufficient_samples",
            Self::UndefinedVariable => "undefined_variable",
            Self::UnknownName => "unknown_name",
            Self::Type => "type",
            Self::ReadOnly => "read_only",
            Self::BadValue => "bad_value",
        })
    }
}

/// A formula that does not parse, or a run that failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{location}: {message}")]
pub struct FormulaError {
    kind: ErrorKind,
    message: String,
    location: Location,
}

impl FormulaError {
    /// The class of the failure, for code to branch on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause in words, without the location.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Where it failed. Too few samples are reported at the `(` of `GetSample`, as Azure does.
    pub fn location(&self) -> &Location {
        &self.location
    }
}

/// What a [`Warning`] is about. `Display` gives the name in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WarningKind {
    /// Azure lacks this variable or seems to have retired it.
    NotInAzure,
    /// A name is almost that of a service variable, constant, function or other variable.
    NearMiss,
    /// A name means nothing here, so the run fails if it gets that far.
    UnknownName,
    /// A window is read without a test of its coverage, so the run can fail on a new pool.
    UnguardedWindow,
    /// `val` picks from several samples, whose order Azure does not document.
    SampleOrder,
    /// There are no statements, so the pool never changes.
    Empty,
    /// A variable is read, but was given no value. See [`not_given`](super::Formula::not_given).
    NotGiven,
}

impl fmt::Display for WarningKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotInAzure => "not_in_azure",
            Self::NearMiss => "near_miss",
            Self::UnknownName => "unknown_name",
            Self::UnguardedWindow => "unguarded_window",
            Self::SampleOrder => "sample_order",
            Self::Empty => "empty",
            Self::NotGiven => "not_given",
        })
    }
}

/// Something in a formula that parses but is likely a mistake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    kind: WarningKind,
    message: String,
    location: Location,
}

impl Warning {
    pub(super) fn new(kind: WarningKind, message: String, source: &str, span: &ByteRange) -> Self {
        Self { kind, message, location: Location::new(source, span.clone()) }
    }

    /// The class of the mistake, for code to filter on.
    pub fn kind(&self) -> WarningKind {
        self.kind
    }

    /// The mistake and its remedy in words, without the location.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Where it is.
    pub fn location(&self) -> &Location {
        &self.location
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.location, self.message)
    }
}

/// An error on its way up to the code that knows the text.
#[derive(Debug)]
pub(super) struct UnlocatedError {
    kind: ErrorKind,
    message: String,
    span: ByteRange,
}

impl UnlocatedError {
    pub(super) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), span: 0..0 }
    }

    pub(super) fn syntax(message: impl Into<String>, span: ByteRange) -> Self {
        Self::new(ErrorKind::Syntax, message).at(span)
    }

    pub(super) fn wrong_type(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Type, message)
    }

    pub(super) fn bad_value(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadValue, message)
    }

    pub(super) fn at(self, span: ByteRange) -> Self {
        Self { span, ..self }
    }

    pub(super) fn locate(self, source: &str) -> FormulaError {
        let location = Location::new(source, self.span);
        FormulaError { kind: self.kind, message: self.message, location }
    }
}

/// Takes each warning as it is found.
pub(super) type Warn<'a> = dyn FnMut(WarningKind, String, &ByteRange) + 'a;
