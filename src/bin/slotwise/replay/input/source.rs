//! An input file, held whole so that a reader can look through it before it reads the rows.

use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Budget;
use crate::text;

const MAX_LINE_BYTES: usize = 1 << 20;

pub(super) struct Source {
    pub(super) name: String,
    /// Every line is ended by `\n` alone, so that lines count as an editor counts them.
    pub(super) bytes: Vec<u8>,
}

impl Source {
    pub(super) fn new(name: &str, mut bytes: Vec<u8>) -> Source {
        if bytes.last() != Some(&b'\n') {
            bytes.push(b'\n');
        }
        Source { name: name.into(), bytes }
    }

    pub(super) fn read(path: &Path, budget: &mut Budget) -> Result<Source> {
        let name = path.display().to_string();
        let mut input = text::open(path)?;
        budget.check_file(&name, fs::metadata(path).map_or(0, |file| file.len()))?;
        // A pipe has no size to ask for, so it is checked as it comes.
        let (mut bytes, mut piece) = (Vec::new(), Vec::new());
        loop {
            piece.clear();
            let read = input.by_ref().take(2 * MAX_LINE_BYTES as u64).read_to_end(&mut piece);
            read.with_context(|| format!("cannot read {name}"))?;
            bytes.extend(&piece);
            budget.check_file(&name, bytes.len() as u64)?;
            let has_line_end = piece.contains(&b'\n');
            if piece.is_empty() || !(has_line_end || is_json(&bytes)) {
                break;
            }
        }
        budget.charge(bytes.len() as u64, || format!("the text of {name}"))?;
        let source = Source::new(&name, bytes);
        if !source.is_json() {
            for (number, line) in source.lines() {
                let cause = "the line is over the limit of 1 MiB";
                ensure!(line.len() <= MAX_LINE_BYTES, "{name}, line {number}: {cause}");
            }
        }
        Ok(source)
    }

    /// Each line without its end, and its number from 1.
    pub(super) fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> + Clone {
        let lines = self.bytes.split_inclusive(|byte| *byte == b'\n');
        (1..).zip(lines.map(|line| &line[..line.len() - 1]))
    }

    pub(super) fn is_json(&self) -> bool {
        is_json(&self.bytes)
    }
}

/// An object or a list of objects. A title in brackets is neither.
fn is_json(bytes: &[u8]) -> bool {
    let mut marks = bytes.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!((marks.next(), marks.next()), (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{')))
}
