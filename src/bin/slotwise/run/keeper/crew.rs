//! The runner's end of its keepers.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use rustix::process::{self, Pid, Resource, Rlimit};
use slotwise::internal::{MARKS, Mark, ProcessId};

use super::{Briefing, KeeperOrder, Report};
use crate::run::args::KEEPER_FLAG;

pub(in crate::run) struct Crew {
    folder: PathBuf,
    marks: String,
    briefing: Briefing,
    reports: PipeWriter,
    keepers: HashMap<ProcessId, Child>,
    idle: Vec<ProcessId>,
}

impl Crew {
    /// Reports go to `deliver`, on another thread, until it returns false.
    pub(in crate::run) fn new(
        folder: &Path,
        runner: &Mark,
        time_limit: Option<Duration>,
        mps: Option<&Path>,
        deliver: impl FnMut(Report) -> bool + Send + 'static,
    ) -> io::Result<Self> {
        let (incoming, reports) = io::pipe()?;
        thread::Builder::new().spawn(move || {
            let lines = BufReader::new(incoming).lines().map_while(Result::ok);
            lines.filter_map(|line| serde_json::from_str(&line).ok()).all(deliver)
        })?;
        // Each running job takes two descriptors here, and the usual soft limit is 1,024.
        let limit = process::getrlimit(Resource::Nofile);
        let _ = process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let (mps, open_files) = (mps.map(Path::to_owned), limit.current);
        Ok(Self {
            folder: folder.to_owned(),
            marks: runner.added_to_own(),
            briefing: Briefing { runner: ProcessId::own(), time_limit, mps, open_files },
            reports,
            keepers: HashMap::new(),
            idle: Vec::new(),
        })
    }

    /// A keeper with no job, which is the caller's until it is [given back](Self::give_back).
    pub(in crate::run) fn take(&mut self) -> Result<ProcessId> {
        self.idle.pop().map_or_else(|| self.spawn().context("cannot start a keeper process"), Ok)
    }

    pub(in crate::run) fn give_back(&mut self, keeper: ProcessId) {
        self.idle.extend(Some(keeper).filter(|keeper| self.keepers.contains_key(keeper)));
    }

    /// Forgets the keepers that have died, and returns them.
    pub(in crate::run) fn remove_dead(&mut self) -> Vec<ProcessId> {
        let dead = self.keepers.extract_if(|_, child| !matches!(child.try_wait(), Ok(None)));
        let dead: Vec<_> = dead.map(|(keeper, _)| keeper).collect();
        self.idle.retain(|keeper| !dead.contains(keeper));
        dead
    }

    fn spawn(&mut self) -> io::Result<ProcessId> {
        // The first is this very program, even if an upgrade has replaced its file overnight.
        let own_file = Path::new("/proc/self/exe");
        let program = if own_file.exists() { own_file.to_owned() } else { env::current_exe()? };
        let mut flag = std::ffi::OsString::from(format!("--{KEEPER_FLAG}="));
        flag.push(&self.folder);
        let mut command = Command::new(program);
        command.arg0("slotwise").arg("run").arg(flag).env(MARKS, &self.marks).process_group(0);
        command.stdin(Stdio::piped()).stdout(self.reports.try_clone()?).stderr(Stdio::null());
        let child = command.spawn()?;
        let keeper = Pid::from_child(&child).into();
        self.keepers.insert(keeper, child);
        self.send(keeper, &KeeperOrder::Brief(self.briefing.clone()));
        Ok(keeper)
    }

    /// A keeper that cannot be written to has died, which SIGCHLD is about to tell.
    pub(in crate::run) fn send(&mut self, keeper: ProcessId, order: &KeeperOrder) {
        let orders = self.keepers.get_mut(&keeper).and_then(|child| child.stdin.as_mut());
        if let (Some(orders), Ok(line)) = (orders, serde_json::to_string(order)) {
            let _ = orders.write_all((line + "\n").as_bytes());
        }
    }
}

/// Keepers exit when their orders end. The idle ones do so at once, and are waited for.
impl Drop for Crew {
    fn drop(&mut self) {
        self.keepers.values_mut().for_each(|child| child.stdin = None);
        for keeper in &self.idle {
            let _ = self.keepers.get_mut(keeper).map(Child::wait);
        }
    }
}
