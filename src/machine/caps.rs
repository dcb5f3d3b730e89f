//! Holding JAX, TensorFlow, PyTorch and CuPy to a share of a GPU's memory.
//!
//! Only a job's own Python knows which PyTorch it has, and which variables its line or script has set.
//! So the variables here are defaults, and `sitecustomize.py` has the last word inside the job.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use super::Mib;
use super::account::{make_private_folder, user};
use super::gpus::Memory;
use super::trace::Mark;
use crate::Total;

/// What one process takes before it allocates anything: its CUDA context, and the code of the
/// libraries that it loads.
pub const PROCESS_OVERHEAD: Mib = Mib(768);

const HOOK: &str = include_str!("sitecustomize.py");
/// Tells the hook its cap: the fraction of the card, and the MiB.
const CAP: &str = "SLOTWISE_GPU_CAP";
const JAX_PREALLOCATE: &str = "XLA_PYTHON_CLIENT_PREALLOCATE";
const JAX_FRACTION: &str = "XLA_PYTHON_CLIENT_MEM_FRACTION";
/// A newer name for the same. JAX refuses to start if both are set.
const JAX_NEW_FRACTION: &str = "XLA_CLIENT_MEM_FRACTION";

/// A job's memory on one GPU.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    card_size: Mib,
    /// Its share of what the driver and other programs leave.
    pub in_all: Mib,
}

impl Allowance {
    pub(super) fn new(memory: Memory, share: Total, used_by_others: Mib) -> Self {
        let available = memory.size.saturating_sub(memory.reserved + used_by_others);
        Self { card_size: memory.card_size, in_all: available.part(share) }
    }

    /// What one process can allocate.
    pub(super) fn usable(self) -> Mib {
        self.in_all.saturating_sub(PROCESS_OVERHEAD)
    }

    pub(super) fn is_empty(self) -> bool {
        self.usable() == Mib::ZERO
    }

    /// That as a fraction of the whole card, rounded down to four places.
    pub(super) fn fraction(self) -> f64 {
        (self.usable().0.saturating_mul(10_000) / self.card_size.0.max(1)) as f64 / 10_000.0
    }
}

/// Stops JAX and TensorFlow from taking most of a card as they start, unless the user has chosen.
pub(super) fn no_grabbing() -> Vec<(&'static str, String)> {
    let has_jax_choice = [JAX_PREALLOCATE, JAX_FRACTION, JAX_NEW_FRACTION].into_iter().any(is_set);
    let tensorflow = [("TF_FORCE_GPU_ALLOW_GROWTH", "true")].into_iter().filter(|it| !is_set(it.0));
    let jax = (!has_jax_choice).then_some((JAX_PREALLOCATE, "false"));
    tensorflow.chain(jax).map(|(name, value)| (name, value.to_owned())).collect()
}

/// Caps each framework's allocator. `hook` is from [`install_hook`].
pub(super) fn caps(
    allowance: Allowance,
    hook: &Path,
    command: &str,
) -> Vec<(&'static str, String)> {
    // To most frameworks, a cap of zero is no cap.
    let (mib, fraction) = (allowance.usable().0, allowance.fraction().max(0.0001));
    let settings = |fraction: &str, mib: u64| {
        [
            ("TF_PER_DEVICE_MEMORY_LIMIT_MB", mib.to_string()),
            ("CUPY_GPU_MEMORY_LIMIT", (mib << 20).to_string()),
            (JAX_FRACTION, fraction.to_owned()),
        ]
    };
    // What an enclosing job or an earlier lease has left in the environment is not the user's own.
    let earlier = env::var(CAP).unwrap_or_default();
    let earlier =
        earlier.split_once(',').and_then(|(it, mib)| Some(settings(it, mib.parse().ok()?)));
    let is_users = |name| {
        env::var(name)
            .is_ok_and(|own| !earlier.iter().flatten().any(|it| *it == (name, own.clone())))
    };
    let would_clash = is_set(JAX_NEW_FRACTION) || command.contains(JAX_NEW_FRACTION);
    let mut caps = settings(&fraction.to_string(), mib).to_vec();
    caps.retain(|&(name, _)| !(is_users(name) || name == JAX_FRACTION && would_clash));
    let own_path = env::var("PYTHONPATH").unwrap_or_default();
    let hook = hook.to_string_lossy();
    let rest = own_path.split(':').filter(|&entry| !own_path.is_empty() && entry != hook);
    let path = [&*hook].into_iter().chain(rest).collect::<Vec<_>>().join(":");
    caps.extend([(CAP, format!("{fraction},{mib}")), ("PYTHONPATH", path)]);
    caps
}

/// Makes sure that a folder under `parent` holds the hook, and returns that folder.
pub(super) fn install_hook(parent: &Path) -> io::Result<PathBuf> {
    let folder = parent.join(format!("slotwise-python-{}-{}", user(), env!("CARGO_PKG_VERSION")));
    make_private_folder(&folder)?;
    let path = folder.join("sitecustomize.py");
    if !fs::read(&path).is_ok_and(|found| found == HOOK.as_bytes()) {
        // A job may be starting, and must not read half of it.
        let draft = folder.join(Mark::of_lease().to_string());
        fs::write(&draft, HOOK)?;
        fs::rename(draft, path)?;
    }
    Ok(folder)
}

fn is_set(name: &str) -> bool {
    env::var_os(name).is_some()
}
