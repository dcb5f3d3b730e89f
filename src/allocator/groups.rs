//! The one group that best serves all of a request's grouped pools, if there is one.

use std::cmp::Reverse;

use super::acquire::Picker;
use super::claim::{Claim, Claims, Cost, Need};
use super::link_search;
use super::part::{Basis, Part, ResourceId};
use super::pool::Strategy;
use super::reading::Reading;
use super::resource::Resource;
use super::span::{Scope, Span};
use super::stock::Stock;
use crate::amount::STEPS;
use crate::request::{Ask, Request};

/// Added to a rank between groups, so that pack breaks no whole address while another would serve.
const BREAKS_A_WHOLE: u64 = 1 << 55;

/// The asks of grouped pools, which wait until all are known. Only the first few are listed.
#[derive(Clone, Copy, Default)]
pub(super) struct Deferred {
    count: usize,
    /// Each one's place in the request, and its pool.
    first: [(u8, ResourceId); 4],
}

impl Deferred {
    #[inline(always)]
    pub(super) fn push(&mut self, ask: usize, position: usize) {
        self.first[self.count % 4] = (ask as u8, ResourceId::at(position));
        self.count += 1;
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
        let judge = |group, demerit: &mut Demerit| {
            claims
                .iter()
                .try_for_each(|it| demerit.add_with_links(it, it.layout().group(group), kept))
        };
        if let Some(group) = best_of(groups, judge) {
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
        let (asks, [a, b, c, _]) = (request.asks(), deferred.first);
        self.first_short = None;
        let outcome = match deferred.count {
            1 => self.pick_narrow(stock, asks, [a]),
            2 => self.pick_narrow(stock, asks, [a, b]),
            3 => self.pick_narrow(stock, asks, [a, b, c]),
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
        deferred: [(u8, ResourceId); N],
    ) -> Option<()> {
        let mut claims = [Narrow::of(stock, asks, deferred[0])?; N];
        for later in 1..N {
            claims[later] = Narrow::of(stock, asks, deferred[later])?;
        }
        let group = best_of(
            claims[0].pool.layout().groups(),
            #[inline(always)]
            |group, demerit| {
                each_unrolled(
                    &claims,
                    #[inline(always)]
                    |it| demerit.add(&it.claim(), &[it.group(group)]),
                )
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
    /// Adds what a claim has free in a group, and returns how many of its addresses are idle there.
    #[inline(always)]
    pub(super) fn add_free(&mut self, claim: &Claim<'_>, scope: &Scope) -> u32 {
        let (layout, mut idle, mut steps) = (claim.layout(), 0, 0);
        for lane in claim.family() {
            idle = 0;
            for &span in scope {
                let count = lane.idle_of(span).count();
                steps += u128::from(u64::from(count) * STEPS + lane.partial_sum(span));
                idle += count;
            }
        }
        // As a share of the pool, so that many cores do not outweigh a few GPUs.
        let mut free = (steps >> 16) as u64 * layout.weight_of_address;
        if let Some(terms) = claim.terms {
            free /= terms.needs.len() as u64;
        }
        if layout.keeps_groups_whole {
            self.kept_whole += free;
        } else if claim.pool.traits.strategy == Strategy::Pack {
            self.free += free;
        }
        idle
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

    /// Adds all but links of what one claim holds against a group. `None` if it cannot serve it.
    #[inline(always)]
    fn add(&mut self, claim: &Claim<'_>, scope: &Scope) -> Option<()> {
        let (idle, need) = (self.add_free(claim, scope), claim.need);
        let fits = match claim.even() {
            Some(_) if need.shares == 0 => return (idle >= need.wholes).then_some(()),
            Some(_) if idle >= need.count() => true,
            _ => need.count() == need.shares.min(1) || claim.fits_in(scope),
        };
        fits.then_some(())?;
        if need.shares > 0 { self.add_share(claim, scope) } else { Some(()) }
    }
}

/// The group against which `judge` adds least, of those that it accepts. Ties go to the first.
#[inline(always)]
fn best_of(groups: &[usize], judge: impl Fn(usize, &mut Demerit) -> Option<()>) -> Option<usize> {
    let (mut best, mut least) = (None, Demerit { kept_whole: u64::MAX, ..Demerit::default() });
    for &group in groups {
        let mut demerit = Demerit::default();
        if judge(group, &mut demerit).is_some() && demerit < least {
            (best, least) = (Some(group), demerit);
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
    fn of(stock: &'a Stock, asks: &[Ask], (ask, id): (u8, ResourceId)) -> Option<Self> {
        let pool = Some(&stock.resources[id.position()]).filter(|pool| pool.traits.is_narrow)?;
        let claim = Claim::as_asked(id.position(), pool, asks[usize::from(ask)].amount)?;
        let (counts, (steps, _)) = ((claim.need.wholes, claim.need.shares), claim.even()?);
        Some(Self { pool, groups: &pool.layout().group_masks, id, counts, steps })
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
