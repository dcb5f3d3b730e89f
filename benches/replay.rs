//! The CPU time of `slotwise replay`: as jobs grow, beside a plain simulator, and in sizing.
//!
//! The logs are generated. To add the real ones, set `SLOTWISE_LOGS` to a folder that has
//! `kth-sp2.swf` and `philly.csv`.

#[path = "replay/flat_pool.rs"]
mod flat_pool;

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

type Fallible<T> = Result<T, Box<dyn Error>>;

const JOBS: [u32; 2] = [15_000, 150_000];
const GPUS: [u32; 16] = [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 4, 8, 8, 16, 64];
const JOBS_A_DAY: u32 = 1500;
/// Runs of a command that takes only milliseconds.
const REPEATS: u32 = 20;

fn main() -> Fallible<()> {
    // The plain simulator is timed as a process that reads its file, as the command is.
    if let [_, flag, log] = &Vec::from_iter(env::args())[..]
        && flag == "--flat-pool"
    {
        println!("{}", flat_pool::total_wait(&fs::read_to_string(log)?));
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    for jobs in JOBS {
        fs::write(folder.join(format!("{jobs}.csv")), gpu_log(jobs)?)?;
    }
    fs::write(folder.join("generated.swf"), swf_log()?)?;
    rules(folder, "15000.csv", 40)?;
    rules(folder, "150000.csv", 40)?;
    beside_flat_pool(folder, "generated.swf")?;
    if let Some(logs) = env::var_os("SLOTWISE_LOGS") {
        for name in ["philly.csv", "kth-sp2.swf"] {
            fs::write(folder.join(name), fs::read(Path::new(&logs).join(name))?)?;
        }
        rules(folder, "philly.csv", 250)?;
        beside_flat_pool(folder, "kth-sp2.swf")?;
    }
    Ok(())
}

/// Each backfill rule on so many nodes of 8 GPUs, and a sizing.
fn rules(folder: &Path, log: &str, nodes: u32) -> Fallible<()> {
    fs::write(folder.join("nodes.csv"), format!("name,count,gpu\nn,{nodes},8\n"))?;
    let replay = |flags: &str| {
        timed(folder, &format!("$SLOTWISE replay --nodes nodes.csv --tasks {log} {flags}"), 1)
    };
    let (easy, _) = replay("--backfill easy")?;
    println!("{log} on {nodes} nodes: {easy:.2} s under EASY");
    for flags in ["--backfill none", "--backfill conservative", "--target-wait 1h"] {
        let (seconds, _) = replay(flags)?;
        println!("  {flags:24} {seconds:6.2} s, {:5.1} times that", seconds / easy);
    }
    Ok(())
}

fn beside_flat_pool(folder: &Path, log: &str) -> Fallible<()> {
    let (ours, summary) =
        timed(folder, &format!("$SLOTWISE replay --tasks {log} --json"), REPEATS)?;
    let (plain, total) = timed(folder, &format!("$BENCHMARK --flat-pool {log}"), REPEATS)?;
    let summary: serde_json::Value = serde_json::from_str(&summary)?;
    assert_eq!(summary["total_wait_seconds"], total.trim().parse::<f64>()?);
    println!("{log}: {ours:.3} s, {:.1} times a flat pool, with the same total wait", ours / plain);
    Ok(())
}

/// Jobs of 1 to 64 GPUs, in days that ask for more than 40 nodes have and nights that let the queue
/// drain. Ten times the jobs come over ten times as long.
fn gpu_log(jobs: u32) -> Fallible<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut file = String::from("submit,gpu,run_time,time_limit\n");
    for job in 0..jobs {
        let submit = job / JOBS_A_DAY * 86_400 + job % JOBS_A_DAY * 40;
        let gpus = GPUS[random.u32(..GPUS.len() as u32) as usize];
        let run = 60 << random.u32(..8);
        writeln!(file, "{submit},{gpus},{run},{}", run * random.u32(1..4))?;
    }
    Ok(file)
}

/// A year of jobs that keep 100 processors about two-thirds busy.
fn swf_log() -> Fallible<String> {
    let mut random = fastrand::Rng::with_seed(2);
    let (mut file, mut submit) = (String::from("; MaxProcs: 100\n"), 0);
    for job in 1..=30_000 {
        submit += random.u32(..2000);
        let (size, longest) = (1 << random.u32(..7).min(random.u32(..7)), 4 << random.u32(5..15));
        let run = random.u32(1..longest);
        let (estimate, user) = (run * random.u32(1..4), random.u32(..200));
        writeln!(
            file,
            "{job} {submit} 0 {run} {size} -1 -1 {size} {estimate} -1 1 {user} 1 -1 -1 -1 -1 -1"
        )?;
    }
    Ok(file)
}

/// The mean CPU seconds of a command, and what it prints.
fn timed(folder: &Path, command: &str, runs: u32) -> Fallible<(f64, String)> {
    let script = format!(
        "IFS=; TIMEFORMAT='%U %S'; time for _ in {{1..{runs}}}; do {command} >out 2>errors || exit; done"
    );
    let mut shell = Command::new("bash");
    shell.args(["-c", &script]).current_dir(folder).env("LC_ALL", "C");
    shell.env("SLOTWISE", env!("CARGO_BIN_EXE_slotwise")).env("BENCHMARK", env::current_exe()?);
    let output = shell.output()?;
    if !output.status.success() {
        return Err(fs::read_to_string(folder.join("errors"))?.into());
    }
    let times = String::from_utf8(output.stderr)?;
    let seconds: f64 = times.split_whitespace().map(str::parse::<f64>).sum::<Result<_, _>>()?;
    Ok((seconds / f64::from(runs), fs::read_to_string(folder.join("out"))?))
}
