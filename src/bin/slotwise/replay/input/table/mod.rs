//! A file of rows below a header, and errors that point at a cell of it.

mod header;

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use csv::{ByteRecord, ReaderBuilder, Terminator};

pub(crate) use self::header::Rename;
use self::header::{ALIGNED, MAX_COLUMNS};
pub(super) use self::header::{ColumnHeading, Header, NAME_HEADINGS};
use super::source::lines_of;
use super::{ReadNotes, WorkloadFile, values};
use crate::replay::format::counted;
use crate::times;
use crate::times::DateOrder;

const TOTALS: [&str; 3] = ["total", "totals", "grand total"];

/// A heading or a word in a cell, whatever its letter case and word separators.
pub(super) fn key(text: &str) -> String {
    text.trim().to_lowercase().replace([' ', '-'], "_")
}

/// Enough of a user's text to recognise it by, on one line.
pub(super) fn excerpt(text: &str) -> String {
    let end = text.char_indices().nth(60).map_or(text.len(), |(end, _)| end);
    crate::text::printable(&text[..end]) + if end < text.len() { "..." } else { "" }
}

/// A line that starts with `#`, unless it is a name such as `#12`.
fn is_comment(line: &[u8]) -> bool {
    let rest = line.trim_ascii_start().strip_prefix(b"#");
    rest.is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_digit))
}

/// A line that is blank, only underlines the one above, or fences pasted text.
fn is_filler(line: &[u8]) -> bool {
    let is_rule = line.len() > 2 && line.iter().all(|byte| b"-=+:| \t".contains(byte));
    is_rule || line.starts_with(b"```") || line.trim_ascii().is_empty()
}

pub(super) struct InputTable<'a> {
    pub(super) header: Header,
    /// The lines below the header. Aligned columns are parted by tabs here.
    body: Cow<'a, [u8]>,
}

impl<'a> InputTable<'a> {
    /// `is_known` says whether a reader understands a heading, which tells a header from a title.
    pub(super) fn new(
        source: &'a WorkloadFile,
        renames: &[Rename],
        is_known: &dyn Fn(&str) -> bool,
    ) -> Result<InputTable<'a>> {
        let header = Header::find(source, renames, is_known)?;
        let above = source.lines().take(header.line as usize);
        let body = &source.bytes[above.map(|(_, line)| line.len() + 1).sum()..];
        let body = match header.separator {
            ALIGNED => with_tabs(&header.text, body).into(),
            _ => body.into(),
        };
        Ok(InputTable { header, body })
    }

    /// No fewer than there are rows.
    pub(super) fn line_count(&self) -> u64 {
        lines_of(&self.body).filter(|line| !line.trim_ascii().is_empty()).count() as u64
    }

    /// The rows of a file in which a cell may be quoted.
    pub(super) fn rows(&self) -> Rows<'_> {
        self.rows_quoted(self.header.separator != ALIGNED)
    }

    /// The rows of Slurm's output, which quotes nothing unless a spreadsheet has saved it since.
    pub(super) fn slurm_rows(&self) -> Rows<'_> {
        let is_as_printed = self.header.separator == b'|' && !self.header.text.contains('"');
        if is_as_printed { self.rows_quoted(false) } else { self.rows() }
    }

    fn rows_quoted(&self, has_quotes: bool) -> Rows<'_> {
        let separator = self.header.separator;
        let reader = ReaderBuilder::new()
            .delimiter(if separator == ALIGNED { b'\t' } else { separator })
            .terminator(Terminator::Any(b'\n'))
            .quoting(has_quotes)
            .has_headers(false)
            .flexible(true)
            .from_reader(&self.body[..]);
        let record = ByteRecord::new();
        Rows { table: self, reader, record, total_line: None, commented_out: 0, headers: 0 }
    }
}

/// One pass over a table.
pub(super) struct Rows<'a> {
    table: &'a InputTable<'a>,
    reader: csv::Reader<&'a [u8]>,
    record: ByteRecord,
    /// The line of the latest row, if it is named as a spreadsheet names its sums.
    total_line: Option<u64>,
    /// The comments so far that have as many cells as a row.
    commented_out: u64,
    /// The times so far that the header has been repeated.
    headers: usize,
}

impl Rows<'_> {
    /// The next row that is not blank, a comment or the header again.
    pub(super) fn next_row(&mut self) -> Result<Option<TableRow<'_>>> {
        let header = &self.table.header;
        while let Some((line, is_comment)) = self.read_record()? {
            if self.is_header() {
                self.headers += 1;
            } else if is_comment {
                let is_full = self.record.len() > 1 && self.record.len() == header.headings.len();
                self.commented_out += u64::from(is_full);
            } else if !is_filler(self.record.as_slice()) {
                let row = TableRow::new(header, line, self.headers, &self.record)?;
                let is_total = TOTALS.iter().any(|word| row.text(0).eq_ignore_ascii_case(word));
                self.total_line = is_total.then_some(line);
                return Ok(Some(row));
            }
        }
        let cause = "the last row looks like the sum of the others; delete or rename it";
        self.total_line.map_or(Ok(None), |line| Err(header.error_at(line, 0, cause)))
    }

    /// Files that were joined end to end each bring their header, and their byte order mark.
    fn is_header(&self) -> bool {
        let cells = self.record.iter().map(|cell| {
            let cell = str::from_utf8(cell).unwrap_or_default();
            cell.trim_start_matches(['\u{feff}', '#']).trim().trim_matches('"')
        });
        let headings = self.table.header.headings.iter().map(|it| it.text.trim_start_matches('#'));
        self.record.len() == headings.len()
            && cells.zip(headings).all(|(cell, heading)| cell.eq_ignore_ascii_case(heading))
    }

    /// Says how many comments might have been rows.
    pub(super) fn note_comments(&self, notes: &mut ReadNotes) {
        if self.commented_out > 0 {
            let rows = counted(self.commented_out, "row");
            notes.add(format!("{}: skipped {rows} starting with `#`", self.table.header.file));
        }
    }

    /// Reads a record, and gives the line that it starts on and whether it is a comment.
    fn read_record(&mut self) -> Result<Option<(u64, bool)>> {
        let header = &self.table.header;
        let start = self.reader.position().clone();
        let found = self.reader.read_byte_record(&mut self.record);
        if !found.with_context(|| format!("cannot read {}", header.file))? {
            return Ok(None);
        }
        let text = &self.table.body[start.byte() as usize..];
        let blank_lines = text.iter().take_while(|byte| **byte == b'\n').count();
        let line = header.line + start.line() + blank_lines as u64;
        // Every line has its end, so only an open quote leaves one inside the file's last cell.
        let is_last = self.reader.position().byte() == self.table.body.len() as u64;
        if is_last && self.record.iter().next_back().is_some_and(|cell| cell.ends_with(b"\n")) {
            let cause = "a quote is opened and never closed";
            return Err(header.error_at(line, self.record.len() - 1, cause));
        }
        Ok(Some((line, is_comment(&text[blank_lines..]))))
    }
}

/// One row, with a cell under every heading that is not blank.
pub(super) struct TableRow<'a> {
    pub(super) line: u64,
    /// How many times the header is repeated above it.
    pub(super) headers_above: usize,
    header: &'a Header,
    cells: Vec<&'a str>,
}

impl<'a> TableRow<'a> {
    fn new(
        header: &'a Header,
        line: u64,
        headers_above: usize,
        record: &'a ByteRecord,
    ) -> Result<Self> {
        let error = |column, cause: &str| header.error_at(line, column, cause);
        let mut cells = Vec::with_capacity(record.len());
        for (column, cell) in record.iter().enumerate() {
            let cell = str::from_utf8(cell)
                .map_err(|_| error(column, "this is not UTF-8 text; save the file as UTF-8"))?
                .trim();
            if column >= header.headings.len() && !cell.is_empty() {
                let fault = match column {
                    ..MAX_COLUMNS => "has no heading",
                    _ => "is past the limit of 16,384 columns",
                };
                return Err(error(column, &format!("`{}` {fault}", excerpt(cell))));
            }
            cells.push(cell);
        }
        let mut missing = header.headings.iter().skip(cells.len());
        if missing.any(|heading| !heading.text.is_empty()) {
            return Err(error(cells.len(), "the row ends before this column"));
        }
        Ok(TableRow { line, headers_above, header, cells })
    }

    /// The same for rows with the same cells, but for any row number that has no heading.
    pub(super) fn hash(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let cells = self.cells.iter().zip(&self.header.headings);
        cells.filter(|(_, heading)| !heading.text.is_empty()).for_each(|it| it.0.hash(&mut hasher));
        hasher.finish()
    }

    /// The text of a cell; empty if the file has no such column.
    pub(super) fn text(&self, column: impl Into<Option<usize>>) -> &'a str {
        column.into().and_then(|column| self.cells.get(column)).map_or("", |cell| cell)
    }

    /// The value of a cell; `None` if it is empty or the file has no such column.
    pub(super) fn value<T>(
        &self,
        column: impl Into<Option<usize>>,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(column) = column.into().filter(|column| !self.text(*column).is_empty()) else {
            return Ok(None);
        };
        parse(self.text(column)).map(Some).map_err(|cause| self.error(column, cause))
    }

    /// As [`TableRow::value`], with a decimal comma read as a point.
    pub(super) fn number<T>(
        &self,
        column: impl Into<Option<usize>>,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        // Spreadsheets that separate cells by semicolons also group digits by points.
        let marks: &[char] = if self.header.separator == b';' { &[',', '.'] } else { &[','] };
        self.value(column, |text| {
            let Some((whole, rest)) = text.split_once(marks) else { return parse(text) };
            let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
            ensure!(
                digits != 3 || !matches!(whole.parse::<u32>(), Ok(1..=999)),
                "`{}` may be thousands or a fraction; drop the separator from thousands, or add \
                 a 0 to a fraction",
                excerpt(text)
            );
            // The comma in `1 day, 2:00:00` is no decimal mark.
            if digits == 0 { parse(text) } else { parse(&text.replacen(',', ".", 1)) }
        })
    }

    pub(super) fn error(&self, column: usize, cause: impl Display) -> Error {
        self.header.error_at(self.line, column, cause)
    }
}

/// Columns that are parted by spaces, as `sinfo`, `kubectl` and people write them, with one tab
/// between cells.
fn with_tabs(header: &str, body: &[u8]) -> Vec<u8> {
    let headings = words(header.as_bytes());
    let is_padded = header.trim().contains("  ");
    let mut tabbed = Vec::with_capacity(body.len());
    for line in body.split_inclusive(|byte| *byte == b'\n') {
        let words = words(line);
        let is_irregular = !words.is_empty() && words.len() != headings.len() && !is_comment(line);
        let by_position = (is_padded && is_irregular).then(|| under_headings(&words, &headings));
        let cells = by_position.flatten().unwrap_or(words);
        let cells: Vec<&[u8]> = cells.into_iter().map(|cell| &line[cell]).collect();
        tabbed.extend(cells.join(&b'\t'));
        tabbed.push(b'\n');
    }
    tabbed
}

fn words(line: &[u8]) -> Vec<Range<usize>> {
    let (mut words, mut start) = (Vec::new(), 0);
    for word in line.split(u8::is_ascii_whitespace) {
        if !word.is_empty() {
            words.push(start..start + word.len());
        }
        start += word.len() + 1;
    }
    words
}

/// The cells of a row in which one is empty or has spaces in it: each word goes to the last
/// heading that starts before the word ends. `None` if the row is not aligned with the header.
fn under_headings(words: &[Range<usize>], headings: &[Range<usize>]) -> Option<Vec<Range<usize>>> {
    let mut cells = vec![0..0; headings.len()];
    for word in words {
        let column = headings.partition_point(|heading| heading.start < word.end).checked_sub(1)?;
        let start = if cells[column].is_empty() { word.start } else { cells[column].start };
        cells[column] = start..word.end;
    }
    let is_flush = |(cell, heading): (&Range<usize>, &Range<usize>)| {
        cell.is_empty() || cell.start == heading.start || cell.end == heading.end
    };
    cells.iter().zip(headings).all(is_flush).then_some(cells)
}

/// The days since 1900 by which spreadsheets count the years 1995 to 2064.
const SERIAL_DATES: RangeInclusive<f64> = 35_000.0..=60_000.0;

/// The moments in a table's cells. A date such as `01/07/2025` is read in the order that the
/// table's other dates show, such as `30/06/2025`.
pub(super) struct Dates<'a> {
    table: &'a InputTable<'a>,
    columns: Vec<usize>,
    /// Looked for only when a date needs it.
    order: OnceCell<Option<DateOrder>>,
    /// Whether every moment so far could be a serial date. `None` before the first.
    are_all_serial: Cell<Option<bool>>,
}

impl<'a> Dates<'a> {
    pub(super) fn new(table: &'a InputTable<'a>, columns: Vec<usize>) -> Dates<'a> {
        Dates { table, columns, order: OnceCell::new(), are_all_serial: Cell::new(None) }
    }

    /// `None` for a cell that is empty or says that there is no such time.
    pub(super) fn moment(
        &self,
        row: &TableRow,
        column: impl Into<Option<usize>>,
    ) -> Result<Option<Duration>> {
        let column = column.into();
        let text = row.text(column);
        if text.is_empty() || values::is_no_time(text) {
            return Ok(None);
        }
        if self.are_all_serial.get() != Some(false) {
            let is_serial =
                text.replace(',', ".").parse().is_ok_and(|it| SERIAL_DATES.contains(&it));
            self.are_all_serial.set(Some(is_serial));
        }
        if !times::looks_like_date(text) {
            return row.number(column, times::duration);
        }
        row.value(column, |text| {
            let in_order = |_| times::moment(text, *self.order.get_or_init(|| self.find_order()));
            times::moment(text, None).or_else(in_order)
        })
    }

    /// To be called once all rows are read.
    pub(super) fn refuse_serial_dates(&self, remedy: &str) -> Result<()> {
        ensure!(
            self.are_all_serial.get() != Some(true),
            "{}: the times may be seconds, or a spreadsheet's serial dates, which count days; \
             {remedy}",
            self.table.header.file
        );
        Ok(())
    }

    /// `None` if no date shows the order, or two disagree.
    fn find_order(&self) -> Option<DateOrder> {
        let (mut rows, mut found) = (self.table.rows(), None);
        while let Ok(Some(row)) = rows.next_row() {
            for order in self.columns.iter().filter_map(|it| DateOrder::shown_by(row.text(*it))) {
                if *found.get_or_insert(order) != order {
                    return None;
                }
            }
        }
        found
    }
}
