//! What an amount wants of a pool, and which addresses could give it. No other code gives an
//! amount's form a meaning.
//!
//! Every amount of a pool becomes a [`Claim`] for some addresses in each of two roles: `1.5` is one
//! [`Role::Whole`] and one [`Role::Share`]. Any address that can play the first role can play the
//! second, so a claim fits exactly when enough can play each, and taking wholes first never spoils it.
//!
//! Most claims are *even*: a share costs the same at every enabled address, and nothing else counts.
//! Bitmaps and the index then answer for it. Any other is judged address by address.

use std::hint::select_unpredictable;
use std::ops::Range;

use smallvec::SmallVec;

use super::bits::{Bits, Scope, bit};
use super::layout::{Cut, Layout};
use super::part::{Basis, Part, Parts, ResourceId};
use super::partitions::Instance;
use super::reading::ClaimTerms;
use super::refusal::Cause;
use super::supply::{NO_FIT, Ranked, Supply};
use crate::amount::{Amount, Form, STEPS, Total};

/// Counts are cut to this, far above the most addresses that a pool can have.
const TOO_MANY: u64 = 1 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Whole,
    Share,
}

/// What an address is charged for a share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cost {
    Steps(u64, Basis),
    /// More or fewer steps, by the address's size.
    Units(u32),
    Profile(u8),
    /// For a capacity that the request leaves out: whatever its pool is charged.
    AsPool,
}

/// One amount in its resource's terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct LaneNeed {
    pub(super) wholes: u32,
    pub(super) shares: u32,
    pub(super) cost: Cost,
}

impl LaneNeed {
    pub(super) const NOTHING: Self =
        Self { wholes: 0, shares: 0, cost: Cost::Steps(0, Basis::SHARE) };
    pub(super) const AS_POOL: Self = Self { cost: Cost::AsPool, ..Self::NOTHING };

    /// The error says why the pool can serve no amount of that form.
    #[inline(always)]
    pub(super) fn of(pool: &Supply, amount: Amount) -> Result<Self, Cause> {
        if let Some(claim) = Claim::as_asked(0, pool, amount) {
            return Ok(claim.need);
        }
        let [wholes, shares] =
            [amount.whole_count(), amount.part_count()].map(|it| it.min(TOO_MANY) as u32);
        Ok(match cost_of(pool.layout(), amount)? {
            Cost::Steps(STEPS, Basis::SHARE) => Self { wholes: wholes + shares, ..Self::NOTHING },
            cost => Self { wholes, shares, cost },
        })
    }

    /// The number of distinct addresses.
    #[inline(always)]
    pub(super) fn count(self) -> u32 {
        self.wholes + self.shares
    }

    /// The steps that an address is charged; more than a whole if it could never serve.
    #[inline(always)]
    fn charge(self, role: Role, lane: &Supply, address: usize) -> u64 {
        match self.cost {
            _ if self.wholes > 0 && (role == Role::Whole || self.shares == 0) => STEPS,
            Cost::Steps(steps, _) => steps,
            Cost::Units(units) => lane.layout().charge_for(units, address),
            Cost::Profile(profile) => lane.layout().partitions().row(profile).steps,
            Cost::AsPool => 0,
        }
    }

    /// Leaves out those of the addresses where a lane plainly has no room for it.
    #[inline(always)]
    pub(super) fn may_fit_in(self, lane: &Supply, bits: Bits) -> Bits {
        match self.cost {
            Cost::Steps(steps @ 1.., _) => lane.with_room_for(steps, bits),
            _ => bits,
        }
    }

    /// The least that it could cost in all; more than a pool has, if it cannot be served.
    #[inline(always)]
    pub(super) fn least_cost(self, lane: &Supply) -> Total {
        let share = match (self.cost, lane.layout().largest_size().unwrap_or(0)) {
            (Cost::Units(units), largest) if units > largest => return TOO_MANY.into(),
            (Cost::Units(units), largest) => {
                lane.layout().round_up(Cut::new(largest).steps_in(units))
            }
            _ => self.charge(Role::Share, lane, 0),
        };
        Total::from(u64::from(self.wholes))
            + Total::of_share(share).saturating_mul(self.shares.into())
    }
}

/// What each of an amount's shares costs.
#[inline(always)]
fn cost_of(layout: &Layout, amount: Amount) -> Result<Cost, Cause> {
    let whole = Cost::Steps(STEPS, Basis::SHARE);
    match (amount.form(), &layout.profiles) {
        (Form::Plain { share, .. } | Form::Each { share, .. }, None) => {
            Ok(Cost::Steps(layout.round_up(share), Basis::SHARE))
        }
        (Form::Plain { share, .. } | Form::Each { share, .. }, Some(table)) => {
            Ok(table.smallest(|row| row.covers >= share).map_or(whole, Cost::Profile))
        }
        (Form::Units { units, .. }, None) => {
            let units = units.min(TOO_MANY) as u32;
            match layout.common_size().filter(|size| units <= size.parts) {
                Some(_) => Ok(Cost::Steps(layout.charge_for(units, 0), Basis::of_units(units))),
                None => layout.largest_size().map(|_| Cost::Units(units)).ok_or(Cause::NoSizes),
            }
        }
        (Form::Units { units, .. }, Some(table)) => {
            let too_large = || table.most_units().map(|_| Cost::Units(u32::MAX));
            let profile = table.smallest(|row| units <= row.units.into());
            profile.map(Cost::Profile).or_else(too_large).ok_or(Cause::NoSizes)
        }
        (Form::Profile { name, .. }, table) => {
            table.as_ref().and_then(|it| it.named(name)).map(Cost::Profile).ok_or(Cause::NoProfile)
        }
    }
}

/// The wholes and steps of an amount, if it has a form that a quantity can serve.
#[inline(always)]
pub(super) fn number_of(amount: Amount) -> Option<(u64, u64)> {
    if let Form::Plain { whole, share } = amount.form() { Some((whole, share)) } else { None }
}

/// The same as one figure.
#[inline(always)]
pub(super) fn size_of(amount: Amount) -> Option<Total> {
    let (wholes, steps) = number_of(amount)?;
    Some(Total::from_steps(Total::from(wholes).steps() + u128::from(steps)))
}

/// The claims on grouped pools, which are chosen together. Cores, GPUs and NICs need no heap.
pub(super) type Claims<'a> = SmallVec<[Claim<'a>; 4]>;

/// What a request wants of one pool and its further capacities, and which addresses could give it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Claim<'a> {
    pub(super) pool: &'a Supply,
    pub(super) terms: Option<&'a ClaimTerms<'a>>,
    pub(super) need: LaneNeed,
    pub(super) id: ResourceId,
    /// Judges the addresses as if nothing were held and all were enabled.
    is_hypothetical: bool,
}

impl<'a> Claim<'a> {
    /// A claim on one resource, which overlooks the rest of its family.
    #[inline(always)]
    pub(super) fn new(position: usize, pool: &'a Supply, need: LaneNeed) -> Self {
        Self { pool, terms: None, need, id: ResourceId::at(position), is_hypothetical: false }
    }

    /// A claim on a whole family, or on some of a pool's addresses.
    #[inline(always)]
    pub(super) fn with_terms(self, terms: &'a ClaimTerms<'a>) -> Self {
        Self { terms: Some(terms), ..self }
    }

    /// A claim for a plain amount that is charged as asked. Where this is inlined, the compiler knows
    /// that the claim is even, and leaves out the code for any other.
    #[inline(always)]
    pub(super) fn as_asked(position: usize, pool: &'a Supply, amount: Amount) -> Option<Self> {
        let (wholes, shares, steps) = match amount.form() {
            Form::Plain { whole, share } => (whole, u64::from(share != 0), share),
            Form::Each { count, share } => (0, count, share),
            _ => return None,
        };
        let [wholes, shares] = [wholes, shares].map(|count| count.min(TOO_MANY) as u32);
        let need = LaneNeed { wholes, shares, cost: Cost::Steps(steps, Basis::SHARE) };
        (shares == 0 || !pool.traits.rounds).then_some(Self::new(position, pool, need))
    }

    /// The claim without its terms, if those only bar addresses and it is then even.
    #[inline(always)]
    pub(super) fn without_rules_if_even(self) -> Option<Self> {
        let plain = Self { terms: None, ..self };
        let (steps, basis) = plain.even().filter(|_| self.family().len() == 1)?;
        Some(Self::new(
            self.id.position(),
            self.pool,
            LaneNeed { cost: Cost::Steps(steps, basis), ..self.need },
        ))
    }

    /// The same charges on other numbers of addresses.
    #[inline(always)]
    pub(super) fn with_counts(self, wholes: u32, shares: u32) -> Self {
        Self { need: LaneNeed { wholes, shares, ..self.need }, ..self }
    }

    pub(super) fn if_idle(self) -> Self {
        Self { is_hypothetical: true, ..self }
    }

    #[inline(always)]
    pub(super) fn layout(&self) -> &'a Layout {
        self.pool.layout()
    }

    #[inline(always)]
    pub(super) fn count(&self) -> u32 {
        self.need.count()
    }

    /// The pool, and then its further capacities.
    #[inline(always)]
    pub(super) fn family(&self) -> &'a [Supply] {
        self.terms.map_or(std::slice::from_ref(self.pool), |terms| terms.family)
    }

    #[inline(always)]
    pub(super) fn positions(&self) -> Range<usize> {
        self.id.position()..self.id.position() + self.family().len()
    }

    /// The role that most of its addresses play, or the stricter one.
    #[inline(always)]
    pub(super) fn main_role(&self) -> Role {
        if self.need.wholes > 0 { Role::Whole } else { Role::Share }
    }

    /// The role that is the easier to play, of those that it has.
    #[inline(always)]
    pub(super) fn easiest_role(&self) -> Role {
        if self.need.shares > 0 { Role::Share } else { Role::Whole }
    }

    #[inline(always)]
    pub(super) fn profile(&self, role: Role) -> Option<u8> {
        match self.need.cost {
            Cost::Profile(profile) if role == Role::Share => Some(profile),
            _ => None,
        }
    }

    /// What a share costs, if the claim is even.
    #[inline(always)]
    pub(super) fn even(&self) -> Option<(u64, Basis)> {
        match self.need.cost {
            Cost::Steps(steps, basis) if self.terms.is_none() && !self.is_hypothetical => {
                Some((steps, basis))
            }
            _ => None,
        }
    }

    /// What the pool's own lane would be charged at an address.
    #[inline(always)]
    fn own_charge(&self, role: Role, address: usize) -> LaneCharge<'a> {
        let alone = LaneNeed { wholes: u32::from(role == Role::Whole), ..self.need };
        let own = self.terms.map_or(alone, |terms| terms.needs[0]);
        LaneCharge { lane: self.pool, cost: own.cost, steps: own.charge(role, self.pool, address) }
    }

    /// What each further capacity would be charged beside that.
    #[inline(always)]
    fn further_charges(
        &self,
        role: Role,
        address: usize,
        of_pool: u64,
    ) -> impl Iterator<Item = LaneCharge<'a>> {
        let (lanes, needs) =
            self.terms.map_or((&[][..], &[][..]), |it| (it.family, &it.needs[..it.family.len()]));
        (1..lanes.len()).map(
            #[inline(always)]
            move |at| {
                let (lane, need) = (&lanes[at], needs[at]);
                let own = if need.cost == Cost::AsPool {
                    of_pool
                } else {
                    need.charge(role, lane, address)
                };
                // A whole address takes all of every capacity, which keeps other grants off it.
                LaneCharge {
                    lane,
                    cost: need.cost,
                    steps: if of_pool == STEPS { own.max(STEPS) } else { own },
                }
            },
        )
    }

    /// Each lane, with what it would be charged at an address.
    pub(super) fn charges(
        &self,
        role: Role,
        address: usize,
    ) -> impl Iterator<Item = LaneCharge<'a>> {
        let own = self.own_charge(role, address);
        std::iter::once(own).chain(self.further_charges(role, address, own.steps))
    }

    /// How the strategy likes an address in a role, if it has room for it; lower is better.
    #[inline(always)]
    pub(super) fn rank(&self, role: Role, address: usize) -> Option<u64> {
        if let Some(profile) = self.profile(role).filter(|_| !self.is_hypothetical) {
            self.layout().partitions().best_start(profile, self.pool.slices_held(address))?;
        }
        let rank = |LaneCharge { lane, steps, .. }| {
            lane.rank(if self.is_hypothetical { STEPS } else { lane.unheld(address) }, steps)
        };
        let own = self.own_charge(role, address);
        let mut sum = rank(own);
        let mut any = sum;
        for charge in self.further_charges(role, address, own.steps) {
            let rank = rank(charge);
            (sum, any) = (sum.wrapping_add(rank), any | rank);
        }
        (any < NO_FIT).then_some(sum)
    }

    /// Those of the addresses that are enabled, and that no rule bars.
    #[inline(always)]
    pub(super) fn allowed(&self, bits: Bits) -> Bits {
        let barred = self.terms.and_then(|terms| terms.barred.get(bits.block)).unwrap_or(&0);
        (if self.is_hypothetical { bits } else { self.pool.enabled_of(bits) }).only(!barred)
    }

    /// Those of the addresses that are allowed, and that no grant is using in any lane.
    #[inline(always)]
    pub(super) fn idle_of(&self, bits: Bits) -> Bits {
        match self.terms {
            _ if self.is_hypothetical => self.allowed(bits),
            None => self.pool.idle_of(bits),
            Some(terms) => {
                terms.family.iter().fold(self.allowed(bits), |it, lane| lane.idle_of(it))
            }
        }
    }

    /// Those of these allowed addresses that are in use, and may yet have room.
    #[inline(always)]
    pub(super) fn used_of(&self, bits: Bits) -> Bits {
        let allowed = self.allowed(bits);
        match self.family().len() {
            1 if !self.is_hypothetical => self.pool.partial_of(allowed),
            _ => {
                let lanes = self.terms.into_iter().flat_map(|it| it.family.iter().zip(&it.needs));
                let used = allowed.only(!self.idle_of(bits).mask);
                lanes.fold(used, |bits, (lane, need)| need.may_fit_in(lane, bits))
            }
        }
    }

    /// Whether every idle address is charged alike. Each of them can then play either role.
    #[inline(always)]
    pub(super) fn are_idle_alike(&self) -> bool {
        let is_alike = |need: &LaneNeed| !matches!(need.cost, Cost::Units(_));
        self.terms.map_or(is_alike(&self.need), |terms| terms.needs.iter().all(is_alike))
    }

    /// Those of the addresses that can play a role.
    #[inline(always)]
    pub(super) fn able(&self, role: Role, bits: Bits) -> Bits {
        match (role, self.terms) {
            (Role::Whole, None) => self.idle_of(bits),
            // A whole address takes all of every capacity.
            (Role::Whole, Some(terms)) if terms.needs[0].wholes > 0 && self.are_idle_alike() => {
                self.idle_of(bits)
            }
            _ => self.able_one_by_one(role, bits),
        }
    }

    fn able_one_by_one(self, role: Role, bits: Bits) -> Bits {
        let idle = self.idle_of(bits).mask;
        let sure = if self.are_idle_alike() { idle } else { 0 };
        let doubtful = bits.only(self.used_of(bits).mask | idle ^ sure).addresses();
        let able = doubtful.filter(|&address| self.rank(role, address).is_some());
        bits.only(able.fold(sure, |mask, address| mask | bit(address)))
    }

    /// How many addresses of a scope can play a role.
    #[inline(always)]
    pub(super) fn count_in(&self, role: Role, scope: &Scope) -> u32 {
        let mut count = 0;
        for &bits in scope {
            count += self.able(role, bits).count();
        }
        count
    }

    pub(super) fn fits_in(self, scope: &Scope) -> bool {
        let LaneNeed { wholes, shares, .. } = self.need;
        let idle = || scope.iter().map(|&bits| self.idle_of(bits).count()).sum::<u32>();
        self.are_idle_alike() && idle() >= self.count()
            || (wholes == 0 || self.count_in(Role::Whole, scope) >= wholes)
                && (shares == 0 || self.count_in(Role::Share, scope) >= self.count())
    }

    #[inline(always)]
    pub(super) fn fits(&self) -> bool {
        let spare = self.pool.whole().checked_sub(self.need.wholes.into());
        match (self.even(), spare, self.need.shares) {
            (Some(_), None, _) => false,
            (Some(_), Some(spare), shares) if spare >= shares.into() => true,
            (Some((steps, _)), _, 1) => self.pool.largest_partial() >= steps,
            _ => self.fits_in(self.layout().everything()),
        }
    }

    /// Visits the addresses of a scope that have room for a share, among them the `wanted` best.
    #[inline(always)]
    pub(super) fn visit_options(
        &self,
        scope: &Scope,
        mut wanted: u32,
        mut visit: impl FnMut(Ranked),
    ) {
        let are_alike = self.are_idle_alike();
        for &bits in scope {
            let mut idle = self.idle_of(bits);
            if are_alike {
                let count;
                (idle, count) = idle.lowest(wanted);
                wanted -= count;
            }
            for address in bits.only(self.used_of(bits).mask | idle.mask).addresses() {
                if let Some(rank) = self.rank(Role::Share, address) {
                    visit(Ranked { rank, address });
                }
            }
        }
    }

    /// The strategy's choice in a scope for one share.
    #[inline(always)]
    pub(super) fn best_share(&self, scope: &Scope) -> Option<Ranked> {
        match (self.even(), scope) {
            (Some((steps, _)), &[bits]) => self.pool.best_in_block(steps, bits),
            (Some((steps, _)), _) => self.pool.best_in_blocks(steps, scope),
            (None, _) => {
                let mut best = Ranked { rank: u64::MAX, address: 0 };
                self.visit_options(
                    scope,
                    1,
                    #[inline(always)]
                    |it| best = select_unpredictable(it.rank < best.rank, it, best),
                );
                (best.rank != u64::MAX).then_some(best)
            }
        }
    }

    /// Writes down what `count` able addresses would hold as wholes.
    #[inline(always)]
    pub(super) fn record_wholes(&self, bits: Bits, count: u32, parts: &mut Parts) {
        match self.terms {
            None => parts.push(Part::wholes(self.id, bits, count)),
            Some(_) => self.record_wholes_in_lanes(bits, count, parts),
        }
    }

    fn record_wholes_in_lanes(self, bits: Bits, count: u32, parts: &mut Parts) {
        let takes_all = |need: &LaneNeed| need.wholes > 0 || need.cost == Cost::AsPool;
        if self.terms.is_some_and(|terms| terms.needs.iter().all(takes_all)) {
            parts.extend(self.positions().map(|at| Part::wholes(ResourceId::at(at), bits, count)));
        } else {
            bits.addresses().for_each(|at| self.record_at(Role::Whole, at, None, parts));
        }
    }

    /// Writes down what an able address would hold as a share.
    #[inline(always)]
    pub(super) fn record_share(&self, address: usize, parts: &mut Parts) {
        match self.even() {
            Some((steps, basis)) => {
                parts.push(Part::share(self.id, address, steps, basis));
            }
            None => self.record_at(Role::Share, address, None, parts),
        }
    }

    /// The same in either role. A partition has the best start unless one is given.
    #[inline(always)]
    pub(super) fn record_at(
        self,
        role: Role,
        address: usize,
        start: Option<u8>,
        parts: &mut Parts,
    ) {
        let own = self.own_charge(role, address);
        let partition = self.profile(role).map(
            #[inline(always)]
            |profile| {
                let best = || {
                    self.layout().partitions().best_start(profile, self.pool.slices_held(address))
                };
                Basis::of_partition(Instance {
                    profile,
                    start: start.or_else(best).expect("the address is able"),
                })
            },
        );
        if own.steps != 0 {
            parts.push(Part::at(self.id, address, own.steps, partition.unwrap_or(own.basis())));
        }
        let mut position = self.id.position();
        for charge in self.further_charges(role, address, own.steps) {
            position += 1;
            if charge.steps != 0 {
                parts.push(Part::at(
                    ResourceId::at(position),
                    address,
                    charge.steps,
                    charge.basis(),
                ));
            }
        }
    }
}

/// What one lane of one address would be charged.
#[derive(Clone, Copy)]
pub(super) struct LaneCharge<'a> {
    pub(super) lane: &'a Supply,
    pub(super) cost: Cost,
    pub(super) steps: u64,
}

impl LaneCharge<'_> {
    /// Units stay units, even in a whole address, so that a restore on too small a one is noticed.
    #[inline(always)]
    fn basis(self) -> Basis {
        match self.cost {
            Cost::Steps(_, basis) => basis,
            Cost::Units(units) => Basis::of_units(units),
            _ => Basis::SHARE,
        }
    }
}

impl Supply {
    /// Whether this resource, taken alone, could serve the amount now.
    #[inline(always)]
    pub(super) fn fits(&self, amount: Amount) -> bool {
        match self.is_pool() {
            true => LaneNeed::of(self, amount).is_ok_and(|need| Claim::new(0, self, need).fits()),
            false => self.has(amount),
        }
    }

    /// The same for a quantity.
    #[inline(always)]
    pub(super) fn has(&self, amount: Amount) -> bool {
        let room = |size: Total| self.capacity.steps().checked_sub(size.steps());
        size_of(amount).and_then(room).is_some_and(|room| self.held().steps() <= room)
    }

    /// The steps that the amount's share costs at an address; a whole if it has no share, and more
    /// than a whole if the address could never serve it.
    pub(crate) fn charge_at(&self, address: usize, amount: Amount) -> u64 {
        let need = self.is_pool().then(|| LaneNeed::of(self, amount).ok()).flatten();
        let need = need.filter(|need| need.wholes as usize <= self.len());
        need.map_or(u64::MAX, |need| need.charge(Role::Share, self, address))
    }

    /// The least that the amount could cost in all; more than the pool has, if it cannot be served.
    #[inline]
    pub(crate) fn least_charge(&self, amount: Amount) -> Total {
        match self.is_pool() {
            true => {
                LaneNeed::of(self, amount).map_or(TOO_MANY.into(), |need| need.least_cost(self))
            }
            false => amount.total().unwrap_or(u64::MAX.into()),
        }
    }
}
