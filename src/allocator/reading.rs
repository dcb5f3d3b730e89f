//! A whole request, as one host sees it: which amounts lie on the same devices, and which addresses
//! its rules bar. No other code gives a rule about addresses a meaning.

use smallvec::{SmallVec, smallvec};

use super::bits::Bits;
use super::claim::{Claim, Claims, LaneNeed};
use super::part::ResourceId;
use super::refusal::Cause;
use super::stock::Stock;
use super::supply::Supply;
use crate::request::{Ask, Request, Rule, Subject};

/// What a claim has beyond one amount: further capacities, and addresses that it may not have.
#[derive(Debug, Clone)]
pub(super) struct ClaimTerms<'a> {
    first: ResourceId,
    /// The first of the request's asks that names one of the family. The claim is made for that.
    pub(super) ask: usize,
    pub(super) family: &'a [Supply],
    /// One for each lane.
    pub(super) needs: SmallVec<[LaneNeed; 4]>,
    /// By block; empty if the request has no rule about this pool.
    pub(super) barred: SmallVec<[u64; 4]>,
    /// Some amount of the family is not among the needs, since it can never be served.
    fault: Option<Cause>,
}

impl<'a> ClaimTerms<'a> {
    const NONE: Self = Self {
        first: ResourceId::at(0),
        ask: 0,
        family: &[],
        needs: SmallVec::new_const(),
        barred: SmallVec::new_const(),
        fault: None,
    };

    #[inline(always)]
    fn covers(&self, position: usize) -> bool {
        position.wrapping_sub(self.first.position()) < self.family.len()
    }

    pub(super) fn without_rules(&self) -> Self {
        Self { barred: SmallVec::new(), needs: self.needs.clone(), ..*self }
    }

    pub(super) fn without_lane(&self, lane: usize) -> Self {
        let mut others = self.without_rules();
        others.needs[lane] = LaneNeed::NOTHING;
        others
    }

    #[inline(always)]
    pub(super) fn claim(&'a self) -> Claim<'a> {
        let (own, needs) = (self.needs[0], &self.needs);
        let count = needs.iter().fold(0, |count, need| need.count().max(count));
        let shares = match own.wholes {
            1.. => own.shares,
            0 if needs.iter().any(|need| need.wholes > 0 && need.shares > 0) => 1,
            0 => count,
        };
        let need = LaneNeed { wholes: count - shares, shares, cost: own.cost };
        Claim::new(self.first.position(), &self.family[0], need).with_terms(self)
    }
}

/// A request's amounts and rules, as one host sees them.
#[derive(Clone, Copy)]
pub(super) struct Reading<'a> {
    pub(super) stock: &'a Stock,
    pub(super) asks: &'a [Ask],
    /// For the families that need them.
    pub(super) terms: &'a [ClaimTerms<'a>],
    /// An ask that this host can never serve for the sake of those terms, and why.
    pub(super) fault: Option<(usize, Cause)>,
}

pub(super) type AllTerms<'a> = SmallVec<[ClaimTerms<'a>; 2]>;

impl Stock {
    /// Whether the reading of a request may have any.
    #[inline(always)]
    pub(super) fn has_terms(&self, request: &Request) -> bool {
        self.has_capacities || request.is_restricted() && self.may_bar(request.rules())
    }

    /// False if the rules can only be about nodes.
    #[inline(never)]
    fn may_bar(&self, rules: &[Rule]) -> bool {
        rules.iter().any(|it| self.has_labels || matches!(it.subject, Subject::Addresses(_)))
    }

    /// Calls `then` with the reading of a request, which borrows from this call's stack.
    #[inline(always)]
    pub(super) fn read<T>(&self, request: &Request, then: impl FnOnce(Reading<'_>) -> T) -> T {
        let (asks, mut terms) = (request.asks(), AllTerms::new());
        let fault = self.find_terms(asks, request.rules(), &mut terms);
        then(Reading { stock: self, asks, terms: &terms, fault })
    }

    /// Adds the terms of each family that needs them, and returns the first fault.
    #[inline(never)]
    fn find_terms<'a>(
        &'a self,
        asks: &[Ask],
        rules: &[Rule],
        all: &mut AllTerms<'a>,
    ) -> Option<(usize, Cause)> {
        let may_bar = !rules.is_empty() && self.may_bar(rules);
        if !may_bar && !self.has_capacities {
            return None;
        }
        let mut fault = may_bar.then(|| self.stray_rule(asks, rules)).flatten();
        for (at, ask) in asks.iter().enumerate() {
            let Some(position) = self.position(&ask.name) else { continue };
            let (lane, family) = (&self.resources[position], self.family(position));
            if !lane.is_pool() || !may_bar && family.len() == 1 {
                continue;
            }
            if !all.iter().any(|terms| terms.covers(position)) {
                // Filled in where it lies: a copy of what was just written stalls the processor.
                all.push(ClaimTerms::NONE);
                let terms = all.last_mut().expect("it was added");
                if may_bar {
                    self.bar(family.start, rules, &mut terms.barred);
                }
                if terms.barred.is_empty() && family.len() == 1 {
                    all.pop();
                    continue;
                }
                (terms.first, terms.ask) = (ResourceId::at(family.start), at);
                terms.family = &self.resources[family.clone()];
                terms.needs.push(LaneNeed::NOTHING);
                (1..family.len()).for_each(|_| terms.needs.push(LaneNeed::AS_POOL));
            }
            let terms = all.iter_mut().find(|terms| terms.covers(position)).expect("it was added");
            let is_unequal = |need: LaneNeed| {
                terms.needs.iter().any(|it| it.count() != 0 && it.count() != need.count())
            };
            let (blamed, cause) = match LaneNeed::of(lane, ask.amount) {
                Ok(need) if is_unequal(need) => (terms.ask, Cause::UnequalCounts),
                Ok(need) => {
                    terms.needs[position - family.start] = need;
                    continue;
                }
                Err(cause) => (at, cause),
            };
            (terms.fault, fault) = (Some(cause), fault.or(Some((blamed, cause))));
        }
        fault
    }

    /// The ask to blame if a rule insists on addresses of what is no pool here.
    fn stray_rule(&self, asks: &[Ask], rules: &[Rule]) -> Option<(usize, Cause)> {
        let name = rules.iter().find_map(|rule| match &rule.subject {
            Subject::Addresses(name) if !rule.avoids => {
                self.find(name).is_none_or(|at| !self.resources[at].is_pool()).then_some(name)
            }
            _ => None,
        })?;
        let named = asks.iter().position(|ask| ask.name.as_str() == name);
        (!asks.is_empty()).then_some((named.unwrap_or(0), Cause::NoSuchPool))
    }

    /// By block, the addresses of the pool at a position that the rules keep a request off. It is
    /// empty if no rule is about that pool.
    pub(crate) fn barred(&self, pool: usize, rules: &[Rule]) -> SmallVec<[u64; 4]> {
        let mut barred = SmallVec::new();
        self.bar(pool, rules, &mut barred);
        barred
    }

    #[inline(never)]
    fn bar(&self, pool: usize, rules: &[Rule], barred: &mut SmallVec<[u64; 4]>) {
        let Some(layout) = self.resources[pool].layout_if_pool() else { return };
        for rule in rules {
            let label = match &rule.subject {
                Subject::Label(key)
                    if let Some(label) = layout.labels.iter().find(|it| it.key == *key) =>
                {
                    Some(label)
                }
                Subject::Addresses(name)
                    if self.find(name).is_some_and(|at| self.family(at).start == pool) =>
                {
                    None
                }
                _ => continue,
            };
            let mut listed: SmallVec<[u64; 4]> = smallvec![0; layout.everything().len()];
            let mut list = |bits: Bits| listed[bits.block] |= bits.mask;
            for value in &rule.values {
                match label {
                    Some(label) => label.addresses_with(value).iter().for_each(|&it| list(it)),
                    None => layout.find(value).into_iter().for_each(|at| list(Bits::of(at))),
                }
            }
            while barred.len() < listed.len() {
                barred.push(0);
            }
            for (barred, &listed) in barred.iter_mut().zip(&listed) {
                *barred |= if rule.avoids { listed } else { !listed };
            }
        }
    }
}

impl<'a> Reading<'a> {
    /// A reading that overlooks any terms.
    #[inline(always)]
    pub(super) fn plain(stock: &'a Stock, asks: &'a [Ask]) -> Self {
        Self { stock, asks, terms: &[], fault: None }
    }

    #[inline(always)]
    pub(super) fn terms_of(self, position: usize) -> Option<&'a ClaimTerms<'a>> {
        self.terms.iter().find(|terms| terms.covers(position))
    }

    /// The claim that an ask makes on the pool at a position; `None` if an earlier ask made it.
    #[inline(always)]
    pub(super) fn claim(self, ask: usize, position: usize) -> Result<Option<Claim<'a>>, Cause> {
        if let Some(terms) = self.terms_of(position) {
            return terms.fault.map_or(Ok((terms.ask == ask).then(|| terms.claim())), Err);
        }
        let pool = &self.stock.resources[position];
        Ok(Some(Claim::new(position, pool, LaneNeed::of(pool, self.asks[ask].amount)?)))
    }

    /// Each claim that can be made, with the first ask that names its family.
    pub(super) fn claims(self) -> impl Iterator<Item = (&'a Ask, Claim<'a>)> {
        self.asks.iter().enumerate().filter_map(move |(at, ask)| {
            let position = self.stock.position(&ask.name)?;
            let is_pool = self.stock.resources[position].is_pool();
            Some((ask, is_pool.then(|| self.claim(at, position))?.ok()??))
        })
    }

    pub(super) fn grouped_claims(self) -> Claims<'a> {
        self.claims().map(|(_, claim)| claim).filter(|claim| claim.pool.is_grouped()).collect()
    }
}
