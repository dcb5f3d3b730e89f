//! Victims, mostly in cases that users of other schedulers have reported.

use slotwise::cluster::{Cluster, Placement, Policy};
use slotwise::plan::Harm;
use slotwise::{Allocator, Gang, GrantId, Pool, Reason};

use crate::{ask, cluster, gang, host, occupy, one_each};

fn running(gpus: Pool, tasks: &[&str]) -> (Allocator, Vec<GrantId>) {
    let mut host = host(gpus);
    let ids = tasks.iter().map(|task| host.acquire(&ask(task)).unwrap()).collect();
    (host, ids)
}

fn fewest(host: &Allocator, request: &str) -> Vec<GrantId> {
    let plan = host.plan_victims(&gang(&[request]), |_| Some(Harm::new(0, 1))).unwrap();
    assert!(plan.is_proven_best());
    plan.victims().to_vec()
}

/// After kubernetes/enhancements#5690.
#[test]
fn victims_are_chosen_by_device() {
    let (host, ids) =
        running(Pool::numbered(2), &["gpu=0.3", "gpu=0.3", "gpu=0.3", "gpu=0.6", "gpu=0.2"]);
    assert_eq!(fewest(&host, "gpu=1"), ids[3..]);
}

#[test]
fn one_old_task_stops_where_reprieving_would_stop_four() {
    let (host, ids) =
        running(Pool::numbered(2), &["gpu=1", "gpu=1/4", "gpu=1/4", "gpu=1/4", "gpu=1/4"]);
    assert_eq!(fewest(&host, "gpu=1"), ids[..1]);
}

/// After volcano-sh/volcano#4863.
#[test]
fn a_high_share_evicts_a_low_one() {
    let (host, ids) = running(Pool::numbered(1), &["gpu=3/4"]);
    assert_eq!(fewest(&host, "gpu=1/2"), ids);
}

/// After volcano-sh/volcano#5906.
#[test]
fn a_quarter_evicts_one_quarter_and_that_the_youngest() {
    let (host, ids) = running(Pool::numbered(1), &["gpu=1/4"; 4]);
    assert_eq!(fewest(&host, "gpu=1/4"), ids[3..]);
}

/// After volcano-sh/volcano#5984.
#[test]
fn ten_are_not_evicted_where_one_is_enough() {
    let (host, ids) = running(Pool::numbered(1), &[&["gpu=1,cpu=4"], &["cpu=6"; 10][..]].concat());
    assert_eq!(fewest(&host, "gpu=1,cpu=4"), ids[..1]);
}

/// After kai-scheduler/KAI-Scheduler#746.
#[test]
fn units_and_shares_free_room_alike() {
    let (host, ids) = running(Pool::sized([("0", 80_000)]), &["gpu=50000 units", "gpu=0.375"]);
    assert_eq!(fewest(&host, "gpu=0.6"), ids[..1]);
    assert_eq!(fewest(&host, "gpu=30000 units"), ids[1..]);
}

/// After kubernetes-sigs/kueue#5243.
#[test]
fn nothing_is_named_if_no_set_helps() {
    let names = ["a", "b", "c", "d"];
    let mut cluster = cluster(Policy::fair(), &names.map(|name| (name, 8)));
    let protected = names.map(|name| occupy(&mut cluster, name, "gpu=6"));
    cluster.place_all([&ask("gpu=1"); 8]).unwrap();
    let harm = |it: Placement<'_>| one_each(it).filter(|_| !protected.contains(&it.id()));
    let refusal = cluster.plan_victims(&gang(&["gpu=8"]), harm).unwrap_err();
    assert_eq!((refusal.reason(), refusal.search_ran_out()), (Reason::Busy, false));
    assert_eq!(cluster.plan_victims(&gang(&["gpu=9"]), harm).unwrap_err().reason(), Reason::Never);
}

/// After kubernetes/kubernetes#141227.
#[test]
fn the_caller_says_what_a_victim_costs() {
    let mut cluster = cluster(Policy::fair(), &[("a", 1), ("b", 1)]);
    let (old, irreplaceable) =
        (occupy(&mut cluster, "b", "gpu=1"), occupy(&mut cluster, "a", "gpu=1"));
    let harm =
        |it: Placement<'_>| Some(Harm::new(0, if it.id() == irreplaceable { u64::MAX } else { 5 }));
    let plan = cluster.plan_victims(&gang(&["gpu=1"]), harm).unwrap();
    assert_eq!((plan.victims(), plan.cost(), plan.places()[0].node()), (&[old][..], 5, Some("b")));
    let both = cluster.plan_victims(&gang(&["gpu=1"; 2]), harm).unwrap();
    assert_eq!(both.cost(), u128::from(u64::MAX) + 5);
}

#[test]
fn many_of_a_low_priority_stop_before_one_of_a_higher() {
    let mut cluster = cluster(Policy::first_fit(), &[("a", 1), ("b", 1)]);
    let high = occupy(&mut cluster, "a", "gpu=1");
    let low = cluster.place_all([&ask("gpu=0.1"); 10]).unwrap();
    let harm =
        |it: Placement<'_>| Some(Harm::new(if it.id() == high { i32::MAX } else { i32::MIN }, 1));
    let plan = cluster.plan_victims(&gang(&["gpu=1"]), harm).unwrap();
    assert_eq!(plan.victims(), low);

    cluster.drain("b").unwrap();
    assert_eq!(cluster.plan_victims(&gang(&["gpu=1"]), harm).unwrap().victims(), [high]);
}

#[test]
fn a_host_full_of_small_shares_is_solved_to_the_end() {
    let (host, _) = running(Pool::numbered(8), &["gpu=1/16"; 128]);
    let mut rng = fastrand::Rng::with_seed(1);
    let harm = |_: slotwise::Grant<'_>| Some(Harm::new(0, rng.u64(1..100)));
    let plan = host.plan_victims(&gang(&["gpu=4"]), harm).unwrap();
    assert_eq!((plan.victims().len(), plan.is_proven_best()), (64, true));
}

#[test]
fn without_a_budget_the_answer_is_greedy_and_says_so() {
    let (host, ids) = running(Pool::numbered(1), &["cpu=30", "cpu=17", "cpu=17"]);
    let harm = |it: slotwise::Grant<'_>| Some(Harm::new(0, if it.id() == ids[0] { 5 } else { 3 }));
    let plan =
        |gang: Gang| host.plan_victims(&gang, harm).map(|it| (it.cost(), it.is_proven_best()));
    assert_eq!(plan(gang(&["cpu=30"]).budget(0)), Ok((6, false)));
    assert_eq!(plan(gang(&["cpu=30"])), Ok((5, true)));
}

#[test]
fn a_large_gang_takes_the_nodes_that_are_cheapest_to_clear() {
    let mut cluster = Cluster::new(Policy::first_fit());
    for node in 0..300 {
        let tasks = if node % 3 == 2 { vec!["gpu=8"] } else { vec!["gpu=2"; 4] };
        cluster.add_node(node.to_string(), running(Pool::numbered(8), &tasks).0).unwrap();
    }
    let plan = cluster.plan_victims(&gang(&["gpu=4"; 64]), one_each).unwrap();
    assert_eq!((plan.cost(), plan.is_proven_best()), (32, true));
    assert_eq!(cluster.commit_plan(plan).unwrap().members().len(), 64);
}

#[test]
fn a_gang_too_large_to_fit_anew_for_each_candidate_still_gets_its_victims() {
    let (mut host, _) = running(Pool::numbered(4096), &["gpu=1"; 4096]);
    let plan = host.plan_victims(&gang(&["gpu=1"; 2048]), |_| Some(Harm::new(0, 1))).unwrap();
    assert_eq!(plan.victims().len(), 2048);
    assert_eq!(host.commit_plan(plan).unwrap().members().len(), 2048);
    host.audit();
}

/// After volcano-sh/volcano#4607.
#[test]
fn a_scheduler_stops_one_gang_where_one_will_do() {
    use slotwise::scheduler::{Job, Scheduler, Task};
    let mut queue = Scheduler::new(cluster(Policy::bin_packing(), &[("a", 4), ("b", 4), ("c", 4)]));
    let (low, trio) = (queue.add_job("low", Job::new()).unwrap(), gang(&["gpu=1"; 3]));
    let apart = Task::gang(trio.clone().on_different_nodes());
    let tasks = [(); 4].map(|()| queue.submit_task(low, &apart).unwrap());
    assert_eq!(queue.dispatch().len(), 4);
    let high = queue.add_job("high", Job::new().priority(1)).unwrap();
    queue.submit_task(high, &Task::gang(trio)).unwrap();
    let victims: Vec<_> = queue.preempt()[0].victims().iter().map(|it| it.task()).collect();
    assert_eq!(victims, [tasks[3]], "only the youngest");
}
