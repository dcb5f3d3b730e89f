//! The reservations of one walk, node by node, and the room that they leave.
//!
//! A node is fullest either now or when a reservation begins, so its calendar keeps its stock at only
//! those times. The stock at any other is the one before, with what has ended since given back.
//!
//! A reservation with no known start may take over at any moment: the occupants in its way go, and it
//! takes its room. So at each of those times the node may be in several *states*, one more for each such
//! reservation. A task may use only what is free in every state during its span. Say GPUs 0 and 1 are busy,
//! and a reservation waits for GPUs 0 to 2. One state has 2 and 3 free, the other only 3, so a task may take 3.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use smallvec::SmallVec;

use super::nodes::Occupant;
use super::sites::{Ground, Place};
use super::store::{Table, TaskKey};
use super::task::Demand;
use super::time::Time;
use crate::allocator::{Room, Stock};
use crate::cluster::members::NodeKey;
use crate::cluster::{NodeId, Spot};
use crate::request::Request;

/// The most reservations with no known start on one node, since each adds a state.
const MOST_UNTIMED: usize = 32;
const SPARE_STOCKS: usize = 16;

/// A reservation with no known start, on one node.
struct Untimed {
    task: TaskKey,
    rooms: SmallVec<[Room; 1]>,
    until: Time,
    /// Each with when it is due to end.
    in_way: Vec<(Occupant, Time, Room)>,
}

#[derive(Default)]
pub(super) struct Calendar {
    /// The stock now, and when each reservation with a known start begins.
    stocks: Vec<(Time, Stock)>,
    /// When room frees. It is filled and sorted only when a time to come is asked about.
    ends: Vec<(Time, Room)>,
    has_tenants: bool,
    is_sorted: bool,
    untimed: Vec<Untimed>,
    /// What is free now beside those.
    beside_untimed: OnceLock<Stock>,
    /// The stock at the last time that was asked about, if that is still known.
    cursor: (Option<Time>, Stock),
    /// Stocks from earlier walks, which spare allocations.
    spare: Vec<Stock>,
    /// The first task that reserved room here.
    pub(super) first: Option<TaskKey>,
}

impl Calendar {
    fn begin(&mut self, now: Time, stock: &Stock) {
        self.spare.extend(
            self.stocks
                .drain(..)
                .map(|it| it.1)
                .take(SPARE_STOCKS.saturating_sub(self.spare.len())),
        );
        self.ends.clear();
        self.untimed.clear();
        self.beside_untimed.take();
        (self.has_tenants, self.is_sorted, self.first) = (false, false, None);
        self.cursor.1.copy_from(stock);
        self.keep_cursor(0, now);
    }

    /// The stocks of the times that lie in a span, after its start.
    #[inline]
    fn stocks_in(&self, span: &Range<Time>) -> &[(Time, Stock)] {
        let later = &self.stocks[self.stocks.partition_point(|it| it.0 <= span.start)..];
        &later[..later.partition_point(|it| it.0 < span.end)]
    }

    fn prepare(&mut self, node: NodeId, ground: Ground<'_>) {
        if !std::mem::replace(&mut self.has_tenants, true) {
            let (host, soon) = (ground.node(node).host(), ground.now + Time::INSTANT);
            let tenants = ground.nodes[node].tenants.iter().filter(|it| it.end != Time::NEVER);
            self.ends.extend(tenants.map(|it| (it.end.max(soon), host.room_of(it.grant))));
        }
        if !std::mem::replace(&mut self.is_sorted, true) {
            self.ends.sort_by_key(|it| it.0);
        }
    }

    /// Moves the cursor to a time to come.
    fn seek(&mut self, time: Time) {
        let (last, stock) = &self.stocks[self.stocks.partition_point(|it| it.0 <= time) - 1];
        let from = self.cursor.0.filter(|it| (*last..=time).contains(it)).unwrap_or_else(|| {
            self.cursor.1.copy_from(stock);
            *last
        });
        if from < time {
            let later = &self.ends[self.ends.partition_point(|it| it.0 <= from)..];
            later
                .iter()
                .take_while(|it| it.0 <= time)
                .for_each(|it| self.cursor.1.give_back_room(&it.1));
        }
        self.cursor.0 = Some(time);
    }

    /// Adds the stock at the cursor to those that are kept.
    fn keep_cursor(&mut self, at: usize, time: Time) {
        let stock = std::mem::replace(&mut self.cursor.1, self.spare.pop().unwrap_or_default());
        self.stocks.insert(at, (time, stock));
        self.cursor.0 = None;
    }

    /// What is free all through a span to come.
    fn free_during(&mut self, span: &Range<Time>) -> Cow<'_, Stock> {
        self.seek(span.start);
        self.free_in(Cow::Borrowed(&self.cursor.1), span)
    }

    fn ends_after(&self, time: Time) -> &[(Time, Room)] {
        &self.ends[self.ends.partition_point(|it| it.0 <= time)..]
    }

    /// The states during a span, given the stock at its start. `except`'s own reservation is left out.
    fn states(&self, start: Stock, span: &Range<Time>, except: Option<TaskKey>) -> States {
        let (mut states, now) = (SmallVec::<[State; 1]>::new(), self.stocks[0].0);
        for (time, stock) in [(span.start, start)].into_iter().chain(self.stocks_in(span).to_vec())
        {
            let ended_by = (time > now).then_some(time);
            let mut state = State { ended_by, stock, gone: Vec::new() };
            for next in self.untimed.iter().filter(|it| time < it.until && Some(it.task) != except)
            {
                states.push(state.clone());
                let going = next.in_way.iter().filter(|it| state.has(it.0, it.1));
                let going: SmallVec<[_; 8]> = going.collect();
                going.iter().for_each(|it| state.stock.give_back_room(&it.2));
                state.gone.extend(going.iter().map(|it| it.0));
                state.gone.sort_unstable();
                next.rooms.iter().for_each(|room| state.stock.withhold(room));
            }
            states.push(state);
        }
        States(states)
    }

    /// What is free all through a span, given the stock at its start.
    fn free_in<'s>(&self, start: Cow<'s, Stock>, span: &Range<Time>) -> Cow<'s, Stock> {
        if !self.untimed.is_empty() {
            return Cow::Owned(self.states(start.into_owned(), span, None).into_free());
        }
        self.stocks_in(span).iter().fold(start, |mut free, (_, stock)| {
            free.to_mut().keep_common(stock);
            free
        })
    }

    /// What a task that starts now may use until a time.
    fn free_until(&self, until: Time, task: TaskKey) -> Cow<'_, Stock> {
        let ((now, stock), is_own) =
            (&self.stocks[0], self.untimed.iter().any(|it| it.task == task));
        let span = *now..until;
        match self.untimed.is_empty() {
            _ if is_own => Cow::Owned(self.states(stock.clone(), &span, Some(task)).into_free()),
            false if self.stocks_in(&span).is_empty() => {
                let free = || self.states(stock.clone(), &span, None).into_free();
                Cow::Borrowed(self.beside_untimed.get_or_init(free))
            }
            _ => self.free_in(Cow::Borrowed(stock), &span),
        }
    }

    /// Takes room from each stock in a span. There must be a stock at its start.
    fn take(&mut self, span: &Range<Time>, room: &Room) {
        let later = self.stocks.partition_point(|it| it.0 < span.start);
        let during = self.stocks[later..].iter_mut().take_while(|it| it.0 < span.end);
        during.for_each(|(_, stock)| stock.take_room(room));
        self.cursor.0 = None;
        self.beside_untimed.take();
    }

    fn add_end(&mut self, time: Time, room: Room) {
        if time != Time::NEVER {
            self.ends.push((time, room));
            self.is_sorted = false;
        }
    }
}

#[derive(Clone)]
struct State {
    /// The time by which tenants have ended. None has ended now, even if it is overdue.
    ended_by: Option<Time>,
    stock: Stock,
    /// Rising.
    gone: Vec<Occupant>,
}

impl State {
    #[inline]
    fn has(&self, occupant: Occupant, end: Time) -> bool {
        Some(end) > self.ended_by && self.gone.binary_search(&occupant).is_err()
    }
}

/// The states that one node may be in during a span. A search can take occupants away from them all.
pub(super) struct States(SmallVec<[State; 1]>);

impl States {
    /// A node that has no reservations.
    pub(super) fn of(stock: Stock) -> Self {
        Self([State { ended_by: None, stock, gone: Vec::new() }].into())
    }

    /// Frees an occupant's room wherever it would hold it, or takes that back.
    #[inline]
    pub(super) fn set_gone(
        &mut self,
        is_gone: bool,
        (occupant, end): (Occupant, Time),
        room: &Room,
    ) {
        for state in self.0.iter_mut().filter(|state| state.has(occupant, end)) {
            if is_gone { state.stock.give_back_room(room) } else { state.stock.take_room(room) }
        }
    }

    /// What is free in every state.
    #[inline]
    pub(super) fn free(&self) -> Cow<'_, Stock> {
        self.0[1..].iter().fold(Cow::Borrowed(&self.0[0].stock), |mut free, state| {
            free.to_mut().keep_common(&state.stock);
            free
        })
    }

    pub(super) fn into_free(self) -> Stock {
        let free = self.0.into_iter().map(|state| state.stock).reduce(|mut free, stock| {
            free.keep_common(&stock);
            free
        });
        free.expect("a node is in some state")
    }

    /// Whether what is free in every state passes a test that more room would pass too.
    #[inline]
    pub(super) fn pass(&self, test: impl Fn(&Stock) -> bool) -> bool {
        self.0.iter().rev().all(|it| test(&it.stock)) && (self.0.len() == 1 || test(&self.free()))
    }
}

/// The calendars of the nodes that have one.
#[derive(Default)]
pub(super) struct Calendars {
    /// One for each of `nodes`, and then those of earlier walks, which spare allocations.
    all: Vec<Calendar>,
    nodes: Vec<NodeId>,
    positions: Table<NodeKey, Option<u32>>,
    /// The known starts of reservations, rising.
    starts: Vec<Time>,
}

impl Calendars {
    pub(super) fn clear(&mut self) {
        self.nodes.drain(..).for_each(|node| self.positions[node.key()] = None);
        self.starts.clear();
    }

    #[inline]
    pub(super) fn get(&self, node: NodeId) -> Option<&Calendar> {
        Some(&self.all[self.position(node)?])
    }

    /// A number below [`len`](Self::len) that no other node's calendar has.
    #[inline]
    pub(super) fn position(&self, node: NodeId) -> Option<usize> {
        Some((*self.positions.get(node.key())?)? as usize)
    }

    /// The last known start of a reservation before a time.
    pub(super) fn last_start_before(&self, time: Time) -> Option<Time> {
        self.starts[..self.starts.partition_point(|&it| it < time)].last().copied()
    }

    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    fn open(&mut self, node: NodeId, ground: Ground<'_>) -> &mut Calendar {
        let at = *self.positions[node.key()].get_or_insert_with(|| {
            let at = self.nodes.len();
            self.nodes.push(node);
            self.all.resize_with(self.all.len().max(at + 1), Calendar::default);
            self.all[at].begin(ground.now, ground.node(node).stock());
            at as u32
        });
        &mut self.all[at as usize]
    }

    /// The same, ready to be asked about times to come.
    fn ahead(&mut self, node: NodeId, ground: Ground<'_>) -> &mut Calendar {
        let calendar = self.open(node, ground);
        calendar.prepare(node, ground);
        calendar
    }

    /// What a task that starts now may use of a node until a time; `None` for all that is free.
    #[inline]
    pub(super) fn free_until(
        &self,
        node: NodeId,
        until: Time,
        task: TaskKey,
    ) -> Option<Cow<'_, Stock>> {
        Some(self.get(node).filter(|it| it.first.is_some())?.free_until(until, task))
    }

    /// False if a request that starts now plainly would not fit on a node until a time.
    #[inline]
    pub(super) fn may_allow(&self, node: NodeId, request: &Request, until: Time) -> bool {
        self.get(node).is_none_or(|it| {
            it.stocks.iter().take_while(|it| it.0 < until).all(|it| it.1.fits(request))
        })
    }

    /// The nodes on which room is reserved.
    pub(super) fn reserved(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.iter().zip(&self.all).filter(|it| it.1.first.is_some()).map(|it| *it.0)
    }

    /// The states of a node from now until a time, without a task's own reservation. `None` if the node
    /// can take no further reservation with no known start.
    pub(super) fn states(
        &self,
        node: NodeId,
        until: Time,
        task: TaskKey,
        ground: Ground<'_>,
    ) -> Option<States> {
        let stock = ground.node(node).stock().clone();
        let Some(calendar) = self.get(node) else { return Some(States::of(stock)) };
        (calendar.untimed.len() < MOST_UNTIMED)
            .then(|| calendar.states(stock, &(ground.now..until), Some(task)))
    }

    /// A node's stock once its reservations with no known start have taken over, and more occupants,
    /// which must rise, have gone.
    pub(super) fn afterwards(&self, node: NodeId, gone: &[Occupant], ground: Ground<'_>) -> Stock {
        let (host, now) = (ground.node(node).host(), ground.now);
        let mut states = match self.get(node) {
            Some(calendar) => calendar.states(host.stock().clone(), &(now..now), None),
            None => States::of(host.stock().clone()),
        };
        for tenant in
            ground.nodes[node].tenants.iter().filter(|it| gone.binary_search(&it.occupant).is_ok())
        {
            states.set_gone(true, (tenant.occupant, tenant.end), &host.room_of(tenant.grant));
        }
        states.0.pop().expect("a node is in some state").stock
    }

    /// What is free on a node all through a span to come; `None` if a window reaches into it.
    pub(super) fn free_in<'a>(
        &mut self,
        node: NodeId,
        span: &Range<Time>,
        ground: Ground<'a>,
    ) -> Option<Cow<'a, Stock>> {
        if let Some(vacated) = self.vacated_by(node, span.start, ground) {
            return Some(Cow::Borrowed(vacated));
        }
        self.peek_free_in(node, span, ground).map(|free| Cow::Owned(free.into_owned()))
    }

    /// The same, until the next call.
    pub(super) fn peek_free_in(
        &mut self,
        node: NodeId,
        span: &Range<Time>,
        ground: Ground<'_>,
    ) -> Option<Cow<'_, Stock>> {
        ground.nodes[node]
            .window_in(span)
            .is_none()
            .then(|| self.ahead(node, ground).free_during(span))
    }

    /// A node's stock from a time on, if it will be idle and stay so. Wide gangs mostly meet such nodes.
    #[inline]
    fn vacated_by<'a>(&self, node: NodeId, time: Time, ground: Ground<'a>) -> Option<&'a Stock> {
        let record = &ground.nodes[node];
        let is_plain =
            record.windows.is_empty() && self.get(node).is_none_or(|it| it.first.is_none());
        (is_plain && record.tenants.iter().all(|it| it.end <= time)).then(|| &*record.vacated)
    }

    /// The earliest of some times at which a node could take some member for a length of time.
    pub(super) fn earliest(
        &mut self,
        node: NodeId,
        demand: &Demand,
        (Range { start: mut from, end: before }, length): (Range<Time>, Time),
        ground: Ground<'_>,
    ) -> Option<Time> {
        if from >= before {
            return None;
        } else if let Some(vacated) = self.vacated_by(node, from, ground) {
            return ground.serves(node, vacated, demand).then_some(from);
        }
        let (calendar, view) = (self.ahead(node, ground), ground.node(node));
        let kinds: SmallVec<[_; 2]> =
            demand.kinds().filter(|request| view.admits(request)).collect();
        let serves = |stock: &Stock| kinds.iter().any(|request| stock.fits(request));
        while from < before {
            let span = from..from + length;
            if let Some(window) = ground.nodes[node].window_in(&span) {
                from = window.end;
                continue;
            }
            let too_full =
                calendar.stocks_in(&span).iter().rev().find(|it| !serves(&it.1)).map(|it| it.0);
            if too_full.is_none() {
                calendar.seek(from);
                let is_alone = calendar.untimed.is_empty() && calendar.stocks_in(&span).is_empty();
                if serves(&calendar.cursor.1) && (is_alone || serves(&calendar.free_during(&span)))
                {
                    return Some(from);
                }
            }
            from = calendar.ends_after(too_full.unwrap_or(from)).first()?.0;
        }
        None
    }

    /// Slides a span later, and gives the first start at which the room that a node has during it changes.
    pub(super) fn next_change(
        &mut self,
        node: NodeId,
        span: &Range<Time>,
        ground: Ground<'_>,
    ) -> Option<Time> {
        if self.vacated_by(node, span.start, ground).is_some() {
            return None;
        }
        let (calendar, windows) = (self.ahead(node, ground), &ground.nodes[node].windows);
        let freed = calendar.ends_after(span.start).first().map(|it| it.0);
        let opens = windows.iter().map(|it| it.end).find(|&it| it > span.start);
        let begins = calendar.stocks.iter().map(|it| it.0).chain(windows.iter().map(|it| it.start));
        let next = begins.filter(|&it| it >= span.end).min();
        let reached = next.map(|it| span.start + it.since(span.end) + Time::INSTANT);
        [freed, opens, reached].into_iter().flatten().min().filter(|&it| it != Time::NEVER)
    }

    /// Must follow the start of a task, which ends by `until`.
    pub(super) fn started(&mut self, spots: &[Spot], until: Time) {
        for Spot { node, room } in spots {
            if let Some(&Some(at)) = self.positions.get(node.key()) {
                let calendar = &mut self.all[at as usize];
                calendar.take(&(Time::ZERO..until.max(calendar.stocks[0].0 + Time::INSTANT)), room);
                if calendar.has_tenants {
                    calendar.add_end(until, room.clone());
                }
            }
        }
    }

    /// Must go before a reservation from that time.
    pub(super) fn add_start(&mut self, start: Time) {
        if let Err(at) = self.starts.binary_search(&start) {
            self.starts.insert(at, start);
        }
    }

    pub(super) fn reserve(
        &mut self,
        task: TaskKey,
        place: &Place,
        span: Range<Time>,
        ground: Ground<'_>,
    ) {
        for Spot { node, room } in &place.spots {
            let calendar = self.ahead(*node, ground);
            if let Err(at) = calendar.stocks.binary_search_by_key(&span.start, |it| it.0) {
                calendar.seek(span.start);
                calendar.keep_cursor(at, span.start);
            }
            calendar.take(&span, room);
            calendar.add_end(span.end, room.clone());
            calendar.first.get_or_insert(task);
        }
    }

    /// Reserves a place from whenever the occupants `in_way` have gone, which must rise.
    pub(super) fn reserve_untimed(
        &mut self,
        task: TaskKey,
        (place, in_way): (&Place, &[Occupant]),
        until: Time,
        ground: Ground<'_>,
    ) {
        let mut spots: SmallVec<[_; 1]> = place.spots.iter().collect();
        spots.sort_by_key(|spot| spot.node);
        for together in spots.chunk_by(|a, b| a.node == b.node) {
            let node = together[0].node;
            let tenants = ground.nodes[node].tenants.iter();
            let going = tenants.filter(|it| in_way.binary_search(&it.occupant).is_ok());
            let host = ground.node(node).host();
            let in_way = going.map(|it| (it.occupant, it.end, host.room_of(it.grant))).collect();
            let rooms = together.iter().map(|spot| spot.room.clone()).collect();
            let calendar = self.open(node, ground);
            calendar.untimed.push(Untimed { task, rooms, until, in_way });
            calendar.add_end(until, Room::default());
            calendar.first.get_or_insert(task);
            calendar.beside_untimed.take();
        }
    }
}
