//! What is known of where waiting tasks have no room, so that a walk can pass them over unread.
//!
//! Many queues have as many requests as tasks, but only because each asks for its own amount of memory.
//! So requests that differ in one large amount alone are a *family*, and that amount is their *size*.
//! Where one of them has no room, no larger one has. Any other shape is a family by itself.
//!
//! A family whose smallest shape has no room on any node *sleeps*. Room that frees on a node wakes the
//! families that it could serve. One that names nodes or labels is filed under those names, so that it
//! is not even tried against other nodes.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::list::Outline;
use super::shapes::Shapes;
use super::sorted::Sorted;
use super::store::{FamilyKey, Registry, ShapeKey, Table};
use super::task::Demand;
use super::time::Time;
use crate::cluster::{Cluster, NodeId, NodeView};
use crate::name::Name;
use crate::request::{Ask, Request, Subject};
use crate::support::arena::Key;
use crate::support::digest::KeySet;

/// If room has freed on more nodes than this, every family wakes untried.
const FEW_FREED: usize = 8;
/// Smaller amounts, such as numbers of CPUs, come in few sizes anyway.
const LARGE: u64 = 1024;

/// A set of families that may have more in it than were put in, since families share its 64 bits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct FamilySet(u64);

impl FamilySet {
    pub(super) const NONE: Self = Self(0);
    pub(super) const ALL: Self = Self(u64::MAX);

    #[inline]
    pub(super) fn of(family: FamilyKey) -> Self {
        Self(1 << (family.index() % 64))
    }

    #[inline]
    pub(super) fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub(super) fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// What the shapes of a family have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
enum CommonPart {
    Alone(ShapeKey),
    /// All but the size, which is a number of wholes, or of units on each of `parts` devices.
    Sized {
        rest: Arc<Request>,
        resource: Name,
        parts: u64,
    },
}

#[derive(Clone)]
struct Family {
    /// Its shapes that have tasks in the order, by size.
    queued: Sorted<(u64, ShapeKey)>,
    /// None of those tasks is shorter.
    shortest: Time,
    is_asleep: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Membership {
    pub(super) family: FamilyKey,
    pub(super) size: u64,
    /// How many of the shape's tasks are in the order.
    queued: u32,
}

#[derive(Clone, Default)]
pub(super) struct Families {
    /// A large partition may have a free start when a small one has none, so then units make no family.
    pub(super) has_partitions: bool,
    /// A family's users are its shapes.
    all: Registry<FamilyKey, CommonPart, Family>,
    /// From when a shape first has a task in the order, until it is gone.
    shapes: Table<ShapeKey, Option<Membership>>,
    /// The greatest length with which a task of the family may still start in this walk. Zero while it sleeps.
    longest: Table<FamilyKey, Time>,
    /// The families for which a walk has lowered that.
    lowered: Vec<FamilyKey>,
    /// The families that have a task which may be short enough.
    pub(super) hopeful: FamilySet,
    /// How many of them each bit of that stands for.
    hopeful_by_bit: Table<u32, u32>,
    /// The families that have tasks in the order: by the names that they need, or else in `anywhere`.
    by_name: HashMap<String, KeySet<FamilyKey>>,
    anywhere: KeySet<FamilyKey>,
    /// Where room has freed since the last walk.
    freed: SmallVec<[NodeId; FEW_FREED + 1]>,
}

impl Families {
    pub(super) fn new(has_partitions: bool) -> Self {
        Self { has_partitions, ..Self::default() }
    }

    /// Of a shape that has had a task in the order.
    #[inline]
    pub(super) fn of(&self, shape: ShapeKey) -> Membership {
        self.shapes[shape].expect("the shape has been queued")
    }

    /// Whether a task is known to have no room in this walk.
    #[inline]
    pub(super) fn rules_out(&self, task: &Outline) -> bool {
        task.length > self.longest[task.family]
    }

    #[inline]
    pub(super) fn is_asleep(&self, shape: ShapeKey) -> bool {
        self.all[self.of(shape).family].is_asleep
    }

    /// Of a family that has a task in the order.
    #[inline]
    pub(super) fn smallest(&self, family: FamilyKey) -> ShapeKey {
        self.all[family].queued.first().expect("a task of the family is queued").0.1
    }

    #[cold]
    fn admit(&mut self, shape: ShapeKey, alternatives: &[Demand]) {
        let (common_part, size) =
            self.common_part(alternatives).unwrap_or((CommonPart::Alone(shape), 0));
        let family = self.all.join(&common_part).unwrap_or_else(|| {
            let queued = Sorted::default();
            self.all.create(common_part, Family { queued, shortest: Time::NEVER, is_asleep: false })
        });
        self.shapes[shape] = Some(Membership { family, size, queued: 0 });
    }

    fn common_part(&self, alternatives: &[Demand]) -> Option<(CommonPart, u64)> {
        let [Demand::One(request)] = alternatives else { return None };
        // Under a limit of several groups, a larger amount may reach more of them.
        (request.max_groups() <= Some(1)).then_some(())?;
        let size = |Ask { amount, .. }: &Ask| match amount.part_count() {
            0 => Some(amount.whole_count()),
            _ => amount.part_units().filter(|_| !self.has_partitions),
        };
        let sized = request.asks().iter().filter_map(|ask| Some((ask, size(ask)?)));
        let (ask, size) = sized.max_by_key(|it| it.1).filter(|it| it.1 >= LARGE)?;
        let rest = Arc::new(request.clone().with(ask.name.as_str(), 0));
        let (resource, parts) = (ask.name.clone(), ask.amount.part_count());
        Some((CommonPart::Sized { rest, resource, parts }, size))
    }

    /// Must go with the end of a shape.
    pub(super) fn forget(&mut self, shape: ShapeKey) {
        if let Some(membership) = self.shapes[shape].take() {
            self.all.leave(membership.family);
        }
    }

    /// Counts a task of this length into the order.
    #[inline]
    pub(super) fn add(&mut self, shape: ShapeKey, length: Time, shapes: &Shapes) {
        if self.shapes.get(shape).is_none_or(Option::is_none) {
            self.admit(shape, shapes.demands(shape));
        }
        let membership = self.shapes[shape].as_mut().expect("it has been admitted");
        membership.queued += 1;
        let Membership { family: key, size, queued } = *membership;
        if queued == 1 || length < self.all[key].shortest {
            self.change(key, |family, longest| {
                family.shortest = family.shortest.min(length);
                if queued == 1 {
                    family.queued.insert((size, shape), ());
                    (family.is_asleep, *longest) = (false, Time::NEVER);
                }
            });
        }
        if queued == 1 && self.all[key].queued.len() == 1 {
            self.file(shapes.demands(shape), |set| set.insert(key));
        }
    }

    /// Counts a task out of the order.
    #[inline]
    pub(super) fn remove(&mut self, shape: ShapeKey, shapes: &Shapes) {
        let membership = self.shapes[shape].as_mut().expect("the shape has been queued");
        membership.queued -= 1;
        let Membership { family: key, size, queued: 0 } = *membership else { return };
        self.change(key, |family, _| _ = family.queued.remove((size, shape)));
        if self.all[key].queued.is_empty() {
            self.all[key].shortest = Time::NEVER;
            self.file(shapes.demands(shape), |set| set.remove(&key));
        }
    }

    /// Changes a family and its `longest`, and keeps the count of the hopeful.
    #[inline]
    fn change(&mut self, key: FamilyKey, change: impl FnOnce(&mut Family, &mut Time)) {
        let (family, longest) = (&mut self.all[key], &mut self.longest[key]);
        let is_hopeful = |it: &Family, longest| !it.queued.is_empty() && it.shortest <= longest;
        let was_hopeful = is_hopeful(family, *longest);
        change(family, longest);
        if was_hopeful != is_hopeful(family, *longest) {
            let bit = FamilySet::of(key).0;
            let count = &mut self.hopeful_by_bit[bit.ilog2()];
            *count = if was_hopeful { *count - 1 } else { *count + 1 };
            self.hopeful.0 = if *count == 0 { self.hopeful.0 & !bit } else { self.hopeful.0 | bit };
        }
    }

    /// Changes each set in which the family of these alternatives belongs.
    fn file(&mut self, alternatives: &[Demand], change: impl Fn(&mut KeySet<FamilyKey>) -> bool) {
        let Some(names) = names_needed(alternatives) else {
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

    pub(super) fn put_to_sleep(&mut self, key: FamilyKey) {
        self.change(key, |family, longest| (family.is_asleep, *longest) = (true, Time::ZERO));
    }

    /// Notes that until the next walk, the family's tasks of this length or more have no room.
    pub(super) fn rule_out(&mut self, key: FamilyKey, length: Time) {
        self.change(key, |_, longest| *longest = length.since(Time::INSTANT).min(*longest));
        self.lowered.push(key);
    }

    /// Must follow anything that could give a node more room.
    #[inline]
    pub(super) fn room_freed(&mut self, node: NodeId) {
        if self.freed.len() <= FEW_FREED && !self.freed.contains(&node) {
            self.freed.push(node);
        }
    }

    /// Forgets what the last walk ruled out, and wakes the families that may have room now.
    pub(super) fn wake(&mut self, shapes: &Shapes, cluster: &Cluster) {
        let mut woken = std::mem::take(&mut self.lowered);
        woken.retain(|&key| self.all.get(key).is_some_and(|it| !it.is_asleep));
        let mut wake = |set: &KeySet<FamilyKey>, serves: &dyn Fn(&Request) -> bool| {
            let kinds = |key| shapes.demands(self.smallest(key)).iter().flat_map(Demand::kinds);
            woken.extend(set.iter().filter(|&&it| self.all[it].is_asleep && kinds(it).any(serves)));
        };
        if self.freed.len() > FEW_FREED {
            self.by_name.values().chain([&self.anywhere]).for_each(|set| wake(set, &|_| true));
        } else {
            for node in self.freed.iter().filter_map(|&node| cluster.view(node)) {
                let serves = |request: &Request| node.stock().fits(request) && node.admits(request);
                wake(&self.anywhere, &serves);
                if !self.by_name.is_empty() {
                    let sets = names_of(node).filter_map(|it| self.by_name.get(it));
                    sets.for_each(|set| wake(set, &serves));
                }
            }
        }
        self.freed.clear();
        for key in woken.drain(..) {
            self.change(key, |family, longest| (family.is_asleep, *longest) = (false, Time::NEVER));
        }
        self.lowered = woken;
    }

    /// Panics unless these are the shapes of the tasks in the order, and none sleeps through room.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, queued: &[ShapeKey], shapes: &Shapes, cluster: &Cluster) {
        let has_room = |it: &Demand| it.kinds().all(|request| cluster.check(request).is_ok());
        let mut counted = 0;
        for (key, family) in self.all.iter() {
            for &((size, shape), ()) in family.queued.iter() {
                let membership = self.of(shape);
                let tasks = queued.iter().filter(|&&it| it == shape).count();
                assert_eq!((membership.family, membership.size), (key, size));
                assert_eq!(membership.queued as usize, tasks);
                let is_wrong = family.is_asleep && shapes.demands(shape).iter().any(has_room);
                assert!(!is_wrong, "a shape that has room sleeps");
                counted += tasks;
            }
        }
        assert_eq!(counted, queued.len());
        let awake = self.all.iter().filter(|(_, it)| !it.queued.is_empty() && !it.is_asleep);
        assert_eq!(
            self.hopeful,
            awake.fold(FamilySet::NONE, |set, it| set.union(FamilySet::of(it.0)))
        );
    }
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

fn names_of(node: NodeView<'_>) -> impl Iterator<Item = &str> {
    node.labels().chain(node.stock().labels()).map(|(_, value)| value).chain([node.name()])
}
