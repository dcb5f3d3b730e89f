//! Tasks of several nodes, and `--span-nodes`.

use serde_json::json;

use crate::Folder;

const THREE_NODES: &str = "name,count,gpu,cpu\nn,3,4,32\n";

#[test]
fn a_gang_starts_together_on_different_nodes_and_counts_as_one_task() {
    let tasks = "name,nodes,gpu,submit,run_time\nblock,1,4,0,10\nall,3,3,1,10\nnever,4,4,2,1\n";
    let folder = Folder::with(THREE_NODES, tasks);
    let rows = ["0,block,n-0,0|1|2|3", "1,all,n-0,0", "1,all,n-1,0", "1,all,n-2,0", "2,never,,"];
    for flags in ["--queue", "--backfill none", "--backfill conservative"] {
        assert_eq!(folder.placements(flags), rows, "{flags}");
        let summary = folder.json(flags);
        let figures = ["tasks", "succeeded", "max_wait_seconds"].map(|name| &summary[name]);
        assert_eq!(json!(figures), json!([3, 2, 9.0]));
        assert!(summary["misfits"][0]["cause"].as_str().unwrap().starts_with("4 nodes needed"));
    }
    let placing = folder.json("--column submit=arrival");
    assert_eq!(placing["refused"], json!({"busy": 1, "fragmented": 0, "never": 1}));
}

#[test]
fn a_lone_node_is_a_pool_unless_more_may_come() {
    let folder = Folder::with("name,gpu\npool,8\n", "name,nodes,gpu,duration\nt,2,4,1h\n");
    assert_eq!(folder.placements(""), ["0,t,pool,0|1|2|3"]);
    folder.assert_tells("", &["as on one pool"]);
    assert_eq!(folder.placements("--autoscale needed"), ["0,t,pool,0|1", "0,t,pool-1,0|1"]);
}

#[test]
fn spanning_gives_full_nodes_and_one_remainder() {
    let folder = Folder::with(THREE_NODES, "name,gpu,cpu\nwide,9,20\nnarrow,3,1\n");
    let rows = ["0,wide,n-0,0|1|2|3", "0,wide,n-1,0|1|2|3", "0,wide,n-2,0", "1,narrow,n-2,1|2|3"];
    assert_eq!(folder.placements("--span-nodes"), rows);
    assert_eq!(folder.json("--span-nodes")["resources"]["cpu"]["allocated"], 21.0);
    assert!(folder.run("").0.contains("--span-nodes splits such tasks"));
}

#[test]
fn spanning_goes_by_the_resource_that_fills_a_node_first() {
    let folder = Folder::with(THREE_NODES, "name,gpu,cpu\nt,3,80\n");
    assert_eq!(folder.placements("--span-nodes"), ["0,t,n-0,0|1", "0,t,n-1,0", "0,t,n-2,"]);
}

#[test]
fn spanning_uses_the_largest_accepted_nodes_of_which_there_are_enough() {
    let nodes = "name,count,gpu,model\nsmall,4,2,T4\nbig,2,3,A100\n";
    for (task, gpus) in [("5,", vec![3, 2]), ("8,", vec![2; 4]), ("3,T4", vec![2, 1])] {
        let rows = Folder::with(nodes, format!("gpu,model\n{task}\n")).placements("--span-nodes");
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row.split('|').count())), gpus, "{task}");
    }
}

#[test]
fn a_gang_that_loses_a_node_is_queued_again_whole() {
    let formula = r#"$TargetDedicatedNodes = time() == time("1970-01-01T00:15:00Z") ? 0 : 2;"#;
    let folder = Folder::with("name,count,gpu\nn,2,1\n", "nodes,gpu,duration\n2,2,1h\n");
    let summary = folder.and("f", formula).json("--autoscale f");
    let figures = ["succeeded", "peak_parallel", "restarts"].map(|name| &summary[name]);
    assert_eq!(json!(figures), json!([1, 1, 1]));
    assert_eq!(summary["gpu_hours"], 2.5);
}

#[test]
fn a_gang_past_the_limits_is_refused() {
    let folder = Folder::with(THREE_NODES, "gpu\n4000004\n");
    folder.assert_fails("--span-nodes", "1000001 nodes is over the limit");
    Folder::with(THREE_NODES, "nodes,gpu\n900000,900000\n")
        .assert_fails("--max-memory 16MiB", "over the limit of 16 MiB");
}
