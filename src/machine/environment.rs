//! The variables that a holder is given, and the caps among them.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use super::account::{MachineAccount, make_private_folder, user};
use super::gpus::lists::{
    self, BUS_ORDER, DEVICE_ORDER, HIP_DEVICES, ROCR_DEVICES, VISIBLE_DEVICES,
};
use super::gpus::{Gpu, Memory};
use super::inventory::{Enforcement, Inventory};
use super::meter::GpuCondition;
use super::trace::{MARKS, Mark};
use super::{Error, Mib, Need, Share};
use crate::Total;

pub(super) const GPU_SHARE: &str = "SLOTWISE_GPU_SHARE";
/// What AMD's OpenCL reads in place of the others.
const OPENCL_DEVICES: &str = "GPU_DEVICE_ORDINAL";

pub type Variables = Vec<(&'static str, String)>;

/// What one holder has been granted.
#[derive(Debug)]
pub struct Granted<'a> {
    inventory: &'a Inventory,
    need: Need,
    /// Each with its share.
    gpus: Vec<(&'a Gpu, Total)>,
    /// Empty if a GPU's size is unknown.
    pub allowances: Vec<GpuAllowance>,
}

impl<'a> Granted<'a> {
    pub fn new(
        inventory: &'a Inventory,
        need: Need,
        shares: &[Share],
        conditions: &[GpuCondition],
    ) -> Self {
        let list = &inventory.gpus.list;
        let placed = shares.iter().filter_map(|it| Some((inventory.gpus.position(it)?, it.share)));
        let allowances = placed.clone().map(|(at, share)| {
            let memory = *list[at].memory.as_ref().ok()?;
            Some(GpuAllowance::new(memory, share, conditions[at].tolerated_by(need)))
        });
        let allowances = allowances.collect::<Option<_>>().unwrap_or_default();
        let gpus = placed.map(|(at, share)| (&list[at], share)).collect();
        Self { inventory, need, gpus, allowances }
    }

    /// Of each whole card.
    pub fn shares(&self) -> impl Iterator<Item = Total> {
        self.gpus.iter().map(|(gpu, share)| gpu.of_card(*share))
    }

    pub fn shares_a_card(&self) -> bool {
        self.shares().any(|share| share < Total::ONE)
    }

    /// All that its processes are told. `by_uuid` is for the client of an MPS daemon.
    pub fn variables(&self, mark: &Mark, by_uuid: bool) -> Result<Variables, Error> {
        Ok([self.figures(mark), self.devices(by_uuid), self.caps()?].concat())
    }

    /// All but its GPUs' names and its caps.
    fn figures(&self, mark: &Mark) -> Variables {
        let sizes = self.gpus.iter().map(|(gpu, share)| Some(gpu.size()?.part(*share).0));
        let allowances = || self.allowances.iter();
        let mut set = vec![
            (GPU_SHARE, joined(self.shares().map(decimal))),
            ("SLOTWISE_GPU_MIB", joined(sizes.collect::<Option<Vec<_>>>().unwrap_or_default())),
            ("SLOTWISE_GPU_USABLE_MIB", joined(allowances().map(|it| it.usable().0))),
            ("SLOTWISE_GPU_USABLE_FRACTION", joined(allowances().map(|it| it.fraction()))),
            ("SLOTWISE_CPUS", decimal(self.need.cpu)),
            ("SLOTWISE_MEMORY_MIB", self.need.memory.0.to_string()),
            (MARKS, mark.added_to_own()),
        ];
        if self.shares_a_card() {
            set.extend(no_grabbing());
        }
        set
    }

    /// CUDA's list, AMD's where the GPUs may be AMD's, and whatever would change their meaning.
    fn devices(&self, by_uuid: bool) -> Variables {
        let gpus = &self.inventory.gpus;
        let name =
            |(gpu, _): &(&'a Gpu, _)| if by_uuid || gpus.by_uuid { &gpu.id } else { &gpu.name };
        let names = joined(self.gpus.iter().map(name));
        let rocr = gpus.lists.get(ROCR_DEVICES);
        let sets_hip = gpus.cards.is_empty() || gpus.lists.get(HIP_DEVICES).or(rocr).is_some();
        let is_inherited = |name| env::var_os(name).is_some();
        let lists = [(HIP_DEVICES, sets_hip), (OPENCL_DEVICES, is_inherited(OPENCL_DEVICES))];
        let lists = lists.into_iter().filter(|it| it.1).map(|it| it.0).chain([VISIBLE_DEVICES]);
        let mut set: Variables = lists.map(|variable| (variable, names.clone())).collect();

        // AMD's runtime renumbers the GPUs that its list leaves. If our indices are the machine's own,
        // that list becomes 0,1,2,..., which keeps every number.
        let last = gpus.list.iter().filter_map(|gpu| lists::index(&gpu.name)).max();
        let unnumbered = last.filter(|_| !gpus.count_within_rocr).map(|last| joined(0..=last));
        set.extend(rocr.map(|own| (ROCR_DEVICES, unnumbered.unwrap_or_else(|| own.to_owned()))));
        // A resumed run counts as its first shell did, so an order that this shell sets is undone.
        let order = gpus.in_bus_order.then_some(BUS_ORDER).or(gpus.lists.get(DEVICE_ORDER));
        let default =
            (is_inherited(DEVICE_ORDER) && !gpus.list.is_empty()).then_some("FASTEST_FIRST");
        set.extend(order.or(default).map(|order| (DEVICE_ORDER, order.to_owned())));
        set
    }

    /// What its frameworks are to be capped at, if anything. Each has one cap for all its GPUs. With
    /// unequal shares only the largest is safe to set, and the others are held by measuring.
    fn cap(&self) -> Option<GpuAllowance> {
        let largest = self.shares().max().filter(|_| self.shares_a_card())?;
        let all = self.allowances.iter().zip(self.shares()).filter(|(_, share)| *share == largest);
        let cap = all.map(|(&allowance, _)| allowance).min_by_key(|it| it.in_all);
        cap.filter(|cap| self.inventory.enforcement != Enforcement::Off && !cap.is_empty())
    }

    fn caps(&self) -> Result<Variables, Error> {
        let Some(cap) = self.cap() else { return Ok(Variables::new()) };
        let account = self.inventory.account.as_ref().map(MachineAccount::folder);
        // PYTHONPATH cannot hold every path.
        let is_fit = |folder: &&Path| folder.to_str().is_some_and(|it| !it.contains(':'));
        let folder = account.filter(is_fit).map_or_else(env::temp_dir, Path::to_owned);
        let hook = install_hook(&folder).map_err(|cause| Error::Account { folder, cause })?;
        Ok(caps(cap, &hook))
    }
}

fn joined(values: impl IntoIterator<Item = impl ToString>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}

/// A form that any language reads as a number, which `1/3` is not.
fn decimal(amount: Total) -> String {
    let text = format!("{:.9}", amount.to_f64());
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

// Holding JAX, TensorFlow, PyTorch and CuPy to a share of a GPU's memory.
//
// Only a job's own Python knows which PyTorch it has, and which variables its line or script has set.
// So the variables here are defaults, and `sitecustomize.py` has the last word inside the job.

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
pub struct GpuAllowance {
    cuda_total: Mib,
    /// Its share of what the driver and other programs leave.
    pub in_all: Mib,
}

impl GpuAllowance {
    pub(super) fn new(memory: Memory, share: Total, used_by_others: Mib) -> Self {
        let available = memory.size.saturating_sub(memory.reserved + used_by_others);
        Self { cuda_total: memory.cuda_total, in_all: available.part(share) }
    }

    /// What one process can allocate.
    fn usable(self) -> Mib {
        self.in_all.saturating_sub(PROCESS_OVERHEAD)
    }

    pub(super) fn is_empty(self) -> bool {
        self.usable() == Mib::ZERO
    }

    /// The least fraction, to four places, under which a framework allows all that is usable.
    fn fraction(self) -> f64 {
        // PyTorch rounds a large block up to 2 MiB before it asks whether that is allowed.
        let blocks = self.usable().0.next_multiple_of(2);
        blocks.saturating_mul(10_000).div_ceil(self.cuda_total.0.max(1)) as f64 / 10_000.0
    }
}

/// Stops JAX and TensorFlow from taking most of a card as they start, unless the user has chosen.
fn no_grabbing() -> Variables {
    let has_jax_choice = [JAX_PREALLOCATE, JAX_FRACTION, JAX_NEW_FRACTION].into_iter().any(is_set);
    let tensorflow = [("TF_FORCE_GPU_ALLOW_GROWTH", "true")].into_iter().filter(|it| !is_set(it.0));
    let jax = (!has_jax_choice).then_some((JAX_PREALLOCATE, "false"));
    tensorflow.chain(jax).map(|(name, value)| (name, value.to_owned())).collect()
}

/// Caps each framework's allocator. `hook` is from [`install_hook`].
fn caps(allowance: GpuAllowance, hook: &Path) -> Variables {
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
    let mut caps = settings(&fraction.to_string(), mib).to_vec();
    caps.retain(|&(name, _)| !(is_users(name) || name == JAX_FRACTION && is_set(JAX_NEW_FRACTION)));
    let own_path = env::var("PYTHONPATH").unwrap_or_default();
    let hook = hook.to_string_lossy();
    let rest = own_path.split(':').filter(|&entry| !own_path.is_empty() && entry != hook);
    let path = [&*hook].into_iter().chain(rest).collect::<Vec<_>>().join(":");
    caps.extend([(CAP, format!("{fraction},{mib}")), ("PYTHONPATH", path)]);
    caps
}

/// Takes out the caps beside which a command's own setting would stop its framework.
pub fn drop_clashing_caps(variables: &mut Variables, command: &str) {
    variables.retain(|&(name, _)| name != JAX_FRACTION || !command.contains(JAX_NEW_FRACTION));
}

/// Makes sure that a folder under `parent` holds the hook, and returns that folder.
fn install_hook(parent: &Path) -> io::Result<PathBuf> {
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
