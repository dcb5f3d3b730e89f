//! A form that says more than is understood is an error, and never a smaller value.

use serde::de::DeserializeOwned;
use serde_json::{Value, from_slice, from_str, from_value};
use slotwise::scheduler::{Quota, Scheduler};
use slotwise::{Allocator, Cluster, Gang, Holding, Pool, Request};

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
    assert_no_object_takes_a_further_field::<Gang>("gang-v2");
    assert_no_object_takes_a_further_field::<Scheduler>("scheduler-v1");
    assert_no_object_takes_a_further_field::<Request>("request-v2");
    assert_no_object_takes_a_further_field::<Holding>("holding-v2");
    assert_no_object_takes_a_further_field::<Scheduler>("scheduler-v2");
    assert_no_object_takes_a_further_field::<Cluster>("cluster-v1");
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

#[test]
fn a_field_of_version_2_needs_that_version() {
    for version in ["", r#""version": 1,"#] {
        for field in [r#""addresses": {"gpu": ["0"]}"#, r#""avoiding": {"nodes": ["a"]}"#] {
            let text = format!(r#"{{{version} "amounts": [], {field}}}"#);
            assert_refused::<Request>(&text, r#"add "version": 2"#);
        }
        for field in [r#""units": 9"#, r#""pool": "gpu""#] {
            let entry = format!(r#"{{"resource": "vram", "address": "0", "amount": 1, {field}}}"#);
            let text = format!(r#"{{{version} "amounts": [{entry}]}}"#);
            assert_refused::<Holding>(&text, r#"add "version": 2"#);
        }
    }
}

#[test]
fn an_entry_that_a_restore_would_take_less_of_is_refused() {
    for (fields, cause) in [
        (r#""address": "0""#, "no `amount`"),
        (r#""address": "0", "amount": 0.5, "units": 0"#, "0 `units`"),
        (r#""amount": 1, "units": 9"#, "no `address`"),
        (r#""address": "0", "units": 9, "partition": {"profile": "1g.6gb", "start": 0}"#, "both"),
    ] {
        let text = format!(r#"{{"version": 2, "amounts": [{{"resource": "gpu", {fields}}}]}}"#);
        assert_refused::<Holding>(&text, cause);
    }
}

fn assert_no_newer_or_cut_off_one_is_read<T: DeserializeOwned>(name: &str) {
    let text = String::from_utf8(fixture(name, "json")).unwrap();
    assert_refused::<T>(&text.replace(r#""version":2"#, r#""version":9,"new":1"#), "has version 9");

    let mut binary = fixture(name, "postcard");
    assert!((0..binary.len()).all(|end| postcard::from_bytes::<T>(&binary[..end]).is_err()));
    let marker = binary.windows(11).position(|it| it == b"(version 2)").unwrap();
    binary[marker + 9] = b'3';
    assert!(postcard::from_bytes::<T>(&binary).is_err());
}

#[test]
fn a_newer_or_cut_off_form_is_refused() {
    assert_no_newer_or_cut_off_one_is_read::<Request>("request-v2");
    assert_no_newer_or_cut_off_one_is_read::<Holding>("holding-v2");
    assert_no_newer_or_cut_off_one_is_read::<Gang>("gang-v1-request-v2");
    assert_no_newer_or_cut_off_one_is_read::<Scheduler>("scheduler-v2");
}

#[test]
fn a_schedulers_checksum_covers_what_version_2_adds() {
    let text = String::from_utf8(fixture("scheduler-v2", "json")).unwrap();
    for (before, after) in [
        (r#""version":2"#, r#""version":1"#),
        (r#""units":20000"#, r#""units":10000"#),
        (r#""cores":[0,1,0,1]"#, r#""cores":[0,0,1,1]"#),
        (r#"["V100"]"#, r#"["A100"]"#),
    ] {
        assert_refused::<Scheduler>(&text.replacen(before, after, 1), "edited or damaged");
    }
}
