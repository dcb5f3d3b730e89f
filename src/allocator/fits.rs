//! Whether a request would be granted, found by counting and without choosing its addresses.

use smallvec::SmallVec;

use super::claim::{LaneNeed, Role};
use super::group_limit;
use super::span::Span;
use super::stock::Stock;
use crate::request::{Ask, Request};

impl Stock {
    /// Whether an acquire would succeed.
    #[inline]
    pub(crate) fn fits(&self, request: &Request) -> bool {
        (!self.has_capacities || self.may_share_a_device(request.asks()))
            && self.fit_alone(request.asks())
            && (!self.has_terms(request) && request.max_groups().is_none()
                || self.fits_together(request))
    }

    /// Whether each amount fits its resource, taken alone.
    #[inline]
    pub(super) fn fit_alone(&self, asks: &[Ask]) -> bool {
        asks.iter().all(|ask| self.get(&ask.name).is_some_and(|resource| resource.fits(ask.amount)))
    }

    /// False if amounts of one pool's lanes plainly have no device in common. On a busy cluster that
    /// is why most nodes refuse, and it is seen at a fraction of the cost of reading the request.
    #[inline(never)]
    fn may_share_a_device(&self, asks: &[Ask]) -> bool {
        let (mut pool, mut devices) = (None, Span::FIRST_BLOCK);
        for ask in asks {
            if let Some(lane) = self.get(&ask.name)
                && lane.family.len() > 1
                && (1..=64).contains(&lane.len())
                && *pool.get_or_insert(lane.family.start) == lane.family.start
                && let Ok(need) = LaneNeed::of(lane, ask.amount)
            {
                devices = need.may_fit_in(lane, devices);
                if devices.mask == 0 {
                    return false;
                }
            }
        }
        true
    }

    /// By block, the addresses of the pool at a position that could give the request a share, if its
    /// rules or further capacities bear on that pool.
    #[inline]
    pub(crate) fn able_by_terms(
        &self,
        request: &Request,
        pool: usize,
    ) -> Option<SmallVec<[u64; 4]>> {
        self.has_terms(request).then_some(())?;
        self.read(request, |reading| {
            let claim = reading.terms_of(pool)?.claim();
            let blocks = claim.layout().everything().iter();
            Some(blocks.map(|&span| claim.able(Role::Share, span).mask).collect())
        })
    }

    /// Whether amounts that each fit also do so on the same devices, by the rules, and within the
    /// limit on groups.
    #[inline(never)]
    fn fits_together(&self, request: &Request) -> bool {
        self.read(request, |reading| {
            let is_within = |limit| group_limit::fits_within(&reading.grouped_claims(), limit);
            reading.fault.is_none()
                && reading.terms.iter().all(|terms| terms.claim().fits())
                && request.max_groups().is_none_or(is_within)
        })
    }
}
