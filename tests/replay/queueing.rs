//! Jobs, limits and dependencies on a fixed cluster.

use serde_json::json;

use crate::Folder;

const FOUR_SLOTS: &str = "name,slots\nn,4\n";

#[test]
fn queueing_turns_refusals_into_waits() {
    let folder = Folder::with(FOUR_SLOTS, "name,count,slots,arrival,duration\nt,3,4,1h,30m\n");
    assert_eq!(folder.json("")["refused"]["busy"], 2);
    let summary = folder.json("--queue");
    assert_eq!(summary["succeeded"], 3);
    assert_eq!(summary["makespan_seconds"], 5400.0);
    assert_eq!(summary["mean_wait_seconds"], 1800.0);
    assert_eq!(summary["max_wait_seconds"], 3600.0);
    assert_eq!(summary["node_hours"], 1.5);
}

#[test]
fn each_kind_of_limit_holds() {
    let tasks = "\
job,name,count,slots,duration,max_parallel,limits
own,a,20,1,60,2,
left,b,20,1,60,,db
right,c,20,1,60,-1,db
";
    let folder = Folder::with("name,count,slots\nn,10,4\n", tasks);
    let summary = folder.json("--limit db=6");
    assert_eq!(summary["peak_parallel"], 8);
    assert_eq!(summary["jobs"][0]["peak_parallel"], 2);
    assert_eq!(summary["jobs"][0]["makespan_seconds"], 600.0);
    assert_eq!(folder.json("--limit db=6 --max-parallel 5")["peak_parallel"], 5);
    folder.assert_fails("", "--limit db=N");
    folder.assert_fails("--limit db=1 --limit dc=1", "no job has `dc`");
}

#[test]
fn a_higher_priority_goes_first() {
    let tasks = "job,name,slots,duration,priority\nlow,a,4,10,-1\nhigh,b,4,10,5\n";
    let jobs = &Folder::with(FOUR_SLOTS, tasks).json("")["jobs"];
    assert_eq!(jobs[0]["max_wait_seconds"], 10.0);
    assert_eq!(jobs[1]["max_wait_seconds"], 0.0);
}

#[test]
fn a_task_waits_for_every_task_of_the_rows_that_it_names_wherever_they_are() {
    let tasks = "\
name,count,slots,arrival,duration,depends_on
reduce,1,1,0,5,map|late
map,5,1,0,10,
late,1,1,3,1,
";
    let folder = Folder::with(FOUR_SLOTS, tasks);
    assert_eq!(folder.json("")["makespan_seconds"], 25.0);
    assert_eq!(folder.placements("")[4..], ["4,map-4,n,", "5,late,n,", "6,reduce,n,"]);
}

#[test]
fn a_dependency_is_looked_for_in_the_same_job_first() {
    let rows = "job,name,slots,duration,depends_on\nx,get,1,10,\ny,get,1,99,\nx,use,1,1,get\n";
    assert_eq!(Folder::with(FOUR_SLOTS, rows).json("")["jobs"][0]["makespan_seconds"], 11.0);
    Folder::with(FOUR_SLOTS, format!("{rows}z,use,1,1,get\n"))
        .assert_fails("", "several other jobs");
}

#[test]
fn tasks_that_never_start_are_reported_by_reason() {
    let tasks = "\
job,name,slots,duration,depends_on,fails,max_parallel
a,broken,1,10,,yes,
a,next,1,10,broken,,
a,wide,8,10,,,
a,after-wide,1,10,wide,,
a,endless,3,,,,
a,crowded,2,10,,,
paused,held,1,10,,,0
";
    let folder = Folder::with(FOUR_SLOTS, tasks);
    let summary = folder.json("");
    for reason in ["unschedulable", "no_room", "limit", "dependency", "failed_dependency"] {
        assert_eq!(summary["waiting"][reason], 1, "{reason}");
    }
    assert_eq!((&summary["failed"], &summary["running"]), (&json!(1), &json!(1)));
    assert!(folder.run("").0.contains("1 blocked by a failed dependency (first: next)"));
    assert_eq!(folder.placements("")[1], "1,next,,");
}

#[test]
fn mistakes_in_jobs_point_at_their_row() {
    for (tasks, message) in [
        ("name,slots,depends_on\na,1,b\n", "line 2, column 3 (depends_on): no row is named `b`"),
        (
            "name,slots,depends_on\nz,1,a\na,1,b\nb,1,a\n",
            "line 4, column 3 (depends_on): `b` depends on itself",
        ),
        (
            "name,slots,max_parallel\na,1,2\nb,1,3\n",
            "line 3, column 3 (max_parallel): an earlier row",
        ),
    ] {
        Folder::with(FOUR_SLOTS, tasks).assert_fails("", message);
    }
}

#[test]
fn a_priority_is_the_rows_own_and_an_empty_one_is_what_its_job_agrees_on() {
    let starts =
        |rows| Folder::with(FOUR_SLOTS, format!("job,slots,duration,priority\n{rows}")).starts("");
    assert_eq!(starts(",4,10,1\n,4,10,9\n,4,10,\n"), [10, 0, 20]);
    assert_eq!(starts("a,4,10,1\nb,4,10,\nb,4,10,5\n"), [20, 0, 10]);
    assert_eq!(starts("a,4,10,1\nb,4,10,\nb,4,10,5\nb,4,10,7\n"), [20, 30, 10, 0]);
}

#[test]
fn a_time_limit_of_zero_is_none() {
    let tasks = "gpu,submit,run_time,time_limit\n3,0,100,0\n4,1,100,100\n1,2,50,50\n";
    let folder = Folder::with("name,gpu\nn,4\n", tasks);
    assert_eq!(folder.starts("--backfill easy"), [0, 100, 2]);
    folder.assert_fails("--user-quota gpu=2,gpu=3", "give each resource once");
}
