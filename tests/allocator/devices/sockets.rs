//! Keeping groups whole, and limiting how many a grant spans.

use slotwise::{Allocator, Holding, Pool, Reason};

use super::assert_says;
use crate::{amount, gpu, held, reason, take};

fn in_groups_of(size: u32, count: u32) -> Pool {
    Pool::numbered(count).groups((0..count).map(|at| at / size))
}

fn two_sockets() -> Allocator {
    let (cpus, gpus) = (in_groups_of(8, 16), in_groups_of(4, 8).keep_groups_whole());
    Allocator::builder().pool("cpu", cpus).pool("gpu", gpus).build().unwrap()
}

fn occupy(host: &mut Allocator, resource: &str, addresses: &[u32]) {
    for address in addresses {
        host.restore(&Holding::new().with_share(resource, address.to_string(), 1)).unwrap();
    }
}

#[test]
fn a_small_job_joins_the_busy_socket_so_that_a_large_one_still_fits() {
    let mut host = two_sockets();
    occupy(&mut host, "gpu", &[4]);
    assert_eq!(take(&mut host, "1"), "5");
    assert!(host.check(&gpu("4").in_one_group()).is_ok());
}

#[test]
fn the_cores_of_a_task_that_spans_follow_its_gpus_in_proportion() {
    let mut host = two_sockets();
    occupy(&mut host, "gpu", &[0, 1, 2]);
    let id = host.acquire(&gpu("5").with("cpu", 10)).unwrap();
    let expected = ["3,4,5,6,7", "0,1,8,9,10,11,12,13,14,15"];
    assert_eq!(["gpu", "cpu"].map(|it| held(&host, id, it)), expected);
}

#[test]
fn eight_gpus_on_two_islands_get_a_nic_beside_each() {
    let host =
        Allocator::builder().pool("gpu", in_groups_of(4, 16)).pool("nic", in_groups_of(2, 8));
    let mut host = host.build().unwrap();
    occupy(&mut host, "nic", &[0, 1]);
    occupy(&mut host, "gpu", &[4]);
    let job = gpu("8").with("nic", 2).within_groups(2);
    let id = host.acquire(&job).unwrap();
    assert_eq!(["gpu", "nic"].map(|it| held(&host, id, it)), ["8,9,10,11,12,13,14,15", "4,6"]);

    host.release(id).unwrap();
    occupy(&mut host, "gpu", &[8]);
    let refusal = host.check(&job).unwrap_err();
    assert_eq!((refusal.reason(), refusal.resource()), (Reason::Fragmented, Some("gpu")));
    assert_eq!(refusal.largest_fit(), amount("7"));
    assert_says(refusal, "not free in so few groups");
    assert_eq!(reason(&host, &gpu("9").within_groups(2)), Reason::Never);
}

#[test]
fn a_card_counts_once_in_dividing_the_cpus_however_many_capacities_it_has() {
    let gpus = in_groups_of(2, 4).capacity("memory", [8]).capacity("compute", [8]);
    let host = Allocator::builder().pool("cpu", in_groups_of(8, 24)).pool("gpu", gpus);
    let mut host = host.pool("nic", in_groups_of(1, 3)).build().unwrap();
    let request = gpu("2").with("cpu", 6).with("nic", 3).within_groups(3);
    let id = host.acquire(&request).unwrap();
    assert_eq!(held(&host, id, "cpu"), "0,1,8,9,16,17");
}
