//! The running sums behind [`Counts`].
//!
//! Each way of asking for a resource has a *column*, which is looked up once for each distinct
//! request. Moving a task between stages then adds to and takes from a few sums, and compares no
//! names. A column lives as long as a request uses it or an ended task is counted in it.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::counts::{Counts, Tally};
use super::settings::{Allowance, CountedIn};
use super::store::{AccountKey, ColumnKey, GroupKey, Registry};
use crate::name::Name;
use crate::request::Request;
use crate::support::sum::Sum;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Blocked,
    Queued,
    Running,
    Succeeded,
    Failed,
}

const STAGES: usize = Stage::Failed as usize + 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sign {
    Plus,
    Minus,
}

impl Sign {
    #[inline]
    pub(super) fn count(self, count: &mut u64, change: u64) {
        *count = match self {
            Self::Plus => *count + change,
            Self::Minus => count.checked_sub(change).expect("only what was counted is taken away"),
        };
    }

    #[inline]
    pub(super) fn set<T: Ord>(self, set: &mut BTreeSet<T>, item: T) {
        match self {
            Self::Plus => set.insert(item),
            Self::Minus => set.remove(&item),
        };
    }

    #[inline]
    pub(super) fn sum(self, sum: &mut Sum, change: Sum) {
        match self {
            Self::Plus => sum.add(change),
            Self::Minus => sum.subtract(change),
        }
    }
}

type Heading = (Name, CountedIn);

/// Some tasks, and what they ask for.
#[derive(Debug, Clone, Default)]
pub(super) struct Bundle {
    tasks: u64,
    /// In column order.
    sums: SmallVec<[(ColumnKey, Sum); 1]>,
}

impl Bundle {
    pub(super) fn change(&mut self, sign: Sign, other: &Self) {
        sign.count(&mut self.tasks, other.tasks);
        for &(column, change) in &other.sums {
            sign.sum(self.sum_mut(column), change);
        }
    }

    #[inline]
    fn sum_mut(&mut self, column: ColumnKey) -> &mut Sum {
        let at = self.sums.binary_search_by_key(&column, |sum| sum.0).unwrap_or_else(|at| {
            self.sums.insert(at, (column, Sum::ZERO));
            at
        });
        &mut self.sums[at].1
    }

    /// A sum of zero may be of a column that is gone.
    fn sums(&self) -> impl Iterator<Item = (ColumnKey, Sum)> {
        self.sums.iter().copied().filter(|&(_, sum)| sum != Sum::ZERO)
    }
}

impl PartialEq for Bundle {
    fn eq(&self, other: &Self) -> bool {
        self.tasks == other.tasks && self.sums().eq(other.sums())
    }
}

/// The sums of one job.
#[derive(Debug, Clone, Default)]
pub(super) struct Sheet {
    tasks: [u64; STAGES],
    /// In column order. None is all zero, so each one's column is alive.
    rows: Vec<Row>,
}

#[derive(Debug, Clone)]
struct Row {
    column: ColumnKey,
    heading: Heading,
    sums: [Sum; STAGES],
}

impl Sheet {
    pub(super) fn tasks(&self, stage: Stage) -> u64 {
        self.tasks[stage as usize]
    }

    #[inline]
    pub(super) fn queued(&self) -> Bundle {
        let sums = self.rows.iter().map(|row| (row.column, row.sums[Stage::Queued as usize]));
        Bundle { tasks: self.tasks(Stage::Queued), sums: sums.collect() }
    }

    /// `all_held` says that a limit over the job is reached.
    pub(super) fn counts(&self, all_held: bool) -> Counts {
        let rows = self.rows.iter().map(|row| (&row.heading, &row.sums, Sum::ZERO));
        counts(&self.tasks, 0, rows, all_held)
    }
}

/// The sums of all jobs, forgotten ones included.
#[derive(Clone, Default)]
pub(super) struct Headcount {
    tasks: [u64; STAGES],
    columns: Registry<ColumnKey, Heading, [Sum; STAGES]>,
    /// The queued tasks of the jobs that are at their own limits.
    pub(super) at_own_limit: Bundle,
    /// Those of the other jobs, by the named limits that they are under.
    pub(super) groups: Registry<GroupKey, Vec<AccountKey>, Bundle>,
}

impl Headcount {
    /// One task that asks for all these requests. It keeps its columns until it is
    /// [discarded](Self::discard).
    pub(super) fn load_of(&mut self, requests: &[Request]) -> Bundle {
        let asks = requests.iter().flat_map(Request::asks);
        self.load(1, asks.map(|ask| (ask.name.clone(), ask.amount.into())))
    }

    fn load(&mut self, tasks: u64, sizes: impl Iterator<Item = (Name, Allowance)>) -> Bundle {
        let mut load = Bundle { tasks, sums: SmallVec::new() };
        for (name, Allowance { amount, measure }) in sizes {
            let heading = (name, measure);
            let column = (self.columns.join(&heading))
                .unwrap_or_else(|| self.columns.create(heading, Default::default()));
            let sum = load.sum_mut(column);
            if *sum != Sum::ZERO {
                self.columns.leave(column);
            }
            sum.add(amount.into());
        }
        load
    }

    pub(super) fn discard(&mut self, load: &Bundle) {
        for (column, _) in load.sums() {
            // Ended tasks stay counted, so they take the place of the column's last user.
            if self.columns.users(column) > 1 || self.columns[column] == [Sum::ZERO; STAGES] {
                self.columns.leave(column);
            }
        }
    }

    /// Moves tasks between stages, here and on their job's sheet. `None` is outside the counts.
    #[inline(always)]
    pub(super) fn shift(
        &mut self,
        sheet: &mut Sheet,
        load: &Bundle,
        from: Option<Stage>,
        to: Option<Stage>,
    ) {
        for (stage, sign) in [(from, Sign::Minus), (to, Sign::Plus)] {
            if let Some(stage) = stage {
                sign.count(&mut self.tasks[stage as usize], load.tasks);
                sign.count(&mut sheet.tasks[stage as usize], load.tasks);
            }
        }
        for (guess, &(column, size)) in load.sums.iter().enumerate() {
            // Most jobs ask for the same resources in every task.
            let is_right = sheet.rows.get(guess).is_some_and(|row| row.column == column);
            let at = if is_right { guess } else { self.row_for(sheet, column) };
            for sums in [&mut self.columns[column], &mut sheet.rows[at].sums] {
                if let Some(from) = from {
                    sums[from as usize].subtract(size);
                }
                if let Some(to) = to {
                    sums[to as usize].add(size);
                }
            }
            if to.is_none() && sheet.rows[at].sums == [Sum::ZERO; STAGES] {
                sheet.rows.remove(at);
            }
        }
    }

    /// The position of a column's row, which is added if there is none.
    #[inline(never)]
    fn row_for(&self, sheet: &mut Sheet, column: ColumnKey) -> usize {
        let at = match sheet.rows.binary_search_by_key(&column, |row| row.column) {
            Ok(at) => return at,
            Err(at) => at,
        };
        let heading = self.columns.name(column).clone();
        // Most jobs only ever have a row or two.
        sheet.rows.reserve_exact(usize::from(sheet.rows.len() < 4));
        sheet.rows.insert(at, Row { column, heading, sums: [Sum::ZERO; STAGES] });
        at
    }

    /// Counts the ended tasks of a loaded scheduler: in the total, or else on one job's sheet.
    #[cfg(feature = "serde")]
    pub(super) fn restore(&mut self, sheet: Option<&mut Sheet>, stage: Stage, tally: &Tally) {
        let maps = [&tally.totals, &tally.units, &tally.partitions];
        let maps =
            maps.into_iter().zip([CountedIn::Total, CountedIn::Units, CountedIn::Partitions]);
        let sizes = maps.flat_map(|(map, measure)| {
            let sizes = map.iter().filter(|(_, size)| !size.is_zero());
            sizes.map(move |(name, &amount)| (Name::new(name), Allowance { amount, measure }))
        });
        // The load is never discarded, which keeps the columns.
        let load = self.load(tally.tasks, sizes);
        let Some(sheet) = sheet else {
            return self.shift(&mut Sheet::default(), &load, None, Some(stage));
        };
        sheet.tasks[stage as usize] = load.tasks;
        for (column, size) in load.sums() {
            let at = self.row_for(sheet, column);
            sheet.rows[at].sums[stage as usize] = size;
        }
    }

    /// `all_held` says that the global limit is reached, and `is_reached` that a named one is.
    pub(super) fn counts(&self, all_held: bool, is_reached: impl Fn(AccountKey) -> bool) -> Counts {
        let mut held = self.at_own_limit.clone();
        for (group, queued) in self.groups.iter() {
            if self.groups.name(group).iter().any(|&limit| is_reached(limit)) {
                held.change(Sign::Plus, queued);
            }
        }
        let held_tasks = held.tasks;
        let row = |(key, sums)| (self.columns.name(key), sums, *held.sum_mut(key));
        counts(&self.tasks, held_tasks, self.columns.iter().map(row), all_held)
    }
}

fn counts<'a>(
    tasks: &[u64; STAGES],
    held_tasks: u64,
    rows: impl Iterator<Item = (&'a Heading, &'a [Sum; STAGES], Sum)>,
    all_held: bool,
) -> Counts {
    const QUEUED: usize = Stage::Queued as usize;
    let tally = |tasks: u64| Tally { tasks, ..Tally::default() };
    let mut tallies = tasks.map(tally);
    let mut held = tally(if all_held { tasks[QUEUED] } else { held_tasks });
    tallies[QUEUED].tasks -= held.tasks;
    for (heading, sums, held_sum) in rows {
        let (mut sums, held_sum) = (*sums, if all_held { sums[QUEUED] } else { held_sum });
        sums[QUEUED].subtract(held_sum);
        for (tally, sum) in tallies.iter_mut().zip(sums).chain([(&mut held, held_sum)]) {
            let map = match heading.1 {
                CountedIn::Total => &mut tally.totals,
                CountedIn::Units => &mut tally.units,
                CountedIn::Partitions => &mut tally.partitions,
            };
            if sum != Sum::ZERO {
                map.insert(heading.0.as_str().to_owned(), sum.total());
            }
        }
    }
    let [blocked, ready, running, succeeded, failed] = tallies;
    Counts { ready, held, blocked, running, succeeded, failed }
}
