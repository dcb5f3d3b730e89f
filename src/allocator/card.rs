//! One share of a card that has further capacities, such as a quarter of its compute and 12 GB.
//!
//! It is what `acquire` would choose for the same terms. With the lanes counted and their charges
//! known to be the same on every card, it takes a third of the time.

use std::hint::select_unpredictable;

use super::acquire::{Hints, Picker};
use super::bits::ones;
use super::claim::{Cost, LaneNeed};
use super::groups::Deferred;
use super::part::{Basis, Part, Parts, ResourceId};
use super::stock::Stock;
use super::supply::{NO_FIT, Supply};
use crate::amount::STEPS;
use crate::request::{Ask, Request};

impl Picker {
    /// Serves the asks that have waited. Any other kind of request starts again, with its terms.
    #[inline(never)]
    pub(super) fn pick_with_capacities(
        &mut self,
        stock: &Stock,
        request: &Request,
        deferred: Deferred,
    ) -> Option<()> {
        let asks = request.asks();
        self.first_short = None;
        if let Some(share) = CardShare::<2>::of(stock, asks, deferred) {
            share.pick(&mut self.parts)
        } else if let Some(share) = CardShare::<3>::of(stock, asks, deferred) {
            share.pick(&mut self.parts)
        } else {
            self.choose_with(stock, request, Hints::default())
        }
    }
}

/// What each of a family's `N` lanes is charged. The family is one block, with no groups or links.
struct CardShare<'a, const N: usize> {
    first: usize,
    family: &'a [Supply; N],
    charges: [(u64, Basis); N],
}

impl<'a, const N: usize> CardShare<'a, N> {
    #[inline(always)]
    fn of(stock: &'a Stock, asks: &[Ask], deferred: Deferred) -> Option<Self> {
        let positions = stock.family(deferred.get(0).1);
        let (first, family): (_, &[_; N]) =
            (positions.start, stock.resources[positions].try_into().ok()?);
        let pool = &family[0];
        let is_plain = pool.len() <= 64 && !pool.is_grouped() && !pool.has_topology();
        (is_plain && deferred.count <= N).then_some(())?;
        let mut charges = [(0, Basis::SHARE); N];
        for (ask, position) in (0..deferred.count).map(|back| deferred.get(back)) {
            let lane = position.wrapping_sub(first);
            charges[lane % N] = match LaneNeed::of(family.get(lane)?, asks[ask].amount) {
                Ok(LaneNeed { wholes: 0, shares: 1, cost: Cost::Steps(steps, basis) }) => {
                    (steps, basis)
                }
                _ => return None,
            };
        }
        let of_pool = charges[0].0;
        for (steps, _) in charges.iter_mut().filter(|(steps, _)| *steps == 0) {
            *steps = of_pool;
        }
        (of_pool < STEPS).then_some(Self { first, family, charges })
    }

    /// Idle cards are alike, so only the first of them is ranked.
    #[inline(always)]
    fn pick(&self, parts: &mut Parts) -> Option<()> {
        let pool = &self.family[0];
        let enabled = pool.enabled_of(*pool.layout().everything().first()?);
        let idle = self.family.iter().fold(enabled, |bits, lane| lane.idle_of(bits)).mask;
        let (mut least, mut best) = (u64::MAX, 0);
        for address in ones(enabled.mask & !idle | idle & idle.wrapping_neg()) {
            let (mut sum, mut any) = (0_u64, 0);
            for lane in 0..N {
                let resource = &self.family[lane];
                let rank = resource.rank(resource.unheld(address % 64), self.charges[lane].0);
                (sum, any) = (sum.wrapping_add(rank), any | rank);
            }
            let is_better = (any < NO_FIT) & (sum < least);
            (least, best) = select_unpredictable(is_better, (sum, address), (least, best));
        }
        (least != u64::MAX).then_some(())?;
        for (lane, (steps, basis)) in self.charges.into_iter().enumerate() {
            if steps != 0 {
                parts.push(Part::at(ResourceId::at(self.first + lane), best, steps, basis));
            }
        }
        Some(())
    }
}
