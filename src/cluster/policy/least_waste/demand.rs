//! What a request takes, reduced to the few figures that valuing needs, and where on a node.

use smallvec::SmallVec;

use super::census::{Granularity, Roles};
use super::space::{Beside, Secondaries, WHOLE, addresses, approximate, hundredths, level};
use crate::allocator::{Steer, Stock, Supply};
use crate::amount::{Amount, STEPS};
use crate::request::Request;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct RoleDemand {
    pub(super) primary: Amount,
    pub(super) secondaries: Secondaries,
    pub(super) beside: Beside,
    scale: f32,
}

/// What a request takes of the primary on pools of one granularity.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct PrimaryCharge {
    /// Whole addresses, or the amount of a quantity.
    pub(super) whole: f32,
    /// The number of addresses that it takes a share of.
    pub(super) shares: f32,
    /// The size of each share, in hundredths.
    pub(super) share: usize,
}

impl PrimaryCharge {
    pub(super) fn total(self) -> f32 {
        self.whole + self.shares * addresses(self.share)
    }
}

impl RoleDemand {
    pub(super) fn of(request: &Request, roles: &Roles) -> Self {
        let mut demand = Self { scale: roles.scale, ..Self::default() };
        for ask in request.asks() {
            if roles.primary.as_ref() == Some(&ask.name) {
                demand.primary = ask.amount;
            } else if let Some(at) = roles.secondaries.iter().position(|it| *it == ask.name) {
                demand.secondaries[at] = ask.amount.total().map_or(0.0, approximate);
                demand.beside[at] = ask.amount.part_units().map_or(0, level);
            }
        }
        demand
    }

    pub(super) fn has_share(&self) -> bool {
        self.primary.part_count() > 0
    }

    pub(super) fn is_in_units(&self) -> bool {
        self.primary.part_units().is_some()
    }

    /// `None` stands for a primary that is a quantity.
    pub(super) fn charge(&self, granularity: Option<Granularity>) -> PrimaryCharge {
        let Some(Granularity { slot, units }) = granularity else {
            let whole = self.primary.total().map_or(0.0, approximate) * self.scale;
            return PrimaryCharge { whole, ..PrimaryCharge::default() };
        };
        let (whole, shares) = (self.primary.whole_count(), self.primary.part_count());
        if shares == 0 {
            return PrimaryCharge { whole: whole as f32, shares: 0.0, share: 1 };
        }
        let steps = match (self.primary.part_share(), self.primary.part_units()) {
            (Some(share), _) => share.steps() as u64,
            (_, Some(asked)) if asked < units => STEPS / units * asked,
            _ => return PrimaryCharge { whole: shares as f32, shares: 0.0, share: 1 },
        };
        let steps = if slot == 1 { steps } else { steps.div_ceil(slot) * slot };
        match hundredths(steps) {
            WHOLE.. => {
                PrimaryCharge { whole: whole as f32 + shares as f32, ..PrimaryCharge::default() }
            }
            // The smallest share still spoils a whole address.
            share => {
                PrimaryCharge { whole: whole as f32, shares: shares as f32, share: share.max(1) }
            }
        }
    }
}

/// The addresses of the primary on one node, as one request may use them.
pub(super) struct Cards<'a> {
    position: usize,
    pool: &'a Supply,
    /// By block, those that its rules and its other amounts leave, if they bear on the pool.
    able: Option<SmallVec<[u64; 4]>>,
}

impl<'a> Cards<'a> {
    #[inline]
    pub(super) fn of(stock: &'a Stock, request: &Request, roles: &Roles) -> Option<Self> {
        let position = stock.position(roles.primary.as_ref()?)?;
        let able = stock.able_by_terms(request, position);
        Some(Self { position, pool: &stock.resources()[position], able })
    }

    /// False if the request's terms keep its share off every address with `free` hundredths.
    #[inline]
    pub(super) fn allow(&self, demand: &RoleDemand, free: usize) -> bool {
        self.able.is_none() || !demand.has_share() || self.find(demand, free).is_some()
    }

    /// The first address with `free` hundredths that can give the request's share.
    pub(super) fn steer(&self, demand: &RoleDemand, free: usize) -> Option<Steer> {
        // The share must leave the whole addresses that the request takes as well.
        if !demand.has_share()
            || self.pool.has_topology()
            || free == WHOLE && self.pool.whole() <= demand.primary.whole_count()
        {
            return None;
        }
        Some(Steer { resource: self.position, address: self.find(demand, free)? })
    }

    fn find(&self, demand: &RoleDemand, free: usize) -> Option<usize> {
        let serves = |at: usize, steps| match &self.able {
            Some(able) => able[at / 64] >> (at % 64) & 1 == 1,
            None => self.pool.charge_at(at, demand.primary) <= steps,
        };
        let mut shares = self.pool.free_shares().enumerate();
        shares.position(|(at, steps)| hundredths(steps) == free && serves(at, steps))
    }
}
