//! NUMA groups: the fewest, then the same in every pool, then the strategy.

use slotwise::{Allocator, Holding, Pool, Reason, Request};

use crate::{amount, gpu, held, host_of, reason, take, total};

/// Four groups, each of four CPUs and one GPU.
fn server() -> Allocator {
    let cpus = Pool::numbered(16).groups((0..16).map(|cpu| cpu / 4));
    Allocator::builder()
        .pool("cpu", cpus)
        .pool("gpu", Pool::numbered(4).groups(0..4))
        .build()
        .unwrap()
}

fn occupy(host: &mut Allocator, resource: &str, addresses: &[u32], share: &str) {
    for address in addresses {
        host.restore(&Holding::new().with_share(resource, address.to_string(), total(share)))
            .unwrap();
    }
}

fn place(host: &mut Allocator, cpus: &str, gpus: &str) -> [String; 2] {
    let id =
        host.acquire(&Request::new().with("cpu", amount(cpus)).with("gpu", amount(gpus))).unwrap();
    ["cpu", "gpu"].map(|resource| held(host, id, resource))
}

#[test]
fn a_grant_stays_in_one_group_when_it_can() {
    let mut host = host_of(Pool::grouped([["a", "b"], ["c", "d"]]));
    assert_eq!([take(&mut host, "1"), take(&mut host, "2")], ["a", "c,d"]);
}

#[test]
fn pack_follows_a_half_used_gpu_to_its_group() {
    let mut host = server();
    occupy(&mut host, "gpu", &[2], "0.5");
    assert_eq!(place(&mut host, "2", "0.25"), ["8,9", "2"]);
    assert_eq!(place(&mut host, "3", "0.25"), ["0,1,2", "0"]);
}

#[test]
fn with_two_shares_pack_breaks_the_fewest_whole_addresses() {
    let mut host = server();
    occupy(&mut host, "cpu", &[0], "0.99");
    occupy(&mut host, "cpu", &[4], "0.02");
    occupy(&mut host, "gpu", &[1], "0.02");
    assert_eq!(place(&mut host, "0.01", "0.5"), ["4", "1"]);
}

#[test]
fn every_share_of_an_amount_counts_in_the_choice_of_a_group() {
    let mut host = host_of(Pool::numbered(4).groups([0, 0, 1, 1]));
    occupy(&mut host, "gpu", &[0], "0.5");
    occupy(&mut host, "gpu", &[2, 3], "0.4");
    assert_eq!(
        take(&mut host, "2x0.5"),
        "2,3",
        "the best single share is 0, but 1 would be broken"
    );
}

#[test]
fn a_wide_grant_takes_the_fewest_groups_and_the_earliest_of_those() {
    let mut host = server();
    occupy(&mut host, "cpu", &[0, 1, 2, 4, 5], "1");
    assert_eq!(place(&mut host.clone(), "5", "0")[0], "3,8,9,10,11");
    assert_eq!(place(&mut host.clone(), "6", "0")[0], "6,7,8,9,10,11");
    assert_eq!(place(&mut host, "7", "0")[0], "8,9,10,11,12,13,14");
}

#[test]
fn pools_meet_in_the_same_groups_when_one_must_span() {
    let mut host = server();
    occupy(&mut host, "gpu", &[0, 1, 2], "1");
    assert_eq!(place(&mut host, "5", "1"), ["0,12,13,14,15", "3"]);

    let mut host = server();
    occupy(&mut host, "cpu", &[0, 1, 2, 3, 4, 5, 6, 7], "1");
    assert_eq!(place(&mut host, "8", "2")[1], "2,3");

    let mut host = server();
    occupy(&mut host, "gpu", &[2], "0.5");
    assert_eq!(place(&mut host, "8", "0.5"), ["0,1,2,3,8,9,10,11", "2"]);
}

#[test]
fn insisting_on_one_group_refuses_what_would_span() {
    let mut host = server();
    let refusal = host.check(&gpu("1").with("cpu", 5).in_one_group()).unwrap_err();
    assert_eq!(
        (refusal.reason(), refusal.resource(), refusal.largest_fit()),
        (Reason::Never, Some("cpu"), 4.into())
    );
    occupy(&mut host, "gpu", &[0, 1], "1");
    occupy(&mut host, "cpu", &[8, 12], "1");
    let task = gpu("1").with("cpu", 4);
    assert_eq!(reason(&host, &task.clone().in_one_group()), Reason::Fragmented);
    assert_eq!(host.capacity_for(&task), 2);
}
