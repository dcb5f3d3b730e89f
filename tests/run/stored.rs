//! Files as each version of their format was written. They must always open, so never edit a fixture.

use super::*;

pub(super) const JOB_LOG: &str = include_str!("fixtures/joblog-v1.jsonl");
pub(super) const CLAIM: &str = include_str!("fixtures/claim-v1.json");
pub(super) const CLAIM_V2: &str = include_str!("fixtures/claim-v2.json");

/// Resumes the fixtures' run with this job log.
pub(super) fn resume(machine: &Machine, log: &str) -> Finished {
    fs::create_dir_all(machine.path("old")).unwrap();
    machine.write("old/jobs.txt", include_str!("fixtures/jobs-v2.txt"));
    machine.write("old/joblog.jsonl", log);
    machine.run("--resume old --directory . --json", "")
}

/// Puts a claim in the account. It is a running job's until the result is dropped.
pub(super) fn hold(machine: &Machine, claim: &str) -> fs::File {
    fs::create_dir_all(machine.path("account")).unwrap();
    machine.write("account/old.claim", claim);
    let file = fs::File::open(machine.path("account/old.claim")).unwrap();
    file.lock().unwrap();
    file
}

/// Some fields of each job, in order of number.
fn rows(run: &Finished, fields: &[&str]) -> Value {
    let mut jobs = run.json()["jobs"].as_array().unwrap().clone();
    jobs.sort_by_key(|job| job["job"].as_u64());
    jobs.iter().map(|job| fields.iter().map(|&it| job[it].clone()).collect::<Value>()).collect()
}

#[test]
fn a_rerun_file_of_version_1_is_numbered_by_line() {
    let machine = Machine::with_cards("0 24000 0\n1 24000 0");
    let run = machine.run("--cpus 4 --dry-run --json", include_str!("fixtures/rerun-v1.txt"));
    let expected = json!([
        [1, "gpu=0.25,cpu=2", "python train.py --name \"a b\" # seed 3"],
        [2, "gpu=1/3", "[ -f done ] || train"],
        [3, "gpu=1.5", "a"],
        [4, "gpu=2x0.5,cpu=0.5", "b"],
        [5, "gpu=6000MiB", "c"],
        [6, "gpu=2x6000MiB", "d"],
        [7, "cpu=1", "gpu=1 e"],
    ]);
    assert_eq!(rows(&run.succeeded(), &["job", "need", "command"]), expected);
}

#[test]
fn a_job_log_of_version_1_is_carried_on_however_its_json_is_laid_out() {
    let sorted = |line| format!("{}\r\n\r\n", serde_json::from_str::<Value>(line).unwrap());
    let later = JOB_LOG.replace("\"at\"", "\"new\": [], \"at\"") + "{\"event\":\"new\"}\n";
    for log in [JOB_LOG.to_owned(), JOB_LOG.lines().map(sorted).collect(), later] {
        let machine = Machine::with_cards("0 40400 0");
        let run = resume(&machine, &log);
        let expected = json!([
            [1, "succeeded", 1, 9000],
            [2, "timed_out", 2, null],
            [4, "succeeded", 2, null],
            [7, "succeeded", 2, null],
            [9, "succeeded", 1, null],
        ]);
        assert_eq!(rows(&run, &["job", "status", "attempts", "peak_gpu_mib"]), expected, "{log}");
        assert_eq!(machine.read("ran").lines().count(), 3);
        assert!(!run.err.contains("cannot be read"), "{}", run.err);
    }
}

#[test]
fn a_damaged_line_of_the_job_log_is_named() {
    let machine = Machine::with_cards("0 40400 0");
    resume(&machine, &JOB_LOG.replace("2.5", "n/a")).warned("cannot be read, first at line 4");
    assert!(machine.read("ran").lines().any(|job| job == "1"));
}

#[test]
fn a_claim_of_version_1_holds_its_share() {
    let machine = Machine::with_cards("0 40400 0\n1 40400 0");
    let _held = hold(&machine, CLAIM);
    machine.run("--each gpu=1", "echo $CUDA_VISIBLE_DEVICES").succeeded();
    assert_eq!(machine.log(1), "1");
}

#[test]
fn a_claim_of_version_2_and_a_waiter_of_version_1_are_read_whole() {
    let machine = Machine::with_cards("0 40400 0\n1 40400 0");
    let _held = hold(&machine, CLAIM_V2);
    machine.run("--each gpu=1", "echo $CUDA_VISIBLE_DEVICES").succeeded();
    assert_eq!(machine.log(1), "1");
    machine.write("account/old.wait", include_str!("fixtures/waiter-v1.json"));
    let waiter = fs::File::open(machine.path("account/old.wait")).unwrap();
    waiter.lock().unwrap();
    // Or a slow machine would take it for suspended.
    waiter.set_modified(std::time::SystemTime::now() + Duration::from_secs(600)).unwrap();
    let status = machine.status(&["--json"]).json();
    assert_eq!(
        ["process", "gpus", "cpus", "memory_mib", "tag"].map(|it| status["holders"][0][it].clone()),
        [
            json!(29251),
            json!([{ "name": "0", "id": "GPU-card0", "share": "1/3" }]),
            json!("0.5"),
            json!(1024),
            json!("trial 3"),
        ]
    );
    let waiter = ["job", "need", "log"].map(|it| status["waiters"][0][it].clone());
    assert_eq!(waiter, [json!(8), json!("gpu=1,cpu=2"), json!("/gone/sweep/job-8.log")]);
}

#[test]
fn a_claim_has_all_that_release_0_2_reads() {
    let machine = Machine::with_cards("0 40400 0");
    machine.run("--each gpu=1/3,cpu=1", "cat account/*.claim").succeeded();
    let (new, old): (Value, Value) =
        (serde_json::from_str(&machine.log(1)).unwrap(), serde_json::from_str(CLAIM).unwrap());
    for (name, value) in old.as_object().unwrap() {
        assert_eq!(new.get(name).map(std::mem::discriminant), Some(std::mem::discriminant(value)));
    }
    assert_eq!(new["gpus"], old["gpus"]);
}

#[test]
fn a_stored_job_file_tells_of_its_first_run() {
    let machine = Machine::with_cards("0 40400 0\n1 40400 0\n2 40400 0");
    let run = |variables: &[_], arguments| {
        machine.run_with(variables, arguments, include_str!("fixtures/rerun-v2-origin-v1.txt"))
    };
    run(&[], "").failed_saying("these jobs ran in /gone/sweep");
    run(&[], "--directory .").failed_saying("$RATE");
    run(&[("RATE", "3")], "--directory .").succeeded();
    assert_eq!(machine.log(7), "3 2");

    // Release 0.2.0 left that to the job log beside it.
    resume(&machine, JOB_LOG);
    machine.write("old/joblog.jsonl", JOB_LOG);
    machine.run("old/jobs.txt", "").failed_saying("these jobs ran in /gone/sweep");
}
