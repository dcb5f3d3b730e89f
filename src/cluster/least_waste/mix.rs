//! The recent requests, summed up as a bounded number of classes, and as prices.

use smallvec::SmallVec;

use super::space::{PrimaryCharge, Secondaries, WHOLE, addresses, octave};
use super::tracker::ConditionSet;
use super::tuning::*;

/// Requests that take about as much of the primary and of each secondary, with their means.
#[derive(Debug, Clone, Default)]
pub(super) struct Class {
    pub(super) count: f32,
    /// The count, split by label condition.
    pub(super) counts: SmallVec<[(ConditionSet, f32); 2]>,
    /// The least free share of an address that is of use to it.
    pub(super) threshold: f32,
    /// What it takes of the primary.
    pub(super) demand: f32,
    pub(super) secondaries: Secondaries,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Mix {
    /// Parallel to `classes`.
    keys: Vec<u64>,
    classes: Vec<Class>,
}

impl Mix {
    pub(super) fn classes(&self) -> &[Class] {
        &self.classes
    }

    pub(super) fn learn(
        &mut self,
        charge: PrimaryCharge,
        secondaries: Secondaries,
        condition: ConditionSet,
    ) {
        let part = (charge.share * SHARE_CLASSES).div_ceil(WHOLE) as u64;
        let key = part << 20 | octave(charge.shares, 0) << 11 | octave(charge.whole, 1);
        let key = secondaries.iter().fold(key, |key, &secondary| key << 9 | octave(secondary, 0));
        let at = self.keys.iter().position(|&other| other == key).unwrap_or_else(|| self.add(key));

        let class = &mut self.classes[at];
        class.count += 1.0;
        match class.counts.iter_mut().find(|(other, _)| *other == condition) {
            Some((_, count)) => *count += 1.0,
            None => class.counts.push((condition, 1.0)),
        }
        let weight = 1.0 / class.count;
        let blend = |mean: &mut f32, value: f32| *mean += (value - *mean) * weight;
        blend(
            &mut class.threshold,
            if charge.shares > 0.0 { addresses(charge.share) } else { 1.0 },
        );
        blend(&mut class.demand, charge.total().max(LEAST_DEMAND));
        class
            .secondaries
            .iter_mut()
            .zip(secondaries)
            .for_each(|(mean, secondary)| blend(mean, secondary));
    }

    fn add(&mut self, key: u64) -> usize {
        if self.classes.len() == MAX_CLASSES {
            let volume = |at: usize| self.classes[at].count * self.classes[at].demand;
            let rarest = (0..MAX_CLASSES).min_by(|&a, &b| volume(a).total_cmp(&volume(b)));
            rarest.into_iter().for_each(|at| self.remove(at));
        }
        self.keys.push(key);
        self.classes.push(Class::default());
        self.classes.len() - 1
    }

    fn remove(&mut self, at: usize) {
        self.keys.swap_remove(at);
        self.classes.swap_remove(at);
    }

    pub(super) fn fade(&mut self, kept: f32) {
        for at in (0..self.classes.len()).rev() {
            let class = &mut self.classes[at];
            class.counts.retain(|(_, count)| {
                *count *= kept;
                *count >= FORGOTTEN_COUNT
            });
            class.count = class.counts.iter().map(|(_, count)| count).sum();
            if class.counts.is_empty() {
                self.remove(at);
            }
        }
    }

    pub(super) fn conditions_in_use(&self) -> ConditionSet {
        self.classes.iter().flat_map(|class| &class.counts).fold(0, |mask, (bit, _)| mask | bit)
    }

    /// For each secondary, what the leaner requests need of it for one address of the primary.
    pub(super) fn lean_needs(&self) -> Secondaries {
        let volume = |class: &Class| class.count * class.demand;
        let lean_volume = LEAN_SHARE * self.classes.iter().map(volume).sum::<f32>();
        let mut needs = [0.0; SECONDARIES];
        let mut ratios = Vec::with_capacity(self.classes.len());
        for (secondary, need) in needs.iter_mut().enumerate() {
            ratios.extend(
                self.classes.iter().map(|s| (s.secondaries[secondary] / s.demand, volume(s))),
            );
            ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
            let mut left = lean_volume;
            for (ratio, volume) in ratios.drain(..) {
                let taken = volume.min(left);
                *need += ratio * (taken / lean_volume);
                left -= taken;
            }
        }
        needs
    }
}

// What a partly used address is worth, given the shares that requests ask for.
//
// The prices approximate the dual of the cutting-stock linear program: a remainder is worth the
// most that requests fitting in it would pay, and no filling of an address pays more than one.
// Each update continues a subgradient ascent from where the last one stopped.

/// Keeps every bid above zero, so that no sum that is divided by can vanish.
const LEAST_BID: f32 = 1e-6;

/// A figure for each share, in hundredths.
type ByShare = [f32; WHOLE + 1];

#[derive(Debug, Clone)]
pub(super) struct Prices {
    /// Recent requests of each size.
    counts: ByShare,
    /// What a request of each size pays, at the current point of the ascent.
    bids: ByShare,
    /// What the counts have grown by since the last update.
    unseen: f32,
    rounds: u32,
    worth: ByShare,
}

impl Default for Prices {
    fn default() -> Self {
        let by_size = std::array::from_fn(addresses);
        Self { counts: [0.0; WHOLE + 1], bids: by_size, unseen: 0.0, rounds: 0, worth: by_size }
    }
}

impl Prices {
    /// The worth of an address with this many hundredths free, from 0 to 1.
    #[inline]
    pub(super) fn worth(&self, free: usize) -> f32 {
        self.worth[free]
    }

    pub(super) fn learn(&mut self, share: usize, count: f32) {
        let count = count.min(MOST_SHARES_COUNTED);
        self.counts[share] += count;
        self.unseen += count;
    }

    pub(super) fn fade(&mut self, kept: f32) {
        for count in &mut self.counts {
            *count = if *count < FORGOTTEN_COUNT { 0.0 } else { *count * kept };
        }
    }

    pub(super) fn update(&mut self) {
        let sizes: Vec<_> = (1..WHOLE).filter(|&size| self.counts[size] > 0.0).collect();
        if sizes.is_empty() || self.unseen < PRICE_NEWS * self.counts.iter().sum::<f32>() {
            return;
        }
        self.unseen = 0.0;
        let mut summed = [0.0; WHOLE + 1];
        for _ in 0..PRICE_ROUNDS {
            self.ascend(&sizes, &mut summed);
        }
        let best = best_fillings(&summed, &sizes);
        self.worth = best.map(|paid| paid / best[WHOLE]);
    }

    /// Sizes in more demand than the best filling has room for bid more; the others, less.
    fn ascend(&mut self, sizes: &[usize], summed: &mut ByShare) {
        self.rounds = self.rounds.saturating_add(1);
        let step = (FIRST_PRICE_STEP / (self.rounds as f32).sqrt()).max(LEAST_PRICE_STEP);
        // A filling has at most one size above half, which need not go through the table.
        let (small, large) = sizes.split_at(sizes.partition_point(|&size| size <= WHOLE / 2));
        let mut best = best_fillings(&self.bids, small);
        for &size in large {
            best[WHOLE] = best[WHOLE].max(self.bids[size] + best[WHOLE - size]);
        }
        let used = filling(&best, &self.bids, sizes);
        let mut paid = 0.0;
        for &size in sizes {
            self.bids[size] /= best[WHOLE];
            summed[size] += self.bids[size];
            paid += self.counts[size] * self.bids[size];
        }
        for &size in sizes {
            let excess = (self.counts[size] / paid).min(WHOLE as f32) - f32::from(used[size]);
            self.bids[size] = (self.bids[size] + step * excess).max(LEAST_BID);
        }
    }
}

/// The unbounded knapsack: the most that each free share can be paid. `sizes` ascend.
fn best_fillings(bids: &ByShare, sizes: &[usize]) -> ByShare {
    // Padded, so that the inner loop can run on whole vectors.
    const VECTOR: usize = 4;
    let mut best = [0.0f32; WHOLE + VECTOR];
    for &size in sizes {
        let bid = bids[size];
        if bid <= best[size] {
            continue;
        }
        if size < VECTOR {
            (size..=WHOLE).for_each(|free| best[free] = best[free].max(best[free - size] + bid));
            continue;
        }
        let mut free = size;
        while free <= WHOLE {
            let with: [f32; VECTOR] = std::array::from_fn(|at| best[free - size + at] + bid);
            for (best, with) in best[free..free + VECTOR].iter_mut().zip(with) {
                *best = if with > *best { with } else { *best };
            }
            free += VECTOR;
        }
    }
    std::array::from_fn(|free| best[free])
}

/// How many requests of each size the best filling of a whole address holds.
fn filling(best: &ByShare, bids: &ByShare, sizes: &[usize]) -> [u8; WHOLE + 1] {
    let mut used = [0; WHOLE + 1];
    let mut free = WHOLE;
    loop {
        let (mut most, mut choice) = (0.0, 0);
        for &size in sizes.iter().take_while(|&&size| size <= free) {
            let paid = best[free - size] + bids[size];
            if paid >= most {
                (most, choice) = (paid, size);
            }
        }
        if choice == 0 {
            return used;
        }
        used[choice] += 1;
        free -= choice;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(mix: &[(usize, f32)]) -> Prices {
        let mut prices = Prices::default();
        mix.iter().for_each(|&(share, count)| prices.learn(share, count));
        (0..20).for_each(|_| prices.update());
        prices
    }

    #[test]
    fn a_remainder_is_worth_what_can_fill_it() {
        let prices = settled(&[(33, 10.0)]);
        for (free, worth) in [(32, 0.0), (33, 1.0 / 3.0), (65, 1.0 / 3.0), (67, 2.0 / 3.0)] {
            assert!((prices.worth(free) - worth).abs() < 1e-4, "{free}");
        }
    }

    #[test]
    fn remainders_in_surplus_are_worthless() {
        let surplus = settled(&[(80, 50.0), (20, 5.0)]);
        assert!(surplus.worth(20) < 0.01 && surplus.worth(80) > 0.99);
        let shortage = settled(&[(80, 5.0), (20, 50.0)]);
        assert!((shortage.worth(20) - 0.2).abs() < 0.01);
    }
}
