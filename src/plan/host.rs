//! Plans for one host, which are those for a cluster with a copy of it as the only node.

use super::commit::{Harm, Plan};
use crate::allocator::{Allocator, Grant, GrantId, Refusal};
use crate::cluster::{Cluster, PlacementId, Policy};
use crate::gang::Gang;

impl Allocator {
    /// Plans which grants to stop so that the gang fits: the set with the lowest highest priority,
    /// and then the least cost. A gang that fits already needs none.
    ///
    /// `harm` gives a grant's priority and cost, or `None` to protect it.
    ///
    /// ```
    /// use slotwise::plan::Harm;
    /// use slotwise::{Allocator, Amount, Gang, Pool, Request};
    ///
    /// let mut host = Allocator::builder().pool("gpu", Pool::numbered(1)).build()?;
    /// let quarter = Request::new().with("gpu", Amount::ratio(1, 4)?);
    /// host.acquire_all([&quarter.clone().tagged("serving"); 3])?;
    /// let batch = host.acquire(&quarter.clone().tagged("batch"))?;
    ///
    /// let harm = |grant: slotwise::Grant| (grant.tag() == Some("batch")).then_some(Harm::new(0, 1));
    /// let plan = host.plan_victims(&Gang::from(quarter), harm)?;
    /// assert_eq!(plan.victims(), [batch]);
    /// host.commit_plan(plan)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If no set of victims would make room. It is [`Never`](crate::Reason::Never) only if the gang
    /// would not fit on the idle host.
    pub fn plan_victims(
        &self,
        gang: &Gang,
        mut harm: impl FnMut(Grant<'_>) -> Option<Harm>,
    ) -> Result<Plan<GrantId>, Refusal> {
        let plan = self.as_cluster().plan_victims(&anywhere(self, gang), |it| harm(it.grant()))?;
        Ok(plan.on_one_host(PlacementId::grant_id))
    }

    /// Plans the cheapest moves to other addresses that let the gang fit.
    ///
    /// `cost` gives the cost of moving a grant, or `None` to keep it where it is. A host does not keep
    /// requests, so a grant moves as what it holds: the same profile, units or shares, and to one
    /// group if it lies in one.
    ///
    /// # Errors
    /// As for [`plan_victims`](Self::plan_victims), if no moves were found.
    pub fn plan_moves(
        &self,
        gang: &Gang,
        mut cost: impl FnMut(Grant<'_>) -> Option<u64>,
    ) -> Result<Plan<GrantId>, Refusal> {
        let plan = self.as_cluster().plan_moves(&anywhere(self, gang), |it| cost(it.grant()))?;
        Ok(plan.on_one_host(PlacementId::grant_id))
    }

    /// A clone knows the live grants by their ids.
    fn as_cluster(&self) -> Cluster {
        let mut cluster = Cluster::new(Policy::first_fit());
        cluster.add_node("host", self.clone()).expect("a valid name in an empty cluster");
        cluster
    }
}

/// The gang without anything that it says of nodes.
fn anywhere(host: &Allocator, gang: &Gang) -> Gang {
    let members =
        gang.members().iter().map(|member| member.keeping_rules(|it| host.stock().heeds(it)));
    Gang::new(members).budget(gang.budget)
}
