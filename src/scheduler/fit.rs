//! A place in which a task can start now, beside the reservations of the tasks before it.

use std::borrow::Cow;
use std::cell::OnceCell;

use smallvec::SmallVec;

use super::charge::{Meter, Terms};
use super::dispatch::{Found, Purpose, Tried, Walk};
use super::list::Outline;
use super::sites::{Ground, Place, Sites};
use super::state::Scheduler;
use super::store::{ShapeKey, TaskKey};
use super::time::Time;
use crate::cluster::{NodeId, Spot, Usable};
use crate::support::digest::KeyMap;

/// A gang of this many members is likely to meet any reservation.
const WIDE: usize = 32;
/// Up to this many tasks of a walk start while reservations are unplanned. Each has to check them all, so
/// after that it is cheaper to plan them.
const MOST_PUT_OFF: usize = 8;

/// Why a task found no place now.
enum Miss {
    Room,
    TooDear,
}

impl Walk {
    /// A place beside the reservations of all earlier tasks, which are planned as far as it takes.
    pub(super) fn fit_beside_all(
        &mut self,
        s: &mut Scheduler,
        task: TaskKey,
        terms: &Terms,
    ) -> Option<Found> {
        let mut found = self.fit(s, task, terms)?;
        let mut owed = 0;
        loop {
            owed = if owed > 1 { owed - 1 } else { self.plans_that_matter(s, task, &found.place) };
            let is_used = |node: NodeId| found.place.spots.iter().any(|spot| spot.node == node);
            let is_disturbed = match (owed > 0).then(|| self.plan_next(s, task)).flatten() {
                Some(changed) => changed.len() > 8 || changed.into_iter().any(is_used),
                None if self.reservations.work_out(s, is_used) => true,
                None => return Some(found),
            };
            if is_disturbed || self.reservations.work_out(s, is_used) {
                found = self.fit(s, task, terms)?;
            }
        }
    }

    /// How many of the unplanned reservations must be planned before a task may take a place: those up to the
    /// first that could begin on its nodes before it ends. It is all of them if one could turn out untimed.
    fn plans_that_matter(&mut self, s: &Scheduler, task: TaskKey, place: &Place) -> usize {
        let end = s.now() + s.tasks[task].settings.time_limit;
        let may_put_off = self.put_off < MOST_PUT_OFF && end != Time::NEVER;
        if self.unplanned.is_empty() || !may_put_off || !s.will_be_idle() {
            return self.unplanned.len();
        }
        // For each shape, the least length that was found unable to begin there.
        let mut too_long = KeyMap::default();
        let could_begin = |&(other, _): &(TaskKey, Terms)| {
            let (shape, length) = (s.tasks[other].shape, s.tasks[other].settings.length());
            if other == task || too_long.get(&shape).is_some_and(|&least| least <= length) {
                return false;
            }
            let could = self.reservations.could_begin(s, other, place, end);
            too_long.extend((!could).then_some((shape, length)));
            could
        };
        let first = self.unplanned.iter().position(could_begin);
        self.put_off += usize::from(first.is_none());
        first.map_or(0, |at| at + 1)
    }

    /// Plans the next reservation other than the task's own, if there is one, and gives the nodes whose room
    /// that has changed.
    pub(super) fn plan_next(
        &mut self,
        s: &mut Scheduler,
        except: TaskKey,
    ) -> Option<SmallVec<[NodeId; 2]>> {
        let at = self.unplanned.iter().position(|it| it.0 != except)?;
        let (task, terms) = self.unplanned.remove(at)?;
        let changed = self.reservations.reserve(s, task, terms);
        if let Some(start) = self.reservations.start_of(task) {
            self.kept.keep_from(s, task, start);
        }
        Some(changed)
    }

    /// The first alternative that has a place beside the reservations that are planned so far.
    pub(super) fn fit(&mut self, s: &mut Scheduler, task: TaskKey, terms: &Terms) -> Option<Found> {
        let shape = s.tasks[task].shape;
        if matches!(self.purpose, Purpose::LineUp) {
            let (shapes, ground) = s.shapes_and_ground();
            return (0..shapes.demands(shape).len()).find_map(|alternative| {
                let charge = shapes.idle_charge((shape, alternative), terms, ground)?;
                let place = Place { spots: SmallVec::new(), is_covered: terms.as_covered, charge };
                Some(Found { alternative, place, choice: None })
            });
        }
        let outline = s.outline(&s.tasks[task]);
        let is_ruled_out = |it: &Tried| {
            it.roomless.has((), &outline) || it.too_dear.has(self.context(s, task), &outline)
        };
        if s.families.rules_out(&outline) || self.tried_of(outline.family).is_some_and(is_ruled_out)
        {
            return None;
        }
        let mut miss = Miss::Room;
        for alternative in 0..s.shapes.demands(shape).len() {
            if !terms.are_free() && !s.is_within((task, alternative), terms) {
                miss = Miss::TooDear;
                continue;
            }
            if s.shapes.demands(shape)[alternative].lone().is_none()
                && !self.has_enough_in_all(s, task, alternative)
            {
                continue;
            }
            let has_run = !s.tasks[task].extras().last_nodes.is_empty();
            if has_run && let Ok(elsewhere) = self.place(s, task, (shape, alternative), terms, true)
            {
                return Some(elsewhere);
            }
            match self.place(s, task, (shape, alternative), terms, false) {
                Ok(found) => return Some(found),
                Err(Miss::TooDear) => miss = Miss::TooDear,
                Err(Miss::Room) => {}
            }
        }
        self.learn(s, task, miss);
        None
    }

    /// False if the whole cluster has too little free for a gang, which spares it the search.
    fn has_enough_in_all(&mut self, s: &mut Scheduler, task: TaskKey, alternative: usize) -> bool {
        let (shape, end) = (s.tasks[task].shape, s.now() + s.tasks[task].settings.length());
        // Planning changes what tasks wait for, so a gang whose family could be asleep must cause none.
        if !s.has_room_for(shape) || s.is_short_in_all((shape, alternative), None) {
            return false;
        }
        // A wide gang would have to be placed again after nearly every reservation.
        if s.shapes.demands(shape)[alternative].members().len() >= WIDE {
            while self.plan_next(s, task).is_some() {}
            // A report has to name what is in the way.
            let first = self.reservations.first_timed.as_ref();
            let met = first.filter(|it| it.0 < end && !matches!(self.purpose, Purpose::Report));
            if met.is_some() && s.is_short_in_all((shape, alternative), met) {
                return false;
            }
            self.reservations.work_out(s, |_| true);
        }
        true
    }

    /// Notes which other tasks of its family must fail now that this one has.
    fn learn(&mut self, s: &mut Scheduler, task: TaskKey, miss: Miss) {
        let Outline { family, size, .. } = s.outline(&s.tasks[task]);
        let (shape, smallest) = (s.tasks[task].shape, s.families.smallest(family));
        if !s.has_room_for(smallest) {
            return s.families.put_to_sleep(family);
        }
        let from = self.shortest_alike(s, task);
        match miss {
            _ if self.tried_of(family).is_some_and(|it| it.has_advice) => {}
            Miss::TooDear => {
                let alike = self.alike_from(s, task);
                self.tried(family).too_dear.add(alike, size);
            }
            Miss::Room
                if shape != smallest
                    && self.place(s, task, (smallest, 0), &Terms::default(), false).is_ok() =>
            {
                self.tried(family).roomless.add(((), from), size);
            }
            Miss::Room => s.families.rule_out(family, from),
        }
    }

    /// The policy's place for a task that asked for this alternative, on other nodes than its last if
    /// `elsewhere`.
    fn place(
        &self,
        s: &mut Scheduler,
        task: TaskKey,
        (shape, alternative): (ShapeKey, usize),
        terms: &Terms,
        elsewhere: bool,
    ) -> Result<Found, Miss> {
        let (now, Scheduler { cluster, nodes, shapes, tasks, .. }) = (s.now(), s);
        let (record, calendars) = (&tasks[task], &self.reservations.calendars);
        let demand = &shapes.demands(shape)[alternative];
        let (span, last_nodes) = (now..now + record.settings.length(), &record.extras().last_nodes);
        let is_open = |node: NodeId| {
            (nodes.windowed == 0 || nodes[node].window_in(&span).is_none())
                && !(elsewhere && last_nodes.binary_search(&node).is_ok())
        };
        let free = |node| calendars.free_until(node, span.end, task);

        let (spots, choice) = if let Some(request) = demand.lone() {
            let may_use = |node| {
                is_open(node)
                    && calendars.may_allow(node, request, span.end)
                    && free(node).is_none_or(|it| it.fits(request))
            };
            let choice = cluster.choose_and_cache(request, may_use).ok_or(Miss::Room)?;
            let node = cluster.node_of(&choice);
            match free(node) {
                Some(free) => {
                    ([Spot { node, room: free.choose(request).ok_or(Miss::Room)? }].into(), None)
                }
                None => {
                    ([Spot { node, room: cluster.room_for(&choice, request) }].into(), Some(choice))
                }
            }
        } else {
            let gang = demand.to_gang();
            if !demand.kinds().all(|request| cluster.has_room_for(request)) {
                return Err(Miss::Room);
            }
            cluster.count_room_for(&gang);
            // What is left of a reserved node is worked out only if the search comes to it.
            let left: Vec<_> = (0..calendars.len()).map(|_| OnceCell::new()).collect();
            let usable = |node| match calendars.position(node) {
                _ if !is_open(node) => Usable::Nothing,
                None => Usable::Free,
                Some(_) if !demand.kinds().any(|it| calendars.may_allow(node, it, span.end)) => {
                    Usable::Nothing
                }
                Some(at) => left[at]
                    .get_or_init(|| free(node))
                    .as_deref()
                    .map_or(Usable::Free, Usable::Only),
            };
            (cluster.arrange(&gang, &usable).ok_or(Miss::Room)?.into(), None)
        };

        let ground = Ground { cluster, nodes, now };
        let meter: Option<Meter> = match ground.place_of(spots, terms) {
            Ok(place) => return Ok(Found { alternative, place, choice }),
            Err((_, meter)) => meter,
        };
        meter.ok_or(Miss::TooDear)?;
        let mut sites = Sites::new(ground, demand);
        let serving = demand.kinds().flat_map(|request| ground.cluster.serving(request));
        let cheaper = serving.filter(|node| is_open(node.id())).find_map(|node| {
            sites.offer(node.id(), free(node.id()).unwrap_or(Cow::Borrowed(node.stock())), terms)
        });
        let place = cheaper.or_else(|| sites.last_try(terms)).ok_or(Miss::TooDear)?;
        Ok(Found { alternative, place, choice: None })
    }
}
