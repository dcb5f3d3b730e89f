//! The output of `sinfo` and `sacct`.

use serde_json::{Value, json};

use crate::Folder;

pub(crate) const SINFO: &str = "\
NODELIST|PARTITION|CPUS|MEMORY|GRES|STATE
cpu1|batch*|16|65536|(null)|idle
a[1-2]|gpu|32|131072|gpu:A100:4(S:0,1),shard:8|mixed
v1|gpu|32|131072|gpu:v100:2|drained
v1|debug|32|131072|gpu:v100:2|drained
";

pub(crate) const SACCT: &str = "\
JobID|JobName|User|Partition|State|Timelimit|Submit|Start|End|Elapsed|AllocTRES
7|\"big|pat|gpu|COMPLETED|2-00:00:00|2025-03-03T09:00:00|2025-03-04T00:00:00|2025-03-05T02:00:00|1-02:00:00|billing=99,cpu=8,energy=5,gres/gpu:a100=8,gres/gpu=8,mem=256G,node=2
7.batch|batch|||COMPLETED||2025-03-04T00:00:00|2025-03-04T00:00:00|2025-03-05T02:00:00|1-02:00:00|cpu=4,gres/gpu=4,mem=128G,node=1
8_1|sweep|sam|debug|FAILED|UNLIMITED|2025-03-03T09:01:00|2025-03-03T09:01:00|2025-03-03T09:06:30|05:30|cpu=1,gres/gpu:v100=1,mem=512M,node=1
8_[2-9%1]|sweep|sam|debug|PENDING|Partition_Limit|2025-03-03T09:01:00|Unknown|Unknown|00:00:00|
9|gone|sam|gpu|CANCELLED by 5|01:00:00|2025-03-03T09:02:00|2025-03-03T09:03:00|2025-03-03T09:03:00|00:00:00|
10|now|sam|batch|RUNNING|01:00:00|2025-03-03T09:03:00|2025-03-03T09:03:00|Unknown|00:10:00|cpu=16,mem=65536M,node=1
";

#[test]
fn jobs_run_on_their_partitions_and_types_of_gpu_without_their_steps() {
    let folder = Folder::with(SINFO, SACCT);
    let placed = ["0,7,a1,0|1|2|3", "0,7,a2,0|1|2|3", "1,8_1,v1,0", "2,10,cpu1,"];
    assert_eq!(folder.placements(""), placed);
    let summary = folder.json("");
    assert_eq!(summary["makespan_seconds"], 26.0 * 3600.0);
    assert_eq!(summary["max_wait_seconds"], 0.0);
    let respelled = SACCT.replace("JobID", "job_id").replace("AllocTRES", "Alloc TRES");
    assert_eq!(Folder::with(SINFO, respelled).json(""), summary);
    let notes = ["2 jobs never started", "1 job had not ended", "1 node out of service"];
    folder.assert_tells("", &notes);
}

#[test]
fn a_plain_node_file_binds_and_counts_only_what_it_lists() {
    let folder = Folder::with("name,gpu\nn,9\n", SACCT);
    assert_eq!(folder.json("")["succeeded"], 3);
    folder.assert_tells("", &["does not list them: `cpu`, `memory`", "`partition`", "`model`"]);
    let without_gpus = Folder::with("name,cores\nn,64\n", SACCT).json("");
    assert_eq!(without_gpus["waiting"]["unschedulable"], 2);
}

#[test]
fn every_way_that_sacct_gives_a_jobs_size_is_the_same_size() {
    for (headings, cells) in [
        ("AllocTRES", "cpu=8,gres/gpu=4,gres/gpumem=9G,mem=16G,node=2"),
        ("AllocTRES", "cpu=8,gres/gpu:a100=3,gres/gpu:v100=1,mem=16384,node=2"),
        ("ReqTRES|AllocTRES", "cpu=1,gres/gpu=4,node=1|cpu=8,gres/gpu:v100=4,mem=16G,node=2"),
        ("NNodes|NCPUS|ReqMem|ReqGRES|AllocTRES", "2|8|2Gc|gpu:2|"),
        ("NNodes|AllocCPUS|ReqMem|AllocGRES|", "2|8|8192Mn|gpu:4|"),
    ] {
        let tasks = format!("JobID|Elapsed|{headings}\n1|00:01:00|{cells}\n");
        let folder = Folder::with(SINFO, tasks).and("order", "0\n");
        let summary = folder.json("--order order");
        let asked = ["gpu", "cpu", "memory"].map(|name| &summary["resources"][name]["allocated"]);
        assert_eq!(json!([summary["tasks"], asked]), json!([1, [4.0, 8.0, 16384.0]]), "{cells}");
        assert_eq!(folder.placements("--order order")[0], "0,1,a1,0|1", "{cells}");
    }
}

#[test]
fn every_way_that_sinfo_lists_nodes_is_the_same_cluster() {
    for nodes in [
        "HOSTNAMES CPUS MEMORY GRES\nn1 8 1024 gpu:2\nn2 8 1024 gpu:a:1(S:0),gpu:b:1(S:1)\n",
        "NODELIST;CPUS(A/I/O/T);MEMORY;GRES\nn[1-2];3/13/0/16;1024+;gpu:2,tmp:no_consume:1G\n",
        "\
Mon Mar 03 09:00:00 2025
NODELIST   NODES PARTITION    S:C:T MEMORY GRES       REASON
n[1-2]         2    batch*    2:2:2   1024 gpu:2      not responding
n1             1     debug    2:2:2   1024 gpu:2      none
               0     empty    0:0:0      0 (null)     none
",
    ] {
        let summary = Folder::with(nodes, "gpu\n1\n").json("");
        let had = ["gpu", "cpu", "memory"].map(|name| &summary["resources"][name]["capacity"]);
        assert_eq!(json!([summary["nodes"], had]), json!([2, [4.0, 16.0, 2048.0]]), "{nodes}");
    }
}

#[test]
fn output_that_lacks_something_says_what_to_run() {
    let bare = "PARTITION AVAIL TIMELIMIT NODES STATE NODELIST\nbatch* up infinite 1 idle n1\n";
    Folder::with(bare, SACCT).assert_fails("", "has no CPUS, MEMORY or GRES; `sinfo -aN");
    Folder::with("NODELIST;MEMORY\nn1;262.144\n", SACCT)
        .assert_fails("", "`262.144` is not a size");
    Folder::with(SINFO, "JobID|Submit|Elapsed|NCPUS\n1|45838.5|60|1\n")
        .assert_fails("", "serial dates");
    for (tasks, message) in [
        ("JobID|Elapsed|State\n1|00:01:00|FAILED\n", "`JobID|Elapsed|State` has no AllocTRES"),
        ("JobID|AllocTRES\n1|cpu=1\n", "has no Elapsed"),
        ("JobID Elapsed AllocTRES\n1 00:01:00 billing=1+\n", "column 3 (AllocTRES): `billing=1+`"),
        ("name,memory\nt,64\n", "`64` cannot be compared with the earlier `65536MiB`"),
    ] {
        Folder::with(SINFO, tasks).assert_fails("", message);
    }
}

#[test]
fn a_plain_table_that_borrows_slurms_words_keeps_all_its_columns() {
    for nodes in ["NODELIST,CPU,FPGA\nn[1-2],4,1\n", "nodelist,cpus,fpga\nn[1-2],4,1\n"] {
        let folder = Folder::with(nodes, "JobID,Elapsed,cpus,fpga\n1.5,60,1,1\n2.5,60,1,1\n");
        assert_eq!(folder.placements(""), ["0,1.5,n1,", "1,2.5,n2,"]);
    }
}

#[test]
fn the_json_of_every_release_is_the_same_log_as_the_table() {
    let table = "JobID|User|Submit|Eligible|Start|Elapsed|Timelimit|AllocTRES|TRESUsageInTot\n\
        8_0|pat|1741000000|1741000060|1741000090|600|00:20:00|cpu=2,mem=1G,gres/gpu:v100=1,node=1|\n\
        8_0.batch||1741000090|||600|||gres/gpumem=8G\n\
        10|pat|1741000000|||0|||\n";
    let flags = "--share-by memory=32GiB";
    let wanted = Folder::with(SINFO, table).json(flags);
    assert_eq!(wanted["gpu_hours"], 0.041667);
    let bare: fn(Option<u64>) -> Value = |number| json!(number);
    let wrapped = |it: Option<u64>| json!({"set": it.is_some(), "infinite": false, "number": it.unwrap_or(0)});
    for (number, state) in [(bare, json!("COMPLETED")), (wrapped, json!(["COMPLETED"]))] {
        let tres = |kind, name, count: i64| json!({"type": kind, "name": name, "count": count});
        let allocated = [
            tres("cpu", None, 2),
            tres("mem", Some(""), 1024),
            tres("energy", None, -2),
            tres("node", None, 1),
            tres("gres", Some("gpu:v100"), 1),
        ];
        let ran = json!({
            "job_id": 9, "user": "pat", "state": {"current": state},
            "array": {"job_id": 8, "task_id": number(Some(0))},
            "het": {"job_id": 0, "job_offset": number(None)},
            "time": {
                "submission": 1_741_000_000, "eligible": 1_741_000_060, "start": 1_741_000_090,
                "end": 1_741_000_690, "elapsed": 600, "limit": number(Some(20)),
            },
            "tres": {"allocated": allocated},
            "steps": [{"tres": {"requested": {"total": [tres("gres", Some("gpumem"), 8 << 30)]}}}],
        });
        let waits = json!({"job_id": 10, "time": {"submission": 1_741_000_000, "start": 0}});
        let dumps = [ran, waits].map(|job| json!({"meta": {}, "jobs": [job]}).to_string());
        let folder = Folder::with(SINFO, dumps.join("\n"));
        assert_eq!(folder.json(flags), wanted);
        assert_eq!(folder.placements(""), ["0,8_0,v1,0"]);
    }
}

#[test]
fn ids_that_a_data_frame_saved_as_fractions_are_still_jobs() {
    let with = |ids: [&str; 3]| {
        let rows = ids.map(|id| format!("{id}|01:00:00|gres/gpu=1\n"));
        Folder::with("name,gpu\nn,4\n", format!("JobID|Elapsed|AllocTRES\n{}", rows.concat()))
    };
    for ids in [["7.0", "7.0", "8.0"], ["7.0", "7.1", "8.0"], ["7", "7.0", "8"]] {
        assert_eq!(with(ids).placements(""), ["0,7,n,0", "1,8,n,1"], "{ids:?}");
    }
    with(["7.batch", "7.extern", "8.batch"]).assert_fails("", "lists only steps");
}

#[test]
fn a_job_holds_no_memory_that_slurm_did_not_hand_out() {
    for (heading, cell) in [("ReqTRES", "cpu=1,mem=64G"), ("ReqMem", "64Gn")] {
        let rows = format!("1|60|batch|cpu=1|{cell}\n2|60|batch|cpu=1|{cell}\n");
        let folder =
            Folder::with(SINFO, format!("JobID|Elapsed|Partition|AllocTRES|{heading}\n{rows}"));
        assert_eq!(folder.starts(""), [0, 0]);
        folder.assert_tells("", &["the nodes have GPUs, but no job does"]);
    }
}

#[test]
fn shards_and_mps_are_shares_of_the_gpus() {
    let jobs = |asks: &[&str]| {
        let rows = (1..).zip(asks).map(|(id, ask)| format!("{id}|01:00:00|gres/{ask}\n"));
        format!("JobID|Elapsed|AllocTRES\n{}", String::from_iter(rows))
    };
    let sinfo = |gres: &str| format!("NODELIST|GRES\nn|{gres}\n");
    for (nodes, share) in [
        (sinfo("gpu:a100:2(S:0),shard:a100:8(S:0)"), "shard=3"),
        (sinfo("gpu:2,mps:400"), "mps=150"),
        ("name,gpu,capacity:shard\nn,2,4\n".into(), "shard=3"),
        ("name,gpu\nn,2\n".into(), "mps=75"),
    ] {
        let folder = Folder::with(&nodes, jobs(&["gpu=1", share, share]));
        assert_eq!(folder.starts(""), [0, 0, 3600], "{nodes}");
        assert_eq!(folder.json("")["gpu_hours"], 2.5, "{nodes}");
    }
    let unlike = sinfo("gpu:t4:1,gpu:a100:1,shard:t4:2,shard:a100:8");
    assert_eq!(Folder::with(unlike, jobs(&["shard=4"])).placements(""), ["0,1,n,1"]);
    Folder::with("name,gpu\nn,2\n", jobs(&["shard=1"])).assert_fails("", "`capacity:shard`");
}

#[test]
fn the_waits_of_a_real_slurm_are_matched() {
    let folder = crate::docs::examples("replay");
    let recorded =
        |flags| folder.json(&format!("--nodes sinfo.txt --tasks {flags}"))["recorded"].take();
    let by_arrival = recorded("sacct-fifo.txt");
    assert!(by_arrival["mean_error_seconds"].as_f64().unwrap() <= 50.0, "{by_arrival}");
    assert_eq!(json!([by_arrival["tasks"], by_arrival["agrees"]]), json!([229, true]));
    assert_eq!(recorded("sacct-fair.txt")["agrees"], false);
    let fair = recorded("sacct-fair.txt --fair-share 10m");
    assert!(fair["mean_error_seconds"].as_f64().unwrap() <= 110.0, "{fair}");
    assert_eq!(fair["agrees"], true);
}
