//! Why a request does not fit, and the largest amount that would.
//!
//! Each amount is judged alone, then with the other amounts and the rules on its devices, and then
//! with those that share its groups. The gravest trouble is reported, and of equals the first.

use smallvec::SmallVec;

use super::bits::{Bits, Scope};
use super::claim::{Claim, Claims};
use super::group_limit::fits_within;
use super::need::{Cost, Lane, Role, size_of};
use super::reading::{Lanes, Reading};
use super::refusal::{Cause, Reason, Refusal};
use super::stock::Stock;
use super::supply::Supply;
use crate::amount::{Amount, Form, STEPS, Total};
use crate::name::Name;
use crate::request::{Ask, Request};

#[derive(Clone, Copy)]
struct Trouble<'a> {
    reason: Reason,
    cause: Cause,
    /// The ask to blame.
    ask: &'a Ask,
}

impl Trouble<'_> {
    #[inline(always)]
    fn or_graver(earlier: Option<Self>, later: Self) -> Option<Self> {
        let gravity = |it: Self| (it.reason == Reason::Never, it.reason == Reason::Busy);
        earlier.filter(|&earlier| gravity(earlier) >= gravity(later)).or(Some(later))
    }
}

impl Stock {
    /// Why the request does not fit, if it does not.
    pub(crate) fn refusal(&self, request: &Request) -> Option<Refusal> {
        if self.fits(request) { None } else { self.refuse::<()>(request, None).err() }
    }

    /// The refusal of a request that does not fit, built in the `Result` because a copy would
    /// double its cost. `first_short` is the first ask that does not fit by itself, if that is known.
    #[inline(never)]
    pub(super) fn refuse<T>(
        &self,
        request: &Request,
        first_short: Option<usize>,
    ) -> Result<T, Refusal> {
        if self.has_terms(request) || request.max_groups().is_some() {
            return Err(self.read(request, |reading| self.refusal_as_read(request.asks(), reading)));
        }
        let Ask { name, amount } = match &request.asks()[first_short.unwrap_or(0)..] {
            [only] => only,
            several => self.worst_alone(several).expect("what does not fit has a cause").ask,
        };
        let Some(resource) = self.get(name) else {
            return Err(
                Refusal::without_figures(Reason::Never, name, *amount).with_cause(Cause::Missing)
            );
        };
        let units = self.units_free_for(resource.position(), *amount);
        let (free, largest) = (resource.free(), largest_alone(resource, *amount, None));
        let (reason, cause) = trouble_alone(resource, *amount, free);
        Err(Refusal::new(reason, name.clone(), *amount, free, largest)
            .with_cause(cause)
            .with_free(free, units))
    }

    /// The gravest trouble of any amount by itself.
    #[inline(never)]
    fn worst_alone<'a>(&self, asks: &'a [Ask]) -> Option<Trouble<'a>> {
        let troubles = asks.iter().filter_map(|ask| {
            let (reason, cause) = match self.get(&ask.name) {
                None => (Reason::Never, Cause::Missing),
                Some(resource) if resource.fits(ask.amount) => return None,
                Some(resource) => trouble_alone(resource, ask.amount, resource.free()),
            };
            Some(Trouble { reason, cause, ask })
        });
        troubles.fold(None, Trouble::or_graver)
    }

    /// The refusal of a request whose amounts may be in each other's way.
    #[inline(never)]
    fn refusal_as_read(&self, asks: &[Ask], reading: &Reading<'_>) -> Refusal {
        let (limit, grouped) = (reading.max_groups, reading.grouped());
        let blame = |claim: &Claim<'_>, (reason, cause)| {
            let is_its = |ask: &&Ask| claim.lanes().any(|lane| lane.supply.name == ask.name);
            Some(Trouble { reason, cause, ask: asks.iter().find(is_its)? })
        };
        let never = |(at, cause)| Trouble { reason: Reason::Never, cause, ask: &asks[at] };
        let fault = reading.fault.map(never);
        let on_devices = reading.claims.iter().filter_map(|it| blame(it, trouble_on_devices(it)?));
        let with_groups = limit.and_then(|limit| trouble_with_groups(&grouped, limit));
        let with_groups =
            with_groups.and_then(|(reason, at)| blame(&grouped[at], (reason, Cause::Groups)));
        let troubles = fault.into_iter().chain(on_devices).chain(with_groups);
        let worst = troubles.fold(self.worst_alone(asks), Trouble::or_graver);
        let Trouble { reason, cause, ask } = worst.expect("what does not fit has a cause");

        let resource = self.get(&ask.name).filter(|_| cause != Cause::NoSuchPool);
        let largest = resource.map_or(Amount::ZERO, |it| match reading.claim_on(it.position()) {
            None if it.is_pool() => Amount::ZERO,
            None => largest_alone(it, ask.amount, None),
            Some(&claim) => {
                // The other pools count only if this one would have its groups but for them.
                let counts_others =
                    cause == Cause::Groups && limit.is_some_and(|it| fits_within(&[claim], it));
                let mut others = grouped.clone();
                others.retain(|other| counts_others && other.positions() != claim.positions());
                let lane = it.position() - claim.pool().position();
                ShortAmount { claim, lane, asked: ask.amount }.largest(limit, &others)
            }
        });
        let refusal = Refusal::new(reason, ask.name.clone(), ask.amount, Total::ZERO, largest);
        let refusal = self.restate(refusal).with_cause(cause);
        let fares_better_without_rules = |limit| {
            let unbarred: Claims<'_> = grouped.iter().map(|it| it.without_rules()).collect();
            trouble_with_groups(&unbarred, limit).is_none_or(|trouble| trouble.0 != reason)
        };
        match cause {
            Cause::Rules => self.blame_rules(reading, refusal, cause),
            Cause::Groups if limit.is_some_and(fares_better_without_rules) => {
                self.blame_rules(reading, refusal, Cause::RulesInGroups)
            }
            _ => refusal,
        }
    }

    /// Gives a refusal one of the causes that are rules, and counts as free only what they allow.
    pub(super) fn blame_rules(
        &self,
        reading: &Reading<'_>,
        refusal: Refusal,
        cause: Cause,
    ) -> Refusal {
        let position = refusal.resource_name().and_then(|name| self.position(name));
        match position.and_then(|at| Some((at, reading.claim_on(at)?))) {
            Some((position, claim)) => {
                let (free, units) = self.free_within(position, |bits| claim.allowed(bits));
                refusal.with_cause(cause).with_free(free, units)
            }
            None => refusal.with_cause(cause),
        }
    }

    /// A refusal with one resource's own figures.
    pub(crate) fn refuse_amount(
        &self,
        position: usize,
        reason: Reason,
        asked: Amount,
        limit: Option<u32>,
    ) -> Refusal {
        let resource = &self.resources[position];
        let largest = largest_alone(resource, asked, limit);
        self.restate(Refusal::new(reason, resource.name.clone(), asked, Total::ZERO, largest))
    }

    /// Fills in how much of the refusal's resource is free now.
    pub(crate) fn restate(&self, refusal: Refusal) -> Refusal {
        let Some(position) = refusal.resource_name().and_then(|name| self.position(name)) else {
            return refusal;
        };
        let units = self.units_free_for(position, refusal.asked());
        refusal.with_free(self.free(position), units)
    }

    /// Units are counted only for a refusal that will show them.
    #[inline(always)]
    fn units_free_for(&self, position: usize, asked: Amount) -> u64 {
        asked.part_units().map_or(0, |_| self.free_within(position, |bits| bits).1)
    }

    /// Every resource that keeps the request from fitting.
    pub(crate) fn short_of<'a>(&self, request: &'a Request) -> SmallVec<[&'a Name; 4]> {
        self.read(request, |reading| {
            let lacks_groups =
                reading.max_groups.is_some_and(|it| !fits_within(&reading.grouped(), it));
            let is_short = |ask: &&Ask| {
                let Some(resource) = self.get(&ask.name) else { return true };
                !resource.fits(ask.amount)
                    || lacks_groups && resource.is_grouped()
                    || matches!(reading.fault, Some((_, Cause::UnequalCounts | Cause::NoSuchPool)))
                    || reading.claim_on(resource.position()).is_some_and(|claim| !claim.fits())
            };
            request.asks().iter().filter(is_short).map(|ask| &ask.name).collect()
        })
    }
}

/// The largest amount of the form that was asked, by one resource alone.
#[inline(always)]
fn largest_alone(resource: &Supply, asked: Amount, limit: Option<u32>) -> Amount {
    match asked.form() {
        Form::Plain { .. } if !resource.is_pool() => Amount::at_most(resource.free()),
        _ if !resource.is_pool() => Amount::ZERO,
        Form::Plain { share, .. } if !resource.traits.rounds && limit.is_none() => {
            Amount::plain(resource.whole(), if share == 0 { 0 } else { resource.largest_partial() })
        }
        _ => Lane::of(resource, asked).map_or(Amount::ZERO, |lane| {
            ShortAmount { claim: lane.into(), lane: 0, asked }.largest(limit, &[])
        }),
    }
}

/// Why an amount does not fit its resource, which has `free`, taken alone.
#[inline(always)]
fn trouble_alone(resource: &Supply, amount: Amount, free: Total) -> (Reason, Cause) {
    if !resource.is_pool() {
        return match size_of(amount) {
            None => (Reason::Never, Cause::NoAddresses),
            Some(size) if size > resource.capacity => (Reason::Never, Cause::Size),
            Some(_) => (Reason::Busy, Cause::Size),
        };
    }
    let lane = match Lane::of(resource, amount) {
        Ok(lane) => lane,
        Err(cause) => return (Reason::Never, cause),
    };
    let is_further = usize::from(resource.family.start) != resource.position();
    match lane.cost {
        _ if !Claim::from(lane).if_idle().fits() => match amount.part_count() {
            0 if is_further => (Reason::Never, Cause::NotInUnits),
            _ => (Reason::Never, Cause::Size),
        },
        _ if is_spent(&lane, free, |bits| bits) => (Reason::Busy, Cause::Size),
        Cost::Profile(steps, _) if lane.count() == 1 && resource.largest_partial() >= steps => {
            (Reason::Fragmented, Cause::Starts)
        }
        _ => (Reason::Fragmented, Cause::Size),
    }
}

/// Whether a lane's `allowed` addresses, which have `free`, have too little even in total.
#[inline(always)]
fn is_spent(lane: &Lane<'_>, free: Total, allowed: impl Fn(Bits) -> Bits) -> bool {
    let Some(units) = lane.cost.units() else { return free < lane.least_cost() };
    let layout = lane.supply.layout();
    let addresses = layout.everything().iter().flat_map(|&bits| allowed(bits).addresses());
    let free = addresses.filter_map(|at| layout.units_in(at, lane.supply.available(at)));
    free.map(u64::from).sum::<u64>() < u64::from(units) * u64::from(lane.shares)
}

/// Why the amounts that must share devices cannot, or not on the devices that the rules allow.
fn trouble_on_devices(claim: &Claim<'_>) -> Option<(Reason, Cause)> {
    if !claim.has_terms() || claim.fits() {
        return None;
    }
    let is_short = |lane: &Lane<'_>| {
        let allowed =
            claim.layout().everything().iter().flat_map(|&it| claim.allowed(it).addresses());
        let free = allowed.map(|at| Total::of_share(lane.supply.available(at))).sum();
        match lane.cost {
            // A capacity that is left out can run short without any amount being at fault.
            Cost::AsPool => free < claim.own.least_cost(),
            _ => is_spent(lane, free, |bits| claim.allowed(bits)),
        }
    };
    let (reason, tested) = if !claim.if_idle().fits() {
        (Reason::Never, claim.if_idle())
    } else if claim.lanes().any(is_short) {
        (Reason::Busy, *claim)
    } else {
        (Reason::Fragmented, *claim)
    };
    let blames_rules = claim.further.is_empty() || tested.without_rules().fits();
    Some((reason, if blames_rules { Cause::Rules } else { Cause::Capacities }))
}

/// Why claims cannot keep to a limit on groups, and the place of the one to blame. That is the first
/// that lacks groups even by itself, or else the first of all.
fn trouble_with_groups(claims: &[Claim<'_>], limit: u32) -> Option<(Reason, usize)> {
    if fits_within(claims, limit) {
        return None;
    }
    let idle: Claims<'_> = claims.iter().map(|claim| claim.if_idle()).collect();
    let (reason, claims) = match fits_within(&idle, limit) {
        true => (Reason::Fragmented, claims),
        false => (Reason::Never, &*idle),
    };
    Some((reason, claims.iter().position(|&alone| !fits_within(&[alone], limit)).unwrap_or(0)))
}

/// One amount of a claim that does not fit.
struct ShortAmount<'a> {
    claim: Claim<'a>,
    /// Its resource's place in the claim's family.
    lane: usize,
    asked: Amount,
}

impl<'a> ShortAmount<'a> {
    /// The largest amount of its form that would fit, in groups that serve the `others` too.
    #[inline(never)]
    fn largest(&self, limit: Option<u32>, others: &[Claim<'a>]) -> Amount {
        let layout = self.claim.layout();
        match limit.filter(|_| self.claim.pool().is_grouped()) {
            None => self.largest_in(layout.everything()),
            Some(limit @ 2..) if self.claim.count() > 1 => self.most_addresses(limit, others),
            Some(_) => {
                let suits = |&&group: &&usize| others.iter().all(|it| it.fits_in(it.group(group)));
                let size =
                    |it: &Amount| (!it.is_zero(), it.total(), it.part_count(), it.part_units());
                let scopes = layout.groups().iter().filter(suits).map(|&it| layout.group(it));
                scopes.map(|scope| self.largest_in(scope)).max_by_key(size).unwrap_or_default()
            }
        }
    }

    /// The most addresses within several groups, each charged as was asked.
    fn most_addresses(&self, limit: u32, others: &[Claim<'a>]) -> Amount {
        let fits = |count| {
            let (wholes, shares) = if self.claim.wholes > 0 { (count, 0) } else { (0, count) };
            let mut claims = Claims::from_slice(others);
            claims.push(self.claim.with_counts(wholes, shares));
            fits_within(&claims, limit)
        };
        let (mut most, mut too_many) = (0, self.claim.count());
        while too_many - most > 1 {
            let count = most.midpoint(too_many);
            (most, too_many) = if fits(count) { (count, too_many) } else { (most, count) };
        }
        match self.asked.whole_count() {
            0 => self.asked.part_on_each(most.into()).unwrap_or_default(),
            _ => u64::from(most).into(),
        }
    }

    fn largest_in(&self, scope: &Scope) -> Amount {
        let Self { claim, asked, .. } = *self;
        if asked.part_count() > 1 || asked.total().is_none() && asked.part_units().is_none() {
            let able = |role| claim.count_in(role, scope);
            let count = match (claim.wholes, claim.shares) {
                (0, _) => able(Role::Share),
                (_, 0) => able(Role::Whole),
                // Another amount on these devices, such as 1.5, has all but one of them whole.
                _ => able(Role::Share).min(able(Role::Whole) + 1),
            };
            return asked.part_on_each(count.into()).unwrap_or_default();
        }
        let mut lanes: Lanes<'_> = claim.lanes().copied().collect();
        let lane = lanes[self.lane].supply;
        lanes[self.lane] = Lane::unused(lane);
        let mut others = Claim::from(lanes[0]);
        others.further = &lanes[1..];
        let suits_others = |&at: &usize| others.rank(Role::Share, at).is_some();
        let open =
            scope.iter().flat_map(|&bits| claim.allowed(bits).addresses()).filter(suits_others);
        let rooms =
            open.map(|address| (address, self.room_at(lane, address))).filter(|it| it.1 > 0);
        if asked.part_units().is_some() {
            let units = rooms.filter_map(|(address, room)| lane.units_served(address, room));
            return Amount::units(units.max().unwrap_or(0).into());
        }
        let (wholes, share) = rooms.fold((0, 0), |(wholes, share), (address, room)| match room {
            STEPS => (wholes + 1, share),
            _ => (wholes, lane.share_served(address, room).max(share)),
        });
        // Another amount on these devices, such as 1.5, needs all but one of them whole.
        let wholes = match claim.wholes > 0 && claim.shares > 0 {
            true => u64::from(claim.count_in(Role::Whole, scope)) + 1 - asked.part_count(),
            false => u64::MAX,
        }
        .min(wholes);
        Amount::at_most(Total::from(wholes) + Total::of_share(share * asked.part_count()))
    }

    /// The steps that its lane could be charged at an address.
    fn room_at(&self, lane: &Supply, address: usize) -> u64 {
        let own = lane.available(address);
        if self.lane > 0 || self.claim.idle_of(Bits::of(address)).mask != 0 {
            return own;
        }
        // The capacities that are left out are charged as much, and a device in use is not whole.
        let left_out = self.claim.further.iter().filter(|lane| lane.cost == Cost::AsPool);
        left_out.map(|lane| lane.supply.available(address)).fold(own.min(STEPS - 1), u64::min)
    }
}
