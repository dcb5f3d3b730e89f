//! The rules of one pool, written for reading: what an address is charged, and how it is ranked.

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
    pub(super) core: Option<u32>,
    /// Its place among the label's values.
    pub(super) model: Option<usize>,
}

#[derive(Debug, Clone)]
pub(super) struct PlainPool {
    /// Its own, and those of its further capacities.
    pub(super) names: [String; DIMENSIONS],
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

impl Piece {
    /// What it holds under the name of a pool or capacity. A pool's goes by the fullest.
    pub(super) fn held_as(self, dimension: usize) -> u64 {
        if dimension > 0 { self.steps[dimension] } else { self.steps.into_iter().max().unwrap() }
    }
}

/// What an address has for a new piece.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Room {
    pub(super) free: [u64; DIMENSIONS],
    pub(super) slices: u32,
}

impl Room {
    pub(super) const IDLE: Self = Self { free: [ONE; DIMENSIONS], slices: 0 };

    pub(super) fn is_idle(self) -> bool {
        self == Self::IDLE
    }

    /// What a piece would leave, if there is room for it.
    pub(super) fn after(self, piece: &Piece) -> Option<Self> {
        let [a, b, c] = [0, 1, 2].map(|it| self.free[it].checked_sub(piece.steps[it]));
        let slices = piece.partition.map_or(0, profiles::bits);
        (self.slices & slices == 0)
            .then_some(Self { free: [a?, b?, c?], slices: self.slices | slices })
    }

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

/// Whether some amount has both wholes and a share, as 2.5 does.
pub(super) fn is_mixed(wants: PoolWants) -> bool {
    wants.iter().any(|want| matches!(want, Some(Want::Plain(1.., 1..))))
}

fn scale(steps: u64, times: u64, over: u64) -> u64 {
    (u128::from(steps) * u128::from(times) / u128::from(over)).min(u128::from(2 * ONE)) as u64
}

impl PlainPool {
    pub(super) fn is_grouped(&self) -> bool {
        self.devices[0].group.is_some()
    }

    /// The groups that it has addresses in, as a bit set.
    pub(super) fn groups(&self) -> u32 {
        self.devices.iter().flat_map(|device| device.group).fold(0, |set, group| set | 1 << group)
    }

    pub(super) fn has_cores(&self) -> bool {
        self.devices[0].core.is_some()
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

    /// Whether a piece has the size of the wants' last address, or of an earlier one.
    pub(super) fn is_charged(&self, wants: PoolWants, is_last: bool, piece: &Piece) -> bool {
        let size = |piece: &Piece| (piece.steps, piece.partition.map(|(profile, _)| profile));
        self.piece(wants, is_last, piece.at, Room::IDLE).is_some_and(|it| size(&it) == size(piece))
    }

    /// Whether a piece is a whole of an amount such as `2` or `2.5`, which no strategy ranks.
    pub(super) fn is_whole(&self, wants: PoolWants, piece: &Piece) -> bool {
        let is_all = piece.steps[0] == ONE
            && (piece.partition.is_none() || matches!(wants[0], Some(Want::Plain(_, 0))));
        is_mixed(wants) && self.is_charged(wants, false, piece)
            || is_all && !matches!(wants[0], Some(Want::Units(..)))
    }

    /// Where the wants' last address could be, in a set of groups.
    pub(super) fn offers(
        &self,
        rooms: &[Room],
        wants: PoolWants,
        groups: u32,
    ) -> impl Iterator<Item = Piece> {
        let inside = (0..rooms.len()).filter(move |&at| self.is_in(at, groups));
        inside.filter_map(move |at| self.piece(wants, true, at, rooms[at]))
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
