//! `slotwise run -- COMMAND`: wait for a share, then become the command.
//!
//! The command replaces this process, so its streams, signals and exit status are its own. It
//! inherits the locked file of its claim, which therefore lasts as long as its processes do. If there
//! is a share or a time limit to hold it to, a watcher is left beside it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use slotwise::internal::{
    GpuCondition, GpuHolder, Gpus, Lists, Mark, ProcessId, SmiReading, Trace, drop_clashing_caps,
};
use slotwise::machine::{Lease, Need, Obstacle, PendingLease, Share};

use super::args::{Options, RunArgs, WATCHER_FLAG};
use super::job_log::LoggedShare;
use super::keeper::GRACE;
use super::{jobs, mps, report, setup};
use crate::text;

/// How long a wait goes unmentioned.
const QUIET: Duration = Duration::from_millis(500);
/// How soon the watcher sees that the command has exited, and lets go of its standard error.
const TICK: Duration = Duration::from_millis(50);

/// What the watcher is told.
#[derive(Serialize, Deserialize)]
struct WatchedCommand {
    trace: Trace,
    /// Empty unless it is to be measured.
    gpus: Vec<LoggedShare>,
}

pub(super) fn run(program: &OsStr, arguments: &[OsString], args: &RunArgs) -> Result<ExitCode> {
    let words: Vec<_> = args.command.iter().map(|word| word.to_string_lossy()).collect();
    ensure!(!words.iter().any(|word| jobs::picks_its_own_gpus(word)), jobs::PICKS_ITS_OWN_GPUS);
    jobs::enter_directory(args.directory.as_deref(), None)?;
    let (options, mut warnings) = (&args.options, Vec::new());
    let stated = [args.each.unwrap_or_default()];
    let (gpus, needs) = setup::resolve(&stated, options, Lists::inherited(), &mut warnings)?;
    setup::check_gpus_are_used(options, &needs)?;
    let inventory = setup::inventory(gpus, &needs, options, true, &mut warnings)?;
    let is_measured = inventory.enforcement.ends_jobs()
        && !inventory.gpus.cards.is_empty()
        && (needs[0].shares_a_gpu() || inventory.gpus.list.iter().any(|it| it.part < 1.into()));
    let trace = Trace { mark: Mark::of_command(), keeper: ProcessId::own() };
    let wait = inventory.into_wait(needs[0], trace.mark.clone())?;
    report::warn_of(&warnings);
    let mut lease = wait_aloud(wait, needs[0])?;

    let mut variables = lease.environment()?;
    drop_clashing_caps(&mut variables, &words.join(" "));
    if is_measured || options.time_limit.is_some() {
        let gpus = lease.gpus().iter().filter(|_| is_measured).map(LoggedShare::from).collect();
        let watched = WatchedCommand { trace, gpus };
        leave_watcher(&watched, options).context("cannot start a process to watch the command")?;
    }
    if let Some(claim) = lease.disown() {
        fcntl_setfd(claim, FdFlags::empty())?;
    }
    let error = Command::new(program).args(arguments).envs(variables).exec();
    text::tell("error", &format!("cannot run {}: {error}", words[0]));
    // As from a shell.
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
}

fn wait_aloud(mut wait: PendingLease, need: Need) -> Result<Lease> {
    let mut said: Option<Obstacle> = None;
    loop {
        if let Some(lease) = wait.poll(QUIET)? {
            return Ok(lease);
        }
        let now = wait.obstacle();
        if said.as_ref().map(std::mem::discriminant) != Some(std::mem::discriminant(now)) {
            text::tell("slotwise", &format!("{need} waits for {now}"));
            said = Some(now.clone());
        }
    }
}

/// Through a shell, so that it is no child of the command, which may wait for all of its own.
fn leave_watcher(watched: &WatchedCommand, options: &Options) -> Result<()> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#""$0" "$@" &"#]).arg(env::current_exe()?).arg("run");
    shell.arg(format!("--{WATCHER_FLAG}={}", serde_json::to_string(watched)?));
    shell.args(options.to_words()).args(options.gpus.iter().map(|list| format!("--gpus={list}")));
    let status = shell.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0).status()?;
    ensure!(status.success(), "the shell failed ({status})");
    Ok(())
}

/// Ends the command if it goes over its memory or its time. Returns when its processes are gone.
pub(super) fn watch(watched: &str, options: Options) -> Result<ExitCode> {
    let WatchedCommand { trace, gpus } = serde_json::from_str(watched)?;
    let (began, limit) = (Instant::now(), options.time_limit);
    let (sender, verdicts) = mpsc::channel();
    if !gpus.is_empty() {
        let (trace, shares) = (trace.clone(), gpus.iter().map(Share::from).collect());
        thread::Builder::new().spawn(move || {
            if let Err(error) = measure(trace, shares, &options, sender) {
                report::warn_of(&[setup::not_held(&format!("{error:#}"))]);
            }
        })?;
    }
    let (mut command, mut told_to_end) = (Some(trace.keeper), None::<Instant>);
    loop {
        thread::sleep(if command.is_some() { TICK } else { 10 * TICK });
        if command.take_if(|process| !process.is_running()).is_some() {
            // Whoever reads the command's output to its end must not wait for this process.
            rustix::stdio::dup2_stderr(File::create("/dev/null")?)?;
        }
        if command.is_none() && trace.mark.carriers().next().is_none() {
            return Ok(ExitCode::SUCCESS);
        }
        let is_late = limit.is_some_and(|limit| began.elapsed() >= limit);
        let verdict = verdicts.try_recv().ok().or(is_late.then(|| "its time is up".to_owned()));
        let signal = match (told_to_end, verdict) {
            (Some(told), _) if told.elapsed() >= GRACE => Signal::KILL,
            (None, Some(verdict)) => {
                text::tell("slotwise", &format!("ending the command: {verdict}"));
                told_to_end = Some(Instant::now());
                Signal::TERM
            }
            _ => continue,
        };
        let mut processes: Vec<_> = command.into_iter().chain(trace.mark.carriers()).collect();
        processes.extend(command.into_iter().flat_map(|process| process.descendants()));
        processes.sort_by_key(|process| process.get());
        processes.dedup();
        mps::inherited().inspect(|pipes| mps::detach_clients(pipes, &processes));
        processes.into_iter().for_each(|process| process.signal(signal));
    }
}

/// Sends why the command has to be ended, once it has.
fn measure(
    trace: Trace,
    shares: Vec<Share>,
    options: &Options,
    verdicts: Sender<String>,
) -> Result<()> {
    let gpus = Gpus::discover(options.gpus.as_deref(), Lists::inherited(), true, &mut Vec::new())?;
    let any_gpu = [Need { gpu: 1.into(), ..Need::default() }];
    let inventory = setup::inventory(gpus, &any_gpu, options, true, &mut Vec::new())?;
    Ok(SmiReading::watch(move |reading| {
        let (Ok(reading), Ok(claims)) = (reading, inventory.gpu_rivals()) else { return true };
        let others = claims.iter().filter(|it| it.trace.mark != trace.mark).map(GpuHolder::from);
        let own = GpuHolder { trace: &trace, shares: &shares };
        let holders: Vec<_> = [own].into_iter().chain(others.clone()).collect();
        let mut conditions = vec![GpuCondition::default(); inventory.gpus.list.len()];
        let usage = reading.assess(&inventory, &holders, &mut conditions).swap_remove(0);
        if !usage.is_too_much(inventory.enforcement, others) {
            return true;
        }
        let peak = usage.peak().unwrap_or_default();
        let _ = verdicts.send(format!("it holds {peak} of GPU memory, which is over its share"));
        false
    })?)
}
