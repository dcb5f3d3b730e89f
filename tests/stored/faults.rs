//! A form that says more than is understood is an error, and never a smaller value.

use serde::de::DeserializeOwned;
use serde_json::{Value, from_slice, from_str, from_value};
use slotwise::scheduler::{Quota, Scheduler};
use slotwise::{Allocator, Gang, Holding, Pool, Request};

use crate::{fixture, total};

#[track_caller]
fn assert_refused<T: DeserializeOwned>(text: &str, cause: &str) {
    let error = from_str::<T>(text).err().expect(text).to_string();
    assert!(error.contains(cause), "{error}");
}

/// The JSON pointer of each object in a value.
fn objects(value: &Value, at: &str) -> Vec<String> {
    let inside = |key: &dyn std::fmt::Display, it| objects(it, &format!("{at}/{key}"));
    match value {
        Value::Array(list) => list.iter().zip(0..).flat_map(|(it, key)| inside(&key, it)).collect(),
        Value::Object(map) => {
            map.iter().flat_map(|(key, it)| inside(key, it)).chain([at.to_owned()]).collect()
        }
        _ => Vec::new(),
    }
}

fn assert_no_object_takes_a_further_field<T: DeserializeOwned>(name: &str) {
    let whole: Value = from_slice(&fixture(name, "json")).unwrap();
    for at in objects(&whole, "") {
        let mut changed = whole.clone();
        changed.pointer_mut(&at).unwrap()["count"] = 4.into();
        assert!(from_value::<T>(changed).is_err(), "{name} at {at:?}");
    }
}

#[test]
fn an_unknown_field_is_refused_at_every_depth() {
    assert_no_object_takes_a_further_field::<Request>("request-v1");
    assert_no_object_takes_a_further_field::<Holding>("holding-v1-devices");
    assert_no_object_takes_a_further_field::<Gang>("gang-v1");
    assert_no_object_takes_a_further_field::<Scheduler>("scheduler-v1");
}

#[test]
fn amounts_must_be_there_even_if_there_are_none() {
    assert_refused::<Request>("{}", "missing field `amounts`");
    assert_refused::<Holding>("{}", "missing field `amounts`");
    assert_eq!(from_str::<Request>(r#"{"amounts": []}"#).unwrap(), Request::new());
}

#[test]
fn a_name_that_would_replace_an_earlier_one_is_refused() {
    let twice =
        r#"{"amounts": [{"resource": "gpu", "amount": 4}, {"resource": "gpu", "amount": 0}]}"#;
    assert_refused::<Request>(twice, r#""gpu" is asked for twice"#);
    let labels = r#"{"amounts": [], "labels": {"rack": ["a"], "rack": ["b"]}}"#;
    assert_refused::<Request>(labels, r#""rack" is named twice"#);
    assert_refused::<Quota>(r#"{"max": {"gpu": 1, "gpu": 9}}"#, r#""gpu" is named twice"#);
}

#[test]
fn a_holding_that_names_an_address_twice_holds_the_sum() {
    let half = |holding: Holding| holding.with_share("gpu", "0", total("0.5"));
    let text = serde_json::to_string(&half(half(Holding::new()))).unwrap();
    let mut host = Allocator::builder().pool("gpu", Pool::numbered(1)).build().unwrap();
    host.restore(&from_str(&text).unwrap()).unwrap();
    assert_eq!(host.held("gpu"), total("1"));
}

#[test]
fn a_bad_amount_is_refused_with_its_resource() {
    let text = r#"{"amounts": [{"resource": "gpu", "amount": -1}]}"#;
    assert_refused::<Request>(text, r#"for "gpu", "#);
    assert_refused::<Holding>(text, "negative");
}
