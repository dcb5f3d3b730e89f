//! A place in which a task can start now, beside the reservations of the tasks before it.

use std::borrow::Cow;
use std::cell::OnceCell;

use smallvec::SmallVec;

use super::charge::{Meter, Terms};
use super::dispatch::{Found, Purpose, Walk, rules_out};
use super::sites::{Ground, Place, Sites};
use super::state::Scheduler;
use super::store::TaskKey;
use super::time::Time;
use crate::cluster::{NodeId, Spot, Usable};

/// A gang of this many members is likely to meet any reservation.
const WIDE: usize = 32;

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
        // A wide gang would have to be placed again after nearly every one.
        let shape = s.tasks[task].shape;
        if !self.unplanned.is_empty()
            && s.shapes.is_awake(shape)
            && s.shapes.demands(shape)[0].members().len() >= WIDE
            && !s.is_short_in_all(shape, 0)
        {
            while self.plan_next(s, task).is_some() {}
        }
        let mut found = self.fit(s, task, terms)?;
        loop {
            let is_used = |node: NodeId| found.place.spots.iter().any(|spot| spot.node == node);
            let is_disturbed = match self.plan_next(s, task) {
                Some(changed) => changed.len() > 8 || changed.into_iter().any(is_used),
                None if self.reservations.work_out(s, is_used) => true,
                None => return Some(found),
            };
            if is_disturbed || self.reservations.work_out(s, is_used) {
                found = self.fit(s, task, terms)?;
            }
        }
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
        let (shape, length) = (s.tasks[task].shape, s.tasks[task].settings.length());
        if matches!(self.purpose, Purpose::LineUp) {
            let (shapes, ground) = s.shapes_and_ground();
            return (0..shapes.demands(shape).len()).find_map(|alternative| {
                let charge = shapes.idle_charge((shape, alternative), terms, ground)?;
                let place = Place { spots: SmallVec::new(), is_covered: terms.as_covered, charge };
                Some(Found { alternative, place, choice: None })
            });
        }
        let tried = self.tried.get(shape).and_then(Option::as_ref);
        let is_ruled_out = tried.is_some_and(|it| {
            length > it.longest
                || it.too_dear.is_some() && rules_out(it.too_dear, self.context(s, task), length)
        });
        if !s.shapes.is_awake(shape) || is_ruled_out {
            return None;
        }
        let mut miss = Miss::Room;
        for alternative in 0..s.shapes.demands(shape).len() {
            if !terms.are_free() && !s.is_within((task, alternative), terms) {
                miss = Miss::TooDear;
                continue;
            }
            if s.shapes.demands(shape)[alternative].lone().is_none()
                && s.is_short_in_all(shape, alternative)
            {
                continue;
            }
            let has_run = !s.tasks[task].extras().last_nodes.is_empty();
            if has_run && let Ok(elsewhere) = self.place(s, (task, alternative), terms, true) {
                return Some(elsewhere);
            }
            match self.place(s, (task, alternative), terms, false) {
                Ok(found) => return Some(found),
                Err(Miss::TooDear) => miss = Miss::TooDear,
                Err(Miss::Room) => {}
            }
        }
        self.learn(s, task, miss);
        None
    }

    fn learn(&mut self, s: &mut Scheduler, task: TaskKey, miss: Miss) {
        let shape = s.tasks[task].shape;
        if !s.has_room_for(shape) {
            return s.shapes.set_awake(shape, false);
        }
        let (from, too_dear) = (self.shortest_alike(s, task), self.shown_by(s, task));
        let tried = self.tried(shape);
        match miss {
            _ if tried.is_advised => {}
            Miss::TooDear => tried.too_dear = Some(too_dear),
            Miss::Room => {
                tried.longest = from.since(Time::INSTANT);
                self.hopeless += usize::from(from <= s.shapes.shortest(shape));
            }
        }
    }

    /// The policy's place for one alternative, on other nodes than the task's last if `elsewhere`.
    fn place(
        &self,
        s: &mut Scheduler,
        (task, alternative): (TaskKey, usize),
        terms: &Terms,
        elsewhere: bool,
    ) -> Result<Found, Miss> {
        let (now, Scheduler { cluster, nodes, shapes, tasks, .. }) = (s.now(), s);
        let (record, calendars) = (&tasks[task], &self.reservations.calendars);
        let demand = &shapes.demands(record.shape)[alternative];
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
        let meter: Option<Meter> = match ground.price(spots, terms) {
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
