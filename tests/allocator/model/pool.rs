//! The rules of one pool, written for reading: what an address is charged, and which are chosen.

use slotwise::Strategy;

use super::profiles::{self, H100, Instance, MEDIA, WHOLE};

pub(super) const ONE: u64 = 720_720_000_000_000;
pub(super) const GROUPS: u32 = 3;
/// A pool itself, and up to two further capacities.
pub(super) const DIMENSIONS: usize = 3;

/// An amount. Shares are in steps.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Want {
    Plain(usize, u64),
    Each(usize, u64),
    Units(usize, u64),
    Profile(usize, usize),
}

pub(super) type PoolWants = [Option<Want>; DIMENSIONS];

#[derive(Debug, Clone)]
pub(super) struct Device {
    pub(super) name: usize,
    pub(super) enabled: bool,
    pub(super) sizes: [Option<u32>; DIMENSIONS],
    pub(super) group: Option<u32>,
}

#[derive(Debug, Clone)]
pub(super) struct PlainPool {
    pub(super) devices: Vec<Device>,
    pub(super) dimensions: usize,
    pub(super) slots: Option<u32>,
    pub(super) strategy: Strategy,
    pub(super) is_partitioned: bool,
    pub(super) is_linked: bool,
    pub(super) keeps_groups_whole: bool,
}

/// What one grant holds of one address.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Piece {
    pub(super) at: usize,
    pub(super) steps: [u64; DIMENSIONS],
    pub(super) partition: Option<Instance>,
}

/// What an address has for a new piece.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Room {
    pub(super) free: [u64; DIMENSIONS],
    pub(super) slices: u32,
}

impl Room {
    /// What is free under the name of a pool or capacity. A pool's goes by the fullest.
    pub(super) fn free_as(self, dimension: usize, dimensions: usize) -> u64 {
        if dimension > 0 {
            self.free[dimension]
        } else {
            *self.free[..dimensions].iter().min().unwrap()
        }
    }
}

impl Want {
    pub(super) fn count(self) -> usize {
        match self {
            Self::Plain(wholes, share) => wholes + usize::from(share > 0),
            Self::Each(count, _) | Self::Units(count, _) | Self::Profile(count, _) => count,
        }
    }
}

/// The number of addresses that the amounts span; `None` if they disagree.
pub(super) fn span(wants: PoolWants) -> Option<usize> {
    let mut counts = wants.iter().flatten().map(|want| want.count());
    let first = counts.next().unwrap_or(0);
    counts.all(|count| count == first).then_some(first)
}

fn scale(steps: u64, times: u64, over: u64) -> u64 {
    (u128::from(steps) * u128::from(times) / u128::from(over)).min(u128::from(2 * ONE)) as u64
}

impl PlainPool {
    pub(super) fn is_grouped(&self) -> bool {
        self.devices[0].group.is_some()
    }

    pub(super) fn link(&self, a: usize, b: usize) -> u16 {
        let (a, b) = (self.devices[a].name, self.devices[b].name);
        if a == b { 0 } else { [10, 10, 30, 100, 200][(a * b + 3 * (a + b)) % 5] }
    }

    /// What the last address of a want, or an earlier one, is charged; over a whole if it never fits.
    pub(super) fn charge(
        &self,
        dimension: usize,
        want: Want,
        is_last: bool,
        at: usize,
    ) -> (u64, Option<usize>) {
        let covers =
            |it: usize| (ONE / 7 * H100[it].compute).min(ONE / 8 * u64::from(H100[it].slices));
        let share = match want {
            Want::Plain(_, share) if share == 0 || !is_last => ONE,
            Want::Plain(_, share) | Want::Each(_, share) => share,
            Want::Units(_, units) => {
                self.devices[at].sizes[dimension].map_or(2 * ONE, |it| scale(ONE, units, it.into()))
            }
            Want::Profile(..) => 2 * ONE,
        };
        if self.is_partitioned {
            let profile = match want {
                Want::Profile(_, profile) => Some(profile),
                Want::Units(_, units) => (0..MEDIA).find(|&it| H100[it].mebibytes >= units),
                _ => (0..MEDIA).find(|&it| covers(it) >= share),
            };
            return (profile.map_or(2 * ONE, |it| ONE / 8 * u64::from(H100[it].slices)), profile);
        }
        let slots = self.slots.filter(|_| dimension == 0).map(u64::from);
        let taken = |slots| (u128::from(share) * u128::from(slots)).div_ceil(ONE.into()) as u64;
        (slots.map_or(share, |slots| scale(ONE, taken(slots), slots)), None)
    }

    /// The piece that an address would hold, if it has room for it.
    pub(super) fn piece(
        &self,
        wants: PoolWants,
        is_last: bool,
        at: usize,
        room: Room,
    ) -> Option<Piece> {
        let charge = |dimension: usize| {
            wants[dimension].map(|want| self.charge(dimension, want, is_last, at))
        };
        let (of_pool, profile) = charge(0).unwrap_or((0, None));
        let mut piece = Piece { at, ..Piece::default() };
        for dimension in 0..self.dimensions {
            let own = charge(dimension).map_or(of_pool, |(steps, _)| steps);
            piece.steps[dimension] = if of_pool == ONE { own.max(ONE) } else { own };
        }
        if let Some(profile) = profile {
            piece.partition = Some((profile, profiles::best_start(profile, room.slices)?));
            assert!(profile != WHOLE || of_pool == ONE);
        }
        (0..self.dimensions).all(|it| piece.steps[it] <= room.free[it]).then_some(piece)
    }

    pub(super) fn rank(&self, piece: &Piece, room: Room) -> u64 {
        let rank = |dimension: usize| match self.strategy {
            Strategy::Pack => room.free[dimension] - piece.steps[dimension],
            Strategy::Spread => ONE - (room.free[dimension] - piece.steps[dimension]),
            _ => 0,
        };
        (0..self.dimensions).map(rank).sum()
    }

    pub(super) fn is_in(&self, at: usize, groups: u32) -> bool {
        self.devices[at].group.is_none_or(|group| groups >> group & 1 == 1)
    }

    /// The groups of some pieces, as a bit set.
    pub(super) fn groups_of(&self, pieces: &[Piece]) -> u32 {
        pieces
            .iter()
            .flat_map(|piece| self.devices[piece.at].group)
            .fold(0, |set, group| set | 1 << group)
    }

    /// Serves the wants from the groups in a bit set, address by address, heedless of links.
    pub(super) fn choose(
        &self,
        rooms: &[Room],
        wants: PoolWants,
        groups: u32,
    ) -> Option<Vec<Piece>> {
        let count = span(wants)?;
        let is_mixed = wants.iter().any(|want| matches!(want, Some(Want::Plain(1.., 1..))));
        let mut chosen = Vec::<Piece>::new();
        for (is_last, wanted) in [(false, count.saturating_sub(1)), (true, count.min(1))] {
            let open = (0..rooms.len())
                .filter(|&at| self.is_in(at, groups) && chosen.iter().all(|it| it.at != at));
            let mut offers: Vec<_> =
                open.filter_map(|at| self.piece(wants, is_last, at, rooms[at])).collect();
            // The wholes of an amount such as 2.5 are the lowest addresses.
            if is_last || !is_mixed {
                offers.sort_by_key(|piece| self.rank(piece, rooms[piece.at]));
            }
            chosen.extend(offers.get(..wanted)?);
        }
        chosen.sort();
        Some(chosen)
    }

    /// Every set of groups that some way of serving the wants uses exactly.
    pub(super) fn reachable(&self, rooms: &[Room], wants: PoolWants) -> Vec<u32> {
        let Some(count @ 1..) = span(wants) else {
            return span(wants).map(|_| 0).into_iter().collect();
        };
        // An address that can be an earlier one can be the last.
        let able = |is_last| {
            let mut able = [0; GROUPS as usize];
            for at in
                (0..rooms.len()).filter(|&at| self.piece(wants, is_last, at, rooms[at]).is_some())
            {
                able[self.devices[at].group.unwrap_or(0) as usize] += 1;
            }
            able
        };
        let (earlier, last) = (able(false), able(true));
        let mut sets = Vec::new();
        for a in 0..=earlier[0].min(count - 1) {
            for b in 0..=earlier[1].min(count - 1 - a) {
                let taken = [a, b, count - 1 - a - b];
                for home in (0..3).filter(|&it| taken[it] < last[it] && taken[2] <= earlier[2]) {
                    sets.push(
                        (0..3).filter(|&it| taken[it] > 0 || it == home).map(|it| 1 << it).sum(),
                    );
                }
            }
        }
        sets.sort_unstable();
        sets.dedup();
        sets
    }
}
