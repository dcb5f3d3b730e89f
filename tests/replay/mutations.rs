//! Damaged files and flags of every format get a result or a message, and never a panic.

use fastrand::Rng;

use crate::devices::TOPOLOGY;
use crate::{Folder, kubernetes, slurm, swf};

const ROUNDS: usize = 60;
const NODES: &str = "\
name,count,gpu,cpu,memory,model,capacity:gpu_memory,gpu:mig,gpu:links,gpu:groups
a,2,4,16,64GiB,T4,16GiB,,topo.txt,2
b[1-2],1,2,8,32GiB,H100,,h100,0 5|5 0,0|1
c,1,1,8,1TB,A30,,\"half {0,2}:2\",,
";
const TASKS: &str = "\
name;job;count;nodes;gpu;gpu_memory;cpu;submit;run_time;time_limit;user;depends_on;max_groups
x;j;2;1;0,5;4GiB;500m;2025-03-03 09:00;01:30:00;2h;pat;;1
y;j;1;2;4;;3;Mar 3 2025 09:05 UTC;1-02:00:00;;sam;x;
z;k;1;;2x1g.10gb;;1;13/03/2025 10:00;90s;60;pat;x|y;
";
const FLAGS: [&str; 4] = [
    "--placements - --times",
    "--span-nodes --backfill conservative --plot -",
    "--user-quota=pat:gpu=1..2,cpu=8 --json",
    "--target-wait=p99.5=1d --skip-misfits --plot -",
];
/// Numbers are tiny or past every limit, since one in between is valid and only slow.
const SCRAPS: [&str; 28] = [
    "",
    "0",
    "-1",
    "1e400",
    "1e-400",
    "18446744073709551615",
    "4294967296",
    "NaN",
    "1/0",
    "0x",
    "x",
    ",",
    ";",
    "|",
    ":",
    "=",
    "\"",
    "\n",
    "\r",
    " ",
    "[",
    "]",
    "{",
    "}",
    "%",
    ".",
    "é",
    "\u{202e}",
];

fn mutate(text: &str, random: &mut Rng) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    // `u32` draws are the same on every platform, which `usize` draws are not.
    let mut below = |bound: usize| random.u32(..bound as u32) as usize;
    for _ in 0..=below(2) {
        let start = below(bytes.len() + 1);
        let word = bytes[start..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let end = [start, start + word, (start + below(20)).min(bytes.len())][below(3)];
        let scrap = match below(10) {
            0 => vec![below(256) as u8],
            _ => SCRAPS[below(SCRAPS.len())].into(),
        };
        bytes.splice(start..end, scrap);
    }
    bytes
}

/// Damages one of the three texts in each round.
fn survives(nodes: &str, tasks: &str, topology: &str) {
    let (mut random, mut outcomes) = (Rng::with_seed(nodes.len() as u64), [0; 2]);
    for round in 0..ROUNDS {
        let mut files = [nodes, tasks, topology].map(|text| text.as_bytes().to_vec());
        let damaged = round % if topology.is_empty() { 2 } else { 3 };
        files[damaged] = mutate([nodes, tasks, topology][damaged], &mut random);
        let folder = Folder::with(&files[0], &files[1]).and("topo.txt", &files[2]);
        let flags = FLAGS[random.u32(..FLAGS.len() as u32) as usize];
        outcomes[usize::from(succeeds(&folder, flags, &files[damaged]))] += 1;
    }
    assert!(outcomes.iter().all(|runs| *runs > 0), "all runs ended alike: {outcomes:?}");
}

fn succeeds(folder: &Folder, flags: &str, damaged: &[u8]) -> bool {
    let output = folder.command(&format!("{flags} --max-memory 4MiB")).output().unwrap();
    let (errors, input) =
        (String::from_utf8_lossy(&output.stderr), String::from_utf8_lossy(damaged));
    let is_explained = matches!(output.status.code(), Some(1 | 2)) && errors.contains("error: ");
    assert!(output.status.success() || is_explained, "{flags}\n{input}\n{errors}");
    output.status.success()
}

#[test]
fn plain_tables() {
    survives(NODES, TASKS, TOPOLOGY);
}

#[test]
fn slurm_output() {
    survives(slurm::SINFO, slurm::SACCT, "");
}

#[test]
fn kubectl_output() {
    let (nodes, pods) = kubernetes::sample();
    survives(&nodes, &pods, "");
}

#[test]
fn swf_logs() {
    let log = format!("; MaxProcs: 4\n{}", swf::JOBS);
    survives(&log, &log, "");
}

#[test]
fn quotas_and_targets() {
    let (folder, mut random) =
        (Folder::with(NODES, TASKS).and("topo.txt", TOPOLOGY), Rng::with_seed(1));
    for (flag, value) in
        [("--user-quota", "pat:gpu=1..2,memory=8GiB"), ("--target-wait", "p99.5=2d")]
    {
        assert!(succeeds(&folder, &format!("{flag}={value}"), &[]));
        for _ in 0..ROUNDS / 3 {
            let value = String::from_utf8_lossy(&mutate(value, &mut random)).replace('\0', "");
            succeeds(&folder, &format!("{flag}={value}"), &[]);
        }
    }
}
