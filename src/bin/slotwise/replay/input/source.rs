//! An input file, held whole so that a reader can look through it, and which format it is in.

use std::collections::HashMap;
use std::fs;
use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use serde::de::IgnoredAny;
use serde_json::Deserializer;

use super::table::{InputTable, Rename};
use super::{MemoryBudget, plain, slurm, swf};
use crate::text;

const MAX_LINE_BYTES: usize = 1 << 20;
const GZIP: &[u8] = b"\x1f\x8b";
/// A file shows what it is within this many lines.
const OPENING_LINES: usize = 100;

const UNPACK: &str = "unpack it, or pack it with gzip";
const SAVE_AS_CSV: &str = "save it as CSV";
const MAKE_A_TABLE: &str = "make a CSV file of it, with a row for each job or node";
const ASK_SLURM: &str = "`slotwise replay --help` gives the sinfo and sacct commands to run";

/// A format that has no reader here: its name, what to do about it, and the signs that show it.
type Unread = (&'static str, &'static str, &'static [&'static str]);

/// By the bytes that the file starts with.
const UNREAD_BINARY: [(&str, &str, &[u8]); 7] = [
    ("a zip archive or a workbook", "unpack it, or save it as CSV", b"PK\x03\x04"),
    ("an Excel workbook", SAVE_AS_CSV, b"\xd0\xcf\x11\xe0"),
    ("a Parquet file", SAVE_AS_CSV, b"PAR1\x15"),
    ("an SQLite database", SAVE_AS_CSV, b"SQLite format 3\0"),
    ("packed with bzip2", UNPACK, b"BZh"),
    ("packed with xz", UNPACK, b"\xfd7zXZ"),
    ("packed with zstd", UNPACK, b"\x28\xb5\x2f\xfd"),
];

/// By the words that one of the opening lines starts with.
const UNREAD_TEXT: [Unread; 7] = [
    ("YAML", "ask kubectl for `-o json`", &["apiVersion:"]),
    ("the output of scontrol", ASK_SLURM, &["JobId=", "NodeName=", "PartitionName="]),
    ("the output of squeue", ASK_SLURM, &["JOBID PARTITION NAME USER ST"]),
    (
        "the output of PBS",
        MAKE_A_TABLE,
        &[
            "Job_Name = ",
            "ntype = ",
            "Job id Name User",
            "Job ID Name User",
            "Job ID Username Queue",
        ],
    ),
    (
        "the output of LSF",
        MAKE_A_TABLE,
        &["\"JOB_FINISH", "\"JOB_NEW\"", "Job <", "JOBID USER STAT QUEUE", "HOST_NAME STATUS JL/U"],
    ),
    ("the output of Grid Engine", MAKE_A_TABLE, &["jobnumber ", "job-ID prior name"]),
    ("the output of HTCondor", MAKE_A_TABLE, &["ClusterId = ", "ID OWNER SUBMITTED"]),
];

/// By a key of the outermost object.
const UNREAD_JSON: [Unread; 3] = [
    ("the JSON of PBS", MAKE_A_TABLE, &["pbs_version"]),
    ("the JSON of scontrol or sinfo", ASK_SLURM, &["sinfo", "nodes", "partitions"]),
    ("the JSON of LSF", MAKE_A_TABLE, &["RECORDS"]),
];

pub(super) struct WorkloadFile {
    pub(super) name: String,
    /// Every line is ended by `\n` alone, so that lines count as an editor counts them.
    pub(super) bytes: Vec<u8>,
}

impl WorkloadFile {
    pub(super) fn new(name: &str, mut bytes: Vec<u8>) -> WorkloadFile {
        if bytes.last() != Some(&b'\n') {
            bytes.push(b'\n');
        }
        WorkloadFile { name: name.into(), bytes }
    }

    /// The JSON of `sacct` is kept as the table that it stands for, which is far smaller.
    pub(super) fn read(path: &Path, budget: &mut MemoryBudget) -> Result<WorkloadFile> {
        let name = text::name_of(path);
        let mut input = text::decoded(unpacked(path, &name)?);
        budget.check_file(&name, fs::metadata(path).map_or(0, |file| file.len()))?;
        // A pipe or a packed file has no size to ask for, so it is checked as it comes.
        let mut bytes = Vec::new();
        loop {
            let read = input.by_ref().take(2 * MAX_LINE_BYTES as u64).read_to_end(&mut bytes);
            let read = read.with_context(|| format!("cannot read {name}"))?;
            let piece = &bytes[bytes.len() - read..];
            budget.check_file(&name, bytes.len() as u64)?;
            if piece.is_empty() || !(piece.contains(&b'\n') || is_json(&bytes)) {
                break;
            }
        }
        let mut source = WorkloadFile::new(&name, bytes);
        if !is_json(&source.bytes) {
            source.check_text()?;
        } else if source.is_slurm_json()? {
            source = slurm::table_of_json(&source)?;
        }
        budget.charge(source.bytes.len() as u64, || format!("the text of {name}"))?;
        Ok(source)
    }

    /// Each line without its end, and its number from 1.
    pub(super) fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> + Clone {
        (1..).zip(lines_of(&self.bytes))
    }

    fn check_text(&self) -> Result<()> {
        let name = &self.name;
        let is_tar = self.bytes.get(257..).is_some_and(|rest| rest.starts_with(b"ustar"));
        ensure!(!is_tar, "{name} is a tar archive; unpack it, and give its files to --tasks");
        for (number, line) in self.lines() {
            let cause = "the line is over the limit of 1 MiB";
            ensure!(line.len() <= MAX_LINE_BYTES, "{name}, line {number}: {cause}");
        }
        for (_, line) in self.lines().take(OPENING_LINES) {
            ensure!(line != b"{", "{name} has text above its JSON; delete all before the `{{`");
            let line = String::from_utf8_lossy(line);
            let words = line.split_whitespace().collect::<Vec<_>>().join(" ");
            refuse(name, &UNREAD_TEXT, |sign| words.starts_with(sign))?;
            if is_pbs_record(&line) {
                bail!("{name} is an accounting log of PBS, which is not read; {MAKE_A_TABLE}");
            }
        }
        Ok(())
    }

    /// Whether JSON is a list of Slurm's jobs. Any other that is not refused may be kubectl's.
    fn is_slurm_json(&self) -> Result<bool> {
        if self.bytes.trim_ascii_start().starts_with(b"[") {
            return Ok(false);
        }
        let outline = Deserializer::from_slice(self.bytes.trim_ascii_end()).into_iter().next();
        let outline = outline.transpose().with_context(|| format!("{} is broken JSON", self.name));
        let keys: HashMap<String, IgnoredAny> = outline?.unwrap_or_default();
        refuse(&self.name, &UNREAD_JSON, |sign| keys.contains_key(sign))?;
        Ok(keys.contains_key("jobs"))
    }
}

/// Each line that has an end, without it.
pub(super) fn lines_of(bytes: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let ends = memchr::memchr_iter(b'\n', bytes);
    ends.scan(0, |start, end| Some(&bytes[std::mem::replace(start, end + 1)..end]))
}

/// The bytes of a file, or of the files that gzip has packed in it.
fn unpacked(path: &Path, name: &str) -> Result<Box<dyn Read>> {
    let (mut rest, mut start) = (text::bytes_of(path)?, Vec::new());
    rest.by_ref()
        .take(16)
        .read_to_end(&mut start)
        .with_context(|| format!("cannot read {name}"))?;
    if let Some((what, remedy, _)) = UNREAD_BINARY.iter().find(|it| start.starts_with(it.2)) {
        bail!("{name} is {what}, which is not read; {remedy}");
    }
    let is_packed = start.starts_with(GZIP);
    let bytes = Cursor::new(start).chain(rest);
    Ok(if is_packed { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) })
}

fn refuse(name: &str, formats: &[Unread], is_shown: impl Fn(&str) -> bool) -> Result<()> {
    match formats.iter().find(|(.., signs)| signs.iter().any(|sign| is_shown(sign))) {
        Some((what, remedy, _)) => bail!("{name} is {what}, which is not read; {remedy}"),
        None => Ok(()),
    }
}

/// Such as `04/15/2024 10:00:00;E;12.server;user=pat`.
fn is_pbs_record(line: &str) -> bool {
    let fields: Vec<_> = line.splitn(4, ';').collect();
    matches!(fields[..], [time, kind, _, facts]
        if time.matches('/').count() == 2 && kind.len() == 1 && facts.contains('='))
}

/// An object or a list of objects. A title in brackets is neither.
fn is_json(bytes: &[u8]) -> bool {
    let mut marks = bytes.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!((marks.next(), marks.next()), (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{')))
}

/// A file, by the reader that it needs.
pub(super) enum Content<'a> {
    Table(InputTable<'a>),
    Kubernetes(&'a WorkloadFile),
    Swf(&'a WorkloadFile),
}

impl<'a> Content<'a> {
    pub(super) fn of(source: &'a WorkloadFile, renames: &[Rename]) -> Result<Content<'a>> {
        if is_json(&source.bytes) {
            Ok(Content::Kubernetes(source))
        } else if swf::recognises(source) {
            Ok(Content::Swf(source))
        } else {
            let is_known = |key: &str| plain::knows(key) || slurm::knows(key);
            let mut table = InputTable::new(source, renames, &is_known)?;
            slurm::respell(&mut table.header);
            Ok(Content::Table(table))
        }
    }

    pub(super) fn table(&self) -> Option<&InputTable<'a>> {
        match self {
            Content::Table(table) => Some(table),
            Content::Kubernetes(_) | Content::Swf(_) => None,
        }
    }

    /// What it is, taken as a file of tasks.
    pub(super) fn format(&self) -> &'static str {
        match self {
            Content::Table(table) if slurm::is_sacct(&table.header) => "from sacct",
            Content::Table(_) => "a plain table",
            Content::Kubernetes(_) => "from kubectl",
            Content::Swf(_) => "an SWF log",
        }
    }
}
