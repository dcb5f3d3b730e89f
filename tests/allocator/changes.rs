//! Changing devices and grants while they live, and restoring them.

use slotwise::{Allocator, Change, Holding, Pool, Reason, Request, ResizeError, Strategy};

use crate::{gpu, gpus, held, host_of, reason, take, total};

#[test]
fn added_addresses_and_resources_serve_at_once() {
    let mut host = gpus(1);
    take(&mut host, "0.5");
    host.apply(&Change::add_addresses("gpu", Pool::new(["new"]))).unwrap();
    assert_eq!(take(&mut host, "1.5"), "0,new");
    host.apply(&Change::add_addresses("nic", Pool::grouped([["a"], ["b"]]))).unwrap();
    host.apply(&Change::set_quantity("disk", 5)).unwrap();
    assert_eq!(
        host.acquire(&Request::new().with("nic", 2).in_one_group()).unwrap_err().reason(),
        Reason::Never
    );
    assert!(host.acquire(&Request::new().with("nic", 2).with("disk", 5)).is_ok());
}

#[test]
fn a_removed_address_is_no_longer_capacity_and_grants_keep_theirs() {
    let pool =
        Pool::sized((0..70).map(|at| (at.to_string(), 10 + at))).groups((0..70).map(|at| at / 35));
    let mut host = Allocator::builder().pool("gpu", pool).quantity("memory", 2).build().unwrap();
    let first = host.acquire(&gpu("1")).unwrap();
    let ids = host.acquire_all(&[gpu("66").with("memory", 1).tagged("job"), gpu("0.5")]).unwrap();
    host.apply(&Change::disable("gpu", "69")).unwrap();
    let remove = Change::remove_address("gpu", "0");
    assert!(host.apply(&remove).unwrap_err().to_string().contains("is held"));
    host.release(first).unwrap();

    let before = host.snapshot();
    host.apply(&remove).unwrap();
    let after = host.snapshot();
    assert!(after.grants().eq(before.grants()));
    assert_eq!(after.resources()[0].addresses(), &before.resources()[0].addresses()[1..]);
    assert_eq!(reason(&host, &gpu("70")), Reason::Never);
    ids.into_iter().for_each(|id| host.release(id).unwrap());
    assert_eq!((host.capacity_for(&gpu("1")), host.free("memory")), (68, total("2")));
}

#[test]
fn an_address_that_is_enabled_again_is_found_in_a_wide_pool() {
    for address in ["1", "63", "65", "127"] {
        let mut host = gpus(300);
        host.apply(&Change::disable("gpu", address)).unwrap();
        (0..200).for_each(|_| drop(take(&mut host, "1")));
        host.apply(&Change::enable("gpu", address)).unwrap();
        assert_eq!(take(&mut host, "1"), address);
    }
}

#[test]
fn a_bad_change_says_why_and_changes_nothing() {
    let mut host =
        Allocator::builder().pool("gpu", Pool::numbered(1)).quantity("memory", 1).build().unwrap();
    let before = host.snapshot();
    let add = |pool| Change::add_addresses("gpu", pool);
    for (change, cause) in [
        (add(Pool::new(["1", "0"])), "address \"0\" twice"),
        (add(Pool::sized([("1", 8)])), "size"),
        (add(Pool::grouped([["1"]])), "group"),
        (add(Pool::new(["1"]).slots_per_address(2)), "slots"),
        (add(Pool::new(["1"]).strategy(Strategy::Spread)), "strategy"),
        (Change::disable("gpu", "7"), "address \"7\""),
        (Change::enable("memory", "0"), "no pool \"memory\""),
        (Change::set_quantity("gpu", 4), "as a pool or as a quantity"),
        (Change::set_quantity("", 4), "empty"),
    ] {
        let message = host.apply(&change).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert_eq!(host.snapshot(), before);
    }
}

#[test]
fn a_quantity_cut_below_its_use_invents_nothing() {
    let mut host = Allocator::builder().quantity("gpu", 4).build().unwrap();
    let ids = host.acquire_all([&gpu("2"); 2]).unwrap();
    host.apply(&Change::set_quantity("gpu", 1)).unwrap();
    host.release(ids[0]).unwrap();
    assert_eq!(
        (host.free("gpu"), host.held("gpu"), host.capacity("gpu")),
        (total("0"), total("2"), total("1"))
    );
    host.resize(ids[1], &gpu("1.5")).unwrap();
    host.resize(ids[1], &gpu("0.75")).unwrap();
    assert_eq!(host.free("gpu"), total("0.25"));
}

#[test]
fn a_resized_grant_keeps_its_id_tag_and_address() {
    let mut host = gpus(3);
    let first = host.acquire(&gpu("1")).unwrap();
    let id = host.acquire(&gpu("0.25").tagged("job")).unwrap();
    host.release(first).unwrap();
    for (size, addresses) in
        [("1", "1"), ("0.5", "1"), ("2x0.5", "0,1"), ("2.5", "0,1,2"), ("0", "")]
    {
        host.resize(id, &gpu(size)).unwrap();
        assert_eq!(
            (&*held(&host, id, "gpu"), host.grant(id).unwrap().tag()),
            (addresses, Some("job"))
        );
    }
    assert!(matches!(host.resize(first, &gpu("1")), Err(ResizeError::UnknownGrant(_))));
}

#[test]
fn a_resize_that_would_have_to_move_is_refused() {
    let mut host = gpus(2);
    let ids = host.acquire_all([&gpu("0.5"); 2]).unwrap();
    for (size, expected) in
        [("0.75", Reason::Fragmented), ("2", Reason::Busy), ("3", Reason::Never)]
    {
        let Err(ResizeError::Refused(refusal)) = host.resize(ids[0], &gpu(size)) else { panic!() };
        assert_eq!(refusal.reason(), expected);
    }
    host.resize(ids[0], &gpu("1.5")).unwrap();
    assert_eq!(reason(&host, &gpu("1e-9")), Reason::Busy);
}

#[test]
fn a_resize_past_the_size_of_its_card_is_never() {
    let mut host = host_of(Pool::sized([("small", 24_000), ("large", 80_000)]));
    let id = host.acquire(&gpu("20000 units")).unwrap();
    for other in ["0", "1"] {
        take(&mut host, other);
        let Err(ResizeError::Refused(refusal)) = host.resize(id, &gpu("30000 units")) else {
            panic!()
        };
        assert_eq!(refusal.reason(), Reason::Never);
    }
}

#[test]
fn a_resize_short_of_a_quantity_that_others_hold_is_busy() {
    let mut host = Allocator::builder().quantity("gpu", 4).build().unwrap();
    let ids = host.acquire_all([&gpu("2"); 2]).unwrap();
    let Err(ResizeError::Refused(refusal)) = host.resize(ids[0], &gpu("3")) else { panic!() };
    assert_eq!((refusal.reason(), refusal.free()), (Reason::Busy, total("2")));
}

#[test]
fn a_refused_resize_does_not_blame_an_overdrawn_quantity_that_it_keeps() {
    let mut host =
        Allocator::builder().pool("gpu", Pool::numbered(2)).quantity("cpu", 8).build().unwrap();
    let ids = host.acquire_all(&[gpu("1").with("cpu", 4), gpu("1")]).unwrap();
    host.apply(&Change::set_quantity("cpu", 2)).unwrap();
    let Err(ResizeError::Refused(refusal)) = host.resize(ids[0], &gpu("2").with("cpu", 4)) else {
        panic!()
    };
    assert_eq!((refusal.resource(), refusal.reason()), (Some("gpu"), Reason::Busy));
}

#[test]
fn a_grant_in_one_group_grows_and_shrinks_there() {
    let mut host = host_of(Pool::grouped([["a", "b"], ["c", "d"]]));
    let id = host.acquire(&gpu("1")).unwrap();
    for (size, addresses) in [("2", "a,b"), ("1", "a")] {
        host.resize(id, &gpu(size).in_one_group()).unwrap();
        assert_eq!(held(&host, id, "gpu"), addresses);
    }
}

#[test]
fn a_grant_grows_in_its_own_group_first() {
    let mut host = host_of(Pool::grouped([["a", "b"], ["c", "d"]]));
    let id = host.restore(&Holding::new().with_share("gpu", "d", 1)).unwrap();
    host.resize(id, &gpu("2")).unwrap();
    assert_eq!(held(&host, id, "gpu"), "c,d");
    host.resize(id, &gpu("3")).unwrap();
    assert_eq!(held(&host, id, "gpu"), "a,c,d");
}

#[test]
fn a_failed_restore_says_why_and_takes_nothing() {
    let mut host =
        Allocator::builder().pool("gpu", Pool::numbered(2)).quantity("memory", 4).build().unwrap();
    let good = || Holding::new().with_share("gpu", "0", total("0.6"));
    for (holding, cause) in [
        (good().with_share("gpu", "2", 1), "no address \"2\" in pool \"gpu\""),
        (good().with_quantity("gpu", 1), "no quantity \"gpu\""),
        (
            good().with_share("gpu", "0", total("0.6")),
            "1.2 of address \"0\" in pool \"gpu\": only 1 is free",
        ),
        (good().with_quantity("memory", 5), "5 of quantity \"memory\": only 4 is free"),
    ] {
        let message = host.restore(&holding).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert_eq!((host.grants().len(), host.free("gpu")), (0, total("2")));
    }
    let holding = good().with_share("gpu", "1", 1).with_quantity("memory", 4);
    assert!(holding.addresses("gpu").eq(["0", "1"]));
    assert_eq!([holding.held("gpu"), holding.held("memory")], [total("1.6"), total("4")]);
}
