//! The H100's partitions, and the start that keeps the largest profile and then the most arrival
//! orders placeable.

use std::collections::HashMap;
use std::sync::LazyLock;

pub(super) struct Row {
    pub(super) name: &'static str,
    pub(super) compute: u64,
    pub(super) slices: u32,
    pub(super) starts: &'static [u32],
    pub(super) mebibytes: u64,
}

const fn row(
    name: &'static str,
    compute: u64,
    slices: u32,
    starts: &'static [u32],
    mebibytes: u64,
) -> Row {
    Row { name, compute, slices, starts, mebibytes }
}

/// The smallest first, and last the one with the media engines.
pub(super) const H100: [Row; 7] = [
    row("1g.10gb", 1, 1, &[0, 1, 2, 3, 4, 5, 6], 9_984),
    row("1g.20gb", 1, 2, &[0, 2, 4, 6], 20_096),
    row("2g.20gb", 2, 2, &[0, 2, 4], 20_096),
    row("3g.40gb", 3, 4, &[0, 4], 40_192),
    row("4g.40gb", 4, 4, &[0], 40_192),
    row("7g.80gb", 7, 8, &[0], 81_152),
    row("1g.10gb+me", 1, 1, &[0, 1, 2, 3, 4, 5, 6], 9_984),
];
pub(super) const WHOLE: usize = 5;
pub(super) const MEDIA: usize = 6;

/// A profile's row and its start.
pub(super) type Instance = (usize, u32);

/// A bit for each slice, and a ninth for the media engines.
pub(super) fn bits((profile, start): Instance) -> u32 {
    ((1 << H100[profile].slices) - 1) << start | u32::from(profile == MEDIA) << 8
}

pub(super) fn best_start(profile: usize, held: u32) -> Option<u32> {
    static FUTURES: LazyLock<HashMap<u32, (Option<usize>, u64)>> = LazyLock::new(|| {
        let mut known = HashMap::<u32, (Option<usize>, u64)>::new();
        for held in (0..256).rev() {
            let best = |profile| {
                open(profile, held).map(|start| known[&(held | bits((profile, start)))]).max()
            };
            let orders = 1 + (0..MEDIA).filter_map(best).map(|after| after.1).sum::<u64>();
            let largest = (0..MEDIA).rfind(|&profile| open(profile, held).next().is_some());
            known.insert(held, (largest, orders));
        }
        known
    });
    open(profile, held).rev().max_by_key(|&start| FUTURES[&((held | bits((profile, start))) % 256)])
}

fn open(profile: usize, held: u32) -> impl DoubleEndedIterator<Item = u32> {
    H100[profile].starts.iter().copied().filter(move |&start| bits((profile, start)) & held == 0)
}
