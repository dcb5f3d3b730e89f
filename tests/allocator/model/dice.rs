//! Turns bytes into pools and requests. A zero, or no byte at all, makes the plainest choice.

use slotwise::Strategy;

use super::host::{Model, POOLS, Wants};
use super::links::MOST_LINKED;
use super::pool::{Device, GROUPS, ONE, PlainPool, PoolWants, Want};
use super::profiles::H100;
use super::terms::{MODELS, Names, Terms};

#[derive(Default)]
pub(super) struct Dice<'a> {
    bytes: std::slice::Iter<'a, u8>,
    devices_made: usize,
}

impl<'a> Dice<'a> {
    /// Goes on with other bytes.
    pub(super) fn load(&mut self, bytes: &'a [u8]) {
        self.bytes = bytes.iter();
    }

    pub(super) fn below(&mut self, bound: usize) -> usize {
        self.bytes.next().map_or(0, |&byte| usize::from(byte) % bound)
    }

    pub(super) fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Other sizes for a device. Where it has a size of 12, every device has.
    pub(super) fn sizes(&mut self, like: &Device) -> [Option<u32>; 3] {
        let mut roll =
            if like.sizes.iter().flatten().all(|&it| it == 12) { 0 } else { self.below(27) };
        like.sizes.map(|size| {
            let other = [17, 24, 29][roll % 3];
            roll /= 3;
            size.map(|size| if size == 12 { 12 } else { other })
        })
    }

    /// A new device for a pool of about `count`. Its core's other threads are far from it.
    pub(super) fn device(&mut self, like: &Device, count: usize) -> Device {
        self.devices_made += 1;
        let (name, roll) = (self.devices_made, self.below(9));
        let core =
            like.core.map(|_| (name % count.div_ceil(if count == 12 { 4 } else { 2 })) as u32);
        let group = like.group.map(|_| core.unwrap_or(roll as u32) % GROUPS);
        let model = like.model.map(|_| roll / 3);
        Device { name, enabled: true, sizes: self.sizes(like), group, core, model }
    }

    /// Names of one length that differ in one byte, here and often from those of another pool.
    fn names(&mut self, pool: usize) -> [String; 3] {
        let any = 1 + self.below(48);
        let len = self.pick(&[3, any, any, any, 31, 32, 40, 512]);
        let at = self.below(len);
        [0, 1, 2].map(|it| {
            let letter = char::from(b'a' + (3 * pool + it) as u8);
            format!("{}{letter}{}", "-".repeat(at), "-".repeat(len - 1 - at))
        })
    }

    pub(super) fn pool(&mut self, position: usize) -> PlainPool {
        let (dimensions, is_partitioned, has_cores) = self.pick(&[
            (1, false, false),
            (1, false, false),
            (1, false, false),
            (1, false, true),
            (1, false, true),
            (2, false, false),
            (3, false, false),
            (1, true, false),
        ]);
        let own_size = self.pick(&[None, None, Some(12), Some(24)]);
        let own_size = own_size.filter(|_| !is_partitioned && !has_cores);
        let [second, third] = [1, 2].map(|it| (it < dimensions).then(|| self.pick(&[12, 24])));
        let like = Device {
            name: 0,
            enabled: true,
            sizes: [own_size, second, third],
            group: self.pick(&[None, None, Some(0), Some(0), Some(0)]),
            core: has_cores.then_some(0),
            model: self.pick(&[None, Some(0)]),
        };
        let count = self.pick(&[1, 2, 2, 3, 3, 4, 4, 4, 5, 6, 6, 8, 8, 8, 9, 12, 12, 24, 63, 70]);
        PlainPool {
            names: self.names(position),
            dimensions,
            is_partitioned,
            is_linked: self.one_in(4) && count <= MOST_LINKED && !has_cores,
            keeps_groups_whole: self.one_in(4) && like.group.is_some(),
            slots: self
                .pick(&[None, None, None, None, Some(4), Some(17)])
                .filter(|_| !is_partitioned),
            strategy: self.pick(&[
                Strategy::Pack,
                Strategy::Pack,
                Strategy::Spread,
                Strategy::FirstFit,
            ]),
            devices: (0..count).map(|_| self.device(&like, count)).collect(),
        }
    }

    fn want(&mut self, pool: &PlainPool, count: usize) -> Want {
        const SHARES: [(u64, u64); 9] = [
            (1, 2),
            (1, 3),
            (1, 4),
            (1, 6),
            (1, 17),
            (3, 5),
            (81, 100),
            (2501, 10_000),
            (999, 1000),
        ];
        let (amount, parts) = self.pick(&SHARES);
        let (share, unit) = (ONE * amount / parts, if pool.is_partitioned { 3000 } else { 1 });
        match self.below(16) {
            0 | 1 => Want::Plain(count, 0),
            2 | 3 => Want::Units(count, unit * (1 + self.below(30) as u64)),
            4..=9 if pool.is_partitioned => Want::Profile(count, self.below(H100.len())),
            4 if count == 3 => Want::Profile(1, 0),
            5..=11 if count > 1 => Want::Each(count, share),
            _ => Want::Plain(count - 1, share),
        }
    }

    /// A wide amount is for several addresses, so that it may have to span groups.
    fn pool_wants(&mut self, pool: &PlainPool, is_wide: bool) -> PoolWants {
        let count = match is_wide || self.one_in(4) {
            true => 1 + usize::from(is_wide) + self.below(1 + pool.devices.len() / 2),
            false => 1,
        };
        let asked =
            if pool.dimensions == 1 { 1 } else { 1 + self.below((1 << pool.dimensions) - 1) };
        let is_uneven = pool.dimensions > 1 && self.one_in(16);
        [0, 1, 2].map(|it| {
            (asked >> it & 1 == 1)
                .then(|| self.want(pool, count + usize::from(is_uneven && it == 1)))
        })
    }

    fn addresses(&mut self, pool: &PlainPool) -> Names {
        let (first, last) = (pool.devices[0].name, pool.devices[pool.devices.len() - 1].name);
        Names { first, last: last + self.below(3), remainders: self.below(128) }
    }

    fn terms(&mut self, model: &Model) -> Terms {
        let mut terms = Terms::default();
        for _ in 0..self.pick(&[0, 0, 0, 1, 1, 2, 3]) {
            let (pool, models) = (self.below(POOLS), self.below(1 << MODELS.len()));
            match self.below(32) {
                0..10 => terms.avoiding_addresses[pool] = Some(self.addresses(&model.pools[pool])),
                10..20 => terms.on_addresses[pool] = Some(self.addresses(&model.pools[pool])),
                20..26 => terms.on_label = Some(models),
                26..31 => terms.avoiding_label = models,
                _ => terms.names_no_pool = true,
            }
            terms.names_a_capacity = self.one_in(4);
        }
        terms
    }

    pub(super) fn wants(&mut self, model: &Model) -> Wants {
        let asked: u32 = self.pick(&[1, 2, 4, 1, 2, 4, 1, 2, 4, 3, 5, 6, 3, 7, 7, 0]);
        let is_wide = self.one_in(if asked.count_ones() > 1 { 2 } else { 8 });
        let pools = [0, 1, 2].map(|it| match asked >> it & 1 {
            1 => self.pool_wants(&model.pools[it], is_wide),
            _ => [None; 3],
        });
        let memory = self.pick(&[ONE / 10, ONE, ONE, ONE * 5 / 2, 21 * ONE]);
        Wants {
            pools,
            memory: if self.one_in(3) { memory } else { 0 },
            max_groups: self.pick(&[None, None, None, None, None, Some(1), Some(2), Some(3)]),
            terms: self.terms(model),
        }
    }

    /// Any few members, or rivals for one pool's addresses that each fit alone.
    pub(super) fn gang(&mut self, model: &Model) -> Vec<Wants> {
        if self.one_in(3) {
            return (0..self.below(4)).map(|_| self.wants(model)).collect();
        }
        let (pool, count) = (self.below(POOLS), 2 + self.below(3));
        let rival = |_| {
            let mut wants = Wants::default();
            wants.pools[pool] = self.pool_wants(&model.pools[pool], false);
            wants.terms.on_addresses[pool] =
                self.one_in(2).then(|| self.addresses(&model.pools[pool]));
            wants.terms.avoiding_label = self.pick(&[0, 0, 0, 1, 2, 4]);
            wants
        };
        (0..2 * count).map(rival).filter(|&wants| model.fits(wants)).take(count).collect()
    }
}
