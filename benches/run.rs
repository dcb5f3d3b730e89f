//! What `slotwise run` costs beside `xargs -P`, on 10,000 jobs that do nothing.
//!
//! Both start `/bin/bash -c true` for each line, as many at once. xargs does only that, and the
//! runner also writes its logs and keeps its accounts. They take turns, and the medians are compared.

use std::error::Error;
use std::process::Command;
use std::time::Instant;
use std::{fs, thread};

const JOBS: usize = 10_000;
const ROUNDS: usize = 5;
const XARGS: &str = r#"tr '\n' '\0' < jobs.txt | xargs -0 -n 1 -P "$WIDTH" /bin/bash -c"#;
const CASES: [(&str, &str); 3] = [
    ("xargs -P", XARGS),
    ("run, CPUs", r#""$SLOTWISE" run jobs.txt --each cpu=1"#),
    ("run, GPU shares", r#""$SLOTWISE" run jobs.txt --gpus 0 --each "gpu=1/$WIDTH""#),
];

/// In seconds.
#[derive(Clone, Copy)]
struct Cost {
    wall: f64,
    /// Of every process, the jobs' shells included.
    cpu: f64,
}

fn main() -> Result<(), Box<dyn Error>> {
    let width = thread::available_parallelism()?.get();
    let mut costs = CASES.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((_, script), costs) in CASES.iter().zip(&mut costs) {
            costs.push(measure(script, width)?);
        }
    }
    let medians = costs.map(|costs| Cost {
        wall: median(costs.iter().map(|cost| cost.wall)),
        cpu: median(costs.iter().map(|cost| cost.cpu)),
    });
    println!("{JOBS} jobs, {width} at once, median of {ROUNDS}");
    println!("{:16} {:>8} {:>6} {:>8} {:>6}", "", "wall", "ratio", "CPU", "ratio");
    for ((name, _), Cost { wall, cpu }) in CASES.iter().zip(medians) {
        let (wall_ratio, cpu_ratio) = (wall / medians[0].wall, cpu / medians[0].cpu);
        println!("{name:16} {wall:>6.2} s {wall_ratio:>6.2} {cpu:>6.2} s {cpu_ratio:>6.2}");
    }
    Ok(())
}

fn measure(script: &str, width: usize) -> Result<Cost, Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("jobs.txt"), "true\n".repeat(JOBS))?;
    let mut shell = Command::new("bash");
    shell.args(["-c", &format!("TIMEFORMAT='%U %S'; time {script} > output.txt 2>&1")]);
    // Cargo's library path would slow every shell down, and so flatter the ratio.
    shell.current_dir(&folder).env_remove("LD_LIBRARY_PATH").env("LC_ALL", "C");
    shell.env("SLOTWISE", env!("CARGO_BIN_EXE_slotwise")).env("WIDTH", width.to_string());
    shell.env("SLOTWISE_ACCOUNT_DIR", folder.path().join("account"));
    let began = Instant::now();
    let output = shell.output()?;
    let wall = began.elapsed().as_secs_f64();
    if !output.status.success() {
        return Err(fs::read_to_string(folder.path().join("output.txt"))?.into());
    }
    let times = String::from_utf8(output.stderr)?;
    let cpu = times.split_whitespace().map(str::parse::<f64>).sum::<Result<_, _>>()?;
    Ok(Cost { wall, cpu })
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
