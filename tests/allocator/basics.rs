//! Granting, refusing and releasing on one host.

use slotwise::{Allocator, Amount, Pool, Reason, Refusal, Request, Strategy, Total};

use crate::{amount, gpu, gpus, held, host_of, reason, take, total};

#[test]
fn a_half_a_third_and_a_sixth_leave_nothing() {
    let mut host = gpus(2);
    assert_eq!(["1/2", "1/3", "1/6"].map(|share| take(&mut host, share)), ["0"; 3]);
    assert_eq!(host.free("gpu"), Total::ONE);
    assert_eq!(take(&mut host, "1/720720000000000"), "1");
}

#[test]
fn each_strategy_picks_its_address() {
    for (strategy, expected) in
        [(Strategy::Pack, "1"), (Strategy::Spread, "2"), (Strategy::FirstFit, "0")]
    {
        let mut host = host_of(Pool::numbered(3).strategy(strategy));
        assert_eq!([take(&mut host, "0.6"), take(&mut host, "0.7")], ["0", "1"]);
        assert_eq!(take(&mut host, "0.2"), expected);
    }
}

#[test]
fn slots_round_a_share_up_and_are_counted() {
    let mut host = host_of(Pool::numbered(1).slots_per_address(4));
    let id = host.acquire(&gpu("0.3")).unwrap();
    assert_eq!(host.grant(id).unwrap().held("gpu"), total("0.5"));
    take(&mut host, "0.01");
    let snapshot = host.snapshot();
    let (pool, address) = (&snapshot.resources()[0], &snapshot.resources()[0].addresses()[0]);
    assert_eq!(
        (pool.slots_per_address(), address.held_slots(), address.free_slots()),
        (Some(4), Some(3), Some(1))
    );
}

#[test]
fn units_and_shares_are_both_exact_on_sized_addresses() {
    let mut host = host_of(Pool::sized([("0", 81_559), ("1", 24_564)]));
    assert_eq!(host.capacity_for(&gpu("0.25")), 8);
    assert_eq!(reason(&host, &gpu("81560 units")), Reason::Never);
    assert_eq!(take(&mut host, "24564 units"), "1");
    assert_eq!(take(&mut host, "40000 units"), "0");
    assert_eq!(host.snapshot().resources()[0].addresses()[0].free_units(), Some(41_559));
    assert_eq!(host.check(&gpu("41560 units")).unwrap_err().largest_fit(), Amount::units(41_559));
    assert_eq!(take(&mut host, "41559 units"), "0");
    assert_eq!(reason(&host, &gpu("1 unit")), Reason::Busy);
}

#[test]
fn forms_that_a_resource_cannot_serve_never_fit() {
    let host = Allocator::builder()
        .pool("gpu", Pool::numbered(2))
        .pool("none", Pool::numbered(0))
        .quantity("memory", 8)
        .build()
        .unwrap();
    for (resource, text) in [
        ("gpu", "5 units"),
        ("memory", "5 units"),
        ("memory", "2x0.5"),
        ("disk", "1"),
        ("none", "0.5"),
        ("gpu", "4294967297"),
        ("gpu", "4294967298x0.5"),
    ] {
        let request = Request::new().with(resource, amount(text));
        assert_eq!(
            host.clone().acquire(&request).unwrap_err().reason(),
            Reason::Never,
            "{request}"
        );
        assert_eq!(host.capacity_for(&request), 0);
    }
    assert!(host.resources().eq(["gpu", "none", "memory"]));
}

#[test]
fn a_refusal_gives_its_figures_and_the_way_out() {
    fn is_portable<T: std::error::Error + Clone + Send + Sync + 'static>(_: &T) {}
    let mut host = gpus(4);
    ["0.6", "0.7", "0.8"].iter().for_each(|share| drop(take(&mut host, share)));
    for (asked, largest) in [("2", "1"), ("1.5", "1.4"), ("3x0.35", "2x0.35")] {
        assert_eq!(host.check(&gpu(asked)).unwrap_err().largest_fit(), amount(largest));
    }
    let refusal = host.acquire(&gpu("1.5")).unwrap_err();
    is_portable(&refusal);
    assert_eq!(
        refusal.to_string(),
        "1.5 of \"gpu\" is free only in pieces (1.9 free, largest fit 1.4); wait for a release or ask for less"
    );
    assert!(format!("{refusal:#}").contains("in pieces; wait"));
    assert_eq!(refusal.reason().to_string(), "fragmented");
    assert!(size_of::<Result<(), Refusal>>() <= 96);
}

#[test]
fn the_worst_reason_wins_and_names_its_first_resource() {
    let mut host = Allocator::builder()
        .pool("gpu", Pool::numbered(2))
        .quantity("a", 1)
        .quantity("b", 1)
        .build()
        .unwrap();
    host.acquire(&gpu("2x0.6").with("a", 1).with("b", 1)).unwrap();
    let cause = |request: Request| {
        let refusal = host.check(&request).unwrap_err();
        (refusal.reason(), refusal.resource().unwrap().to_owned())
    };
    assert_eq!(cause(gpu("0.5").with("b", 1).with("a", 1)), (Reason::Busy, "b".into()));
    assert_eq!(cause(gpu("0.5").with("b", 1).with("a", 2)), (Reason::Never, "a".into()));
}

#[test]
fn a_request_for_nothing_is_granted_without_end() {
    let mut host = Allocator::builder().build().unwrap();
    assert_eq!(host.capacity_for(&Request::new()), u64::MAX);
    let id = host.acquire(&Request::new()).unwrap();
    assert_eq!(host.grant(id).unwrap().addresses("gpu").count(), 0);
    host.release(id).unwrap();
    assert!(host.release(id).is_err());
}

#[test]
fn a_clone_inherits_grants_and_later_ones_are_foreign() {
    let mut host = gpus(2);
    let early = host.acquire(&gpu("1")).unwrap();
    let mut copy = host.clone();
    for _ in 0..10_000 {
        let (ours, theirs) = (host.acquire(&gpu("1")).unwrap(), copy.acquire(&gpu("1")).unwrap());
        assert!(host.release(theirs).is_err() && copy.release(ours).is_err());
        assert!(host.release(ours).is_ok() && copy.release(theirs).is_ok());
    }
    assert!(host.release(early).is_ok() && copy.release(early).is_ok());
    assert!(host.release(early).unwrap_err().to_string().contains(&format!("grant {early} ")));
}

#[test]
fn a_gang_is_placed_largest_first_and_answered_in_order() {
    let mut host = gpus(2);
    let gang = ["0.3", "0.3", "0.7", "0.7"].map(gpu);
    let ids = host.acquire_all(&gang).unwrap();
    assert_eq!(
        ids.iter().map(|&id| held(&host, id, "gpu")).collect::<Vec<_>>(),
        ["0", "1", "0", "1"]
    );
}

#[test]
fn largest_means_the_largest_share_of_any_one_resource() {
    let mut host = Allocator::builder()
        .pool("gpu", Pool::numbered(8))
        .quantity("memory", 1000)
        .build()
        .unwrap();
    let gang =
        [gpu("1").with("memory", 200), gpu("2").with("memory", 1), gpu("1").with("memory", 500)];
    let ids = host.acquire_all(&gang).unwrap();
    assert_eq!(ids.iter().map(|&id| held(&host, id, "gpu")).collect::<Vec<_>>(), ["3", "1,2", "0"]);
    assert_eq!(host.snapshot().resource("memory").unwrap().capacity(), total("1000"));
}

#[test]
fn a_gang_is_never_only_when_that_is_certain() {
    let mut host = gpus(2);
    let refuse = |host: &mut Allocator, gang: &[&str]| {
        let gang: Vec<_> = gang.iter().copied().map(gpu).collect();
        let refusal = host.acquire_all(&gang).unwrap_err();
        (refusal.reason(), refusal.asked().to_string(), refusal.free().to_string())
    };
    assert_eq!(refuse(&mut host, &["0.1", "3"]), (Reason::Never, "3".into(), "2".into()));
    assert_eq!(refuse(&mut host, &["0.7"; 3]), (Reason::Never, "2.1".into(), "2".into()));
    assert_eq!(refuse(&mut host, &["0.6"; 3]), (Reason::Never, "0.6".into(), "2".into()));
    take(&mut host, "0.5");
    assert_eq!(refuse(&mut host, &["1"; 2]), (Reason::Busy, "2".into(), "1.5".into()));
    assert_eq!(refuse(&mut host, &["0.75"; 2]).0, Reason::Fragmented);
}

#[test]
fn a_gangs_sum_past_the_largest_amount_is_reported_as_that_amount() {
    let mut host = Allocator::builder().quantity("bytes", u64::MAX).build().unwrap();
    let refusal = host.acquire_all([&Request::new().with("bytes", u64::MAX); 2]).unwrap_err();
    assert_eq!(refusal.reason(), Reason::Never);
    assert_eq!(refusal.asked(), amount("18446744073709551615.999999999999999"));
}

#[test]
fn one_roomy_address_cannot_serve_both_shares_of_a_copy() {
    let mut host = host_of(Pool::numbered(3).strategy(Strategy::Spread));
    take(&mut host, "2x0.9");
    assert_eq!(host.capacity_for(&gpu("2x0.1")), 2);
}

#[test]
fn units_find_the_tightest_of_many_unequal_addresses() {
    let mut host = host_of(Pool::sized((0..100).map(|at| (at.to_string(), 200 - at))));
    assert_eq!([take(&mut host, "150 units"), take(&mut host, "150 units")], ["50", "49"]);
}

#[test]
fn counting_follows_a_choice_that_goes_round_three_addresses() {
    let host = host_of(Pool::numbered(3).groups([0; 3]).strategy(Strategy::Spread));
    assert_eq!(host.capacity_for(&gpu("2x1e-9")), 1_500_000_000);
}

#[test]
fn counting_tiny_shares_does_not_try_each() {
    for strategy in [Strategy::Pack, Strategy::Spread, Strategy::FirstFit] {
        let host = host_of(Pool::numbered(3).strategy(strategy));
        let billions = if strategy == Strategy::Spread { 1_500_000_000 } else { 1_000_000_000 };
        assert_eq!(host.capacity_for(&gpu("2x1e-9")), billions);
        assert_eq!(host.capacity_for(&gpu("1e-9")), 3_000_000_000);
        let host = host_of(Pool::numbered(4).groups([0, 0, 1, 1]).strategy(strategy));
        assert_eq!(host.capacity_for(&gpu("2x1e-9")), 2_000_000_000);
    }
}

#[test]
fn a_refusal_speaks_of_units_in_units_and_says_when_there_are_none() {
    let mut sized = host_of(Pool::sized([("0", 8_000), ("1", 8_000)]));
    sized.acquire(&gpu("2x5000 units")).unwrap();
    let words = sized.check(&gpu("4000 units")).unwrap_err().to_string();
    assert!(words.contains("(6000 units free, largest fit 3000 units)"), "{words}");
    let words = gpus(2).check(&gpu("4000 units")).unwrap_err().to_string();
    assert!(words.contains("the pool has no sizes"), "{words}");
}

#[test]
fn a_prepared_request_follows_its_host_through_changes_and_to_other_hosts() {
    let mut host = gpus(1);
    let prepared = host.prepare(&gpu("0.3"));
    let mut slotted = host_of(Pool::numbered(1).slots_per_address(2));
    let id = slotted.acquire_prepared(&prepared).unwrap();
    assert_eq!(slotted.grant(id).unwrap().held("gpu"), total("0.5"));

    let with_cpu = host.prepare(&gpu("0.3").with("cpu", 1));
    assert_eq!(host.acquire_prepared(&with_cpu), None);
    host.apply(&slotwise::Change::set_quantity("cpu", 1)).unwrap();
    assert!(host.acquire_prepared(&with_cpu).is_some());
}
