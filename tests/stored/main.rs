//! What users store, in JSON and in postcard. Each fixture was written by the release that brought
//! its version, and is never edited.
#![cfg(feature = "serde")]

mod faults;
mod version_1;

use serde::Serialize;
use serde::de::DeserializeOwned;
use slotwise::{Amount, Request, Total};

fn amount(text: &str) -> Amount {
    text.parse().unwrap()
}

fn total(text: &str) -> Total {
    text.parse().unwrap()
}

fn gpu(text: &str) -> Request {
    Request::new().with("gpu", amount(text))
}

fn fixture(name: &str, format: &str) -> Vec<u8> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/fixtures");
    std::fs::read(format!("{folder}/{name}.{format}")).unwrap()
}

/// A fixture as read from each format.
fn read<T: DeserializeOwned>(name: &str) -> [T; 2] {
    let binary = fixture(name, "postcard");
    let (value, rest) = postcard::take_from_bytes(&binary).unwrap();
    assert!(rest.is_empty(), "{name}");
    [serde_json::from_slice(&fixture(name, "json")).unwrap(), value]
}

fn assert_written_as(value: &impl Serialize, name: &str) {
    let text = String::from_utf8(fixture(name, "json")).unwrap();
    assert_eq!(serde_json::to_string(value).unwrap(), text.trim_end());
    assert_eq!(postcard::to_allocvec(value).unwrap(), fixture(name, "postcard"));
}

fn assert_stored_as<T>(value: &T, name: &str)
where
    T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug,
{
    read::<T>(name).iter().for_each(|read| assert_eq!(read, value));
    assert_written_as(value, name);
}
