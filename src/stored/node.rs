//! The stored form of a node of a scheduler.

use serde::{Deserialize, Serialize};

use super::{Fault, Map, StoredHolding, StoredHost};
use crate::cluster::{Cluster, Node, NodeView};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename = "SavedNode")]
pub(crate) struct StoredNode {
    pub(crate) name: String,
    /// A position in a list of hosts, so that nodes that are alike share one.
    host: usize,
    labels: Map<String>,
    is_drained: bool,
    /// Oldest first.
    placements: Vec<StoredHolding>,
    /// The positions of the placements that are not expected to end.
    pub(crate) permanent: Vec<usize>,
}

impl StoredNode {
    pub(crate) fn of(node: NodeView<'_>, host: usize, permanent: Vec<usize>) -> Self {
        let holdings = node.placements().map(|it| StoredHolding::of(&it.grant().to_holding()));
        Self {
            name: node.name().to_owned(),
            host,
            labels: node.labels().map(|(key, value)| (key, value.to_owned())).collect(),
            is_drained: node.is_drained(),
            placements: holdings.collect(),
            permanent,
        }
    }

    /// Adds the node to a cluster, with its placements.
    pub(crate) fn join<'a>(
        &self,
        cluster: &'a mut Cluster,
        hosts: &[StoredHost],
    ) -> Result<NodeView<'a>, Fault> {
        let host = hosts.get(self.host).ok_or("the host is missing")?;
        let host = host.build(self.placements.iter().map(|holding| (holding, true)))?;
        join(cluster, &self.name, Node { host, labels: self.labels.0.clone() }, self.is_drained)
    }
}

pub(super) fn join<'a>(
    cluster: &'a mut Cluster,
    name: &str,
    node: Node,
    is_drained: bool,
) -> Result<NodeView<'a>, Fault> {
    cluster.add_node(name, node)?;
    if is_drained {
        cluster.drain(name)?;
    }
    Ok(cluster.node(name).ok_or("the node is missing")?)
}
