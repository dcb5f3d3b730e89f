//! The order of waiting tasks. Dispatch, the list of tasks and nodes needed all take it from here.
//!
//! 1. Quotas that are under their guarantee, the least share of it first.
//! 2. The higher priority.
//! 3. The quota with the least share of its guarantee; then those with none, and jobs with no quota.
//! 4. The quota, and then the job, with fewer running tasks, or longer without a start. With
//!    backfill this step is left out.
//! 5. The task that has been queued longest.

use super::time::{Ticket, Turn};

/// Where a job or a quota stands. The lowest is first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    /// Steps 1 and 2, in the high and the low half. Three words compare faster than five fields.
    urgency: u64,
    /// Step 3, and the running tasks of step 4.
    usage: u64,
    /// The last start, or with backfill the ticket.
    turn: u64,
}

fn halves(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

impl Rank {
    #[inline]
    pub(super) fn of_job(priority: i32, running: u64, last_start: Turn) -> Self {
        Self {
            urgency: halves(Share::NO_GUARANTEE.0, i32::MAX.abs_diff(priority)),
            usage: halves(Share::NO_GUARANTEE.0, running as u32),
            turn: last_start.0,
        }
    }

    /// Orders the lanes of one job.
    #[inline]
    pub(super) fn of_ticket(ticket: Ticket) -> Self {
        Self { turn: ticket.0.abs_diff(i64::MIN), ..Self::default() }
    }

    /// With backfill, the rank of a job whose first task has the rank `first`.
    #[inline]
    pub(super) fn of_arrival(priority: i32, first: Self) -> Self {
        Self::of_job(priority, 0, Turn(first.turn))
    }
}

/// Steps 1 and 2 in the rough, which is what reservations go by: a task may take room that is kept
/// for a less urgent one. It never rises along the queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    Priority(i32),
    /// Its quota is under its guarantee.
    Owed,
}

/// A quota's dominant share of its guarantee, rounded. It rises with the share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Share(u32);

impl Share {
    const WHOLE: u32 = 1 << 31;
    pub(super) const NO_GUARANTEE: Self = Self(u32::MAX);

    /// The lower half of the range holds `used / guarantee` up to 1, and the upper half holds one
    /// minus its inverse, so that no share is too large to tell from a larger one.
    pub(super) fn of(used: u128, guarantee: u128) -> Self {
        let fraction = |small: u128, large: u128| {
            let excess = 32_u32.saturating_sub(large.leading_zeros());
            (((small >> excess) << 31) / (large >> excess)).min((Self::WHOLE - 1).into()) as u32
        };
        match used < guarantee {
            true => Self(fraction(used, guarantee)),
            false => Self((u32::MAX - fraction(guarantee, used)).min(u32::MAX - 1)),
        }
    }
}

/// Where a quota stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Standing {
    pub(super) share: Share,
    /// Its running tasks and its last start; `None` with backfill.
    pub(super) activity: Option<(u64, Turn)>,
}

impl Standing {
    #[inline]
    pub(super) fn is_owed(self) -> bool {
        self.share.0 < Share::WHOLE
    }

    /// The quota's rank, if its first job has the rank `first`. It never falls as `first` rises.
    #[inline]
    pub(super) fn rank(self, first: Rank) -> Rank {
        let owed = if self.is_owed() { self.share } else { Share::NO_GUARANTEE };
        let (running, turn) = self.activity.unwrap_or((0, Turn(first.turn)));
        Rank {
            urgency: halves(owed.0, first.urgency as u32),
            usage: halves(self.share.0, running as u32),
            turn: turn.0,
        }
    }
}

/// Where a task stands. No two are equal, and the lowest is first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    /// Of its quota, or else its job.
    first: Rank,
    /// Of its job within the quota.
    second: Rank,
    ticket: u64,
}

impl Place {
    /// With `Rank::default()` for the task, no task of that job stands before the result.
    #[inline]
    pub(super) fn new(quota: Option<Standing>, job: Rank, task: Rank) -> Self {
        match quota {
            Some(quota) => Self { first: quota.rank(job), second: job, ticket: task.turn },
            None => Self { first: job, second: Rank::default(), ticket: task.turn },
        }
    }

    #[inline]
    pub(super) fn urgency(self) -> Urgency {
        match (self.first.urgency >> 32) as u32 {
            share if share < Share::WHOLE => Urgency::Owed,
            _ => Urgency::Priority(i32::MAX.wrapping_sub_unsigned(self.first.urgency as u32)),
        }
    }
}
