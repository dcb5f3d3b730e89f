//! Memory and compute on one device.

use slotwise::{Allocator, Amount, Change, Pool, Reason, Request};

use super::{assert_says, build_error, model, serving_gpus};
use crate::{amount, gpu, held, host_of, reason, take, total};

#[test]
fn memory_and_compute_are_granted_on_one_gpu_or_not_at_all() {
    let mut host = host_of(serving_gpus());
    host.acquire(&model(70_000, 10)).unwrap();
    let second = host.acquire(&model(20_000, 90)).unwrap();
    assert_eq!(["gpu_memory", "gpu_compute"].map(|it| held(&host, second, it)), ["1", "1"]);

    // GPU 1 has the memory and GPU 0 has the compute.
    let refusal = host.check(&model(30_000, 50)).unwrap_err();
    assert_eq!(refusal.reason(), Reason::Fragmented);
    assert_eq!(refusal.largest_fit(), Amount::units(10_000));
    assert_says(refusal, "not free where the device's other capacities are (70000 units free");
    assert_eq!(host.capacity_for(&model(10_000, 10)), 2);
}

#[test]
fn a_quarter_gpu_is_a_quarter_of_everything_that_is_left_out() {
    let mut host = host_of(serving_gpus());
    let id = host.acquire(&gpu("0.25").with("gpu_memory", Amount::units(60_000))).unwrap();
    let shares = ["gpu", "gpu_memory", "gpu_compute"].map(|it| host.grant(id).unwrap().held(it));
    assert_eq!(shares, ["0.75", "0.75", "0.25"].map(total), "the card counts by its fullest");
    assert_eq!(take(&mut host, "0.5"), "1");
}

#[test]
fn a_capacity_alone_puts_its_device_in_use() {
    let mut host = host_of(serving_gpus());
    let id = host.acquire(&Request::new().with("gpu_memory", Amount::units(1))).unwrap();
    assert_eq!((host.held("gpu"), host.held("gpu_compute")), (total("1/80000"), total("0")));
    assert_eq!(held(&host, id, "gpu"), "0");
    assert_eq!(host.check(&gpu("2")).unwrap_err().largest_fit(), amount("1"));
    assert_says(host.apply(&Change::remove_address("gpu", "0")).unwrap_err(), "held");
    host.release(id).unwrap();
    assert_eq!(take(&mut host, "2"), "0,1");
    assert!(host.check(&model(1, 1)).is_err());
}

#[test]
fn units_go_on_each_of_several_devices_and_the_counts_must_agree() {
    let mut host = host_of(serving_gpus());
    let wide = Request::new().with("gpu_memory", amount("2x30000 units"));
    assert_eq!(host.capacity_for(&wide), 2);
    let uneven = wide.clone().with("gpu_compute", Amount::units(10));
    assert_eq!(reason(&host, &uneven), Reason::Never);
    assert_says(host.check(&uneven).unwrap_err(), "another number of addresses");

    let id = host.acquire(&wide.with("gpu_compute", amount("2x10 units"))).unwrap();
    assert_eq!(["gpu_memory", "gpu_compute"].map(|it| held(&host, id, it)), ["0,1", "0,1"]);
}

#[test]
fn the_largest_fit_leaves_another_amount_its_whole_devices() {
    let mut host = host_of(Pool::numbered(4).capacity("memory", [8]).capacity("compute", [8]));
    for text in ["compute=2x0.5,on_addresses(gpu,0,1)", "memory=1,on_addresses(gpu,3)"] {
        host.acquire(&text.parse().unwrap()).unwrap();
    }
    let refusal = host.check(&"memory=3,compute=2.5".parse().unwrap()).unwrap_err();
    assert_eq!((refusal.resource(), refusal.largest_fit()), (Some("memory"), amount("2")));
}

#[test]
fn a_failed_device_takes_its_capacities_with_it() {
    let mut host = host_of(serving_gpus());
    host.apply(&Change::disable("gpu", "0")).unwrap();
    assert_eq!(host.free("gpu_memory"), total("1"));
    let third = Pool::new(["2"]).capacity("gpu_memory", [160_000]).capacity("gpu_compute", [100]);
    host.apply(&Change::add_addresses("gpu", third)).unwrap();
    let id = host.acquire(&model(100_000, 1)).unwrap();
    assert_eq!(held(&host, id, "gpu_compute"), "2");
    assert_says(
        host.apply(&Change::add_addresses("gpu", Pool::new(["3"]))).unwrap_err(),
        "capacities",
    );
}

#[test]
fn bad_capacities_are_refused_when_the_host_is_built() {
    let gpus = || Pool::numbered(3);
    assert_says(
        build_error(gpus().capacity("memory", [1, 2])),
        "has 2 sizes; give one, or one for each of 3",
    );
    assert_says(build_error(gpus().capacity("memory", [0])), "size");
    assert_says(build_error(gpus().capacity("gpu", [1])), "\"gpu\"");
    let host =
        Allocator::builder().quantity("memory", 8).pool("gpu", gpus().capacity("memory", [1]));
    assert_says(host.build().unwrap_err(), "\"memory\"");
}

#[test]
fn a_bare_number_of_a_capacity_is_told_to_use_units() {
    let refusal = host_of(serving_gpus()).check(&Request::new().with("gpu_memory", 30_000));
    assert_says(refusal.unwrap_err(), "ask for it in units");
}
