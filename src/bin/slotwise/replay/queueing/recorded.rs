//! The waits that a log recorded, beside those of the replay. They show how far it can be trusted.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::replay::curve::Curve;
use crate::replay::format::{cells, count, tidy, time};
use crate::replay::input::TaskRow;
use crate::tables;

const MAX_USERS_SHOWN: usize = 10;
/// A replay agrees with its log if the mean error is at most this part of the longer mean wait.
const AGREEING_ERROR: f64 = 0.5;
/// Or at most this long, which a real scheduler may take to start a job on an idle node.
const AGREEING_SECONDS: f64 = 60.0;

#[derive(Serialize)]
pub(super) struct Recorded {
    #[serde(flatten)]
    pub(super) all: Comparison,
    pub(super) agrees: bool,
    /// Those with the most tasks first.
    users: Vec<User>,
}

#[derive(Serialize)]
struct User {
    name: String,
    #[serde(flatten)]
    waits: Comparison,
}

/// Of the tasks that started both in the log and in the replay.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Comparison {
    tasks: u64,
    pub(super) mean_wait_seconds: f64,
    max_wait_seconds: f64,
    pub(super) replayed_mean_wait_seconds: f64,
    replayed_max_wait_seconds: f64,
    pub(super) mean_error_seconds: f64,
}

/// A task's wait in the log, and in the replay.
type Pair = (Duration, Duration);

impl Comparison {
    fn of(pairs: &[Pair]) -> Comparison {
        let seconds =
            |wait: fn(&Pair) -> Duration| pairs.iter().map(move |it| wait(it).as_secs_f64());
        let mean = |wait| tidy(seconds(wait).sum::<f64>() / pairs.len() as f64);
        let max = |wait| tidy(seconds(wait).fold(0.0, f64::max));
        Comparison {
            tasks: pairs.len() as u64,
            mean_wait_seconds: mean(|pair| pair.0),
            max_wait_seconds: max(|pair| pair.0),
            replayed_mean_wait_seconds: mean(|pair| pair.1),
            replayed_max_wait_seconds: max(|pair| pair.1),
            mean_error_seconds: mean(|pair| pair.0.abs_diff(pair.1)),
        }
    }
}

impl Recorded {
    /// Of each task that started, given by its row and its wait. `None` if the log has no waits.
    pub(super) fn of<'a>(
        started: impl Iterator<Item = (&'a TaskRow, Duration)>,
    ) -> Option<Recorded> {
        let (mut all, mut by_user) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (row, replayed) in started {
            let Some(recorded) = row.times.recorded_wait else { continue };
            all.push((recorded, replayed));
            if let Some(user) = &row.owner.user {
                by_user.entry(user).or_default().push((recorded, replayed));
            }
        }
        let all = (!all.is_empty()).then(|| Comparison::of(&all))?;
        let user = |(name, pairs): (&String, Vec<_>)| User {
            name: name.clone(),
            waits: Comparison::of(&pairs),
        };
        let mut users: Vec<_> = by_user.into_iter().map(user).collect();
        users.sort_by_key(|user| Reverse(user.waits.tasks));
        let longer = all.mean_wait_seconds.max(all.replayed_mean_wait_seconds);
        let agrees = all.mean_error_seconds <= AGREEING_SECONDS.max(AGREEING_ERROR * longer);
        Some(Recorded { all, agrees, users })
    }

    /// All tasks, and then the users that have the most.
    pub(super) fn shown(&self) -> impl Iterator<Item = (String, Comparison)> {
        let users = self.users.iter().take(MAX_USERS_SHOWN);
        let users = users.map(|user| (format!("user {}", user.name), user.waits));
        [("all".into(), self.all)].into_iter().chain(users)
    }

    pub(super) fn text(&self) -> String {
        let header = cells![
            "waits",
            "tasks",
            "mean in log",
            "replayed",
            "longest in log",
            "replayed",
            "mean error"
        ];
        let rows = self.shown().map(|(name, waits)| {
            cells![
                name,
                count(waits.tasks),
                time(waits.mean_wait_seconds),
                time(waits.replayed_mean_wait_seconds),
                time(waits.max_wait_seconds),
                time(waits.replayed_max_wait_seconds),
                time(waits.mean_error_seconds),
            ]
        });
        let mut text = format!("\n{}", tables::figures([header].into_iter().chain(rows)));
        if let more @ 1.. = self.users.len().saturating_sub(MAX_USERS_SHOWN) {
            text += &format!("and {} more, which --json lists\n", count(more as u64));
        }
        text + self.verdict()
    }

    fn verdict(&self) -> &'static str {
        if self.agrees {
            return "";
        }
        "The replay's waits are far from the log's. If these are the nodes and rules that it ran \
         under,\nsomething else decided its waits, and a what-if means little.\n"
    }
}

/// How many tasks were waiting in the log, over seconds since `origin`.
pub(super) fn waiting(rows: &[TaskRow], origin: Duration) -> Curve {
    let mut changes = BTreeMap::<_, i64>::new();
    for TaskRow { batch, times, .. } in rows {
        if let Some(wait) = times.recorded_wait {
            *changes.entry(times.arrival - origin).or_default() += batch.count as i64;
            *changes.entry(times.arrival - origin + wait).or_default() -= batch.count as i64;
        }
    }
    let (mut curve, mut tasks) = (Curve::default(), 0);
    for (time, change) in changes {
        tasks += change;
        curve.step(time.as_secs_f64(), tasks as f64);
    }
    curve
}
