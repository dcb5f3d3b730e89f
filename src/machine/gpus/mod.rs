//! Finding the GPUs: those of an inherited list, else all that `nvidia-smi` lists. `--gpus` narrows
//! them.

pub(crate) mod lists;
pub(crate) mod smi;

use std::collections::HashSet;
use std::env;
use std::path::Path;
use std::time::Duration;

use super::Mib;
use crate::devices::Links;
use crate::{Allocator, Pool, Total};
use lists::{BUS_ORDER, DEVICE_ORDER, DeviceList, Lists, MAX_INDEX, MPS_PIPES, VISIBLE_DEVICES};
use smi::{Card, MigInstance, SmiError};

/// A healthy nvidia-smi can take many seconds to wake eight cards.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);
/// For a run that can do without nvidia-smi's answer.
const SHORT_PATIENCE: Duration = Duration::from_secs(5);
/// AMD's driver makes this.
const AMD_DEVICE: &str = "/dev/kfd";

/// Why there is no GPU to use.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GpuError {
    /// Nothing names any, and nvidia-smi lists none.
    #[error("found no GPU; name them in {VISIBLE_DEVICES}, or give a run --gpus 0,1: {0}")]
    NotFound(SmiError),
    /// An inherited list is empty.
    #[error("{variable} is {value:?}, which hides every GPU; {}", way_out(*job))]
    Hidden {
        /// The list's variable.
        variable: &'static str,
        /// Its value.
        value: String,
        /// The variable that shows this to be a batch job, if it is one.
        job: Option<&'static str>,
    },
    /// This variable shows a batch job, and there is no list of the GPUs that it was given.
    #[error(
        "{0} is set but {VISIBLE_DEVICES} is not, so this batch job was given no GPU; submit it \
         with some or, if it has them, name them in {VISIBLE_DEVICES}"
    )]
    Unallocated(&'static str),
    /// A GPU was named that the inherited list leaves out.
    #[error(
        "GPU {name} is outside {variable}={value:?}, and may be someone else's; give --gpus only \
         GPUs of that list, or change the variable"
    )]
    Outside {
        /// The GPU.
        name: String,
        /// The list's variable.
        variable: &'static str,
        /// Its value.
        value: String,
    },
    /// This entry of `--gpus` is no name.
    #[error(
        "{0:?} is not a GPU; give --gpus indices up to {MAX_INDEX} (0,1 or 0-7) or UUIDs (GPU-...), \
         or leave it out to use all"
    )]
    BadName(String),
    /// All that were named are missing or sick.
    #[error("no GPU is left to use: {cause}; the machine's GPUs are {}", known.join(","))]
    NoneLeft {
        /// What is wrong with the first.
        cause: String,
        /// The indices that nvidia-smi lists.
        known: Vec<String>,
    },
}

fn way_out(batch_job: Option<&str>) -> String {
    batch_job.map_or("set it to those that may be used, or unset it".to_owned(), |variable| {
        format!("this batch job ({variable}) has none, so submit it with some")
    })
}

impl GpuError {
    /// Whether this process has no GPUs, rather than some that it cannot get at.
    pub fn is_absence(&self) -> bool {
        match self {
            Self::NotFound(SmiError::NotInstalled) => !Path::new(AMD_DEVICE).exists(),
            Self::NotFound(cause) => cause.found_no_device(),
            _ => matches!(self, Self::Hidden { .. }),
        }
    }
}

/// A card or a MIG instance.
#[derive(Debug)]
pub struct Gpu {
    /// As jobs get it in `CUDA_VISIBLE_DEVICES`.
    pub name: String,
    /// The same in every run: its full UUID or, without nvidia-smi, its name.
    pub id: String,
    /// Or why it is not known.
    pub memory: Result<Memory, String>,
    /// How much of the card there is to divide. Inside a job, it is that job's share.
    pub part: Total,
    /// Whether it gives a context to only one process at a time.
    pub is_exclusive: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// Of the GPU's [`part`](Gpu::part).
    pub size: Mib,
    /// How much of `size` the driver keeps.
    pub reserved: Mib,
    /// The whole card's memory as CUDA reports it, which leaves out what the driver keeps.
    pub cuda_total: Mib,
}

/// A holder's part of one GPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    /// The GPU as its holder gets it in `CUDA_VISIBLE_DEVICES`.
    pub name: String,
    /// Its full UUID or, without nvidia-smi, its name.
    pub id: String,
    /// How much of it is held. Inside a job, this is of that job's share.
    pub share: Total,
}

impl Gpu {
    pub fn new(name: &str, id: &str, memory: Result<Memory, String>) -> Self {
        Self { name: name.into(), id: id.into(), memory, part: Total::ONE, is_exclusive: false }
    }

    pub fn is_mig_instance(&self) -> bool {
        self.id.starts_with("MIG-")
    }

    /// Whether a share, which another run may have recorded, is of this GPU. If either run had no
    /// answer from nvidia-smi, only the names can be compared.
    pub fn is_gpu_of(&self, share: &Share) -> bool {
        let is_unchecked = self.id == self.name || share.id == share.name;
        self.id == share.id || is_unchecked && self.name == share.name
    }

    pub fn size(&self) -> Option<Mib> {
        self.memory.as_ref().ok().map(|memory| memory.size)
    }

    pub fn share(&self, share: Total) -> Share {
        Share { name: self.name.clone(), id: self.id.clone(), share }
    }

    /// How much of the whole card a share of this GPU is, rounded down.
    pub fn of_card(&self, share: Total) -> Total {
        // Thirds, sevenths and the like stay exact, and the square fits in 64 bits.
        const STEPS: u64 = 720_720_000;
        if self.part == Total::ONE {
            return share;
        }
        let steps = |it: Total| it.min(Total::ONE).saturating_mul(STEPS).floor() as u64;
        Total::ratio(steps(share) * steps(self.part), STEPS * STEPS).unwrap_or_default()
    }

    /// Leaves only this share of it to divide.
    pub(super) fn confine_to(&mut self, share: Total) {
        self.part = self.of_card(share);
        if let Ok(Memory { size, reserved, .. }) = &mut self.memory {
            (*size, *reserved) = (size.part(share).max(Mib(1)), reserved.part(share));
        }
    }
}

#[derive(Debug, Default)]
pub struct Gpus {
    pub list: Vec<Gpu>,
    /// nvidia-smi's answer at the start; empty if it gave none.
    pub cards: Vec<Card>,
    /// What the GPUs were found by.
    pub lists: Lists,
    /// Whether indices are nvidia-smi's, so that jobs must be told to count the same way.
    pub in_bus_order: bool,
    /// Whether indices count within `ROCR_VISIBLE_DEVICES`, which must then stay.
    pub count_within_rocr: bool,
    /// Whether jobs are clients of an inherited MPS daemon, to which our indices mean nothing.
    pub by_uuid: bool,
    /// In the order of `list`, if they have been [read](Self::read_links).
    pub links: Option<Links>,
}

impl Gpus {
    /// `listed` is the value of `--gpus`.
    pub fn discover(
        listed: Option<&str>,
        lists: Lists,
        needs_sizes: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Self, GpuError> {
        let listed = listed.map(lists::parse).transpose()?;
        let mut all_names: Vec<_> = lists.all().flat_map(DeviceList::names).collect();
        if let Some(empty) = lists.all().next().filter(|_| all_names.is_empty()) {
            return Err(empty.hides_all());
        }
        all_names.extend(listed.iter().flatten().cloned());
        let patience = if all_names.is_empty() || needs_sizes { PATIENCE } else { SHORT_PATIENCE };
        let catalog = Catalog::read(patience, all_names.iter().any(|it| it.starts_with("MIG-")));
        let catalog = match catalog {
            Err(cause) if all_names.is_empty() => return Err(GpuError::NotFound(cause)),
            other => other,
        };
        let inherited = lists.in_force(catalog.is_ok());
        match (inherited, lists::batch_job()) {
            (None, Some(variable)) => return Err(GpuError::Unallocated(variable)),
            (Some(list), _) if list.names().is_empty() => return Err(list.hides_all()),
            _ => {}
        }

        let numbering = Numbering::new(&lists, inherited, catalog.as_ref().ok());
        let devices = |names: &[String], source, warnings: &mut _| match &catalog {
            Ok(catalog) => catalog.checked(names, source, numbering.doubt, warnings),
            Err(cause) => Ok(trusted(names, cause, warnings)),
        };
        let all = || catalog.iter().flat_map(Catalog::indices).collect();
        let allowed = inherited.map_or_else(all, DeviceList::names);
        let source = inherited.filter(|_| listed.is_none());
        let mut list = devices(listed.as_ref().unwrap_or(&allowed), source, warnings)?;
        if let Some(DeviceList { variable, value }) = inherited.filter(|_| listed.is_some()) {
            let allowed = devices(&allowed, inherited, &mut Vec::new())?;
            if let Some(gpu) = list.iter().find(|gpu| allowed.iter().all(|it| it.id != gpu.id)) {
                let (name, value) = (gpu.name.clone(), value.to_owned());
                return Err(GpuError::Outside { name, variable, value });
            }
        }
        let mut seen = HashSet::new();
        list.retain(|gpu| seen.insert(gpu.id.clone()));

        let rocr = lists.list(lists::ROCR_DEVICES);
        let count_within_rocr = rocr.is_some_and(|rocr| rocr.names() != allowed);
        let Numbering { in_bus_order, by_uuid, .. } = numbering;
        let cards = catalog.map(|catalog| catalog.cards).unwrap_or_default();
        Ok(Self { list, cards, lists, in_bus_order, count_within_rocr, by_uuid, links: None })
    }

    /// Learns how well each pair of GPUs is connected, where there are pairs to choose from. Returns
    /// why it could not.
    pub fn read_links(&mut self) -> Option<String> {
        if self.cards.is_empty() || self.list.iter().filter(|it| !it.is_mig_instance()).count() < 3
        {
            return None;
        }
        // A MIG instance has no row. It is never one of several GPUs, so any will do.
        let row = |gpu: &Gpu| {
            self.cards.iter().find(|card| card.uuid == gpu.id).map_or(0, |card| card.index.into())
        };
        let links = match smi::topology() {
            Ok(topology) => Links::from_nvidia_smi(&topology).among(self.list.iter().map(row)),
            Err(cause) => return Some(cause.to_string()),
        };
        let trial = Allocator::builder().pool("gpu", self.pool().links(links.clone())).build();
        self.links = trial.is_ok().then_some(links);
        trial.err().map(|cause| format!("`nvidia-smi topo -m` cannot be used: {cause}"))
    }

    /// Why the memory of some GPU is not known, if it is not.
    pub fn why_unsized(&self) -> Option<&str> {
        self.list.iter().find_map(|gpu| gpu.memory.as_ref().err()).map(String::as_str)
    }

    pub(super) fn pool(&self) -> Pool {
        // A GPU of unknown size is never offered to a need in MiB, so any size will do for it.
        let size = |gpu: &Gpu| gpu.size().and_then(|size| u32::try_from(size.0).ok()).unwrap_or(1);
        let pool = Pool::sized(self.list.iter().map(|gpu| (&gpu.name, size(gpu))));
        match &self.links {
            Some(links) => pool.links(links.clone()),
            None => pool,
        }
    }

    pub fn position(&self, share: &Share) -> Option<usize> {
        self.list.iter().position(|gpu| gpu.is_gpu_of(share))
    }

    /// The MiB in a share, if its GPU's size is known.
    pub fn mib_in(&self, share: &Share) -> Option<Mib> {
        Some(self.list[self.position(share)?].size()?.part(share.share))
    }
}

/// How the indices of GPUs are to be read. CUDA may number cards unlike nvidia-smi, so jobs are told to
/// use nvidia-smi's order. But an inherited list that picks some cards by index keeps its own order,
/// since in another it could mean other cards.
struct Numbering {
    in_bus_order: bool,
    by_uuid: bool,
    /// Why an index may not be the card that nvidia-smi lists under it.
    doubt: Option<&'static str>,
}

impl Numbering {
    fn new(lists: &Lists, inherited: Option<DeviceList<'_>>, catalog: Option<&Catalog>) -> Self {
        let names = inherited.map(DeviceList::names).unwrap_or_default();
        let has_all = catalog.is_some_and(|it| it.indices().iter().all(|it| names.contains(it)));
        let is_ours_to_choose = has_all || names.iter().all(|name| lists::index(name).is_none());
        let is_under_mps = env::var_os(MPS_PIPES).is_some();
        let in_bus_order = is_ours_to_choose || lists.get(DEVICE_ORDER) == Some(BUS_ORDER);
        let doubt = if is_under_mps && !is_ours_to_choose {
            Some("the MPS daemon has its own numbers for GPUs; list them by UUID")
        } else if !in_bus_order && !catalog.is_some_and(Catalog::are_alike) {
            Some(
                "the GPUs differ, and CUDA may number them unlike nvidia-smi; \
                 set CUDA_DEVICE_ORDER=PCI_BUS_ID, or list them by UUID",
            )
        } else {
            None
        };
        Self { in_bus_order, by_uuid: is_under_mps && is_ours_to_choose, doubt }
    }
}

/// The GPUs behind `names`, where nvidia-smi cannot confirm them.
fn trusted(names: &[String], cause: &SmiError, warnings: &mut Vec<String>) -> Vec<Gpu> {
    if !matches!(cause, SmiError::NotInstalled) {
        warnings.push(format!("the GPUs' names and memory are not checked: {cause}"));
    }
    names.iter().map(|name| Gpu::new(name, name, Err(cause.to_string()))).collect()
}

struct Catalog {
    cards: Vec<Card>,
    instances: Vec<MigInstance>,
}

/// Why a name gives no device.
#[derive(Debug, thiserror::Error)]
enum Unusable {
    #[error("nvidia-smi does not list GPU {0}")]
    Unlisted(String),
    #[error("the UUIDs of several GPUs start with {0} (give more of it)")]
    Ambiguous(String),
    #[error("nvidia-smi says {symptom:?} of GPU {name}")]
    Sick { name: String, symptom: String },
    #[error("GPU {0} is in MIG mode and has no instances")]
    NoInstances(String),
}

impl Catalog {
    fn read(patience: Duration, names_an_instance: bool) -> Result<Self, SmiError> {
        let mut cards = smi::cards(patience)?;
        // Inside a container that has one instance, its card's figures are hidden.
        let may_have_instances = names_an_instance
            || cards.iter().any(|card| card.is_in_mig_mode || card.size.is_none());
        let instances = if may_have_instances { smi::instances(patience)? } else { Vec::new() };
        for card in &mut cards {
            card.is_in_mig_mode |= instances.iter().any(|it| it.card_index == card.index);
        }
        Ok(Self { cards, instances })
    }

    fn indices(&self) -> Vec<String> {
        self.cards.iter().map(|card| card.index.to_string()).collect()
    }

    /// CUDA's order, fastest first, is the bus order among cards of one model.
    fn are_alike(&self) -> bool {
        self.cards.windows(2).all(|it| (it[0].size, &it[0].model) == (it[1].size, &it[1].model))
    }

    /// The devices behind `names`. One that is missing or sick would fail every job that it is given.
    ///
    /// `source` is the list that the names are from. `doubt` is why an index may mean another card.
    fn checked(
        &self,
        names: &[String],
        source: Option<DeviceList<'_>>,
        doubt: Option<&str>,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Gpu>, GpuError> {
        let (mut list, mut causes) = (Vec::new(), Vec::new());
        for name in names {
            match (self.devices(name, doubt), source) {
                (Ok(devices), _) => list.extend(devices),
                (Err(cause @ (Unusable::Unlisted(_) | Unusable::Ambiguous(_))), Some(list)) => {
                    let variable = list.variable;
                    causes.push(format!("{cause}, so {variable} ends there, as it does for CUDA"));
                    break;
                }
                (Err(cause), _) => causes.push(format!("{cause}, so it is left out")),
            }
        }
        if list.is_empty() {
            let cause = causes.into_iter().next().unwrap_or_default();
            return Err(GpuError::NoneLeft { cause, known: self.indices() });
        }
        warnings.extend(causes);
        let is_listed = |instance: &&MigInstance| list.iter().any(|gpu| gpu.id == instance.uuid);
        if self.instances.iter().filter(is_listed).any(|instance| instance.is_compute_instance) {
            let warning = "MIG compute instances count as separate GPUs, though they share memory";
            warnings.push(warning.to_owned());
        }
        Ok(list)
    }

    /// The devices behind a name: a card, one MIG instance, or all those of a card in MIG mode.
    fn devices(&self, name: &str, doubt: Option<&str>) -> Result<Vec<Gpu>, Unusable> {
        if name.starts_with("MIG-") {
            let found = self.instances.iter().filter(|instance| instance.uuid.starts_with(name));
            return match the_only(found, name) {
                Ok(found) => Ok(vec![instance(name, &found.uuid)]),
                // CUDA still reads `MIG-GPU-uuid/1/0`, which new drivers do not list.
                Err(_) if self.is_old_instance_name(name) => Ok(vec![instance(name, name)]),
                Err(error) => Err(error),
            };
        }
        let index = lists::index(name);
        let is_named = |card: &&Card| Some(card.index) == index || card.uuid.starts_with(name);
        let card = the_only(self.cards.iter().filter(is_named), name)?;
        self.devices_of(card, name, doubt.filter(|_| index.is_some()))
    }

    fn devices_of(
        &self,
        card: &Card,
        name: &str,
        doubt: Option<&str>,
    ) -> Result<Vec<Gpu>, Unusable> {
        if let Some(symptom) = card.symptom.clone() {
            return Err(Unusable::Sick { name: name.to_owned(), symptom });
        }
        if card.is_in_mig_mode {
            let own = self.instances.iter().filter(|instance| instance.card_index == card.index);
            let own: Vec<_> = own.map(|it| instance(&it.uuid, &it.uuid)).collect();
            return if own.is_empty() { Err(Unusable::NoInstances(name.into())) } else { Ok(own) };
        }
        let memory = match (card.size, doubt) {
            (Some(size), None) => Ok(Memory {
                size,
                reserved: card.reserved,
                cuda_total: size.saturating_sub(card.reserved),
            }),
            (Some(_), Some(doubt)) => Err(doubt.to_owned()),
            (None, _) => Err(format!("nvidia-smi gives no memory figure for GPU {name}")),
        };
        Ok(vec![Gpu { is_exclusive: card.is_exclusive, ..Gpu::new(name, &card.uuid, memory) }])
    }

    fn is_old_instance_name(&self, name: &str) -> bool {
        let card_uuid = name.strip_prefix("MIG-").and_then(|rest| rest.split_once('/'));
        card_uuid.is_some_and(|(uuid, _)| self.cards.iter().any(|card| card.uuid.starts_with(uuid)))
    }
}

fn instance(name: &str, uuid: &str) -> Gpu {
    Gpu::new(name, uuid, Err(format!("the memory of MIG instance {name} is not read")))
}

fn the_only<T>(mut matches: impl Iterator<Item = T>, name: &str) -> Result<T, Unusable> {
    match (matches.next(), matches.next()) {
        (Some(only), None) => Ok(only),
        (None, _) => Err(Unusable::Unlisted(name.to_owned())),
        _ => Err(Unusable::Ambiguous(name.to_owned())),
    }
}
