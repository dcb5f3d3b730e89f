//! Changing the size of a live grant without moving it.
//!
//! The grant is given back on a copy of the stock. Each pool keeps what it can at the old
//! addresses, and the rest is asked for as a new request that may not use those.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::acquire::Picker;
use super::bits::Bits;
use super::claim::Claim;
use super::error::ResizeError;
use super::grant::GrantId;
use super::group_limit;
use super::host::Allocator;
use super::need::{Role, size_of};
use super::part::{self, Part, Parts};
use super::reading::Reading;
use super::refusal::{Cause, Reason, Refusal};
use super::stock::Stock;
use crate::amount::{Amount, Total};
use crate::request::{Ask, Request};

impl Allocator {
    /// Makes a live grant serve `request` instead, under the same id and tag, all or nothing.
    ///
    /// A running task cannot change devices, so the grant keeps as many of its addresses as the
    /// new amounts use. Further addresses come from its own group if they can. Shrinking works
    /// even on a disabled address or an overdrawn quantity. The request's rules hold for the addresses
    /// that it keeps too.
    ///
    /// # Errors
    /// If the grant is not live or the request does not fit. Room that is only on other addresses
    /// is [`Reason::Fragmented`], or [`Reason::Never`] if its own could not serve even when idle.
    pub fn resize(&mut self, id: GrantId, request: &Request) -> Result<(), ResizeError> {
        self.ledger.check(id)?;
        let old: Vec<_> = self.ledger.parts(id).collect();
        let mut without = self.stock.clone();
        without.give_back_all(old.iter().copied());
        let new = without
            .refit(&old, request)
            .map_err(|ask| without.refuse_in_place(&old, request, ask))?;
        self.ledger.rewrite(id, &new, &mut self.stock);
        Ok(())
    }
}

impl Stock {
    /// The parts that serve `request` in place of `old`, or the ask that cannot be served.
    fn refit<'a>(&self, old: &[Part], request: &'a Request) -> Result<Parts, &'a Ask> {
        let mut kept = Parts::new();
        let rest = self.read(request, |reading| self.keep_all(request, reading, old, &mut kept))?;
        self.complete(&kept, &request.with_asks(rest), request)
    }

    /// Keeps what it can of each ask where it is, and returns the asks that are still to be served. The
    /// error is one that cannot be.
    fn keep_all<'a>(
        &self,
        request: &'a Request,
        reading: &Reading<'_>,
        old: &[Part],
        kept: &mut Parts,
    ) -> Result<Vec<Ask>, &'a Ask> {
        if let Some((at, _)) = reading.fault {
            return Err(&request.asks()[at]);
        }
        let (mut rest, mut shortfalls) = (Vec::new(), BTreeMap::new());
        for ask in request.asks() {
            let position = self.position(&ask.name).ok_or(ask)?;
            let amount = match reading.claim_on(position) {
                Some(&claim) => {
                    let entry = shortfalls.entry(claim.pool().position());
                    let shortfall = entry.or_insert_with(|| keep(claim, old, kept)).ok_or(ask)?;
                    rest_of(ask.amount, shortfall)
                }
                None => keep_quantity(position, ask.amount, old, kept),
            };
            rest.extend((!amount.is_zero()).then(|| Ask { name: ask.name.clone(), amount }));
        }
        Ok(rest)
    }

    /// Adds parts for the rest of a request, from the groups of those that are kept if it can.
    fn complete<'a>(
        &self,
        kept: &[Part],
        rest: &Request,
        request: &'a Request,
    ) -> Result<Parts, &'a Ask> {
        let (mut elsewhere, mut homes) = (self.clone(), Vec::new());
        for (position, part) in kept.iter().map(|part| (part.position(), part)) {
            for address in part.bits().addresses() {
                elsewhere.set_enabled(position, address, false);
                homes.extend(self.resources[position].layout().group_of(address));
            }
        }
        homes.sort_unstable();
        let from = |source: &Stock| {
            let mut picker = Picker::default();
            picker.kept = kept.into();
            picker.choose(source, rest)?;
            let mut parts = picker.parts;
            parts.extend_from_slice(kept);
            part::normalize(&mut parts);
            let is_within = |limit| {
                self.read(request, |it| group_limit::keeps_within(&it.grouped(), &parts, limit))
            };
            request.max_groups().is_none_or(is_within).then_some(parts)
        };
        from(&elsewhere.confined_to(&homes)).or_else(|| from(&elsewhere)).ok_or_else(|| {
            let (short, mut asks) =
                (elsewhere.short_of(rest).first().copied(), request.asks().iter());
            let is_grouped = |ask: &Ask| self.get(&ask.name).is_some_and(|it| it.is_grouped());
            let culprit = asks.find(|ask| short.map_or(is_grouped(ask), |name| ask.name == *name));
            culprit.expect("an amount is short, or groups are the cause")
        })
    }

    /// A copy in which grouped pools have only these groups, sorted, enabled.
    fn confined_to(&self, groups: &[u32]) -> Self {
        let mut confined = self.clone();
        for pool in &mut confined.resources {
            for at in 0..pool.len() {
                if pool.layout().group_of(at).is_some_and(|it| groups.binary_search(&it).is_err()) {
                    pool.set_enabled(at, false);
                }
            }
        }
        confined
    }

    fn refuse_in_place(&self, old: &[Part], request: &Request, short: &Ask) -> Refusal {
        // A quantity that does not grow is never the cause, even if it is overdrawn.
        let is_kept = |ask: &Ask| {
            let quantity = self.position(&ask.name).filter(|&at| !self.resources[at].is_pool());
            quantity
                .is_some_and(|at| keep_quantity(at, ask.amount, old, &mut Parts::new()).is_zero())
        };
        let rest =
            request.with_asks(request.asks().iter().filter(|ask| !is_kept(ask)).cloned().collect());
        let pristine = self.pristine();
        let (reason, ask, stock) = match (self.refusal(&rest), pristine.refit(old, request)) {
            (Some(refusal), idle) if refusal.reason() == Reason::Never || idle.is_ok() => {
                return refusal;
            }
            (_, Err(ask)) => (Reason::Never, ask, &pristine),
            (_, Ok(_)) => (Reason::Fragmented, short, self),
        };
        let refusal = self.restate(Refusal::without_figures(reason, &ask.name, ask.amount));
        if request.is_restricted() && stock.refit(old, &request.keeping_rules(|_| false)).is_ok() {
            return self.read(request, |reading| self.blame_rules(reading, refusal, Cause::Rules));
        }
        refusal
    }
}

/// Keeps a quantity that does not grow, and returns what is still to be found.
fn keep_quantity(position: usize, amount: Amount, old: &[Part], kept: &mut Parts) -> Amount {
    let held: Total = old.iter().filter(|it| it.position() == position).map(|it| it.size()).sum();
    let Some(size) = size_of(amount).filter(|&size| size <= held) else { return amount };
    kept.push(Part::amount(position, size));
    Amount::ZERO
}

/// Serves what it can of a claim at the `old` parts' addresses, and returns the rest of it.
/// `None` if the grant would have to give up an address and take another.
fn keep<'a>(claim: Claim<'a>, old: &[Part], kept: &mut Parts) -> Option<Claim<'a>> {
    let mut held = BTreeMap::<usize, Vec<Part>>::new();
    for part in old.iter().filter(|part| part.is_of(&claim.positions())) {
        part.shares().for_each(|(address, _)| held.entry(address).or_default().push(*part));
    }
    let mut places: Vec<_> =
        held.iter().map(|(&address, held)| OldAddress { claim, address, held }).collect();
    places.sort_by_cached_key(|place| Reverse(place.size()));
    let (mut rest, mut is_stranded) = (claim, false);
    for place in places {
        if rest.wholes > 0 && place.serve(Role::Whole, kept).is_some() {
            rest.wholes -= 1;
        } else if rest.shares > 0 && place.serve(Role::Share, kept).is_some() {
            rest.shares -= 1;
        } else {
            is_stranded = true;
        }
    }
    let is_possible = rest.count() as usize <= claim.pool().len();
    (rest.count() == 0 || is_possible && !is_stranded).then_some(rest)
}

/// What an amount still asks for, once its claim has shrunk to `shortfall`.
fn rest_of(amount: Amount, shortfall: Claim<'_>) -> Amount {
    let count = u64::from(shortfall.count());
    match (amount.whole_count(), amount.part_share()) {
        (0, _) => amount.part_on_each(count).expect("there are fewer than were asked"),
        (_, Some(share)) if shortfall.shares > 0 => Amount::at_most(Total::from(count - 1) + share),
        _ => count.into(),
    }
}

/// One of a grant's old addresses, with what it held there in each lane.
struct OldAddress<'a> {
    claim: Claim<'a>,
    address: usize,
    held: &'a [Part],
}

impl OldAddress<'_> {
    /// For each lane, the room there and what was held. A disabled address has only the latter.
    fn rooms(&self) -> impl Iterator<Item = (u64, u64)> {
        self.claim.lanes().map(|lane| {
            let held = self.held.iter().find(|it| it.position() == lane.supply.position());
            let held = held.map_or(0, |it| it.steps());
            (lane.supply.available(self.address).max(held), held)
        })
    }

    fn size(&self) -> (u64, u64) {
        self.rooms().fold((0, 0), |sum, (room, held)| (sum.0 + room, sum.1 + held))
    }

    /// Writes down the claim's charges at this address, if it is allowed and has room for them.
    fn serve(&self, role: Role, kept: &mut Parts) -> Option<()> {
        let Self { claim, address, held } = *self;
        let mut lanes = claim.charges(role, address).zip(self.rooms());
        let has_room = lanes.all(|((_, steps), (room, _))| steps <= room);
        (has_room && claim.unbarred(Bits::of(address)).mask != 0).then_some(())?;
        let start = match (claim.profile(role), held[0].basis().partition()) {
            (None, _) => None,
            (Some(wanted), Some(old)) if old.profile == wanted => Some(old.start),
            (Some(wanted), _) => Some(claim.pool().best_start(wanted, address)?),
        };
        claim.record_at(role, address, start, kept);
        Some(())
    }
}
