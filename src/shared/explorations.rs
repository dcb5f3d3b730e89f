//! Races between release, cancel, timeout and close, explored by shuttle.
//!
//! A lost wake-up shows as a deadlock, and a lost grant as a host that cannot be taken whole.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use shuttle::future::block_on;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::thread::{JoinHandle, spawn, yield_now};
use shuttle::{Config, FailurePersistence, Runner};

use crate::{Allocator, Amount, Change, Pool, Reason, Refusal, Request, Total};
use crate::{Lease, SharedAllocator};

const SCHEDULES: usize = 300;
const SEED: u64 = 29_780;

fn gpu(amount: &str) -> Request {
    Request::new().with("gpu", amount.parse::<Amount>().unwrap())
}

/// Runs a scenario on a host with one GPU under many schedules. Each must leave the host idle.
fn explore(scenario: fn(&SharedAllocator)) {
    let run = move || {
        let host = Allocator::builder().pool("gpu", Pool::numbered(1)).build().unwrap();
        let host = SharedAllocator::new(host);
        scenario(&host);
        let end = host.snapshot();
        assert_eq!(end.resource("gpu").unwrap().free(), Total::ONE);
        assert_eq!(end.waiters(), []);
        assert!(host.lock().watchers.is_empty());
        assert!(end.is_closed() || host.try_acquire(&gpu("1")).is_ok());
    };
    let mut config = Config::new();
    config.failure_persistence = FailurePersistence::Print;
    Runner::new(RandomScheduler::new_from_seed(SEED, SCHEDULES), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(SEED, 3, SCHEDULES), config).run(run);
}

/// Starts a thread that makes one attempt, releases what it got, and reports how it went.
fn contender(
    host: &SharedAllocator,
    attempt: fn(&SharedAllocator) -> Result<Lease, Refusal>,
) -> JoinHandle<Result<(), Reason>> {
    let host = host.clone();
    spawn(move || attempt(&host).map(drop).map_err(|refusal| refusal.reason()))
}

/// Starts a thread that polls for the whole GPU once and then drops the future.
fn canceller(host: &SharedAllocator) -> JoinHandle<()> {
    let host = host.clone();
    spawn(move || {
        let whole = gpu("1");
        let mut future = pin!(host.acquire_async(&whole));
        let _ = future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        yield_now();
    })
}

fn impatient(host: &SharedAllocator) -> Result<Lease, Refusal> {
    host.acquire_timeout(&gpu("1"), Duration::from_secs(1))
}

#[test]
fn a_release_reaches_blocking_and_async_waiters() {
    explore(|host| {
        let held = host.try_acquire(&gpu("1")).unwrap();
        let blocking = contender(host, |host| host.acquire(&gpu("1")));
        let task = contender(host, |host| block_on(host.acquire_async(&gpu("0.5"))));
        drop(held);
        assert_eq!(blocking.join().unwrap(), Ok(()));
        assert_eq!(task.join().unwrap(), Ok(()));
    });
}

#[test]
fn a_grant_to_a_cancelled_waiter_passes_to_the_next() {
    explore(|host| {
        let held = host.try_acquire(&gpu("1")).unwrap();
        let cancelled = canceller(host);
        let patient = contender(host, |host| host.acquire(&gpu("1")));
        drop(held);
        cancelled.join().unwrap();
        assert_eq!(patient.join().unwrap(), Ok(()));
    });
}

#[test]
fn giving_up_frees_those_held_back_without_any_release() {
    explore(|host| {
        let _held = host.try_acquire(&gpu("0.5")).unwrap();
        let cancelled = canceller(host);
        let timed = contender(host, impatient);
        let behind = contender(host, |host| host.acquire(&gpu("0.25")));
        cancelled.join().unwrap();
        assert_eq!(timed.join().unwrap(), Err(Reason::TimedOut));
        assert_eq!(behind.join().unwrap(), Ok(()));
    });
}

#[test]
fn a_timeout_that_races_a_release_loses_no_grant() {
    explore(|host| {
        let held = host.try_acquire(&gpu("1")).unwrap();
        let timed = contender(host, impatient);
        let patient = contender(host, |host| host.acquire(&gpu("1")));
        drop(held);
        assert!(matches!(timed.join().unwrap(), Ok(()) | Err(Reason::TimedOut)));
        assert_eq!(patient.join().unwrap(), Ok(()));
    });
}

#[test]
fn close_wakes_every_waiter() {
    explore(|host| {
        let _held = host.try_acquire(&gpu("1")).unwrap();
        let blocking = contender(host, |host| host.acquire(&gpu("1")));
        let task = contender(host, |host| block_on(host.acquire_async(&gpu("0.5"))));
        host.close();
        assert_eq!(blocking.join().unwrap(), Err(Reason::Closed));
        assert_eq!(task.join().unwrap(), Err(Reason::Closed));
    });
}

#[test]
fn release_cancel_timeout_and_close_all_race() {
    explore(|host| {
        let held = host.try_acquire(&gpu("0.5")).unwrap();
        let cancelled = canceller(host);
        let timed = contender(host, impatient);
        let patient = contender(host, |host| host.acquire(&gpu("0.75")));
        let releaser = spawn(move || drop(held));
        host.close();
        releaser.join().unwrap();
        cancelled.join().unwrap();
        assert!(matches!(timed.join().unwrap(), Ok(()) | Err(Reason::TimedOut | Reason::Closed)));
        assert!(matches!(patient.join().unwrap(), Ok(()) | Err(Reason::Closed)));
    });
}

#[test]
fn a_gang_is_served_across_a_device_going_and_returning() {
    explore(|host| {
        let held = host.try_acquire(&gpu("0.25")).unwrap();
        let gang = contender(host, |host| Ok(host.acquire_all([&gpu("0.5"); 2])?.remove(0)));
        let releaser = spawn(move || drop(held));
        host.apply(&Change::disable("gpu", "0")).unwrap();
        host.apply(&Change::enable("gpu", "0")).unwrap();
        releaser.join().unwrap();
        assert_eq!(gang.join().unwrap(), Ok(()));
    });
}

#[test]
fn readers_waiting_for_a_change_see_it() {
    explore(|host| {
        let seen = host.snapshot().version();
        let (first, second) = (host.clone(), host.clone());
        let blocking = spawn(move || first.wait_for_change(seen, Duration::MAX).unwrap());
        let task = spawn(move || block_on(second.wait_for_change_async(seen)));
        let _held = host.try_acquire(&gpu("1")).unwrap();
        assert_eq!(blocking.join().unwrap().grants().count(), 1);
        assert_eq!(task.join().unwrap().grants().count(), 1);
    });
}
