//! Steady-state acquire, release and refusal never touch the heap.

use slotwise::{Allocator, Amount, Pool, Request, Strategy};

use crate::devices::{bridged_gpus, h100s, model, serving_gpus};
use crate::{gpu, host_of};

/// Fills the host with the requests in turn and empties it, twice.
fn assert_only_the_first_filling_allocates(mut host: Allocator, requests: &[Request]) {
    let mut live = Vec::with_capacity(100);
    let mut fill_and_empty = || {
        live.extend(requests.iter().cycle().take(100).filter_map(|it| host.acquire(it).ok()));
        assert!((3..100).contains(&live.len()), "both outcomes occur");
        live.drain(..).for_each(|id| host.release(id).unwrap());
    };
    assert!(allocation_counter::measure(&mut fill_and_empty).count_total > 0);
    assert_eq!(allocation_counter::measure(fill_and_empty).count_total, 0, "{requests:?}");
}

#[test]
fn churn_and_refusals_allocate_nothing_after_the_peak() {
    const LONG: &str = "example.com/a-long-resource-name";
    let sizes = ["0.11", "1/3", "0.81", "1", "2.5", "5", "3x0.25", "40x0.5", "3000 units", "9999"];
    let requests: Vec<_> = sizes
        .iter()
        .map(|size| gpu(size).with(LONG, 1).tagged(size))
        .chain([gpu("0.9"), gpu("2").in_one_group(), Request::new().with("missing", 1)])
        .collect();
    let sized = |count| Pool::sized((0..count).map(|at: u32| (at.to_string(), 8000 + at % 2)));
    for count in [8, 200] {
        for pool in [
            Pool::numbered(count),
            Pool::numbered(count).slots_per_address(8).strategy(Strategy::Spread),
            sized(count).groups((0..count).map(|at| at % 4)),
        ] {
            let mut host =
                Allocator::builder().pool("gpu", pool).quantity(LONG, 60).build().unwrap();
            let mut live = vec![None; 100];
            let mut churn = |host: &mut Allocator| {
                let (mut rng, mut refused) = (fastrand::Rng::with_seed(1), 0);
                for _ in 0..2000 {
                    let slot = &mut live[rng.usize(..100)];
                    slot.take().into_iter().for_each(|id| host.release(id).unwrap());
                    *slot = host.acquire(&requests[rng.usize(..requests.len())]).ok();
                    refused += u32::from(slot.is_none());
                }
                live.iter_mut().flat_map(Option::take).for_each(|id| host.release(id).unwrap());
                assert!((200..1950).contains(&refused), "both outcomes occur: {refused}");
            };
            assert!(allocation_counter::measure(|| churn(&mut host)).count_total > 0);
            assert_eq!(allocation_counter::measure(|| churn(&mut host)).count_total, 0);
        }
    }
}

#[test]
fn building_a_request_and_reading_its_addresses_allocate_nothing() {
    let quarter = Amount::ratio(1, 4).unwrap();
    for bytes in 1..=31 {
        let [gpu, cpu, memory] = ["g", "c", "m"].map(|letter| letter.repeat(bytes));
        let host =
            Allocator::builder().pool(&gpu, Pool::numbered(8)).pool(&cpu, Pool::numbered(64));
        let mut host = host.quantity(&memory, 100).build().unwrap();
        let mut whole_use = || {
            let lone = || Request::new().with(&gpu, quarter);
            for request in [lone(), lone().with(&cpu, 4).with(&memory, 10)] {
                let id = host.acquire(&request).unwrap();
                assert!(host.grant(id).unwrap().addresses(&gpu).eq(["0"]));
                host.release(id).unwrap();
            }
            let refusal = host.acquire(&lone().with(&cpu, 65)).unwrap_err();
            assert_eq!(refusal.resource(), Some(&*cpu));
        };
        whole_use();
        assert_eq!(allocation_counter::measure(whole_use).count_total, 0, "names of {bytes} bytes");
    }
}

#[test]
fn devices_allocate_nothing_after_the_peak() {
    let sockets = Pool::numbered(8).groups((0..8).map(|at| at / 2)).keep_groups_whole();
    for (pool, requests) in [
        (serving_gpus(), [model(30_000, 20), gpu("0.25"), gpu("1.5")]),
        (h100s(2), [gpu("1g.10gb"), gpu("0.4"), gpu("2x2g.20gb")]),
        (bridged_gpus(), [gpu("2"), gpu("0.5"), gpu("2x0.25")]),
        (sockets, [gpu("1"), gpu("3").within_groups(2), gpu("5")]),
    ] {
        assert_only_the_first_filling_allocates(host_of(pool), &requests);
    }
}

#[test]
fn cores_spanning_and_address_terms_allocate_nothing_after_the_peak() {
    for threads in [32, 256] {
        let cores = (0..threads).map(|thread| thread % (threads / 2));
        let groups = cores.clone().map(|core| core / (threads / 8));
        let gpus = Pool::numbered(8).groups((0..8).map(|at| at / 2)).capacity("gpu_memory", [80]);
        let gpus = gpus.label("model", ["V100", "A100"].repeat(4));
        let host = Allocator::builder()
            .pool("cpu", Pool::numbered(threads).cores(cores).groups(groups))
            .pool("gpu", gpus)
            .pool("nic", Pool::numbered(4).groups(0..4));
        let host = host.build().unwrap();
        for texts in [
            ["cpu=3", "cpu=2.5", "cpu=2x0.5", "cpu=14"],
            [
                "gpu=3,cpu=9,nic=0.25",
                "gpu=3x0.25,cpu=6",
                "gpu=2.5,cpu=1.5",
                "gpu=4,cpu=4,within_groups(2)",
            ],
            [
                "gpu=0.5,on_label(model,A100)",
                "gpu_memory=30 units,avoiding_label(model,A100)",
                "gpu=1,cpu=2,on_addresses(gpu,1,2),avoiding_addresses(cpu,0,1)",
                "gpu=2,avoiding_addresses(gpu,0,2,4),within_groups(1)",
            ],
        ] {
            let requests = texts.map(|text| text.parse().unwrap());
            assert_only_the_first_filling_allocates(host.clone(), &requests);
        }
    }
}

#[test]
fn eight_pools_and_further_capacities_allocate_nothing_after_the_peak() {
    let names = ["a", "b", "c", "d", "e", "f", "g", "gpu"];
    let grouped = || Pool::numbered(4).groups([0, 0, 1, 1]);
    let pools = names.iter().fold(Allocator::builder(), |host, name| host.pool(name, grouped()));
    let of_each = |amount| names.iter().fold(Request::new(), |all, name| all.with(name, amount));
    let quarter = Amount::ratio(1, 4).unwrap();
    let requests = [
        of_each(quarter),
        of_each(quarter).avoiding_addresses("a", ["0"]),
        of_each(3.into()).within_groups(2),
    ];
    assert_only_the_first_filling_allocates(pools.build().unwrap(), &requests);

    let cards = names[..7].iter().fold(Pool::numbered(4), |pool, name| pool.capacity(name, [80]));
    assert_only_the_first_filling_allocates(host_of(cards), &[of_each(quarter)]);
}
