//! A job that holds its share, and how the runner learns that it is over.

use std::time::Instant;

use rustix::process::Signal;
use slotwise::GrantId;
use slotwise::machine::Share;
use slotwise::machine::account::Entry;
use slotwise::machine::meter::Holder;
use slotwise::machine::trace::Trace;

use crate::run::jobs::Job;
use crate::run::keeper::{Crew, GRACE};
use crate::run::progress::Status;

pub(super) struct Running<'a> {
    pub(super) job: &'a Job,
    pub(super) trace: Trace,
    pub(super) shares: Vec<Share>,
    pub(super) grant: Option<GrantId>,
    pub(super) claim: Option<Entry>,
    pub(super) started: Instant,
    pub(super) watch: Watch,
    /// Why it was told to end, and when it is due SIGKILL.
    pub(super) ending: Option<(Status, Instant)>,
    /// Whether its result is recorded already, though a process of it is stuck.
    pub(super) is_settled: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Watch {
    /// Its keeper will report.
    Kept,
    /// Its keeper was killed, so only its traces tell.
    Orphaned,
    /// An earlier runner started it, so only its traces and the job log tell.
    Adopted,
}

impl<'a> Running<'a> {
    pub(super) fn new(
        job: &'a Job,
        trace: Trace,
        shares: Vec<Share>,
        grant: Option<GrantId>,
        watch: Watch,
    ) -> Self {
        let started = Instant::now();
        Self {
            job,
            trace,
            shares,
            grant,
            claim: None,
            started,
            watch,
            ending: None,
            is_settled: false,
        }
    }

    pub(super) fn holder(&self) -> Holder<'_> {
        Holder { trace: &self.trace, shares: &self.shares }
    }

    pub(super) fn end(&mut self, cause: Status, crew: &mut Crew) {
        if self.ending.is_some() {
            return;
        }
        self.ending = Some((cause, Instant::now() + GRACE));
        if self.watch == Watch::Kept {
            crew.end(self.trace.keeper, cause);
        } else if self.trace.has_keeper() {
            self.trace.keeper.signal(Signal::TERM);
        } else {
            self.trace.mark.carriers().for_each(|process| process.signal(Signal::TERM));
        }
    }

    /// Ends the time that [`end`](Self::end) has given.
    pub(super) fn cut_short(&mut self, crew: &mut Crew) {
        self.ending = self.ending.map(|(cause, due)| (cause, due.min(Instant::now())));
        if self.watch == Watch::Kept {
            crew.kill(self.trace.keeper);
        }
    }

    /// Does what a keeper would, for a job whose keeper takes no orders from this runner.
    pub(super) fn kill_if_due(&self) {
        if self.ending.is_some_and(|(_, due)| Instant::now() >= due) {
            self.trace.mark.carriers().for_each(|process| process.signal(Signal::KILL));
        }
    }
}
