//! The best-linked addresses, found by trying every set.

use super::host::{Model, Wants};
use super::pool::span;

/// The model tries every set of a linked pool's addresses.
pub(super) const MOST_LINKED: usize = 9;

/// The sum of a set's links, and of those among the idle addresses that it leaves.
pub(super) fn scores(model: &Model, pool: usize, set: &[usize]) -> (u32, u32) {
    let (plain, rooms) = (&model.pools[pool], model.rooms(pool));
    let score = |set: &[usize]| {
        let links = set.iter().flat_map(|&a| set.iter().map(move |&b| plain.link(a, b)));
        links.map(u32::from).sum::<u32>() / 2
    };
    let is_left = |at: &usize| rooms[*at].is_idle() && !set.contains(at);
    (score(set), score(&(0..rooms.len()).filter(is_left).collect::<Vec<_>>()))
}

/// The best scores among the sets that serve the wants in some groups, which must have one.
pub(super) fn best_scores(model: &Model, pool: usize, wants: Wants, groups: u32) -> (u32, u32) {
    let (plain, rooms, wants) =
        (&model.pools[pool], model.rooms_allowed(pool, wants), wants.pools[pool]);
    let able = |is_last| {
        let is_able = |&at: &usize| {
            plain.is_in(at, groups) && plain.piece(wants, is_last, at, rooms[at]).is_some()
        };
        (0..rooms.len()).filter(is_able).map(|at| 1 << at).sum::<u32>()
    };
    let (earlier, last, count) = (able(false), able(true), span(wants).unwrap() as u32);
    let serves = |&set: &u32| {
        set.count_ones() == count && set & !last == 0 && (set & !earlier).count_ones() <= 1
    };
    let members = |set: u32| (0..rooms.len()).filter(|at| set >> at & 1 == 1).collect::<Vec<_>>();
    (0..=last).filter(serves).map(|set| scores(model, pool, &members(set))).max().unwrap()
}
