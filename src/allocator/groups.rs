//! The one group that best serves all of a request's grouped pools, if there is one.

use std::cmp::{Ordering, Reverse};

use super::acquire::Picker;
use super::claim::{Claim, Claims, Cost, Need};
use super::link_search;
use super::part::{Basis, Part, ResourceId};
use super::pool::Strategy;
use super::reading::Reading;
use super::resource::{Resource, Traits};
use super::span::{Scope, Span};
use super::stock::Stock;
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

    /// The same where there are no terms. Up to three narrow pools get code that knows so.
    #[inline(always)]
    pub(super) fn pick_grouped_plainly(
        &mut self,
        stock: &Stock,
        request: &Request,
        deferred: Deferred,
    ) -> Option<()> {
        let asks = request.asks();
        self.first_short = None;
        let outcome = match deferred.count {
            1 => self.pick_narrow::<1>(stock, asks, deferred),
            2 => self.pick_narrow::<2>(stock, asks, deferred),
            3 => self.pick_narrow::<3>(stock, asks, deferred),
            _ => None,
        };
        outcome
            .or_else(|| self.pick_grouped(&Reading::plain(stock, asks), request.max_groups(), &[]))
    }

    /// `None`, with nothing picked, unless the claims are narrow and one group serves them.
    #[inline(never)]
    fn pick_narrow<const N: usize>(
        &mut self,
        stock: &Stock,
        asks: &[Ask],
        deferred: Deferred,
    ) -> Option<()> {
        let mut claims = [Narrow::of(stock, asks, deferred.get(N - 1))?; N];
        for (later, claim) in claims.iter_mut().enumerate().skip(1) {
            *claim = Narrow::of(stock, asks, deferred.get(N - 1 - later))?;
        }
        let group = best_of(
            claims[0].pool.layout().groups(),
            #[inline(always)]
            |group| {
                let mut demerit = Demerit::default();
                each_unrolled(
                    &claims,
                    #[inline(always)]
                    |it| has_room(&it.claim(), &[it.group(group)]),
                )?;
                each_unrolled(
                    &claims,
                    #[inline(always)]
                    |it| demerit.add(&it.claim(), &[it.group(group)]),
                )?;
                Some(demerit)
            },
            #[inline(always)]
            |group| {
                let mut sum = 0;
                for it in &claims {
                    sum += free_if_packed(&it.claim(), &[it.group(group)]);
                }
                sum
            },
        )?;
        each_unrolled(
            &claims,
            #[inline(always)]
            |it| self.pick_in_block(it.claim(), it.group(group)),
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
        let is_idle = claim.idle_of(Span::of(best.address)).mask != 0;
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
        (Need { wholes: 0, shares: 1, .. }, ..) => true,
        (Need { wholes, shares: 0, .. }, Some(_), &[span]) => {
            claim.idle_of(span).exactly_lowest(wholes).is_some()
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
        for &span in scope {
            let idle = u64::from(lane.idle_of(span).count());
            steps += u128::from(idle * STEPS + lane.partial_sum(span));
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

/// A claim on a narrow pool that is charged as asked, with only what varies among those. In a list,
/// the compiler would forget all that of a [`Claim`].
#[derive(Clone, Copy)]
struct Narrow<'a> {
    pool: &'a Resource,
    groups: &'a [u64],
    id: ResourceId,
    counts: (u32, u32),
    steps: u64,
}

impl<'a> Narrow<'a> {
    #[inline(always)]
    fn of(stock: &'a Stock, asks: &[Ask], (ask, position): (usize, usize)) -> Option<Self> {
        let pool = Some(&stock.resources[position]).filter(|pool| pool.traits.is_narrow)?;
        let claim = Claim::as_asked(position, pool, asks[ask].amount)?;
        let (counts, (steps, _)) = ((claim.need.wholes, claim.need.shares), claim.even()?);
        Some(Self { pool, groups: &pool.layout().group_masks, id: claim.id, counts, steps })
    }

    #[inline(always)]
    fn group(&self, number: usize) -> Span {
        Span { block: 0, mask: self.groups.get(number).copied().unwrap_or(0) }
    }

    #[inline(always)]
    fn claim(&self) -> Claim<'a> {
        let ((wholes, shares), cost) = (self.counts, Cost::Steps(self.steps, Basis::SHARE));
        Claim::new(self.id.position(), self.pool, Need { wholes, shares, cost })
    }
}

/// `try_for_each` for up to three, written out so that what they load is loaded once for all groups.
#[inline(always)]
fn each_unrolled<T>(items: &[T], mut visit: impl FnMut(&T) -> Option<()>) -> Option<()> {
    visit(&items[0])?;
    if let Some(second) = items.get(1) {
        visit(second)?;
    }
    if let Some(third) = items.get(2) { visit(third) } else { Some(()) }
}
