//! `--share-by`: a task that held one whole GPU is replayed as the share of it that it used.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail};
use slotwise::Total;

use crate::sizes;

/// A measure of how much of its GPU a task used.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum GpuMeasure {
    /// The part of the time that the GPU was busy.
    Use,
    /// The memory that it held, of a card of this many MiB.
    Memory { card: u64 },
}

impl FromStr for GpuMeasure {
    type Err = Error;

    fn from_str(text: &str) -> Result<GpuMeasure> {
        let usage = "give `use`, or `memory` and the size of a card, as in memory=80GiB";
        let (name, size) = text.split_once('=').unwrap_or((text, ""));
        match (name.trim().to_lowercase().as_str(), sizes::mebibytes(size)?) {
            ("use", _) if size.is_empty() => Ok(GpuMeasure::Use),
            ("memory", Some(size)) => {
                let card = sizes::rounded_up(size).filter(|card| *card > 0);
                Ok(GpuMeasure::Memory { card: card.context(usage)? })
            }
            _ => bail!(usage),
        }
    }
}

/// What a log measured of a task's GPU.
#[derive(Clone, Copy, Default)]
pub(super) struct GpuUse {
    pub(super) busy_percent: Option<Total>,
    pub(super) mebibytes: Option<Total>,
}

impl GpuUse {
    /// The larger of each measure.
    pub(super) fn max(self, other: GpuUse) -> GpuUse {
        GpuUse {
            busy_percent: self.busy_percent.max(other.busy_percent),
            mebibytes: self.mebibytes.max(other.mebibytes),
        }
    }

    /// By the largest of the measures, rounded up so that the task has all that it used. `None`
    /// if one of them is missing, as the task may have filled its GPU by that one.
    pub(super) fn percent(self, measures: &[GpuMeasure]) -> Option<u64> {
        let mut most = None;
        for measure in measures {
            let percent = match measure {
                GpuMeasure::Use => sizes::rounded_up(self.busy_percent?)?,
                GpuMeasure::Memory { card } => {
                    sizes::rounded_up(self.mebibytes?.saturating_mul(100))?.div_ceil(*card)
                }
            };
            most = most.max(Some(percent.clamp(1, 100)));
        }
        most
    }
}
