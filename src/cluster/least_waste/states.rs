//! The open nodes, merged where they have the same space free, and sorted into buckets by it.
//!
//! A *state* is a free space with the label conditions met, and all the nodes that are so. It is in
//! the bucket of each size of remainder that it has (0 to 99 hundredths), and in one further bucket
//! for its whole addresses. A search reads a few states from each of a few buckets.

use std::collections::{BTreeSet, HashMap};
use std::hash::BuildHasherDefault;
use std::ops::{Index, Range};

use smallvec::SmallVec;

use super::space::{Beside, FreeSpace, RoleDemand, Secondaries, WHOLE};
use super::tracker::ConditionSet;
use super::tuning::*;
use super::valuation::Appraisal;
use crate::cluster::members::NodeKey;
use crate::support::arena::{Arena, Unchecked, key};
use crate::support::digest::Digest;

/// One of the lists of states.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Bucket(u8);

impl Bucket {
    /// Nodes that lack the primary. The buckets before it are those of remainders.
    pub(super) const WITHOUT_PRIMARY: Self = Self(WHOLE as u8);
    /// The first for nodes in use, by how many whole addresses they have left.
    const FIRST_IN_USE: Self = Self(Self::WITHOUT_PRIMARY.0 + 1);
    /// Nodes that hold nothing.
    pub(super) const IDLE: Self = Self(Self::FIRST_IN_USE.0 + 24);
    pub(super) const END: Self = Self(Self::IDLE.0 + 1);

    pub(super) fn of_remainder(hundredths: usize) -> Self {
        Self(hundredths as u8)
    }

    /// One bucket for each count up to eight, then four for each doubling.
    pub(super) fn of_whole(whole: f32) -> Self {
        let quarter_octaves = |value: f32| (value.to_bits() >> 21) as usize;
        let above = match whole < 8.0 {
            true => whole as usize,
            false => 8 + quarter_octaves(whole) - quarter_octaves(8.0),
        };
        Self((Self::FIRST_IN_USE.index() + above).min(Self::IDLE.index() - 1) as u8)
    }

    /// The hundredths free at the address that a share would come from, for the bucket's states.
    pub(super) fn free(self) -> usize {
        self.index().min(WHOLE)
    }

    fn index(self) -> usize {
        self.0.into()
    }

    /// Each with what is free beside the primary there.
    fn all_of(space: &FreeSpace) -> impl Iterator<Item = (Self, Beside)> {
        let by_whole = match (space.has_primary, space.is_idle) {
            (false, _) => Self::WITHOUT_PRIMARY,
            (true, true) => Self::IDLE,
            (true, false) => Self::of_whole(space.whole),
        };
        let partial = space.remainders.iter().map(|it| (Self(it.size), it.beside));
        partial.chain([(by_whole, [u16::MAX; SECONDARIES])])
    }
}

key! {
    pub(super) struct StateKey;
}

/// A node, ordered by when it joined.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct JoinedNode {
    pub(super) joined: u64,
    pub(super) key: NodeKey,
}

/// What the nodes of a state have in common.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Description {
    /// Equal for nodes that belong in one state.
    pub(super) digest: u64,
    pub(super) space: FreeSpace,
    pub(super) conditions: ConditionSet,
}

/// Each bucket that a state is in, and where.
type BucketPlaces = SmallVec<[(Bucket, u32); 6]>;

#[derive(Debug, Clone)]
pub(super) struct NodeState {
    pub(super) description: Description,
    pub(super) appraisal: Appraisal,
    /// Kept apart because most states have one node, which then needs no tree.
    earliest: JoinedNode,
    later: BTreeSet<JoinedNode>,
    positions: BucketPlaces,
}

impl NodeState {
    /// In joining order.
    #[inline]
    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeKey> {
        std::iter::once(&self.earliest).chain(&self.later).map(|node| node.key)
    }

    #[cfg(any(test, feature = "audit"))]
    pub(super) fn has(&self, node: JoinedNode) -> bool {
        self.earliest == node || self.later.contains(&node)
    }
}

/// Repeats enough of a state to pass it over without fetching it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct BucketEntry {
    conditions: ConditionSet,
    secondaries: Secondaries,
    beside: Beside,
    pub(super) state: StateKey,
}

impl BucketEntry {
    fn of(state: StateKey, description: &Description, beside: Beside) -> Self {
        let Description { space, conditions, .. } = description;
        Self { conditions: *conditions, secondaries: space.secondaries, beside, state }
    }

    #[inline]
    pub(super) fn may_serve(&self, required: ConditionSet, demand: &RoleDemand) -> bool {
        (0..SECONDARIES).fold(self.conditions & required != 0, |all, at| {
            all & (self.secondaries[at] >= demand.secondaries[at])
                & (self.beside[at] >= demand.beside[at])
        })
    }
}

#[derive(Debug, Clone, Default)]
struct StateList {
    entries: Vec<BucketEntry>,
    /// Where the last search stopped; the next goes on from there, so every state gets its turn.
    cursor: usize,
}

#[derive(Debug, Clone)]
pub(super) struct NodeStates {
    arena: Arena<StateKey, NodeState, Unchecked<NodeState>>,
    by_digest: HashMap<u64, StateKey, BuildHasherDefault<Digest>>,
    /// By bucket.
    lists: Vec<StateList>,
    /// A bit for each bucket that has entries.
    occupied: u128,
}

impl Default for NodeStates {
    fn default() -> Self {
        let lists = vec![StateList::default(); Bucket::END.index()];
        Self { arena: Arena::default(), by_digest: HashMap::default(), lists, occupied: 0 }
    }
}

impl NodeStates {
    #[inline]
    pub(super) fn entries(&self, bucket: Bucket) -> &[BucketEntry] {
        &self.lists[bucket.index()].entries
    }

    pub(super) fn cursor(&self, bucket: Bucket) -> usize {
        self.lists[bucket.index()].cursor
    }

    pub(super) fn set_cursor(&mut self, bucket: Bucket, cursor: usize) {
        self.lists[bucket.index()].cursor = cursor;
    }

    pub(super) fn set_appraisal(&mut self, key: StateKey, appraisal: Appraisal) {
        self.arena[key].appraisal = appraisal;
    }

    /// The buckets in a range that have entries.
    #[inline]
    pub(super) fn occupied(&self, range: Range<Bucket>) -> impl Iterator<Item = Bucket> {
        let mut bits = self.occupied & ((1 << range.end.0) - (1 << range.start.0));
        std::iter::from_fn(move || {
            let bucket = (bits != 0).then(|| Bucket(bits.trailing_zeros() as u8))?;
            bits &= bits - 1;
            Some(bucket)
        })
    }

    /// An even sample of the states with the primary, each with the number of nodes it stands for.
    pub(super) fn sample(&self, per_bucket: usize) -> impl Iterator<Item = (&Description, f32)> {
        self.lists[Bucket::FIRST_IN_USE.index()..].iter().flat_map(move |list| {
            let stride = list.entries.len().div_ceil(per_bucket).max(1);
            list.entries.iter().step_by(stride).map(move |entry| {
                let state = &self.arena[entry.state];
                // Nodes in the same state are counted once; what is left out is mostly unique.
                (&state.description, (state.later.len() + stride) as f32)
            })
        })
    }

    pub(super) fn insert(&mut self, node: JoinedNode, description: Description) -> StateKey {
        if let Some(&key) = self.by_digest.get(&description.digest) {
            let state = &mut self.arena[key];
            state.later.insert(node.max(state.earliest));
            state.earliest = node.min(state.earliest);
            return key;
        }
        let (key, mut positions) = (self.arena.next_key(), BucketPlaces::new());
        self.by_digest.insert(description.digest, key);
        for (bucket, beside) in Bucket::all_of(&description.space) {
            let entries = &mut self.lists[bucket.index()].entries;
            positions.push((bucket, entries.len() as u32));
            entries.push(BucketEntry::of(key, &description, beside));
            self.occupied |= 1 << bucket.0;
        }
        let (appraisal, later) = (Appraisal::default(), BTreeSet::new());
        self.arena.insert(NodeState { description, appraisal, earliest: node, later, positions })
    }

    pub(super) fn remove(&mut self, node: JoinedNode, key: StateKey) {
        let state = &mut self.arena[key];
        if state.earliest != node {
            assert!(state.later.remove(&node), "a node is in its state");
            return;
        }
        if let Some(next) = state.later.pop_first() {
            state.earliest = next;
            return;
        }
        self.by_digest.remove(&state.description.digest);
        while let Some((bucket, at)) = self.arena[key].positions.pop() {
            let entries = &mut self.lists[bucket.index()].entries;
            entries.swap_remove(at as usize);
            self.occupied ^= u128::from(entries.is_empty()) << bucket.0;
            self.note_position(bucket, at as usize);
        }
        self.arena.recycle(key);
    }

    /// Tells the state whose entry has moved to this position, if there is one.
    #[inline]
    fn note_position(&mut self, bucket: Bucket, at: usize) {
        if let Some(moved) = self.lists[bucket.index()].entries.get(at) {
            let mut positions = self.arena[moved.state].positions.iter_mut();
            positions.find(|it| it.0 == bucket).expect("a state lists its buckets").1 = at as u32;
        }
    }

    /// Checks the buckets against the states, and returns the states.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self) -> impl Iterator<Item = &NodeState> {
        assert_eq!(self.by_digest.len(), self.arena.len(), "every state has a digest");
        let mut entries = 0;
        for (&digest, &key) in &self.by_digest {
            let NodeState { description, positions, earliest, later, .. } = &self.arena[key];
            assert_eq!(description.digest, digest, "a digest leads to its state");
            assert!(later.first().is_none_or(|next| earliest < next), "the earliest node");
            let buckets = || Bucket::all_of(&description.space);
            assert!(buckets().map(|it| it.0).eq(positions.iter().map(|it| it.0)));
            for ((bucket, beside), &(_, at)) in buckets().zip(positions) {
                assert_eq!(
                    self.entries(bucket)[at as usize],
                    BucketEntry::of(key, description, beside)
                );
            }
            entries += positions.len();
        }
        assert_eq!(entries, self.lists.iter().map(|list| list.entries.len()).sum::<usize>());
        for (bucket, list) in self.lists.iter().enumerate() {
            assert_eq!(self.occupied >> bucket & 1 == 0, list.entries.is_empty(), "{bucket}");
        }
        self.by_digest.values().map(|&key| &self.arena[key])
    }
}

impl Index<StateKey> for NodeStates {
    type Output = NodeState;

    #[inline]
    fn index(&self, key: StateKey) -> &NodeState {
        &self.arena[key]
    }
}
