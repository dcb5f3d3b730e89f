//! Victims beside the rules of kube-scheduler and Volcano, a large gang beside single placements,
//! and the time and memory of searches on hard inputs.
//!
//! `cargo bench --bench plans [-- SECTION..]`

#[path = "plans/hard.rs"]
mod hard;
#[path = "plans/rules.rs"]
mod rules;
#[path = "plans/victims.rs"]
mod victims;
#[path = "packing/workload.rs"]
#[expect(dead_code, reason = "the packing benchmark uses the rest")]
mod workload;

use std::time::Instant;

use slotwise::cluster::{Node, PlacementId};
use slotwise::{Allocator, Amount, Cluster, Gang, Policy, Pool, Request};

fn main() {
    // `cargo test --benches` only checks that the cases run.
    let is_timed = std::env::args().any(|argument| argument == "--bench");
    let chosen: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let section = |name: &str, run: &dyn Fn()| {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            println!("\n## {name}");
            run();
        }
    };
    section("victims", &|| victims::report(if is_timed { 10_000 } else { 50 }));
    if is_timed {
        section("gangs", &gangs);
        section("budgets", &hard::report);
    }
}

/// Idle nodes of 8 GPUs, 40 to a rack and 10,000 to a site.
fn racked(policy: Policy, nodes: usize) -> Cluster {
    let host = Allocator::builder().pool("gpu", Pool::numbered(8)).quantity("cpu", 96);
    let (host, mut cluster) = (host.build().unwrap(), Cluster::new(policy));
    for node in 0..nodes {
        let labelled = Node::new(host.clone()).label("rack", (node / 40).to_string());
        let labelled = labelled.label("site", (node / 10_000).to_string());
        cluster.add_node(format!("node-{node:06}"), labelled).unwrap();
    }
    cluster
}

/// The ratio of the best of interleaved runs. Releasing is not timed.
fn over_singles(cluster: &mut Cluster, gang: &Gang) -> f64 {
    let mut seconds = |place: &dyn Fn(&mut Cluster) -> Vec<PlacementId>| {
        let start = Instant::now();
        let (ids, seconds) = (place(cluster), start.elapsed().as_secs_f64());
        ids.into_iter().for_each(|id| cluster.release(id).unwrap());
        seconds
    };
    let (mut together, mut singly) = (f64::INFINITY, f64::INFINITY);
    for _ in 0..15 {
        together = together.min(seconds(&|cluster| cluster.place_gang(gang).unwrap()));
        let each =
            |to: &mut Cluster| gang.members().iter().map(|it| to.place(it).unwrap()).collect();
        singly = singly.min(seconds(&each));
    }
    together / singly
}

fn gangs() {
    println!("A gang of identical members over as many single placements");
    println!(
        "policy | nodes | members | GPUs each | no rule | different nodes | one site | spread | three rules"
    );
    for (name, policy) in [
        ("first_fit", Policy::first_fit()),
        ("fair", Policy::fair()),
        ("bin_packing", Policy::bin_packing()),
        ("least_waste", Policy::least_waste()),
    ] {
        for (nodes, members, gpus) in
            [(10_000, 8_192, "8"), (10_000, 1_024, "0.5"), (5_000, 4, "8")]
        {
            let mut cluster = racked(policy.clone(), nodes);
            let member = Request::new().with("gpu", gpus.parse::<Amount>().unwrap());
            let gang = || Gang::new(vec![member.clone().with("cpu", 4); members]);
            let gangs = [
                gang(),
                gang().on_different_nodes(),
                gang().within("site"),
                gang().spread_over("rack"),
                gang().within("site").preferably_within("rack").at_most_per("rack", 36),
            ];
            let ratios = gangs.map(|gang| format!("{:.2}", over_singles(&mut cluster, &gang)));
            println!("{name} | {nodes} | {members} | {gpus} | {}", ratios.join(" | "));
        }
    }
}
