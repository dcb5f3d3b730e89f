//! The future of one node: when its tasks end, and what is booked on it.
//!
//! Two tests tell whether one more task leaves every booking intact. The first keeps the free total
//! of each resource as a step function of time. That is exact for quantities and whole addresses,
//! which are interchangeable. Shares, partitions and groups are not, so for those a yes is confirmed
//! by *replaying* the future on a copy of the node's stock, on real addresses.
//!
//! A booking names no addresses. Each replay chooses them again, around whatever has started since.

use std::ops::ControlFlow;

use smallvec::SmallVec;

use crate::allocator::{Room, Stock, Trial};
use crate::amount::{Amount, STEPS, Total};
use crate::cluster::{Cluster, NodeId, NodeView, PlacementId};
use crate::request::Request;
use crate::scheduler::nodes::{Nodes, Tenure};
use crate::scheduler::queue::Queue;
use crate::scheduler::store::TaskKey;
use crate::scheduler::tasks::{Runs, Tasks};
use crate::scheduler::time::{Moment, Span, Turn};

/// A task is tried on at most this many sets of addresses of one node.
const MOST_WAYS: usize = 64;

/// What planning reads of a scheduler.
#[derive(Clone, Copy)]
pub(in crate::scheduler) struct Scene<'a> {
    pub(in crate::scheduler) cluster: &'a Cluster,
    pub(in crate::scheduler) nodes: &'a Nodes,
    pub(in crate::scheduler) runs: &'a Runs,
    pub(in crate::scheduler) tasks: &'a Tasks,
    pub(in crate::scheduler) queue: &'a Queue,
    pub(in crate::scheduler) now: Moment,
}

impl<'a> Scene<'a> {
    pub(in crate::scheduler) fn node(self, node: NodeId) -> NodeView<'a> {
        self.cluster.view(node).expect("a node that is present")
    }
}

/// Whether a task may start on a node now.
pub(in crate::scheduler) enum Admission {
    No,
    Anywhere,
    OnlyIn(Room),
}

#[derive(Clone)]
pub(super) struct Booking {
    pub(super) task: TaskKey,
    pub(super) request: Request,
    pub(super) from: Moment,
    pub(super) until: Moment,
}

#[derive(Clone, Default)]
pub(super) struct Calendar {
    /// Soonest first. None is before the moment after now.
    ends: Vec<(Moment, PlacementId)>,
    /// By their start, and then in the order they were made.
    pub(super) bookings: Vec<Booking>,
    /// When each step begins. The first is now, and the last goes on for ever.
    times: Vec<Moment>,
    /// For each step, no less than is free of each resource. It can be negative after a cut.
    free: Vec<i128>,
    width: usize,
    /// Whether `free` tells all that there is to know.
    is_countable: bool,
}

/// The least that some requests take of the resources at these positions.
struct Sizes {
    sizes: SmallVec<[(usize, i128); 4]>,
    is_countable: bool,
}

impl Sizes {
    fn of<'a>(stock: &Stock, requests: impl IntoIterator<Item = &'a Request>) -> Self {
        let mut all = Self { sizes: SmallVec::new(), is_countable: true };
        for request in requests {
            all.is_countable &= request.max_groups().is_none();
            all.is_countable &= !request.rules().iter().any(|rule| stock.heeds(rule));
            for ask in request.asks() {
                // An adopted task may ask for what its node lacks.
                let Some(at) = stock.position(&ask.name) else { continue };
                all.is_countable &=
                    ask.amount.part_count() == 0 || !stock.resources()[at].is_pool();
                let size = signed(ask.amount.total().unwrap_or_default());
                match all.sizes.iter_mut().find(|it| it.0 == at) {
                    Some((_, sum)) => *sum = sum.saturating_add(size),
                    None => all.sizes.push((at, size)),
                }
            }
        }
        all
    }

    fn take_from(&self, step: &mut [i128]) {
        self.sizes.iter().for_each(|&(at, size)| step[at] = step[at].saturating_sub(size));
    }
}

fn signed(total: Total) -> i128 {
    total.steps().try_into().unwrap_or(i128::MAX)
}

impl Calendar {
    /// Reads the node's running tasks again, and keeps the bookings.
    pub(super) fn survey(&mut self, scene: Scene<'_>, node: NodeView<'_>) {
        let (stock, record) = (node.stock(), &scene.nodes[node.id()]);
        let soonest = scene.now.next();
        let passing = record.unowned.iter().filter(|it| it.1 == Tenure::Passing);
        self.ends.clear();
        self.ends.extend(passing.map(|it| (Moment::some_day(Turn(0)), it.0)));
        self.ends.extend(scene.runs.on(node.id()).map(|it| (it.end().max(soonest), it.placement)));
        self.ends.sort_unstable_by_key(|end| end.0);
        self.times.clear();
        self.times.extend([scene.now].into_iter().chain(self.ends.iter().map(|end| end.0)));
        self.times.dedup();

        // Each task is written at the last step that it runs in, and then summed backwards.
        let width = stock.resources().len();
        self.width = width;
        self.free.clear();
        self.free.resize(self.times.len() * width, 0);
        self.is_countable = stock.is_plain() && record.unowned.is_empty();
        for run in scene.runs.on(node.id()) {
            let need = &scene.queue[scene.tasks[run.task].lane].need;
            let request =
                &need.alternatives()[run.alternative as usize].members()[run.member as usize];
            let (sizes, end) = (Sizes::of(stock, [request]), run.end().max(soonest));
            let last = self.times.partition_point(|&time| time < end) - 1;
            sizes.take_from(&mut self.free[last * width..]);
            self.is_countable &= sizes.is_countable;
        }
        for (at, resource) in stock.resources().iter().enumerate() {
            let mut free = signed(resource.capacity());
            for step in self.free.chunks_exact_mut(width).rev() {
                free = free.saturating_add(step[at]);
                step[at] = free;
            }
            // They differ if a task holds other than it asked for. A disabled address that is held
            // makes no difference now, but will not be free when its task ends.
            self.is_countable &= free == signed(resource.free()) && !resource.has_disabled();
        }
        for booking in std::mem::take(&mut self.bookings) {
            self.book(stock, booking);
        }
    }

    pub(super) fn book(&mut self, stock: &Stock, booking: Booking) {
        let sizes = Sizes::of(stock, [&booking.request]);
        self.is_countable &= sizes.is_countable;
        let (first, last) = (self.split_at(booking.from), self.split_at(booking.until));
        for step in first..last {
            sizes.take_from(&mut self.free[step * self.width..]);
        }
        self.bookings.insert(self.bookings.partition_point(|it| it.from <= booking.from), booking);
    }

    /// The step that begins at a time, which is made if there is none.
    fn split_at(&mut self, time: Moment) -> usize {
        self.times.binary_search(&time).unwrap_or_else(|step| {
            self.times.insert(step, time);
            let (start, len) = (step * self.width, self.free.len());
            self.free.resize(len + self.width, 0);
            self.free.copy_within(start - self.width..len, start);
            step
        })
    }

    /// The steps that overlap a stretch of time.
    fn steps(&self, from: Moment, until: Moment) -> impl Iterator<Item = usize> {
        let first = self.times.partition_point(|&time| time <= from) - 1;
        (first..self.times.len()).take_while(move |&step| self.times[step] < until)
    }

    fn covers(&self, step: usize, sizes: &Sizes) -> bool {
        sizes.sizes.iter().all(|&(at, size)| self.free[step * self.width + at] >= size)
    }

    pub(super) fn next_change(&self, after: Moment) -> Option<Moment> {
        self.times.get(self.times.partition_point(|&time| time <= after)).copied()
    }

    /// The earliest start from `floor` on for a request that leaves the bookings intact. It gives up
    /// at the first time that is not soon enough.
    pub(super) fn earliest(
        &self,
        node: NodeView<'_>,
        request: &Request,
        (floor, span): (Moment, Span),
        is_soon_enough: impl Fn(&Moment) -> bool,
    ) -> Option<Moment> {
        let sizes = Sizes::of(node.stock(), [request]);
        let is_countable = self.is_countable && sizes.is_countable;
        if !is_countable && self.bookings.is_empty() {
            let mut replay = Replay::new(self, node);
            let fits_at = |&time: &Moment| replay.advance(time).stock().fits(request);
            let times = self.times.iter().map(|&time| time.max(floor));
            return times.take_while(is_soon_enough).find(fits_at);
        }
        let mut first = self.times.partition_point(|&time| time <= floor).saturating_sub(1);
        while let Some(from) =
            self.times.get(first).map(|&it| it.max(floor)).filter(&is_soon_enough)
        {
            let until = from.after(span);
            let mut steps = (first..self.times.len()).take_while(|&step| self.times[step] < until);
            match steps.find(|&step| !self.covers(step, &sizes)) {
                None if is_countable || self.replays(node, &[], &[request], from, until) => {
                    return Some(from);
                }
                short => first = short.unwrap_or(first) + 1,
            }
        }
        None
    }

    /// No more copies of a request than this fit throughout a stretch of time.
    pub(super) fn most_copies(
        &self,
        stock: &Stock,
        request: &Request,
        from: Moment,
        until: Moment,
    ) -> usize {
        let copies = |&(at, size): &(usize, i128)| {
            let copies = self.least_free(at, from, until).max(0).checked_div(size)?;
            usize::try_from(copies).ok()
        };
        Sizes::of(stock, [request]).sizes.iter().filter_map(copies).min().unwrap_or(usize::MAX)
    }

    fn least_free(&self, resource: usize, from: Moment, until: Moment) -> i128 {
        self.steps(from, until)
            .map(|step| self.free[step * self.width + resource])
            .min()
            .unwrap_or(0)
    }

    /// Whether requests can all be booked for a stretch of time, or with `rooms` start in those now.
    pub(super) fn fits(
        &self,
        node: NodeView<'_>,
        requests: &[&Request],
        rooms: Option<&[&Room]>,
        (from, until): (Moment, Moment),
    ) -> bool {
        let sizes = Sizes::of(node.stock(), requests.iter().copied());
        let replays = || match rooms {
            Some(rooms) => self.replays(node, rooms, &[], from, until),
            None => self.replays(node, &[], requests, from, until),
        };
        self.steps(from, until).all(|step| self.covers(step, &sizes))
            && (self.is_countable && sizes.is_countable || replays())
    }

    pub(super) fn is_booked_before(&self, time: Moment) -> bool {
        self.bookings.first().is_some_and(|first| first.from < time)
    }

    /// Whether a request that fits the node may start there now, and run until then.
    pub(super) fn admission(
        &self,
        node: NodeView<'_>,
        request: &Request,
        until: Moment,
    ) -> Admission {
        let (sizes, now) = (Sizes::of(node.stock(), [request]), self.times[0]);
        if !self.steps(now, until).all(|step| self.covers(step, &sizes)) {
            return Admission::No;
        }
        if self.is_countable && sizes.is_countable {
            return Admission::Anywhere;
        }
        let (mut admission, mut tried) = (Admission::No, 0);
        let booked = self.bookings.iter().map(|booking| &booking.request);
        let _ = node.stock().ways_by_address(request, booked, |room| {
            tried += 1;
            if self.replays(node, &[&room], &[], now, until) {
                admission = Admission::OnlyIn(room);
            } else if tried < MOST_WAYS {
                return ControlFlow::Continue(());
            }
            ControlFlow::Break(())
        });
        admission
    }

    /// The stock at `from`, less about what bookings take of it before `until`.
    pub(super) fn stock_for(&self, node: NodeView<'_>, from: Moment, until: Moment) -> Stock {
        let mut replay = Replay::new(self, node);
        for booking in self.bookings.iter().take_while(|booking| booking.from <= from) {
            replay.start(&booking.request, booking.from, booking.until);
        }
        replay.advance(from);
        for (at, resource) in node.stock().resources().iter().enumerate() {
            let dip = self.least_free(at, from, from.next()) - self.least_free(at, from, until);
            let grain = if resource.is_pool() { STEPS } else { 1 };
            let dip = Total::from_steps(dip.unsigned_abs().next_multiple_of(grain.into()));
            replay.start(
                &Request::new().with(resource.name().as_str(), Amount::at_most(dip)),
                from,
                until,
            );
        }
        replay.trial.stock().clone()
    }

    /// Whether all bookings find addresses, with `rooms` taken now and `requests` booked at `from`.
    fn replays(
        &self,
        node: NodeView<'_>,
        rooms: &[&Room],
        requests: &[&Request],
        from: Moment,
        until: Moment,
    ) -> bool {
        let mut replay = Replay::new(self, node);
        rooms.iter().for_each(|&room| replay.take(room.clone(), until));
        let (before, after) =
            self.bookings.split_at(self.bookings.partition_point(|it| it.from <= from));
        before.iter().all(|it| replay.start(&it.request, it.from, it.until))
            && requests.iter().all(|request| replay.start(request, from, until))
            && after.iter().all(|it| replay.start(&it.request, it.from, it.until))
    }
}

/// A node's stock as time goes on.
struct Replay<'a> {
    node: NodeView<'a>,
    trial: Trial,
    /// Of the placements that have not ended yet.
    ends: &'a [(Moment, PlacementId)],
    taken: Vec<(Moment, Room)>,
}

impl<'a> Replay<'a> {
    fn new(calendar: &'a Calendar, node: NodeView<'a>) -> Self {
        Self { node, trial: node.host().trial(), ends: &calendar.ends, taken: Vec::new() }
    }

    fn advance(&mut self, to: Moment) -> &Trial {
        let ended;
        (ended, self.ends) = self.ends.split_at(self.ends.partition_point(|end| end.0 <= to));
        for &(_, placement) in ended {
            self.trial.give_back(&self.node.host().room_of(placement.grant_id()));
        }
        for (_, room) in self.taken.extract_if(.., |taken| taken.0 <= to) {
            self.trial.give_back(&room);
        }
        &self.trial
    }

    fn take(&mut self, room: Room, until: Moment) {
        self.trial.take(&room);
        self.taken.push((until, room));
    }

    /// Tells whether the request found room.
    fn start(&mut self, request: &Request, from: Moment, until: Moment) -> bool {
        self.advance(from).stock().choose(request).map(|room| self.take(room, until)).is_some()
    }
}
