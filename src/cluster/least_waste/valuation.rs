//! What free space is worth to the requests expected, and so what a placement loses.
//!
//! A loss has four terms:
//! - the fall in the *price* of the address that gives a share;
//! - the fall in what the *classes* of request could use on the node, where a class weighs more if
//!   it is frequent or has little room left in the cluster;
//! - the primary that is newly *stranded*, without the secondaries that even lean requests need;
//! - a *pull* to fuller nodes.
//!
//! The first depends only on the address, and is [`Valuation::price_loss`]. The others are
//! [`Valuation::space_loss`].

use std::array::from_fn;

use super::census::Roles;
use super::mix::{Class, Mix, Prices};
use super::space::{FreeSpace, PrimaryCharge, Secondaries, WHOLE, addresses};
use super::states::{Bucket, Description, NodeStates};
use super::tracker::{ANY_NODE, ConditionSet};
use super::tuning::*;

/// The nodes that meet the same label conditions, and the classes that may use them.
#[derive(Debug, Clone)]
struct LabelGroup {
    conditions: ConditionSet,
    classes: ClassVectors,
}

#[derive(Debug, Clone)]
pub(super) struct Valuation {
    pub(super) prices: Prices,
    /// The first is `ANY_NODE`.
    groups: Vec<LabelGroup>,
    /// The primary that one unit of each secondary keeps busy with lean requests.
    lean_yields: Secondaries,
    /// The number of states with the same remainder at which its price is not adjusted.
    usual_states: f32,
    per_node: Secondaries,
    /// The loss for each address free on the node, and the further loss for each address taken.
    pull: f32,
    pull_per_address_taken: f32,
    class_weight: f32,
    /// Starts at 1, and rises with each revision.
    edition: u64,
}

impl Default for Valuation {
    fn default() -> Self {
        Self {
            prices: Prices::default(),
            groups: vec![LabelGroup { conditions: ANY_NODE, classes: ClassVectors::default() }],
            lean_yields: [f32::INFINITY; SECONDARIES],
            usual_states: 1.0,
            per_node: [0.0; SECONDARIES],
            pull: 0.0,
            pull_per_address_taken: 0.0,
            class_weight: 1.0,
            edition: 1,
        }
    }
}

/// What a placement takes from a node.
#[derive(Debug, Clone, Copy)]
pub(super) struct Consumed {
    pub(super) charge: PrimaryCharge,
    /// The hundredths free at the address that gives the share, if the charge has one.
    pub(super) free: usize,
    pub(super) secondaries: Secondaries,
}

impl Valuation {
    /// Starts a new edition. `turnover` is the recent releases for each placement.
    pub(super) fn revise(
        &mut self,
        mix: &Mix,
        states: &NodeStates,
        roles: &Roles,
        applied: ConditionSet,
        turnover: f32,
    ) {
        self.prices.update();
        self.lean_yields = mix.lean_needs().map(|need| 1.0 / need);
        self.usual_states =
            (roles.capacity / ADDRESSES_PER_USUAL_STATE).clamp(USUAL_STATES.0, USUAL_STATES.1);
        self.per_node = roles.per_node;

        let per_address = TYPICAL_NODE / roles.node_size.max(TYPICAL_NODE);
        let smallness = SMALL_CLUSTER_PULL / (roles.capacity * per_address) - SMALL_CLUSTER_CUTOFF;
        self.pull = DRAINING_PULL * turnover * per_address;
        self.pull_per_address_taken = smallness.clamp(0.0, MOST_SMALL_CLUSTER_PULL) * per_address;
        self.class_weight = 1.0 + CLASS_WEIGHT_UNDER_TURNOVER * turnover;

        self.groups = weigh_classes(mix, states, roles, applied, sampling_phase(self.edition));
        self.edition += 1;
    }

    #[inline]
    pub(super) fn is_current(&self, appraisal: &Appraisal) -> bool {
        appraisal.edition == self.edition
    }

    pub(super) fn appraise(&self, space: &FreeSpace, conditions: ConditionSet) -> Appraisal {
        let group = self.groups.iter().position(|it| it.conditions == conditions).unwrap_or(0);
        let classes = &self.groups[group].classes;
        let reach = classes.reach(space);
        let worth = space.remainders.iter().fold(space.whole, |worth, remainder| {
            worth + f32::from(remainder.count) * self.prices.worth(remainder.size.into())
        });
        let use_to_classes = classes.usable(&reach, PrimaryChange::default(), space.secondaries);
        let stranded = self.stranded(worth, space.secondaries);
        Appraisal { edition: self.edition, group, use_to_classes, worth, stranded, reach }
    }

    #[inline]
    fn stranded(&self, worth: f32, secondaries: Secondaries) -> f32 {
        // A secondary that is neither free nor needed gives NaN, which fails the comparison.
        let served = secondaries.iter().zip(self.lean_yields).map(|(free, each)| free * each);
        worth - served.fold(worth, |least, served| if served < least { served } else { least })
    }

    /// The loss in price from cutting `share` out of an address with `free` hundredths.
    ///
    /// Prices lean against the number of states with each remainder, which corrects small errors.
    #[inline]
    pub(super) fn price_loss(&self, states: &NodeStates, free: usize, share: usize) -> f32 {
        let price = |free: usize, added: usize| {
            if free == WHOLE {
                return 1.0;
            }
            let count = (states.entries(Bucket::of_remainder(free)).len() + added) as f32;
            let shortage = (self.usual_states - count) / (self.usual_states + count);
            self.prices.worth(free) * (1.0 + SURPLUS_SWING * shortage)
        };
        PRICE_WEIGHT * (price(free, 0) - price(free - share, 1))
    }

    /// The loss apart from price. `before` is the appraisal of `space`.
    #[inline(always)]
    pub(super) fn space_loss(&self, space: &FreeSpace, before: &Appraisal, taken: Consumed) -> f32 {
        let Consumed { charge, free, secondaries } = taken;
        let left: Secondaries =
            std::array::from_fn(|at| (space.secondaries[at] - secondaries[at]).max(0.0));
        let other_pools = OTHER_POOL_LOSS * f32::from(space.other_pools);
        if !space.has_primary {
            // Nothing is at stake but tidiness: the tightest fit wins, ahead of any other node.
            let left: f32 = left.iter().zip(self.per_node).map(|(free, share)| free * share).sum();
            return other_pools - 1.0 / (1.0 + left);
        }
        let mut change = PrimaryChange { whole: charge.whole, ..PrimaryChange::default() };
        let mut worth = before.worth - charge.whole;
        if charge.shares > 0.0 {
            // Only one share is steered; the others count as so much of whole addresses.
            let (others, rest) =
                ((charge.shares - 1.0) * addresses(charge.share), free - charge.share);
            change.whole += others;
            (change.old, change.new) = (addresses(free), addresses(rest));
            worth -= others + self.prices.worth(free) - self.prices.worth(rest);
        }
        let use_to_classes = self.groups[before.group].classes.usable(&before.reach, change, left);
        let stranded = self.stranded(worth, left) - before.stranded;
        let stranded = if stranded < 0.0 { RESCUE_SHARE * stranded } else { stranded };
        let pull = self.pull + self.pull_per_address_taken * charge.total().min(TYPICAL_NODE);
        self.class_weight * (before.use_to_classes - use_to_classes)
            + STRANDING_WEIGHT * stranded
            + before.worth * pull
            + other_pools
    }

    /// Panics if the state keeps an appraisal as current that a new one would not equal.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, state: &super::states::NodeState) {
        if self.is_current(&state.appraisal) {
            let fresh = self.appraise(&state.description.space, state.description.conditions);
            // As text, in which NaN equals itself.
            assert_eq!(format!("{:?}", state.appraisal), format!("{fresh:?}"));
        }
    }
}

/// Weighs each class, in each label group, by how often it comes and how little room it has left.
fn weigh_classes(
    mix: &Mix,
    states: &NodeStates,
    roles: &Roles,
    applied: ConditionSet,
    phase: f32,
) -> Vec<LabelGroup> {
    let rooms = room_by_group(mix, states);
    let mut weights = vec![[0.0; MAX_CLASSES]; rooms.len()];
    let mut total = f32::MIN_POSITIVE;
    for (at, class) in mix.classes().iter().enumerate() {
        for &(condition, count) in &class.counts {
            let condition = if condition & applied == 0 { ANY_NODE } else { condition };
            let open = rooms.iter().enumerate().filter(|(_, (met, _))| met & condition != 0);
            let room: f32 = open.clone().map(|(_, (_, room))| room[at]).sum();
            if room > 0.0 {
                let share = room / roles.capacity + SCARCITY_FLOOR;
                let weight = count / (share * share * share);
                total += weight;
                open.for_each(|(group, _)| weights[group][at] += weight);
            }
        }
    }
    let group = |((conditions, _), weights): (&(ConditionSet, _), &[f32; MAX_CLASSES])| {
        let weighted = mix.classes().iter().zip(weights.iter().map(|weight| weight / total));
        LabelGroup { conditions: *conditions, classes: thin_out(weighted.collect(), phase) }
    };
    rooms.iter().zip(&weights).map(group).collect()
}

/// For each label group, an estimate of the primary that each class could still use there.
fn room_by_group(mix: &Mix, states: &NodeStates) -> Vec<(ConditionSet, [f32; MAX_CLASSES])> {
    let classes = ClassVectors::new(mix.classes().iter().map(|class| (class, 0.0)));
    let mut rooms = vec![(ANY_NODE, [0.0; MAX_CLASSES])];
    for (Description { space, conditions, .. }, nodes) in states.sample(SAMPLES_PER_BUCKET) {
        let group = rooms.iter().position(|(met, _)| met == conditions).unwrap_or_else(|| {
            if rooms.len() == MAX_LABEL_GROUPS {
                return 0;
            }
            rooms.push((*conditions, [0.0; MAX_CLASSES]));
            rooms.len() - 1
        });
        classes.add_room(space, nodes, &mut rooms[group].1);
    }
    rooms
}

/// Where from 0 to 1 an edition's sample of classes starts. Multiples of the golden ratio spread
/// evenly, so each light class gets its turns.
fn sampling_phase(edition: u64) -> f32 {
    const TURN: u64 = 1 << 16;
    const TURN_OVER_GOLDEN_RATIO: u64 = 40_503;
    (edition.wrapping_mul(TURN_OVER_GOLDEN_RATIO) % TURN) as f32 / TURN as f32
}

/// Keeps the heavy classes, and a systematic sample of the light ones that carries all their weight.
fn thin_out(mut classes: Vec<(&Class, f32)>, phase: f32) -> ClassVectors {
    classes.retain(|&(_, weight)| weight > NEGLIGIBLE_WEIGHT);
    // The weight that each sampled class carries. Those that weigh as much are kept as they are.
    let mut stride = 0.0;
    if classes.len() > VALUED_CLASSES {
        stride = f32::INFINITY;
        for _ in 0..THINNING_ROUNDS {
            let light = classes.iter().map(|&(_, weight)| weight).filter(|&weight| weight < stride);
            let places_left = VALUED_CLASSES.saturating_sub(classes.len() - light.clone().count());
            stride = light.sum::<f32>() / places_left.max(1) as f32;
        }
    }
    let mut carried = stride * phase;
    let kept = classes.into_iter().filter_map(|(class, weight)| {
        if weight >= stride {
            return Some((class, weight));
        }
        carried += weight;
        (carried >= stride).then(|| {
            carried -= stride;
            (class, stride)
        })
    });
    ClassVectors::new(kept.take(VALUED_CLASSES))
}

/// What a free space is worth. It holds until the valuation is next revised.
#[derive(Debug, Clone, Default)]
pub(super) struct Appraisal {
    /// The edition of the valuation that made it. Zero is none.
    edition: u64,
    /// The position of the node's label group.
    group: usize,
    /// What the classes of request could use of the node, weighted.
    use_to_classes: f32,
    /// The free primary at its prices, and how much of that lacks the secondaries to be used.
    worth: f32,
    stranded: f32,
    reach: ClassReach,
}

// Classes laid out side by side, so that a node is valued for all of them with vector arithmetic.
//
// A lane is one class's position in a vector. Every sum runs in a fixed order, and only
// operations that IEEE 754 defines exactly are used.

const WIDTH: usize = 4;
/// Forgives the rounding of means and sums when asking whether a class fits.
const TOLERANCE: f32 = 1e-4;
/// An exhausted secondary counts as `TRACE`, which is still plenty for a class that needs `NO_NEED`.
const TRACE: f32 = 1e-18;
const NO_NEED: f32 = 1e-30;

type Vector = [f32; WIDTH];

/// For each lane, how much of the primary is free in pieces that its class could use.
type ClassReach = [Vector; VALUED_CLASSES / WIDTH];

/// Unlike `f32::min`, a single instruction.
#[inline(always)]
fn least(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline(always)]
fn only_if(condition: bool, value: f32) -> f32 {
    if condition { value } else { 0.0 }
}

/// What a placement does to the primary: it takes `whole`, and one address goes from `old` to `new`.
#[derive(Debug, Clone, Copy, Default)]
struct PrimaryChange {
    whole: f32,
    old: f32,
    new: f32,
}

#[derive(Debug, Clone, Default)]
struct ClassBlock {
    weight: Vector,
    threshold: Vector,
    demand: Vector,
    /// Copies of the class that one unit of each secondary serves.
    copies: [Vector; SECONDARIES],
}

impl ClassBlock {
    #[inline(always)]
    fn reach(&self, space: &FreeSpace) -> Vector {
        let mut reach = [space.whole; WIDTH];
        for remainder in &space.remainders {
            let size = addresses(remainder.size.into());
            let free = size * f32::from(remainder.count);
            reach = from_fn(|lane| reach[lane] + only_if(size >= self.threshold[lane], free));
        }
        reach
    }

    /// Whether a lane's class fits, and how much of the primary the secondaries could serve for it.
    #[inline(always)]
    fn serve(&self, lane: usize, reach: f32, secondaries: &Secondaries) -> (bool, f32) {
        let by_secondary: Secondaries =
            from_fn(|secondary| secondaries[secondary] * self.copies[secondary][lane]);
        let copies = least(least(by_secondary[0], by_secondary[1]), by_secondary[2]);
        let fits = (copies >= 1.0 - TOLERANCE) & (reach >= self.demand[lane] - TOLERANCE);
        (fits, copies * self.demand[lane])
    }
}

#[derive(Debug, Clone, Default)]
struct ClassVectors {
    blocks: Vec<ClassBlock>,
}

impl ClassVectors {
    /// Takes classes with their weights. Only `add_room` looks past the first `VALUED_CLASSES`.
    fn new<'a>(classes: impl IntoIterator<Item = (&'a Class, f32)>) -> Self {
        let mut blocks = Vec::with_capacity(VALUED_CLASSES / WIDTH);
        for (at, (class, weight)) in classes.into_iter().enumerate() {
            if at % WIDTH == 0 {
                blocks.push(ClassBlock {
                    copies: [[1.0; WIDTH]; SECONDARIES],
                    ..ClassBlock::default()
                });
            }
            let (block, lane) = (&mut blocks[at / WIDTH], at % WIDTH);
            block.weight[lane] = weight;
            block.threshold[lane] = class.threshold - TOLERANCE;
            block.demand[lane] = class.demand;
            for (copies, need) in block.copies.iter_mut().zip(class.secondaries) {
                copies[lane] = 1.0 / need.max(NO_NEED);
            }
        }
        Self { blocks }
    }

    fn reach(&self, space: &FreeSpace) -> ClassReach {
        let mut reach = ClassReach::default();
        reach.iter_mut().zip(&self.blocks).for_each(|(reach, block)| *reach = block.reach(space));
        reach
    }

    /// The primary that the classes could reach, plus the part of it for which they also have the
    /// secondaries.
    #[inline(always)]
    fn usable(&self, reach: &ClassReach, change: PrimaryChange, secondaries: Secondaries) -> f32 {
        let secondaries = secondaries.map(|free| free + TRACE);
        let mut sums = [0.0; WIDTH];
        for (block, reach) in self.blocks.iter().zip(reach) {
            for (lane, sum) in sums.iter_mut().enumerate() {
                let counted = |free: f32| only_if(free >= block.threshold[lane], free);
                let reach = reach[lane] - change.whole - counted(change.old) + counted(change.new);
                let (fits, served) = block.serve(lane, reach, &secondaries);
                *sum += block.weight[lane]
                    * only_if(fits, reach + least(SECONDARY_YIELD * served, reach));
            }
        }
        sum_of(sums)
    }

    /// Adds, for each class, the primary that it could use on this many nodes with this space.
    fn add_room(&self, space: &FreeSpace, nodes: f32, room: &mut [f32]) {
        let secondaries = space.secondaries.map(|free| free + TRACE);
        for (block, room) in self.blocks.iter().zip(room.as_chunks_mut::<WIDTH>().0) {
            let reach = block.reach(space);
            for lane in 0..WIDTH {
                let (fits, served) = block.serve(lane, reach[lane], &secondaries);
                room[lane] += nodes * only_if(fits, least(served, reach[lane]));
            }
        }
    }
}

/// Out of line: inlined, it makes the compiler split the vectors of the loop before it.
#[inline(never)]
fn sum_of(vector: Vector) -> f32 {
    (vector[0] + vector[2]) + (vector[1] + vector[3])
}
