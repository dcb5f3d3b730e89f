//! Each stated limit, just under and just over.

use slotwise::devices::{Partitions, Profile};
use slotwise::{Allocator, AllocatorBuilder, Change, Pool, Request};

use crate::{amount, gpu, gpus, host_of, take, total};

fn error(builder: AllocatorBuilder) -> String {
    builder.build().unwrap_err().to_string()
}

fn pool_error(pool: Pool) -> String {
    error(Allocator::builder().pool("gpu", pool))
}

#[test]
fn addresses_in_a_pool() {
    let mut host = gpus(65_536);
    host.acquire(&gpu("65535")).unwrap();
    assert_eq!([take(&mut host, "0.5"), take(&mut host, "0.5")], ["65535"; 2]);
    assert!(host.apply(&Change::add_addresses("gpu", Pool::new(["more"]))).is_err());
    assert!(pool_error(Pool::numbered(65_537)).contains("65536"));
    assert!(pool_error(Pool::numbered(u32::MAX)).contains("65536"));
}

#[test]
fn resources_on_a_host() {
    let with =
        |count| (0..count).fold(Allocator::builder(), |all, at| all.quantity(format!("r{at}"), 1));
    let mut host = with(256).build().unwrap();
    let id = host.acquire(&Request::new().with("r255", 1)).unwrap();
    assert_eq!(host.grant(id).unwrap().held("r255"), 1.into());
    assert!(error(with(257)).contains("256"));
    assert!(error(with(1).quantity("r0", 2)).contains("twice"));
}

#[test]
fn a_request_is_served_from_every_pool_of_a_full_host() {
    let names: Vec<_> = (0..256).map(|at| format!("r{at}")).collect();
    let host = names.iter().fold(Allocator::builder(), |all, it| all.pool(it, Pool::numbered(2)));
    let mut host = host.build().unwrap();
    let request = names.iter().fold(Request::new(), |all, it| all.with(it, amount("2x0.75")));
    let id = host.acquire(&request).unwrap();
    assert!(names.iter().all(|name| host.grant(id).unwrap().held(name) == total("1.5")));
}

#[test]
fn profiles_in_a_table_and_bytes_in_their_names() {
    let table = |count, name_bytes: usize| {
        let profile = |at: u32| Profile::new(format!("1g.{at:0>0$}", name_bytes - 3), [0], 1);
        Pool::numbered(1).partitions(Partitions::new(8, (0..count).map(profile)))
    };
    let mut host = host_of(table(32, 14));
    host.acquire(&gpu("1g.00000000031")).unwrap();
    assert!(pool_error(table(33, 14)).contains("32"));
    assert!(pool_error(table(32, 15)).contains("14"));
}

#[test]
fn groups_that_a_limited_request_uses() {
    let host = host_of(Pool::numbered(20).groups(0..20));
    assert_eq!(host.check(&gpu("16").within_groups(20)), Ok(()));
    let refusal = host.check(&gpu("17").within_groups(20)).unwrap_err();
    assert!(refusal.to_string().contains("16"), "{refusal}");
}

#[test]
fn slots_and_units_per_address() {
    const MOST: u32 = 1 << 24;
    assert_eq!(
        host_of(Pool::numbered(1).slots_per_address(MOST)).capacity_for(&gpu("1e-9")),
        u64::from(MOST)
    );
    assert_eq!(host_of(Pool::sized([("0", MOST)])).capacity_for(&gpu("1 unit")), u64::from(MOST));
    for bad in [0, MOST + 1] {
        assert!(pool_error(Pool::numbered(1).slots_per_address(bad)).contains("1 to 16777216"));
        assert!(pool_error(Pool::sized([("0", bad)])).contains("1 to 16777216"));
    }
}

#[test]
fn group_numbers() {
    assert_eq!(take(&mut host_of(Pool::numbered(1).groups([65_535])), "1"), "0");
    assert_eq!(take(&mut host_of(Pool::numbered(2).groups([65_535, 0])), "2"), "0,1");
    assert!(pool_error(Pool::numbered(1).groups([65_536])).contains("group number"));
    assert!(pool_error(Pool::numbered(2).groups([0])).contains("group number"));
}

#[test]
fn names() {
    let name = |bytes: usize, last: &str| "n".repeat(bytes - 1) + last;
    for bytes in [1, 15, 16, 512] {
        let (a, b) = (name(bytes, "a"), name(bytes, "b"));
        let host = Allocator::builder().pool(&a, Pool::new([&a])).quantity(&b, 7).build().unwrap();
        assert!(host.resources().eq([&a, &b]));
        assert_eq!([host.capacity(&a), host.capacity(&b)], [1.into(), 7.into()]);
    }
    assert!(
        error(Allocator::builder().quantity(name(513, "a"), 1))
            .contains("513 bytes; the limit is 512")
    );
    assert!(pool_error(Pool::new([name(513, "a")])).contains("the address name"));
    assert!(pool_error(Pool::new([""])).contains("empty"));
}

#[test]
fn labels_on_a_pool_and_bytes_in_them() {
    let with = |keys| {
        (0..keys).fold(Pool::numbered(2), |pool, key: u32| pool.label(key.to_string(), ["a", "b"]))
    };
    assert!(host_of(with(64)).check(&gpu("2").on_label("63", ["b"])).is_err());
    assert!(pool_error(with(65)).contains("the limit is 64 labels"));
    let (long, longer) = ("n".repeat(512), "n".repeat(513));
    let host = host_of(Pool::numbered(2).label(&long, [&long, "b"]));
    assert_eq!(host.capacity_for(&gpu("1").on_label(&long, [&long])), 1);
    assert!(pool_error(Pool::numbered(1).label(&longer, ["a"])).contains("512"));
    assert!(pool_error(Pool::numbered(1).label("a", [&longer])).contains("512"));
}

#[test]
fn core_numbers() {
    assert_eq!(take(&mut host_of(Pool::numbered(3).cores([65_535, 0, 65_535])), "2"), "0,2");
    assert!(pool_error(Pool::numbered(1).cores([65_536])).contains("65536"));
}
