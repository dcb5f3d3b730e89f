//! The calls that only a scheduler makes.

use super::{Harm, Preemptible, Usable};
use crate::cluster::{Cluster, NodeId, PlacementId, Policy};
use crate::{Allocator, Gang, Pool, Request};

fn gpus(count: u64) -> Request {
    Request::new().with("gpu", count)
}

/// Three nodes of two GPUs.
fn cluster() -> (Cluster, [NodeId; 3]) {
    let host = Allocator::builder().pool("gpu", Pool::numbered(2)).build().unwrap();
    let mut cluster = Cluster::new(Policy::first_fit());
    let ids = ["a", "b", "c"].map(|name| {
        cluster.add_node(name, host.clone()).unwrap();
        cluster.node(name).unwrap().id()
    });
    (cluster, ids)
}

#[test]
fn withheld_room_is_left_alone() {
    let (mut cluster, [a, b, c]) = cluster();
    let first_gpu = cluster.room_for(&cluster.choose_on(b, &gpus(1)).unwrap(), &gpus(1));
    let mut reduced = cluster.view(b).unwrap().stock().clone();
    reduced.take_room(&first_gpu);
    let usable =
        |node| [Usable::Nothing, Usable::Only(&reduced), Usable::Free][NodeId::index(node)];

    assert!(cluster.arrange(&Gang::new(vec![gpus(1); 4]), &usable).is_none());
    let spots = cluster.arrange(&Gang::new([gpus(1), gpus(2)]), &usable).unwrap();
    assert_eq!([spots[0].node, spots[1].node], [b, c]);
    let id = cluster.commit_room(b, &gpus(1), &spots[0].room);
    assert!(cluster.placement(id).unwrap().grant().addresses("gpu").eq(["1"]));
    let choice = cluster.choose_and_cache(&gpus(1), |_| true).unwrap();
    assert_eq!(cluster.node_of(&choice), a);
    cluster.audit();
}

#[test]
fn a_gang_is_arranged_on_stocks_that_nodes_do_not_have_yet() {
    let (mut cluster, [_, b, c]) = cluster();
    let idle = cluster.view(b).unwrap().stock().clone();
    cluster.place_all([&gpus(2); 3]).unwrap();
    let pair = Gang::new(vec![gpus(2); 2]);
    assert!(cluster.arrange_on(&pair, &[(c, &idle)]).is_none());
    let spots = cluster.arrange_on(&pair, &[(c, &idle), (b, &idle)]).unwrap();
    assert_eq!([spots[0].node, spots[1].node], [b, c]);
}

#[test]
fn a_running_gang_is_one_victim_and_the_caller_can_refuse_a_set() {
    let (mut cluster, _) = cluster();
    let ids: Vec<PlacementId> = (0..6).map(|_| cluster.place(&gpus(1)).unwrap()).collect();
    let candidates = [(&ids[..4], 3), (&ids[4..5], 2), (&ids[5..], 2)];
    let candidates = candidates.map(|(placements, cost)| Preemptible {
        placements,
        harm: Harm::new(0, cost),
        tie_break: 0,
    });
    let victims = |members: usize, allowed: &dyn Fn(&[usize]) -> bool| {
        let gang = Gang::new(vec![gpus(2); members]);
        let found = cluster.victims_among(&gang, &candidates, allowed, &|_| Usable::Free)?;
        assert_eq!(found.spots.len(), members);
        Some(found.victims)
    };
    assert_eq!(victims(1, &|_| true), Some(vec![0]));
    assert_eq!(victims(1, &|set| !set.contains(&0)), Some(vec![1, 2]));
    assert_eq!(victims(1, &|set| !set.contains(&0) && set.len() < 2), None);
    assert_eq!(victims(2, &|_| true), Some(vec![0]));
    assert_eq!(victims(2, &|set| !set.contains(&0)), None);
}

/// Tasks that hold one GPU on each of some nodes, with the least damage found by trying every set.
#[test]
fn a_task_on_several_nodes_is_paid_for_once_and_no_victim_is_spare() {
    let (mut exact, mut beyond) = (0, 0);
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let size = if seed % 2 == 0 { 3 } else { 9 };
        let host = Allocator::builder().pool("gpu", Pool::numbered(size)).build().unwrap();
        let mut cluster = Cluster::new(Policy::fair());
        (0..4).for_each(|node| cluster.add_node(node.to_string(), host.clone()).unwrap());
        let mut place = |_| cluster.place_all(&vec![gpus(1); rng.usize(1..4)]).ok();
        let tasks: Vec<_> = (0..2 * size + 2).filter_map(&mut place).collect();
        let candidates: Vec<_> = (tasks.iter())
            .map(|placements| Preemptible {
                placements,
                harm: Harm::new(i32::from(rng.u8(..6) == 0), rng.u64(..4)),
                tie_break: rng.u64(..50),
            })
            .collect();
        let gang = Gang::new((0..rng.usize(1..4)).map(|_| gpus(rng.u64(1..4))));
        let works = |set: &[usize]| {
            let mut cluster = cluster.clone();
            set.iter().flat_map(|&at| &tasks[at]).for_each(|&id| cluster.release(id).unwrap());
            cluster.check_gang(&gang).is_ok()
        };
        let damage = |set: &Vec<usize>| {
            let each = || set.iter().map(|&at| candidates[at]);
            let cost: u64 = each().map(|it| it.harm.cost).sum();
            (
                each().map(|it| it.harm.priority).max(),
                cost,
                each().map(|it| it.tie_break).sum::<u64>(),
            )
        };

        let found = cluster.victims_among(&gang, &candidates, &|_| true, &|_| Usable::Free);
        let victims = found.unwrap().victims;
        assert!(works(&victims), "seed {seed}");
        for at in 0..victims.len() {
            assert!(!works(&[&victims[..at], &victims[at + 1..]].concat()), "seed {seed}");
        }
        if tasks.len() > 10 {
            beyond += usize::from(victims.len() > 1);
            continue;
        }
        let set = |bits: u32| (0..tasks.len()).filter(|at| bits >> at & 1 == 1).collect();
        let mut sets: Vec<Vec<_>> = (0..1 << tasks.len()).map(set).collect();
        sets.sort_by_cached_key(damage);
        assert_eq!(
            sets.iter().find(|it| works(it)).map(damage),
            Some(damage(&victims)),
            "seed {seed}"
        );
        exact += usize::from(victims.len() > 1);
    }
    assert!(exact > 20 && beyond > 20, "{exact} {beyond}");
}

/// After volcano-sh/volcano#4607 and kubernetes/kubernetes#74974.
#[test]
fn of_many_alike_gangs_one_stops_and_it_is_the_first_by_tie_break() {
    let host = Allocator::builder().pool("gpu", Pool::numbered(30)).build().unwrap();
    let mut cluster = Cluster::new(Policy::bin_packing());
    (0..10).for_each(|node| cluster.add_node(node.to_string(), host.clone()).unwrap());
    let ten = Gang::new(vec![gpus(1); 10]);
    let apart = ten.clone().on_different_nodes();
    let tasks: Vec<_> = (0..30).map(|_| cluster.place_gang(&apart).unwrap()).collect();
    let harm = Harm::new(0, 1);
    let candidates: Vec<_> = (tasks.iter().zip(0u64..))
        .map(|(placements, at)| Preemptible { placements, harm, tie_break: at.abs_diff(17) })
        .collect();
    for gang in [ten, apart, gpus(1).into()] {
        let found = cluster.victims_among(&gang, &candidates, &|_| true, &|_| Usable::Free);
        assert_eq!(found.unwrap().victims, [17]);
    }
}
