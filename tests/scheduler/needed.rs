//! Nodes needed, against brute force and against what a dispatch then does.

use fastrand::Rng;
use slotwise::autoscale::{NodesNeeded, nodes_needed, nodes_needed_by};
use slotwise::cluster::{Node, Policy};
use slotwise::scheduler::{Job, Limit, Task, slots};
use slotwise::{Allocator, Amount, Gang, Pool, Request};

use crate::support::*;

fn listed(shape: impl Into<Node>, tasks: &[(&str, u64)]) -> NodesNeeded {
    let tasks: Vec<_> = tasks.iter().map(|&(text, count)| (request(text), count)).collect();
    nodes_needed(shape, tasks.iter().map(|(request, count)| (request, *count)))
}

/// What is free on a node: CPUs, and twentieths of each GPU.
#[derive(Clone, PartialEq)]
struct Free(u64, Vec<u64>);

/// Tries every GPU of every node for every task, given as CPUs and twentieths of a GPU.
fn fits_by_brute_force(tasks: &[(u64, u64)], nodes: &mut [Free]) -> bool {
    let Some((&(cpus, share), rest)) = tasks.split_first() else { return true };
    for node in 0..nodes.len() {
        for gpu in 0..nodes[node].1.len() {
            let Free(free_cpus, shares) = &nodes[node];
            let is_repeat =
                nodes[..node].contains(&nodes[node]) || shares[..gpu].contains(&shares[gpu]);
            if is_repeat || *free_cpus < cpus || shares[gpu] < share {
                continue;
            }
            nodes[node].0 -= cpus;
            nodes[node].1[gpu] -= share;
            if fits_by_brute_force(rest, nodes) {
                return true;
            }
            nodes[node].0 += cpus;
            nodes[node].1[gpu] += share;
        }
    }
    false
}

fn fewest_by_brute_force(tasks: &[(u64, u64)], busy: &[Free], new: &Free) -> u64 {
    let mut tasks = tasks.to_vec();
    tasks.sort_by_key(|&(cpus, share)| std::cmp::Reverse(cpus + share));
    let fits = |&added: &usize| {
        fits_by_brute_force(&tasks, &mut [busy, &vec![new.clone(); added]].concat())
    };
    (busy.len() + (0..).find(fits).unwrap()) as u64
}

fn task_of((cpus, share): (u64, u64)) -> Request {
    Request::new().with("cpu", cpus).with("gpu", Amount::ratio(share, 20).unwrap())
}

#[test]
fn up_to_twelve_tasks_equal_brute_force() {
    let mut rng = Rng::with_seed(12);
    for case in 0..240 {
        let (gpus, cpus) = (rng.u32(1..4), 20);
        let (cpu_range, shares) = [(4..12, 0..1), (0..2, 5..12), (2..11, 3..14)][case % 3].clone();
        let mut random = || (rng.u64(cpu_range.clone()), rng.u64(shares.clone()));
        let new = Free(cpus, vec![20; gpus as usize]);
        let (mut scheduler, job) = pool(&[]);
        let mut busy = vec![new.clone(); case / 3 % 3];
        for (at, free) in busy.iter_mut().enumerate() {
            let running = random();
            scheduler.add_node(at.to_string(), gpu_node(gpus, cpus)).unwrap();
            scheduler.submit(job, &task_of(running).on_node(at.to_string())).unwrap();
            (free.0, free.1[0]) = (free.0 - running.0, free.1[0] - running.1);
        }
        assert_eq!(scheduler.dispatch().len(), busy.len());
        let tasks: Vec<_> = (0..12 - case % 5).map(|_| random()).collect();
        for &task in &tasks {
            scheduler.submit(job, &task_of(task)).unwrap();
        }
        let needed = nodes_needed_by(&scheduler, gpu_node(gpus, cpus));
        let fewest = fewest_by_brute_force(&tasks, &busy, &new);
        assert_eq!(
            (needed.nodes(), needed.lower_bound()),
            (fewest, fewest),
            "case {case}: {tasks:?}"
        );
    }
}

#[test]
fn the_bound_never_exceeds_a_known_packing() {
    let mut rng = Rng::with_seed(5);
    for _ in 0..60 {
        let (nodes, mut tasks) = (rng.u64(3..12), Vec::new());
        // Every GPU is cut into pieces, so the tasks fill these nodes exactly.
        for _ in 0..nodes * 2 {
            let mut left = 20;
            while left > 0 {
                let share = rng.u64(3..15).min(left);
                tasks.push(task_of((1, share)));
                left -= share;
            }
        }
        let needed = nodes_needed(gpu_node(2, 64), tasks.iter().map(|task| (task, 1)));
        assert_eq!(needed.lower_bound(), nodes);
        assert!((nodes..=nodes + 1).contains(&needed.nodes()));
    }
}

#[test]
fn fractions_go_on_real_addresses() {
    assert_eq!(listed(gpu_node(2, 8), &[("gpu=0.6", 3)]).nodes(), 2);
    assert_eq!(listed(gpu_node(2, 8), &[("gpu=0.6", 3000)]).lower_bound(), 1500);
    assert_eq!(listed(gpu_node(2, 8), &[("gpu=2x0.3", 1), ("gpu=0.6", 2)]).nodes(), 1);
    assert_eq!(
        listed(gpu_node(3, 8), &[("gpu=0.5", 2), ("gpu=0.4", 2), ("gpu=0.3", 4)]).nodes(),
        1
    );
    let host = |pool| Allocator::builder().pool("gpu", pool).build().unwrap();
    let quarters = listed(host(Pool::numbered(1).slots_per_address(4)), &[("gpu=0.3", 30)]);
    assert_eq!((quarters.nodes(), quarters.lower_bound()), (15, 15));
    let cards = listed(host(Pool::sized([("0", 80), ("1", 24)])), &[("gpu=30 units", 100)]);
    assert_eq!((cards.nodes(), cards.lower_bound()), (50, 50));
}

#[test]
fn counts_cost_nothing() {
    let many = 1 << 50;
    let tasks = [("slots=5", 2 * many), ("slots=4", 2 * many), ("slots=3", 4 * many)];
    let needed = listed(node(10), &tasks);
    assert_eq!((needed.nodes(), needed.lower_bound()), (3 * many, 3 * many));
    assert_eq!(listed(node(3), &[("slots=3", u64::MAX), ("slots=2", u64::MAX)]).nodes(), u64::MAX);
}

#[test]
fn nothing_needs_no_node_and_a_request_for_nothing_needs_one() {
    assert_eq!(listed(node(4), &[]).nodes(), 0);
    assert_eq!(listed(node(4), &[("slots=9", 0)]).unfit(), []);
    assert_eq!(listed(node(4), &[("slots=0", u64::MAX)]).nodes(), 1);
}

#[test]
fn tasks_that_the_shape_cannot_hold_are_named() {
    let in_zone = |zone| slots(1).on_label("zone", [zone]);
    let tasks = [in_zone("a"), in_zone("b"), slots(1).on_node("x"), request("gpu=1"), slots(5)];
    let needed =
        nodes_needed(Node::new(node(4)).label("zone", "a"), tasks.iter().map(|it| (it, 5)));
    assert_eq!(needed.nodes(), 2);
    assert!(
        needed
            .unfit()
            .iter()
            .map(|it| (it.request(), it.count()))
            .eq(tasks[1..].iter().zip([5; 4]))
    );
}

#[test]
fn an_idle_node_that_a_task_needs_is_not_removable() {
    let (mut scheduler, job) = pool(&[4, 4, 8, 4, 4]);
    scheduler.drain("n0").unwrap();
    let tasks = submit(&mut scheduler, job, &[8, 8, 4]);
    scheduler.submit(job, &slots(4).on_node("n4")).unwrap();
    let needed = nodes_needed_by(&scheduler, node(4));
    assert_eq!((needed.nodes(), needed.to_add()), (3, 0));
    assert_eq!(needed.removable(), ["n0", "n3"]);
    assert_eq!(needed.unfit()[0].tasks(), &tasks[1..2]);
}

#[test]
fn a_drained_node_stays_while_busy_but_lends_no_room() {
    let (mut scheduler, job) = pool(&[4]);
    submit(&mut scheduler, job, &[1]);
    assert_eq!(scheduler.dispatch().len(), 1);
    submit(&mut scheduler, job, &[1]);
    assert_eq!(nodes_needed_by(&scheduler, node(4)).nodes(), 1);
    scheduler.drain("n0").unwrap();
    assert_eq!(nodes_needed_by(&scheduler, node(4)).nodes(), 2);
}

#[test]
fn it_packs_what_a_dispatch_with_room_to_spare_would_start() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..100 {
        let (mut scheduler, _) = pool_under(Policy::first_fit(), &[]);
        for limit in [Limit::Global, Limit::Named("a"), Limit::Named("b")] {
            scheduler.set_limit(limit, rng.bool().then(|| rng.u64(..30))).unwrap();
        }
        for at in 0..6 {
            let job = Job::new().priority(rng.i32(0..2)).max_parallel(rng.u64(1..12));
            let job = ["a", "b"].into_iter().filter(|_| rng.bool()).fold(job, Job::limited_by);
            let widths: Vec<_> =
                (0..rng.usize(..12)).map(|_| [1, 2, 4, 9][rng.usize(..4)]).collect();
            job_of(&mut scheduler, &at.to_string(), job, &widths);
        }
        let needed = nodes_needed_by(&scheduler, node(4)).nodes();
        (0..72).for_each(|at| scheduler.add_node(at.to_string(), node(4)).unwrap());
        let started = scheduler.dispatch().len();
        let slots = scheduler.counts().running().slots().floor() as u64;
        // Widths that divide one another pack without waste.
        assert_eq!(needed, slots.div_ceil(4), "{started} tasks started");
    }
}

/// The fewest hosts that `acquire_all` can share the tasks out among.
fn fewest_by_acquiring(host: &Allocator, tasks: &[Request]) -> u64 {
    let fits = |set: usize| {
        let members = tasks.iter().enumerate().filter(|it| set >> it.0 & 1 == 1);
        host.clone().acquire_all(members.map(|it| it.1)).is_ok()
    };
    let loads: Vec<_> = (1..1 << tasks.len()).filter(|&set| fits(set)).collect();
    let mut fewest = vec![0];
    for set in 1..1 << tasks.len() {
        let with_one_less = loads.iter().filter(|&load| load & !set == 0);
        fewest.push(with_one_less.map(|load| 1 + fewest[set ^ load]).min().unwrap());
    }
    fewest.pop().unwrap()
}

#[test]
fn any_amounts_and_address_terms_take_the_fewest_nodes() {
    let cards = [
        Pool::numbered(4),
        Pool::sized([("0", 80), ("1", 40), ("2", 40), ("3", 80)]),
        Pool::numbered(4).capacity("gpu_memory", [80]),
        Pool::numbered(4).groups([0, 0, 1, 1]),
    ];
    let amounts = ["1", "1.5", "2x0.5", "2x0.5", "0.3", "0.7", "30 units", "3x0.25"];
    let mut rng = Rng::with_seed(26);
    for case in 0..200 {
        let pool = cards[case % 4].clone().label("model", ["A", "B", "A", "B"]);
        let host = Allocator::builder().pool("gpu", pool).build().unwrap();
        let mut task = || {
            let task = request(&format!("gpu={}", amounts[rng.usize(..8)]));
            match rng.u8(..8) {
                0 => task.on_label("model", ["A"]),
                1 => task.avoiding_addresses("gpu", ["0"]),
                2 => task.on_addresses("gpu", ["0", "1"]),
                3 => task.with("gpu_memory", Amount::units(50)),
                _ => task,
            }
        };
        let tasks = std::iter::repeat_with(&mut task).filter(|task| host.check(task).is_ok());
        let tasks: Vec<_> = tasks.take(3 + case % 5).collect();
        let fewest = fewest_by_acquiring(&host, &tasks);
        let needed = nodes_needed(host.clone(), tasks.iter().map(|task| (task, 1)));
        assert_eq!((needed.nodes(), needed.lower_bound()), (fewest, fewest), "{tasks:?}");
        let many = nodes_needed(host, tasks.iter().map(|task| (task, 50)));
        assert!(many.lower_bound() <= many.nodes().min(50 * fewest), "{tasks:?}");
    }
}

#[test]
fn a_node_that_holds_only_the_systems_share_is_idle() {
    let mut shape = node(5);
    shape.acquire(&slots(1)).unwrap();
    let (mut scheduler, job) = pool(&[]);
    (0..4).for_each(|at| scheduler.add_node(format!("n{at}"), shape.clone()).unwrap());
    let needed = nodes_needed_by(&scheduler, shape.clone());
    assert_eq!((needed.nodes(), needed.removable().len()), (0, 4));

    scheduler.submit(job, &slots(4).on_node("n1")).unwrap();
    assert_eq!(scheduler.dispatch().len(), 1);
    let pair = Gang::new([slots(2), slots(2)]).on_different_nodes();
    scheduler.submit_task(job, &Task::gang(pair)).unwrap();
    submit(&mut scheduler, job, &[2, 2]);
    let needed = nodes_needed_by(&scheduler, shape.clone());
    assert_eq!((needed.nodes(), needed.to_add(), needed.removable()), (3, 0, &["n3".into()][..]));

    // No new node would run a task of 5, whether the shape is a host or a copy of a busy node.
    submit(&mut scheduler, job, &[4, 4, 5]);
    for shape in [shape, scheduler.cluster().node("n1").unwrap().host().clone()] {
        let needed = nodes_needed_by(&scheduler, shape);
        assert_eq!((needed.nodes(), needed.to_add(), needed.unfit().len()), (5, 1, 1));
    }
}

#[test]
fn work_from_before_a_restart_keeps_its_node() {
    let mut host = node(4);
    host.restore(&slotwise::Holding::new().with_quantity("slots", 1)).unwrap();
    let (mut scheduler, job) = pool(&[]);
    scheduler.add_node("a", host.clone()).unwrap();
    submit(&mut scheduler, job, &[4]);
    let needed = nodes_needed_by(&scheduler, host);
    assert_eq!((needed.nodes(), needed.to_add()), (2, 1));
}
