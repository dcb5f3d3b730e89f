//! Waits: their statistics, a target for one of those, and the log's own beside the replay's.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use serde::Serialize;

use super::chart::{self, BarChart, ChartBar, Curve, GREY, RGBColor};
use super::format::{self, cells, count, rough_time, tidy, time};
use super::input::{TaskRow, WorkloadTasks};
use crate::times;

const USERS_IN_A_TABLE: usize = 10;
const USERS_IN_A_PLOT: usize = 4;
/// A replay agrees with its log if the mean error is at most this part of the longer mean wait.
const AGREEING_ERROR: f64 = 0.5;
/// Or at most this long, which a real scheduler may take to start a job on an idle node.
const AGREEING_SECONDS: f64 = 60.0;

#[derive(Clone, Copy)]
pub(super) enum Statistic {
    Mean,
    /// The wait that so many tasks in a thousand do not exceed, from 1 to 1,000.
    PerMille(u16),
}

impl Statistic {
    pub(super) const MAX: Statistic = Statistic::PerMille(1000);

    /// In seconds, and 0 of no waits. It leaves them in another order.
    pub(super) fn of(self, waits: &mut [Duration]) -> f64 {
        tidy(match self {
            _ if waits.is_empty() => 0.0,
            Statistic::Mean => total_seconds(waits) / waits.len() as f64,
            Statistic::PerMille(rank) => {
                let position = within(rank, waits.len() as u64) as usize - 1;
                waits.select_nth_unstable(position).1.as_secs_f64()
            }
        })
    }

    fn parse(text: &str) -> Option<Statistic> {
        let percentile = match text {
            "mean" => return Some(Statistic::Mean),
            "max" => "100",
            "median" => "50",
            _ => text.strip_prefix('p')?,
        };
        let (whole, tenth) = percentile.split_once('.').unwrap_or((percentile, "0"));
        let per_mille = format!("{whole}{tenth}").parse().ok().filter(|_| tenth.len() == 1)?;
        (1..=1000).contains(&per_mille).then_some(Statistic::PerMille(per_mille))
    }
}

pub(super) fn total_seconds(waits: &[Duration]) -> f64 {
    waits.iter().map(Duration::as_micros).sum::<u128>() as f64 / 1e6
}

/// How many of the waits are at most their percentile, by the nearest-rank rule.
pub(super) fn within(per_mille: u16, waits: u64) -> u64 {
    (waits * u64::from(per_mille)).div_ceil(1000)
}

impl fmt::Display for Statistic {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Statistic::Mean => formatter.write_str("mean"),
            Statistic::PerMille(1000) => formatter.write_str("max"),
            Statistic::PerMille(rank) => write!(formatter, "p{}", f64::from(*rank) / 10.0),
        }
    }
}

/// The most that a statistic of the waits may be.
#[derive(Clone, Copy)]
pub(super) struct WaitTarget {
    pub(super) statistic: Statistic,
    pub(super) wait: Duration,
}

impl FromStr for WaitTarget {
    type Err = Error;

    fn from_str(text: &str) -> Result<WaitTarget> {
        let (name, wait) = text.split_once('=').unwrap_or(("p95", text));
        let statistic = Statistic::parse(&name.trim().to_lowercase())
            .context("before `=`, give mean, median, max or a percentile such as p95 or p99.9")?;
        Ok(WaitTarget { statistic, wait: times::duration(wait.trim())? })
    }
}

impl fmt::Display for WaitTarget {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "a {} wait of at most {}", self.statistic, time(self.wait.as_secs_f64()))
    }
}

/// The waits that a log recorded, beside the replay's. They show how far that can be trusted.
#[derive(Serialize)]
pub(super) struct RecordedWaits {
    #[serde(flatten)]
    pub(super) all: WaitComparison,
    pub(super) agrees: bool,
    /// Those with the most tasks first.
    users: Vec<UserWaits>,
}

#[derive(Serialize)]
struct UserWaits {
    name: String,
    #[serde(flatten)]
    waits: WaitComparison,
}

/// Of the tasks that started both in the log and in the replay.
#[derive(Clone, Copy, Serialize)]
pub(super) struct WaitComparison {
    tasks: u64,
    pub(super) mean_wait_seconds: f64,
    max_wait_seconds: f64,
    pub(super) replayed_mean_wait_seconds: f64,
    replayed_max_wait_seconds: f64,
    pub(super) mean_error_seconds: f64,
}

/// A task's wait in the log, and in the replay.
type WaitPair = (Duration, Duration);

impl WaitComparison {
    fn of(pairs: &[WaitPair]) -> WaitComparison {
        let seconds =
            |wait: fn(&WaitPair) -> Duration| pairs.iter().map(move |it| wait(it).as_secs_f64());
        let mean = |wait| tidy(seconds(wait).sum::<f64>() / pairs.len() as f64);
        let max = |wait| tidy(seconds(wait).fold(0.0, f64::max));
        WaitComparison {
            tasks: pairs.len() as u64,
            mean_wait_seconds: mean(|pair| pair.0),
            max_wait_seconds: max(|pair| pair.0),
            replayed_mean_wait_seconds: mean(|pair| pair.1),
            replayed_max_wait_seconds: max(|pair| pair.1),
            mean_error_seconds: mean(|pair| pair.0.abs_diff(pair.1)),
        }
    }
}

impl RecordedWaits {
    /// Of each task that started, given by its row and its wait. `None` if the log has no waits.
    pub(super) fn of<'a>(
        started: impl Iterator<Item = (&'a TaskRow, Duration)>,
        tasks: &WorkloadTasks,
    ) -> Option<RecordedWaits> {
        let (mut all, mut by_user) = (Vec::new(), vec![Vec::new(); tasks.users.names.len()]);
        for (row, replayed) in started {
            let Some(recorded) = row.times.recorded_wait else { continue };
            all.push((recorded, replayed));
            row.owner.user.into_iter().for_each(|user| by_user[user].push((recorded, replayed)));
        }
        let all = (!all.is_empty()).then(|| WaitComparison::of(&all))?;
        let users = tasks.users.names.iter().zip(by_user).filter(|(_, pairs)| !pairs.is_empty());
        let mut users = Vec::from_iter(users.map(|(name, pairs)| UserWaits {
            name: name.clone(),
            waits: WaitComparison::of(&pairs),
        }));
        users.sort_by_cached_key(|user| (Reverse(user.waits.tasks), user.name.clone()));
        let longer = all.mean_wait_seconds.max(all.replayed_mean_wait_seconds);
        let agrees = all.mean_error_seconds <= AGREEING_SECONDS.max(AGREEING_ERROR * longer);
        Some(RecordedWaits { all, agrees, users })
    }

    /// All tasks, and then each user's.
    fn rows(&self) -> Vec<(String, WaitComparison)> {
        let users = self.users.iter().map(|user| (format!("user {}", user.name), user.waits));
        [("all".into(), self.all)].into_iter().chain(users).collect()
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
        let rows = self.rows().into_iter().map(|(name, waits)| {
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
        format!("\n{}{}", format::cut_table(header, rows, 1 + USERS_IN_A_TABLE), self.verdict())
    }

    pub(super) fn verdict(&self) -> &'static str {
        if self.agrees {
            return "";
        }
        "The replay's waits are far from the log's, so a what-if means little. Give it the nodes \
         and\nthe rules that the log ran under, such as --fair-share and quotas.\n"
    }

    pub(super) fn chart(&self, heading: &str, color: RGBColor) -> BarChart {
        let bar = |name, values: [f64; 2]| ChartBar {
            name,
            values: values.into(),
            note: rough_time(values.iter().sum()),
        };
        let bars = self.rows().into_iter().take(1 + USERS_IN_A_PLOT).flat_map(|(name, waits)| {
            let replayed = bar(String::new(), [0.0, waits.replayed_mean_wait_seconds]);
            [bar(chart::short(&name), [waits.mean_wait_seconds, 0.0]), replayed]
        });
        let verdict = if self.agrees { "is close to" } else { "is far from" };
        BarChart {
            heading: format!("{heading}: the replay {verdict} the log"),
            parts: vec![("in the log".into(), GREY), ("replayed".into(), color)],
            bars: bars.collect(),
            has_figures: false,
        }
    }
}

/// How many tasks were waiting in the log, over seconds since `origin`.
pub(super) fn waiting_in_log(rows: &[TaskRow], origin: Duration) -> Curve {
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
