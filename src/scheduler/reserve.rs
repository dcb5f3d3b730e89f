//! The reservation of a task that lacks room on nodes.
//!
//! With backfill, it is the earliest room that time limits promise. Otherwise, or if they promise none,
//! it is where the fewest tasks are in its way, and it holds from now, since they may end at any moment.
//!
//! Either is a search for the best node. A *survey* remembers each node's figure as if nothing were
//! reserved, until that node changes. Reservations only make a node worse, so the figures are bounds, and
//! only the nodes with the best of them are looked at.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::calendar::Calendars;
use super::charge::Terms;
use super::clearing::{Cleared, Clearing, Price, Ranking};
use super::nodes::Holder;
use super::sites::{Ground, Place, Sites};
use super::state::Scheduler;
use super::store::{RunKey, ShapeKey, Table, TaskKey};
use super::task::Demand;
use super::time::Time;
use crate::cluster::members::NodeKey;
use crate::cluster::{NodeId, Spot};
use crate::request::Request;
use crate::support::digest::{KeyMap, KeySet};

/// How many surveys are remembered.
const SURVEYS: usize = 32;
/// The figure of a node that will never do.
const HOPELESS: u64 = u64::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Figure {
    /// When it will have room.
    Opening,
    /// How many holders are in the way.
    Crowd,
}

struct Survey {
    figure: Figure,
    demand: Demand,
    /// Each with the change of the node for which it holds.
    figures: Table<NodeKey, (u64, u64)>,
}

impl Survey {
    /// The figure of a node if it is known, and else a bound on it.
    #[inline]
    fn known(&self, node: NodeId, ground: Ground<'_>) -> Option<u64> {
        let &(change, figure) = self.figures.get(node.key())?;
        (change == ground.nodes.changed[node.key()]).then_some(figure)
    }

    fn figure(&mut self, node: NodeId, s: &Scheduler) -> u64 {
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

fn tick_of(s: &Scheduler, holder: Holder) -> u64 {
    holder.run().map_or(0, |run| s.runs[run].tick)
}

/// Of equally many, the oldest are likely to end first.
fn price_by_count(s: &Scheduler, holder: Holder) -> Price {
    Price { cost: 1, count: 1, tie: tick_of(s, holder), ..Price::default() }
}

/// The holders that a reservation with no known start may wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaiting {
    /// Those that it has been waiting for, so that they can only become fewer.
    TheSame,
    Any,
    /// Those that started after it came or last gave up, and so have already passed it.
    Later,
}

#[derive(Default)]
pub(super) struct Reservations {
    pub(super) calendars: Calendars,
    /// The tasks that have a known start.
    timed: KeySet<TaskKey>,
    /// The nodes of the other reservations, advice aside.
    idled: KeySet<NodeId>,
    /// For an alternative of a shape, and lengths from a power of two up: when each node has room.
    by_opening: KeyMap<(ShapeKey, usize, u32), Ranking<Time>>,
    /// For an alternative of a shape, and whether only `idled` nodes may be used.
    by_crowd: KeyMap<(ShapeKey, usize, bool), Ranking<u64>>,
    /// These outlast a walk. The last is the one that was used last.
    surveys: Vec<Survey>,
    /// How many were ever planned.
    pub(super) planned: u64,
}

impl Reservations {
    pub(super) fn clear(&mut self) {
        self.calendars.clear();
        self.timed.clear();
        self.idled.clear();
        self.by_opening.clear();
        self.by_crowd.clear();
    }

    pub(super) fn has_start(&self, task: TaskKey) -> bool {
        self.timed.contains(&task)
    }

    /// Must go with the start of a task, which ends by `until`.
    pub(super) fn started(&mut self, spots: &[Spot], until: Time) {
        self.calendars.started(spots, until);
        self.by_crowd.clear();
    }

    /// Reserves a place for a task, if there is one. It `remembers` what the task then waits for.
    pub(super) fn reserve(
        &mut self,
        s: &mut Scheduler,
        task: TaskKey,
        terms: &Terms,
        remembers: bool,
    ) -> Option<Place> {
        self.planned += 1;
        let alternatives = s.alternatives_within(task, terms);
        let length = s.tasks[task].settings.length();
        let timed = alternatives.iter().filter(|_| s.backfill.is_some());
        let timed =
            timed.filter_map(|&it| self.earliest(s, (task, it), terms)).min_by_key(|it| it.0);
        let (place, in_way) = if let Some((from, place)) = timed {
            self.calendars.reserve(task, &place, from..from + length, s.ground());
            self.timed.insert(task);
            (place, Vec::new())
        } else {
            let Cleared { place, in_way, .. } =
                self.least_crowded(s, task, &alternatives, terms)?;
            self.calendars.reserve_untimed(task, (&place, &in_way), Time::NEVER, s.ground());
            self.idled.extend(place.spots.iter().map(|spot| spot.node));
            (place, in_way)
        };
        if remembers && !(in_way.is_empty() && s.tasks[task].extras().in_way.is_empty()) {
            let runs = in_way.iter().filter_map(Holder::run).map(|run| (run, s.runs[run].tick));
            s.tasks[task].extras_mut().in_way = runs.collect();
        }
        Some(place)
    }

    /// Puts the survey for a demand last. A gang of several kinds has none.
    fn survey(&mut self, figure: Figure, demand: &Demand, ground: Ground<'_>) -> bool {
        let mut kinds = demand.kinds();
        let (Some(request), None) = (kinds.next(), kinds.next()) else { return false };
        // Requests that differ only in quantities, such as memory, share a survey.
        let asks = ground.deciding_asks(request);
        let demand =
            Demand::One(asks.fold(Request::new(), |all, it| all.with(it.name.as_str(), it.amount)));
        match self.surveys.iter().rposition(|it| it.figure == figure && it.demand == demand) {
            Some(at) => self.surveys[at..].rotate_left(1),
            None => {
                self.surveys.drain(..usize::from(self.surveys.len() == SURVEYS));
                self.surveys.push(Survey { figure, demand, figures: Table::default() });
            }
        }
        true
    }

    /// The earliest place for an alternative, if time limits promise one.
    ///
    /// This sweeps through time. A node comes in when it first has room for a member, and is looked at
    /// again whenever its room changes, until the nodes that have come in are enough.
    fn earliest(
        &mut self,
        s: &Scheduler,
        (task, at): (TaskKey, usize),
        terms: &Terms,
    ) -> Option<(Time, Place)> {
        let (ground, record) = (s.ground(), &s.tasks[task]);
        let (demand, length) = (&s.shapes.demands(record.shape)[at], record.settings.length());
        let (soon, class) = (ground.now + Time::INSTANT, length.0.ilog2());
        let has_survey = self.survey(Figure::Opening, demand, ground);
        let Self { calendars, by_opening, surveys, .. } = self;
        let mut survey = surveys.last_mut().filter(|_| has_survey);
        let ranking = by_opening.entry((record.shape, at, class)).or_insert_with(|| {
            let known = |node| survey.as_ref().and_then(|it| it.known(node, ground)).unwrap_or(0);
            Ranking::of(demand, ground, |node| {
                (known(node) != HOPELESS).then(|| soon.max(Time(known(node))))
            })
        });

        let (mut sites, mut events) = (Sites::new(ground, demand), BinaryHeap::new());
        let (mut taken, mut time) = (SmallVec::<[_; 8]>::new(), soon);
        let place = loop {
            while ranking
                .first()
                .is_some_and(|it| events.peek().is_none_or(|&Reverse(next)| it < next))
            {
                let bound = |node| Time(survey.as_mut().map_or(0, |it| it.figure(node, s)));
                let exact = |node, from| {
                    Some((calendars.earliest(node, demand, (from, Time(1 << class)), ground)?, ()))
                };
                let Some((from, at, ())) = ranking.pop(ground, bound, exact) else { break };
                taken.push((from, at));
                let from = calendars.earliest(
                    ground.nodes.open[at as usize],
                    demand,
                    (from, length),
                    ground,
                );
                events.extend(from.map(|from| Reverse((from, at))));
            }
            // A gang's nodes are tried together, once all that happens at one time has.
            if events.peek().is_none_or(|Reverse(next)| next.0 > time)
                && let Some(place) = if events.is_empty() {
                    sites.last_try(terms)
                } else {
                    sites.try_now_and_then(terms)
                }
            {
                break Some(sites.spare(place, terms));
            }
            let Some(Reverse((next, at))) = events.pop() else { break None };
            let (node, span) = (ground.nodes.open[at as usize], next..next + length);
            let free = calendars.free_in(node, &span, ground);
            time = next;
            if demand.lone().is_none() {
                sites.set(node, free.map(Cow::Owned));
            } else if let Some(place) =
                free.and_then(|free| ground.sparing_place(node, &free, demand, terms))
            {
                break Some(place);
            }
            events
                .extend(calendars.next_change(node, &span, ground).map(|next| Reverse((next, at))));
        };
        ranking.extend(taken);
        Some((time, place?))
    }

    /// A place behind the fewest holders or, once the task has given up, the youngest.
    fn least_crowded(
        &mut self,
        s: &Scheduler,
        task: TaskKey,
        alternatives: &[usize],
        terms: &Terms,
    ) -> Option<Cleared> {
        // Tasks that never end must not idle more than half of the nodes.
        let most = (s.nodes.open.len() / 2).max(1);
        for awaiting in [Awaiting::TheSame, Awaiting::Any, Awaiting::Later] {
            let is_full = self.idled.len() >= most;
            let found = alternatives
                .iter()
                .filter_map(|&it| self.clear_for(s, (task, it), terms, awaiting, is_full));
            let Some(found) = found.min_by_key(|it| it.price) else {
                if awaiting == Awaiting::TheSame { continue } else { break }
            };
            let mut more: SmallVec<[_; 1]> = found.place.spots.iter().map(|it| it.node).collect();
            more.sort_unstable();
            more.dedup();
            more.retain(|node| !self.idled.contains(node));
            let has_passed = |&holder: &Holder| tick_of(s, holder) > s.tasks[task].waits_since;
            if self.idled.len() + more.len() <= most
                || self.idled.is_empty() && found.in_way.iter().all(has_passed)
            {
                return Some(found);
            }
            if awaiting == Awaiting::Any && !self.idled.is_empty() {
                break;
            }
        }
        None
    }

    fn clear_for(
        &mut self,
        s: &Scheduler,
        (task, at): (TaskKey, usize),
        terms: &Terms,
        awaiting: Awaiting,
        is_full: bool,
    ) -> Option<Cleared> {
        let (ground, record) = (s.ground(), &s.tasks[task]);
        let (demand, extras) = (&s.shapes.demands(record.shape)[at], record.extras());
        let is_running = |&(run, tick): &(RunKey, u64)| s.runs.is_still(run, tick);
        if awaiting == Awaiting::TheSame && !extras.in_way.iter().any(is_running) {
            return None;
        }
        let price = |holder: Holder| {
            let tick = tick_of(s, holder);
            let is_awaited = match (awaiting, holder) {
                (Awaiting::TheSame, Holder::Run(run)) => {
                    extras.in_way.binary_search(&(run, tick)).is_ok()
                }
                (Awaiting::Later, _) => tick > record.waits_since,
                _ => true,
            };
            let by_age = Price { cost: s.tick - tick, count: 1, ..Price::default() };
            is_awaited
                .then(|| if extras.setbacks == 0 { price_by_count(s, holder) } else { by_age })
        };
        let is_usual = awaiting == Awaiting::Any && extras.setbacks == 0;
        let has_survey = is_usual && self.survey(Figure::Crowd, demand, ground);
        let Self { calendars, by_crowd, surveys, idled, .. } = self;
        let mut survey = surveys.last_mut().filter(|_| has_survey);
        let rank = || match awaiting {
            Awaiting::TheSame => {
                let runs = extras.in_way.iter().filter(|it| is_running(it)).map(|it| &s.runs[it.0]);
                Ranking::among(
                    runs.flat_map(|run| &run.members).map(|it| (it.0.node_id(), 0)),
                    ground,
                )
            }
            _ => Ranking::of(demand, ground, |node| {
                let known = survey.as_ref().and_then(|it| it.known(node, ground)).unwrap_or(0);
                (known != HOPELESS && (!is_full || idled.contains(&node))).then_some(known.max(1))
            }),
        };
        let mut own = None;
        let ranking = match is_usual {
            true => by_crowd.entry((record.shape, at, is_full)).or_insert_with(rank),
            false => own.insert(rank()),
        };
        let clearing = Clearing::new(s, calendars, (task, at), Time::NEVER, &price);
        let bound = |node| survey.as_mut().map_or(0, |it| it.figure(node, s));
        clearing.for_reservation(ranking, bound, terms)
    }
}
