//! The `least_waste` policy: put a request where it takes least from the requests still to come.
//!
//! One resource is the *primary*, whose waste counts, such as GPUs. Those that its tasks also need,
//! such as cores, are *secondaries*. The `census` gives out these roles.
//!
//! 1. Arrivals are summed up in the `mix`: as classes of request, and as prices for the *remainder*
//!    of a partly used address.
//! 2. Every so many arrivals, a *review* turns the mix into a `valuation` of a node's free `space`.
//! 3. The `tracker` keeps nodes with the same free space together, in `states`.
//! 4. A `search` samples the states for the one whose value a request lowers least.
//!
//! Floats only rank nodes here. Whether a request fits is always asked of the node's stock. Every
//! tuned number is in `tuning`.

mod census;
mod mix;
pub(super) mod search;
mod space;
mod states;
mod tracker;
pub(super) mod tuning;
mod valuation;

use super::index::IndexedNodes;
use super::index::marks::Question;
use super::members::{Members, NodeKey};
use super::placing::NodeChoice;
use super::policy::PolicyKind;
use crate::allocator::{Steer, Stock};
use crate::request::Request;
use census::Census;
use mix::{Mix, Prices};
use search::{Findings, NodeSample, SearchHistory};
use space::{Cards, FreeSpace, RoleDemand, WHOLE};
use states::Bucket;
use tracker::{ANY_NODE, Tracker};
use tuning::*;
use valuation::{Consumed, Valuation};

/// The rounded loss, and what breaks ties: the fewest whole addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Loss(i64, Bucket);

#[derive(Debug, Clone, Default)]
pub(super) struct LeastWaste {
    tracker: Tracker,
    census: Census,
    /// Whether the supply has changed since the census read it.
    census_is_stale: bool,
    mix: Mix,
    valuation: Valuation,
    history: SearchHistory,
    /// The nodes that sweeps may still read, so that their cost for each call stays constant.
    credit: usize,
    /// What has happened since the last review. A period's arrivals or choices call for the next.
    arrivals: usize,
    choices: usize,
    releases: usize,
    period: usize,
    /// The recent releases for each choice, up to 1.
    turnover: f32,
}

// What it is asked, which changes nothing.
impl LeastWaste {
    /// One that has learnt nothing, if that is the nodes' policy.
    pub(super) fn for_policy_of(nodes: &IndexedNodes) -> Option<Box<Self>> {
        let mut learner =
            (nodes.policy.kind == PolicyKind::LeastWaste).then(Box::<Self>::default)?;
        nodes.in_joining_order().for_each(|key| learner.node_reshaped(key, &nodes.members));
        Some(learner)
    }

    /// `first` is the first node that can serve the request, of those that it `may_use`.
    pub(super) fn choose(
        &self,
        request: &Request,
        first: NodeKey,
        nodes: &IndexedNodes,
        may_use: &dyn Fn(NodeKey) -> bool,
    ) -> NodeChoice {
        let (members, Tracker { roles, states, conditions, .. }) = (&nodes.members, &self.tracker);
        let weigh = |node: NodeKey| self.weigh(request, node, members[node].stock());
        if request.node().is_some() {
            return NodeChoice { node: first, steer: weigh(first).1, findings: None };
        }
        let required = conditions.required_by(request);
        // States know nothing of a condition that has no bit. If it is rare, a sample would miss it.
        if required.is_none() && nodes.has_short_list(request) {
            let usable = nodes.all(Question::Fits, request).filter(|&node| may_use(node));
            let node = usable.min_by_key(|&node| weigh(node).0).unwrap_or(first);
            return NodeChoice { node, steer: weigh(node).1, findings: Some(Box::default()) };
        }
        let search = NodeSample {
            request,
            demand: RoleDemand::of(request, roles),
            required: required.unwrap_or(ANY_NODE),
            roles,
            states,
            members,
            may_use,
            valuation: &self.valuation,
        };
        search.run(&self.history).unwrap_or(NodeChoice { node: first, steer: None, findings: None })
    }

    /// The loss of placing a request on a node that has this stock, and the address to use.
    pub(super) fn weigh(
        &self,
        request: &Request,
        node: NodeKey,
        stock: &Stock,
    ) -> (Loss, Option<Steer>) {
        let Tracker { roles, states, .. } = &self.tracker;
        let space = FreeSpace::of(stock, roles, roles.granularity_on(stock));
        let before = self.valuation.appraise(&space, self.tracker.conditions_of(node));

        let demand = RoleDemand::of(request, roles);
        let charge = demand.charge(space.granularity);
        let loss = |free| {
            let taken = Consumed { charge, free, secondaries: demand.secondaries };
            let loss = self.valuation.price_loss(states, free, charge.share)
                + self.valuation.space_loss(&space, &before, taken);
            // Rounded, so that noise does not break a tie.
            ((loss * LOSS_RESOLUTION).round() as i64, free)
        };
        // How many sizes of remainder compete. Where the pool decides, it takes the smallest.
        let options = match (charge.shares > 0.0, space.can_steer) {
            (false, _) => 0,
            (true, false) => 1,
            (true, true) => WHOLE,
        };
        let cards = Cards::of(stock, request, roles);
        let is_open = |&free: &usize| cards.as_ref().is_none_or(|it| it.allow(&demand, free));
        let places = space.places_for(charge.share, charge.whole).filter(is_open).take(options);
        let (least, free) = places.map(loss).min().unwrap_or_else(|| loss(WHOLE));
        let key = Loss(least, Bucket::of_whole(space.whole));
        (key, cards.and_then(|cards| cards.steer(&demand, free)))
    }

    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, members: &Members) {
        self.tracker.audit(members);
        self.tracker.states.audit().for_each(|state| self.valuation.audit(state));
    }
}

// What it is told.
impl LeastWaste {
    pub(super) fn arrived(&mut self, request: &Request, members: &Members) {
        self.tracker.continue_sweep(members);
        self.arrivals += 1;
        // A review's steps alternate with those of learning, so that it takes this request into account.
        let is_due = self.arrivals >= self.period;
        if is_due {
            self.review_supply(members);
        }
        // The balance of resources shifts slowly, so the end of each period tells enough of it.
        if self.arrivals + CENSUS_ARRIVALS > self.period {
            self.census.count_demand(request);
        }
        if is_due {
            self.review_roles(members);
        }
        let demand = RoleDemand::of(request, &self.tracker.roles);
        if !demand.primary.is_zero() {
            let charge = demand.charge(self.tracker.roles.granularity);
            self.mix.learn(charge, demand.secondaries, self.tracker.conditions.enrol(request));
            if charge.shares > 0.0 {
                self.valuation.prices.learn(charge.share, charge.shares);
            }
        }
        if is_due {
            self.review_valuation(members);
        }
    }

    /// `findings` is `None` if the node was not this policy's own choice.
    pub(super) fn committed(&mut self, findings: Option<&Findings>, members: &Members) {
        self.tracker.continue_sweep(members);
        let Some(findings) = findings else { return };
        self.history.learn(findings, &mut self.tracker.states);

        // A queue can be placed long after it arrived, and scarcity changes meanwhile.
        self.choices += 1;
        if self.choices > self.period + 1 {
            self.review_supply(members);
            self.review_roles(members);
            self.review_valuation(members);
        }
    }

    /// Keeps the appraisals that a search made, which only saves time.
    pub(super) fn cache(&mut self, findings: &mut Findings) {
        for (state, appraisal) in findings.appraisals.drain(..) {
            self.tracker.states.set_appraisal(state, appraisal);
        }
    }

    pub(super) fn released(&mut self) {
        self.releases += 1;
    }

    pub(super) fn node_changed(&mut self, node: NodeKey, members: &Members) {
        self.tracker.update(node, &members[node]);
    }

    pub(super) fn node_reshaped(&mut self, node: NodeKey, members: &Members) {
        if !self.tracker.knows(node) {
            self.credit += CREDIT_PER_NODE;
        }
        self.tracker.reshape(node, &members[node]);
        self.census_is_stale = true;
    }

    pub(super) fn node_left(&mut self, node: NodeKey) {
        self.tracker.remove(node);
        self.census_is_stale = true;
    }
}

// The three steps of a review.
impl LeastWaste {
    fn review_supply(&mut self, members: &Members) {
        let earned = self.credit + CREDIT_PER_REQUEST * self.arrivals.max(self.choices);
        self.credit = earned.min(CREDIT_PER_NODE * members.len());
        if std::mem::take(&mut self.census_is_stale) {
            self.census.read_supply(&self.tracker.supply);
        }
    }

    fn review_roles(&mut self, members: &Members) {
        let current = &mut self.tracker.roles;
        let roles = self.census.roles(current);
        if roles.agrees_with(current) {
            // The scale stays, because the states and the mix were measured with it.
            if roles.primary.is_some() {
                current.granularity = roles.granularity;
                current.secondary_pressure = roles.secondary_pressure;
                current.capacity = roles.capacity / roles.scale * current.scale;
            }
        } else if self.pay_for_sweep(members) {
            (self.mix, self.valuation.prices) = (Mix::default(), Prices::default());
            (self.history, self.period) = (SearchHistory::default(), 0);
            self.tracker.set_roles(roles, members);
        }
    }

    fn review_valuation(&mut self, members: &Members) {
        if self.tracker.conditions.needs_sweep() && self.pay_for_sweep(members) {
            self.tracker.start_sweep(members);
        }
        let Tracker { roles, states, conditions, .. } = &mut self.tracker;
        let turnover = (self.releases as f32 / self.choices.max(1) as f32).min(1.0);
        self.turnover = turnover.midpoint(self.turnover);
        self.valuation.revise(&self.mix, states, roles, conditions.applied, self.turnover);

        let memory = (MEMORY_PER_ADDRESS * roles.capacity).clamp(MEMORY.0, MEMORY.1);
        let kept = 1.0 - self.arrivals as f32 / memory;
        self.census.fade(kept);
        self.mix.fade(kept);
        self.valuation.prices.fade(kept);
        conditions.retain(self.mix.conditions_in_use());

        // Reviews come quickly while little is known.
        let longest = roles.capacity as usize / ADDRESSES_PER_REVIEWED_ARRIVAL;
        self.period = (2 * self.period).clamp(1, longest.clamp(LONGEST_PERIOD.0, LONGEST_PERIOD.1));
        (self.arrivals, self.choices, self.releases) = (0, 0, 0);
    }

    /// False if there is too little credit.
    fn pay_for_sweep(&mut self, members: &Members) -> bool {
        let left = self.credit.checked_sub(members.len());
        self.credit = left.unwrap_or(self.credit);
        left.is_some()
    }
}
