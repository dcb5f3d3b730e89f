//! Whether a grant is what was asked for, and is the one that the rules choose.

use super::host::{Held, Model, POOLS, Wants};
use super::pool::{GROUPS, ONE, Piece, PlainPool, PoolWants, Room, Want, span};
use super::profiles::H100;

/// A pool and an address that its one share is sent to.
pub(super) type Steer = (usize, usize);

const ANYWHERE: Room = Room { free: [ONE; 3], slices: 0 };

/// The grant has the sizes that were asked for, within its limit on groups.
pub(super) fn check_sizes(model: &Model, wants: Wants, held: &Held) {
    assert_eq!(held.memory, wants.memory);
    for (pool, pieces) in held.pools.iter().enumerate() {
        let is_charged_as = |piece: &Piece, is_last| {
            let asked = model.pools[pool].piece(wants.pools[pool], is_last, piece.at, ANYWHERE);
            let profile = |piece: &Piece| piece.partition.map(|(profile, _)| profile);
            asked.is_some_and(|asked| {
                (asked.steps, profile(&asked)) == (piece.steps, profile(piece))
            })
        };
        let is_last = |last: &Piece| pieces.iter().all(|piece| is_charged_as(piece, piece == last));
        assert_eq!(Some(pieces.len()), span(wants.pools[pool]));
        assert!(pieces.is_empty() || pieces.iter().any(is_last), "{wants:?} got {pieces:?}");
        assert!(
            pieces
                .iter()
                .flat_map(|it| it.partition)
                .all(|(it, start)| H100[it].starts.contains(&start))
        );
    }
    let used = [0, 1, 2].map(|pool| vec![model.pools[pool].groups_of(&held.pools[pool])]);
    assert!(
        wants.max_groups.is_none_or(|limit| !model.lawful_sets(wants, limit, &used).is_empty())
    );
}

/// The grant is the one that groups, links and the strategy choose.
pub(super) fn check_choice(model: &Model, wants: Wants, held: &Held, steer: Option<Steer>) {
    check_sizes(model, wants, held);
    let reachable = model.reachable(wants);
    let used = [0, 1, 2].map(|pool| model.pools[pool].groups_of(&held.pools[pool]));
    let all_used = used.iter().fold(0, |all, used| all | used);
    let sets = model.lawful_sets(wants, wants.max_groups.unwrap_or(1), &reachable);
    if let Some(fewest) = sets.iter().map(|set| set.count_ones()).min() {
        assert_eq!(all_used.count_ones(), fewest, "the fewest groups, the same in every pool");
    }
    if all_used.count_ones() == 1 {
        check_group(model, wants, all_used);
    }
    // The largest pool follows the next largest over its groups, and need not use the fewest.
    let size =
        |&pool: &usize| (model.pools[pool].devices.len(), span(wants.pools[pool]), POOLS - pool);
    let mut by_size: Vec<_> = model.grouped(wants).collect();
    by_size.sort_by_key(size);
    let follower = match by_size[..] {
        [.., leader, last] if used[leader].count_ones() > 1 && !model.pools[last].is_linked => {
            Some(last)
        }
        _ => None,
    };
    for pool in (0..POOLS).filter(|&pool| !held.pools[pool].is_empty()) {
        let (plain, rooms, pieces) = (&model.pools[pool], model.rooms(pool), &held.pools[pool]);
        if plain.is_grouped() && wants.max_groups.is_none() && follower != Some(pool) {
            let fewest = reachable[pool].iter().map(|set| set.count_ones()).min();
            assert_eq!(fewest, Some(used[pool].count_ones()), "the fewest groups of one pool");
        }
        let has_wholes = pieces.iter().any(|piece| piece.steps.contains(&ONE));
        let by_quota =
            wants.max_groups.is_some() || follower == Some(pool) || has_wholes && !plain.is_linked;
        match steer.filter(|it| it.0 == pool && !plain.is_grouped()) {
            Some((_, at)) if check_steered(plain, &rooms, wants.pools[pool], pieces, at) => {}
            _ if used[pool].count_ones() > 1 && by_quota => {}
            _ if plain.is_linked => check_links(plain, &rooms, wants.pools[pool], pieces),
            _ => assert_eq!(
                plain.choose(&rooms, wants.pools[pool], used[pool]).as_ref(),
                Some(pieces)
            ),
        }
    }
}

/// A lone share, or the half in `2.5`, is at the steer's address if the rest then fits. True if
/// the steer could have swayed the choice.
fn check_steered(
    plain: &PlainPool,
    rooms: &[Room],
    wants: PoolWants,
    pieces: &[Piece],
    at: usize,
) -> bool {
    let Some(steered) = plain.piece(wants, true, at, rooms[at]) else { return false };
    let others = (0..rooms.len())
        .filter(|&it| it != at && plain.piece(wants, false, it, rooms[it]).is_some());
    let is_mixed = matches!(wants[0], Some(Want::Plain(1.., 1..))) && !plain.is_linked;
    if steered.steps[0] < ONE && (pieces.len() == 1 || is_mixed) {
        assert!(
            others.count() + 1 < pieces.len() || pieces.contains(&steered),
            "the steer is followed"
        );
    }
    pieces.iter().any(|piece| piece.at == at)
}

/// Among the groups that serve every pool: by links, then the fullest, then by strategy.
fn check_group(model: &Model, wants: Wants, chosen: u32) {
    let merit = |set: u32| {
        let (mut score, mut free, mut cost) = (0, 0, 0);
        for pool in model.grouped(wants) {
            let (plain, rooms, wants) = (&model.pools[pool], model.rooms(pool), wants.pools[pool]);
            let pieces = plain.choose(&rooms, wants, set)?;
            score += if plain.is_linked { best_links(plain, &rooms, wants, set)?.0 } else { 0 };
            let inside =
                (0..rooms.len()).filter(|&at| plain.is_in(at, set) && plain.keeps_groups_whole);
            let sum: u64 = inside.flat_map(|at| &rooms[at].free[..plain.dimensions]).sum();
            free += sum / (rooms.len() * plain.dimensions) as u64;
            cost += if pieces.len() == 1 { plain.rank(&pieces[0], rooms[pieces[0].at]) } else { 0 };
        }
        Some((std::cmp::Reverse(score), free, cost))
    };
    let best = (0..GROUPS).filter_map(|group| merit(1 << group)).min().unwrap();
    let own = merit(chosen).unwrap();
    assert!(
        own.0 == best.0 && own.1 - best.1 < ONE / 1000,
        "the best links, then the fullest group"
    );
    // With one share to place, the strategy has one right answer.
    let pools: Vec<_> = model.grouped(wants).collect();
    if let [pool] = pools[..]
        && let [Some(Want::Plain(0, _)), None, None] = wants.pools[pool]
    {
        assert!(own.1 != best.1 || own == best, "the strategy across groups");
    }
}

fn score(plain: &PlainPool, set: &[usize]) -> u32 {
    set.iter().flat_map(|&a| set.iter().map(move |&b| u32::from(plain.link(a, b)))).sum::<u32>() / 2
}

/// The sum of a set's links, and of those among the idle addresses that it leaves.
fn scores(plain: &PlainPool, rooms: &[Room], set: &[usize]) -> (u32, u32) {
    let is_left = |at: &usize| rooms[*at].free == [ONE; 3] && !set.contains(at);
    (score(plain, set), score(plain, &(0..rooms.len()).filter(is_left).collect::<Vec<_>>()))
}

fn best_links(
    plain: &PlainPool,
    rooms: &[Room],
    wants: PoolWants,
    groups: u32,
) -> Option<(u32, u32)> {
    let able = |is_last| {
        let is_able = |&at: &usize| {
            plain.is_in(at, groups) && plain.piece(wants, is_last, at, rooms[at]).is_some()
        };
        (0..rooms.len()).filter(is_able).map(|at| 1 << at).sum::<u32>()
    };
    let (earlier, last, count) = (able(false), able(true), span(wants)? as u32);
    let serves = |&set: &u32| {
        set.count_ones() == count && set & !last == 0 && (set & !earlier).count_ones() <= 1
    };
    let members = |set: u32| (0..rooms.len()).filter(|at| set >> at & 1 == 1).collect::<Vec<_>>();
    (0..=last).filter(serves).map(|set| scores(plain, rooms, &members(set))).max()
}

fn check_links(plain: &PlainPool, rooms: &[Room], wants: PoolWants, pieces: &[Piece]) {
    let own = scores(plain, rooms, &pieces.iter().map(|piece| piece.at).collect::<Vec<_>>());
    let best = best_links(plain, rooms, wants, plain.groups_of(pieces)).unwrap();
    assert_eq!(own.0, best.0, "the best links");
    if let Some(Want::Plain(_, 0)) = wants[0] {
        assert_eq!(own, best, "the best links are left");
    } else if let [piece] = pieces {
        let by_strategy = plain.choose(rooms, wants, plain.groups_of(pieces)).unwrap()[0];
        assert_eq!(
            plain.rank(piece, rooms[piece.at]),
            plain.rank(&by_strategy, rooms[by_strategy.at])
        );
    }
}
