//! What tasks ask for, kept once for all that ask alike, with what is known of where it fits.
//!
//! A shape that has no room on any node *sleeps*, and a walk passes its tasks over unread. Room that
//! frees on a node wakes the shapes that it could serve. A shape that names nodes or labels is filed
//! under those names, so that it is not even tried against other nodes.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::charge::{Bounds, Charge, Meter, Terms};
use super::ledger::{Bundle, Headcount, Sign};
use super::settings::{Allowance, Measure};
use super::sites::Ground;
use super::store::{Registry, ShapeKey, Table};
use super::task::Demand;
use super::time::Time;
use crate::amount::Total;
use crate::cluster::{Cluster, NodeId, NodeView};
use crate::request::{Request, Subject};
use crate::support::digest::KeySet;

/// If room has freed on more nodes than this, every shape wakes untried.
const FEW_FREED: usize = 8;

#[derive(Clone)]
struct Shape {
    alternatives: SmallVec<[Alternative; 1]>,
    /// How many of its tasks are in the order.
    queued: u32,
    /// None of them is shorter.
    shortest: Time,
}

#[derive(Clone)]
struct Alternative {
    load: Bundle,
    /// The version of the nodes for which the two below hold.
    version: Option<u64>,
    /// Its charge in the first place on an idle cluster, if it has one.
    usual: Option<Charge>,
    /// The least that it is charged in any such place, on the meters that were asked about.
    floors: Bounds,
}

#[derive(Clone, Default)]
pub(super) struct Shapes {
    /// A shape's users are the tasks that have not been forgotten.
    all: Registry<ShapeKey, Arc<[Demand]>, Shape>,
    is_awake: Table<ShapeKey, bool>,
    /// How many shapes have tasks in the order and are awake.
    pub(super) awake: usize,
    /// The shapes that have tasks in the order: by the names that they need, or else in `anywhere`.
    by_name: HashMap<String, KeySet<ShapeKey>>,
    anywhere: KeySet<ShapeKey>,
    /// Where room has freed since the last walk.
    freed: SmallVec<[NodeId; FEW_FREED + 1]>,
}

/// Names of nodes or values of labels, of which a node must have one to serve any member.
fn names_needed(alternatives: &[Demand]) -> Option<Vec<&String>> {
    let mut names = Vec::new();
    for request in alternatives.iter().flat_map(Demand::kinds) {
        let mut rules = request.rules().iter().filter(|rule| !rule.avoids);
        names.extend(&rules.find(|rule| !matches!(rule.subject, Subject::Addresses(_)))?.values);
    }
    Some(names)
}

impl Shapes {
    /// Adds a task to the users of a shape.
    pub(super) fn join(&mut self, alternatives: &[Demand], ledger: &mut Headcount) -> ShapeKey {
        self.all.join(alternatives).unwrap_or_else(|| {
            let alternative = |demand: &Demand| Alternative {
                load: ledger.load_of(demand.members()),
                version: None,
                usual: None,
                floors: Bounds::default(),
            };
            let all = alternatives.iter().map(alternative).collect();
            let shape = Shape { alternatives: all, queued: 0, shortest: Time::NEVER };
            self.all.create(alternatives.into(), shape)
        })
    }

    pub(super) fn leave(&mut self, key: ShapeKey, ledger: &mut Headcount) {
        if let Some((_, shape)) = self.all.leave(key) {
            shape.alternatives.iter().for_each(|it| ledger.discard(&it.load));
        }
    }

    #[inline]
    pub(super) fn demands(&self, key: ShapeKey) -> &Arc<[Demand]> {
        self.all.name(key)
    }

    #[inline]
    pub(super) fn load(&self, key: ShapeKey, alternative: usize) -> &Bundle {
        &self.all[key].alternatives[alternative].load
    }

    #[inline]
    pub(super) fn is_awake(&self, key: ShapeKey) -> bool {
        self.is_awake[key]
    }

    pub(super) fn shortest(&self, key: ShapeKey) -> Time {
        self.all[key].shortest
    }

    /// Counts a task of this length into the order, or out of it.
    #[inline]
    pub(super) fn count(&mut self, sign: Sign, key: ShapeKey, length: Time) {
        let shape = &mut self.all[key];
        shape.queued = if sign == Sign::Plus { shape.queued + 1 } else { shape.queued - 1 };
        shape.shortest = if shape.queued == 0 { Time::NEVER } else { length.min(shape.shortest) };
        if shape.queued == u32::from(sign == Sign::Plus) {
            self.file(sign, key);
        }
    }

    fn file(&mut self, sign: Sign, key: ShapeKey) {
        self.set_awake(key, sign == Sign::Plus);
        let change = |set: &mut KeySet<_>| match sign {
            Sign::Plus => set.insert(key),
            Sign::Minus => set.remove(&key),
        };
        let Some(names) = names_needed(self.all.name(key)) else {
            change(&mut self.anywhere);
            return;
        };
        for name in names {
            let set = self.by_name.entry(name.clone()).or_default();
            change(set);
            if set.is_empty() {
                self.by_name.remove(name);
            }
        }
    }

    #[inline]
    pub(super) fn set_awake(&mut self, key: ShapeKey, is_awake: bool) {
        let was_awake = std::mem::replace(&mut self.is_awake[key], is_awake);
        self.awake = self.awake + usize::from(is_awake) - usize::from(was_awake);
    }

    /// Must follow anything that could give a node more room.
    #[inline]
    pub(super) fn room_freed(&mut self, node: NodeId) {
        if self.freed.len() <= FEW_FREED && !self.freed.contains(&node) {
            self.freed.push(node);
        }
    }

    /// Wakes the shapes that may have room now.
    pub(super) fn wake(&mut self, cluster: &Cluster) {
        let Self { all, is_awake, awake, by_name, anywhere, freed } = self;
        let mut wake = |shapes: &KeySet<ShapeKey>, serves: &dyn Fn(&Request) -> bool| {
            for &key in shapes {
                if !is_awake[key] && all.name(key).iter().flat_map(Demand::kinds).any(serves) {
                    (is_awake[key], *awake) = (true, *awake + 1);
                }
            }
        };
        if freed.len() > FEW_FREED {
            by_name.values().chain([&*anywhere]).for_each(|shapes| wake(shapes, &|_| true));
            freed.clear();
        }
        for node in freed.drain(..).filter_map(|node| cluster.view(node)) {
            let serves = |request: &Request| node.stock().fits(request) && node.admits(request);
            wake(anywhere, &serves);
            if !by_name.is_empty() {
                names_of(node).filter_map(|it| by_name.get(it)).for_each(|it| wake(it, &serves));
            }
        }
    }

    /// What an alternative would be charged on an idle cluster, if it has a place there at all.
    #[inline]
    pub(super) fn usual(
        &mut self,
        key: ShapeKey,
        at: usize,
        ground: Ground<'_>,
    ) -> Option<&Charge> {
        if self.all[key].alternatives[at].version != Some(ground.nodes.version) {
            let place = ground.idle_place(&self.all.name(key)[at], &Terms::default());
            let alternative = &mut self.all[key].alternatives[at];
            alternative.version = Some(ground.nodes.version);
            (alternative.usual, alternative.floors) =
                (place.map(|it| it.charge), Bounds::default());
        }
        self.all[key].alternatives[at].usual.as_ref()
    }

    /// Makes a charge, or none, the only one that an alternative can have until the nodes change.
    pub(super) fn assume(
        &mut self,
        key: ShapeKey,
        at: usize,
        charge: Option<Charge>,
        ground: Ground<'_>,
    ) {
        let alternative = &mut self.all[key].alternatives[at];
        alternative.floors = charge.iter().flat_map(Charge::iter).collect();
        (alternative.version, alternative.usual) = (Some(ground.nodes.version), charge);
    }

    /// The [usual](Self::usual) charge within some terms, which may take cheaper devices than usual.
    pub(super) fn idle_charge(
        &mut self,
        (key, at): (ShapeKey, usize),
        terms: &Terms,
        ground: Ground<'_>,
    ) -> Option<Charge> {
        let mut charge = self.usual(key, at, ground)?.clone();
        while let Err(meter) = terms.check(&charge) {
            let (meter, floor) = (meter?, self.floor((key, at), meter?, ground));
            (floor < charge.get(meter)).then(|| charge.lower_to(meter, floor))?;
        }
        Some(charge)
    }

    /// The least that an alternative which has a place is charged on a meter.
    pub(super) fn floor(
        &mut self,
        (key, at): (ShapeKey, usize),
        meter: Meter,
        ground: Ground<'_>,
    ) -> Total {
        let (demand, alternative) = (&self.all.name(key)[at], &self.all[key].alternatives[at]);
        if let Some(floor) = alternative.floors.get(meter) {
            return floor;
        }
        let mut least = alternative.usual.as_ref().map_or(Total::ZERO, |it| it.get(meter));
        let asked = match ground.nodes.meters.name(meter) {
            None => Total::ONE,
            Some(name) => {
                let measure = if meter.is_in_units() { Measure::Units } else { Measure::Total };
                let asks = demand.members().iter().flat_map(Request::asks);
                let asked = asks.filter(|it| it.name == *name).map(|it| Allowance::from(it.amount));
                asked.filter(|it| it.measure == measure).map(|it| it.amount).sum()
            }
        };
        // No place costs less than is asked, so most requests need no search.
        while least > asked {
            let most = [(meter, least.saturating_sub(Total::from_steps(1)))].into_iter().collect();
            let Some(cheaper) = ground.idle_place(demand, &Terms { most, ..Terms::default() })
            else {
                break;
            };
            least = cheaper.charge.get(meter);
        }
        self.all[key].alternatives[at].floors.tighten(&[(meter, least)].into_iter().collect());
        least
    }

    /// Panics unless so many tasks of each shape are in the order, and no shape sleeps through room.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, queued: &[ShapeKey], cluster: &Cluster) {
        let mut woken = self.clone();
        woken.wake(cluster);
        for (key, shape) in self.all.iter() {
            assert_eq!(shape.queued as usize, queued.iter().filter(|&&it| it == key).count());
            let has_room = |it: &Demand| it.kinds().all(|request| cluster.check(request).is_ok());
            if shape.queued > 0 && !woken.is_awake(key) {
                assert!(!self.demands(key).iter().any(has_room), "a shape that has room sleeps");
            }
        }
        let is_awake = |key| self.is_awake.get(key) == Some(&true);
        assert_eq!(self.awake, self.all.iter().filter(|it| is_awake(it.0)).count());
    }
}

fn names_of(node: NodeView<'_>) -> impl Iterator<Item = &str> {
    node.labels().chain(node.stock().labels()).map(|(_, value)| value).chain([node.name()])
}
