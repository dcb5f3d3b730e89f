//! The calls that only a scheduler makes.

use super::Usable;
use crate::cluster::{Cluster, NodeId, Policy};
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
    let first_gpu = cluster.view(b).unwrap().stock().choose(&gpus(1)).unwrap();
    let mut reduced = cluster.view(b).unwrap().stock().clone();
    reduced.take_room(&first_gpu);
    let usable = |node| match node {
        _ if node == a => Usable::Nothing,
        _ if node == b => Usable::Only(&reduced),
        _ => Usable::Free,
    };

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
