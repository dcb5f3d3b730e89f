//! Notes on what a task file says and the flags leave without effect, or leave to a guess.

use std::collections::HashSet;

use super::args::{BackfillName, Estimates, QueueArgs};
use super::format::counted;
use super::input::{Owner, TaskRow};

pub(super) fn notes(
    rows: &[TaskRow],
    args: &QueueArgs,
    backfill: Option<BackfillName>,
) -> Vec<String> {
    let mut notes = Vec::new();
    let plans_ahead = backfill.is_some_and(|rule| rule != BackfillName::None);
    let uses_limits = plans_ahead && args.estimates != Some(Estimates::Exact);
    if backfill.is_none() && rows.iter().any(|row| row.times.limit.is_some()) {
        notes.push("time limits play no part without --backfill".into());
    }
    let overruns = |row: &&TaskRow| {
        row.times.limit.is_some_and(|limit| row.times.duration.is_none_or(|run| run > limit))
    };
    let overrunning: u64 = rows.iter().filter(overruns).map(|row| row.batch.count).sum();
    if uses_limits && overrunning > 0 {
        let tasks = counted(overrunning, "task");
        notes.push(format!("{tasks} ran past the time limit, which stops no task here"));
    }
    let is_foreseen = |row: &&TaskRow| row.times.limit.is_none() && row.times.duration.is_some();
    let foreseen: u64 = rows.iter().filter(is_foreseen).map(|row| row.batch.count).sum();
    if uses_limits && foreseen > 0 {
        let tasks = counted(foreseen, "task");
        notes.push(format!(
            "{tasks} had no time limit, so backfill has exact estimates, as no real queue does"
        ));
    }
    let has_several = |name: fn(&Owner) -> Option<&String>| {
        rows.iter().filter_map(|row| name(&row.owner)).collect::<HashSet<_>>().len() > 1
    };
    if !args.has_quotas()
        && (has_several(|owner| owner.user.as_ref()) || has_several(|owner| owner.account.as_ref()))
    {
        notes
            .push("users and accounts play no part without --user-quota or --account-quota".into());
    }
    notes
}
