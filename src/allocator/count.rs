//! How many copies of a request fit, and taking them in bulk with the result that one acquire after
//! another gives.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use super::acquire::Picker;
use super::bits::Scope;
use super::claim::Claim;
use super::need::Role;
use super::part::{Part, Piece};
use super::pool::Strategy;
use super::reading::Reading;
use super::stock::Stock;
use super::supply::Supply;
use crate::request::{Ask, Request};

impl Stock {
    /// The number of times that the request would be granted in a row.
    pub(crate) fn capacity_for(&self, request: &Request) -> u64 {
        let (most, to_try) =
            self.read(request, |it| (upper_bound(it), self.asks_to_try(request, it)));
        if most == 0 || to_try.is_empty() {
            most
        } else {
            self.clone().fill(&request.with_asks(to_try), most)
        }
    }

    /// The most copies that any choice of addresses could fit.
    pub(crate) fn upper_bound(&self, request: &Request) -> u64 {
        self.read(request, upper_bound)
    }

    /// Takes up to `at_most` copies of the request, and says how many.
    pub(crate) fn fill(&mut self, request: &Request, at_most: u64) -> u64 {
        let at_most = at_most.min(self.upper_bound(request));
        let mut pools = request.asks().iter().filter_map(|ask| self.get(&ask.name));
        // Spread moves on at once, and groups can overtake each other midway.
        let goes_round = pools.any(|it| it.is_grouped() || it.traits.strategy == Strategy::Spread);
        let mut filler = Filler { stock: self, request, picker: &mut Picker::default() };
        if goes_round { filler.fill_in_rounds(at_most) } else { filler.fill_in_runs(at_most) }
    }

    /// The asks of which fewer copies might fit than the upper bound says, and those that sway them.
    fn asks_to_try(&self, request: &Request, reading: &Reading<'_>) -> Vec<Ask> {
        let mut grouped = reading.claims.iter().filter(|claim| claim.pool().is_grouped());
        let groups_matter = reading.max_groups > Some(1) || grouped.any(depends_on_choices);
        let is_tried = |ask: &&Ask| {
            let claim = self.position(&ask.name).and_then(|position| reading.claim_on(position));
            claim
                .is_some_and(|it| depends_on_choices(it) || groups_matter && it.pool().is_grouped())
        };
        request.asks().iter().filter(is_tried).cloned().collect()
    }
}

fn upper_bound(reading: &Reading<'_>) -> u64 {
    if reading.fault.is_some() {
        return 0;
    }
    let quantities = reading.quantities.iter();
    let of_quantities = quantities.map(|(it, size)| saturate(it.free().steps() / size.steps()));
    let of_pools = reading.claims.iter().map(|claim| most_in(claim, claim.layout().everything()));
    let most = of_quantities.chain(of_pools).min().unwrap_or(u64::MAX);
    let grouped = reading.claims.iter().filter(|claim| claim.pool().is_grouped());
    let Some(first) = grouped.clone().next().filter(|_| reading.max_groups == Some(1)) else {
        return most;
    };
    let in_group = |&group| grouped.clone().map(|it| most_in(it, it.group(group))).min();
    most.min(first.layout().groups().iter().filter_map(in_group).fold(0, u64::saturating_add))
}

/// Whether the strategy might fit fewer copies than [`most_in`] allows.
fn depends_on_choices(claim: &Claim<'_>) -> bool {
    let layout = claim.layout();
    // Taking the emptiest addresses each time is the best that can be done.
    let takes_emptiest = layout.strategy == Strategy::Spread && !claim.pool().has_topology();
    let is_optimal =
        takes_emptiest && claim.wholes == 0 && claim.even().is_some() && !claim.pool().is_grouped();
    claim.shares > 0 && claim.count() > 1 && !is_optimal
}

fn most_in(claim: &Claim<'_>, scope: &Scope) -> u64 {
    if let Some(wholes) = NonZeroU32::new(claim.wholes) {
        return (claim.count_in(Role::Whole, scope) / wholes).into();
    }
    let open = || scope.iter().flat_map(|&bits| claim.able(Role::Share, bits).addresses());
    let rooms = || open().map(|address| u128::from(shares_at(claim, address)));
    let parts = u128::from(claim.shares);
    let (mut fits, mut too_many) = (0, rooms().sum::<u128>() / parts + 1);
    if parts == 1 {
        return saturate(too_many - 1);
    }
    // An address serves each copy at most once.
    while too_many - fits > 1 {
        let copies = fits.midpoint(too_many);
        if rooms().map(|room| room.min(copies)).sum::<u128>() >= copies * parts {
            fits = copies;
        } else {
            too_many = copies;
        }
    }
    saturate(fits)
}

/// How many of the claim's shares an able address would serve in a row.
fn shares_at(claim: &Claim<'_>, address: usize) -> u64 {
    if let Some(profile) = claim.profile(Role::Share) {
        return claim.layout().partitions().copies(profile, claim.pool().slices_held(address));
    }
    let room = |(lane, steps): (&Supply, u64)| lane.available(address).checked_div(steps);
    claim.charges(Role::Share, address).filter_map(room).min().unwrap_or(0)
}

fn saturate(count: u128) -> u64 {
    count.try_into().unwrap_or(u64::MAX)
}

/// The parts of some consecutive copies.
#[derive(Default, PartialEq)]
struct Copies {
    parts: Vec<Part>,
    copies: u64,
}

/// One request being taken over and over.
struct Filler<'a> {
    stock: &'a mut Stock,
    request: &'a Request,
    picker: &'a mut Picker,
}

impl Filler<'_> {
    /// Takes up to `copies`, one at a time.
    fn take_round(&mut self, copies: u64) -> Copies {
        let mut round = Copies::default();
        while round.copies < copies && self.picker.choose(self.stock, self.request).is_some() {
            self.stock.take_all(&self.picker.parts);
            // Several shares come in any order, and rounds are compared.
            self.picker.parts.sort_unstable();
            round.parts.extend(&self.picker.parts);
            round.copies += 1;
        }
        round
    }

    /// For pack and first fit, where a choice made twice stands until one of its addresses is full.
    fn fill_in_runs(&mut self, at_most: u64) -> u64 {
        let (mut last, mut taken) = (Copies::default(), 0);
        while taken < at_most {
            let copy = self.take_round(1);
            if copy.copies == 0 {
                break;
            }
            taken += 1;
            if copy == last {
                let times = self.room_for(&copy).min(at_most - taken);
                self.repeat(&copy, times);
                taken += times;
            }
            last = copy;
        }
        taken
    }

    /// For choices that go round. Looks for the period among ever longer runs of copies.
    fn fill_in_rounds(&mut self, at_most: u64) -> u64 {
        /// A copy can recur sooner than the whole round does, so a few recurrences are tried.
        const TRIES: u32 = 8;
        let (mut taken, mut horizon) = (0, 2_u64);
        let (mut first, mut since, mut tries) = (Copies::default(), Copies::default(), 0);
        while taken < at_most {
            let copy = self.take_round(1);
            if copy.copies == 0 {
                break;
            }
            taken += 1;
            since.parts.extend(&copy.parts);
            since.copies += 1;
            let mut skipped = 0;
            if copy == first && tries < TRIES {
                tries += 1;
                skipped = self.skip_rounds(&since, at_most - taken);
                taken += skipped;
            }
            if skipped > 0 || since.copies == horizon {
                horizon = if skipped > 0 { horizon } else { (horizon * 2).min(1 << 18) };
                (first, since, tries) = (copy, Copies::default(), 0);
            }
        }
        taken
    }

    /// Repeats a round that has just been taken for as long as it would recur, and counts the copies.
    ///
    /// Choices compare amounts that fall by the same step each round. So if the round comes out
    /// alike before and after a jump, it would have all the way between.
    fn skip_rounds(&mut self, round: &Copies, at_most: u64) -> u64 {
        let (mut rounds, mut jump) = (0, 1);
        loop {
            let room = self.room_for(round).min(at_most / round.copies - rounds);
            jump = room.min(jump);
            if jump == 0 {
                return rounds * round.copies;
            }
            let mut stock = self.stock.clone();
            let mut trial =
                Filler { stock: &mut stock, request: self.request, picker: self.picker };
            trial.repeat(round, jump - 1);
            if trial.take_round(round.copies) == *round {
                *self.stock = stock;
                rounds += jump;
                jump = jump.saturating_mul(2);
            } else {
                jump /= 2;
            }
        }
    }

    /// Takes a round again, as many times as [`Self::room_for`] and the quantities allow.
    fn repeat(&mut self, round: &Copies, times: u64) {
        for &part in round.parts.iter().filter(|_| times > 0) {
            match part.piece() {
                Piece::Share { address, steps, basis } => {
                    self.stock.take(Part::share(part.position(), address, steps * times, basis));
                }
                Piece::Amount(size) => {
                    self.stock.resources[part.position()].take_amount(size.saturating_mul(times))
                }
                Piece::Wholes { .. } => self.stock.take(part),
            }
        }
    }

    /// How many more times the round's addresses have room for it. Quantities are bounded before.
    fn room_for(&self, round: &Copies) -> u64 {
        let mut sums = BTreeMap::new();
        for &part in &round.parts {
            match part.piece() {
                Piece::Share { address, steps, basis } if basis.partition().is_none() => {
                    *sums.entry((part.position(), address)).or_insert(0) += steps;
                }
                Piece::Wholes { .. } | Piece::Share { .. } => return 0,
                Piece::Amount(_) => {}
            }
        }
        let room = |((lane, at), steps): ((usize, _), u64)| {
            self.stock.resources[lane].available(at) / steps
        };
        sums.into_iter().map(room).min().unwrap_or(u64::MAX)
    }
}
