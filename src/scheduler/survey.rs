//! The nodes, in the order of how good each would be for a reservation if nothing else were reserved.
//!
//! A node's *figure* says how good: when it will have room, or how many occupants are in the way. Other
//! reservations only make a node worse, so a search starts from the best figure, and stops once no figure
//! beats the best node that it has seen. A survey outlasts a walk, and only changed nodes are figured again.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::clearing::{Clearing, Price, Ranking, SortedNodes};
use super::nodes::Occupant;
use super::sites::Ground;
use super::state::Scheduler;
use super::store::ShapeKey;
use super::task::Demand;
use super::time::Time;
use crate::cluster::NodeId;
use crate::request::{Request, Rule, Subject};

/// How many surveys are remembered.
const SURVEYS: usize = 32;
/// The figure of a node that will never do.
pub(super) const HOPELESS: u64 = u64::MAX;
/// No crowd counts as less. If a node has room now, the task failed there because a reservation is in its way.
pub(super) const LEAST_CROWD: u64 = 1;
/// Up to so many nodes are moved in the order one by one. For more, it is sorted again.
const FEW_CHANGED: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Figure {
    /// When it will have room.
    Opening,
    /// How many occupants are in the way.
    Crowd,
}

pub(super) struct Survey {
    figure: Figure,
    demand: Demand,
    /// By position among the open nodes: the figure under which it is listed, and its true one if known.
    figures: Vec<(u64, Option<u64>)>,
    order: SortedNodes<u64>,
    /// The positions that are to be listed again.
    outdated: Vec<u32>,
    /// The `version` and `changes` of the nodes for which it holds.
    as_of: Option<(u64, u64)>,
}

impl Survey {
    /// The figure of an open node.
    #[inline]
    pub(super) fn figure(&mut self, node: NodeId, s: &Scheduler) -> u64 {
        let Some(at) = s.nodes[node].position else { return HOPELESS };
        self.figures[at as usize].1.unwrap_or_else(|| {
            let figure = self.work_out(node, s);
            self.figures[at as usize].1 = Some(figure);
            self.outdated.push(at);
            figure
        })
    }

    fn work_out(&self, node: NodeId, s: &Scheduler) -> u64 {
        let figure = match self.figure {
            Figure::Opening => opening(node, &self.demand.members()[0], s.ground()).map(|it| it.0),
            Figure::Crowd => {
                let price = |occupant| Some(price_by_count(s, occupant));
                let clearing = Clearing::unreserved(s, &self.demand, &price);
                clearing.on_node(node, Time::NEVER).map(|it| it.price.cost.max(LEAST_CROWD))
            }
        };
        figure.unwrap_or(HOPELESS)
    }

    /// The nodes that a demand may use, each under a bound on its figure.
    pub(super) fn ranking(&self, demand: &Demand, s: &Scheduler) -> Ranking<u64> {
        if demand.kinds().all(|it| s.cluster.leaves_few_nodes(it)) {
            let listed = |node| Some(self.figures[s.nodes[node].position? as usize].0);
            return Ranking::of(demand, s.ground(), |it| listed(it).filter(|&it| it != HOPELESS));
        }
        Ranking::sorted(Arc::clone(&self.order))
    }

    fn refresh(&mut self, s: &Scheduler) {
        let (nodes, now) = (&s.nodes, (s.nodes.version, s.nodes.changes));
        let known = self.as_of.replace(now).filter(|it| it.0 == nodes.version);
        if let Some(changed) = known.and_then(|it| nodes.changed_since(it.1)) {
            for at in changed.iter().filter_map(|&node| nodes[node].position) {
                self.figures[at as usize].1 = None;
                self.outdated.push(at);
            }
        } else {
            self.figures = vec![(HOPELESS, None); nodes.open.len()];
            (self.order, self.outdated) = (Arc::default(), (0..nodes.open.len() as u32).collect());
        }
        let is_few = self.outdated.len() <= FEW_CHANGED;
        while let Some(at) = self.outdated.pop() {
            // Crowds are left unknown, since a search stops at the first node with the least possible one.
            // Openings are worked out now, since a search would have to look at every unknown one.
            let (old, mut figure) = self.figures[at as usize];
            if figure.is_none() && self.figure == Figure::Opening {
                figure = Some(self.work_out(nodes.open[at as usize], s));
            }
            let new = figure.unwrap_or(LEAST_CROWD);
            self.figures[at as usize] = (new, figure);
            if new != old {
                let order = Arc::make_mut(&mut self.order);
                if is_few && let Ok(place) = order.binary_search(&(old, at)) {
                    order.remove(place);
                }
                if new != HOPELESS {
                    let place = is_few.then(|| order.partition_point(|&it| it < (new, at)));
                    order.insert(place.unwrap_or(order.len()), (new, at));
                }
            }
        }
        if !is_few {
            let order = Arc::make_mut(&mut self.order);
            order.retain(|&(figure, at)| self.figures[at as usize].0 == figure);
            order.sort();
        }
    }
}

/// A figure, for an alternative of a shape.
type SurveyKey = (Figure, ShapeKey, usize);

#[derive(Default)]
pub(super) struct Surveys {
    /// Once there are enough, they are replaced in turn.
    all: Vec<Survey>,
    made: usize,
    /// Which of them were looked up lately, until a task starts or the walk ends.
    found: SmallVec<[(SurveyKey, usize); 8]>,
}

impl Surveys {
    /// Must follow the start of a task, and go before a walk.
    pub(super) fn expire(&mut self) {
        self.found.clear();
    }

    /// The survey for an alternative of a shape. A gang of several kinds has none, nor has one node.
    #[inline]
    pub(super) fn of(
        &mut self,
        figure: Figure,
        (shape, at): (ShapeKey, usize),
        s: &Scheduler,
    ) -> Option<&mut Survey> {
        let key = (figure, shape, at);
        if let Some(found) = self.found.iter().find(|it| it.0 == key) {
            return Some(&mut self.all[found.1]);
        }
        let request = s.shapes.demands(shape)[at].one_kind().filter(|_| s.nodes.open.len() > 1)?;
        let position = self.find_or_make(figure, request, s.ground());
        if self.found.len() == self.found.inline_size() {
            self.found.clear();
        }
        self.found.push((key, position));
        self.all[position].refresh(s);
        Some(&mut self.all[position])
    }

    /// Requests that differ only in quantities, such as memory, share one. So do those that differ only
    /// in rules of their own: nodes to avoid, or a choice of few nodes.
    fn find_or_make(&mut self, figure: Figure, request: &Request, ground: Ground<'_>) -> usize {
        let asks: SmallVec<[_; 4]> = ground.deciding_asks(request).collect();
        let has_few = ground.cluster.leaves_few_nodes(request);
        let is_shared = |rule: &Rule| !has_few && rule.subject != Subject::Node;
        let is_it = |it: &Survey| {
            let gist = &it.demand.members()[0];
            it.figure == figure
                && gist.asks().iter().eq(asks.iter().copied())
                && gist.rules().iter().eq(request.rules().iter().filter(|it| is_shared(it)))
        };
        self.all.iter().position(is_it).unwrap_or_else(|| {
            let gist =
                asks.iter().fold(Request::new(), |all, it| all.with(it.name.as_str(), it.amount));
            let gist = gist.with_rules_of(&request.keeping_rules(is_shared));
            let (at, demand) = (self.made % SURVEYS, Demand::One(gist));
            let (figures, order, outdated, as_of) = Default::default();
            let new = Survey { figure, demand, figures, order, outdated, as_of };
            self.all.splice(at..self.all.len().min(at + 1), [new]);
            self.found.clear();
            self.made += 1;
            at
        })
    }
}

/// When a node's tenants will have left room for a request.
fn opening(node: NodeId, request: &Request, ground: Ground<'_>) -> Option<Time> {
    let host = ground.node(node).host();
    if !ground.node(node).admits(request) {
        return None;
    } else if host.stock().fits(request) {
        return Some(Time::ZERO);
    }
    let tenants = ground.nodes[node].tenants.iter().filter(|it| it.end != Time::NEVER);
    let mut tenants: SmallVec<[_; 32]> = tenants.map(|it| (it.end, it.grant)).collect();
    tenants.sort_unstable_by_key(|it| it.0);
    let mut stock = Cow::Borrowed(host.stock());
    tenants.into_iter().find_map(|(end, grant)| {
        stock.to_mut().give_back_room(&host.room_of(grant));
        stock.fits(request).then_some(end)
    })
}

pub(super) fn tick_of(s: &Scheduler, occupant: Occupant) -> u64 {
    occupant.run().map_or(0, |run| s.runs[run].tick)
}

/// Of equally many, the oldest are likely to end first.
pub(super) fn price_by_count(s: &Scheduler, occupant: Occupant) -> Price {
    Price { cost: 1, count: 1, tie: tick_of(s, occupant), ..Price::default() }
}
