//! The one group that best serves all of a request's grouped pools, if there is one.

use std::cmp::{Ordering, Reverse};

use super::acquire::Picker;
use super::bits::{Bits, Scope};
use super::claim::{Claim, Claims, Cost, LaneNeed, Role};
use super::link_search;
use super::part::{Basis, Part, ResourceId};
use super::pool::Strategy;
use super::reading::Reading;
use super::stock::Stock;
use super::supply::{Supply, Traits};
use crate::amount::STEPS;
use crate::request::{Ask, Request};

/// Added to a rank between groups, so that pack breaks no whole address while another would serve.
const BREAKS_A_WHOLE: u64 = 1 << 55;

/// The asks of grouped pools or further capacities, which wait until all are known.
#[derive(Clone, Copy, Default)]
pub(super) struct Deferred {
    pub(super) count: usize,
    /// For each of the last four, a byte for its place in the request and one for its resource. As
    /// one word it stays in a register.
    last: u64,
}

impl Deferred {
    #[inline(always)]
    pub(super) fn push(&mut self, ask: usize, position: usize) {
        self.last = self.last << 16 | (ask as u64 % 256) << 8 | position as u64;
        self.count += 1;
    }

    /// The place and the resource's position of one of the last four, counted from the last.
    #[inline(always)]
    pub(super) fn get(self, back: usize) -> (usize, usize) {
        let [position, ask, ..] = (self.last >> (16 * back)).to_le_bytes();
        (ask.into(), position.into())
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }
}

impl Picker {
    /// Serves the asks of grouped pools: from one group if one will do, and otherwise from the fewest.
    #[inline(never)]
    pub(super) fn pick_grouped(
        &mut self,
        reading: &Reading<'_>,
        limit: Option<u32>,
        kept: &[Part],
    ) -> Option<()> {
        let mut claims = Claims::new();
        for (at, ask) in reading.asks.iter().enumerate() {
            if let Some((position, _)) =
                reading.stock.look_up(&ask.name).filter(|it| it.1.is_grouped())
                && let Some(claim) = reading.claim(at, position).ok()?
            {
                claims.push(claim);
            }
        }
        let must_span = claims.iter().any(|it| it.count() as usize > it.layout().largest_group);
        let groups = if must_span { &[] } else { claims.first()?.layout().groups() };
        let scopes = |group| claims.iter().map(move |it| (it, it.layout().group(group)));
        let judge = |group| {
            let mut demerit = Demerit::default();
            scopes(group).try_for_each(|(it, scope)| has_room(it, scope))?;
            scopes(group).try_for_each(|(it, scope)| demerit.add_with_links(it, scope, kept))?;
            Some(demerit)
        };
        let free = |group| scopes(group).map(|(it, scope)| free_if_packed(it, scope)).sum();
        if let Some(group) = best_of(groups, judge, free) {
            return claims
                .iter()
                .try_for_each(|&it| self.pick_by_call(it, it.layout().group(group), kept));
        }
        let mut spanning = self.spanning.take().unwrap_or_default();
        let outcome = spanning.pick(self, &mut claims, limit, kept);
        self.spanning = Some(spanning);
        outcome
    }

    /// The same where there are no terms. Up to three even claims get code that knows so.
    #[inline(always)]
    pub(super) fn pick_grouped_plainly(
        &mut self,
        stock: &Stock,
        request: &Request,
        deferred: Deferred,
    ) -> Option<()> {
        let asks = request.asks();
        self.first_short = None;
        let is_narrow = |back| stock.resources[deferred.get(back).1].traits.is_narrow;
        let outcome = match deferred.count {
            1 if is_narrow(0) => self.pick_even::<1, true>(stock, asks, deferred),
            2 if is_narrow(0) && is_narrow(1) => self.pick_even::<2, true>(stock, asks, deferred),
            3 if (0..3).all(is_narrow) => self.pick_even::<3, true>(stock, asks, deferred),
            1 => self.pick_even::<1, false>(stock, asks, deferred),
            2 => self.pick_even::<2, false>(stock, asks, deferred),
            3 => self.pick_even::<3, false>(stock, asks, deferred),
            _ => None,
        };
        outcome
            .or_else(|| self.pick_grouped(&Reading::plain(stock, asks), request.max_groups(), &[]))
    }

    /// `None`, with nothing picked, unless the claims are even and one group serves them.
    #[inline(never)]
    fn pick_even<const N: usize, const IS_NARROW: bool>(
        &mut self,
        stock: &Stock,
        asks: &[Ask],
        deferred: Deferred,
    ) -> Option<()> {
        let mut claims = [Even::<IS_NARROW>::of(stock, asks, deferred.get(N - 1))?; N];
        for (later, claim) in claims.iter_mut().enumerate().skip(1) {
            *claim = Even::of(stock, asks, deferred.get(N - 1 - later))?;
        }
        let group = best_of(
            claims[0].pool.layout().groups(),
            #[inline(always)]
            |group| {
                let mut demerit = Demerit::default();
                Even::each(
                    &claims,
                    group,
                    #[inline(always)]
                    |claim, scope| has_room(claim, scope),
                )?;
                Even::each(
                    &claims,
                    group,
                    #[inline(always)]
                    |claim, scope| demerit.add(claim, scope),
                )?;
                Some(demerit)
            },
            #[inline(always)]
            |group| {
                let mut sum = 0;
                Even::each(
                    &claims,
                    group,
                    #[inline(always)]
                    |claim, scope| {
                        sum += free_if_packed(claim, scope);
                        Some(())
                    },
                );
                sum
            },
        )?;
        Even::each(
            &claims,
            group,
            #[inline(always)]
            |&claim, scope| self.pick_without_topology(claim, scope),
        )
    }
}

/// What speaks against a group, summed over a request's pools. The least is the best.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Demerit {
    links: Reverse<u64>,
    /// What is free there, in pools that keep groups whole.
    kept_whole: u64,
    strategy: u64,
    /// What is free there, in pools that pack.
    free: u64,
    links_lost: u64,
}

impl Demerit {
    /// Adds what a claim has free in a group.
    #[inline(always)]
    pub(super) fn add_free(&mut self, claim: &Claim<'_>, scope: &Scope) {
        match claim.pool.traits.keeps_groups_whole {
            true => self.kept_whole += free_in(claim, scope),
            false => self.free += free_if_packed(claim, scope),
        }
    }

    /// Adds what the strategy holds against a group's best address for a share, if it has one.
    #[inline(always)]
    pub(super) fn add_share(&mut self, claim: &Claim<'_>, scope: &Scope) -> Option<()> {
        let Some(best) = claim.best_share(scope) else {
            self.strategy += BREAKS_A_WHOLE;
            return None;
        };
        let is_idle = claim.idle_of(Bits::of(best.address)).mask != 0;
        let packs = claim.pool.traits.strategy == Strategy::Pack;
        self.strategy += best.rank + if is_idle && packs { BREAKS_A_WHOLE } else { 0 };
        Some(())
    }

    fn add_with_links(&mut self, claim: &Claim<'_>, scope: &Scope, kept: &[Part]) -> Option<()> {
        self.add(claim, scope)?;
        if claim.layout().links.is_some() {
            let set = link_search::best_set(*claim, scope, kept)?;
            self.links.0 += u64::from(set.score);
            self.links_lost += u64::from(set.lost);
        }
        Some(())
    }

    /// Adds what one claim holds against a group, but for links and `free`. `None` if it has no
    /// address for a share.
    #[inline(always)]
    fn add(&mut self, claim: &Claim<'_>, scope: &Scope) -> Option<()> {
        if claim.pool.traits.keeps_groups_whole {
            self.kept_whole += free_in(claim, scope);
        }
        if claim.need.shares > 0 { self.add_share(claim, scope) } else { Some(()) }
    }
}

/// `None` if a group has too few addresses for a claim. A lone share is left to its ranking.
#[inline(always)]
fn has_room(claim: &Claim<'_>, scope: &Scope) -> Option<()> {
    let fits = match (claim.need, claim.even(), scope) {
        (LaneNeed { wholes: 0, shares: 1, .. }, ..) => true,
        (LaneNeed { wholes, shares: 0, .. }, Some(_), &[bits]) => {
            claim.idle_of(bits).exactly_lowest(wholes).is_some()
        }
        (LaneNeed { wholes, shares: 0, .. }, Some(_), _) => {
            claim.count_in(Role::Whole, scope) >= wholes
        }
        _ => claim.fits_in(scope),
    };
    fits.then_some(())
}

/// What a claim's pool has free in a group, as a share of it, so that many cores do not outweigh a
/// few GPUs.
#[inline(always)]
fn free_in(claim: &Claim<'_>, scope: &Scope) -> u64 {
    let mut steps = 0;
    for lane in claim.family() {
        for &bits in scope {
            let idle = u64::from(lane.idle_of(bits).count());
            steps += u128::from(idle * STEPS + lane.partial_sum(bits));
        }
    }
    (steps >> 16) as u64 * claim.layout().weight_of_address / claim.family().len() as u64
}

#[inline(always)]
fn free_if_packed(claim: &Claim<'_>, scope: &Scope) -> u64 {
    let Traits { strategy, keeps_groups_whole, .. } = claim.pool.traits;
    if strategy == Strategy::Pack && !keeps_groups_whole { free_in(claim, scope) } else { 0 }
}

/// The group with the least demerit, of those that `judge` accepts. Ties go to the first. What is
/// `free` in a group is dear to count, and is only asked where it could decide.
#[inline(always)]
fn best_of(
    groups: &[usize],
    judge: impl Fn(usize) -> Option<Demerit>,
    free: impl Fn(usize) -> u64,
) -> Option<usize> {
    let (mut best, mut least, mut least_free) = (None, Demerit::default(), None);
    for &group in groups {
        let Some(demerit) = judge(group) else { continue };
        let lead = |it: Demerit| (it.links, it.kept_whole, it.strategy);
        match best.map(|rival| (rival, lead(demerit).cmp(&lead(least)))) {
            None | Some((_, Ordering::Less)) => {
                (best, least, least_free) = (Some(group), demerit, None)
            }
            Some((rival, Ordering::Equal)) => {
                let own = free(group);
                let rivals = if let Some(known) = least_free { known } else { free(rival) };
                least_free = Some(rivals);
                if (own, demerit.links_lost) < (rivals, least.links_lost) {
                    (best, least, least_free) = (Some(group), demerit, Some(own));
                }
            }
            Some(_) => {}
        }
    }
    best
}

/// A claim that is charged as asked, on a pool with no links or cores, with only what varies among
/// those. In a list, the compiler would forget all that of a [`Claim`].
#[derive(Clone, Copy)]
struct Even<'a, const IS_NARROW: bool> {
    pool: &'a Supply,
    scopes: &'a [Vec<Bits>],
    masks: &'a [u64],
    id: ResourceId,
    counts: (u32, u32),
    steps: u64,
}

impl<'a, const IS_NARROW: bool> Even<'a, IS_NARROW> {
    #[inline(always)]
    fn of(stock: &'a Stock, asks: &[Ask], (ask, position): (usize, usize)) -> Option<Self> {
        let pool =
            Some(&stock.resources[position]).filter(|pool| IS_NARROW || !pool.has_topology())?;
        let claim = Claim::as_asked(position, pool, asks[ask].amount)?;
        let (counts, (steps, _)) = ((claim.need.wholes, claim.need.shares), claim.even()?);
        let layout = Some(pool.layout()).filter(|it| claim.count() as usize <= it.largest_group)?;
        let (scopes, masks) = (layout.group_scopes(), &layout.group_masks);
        Some(Self { pool, scopes, masks, id: claim.id, counts, steps })
    }

    /// Visits up to three claims, each with its addresses in a group, until one gives `None`. It is
    /// written out so that what they load is loaded once for all groups.
    #[inline(always)]
    fn each(
        claims: &[Self],
        group: usize,
        mut visit: impl FnMut(&Claim<'a>, &Scope) -> Option<()>,
    ) -> Option<()> {
        Self::visit(claims.first(), group, &mut visit)?;
        Self::visit(claims.get(1), group, &mut visit)?;
        Self::visit(claims.get(2), group, &mut visit)
    }

    #[inline(always)]
    fn visit(
        even: Option<&Self>,
        group: usize,
        visit: &mut impl FnMut(&Claim<'a>, &Scope) -> Option<()>,
    ) -> Option<()> {
        let Some(&Self { pool, scopes, masks, id, counts: (wholes, shares), steps }) = even else {
            return Some(());
        };
        let need = LaneNeed { wholes, shares, cost: Cost::Steps(steps, Basis::SHARE) };
        let narrow = [Bits { block: 0, mask: masks.get(group).copied().unwrap_or(0) }];
        let scope = if IS_NARROW { &narrow } else { scopes.get(group).map_or(&[][..], |it| it) };
        visit(&Claim::new(id.position(), pool, need), scope)
    }
}
