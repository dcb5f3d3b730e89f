//! What a host has free, without the record of who holds it, and whether a request fits there.

use std::ops::Range;

use super::bits::Bits;
use super::group_limit;
use super::need::Role;
use super::part::Part;
use super::reading::{Barred, Reading};
use super::supply::{Supply, unheld_in_all};
use crate::amount::{STEPS, Total};
use crate::name::Name;
use crate::request::{Request, Rule, Subject};

/// Stocks are equal if they would serve alike every request that names no address.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Stock {
    pub(super) resources: Vec<Supply>,
    /// Some pool has further capacities, so amounts that each fit may not fit together.
    pub(super) has_capacities: bool,
    /// Some pool has labels on its addresses.
    pub(super) has_labels: bool,
}

impl Stock {
    pub(crate) fn resources(&self) -> &[Supply] {
        &self.resources
    }

    #[inline(always)]
    pub(crate) fn get(&self, name: &Name) -> Option<&Supply> {
        self.resources.iter().find(|resource| *name == resource.name)
    }

    #[inline(always)]
    pub(crate) fn position(&self, name: &Name) -> Option<usize> {
        self.get(name).map(Supply::position)
    }

    /// The same for a name that a caller gave.
    #[inline(always)]
    pub(super) fn named(&self, name: &str) -> Option<&Supply> {
        let is_it = Name::spelt(name);
        self.resources.iter().find(|resource| is_it(&resource.name))
    }

    #[inline]
    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        self.named(name).map(Supply::position)
    }

    /// The positions of a pool and of an address in it.
    pub(super) fn locate(&self, pool: &str, address: &str) -> Option<(usize, usize)> {
        let position = self.find(pool)?;
        Some((position, self.resources[position].layout_if_pool()?.find(address)?))
    }

    /// The positions of the resources that lie on the same devices as this one: a pool, and then
    /// its further capacities. Any other resource is a family of one.
    #[inline(always)]
    pub(crate) fn family(&self, position: usize) -> Range<usize> {
        let Range { start, end } = self.resources[position].family;
        start.into()..end.into()
    }

    /// The lanes that a resource's name stands for: all of a pool's, and a capacity's own.
    #[inline(always)]
    pub(super) fn lanes_named(&self, position: usize) -> Range<usize> {
        self.resources[position].lanes_named()
    }

    /// What no grant holds of an address, by the fullest of the lanes that the name stands for.
    #[inline]
    pub(super) fn unheld_at(&self, position: usize, address: usize) -> u64 {
        let lanes = self.resources[self.lanes_named(position)].iter();
        lanes.fold(STEPS, |least, lane| least.min(lane.unheld(address)))
    }

    /// What is held under a resource's name. Each device counts by the fullest of its lanes.
    #[inline(always)]
    pub(crate) fn held(&self, position: usize) -> Total {
        let pool = &self.resources[position];
        if !self.has_capacities || self.lanes_named(position).len() == 1 {
            return pool.held();
        }
        pool.capacity().saturating_sub(unheld_in_all(&self.resources[self.family(position)]))
    }

    /// What is free under a resource's name, on enabled addresses.
    #[inline]
    pub(crate) fn free(&self, position: usize) -> Total {
        let pool = &self.resources[position];
        if !self.has_capacities || self.lanes_named(position).len() == 1 {
            return pool.free();
        }
        self.free_within(position, |bits| bits).0
    }

    /// The same on the addresses that `allowed` leaves of each block, as a share and in units.
    pub(super) fn free_within(
        &self,
        position: usize,
        allowed: impl Fn(Bits) -> Bits,
    ) -> (Total, u64) {
        let pool = &self.resources[position];
        let Some(layout) = pool.layout_if_pool() else { return (pool.free(), 0) };
        let blocks = layout.everything().iter().map(|&bits| allowed(pool.enabled_of(bits)));
        blocks.flat_map(Bits::addresses).fold((Total::ZERO, 0), |(share, units), at| {
            let free = self.unheld_at(position, at);
            let free_units = layout.units_in(at, free).map_or(0, u64::from);
            (share + Total::of_share(free), units + free_units)
        })
    }

    /// Whether no pool has further capacities or partitions. Only then does a refusal of one
    /// request mean a refusal of every larger one.
    pub(crate) fn is_plain(&self) -> bool {
        !self.has_capacities && !self.has_partitions()
    }

    pub(crate) fn has_partitions(&self) -> bool {
        self.resources.iter().filter_map(|it| it.layout_if_pool()).any(|it| it.profiles.is_some())
    }

    /// Each label of its addresses, with each value that it has.
    pub(crate) fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let layouts = self.resources.iter().filter_map(Supply::layout_if_pool);
        layouts
            .flat_map(|layout| &layout.labels)
            .flat_map(|label| label.values().map(|value| (label.key.as_str(), value)))
    }

    /// Whether a rule is about this host's addresses, and not about a node.
    pub(crate) fn heeds(&self, rule: &Rule) -> bool {
        match &rule.subject {
            Subject::Node => false,
            Subject::Label(key) => self.has_labels && self.labels().any(|label| label.0 == key),
            Subject::Addresses(_) => true,
        }
    }

    /// Whether the request's rules allow a node that has this stock, name and labels.
    pub(crate) fn admits<'a>(
        &self,
        request: &Request,
        node: &str,
        label: impl Fn(&str) -> Option<&'a str>,
    ) -> bool {
        request.rules().iter().all(|rule| match &rule.subject {
            Subject::Node => rule.allows(Some(node)),
            Subject::Label(key) if self.heeds(rule) => {
                self.labels().any(|label| label.0 == key && rule.allows(Some(label.1)))
            }
            Subject::Label(key) => rule.allows(label(key)),
            Subject::Addresses(_) => true,
        })
    }

    /// Nothing held, and every address enabled.
    pub(crate) fn pristine(&self) -> Self {
        Self { resources: self.resources.iter().map(Supply::pristine).collect(), ..*self }
    }

    /// Takes exactly this part, which must be unheld.
    #[inline(always)]
    pub(super) fn take(&mut self, part: Part) {
        self.resources[part.position()].take(part);
    }

    #[inline(always)]
    pub(super) fn give_back(&mut self, part: Part) {
        self.resources[part.position()].give_back(part);
    }

    pub(super) fn take_all(&mut self, parts: &[Part]) {
        parts.iter().for_each(|&part| self.take(part));
    }

    pub(super) fn give_back_all(&mut self, parts: impl IntoIterator<Item = Part>) {
        parts.into_iter().for_each(|part| self.give_back(part));
    }

    /// Whether an acquire would succeed.
    #[inline]
    pub(crate) fn fits(&self, request: &Request) -> bool {
        if self.has_terms(request) || request.max_groups().is_some() {
            return self.read(request, fits_as_read);
        }
        let mut asks = request.asks().iter();
        asks.all(|ask| self.get(&ask.name).is_some_and(|resource| resource.fits(ask.amount)))
    }

    /// By block, the addresses of the pool at a position that could give the request a share, if its
    /// rules or further capacities bear on that pool.
    #[inline]
    pub(crate) fn able_by_terms(&self, request: &Request, pool: usize) -> Option<Barred> {
        self.has_terms(request).then_some(())?;
        self.read(request, |reading| {
            let claim = reading.claim_on(pool).filter(|claim| claim.has_terms())?;
            let blocks = claim.layout().everything().iter();
            Some(blocks.map(|&bits| claim.able(Role::Share, bits).mask).collect())
        })
    }
}

fn fits_as_read(reading: &Reading<'_>) -> bool {
    reading.fault.is_none()
        && reading.quantities.iter().all(|&(quantity, size)| quantity.has(size))
        && reading.claims.iter().all(|claim| claim.fits())
        && reading
            .max_groups
            .is_none_or(|limit| group_limit::fits_within(&reading.grouped(), limit))
}
