//! Classes laid out side by side, so that a node is valued for all of them with vector arithmetic.
//!
//! A lane is one class's position in a vector. Every sum runs in a fixed order, and only
//! operations that IEEE 754 defines exactly are used.

use std::array::from_fn;

use super::mix::Class;
use super::space::{FreeSpace, Secondaries, addresses};
use super::tuning::{SECONDARIES, SECONDARY_YIELD, VALUED_CLASSES};

const WIDTH: usize = 4;
/// Forgives the rounding of means and sums when asking whether a class fits.
const TOLERANCE: f32 = 1e-4;
/// An exhausted secondary counts as `TRACE`, which is still plenty for a class that needs `NO_NEED`.
const TRACE: f32 = 1e-18;
const NO_NEED: f32 = 1e-30;

type Vector = [f32; WIDTH];

/// For each lane, how much of the primary is free in pieces that its class could use.
pub(super) type ClassReach = [Vector; VALUED_CLASSES / WIDTH];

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
pub(super) struct PrimaryChange {
    pub(super) whole: f32,
    pub(super) old: f32,
    pub(super) new: f32,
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

    /// Whether each class fits, and how much of the primary the secondaries could serve in that class.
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
pub(super) struct ClassVectors {
    blocks: Vec<ClassBlock>,
}

impl ClassVectors {
    /// Takes classes with their weights. Only `add_room` looks past the first `VALUED_CLASSES`.
    pub(super) fn new<'a>(classes: impl IntoIterator<Item = (&'a Class, f32)>) -> Self {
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

    pub(super) fn reach(&self, space: &FreeSpace) -> ClassReach {
        let mut reach = ClassReach::default();
        reach.iter_mut().zip(&self.blocks).for_each(|(reach, block)| *reach = block.reach(space));
        reach
    }

    /// The primary that the classes could reach, plus the part of it that they also have the secondaries for.
    #[inline(always)]
    pub(super) fn usable(
        &self,
        reach: &ClassReach,
        change: PrimaryChange,
        secondaries: Secondaries,
    ) -> f32 {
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
    pub(super) fn add_room(&self, space: &FreeSpace, nodes: f32, room: &mut [f32]) {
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
