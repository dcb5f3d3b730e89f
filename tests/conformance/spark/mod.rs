//! What Spark 3.5.10 and 4.3.0 answered. `docs/spark.md` lists the differences.

mod amounts;
mod mixed;
mod profiles;
#[cfg(feature = "spark")]
mod readers;
mod sequences;

use serde_json::Value;
use slotwise::spark::{ErrorKind, Version};

use crate::cases::Verdict;

/// Steps to a whole address.
const STEPS: u64 = 720_720_000_000_000;
const INT_MAX: u64 = i32::MAX as u64;

/// The rule by which a case differs, if it does.
type Difference = Option<&'static str>;

const LOST_SLOT: &str =
    "dividing doubles loses a slot; we count it, and refuse a profile that it would change";
const OVERFLOW: &str = "Spark's 32-bit counts stick or overflow; ours do not";

/// Checks both versions' answers, and reports the first rule that applied.
fn both_versions(case: &Value, check: impl Fn(Version, &Value) -> Difference) -> Verdict {
    let v3 = check(Version::Spark3, &case["v3"]);
    let v4 = check(Version::Spark4, &case["v4"]);
    verdict(v3.or(v4))
}

fn verdict(difference: Difference) -> Verdict {
    difference.map_or(Verdict::Agrees, Verdict::Differs)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn texts(value: &Value) -> Vec<&str> {
    value.as_array().unwrap().iter().map(text).collect()
}

fn fault_name(fault: ErrorKind) -> &'static str {
    match fault {
        ErrorKind::NotANumber => "not_a_number",
        ErrorKind::BadFraction => "bad_fraction",
        ErrorKind::BadTaskCpus => "bad_task_cpus",
        ErrorKind::CoresBelowTask => "cores_lt_task_cpus",
        ErrorKind::ExecutorBelowTask => "executor_lt_task",
        ErrorKind::MissingAmount => "missing_amount",
        ErrorKind::NoExecutorResource => "no_executor_resource",
        _ => "a fault that Spark does not have",
    }
}

/// The digits and the power of ten of a positive decimal as Java writes it.
fn decimal(text: &str) -> (String, i32) {
    let text = text.trim().trim_start_matches('+').trim_end_matches(['f', 'F', 'd', 'D']);
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    (format!("{whole}{fraction}"), exponent.parse::<i32>().unwrap() - fraction.len() as i32)
}

/// `text` times `factor`, rounded down, or `None` past 128 bits.
fn scaled(text: &str, factor: u64) -> Option<u128> {
    let (digits, exponent) = decimal(text);
    let product = digits.parse::<num_bigint::BigUint>().unwrap() * factor;
    let power = num_bigint::BigUint::from(10_u8).pow(exponent.unsigned_abs());
    u128::try_from(if exponent < 0 { product / power } else { product * power }).ok()
}

/// Compares the parts of an amount with Spark's. Where they differ, ours must be the n of a printed
/// 1/n or what the decimal cut after 16 places gives, and Spark's must show one of its two faults.
fn compare_parts(amount: &str, ours: u64, sparks: u64) -> Difference {
    if ours == sparks {
        return None;
    }
    let whole = 10_u64.pow(16);
    let cut = scaled(amount, whole).unwrap() as u64;
    let is_printed_nth = amount.trim().parse() == Ok(1.0 / ours as f64);
    let by_cut = whole.checked_div(cut).unwrap_or(STEPS).min(STEPS);
    assert!(is_printed_nth || ours == by_cut, "{amount} gives {ours} parts");
    assert!(ours > sparks, "{amount} gives {ours} parts, fewer than Spark's {sparks}");
    if sparks == INT_MAX {
        return Some(OVERFLOW);
    }
    // Below this, the cut itself can add more than one part.
    assert!(ours == sparks + 1 || cut < 100_000_000, "{amount}: {ours} against {sparks}");
    Some(LOST_SLOT)
}
