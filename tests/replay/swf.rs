//! Logs in the Standard Workload Format.

use serde_json::{Value, json};

use crate::Folder;

pub(crate) const JOBS: &str = "\
    1    0 99  100   1 -1 -1   3  200 -1  1  1  1 -1 -1 -1 -1 -1
    2   10  0   50   2 -1 -1  -1   -1 -1  0  2  1 -1 -1 -1 -1 -1
    2   10  0   20   2 -1 -1  -1   -1 -1  2  2  1 -1 -1 -1 -1 -1
    3   20  0   -1  -1 -1 -1   4  200 -1  5  2  1 -1 -1 -1 -1 -1
";

#[test]
fn max_procs_is_the_machine_unless_nodes_are_given() {
    let folder = Folder::empty().and("log", format!("; MaxNodes: 2\n; MaxProcs: 4\n;\n{JOBS}"));
    let figures = |summary: Value| json!([summary["succeeded"], summary["max_wait_seconds"]]);
    assert_eq!(figures(folder.json("--tasks log")), json!([2, 90.0]));
    folder.assert_tells(
        "--tasks log",
        &["1 job had no submit time, run time", "1 line held a stretch"],
    );
    let folder = folder.and("five", "name,cores\nn,5\n");
    assert_eq!(figures(folder.json("--tasks log --nodes five")), json!([2, 0.0]));
}

#[test]
fn a_log_with_no_machine_or_a_bad_line_is_explained() {
    let with = |log: String| Folder::empty().and("log", log);
    with(JOBS.into()).assert_fails("--tasks log", "`; MaxProcs: 100`");
    with(format!("; MaxProcs: 4\n{JOBS}4 5 6\n"))
        .assert_fails("--tasks log", "line 6: a job has 18");
    with(format!("; MaxProcs: 4\n{}", JOBS.replace(" 50 ", " x ")))
        .assert_fails("--tasks log", "line 3: field 4");
    with("name,gpu\nt,1\n".into()).assert_fails("--tasks log", "give them with --nodes");
}

#[test]
fn a_job_with_only_its_stretches_runs_for_their_sum() {
    let line = |submit, run, status| {
        format!("1 {submit} 0 {run} 4 -1 -1 4 -1 -1 {status} 1 1 -1 -1 -1 -1 -1\n")
    };
    let (parts, whole) = (line(0, 600, 2) + &line(-1, 300, 3), line(0, 900, 1));
    for jobs in [parts.clone(), whole.clone() + &parts, parts + &whole] {
        let summary =
            Folder::empty().and("log", format!("; MaxProcs: 4\n{jobs}")).json("--tasks log");
        assert_eq!(json!([summary["tasks"], summary["makespan_seconds"]]), json!([1, 900.0]));
    }
}

#[test]
fn several_logs_each_count_from_their_own_start_and_need_no_nodes_for_sizing() {
    let log = |start| format!("; MaxProcs: 16\n; MaxNodes: 8\n; UnixStartTime: {start}\n{JOBS}");
    let folder = Folder::empty().and("a", log(1_700_000_000)).and("b", log(1_700_001_000));
    assert_eq!(folder.starts("--tasks b a"), [0, 10, 1000, 1010]);
    assert_eq!(folder.json("--tasks a")["recorded"]["max_wait_seconds"], 99.0);
    assert_eq!(folder.json("--tasks a --target-wait 0")["steps"][0]["capacity"], 6.0);
}
