//! The promises, over histories that quickcheck makes and shrinks.

use std::sync::Mutex;

use quickcheck::{Arbitrary, Gen, QuickCheck};
use slotwise::scheduler::Scheduler;

use crate::model::{self, Seen, Step};

#[derive(Debug, Clone)]
struct Call(Step);

impl Arbitrary for Call {
    fn arbitrary(source: &mut Gen) -> Self {
        let bytes = Vec::from_iter(0..=u8::MAX);
        Self(std::array::from_fn(|_| *source.choose(&bytes).unwrap()))
    }
}

#[cfg(feature = "serde")]
fn restart(scheduler: &Scheduler) -> Scheduler {
    postcard::from_bytes(&postcard::to_allocvec(scheduler).unwrap()).unwrap()
}

/// A clone starts without what is only kept to spare work.
#[cfg(not(feature = "serde"))]
fn restart(scheduler: &Scheduler) -> Scheduler {
    scheduler.clone()
}

static SEEN: Mutex<Vec<Seen>> = Mutex::new(Vec::new());

fn keeps_its_promises(calls: Vec<Call>) {
    let seen = model::run(&Vec::from_iter(calls.iter().map(|it| it.0)), restart);
    SEEN.lock().unwrap().push(seen);
}

/// `SLOTWISE_SEEDS` sets how many histories there are, for a longer search.
#[test]
fn every_promise_is_kept() {
    let histories = std::env::var("SLOTWISE_SEEDS").map_or(60, |text| text.parse().unwrap());
    let mut search = QuickCheck::new()
        .rng(Gen::from_size_and_seed(120, histories))
        .tests(histories)
        .max_tests(histories);
    search.quickcheck(keeps_its_promises as fn(Vec<Call>));

    let seen = SEEN.lock().unwrap();
    let counts: [fn(&Seen) -> u64; 5] = [
        |it| it.starts,
        |it| it.victims,
        |it| it.reclaims,
        |it| it.forecasts,
        |it| it.outlasted_a_flood,
    ];
    let sums = counts.map(|count| seen.iter().map(count).sum::<u64>());
    assert!(sums.iter().all(|&sum| sum >= histories / 25), "the histories do too little: {sums:?}");
}
