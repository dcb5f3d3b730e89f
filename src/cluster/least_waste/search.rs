//! The search for the placement that loses least, at a cost that does not grow with the cluster.
//!
//! Price outweighs the rest of a loss and is the same for a whole bucket. So buckets are taken
//! cheapest first, and a few states of each are valued in full. The search ends once it holds a
//! placement that, going by earlier searches for such a request, the remaining ones will not beat.
//!
//! A search changes nothing. What later ones could learn from it comes back as [`Findings`].

use std::hash::Hasher;

use smallvec::SmallVec;

use super::census::Roles;
use super::space::{Cards, PrimaryCharge, RoleDemand, WHOLE, octave};
use super::states::{Bucket, Description, NodeState, NodeStates, StateKey};
use super::tracker::ConditionSet;
use super::tuning::*;
use super::valuation::{Appraisal, Consumed, Valuation};
use crate::cluster::index::marks::avoids_few_nodes;
use crate::cluster::members::{Members, NodeKey};
use crate::cluster::placing::NodeChoice;
use crate::request::Request;
use crate::support::digest::Digest;

/// The least loss, price apart, that one kind of request has lately met.
#[derive(Debug, Clone, Copy, Default)]
struct BestLoss {
    kind: u64,
    /// On a partly used address, and otherwise.
    least: [Option<f32>; 2],
}

impl BestLoss {
    /// The loss, price apart, that the states of a bucket are unlikely to beat by much.
    fn good_enough(&self, bucket: Bucket) -> f32 {
        if bucket == Bucket::WITHOUT_PRIMARY {
            return f32::NEG_INFINITY;
        }
        let least = self.least[usize::from(bucket.free() == WHOLE)].unwrap_or(0.0);
        least + GOOD_ENOUGH_MARGIN * least.abs() + TIE
    }

    /// `met` is infinite where a search valued no state.
    fn updated(self, met: [f32; 2]) -> Self {
        let least = std::array::from_fn(|at| match (self.least[at], met[at]) {
            (old, f32::INFINITY) => old.map(|old| old - BEST_LOSS_SINK * old.abs()),
            (Some(old), new) if new > old => Some(old + BEST_LOSS_RISE * (new - old)),
            (_, new) => Some(new),
        });
        Self { least, ..self }
    }
}

/// The best losses of committed searches: a cache, in which a kind of request has one place.
#[derive(Debug, Clone, Default)]
pub(super) struct SearchHistory(Vec<BestLoss>);

impl SearchHistory {
    fn place_of(kind: u64) -> usize {
        (kind % REMEMBERED_SEARCHES as u64) as usize
    }

    fn best_loss(&self, kind: u64) -> BestLoss {
        let known = self.0.get(Self::place_of(kind)).filter(|known| known.kind == kind);
        known.copied().unwrap_or(BestLoss { kind, least: [None; 2] })
    }

    pub(super) fn learn(&mut self, findings: &Findings, states: &mut NodeStates) {
        if let Some(best_loss) = findings.best_loss {
            self.0.resize(REMEMBERED_SEARCHES, BestLoss::default());
            self.0[Self::place_of(best_loss.kind)] = best_loss;
        }
        findings.cursors.iter().for_each(|&(bucket, at)| states.set_cursor(bucket, at as usize));
    }
}

/// What one search leaves for the next.
#[derive(Debug, Default)]
pub(in crate::cluster) struct Findings {
    /// This and the cursors change later choices, so they are learnt only on a commit.
    best_loss: Option<BestLoss>,
    cursors: SmallVec<[(Bucket, u32); 16]>,
    /// New ones, for the states whose appraisals were out of date.
    pub(super) appraisals: Vec<(StateKey, Appraisal)>,
}

/// One search, and all that it reads.
pub(super) struct NodeSample<'a> {
    pub(super) request: &'a Request,
    pub(super) demand: RoleDemand,
    pub(super) required: ConditionSet,
    pub(super) roles: &'a Roles,
    pub(super) states: &'a NodeStates,
    pub(super) members: &'a Members,
    pub(super) may_use: &'a dyn Fn(NodeKey) -> bool,
    pub(super) valuation: &'a Valuation,
}

/// Buckets in the order they are tried, each with the loss in price of using it.
type Route = SmallVec<[(f32, Bucket); 128]>;

/// One pass along the route.
struct RoutePass<'a> {
    /// The request on nodes of the usual granularity.
    charge: PrimaryCharge,
    /// Whether a state counts only once a node's stock has confirmed that the request fits.
    confirms_fit: bool,
    /// With the hundredths free at the address for the share.
    best: Option<(StateKey, usize)>,
    least_loss: f32,
    /// For the pass's [`BestLoss`].
    least_met: [f32; 2],
    /// The states that were valued or tried in vain.
    effort: usize,
    findings: &'a mut Findings,
}

impl RoutePass<'_> {
    #[inline]
    fn goes_on(&self, enough: f32) -> bool {
        self.least_loss > enough && self.effort < MAX_EFFORT
    }
}

impl NodeSample<'_> {
    /// A node, and the address that should give the request's share. `None` if no node that it
    /// looked at fits.
    pub(super) fn run(&self, history: &SearchHistory) -> Option<NodeChoice> {
        let charge = self.demand.charge(self.roles.granularity);
        let mut route = Route::new();
        self.plan(charge, &mut route);
        let known = history.best_loss(self.kind(charge));
        let mut findings = Box::<Findings>::default();

        // The figures are nearly always right about what fits, so at first they are trusted.
        for confirms_fit in [false, true] {
            findings.cursors.clear();
            let mut pass = RoutePass {
                charge,
                confirms_fit,
                best: None,
                least_loss: f32::INFINITY,
                least_met: [f32::INFINITY; 2],
                effort: 0,
                findings: &mut findings,
            };
            for &(price_loss, bucket) in &route {
                let enough = price_loss + known.good_enough(bucket);
                if pass.goes_on(enough) {
                    self.read_bucket(bucket, price_loss, enough, &mut pass);
                }
            }
            let (state, free) = pass.best?;
            if let Some((node, cards)) = self.fitting_node(&self.states[state], free) {
                findings.best_loss = Some(known.updated(pass.least_met));
                let steer = cards.and_then(|it| it.steer(&self.demand, free));
                return Some(NodeChoice { node, steer, findings: Some(findings) });
            }
        }
        None
    }

    /// A digest that requests within a few percent of each other share, on every platform.
    fn kind(&self, charge: PrimaryCharge) -> u64 {
        let secondaries = self.demand.secondaries.iter();
        let mut digest = Digest::default();
        digest.write_u64(self.required);
        digest.write_u64(octave(charge.total(), 3) << 8 | charge.share as u64);
        digest.write_u64(secondaries.fold(0, |bits, &amount| bits << 16 | octave(amount, 2)));
        digest.finish()
    }

    /// Lists the buckets that could serve the request, from the least loss in price.
    fn plan(&self, charge: PrimaryCharge, route: &mut Route) {
        let states = self.states;
        if charge.shares == 0.0 && !self.demand.is_in_units() {
            let first = match self.demand.primary.is_zero() {
                true => Bucket::WITHOUT_PRIMARY,
                false => Bucket::of_whole(charge.whole),
            };
            route.extend(states.occupied(first..Bucket::END).map(|bucket| (0.0, bucket)));
            return;
        }
        let share = if charge.shares == 0.0 { WHOLE } else { charge.share };
        let price_loss =
            |free| if free < share { 0.0 } else { self.valuation.price_loss(states, free, share) };
        // Units are a smaller share of a larger address, so any remainder might do.
        let smallest = Bucket::of_remainder(if self.demand.is_in_units() { 0 } else { share });
        let partial = states.occupied(smallest..Bucket::WITHOUT_PRIMARY);
        route.extend(partial.map(|bucket| (price_loss(bucket.free()), bucket)));
        route.sort_by(|a, b| a.0.total_cmp(&b.0));
        // Breaking into a whole address costs the same anywhere, so those buckets go in as one run.
        let fresh = price_loss(WHOLE);
        let (at, partials) = (route.partition_point(|stop| stop.0 <= fresh), route.len());
        route.extend(states.occupied(Bucket::of_whole(1.0)..Bucket::END).map(|it| (fresh, it)));
        route[at..].rotate_left(partials - at);
    }

    /// How many states to value. The closer a secondary comes to running out with the primary, the
    /// more the choice of node matters.
    fn quota(&self, bucket: Bucket) -> usize {
        if bucket == Bucket::IDLE || bucket == Bucket::WITHOUT_PRIMARY {
            return VALUED_PER_SPECIAL_BUCKET;
        }
        let tightness = ((self.roles.secondary_pressure - TIGHT_FROM) / TIGHT_SPAN).clamp(0.0, 1.0);
        let most = if self.demand.has_share() { 0.0 } else { MORE_WHEN_TIGHT };
        VALUED_PER_BUCKET + (tightness * tightness * most) as usize
    }

    /// Values states of a bucket until the quota is spent or the least loss is `enough`.
    fn read_bucket(&self, bucket: Bucket, price_loss: f32, enough: f32, pass: &mut RoutePass<'_>) {
        let (entries, mut quota) = (self.states.entries(bucket), self.quota(bucket));
        // A bucket that is read in full is read in order, so that ties go to the earlier node.
        let mut at = if entries.len() <= quota { 0 } else { self.states.cursor(bucket) };
        let mut looks = entries.len().min(MAX_LOOKS);
        while looks > 0 && quota > 0 && pass.goes_on(enough) {
            at = if at < entries.len() { at } else { 0 };
            let run = &entries[at..entries.len().min(at + looks)];
            let found = run.iter().position(|it| it.may_serve(self.required, &self.demand));
            let passed = found.map_or(run.len(), |found| found + 1);
            (at, looks) = (at + passed, looks - passed);
            if found.is_some_and(|it| self.value(run[it].state, bucket.free(), price_loss, pass)) {
                pass.effort += 1;
                quota -= 1;
            }
        }
        pass.findings.cursors.push((bucket, at as u32));
    }

    /// Values a state and keeps it if it is the best so far. False if its figures rule it out.
    #[inline]
    fn value(
        &self,
        key: StateKey,
        free: usize,
        mut price_loss: f32,
        pass: &mut RoutePass<'_>,
    ) -> bool {
        let state = &self.states[key];
        let Description { space, conditions, .. } = &state.description;
        let is_usual = space.granularity == self.roles.granularity;
        let charge = if is_usual { pass.charge } else { self.demand.charge(space.granularity) };
        if charge.shares == 0.0 {
            if free < WHOLE || space.whole < charge.whole {
                return false;
            }
        } else if free < charge.share
            || space.whole < charge.whole + f32::from(free == WHOLE)
            || !space.can_steer && space.places_for(charge.share, charge.whole).next() != Some(free)
        {
            return false;
        } else if !is_usual {
            price_loss = self.valuation.price_loss(self.states, free, charge.share);
        }
        if pass.confirms_fit && self.fitting_node(state, free).is_none() {
            pass.effort += 1;
            return false;
        }

        let before = match self.valuation.is_current(&state.appraisal) {
            true => &state.appraisal,
            false => {
                let fresh = (key, self.valuation.appraise(space, *conditions));
                &pass.findings.appraisals.push_mut(fresh).1
            }
        };
        let taken = Consumed { charge, free, secondaries: self.demand.secondaries };
        let space_loss = self.valuation.space_loss(space, before, taken);
        let least = &mut pass.least_met[usize::from(free == WHOLE)];
        if space_loss < *least && space.has_primary {
            *least = space_loss;
        }
        if price_loss + space_loss < pass.least_loss - TIE {
            (pass.best, pass.least_loss) = (Some((key, free)), price_loss + space_loss);
        }
        true
    }

    /// A node of the state that can serve the request, with any share from an address that has
    /// `free` hundredths.
    fn fitting_node(&self, state: &NodeState, free: usize) -> Option<(NodeKey, Option<Cards<'_>>)> {
        // No state says which nodes a short list avoids, so those do not count as tries.
        let avoided = self.request.rules().iter().find(|rule| avoids_few_nodes(rule));
        let is_usable = |&key: &NodeKey| {
            (self.may_use)(key) && avoided.is_none_or(|it| it.allows(Some(&self.members[key].name)))
        };
        state.nodes().filter(is_usable).take(MAX_TRIES).find_map(|key| {
            let node = &self.members[key];
            let cards = Cards::of(node.stock(), self.request, self.roles);
            let fits = cards.as_ref().is_none_or(|cards| cards.allow(&self.demand, free))
                && node.stock().fits(self.request);
            (fits && node.admits(self.request)).then_some((key, cards))
        })
    }
}
