//! One text read as a task requirement, as a task setting and as an executor setting.

use serde_json::Value;
use slotwise::spark::{ErrorKind, Profile, Requirement, Version, Warning, pool};
use slotwise::{Allocator, Request};

use super::{
    Difference, INT_MAX, OVERFLOW, both_versions, compare_parts, fault_name, scaled, text,
};
use crate::cases;

#[test]
fn amounts() {
    cases::run("amounts.jsonl", |case| {
        let amount = text(&case["text"]);
        both_versions(case, |version, spark| {
            let task = as_task_amount(version, amount, spark);
            let executor = as_executor_amount(version, amount, &spark["executor"]);
            task.or(executor)
        })
    });
}

fn as_task_amount(version: Version, amount: &str, spark: &Value) -> Difference {
    let parsed = Requirement::parse(version, amount);
    let fault = parsed.as_ref().err().map(|error| error.kind());
    if amount.to_ascii_lowercase().contains("0x") && spark["error"] != "not_a_number" {
        assert_eq!(fault, Some(ErrorKind::NotANumber));
        return Some("hexadecimal floats are refused");
    }
    if spark["amount"] == INT_MAX && scaled(amount, 1).is_none_or(|it| it > u64::MAX.into()) {
        assert_eq!(fault, Some(ErrorKind::TooLarge));
        return Some("an amount past 64 bits is refused");
    }

    let difference = match &parsed {
        Ok(Some(requirement)) => compare(*requirement, amount, spark),
        Ok(None) => {
            assert_eq!(spark["ignored"], true);
            None
        }
        Err(error) => {
            assert_eq!(spark["error"], fault_name(error.kind()));
            None
        }
    };
    as_task_setting(version, amount, spark);
    if amount.contains("NaN") && spark["ignored"] == true {
        assert_eq!(spark["request_ok"], false);
        return Some("NaN is ignored in a per-stage request too");
    }
    assert_eq!(spark["request_ok"], parsed.is_ok());
    difference
}

fn compare(requirement: Requirement, amount: &str, spark: &Value) -> Difference {
    if let Some(fit) = spark["fit"].as_u64() {
        let host = Allocator::builder().pool("gpu", pool(["0"])).build().unwrap();
        let ours = host.capacity_for(&Request::new().with("gpu", requirement));
        if ours != fit {
            assert_eq!((ours, amount.trim().parse()), (fit + 1, Ok(1.0 / ours as f64)));
            return Some("a printed 1/n fits n times");
        }
    }
    let parts = compare_parts(amount, requirement.num_parts(), spark["parts"].as_u64().unwrap());
    if spark["amount"] == INT_MAX && requirement.amount() > INT_MAX {
        assert_eq!(Some(requirement.amount().into()), scaled(amount, 1));
        return Some(OVERFLOW);
    }
    assert_eq!(spark["amount"], requirement.amount());
    parts
}

fn as_task_setting(version: Version, amount: &str, spark: &Value) {
    let conf = [
        ("spark.task.resource.gpu.amount", amount),
        ("spark.executor.resource.gpu.amount", "2147483647"),
    ];
    match Profile::new(version, conf) {
        Ok(profile) => {
            assert_eq!(spark["conf_ok"], true);
            let warns = matches!(profile.warnings(), [Warning::IgnoredAmount { .. }]);
            assert_eq!(warns, spark["ignored"] == true);
        }
        // `conf_ok` is about the amount alone, not about whether an executor can hold or count it.
        Err(error) => {
            let is_of_executor =
                matches!(error.kind(), ErrorKind::ExecutorBelowTask | ErrorKind::Miscounted);
            assert_eq!(spark["conf_ok"], is_of_executor);
        }
    }
}

fn as_executor_amount(version: Version, amount: &str, spark: &Value) -> Difference {
    match Profile::new(version, [("spark.executor.resource.gpu.amount", amount)]) {
        Ok(profile) => {
            assert_eq!(*spark, profile.resources().first().map_or(0, |it| it.address_count()));
        }
        Err(error) if spark.is_number() && !amount.is_ascii() => {
            assert_eq!(error.kind(), ErrorKind::NotANumber);
            return Some("digits other than 0 to 9 are refused");
        }
        Err(error) => assert_eq!(spark, fault_name(error.kind())),
    }
    None
}
