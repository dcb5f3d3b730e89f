//! The groups for a request that may use only so many.
//!
//! A set of groups serves if every pool has its addresses there, and can have one in each group as
//! far as its amount goes. No set is larger than the largest claim, so that claim is in every
//! group and the others are beside it. Sets are tried from the smallest up.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::bits::Bits;
use super::claim::Claim;
use super::error::MAX_LIMITED_GROUPS;
use super::groups::Demerit;
use super::part::Part;

type Groups = SmallVec<[usize; MAX_LIMITED_GROUPS]>;

/// How many addresses each candidate group has for one claim, in each role.
struct GroupCounts {
    wholes: [u32; MAX_LIMITED_GROUPS],
    shares: [u32; MAX_LIMITED_GROUPS],
}

/// Whether some set of at most `limit` groups can serve the claims.
pub(super) fn fits_within(claims: &[Claim<'_>], limit: u32) -> bool {
    let Some(first) = claims.first() else { return true };
    let serves = |&group: &usize| claims.iter().all(|it| it.fits_in(it.group(group)));
    first.layout().groups().iter().any(serves) || fewest_groups(claims, limit).is_some()
}

/// The smallest set of two or more groups that serves, within the limit.
pub(super) fn fewest_groups(claims: &[Claim<'_>], limit: u32) -> Option<Groups> {
    let largest =
        claims.iter().max_by_key(|it| (it.count(), it.pool().position())).filter(|_| limit > 1)?;
    let candidates = candidates(claims, largest);
    let tallies: SmallVec<[GroupCounts; 8]> =
        claims.iter().map(|it| GroupCounts::new(it, &candidates)).collect();
    let pairs = || claims.iter().zip(&tallies);
    let sizes = 2..=limit.min(largest.count()).min(candidates.len() as u32);
    let set = sizes
        .filter(|&size| pairs().all(|(claim, tally)| tally.most_from(size) >= claim.count()))
        .flat_map(|size| subsets(candidates.len(), size))
        .find(|&set| pairs().all(|(claim, tally)| tally.serves(claim, set)))?;
    Some(set.addresses().map(|at| candidates[at]).collect())
}

/// Whether parts that serve the claims also keep to the rule for a limit on groups.
pub(super) fn keeps_within(claims: &[Claim<'_>], parts: &[Part], limit: u32) -> bool {
    let groups_of = |claim: &Claim<'_>| {
        let own = parts.iter().filter(|part| part.is_of(&claim.positions()));
        let addresses = own.flat_map(|part| part.bits().addresses());
        distinct(addresses.filter_map(|address| claim.layout().group_of(address)).collect())
    };
    let each: Vec<_> = claims.iter().map(groups_of).collect();
    let used = distinct(each.concat()).len();
    let reach =
        |(claim, groups): (&Claim<'_>, &Vec<_>)| groups.len() >= used.min(claim.count() as usize);
    used <= (limit as usize).min(MAX_LIMITED_GROUPS)
        && used == each.iter().map(Vec::len).max().unwrap_or(0)
        && claims.iter().zip(&each).all(reach)
}

fn distinct(mut groups: Vec<u32>) -> Vec<u32> {
    groups.sort_unstable();
    groups.dedup();
    groups
}

/// The groups that have something for the largest claim, in the order of preference. Of too many,
/// those that serve the most claims are kept, and then those with most room.
fn candidates(claims: &[Claim<'_>], largest: &Claim<'_>) -> Groups {
    let room = |claim: &Claim<'_>, group| claim.count_in(claim.easiest_role(), claim.group(group));
    let mut best = SmallVec::<[_; 2 * MAX_LIMITED_GROUPS]>::new();
    for &group in largest.layout().groups().iter().filter(|&&group| room(largest, group) > 0) {
        let served = claims.iter().filter(|claim| room(claim, group) > 0).count();
        let entry = (Reverse((served, room(largest, group))), group);
        best.insert(best.partition_point(|earlier| *earlier < entry), entry);
        best.truncate(MAX_LIMITED_GROUPS);
    }
    let mut groups: Groups = best.iter().map(|&(_, group)| group).collect();
    groups.sort_unstable_by_key(|&group| {
        let mut demerit = Demerit::default();
        claims.iter().for_each(|it| demerit.add_free(it, it.group(group)));
        (demerit, group)
    });
    groups
}

/// Every set of `size` among `count` candidates, the earliest candidates first (Gosper's method).
fn subsets(count: usize, size: u32) -> impl Iterator<Item = Bits> {
    let next = |&set: &u64| {
        let carried = set + (set & set.wrapping_neg());
        Some(carried | (set ^ carried) >> 2 >> set.trailing_zeros())
    };
    let sets = std::iter::successors(Some((1 << size) - 1), next);
    sets.take_while(move |&set| set < 1 << count).map(|mask| Bits { block: 0, mask })
}

impl GroupCounts {
    fn new(claim: &Claim<'_>, groups: &[usize]) -> Self {
        let counts = |role| {
            let count = |&group: &usize| claim.count_in(role, claim.group(group));
            std::array::from_fn(|at| groups.get(at).map_or(0, count))
        };
        Self { wholes: counts(claim.hardest_role()), shares: counts(claim.easiest_role()) }
    }

    /// The most addresses that so many groups have.
    fn most_from(&self, groups: u32) -> u32 {
        let mut counts = self.shares;
        counts.sort_unstable();
        counts.iter().rev().take(groups as usize).sum()
    }

    fn serves(&self, claim: &Claim<'_>, set: Bits) -> bool {
        let sum = |counts: &[u32], cap| set.addresses().map(|at| counts[at].min(cap)).sum::<u32>();
        let reach = set.mask.count_ones().min(claim.count());
        sum(&self.shares, u32::MAX) >= claim.count()
            && sum(&self.wholes, u32::MAX) >= claim.wholes
            && sum(&self.shares, 1) >= reach
            && sum(&self.wholes, 1) + claim.shares >= reach
    }
}
