//! `slotwise run` with real child processes, which record what they were given and when.
#![cfg(all(feature = "cli", unix))]

#[cfg(target_os = "linux")]
mod caps;
mod discovery;
mod files;
mod garbage;
#[cfg(target_os = "linux")]
mod memory;
#[cfg(target_os = "linux")]
mod mps;
mod other_runs;
mod placing;
mod resuming;
mod scheduling;
mod single;
mod stopping;
mod stored;
mod sweeps;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

/// The programs that jobs here use. Nothing else is on their PATH, least of all a real nvidia-smi.
const TOOLS: [&str; 7] = ["sh", "sleep", "cat", "touch", "env", "nohup", "setsid"];

/// A command that prints what its job was given.
const SHOW: &str =
    r#"echo "${CUDA_VISIBLE_DEVICES-unset}|$SLOTWISE_GPU_SHARE|$SLOTWISE_GPU_MIB|$SLOTWISE_CPUS""#;

/// How a run or a single command says that others hold what it needs.
const WAITS: &str = "waits for its turn";

/// A folder to run in.
struct Machine(TempDir);

struct Finished {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Machine {
    fn new() -> Self {
        let machine = Self(TempDir::new().unwrap());
        fs::create_dir(machine.path("bin")).unwrap();
        for tool in TOOLS {
            if let Some(found) = slotwise::internal::tool::find(tool) {
                symlink(found, machine.path("bin").join(tool)).unwrap();
            }
        }
        machine
    }

    /// Adds an old nvidia-smi that prints `rows`, and knows only one question.
    fn with_nvidia_smi(rows: &str, status: u8) -> Self {
        let machine = Self::new();
        let question = "--query-gpu=index,uuid,memory.total --format=csv,noheader,nounits";
        let script = format!(
            "#!/bin/sh\n[ \"$*\" = '{question}' ] || exit 2\necho '{rows}'\nexit {status}\n"
        );
        machine.install("nvidia-smi", &script);
        machine
    }

    /// Adds the nvidia-smi of `stand-ins`, which says what `cards` holds.
    fn with_cards(cards: &str) -> Self {
        let machine = Self::new();
        machine.install("nvidia-smi", include_str!("stand-ins/nvidia-smi"));
        machine.write("cards", &format!("{cards}\n"));
        machine.write("processes", "");
        machine
    }

    fn install(&self, name: &str, script: &str) {
        let path = self.path("bin").join(name);
        // Written by a child, since another test's fork could hold a file of ours open for writing.
        let mut write = Command::new("sh");
        assert!(
            write
                .args(["-c", r#"printf %s "$0" > "$1""#, script])
                .arg(&path)
                .status()
                .unwrap()
                .success()
        );
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Replaces a file at one stroke.
    fn write(&self, name: &str, text: &str) {
        fs::write(self.path("draft"), text).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    /// Waits until the runner has a whole reading of `with_cards`' nvidia-smi that began after now.
    fn wait_for_a_reading(&self) {
        let before = self.read("readings").len();
        wait_until(|| self.read("readings").len() >= before + 3);
    }

    /// Waits for a job to write a process id to a file.
    fn pid_in(&self, file: &str) -> Pid {
        wait_until(|| self.read(file).ends_with('\n'));
        Pid::from_raw(self.read(file).trim().parse().unwrap()).unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// A job's output in the first run.
    fn log(&self, line: usize) -> String {
        self.read(&format!("slotwise-logs/run-001/job-{line}.log")).trim_end().to_owned()
    }

    fn prepare(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).env_clear().env("PATH", self.path("bin"));
        command.env("SLOTWISE_ACCOUNT_DIR", self.path("account")).env("MACHINE", self.0.path());
        command.env("TMPDIR", self.0.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.prepare(env!("CARGO_BIN_EXE_slotwise"));
        command.arg("run").args(arguments.split_whitespace());
        command
    }

    /// `slotwise run ARGUMENTS -- sh -c SCRIPT`.
    fn single(&self, arguments: &str, script: &str) -> Command {
        let mut command = self.command(arguments);
        command.args(["--", "sh", "-c", script]);
        command
    }

    fn status(&self, arguments: &[&str]) -> Finished {
        let mut command = self.prepare(env!("CARGO_BIN_EXE_slotwise"));
        finish(start(command.arg("status").args(arguments), "")).succeeded()
    }

    fn wait_for_waiters(&self, count: usize) {
        wait_until(|| {
            self.status(&["--json"]).json()["waiters"].as_array().unwrap().len() == count
        });
    }

    fn run(&self, arguments: &str, jobs: impl AsRef<[u8]>) -> Finished {
        self.run_with(&[], arguments, jobs)
    }

    fn run_with(
        &self,
        variables: &[(&str, &str)],
        arguments: &str,
        jobs: impl AsRef<[u8]>,
    ) -> Finished {
        finish(start(self.command(arguments).envs(variables.iter().copied()), jobs))
    }
}

fn start(command: &mut Command, jobs: impl AsRef<[u8]>) -> Child {
    let mut child = command.spawn().unwrap();
    // A runner that rejects its arguments is gone before it reads.
    let _ = child.stdin.take().unwrap().write_all(jobs.as_ref());
    child
}

fn finish(child: Child) -> Finished {
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
}

impl Finished {
    #[track_caller]
    fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn failed_saying(self, words: &str) -> Self {
        let said = format!("{}{}", self.out, self.err);
        assert!(
            matches!(self.code, Some(1 | 2)) && said.contains(words),
            "{:?}: {said}",
            self.code
        );
        self
    }

    #[track_caller]
    fn warned(self, words: &str) -> Self {
        let is_it = |line: &str| line.starts_with("warning: ") && line.contains(words);
        assert!(self.err.lines().any(is_it), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn without_warning(self) -> Self {
        assert_eq!(self.err, "");
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{}{}", self.out, self.err))
    }

    /// The cells of the summary's or the plan's rows.
    fn table(&self) -> Vec<Vec<&str>> {
        let rows = self.out.split("\n\n").nth(1).unwrap().lines().skip(1);
        rows.map(|row| row.split("  ").map(str::trim).filter(|it| !it.is_empty()).collect())
            .collect()
    }
}

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A shell command that waits for a file, for a minute at most.
fn until_exists(file: &str) -> String {
    format!("n=0; until [ -e {file} ]; do n=$((n+1)); [ $n -lt 3000 ] || exit 9; sleep 0.02; done")
}

/// Reads a running program's output up to a line with these words.
#[track_caller]
fn wait_for_line(output: &mut Option<impl Read>, words: &str) {
    // A byte at a time, so that later output stays in the pipe.
    let mut lines = BufReader::with_capacity(1, output.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains(words)), "no line says {words:?}");
}

fn send(runner: &Child, signal: Signal) {
    kill_process(Pid::from_child(runner), signal).unwrap();
}

fn kill(mut runner: Child) {
    runner.kill().unwrap();
    runner.wait().unwrap();
}

fn is_gone(process: Pid) -> bool {
    test_kill_process(process).is_err()
}
