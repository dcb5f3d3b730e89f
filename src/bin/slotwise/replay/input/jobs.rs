//! The jobs that a workload's rows belong to, and the dependencies between the rows.

use std::fmt::Display;

use anyhow::{Error, Result, bail, ensure};
use foldhash::{HashMap, HashMapExt};

use super::table::{Header, TableRow, excerpt};
use super::{TaskRow, values};

/// The job of the rows that name none.
pub(crate) const DEFAULT_JOB: &str = "default";

/// A job's settings, which any of its rows may give.
#[derive(Default)]
pub(crate) struct JobSettings {
    pub(crate) name: String,
    /// That of the rows which give none: what the others agree on, or else 0.
    priority: Option<i32>,
    pub(crate) max_parallel: Option<u64>,
    pub(crate) limits: Option<Vec<String>>,
}

pub(crate) struct RowJobs {
    pub(crate) settings: Vec<JobSettings>,
    /// For each row, a position in `settings`.
    pub(crate) of_row: Vec<usize>,
    /// For each row.
    pub(crate) priorities: Vec<i32>,
    /// For each row, the rows that it depends on.
    pub(crate) dependencies: Vec<Vec<usize>>,
    /// Every row, in the file's order except that each follows those it depends on.
    pub(crate) dependency_order: Vec<usize>,
}

impl RowJobs {
    /// That many rows in the default job, with no dependencies.
    pub(super) fn independent(rows: usize) -> RowJobs {
        RowJobs {
            settings: vec![JobSettings { name: DEFAULT_JOB.into(), ..JobSettings::default() }],
            of_row: vec![0; rows],
            priorities: vec![0; rows],
            dependencies: vec![Vec::new(); rows],
            dependency_order: (0..rows).collect(),
        }
    }
}

/// Two rows with a `count` each multiply, so a short file could otherwise exhaust memory.
const MAX_DEPENDENCIES: u64 = 10_000_000;

#[derive(Clone, Copy)]
pub(super) struct JobColumns {
    pub(super) job: Option<usize>,
    pub(super) priority: Option<usize>,
    pub(super) max_parallel: Option<usize>,
    pub(super) limits: Option<usize>,
    pub(super) depends_on: Option<usize>,
}

impl JobColumns {
    pub(super) fn any(self) -> bool {
        let JobColumns { job, priority, max_parallel, limits, depends_on } = self;
        [job, priority, max_parallel, limits, depends_on].iter().any(Option::is_some)
    }
}

/// Gathers jobs row by row. Dependencies wait for the end, as they may name a later row.
#[derive(Default)]
pub(super) struct JobTable<'a> {
    settings: Vec<JobSettings>,
    positions: HashMap<String, usize>,
    of_row: Vec<usize>,
    /// The rows that depend on others, with the names of those.
    depends_on: Vec<(usize, CellPlace<'a>, Vec<String>)>,
    priorities: Vec<Option<i32>>,
}

impl<'a> JobTable<'a> {
    pub(super) fn add(
        &mut self,
        row: &TableRow,
        header: &'a Header,
        columns: JobColumns,
    ) -> Result<()> {
        let name = Some(row.text(columns.job)).filter(|it| !it.is_empty()).unwrap_or(DEFAULT_JOB);
        let position = self.positions.get(name).copied().unwrap_or(self.settings.len());
        if position == self.settings.len() {
            row.value(columns.job, values::name)?;
            self.positions.insert(name.into(), position);
            self.settings.push(JobSettings { name: name.into(), ..JobSettings::default() });
        }
        let job = &mut self.settings[position];
        let priority = row.number(columns.priority, values::priority)?;
        if let Some(own) = priority {
            job.priority = Some(if job.priority.is_none_or(|it| it == own) { own } else { 0 });
        }
        self.priorities.push(priority);
        row.number(columns.max_parallel, |text| match text {
            // Azure Batch's spelling of no limit.
            "-1" => Ok(()),
            _ => agree(&mut job.max_parallel, values::whole(text)?),
        })?;
        row.value(columns.limits, |text| agree(&mut job.limits, values::list(text)))?;
        let names = values::list(row.text(columns.depends_on));
        if !names.is_empty() {
            let place =
                CellPlace { header, line: row.line, column: columns.depends_on.unwrap_or(0) };
            self.depends_on.push((self.of_row.len(), place, names));
        }
        self.of_row.push(position);
        Ok(())
    }

    pub(super) fn finish(self, rows: &[TaskRow]) -> Result<RowJobs> {
        let dependencies = self.dependencies(rows)?;
        let dependency_order = sort(&dependencies).map_err(|row| {
            let (_, place, _) = &self.depends_on[self.depends_on.partition_point(|it| it.0 < row)];
            let name = excerpt(&rows[row].batch.name);
            place.error(format!("`{name}` depends on itself, directly or through other tasks"))
        })?;
        let of_row =
            |(own, job): (&Option<i32>, &usize)| own.or(self.settings[*job].priority).unwrap_or(0);
        let priorities = self.priorities.iter().zip(&self.of_row).map(of_row).collect();
        let JobTable { settings, of_row, .. } = self;
        Ok(RowJobs { settings, of_row, priorities, dependencies, dependency_order })
    }

    /// For each row, the rows that it depends on.
    fn dependencies(&self, rows: &[TaskRow]) -> Result<Vec<Vec<usize>>> {
        let mut dependencies = vec![Vec::new(); rows.len()];
        if self.depends_on.is_empty() {
            return Ok(dependencies);
        }
        let (names, mut pairs) = (RowNames::new(rows, &self.of_row), 0);
        for (row, place, wanted) in &self.depends_on {
            for name in wanted {
                let found = names.find(name, *row).map_err(|cause| place.error(cause))?;
                let tasks: u64 = found.iter().map(|other| rows[*other].batch.count.max(1)).sum();
                pairs += tasks * rows[*row].batch.count.max(1);
                if pairs > MAX_DEPENDENCIES {
                    return Err(place.error(
                        "over the limit of 10,000,000 dependencies between tasks; put one small \
                         task between two large rows",
                    ));
                }
                dependencies[*row].extend(found);
            }
        }
        Ok(dependencies)
    }
}

/// A cell, for an error that shows only once every row is read.
struct CellPlace<'a> {
    header: &'a Header,
    line: u64,
    column: usize,
}

impl CellPlace<'_> {
    fn error(&self, cause: impl Display) -> Error {
        self.header.error_at(self.line, self.column, cause)
    }
}

fn agree<T: PartialEq>(setting: &mut Option<T>, value: T) -> Result<()> {
    ensure!(
        setting.as_ref().is_none_or(|earlier| *earlier == value),
        "an earlier row of the same job gives another value; this is a setting of the whole job, \
         so give the rows one value or different jobs"
    );
    *setting = Some(value);
    Ok(())
}

/// Rows by name, then by job.
struct RowNames<'a> {
    rows: HashMap<&'a str, HashMap<usize, Vec<usize>>>,
    job_of_row: &'a [usize],
}

impl<'a> RowNames<'a> {
    fn new(tasks: &'a [TaskRow], job_of_row: &'a [usize]) -> Self {
        let mut rows: HashMap<_, HashMap<_, Vec<_>>> = HashMap::new();
        for (row, task) in tasks.iter().enumerate() {
            let by_job = rows.entry(task.batch.name.as_str()).or_default();
            by_job.entry(job_of_row[row]).or_default().push(row);
        }
        RowNames { rows, job_of_row }
    }

    /// The rows of that name in the asker's own job, or else in the one job that has it.
    fn find(&self, name: &str, asker: usize) -> Result<&[usize]> {
        let Some(by_job) = self.rows.get(name) else {
            bail!("no row is named `{}`; join several names with `|`", excerpt(name));
        };
        let only = by_job.values().next().filter(|_| by_job.len() == 1);
        match by_job.get(&self.job_of_row[asker]).or(only) {
            Some(rows) => Ok(rows),
            None => bail!("several other jobs have a row named `{}`; rename one", excerpt(name)),
        }
    }
}

/// Orders rows after their dependencies, or gives a row that is on a cycle.
fn sort(dependencies: &[Vec<usize>]) -> Result<Vec<usize>, usize> {
    #[derive(Clone, Copy, PartialEq)]
    enum SortMark {
        Unseen,
        OnPath,
        Sorted,
    }
    let mut marks = vec![SortMark::Unseen; dependencies.len()];
    let mut order = Vec::with_capacity(dependencies.len());
    let mut path = Vec::new();
    for first in 0..dependencies.len() {
        if marks[first] == SortMark::Unseen {
            path.push((first, dependencies[first].iter()));
        }
        while let Some((row, rest)) = path.last_mut() {
            marks[*row] = SortMark::OnPath;
            match rest.find(|next| marks[**next] != SortMark::Sorted) {
                Some(&next) if marks[next] == SortMark::OnPath => return Err(*row),
                Some(&next) => path.push((next, dependencies[next].iter())),
                None => {
                    marks[*row] = SortMark::Sorted;
                    order.push(*row);
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}
