//! The ways in which a device can be cut: the table as a caller writes it, NVIDIA's tables, and the
//! checked table with the best start for every profile in every state.

use std::cmp::Reverse;

use super::error::{MAX_PARTS, MAX_PROFILES, MAX_SLICES};
use crate::amount::{Amount, ProfileName, STEPS, Total};

/// The profiles that a pool's devices can be cut into, as with NVIDIA's MIG, for
/// [`Pool::partitions`](crate::Pool::partitions).
///
/// A request names a [profile](crate::Amount::profile), or asks for a share or units and gets the
/// smallest profile that covers it. It starts at the slice that keeps the largest profile placeable,
/// and then the most orders of future arrivals. The allocator plans partitions; creating them is up
/// to you.
///
/// ```
/// use slotwise::devices::Partitions;
/// use slotwise::{Allocator, Amount, Pool, Request};
///
/// let gpus = Pool::numbered(1).partitions(Partitions::h100());
/// let mut host = Allocator::builder().pool("gpu", gpus).build()?;
/// let id = host.acquire(&Request::new().with("gpu", Amount::units(30_000)))?;
/// let (address, partition) = host.grant(id)?.partitions("gpu").next().unwrap();
/// assert_eq!((address, partition.profile(), partition.start()), ("0", "3g.40gb", 4));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Partitions {
    pub(crate) slices: u32,
    pub(crate) profiles: Vec<Profile>,
}

/// One row of a table of [`Partitions`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Profile {
    pub(crate) name: String,
    pub(crate) slices: u32,
    pub(crate) starts: Vec<u32>,
    pub(crate) covers: Option<Total>,
    pub(crate) units: Option<u32>,
    pub(crate) is_exclusive: bool,
}

impl Profile {
    /// A run of `slices` from any of `starts`, which `nvidia-smi mig -lgipp` prints as `{0,2,4}:2`.
    pub fn new(name: impl AsRef<str>, starts: impl IntoIterator<Item = u32>, slices: u32) -> Self {
        let starts = starts.into_iter().take(MAX_SLICES as usize + 1).collect();
        let name = name.as_ref().to_owned();
        Self { name, slices, starts, covers: None, units: None, is_exclusive: false }
    }

    /// Sets the largest share that it serves, where that is less than its slices make: a `3g` has
    /// half of the memory, but 3/7 of the compute.
    pub fn covers(self, share: Total) -> Self {
        Self { covers: Some(share), ..self }
    }

    /// Sets its size in units, such as MiB. Without one it serves no request for units.
    pub fn units(self, units: u32) -> Self {
        Self { units: Some(units), ..self }
    }

    /// Allows a device only one partition from among all its exclusive profiles, as with those that
    /// take the media engines. Such a profile is granted only by name.
    pub fn exclusive(self) -> Self {
        Self { is_exclusive: true, ..self }
    }
}

impl Partitions {
    /// A table for devices of up to 8 slices, with up to 32 profiles.
    pub fn new(slices: u32, profiles: impl IntoIterator<Item = Profile>) -> Self {
        Self { slices, profiles: profiles.into_iter().take(MAX_PROFILES + 1).collect() }
    }

    /// NVIDIA's A30: `1g.6gb` to `4g.24gb`. Units are MiB, in this and the other presets.
    pub fn a30() -> Self {
        let one = |name| Profile::new(name, 0..4, 1).units(5_952);
        let two = |name| Profile::new(name, [0, 2], 2).units(11_968);
        let all = Profile::new("4g.24gb", [0], 4).units(24_000);
        let media = [one("1g.6gb+me"), two("2g.12gb+me")].map(Profile::exclusive);
        Self::new(4, [one("1g.6gb"), two("2g.12gb"), all].into_iter().chain(media))
    }

    /// NVIDIA's A100 with 40 GB: `1g.5gb` to `7g.40gb`.
    pub fn a100_40gb() -> Self {
        Self::of_seven_compute_slices([(5, 4_864), (10, 9_856), (20, 19_968), (40, 40_192)])
    }

    /// NVIDIA's A100 with 80 GB: `1g.10gb` to `7g.80gb`.
    pub fn a100_80gb() -> Self {
        Self::of_seven_compute_slices([(10, 9_728), (20, 19_968), (40, 40_192), (80, 80_384)])
    }

    /// NVIDIA's H100 with 80 GB: `1g.10gb` to `7g.80gb`.
    pub fn h100() -> Self {
        Self::of_seven_compute_slices([(10, 9_984), (20, 20_096), (40, 40_192), (80, 81_152)])
    }

    /// NVIDIA's H200: `1g.18gb` to `7g.141gb`.
    pub fn h200() -> Self {
        Self::of_seven_compute_slices([(18, 16_384), (35, 33_024), (71, 71_168), (141, 143_104)])
    }

    /// NVIDIA's B200: `1g.23gb` to `7g.180gb`.
    pub fn b200() -> Self {
        Self::of_seven_compute_slices([(23, 20_992), (45, 45_312), (90, 91_136), (180, 182_784)])
    }

    /// `memory` has the label in GB and the true size in MiB of 1, 2, 4 and 8 memory slices.
    ///
    /// Compute needs no account of its own: partitions that do not overlap never exceed it.
    fn of_seven_compute_slices(memory: [(u32, u32); 4]) -> Self {
        let profile = |compute: u32, slices: u32, starts: &[u32], suffix| {
            let (label, mebibytes) = memory[slices.ilog2() as usize];
            let covers = (STEPS / 7 * u64::from(compute)).min(STEPS / 8 * u64::from(slices));
            Profile::new(format!("{compute}g.{label}gb{suffix}"), starts.iter().copied(), slices)
                .covers(Total::of_share(covers))
                .units(mebibytes)
        };
        let profiles = [
            profile(1, 1, &[0, 1, 2, 3, 4, 5, 6], ""),
            profile(1, 1, &[0, 1, 2, 3, 4, 5, 6], "+me").exclusive(),
            profile(1, 2, &[0, 2, 4, 6], ""),
            profile(2, 2, &[0, 2, 4], ""),
            profile(3, 4, &[0, 4], ""),
            profile(4, 4, &[0], ""),
            profile(7, 8, &[0], ""),
        ];
        Self::new(8, profiles)
    }
}

const STATES: usize = 1 << MAX_SLICES;

/// A set of one device's slices, one bit each, and above them a bit for an exclusive profile.
pub(super) type Slices = u16;
const EXCLUSIVE: Slices = 1 << MAX_SLICES;
/// In the place of a start, where the profile does not fit.
const NO_START: u8 = u8::MAX;

/// One partition of a device: its profile's place in the table, and its first slice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Instance {
    pub(super) profile: u8,
    pub(super) start: u8,
}

/// A checked [`Profile`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct ProfileRow {
    pub(super) name: ProfileName,
    /// What it is charged: its slices, as steps of the device.
    pub(super) steps: u64,
    /// The largest share that it serves.
    pub(super) covers: u64,
    /// Zero if it has no size.
    pub(super) units: u32,
    /// Its slices, if it started at the first.
    run: Slices,
    /// [`EXCLUSIVE`] or nothing.
    exclusive: Slices,
    /// One bit each.
    starts: u8,
}

/// Checked [`Partitions`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Profiles {
    pub(super) slices: u32,
    /// The smallest first.
    rows: Box<[ProfileRow]>,
    /// By profile and state.
    best_starts: Box<[[u8; STATES]]>,
}

impl ProfileRow {
    fn new(profile: &Profile, device_slices: u32) -> Result<Self, String> {
        let Profile { name: text, slices, starts, covers, units, is_exclusive } = profile;
        let name = ProfileName::new(text).ok_or_else(|| {
            Amount::profile(text).err().map(|error| error.to_string()).unwrap_or_default()
        })?;
        if !(1..=device_slices).contains(slices) {
            return Err(format!("{text} has {slices} slices; give 1 to {device_slices}"));
        }
        let last = device_slices - slices;
        if starts.is_empty() || starts.iter().any(|&start| start > last) {
            return Err(format!("{text} has the starts {starts:?}; give some from 0 to {last}"));
        }
        let steps = STEPS / u64::from(device_slices) * u64::from(*slices);
        let (most, covers) = (Total::of_share(steps), covers.unwrap_or(Total::of_share(steps)));
        if covers > most {
            return Err(format!("{text} covers {covers}; its slices make at most {most}"));
        }
        if let Some(units) = units.filter(|units| !(1..=MAX_PARTS).contains(units)) {
            return Err(format!("{text} has {units} units; give 1 to {MAX_PARTS}"));
        }
        Ok(Self {
            name,
            steps,
            covers: covers.steps() as u64,
            units: units.unwrap_or(0),
            run: (1 << slices) - 1,
            exclusive: if *is_exclusive { EXCLUSIVE } else { 0 },
            starts: starts.iter().fold(0, |starts, start| starts | 1 << start),
        })
    }

    fn describe(&self) -> Profile {
        Profile {
            name: self.name.as_str().to_owned(),
            slices: self.run.count_ones(),
            starts: self.open_starts(0).map(u32::from).collect(),
            covers: Some(Total::of_share(self.covers)),
            units: (self.units > 0).then_some(self.units),
            is_exclusive: !self.is_general(),
        }
    }

    /// What a partition holds if it starts there.
    #[inline]
    fn slices_from(&self, start: u8) -> Slices {
        self.run << start | self.exclusive
    }

    /// The legal starts that overlap nothing in `held`.
    pub(super) fn open_starts(&self, held: Slices) -> impl Iterator<Item = u8> {
        let is_open =
            move |&start: &u8| self.starts >> start & 1 == 1 && self.slices_from(start) & held == 0;
        (0..MAX_SLICES as u8).filter(is_open)
    }

    /// Whether a share or units may be given this profile.
    fn is_general(&self) -> bool {
        self.exclusive == 0
    }
}

impl Profiles {
    /// The error says what is wrong, and how to mend it.
    pub(super) fn new(table: &Partitions) -> Result<Self, String> {
        let Partitions { slices, profiles } = table;
        if !(1..=MAX_SLICES).contains(slices) {
            return Err(format!("a device has {slices} slices; give 1 to {MAX_SLICES}"));
        }
        if !(1..=MAX_PROFILES).contains(&profiles.len()) {
            return Err(format!("the table needs 1 to {MAX_PROFILES} profiles"));
        }
        let mut rows = Vec::<ProfileRow>::with_capacity(profiles.len());
        for profile in profiles {
            let row = ProfileRow::new(profile, *slices)?;
            if rows.iter().any(|earlier| earlier.name == row.name) {
                return Err(format!("{} is listed twice; list each profile once", profile.name));
            }
            rows.push(row);
        }
        rows.sort_by_key(|row| (row.steps, row.covers));
        Ok(Self { slices: *slices, best_starts: best_starts(&rows), rows: rows.into() })
    }

    pub(super) fn describe(&self) -> Partitions {
        Partitions::new(self.slices, self.rows.iter().map(ProfileRow::describe))
    }

    #[inline]
    pub(super) fn row(&self, profile: u8) -> &ProfileRow {
        &self.rows[usize::from(profile)]
    }

    #[inline]
    pub(super) fn slices_of(&self, Instance { profile, start }: Instance) -> Slices {
        self.row(profile).slices_from(start)
    }

    /// The smallest profile that suits, of those that a share or units may be given.
    #[inline]
    pub(super) fn smallest(&self, suits: impl Fn(&ProfileRow) -> bool) -> Option<u8> {
        self.rows.iter().position(|row| row.is_general() && suits(row)).map(|at| at as u8)
    }

    /// Those that a share or units could be given on a device that has `held`.
    pub(super) fn open(&self, held: Slices) -> impl Iterator<Item = &ProfileRow> {
        self.rows
            .iter()
            .filter(move |row| row.is_general() && row.open_starts(held).next().is_some())
    }

    #[inline]
    pub(super) fn named(&self, name: ProfileName) -> Option<u8> {
        self.rows.iter().position(|row| row.name == name).map(|at| at as u8)
    }

    /// The size of the largest profile, if any has one.
    pub(super) fn most_units(&self) -> Option<u32> {
        self.open(0).map(|row| row.units).max().filter(|&units| units > 0)
    }

    /// How many partitions of a profile a device that has `held` would take in a row.
    pub(super) fn copies(&self, profile: u8, held: Slices) -> u64 {
        let next = |&held: &Slices| {
            Some(held | self.row(profile).slices_from(self.best_start(profile, held)?))
        };
        std::iter::successors(next(&held), next).count() as u64
    }

    /// Where the profile should start on a device that has `held`, if it fits there.
    #[inline]
    pub(super) fn best_start(&self, profile: u8, held: Slices) -> Option<u8> {
        Some(self.best_starts[usize::from(profile)][usize::from(held as u8)])
            .filter(|&start| start != NO_START && self.row(profile).exclusive & held == 0)
    }
}

/// The best start leaves the largest profile placeable, and then the largest *future*: the number of
/// sequences of profiles that could still arrive and all be placed, if each took its best start.
///
/// A device's state is the set of its slices that are held. There are only 256, so all of this is
/// worked out once, from the full device back to the empty one.
fn best_starts(rows: &[ProfileRow]) -> Box<[[u8; STATES]]> {
    let mut best = vec![[NO_START; STATES]; rows.len()];
    // By state, the largest profile that is placeable, and the future with its one empty sequence.
    let mut prospects = [(None, 1_u64); STATES];
    for state in (0..STATES).rev() {
        for (profile, (row, best)) in rows.iter().zip(&mut best).enumerate() {
            let after = |start: u8| prospects[state | usize::from(row.run << start)];
            let starts = row.open_starts(state as Slices);
            let Some(start) = starts.min_by_key(|&start| Reverse(after(start))) else { continue };
            best[state] = start;
            // An exclusive profile comes at most once, and has the starts of its plain twin.
            if row.is_general() {
                prospects[state] = (Some(profile), prospects[state].1 + after(start).1);
            }
        }
    }
    best.into()
}
