//! What the live view and the plain lines both tell.

use std::collections::HashMap;

use slotwise::machine::Need;
use slotwise::machine::inventory::Inventory;

use super::tally::Tally;
use crate::run::jobs::Job;
use crate::run::progress::{Phase, Record};
use crate::times;

pub(in crate::run) struct Scene<'a> {
    pub(super) heading: String,
    pub(super) jobs: &'a [Job],
    pub(super) inventory: &'a Inventory,
    pub(super) tally: Tally<'a>,
}

impl<'a> Scene<'a> {
    /// `finished` are the jobs that an earlier runner finished.
    pub(in crate::run) fn new<'r>(
        heading: String,
        jobs: &'a [Job],
        inventory: &'a Inventory,
        at_once: &HashMap<Need, u64>,
        finished: impl Iterator<Item = &'r Record<'r>>,
    ) -> Self {
        let mut tally = Tally::new(jobs, at_once);
        finished.for_each(|record| tally.finish(record));
        Self { heading, jobs, inventory, tally }
    }

    /// Adds warnings that were printed before the run began, since the live view covers them.
    pub(in crate::run) fn with_warnings(mut self, warnings: &[String]) -> Self {
        self.tally.warnings.extend_from_slice(warnings);
        self
    }

    /// The end of a line of progress, if there is an estimate.
    pub(super) fn time_left(&self) -> Option<String> {
        self.tally.time_left().map(|left| format!(", about {} left", times::shown(left)))
    }
}

pub(super) fn advice(phase: Phase) -> &'static str {
    match phase {
        Phase::Running => "Ctrl-C stops starting jobs.",
        Phase::Draining => "No more jobs will start. Ctrl-C now ends those that are running.",
        Phase::Ending => "Ending the running jobs. Ctrl-C now kills them.",
        Phase::Killing => "Killing the running jobs.",
    }
}
