//! Trying things out on a copy of a host's stock, with an undo log.
//!
//! Gangs, victims, moves and reservations all ask what would fit if some room were taken or given
//! back. They plan in terms of [`Room`], and what they commit is exactly what they planned.

use smallvec::SmallVec;

use super::acquire::{Picker, Steer};
use super::grant::{self, GrantId};
use super::holding::Holding;
use super::host::Allocator;
use super::part::{self, Part, Parts};
use super::stock::Stock;
use crate::amount::{STEPS, Total};
use crate::request::Request;

/// Exact room on one host: addresses, steps of them, partitions' starts, and quantities.
///
/// It means something only until the host's devices change.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Room(pub(super) SmallVec<[Part; 3]>);

impl Room {
    /// The room of parts that are in any order.
    pub(super) fn of(mut parts: Parts) -> Self {
        part::normalize(&mut parts);
        Self(SmallVec::from_slice(&parts))
    }

    /// How much it has of the resource at a position.
    pub(crate) fn size_of(&self, position: usize) -> Total {
        self.parts_of(position).map(Part::size).sum()
    }

    /// How much of the resource at a position it keeps from others. Of a pool with further
    /// capacities, that is on each address the largest share that it has of any of them.
    fn footprint(&self, stock: &Stock, position: usize) -> Total {
        let lanes = stock.lanes_named(position);
        if lanes.len() == 1 {
            return self.size_of(position);
        }
        let places = grant::places(self.0.iter().copied().filter(|part| part.is_of(&lanes)));
        places.iter().map(|(_, part)| Total::of_share(part.steps())).sum()
    }

    /// Gives the footprint on each resource, in pieces that add up to it.
    #[inline]
    pub(crate) fn for_each_footprint(&self, stock: &Stock, mut add: impl FnMut(usize, Total)) {
        match stock.has_capacities {
            true => (0..stock.resources.len()).for_each(|at| add(at, self.footprint(stock, at))),
            false => self.0.iter().for_each(|part| add(part.position(), part.size())),
        }
    }

    /// How many units it has of the resource at a position, whose addresses have sizes.
    pub(crate) fn units(&self, stock: &Stock, position: usize) -> Total {
        self.costs(stock, position, true).map(|(_, units)| units).sum()
    }

    /// What it has of a resource on each address: in units, or as a share. A pool stands for its further
    /// capacities too, so an address may come more than once.
    pub(crate) fn costs(
        &self,
        stock: &Stock,
        position: usize,
        in_units: bool,
    ) -> impl Iterator<Item = (usize, Total)> {
        let lanes = if in_units { position..position + 1 } else { stock.lanes_named(position) };
        let resource = &stock.resources[position];
        self.0.iter().filter(move |part| part.is_of(&lanes)).flat_map(move |&part| {
            let cost = move |address| match (in_units, part.basis().units()) {
                (false, _) => Total::of_share(part.steps()),
                (true, Some(units)) => u64::from(units).into(),
                (true, None) => {
                    let size = resource.size_at(address).unwrap_or(0);
                    Total::of_share(part.steps()).saturating_mul(size.into())
                }
            };
            part.bits().addresses().map(move |address| (address, cost(address)))
        })
    }

    /// Its addresses in the pool at a position, each with the steps that it has there.
    pub(crate) fn shares(&self, position: usize) -> impl Iterator<Item = (usize, u64)> {
        self.parts_of(position).flat_map(Part::shares)
    }

    /// Adds room that does not overlap it.
    pub(crate) fn join(&mut self, other: Self) {
        *self = Self::of(self.0.iter().copied().chain(other.0).collect());
    }

    fn parts_of(&self, position: usize) -> impl Iterator<Item = Part> {
        self.0.iter().copied().filter(move |part| part.position() == position)
    }
}

impl Stock {
    /// Where an acquire would put the request.
    pub(crate) fn choose(&self, request: &Request) -> Option<Room> {
        self.choose_by(&mut Picker::default(), request, None)
    }

    /// A picker that is used again spares allocations.
    pub(crate) fn choose_by(
        &self,
        picker: &mut Picker,
        request: &Request,
        steer: Option<Steer>,
    ) -> Option<Room> {
        match steer {
            Some(_) => picker.choose_by_reading(self, request, steer)?,
            None => picker.choose(self, request)?,
        }
        Some(Room(SmallVec::from_slice(&picker.parts)))
    }

    /// The room that a holding names, if it is free.
    pub(crate) fn free_room_for(&self, holding: &Holding) -> Option<Room> {
        Some(Room::of(self.parts_for(holding).ok()?)).filter(|room| self.has(room))
    }

    /// Takes room that nobody holds, on a copy that needs no undoing.
    pub(crate) fn take_room(&mut self, room: &Room) {
        self.take_all(&room.0);
    }

    /// Frees room that is held, on such a copy.
    pub(crate) fn give_back_room(&mut self, room: &Room) {
        self.give_back_all(room.0.iter().copied());
    }

    /// Becomes a copy of another, which allocates nothing if the two hosts are alike.
    #[inline]
    pub(crate) fn copy_from(&mut self, other: &Self) {
        if self.resources.len() != other.resources.len() {
            return *self = other.clone();
        }
        (self.has_capacities, self.has_labels) = (other.has_capacities, other.has_labels);
        self.resources.iter_mut().zip(&other.resources).for_each(|(ours, it)| ours.copy_from(it));
    }

    /// Takes room on such a copy. Where it is not free, all that is free of its addresses is taken.
    pub(crate) fn withhold(&mut self, room: &Room) {
        if self.has(room) {
            return self.take_room(room);
        }
        for &part in &room.0 {
            match &mut self.resources[part.position()] {
                pool if pool.is_pool() => {
                    part.shares().for_each(|(at, _)| pool.leave_at_most(at, 0))
                }
                _ => self.take(part),
            }
        }
    }

    /// Leaves only what is free in another stock of the same host too.
    pub(crate) fn keep_common(&mut self, other: &Self) {
        self.resources.iter_mut().zip(&other.resources).for_each(|(ours, it)| ours.keep_common(it));
    }

    /// Disables the devices that would charge any request as one of another host's does.
    pub(crate) fn close_like(&mut self, other: &Self, position: usize, address: usize) {
        let Some(own) = self.position(other.resources[position].name()) else { return };
        let kind = |stock: &Self, position, at| {
            let lanes = stock.resources[stock.family(position)].iter();
            lanes.map(|lane| (lane.size_at(at), lane.slots())).collect::<SmallVec<[_; 4]>>()
        };
        let like = kind(other, position, address);
        for at in 0..self.resources[own].len() {
            if kind(self, own, at) == like {
                self.set_enabled(own, at, false);
            }
        }
    }

    /// Whether the room has something of a device of which nothing is held here.
    pub(crate) fn has_idle_device_in(&self, room: &Room) -> bool {
        room.0.iter().any(|part| part.shares().any(|(at, _)| self.is_idle(part.position(), at)))
    }

    fn is_idle(&self, position: usize, address: usize) -> bool {
        self.unheld_at(self.family(position).start, address) == STEPS
    }

    /// Room for a request that takes as few as it can of the devices that are idle in another stock of
    /// the same host.
    pub(crate) fn choose_sparing(&self, request: &Request, other: &Self) -> Option<Room> {
        let mut stock = self.clone();
        for pool in request.asks().iter().filter_map(|ask| self.position(&ask.name)) {
            let is_spared =
                |&at: &usize| stock.resources[pool].is_enabled(at) && other.is_idle(pool, at);
            let idle: SmallVec<[_; 8]> =
                (0..self.resources[pool].len()).filter(is_spared).collect();
            idle.iter().for_each(|&at| stock.set_enabled(pool, at, false));
            for at in idle {
                if stock.fits(request) {
                    break;
                }
                stock.set_enabled(pool, at, true);
            }
        }
        stock.choose(request)
    }

    /// What one test of a request costs a search. Large pools take longer.
    #[inline]
    pub(crate) fn steps_per_try(&self) -> usize {
        1 + self.resources.iter().map(|it| it.len().max(1)).sum::<usize>() / 16
    }

    pub(crate) fn steps_per_copy(&self) -> usize {
        4 * self.steps_per_try()
    }

    /// Whether that very room is free, on enabled addresses.
    pub(crate) fn has(&self, room: &Room) -> bool {
        room.0.iter().all(|&part| {
            let position = part.position();
            let Some(resource) = self.resources.get(position) else { return false };
            if !resource.is_pool() {
                return room.size_of(position) <= resource.free();
            }
            let partition = part.basis().partition();
            let slices = partition.map_or(0, |it| resource.layout().partitions().slices_of(it));
            part.shares().all(|(at, steps)| {
                at < resource.len()
                    && steps <= resource.available(at)
                    && resource.slices_held(at) & slices == 0
            })
        })
    }
}

impl Allocator {
    /// What a live grant holds.
    pub(crate) fn room_of(&self, id: GrantId) -> Room {
        Room(self.ledger.parts(id).collect())
    }

    /// The addresses that a live grant has in the pool at a position, each with its steps there.
    #[inline]
    pub(crate) fn shares_of(
        &self,
        id: GrantId,
        position: usize,
    ) -> impl Iterator<Item = (usize, u64)> {
        let is_there = move |part: &Part| part.position() == position;
        self.ledger.parts(id).filter(is_there).flat_map(Part::shares)
    }

    /// Grants a request exactly the room that was planned for it, if that is still free.
    pub(crate) fn admit_room(&mut self, request: &Request, room: &Room) -> Option<GrantId> {
        self.stock.has(room).then(|| self.ledger.open_for(request, &room.0, &mut self.stock))
    }

    /// Room by the names of its addresses, unless the host no longer has it.
    pub(crate) fn holding_of(&self, room: &Room) -> Option<Holding> {
        let mut copy = self.pristine_copy();
        let grant = copy.admit_room(&Request::new(), room)?;
        Some(copy.grant(grant).ok()?.to_holding())
    }
}

/// A stock from which room can be taken, and put back as it was at any [`Checkpoint`].
#[derive(Debug, Clone)]
pub(crate) struct Trial {
    pub(super) stock: Stock,
    log: SmallVec<[Part; 16]>,
}

/// A point in a trial.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Checkpoint(usize);

impl Trial {
    pub(crate) fn of(stock: Stock) -> Self {
        Self { stock, log: SmallVec::new() }
    }

    pub(crate) fn stock(&self) -> &Stock {
        &self.stock
    }

    /// Takes room that nobody holds.
    pub(crate) fn take(&mut self, room: &Room) {
        self.stock.take_all(&room.0);
        self.log.extend(room.0.iter().copied());
    }

    pub(crate) fn mark(&self) -> Checkpoint {
        Checkpoint(self.log.len())
    }

    /// Undoes everything since the mark.
    pub(crate) fn undo(&mut self, Checkpoint(length): Checkpoint) {
        self.stock.give_back_all(self.log.drain(length..).rev());
    }
}
