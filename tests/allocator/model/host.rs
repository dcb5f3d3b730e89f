//! The rules of a whole host. Every figure is summed afresh from the list of grants.

use slotwise::{GrantId, Reason};

use super::pool::{GROUPS, Piece, PlainPool, PoolWants, Room, Want, span};
use super::terms::Terms;

pub(super) const POOLS: usize = 3;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Held {
    pub(super) pools: [Vec<Piece>; POOLS],
    pub(super) memory: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Wants {
    pub(super) pools: [PoolWants; POOLS],
    pub(super) memory: u64,
    pub(super) max_groups: Option<u32>,
    pub(super) terms: Terms,
}

impl Wants {
    pub(super) fn without_terms(self) -> Self {
        Self { terms: Terms::default(), ..self }
    }

    /// Only what it asks of one pool.
    pub(super) fn of_pool(self, pool: usize) -> Self {
        let mut pools = [[None; 3]; POOLS];
        pools[pool] = self.pools[pool];
        Self { pools, memory: 0, ..self }
    }

    /// A request for nothing is granted whatever its terms.
    pub(super) fn insists_in_vain(self) -> bool {
        let asks = self.memory > 0 || self.pools.as_flattened().iter().any(Option::is_some);
        self.terms.names_no_pool && asks
    }
}

#[derive(Debug, Clone)]
pub(super) struct Live {
    pub(super) id: GrantId,
    pub(super) wants: Wants,
    pub(super) held: Held,
    pub(super) tag: Option<&'static str>,
}

#[derive(Debug, Clone)]
pub(super) struct Model {
    pub(super) pools: [PlainPool; POOLS],
    pub(super) memory: u64,
    /// The oldest first.
    pub(super) grants: Vec<Live>,
}

impl Model {
    /// What no grant holds. Panics if an address is oversubscribed or partitions overlap.
    pub(super) fn unheld(&self, pool: usize) -> Vec<Room> {
        let mut rooms = vec![Room::IDLE; self.pools[pool].devices.len()];
        for piece in self.grants.iter().flat_map(|grant| &grant.held.pools[pool]) {
            rooms[piece.at] = rooms[piece.at].after(piece).expect("oversubscribed");
        }
        rooms
    }

    /// The same, with nothing free on disabled addresses.
    pub(super) fn rooms(&self, pool: usize) -> Vec<Room> {
        let rooms = self.unheld(pool).into_iter().zip(&self.pools[pool].devices);
        rooms
            .map(|(room, device)| if device.enabled { room } else { Room { free: [0; 3], ..room } })
            .collect()
    }

    /// The same, with nothing free where the wants' terms bar them.
    pub(super) fn rooms_allowed(&self, pool: usize, wants: Wants) -> Vec<Room> {
        self.barring(pool, wants, self.rooms(pool))
    }

    fn barring(&self, pool: usize, wants: Wants, mut rooms: Vec<Room>) -> Vec<Room> {
        for (room, device) in rooms.iter_mut().zip(&self.pools[pool].devices) {
            if !wants.terms.allow(pool, device) {
                room.free = [0; 3];
            }
        }
        rooms
    }

    pub(super) fn memory_held(&self) -> u64 {
        self.grants.iter().map(|grant| grant.held.memory).sum()
    }

    pub(super) fn memory_free(&self) -> u64 {
        self.memory.saturating_sub(self.memory_held())
    }

    /// The grouped pools that are asked for.
    pub(super) fn grouped(&self, wants: Wants) -> impl Iterator<Item = usize> + Clone {
        (0..POOLS).filter(move |&pool| {
            self.pools[pool].is_grouped() && span(wants.pools[pool]) != Some(0)
        })
    }

    /// The sets of groups within a limit, given the sets that each pool could use. Every pool is in
    /// each group as far as its amount goes, and some pool is in them all.
    pub(super) fn lawful_sets(&self, wants: Wants, limit: u32, reachable: &[Vec<u32>]) -> Vec<u32> {
        let is_lawful = |&set: &u32| {
            let reaches = |pool: usize| {
                let reach = set.count_ones().min(span(wants.pools[pool]).unwrap_or(0) as u32);
                reachable[pool].iter().any(|used| used & !set == 0 && used.count_ones() == reach)
            };
            let mut grouped = self.grouped(wants);
            grouped.clone().all(reaches)
                && (set == 0 || grouped.any(|pool| reachable[pool].contains(&set)))
        };
        (0..1 << GROUPS).filter(|set: &u32| set.count_ones() <= limit).filter(is_lawful).collect()
    }

    /// Whether a grant that uses these sets of groups keeps to its limit.
    pub(super) fn keeps_limit(&self, wants: Wants, used: [u32; POOLS]) -> bool {
        let lawful_sets = |limit| self.lawful_sets(wants, limit, &used.map(|set| vec![set]));
        wants.max_groups.is_none_or(|limit| !lawful_sets(limit).is_empty())
    }

    pub(super) fn reachable(&self, wants: Wants) -> [Vec<u32>; POOLS] {
        [0, 1, 2].map(|pool| {
            self.pools[pool].reachable(&self.rooms_allowed(pool, wants), wants.pools[pool])
        })
    }

    pub(super) fn fits(&self, wants: Wants) -> bool {
        let reachable = self.reachable(wants);
        wants.memory <= self.memory_free()
            && !wants.insists_in_vain()
            && reachable.iter().all(|sets| !sets.is_empty())
            && wants
                .max_groups
                .is_none_or(|limit| !self.lawful_sets(wants, limit, &reachable).is_empty())
    }

    pub(super) fn idle(&self) -> Self {
        let mut idle = Self { grants: Vec::new(), pools: self.pools.clone(), ..*self };
        idle.pools.iter_mut().flat_map(|pool| &mut pool.devices).for_each(|it| it.enabled = true);
        idle
    }

    /// Why wants that do not fit do not.
    pub(super) fn reason(&self, wants: Wants) -> Reason {
        if !self.idle().fits(wants) {
            Reason::Never
        } else if wants.memory > self.memory_free() || (0..POOLS).any(|it| self.is_short(it, wants))
        {
            Reason::Busy
        } else {
            Reason::Fragmented
        }
    }

    /// Whether some resource of a pool has too little free in total, on the allowed addresses.
    fn is_short(&self, pool: usize, wants: Wants) -> bool {
        let (plain, rooms) = (&self.pools[pool], self.rooms_allowed(pool, wants));
        let wants = wants.pools[pool];
        let least = |dimension, want: Want| {
            let cheapest = |is_last| {
                (0..rooms.len()).map(|at| plain.charge(dimension, want, is_last, at).0).min()
            };
            cheapest(false).unwrap() * (want.count() as u64 - 1) + cheapest(true).unwrap()
        };
        (0..plain.dimensions).any(|dimension| {
            let free: u64 = rooms.iter().map(|room| room.free[dimension]).sum();
            match (wants[dimension], wants[0]) {
                (Some(Want::Units(count, units)), _) if !plain.is_partitioned => {
                    self.free_units(pool, dimension, &rooms) < count as u64 * units
                }
                (Some(want), _) => free < least(dimension, want),
                (None, Some(of_pool)) => free < least(0, of_pool),
                (None, None) => false,
            }
        })
    }

    fn free_units(&self, pool: usize, dimension: usize, rooms: &[Room]) -> u64 {
        let units_at = |(at, room): (usize, &Room)| {
            let charge =
                |units| self.pools[pool].charge(dimension, Want::Units(1, units), true, at).0;
            (1..).take_while(|&units| charge(units) <= room.free[dimension]).count() as u64
        };
        rooms.iter().enumerate().map(units_at).sum()
    }

    /// What a resize may use: a disabled address has only what the grant held there.
    pub(super) fn rooms_for_resize(&self, pool: usize, old: &[Piece], wants: Wants) -> Vec<Room> {
        let mut rooms = self.rooms(pool);
        for piece in old.iter().filter(|piece| !self.pools[pool].devices[piece.at].enabled) {
            rooms[piece.at].free = piece.steps;
        }
        self.barring(pool, wants, rooms)
    }

    /// Whether a grant that is not in the model could become `wants` and keep its addresses.
    pub(super) fn could_resize(&self, old: &Held, wants: Wants) -> bool {
        let serves = |pool: usize| {
            let rooms = self.rooms_for_resize(pool, &old.pools[pool], wants);
            let (old, wants) = (&old.pools[pool], wants.pools[pool]);
            let Some(count) = span(wants) else { return false };
            let able = |is_last, is_old| {
                let places =
                    (0..rooms.len()).filter(|&at| old.iter().any(|it| it.at == at) == is_old);
                places
                    .filter(|&at| self.pools[pool].piece(wants, is_last, at, rooms[at]).is_some())
                    .count()
            };
            let kept = count.min(old.len());
            let grows_enough = able(false, true) + able(false, false) + 1 >= count
                && able(true, true) + able(true, false) >= count;
            able(true, true) >= kept && able(false, true) + 1 >= kept && grows_enough
        };
        (0..POOLS).all(serves)
            && !wants.insists_in_vain()
            && wants.memory <= self.memory_free().max(old.memory)
    }
}
