//! What long runs need: retries, limits and summaries.

use super::*;

#[test]
fn a_failed_job_is_retried_in_its_place() {
    let machine = Machine::new();
    let jobs = "echo a >> ran; [ -e once ] || { touch once; exit 1; }\necho b >> ran; false\necho c >> ran";
    let run = machine.run("--cpus 1 --retries 2", jobs).failed_saying("2 succeeded, 1 failed");
    assert_eq!(machine.read("ran").replace('\n', ""), "aabbbc");
    assert_eq!(run.table().iter().map(|row| row[4]).collect::<Vec<_>>(), ["2", "3", "-"]);
    run.failed_saying("rerun.txt --cpus 1 --retries 2\n");
}

#[test]
fn a_retry_goes_to_another_gpu_and_others_use_its_first_meanwhile() {
    let machine = Machine::new();
    let jobs = format!(
        "echo a$CUDA_VISIBLE_DEVICES >> ran; false\n{}\necho c$CUDA_VISIBLE_DEVICES >> ran; touch go",
        until_exists("go")
    );
    machine.run("--gpus 0,1 --retries 2", jobs).failed_saying("2 succeeded, 1 failed");
    assert_eq!(machine.read("ran").replace('\n', " "), "a0 c0 a1 a0 ");
}

#[test]
fn a_card_on_which_everything_fails_is_rested_and_jobs_that_fail_anywhere_are_not_held_up() {
    let machine = Machine::new();
    let jobs =
        format!("[ $CUDA_VISIBLE_DEVICES = 1 ] && {{ {}; }}\n", until_exists("go")).repeat(12);
    let mut runner = start(&mut machine.command("--gpus 0,1"), jobs);
    wait_for_line(&mut runner.stderr, "job after job fails on GPU 0");
    machine.write("go", "");
    finish(runner).failed_saying("9 succeeded, 3 failed");

    let began = Instant::now();
    machine.run("--gpus 0,1", "false\n".repeat(12)).failed_saying("12 failed");
    assert!(began.elapsed() < Duration::from_secs(55), "it waited out a rest");
}

#[test]
fn a_job_past_its_time_limit_is_ended_and_fails_whatever_its_status() {
    let machine = Machine::new();
    let run = machine.run("--time-limit 0.3s", "trap 'exit 0' TERM; sleep 60 & wait");
    run.failed_saying("job 1: timed out").failed_saying("1 failed");
    machine.run("--time-limit 1-00:00:00", "true").succeeded();
    machine.run("--time-limit 0", "true").failed_saying("leave the flag out");
}

#[test]
fn no_more_jobs_start_after_enough_have_failed_for_good() {
    let machine = Machine::new();
    let run =
        machine.run("--cpus 1 --max-failures 2 --retries 1", "false\ntrue\nfalse\ntrue\ntrue");
    run.failed_saying("1 succeeded, 2 failed, 2 not started").warned("--max-failures");
    machine.run("--resume slotwise-logs/run-001", "").failed_saying("3 succeeded, 2 failed.");
}

#[test]
fn progress_lines_estimate_the_time_left() {
    let run = Machine::new().run("--cpus 1", "sleep 0.2\ntrue").succeeded();
    assert!(run.out.contains("(1/2), about "), "{}", run.out);
}

#[test]
fn json_is_all_that_standard_output_holds() {
    let machine = Machine::new();
    let run = machine.run(
        "--gpus 4 --json",
        "[gpu=0.5] true\n[cpu=1] printf 'a\\n10%%\\r90%%\\n\\n'; kill -USR1 $$\n[cpu=1] true",
    );
    let mut summary = run.json();
    assert!(summary["jobs"][0]["seconds"].take().is_f64());
    let first = json!({
        "job": 1, "need": "gpu=0.5", "command": "true", "status": "succeeded", "exit_code": 0,
        "signal": null, "error": null, "left_processes": false, "last_line": null, "attempts": 1, "seconds": null,
        "gpus": ["4"], "peak_gpu_mib": null, "over_share": false, "suggested_need": null,
    });
    assert_eq!(summary["jobs"][0], first);
    assert_eq!(summary["jobs"][1]["signal"], Signal::USR1.as_raw());
    assert_eq!(summary["jobs"][1]["last_line"], "90%");
    assert_eq!([&summary["succeeded"], &summary["failed"], &summary["not_started"]], [2, 1, 0]);
    assert_eq!(summary["logs"], "slotwise-logs/run-001");
    assert!(summary["warnings"][0].as_str().unwrap().contains("will not be seen"));
    assert!(run.code == Some(1) && run.err.contains("job 1 started"));
}

#[test]
fn a_long_run_ends_in_a_short_table_and_saves_the_whole() {
    let machine = Machine::new();
    let run = machine.run("", "[ $SLOTWISE_JOB != 33 ]\n".repeat(50)).failed_saying("49 succeeded");
    let (_, last) = run.out.split_once("\n\n").unwrap();
    assert!(last.lines().count() < 10 && last.contains("\n33   exit 1"), "{last}");
    assert!(last.contains("slotwise-logs/run-001/summary.txt"));
    assert_eq!(machine.read("slotwise-logs/run-001/summary.txt").matches("exit 0").count(), 49);
}
