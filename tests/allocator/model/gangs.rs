//! Whether a gang fits, found by trying every way to place every member.

use std::collections::BTreeSet;

use super::host::{Model, POOLS, Wants};
use super::pool::{Piece, PlainPool, PoolWants, Room, span};
use super::profiles::{self, H100};

/// Beyond these, one pool's ways are too many to try.
const MOST_ADDRESSES: usize = 9;
const MOST_COMBINATIONS: usize = 20_000;

/// For each member, the set of groups that it uses in one pool, if it has a limit on groups.
type Spread = Vec<u32>;

/// `None` if there are too many ways to tell.
pub(super) fn fits(model: &Model, members: &[Wants]) -> Option<bool> {
    let memory: u64 = members.iter().map(|member| member.memory).sum();
    if memory > model.memory_free() || !members.iter().all(|&member| model.fits(member)) {
        return Some(false);
    }
    let spreads: [_; POOLS] = std::array::from_fn(|pool| spreads(model, pool, members));
    if spreads.iter().flatten().any(BTreeSet::is_empty) {
        return Some(false);
    }
    let [a, b, c] = spreads;
    let (a, b, c) = (a?, b?, c?);
    let keeps_limits = |used: [&Spread; POOLS]| {
        (0..members.len()).all(|at| model.keeps_limit(members[at], used.map(|spread| spread[at])))
    };
    Some(a.iter().any(|a| b.iter().any(|b| c.iter().any(|c| keeps_limits([a, b, c])))))
}

/// How all the members could lie over the groups of one pool, together.
fn spreads(model: &Model, pool: usize, members: &[Wants]) -> Option<BTreeSet<Spread>> {
    let plain = &model.pools[pool];
    let ways =
        |&member: &Wants| ways(plain, &model.rooms_allowed(pool, member), member.pools[pool]);
    let ways: Vec<_> = members.iter().map(ways).collect::<Option<_>>()?;
    let combinations = ways.iter().fold(1_usize, |all, ways| all.saturating_mul(ways.len()));
    (combinations <= MOST_COMBINATIONS).then_some(())?;

    let mut states = BTreeSet::from([(model.rooms(pool), Spread::new())]);
    for (member, ways) in members.iter().zip(ways) {
        let after = |(rooms, spread): &(Vec<Room>, Spread), way: &Vec<Piece>| {
            let mut rooms = rooms.clone();
            for piece in way {
                rooms[piece.at] = rooms[piece.at].after(piece)?;
            }
            let groups = member.max_groups.map_or(0, |_| plain.groups_of(way));
            Some((rooms, [spread, &[groups][..]].concat()))
        };
        states =
            states.iter().flat_map(|it| ways.iter().filter_map(|way| after(it, way))).collect();
    }
    Some(states.into_iter().map(|(_, spread)| spread).collect())
}

/// Every set of pieces that would serve one member alone, with partitions at any start.
fn ways(plain: &PlainPool, rooms: &[Room], wants: PoolWants) -> Option<BTreeSet<Vec<Piece>>> {
    let count = span(wants)?;
    (count == 0 || rooms.len() <= MOST_ADDRESSES).then_some(())?;
    let mut ways = BTreeSet::from([Vec::<Piece>::new()]);
    for place in 1..=count {
        let offers =
            (0..rooms.len()).filter_map(|at| plain.piece(wants, place == count, at, rooms[at]));
        let offers: Vec<_> =
            offers.flat_map(|piece| at_each_start(piece, rooms[piece.at])).collect();
        let longer = |way: &Vec<Piece>, piece: &Piece| {
            let place = way.binary_search_by_key(&piece.at, |it| it.at).err()?;
            Some([&way[..place], &[*piece], &way[place..]].concat())
        };
        ways = ways.iter().flat_map(|way| offers.iter().filter_map(|it| longer(way, it))).collect();
        (ways.len() * offers.len() <= MOST_COMBINATIONS).then_some(())?;
    }
    Some(ways)
}

fn at_each_start(piece: Piece, room: Room) -> Vec<Piece> {
    let Piece { at, steps, partition: Some((profile, _)) } = piece else { return vec![piece] };
    let instances = H100[profile].starts.iter().map(|&start| (profile, start));
    let open = instances.filter(|&instance| profiles::bits(instance) & room.slices == 0);
    open.map(|it| Piece { at, steps, partition: Some(it) }).collect()
}
