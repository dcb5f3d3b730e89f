//! The one group that best serves all of a request's grouped pools, if there is one.
//!
//! The claims are picked in each group in turn, and the parts with the least [`Demerit`] are kept.

use std::cmp::Reverse;

use super::acquire::Picker;
use super::bits::{Bits, Scope, bit};
use super::claim::Claim;
use super::need::{Cost, Lane};
use super::part::Basis;
use super::pool::Strategy;
use super::supply::{Ranked, Supply};
use crate::amount::Amount;

/// A claim on a grouped pool, which waits in a list until all are known.
pub(super) trait Grouped<'a> {
    fn claim(&self) -> Claim<'a>;

    /// The pool's addresses in a group, if it is known to be one block.
    fn in_small_pool(&self, _group: usize) -> Option<Bits> {
        None
    }
}

impl<'a> Grouped<'a> for Claim<'a> {
    fn claim(&self) -> Self {
        *self
    }
}

/// An even claim with no terms, on a pool with no topology. Its type says so, which a list of [`Claim`]s
/// cannot, and so the groups are tried by code that tests for none of those.
pub(super) struct EvenClaim<'a> {
    pool: &'a Supply,
    group_masks: &'a [u64],
    wholes: u32,
    pub(super) shares: u32,
    steps: u64,
}

impl<'a> EvenClaim<'a> {
    #[inline(always)]
    pub(super) fn of(pool: &'a Supply, amount: Amount) -> Option<Self> {
        let claim = Claim::from(Lane::as_asked(pool, amount)?);
        let (Claim { wholes, shares, .. }, (steps, _)) = (claim, claim.even()?);
        let group_masks = &pool.layout().group_masks;
        let is_bare = !pool.traits.rounds && !pool.has_topology();
        is_bare.then_some(Self { pool, group_masks, wholes, shares, steps })
    }
}

impl<'a> Grouped<'a> for EvenClaim<'a> {
    #[inline(always)]
    fn claim(&self) -> Claim<'a> {
        let Self { pool, wholes, shares, steps, .. } = *self;
        let own = Lane { supply: pool, wholes, shares, cost: Cost::Steps(steps, Basis::SHARE) };
        Claim { has_topology: false, ..own.into() }
    }

    #[inline(always)]
    fn in_small_pool(&self, group: usize) -> Option<Bits> {
        Some(Bits { block: 0, mask: *self.group_masks.get(group)? })
    }
}

impl Picker {
    /// Serves claims on grouped pools: from one group if one will do, and otherwise from the fewest.
    #[inline(always)]
    pub(super) fn pick_grouped<'a>(
        &mut self,
        claims: &mut [impl Grouped<'a>],
        limit: Option<u32>,
    ) -> Option<()> {
        let start = self.parts.len();
        let Some(group) = self.pick_in_best_group(claims) else {
            let mut spanning = self.spanning.take().unwrap_or_default();
            let outcome = spanning.pick(self, claims, limit);
            self.spanning = Some(spanning);
            return outcome;
        };
        if claims.iter().any(|it| it.claim().has_cores()) {
            self.parts.truncate(start);
            for it in claims {
                self.pick_by_call(it.claim(), it.claim().group(group))?;
            }
        }
        Some(())
    }

    /// Serves the claims from the group with the least demerit, and returns it. Ties go to the first.
    #[inline(never)]
    fn pick_in_best_group<'a>(&mut self, claims: &[impl Grouped<'a>]) -> Option<usize> {
        let start = self.parts.len();
        let mut best: Option<(usize, Demerit)> = None;
        for &group in claims.first()?.claim().layout().groups() {
            if best.is_some_and(|(_, least)| least.broken == 0) && loses_by_breaking(claims, group)
            {
                continue;
            }
            let end = self.parts.len();
            let Some(mut demerit) = self.pick_in_group(claims, group) else {
                self.parts.truncate(end);
                continue;
            };
            if let Some((rival, least)) = &mut best {
                // What is free is dear to count, so it is left out until it has to break a tie.
                if demerit.before_free() == least.before_free() {
                    demerit.free = free_if_packed(claims, group);
                    if least.free == 0 {
                        least.free = free_if_packed(claims, *rival);
                    }
                }
                if demerit >= *least {
                    self.parts.truncate(end);
                    continue;
                }
                self.parts.drain(start..end);
            }
            best = Some((group, demerit));
        }
        Some(best?.0)
    }

    /// Serves every claim from one group. The demerit lacks `free`. Cores are overlooked, since they
    /// are dear to heed and have no say in which group is best.
    #[inline(always)]
    fn pick_in_group<'a>(&mut self, claims: &[impl Grouped<'a>], group: usize) -> Option<Demerit> {
        let mut demerit = Demerit::default();
        for it in claims {
            let mut claim = it.claim();
            claim.has_topology &= !claim.has_cores();
            match it.in_small_pool(group) {
                Some(bits) => self.pick_in_block(&claim, bits, &mut demerit)?,
                None => self.pick(&claim, claim.group(group), &mut demerit)?,
            }
            if claim.pool().traits.keeps_groups_whole {
                demerit.add_free(&claim, claim.group(group));
            }
        }
        Some(demerit)
    }
}

/// What speaks against a group, summed over a request's pools, from the weightiest. The least is best.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Demerit {
    /// The sum of the links among the addresses.
    pub(super) links: Reverse<u64>,
    /// What is free there, in pools that keep groups whole.
    kept_whole: u64,
    /// The idle addresses that shares would break into, in pools that pack.
    broken: u32,
    /// The sum of the strategies' ranks for the shares.
    ranks: u64,
    /// What is free there, in the other pools that pack.
    free: u64,
    /// The links that idle addresses would lose.
    pub(super) links_lost: u64,
}

impl Demerit {
    fn before_free(&self) -> impl Eq + use<> {
        (self.ranks, self.broken, self.kept_whole, self.links)
    }

    /// Adds a share on one of these addresses.
    #[inline(always)]
    pub(super) fn add_share(&mut self, claim: &Claim<'_>, bits: Bits, share: Ranked) {
        let is_idle = claim.idle_of(bits).mask & bit(share.address) != 0;
        self.broken += u32::from(is_idle && packs(claim));
        self.ranks = self.ranks.saturating_add(share.rank);
    }

    /// Adds the claim's best share in a scope. Having none counts as breaking into an address.
    pub(super) fn add_best_share(&mut self, claim: Claim<'_>, scope: &Scope) {
        match scope.iter().filter_map(|&bits| claim.best_in_block(bits)).min() {
            Some(best) => self.add_share(&claim, Bits::of(best.address), best),
            None => self.broken += 1,
        }
    }

    /// Adds what a claim has free in a group.
    #[inline(always)]
    pub(super) fn add_free(&mut self, claim: &Claim<'_>, scope: &Scope) {
        if claim.pool().traits.keeps_groups_whole {
            self.kept_whole += free_in(claim, scope);
        } else if packs(claim) {
            self.free += free_in(claim, scope);
        }
    }
}

/// Whether a share would have to break into an idle address of a group, and nothing outweighs that.
/// Pack leaves few addresses partly used, so this spares trying most groups.
#[inline(always)]
fn loses_by_breaking<'a>(claims: &[impl Grouped<'a>], group: usize) -> bool {
    let mut breaks = false;
    for it in claims {
        let claim = it.claim();
        if claim.has_topology || claim.pool().traits.keeps_groups_whole {
            return false;
        }
        let has_none_in_use = |&bits| claim.open_of(bits) == claim.idle_of(bits);
        breaks |=
            claim.shares > 0 && packs(&claim) && claim.group(group).iter().all(has_none_in_use);
    }
    breaks
}

fn packs(claim: &Claim<'_>) -> bool {
    claim.pool().traits.strategy == Strategy::Pack
}

#[inline(always)]
fn free_if_packed<'a>(claims: &[impl Grouped<'a>], group: usize) -> u64 {
    let mut demerit = Demerit::default();
    for it in claims {
        demerit.add_free(&it.claim(), it.claim().group(group));
    }
    demerit.free
}

/// What a claim's pool has free in a group, as a share of it, so that many cores do not outweigh a
/// few GPUs.
#[inline(always)]
fn free_in(claim: &Claim<'_>, scope: &Scope) -> u64 {
    let mut steps = 0;
    for &bits in scope {
        steps += u128::from(claim.pool().free_in(bits));
        claim.further.iter().for_each(|lane| steps += u128::from(lane.supply.free_in(bits)));
    }
    (steps >> 16) as u64 * claim.layout().weight_of_address / (1 + claim.further.len() as u64)
}
