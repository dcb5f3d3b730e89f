//! Trying things out on a copy of a host's stock, with an undo log.
//!
//! Gangs, victims, moves and reservations all ask what would fit if some room were taken or given
//! back. They plan in terms of [`Room`], and what they commit is exactly what they planned.

use smallvec::SmallVec;

use super::acquire::{Hints, Picker, Steer};
use super::grant;
use super::holding::Holding;
use super::host::Allocator;
use super::id::GrantId;
use super::part::{self, Part, Parts};
use super::stock::Stock;
use crate::amount::Total;
use crate::request::Request;

/// Exact room on one host: addresses, steps of them, partitions' starts, and quantities.
///
/// It means something only until the host's devices change.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Room(SmallVec<[Part; 3]>);

impl Room {
    /// The room of parts that are in any order.
    pub(super) fn of(mut parts: Parts) -> Self {
        part::normalize(&mut parts);
        Self(SmallVec::from_slice(&parts))
    }

    pub(super) fn normalized(&self) -> Self {
        Self::of(self.0.to_vec())
    }

    /// How much it has of the resource at a position.
    pub(crate) fn size_of(&self, position: usize) -> Total {
        self.parts_of(position).map(Part::size).sum()
    }

    /// How much of the resource at a position it keeps from others. Of a pool with further
    /// capacities, that is on each address the largest share that it has of any of them.
    pub(crate) fn footprint(&self, stock: &Stock, position: usize) -> Total {
        let lanes = stock.lanes_named(position);
        if lanes.len() == 1 {
            return self.size_of(position);
        }
        let places = grant::places(self.0.iter().copied().filter(|part| part.is_of(&lanes)));
        places.iter().map(|(_, part)| Total::of_share(part.steps())).sum()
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
        self.choose_steered(request, None)
    }

    pub(crate) fn choose_steered(&self, request: &Request, steer: Option<Steer>) -> Option<Room> {
        self.choose_by(&mut Picker::default(), request, steer)
    }

    /// A picker that is used again spares allocations.
    pub(crate) fn choose_by(
        &self,
        picker: &mut Picker,
        request: &Request,
        steer: Option<Steer>,
    ) -> Option<Room> {
        picker.choose_with(self, request, Hints { steer, kept: &[] })?;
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
            let slices = part
                .basis()
                .partition()
                .map_or(0, |it| resource.layout().partitions().slices_of(it));
            part.shares().all(|(at, steps)| {
                at < resource.len()
                    && steps <= resource.available(at)
                    && resource.slices_held(at) & slices == 0
            })
        })
    }
}

impl Allocator {
    pub(crate) fn trial(&self) -> Trial {
        Trial::of(self.stock.clone())
    }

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
        self.stock.has(room).then(|| {
            self.stock.take_all(&room.0);
            self.record_room(request, room)
        })
    }

    /// Makes a grant of room that has been taken from the stock.
    pub(super) fn record_room(&mut self, request: &Request, room: &Room) -> GrantId {
        let id = self.ledger.open(&room.0, drop);
        self.ledger.tag_new(id, request.shared_tag())
    }
}

/// A stock that can be changed, and put back as it was at any [`Mark`].
#[derive(Debug, Clone)]
pub(crate) struct Trial {
    stock: Stock,
    log: SmallVec<[Logged; 16]>,
}

#[derive(Debug, Clone, Copy)]
enum Logged {
    Took(Part),
    GaveBack(Part),
}

/// A point in a trial.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Mark(usize);

impl Trial {
    pub(crate) fn of(stock: Stock) -> Self {
        Self { stock, log: SmallVec::new() }
    }

    pub(crate) fn stock(&self) -> &Stock {
        &self.stock
    }

    pub(super) fn into_stock(self) -> Stock {
        self.stock
    }

    /// Takes room that nobody holds.
    pub(crate) fn take(&mut self, room: &Room) {
        self.stock.take_all(&room.0);
        self.log.extend(room.0.iter().copied().map(Logged::Took));
    }

    /// Frees room that is held: a grant's, or what the trial took.
    pub(crate) fn give_back(&mut self, room: &Room) {
        self.stock.give_back_all(room.0.iter().copied());
        self.log.extend(room.0.iter().copied().map(Logged::GaveBack));
    }

    pub(crate) fn mark(&self) -> Mark {
        Mark(self.log.len())
    }

    /// Undoes everything since the mark.
    pub(crate) fn undo(&mut self, Mark(length): Mark) {
        for logged in self.log.drain(length..).rev() {
            match logged {
                Logged::Took(part) => self.stock.give_back(part),
                Logged::GaveBack(part) => self.stock.take(part),
            }
        }
    }
}
