//! A run's folder of logs.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::jobs::JobNumber;

/// Begins the line between two attempts in a job's log.
pub(super) const ATTEMPT_LINE: &str = "--- slotwise: attempt ";
/// How much of the end of a job's log is looked at.
const TAIL_BYTES: u64 = 4096;

pub(super) struct LogFolder(PathBuf);

impl LogFolder {
    /// Makes `run-N` under `parent`, with N above every earlier run's. Only its owner can open it,
    /// since commands and their output may hold secrets.
    pub(super) fn create(parent: &Path) -> Result<Self> {
        let context = || format!("cannot make a folder in {}; see --logs", parent.display());
        let earlier = fs::create_dir_all(parent).and_then(|()| fs::read_dir(parent));
        let number_of = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.strip_prefix("run-")?.parse::<u32>().ok()
        };
        let last = earlier.with_context(context)?.flatten().filter_map(number_of).max();
        let mut number = u64::from(last.unwrap_or(0));
        loop {
            number += 1;
            let path = parent.join(format!("run-{number:03}"));
            match DirBuilder::new().mode(0o700).create(&path) {
                // Another run that started at the same moment got this number.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                other => return other.map(|()| Self(path)).with_context(context),
            }
        }
    }

    pub(super) fn existing(path: PathBuf) -> Self {
        Self(path)
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn log_of(&self, job: JobNumber) -> PathBuf {
        self.0.join(format!("job-{job}.log"))
    }

    /// The end of what a job's last attempt printed.
    pub(super) fn last_words_of(&self, job: JobNumber) -> String {
        let read = || -> io::Result<Vec<u8>> {
            let log = File::open(self.log_of(job))?;
            let length = log.metadata()?.len();
            let mut tail = vec![0; length.min(TAIL_BYTES) as usize];
            log.read_exact_at(&mut tail, length.saturating_sub(TAIL_BYTES)).map(|()| tail)
        };
        let tail = String::from_utf8_lossy(&read().unwrap_or_default()).into_owned();
        let last = tail.rsplit_once(ATTEMPT_LINE).and_then(|(_, last)| last.split_once('\n'));
        last.map_or(&*tail, |(_, printed)| printed).to_owned()
    }

    /// Writes a file so that a kill or a full disk leaves it whole or as it was.
    pub(super) fn write_whole(&self, name: &str, text: &str) -> Result<()> {
        let (path, draft) = (self.0.join(name), self.0.join(format!(".{name}.draft")));
        let write = || -> io::Result<()> {
            let mut file = File::create(&draft)?;
            file.write_all(text.as_bytes())?;
            file.sync_data()?;
            fs::rename(&draft, &path)
        };
        let written = write().inspect_err(|_| drop(fs::remove_file(&draft)));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}
