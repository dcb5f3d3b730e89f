//! What a request wants of one pool, and which addresses could give it.
//!
//! A [`Claim`] is for some addresses in each [`Role`]. Any address that can be whole can also give
//! the share, so a claim fits exactly when enough can play each role, and taking wholes first never
//! spoils it.
//!
//! Most claims are *even*: a share costs the same at every address, and there are no further
//! capacities. Bitmaps and the index answer for those, in a few steps. Any other claim is
//! judged address by address.

use std::hint::select_unpredictable;
use std::ops::Range;

use smallvec::SmallVec;

use super::bits::{Bits, Scope, bit};
use super::layout::Layout;
use super::need::{Cost, Lane, Role, size_of};
use super::part::{Basis, Part, Parts};
use super::partitions::Instance;
use super::supply::{NO_FIT, Ranked, Supply};
use crate::amount::{Amount, STEPS};

pub(super) type Claims<'a> = SmallVec<[Claim<'a>; 8]>;

#[derive(Debug, Clone, Copy)]
pub(super) struct Claim<'a> {
    /// The pool's own lane.
    pub(super) own: Lane<'a>,
    /// Each of the pool's further capacities, whether or not the request names it.
    pub(super) further: &'a [Lane<'a>],
    /// By block, the addresses that the request's rules bar. Empty if no rule is about this pool.
    pub(super) barred: &'a [u64],
    /// How many addresses it needs in each role.
    pub(super) wholes: u32,
    pub(super) shares: u32,
    /// Links or cores decide among the pool's addresses.
    pub(super) has_topology: bool,
    /// Only to ask whether it [fits](Self::fits_in), as if nothing were held and all were enabled.
    pub(super) supposes_idle: bool,
}

impl<'a> From<Lane<'a>> for Claim<'a> {
    /// A claim on one resource, which overlooks rules and the rest of its family.
    #[inline(always)]
    fn from(own: Lane<'a>) -> Self {
        let Lane { wholes, shares, .. } = own;
        let has_topology = own.supply.has_topology();
        Self { own, further: &[], barred: &[], wholes, shares, has_topology, supposes_idle: false }
    }
}

impl<'a> Claim<'a> {
    /// The same charges on other numbers of addresses.
    pub(super) fn with_counts(self, wholes: u32, shares: u32) -> Self {
        Self { wholes, shares, ..self }
    }

    pub(super) fn without_rules(self) -> Self {
        Self { barred: &[], ..self }
    }

    pub(super) fn if_idle(self) -> Self {
        Self { supposes_idle: true, ..self }
    }

    pub(super) fn pool(&self) -> &'a Supply {
        self.own.supply
    }

    #[inline(always)]
    pub(super) fn layout(&self) -> &'a Layout {
        self.pool().layout()
    }

    /// The pool's addresses in a group.
    #[inline(always)]
    pub(super) fn group(&self, number: usize) -> &'a Scope {
        self.layout().group(number)
    }

    pub(super) fn count(&self) -> u32 {
        self.wholes + self.shares
    }

    /// The pool's own lane, and then its further capacities.
    pub(super) fn lanes(&self) -> impl Iterator<Item = &Lane<'a>> {
        std::iter::once(&self.own).chain(self.further)
    }

    pub(super) fn positions(&self) -> Range<usize> {
        self.pool().position()..self.pool().position() + 1 + self.further.len()
    }

    #[inline(always)]
    pub(super) fn has_cores(&self) -> bool {
        self.has_topology && self.layout().cores.is_some()
    }

    pub(super) fn has_terms(&self) -> bool {
        !self.further.is_empty() || !self.barred.is_empty()
    }

    /// Of the roles that it has, the harder to play.
    pub(super) fn hardest_role(&self) -> Role {
        if self.wholes > 0 { Role::Whole } else { Role::Share }
    }

    pub(super) fn easiest_role(&self) -> Role {
        if self.shares > 0 { Role::Share } else { Role::Whole }
    }

    pub(super) fn profile(&self, role: Role) -> Option<u8> {
        match self.own.cost {
            Cost::Profile(_, profile) if role == Role::Share => Some(profile),
            _ => None,
        }
    }

    /// What a share costs, if the claim is even.
    #[inline(always)]
    pub(super) fn even(&self) -> Option<(u64, Basis)> {
        match self.own.cost {
            Cost::Steps(steps, basis) if self.further.is_empty() => Some((steps, basis)),
            _ => None,
        }
    }

    /// Each lane's account, with the steps that it would be charged at an address.
    pub(super) fn charges(&self, role: Role, at: usize) -> impl Iterator<Item = (&Supply, u64)> {
        let own = self.own.charge(role, at, 0);
        let further =
            self.further.iter().map(move |lane| (lane.supply, lane.charge(role, at, own)));
        std::iter::once((self.pool(), own)).chain(further)
    }

    /// How the strategy likes an address in a role, if it has room for it; lower is better.
    #[inline(always)]
    pub(super) fn rank(&self, role: Role, address: usize) -> Option<u64> {
        Some(self.rank_or_no_fit(role, address)).filter(|&rank| rank != u64::MAX)
    }

    /// An address with its rank for a share.
    pub(super) fn ranked(&self, address: usize) -> Option<Ranked> {
        Some(Ranked { rank: self.rank(Role::Share, address)?, address })
    }

    /// A rank with no branch on what the address has free.
    #[inline(always)]
    fn rank_or_no_fit(&self, role: Role, address: usize) -> u64 {
        if self.profile(role).is_some_and(|it| self.pool().best_start(it, address).is_none()) {
            return u64::MAX;
        }
        let rank_in = |lane: &Supply, steps| lane.rank(lane.unheld(address), steps);
        let own = self.own.charge(role, address, 0);
        let mut sum = rank_in(self.pool(), own);
        let mut any = sum;
        for lane in self.further {
            let rank = rank_in(lane.supply, lane.charge(role, address, own));
            (sum, any) = (sum.wrapping_add(rank), any | rank);
        }
        select_unpredictable(any < NO_FIT, sum, u64::MAX)
    }
}

/// Which addresses could serve.
impl Claim<'_> {
    /// Those of the addresses that no rule bars.
    #[inline(always)]
    pub(super) fn unbarred(&self, bits: Bits) -> Bits {
        self.barred.get(bits.block).map_or(bits, |barred| bits.only(!barred))
    }

    /// Those that are enabled too.
    #[inline(always)]
    pub(super) fn allowed(&self, bits: Bits) -> Bits {
        self.pool().enabled_of(self.unbarred(bits))
    }

    /// Those that are allowed, and that no grant is using in any lane.
    #[inline(always)]
    pub(super) fn idle_of(&self, bits: Bits) -> Bits {
        let idle = self.pool().idle_of(self.unbarred(bits));
        self.further.iter().fold(idle, |idle, lane| lane.supply.idle_of(idle))
    }

    /// Those that are allowed, and have something unheld in each lane that is asked for.
    #[inline(always)]
    pub(super) fn open_of(&self, bits: Bits) -> Bits {
        let open =
            |bits, it: &Lane<'_>| if it.count() > 0 { it.supply.open_of(bits) } else { bits };
        self.further.iter().fold(open(self.allowed(bits), &self.own), open)
    }

    /// Whether every idle address is charged alike. Each of them can then play either role.
    #[inline(always)]
    fn are_idle_alike(&self) -> bool {
        let is_alike = |lane: &Lane<'_>| !matches!(lane.cost, Cost::Units(_));
        is_alike(&self.own) && self.further.iter().all(is_alike)
    }

    /// Those of the addresses that can play a role.
    #[inline(always)]
    pub(super) fn able(&self, role: Role, bits: Bits) -> Bits {
        match role {
            Role::Whole if self.further.is_empty() && !self.supposes_idle => self.idle_of(bits),
            _ => self.able_one_by_one(role, bits),
        }
    }

    #[inline(never)]
    fn able_one_by_one(&self, role: Role, bits: Bits) -> Bits {
        // On a busy cluster most cards lack room in some lane, and this spares ranking them.
        let may_have_room = |bits, lane: &Lane<'_>| match lane.cost {
            Cost::Steps(steps @ 1.., _) if !self.further.is_empty() => {
                lane.supply.with_room_for(steps, bits)
            }
            _ => bits,
        };
        let (idle, candidates) = match self.supposes_idle {
            true => (self.unbarred(bits), self.unbarred(bits)),
            false if role == Role::Whole && self.own.wholes > 0 => [self.idle_of(bits); 2].into(),
            false => (self.idle_of(bits), self.lanes().fold(self.open_of(bits), may_have_room)),
        };
        let is_able = |&at: &usize| match self.supposes_idle {
            true => self.charges(role, at).all(|(_, steps)| steps <= STEPS),
            false => self.rank(role, at).is_some(),
        };
        let sure = if self.are_idle_alike() { idle.mask } else { 0 };
        let others = candidates.only(!sure).addresses().filter(is_able);
        bits.only(others.fold(sure, |mask, address| mask | bit(address)))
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
        let idle = || scope.iter().map(|&bits| self.idle_of(bits).count()).sum::<u32>();
        self.are_idle_alike() && idle() >= self.count()
            || (self.wholes == 0 || self.count_in(Role::Whole, scope) >= self.wholes)
                && (self.shares == 0 || self.count_in(Role::Share, scope) >= self.count())
    }

    /// Whether it fits anywhere in its pool. The pool's own figures tell for most claims.
    #[inline(always)]
    pub(super) fn fits(&self) -> bool {
        let (pool, even) = (self.pool(), self.even().filter(|_| self.barred.is_empty()));
        match even {
            Some(_) if self.supposes_idle => self.count() as usize <= pool.len(),
            Some(_) if pool.whole() >= self.count().into() => true,
            Some(_) if pool.whole() < self.wholes.into() => false,
            Some((steps, _)) if self.shares == 1 => pool.largest_partial() >= steps,
            _ => self.fits_in(self.layout().everything()),
        }
    }

    /// Addresses that are worth ranking for a share. If idle ones are alike, only the first `wanted` are.
    #[inline(always)]
    pub(super) fn contenders(&self, bits: Bits, wanted: u32) -> Bits {
        let idle = if self.are_idle_alike() { self.idle_of(bits) } else { bits.only(0) };
        self.open_of(bits).only(!idle.mask | idle.lowest(wanted).0.mask)
    }

    /// The strategy's choice among some addresses for one share.
    #[inline(always)]
    pub(super) fn best_in_block(&self, bits: Bits) -> Option<Ranked> {
        if let Some((steps, _)) = self.even() {
            return self.pool().best_in_block(steps, self.unbarred(bits));
        }
        let mut best = Ranked { rank: u64::MAX, address: 0 };
        for address in self.contenders(bits, 1).addresses() {
            let rank = self.rank_or_no_fit(Role::Share, address);
            best = select_unpredictable(rank < best.rank, Ranked { rank, address }, best);
        }
        (best.rank != u64::MAX).then_some(best)
    }
}

/// Writing down what able addresses would hold.
impl Claim<'_> {
    /// `count` is the number of the addresses.
    #[inline(always)]
    pub(super) fn record_wholes(&self, bits: Bits, count: u32, parts: &mut Parts) {
        match self.further {
            [] => parts.push(Part::wholes(self.pool().position(), bits, count)),
            _ => self.record_wholes_in_lanes(bits, count, parts),
        }
    }

    fn record_wholes_in_lanes(&self, bits: Bits, count: u32, parts: &mut Parts) {
        if self.lanes().all(|lane| lane.wholes > 0 || lane.cost == Cost::AsPool) {
            parts.extend(self.positions().map(|position| Part::wholes(position, bits, count)));
        } else {
            bits.addresses().for_each(|at| self.record_at(Role::Whole, at, None, parts));
        }
    }

    #[inline(always)]
    pub(super) fn record_share(&self, at: usize, parts: &mut Parts) {
        match self.even() {
            Some((steps, basis)) => {
                parts.push(Part::share(self.pool().position(), at, steps, basis))
            }
            None => self.record_at(Role::Share, at, None, parts),
        }
    }

    /// One address in either role. A partition has the best start unless one is given.
    #[inline(always)]
    pub(super) fn record_at(&self, role: Role, at: usize, start: Option<u8>, parts: &mut Parts) {
        let basis = self.profile(role).map_or(self.own.cost.basis(), |profile| {
            let start = start.or_else(|| self.pool().best_start(profile, at));
            Basis::of_partition(Instance { profile, start: start.expect("the address is able") })
        });
        let own = self.own.charge(role, at, 0);
        if own != 0 {
            parts.push(Part::at(self.pool().position(), at, own, basis));
        }
        for lane in self.further {
            let steps = lane.charge(role, at, own);
            if steps != 0 {
                parts.push(Part::at(lane.supply.position(), at, steps, lane.cost.basis()));
            }
        }
    }
}

impl Supply {
    /// Whether this resource, taken alone, could serve the amount now.
    #[inline(always)]
    pub(super) fn fits(&self, amount: Amount) -> bool {
        match self.is_pool() {
            true => Lane::of(self, amount).is_ok_and(|lane| Claim::from(lane).fits()),
            false => size_of(amount).is_some_and(|size| self.has(size)),
        }
    }
}
