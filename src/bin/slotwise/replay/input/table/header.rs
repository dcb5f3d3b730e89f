//! Finding a table's header among the titles and comments above its rows.
//!
//! Each of the first lines is split at each separator. The first that plainly is a header wins.
//! Failing that, the one most like a header does: a title such as "GPU nodes" is also two
//! headings parted by a space.

use std::fmt::Display;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, bail};
use csv::ReaderBuilder;

use super::{excerpt, is_comment, is_filler, key};
use crate::replay::input::WorkloadFile;

const MAX_TITLE_LINES: usize = 100;
/// As many as a spreadsheet has.
pub(super) const MAX_COLUMNS: usize = 16_384;
/// A line is judged by this many of its cells.
const MAX_COLUMNS_JUDGED: usize = 300;
/// Stands for any run of spaces.
pub(super) const ALIGNED: u8 = b' ';
const SEPARATORS: [u8; 5] = [b',', b';', b'\t', b'|', ALIGNED];
/// What the column of names may be called, the likeliest first.
pub(crate) const NAME_HEADINGS: [&str; 7] = ["name", "sn", "task", "node", "host", "pod", "id"];
/// The meaning that `--column` gives a heading in order to drop it.
const IGNORE: &str = "ignore";

/// A `--column` flag: a heading, and the one to read it as.
#[derive(Clone)]
pub(crate) struct Rename {
    from: String,
    to: String,
}

impl FromStr for Rename {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Rename, Self::Err> {
        let parts = text.rsplit_once('=').filter(|(from, _)| !from.trim().is_empty());
        let (from, to) = parts.ok_or("write it like cards=gpu, or like cost=ignore to drop one")?;
        let to = if to.trim().is_empty() { IGNORE } else { to };
        Ok(Rename { from: key(from), to: key(to) })
    }
}

impl Rename {
    pub(crate) fn check_used(all: &[Rename], headers: &[&Header]) -> Result<()> {
        for (position, Rename { from, .. }) in all.iter().enumerate() {
            let mut headings = headers.iter().flat_map(|header| &header.headings);
            if !headings.any(|heading| key(&heading.text) == *from) {
                bail!("--column names `{from}`, but no file has such a heading");
            }
            if all[..position].iter().any(|earlier| earlier.from == *from) {
                bail!("--column names `{from}` twice; give it one meaning");
            }
        }
        Ok(())
    }
}

pub(crate) struct ColumnHeading {
    /// As the file has it.
    pub(crate) text: String,
    /// The [`key`] of the text, or of what `--column` reads it as.
    pub(crate) key: String,
    pub(crate) is_renamed: bool,
}

impl ColumnHeading {
    fn new(text: &str, renames: &[Rename]) -> ColumnHeading {
        let key = key(text);
        let renamed = renames.iter().find(|rename| rename.from == key);
        let key = renamed.map_or(key, |rename| rename.to.clone());
        ColumnHeading { text: text.trim().into(), key, is_renamed: renamed.is_some() }
    }

    pub(crate) fn is_dropped(&self) -> bool {
        self.is_renamed && self.key == IGNORE
    }
}

pub(crate) struct Header {
    pub(crate) file: String,
    pub(crate) headings: Vec<ColumnHeading>,
    pub(super) line: u64,
    pub(super) text: String,
    pub(super) separator: u8,
}

/// How like a header a line is. The fields are in order of weight.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HeaderLikeness {
    /// It has two known headings, or one of names and another.
    is_convincing: bool,
    has_no_number: bool,
    is_no_comment: bool,
    is_above_digits: bool,
    known: usize,
    is_delimited: bool,
}

impl HeaderLikeness {
    fn is_flawless(&self) -> bool {
        self.is_convincing && self.has_no_number && self.is_no_comment && self.is_delimited
    }
}

impl Header {
    pub(super) fn find(
        source: &WorkloadFile,
        renames: &[Rename],
        is_known: &dyn Fn(&str) -> bool,
    ) -> Result<Header> {
        let lines = source.lines().take(MAX_TITLE_LINES);
        let lines: Vec<_> = lines.filter(|(_, line)| !is_filler(line)).collect();
        let mut best: Option<(HeaderLikeness, Header)> = None;
        for (position, (number, line)) in lines.iter().enumerate() {
            let below = lines.get(position + 1).map_or(&[][..], |(_, line)| line);
            for separator in SEPARATORS {
                let header = Header::split(source, *number, line, separator, renames);
                let likeness = header.likeness(line, below, is_known);
                if likeness.is_flawless() && (header.has_names() || header.fits(below)) {
                    return Ok(header);
                }
                if likeness.known > 0 && best.as_ref().is_none_or(|best| likeness > best.0) {
                    best = Some((likeness, header));
                }
            }
        }
        best.map(|(_, header)| header).ok_or_else(|| not_found(&source.name, &lines))
    }

    fn split(
        source: &WorkloadFile,
        line: u64,
        text: &[u8],
        separator: u8,
        renames: &[Rename],
    ) -> Header {
        let mut text = String::from_utf8_lossy(text).into_owned();
        // A header may itself be written as a comment, while a lone `#` heads row numbers.
        let heads_numbers = separator != ALIGNED && text.as_bytes().get(1) == Some(&separator);
        if text.starts_with('#') && !heads_numbers {
            text.replace_range(..1, " ");
        }
        let headings = if separator == ALIGNED {
            text.split_ascii_whitespace()
                .take(MAX_COLUMNS)
                .map(|word| ColumnHeading::new(word, renames))
                .collect()
        } else {
            let mut reader = ReaderBuilder::new().delimiter(separator).from_reader(text.as_bytes());
            let cells = reader.headers().into_iter().flatten();
            cells.take(MAX_COLUMNS).map(|cell| ColumnHeading::new(cell, renames)).collect()
        };
        Header { file: source.name.clone(), headings, line, text, separator }
    }

    fn likeness(
        &self,
        line: &[u8],
        below: &[u8],
        is_known: &dyn Fn(&str) -> bool,
    ) -> HeaderLikeness {
        let named = self.headings.iter().filter(|heading| !heading.text.is_empty());
        let named: Vec<_> = named.take(MAX_COLUMNS_JUDGED).collect();
        let is_delimited = self.separator != ALIGNED;
        // A line that this separator does not split is judged when it is split at its spaces.
        let is_whole = is_delimited && self.headings.len() == 1;
        let known = named.iter().filter(|it| !is_whole && (it.is_renamed || is_known(&it.key)));
        let known = known.count();
        let mut words = named.iter().flat_map(|heading| heading.text.split_whitespace());
        HeaderLikeness {
            is_convincing: known > 1 || (self.has_names() && named.len() > 1 && is_delimited),
            has_no_number: !words
                .any(|word| word.starts_with(|first: char| first.is_ascii_digit())),
            is_no_comment: !is_comment(line) || self.text.starts_with('#'),
            is_above_digits: below.iter().any(u8::is_ascii_digit),
            known,
            is_delimited,
        }
    }

    fn has_names(&self) -> bool {
        self.position(&NAME_HEADINGS).is_some()
    }

    /// Whether a line could be a row of this header.
    fn fits(&self, line: &[u8]) -> bool {
        line.iter().any(u8::is_ascii_digit)
            && line.split(|byte| *byte == self.separator).count() >= self.headings.len()
    }

    /// The column of the first of these keys that the header has.
    pub(crate) fn position(&self, keys: &[&str]) -> Option<usize> {
        keys.iter().find_map(|key| self.headings.iter().position(|heading| heading.key == *key))
    }

    /// An error that quotes the header, for one that lacks something.
    pub(crate) fn lacks(&self, what: impl Display) -> Error {
        let text = excerpt(self.text.trim());
        anyhow!("{}, line {}: the header `{text}` has no {what}", self.file, self.line)
    }

    pub(crate) fn error(&self, column: usize, cause: impl Display) -> Error {
        self.error_at(self.line, column, cause)
    }

    pub(crate) fn error_at(&self, line: u64, column: usize, cause: impl Display) -> Error {
        let heading = self.headings.get(column).filter(|heading| !heading.text.is_empty());
        let heading = heading.map(|it| format!(" ({})", excerpt(&it.text))).unwrap_or_default();
        anyhow!("{}, line {line}, column {}{heading}: {cause:#}", self.file, column + 1)
    }
}

fn not_found(file: &str, lines: &[(u64, &[u8])]) -> Error {
    let Some((number, line)) = lines.iter().find(|(_, line)| !is_comment(line)) else {
        return anyhow!("{file} is empty: it needs a header such as `name,gpu,cpu,memory`");
    };
    anyhow!(
        "{file}, line {number}: `{}` has no known heading, such as `name`, `gpu` or `cpu`; add a \
         header, or say what a heading means with --column HEADING=gpu",
        excerpt(String::from_utf8_lossy(line).trim())
    )
}
