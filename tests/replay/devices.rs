//! Capacities, partitions, links and groups in the node file.

use serde_json::json;

use crate::Folder;

pub(crate) const TOPOLOGY: &str = "\
\tGPU0\tGPU1\tGPU2\tGPU3\tCPU Affinity
GPU0\t X \tSYS\tNV12\tSYS\t0-31
GPU1\tSYS\t X \tSYS\tNV12\t0-31
GPU2\tNV12\tSYS\t X \tSYS\t0-31
GPU3\tSYS\tNV12\tSYS\t X \t0-31
";

#[test]
fn memory_and_compute_stay_on_one_gpu() {
    let nodes = "name,gpu,capacity:gpu_memory,capacity:gpu_compute\nn,2,80GiB,100\n";
    let tasks = "name,gpu_memory,gpu_compute\na,70GiB,10\nb,20GiB,90%\nc,30GiB,50\nd,81GiB,1\n";
    let folder = Folder::with(nodes, tasks);
    assert_eq!(folder.placements(""), ["0,a,n,0", "1,b,n,1", "2,c,,", "3,d,,"]);
    let summary = folder.json("");
    assert_eq!(summary["refused"], json!({"busy": 0, "fragmented": 1, "never": 1}));
    let memory = ["unit", "capacity", "requested", "allocated"];
    let memory = memory.map(|name| &summary["resources"]["gpu_memory"][name]);
    assert_eq!(json!(memory), json!(["GPUs", 2.0, 1.5, 1.125]));
    assert!(
        summary["misfits"][0]["cause"].as_str().unwrap().contains("`82944 units` of gpu_memory")
    );
}

#[test]
fn a_capacity_is_asked_of_each_gpu_on_each_node() {
    let nodes = "name,count,gpu,Capacity: GPU memory (GiB)\nn,2,3,24|80|80\n";
    for (task, rows) in [
        ("1,2,40", &["0,row0,n-0,1|2"][..]),
        ("1,,2x40", &["0,row0,n-0,1|2"]),
        ("2,3,40", &["0,row0,n-0,1|2", "0,row0,n-1,1"]),
    ] {
        let folder = Folder::with(nodes, format!("nodes,gpu,gpu_memory_gib\n{task}\n"));
        assert_eq!(folder.placements(""), rows, "{task}");
    }
}

#[test]
fn a_plain_column_of_gpu_memory_must_say_whether_it_is_of_each_gpu() {
    let with = |of_nodes: &str, of_tasks: &str| {
        Folder::with(
            format!("name,gpu,{of_nodes}\nn,2,80GiB\n"),
            format!("count,{of_tasks}\n2,60GiB\n"),
        )
    };
    for heading in ["gpu_memory", "vram"] {
        let folder = with(heading, heading);
        folder.assert_fails("", "may be that of each GPU or of all");
        assert_eq!(folder.json(&format!("--column {heading}=capacity:{heading}"))["placed"], 2);
        assert_eq!(folder.json(&format!("--column {heading}=total_{heading}"))["placed"], 1);
    }
    assert_eq!(with("capacity:gpu_memory", "gpu_mem").placements("")[1], "1,row0-1,n,1");
}

#[test]
fn partitions_are_asked_for_by_profile_size_or_share() {
    let nodes = "name,gpu,gpu:mig\nn,1,H100\n";
    let folder = Folder::with(nodes, "name,gpu\na,30GiB\nb,2g.20gb\nc,0.1\nd,4g.40gb\n");
    let placed = folder.placements("");
    let profiles = placed.iter().map(|row| row.split(['@', ',']).nth(3).unwrap());
    assert_eq!(Vec::from_iter(profiles), ["0:3g.40gb", "0:2g.20gb", "0:1g.10gb", ""]);
    assert_eq!(placed[0], "0,a,n,0:3g.40gb@4");
    assert_eq!(folder.json("")["resources"]["gpu"]["allocated"], 0.875);

    let own = "name,gpu,gpu:mig\nn,1,\"half {2}:2 | all {0}:4\"\n";
    assert_eq!(
        Folder::with(own, "gpu\n0.3\n0.3\n").placements(""),
        ["0,row0,n,0:half@2", "1,row1,,"]
    );
}

#[test]
fn devices_work_in_a_queue_and_in_the_search_for_nodes() {
    for (nodes, tasks) in [
        ("name,gpu,gpu:mig\nn,1,a100-40gb\n", "count,gpu,duration\n4,3g.20gb,1h\n"),
        ("name,gpu,capacity:gpu_memory\nn,1,40GiB\n", "count,gpu_memory,duration\n4,20GiB,1h\n"),
    ] {
        let folder = Folder::with(nodes, tasks);
        assert_eq!(folder.starts("--backfill conservative"), [0, 0, 3600, 3600]);
        assert_eq!(folder.json("--autoscale needed")["peak_nodes"], 2);
        let steps = &folder.json("--target-wait 0")["steps"];
        assert_eq!(json!([steps[0]["nodes"], steps[1]["nodes"]]), json!([4, 2]));
    }
}

#[test]
fn links_come_from_a_file_or_from_scores() {
    let nodes = "name,gpu,gpu:links\nfile,4,topo.txt\nscores,3,0 1 1|1 0 9|1 9 0\nplain,2,\n";
    let folder = Folder::with(nodes, "count,gpu\n4,2\n").and("topo.txt", TOPOLOGY);
    let rows =
        ["0,row0-0,file,0|2", "1,row0-1,file,1|3", "2,row0-2,scores,1|2", "3,row0-3,plain,0|1"];
    assert_eq!(folder.placements(""), rows);
}

#[test]
fn groups_are_kept_whole_and_a_task_can_limit_them() {
    let tasks = "gpu,max_groups\n2.5,1\n0.25,\n";
    let uneven =
        |keeps| format!("name,gpu,gpu:groups,gpu:keep_groups_whole\nn,6,0|0|0|0|0|1,{keeps}\n");
    assert_eq!(Folder::with(uneven("yes"), tasks).placements(""), ["0,row0,n,0|1|2", "1,row1,n,5"]);
    assert_eq!(Folder::with(uneven("no"), tasks).placements(""), ["0,row0,n,0|1|2", "1,row1,n,2"]);
    let folder = Folder::with(
        "name,gpu,nic,gpu:groups,nic:groups\nn,4,4,2,2\n",
        "gpu,nic,max_groups\n4,2,2\n",
    );
    assert_eq!(folder.json("--pool nic")["placed"], 1);
    folder.assert_fails("", "--pool nic");
}

#[test]
fn a_bad_description_points_at_its_cell() {
    for (heading, cell, message) in [
        ("gpu:mig", "a100", "`a100` is none of a30, a100_40gb"),
        ("gpu:mig", "x {9}:2", "column 3 (gpu:mig)"),
        ("gpu:links", "0 1|1 0", "column 3 (gpu:links)"),
        ("gpu:links", "gone.txt", "cannot open gone.txt"),
        ("gpu:groups", "3", "4 devices do not make 3 equal groups"),
        ("capacity:gpu_memory", "1GiB|2GiB", "column 3 (capacity:gpu_memory)"),
        ("capacity:gpu_memory", "17TiB", "is not a size from 1 to 2^24"),
        ("capacity:gpu", "1", "another column is named `gpu` too"),
    ] {
        Folder::with(format!("name,gpu,{heading}\nn,4,{cell}\n"), "gpu\n1\n")
            .assert_fails("", message);
    }
}

#[test]
fn gpus_of_several_types_on_one_node_are_told_apart() {
    let sacct = "JobID|Elapsed|AllocTRES\n1|60|gres/gpu:t4=2\n2|60|gres/gpu:a100=1\n\
                 3|60|gres/gpu=1\n4|60|gres/gpu:a100=1\n5|60|gres/gpu:a100=2\n";
    for nodes in [
        "NODELIST|GRES\nn|gpu:A100:1(S:0),gpu:T4:3(S:1)\n",
        "name,gpu,gpu:models\nn,4,A100|T4|T4|T4\n",
    ] {
        let folder = Folder::with(nodes, sacct);
        for policy in ["first-fit", "fair", "bin-packing", "least-waste"] {
            let summary = folder.json(&format!("--policy {policy}"));
            let figures = ["succeeded", "total_wait_seconds"].map(|name| &summary[name]);
            assert_eq!(json!(figures), json!([4, 60.0]), "{policy}");
        }
        assert_eq!(folder.placements(""), ["0,1,n,1|2", "1,2,n,0", "2,3,n,3", "3,4,n,0", "4,5,,"]);
        assert_eq!(folder.json("--target-wait max=0 --skip-misfits")["steps"][0]["nodes"], 2);
    }
}
