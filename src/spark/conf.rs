//! Reads `spark-defaults.conf`, which is in the syntax of Java's `Properties`.

use std::collections::BTreeMap;

use super::error::{Excerpt, Warning};

/// Java's blanks. Unicode's others are ordinary characters.
const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

/// The settings in a `spark-defaults.conf`, ready for a [`Profile`](super::Profile).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conf {
    settings: BTreeMap<String, String>,
    warnings: Vec<Warning>,
}

impl Conf {
    /// Reads Java properties syntax. A key's last value wins, and values lose their outer blanks.
    ///
    /// # Errors
    ///
    /// [`ReadError::BadEscape`], [`ReadError::LostSetting`] or [`ReadError::TooLarge`].
    pub fn parse(text: &str) -> Result<Self, ReadError> {
        let seen = properties(within_limit(text)?)?;
        let Some(unmarked) = text.strip_prefix('\u{feff}') else {
            return Ok(Self { settings: seen, warnings: Vec::new() });
        };
        // To Spark, the mark is one more letter of the first line.
        let settings = properties(unmarked)?;
        let is_lost =
            |key: &&String| key.starts_with("spark.") && seen.get(*key) != settings.get(*key);
        match settings.keys().find(is_lost) {
            Some(key) => Err(ReadError::LostSetting { key: key.clone() }),
            None => Ok(Self { settings, warnings: vec![Warning::ByteOrderMark] }),
        }
    }

    /// Every key and its value, in order of key.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// What Spark would misread without a word.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }
}

fn properties(text: &str) -> Result<BTreeMap<String, String>, ReadError> {
    let is_trimmed = |it: char| it <= ' ' && it != '\n' && it != '\r';
    let setting = |(line, entry): (usize, String)| {
        let (key, value) = split_entry(&entry);
        let (key, value) =
            unescape(key).zip(unescape(value)).ok_or(ReadError::BadEscape { line })?;
        Ok((key, value.trim_matches(is_trimmed).to_owned()))
    };
    entries(text).map(setting).collect()
}

/// Each entry with its continued lines joined, and the number of the line on which it starts.
fn entries(text: &str) -> impl Iterator<Item = (usize, String)> {
    let lines = text.split('\n').flat_map(|it| it.strip_suffix('\r').unwrap_or(it).split('\r'));
    let mut lines = (1..).zip(lines.map(|line| line.trim_start_matches(BLANKS)));
    std::iter::from_fn(move || {
        let (mut start, mut entry) = (0, String::new());
        for (number, line) in lines.by_ref() {
            if entry.is_empty() {
                if line.is_empty() || line.starts_with(['#', '!']) {
                    continue;
                }
                start = number;
            }
            entry.push_str(line);
            let final_backslashes = line.len() - line.trim_end_matches('\\').len();
            if final_backslashes.is_multiple_of(2) {
                break;
            }
            entry.pop();
        }
        (!entry.is_empty()).then_some((start, entry))
    })
}

/// The key ends at a blank, `=` or `:` that is not escaped. At most one sign separates the value.
fn split_entry(entry: &str) -> (&str, &str) {
    let mut is_escaped = false;
    let key_end = entry.find(|it| {
        let ends = !is_escaped && (BLANKS.contains(&it) || it == '=' || it == ':');
        is_escaped = !is_escaped && it == '\\';
        ends
    });
    let (key, rest) = entry.split_at(key_end.unwrap_or(entry.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS))
}

/// `None` for a malformed `\u`, or one that is half of a surrogate pair.
fn unescape(mut text: &str) -> Option<String> {
    let mut units = Vec::with_capacity(text.len());
    while let Some((plain, escape)) = text.split_once('\\') {
        units.extend(plain.encode_utf16());
        let mut rest = escape.chars();
        let character = match rest.next()? {
            't' => '\t',
            'n' => '\n',
            'r' => '\r',
            'f' => '\x0c',
            'u' => {
                let digit = |unit, _| Some(unit * 16 + rest.next()?.to_digit(16)? as u16);
                units.push((0..4).try_fold(0, digit)?);
                text = rest.as_str();
                continue;
            }
            other => other,
        };
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
        text = rest.as_str();
    }
    units.extend(text.encode_utf16());
    String::from_utf16(&units).ok()
}

const MAX_FILE_BYTES: usize = 16 << 20;

/// Why one of Spark's files cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The text is longer than 16 MiB.
    #[error("the text has {bytes} bytes, over the limit of 16 MiB")]
    #[non_exhaustive]
    TooLarge {
        /// The length of the text.
        bytes: usize,
    },
    /// A setting has a `\u` that four hexadecimal digits do not follow.
    #[error(
        "line {line}: \\u must be followed by four hexadecimal digits; in a path such as \
         C:\\users, double each backslash"
    )]
    #[non_exhaustive]
    BadEscape {
        /// The line on which the setting starts, counted from 1.
        line: usize,
    },
    /// A byte order mark becomes part of the first key, so Spark would run without that setting.
    #[error(
        "the text starts with a byte order mark, so Spark never sees {}; save it as UTF-8 without one",
        Excerpt(.key)
    )]
    #[non_exhaustive]
    LostSetting {
        /// The setting.
        key: String,
    },
    /// The text is not JSON, or not of the shape that Spark expects.
    #[error("{message}")]
    #[non_exhaustive]
    BadJson {
        /// What is wrong and where, and what Spark expects.
        message: String,
    },
}

pub(super) fn within_limit(text: &str) -> Result<&str, ReadError> {
    let bytes = text.len();
    (bytes <= MAX_FILE_BYTES).then_some(text).ok_or(ReadError::TooLarge { bytes })
}
