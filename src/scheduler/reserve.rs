//! The reservation of a task that lacks room on nodes.
//!
//! With backfill, it is the earliest room that time limits promise. Otherwise, or if they promise none,
//! it is where the fewest tasks are in its way, and it holds from now, since they may end at any moment.
//! Either is a search for the best node, which a `survey` guides.
//!
//! Most reservations are on nodes that no other task is about to use. So where nodes are plenty, an untimed
//! reservation for a lone request only *picks* the best node that has none yet. Its exact room there is worked
//! out once a later task wants that node.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;

use smallvec::SmallVec;

use super::calendar::Calendars;
use super::charge::{Charge, Terms};
use super::clearing::{Cleared, Clearing, Price, Ranking};
use super::nodes::Occupant;
use super::sites::{Place, Sites};
use super::state::Scheduler;
use super::store::{ShapeKey, TaskKey};
use super::survey::{Figure, HOPELESS, LEAST_CROWD, Surveys, price_by_count, tick_of};
use super::time::Time;
use crate::cluster::{NodeId, Spot};
use crate::request::Request;
use crate::support::digest::{KeyMap, KeySet, Seeded};

/// The occupants that a reservation with no known start may wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaiting {
    /// Those that it has been waiting for, so that they can only become fewer.
    TheSame,
    Any,
    /// Those that started after it came or last gave up, and so have already passed it.
    Later,
}

/// What each occupant costs a task that awaits it. `None` if there is none to await.
fn pricing(
    s: &Scheduler,
    task: TaskKey,
    awaiting: Awaiting,
) -> Option<impl Fn(Occupant) -> Option<Price>> {
    let (record, extras) = (&s.tasks[task], s.tasks[task].extras());
    if awaiting == Awaiting::TheSame && s.runs.live(&extras.in_way).next().is_none() {
        return None;
    }
    Some(move |occupant: Occupant| {
        let tick = tick_of(s, occupant);
        let is_awaited = match (awaiting, occupant) {
            (Awaiting::TheSame, Occupant::Run(run)) => {
                extras.in_way.binary_search(&s.runs.stamp(run)).is_ok()
            }
            (Awaiting::Later, _) => tick > record.waits_since,
            _ => true,
        };
        let by_age = Price { cost: s.tick - tick, count: 1, ..Price::default() };
        is_awaited.then(|| if extras.setbacks == 0 { price_by_count(s, occupant) } else { by_age })
    })
}

#[derive(Default)]
pub(super) struct Reservations {
    /// Only a dispatch changes what tasks wait for.
    pub(super) remembers: bool,
    pub(super) calendars: Calendars,
    /// The tasks that have a known start.
    timed: KeyMap<TaskKey, Time>,
    /// The first of those starts, with what its task is charged.
    pub(super) first_timed: Option<(Time, Charge)>,
    /// The latest timed reservation. It enters the calendars only once another task wants one of its nodes.
    unentered: Option<(TaskKey, Place, Range<Time>)>,
    /// The nodes on which untimed reservations, other than advice, keep room idle.
    idled: KeySet<NodeId>,
    /// Those of them that are picked, each for an alternative of a task.
    picked: Vec<(NodeId, (TaskKey, usize), Terms)>,
    /// For an alternative of a shape: the nodes that are left to pick from.
    by_survey: KeyMap<(ShapeKey, usize), Ranking<u64>>,
    /// For a kind of member, and lengths from each power of two up: when each node has room.
    by_opening: HashMap<Request, Vec<(u32, Ranking<u64>)>, Seeded>,
    /// For an alternative of a shape, and whether only `idled` nodes may be used.
    by_crowd: KeyMap<(ShapeKey, usize, bool), Ranking<u64>>,
    /// These outlast a walk.
    surveys: Surveys,
    /// How many were ever planned.
    pub(super) planned: u64,
}

impl Reservations {
    pub(super) fn clear(&mut self) {
        self.calendars.clear();
        self.timed.clear();
        (self.first_timed, self.unentered) = (None, None);
        self.idled.clear();
        self.picked.clear();
        self.by_opening.clear();
        self.by_crowd.clear();
        self.by_survey.clear();
        self.surveys.expire();
    }

    pub(super) fn start_of(&self, task: TaskKey) -> Option<Time> {
        self.timed.get(&task).copied()
    }

    /// Must go with the start of a task, which ends by `until`.
    pub(super) fn started(&mut self, spots: &[Spot], until: Time) {
        self.calendars.started(spots, until);
        self.by_crowd.clear();
        self.by_survey.clear();
        self.surveys.expire();
    }

    /// Reserves a place for a task, if there is one, and gives the nodes whose room that has changed.
    pub(super) fn reserve(
        &mut self,
        s: &mut Scheduler,
        task: TaskKey,
        terms: Terms,
    ) -> SmallVec<[NodeId; 2]> {
        self.planned += 1;
        let (alternatives, mut changed) = (s.alternatives_within(task, &terms), SmallVec::new());
        if s.backfill.is_some() {
            changed.extend(self.unentered.iter().flat_map(|it| &it.1.spots).map(|spot| spot.node));
            self.enter(s, |_| true);
            let timed = alternatives.iter().filter_map(|&it| self.earliest(s, (task, it), &terms));
            if let Some((from, place)) = timed.min_by_key(|it| it.0) {
                let length = s.tasks[task].settings.length();
                self.timed.insert(task, from);
                self.calendars.add_start(from);
                self.first_timed.get_or_insert_with(|| (from, place.charge.clone()));
                self.unentered = Some((task, place, from..from + length));
                self.remember(s, task, &[]);
                return changed;
            }
        } else if let [at] = alternatives[..]
            && let Some(node) = self.pick(s, (task, at), &terms)
        {
            self.idled.insert(node);
            self.picked.push((node, (task, at), terms));
            return changed;
        }
        changed.extend(self.picked.iter().map(|it| it.0));
        self.work_out(s, |_| true);
        if let Some(cleared) = self.least_crowded(s, task, &alternatives, &terms) {
            changed.extend(cleared.place.spots.iter().map(|spot| spot.node));
            self.book(s, task, &cleared);
        }
        changed
    }

    fn book(&mut self, s: &mut Scheduler, task: TaskKey, Cleared { place, in_way, .. }: &Cleared) {
        self.calendars.reserve_untimed(task, (place, in_way), Time::NEVER, s.ground());
        self.idled.extend(place.spots.iter().map(|spot| spot.node));
        self.remember(s, task, in_way);
    }

    /// Notes what a task waits for, so that it goes on waiting for the same.
    fn remember(&self, s: &mut Scheduler, task: TaskKey, in_way: &[Occupant]) {
        if self.remembers && !(in_way.is_empty() && s.tasks[task].extras().in_way.is_empty()) {
            let runs = in_way.iter().filter_map(Occupant::run).map(|run| s.runs.stamp(run));
            s.tasks[task].extras_mut().in_way = runs.collect();
        }
    }

    /// The node that a lone request has been waiting for, or else the least crowded, if that has no
    /// reservation yet and is sure to have a place for it.
    fn pick(
        &mut self,
        s: &Scheduler,
        (task, at): (TaskKey, usize),
        terms: &Terms,
    ) -> Option<NodeId> {
        let (ground, record) = (s.ground(), &s.tasks[task]);
        let (demand, extras) = (&s.shapes.demands(record.shape)[at], record.extras());
        let request = demand.lone().filter(|_| extras.setbacks == 0)?;
        (4 * (self.idled.len() + 1) <= ground.nodes.open.len()).then_some(())?;
        let is_open = |node: NodeId| {
            let record = &ground.nodes[node];
            record.position.is_some()
                && !s.is_closed_to(task, node)
                && ground.serves(node, &record.vacated, demand)
                && (terms.are_free()
                    || ground.sparing_place(node, &record.vacated, demand, terms).is_some())
        };
        let mut awaited = s.runs.live(&extras.in_way).flat_map(|run| s.runs[run].nodes());
        let Self { calendars, idled, by_survey, surveys, .. } = self;
        let is_free = |node| !idled.contains(&node) && calendars.get(node).is_none();
        if let Some(node) = awaited.next() {
            // Behind a gang that spans nodes, it takes a search to tell which of them is best.
            return (awaited.all(|it| it == node) && is_free(node) && is_open(node))
                .then_some(node);
        }
        let survey = surveys.of(Figure::Crowd, (record.shape, at), s)?;
        let ranking =
            by_survey.entry((record.shape, at)).or_insert_with(|| survey.ranking(demand, s));
        let floor = |node| if is_free(node) { survey.figure(node, s) } else { 0 };
        let exact = |node, figure| {
            (figure != HOPELESS && is_free(node) && ground.node(node).admits(request))
                .then_some((figure, ()))
        };
        let (_, at, ()) = ranking.pop(ground, floor, exact)?;
        Some(ground.nodes.open[at as usize]).filter(|&node| is_open(node))
    }

    /// Enters the latest reservation in the calendars if one of its nodes `matters`, and tells whether.
    fn enter(&mut self, s: &Scheduler, matters: impl Fn(NodeId) -> bool) -> bool {
        let latest = self.unentered.take_if(|it| it.1.spots.iter().any(|spot| matters(spot.node)));
        latest
            .map(|(task, place, span)| self.calendars.reserve(task, &place, span, s.ground()))
            .is_some()
    }

    /// Works out the reserved room on the nodes that `matter`, and tells whether any was left to work out.
    pub(super) fn work_out(&mut self, s: &mut Scheduler, matter: impl Fn(NodeId) -> bool) -> bool {
        let mut any = self.enter(s, &matter);
        while let Some(at) = self.picked.iter().position(|it| matter(it.0)) {
            let (node, (task, at), terms) = self.picked.remove(at);
            let cleared = [Awaiting::TheSame, Awaiting::Any].into_iter().find_map(|awaiting| {
                let price = pricing(s, task, awaiting)?;
                Clearing::new(s, &self.calendars, (task, at), Time::NEVER, &price)
                    .only_on(node, &terms)
            });
            cleared.into_iter().for_each(|it| self.book(s, task, &it));
            any = true;
        }
        any
    }

    /// Whether a task could have room on a node of a place before a time, beside what is reserved so far.
    pub(super) fn could_begin(
        &mut self,
        s: &Scheduler,
        task: TaskKey,
        place: &Place,
        before: Time,
    ) -> bool {
        let (ground, record) = (s.ground(), &s.tasks[task]);
        let (starts, length) = (ground.now + Time::INSTANT..before, record.settings.length());
        s.shapes.demands(record.shape).iter().any(|demand| {
            let opens = |spot: &Spot| {
                self.calendars.earliest(spot.node, demand, (starts.clone(), length), ground)
            };
            place.spots.iter().find_map(opens).is_some()
        })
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
        let Self { calendars, by_opening, surveys, .. } = self;
        let rank = || match surveys.of(Figure::Opening, (record.shape, at), s) {
            Some(survey) => survey.ranking(demand, s),
            None => Ranking::of(demand, ground, |_| Some(0)),
        };
        let mut own = Vec::new();
        let classes = match demand.one_kind() {
            Some(request) if by_opening.contains_key(request) => by_opening.get_mut(request)?,
            Some(request) => by_opening.entry(request.clone()).or_default(),
            None => &mut own,
        };
        let at = classes.binary_search_by_key(&class, |it| it.0).unwrap_or_else(|at| {
            // No node has room sooner for a longer time.
            let shorter = at.checked_sub(1).map(|it| classes[it].1.clone());
            classes.insert(at, (class, shorter.unwrap_or_else(rank)));
            at
        });
        let ranking = &mut classes[at].1;

        let only_frees =
            ground.nodes.windowed == 0 && calendars.last_start_before(Time::NEVER).is_none();
        let (mut sites, mut events) = (Sites::new(ground, demand), BinaryHeap::new());
        let (mut taken, mut time, mut at_once) = (SmallVec::<[_; 8]>::new(), soon, 0);
        let place = loop {
            while let Some((bound, at)) = ranking.first()
                && events.peek().is_none_or(|&Reverse(next)| (soon.max(Time(bound)), at) < next)
            {
                let exact = |node, bound| {
                    let from = soon.max(Time(bound));
                    let opens = calendars.earliest(
                        node,
                        demand,
                        (from..Time::NEVER, Time(1 << class)),
                        ground,
                    )?;
                    Some((if opens == from { bound } else { opens.0 }, ()))
                };
                let Some((from, at, ())) = ranking.pop(ground, |_| 0, exact) else { break };
                taken.push((from, at));
                let from = calendars.earliest(
                    ground.nodes.open[at as usize],
                    demand,
                    (soon.max(Time(from))..Time::NEVER, length),
                    ground,
                );
                events.extend(from.map(|from| Reverse((from, at))));
            }
            // A gang takes the nodes that came in last, which leaves the idle ones to backfill. So a place is
            // tried only after all the events of one time, unless they only free room and are enough already.
            let has_enough = only_frees && at_once >= demand.members().len();
            if events.peek().is_none_or(|Reverse(next)| next.0 > time || has_enough)
                && let Some(place) = if events.is_empty() {
                    sites.last_try(terms)
                } else {
                    sites.try_now_and_then(terms)
                }
            {
                break Some(sites.spare(place, terms));
            }
            let Some(Reverse((next, at))) = events.pop() else {
                break None;
            };
            let (node, span) = (ground.nodes.open[at as usize], next..next + length);
            (time, at_once) = (next, if next == time { at_once + 1 } else { 1 });
            if demand.lone().is_none() {
                sites.set(node, calendars.free_in(node, &span, ground));
            } else if let Some(free) = calendars.peek_free_in(node, &span, ground)
                && let Some(place) = ground.sparing_place(node, &free, demand, terms)
            {
                break Some(place);
            }
            events
                .extend(calendars.next_change(node, &span, ground).map(|next| Reverse((next, at))));
        };
        ranking.extend(taken);
        Some((time, place?))
    }

    /// A place behind the fewest occupants or, once the task has given up, the youngest.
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
            let has_passed =
                |&occupant: &Occupant| tick_of(s, occupant) > s.tasks[task].waits_since;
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
        let price = pricing(s, task, awaiting)?;
        let is_usual = awaiting == Awaiting::Any && extras.setbacks == 0;
        let Self { calendars, by_crowd, surveys, idled, .. } = self;
        let mut survey =
            is_usual.then(|| surveys.of(Figure::Crowd, (record.shape, at), s)).flatten();
        let rank = || match awaiting {
            Awaiting::TheSame => {
                let nodes = s.runs.live(&extras.in_way).flat_map(|run| s.runs[run].nodes());
                Ranking::among(nodes.map(|node| (node, 0)), ground)
            }
            _ if is_full => Ranking::among(idled.iter().map(|&node| (node, LEAST_CROWD)), ground),
            _ if let Some(survey) = &survey => survey.ranking(demand, s),
            _ => Ranking::of(demand, ground, |_| Some(LEAST_CROWD)),
        };
        let mut own = None;
        let ranking = match is_usual {
            true => by_crowd.entry((record.shape, at, is_full)).or_insert_with(rank),
            false => own.insert(rank()),
        };
        let clearing = Clearing::new(s, calendars, (task, at), Time::NEVER, &price);
        let floor = |node| survey.as_mut().map_or(0, |it| it.figure(node, s));
        clearing.for_reservation(ranking, floor, terms)
    }
}
