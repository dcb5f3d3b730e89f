//! The victims that do least harm: the lowest highest priority, and then the least cost.
//!
//! One request needs one node, so the nodes are read once, with the best answer so far as the one to
//! beat. Most are dismissed by the [`HolderSurvey`] of a few placements, and nearly all the rest by a
//! lower bound on their cost. Only those that might win are copied and searched.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::commit::{Harm, Plan};
use super::node_victims::{
    NodeSearch, PossibleVictim, Stoppable, Stopped, candidates, may_cost_less, up_to, without,
};
use super::planner::{Effort, Planner, Spot, Stocks};
use crate::allocator::{Grant, Refusal, Stock, piece_of};
use crate::amount::{STEPS, Total};
use crate::cluster::index::marks::Question;
use crate::cluster::members::NodeKey;
use crate::cluster::{Cluster, NodeView, Placement, PlacementId};
use crate::gang::Gang;
use crate::request::{Ask, Request};
use crate::support::digest::KeySet;

impl Cluster {
    /// Plans which placements to stop so that the gang fits: the set with the lowest highest
    /// priority, and then the least cost. A gang that fits already needs none.
    ///
    /// `harm` gives a placement's priority and cost, or `None` to protect it. It is called at most
    /// once for each, in no stated order.
    ///
    /// ```
    /// use slotwise::plan::Harm;
    /// use slotwise::{Allocator, Amount, Cluster, Gang, Policy, Pool, Request};
    ///
    /// let mut cluster = Cluster::new(Policy::first_fit());
    /// cluster.add_node("a", Allocator::builder().pool("gpu", Pool::numbered(2)).build()?)?;
    /// let whole = Request::new().with("gpu", 1);
    /// let old = cluster.place(&whole)?;
    /// cluster.place_all([&Request::new().with("gpu", Amount::ratio(1, 4)?); 4])?;
    ///
    /// let plan = cluster.plan_victims(&Gang::from(whole), |_| Some(Harm::new(0, 1)))?;
    /// assert_eq!(plan.victims(), [old]);
    /// cluster.commit_plan(plan)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// As for [`check_gang`](Self::check_gang), if no set of victims would make room.
    pub fn plan_victims(
        &self,
        gang: &Gang,
        harm: impl FnMut(Placement<'_>) -> Option<Harm>,
    ) -> Result<Plan<PlacementId>, Refusal> {
        let effort = Effort::new(self, gang);
        let planner = Planner::new(self, gang, &effort);
        let (mut keys, mut survey) = (planner.nodes_of_interest(), HolderSurvey::new(harm));
        let mut next_node = |to_beat| {
            keys.find_map(|key| Some((key, survey.of(self.view_at(key), gang.members(), to_beat)?)))
        };
        let found = planner.least_harm(&mut next_node);
        let found = found.ok_or_else(|| planner.refusal())?;
        let is_proven = found.is_exact && !effort.ran_out();
        let Victims { victims, spots, .. } = self.without_spares(gang, found, is_proven);
        let victims = victims.into_iter().map(|(id, harm)| (id, harm.cost));
        Ok(self.draft(gang, &spots, victims, is_proven))
    }

    /// Reprieves each victim that the others can do without, the dearest first. Among victims that
    /// are known to cost the least, only one that costs nothing can be spare.
    fn without_spares(&self, gang: &Gang, mut found: Victims, cost_least: bool) -> Victims {
        let used: KeySet<_> = found.spots.iter().map(|spot| spot.node).collect();
        found.victims.retain(|victim, _| used.contains(&victim.node));
        let mut doubtful = Vec::from_iter(found.victims.clone());
        doubtful.retain(|(_, harm)| !cost_least || harm.cost == 0);
        if doubtful.is_empty() || found.victims.len() == 1 {
            return found;
        }
        let effort = Effort::new(self, gang);
        let planner = Planner::new(self, gang, &effort);
        // Sums alone show that most victims of a large gang are needed.
        for (resource, need) in planner.least_sums() {
            let held = |id| self.placement(id).map_or(Total::ZERO, |it| it.grant().held(resource));
            let freed = found.victims.keys().copied().map(held).sum();
            let surplus = (planner.free_in_all(resource) + freed).saturating_sub(need);
            doubtful.retain(|&(victim, _)| held(victim) <= surplus);
        }
        doubtful
            .sort_unstable_by_key(|&(victim, harm)| Reverse((harm.priority, harm.cost, victim)));
        for (victim, _) in doubtful {
            match planner.arrange_without(found.victims.keys().filter(|&&it| it != victim)) {
                Some(spots) => (found.spots, _) = (spots, found.victims.remove(&victim)),
                None if effort.passes.ran_out() => break,
                None => {}
            }
        }
        found
    }
}

/// The highest priority and the cost of a set of victims. Less is better.
pub(super) type Damage = (i32, u128);

/// Victims, and a spot for each member once they have ended.
#[derive(Debug)]
pub(super) struct Victims {
    pub(super) victims: BTreeMap<PlacementId, Harm>,
    pub(super) spots: Vec<Spot>,
    /// False where something other than the budget kept the search from being exhaustive.
    pub(super) is_exact: bool,
}

/// Gives each node in turn, with what may stop there. It may leave out whatever cannot do less
/// damage than its argument.
type NextNode<'a> = &'a mut dyn FnMut(Damage) -> Option<(NodeKey, Vec<Stoppable>)>;

/// More than any victims do.
const WORST: Damage = (i32::MAX, u128::MAX);

impl Planner<'_> {
    /// The open nodes that might serve some member, however much is stopped there.
    fn nodes_of_interest(&self) -> Box<dyn Iterator<Item = NodeKey> + '_> {
        let nodes = &self.cluster.nodes;
        let is_open = |&key: &NodeKey| nodes.members[key].is_open();
        if self.kinds.len() != 1 {
            return Box::new(nodes.in_joining_order().filter(is_open));
        }
        let request = self.kinds.request(0);
        let admits = move |&key: &NodeKey| nodes.members[key].admits(request);
        Box::new(nodes.not_ruled_out(Question::Possible, request).filter(is_open).filter(admits))
    }

    /// Where the gang would go once these had stopped.
    fn arrange_without<'p>(
        &self,
        victims: impl Iterator<Item = &'p PlacementId>,
    ) -> Option<Vec<Spot>> {
        let (nodes, mut freed) = (&self.cluster.nodes, Stocks::new());
        for &PlacementId { node, grant } in victims {
            let host = &nodes.members[node.key()].host;
            self.effort.passes.spend(host.stock().steps_per_try())?;
            let stock = freed.entry(node.key()).or_insert_with(|| host.stock().clone());
            stock.give_back_room(&host.room_of(grant));
        }
        self.arrange(&self.area(&freed))
    }

    pub(super) fn least_harm(&self, next_node: NextNode<'_>) -> Option<Victims> {
        if let Some(spots) = self.arrange_now() {
            return Some(Victims { victims: BTreeMap::new(), spots, is_exact: true });
        }
        let [request] = self.gang.members() else {
            let mut nodes = std::iter::from_fn(|| next_node(WORST));
            return self.least_harm_for_gang(&mut nodes);
        };
        let (mut to_beat, mut best) = (WORST, None);
        while let Some((key, mut stoppable)) = next_node(to_beat) {
            // One victim does no more harm than any set with it.
            stoppable.retain(|(_, harm)| (harm.priority, harm.cost.into()) < to_beat);
            if stoppable.is_empty() {
                continue;
            }
            let member = &self.cluster.nodes.members[key];
            let stock = member.stock();
            if !member.is_open() || !member.admits(request) || !self.may_use(key) {
                continue;
            }
            let candidates = candidates(&member.host, stoppable);
            if let Some((damage, stopped)) = self.beat(to_beat, request, stock, &candidates) {
                (to_beat, best) = (damage, Some((member.id(key), stock, candidates, stopped)));
            }
        }
        let (node, stock, candidates, stopped) = best?;
        let room = without(stock, stopped.among(&candidates)).choose(request)?;
        let victims = stopped.among(&candidates).map(|it| (it.victim, it.harm)).collect();
        Some(Victims { victims, spots: vec![Spot { node, room }], is_exact: true })
    }

    /// The best victims on one node, if they do less damage than `to_beat`.
    fn beat(
        &self,
        to_beat: Damage,
        request: &Request,
        stock: &Stock,
        candidates: &[PossibleVictim],
    ) -> Option<(Damage, Stopped)> {
        let wanted = [(request, 1)];
        let search = |tier, limit| {
            let priced = <[PossibleVictim]>::iter(tier).map(|it| (&it.room, it.harm.cost));
            may_cost_less(stock, &wanted, priced, limit)
                .then(|| NodeSearch::new(stock, &wanted, tier))?
        };
        let lower = &candidates[..candidates.partition_point(|it| it.harm.priority < to_beat.0)];
        let mut next = lower.len();
        if !lower.is_empty() && search(lower, u128::MAX).is_some() {
            let is_enough =
                |it: &PossibleVictim| without(stock, up_to(lower, it.harm.priority)).fits(request);
            next = lower.partition_point(|it| !is_enough(it));
        }
        // The first priority that is enough gives the answer, unless its search runs out.
        loop {
            let priority = candidates.get(next)?.harm.priority;
            let tier = up_to(candidates, priority);
            let limit = if priority < to_beat.0 { u128::MAX } else { to_beat.1 };
            if let Some(stopped) =
                search(tier, limit).and_then(|it| it.cheapest(limit, &self.effort.search))
            {
                return Some(((priority, stopped.cost), stopped));
            }
            next = tier.len();
            if next < candidates.len() {
                self.effort.passes.spend(tier.len() * stock.steps_per_try())?;
            }
        }
    }
}

// Asking the caller about the placements on a node, and about as few as will do.
//
// The caller's answers take most of the time of a search for victims. A request for devices needs a
// number of addresses with room for its piece. An address is *lost* once its protected holders leave
// too little, or those that must stop there do as much damage as the best plan so far. The holders of
// lost addresses are asked about last, and not at all if too few addresses remain.

/// `count` addresses of the pool at `position` must each have `piece` steps free.
struct Pieces {
    position: usize,
    count: usize,
    piece: u64,
}

impl Pieces {
    /// The first that the stock does not meet as it is.
    fn unmet(request: &Request, stock: &Stock) -> Option<Self> {
        request.asks().iter().find_map(|&Ask { ref name, amount }| {
            let position = stock.position(name)?;
            let pool = Some(&stock.resources()[position]).filter(|it| it.is_pool())?;
            let (count, piece) = match amount.whole_count() {
                0 => (amount.part_count(), piece_of(pool, amount)?),
                wholes => (wholes, STEPS),
            };
            let count = usize::try_from(count).unwrap_or(usize::MAX);
            let ready = pool.free_shares().filter(|&free| free >= piece).count();
            (ready < count).then_some(Self { position, count, piece })
        })
    }
}

/// What is known of an address that is not lost.
#[derive(Clone, Copy)]
struct Prospect {
    /// The steps that further holders could keep.
    spare: u64,
    /// That of the holders which are too large to stay.
    damage: Damage,
}

impl Prospect {
    /// With one more holder, which has no `harm` if it stays. `None` if the address is then lost.
    fn with(self, steps: u64, harm: Option<Harm>, to_beat: Damage) -> Option<Self> {
        match harm {
            None => Some(Self { spare: self.spare.checked_sub(steps)?, ..self }),
            Some(_) if steps <= self.spare => Some(self),
            Some(Harm { priority, cost }) => {
                let damage = (self.damage.0.max(priority), self.damage.1 + u128::from(cost));
                (damage < to_beat).then_some(Self { damage, ..self })
            }
        }
    }
}

/// Its lists are kept from node to node, so that dismissing one does not touch the heap.
struct HolderSurvey<'a, F> {
    harm: F,
    prospects: Vec<Option<Prospect>>,
    put_off: Vec<Grant<'a>>,
    stoppable: Vec<Stoppable>,
}

impl<'a, F: FnMut(Placement<'_>) -> Option<Harm>> HolderSurvey<'a, F> {
    fn new(harm: F) -> Self {
        Self { harm, prospects: Vec::new(), put_off: Vec::new(), stoppable: Vec::new() }
    }

    /// The placements that could be among victims which do less damage than `to_beat` and make room
    /// for the members. `None` if it is plain that there are no such victims.
    fn of(
        &mut self,
        node: NodeView<'a>,
        members: &[Request],
        to_beat: Damage,
    ) -> Option<Vec<Stoppable>> {
        self.stoppable.clear();
        self.put_off.clear();
        let need = match members {
            [request] => Pieces::unmet(request, node.stock()),
            _ => None,
        };
        match need {
            Some(need) => self.ask_holders(node, &need, to_beat)?,
            None => self.put_off.extend(node.member.host.grants_in_any_order()),
        }
        while let Some(grant) = self.put_off.pop() {
            self.ask(Placement { node, grant }, to_beat);
        }
        (!self.stoppable.is_empty()).then(|| self.stoppable.clone())
    }

    /// Asks about the holders of addresses that are not lost. `None` as soon as too few remain.
    fn ask_holders(&mut self, node: NodeView<'a>, need: &Pieces, to_beat: Damage) -> Option<()> {
        let host = &node.member.host;
        let mut left = host.stock().resources()[need.position].free_shares().count();
        let unheld = Prospect { spare: STEPS - need.piece, damage: (i32::MIN, 0) };
        self.prospects.clear();
        self.prospects.resize(left, Some(unheld));
        for grant in host.grants_in_any_order() {
            let mut answer = None;
            host.shares_of(grant.id(), need.position).for_each(|(address, steps)| {
                if let Some(prospect) = self.prospects[address] {
                    let ask = || self.ask(Placement { node, grant }, to_beat);
                    let next = prospect.with(steps, *answer.get_or_insert_with(ask), to_beat);
                    self.prospects[address] = next;
                    left -= usize::from(next.is_none());
                }
            });
            if left < need.count {
                return None;
            }
            if answer.is_none() {
                self.put_off.push(grant);
            }
        }
        Some(())
    }

    /// `None` if it is protected, or would alone do too much damage.
    fn ask(&mut self, placement: Placement<'_>, to_beat: Damage) -> Option<Harm> {
        let harm = (self.harm)(placement).filter(|it| (it.priority, it.cost.into()) < to_beat)?;
        self.stoppable.push((placement.id(), harm));
        Some(harm)
    }
}
