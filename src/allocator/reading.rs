//! A whole request, as one host sees it: which amounts lie on the same devices, and which addresses
//! its rules bar. No other code gives a rule about addresses a meaning.

use smallvec::{SmallVec, smallvec};

use super::bits::Bits;
use super::claim::{Claim, Claims};
use super::need::{Cost, Lane, size_of};
use super::refusal::Cause;
use super::stock::Stock;
use super::supply::Supply;
use crate::amount::Total;
use crate::request::{Ask, Request, Rule, Subject};

/// A bitmap of a pool's addresses, by block.
pub(super) type Barred = SmallVec<[u64; 4]>;
pub(super) type Lanes<'a> = SmallVec<[Lane<'a>; 8]>;

pub(super) struct Reading<'a> {
    /// What is asked of each quantity.
    pub(super) quantities: SmallVec<[(&'a Supply, Total); 8]>,
    /// One for each pool that is asked for, or of which a further capacity is. In the request's order.
    pub(super) claims: Claims<'a>,
    pub(super) max_groups: Option<u32>,
    /// The place of the first ask that this host cannot make sense of, and why. The lists leave
    /// such asks out.
    pub(super) fault: Option<(usize, Cause)>,
}

impl<'a> Reading<'a> {
    /// The claim on the family of the resource at a position.
    pub(super) fn claim_on(&self, position: usize) -> Option<&Claim<'a>> {
        self.claims.iter().find(|claim| claim.positions().contains(&position))
    }

    pub(super) fn grouped(&self) -> Claims<'a> {
        self.claims.iter().filter(|claim| claim.pool().is_grouped()).copied().collect()
    }
}

impl Stock {
    /// Whether further capacities or rules may bear on the request. If not, it needs no reading.
    #[inline(always)]
    pub(super) fn has_terms(&self, request: &Request) -> bool {
        self.has_capacities || self.may_bar(request)
    }

    /// False if the request's rules can only be about nodes.
    #[inline(always)]
    fn may_bar(&self, request: &Request) -> bool {
        let may_bar =
            |rule: &Rule| self.has_labels || matches!(rule.subject, Subject::Addresses(_));
        request.is_restricted() && request.rules().iter().any(may_bar)
    }

    /// Calls `then` with the reading of a request, which borrows from this call's stack.
    #[inline(never)]
    pub(super) fn read<T>(&self, request: &Request, then: impl FnOnce(&Reading<'_>) -> T) -> T {
        let (mut further, barred) = (Lanes::new(), &mut SmallVec::<[Barred; 8]>::new());
        let (quantities, claims) = (SmallVec::new(), Claims::new());
        let mut reading =
            Reading { quantities, claims, max_groups: request.max_groups(), fault: None };
        for (at, ask) in request.asks().iter().enumerate() {
            let outcome = match self.get(&ask.name) {
                None => Err((at, Cause::Missing)),
                Some(quantity) if !quantity.is_pool() => size_of(ask.amount)
                    .map(|size| reading.quantities.push((quantity, size)))
                    .ok_or((at, Cause::NoAddresses)),
                Some(lane) if reading.claims.iter().any(|it| it.pool().family == lane.family) => {
                    Ok(())
                }
                Some(lane) => {
                    let family = &self.resources[self.family(lane.position())];
                    let start = further.len();
                    claim_on(family, request.asks(), at, &mut further)
                        .map(|claim| reading.claims.push(claim))
                        .inspect_err(|_| further.truncate(start))
                }
            };
            if let Err(fault) = outcome {
                reading.fault.get_or_insert(fault);
            }
        }
        // Claims can borrow from the lists only now that those are complete.
        let mut further = &further[..];
        for claim in &mut reading.claims {
            (claim.further, further) = further.split_at(claim.pool().family.len() - 1);
        }
        if self.may_bar(request) {
            reading.fault = self.stray_rule(request).or(reading.fault);
            for claim in &reading.claims {
                barred.push(self.barred(claim.pool().position(), request.rules()));
            }
            reading.claims.iter_mut().zip(&*barred).for_each(|(claim, it)| claim.barred = it);
        }
        then(&reading)
    }

    /// The ask to blame if a rule insists on addresses of what is no pool here.
    fn stray_rule(&self, request: &Request) -> Option<(usize, Cause)> {
        let is_pool = |name| self.find(name).is_some_and(|at| self.resources[at].is_pool());
        let name = request.rules().iter().find_map(|rule| match &rule.subject {
            Subject::Addresses(name) if !rule.avoids && !is_pool(name) => Some(name),
            _ => None,
        })?;
        let named = request.asks().iter().position(|ask| ask.name.as_str() == name);
        (!request.asks().is_empty()).then_some((named.unwrap_or(0), Cause::NoSuchPool))
    }

    /// The addresses of the pool at a position that the rules keep a request off. It is empty if no
    /// rule is about that pool.
    pub(crate) fn barred(&self, pool: usize, rules: &[Rule]) -> Barred {
        let mut barred = Barred::new();
        let Some(layout) = self.resources[pool].layout_if_pool() else { return barred };
        let is_pool = |name| self.find(name).is_some_and(|at| self.family(at).start == pool);
        for rule in rules {
            let label = match &rule.subject {
                Subject::Label(key) if let Some(label) = layout.label(key) => Some(label),
                Subject::Addresses(name) if is_pool(name) => None,
                _ => continue,
            };
            let mut listed: Barred = smallvec![0; layout.everything().len()];
            let mut list = |bits: Bits| listed[bits.block] |= bits.mask;
            for value in &rule.values {
                match label {
                    Some(label) => label.addresses_with(value).iter().for_each(|&it| list(it)),
                    None => layout.find(value).into_iter().for_each(|at| list(Bits::of(at))),
                }
            }
            for (block, mask) in listed.iter_mut().enumerate() {
                *mask = barred.get(block).unwrap_or(&0) | if rule.avoids { *mask } else { !*mask };
            }
            barred = listed;
        }
        barred
    }
}

/// The claim that asks make on a family. `first` is the place of the first that names it. The lanes of the
/// further capacities are added to `further`, and are not yet in the claim.
#[inline(always)]
fn claim_on<'a>(
    family: &'a [Supply],
    asks: &[Ask],
    first: usize,
    further: &mut Lanes<'a>,
) -> Result<Claim<'a>, (usize, Cause)> {
    let (pool, mut count, mut has_odd_share) = (&family[0], 0, false);
    let mut own = Lane::unused(pool);
    if family.len() == 1 {
        return Lane::of(pool, asks[first].amount).map(Claim::from).map_err(|cause| (first, cause));
    }
    for (at, supply) in family.iter().enumerate() {
        let lane = match asks.iter().position(|ask| ask.name == supply.name) {
            Some(ask) => Lane::of(supply, asks[ask].amount).map_err(|cause| (ask, cause))?,
            None if at == 0 => continue,
            None => Lane { cost: Cost::AsPool, ..Lane::unused(supply) },
        };
        if count != 0 && lane.count() != 0 && lane.count() != count {
            return Err((first, Cause::UnequalCounts));
        }
        count = count.max(lane.count());
        has_odd_share |= lane.wholes > 0 && lane.shares > 0;
        if at == 0 { own = lane } else { further.push(lane) }
    }
    // Wholes of the pool decide the roles. Otherwise addresses differ only if a lane is like `1.5`.
    let shares = match own.wholes {
        1.. => own.shares,
        0 if has_odd_share => 1,
        0 => count,
    };
    Ok(Claim::from(own).with_counts(count - shares, shares))
}
