//! Whether several requests fit on one host at once.
//!
//! This is bin packing, so it goes from the cheap to the dear: sums, which can only say no; placing
//! one request after another, which can only say yes; and then a search. Resources that do not
//! constrain each other are searched apart, so that their numbers of choices add and do not multiply.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::iter::repeat_n;
use std::ops::ControlFlow;

use smallvec::SmallVec;

use super::acquire::Picker;
use super::kinds::{Kinds, Load, Wanted};
use super::resource::Resource;
use super::stock::Stock;
use super::trial::{Checkpoint, Room, Trial};
use super::ways::Likeness;
use crate::amount::{Amount, STEPS, Total};
use crate::request::{Ask, Request};
use crate::support::budget::Budget;

impl Trial {
    /// Room for each copy of each request, in the order given. The trial is left as it was.
    pub(crate) fn fit(&mut self, wanted: &Wanted<'_>, budget: &Budget) -> Option<Vec<Room>> {
        if !has_enough(self.stock(), wanted) {
            return None;
        }
        let start = self.mark();
        let greedy = self.take_in_order(wanted, &mut Picker::default(), budget);
        self.undo(start);
        greedy.ok().or_else(|| self.search_apart(wanted, budget))
    }

    /// The same as [`Self::fit`] where the rooms are of no interest.
    pub(crate) fn can_fit(&mut self, wanted: &Wanted<'_>, budget: &Budget) -> bool {
        if let [(request, 1)] = wanted {
            budget.deduct(self.stock().steps_per_try());
            return self.stock().fits(request);
        }
        self.fit(wanted, budget).is_some()
    }

    /// Gives each member in turn what an acquire would. The error is the first that finds no room.
    pub(super) fn take_in_order<'a>(
        &mut self,
        wanted: &Wanted<'a>,
        picker: &mut Picker,
        budget: &Budget,
    ) -> Result<Vec<Room>, &'a Request> {
        let steps = self.stock().steps_per_try();
        let mut rooms = Vec::with_capacity(wanted.iter().map(|it| it.1).sum());
        for request in each_copy(wanted) {
            budget.deduct(steps);
            let room = self.stock().choose_by(picker, request, None).ok_or(request)?;
            self.take(&room);
            rooms.push(room);
        }
        Ok(rooms)
    }

    fn search_apart(&mut self, wanted: &Wanted<'_>, budget: &Budget) -> Option<Vec<Room>> {
        let stock = self.stock();
        let is_possible = |&(request, copies): &(&Request, usize)| {
            stock.fits(request) && stock.upper_bound(request) >= copies as u64
        };
        if !wanted.iter().all(is_possible) {
            return None;
        }
        let mut rooms = vec![Room::default(); each_copy(wanted).count()];
        for kinds in independent_parts(stock, wanted, budget)? {
            let start = self.mark();
            let found = Backtracking::new(self, &kinds, budget).run();
            self.undo(start);
            rooms.iter_mut().zip(kinds.in_given_order(found?)).for_each(|(all, it)| all.join(it));
        }
        Some(rooms)
    }
}

fn each_copy<'a>(wanted: &Wanted<'a>) -> impl Iterator<Item = &'a Request> {
    wanted.iter().flat_map(|&(request, copies)| repeat_n(request, copies))
}

/// The requests cut down to each set of resources whose addresses depend on one another.
fn independent_parts(stock: &Stock, wanted: &Wanted<'_>, budget: &Budget) -> Option<Vec<Kinds>> {
    let groups_bind = wanted.iter().any(|(request, _)| request.max_groups().is_some());
    // A pool with its capacities is one part, and `None` is all the grouped pools.
    let part_of = |ask: &Ask| {
        let position = stock.position(&ask.name).expect("each request fits alone");
        let is_bound = groups_bind && stock.resources()[position].is_grouped();
        (!is_bound).then(|| stock.family(position).start)
    };
    let asks = wanted.iter().flat_map(|(request, _)| request.asks());
    let cut_down = |part| {
        budget.spend(each_copy(wanted).count() + 4 * wanted.len())?;
        let only_part = |&(request, copies): &(&Request, usize)| {
            let asks = request.asks().iter().filter(|ask| part_of(ask) == part);
            (request.with_asks(asks.cloned().collect()), copies)
        };
        let cut: Vec<_> = wanted.iter().map(only_part).collect();
        let members = cut.iter().flat_map(|(request, copies)| repeat_n(request, *copies));
        Some(Kinds::of(members, |request| stock.difficulty(request)))
    };
    asks.map(part_of).collect::<BTreeSet<_>>().into_iter().map(cut_down).collect()
}

/// The least that the requests take of each resource that they name, by its position, in the order
/// first named. `None` if the host lacks one.
pub(crate) fn sums(stock: &Stock, wanted: &Wanted<'_>) -> Option<SmallVec<[(usize, Total); 4]>> {
    let mut sums = SmallVec::<[(usize, Total); 4]>::new();
    for &(request, copies) in wanted {
        for ask in request.asks() {
            let position = stock.position(&ask.name)?;
            let size = stock.resources()[position].least_charge(ask.amount);
            let size = size.saturating_mul(copies as u64);
            match sums.iter_mut().find(|(seen, _)| *seen == position) {
                Some((_, sum)) => *sum += size,
                None => sums.push((position, size)),
            }
        }
    }
    Some(sums)
}

/// Whether the sums alone allow the requests.
pub(crate) fn has_enough(stock: &Stock, wanted: &Wanted<'_>) -> bool {
    let is_free = |&(position, sum): &(usize, Total)| sum <= stock.resources()[position].free();
    sums(stock, wanted).is_some_and(|sums| sums.iter().all(is_free))
}

/// The least steps that an amount takes of each address that it shares; `None` if it shares none.
pub(crate) fn piece_of(pool: &Resource, amount: Amount) -> Option<u64> {
    let shared = pool.least_charge(amount).saturating_sub(amount.whole_count().into());
    let steps = shared.steps().checked_div(amount.part_count().into())?;
    Some(steps.clamp(1, STEPS.into()) as u64)
}

/// Whether each pool's addresses have room for the pieces that the requests come in.
///
/// For each size of piece, the pieces that are at least as large can only use the addresses with
/// that much free. They must fit there by their sum, and by their number.
fn has_room_for_pieces(stock: &Stock, wanted: &Wanted<'_>) -> bool {
    stock.resources().iter().filter(|resource| resource.is_pool()).all(|pool| {
        let pieces = pieces_in(pool, wanted);
        let (mut sum, mut count) = (0u128, 0u128);
        pieces.iter().all(|&(size, copies)| {
            count = count.saturating_add(copies);
            sum = sum.saturating_add(copies.saturating_mul(size.into()));
            let usable = pool.free_shares().filter(|&free| free >= size);
            let (free, places) = usable.fold((0, 0), |(sum, places), free| {
                (sum + u128::from(free), places + u128::from(free / size))
            });
            sum <= free && count <= places
        })
    })
}

/// Sizes in steps with their numbers, largest first.
fn pieces_in(pool: &Resource, wanted: &Wanted<'_>) -> SmallVec<[(u64, u128); 16]> {
    let mut pieces = SmallVec::<[(u64, u128); 16]>::new();
    for &(request, copies) in wanted {
        let Some(ask) = request.asks().iter().find(|ask| ask.name == *pool.name()) else {
            continue;
        };
        let times = |count: u64| u128::from(count) * copies as u128;
        pieces.push((STEPS, times(ask.amount.whole_count())));
        pieces.extend(piece_of(pool, ask.amount).map(|it| (it, times(ask.amount.part_count()))));
    }
    pieces.retain(|&mut (_, count)| count > 0);
    pieces.sort_unstable_by_key(|&(size, _)| Reverse(size));
    pieces
}

/// What keeping a room costs, as memory.
const STEPS_PER_ROOM: usize = 4;
const STEPS_PER_OUTLINE: usize = 8;

/// Tries the ways to place each member, largest member first.
///
/// Three things keep it small. The stock offers alike addresses only once. After each member, it asks
/// whether the rest could still fit. And a state that has failed is remembered, since identical
/// members would otherwise reach it again in every order.
struct Backtracking<'a> {
    trial: &'a mut Trial,
    kinds: &'a Kinds,
    budget: &'a Budget,
    /// For the members placed so far: the kind, its room, and the trial before it.
    taken: Vec<(usize, Room, Checkpoint)>,
    left: Load,
    /// The number of members placed, and the outline of the stock.
    failed: HashSet<(usize, u128)>,
    groups_bind: bool,
    likeness: Likeness,
}

/// The ways still to try for one member. They may be countless, so they are read in batches.
#[derive(Default)]
struct Ways {
    /// The next is last.
    batch: Vec<Room>,
    read: usize,
    is_all_read: bool,
}

impl Ways {
    fn next(
        &mut self,
        stock: &Stock,
        likeness: &Likeness,
        request: &Request,
        budget: &Budget,
    ) -> Option<Room> {
        if self.batch.is_empty() && !self.is_all_read {
            // Each batch lists the earlier ones again. Growing fourfold keeps that a small part.
            let (mut seen, end) = (0, 4 * self.read + 1);
            let steps = STEPS_PER_ROOM * stock.steps_per_try();
            let flow = stock.ways(likeness, request, |room| {
                seen += 1;
                if seen > self.read {
                    self.batch.push(room);
                }
                let goes_on = seen < end && budget.spend(steps).is_some();
                if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            self.batch.reverse();
            (self.read, self.is_all_read) = (seen, seen < end || flow.is_continue());
            if seen < end && flow.is_break() {
                budget.give_up_proof();
            }
        }
        self.batch.pop()
    }
}

impl<'a> Backtracking<'a> {
    fn new(trial: &'a mut Trial, kinds: &'a Kinds, budget: &'a Budget) -> Self {
        let groups_bind = kinds.iter().any(|(request, _)| request.max_groups().is_some());
        let (failed, likeness) =
            (HashSet::new(), Likeness::among(trial.stock(), kinds.iter().map(|it| it.0)));
        Self {
            trial,
            kinds,
            budget,
            taken: Vec::new(),
            left: kinds.all(),
            failed,
            groups_bind,
            likeness,
        }
    }

    /// The rooms, kind by kind. The caller undoes the trial.
    fn run(mut self) -> Option<Vec<Room>> {
        let counts = self.kinds.all().into_iter().enumerate();
        let order: Vec<_> = counts.flat_map(|(kind, copies)| repeat_n(kind, copies)).collect();
        self.rest_may_fit()?.then_some(())?;
        // One for each member that is placed, and one for the next.
        let mut levels = vec![Ways::default()];
        while let Some(&kind) = order.get(self.taken.len()) {
            let request = self.kinds.request(kind);
            let Some(room) =
                levels.last_mut()?.next(self.trial.stock(), &self.likeness, request, self.budget)
            else {
                levels.pop();
                self.budget.spend(STEPS_PER_OUTLINE * self.trial.stock().steps_per_try())?;
                self.failed.insert(self.outline());
                self.take_back()?;
                continue;
            };
            let before = self.trial.mark();
            self.trial.take(&room);
            self.taken.push((kind, room, before));
            self.left[kind] -= 1;
            if self.rest_may_fit()?
                && (self.failed.is_empty() || !self.failed.contains(&self.outline()))
            {
                levels.push(Ways::default());
            } else {
                self.take_back()?;
            }
        }
        Some(self.taken.into_iter().map(|(_, room, _)| room).collect())
    }

    fn take_back(&mut self) -> Option<()> {
        let (kind, _, before) = self.taken.pop()?;
        self.trial.undo(before);
        self.left[kind] += 1;
        Some(())
    }

    /// `None` if the budget has run out.
    fn rest_may_fit(&self) -> Option<bool> {
        let (stock, rest) = (self.trial.stock(), self.kinds.wanted(&self.left));
        self.budget.spend((STEPS_PER_OUTLINE + self.kinds.len()) * stock.steps_per_try())?;
        let fits = |&(request, copies): &(&Request, usize)| match copies {
            1 => stock.fits(request),
            _ => stock.upper_bound(request) >= copies as u64,
        };
        Some(rest.iter().all(fits) && has_room_for_pieces(stock, &rest))
    }

    fn outline(&self) -> (usize, u128) {
        (self.taken.len(), self.likeness.outline(self.trial.stock(), self.groups_bind))
    }
}
