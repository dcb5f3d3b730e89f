//! Gangs, alternatives, victims and moves, through the public API.

mod brute_force;
mod commits;
mod gangs;
mod levels;
mod model;
mod moves;
mod planted;
mod victims;

use slotwise::cluster::{Cluster, Node, Placement, PlacementId, Policy};
use slotwise::plan::Harm;
use slotwise::{Allocator, Amount, Gang, Pool, Request};

/// Reads `gpu=0.5,cpu=2`.
fn ask(amounts: &str) -> Request {
    let amounts = amounts.split(',').filter_map(|amount| amount.split_once('='));
    amounts.fold(Request::new(), |all, (name, it)| all.with(name, it.parse::<Amount>().unwrap()))
}

fn gang(members: &[&str]) -> Gang {
    Gang::new(members.iter().copied().map(ask))
}

fn host(gpus: Pool) -> Allocator {
    Allocator::builder().pool("gpu", gpus).quantity("cpu", 64).build().unwrap()
}

/// Each node has a name and a number of GPUs. The name's first letter is its rack.
fn cluster(policy: Policy, nodes: &[(&str, u32)]) -> Cluster {
    let mut cluster = Cluster::new(policy);
    for &(name, gpus) in nodes {
        let node = Node::new(host(Pool::numbered(gpus))).label("rack", &name[..1]);
        cluster.add_node(name, node).unwrap();
    }
    cluster
}

/// Places a request on one node, in a way that leaves it free to move.
fn occupy(cluster: &mut Cluster, node: &str, amounts: &str) -> PlacementId {
    let id = cluster.place_by(&ask(amounts), |view| view.name() != node).unwrap();
    assert_eq!(cluster.placement(id).unwrap().node(), node);
    id
}

fn nodes_of(cluster: &Cluster, ids: &[PlacementId]) -> Vec<String> {
    ids.iter().map(|&id| cluster.placement(id).unwrap().node().to_owned()).collect()
}

fn one_each(_: Placement<'_>) -> Option<Harm> {
    Some(Harm::new(0, 1))
}

fn policies() -> [Policy; 4] {
    [Policy::first_fit(), Policy::fair(), Policy::bin_packing(), Policy::least_waste()]
}
