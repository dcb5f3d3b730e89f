//! The stored form of a cluster.
//!
//! Hosts, requests and gangs are listed once, and are referred to by their positions.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::node::join;
use super::{
    Fault, Map, Positions, StoredGang, StoredHolding, StoredHost, StoredPolicy, StoredRequest,
    check_seal, invalid, known_version, seal,
};
use crate::cluster::requests::Asked;
use crate::cluster::{Cluster, Node, Placement};
use crate::gang::Gang;
use crate::request::Request;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename = "Cluster", deny_unknown_fields)]
struct SealedCluster {
    #[serde(deserialize_with = "version")]
    version: u32,
    checksum: String,
    cluster: SavedCluster,
}

fn version<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    known_version("saved cluster", u32::deserialize(from)?, VERSION)
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedCluster {
    policy: StoredPolicy,
    hosts: Vec<StoredHost>,
    requests: Vec<StoredRequest>,
    /// The rules of each gang that has a live placement, without its members.
    gangs: Vec<StoredGang>,
    /// In joining order.
    nodes: Vec<SavedNode>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedNode {
    name: String,
    host: usize,
    labels: Map<String>,
    is_drained: bool,
    /// Oldest first.
    placements: Vec<SavedPlacement>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedPlacement {
    holding: StoredHolding,
    was_restored: bool,
    /// None if the holding shows all of it, or nobody knows it.
    request: Option<usize>,
    has_unknown_rules: bool,
    gang: Option<usize>,
}

/// Saves the policy, and every node with its placements and what they were asked with.
impl Serialize for Cluster {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let cluster = SavedCluster::of(self);
        let checksum = seal::<S::Error>(&(VERSION, &cluster))?;
        SealedCluster { version: VERSION, checksum, cluster }.serialize(to)
    }
}

/// Loads a cluster that goes on to place and plan as the saved one would have, except that
/// `least_waste` learns afresh. Ids from before are foreign to it: find placements by their tags, or
/// by their order on their nodes.
///
/// A record that is cut off, has been edited or is of a newer version is an error.
impl<'de> Deserialize<'de> for Cluster {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let SealedCluster { version, checksum, cluster } = SealedCluster::deserialize(from)?;
        check_seal::<D::Error>("cluster", &(version, &cluster), &checksum)?;
        cluster.build().map_err(|fault| invalid("cluster", &fault))
    }
}

impl SavedCluster {
    fn of<'a>(cluster: &'a Cluster) -> Self {
        let (mut hosts, mut requests) = (Positions::new(), Positions::new());
        // Two gangs may have the same rules, so they are told apart by identity.
        let (mut gangs, mut gang_positions) = (Vec::new(), HashMap::new());
        let mut gang_position = |rules: &Arc<Gang>| {
            *gang_positions.entry(Arc::as_ptr(rules)).or_insert_with(|| {
                gangs.push(StoredGang::of(rules));
                gangs.len() - 1
            })
        };
        let mut placement = |placement: Placement<'a>| {
            let (asked, grant) = (placement.asked(), placement.grant());
            SavedPlacement {
                holding: StoredHolding::of(&grant.to_holding()),
                was_restored: grant.was_restored(),
                request: asked.and_then(|it| it.request.as_ref()).map(|it| requests.of(it)),
                has_unknown_rules: asked.is_some_and(|it| it.has_unknown_rules),
                gang: asked.and_then(|it| it.gang.as_ref()).map(&mut gang_position),
            }
        };
        let nodes = cluster.nodes().map(|node| SavedNode {
            name: node.name().to_owned(),
            host: hosts.of(StoredHost::of(node.host())),
            labels: node.labels().map(|(key, value)| (key, value.to_owned())).collect(),
            is_drained: node.is_drained(),
            placements: node.placements().map(&mut placement).collect(),
        });
        Self {
            nodes: nodes.collect(),
            policy: StoredPolicy::of(cluster.policy()),
            hosts: hosts.into_list().collect(),
            requests: requests.into_list().map(StoredRequest::of).collect(),
            gangs,
        }
    }

    fn build(&self) -> Result<Cluster, Fault> {
        let requests = self.requests.iter().map(StoredRequest::build);
        let requests: Vec<_> = requests.collect::<Result<_, _>>()?;
        let gangs = self.gangs.iter().map(|gang| gang.build().map(|it| Arc::new(it.rules())));
        let gangs: Vec<_> = gangs.collect::<Result<_, _>>()?;
        let mut cluster = Cluster::new(self.policy.build()?);
        for node in &self.nodes {
            node.join(&mut cluster, &self.hosts, &requests, &gangs)
                .map_err(|fault| format!("on node {:?}, {fault}", node.name))?;
        }
        Ok(cluster)
    }
}

impl SavedNode {
    fn join(
        &self,
        cluster: &mut Cluster,
        hosts: &[StoredHost],
        requests: &[Request],
        gangs: &[Arc<Gang>],
    ) -> Result<(), Fault> {
        let holdings = self.placements.iter().map(|it| (&it.holding, it.was_restored));
        let host = listed(hosts, self.host, "host")?.build(holdings)?;
        let node = Node { host, labels: self.labels.0.clone() };
        let node = join(cluster, &self.name, node, self.is_drained)?;
        let ids: Vec<_> = node.placements().map(Placement::id).collect();
        for (id, saved) in ids.into_iter().zip(&self.placements) {
            let request = saved.request.map(|at| listed(requests, at, "request")).transpose()?;
            let gang = saved.gang.map(|at| listed(gangs, at, "gang")).transpose()?.cloned();
            let (request, has_unknown_rules) =
                (request.map(Request::untagged), saved.has_unknown_rules);
            cluster.set_asked(id, Asked { request, has_unknown_rules, gang });
        }
        Ok(())
    }
}

fn listed<'a, T>(list: &'a [T], position: usize, what: &str) -> Result<&'a T, Fault> {
    list.get(position).ok_or_else(|| format!("{what} {position} is missing").into())
}
