//! Why a request does not fit, and the largest amount that would.
//!
//! Each amount is judged alone, then with the other amounts and the rules on its devices, and then
//! with those that share its groups. The gravest trouble is reported, and of equals the first.

use super::bits::{Bits, Scope};
use super::claim::{Claim, Claims, Cost, LaneNeed, Role, number_of, size_of};
use super::group_limit::fits_within;
use super::reading::{AllTerms, ClaimTerms, Reading};
use super::refusal::{Cause, Reason, Refusal};
use super::stock::Stock;
use super::supply::Supply;
use crate::amount::{Amount, STEPS, Total};
use crate::name::Name;
use crate::request::{Ask, Request};

#[derive(Clone, Copy)]
struct Trouble {
    reason: Reason,
    cause: Cause,
    /// The place in the request of the ask to blame.
    ask: usize,
}

impl Trouble {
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
        first_short: Option<u8>,
    ) -> Result<T, Refusal> {
        if self.has_terms(request) || request.max_groups().is_some() {
            return refuse_together(self, request);
        }
        let asks = request.asks();
        let is_only_short = |at: usize| at + 1 == asks.len() || self.fit_alone(&asks[at + 1..]);
        let short = first_short.map(usize::from).filter(|&at| is_only_short(at));
        let short = short.or_else(|| Some(self.worst_alone(asks)?.ask));
        let Ask { name, amount } = &asks[short.expect("what does not fit has a cause")];
        let Some((position, resource)) = self.look_up(name) else {
            let refusal =
                Refusal::new(Reason::Never, name.clone(), *amount, Total::ZERO, Amount::ZERO);
            return Err(refusal.with_cause(Cause::Missing));
        };
        let (reason, cause) = trouble_alone(position, resource, *amount);
        let (free, largest) = (resource.free(), largest_alone(position, resource, *amount, None));
        let units = amount.part_units().map_or(0, |_| self.free_within(position, |bits| bits).1);
        Err(Refusal::new(reason, name.clone(), *amount, free, largest)
            .with_free(free, units)
            .with_cause(cause))
    }

    /// The gravest trouble of any amount by itself.
    #[inline(never)]
    fn worst_alone(&self, asks: &[Ask]) -> Option<Trouble> {
        let troubles = asks.iter().enumerate().filter_map(|(at, ask)| {
            let (reason, cause) = match self.look_up(&ask.name) {
                None => (Reason::Never, Cause::Missing),
                Some((_, resource)) if resource.fits(ask.amount) => return None,
                Some((position, resource)) => trouble_alone(position, resource, ask.amount),
            };
            Some(Trouble { reason, cause, ask: at })
        });
        troubles.fold(None, Trouble::or_graver)
    }

    /// A refusal with one resource's own figures.
    pub(crate) fn refuse_amount(
        &self,
        position: usize,
        reason: Reason,
        asked: Amount,
        limit: Option<u32>,
    ) -> Refusal {
        let (name, largest) = (
            self.resources[position].name.clone(),
            largest_alone(position, &self.resources[position], asked, limit),
        );
        self.restate(Refusal::new(reason, name, asked, Total::ZERO, largest))
    }

    /// Fills in how much of the refusal's resource is free now.
    pub(crate) fn restate(&self, refusal: Refusal) -> Refusal {
        let Some(position) = refusal.resource_name().and_then(|name| self.position(name)) else {
            return refusal;
        };
        let units =
            refusal.asked().part_units().map_or(0, |_| self.free_within(position, |bits| bits).1);
        refusal.with_free(self.free(position), units)
    }

    /// Every resource that keeps the request from fitting.
    pub(crate) fn short_of<'a>(
        &self,
        request: &'a Request,
    ) -> impl Iterator<Item = &'a Name> + use<'a> {
        let short = self.read(request, |reading| {
            let lacks_groups =
                request.max_groups().is_some_and(|it| trouble_with_groups(reading, it).is_some());
            let is_short = |ask: &&Ask| {
                let Some(position) = self.position(&ask.name) else { return true };
                let resource = &self.resources[position];
                !resource.fits(ask.amount)
                    || lacks_groups && resource.is_grouped()
                    || reading.fault.is_some()
                    || reading.terms_of(position).is_some_and(|terms| !terms.claim().fits())
            };
            request.asks().iter().filter(is_short).collect::<smallvec::SmallVec<[_; 4]>>()
        });
        short.into_iter().map(|ask| &ask.name)
    }
}

/// The largest amount of the form that was asked, by one resource alone.
#[inline(always)]
fn largest_alone(position: usize, resource: &Supply, asked: Amount, limit: Option<u32>) -> Amount {
    match number_of(asked) {
        Some(_) if !resource.is_pool() => Amount::at_most(resource.free()),
        None if !resource.is_pool() => Amount::ZERO,
        Some((_, share)) if !resource.traits.rounds && limit.is_none() => {
            Amount::plain(resource.whole(), if share == 0 { 0 } else { resource.largest_partial() })
        }
        _ => LaneNeed::of(resource, asked).map_or(Amount::ZERO, |need| {
            ShortAmount { claim: Claim::new(position, resource, need), lane: 0, asked }
                .largest(limit, &[])
        }),
    }
}

/// Why an amount that does not fit its resource, taken alone, does not.
#[inline(always)]
fn trouble_alone(position: usize, resource: &Supply, amount: Amount) -> (Reason, Cause) {
    if !resource.is_pool() {
        return match size_of(amount) {
            None => (Reason::Never, Cause::NoAddresses),
            Some(size) if size > resource.capacity => (Reason::Never, Cause::Size),
            Some(_) => (Reason::Busy, Cause::Size),
        };
    }
    match Claim::as_asked(position, resource, amount) {
        Some(claim) => trouble_in_pool(position, resource, amount, claim.need),
        None => trouble_in_any_pool(position, resource, amount),
    }
}

#[inline(never)]
fn trouble_in_any_pool(position: usize, pool: &Supply, amount: Amount) -> (Reason, Cause) {
    let trouble = |need| trouble_in_pool(position, pool, amount, need);
    LaneNeed::of(pool, amount).map_or_else(|cause| (Reason::Never, cause), trouble)
}

#[inline(always)]
fn trouble_in_pool(
    position: usize,
    resource: &Supply,
    amount: Amount,
    need: LaneNeed,
) -> (Reason, Cause) {
    let is_possible = match need.cost {
        Cost::Units(_) => Claim::new(0, resource, need).if_idle().fits(),
        _ => need.count() as usize <= resource.len(),
    };
    match need.cost {
        _ if !is_possible
            && amount.part_count() == 0
            && usize::from(resource.family.start) != position =>
        {
            (Reason::Never, Cause::NotInUnits)
        }
        _ if !is_possible => (Reason::Never, Cause::Size),
        _ if is_spent(resource, need, resource.free(), |bits| bits) => (Reason::Busy, Cause::Size),
        Cost::Profile(profile)
            if need.count() == 1
                && resource.largest_partial()
                    >= resource.layout().partitions().row(profile).steps =>
        {
            (Reason::Fragmented, Cause::Starts)
        }
        _ => (Reason::Fragmented, Cause::Size),
    }
}

/// Whether a lane's `allowed` addresses, which have `free`, have too little for a need even in total.
#[inline(always)]
fn is_spent(lane: &Supply, need: LaneNeed, free: Total, allowed: impl Fn(Bits) -> Bits) -> bool {
    let units = match need.cost {
        Cost::Units(units) => units,
        Cost::Steps(_, basis) if let Some(units) = basis.units() => units,
        _ => return free < need.least_cost(lane),
    };
    let addresses = lane.layout().everything().iter().flat_map(|&bits| allowed(bits).addresses());
    let free = addresses.filter_map(|at| lane.layout().units_in(at, lane.available(at)));
    free.map(u64::from).sum::<u64>() < u64::from(units) * u64::from(need.shares)
}

/// The refusal of a request whose amounts may be in each other's way.
#[inline(never)]
fn refuse_together<T>(stock: &Stock, request: &Request) -> Result<T, Refusal> {
    Err(stock.read(request, |reading| refusal_as_read(reading, request.max_groups())))
}

fn refusal_as_read(reading: Reading<'_>, limit: Option<u32>) -> Refusal {
    let (stock, worst) = (reading.stock, reading.stock.worst_alone(reading.asks));
    let fault = reading.fault.map(|(ask, cause)| Trouble { reason: Reason::Never, cause, ask });
    let on_devices =
        reading.terms.iter().filter(|_| fault.is_none()).filter_map(trouble_on_devices);
    let with_groups = limit.and_then(|limit| trouble_with_groups(reading, limit));
    let worst =
        fault.into_iter().chain(on_devices).chain(with_groups).fold(worst, Trouble::or_graver);
    let Trouble { reason, cause, ask } = worst.expect("what does not fit has a cause");

    let Ask { name, amount: asked } = reading.asks[ask].clone();
    let refusal = |largest| {
        stock
            .restate(Refusal::new(reason, name.clone(), asked, Total::ZERO, largest))
            .with_cause(cause)
    };
    let Some(position) = stock.position(&name) else { return refusal(Amount::ZERO) };
    if cause == Cause::NoSuchPool {
        return refusal(Amount::ZERO);
    } else if reading.terms_of(position).is_none() && cause != Cause::Groups {
        return refusal(largest_alone(position, &stock.resources[position], asked, limit));
    }
    let Some((_, claim)) =
        reading.claims().find(|(_, claim)| claim.positions().contains(&position))
    else {
        return refusal(Amount::ZERO);
    };
    // The other pools count only if this one would have its groups but for them.
    let mut others = Claims::new();
    if cause == Cause::Groups && limit.is_some_and(|limit| fits_within(&[claim], limit)) {
        others = reading.grouped_claims();
        others.retain(|other| other.id != claim.id);
    }
    let refusal = refusal(
        ShortAmount { claim, lane: position - claim.id.position(), asked }.largest(limit, &others),
    );
    match (cause, limit) {
        (Cause::Rules, _) => blame_rules(reading, refusal, cause),
        (Cause::Groups, Some(limit)) if has_groups_without_rules(reading, limit, reason) => {
            blame_rules(reading, refusal, Cause::RulesInGroups)
        }
        _ => refusal,
    }
}

/// Gives a refusal one of the causes that are rules, and counts as free only what they allow.
pub(super) fn blame_rules(reading: Reading<'_>, refusal: Refusal, cause: Cause) -> Refusal {
    let position = refusal.resource_name().and_then(|name| reading.stock.position(name));
    let figures = position.and_then(|position| {
        let claim = reading.terms_of(position)?.claim();
        Some(reading.stock.free_within(position, |bits| claim.allowed(bits)))
    });
    match figures {
        Some((free, units)) => refusal.with_cause(cause).with_free(free, units),
        None => refusal.with_cause(cause),
    }
}

/// Whether a limit on groups that is missed for this reason would not be, if no address were barred.
fn has_groups_without_rules(reading: Reading<'_>, limit: u32, reason: Reason) -> bool {
    let terms: AllTerms<'_> = reading.terms.iter().map(ClaimTerms::without_rules).collect();
    let trouble = trouble_with_groups(Reading { terms: &terms, ..reading }, limit);
    trouble.is_none_or(|trouble| trouble.reason != reason)
}

/// Why the amounts that must share devices cannot, or not on the devices that the rules allow.
fn trouble_on_devices(terms: &ClaimTerms<'_>) -> Option<Trouble> {
    let claim = Some(terms.claim()).filter(|claim| !claim.fits())?;
    let is_never = !claim.if_idle().fits();
    // A capacity that is left out can run short without any amount being at fault.
    let is_short = |(lane, &need): (&Supply, &LaneNeed)| {
        let addresses =
            claim.layout().everything().iter().flat_map(|&it| claim.allowed(it).addresses());
        let free = addresses.map(|at| Total::of_share(lane.available(at))).sum();
        match need.cost {
            Cost::AsPool => free < terms.needs[0].least_cost(claim.pool),
            _ => is_spent(lane, need, free, |bits| claim.allowed(bits)),
        }
    };
    let reason = match claim.family().iter().zip(&terms.needs) {
        _ if is_never => Reason::Never,
        mut lanes => {
            if lanes.any(is_short) {
                Reason::Busy
            } else {
                Reason::Fragmented
            }
        }
    };
    let unbarred = terms.without_rules();
    let would_fit =
        if is_never { unbarred.claim().if_idle().fits() } else { unbarred.claim().fits() };
    let blames_rules = !terms.barred.is_empty() && (would_fit || terms.needs.len() == 1);
    Some(Trouble {
        reason,
        cause: if blames_rules { Cause::Rules } else { Cause::Capacities },
        ask: terms.ask,
    })
}

/// Why a request that limits its groups cannot have them. It blames the first pool that lacks groups
/// even by itself, or else the first of all.
fn trouble_with_groups(reading: Reading<'_>, limit: u32) -> Option<Trouble> {
    let now = Some(reading.grouped_claims()).filter(|claims| !fits_within(claims, limit))?;
    let idle: Claims<'_> = now.iter().map(|claim| claim.if_idle()).collect();
    let (reason, claims) = match fits_within(&idle, limit) {
        true => (Reason::Fragmented, now),
        false => (Reason::Never, idle),
    };
    let culprit = claims.iter().find(|&&alone| !fits_within(&[alone], limit)).unwrap_or(&claims[0]);
    let ask = reading
        .asks
        .iter()
        .position(|ask| culprit.family().iter().any(|it| it.name == ask.name))?;
    Some(Trouble { reason, cause: Cause::Groups, ask })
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
        match limit.filter(|_| self.claim.pool.is_grouped()) {
            None => self.largest_in(layout.everything()),
            Some(limit @ 2..) if self.claim.count() > 1 => self.most_addresses(limit, others),
            Some(_) => {
                let suits =
                    |&&group: &&usize| others.iter().all(|it| it.fits_in(it.layout().group(group)));
                let size =
                    |it: &Amount| (!it.is_zero(), it.total(), it.part_count(), it.part_units());
                let each = layout
                    .groups()
                    .iter()
                    .filter(suits)
                    .map(|&it| self.largest_in(layout.group(it)));
                each.max_by_key(size).unwrap_or_default()
            }
        }
    }

    /// The most addresses within several groups, each charged as was asked.
    fn most_addresses(&self, limit: u32, others: &[Claim<'a>]) -> Amount {
        let fits = |count| {
            let (wholes, shares) = if self.claim.need.wholes > 0 { (count, 0) } else { (0, count) };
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
            let count = match (claim.need.wholes, claim.need.shares) {
                (0, _) => able(Role::Share),
                (_, 0) => able(Role::Whole),
                // Another amount on these devices, such as 1.5, has all but one of them whole.
                _ => able(Role::Share).min(able(Role::Whole) + 1),
            };
            return asked.part_on_each(count.into()).unwrap_or_default();
        }
        let others = claim.terms.map(|terms| terms.without_lane(self.lane));
        let suits_others = |&at: &usize| {
            others.as_ref().is_none_or(|it| it.claim().rank(Role::Share, at).is_some())
        };
        let open =
            scope.iter().flat_map(|&bits| claim.allowed(bits).addresses()).filter(suits_others);
        let rooms = open.map(|address| (address, self.room_at(address))).filter(|it| it.1 > 0);
        let lane = &claim.family()[self.lane];
        if asked.part_units().is_some() {
            let units = rooms.filter_map(|(address, room)| lane.units_served(address, room));
            return Amount::units(units.max().unwrap_or(0).into());
        }
        let (wholes, share) = rooms.fold((0, 0), |(wholes, share), (address, room)| match room {
            STEPS => (wholes + 1, share),
            _ => (wholes, lane.share_served(address, room).max(share)),
        });
        // Another amount on these devices, such as 1.5, needs all but one of them whole.
        let wholes = match claim.need.wholes > 0 && claim.need.shares > 0 {
            true => u64::from(claim.count_in(Role::Whole, scope)) + 1 - asked.part_count(),
            false => u64::MAX,
        }
        .min(wholes);
        Amount::at_most(Total::from(wholes) + Total::of_share(share * asked.part_count()))
    }

    /// The steps that its lane could be charged at an address.
    fn room_at(&self, address: usize) -> u64 {
        let (claim, family) = (self.claim, self.claim.family());
        let own = family[self.lane].available(address);
        let is_in_use = self.lane == 0 && claim.idle_of(Bits::of(address)).mask == 0;
        let Some(terms) = claim.terms.filter(|_| is_in_use) else { return own };
        // The capacities that are left out are charged as much, and a device in use is not whole.
        let left_out =
            family.iter().zip(&terms.needs).filter(|(_, need)| need.cost == Cost::AsPool);
        left_out.map(|(lane, _)| lane.available(address)).fold(own.min(STEPS - 1), u64::min)
    }
}
