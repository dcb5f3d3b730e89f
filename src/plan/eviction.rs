//! What a search for victims finds.

use std::collections::BTreeMap;

use super::advice::Harm;
use super::ground::Spot;
use crate::cluster::PlacementId;

/// The highest priority and the cost of a set of victims. Less is better.
pub(super) type Damage = (i32, u128);

/// Victims among a scheduler's candidates, and where the gang would then go.
#[derive(Debug)]
pub(crate) struct Eviction {
    /// Positions among the candidates, rising.
    pub(crate) victims: Vec<usize>,
    pub(crate) spots: Vec<Spot>,
}

/// Victims, and a spot for each member once they have ended.
#[derive(Debug)]
pub(super) struct Clearing {
    pub(super) victims: BTreeMap<PlacementId, Harm>,
    pub(super) spots: Vec<Spot>,
    /// False where something other than the budget kept the search from being exhaustive.
    pub(super) is_exact: bool,
}

impl Clearing {
    pub(super) fn cost(&self) -> u128 {
        self.victims.values().map(|harm| u128::from(harm.cost)).sum()
    }
}
