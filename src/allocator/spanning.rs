//! The groups that serve a request which no single group can.
//!
//! The pools choose in turn. The one with the most addresses, usually the CPUs, goes last, and the
//! next largest, usually the GPUs, *leads*. Each takes the fewest groups that it can, beside the
//! earlier ones and where the later ones have room. But if the leader spans groups, the last pool
//! follows it in proportion.

use std::cmp::Reverse;

use super::acquire::Picker;
use super::bits::{self, Bits};
use super::claim::{Claim, Claims};
use super::group_limit;
use super::groups::{Demerit, Grouped};
use super::need::Role;
use super::part;

/// What the other pools of a request make of a group. The least is the best.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct GroupRank {
    /// How many addresses the leader has taken there.
    leader: Reverse<u32>,
    /// An earlier pool has taken from it.
    is_in_use: Reverse<bool>,
    /// How much of their claims the later pools could have there.
    room_for_later: Reverse<u32>,
    demerit: Demerit,
}

/// What one group could give a claim, and is to give.
#[derive(Debug, Clone, Copy)]
struct Source {
    group: usize,
    /// Its addresses for the claim's main role.
    room: u32,
    /// What it counts for in finding the fewest groups.
    gives: u32,
    /// Its part in a division by proportion.
    weight: u32,
    allotted: u32,
    /// Its place among the groups, from the one that gives most.
    place: usize,
}

impl Source {
    #[inline(always)]
    fn new(claim: &Claim<'_>, group: usize, weight: u32) -> Self {
        let room = claim.count_in(claim.hardest_role(), claim.group(group));
        Self { group, room, gives: room, weight, allotted: 0, place: 0 }
    }

    /// Allots up to `wanted` more addresses, and says how many.
    fn allot(&mut self, wanted: u32) -> u32 {
        let more = wanted.min(self.room - self.allotted);
        self.allotted += more;
        more
    }
}

/// Serves a request that no single group can. It is kept so that choosing does not allocate.
#[derive(Debug, Default)]
pub(super) struct Spanning {
    /// By group number. Only the entries of groups in use are touched.
    standings: Vec<GroupRank>,
    /// For the claim whose turn it is.
    sources: Vec<Source>,
    /// What each of the fewest groups gives, from the most.
    counted_on: Vec<u32>,
    scope: Vec<Bits>,
}

impl Spanning {
    #[inline(never)]
    pub(super) fn pick<'a>(
        &mut self,
        picker: &mut Picker,
        claims: &mut [impl Grouped<'a>],
        limit: Option<u32>,
    ) -> Option<()> {
        let lawful = match limit {
            Some(limit) => {
                let claims: Claims<'_> = claims.iter().map(Grouped::claim).collect();
                Some(group_limit::fewest_groups(&claims, limit)?)
            }
            None => claims.iter().all(|it| it.claim().fits()).then_some(None)?,
        };
        let turn = |it: Claim<'_>| (Reverse((it.pool().len(), it.count())), it.pool().position());
        claims.sort_unstable_by_key(|it| turn(it.claim()));
        claims.rotate_left(1);
        self.survey(claims);
        for (turn, claim) in claims.iter().map(Grouped::claim).enumerate() {
            let claim = &claim;
            let follows = turn > 0 && turn + 1 == claims.len();
            match &lawful {
                Some(groups) => self.use_all(claim, groups, follows),
                None => self.use_fewest(claim, turn > 0, follows),
            }
            let start = picker.parts.len();
            self.pick_from_sources(picker, claim)?;
            part::sort_by_block(&mut picker.parts[start..]);
            // A device has a part in each of its lanes, and counts once.
            let lane =
                picker.parts.get(start).filter(|_| turn + 1 < claims.len()).map(|it| it.position());
            let picked = picker.parts[start..].iter().filter(|part| Some(part.position()) == lane);
            for address in picked.flat_map(|part| part.bits().addresses()) {
                let standing = &mut self.standings[claim.layout().group_of(address)? as usize];
                standing.is_in_use.0 = true;
                standing.leader.0 += u32::from(turn == 0);
            }
        }
        Some(())
    }

    /// Gives each group its standing before any pool has chosen.
    fn survey<'a>(&mut self, claims: &[impl Grouped<'a>]) {
        for groups in claims.iter().map(|it| it.claim().layout().groups()) {
            let len = groups.last().map_or(0, |last| last + 1).max(self.standings.len());
            self.standings.resize(len, GroupRank::default());
            groups.iter().for_each(|&group| self.standings[group] = GroupRank::default());
        }
        for (turn, it) in claims.iter().enumerate() {
            let claim = &it.claim();
            for &group in claim.layout().groups() {
                let (standing, scope) = (&mut self.standings[group], claim.group(group));
                standing.demerit.add_free(claim, scope);
                if claim.shares > 0 {
                    standing.demerit.add_best_share(it.claim(), scope);
                }
                if turn > 0 {
                    let room = claim.count_in(claim.hardest_role(), scope);
                    standing.room_for_later.0 += coverage(claim, room);
                }
            }
        }
    }

    /// Under a limit on groups, every pool draws on all of them.
    fn use_all(&mut self, claim: &Claim<'_>, groups: &[usize], follows: bool) {
        let weight = |group: usize| if follows { self.standings[group].leader.0.max(1) } else { 1 };
        self.sources.clear();
        self.sources.extend(groups.iter().map(|&group| Source::new(claim, group, weight(group))));
    }

    /// Leaves as sources the leader's groups if it follows them, and the fewest others that it needs.
    fn use_fewest(&mut self, claim: &Claim<'_>, was_later: bool, follows: bool) {
        let Self { standings, sources, .. } = self;
        let groups = claim.layout().groups().iter().copied();
        let is_led = |standing: &GroupRank| standing.leader.0 > 0;
        sources.clear();
        if follows && claim.layout().links.is_none() {
            for group in groups.clone().filter(|&group| is_led(&standings[group])) {
                sources.push(Source::new(claim, group, standings[group].leader.0));
            }
            sources.sort_unstable_by_key(|source| (Reverse(source.weight), source.group));
            if sources.len() == 1 {
                sources.clear();
            }
        }
        let followed = sources.len();
        if sources.iter().map(|source| source.room).sum::<u32>() >= claim.count() {
            return;
        }
        for group in groups {
            if followed == 0 || !is_led(&standings[group]) {
                let source = Source::new(claim, group, 0);
                standings[group].room_for_later.0 -=
                    if was_later { coverage(claim, source.room) } else { 0 };
                sources.push(source);
            }
        }
        count_odd_share(claim, sources);
        let given: u32 = sources[..followed].iter().map(|source| source.gives).sum();
        self.keep_fewest(followed, claim.count().saturating_sub(given));
    }

    /// Of the sources from `first` on, keeps the fewest that give `wanted`, in order of standing.
    ///
    /// The ones that give most are the fewest. Going down the standings, any other is accepted if it
    /// can stand in for the least of those that are still counted on.
    fn keep_fewest(&mut self, first: usize, wanted: u32) {
        let Self { standings, sources, counted_on, .. } = self;
        if wanted == 0 {
            return sources.truncate(first);
        }
        let (others, mut sum) = (&mut sources[first..], 0);
        others.sort_unstable_by_key(|source| (Reverse(source.gives), source.group));
        counted_on.clear();
        for (place, source) in others.iter_mut().enumerate() {
            source.place = place;
            counted_on.extend((sum < wanted).then_some(source.gives));
            sum += if sum < wanted { source.gives } else { 0 };
        }
        others.sort_unstable_by_key(|source| (&standings[source.group], source.group));
        let mut spare = sum - wanted;
        sources.retain(|source| {
            while counted_on.pop_if(|gives| *gives == 0).is_some() {}
            let least = counted_on.last().copied();
            match (counted_on.get_mut(source.place), least) {
                _ if source.weight > 0 => {}
                // Zero marks one that is accepted, and is no longer there to be replaced.
                (Some(gives), _) => *gives = 0,
                (None, Some(least)) if spare + source.gives >= least => {
                    spare = spare + source.gives - least;
                    counted_on.pop();
                }
                (None, _) => return false,
            }
            true
        });
    }

    fn pick_from_sources(&mut self, picker: &mut Picker, claim: &Claim<'_>) -> Option<()> {
        let Self { sources, scope, .. } = self;
        let (layout, Claim { wholes, shares, .. }) = (claim.layout(), *claim);
        // Links and the strategy choose across the groups, unless each group's number is set.
        if (wholes == 0 || layout.links.is_some()) && sources.iter().all(|it| it.weight == 0) {
            scope.clear();
            scope.extend(sources.iter().flat_map(|source| layout.group(source.group)));
            bits::merge(scope);
            return picker.pick_by_call(*claim, scope);
        }
        let mut wanted = allot_in_proportion(sources, if wholes > 0 { wholes } else { shares });
        sources.iter_mut().for_each(|source| wanted -= source.allot(wanted));
        let odd_share = (wholes > 0 && shares > 0).then(|| home_of_odd_share(claim, sources));
        for &Source { group, allotted, .. } in &*sources {
            let claim = match odd_share {
                Some(home) => claim.with_counts(allotted, u32::from(home? == group)),
                None if wholes > 0 => claim.with_counts(allotted, 0),
                None => claim.with_counts(0, allotted),
            };
            if claim.count() > 0 {
                picker.pick_by_call(claim, layout.group(group))?;
            }
        }
        Some(())
    }
}

/// How much of a claim so many addresses would serve, in 1,024ths.
fn coverage(claim: &Claim<'_>, addresses: u32) -> u32 {
    if addresses >= claim.count() { 1 << 10 } else { (addresses << 10) / claim.count() }
}

/// The half in `2.5` may go to a partly used address, but to only one. That helps most in the group
/// with most wholes.
fn count_odd_share(claim: &Claim<'_>, sources: &mut [Source]) {
    if claim.wholes == 0 || claim.shares == 0 {
        return;
    }
    let has_partial = |it: &Source| claim.count_in(Role::Share, claim.group(it.group)) > it.room;
    let hosts = sources.iter_mut().filter(|source| has_partial(source));
    if let Some(host) = hosts.min_by_key(|source| (source.weight == 0, Reverse(source.room))) {
        host.gives += 1;
    }
}

/// Divides addresses among the sources by their weights, with one for each as far as they go.
/// Returns how many are left for want of room.
fn allot_in_proportion(sources: &mut [Source], mut wanted: u32) -> u32 {
    let is_open = |source: &Source| source.weight > 0 && source.allotted < source.room;
    for source in sources.iter_mut().filter(|source| is_open(source)) {
        wanted -= source.allot(wanted.min(1));
    }
    while wanted > 0 && sources.iter().any(is_open) {
        let open = sources.iter().filter(|source| is_open(source));
        let (addresses, weights) = open.fold((u64::from(wanted), 0), |(addresses, weights), it| {
            (addresses + u64::from(it.allotted), weights + u64::from(it.weight))
        });
        // Up to each one's due, rounded down; and once all have that, rounded up.
        let before = wanted;
        for rounding in [0, weights - 1] {
            for source in sources.iter_mut().filter(|source| is_open(source)) {
                let due = (addresses * u64::from(source.weight) + rounding) / weights;
                wanted -= source.allot(wanted.min((due as u32).saturating_sub(source.allotted)));
            }
            if wanted < before {
                break;
            }
        }
    }
    wanted
}

/// The half in `2.5` goes to a group that has given nothing, or else where it breaks no whole.
fn home_of_odd_share(claim: &Claim<'_>, sources: &[Source]) -> Option<usize> {
    let open = sources.iter().filter_map(|source| {
        let able = claim.count_in(Role::Share, claim.group(source.group));
        (able > source.allotted)
            .then_some(((source.allotted > 0, able == source.room), source.group))
    });
    open.min_by_key(|&(order, _)| order).map(|(_, group)| group)
}
