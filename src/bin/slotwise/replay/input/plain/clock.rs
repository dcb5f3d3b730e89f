//! The columns of a task table that say when tasks come and go.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::Columns;
use super::headings::Unit;
use crate::replay::input::table::{Dates, Row, Table};
use crate::replay::input::tasks::Times;
use crate::replay::input::{CALENDAR_TIMES, Notes, values};
use crate::times;

type TimeColumn = Option<(usize, Unit)>;

pub(super) struct Clock<'a> {
    table: &'a Table<'a>,
    dates: Dates<'a>,
    arrival: TimeColumn,
    /// When the task started in the original run, if `arrival` is another column.
    start: TimeColumn,
    departure: TimeColumn,
    duration: TimeColumn,
    limit: TimeColumn,
    /// Whether a task may have waited between its arrival and its departure.
    has_waits: bool,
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

impl<'a> Clock<'a> {
    pub(super) fn claim(columns: &mut Columns, table: &'a Table<'a>) -> Clock<'a> {
        if columns.has("arrival") {
            columns.drop_repeated("submit");
        }
        let [arrival, submit, start, departure, duration, limit] =
            ["arrival", "submit", "start", "departure", "duration", "time_limit"]
                .map(|meaning| columns.claim_with_unit(meaning));
        let has_waits = submit.is_some() || (arrival.is_some() && start.is_some());
        let (arrival, start) = match submit.or(arrival) {
            Some(arrival) => (Some(arrival), start),
            None => (start, None),
        };
        let moments = [arrival, start, departure].into_iter().flatten().map(|(column, _)| column);
        let dates = Dates::new(table, moments.collect());
        let seen = Seen::default();
        Clock { table, dates, arrival, start, departure, duration, limit, has_waits, seen }
    }

    pub(super) fn has_only_durations(&self) -> bool {
        self.duration.is_some() && self.arrival.is_none()
    }

    /// `None` for a task that never started, so that nobody knows how long it would have run.
    pub(super) fn read(&mut self, row: &Row) -> Result<Option<Times>> {
        let given = self.moment(row, self.arrival)?;
        let arrival = given.unwrap_or_default();
        let start = self.moment(row, self.start)?;
        let mut duration = length(row, self.duration)?;
        if self.start.is_some() && start.is_none() && duration.is_none() {
            return Ok(None);
        }
        self.seen.add(row, given, self.arrival);
        let departure = self.moment(row, self.departure)?;
        if let Some(departure) = departure.filter(|_| duration.is_none() || !self.has_waits) {
            let began = start.unwrap_or(arrival);
            duration = row.value(self.departure.map(|(column, _)| column), |text| {
                let event = if start.is_some() { "starts" } else { "arrives" };
                ensure!(departure >= began, "the task leaves before it {event}");
                ensure!(
                    began >= CALENDAR_TIMES
                        || !times::looks_like_date(text)
                        || departure < CALENDAR_TIMES,
                    "the task leaves on a date, so its arrival needs one too"
                );
                ensure!(
                    duration.is_none_or(|duration| duration == departure - began),
                    "it disagrees with the duration; give only one of them"
                );
                Ok(departure - began)
            })?;
        }
        let has_limit = self.limit.is_some_and(|(column, _)| !row.text(column).starts_with('-'));
        let limit = length(row, self.limit.filter(|_| has_limit))?.filter(|it| !it.is_zero());
        Ok(Some(Times { arrival, duration, limit }))
    }

    fn moment(&self, row: &Row, column: TimeColumn) -> Result<Option<Duration>> {
        match column {
            Some((index, Unit::AsWritten)) => self.dates.moment(row, index),
            Some((index, _)) if times::looks_like_date(row.text(index)) => {
                self.dates.moment(row, index)
            }
            _ => length(row, column),
        }
    }

    pub(super) fn finish(self, notes: &mut Notes) -> Result<()> {
        self.dates.warn_of_serial_dates(notes);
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
        if self.has_waits && self.departure.is_some() && self.start.or(self.duration).is_none() {
            let file = &header.file;
            notes.add(format!("{file} has no start or run time, so a task runs for its wait too"));
        }
        Ok(())
    }
}

impl Seen {
    fn add(&mut self, row: &Row, arrival: Option<Duration>, column: TimeColumn) {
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
fn length(row: &Row, column: TimeColumn) -> Result<Option<Duration>> {
    let Some((column, unit)) = column.filter(|it| !values::is_no_time(row.text(it.0))) else {
        return Ok(None);
    };
    row.number(column, |text| match (unit, text.parse::<f64>()) {
        (Unit::Seconds(seconds), Ok(number)) => times::duration(&format!("{:?}", number * seconds)),
        _ => times::duration(text),
    })
}
