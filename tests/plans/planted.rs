//! Larger cases, and hosts of every kind, where an answer is known because it was put there.

use std::collections::HashMap;

use fastrand::Rng;
use slotwise::autoscale::nodes_needed;
use slotwise::cluster::{Cluster, Placement, PlacementId, Policy};
use slotwise::devices::{Links, Partitions};
use slotwise::plan::Harm;
use slotwise::{Allocator, Amount, Change, Gang, Pool, Reason, Request, Strategy};

use crate::brute_force::seeds;
use crate::{ask, policies};

const ASKS: [&str; 22] = [
    "gpu=1/7,cpu=1",
    "gpu=0.14",
    "gpu=0.2,cpu=3",
    "gpu=0.3,cpu=1",
    "gpu=0.45",
    "gpu=0.5,cpu=2",
    "gpu=0.7,cpu=5",
    "gpu=1,cpu=2",
    "gpu=1.25",
    "gpu=2,cpu=4",
    "gpu=2x0.4,cpu=1",
    "gpu=9000 units",
    "gpu=30000 units,cpu=1",
    "gpu=1g.10gb+me",
    "gpu=1g.20gb",
    "gpu=3g.40gb",
    "gpu_memory=20000 units",
    "gpu_memory=50000 units,gpu_compute=10 units",
    "gpu=0.5,gpu_memory=4000 units",
    "gpu=0.25,gpu_compute=60 units",
    "gpu=2x0.25,gpu_memory=2x30000 units",
    "cpu=3",
];

fn any_host(rng: &mut Rng) -> Allocator {
    let gpus = match rng.u8(..7) {
        0 => Pool::numbered(4).strategy(Strategy::Spread),
        1 => Pool::numbered(4).groups([0, 0, 1, 1]),
        2 => Pool::sized([("0", 80_000), ("1", 24_000), ("2", 40_000)]),
        3 => Pool::numbered(3).slots_per_address(4),
        4 => Pool::numbered(2).partitions(Partitions::h100()),
        5 => Pool::numbered(3).links(Links::scores([[0, 9, 1], [9, 0, 1], [1, 1, 0]])),
        _ => Pool::numbered(2).capacity("gpu_memory", [80_000]).capacity("gpu_compute", [100]),
    };
    let cores = Pool::numbered(12).groups((0..12).map(|core| core / 6));
    Allocator::builder().pool("gpu", gpus).pool("cpu", cores).build().unwrap()
}

fn any_request(rng: &mut Rng) -> Request {
    let request = ask(rng.choice(ASKS).unwrap());
    if rng.u8(..4) == 0 { request.in_one_group() } else { request }
}

/// A cluster that has filled up while tasks came and went.
fn churned(rng: &mut Rng, nodes: usize) -> (Cluster, Vec<(PlacementId, Request)>) {
    let mut cluster = Cluster::new(rng.choice(policies()).unwrap());
    (0..nodes).for_each(|node| cluster.add_node(node.to_string(), any_host(rng)).unwrap());
    let mut live = Vec::new();
    for _ in 0..25 * nodes {
        let request = any_request(rng);
        live.extend(cluster.place_by(&request, |_| rng.u8(..)).map(|id| (id, request)));
        if rng.u8(..8) == 0 && !live.is_empty() {
            cluster.release(live.swap_remove(rng.usize(..live.len())).0).unwrap();
        }
    }
    rng.shuffle(&mut live);
    (cluster, live)
}

#[test]
fn twelve_tasks_that_ran_together_are_placed_again_as_a_gang() {
    let mut beyond_greedy = 0;
    for (seed, mut rng) in seeds(30) {
        let nodes = rng.choice([1, 1, 2, 3, 8]).unwrap();
        let (mut cluster, mut live) = churned(&mut rng, nodes);
        live.truncate(12);
        live.iter().for_each(|(id, _)| cluster.release(*id).unwrap());
        let gang = Gang::new(live.into_iter().map(|(_, request)| request));
        beyond_greedy += usize::from(cluster.check_gang(&gang.clone().budget(0)).is_err());
        if nodes == 1 {
            let mut host = cluster.node("0").unwrap().host().clone();
            host.acquire_all(gang.members()).unwrap_or_else(|it| panic!("seed {seed}: {it}"));
            host.audit();
        }
        cluster.place_gang(&gang).unwrap_or_else(|it| panic!("seed {seed}: {it}"));
        cluster.audit();
    }
    assert!(beyond_greedy > 2, "{beyond_greedy}");
}

#[test]
fn twelve_unlike_members_fill_up_to_eight_nodes_exactly() {
    for (seed, mut rng) in seeds(30) {
        let sizes: Vec<_> = (0..12).map(|_| [rng.u64(100..400), rng.u64(100..400)]).collect();
        let (mut nodes, slack) =
            (vec![[0; 2]; rng.usize(2..=8)], rng.choice([0, 0, 20, 60]).unwrap());
        for size in &sizes {
            let node = rng.usize(..nodes.len());
            nodes[node] = [nodes[node][0] + size[0], nodes[node][1] + size[1]];
        }
        let mut cluster = Cluster::new(rng.choice(policies()).unwrap());
        for (name, [cpu, memory]) in nodes.into_iter().enumerate() {
            let host = Allocator::builder()
                .quantity("cpu", cpu + slack)
                .quantity("memory", memory + slack);
            cluster.add_node(name.to_string(), host.build().unwrap()).unwrap();
        }
        let member =
            |&[cpu, memory]: &[u64; 2]| Request::new().with("cpu", cpu).with("memory", memory);
        let placed = cluster.place_gang(&Gang::new(sizes.iter().map(member)));
        placed.unwrap_or_else(|it| panic!("seed {seed}: {it}"));
    }
}

#[test]
fn twelve_unlike_shares_fill_the_gaps_on_up_to_eight_gpus_exactly() {
    for (seed, mut rng) in seeds(8) {
        let (gpus, nodes) = (rng.u32(3..=8), rng.u32(1..=3));
        let mut gaps = vec![0; gpus as usize];
        let share =
            |thousandths| Request::new().with("gpu", Amount::ratio(thousandths, 1000).unwrap());
        let mut members = Vec::new();
        for member in 0..12 {
            let size = rng.u64(120..250);
            gaps[member % gpus as usize] += size;
            members.push(share(size));
        }
        let mut cluster = Cluster::new(rng.choice(policies()).unwrap());
        for (name, gaps) in gaps.chunks(gpus.div_ceil(nodes) as usize).enumerate() {
            let pool = Pool::numbered(gaps.len() as u32).strategy(Strategy::Spread);
            let mut host = Allocator::builder().pool("gpu", pool).build().unwrap();
            gaps.iter().for_each(|gap| _ = host.acquire(&share(1000 - gap)).unwrap());
            cluster.add_node(name.to_string(), host).unwrap();
        }
        cluster.place_all(&members).unwrap_or_else(|it| panic!("seed {seed}: {it}"));
    }
}

#[test]
fn victims_on_any_kind_of_host_are_the_best_of_all_sets() {
    for (seed, mut rng) in seeds(80) {
        let (cluster, live) = churned(&mut rng, 1);
        let mut host = cluster.node("0").unwrap().host().clone();
        if rng.u8(..5) == 0 {
            host.apply(&Change::disable("gpu", "1")).unwrap();
        }
        let grants =
            live.iter().take(7).map(|(id, _)| cluster.placement(*id).unwrap().grant().id());
        let open: Vec<_> = grants.map(|id| (id, rng.i32(..2).max(0), rng.u64(1..9))).collect();
        let request = any_request(&mut rng);
        let damage = |bits: u32| {
            let set =
                || open.iter().enumerate().filter(|(at, _)| bits >> at & 1 == 1).map(|it| it.1);
            let mut host = host.clone();
            set().for_each(|victim| host.release(victim.0).unwrap());
            host.check(&request).ok()?;
            Some((set().map(|it| it.1).max(), set().map(|it| u128::from(it.2)).sum::<u128>()))
        };
        let harm = |id| open.iter().find(|it| it.0 == id).map(|it| Harm::new(it.1, it.2));
        let plan = host.plan_victims(&Gang::from(&request), |grant| harm(grant.id())).ok();
        let found = plan.as_ref().map(|plan| {
            let victims = open.iter().filter(|it| plan.victims().contains(&it.0));
            (victims.map(|it| it.1).max(), plan.cost())
        });
        assert_eq!(found, (0..1 << open.len()).filter_map(damage).min(), "seed {seed}: {request}");
        plan.into_iter().for_each(|plan| drop(host.commit_plan(plan).unwrap()));
        host.audit();
    }
}

#[test]
fn victims_on_several_nodes_are_the_best_of_each_nodes_own() {
    for (seed, mut rng) in seeds(12) {
        let (cluster, live) = churned(&mut rng, 6);
        let harms: HashMap<_, _> =
            live.iter().map(|(id, _)| (*id, (rng.i32(0..2), rng.u64(..6)))).collect();
        for request in (0..10).map(|_| any_request(&mut rng)) {
            let damage = |request: Request| {
                let mut unasked = harms.clone();
                let harm = |it: Placement<'_>| {
                    let (priority, cost) = unasked.remove(&it.id()).expect("asked once");
                    Some(Harm::new(priority, cost))
                };
                let plan = cluster.plan_victims(&request.into(), harm).ok()?;
                Some((plan.victims().iter().map(|id| harms[id].0).max(), plan.cost()))
            };
            let on_each =
                cluster.nodes().filter_map(|it| damage(request.clone().on_node(it.name())));
            assert_eq!(on_each.min(), damage(request.clone()), "seed {seed}: {request}");
        }
    }
}

#[test]
fn every_plan_on_any_kind_of_host_can_be_committed() {
    for (seed, mut rng) in seeds(16) {
        let (mut cluster, live) = churned(&mut rng, 3);
        live.iter().step_by(3).for_each(|(id, _)| cluster.release(*id).unwrap());
        let members = (0..rng.usize(1..4)).map(|_| any_request(&mut rng));
        let gang = Gang::new(members).budget(rng.choice([0, 300, 20_000]).unwrap());
        let plans = [
            cluster.plan_victims(&gang, |_| Some(Harm::new(rng.i32(0..3), rng.u64(..5)))).ok(),
            cluster.plan_moves(&gang, |_| Some(1)).ok(),
            cluster.plan_emptying("1").ok(),
        ];
        for plan in plans.into_iter().flatten() {
            let mut cluster = cluster.clone();
            let moves = plan.moves().map(|(_, to)| to);
            let planned: Vec<_> = plan.places().iter().chain(moves).cloned().collect();
            let (members, moved) = cluster.commit_plan(plan).unwrap().into_parts();
            for (id, to) in members.into_iter().chain(moved).zip(planned) {
                let placed = cluster.placement(id).unwrap();
                assert_eq!(Some(placed.node()), to.node(), "seed {seed}");
                assert_eq!(placed.grant().to_holding(), *to.holding(), "seed {seed}");
            }
            cluster.audit();
        }
    }
}

#[test]
fn nodes_needed_on_any_kind_of_host_hold_the_tasks() {
    for (seed, mut rng) in seeds(50) {
        let host = any_host(&mut rng);
        let copies = |nodes: u64| {
            let mut cluster = Cluster::new(Policy::first_fit());
            (0..nodes).for_each(|node| cluster.add_node(node.to_string(), host.clone()).unwrap());
            cluster
        };
        let (nodes, most) = rng.choice([(1, 6), (2, 8), (3, 8), (6, 30)]).unwrap();
        let mut cluster = copies(nodes);
        let arrivals = (0..10 * most).map(|_| any_request(&mut rng));
        let tasks: Vec<_> = arrivals.filter(|it| cluster.place(it).is_ok()).take(most).collect();

        let needed = nodes_needed(host.clone(), tasks.iter().map(|task| (task, 1)));
        assert!(needed.unfit().is_empty() && needed.lower_bound() <= nodes, "seed {seed}");
        if tasks.len() <= 12 {
            assert_eq!(needed.nodes(), needed.lower_bound(), "seed {seed}");
            copies(needed.nodes())
                .place_all(&tasks)
                .unwrap_or_else(|it| panic!("seed {seed}: {it}"));
        } else if let Err(refusal) =
            copies(needed.nodes()).check_gang(&Gang::new(tasks).budget(2000))
        {
            assert!(refusal.search_ran_out(), "seed {seed}: {refusal}");
        }
    }
}

/// The index, its marks and the policies, beside asking each host.
#[test]
fn every_policy_finds_room_on_any_kind_of_host() {
    let preferring = policies().map(|policy| (policy.preferring_one_group(), true));
    let all = policies().map(|policy| (policy, false)).into_iter().chain(preferring);
    for ((policy, prefers), (seed, mut rng)) in all.cycle().zip(seeds(8)) {
        let mut cluster = Cluster::new(policy.clone());
        (0..18).for_each(|node| cluster.add_node(node.to_string(), any_host(&mut rng)).unwrap());
        let mut live = Vec::new();
        for step in 0..200 {
            let request = any_request(&mut rng);
            let serving = |request: &Request| -> Vec<_> {
                let serving = cluster.ranked().filter(|node| node.host().check(request).is_ok());
                serving.map(|node| node.name().to_owned()).collect()
            };
            let in_one_group = serving(&request.clone().in_one_group());
            let best =
                if prefers && !in_one_group.is_empty() { in_one_group } else { serving(&request) };
            let reasons = cluster.nodes().filter_map(|node| node.host().check(&request).err());
            let reasons: Vec<_> = reasons.map(|refusal| refusal.reason()).collect();
            let favourite = cluster.candidates(&request).first().map(|it| it.name().to_owned());
            assert!(favourite.is_none_or(|name| best.contains(&name)), "seed {seed}: {request}");

            let checked = cluster.check(&request);
            let placed = cluster.place(&request);
            assert_eq!(checked.err(), placed.clone().err());
            match placed {
                Ok(id) => {
                    let node = cluster.placement(id).unwrap().node();
                    let rank = best.iter().position(|name| name == node);
                    let is_ranked = seed % 4 != 3;
                    assert!(rank.is_some_and(|it| it == 0 || !is_ranked), "seed {seed}: {request}");
                    live.push(id);
                }
                Err(refusal) => {
                    let mildest = [Reason::Fragmented, Reason::Busy, Reason::Never];
                    let mildest = mildest.into_iter().find(|it| reasons.contains(it));
                    assert_eq!((best.len(), Some(refusal.reason())), (0, mildest), "{request}");
                }
            }
            if rng.u8(..5) == 0 && !live.is_empty() {
                cluster.release(live.swap_remove(rng.usize(..live.len()))).unwrap();
            }
            if step % 25 == 0 {
                cluster.audit();
            }
        }
    }
}
