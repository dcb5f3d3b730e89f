//! The check of everything that a cluster derives from its hosts.

use super::state::Cluster;

impl Cluster {
    /// Recomputes all derived state from the hosts: the name order, both trees, their dead-end
    /// marks, the label index, the capacity sums, the policy's picture of the nodes and the cached
    /// snapshot. It visits every node, so it is for tests and fuzzers.
    ///
    /// # Panics
    /// If anything differs, which is a bug in this crate.
    pub fn audit(&self) {
        let members = self.nodes.members();
        members.audit();
        self.nodes.audit();
        self.room_counts.audit(&self.nodes);
        self.chooser.audit(&self.nodes);
        if let Some(snapshots) = &self.snapshots {
            snapshots.audit(members);
        }
    }
}
