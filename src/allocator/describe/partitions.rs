//! The ways in which a device can be cut, and NVIDIA's tables of them.

use crate::allocator::limits::{MAX_PROFILES, MAX_SLICES};
use crate::amount::{STEPS, Total};

/// The profiles that a pool's devices can be cut into, as with NVIDIA's MIG, for
/// [`Pool::partitions`](crate::Pool::partitions).
///
/// A request names a [profile](crate::Amount::profile), or asks for a share or units and gets the
/// smallest profile that covers it. It starts at the slice that keeps the most orders of future
/// arrivals placeable. The allocator plans partitions; creating them is up to you.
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
