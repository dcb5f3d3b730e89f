//! Which addresses a request allows.

use super::host::POOLS;
use super::pool::Device;

/// The values of the one label. No device has the last.
pub(super) const MODELS: [&str; 4] = ["V100", "A100", "H100", "B200"];

/// Some names of addresses, whether or not they exist: those in a range with certain remainders.
#[derive(Debug, Clone, Copy)]
pub(super) struct Names {
    pub(super) first: usize,
    pub(super) last: usize,
    /// A bit for each remainder of a division by seven.
    pub(super) remainders: usize,
}

impl Names {
    fn has(self, name: usize) -> bool {
        (self.first..=self.last).contains(&name) && self.remainders >> (name % 7) & 1 == 1
    }

    pub(super) fn list(self) -> impl Iterator<Item = String> {
        (self.first..=self.last).filter(move |&name| self.has(name)).map(|name| name.to_string())
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Terms {
    /// A bit for each of the models.
    pub(super) on_label: Option<usize>,
    pub(super) avoiding_label: usize,
    pub(super) on_addresses: [Option<Names>; POOLS],
    pub(super) avoiding_addresses: [Option<Names>; POOLS],
    /// Whether a pool goes by the name of its last capacity.
    pub(super) names_a_capacity: bool,
    /// It insists on addresses of something that has none.
    pub(super) names_no_pool: bool,
}

impl Terms {
    pub(super) fn allow(self, pool: usize, device: &Device) -> bool {
        let has_label = |models: usize| device.model.map(|model| models >> model & 1 == 1);
        self.on_label.and_then(has_label).unwrap_or(true)
            && !has_label(self.avoiding_label).unwrap_or(false)
            && self.on_addresses[pool].is_none_or(|names| names.has(device.name))
            && !self.avoiding_addresses[pool].is_some_and(|names| names.has(device.name))
    }
}
