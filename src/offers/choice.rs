//! Which of a host's offers to accept, and what each task then gets.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use smallvec::SmallVec;

use super::cover::{Cover, CoverProblem, approximate};
use super::host::{Draw, Drawn};
use super::offer::{ResourceKey, ResourceValue};
use super::{Host, Offer, Resource, Scalar, search};

const DEFAULT_BUDGET: u64 = 250_000;

/// The offers to accept for a host's tasks, the offers to keep, and what each task gets.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Choice {
    accept: Vec<Offer>,
    keep: Vec<Offer>,
    launches: Vec<Launch>,
    surplus: f64,
    is_proven_best: bool,
}

impl Choice {
    /// The offers to name in one ACCEPT, sorted by id. Empty if the tasks need nothing.
    pub fn accept(&self) -> &[Offer] {
        &self.accept
    }

    /// The host's other offers, sorted by id.
    pub fn keep(&self) -> &[Offer] {
        &self.keep
    }

    /// One launch for each task, in the order that they were assigned.
    pub fn launches(&self) -> &[Launch] {
        &self.launches
    }

    /// What is accepted but not needed: the sum, over each resource and reservation, of the
    /// unused amount as a share of the host's total. Choices are compared exactly; this is rounded.
    pub fn surplus(&self) -> f64 {
        self.surplus
    }

    /// Whether the search showed that no other set of offers is better.
    pub fn is_proven_best(&self) -> bool {
        self.is_proven_best
    }
}

impl Host {
    /// Chooses the offers that cover the assigned tasks with the least [surplus](Choice::surplus).
    ///
    /// Ties go to fewer offers, then to the smallest sorted list of ids, compared as bytes. This is
    /// [`choose_within`](Self::choose_within) with 250,000 steps.
    pub fn choose(&self) -> Choice {
        self.choose_within(DEFAULT_BUDGET)
    }

    /// Like [`choose`](Self::choose), searching for at most `steps`. A step weighs about one offer.
    ///
    /// If the steps run out, the choice still covers the tasks but is not
    /// [proven best](Choice::is_proven_best). It is then no worse than one pass over the offers, in
    /// the order given, that keeps back each offer the tasks can do without.
    pub fn choose_within(&self, steps: u64) -> Choice {
        let mut accepted = vec![false; self.offers().len()];
        for draw in &self.draws {
            if let Drawn::Port { offer, .. } | Drawn::Item { offer, .. } = draw.what {
                accepted[offer] = true;
            }
        }

        let problem = CoverProblem::new(&self.inventory, &self.needed, &accepted);
        let mut best = search::one_pass(&problem, &problem.candidates, |_| false);
        let is_proven = search::improve(&problem, &mut best, steps);
        if !is_proven {
            let better = |a, b| std::cmp::min_by(a, b, |a, b| problem.compare(a, b));
            best = self.passes_as_given(&problem).fold(best, better);
            best = search::priced_passes(&problem).fold(best, better);
            best = better(search::exchange(&problem, &best, steps), best);
        }
        for offer in best.offers {
            accepted[offer] = true;
        }

        let offers = |wanted: bool| {
            let marked = self.offers().iter().zip(&accepted);
            marked.filter(|(_, mark)| **mark == wanted).map(|(offer, _)| offer.clone()).collect()
        };
        Choice {
            accept: offers(true),
            keep: offers(false),
            launches: launches(self, &accepted),
            surplus: self.surplus(&accepted),
            is_proven_best: is_proven && !self.inventory.offers_overlap,
        }
    }

    /// The one-pass method, with "any" ports counted and with the lowest ones fixed beforehand.
    /// Neither is always the better.
    fn passes_as_given(&self, problem: &CoverProblem) -> impl Iterator<Item = Cover> {
        let mut order = problem.candidates.clone();
        order.sort_unstable_by_key(|&offer| self.positions[offer]);

        let all = vec![true; self.offers().len()];
        let mut holds_a_low_port = vec![false; all.len()];
        let mut ports = PortPicker::new(self, &all);
        for draw in self.draws.iter().filter(|draw| matches!(draw.what, Drawn::AnyPorts)) {
            ports.pick(draw, |offer, _| holds_a_low_port[offer] = true);
        }
        let counted = search::one_pass(problem, &order, |_| false);
        [counted, search::one_pass(problem, &order, |offer| holds_a_low_port[offer])].into_iter()
    }

    fn surplus(&self, accepted: &[bool]) -> f64 {
        let mut amounts = vec![0; self.needed.len()];
        for part in self.inventory.parts.iter().filter(|part| accepted[part.offer]) {
            amounts[part.dimension] += part.amount;
        }
        let dimensions = amounts.iter().zip(&self.needed).zip(&self.inventory.dimensions);
        dimensions.fold(0.0, |sum, ((amount, &needed), dimension)| {
            sum + approximate(amount - u128::from(needed)) / approximate(dimension.total.max(1))
        })
    }
}

/// The resources to launch one task with.
///
/// [`resources`](Self::resources) is what to send to Mesos. The other methods give the same by
/// type, with only the role of each reservation, which is `*` if there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    scalars: SmallVec<[(Arc<ResourceKey>, Scalar); 3]>,
    ports: SmallVec<[(Arc<ResourceKey>, RangeInclusive<u64>); 2]>,
    items: Vec<(Arc<ResourceKey>, Arc<str>)>,
}

impl Launch {
    /// The entries of the task's resource list, each with the reservations it was offered under.
    ///
    /// ```
    /// use slotwise::offers::{Offer, Reservation, Resource, Task, combine};
    ///
    /// let by_flag = |count| Resource::scalar("cpus", count).reserved_for("web");
    /// let ours = Reservation::dynamic("web").with_principal("ops");
    /// let by_call = |count| Resource::scalar("cpus", count).with_reservation(ours.clone());
    /// let mut hosts = combine([Offer::new("O1", "S1", "web", [by_flag(2.0), by_call(2.0)])?])?;
    ///
    /// hosts[0].assign(&Task::new().scalar("cpus", 3.0))?;
    /// assert!(hosts[0].choose().launches()[0].resources().eq([by_flag(2.0), by_call(1.0)]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn resources(&self) -> impl Iterator<Item = Resource> {
        let scalars =
            self.scalars.iter().map(|(key, it)| (key, ResourceValue::Scalar(it.to_f64())));
        let ports =
            self.ports.iter().map(|(key, run)| (key, ResourceValue::Ranges(vec![run.clone()])));
        let items =
            self.items.iter().map(|(key, item)| (key, ResourceValue::Set(vec![item.clone()])));
        scalars.chain(ports).chain(items).map(|(key, value)| key.resource(value))
    }

    /// `(role, name, amount)` for each scalar. A name repeats for each reservation it draws on.
    pub fn scalars(&self) -> impl Iterator<Item = (&str, &str, Scalar)> {
        self.scalars.iter().map(|(key, amount)| (key.role(), &*key.name, *amount))
    }

    /// `(role, port)` for the named ports, in the task's order, and then for its "any" ports.
    pub fn ports(&self) -> impl Iterator<Item = (&str, u64)> {
        self.ports.iter().flat_map(|(key, ports)| ports.clone().map(|port| (key.role(), port)))
    }

    /// `(role, name, item)` for each item of a set.
    pub fn items(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        self.items.iter().map(|(key, item)| (key.role(), &*key.name, &**item))
    }
}

/// One launch for each of the host's tasks. The accepted offers must cover them.
pub(super) fn launches(host: &Host, accepted: &[bool]) -> Vec<Launch> {
    let mut ports = PortPicker::new(host, accepted);
    let mut start = 0;
    let launch = |&end: &usize| {
        let mut launch = Launch::default();
        for draw in &host.draws[std::mem::replace(&mut start, end)..end] {
            let key = || host.inventory.dimensions[draw.dimension].key.clone();
            match draw.what {
                Drawn::Scalar => launch.scalars.push((key(), Scalar(draw.amount))),
                Drawn::Port { port, .. } => launch.ports.push((key(), port..=port)),
                Drawn::AnyPorts => ports.pick(draw, |_, run| launch.ports.push((key(), run))),
                Drawn::Item { item, .. } => {
                    launch.items.push((key(), host.inventory.items[item].name.clone()));
                }
            }
        }
        launch
    };
    host.task_ends.iter().map(launch).collect()
}

/// Hands out the lowest ports that no task has named, a run at a time.
pub(super) struct PortPicker<'a> {
    host: &'a Host,
    usable: &'a [bool],
    /// For each dimension, the span reached and the lowest port not yet passed.
    cursors: BTreeMap<usize, (usize, u64)>,
}

impl<'a> PortPicker<'a> {
    pub(super) fn new(host: &'a Host, usable: &'a [bool]) -> Self {
        Self { host, usable, cursors: BTreeMap::new() }
    }

    /// Calls `give` with an offer and a run of its ports until the draw is met.
    pub(super) fn pick(&mut self, draw: &Draw, mut give: impl FnMut(usize, RangeInclusive<u64>)) {
        let inventory = &self.host.inventory;
        let spans = inventory.spans_beside(draw.dimension);
        let (index, lowest) = self.cursors.entry(draw.dimension).or_default();
        let mut wanted = draw.amount;
        while wanted > 0 {
            let span = spans[*index];
            let part = inventory.parts[span.part];
            if part.dimension != draw.dimension || !self.usable[part.offer] || span.end < *lowest {
                *index += 1;
                continue;
            }
            let first = span.begin.max(*lowest);
            let reach = span.end.min(first.saturating_add(wanted - 1));
            let named = self.host.named_ports.range(first..=reach).next().copied();
            let count = named.map_or(reach - first + 1, |named| named - first);
            if count > 0 {
                give(part.offer, first..=first + (count - 1));
                wanted -= count;
            }
            *lowest = named.unwrap_or(reach).saturating_add(1);
        }
    }
}
