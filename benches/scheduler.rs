//! What a task costs in a `Scheduler`, in time and memory, and what nodes needed costs.
//!
//! Every ratio is the median of interleaved samples.

#[path = "scheduler/daemon.rs"]
mod daemon;
#[path = "scheduler/growth.rs"]
mod growth;
#[path = "scheduler/timed.rs"]
mod timed;
#[path = "scheduler/workloads.rs"]
mod workloads;

use std::hint::black_box;
use std::time::Instant;

use slotwise::autoscale::nodes_needed;
use slotwise::cluster::Policy;
use slotwise::scheduler::{Backfill, Job, Limit, Outcome, Scheduler, slots};
use slotwise::{Amount, Request};
use workloads::{Limits, Workload, cluster, gpu_host, jobs, slots_host};

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The medians of two timings, and of the second over the first.
fn interleave(
    samples: usize,
    mut first: impl FnMut() -> f64,
    mut second: impl FnMut() -> f64,
) -> [f64; 3] {
    let pairs: Vec<_> = (0..samples).map(|_| (first(), second())).collect();
    let median_of = |figure: fn(&(f64, f64)) -> f64| median(pairs.iter().map(figure));
    [median_of(|it| it.0), median_of(|it| it.1), median_of(|it| it.1 / it.0)]
}

fn whole_life() {
    // Samples this short are seldom interrupted.
    const TASKS: usize = 500;
    println!("A task's whole life beside a bare place and release, in ns");
    for workload in Workload::all() {
        for batch in [1, 100] {
            let (mut bare, mut scheduled) = (workload.bare(batch), workload.scheduled(batch));
            let time = |step: &mut dyn FnMut()| {
                seconds(|| (0..TASKS / batch).for_each(|_| step())) * 1e9 / TASKS as f64
            };
            let [bare, life, ratio] = interleave(301, || time(&mut bare), || time(&mut scheduled));
            let name = format!("{}, {batch} per dispatch", workload.name);
            println!("  {name:<62}{bare:>7.0}{life:>7.0}{ratio:>7.2}x");
        }
    }
}

/// Submits all the tasks, then runs them to the end on 800 slots.
fn run_queue(tasks: usize, widths: &[u64]) -> f64 {
    let mut scheduler = Scheduler::new(cluster(Policy::first_fit(), 100, &slots_host()));
    let jobs = jobs(&mut scheduler, 30, Limits::None);
    let widths: Vec<_> = widths.iter().copied().map(slots).collect();
    let mut running = std::collections::VecDeque::new();
    let elapsed = seconds(|| {
        for task in 0..tasks {
            scheduler.submit(jobs[task % jobs.len()], &widths[task / 7 % widths.len()]).unwrap();
        }
        running.extend(scheduler.dispatch());
        while let Some(started) = running.pop_front() {
            scheduler.finish(started.attempt(), Outcome::Succeeded).unwrap();
            scheduler.forget(started.task()).unwrap();
            running.extend(scheduler.dispatch());
        }
    });
    assert_eq!(scheduler.counts().succeeded().tasks(), tasks as u64);
    elapsed
}

fn scaling() {
    println!("Ten times the tasks, all queued at once, in ms");
    for widths in [&[1][..], &[1, 2, 1, 4]] {
        for (tasks, samples) in [(10_000, 7), (100_000, 1)] {
            // The mean of ten short runs is as exposed to interruptions as one long run.
            let short = || (0..10).map(|_| run_queue(tasks, widths)).sum::<f64>() / 10.0;
            let [few, many, ratio] = interleave(samples, short, || run_queue(10 * tasks, widths));
            let name = format!("{tasks} and {}, of {widths:?} slots", 10 * tasks);
            println!("  {name:<62}{:>7.0}{:>7.0}{ratio:>7.2}x", few * 1e3, many * 1e3);
        }
    }
}

fn growth() {
    println!("Ten times the size, from n = 300, in ms");
    for (name, prepare) in growth::CASES {
        let short = || (0..10).map(|_| seconds(prepare(300))).sum::<f64>() / 10.0;
        let [few, many, ratio] = interleave(7, short, || seconds(prepare(3000)));
        println!("  {name:<62}{:>7.1}{:>7.1}{ratio:>7.2}x", few * 1e3, many * 1e3);
    }
}

fn backfill() {
    const TASKS: usize = 500;
    println!("A task on a full cluster, without backfill and with EASY, in ns");
    for (nodes, widths) in
        [(100, &[1][..]), (100, &[1, 2, 1, 4]), (100, &[1, 2, 4, 8]), (1000, &[1, 2, 4, 8])]
    {
        let [mut plain, mut easy] =
            [None, Some(Backfill::Easy)].map(|it| timed::stream(it, nodes, widths));
        let time = |step: &mut dyn FnMut()| {
            seconds(|| (0..TASKS).for_each(|_| step())) * 1e9 / TASKS as f64
        };
        let [plain, easy, ratio] = interleave(101, || time(&mut plain), || time(&mut easy));
        let name = format!("{nodes} nodes of 8 slots, tasks of {widths:?}");
        println!("  {name:<62}{plain:>7.0}{easy:>7.0}{ratio:>7.2}x");
    }
}

fn daemon() {
    for backfill in
        [None, Some(Backfill::Strict), Some(Backfill::Easy), Some(Backfill::Conservative)]
    {
        println!("With backfill {backfill:?}, on 1,000 and 10,000 nodes, in ms");
        let [small, large] =
            [1000, 10_000].map(|nodes| daemon::Daemon::new(nodes, backfill).measure());
        for (name, (small, large)) in daemon::CALLS.iter().zip(small.iter().zip(large)) {
            println!("  {name:<56}{small:>10.4}{large:>10.4}{:>7.2}x", large / small);
        }
    }
}

fn memory() {
    const TASKS: i64 = 1_000_000;
    println!("Heap for each of a million queued tasks, in bytes");
    for (name, is_chained) in [("independent", false), ("each depending on the last", true)] {
        let mut scheduler = Scheduler::new(cluster(Policy::first_fit(), 1, &slots_host()));
        let (jobs, request, mut last) = (jobs(&mut scheduler, 30, Limits::None), slots(1), None);
        let heap = allocation_counter::measure(|| {
            for &job in jobs.iter().cycle().take(TASKS as usize) {
                last = scheduler.submit_after(job, &request, last.filter(|_| is_chained)).ok();
            }
        });
        println!("  {name:<62}{:>7}", heap.bytes_current / TASKS);
    }
    let heap = allocation_counter::measure(|| {
        drop(daemon::Daemon::new(10_000, Some(Backfill::Conservative)))
    });
    println!(
        "Most heap for a daemon's 10,000 nodes and 100,000 queued tasks: {} MB",
        heap.bytes_max >> 20
    );
}

/// A full node with a queue behind it. Each step changes something, then dispatches in vain.
fn stuck(tasks: u64, jobs: u64, shapes: u64, is_limited: bool) -> impl FnMut() -> f64 {
    let mut scheduler = Scheduler::new(cluster(Policy::first_fit(), 1, &gpu_host()));
    scheduler.set_limit(Limit::Named("shared"), is_limited.then_some(1)).unwrap();
    let add = |at: u64| scheduler.add_job(at.to_string(), Job::new().limited_by("shared")).unwrap();
    let jobs: Vec<_> = (0..jobs).map(add).collect();
    let request = |at: u64| Request::new().with("gpu", 8).with("memory", 1 + at % shapes);
    for (at, &job) in (0..tasks).zip(jobs.iter().cycle()) {
        scheduler.submit(job, &request(at)).unwrap();
    }
    assert_eq!(scheduler.dispatch().len(), 1);
    let request = request(0);
    move || {
        let step = |_| {
            let task = scheduler.submit(jobs[0], &request).unwrap();
            scheduler.cancel(task).unwrap();
            scheduler.forget(task).unwrap();
            assert!(scheduler.dispatch().is_empty());
        };
        seconds(|| (0..1000).for_each(step)) * 1e6
    }
}

fn futile_dispatch() {
    println!("A change, then a dispatch that starts nothing, with 1000 and 100000 queued, in ns");
    for (name, has_many_jobs, has_many_shapes, is_limited) in [
        ("one job", false, false, false),
        ("a job for each task", true, false, false),
        ("a job for each task, under one reached limit", true, false, true),
        ("a different request for each task", false, true, false),
    ] {
        let queue = |tasks| {
            let each_or_one = |has_many| if has_many { tasks } else { 1 };
            stuck(tasks, each_or_one(has_many_jobs), each_or_one(has_many_shapes), is_limited)
        };
        let [short, long, ratio] = interleave(11, queue(1000), queue(100_000));
        println!("  {name:<62}{short:>7.0}{long:>7.0}{ratio:>7.2}x");
    }
}

fn packing() {
    println!("Nodes needed for GPU tasks: ms, nodes, lower bound");
    for (shapes, each) in [(12, 1), (30, 1000), (30, 1_000_000_000), (1000, 1000), (10_000, 100)] {
        let mut rng = fastrand::Rng::with_seed(shapes);
        let request = |_| {
            let gpu = Amount::ratio(rng.u64(5..100), 100).unwrap();
            let request = Request::new().with("gpu", gpu).with("cpu", rng.u64(1..12));
            request.with("memory", rng.u64(1..48 << 10) << 20)
        };
        let requests: Vec<_> = (0..shapes).map(request).collect();
        let solve = || nodes_needed(gpu_host(), requests.iter().map(|request| (request, each)));
        let millis = median((0..3).map(|_| seconds(|| drop(black_box(solve()))) * 1e3));
        let (name, needed) = (format!("{shapes} requests, {each} of each"), solve());
        println!("  {name:<42}{millis:>9.2}{:>13}{:>13}", needed.nodes(), needed.lower_bound());
    }
}

/// Runs the sections whose name contains the first argument, or all of them.
fn main() {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let sections: [(&str, fn()); 8] = [
        ("life", whole_life),
        ("scaling", scaling),
        ("growth", growth),
        ("backfill", backfill),
        ("daemon", daemon),
        ("memory", memory),
        ("futile", futile_dispatch),
        ("needed", packing),
    ];
    for (name, section) in sections {
        if filter.as_ref().is_none_or(|filter| name.contains(filter)) {
            section();
        }
    }
}
