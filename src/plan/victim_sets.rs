//! Victims for a scheduler, whose tasks may hold room on several nodes and stop as a whole.
//!
//! The search in `victims` goes node by node, so it pays for such a task once on each. Its answer is
//! the one to beat here, where whole sets are tried and each task is paid for once. Among few
//! candidates, every cheaper set is tried. Among many, it is those that free most for their cost.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::commit::Harm;
use super::node_victims::Stoppable;
use super::planner::{Area, Effort, Planner, Spot, Usable};
use crate::allocator::Stock;
use crate::amount::Total;
use crate::cluster::members::{NodeId, NodeKey};
use crate::cluster::{Cluster, PlacementId};
use crate::gang::Gang;
use crate::support::digest::KeySet;

/// Every set of up to this many candidates may be tried. Of more, this many are tried alone.
const FEW: usize = 10;

/// Placements that only stop together, for one harm.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Preemptible<'a> {
    pub(crate) placements: &'a [PlacementId],
    pub(crate) harm: Harm,
    /// Of sets that do the same harm, the one with the least sum of these is stopped.
    pub(crate) tie_break: u64,
}

impl Preemptible<'_> {
    fn spans_nodes(&self) -> bool {
        self.placements.windows(2).any(|pair| pair[0].node != pair[1].node)
    }
}

/// Victims, and where the gang would then go.
#[derive(Debug)]
pub(crate) struct Eviction {
    /// Positions among the candidates, rising.
    pub(crate) victims: Vec<usize>,
    pub(crate) spots: Vec<Spot>,
}

impl Cluster {
    /// The victims with the lowest highest priority, then the least cost, then the least tie-break.
    /// That is exact among up to ten candidates of that priority or less. No victim is spare, unless
    /// the gang's budget runs out.
    ///
    /// `allowed` is asked about positions among the candidates, and must accept every subset of a
    /// set that it accepts. A candidate's room must be taken in a stock that `usable` gives.
    pub(crate) fn victims_among<'a>(
        &self,
        gang: &Gang,
        candidates: &[Preemptible<'_>],
        allowed: &dyn Fn(&[usize]) -> bool,
        usable: &dyn Fn(NodeId) -> Usable<'a>,
    ) -> Option<Eviction> {
        let sets = VictimSets { cluster: self, gang, candidates, usable: &|node| usable(node) };
        let (first, is_exact) = sets.node_by_node(allowed);
        let Some(first) = first else {
            let all = Vec::from_iter(0..candidates.len());
            let may_be_missed = all.len() <= FEW && gang.members().len() > 1 && !allowed(&all);
            return may_be_missed.then(|| sets.best_of(&all, allowed, |_| true))?;
        };
        if first.victims.is_empty() {
            return Some(first);
        }
        let price = sets.price(&first.victims);
        let is_in_tier = |&at: &usize| candidates[at].harm.priority <= price.priority;
        let tier: Vec<_> = (0..candidates.len()).filter(is_in_tier).collect();
        let is_lone = gang.members().len() == 1;
        let is_least =
            is_exact && (is_lone || !tier.iter().any(|&it| candidates[it].spans_nodes()));
        if tier.len() <= FEW {
            let least = Price { tie_break: 0, victims: 0, ..price };
            let may_win = |it| it < price && (!is_least || it >= least);
            return sets.best_of(&tier, allowed, may_win).or(Some(first));
        }
        let first = sets.without_spares(first, is_least);
        if is_lone {
            return Some(first);
        }
        let others = sets.by_worth(tier).into_iter().filter(|it| allowed(&it.victims));
        [first].into_iter().chain(others).min_by_key(|it| sets.price(&it.victims))
    }
}

/// Less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Price {
    priority: i32,
    cost: u128,
    tie_break: u128,
    victims: usize,
}

pub(super) struct VictimSets<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) gang: &'a Gang,
    pub(super) candidates: &'a [Preemptible<'a>],
    pub(super) usable: &'a dyn Fn(NodeId) -> Usable<'a>,
}

impl VictimSets<'_> {
    fn price(&self, set: &[usize]) -> Price {
        let each = || set.iter().map(|&at| self.candidates[at]);
        Price {
            priority: each().map(|it| it.harm.priority).max().unwrap_or(i32::MIN),
            cost: each().map(|it| u128::from(it.harm.cost)).sum(),
            tie_break: each().map(|it| u128::from(it.tie_break)).sum(),
            victims: set.len(),
        }
    }

    /// Also says whether no victims cost less, if each is paid for on every node that needs it.
    fn node_by_node(&self, allowed: &dyn Fn(&[usize]) -> bool) -> (Option<Eviction>, bool) {
        // The first of equal answers wins, so nodes go in the order of their best candidates.
        let mut order = Vec::from_iter(0..self.candidates.len());
        order.sort_by_cached_key(|&at| self.price(&[at]));
        let (mut nodes, mut places) = (Vec::<(_, Vec<_>)>::new(), HashMap::new());
        let mut positions = HashMap::new();
        for position in order {
            let Preemptible { placements, harm, tie_break } = self.candidates[position];
            let Some(&victim) = placements.first() else { continue };
            positions.insert(victim, position);
            for &PlacementId { node, grant } in placements {
                let at = *places.entry(node).or_insert_with(|| {
                    nodes.push((node.key(), Vec::new()));
                    nodes.len() - 1
                });
                nodes[at].1.push(Stoppable { grant, victim, harm, tie_break });
            }
        }
        let allowed = |victims: &[PlacementId]| {
            allowed(&victims.iter().map(|victim| positions[victim]).collect::<Vec<_>>())
        };
        let (effort, mut nodes) = (Effort::new(self.cluster, self.gang), nodes.into_iter());
        let planner = Planner::new(self.cluster, self.gang, &effort);
        let found = planner.least_harm(&mut |_| nodes.next(), Some(&allowed), self.usable);
        let Some(found) = found else { return (None, false) };
        let mut victims: Vec<_> = found.victims.keys().map(|victim| positions[victim]).collect();
        victims.sort_unstable();
        (Some(Eviction { victims, spots: found.spots }), found.is_exact && !effort.ran_out())
    }

    /// Where the gang would go once these had stopped.
    fn try_set(&self, planner: &Planner<'_>, set: &[usize]) -> Option<Eviction> {
        let (nodes, mut freed) = (&self.cluster.nodes, BTreeMap::<NodeKey, Stock>::new());
        for &PlacementId { node, grant } in
            set.iter().flat_map(|&at| self.candidates[at].placements)
        {
            let member = &nodes.members()[node.key()];
            let Some(stock) = (self.usable)(node).of(member) else { continue };
            planner.effort.passes.spend(stock.steps_per_try())?;
            let stock = freed.entry(node.key()).or_insert_with(|| stock.clone());
            stock.give_back_room(&member.host.room_of(grant));
        }
        let area = Area::now(nodes, self.usable).with(freed.iter().map(|(&key, it)| (key, it)));
        let (spots, mut victims) = (planner.arrange(&area)?, set.to_vec());
        victims.sort_unstable();
        Some(Eviction { victims, spots })
    }

    /// The best set of these few that works, among those whose price `may_win`.
    fn best_of(
        &self,
        few: &[usize],
        allowed: &dyn Fn(&[usize]) -> bool,
        may_win: impl Fn(Price) -> bool,
    ) -> Option<Eviction> {
        let effort = Effort::new(self.cluster, self.gang);
        let planner = Planner::new(self.cluster, self.gang, &effort);
        let set =
            |bits: u32| (0..few.len()).filter(|at| bits >> at & 1 == 1).map(|at| few[at]).collect();
        let mut sets: Vec<Vec<_>> = (1..1 << few.len()).map(set).collect();
        sets.retain(|set| may_win(self.price(set)));
        sets.sort_by_cached_key(|set| self.price(set));
        sets.iter().filter(|set| allowed(set)).find_map(|set| self.try_set(&planner, set))
    }

    /// Answers from the candidates that free most of what the gang needs for their cost: as many of
    /// the first as it takes, and the first that would do alone.
    fn by_worth(&self, mut tier: Vec<usize>) -> Vec<Eviction> {
        let effort = Effort::new(self.cluster, self.gang);
        let planner = Planner::new(self.cluster, self.gang, &effort);
        let needs = planner.least_sums();
        tier.sort_by_cached_key(|&at| {
            let share = |(resource, &need): (&&str, &Total)| {
                self.held(at, resource).min(need).steps() as f64 / need.steps().max(1) as f64
            };
            let size = needs.iter().map(share).sum::<f64>().max(f64::EPSILON);
            let Preemptible { harm, tie_break, .. } = self.candidates[at];
            // These are not negative, so their bits order as they do.
            ((harm.cost as f64 / size).to_bits(), tie_break)
        });
        let mut lengths = (0..=tier.len().ilog2() + 1).map(|power| tier.len().min(1 << power));
        let first = lengths.find_map(|length| self.try_set(&planner, &tier[..length]));
        let alone = tier.iter().take(FEW).find_map(|&at| self.try_set(&planner, &[at]));
        first.map(|it| self.without_spares(it, false)).into_iter().chain(alone).collect()
    }

    /// Reprieves each victim that the others can do without, the dearest first. Among victims that
    /// are known to cost the least, only one that costs nothing can be spare.
    pub(super) fn without_spares(&self, mut found: Eviction, cost_least: bool) -> Eviction {
        let used: KeySet<_> = found.spots.iter().map(|spot| spot.node).collect();
        let is_in_the_way =
            |&at: &usize| self.candidates[at].placements.iter().any(|it| used.contains(&it.node));
        found.victims.retain(is_in_the_way);
        let mut doubtful = found.victims.clone();
        doubtful.retain(|&at| !cost_least || self.candidates[at].harm.cost == 0);
        if doubtful.is_empty() || found.victims.len() == 1 {
            return found;
        }
        let effort = Effort::new(self.cluster, self.gang);
        let planner = Planner::new(self.cluster, self.gang, &effort);
        // Sums alone show that most victims of a large gang are needed.
        for (resource, need) in planner.least_sums() {
            let held = found.victims.iter().map(|&at| self.held(at, resource));
            let surplus = (planner.free_in_all(resource) + held.sum()).saturating_sub(need);
            doubtful.retain(|&at| self.held(at, resource) <= surplus);
        }
        doubtful.sort_by_cached_key(|&at| Reverse((self.price(&[at]), at)));
        for victim in doubtful {
            let others: Vec<_> = found.victims.iter().copied().filter(|&it| it != victim).collect();
            match self.try_set(&planner, &others) {
                Some(fewer) => found = fewer,
                None if effort.passes.ran_out() => break,
                None => {}
            }
        }
        found
    }

    fn held(&self, candidate: usize, resource: &str) -> Total {
        let placements = self.candidates[candidate].placements.iter();
        placements
            .filter_map(|&id| Some(self.cluster.placement(id).ok()?.grant().held(resource)))
            .sum()
    }
}
