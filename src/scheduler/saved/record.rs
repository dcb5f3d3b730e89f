//! The stored form of a scheduler. It is frozen, and has no live type in it.
//!
//! Versions 1 and 2 are a [`Record`], and version 2 may have version 2 of pools, requests and holdings in
//! it. Version 3 is a `Record` and an [`Addendum`]. There a ticket is a tick of the same counter as a
//! turn, quotas may be in units, and `waits`, `claims` and `earmarks` are empty. In older versions those
//! three hold room for waiting tasks, which loading drops, since the next dispatch holds room afresh.
//!
//! Jobs and tasks are referred to by their numbers. Hosts, nodes, placements and needs are referred
//! to by their positions in their lists. Every list is oldest first.

use std::num::NonZeroU64;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::settings::{StoredBackfill, StoredDependency, StoredQuota};
use crate::stored::{
    StoredGang, StoredHolding, StoredHost, StoredNode, StoredPolicy, StoredRequest, Totals,
};

pub(super) type Number = NonZeroU64;

macro_rules! records {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {
        $($(#[$doc])*
        #[derive(Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(super) struct $name {
            $($(#[$field_doc])* pub(super) $field: $type,)*
        })*
    };
}

records! {
    struct Record {
        policy: StoredPolicy,
        backfill: Option<StoredBackfill>,
        now: Duration,
        counters: Counters,
        /// Whether a dispatch has followed the last change.
        is_settled: bool,
        /// Nodes that are alike share one.
        hosts: Vec<StoredHost>,
        nodes: Vec<StoredNode>,
        max_parallel: Option<u64>,
        limits: Vec<(String, Option<u64>)>,
        quotas: Vec<SavedQuota>,
        jobs: Vec<SavedJob>,
        /// The alternatives of tasks. Tasks that are alike share one list.
        needs: Vec<Vec<SavedDemand>>,
        tasks: Vec<SavedTask>,
        ended: Ended,
        waits: Vec<SavedLevel>,
        claims: Vec<SavedClaim>,
        earmarks: Vec<SavedEarmark>,
    }

    #[derive(Clone, Copy)]
    struct Counters {
        next_job: Number,
        next_task: Number,
        turn: u64,
        tickets: i64,
        starts: u64,
    }

    struct SavedQuota {
        name: String,
        terms: StoredQuota,
        last_start: u64,
    }

    struct SavedJob {
        number: Number,
        name: String,
        priority: i32,
        max_parallel: Option<u64>,
        limits: Vec<String>,
        quota: Option<String>,
        last_start: u64,
        last_ticket: Option<i64>,
        ended: Ended,
    }

    /// Counts that include forgotten tasks.
    struct Ended {
        succeeded: SavedTally,
        failed: SavedTally,
    }

    struct SavedTally {
        tasks: u64,
        totals: Totals,
        units: Totals,
        partitions: Totals,
    }

    struct SavedTask {
        number: Number,
        job: Number,
        need: usize,
        tag: Option<String>,
        time_limit: Option<Duration>,
        /// None if it is protected.
        stop_cost: Option<u32>,
        attempts: u32,
        ticket: i64,
        state: SavedState,
    }

    struct SavedLevel {
        starts: u64,
        next_inspection: u64,
        lanes: Vec<SavedLane>,
    }

    struct SavedLane {
        first_task: Number,
        since: u64,
        setbacks: u32,
    }

    struct SavedClaim {
        task: Number,
        urgency: SavedUrgency,
        alternative: usize,
        wishes: Vec<(usize, Vec<usize>)>,
        kept: usize,
        since: u64,
        deadline: u64,
        is_firm: bool,
    }

    struct SavedEarmark {
        task: Number,
        alternative: u32,
        nodes: Vec<usize>,
        victims: Vec<Number>,
        is_reclaim: bool,
    }

    #[derive(Default)]
    struct Addendum {
        /// Whether the caller has given a time.
        has_clock: bool,
        /// Whether a `preempt` has followed the last change.
        is_advised: bool,
        half_life: Option<Duration>,
        /// One for each quota of the record.
        quotas: Vec<QuotaAddendum>,
        /// Those of the jobs that have one.
        job_usage: Vec<(Number, SavedUsage)>,
        /// Those of the tasks, unless they say nothing.
        tasks: Vec<(Number, TaskAddendum)>,
        windows: Vec<(usize, Vec<(Duration, Duration)>)>,
        advice: Vec<SavedAdvice>,
    }

    struct QuotaAddendum {
        within: Option<String>,
        weight: Option<u32>,
        usage: SavedUsage,
    }

    /// The first two are the bits of floats, which text would not carry exactly.
    struct SavedUsage {
        share: u64,
        average: u64,
        since: Duration,
    }

    #[derive(Default, PartialEq)]
    struct TaskAddendum {
        priority: Option<i32>,
        is_paused: bool,
        not_before: Duration,
        min_run_time: Duration,
        /// The tick at which it last gave up the front.
        gave_up_at: Option<u64>,
        setbacks: u32,
        passed: u32,
        in_way: Vec<Number>,
        last_nodes: Vec<usize>,
        run: Option<RunAddendum>,
    }

    #[derive(Default, PartialEq)]
    struct RunAddendum {
        is_covered: bool,
        has_since: bool,
        turn_before: u64,
        is_cancelled: bool,
        lost_node: bool,
    }

    struct SavedAdvice {
        task: Number,
        alternative: usize,
        is_covered: bool,
        /// Each member's node and room.
        spots: Vec<(usize, StoredHolding)>,
        victims: Vec<Number>,
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SavedDemand {
    Request(Box<StoredRequest>),
    Gang(StoredGang),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SavedUrgency {
    Priority(i32),
    Owed,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum SavedState {
    /// `failed` is the task that keeps it from ever running, which may have been forgotten.
    Blocked {
        after: Vec<(Number, StoredDependency)>,
        failed: Option<Number>,
    },
    Queued,
    /// Each member's node, and its placement there.
    Running {
        alternative: u32,
        turn: u64,
        since: Duration,
        placements: Vec<(usize, usize)>,
    },
    Succeeded,
    Failed,
    Cancelled,
}
