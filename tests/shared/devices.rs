use slotwise::{Change, ResizeError};

use super::*;

#[test]
fn a_waiter_that_needs_a_disabled_gpu_holds_nobody_back_until_it_returns() {
    let host = host(2);
    let held = host.try_acquire(&gpu("0.5")).unwrap();
    let mut pair = queued(ask(&host, gpu("2")));
    let mut quarter = queued(ask(&host, gpu("0.25")));

    host.apply(&Change::disable("gpu", "1")).unwrap();
    assert!(quarter.poll().unwrap().is_ok());
    assert!(host.try_acquire(&gpu("0.25")).is_ok());
    assert!(host.snapshot().waiters()[0].needs_disabled());

    host.apply(&Change::enable("gpu", "1")).unwrap();
    assert_eq!(reason(host.try_acquire(&gpu("0.25"))), Some(Reason::Queued));
    drop(held);
    assert!(pair.poll().unwrap().is_ok());
}

#[test]
fn a_gang_waits_for_a_disabled_gpu_only_if_it_would_then_fit() {
    let host = host(2);
    host.apply(&Change::disable("gpu", "1")).unwrap();
    assert_eq!(reason(host.acquire_all_timeout([&gpu("0.6"); 3], PATIENCE)), Some(Reason::Never));
    let mut gang = queued(ask_all(&host, vec![gpu("0.6"); 2]));
    assert!(host.try_acquire(&gpu("1")).is_ok());
    host.apply(&Change::enable("gpu", "1")).unwrap();
    assert_eq!(gang.poll().unwrap().unwrap().len(), 2);
}

#[test]
fn an_added_gpu_goes_to_the_first_waiter() {
    let host = host(1);
    let _held = host.try_acquire(&gpu("1")).unwrap();
    let (mut first, mut second) = (queued(ask(&host, gpu("1"))), queued(ask(&host, gpu("1"))));
    host.apply(&Change::add_addresses("gpu", Pool::new(["new"]))).unwrap();
    let lease = first.poll().unwrap().unwrap();
    assert_eq!(lease.addresses("gpu"), ["new"]);
    assert!(second.poll().is_none());
}

#[test]
fn shrinking_a_quantity_refuses_every_waiter_that_it_makes_impossible() {
    let host = host(1);
    let _held = host.try_acquire(&cpu(2)).unwrap();
    let [mut large, mut small, mut last] = [4, 1, 4].map(|count| queued(ask(&host, cpu(count))));
    host.apply(&Change::set_quantity("cpu", 3)).unwrap();
    assert_eq!(reason(large.poll().unwrap()), Some(Reason::Never));
    assert_eq!(reason(last.poll().unwrap()), Some(Reason::Never));
    assert!(small.poll().unwrap().is_ok());
}

#[test]
fn a_failed_change_makes_no_version() {
    let host = host(1);
    assert!(host.apply(&Change::disable("gpu", "7")).is_err());
    assert!(host.try_acquire(&gpu("2")).is_err());
    assert!(host.release_tagged("nobody").is_empty());
    assert_eq!(host.snapshot().version(), 0);
}

#[test]
fn a_resize_cannot_take_a_capacity_that_a_waiter_is_owed() {
    let gpus = Pool::numbered(1).capacity("vram", [100]);
    let host = SharedAllocator::new(Allocator::builder().pool("gpu", gpus).build().unwrap());
    let lease = host.try_acquire(&gpu("0.5").with("vram", Amount::units(1))).unwrap();
    let _waiter = queued(ask(&host, Request::new().with("vram", Amount::units(100))));
    let outcome = host.resize(lease.id(), &gpu("0.5"));
    assert!(matches!(outcome, Err(ResizeError::Refused(it)) if it.reason() == Reason::Queued));
}

#[test]
fn a_waiter_for_some_cards_holds_back_only_those_who_could_take_them() {
    use std::pin::pin;
    use std::task::{Context, Waker};

    let cards = Pool::numbered(2).label("model", ["A100", "T4"]);
    let shared = SharedAllocator::new(Allocator::builder().pool("gpu", cards).build().unwrap());
    let on = |model: &str, amount: &str| -> Request {
        format!("gpu={amount},on_label(model,{model})").parse().unwrap()
    };
    let (half, whole) = (shared.try_acquire(&on("A100", "0.5")).unwrap(), on("A100", "1"));
    let mut waiting = pin!(shared.acquire_async(&whole));
    let mut poll = || waiting.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    assert!(poll().is_pending());

    assert_eq!(shared.try_acquire(&on("T4", "0.5")).unwrap().addresses("gpu"), ["1"]);
    for rival in [on("A100", "0.25"), "gpu=0.25".parse().unwrap()] {
        assert_eq!(shared.try_acquire(&rival).unwrap_err().reason(), Reason::Queued);
    }
    drop(half);
    assert!(poll().is_ready());
}
