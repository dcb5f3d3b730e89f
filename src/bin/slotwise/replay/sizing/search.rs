//! The search for the fewest nodes of each tier, under one way of running the tasks.
//!
//! 1. It starts from nodes for the peak of demand, and adds more until the target is met.
//! 2. It cuts each tier in turn as far as the target allows, with the others as they stand. Tiers
//!    with GPUs go first, while the rest are ample, and answer only to the tasks with GPUs. Among
//!    them the rarest goes first, so it keeps only what the common ones cannot do for it.
//!
//! Every size on the way meets the target, so the answer has been replayed as it is given.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::Sizer;
use super::kinds::{Cohort, NodeTier, TierCounts};
use super::report::SizingMethod;
use crate::replay::format::counted;
use crate::replay::input::{MAX_NODES, TaskRow, TaskShape};
use crate::replay::queueing::TaskQueue;
use crate::replay::waits::{self, Statistic};

/// How many sizes below a tier's answer are known to miss.
const MARGIN: u64 = 3;
/// A first guess at a tier is at most this, or twice today's. Limits may hold back most demand.
const MAX_GUESS: u64 = 10_000;
/// Nodes without GPUs start at this many times their peak, so that no GPU is kept for want of one.
const AMPLE: u64 = 3;
/// The first growth of a tier is this part of it.
const FIRST_GROWTH: u64 = 8;

/// The waits of some tasks, in seconds.
#[derive(Clone, Copy, Default)]
pub(super) struct CohortWaits {
    pub(super) tasks: u64,
    /// The target's.
    pub(super) statistic: f64,
    pub(super) longest: f64,
}

/// What became of the tasks on one cluster.
#[derive(Clone)]
pub(super) struct SizeTrial {
    pub(super) cohorts: Vec<CohortWaits>,
    /// Whether some task never started that more nodes would start.
    pub(super) lacks_nodes: bool,
    /// Of the first resource.
    pub(super) utilisation: f64,
    /// No more nodes than this were ever busy at once.
    busy_nodes: u64,
    /// Whether each task started, in the order of arrival.
    starts: Vec<bool>,
}

/// For each cohort, the most seconds that its statistic may be, if it is judged.
type Allowances = Vec<Option<f64>>;

impl SizeTrial {
    fn meets(&self, allowances: &Allowances) -> bool {
        let is_within = |(waits, most): (&CohortWaits, &Option<f64>)| {
            most.is_none_or(|most| waits.statistic <= most)
        };
        !self.lacks_nodes && self.cohorts.iter().zip(allowances).all(is_within)
    }
}

impl Sizer<'_> {
    /// The waits of each cohort, from those of its tasks.
    pub(super) fn judge<'r>(
        &self,
        waits: impl Iterator<Item = (&'r TaskRow, Duration)>,
    ) -> Vec<CohortWaits> {
        let mut by_cohort = vec![Vec::new(); self.kinds.cohorts.len()];
        for (row, wait) in waits {
            self.kinds.cohort_of_shape[row.shape]
                .into_iter()
                .for_each(|it| by_cohort[it].push(wait));
        }
        let of_cohort = |waits: &mut Vec<Duration>| CohortWaits {
            tasks: waits.len() as u64,
            statistic: self.target.statistic.of(waits),
            longest: Statistic::MAX.of(waits),
        };
        by_cohort.iter_mut().map(of_cohort).collect()
    }

    /// Plays a queue to its end.
    pub(super) fn finish_trial(&self, queue: &mut TaskQueue) -> Result<SizeTrial> {
        while queue.step()? {}
        // A task that never started has no wait, which must not flatter a cluster that is too small.
        let left = queue.leftovers(None)?;
        let mut unfit = left.unfit_by_shape.iter().zip(&self.kinds.cohort_of_shape);
        let lacks_nodes =
            left.no_room.count > 0 || unfit.any(|(tasks, cohort)| *tasks > 0 && cohort.is_some());
        let (nodes, lead) = (&self.workload.nodes, queue.meter.lead());
        let each = nodes.rows[0].host().capacity(&nodes.resources[0]);
        Ok(SizeTrial {
            cohorts: self.judge(queue.waits()),
            lacks_nodes,
            utilisation: lead.utilisation(),
            busy_nodes: match nodes.is_one_pool {
                true => lead.peak_held.floor().div_ceil(each.floor()) as u64,
                false => queue.peak_placements,
            },
            starts: queue.submitted.iter().map(|task| task.wait.is_some()).collect(),
        })
    }

    /// Refuses a cluster that is past a limit.
    pub(super) fn check_limits(&self, counts: &[u64]) -> Result<()> {
        let (nodes, mut budget) = (counts.iter().sum(), self.rules.budget);
        ensure!(nodes <= MAX_NODES, "it would take more nodes than the limit of 1,000,000");
        budget.charge(self.kinds.bytes(counts), || counted(nodes, "node"))
    }

    /// A queue that has not begun, on such nodes.
    pub(super) fn queue(&self, method: SizingMethod, counts: &[u64]) -> Result<TaskQueue<'_>> {
        self.check_limits(counts)?;
        self.show_trial(counts.iter().sum());
        let cluster = self.kinds.cluster(counts, method.policy.policy())?;
        TaskQueue::new(
            self.workload,
            self.rules,
            cluster,
            self.shapes(method),
            Some(method.backfill),
        )
    }

    /// `width` is how many replays it may run at once.
    pub(super) fn fewest(
        &self,
        method: SizingMethod,
        width: usize,
    ) -> Result<(TierCounts, SizeTrial)> {
        let (tiers, target) = (&self.kinds.tiers, self.target.wait.as_secs_f64());
        let mut allowances =
            Vec::from_iter(self.kinds.cohorts.iter().map(|it| it.is_lead.then_some(target)));
        let mut best = self.enough(method, &allowances)?;
        let lead = &self.workload.nodes.resources[0];
        let mut order = Vec::from_iter(0..tiers.len());
        order.sort_by_cached_key(|it| {
            let (tier, each) = (&tiers[*it], tiers[*it].mean_capacity(lead));
            (each == 0.0, (each.max(1.0) * tier.today() as f64) as u64)
        });
        let (lead_tiers, others): (Vec<_>, Vec<_>) =
            order.iter().partition(|it| tiers[**it].is_lead);
        self.cut(method, &lead_tiers, &allowances, &mut best, width)?;
        // What the other tasks wait with ample nodes of their own is not for want of those.
        for ((cohort, waits), most) in
            self.kinds.cohorts.iter().zip(&best.1.cohorts).zip(&mut allowances)
        {
            let is_judged = !self.kinds.sized_for(cohort).is_empty();
            *most = most.or(is_judged.then(|| waits.statistic.max(target)));
        }
        self.cut(method, &others, &allowances, &mut best, width)?;
        Ok(best)
    }

    /// Cuts each of the tiers in turn, and goes round again until none has a node to spare.
    fn cut(
        &self,
        method: SizingMethod,
        tiers: &[usize],
        allowances: &Allowances,
        best: &mut (TierCounts, SizeTrial),
        width: usize,
    ) -> Result<()> {
        let mut settled = 0;
        for (turn, &tier) in tiers.iter().cycle().enumerate() {
            let (counts, enough) = &*best;
            let meets = |nodes| {
                let mut counts = counts.clone();
                counts[tier] = nodes;
                let mut queue = self.queue(method, &counts)?;
                if self.is_lost(&mut queue, enough, allowances)? {
                    return Ok(None);
                }
                Ok(Some(self.finish_trial(&mut queue)?).filter(|trial| trial.meets(allowances)))
            };
            let is_first = turn < tiers.len();
            let (floor, _) = self.kinds.floor(tier, counts);
            let floor = if is_first { floor } else { floor.max(counts[tier].saturating_sub(1)) };
            settled += 1;
            if let Some(found) = least(floor, counts[tier], width, meets)? {
                (best.0[tier], best.1) = found;
                settled = usize::from(is_first);
            }
            if settled == tiers.len() {
                break;
            }
        }
        Ok(())
    }

    /// Nodes for the peak of demand. A cohort's is spread over its tiers as today's nodes are.
    pub(super) fn guess(&self, shapes: &[TaskShape]) -> TierCounts {
        let (kinds, resources) = (&self.kinds, &self.workload.nodes.resources);
        let sized_for = Vec::from_iter(kinds.cohorts.iter().map(|it| kinds.sized_for(it)));
        let today = |tier: &usize| kinds.tiers[*tier].today().max(1) as f64;
        let of_tier = |(position, tier): (usize, &NodeTier)| {
            let part = |tiers: &Vec<usize>| match tiers.contains(&position) {
                true => today(&position) / tiers.iter().map(today).sum::<f64>(),
                false => 0.0,
            };
            let peaks =
                self.demand.peaks(kinds, shapes, &Vec::from_iter(sized_for.iter().map(part)));
            let nodes = peaks.iter().zip(resources);
            let nodes = nodes.map(|(peak, name)| tier.nodes_for(peak.amount, name).ceil() as u64);
            let nodes =
                nodes.max().unwrap_or(0).saturating_mul(if tier.is_lead { 1 } else { AMPLE });
            nodes.min(MAX_GUESS.max(2 * tier.today()))
        };
        let mut counts = Vec::from_iter(kinds.tiers.iter().enumerate().map(of_tier));
        for tier in 0..counts.len() {
            counts[tier] = counts[tier].max(kinds.floor(tier, &counts).0);
        }
        counts
    }

    fn enough(
        &self,
        method: SizingMethod,
        allowances: &Allowances,
    ) -> Result<(TierCounts, SizeTrial)> {
        let cohorts = &self.kinds.cohorts;
        let widest = cohorts.iter().map(|cohort| self.kinds.width(cohort)).max().unwrap_or(1);
        let is_useful = |tier: usize| cohorts.iter().any(|it: &Cohort| it.tiers.contains(&tier));
        let (mut counts, mut doublings) = (self.guess(self.shapes(method)), 0);
        loop {
            let trial = self.finish_trial(&mut self.queue(method, &counts)?)?;
            if trial.meets(allowances) {
                return Ok((counts, trial));
            }
            // With that many nodes of every tier, no task would have waited for room.
            let (plenty, before) = (trial.busy_nodes + widest, counts.clone());
            for (_, nodes) in counts.iter_mut().enumerate().filter(|(tier, _)| is_useful(*tier)) {
                let growth = nodes.div_ceil(FIRST_GROWTH).max(1) << doublings;
                *nodes = (*nodes + growth).min(plenty).max(*nodes);
            }
            ensure!(
                counts != before,
                "more nodes do not shorten the waits, which come of limits, quotas or \
                 dependencies; lift those, or give a longer --target-wait"
            );
            doublings = (doublings + 1).min(MAX_NODES.ilog2());
        }
    }

    /// Plays a queue until it must miss its allowances, even if no later task waits at all. The
    /// tasks that count are those that started on a cluster that was `enough`.
    fn is_lost(
        &self,
        queue: &mut TaskQueue,
        enough: &SizeTrial,
        allowances: &Allowances,
    ) -> Result<bool> {
        let statistic = self.target.statistic;
        // What each cohort can still bear: in seconds for a mean, and else in late tasks.
        let slack = enough.cohorts.iter().zip(allowances).map(|(waits, most)| match statistic {
            Statistic::Mean => (most.unwrap_or_default() + 1e-3) * waits.tasks as f64,
            Statistic::PerMille(rank) => (waits.tasks - waits::within(rank, waits.tasks)) as f64,
        });
        let (mut slack, mut judged) = (Vec::from_iter(slack), 0);
        while queue.step()? {
            while let Some(task) = queue.submitted.get(judged) {
                let row = &self.workload.tasks.rows[task.row];
                let cohort =
                    self.kinds.cohort_of_shape[row.shape].filter(|_| enough.starts[judged]);
                if let Some((cohort, most)) = cohort.and_then(|it| Some((it, allowances[it]?))) {
                    let so_far = || queue.origin + queue.now - row.times.arrival;
                    let wait = task.wait.unwrap_or_else(so_far).as_secs_f64();
                    let is_late = wait > most + 1e-6;
                    let (cost, is_final) = match statistic {
                        Statistic::Mean => (wait, false),
                        Statistic::PerMille(_) => (f64::from(is_late), is_late),
                    };
                    if cost > slack[cohort] {
                        return Ok(true);
                    } else if !is_final && task.wait.is_none() {
                        break;
                    }
                    slack[cohort] -= cost;
                }
                judged += 1;
            }
        }
        Ok(false)
    }
}

/// The least size from `floor` that `meets` the target, with what it gave, if that is below
/// `enough`.
///
/// Waits mostly fall as nodes are added, but not always: one more node changes which tasks meet. So
/// after bisecting it goes on down until several sizes in a row have missed. Up to `width` sizes
/// that it may come to are tried at once, which changes only how long it takes.
fn least<T: Send>(
    floor: u64,
    enough: u64,
    width: usize,
    meets: impl Fn(u64) -> Result<Option<T>> + Sync,
) -> Result<Option<(u64, T)>> {
    let mut tried = BTreeMap::new();
    let mut is_met = |sizes: Vec<u64>| -> Result<bool> {
        if !tried.contains_key(&sizes[0]) {
            let new =
                Vec::from_iter(sizes.iter().filter(|it| !tried.contains_key(*it)).take(width));
            let found: Result<Vec<_>> =
                new.into_par_iter().map(|it| Ok((*it, meets(*it)?))).collect();
            tried.extend(found?);
        }
        Ok(tried[&sizes[0]].is_some())
    };
    let (mut low, mut best) = (floor, enough);
    while low < best {
        let sizes = midpoints(low, best, width);
        let middle = sizes[0];
        (low, best) = if is_met(sizes)? { (low, middle) } else { (middle + 1, best) };
    }
    let mut size = best;
    while size > floor && best - size < MARGIN {
        size -= 1;
        if is_met((floor.max(best.saturating_sub(MARGIN))..=size).rev().collect())? {
            best = size;
        }
    }
    Ok(tried.remove(&best).flatten().map(|found| (best, found)))
}

/// The first sizes that bisecting `low..high` may try, the soonest first.
fn midpoints(low: u64, high: u64, count: usize) -> Vec<u64> {
    let (mut ranges, mut sizes) = (VecDeque::from([(low, high)]), Vec::new());
    while let Some((low, high)) = ranges.pop_front().filter(|_| sizes.len() < count) {
        if low < high {
            let middle = low.midpoint(high);
            sizes.push(middle);
            ranges.extend([(middle + 1, high), (low, middle)]);
        }
    }
    sizes
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    fn least_of(enough: u64, width: usize, is_met: impl Fn(u64) -> bool + Sync) -> (u64, u32) {
        let trials = AtomicU32::new(0);
        let found = least(1, enough, width, |nodes| {
            trials.fetch_add(1, Ordering::Relaxed);
            Ok(is_met(nodes).then_some(()))
        });
        (found.unwrap().map_or(enough, |(nodes, ())| nodes), trials.into_inner())
    }

    #[test]
    fn the_least_is_found_in_few_trials() {
        for answer in [1, 2, 3, 17, 300, 5000] {
            for spare in [0, 1, 2, 16, 100_000] {
                let (found, trials) = least_of(answer + spare, 1, |nodes| nodes >= answer);
                assert!(found == answer && trials < 21, "{spare}: {found} in {trials}");
            }
        }
    }

    #[test]
    fn a_size_that_meets_the_target_is_found_below_some_that_miss() {
        assert_eq!(least_of(50, 1, |nodes| nodes >= 40 || [37, 35].contains(&nodes)).0, 35);
    }

    #[test]
    fn the_number_of_cores_does_not_change_the_answer() {
        for seed in 0..200 {
            let is_met = |nodes| fastrand::Rng::with_seed(seed * 1000 + nodes).u64(20..80) < nodes;
            let answers = [1, 2, 3, 8, 64].map(|width| least_of(100, width, is_met).0);
            assert_eq!(answers, [answers[0]; 5]);
        }
    }
}
