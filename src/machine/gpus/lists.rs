//! Lists of GPUs: `--gpus`, and the variables with which GPU libraries choose their devices.

use std::collections::BTreeMap;
use std::env;

use super::GpuError;

pub const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
/// AMD's HIP reads this in place of CUDA's list, if it is set.
pub(crate) const HIP_DEVICES: &str = "HIP_VISIBLE_DEVICES";
/// AMD's runtime applies this first. The other two lists count within what it leaves.
pub(crate) const ROCR_DEVICES: &str = "ROCR_VISIBLE_DEVICES";
pub const DEVICE_VARIABLES: [&str; 3] = [VISIBLE_DEVICES, HIP_DEVICES, ROCR_DEVICES];
pub(crate) const DEVICE_ORDER: &str = "CUDA_DEVICE_ORDER";
/// The order in which nvidia-smi numbers GPUs. CUDA's default is fastest first.
pub(crate) const BUS_ORDER: &str = "PCI_BUS_ID";
/// Makes a process the client of an MPS daemon, which has its own numbers for GPUs.
pub const MPS_PIPES: &str = "CUDA_MPS_PIPE_DIRECTORY";
/// Begins the name of that folder for a run's own daemon.
pub const MPS_PIPES_PREFIX: &str = "slotwise-mps-";

pub(super) const MAX_INDEX: u16 = 1023;
/// Each is set inside a job of some batch system: Slurm, PBS, LSF and Flux.
const BATCH_JOB_VARIABLES: [&str; 4] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"];

/// Those of [`DEVICE_VARIABLES`] and `CUDA_DEVICE_ORDER` that are set, with their values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lists(pub BTreeMap<String, String>);

/// One of [`Lists`].
#[derive(Clone, Copy)]
pub(super) struct DeviceList<'a> {
    pub(super) variable: &'static str,
    pub(super) value: &'a str,
}

impl Lists {
    pub fn inherited() -> Self {
        let entry = |name: &str| Some((name.into(), env::var_os(name)?.to_string_lossy().into()));
        Self(DEVICE_VARIABLES.into_iter().chain([DEVICE_ORDER]).filter_map(entry).collect())
    }

    /// Whether it is said here which GPUs may be used. A batch job with no list was given none.
    pub fn decide(&self) -> bool {
        self.all().next().is_some() || batch_job().is_some()
    }

    pub fn get(&self, variable: &str) -> Option<&str> {
        self.0.get(variable).map(String::as_str)
    }

    pub(super) fn list(&self, variable: &'static str) -> Option<DeviceList<'_>> {
        Some(DeviceList { variable, value: self.get(variable)? })
    }

    pub(super) fn all(&self) -> impl Iterator<Item = DeviceList<'_>> {
        DEVICE_VARIABLES.into_iter().filter_map(|variable| self.list(variable))
    }

    /// The list that programs will obey.
    pub(super) fn in_force(&self, are_nvidias: bool) -> Option<DeviceList<'_>> {
        self.list(HIP_DEVICES).filter(|_| !are_nvidias).or_else(|| self.all().next())
    }
}

impl DeviceList<'_> {
    pub(super) fn names(self) -> Vec<String> {
        // As in CUDA, a list ends at the first entry that is no device, such as -1.
        entries(self.value).map_while(device).collect()
    }

    pub(super) fn hides_all(self) -> GpuError {
        GpuError::Hidden { variable: self.variable, value: self.value.to_owned(), job: batch_job() }
    }
}

/// The variable by which this process is known to be in a batch job.
pub(super) fn batch_job() -> Option<&'static str> {
    BATCH_JOB_VARIABLES.into_iter().find(|variable| env::var_os(variable).is_some())
}

/// Reads the value of `--gpus`.
pub(super) fn parse(list: &str) -> Result<Vec<String>, GpuError> {
    let expand = |entry: &str| {
        let range = entry.split_once('-').and_then(|(from, to)| Some(index(from)?..=index(to)?));
        match (device(entry), range) {
            (Some(name), _) => Ok(vec![name]),
            (_, Some(range)) if !range.is_empty() => Ok(range.map(|it| it.to_string()).collect()),
            _ => Err(GpuError::BadName(entry.to_owned())),
        }
    };
    let names = entries(list).map(expand).collect::<Result<Vec<_>, _>>()?.concat();
    if names.is_empty() { Err(GpuError::BadName(list.to_owned())) } else { Ok(names) }
}

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ']).filter(|entry| !entry.is_empty())
}

/// An index or a UUID, in the spelling that CUDA reads.
fn device(entry: &str) -> Option<String> {
    if entry.starts_with("GPU-") || entry.starts_with("MIG-") {
        return entry.chars().all(|it| it.is_ascii_graphic()).then(|| entry.to_owned());
    }
    index(entry).map(|index| index.to_string())
}

pub(in crate::machine) fn index(text: &str) -> Option<u16> {
    text.parse().ok().filter(|&index| index <= MAX_INDEX)
}
