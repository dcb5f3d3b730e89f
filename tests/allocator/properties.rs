//! Seeded random runs against plain models.

use std::fmt::{Arguments, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use quickcheck::{Arbitrary, Gen, QuickCheck, TestResult, Testable};
use slotwise::{Allocator, Amount, Holding, Pool, Request, Strategy, Total};

use crate::{gpu, held, host_of, model};

fn check(tests: u64, size: usize, property: impl Testable) {
    QuickCheck::new().rng(Gen::from_size_and_seed(size, 7)).tests(tests).quickcheck(property);
}

/// The choices that make one pool or one operation.
#[derive(Debug, Clone)]
struct Choices(Vec<u8>);

impl Arbitrary for Choices {
    /// They are uniform, which quickcheck's own bytes are not.
    fn arbitrary(source: &mut Gen) -> Self {
        let seed = (0..4).fold(0, |seed, _| seed << 16 | u64::from(u16::arbitrary(source)));
        let mut bytes = vec![0; 160];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        Self(bytes)
    }

    /// Choices become the plainest, from the last or one at a time. None moves, which would change
    /// the meaning of all that follow.
    fn shrink(&self) -> Box<dyn Iterator<Item = Self>> {
        let bytes = self.0.clone();
        let shorter = [0, bytes.len() / 2].into_iter().filter(|&len| len < bytes.len());
        let shorter: Vec<_> = shorter.map(|len| Self(bytes[..len].to_vec())).collect();
        let places: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
        let zeroed =
            places.into_iter().map(move |at| Self([&bytes[..at], &[0], &bytes[at + 1..]].concat()));
        Box::new(shorter.into_iter().chain(zeroed))
    }
}

/// Set `SLOTWISE_SEEDS` for a longer run.
#[test]
fn every_operation_keeps_the_models_promises() {
    fn keeps_promises(operations: Vec<Choices>, pools: (Choices, Choices, Choices)) -> TestResult {
        let (pools, mut story) = ([&*pools.0.0, &pools.1.0, &pools.2.0], String::new());
        let run = |tell: &mut dyn FnMut(Arguments<'_>)| {
            let operations = operations.iter().map(|it| &*it.0);
            catch_unwind(AssertUnwindSafe(|| model::run(pools, operations, tell)))
        };
        if run(&mut |_| {}).is_ok() {
            return TestResult::passed();
        }
        let panic = run(&mut |line| writeln!(story, "{line}").unwrap()).unwrap_err();
        let promise =
            panic.downcast_ref::<String>().map(|it| &**it).or(panic.downcast_ref().copied());
        TestResult::error(format!("\n{story}{}", promise.unwrap_or_default()))
    }
    let tests = std::env::var("SLOTWISE_SEEDS").map_or(400, |it| it.parse().unwrap());
    check(tests, 100, keeps_promises as fn(_, _) -> _);
}

#[test]
fn text_reads_back_as_the_same_value() {
    fn round_trips(amount: u64, parts: u64, small: u16) {
        for parts in [parts, small.into(), 720_720_000_000_000] {
            let Ok(total) = Total::ratio(amount, parts) else { continue };
            assert_eq!(total.to_string().parse(), Ok(total));
            let amount = Amount::try_from(total).unwrap();
            assert_eq!(amount.to_string().parse(), Ok(amount));
        }
    }
    check(5000, 100, round_trips as fn(_, _, _));
}

/// Small shares on uneven, grouped pools, where counting skips ahead.
#[test]
fn counting_in_bulk_equals_acquiring_one_by_one() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..120 {
        let (mut builder, mut request, mut used) =
            (Allocator::builder(), Request::new(), Holding::new());
        for name in ["a", "b", "c"].into_iter().take(rng.usize(1..=3)) {
            let count = rng.u32(3..8);
            let strategy =
                [Strategy::Spread, Strategy::Pack, Strategy::FirstFit][rng.usize(..4) % 3];
            builder = builder.pool(
                name,
                Pool::numbered(count).groups((0..count).map(|_| rng.u32(..3))).strategy(strategy),
            );
            let share = Amount::ratio(1, rng.u64(10..60)).unwrap();
            request = request.with(name, Amount::each(rng.u64(1..4), share).unwrap());
            for at in 0..count {
                used =
                    used.with_share(name, at.to_string(), Total::ratio(rng.u64(..4), 7).unwrap());
            }
        }
        let mut host = builder.build().unwrap();
        host.restore(&used).unwrap();
        let request = if rng.u8(..5) == 0 { request.in_one_group() } else { request };
        let counted = host.capacity_for(&request);
        assert_eq!(
            counted,
            std::iter::from_fn(|| host.acquire(&request).ok()).count() as u64,
            "{request:?}"
        );
    }
}

/// Pools past one bitmap word, and past one word of summary, choose as a scan of all would.
#[test]
fn wide_pools_choose_as_a_scan_does() {
    for strategy in [Strategy::Pack, Strategy::Spread, Strategy::FirstFit] {
        for (count, kept_whole) in [(65, 0), (300, 0), (4200, 4000)] {
            let mut rng = fastrand::Rng::with_seed(count.into());
            let mut host = host_of(Pool::numbered(count).strategy(strategy));
            host.acquire(&gpu(&kept_whole.to_string())).unwrap();
            let (mut free, mut live) = (vec![10_000; count as usize - kept_whole], Vec::new());
            for _ in 0..3000 {
                if live.len() > free.len() * 2 {
                    let (id, at, size): (_, usize, _) = live.swap_remove(rng.usize(..live.len()));
                    host.release(id).unwrap();
                    free[at] += size;
                }
                let size = if rng.bool() { rng.u32(1..10_000) } else { 1250 * rng.u32(1..8) };
                let fitting = (0..free.len()).filter(|&at| free[at] >= size);
                let expected = fitting.min_by_key(|&at| match strategy {
                    Strategy::Pack => free[at],
                    Strategy::Spread => 10_000 - free[at],
                    _ => 0,
                });
                match (host.acquire(&gpu(&format!("{size}/10000"))), expected) {
                    (Ok(id), Some(at)) => {
                        assert_eq!(held(&host, id, "gpu"), (kept_whole + at).to_string());
                        free[at] -= size;
                        live.push((id, at, size));
                    }
                    (Err(refusal), None) => {
                        let largest = *free.iter().max().unwrap();
                        assert_eq!(
                            Ok(refusal.largest_fit()),
                            Amount::ratio(largest.into(), 10_000)
                        );
                    }
                    (got, expected) => panic!("got {got:?}, expected {expected:?}"),
                }
            }
        }
    }
}
