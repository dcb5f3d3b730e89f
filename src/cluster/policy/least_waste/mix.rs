//! The recent requests, summarised in a bounded number of classes.

use smallvec::SmallVec;

use super::conditions::ConditionSet;
use super::demand::PrimaryCharge;
use super::space::{Secondaries, WHOLE, addresses, octave};
use super::tuning::{
    FORGOTTEN_COUNT, LEAN_SHARE, LEAST_DEMAND, MAX_CLASSES, SECONDARIES, SHARE_CLASSES,
};

/// Requests within an eighth of an address and a factor of two in each secondary, with their means.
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
