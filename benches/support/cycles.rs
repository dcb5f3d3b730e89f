//! Timing an acquire and its release under criterion.

use std::hint::black_box;
use std::time::Duration;

use criterion::Criterion;
use slotwise::{Allocator, Pool, Request};

/// Its runs are short, since the steps take nanoseconds.
pub(crate) fn criterion() -> Criterion {
    Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(800))
        .nresamples(2000)
        .configure_from_args()
}

pub(crate) fn time(criterion: &mut Criterion, name: &str, mut step: impl FnMut()) {
    criterion.bench_function(name, |bencher| bencher.iter(&mut step));
}

pub(crate) fn request(text: &str) -> Request {
    text.parse().unwrap()
}

/// A host with these pools, and a quantity of memory.
pub(crate) fn host<const N: usize>(pools: [(&str, Pool); N]) -> Allocator {
    let builder =
        pools.into_iter().fold(Allocator::builder(), |it, (name, pool)| it.pool(name, pool));
    builder.quantity("memory", 1 << 40).build().unwrap()
}

pub(crate) fn in_groups(count: u32, groups: u32) -> Pool {
    Pool::numbered(count).groups((0..count).map(|at| at * groups / count))
}

/// The host after `count` grants of the request.
pub(crate) fn holding(mut host: Allocator, request: &Request, count: usize) -> Allocator {
    (0..count).for_each(|_| _ = host.acquire(request).unwrap());
    host
}

/// One acquire and its release, on a host that holds `held` such grants already.
pub(crate) fn cycle(host: Allocator, request: Request, held: usize) -> impl FnMut() {
    let mut host = holding(host, &request, held);
    move || {
        let id = host.acquire(black_box(&request)).unwrap();
        host.release(black_box(id)).unwrap();
    }
}
