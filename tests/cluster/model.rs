//! A cluster with no index: every answer comes from a scan of all nodes, in big fractions.

use std::cmp::Ordering;

use num_bigint::BigInt;
use slotwise::{Allocator, Reason, Request, Total};

const STEPS: u64 = 720_720_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Order {
    Joining,
    Emptiest,
    Fullest,
}

pub(crate) struct Model {
    /// In joining order.
    pub(crate) nodes: Vec<Node>,
    pub(crate) order: Order,
    /// In tenths. With none, every resource weighs alike.
    pub(crate) weights: Vec<(&'static str, u32)>,
}

pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) host: Allocator,
    pub(crate) zone: &'static str,
    pub(crate) card_models: Vec<&'static str>,
    pub(crate) drained: bool,
}

impl Node {
    /// The values of the label `model`, which its cards have or else the node.
    fn models(&self) -> Vec<&'static str> {
        if self.card_models.is_empty() { vec![self.zone] } else { self.card_models.clone() }
    }
}

/// A request, with its restrictions where the model can read them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Task {
    pub(crate) request: Request,
    pub(crate) zone: Option<&'static str>,
    pub(crate) node: Option<String>,
    pub(crate) model: Option<&'static str>,
    pub(crate) avoided_zone: Option<&'static str>,
    pub(crate) avoided_model: Option<&'static str>,
    pub(crate) avoided_nodes: Vec<String>,
}

impl Task {
    pub(crate) fn may_use(&self, node: &Node) -> bool {
        self.zone.is_none_or(|zone| zone == node.zone)
            && self.node.as_ref().is_none_or(|name| *name == node.name)
            && self.model.is_none_or(|model| node.models().contains(&model))
            && self.avoided_zone != Some(node.zone)
            && node.models().iter().any(|&model| self.avoided_model != Some(model))
            && !self.avoided_nodes.contains(&node.name)
    }

    pub(crate) fn fits(&self, node: &Node) -> bool {
        self.may_use(node) && !node.drained && node.host.check(&self.request).is_ok()
    }
}

/// A numerator and a positive denominator.
pub(crate) type Fraction = (BigInt, BigInt);

pub(crate) fn compare(a: &Fraction, b: &Fraction) -> Ordering {
    (&a.0 * &b.1).cmp(&(&b.0 * &a.1))
}

fn steps(total: Total) -> BigInt {
    let whole = u64::try_from(total.floor()).unwrap();
    BigInt::from(whole) * STEPS + total.saturating_sub(whole.into()).saturating_mul(STEPS).floor()
}

impl Model {
    pub(crate) fn score(&self, node: &Node) -> Fraction {
        let (mut top, mut bottom, mut weights) = (BigInt::ZERO, BigInt::from(1), 0);
        let alike = node.host.resources().filter(|it| !it.starts_with("gpu_")).map(|it| (it, 1));
        let all = if self.weights.is_empty() { alike.collect() } else { self.weights.clone() };
        for (resource, weight) in all.into_iter().filter(|_| self.order != Order::Joining) {
            let (held, capacity) = (node.host.held(resource), node.host.capacity(resource));
            if !capacity.is_zero() {
                let capacity = steps(capacity);
                top = top * &capacity + steps(held) * weight * &bottom;
                bottom *= capacity;
                weights += weight;
            }
        }
        bottom *= weights.max(1);
        if self.order == Order::Fullest { (&bottom - top, bottom) } else { (top, bottom) }
    }

    fn by_rank(&self, a: &(Fraction, &Node), b: &(Fraction, &Node)) -> Ordering {
        match self.order {
            Order::Joining => Ordering::Equal,
            _ => compare(&a.0, &b.0).then(a.1.name.as_bytes().cmp(b.1.name.as_bytes())),
        }
    }

    pub(crate) fn ranked(&self) -> Vec<(Fraction, &Node)> {
        let mut nodes: Vec<_> = self.nodes.iter().map(|node| (self.score(node), node)).collect();
        nodes.sort_by(|a, b| self.by_rank(a, b));
        nodes
    }

    pub(crate) fn choose(&self, task: &Task) -> Result<String, Reason> {
        let fitting = self.nodes.iter().filter(|node| task.fits(node));
        let best = fitting.map(|node| (self.score(node), node)).min_by(|a, b| self.by_rank(a, b));
        best.map(|(_, node)| node.name.clone()).ok_or_else(|| self.reason(task))
    }

    fn reason(&self, task: &Task) -> Reason {
        let reason = |node: &Node| node.host.check(&task.request).err().map(|it| it.reason());
        let usable = || self.nodes.iter().filter(|node| task.may_use(node));
        if usable().all(|node| reason(node) == Some(Reason::Never)) {
            Reason::Never
        } else if usable().any(|node| !node.drained && reason(node) == Some(Reason::Fragmented)) {
            Reason::Fragmented
        } else {
            Reason::Busy
        }
    }

    pub(crate) fn node(&mut self, name: &str) -> &mut Node {
        self.nodes.iter_mut().find(|node| node.name == name).unwrap()
    }
}
