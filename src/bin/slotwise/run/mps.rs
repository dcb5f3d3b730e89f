//! A private daemon of NVIDIA's Multi-Process Service, under which jobs' kernels run side by side.
//!
//! A small shell script starts the daemon, waits on a pipe and stops it. Keepers and jobs inherit the
//! pipe's other end, so even if the runner is killed the daemon stops when the last of them has gone.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use rustix::io::{FdFlags, fcntl_setfd};
use slotwise::internal::{
    Gpus, Granted, MPS_PIPES, MPS_PIPES_PREFIX, ProcessId, VISIBLE_DEVICES, Variables, tool,
};

pub(super) const CONTROL: &str = "nvidia-cuda-mps-control";
/// Can select other commands than those that are spoken here.
const PROTOCOL: &str = "CUDA_MPS_PROTOCOL_VERSION";
const LOG_FOLDER: &str = "CUDA_MPS_LOG_DIRECTORY";
/// For one command. `terminate_client` is known to hang now and then.
const PATIENCE: Duration = Duration::from_secs(5);
/// For the daemon or its server to start or stop.
const LONG_PATIENCE: Duration = Duration::from_secs(20);

/// Prints the status of the start, and stops the daemon at a line or the end of its input. `quit`
/// returns before the daemon is gone, which it is when it has removed the file with its id.
const GUARD_SCRIPT: &str = r#"
trap : HUP INT TERM PIPE
nvidia-cuda-mps-control -d </dev/null >&2
echo $?
read -r _
echo quit | nvidia-cuda-mps-control >&2
tenths=0
while [ -e "$CUDA_MPS_PIPE_DIRECTORY/nvidia-cuda-mps-control.pid" ] && [ $((tenths += 1)) -le 100 ]; do
    command -p sleep 0.1
done
command -p rm -rf -- "$CUDA_MPS_PIPE_DIRECTORY"
"#;

pub(super) struct Daemon {
    pipes: PathBuf,
    guard: Option<Child>,
    lifeline: PipeWriter,
}

impl Daemon {
    /// Starts a daemon and its server for these GPUs, with their logs in `logs`.
    pub(super) fn start(gpus: &Gpus, logs: &Path) -> Result<Self> {
        let logs = path::absolute(logs)?;
        fs::create_dir_all(&logs)?;
        let output = logs.join("output.log");
        // Not in the run's folder, whose path may be too long for a socket.
        let pipes = tempfile::Builder::new().prefix(MPS_PIPES_PREFIX).tempdir_in("/tmp")?;
        // By UUID, since the daemon renumbers the GPUs that it is given.
        let uuids: Vec<_> = gpus.list.iter().map(|gpu| gpu.id.as_str()).collect();
        let (input, lifeline) = io::pipe()?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", GUARD_SCRIPT]).process_group(0).env(VISIBLE_DEVICES, uuids.join(","));
        command.env(MPS_PIPES, pipes.path()).env(LOG_FOLDER, &logs).env_remove(PROTOCOL);
        command.stdin(input).stdout(Stdio::piped()).stderr(File::create(&output)?);
        let mut guard = command.spawn()?;
        let mut answer =
            BufReader::new(guard.stdout.take().context("the pipe was asked for")?).lines();
        let daemon = Self { pipes: pipes.keep(), guard: Some(guard), lifeline };
        // Only now, or the guard would hold its own lifeline.
        fcntl_setfd(&daemon.lifeline, FdFlags::empty())?;

        let status = tool::within(LONG_PATIENCE, move || answer.next().transpose())?;
        let said = fs::read_to_string(&output).unwrap_or_default();
        ensure!(status.as_deref() == Some("0"), "{CONTROL} -d failed and said {:?}", said.trim());
        daemon.start_server(&logs.join("server.log"))?;
        Ok(daemon)
    }

    /// The daemon would start its server for the first job, and only then find that it cannot.
    fn start_server(&self, log: &Path) -> Result<()> {
        let logged_before = fs::read(log).map_or(0, |bytes| bytes.len());
        control(
            &self.pipes,
            &format!("start_server -uid {}", rustix::process::geteuid().as_raw()),
        )?;
        let deadline = Instant::now() + LONG_PATIENCE;
        while has_server_in(&self.pipes, &["INITIALIZING"]) {
            ensure!(Instant::now() < deadline, "its server does not start; see {}", log.display());
            thread::sleep(Duration::from_millis(100));
        }
        let logged = fs::read(log).unwrap_or_default();
        let logged = String::from_utf8_lossy(logged.get(logged_before..).unwrap_or_default());
        match logged.lines().find(|line| line.contains("Failed to start")) {
            Some(line) => bail!("its server said {line:?}"),
            None => Ok(()),
        }
    }

    pub(super) fn pipes(&self) -> &Path {
        &self.pipes
    }

    /// What makes a job a client, with caps for its shares of the GPUs that it sees.
    pub(super) fn client_variables(&self, granted: &Granted<'_>) -> Variables {
        // By position, since some drivers ignore a limit that names a UUID.
        let limits = granted.allowances.iter().enumerate();
        let limits: Vec<_> =
            limits.map(|(at, it)| format!("{at}={}M", it.in_all.0.max(1))).collect();
        // Twice its share, so that a job can use what its neighbours leave idle.
        let largest = granted.shares().max().unwrap_or_default();
        let percent = largest.saturating_mul(200).floor().clamp(1, 100);
        vec![
            (MPS_PIPES, self.pipes.to_string_lossy().into_owned()),
            ("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", limits.join(",")),
            ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", percent.to_string()),
        ]
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // An error means that the guard is gone.
        let _ = self.lifeline.write_all(b"\n");
        if let Some(mut guard) = self.guard.take() {
            let _ = tool::within(LONG_PATIENCE, move || guard.wait());
        }
        // The guard's last act is to remove this, so it has been killed or is stuck.
        if self.pipes.exists() && control(&self.pipes, "quit").is_ok() {
            let _ = fs::remove_dir_all(&self.pipes);
        }
    }
}

/// Has the server drop the GPU work of the clients among `processes`. A client that dies of a signal
/// while its kernels run can take every other client down.
pub(super) fn detach_clients(pipes: &Path, processes: &[ProcessId]) {
    for server in list(pipes, "get_server_list") {
        for client in list(pipes, &format!("get_client_list {server}")) {
            if processes.contains(&client) {
                // The job has to end whether or not this works.
                let _ = control(pipes, &format!("terminate_client {server} {client}"));
            }
        }
    }
}

pub(super) fn is_installed() -> bool {
    tool::find(CONTROL).is_some()
}

/// The pipe folder of a daemon whose client this process already is, if it can be spoken to.
pub(super) fn inherited() -> Option<PathBuf> {
    env::var_os(MPS_PIPES).filter(|_| is_installed()).map(PathBuf::from)
}

/// Whether a new client would be let in. After a fatal fault none is, on any GPU, until all that the
/// fault reached have exited. A driver that cannot say is taken to be ready.
pub(super) fn is_ready(pipes: &Path) -> bool {
    !has_server_in(pipes, &["FAULT", "INITIALIZING"])
}

/// Whether a job's last words say that it was not let in, as happens while another client is ended.
pub(super) fn has_turned_away(last_words: &str) -> bool {
    let signs = ["MPS server is not ready", "MPS_SERVER_NOT_READY", "MpsServerNotReady"];
    signs.iter().any(|sign| last_words.contains(sign))
}

fn has_server_in(pipes: &Path, states: &[&str]) -> bool {
    list(pipes, "get_server_list").iter().any(|server| {
        let status = control(pipes, &format!("get_server_status {server}"));
        status.is_ok_and(|status| states.iter().any(|state| status.contains(state)))
    })
}

fn list(pipes: &Path, command: &str) -> Vec<ProcessId> {
    let answer = control(pipes, command).unwrap_or_default();
    answer.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

fn control(pipes: &Path, command: &str) -> Result<String> {
    let answer = tool::ask(
        Command::new(CONTROL).env(MPS_PIPES, pipes).env_remove(PROTOCOL),
        &format!("{command}\n"),
        PATIENCE,
    );
    let answer = answer.with_context(|| format!("{CONTROL}: {command}"))?;
    ensure!(
        answer.status.success(),
        "{CONTROL} said {:?} to {command}",
        tool::first_words(&answer)
    );
    Ok(String::from_utf8_lossy(&answer.stdout).into_owned())
}
