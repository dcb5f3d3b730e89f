//! Plain tables under the headings of other tools and public traces, and `--column`.

use serde_json::json;

use crate::Folder;

const NODES: &str = "name,gpu\nn,2\n";

#[test]
fn gpus_are_devices_under_every_usual_heading() {
    for heading in ["num_gpus", "gpu_num", "ngpus", "gres/gpu", "nvidia.com/gpu", "GPU Count"] {
        let nodes = format!("hostname,{heading}\nn,2\n");
        let summary = Folder::with(nodes, format!("count,{heading}\n3,0.6\n")).json("");
        assert_eq!(summary["resources"]["gpu"]["allocated"], 1.2, "{heading}");
    }
}

#[test]
fn every_usual_way_to_give_times_is_the_same_run() {
    for tasks in [
        "job_id,gpus,submit_time,run_time\na,2,100,60\nb,2,130,60\n",
        "JobName,GPUs,SubmitTime,Run time (min)\na,2,100,1\nb,2,130,1\n",
        "gpu_request,gpu_limit,submit_s,runtime_ms\n2,4,100,60000\n2,4,130,60000\n",
        "name,gpu,submit_time,start_time,end_time\na,2,100,500,560\nx,2,110,None,120\nb,2,130,900,960\n",
        "name,gpu,submit_time,end_time,duration,wall_time\na,2,100,560,60,-1\nb,2,130,960,60,1h\n",
    ] {
        let summary = Folder::with(NODES, tasks).json("--queue");
        let figures = ["tasks", "max_wait_seconds", "makespan_seconds"].map(|key| &summary[key]);
        assert_eq!(json!(figures), json!([2, 30.0, 120.0]), "{tasks}");
    }
}

#[test]
fn a_job_is_not_named_after_the_host_that_it_ran_on() {
    let folder = Folder::with("hostname,gpu\nn,1\n", "hostname,node,job_id,gpu\nm,m,7,1\n");
    assert_eq!(folder.placements(""), ["0,7,n,0"]);
}

#[test]
fn a_run_time_that_includes_the_wait_is_noted() {
    Folder::with(NODES, "gpu,submit_time,end_time\n1,0,60\n")
        .assert_tells("", &["for its wait too"]);
}

#[test]
fn what_is_ignored_is_noted_and_other_amounts_stay_resources() {
    let tasks =
        ",gpu_num,exit_code,cluster,fpga,user\n0,1,5,east,1,pat\n1,1,9,7,1,sam\n2,0,0,west,0,pat\n";
    let folder = Folder::with("name,gpu,fpga,zone\nn,2,1,east\n", tasks);
    assert_eq!(folder.placements(""), ["0,row0,n,0", "1,row1,,", "2,row2,n,"]);
    let notes = ["column 1, as it has no heading", "`exit_code`", "`cluster`", "`zone`"];
    folder.assert_tells("", &notes);
    assert_eq!(folder.json("")["notes"].as_array().unwrap().len(), notes.len());
}

#[test]
fn a_borrowed_heading_that_both_files_use_for_a_resource_stays_one() {
    for heading in ["cores", "nodes", "memory_gb", "run_time"] {
        let folder =
            Folder::with(format!("name,{heading}\nn,4\n"), format!("name,{heading}\nt,3\n"));
        assert_eq!(folder.json("")["resources"][heading]["allocated"], 3.0, "{heading}");
    }
    let unlike =
        Folder::with("name,cores,RAM (GiB)\nn,4,2\n", "name,num_cpus,mem\nt,3,1GiB\n").json("");
    assert_eq!(unlike["resources"]["cpu"]["allocated"], 3.0);
    assert_eq!(unlike["resources"]["memory"]["allocated_percent"], 50.0);
}

#[test]
fn column_maps_and_ignores_headings() {
    let folder = Folder::with("box,cards,size\nn,2,4\n", "what,cards,cost,size\nt,0.5,7,1\n");
    folder.assert_fails("", "nodes.csv, line 1: `box,cards,size` has no known heading");
    let flags = "--column box=name --column What=name --column cards=gpu --column cost=ignore \
                 --column size=memory_gib";
    assert_eq!(folder.placements(flags), ["0,t,n,0"]);
    assert_eq!(folder.json(flags)["resources"]["memory"]["allocated"], 1024.0);
    folder.assert_fails(&format!("{flags} --column cots=ignore"), "no file has such a heading");
    folder.assert_fails("--column cards", "write it like cards=gpu");

    let both = Folder::with(NODES, "name,gpu,used\nt,2,0.5\n").json("--column used=gpu");
    assert_eq!(both["resources"]["gpu"]["allocated"], 0.5);
}

#[test]
fn a_jobs_totals_are_divided_among_its_nodes_and_gpus_stay_whole() {
    let folder = Folder::with(
        "name,count,gpu,cpu,memory\nn,3,2,3,1GiB\n",
        "job_id,nodes,gpus,cpus,memory\nj,3,5,7,3GiB\n",
    );
    assert_eq!(folder.placements(""), ["0,j,n-0,0|1", "0,j,n-1,0|1", "0,j,n-2,0"]);
    assert_eq!(folder.json("")["resources"]["cpu"]["allocated"], 7.0);
    Folder::with("name,count,gpu\nn,2,2\n", "nodes,gpu\n2,2x0.5\n")
        .assert_fails("", "cannot be divided among 2 nodes");
}

#[test]
fn a_partition_binds_only_if_the_nodes_have_partitions() {
    let tasks = "name,gpu,partition\nt,1,long\n";
    let labelled = Folder::with("name,gpu,partition\na,1,short\nb,1,short|long\n", tasks);
    assert_eq!(labelled.placements(""), ["0,t,b,0"]);
    let unlabelled = Folder::with(NODES, tasks);
    assert_eq!(unlabelled.placements(""), ["0,t,n,0"]);
    unlabelled.assert_tells("", &["no node has a `partition`"]);
}

#[test]
fn a_column_that_no_node_has_is_not_counted() {
    for heading in ["epochs", "cpu_num", "tpu", "cost", "mode", "used", "uuid", "duration2"] {
        let folder = Folder::with(NODES, format!("name,gpu,{heading}\nt,1,10\n"));
        assert_eq!(folder.json("")["placed"], 1, "{heading}");
        folder.assert_tells("", &["not counted"]);
    }
    Folder::with(NODES, "name,fpga\nt,1\n").assert_fails("", "column of what the nodes have");
}

#[test]
fn a_slip_for_a_known_heading_is_an_error() {
    let nodes = "name,gpu,cpu,licence\nn,2,2,2\n";
    for (heading, meant) in [
        ("duraton", "duration"),
        ("duraton_s", "duration"),
        ("Run time (m)", "duration"),
        ("submit_tme", "submit"),
        ("memroy_gib", "memory"),
        ("gup", "gpu"),
        ("gpus_per_node", "gpu"),
        ("license", "licence"),
        ("usre", "user"),
        ("lable:zone", "label:zone"),
    ] {
        let folder = Folder::with(nodes, format!("name,cpu,{heading}\nt,1,1\n"));
        folder.assert_fails("", &format!("column 3 ({heading}): is this `{meant}`?"));
    }
    let folder = Folder::with("name,cuont,gpu\nn,3,1\n", "gpu\n1\n");
    folder.assert_fails("", "add --column cuont=count");
    assert_eq!(folder.json("--column cuont=count")["nodes"], 3);
    assert_eq!(folder.json("--column cuont=ignore")["nodes"], 1);
}

#[test]
fn a_column_of_text_in_both_files_is_a_label() {
    for heading in ["accelerator", "queue"] {
        let nodes = format!("name,gpu,state,{heading}\nsmall,1,idle,T4\nbig,1,idle,A100\n");
        let tasks = format!("name,gpu,state,{heading}\na,1,done,A100\nb,1,done,\n");
        assert_eq!(Folder::with(nodes, tasks).placements(""), ["0,a,big,0", "1,b,small,0"]);
    }
    Folder::with("name,gpu,type\nn,1,rack\n", "gpu,type\n1,training\n")
        .assert_fails("", "the nodes have this column too, but only with `rack`");
}

#[test]
fn a_heading_may_count_parts_and_a_limit_stands_in_only_for_a_missing_request() {
    for (columns, flags, cpus) in [
        ("CPU (%)\n1,150", "", 1.5),
        ("cpu_pct\n1,5%", "", 0.05),
        ("cpu_millicores\n1,250", "", 0.25),
        ("cpu_limit\n1,3", "", 3.0),
        ("cpu_limit,cores\n1,3,2", "", 2.0),
        ("cpu_request,cpu_limit\n1,2,3", "--column cpu_request=ignore", 0.0),
    ] {
        let summary = Folder::with("name,gpu,cpu\nn,1,8\n", format!("gpu,{columns}\n")).json(flags);
        assert_eq!(summary["resources"]["cpu"]["allocated"], cpus, "{columns}");
    }
}
