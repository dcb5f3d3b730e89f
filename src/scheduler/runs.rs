//! The attempts that hold room, by when they are due to end and by rank.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use smallvec::SmallVec;

use super::accounts::{Accounts, root};
use super::charge::Charge;
use super::ids::AttemptId;
use super::ledger::Sign;
use super::sorted::Sorted;
use super::store::{AccountKey, RunKey, TaskKey, index_records};
use super::tasks::TaskRecord;
use super::time::Time;
use crate::cluster::{NodeId, PlacementId};
use crate::support::arena::Arena;

/// Who goes first, and who may stop whom.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub(super) is_covered: bool,
    pub(super) priority: i32,
}

impl Rank {
    pub(super) const LOWEST: Self = Self { is_covered: false, priority: i32::MIN };
    pub(super) const LOWEST_COVERED: Self = Self { is_covered: true, priority: i32::MIN };
}

#[derive(Clone)]
pub(super) struct Run {
    pub(super) attempt: AttemptId,
    /// Its job's account.
    pub(super) account: AccountKey,
    pub(super) alternative: u32,
    pub(super) rank: Rank,
    pub(super) tick: u64,
    /// Its job's turn before this start, for when the start is taken back.
    pub(super) turn_before: u64,
    /// `None` until the caller has given a time.
    pub(super) since: Option<Time>,
    /// When its time is up. Zero once it is stopping.
    pub(super) end: Time,
    /// When it may first be preempted, which is never if it is protected.
    pub(super) safe_until: Time,
    pub(super) stop: Option<Stop>,
    pub(super) charge: Charge,
    pub(super) members: SmallVec<[RunMember; 1]>,
}

#[derive(Clone, Copy)]
pub(super) struct RunMember {
    pub(super) placement: PlacementId,
    /// Its position among its node's tenants.
    pub(super) tenant: u32,
}

/// Names a run even after it has ended and another has its key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RunStamp {
    key: RunKey,
    tick: u64,
}

/// Why a run only waits for the caller to finish it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    Cancelled,
    LostNode,
}

impl Run {
    #[inline]
    pub(super) fn task(&self) -> TaskKey {
        self.attempt.task.key()
    }

    pub(super) fn placements(&self) -> impl Iterator<Item = PlacementId> {
        self.members.iter().map(|it| it.placement)
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.placements().map(PlacementId::node_id)
    }

    /// Works out its times from its task's settings.
    #[inline]
    pub(super) fn time_by(&mut self, task: &TaskRecord) {
        let since = self.since.unwrap_or_default();
        self.end = if self.stop.is_some() { Time::ZERO } else { since + task.settings.time_limit };
        self.safe_until = match task.extras().min_run_time {
            _ if task.settings.is_protected => Time::NEVER,
            Time::ZERO => Time::ZERO,
            time => since + time,
        };
    }
}

#[derive(Clone, Default)]
pub(super) struct Runs {
    pub(super) records: Arena<RunKey, Run>,
    /// Those that have an end, by that and then by tick.
    by_end: Sorted<(Time, u64), RunKey>,
    /// Each run under every quota that it is charged to. The oldest of a rank is last.
    by_rank: BTreeSet<(AccountKey, Rank, Reverse<u64>, RunKey)>,
    /// Those that have a minimum run time, by when that is up.
    by_safety: BTreeSet<(Time, RunKey)>,
    /// Runs that are not protected are ranked under the root too, once `preempt` has needed that.
    ranks_all: bool,
}

impl Runs {
    /// Enters a run in the indexes, or takes it out.
    #[inline]
    pub(super) fn list(&mut self, sign: Sign, key: RunKey, accounts: &Accounts) {
        let run = &self.records[key];
        match sign {
            _ if run.end == Time::NEVER => {}
            Sign::Plus => self.by_end.insert((run.end, run.tick), key),
            Sign::Minus => _ = self.by_end.remove((run.end, run.tick)),
        }
        if run.safe_until != Time::ZERO && run.safe_until != Time::NEVER {
            sign.set(&mut self.by_safety, (run.safe_until, key));
        }
        let all = (self.ranks_all && run.safe_until != Time::NEVER).then(root);
        for account in accounts.path(run.account).skip(1).chain(all) {
            sign.set(&mut self.by_rank, (account, run.rank, Reverse(run.tick), key));
        }
    }

    /// From now on, runs are ranked under the root too.
    pub(super) fn keep_all_ranked(&mut self) {
        if !std::mem::replace(&mut self.ranks_all, true) {
            let all = self.records.iter().filter(|it| it.1.safe_until != Time::NEVER);
            self.by_rank.extend(all.map(|(key, run)| (root(), run.rank, Reverse(run.tick), key)));
        }
    }

    /// The runs of some ranks under a quota or the root, from the lowest and youngest.
    pub(super) fn ranked(
        &self,
        account: AccountKey,
        ranks: Range<Rank>,
    ) -> impl DoubleEndedIterator<Item = RunKey> {
        let first_of = |rank| (account, rank, Reverse(u64::MAX), RunKey::default());
        self.by_rank.range(first_of(ranks.start)..first_of(ranks.end)).map(|it| it.3)
    }

    pub(super) fn all_under(&self, quota: AccountKey) -> impl Iterator<Item = RunKey> {
        let first = (quota, Rank::LOWEST, Reverse(u64::MAX), RunKey::default());
        self.by_rank.range(first..).take_while(move |it| it.0 == quota).map(|it| it.3)
    }

    /// The first moment after this one at which some run's minimum time is up.
    pub(super) fn next_stoppable(&self, after: Time) -> Option<Time> {
        self.by_safety.range((after + Time::INSTANT, RunKey::default())..).next().map(|it| it.0)
    }

    /// The runs that have an end, from this time on.
    pub(super) fn ending_from(&self, time: Time) -> impl Iterator<Item = (Time, RunKey)> {
        // No run has the tick zero.
        self.by_end.pages_after(Some((time, 0))).flatten().map(|&((end, _), run)| (end, run))
    }

    pub(super) fn all_have_an_end(&self) -> bool {
        self.by_end.len() == self.records.len()
    }

    pub(super) fn stamp(&self, key: RunKey) -> RunStamp {
        RunStamp { key, tick: self[key].tick }
    }

    /// Those of some runs that have not ended.
    pub(super) fn live(&self, runs: &[RunStamp]) -> impl Iterator<Item = RunKey> {
        let is_live =
            |it: &&RunStamp| self.records.get(it.key).is_some_and(|run| run.tick == it.tick);
        runs.iter().filter(is_live).map(|it| it.key)
    }

    pub(super) fn stopping(&self) -> impl Iterator<Item = RunKey> {
        let ended = self.ending_from(Time::ZERO).take_while(|it| it.0 == Time::ZERO);
        ended.map(|it| it.1).filter(|&run| self[run].stop.is_some())
    }

    pub(super) fn keys(&self) -> Vec<RunKey> {
        self.records.iter().map(|(key, _)| key).collect()
    }

    /// Panics unless the indexes are what the records make them.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, accounts: &Accounts) {
        let records = self.records.clone();
        let mut fresh = Self { records, ranks_all: self.ranks_all, ..Self::default() };
        self.keys().into_iter().for_each(|key| fresh.list(Sign::Plus, key, accounts));
        assert_eq!((&self.by_end, &self.by_rank), (&fresh.by_end, &fresh.by_rank));
        assert_eq!(self.by_safety, fresh.by_safety);
    }
}

index_records!(Runs[RunKey] -> Run);
