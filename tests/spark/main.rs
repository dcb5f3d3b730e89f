//! Spark's rules, its files and `slotwise spark`.

#[cfg(feature = "cli")]
mod command;
#[cfg(feature = "cli")]
#[path = "../support/console.rs"]
mod console;
#[cfg(feature = "cli")]
mod files;
mod masters;
mod profiles;
#[cfg(feature = "spark")]
mod readers;
mod reports;
#[cfg(feature = "cli")]
mod scripts;
mod slots;

use slotwise::spark::{Profile, SettingError, Version};

const CORES: &str = "spark.executor.cores";
const CPUS: &str = "spark.task.cpus";
const GPUS: &str = "spark.executor.resource.gpu.amount";
const SHARE: &str = "spark.task.resource.gpu.amount";

fn gpu_profile(version: Version, [cores, gpus, share]: [&str; 3]) -> Result<Profile, SettingError> {
    Profile::new(version, [(CORES, cores), (GPUS, gpus), (SHARE, share)])
}
