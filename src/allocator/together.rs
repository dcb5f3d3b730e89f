//! Whether several requests fit on one host at once.
//!
//! This is bin packing, so it goes from the cheap to the dear: sums, which can only say no; placing
//! one request after another, which can only say yes; and then a search. Resources that do not
//! constrain each other are searched apart, so that their numbers of choices add and do not multiply.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::iter::repeat_n;
use std::ops::ControlFlow;

use smallvec::SmallVec;

use super::acquire::Picker;
use super::grant::GrantId;
use super::host::Allocator;
use super::refusal::{Reason, Refusal};
use super::stock::Stock;
use super::supply::Supply;
use super::trial::{Checkpoint, Room, Trial};
use super::ways::Likeness;
use crate::amount::{Amount, STEPS, Total};
use crate::gang::Gang;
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
pub(crate) fn piece_of(pool: &Supply, amount: Amount) -> Option<u64> {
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
fn pieces_in(pool: &Supply, wanted: &Wanted<'_>) -> SmallVec<[(u64, u128); 16]> {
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

impl<'a> Backtracking<'a> {
    fn new(trial: &'a mut Trial, kinds: &'a Kinds, budget: &'a Budget) -> Self {
        let groups_bind = kinds.iter().any(|(request, _)| request.max_groups().is_some());
        let likeness = Likeness::among(trial.stock(), kinds.iter().map(|it| it.0));
        let (taken, left, failed) = (Vec::new(), kinds.all(), HashSet::new());
        Self { trial, kinds, budget, taken, left, failed, groups_bind, likeness }
    }

    /// The rooms, kind by kind. The caller undoes the trial.
    fn run(mut self) -> Option<Vec<Room>> {
        let counts = self.kinds.all().into_iter().enumerate();
        let order: Vec<_> = counts.flat_map(|(kind, copies)| repeat_n(kind, copies)).collect();
        self.rest_may_fit()?.then_some(())?;
        // One for each member that is placed, and one for the next.
        let mut levels = vec![Ways::default()];
        while let Some(&kind) = order.get(self.taken.len()) {
            let Some(room) = self.next_way(levels.last_mut()?, self.kinds.request(kind)) else {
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

    fn next_way(&self, ways: &mut Ways, request: &Request) -> Option<Room> {
        if ways.batch.is_empty() && !ways.is_all_read {
            // Each batch lists the earlier ones again. Growing fourfold keeps that a small part.
            let (mut seen, end) = (0, 4 * ways.read + 1);
            let steps = STEPS_PER_ROOM * self.trial.stock().steps_per_try();
            let flow = self.trial.stock().ways(&self.likeness, request, |room| {
                seen += 1;
                if seen > ways.read {
                    ways.batch.push(room);
                }
                let goes_on = seen < end && self.budget.spend(steps).is_some();
                if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            ways.batch.reverse();
            (ways.read, ways.is_all_read) = (seen, seen < end || flow.is_continue());
            if seen < end && flow.is_break() {
                self.budget.give_up_proof();
            }
        }
        ways.batch.pop()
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

/// Comparing a request with this many kinds takes less than hashing it.
const FEW: usize = 8;

/// How many members of each kind.
pub(crate) type Load = SmallVec<[usize; 12]>;

/// Requests, each with its number of copies, which is not zero.
pub(crate) type Wanted<'a> = [(&'a Request, usize)];

/// Members that differ only in their tags are of one kind. The hardest kind to place comes first.
#[derive(Debug)]
pub(crate) struct Kinds(Vec<MemberKind>);

#[derive(Debug)]
struct MemberKind {
    request: Request,
    /// Positions in the order given.
    members: SmallVec<[usize; 4]>,
}

impl Kinds {
    pub(crate) fn of<'a, K: Ord>(
        members: impl IntoIterator<Item = &'a Request>,
        difficulty: impl Fn(&Request) -> K,
    ) -> Self {
        let (mut kinds, mut beyond_few) = (Vec::<MemberKind>::new(), HashMap::new());
        let mut previous = None;
        for (member, request) in members.into_iter().enumerate() {
            let kind = match previous {
                Some((same, kind)) if same == request => kind,
                _ => {
                    let (request, new) = (request.untagged(), kinds.len());
                    let kind = match kinds.iter().take(FEW).position(|it| it.request == request) {
                        Some(kind) => kind,
                        None if new < FEW => new,
                        None => *beyond_few.entry(request.clone()).or_insert(new),
                    };
                    if kind == new {
                        kinds.push(MemberKind { request, members: SmallVec::new() });
                    }
                    kind
                }
            };
            kinds[kind].members.push(member);
            previous = Some((request, kind));
        }
        kinds.sort_by_cached_key(|kind| Reverse(difficulty(&kind.request)));
        Self(kinds)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn request(&self, kind: usize) -> &Request {
        &self.0[kind].request
    }

    /// Each kind with its number of members.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Request, usize)> {
        self.0.iter().map(|kind| (&kind.request, kind.members.len()))
    }

    /// Each member's kind, and its position in the order given.
    pub(crate) fn members(&self) -> impl Iterator<Item = (usize, usize)> {
        let of_kind = self.0.iter().enumerate();
        of_kind.flat_map(|(at, kind)| kind.members.iter().map(move |&member| (at, member)))
    }

    /// The load of the whole gang.
    pub(crate) fn all(&self) -> Load {
        self.iter().map(|(_, members)| members).collect()
    }

    pub(crate) fn none(&self) -> Load {
        Load::from_elem(0, self.len())
    }

    pub(crate) fn wanted(&self, load: &[usize]) -> SmallVec<[(&Request, usize); 12]> {
        let requests = self.0.iter().map(|kind| &kind.request);
        requests.zip(load.iter().copied()).filter(|&(_, copies)| copies > 0).collect()
    }

    /// Reorders one answer for each member, from kind by kind to the order given.
    pub(crate) fn in_given_order<T>(&self, answers: impl IntoIterator<Item = T>) -> Vec<T> {
        let members = self.0.iter().flat_map(|kind| &kind.members);
        if members.clone().is_sorted() {
            return answers.into_iter().collect();
        }
        let mut answers: Vec<_> = members.zip(answers).collect();
        answers.sort_by_key(|&(&member, _)| member);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }
}

impl Allocator {
    /// Grants every request or none, and returns the ids in the order of the requests.
    ///
    /// The requests are placed largest first. If one then does not fit, a search tries other
    /// addresses, within the [default budget](Gang::budget).
    ///
    /// # Errors
    /// [`Reason::Never`] only when that is proven. When their sum is at fault, [`Refusal::asked`] is
    /// the sum. See also [`Refusal::search_ran_out`].
    pub fn acquire_all<'a>(
        &mut self,
        requests: impl IntoIterator<Item = &'a Request>,
    ) -> Result<Vec<GrantId>, Refusal> {
        let requests: SmallVec<[_; 8]> = requests.into_iter().collect();
        let kinds = Kinds::of(requests.iter().copied(), |request| self.stock.difficulty(request));
        // The trial has the stock itself, which spares a copy.
        let mut trial = Trial::of(std::mem::take(&mut self.stock));
        let rooms = trial.fit_or_refuse(&kinds.wanted(&kinds.all()), &requests, &mut self.picker);
        self.stock = trial.stock;
        let rooms = requests.iter().zip(kinds.in_given_order(rooms?));
        let grant = |(it, room): (&&_, Room)| self.ledger.open_for(it, &room.0, &mut self.stock);
        Ok(rooms.map(grant).collect())
    }

    /// Grants the first of the alternatives that fits, and says which that was.
    ///
    /// ```
    /// use slotwise::{Allocator, Pool, Request};
    ///
    /// let mut host = Allocator::builder().pool("a100", Pool::numbered(4)).build()?;
    /// let alternatives = [Request::new().with("h100", 1), Request::new().with("a100", 2)];
    /// let (chosen, _id) = host.acquire_first(&alternatives)?;
    /// assert_eq!(chosen, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// The refusal of the first that is not [`Reason::Never`], or else of the very first.
    pub fn acquire_first<'a>(
        &mut self,
        alternatives: impl IntoIterator<Item = &'a Request>,
    ) -> Result<(usize, GrantId), Refusal> {
        let mut refusals = SmallVec::<[_; 4]>::new();
        for (at, request) in alternatives.into_iter().enumerate() {
            match self.acquire(request) {
                Ok(id) => return Ok((at, id)),
                Err(refusal) => refusals.push(refusal),
            }
        }
        Err(Refusal::of_alternatives(refusals))
    }

    /// What [`Self::acquire_all`] would say. It is tried on a copy of the stock alone.
    pub(crate) fn check_all<'a>(
        &self,
        requests: impl IntoIterator<Item = &'a Request>,
    ) -> Result<(), Refusal> {
        Self::of(self.stock.clone()).acquire_all(requests).map(drop)
    }
}

impl Trial {
    /// Room for each member, kind by kind, or why there is none. The trial is left as it was.
    /// `wanted` is the same members as `requests`, by kind.
    fn fit_or_refuse(
        &mut self,
        wanted: &Wanted<'_>,
        requests: &[&Request],
        picker: &mut Picker,
    ) -> Result<Vec<Room>, Refusal> {
        let (start, budget) = (self.mark(), Budget::new(Gang::DEFAULT_BUDGET));
        let greedy = self.take_in_order(wanted, picker, &Budget::unlimited());
        let greedy = greedy.map_err(|stuck| self.stock().refusal(stuck).expect("it found no room"));
        self.undo(start);
        let Err(stuck) = greedy else { return greedy };
        let refusal = self.stock().refuse_gang(requests, stuck);
        if refusal.reason() == Reason::Never || requests.len() == 1 {
            return Err(refusal);
        }
        if refusal.reason() == Reason::Fragmented
            && let Some(rooms) = self.fit(wanted, &budget)
        {
            return Ok(rooms);
        }
        Err(match Self::of(self.stock().pristine()).can_fit(wanted, &budget) {
            _ if budget.ran_out() => refusal.after_running_out(),
            true => refusal,
            false => refusal.with_reason(Reason::Never).of_gang(),
        })
    }
}

impl Stock {
    /// Members are placed from the most difficult: those with rules, and then the largest.
    pub(crate) fn difficulty(&self, request: &Request) -> (bool, u64) {
        let is_barred = |pool| !self.barred(pool, request.rules()).is_empty();
        let has_rules = request.is_restricted() && (0..self.resources.len()).any(is_barred);
        (has_rules, self.dominant_share(request).to_bits())
    }

    /// The largest fraction of any resource's capacity that the request asks for.
    pub(crate) fn dominant_share(&self, request: &Request) -> f64 {
        let share = |ask: &Ask| {
            let resource = self.get(&ask.name)?;
            let size = resource.least_charge(ask.amount).steps() as f64;
            Some(size / resource.capacity().steps().max(1) as f64)
        };
        request.asks().iter().filter_map(share).fold(0.0, f64::max)
    }

    /// What each request alone and their sums show. If they show nothing, it is `Fragmented`.
    fn refuse_gang(&self, requests: &[&Request], stuck: Refusal) -> Refusal {
        let mut alone = requests.iter().filter_map(|request| self.refusal(request));
        if let Some(never) = alone.find(|refusal| refusal.reason() == Reason::Never) {
            return never;
        }
        let each: Vec<_> = requests.iter().map(|&request| (request, 1)).collect();
        let sums = sums(self, &each).expect("a missing resource is `Never`");
        let over = |reason, limit: fn(&Supply) -> Total| {
            let &(at, sum) = sums.iter().find(|&&(at, sum)| sum > limit(&self.resources[at]))?;
            Some(self.refuse_amount(at, reason, Amount::at_most(sum), None))
        };
        let by_sum = over(Reason::Never, Supply::capacity);
        by_sum
            .or_else(|| over(Reason::Busy, Supply::free))
            .unwrap_or_else(|| self.restate(stuck.with_reason(Reason::Fragmented)))
    }
}
