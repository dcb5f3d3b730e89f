//! The language's five types, how the results string writes them, and the operators on them.

use std::cmp::Ordering;
use std::fmt;

use super::diagnostic::UnlocatedError;
use super::time::{Interval, Timestamp};

/// The final value of a variable. `Display` writes it as the results string does, which is also
/// the way to read a timestamp or an interval.
#[derive(Clone, Debug, PartialEq)]
pub struct Value(pub(super) Datum);

impl Value {
    pub(super) fn number(number: f64) -> Self {
        Self(Datum::Number(number))
    }

    pub(super) fn text(text: &str) -> Self {
        Self(Datum::Text(text.to_owned()))
    }

    /// The number, if this is a `double`.
    pub fn as_number(&self) -> Option<f64> {
        match self.0 {
            Datum::Number(number) => Some(number),
            _ => None,
        }
    }

    /// The numbers, if this is a `doubleVec`.
    pub fn as_vector(&self) -> Option<&[f64]> {
        match &self.0 {
            Datum::Vector(numbers) => Some(numbers),
            _ => None,
        }
    }

    /// The text, if this is a `string` or a deallocation option.
    pub fn as_text(&self) -> Option<&str> {
        match &self.0 {
            Datum::Text(text) => Some(text),
            _ => None,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Datum::Number(number) => write!(f, "{}", SixDigits(*number)),
            Datum::Vector(numbers) => {
                f.write_str("[")?;
                for (index, number) in numbers.iter().enumerate() {
                    let separator = if index == 0 { "" } else { "," };
                    write!(f, "{separator}{}", SixDigits(*number))?;
                }
                f.write_str("]")
            }
            Datum::Text(text) => f.write_str(text),
            Datum::Timestamp(timestamp) => write!(f, "{timestamp}"),
            Datum::Interval(interval) => write!(f, "{interval}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Datum {
    Number(f64),
    Vector(Vec<f64>),
    Text(String),
    Timestamp(Timestamp),
    Interval(Interval),
}

impl Datum {
    pub(super) fn truth(holds: bool) -> Self {
        Self::Number(f64::from(holds))
    }

    /// Azure's name for the type.
    pub(super) fn type_name(&self) -> &'static str {
        match self {
            Self::Number(_) => "double",
            Self::Vector(_) => "doubleVec",
            Self::Text(_) => "string",
            Self::Timestamp(_) => "timestamp",
            Self::Interval(_) => "timeinterval",
        }
    }

    /// The types of a call's arguments, as in `(double, string)`.
    pub(super) fn signature(arguments: &[Self]) -> String {
        format!("({})", arguments.iter().map(Self::type_name).collect::<Vec<_>>().join(", "))
    }
}

/// Displays a number as C's `%g` does.
pub(super) struct SixDigits(pub(super) f64);

impl fmt::Display for SixDigits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The exponent is taken after rounding, which can carry into the next power of ten.
        let scientific = format!("{:.5e}", self.0);
        let Some((mantissa, exponent)) = scientific.split_once('e') else {
            return f.write_str(&scientific.to_ascii_lowercase());
        };
        let exponent: i32 = exponent.parse().map_err(|_| fmt::Error)?;
        if (-4..6).contains(&exponent) {
            let decimals = (5 - exponent) as usize;
            f.write_str(without_trailing_zeros(&format!("{:.decimals$}", self.0)))
        } else {
            write!(f, "{}e{exponent:+03}", without_trailing_zeros(mantissa))
        }
    }
}

fn without_trailing_zeros(digits: &str) -> &str {
    if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits }
}

/// An operator that always evaluates both of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
}

const SYMBOLS: [(&str, Binary); 10] = [
    ("+", Binary::Add),
    ("-", Binary::Subtract),
    ("*", Binary::Multiply),
    ("/", Binary::Divide),
    ("<", Binary::Less),
    ("<=", Binary::LessOrEqual),
    (">", Binary::Greater),
    (">=", Binary::GreaterOrEqual),
    ("==", Binary::Equal),
    ("!=", Binary::NotEqual),
];

impl Binary {
    pub(super) fn from_symbol(symbol: &str) -> Option<Self> {
        super::names::lookup(&SYMBOLS, symbol)
    }

    /// From 1, in C's order.
    pub(super) fn precedence(self) -> u8 {
        match self {
            Self::Equal | Self::NotEqual => 1,
            Self::Less | Self::LessOrEqual | Self::Greater | Self::GreaterOrEqual => 2,
            Self::Add | Self::Subtract => 3,
            Self::Multiply | Self::Divide => 4,
        }
    }

    pub(super) fn is_arithmetic(self) -> bool {
        matches!(self, Self::Add | Self::Subtract | Self::Multiply | Self::Divide)
    }

    pub(super) fn apply(self, left: &Datum, right: &Datum) -> Result<Datum, UnlocatedError> {
        use Datum::{Number, Vector};
        let arithmetic: fn(f64, f64) -> f64 = match self {
            Self::Add => |a, b| a + b,
            Self::Subtract => |a, b| a - b,
            Self::Multiply => |a, b| a * b,
            Self::Divide => |a, b| a / b,
            _ => return self.compare(left, right),
        };
        match (left, right) {
            (Number(a), Number(b)) => Ok(Number(arithmetic(*a, *b))),
            (Vector(a), Number(b)) => Ok(Vector(a.iter().map(|a| arithmetic(*a, *b)).collect())),
            (Vector(a), Vector(b)) if a.len() == b.len() => {
                Ok(Vector(a.iter().zip(b).map(|(a, b)| arithmetic(*a, *b)).collect()))
            }
            (Vector(a), Vector(b)) => Err(UnlocatedError::bad_value(format!(
                "the vectors have {} and {} elements, and must be equally long",
                a.len(),
                b.len()
            ))),
            _ => self.apply_to_times(left, right),
        }
    }

    fn apply_to_times(self, left: &Datum, right: &Datum) -> Result<Datum, UnlocatedError> {
        use Datum::{Interval as Length, Number, Timestamp};
        let result = match (self, left, right) {
            (Self::Multiply, Number(n), Length(i)) | (Self::Multiply, Length(i), Number(n)) => {
                Interval::rounded(i.0 as f64 * n).map(Length)
            }
            (Self::Divide, Length(i), Number(n)) => Interval::rounded(i.0 as f64 / n).map(Length),
            (Self::Add, Length(a), Length(b)) => a.0.checked_add(b.0).map(Interval).map(Length),
            (Self::Subtract, Length(a), Length(b)) => {
                a.0.checked_sub(b.0).map(Interval).map(Length)
            }
            (Self::Add, Timestamp(t), Length(i)) | (Self::Add, Length(i), Timestamp(t)) => {
                t.checked_add(*i).map(Timestamp)
            }
            (Self::Subtract, Timestamp(a), Timestamp(b)) => Some(Length(a.since(*b))),
            _ => return Err(self.mismatch(left, right)),
        };
        result.ok_or_else(time_out_of_range)
    }

    fn compare(self, left: &Datum, right: &Datum) -> Result<Datum, UnlocatedError> {
        let order = match (left, right) {
            (Datum::Number(a), Datum::Number(b)) => a.partial_cmp(b),
            (Datum::Text(a), Datum::Text(b)) => a.partial_cmp(b),
            (Datum::Timestamp(a), Datum::Timestamp(b)) => a.partial_cmp(b),
            (Datum::Interval(a), Datum::Interval(b)) => a.partial_cmp(b),
            _ => return Err(self.mismatch(left, right)),
        };
        Ok(Datum::truth(match order {
            Some(Ordering::Less) => matches!(self, Self::Less | Self::LessOrEqual | Self::NotEqual),
            Some(Ordering::Equal) => {
                matches!(self, Self::LessOrEqual | Self::Equal | Self::GreaterOrEqual)
            }
            Some(Ordering::Greater) => {
                matches!(self, Self::Greater | Self::GreaterOrEqual | Self::NotEqual)
            }
            None => self == Self::NotEqual,
        }))
    }

    fn mismatch(self, left: &Datum, right: &Datum) -> UnlocatedError {
        let hint = match (self, left, right) {
            (Self::Subtract, Datum::Timestamp(_), Datum::Interval(_)) => {
                "; add a negative interval"
            }
            (Self::Add | Self::Multiply, Datum::Number(_), Datum::Vector(_)) => {
                "; put the vector first"
            }
            (_, Datum::Vector(_), _) | (_, _, Datum::Vector(_)) => REDUCE_HINT,
            _ => "",
        };
        let symbol = SYMBOLS.iter().find(|(_, op)| *op == self).map_or("", |(symbol, _)| symbol);
        let (left, right) = (left.type_name(), right.type_name());
        UnlocatedError::wrong_type(format!("`{left} {symbol} {right}` is not defined{hint}"))
    }
}

const REDUCE_HINT: &str = "; reduce the vector to one number with `max`, `avg` or `val`";

pub(super) fn negate(operand: &Datum) -> Result<Datum, UnlocatedError> {
    match operand {
        Datum::Interval(interval) => {
            let ticks = interval.0.checked_neg().ok_or_else(time_out_of_range)?;
            Ok(Datum::Interval(Interval(ticks)))
        }
        _ => Ok(Datum::Number(-number(operand, "the operand of `-`")?)),
    }
}

pub(super) fn is_true(condition: &Datum) -> Result<bool, UnlocatedError> {
    Ok(number(condition, "a condition")? != 0.0)
}

/// The number in a value that plays this `role`.
pub(super) fn number(value: &Datum, role: &str) -> Result<f64, UnlocatedError> {
    let hint = match value {
        Datum::Number(number) => return Ok(*number),
        Datum::Vector(_) => REDUCE_HINT,
        _ => "",
    };
    Err(UnlocatedError::wrong_type(format!(
        "{role} must be a double, not a {}{hint}",
        value.type_name()
    )))
}

fn time_out_of_range() -> UnlocatedError {
    UnlocatedError::bad_value(
        "the result is out of range: timestamps cover the years 1 to 9999, and intervals up to \
         29,000 years",
    )
}
