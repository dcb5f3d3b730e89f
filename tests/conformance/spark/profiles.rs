//! Tasks per executor.

use std::collections::BTreeMap;

use serde_json::Value;
use slotwise::spark::{ErrorKind, Profile, Requirement, SettingError, Version, Warning};

use super::{Difference, INT_MAX, OVERFLOW, both_versions, compare_parts, fault_name, text, texts};
use crate::cases;

type Conf<'a> = BTreeMap<&'a str, &'a str>;

#[test]
fn profiles() {
    cases::run("profiles.jsonl", |case| {
        let conf = case["conf"].as_object().unwrap();
        let conf: Conf = conf.iter().map(|(key, value)| (key.as_str(), text(value))).collect();
        both_versions(case, |version, spark| match Profile::new(version, &conf) {
            Ok(profile) => compare(&profile, &conf, spark),
            Err(error) if error.kind() == ErrorKind::Miscounted => {
                miscount(version, &conf, &error, spark)
            }
            Err(error) => compare_refusal(version, &conf, &error, text(&spark["error"])),
        })
    });
}

/// The recorded answer must show the fault for which the settings were refused.
fn miscount(version: Version, conf: &Conf, error: &SettingError, spark: &Value) -> Difference {
    let name = error.key().unwrap().strip_prefix("spark.task.resource.");
    let Some(name) = name.and_then(|it| it.strip_suffix(".amount")) else {
        let tasks = spark["max_tasks"].as_i64().unwrap();
        assert!(!(1..INT_MAX as i64).contains(&tasks), "{error}; Spark says {tasks}");
        return Some(OVERFLOW);
    };
    let parts = Requirement::parse(version, error.value()).unwrap().unwrap().num_parts();
    let count: u64 = conf[&*format!("spark.executor.resource.{name}.amount")].parse().unwrap();
    let difference = compare_parts(error.value(), parts, spark["parts"][name].as_u64().unwrap());
    Some(
        difference
            .or((count * parts > INT_MAX).then_some(OVERFLOW))
            .expect("Spark counts it right"),
    )
}

/// Spark meets resources in hash order, so of several faults it may name another. Then its fault
/// must be ours once those that we name first are taken away.
fn compare_refusal(version: Version, conf: &Conf, error: &SettingError, spark: &str) -> Difference {
    if fault_name(error.kind()) == spark {
        return None;
    }
    let mut rest = conf.clone();
    let key = error.key().unwrap();
    assert!(rest.remove(key).is_some(), "{error}; Spark says {spark}");
    rest.remove(&*key.replace("spark.executor.resource", "spark.task.resource"));
    let next = Profile::new(version, &rest).expect_err("Spark found another fault");
    compare_refusal(version, &rest, &next, spark);
    Some("of several faults, another is named first")
}

fn compare(profile: &Profile, conf: &Conf, spark: &Value) -> Difference {
    assert_eq!(spark["cores_known"], profile.cores().is_some(), "{spark}");
    assert_eq!(profile.unused(), texts(&spark["unused"]));

    let mut difference = None;
    let mut allowed = BTreeMap::new();
    for resource in profile.resources() {
        let (name, Some(need)) = (resource.name(), resource.requirement()) else { continue };
        let amount = conf[&*format!("spark.task.resource.{name}.amount")];
        let count: u64 = conf[&*format!("spark.executor.resource.{name}.amount")].parse().unwrap();
        assert_eq!(spark["per_task"][name], need.amount());
        let parts = compare_parts(amount, need.num_parts(), spark["parts"][name].as_u64().unwrap());
        let tasks = count * need.num_parts() / need.amount();
        difference = difference.or((tasks > INT_MAX).then_some(OVERFLOW)).or(parts);
        allowed.insert(name, tasks);
    }
    assert_eq!(allowed.len(), spark["parts"].as_object().unwrap().len());
    let warns = profile.warnings().iter().any(|it| matches!(it, Warning::SparkMiscounts { .. }));
    assert_eq!(warns, difference.is_some());

    let limiting = profile.limiting().unwrap_or("");
    assert_eq!(spark["max_tasks"], profile.max_tasks());
    assert!(spark["limiting"] == limiting || texts(&spark["tied"]).contains(&limiting));
    assert_eq!(profile.wasted(), texts(&spark["wasted"]));
    assert_eq!(profile.allocator().unwrap().capacity_for(&profile.request()), profile.max_tasks());
    difference
}
