//! The stored form of a policy. What it has learnt is left out.

use serde::{Deserialize, Serialize};

use super::{Fault, Map};
use crate::amount::Total;
use crate::cluster::{Policy, PolicyKind};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredPolicy {
    kind: StoredKind,
    /// As text, since not every format has integers of 128 bits. With none, all weigh alike.
    weights: Map<String>,
    prefers_one_group: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Kind", rename_all = "snake_case")]
enum StoredKind {
    FirstFit,
    Fair,
    BinPacking,
    LeastWaste,
}

impl StoredPolicy {
    pub(crate) fn of(policy: &Policy) -> Self {
        let kind = match policy.kind {
            PolicyKind::FirstFit => StoredKind::FirstFit,
            PolicyKind::Fair => StoredKind::Fair,
            PolicyKind::BinPacking => StoredKind::BinPacking,
            PolicyKind::LeastWaste => StoredKind::LeastWaste,
        };
        let weights = policy.weights.iter().map(|(name, it)| (name, it.to_string())).collect();
        Self { kind, weights, prefers_one_group: policy.prefers_one_group }
    }

    pub(crate) fn build(&self) -> Result<Policy, Fault> {
        let kind = match self.kind {
            StoredKind::FirstFit => PolicyKind::FirstFit,
            StoredKind::Fair => PolicyKind::Fair,
            StoredKind::BinPacking => PolicyKind::BinPacking,
            StoredKind::LeastWaste => PolicyKind::LeastWaste,
        };
        let weight = |(name, text): (&String, &String)| {
            let weight = text.parse().ok().filter(|&it| it <= Total::from(u64::MAX).steps())?;
            Some((name.clone(), weight))
        };
        let weights: Option<_> = self.weights.0.iter().map(weight).collect();
        let weights = weights.ok_or("the policy has a weight that is out of range")?;
        Ok(Policy { kind, weights, prefers_one_group: self.prefers_one_group })
    }
}
