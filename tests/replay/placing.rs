//! Tasks that are placed as they arrive, or refused.

use serde_json::json;

use crate::Folder;

const ALIBABA_NODES: &str = "\
sn,cpu_milli,memory_mib,gpu,model
plain,8000,1000,0,
old,8000,1000,2,P100
new,8000,1000,4,V100
";

#[test]
fn the_built_in_workload_is_the_same_every_time_and_least_waste_packs_it_best() {
    let folder = Folder::empty();
    assert_eq!(folder.placements(""), folder.placements("--policy first-fit"));
    let runs = folder.json("--compare");
    let runs = runs.as_array().unwrap();
    let policies: Vec<_> = runs.iter().map(|run| &run["policy"]).collect();
    assert_eq!(policies, ["first-fit", "fair", "bin-packing", "least-waste"]);
    let allocated = |run: usize| runs[run]["resources"]["gpu"]["allocated"].as_f64().unwrap();
    assert!((0..3).all(|other| allocated(3) > allocated(other)));
    assert_eq!(folder.json("--policy fair")["resources"], runs[1]["resources"]);
}

#[test]
fn alibaba_columns_give_shares_whole_devices_and_models() {
    let tasks = "\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
cpu-only,1500,100,0,0,,LS,Running,0,99,0
share,1000,0,1,460,,BE,Pending,1,99,
picky,1000,100,1,250,A10|V100|V100,LS,Failed,2,99,2
wide,1000,100,2,1000,,LS,Running,3,99,3
lost,1000,100,1,1000,H100,LS,Running,4,99,4
";
    let folder = Folder::with(ALIBABA_NODES, tasks);
    let placed =
        ["0,cpu-only,plain,", "1,share,old,0", "2,picky,new,0", "3,wide,new,1|2", "4,lost,,"];
    assert_eq!(folder.placements(""), placed);
    let summary = folder.json("");
    assert_eq!(summary["resources"]["gpu"]["allocated"], 2.71);
    assert_eq!(summary["resources"]["cpu"]["allocated"], 4.5);
    assert_eq!(summary["resources"]["memory"]["allocated_percent"], 10.0);
    assert_eq!(summary["refused"]["never"], 1);
}

#[test]
fn refusals_are_counted_by_reason() {
    let tasks = "name,count,gpu\nmost,2,0.6\nhalf,3,0.5\nwhole,4,1\nhuge,5,3\n";
    let summary = Folder::with("name,gpu\nn,2\n", tasks).json("");
    assert_eq!(summary["placed"], 2);
    assert_eq!(summary["refused"], json!({"fragmented": 3, "busy": 4, "never": 5}));
    assert_eq!(summary["resources"]["gpu"]["allocated_percent_at_full_demand"], 60.0);
}

#[test]
fn each_policy_picks_its_own_node() {
    for resource in ["cpu", "licences"] {
        let nodes = format!("name,{resource},label:rack\na,4,1\nb,4,2\nc,4,3\n");
        let tasks = format!("name,{resource},label:rack\nsome,1,1\nmost,3,3\nlast,1,\n");
        let folder = Folder::with(nodes, tasks);
        for (policy, node) in [("first-fit", "a"), ("fair", "b"), ("bin-packing", "c")] {
            assert_eq!(
                folder.placements(&format!("--policy {policy}"))[2],
                format!("2,last,{node},")
            );
        }
    }
}

#[test]
fn tasks_arrive_by_time_and_leave_before_those_that_arrive_at_that_moment() {
    let tasks =
        "name,gpu,arrival,departure\nlate,1,10,10\nearly,1,0,10\nblocked,1,9,20\nlast,1,10,\n";
    let folder = Folder::with("name,gpu\nn,1\n", tasks);
    assert_eq!(folder.placements(""), ["0,early,n,0", "1,blocked,,", "2,late,n,0", "3,last,n,0"]);
    assert_eq!(folder.json("")["peak_parallel"], 1);
}

#[test]
fn an_order_repeats_rows_and_nothing_leaves() {
    let tasks = "name,gpu,arrival,departure\na,1,0,1\nb,1,5,6\n";
    let folder = Folder::with("name,gpu\nn,2\n", tasks).and("order", "1\r\n\r\n1\r\n0");
    assert_eq!(folder.placements("--order order"), ["0,b,n,0", "1,b,n,1", "2,a,,"]);
    folder
        .and("order", "0\n2\n")
        .assert_fails("--order order", "order, line 2, column 1: there is no");
}

#[test]
fn gpus_are_listed_in_numeric_order() {
    let folder = Folder::with("name,gpu\nn,12\n", "name,gpu\na,8.5\nb,3.5\n");
    assert_eq!(folder.placements("")[1], "1,b,n,8|9|10|11");
}

#[test]
fn only_pools_keep_a_share_on_one_device() {
    let folder = Folder::with("name,fpga\nn,2\n", "name,count,fpga\nt,3,0.6\n");
    assert_eq!(folder.json("")["placed"], 3);
    assert_eq!(folder.json("--pool FPGA")["placed"], 2);
    folder.assert_fails("--pool tpu", "--pool names `tpu`");
}

#[test]
fn gpus_that_no_node_has_never_fit_and_the_summary_says_why() {
    let folder = Folder::with("name,cpu\nn,2\n", "name,gpu,cpu\nt,1,1\n");
    assert!(folder.run("").0.contains("1 task: no node that the task accepts has any gpu"));
    assert_eq!(folder.json("")["refused"]["never"], 1);
}

#[test]
fn stranded_gpu_is_told_apart_by_cause_and_idle_nodes_strand_none() {
    let nodes = "name,gpu,cpu\nslivers,2,16\nstarved,4,2\nidle,8,64\n";
    let summary = Folder::with(nodes, "name,count,gpu,cpu\nt,3,0.7,2\n").json("");
    let stranded = &summary["gpu_stranded"];
    assert_eq!(stranded["short_of"], json!({"gpu": 0.9, "cpu": 3.0}));
    assert_eq!(stranded["total"], 3.9);
}

#[test]
fn stranded_gpu_is_weighted_by_the_mix_of_tasks() {
    // The 0.2 left would serve three of the four tasks.
    let folder = Folder::with("name,gpu\nn,1\n", "name,count,gpu\nbig,1,0.5\nsmall,3,0.1\n");
    assert_eq!(folder.json("")["gpu_stranded"]["total"], 0.05);
}

#[test]
fn with_times_stranded_gpu_is_that_of_the_peak() {
    let tasks = "name,count,gpu,arrival,duration\nrush,2,0.7,0,5\ncalm,1,0.7,10,5\n";
    assert_eq!(Folder::with("name,gpu\nn,2\n", tasks).json("")["gpu_stranded"]["total"], 0.6);
}

#[test]
fn the_summary_says_why_no_node_could_hold_a_task() {
    let nodes = "name,gpu,cpu,memory,model\nn,8,4,64G,A100\nm,1,32,1G,T4\n";
    for (tasks, cause) in [
        ("name,gpu,model\nt,1,t4\n", "no node has the model `t4`; there is `T4`, `A100`"),
        ("name,gpu,label:zone\nt,1,east\n", "no node has the zone `east`, or any zone"),
        ("name,gpu,model\nt,2,T4\n", "2 or more of gpu asked, and no node has over 1"),
        ("name,memory\nt,65536M\n", "61,035.16 MiB; M and G are decimal"),
        ("name,gpu,cpu\nt,8,32\n", "no one node has all that the task asks for"),
    ] {
        let folder = Folder::with(nodes, tasks);
        for flags in ["", "--queue", "--compare"] {
            let (printed, _) = folder.run(flags);
            assert!(printed.contains(cause), "wanted {cause:?} in {printed}");
        }
        assert_eq!(folder.json("")["misfits"][0]["tasks"], 1);
    }
}
