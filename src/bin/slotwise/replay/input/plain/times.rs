//! The columns of a task table that say when tasks come and go.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::UnclaimedColumns;
use super::headings::HeadingUnit;
use crate::replay::input::table::{Dates, InputTable, TableRow};
use crate::replay::input::tasks::RowTimes;
use crate::replay::input::{CALENDAR_TIMES, ReadNotes, values};
use crate::times;

const CLOCK_CHANGE: Duration = Duration::from_hours(1);

type TimeColumn = Option<(usize, HeadingUnit)>;

pub(super) struct TimeColumns<'a> {
    table: &'a InputTable<'a>,
    dates: Dates<'a>,
    arrival: TimeColumn,
    eligible: TimeColumn,
    /// From the arrival to the start in the original run.
    wait: TimeColumn,
    /// When the task started in the original run, if `arrival` is another column.
    start: TimeColumn,
    departure: TimeColumn,
    duration: TimeColumn,
    limit: TimeColumn,
    /// Whether a task may have waited between its arrival and its departure.
    has_waits: bool,
    /// Whether a task with no end is left out, as in a trace. Otherwise it never leaves.
    needs_end: bool,
    seen: Seen,
}

/// What the arrivals so far were like, for the mistakes that no single row shows.
#[derive(Default)]
struct Seen {
    first_blank_line: Option<u64>,
    /// The first arrival that is too early to be a time on the calendar.
    first_early_line: Option<u64>,
    has_date: bool,
    has_calendar_time: bool,
}

impl<'a> TimeColumns<'a> {
    pub(super) fn claim(
        columns: &mut UnclaimedColumns,
        table: &'a InputTable<'a>,
    ) -> TimeColumns<'a> {
        if columns.has("arrival") {
            columns.drop_repeated("submit");
        }
        let has_run_time = columns.has_borrowed("duration");
        let mut claim = |meaning| columns.claim_with_unit(meaning);
        let [arrival, submit, eligible, wait] =
            ["arrival", "submit", "eligible", "wait"].map(&mut claim);
        let [start, departure, duration, limit] =
            ["start", "departure", "duration", "time_limit"].map(claim);
        let has_waits = submit.or(eligible).or(arrival.and(start.or(wait))).is_some();
        let (arrival, start, wait) = match submit.or(arrival).or(eligible) {
            Some(arrival) => (Some(arrival), start, wait),
            None => (start, None, None),
        };
        let moments = [arrival, eligible, start, departure].into_iter().flatten();
        TimeColumns {
            table,
            dates: Dates::new(table, moments.map(|(column, _)| column).collect()),
            arrival,
            eligible,
            wait,
            start,
            departure,
            duration,
            limit,
            has_waits,
            needs_end: has_run_time || has_waits && duration.or(departure).is_some(),
            seen: Seen::default(),
        }
    }

    /// Whether it says when jobs were submitted and how long they ran, as a log does.
    pub(super) fn is_log(&self) -> bool {
        self.has_waits && self.duration.or(self.departure).is_some()
    }

    pub(super) fn has_arrivals(&self) -> bool {
        self.arrival.is_some()
    }

    pub(super) fn has_only_durations(&self) -> bool {
        self.duration.is_some() && self.arrival.is_none()
    }

    /// `None` for a task that is left out, as nobody knows how long it would have run.
    pub(super) fn read(
        &mut self,
        row: &TableRow,
        notes: &mut ReadNotes,
    ) -> Result<Option<RowTimes>> {
        let (submit, eligible) =
            (self.moment(row, self.arrival)?, self.moment(row, self.eligible)?);
        let mut start = self.moment(row, self.start)?;
        // Traces write -1 for what they do not know.
        let is_known = |it: &(usize, HeadingUnit)| !row.text(it.0).starts_with('-');
        let mut duration = length(row, self.duration.filter(|it| !self.needs_end || is_known(it)))?;
        if self.start.is_some() && start.is_none() && duration.is_none() {
            notes.tally("row", "had no start time: left out as never started");
            return Ok(None);
        }
        start = start.or_else(|| Some(submit? + self.recorded_wait(row, notes)?));
        let departure = self.moment(row, self.departure)?;
        if let Some(departure) = departure.filter(|_| duration.is_none() || !self.has_waits) {
            duration = self.until(departure, start.or(submit.max(eligible)), duration, row)?;
        }
        let is_endless = self.duration.is_some_and(|it| values::is_endless(row.text(it.0)));
        if duration.is_none() && self.needs_end && !is_endless {
            notes.tally("row", "had no run time: left out");
            return Ok(None);
        }
        if self.is_log() && submit.or(eligible).or(start).is_none() {
            notes.tally("row", "had no submit time: left out");
            return Ok(None);
        }
        self.seen.add(row, submit, self.arrival);
        let limit = length(row, self.limit.filter(is_known))?.filter(|it| !it.is_zero());
        Ok(Some(RowTimes { duration, limit, ..RowTimes::of_job(submit, eligible, start) }))
    }

    /// The replay does not rest on it, so a cell that holds no wait stops nothing.
    fn recorded_wait(&self, row: &TableRow, notes: &mut ReadNotes) -> Option<Duration> {
        let wait = length(row, self.wait).ok();
        let wait = wait.filter(|wait| wait.is_none_or(|wait| wait < CALENDAR_TIMES));
        if wait.is_none() {
            notes.tally("row", "had a wait that is no length of time, which is ignored");
        }
        wait.flatten()
    }

    /// How long a task ran, by its departure. `None` if that is too early only by the hour that
    /// local clocks go back.
    fn until(
        &self,
        departure: Duration,
        began: Option<Duration>,
        duration: Option<Duration>,
        row: &TableRow,
    ) -> Result<Option<Duration>> {
        let (began, column) = (began.unwrap_or_default(), self.departure.map(|it| it.0));
        let is_date = times::looks_like_date(row.text(column));
        if self.has_waits && is_date && departure < began && began <= departure + CLOCK_CHANGE {
            return Ok(None);
        }
        row.value(column, |_| {
            let event = if self.start.or(self.wait).is_some() { "starts" } else { "arrives" };
            ensure!(departure >= began, "the task leaves before it {event}");
            ensure!(
                began >= CALENDAR_TIMES || !is_date || departure < CALENDAR_TIMES,
                "the task leaves on a date, so its arrival needs one too"
            );
            ensure!(
                duration.is_none_or(|duration| duration == departure - began),
                "it disagrees with the duration; give only one of them"
            );
            Ok(departure - began)
        })
    }

    fn moment(&self, row: &TableRow, column: TimeColumn) -> Result<Option<Duration>> {
        match column {
            Some((index, HeadingUnit::AsWritten)) => self.dates.moment(row, index),
            Some((index, _)) if times::looks_like_date(row.text(index)) => {
                self.dates.moment(row, index)
            }
            _ => length(row, column),
        }
    }

    pub(super) fn finish(self, notes: &mut ReadNotes) -> Result<()> {
        self.dates.refuse_serial_dates("end their headings in `_s` or `_days`, as --column can")?;
        let (Some((column, _)), header) = (self.arrival, &self.table.header) else {
            return Ok(());
        };
        let seen = self.seen;
        let is_on_calendar =
            seen.has_calendar_time && (seen.has_date || seen.first_early_line.is_none());
        if let Some(line) = seen.first_blank_line.or(seen.first_early_line)
            && is_on_calendar
        {
            let cause = "other tasks arrive on dates, and this one would arrive in 1970; give it \
                         a date too";
            return Err(header.error_at(line, column, cause));
        }
        if self.has_waits
            && self.departure.is_some()
            && self.start.or(self.wait).or(self.duration).is_none()
        {
            let file = &header.file;
            notes.add(format!("{file} has no start or run time, so a task runs for its wait too"));
        }
        Ok(())
    }
}

impl Seen {
    fn add(&mut self, row: &TableRow, arrival: Option<Duration>, column: TimeColumn) {
        let Some(arrival) = arrival else {
            self.first_blank_line.get_or_insert(row.line);
            return;
        };
        let text = row.text(column.map(|(column, _)| column));
        self.has_date |= times::looks_like_date(text);
        if arrival >= CALENDAR_TIMES {
            self.has_calendar_time = true;
        } else if !times::looks_like_date(text) {
            self.first_early_line.get_or_insert(row.line);
        }
    }
}

/// A length of time. A bare number is in the heading's unit.
fn length(row: &TableRow, column: TimeColumn) -> Result<Option<Duration>> {
    let Some((column, unit)) = column.filter(|it| !values::is_no_time(row.text(it.0))) else {
        return Ok(None);
    };
    row.number(column, |text| match (unit, text.parse::<f64>()) {
        (HeadingUnit::Seconds(seconds), Ok(number)) => {
            times::duration(&format!("{:?}", number * seconds))
        }
        _ => times::duration(text),
    })
}
