//! The part of a node's value that is the same for every request, kept with its state.

use super::vectors::ClassReach;

/// It holds until the valuation is next revised.
#[derive(Debug, Clone, Default)]
pub(super) struct Appraisal {
    /// The edition of the valuation that made it. Zero is none.
    pub(super) edition: u64,
    /// The position of the node's label group.
    pub(super) group: usize,
    /// What the classes of request could use of the node, weighted.
    pub(super) use_to_classes: f32,
    /// The free primary at its prices, and how much of that lacks the secondaries to be used.
    pub(super) worth: f32,
    pub(super) stranded: f32,
    pub(super) reach: ClassReach,
}
