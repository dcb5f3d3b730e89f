//! A long log as people have it, what its format implies, and what it recorded.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::Folder;

const NODE: &str = "name,gpu\nn,4\n";
const HEADER: &str = "JobID|User|Submit|Start|End|Elapsed|AllocTRES\n";
/// Job 2 runs over the end of the month, and job 3 waits over it.
const JANUARY: &str = "\
1|pat|2025-01-31T20:00:00|2025-01-31T20:00:00|2025-01-31T21:00:00|01:00:00|gres/gpu=1
2|pat|2025-01-31T22:00:00|2025-01-31T22:00:00|Unknown|02:00:00|gres/gpu=4
3|sam|2025-01-31T23:00:00|Unknown|Unknown|00:00:00|
";
const FEBRUARY: &str = "\
2|pat|2025-01-31T22:00:00|2025-01-31T22:00:00|2025-02-01T03:00:00|05:00:00|gres/gpu=4
3|sam|2025-01-31T23:00:00|2025-02-01T03:00:00|2025-02-01T04:00:00|01:00:00|gres/gpu=2
";

fn gzipped(text: &str) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

fn figures<const N: usize>(summary: &Value, names: [&str; N]) -> Value {
    names.iter().map(|name| summary[name].clone()).collect()
}

#[test]
fn monthly_dumps_are_one_log_however_they_are_joined() {
    let (january, february) = (format!("{HEADER}{JANUARY}"), format!("{HEADER}{FEBRUARY}"));
    let folder = Folder::empty()
        .and("nodes", gzipped(NODE))
        .and("jan", &january)
        .and("feb", gzipped(&february.replace('|', ",").replace('\n', "\r\n")))
        .and("joined", format!("{january}\u{feff}{february}"))
        .and("packed", [gzipped(&january), gzipped(&february)].concat());
    for files in ["jan --tasks feb", "feb jan", "jan feb jan", "joined", "packed"] {
        let summary = folder.json(&format!("--nodes nodes --tasks {files}"));
        let found = figures(&summary, ["tasks", "gpu_hours", "total_wait_seconds"]);
        assert_eq!(found, json!([3, 23.0, 4.0 * 3600.0]), "{files}");
        let notes = summary["notes"].to_string();
        assert!(notes.contains("counts once") && !notes.contains("job had not"), "{notes}");
        assert!(!notes.contains("never started"), "{notes}");
    }
    folder.assert_fails("--nodes nodes --tasks jan feb --placements feb", "named twice");
}

#[test]
fn a_job_that_ran_twice_under_one_id_counts_twice() {
    let again =
        "1|pat|2025-01-31T21:00:00|2025-01-31T21:00:00|2025-01-31T23:00:00|02:00:00|gres/gpu=1";
    let first = JANUARY.lines().next().unwrap();
    assert_eq!(
        Folder::with(NODE, format!("{HEADER}{first}\n{again}\n")).json("")["gpu_hours"],
        3.0
    );
}

#[test]
fn a_plain_row_repeats_a_job_only_in_another_dump_or_word_for_word_under_an_id() {
    let head = "name,gpu,submit,run_time\n";
    for (tasks, count) in [
        (format!("{head}a,1,0,60\na,1,0,60\n"), 2),
        (format!("{head}a,1,0,60\n{head}a,1,0,60\na,1,5,60\na,2,0,60\n"), 3),
        ("job_id,gpu,submit,run_time\n7,1,0,60\n7,1,0,60\n".into(), 1),
        ("job_id,task_id,gpu,submit,run_time\n7,0,1,0,60\n7,1,1,0,60\n".into(), 2),
        ("name,gpu\na,1\nname,gpu\na,1\n".into(), 2),
    ] {
        assert_eq!(Folder::with(NODE, &tasks).json("")["tasks"], count, "{tasks}");
    }
}

#[test]
fn several_plain_files_share_their_jobs_and_must_share_a_format_and_a_clock() {
    let folder = Folder::with(NODE, "name,gpu,duration,depends_on\nlast,1,60,first\n")
        .and("more", "duration;gpus;name\n30;1;first\n")
        .and("dated", "name,gpu,arrival\nx,1,2025-01-01\n")
        .and("sacct", format!("{HEADER}{JANUARY}"));
    assert_eq!(folder.starts("--tasks more"), [0, 30]);
    folder.assert_fails("--tasks dated", "give them one clock");
    folder.assert_fails("--tasks sacct", "tasks.csv is a plain table, but sacct is from sacct");
}

#[test]
fn a_packed_file_that_is_cut_short_or_too_large_is_refused() {
    let packed = gzipped(&"gpu\n1\n".repeat(100_000));
    Folder::with(NODE, &packed[..packed.len() / 2]).assert_fails("", "cannot read tasks.csv");
    Folder::with(NODE, packed).assert_fails("--max-memory 1MiB", "0.25 MiB for a file");
}

#[test]
fn a_format_that_is_not_read_is_named() {
    let mut tar = vec![0; 257];
    tar.extend(b"ustar");
    for (content, name) in [
        (&b"03/03/2025 09:00:00;E;12.head;user=pat Resource_List.ngpus=1\n"[..], "log of PBS"),
        (b"Job Id: 12.head\n    Job_Name = train\n", "output of PBS"),
        (b"gpu01\n     Mom = gpu01\n     ntype = PBS\n", "output of PBS"),
        (b"{\"timestamp\": 1, \"pbs_version\": \"22\", \"nodes\": {}}", "JSON of PBS"),
        (b"\"JOB_FINISH\" \"10.1\" 1741000000 12\n", "output of LSF"),
        (b"JOBID  USER  STAT  QUEUE  FROM_HOST\n12  pat  RUN  gpu  a\n", "output of LSF"),
        (b"JobId=12 JobName=train\n   UserId=pat(1)\n", "output of scontrol"),
        (b"NodeName=gpu01 Arch=x86_64\n   Gres=gpu:4\n", "output of scontrol"),
        (b"{\"meta\": {}, \"nodes\": []}", "JSON of scontrol or sinfo"),
        (b"{\"jobs\": [{\"job_id\": 1, \"job_state\": []}]}", "jobs of squeue or scontrol"),
        (b"PK\x03\x04....", "a zip archive or a workbook"),
        (b"\xfd7zXZ\0", "packed with xz"),
        (&tar, "a tar archive"),
    ] {
        Folder::with(NODE, content).assert_fails("", name);
        Folder::with(content, "gpu\n1\n").assert_fails("", name);
    }
}

#[test]
fn a_log_queues_backfills_and_spans_nodes_with_no_flag() {
    let nodes = "name,count,gpu\nn,2,2\n";
    for tasks in [
        "gpu,submit,run_time\n3,0,60\n4,10,40\n1,20,30\n",
        "gpus,submitted,start,end\n3,0,0,60\n4,10,60,100\n1,20,20,50\n",
        "gpu,arrival,wait_s,departure\n3,0,0,60\n4,10,50,100\n1,20,0,50\n",
    ] {
        let summary = Folder::with(nodes, tasks).json("");
        let found = figures(&summary, ["backfill", "succeeded", "total_wait_seconds"]);
        assert_eq!(found, json!(["easy", 3, 50.0]), "{tasks}");
    }
    let log = Folder::with(nodes, "gpu,submit,run_time\n3,0,60\n").and("order", "0\n");
    log.assert_tells("--estimates user", &["spanned several", "exact estimates"]);
    assert_eq!(log.json("--backfill none")["backfill"], "none");
    for flags in ["--order order", "--column submit=arrival"] {
        assert_eq!(log.json(flags)["refused"]["never"], 1, "{flags}");
    }
    let sacct = Folder::with(nodes, format!("{HEADER}{FEBRUARY}"));
    assert_eq!(figures(&sacct.json(""), ["backfill", "succeeded"]), json!(["conservative", 2]));
}

#[test]
fn a_job_arrives_when_it_became_eligible() {
    for tasks in [
        "JobID|Submit|Eligible|Start|Elapsed|AllocTRES\n\
         1|100|Unknown|100|60|gres/gpu=1\n2|100|500|520|60|gres/gpu=1\n",
        "gpu,submit,eligible,wait,run_time\n1,100,,0,60\n1,100,500,420,60\n",
    ] {
        let folder = Folder::with(NODE, tasks);
        assert_eq!(folder.starts(""), [100, 500]);
        assert_eq!(folder.json("")["recorded"]["max_wait_seconds"], 20.0);
    }
}

#[test]
fn a_job_with_no_run_time_is_left_out_and_holds_nothing() {
    for tasks in [
        "gpu,submit,run_time\n4,0,NaN\n4,1,60\n",
        "gpu,submit,duration\n4,0,-1\n4,1,60\n",
        "gpu,elapsed\n4,\n4,60\n",
        "gpu,submit,start,end\n4,0,0,\n4,1,1,61\n",
        // The clocks went back during the first.
        "gpu,submit,start,end\n4,2025-10-26 02:50,2025-10-26 02:50,2025-10-26 02:10\n\
         4,2025-10-26 04:00,2025-10-26 04:00,2025-10-26 04:01\n",
        "JobID|Start|End|AllocTRES\n1|2025-10-26T02:50:00|2025-10-26T02:10:00|gres/gpu=4\n\
         2|2025-10-26T04:00:00|2025-10-26T04:01:00|gres/gpu=4\n",
    ] {
        let summary = Folder::with(NODE, tasks).json("");
        assert_eq!(figures(&summary, ["tasks", "makespan_seconds"]), json!([1, 60.0]), "{tasks}");
        assert!(summary["notes"].to_string().contains("left out"), "{tasks}");
    }
    Folder::with(NODE, "gpu,submit,run_time\n4,0,NaN\n").assert_fails("", "no job is left");
}

#[test]
fn the_waits_of_the_log_stand_beside_those_of_the_replay() {
    let log =
        |wait| format!("user,gpu,submit,wait_min,run_time\npat,4,0,0,1h\nsam,4,0,{wait},1h\n");
    let folder = Folder::with(NODE, log(70));
    let sam = json!({
        "name": "sam", "tasks": 1, "mean_error_seconds": 600.0,
        "mean_wait_seconds": 4200.0, "replayed_mean_wait_seconds": 3600.0,
        "max_wait_seconds": 4200.0, "replayed_max_wait_seconds": 3600.0,
    });
    let recorded = &folder.json("")["recorded"];
    assert_eq!(figures(recorded, ["mean_error_seconds", "agrees"]), json!([300.0, true]));
    assert_eq!(recorded["users"][1], sam);
    assert!(!folder.run("").0.contains("far from"));
    assert!(folder.run("--compare").0.contains("mean wait in log"));

    let far = Folder::with(NODE, log(420));
    let (text, _) = far.run("--plot waits.svg");
    assert!(text.contains("7h") && text.contains("far from the log's"), "{text}");
    for words in ["waiting in the log", "user sam", "far from the log"] {
        assert!(far.read("waits.svg").contains(words), "{words}");
    }
    assert_eq!(far.json("--column wait_min=ignore")["recorded"], Value::Null);
}

#[test]
fn a_task_of_one_gpu_can_be_replayed_as_the_share_that_it_used() {
    let gpu_hours =
        |tasks: &str, flags: &str| Folder::with(NODE, tasks).json(flags)["gpu_hours"].clone();
    for (heading, cell, flags, share) in [
        ("gpu_util", "24.2", "--share-by use", 0.25),
        ("avg_gpu_utilization", "0.25", "--share-by use", 0.25),
        ("GPU util (%)", "0.25", "--share-by use", 0.01),
        ("gpu_util", "NaN", "--share-by use", 1.0),
        ("gpu_util", "25", "", 1.0),
        ("max_gpu_mem_gib", "20", "--share-by memory=80GiB", 0.25),
        ("gpu_memory_used", "90GiB", "--share-by memory=80GiB", 1.0),
        ("gpu_mem_mib", "4096", "--share-by memory=40GiB", 0.1),
    ] {
        // The task of two GPUs keeps them.
        let tasks = format!("gpu,duration,{heading}\n1,1h,{cell}\n2,1h,0\n");
        assert_eq!(gpu_hours(&tasks, flags), 2.0 + share, "{tasks}");
    }
    let sacct = "JobID|Elapsed|AllocTRES|TRESUsageInTot\n1|01:00:00|gres/gpu=1|\n\
                 1.batch|01:00:00||cpu=00:10:00,gres/gpumem=20G,gres/gpuutil=40\n\
                 1.extern|01:00:00||gres/gpumem=0,gres/gpuutil=0\n";
    assert_eq!(gpu_hours(sacct, "--share-by memory=80GiB"), 0.25);
    assert_eq!(gpu_hours(sacct, "--share-by memory=80GiB --share-by use"), 0.4);

    let idle = Folder::with(NODE, "count,gpu,duration,gpu_util,gpu_mem\n16,1,1h,25%,9\n");
    idle.assert_tells("", &["`gpu_util` plays no part without --share-by use"]);
    assert_eq!(idle.json("--target-wait 0 --share-by use")["steps"][1]["saved"], 12.0);
    idle.assert_fails("--share-by memory=80GiB", "`9` has no unit");
    idle.assert_fails("--share-by memory", "memory=80GiB");
    Folder::with(NODE, "gpu\n1\n").assert_fails("--share-by use", "no task has the measures");
}

#[test]
fn the_json_has_every_warning() {
    let formula = "$TargetDedicatedNodes = time().hour + $NodesNeeded";
    let folder =
        Folder::with("name,cpu\nn,1\n", "cpu,gpu,duration\n1,1,1\n1,0,1h\n").and("f", formula);
    let flags = "--autoscale f --interval 1m";
    let told = folder.run(flags).1.matches("warning: ").count();
    assert_eq!((told, folder.json(flags)["warnings"].as_array().unwrap().len()), (4, 4));
}

#[test]
fn a_job_with_no_submit_time_is_left_out() {
    let folder = Folder::with(NODE, "gpu,submit,run_time\n1,500,60\n1,NaN,60\n1,,60\n");
    assert_eq!(folder.starts(""), [500]);
    folder.assert_tells("", &["2 rows had no submit time"]);
}
