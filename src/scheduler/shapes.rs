//! What tasks ask for, kept once for all that ask alike, with what it would be charged.

use std::sync::Arc;

use smallvec::SmallVec;

use super::charge::{Bounds, Charge, Meter, Terms};
use super::ledger::{Bundle, Headcount};
use super::nodes::NodeRecord;
use super::settings::{Allowance, CountedIn};
use super::sites::Ground;
use super::store::{Registry, ShapeKey};
use super::task::Demand;
use super::time::Time;
use crate::amount::Total;
use crate::request::Request;

#[derive(Clone, Default)]
struct Alternative {
    load: Bundle,
    /// The version of the nodes for which the rest holds.
    version: Option<u64>,
    /// Its charge in the first place on an idle cluster, if it has one.
    usual: Option<Charge>,
    /// The least that it is charged in any such place, on the meters that were asked about.
    floors: Bounds,
    /// The latest end that windows were found to allow it, and the earliest that they were found to forbid.
    allowed_end: Time,
    forbidden_end: Option<Time>,
}

#[derive(Clone, Default)]
pub(super) struct Shapes {
    /// A shape's users are the tasks that have not been forgotten.
    all: Registry<ShapeKey, Arc<[Demand]>, SmallVec<[Alternative; 1]>>,
}

impl Shapes {
    /// Adds a task to the users of a shape.
    pub(super) fn join(&mut self, alternatives: &[Demand], ledger: &mut Headcount) -> ShapeKey {
        self.all.join(alternatives).unwrap_or_else(|| {
            let alternative = |demand: &Demand| Alternative {
                load: ledger.load_of(demand.members()),
                ..Alternative::default()
            };
            self.all.create(alternatives.into(), alternatives.iter().map(alternative).collect())
        })
    }

    /// Takes a task away from them, and tells whether that was the last.
    pub(super) fn leave(&mut self, key: ShapeKey, ledger: &mut Headcount) -> bool {
        let Some((_, alternatives)) = self.all.leave(key) else { return false };
        alternatives.iter().for_each(|it| ledger.discard(&it.load));
        true
    }

    #[inline]
    pub(super) fn demands(&self, key: ShapeKey) -> &Arc<[Demand]> {
        self.all.name(key)
    }

    #[inline]
    pub(super) fn load(&self, key: ShapeKey, alternative: usize) -> &Bundle {
        &self.all[key][alternative].load
    }

    /// What an alternative would be charged on an idle cluster, if it has a place there at all.
    #[inline]
    pub(super) fn usual(
        &mut self,
        key: ShapeKey,
        at: usize,
        ground: Ground<'_>,
    ) -> Option<&Charge> {
        if self.all[key][at].version != Some(ground.nodes.version) {
            let place = ground.idle_place(&self.all.name(key)[at], &Terms::default());
            self.reset((key, at), place.map(|it| it.charge), Bounds::default(), ground);
        }
        self.all[key][at].usual.as_ref()
    }

    /// Takes an alternative to cost just this, whatever the windows, or with `None` to have no place,
    /// until the nodes change.
    pub(super) fn assume(
        &mut self,
        key: ShapeKey,
        at: usize,
        charge: Option<Charge>,
        ground: Ground<'_>,
    ) {
        let floors = charge.iter().flat_map(Charge::iter).collect();
        self.reset((key, at), charge, floors, ground);
        self.all[key][at].allowed_end = Time::NEVER;
    }

    fn reset(
        &mut self,
        (key, at): (ShapeKey, usize),
        usual: Option<Charge>,
        floors: Bounds,
        ground: Ground<'_>,
    ) {
        let (alternative, version) = (&mut self.all[key][at], Some(ground.nodes.version));
        let load = std::mem::take(&mut alternative.load);
        *alternative = Alternative { load, version, usual, floors, ..Alternative::default() };
    }

    /// Whether an idle cluster has a place for an alternative, on nodes that no window closes before `end`.
    /// If it `may_wait`, only windows that have no end count.
    pub(super) fn has_time(
        &mut self,
        (key, at): (ShapeKey, usize),
        end: Time,
        may_wait: bool,
        ground: Ground<'_>,
    ) -> bool {
        self.usual(key, at, ground);
        let Alternative { allowed_end, forbidden_end, .. } = self.all[key][at];
        if allowed_end < end && forbidden_end.is_none_or(|it| end < it) {
            let is_open = |node: &NodeRecord| match may_wait {
                true => {
                    node.windows.last().is_none_or(|it| it.end != Time::NEVER || end <= it.start)
                }
                false => node.window_in(&(ground.now..end)).is_none(),
            };
            match ground.idle_place_on(&self.all.name(key)[at], &Terms::default(), is_open) {
                Some(_) => self.all[key][at].allowed_end = end,
                None => self.all[key][at].forbidden_end = Some(end),
            }
        }
        end <= self.all[key][at].allowed_end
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
        let (demand, alternative) = (&self.all.name(key)[at], &self.all[key][at]);
        if let Some(floor) = alternative.floors.get(meter) {
            return floor;
        }
        let mut least = alternative.usual.as_ref().map_or(Total::ZERO, |it| it.get(meter));
        let asked = match ground.nodes.meters.name(meter) {
            None => Total::ONE,
            Some(name) => {
                let measure = if meter.is_in_units() { CountedIn::Units } else { CountedIn::Total };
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
        self.all[key][at].floors.tighten(&[(meter, least)].into_iter().collect());
        least
    }
}
