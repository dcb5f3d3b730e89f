//! What devices, cores and address terms cost beside plain requests. A run with no filter then prints
//! how many partitions our choice of start accepts.

#[path = "support/cycles.rs"]
mod cycles;

use criterion::Criterion;
use cycles::{cycle, host, in_groups, request, time};
use fastrand::Rng;
use slotwise::devices::{Links, Partitions};
use slotwise::{Allocator, Amount, GrantId, Pool, Request};

/// The number of NVLinks between each pair of a DGX-1's GPUs.
const DGX1: [[u16; 8]; 8] = [
    [0, 1, 1, 2, 2, 0, 0, 0],
    [1, 0, 2, 1, 0, 2, 0, 0],
    [1, 2, 0, 2, 0, 0, 1, 0],
    [2, 1, 2, 0, 0, 0, 0, 1],
    [2, 0, 0, 0, 0, 1, 1, 2],
    [0, 2, 0, 0, 1, 0, 2, 1],
    [0, 0, 1, 0, 1, 2, 0, 2],
    [0, 0, 0, 1, 2, 1, 2, 0],
];

/// An H100's profiles, each with its slices and its starts.
const PROFILES: [(&str, u32, &[u32]); 6] = [
    ("1g.10gb", 1, &[0, 1, 2, 3, 4, 5, 6]),
    ("1g.20gb", 2, &[0, 2, 4, 6]),
    ("2g.20gb", 2, &[0, 2, 4]),
    ("3g.40gb", 4, &[0, 4]),
    ("4g.40gb", 4, &[0]),
    ("7g.80gb", 8, &[0]),
];

fn gpus(criterion: &mut Criterion) {
    let plain = Pool::numbered(8);
    let serving = plain.clone().capacity("gpu_memory", [81_559]).capacity("gpu_compute", [100]);
    let linked =
        plain.clone().links(Links::scores(DGX1.map(|row| row.map(|it| (it * 100).max(10)))));
    let sliced = plain.clone().partitions(Partitions::h100());
    let labelled = plain.clone().label("model", ["V100", "A100"].repeat(4));
    for (name, pool, text, held) in [
        ("a share of a plain pool", &plain, "gpu=0.25", 15),
        ("a share with memory and compute", &serving, "gpu=0.25", 15),
        ("memory and compute", &serving, "gpu_memory=20000 units,gpu_compute=25 units", 15),
        ("a partition", &sliced, "gpu=2g.20gb", 13),
        ("the best 4 of 8 linked", &linked, "gpu=4", 0),
        ("a share of a labelled pool", &labelled, "gpu=0.25", 15),
        ("on a label", &labelled, "gpu=0.25,on_label(model,A100)", 7),
        ("avoiding a label", &labelled, "gpu=0.25,avoiding_label(model,A100)", 7),
        ("on two addresses", &plain, "gpu=0.25,on_addresses(gpu,2,3)", 3),
        ("avoiding an address", &plain, "gpu=0.25,avoiding_addresses(gpu,3)", 15),
    ] {
        let step = cycle(host([("gpu", pool.clone())]), request(text), held);
        time(criterion, &format!("gpus/{name}"), step);
    }
}

/// Threads are numbered as Linux numbers them: the second of each core is in the upper half.
fn cpus(criterion: &mut Criterion) {
    for threads in [64, 256] {
        let cores = (0..threads).map(|thread| thread % (threads / 2));
        let sockets = Pool::numbered(threads).groups(cores.clone().map(|core| core * 4 / threads));
        for (kind, pool) in
            [("without cores", sockets.clone()), ("with cores", sockets.cores(cores))]
        {
            let host = host([("cpu", pool), ("gpu", in_groups(8, 2))]);
            for (name, text, held) in [
                ("four", "cpu=4", 7),
                ("three", "cpu=3", 7),
                ("beside six GPUs", "gpu=6,cpu=24", 0),
            ] {
                let step = cycle(host.clone(), request(text), held);
                time(criterion, &format!("{threads} threads {kind}/{name}"), step);
            }
        }
    }
}

/// Something that places an H100's profiles.
trait Placer {
    type Handle;
    fn place(&mut self, profile: usize) -> Option<Self::Handle>;
    fn remove(&mut self, handle: Self::Handle);
}

impl Placer for Allocator {
    type Handle = GrantId;

    fn place(&mut self, profile: usize) -> Option<GrantId> {
        self.acquire(&Request::new().with("gpu", Amount::profile(PROFILES[profile].0).unwrap()))
            .ok()
    }

    fn remove(&mut self, id: GrantId) {
        self.release(id).unwrap();
    }
}

/// The lowest free start of the fullest card that has one. It holds each card's slices in use.
struct LowestStart(Vec<u32>);

impl Placer for LowestStart {
    type Handle = (usize, u32);

    fn place(&mut self, profile: usize) -> Option<(usize, u32)> {
        let (_, slices, starts) = PROFILES[profile];
        let runs = || starts.iter().map(|start| ((1 << slices) - 1) << start);
        let open = |(card, &held): (usize, &u32)| Some((card, runs().find(|run| run & held == 0)?));
        let choices = self.0.iter().enumerate().filter_map(open);
        let (card, run) = choices.min_by_key(|&(card, _)| self.0[card].count_zeros())?;
        self.0[card] |= run;
        Some((card, run))
    }

    fn remove(&mut self, (card, run): (usize, u32)) {
        self.0[card] ^= run;
    }
}

/// The shares of requests and of slices that are accepted, when the profiles are equally likely,
/// one arrives each tick, and those that stayed would fill `load` of the cards.
fn accepted<P: Placer>(mut placer: P, cards: u32, load: f64) -> [f64; 2] {
    const ARRIVALS: u32 = 200_000;
    let mean_slices =
        PROFILES.iter().map(|it| f64::from(it.1)).sum::<f64>() / PROFILES.len() as f64;
    let mean_stay = load * f64::from(cards * 8) / mean_slices;
    let (mut rng, mut live) = (Rng::with_seed(1), Vec::<(f64, P::Handle)>::new());
    let (mut placed, mut slices_placed, mut slices_asked) = (0, 0, 0);
    for now in (0..ARRIVALS).map(f64::from) {
        live.extract_if(.., |(end, _)| *end <= now).for_each(|(_, handle)| placer.remove(handle));
        let (profile, stay) = (rng.usize(..PROFILES.len()), -mean_stay * (1.0 - rng.f64()).ln());
        slices_asked += PROFILES[profile].1;
        if let Some(handle) = placer.place(profile) {
            live.push((now + stay, handle));
            (placed, slices_placed) = (placed + 1, slices_placed + PROFILES[profile].1);
        }
    }
    [(placed, ARRIVALS), (slices_placed, slices_asked)]
        .map(|(part, all)| 100.0 * f64::from(part) / f64::from(all))
}

fn print_accepted() {
    println!("\nAccepted with departures, of requests and of slices");
    for (cards, load) in [(1, 0.7), (1, 1.0), (8, 0.7), (8, 1.0)] {
        let host = host([("gpu", Pool::numbered(cards).partitions(Partitions::h100()))]);
        let [requests, slices] = accepted(host, cards, load);
        let [lowest_requests, lowest_slices] =
            accepted(LowestStart(vec![0; cards as usize]), cards, load);
        println!(
            "{cards} H100 at load {load}: {requests:.1}% and {slices:.1}%; by lowest start {lowest_requests:.1}% and {lowest_slices:.1}%"
        );
    }
}

fn main() {
    let mut criterion = cycles::criterion();
    gpus(&mut criterion);
    cpus(&mut criterion);
    criterion.final_summary();
    if std::env::args().skip(1).eq(["--bench"]) {
        print_accepted();
    }
}
