//! How good each node would be for a reservation if nothing were reserved, remembered until the node
//! changes. Reservations only make a node worse, so the figures are bounds, and a search looks only at the
//! nodes with the best of them.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::clearing::{Clearing, Price};
use super::nodes::Holder;
use super::sites::Ground;
use super::state::Scheduler;
use super::store::Table;
use super::task::Demand;
use super::time::Time;
use crate::cluster::NodeId;
use crate::cluster::members::NodeKey;
use crate::request::Request;

/// How many surveys are remembered.
const SURVEYS: usize = 32;
/// The figure of a node that will never do.
pub(super) const HOPELESS: u64 = u64::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Figure {
    /// When it will have room.
    Opening,
    /// How many holders are in the way.
    Crowd,
}

pub(super) struct Survey {
    figure: Figure,
    demand: Demand,
    /// Each with the change of the node for which it holds.
    figures: Table<NodeKey, (u64, u64)>,
}

impl Survey {
    /// The figure of a node if it is known, and else a bound on it.
    #[inline]
    pub(super) fn known(&self, node: NodeId, ground: Ground<'_>) -> Option<u64> {
        let &(change, figure) = self.figures.get(node.key())?;
        (change == ground.nodes.changed[node.key()]).then_some(figure)
    }

    pub(super) fn figure(&mut self, node: NodeId, s: &Scheduler) -> u64 {
        self.known(node, s.ground()).unwrap_or_else(|| {
            let figure = match self.figure {
                Figure::Opening => {
                    opening(node, &self.demand.members()[0], s.ground()).map(|it| it.0)
                }
                Figure::Crowd => {
                    let price = |holder| Some(price_by_count(s, holder));
                    let clearing = Clearing::unreserved(s, &self.demand, &price);
                    clearing.on_node(node, Time::NEVER).map(|it| it.price.cost)
                }
            };
            let figure = figure.unwrap_or(HOPELESS);
            self.figures[node.key()] = (s.nodes.changed[node.key()], figure);
            figure
        })
    }
}

#[derive(Default)]
pub(super) struct Surveys {
    all: Vec<Survey>,
    made: usize,
}

impl Surveys {
    /// The survey for a demand. A gang of several kinds has none.
    pub(super) fn of(
        &mut self,
        figure: Figure,
        demand: &Demand,
        ground: Ground<'_>,
    ) -> Option<&mut Survey> {
        // Requests that differ only in quantities, such as memory, share one.
        let asks: SmallVec<[_; 4]> = ground.deciding_asks(demand.one_kind()?).collect();
        let is_it = |it: &Survey| {
            it.figure == figure && it.demand.members()[0].asks().iter().eq(asks.iter().copied())
        };
        let at = self.all.iter().position(is_it).unwrap_or_else(|| {
            let gist =
                asks.iter().fold(Request::new(), |all, it| all.with(it.name.as_str(), it.amount));
            // Once there are enough, they are replaced in turn.
            let (at, figures) = (self.made % SURVEYS, Table::default());
            self.all.splice(
                at..self.all.len().min(at + 1),
                [Survey { figure, demand: Demand::One(gist), figures }],
            );
            self.made += 1;
            at
        });
        Some(&mut self.all[at])
    }
}

/// When a node's tenants will have left room for a request.
fn opening(node: NodeId, request: &Request, ground: Ground<'_>) -> Option<Time> {
    let host = ground.node(node).host();
    if host.stock().fits(request) {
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

pub(super) fn tick_of(s: &Scheduler, holder: Holder) -> u64 {
    holder.run().map_or(0, |run| s.runs[run].tick)
}

/// Of equally many, the oldest are likely to end first.
pub(super) fn price_by_count(s: &Scheduler, holder: Holder) -> Price {
    Price { cost: 1, count: 1, tie: tick_of(s, holder), ..Price::default() }
}
