//! Quotas of users and accounts.

use serde_json::json;

use crate::Folder;

const NODES: &str = "name,gpu,memory\nn,4,64GiB\n";
const TASKS: &str = "\
name,count,gpu,memory,submit,run_time,user,account
p,3,1,8GiB,0,10,pat,vision
s,3,1,8GiB,0,10,sam,speech
";

#[test]
fn a_maximum_holds_for_one_name_or_for_each() {
    let folder = Folder::with(NODES, TASKS);
    for (flags, starts) in [
        ("", [0, 0, 0, 0, 10, 10]),
        ("--user-quota pat:gpu=1", [0, 10, 20, 0, 0, 0]),
        ("--user-quota gpus=2", [0, 0, 10, 0, 0, 10]),
        ("--user-quota gpu=1 --user-quota sam:gpu=2", [0, 10, 20, 0, 0, 10]),
        ("--account-quota vision:gpu=3,mem=16GiB", [0, 0, 10, 0, 0, 10]),
    ] {
        assert_eq!(folder.starts(&format!("--backfill easy {flags}")), starts, "{flags}");
    }
    let quota = &folder.json("--user-quota pat:gpu=1")["quotas"][0];
    let figures = ["of", "name", "tasks", "peak_parallel", "max_wait_seconds"].map(|it| &quota[it]);
    assert_eq!(json!(figures), json!(["user", "pat", 3, 1, 20.0]));
}

#[test]
fn a_quota_counts_a_further_capacity_as_tasks_ask_for_it() {
    let nodes = "name,gpu,capacity:gpu_memory,capacity:gpu_compute\nn,4,80GiB,100\n";
    let tasks = "count,gpu_memory,gpu_compute,submit,run_time,user\n4,20GiB,50,0,10,pat\n";
    let folder = Folder::with(nodes, tasks);
    assert_eq!(folder.starts("--user-quota gpu_memory=40GiB"), [0, 0, 10, 10]);
    assert_eq!(folder.starts("--user-quota gpu_compute=150units"), [0, 0, 0, 10]);
    assert_eq!(folder.json("--user-quota gpu_memory=0")["waiting"]["quota"], 4);
    folder.assert_fails("--user-quota gpu_memory=1", "give `gpu_memory` a unit");
    folder.assert_fails("--user-quota gpu_compute=1", "as in 150units");
}

#[test]
fn a_guarantee_goes_first() {
    let starts =
        Folder::with(NODES, TASKS).starts("--backfill none --account-quota speech:gpu=3..");
    assert_eq!(starts, [0, 10, 10, 0, 0, 0]);
}

#[test]
fn a_jobs_limit_holds_across_the_quotas_of_its_rows() {
    let tasks = "job,count,gpu,duration,user,max_parallel\nj,4,1,10,pat,3\nj,4,1,10,sam,\n";
    let summary = Folder::with(NODES, tasks).json("--user-quota gpu=2");
    assert_eq!(json!([summary["peak_parallel"], summary["jobs"][0]["succeeded"]]), json!([3, 8]));
}

#[test]
fn a_task_that_is_over_its_quota_is_reported_and_holds_nobody_up() {
    let folder = Folder::with(NODES, "name,gpu,duration,user\nbig,3,10,pat\nsmall,1,10,sam\n");
    let summary = folder.json("--backfill none --user-quota gpu=2");
    assert_eq!(json!([summary["waiting"]["quota"], summary["succeeded"]]), json!([1, 1]));
    assert!(folder.run("--user-quota gpu=2").0.contains("1 held by a quota (first: big)"));
}

#[test]
fn mistakes_in_a_quota_are_named() {
    let folder = Folder::with(NODES, TASKS);
    for (flags, message) in [
        ("--user-quota pat", "give a maximum such as gpu=16"),
        ("--user-quota gpu=4..2", "the guarantee, before `..`, is above the maximum"),
        ("--user-quota pta:gpu=1", "no task's user is `pta`; they are written like `pat`"),
        ("--user-quota weight=2", "add --fair-share"),
        ("--user-quota weight=0 --fair-share 1h", "a whole number from 1"),
        ("--user-quota gpu=1.. --account-quota gpu=2..", "both have a guarantee"),
        ("--fair-share 0", "give a time above 0"),
        ("--fair-share 1h --column user=ignore --column account=ignore", "needs users or accounts"),
        ("--user-quota fpga=1", "the nodes have no `fpga`"),
        ("--user-quota memory=16", "give `memory` a unit"),
        ("--user-quota gpu=1GiB", "give `gpu` with no unit"),
        ("--user-quota gpu=1,GPUs=2", "give `gpu` once"),
        ("--user-quota gpu=1 --user-quota memory=1GiB", "each user has two quotas"),
        ("--account-quota gpu=1 --column account=ignore", "--column HEADING=account"),
    ] {
        folder.assert_fails(flags, message);
    }
}

#[test]
fn letter_case_tells_no_users_apart() {
    let folder = Folder::with(NODES, "gpu,duration,user\n1,10,Pat\n1,10,pat\n1,10,PAT\n");
    assert_eq!(folder.starts("--user-quota pAt:gpu=1"), [0, 10, 20]);
    assert_eq!(folder.json("--user-quota gpu=1")["quotas"][0]["name"], "Pat");
    folder.assert_tells("", &["the same name in another letter case: `PAT`, `pat`"]);
}

#[test]
fn the_quotas_of_users_and_of_their_account_hold_together() {
    let tasks = "count,gpu,duration,user,account\n4,1,10,pat,vision\n4,1,10,sam,vision\n";
    let summary =
        Folder::with(NODES, tasks).json("--user-quota gpu=2 --account-quota vision:gpu=3");
    let quotas = summary["quotas"].as_array().unwrap().iter();
    let peaks = quotas.map(|it| json!([it["name"], it["within"], it["peak_parallel"]]));
    let expected = json!([["vision", null, 3], ["pat", "vision", 2], ["sam", "vision", 2]]);
    assert_eq!(json!(Vec::from_iter(peaks)), expected);
}

#[test]
fn a_user_of_two_accounts_never_gets_a_quota_twice_unasked() {
    let folder =
        Folder::with(NODES, "count,gpu,duration,user,account\n2,1,10,pat,a\n2,1,10,pat,b\n");
    assert_eq!(folder.json("--user-quota gpu=1")["peak_parallel"], 1);
    for flags in ["--account-quota a:gpu=4", "--fair-share 1h"] {
        folder.assert_fails(&format!("--user-quota gpu=1 {flags}"), "add --per-account");
        assert_eq!(
            folder.json(&format!("--user-quota gpu=1 {flags} --per-account"))["peak_parallel"],
            2
        );
    }
}

#[test]
fn fair_share_serves_the_account_and_then_the_user_that_has_used_least() {
    let tasks = "\
gpu,submit,run_time,user,account
4,0,100,pat,vision
4,1,10,pat,vision
4,2,10,kim,vision
4,3,10,sam,speech
";
    let folder = Folder::with(NODES, tasks);
    assert_eq!(folder.starts("--user-quota gpu=4"), [0, 100, 110, 120]);
    assert_eq!(folder.starts("--fair-share 1h"), [0, 120, 110, 100]);
}

#[test]
fn a_weight_sets_the_share_of_a_busy_cluster() {
    let folder =
        Folder::with(NODES, "count,gpu,submit,run_time,user\n80,1,0,10,pat\n80,1,0,10,sam\n");
    let starts = folder.starts("--fair-share 1m --user-quota pat:weight=3");
    let early = |starts: &[u64]| starts.iter().filter(|start| **start < 200).count();
    let (pat, sam) = (early(&starts[..80]), early(&starts[80..]));
    assert!(pat + sam == 80 && (56..=64).contains(&pat), "{pat} and {sam}");
}
