//! Backfill, and the figures and times that show what it did.

use serde_json::{Value, json};

use crate::Folder;

const FOUR_GPUS: &str = "name,gpu\nn,4\n";
const JOBS: &str = "\
name,gpu,submit,run_time,time_limit
first,3,100,60,60
wide,4,110,40,40
long,1,120,5,90
short,1,130,20,30
";

#[test]
fn every_job_starts_when_the_recorded_cases_say() {
    for line in include_str!("../cases/backfill.jsonl").lines().step_by(2) {
        let case: Value = serde_json::from_str(line).unwrap();
        let mut tasks = String::from("submit,cpu,run_time,time_limit\n");
        for job in case["jobs"].as_array().unwrap() {
            tasks +=
                &format!("{},{},{},{}\n", job["submit"], job["size"], job["run"], job["estimate"]);
        }
        let folder = Folder::with(format!("name,cpu\nn,{}\n", case["capacity"]), tasks);
        for (rule, name) in [("none", "fcfs"), ("easy", "easy"), ("conservative", "conservative")] {
            assert_eq!(json!(folder.starts(&format!("--backfill {rule}"))), case[name], "{line}");
        }
    }
}

#[test]
fn estimates_are_the_time_limits_unless_there_are_none_or_exact_ones_are_asked_for() {
    let folder = Folder::with(FOUR_GPUS, JOBS);
    assert_eq!(folder.starts("--backfill none"), [100, 160, 200, 200]);
    assert_eq!(folder.starts("--backfill easy"), [100, 160, 200, 130]);
    assert_eq!(folder.starts("--backfill easy --estimates exact"), [100, 160, 120, 130]);
    assert_eq!(folder.starts("--backfill easy --column time_limit=ignore"), [100, 160, 120, 130]);
    assert_eq!(folder.starts("--estimates exact"), [100, 160, 120, 130]);
    let no_log = "--column submit=arrival --queue";
    folder.assert_tells(
        no_log,
        &["4 tasks had a time limit, which plays no part without --backfill"],
    );
    folder.assert_fails(&format!("{no_log} --estimates exact"), "--backfill");
}

#[test]
fn a_task_that_outruns_its_limit_runs_on() {
    let folder = Folder::with(FOUR_GPUS, "gpu,submit,run_time,time_limit\n4,0,50,10\n4,1,5,5\n");
    assert_eq!(folder.starts("--backfill conservative"), [0, 50]);
    folder.assert_tells("--backfill easy", &["1 task ran past the time limit"]);
}

#[test]
fn priority_comes_before_arrival_and_jobs_do_not_take_turns() {
    let tasks = "job,gpu,arrival,duration,priority\na,4,0,10,\na,4,1,10,\nb,4,2,10,\nc,4,3,10,5\n";
    assert_eq!(Folder::with(FOUR_GPUS, tasks).starts("--backfill none"), [0, 20, 30, 10]);
}

#[test]
fn the_summary_has_the_figures_of_the_literature() {
    let summary = Folder::with(FOUR_GPUS, JOBS).json("--backfill easy");
    // The waits are 0, 50, 80 and 0 seconds, and 365 GPU-seconds are used in 105 seconds.
    assert_eq!(summary["backfill"], "easy");
    assert_eq!(summary["total_wait_seconds"], 130.0);
    let percentiles = json!({"p50": 0.0, "p90": 80.0, "p95": 80.0, "p99": 80.0});
    assert_eq!(summary["wait_percentiles_seconds"], percentiles);
    assert_eq!(summary["mean_bounded_slowdown"], (1.0 + 90.0 / 40.0 + 85.0 / 10.0 + 1.0) / 4.0);
    assert_eq!(summary["utilisation"], 0.869048);
    assert_eq!(summary["gpu_hours"], 0.101389);
}

#[test]
fn utilisation_follows_the_nodes_that_are_up() {
    let folder = Folder::with("name,count,gpu,cpu\nn,0,4,8\n", "gpu,cpu,duration\n1,4,1h\n");
    let summary = folder.json("--autoscale needed --start-delay 30m");
    assert_eq!(summary["utilisation_by_resource"], json!({"gpu": 0.25, "cpu": 0.5}));
    assert_eq!(summary["gpu_hours"], 1.0);
}

#[test]
fn placements_give_times_on_the_files_clock() {
    let tasks = "\
name,gpu,arrival,duration
a,4,2025-03-03T09:00:00Z,1.5
b,4,2025-03-03T09:00:01Z,
c,5,2025-03-03T09:00:02Z,1
";
    let folder = Folder::with(FOUR_GPUS, tasks);
    let expected = |second: &str| {
        format!(
            "arrival,task,node,gpus,submit,start,end\n\
             0,a,n,0|1|2|3,1740992400,1740992400,1740992401.5\n{second}\n2,c,,,1740992402,,\n"
        )
    };
    let queued = expected("1,b,n,0|1|2|3,1740992401,1740992401.5,");
    assert_eq!(folder.run("--queue --placements - --times").0, queued);
    assert_eq!(folder.run("--placements - --times").0, expected("1,b,,,1740992401,,"));
}
