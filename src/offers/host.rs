//! Groups offers by host and matches tasks against each host's sum.

use std::collections::BTreeSet;
use std::ops::Range;

use super::inventory::OfferSum;
use super::offer::{ResourceKey, ValueType};
use super::{Offer, OfferError, Scalar, TaskError};

pub(super) const PORTS: &str = "ports";

/// The one scalar of which Mesos launches no task with a fraction.
const GPUS: &str = "gpus";

/// Sums offers into one [`Host`] per agent and allocation role, sorted by those two.
///
/// # Errors
///
/// If two offers share an id, or two offers of one host give a name different types.
pub fn combine(offers: impl IntoIterator<Item = Offer>) -> Result<Vec<Host>, OfferError> {
    let mut offers: Vec<(usize, Offer)> = offers.into_iter().enumerate().collect();
    offers.sort_unstable_by(|(_, a), (_, b)| a.id().cmp(b.id()));
    if let Some(pair) = offers.windows(2).find(|pair| pair[0].1.id() == pair[1].1.id()) {
        return Err(OfferError::DuplicateId { offer: pair[0].1.id().into() });
    }
    offers.sort_by(|(_, a), (_, b)| host_of(a).cmp(&host_of(b)));

    let mut hosts = Vec::new();
    let mut rest = offers.into_iter();
    while let Some((_, first)) = rest.as_slice().first() {
        let count = rest.as_slice().partition_point(|(_, offer)| host_of(offer) == host_of(first));
        let (positions, offers): (_, Vec<_>) = rest.by_ref().take(count).unzip();
        let inventory = OfferSum::new(&offers)?;
        hosts.push(Host {
            needed: vec![0; inventory.dimensions.len()],
            offers,
            positions,
            inventory,
            draws: Vec::new(),
            task_ends: Vec::new(),
            named_ports: BTreeSet::new(),
            named_items: BTreeSet::new(),
        });
    }
    Ok(hosts)
}

fn host_of(offer: &Offer) -> (&str, &str) {
    (offer.agent(), offer.allocation_role())
}

fn check_scalar(name: &str, value: f64) -> Result<(), TaskError> {
    match Scalar::round(value) {
        None => Err(TaskError::InvalidScalar { resource: name.into(), value }),
        Some(asked) if name == GPUS && !asked.is_whole() => {
            Err(TaskError::FractionalGpus { asked })
        }
        Some(_) => Ok(()),
    }
}

/// What a task takes from one dimension.
#[derive(Clone, Copy, Debug)]
pub(super) struct Draw {
    pub(super) dimension: usize,
    pub(super) amount: u64,
    pub(super) what: Drawn,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Drawn {
    Scalar,
    AnyPorts,
    Port { port: u64, offer: usize },
    Item { item: usize, offer: usize },
}

/// The offers of one agent to one allocation role, summed, and the tasks matched against them.
///
/// Mesos never offers a port or item twice at once. If two offers do list the same one, it counts
/// for only one of them, and a choice among them is not called proven best.
#[derive(Clone, Debug)]
pub struct Host {
    /// Sorted by id, and never empty.
    offers: Vec<Offer>,
    /// Where each offer stood in the caller's list.
    pub(super) positions: Vec<usize>,
    pub(super) inventory: OfferSum,
    /// The sum of the draws on each dimension.
    pub(super) needed: Vec<u64>,
    pub(super) draws: Vec<Draw>,
    /// Where each task's draws end.
    pub(super) task_ends: Vec<usize>,
    pub(super) named_ports: BTreeSet<u64>,
    named_items: BTreeSet<usize>,
}

impl Host {
    /// The agent's id.
    pub fn agent(&self) -> &str {
        self.offers[0].agent()
    }

    /// The role that these offers were made to.
    pub fn allocation_role(&self) -> &str {
        self.offers[0].allocation_role()
    }

    /// The offers, sorted by id. There is at least one.
    pub fn offers(&self) -> &[Offer] {
        &self.offers
    }

    /// How much of a scalar no task has taken, over all reservations.
    pub fn free(&self, name: &str) -> Scalar {
        let dimensions = self.family(name, ValueType::Scalar).unwrap_or_default();
        Scalar(dimensions.map(|dimension| self.left(dimension)).fold(0, u64::saturating_add))
    }

    /// Matches a task against what earlier tasks have left, all or nothing.
    ///
    /// This settles how much the task takes from each reservation. Its "any" ports are only
    /// counted, so a later task can still name any port as long as enough remain.
    ///
    /// # Errors
    ///
    /// If something that the task needs is not left, or the task is invalid. The host is unchanged.
    pub fn assign(&mut self, task: &Task) -> Result<(), TaskError> {
        let start = self.draws.len();
        let outcome = self.draw_all(task);
        match outcome {
            Ok(()) => self.task_ends.push(self.draws.len()),
            Err(_) => self.undo_from(start),
        }
        outcome
    }

    fn draw_all(&mut self, task: &Task) -> Result<(), TaskError> {
        task.scalars.iter().try_for_each(|(name, value)| check_scalar(name, *value))?;
        for (name, value) in &task.scalars {
            let Some(asked @ Scalar(1..)) = Scalar::round(*value) else { continue };
            let free = Scalar(self.draw_up_to(asked.0, name, ValueType::Scalar, task)?);
            if free < asked {
                return Err(TaskError::TooLittle { resource: name.clone(), asked, free });
            }
        }
        for &port in &task.ports {
            self.draw_port(port, task)?;
        }
        if let asked @ 1.. = task.any_ports {
            let free = self.draw_up_to(asked, PORTS, ValueType::Ranges, task)?;
            if free < asked {
                return Err(TaskError::TooFewPorts { asked, free });
            }
        }
        task.items.iter().try_for_each(|(name, item)| self.draw_item(name, item, task))
    }

    /// Draws on the task's roles in turn, and returns how much they gave.
    fn draw_up_to(
        &mut self,
        asked: u64,
        name: &str,
        kind: ValueType,
        task: &Task,
    ) -> Result<u64, TaskError> {
        let what = if kind == ValueType::Scalar { Drawn::Scalar } else { Drawn::AnyPorts };
        let mut drawn = 0;
        for dimension in self.family(name, kind)? {
            if drawn < asked && self.can_draw(dimension, task) {
                let amount = self.left(dimension).min(asked - drawn);
                self.record(Draw { dimension, amount, what });
                drawn += amount;
            }
        }
        Ok(drawn)
    }

    fn draw_port(&mut self, port: u64, task: &Task) -> Result<(), TaskError> {
        let part = (self.family(PORTS, ValueType::Ranges)?.next())
            .and_then(|dimension| self.inventory.find_port(dimension, port))
            .filter(|part| self.can_draw(part.dimension, task) && self.named_ports.insert(port))
            .ok_or(TaskError::PortUnavailable { port })?;
        let what = Drawn::Port { port, offer: part.offer };
        self.record(Draw { dimension: part.dimension, amount: 1, what });
        Ok(())
    }

    fn draw_item(&mut self, name: &str, wanted: &str, task: &Task) -> Result<(), TaskError> {
        let (item, part) = (self.family(name, ValueType::Set)?.next())
            .and_then(|dimension| self.inventory.find_item(dimension, wanted))
            .map(|item| (item, self.inventory.parts[self.inventory.items[item].part]))
            .filter(|(item, part)| {
                self.can_draw(part.dimension, task) && self.named_items.insert(*item)
            })
            .ok_or_else(|| TaskError::ItemUnavailable {
                resource: name.into(),
                item: wanted.into(),
            })?;
        let what = Drawn::Item { item, offer: part.offer };
        self.record(Draw { dimension: part.dimension, amount: 1, what });
        Ok(())
    }

    fn record(&mut self, draw: Draw) {
        self.needed[draw.dimension] += draw.amount;
        self.draws.push(draw);
    }

    fn undo_from(&mut self, start: usize) {
        for draw in self.draws.drain(start..) {
            self.needed[draw.dimension] -= draw.amount;
            match draw.what {
                Drawn::Port { port, .. } => _ = self.named_ports.remove(&port),
                Drawn::Item { item, .. } => _ = self.named_items.remove(&item),
                Drawn::Scalar | Drawn::AnyPorts => {}
            }
        }
    }

    /// The dimensions named `name`, which must be of this kind if there are any.
    fn family(&self, name: &str, kind: ValueType) -> Result<Range<usize>, TaskError> {
        let family = self.inventory.named(name);
        match self.inventory.dimensions[family.clone()].first() {
            Some(offered) if offered.key.kind != kind => Err(TaskError::MismatchedType {
                resource: name.into(),
                asked: kind.mesos_name(),
                offered: offered.key.kind.mesos_name(),
            }),
            _ => Ok(family),
        }
    }

    fn can_draw(&self, dimension: usize, task: &Task) -> bool {
        self.left(dimension) > 0 && task.may_use(&self.inventory.dimensions[dimension].key)
    }

    fn left(&self, dimension: usize) -> u64 {
        let total = self.inventory.dimensions[dimension].total;
        u64::try_from(total).unwrap_or(u64::MAX) - self.needed[dimension]
    }
}

/// What one task, or one executor, needs from a host. Build it once and match it anywhere.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Task {
    role: Option<String>,
    pub(super) scalars: Vec<(String, f64)>,
    pub(super) ports: Vec<u64>,
    pub(super) any_ports: u64,
    pub(super) items: Vec<(String, String)>,
}

impl Task {
    /// A task that needs nothing yet. It takes reserved resources first and unreserved ones after.
    pub fn new() -> Self {
        Self::default()
    }

    /// Draws on this role's reservations alone; `*` is the unreserved resources.
    pub fn role(self, role: impl Into<String>) -> Self {
        Self { role: Some(role.into()), ..self }
    }

    /// Needs this much of a scalar, rounded to the nearest thousandth.
    /// Naming a scalar again replaces its amount. `gpus` must be whole.
    pub fn scalar(mut self, name: impl Into<String>, value: f64) -> Self {
        let name = name.into();
        self.scalars.retain(|(earlier, _)| *earlier != name);
        self.scalars.push((name, value));
        self
    }

    /// Needs this very port.
    pub fn port(mut self, port: u64) -> Self {
        self.ports.push(port);
        self
    }

    /// Needs `count` ports besides the named ones. Which ones is decided along with the offers.
    pub fn any_ports(self, count: u64) -> Self {
        Self { any_ports: count, ..self }
    }

    /// Needs this item of the set `name`.
    pub fn item(mut self, name: impl Into<String>, item: impl Into<String>) -> Self {
        self.items.push((name.into(), item.into()));
        self
    }

    pub(super) fn may_use(&self, key: &ResourceKey) -> bool {
        self.role.as_ref().is_none_or(|role| role == key.role())
    }
}
