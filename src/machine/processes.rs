//! Finding and signalling processes. Where there is no /proc, none is found.

use std::collections::HashMap;
use std::num::{NonZeroI32, ParseIntError};
use std::path::PathBuf;
use std::str::FromStr;

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId(NonZeroI32);

/// What the kernel says of a process.
#[derive(Debug)]
pub struct ProcessFacts {
    /// Cut to 15 bytes.
    pub name: String,
    pub parent: Option<ProcessId>,
    pub group: Option<ProcessId>,
    /// Whether it has exited, and its parent has yet to ask.
    pub is_zombie: bool,
}

impl ProcessId {
    pub fn own() -> Self {
        process::getpid().into()
    }

    pub fn new(id: i32) -> Option<Self> {
        NonZeroI32::new(id).map(Self)
    }

    pub fn get(self) -> i32 {
        self.0.get()
    }

    /// `None` for a negative number, which to `kill` would mean a whole group.
    fn pid(self) -> Option<Pid> {
        Pid::from_raw(Some(self.get()).filter(|&id| id > 0)?)
    }

    /// Not so for a number from outside this process's container.
    pub fn exists(self) -> bool {
        self.pid().is_some_and(|pid| process::test_kill_process(pid) != Err(Errno::SRCH))
    }

    pub fn is_running(self) -> bool {
        self.exists() && self.facts().is_none_or(|facts| !facts.is_zombie)
    }

    /// A stopped process acts on a signal only once it is continued. An error means that it is gone.
    pub fn signal(self, signal: Signal) {
        if let Some(pid) = self.pid() {
            let _ = process::kill_process(pid, signal);
            let _ = process::kill_process(pid, Signal::CONT);
        }
    }

    pub fn parent(self) -> Option<Self> {
        self.facts()?.parent
    }

    /// Its children, their children and so on, whatever their group or session.
    pub fn descendants(self) -> Vec<Self> {
        let mut by_parent = HashMap::<_, Vec<_>>::new();
        for process in Self::all() {
            by_parent.entry(process.parent()).or_default().push(process);
        }
        let mut found = by_parent.remove(&Some(self)).unwrap_or_default();
        let mut next = 0;
        while let Some(&parent) = found.get(next) {
            found.extend(by_parent.remove(&Some(parent)).unwrap_or_default());
            next += 1;
        }
        found
    }
}

#[cfg(target_os = "linux")]
impl ProcessId {
    pub fn all() -> impl Iterator<Item = Self> {
        let all = procfs::process::all_processes().into_iter().flatten().flatten();
        all.filter_map(|process| Self::new(process.pid))
    }

    pub fn facts(self) -> Option<ProcessFacts> {
        let stat = self.open()?.stat().ok()?;
        let (parent, group) = (Self::new(stat.ppid), Self::new(stat.pgrp));
        Some(ProcessFacts { name: stat.comm, parent, group, is_zombie: stat.state == 'Z' })
    }

    /// A variable as the process got it, if it is one of this user's.
    pub fn variable(self, name: &str) -> Option<String> {
        let value = self.open()?.environ().ok()?.remove(std::ffi::OsStr::new(name))?;
        Some(value.to_string_lossy().into_owned())
    }

    pub fn command(self) -> Option<Vec<String>> {
        self.open()?.cmdline().ok().filter(|words| !words.is_empty())
    }

    pub fn ignores(self, signal: Signal) -> Option<bool> {
        Some(self.open()?.status().ok()?.sigign & (1 << (signal.as_raw() - 1)) != 0)
    }

    /// The files that processes with a lock have open: a path that opens each even if it has been
    /// deleted, and the name that the kernel gives it.
    pub(super) fn files_of_lockers() -> Vec<(PathBuf, PathBuf)> {
        let locks = procfs::locks().unwrap_or_default().into_iter();
        let lockers: std::collections::BTreeSet<_> = locks.filter_map(|lock| lock.pid).collect();
        let mut files = Vec::new();
        for locker in lockers.into_iter().filter_map(|id| Self::new(id)?.open()) {
            for file in locker.fd().into_iter().flatten().flatten() {
                if let procfs::process::FDTarget::Path(name) = file.target {
                    files.push((format!("/proc/{}/fd/{}", locker.pid, file.fd).into(), name));
                }
            }
        }
        files
    }

    fn open(self) -> Option<procfs::process::Process> {
        procfs::process::Process::new(self.get()).ok()
    }
}

#[cfg(not(target_os = "linux"))]
impl ProcessId {
    pub fn all() -> impl Iterator<Item = Self> {
        std::iter::empty()
    }

    pub fn facts(self) -> Option<ProcessFacts> {
        None
    }

    pub fn variable(self, _: &str) -> Option<String> {
        None
    }

    pub fn command(self) -> Option<Vec<String>> {
        None
    }

    pub fn ignores(self, _: Signal) -> Option<bool> {
        None
    }

    pub(super) fn files_of_lockers() -> Vec<(PathBuf, PathBuf)> {
        Vec::new()
    }
}

impl From<Pid> for ProcessId {
    fn from(pid: Pid) -> Self {
        Self(pid.as_raw_nonzero())
    }
}

impl FromStr for ProcessId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

impl std::fmt::Display for ProcessId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}
