//! Whether a grant is in the groups that are promised.

use std::cmp::Reverse;

use slotwise::Strategy;

use super::host::{Held, Model, Wants};
use super::links;
use super::pool::{GROUPS, ONE, Piece, Want, is_mixed, span};

pub(super) fn check_groups(model: &Model, wants: Wants, held: &Held) {
    let reachable = model.reachable(wants);
    let used = [0, 1, 2].map(|pool| model.pools[pool].groups_of(&held.pools[pool]));
    let all_used = used.iter().fold(0, |all, used| all | used);
    let sets = model.lawful_sets(wants, wants.max_groups.unwrap_or(1), &reachable);
    if let Some(fewest) = sets.iter().map(|set| set.count_ones()).min() {
        assert_eq!(all_used.count_ones(), fewest, "the fewest groups, the same in every pool");
    }
    if all_used.count_ones() == 1 {
        let own = Merit::of(model, wants, all_used);
        for &other in sets.iter().filter(|set| set.count_ones() == 1) {
            let other = Merit::of(model, wants, other);
            assert!(!other.beats(&own), "{other:?} is a better group than {own:?}");
        }
    }
    let follower = follower(model, wants, held);
    for pool in model.grouped(wants) {
        match follower {
            Some((follower, leader)) if follower == pool => {
                check_proportion(model, wants, held, pool, leader);
            }
            _ if wants.max_groups.is_some() => {}
            _ => {
                let fewest = reachable[pool].iter().map(|set| set.count_ones()).min();
                assert_eq!(fewest, Some(used[pool].count_ones()), "the fewest groups of one pool");
            }
        }
    }
}

/// The largest pool, which stands for the CPUs, and the next largest, which stands for the GPUs, if
/// those span groups that the CPUs are in too.
pub(super) fn follower(model: &Model, wants: Wants, held: &Held) -> Option<(usize, usize)> {
    let mut pools: Vec<_> = model.grouped(wants).collect();
    pools.sort_by_key(|&it| (model.pools[it].devices.len(), span(wants.pools[it]), Reverse(it)));
    let [.., gpus, cpus] = pools[..] else { return None };
    let of_gpus = model.pools[gpus].groups_of(&held.pools[gpus]);
    let spanned = (of_gpus & model.pools[cpus].groups()).count_ones();
    (spanned > 1 && !model.pools[cpus].is_linked).then_some((cpus, gpus))
}

/// Each group of the GPUs has some of the CPUs, and its due to within one, as far as it has room.
fn check_proportion(model: &Model, wants: Wants, held: &Held, cpus: usize, gpus: usize) {
    let (plain, rooms, pieces) =
        (&model.pools[cpus], model.rooms_allowed(cpus, wants), &held.pools[cpus]);
    // The half in 2.5 is placed after the division. As a card's largest partition, it looks whole.
    if is_mixed(wants.pools[cpus])
        && plain.is_partitioned
        && pieces.iter().all(|it| it.steps[0] == ONE)
    {
        return;
    }
    let has_wholes = pieces.iter().any(|it| plain.is_whole(wants.pools[cpus], it));
    let is_divided = |it: &&Piece| plain.is_whole(wants.pools[cpus], it) == has_wholes;
    let tally = |group: u32| {
        let is_inside = |pool: usize, at| model.pools[pool].is_in(at, 1 << group);
        let is_spare = |&at: &usize| {
            is_inside(cpus, at)
                && pieces.iter().all(|it| it.at != at)
                && plain.piece(wants.pools[cpus], !has_wholes, at, rooms[at]).is_some()
        };
        let of_gpus = held.pools[gpus].iter().filter(|it| is_inside(gpus, it.at)).count();
        let of_cpus = pieces.iter().filter(is_divided).filter(|it| is_inside(cpus, it.at)).count();
        // Under a limit, a group that only a third pool needs has CPUs too.
        let is_owed = wants.max_groups.is_some() && plain.groups_of(pieces) >> group & 1 == 1;
        (of_gpus.max(is_owed.into()), of_cpus, (0..rooms.len()).any(|at| is_spare(&at)))
    };
    let groups: Vec<_> = (0..GROUPS).map(tally).collect();
    for &(gpus, cpus, _) in groups.iter().filter(|&&(gpus, _, has_room)| gpus > 0 && has_room) {
        for &(other_gpus, other_cpus, _) in groups.iter().filter(|it| it.1 > 0) {
            assert!(other_gpus > 0, "CPUs are beside the GPUs: {groups:?}");
            assert!(cpus > 0 || other_cpus == 1, "some in each group: {groups:?}");
            assert!((other_cpus - 1) * gpus < (cpus + 1) * other_gpus, "in proportion: {groups:?}");
        }
    }
}

/// What speaks for a group that serves a whole request, from the weightiest.
#[derive(Debug, Default)]
struct Merit {
    links: u32,
    /// The share that is free there, of each pool that keeps groups whole.
    kept_whole: Vec<u64>,
    /// The idle addresses that pools which pack would break into, and the strategies' ranks.
    strategy: (usize, u64),
    /// Links choose some of the shares, and the strategy's figures are not known.
    is_unranked: bool,
    /// The share that is free there, of each other pool that packs.
    packed: Vec<u64>,
}

impl Merit {
    fn of(model: &Model, wants: Wants, group: u32) -> Self {
        let mut merit = Self::default();
        for pool in model.grouped(wants) {
            let (plain, rooms) = (&model.pools[pool], model.rooms_allowed(pool, wants));
            if plain.is_linked {
                merit.links += links::best_scores(model, pool, wants, group).0;
            }
            let (wants, packs) = (wants.pools[pool], plain.strategy == Strategy::Pack);
            let rank = |piece: &Piece| plain.rank(piece, rooms[piece.at]);
            let mut offers: Vec<_> = plain.offers(&rooms, wants, group).collect();
            let count = span(wants).unwrap();
            // The wholes of 2.5 go to the lowest addresses that can be whole.
            let wholes = if is_mixed(wants) { count - 1 } else { 0 };
            for _ in 0..wholes {
                let can_be_whole =
                    |it: &Piece| plain.piece(wants, false, it.at, rooms[it.at]).is_some();
                offers.remove(offers.iter().position(can_be_whole).unwrap());
            }
            offers.sort_by_key(rank);
            for share in &offers[..count - wholes] {
                merit.strategy.0 += usize::from(packs && rooms[share.at].is_idle());
                merit.strategy.1 += rank(share);
            }
            merit.is_unranked |=
                plain.is_linked && count > 1 && !matches!(wants[0], Some(Want::Plain(_, 0)));
            if plain.keeps_groups_whole {
                merit.kept_whole.push(free_share(model, pool, group));
            } else if packs {
                merit.packed.push(free_share(model, pool, group));
            }
        }
        merit
    }

    fn beats(&self, other: &Self) -> bool {
        if self.links != other.links {
            self.links > other.links
        } else if self.kept_whole != other.kept_whole {
            is_fuller(&self.kept_whole, &other.kept_whole)
        } else if self.is_unranked {
            false
        } else if self.strategy != other.strategy {
            self.strategy < other.strategy
        } else {
            is_fuller(&self.packed, &other.packed)
        }
    }
}

/// Other requests can use what this one's terms bar, so all of it counts.
fn free_share(model: &Model, pool: usize, group: u32) -> u64 {
    let (plain, rooms) = (&model.pools[pool], model.rooms(pool));
    let inside = (0..rooms.len()).filter(|&at| plain.is_in(at, group));
    let free: u64 = inside.flat_map(|at| &rooms[at].free[..plain.dimensions]).sum();
    free / (rooms.len() * plain.dimensions) as u64
}

/// Where pools disagree they are weighed against each other, which is only roughly exact.
fn is_fuller(free: &[u64], other: &[u64]) -> bool {
    let pools_agree = free.iter().zip(other).all(|(free, other)| free <= other);
    let margin = if pools_agree { ONE / 1_000_000_000 } else { ONE / 1000 };
    free.iter().sum::<u64>() + margin < other.iter().sum()
}
