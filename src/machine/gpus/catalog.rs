//! Checking GPUs' names against the devices that the machine has.

use std::time::Duration;

use super::lists::{self, List};
use super::smi::{self, Card, Instance, SmiError};
use super::{Gpu, GpuError, Memory};

pub(super) struct Catalog {
    pub(super) cards: Vec<Card>,
    instances: Vec<Instance>,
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
    pub(super) fn read(patience: Duration, names_an_instance: bool) -> Result<Self, SmiError> {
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

    pub(super) fn indices(&self) -> Vec<String> {
        self.cards.iter().map(|card| card.index.to_string()).collect()
    }

    /// CUDA's order, fastest first, is the bus order among cards of one model.
    pub(super) fn are_alike(&self) -> bool {
        self.cards.windows(2).all(|it| (it[0].size, &it[0].model) == (it[1].size, &it[1].model))
    }

    /// The devices behind `names`. One that is missing or sick would fail every job that it is given.
    ///
    /// `source` is the list that the names are from. `doubt` is why an index may mean another card.
    pub(super) fn checked(
        &self,
        names: &[String],
        source: Option<List<'_>>,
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
        let is_listed = |instance: &&Instance| list.iter().any(|gpu| gpu.id == instance.uuid);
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
            (Some(size), None) => Ok(Memory { size, reserved: card.reserved, card_size: size }),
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
