//! What users store, in JSON and in postcard. The fixtures of version 1 were written by 0.2.0.
//! No fixture is ever edited.
#![cfg(feature = "serde")]

mod cluster;
mod faults;
mod scheduler;
mod version_1;
mod version_2;

use std::fmt::Debug;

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

fn assert_stored_as<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T, name: &str) {
    read::<T>(name).iter().for_each(|read| assert_eq!(read, value));
    let text = String::from_utf8(fixture(name, "json")).unwrap();
    assert_eq!(serde_json::to_string(value).unwrap(), text.trim_end());
    assert_eq!(postcard::to_allocvec(value).unwrap(), fixture(name, "postcard"));
    assert_round_trip(value);
}

/// Serde reads this through a buffer, which claims to be text whatever the format.
#[derive(serde::Deserialize)]
#[serde(untagged)]
enum Buffered<T> {
    Value(T),
}

fn assert_round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) {
    assert_eq!(&serde_json::from_str::<T>(&serde_json::to_string(value).unwrap()).unwrap(), value);
    assert_eq!(&postcard::from_bytes::<T>(&postcard::to_allocvec(value).unwrap()).unwrap(), value);
    for bytes in [rmp_serde::to_vec(value).unwrap(), rmp_serde::to_vec_named(value).unwrap()] {
        assert_eq!(&rmp_serde::from_slice::<T>(&bytes).unwrap(), value);
        let Buffered::Value(buffered) = rmp_serde::from_slice::<Buffered<T>>(&bytes).unwrap();
        assert_eq!(&buffered, value);
    }
}
