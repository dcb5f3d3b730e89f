//! Acquire and release on one host, for each kind of request, beside a map of slots and a bare array.

#[path = "allocator/baselines.rs"]
mod baselines;
#[path = "support/cycles.rs"]
mod cycles;

use std::hint::black_box;

use baselines::{SLOTS, SlotMap};
use criterion::{Criterion, Throughput};
use cycles::{cycle, holding, host, in_groups, request, time};
use slotwise::{Allocator, Amount, Change, Holding, Pool, Request, Strategy};

const TASK: &str = "gpu=0.25,cpu=4,memory=1024";

/// Task sizes for churn, in slots.
const SIZES: [u32; 8] = [15, 33, 75, 100, 141, 150, 243, 300];

fn gpu(slots: u32) -> Request {
    Request::new().with("gpu", Amount::ratio(slots.into(), SLOTS.into()).unwrap())
}

fn gpus(pool: Pool) -> Allocator {
    host([("gpu", pool)])
}

/// A server with 8 GPUs, which are in groups if there are several.
fn server(cpus: u32, groups: u32) -> Allocator {
    let pool = |count| if groups == 1 { Pool::numbered(count) } else { in_groups(count, groups) };
    host([("cpu", pool(cpus)), ("gpu", pool(8))])
}

fn changed(mut host: Allocator, change: &Change) -> Allocator {
    host.apply(change).unwrap();
    host
}

/// Swaps a random one of the live grants for one of a random shape.
fn churn<G>(
    grants: u32,
    shapes: usize,
    mut swap: impl FnMut(Option<G>, usize) -> Option<G>,
) -> impl FnMut() {
    let mut live: Vec<_> = (0..grants).map(|_| None).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut step = move || {
        let at = rng.usize(..live.len());
        live[at] = swap(live[at].take(), rng.usize(..shapes));
    };
    (0..grants * 10).for_each(|_| step());
    step
}

fn half_full(criterion: &mut Criterion) {
    for (name, addresses, count, slots) in
        [("quarter of 8", 8, 1, 75), ("two of 8", 8, 2, SLOTS), ("quarter of 1024", 1024, 1, 75)]
    {
        let held = (addresses * SLOTS / 2 / (count * slots)) as usize;
        let ours = cycle(gpus(Pool::numbered(addresses)), gpu(count * slots), held);
        time(criterion, &format!("{name}/slotwise"), ours);
        let mut map = SlotMap::new(addresses);
        (0..held).for_each(|_| drop(map.acquire(count as usize, slots)));
        time(criterion, &format!("{name}/map"), || {
            let grant = map.acquire(black_box(count as usize), black_box(slots)).unwrap();
            map.release(black_box(grant));
        });
    }
}

fn one_resource(criterion: &mut Criterion) {
    let eight = || Pool::numbered(8);
    let sized = |sizes: [u32; 2]| Pool::sized((0..8).map(|at| (at.to_string(), sizes[at % 2])));
    let uuids = Pool::new((0..8).map(|at| format!("GPU-{at:036}")));
    let grown = changed(gpus(eight()), &Change::add_addresses("gpu", Pool::new(["8"])));
    for (name, host, text, held) in [
        ("beside partly used GPUs", holding(gpus(eight()), &gpu(180), 4), "gpu=0.25", 0),
        ("wholes and a share", gpus(eight()), "gpu=1.5", 2),
        ("several shares", gpus(eight()), "gpu=2x0.5", 3),
        ("units of like GPUs", gpus(sized([80_000; 2])), "gpu=20000 units", 15),
        ("units of unlike GPUs", gpus(sized([80_000, 40_000])), "gpu=20000 units", 12),
        ("slots", gpus(eight().slots_per_address(4)), "gpu=0.2", 15),
        ("tagged", gpus(eight()), "gpu=0.25,tagged(job-7)", 15),
        ("spread", gpus(eight().strategy(Strategy::Spread)), "gpu=0.25", 15),
        ("first fit", gpus(eight().strategy(Strategy::FirstFit)), "gpu=0.25", 15),
        ("a disabled GPU", changed(gpus(eight()), &Change::disable("gpu", "0")), "gpu=0.25", 15),
        ("an added GPU", grown, "gpu=0.25", 15),
    ] {
        time(criterion, &format!("one resource/{name}"), cycle(host, request(text), held));
    }
    time(
        criterion,
        "one resource/built, with its UUID read",
        whole_use(gpus(uuids), request("gpu=0.25"), true),
    );
}

fn several_resources(criterion: &mut Criterion) {
    let by_quantity = changed(gpus(Pool::numbered(8)), &Change::set_quantity("cpu", 96));
    let islands =
        host([("cpu", 64), ("gpu", 8), ("nic", 4)].map(|(it, count)| (it, in_groups(count, 2))));
    for (name, host, text, held) in [
        ("flat", server(64, 1), TASK, 8),
        ("256 CPUs", server(256, 1), TASK, 8),
        ("1.5 GPUs", server(64, 1), "gpu=1.5,cpu=4,memory=1024", 2),
        ("half a CPU of a quantity", by_quantity, "gpu=0.25,cpu=0.5,memory=1024", 8),
        ("two groups", server(64, 2), TASK, 8),
        ("128 CPUs in two groups", server(128, 2), TASK, 8),
        ("128 CPUs in eight groups", server(128, 8), TASK, 8),
        ("three grouped pools", islands, "gpu=1,cpu=4,nic=0.25", 3),
        ("spanning two of eight groups", server(128, 8), "gpu=2,cpu=24,memory=1024", 2),
    ] {
        time(criterion, &format!("three resources/{name}"), cycle(host, request(text), held));
    }
    let (mut host, task) = (holding(server(64, 1), &request(TASK), 8), request(TASK));
    let prepared = host.prepare(&task);
    time(criterion, "three resources/prepared", || {
        let id = host.acquire_prepared(black_box(&prepared)).unwrap();
        host.release(black_box(id)).unwrap();
    });
}

/// Acquires, reads every address and releases. If it `builds`, it first makes the request from names
/// that are known only at run time, as a scheduler does from a job's description.
fn whole_use(host: Allocator, request: Request, builds: bool) -> impl FnMut() {
    let mut host = holding(host, &request, 7);
    let asks: Vec<_> = request.amounts().map(|(name, amount)| (name.to_owned(), amount)).collect();
    move || {
        let id = if builds {
            let built =
                asks.iter().fold(Request::new(), |it, (name, amount)| it.with(name, *amount));
            host.acquire(&request.tag().into_iter().fold(built, Request::tagged))
        } else {
            host.acquire(black_box(&request))
        };
        let grant = host.grant(id.unwrap()).unwrap();
        asks.iter().flat_map(|(name, _)| grant.addresses(name)).for_each(|it| _ = black_box(it));
        host.release(black_box(grant.id())).unwrap();
    }
}

fn whole_uses(criterion: &mut Criterion) {
    let five = changed(server(64, 1), &Change::add_addresses("nic", Pool::numbered(4)));
    let five = changed(five, &Change::set_quantity("disk", 1 << 40));
    let long = host([
        ("example.com/pinned-cpu", Pool::numbered(64)),
        ("nvidia.com/gpu.shared", Pool::numbered(8)),
    ]);
    let long = changed(long, &Change::set_quantity("ephemeral-storage", 1 << 40));
    for (name, host, text) in [
        ("three resources", server(64, 1), TASK),
        ("with a tag", server(64, 1), &format!("{TASK},tagged(job-7)")),
        ("five resources", five, &format!("{TASK},nic=0.25,disk=1024")),
        (
            "long names",
            long,
            "nvidia.com/gpu.shared=0.25,example.com/pinned-cpu=4,ephemeral-storage=1024",
        ),
    ] {
        time(criterion, &format!("cycle/{name}"), cycle(host.clone(), request(text), 7));
        time(
            criterion,
            &format!("cycle and read/{name}"),
            whole_use(host.clone(), request(text), false),
        );
        time(
            criterion,
            &format!("build, cycle and read/{name}"),
            whole_use(host, request(text), true),
        );
    }
}

/// Ten amounts of GPU, alone and with CPUs and memory.
fn twenty_shapes(criterion: &mut Criterion) {
    let amounts = ["0.1", "0.25", "1/3", "0.5", "0.6", "0.75", "1", "2", "1.5", "2x0.5"];
    let shapes = amounts.into_iter().zip([1, 2, 4, 8, 6].repeat(2)).flat_map(|(gpus, cpus)| {
        [format!("gpu={gpus}"), format!("gpu={gpus},cpu={cpus},memory=1024")]
    });
    let shapes: Vec<_> = shapes.map(|text| request(&text)).collect();
    let mut host = server(64, 1);
    let step = churn(8, shapes.len(), |old, shape| {
        old.into_iter().for_each(|id| host.release(id).unwrap());
        host.acquire(&shapes[shape]).ok()
    });
    time(criterion, "churn on 8/twenty shapes", step);
}

fn churned(criterion: &mut Criterion) {
    // These are about 80% full.
    for (addresses, grants) in [(8, 15), (1024, 1920)] {
        for strategy in [Strategy::Pack, Strategy::Spread, Strategy::FirstFit] {
            let mut host = gpus(Pool::numbered(addresses).strategy(strategy));
            let sizes = SIZES.map(gpu);
            let step = churn(grants, SIZES.len(), |old, size| {
                old.into_iter().for_each(|id| host.release(id).unwrap());
                host.acquire(&sizes[size]).ok()
            });
            time(criterion, &format!("churn on {addresses}/{strategy:?}"), step);
        }
        let mut map = SlotMap::new(addresses);
        let step = churn(grants, SIZES.len(), |old, size| {
            old.into_iter().for_each(|grant| map.release(grant));
            map.acquire(1, SIZES[size])
        });
        time(criterion, &format!("churn on {addresses}/map"), step);
    }
}

fn refused(criterion: &mut Criterion) {
    for addresses in [8, 1024] {
        let (mut host, request) = (gpus(Pool::numbered(addresses)), gpu(180));
        while host.acquire(&request).is_ok() {}
        time(criterion, &format!("refusal on {addresses}/slotwise"), || {
            black_box(&host.acquire(black_box(&request)));
        });
        let mut map = SlotMap::new(addresses);
        while map.acquire(1, 180).is_some() {}
        time(criterion, &format!("refusal on {addresses}/map"), || {
            black_box(&map.acquire(1, black_box(180)));
        });
    }
}

fn refused_three(criterion: &mut Criterion) {
    for (name, text) in
        [("first", "gpu=0.6,cpu=4,memory=1024"), ("last", "cpu=4,memory=1024,gpu=0.6")]
    {
        let request = request(text);
        let mut host = holding(server(64, 1), &request, 8);
        time(criterion, &format!("refusal of three resources/{name} is short"), || {
            assert!(black_box(&host.acquire(black_box(&request))).is_err());
        });
    }
}

/// The time for each element should not grow with their number.
fn growth(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("growth");
    for count in [2_000, 20_000] {
        group.sample_size(10).throughput(Throughput::Elements(count));
        group.bench_function(format!("restoring {count} unique tags"), |bencher| {
            bencher.iter(|| {
                let mut host = host([]);
                for number in 0..count {
                    let holding = Holding::new().with_quantity("memory", 1);
                    host.restore(&holding.tagged_uniquely(number.to_string())).unwrap();
                }
            });
        });
        group.bench_function(format!("adding {count} addresses singly"), |bencher| {
            let one = |number: u64| Change::add_addresses("gpu", Pool::new([number.to_string()]));
            bencher.iter(|| {
                let mut host = host([]);
                (0..count).for_each(|number| host.apply(&one(number)).unwrap());
            });
        });
    }
}

fn main() {
    let mut criterion = cycles::criterion();
    time(&mut criterion, "floor", baselines::floor());
    half_full(&mut criterion);
    one_resource(&mut criterion);
    several_resources(&mut criterion);
    whole_uses(&mut criterion);
    churned(&mut criterion);
    twenty_shapes(&mut criterion);
    refused(&mut criterion);
    refused_three(&mut criterion);
    growth(&mut criterion);
    criterion.final_summary();
}
