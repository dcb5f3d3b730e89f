//! MIG: profiles, their starts, and tables of them.

use slotwise::devices::{Partition, Partitions, Profile};
use slotwise::{Allocator, GrantId, Holding, Pool, Reason};

use super::{assert_says, build_error, h100s};
use crate::{gpu, host_of, total};

fn partition(host: &Allocator, id: GrantId) -> (String, u32) {
    let (_, partition) = host.grant(id).unwrap().partitions("gpu").next().unwrap();
    (partition.profile().to_owned(), partition.start())
}

fn profile_for(table: Partitions, amount: &str) -> String {
    let mut host = host_of(Pool::numbered(1).partitions(table));
    let id = host.acquire(&gpu(amount)).unwrap();
    partition(&host, id).0
}

fn occupy(host: &mut Allocator, profile: &str, start: u32) -> bool {
    host.restore(&Holding::new().with_partition("gpu", "0", Partition::new(profile, start))).is_ok()
}

/// Counts the arrival orders that an empty card could hold, and those that `host` fails.
fn count_orders(host: Option<&Allocator>, slices: u32, compute: u32) -> (u32, u32) {
    let profiles = [
        ("1g.10gb", 1, 1),
        ("1g.20gb", 2, 1),
        ("2g.20gb", 2, 2),
        ("3g.40gb", 4, 3),
        ("4g.40gb", 4, 4),
        ("7g.80gb", 8, 7),
    ];
    let (mut orders, mut failed) = (0, 0);
    for (name, its_slices, its_compute) in profiles {
        if its_slices <= slices && its_compute <= compute {
            let next =
                host.cloned().and_then(|mut host| host.acquire(&gpu(name)).ok().map(|_| host));
            let longer = count_orders(next.as_ref(), slices - its_slices, compute - its_compute);
            orders += 1 + longer.0;
            failed += u32::from(next.is_none()) + longer.1;
        }
    }
    (orders, failed)
}

#[test]
fn only_54_of_an_h100s_424_arrival_orders_fail() {
    assert_eq!(count_orders(Some(&host_of(h100s(1))), 8, 7), (424, 54));
}

#[test]
fn a_share_or_units_get_the_smallest_profile_that_covers_them() {
    let on_h100 = |amount| profile_for(Partitions::h100(), amount);
    assert_eq!(
        ["0.1", "0.25", "0.4", "0.5", "0.6", "1"].map(on_h100),
        ["1g.10gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb", "7g.80gb"]
    );
    assert_eq!(["9984 units", "9985 units"].map(on_h100), ["1g.10gb", "1g.20gb"]);
    let presets = [
        Partitions::a30(),
        Partitions::a100_40gb(),
        Partitions::a100_80gb(),
        Partitions::h200(),
        Partitions::b200(),
    ];
    assert_eq!(
        presets.map(|table| profile_for(table, "0.01")),
        ["1g.6gb", "1g.5gb", "1g.10gb", "1g.18gb", "1g.23gb"]
    );
}

#[test]
fn a_card_holds_as_many_of_each_profile_as_nvidia_says() {
    let host = host_of(h100s(1));
    let profiles = ["1g.10gb", "1g.10gb+me", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb"];
    assert_eq!(profiles.map(|it| host.capacity_for(&gpu(it))), [7, 1, 4, 3, 2, 1, 1]);
}

#[test]
fn a_refusal_says_when_the_free_slices_are_in_the_wrong_place() {
    let mut host = host_of(h100s(1));
    assert!(occupy(&mut host, "1g.10gb", 0) && occupy(&mut host, "1g.10gb", 4));
    let refusal = host.check(&gpu("3g.40gb")).unwrap_err();
    assert_eq!((refusal.reason(), refusal.free()), (Reason::Fragmented, total("0.75")));
    assert_says(refusal, "only where its partition may not start");
    assert_says(host.check(&gpu("1g.5gb")).unwrap_err(), "no such profile");
    assert_eq!(host.check(&gpu("90000 units")).unwrap_err().reason(), Reason::Never);
}

#[test]
fn a_restored_partition_must_be_one_that_the_card_can_make() {
    let mut host = host_of(h100s(1));
    assert!(!occupy(&mut host, "2g.20gb", 1) && !occupy(&mut host, "1g.10gb", 7));
    assert!(occupy(&mut host, "2g.20gb", 2) && !occupy(&mut host, "4g.40gb", 0));
    assert!(host.restore(&Holding::new().with_share("gpu", "0", total("0.125"))).is_err());
}

#[test]
fn bad_tables_are_refused_when_the_host_is_built() {
    let error = |slices, profiles: &[Profile]| {
        build_error(Pool::numbered(1).partitions(Partitions::new(slices, profiles.to_vec())))
    };
    let half = Profile::new("2g.half", [0, 2], 2);
    assert_says(error(9, std::slice::from_ref(&half)), "9 slices; give 1 to 8");
    assert_says(error(4, &[]), "needs 1 to");
    assert_says(error(3, std::slice::from_ref(&half)), "starts [0, 2]; give some from 0 to 1");
    assert_says(error(4, &[half.clone(), half.clone()]), "listed twice");
    assert_says(error(4, &[half.clone().covers(total("0.6"))]), "at most 0.5");
    assert_says(error(4, &[half.units(0)]), "0 units");
    assert_says(error(4, &[Profile::new("2g.none", [0], 0)]), "0 slices");
    assert_says(build_error(h100s(1).slots_per_address(4)), "give no sizes, slots or capacities");
}
