//! The best set of linked addresses for a claim.
//!
//! A set is judged by the sum of its links, then by the strategy, and then by the links that the
//! idle addresses lose. Up to [`EXACT`] candidates every set is tried, depth first, carrying what
//! each candidate would add to the members so far. Above that, a set is grown from each candidate.

use std::ops::Add;

use super::bits::{Bits, Scope, bit, ones};
use super::claim::Claim;
use super::error::MAX_LINKED;
use super::groups::Demerit;
use super::links::Matrix;
use super::need::Role;
use super::part::{Part, Parts};

const EXACT: u32 = 16;

/// A score, a rank and a loss in one number, of which more is better. Sums of these compare as the
/// sums of each would, in that order.
trait Merit: Copy + Ord + Add<Output = Self> {
    const WORST: Self;
    fn new(score: u32, rank: u64, lost: u32) -> Self;
    fn score(self) -> u32;
}

/// A set's score and its loss each stay below two to this power.
const SUM_BITS: u32 = (u16::MAX as usize * MAX_LINKED * MAX_LINKED).ilog2() + 1;
const WIDE_SCORE_SHIFT: u32 = i128::BITS - 2 - SUM_BITS;

/// For whole addresses, which the strategy does not rank. These add two at a time.
impl Merit for i64 {
    const WORST: Self = Self::MIN;

    fn new(score: u32, _: u64, lost: u32) -> Self {
        (Self::from(score) << SUM_BITS) - Self::from(lost)
    }

    fn score(self) -> u32 {
        -(-self >> SUM_BITS) as u32
    }
}

impl Merit for i128 {
    const WORST: Self = Self::MIN;

    fn new(score: u32, rank: u64, lost: u32) -> Self {
        (Self::from(score) << WIDE_SCORE_SHIFT) - (Self::from(rank) << SUM_BITS) - Self::from(lost)
    }

    fn score(self) -> u32 {
        -(-self >> WIDE_SCORE_SHIFT) as u32
    }
}

#[derive(Debug, Clone, Copy)]
struct CardSet<M> {
    members: u64,
    merit: M,
}

impl<M: Merit> CardSet<M> {
    #[inline(always)]
    fn with(self, member: usize, gain: M) -> Self {
        Self { members: self.members | bit(member), merit: self.merit + gain }
    }
}

/// The addresses that could be in a set.
#[derive(Clone, Copy)]
struct Candidates {
    all: u64,
    count: u32,
    /// Those that cannot be whole, of which a set such as `2.5` can have only one.
    only_shares: u64,
    /// Addresses that the grant has already.
    beside: u64,
}

struct SetSearch<'a, M, const N: usize> {
    links: &'a [[u32; N]; N],
    highest_link: M,
    only_shares: u64,
    best: CardSet<M>,
}

/// Writes down the best set in a scope of a linked pool, if the claim fits there.
pub(super) fn pick(
    claim: &Claim<'_>,
    scope: &Scope,
    kept: &[Part],
    parts: &mut Parts,
    demerit: &mut Demerit,
) -> Option<()> {
    let (matrix, &bits) = claim.layout().links.as_deref().zip(scope.first())?;
    let idle = claim.idle_of(bits);
    let is_tabled = claim.shares == 0 && !claim.has_terms() && kept.is_empty();
    let (wholes, shares) = match &matrix.best_sets {
        Some(table) if is_tabled && !claim.pool().is_grouped() => {
            (table.of(idle, claim.count())?, bits.only(0))
        }
        _ => best_set(claim, matrix, bits, kept, demerit)?,
    };
    if claim.wholes > 0 {
        claim.record_wholes(wholes, claim.wholes, parts);
    }
    for address in shares.addresses() {
        demerit.add_share(claim, bits, claim.ranked(address)?);
        claim.record_share(address, parts);
    }
    Some(())
}

/// That set's addresses in each role. Its links to the addresses of the `kept` parts count too.
fn best_set(
    claim: &Claim<'_>,
    matrix: &Matrix,
    bits: Bits,
    kept: &[Part],
    demerit: &mut Demerit,
) -> Option<(Bits, Bits)> {
    let kept = kept.iter().filter(|part| part.is_of(&claim.positions()));
    let beside = kept.fold(0, |all, part| all | part.bits().mask);
    let wholes = if claim.wholes > 0 { claim.able(Role::Whole, bits) } else { bits.only(0) };
    let all = if claim.shares > 0 { claim.able(Role::Share, bits) } else { wholes };
    let count = all.mask.count_ones();
    if count < claim.count() || claim.shares > 0 && wholes.mask.count_ones() < claim.wholes {
        return None;
    }
    let only_shares = if claim.wholes > 0 { all.mask & !wholes.mask } else { 0 };
    let candidates = Candidates { all: all.mask, count, only_shares, beside };
    Some(match (matrix.stride, claim.shares) {
        (8, 0) => best_of::<i64, 8>(claim, matrix, candidates, demerit),
        (8, _) => best_of::<i128, 8>(claim, matrix, candidates, demerit),
        (16, 0) => best_of::<i64, 16>(claim, matrix, candidates, demerit),
        (16, _) => best_of::<i128, 16>(claim, matrix, candidates, demerit),
        _ => best_of::<i128, MAX_LINKED>(claim, matrix, candidates, demerit),
    })
}

#[inline(never)]
fn best_of<M: Merit, const N: usize>(
    claim: &Claim<'_>,
    matrix: &Matrix,
    Candidates { all, count, only_shares, beside }: Candidates,
    demerit: &mut Demerit,
) -> (Bits, Bits) {
    let links = matrix.rows::<N>();
    let links_to = |set| {
        ones(set).fold([0; N], |sums, to| std::array::from_fn(|at| sums[at] + links[to % N][at]))
    };
    let idle = claim.without_rules().idle_of(Bits::FIRST_BLOCK).mask;
    let (to_kept, to_idle) = (links_to(beside), links_to(idle));
    let mut gains = [M::new(0, 0, 0); N];
    for at in ones(all).map(|address| address % N) {
        let rank = if claim.shares > 0 { claim.rank(Role::Share, at) } else { None };
        let lost = if idle & bit(at) != 0 { to_idle[at] } else { 0 };
        gains[at] = M::new(to_kept[at], rank.unwrap_or(0), lost);
    }

    let (highest_link, best) =
        (M::new(matrix.highest, 0, 0), CardSet { members: 0, merit: M::WORST });
    let mut search = SetSearch { links, highest_link, only_shares, best };
    let empty = CardSet { members: 0, merit: M::new(0, 0, 0) };
    match claim.count() {
        1 => ones(all).for_each(|at| search.consider(empty.with(at, gains[at % N]))),
        2 => search.add_pair(empty, &gains, all),
        size if count <= EXACT => search.add(empty, &gains, all, count - size, size),
        size => ones(all).for_each(|first| search.grow(empty, gains, all, first, size)),
    }

    let members = Bits { block: 0, mask: search.best.members };
    let shares = match (claim.wholes, members.mask & only_shares) {
        (0, _) => members.mask,
        (_, 0) if claim.shares > 0 => bit(members.mask.ilog2() as usize),
        (_, partial) => partial,
    };
    demerit.links.0 += u64::from(search.best.merit.score());
    demerit.links_lost +=
        ones(members.mask & idle).map(|at| u64::from(to_idle[at % N])).sum::<u64>();
    (members.only(!shares), members.only(shares))
}

impl<M: Merit, const N: usize> SetSearch<'_, M, N> {
    fn is_allowed(&self, members: u64) -> bool {
        let shares = members & self.only_shares;
        shares & shares.wrapping_sub(1) == 0
    }

    #[inline(always)]
    fn consider(&mut self, set: CardSet<M>) {
        if set.merit > self.best.merit && self.is_allowed(set.members) {
            std::hint::cold_path();
            self.best = set;
        }
    }

    /// What each address would add once `member` has joined.
    #[inline(always)]
    fn beside(&self, gains: &[M; N], member: usize) -> [M; N] {
        std::array::from_fn(|at| gains[at] + M::new(self.links[member % N][at], 0, 0))
    }

    /// Tries every way to add three or more of `rest`, which has `spare` more than are `wanted`.
    fn add(&mut self, set: CardSet<M>, gains: &[M; N], mut rest: u64, spare: u32, wanted: u32) {
        for spare in (0..=spare).rev() {
            let next = rest.trailing_zeros() as usize % N;
            rest &= rest - 1;
            let (set, gains) = (set.with(next, gains[next]), self.beside(gains, next));
            match wanted {
                3 => self.add_pair(set, &gains, rest),
                _ => self.add(set, &gains, rest, spare, wanted - 1),
            }
        }
    }

    /// The same for the last two, of at least two. They would be most of the work, so they are
    /// skipped if the two best gains and the best link together could not win.
    #[inline(always)]
    fn add_pair(&mut self, set: CardSet<M>, gains: &[M; N], mut rest: u64) {
        let (first, second) = ones(rest).fold((M::WORST, M::WORST), |(first, second), at| {
            (first.max(gains[at % N]), second.max(first.min(gains[at % N])))
        });
        if set.merit + first + second + self.highest_link <= self.best.merit {
            return;
        }
        while rest != 0 {
            let next = rest.trailing_zeros() as usize % N;
            rest &= rest - 1;
            let (set, links) = (set.with(next, gains[next]), &self.links[next]);
            for last in ones(rest).map(|address| address % N) {
                self.consider(set.with(last, gains[last] + M::new(links[last], 0, 0)));
            }
        }
    }

    /// Starts from one candidate, and adds the one that gains most until there are `size`.
    fn grow(&mut self, empty: CardSet<M>, mut gains: [M; N], all: u64, first: usize, size: u32) {
        let (mut set, mut last) = (empty.with(first, gains[first]), first);
        for _ in 1..size {
            gains = self.beside(&gains, last);
            let others = ones(all & !set.members);
            let allowed = others.filter(|&at| self.is_allowed(set.members | bit(at)));
            last = allowed.min_by_key(|&at| std::cmp::Reverse(gains[at])).expect("the claim fits");
            set = set.with(last, gains[last]);
        }
        self.consider(set);
    }
}
