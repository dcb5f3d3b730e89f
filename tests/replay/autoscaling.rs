//! A cluster that follows the nodes needed, or a formula.

use serde_json::{Value, json};

use crate::Folder;

const NO_NODES: &str = "name,count,slots\nn,0,4\n";

#[test]
fn nodes_are_paid_for_from_the_request_and_take_tasks_after_the_delay() {
    let folder = Folder::with(NO_NODES, "name,count,slots,duration\nt,4,3,50m\n");
    let summary = folder.json("--autoscale needed --interval 1m --start-delay 10m");
    assert_eq!(summary["peak_nodes"], 4);
    assert_eq!(summary["max_wait_seconds"], 600.0);
    assert_eq!(summary["node_hours"], 4.0);
}

#[test]
fn the_cluster_changes_only_at_evaluations() {
    // Nodes are up from 0 to 30m and, for the task that arrives at 100m, from 120m to 150m.
    let tasks = "name,slots,arrival,duration\na,4,0,10m\nb,4,100m,30m\n";
    let folder = Folder::with(NO_NODES, tasks).and("f", "$TargetDedicatedNodes = $NodesNeeded");
    for rule in ["needed", "f"] {
        let flags = format!("--autoscale {rule} --interval 30m --sample-delay 0");
        let summary = folder.json(&flags);
        assert_eq!(summary["max_wait_seconds"], 1200.0);
        assert_eq!(summary["node_hours"], 1.0);
        assert_eq!(folder.placements(&flags), ["0,a,n-0,", "1,b,n-1,"]);
    }
}

#[test]
fn a_task_wider_than_a_node_starts_none() {
    let summary =
        Folder::with(NO_NODES, "name,slots,duration\nt,8,60\n").json("--autoscale needed");
    assert_eq!(summary["peak_nodes"], 0);
    assert_eq!(summary["waiting"]["unschedulable"], 1);
    assert_eq!(summary["stalled"], false);
}

#[test]
fn the_deallocation_option_decides_what_becomes_of_running_tasks() {
    let run = |option: &str| {
        let formula = format!(
            "$TargetDedicatedNodes = time().hour == 0 && time().minute == 10 ? 0 : 1;
             $NodeDeallocationOption = {option};"
        );
        let folder = Folder::with(NO_NODES, "name,slots,duration\nt,1,30m\n").and("f", formula);
        let summary = folder.json("--autoscale f --interval 10m");
        ["makespan_seconds", "restarts", "failed", "peak_nodes"]
            .map(|key| summary[key].as_f64().unwrap())
    };
    assert_eq!(run("requeue"), [3000.0, 1.0, 0.0, 1.0]);
    assert_eq!(run("terminate"), [600.0, 0.0, 1.0, 1.0]);
    assert_eq!(run("taskcompletion"), [1800.0, 0.0, 0.0, 1.0]);
}

#[test]
fn a_draining_node_starts_nothing_and_leaves_with_its_last_task() {
    let tasks = "name,slots,arrival,duration\nlong,1,0,30m\nlate,1,20m,1h\n";
    let formula = "$TargetLowPriorityNodes = time().hour; $NodeDeallocationOption = taskcompletion";
    let folder = Folder::with("name,slots\nfirst,4\n", tasks);
    let summary =
        folder.and("f", format!("$TargetDedicatedNodes = 0; {formula}")).json("--autoscale f");
    assert_eq!(summary["max_wait_seconds"], 2400.0);
    assert_eq!(summary["node_hours"], 1.5);
}

#[test]
fn an_unguarded_window_fails_until_there_are_samples() {
    let formula = "$TargetDedicatedNodes = max($PendingTasks.GetSample(15 * TimeInterval_Minute))";
    let folder = Folder::with(NO_NODES, "name,slots,duration\nt,1,60\n").and("f", formula);
    let summary = folder.json("--autoscale f --interval 5m");
    assert_eq!(summary["autoscale"]["failed_evaluations"], 3);
    assert_eq!(summary["max_wait_seconds"], 900.0);
    assert!(folder.run("--autoscale f").1.contains("the formula failed at 0s"));
}

#[test]
fn a_formula_that_starts_no_node_ends_the_run_as_stalled() {
    let folder = Folder::with(NO_NODES, "name,slots,duration\nt,1,60\n");
    let summary = folder.and("f", "$TargetDedicatedNodes = 0.5").json("--autoscale f");
    assert_eq!(summary["stalled"], true);
    assert_eq!(summary["waiting"]["no_room"], 1);
}

#[test]
fn runs_that_cannot_work_are_refused() {
    let with = |formula| Folder::with(NO_NODES, "name,slots,duration\nt,1,60\n").and("f", formula);
    with("a = (1;").assert_fails("--autoscale f", "f:1:7");
    with("$TargetDedicatedNodes = 1e12").assert_fails("--autoscale f", "limit of 1,000,000");
    with("").assert_fails("--autoscale f --interval 0", "shortest interval");
    with("").assert_fails("--interval 5m", "--autoscale");
    let ages = Folder::with(NO_NODES, "name,slots,duration\nt,1,9000d\n").and("f", "");
    ages.assert_fails("--autoscale f", "limit of 2,000,000 samples");
    assert_eq!(ages.json("--autoscale needed --interval 1s")["node_hours"], 216_000.0);
}

#[test]
fn start_sets_the_clock_that_a_formula_reads() {
    let formula =
        "$TargetDedicatedNodes = time () < time(\"2025-03-03T09:00:00Z\") ? 1 : $PendingTasks";
    let folder = Folder::with(NO_NODES, "name,count,slots,duration\nt,3,4,10m\n").and("f", formula);
    folder.assert_tells("--autoscale f", &["--start"]);
    let flags = "--autoscale f --interval 5m --sample-delay 0 --start 2025-03-03T08:55:00Z";
    assert_eq!(folder.run(flags).1, "");
    assert_eq!(folder.json(flags)["makespan_seconds"], 900.0);

    let dated =
        folder.and("tasks.csv", "name,count,slots,arrival,duration\nt,3,4,2025-03-03 09:00,10m\n");
    assert_eq!(dated.run("--autoscale f --sample-delay 0").1, "");
    assert_eq!(dated.json("--autoscale f --sample-delay 0")["makespan_seconds"], 600.0);
    let timeless = Folder::with(NO_NODES, "name,slots\n")
        .and("f", "// time()\nuptime = (1); $TargetDedicatedNodes = uptime");
    assert_eq!(timeless.run("--autoscale f").1, "");
}

#[test]
fn the_cost_until_the_pool_settles_counts_the_nodes_held_after_the_work() {
    let settled = |target: &str| {
        let folder = Folder::with(NO_NODES, "name,count,slots,duration\nt,6,4,10m\n");
        let summary = folder
            .and("f", format!("$TargetDedicatedNodes = {target}"))
            .json("--autoscale f --interval 5m --sample-delay 0");
        assert_eq!(summary["node_hours"], 1.0);
        summary["autoscale"]["settled"].clone()
    };
    let pool = |hours, minutes: f64, nodes| json!({"node_hours": hours, "after_seconds": minutes * 60.0, "nodes": nodes});
    assert_eq!(settled("$PendingTasks"), pool(1.0, 10.0, 0));
    assert_eq!(settled("max($PendingTasks.GetSample(120))"), pool(7.0, 70.0, 0));
    assert_eq!(settled("max(2, $PendingTasks)"), pool(1.0, 10.0, 2));
    assert_eq!(settled("time().hour < 12 ? 6 : 1"), Value::Null);

    let needed =
        Folder::with(NO_NODES, "name,slots,duration\nt,4,20m\n").json("--autoscale needed");
    assert_eq!(needed["autoscale"]["settled"], pool(0.5, 30.0, 0));
}

#[test]
fn late_samples_delay_a_formula_and_fail_a_window_that_needs_them_all() {
    let with = |formula| Folder::with(NO_NODES, "name,slots,duration\nt,1,60\n").and("f", formula);
    let latest = with("$TargetDedicatedNodes = $PendingTasks");
    for (delay, wait) in [("0", 0.0), ("45s", 45.0), ("1m", 60.0)] {
        let summary = latest.json(&format!("--autoscale f --interval 15s --sample-delay {delay}"));
        assert_eq!(summary["max_wait_seconds"], wait);
    }
    assert_eq!(latest.json("--autoscale f --interval 15s")["max_wait_seconds"], 60.0);
    let strict =
        "seen = time().minute < 5 ? 0 : max($PendingTasks.GetSample(TimeInterval_Minute, 100));
                  $TargetDedicatedNodes = 1";
    let strict = with(strict).and("tasks.csv", "name,slots,duration\nt,1,12m\n");
    for (delay, failures) in [("0", 0), ("1m", 2)] {
        let summary = strict.json(&format!("--autoscale f --interval 5m --sample-delay {delay}"));
        assert_eq!(summary["autoscale"]["failed_evaluations"], failures);
    }
}

#[test]
fn an_interval_that_azure_would_refuse_is_warned_of() {
    let folder = Folder::with(NO_NODES, "name,slots\n").and("f", "$TargetDedicatedNodes = 0");
    for interval in ["299s", "169h"] {
        folder.assert_tells(&format!("--autoscale f --interval {interval}"), &["from 5m to 168h"]);
    }
    for flags in ["f --interval 5m", "f --interval 168h", "needed --interval 10s"] {
        assert_eq!(folder.run(&format!("--autoscale {flags}")).1, "");
    }
}
