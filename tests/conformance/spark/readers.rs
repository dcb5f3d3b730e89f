//! `spark-defaults.conf`, discovery output and the resources file.

use serde_json::{Value, json};
use slotwise::spark::{Conf, DiscoveredResource, Discovery, ReadError, Warning};

use super::{Difference, both_versions, text};
use crate::cases;

const MARK: char = '\u{feff}';
const MARK_RULE: &str = "a byte order mark is refused, or skipped if it costs no setting";

#[test]
fn properties() {
    cases::run("properties.jsonl", |case| {
        let source = text(&case["text"]);
        both_versions(case, |_, spark| {
            let conf = match Conf::parse(source) {
                Ok(conf) => conf,
                Err(ReadError::LostSetting { key, .. }) => {
                    assert!(spark["parsed"].get(&key).is_none(), "Spark sees {key}");
                    return Some(MARK_RULE);
                }
                Err(error) => {
                    assert!(matches!(error, ReadError::BadEscape { .. }), "{error}");
                    assert_eq!(spark["error"], "bad_escape");
                    return None;
                }
            };
            let settings: Value = conf.settings().collect();
            let Some(unmarked) = source.strip_prefix(MARK) else {
                assert_eq!(settings, spark["parsed"]);
                assert_eq!(conf.warnings(), []);
                return None;
            };
            assert_eq!(conf.warnings(), [Warning::ByteOrderMark]);
            assert!(conf.settings().eq(Conf::parse(unmarked).unwrap().settings()));
            for (key, value) in spark["parsed"].as_object().unwrap() {
                assert!(key.starts_with(MARK) || settings[key] == *value, "{key}");
            }
            Some(MARK_RULE)
        })
    });
}

#[test]
fn discovery() {
    cases::run("discovery.jsonl", |case| {
        let source = text(&case["text"]);
        let parse = match text(&case["kind"]) {
            "script" => Discovery::parse_script_output,
            "file" => Discovery::parse_resources_file,
            other => panic!("unknown kind {other}"),
        };
        both_versions(case, |_, spark| match parse(source) {
            Ok(found) => compare(&found, &spark["parsed"]),
            Err(error) => {
                assert!(matches!(error, ReadError::BadJson { .. }), "{error}");
                assert_eq!(spark["error"], "bad_json", "{error}");
                None
            }
        })
    });
}

fn compare(found: &Discovery, spark: &Value) -> Difference {
    assert!(!spark.is_null(), "Spark refuses this");
    let recorded = spark.as_array().cloned().unwrap_or_else(|| vec![spark.clone()]);
    let mut expected = recorded.clone();
    expected.retain(|entry| !entry.is_null());
    for entry in &mut expected {
        entry["addresses"].as_array_mut().unwrap().retain(|address| !address.is_null());
        if entry["name"].is_null() {
            entry["name"] = json!("");
        }
    }
    assert_eq!(found.resources().iter().map(as_recorded).collect::<Vec<_>>(), expected);

    let differs = expected != recorded;
    if differs || found.resources().iter().any(|it| it.addresses().is_empty()) {
        assert_ne!(found.warnings(), []);
    }
    differs.then_some("a null is left out, with a warning")
}

fn as_recorded(resource: &DiscoveredResource) -> Value {
    let mut entry = json!({"name": resource.name(), "addresses": resource.addresses()});
    if let Some(component) = resource.component() {
        entry["component"] = json!(component);
    }
    entry
}
