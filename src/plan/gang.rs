//! Placing several requests together or not at all, and saying why they are refused.

use std::collections::BTreeMap;

use super::planner::{Area, Effort, Planner, Spot, all_free};
use crate::allocator::{Reason, Refusal};
use crate::amount::{Amount, Total};
use crate::cluster::index::marks::Question;
use crate::cluster::{Cluster, PlacementId};
use crate::gang::Gang;
use crate::name::Name;
use crate::request::Request;

/// Counting nodes for each kind pays only if there are no more kinds than this.
const FEW_KINDS: usize = 8;

impl Cluster {
    /// Places every request or none, on any nodes, and returns the ids in the order given.
    ///
    /// Requests that name a node go first, then those that name a label, and each kind largest
    /// first. If one then finds no node, a search looks for another packing. `least_waste` counts
    /// each as an arrival, and learns nothing else from a gang that is refused.
    ///
    /// # Errors
    /// [`Reason::Never`] only when that is proven. If their sum exceeds the capacity of all nodes,
    /// [`Refusal::asked`] is the sum. Otherwise, the refusal of a request that does not fit even
    /// alone, or of the one that found no node while those before it were held.
    /// See also [`Refusal::search_ran_out`].
    pub fn place_all<'a>(
        &mut self,
        requests: impl IntoIterator<Item = &'a Request>,
    ) -> Result<Vec<PlacementId>, Refusal> {
        self.place_gang(&Gang::new(requests.into_iter().cloned()))
    }

    /// The same as [`place_all`](Self::place_all), under the gang's rules and within its budget.
    ///
    /// ```
    /// use slotwise::cluster::Node;
    /// use slotwise::{Allocator, Cluster, Gang, Policy, Pool, Request};
    ///
    /// let host = Allocator::builder().pool("gpu", Pool::numbered(8)).build()?;
    /// let mut cluster = Cluster::new(Policy::first_fit());
    /// for (name, rack) in [("a", "1"), ("b", "2"), ("c", "2")] {
    ///     cluster.add_node(name, Node::new(host.clone()).label("rack", rack))?;
    /// }
    /// let pair = Gang::new(vec![Request::new().with("gpu", 2); 2]);
    /// let ids = cluster.place_gang(&pair.on_different_nodes().within("rack"))?;
    /// assert_eq!(cluster.placement(ids[0])?.node(), "b");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// As for `place_all`. If the gang has rules and each member would fit alone, the refusal names
    /// no resource.
    pub fn place_gang(&mut self, gang: &Gang) -> Result<Vec<PlacementId>, Refusal> {
        gang.members().iter().for_each(|request| self.observe(request));
        self.count_room_for(gang);
        let members = gang.members().iter().zip(self.spots_or_refusal(gang)?);
        let ids: Vec<_> =
            members.map(|(it, spot)| self.commit_room(spot.node, it, &spot.room)).collect();
        self.set_gang(&ids, gang);
        Ok(ids)
    }

    /// Whether [`place_gang`](Self::place_gang) would succeed now.
    ///
    /// # Errors
    /// The refusal that it would give.
    pub fn check_gang(&self, gang: &Gang) -> Result<(), Refusal> {
        self.spots_or_refusal(gang).map(drop)
    }

    fn spots_or_refusal(&self, gang: &Gang) -> Result<Vec<Spot>, Refusal> {
        let effort = Effort::new(self, gang);
        let planner = Planner::new(self, gang, &effort);
        // Counting the room in each rack reads every node, unless a count is kept.
        let fits = |it| self.nodes.any(Question::Fits, it);
        let may_fit = gang.within.is_empty() || planner.kinds.iter().all(|(it, _)| fits(it));
        let spots = may_fit.then(|| planner.arrange_now());
        spots.flatten().ok_or_else(|| planner.refusal())
    }
}

impl Planner<'_> {
    /// The refusal of a gang for which no places were found.
    pub(super) fn refusal(&self) -> Refusal {
        let Self { cluster, gang, effort, .. } = self;
        let plainly_fits_idle = self.has_a_node_for_each();
        let never =
            || self.never_alone().or_else(|| self.never_in_sum()).or_else(|| self.never_by_label());
        if let Some(never) = (!plainly_fits_idle).then(never).flatten() {
            return never;
        }
        let mut alone = self.kinds.iter().filter_map(|(request, _)| cluster.check(request).err());
        let refusal =
            alone.next().or_else(|| (!gang.has_rules()).then(|| self.refusal_in_turn())?);
        let refusal = refusal.unwrap_or_else(|| Refusal::bare(Reason::Busy).of_gang());
        let fits_idle = plainly_fits_idle || self.arrange(&Area::idle(&cluster.nodes)).is_some();
        match fits_idle {
            _ if effort.ran_out() => refusal.after_running_out(),
            true => refusal,
            false => refusal.with_reason(Reason::Never).of_gang(),
        }
    }

    /// Whether each member could have an idle node to itself, and no label stands in the way.
    fn has_a_node_for_each(&self) -> bool {
        let mut members = 0;
        self.gang.needed_labels().next().is_none()
            && self.kinds.len() <= FEW_KINDS
            && self.kinds.iter().all(|(request, copies)| {
                members += copies;
                self.cluster.could_hold(request).nth(members - 1).is_some()
            })
    }

    /// How the first member that finds no room is refused, beside the last to be placed before it.
    fn refusal_in_turn(&self) -> Option<Refusal> {
        let nodes = &self.cluster.nodes;
        let before = self.greedy(&Area::now(nodes, &all_free)).err()?;
        let request = self.kinds.request(self.kinds.members().nth(before.len())?.0);
        let last = before.iter().rfind(|it| nodes.members[it.node.key()].admits(request))?.node;
        let mut stock = nodes.members[last.key()].stock().clone();
        before.iter().filter(|it| it.node == last).for_each(|it| stock.take_room(&it.room));
        stock.refusal(request).filter(|it| it.reason() != Reason::Never)
    }

    fn never_alone(&self) -> Option<Refusal> {
        let nodes = &self.cluster.nodes;
        let is_never = |it: &&Request| !nodes.any(Question::Possible, it);
        let mut distinct = self.gang.members().chunk_by(|a, b| a == b).map(|alike| &alike[0]);
        self.cluster.check(distinct.find(is_never)?).err()
    }

    fn never_by_label(&self) -> Option<Refusal> {
        let is_missing = |label: &&str| self.cluster.nodes.label(label).values().len() == 0;
        let missing = self.gang.needed_labels().find(is_missing)?;
        Some(Refusal::for_want_of_label(missing))
    }

    fn never_in_sum(&self) -> Option<Refusal> {
        let (nodes, sums) = (&self.cluster.nodes, self.least_sums());
        let mut resources = self.gang.members().iter().flat_map(Request::amounts).map(|it| it.0);
        let resource = resources.find(|name| sums.get(name) > Some(&nodes.capacity(name)))?;
        // A caller gives up on `Never`, so this visit to every node is not repeated.
        let free = nodes.members.iter().map(|(_, member)| member.host.free(resource)).sum();
        let (asked, largest) = (Amount::at_most(sums[resource]), Amount::at_most(free));
        Some(Refusal::new(Reason::Never, Name::new(resource), asked, free, largest))
    }

    /// The least that the gang takes of each resource, where that is the same on every node.
    pub(super) fn least_sums(&self) -> BTreeMap<&str, Total> {
        let mut sums = BTreeMap::<_, Total>::new();
        for (request, copies) in self.kinds.iter() {
            for (resource, amount) in request.amounts() {
                let size = amount.total().unwrap_or_default();
                *sums.entry(resource).or_default() += size.saturating_mul(copies as u64);
            }
        }
        sums
    }
}
