//! A copy of the cluster that grows by new nodes. Gangs with rules are placed on it, since packing
//! their members one by one would not keep those rules.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::cluster::{Cluster, Node, NodeId, NodeView, Policy};
use crate::gang::Gang;
use crate::plan::{Spot, Usable};

pub(super) struct Fleet<'a> {
    /// It is copied only if there is such a gang.
    cluster: Cow<'a, Cluster>,
    shape: Node,
    /// The nodes that run a task, or have been given a member.
    busy: BTreeSet<NodeId>,
    /// New nodes that have no member yet. They come last in joining order.
    spare: BTreeSet<NodeId>,
    added: u64,
    names_tried: u64,
}

impl<'a> Fleet<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        is_busy: impl Fn(NodeView<'_>) -> bool,
        shape: Node,
    ) -> Self {
        Self {
            cluster: Cow::Borrowed(cluster),
            shape,
            busy: cluster.nodes().filter(|&node| is_busy(node)).map(NodeView::id).collect(),
            spare: BTreeSet::new(),
            added: 0,
            names_tried: 0,
        }
    }

    /// Whether present and new nodes together have room for a gang.
    pub(super) fn could_place(&mut self, gang: &Gang) -> bool {
        self.arrange(gang).is_some()
    }

    pub(super) fn new_nodes_hold(&self, gang: &Gang) -> bool {
        Fleet::new(&Cluster::new(Policy::first_fit()), |_| false, self.shape.clone())
            .could_place(gang)
    }

    pub(super) fn place(&mut self, gang: &Gang) -> bool {
        let Some(spots) = self.arrange(gang) else { return false };
        for (spot, request) in spots.iter().zip(gang.members()) {
            self.cluster.to_mut().commit_room(spot.node, request, &spot.room);
            self.busy.insert(spot.node);
            self.added += u64::from(self.spare.remove(&spot.node));
        }
        true
    }

    /// Busy nodes cost nothing, so they are tried alone first. First fit then takes new nodes last.
    fn arrange(&mut self, gang: &Gang) -> Option<Vec<Spot>> {
        self.cluster.to_mut().set_policy(Policy::first_fit());
        while self.spare.len() < gang.members().len() && self.add_spare().is_some() {}
        let among = |may_use: &dyn Fn(NodeId) -> bool| {
            self.cluster
                .arrange(gang, &|node| if may_use(node) { Usable::Free } else { Usable::Nothing })
        };
        among(&|node| self.busy.contains(&node))
            .or_else(|| among(&|node| !self.spare.contains(&node)))
            .or_else(|| among(&|_| true))
    }

    fn add_spare(&mut self) -> Option<()> {
        // No request is likely to name a node like this.
        let mut names = (self.names_tried..).map(|number| (number, format!("\0new {number}")));
        let (number, name) = names.find(|(_, name)| self.cluster.node(name).is_none())?;
        self.names_tried = number + 1;
        self.cluster.to_mut().add_node(&name, self.shape.clone()).ok()?;
        self.spare.insert(self.cluster.node(&name)?.id());
        Some(())
    }

    /// The present nodes and the new ones that are in use, each in joining order.
    pub(super) fn busy_and_idle(&self) -> (Vec<NodeView<'_>>, Vec<NodeView<'_>>) {
        let nodes = self.cluster.nodes().filter(|node| !self.spare.contains(&node.id()));
        nodes.partition(|node| self.busy.contains(&node.id()))
    }

    /// How many new nodes are in use.
    pub(super) fn added(&self) -> u64 {
        self.added
    }
}
