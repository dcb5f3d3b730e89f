//! The JSON of amounts, requests, holdings and snapshots, which users store and parse.

use serde_json::{from_value, json, to_value};
use slotwise::devices::Partition;
use slotwise::{Allocator, Amount, Holding, Pool, Request, Total};

use crate::{amount, gpu, total};

#[test]
fn amounts_are_text_and_bare_numbers_are_read_too() {
    assert_eq!(to_value((amount("2x1/3"), total("1.5"))).unwrap(), json!(["2x1/3", "1.5"]));
    assert_eq!(
        from_value::<Vec<Amount>>(json!(["1/3", 2, 0.1])).unwrap(),
        ["1/3", "2", "0.1"].map(amount)
    );
    assert!(from_value::<Total>(json!(-1)).unwrap_err().to_string().contains("negative"));
    assert!(from_value::<Amount>(json!(true)).unwrap_err().to_string().contains("an amount"));
}

#[test]
fn a_request_keeps_its_order_and_terms() {
    let request = gpu("0.25")
        .with("cpu", 2)
        .tagged("job")
        .in_one_group()
        .on_node("n")
        .on_label("model", ["b", "a"]);
    let stored = json!({
        "amounts": [{"resource": "gpu", "amount": "0.25"}, {"resource": "cpu", "amount": "2"}],
        "tag": "job", "in_one_group": true, "node": "n", "labels": {"model": ["a", "b"]},
    });
    assert_eq!(to_value(&request).unwrap(), stored);
    assert_eq!(from_value::<Request>(stored).unwrap(), request);
    assert_eq!(
        from_value::<Request>(json!({"amounts": [{"resource": "gpu", "amount": 1}]})).unwrap(),
        gpu("1")
    );
    // Read as a request for nothing, this would be granted and charge nothing.
    assert!(from_value::<Request>(json!({"gpu": 1})).is_err());
}

#[test]
fn a_snapshot_has_holdings_that_restore_it() {
    let pool = Pool::sized([("a", 80)]).groups([1]).slots_per_address(4);
    let idle = Allocator::builder().pool("gpu", pool).quantity("memory", 8).build().unwrap();
    let mut host = idle.clone();
    let id = host.acquire(&gpu("0.25").with("memory", 2).tagged("job")).unwrap();
    let holding = json!({"tag": "job", "unique_tag": false, "amounts": [
        {"resource": "gpu", "address": "a", "amount": "0.25"},
        {"resource": "memory", "address": null, "amount": "2"},
    ]});
    let serial: u64 = id.to_string().parse().unwrap();
    let expected = json!({
        "resources": [
            {"name": "gpu", "capacity": "1", "held": "0.25", "free": "0.75", "slots_per_address": 4, "addresses": [{
                "name": "a", "enabled": true, "group": 1, "held": "0.25", "free": "0.75", "held_slots": 1,
                "free_slots": 3, "size": 80, "free_units": 60,
                "holders": [{"grant": serial, "tag": "job", "share": "0.25"}],
            }]},
            {"name": "memory", "capacity": "8", "held": "2", "free": "6", "slots_per_address": null, "addresses": []},
        ],
        "grants": [{"id": serial, "holding": holding}],
    });
    assert_eq!(to_value(host.snapshot()).unwrap(), expected);

    let mut restarted = idle;
    let again = restarted.restore(&from_value::<Holding>(holding).unwrap()).unwrap();
    assert_eq!(restarted.grant(again).unwrap().to_holding(), host.grant(id).unwrap().to_holding());
}

#[test]
fn an_address_in_a_request_is_an_error() {
    let pinned = json!({"amounts": [{"resource": "gpu", "amount": "1", "address": "3"}]});
    assert!(from_value::<Request>(pinned).unwrap_err().to_string().contains("address"));
}

#[test]
fn fields_for_devices_are_written_only_when_used() {
    let request = gpu("8").within_groups(2);
    let stored = to_value(&request).unwrap();
    assert_eq!(stored["max_groups"], 2);
    assert_eq!(from_value::<Request>(stored).unwrap(), request);
    assert!(to_value(gpu("8").in_one_group()).unwrap().get("max_groups").is_none());

    let sliced = Holding::new().with_partition("gpu", "0", Partition::new("3g.40gb", 4));
    let text = |holding| serde_json::to_string(holding).unwrap();
    assert!(text(&sliced).contains(r#""partition":{"profile":"3g.40gb","start":4}"#));
    let plain = Holding::new().with_share("gpu", "0", 1);
    assert!(!text(&plain).contains("partition"));
}

#[test]
fn binary_forms_of_the_first_release_are_read_and_written() {
    let released = b"\x01\x03job\x00\x02\x03gpu\x01\x011\x040.25\x06memory\x00\x018\
                     \x01\x03gpu\x012\x00\x01\x00\x01\x04rack\x01\x01a\x07";
    let holding = Holding::new().with_share("gpu", "1", total("0.25")).with_quantity("memory", 8);
    let values = (holding.tagged("job"), gpu("2").in_one_group().on_label("rack", ["a"]), 7_u8);
    assert_eq!(postcard::to_allocvec(&values).unwrap(), released);
    assert_eq!(postcard::from_bytes(released), Ok(values));
}

#[test]
fn binary_forms_keep_partitions_and_limits_on_groups() {
    let holding = Holding::new().with_partition("gpu", "0", Partition::new("3g.40gb", 4));
    let values = (holding.with_quantity("a@1", 8), gpu("8").within_groups(2), 7_u8);
    assert_eq!(postcard::from_bytes(&postcard::to_allocvec(&values).unwrap()), Ok(values));
}
