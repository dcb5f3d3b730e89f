//! The operators, and the pairs of types that each accepts.

use std::cmp::Ordering;

use super::diagnostic::UnlocatedError;
use super::time::Interval;
use super::value::Datum;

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
